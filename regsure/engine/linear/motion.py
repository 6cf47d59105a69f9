"""Translation, rigid and affine motion, as 4x4 matrices from fixed to moving points."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from regsure.engine.measures.scoring import SampledMeasure
from regsure.engine.optimizers import OPTIMIZERS, Schedule

_IDENTITY = np.eye(4)
_LEAST_OVERLAP = 0.05  # A sliver of any two images can be made to match.
_LEAST_THICKNESS = 1e-3  # Of the points' variance. It lets a flat set of points still turn, slowly.


@cache
def _generators(model: str, dimension: int) -> np.ndarray:
    """The model's directions of motion, as (parameters, 4, 4)."""
    axes, unit = range(dimension), np.eye(16).reshape(4, 4, 4, 4)
    shifts = [unit[row, 3] for row in axes]
    turns = [unit[row, column] - unit[column, row] for row in axes for column in range(row)]
    strains = [unit[row, column] + unit[column, row] for row in axes for column in range(row + 1)]
    return np.array({"translation": shifts, "rigid": shifts + turns, "affine": shifts + turns + strains}[model])


class LinearMotion:
    """Small motions of a set of points. A step of 1 in any direction of the parameters moves them by 1 mm RMS."""

    def __init__(self, model: str, dimension: int, points: np.ndarray) -> None:
        some = points[:: max(1, len(points) // 500)].astype(float)
        centred = np.eye(4)
        centred[:3, 3] = -some.mean(axis=0)
        moments = np.eye(4)
        moments[:3, :3] = np.cov(some.T, bias=True)
        moments[:3, :3] += (_LEAST_THICKNESS * np.trace(moments[:3, :3]) + 1e-12) * np.eye(3)
        generators = _generators(model, dimension)
        flat = generators.reshape(-1, 16)
        # The mean squared motion of the points is a quadratic form in the parameters. Whitening makes it the identity.
        metric = (generators @ moments).reshape(-1, 16) @ flat.T
        whitened = np.linalg.solve(np.linalg.cholesky(metric), flat).reshape(-1, 4, 4)
        self.basis = (whitened @ centred).reshape(-1, 16)

    def matrices(self, parameters: np.ndarray) -> np.ndarray:
        """The Cayley map, which turns every step of the rigid model into an exact rotation."""
        return 2 * np.linalg.inv(_IDENTITY - 0.5 * (parameters @ self.basis).reshape(-1, 4, 4)) - _IDENTITY

    def pull_back(self, matrices: np.ndarray, by_matrix: np.ndarray) -> np.ndarray:
        """The derivative by the parameters, from the derivative (k, 4, 4) by their matrices."""
        side = 0.5 * (matrices + _IDENTITY).transpose(0, 2, 1)
        return (side @ by_matrix @ side).reshape(-1, 16) @ self.basis.T


@dataclass(frozen=True)
class Poses:
    """Matrices (k, 4, 4) with the similarity and the overlap that each gives."""

    matrices: np.ndarray
    similarity: np.ndarray
    overlap: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> "Poses":
        return Poses(self.matrices[rows], self.similarity[rows], self.overlap[rows])

    def __len__(self) -> int:
        return len(self.matrices)


def score_poses(measure: SampledMeasure, matrices: np.ndarray) -> Poses:
    similarity, _, overlap = measure.of_matrices(matrices)
    return Poses(matrices, similarity, overlap)


def optimize_poses(
    measure: SampledMeasure,
    starts: np.ndarray,
    model: str,
    dimension: int,
    schedule: Schedule,
    *,
    optimizer: str = "newton",
    overlap_power: float = 0.0,
    stiffness: float = 0.0,
) -> Poses:
    """Improve each of the matrices `starts` (k, 4, 4) by a motion of the model.

    `overlap_power` discourages steps that gain similarity by losing overlap. `stiffness` is the similarity that an
    affine pose must gain for each unit of squared strain.
    """
    motion = LinearMotion(model, dimension, measure.points)
    transposed = starts[:, :3].transpose(0, 2, 1).copy()

    def objective(parameters: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = motion.matrices(parameters)
        poses = starts[rows] @ steps
        similarity, by_pose, overlap = measure.of_matrices(poses)
        if stiffness and model == "affine":
            linear = poses[:, :3, :3]
            strain = 0.5 * (linear.transpose(0, 2, 1) @ linear - _IDENTITY[:3, :3])  # Green-Lagrange.
            similarity = similarity - stiffness * np.sum(strain**2, axis=(1, 2))
            by_pose[:, :, :3] -= 2 * stiffness * linear @ strain
        weight = -(overlap**overlap_power)
        costs = np.where(overlap < _LEAST_OVERLAP, np.inf, weight * similarity)
        return costs, weight[:, None] * motion.pull_back(steps, transposed[rows] @ by_pose)

    found = OPTIMIZERS[optimizer](objective, np.zeros((len(starts), len(motion.basis))), schedule)
    return score_poses(measure, starts @ motion.matrices(found))


def distances(first: np.ndarray, second: np.ndarray, points: np.ndarray) -> np.ndarray:
    """How far apart two matrices, or stacks of them, put the points (n, 3) on average, in mm."""
    difference = first - second
    moves = difference[..., :3, :3] @ points.T + difference[..., :3, 3:]
    return np.sqrt(np.sum(moves**2, axis=-2)).mean(axis=-1)
