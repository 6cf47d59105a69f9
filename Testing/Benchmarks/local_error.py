"""How the local error bound does on subjects that were left out.

    python -m Testing.Benchmarks.local_error DATA_FOLDER WORK_FOLDER

The work folder is that of `python -m regsure.jobs.shipped_selector`.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from regsure.pairs.local_error.estimate import SIZEABLE, far_share
from regsure.pairs.local_error.model import SOURCES
from regsure.selection.training.error_learning import calibrated_levels, held_out_distributions
from regsure.selection.training.open_data import open_pairs
from regsure.selection.training.shipped import error_examples

HEADINGS = (
    "Holds at a point",
    "Far points marked",
    "Good points cleared",
    "Holds for the mean",
    "Right throughout, reliable",
    "Over 2% far off, reliable",
    "Mean far off, reliable",
)


def counts(trial, distributions, levels):
    """For each heading, the hits and the cases. Far off is beyond twice the tolerance, and good within a third."""
    errors, tolerance = trial.errors, trial.tolerance
    bounds, mean_bound = distributions.quantile(levels[0]), distributions.quantile(levels[1]).mean()
    reliable = (
        mean_bound <= tolerance
        and far_share(distributions, tolerance, trial.features["pair_wide_mismatch"][0]) <= SIZEABLE
    )
    far, good = errors > 2 * tolerance, errors < tolerance / 3
    cases = np.percentile(errors, 99) <= tolerance, far.mean() > 0.02, errors.mean() > 2 * tolerance
    return [
        (np.mean(errors <= bounds), 1),
        (np.mean(far & (bounds > tolerance)), far.mean()),
        (np.mean(good & (bounds <= tolerance)), good.mean()),
        (errors.mean() <= mean_bound, 1),
        *((reliable and case, case) for case in cases),
    ]


def print_table(trials, unseen):
    levels, rows = calibrated_levels(trials, unseen), defaultdict(list)
    for trial, distributions in zip(trials, unseen, strict=True):
        source = trial.kind if trial.kind in SOURCES else SOURCES[int(trial.features["deforms"][0])]
        rows[trial.kind].append(counts(trial, distributions, levels[SOURCES.index(source)]))
    print("| Transforms |", " | ".join(HEADINGS), "|")
    for kind, own in rows.items():
        sums = np.sum(own, axis=0, dtype=float)
        cells = [f"{hits / cases:.0%}" for hits, cases in sums[:4]] + [f"{a:.0f} of {b:.0f}" for a, b in sums[4:]]
        print(f"| {kind} ({len(own)}) |", " | ".join(cells), "|")


if __name__ == "__main__":
    data, work = (Path(folder).absolute() for folder in sys.argv[1:])
    examples = error_examples(open_pairs(data, work), work, map)
    print_table(examples, held_out_distributions(examples))
