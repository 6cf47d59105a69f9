import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from regsure import InputError, fit_landmarks
from Testing.support.landmark_rows import CASE, InputRows, Outcome, placed_by_hand
from Testing.support.landmarks import THICK_SLICES, make_case, moved

MODELS = ["auto", "rigid", "similarity", "affine", "thin-plate"]


class TestInputs(InputRows):
    @pytest.fixture
    def interface(self):
        def interface(fixed, moving, **options):
            fit = fit_landmarks(fixed, moving, **options)
            return Outcome(fit.transform, fit.model, fit.statuses, " ".join(fit.reasons + fit.warnings))

        return interface


def shapes(regions):
    return regions.axes * regions.radii[:, None, :] ** 2 @ regions.axes.transpose(0, 2, 1)


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("model", MODELS)
def test_ellipsoids_are_centred_where_the_saved_transform_puts_the_targets(model, dimensions, tmp_path):
    case = make_case(1, 20, dimensions, bend=2, targets=30, reach=250)
    fit = fit_landmarks(case.fixed, case.moving, model)
    sitk.WriteTransform(fit.transform, tmp_path / "t.h5")
    regions = fit.ellipsoids(case.targets)
    assert np.allclose(regions.centers, moved(sitk.ReadTransform(tmp_path / "t.h5"), case.targets), rtol=0, atol=1e-6)
    assert np.allclose(fit.residuals, case.moving - moved(fit.transform, case.fixed), rtol=0, atol=1e-6)
    assert np.allclose(np.linalg.det(regions.axes), 1)
    assert np.all(np.diff(regions.radii) <= 0)
    back = fit.ellipsoids(regions.centers, space="moving")
    assert np.allclose(back.centers, case.targets, atol=1e-3)


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize(
    ("truth", "model"), [({}, "rigid"), ({"scale": 40.0}, "similarity"), ({"strain": 0.1}, "affine")]
)
@pytest.mark.parametrize("noise", [0, 0.5])
def test_auto_takes_the_narrowest_model_and_says_why(dimensions, truth, model, noise):
    case = make_case(2, 12, dimensions, noise=noise, **truth)
    fit = fit_landmarks(case.fixed, case.moving, unit="px" if "scale" in truth else "mm")
    assert fit.model == model
    assert any(reason.startswith(f"The {model} model was chosen:") for reason in fit.reasons)
    assert np.abs(moved(fit.transform, case.targets) - case.true).max() < 4 * noise + 1e-7
    assert ["agree exactly" in warning for warning in fit.warnings] == [True] * (noise == 0)


def test_the_rigid_fit_is_itks():
    case = make_case(4)
    points = case.fixed.ravel().tolist(), case.moving.ravel().tolist()
    itk = sitk.LandmarkBasedTransformInitializer(sitk.VersorRigid3DTransform(), *points)
    ours = fit_landmarks(case.fixed, case.moving, "rigid").transform
    assert np.allclose(moved(ours, case.targets), moved(itk, case.targets))


@pytest.mark.parametrize("pairs", [3, 8])  # Any three points lie in a plane, and must still be fitted in 3D.
def test_known_round_noise_gives_fitzpatricks_target_registration_error(pairs):
    case = make_case(5, pairs, noise=0)
    fit = fit_landmarks(case.fixed, case.moving, "rigid", localization_error=0.7)
    squares = np.sum(fit.ellipsoids(case.targets, kind="position").radii ** 2, axis=1) / stats.chi2.ppf(0.95, 3)
    center = case.fixed.mean(axis=0)
    axes = np.linalg.svd(case.fixed - center)[2].T
    landmarks, targets = ((points - center) @ axes for points in (case.fixed, case.targets))
    landmarks, targets = (np.sum(each**2, axis=1, keepdims=True) - each**2 for each in (landmarks, targets))
    assert np.allclose(squares, 3 * 0.7**2 / pairs * (1 + np.mean(targets / landmarks.mean(axis=0), axis=1)), rtol=0.02)


@pytest.mark.parametrize("options", [{"method": "published"}, {}])
def test_the_anisotropic_affine_region_is_the_regression_formula(options):
    case = make_case(6, 7, strain=0.1)
    rows, at = (np.insert(points, 0, 1, axis=1) for points in (case.fixed, case.targets))
    residuals = case.moving - rows @ np.linalg.lstsq(rows, case.moving)[0]
    leverage = np.diag(at @ np.linalg.inv(rows.T @ rows) @ at.T)
    expected = leverage[:, None, None] * residuals.T @ residuals / 3 * (3 * 3 / 1) * stats.f.ppf(0.9, 3, 1)
    fit = fit_landmarks(case.fixed, case.moving, "affine", noise="anisotropic")
    assert np.allclose(shapes(fit.ellipsoids(case.targets, 0.9, kind="position", **options)), expected, rtol=1e-4)


@pytest.mark.parametrize("model", ["rigid", "similarity", "affine"])
def test_leave_one_out_is_what_refitting_gives(model):
    case = make_case(7, 9)
    others = [np.arange(9) != pair for pair in range(9)]
    refits = [fit_landmarks(case.fixed[rows], case.moving[rows], model, noise="round") for rows in others]
    errors = [np.linalg.norm(fit.mapping.map(case.fixed)[n] - case.moving[n]) for n, fit in enumerate(refits)]
    regions = fit_landmarks(case.fixed, case.moving, model).ellipsoids(case.targets, 0.8, method="leave-one-out")
    assert np.allclose(regions.radii, np.quantile(errors, 0.8))


@given(
    seed=st.integers(0, 999),
    pairs=st.integers(5, 20),
    dimensions=st.sampled_from([2, 3]),
    model=st.sampled_from(MODELS[:4]),
    unit=st.sampled_from([1e-6, 1.0, 1e6]),
)
def test_the_result_ignores_frame_unit_and_order(seed, pairs, dimensions, model, unit):
    case = make_case(seed, pairs + 1, dimensions, strain=0.02, noise=THICK_SLICES)
    first, second = unit * stats.special_ortho_group.rvs(dimensions, size=2, random_state=seed)
    shift = 1e4 * unit
    plain = fit_landmarks(case.fixed, case.moving, model).ellipsoids(case.targets)
    fit = fit_landmarks(case.fixed[::-1] @ first.T + shift, case.moving[::-1] @ second.T - shift, model)
    other = fit.ellipsoids(case.targets @ first.T + shift)
    assert np.allclose(other.centers, plain.centers @ second.T - shift, rtol=0, atol=1e-3 * unit)
    assert np.allclose(shapes(other), second @ shapes(plain) @ second.T, rtol=1e-3, atol=1e-3 * unit**2)


@given(
    points=st.lists(st.lists(st.sampled_from([0.0, 1.0, 2.0, -3.5, 1e-7, 1e6]), min_size=6, max_size=6), max_size=12),
    dimensions=st.sampled_from([2, 3]),
    model=st.sampled_from(MODELS),
    error=st.sampled_from([None, 0.5]),
)
def test_degenerate_points_are_refused_or_give_finite_ellipsoids(points, dimensions, model, error):
    fixed, moving = np.reshape(points, (-1, 2, 3)).transpose(1, 0, 2)[..., :dimensions]
    try:
        fit = fit_landmarks(fixed, moving, model, localization_error=error)
    except InputError:
        return
    regions = fit.ellipsoids(fixed, kind="position")
    assert np.isfinite(regions.centers).all()
    assert np.all((regions.radii > 0) & np.isfinite(regions.radii))
    assert "nan" not in " ".join(fit.reasons + fit.warnings).split()


def test_a_rejected_model_is_named():
    case = make_case(8, strain=0.1)
    assert "reject the rigid model" in fit_landmarks(case.fixed, case.moving, "rigid").warnings[0]
    case = make_case(8, 60, bend=4)
    assert "thin-plate model would follow" in fit_landmarks(case.fixed, case.moving, "affine").warnings[-1]


def test_too_few_pairs_say_what_was_assumed_and_what_was_not_checked():
    case = make_case(9, 4)
    assert "Rigidity was not checked" in fit_landmarks(case.fixed, case.moving).warnings[0]
    fit = fit_landmarks(case.fixed, case.moving, "affine", assumed_error=3, unit="um")
    assert "3 \N{MICRO SIGN}m along each axis was assumed" in fit.warnings[0]
    assert np.allclose(fit.ellipsoids(case.fixed, kind="position").radii, 3 * np.sqrt(stats.chi2.ppf(0.95, 3)))


@pytest.mark.parametrize(("pairs", "dimensions"), [(2, 2), (3, 2), (3, 3), (4, 3)])
def test_very_different_pixel_sizes_are_found_from_the_fewest_pairs(pairs, dimensions):
    case = make_case(10, pairs, dimensions, scale=25.0)
    fit = fit_landmarks(case.fixed, case.moving, unit="px")
    assert fit.model == "similarity"
    assert np.allclose(np.linalg.svd(fit.matrix)[1], 25, rtol=0.01)


def test_a_given_error_weights_the_fit_and_shapes_the_ellipsoids():
    cases = [make_case(seed, 8, noise=(0.1, 0.1, 3)) for seed in range(20)]
    fits = [fit_landmarks(case.fixed, case.moving, "rigid", localization_error=(0.1, 0.1, 3)) for case in cases]
    errors = np.array([fit.mapping.map(case.targets) - case.true for fit, case in zip(fits, cases, strict=True)])
    assert errors[..., :2].std() < 0.15
    assert all(
        np.abs(fit.ellipsoids(case.targets).axes[:, 2, 0]).min() > 0.99 for fit, case in zip(fits, cases, strict=True)
    )


@pytest.mark.parametrize("model", MODELS)
def test_a_given_error_that_the_residuals_contradict_is_overruled(model):
    case = make_case(11, 25, noise=2, reach=50)
    fit = fit_landmarks(case.fixed, case.moving, model, localization_error=0.1)
    assert "too large for the stated" in " ".join(fit.warnings)
    assert fit.ellipsoids(case.targets).radii.min() > 4
    assert fit.model == model.replace("auto", "rigid")


def test_an_oblique_slice_is_fitted_in_its_plane_and_a_mirror_in_it_is_named():
    flat, turn = make_case(13, 8, 2, strain=0.1), stats.special_ortho_group.rvs(3, random_state=0)
    fixed, moving, targets, true = (p @ turn[:2] + 30 for p in (flat.fixed, flat.moving, flat.targets, flat.true))
    fit = fit_landmarks(fixed.round(3), moving.round(3))
    assert fit.model == "affine"
    assert np.abs(fit.mapping.map(targets) - true).max() < 2
    expected = fit_landmarks(flat.fixed, flat.moving).ellipsoids(flat.targets).radii
    assert np.allclose(fit.ellipsoids(targets).radii[:, :2], expected, rtol=0.01)
    assert fit.ellipsoids(targets + 200 * turn[2]).radii.min() > expected.max()
    assert fit_landmarks(fixed, (flat.moving * (1, -1)) @ turn[:2]).diagnosis.mirrored


def test_nearly_flat_landmarks_do_not_make_auto_wild_off_their_plane():
    random = np.random.default_rng(0)
    fixed = random.uniform(-60, 60, (12, 3)) * (1, 1, 0.002)
    moving = fixed * (1.1, 0.95, 1) + random.normal(0, 0.5, fixed.shape)
    fit = fit_landmarks(fixed, moving)
    assert fit.model == "affine"
    assert np.abs(fit.mapping.map(np.array([[0, 0, 50.0]])) - (0, 0, 50)).max() < 5
    with pytest.raises(InputError, match="Add a pair away from that plane"):
        fit_landmarks(fixed * (1, 1, 0), moving, "affine")


def test_a_short_list_along_a_line_is_warned_of_and_one_pair_beside_it_is_enough():
    fixed, moving = placed_by_hand((1, 0, 0))
    assert "collinear to within their error" in fit_landmarks(fixed[:4], moving[:4]).warnings[0]
    beside = np.array([[0, 12.0, 0]])
    fit = fit_landmarks(np.vstack([fixed, beside]), np.vstack([moving, CASE.motion(beside)]), "rigid")
    assert fit.ellipsoids(CASE.targets, kind="position").contains(CASE.true).all()


def test_four_pairs_along_a_line_are_nearly_always_warned_of():
    random, warned = np.random.default_rng(0), 0
    for _ in range(100):
        line = np.outer(random.uniform(-60, 60, 4), (1, 0, 0))
        warned += "collinear" in " ".join(fit_landmarks(*line + random.normal(0, 0.5, (2, 4, 3))).warnings)
    assert warned >= 95


def test_the_spline_follows_a_bend_and_names_a_pair_that_is_off():
    case = make_case(14, 60, 2, bend=6, targets=50, reach=55)
    errors = [fit_landmarks(case.fixed, case.moving, m).mapping.map(case.targets) - case.true for m in MODELS[3:]]
    assert np.std(errors[1]) < 0.25 * np.std(errors[0])
    central = np.linalg.norm(case.fixed - case.fixed.mean(axis=0), axis=1).argmin()
    case.moving[central] += (6, 8)
    assert list(fit_landmarks(case.fixed, case.moving, "thin-plate").diagnosis.outliers) == [central]


def test_shuffled_lists_are_called_unrelated():
    case = make_case(15)
    assert "do not match" in fit_landmarks(case.fixed, np.roll(case.moving, 1, axis=0)).warnings[0]


def test_inputs_are_not_changed_and_nan_is_an_unplaced_point():
    case = make_case(16)
    case.moving[3, 1] = np.nan
    before = case.moving.copy()
    fit = fit_landmarks(case.fixed, case.moving, leave_out=[0])
    assert np.array_equal(case.moving, before, equal_nan=True)
    assert fit.statuses[:4] == ["left out", "used", "used", "unplaced"]
    assert 0 < fit.distances[0] < 3
    assert fit.ellipsoids([]).radii.shape == (0, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "bendy"}, "Unknown model"),
        ({"unit": "cm"}, "Unknown unit"),
        ({"fixed_points": np.zeros((12, 3))}, "all at one place"),
        ({"fixed_points": np.ones((3, 12))}, "one row for each point"),
        ({"fixed_points": [[1, 2], [3]]}, "rows of 2 or 3 numbers"),
        ({"fixed_points": np.full((12, 3), np.inf)}, "coordinate beyond"),
        ({"fixed_points": np.ones((12, 2))}, "3D and lie in several slices"),
        ({"fixed_points": np.zeros((100_001, 3))}, "limit is 100000"),
        ({"localization_error": -1}, "one positive number"),
        ({"localization_error": (1, 2)}, "one for each of the 3 axes"),
        ({"localization_error": np.ones((3, 3))}, "covariance matrix"),
        ({"assumed_error": 0}, "positive length"),
        ({"leave_out": ["nose"]}, "No pair is called 'nose'"),
        ({"leave_out": [12]}, "No pair is called 12"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    case = make_case()
    with pytest.raises(InputError, match=message):
        fit_landmarks(**{"fixed_points": case.fixed, "moving_points": case.moving} | change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 95}, "between 0 and 1"),
        ({"kind": "true"}, "Unknown kind"),
        ({"targets": [[1, 2]]}, r"shape \(n, 3\)"),
        ({"targets": [[1, 2, np.nan]]}, "has no position"),
        ({"method": "published"}, "needs at least 7 pairs"),
    ],
)
def test_bad_requests_for_ellipsoids_are_refused(options, message):
    case = make_case(pairs=5)
    with pytest.raises(InputError, match=message):
        fit_landmarks(case.fixed, case.moving, "rigid").ellipsoids(**{"targets": case.targets} | options)
