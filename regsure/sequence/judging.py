"""How far an alignment can be trusted, in plain sentences."""

import numpy as np

from regsure.sequence.estimate import Estimate
from regsure.verdict import Reason, Verdict

_MOST_POOR = 0.25  # Of the frames. Poor frames are told by what is usual, which so many would begin to shape.
_WEAK_QUALITY = 0.15  # A median correlation. Below it, noise limits the precision.
_LONG_RUN = 50  # So many poor frames in a row are more likely another field than a mishap.
_MOST_RUNS_NAMED = 5


def runs_of(flags: np.ndarray) -> list[tuple[int, int]]:
    """The first and last index of each run of True."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return [(start, stop - 1) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def judge(estimate: Estimate) -> tuple[Verdict, list[Reason]]:
    """The verdict and its reasons."""
    if len(estimate.good) == 1:
        return Verdict.RELIABLE, [Reason("single_frame", "There is only one frame, so nothing was moved.")]
    if estimate.good.sum() < 2:
        text = "No two frames match. They may be blank, pure noise or unrelated; check the channel and the mask."
        return Verdict.FAILED, [Reason("no_frames_match", text)]
    warnings = [*estimate.warnings, *_quality_warnings(estimate)]
    return Verdict.CHECK if warnings else Verdict.RELIABLE, [_tally(estimate.good), *warnings]


def _quality_warnings(estimate: Estimate) -> list[Reason]:
    good = estimate.good
    warnings = []
    if not good[estimate.anchor]:
        text = f"The anchor, frame {estimate.anchor}, is a poor frame, so its own place is uncertain."
        warnings.append(Reason("poor_anchor", text))
    if np.count_nonzero(~good) > _MOST_POOR * len(good):
        text = "So many frames are poor that some may have been misjudged. Look at them."
        warnings.append(Reason("many_poor_frames", text))
    long_runs = [f"{first} to {last}" for first, last in runs_of(~good) if last - first >= _LONG_RUN]
    if long_runs:
        text = (
            f"Frames {', '.join(long_runs[:_MOST_RUNS_NAMED])} could not be tied to the rest. If they show another "
            "field, align them separately."
        )
        warnings.append(Reason("long_poor_run", text))
    quality = np.median(estimate.quality[good])
    if quality < _WEAK_QUALITY:
        text = f"Even the good frames match only weakly (quality {quality:.2f}), so their motion is imprecise."
        warnings.append(Reason("weak_matches", text))
    return warnings


def _tally(good: np.ndarray) -> Reason:
    count = len(good)
    poor = count - int(good.sum())
    if not poor:
        return Reason("all_frames_match", f"All {count:,} frames match the frames around them.")
    verb, owner = ("is", "its") if poor == 1 else ("are", "their")
    return Reason(
        "some_poor_frames",
        f"{count - poor:,} of {count:,} frames match the frames around them. The other {poor:,} {verb} marked as poor "
        f"and placed by {owner} neighbours.",
    )
