"""The choice of a deformation in version 2 of the selector's format."""

import pytest

from regsure.selection.selector import load_selector
from Testing.support.services import PROJECT


def test_a_model_of_a_release_expects_the_same_errors():
    chooser = load_selector(PROJECT / "Testing/stored/selector-0.3.0.npz").deformable
    features = {"count_CT": 1, "count_MR": 1, "count_PET": 0, "count_US": 0, "three_dimensional": 1}
    best = dict(list(chooser.expected_errors(features, chooser.recipes).items())[:2])
    assert best == pytest.approx({"nmi+newton/bspline": -0.073953, "lncc+newton/bspline-sliding": -0.067859}, abs=1e-5)
