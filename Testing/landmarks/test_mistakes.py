"""Mixed-up lists are not reliable, and a pair is an outlier only on evidence. The benchmark measures both closely."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from regsure import fit_landmarks
from regsure.landmarks.common.options import MODELS
from Testing.support.landmark_mistakes import MIX_UPS, judged, two_scans
from Testing.support.landmarks import THICK_SLICES, make_case

RECTANGLE = [(0, 0), (100, 0), (100, 60), (0, 60)]
HEXAGON = [(50 * np.cos(angle), 50 * np.sin(angle)) for angle in np.arange(6) * np.pi / 3]
SLAB = np.random.default_rng(0).uniform(-60, 60, (9, 3)) * (1, 1, 0.005)


def codes(fit):
    return [warning.code for warning in fit.warnings]


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("mix_up", MIX_UPS)
def test_no_mix_up_is_reliable_under_any_model(mix_up, dimensions):
    for seed, model in enumerate(MODELS):
        fixed, moving = two_scans(seed, 9, dimensions, degrees=8)
        assert judged(fit_landmarks(fixed, MIX_UPS[mix_up](moving), model)).verdict != "reliable"


@pytest.mark.parametrize(
    ("mix_up", "code", "words"),
    [
        ("RAS for LPS", "half_turn", "in RAS"),
        ("columns rotated", "axes_differ", "read as (y, z, x)"),
        ("x and y exchanged", "mirrored", "exchanged columns"),
        ("cm for mm", "units_differ", "different units"),
        ("indices of thick slices", "unusual_scale", "pixel indices"),
        ("indices of 0.9 mm voxels", "pixel_indices", "the moving points may be pixel indices"),
        ("rows shifted by one", "order_differs", "moved up by one row"),
        ("rows reversed", "order_differs", "in reverse order"),
    ],
)
def test_a_mix_up_is_named(mix_up, code, words):
    fixed, moving = two_scans(1)
    warnings = {warning.code: warning for warning in fit_landmarks(fixed, MIX_UPS[mix_up](moving)).warnings}
    assert words in warnings[code]


@pytest.mark.parametrize("unit", ["mm", "px"])
@pytest.mark.parametrize("layout", [RECTANGLE, HEXAGON], ids=["rectangle", "hexagon"])
def test_corners_that_are_numbered_from_elsewhere_are_not_reliable(layout, unit):
    fixed, moving = two_scans(2, layout=layout, noise=0.2)
    assert judged(fit_landmarks(fixed, moving, unit=unit)).verdict == "reliable"
    for shift in range(1, len(layout)):
        assert "order_ambiguous" in codes(fit_landmarks(fixed, np.roll(moving, shift, axis=0), unit=unit))


def test_a_mirror_is_seen_in_flat_landmarks_which_a_turn_fits_as_well():
    fixed, moving = two_scans(3, layout=SLAB)
    assert codes(fit_landmarks(fixed, moving, "rigid")) == []
    assert codes(fit_landmarks(fixed, moving * (-1, 1, 1), "rigid")) == ["axes_differ"]


def test_real_turns_and_sizes_stay_reliable():
    fixed, moving = two_scans(4)
    for turn in (40, 0, 0), (30, 50, -20), (0, 0, 130):
        turned = Rotation.from_rotvec(turn, degrees=True).apply(moving)
        assert judged(fit_landmarks(fixed, 1.1 * turned)).verdict == "reliable"
    assert judged(fit_landmarks(fixed, moving * (7, 7, 2), unit="px")).verdict == "reliable"


def test_allowing_the_unusual_keeps_its_words_and_excuses_nothing_else():
    fixed, moving = two_scans(5)
    fit = fit_landmarks(fixed, moving * (-4, -4, 4))
    allowed = judged(fit, allow_unusual=True)
    assert (judged(fit).verdict, allowed.verdict) == ("check", "reliable")
    assert {"half_turn", "unusual_scale", "unusual_allowed"} <= {reason.code for reason in allowed.reasons}
    moving[0] += 10
    assert judged(fit_landmarks(fixed, moving), allow_unusual=True).verdict == "check"


@pytest.mark.parametrize("model", MODELS)
def test_the_one_pair_that_shows_a_stretch_is_no_outlier(model):
    fixed = np.array([(0, 0, 0), (40, 0, 2), (0, 40, -2), (40, 40, 3), (20, 15, 50.0)])
    moving = fixed * (1, 1, 1.3) + np.random.default_rng(0).normal(0, 0.2, fixed.shape)
    fit = fit_landmarks(fixed, moving, model)
    assert fit.statuses == ["used"] * 5
    assert list(fit.diagnosis.suspects) == [4]
    assert judged(fit).verdict == "check"


def test_a_landmark_one_slice_further_is_no_outlier_and_one_three_slices_further_is():
    fixed, moving = two_scans(6, 15, degrees=0)
    fixed[:, 2] = moving[:, 2] = 4.4 * np.round(fixed[:, 2] / 4.4) + 1.7
    for slices, outliers in (1, []), (3, [0]):
        moving[0, 2] = fixed[0, 2] + 4.4 * slices
        assert list(fit_landmarks(fixed, moving).diagnosis.outliers) == outliers


@pytest.mark.parametrize("truth", [{}, {"noise": THICK_SLICES}, {"strain": 0.1}, {"bend": 2}], ids=str)
def test_short_good_lists_seldom_have_an_outlier(truth):
    cases = [make_case(seed, 4 + seed % 3, **truth) for seed in range(120)]
    assert sum(bool(fit_landmarks(case.fixed, case.moving).diagnosis.outliers) for case in cases) <= 4


@pytest.mark.parametrize(("pairs", "least_named", "least_pointed_out"), [(5, 24, 38), (8, 39, 40)])
def test_a_pair_10_mm_off_is_pointed_out_and_mostly_named(pairs, least_named, least_pointed_out):
    named = pointed_out = 0
    for seed in range(40):
        case = make_case(seed, pairs)
        case.moving[0] += (6, 0, 8)
        diagnosis = fit_landmarks(case.fixed, case.moving).diagnosis
        named += 0 in diagnosis.outliers
        pointed_out += 0 in diagnosis.outliers | diagnosis.suspects
    assert named >= least_named
    assert pointed_out >= least_pointed_out
