"""Fitting a B-spline at one level, in few steps: the reference image tells the cost's curvature beforehand."""

import itertools
import math
from collections.abc import Callable

import numpy as np
from scipy import linalg

from regsure.engine.deformable.bspline_motion import BSplineMotion
from regsure.engine.measures.scoring import Measure
from regsure.engine.optimizers import Schedule, quasi_newton
from regsure.imaging.pyramid import gradient_magnitude
from regsure.imaging.volume import Volume
from regsure.transforms.bspline import BSpline
from regsure.transforms.bspline_basis import along_axes, node_weights

_USUAL_BEND = 0.2  # The second difference of the displacement from node to node, in node spacings.
_REACH = 2.5  # In node spacings: over about this distance from the data, a deformation dies away.
_USUAL_SIMILARITY = 0.9
_MOST_WHITENED_NODES = 1500  # The whitening is a dense matrix.
_STEPS = 20
_SETTLED = 0.2  # Voxels. This bounds the worst node's step, and most move far less.


class SplineFit:
    """The cost weighs dissimilarity and bending as likelihood and prior: the noisier a frame, the stiffer its spline.

    `measure` is of `volume`, which was blurred by `blur` voxels.
    """

    def __init__(self, lattice: BSpline, volume: Volume, measure: Measure, dimension: int, blur: float) -> None:
        self._motion = BSplineMotion(lattice, measure.points)
        self._dimension, self._voxel = dimension, float(volume.spacing[:dimension].min())
        prior = np.prod(lattice.counts) * lattice.spacing[:2].max() ** 2 / (2 * _USUAL_BEND**2)
        independent = np.count_nonzero(volume.mask) / (2 * math.sqrt(math.pi) * blur) ** dimension
        self._prior = prior / max(min(independent, len(measure.points)), 1)
        # Where no data hold it, bending alone would let the spline run on in a straight line, however far.
        self._leash = 1 / (np.prod(lattice.counts) * (_REACH * lattice.spacing[:2].max()) ** 4)
        self._whitening = None
        if np.prod(lattice.counts) <= _MOST_WHITENED_NODES:
            curvature = _image_curvature(lattice, volume, measure) / dimension
            self._scale = max(float(curvature.diagonal().mean()), 1e-30)
            curvature += (
                2
                * self._stiffness(_USUAL_SIMILARITY)
                * (_bending_matrix(lattice) + self._leash * np.eye(len(curvature)))
            )
            lower = linalg.cholesky(curvature / self._scale + 1e-3 * np.eye(len(curvature)), lower=True)
            self._whitening = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True)

    def improve(
        self, measure: Measure, start: np.ndarray, rest: np.ndarray, check: Callable[[], None]
    ) -> tuple[np.ndarray, float]:
        """Better coefficients than `start`, as (nodes, 3), and their similarity. Bending counts from `rest`."""
        for _ in range(3):
            start, before, after = self._descend(measure, start, rest, check)
            # What looked like noise was partly misalignment, so the spline may be less stiff than it was.
            if self._stiffness(after) > self._stiffness(before) / 2:
                break
        return start, after

    def _descend(
        self, measure: Measure, start: np.ndarray, rest: np.ndarray, check: Callable[[], None]
    ) -> tuple[np.ndarray, float, float]:
        motion, whitening = self._motion, self._whitening
        first = measure.cost(motion.map(start))
        similarity = 1 - first[0]
        stiffness = self._stiffness(similarity)

        def coefficients(steps: np.ndarray) -> np.ndarray:
            return start + (steps.reshape(-1, 3) if whitening is None else whitening.T @ steps.reshape(-1, 3))

        def objective(steps: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            nonlocal similarity
            if not steps.any():
                return at_start
            check()
            trial = coefficients(steps)
            cost, forces = measure.cost(motion.map(trial))
            similarity = max(similarity, 1 - cost)
            return penalised(trial, cost, forces)

        def penalised(trial: np.ndarray, cost: float, forces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            penalty, slopes = motion.penalty(trial - rest, stiffness)
            pull = stiffness * self._leash * trial
            penalty += float(np.vdot(pull, trial))
            slopes = (slopes + motion.pull_back(forces)).reshape(-1, 3) + 2 * pull
            slopes[:, self._dimension :] = 0
            return np.array([cost + penalty]), (slopes if whitening is None else whitening @ slopes).reshape(1, -1)

        still, at_start = np.zeros((1, start.size)), penalised(start, *first)
        # With many points to a node, the first steps are close to Newton's, and little is left after them.
        settled = _SETTLED * self._voxel * (1.75 if len(measure.points) > 100 * len(start) else 1)
        if whitening is None:
            schedule = Schedule(self._voxel / 2, settled / 5, 3 * _STEPS)
        else:
            newton = np.abs(at_start[1]).max() / self._scale
            schedule = Schedule(min(max(newton, 1e-6 * self._voxel), 2 * self._voxel), settled, _STEPS)
        return coefficients(quasi_newton(objective, still, schedule)), 1 - first[0], similarity

    def _stiffness(self, similarity: float) -> float:
        return self._prior * max(1 - similarity**2, 0.05) / max(similarity, 0.05)


def _image_curvature(lattice: BSpline, volume: Volume, measure: Measure) -> np.ndarray:
    """Roughly the Gauss-Newton matrix of the patches' correlation between the nodes, summed over the directions."""
    slopes = np.nan_to_num(gradient_magnitude(volume).voxels).astype(float)
    spread = measure.fixed.reshape(len(measure.weights), -1).std(axis=1).mean()
    density = slopes * slopes.mean() / (spread**2 * max(np.mean(slopes > 0), 1e-6) ** 2 * slopes.size)
    positions = lattice.positions_of(slopes.shape, volume.to_world)
    weights = [node_weights(*axis) for axis in zip(positions, lattice.counts, strict=True)]
    products = along_axes([np.einsum("pi,pj->ijp", w, w).reshape(-1, len(w)) for w in weights], density)
    count = math.prod(lattice.counts)
    return products.reshape(lattice.counts[::-1].repeat(2)).transpose(0, 2, 4, 1, 3, 5).reshape(count, count)


def _bending_matrix(lattice: BSpline) -> np.ndarray:
    """The mean bending energy of one component, as a quadratic form."""
    total = np.zeros((math.prod(lattice.counts),) * 2)
    for pair in itertools.product(range(lattice.dimension), repeat=2):
        steps = [np.diff(np.eye(count), pair.count(axis), axis=0) for axis, count in enumerate(lattice.counts)]
        along_x, along_y, along_z = (step.T @ step for step in steps)
        total += np.kron(along_z, np.kron(along_y, along_x)) / np.prod(lattice.spacing[[*pair]]) ** 2
    return total / len(total)
