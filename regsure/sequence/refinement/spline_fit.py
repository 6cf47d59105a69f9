"""Fitting a B-spline at one level, in few steps: the reference image tells the cost's curvature beforehand.

The motion model, the penalties and the optimizer are the engine's. This adds a preconditioner that all frames share,
and a prior for tracked frames. On the deformable benchmark, the engine's `fit_spline` had 1% more error with the same
stopping rule, and took twice as long with a tight one.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np
from scipy import linalg

from regsure.engine.deformable.bspline_motion import BSplineMotion
from regsure.engine.measures.scoring import SampledMeasure
from regsure.engine.optimizers import Schedule, quasi_newton
from regsure.imaging.pyramid import gradient_magnitude
from regsure.imaging.volume import Volume
from regsure.transforms.bspline import BSpline
from regsure.transforms.bspline_basis import along_axes, node_weights

_USUAL_BEND = 0.2  # The second difference of the displacement from node to node, in node spacings.
_REACH = 2.5  # In node spacings: over about this distance from the data, a deformation dies away.
_USUAL_SIMILARITY = 0.9  # Sets the stiffness in the preconditioner, which is made before any frame is seen.
_LEAST_NOISE = 0.05  # Of a frame's variance, and the lowest similarity: they keep the stiffness finite and above 0.
_MOST_PRECONDITIONED_NODES = 1500  # The preconditioner is a dense matrix.
_RIDGE = 1e-3  # Of the mean curvature. It bounds the steps of nodes that no data hold.

_MOST_ROUNDS = 3  # Each with the stiffness that the last one's similarity calls for.
_STEPS = 20
_SETTLED = 0.2  # Voxels. This bounds the worst node's step, and most move far less.
_LONGEST_FIRST_STEP = 2  # Voxels: about as far as the image's slopes hold.
# With so many points to a node, the first steps are close to Newton's, and the fit may stop at a longer one.
_MANY_POINTS, _SETTLED_WITH_MANY = 100, 1.75


class SplineFit:
    """The cost weighs dissimilarity and bending as likelihood and prior: the noisier a frame, the stiffer its spline.

    `measure` is of `volume`, which was blurred by `blur` voxels.
    """

    def __init__(self, lattice: BSpline, volume: Volume, measure: SampledMeasure, dimension: int, blur: float) -> None:
        self._motion = BSplineMotion(lattice, measure.points)
        self._dimension = dimension
        self._voxel = float(volume.spacing[:dimension].min())
        prior = np.prod(lattice.counts) * lattice.spacing[:2].max() ** 2 / (2 * _USUAL_BEND**2)
        # A Gaussian blur leaves one independent sample in 2 sqrt(pi) sigma voxels along each axis.
        independent = np.count_nonzero(volume.mask) / (2 * math.sqrt(math.pi) * blur) ** dimension
        self._prior = prior / max(min(independent, len(measure.points)), 1)
        # Where no data hold it, bending alone would let the spline run on in a straight line, however far.
        self._decay_weight = 1 / (np.prod(lattice.counts) * (_REACH * lattice.spacing[:2].max()) ** 4)
        self._preconditioner: np.ndarray | None = None
        if np.prod(lattice.counts) <= _MOST_PRECONDITIONED_NODES:
            curvature = _image_curvature(lattice, volume, measure) / dimension
            self._mean_curvature = max(float(curvature.diagonal().mean()), 1e-30)
            self._preconditioner = self._inverse_cholesky_factor(lattice, curvature)

    def _inverse_cholesky_factor(self, lattice: BSpline, image_curvature: np.ndarray) -> np.ndarray:
        """Of the whole cost's curvature. In the variables that it defines, the curvature is alike in all directions."""
        identity = np.eye(len(image_curvature))
        penalty_curvature = (
            2 * self._stiffness(_USUAL_SIMILARITY) * (_bending_matrix(lattice) + self._decay_weight * identity)
        )
        curvature = (image_curvature + penalty_curvature) / self._mean_curvature + _RIDGE * identity
        return linalg.solve_triangular(linalg.cholesky(curvature, lower=True), identity, lower=True)

    def improve(
        self, measure: SampledMeasure, start: np.ndarray, rest: np.ndarray, check: Callable[[], None]
    ) -> tuple[np.ndarray, float]:
        """Better coefficients than `start`, as (nodes, 3), and their similarity. Bending counts from `rest`."""
        for _ in range(_MOST_ROUNDS):
            start, before, after = self._descend(measure, start, rest, check)
            # What looked like noise was partly misalignment, so the spline may be less stiff than it was.
            if self._stiffness(after) > self._stiffness(before) / 2:
                break
        return start, after

    def _descend(
        self, measure: SampledMeasure, start: np.ndarray, rest: np.ndarray, check: Callable[[], None]
    ) -> tuple[np.ndarray, float, float]:
        """One quasi-Newton descent at a fixed stiffness: the coefficients, and the similarity before and after."""
        motion = self._motion
        preconditioner = self._preconditioner
        start_cost, start_forces = measure.cost(motion.map(start))
        similarity = 1 - start_cost
        stiffness = self._stiffness(similarity)

        def coefficients(steps: np.ndarray) -> np.ndarray:
            return start + (steps.reshape(-1, 3) if preconditioner is None else preconditioner.T @ steps.reshape(-1, 3))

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
            pull = stiffness * self._decay_weight * trial
            penalty += float(np.vdot(pull, trial))
            slopes = (slopes + motion.pull_back(forces)).reshape(-1, 3) + 2 * pull
            slopes[:, self._dimension :] = 0
            return np.array([cost + penalty]), (slopes if preconditioner is None else preconditioner @ slopes).reshape(
                1, -1
            )

        at_start = penalised(start, start_cost, start_forces)
        schedule = self._schedule(at_start[1], len(measure.points) > _MANY_POINTS * len(start))
        steps = quasi_newton(objective, np.zeros((1, start.size)), schedule)
        return coefficients(steps), 1 - start_cost, similarity

    def _schedule(self, gradient: np.ndarray, many_points: bool) -> Schedule:
        settled = _SETTLED * self._voxel * (_SETTLED_WITH_MANY if many_points else 1)
        if self._preconditioner is None:  # Then it takes more steps, and shorter ones, to get as far.
            return Schedule(self._voxel / 2, settled / 5, 3 * _STEPS)
        newton_step = np.abs(gradient).max() / self._mean_curvature
        return Schedule(min(max(newton_step, 1e-6 * self._voxel), _LONGEST_FIRST_STEP * self._voxel), settled, _STEPS)

    def _stiffness(self, similarity: float) -> float:
        """The weight of the bending energy in mm². It grows with the share of a frame that is noise."""
        return self._prior * max(1 - similarity**2, _LEAST_NOISE) / max(similarity, _LEAST_NOISE)


def _image_curvature(lattice: BSpline, volume: Volume, measure: SampledMeasure) -> np.ndarray:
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
