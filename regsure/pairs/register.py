"""Registering a pair: choose the strategies, run them, rank their results and judge the one that is kept."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real

import SimpleITK as sitk

from regsure.edges.forest import Forest
from regsure.engine.linear.search import CLEAR_LEAD
from regsure.errors import InputError, require_choice
from regsure.imaging.files import ImageSource
from regsure.outputs import AnyPath
from regsure.pairs.evidence import Evidence, gather_evidence
from regsure.pairs.judging import Calibration, Judgement, judge, judge_bent
from regsure.pairs.prepare import Pair, default_tolerance, prepare_pair
from regsure.pairs.race import CONSENSUS, Outcome, race, run_alone
from regsure.pairs.result import Candidate, Registration
from regsure.pairs.search import Arena, EdgeModel, enter_arena, forests_for
from regsure.progress import Progress, portion
from regsure.selection.database import History, log_run
from regsure.selection.features import pair_features
from regsure.selection.options import EFFORTS, MODELS
from regsure.selection.ranking import rank_candidates
from regsure.selection.selector import Selector, load_selector, shipped_selector
from regsure.selection.strategies import Strategy
from regsure.transforms.files import TransformSource
from regsure.transforms.itk import to_transform

_ROUGH_LEAD = 0.1


@dataclass(frozen=True)
class LinearResult:
    arena: Arena
    features: dict[str, float]
    outcome: Outcome
    evidence: Evidence

    def judged(self, calibration: Calibration) -> Judgement:
        return judge(self.evidence, calibration, raced=len(self.outcome.runs) > 1)

    def candidates(self) -> list[Candidate]:
        """Between the pair's pyramids, the chosen one first."""
        arena, outcome = self.arena, self.outcome
        poses = [(CONSENSUS, outcome.matrix, 0.0, True)] * (outcome.name == CONSENSUS)
        poses += [(run.strategy.name, run.matrix, run.seconds, run.finished) for run in outcome.runs]
        return [
            Candidate(
                name,
                to_transform(arena.fixed_to_moving(matrix), arena.dimension),
                seconds=seconds,
                note="" if finished else "Dropped early, as it strayed from the others.",
            )
            for name, matrix, seconds, finished in sorted(poses, key=lambda pose: pose[0] != outcome.name)
        ]


def register_linearly(
    pair: Pair,
    model: str,
    selector: Selector,
    forests: Callable[[], list[Forest]],
    *,
    effort: str = "standard",
    strategy: Strategy | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> LinearResult:
    report, stage = portion(progress), (0.0, "Searching for the pose")
    arena = enter_arena(pair, model, forests, seed, lambda: report(*stage))
    features = pair_features(pair, arena)
    fitness = selector.fitness(features)
    stage = (0.35, "Refining")
    if strategy:
        outcome = run_alone(arena, strategy, fitness, f"{strategy.name} was asked for.")
    elif effort == "fast":
        first = next(iter(fitness))
        outcome = run_alone(arena, Strategy.named(first), fitness, f"The selector expected {first} to suit it best.")
    else:
        outcome = race(arena, fitness, effort)
    stage = (0.8, "Checking the result")
    return LinearResult(arena, features, outcome, gather_evidence(arena, outcome.matrix, outcome.checks))


def _clear_pose(pair: Pair, model: str, seed: int, check: Callable[[], None]) -> sitk.Transform | None:
    """The search's rough result, if it stands out. It is at most rigid, so that it scales neither image."""
    arena = enter_arena(pair, model.replace("affine", "rigid"), forests_for(pair, None), seed, check)
    if arena.hypotheses.lead < _ROUGH_LEAD:
        return None
    return pair.whole_transform(to_transform(arena.fixed_to_moving(arena.hypotheses.matrices[0]), pair.dimension))


def _check_numbers(seed: object, tolerance_mm: object) -> None:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"'seed' must be a whole number, 0 or more, not {seed!r}.")
    if tolerance_mm is not None and not (isinstance(tolerance_mm, Real) and 0 < float(tolerance_mm) < math.inf):
        raise InputError(f"'tolerance_mm' must be a number above 0, not {tolerance_mm!r}.")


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
    effort: "fast" runs the selector's first choice, "standard" races four strategies, "exhaustive" runs them all.
    strategy: a measure and an optimizer, such as "nmi+powell", to run in place of any choice.
    initial: a transform near which to search. The result includes it.
    fixed_mask, moving_mask: images that are not zero where each image counts.
    modalities: of fixed and moving, from "CT", "MR", "PET", "US" and "other". They are guessed if not given.
    tolerance_mm: the largest mean error that is called reliable. By default the largest voxel side, and at least 2.
    selector: "fitness" or "classifier" for a shipped network, or a file from `regsure train-selector`.
    edge_model: a forest from `regsure train-edges`, or one for each image. Its edge maps are then registered.
    history: the run database's file or URL, or False.
    progress: called with the fraction done and a message. Raise `regsure.Cancelled` from it to stop.
    """
    began, report = time.perf_counter(), portion(progress)
    require_choice("model", model, MODELS)
    require_choice("effort", effort, EFFORTS)
    _check_numbers(seed, tolerance_mm)
    if strategy is None and edge_model is not None and effort != "exhaustive":
        strategy = "edges+blocks"  # The selector knows the shipped forests only.
    named, chooser = None if strategy is None else Strategy.named(strategy), load_selector(selector)
    report(0.0, "Preparing the images")
    prepare = partial(prepare_pair, fixed, moving, modalities=modalities)
    pair = prepare(initial=initial, fixed_mask=fixed_mask, moving_mask=moving_mask)
    forests, bends = forests_for(pair, edge_model), model == "deformable"
    # Sliding organs mislead an affine start, but sections and ultrasound may differ in scale.
    linear_model = model if not bends else "affine" if pair.dimension == 2 or "US" in pair.modalities else "rigid"
    align = partial(
        register_linearly,
        model=linear_model,
        selector=chooser,
        forests=forests,
        effort="standard" if bends and effort == "exhaustive" else effort,
        strategy=named,
        seed=int(seed),
    )
    masks_alone, end = initial is None and not (fixed_mask is None and moving_mask is None), 0.25 if bends else 0.9
    middle = (0.1 + end) / 2 if masks_alone else end
    linear = align(pair, progress=portion(progress, 0.1, middle))
    calibration = chooser.calibration or shipped_selector().calibration
    assert calibration is not None
    judgement, usual_tolerance = linear.judged(calibration), default_tolerance(pair)
    # What a small mask shows may fit in many places. Then the images as a whole say where to look.
    if masks_alone and linear.arena.hypotheses.lead < CLEAR_LEAD and judgement.verdict(usual_tolerance) != "reliable":
        rough = _clear_pose(prepare(), linear_model, int(seed), lambda: report(middle, "Searching without the masks"))
        if rough is not None:
            pair = prepare(initial=rough, fixed_mask=fixed_mask, moving_mask=moving_mask)
            linear = align(pair, progress=portion(progress, middle, end))
            judgement = linear.judged(calibration)
    candidates, choice, deformation = linear.candidates(), linear.outcome.choice, None
    if bends:
        from regsure.pairs.deformable import bend_pair  # Its libraries would slow the start of every command.

        start, share = linear.arena.fixed_to_moving(linear.outcome.matrix), portion(progress, 0.25, 0.9)
        bent = bend_pair(pair, start, strategy=named, effort=effort, forests=forests, seed=int(seed), progress=share)
        candidates, choice, deformation = bent.candidates + candidates, choice + bent.choice, bent.deformation
        judgement = judge_bent(linear.evidence, judgement, bent.judgement)
    judgement = judgement.doubting(*pair.caveats)

    # A linear result is ranked on the levels that the race has made already.
    arena = linear.arena
    pyramids = (pair.fixed, pair.moving) if bends else (arena.small, arena.large)[:: -1 if arena.swapped else 1]
    spacing = None if bends else arena.levels[min(2, len(arena.levels) - 1)]
    ranking = rank_candidates(
        pyramids[0], pyramids[1], candidates, pair.modalities, spacing=spacing, progress=portion(progress, 0.9)
    )
    for candidate in candidates:
        candidate.transform = pair.whole_transform(candidate.transform)
    tolerance = usual_tolerance if tolerance_mm is None else float(tolerance_mm)
    result = Registration(
        transform=candidates[0].transform,
        verdict=judgement.verdict(tolerance),
        error_mm=judgement.error_mm,
        reasons=judgement.explained(tolerance),
        candidates=candidates,
        strategy=candidates[0].name,
        choice=choice,
        metrics_used=ranking.metrics_used,
        model=model,
        effort=effort,
        modalities=pair.modalities,
        tolerance_mm=tolerance,
        seed=int(seed),
        seconds=time.perf_counter() - began,
        features=linear.features,
        fixed_grid=pair.fixed_grid,
        deformation=deformation,
    )
    report(1.0, "Done")
    log_run(result, history)
    return result
