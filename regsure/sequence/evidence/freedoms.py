"""The directions in which a linear model may move a frame, and what the cells say about each."""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np

from regsure.sequence.evidence.cells import CellMatches, CellReference, FrameBatch

_DAMPING = 1e-3  # Of the mean information. A direction with less takes no step.
_LONGEST_STEP = 1.0  # Voxels: about as far as the slopes hold.
_MOST_STEPS = 10
_SETTLED = 0.03  # Voxels.


@dataclass(frozen=True)
class PoseSteps:
    """For each frame, the step that its cells ask for."""

    steps: np.ndarray  # (frames, freedoms)
    covariances: np.ndarray  # (frames, freedoms, freedoms), from how much the cells disagree.

    def evidence(self, part: slice = slice(None)) -> np.ndarray:
        """That some freedoms' step is not 0: its length in standard errors, beyond what chance gives."""
        steps = self.steps[:, part]
        covariances = self.covariances[:, part, part] + 1e-8 * np.eye(steps.shape[1])
        squares = np.einsum("np,np->n", steps, np.linalg.solve(covariances, steps[..., None])[..., 0])
        return np.sqrt(np.maximum(squares, 0)) - np.sqrt(steps.shape[1])


class Freedoms:
    """Shifts come first. A unit along any freedom moves the reference's cells by one voxel, as an RMS."""

    def __init__(self, reference: CellReference, model: str) -> None:
        self.reference = reference
        dimension = reference.grid.dimension
        generators = np.linalg.inv(reference.to_world) @ _generators(model, dimension) @ reference.to_world
        centres = np.pad(reference.grid.centres, [(0, 0), (0, 1)], constant_values=1)
        moves = (generators[:, :dimension] @ centres.T).T
        votes = reference.votes + 1e-4  # The cells with structure may all lie on one line.
        gram = np.tensordot(moves * (votes / votes.sum())[:, None, None], moves, ((0, 1), (0, 1)))
        orthonormal = np.linalg.inv(np.linalg.cholesky(gram + 1e-9 * np.eye(len(gram))))
        self.moves = moves @ orthonormal.T  # (cells, dimension, freedoms)
        self._generators = np.einsum("pq,qij->pij", orthonormal, _generators(model, dimension))
        self._curvatures = self.moves.swapaxes(1, 2) @ reference.curvatures @ self.moves

    def __len__(self) -> int:
        return len(self._generators)

    @property
    def information(self) -> np.ndarray:
        """How firmly the reference's structure holds the freedoms, up to a factor."""
        return np.tensordot(self.reference.votes * self.reference.expected, self._curvatures, 1)

    def matrices(self, amounts: np.ndarray) -> np.ndarray:
        """The 4x4 motions of (frames, freedoms) amounts, by Cayley's transform, which keeps a rotation exact."""
        half = np.tensordot(amounts, self._generators, 1) / 2
        return np.linalg.solve(np.eye(4) - half, np.eye(4) + half)

    def amounts(self, matrices: np.ndarray) -> np.ndarray:
        """The reverse of `matrices`."""
        whole = 2 * np.linalg.pinv(matrices + np.eye(4)) @ (matrices - np.eye(4))
        return whole.reshape(-1, 16) @ np.linalg.pinv(self._generators.reshape(-1, 16))

    def steps(self, matches: CellMatches) -> PoseSteps:
        """One Gauss-Newton step, with the sandwich estimate of its covariance (White, 1980)."""
        count = len(self)
        information = (matches.precisions @ self._curvatures.reshape(-1, count**2)).reshape(-1, count, count)
        strengths, directions = np.linalg.eigh(information)
        strengths = np.maximum(strengths, 0)
        strengths += _DAMPING * strengths.mean(axis=1, keepdims=True) + 1e-3
        inverses = (directions / strengths[:, None]) @ directions.swapaxes(1, 2)
        pulls = (matches.pulls.swapaxes(0, 1) @ self.moves).transpose(1, 2, 0)  # (frames, freedoms, cells)
        steps = (inverses @ pulls.sum(axis=2, keepdims=True))[..., 0]
        explained = (steps @ self._curvatures).transpose(1, 2, 0) * matches.precisions[:, None]
        by_cell = inverses @ (pulls - explained)
        by_region = by_cell @ self.reference.grid.in_region
        sandwiches = np.stack([part @ part.swapaxes(1, 2) for part in (by_cell, by_region)])
        # Few cells can agree by chance, so noise alone adds its part.
        return PoseSteps(steps, sandwiches.mean(axis=0) + inverses / 2)

    def fitted(self, batch: FrameBatch, matrices: np.ndarray) -> np.ndarray:
        """The poses near `matrices` that the cells match best."""
        matrices = matrices.copy()
        moving = np.arange(len(batch))
        for _ in range(_MOST_STEPS):
            steps = self.steps(self.reference.compare(batch[moving], matrices[moving])).steps
            lengths = np.linalg.norm(steps, axis=1)
            matrices[moving] @= self.matrices(steps / np.maximum(lengths / _LONGEST_STEP, 1)[:, None])
            moving = moving[lengths > _SETTLED]
            if not len(moving):
                break
        return matrices


@cache
def _generators(model: str, dimension: int) -> np.ndarray:
    """(freedoms, 4, 4): the derivatives of the model's matrices at the identity."""

    def unit(row: int, column: int) -> np.ndarray:
        return np.outer(np.eye(4)[row], np.eye(4)[column])

    axes = range(dimension)
    generators = [unit(axis, 3) for axis in axes]
    if model != "translation":
        generators += [unit(a, b) - unit(b, a) for a, b in itertools.combinations(axes, 2)]
    if model == "affine":
        generators += [unit(a, b) + unit(b, a) for a, b in itertools.combinations_with_replacement(axes, 2)]
    return np.array(generators)
