"""The inverse of any ITK transform. ITK itself inverts only linear ones."""

from functools import partial

import numpy as np
import SimpleITK as sitk

from regsure.imaging.geometry import apply_matrix, translations
from regsure.transforms.chains.field_inverse import field_inverse
from regsure.transforms.chains.sampling import Region, sampled_inverse
from regsure.transforms.chains.solving import solve
from regsure.transforms.chains.stages import CUBIC, Lattice, Stage, assembled, inverse_matrix, stages_of

_POINT_TOLERANCE = 1e-5  # In node spacings.
_POINT_MISS = 1e-2  # In node spacings. A point that ends further from its target has no inverse.
_LARGE_SHIFT = 2  # In node spacings. A lattice that moves its own corners further has an affine transform in it.


def _gentle(lattice: Lattice) -> list[Stage]:
    """The lattice without any affine transform that is folded into it, from which Newton's method would not start."""
    ends = [[0, -1]] * 3
    shifts = np.linalg.norm(lattice.values[np.ix_(*ends)], axis=-1)
    return lattice.factored() if shifts.max() > _LARGE_SHIFT * lattice.spacing.min() else [lattice]


def _inverse_stages(stage: Stage) -> list[Stage]:
    if not isinstance(stage, Lattice):
        return [inverse_matrix(stage)]
    lattice, *affine = _gentle(stage)
    assert isinstance(lattice, Lattice)
    first, last = np.floor(lattice.domain[0]), np.ceil(lattice.domain[1])
    region = Region((last - first).astype(int), lattice.to_world @ translations(first))
    invert = sampled_inverse if lattice.order == CUBIC else field_inverse
    undone = invert(partial(lattice.map, extend=True), region)
    return [*(part for matrix in affine for part in _inverse_stages(matrix)), *undone]


def inverted_stages(stages: list[Stage]) -> list[Stage]:
    return [part for stage in reversed(stages) for part in _inverse_stages(stage)]


def inverted(transform: sitk.Transform) -> sitk.Transform:
    """The transform back. There and back leaves a point within 0.1 mm, unless the transform folds or is very rough."""
    return assembled(inverted_stages(stages_of(transform)), transform.GetDimension())


def _back_through(stage: Stage, points: np.ndarray) -> np.ndarray:
    if not isinstance(stage, Lattice):
        return apply_matrix(inverse_matrix(stage), points)
    lattice, *affine = _gentle(stage)
    assert isinstance(lattice, Lattice)
    targets = _back_through(affine[0], points) if affine else points
    unit = lattice.spacing.min()
    found = solve(partial(lattice.map, extend=True), targets, targets, _POINT_TOLERANCE * unit)
    found[np.linalg.norm(lattice.map(found, extend=True) - targets, axis=1) > _POINT_MISS * unit] = np.nan
    untouched = ~stage.covers(found) & ~stage.covers(points)
    return np.where(untouched[:, None], points, found)


def map_points_back(transform: sitk.Transform, points: np.ndarray) -> np.ndarray:
    """The (n, 3) points that the transform sends to these; NaN where a fold leaves none to be found."""
    for stage in reversed(stages_of(transform)):
        points = _back_through(stage, points)
    return points
