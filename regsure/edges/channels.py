"""What the trees look at: intensity, gradient and local contrast at several scales, as bytes side by side."""

from dataclasses import dataclass

import numpy as np
from numpy import float32

from regsure.compiled import compiled, inlined
from regsure.edges.forest import IMAGE_CHANNELS
from regsure.imaging.pyramid import filter_array
from regsure.threads import split_rows

# Channel 0 is constant, so that its difference from another is that other's plain value.
INTENSITY_CHANNELS = (1, 2, 3)
_NEUTRAL = 128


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
def _slope(before: float32, after: float32) -> float32:
    change = after - before
    return change if change == change else float32(0)


@inlined
def _steepness(image: np.ndarray, z: int, y: int, x: int, through: int) -> float32:
    depth, height, width = image.shape
    along_x = _slope(image[z, y, max(x - 1, 0)], image[z, y, min(x + 1, width - 1)])
    along_y = _slope(image[z, max(y - 1, 0), x], image[z, min(y + 1, height - 1), x])
    along_z = _slope(image[max(z - through, 0), y, x], image[min(z + through, depth - 1), y, x])
    return np.sqrt(along_x * along_x + along_y * along_y + along_z * along_z)


@compiled
def _fill_image_channels(
    start: int, stop: int, scales: tuple[np.ndarray, ...], through: int, margin: np.ndarray, out: np.ndarray
) -> None:
    fine, middle, coarse, spread = scales
    for row in range(start, stop):
        z, y = divmod(row, fine.shape[1])
        line = out[z + margin[0], y + margin[1], margin[2] :]
        for x in range(fine.shape[2]):
            a, b, c = fine[z, y, x], middle[z, y, x], coarse[z, y, x]
            gain = float32(1) / (spread[z, y, x] + float32(0.012))
            if a + b + c + gain == a + b + c + gain:
                line[x, 1], line[x, 2], line[x, 3] = _byte(255 * a), _byte(255 * b), _byte(255 * c)
                line[x, 4] = _byte(float32(40) * gain * _steepness(fine, z, y, x, through))
                line[x, 5] = _byte(float32(360) * np.sqrt(_steepness(middle, z, y, x, through)))
                line[x, 6] = _byte(float32(_NEUTRAL) + float32(40) * gain * (a - b))
                line[x, 7] = _byte(float32(_NEUTRAL) + float32(40) * gain * (b - c))


def _blur(array: np.ndarray, sigma: float, dimension: int) -> np.ndarray:
    return filter_array(array, np.array([sigma, sigma, sigma * (dimension == 3)]))


def image_channels(voxels: np.ndarray, dimension: int, margin: np.ndarray, maps: int) -> Channels:
    """The channels of intensities from 0 to 1, with room for `maps` predicted ones. NaN looks like even tissue."""
    fine = _blur(voxels, 0.7, dimension)
    middle = _blur(fine, 1.5, dimension)
    coarse = _blur(middle, 3.5 if dimension == 2 else 2.5, dimension)
    spread = _blur(np.abs(fine - coarse), 3.0 if dimension == 2 else 2.0, dimension)
    glimpse = coarse[::2, ::4, ::4]
    mean = 255 * np.nansum(glimpse) / max(1, np.count_nonzero(~np.isnan(glimpse)))
    values = np.empty((*(voxels.shape + 2 * margin), IMAGE_CHANNELS + 2 * maps), np.uint8)
    values[0, 0] = [_NEUTRAL, *[int(mean)] * 3, 0, 0, _NEUTRAL, _NEUTRAL, *[0] * (2 * maps)]
    values.reshape(-1, values[0, 0].size)[1:] = values[0, 0].flatten()
    rows = len(voxels) * voxels.shape[1]
    split_rows(_fill_image_channels, rows, (fine, middle, coarse, spread), dimension - 2, margin, values, grain=512)
    return Channels(values, margin)


def set_context(channels: Channels, maps: np.ndarray, dimension: int) -> None:
    """Show the next stage these predicted maps (z, y, x, map), sharp and blurred."""
    for scale, blurred in enumerate((maps, _blur(maps, 3.0, dimension))):
        first = IMAGE_CHANNELS + scale * maps.shape[3]
        channels.inner[..., first : first + maps.shape[3]] = blurred * 255


@inlined
def feature_value(flat: np.ndarray, first: int, second: int) -> int:
    return min(max(np.int64(flat[np.uint64(first)]) - np.int64(flat[np.uint64(second)]) + _NEUTRAL, 0), 255)


@compiled
def gather_features(
    start: int, stop: int, flat: np.ndarray, centres: np.ndarray, offsets: np.ndarray, out: np.ndarray, column: int
) -> None:
    """Write features `start` to `stop` at the centres into the columns of `out` from `column` on."""
    for feature in range(start, stop):
        first, second = offsets[feature, 0], offsets[feature, 1]
        for i in range(len(centres)):
            out[feature, column + i] = feature_value(flat, centres[i] + first, centres[i] + second)
