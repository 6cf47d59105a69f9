"""Volumes, their pyramids and their masks."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from regsure.errors import InputError
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.masks import blank_padding, keep_inside
from regsure.imaging.pyramid import Pyramid, shrink, smooth
from regsure.imaging.resampling import Grid, looks_like_labels, resample
from regsure.imaging.volume import Volume
from regsure.samples import make_scan
from Testing.support.volumes import blobs


@pytest.mark.parametrize("dimension", [2, 3])
def test_values_are_those_that_itk_interpolates(dimension):
    volume = blobs(dimension)
    image = volume.to_image()
    points = apply_matrix(volume.to_world, np.random.default_rng(0).random((50, 3)) * (volume.size - 1))
    expected = [image.EvaluateAtPhysicalPoint(point[:dimension].tolist()) for point in points]
    np.testing.assert_allclose(Volume.from_image(image).at(points), expected, atol=1e-3)
    assert np.isnan(volume.at(np.array([[1e9, 0, 0], [np.nan, 0, 0], [-np.inf, 0, 0]]))).all()


@given(st.floats(1.1, 6), st.sampled_from([2, 3]))
def test_a_level_keeps_each_value_in_its_place(spacing, dimension):
    volume = blobs(dimension, side=48)
    ramp = volume.with_voxels(np.indices(volume.voxels.shape).sum(axis=0))
    points = apply_matrix(volume.to_world, np.random.default_rng(0).uniform(0.35, 0.65, (20, 3)) * (volume.size - 1))
    np.testing.assert_allclose(Pyramid(ramp).level(spacing).at(points), ramp.at(points), atol=0.06 * spacing)


def test_missing_voxels_neither_spread_nor_darken():
    voxels = np.full((20, 20, 20), 7, np.float32)
    voxels[:, :, :10] = np.nan
    for result in smooth(Volume(voxels, np.eye(4)), 2), shrink(Volume(voxels, np.eye(4)), 2):
        assert result.mask.mean() == 0.5
        np.testing.assert_allclose(result.voxels[result.mask], 7, rtol=1e-5)


@pytest.mark.parametrize("padding", [-3024, -2048, 0, np.inf])
def test_ct_padding_goes_and_air_stays(padding):
    volume = Volume.from_image(make_scan("head", "CT").image)
    volume.voxels[:, :, :8] = padding
    mask = blank_padding(volume).mask
    assert not mask[:, :, :8].any()
    assert mask[:, :, 10:].mean() > 0.97


def test_the_surround_of_a_fan_goes():
    volume = Volume.from_image(make_scan("heart", "US", dimension=2, spacing=1).image)
    fan = volume.voxels > 0
    mask = blank_padding(volume, fan=True).mask
    assert mask[~fan].mean() < 0.01
    assert mask[fan].mean() > 0.95


def test_a_label_map_keeps_its_outline():
    assert blank_padding(Volume.from_image(make_scan().labels)).mask.all()


def test_a_mask_may_have_its_own_grid():
    volume, mask = Volume.from_array(np.ones((40, 40)), (1, 1)), sitk.Image([10, 20], sitk.sitkUInt8) + 3
    mask.SetSpacing((2, 2))
    mask.SetOrigin((0.5, 0.5))
    np.testing.assert_array_equal(keep_inside(volume, mask, "fixed").mask[0], np.indices((40, 40))[1] < 20)
    with pytest.raises(InputError, match="covers next to nothing"):
        keep_inside(volume, mask * 0, "fixed")


def test_resampling_keeps_labels_and_pads_ct_with_air():
    scan, shift = make_scan("head", "CT"), sitk.TranslationTransform(3, (41.3, 1.7, 0))
    labels = scan.labels * 9
    assert looks_like_labels(labels)
    assert not looks_like_labels(scan.image)
    before, after = map(sitk.GetArrayFromImage, (labels, resample(labels, Grid.of(labels), shift)))
    assert set(np.unique(after)) <= set(np.unique(before))
    assert np.all(sitk.GetArrayFromImage(resample(scan.image, Grid.of(labels), shift))[:, :, -5:] == -1000)


def test_thousands_of_labelled_cells_gain_no_new_values():
    cells = sitk.GetImageFromArray(np.kron(10 * np.arange(3600, dtype=np.int32).reshape(60, 60), np.ones((4, 4), int)))
    moved = resample(cells, Grid.of(cells), sitk.TranslationTransform(2, (0.3, 0.4)))
    assert not np.any(sitk.GetArrayFromImage(moved) % 10)
