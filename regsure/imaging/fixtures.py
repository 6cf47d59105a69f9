"""What belongs to the camera and not to its subject: a field stop around a picture, and marks that lie over it."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from regsure.imaging.masks import sample_values
from regsure.imaging.pyramid import filter_array, shrink
from regsure.imaging.volume import Volume
from regsure.threads import map_threads

_FIELD_PIXELS = 200**2  # The field is outlined at this size.
_LIT = 0.12  # From the surround's brightness to the picture's median. The light falls off towards a stop.
_CONVEX = 0.96  # The part of its convex hull that a field fills.
_SPANNED = 0.85  # A field spans this much of the picture's shorter side. Anything smaller is a subject in the dark.
_LEAST_SURROUND = 0.01
_RIM_PIXELS = 3  # At the size of _FIELD_PIXELS. The edge of a stop is out of focus.
_STROKE_STEPS = 1, 2, 3  # Each widens a window by so many pixels, and at most doubles it.
_STROKE_PIXELS = 1 + sum(_STROKE_STEPS)  # Marks are thinner than this.
_STRIP_ROWS = 64  # A strip of a large picture stays in the processor's cache.
# Parts of the pictures' range of values.
_MARK_CONTRAST, _MARK_TOLERANCE = 0.2, 0.04
_MARK_PIXELS = 8  # Fewer that touch may be equal by chance.
# Marks that cover this much of a window, itself a part of the picture, are a part of the subject that has not moved.
_CROWDED, _CROWD_WINDOW = 0.5, 0.15
_UNMOVED = 0.5  # The correlation of the pictures' other detail from which the subject stands as still as the marks.


def _inside_stop(picture: np.ndarray) -> np.ndarray | None:
    """The one convex region that differs abruptly from dark corners, without its rim."""
    picture = ndimage.grey_opening(picture, _STROKE_PIXELS)  # Lettering would join the field to the picture's edge.
    surround = np.median(picture[np.ix_((1, -2), (1, -2))])
    if np.median(picture) <= surround:
        return None
    light = np.abs(picture - surround) / (np.median(picture) - surround)
    labels, _ = ndimage.label(light > _LIT)
    field = ndimage.binary_fill_holes(labels == np.bincount(labels.ravel())[1:].argmax() + 1)
    outline = np.argwhere(field & ~ndimage.binary_erosion(field))
    if np.ptp(outline, axis=0).min() < _SPANNED * min(field.shape) or field.mean() > 1 - _LEAST_SURROUND:
        return None
    inner = ndimage.binary_erosion(field, iterations=_RIM_PIXELS, border_value=1)
    is_stop = field.sum() > _CONVEX * ConvexHull(outline).volume and np.median(light[field & ~inner]) > 2 * _LIT
    return inner if is_stop else None


def without_field_stop(picture: Volume) -> Volume:
    """A 2D picture without the dark surround of a fundus camera, an endoscope or a microscope, and without its rim."""
    small = shrink(picture, picture.spacing_for(_FIELD_PIXELS)).voxels[0]
    known = np.isfinite(small)
    inner = _inside_stop(np.where(known, small, small[known].min())) if known.any() else None
    if inner is None:
        return picture
    rows, columns = (
        np.arange(new) * old // new for old, new in zip(inner.shape, picture.voxels.shape[1:], strict=True)
    )
    return picture.with_voxels(np.where(inner.take(columns, 1)[rows], picture.voxels, np.nan))


def _band(values: np.ndarray) -> np.ndarray:
    return filter_array(values, np.full(3, 1.5)) - filter_array(values, np.full(3, 4.0))


def _over_strokes(extreme: np.ufunc, values: np.ndarray) -> np.ndarray:
    """The least or the greatest value in each whole square of a stroke's width. This is ten times as fast as SciPy."""
    for step in _STROKE_STEPS:
        values = extreme(values[:, step:], values[:, :-step])
    for step in _STROKE_STEPS:
        values = extreme(values[step:], values[:-step])
    return values


def _shared_strokes(pictures: Sequence[np.ndarray], fill: float, span: float) -> np.ndarray:
    """Where both pictures have a thin bright or dark stroke, by their top-hats, of the same value."""
    height, reach = len(pictures[0]), _STROKE_PIXELS - 1
    rows, inner = np.pad(np.arange(height), reach, "symmetric"), np.s_[reach:-reach, reach:-reach]

    def in_strip(first: int) -> np.ndarray:
        bright = dark = np.True_
        middles = []
        for picture in pictures:
            strip = np.pad(
                picture[rows[first : first + _STRIP_ROWS + 2 * reach]], [(0, 0), (reach, reach)], "symmetric"
            )
            strip[np.isnan(strip)] = fill
            middles.append(strip[inner])
            bright &= strip[inner] - _over_strokes(np.maximum, _over_strokes(np.minimum, strip)) > _MARK_CONTRAST * span
            dark &= _over_strokes(np.minimum, _over_strokes(np.maximum, strip)) - strip[inner] > _MARK_CONTRAST * span
            if not (bright | dark).any():
                break
        return (bright | dark) & (np.abs(middles[0] - middles[-1]) < _MARK_TOLERANCE * span)

    return np.concatenate(map_threads(in_strip, range(0, height, _STRIP_ROWS)))


def without_overlay(first: Volume, second: Volume) -> tuple[Volume, Volume]:
    """Two 2D pictures without the thin marks that are alike on the same pixels of both: lettering, scales, a grid."""
    values = sample_values(first.voxels)
    if first.voxels.shape != second.voxels.shape or not len(values):
        return first, second
    marks = _shared_strokes((first.voxels[0], second.voxels[0]), np.median(values), float(np.ptp(values)))
    if marks.any():
        labels = ndimage.label(marks, np.ones((3, 3)))[0][marks]
        marks[marks.copy()] = np.bincount(labels)[labels] >= _MARK_PIXELS
    if not marks.any():
        return first, second
    marks = ndimage.maximum_filter(marks, 3)
    window = max(_STROKE_PIXELS, int(_CROWD_WINDOW * min(marks.shape)))
    if marks.sum() > _CROWDED * window**2 / 4:  # A window in a corner counts each pixel four times.
        crowded = ndimage.uniform_filter(marks.astype(np.float32), window) > _CROWDED
        marks &= ~ndimage.maximum_filter(crowded, 2 * window)
    if not marks.any():
        return first, second
    cleared = [picture.with_voxels(np.where(marks, np.nan, picture.voxels)) for picture in (first, second)]
    bands = np.array([_band(picture.voxels).ravel() for picture in cleared])
    bands = bands[:, np.isfinite(bands).all(axis=0)]
    unmoved = bands[0] @ bands[1] >= _UNMOVED * np.prod(np.linalg.norm(bands, axis=1))
    return (first, second) if unmoved else (cleared[0], cleared[1])
