"""report.html for an aligned sequence."""

from pathlib import Path
from typing import Any

import numpy as np

from regsure.progress import Progress
from regsure.report.mosaic import mosaic
from regsure.report.page import write_page, write_thumbnail
from regsure.report.record import Record
from regsure.report.sequence.plots import plot_uris
from regsure.report.sequence.record import Curves
from regsure.sequence.result import Alignment
from regsure.sequence.summary import SequenceSummary, doubted_frames
from regsure.sequence.wording import runs_of

_MOST_RUNS_LISTED = 60
_FRAMES_FOR_RANGE = 8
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
        player=_player(alignment, summary, record["unit"]),
        means=means,
        mean_ratio=means.shape[2] / (means.shape[1] * summary.aspect),
        kymographs=_shaded(summary.kymographs),
        looked_at=len(summary.frames),
        runs=runs[:_MOST_RUNS_LISTED],
        more_runs=len(runs) > _MOST_RUNS_LISTED,
    )


def _player(alignment: Alignment, summary: SequenceSummary, unit: str) -> dict[str, Any]:
    """What player.js shows. `doubted` holds places among the played frames, the worst first."""
    frames, doubted = sorted(summary.played), doubted_frames(alignment).tolist()
    pictures = np.stack([summary.played[frame] for frame in frames], axis=1)
    low, high = _grey_range(pictures[:, :: max(len(frames) // _FRAMES_FOR_RANGE, 1)])
    greys = 255 * np.clip((np.nan_to_num(pictures, nan=low) - low) / (high - low), 0, 1)

    def caption(frame: int) -> str:
        error = np.inf if alignment.errors is None else alignment.errors[frame]
        notes = [f"estimated error {error:.2g} {unit}"] if np.isfinite(error) else []
        notes += ["poor"] if alignment.poor[frame] else ["doubted"] if frame in doubted else []
        return ", ".join([f"Frame {frame}", *notes])

    return {
        "sides": [mosaic(side.astype(np.uint8)) for side in greys],
        "captions": [caption(frame) for frame in frames],
        "doubted": [frames.index(frame) for frame in doubted if frame in summary.played],
        "doubted_in_all": len(doubted),
    }


def _grey_range(images: np.ndarray) -> tuple[float, float]:
    seen = images[~np.isnan(images)]
    low, high = np.percentile(seen, _GREY_PERCENTILES) if seen.size else (0, 1)
    return float(low), float(high if high > low else low + 1)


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
    low, high = _grey_range(images)
    greys = 255 * np.clip((np.nan_to_num(images) - low) / (high - low), 0, 1)
    return np.where(seen[..., None], greys[..., None], _UNSEEN).astype(np.uint8)
