"""An ITK transform taken apart into 4x4 matrices and displacement lattices, and put together again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from itertools import product

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.geometry import apply_matrix, grid_indices, homogeneous
from regsure.imaging.resampling import Grid
from regsure.transforms.itk import map_points, to_matrix, to_transform

TRILINEAR, CUBIC = 1, 3
POINTS_AT_ONCE = 2**14  # Their positions stay in the processor's cache.
_ROUNDING_MM = 1e-6
_MOST_FITTED_NODES = 20_000  # Far more than an affine fit needs.


@cache
def has_kernels() -> bool:
    """Slicer's own process has no numba. ITK gives the same results there, more slowly."""
    return find_spec("numba") is not None


def grid_to_world(grid: Grid) -> np.ndarray:
    """The 4x4 matrix from a grid's (x, y, z) indices to LPS millimetres."""
    dimension = len(grid.size)
    return homogeneous(np.reshape(grid.direction, (dimension, dimension)) * grid.spacing, np.array(grid.origin))


def grid_at(size: Sequence[int], to_world: np.ndarray) -> Grid:
    """The grid of this (x, y[, z]) size that a 4x4 matrix places."""
    d = len(size)
    spacing = np.linalg.norm(to_world[:d, :d], axis=0)
    values = (size, to_world[:d, 3], spacing, (to_world[:d, :d] / spacing).ravel())
    return Grid(*(tuple(np.asarray(value).tolist()) for value in values))


def image_on(grid: Grid, voxels: np.ndarray) -> sitk.Image:
    """A copy of ([z,] y, x[, channel]) voxels as an image on a grid."""
    image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim > len(grid.size))
    image.SetOrigin(grid.origin)
    image.SetSpacing(grid.spacing)
    image.SetDirection(grid.direction)
    return image


def corners_of(grid: Grid) -> np.ndarray:
    """The outer corners (8, 3) of a grid's voxels. In 2D they lie at z = 0."""
    ends = [(-0.5, side - 0.5) for side in grid.size] + [(0.0, 0.0)] * (3 - len(grid.size))
    return apply_matrix(grid_to_world(grid), np.array(list(product(*ends))))


@dataclass(frozen=True, eq=False)
class Lattice:
    """The mapping x -> x + u(x) of an ITK displacement field or cubic B-spline. In 2D it is one slice at z = 0."""

    values: np.ndarray  # (z, y, x, 3) in mm: the field's vectors, or the spline's coefficients.
    to_world: np.ndarray  # 4x4, from (x, y, z) node indices.
    order: int  # TRILINEAR or CUBIC.
    dimension: int

    @classmethod
    def of(cls, transform: sitk.Transform) -> "Lattice":
        if isinstance(transform, sitk.DisplacementFieldTransform):
            geometry, order = transform.GetDisplacementField(), TRILINEAR
            vectors = sitk.GetArrayFromImage(geometry)
        elif is_lattice(transform):
            images = transform.GetCoefficientImages()
            geometry, order = images[0], CUBIC
            vectors = np.stack([sitk.GetArrayViewFromImage(image) for image in images], axis=-1)
        else:
            raise InputError(f"This {transform.GetName()} is not cubic. Convert it to a displacement field.")
        return cls.on(Grid.of(geometry), vectors, order)

    @classmethod
    def on(cls, grid: Grid, vectors: np.ndarray, order: int = TRILINEAR) -> "Lattice":
        """From ([z,] y, x, d) vectors at the points of a grid."""
        dimension = len(grid.size)
        if dimension == 2:
            vectors = np.pad(vectors, [(0, 0), (0, 0), (0, 1)])[None]
        return cls(np.ascontiguousarray(vectors, np.float64), grid_to_world(grid), order, dimension)

    @property
    def counts(self) -> np.ndarray:
        """Nodes along x, y and z."""
        return np.array(self.values.shape[2::-1])

    @property
    def spacing(self) -> np.ndarray:
        """Between nodes along each of its two or three axes, in mm."""
        return np.linalg.norm(self.to_world[:3, : self.dimension], axis=0)

    @cached_property
    def to_index(self) -> np.ndarray:
        return np.linalg.inv(self.to_world)

    @cached_property
    def domain(self) -> np.ndarray:
        """The least and the greatest (x, y, z) node index, (2, 3), between which ITK displaces points."""
        inset = 1.0 if self.order == CUBIC else -0.5
        limits = np.array([np.full(3, inset), self.counts - 1 - inset])
        limits[:, self.dimension :] = 0
        return limits

    @cached_property
    def _box(self) -> list[list[float]]:
        """The least and the greatest world coordinate of the domain along each axis."""
        corners = apply_matrix(self.to_world, np.array(list(product(*self.domain.T))))
        return [[min(line), max(line)] for line in corners.T.tolist()]

    def is_near(self, low: Sequence[float], high: Sequence[float], margin: float) -> bool:
        """Whether the domain may come within a margin of a box."""
        (x0, x1), (y0, y1), (z0, z1) = self._box
        return max(x0 - high[0], low[0] - x1, y0 - high[1], low[1] - y1, z0 - high[2], low[2] - z1) <= margin

    def nodes(self) -> np.ndarray:
        """The world positions (n, 3) of the nodes, in the order of `values`."""
        return apply_matrix(self.to_world, grid_indices(self.values.shape[:3]))

    def covers(self, points: np.ndarray) -> np.ndarray:
        indices = apply_matrix(self.to_index, points)
        return np.all((indices >= self.domain[0]) & (indices <= self.domain[1]), axis=1)

    def map(self, points: np.ndarray, *, extend: bool = False) -> np.ndarray:
        """Move (n, 3) points. As in ITK, those beyond the domain stay, unless the edge's displacement is extended."""
        if has_kernels():
            from regsure.transforms.chains.kernels import displace

            moved = np.array(points, np.float64, order="C")
            displace(moved, self.values, self.to_index, self.domain, self.order == CUBIC, extend)
            return moved
        if not extend:
            return map_points(self._itk, points)
        just_inside = self.domain + np.outer([1e-9, -1e-9], self.domain[1] > self.domain[0])
        nearest = apply_matrix(self.to_world, np.clip(apply_matrix(self.to_index, points), *just_inside))
        return points + map_points(self._itk, nearest) - nearest

    def factored(self) -> list["Stage"]:
        """The same mapping within the domain, as a small deformation and then the closest affine transform."""
        d, nodes = self.dimension, self.nodes()
        moved = nodes + self.values.reshape(-1, 3)  # Both kinds of lattice reproduce an affine mapping exactly.
        chosen = np.random.default_rng(0).permutation(len(nodes))[:_MOST_FITTED_NODES]
        centre = nodes[chosen].mean(axis=0)
        shifts = (moved - nodes)[chosen, :d]
        slopes = np.linalg.lstsq((nodes[chosen] - centre)[:, :d], shifts - shifts.mean(axis=0), rcond=1e-9)[0].T
        affine = homogeneous(np.eye(d) + slopes, shifts.mean(axis=0) - slopes @ centre[:d])
        rest = apply_matrix(inverse_matrix(affine), moved) - nodes
        return [Lattice(rest.reshape(self.values.shape), self.to_world, self.order, d), affine]

    def to_itk(self) -> sitk.Transform:
        d = self.dimension
        grid = grid_at(self.counts[:d].tolist(), self.to_world)
        vectors = self.values[0, ..., :2] if d == 2 else self.values
        if self.order == TRILINEAR:
            return sitk.DisplacementFieldTransform(image_on(grid, vectors))
        return sitk.BSplineTransform([image_on(grid, vectors[..., axis]) for axis in range(d)], CUBIC)

    @cached_property
    def _itk(self) -> sitk.Transform:
        return self.to_itk()


Stage = np.ndarray | Lattice  # A 4x4 matrix, or a deformation.


def inverse_matrix(matrix: np.ndarray) -> np.ndarray:
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:3, :3]) < 3:
        raise InputError("The transform flattens space, so it cannot be inverted. Compute it again.")
    return np.linalg.inv(matrix)


def is_lattice(transform: sitk.Transform) -> bool:
    is_cubic = isinstance(transform, sitk.BSplineTransform) and transform.GetOrder() == CUBIC
    return is_cubic or isinstance(transform, sitk.DisplacementFieldTransform)


def parts_of(transform: sitk.Transform) -> list[sitk.Transform]:
    """The simple transforms inside, in the order in which they act on a point."""
    transform = transform.Downcast()
    if not isinstance(transform, sitk.CompositeTransform):
        return [transform]
    last_first = reversed(range(transform.GetNumberOfTransforms()))
    return [part for index in last_first for part in parts_of(transform.GetNthTransform(index))]


def _merged(stages: Iterable[Stage]) -> list[Stage]:
    merged: list[Stage] = []
    for stage in stages:
        if merged and isinstance(stage, np.ndarray) and isinstance(merged[-1], np.ndarray):
            merged[-1] = stage @ merged[-1]
        else:
            merged.append(stage)
    return merged


def stages_of(transform: sitk.Transform) -> list[Stage]:
    """In the order in which they act on a point. Neighbouring linear parts become one matrix."""
    return _merged(to_matrix(part) if part.IsLinear() else Lattice.of(part) for part in parts_of(transform))


def in_turn(transforms: Sequence[sitk.Transform]) -> sitk.Transform:
    """One transform that sends a point through these, from first to last."""
    if len({transform.GetDimension() for transform in transforms}) > 1:
        raise InputError("A 2D and a 3D transform cannot be chained. Give transforms of one kind.")
    parts = [part for transform in transforms for part in parts_of(transform)]
    return transforms[0] if len(transforms) == 1 or not parts else sitk.CompositeTransform(parts[::-1])


def assembled(stages: Iterable[Stage], dimension: int) -> sitk.Transform:
    """The ITK transform of stages that act in this order."""
    merged = _merged(stages) or [np.eye(4)]
    return in_turn([one.to_itk() if isinstance(one, Lattice) else to_transform(one, dimension) for one in merged])


def move_in_place(stages: Sequence[Stage], points: np.ndarray) -> None:
    """Send contiguous float64 points (n, 3) through the stages, by the kernels. Distant patches are passed over."""
    from regsure.transforms.chains.kernels import bounding_box, displace, move_linearly

    box, moved = None, _ROUNDING_MM
    for number, stage in enumerate(stages):
        if not isinstance(stage, Lattice):
            move_linearly(points, np.ascontiguousarray(stage, np.float64))
            box = None
            continue
        if box is None and number:
            box, moved = bounding_box(points), _ROUNDING_MM
        if box is None or stage.is_near(box[0], box[1], moved):
            moved += displace(points, stage.values, stage.to_index, stage.domain, stage.order == CUBIC, False)


def through(stages: Sequence[Stage], points: np.ndarray) -> np.ndarray:
    """Where the stages send (n, 3) points."""
    if not has_kernels() or not any(isinstance(stage, Lattice) for stage in stages):
        for stage in stages:
            points = stage.map(points) if isinstance(stage, Lattice) else apply_matrix(stage, points)
        return points
    moved = np.array(points, np.float64, order="C")
    for first in range(0, len(moved), POINTS_AT_ONCE):
        move_in_place(stages, moved[first : first + POINTS_AT_ONCE])
    return moved
