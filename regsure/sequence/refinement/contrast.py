"""Where a frame has changed its brightness in a way that no motion explains, as a lesion does that enhances.

Motion carries brightness along, so a moved frame has no values that the reference lacks nearby. Correlation does not
ask for that, and would shrink the lesion to match. So these places are hidden from the B-spline's fit.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from regsure.imaging.volume import Volume
from regsure.sequence.frames.warp import IDENTITY, VOXEL_EDGE, warped
from regsure.transforms.transform import LinearTransform

_REACH = 0.04  # Of the longest side: about as far as tissue moves by bending.
_NEW_BRIGHTNESS = 0.1  # Of the range of values. By so much a value must lie outside those around it,
_USUAL_CHANGES = 6  # and by so many times the frame's median change.
_RANGE_QUANTILES = (0.02, 0.98)
_SAMPLE_STEP = 3  # Voxels, for quantiles.
_RIM = 2  # Voxels around such a place, over which its edge spreads.
_MOST_CHANGED = 0.5  # Of the field. Beyond it, the frame has another contrast altogether.


class BrightnessRange:
    """The values that a reference has around each of its voxels, at one level of its pyramid."""

    def __init__(self, pyramid: Sequence[Volume], level: int) -> None:
        self._level = level
        self._volume = volume = pyramid[level]
        reach = _REACH * np.max(volume.size * volume.spacing) / volume.spacing[::-1]
        self._window = np.minimum(2 * np.rint(reach).astype(int) + 1, volume.voxels.shape).tolist()
        self._bounds = self._local_bounds(volume.voxels)
        known = volume.voxels[~np.isnan(volume.voxels)]
        self._margin = _NEW_BRIGHTNESS * np.ptp(np.quantile(known, _RANGE_QUANTILES)) if known.size else np.inf

    def _local_bounds(self, voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        missing = np.isnan(voxels)
        return (
            ndimage.minimum_filter(np.where(missing, -np.inf, voxels), self._window),
            ndimage.maximum_filter(np.where(missing, np.inf, voxels), self._window),
        )

    def without_changes(self, pyramid: Sequence[Volume], matrix: np.ndarray) -> Sequence[Volume]:
        """A frame's pyramid, with NaN where it has changed. `matrix` leads from the reference's points to its own."""
        reference, frame = self._volume, pyramid[self._level]
        fixed = reference.voxels
        moving = warped(LinearTransform(matrix), frame.voxels, frame.to_world, fixed.shape, reference.to_world)
        seen = ~np.isnan(fixed + moving)
        if not seen.any():
            return pyramid
        # The light may change over the whole frame.
        own, wanted = (np.quantile(image[seen][::_SAMPLE_STEP], (0.1, 0.5, 0.9)) for image in (moving, fixed))
        moving = (moving - own[1]) * np.float32(np.ptp(wanted) / max(np.ptp(own), 1e-30)) + wanted[1]
        # Where brightness comes and goes all over the picture, as in speckle, it takes more to stand out.
        changes = np.abs(moving - fixed)[seen]
        margin = max(self._margin, _USUAL_CHANGES * np.median(changes[::_SAMPLE_STEP]))
        if changes.max() <= margin:
            return pyramid
        changed = _outside(moving, self._bounds, margin) | _outside(fixed, self._local_bounds(moving), margin)
        if not changed.any():
            return pyramid
        changed = ndimage.maximum_filter(changed, np.minimum(2 * _RIM + 1, self._window).tolist())
        if changed.mean() > _MOST_CHANGED:
            return pyramid
        to_frame = matrix @ reference.to_world

        def hidden(volume: Volume) -> Volume:
            shape = volume.voxels.shape
            flags = warped(IDENTITY, changed.astype(np.float32), to_frame, shape, volume.to_world, 0, VOXEL_EDGE)
            return volume.with_voxels(np.where(flags > 0.5, np.float32(np.nan), volume.voxels))

        return [hidden(volume) for volume in pyramid]


def _outside(voxels: np.ndarray, bounds: tuple[np.ndarray, np.ndarray], margin: float) -> np.ndarray:
    return (voxels < bounds[0] - margin) | (voxels > bounds[1] + margin)
