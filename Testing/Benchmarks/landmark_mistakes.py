"""How often a good pair is called an outlier, a bad pair is found, and a mixed-up list passes as reliable.

python -m Testing.Benchmarks.landmark_mistakes [DATA_FOLDER]

Each cell is a percentage of lists, which take the five models in turn.
"""

import itertools
import sys
from pathlib import Path

import numpy as np

from regsure import InputError, fit_landmarks
from regsure.landmarks.common.options import MODELS
from regsure.landmarks.pairing import gather_pairs
from Testing.support.landmark_mistakes import MIX_UPS, judged, two_scans
from Testing.support.landmarks import THICK_SLICES, make_case

TRIALS = 250
MIX_UP_TRIALS = 25
COUNTS = (4, 5, 6, 8, 10, 15, 30)
GOOD_RATERS_MM = 3  # Two raters whose points lie closer than this have made a good pair.
TRUTHS = {
    "rigid": {},
    "rigid, 2D": {"dimensions": 2},
    "thick slices": {"noise": THICK_SLICES},
    "10% strain": {"strain": 0.1},
    "bent by 2 mm": {"bend": 2},
}


def simulated(truth):
    def make(seed, count):
        case = make_case(seed, count, **truth)
        return case.fixed, case.moving

    return make


def raters(folder):
    """Some of two raters' landmarks on one scan."""
    lists = [
        gather_pairs(first, second, "label", (), "mm")
        for subject in sorted(folder.iterdir())
        for first, second in itertools.combinations(sorted(subject.iterdir()), 2)
    ]

    def make(seed, count):
        random = np.random.default_rng(seed)
        pairs = lists[random.integers(len(lists))]
        rows = random.permutation(len(pairs.labels))[:count]
        return pairs.fixed[rows], pairs.moving[rows]

    return make


def misplaced(make, distance):
    """The first moving point is off by `distance`, in any direction."""

    def make_misplaced(seed, count):
        fixed, moving = make(seed, count)
        direction = np.random.default_rng([seed, 1]).normal(size=moving.shape[1])
        moving[0] += distance * direction / np.linalg.norm(direction)
        return fixed, moving

    return make_misplaced


def fits(make, count, trials):
    """Lists that are refused are left out. The seeds are not those that the limits were chosen on."""
    for seed, model in zip(range(10_000, 10_000 + trials), itertools.cycle(MODELS)):
        try:
            yield fit_landmarks(*make(seed, count), model)
        except InputError:
            continue


def percentages(some_fits, tests):
    outcomes = [[bool(test(fit)) for test in tests] for fit in some_fits]
    first, *others = 100 * np.mean(outcomes, axis=0)
    return f"{first:.0f}" + "".join(f" ({other:.0f})" for other in others)


def print_row(name, make, *tests, trials=TRIALS):
    print(f"| {name} |", *(f"{percentages(fits(make, count, trials), tests)} |" for count in COUNTS), flush=True)


def disagreeing(fit):
    return fit.diagnosis.outliers | fit.diagnosis.suspects


def good_raters(fit, rows):
    return [row for row in rows if np.linalg.norm(fit.pairs.fixed[row] - fit.pairs.moving[row]) < GOOD_RATERS_MM]


def is_reliable(fit):
    return judged(fit).verdict == "reliable"


def main():
    real = raters(Path(sys.argv[1]) / "open" / "afids") if len(sys.argv) > 1 else None
    print("| Pairs |", *(f"{count} |" for count in COUNTS))
    print("A good pair is called an outlier (or a suspect)")
    for name, truth in TRUTHS.items():
        print_row(name, simulated(truth), lambda fit: fit.diagnosis.outliers, disagreeing)
    if real:
        tests = lambda fit: good_raters(fit, fit.diagnosis.outliers), lambda fit: good_raters(fit, disagreeing(fit))
        print_row("raters", real, *tests)

    print("A misplaced pair is called an outlier (or a suspect)")
    found = lambda fit: 0 in fit.diagnosis.outliers, lambda fit: 0 in disagreeing(fit)
    for name, truth in (("rigid", {}), ("rigid, noise of 1 mm", {"noise": 1}), ("10% strain", {"strain": 0.1})):
        print_row(f"10 mm off, {name}", misplaced(simulated(truth), 10), *found, trials=TRIALS // 2)
    for distance in (10, 20) if real else ():
        print_row(f"{distance} mm off, raters", misplaced(real, distance), *found, trials=TRIALS // 2)

    print("Reliable, whatever the tolerance; in 2D and 3D by turns")
    for name, mix_up in ({"no mix-up": np.copy} | MIX_UPS).items():

        def make(seed, count, mix_up=mix_up):
            fixed, moving = two_scans(seed, count, 2 + seed % 2)
            return fixed, mix_up(moving)

        print_row(name, make, is_reliable, trials=2 * MIX_UP_TRIALS)


if __name__ == "__main__":
    main()
