"""A dense fit between two frames, which tells whether what still sets them apart is motion, and how large.

The fit ignores brightness, so brightness is evidence of its own. Motion carries it along, while a lesion that
enhances stays brighter however it is shrunk.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from regsure.engine.deformable.direction import Direction
from regsure.engine.deformable.recipe import Recipe
from regsure.engine.dense.levels import fit_field_levels
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid, filter_array
from regsure.imaging.volume import Volume
from regsure.sequence.frames.warp import warped
from regsure.transforms.bspline import BSpline
from regsure.transforms.deformation import LatticeTransform

SOFT = Recipe("contraction", "lncc", "field", "momentum", block_search=False, stiffness=2)
_CHANGE_BLUR = np.array([1.5, 1.5, 0])  # Voxels along x, y and z, against the noise.
_LARGE_CHANGE = 0.4  # Of the largest.
_FAR_QUANTILE = 0.9  # Of the displacements there. A few voxels may be astray.


@dataclass(frozen=True)
class TrialFit:
    field: LatticeTransform
    explained: float  # The part of the large changes in brightness that it removes.
    size: float  # What part of their size those places usually keep.
    distance: float  # How far the parts that changed most are displaced,
    place: np.ndarray  # and a point of the fixed image that goes so far.

    @classmethod
    def between(cls, fixed: Volume, moving: Volume, check: Callable[[], None]) -> "TrialFit":
        """Of two aligned frames on one grid."""
        field = dense_field(Pyramid(fixed), moving, np.eye(4), SOFT, check)
        moved = warped(field, moving.voxels, moving.to_world, fixed.voxels.shape, fixed.to_world)
        before, after = changes(fixed.voxels, moving.voxels), changes(fixed.voxels, moved)
        large = before >= _LARGE_CHANGE**2 * before.max()
        points = apply_matrix(fixed.to_world, np.argwhere(large)[:, ::-1])
        distances = np.linalg.norm(field.map(points) - points, axis=1)
        far = np.argsort(distances)[int(_FAR_QUANTILE * len(distances))]
        explained = 1 - after[large].sum() / before[large].sum() if before.any() else 0.0
        size = np.median(field.volume_changes_on(large.shape, fixed.to_world)[large])
        return cls(field, float(explained), float(size), float(distances[far]), points[far])


def dense_field(
    fixed: Pyramid, moving: Volume, matrix: np.ndarray, recipe: Recipe, check: Callable[[], None]
) -> LatticeTransform:
    """From the fixed image's points to the moving one's, by the engine's dense model, starting from `matrix`."""
    image = fixed.base
    direction = Direction(
        fixed,
        Pyramid(moving),
        matrix,
        image.content_extent,
        backward=False,
        moving_is_ultrasound=False,
        same_contrast=True,
        guidance=lambda *_: [],
        seed=0,
        check=check,
    )
    start = BSpline.covering(image.voxels.shape, image.to_world, float(np.max(image.size * image.spacing)), matrix)
    return fit_field_levels(direction, recipe, fit_field_levels(direction, recipe, start, fine=False), fine=True)


def changes(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """The squared differences of two images, beyond a gain and an offset; 0 where they are not known."""
    seen = ~np.isnan(fixed + moving)
    if seen.any():
        gain = fixed[seen].std() / max(moving[seen].std(), 1e-30)
        moving = (moving - moving[seen].mean()) * gain + fixed[seen].mean()
    return np.nan_to_num(filter_array(moving - fixed, _CHANGE_BLUR)) ** 2
