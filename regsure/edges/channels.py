"""What the trees look at: intensity, gradient, ridges and local contrast at several scales, as bytes side by side."""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy import float32, uint64

from regsure.compiled import compiled, inlined
from regsure.edges.forest import IMAGE_CHANNELS, channel_count
from regsure.edges.working_grid import blur, spanned_axes
from regsure.errors import InputError
from regsure.imaging.pyramid import filter_array
from regsure.threads import split_rows

# The image's channels. The first is constant, so that its difference from another is that other's plain value.
_CONSTANT = 0
_FINE, _MIDDLE, _COARSE = 1, 2, 3
_FINE_GRADIENT, _MIDDLE_GRADIENT = 4, 5
_FINE_CONTRAST, _MIDDLE_CONTRAST = 6, 7  # Differences of Gaussians.
_FINE_RIDGE, _MIDDLE_RIDGE = 8, 9
INTENSITY_CHANNELS = (_FINE, _MIDDLE, _COARSE)

# The numbers below are part of the model format: with others, stored forests would see other features.
# Gaussian sigmas in voxels, some by the forest's dimension. Each scale is blurred from the one before it.
_FINE_SIGMA = 0.7
_MIDDLE_SIGMA = 1.5
_COARSE_SIGMA = {2: 3.5, 3: 2.5}
_SPREAD_SIGMA = {2: 3.0, 3: 2.0}  # Over which the local spread of the intensities is averaged.
_CONTEXT_SIGMA = 3.0
# Gains spread a channel's usual values over a byte. Floors keep the noise of flat regions from being amplified.
_CONTRAST_GAIN, _SPREAD_FLOOR = float32(40), float32(0.012)
_GRADIENT_GAIN = float32(360)
_FINE_SLOPE_WEIGHT, _FINE_RIDGE_FLOOR = float32(0.5), float32(0.01)
_MIDDLE_SLOPE_WEIGHT, _MIDDLE_RIDGE_FLOOR = float32(0.3), float32(0.004)
_RADIAL_SLOPE_GAINS = {_FINE: 3, _MIDDLE: 8}
_CENTRE_SHRINK = 4  # The organ's centre is sought on a grid so many times coarser.
_CENTRE_SHARPNESS = 4  # A power of the weights, so that the strongest peak outweighs look-alikes.
_NEUTRAL = 128  # The byte that stands for zero in a signed channel.
_MOST_BYTES = 2**32  # So that a step from a voxel to its probe fits in 32 bits.


@dataclass(frozen=True, eq=False)
class Channels:
    """uint8 `values` (z, y, x, channel), with a `margin` (z, y, x) all round so that no probe leaves them."""

    values: np.ndarray
    margin: np.ndarray

    @property
    def inner(self) -> np.ndarray:
        return self.values[tuple(slice(m, n - m) for m, n in zip(self.margin, self.values.shape, strict=False))]

    def offsets(self, probes: np.ndarray) -> np.ndarray:
        """Steps (..., 4) along (z, y, x, channel) as steps through the flat values."""
        return probes @ np.array(self.values.strides)


@inlined
def _byte(value: float32) -> int:
    return int(min(max(value, float32(0)), float32(255)))


@inlined
def _zero_if_nan(value: float32) -> float32:
    return value if value == value else float32(0)


@compiled
def _local_shape(image: np.ndarray, z: int, y: int, through: int, out: np.ndarray) -> None:
    """Fill `out` (2, x) with the gradient's length and the curvature along one row of a (z, y, x) image.

    Both come from central differences in voxels, across slices only if `through` is 1. The curvature is the
    Frobenius norm of the Hessian, positive on a ridge and negative in a valley.
    """
    back, front = max(z - through, 0), min(z + through, image.shape[0] - 1)
    up, down = max(y - 1, 0), min(y + 1, image.shape[1] - 1)
    row, above, below, behind, before = image[z, y], image[z, up], image[z, down], image[back, y], image[front, y]
    corner_a, corner_b, corner_c, corner_d = image[back, up], image[back, down], image[front, up], image[front, down]
    zero, quarter = float32(0), float32(0.25)
    count = uint64(len(row))
    for column in range(max(len(row) - 2, 0)):
        left = uint64(column)
        x, right = left + uint64(1), left + uint64(2)
        gx, gy, gz = row[right] - row[left], below[x] - above[x], before[x] - behind[x]
        twice = row[x] + row[x]
        xx, yy, zz = twice - row[left] - row[right], twice - above[x] - below[x], twice - behind[x] - before[x]
        xy = quarter * (below[right] - below[left] - above[right] + above[left])
        xz = quarter * (before[right] - before[left] - behind[right] + behind[left])
        yz = quarter * (corner_d[x] - corner_c[x] - corner_b[x] + corner_a[x])
        curvature = np.sqrt(xx * xx + yy * yy + zz * zz + float32(2) * (xy * xy + xz * xz + yz * yz))
        out[0, x] = _zero_if_nan(np.sqrt(gx * gx + gy * gy + gz * gz))
        out[1, x] = _zero_if_nan(curvature if xx + yy + zz > zero else -curvature)
    for kind in range(2):
        out[kind, 0] = out[kind, count - uint64(1)] = zero


@compiled
def _fill_image_channels(
    start: int, stop: int, scales: tuple[np.ndarray, ...], through: int, margin: np.ndarray, out: np.ndarray
) -> None:
    """Write the rows `start` to `stop`, counted through all slices, into `out` (z, y, x, channel) within its margin."""
    fine, middle, coarse, spread = scales
    fine_shape = np.empty((2, fine.shape[2]), float32)
    middle_shape = np.empty((2, fine.shape[2]), float32)
    neutral = float32(_NEUTRAL)
    for row in range(start, stop):
        z, y = divmod(row, fine.shape[1])
        _local_shape(fine, z, y, through, fine_shape)
        _local_shape(middle, z, y, through, middle_shape)
        line = out[z + margin[0], y + margin[1], margin[2] :]
        for x in range(fine.shape[2]):
            fine_value, middle_value, coarse_value = fine[z, y, x], middle[z, y, x], coarse[z, y, x]
            gain = _CONTRAST_GAIN / (spread[z, y, x] + _SPREAD_FLOOR)
            if np.isnan(fine_value + middle_value + coarse_value + gain):
                continue
            line[x, _FINE] = _byte(255 * fine_value)
            line[x, _MIDDLE] = _byte(255 * middle_value)
            line[x, _COARSE] = _byte(255 * coarse_value)
            line[x, _FINE_GRADIENT] = _byte(gain * fine_shape[0, x])
            line[x, _MIDDLE_GRADIENT] = _byte(_GRADIENT_GAIN * np.sqrt(middle_shape[0, x]))
            line[x, _FINE_CONTRAST] = _byte(neutral + gain * (fine_value - middle_value))
            line[x, _MIDDLE_CONTRAST] = _byte(neutral + gain * (middle_value - coarse_value))
            # Curvature against slope tells the crest of a ridge from the shoulder of a step.
            slope, curvature = fine_shape[0, x], fine_shape[1, x]
            ridge = curvature / (abs(curvature) + _FINE_SLOPE_WEIGHT * slope + _FINE_RIDGE_FLOOR)
            line[x, _FINE_RIDGE] = _byte(neutral + neutral * ridge)
            slope, curvature = middle_shape[0, x], middle_shape[1, x]
            ridge = curvature / (abs(curvature) + _MIDDLE_SLOPE_WEIGHT * slope + _MIDDLE_RIDGE_FLOOR)
            line[x, _MIDDLE_RIDGE] = _byte(neutral + neutral * ridge)


def _even_tissue(coarse: np.ndarray, count: int) -> np.ndarray:
    """The `count` channels of a voxel amid even tissue of the image's mean intensity."""
    some = coarse[::2, ::4, ::4]
    mean = 255 * np.nansum(some) / max(1, np.count_nonzero(~np.isnan(some)))
    values = np.zeros(count, np.uint8)
    values[list(INTENSITY_CHANNELS)] = int(mean)
    values[[_CONSTANT, _FINE_CONTRAST, _MIDDLE_CONTRAST, _FINE_RIDGE, _MIDDLE_RIDGE]] = _NEUTRAL
    return values


def image_channels(voxels: np.ndarray, dimension: int, margin: np.ndarray, maps: int) -> Channels:
    """The channels of intensities (z, y, x) from 0 to 1, with room for `maps` predicted ones.

    NaN and the margin look like even tissue.
    """
    shape = (*(voxels.shape + 2 * margin).tolist(), channel_count(maps))
    if prod(shape) >= _MOST_BYTES:
        raise InputError("The image is too large for this forest. Crop it around the part that matters.")
    fine = blur(voxels, _FINE_SIGMA, dimension)
    middle = blur(fine, _MIDDLE_SIGMA, dimension)
    coarse = blur(middle, _COARSE_SIGMA[dimension], dimension)
    spread = blur(np.abs(fine - coarse), _SPREAD_SIGMA[dimension], dimension)
    values = np.empty(shape, np.uint8)
    # Copying whole rows is much faster than broadcasting one voxel.
    values[0, 0] = _even_tissue(coarse, channel_count(maps))
    values.reshape(-1, values[0, 0].size)[1:] = values[0, 0].flatten()
    rows = len(voxels) * voxels.shape[1]
    through = 1 if dimension == 3 else 0
    split_rows(_fill_image_channels, rows, (fine, middle, coarse, spread), through, margin, values, grain=512)
    return Channels(values, margin)


def set_context(channels: Channels, maps: np.ndarray, dimension: int) -> None:
    """Write predicted maps (z, y, x, map) into `channels`, sharp and blurred: auto-context (Tu and Bai, 2010)."""
    count = maps.shape[3]
    for scale, blurred in enumerate((maps, blur(maps, _CONTEXT_SIGMA, dimension))):
        first = IMAGE_CHANNELS + scale * count
        channels.inner[..., first : first + count] = blurred * 255
    if count > 1:
        _point_to_organ(maps[..., 1], channels.inner, IMAGE_CHANNELS + 2 * count, dimension)


def _organ_centre(probability: np.ndarray, dimension: int) -> list[np.ndarray]:
    """Where (z, y, x) the organ most likely is. In 2D each slice has its own answer, which its neighbours inform."""
    shape = np.array(probability.shape)
    spanned = spanned_axes(dimension)
    coarse_shape = np.where(spanned, np.maximum(shape // _CENTRE_SHRINK, 1), shape)
    sigmas = np.where(spanned, _CENTRE_SHRINK / 2, _MIDDLE_SIGMA)
    weights = filter_array(probability**2, sigmas[::-1], coarse_shape[::-1])
    weights = blur(weights, _CONTEXT_SIGMA, dimension).astype(float)
    axes = tuple(np.flatnonzero(spanned))
    weights = (weights / (weights.max(axes, keepdims=True) + 1e-12)) ** _CENTRE_SHARPNESS + 1e-12
    centre = []
    for indices, ratio in zip(np.indices(weights.shape, sparse=True), shape / coarse_shape, strict=True):
        mean = np.sum(weights * indices, axes, keepdims=True) / weights.sum(axes, keepdims=True)
        centre.append(((mean + 0.5) * ratio - 0.5).astype(np.float32))
    return centre


def _point_to_organ(probability: np.ndarray, values: np.ndarray, first: int, dimension: int) -> None:
    """Write each voxel's offset and distance from the organ's centre, and the image's slope away from it.

    No patch can tell the organ from a look-alike far away, but the whole image can.
    """
    places = np.ix_(*(np.arange(count, dtype=np.float32) for count in probability.shape))
    offsets = [place - centre for place, centre in zip(places, _organ_centre(probability, dimension), strict=True)]
    distance = np.sqrt(sum(offset**2 for offset in offsets) + np.float32(1))
    for axis, offset in enumerate(offsets):
        values[..., first + axis] = np.clip(_NEUTRAL + offset, 0, 255)
    values[..., first + 3] = np.minimum(2 * distance, 255)
    for index, (channel, gain) in enumerate(_RADIAL_SLOPE_GAINS.items()):
        image = values[..., channel].astype(np.float32)
        slope = sum(np.gradient(image, axis=axis) * offsets[axis] for axis in range(3 - dimension, 3))
        values[..., first + 4 + index] = np.clip(_NEUTRAL + gain * slope / distance, 0, 255)


@inlined
def feature_value(flat: np.ndarray, first: int, second: int) -> int:
    """The difference of two channel values, as a byte."""
    difference = int(np.int64(flat[uint64(first)]) - np.int64(flat[uint64(second)]))
    return min(max(difference + _NEUTRAL, 0), 255)


@compiled
def gather_features(
    start: int, stop: int, flat: np.ndarray, centres: np.ndarray, offsets: np.ndarray, out: np.ndarray, column: int
) -> None:
    """Write features `start` to `stop` at the centres into the columns of `out` from `column` on."""
    for feature in range(start, stop):
        first, second = offsets[feature, 0], offsets[feature, 1]
        for i in range(len(centres)):
            out[feature, column + i] = feature_value(flat, centres[i] + first, centres[i] + second)
