"""Coverage in simulation, with bands as wide as this few trials need. The benchmark measures it closely."""

import numpy as np
import pytest

from regsure import fit_landmarks
from Testing.support.landmarks import THICK_SLICES, coverage, make_case


def cases(count=200, **truth):
    return (make_case(seed, targets=20, **truth) for seed in range(count))


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        ("auto", {"pairs": 4}),
        ("auto", {"pairs": 10, "dimensions": 2, "strain": 0.1}),
        ("auto", {"pairs": 25, "noise": THICK_SLICES, "strain": 0.02}),
        ("similarity", {"pairs": 6, "scale": 12.0}),
        ("rigid", {"pairs": 10, "strain": 0.1}),
        ("thin-plate", {"count": 50, "pairs": 25, "dimensions": 2, "bend": 3, "reach": 60}),
    ],
)
def test_both_kinds_hold_about_95_percent(model, truth):
    observed, position, *_ = coverage(cases(**truth), model)
    assert 92 < observed < 99
    assert 91 < position < 99.5


@pytest.mark.parametrize(("pairs", "dimensions", "bend"), [(10, 3, 0.5), (25, 3, 0.25), (25, 3, 1), (10, 2, 0.5)])
def test_true_positions_are_covered_under_bending_too_slight_to_prove(pairs, dimensions, bend):
    assert coverage(cases(100, pairs=pairs, dimensions=dimensions, bend=bend, reach=60))[1] > 92


def test_the_allowance_for_bending_stays_within_the_observed_region_and_goes_when_the_model_is_named():
    ratios = []
    for case in cases(10, pairs=10):
        auto = fit_landmarks(case.fixed, case.moving)
        named = fit_landmarks(case.fixed, case.moving, auto.model).ellipsoids(case.targets, kind="position").radii
        position, observed = (auto.ellipsoids(case.targets, kind=kind).radii for kind in ("position", "observed"))
        assert np.all(position <= observed)
        ratios.append(np.mean(named / position))
    assert np.median(ratios) < 0.75


@pytest.mark.parametrize("confidence", [0.5, 0.99])
def test_other_confidences_hold(confidence):
    observed, *_ = coverage(cases(), confidence=confidence)
    assert abs(observed - 100 * confidence) < 10 * np.sqrt(confidence * (1 - confidence))


def test_heavy_tails_are_covered():
    assert coverage(cases(pairs=16, tails=3))[0] > 92


def test_the_published_rigid_method_overcovers_and_then_fails_under_strain():
    far = {"count": 60, "pairs": 10, "spread": 20, "reach": 400}
    assert coverage(cases(**far), "rigid", method="published")[0] > 98
    assert coverage(cases(**far, strain=0.1), "rigid", method="published")[0] < 20


def test_the_ellipsoids_of_a_rejected_model_reach_far_targets():
    far = list(cases(pairs=10, dimensions=2, spread=20, reach=400, strain=0.1, noise=1))
    rejected = [case for case in far if "reject" in " ".join(fit_landmarks(case.fixed, case.moving, "rigid").warnings)]
    assert len(rejected) > 100
    assert coverage(rejected, "rigid")[0] > 91


def test_good_lists_seldom_draw_a_warning():
    """They are turned at random, so some lie as a mix-up of axes would put them."""
    codes = [{warning.code for warning in fit_landmarks(case.fixed, case.moving).warnings} for case in cases(400)]
    of_axes = {"half_turn", "axes_differ"}
    assert sum(bool(some - of_axes) for some in codes) <= 16
    assert sum(bool(some & of_axes) for some in codes) <= 28
