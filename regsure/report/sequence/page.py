"""report.html for an aligned sequence."""

from pathlib import Path

import numpy as np

from regsure.progress import Progress
from regsure.report.page import write_page, write_thumbnail
from regsure.report.record import Record
from regsure.report.sequence.plots import plot_uris
from regsure.sequence.judging import runs_of
from regsure.sequence.result import Alignment
from regsure.sequence.summary import Summary

_MOST_RUNS_LISTED = 60
_UNSEEN, _MARK = (225, 229, 235), (255, 196, 0)


def write_sequence_page(
    folder: Path, record: Record, alignment: Alignment, summary: Summary, progress: Progress
) -> None:
    plots = plot_uris(alignment, summary.frames, summary.ssim)
    progress(0.8, "Writing the report")
    means = _shaded(summary.means)
    write_thumbnail(folder, means[1])
    marked = np.moveaxis(means, 1 + summary.line[0], 1)[:, summary.line[1]]
    end = max(2, marked.shape[1] // 25)
    marked[:, :end] = marked[:, -end:] = _MARK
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


def _shaded(images: np.ndarray) -> np.ndarray:
    """RGB pictures on one grey scale."""
    seen = ~np.isnan(images)
    low, high = np.percentile(images[seen], [0.5, 99.8]) if seen.any() else (0, 1)
    greys = 255 * np.clip((np.nan_to_num(images) - low) / max(high - low, 1e-30), 0, 1)
    return np.where(seen[..., None], greys[..., None], _UNSEEN).astype(np.uint8)
