"""`regsure register`, `rank` and `accept` on the files that users bring."""

import json
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import regsure as api
from regsure.jobs.job import JOB_NAMES
from regsure.report.pair_record import load_registration
from regsure.report.record import read_record
from regsure.samples import make_pair
from regsure.selection.database import finish_logging
from Testing.support.cohorts import write_pair
from Testing.support.command import regsure
from Testing.support.image_files import PATIENT, patch, write_dicom, write_enhanced_dicom
from Testing.support.pages import parse_page
from Testing.support.services import PROJECT

PAIR = make_pair("head", ("T1", "CT"), spacing=3)


@pytest.fixture
def run(tmp_path):
    """Register images, or files, and return the transform that was saved."""

    def run(fixed, moving, *options, page=False):
        paths = [fixed, moving]
        for index, image in enumerate(paths):
            if isinstance(image, sitk.Image):
                sitk.WriteImage(image, tmp_path / f"{index}.nrrd")
                paths[index] = tmp_path / f"{index}.nrrd"
        ended = regsure("register", *paths, "-o", tmp_path / "out", *options, *["--transform-only"] * (not page))
        assert ended.exit_code == 0, ended.output
        return sitk.ReadTransform(tmp_path / "out" / "transform.h5")

    return run


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    paths = write_pair(folder, PAIR, "<b>é 像 ")
    assert regsure("register", *paths, "-o", folder / "out").exit_code == 0
    return paths, folder / "out"


def voxels(source):
    return sitk.GetArrayFromImage(source if isinstance(source, sitk.Image) else sitk.ReadImage(source))


def test_command_gives_what_the_api_gives(result):
    expected, found = api.register(PAIR.fixed, PAIR.moving), load_registration(result[1])
    assert PAIR.error(found.transform) < 1.5
    assert found.transform.GetParameters() == expected.transform.GetParameters()
    assert (found.verdict, found.error_mm, found.fixed_grid) == (
        expected.verdict,
        expected.error_mm,
        expected.fixed_grid,
    )
    assert [one.scores for one in found.candidates] == [one.scores for one in expected.candidates]


def test_page_is_self_contained_and_shows_the_alignment(result):
    page, record = parse_page(result[1] / "report.html"), read_record(result[1])
    assert all(link.startswith("data:") for link in page.links)
    assert "<b>é 像 moving.nrrd" in page.text
    assert str(result[1].parent) not in page.text
    assert page.text.index(record["verdict"]) < page.text.index("Before")
    assert np.linalg.norm(record["motion"]["rotation_degrees"]) == pytest.approx(8, abs=0.7)
    for plane in "Axial", "Coronal", "Sagittal":
        before, after = (page.pictures[f"{plane} plane, {stage}"] > 25 for stage in ("before", "after"))
        assert np.mean(after[..., 0] != after[..., 1]) < np.mean(before[..., 0] != before[..., 1])


@pytest.mark.parametrize("model", ["translation", "affine", "deformable"])
def test_saved_transform_reproduces_the_saved_volumes(tmp_path, run, model):
    pair = make_pair("head", ("T1", "CT"), model)
    sitk.WriteImage(pair.moving_labels * 7, tmp_path / "labels.nii.gz")
    transform = run(pair.fixed, pair.moving, "--model", model, "--labels", tmp_path / "labels.nii.gz", page=True)
    expected = sitk.Resample(pair.moving, pair.fixed, transform, sitk.sitkLinear, -1000)
    np.testing.assert_array_equal(voxels(tmp_path / "out" / "registered.nrrd"), voxels(expected))
    assert set(np.unique(voxels(tmp_path / "out" / "labels.nrrd"))) <= set(np.unique(voxels(pair.moving_labels * 7)))


@pytest.mark.parametrize("change", ["oblique", "left-handed", "sheared", "far", "small", "padded", "nan"])
def test_geometry_and_padding_do_not_matter(tmp_path, run, change):
    moving, shift, ending = sitk.Cast(PAIR.moving, sitk.sitkFloat32), np.zeros(3), "nrrd"
    axes = {
        "oblique": Rotation.from_euler("xz", [30, 30], degrees=True).as_matrix(),
        "sheared": np.eye(3) + np.eye(3, k=1) / 9,
    }
    if change in axes:
        origin = axes[change] @ [-130, -130, -130]
        moving = sitk.Resample(
            moving,
            [100, 100, 66],
            sitk.Transform(),
            sitk.sitkLinear,
            origin,
            [2.6, 2.6, 4],
            axes[change].ravel(),
            -1000,
        )
    elif change == "left-handed":
        moving = moving[::-1]
    elif change == "far":
        shift = np.array([300.0, -300.0, 260.0])
        moving.SetOrigin(moving.GetOrigin() + shift)
    elif change == "small":
        moving = sitk.Crop(moving, [18, 6, 20], [4, 24, 6])
    else:
        moving, ending = (
            sitk.ConstantPad(moving[8:], [12] * 3, [5] * 3, -3024 if change == "padded" else np.nan),
            "nii.gz",
        )
    sitk.WriteImage(moving, tmp_path / f"moving.{ending}")
    transform = run(PAIR.fixed, tmp_path / f"moving.{ending}")
    # CT and MR place the scalp slightly apart, which cancels over a whole head but not over one corner of it.
    limit = 3 if change == "small" else 2
    assert PAIR.error(sitk.CompositeTransform([sitk.TranslationTransform(3, -shift), transform])) < limit


def test_aligned_pair_stays_aligned(run):
    pair = make_pair(degrees=0, shift_mm=0)
    assert pair.error(run(pair.fixed, pair.moving)) < 1


def test_initial_transform_is_used_and_included(tmp_path, run):
    pair = make_pair(degrees=150, shift_mm=20)
    sitk.WriteTransform(pair.transform, tmp_path / "initial.tfm")
    assert pair.error(run(pair.fixed, pair.moving, "--initial", tmp_path / "initial.tfm")) < 1


def test_colour_pictures(tmp_path, run):
    pair = make_pair(dimension=2, spacing=1)
    for name, image in ("a.png", pair.fixed), ("b.png", pair.moving):
        grey = sitk.Cast(sitk.RescaleIntensity(image), sitk.sitkUInt8)
        sitk.WriteImage(sitk.Compose(grey, grey // 2, grey), tmp_path / name)
    transform = run(tmp_path / "a.png", tmp_path / "b.png", page=True)
    found = [transform.TransformPoint(point) for point in pair.fixed_points - pair.fixed.GetOrigin()]
    np.testing.assert_allclose(found, pair.moving_points - pair.moving.GetOrigin(), atol=1)
    assert voxels(tmp_path / "out" / "registered.nrrd").shape == (*voxels(pair.fixed).shape, 3)


def test_single_slices_stay_in_their_plane(tmp_path, run):
    pair = make_pair(dimension=2, spacing=2)
    transform = run(sitk.JoinSeries([pair.fixed], 40.0), sitk.JoinSeries([pair.moving], 40.0), page=True)
    found = [transform.TransformPoint([*point, 40]) for point in pair.fixed_points]
    np.testing.assert_allclose(found, np.insert(pair.moving_points, 2, 40, axis=1), atol=1)
    assert voxels(tmp_path / "out" / "registered.nrrd").shape[0] == 1
    assert "Axial plane, after" in parse_page(tmp_path / "out" / "report.html").pictures


def test_dicom_study_leaves_no_patient_in_the_outputs(tmp_path, run, monkeypatch):
    (scratch := tmp_path / "tempé 临时").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    study, history = tmp_path / "étude 研究", tmp_path / "runs.sqlite"
    write_dicom(PAIR.fixed, study, number=1, modality="MR")
    write_dicom(PAIR.moving, study, number=2)
    ended = regsure("register", study, study, "-o", tmp_path / "out")
    assert (ended.exit_code, "1: MR" in ended.output, "2: CT" in ended.output) == (2, True, True)
    transform = run(study, study, "--fixed-series", "MR", "--moving-series", 2, "--history", history, page=True)
    assert PAIR.error(transform) < 1.5
    finish_logging()
    assert not [file for file in (history, *(tmp_path / "out").rglob("*.*")) if PATIENT.encode() in file.read_bytes()]
    assert "runs.sqlite" not in (tmp_path / "out" / "report.json").read_text()


def test_time_point_of_a_4d_file(tmp_path, run):
    sitk.WriteImage(sitk.JoinSeries([PAIR.moving * 0, PAIR.moving]), path := tmp_path / "dynamic.nii")
    assert "--moving-series" in regsure("register", path, path, "-o", tmp_path / "out").output
    assert PAIR.error(run(PAIR.fixed, path, "--moving-series", 2)) < 1.5


def test_enhanced_dicom(tmp_path, run):
    path = write_enhanced_dicom([sitk.Cast(PAIR.moving, sitk.sitkInt16)], tmp_path / "enhanced")
    assert PAIR.error(run(PAIR.fixed, path, "--modalities", "MR", "CT")) < 1.5


def test_image_that_may_be_mirrored_is_never_reliable(tmp_path, run):
    sitk.WriteImage(PAIR.moving, path := tmp_path / "unoriented.nii")
    patch(path, 252, "<2h", 0, 0)
    run(PAIR.fixed, path)
    record = read_record(tmp_path / "out")
    assert record["verdict"] == "check"
    assert "left and right may be swapped" in record["reasons"][-1]


def test_labels_that_lie_elsewhere_are_pointed_out(tmp_path, run):
    labels = sitk.Image(PAIR.moving_labels)
    labels.SetOrigin((900, 0, 0))
    sitk.WriteImage(labels, tmp_path / "astray.nrrd")
    run(PAIR.fixed, PAIR.moving, "--labels", tmp_path / "astray.nrrd", "--effort", "fast")
    assert read_record(tmp_path / "out")["reason_codes"][-1] == "labels_outside"
    assert "No label of astray.nrrd" in read_record(tmp_path / "out")["reasons"][-1]


def test_noise_fails_with_status_3(tmp_path, result):
    noise = sitk.GetImageFromArray(np.random.default_rng(0).normal(size=(50, 50, 50)))
    noise.SetSpacing((4, 4, 4))
    sitk.WriteImage(noise, tmp_path / "noise.nrrd")
    ended = regsure("register", result[0][0], tmp_path / "noise.nrrd", "-o", tmp_path / "out")
    assert (ended.exit_code, read_record(tmp_path / "out")["verdict"]) in [(3, "failed"), (0, "check")]


@pytest.mark.parametrize(
    ("moving", "options", "cause"),
    [
        (PAIR.moving * 0, [], "constant|same value"),
        (PAIR.moving[:, :, 20], [], "2D"),
        (sitk.JoinSeries([PAIR.moving] * 2), [], "4D|sequence"),
        (b"", [], "empty"),
        (b"NRRD0004\ntype: short\n", [], "Cannot read"),
        (PAIR.moving, ["--model", "bendy"], "Choose one of"),
        (PAIR.moving, ["--tolerance-mm", "-1"], "more than 0"),
        (PAIR.moving, ["--seed", "x"], "whole number"),
        (PAIR.moving, ["--fixed-mask", "absent.nrrd"], "no file"),
        (PAIR.moving, ["--bogus"], "No such option"),
    ],
)
def test_bad_input_is_refused_with_nothing_written(tmp_path, result, moving, options, cause):
    path = tmp_path / "bad.nrrd"
    path.write_bytes(moving) if isinstance(moving, bytes) else sitk.WriteImage(moving, path)
    ended = regsure("register", result[0][0], path, "-o", tmp_path / "out", *options)
    assert ended.exit_code == 2
    assert any(words in ended.output for words in cause.split("|")), ended.output
    assert list(tmp_path.iterdir()) == [path]


def test_result_is_not_lost_to_a_later_command(tmp_path, result):
    (fixed, moving), output = result[0], shutil.copytree(result[1], tmp_path / "out")
    before = {file: file.read_bytes() for file in output.rglob("*.*")}
    assert "replace the input" in regsure("register", fixed, output / "registered.nrrd", "-o", output).output
    assert "would be lost" in regsure("rank", fixed, moving, output / "transform.h5", "-o", output).output
    assert {file: file.read_bytes() for file in output.rglob("*.*")} == before


def test_rank_orders_transforms_with_the_same_file_name(tmp_path, result):
    for tool, offset in ("far", 12), ("exact", 0), ("near", 4):
        (tmp_path / tool).mkdir()
        transform = sitk.CompositeTransform([PAIR.transform, sitk.TranslationTransform(3, (offset, 0, 0))])
        sitk.WriteTransform(transform, tmp_path / tool / "t.tfm")
    assert regsure("rank", *result[0], *tmp_path.glob("*/t.tfm"), "-o", tmp_path / "out").exit_code == 0
    record = read_record(tmp_path / "out")
    assert [record["candidates"][index]["name"] for index in record["order"]] == [
        "exact/t.tfm",
        "near/t.tfm",
        "far/t.tfm",
    ]
    assert "Axial plane, far/t.tfm" in parse_page(tmp_path / "out" / "report.html").pictures


def test_accepting_another_candidate(tmp_path, result):
    earlier = load_registration(result[1])
    other = next(candidate for candidate in earlier.candidates if candidate.name != earlier.strategy)
    assert regsure("accept", result[1], other.rank, "-o", tmp_path).exit_code == 0
    accepted = load_registration(tmp_path)
    assert (accepted.strategy, accepted.verdict, accepted.error_mm) == (other.name, "check", None)
    assert accepted.transform.GetParameters() == other.transform.GetParameters()
    np.testing.assert_array_equal(voxels(tmp_path / "registered.nrrd"), voxels(accepted.resample(PAIR.moving)))
    assert other.name in regsure("accept", result[1], "999", "-o", tmp_path).output


def test_report_of_a_newer_release_is_refused(tmp_path, result):
    (tmp_path / "report.json").write_text(json.dumps(read_record(result[1]) | {"schema_version": 99}))
    with pytest.raises(api.InputError, match="newer RegSure"):
        load_registration(tmp_path)


def test_help_names_every_command_and_loads_nothing_heavy():
    script = "import sys; from regsure.cli.main import main; main(['--help']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=PROJECT).stdout.split()
    assert {"demo", "batch", "history", *JOB_NAMES} <= set(words)
    assert {"numba", "scipy", "matplotlib", "sqlalchemy", "SimpleITK"}.isdisjoint(words)


def test_page_of_a_microscope_pair_does_not_round_its_lengths_away(tmp_path, run):
    pair = make_pair(dimension=2, spacing=2)
    for image in pair.fixed, pair.moving:
        image.SetSpacing(np.array(image.GetSpacing()) / 2000)
        image.SetOrigin(np.array(image.GetOrigin()) / 2000)
    run(pair.fixed, pair.moving, "--tolerance-mm", 0.002, page=True)
    text, record = parse_page(tmp_path / "out" / "report.html").text, read_record(tmp_path / "out")
    assert f"up to {record['error_mm']:.4f} mm" in text
    assert "0.0020 mm" in text
