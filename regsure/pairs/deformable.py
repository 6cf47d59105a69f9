"""The deformable stage of a pair: choose recipes, race them at coarse resolution, finish the best and judge it."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from regsure.engine.deformable.agreement import map_quickly
from regsure.engine.deformable.displacement_search import CHANCE_SUPPORT
from regsure.engine.deformable.recipe import Recipe
from regsure.engine.deformable.symmetric import RecipeRun
from regsure.imaging.geometry import apply_matrix
from regsure.pairs.deformable_options import DeformableOptions
from regsure.pairs.deformable_problem import DeformableProblem
from regsure.pairs.guides.stage import GuidedStage
from regsure.pairs.judging import Judgement
from regsure.pairs.linear import LinearStage
from regsure.pairs.local_error.evidence import Witnesses
from regsure.pairs.result import Deformation, Solution
from regsure.progress import Progress, portion
from regsure.selection.recipe_selector import RecipeSelector
from regsure.selection.recipes import RECIPES
from regsure.selection.strategies import GRADIENT_OPTIMIZERS, Strategy
from regsure.transforms.bspline import BSpline
from regsure.transforms.deformation import LatticeTransform
from regsure.verdict import Reason, rounded

_SEVERE_JACOBIAN = 0.1
_FIRM = 100  # The least stiffness of a recipe for images that confirm no local motion.


@dataclass(frozen=True)
class DeformableStage:
    """The chosen solution is first, and the rest describes it."""

    solutions: list[Solution]
    deformation: Deformation
    judgement: Judgement
    choice: list[str]
    features: dict[str, float]
    witnesses: Witnesses


def deform_pair(
    guided: GuidedStage,
    selector: RecipeSelector,
    options: DeformableOptions,
    *,
    strategy: Strategy | Recipe | None = None,
    effort: str = "standard",
    progress: Progress | None = None,
) -> DeformableStage:
    linear, report = guided.linear, portion(progress)
    step = (0.0, "Searching displacements")  # The optimizers report whichever step is current, and so can be cancelled.
    report(*step)
    problem = DeformableProblem(linear, options, lambda: report(*step), guided.landmarks, guided.target)
    if problem.search is None:
        return _undeformed(linear)
    expected = selector.expected_errors(problem.features, options.allowed_recipes())
    if problem.search.support < CHANCE_SUPPORT and effort != "exhaustive" and not problem.guided:
        expected = {name: error for name, error in expected.items() if RECIPES[name].stiffness >= _FIRM}
    recipes, choice = _entrants(expected, selector, strategy, effort, linear.problem.seed)

    runs, seconds = [], []
    for index, recipe in enumerate(recipes):
        step, began = (0.2 + 0.3 * index / len(recipes), "Comparing deformations"), time.perf_counter()
        runs.append(problem.run_coarsely(recipe.stiffened(options.stiffness)))
        seconds.append(time.perf_counter() - began)
    order = [0]
    if len(runs) > 1:
        priors = [expected[recipe.name] for recipe in recipes]
        errors = selector.race_errors(priors, list(map(problem.race_evidence, runs)))
        order = np.argsort(errors + list(map(problem.disobedience, runs)), kind="stable").tolist()
        choice.append(f"{recipes[order[0]].name} was kept, by that expectation and by detail that no fit had seen.")

    solutions, transforms = [], []
    for place, index in enumerate(order):
        run, began = runs[index], time.perf_counter()
        if place == 0 or effort == "exhaustive":
            step = (0.5 + 0.4 * place / len(order), "Fitting the deformation")
            run.finish()
        transforms.append(run.transform())
        note = "" if run.finished else "Left at coarse resolution, as another recipe won the race."
        solutions.append(Solution(run.recipe.name, transforms[-1], seconds[index] + time.perf_counter() - began, note))
    report(0.9, "Checking the deformation")
    deformation, judgement = _judged(problem, runs[order[0]], transforms[0])
    witnesses = Witnesses(transforms[1:], runs[order[0]].fits)
    return DeformableStage(solutions, deformation, judgement, choice, problem.features, witnesses)


def _entrants(
    expected: dict[str, float], selector: RecipeSelector, named: Strategy | Recipe | None, effort: str, seed: int
) -> tuple[list[Recipe], list[str]]:
    """The recipes to run, the first choice first, and why."""
    if isinstance(named, Recipe):
        return [named], [f"{named.name} was asked for."]
    if named:
        # A measure that has no recipe of its own takes a moderately firm one.
        splines = [RECIPES[name] for name in expected if RECIPES[name].motion == "bspline"]
        spline = min(splines, key=lambda one: (one.measure != named.measure, not 1 < one.stiffness < _FIRM))
        if named.optimizer in GRADIENT_OPTIMIZERS:
            return [replace(spline, measure=named.measure, optimizer=named.optimizer)], []
        note = f"A B-spline has too many parameters for {named.optimizer}, so {spline.optimizer} fitted it."
        return [replace(spline, measure=named.measure)], [note]
    names = list(expected)
    if effort != "exhaustive":
        names = names[:1] if effort == "fast" else selector.draw(expected, np.random.default_rng([seed, 8]))
    choice = [f"The selector expected the deformation {names[0]} to suit this pair best."]
    if len(names) > 1:
        choice.append(f"{', '.join(names[1:])} raced against it at coarse resolution.")
    return [RECIPES[name] for name in names], choice


def _undeformed(linear: LinearStage) -> DeformableStage:
    fixed, matrix = linear.pair.fixed.base, linear.transform.linear
    spline = BSpline.covering(fixed.voxels.shape, fixed.to_world, float(np.max(fixed.size * fixed.spacing)), matrix)
    jacobian = abs(float(np.linalg.det(matrix)))
    reason = Reason("not_deformed", "The images share too little structure to be deformed, so the result is linear.")
    solutions = [Solution("undeformed", spline, 0.0)]
    return DeformableStage(
        solutions,
        Deformation((jacobian, jacobian), 0.0),
        Judgement([reason], math.inf),
        [],
        linear.features,
        Witnesses(),
    )


def _judged(problem: DeformableProblem, run: RecipeRun, transform: LatticeTransform) -> tuple[Deformation, Judgement]:
    search = run.search
    forward, centres = search.directions[0], search.matches[0].centres
    displacement = search.mean_distance(map_quickly(transform, centres), apply_matrix(transform.linear, centres))
    inconsistency = run.inverse_consistency()
    region = forward.fixed.level(search.matches[0].spacing)
    jacobians = transform.volume_changes_on(region.voxels.shape, region.to_world)[region.mask]
    deformation = Deformation((float(jacobians.min()), float(jacobians.max())), inconsistency)

    size = (
        f"The deformation moves points by {rounded(displacement)} mm on average. Registering in the opposite "
        f"direction disagrees by {rounded(inconsistency)} mm."
    )
    support = Reason("support", f"{search.support:.0%} of the image's blocks find the same displacement by themselves.")
    confirmed = search.support >= CHANCE_SUPPORT
    if not confirmed:
        support = Reason("deformation_unconfirmed", f"{support} That is no more than chance, so nothing confirms it.")
    reasons = [Reason("deformation", size), support]
    if search is not problem.search:
        text = (
            "Some regions have no partner in the other image, as after a resection or where an organ enters the view. "
            "They were left out, and move with what surrounds them."
        )
        reasons.append(Reason("no_partner", text))
    if deformation.jacobian_range[0] < _SEVERE_JACOBIAN:
        text = (
            f"Some tissue is squeezed to {deformation.jacobian_range[0]:.0%} of its size, as happens where a chamber "
            "empties, organs slide or one image lacks something. Look at those places."
        )
        reasons.append(Reason("severe_compression", text))
    return deformation, Judgement(reasons, 0.0 if confirmed else math.inf)
