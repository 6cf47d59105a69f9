"""The error map, the next fiducial, and the check of another transform."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import stats

from regsure import InputError, fit_landmarks
from regsure.imaging.resampling import Grid
from regsure.landmarks.checking import check_transform
from regsure.landmarks.error_map import error_map
from regsure.landmarks.next_fiducial import suggest_fiducial
from Testing.support.landmarks import make_case, moved


@pytest.mark.parametrize(
    ("size", "model", "within"),
    [
        ((90, 70, 50), "auto", 0.02),
        ((500, 400), "affine", 0.01),
        ((60, 50, 1), "rigid", 1e-4),
        ((300, 200), "thin-plate", 0.05),
    ],
)
def test_each_voxel_of_the_map_is_the_longest_radius_there(size, model, within):
    dimensions = len(size)
    case = make_case(1, 15, dimensions, bend=3 * (model == "thin-plate"))
    turn = stats.special_ortho_group.rvs(dimensions, random_state=2) * (-1, 1, 1)[:dimensions]
    origin = case.fixed.mean(axis=0) - turn @ np.full(dimensions, 100)
    grid = Grid(size, tuple(origin), tuple(200 / np.array(size)), tuple(turn.ravel()))
    fit = fit_landmarks(case.fixed, case.moving, model)
    image = error_map(fit, grid, 0.9)
    assert Grid.of(image) == grid
    indices = np.random.default_rng(0).integers(size, size=(200, dimensions)).tolist()
    expected = fit.ellipsoids([image.TransformIndexToPhysicalPoint(index) for index in indices], 0.9, kind="position")
    assert np.allclose([image[index] for index in indices], expected.radii[:, 0], rtol=within)


@pytest.mark.parametrize(("model", "dimensions"), [("rigid", 3), ("affine", 3), ("similarity", 2)])
def test_the_suggested_fiducial_shrinks_the_error_most_and_as_much_as_promised(model, dimensions):
    case = make_case(2, 6, dimensions, noise=0, spread=25)

    def error(*added):
        fixed = np.vstack([case.fixed, *added])
        fit = fit_landmarks(fixed, case.motion(fixed), model, localization_error=1)
        return np.linalg.norm(fit.ellipsoids(case.targets, kind="position").radii)

    suggestion = suggest_fiducial(fit_landmarks(case.fixed, case.moving, model, localization_error=1), case.targets)
    assert 1 - error(suggestion.position) / error() == pytest.approx(suggestion.reduction, abs=0.03)
    assert error(suggestion.position) <= 1.02 * min(map(error, [*case.fixed, *case.targets, case.targets.mean(axis=0)]))


def test_a_spline_wants_its_next_fiducial_at_the_target():
    case = make_case(3, 20, 2, bend=5, targets=1, reach=50)
    fit = fit_landmarks(case.fixed, case.moving, "thin-plate")
    assert np.linalg.norm(suggest_fiducial(fit, case.targets).position - case.targets) < 6
    own = fit.posterior.cross_covariance(case.fixed, case.fixed)[np.diag_indices(20)]
    assert np.allclose(own, fit.posterior.covariance(case.fixed), rtol=0.2, atol=0.05)
    with pytest.raises(InputError, match="no target"):
        suggest_fiducial(fit, [])


def test_a_check_gives_each_error_and_an_interval_that_holds_the_true_mean():
    random, shift = np.random.default_rng(0), sitk.TranslationTransform(3, (1.0, 0.0, 0.0))
    fixed = random.uniform(-50, 50, (10, 3))
    true_mean = np.linalg.norm(random.normal((1, 0, 0), 1, (200_000, 3)), axis=1).mean()
    lists = fixed + random.normal(size=(600, 10, 3))
    checks = [check_transform(shift, fixed, moving) for moving in lists]
    assert np.allclose(checks[0].errors, np.linalg.norm(moved(shift, fixed) - lists[0], axis=1))
    assert 0.92 < np.mean([check.interval[0] < true_mean < check.interval[1] for check in checks]) < 0.98


def test_a_check_takes_one_pair_and_a_2d_transform_in_a_slice():
    check = check_transform(sitk.TranslationTransform(2, (3.0, 4.0)), [[1, 1, 7], [2, 2, 7]], [[1, 1, 7], [np.nan] * 3])
    assert (check.mean, check.interval) == (5, None)
    with pytest.raises(InputError, match="several slices"):
        check_transform(sitk.TranslationTransform(2), np.eye(3), np.eye(3))
