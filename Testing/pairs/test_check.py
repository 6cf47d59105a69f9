"""Checking and measuring the transform of any tool."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import regsure
from regsure.imaging.structures import Structure, label_map
from regsure.pairs.checking.measurements import Measurements, StructureMatch
from regsure.pairs.checking.measuring import Drawings, measure
from regsure.report.record import plain, read_record
from regsure.samples import make_pair
from Testing.support.cohorts import read_summary, write_pair
from Testing.support.command import regsure as command

PAIR = make_pair("head", ("T1", "T2"))
FLAT = make_pair("head", ("T1", "T2"), dimension=2, spacing=1)


def shifted(pair, millimetres):
    d = pair.fixed.GetDimension()
    return sitk.CompositeTransform([pair.transform, sitk.TranslationTransform(d, [0, millimetres, 0][:d])])


def codes(result):
    return [reason.code for reason in result.reasons]


def box(start, stop, spacing=(1.0, 2.0, 3.0)):
    voxels = np.zeros((12, 14, 40), np.uint8)
    voxels[2:10, 2:12, start:stop] = 1
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(spacing)
    return image


def test_right_transform_is_reliable_and_measured():
    points = np.array([[0, 0, 0], [20, 10, 5], [-20, 30, 10.0]])
    partners = np.array([PAIR.transform.TransformPoint(point) for point in points]) + np.array([0, 0.6, 0.8])
    back = sitk.CompositeTransform([sitk.TranslationTransform(3, (1.5, 0, 0)), PAIR.transform.GetInverse()])
    result = regsure.check(PAIR.fixed, PAIR.moving, PAIR.transform, landmarks=(points, partners), reverse=back)
    assert (result.verdict, result.model) == ("reliable", "rigid")
    assert list(result.measurements.landmark_errors_mm.values()) == pytest.approx([1, 1, 1])
    assert result.measurements.inverse_consistency_mm == pytest.approx(1.5)
    assert result.measurements.jacobian_range == pytest.approx((1, 1), abs=1e-4)
    assert (result.error_at(points) < 2 * result.tolerance_mm).all()


@pytest.mark.parametrize(("millimetres", "verdict"), [(4, "check"), (10, "check"), (60, "failed"), (900, "failed")])
@pytest.mark.parametrize("pair", [PAIR, FLAT], ids=["3D", "2D"])
def test_wrong_transform_is_not_reliable(pair, millimetres, verdict):
    result = regsure.check(pair.fixed, pair.moving, shifted(pair, millimetres), tolerance_mm=2)
    assert result.verdict == verdict
    assert result.error_mm is None or result.error_mm > 0.8 * millimetres
    assert "rival_pose" not in codes(result)


def test_mirror_image_and_unrelated_image_are_not_reliable():
    mirror = sitk.CompositeTransform([PAIR.transform, sitk.ScaleTransform(3, (-1, 1, 1))])
    result = regsure.check(PAIR.fixed, PAIR.moving, mirror)
    assert (result.verdict, result.measurements.jacobian_range[1]) == ("failed", pytest.approx(-1, abs=1e-4))
    heart = make_pair("heart", ("T1", "T2"), dimension=2, spacing=2).moving
    result = regsure.check(FLAT.fixed, heart, sitk.TranslationTransform(2))
    assert result.verdict != "reliable"
    assert result.error_mm is None


@pytest.mark.parametrize("deforms", [False, True])
def test_match_on_a_repeating_pattern_is_not_reliable(deforms):
    tile = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 40)), 2, mode="wrap")
    moving = sitk.GetImageFromArray(np.tile(tile, (5, 5)))
    fixed = moving[50:120, 50:120]
    field = sitk.TransformToDisplacementField(
        sitk.TranslationTransform(2, (40, 0)), sitk.sitkVectorFloat64, *geometry(fixed)
    )
    next_tile = sitk.DisplacementFieldTransform(field) if deforms else sitk.TranslationTransform(2, (40, 0))
    assert regsure.check(fixed, moving, next_tile).verdict == "check"


def test_slice_that_leaves_its_plane_is_not_reliable():
    image = sitk.JoinSeries([FLAT.fixed])
    assert regsure.check(image, image, sitk.TranslationTransform(3)).verdict == "reliable"
    assert regsure.check(image, image, sitk.TranslationTransform(3, (0, 0, 8))).verdict == "check"


def test_fold_and_missed_landmarks_spoil_a_reliable_verdict():
    field = sitk.TransformToDisplacementField(FLAT.transform, sitk.sitkVectorFloat64, *geometry(FLAT.fixed))
    assert (
        regsure.check(FLAT.fixed, FLAT.moving, sitk.DisplacementFieldTransform(sitk.Image(field))).verdict == "reliable"
    )
    middle = [side // 2 for side in field.GetSize()]
    field[middle] = (field[middle][0] + 3, field[middle][1])
    result = regsure.check(FLAT.fixed, FLAT.moving, sitk.DisplacementFieldTransform(field))
    assert (result.verdict, codes(result)[0]) == ("check", "measured_outside")
    assert result.measurements.jacobian_range[0] < 0

    missed = [[0.0, 0.0]], [np.add(FLAT.transform.TransformPoint((0, 0)), (6, 0))]
    result = regsure.check(FLAT.fixed, FLAT.moving, FLAT.transform, landmarks=missed)
    assert (result.verdict, result.error_mm) == ("check", pytest.approx(6))


def geometry(image):
    return image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()


@given(st.integers(0, 9), st.integers(-5, 5))
def test_structures_measure_as_itk_measures_them(offset, shift):
    fixed, moving = box(10, 20), box(10 + offset + shift, 20 + offset + shift)
    transform = sitk.TranslationTransform(3, (shift, 0, 0))
    (match,) = measure(
        (fixed, moving), transform, Drawings(fixed_labels=fixed, moving_labels=moving)
    ).structures.values()
    surfaces = [sitk.BinaryContour(one) for one in (fixed, box(10 + offset, 20 + offset))]
    maps = [sitk.SignedMaurerDistanceMap(one, squaredDistance=False, useImageSpacing=True) for one in surfaces]
    means = [
        np.abs(sitk.GetArrayFromImage(distances)[sitk.GetArrayFromImage(surface) == 1]).mean()
        for distances, surface in zip(maps, surfaces[::-1], strict=True)
    ]
    assert (match.dice, match.mean_distance_mm) == pytest.approx((1 - offset / 10, np.mean(means)), abs=1e-5)


def test_named_structures_pair_by_name_whatever_their_numbers(tmp_path):
    def write(name, *structures):
        drawn = [Structure(n, title, None, "", lambda mask=mask: mask) for n, (title, mask) in enumerate(structures, 1)]
        sitk.WriteImage(label_map(drawn), tmp_path / name)
        return tmp_path / name

    fixed = write("f.seg.nrrd", ("GTV", box(2, 12)), ("Cord", box(20, 30)))
    moving = write("m.seg.nrrd", ("Skin", box(20, 30)), ("gtv", box(4, 14)))
    images, identity = (box(0, 1), box(0, 1)), sitk.TranslationTransform(3)
    found = measure(images, identity, Drawings(fixed_labels=fixed, moving_labels=moving))
    assert (list(found.structures), found.structures["GTV"].dice, found.unpaired) == (["GTV"], 0.8, ["Cord", "Skin"])
    assert Measurements.from_values(plain(found)) == found
    with pytest.raises(regsure.InputError, match="No structure is on both"):
        measure(images, identity, Drawings(fixed_labels=fixed, moving_labels=box(2, 12)))


def test_a_value_never_reads_like_the_tolerance_that_it_misses():
    rows = Measurements(2.0, {"GTV": StructureMatch(0.7996, 2.004, 3.0)}).rows()
    assert [(row.value.split()[0], row.within) for row in rows] == [("0.7996", False), ("2.004", False)]


def test_command_and_batch_check_a_file(tmp_path):
    write_pair(tmp_path, FLAT)
    for name, millimetres in ("good", 0), ("bad", 60):
        sitk.WriteTransform(shifted(FLAT, millimetres), tmp_path / f"{name}.h5")
    rows = "".join(f"{name},check,fixed.nrrd,moving.nrrd,{name}.h5\n" for name in ("good", "bad"))
    (tmp_path / "cohort.csv").write_text("name,job,fixed,moving,transform\n" + rows)
    assert command("batch", tmp_path / "cohort.csv", "-o", tmp_path / "out", "--workers", 1).exit_code == 3
    assert [(row["name"], row["verdict"]) for row in read_summary(tmp_path / "out")] == [
        ("bad", "failed"),
        ("good", "reliable"),
    ]
    assert np.median(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "out/good/error_map.nrrd"))) > 0
    assert read_record(tmp_path / "out/good")["measurements"]["voxel_mm"] == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"transform": sitk.TranslationTransform(3)}, "is 3D"),
        ({"transform": sitk.ScaleTransform(2, (0, 1))}, "flattens"),
        ({"fixed_labels": FLAT.fixed_labels}, "in pairs"),
        ({"landmarks": ([[9000, 0]], [[0, 0]])}, "outside the fixed image"),
        ({"tolerance_mm": -1}, "above 0"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(regsure.InputError, match=cause):
        regsure.check(FLAT.fixed, FLAT.moving, **{"transform": FLAT.transform} | options)
