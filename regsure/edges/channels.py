"""What the trees look at: intensity, gradient, ridges and local contrast at several scales, as bytes side by side."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy import float32, uint64

from regsure.compiled import compiled, inlined
from regsure.edges.forest import IMAGE_CHANNELS, channel_count
from regsure.errors import InputError
from regsure.imaging.pyramid import filter_array
from regsure.threads import split_rows

# Channel 0 is constant, so that its difference from another is that other's plain value.
INTENSITY_CHANNELS = (1, 2, 3)
_NEUTRAL = 128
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
def _or_else(value: float32, other: float32) -> float32:
    return value if value == value else other


@compiled
def _local_shape(image: np.ndarray, z: int, y: int, through: int, out: np.ndarray) -> None:
    """For each voxel of a row, the gradient's length and the curvature: positive on a ridge, negative in a valley."""
    back, front = max(z - through, 0), min(z + through, image.shape[0] - 1)
    up, down = max(y - 1, 0), min(y + 1, image.shape[1] - 1)
    row, above, below, behind, before = image[z, y], image[z, up], image[z, down], image[back, y], image[front, y]
    corner_a, corner_b, corner_c, corner_d = image[back, up], image[back, down], image[front, up], image[front, down]
    zero, quarter, count = float32(0), float32(0.25), uint64(len(row))
    for column in range(max(len(row) - 2, 0)):
        left = uint64(column)
        x, right = left + uint64(1), left + uint64(2)
        gx, gy, gz = row[right] - row[left], below[x] - above[x], before[x] - behind[x]
        twice = row[x] + row[x]
        xx, yy, zz = twice - row[left] - row[right], twice - above[x] - below[x], twice - behind[x] - before[x]
        xy = quarter * (below[right] - below[left] - above[right] + above[left])
        xz = quarter * (before[right] - before[left] - behind[right] + behind[left])
        yz = quarter * (corner_d[x] - corner_c[x] - corner_b[x] + corner_a[x])
        bend = np.sqrt(xx * xx + yy * yy + zz * zz + float32(2) * (xy * xy + xz * xz + yz * yz))
        out[0, x] = _or_else(np.sqrt(gx * gx + gy * gy + gz * gz), zero)
        out[1, x] = _or_else(bend if xx + yy + zz > zero else -bend, zero)
    for kind in range(2):
        out[kind, 0] = out[kind, count - uint64(1)] = zero


@compiled
def _fill_image_channels(
    start: int, stop: int, scales: tuple[np.ndarray, ...], through: int, margin: np.ndarray, out: np.ndarray
) -> None:
    fine, middle, coarse, spread = scales
    near, wide = np.empty((2, fine.shape[2]), float32), np.empty((2, fine.shape[2]), float32)
    neutral = float32(_NEUTRAL)
    for row in range(start, stop):
        z, y = divmod(row, fine.shape[1])
        _local_shape(fine, z, y, through, near)
        _local_shape(middle, z, y, through, wide)
        line = out[z + margin[0], y + margin[1], margin[2] :]
        for x in range(fine.shape[2]):
            a, b, c = fine[z, y, x], middle[z, y, x], coarse[z, y, x]
            gain = float32(40) / (spread[z, y, x] + float32(0.012))
            if a + b + c + gain == a + b + c + gain:
                line[x, 1], line[x, 2], line[x, 3] = _byte(255 * a), _byte(255 * b), _byte(255 * c)
                line[x, 4], line[x, 5] = _byte(gain * near[0, x]), _byte(float32(360) * np.sqrt(wide[0, x]))
                line[x, 6], line[x, 7] = _byte(neutral + gain * (a - b)), _byte(neutral + gain * (b - c))
                # Curvature against slope tells the crest of a ridge from the shoulder of a step.
                crest = near[1, x] / (abs(near[1, x]) + float32(0.5) * near[0, x] + float32(0.01))
                wide_crest = wide[1, x] / (abs(wide[1, x]) + float32(0.3) * wide[0, x] + float32(0.004))
                line[x, 8], line[x, 9] = _byte(neutral + neutral * crest), _byte(neutral + neutral * wide_crest)


def _blur(array: np.ndarray, sigma: float, dimension: int) -> np.ndarray:
    return filter_array(array, np.array([sigma, sigma, sigma * (dimension == 3)]))


def image_channels(voxels: np.ndarray, dimension: int, margin: np.ndarray, maps: int) -> Channels:
    """The channels of intensities from 0 to 1, with room for `maps` predicted ones. NaN looks like even tissue."""
    shape = (*(voxels.shape + 2 * margin).tolist(), channel_count(maps))
    if prod(shape) >= _MOST_BYTES:
        raise InputError("The image is too large for this forest. Crop it around the part that matters.")
    fine = _blur(voxels, 0.7, dimension)
    middle = _blur(fine, 1.5, dimension)
    coarse = _blur(middle, 3.5 if dimension == 2 else 2.5, dimension)
    spread = _blur(np.abs(fine - coarse), 3.0 if dimension == 2 else 2.0, dimension)
    glimpse = coarse[::2, ::4, ::4]
    mean = 255 * np.nansum(glimpse) / max(1, np.count_nonzero(~np.isnan(glimpse)))
    values = np.empty(shape, np.uint8)
    values[0, 0] = [_NEUTRAL, *[int(mean)] * 3, 0, 0, *[_NEUTRAL] * 4, *[0] * (channel_count(maps) - IMAGE_CHANNELS)]
    values.reshape(-1, values[0, 0].size)[1:] = values[0, 0].flatten()
    rows = len(voxels) * voxels.shape[1]
    split_rows(_fill_image_channels, rows, (fine, middle, coarse, spread), dimension - 2, margin, values, grain=512)
    return Channels(values, margin)


def set_context(channels: Channels, maps: np.ndarray, dimension: int) -> None:
    """Show the next stage these predicted maps (z, y, x, map), sharp and blurred."""
    for scale, blurred in enumerate((maps, _blur(maps, 3.0, dimension))):
        first = IMAGE_CHANNELS + scale * maps.shape[3]
        channels.inner[..., first : first + maps.shape[3]] = blurred * 255
    if maps.shape[3] > 1:
        _point_to_organ(maps[..., 1], channels.inner, IMAGE_CHANNELS + 2 * maps.shape[3], dimension)


def _organ_centre(probability: np.ndarray, dimension: int) -> list[np.ndarray]:
    """Where (z, y, x) the organ most likely is. In 2D each slice has its own answer, which its neighbours inform."""
    shape, spanned = np.array(probability.shape), np.arange(3) >= 3 - dimension
    coarse = np.where(spanned, np.maximum(shape // 4, 1), shape)
    weights = filter_array(probability**2, np.where(spanned, 2.0, 1.5)[::-1], coarse[::-1])
    over: dict[str, Any] = {"axis": tuple(np.flatnonzero(spanned)), "keepdims": True}
    weights = _blur(weights, 3.0, dimension).astype(float)
    weights = (weights / (weights.max(**over) + 1e-12)) ** 4 + 1e-12
    means = [
        np.sum(weights * places, **over) / weights.sum(**over) for places in np.indices(weights.shape, sparse=True)
    ]
    return [((mean + 0.5) * ratio - 0.5).astype(np.float32) for mean, ratio in zip(means, shape / coarse, strict=True)]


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
    for index, (channel, gain) in enumerate(((1, 3), (2, 8))):
        image = values[..., channel].astype(np.float32)
        slope = sum(np.gradient(image, axis=axis) * offsets[axis] for axis in range(3 - dimension, 3))
        values[..., first + 4 + index] = np.clip(_NEUTRAL + gain * slope / distance, 0, 255)


@inlined
def feature_value(flat: np.ndarray, first: int, second: int) -> int:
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
