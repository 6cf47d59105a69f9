"""Telling an image's content from its padding, its missing values and the surround of an ultrasound fan."""

from math import prod

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from regsure.compiled import compiled
from regsure.errors import InputError
from regsure.imaging.pyramid import shrink, smooth
from regsure.imaging.volume import Volume

_BELOW_AIR_HU = -1100  # Scanners pad their field of view with values below this.
_AIR_UP_TO_HU = -990
_CT_TISSUE_ABOVE_HU = -300.0
_FEWEST_VALUES = 16  # With fewer, an image is a mask or a label map.
# Parts of an image's voxels.
_MOST_SPREAD_BELOW_AIR = 0.02  # Padding has one value. An image with many others below air is no CT.
_MOST_ZEROS_IN_CT = 0.03  # Noise keeps even water from being exactly 0 this often.
_LEAST_PADDING = 0.002
_MOST_PADDING = 0.97
_TISSUE_BRIGHTNESS = 0.3  # Of the mean above the lowest value. Anything darker is background.
_RIPPLE = 0.001  # Of the bright values.
_MOST_RINGING, _LEAST_SURROUND = 0.06, 0.1  # Parts of the sum of the positive values, and of the image.
_FEWEST_MASKED_VOXELS = 64
_PATCH_VOXELS, _SEARCHED_VOXELS = 4, 600_000  # A mask must hold a patch at the level on which images are searched.
_THICK_ENOUGH = 0.6  # What remains of a slab that holds one, under a blur of half the patch.
_GOLDEN_RATIO = 0.6180339887498949


@compiled
def _mark_border_runs(voxels: np.ndarray, bounds: np.ndarray, padding: np.ndarray) -> None:
    """Along the middle axis, mark each run of values within [low, high] that reaches an end, and the rim behind it.

    A run that fades into voxels darker than `bright` is the air around a body. It shows the outline, so it stays.
    """
    outer, length, inner = voxels.shape
    low, high, bright = bounds[0], bounds[1], bounds[2]
    counts = np.empty(inner, np.int32)  # The length of the run at each inner index.
    for line in range(outer):
        for first, step in ((0, 1), (length - 1, -1)):
            longest = 0
            if inner == 1:
                while longest < length and low <= voxels[line, first + step * longest, 0] <= high:
                    longest += 1
                counts[0] = longest
            else:
                counts[:] = 0
                for position in range(length):
                    values = voxels[line, first + step * position]
                    going = 0
                    for k in range(inner):
                        continues = (counts[k] == position) & (low <= values[k]) & (values[k] <= high)
                        counts[k] += continues
                        going += continues
                    if going == 0:
                        break
            longest = 0
            for k in range(inner):
                behind = voxels[line, first + step * min(counts[k], length - 1), k]
                stays = counts[k] < 2 or behind < bright
                counts[k] = 0 if stays else min(counts[k] + 1, length)
                longest = max(longest, counts[k])
            for position in range(longest):
                marks = padding[line, first + step * position]
                for k in range(inner):
                    marks[k] |= position < counts[k]


def sample_values(voxels: np.ndarray, count: int = 20_000) -> np.ndarray:
    """About `count` of the finite values, spread over the array."""
    flat = voxels.reshape(-1)
    if len(flat) > count:
        # Golden-ratio steps never fall in time with the rows.
        flat = flat[(np.arange(count) * _GOLDEN_RATIO % 1 * len(flat)).astype(np.intp)]
    return flat[np.isfinite(flat)]


def without_ringing(volume: Volume) -> Volume:
    """With a surround of 0 again, where a spline or sinc interpolation has left ripples around it. In place."""
    values = sample_values(volume.voxels)
    high = np.percentile(values, 99.5) if len(values) else 0
    if high <= 0 or values.min() >= 0:
        return volume
    # A difference of two images or a CT has about as much below 0 as above.
    rings = -values[values < 0].sum() < _MOST_RINGING * values[values > 0].sum()
    if rings and np.mean(np.abs(values) < _RIPPLE * high) > _LEAST_SURROUND:
        np.putmask(volume.voxels, volume.voxels < _RIPPLE * high, np.float32(0))
    return volume


def _padding(values: np.ndarray, fan: bool, keep_surround: bool) -> tuple[float, float, float] | None:
    """The range of values that pad this image, if any can, and how bright the tissue is where they cut into it."""
    if len(np.unique(values)) < _FEWEST_VALUES:
        return None  # A mask or a label map: its outline is all that it has.
    lowest = float(values.min())
    if lowest < _BELOW_AIR_HU and np.mean((values > lowest) & (values < _BELOW_AIR_HU)) < _MOST_SPREAD_BELOW_AIR:
        return -np.inf, _BELOW_AIR_HU, -np.inf
    is_ct = _BELOW_AIR_HU <= lowest <= _AIR_UP_TO_HU
    if is_ct and np.mean(values == 0) > _MOST_ZEROS_IN_CT:
        return 0.0, 0.0, -np.inf  # As a careless resampling leaves it.
    if np.mean(values == lowest) < _LEAST_PADDING or (keep_surround and not fan):
        return None
    bright = (
        _CT_TISSUE_ABOVE_HU if is_ct else lowest + _TISSUE_BRIGHTNESS * float(np.mean(values[values > lowest] - lowest))
    )
    return lowest, lowest, -np.inf if fan else bright


def blank_padding(volume: Volume, *, fan: bool = False, keep_surround: bool = False) -> Volume:
    """Write NaN over infinite values and over padding, in place: one value that cuts into the body from the border.

    With `fan`, as for ultrasound, all of the surround goes, however dark the content beside it is. Otherwise
    `keep_surround` keeps a surround of the lowest value, so that the outline of a stripped brain counts.
    """
    voxels = volume.voxels
    for plane in voxels:
        plane[np.isinf(plane)] = np.nan
    if bounds := _padding(sample_values(voxels), fan, keep_surround):
        padding = np.zeros(voxels.shape, np.bool_)
        for axis in np.flatnonzero(np.array(voxels.shape) > 2):
            shape = prod(voxels.shape[:axis]), voxels.shape[axis], -1
            _mark_border_runs(voxels.reshape(shape), np.array(bounds, np.float32), padding.reshape(shape))
        # Sparse spots on an empty ground would be left with nothing around them.
        if np.count_nonzero(padding) < _MOST_PADDING * padding.size:
            np.putmask(voxels, padding, np.float32(np.nan))
    return volume.with_voxels(voxels)


def _widened(mask: Volume) -> np.ndarray:
    """The mask, grown by half a patch if it is nowhere as thick as one: a drawing on one slice, or an outline."""
    patch_mm = _PATCH_VOXELS * max(mask.voxel_side, mask.spacing_for(_SEARCHED_VOXELS))
    if smooth(shrink(mask, patch_mm / _PATCH_VOXELS), patch_mm / 2).voxels.max() >= _THICK_ENOUGH:
        return mask.voxels > 0
    return ndimage.maximum_filter(mask.voxels > 0, 1 + 2 * np.rint(patch_mm / 2 / mask.spacing[::-1]).astype(int))


def keep_inside(volume: Volume, mask: sitk.Image, name: str) -> Volume:
    """The volume without what lies outside the mask's non-zero voxels. The mask may have any grid."""
    inside = Volume.from_image(mask)
    inside = inside.with_voxels(np.nan_to_num(inside.voxels) != 0).resampled(volume.voxels.shape, volume.to_world)
    drawn = inside.voxels >= 0.5
    if np.count_nonzero(drawn & volume.mask) < _FEWEST_MASKED_VOXELS:
        raise InputError(f"The {name} mask covers next to nothing of the {name} image. Draw it on that image.")
    return volume.with_voxels(np.where(_widened(volume.with_voxels(drawn)), volume.voxels, np.nan))
