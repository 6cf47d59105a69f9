"""A second look at the aligned frames, for what high quality scores can hide."""

import math

import numpy as np
from scipy import ndimage

from regsure.imaging.geometry import translations
from regsure.progress import Progress
from regsure.sequence.estimate import Estimate
from regsure.sequence.frames.tasks import run_tasks, spread
from regsure.sequence.frames.view import LEAST_LAYERS
from regsure.sequence.frames.warp import seen_through
from regsure.sequence.spectral.fourier import Fourier
from regsure.sequence.spectral.spectra import Spectra

_MESSAGE = "Checking the result"
_FRAMES = 10
_LEAST_TILE = 14  # Binned voxels along a side.
_LEAST_TILES = 3
_SLACK = 1.5  # Voxels,
_SLACK_OF_SIDE = 0.005  # or this part of a large frame.
_LEAST_VALUES = 12**2  # In a frame, to fit more than a shift.
_RIVAL = 0.98  # Of the best match.
_RIVAL_DISTANCE = 4  # Binned voxels.


def audit(spectra: Spectra, estimate: Estimate, model: str, progress: Progress) -> list[str]:
    """Reasons for doubt."""
    view, doubts = spectra.view, []
    if model != "translation" and view.size < _LEAST_VALUES:
        doubts.append(f"Frames this small do not determine the {model} model. Choose translation.")
    if 1 < view.shape[0] < LEAST_LAYERS:
        doubts.append(f"A stack of only {view.shape[0]} slices was aligned in their plane. Motion across them remains.")
    good = np.flatnonzero(estimate.good)
    if len(good) < 2:
        return doubts
    images = _aligned_pairs(spectra, estimate, good, progress)
    progress(1, _MESSAGE)
    left = _motion_left(spectra, images)
    if left > max(_SLACK, _SLACK_OF_SIDE * max(view.shape)):
        richer = "Try a richer model, or" if model != "deformable" else "Try a smaller node spacing, or"
        doubts.append(
            f"In some frames, much of the field is still about {left:.0f} pixels out of place. {richer} draw a mask "
            "around what should stand still."
        )
    progress(1, _MESSAGE)
    if _has_rival(spectra.fourier, spread(images.swapaxes(0, 1), 4).swapaxes(0, 1)):
        doubts.append(
            "The frames match as well at other shifts, as along a straight vessel or on a regular grid. They look "
            "steady, but their shifts may not be the true motion."
        )
    return doubts


def _aligned_pairs(spectra: Spectra, estimate: Estimate, good: np.ndarray, progress: Progress) -> np.ndarray:
    """(2, pairs, z, y, x): some binned frames, each with the anchor or its group's, and some with the next frame."""
    view, places = spectra.view, spectra.some_of(np.arange(len(good)), _FRAMES)
    placed, poses = view.placement(spectra.factors), estimate.poses
    centre = np.append(view.centre, 1)

    def middle(frame: int) -> np.ndarray:
        return (np.linalg.solve(poses[frame].linear, centre) - centre)[:3]

    def partner(frame: int) -> int:
        near = (np.abs(middle(frame)[::-1]) < view.spacing * view.shape / 4).all() and estimate.good[estimate.anchor]
        return estimate.anchor if near else estimate.local_anchors[estimate.groups[frame]]

    pairs = {(frame, partner(frame)) for frame in good[places].tolist()}
    pairs |= {(int(good[place]), int(good[place - 1])) for place in places[1::3]}
    frames = sorted({frame for pair in pairs for frame in pair})
    read = run_tasks(lambda frame: view.read(np.array([frame]), spectra.factors)[0], frames, progress, _MESSAGE)

    def seen(frame: int, beside: int) -> np.ndarray:
        window = translations(middle(beside)) @ placed
        return seen_through(poses[frame], read[frames.index(frame)], placed, spectra.shape, window)

    return np.array([[seen(a, a), seen(b, a)] for a, b in sorted(pairs) if a != b]).swapaxes(0, 1)


def _motion_left(spectra: Spectra, images: np.ndarray) -> float:
    """How far the usual tile is out of place, in voxels, in the second worst pair."""
    shape, axes = np.array(spectra.shape), spectra.view.moving_axes
    side = max(_LEAST_TILE, math.prod(shape[axes]) ** (1 / len(axes)) / 4.2)
    counts = np.maximum(shape // side, 1).astype(int)
    sides = shape // counts
    depth, height, width = counts * sides
    tiles = images[..., :depth, :height, :width].reshape(-1, *np.c_[counts, sides].ravel())
    tiles = tiles.transpose(0, 1, 3, 5, 2, 4, 6).reshape(-1, *sides)
    fourier = Fourier(sides.tolist(), axes)
    own = fourier.forward(np.nan_to_num(fourier.curvature(tiles), copy=False))
    own *= fourier.filter_for(own)
    matches = fourier.match(*np.split(fourier.normalised(own)[0], 2))
    lengths = np.linalg.norm(matches.shifts * spectra.factors, axis=1).reshape(images.shape[1], -1)
    rows = zip(lengths, matches.certain.reshape(lengths.shape), strict=True)
    usual = sorted(np.sort(row[sure])[sure.sum() // 2] if sure.sum() >= _LEAST_TILES else 0 for row, sure in rows)
    return float(usual[-2 if len(usual) > 3 else -1])


def _has_rival(fourier: Fourier, images: np.ndarray) -> bool:
    """Whether the pairs correlate about as well at some distance from where they are."""
    sigmas = [0, 0, *(1.0 * (axis - 3 in fourier.axes) for axis in range(3))]
    weighted = fourier.curvature(ndimage.gaussian_filter(images, sigmas, truncate=2))
    weights = ~np.isnan(weighted) * fourier.window
    weighted = np.nan_to_num(weighted, copy=False)
    weights, weighted, squares = map(fourier.forward, (weights, weighted, weighted**2 / fourier.window))
    both, first, second, overlap = (
        fourier.surfaces(np.sum(a[0].conj() * b[1], axis=0, keepdims=True))[0]
        for a, b in ((weighted, weighted), (squares, weights), (weights, squares), (weights, weights))
    )
    scores = both / np.sqrt(np.maximum(first * second, 1e-30))
    lags = np.meshgrid(*(np.fft.fftfreq(side, 1 / side) for side in scores.shape), indexing="ij", sparse=True)
    far = (sum(lag**2 for lag in lags) >= _RIVAL_DISTANCE**2) & (overlap > 0.7 * overlap.flat[0])
    return bool(scores.flat[0] > 0.3 and scores[far].max(initial=0) > _RIVAL * scores.flat[0])
