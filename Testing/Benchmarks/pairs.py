"""Accuracy, honesty of the verdict and time on real pairs, beside the peers.

    python -m Testing.Benchmarks.pairs DATA_FOLDER [--seeds 1 2 3] [--peers elastix ants] [--unseen WORK_FOLDER]

With `--unseen`, each subject is registered by a selector and a calibration that were fitted without it, to the
examples that `python -m regsure.jobs.shipped_selector` left in that folder.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

import regsure
from regsure.selection.selector import shipped_selector
from regsure.selection.training.open_data import open_pairs, subject_of
from regsure.selection.training.recipe_choice import fit_recipe_selector
from regsure.selection.training.shipped import build, deformable_examples, linear_examples
from Testing.Benchmarks import pair_peers
from Testing.Benchmarks.pair_cases import TRACKED, cases

FAMILIES = ["mr-mr", "ct-mr", "ct-pet", "us-mr", "breathing"]


def selectors_without(data, work, folder, deforms):
    """The deformable choice takes long to label, and is trained only if a pair `deforms`."""
    known = open_pairs(data.absolute(), work.absolute())
    groups = *linear_examples(known, work, map), deformable_examples(known, work, map) if deforms else []

    @cache
    def without(subject):
        labels, trials, deformations = ([one for one in group if one.subject != subject] for group in groups)
        selector = build(labels, trials, shipped_selector().kind)
        deformable = fit_recipe_selector(deformations) if deforms else shipped_selector().deformable
        replace(selector, deformable=deformable).save(folder / f"{subject}.npz")
        return folder / f"{subject}.npz"

    return without


def run(tool, case, selector):
    """The error in mm and in tolerances, the seconds, and RegSure's result."""
    known, began, result = case.known, time.perf_counter(), None
    if tool == "regsure":
        options = {"tolerance_mm": known.tolerance_mm, "selector": selector, "history": False}
        result = regsure.register(case.fixed, case.moving, known.model, **options)
        mapping = result.transform.TransformPoint
    else:
        centre = known.family not in TRACKED and case.name.endswith("far")
        try:
            mapping = getattr(pair_peers, tool)(case.fixed, case.moving, known.model, centre)
        except RuntimeError:
            return np.inf, np.inf, time.perf_counter() - began, None
    seconds, error = time.perf_counter() - began, case.error(mapping)
    return error, error / known.tolerance_mm, seconds, result


def print_tables(rows):
    print("| Pairs | Tool | Cases | Success | Median error, mm | Largest, mm | Median time, s | Reliable |")
    for (family, tool), own in rows.items():
        errors, relative, seconds, results = zip(*own, strict=True)
        reliable = f"{np.mean([one.verdict == 'reliable' for one in results]):.0%}" if tool == "regsure" else ""
        figures = f"{np.median(errors):.2f} | {max(errors):.1f} | {np.median(seconds):.2f} | {reliable}"
        print(f"| {family} | {tool} | {len(own)} | {np.mean(np.less_equal(relative, 1)):.0%} | {figures} |")
    own = [row for (_, tool), some in rows.items() if tool == "regsure" for row in some]
    trusted = [(relative, result.verdict == "reliable") for _, relative, _, result in own]
    print(f"Beyond twice the tolerance and called reliable: {sum(t for relative, t in trusted if relative > 2)}")
    print(f"Beyond the tolerance and called reliable: {sum(t for relative, t in trusted if relative > 1)}")
    print(f"Good results called reliable: {np.mean([t for relative, t in trusted if relative <= 1]):.0%}")
    # Half the tolerance is allowed for the error of the truth itself.
    held = [error <= (one.error_mm or 0) + one.tolerance_mm / 2 for error, _, _, one in own if one.verdict != "failed"]
    print(f"error_mm holds: {np.mean(held):.0%}; failed: {len(own) - len(held)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--families", nargs="+", default=FAMILIES, choices=FAMILIES)
    parser.add_argument("--peers", nargs="+", default=[], choices=["elastix", "ants"])
    parser.add_argument("--unseen", type=Path)
    options, rows, warm = parser.parse_args(), defaultdict(list), set()
    with tempfile.TemporaryDirectory() as folder:
        places, deforms = (options.data, options.unseen, Path(folder)), "breathing" in options.families
        without = selectors_without(*places, deforms) if options.unseen else lambda _: None
        for case in (case for seed in options.seeds for case in cases(options.data, seed, options.families)):
            for tool in "regsure", *options.peers:
                selector = without(subject_of(case.known.fixed))
                if (tool, case.known.model) not in warm:
                    warm.add((tool, case.known.model))
                    run(tool, case, selector)
                error, _, seconds, result = row = run(tool, case, selector)
                rows[case.known.family, tool].append(row)
                claim = f"{result.verdict} {result.error_mm or np.nan:.1f}" if result else ""
                print(f"{case.name:38} {tool:8} {error:7.2f} mm {seconds:6.2f} s {claim}", flush=True)
    print_tables(rows)


if __name__ == "__main__":
    main()
