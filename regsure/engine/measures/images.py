"""The images that measures compare, derived from a pyramid level. Each is made once and kept with its pyramid."""

from collections.abc import Callable
from functools import wraps

import numpy as np

from regsure.imaging.masks import sample_values
from regsure.imaging.pyramid import Pyramid, filter_array, gradient_magnitude, resized
from regsure.imaging.volume import Volume

DerivedImage = Callable[[Pyramid, float], Volume]  # From a pyramid and the spacing of a level, in mm.

_RANGE_PERCENTILES = (0.2, 99.8)  # Metal and hot voxels lie beyond these.
_HISTOGRAM_BINS = 128
_CURVE_STEPS = 4096  # Fine enough for the curve's steps to vanish in any image's noise.
_DETAIL_SIGMA, _NEIGHBOURHOOD_SIGMA, _ENVELOPE_SIGMA = 2.0, 8.0, 0.8  # In voxels.
_DETAIL_FLOOR = 0.05  # The part of the detail's mean power that counts as noise.
_FEW_VOXELS = 100_000  # A level with fewer has lost thin structures, so its detail is taken an octave finer.


def kept_with_pyramid(derive: DerivedImage) -> DerivedImage:
    @wraps(derive)
    def kept(pyramid: Pyramid, spacing: float) -> Volume:
        return pyramid.keep((derive, spacing), lambda: derive(pyramid, spacing))

    return kept


def _equalising_curve(volume: Volume) -> tuple[float, float, np.ndarray]:
    """A range of values and a curve over it, from 0 to 1, whose slope is the root of their histogram.

    A straight line would leave CT's soft tissues, or all of a PET but its hot spot, in one or two histogram bins.
    The curve has one more entry, for NaN.
    """
    values = sample_values(volume.voxels)
    low, high = np.percentile(values, _RANGE_PERCENTILES) if len(values) else (0.0, 0.0)
    if high <= low:
        low, high = np.nanmin(volume.voxels, initial=low), np.nanmax(volume.voxels, initial=high)
    high = max(high, np.nextafter(np.float32(low), np.inf), low + 1e-20)
    bins = np.clip((values - low) * (_HISTOGRAM_BINS / (high - low)), 0, _HISTOGRAM_BINS - 1).astype(np.intp)
    smooth_counts = np.convolve(np.bincount(bins, minlength=_HISTOGRAM_BINS), [1, 2, 3, 2, 1], "same")
    slopes = np.sqrt(smooth_counts + 1)
    at_bin_edges = np.r_[0, np.cumsum(slopes)] / slopes.sum()
    curve = np.interp(np.linspace(0, _HISTOGRAM_BINS, _CURVE_STEPS), np.arange(_HISTOGRAM_BINS + 1), at_bin_edges)
    return float(low), float(high), np.r_[curve, np.nan].astype(np.float32)


def unchanged(pyramid: Pyramid, spacing: float) -> Volume:
    return pyramid.level(spacing)


@kept_with_pyramid
def equalised(pyramid: Pyramid, spacing: float) -> Volume:
    """The level with its values spread from 0 to 1 by a mild histogram equalisation."""
    level = pyramid.level(spacing)
    low, high, curve = _equalising_curve(level)
    last = _CURVE_STEPS - 1
    steps = np.clip((level.voxels - low) * np.float32(last / (high - low)), 0, last)
    np.fmin(steps, _CURVE_STEPS, out=steps)  # NaN goes to the curve's extra entry.
    return level.with_voxels(curve.take(steps.astype(np.int16)))


@kept_with_pyramid
def edge_strength(pyramid: Pyramid, spacing: float) -> Volume:
    """The gradient magnitude of the equalised level, as its change over `spacing` mm."""
    strength = gradient_magnitude(equalised(pyramid, spacing))
    return strength.with_voxels(strength.voxels * np.float32(spacing))


@kept_with_pyramid
def fine_detail(pyramid: Pyramid, spacing: float) -> Volume:
    """The magnitude of the high-pass image, over its root mean square nearby.

    A vessel then looks the same whether it is dark or bright, and well lit or not.
    """
    level = pyramid.level(spacing)
    source = pyramid.level(spacing / 2) if level.voxels.size < _FEW_VOXELS else level
    in_voxels = source.spacing[: source.dimension].min() / source.spacing
    power = (source.voxels - filter_array(source.voxels, _DETAIL_SIGMA * in_voxels)) ** 2
    values = sample_values(power)
    floor = np.float32(_DETAIL_FLOOR * values.sum() / max(len(values), 1) + 1e-30)
    magnitude = np.sqrt(power / (filter_array(power, _NEIGHBOURHOOD_SIGMA * in_voxels) + floor))
    return resized(source.with_voxels(filter_array(magnitude, _ENVELOPE_SIGMA * in_voxels)), level.size)
