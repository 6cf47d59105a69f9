"""From shifts to the model that is asked for. Each step is kept as far as the evidence supports it."""

from dataclasses import dataclass, replace

import numpy as np

from regsure.errors import InputError
from regsure.progress import Progress, portion
from regsure.sequence.artefacts.fixed_pattern import (
    ALIGNED_ON_BACKGROUND,
    PATTERN_HOLDS_FRAMES,
    find_moving_layer,
)
from regsure.sequence.estimate import AlignmentOptions, Estimate
from regsure.sequence.evidence.ambiguity import is_ambiguous
from regsure.sequence.evidence.review import Review, Reviewer
from regsure.sequence.frames.store import FrameStore
from regsure.sequence.frames.view import View
from regsure.sequence.robust import CoarseAlignment, align_coarsely, robust_estimate
from regsure.sequence.spectral.spectra import Spectra
from regsure.sequence.translation.subpixel import refine_shifts
from regsure.transforms.transform import LinearTransform, Transform
from regsure.verdict import Reason

_FAINT = 0.25  # A median quality so low that binning may have drowned the detail.
_CLOSER_LOOK = 16  # Times as many voxels for the spectra then.
_NOTICEABLE_TURN = 0.1  # Voxels by which a rotation moves the tissue.
_CHANCE_TURNS = 0.03  # Of the frames. So many seem to turn by chance.
_MOSTLY_TURN = 0.7  # Of a shifted frame's error.
_LOCAL = 0.25  # Of the field. What bends in less of it, as a heart does, needs the dense model.
_SETTLED = 0.7  # Binned voxels of error.
_WIDE = 0.5  # Of the field. A smaller object has too few cells to measure its turn.
_CLEAR_GAIN = 1.1  # In the frames' summed match, for a rotation that was too large to measure beforehand.


@dataclass(frozen=True)
class FoundMotion:
    review: Review
    model: str
    view: View  # What the motion was found on.
    without_pattern: bool  # Whether a fixed pattern was left out.


def find_motion(view: View, options: AlignmentOptions, progress: Progress) -> FoundMotion:
    shifting = 0.6 if options.model in ("auto", "translation") and options.method == "robust" else 0.2
    spectra, coarse, warnings = _find_shifts(view, options, portion(progress, 0, shifting))
    steps = _ModelSteps(spectra, coarse, options)
    rest = portion(progress, shifting, 1)
    model = options.model
    if model == "auto":
        review, model = steps.translation_or_rigid(rest)
    elif model == "deformable" and options.method == "robust":
        review = steps.deformable(rest)
    else:
        review = steps.fitted(model, rest)
    if review.unheld or is_ambiguous(spectra, review.estimate, portion(progress, 1, 1)):
        text = (
            "The frames match as well at other shifts or turns, as along a straight vessel or on a regular grid. They "
            "look steady, but their transforms may not be the true motion."
        )
        warnings.append(Reason("ambiguous_shifts", text))
    review.estimate.warnings = warnings + review.estimate.warnings
    return FoundMotion(review, model, spectra.view, without_pattern=spectra.view is not view)


class _ModelSteps:
    def __init__(self, spectra: Spectra, coarse: CoarseAlignment, options: AlignmentOptions) -> None:
        self._spectra = spectra
        self._coarse = coarse
        self._options = options

    def translation_or_rigid(self, progress: Progress, *, search: bool = True) -> tuple[Review, str]:
        """Rigid, if the shifted frames show rotation; or if they do not match, and do so once they may turn."""
        shifted = self.fitted("translation", portion(progress, 0, 0.5))
        self._start_from(shifted)
        findings = shifted.findings[np.flatnonzero(shifted.estimate.good)]
        turned = findings.turn > _NOTICEABLE_TURN * self._spectra.view.spacing[1:].min()
        turning = turned.mean() > _CHANCE_TURNS or (turned & findings.surely_turned).any()
        turning = turning and np.isfinite(findings.error).sum() > 1  # A spot or two cannot show a turn.
        if turning and not search:  # Any bend turns the field a little, and the B-spline will follow that too.
            turning = np.median((findings.turn / np.maximum(findings.error, 1e-30))[turned]) > _MOSTLY_TURN
        if not turning and not shifted.may_have_turned:
            return shifted, "translation"
        rigid = self.fitted("rigid", portion(progress, 0.5, 1), shifted.estimate, search=search)
        if _total_match(rigid) > (1 / _CLEAR_GAIN if turning else _CLEAR_GAIN) * _total_match(shifted):
            return rigid, "rigid"
        return shifted, "translation"

    def deformable(self, progress: Progress) -> Review:
        """A smooth B-spline; or the dense model, where a small part of the field is what moves."""
        linear, _ = self.translation_or_rigid(portion(progress, 0, 0.2), search=False)
        options = replace(self._options, anchor=linear.estimate.anchor)
        bent = self._estimate(options, portion(progress, 0.2, 0.45))
        misfits = (linear.findings.uneven > 0) & (linear.findings.worst_miss > 0)
        reviewer = Reviewer(self._spectra, bent, "rigid", simpler=linear.estimate, misfits=misfits)
        smooth = reviewer.run(self._coarse.members, portion(progress, 0.45, 0.5))
        local = smooth.extent <= _LOCAL and linear.findings.bends.any()
        if smooth.estimate.good.sum() < 2 or not local or self._options.node_spacing:
            return smooth
        from regsure.sequence.refinement.contraction import Contraction  # It loads more of the engine.

        view, simpler = self._spectra.view, linear.estimate
        extreme = Contraction(view, simpler).extreme(portion(progress, 0.5, 0.55))
        if extreme is None:
            return smooth
        if self._options.anchor is None:
            simpler = self._anchored(simpler, extreme.fullest)
        dense = Contraction(view, simpler).estimate(extreme, portion(progress, 0.55, 0.9))
        reviewer = Reviewer(self._spectra, dense, "rigid", simpler=simpler)
        return reviewer.run(self._coarse.members, portion(progress, 0.9, 1))

    def _anchored(self, linear: Estimate, anchor: int) -> Estimate:
        """The same linear motion, from another anchor."""
        hung = self._estimate(replace(self._options, model="translation", anchor=anchor), portion(None))
        back = np.linalg.inv(linear.poses[anchor].linear)
        poses: list[Transform] = [LinearTransform(pose.linear @ back) for pose in linear.poses]
        return replace(hung, poses=poses, quality=linear.quality, good=linear.good, warnings=linear.warnings)

    def fitted(self, model: str, progress: Progress, simpler: Estimate | None = None, *, search: bool = True) -> Review:
        """One model's estimate, reviewed. The published methods stay as they are, and are only judged.

        Without a `search`, large turns in a plane are left to a richer model that follows.
        """
        robust = self._options.method == "robust"
        members = self._coarse.members
        options = replace(self._options, model=model)
        if not robust or model == "translation":
            simpler = None
        else:
            simpler = simpler or self._estimate(replace(options, model="translation"), progress)
            options = replace(options, anchor=simpler.anchor)
        quick = None
        if simpler is not None and model == "rigid" and len(self._spectra.view.moving_axes) == 2:
            # Small turns within a plane need no search, and the cells find them in a fraction of the time.
            quick = Reviewer(self._spectra, simpler, model, refit=True, simpler=simpler).run(members, progress)
            if not search or self._is_settled(quick):
                return quick
            progress = portion(progress, 1, 1)
        share = 0.0 if robust and model == "translation" else 0.8
        estimate = self._estimate(options, portion(progress, 0, share))
        linear_model = "rigid" if model == "deformable" else model
        reviewer = Reviewer(self._spectra, estimate, linear_model, correct=robust, simpler=simpler)
        review = reviewer.run(members, portion(progress, share, 1))
        return review if quick is None or _total_match(review) > _total_match(quick) else quick

    def _is_settled(self, review: Review) -> bool:
        """Whether a search for larger turns, and a fit to every voxel, have nothing to add."""
        errors = review.findings.error[review.estimate.good]
        voxel = (self._spectra.cell_factors * self._spectra.view.spacing)[1:].max()
        precise = review.spread > _WIDE and np.mean(errors > _SETTLED * voxel) <= _CHANCE_TURNS
        return bool(precise) and not review.may_have_turned

    def _estimate(self, options: AlignmentOptions, progress: Progress) -> Estimate:
        if options.method == "robust":
            return robust_estimate(self._spectra, self._coarse, options, progress)
        from regsure.sequence.published import published_estimate  # It loads the engine.

        return published_estimate(self._spectra, self._coarse, options, progress)

    def _start_from(self, shifted: Review) -> None:
        """Have richer models start from the shifts that the review confirmed."""
        placement = self._coarse.placement
        estimate = shifted.estimate
        confirmed = np.flatnonzero(np.isfinite(shifted.findings.error) & ~shifted.withdrawn)
        shifts = np.array([estimate.poses[frame].linear[2::-1, 3] for frame in confirmed]).reshape(-1, 3)
        placement.move(confirmed, placement.positions[estimate.anchor] + shifts / self._spectra.view.spacing)


def _total_match(review: Review) -> float:
    return float(review.findings.share[review.estimate.good].sum())


def _find_shifts(
    view: View, options: AlignmentOptions, progress: Progress
) -> tuple[Spectra, CoarseAlignment, list[Reason]]:
    """Each frame's shift, and any warnings. If there is a fixed pattern, the spectra's view leaves it out."""

    def attempt(view: View, report: Progress) -> tuple[Spectra, CoarseAlignment, np.ndarray]:
        spectra, coarse = _best_coarse_alignment(view, options, portion(report, 0, 0.5))
        positions = coarse.placement.positions
        refine_shifts(view, coarse.placement, coarse.members, spectra.factors, portion(report, 0.5, 1))
        return spectra, coarse, positions

    spectra, coarse, coarse_positions = attempt(view, progress)
    checking = portion(progress, 1, 1)
    moving = find_moving_layer(spectra, coarse_positions, coarse.placement, checking)
    if moving is None:
        return spectra, coarse, []
    if not moving.is_tissue:
        return spectra, coarse, [ALIGNED_ON_BACKGROUND]
    clean_spectra, clean, _ = attempt(moving.view_without_pattern(checking), checking)
    if not moving.is_followed(clean.placement):
        return spectra, coarse, [PATTERN_HOLDS_FRAMES]
    return clean_spectra, clean, moving.warnings()


def _best_coarse_alignment(
    view: View, options: AlignmentOptions, progress: Progress
) -> tuple[Spectra, CoarseAlignment]:
    """On binned frames; and again on finer ones if those hardly match."""
    spectra, coarse = _coarse_alignment(Spectra.binned_for_speed(view), options, progress)
    good = coarse.placement.good
    quality = coarse.placement.quality
    if len(view) == 1:
        quality[:] = 1
    elif spectra.factors.max() > 1 and np.median(np.where(good, quality, 0)[spectra.detail > 0]) < _FAINT:
        # Binning drowns small, sparse spots in the noise around them, so look again more closely.
        finer_spectra, finer = _coarse_alignment(
            Spectra(view, _CLOSER_LOOK * spectra.size), options, portion(progress, 1, 1)
        )
        if finer.placement.good.sum() >= good.sum():
            return finer_spectra, finer
    return spectra, coarse


def _coarse_alignment(
    spectra: Spectra, options: AlignmentOptions, progress: Progress
) -> tuple[Spectra, CoarseAlignment]:
    with FrameStore(len(spectra.view), spectra.fourier.shape, np.complex64) as store:
        spectra.fill(store, portion(progress, 0, 0.4))
        if not spectra.detail.any():
            raise InputError("Every frame is blank, so there is nothing to align. Check the channel and the mask.")
        return spectra, align_coarsely(spectra, options, portion(progress, 0.4, 1))
