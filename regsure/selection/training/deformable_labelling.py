"""Running every deformable recipe on a training pair."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from regsure.engine.deformable.agreement import map_quickly
from regsure.pairs.deformable_options import DeformableOptions
from regsure.pairs.deformable_problem import DeformableProblem
from regsure.pairs.edge_maps import forest_loader
from regsure.pairs.linear import register_linearly, starting_model
from regsure.selection.recipes import RECIPES
from regsure.selection.selector import shipped_selector
from regsure.selection.training.deformable_pairs import make_deformable_case
from regsure.selection.training.pairs import TrainingRecipe


@dataclass(frozen=True)
class RecipeLabel:
    """How each of `RECIPES` did on one pair."""

    subject: str
    family: str
    seed: int  # Labels of one seed are repeats of one pair.
    features: dict[str, float]
    errors_mm: np.ndarray
    race_evidence: np.ndarray  # (recipes, terms)
    voxel_mm: float


def label_deformable_pair(recipe: TrainingRecipe) -> RecipeLabel | None:
    """None if the pair is too small to be deformed."""
    case = make_deformable_case(recipe)
    pair, seed = case.pair, recipe.seed + recipe.repeat
    linear = register_linearly(pair, starting_model(pair), shipped_selector(), forest_loader(pair), seed=seed)
    problem = DeformableProblem(linear, DeformableOptions())
    if problem.search is None:
        return None
    errors, evidence = [], []
    for each in RECIPES.values():
        run = problem.run_coarsely(each)
        evidence.append(problem.race_evidence(run))
        run.finish()
        errors.append(case.truth.error(partial(map_quickly, run.transform())))
    return RecipeLabel(
        subject=recipe.subject,
        family=recipe.family,
        seed=recipe.seed,
        features=problem.features,
        errors_mm=np.array(errors),
        race_evidence=np.array(evidence),
        voxel_mm=max(pair.fixed.base.voxel_side, pair.moving.base.voxel_side),
    )
