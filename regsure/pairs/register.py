"""Registering a pair: choose the strategies, run them, rank their results and judge the one that is kept."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from regsure.engine.deformable.agreement import map_quickly
from regsure.engine.linear.search import CLEAR_MARGIN
from regsure.errors import InputError, require_choice
from regsure.imaging.files import ImageSource
from regsure.imaging.resampling import Grid
from regsure.outputs import AnyPath
from regsure.pairs.conclusion import Conclusion, conclude
from regsure.pairs.deformable_options import DeformableOptions
from regsure.pairs.edge_maps import EdgeModel, forest_loader
from regsure.pairs.guides.stage import GuideOptions, align_guided
from regsure.pairs.history import log_registration
from regsure.pairs.judging import Judgement, judge_deformed
from regsure.pairs.linear import LinearStage, register_linearly, starting_model
from regsure.pairs.local_error.estimate import estimate_errors
from regsure.pairs.local_error.evidence import Witnesses
from regsure.pairs.modality import modality_sources
from regsure.pairs.prepare import Pair, default_tolerance, prepare_pair
from regsure.pairs.result import Origin, Registration, Solution
from regsure.pairs.search import search_pair
from regsure.progress import Progress, portion
from regsure.selection.candidates import Candidate, Ranking
from regsure.selection.database import History
from regsure.selection.options import EFFORTS, MODELS
from regsure.selection.ranking import rank_candidates
from regsure.selection.recipes import RECIPES
from regsure.selection.selector import Selector, load_selector, recipe_selector_of
from regsure.selection.strategies import Strategy
from regsure.tasks import own_threads_only
from regsure.transforms.deformation import LatticeTransform
from regsure.transforms.files import TransformSource
from regsure.transforms.transform import Transform
from regsure.verdict import Verdict

if TYPE_CHECKING:
    from regsure.imaging.points.pairing import PointSource
    from regsure.pairs.guides.target import Target, TargetSource

_ROUGH_MARGIN = 0.1  # Enough for a pose that only says where to search.


@own_threads_only()
def register(
    fixed: ImageSource,
    moving: ImageSource,
    model: str = "rigid",
    *,
    effort: str = "standard",
    strategy: str | None = None,
    initial: TransformSource | None = None,
    fixed_mask: ImageSource | None = None,
    moving_mask: ImageSource | None = None,
    fixed_target: "TargetSource | None" = None,
    moving_target: "TargetSource | None" = None,
    landmarks: "tuple[PointSource, PointSource] | None" = None,
    landmark_error_mm: ArrayLike | None = None,
    shared_frame: bool | None = None,
    stiffness: float = 1.0,
    keep_volume: ImageSource | None = None,
    fixed_labels: ImageSource | None = None,
    moving_labels: ImageSource | None = None,
    modalities: Sequence[str | None] | None = None,
    seed: int = 0,
    tolerance_mm: float | None = None,
    selector: AnyPath | None = None,
    edge_model: EdgeModel = None,
    history: History = None,
    progress: Progress | None = None,
) -> Registration:
    """Align `moving` with `fixed`, and say how far the result can be trusted.

    Images are 2D or 3D SimpleITK images, files or DICOM folders. The result's transform maps fixed points to moving
    points in LPS millimetres, so `sitk.Resample(moving, fixed, result.transform)` is the aligned image.

    model: "translation", "rigid", "affine" or "deformable".
    effort: "fast" runs the selector's first choice, "standard" races a few strategies, "exhaustive" runs them all.
    strategy: a measure and an optimizer, such as "nmi+powell", to run in place of any choice. For a deformation it may
        be a whole recipe, such as "lncc+momentum/field".
    initial: a transform near which to search. It is left only for clear evidence, and the result includes it.
    fixed_mask, moving_mask: images that are not zero where each image counts.
    fixed_target, moving_target: what matters in one image, as a mask, a structure or points. The result is refined
        there, and the verdict is about it.
    landmarks: fixed points and their moving partners, as arrays in LPS or as files. They count beside the images.
    landmark_error_mm: a pair's standard deviation along each axis, or one for each pair. By default it is estimated.
    shared_frame: whether the images may be aligned as they are stored. By default DICOM and the modalities tell.
    stiffness: a factor on how firmly a deformation resists the images, from 0.1 to 100.
    keep_volume: a mask on the moving image, of a structure whose volume the deformation must keep.
    fixed_labels, moving_labels: label maps on both images. Equal labels are drawn together by the deformation.
    modalities: of fixed and moving, from "CT", "MR", "PET", "US" and "other". By default the header's, or a guess.
    tolerance_mm: the largest mean error that is called reliable. By default the largest voxel side, from 2 to 5.
    selector: "fitness" or "classifier" for a shipped network, or a file from `regsure train-selector`.
    edge_model: a forest from `regsure train-edges`, or one for each image. Its edge maps are then registered.
    history: the run database's file or URL, or False.
    progress: called with the fraction done and a message. Raise `regsure.Cancelled` from it to stop.
    """
    began, report = time.perf_counter(), portion(progress)
    require_choice("model", model, MODELS)
    require_choice("effort", effort, EFFORTS)
    check_numbers(seed, tolerance_mm)
    seed, deforms = int(seed), model == "deformable"
    recipe = RECIPES.get(str(strategy).casefold().replace(" ", ""))
    named, chooser = None if recipe else _named_strategy(strategy, edge_model, effort), load_selector(selector)
    deformable_options = DeformableOptions(stiffness, keep_volume, fixed_labels, moving_labels)
    deformable_options.check(model, recipe)
    guide_options = GuideOptions(fixed_target, moving_target, landmarks, landmark_error_mm, shared_frame)
    guide_options.check()

    report(0.0, "Preparing the images")
    prepare = partial(prepare_pair, fixed, moving, modalities=modalities)
    prepare_masked = partial(prepare, fixed_mask=fixed_mask, moving_mask=moving_mask)
    pair = prepare_masked(initial=initial)
    tolerance = default_tolerance(pair) if tolerance_mm is None else float(tolerance_mm)
    load_forests = forest_loader(pair, edge_model)

    linear_model = starting_model(pair) if deforms else model
    align = partial(
        register_linearly,
        model=linear_model,
        selector=chooser,
        load_forests=load_forests,
        effort="standard" if deforms and effort == "exhaustive" else effort,
        strategy=named,
        seed=seed,
    )
    linear_progress = portion(progress, 0.1, 0.25 if deforms else 0.9)

    def align_images(placed: Pair) -> LinearStage:
        if placed.initial is None and (fixed_mask is not None or moving_mask is not None):
            return _align_masked(placed, align, prepare, prepare_masked, chooser, linear_progress)
        return align(placed, progress=linear_progress)

    guided = align_guided(pair, guide_options, linear_model, align_images)
    linear = guided.linear
    pair, judgement = linear.pair, linear.judged(chooser)
    solutions, choice, deformation = linear.solutions(), linear.choice, None
    features, witnesses = linear.features, linear.witnesses()

    if deforms:
        from regsure.pairs.deformable import deform_pair  # Its libraries would slow the start of every command.

        deformed = deform_pair(
            guided,
            recipe_selector_of(chooser),
            deformable_options,
            strategy=recipe or named,
            effort=effort,
            progress=portion(progress, 0.25, 0.9),
        )
        solutions, choice, deformation = deformed.solutions + solutions, choice + deformed.choice, deformed.deformation
        judgement, features = judge_deformed(linear.evidence, judgement, deformed.judgement), deformed.features
        witnesses = deformed.witnesses

    report(0.9, "Estimating the error")
    judged = pair if deforms or guided.target else linear.subject or pair
    judgement = guided.judged(judgement, solutions[0].transform, tolerance)
    conclusion = _concluded(judged, solutions[0].transform, witnesses, judgement, tolerance, guided.target)
    ranking = _ranked(solutions, linear, deforms, portion(progress, 0.95))
    result = Registration(
        transform=ranking.candidates[0].transform,
        **vars(conclusion),
        candidates=ranking.candidates,
        strategy=solutions[0].name,
        choice=choice,
        metrics_used=ranking.metrics_used,
        model=model,
        effort=effort,
        modalities=pair.modalities,
        modality_sources=modality_sources(pair.images, modalities),
        tolerance_mm=tolerance,
        seed=seed,
        seconds=time.perf_counter() - began,
        features=features,
        fixed_grid=pair.fixed_grid,
        moving_grid=Grid.of(pair.images[1]),
        origins=(Origin.of(fixed), Origin.of(moving)),
        deformation=deformation,
        target_centre=guided.target_centre(solutions[0].transform),
    )
    report(1.0, "Done")
    log_registration(result, history)
    return result


def check_numbers(seed: object, tolerance_mm: object) -> None:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"'seed' must be a whole number, 0 or more, not {seed!r}.")
    if tolerance_mm is not None and not (isinstance(tolerance_mm, Real) and 0 < float(tolerance_mm) < math.inf):
        raise InputError(f"'tolerance_mm' must be a number above 0, not {tolerance_mm!r}.")


def _named_strategy(name: str | None, edge_model: EdgeModel, effort: str) -> Strategy | None:
    if name is None and edge_model is not None and effort != "exhaustive":
        name = "edges+blocks"  # The selector knows the shipped forests only.
    return None if name is None else Strategy.named(name)


def _concluded(
    pair: Pair,
    transform: Transform,
    witnesses: Witnesses,
    judgement: Judgement,
    tolerance: float,
    target: "Target | None" = None,
) -> Conclusion:
    deforms = isinstance(transform, LatticeTransform)
    mask = (
        target.on_fixed(transform).mask(max(pair.fixed.base.voxel_side, pair.moving.base.voxel_side))
        if target
        else None
    )
    estimate = estimate_errors(
        pair, partial(map_quickly, transform), witnesses, tolerance, deforms=deforms, target=mask
    )
    return conclude(judgement.with_caveats(pair.caveats), estimate, tolerance, deforms=deforms, on_target=bool(target))


def _align_masked(
    pair: Pair,
    align: Callable[..., LinearStage],
    prepare_whole: Callable[[], Pair],
    prepare_masked: Callable[..., Pair],
    selector: Selector,
    progress: Progress,
) -> LinearStage:
    """What a small mask shows may fit in many places. Then the images as a whole say where to look."""
    masked = align(pair, progress=portion(progress, 0, 0.5))
    stands_out = masked.problem.hypotheses.margin >= CLEAR_MARGIN
    if stands_out:
        return masked
    alone = _concluded(pair, masked.transform, masked.witnesses(), masked.judged(selector), default_tolerance(pair))
    if alone.verdict == Verdict.RELIABLE:
        return masked
    whole = prepare_whole()
    model = masked.problem.model.replace("affine", "rigid")  # So that it scales neither image.
    check = partial(progress, 0.5, "Searching without the masks")
    rough = search_pair(whole, model, forest_loader(whole), masked.problem.seed, check)
    if rough.hypotheses.margin < _ROUGH_MARGIN:
        return masked
    start = whole.whole_transform(rough.transform(rough.hypotheses.matrices[0]))
    return align(prepare_masked(initial=start), progress=portion(progress, 0.5, 1))


def _ranked(solutions: Sequence[Solution], linear: LinearStage, deforms: bool, progress: Progress) -> Ranking:
    """The solutions as scored candidates between the images as given, in the same order."""
    pair, problem = linear.pair, linear.problem
    candidates = [Candidate(one.name, one.transform.to_itk(), seconds=one.seconds, note=one.note) for one in solutions]
    if deforms:
        ranking = rank_candidates(pair.fixed, pair.moving, candidates, pair.modalities, progress=progress)
    else:  # On the levels that the race has made already.
        fixed, moving = problem.fixed_and_moving
        ranking = rank_candidates(fixed, moving, candidates, pair.modalities, spacing=problem.fine, progress=progress)
    if pair.planes or pair.initial is not None:
        for candidate, solution in zip(candidates, solutions, strict=True):
            candidate.transform = pair.whole_transform(solution.transform)
    return ranking
