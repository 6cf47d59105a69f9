"""`regsure landmarks`: its files, its report and its refusals."""

import json

import numpy as np
import pytest
import SimpleITK as sitk

from regsure import InputError, fit_landmarks
from regsure.landmarks.common.ellipsoid_markups import Description
from regsure.samples import make_scan
from Testing.support import landmark_files as files
from Testing.support.command import regsure
from Testing.support.landmark_mistakes import two_scans
from Testing.support.landmark_rows import CASE, LABELS, InputRows, Outcome
from Testing.support.landmarks import moved
from Testing.support.pages import parse_page


def run(fixed, moving, **options):
    """The output folder and its report.json. A refusal must leave nothing behind, and is raised."""
    folder = fixed.parent / "out"
    flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]
    outcome = regsure("landmarks", fixed, moving, "-o", folder, *(part for part in flags if part is not True))
    if outcome.exit_code == 2:
        assert not folder.exists()
        raise InputError(" ".join(outcome.output.split()))
    record = json.loads((folder / "report.json").read_text())
    assert outcome.exit_code == (3 if record["verdict"] == "failed" else 0)
    return folder, record


class TestInputs(InputRows):
    @pytest.fixture
    def interface(self):
        def interface(fixed, moving, **options):
            folder, record = run(fixed, moving, **options)
            statuses, page = [pair["status"] for pair in record["pairs"]], parse_page(folder / "report.html")
            return Outcome(sitk.ReadTransform(folder / "transform.h5"), record["model"], statuses, page.text)

        return interface


@pytest.fixture
def write(tmp_path):
    def write(name, points, labels=None):
        (tmp_path / name).write_text(files.plain(points, labels) if labels else files.lines(points), encoding="utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize("space", ["fixed", "moving"])
def test_the_markups_file_holds_the_apis_ellipsoids(write, space):
    points = CASE.targets if space == "fixed" else CASE.true
    names = ["<script>alert(1)</script>", "$x_$", "b", "c"]
    options = {"targets": write("t.csv", points, names), "targets_in": space, "confidence": 0.9, "tolerance": 5}
    folder, record = run(write("f.csv", CASE.fixed), write("m.csv", CASE.moving), **options)
    expected = fit_landmarks(CASE.fixed, CASE.moving).ellipsoids(points, 0.9, kind="position", space=space)
    written = json.loads((folder / "ellipsoids.mrk.json").read_text())["markups"][0]["controlPoints"]
    assert np.allclose([point["position"] for point in written], expected.centers)
    assert np.allclose([point["orientation"] for point in written], expected.axes.reshape(-1, 9))
    assert np.allclose([Description.parse(point["description"]).radii for point in written], expected.radii)
    assert (record["verdict"], record["error_mm"]) == ("reliable", pytest.approx(expected.radii.max()))
    assert names[0] in parse_page(folder / "report.html").text


def test_the_verdict_follows_the_tolerance_and_unrelated_lists_fail(write):
    fixed = write("f.csv", CASE.fixed)
    assert run(fixed, write("m.csv", CASE.moving), tolerance=0.1)[1]["verdict"] == "check"
    assert run(fixed, write("m.csv", np.roll(CASE.moving, 1, axis=0)), tolerance=1000)[1]["verdict"] == "failed"


def test_declared_coordinates_hold_beside_an_image_too(write, tmp_path):
    image = sitk.Image(10, 10, 10, sitk.sitkUInt8)
    image.SetSpacing([100] * 3)
    image.SetOrigin([-500] * 3)
    sitk.WriteImage(sitk.Expand(image, [4] * 3), tmp_path / "fixed.nrrd")
    lists = write("f.xyz", CASE.fixed * files.FLIP), write("m.csv", CASE.moving)
    folder, _ = run(*lists, fixed_coordinates="RAS", fixed_image=tmp_path / "fixed.nrrd")
    expected = fit_landmarks(CASE.fixed, CASE.moving).transform.TransformPoint((1, 2, 3))
    assert sitk.ReadTransform(folder / "transform.h5").TransformPoint((1, 2, 3)) == pytest.approx(expected)


def test_indices_are_not_converted_by_an_assumed_slice_spacing(write, tmp_path):
    np.save(stack := tmp_path / "stack.npy", np.arange(8000, dtype=np.uint16).reshape(20, 20, 20))
    indices = np.random.default_rng(0).uniform(2, 15, (8, 3))
    lists = write("f.csv", indices), write("m.csv", indices + np.array([0, 0, 2]))
    options = {"pixels": True, "fixed_image": stack, "moving_image": stack}
    with pytest.raises(InputError, match=r"slice spacing.*fixed pixel size"):
        run(*lists, **options)
    folder, _ = run(*lists, **options, fixed_pixel_size="1;1;3", moving_pixel_size="1;1;3")
    assert sitk.ReadTransform(folder / "transform.h5").TransformPoint((0, 0, 0)) == pytest.approx((0, 0, 6))


def test_a_list_in_ras_is_not_reliable_until_it_is_declared_or_allowed(write):
    fixed, moving = two_scans(0)
    lists = write("f.csv", fixed), write("m.csv", moving * files.FLIP)
    _, record = run(*lists, tolerance=5)
    assert (record["verdict"], "half_turn" in record["reason_codes"]) == ("check", True)
    assert run(*lists, tolerance=5, allow_unusual=True)[1]["verdict"] == "reliable"
    _, record = run(*lists, tolerance=5, moving_coordinates="ras", decimal_mark="point")
    assert record["verdict"] == "reliable"
    assert np.allclose([pair["moving"] for pair in record["pairs"]], moving)


def test_a_target_off_the_landmarks_slice_is_not_reliable(write):
    fixed, moving = two_scans(0, 9, 2)
    lists = write("f.csv", np.insert(fixed, 2, 5, axis=1)), write("m.csv", np.insert(moving, 2, 9, axis=1))
    for level, verdict in (5, "reliable"), (25, "check"):
        targets = write("t.csv", np.insert(fixed / 2, 2, level, axis=1))
        assert run(*lists, targets=targets, tolerance=50)[1]["verdict"] == verdict


def test_another_transform_is_checked(write, tmp_path):
    off = sitk.CompositeTransform(
        [sitk.TranslationTransform(3, (0, 0, 7)), fit_landmarks(CASE.fixed, CASE.moving).transform]
    )
    sitk.WriteTransform(off, tmp_path / "other.h5")
    folder, record = run(
        write("f.csv", CASE.fixed, LABELS), write("m.csv", CASE.moving), check_transform=tmp_path / "other.h5"
    )
    (check,) = record["checks"]
    assert check["interval"][0] < 7 < check["interval"][1] < 8
    assert np.allclose(check["errors"], np.linalg.norm(moved(off, CASE.fixed) - CASE.moving, axis=1))
    assert (record["verdict"], record["reason_codes"][0]) == ("failed", "checked_beyond")
    assert record["fit_verdict"] != "failed"
    assert "other.h5" in parse_page(folder / "report.html").text


@pytest.fixture
def microscopy(write, tmp_path):
    """A coarse picture, and a turned one with six times finer pixels, with landmarks as pixel indices."""
    scan = sitk.GetArrayFromImage(make_scan("head", "T2", dimension=2, spacing=2).image).astype(np.float32)
    coarse = sitk.GetImageFromArray(scan)
    to_coarse = sitk.Similarity2DTransform(1 / 6, 0.3, (20.0, -8.0))
    sitk.WriteImage(coarse, tmp_path / "light.mha")
    sitk.WriteImage(sitk.Resample(coarse, (640, 720), to_coarse), tmp_path / "electron.mha")
    random = np.random.default_rng(1)
    fine = random.uniform(80, 560, (8, 2))
    lists = write("light.csv", moved(to_coarse, fine)), write("electron.csv", fine + random.normal(0, 0.5, fine.shape))
    return lists, {"fixed_image": tmp_path / "light.mha", "moving_image": tmp_path / "electron.mha"}, scan


@pytest.mark.parametrize(
    ("options", "model", "spacing"),
    [
        ({"unit": "px"}, "similarity", 1),
        ({"unit": "px", "model": "thin-plate"}, "thin-plate", 1),
        ({"unit": "nm", "pixels": True, "fixed_pixel_size": 120, "moving_pixel_size": 20}, "rigid", 120),
    ],
)
def test_images_of_very_different_pixel_size_are_registered(microscopy, options, model, spacing):
    lists, images, scan = microscopy
    folder, record = run(*lists, **images, **options)
    registered, errors = (sitk.ReadImage(folder / name) for name in ("registered.nrrd", "error-map.nrrd"))
    assert (record["model"], registered.GetSpacing(), errors.GetSize()) == (model, (spacing,) * 2, registered.GetSize())
    middle = np.s_[30:80, 25:70]
    assert np.corrcoef(sitk.GetArrayFromImage(registered)[middle].ravel(), scan[middle].ravel())[0, 1] > 0.97
    assert record["error_mm"] == (None if spacing == 1 else pytest.approx(record["error"] * 1e-6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"moving_pixel_size": 0.01}, "8 of the 8 moving landmarks lie outside"),
        ({"unit": "um"}, "within three pixels"),
        ({"unit": "px", "fixed_pixel_size": 2}, "needs a unit of length"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"tolerance": 0}, "more than 0"),
    ],
)
def test_options_that_do_not_suit_the_images_are_refused(microscopy, options, message):
    lists, images, _ = microscopy
    with pytest.raises(InputError, match=message):
        run(*lists, **images, **options)


def test_elastix_indices_go_through_their_image(write, tmp_path):
    image = sitk.Image(80, 80, 60, sitk.sitkUInt8)
    image.SetSpacing((2, 2, 3))
    image.SetDirection((-1, 0, 0, 0, 1, 0, 0, 0, 1))
    image.SetOrigin(CASE.fixed.mean(axis=0) - (-80, 80, 90))
    sitk.WriteImage(image, tmp_path / "fixed.nrrd")
    indices = [image.TransformPhysicalPointToContinuousIndex(point) for point in CASE.fixed]
    (tmp_path / "f.txt").write_text("index\n9\n" + files.lines(indices, " "))
    with pytest.raises(InputError, match=r"pixel indices\. Give the fixed image"):
        run(tmp_path / "f.txt", write("m.csv", CASE.moving))
    _, record = run(tmp_path / "f.txt", tmp_path / "m.csv", fixed_image=tmp_path / "fixed.nrrd")
    assert np.allclose([pair["fixed"] for pair in record["pairs"]], CASE.fixed)


def test_a_time_point_of_a_sequence_is_chosen_by_number(write, tmp_path):
    image = sitk.Image(20, 20, 20, sitk.sitkUInt8)
    image.SetSpacing((8, 8, 8))
    image.SetOrigin(CASE.fixed.mean(axis=0) - 80)
    sitk.WriteImage(sitk.JoinSeries([image] * 3), tmp_path / "phases.mha")
    lists = write("f.csv", CASE.fixed), write("m.csv", CASE.moving)
    with pytest.raises(InputError, match="a sequence of 3 time points"):
        run(*lists, fixed_image=tmp_path / "phases.mha")
    folder, _ = run(*lists, fixed_image=tmp_path / "phases.mha", fixed_series=2)
    assert sitk.ReadImage(folder / "error-map.nrrd").IsSameImageGeometryAs(image)
