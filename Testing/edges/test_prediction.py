import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from regsure import InputError
from regsure.edges.channels import image_channels
from regsure.edges.examples import labels_on
from regsure.edges.forest import LEAF_LEVELS, SHIPPED_FOLDER, load_forest
from regsure.edges.prediction import edge_map, predict_stage, reach_of
from regsure.edges.scoring import EdgeCounts, outline
from regsure.edges.thinning import ridges
from regsure.imaging.masks import blank_padding
from regsure.imaging.volume import Volume
from regsure.samples import Tissue, make_pair, make_scan
from regsure.threads import limit_threads


def content(image, modality):
    return blank_padding(Volume.from_image(image), fan=modality == "US")


@pytest.mark.parametrize("dimension", [2, 3])
def test_the_kernel_averages_the_leaves_that_a_plain_descent_finds(dimension):
    (stage,) = load_forest("MR", dimension).stages
    shape = (1, 12, 15) if dimension == 2 else (6, 9, 8)
    channels = image_channels(np.random.default_rng(0).random(shape, np.float32), dimension, reach_of([stage]), 0)
    sides = np.array(stage.patches.shape[1:4])
    total, count = np.zeros((2, *(shape + sides - 1)))
    for place in np.argwhere(np.ones(shape)):
        for node in stage.roots if not np.any(place % 2) else ():
            while stage.children[node] >= 0:
                a, b = (int(channels.values[(*(place + channels.margin + at[:3]), at[3])]) for at in stage.probes[node])
                node = stage.children[node] + (np.clip(a - b + 128, 0, 255) > stage.thresholds[node])
            box = tuple(map(slice, place, place + sides))
            total[box] += stage.patches[~stage.children[node], ..., 0] / LEAF_LEVELS
            count[box] += 1
    inner = tuple(map(slice, sides // 2, sides // 2 + shape))
    found = predict_stage(stage, channels, np.ones(shape, bool))[..., 0]
    np.testing.assert_allclose(found, total[inner] / count[inner], atol=1e-5)


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize(("contrast", "modality"), [("US", "US"), ("CT", "CT"), ("T1", "MR"), ("T2", "MR")])
def test_shipped_forests_find_the_left_ventricle_of_a_new_subject(contrast, modality, dimension):
    scan = make_scan("heart", contrast, dimension=dimension, spacing=dimension - 0.5, seed=5)
    edges = edge_map(content(scan.image, modality), load_forest(modality, dimension))
    labels = labels_on(Volume.from_image(scan.labels), edges)
    cavity = labels == Tissue.LEFT_VENTRICLE
    wall, calm = outline(cavity, dimension), cavity.copy()
    for _ in range(3):
        calm &= ~outline(calm, dimension)
    assert np.nanmean(edges.voxels[wall]) > max(0.25, 3 * np.nanmean(edges.voxels[calm]))
    assert 0 <= np.nanmin(edges.voxels) < np.nanmax(edges.voxels) <= 1


def test_edge_maps_are_more_alike_than_ultrasound_and_ct():
    pair = make_pair("heart", ("US", "CT"), degrees=0, shift_mm=0, spacing=2.5)
    echo, ct = content(pair.fixed, "US"), content(pair.moving, "CT")

    def correlation(first, second):
        second = second.resampled(first.voxels.shape, first.to_world)
        both = first.mask & second.mask
        return np.corrcoef(first.voxels[both], second.voxels[both])[0, 1]

    maps = edge_map(echo, load_forest("US")), edge_map(ct, load_forest("CT"))
    assert correlation(*maps) > max(0.4, abs(correlation(echo, ct)) + 0.2)


@settings(max_examples=10)
@given(st.permutations([0, 1, 2]), st.tuples(*[st.booleans()] * 3), st.sampled_from([1, 3]))
def test_storage_order_and_thread_count_make_no_difference(order, flips, threads):
    image = make_scan(spacing=(4, 4, 6)).image
    expected = edge_map(Volume.from_image(image), load_forest("MR"))
    limit_threads(threads)
    try:
        found = edge_map(Volume.from_image(sitk.PermuteAxes(sitk.Flip(image, flips), order)), load_forest("MR"))
    finally:
        limit_threads(None)
    np.testing.assert_allclose(found.to_world, expected.to_world, atol=1e-9)
    np.testing.assert_array_equal(found.voxels, expected.voxels)


def test_the_rim_of_the_content_is_no_edge():
    voxels = np.random.default_rng(0).normal(100, 1, (80, 80))
    voxels[30:50, 40:60], voxels[:, :15] = 200, np.nan
    edges = edge_map(Volume.from_array(voxels, (1, 1)), load_forest("MR", 2)).voxels[0]
    assert np.isnan(edges[:, :15]).all()
    assert edges[:, 15:20].max() < 0.2 < 0.5 < edges[35:45, 39:41].mean()


@pytest.mark.parametrize("spacing", [0.0005, 1, 300])
@pytest.mark.parametrize("shape", [(8, 8), (2, 40, 40), (9, 500)])
def test_shipped_forests_take_any_scale_and_shape(shape, spacing):
    volume = Volume.from_array(np.random.default_rng(0).random(shape), (spacing,) * len(shape))
    edges = edge_map(volume, load_forest("other", len(shape)))
    assert np.isfinite(edges.voxels).all()
    np.testing.assert_allclose(edges.size * edges.spacing, volume.size * volume.spacing)


def test_a_forest_for_volumes_refuses_a_slice():
    with pytest.raises(InputError, match="trained on volumes"):
        edge_map(Volume.from_array(np.eye(20), (1, 1)), load_forest("US", 3))


def test_the_shipped_forests_fit_in_ten_megabytes():
    sizes = [path.stat().st_size for path in SHIPPED_FOLDER.glob("*.npz")]
    assert len(sizes) == 6
    assert sum(sizes) <= 10e6


@pytest.mark.parametrize(("offset", "expected"), [(0, 1), (2, 1), (3, 0)])
def test_a_ridge_counts_within_two_voxels_however_broad_it_is(offset, expected):
    truth = np.zeros((1, 20, 40), bool)
    truth[..., 20] = True
    ridge = 0.8 * np.exp(-(((np.arange(40) - 20 - offset) / 4) ** 2)) * np.ones((1, 20, 1))
    assert EdgeCounts.of(ridge, truth, 2).f_score.max() == expected


@pytest.mark.parametrize("shape", [(1, 60, 70), (20, 24, 28)])
def test_thinning_keeps_the_peaks_along_the_direction_that_numpy_finds(shape):
    axes = tuple(np.flatnonzero(np.array(shape) > 1))
    strength = np.abs(ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 2)).astype(np.float32)
    smooth = ndimage.gaussian_filter(strength, 0.7)
    slopes = np.stack(np.gradient(ndimage.gaussian_filter(smooth, 1.5), axis=axes), axis=-1)
    hessian = np.stack(np.gradient(slopes, axis=axes), axis=-1)
    across = np.zeros((3, *shape))
    principal = np.linalg.eigh(4 * hessian @ hessian + slopes[..., None] * slopes[..., None, :])[1][..., -1]
    across[list(axes)] = np.moveaxis(principal, -1, 0)
    beside = [ndimage.map_coordinates(smooth, np.indices(shape) + s * across, order=1, mode="nearest") for s in (1, -1)]
    assert np.mean((ridges(strength, len(axes), 0) > 0) != (smooth >= np.maximum(*beside))) < 0.001


def test_ct_stored_with_an_offset_still_shows_its_edges():
    volume = Volume.from_image(make_scan("heart", "CT", dimension=2, spacing=1.5).image)
    plain, offset = (edge_map(volume.with_voxels(volume.voxels + shift), load_forest("CT", 2)) for shift in (0, 1100))
    assert np.corrcoef(plain.voxels.ravel(), offset.voxels.ravel())[0, 1] > 0.7
