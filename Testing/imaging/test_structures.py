"""Structures by name, dose, and what an image remembers of its DICOM files."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Polygon
from scipy.spatial.transform import Rotation

from regsure import InputError
from regsure.imaging.files import read_image, read_labels, write_image
from regsure.imaging.formats.dicom.contours import filled
from regsure.imaging.formats.dicom.source import dicom_source
from regsure.imaging.structures import read_structures
from regsure.jobs.batching.fingerprints import content_fingerprint
from regsure.jobs.register import RegisterJob
from regsure.samples import make_pair
from Testing.support import command
from Testing.support.dicom_objects import FRAME, STUDY, box, write_dose, write_segmentation, write_structure_set
from Testing.support.image_files import PATIENT, assert_same_image, noise_image, write_dicom


@pytest.fixture
def image():
    image = noise_image((12, 20, 24), "int16")
    image.SetOrigin((-100.0, 20.0, 300.0))
    image.SetDirection(Rotation.from_rotvec([30, 10, -20], degrees=True).as_matrix().ravel())
    return image


@pytest.fixture
def expected():
    """A body with a hole, and inside it a tumour in two parts."""
    labels = np.zeros((12, 20, 24), np.uint8)
    labels[1:11, 2:18, 2:22] = 1
    labels[1:11, 4:7, 15:20] = 0
    labels[[2, 3, 8, 9], 8:12, 5:11] = 2
    return labels


@pytest.fixture
def outlines(tmp_path, image):
    body = box(image, (2, 22), (2, 18), range(1, 11)) + box(image, (15, 20), (4, 7), range(1, 11))
    structures = {"Body": body, "GTV #1 50/25": box(image, (5, 11), (8, 12), [2, 3, 8, 9]), "Iso": [[(0, 0, 0)]]}
    return write_structure_set(tmp_path / "rs.dcm", structures)


def on_grid(labels, image):
    return sitk.GetArrayFromImage(sitk.Resample(labels, image, sitk.Transform(), sitk.sitkNearestNeighbor))


def test_contours_are_filled_on_their_image_or_on_a_grid_of_their_own(image, outlines, expected):
    labels = read_labels(outlines, image)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(labels), expected)
    assert (labels.GetMetaData("Segment1_Name"), labels.GetMetaData("Segment1_LabelValue")) == ("GTV #1 50/25", "2")
    assert [one.colour for one in read_structures(outlines)] == [(1, 100, 200), (2, 100, 200)]
    np.testing.assert_array_equal(on_grid(read_image(outlines), image), expected)
    across = sitk.PermuteAxes(image, [2, 0, 1])
    np.testing.assert_array_equal(on_grid(read_labels(outlines, across), image), expected)


@pytest.mark.parametrize("name", ["GTV #1 50/25", "gtv #1 50/25", "2"])
def test_a_structure_by_its_name_or_number(image, outlines, expected, name):
    np.testing.assert_array_equal(on_grid(read_labels(f"{outlines}#{name}", image), image), 2 * (expected == 2))


def test_contours_on_thick_slices_fill_the_thin_ones_between(tmp_path, image):
    path = write_structure_set(tmp_path / "rs.dcm", {"A": box(image, (2, 9), (2, 9), [1, 2, 3, 6, 9])})
    assert np.flatnonzero(on_grid(read_labels(path, image), image)[:, 4, 4]).tolist() == list(range(1, 11))


@given(st.integers(0, 10**6), st.integers(3, 12))
def test_any_polygon_is_filled_as_matplotlib_fills_it(seed, count):
    corners = np.random.default_rng(seed).uniform(-5, 25, (count, 2))
    found = sitk.GetArrayFromImage(filled([np.c_[corners, np.zeros(count)]], np.eye(4), (20, 16, 1)))[0]
    centres = np.indices((16, 20))[::-1].reshape(2, -1).T
    np.testing.assert_array_equal(found.ravel(), Polygon(corners).contains_points(centres))


def test_what_names_no_structure_is_refused_with_the_choice(tmp_path, image, outlines):
    write_image(image, tmp_path / "scan.nii")
    write_dicom(image, tmp_path / "other", FrameOfReferenceUID="1.2.3.5")
    for read, cause in [
        (lambda: read_image(f"{outlines}#Liver"), "1 'Body', 2 'GTV"),
        (lambda: read_image(f"{outlines}#Iso"), "encloses"),
        (lambda: read_labels(outlines, image, as_mask=True), "rs.dcm#GTV"),
        (lambda: read_image(tmp_path / "scan.nii#Body"), "no RT structure set"),
        (lambda: read_labels(outlines, read_image(tmp_path / "other")), "another frame of reference"),
    ]:
        with pytest.raises(InputError, match=cause):
            read()


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_segmentations(tmp_path, image, expected, kind):
    files = write_dicom(image, tmp_path / "ct", **STUDY)
    path = write_segmentation(tmp_path / "ct/seg", files, {"Body": expected == 1, "Tumour": expected == 2}, kind)
    assert_same_image(read_image(tmp_path / "ct"), image)
    np.testing.assert_array_equal(on_grid(read_labels(path, read_image(tmp_path / "ct")), image), expected)
    np.testing.assert_array_equal(on_grid(read_image(f"{path}#tumour"), image), 2 * (expected == 2))
    assert [(one.name, one.colour) for one in read_structures(path)] == [("Body", (255, 0, 0)), ("Tumour", None)]


def test_a_segment_of_a_slicer_file(tmp_path, image, outlines, expected):
    write_image(read_labels(outlines, image), path := tmp_path / "a.seg.nrrd", compress=True)
    np.testing.assert_array_equal(on_grid(read_image(f"{path}#Body"), image), expected == 1)
    np.testing.assert_array_equal(on_grid(read_image(f"{path}#Body#2"), image), expected)
    assert read_structures(path)[1].colour == (2, 100, 200)


def test_dose_is_an_image_in_gray_and_leaves_its_ct_alone(tmp_path, image, outlines):
    gray = sitk.Cast(image, sitk.sitkFloat32) / 4
    write_dicom(image, tmp_path)
    assert_same_image(read_image(write_dose(tmp_path / "rd.dcm", gray)), gray)
    assert_same_image(read_image(tmp_path, series="RTDOSE"), gray)
    assert_same_image(read_image(tmp_path), image)


def test_a_series_remembers_its_files_and_no_written_file_does(tmp_path, image):
    files = write_dicom(image, tmp_path / "ct", **STUDY)
    found = read_image(tmp_path / "ct")
    source = dicom_source(found)
    assert (source.files, source.frame_of_reference, source.study_uid) == (files, FRAME, STUDY["StudyInstanceUID"])
    assert len({one.sop_instance_uid for one in source.slices}) == 12
    sitk.WriteImage(found, tmp_path / "ct.nrrd")
    assert not any(word.encode() in (tmp_path / "ct.nrrd").read_bytes() for word in (FRAME, PATIENT, files[0].name))


def test_structures_by_name_in_a_manifest(tmp_path):
    pair = make_pair("head", ("T1", "T1"), spacing=4.0)
    for side in "fixed", "moving":
        write_image(image := getattr(pair, side), tmp_path / f"{side}.nrrd")
        width, height, depth = image.GetSize()
        structures = {"Head": box(image, (2, width - 2), (2, height - 2), range(depth))}
        structures["Core"] = box(image, (15, 25), (15, 25), range(15, 25))
        write_structure_set(tmp_path / f"{side}.dcm", structures)
    (tmp_path / "rows.csv").write_text(
        "name,fixed,moving,fixed_mask,labels,effort,transform_only\n"
        "a,fixed.nrrd,moving.nrrd,fixed.dcm#Head,moving.dcm#Core,fast,yes\n"
    )
    outcome = command.regsure("batch", tmp_path / "rows.csv", "-o", tmp_path / "out")
    assert outcome.exit_code == 0, outcome.output
    labels = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "out/a/labels.nrrd"))
    assert (set(np.unique(labels)), np.count_nonzero(labels)) == ({0, 2}, pytest.approx(1000, rel=0.05))
    assert FRAME not in json.dumps(json.loads((tmp_path / "out/a/report.json").read_text()))

    def fingerprint(name):
        images = {side: tmp_path / f"{side}.nrrd" for side in ("fixed", "moving")}
        return content_fingerprint(RegisterJob(**images, labels=tmp_path / f"moving.dcm#{name}"))

    before = fingerprint("Core"), fingerprint("Head")
    write_structure_set(tmp_path / "moving.dcm", {"Core": structures["Head"]})
    assert len({*before, fingerprint("Core")}) == 3
