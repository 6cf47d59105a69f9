"""`regsure.register` on what users bring. All images are simulated."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

import regsure
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.volume import Volume
from regsure.samples import make_pair, make_scan
from regsure.selection.options import STRATEGIES
from regsure.threads import limit_threads
from regsure.transforms.itk import to_transform
from Testing.support.volumes import pose

HALF_VOXEL = 1.5


@pytest.fixture(scope="module")
def pair():
    return make_pair("head", ("CT", "T1"), spacing=3.0)


@pytest.fixture(scope="module")
def flat():
    return make_pair("head", ("T1", "T2"), dimension=2, spacing=1.5)


def placed(image, matrix):
    """The image with its header moved by a 4x4 matrix."""
    volume = Volume.from_image(image)
    return Volume(volume.voxels, matrix @ volume.to_world).to_image(dimension=3)


def padded(points):
    return np.pad(points, [(0, 0), (0, 3 - points.shape[1])])


def error(result, pair, fixed_motion=None, moving_motion=None):
    sources, targets = (
        apply_matrix(np.eye(4) if motion is None else motion, padded(points))
        for points, motion in ((pair.fixed_points, fixed_motion), (pair.moving_points, moving_motion))
    )
    return np.linalg.norm([result.transform.TransformPoint(p) for p in sources.tolist()] - targets, axis=1).mean()


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize("model", ["translation", "rigid", "affine", "deformable"])
def test_each_model_is_recovered_within_its_bound(model, dimension):
    pair = make_pair("head", ("T1", "T2"), model, dimension=dimension, spacing=dimension)
    result = regsure.register(pair.fixed, pair.moving, model, tolerance_mm=6)
    assert pair.error(result.transform) < min(result.error_mm, 1.8 if model == "deformable" else 0.6)
    assert result.verdict == "reliable" or (model, dimension) == ("deformable", 3)  # Its 3 mm voxels confirm little.
    assert (result.deformation is not None) == (model == "deformable")
    assert result.candidates[0].name == result.strategy
    assert sorted(one.rank for one in result.candidates) == list(range(1, len(result.candidates) + 1))


@pytest.mark.parametrize(
    ("organ", "modalities", "detected", "limit"),
    [
        ("head", ("CT", "PET"), ("CT", "PET"), 2),
        ("heart", ("T2", "CT"), ("MR", "CT"), 1),
        ("head", ("US", "T1"), ("US", "MR"), 2),
        ("heart", ("CT", "US"), ("CT", "US"), 3),
    ],
)
def test_modalities_are_detected_and_aligned(organ, modalities, detected, limit):
    pair = make_pair(organ, modalities, spacing=2.0)
    result = regsure.register(pair.fixed, pair.moving)
    assert result.modalities == detected
    assert pair.error(result.transform) < limit
    if "US" in modalities:
        finished = {one.name.partition("+")[0] for one in result.candidates if not one.note}
        assert {"ssc", "ngf", "consensus"} <= finished


@settings(max_examples=6)
@given(st.floats(-35, 35), st.floats(-500, 500), st.floats(-30, 30))
def test_no_pose_of_the_headers_needs_a_hint(pair, degrees, millimetres, oblique):
    first = pose(3, oblique, 40)
    second = first @ pose(3, degrees, millimetres)
    result = regsure.register(placed(pair.fixed, first), placed(pair.moving, second))
    assert error(result, pair, first, second) < HALF_VOXEL


@pytest.mark.parametrize("matrix", [np.diag([-1.0, 1, 1, 1]), np.eye(4) + 0.03 * np.eye(4, k=1)])
def test_left_handed_and_sheared_grids(pair, matrix):
    result = regsure.register(placed(pair.fixed, matrix), placed(pair.moving, matrix), "affine")
    assert error(result, pair, matrix, matrix) < 2


@pytest.mark.parametrize("degrees", [90, 180])
def test_a_section_may_lie_any_way_round(degrees):
    pair = make_pair("heart", ("T1", "T2"), dimension=2, spacing=1.5, degrees=degrees)
    assert pair.error(regsure.register(pair.fixed, pair.moving).transform) < 0.5


def test_an_image_that_is_upside_down_is_found_or_doubted(pair):
    turn = pose(3, 170, 0)
    result = regsure.register(pair.fixed, placed(pair.moving, turn))
    assert error(result, pair, None, turn) < HALF_VOXEL or result.verdict != "reliable"


@pytest.mark.parametrize("small_is_fixed", [False, True])
def test_a_small_field_of_view_is_found_inside_a_large_one(small_is_fixed):
    pair, away = make_pair("head", ("T1", "T2"), spacing=2.0), pose(3, 0, 500)
    part = placed(pair.moving[15:55, 20:65, 35:70], away)
    result = regsure.register(*((part, pair.fixed) if small_is_fixed else (pair.fixed, part)))
    result.transform = result.transform.GetInverse() if small_is_fixed else result.transform
    assert error(result, pair, None, away) < 2


def test_images_that_share_half_of_their_view(pair):
    depth = pair.fixed.GetDepth()
    result = regsure.register(pair.fixed[:, :, : 2 * depth // 3], pair.moving[:, :, depth // 3 :])
    assert error(result, pair) < HALF_VOXEL


@pytest.mark.parametrize("model", ["rigid", "deformable"])
def test_images_that_share_a_third_of_their_view_are_not_dragged_together(model):
    pair = make_pair("head", ("T1", "T2"), spacing=2.0, degrees=3, shift_mm=3)
    depth = pair.fixed.GetDepth()
    result = regsure.register(pair.fixed[:, :, : 3 * depth // 5], pair.moving[:, :, 2 * depth // 5 :], model)
    assert error(result, pair) < 1


def test_a_slab_too_thin_to_bend_keeps_its_linear_result(pair):
    middle = pair.fixed.GetDepth() // 2
    result = regsure.register(pair.fixed, pair.fixed[:, :, middle : middle + 2], "deformable")
    assert result.verdict != "failed"
    centre = pair.fixed.TransformIndexToPhysicalPoint((20, 20, middle))
    np.testing.assert_allclose(result.transform.TransformPoint(centre), centre, atol=0.5)


@pytest.mark.parametrize("dimension", [2, 3])
def test_what_a_small_mask_shows_is_sought_where_the_whole_images_put_it(dimension):
    pair = make_pair("head", ("T1", "T2"), dimension=dimension, spacing=dimension / 1.5, degrees=20, shift_mm=20)
    volume, centre = Volume.from_image(pair.fixed), padded(pair.fixed_points).mean(axis=0) + np.array([35, 20, 0])
    places = apply_matrix(volume.to_world, np.moveaxis(np.indices(volume.voxels.shape)[::-1], 0, -1))
    mask = volume.with_voxels(np.linalg.norm(places - centre, axis=-1) < 11).to_image()
    point = centre[:dimension].tolist()
    found = regsure.register(pair.fixed, pair.moving, fixed_mask=mask).transform.TransformPoint(point)
    np.testing.assert_allclose(found, pair.transform.TransformPoint(point), atol=1)


def test_an_ultrasound_is_known_after_it_has_been_resampled():
    pair = make_pair("head", ("T1", "US"), spacing=2.0)
    slight = sitk.Euler3DTransform((0, 0, 0), 0.1, 0.1, 0.1)
    assert regsure.register(pair.fixed, sitk.Resample(pair.moving, slight), effort="fast").modalities == ("MR", "US")


def test_a_label_map_is_not_taken_for_ultrasound():
    labels = make_scan("heart", "T1", spacing=2.0).labels
    assert regsure.register(labels, labels).modalities == ("other", "other")


def test_an_aligned_pair_stays_aligned(pair):
    result = regsure.register(pair.fixed, pair.fixed)
    np.testing.assert_allclose(result.transform.GetParameters(), sitk.AffineTransform(3).GetParameters(), atol=0.1)
    assert result.verdict == "reliable"


def test_missing_voxels_are_not_content(pair):
    volume = Volume.from_image(pair.moving)
    volume.voxels[:, :20], volume.voxels[::7, ::5, ::3] = np.nan, np.nan
    assert error(regsure.register(pair.fixed, volume.to_image(np.nan)), pair) < HALF_VOXEL


def test_a_linear_initial_transform_is_used_and_included(pair):
    turn = pose(3, 150, 300)
    result = regsure.register(pair.fixed, placed(pair.moving, turn), initial=to_transform(turn, 3))
    assert error(result, pair, None, turn) < HALF_VOXEL


def test_a_deformable_initial_transform_is_used_and_included():
    pair = make_pair("head", ("T1", "T2"), "deformable", spacing=3.0, bend_mm=6)
    initial = sitk.CompositeTransform([pair.transform, sitk.TranslationTransform(3, (4, -3, 2))])
    assert pair.error(regsure.register(pair.fixed, pair.moving, initial=initial).transform) < 0.7


@pytest.mark.parametrize("side", ["fixed_mask", "moving_mask"])
def test_a_mask_chooses_what_is_aligned(side):
    fixed = make_scan("head", "T1", dimension=2, spacing=1).image
    voxels = sitk.GetArrayFromImage(fixed)
    left = np.indices(voxels.shape)[1] < 0.4 * voxels.shape[1]
    moving, mask = map(sitk.GetImageFromArray, (np.where(left, np.roll(voxels, 5, 0), voxels), left.astype(np.uint8)))
    moving.CopyInformation(fixed), mask.CopyInformation(fixed)
    result = regsure.register(fixed, moving, "translation", **{side: mask})
    np.testing.assert_allclose(result.transform.TransformPoint((0, 0)), (0, 5), atol=0.1)


@pytest.mark.parametrize("model", ["rigid", "deformable"])
@pytest.mark.parametrize("thin_axis", [0, 2])
def test_oblique_single_slices_are_registered_in_their_plane(model, thin_axis):
    pair = make_pair("head", ("T1", "T2"), model, dimension=2, spacing=2)
    first, second = pose(3, 30, 10), pose(3, 38, -25)
    fixed, moving = placed(pair.fixed, first), placed(pair.moving, second)
    if thin_axis == 0:
        fixed = sitk.PermuteAxes(fixed, (2, 0, 1))
    result = regsure.register(fixed, moving, model)
    assert error(result, pair, first, second) < 1.5
    aligned = result.resample(moving)
    assert aligned.GetSize() == fixed.GetSize()
    assert np.mean(sitk.GetArrayFromImage(aligned) > 0) > 0.7


def test_the_unit_of_length_does_not_matter(flat):
    micrometres = np.diag([1e-3, 1e-3, 1, 1])
    fixed, moving = (placed(image, micrometres)[:, :, 0] for image in (flat.fixed, flat.moving))
    result = regsure.register(fixed, moving)
    mapped = 1e3 * np.array([result.transform.TransformPoint(point) for point in (flat.fixed_points / 1e3).tolist()])
    assert np.linalg.norm(mapped - flat.moving_points, axis=1).mean() < 0.4
    assert result.tolerance_mm < 0.03


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_can_be_asked_for(strategy):
    pair = make_pair("head", ("T1", "T1"), dimension=2, spacing=2)
    result = regsure.register(pair.fixed, pair.moving, strategy=strategy.upper())
    assert [candidate.name for candidate in result.candidates] == [strategy]
    assert pair.error(result.transform) < 1


@pytest.mark.parametrize(("effort", "count"), [("fast", 1), ("standard", 4), ("exhaustive", len(STRATEGIES) + 20)])
def test_efforts(flat, effort, count):
    result = regsure.register(flat.fixed, flat.moving, effort=effort, selector="classifier")
    assert len({candidate.name for candidate in result.candidates} - {"consensus"}) == count
    assert flat.error(result.transform) < 0.5
    assert result.verdict == "reliable"


def test_the_result_depends_on_neither_threads_nor_earlier_calls_and_inputs_stay(pair):
    before, results = sitk.Hash(pair.moving), []
    try:
        for threads in 1, 3:
            limit_threads(threads)
            result = regsure.register(pair.fixed, pair.moving, seed=5)
            results.append((result.transform.GetParameters(), result.error_mm, [c.rank for c in result.candidates]))
    finally:
        limit_threads(None)
    assert results[0] == results[1]
    assert sitk.Hash(pair.moving) == before


@pytest.mark.parametrize("model", ["rigid", "deformable"])
def test_progress_rises_and_can_cancel(flat, model):
    fractions = []
    regsure.register(flat.fixed, flat.moving, model, progress=lambda fraction, _: fractions.append(fraction))
    assert np.diff(fractions).min() > -0.2
    assert (fractions[0], fractions[-1]) == (0, 1)

    def cancel(fraction, _):
        if fraction > 0.3:
            raise regsure.Cancelled

    with pytest.raises(regsure.Cancelled):
        regsure.register(flat.fixed, flat.moving, model, progress=cancel)


def constant(size, value=0.0):
    return sitk.Image(size, sitk.sitkFloat32) + value


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"moving": constant([20, 20, 20], 5)}, "empty or constant"),
        ({"moving": constant([20, 20, 20], np.nan)}, "empty or constant"),
        ({"moving": constant([0, 0, 0])}, "too small|empty"),
        ({"moving": constant([20, 20])}, "3D image and the moving one a 2D image"),
        ({"moving": constant([20, 20, 1])}, "3D slice"),
        ({"moving": sitk.Image([20, 20, 20, 3], sitk.sitkFloat32)}, "sequence"),
        ({"moving": np.zeros((20, 20, 20))}, "SimpleITK image or a path"),
        ({"model": "elastic"}, "Unknown model"),
        ({"effort": "max"}, "Unknown effort"),
        ({"strategy": "nmi"}, "Unknown strategy"),
        ({"modalities": "CT"}, "modalities"),
        ({"modalities": ("CT", "XR")}, "modalities"),
        ({"tolerance_mm": float("nan")}, "tolerance_mm"),
        ({"seed": -1}, "seed"),
        ({"selector": "missing.npz"}, "no model file"),
        ({"edge_model": "missing.npz"}, "no model file"),
        ({"initial": sitk.TranslationTransform(2)}, "initial transform is 2D"),
        ({"initial": sitk.ScaleTransform(3, (1, 1, 0))}, "flattens"),
        ({"fixed_mask": constant([20, 20, 20])}, "mask covers next to nothing"),
    ],
)
def test_bad_input_is_refused_with_its_cause(pair, options, cause):
    with pytest.raises(regsure.InputError, match=cause):
        regsure.register(**{"fixed": pair.fixed, "moving": pair.moving, **options})


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=25)
@given(
    st.lists(
        st.sampled_from([(8, 8), (9, 200), (8, 8, 2), (40, 30, 3), (12, 12, 12), (30, 8, 60)]), min_size=2, max_size=2
    ),
    st.sampled_from(["noise", "ramp", "spot", "binary", "holes"]),
    st.sampled_from([1e-12, 1, 1e12]),
    st.sampled_from([0.01, 1, 40]),
    st.sampled_from(["rigid", "affine"]),
    st.sampled_from([None, ("US", "CT")]),
)
def test_odd_images_give_a_finite_result_or_a_refusal(shapes, content, gain, spacing, model, modalities):
    rng, images = np.random.default_rng(0), []
    for shape in shapes:
        noise = rng.random(shape)
        voxels = {
            "noise": noise,
            "ramp": np.indices(shape)[0] + 0.0,
            "spot": noise == noise.max(),
            "binary": noise > 0.5,
            "holes": np.where(noise > 0.7, noise, np.nan),
        }[content]
        images.append(sitk.GetImageFromArray(gain * voxels.astype(float), isVector=False))
    images[1].SetSpacing([spacing] * images[1].GetDimension())
    try:
        result = regsure.register(*images, model, modalities=modalities)
    except regsure.InputError:
        return
    assert np.isfinite(result.transform.GetParameters()).all()
    assert result.verdict != "reliable" or content == "spot"
