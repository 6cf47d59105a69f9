"""A few frames as they lie on one another."""

from collections.abc import Sequence

import numpy as np

from regsure.imaging.geometry import apply_matrix, translations
from regsure.imaging.volume import Volume
from regsure.sequence.frames.view import View
from regsure.sequence.frames.warp import VOXEL_EDGE, warped
from regsure.transforms.transform import Transform

_CLEAR = 0.85  # The correlation of neighbouring voxels.


def window_over(view: View, matrix: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The placement, among the anchor's points, of a binned frame that has drifted to the pose `matrix`."""
    drift = apply_matrix(np.linalg.inv(matrix), view.centre) - view.centre
    return translations(drift) @ view.placement(factors)


def aligned_frames(
    view: View, poses: Sequence[Transform], frames: Sequence[int], factors: np.ndarray, over: int
) -> list[Volume]:
    """The frames, binned by `factors`, in the field that the frame `over` shows. `poses` are those of all frames."""
    to_world, window = view.placement(factors), window_over(view, poses[over].linear, factors)
    return [
        Volume(warped(poses[frame], image, to_world, image.shape, window, reach=VOXEL_EDGE), window)
        for frame, image in zip(frames, view.read(np.array(frames), factors), strict=True)
    ]


def is_clear(image: np.ndarray) -> bool:
    """Whether a dense fit follows its tissue. One that follows noise makes frames look more alike than they are."""
    left, right = image[..., :-1], image[..., 1:]
    seen = ~np.isnan(left + right)
    return bool(seen.any() and np.var(left[seen] - right[seen]) < 2 * (1 - _CLEAR) * np.var(left[seen]))
