"""The DICOM that RegSure writes, as dciodvfy, plastimatch and GDCM read it."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy import ndimage

import regsure
from regsure import InputError
from regsure.imaging.files import read_image, read_labels
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.resampling import Grid
from regsure.transforms.chains.stages import grid_to_world
from regsure.transforms.itk import map_points
from Testing.support.command import regsure as command
from Testing.support.dicom_objects import write_dose, write_segmentation, write_structure_set
from Testing.support.handover import (
    CENTRE,
    FRAMES,
    DicomScans,
    ball,
    datasets,
    dice,
    dicom_errors,
    image_of,
    nodes,
    plastimatch,
    ramp,
    voxels,
)
from Testing.support.image_files import PATIENT, write_enhanced_dicom
from Testing.support.transforms import GRID_PAIRS, largest_gap, points_in

CLOSE_MM = 0.05
ROUNDED = 1.01  # A ramp of whole numbers is rounded before it moves, and after.
each_pair_of_grids = pytest.mark.parametrize("grids", GRID_PAIRS)


@pytest.fixture
def scans(tmp_path):
    return DicomScans(tmp_path)


def applied(scans, source, **options):
    return regsure.apply(scans.result, source, scans.folder / "out", **scans.ends, **options)


def exported(scans, **options):
    return regsure.export(scans.result, "dicom", scans.folder / "reg", **scans.ends, **options)[0]


def uids(*paths):
    return {one.get(key) for path in paths for one in datasets(path) for key in ("SOPInstanceUID", "SeriesInstanceUID")}


def assert_joins_the_fixed_study(scans, output, *sources):
    host = datasets(scans.fixed)[0]
    for one in datasets(output):
        for keyword in "PatientID", "PatientName", "StudyInstanceUID", "FrameOfReferenceUID":
            assert one[keyword].value == host[keyword].value
    assert not uids(output) & uids(scans.fixed, scans.moving, *sources)
    assert dicom_errors(output) - dicom_errors(scans.fixed, scans.moving, *sources) == set()


def referenced(items):
    return {item.ReferencedSOPInstanceUID for item in items}


def instances(folder):
    return {one.SOPInstanceUID for one in datasets(folder)}


def read_by_gdcm(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)), sitk.sitkFloat64)


def matrices(path):
    items = pydicom.dcmread(path).RegistrationSequence
    stated = [
        item.MatrixRegistrationSequence[0].MatrixSequence[0].FrameOfReferenceTransformationMatrix for item in items
    ]
    return {
        item.FrameOfReferenceUID: np.reshape(one, (4, 4)).astype(float) for item, one in zip(items, stated, strict=True)
    }


@each_pair_of_grids
def test_a_rigid_registration_agrees_with_the_one_that_plastimatch_writes(tmp_path, grids):
    """plastimatch has no reader of registrations."""
    scans = DicomScans(tmp_path, "rigid", grids)
    path, affine = exported(scans), sitk.AffineTransform(3)
    for part in "Center", "Matrix", "Translation":
        getattr(affine, f"Set{part}")(getattr(scans.transform, f"Get{part}")())
    sitk.WriteTransform(affine, tmp_path / "affine.tfm")
    ends = "--fixed-rcs", scans.fixed, "--moving-rcs", scans.moving
    plastimatch("xf-convert", "--input", tmp_path / "affine.tfm", "--output-dicom", tmp_path / "theirs", *ends)
    ours, theirs, points = matrices(path), matrices(next((tmp_path / "theirs").iterdir())), points_in(scans.grids[1])
    assert ours.keys() == theirs.keys() == set(FRAMES.values())
    for frame, matrix in theirs.items():
        assert np.abs(apply_matrix(ours[frame], points) - apply_matrix(matrix, points)).max() < CLOSE_MM / 2
    listed = [referenced(item.ReferencedImageSequence) for item in pydicom.dcmread(path).RegistrationSequence]
    assert listed == [instances(scans.fixed), instances(scans.moving)]
    assert_joins_the_fixed_study(scans, path)


@each_pair_of_grids
@pytest.mark.parametrize("motion", ["spline", "field"])
def test_a_deformable_registration_follows_the_standard(tmp_path, grids, motion):
    """PS3.3, C.20.3: the vectors lead from the registered frame to the source's."""
    scans = DicomScans(tmp_path, motion, grids)
    path, points = exported(scans), points_in(scans.grids[0])
    item = pydicom.dcmread(path).DeformableRegistrationSequence[1]
    lattice = item.DeformableRegistrationGridSequence[0]
    across, down = np.reshape(lattice.ImageOrientationPatient, (2, 3)).astype(float)
    offsets = points - np.array(lattice.ImagePositionPatient, float)
    indices = offsets @ np.transpose([across, down, np.cross(across, down)]) / lattice.GridResolution
    vectors = np.frombuffer(lattice.VectorGridData, "<f4").reshape(*lattice.GridDimensions[::-1], 3)
    shifts = np.transpose([ndimage.map_coordinates(vectors[..., axis], indices.T[::-1], order=1) for axis in range(3)])
    assert np.linalg.norm(points + shifts - map_points(scans.transform, points), axis=1).max() < CLOSE_MM
    assert item.SourceFrameOfReferenceUID == FRAMES["moving"]
    assert largest_gap(regsure.read_transform(path, scans.fixed, scans.moving), scans.transform, points) < CLOSE_MM
    assert_joins_the_fixed_study(scans, path)


@each_pair_of_grids
def test_a_series_arrives_in_the_fixed_frame(tmp_path, grids):
    scans = DicomScans(tmp_path, "spline", grids)
    output = applied(scans, scans.moving)
    moved = read_by_gdcm(output)
    assert scans.ramp_error(voxels(moved), Grid.of(moved)) < ROUNDED
    assert {one.ImageType[0] for one in datasets(output)} == {"DERIVED"}
    assert referenced(one.SourceImageSequence[0] for one in datasets(output)) <= instances(scans.moving)
    assert_joins_the_fixed_study(scans, output)


def test_pet_stays_quantitative(scans):
    dose = pydicom.Dataset()
    dose.update({"RadionuclideTotalDose": 3.7e8, "RadiopharmaceuticalStartTime": "090000"})
    facts = {"Units": "BQML", "DecayCorrection": "START", "SeriesTime": "100000", "PatientWeight": 71}
    facts |= {"RadiopharmaceuticalInformationSequence": [dose], "Modality": "PT"}
    kind = pydicom.uid.PositronEmissionTomographyImageStorage
    pet = scans.write("pet", scans.grids[1], SOPClassUID=kind, RescaleSlope=123.4, RescaleIntercept=0, **facts)
    output = applied(scans, pet)
    activity = [one.pixel_array * float(one.RescaleSlope) + float(one.RescaleIntercept) for one in datasets(output)]
    assert scans.ramp_error(np.array(activity) / 123.4 - 1024) < 0.6
    assert all(one[keyword].value == datasets(pet)[0][keyword].value for one in datasets(output) for keyword in facts)
    assert_joins_the_fixed_study(scans, output, pet)


def test_an_enhanced_series_keeps_its_time_points(scans):
    volume = image_of(lambda points: np.rint(ramp(points)), scans.grids[1])
    source = write_enhanced_dicom([volume, volume * 2], scans.folder / "dynamic/frames.dcm")
    output = applied(scans, source.parent)
    moved = np.reshape([one.pixel_array for one in datasets(output)], (2, -1))
    assert max(scans.ramp_error(moved[0]), scans.ramp_error(moved[1] / 2)) < ROUNDED
    assert [one.TemporalPositionIdentifier for one in datasets(output)] == [1] * 20 + [2] * 20
    assert_joins_the_fixed_study(scans, output, source)


def rings(where, radius):
    """The ball's outlines in the slices of a grid."""
    to_world, angles = grid_to_world(where), np.linspace(0, 2 * np.pi, 90, endpoint=False)[:, None]
    across, down, normal = np.reshape(where.direction, (3, 3)).T
    heights = (apply_matrix(to_world, np.outer(range(where.size[2]), [0, 0, 1])) - CENTRE) @ normal
    circle = np.cos(angles) * across + np.sin(angles) * down
    return [CENTRE + z * normal + np.sqrt(radius**2 - z**2) * circle for z in heights if abs(z) < radius]


def structure_set(scans, frame=FRAMES["moving"]):
    structures = {"Shell": rings(scans.grids[1], 20) + rings(scans.grids[1], 10), "GTV": rings(scans.grids[1], 20)}
    path = write_structure_set(scans.folder / "rs.dcm", structures | {"Marker": [[CENTRE]]}, frame)
    return identified(path, StructureSetLabel="Drawn", ApprovalStatus="APPROVED")


def identified(path, **fields):
    file = pydicom.dcmread(path)
    file.update({"PatientID": PATIENT, "StudyInstanceUID": "1.2.3.82"} | fields)
    file.save_as(path)
    return path


@each_pair_of_grids
def test_a_structure_set_is_drawn_again_in_the_fixed_slices(tmp_path, grids):
    scans = DicomScans(tmp_path, "spline", grids)
    source = structure_set(scans)
    output = applied(scans, source)
    (moved,), slices = datasets(output), {one.SOPInstanceUID: one for one in datasets(scans.fixed)}
    marker, tumour, _ = moved.ROIContourSequence
    assert [one.ROIName for one in moved.StructureSetROISequence] == ["Shell", "GTV", "Marker"]
    assert (tumour.ROIDisplayColor, moved.ApprovalStatus) == ([2, 100, 200], "UNAPPROVED")
    position = np.array([marker.ContourSequence[0].ContourData], float)
    assert np.linalg.norm(map_points(scans.transform, position) - CENTRE) < CLOSE_MM
    radii = []
    for contour in tumour.ContourSequence:
        points = np.reshape(contour.ContourData, (-1, 3)).astype(float)
        on = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        normal = np.cross(*np.reshape(on.ImageOrientationPatient, (2, 3)).astype(float))
        assert np.abs((points - np.array(on.ImagePositionPatient, float)) @ normal).max() < 0.01
        radii += list(np.linalg.norm(map_points(scans.transform, points) - CENTRE, axis=1))
    assert np.abs(np.subtract(radii, 20)).mean() < 0.3
    assert_joins_the_fixed_study(scans, output, source)

    geometry = "--fixed", tmp_path / "grid.nrrd", "--prefix-format", "nrrd"
    sitk.WriteImage(fixed := read_image(scans.fixed), geometry[1])
    plastimatch("convert", "--input", output, "--output-prefix", tmp_path / "masks", *geometry)
    origins = map_points(scans.transform, nodes(Grid.of(fixed)))
    assert dice(voxels(tmp_path / "masks/GTV.nrrd"), ball(origins)) > 0.97
    assert dice(voxels(tmp_path / "masks/Shell.nrrd"), ball(origins) & ~ball(origins, 10)) > 0.95


def test_plastimatch_reads_contour_points_where_the_registration_puts_them(tmp_path):
    """A motion within the slices needs no new drawing, so each point can be followed."""
    scans = DicomScans(tmp_path, "rigid")
    scans.grids = scans.grids[0], scans.grids[0]
    turn = sitk.VersorRigid3DTransform(np.reshape(scans.grids[0].direction, (3, 3))[:, 2].tolist(), 0.3)
    scans.result = turn
    plastimatch("convert", "--input", applied(scans, structure_set(scans)), "--output-cxt", tmp_path / "read.cxt")
    lines = [
        line for line in (tmp_path / "read.cxt").read_text().splitlines() if line.startswith("2|") and "\\" in line
    ]
    read = [
        np.array(line.rpartition("|")[2].split("\\"), float).reshape(-1, 3) for line in lines if line.count("|") > 3
    ]
    assert np.abs(map_points(turn, np.concatenate(read)) - np.concatenate(rings(scans.grids[1], 20))).max() < CLOSE_MM


def test_one_structure_can_be_chosen_or_written_as_a_label_map(scans):
    source = f"{structure_set(scans)}#GTV"
    assert [one.ROIName for one in datasets(applied(scans, source))[0].StructureSetROISequence] == ["GTV"]
    assert dice(voxels(applied(scans, source, format="nii.gz")), scans.moved_ball()) > 0.9


@pytest.mark.parametrize("grids", ["oblique", "left-handed fixed"])
def test_a_segmentation_keeps_its_overlapping_segments(tmp_path, grids):
    scans = DicomScans(tmp_path, "spline", grids)
    moving = read_image(scans.moving)
    masks = {f"R{radius}": ball(nodes(Grid.of(moving)), radius).reshape(voxels(moving).shape) for radius in (20, 14)}
    source = write_segmentation(tmp_path / "seg.dcm", moving.dicom_source.files, masks)
    output, fixed = applied(scans, source), read_image(scans.fixed)
    origins = map_points(scans.transform, nodes(Grid.of(fixed)))
    for radius in 20, 14:
        mask = sitk.Resample(read_labels(f"{output}#R{radius}", fixed), fixed, interpolator=sitk.sitkNearestNeighbor)
        assert dice(voxels(mask), ball(origins, radius)) > 0.88
    assert datasets(output)[0].SegmentSequence == datasets(source)[0].SegmentSequence
    assert_joins_the_fixed_study(scans, output, source)


@pytest.mark.parametrize("grids", ["oblique", "left-handed fixed"])
def test_dose_stays_in_gray(tmp_path, grids):
    scans = DicomScans(tmp_path, "spline", grids)
    source = write_dose(tmp_path / "dose.dcm", image_of(ramp, scans.grids[1]))
    identified(source, FrameOfReferenceUID=FRAMES["moving"], DoseUnits="GY", DoseType="PHYSICAL")
    output = applied(scans, source)
    moved = sitk.ReadImage(output)
    gray = voxels(moved) * float(datasets(output)[0].DoseGridScaling)
    assert scans.ramp_error(gray, Grid.of(moved)) < 0.13  # The source has steps of 0.25.
    assert datasets(output)[0].DoseUnits == "GY"
    assert_joins_the_fixed_study(scans, output, source)


def test_another_patient_is_refused_until_confirmed_and_stays_out_of_the_report(scans):
    other = scans.write("other", scans.grids[1], PatientID="Roe-4711")
    for job in ("export", scans.result, "--to", "dicom"), ("apply", scans.result, other):
        output = scans.folder / job[0]
        arguments = *job, "--fixed", scans.fixed, "--moving", other, "-o", output
        refused = command(*arguments)
        assert (refused.exit_code, "--confirm patients" in refused.output, output.exists()) == (2, True, False)
        assert command(*arguments, "--confirm", "patients").exit_code == 0
        said = refused.output + (output / "report.json").read_text()
        assert ("confirmed_patients" in said, "Roe-4711" in said, PATIENT in said) == (True, False, False)
        assert not any(b"Roe-4711" in file.read_bytes() for file in output.rglob("*.dcm"))


def test_an_input_of_the_other_frame_is_refused(scans):
    for source in scans.fixed, structure_set(scans, FRAMES["fixed"]):
        with pytest.raises(InputError, match="add --inverse"):
            applied(scans, source)
    assert {one.FrameOfReferenceUID for one in datasets(applied(scans, scans.fixed, inverse=True))} == {
        FRAMES["moving"]
    }


def test_a_registration_needs_two_dicom_series(scans):
    scans.ends["moving"] = image_of(ramp, scans.grids[1])
    with pytest.raises(InputError, match="none is known for the moving image"):
        exported(scans)
