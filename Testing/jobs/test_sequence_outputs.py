"""What the sequence job writes for the next step: carried drawings, and head motion for fMRI pipelines."""

import csv

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from nitransforms.io.fsl import FSLLinearTransform
from scipy import ndimage
from scipy.spatial.transform import Rotation

from Testing.support import command
from Testing.support.movies import film, jitter, tissue

SHAPE, VOXEL = (24, 36, 40), 3.0
SHIFTS = jitter(6, 2, 3) * np.sign(np.arange(6))[:, None]
TURNS = Rotation.from_rotvec(np.arange(6)[:, None] * (0.8, -0.5, 1.1), degrees=True).as_matrix()
TILT = Rotation.from_euler("xz", (25, 35), degrees=True).as_matrix()
AXES = {"RAS": np.eye(3), "LAS": np.diag([-1.0, 1, 1]), "oblique": TILT, "oblique and mirrored": TILT * (1, -1, 1)}


def _rows(path, delimiter=","):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def _head(path, axes):
    """A series whose first volume is at rest, with its weight well off the centre."""
    scene = tissue((40, 48, 48)) * np.linspace(0.2, 2, 48)
    affine = nibabel.affines.from_matvec(VOXEL * axes, (-40, 25, 10))
    nibabel.Nifti1Image(film(SHIFTS, SHAPE, scene, 0.5, matrices=TURNS).T, affine).to_filename(path)
    return nibabel.load(path)


def _fsl_matrix(parameters, centre):
    """FSL's rigid matrix: Rx Ry Rz about the centre, then a shift."""
    (cx, cy, cz), (sx, sy, sz) = np.cos(parameters[:3]), np.sin(parameters[:3])
    rotation = (
        np.array([[1, 0, 0], [0, cx, sx], [0, -sx, cx]])
        @ np.array([[cy, 0, -sy], [0, 1, 0], [sy, 0, cy]])
        @ np.array([[cz, sz, 0], [-sz, cz, 0], [0, 0, 1]])
    )
    return nibabel.affines.from_matvec(rotation, centre - rotation @ centre + parameters[3:])


@pytest.mark.parametrize("axes", AXES)
def test_the_par_file_gives_the_true_motion_when_read_as_fsl_reads_it(tmp_path, axes):
    series = _head(tmp_path / "bold.nii", AXES[axes])
    assert command.regsure("sequence", tmp_path / "bold.nii", "--anchor", 0, "-o", tmp_path / "out").exit_code == 0
    first = series.slicer[..., 0]
    voxels = first.get_fdata() - first.get_fdata().min()
    centre = VOXEL * np.array(ndimage.center_of_mass(voxels[::-1] if np.linalg.det(AXES[axes]) > 0 else voxels))
    middle = (np.array(first.shape) - 1) / 2
    parameters = np.loadtxt(tmp_path / "out/motion.par")
    corners = middle + 10 * np.array([(1, 1, 1), (-1, 1, -1), (1, -1, -1), (-1, -1, 1)])
    for row, shift, turn in zip(parameters, SHIFTS, TURNS, strict=True):
        matrix = FSLLinearTransform()
        matrix.structarr["parameters"] = _fsl_matrix(row, centre)
        in_voxels = np.linalg.inv(first.affine) @ matrix.to_ras(moving=first, reference=first) @ first.affine
        expected = (corners - middle) @ turn.T + middle + shift
        np.testing.assert_allclose(nibabel.affines.apply_affine(in_voxels, corners), expected, atol=0.05)

    rows = _rows(tmp_path / "out/confounds.tsv", "\t")
    names = ["rot_x", "rot_y", "rot_z", "trans_x", "trans_y", "trans_z"]
    assert [[float(row[name]) for name in names] for row in rows] == parameters.tolist()
    steps = np.abs(np.diff(parameters, axis=0))
    assert rows[0]["framewise_displacement"] == "n/a"
    displacements = [float(row["framewise_displacement"]) for row in rows[1:]]
    np.testing.assert_allclose(displacements, 50 * steps[:, :3].sum(axis=1) + steps[:, 3:].sum(axis=1), atol=1e-5)


def test_labels_and_points_are_carried_where_the_series_lies(tmp_path):
    series = _head(tmp_path / "bold.nii", AXES["oblique"])
    middle = (np.array(series.shape[:3]) - 1) / 2
    path = (np.array([5, -3, 2]) @ TURNS.swapaxes(1, 2)) + middle + SHIFTS
    ball = np.linalg.norm(np.indices(series.shape[:3]).T - path[2], axis=3).T < 5
    nibabel.Nifti1Image(4 * ball.astype(np.uint8), series.affine).to_filename(tmp_path / "ball.nii.gz")
    drawn = "--propagate", tmp_path / "ball.nii.gz", "--frame", 2
    assert command.regsure("sequence", tmp_path / "bold.nii", *drawn, "-o", tmp_path / "a").exit_code == 0
    carried = nibabel.load(tmp_path / "a/propagated.nii.gz")
    np.testing.assert_allclose(carried.affine, series.affine, atol=1e-4)
    np.testing.assert_allclose([ndimage.center_of_mass(one.T) for one in carried.get_fdata().T], path, atol=0.2)
    volumes = [float(row["label 4 volume (mm³)"]) for row in _rows(tmp_path / "a/propagated.csv")]
    np.testing.assert_allclose(volumes, ball.sum() * VOXEL**3, rtol=0.06)
    assert "Carried through the frames" in (tmp_path / "a/report.html").read_text(encoding="utf-8")

    in_lps = nibabel.affines.apply_affine(series.affine, path) * (-1, -1, 1)
    (tmp_path / "tip.csv").write_text("label,l,p,s\n=$tip^$,{},{},{}\n".format(*in_lps[2]))
    drawn = "--propagate", tmp_path / "tip.csv", "--frame", 2, "--transforms", tmp_path / "a/transforms.npz"
    assert command.regsure("sequence", tmp_path / "bold.nii", *drawn, "-o", tmp_path / "b").exit_code == 0
    rows = _rows(tmp_path / "b/propagated.csv")
    assert not any(name.startswith("=") for name in rows[0])
    np.testing.assert_allclose([list(map(float, row.values()))[-4:-1] for row in rows], in_lps, atol=0.15)


def test_a_drawing_needs_its_frame_and_a_flat_movie_has_no_head_motion(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", film(jitter(6)), imagej=True, metadata={"axes": "TYX"})
    sitk.WriteImage(sitk.GetImageFromArray(np.pad(np.ones((8, 24), np.uint8), 20)), tmp_path / "cell.tif")
    drawn = "sequence", tmp_path / "a.tif", "--propagate", tmp_path / "cell.tif", "-o", tmp_path / "out"
    for frame in ((), ("--frame", 6)):
        assert (command.regsure(*drawn, *frame).exit_code, (tmp_path / "out").exists()) == (2, False)
    assert command.regsure(*drawn, "--frame", 5).exit_code == 0
    assert tifffile.imread(tmp_path / "out/propagated.tif").shape == (6, 48, 64)
    assert not (tmp_path / "out/motion.par").exists()
    assert max(float(row["error (px)"]) for row in _rows(tmp_path / "out/motion.csv")) < 0.3
