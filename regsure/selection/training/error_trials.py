"""Transforms whose error is known at many points, good and bad, from which the local bound is learnt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from regsure.engine.deformable.agreement import map_quickly
from regsure.imaging.body import body_level
from regsure.imaging.geometry import apply_matrix, translations
from regsure.imaging.pyramid import Pyramid, filter_array
from regsure.imaging.volume import Volume
from regsure.pairs.deformable import deform_pair
from regsure.pairs.deformable_options import DeformableOptions
from regsure.pairs.edge_maps import forest_loader
from regsure.pairs.guides.stage import GuidedStage
from regsure.pairs.linear import LinearStage, register_linearly, starting_model
from regsure.pairs.local_error.estimate import in_fine_detail
from regsure.pairs.local_error.evidence import Witnesses, gather_local_evidence
from regsure.samples.deformations import random_deformation
from regsure.selection.profiles import profile_of
from regsure.selection.recipes import RECIPES
from regsure.selection.selector import recipe_selector_of, shipped_selector
from regsure.selection.training.deformable_pairs import linear_fit, make_deformable_case
from regsure.selection.training.manifest import KnownPair
from regsure.selection.training.pairs import TrainingCase, TrainingRecipe, drawn, make_case, recipes_for
from regsure.selection.training.truth import PointTruth
from regsure.transforms.deformation import LatticeTransform
from regsure.transforms.itk import map_points
from regsure.transforms.transform import LinearTransform, Transform

Result = tuple[str, Transform, Witnesses]

_KINDS = ("smooth", "sliding", "", "hinge", "contraction", "fine", "sliding", "hinge", "")
_VARIANTS = {"ct-mr": 3, "ct-pet": 2, "mr-mr": 2, "us-mr": 2, "ct-ct": 9, "body-mr": 4, "one-contrast": 5, "us-us": 1}
_RIGID_VARIANTS = {
    "ct-mr": 4,
    "ct-pet": 4,
    "mr-mr": 2,
    "us-mr": 4,
    "head": 3,
    "ct-ct": 2,
    "body-mr": 1,
    "one-contrast": 1,
}
_SIMULATED, _RIGID_SIMULATED, _PICTURES = 52, 52, 48
_FIRST_RIGID_SEED = 7
_RESERVED = "liver_CT"  # The benchmark of the local bound moves this scan.
_TRUTH_ALLOWANCE = 0.25  # In tolerances: the truth of two real scans has an error of its own.
_SOFT_EVERY = 3
_POINTS = 400
_SPOILING = (0.002, 0.15)  # The least and the most, as parts of the image's extent.


@dataclass(frozen=True)
class ErrorTrial:
    """One transform of one pair. Lengths are in mm."""

    subject: str
    family: str
    kind: str  # One of the model's SOURCES, "too soft" or "drifted".
    tolerance: float
    spacing: float  # The unit of the features' lengths.
    errors: np.ndarray  # At points of the body.
    features: dict[str, np.ndarray]  # At those points.


def error_recipes(known: Sequence[KnownPair]) -> list[tuple[TrainingRecipe, bool]]:
    """Each with whether the anatomy is to be deformed. Rigid pairs are cropped and moved further instead."""
    known = [pair for pair in known if not pair.labels and _RESERVED not in pair.fixed.name]
    bent = recipes_for(drawn(known, _VARIANTS, 0), 1, _SIMULATED, seed=_FIRST_RIGID_SEED - 1)
    rigid = recipes_for(drawn(known, _RIGID_VARIANTS, 0), 1, _RIGID_SIMULATED, seed=_FIRST_RIGID_SEED)
    rigid += [replace(one, picture=True) for one in recipes_for([], 0, _PICTURES, seed=_FIRST_RIGID_SEED + 1)]
    return [(recipe, True) for recipe in bent] + [(recipe, False) for recipe in rigid]


def spoilt(transform: Transform, centre: np.ndarray, extent: float, rng: np.random.Generator) -> Transform:
    """As another tool might leave it: off as a whole, or in places."""
    size, d = extent * np.exp(rng.uniform(*np.log(_SPOILING))), transform.dimension
    if isinstance(transform, LatticeTransform):
        waves = rng.standard_normal(transform.coefficients.shape).astype(np.float32)
        waves = filter_array(waves, extent * rng.uniform(0.04, 0.2) / transform.spacing) * (np.arange(3) < d)
        waves = (waves / waves[..., :d].std()) ** rng.choice([1, 3])
        return transform.with_coefficients(transform.coefficients + waves * size / 3 / np.abs(waves).mean() / d)
    slip = np.eye(4)
    slip[:3, :3] = Rotation.from_rotvec(rng.normal(size=3) * size / extent * [d == 3, d == 3, 1]).as_matrix()
    slip[:d, 3] = rng.normal(size=d) * size / 2
    return LinearTransform(transform.linear @ translations(centre) @ slip @ translations(-centre), d)


def too_soft(linear: LinearStage, recipe: TrainingRecipe) -> Result:
    """A fit that matches closely by bending too far, as any does between two people."""
    soft = [one for one in RECIPES.values() if one.large_strain]
    selector = recipe_selector_of(shipped_selector())
    stage = GuidedStage(linear, linear.transform)
    deformed = deform_pair(stage, selector, DeformableOptions(), strategy=soft[recipe.seed % len(soft)])
    return "too soft", deformed.solutions[0].transform, deformed.witnesses


def results_of(case: TrainingCase, recipe: TrainingRecipe, bent: bool) -> Iterator[Result]:
    assert isinstance(case.truth, PointTruth)
    pair, selector, rng = case.pair, shipped_selector(), np.random.default_rng(recipe.seed)
    effort = "fast" if rng.random() < 0.2 else "standard"
    model = starting_model(pair) if bent else case.model
    linear = register_linearly(pair, model, selector, forest_loader(pair), effort=effort, seed=recipe.seed)
    transform: Transform = linear.transform
    yield "linear", transform, linear.witnesses()
    if bent:
        deformed = deform_pair(
            GuidedStage(linear, linear.transform), recipe_selector_of(selector), DeformableOptions(), effort=effort
        )
        yield "deformable", deformed.solutions[0].transform, deformed.witnesses
        transform = deformed.solutions[0].transform
    yield "foreign", spoilt(transform, case.truth.fixed.mean(axis=0), pair.fixed.base.content_extent, rng), Witnesses()
    if bent and recipe.seed % _SOFT_EVERY == 0:
        yield too_soft(linear, recipe)


def _drifted(case: TrainingCase, transform: Transform, rng: np.random.Generator) -> TrainingCase:
    """After some regions of the fixed image have moved, unseen by the registration and by its witnesses."""
    assert isinstance(case.truth, PointTruth)
    fixed, points = case.pair.fixed.base, case.truth.fixed
    drift = random_deformation(fixed.to_image(np.nanmin(fixed.voxels)), "patchy", rng)
    moved = Volume.from_image(sitk.Resample(fixed.to_image(np.nan), drift, sitk.sitkLinear, np.nan))
    partners = case.truth.moving + transform.map(map_points(drift, points)) - transform.map(points)
    return replace(case, pair=replace(case.pair, fixed=Pyramid(moved)), truth=PointTruth(points, partners))


def trials_of(case: TrainingCase, recipe: TrainingRecipe, results: Sequence[Result]) -> list[ErrorTrial]:
    rng = np.random.default_rng([recipe.seed, 1])
    own = [result for result in results if result[0] in ("linear", "deformable")]
    _, transform, witnesses = own[int(rng.integers(len(own)))]
    if recipe.picture and recipe.seed % 2:  # A picture is judged both as it is and by its fine detail.
        case = replace(case, pair=in_fine_detail(case.pair))
    trials = [_trial(case, recipe, *result) for result in results]
    trials.append(_trial(_drifted(case, transform, rng), recipe, "drifted", transform, witnesses))
    return [trial for trial in trials if trial]


def _trial(
    case: TrainingCase, recipe: TrainingRecipe, kind: str, transform: Transform, witnesses: Witnesses
) -> ErrorTrial | None:
    assert isinstance(case.truth, PointTruth)
    pair, mapping = case.pair, partial(map_quickly, transform)
    kinds = {
        "deforms": isinstance(transform, LatticeTransform),
        "weak_match": profile_of(pair.modalities, pair.dimension).weak_match,
    }
    evidence = gather_local_evidence(pair.fixed, pair.moving, mapping, witnesses, **kinds)
    if evidence is None:
        return None
    points, partners = case.truth.fixed, case.truth.moving
    shown = np.flatnonzero(~np.isnan(evidence.blocks.voxels.at(points)))
    chosen = shown[:: 1 + len(shown) // _POINTS]
    if not len(chosen):
        return None
    errors = np.linalg.norm(transform.map(points[chosen]) - partners[chosen], axis=1)
    if recipe.known and recipe.known.fixed != recipe.known.moving and recipe.known.tolerance_mm:
        errors = np.maximum(errors - _TRUTH_ALLOWANCE * case.tolerance_mm, errors / 2)
    features = evidence.at(points[chosen])
    return ErrorTrial(recipe.subject, recipe.family, kind, case.tolerance_mm, evidence.spacing, errors, features)


def case_of(recipe: TrainingRecipe, bent: bool) -> TrainingCase:
    """The few points of a real pair's truth give way to many, through the linear transform that fits them."""
    case = make_deformable_case(recipe, _KINDS) if bent else make_case(recipe)
    assert isinstance(case.truth, PointTruth)
    if not recipe.known or len(case.truth.fixed) > _POINTS / 2:
        return case
    fixed = case.pair.fixed.base
    body = fixed.with_voxels(np.where(fixed.voxels > body_level(fixed.voxels[fixed.mask]), 1, np.nan))
    points = body.random_points(2 * _POINTS, np.random.default_rng(recipe.seed)).astype(float)
    return replace(case, truth=PointTruth(points, apply_matrix(linear_fit(case.truth, recipe.known.model), points)))


def error_trials(recipe: TrainingRecipe, bent: bool) -> list[ErrorTrial]:
    case = case_of(recipe, bent)
    return trials_of(case, recipe, list(results_of(case, recipe, bent)))
