"""The gap that each way of choosing closes, and the pose checks on hard and hopeless pairs; all on unseen subjects.

    python -m Testing.Benchmarks.selector DATA_FOLDER WORK_FOLDER

The work folder is that of `python -m regsure.jobs.shipped_selector`.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import numpy as np

from regsure.pairs.judging import judge
from regsure.selection.options import STRATEGIES
from regsure.selection.training.calibration import fit_calibration
from regsure.selection.training.networks import held_out_selectors, subject_folds
from regsure.selection.training.open_data import open_pairs
from regsure.selection.training.recipe_choice import recipe_gap_table
from regsure.selection.training.shipped import deformable_examples, linear_examples
from regsure.selection.training.validation import gap_table


def most_accurate_single(labels):
    errors = np.array([label.errors for label in labels])
    accuracies = np.mean(1 / (1 + errors**2), axis=0)
    best = accuracies.argmax()
    return {
        "choice": f"most accurate single ({STRATEGIES[best]})",
        "success": np.mean(errors[:, best] <= 1),
        "median_error": np.median(errors[:, best]),
        "seconds": np.median([label.seconds[best] + label.shared_seconds for label in labels]),
        "accuracy": accuracies[best],
    }


def print_gaps(labels, trials):
    standard = [trial for trial in trials if trial.effort == "standard" and not trial.flaw]
    outcome = np.array([(trial.error_mm / trial.tolerance_mm, trial.seconds) for trial in standard]).T
    by_family = [replace(label, subject=label.family) for label in labels]
    for title, held_out in ("Subjects", labels), ("Families", by_family):
        print(f"| {title} left out | Success | Median error, tolerances | Median time, s | Accuracy | Gap closed |")
        rows = gap_table(labels, list(held_out_selectors(held_out)), tuple(outcome) if held_out is labels else None)
        rows.insert(2, most_accurate_single(labels))
        single, oracle = rows[2]["accuracy"], rows[-1]["accuracy"]
        for row in rows:
            figures = f"{row['success']:.1%} | {row['median_error']:.2f} | {row['seconds']:.2f} | {row['accuracy']:.3f}"
            print(f"| {row['choice']} | {figures} | {(row['accuracy'] - single) / (oracle - single):.0%} |")
    print(f"Features take {1000 * np.median([label.feature_seconds for label in labels]):.1f} ms")


def print_recipe_gaps(labels):
    print(
        "| Choice | Subjects left out: relative error | Gap closed | Families left out: relative error | Gap closed |"
    )
    for rows in zip(*(recipe_gap_table(labels, attrgetter(group)) for group in ("subject", "family")), strict=True):
        print(f"| {rows[0]['choice']} |", *(f"{row['relative_error']:.2f} | {row['gap_closed']:.0%} |" for row in rows))


def print_verdicts(trials):
    folds, groups = subject_folds([trial.subject for trial in trials]), defaultdict(list)
    for fold in set(folds.values()):
        calibration = fit_calibration([trial for trial in trials if folds[trial.subject] != fold])
        for trial in (trial for trial in trials if folds[trial.subject] == fold):
            judgement = judge(trial.evidence, calibration, trial.effort == "standard")
            kind = ("real " if trial.real else "simulated ") + trial.flaw
            doubted = judgement.least_error_mm > trial.tolerance_mm
            groups[trial.effort, kind].append((trial.error_mm / trial.tolerance_mm, doubted, judgement.failed))
    print("| Effort | Pairs | Count | Good | Of those, doubted | Lost | Of those, doubted | Of those, failed |")
    for (effort, kind), rows in sorted(groups.items()):
        relative, doubted, failed = np.transpose(rows)
        good, lost = relative <= 1, relative > 4
        counts = (len(rows), good.sum(), doubted[good].sum(), lost.sum(), doubted[lost].sum(), failed[lost].sum())
        print(f"| {effort} | {kind} |", *(f"{count:.0f} |" for count in counts))


if __name__ == "__main__":
    data, work = (Path(folder).absolute() for folder in sys.argv[1:])
    known = open_pairs(data, work)
    labels, trials = linear_examples(known, work, map)
    print_gaps(labels, trials)
    print_recipe_gaps(deformable_examples(known, work, map))
    print_verdicts(trials)
