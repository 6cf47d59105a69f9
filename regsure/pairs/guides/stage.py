"""The linear stage of a pair, with all that the user knows of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from regsure.errors import InputError
from regsure.pairs.guides.known_start import with_known_start
from regsure.pairs.judging import Judgement
from regsure.pairs.linear import LinearStage
from regsure.pairs.prepare import Pair
from regsure.transforms.transform import LinearTransform, Transform

if TYPE_CHECKING:
    from regsure.pairs.guides.landmarks import Landmarks
    from regsure.pairs.guides.target import Target

_AT_TARGET = 1 / 8  # Of the smaller image's extent. A landmark that is nearer to the target moves with it.
_ABOUT_THE_RACE = ("agreement", "regional_fit", "shape_differs")  # These reasons describe a pose that was left.


@dataclass(frozen=True)
class GuideOptions:
    fixed_target: Any = None
    moving_target: Any = None
    landmarks: Any = None
    landmark_error_mm: ArrayLike | None = None
    shared_frame: bool | None = None

    def check(self) -> None:
        if self.fixed_target is not None and self.moving_target is not None:
            raise InputError("Give the target on one image: 'fixed_target' or 'moving_target', not both.")
        if self.shared_frame not in (True, False, None):
            raise InputError(f"'shared_frame' must be True, False or None, not {self.shared_frame!r}.")
        if self.landmarks is None and self.landmark_error_mm is not None:
            raise InputError("'landmark_error_mm' is the error of the landmarks. Give 'landmarks' too.")


@dataclass(frozen=True)
class GuidedStage:
    linear: LinearStage
    whole_pose: LinearTransform  # Before it was refined at the target.
    landmarks: "Landmarks | None" = None
    target: "Target | None" = None

    def target_centre(self, transform: Transform) -> tuple[float, ...] | None:
        """In the fixed image: the target's point that is nearest to its middle."""
        if not self.target:
            return None
        pair, points = self.linear.pair, replace(self.target, points=self.target.probes).on_fixed(transform).points
        middle = points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()]
        return tuple(pair.in_image("fixed", middle)[: len(pair.fixed_grid.size)].tolist())

    def judged(self, judgement: Judgement, transform: Transform, tolerance: float) -> Judgement:
        """With the steps that followed the images' own pose, and with what the landmarks say of the result."""
        if self.linear.revisions and isinstance(transform, LinearTransform):
            steps = [one.why for one in self.linear.revisions]
            others = [reason for reason in judgement.reasons if reason.code not in _ABOUT_THE_RACE]
            judgement = replace(judgement, reasons=others + steps)
        if not (marks := self.landmarks):
            return judgement
        mapped = transform.map(marks.fixed)
        if self.target and isinstance(transform, LinearTransform):  # The rest of the image was let go for its sake.
            apart = np.linalg.norm(getattr(marks, self.target.side)[:, None] - self.target.probes, axis=-1).min(axis=1)
            elsewhere = apart > _AT_TARGET * self.linear.problem.small.base.content_extent
            mapped[elsewhere] = self.whole_pose.map(marks.fixed[elsewhere])
        prior = self.linear.pair.prior
        return marks.judged(judgement, mapped, tolerance, hold_pose=bool(prior and prior.near))


def align_guided(pair: Pair, options: GuideOptions, model: str, align: Callable[[Pair], LinearStage]) -> GuidedStage:
    """`align` registers the images alone, by the linear `model`. Other modules load only where they are needed."""
    marks = target = None
    if options.landmarks is not None:
        from regsure.pairs.guides.landmark_pose import LandmarkPrior, fused_with_landmarks
        from regsure.pairs.guides.landmarks import read_landmarks

        pose = LandmarkPrior.of(read_landmarks(pair, options.landmarks, options.landmark_error_mm), pair, model).pose
        pair = pair.placed_by(pair.whole_transform(LinearTransform(pose, pair.dimension)))
        marks = read_landmarks(pair, options.landmarks, options.landmark_error_mm)
        prior = LandmarkPrior.of(marks, pair, model)
        pair = replace(pair, prior=prior)
    if options.fixed_target is not None or options.moving_target is not None:
        from regsure.pairs.guides.target import read_target
        from regsure.pairs.guides.target_pose import refined_at_target

        side = "fixed" if options.moving_target is None else "moving"
        target = read_target(pair, side, getattr(options, f"{side}_target"))

    linear = align(pair)
    if marks:
        linear = fused_with_landmarks(linear, prior)
    elif linear.pair.initial is pair.initial:
        linear = with_known_start(linear, pair.initial is not None, options.shared_frame)
    elif target:  # The search for a mask has placed the moving image anew.
        target = read_target(linear.pair, side, getattr(options, f"{side}_target"))
    return GuidedStage(refined_at_target(linear, target) if target else linear, linear.transform, marks, target)
