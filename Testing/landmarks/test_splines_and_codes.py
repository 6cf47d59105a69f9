"""The thin-plate fit as a B-spline transform, and the codes of a fit's reasons."""

import numpy as np
import pytest

from regsure import fit_landmarks
from regsure.landmarks.assessment import assess
from regsure.verdict import Verdict
from Testing.support.landmarks import make_case, moved


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("folded", [False, True])
def test_a_spline_that_folds_says_so(dimensions, folded):
    fixed = 12.0 * np.indices([6] * dimensions).reshape(dimensions, -1).T
    moving = fixed.copy()
    moving[:, 0] += (20 if folded else 4) * np.sin(fixed[:, 0] / 10)  # The slope falls to -1, or to 0.6.
    fit = fit_landmarks(fixed, moving, "thin-plate", localization_error=2)
    smallest = np.linalg.det(fit.mapping.jacobians(fixed)).min()
    assert (smallest < 0) == folded
    assert ("spline_folds" in [warning.code for warning in fit.warnings]) == folded


def test_a_spline_in_one_slice_is_saved_as_it_maps_far_beside_the_slice():
    case = make_case(1, 20, 2, bend=3)
    fixed, moving = (np.insert(1e3 * points, 2, 0, axis=1) for points in (case.fixed, case.moving))
    fit = fit_landmarks(fixed, moving, "thin-plate", unit="nm")
    beside = fixed + np.array([0, 0, 5e4])
    assert np.allclose(moved(fit.transform, beside), fit.mapping.map(beside), rtol=0, atol=1e-3)


def test_an_assessment_has_a_verdict_and_a_code_for_each_reason():
    case = make_case(2)
    case.moving[3] += 12
    fit = fit_landmarks(case.fixed, case.moving)
    result = assess(fit, None, space="fixed", confidence=0.95, kind="position", method="analytic", tolerance=99)
    assert result.verdict is Verdict.CHECK
    assert {"within_tolerance", "outlier", "pairs_fitted"} <= {reason.code for reason in result.reasons}
