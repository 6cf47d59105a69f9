"""Fitting many frames to one reference image with the shared engine, whose samples are drawn once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from regsure.engine.linear.motion import optimize_poses
from regsure.engine.measures.scoring import CORRELATION, Measure
from regsure.engine.optimizers import Schedule
from regsure.imaging.geometry import apply_matrix, translations
from regsure.imaging.pyramid import filter_array
from regsure.imaging.volume import Volume
from regsure.sequence.frames.view import View
from regsure.sequence.frames.warp import binned
from regsure.sequence.refinement.spline_fit import SplineFit
from regsure.transforms.bspline import BSpline
from regsure.transforms.transform import LinearTransform, Transform

# By the number of axes on which frames move.
_FINEST_VALUES = {2: 320**2, 3: 128**3}
_COARSEST_VALUES = {2: 72**2, 3: 32**3}
_MOST_POINTS = {2: 20_000, 3: 40_000}
_PATCH_SIDE = {2: 10, 3: 6}
_CELLS_ACROSS = {2: 8, 3: 6}
_MOST_NODES = 40_000
_CLOSE = 0.85  # After a fit this similar, the next level but one can follow.
_TRUST = 0.95  # In a tracked start. Below 1, so that errors die away where no data correct them.
_MOST_WEIGHT = 1.5  # Of a patch, over the median of those that show tissue.
_BLUR = 0.85  # Voxels.


@dataclass(frozen=True)
class FrameFit:
    pose: Transform
    similarity: float


class FrameFitter:
    """What all fits in one sequence share. A window is a frame with a margin, for an average of shifted frames."""

    def __init__(self, view: View, model: str, margin: np.ndarray, node_spacing: float | None, textured: float) -> None:
        self.view, self.model, self.textured = view, model, textured
        self.dimension = len(view.moving_axes)
        self.levels = [view.binning(_FINEST_VALUES[self.dimension])]
        while (values := np.prod(view.shape // self.levels[0])) > _COARSEST_VALUES[self.dimension]:
            widths = self.levels[0] * view.spacing
            free = view.shape // self.levels[0] >= 16
            if not free.any() or values < 256:
                break
            self.levels.insert(0, self.levels[0] * np.where(free & (widths < 1.5 * widths[free].min()), 2, 1))
        self.margin = np.ceil(margin / self.levels[0]).astype(int) * self.levels[0]
        self.window_shape = tuple(((view.shape + 2 * self.margin) // self.levels[-1]).tolist())
        self.lattice = self._lattice(node_spacing) if model == "deformable" else None

    def shift(self, voxels: np.ndarray) -> np.ndarray:
        """The matrices of (..., 3) shifts in the view's voxels."""
        return translations((voxels * self.view.spacing)[..., ::-1])

    def read(self, frame: int) -> np.ndarray:
        """A frame at the finest level."""
        return self.view.read(np.array([frame]), self.levels[-1])[0]

    def pyramid(self, image: np.ndarray, margin: np.ndarray | int = 0) -> list[Volume]:
        """A frame or window of the finest level at all levels, coarsest first."""
        blur = np.array([_BLUR, _BLUR, _BLUR * (self.dimension == 3)])
        volumes = []
        for factors, finer in zip(self.levels[::-1], [self.levels[-1], *self.levels[::-1]], strict=False):
            image = binned(image[None], factors // finer)[0]
            volumes.append(Volume(filter_array(image, blur), self.view.placement(factors, margin)))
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
        degrees = np.c_[np.zeros((6, 2)), [12, -12, 25, -25, 40, -40]] if self.dimension == 2 else np.eye(3) * 15
        degrees = np.r_[np.zeros((1, 3)), degrees, -degrees[: 3 * (self.dimension == 3)]]
        turns = translations(np.zeros_like(degrees))
        turns[:, :3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
        return translations(self.view.centre) @ turns @ translations(-self.view.centre) @ matrix

    def _lattice(self, node_spacing: float | None) -> BSpline:
        extent = np.array(self.view.shape) * self.view.spacing
        spacing = node_spacing or max(extent.max() / _CELLS_ACROSS[self.dimension], 8 * self.view.spacing[1:].min())
        shape = (self.view.shape + 2 * self.margin).tolist()
        while np.prod(np.ceil(shape * self.view.spacing / spacing) + 3, where=np.array(shape) > 1) > _MOST_NODES:
            spacing *= 1.1
        return BSpline.covering(shape, self.view.placement(np.ones(3, int), self.margin), spacing)


class FixedImage:
    """An image that others are fitted to. Threads may share it."""

    def __init__(self, fitter: FrameFitter, pyramid: Sequence[Volume]) -> None:
        self._fitter, self._volumes = fitter, pyramid
        self._measures = [_patch_correlation(volume, fitter) for volume in pyramid]
        self._voxels = [float(volume.spacing[: fitter.dimension].min()) for volume in pyramid]

    def rough_fit(self, pyramid: Sequence[Volume], starts: np.ndarray, model: str = "rigid") -> FrameFit:
        """The best matrix near any of `starts`, at the coarsest level. The first start wins unless clearly beaten."""
        schedule = Schedule(self._voxels[0], 0.05 * self._voxels[0], 20)
        poses = optimize_poses(self._on(pyramid, 0), starts, model, self._fitter.dimension, schedule)
        merit = poses.similarity * np.minimum(2 * poses.overlap, 1)
        merit[0] += 0.1 * (1 - merit[0])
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
            last = level == len(self._voxels) - 1
            schedule = Schedule(
                voxel * (0.3 if level else 1), voxel * (0.002 if last else 0.03), 30, check=self._fitter.view.check
            )
            poses = optimize_poses(self._on(pyramid, level), matrices, model, self._fitter.dimension, schedule)
            matrices = poses.matrices
        return FrameFit(LinearTransform(matrices[0]), float(poses.similarity[0]))

    def _on(self, pyramid: Sequence[Volume], level: int, matrix: np.ndarray | None = None) -> Measure:
        to_index = pyramid[level].to_index if matrix is None else pyramid[level].to_index @ matrix
        return replace(self._measures[level], moving=pyramid[level].voxels[None], to_index=to_index)

    @cached_property
    def _spline_fits(self) -> list[SplineFit]:
        lattice, dimension = self._fitter.lattice, self._fitter.dimension
        assert lattice is not None
        levels = zip(self._volumes, self._measures, strict=True)
        return [SplineFit(lattice, volume, measure, dimension, _BLUR) for volume, measure in levels]

    def _fit_spline(self, pyramid: Sequence[Volume], start: Transform, tracked: bool) -> FrameFit:
        lattice, matrix = self._fitter.lattice, start.linear
        assert lattice is not None
        first = lattice.approximating(start.map, matrix)
        coefficients, similarity = first.coefficients.reshape(-1, 3), 0.0
        rest = coefficients * _TRUST * tracked
        for level, spline_fit in enumerate(self._spline_fits):
            if similarity > _CLOSE and level % 2 and level < len(pyramid) - 1:
                continue
            coefficients, similarity = spline_fit.improve(
                self._on(pyramid, level, matrix), coefficients, rest, self._fitter.view.check
            )
        return FrameFit(first.with_coefficients(coefficients), similarity)


def _patch_correlation(volume: Volume, fitter: FrameFitter) -> Measure:
    """Correlation in patches that tile the image, so the light and the contrast may change from place to place."""
    dimension, rng = fitter.dimension, np.random.default_rng(0)
    rim = np.where(volume.size >= 8, 1, 0)
    sides = np.clip((volume.size - 2 * rim) // 2, 1, _PATCH_SIDE[dimension])
    counts = (volume.size - 2 * rim) // sides
    first = (volume.size - counts * sides) // 2
    tiles = volume.voxels[tuple(map(slice, first[::-1], (first + counts * sides)[::-1]))]
    spreads = tiles.reshape(np.c_[counts, sides][::-1].ravel()).std(axis=(1, 3, 5)).ravel()
    usable = np.flatnonzero(spreads > 0)
    corners = np.transpose(np.unravel_index(usable, counts[::-1])[::-1]) * sides + first
    offsets = np.indices(sides[::-1]).reshape(3, -1)[::-1].T
    if len(usable) * len(offsets) > (most := _MOST_POINTS[dimension]):
        if fitter.lattice is None:
            corners = corners[np.sort(np.argsort(-spreads[usable])[: 2 * most // len(offsets)])]
        if (thinning := round(len(corners) * len(offsets) / most)) > 1:
            offsets = offsets[(offsets @ (1, 3, 5)) % min(thinning, len(offsets) // 12) == 0]
    # Points off the grid keep interpolation from favouring whole or half voxels.
    jitter = (rng.random((len(corners), len(offsets), 3), np.float32) - 0.5) * (np.arange(3) < dimension)
    points = apply_matrix(volume.to_world, np.clip(corners[:, None] + offsets + jitter, 0, volume.size - 1))
    values = volume.at(points)
    whole = np.ptp(values, axis=1) > 0
    points, values = (points[whole], values[whole]) if whole.any() else (np.zeros((1, 2, 3)), np.array([[0.0, 1.0]]))
    spreads = values.std(axis=1, dtype=float)
    # A few bright patches, as at a front of contrast agent, must not outvote a field of tissue. Nor must a field of
    # noise outvote a few patches of tissue.
    spreads = np.minimum(spreads, _MOST_WEIGHT * np.quantile(spreads, 1 - fitter.textured**2 / 2))
    floor, weights = 1e-3 * float(np.mean(spreads**2)), spreads ** (3 - 2 * fitter.textured)
    flat = points.reshape(-1, 3).astype(np.float32), values.reshape(-1, 1).astype(np.float32)
    return Measure(CORRELATION, floor, *flat, weights / weights.mean(), volume.voxels[None], volume.to_index)
