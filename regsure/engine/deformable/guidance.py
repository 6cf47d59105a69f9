"""What a user knows of a deformation, as further terms of its cost: landmarks, label maps, and a volume to keep."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regsure.engine.deformable.bspline_fit import PointTerm
from regsure.engine.deformable.direction import Direction
from regsure.engine.measures.descriptor_distance import descriptor_measure
from regsure.errors import InputError
from regsure.imaging.interpolation import sample
from regsure.imaging.pyramid import Pyramid, filter_array
from regsure.imaging.volume import Volume

# The weights are those of each voxel that a term covers, beside the similarity's 1.
_LANDMARK_WEIGHT, _LABEL_WEIGHT, _VOLUME_WEIGHT = 1.0, 16.0, 600.0
_CLOUD_VOXELS, _CLOUD_POINTS = 2.0, 100  # The standard deviation of a landmark's cloud, and half its points.
_STEADY_PULL = 2.0  # In voxels. A landmark that is missed by more pulls no harder.
_CODE_CHANNELS = 6
_BOUNDARY_BLUR = 1.5  # In a level's voxels.
_BOUNDARY_CHANGE = 0.01  # The squared change of code that further blur makes near a boundary.
_MOST_LABEL_POINTS, _TETRAHEDRA = 60_000, 2000


def _share_of_overlap(region: Volume, direction: Direction) -> float:
    return min(1.0, (region.content_extent / direction.extent) ** direction.dimension)


@dataclass(frozen=True)
class LandmarkGuidance:
    """Draws each landmark to its partner. It pulls through a cloud of points, as one point would only make a dent."""

    points: Sequence[np.ndarray]  # In the fixed and in the moving image.
    errors: np.ndarray  # Each pair's standard deviation in mm.

    def terms(self, direction: Direction, spacing: float, node_spacing: float) -> list[PointTerm]:
        d, own, partners = direction.dimension, self.points[direction.backward], self.points[not direction.backward]
        width = max(_CLOUD_VOXELS * spacing, node_spacing / 2)
        half = np.random.default_rng(0).standard_normal((_CLOUD_POINTS, d)) @ np.eye(d, 3)
        clouds = own[:, None] + width * np.r_[half, -half]
        # Landmarks whose clouds overlap share their weight, or together they would make a field overshoot.
        crowding = np.exp(-np.sum((own[:, None] - own) ** 2, axis=-1) / (2 * width) ** 2).sum(axis=1)
        weights = (np.sqrt(4 * np.pi) * width / direction.extent) ** d / crowding
        units = np.maximum(self.errors, spacing)[:, None]

        def cost(mapped: np.ndarray) -> tuple[float, np.ndarray]:
            misses = (mapped.reshape(clouds.shape).mean(axis=1) - partners) / units
            lengths = np.sqrt(np.sum(misses**2, axis=1) + _STEADY_PULL**2)
            by_point = _STEADY_PULL * misses / units * (weights / lengths / clouds.shape[1])[:, None]
            return _STEADY_PULL * float(weights @ (lengths - _STEADY_PULL)), by_point.repeat(clouds.shape[1], axis=0)

        return [PointTerm(clouds.reshape(-1, 3), cost, _LANDMARK_WEIGHT)]


class LabelGuidance:
    """Draws equal labels of two maps together.

    Each label gets a code of a few channels, so that a hundred structures cost no more than six. Blurred, the codes
    are compared like any descriptor.
    """

    def __init__(self, fixed: Volume, moving: Volume) -> None:
        shared = np.setdiff1d(np.intersect1d(np.unique(fixed.voxels), np.unique(moving.voxels)), [0])
        if not len(shared):
            raise InputError(
                "The two label maps share no label on their images. Give each structure one number in both."
            )
        codes = np.eye(len(shared))
        if len(shared) > _CODE_CHANNELS:
            codes = np.random.default_rng(0).standard_normal((len(shared), _CODE_CHANNELS))
            codes /= np.linalg.norm(codes, axis=1, keepdims=True)
        table = np.zeros((_CODE_CHANNELS, len(shared) + 1), np.float32)  # The last code is that of everything else.
        table[: codes.shape[1], :-1] = codes.T
        self._channels = []
        for labels in fixed, moving:
            places = np.where(np.isin(labels.voxels, shared), np.searchsorted(shared, labels.voxels), -1)
            self._channels.append([Pyramid(labels.with_voxels(channel[places])) for channel in table])

    def _codes(self, side: int, spacing: float, blur: float) -> tuple[Volume, np.ndarray]:
        levels = [pyramid.level(spacing) for pyramid in self._channels[side]]
        return levels[0], filter_array(np.stack([level.voxels for level in levels], -1), blur / levels[0].spacing)

    def terms(self, direction: Direction, spacing: float, node_spacing: float) -> list[PointTerm]:
        blur, side = max(_BOUNDARY_BLUR * spacing, node_spacing / 3), int(direction.backward)
        (grid, own), (other_grid, other) = self._codes(side, spacing, blur), self._codes(1 - side, spacing, blur)
        change = np.sum((filter_array(own, 2 * blur / grid.spacing) - own) ** 2, axis=-1)
        near_boundaries = grid.with_voxels(np.where(change > _BOUNDARY_CHANGE * change.max(), 1, np.nan))
        count = min(_MOST_LABEL_POINTS, 2 * int(near_boundaries.mask.sum()) + 1)
        points = near_boundaries.random_points(count, np.random.default_rng(direction.seed))
        measure = descriptor_measure(points, sample(own, grid.to_index, points), other, other_grid)
        weight = _LABEL_WEIGHT * measure.setting * _share_of_overlap(near_boundaries, direction)
        return [PointTerm(measure.points, measure.cost, weight)]


@dataclass(frozen=True)
class VolumeGuidance:
    """Penalises any change of volume inside a structure (Rohlfing and others, 2003). It is too stiff for a field."""

    structure: Volume  # With content only inside.
    points: Sequence[np.ndarray]  # Spread through it, in the fixed and in the moving image.

    @staticmethod
    def spread_through(structure: Volume) -> np.ndarray:
        return structure.random_points(_TETRAHEDRA, np.random.default_rng(0)).astype(float)

    def terms(self, direction: Direction, spacing: float, node_spacing: float) -> list[PointTerm]:
        """The mean squared change of small tetrahedra's volumes, or of triangles' areas in 2D."""
        d, side = direction.dimension, spacing / 2
        corners = self.points[direction.backward][:, None] + side * (
            np.eye(d + 1, 3, -1) - np.eye(d, 3).sum(0) / (d + 1)
        )
        at_rest = side**d * np.sign(np.linalg.det(direction.matrix))

        def cost(mapped: np.ndarray) -> tuple[float, np.ndarray]:
            moved = mapped.reshape(-1, d + 1, 3).astype(float)
            edges = np.tile(np.eye(3), (len(moved), 1, 1))
            edges[:, :d] = moved[:, 1:] - moved[:, :1]
            cofactors = np.cross(edges[:, [1, 2, 0]], edges[:, [2, 0, 1]])
            changes = np.sum(cofactors[:, 0] * edges[:, 0], axis=1) / at_rest - 1
            by_edges = cofactors[:, :d] * (2 * changes / at_rest / len(moved))[:, None, None]
            by_corners = np.concatenate([-by_edges.sum(axis=1, keepdims=True), by_edges], axis=1)
            return float(np.mean(changes**2)), by_corners.reshape(-1, 3)

        return [PointTerm(corners.reshape(-1, 3), cost, _VOLUME_WEIGHT * _share_of_overlap(self.structure, direction))]
