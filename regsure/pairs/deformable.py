"""The deformable stage of a pair: which measures to deform with, and what the result's evidence says."""

import time
from dataclasses import dataclass

import numpy as np

from regsure.engine.deformable.symmetric import DeformableFit, register_deformable
from regsure.engine.measures.table import MEASURES
from regsure.pairs.edge_maps import ForestLoader, edge_pyramid
from regsure.pairs.judging import Judgement
from regsure.pairs.prepare import Pair
from regsure.pairs.result import Deformation, Solution
from regsure.progress import Progress, portion
from regsure.selection.strategies import GRADIENT_OPTIMIZERS, Strategy
from regsure.verdict import Reason

_EXHAUSTIVE = ("lncc", "nmi", "ssc", "local_nmi", "lc2", "edges")
_EDGE_VOXELS = {2: 400, 3: 80}  # Across the smaller image.
_SEVERE_JACOBIAN = 0.1
# A fit that stays at its start is consistent too, so a rival must move this part as far to replace the first choice.
_AS_FAR = 0.9


@dataclass(frozen=True)
class DeformableStage:
    """The chosen solution is first, and the rest describes it."""

    solutions: list[Solution]
    deformation: Deformation
    judgement: Judgement
    choice: list[str]


def deform_pair(
    pair: Pair,
    matrix: np.ndarray,
    *,
    strategy: Strategy | None,
    effort: str,
    load_forests: ForestLoader,
    seed: int,
    progress: Progress | None,
) -> DeformableStage:
    """Deform the pair from the linear pose `matrix`."""
    strategies, choice = _strategies(pair, strategy, effort)
    fits, solutions = [], []
    for index, each in enumerate(strategies):
        began = time.perf_counter()
        share = portion(progress, index / len(strategies), (index + 1) / len(strategies))
        fits.append(_fit(pair, matrix, each, load_forests, seed, share))
        solutions.append(Solution(f"{each.name}/bspline", fits[-1].spline, time.perf_counter() - began))

    rivals = [index for index, fit in enumerate(fits) if fit.displacement_mm >= _AS_FAR * fits[0].displacement_mm]
    best = min(rivals, key=lambda index: fits[index].error_mm or np.inf)
    solutions.insert(0, solutions.pop(best))
    if len(fits) > 1:
        choice.append(f"Of {len(fits)} deformations, {solutions[0].name} had the best evidence.")
    chosen = fits[best]
    deformation = Deformation(chosen.jacobian_range, chosen.inverse_consistency_mm)
    return DeformableStage(solutions, deformation, Judgement(chosen.error_mm, _reasons(chosen)), choice)


def _fit(
    pair: Pair, matrix: np.ndarray, strategy: Strategy, load_forests: ForestLoader, seed: int, progress: Progress
) -> DeformableFit:
    fixed, moving = pair.fixed, pair.moving
    if MEASURES[strategy.measure].on_edge_maps:
        spacing = min(side.base.content_extent for side in (fixed, moving)) / _EDGE_VOXELS[pair.dimension]
        fixed, moving = (edge_pyramid(*side, spacing) for side in zip((fixed, moving), load_forests(), strict=True))
    ultrasound = (pair.modalities[0] == "US", pair.modalities[1] == "US")
    return register_deformable(
        fixed, moving, matrix, strategy.measure, strategy.optimizer, ultrasound=ultrasound, seed=seed, progress=progress
    )


def _strategies(pair: Pair, named: Strategy | None, effort: str) -> tuple[list[Strategy], list[str]]:
    if named is not None:
        if named.optimizer in GRADIENT_OPTIMIZERS:
            return [Strategy(named.measure, named.optimizer)], []
        note = f"A B-spline has too many parameters for {named.optimizer}, so newton fitted it."
        return [Strategy(named.measure, "newton")], [note]
    kinds = pair.modalities
    if kinds.count("US") == 1:
        measure, why = "lc2", "which explains ultrasound by the other image's brightness and edges"
    elif kinds[0] == kinds[1] and "other" not in kinds:
        measure, why = "lncc", f"which suits two {kinds[0]} images"
    elif "other" in kinds and pair.dimension == 3:
        measure, why = "lncc", "which suits most pairs of unknown kind"
    else:
        measure, why = "nmi", "which suits images that differ in contrast"
    rivals = [name for name in _EXHAUSTIVE if name != measure] if effort == "exhaustive" else []
    choice = [f"The deformation was fitted by {measure}, {why}."]
    return [Strategy(name, "newton") for name in (measure, *rivals)], choice


def _reasons(fit: DeformableFit) -> list[Reason]:
    if fit.support == 0:
        text = "The images share too little structure to be deformed, so the result is linear."
        return [Reason("not_deformed", text)]
    size = (
        f"The deformation moves points by {fit.displacement_mm:.2g} mm on average. Registering in the opposite "
        f"direction disagrees by {fit.inverse_consistency_mm:.2g} mm."
    )
    support = Reason("support", f"{fit.support:.0%} of the image's blocks find the same displacement by themselves.")
    if fit.error_mm is None:
        meaning = "That is no more than chance, so the deformation was kept stiff and cannot be confirmed."
        support = Reason("deformation_unconfirmed", f"{support} {meaning}")
    reasons = [Reason("deformation", size), support]
    if fit.jacobian_range[0] < _SEVERE_JACOBIAN:
        text = (
            f"Some tissue is squeezed to {fit.jacobian_range[0]:.0%} of its size, as happens where organs slide "
            "or one image lacks something. Look at those places."
        )
        reasons.append(Reason("severe_compression", text))
    return reasons
