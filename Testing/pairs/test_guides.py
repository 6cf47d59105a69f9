"""Targets, landmarks and known starts."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import regsure
from regsure.imaging.geometry import apply_matrix, homogeneous, translations
from regsure.imaging.points.formats.markups import write_points
from regsure.imaging.points.lists import PointList
from regsure.jobs.job import job_from_request, run_job
from regsure.pairs.guides.landmark_pose import posterior_pose
from regsure.pairs.guides.landmarks import Landmarks
from regsure.report.pair_record import load_registration
from regsure.samples import make_pair
from regsure.transforms.itk import map_points, to_matrix
from Testing.support.textures import CORNERS, organ_pair, texture


def register(*images, **options):
    return regsure.register(*images, history=False, **options)


def codes(result):
    return [reason.code for reason in result.reasons]


def misses(result, fixed, moving):
    return np.linalg.norm([result.transform.TransformPoint(point) for point in fixed.tolist()] - moving, axis=1)


@pytest.mark.parametrize(
    ("dimension", "model", "side"),
    [(2, "translation", "fixed"), (2, "affine", "moving"), (2, "deformable", "moving"), (3, "rigid", "moving")],
)
def test_a_target_that_moved_on_its_own_is_followed(dimension, model, side):
    fixed, moving, fixed_mask, moving_mask, here, there = organ_pair(dimension)
    result = register(fixed, moving, model, **{f"{side}_target": fixed_mask if side == "fixed" else moving_mask})
    assert misses(result, here, there) < 0.5
    assert result.verdict == "reliable"
    assert "at the target" in result.reasons[0]
    assert np.linalg.norm(result.target_centre - here) < 3


def test_a_small_target_that_jumped_past_its_surround_is_found():
    fixed, moving = texture((200, 200)), texture((200, 200))
    fixed[70:114, 70:114] = moving[86:130, 91:135] = texture((44, 44), seed=3)
    mask = np.zeros((200, 200), "u1")
    mask[73:111, 73:111] = 1
    fixed, moving, mask = map(sitk.GetImageFromArray, (fixed, moving, mask))
    assert misses(register(fixed, moving, fixed_target=mask), np.array([[92.0, 92]]), np.array([113, 108])) < 0.3


def test_a_point_is_a_target_and_the_rest_is_not_cleared():
    fixed, moving, _, _, here, there = organ_pair()
    assert misses(register(fixed, moving), here, there) > 8
    result = register(fixed, moving, fixed_target=here[0])
    assert misses(result, here, there) < 0.5
    assert result.verdict == "reliable"
    assert result.error_at(here) < 2 < result.error_at([[170.0, 170]])


def test_a_target_is_found_through_an_initial_transform_between_slices():
    fixed, moving, _, mask = (sitk.JoinSeries([image]) for image in organ_pair()[:4])
    here, there = (np.c_[point, 0] for point in organ_pair()[4:])
    for image in moving, mask:
        image.SetOrigin((300, 0, 20))
    initial = sitk.TranslationTransform(3, (304, 2, 20))
    result = register(fixed, moving, moving_target=mask, initial=initial)
    assert misses(result, here, there + np.array([300, 0, 20])) < 0.5


def test_a_target_that_the_other_image_lacks_is_not_reliable():
    fixed, moving = organ_pair()[:2]
    result = register(fixed, moving[:120], fixed_target=[[185.0, 30]])
    assert result.verdict == "check"
    assert result.error_mm is None


def test_landmarks_choose_among_look_alikes_and_the_images_sharpen_them():
    tile = texture((200, 50))
    fixed, moving = (sitk.GetImageFromArray(np.tile(tile, (1, count))) for count in (4, 8))
    partners = CORNERS + np.array([150, 0])
    assert misses(register(fixed, moving), CORNERS, partners).min() > 40
    clicks = partners + np.random.default_rng(0).normal(0, 1.5, CORNERS.shape)
    for count in 1, 5:
        result = register(fixed, moving, landmarks=(CORNERS[:count], clicks[:count]), landmark_error_mm=1.5)
        assert misses(result, CORNERS, partners).max() < 0.4
        assert result.strategy == "with landmarks"


def test_landmarks_rescue_a_scale_that_the_search_misses():
    fixed = sitk.GetImageFromArray(texture((200, 200)))
    moving = sitk.Image(fixed)
    moving.SetSpacing((4, 4))
    clicks = 4 * (CORNERS + np.random.default_rng(0).normal(0, 1, CORNERS.shape))
    result = register(fixed, moving, "affine", landmarks=(CORNERS[:3], clicks[:3]))
    assert misses(result, CORNERS, 4 * CORNERS).max() < 1.5


def test_landmarks_hold_where_the_images_say_nothing():
    fixed, moving = (sitk.GetImageFromArray(texture((200, 200), seed)) for seed in (1, 2))
    partners = CORNERS + np.array([9, -6])
    result = register(fixed, moving, landmarks=(CORNERS, partners))
    assert misses(result, CORNERS, partners).max() < 0.5
    assert result.verdict == "check"


def test_a_misplaced_landmark_is_named_and_does_not_drag_the_result():
    image = sitk.GetImageFromArray(texture((200, 200)))
    clicks = CORNERS.copy()
    clicks[2] -= 30
    result = register(image, image, landmarks=(CORNERS, clicks))
    assert misses(result, CORNERS, CORNERS).max() < 0.2
    assert result.verdict == "check"
    assert codes(result)[0] == "landmarks_missed"
    assert ": 3 by 42 mm." in result.reasons[0]


@pytest.mark.parametrize("strategy", ["lncc+momentum/field", "nmi+newton/bspline"])
def test_a_landmark_draws_a_deformation_as_far_as_its_error_allows(strategy):
    voxels = texture((200, 200))
    voxels[60:140, 60:140] = 100  # Here only the landmark can tell.
    image = sitk.GetImageFromArray(voxels)
    fixed, moving = np.r_[CORNERS[:4], [[100, 100]]], np.r_[CORNERS[:4], [[106, 104]]]
    options = {"landmarks": (fixed, moving), "strategy": strategy}
    sure, unsure = (register(image, image, "deformable", landmark_error_mm=[1] * 4 + [e], **options) for e in (1, 30))
    assert misses(sure, fixed, moving).max() < 1.5
    assert misses(unsure, fixed, moving)[-1] > 4


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from(["translation", "rigid", "affine"]))
def test_the_posterior_pose_is_the_same_in_any_frame_and_order(seed, model):
    rng = np.random.default_rng(seed)
    fixed, probes, errors = rng.normal(0, 30, (6, 3)), rng.normal(0, 30, (40, 3)), rng.uniform(0.5, 2, 6)
    moving, pose = fixed + rng.normal(0, 1, (6, 3)), translations(rng.normal(0, 2, 3))
    frame, order = homogeneous(Rotation.random(rng=rng).as_matrix(), rng.normal(0, 99, 3)), rng.permutation(6)
    plain = posterior_pose(Landmarks(fixed, moving, (), errors, False, 3, ()), pose, 1.0, probes, model)
    marks = Landmarks(*(apply_matrix(frame, side[order]) for side in (fixed, moving)), (), errors[order], False, 3, ())
    framed = posterior_pose(marks, frame @ pose @ np.linalg.inv(frame), 1.0, apply_matrix(frame, probes), model)
    np.testing.assert_allclose(framed @ frame, frame @ plain, atol=1e-6)


def test_a_hybrid_scanners_pose_is_kept_unless_it_is_clearly_wrong():
    aligned, apart = (make_pair("head", ("CT", "PET"), degrees=0, shift_mm=shift) for shift in (0, 12))
    for target in None, aligned.fixed_points[0]:
        kept = register(aligned.fixed, aligned.moving, modalities=("CT", "PET"), fixed_target=target)
        assert kept.strategy == "start"
        np.testing.assert_allclose(to_matrix(kept.transform), np.eye(4), atol=1e-9)
    left = register(apart.fixed, apart.moving, modalities=("CT", "PET"))
    assert apart.error(left.transform) < 3
    assert left.candidates[-1].name == "start"


def test_a_shared_frame_is_no_proof_and_a_sharp_match_still_refines():
    fixed = sitk.GetImageFromArray(texture((200, 200)))
    for offset in 0.7, 60:
        moving = sitk.Image(fixed)
        moving.SetOrigin((offset, 0))
        result = register(fixed, moving, shared_frame=True)
        assert misses(result, CORNERS, CORNERS + np.array([offset, 0])).max() < 0.1


def test_the_job_takes_a_target_and_landmark_files(tmp_path):
    fixed, moving, _, mask, here, there = organ_pair()
    for name, image in ("fixed", fixed), ("moving", moving), ("mask", mask):
        sitk.WriteImage(image, tmp_path / f"{name}.nrrd")
    write_points(tmp_path / "fixed.mrk.json", PointList(np.c_[CORNERS[1:3], [0, 0]], ("a", "b")))
    (tmp_path / "moving.csv").write_text("label,x,y\nB,150,160\nextra,5,5\nA,160,40\n")
    request = {"job": "register", "fixed": "fixed.nrrd", "moving": "moving.nrrd", "moving_target": "mask.nrrd"}
    request |= {"fixed_landmarks": "fixed.mrk.json", "moving_landmarks": "moving.csv", "history": "off"}
    run_job(job_from_request(request, tmp_path), tmp_path / "out")
    result = load_registration(tmp_path / "out")
    assert np.linalg.norm(map_points(result.transform, np.c_[here, 0])[:, :2] - there) < 0.5
    assert result.verdict == "reliable"
    assert {"landmark_fit", "unpaired_landmarks"} <= set(codes(result))
    assert "Estimated error at the target" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed_target": CORNERS, "moving_target": CORNERS}, "not both"),
        ({"fixed_target": [[900.0, 0]]}, "marks nothing"),
        ({"moving_target": sitk.Image(200, 200, sitk.sitkUInt8)}, "marks nothing"),
        ({"fixed_target": np.ones((200, 200))}, "shape"),
        ({"landmarks": CORNERS}, "two lists"),
        ({"landmarks": (CORNERS, CORNERS[:3])}, "5 fixed and 3 moving"),
        ({"landmarks": (CORNERS[:0], CORNERS[:0])}, "0 complete pairs"),
        ({"landmarks": (CORNERS, -CORNERS)}, "outside the moving image"),
        ({"landmarks": (CORNERS, CORNERS), "landmark_error_mm": [1, 2]}, "each of the 5"),
        ({"landmarks": (CORNERS, CORNERS), "landmark_error_mm": 0}, "above 0"),
        ({"landmark_error_mm": 1}, "Give 'landmarks'"),
        ({"shared_frame": "no"}, "True, False"),
    ],
)
def test_bad_guides_are_refused(options, message):
    with pytest.raises(regsure.InputError, match=message):
        register(*organ_pair()[:2], **options)
