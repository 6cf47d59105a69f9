"""A fibre's direction is the same in the moved series' gradients as in its moved voxels."""

import nibabel
import nrrd
import numpy as np
import pytest

import regsure
from regsure import InputError
from regsure.transforms.itk import to_matrix
from Testing.support.handover import DicomScans, Scans, datasets
from Testing.support.transforms import GRID_PAIRS, RAS, RIGID

IN_LPS = np.array([[0, 0, 0], [1, 0, 0], [0, 0.6, 0.8], [0.48, -0.6, 0.64]])
TURNED = IN_LPS @ to_matrix(RIGID)[:3, :3]  # From the moving image to the fixed one.


def applied(scans, source, **options):
    return regsure.apply(scans.result, source, scans.folder / "out", **scans.ends, **options)


def fsl_axes(image):
    """As columns in LPS. FSL turns the first round where they are right-handed."""
    axes = image.affine[:3, :3] / image.header.get_zooms()[:3]
    return RAS[:, None] * axes * [-np.sign(np.linalg.det(axes)), 1, 1]


@pytest.mark.parametrize("grids", GRID_PAIRS)
def test_bvec_is_turned_and_bval_comes_along(tmp_path, grids):
    scans = Scans(tmp_path, "rigid", grids)
    moving = nibabel.load(scans.moving)
    nibabel.Nifti1Image(np.stack([moving.get_fdata()] * 4, -1), moving.affine).to_filename(tmp_path / "dwi.nii")
    np.savetxt(tmp_path / "dwi.bvec", (IN_LPS @ fsl_axes(moving)).T)
    (tmp_path / "dwi.bval").write_text("0 1000 1000 1000\n")
    moved = nibabel.load(applied(scans, tmp_path / "dwi.nii"))
    np.testing.assert_allclose((fsl_axes(moved) @ np.loadtxt(tmp_path / "out/dwi.bvec")).T, TURNED, atol=1e-5)
    assert (tmp_path / "out/dwi.bval").read_text() == "0 1000 1000 1000\n"


@pytest.mark.parametrize(("image", "prefix"), [("dwi.nii", "dwi."), ("data.nii", "")])
def test_gradient_files_are_found_under_fsls_own_names(tmp_path, image, prefix):
    scans = Scans(tmp_path, "rigid")
    (moving := nibabel.load(scans.moving)).to_filename(tmp_path / image)
    np.savetxt(tmp_path / f"{prefix}bvecs", (IN_LPS @ fsl_axes(moving)).T)
    moved = nibabel.load(applied(scans, tmp_path / image))
    np.testing.assert_allclose((fsl_axes(moved) @ np.loadtxt(tmp_path / f"out/{prefix}bvecs")).T, TURNED, atol=1e-5)


@pytest.mark.parametrize(
    ("is_standard", "image_format", "is_dropped"), [(True, "input", False), (True, "nii", True), (False, "input", True)]
)
def test_dicom_gradients_that_cannot_come_along_are_pointed_out(
    tmp_path, caplog, is_standard, image_format, is_dropped
):
    scans = DicomScans(tmp_path, "rigid")
    (tmp_path / "dwi").mkdir()
    for time in 1, 2:
        fields = {"DiffusionGradientOrientation": IN_LPS[time].tolist()} if is_standard else {}
        fields |= {"ImageType": ["ORIGINAL", "PRIMARY", "DIFFUSION"], "SeriesInstanceUID": "1.2.3.9"}
        scans.write(f"dwi/{time}", scans.grids[1], prefix=str(time), TemporalPositionIdentifier=time, **fields)
    applied(scans, tmp_path / "dwi", format=image_format)
    assert ("has no diffusion gradients" in caplog.text) == is_dropped


def test_the_measurement_frame_of_an_nrrd_is_turned(tmp_path):
    scans, frame = Scans(tmp_path, "rigid"), np.array([[0, 1.0, 0], [0, 0, 1], [1, 0, 0]])
    moving = nibabel.load(scans.moving)
    header = {
        "space": "right-anterior-superior",
        "space directions": [*moving.affine[:3, :3].T, [np.nan] * 3],
        "space origin": moving.affine[:3, 3],
        "kinds": ["space"] * 3 + ["list"],
        "measurement frame": frame,
    }
    stated = (IN_LPS * RAS) @ frame.T
    header |= {f"DWMRI_gradient_{index:04}": " ".join(map(str, row)) for index, row in enumerate(stated)}
    nrrd.write(str(source := tmp_path / "dwi.nrrd"), np.stack([moving.get_fdata()] * 4, -1), header)
    moved = nrrd.read_header(str(applied(scans, source)))
    gradients = np.array([moved[f"DWMRI_gradient_{index:04}"].split() for index in range(4)], float)
    assert moved["space"] == "left-posterior-superior"
    np.testing.assert_allclose(gradients @ moved["measurement frame"], TURNED, atol=1e-6)
    with pytest.raises(InputError, match="Only NRRD"):
        applied(scans, source, format="nii")


def test_the_gradient_of_a_dicom_slice_is_turned(tmp_path):
    scans = DicomScans(tmp_path, "rigid")
    source = scans.write("dwi", scans.grids[1], DiffusionGradientOrientation=IN_LPS[3].tolist())
    np.testing.assert_allclose(datasets(applied(scans, source))[0].DiffusionGradientOrientation, TURNED[3], atol=1e-6)
