"""Coverage and size of the 95% ellipsoids, in simulation and on the AFIDs raters.

    python -m Testing.Benchmarks.landmark_coverage [DATA_FOLDER]

Size is the median geometric-mean radius, in standard deviations of the noise (in mm for the raters).
"""

import itertools
import sys
from pathlib import Path

import numpy as np

from regsure.landmarks.pairing import gather_pairs
from Testing.support.landmarks import THICK_SLICES, Case, coverage, make_case

TRIALS = 500
FAR = {"dimensions": 2, "spread": 20, "reach": 400}
SCENARIOS = [
    ("rigid", "auto", {"pairs": 4}),
    ("rigid", "auto", {"pairs": 6}),
    ("rigid", "auto", {"pairs": 10}),
    ("rigid", "rigid", {"pairs": 10}),
    ("rigid, thick slices", "auto", {"pairs": 10, "noise": THICK_SLICES}),
    ("rigid, heavy tails", "auto", {"pairs": 16, "tails": 3}),
    ("2% strain", "auto", {"pairs": 10, "strain": 0.02}),
    ("10% strain", "auto", {"pairs": 25, "strain": 0.1}),
    ("scale 20", "similarity", {"pairs": 4, "dimensions": 2, "scale": 20}),
    ("scale 20", "similarity", {"pairs": 10, "scale": 20}),
    ("scale 20", "auto", {"pairs": 10, "dimensions": 2, "scale": 20}),
    ("bent by 4", "thin-plate", {"pairs": 8, "dimensions": 2, "bend": 4, "reach": 60}),
    ("bent by 4", "thin-plate", {"pairs": 25, "dimensions": 2, "bend": 4, "reach": 60}),
    ("bent by 4", "thin-plate", {"pairs": 25, "bend": 4, "reach": 60}),
    ("bent by 4, targets far outside", "thin-plate", {"pairs": 25, "bend": 4, "reach": 150}),
    ("bent by 0.5", "auto", {"pairs": 60, "bend": 0.5, "reach": 60}),
    ("bent by 1", "auto", {"pairs": 16, "bend": 1, "reach": 60}),
    ("bent by 2", "auto", {"pairs": 6, "bend": 2, "reach": 60}),
    ("bent by 2", "auto", {"pairs": 10, "bend": 2, "reach": 60}),
    ("bent by 2", "auto", {"pairs": 25, "bend": 2, "reach": 60}),
    ("bent by 2", "auto", {"pairs": 60, "bend": 2, "reach": 60}),
    ("bent by 2", "rigid", {"pairs": 10, "bend": 2, "reach": 60}),
]


def simulated(truth):
    return [make_case(10_000 + seed, targets=40, **{"noise": 1} | truth) for seed in range(TRIALS)]


def raters(folder):
    """Two raters' landmarks on one scan: 16 pairs are fitted, and the others are the targets."""
    random = np.random.default_rng(10_000)
    for subject in sorted(folder.iterdir()):
        for first, second in itertools.combinations(sorted(subject.iterdir()), 2):
            pairs = gather_pairs(first, second, "label", (), "mm")
            fitted, held = np.split(random.permutation(len(pairs.labels)), [16])
            seen = pairs.moving[held]
            yield Case(pairs.fixed[fitted], pairs.moving[fitted], pairs.fixed[held], seen, seen, None)


def cell(result):
    return f"{result[0]:.1f}% ({result[2]:.1f})"


def main():
    print("| Truth | Model | Pairs | Published method | RegSure | Leave-one-out |")
    for strain, model, pairs in itertools.product((0, 0.1), ("rigid", "affine", "auto"), (10, 100)):
        cases = simulated(FAR | {"pairs": pairs, "strain": strain})
        published = "" if model == "auto" else cell(coverage(cases, model, method="published"))
        ours, left_out = (cell(coverage(cases, model, method=method)) for method in ("analytic", "leave-one-out"))
        print(
            f"| {'affine' if strain else 'rigid'} | {model} | {pairs} | {published} | {ours} | {left_out} |", flush=True
        )
    print("| Truth | Model | Pairs | Observed | True position | Leave-one-out |")
    for name, model, truth in SCENARIOS:
        cases = simulated(truth)
        ours, left_out = (coverage(cases, model, method=method) for method in ("analytic", "leave-one-out"))
        pairs = f"{truth['pairs']} in {truth.get('dimensions', 3)}D"
        print(f"| {name} | {model} | {pairs} | {cell(ours)} | {cell(ours[1:])} | {cell(left_out)} |", flush=True)
    if len(sys.argv) > 1:
        cases = list(raters(Path(sys.argv[1]) / "open" / "afids"))
        ours, left_out = (cell(coverage(cases, method=method)) for method in ("analytic", "leave-one-out"))
        print(f"| raters | auto | 16 in 3D | {ours} | | {left_out} |")


if __name__ == "__main__":
    main()
