"""How far an alignment can be trusted, in plain sentences."""

import numpy as np

from regsure.sequence.estimate import Estimate

_MOST_POOR = 0.25
_WEAK_QUALITY = 0.15
_LONG_RUN = 50


def runs_of(flags: np.ndarray) -> list[tuple[int, int]]:
    """The first and last index of each run of True."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return [(start, stop - 1) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def judge(estimate: Estimate) -> tuple[str, list[str]]:
    """The verdict and its reasons."""
    good, count = estimate.good, len(estimate.good)
    if count == 1:
        return "reliable", ["There is only one frame, so nothing was moved."]
    if good.sum() < 2:
        return "failed", [
            "No two frames match. They may be blank, pure noise or unrelated; check the channel and the mask."
        ]
    doubts, poor = list(estimate.doubts), count - int(good.sum())
    if not good[estimate.anchor]:
        doubts.append(f"The anchor, frame {estimate.anchor}, is a poor frame, so its own place is uncertain.")
    if poor > _MOST_POOR * count:
        doubts.append("So many frames are poor that some may have been misjudged. Look at them.")
    if long_runs := [f"{first} to {last}" for first, last in runs_of(~good) if last - first >= _LONG_RUN]:
        doubts.append(
            f"Frames {', '.join(long_runs[:5])} could not be tied to the rest. If they show another field, "
            "align them separately."
        )
    if (quality := np.median(estimate.quality[good])) < _WEAK_QUALITY:
        doubts.append(f"Even the good frames match only weakly (quality {quality:.2f}), so their motion is imprecise.")
    summary = f"All {count:,} frames match the frames around them."
    if poor:
        summary = (
            f"{count - poor:,} of {count:,} frames match the frames around them. The other {poor:,} "
            f"{'is' if poor == 1 else 'are'} marked as poor and placed by {'its' if poor == 1 else 'their'} neighbours."
        )
    return "check" if doubts else "reliable", [summary, *doubts]
