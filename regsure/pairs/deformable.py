"""The deformable stage of `register`: which measures to bend with, and what the result's evidence says."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from regsure.edges.forest import Forest
from regsure.engine.deformable.symmetric import Deformed, register_deformable
from regsure.pairs.judging import Judgement
from regsure.pairs.prepare import Pair
from regsure.pairs.result import Candidate, Deformation
from regsure.progress import Progress, portion
from regsure.selection.strategies import Strategy, edge_pyramid

_EXHAUSTIVE = ("lncc", "nmi", "ssc", "local_nmi", "lc2", "edges")
_EDGE_VOXELS = {2: 400, 3: 80}  # Across the smaller image.
_SEVERE_JACOBIAN = 0.1


@dataclass(frozen=True)
class Bending:
    """The candidates map between the pair's pyramids. The chosen one is first, and the rest describes it."""

    candidates: list[Candidate]
    deformation: Deformation
    judgement: Judgement
    choice: list[str]


def bend_pair(
    pair: Pair,
    matrix: np.ndarray,
    *,
    strategy: Strategy | None,
    effort: str,
    forests: Callable[[], list[Forest]],
    seed: int,
    progress: Progress | None,
) -> Bending:
    """Deform the pair from the linear pose `matrix`. `forests` gives those of the fixed and the moving image."""
    strategies, choice = _strategies(pair, strategy, effort)
    echoes = (pair.modalities[0] == "US", pair.modalities[1] == "US")
    tried = []
    for index, each in enumerate(strategies):
        began = time.perf_counter()
        fixed, moving = pair.fixed, pair.moving
        if each.measure == "edges":
            spacing = min(side.base.content_extent for side in (fixed, moving)) / _EDGE_VOXELS[pair.dimension]
            fixed, moving = (edge_pyramid(*side, spacing) for side in zip((fixed, moving), forests(), strict=True))
        share = portion(progress, index / len(strategies), (index + 1) / len(strategies))
        deformed = register_deformable(
            fixed, moving, matrix, each.measure, each.optimizer, echoes=echoes, seed=seed, progress=share
        )
        transform = deformed.spline.to_itk()
        tried.append((deformed, Candidate(f"{each.name}/bspline", transform, seconds=time.perf_counter() - began)))

    # A fit that stays at its start is consistent too, so a rival must bend about as far to replace the first choice.
    first = tried[0][0]
    best = min(
        (index for index, (deformed, _) in enumerate(tried) if deformed.bend_mm >= 0.9 * first.bend_mm),
        key=lambda index: tried[index][0].error_mm or np.inf,
    )
    tried.insert(0, tried.pop(best))
    chosen = tried[0][0]
    if len(tried) > 1:
        choice.append(f"Of {len(tried)} deformations, {tried[0][1].name} had the best evidence.")
    return Bending(
        [candidate for _, candidate in tried],
        Deformation(chosen.jacobian_range, chosen.inverse_consistency_mm),
        Judgement(chosen.error_mm, _reasons(chosen), failed=False),
        choice,
    )


def _strategies(pair: Pair, named: Strategy | None, effort: str) -> tuple[list[Strategy], list[str]]:
    if named is not None:
        if named.optimizer in ("newton", "descent"):
            return [Strategy(named.measure, named.optimizer)], []
        note = f"A B-spline has too many parameters for {named.optimizer}, so newton fitted it."
        return [Strategy(named.measure, "newton")], [note]
    kinds = pair.modalities
    if kinds.count("US") == 1:
        measure, why = "lc2", "which explains ultrasound by the other image's brightness and edges"
    elif kinds[0] == kinds[1] != "other":
        measure, why = "lncc", f"which suits two {kinds[0]} images"
    elif "other" in kinds and pair.dimension == 3:
        measure, why = "lncc", "which suits most pairs of unknown kind"
    else:
        measure, why = "nmi", "which suits images that differ in contrast"
    rivals = [name for name in _EXHAUSTIVE if name != measure] if effort == "exhaustive" else []
    return [Strategy(name, "newton") for name in (measure, *rivals)], [
        f"The deformation was fitted by {measure}, {why}."
    ]


def _reasons(deformed: Deformed) -> list[str]:
    if deformed.support == 0:
        return ["The images share too little structure to be deformed, so the result is linear."]
    reasons = [
        f"The deformation moves points by {deformed.bend_mm:.2g} mm on average. Registering in the opposite "
        f"direction disagrees by {deformed.inverse_consistency_mm:.2g} mm.",
        f"{deformed.support:.0%} of the image's blocks find the same displacement by themselves.",
    ]
    if deformed.error_mm is None:
        reasons[-1] += " That is no more than chance, so the deformation was kept stiff and cannot be confirmed."
    if deformed.jacobian_range[0] < _SEVERE_JACOBIAN:
        reasons.append(
            f"Some tissue is squeezed to {deformed.jacobian_range[0]:.0%} of its size, as happens where organs slide "
            "or one image lacks something. Look at those places."
        )
    return reasons
