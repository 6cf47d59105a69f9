"""Fitting many frames to one reference image with the shared engine, whose samples are drawn once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regsure.engine.linear.motion import optimize_poses
from regsure.engine.measures.scoring import SampledMeasure
from regsure.engine.optimizers import Schedule
from regsure.imaging.geometry import apply_matrix, translations
from regsure.imaging.pyramid import filter_array
from regsure.imaging.volume import Volume
from regsure.sequence.frames.view import View
from regsure.sequence.frames.warp import binned
from regsure.sequence.refinement.contrast import BrightnessRange
from regsure.sequence.refinement.patches import patch_correlation
from regsure.sequence.refinement.spline_fit import SplineFit
from regsure.sequence.refinement.turns import turned
from regsure.transforms.bspline import BSpline
from regsure.transforms.transform import LinearTransform, Transform

# By the number of axes on which frames move.
_FINEST_VALUES = {2: 320**2, 3: 128**3}  # More voxels cost time, and hardly add precision.
_COARSEST_VALUES = {2: 72**2, 3: 32**3}
_CELLS_ACROSS = {2: 8, 3: 6}  # Of the default B-spline, along the longest side.

_LEAST_HALVED_SIDE = 16  # Voxels. A shorter axis is not binned further,
_MOST_ANISOTROPY = 1.5  # nor an axis whose voxels are already so much longer than the others.
_BLUR = 0.85  # Voxels, at each level.

_LEAST_CELL = 8  # Pixels between the default B-spline's nodes.
_MOST_NODES = 40_000  # Bounds the memory that the frames' B-splines take.
_CLOSE = 0.85  # After a fit this similar, the next level but one can follow.
_TRUST = 0.95  # In a tracked start. Below 1, so that errors die away where no data correct them.

_FULL_OVERLAP = 0.5  # A start that overlaps less has its similarity discounted in proportion.
_FIRST_START_BONUS = 0.1  # Of its dissimilarity: by so much another start must beat the expected one.

# The optimizer's first and last steps, in voxels of the level, and their number.
_ROUGH_LAST_STEP, _ROUGH_STEPS = 0.05, 20
_REFINING_FIRST_STEP = 0.3  # After a coarser level.
_COARSE_LAST_STEP, _FINEST_LAST_STEP, _STEPS = 0.03, 0.002, 30


@dataclass(frozen=True)
class FrameFit:
    pose: Transform
    similarity: float


class FrameFitter:
    """What all fits in one sequence share. A window is a frame with a margin, for an average of shifted frames.

    `margin` is in (z, y, x) voxels, and `textured` is the part of the field that shows more than noise.
    """

    def __init__(self, view: View, model: str, margin: np.ndarray, node_spacing: float | None, textured: float) -> None:
        self.view = view
        self.model = model
        self.textured = textured
        self.dimension = len(view.moving_axes)
        self.levels = _pyramid_factors(view)
        self.margin = np.ceil(margin / self.levels[0]).astype(int) * self.levels[0]
        self.window_shape = tuple(((view.shape + 2 * self.margin) // self.levels[-1]).tolist())
        self.lattice = self._lattice(node_spacing) if model == "deformable" else None

    def shift(self, voxels: np.ndarray) -> np.ndarray:
        """The matrices of (..., 3) shifts in the view's voxels."""
        return translations((voxels * self.view.spacing)[..., ::-1])

    def read(self, frame: int) -> np.ndarray:
        """A frame at the finest level."""
        return self.view.read(np.array([frame]), self.levels[-1])[0]

    def frame_pyramid(self, frame: int) -> list[Volume]:
        return self.pyramid(self.read(frame))

    def pyramid(self, image: np.ndarray, margin: np.ndarray | int = 0) -> list[Volume]:
        """A frame or window of the finest level at all levels, coarsest first."""
        volumes = []
        finer = self.levels[-1]
        for factors in reversed(self.levels):
            image = binned(image[None], factors // finer)[0]
            voxel = (factors * self.view.spacing)[::-1]
            blur = _BLUR * np.minimum(_MOST_ANISOTROPY * voxel[:2].max() / voxel, 1)  # Thick slices are blurred enough.
            blur[self.dimension :] = 0
            volumes.append(Volume(filter_array(image, blur), self.view.placement(factors, margin)))
            finer = factors
        return volumes[::-1]

    def joined(self, outer: Transform, inner: Transform) -> Transform:
        """outer(inner(x)), for poses that lead to a frame or a window. A B-spline is laid over that frame."""
        matrix = outer.linear @ inner.linear
        if self.lattice is None:
            return LinearTransform(matrix)
        centre = apply_matrix(np.linalg.inv(matrix), self.view.centre)
        return self.lattice.centred_on(centre).composed(outer, inner)

    def pose_of(self, matrix: np.ndarray) -> Transform:
        """A matrix as a pose of the sequence's model: under the deformable one, a B-spline that does not bend."""
        return LinearTransform(matrix) if self.lattice is None else replace(self.lattice, linear=matrix)

    def overlap(self, matrix: np.ndarray) -> float:
        """About how much of the field two frames share, if `matrix` leads from one to the other."""
        drift = np.abs(apply_matrix(matrix, self.view.centre) - self.view.centre)[::-1] / self.view.spacing
        return float(np.prod(np.maximum(1 - drift / self.view.shape, 0)))

    def turned(self, matrix: np.ndarray) -> np.ndarray:
        """`matrix`, and the same with the frame turned about its centre in several ways."""
        return turned(matrix, self.view.centre, self.dimension)

    def _lattice(self, node_spacing: float | None) -> BSpline:
        extent = np.array(self.view.shape) * self.view.spacing
        cells = _CELLS_ACROSS[self.dimension]
        spacing = node_spacing or max(extent.max() / cells, _LEAST_CELL * self.view.spacing[1:].min())
        shape = (self.view.shape + 2 * self.margin).tolist()
        while np.prod(np.ceil(shape * self.view.spacing / spacing) + 3, where=np.array(shape) > 1) > _MOST_NODES:
            spacing *= 1.1
        return BSpline.covering(shape, self.view.placement(np.ones(3, int), self.margin), spacing)


def _pyramid_factors(view: View) -> list[np.ndarray]:
    """Each level's (z, y, x) binning, coarsest first."""
    dimension = len(view.moving_axes)
    levels = [view.binning(_FINEST_VALUES[dimension])]
    while True:
        shape = view.shape // levels[0]
        long_enough = shape >= _LEAST_HALVED_SIDE
        if np.prod(shape) <= _COARSEST_VALUES[dimension] or not long_enough.any():
            return levels
        widths = levels[0] * view.spacing
        halved = long_enough & (widths < _MOST_ANISOTROPY * widths[long_enough].min())
        levels.insert(0, levels[0] * np.where(halved, 2, 1))


class FixedImage:
    """An image that others are fitted to. Threads may share it."""

    def __init__(self, fitter: FrameFitter, pyramid: Sequence[Volume]) -> None:
        self._fitter = fitter
        self._volumes = pyramid
        self._measures = [
            patch_correlation(volume, fitter.dimension, fitter.textured, everywhere=fitter.lattice is not None)
            for volume in pyramid
        ]
        self._voxels = [float(volume.spacing[: fitter.dimension].min()) for volume in pyramid]

    def rough_fit(self, pyramid: Sequence[Volume], starts: np.ndarray, model: str = "rigid") -> FrameFit:
        """The best matrix near any of `starts`, at the coarsest level. The first start wins unless clearly beaten."""
        schedule = Schedule(self._voxels[0], _ROUGH_LAST_STEP * self._voxels[0], _ROUGH_STEPS)
        poses = optimize_poses(self._measure_on(pyramid, 0), starts, model, self._fitter.dimension, schedule)
        merit = poses.similarity * np.minimum(poses.overlap / _FULL_OVERLAP, 1)
        merit[0] += _FIRST_START_BONUS * (1 - merit[0])
        return FrameFit(LinearTransform(poses.matrices[merit.argmax()]), float(poses.similarity[merit.argmax()]))

    def fit(
        self, pyramid: Sequence[Volume], start: Transform, model: str | None = None, *, tracked: bool = False
    ) -> FrameFit:
        """The pose from this image's points to the other's, by `model` or else the sequence's.

        A start that was `tracked` is evidence in itself, so only the change from it counts as bending.
        """
        model = model or self._fitter.model
        if model == "deformable":
            return self._fit_spline(pyramid, start, tracked)
        matrices = start.linear[None]
        for level, voxel in enumerate(self._voxels):
            first_step = 1 if level == 0 else _REFINING_FIRST_STEP
            last_step = _FINEST_LAST_STEP if level == len(self._voxels) - 1 else _COARSE_LAST_STEP
            schedule = Schedule(voxel * first_step, voxel * last_step, _STEPS, check=self._fitter.view.check)
            poses = optimize_poses(self._measure_on(pyramid, level), matrices, model, self._fitter.dimension, schedule)
            matrices = poses.matrices
        return FrameFit(LinearTransform(matrices[0]), float(poses.similarity[0]))

    def _measure_on(self, pyramid: Sequence[Volume], level: int, matrix: np.ndarray | None = None) -> SampledMeasure:
        """This image's measure at a level, against another image, whose points `matrix` leads to."""
        to_index = pyramid[level].to_index if matrix is None else pyramid[level].to_index @ matrix
        return replace(self._measures[level], moving=pyramid[level].voxels[None], to_index=to_index)

    @cached_property
    def _spline_fits(self) -> list[SplineFit]:
        lattice = self._fitter.lattice
        dimension = self._fitter.dimension
        assert lattice is not None
        levels = zip(self._volumes, self._measures, strict=True)
        return [SplineFit(lattice, volume, measure, dimension, _BLUR) for volume, measure in levels]

    @cached_property
    def _brightness(self) -> BrightnessRange:
        # The coarsest level of a frame still shows a lesion, but that of a volume does not.
        return BrightnessRange(self._volumes, min(self._fitter.dimension - 2, len(self._volumes) - 1))

    def _fit_spline(self, pyramid: Sequence[Volume], start: Transform, tracked: bool) -> FrameFit:
        lattice = self._fitter.lattice
        matrix = start.linear
        assert lattice is not None
        pyramid = self._brightness.without_changes(pyramid, matrix)
        first = lattice.approximating(start.map, matrix)
        coefficients = first.coefficients.reshape(-1, 3)
        rest = coefficients * _TRUST if tracked else np.zeros_like(coefficients)
        similarity = 0.0
        for level, spline_fit in enumerate(self._spline_fits):
            if similarity > _CLOSE and level % 2 == 1 and level < len(pyramid) - 1:
                continue
            coefficients, similarity = spline_fit.improve(
                self._measure_on(pyramid, level, matrix), coefficients, rest, self._fitter.view.check
            )
        return FrameFit(first.with_coefficients(coefficients), similarity)
