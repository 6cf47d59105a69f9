"""Pairs of points that a user placed on the two images."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from regsure.errors import InputError
from regsure.imaging.points.image_space import assumed_error_on
from regsure.imaging.points.lists import listed
from regsure.imaging.points.pairing import PointSource, pair_lists
from regsure.pairs.guides.placed_points import lie_in, on_pyramid, points_on_image
from regsure.pairs.judging import Judgement
from regsure.pairs.prepare import SIDES, Pair
from regsure.verdict import Reason, rounded

MOST_LANDMARKS = 2000
_MARGIN = 0.1  # Of an image's size: a landmark may lie just outside a cropped one.
_STRAY = 3.0  # In root-mean-square errors. A pair that misses by more is not explained by its placing.
_FEWEST_TO_OUTVOTE = 4


@dataclass(frozen=True)
class Landmarks:
    """Points (n, 3) of the pair's two pyramids."""

    fixed: np.ndarray
    moving: np.ndarray
    labels: tuple[str, ...]
    errors: np.ndarray  # Each pair's standard deviation along an axis, in mm.
    errors_given: bool  # If not, they are a guess from the voxels, which the misses may correct.
    dimension: int
    unpaired: tuple[str, ...]

    def misses(self, matrices: np.ndarray) -> np.ndarray:
        """How far a matrix, or each of a stack, puts each fixed point from its partner."""
        mapped = self.fixed @ np.swapaxes(matrices[..., :3, :3], -1, -2) + matrices[..., None, :3, 3]
        return np.linalg.norm(mapped - self.moving, axis=-1)

    @cached_property
    def explained(self) -> np.ndarray:
        """The largest miss of each pair that its placing explains."""
        return _STRAY * math.sqrt(self.dimension) * self.errors

    def strays(self, misses: np.ndarray) -> np.ndarray:
        """Which pairs miss by far more than their error explains, and than most others do."""
        if len(misses) < _FEWEST_TO_OUTVOTE:
            return np.zeros(len(misses), bool)
        return misses > np.maximum(self.explained, _STRAY * np.median(misses))

    def without(self, left_out: np.ndarray) -> "Landmarks":
        kept = ~left_out
        labels = tuple(label for label, keep in zip(self.labels, kept, strict=True) if keep)
        return replace(self, fixed=self.fixed[kept], moving=self.moving[kept], labels=labels, errors=self.errors[kept])

    def judged(self, judgement: Judgement, mapped: np.ndarray, tolerance: float, *, hold_pose: bool) -> Judgement:
        """On a result that sends the fixed points to `mapped`. One that they contradict has no bound."""
        misses = np.linalg.norm(mapped - self.moving, axis=1)
        count = "The landmark lies" if len(misses) == 1 else f"The {len(misses)} pairs of landmarks lie"
        reasons = [
            Reason("landmark_fit", f"{count} {rounded(misses.mean())} mm apart on average. They helped to fit it.")
        ]
        if self.unpaired:
            text = f"These landmarks have no partner, and were not used: {listed(self.unpaired)}."
            reasons.append(Reason("unpaired_landmarks", text))
        if not (far := np.flatnonzero(misses > np.maximum(self.explained, 2 * tolerance))).size:
            if judgement.failed and hold_pose:
                text = "The images do not confirm this position, so it rests on the landmarks. Look at the overlay."
                return Judgement([Reason("landmarks_only", text), *judgement.reasons, *reasons], math.inf)
            return replace(judgement, reasons=judgement.reasons + reasons)
        names = listed([f"{self.labels[row]} by {rounded(misses[row])} mm" for row in far])
        text = (
            f"The result misses these landmarks: {names}. Check that they mark the same place in both images. If they "
            "do, the result is wrong there: try a freer model."
        )
        return Judgement([Reason("landmarks_missed", text), *judgement.reasons, *reasons], math.inf, judgement.failed)


def read_landmarks(pair: Pair, sources: tuple[PointSource, PointSource], error_mm: ArrayLike | None) -> Landmarks:
    """Paired by their labels where those match, and else by their order."""
    if not isinstance(sources, tuple | list) or len(sources) != 2:
        raise InputError("'landmarks' must be two lists of points or two files: the fixed and the moving one.")
    fixed, moving = (points_on_image(*each, "landmarks") for each in zip(sources, pair.images, SIDES, strict=True))
    pairs = pair_lists(fixed, moving).without_repeats()
    used = np.flatnonzero(pairs.used)
    if not 0 < len(used) <= MOST_LANDMARKS:
        raise InputError(
            f"There are {len(used)} complete pairs of landmarks. Place from 1 to {MOST_LANDMARKS} on both images."
        )
    labels = tuple(pairs.labels[row] for row in used)
    points = [on_pyramid(pair, side, getattr(pairs, side)[used]) for side in SIDES]
    for side, image in zip(SIDES, pair.images, strict=True):
        if (outside := np.flatnonzero(~lie_in(image, getattr(pairs, side)[used], _MARGIN))).size:
            raise InputError(
                f"These {side} landmarks lie outside the {side} image: {listed([labels[row] for row in outside])}. "
                "Check that the fixed list comes first, and that both are in LPS millimetres."
            )
    if np.isnan(points[1]).any():
        raise InputError("The initial transform folds at a moving landmark. Leave it out, or move the landmark.")
    # A point is placed to about half a voxel in each image.
    assumed = math.hypot(*(assumed_error_on(image.GetSpacing(), image.GetSize()) for image in pair.images)) / 2
    errors = _checked_errors(assumed if error_mm is None else error_mm, len(pairs.used))[used]
    return Landmarks(points[0], points[1], labels, errors, error_mm is not None, pair.dimension, pairs.unpaired)


def _checked_errors(error_mm: ArrayLike, count: int) -> np.ndarray:
    problem = InputError(f"'landmark_error_mm' must be a length above 0, or one for each of the {count} pairs.")
    try:
        errors = np.broadcast_to(np.asarray(error_mm, float), count)
    except (TypeError, ValueError):
        raise problem from None
    if not np.all((errors > 0) & np.isfinite(errors)):
        raise problem
    return errors
