"""A second look at the aligned frames, for what high quality scores can hide."""

import math

import numpy as np
from scipy import ndimage

from regsure.imaging.geometry import translations
from regsure.progress import Progress
from regsure.sequence.estimate import Estimate
from regsure.sequence.frames.view import LEAST_LAYERS
from regsure.sequence.frames.warp import warped
from regsure.sequence.spectral.fourier import Fourier
from regsure.sequence.spectral.spectra import Spectra
from regsure.tasks import run_tasks, spread
from regsure.verdict import Reason

_MESSAGE = "Checking the result"
_FRAMES = 10  # That are looked at, spread over the sequence.
_LEAST_VALUES = 12**2  # In a frame, to fit more than a shift.
_NEAR_ANCHOR = 0.25  # Of the field. A frame that has drifted farther is compared with its group's anchor.

_TILES_ACROSS = 4.2  # A little over 4, so that rounding down leaves four tiles along a side.
_LEAST_TILE = 14  # Binned voxels along a side. A smaller tile gives no sure match.
_LEAST_TILES = 3  # With a sure match, for their median to mean something.
_ALLOWED_VOXELS = 1.5  # Of motion that is left,
_ALLOWED_OF_SIDE = 0.005  # or this part of a large frame.

_RIVAL_PAIRS = 4
_RIVAL_SCORE = 0.98  # Of the match as aligned. Noise can make up the rest.
_RIVAL_DISTANCE = 4  # Binned voxels. Anything nearer is the same peak.
_RIVAL_OVERLAP = 0.7  # Of the overlap as aligned. Less may correlate by chance.
_LEAST_CORRELATION = 0.3  # As aligned. Below it, peaks cannot be compared to within 2%.


def audit(spectra: Spectra, estimate: Estimate, model: str, progress: Progress) -> list[Reason]:
    """Warnings of frames that are too small, of motion that is left, and of shifts that are ambiguous."""
    view = spectra.view
    warnings = []
    if model != "translation" and view.size < _LEAST_VALUES:
        text = f"Frames this small do not determine the {model} model. Choose translation."
        warnings.append(Reason("frames_too_small", text))
    if 1 < view.shape[0] < LEAST_LAYERS:
        text = f"A stack of only {view.shape[0]} slices was aligned in their plane. Motion across them remains."
        warnings.append(Reason("thin_stack", text))
    good = np.flatnonzero(estimate.good)
    if len(good) < 2:
        return warnings
    images = _aligned_pairs(spectra, estimate, good, progress)
    progress(1, _MESSAGE)
    left = _motion_left(spectra, images)
    if left > max(_ALLOWED_VOXELS, _ALLOWED_OF_SIDE * max(view.shape)):
        remedy = "a smaller node spacing" if model == "deformable" else "a richer model"
        text = (
            f"In some frames, much of the field is still about {left:.0f} pixels out of place. Try {remedy}, or draw "
            "a mask around what should stand still."
        )
        warnings.append(Reason("motion_left", text))
    progress(1, _MESSAGE)
    if _has_rival_peak(spectra.fourier, images[:, spread(np.arange(images.shape[1]), _RIVAL_PAIRS)]):
        text = (
            "The frames match as well at other shifts, as along a straight vessel or on a regular grid. They look "
            "steady, but their shifts may not be the true motion."
        )
        warnings.append(Reason("ambiguous_shifts", text))
    return warnings


def _aligned_pairs(spectra: Spectra, estimate: Estimate, good: np.ndarray, progress: Progress) -> np.ndarray:
    """(2, pairs, z, y, x): some binned frames, each with the anchor or its group's, and some with the frame before."""
    view = spectra.view
    to_world = view.placement(spectra.factors)
    centre = np.append(view.centre, 1)

    def drift(frame: int) -> np.ndarray:
        """From the anchor's centre to where the frame's centre lies on it, as (x, y, z)."""
        return (np.linalg.solve(estimate.poses[frame].linear, centre) - centre)[:3]

    def partner(frame: int) -> int:
        near = (np.abs(drift(frame)[::-1]) < _NEAR_ANCHOR * view.spacing * view.shape).all()
        if near and estimate.good[estimate.anchor]:
            return estimate.anchor
        return estimate.local_anchors[estimate.groups[frame]]

    places = spectra.some_of(np.arange(len(good)), _FRAMES)
    pairs = {(frame, partner(frame)) for frame in good[places].tolist()}
    pairs |= {(int(good[place]), int(good[place - 1])) for place in places[1::3]}
    frames = sorted({frame for pair in pairs for frame in pair})
    images = run_tasks(lambda frame: view.read(np.array([frame]), spectra.factors)[0], frames, progress, _MESSAGE)

    def aligned(frame: int, in_field_of: int) -> np.ndarray:
        window = translations(drift(in_field_of)) @ to_world
        return warped(estimate.poses[frame], images[frames.index(frame)], to_world, spectra.shape, window)

    return np.array([[aligned(a, a), aligned(b, a)] for a, b in sorted(pairs) if a != b]).swapaxes(0, 1)


def _tiles(images: np.ndarray, moving_axes: list[int]) -> np.ndarray:
    """(..., z, y, x) images cut into equal (tiles, z, y, x), image by image."""
    shape = np.array(images.shape[-3:])
    mean_side = math.prod(shape[moving_axes]) ** (1 / len(moving_axes))
    counts = np.maximum(shape // max(_LEAST_TILE, mean_side / _TILES_ACROSS), 1).astype(int)
    sides = shape // counts
    depth, height, width = counts * sides
    blocks = images[..., :depth, :height, :width].reshape(-1, *np.column_stack([counts, sides]).ravel())
    return blocks.transpose(0, 1, 3, 5, 2, 4, 6).reshape(-1, *sides)


def _motion_left(spectra: Spectra, images: np.ndarray) -> float:
    """How far the median tile is out of place, in voxels, in the second worst pair: one pair may be a mishap."""
    tiles = _tiles(images, spectra.view.moving_axes)
    fourier = Fourier(tiles.shape[1:], spectra.view.moving_axes)
    tile_spectra = fourier.forward(np.nan_to_num(fourier.curvature(tiles), copy=False))
    tile_spectra *= fourier.filter_for(tile_spectra)
    fourier.normalise(tile_spectra)
    matches = fourier.match(*np.split(tile_spectra, 2))
    lengths = np.linalg.norm(matches.shifts * spectra.factors, axis=1).reshape(images.shape[1], -1)
    medians = sorted(
        np.sort(own[sure])[sure.sum() // 2] if sure.sum() >= _LEAST_TILES else 0
        for own, sure in zip(lengths, matches.certain.reshape(lengths.shape), strict=True)
    )
    return float(medians[-2] if len(medians) > 3 else medians[-1])


def _has_rival_peak(fourier: Fourier, images: np.ndarray) -> bool:
    """Whether (2, pairs, z, y, x) images correlate about as well at some distance from where they are.

    Each shift's correlation is normalised over its own overlap, as in Padfield's masked correlation (2012).
    """
    sigmas = [0, 0, *(1.0 if axis in fourier.axes else 0.0 for axis in (-3, -2, -1))]
    detail = fourier.curvature(ndimage.gaussian_filter(images, sigmas, truncate=2))
    weights = fourier.forward(np.where(np.isnan(detail), 0, fourier.window))
    detail = np.nan_to_num(detail, copy=False)
    values = fourier.forward(detail)
    squares = fourier.forward(detail**2 / fourier.window)

    def correlated(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Of each pair's first image in `first` with its second in `second`, summed over the pairs."""
        return fourier.surfaces(np.sum(first[0].conj() * second[1], axis=0, keepdims=True))[0]

    powers = correlated(squares, weights) * correlated(weights, squares)
    scores = correlated(values, values) / np.sqrt(np.maximum(powers, 1e-30))
    overlap = correlated(weights, weights)
    lags = np.meshgrid(*(np.fft.fftfreq(side, 1 / side) for side in scores.shape), indexing="ij", sparse=True)
    far = (sum(lag**2 for lag in lags) >= _RIVAL_DISTANCE**2) & (overlap > _RIVAL_OVERLAP * overlap[0, 0, 0])
    as_aligned = scores[0, 0, 0]
    return bool(as_aligned > _LEAST_CORRELATION and scores[far].max(initial=0) > _RIVAL_SCORE * as_aligned)
