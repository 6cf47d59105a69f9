"""What an alignment did to the pictures: SSIM, mean images and a kymograph, before and after."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from regsure.imaging.geometry import translations
from regsure.progress import Progress, portion
from regsure.sequence.artefacts.still_pixels import usable_pixels
from regsure.sequence.canvas import Canvas
from regsure.sequence.content import read_mask
from regsure.sequence.frames.movie import Movie
from regsure.sequence.frames.tasks import run_tasks
from regsure.sequence.frames.view import View
from regsure.sequence.frames.warp import IDENTITY, binned, binned_grid, seen_through
from regsure.sequence.result import Alignment

_MOST_FRAMES = 300
_MOST_VALUES = 256**2
_MOST_PICTURE_SIDE = 640
_LEAST_OVERLAP = 0.25
_AT_ONCE = 16


@dataclass
class Summary:
    """Each array has "before" and "after" along its first axis. Pictures are NaN where nothing was seen."""

    frames: np.ndarray  # The frames that were looked at: all, or some hundreds spread over the sequence.
    ssim: np.ndarray  # (2, frames): with the reference frame. NaN for it, for poor frames and without overlap.
    means: np.ndarray  # (2, y, x): of the good frames, on the canvas. In 3D, its middle slice.
    kymographs: np.ndarray  # (2, line, frames)
    line: tuple[int, int]  # The kymograph's line in `means`: the axis that it crosses, and where.
    aspect: float  # A pixel's height over its width in `means`.

    @property
    def mean_ssim(self) -> tuple[float, float]:
        """Before and after, over the frames that have both."""
        both = self.ssim[:, ~np.isnan(self.ssim).any(axis=0)]
        return (float(both[0].mean()), float(both[1].mean())) if both.size else (np.nan, np.nan)


def summarise(
    alignment: Alignment,
    movie: Movie,
    canvas: Canvas,
    progress: Progress | None = None,
    *,
    mask: Any = None,
    reference: int | None = None,
) -> Summary:
    """Compare frames with the `reference` frame, by default the anchor. Large frames are binned first.

    SSIM counts the pixels that an estimate would, and the same ones before and after.
    """
    view = View(movie, alignment.channel if (alignment.channel or 0) < movie.shape[1] else None)
    usable = usable_pixels(
        movie, view.channel, None if mask is None else read_mask(mask, movie), portion(progress, 0, 0)
    )[0]
    motion, factors, poor = alignment.motion, view.binning(_MOST_VALUES), alignment.poor
    frames = view.sample(_MOST_FRAMES, 2**27)
    reference = alignment.anchor if reference is None else reference
    placed = motion.from_voxels @ binned_grid(factors[::-1])
    steps = np.maximum(factors[::-1], np.ceil(np.divide(canvas.size, _MOST_PICTURE_SIDE))) * (1, 1, 0) + (0, 0, 1)
    plane_shape = (1, *np.maximum(canvas.size // steps, 1).astype(int)[1::-1].tolist())
    corner = np.add(canvas.start, (0.0, 0.0, canvas.size[2] // 2))
    plane = motion.from_voxels @ translations(corner) @ binned_grid(steps)
    hidden = np.zeros((), np.float32)
    if usable is not None:
        hidden = binned(np.where(usable, 0, np.nan).astype(np.float32)[None], factors)[0]
    own = view.read(np.array([reference]), factors)[0] + hidden
    # Both are compared where the reference frame lies, which need not be where the anchor does.
    place = np.linalg.inv(motion.matrices[reference])[:3, 3] * (reference != alignment.anchor)
    window = translations(place) @ placed
    references = own, seen_through(motion.pose(reference), own, placed, own.shape, window, reach=0.5)
    known = own[~np.isnan(own)]
    span = float(np.ptp(np.percentile(known, [0.1, 99.9])) or np.ptp(known)) if known.size else 0.0
    travel = np.ptp(motion.shifts / motion.spacing, axis=0)
    line = (0, plane_shape[1] // 2) if travel[0] >= travel[1] else (1, plane_shape[2] // 2)

    def look(frame: int) -> tuple[list[float], np.ndarray]:
        image, pose = view.read(np.array([frame]), factors)[0], motion.pose(frame)
        scores = [np.nan] * 2
        if frame != reference and not poor[frame]:
            aligned = seen_through(pose, image + hidden, placed, image.shape, window, reach=0.5)
            gaps = 0 * (image + aligned + references[0] + references[1])
            if np.count_nonzero(gaps == 0) >= _LEAST_OVERLAP * known.size:
                scores = [ssim(references[0] + gaps, image, span), ssim(references[1] + gaps, aligned, span)]
        planes = [seen_through(way, image, placed, plane_shape, plane, reach=0.5)[0] for way in (IDENTITY, pose)]
        return scores, np.array(planes)

    scores, lines = [], []
    sums, counts = np.zeros((2, 2, *plane_shape[1:]))
    for start in range(0, len(frames), _AT_ONCE):
        if progress:
            progress(start / len(frames), "Comparing the frames before and after")
        some = frames[start : start + _AT_ONCE].tolist()
        for frame, (pair, planes) in zip(some, run_tasks(look, some, None, ""), strict=True):
            scores.append(pair)
            lines.append(planes.take(line[1], axis=1 + line[0]))
            if not poor[frame] or poor.all():
                seen = ~np.isnan(planes)
                np.add(sums, planes, out=sums, where=seen)
                counts += seen
    means = sums / np.where(counts > 0, counts, np.nan)
    aspect = float(plane[1, 1] / plane[0, 0])
    return Summary(frames, np.transpose(scores), means, np.stack(lines, axis=-1), line, aspect)


def ssim(first: np.ndarray, second: np.ndarray, span: float) -> float:
    """The mean structural similarity in windows of 7 voxels a side, for values that range over `span`.

    Only windows without NaN count.
    """
    seen = ~np.isnan(first + second)
    if not seen.any() or span <= 0:
        return np.nan
    darkest = first[seen].min()
    a, b = (np.where(seen, (image - darkest) / np.float32(span), 0) for image in (first, second))
    sizes = [7 if side >= 7 else 1 for side in seen.shape]
    mean_a, mean_b, squares, products, cover = (
        ndimage.uniform_filter(image, sizes) for image in (a, b, a * a + b * b, a * b, seen.astype(np.float32))
    )
    cross, power = mean_a * mean_b, mean_a**2 + mean_b**2
    local = (
        (2 * cross + 0.01**2) * (2 * (products - cross) + 0.03**2) / ((power + 0.01**2) * (squares - power + 0.03**2))
    )
    return float(local[cover > 0.999].mean()) if (cover > 0.999).any() else np.nan
