"""The average of aligned frames, each of which covers only a part of it."""

from collections.abc import Callable, Sequence

import numpy as np

from regsure.compiled import compiled
from regsure.progress import Progress, portion
from regsure.tasks import batches, run_tasks

_PARTIAL_SUMS = 4  # Fixed, so that rounding does not depend on the thread count.
# Between two reports of progress, each partial sum takes this many batches, or about this many voxels.
_BATCHES_AT_ONCE, _VALUES_AT_ONCE = 8, 2**22
_LEAST_COVER = 0.25  # Of the frames. A mean of fewer is too noisy to align on.


def average(
    read: Callable[[np.ndarray], np.ndarray],
    frames: np.ndarray,
    shape: Sequence[int],
    values_each: int,
    progress: Progress | None,
    least_cover: float = _LEAST_COVER,
) -> np.ndarray:
    """The mean of `read(frames)` without their NaN, and NaN where fewer than `least_cover` of them have data."""
    pieces = batches(frames, values_each)
    parts = np.zeros((max(1, min(_PARTIAL_SUMS, len(pieces))), 2, *shape), np.float32)
    step = len(parts) * max(1, min(_BATCHES_AT_ONCE, _VALUES_AT_ONCE // values_each))
    for start in range(0, len(pieces), step):

        def add(part: int, start: int = start) -> None:
            for some in pieces[start + part : start + step : len(parts)]:
                _add_known(read(some).reshape(len(some), -1), *parts[part].reshape(2, -1))

        done = start / len(pieces)
        run_tasks(add, range(len(parts)), portion(progress, done, done), "Averaging the frames")
    sums, counts = parts.sum(axis=0)
    return sums / np.where(counts >= max(least_cover * len(frames), 1), counts, np.nan)


@compiled
def _add_known(images: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> None:
    """Add the values of flat images that are not NaN to `sums`, and their number to `counts`."""
    for n in range(len(images)):
        image = images[n]
        for x in range(len(image)):
            known = not np.isnan(image[x])
            sums[x] += image[x] if known else np.float32(0)
            counts[x] += np.float32(known)
