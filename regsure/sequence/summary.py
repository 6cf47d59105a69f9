"""What an alignment did to the pictures: SSIM, mean images and a kymograph, before and after."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from regsure.imaging.geometry import translations
from regsure.imaging.movie import Movie
from regsure.progress import Progress, portion
from regsure.sequence.artefacts.still_pixels import usable_pixels
from regsure.sequence.canvas import OutputCanvas
from regsure.sequence.content import read_mask
from regsure.sequence.frames.view import View
from regsure.sequence.frames.warp import IDENTITY, VOXEL_EDGE, binned, binned_grid, warped
from regsure.sequence.result import Alignment
from regsure.tasks import run_tasks
from regsure.transforms.transform import Transform

# A report needs no more frames, voxels in all of them, voxels in each, or pixels across a picture.
_MOST_FRAMES, _MOST_VALUES_READ, _MOST_VALUES, _MOST_PICTURE_SIDE = 300, 2**27, 256**2, 640
_MOST_PLAYED, _MOST_DOUBTS_PLAYED, _MOST_PLAYED_PIXELS = 200, 40, 5_000_000
_LEAST_OVERLAP = 0.25  # Of the reference frame. An SSIM on less would not compare with the others.
_AT_ONCE = 16  # Frames whose pictures are held in memory.
_RANGE_PERCENTILES = (0.1, 99.9)  # A few hot pixels must not set SSIM's dynamic range.

# The constants of Wang and others, as parts of the dynamic range, and the window's side in voxels.
_SSIM_K1, _SSIM_K2 = 0.01, 0.03
_SSIM_WINDOW = 7
_WHOLE_WINDOW = 0.999  # A cover of 1, but for rounding.


@dataclass
class SequenceSummary:
    """Each array has "before" and "after" along its first axis. Pictures are NaN where nothing was seen."""

    frames: np.ndarray  # The frames that were looked at: all, or some hundreds spread over the sequence.
    ssim: np.ndarray  # (2, frames): with the reference frame. NaN for it, for poor frames and without overlap.
    means: np.ndarray  # (2, y, x): of the good frames, on the canvas. In 3D, its middle slice.
    kymographs: np.ndarray  # (2, line, frames)
    line: tuple[int, int]  # The kymograph's line in `means`: the axis that it crosses, and where.
    aspect: float  # A pixel's height over its width in `means`.
    played: dict[int, np.ndarray]  # Some frames' (2, y, x) pictures: the most doubted, and others over the sequence.

    @property
    def mean_ssim(self) -> tuple[float, float]:
        """Before and after, over the frames that have both."""
        both = self.ssim[:, ~np.isnan(self.ssim).any(axis=0)]
        return (float(both[0].mean()), float(both[1].mean())) if both.size else (np.nan, np.nan)


def doubted_frames(alignment: Alignment) -> np.ndarray:
    """The poor frames, and those whose estimated error is beyond the tolerance. The largest errors come first."""
    if alignment.errors is None or alignment.tolerance is None:
        return np.flatnonzero(alignment.poor)
    doubted = np.flatnonzero(alignment.poor | (alignment.errors > alignment.tolerance))
    return doubted[np.argsort(-alignment.errors[doubted], kind="stable")]


def summarise(
    alignment: Alignment,
    movie: Movie,
    canvas: OutputCanvas,
    progress: Progress | None = None,
    *,
    mask: Any = None,
    reference: int | None = None,
) -> SequenceSummary:
    """Compare frames with the `reference` frame, by default the anchor. Large frames are binned first.

    SSIM counts the pixels that an estimate would, and the same ones before and after.
    """
    view = View(movie, alignment.channel if (alignment.channel or 0) < movie.shape[1] else None)
    inside = None if mask is None else read_mask(mask, movie)
    usable, _ = usable_pixels(movie, view.channel, inside, portion(progress, 0, 0))
    motion = alignment.motion
    poor = alignment.poor
    factors = view.binning(_MOST_VALUES)
    frames = view.sample(_MOST_FRAMES, _MOST_VALUES_READ)
    reference = alignment.anchor if reference is None else reference
    to_world = motion.from_voxels @ binned_grid(factors[::-1])
    comparison = _FrameComparison(alignment, reference, view, factors, to_world, usable)
    picture_shape, picture_to_voxels = _picture_grid(canvas, factors)
    picture_to_world = motion.from_voxels @ picture_to_voxels
    # The kymograph's line runs through the middle, along the axis of most motion.
    travel_x, travel_y, _ = np.ptp(motion.shifts / motion.spacing, axis=0)
    line = (0, picture_shape[1] // 2) if travel_x >= travel_y else (1, picture_shape[2] // 2)

    def look(frame: int) -> tuple[tuple[float, float], np.ndarray]:
        """The frame's SSIM and its (y, x) picture, each before and after."""
        image = view.read(np.array([frame]), factors)[0]
        pose = motion.pose(frame)
        scores = (np.nan, np.nan) if frame == reference or poor[frame] else comparison.scores(image, pose)
        pictures = [
            warped(transform, image, to_world, picture_shape, picture_to_world, reach=VOXEL_EDGE)[0]
            for transform in (IDENTITY, pose)
        ]
        return scores, np.array(pictures)

    count = int(np.clip(_MOST_PLAYED_PIXELS // np.prod(picture_shape), 2, _MOST_PLAYED))
    doubted = doubted_frames(alignment)[: min(_MOST_DOUBTS_PLAYED, count // 2)].tolist()
    spread = frames[np.unique(np.linspace(0, len(frames) - 1, count - len(doubted)).round().astype(int))].tolist()
    unseen = sorted(set(doubted) - set(frames.tolist()))
    played = {frame: pictures for frame, (_, pictures) in zip(unseen, run_tasks(look, unseen, None, ""), strict=True)}
    scores, lines = [], []
    sums, counts = np.zeros((2, 2, *picture_shape[1:]))
    for start in range(0, len(frames), _AT_ONCE):
        if progress:
            progress(start / len(frames), "Comparing the frames before and after")
        some = frames[start : start + _AT_ONCE].tolist()
        for frame, (pair, pictures) in zip(some, run_tasks(look, some, None, ""), strict=True):
            scores.append(pair)
            if frame in spread or frame in doubted:
                played[frame] = pictures
            lines.append(pictures.take(line[1], axis=1 + line[0]))
            if not poor[frame] or poor.all():
                seen = ~np.isnan(pictures)
                np.add(sums, pictures, out=sums, where=seen)
                counts += seen
    means = sums / np.where(counts > 0, counts, np.nan)
    aspect = float(picture_to_world[1, 1] / picture_to_world[0, 0])
    return SequenceSummary(frames, np.transpose(scores), means, np.stack(lines, axis=-1), line, aspect, played)


def _picture_grid(canvas: OutputCanvas, factors: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
    """The canvas's middle slice, binned: its (1, y, x) shape, and the matrix from its pixels to the anchor's voxels."""
    steps = np.maximum(factors[::-1], np.ceil(np.divide(canvas.size, _MOST_PICTURE_SIDE)))
    steps[2] = 1
    width, height, _ = np.maximum(canvas.size // steps, 1).astype(int).tolist()
    corner = np.add(canvas.start, (0.0, 0.0, canvas.size[2] // 2))
    return (1, height, width), translations(corner) @ binned_grid(steps)


class _FrameComparison:
    """SSIM with the reference frame, for frames binned by `factors` whose voxels lie at `to_world`."""

    def __init__(
        self,
        alignment: Alignment,
        reference: int,
        view: View,
        factors: np.ndarray,
        to_world: np.ndarray,
        usable: np.ndarray | None,
    ) -> None:
        self._to_world = to_world
        self._hidden = np.zeros((), np.float32)  # Added to an image, it makes the unusable pixels NaN.
        if usable is not None:
            self._hidden = binned(np.where(usable, 0, np.nan).astype(np.float32)[None], factors)[0]
        # Frames are compared where the reference frame lies, which need not be where the anchor does.
        self._window = to_world
        if reference != alignment.anchor:
            self._window = translations(np.linalg.inv(alignment.motion.matrices[reference])[:3, 3]) @ to_world
        self._before = view.read(np.array([reference]), factors)[0] + self._hidden
        self._after = self._aligned(self._before, alignment.motion.pose(reference))
        known = self._before[~np.isnan(self._before)]
        self._least_shared = _LEAST_OVERLAP * known.size
        self._span = float(np.ptp(np.percentile(known, _RANGE_PERCENTILES)) or np.ptp(known)) if known.size else 0.0

    def scores(self, image: np.ndarray, pose: Transform) -> tuple[float, float]:
        """Before and after, on the pixels that all four images have."""
        aligned = self._aligned(image + self._hidden, pose)
        shared = ~np.isnan(image + aligned + self._before + self._after)
        if np.count_nonzero(shared) < self._least_shared:
            return np.nan, np.nan
        before = ssim(np.where(shared, self._before, np.nan), image, self._span)
        after = ssim(np.where(shared, self._after, np.nan), aligned, self._span)
        return before, after

    def _aligned(self, image: np.ndarray, pose: Transform) -> np.ndarray:
        return warped(pose, image, self._to_world, image.shape, self._window, reach=VOXEL_EDGE)


def ssim(first: np.ndarray, second: np.ndarray, span: float) -> float:
    """The mean structural similarity (Wang and others, 2004, doi:10.1109/TIP.2003.819861) of (z, y, x) images.

    `span` is their dynamic range. Windows are uniform, and only those without NaN count.
    """
    seen = ~np.isnan(first + second)
    if not seen.any() or span <= 0:
        return np.nan
    darkest = first[seen].min()
    a, b = (np.where(seen, (image - darkest) / np.float32(span), 0) for image in (first, second))
    window = [_SSIM_WINDOW if side >= _SSIM_WINDOW else 1 for side in seen.shape]

    def local_mean(image: np.ndarray) -> np.ndarray:
        return ndimage.uniform_filter(image, window)

    mean_a, mean_b = local_mean(a), local_mean(b)
    squared_means = mean_a**2 + mean_b**2
    variances = local_mean(a * a + b * b) - squared_means
    covariance = local_mean(a * b) - mean_a * mean_b
    luminance = (2 * mean_a * mean_b + _SSIM_K1**2) / (squared_means + _SSIM_K1**2)
    structure = (2 * covariance + _SSIM_K2**2) / (variances + _SSIM_K2**2)
    whole = local_mean(seen.astype(np.float32)) > _WHOLE_WINDOW
    return float((luminance * structure)[whole].mean()) if whole.any() else np.nan
