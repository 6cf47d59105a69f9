"""Judging the transform that any tool found for a pair."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.body import body_of, tissue_of
from regsure.imaging.files import ImageSource
from regsure.imaging.resampling import Grid
from regsure.pairs.checking.measurements import Measurements
from regsure.pairs.checking.measuring import Drawings, measure
from regsure.pairs.conclusion import Conclusion, conclude
from regsure.pairs.edge_maps import forest_loader
from regsure.pairs.guides.placed_points import on_pyramid
from regsure.pairs.guides.stage import GuideOptions, align_guided
from regsure.pairs.guides.target import Target, read_target
from regsure.pairs.judging import Judgement, judge_deformed
from regsure.pairs.linear import LinearStage, register_linearly, starting_model
from regsure.pairs.local_error.estimate import estimate_errors
from regsure.pairs.local_error.evidence import Witnesses
from regsure.pairs.modality import modality_sources
from regsure.pairs.prepare import Pair, default_tolerance, prepare_pair
from regsure.pairs.register import check_numbers
from regsure.pairs.result import CheckedTransform, Origin
from regsure.progress import Progress, portion
from regsure.selection.selector import shipped_selector
from regsure.transforms.chains.inversion import map_points_back
from regsure.transforms.chains.jacobian import volume_changes_at
from regsure.transforms.chains.stages import stages_of, through
from regsure.transforms.files import TransformSource, read_transform
from regsure.transforms.itk import to_matrix
from regsure.verdict import Reason, Verdict

_BODY_VOXELS, _BODY_POINTS, _PROBES = 100_000, 200_000, 2000
_RIGID_STRETCH = 1e-3  # What the rounding of a matrix in a text file explains.
_UNMATCHED = ("no_match", "weak_match")
_FAR = 1 / 8  # Of the smaller image's extent: further than anatomy moves, or than a pose is in doubt.


def check(
    fixed: ImageSource,
    moving: ImageSource,
    transform: TransformSource,
    *,
    reverse: TransformSource | None = None,
    fixed_labels: ImageSource | None = None,
    moving_labels: ImageSource | None = None,
    landmarks: Any = None,
    fixed_target: Any = None,
    moving_target: Any = None,
    fixed_mask: ImageSource | None = None,
    moving_mask: ImageSource | None = None,
    modalities: Sequence[str | None] | None = None,
    tolerance_mm: float | None = None,
    progress: Progress | None = None,
) -> CheckedTransform:
    """Estimate the error of any tool's transform from fixed points to moving points, measure it, and judge it.

    reverse: the same tool's registration with the images swapped, for the inverse consistency.
    fixed_labels, moving_labels: structures drawn on both images, for Dice and surface distances.
    landmarks: the fixed and the moving points, for the error there. They do not guide anything.
    The other options are those of `register`.
    """
    began, report = time.perf_counter(), portion(progress)
    check_numbers(0, tolerance_mm)
    drawings = Drawings(fixed_labels=fixed_labels, moving_labels=moving_labels, landmarks=landmarks)
    guides = GuideOptions(fixed_target, moving_target)
    drawings.check()
    guides.check()

    report(0.0, "Preparing the images")
    prepare = partial(prepare_pair, fixed_mask=fixed_mask, moving_mask=moving_mask)
    pair = prepare(fixed, moving, modalities=modalities)
    given = _usable(read_transform(transform, fixed, moving), pair)
    back = None if reverse is None else _usable(read_transform(reverse, moving, fixed), pair)
    tolerance = default_tolerance(pair) if tolerance_mm is None else float(tolerance_mm)
    mapping, target = _between_pyramids(pair, given), _target_on_fixed(pair, guides, given)

    report(0.1, "Measuring")
    level = pair.fixed.level(pair.fixed.base.spacing_for(_BODY_VOXELS))
    body = body_of(level, tissue_of(level))
    points = body.random_points(_PROBES if given.IsLinear() else _BODY_POINTS, np.random.default_rng(0))
    points = points[~np.isnan(pair.moving.base.at(mapping(points)))]
    shared = pair.in_image("fixed", points.astype(np.float64))
    measurements = measure(pair.images, given, drawings, **(_behaviour(given, back, shared) if len(shared) else {}))

    deforms, judged = not given.IsLinear(), pair
    if len(shared):
        probes = pair.in_image("fixed", target.probes) if target else shared[:: -(-len(shared) // _PROBES)]
        placed = partial(prepare, *pair.images, modalities=pair.modalities, initial=given)
        model = starting_model(pair) if deforms else _model_of(given)
        own = _registered(pair, model, guides, portion(progress, 0.2, 0.6))
        nearby = partial(_registered, model=model, guides=guides, progress=portion(progress, 0.6, 0.8))
        judgement, distance = _second_opinion(own, lambda: nearby(placed()), given, probes)
        judged = pair if deforms or target else own.subject or pair
    else:
        text = "The transform leaves the images apart. Check that it is of this pair, and maps fixed to moving points."
        judgement, distance = Judgement([Reason("little_overlap", text)], math.inf, failed=True), 0.0

    report(0.8, "Estimating the error")
    voxel = max(pair.fixed.base.voxel_side, pair.moving.base.voxel_side)
    mask = target.mask(voxel) if target else None
    estimate = estimate_errors(judged, mapping, Witnesses(), tolerance, deforms=deforms, target=mask)
    judgement = judgement.with_caveats(pair.caveats)
    conclusion = conclude(judgement, estimate, tolerance, deforms=deforms, on_target=bool(target))
    if distance >= judgement.least_error_mm:  # That is then no rival's distance.
        conclusion = replace(conclusion, reasons=[one for one in conclusion.reasons if one.code != "rival_pose"])
    centre = pair.in_image("fixed", target.points).mean(axis=0) if target else np.empty(0)
    report(1.0, "Done")
    return CheckedTransform(
        transform=given,
        **vars(_with_measurements(conclusion, measurements, tolerance)),
        candidates=[],
        strategy="",
        choice=[],
        metrics_used=[],
        model=_model_of(given),
        effort="standard",
        modalities=pair.modalities,
        modality_sources=modality_sources(pair.images, modalities),
        tolerance_mm=tolerance,
        seed=0,
        seconds=time.perf_counter() - began,
        features={},
        fixed_grid=pair.fixed_grid,
        moving_grid=Grid.of(pair.images[1]),
        origins=(Origin.of(fixed), Origin.of(moving)),
        target_centre=tuple(centre[: len(pair.fixed_grid.size)].tolist()) if target else None,
        measurements=measurements,
    )


def _usable(transform: sitk.Transform, pair: Pair) -> sitk.Transform:
    if (found := transform.GetDimension()) != len(pair.fixed_grid.size):
        raise InputError(f"The transform is {found}D, and the images are not. Give one that was made for this pair.")
    if transform.IsLinear() and not abs(np.linalg.det(to_matrix(transform))) > 1e-12:
        raise InputError("The transform flattens the image, or is not finite. Give one that can be inverted.")
    return transform


def _model_of(transform: sitk.Transform) -> str:
    if not transform.IsLinear():
        return "deformable"
    stretches = np.linalg.svd(to_matrix(transform)[:3, :3], compute_uv=False)
    return "rigid" if np.abs(stretches - 1).max() < _RIGID_STRETCH else "affine"


def _between_pyramids(pair: Pair, transform: sitk.Transform) -> Callable[[np.ndarray], np.ndarray]:
    stages = stages_of(transform)

    def mapping(points: np.ndarray) -> np.ndarray:
        return on_pyramid(pair, "moving", through(stages, pair.in_image("fixed", points))).astype(points.dtype)

    return mapping


def _target_on_fixed(pair: Pair, guides: GuideOptions, transform: sitk.Transform) -> Target | None:
    if guides.moving_target is None:
        return None if guides.fixed_target is None else read_target(pair, "fixed", guides.fixed_target)
    target = read_target(pair, "moving", guides.moving_target)
    points = map_points_back(transform, pair.in_image("moving", target.points))
    if not len(points := points[~np.isnan(points[:, 0])]):
        raise InputError("The transform folds at the target. Give the target on the fixed image.")
    return replace(target, side="fixed", points=on_pyramid(pair, "fixed", points))


def _behaviour(transform: sitk.Transform, back: sitk.Transform | None, points: np.ndarray) -> dict[str, Any]:
    changes = volume_changes_at(transform, points)
    found: dict[str, Any] = {"jacobian_range": (float(changes.min()), float(changes.max()))}
    if back is not None:
        returned = through(stages_of(transform) + stages_of(back), points)
        found["inverse_consistency_mm"] = float(np.linalg.norm(returned - points, axis=1).mean())
    return found


def _registered(pair: Pair, model: str, guides: GuideOptions, progress: Progress) -> LinearStage:
    align = partial(
        register_linearly, model=model, selector=shipped_selector(), load_forests=forest_loader(pair), progress=progress
    )
    return align_guided(pair, guides, model, align).linear


def _second_opinion(
    stage: LinearStage, from_transform: Callable[[], LinearStage], transform: sitk.Transform, probes: np.ndarray
) -> tuple[Judgement, float]:
    """What RegSure's own registration says of the pose, and how far it lies from the transform.

    The error map looks only nearby. It would pass a mirror image, a neighbouring vertebra, or another patient.
    """
    pair, is_linear, own = stage.pair, transform.IsLinear(), stage.judged(shipped_selector())
    if own.least_error_mm == math.inf and own.reasons[0].code in _UNMATCHED:
        again = from_transform()
        near = again.judged(shipped_selector())
        if is_linear:  # The tool may have known more. But a match nearby does not show that no other place matches.
            own = replace(own, failed=own.failed and near.failed)
        else:  # No linear transform need match where the anatomy has changed shape.
            own, stage = judge_deformed(stage.evidence, own, near), again
    if own.least_error_mm == math.inf:
        text = "RegSure cannot confirm this transform by a registration of its own."
        return replace(own, reasons=[Reason("unconfirmed", text), *own.reasons]), 0.0

    pose = stage.pair.whole_transform(stage.transform)
    gaps = through(stages_of(transform), probes) - through(stages_of(pose), probes)
    distance = float(np.linalg.norm(gaps, axis=1).mean())
    text = f"RegSure's own registration lies {round(distance, 6):.2g} mm from this transform, on average."
    reasons = [Reason("second_opinion", text)]
    extent = min(pair.fixed.base.content_extent, pair.moving.base.content_extent)
    if distance > _FAR * extent:
        advice = Reason("check_direction", "Check that the transform is of this pair, and not its inverse.")
        return Judgement([*reasons, advice], math.inf, failed=not own.least_error_mm), distance
    if not is_linear:  # A deformation rightly differs, but cannot leave a slice's plane.
        distance = float(np.abs(gaps @ pair.planes.moving[:3, 2]).mean()) if pair.planes else 0.0
    return Judgement(reasons, max(own.least_error_mm, distance)), distance


def _with_measurements(conclusion: Conclusion, measurements: Measurements, tolerance: float) -> Conclusion:
    """What is measured can only make the verdict worse: a few marks say little of the rest of the image."""
    findings = [
        Reason("measured_outside", f"{row.name} is {row.value}, and the tolerance is {row.tolerance}.")
        for row in measurements.rows()
        if not row.within
    ]
    error, missed = conclusion.error_mm, measurements.mean_miss_mm
    if error is not None and missed > max(error, min(tolerance, measurements.voxel_mm)):
        error = missed
        findings.insert(0, Reason("measured_error", f"What is marked on both images lies {missed:.3g} mm apart."))
    if not findings:
        return conclusion
    others = [reason for reason in conclusion.reasons if reason.code != "within_tolerance"]
    if conclusion.verdict == Verdict.RELIABLE:
        return replace(conclusion, verdict=Verdict.CHECK, error_mm=error, reasons=findings + others)
    return replace(conclusion, error_mm=error, reasons=others + findings)
