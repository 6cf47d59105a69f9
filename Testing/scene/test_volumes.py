import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from regsure import InputError
from regsure.samples import make_scan
from regsure.scene import volumes
from regsure.scene.masks import mask_on
from regsure.scene.task import run
from regsure.scene.volumes import PlacedVolume
from Testing.support.scene import FLIP, add_transform, bend, in_world, rigid


def ramp():
    """Each voxel holds its own x coordinate, on an oblique, left-handed grid."""
    direction = np.reshape(rigid((30, 0, 30)).GetMatrix(), (3, 3)) * (1, 1, -1)
    points = sitk.PhysicalPointSource(
        sitk.sitkVectorFloat32, (30, 24, 20), (-30, -40, 50), (3, 4, 5), direction.ravel()
    )
    return sitk.VectorIndexSelectionCast(points, 0)


def some_points(image):
    indices = np.random.default_rng(0).uniform(3, np.array(image.GetSize()) - 4, (30, 3))
    return np.array([image.TransformContinuousIndexToPhysicalPoint(index) for index in indices.tolist()])


@pytest.mark.parametrize("parent", [None, rigid, bend])
def test_a_volume_is_taken_where_the_user_sees_it(host, parent):
    node = volumes.add_volume(ramp(), "Ramp")
    if parent:
        add_transform(parent(), "Parent", node)
    image, points = run(PlacedVolume.of(node).image()), some_points(ramp())
    values = [image.EvaluateAtPhysicalPoint(point) for point in in_world(node, points).tolist()]
    np.testing.assert_allclose(values, points[:, 0], atol=0.1)


def test_the_geometry_is_what_slicer_reads_from_the_file(host, tmp_path):
    image = ramp()[:, :, ::-1]  # Slicer would reverse the slices of a left-handed file.
    sitk.WriteImage(image, tmp_path / "ramp.nrrd")
    loaded = slicer.modules.volumes.logic().AddArchetypeVolume(str(tmp_path / "ramp.nrrd"), "Loaded", 0)
    ours = volumes.add_volume(image, "Ours")
    np.testing.assert_allclose(volumes.ijk_to_ras(ours), volumes.ijk_to_ras(loaded), atol=1e-9)
    np.testing.assert_array_equal(slicer.util.arrayFromVolume(ours), slicer.util.arrayFromVolume(loaded))


def test_a_colour_slice_comes_back_as_one_colour_slice(host):
    pixels = np.random.default_rng(0).integers(0, 255, (6, 7, 3), np.uint8)
    node = volumes.add_volume(sitk.GetImageFromArray(pixels, isVector=True), "Photo")
    assert node.IsA("vtkMRMLVectorVolumeNode")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(run(PlacedVolume.of(node).image())), pixels[None])


def test_ct_is_padded_with_air_and_labels_gain_no_values(host):
    scan = make_scan("head", "CT", spacing=6)
    ct, labels = volumes.add_volume(scan.image, "CT"), volumes.add_volume(scan.labels * 10, "Labels", labels=True)
    lattice = PlacedVolume.of(ct).lattice
    add_transform(rigid(shift=(90, 0, 0)), "Parent", ct, labels)
    voxels = run(PlacedVolume.of(ct).resampled(lattice)).voxels
    assert np.mean(voxels == -1000) > 0.3
    assert not np.any(run(PlacedVolume.of(labels).resampled(lattice)).voxels % 10)


def test_an_empty_volume_is_refused_by_name(host):
    with pytest.raises(InputError, match="Nothing is empty"):
        PlacedVolume.of(volumes.add_node("vtkMRMLScalarVolumeNode", "Nothing"))


def test_a_turned_region_masks_what_slicer_counts_as_inside(host):
    lattice = PlacedVolume.of(volumes.add_volume(ramp(), "Ramp")).lattice
    region = volumes.add_node("vtkMRMLMarkupsROINode", "Region")
    add_transform(rigid(), "Parent", region)
    region.SetSize(40, 30, 50)
    region.SetCenterWorld(lattice.points().mean(axis=0))
    mask = run(mask_on(region, lattice)).voxels
    world = [lattice.placement.TransformPoint(index[::-1]) for index in np.ndindex(mask.shape)]
    expected = np.reshape([region.IsPointInROIWorld(point) for point in world], mask.shape)
    assert expected.sum() > 500
    assert np.sum(mask != expected) <= 2
    region.SetCenterWorld(FLIP * 900)
    with pytest.raises(InputError, match="Region covers no part"):
        run(mask_on(region, lattice))


def test_a_segmentation_masks_with_its_visible_segments(host):
    scan = make_scan("head", "T1", spacing=6)
    labels = volumes.add_volume(scan.labels, "Labels", labels=True)
    segmentation = volumes.add_node("vtkMRMLSegmentationNode", "Segments")
    slicer.modules.segmentations.logic().ImportLabelmapToSegmentationNode(labels, segmentation)
    segmentation.CreateDefaultDisplayNodes()
    segmentation.GetDisplayNode().SetSegmentVisibility(segmentation.GetSegmentation().GetNthSegmentID(0), False)
    add_transform(rigid(), "Parent", labels, segmentation)
    values = slicer.util.arrayFromVolume(labels)
    mask = run(mask_on(segmentation, PlacedVolume.of(labels).lattice)).voxels
    np.testing.assert_array_equal(mask, values > np.unique(values)[1])
