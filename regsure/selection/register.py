"""Registering a pair."""

import time

from regsure.engine.linear import to_transform
from regsure.errors import InputError, require_choice
from regsure.progress import portion
from regsure.selection.arena import enter_arena
from regsure.selection.database import log_run
from regsure.selection.options import EFFORTS, MODELS
from regsure.selection.pair import prepare_pair
from regsure.selection.ranking import rank_candidates
from regsure.selection.result import Candidate, Registration
from regsure.selection.strategies import Run, Strategy
from regsure.threads import map_threads


def register(fixed, moving, model="rigid", *, effort="standard", strategy=None, initial=None, fixed_mask=None, moving_mask=None,
             modalities=None, seed=0, tolerance_mm=None, selector="fitness", edge_model=None, history=None, progress=None):
    began, report = time.perf_counter(), portion(progress)
    require_choice("model", model, MODELS)
    require_choice("effort", effort, EFFORTS)
    report(0.0, "Preparing the images")
    names = [strategy] if strategy else ["lncc+newton", "nmi+newton", "ngf+newton"][: 1 if effort == "fast" else 3]
    strategies = [Strategy.named(name) for name in names]
    pair = prepare_pair(fixed, moving, initial=initial, fixed_mask=fixed_mask, moving_mask=moving_mask, modalities=modalities)
    arena = enter_arena(pair, "rigid" if model == "deformable" else model, seed, lambda: report(0.3, "Registering"), edge_model)
    runs = map_threads(lambda one: Run(arena, one).finish(), strategies)
    candidates = [Candidate(run.strategy.name, to_transform(arena.fixed_to_moving(run.matrix), pair.dimension), seconds=run.seconds) for run in runs]
    ranking = rank_candidates(pair.fixed, pair.moving, candidates, pair.modalities)
    for candidate in candidates:
        candidate.transform = pair.whole_transform(candidate.transform)
    result = Registration(candidates[0].transform, "check", None, ["The error was not estimated."], candidates, candidates[0].name, ["The default strategy."],
        ranking.metrics_used, model, effort, pair.modalities, tolerance_mm or max(2.0, pair.largest_voxel_mm), seed, time.perf_counter() - began, {}, pair.fixed_grid)
    log_run(result, history)
    report(1.0, "Done")
    return result
