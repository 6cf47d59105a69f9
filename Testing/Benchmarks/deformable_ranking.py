"""How well the ranks of deformations follow their true error: python -m Testing.Benchmarks.deformable_ranking DATA

The runs are every recipe at its own stiffness and ten times softer and stiffer, so that they include fits which
match closely by bending too far. The spoilt ones are the best run, put off by smooth random fields of 0.3 to 20 mm.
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
from regsure.selection.training.error_trials import spoilt
from regsure.selection.training.manifest import read_known_pairs

SPOILT = 20


def runs(pair):
    linear = register_linearly(pair, "rigid", shipped_selector(), forest_loader(pair))
    problem = DeformableProblem(linear, DeformableOptions())
    for recipe in RECIPES.values():
        for stiffness in 0.1, 1, 10:
            run = problem.run_coarsely(recipe.stiffened(stiffness))
            if stiffness <= 1:
                run.finish()
            yield run.transform()


def errors_of(transforms, known):
    return [np.linalg.norm(one.map(known.fixed_points) - known.moving_points, axis=1).mean() for one in transforms]


def agreement(transforms, known):
    """Spearman's correlation, the error of the first, and that of the best."""
    errors = errors_of(transforms, known)
    ranking = regsure.rank(known.fixed, known.moving, [transform.to_itk() for transform in transforms])
    return spearmanr([one.rank for one in ranking.candidates], errors)[0], errors[ranking.order[0]], min(errors)


def main(data):
    figures, rng = defaultdict(list), np.random.default_rng(7)
    for known in (*read_known_pairs(data / "pairs.csv"), *read_known_pairs(data / "anatomies.csv")):
        if known.family in ("breathing", "lung"):
            pair = prepare_pair(known.fixed, known.moving)
            real = list(runs(pair))
            best, extent = real[np.argmin(errors_of(real, known))], pair.fixed.base.content_extent
            others = [spoilt(best, best.centre, extent, rng).sealed() for _ in range(SPOILT)]
            figures[known.family].append([agreement(others, known)[0], *agreement(real, known)])
    print("| Pairs | Spoilt: mean (worst) | Runs: mean (worst) | Error of the first run | Of the best |")
    for family, rows in figures.items():
        means, lowest = np.mean(rows, axis=0), np.min(rows, axis=0)
        cells = [f"{means[i]:.2f} ({lowest[i]:.2f})" for i in (0, 1)] + [f"{mm:.2f}" for mm in means[2:]]
        print(f"| {family} ({len(rows)}) |", " | ".join(cells), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
