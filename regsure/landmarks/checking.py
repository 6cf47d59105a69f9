"""Checks any transform against pairs of landmarks that had no part in making it."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from regsure.errors import InputError
from regsure.imaging.points.lists import Pairs, require_confidence, with_dimensions
from regsure.imaging.points.pairing import PointSource
from regsure.landmarks.pairing import gather_pairs
from regsure.transforms.files import TransformSource, read_transform
from regsure.verdict import Reason, Verdict, apart

_LARGEST_LOG_FACTOR = 50  # Keeps the interval finite at any confidence.


@dataclass(frozen=True)
class Check:
    """The errors include the landmarks' own localisation error, so they overstate that of a very good transform."""

    labels: tuple[str, ...]
    errors: np.ndarray  # For each pair, in moving space; NaN for one that is unplaced or left out.
    mean: float
    interval: tuple[float, float] | None  # For the mean; None for a single pair.
    confidence: float

    def judged(self, name: str, tolerance: float, unit: str) -> tuple[Verdict, Reason]:
        """Reliable if the mean error is surely within the tolerance, and failed if it is surely over twice that."""
        (mean, limit), (low, high) = apart(self.mean, tolerance, 3), self.interval or (0.0, np.inf)
        text = f"{name} misses the landmarks by {mean} {unit} on average"
        if self.mean > tolerance:
            reason = Reason("checked_beyond", f"{text}, which is beyond the tolerance of {limit} {unit}.")
            return Verdict.FAILED if low > 2 * tolerance else Verdict.CHECK, reason
        if high > tolerance:
            text += f". It takes more pairs to be sure that it is within the tolerance of {limit} {unit}."
            return Verdict.CHECK, Reason("checked_unsure", text)
        return Verdict.RELIABLE, Reason("checked_within", f"{text}, which is within the tolerance of {limit} {unit}.")


def check_transform(
    transform: TransformSource,
    fixed_points: PointSource,
    moving_points: PointSource,
    confidence: float = 0.95,
    *,
    pairing: str = "auto",
    leave_out: tuple[int | str, ...] = (),
    unit: str = "mm",
) -> Check:
    """How far a transform from fixed to moving points misses each landmark. The options are `fit_landmarks`'s."""
    return check_pairs(transform, gather_pairs(fixed_points, moving_points, pairing, leave_out, unit), confidence)


def check_pairs(transform: TransformSource, pairs: Pairs, confidence: float) -> Check:
    transform = read_transform(transform, points=with_dimensions(pairs.fixed[pairs.used], 3, "fixed landmarks"))
    fixed = with_dimensions(pairs.fixed[pairs.used], transform.GetDimension(), "fixed landmarks")
    mapped = np.array([transform.TransformPoint(point) for point in fixed.tolist()]).reshape(fixed.shape)
    return check_mapped(pairs, mapped, confidence)


def check_mapped(pairs: Pairs, mapped: np.ndarray, confidence: float) -> Check:
    """`mapped` is where the transform puts the fixed point of each used pair."""
    require_confidence(confidence)
    count = len(mapped)
    dimensions = min(mapped.shape[1], pairs.moving.shape[1])
    if not count:
        raise InputError("There is no complete pair to check the transform against. Place one.")
    errors = np.full(len(pairs.labels), np.nan)
    used = np.linalg.norm(mapped[:, :dimensions] - pairs.moving[pairs.used, :dimensions], axis=1)
    errors[pairs.used] = used
    mean = float(used.mean())
    interval = None
    if count > 1:  # Student's interval for the logarithm of the mean: distances are positive and skewed.
        log_factor = (
            special.stdtrit(count - 1, (1 + confidence) / 2) * used.std(ddof=1) / np.sqrt(count) / (mean or 1.0)
        )
        factor = float(np.exp(min(log_factor, _LARGEST_LOG_FACTOR)))
        interval = (mean / factor, mean * factor)
    return Check(pairs.labels, errors, mean, interval, confidence)
