"""report.html for an aligned sequence."""

from pathlib import Path

import numpy as np

from regsure.progress import Progress
from regsure.report.page import write_page, write_thumbnail
from regsure.report.record import Record
from regsure.report.sequence.plots import plot_uris
from regsure.report.sequence.record import Curves
from regsure.sequence.judging import runs_of
from regsure.sequence.result import Alignment
from regsure.sequence.summary import SequenceSummary

_MOST_RUNS_LISTED = 60
_UNSEEN = (225, 229, 235)  # RGB, where no frame has data.
_MARK = (255, 196, 0)
_MARK_PARTS = 25  # A mark is one part in so many of its line.
_GREY_PERCENTILES = (0.5, 99.8)  # So that a few extreme pixels do not darken the picture.


def write_sequence_page(
    folder: Path,
    record: Record,
    alignment: Alignment,
    summary: SequenceSummary,
    carried: Curves | None,
    progress: Progress,
) -> None:
    plots = plot_uris(alignment, summary.frames, summary.ssim, carried)
    progress(0.8, "Writing the report")
    means = _shaded(summary.means)
    write_thumbnail(folder, means[1])
    means = _with_line_marks(means, *summary.line)
    runs = [str(first) if first == last else f"{first}\N{EN DASH}{last}" for first, last in runs_of(alignment.poor)]
    write_page(
        folder,
        "sequence.html",
        record,
        **plots,
        means=means,
        mean_ratio=means.shape[2] / (means.shape[1] * summary.aspect),
        kymographs=_shaded(summary.kymographs),
        looked_at=len(summary.frames),
        runs=runs[:_MOST_RUNS_LISTED],
        more_runs=len(runs) > _MOST_RUNS_LISTED,
    )


def _with_line_marks(pictures: np.ndarray, axis: int, position: int) -> np.ndarray:
    """(n, y, x, RGB) pictures with marks at both ends of the kymograph's line, which crosses `axis` at `position`."""
    marked = pictures.copy()
    lines = marked[:, position] if axis == 0 else marked[:, :, position]
    length = max(2, lines.shape[1] // _MARK_PARTS)
    lines[:, :length] = lines[:, -length:] = _MARK
    return marked


def _shaded(images: np.ndarray) -> np.ndarray:
    """RGB pictures on one grey scale."""
    seen = ~np.isnan(images)
    low, high = np.percentile(images[seen], _GREY_PERCENTILES) if seen.any() else (0, 1)
    greys = 255 * np.clip((np.nan_to_num(images) - low) / max(high - low, 1e-30), 0, 1)
    return np.where(seen[..., None], greys[..., None], _UNSEEN).astype(np.uint8)
