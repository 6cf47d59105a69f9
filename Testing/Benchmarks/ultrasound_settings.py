"""Ultrasound to MR with the settings chosen on three subjects and measured on the fourth, each in turn.

    python -m Testing.Benchmarks.ultrasound_settings DATA_FOLDER [SEED]

A setting is a stiffness for affine poses, and one strategy or the mean of two.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from itertools import combinations_with_replacement
from pathlib import Path
from unittest import mock

import numpy as np

from regsure.pairs import search
from regsure.pairs.edge_maps import forest_loader
from regsure.pairs.prepare import prepare_pair
from regsure.pairs.race import weighted_mean
from regsure.pairs.refinement import StrategyRun
from regsure.selection.profiles import ULTRASOUND_WITH_ANOTHER
from regsure.selection.strategies import Strategy
from regsure.selection.training.open_data import subject_of
from Testing.Benchmarks.pair_cases import cases

STRATEGIES = ["ssc+descent", "ngf+descent", "lc2+descent", "lncc+descent", "gradient+blocks"]
STIFFNESSES = [0.02, 0.08, 0.2]


def errors_of(case, stiffness):
    pair, model = prepare_pair(case.fixed, case.moving), case.known.model
    profile = replace(ULTRASOUND_WITH_ANOTHER, search_stiffness=stiffness, refinement_stiffness=stiffness)
    with mock.patch.object(search, "profile_of", return_value=profile):
        problem = search.search_pair(pair, model, forest_loader(pair), 0, lambda: None)
    poses = {name: StrategyRun(problem, Strategy.named(name)).finish().matrix for name in STRATEGIES}
    for names in combinations_with_replacement(STRATEGIES, 2):
        mean = weighted_mean(np.array([poses[name] for name in names]), np.ones(2), problem.probes.mean(axis=0), model)
        yield names, case.error(problem.transform(mean).to_itk().TransformPoint)


def main(data, seed=1):
    errors, subjects = defaultdict(list), []
    for case in cases(Path(data), int(seed), ["us-mr"]):
        subjects.append(subject_of(case.known.fixed))
        for stiffness in STIFFNESSES:
            if case.known.model == "affine" or stiffness == STIFFNESSES[0]:
                found = list(errors_of(case, stiffness))
            for names, error in found:
                errors[stiffness, names].append(error)
    unseen = []
    for subject in dict.fromkeys(subjects):
        own = np.equal(subjects, subject)
        best = min(errors, key=lambda setting: np.mean(errors[setting], where=~own))
        unseen.extend(np.compress(own, errors[best]))
        print(subject, best, np.compress(own, errors[best]).round(2))
    print(f"Within 3 mm: {np.mean(np.less_equal(unseen, 3)):.0%}; median {np.median(unseen):.2f} mm")


if __name__ == "__main__":
    main(*sys.argv[1:])
