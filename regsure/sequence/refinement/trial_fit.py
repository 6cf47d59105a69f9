"""A dense fit between two frames, which tells whether what still sets them apart is motion, and how large.

The fit ignores brightness, so brightness is evidence of its own. Motion carries it along, while a lesion that
enhances stays brighter however it is shrunk. A spot that lights up can still be dragged onto another, but the fine
detail beneath it has not moved, and then matches no better.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from regsure.engine.deformable.direction import Direction
from regsure.engine.deformable.recipe import Recipe
from regsure.engine.dense.levels import fit_field_levels
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid, filter_array
from regsure.imaging.volume import Volume
from regsure.sequence.evidence.cells import correlation, fine_detail
from regsure.sequence.frames.warp import warped
from regsure.transforms.bspline import BSpline
from regsure.transforms.deformation import LatticeTransform

SOFT = Recipe("contraction", "lncc", "field", "momentum", block_search=False, stiffness=2)
_CHANGE_BLUR = np.array([1.5, 1.5, 0])  # Voxels along x, y and z, against the noise.
_LARGE_CHANGE = 0.4  # Of the largest.
_FAR_QUANTILE = 0.9  # Of the displacements there. A few voxels may be astray.
_DISPLACED = 1.5  # Voxels. Detail that has moved so far no longer matches in its place.
_DETAIL_GAIN = 1 / 3  # In its correlation. Fitting noise gains less, and under half of what is missing.
_DETAIL_WINDOW, _FAINT_DETAIL = 2.0, 0.01  # Voxels, and a part of the mean power.


@dataclass(frozen=True)
class TrialFit:
    field: LatticeTransform
    changed: np.ndarray  # The points of the fixed image with large changes in brightness,
    explained: float  # and the part of those changes that it removes.
    carries_detail: bool  # Whether the fine detail of what it displaces has gone along.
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
        lengths = np.linalg.norm(field.displacements_on(large.shape, fixed.to_world), axis=0)
        displaced = lengths >= min(_DISPLACED * fixed.spacing[:2].min(), distances[far] / 2)
        own, unmoved, fitted = _levelled_detail(np.stack([fixed.voxels, moving.voxels, moved]))[:, displaced]
        as_it_was = correlation(own, unmoved)
        carries = correlation(own, fitted) - as_it_was > min(_DETAIL_GAIN, (1 - as_it_was) / 2)
        return cls(field, points, float(explained), bool(carries), float(distances[far]), points[far])

    def shows_motion(self, least_explained: float) -> bool:
        return self.explained > least_explained and self.carries_detail


def _levelled_detail(images: np.ndarray) -> np.ndarray:
    """Faint texture counts as much as the rim of a bright spot."""
    detail = np.nan_to_num(fine_detail(images))
    power = ndimage.gaussian_filter(detail**2, _DETAIL_WINDOW, axes=(2, 3))
    return np.asarray(detail / np.sqrt(power + _FAINT_DETAIL * power.mean() + 1e-30))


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
