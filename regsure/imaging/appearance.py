"""A few numbers that describe how an image looks, cheap at any size."""

from dataclasses import dataclass

import numpy as np

from regsure.imaging.volume import Volume

_RUNS, _RUN_LENGTH = 6000, 9
_AXIS_PREFERENCE = (1, 1.05, 1.1)  # Among nearly equal spacings, x wins, whose voxels are adjacent in memory.
_DARKEST_TISSUE = 0.25  # From the low percentile to the median. Darker runs are the noise around a body.
_FEWEST_RIM_RUNS = 6
_QUIETEST = 0.002  # Of the range. Without it, a logarithm would single out clean images.
_BRIGHTNESS_BINS = (0, 0.03, 0.08, 0.16, 0.27, 0.4, 0.55, 0.7, 0.85, 1)
_RING_RADII = (0.35, 0.65, 0.9, 1.15)


@dataclass(frozen=True)
class Appearance:
    blank: float  # The part of the image that holds its lowest value, or none.
    skew: float  # Where the median of the rest lies between its 0.5th and 99.5th percentile, from 0 to 1.
    noise: float  # The typical second difference, over the range.
    texture: float  # The typical change across four voxels, over the range.


class _Runs:
    """Short runs of voxels along the finest axis, the same at every call. Infinite values count as missing."""

    def __init__(self, volume: Volume) -> None:
        axis = int(np.argmin(np.where(volume.size > 1, volume.spacing * _AXIS_PREFERENCE, np.inf)))
        lines = np.moveaxis(volume.voxels, 2 - axis, -1)
        rng, room = np.random.default_rng(0), np.maximum(np.subtract(lines.shape, (0, 0, _RUN_LENGTH - 1)), 1)
        z, y, x = (rng.integers(0, n, (_RUNS, 1)) for n in room)
        self.values = lines[z, y, np.minimum(x + np.arange(_RUN_LENGTH), lines.shape[2] - 1)].astype(float)
        self.values[np.isinf(self.values)] = np.nan
        places = (np.hstack([z, y, x]) + 0.5) / room - 0.5
        self.radius = 2 * np.hypot(places[:, 2], places[:, int(room[1] > 1)])  # 1 in the middle of a slice's side.
        self.lowest = np.nanmin(self.values, initial=np.inf)
        self.content = self.values > self.lowest
        self.shown = self.values[self.content][::3] if self.content.any() else np.zeros(1)
        self.low, self.median, self.high = np.percentile(self.shown, [0.5, 50, 99.5])
        self.span = max(self.high - self.low, 1e-30)
        inner = self.values[self.content.all(axis=1)]
        inner = inner[inner.mean(axis=1) >= self.low + _DARKEST_TISSUE * (self.median - self.low)]
        self.tissue = inner if len(inner) else np.zeros((1, _RUN_LENGTH))

    def change(self, lag: int) -> np.ndarray:
        """In each run of tissue, over the range."""
        first = (_RUN_LENGTH - lag) // 2
        return np.abs(self.tissue[:, first + lag] - self.tissue[:, first]) / self.span

    def appearance(self) -> Appearance:
        second_differences = np.abs(self.tissue[:, 3] - 2 * self.tissue[:, 4] + self.tissue[:, 5])
        return Appearance(
            blank=float(1 - self.content.mean()),
            skew=float((self.median - self.low) / self.span),
            noise=float(np.median(second_differences) / self.span),
            texture=float(np.median(self.change(4))),
        )

    def rim(self) -> float:
        """The brightness just inside the blank surround, over the median; 0 without one."""
        entering = ~self.content[:, :3].any(axis=1) & self.content[:, 3:].all(axis=1)
        leaving = ~self.content[:, -3:].any(axis=1) & self.content[:, :-3].all(axis=1)
        rims = self.values[entering | leaving, _RUN_LENGTH // 2]
        return (np.median(rims) - self.low) / max(self.median - self.low, 1e-30) if len(rims) >= _FEWEST_RIM_RUNS else 0


def appearance(volume: Volume) -> Appearance:
    return _Runs(volume).appearance()


def _histogram_traits(runs: _Runs) -> dict[str, float]:
    relative = np.clip((runs.shown - runs.low) / runs.span, 0, 1)
    shares = np.histogram(relative, _BRIGHTNESS_BINS)[0] / len(relative)
    return {f"share_{index}": np.sqrt(share) for index, share in enumerate(shares)} | {
        "log_high": np.log(abs(runs.high) + 0.1),
        "negative": np.log1p(max(-runs.low, 0)),
        "low_over_range": np.tanh(runs.low / runs.span),
        "eight_bits": runs.low >= 0 and 1.5 < runs.shown.max() <= 255,
        "whole_numbers": np.array_equal(runs.shown, np.rint(runs.shown)),
        "log_distinct_values": np.log(min(len(np.unique(runs.shown)), 100)),
        "saturated": np.mean(runs.shown == runs.shown.max()) ** 0.25,
        "log_hottest": np.log1p(min((runs.shown.max() - runs.low) / runs.span, 20)),
    }


def _texture_traits(runs: _Runs) -> dict[str, float]:
    found = {"rim": np.tanh(runs.rim())}
    for lag in 1, 2, 4, 8:
        for percent, change in zip((25, 60, 95), np.percentile(runs.change(lag), (25, 60, 95)), strict=True):
            found[f"log_change_{lag}_{percent}"] = np.log(change + _QUIETEST)
    # Speckle and counts grow with the brightness; the noise of CT and MR does not.
    by_brightness = np.argsort(runs.tissue.mean(axis=1), kind="stable")
    for lag in 1, 4:
        for index, third in enumerate(np.array_split(runs.change(lag)[by_brightness], 3)):
            found[f"log_change_{lag}_in_third_{index}"] = np.log(np.median(third) + _QUIETEST) if len(third) else np.nan
    return found


def _layout_traits(runs: _Runs) -> dict[str, float]:
    """How much is shown and how bright it is, in rings around the middle of the slices."""
    rings, found = np.digitize(runs.radius, _RING_RADII), {}
    brightness = np.clip(np.nan_to_num((runs.values[:, _RUN_LENGTH // 2] - runs.low) / runs.span), 0, 1)
    for ring in np.unique(rings):
        found[f"shown_{ring}"] = runs.content[rings == ring].mean()
        found[f"brightness_{ring}"] = np.sqrt(brightness[rings == ring].mean())
        found[f"spread_{ring}"] = brightness[rings == ring].std()
    return found


def traits(volume: Volume) -> dict[str, float]:
    """What tells one modality from another. A model stores the names, and takes one that is missing as usual."""
    runs, spacing = _Runs(volume), volume.spacing[volume.size > 1]
    looks, unspaced = runs.appearance(), np.all(spacing == 1)
    found = {
        "flat": len(spacing) < 3,
        "unspaced": unspaced,
        "log_finest": np.log(np.clip(spacing.min(), 0.05, 10)),
        "log_anisotropy": np.log(spacing.max() / spacing.min()),
        "log_width": np.log(np.clip(np.max(volume.size * volume.spacing), 20, 1000)),
        "blank": looks.blank,
        "skew": looks.skew,
        "log_noise": np.log(looks.noise + _QUIETEST),
    }
    found |= _histogram_traits(runs) | _texture_traits(runs) | _layout_traits(runs)
    return {name: float(value) for name, value in found.items()}
