"""Exported transforms, as nitransforms, plastimatch and SimpleITK read them."""

import nibabel
import nitransforms
import numpy as np
import pytest
import SimpleITK as sitk

import regsure
from regsure import InputError
from regsure.transforms.itk import map_points
from Testing.support.handover import Scans, nodes, plastimatch, voxels
from Testing.support.transforms import GRID_PAIRS, RAS, largest_gap, points_in

CLOSE_MM = 0.05
each_pair_of_grids = pytest.mark.parametrize("grids", GRID_PAIRS)


def exported(scans, to, **options):
    return {path.name: path for path in regsure.export(scans.result, to, scans.folder / to, **scans.ends, **options)}


def gap_in_ras(mapping, scans, points):
    return np.linalg.norm(mapping(points * RAS) * RAS - map_points(scans.transform, points), axis=1).max()


@each_pair_of_grids
@pytest.mark.parametrize(
    ("to", "name", "kind"), [("fsl", "transform.mat", "fsl"), ("freesurfer", "transform.lta", "fs")]
)
def test_nitransforms_reads_a_matrix(tmp_path, grids, to, name, kind):
    scans = Scans(tmp_path, "affine", grids)
    images = {"reference": nibabel.load(scans.fixed), "moving": nibabel.load(scans.moving)}
    read = nitransforms.linear.load(exported(scans, to)[name], fmt=kind, **images)
    assert gap_in_ras(read.map, scans, points_in(scans.grids[0])) < CLOSE_MM


@each_pair_of_grids
def test_an_fsl_warp_is_relative_in_fsls_coordinates(tmp_path, grids):
    """nitransforms gives those coordinates. Its own reader of warps takes both images to have one upright grid."""
    scans = Scans(tmp_path, "spline", grids)
    warp = nibabel.load(exported(scans, "fsl")["warp.nii.gz"])
    to_fsl = []
    for image in map(nibabel.load, (scans.fixed, scans.moving)):
        swap, scale = nitransforms.io.fsl._fsl_aff_adapt(image)
        to_fsl.append(swap @ scale @ np.linalg.inv(image.affine))

    def mapping(points):
        there = nibabel.affines.apply_affine(to_fsl[0], points) + warp.get_fdata().transpose(2, 1, 0, 3).reshape(-1, 3)
        return nibabel.affines.apply_affine(np.linalg.inv(to_fsl[1]), there)

    assert gap_in_ras(mapping, scans, nodes(scans.grids[0])) < CLOSE_MM


@each_pair_of_grids
def test_niftyreg_gets_scanner_positions(tmp_path, grids):
    scans = Scans(tmp_path, "affine", grids)
    matrix = np.loadtxt(exported(scans, "niftyreg")["transform.txt"])
    assert gap_in_ras(lambda points: nibabel.affines.apply_affine(matrix, points), scans, nodes(scans.grids[0])) < 1e-3
    scans = Scans(tmp_path, "spline", grids)
    field = nibabel.load(exported(scans, "niftyreg")["deformation.nii.gz"])
    positions = field.get_fdata()[:, :, :, 0].transpose(2, 1, 0, 3).reshape(-1, 3)
    assert gap_in_ras(lambda _: positions, scans, nodes(scans.grids[0])) < 1e-3


@each_pair_of_grids
@pytest.mark.parametrize("motion", ["affine", "spline", "field"])
def test_itk_reads_the_field_and_the_jacobian_is_the_change_of_volume(tmp_path, grids, motion):
    scans = Scans(tmp_path, motion, grids)
    files, points = exported(scans, "field"), points_in(scans.grids[0])
    read = sitk.DisplacementFieldTransform(sitk.ReadImage(files["field.nii.gz"], sitk.sitkVectorFloat64))
    assert largest_gap(read, scans.transform, points) < CLOSE_MM
    centres = nodes(scans.grids[0])
    edges = [
        map_points(scans.transform, centres + e) - map_points(scans.transform, centres - e) for e in np.eye(3) / 50
    ]
    assert np.abs(voxels(files["jacobian.nii.gz"]).ravel() - np.linalg.det(np.stack(edges, 1) * 25)).max() < 0.02


def test_plastimatch_warps_an_image_by_the_field(tmp_path):
    scans = Scans(tmp_path, "spline", "plain")
    field, warped = exported(scans, "field")["field.nii.gz"], tmp_path / "warped.nii"
    plastimatch("warp", "--input", scans.moving, "--xf", field, "--output-img", warped, "--algorithm", "itk")
    assert scans.ramp_error(voxels(warped)) < CLOSE_MM


@pytest.mark.parametrize(("to", "motion"), [("fsl", "spline"), ("niftyreg", "spline"), ("freesurfer", "affine")])
def test_an_exported_inverse_is_read_back(tmp_path, to, motion):
    scans = Scans(tmp_path, motion, "left-handed moving")
    (path,) = exported(scans, to, inverse=True).values()
    back, points = regsure.read_transform(path, scans.moving, scans.fixed), points_in(scans.grids[1])
    assert np.abs(map_points(scans.transform, map_points(back, points)) - points).max() < 0.1


def test_freesurfer_takes_no_deformation(tmp_path):
    with pytest.raises(InputError, match="mri_warp_convert"):
        exported(Scans(tmp_path), "freesurfer")
