"""Ultrasound to MR with the settings chosen on three subjects and measured on the fourth, each in turn.

    python -m Testing.Benchmarks.ultrasound_settings DATA_FOLDER [SEED]

A setting is a stiffness for affine poses, and one strategy or the mean of two.
"""

import sys
from collections import defaultdict
from itertools import combinations_with_replacement
from pathlib import Path
from unittest import mock

import numpy as np

from regsure.pairs import search as arena
from regsure.pairs.prepare import prepare_pair
from regsure.pairs.race import weighted_mean
from regsure.selection.strategies import Run, Strategy
from regsure.selection.training.shipped import subject_of
from regsure.transforms.itk import to_transform
from Testing.Benchmarks.pair_cases import cases

STRATEGIES = ["ssc+descent", "ngf+descent", "lc2+descent", "lncc+descent", "gradient+blocks"]
STIFFNESSES = [0.02, 0.08, 0.2]


def errors_of(case, stiffness):
    pair, model = prepare_pair(case.fixed, case.moving), case.known.model
    with mock.patch.object(arena, "_ECHO_STIFFNESS", stiffness):
        ground = arena.enter_arena(pair, model, arena.forests_for(pair, None), 0, lambda: None)
    poses = {name: Run(ground, Strategy.named(name)).finish().matrix for name in STRATEGIES}
    for names in combinations_with_replacement(STRATEGIES, 2):
        mean = weighted_mean(np.array([poses[name] for name in names]), np.ones(2), ground.probes.mean(axis=0), model)
        yield names, case.error(to_transform(ground.fixed_to_moving(mean), 3).TransformPoint)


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
