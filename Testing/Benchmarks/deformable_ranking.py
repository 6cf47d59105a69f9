"""How well the ranks of deformations follow their true error: python -m Testing.Benchmarks.deformable_ranking DATA

The runs are every recipe at its own stiffness and ten times softer and stiffer, so that they include fits which
match closely by bending too far.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

import regsure
from regsure.pairs.deformable_options import DeformableOptions
from regsure.pairs.deformable_problem import DeformableProblem
from regsure.pairs.edge_maps import forest_loader
from regsure.pairs.linear import register_linearly
from regsure.pairs.prepare import prepare_pair
from regsure.selection.recipes import RECIPES
from regsure.selection.selector import shipped_selector
from regsure.selection.training.manifest import read_known_pairs


def runs(pair):
    linear = register_linearly(pair, "rigid", shipped_selector(), forest_loader(pair))
    problem = DeformableProblem(linear, DeformableOptions())
    for recipe in RECIPES.values():
        for stiffness in 0.1, 1, 10:
            run = problem.run_coarsely(recipe.stiffened(stiffness))
            if stiffness <= 1:
                run.finish()
            yield run.transform()


def agreement(transforms, known):
    """Spearman's correlation, the error of the first, and that of the best."""
    errors = [np.linalg.norm(one.map(known.fixed_points) - known.moving_points, axis=1).mean() for one in transforms]
    ranking = regsure.rank(known.fixed, known.moving, [transform.to_itk() for transform in transforms])
    return spearmanr([one.rank for one in ranking.candidates], errors)[0], errors[ranking.order[0]], min(errors)


def main(data):
    figures = defaultdict(list)
    for known in (*read_known_pairs(data / "pairs.csv"), *read_known_pairs(data / "anatomies.csv")):
        if known.family in ("breathing", "lung"):
            figures[known.family].append(agreement(list(runs(prepare_pair(known.fixed, known.moving))), known))
    print("| Pairs | Spearman: mean (worst pair) | Mean error of the run ranked first | of the best run |")
    for family, rows in figures.items():
        (correlation, first, best), worst = np.mean(rows, axis=0), min(rows)[0]
        print(f"| {family} ({len(rows)}) | {correlation:.2f} ({worst:.2f}) | {first:.1f} mm | {best:.1f} mm |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
