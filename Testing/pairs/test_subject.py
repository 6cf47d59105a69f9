"""The subject is followed, not what stands around it or lies over it. All images are simulated."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import regsure
from regsure.engine.linear.motion import distances
from regsure.engine.linear.sweep import swept_starts
from regsure.imaging.fixtures import without_field_stop, without_overlay
from regsure.imaging.volume import Volume
from regsure.samples import make_pair, make_picture_pair, make_scan
from Testing.support.volumes import pose, texture


@pytest.mark.parametrize(
    ("subject", "motion", "options"),
    [
        ("fundus", "affine", {"shift": 0.25}),
        ("fundus", "rigid", {"overlay": True, "seed": 1}),
        ("section", "affine", {"degrees": 110, "field_stop": False, "seed": 2}),
    ],
)
def test_pictures_are_aligned_by_their_fine_detail(subject, motion, options):
    pair = make_picture_pair(subject, motion, **options)
    result = regsure.register(pair.fixed, pair.moving, motion)
    assert pair.error(result.transform) < min(1, result.error_mm)
    assert result.modalities == ("other", "other")


def test_two_eyes_are_not_one():
    one, other = (make_picture_pair(seed=seed).fixed for seed in (3, 4))
    assert regsure.register(one, other, "affine", tolerance_mm=8).verdict != "reliable"


@pytest.mark.parametrize("overlay", [False, True])
def test_a_field_stop_is_no_content_whatever_is_written_on_it(overlay):
    picture = Volume.from_image(make_picture_pair(overlay=overlay).fixed)
    shown = without_field_stop(picture).mask[0]
    assert not shown[:25, :25].any()
    assert shown[70:250, 70:250].all()


def test_a_subject_in_the_dark_is_not_taken_for_a_field():
    head = Volume.from_image(sitk.ConstantPad(make_scan(dimension=2, spacing=1).image, (30, 30), (30, 30)))
    assert without_field_stop(head).mask.all()


def test_marks_are_left_out_only_where_the_subject_moves_under_them():
    marked, plain = (make_picture_pair(overlay=overlay, field_stop=False) for overlay in (True, False))
    fixed, moving = Volume.from_image(marked.fixed), Volume.from_image(marked.moving)
    marks = fixed.voxels != Volume.from_image(plain.fixed).voxels
    assert without_overlay(fixed, moving)[1].mask[marks].mean() < 0.05
    assert without_overlay(*map(Volume.from_image, (plain.fixed, plain.moving)))[0].mask.mean() > 0.995
    assert without_overlay(fixed, fixed)[0].mask.all()


@pytest.mark.parametrize("still", [0.25, 0.6])
def test_a_part_that_has_not_moved_is_no_overlay(still):
    grains = texture((300, 300), (1, 1), blur_mm=1)
    grains = grains.with_voxels(np.sign(grains.voxels) + grains.voxels)
    torn = grains.with_voxels(
        np.where(np.arange(300)[:, None] < 300 * still, grains.voxels, np.roll(grains.voxels, 25, 2))
    )
    assert without_overlay(grains, torn)[0].mask[0, : int(300 * still)].all()
    assert regsure.register(grains.to_image(), torn.to_image(), modalities=("other", "other")).verdict == "check"


def test_the_sweep_finds_a_turned_part_on_another_grid():
    whole = Volume.from_image(make_picture_pair("section", size=120, field_stop=False).fixed_labels)
    motion, grid = pose(2, 60, 14), np.diag([1.2, 1.2, 1, 1])
    grid[:2, 3] = -30
    part = whole.resampled((1, 50, 60), grid, motion)
    assert distances(swept_starts(part, whole, "rigid", 1, lambda: None)[0], motion, part.corners) < 3


@pytest.mark.parametrize("header_shift", [0, 37])
def test_a_head_is_followed_and_not_its_table(header_shift):
    pair = make_pair("head", ("CT", "CT"), spacing=4.0, degrees=3, shift_mm=9)
    scans = []
    for seed, head in enumerate((pair.fixed, pair.moving)):
        scan = sitk.Cast(sitk.ConstantPad(head, (25, 10, 0), (25, 35, 0), -1000), sitk.sitkFloat32)
        voxels = sitk.GetArrayFromImage(scan)
        voxels[:, -26::8] = voxels[:, -26:, ::12] = voxels[::9, -26:] = 200
        scans.append(sitk.GetImageFromArray(np.random.default_rng(seed).normal(voxels, 8)))
        scans[-1].CopyInformation(scan)
    shift = sitk.TranslationTransform(3, (header_shift, 0, 0))
    result = regsure.register(scans[0], sitk.TransformGeometry(scans[1], shift.GetInverse()))
    assert pair.error(sitk.CompositeTransform([shift.GetInverse(), result.transform])) < 0.5
    assert "table" in result.choice[0]


@pytest.mark.parametrize("axis", [0, 2])
def test_a_mask_drawn_on_one_slice_is_enough(axis):
    pair = make_pair("head", ("T1", "T2"), spacing=2.5)
    drawn = np.zeros(pair.fixed.GetSize()[::-1], np.uint8)
    np.moveaxis(drawn, axis, 0)[drawn.shape[axis] // 2 + 4] = 1
    mask = sitk.GetImageFromArray(drawn)
    mask.CopyInformation(pair.fixed)
    result = regsure.register(pair.fixed, pair.moving, fixed_mask=mask)
    assert pair.error(result.transform) < 1.5
    assert result.verdict != "failed"


@pytest.mark.parametrize("model", ["rigid", "deformable"])
def test_the_next_of_a_row_of_look_alikes_is_doubted(model):
    rng = np.random.default_rng(0)
    common, *own = (ndimage.gaussian_filter(rng.normal(size=(60, 60)), 2.5) for _ in range(7))
    spine = sitk.GetImageFromArray(np.vstack([common + 0.6 * one for one in own]))
    segment, options = spine[:, :60], {"modalities": ("CT", "CT"), "tolerance_mm": 5}
    result = regsure.register(segment, spine[:, 60:], model, **options)
    assert (result.verdict, result.reasons[0].code) == ("check", "look_alike")


def test_a_part_that_stands_out_is_no_look_alike():
    head = make_pair("head", ("T1", "T1"), dimension=2, spacing=1)
    assert regsure.register(head.fixed[45:125, 60:140], head.moving).verdict == "reliable"


def test_dark_tissue_is_no_apparatus():
    pair = make_pair("head", ("T2", "T1"), "deformable", spacing=3.0, bend_mm=3)
    assert "table" not in regsure.register(pair.fixed, pair.moving).choice[0]


def test_a_scalp_that_bent_is_no_table():
    pair = make_pair("head", ("T1", "T1"), "deformable", dimension=2, spacing=1.5)
    assert "table" not in " ".join(regsure.register(pair.fixed, pair.moving, "affine").choice)
