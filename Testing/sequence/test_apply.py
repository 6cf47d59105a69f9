"""Resampling, canvases and the stored alignment."""

import json
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

import regsure
from regsure.imaging.geometry import translations
from regsure.sequence.motion import SequenceMotion
from regsure.sequence.options import MODELS
from regsure.sequence.result import Alignment
from Testing.support.movies import film, jitter, misses, tissue, turn


def alignment_of(matrices, shape, poor=()):
    count = len(matrices)
    motion = SequenceMotion(shape, np.ones(3), np.array(matrices))
    return Alignment(motion, "rigid", "robust", 0, [0], list(poor), np.ones(count), *np.zeros((2, count), int))


def shifted_by(*shifts, shape=(1, 20, 30), poor=()):
    return alignment_of(translations(np.array([(*shift, 0.0) for shift in shifts])), shape, poor)


@pytest.fixture(scope="module", params=[(model, dimension) for model in MODELS for dimension in (2, 3)], ids=str)
def case(request):
    model, dimension = request.param
    if dimension == 2:
        frames = film(jitter(4), matrices=[turn(2 * index) for index in range(4)])
    else:
        frames = film(jitter(3, 2, 3), (12, 24, 28), tissue((40, 48, 48)))
    spacing = (0.7, 0.9, 2.0)[:dimension]
    return frames, spacing, regsure.align_sequence(frames, model, spacing)


@pytest.mark.parametrize("canvas", ["anchor", "all", "common"])
@pytest.mark.parametrize("interpolation", ["linear", "nearest"])
def test_the_pixels_are_what_itk_makes_of_the_transforms(case, canvas, interpolation):
    frames, spacing, aligned = case
    result, box = aligned.apply(frames, canvas, interpolation=interpolation), aligned.canvas(canvas)
    dimension, way = len(spacing), sitk.sitkLinear if interpolation == "linear" else sitk.sitkNearestNeighbor
    origin = np.multiply(box.start[:dimension], spacing).tolist()
    for index, frame in enumerate(frames):
        image = sitk.GetImageFromArray(frame)
        image.SetSpacing(spacing)
        expected = sitk.Resample(image, box.size[:dimension], aligned.transform(index), way, origin, spacing)
        assert np.mean(np.abs(result[index] - sitk.GetArrayFromImage(expected)) > 0.02) < 0.001
    assert canvas != "common" or result.all()


def test_cubic_interpolation_is_itks_within_the_range_of_the_frame(case):
    frames, spacing, aligned = case
    index = (aligned.anchor + 1) % len(frames)
    image = sitk.GetImageFromArray(frames[index])
    image.SetSpacing(spacing)
    expected = sitk.GetArrayFromImage(sitk.Resample(image, aligned.transform(index), sitk.sitkBSpline, np.nan))
    inner = ndimage.minimum_filter(np.isfinite(expected), 7, mode="constant")  # ITK mirrors at another place.
    result = aligned.apply(frames, "anchor", interpolation="cubic")[index]
    np.testing.assert_allclose(result[inner], expected[inner].clip(frames[index].min(), frames[index].max()), atol=0.3)
    assert inner.sum() > 500


def test_the_world_transform_moves_the_same_voxels_on_an_oblique_mirrored_grid(case):
    _, spacing, aligned = case
    placed = translations(np.array([100.0, -50, 20]))
    placed[:3, :3] = Rotation.from_rotvec([0.5, 0.2, -0.4]).as_matrix() * (-1.5, 2, 3)
    voxel = np.array([11.0, 9, 5 * (len(spacing) - 2), 1])
    for index in range(len(aligned)):
        moved = np.divide(aligned.transform(index).TransformPoint(voxel[: len(spacing)] * spacing), spacing)
        found = aligned.world_transform(index, placed).TransformPoint((placed @ voxel)[:3])
        np.testing.assert_allclose(found, (placed @ [*np.append(moved, 0)[:3], 1])[:3], atol=1e-4)


def test_a_stored_alignment_gives_the_same_frames(case, tmp_path):
    frames, _, aligned = case
    aligned.save(tmp_path / "é ü.npz")
    loaded = Alignment.load(tmp_path / "é ü.npz")
    np.testing.assert_array_equal(loaded.apply(frames), aligned.apply(frames))
    assert (loaded.anchor, loaded.poor_frames, loaded.reasons) == (aligned.anchor, aligned.poor_frames, aligned.reasons)


def test_a_stored_alignment_loads_with_what_slicer_bundles(tmp_path):
    regsure.align_sequence(film(jitter(3)), "deformable").save(tmp_path / "a.npz")
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['numba', 'tifffile', 'threadpoolctl', 'platformdirs']));"
        "sys.modules['networkx'] = None;"
        "from regsure.sequence.result import Alignment; import regsure.jobs.sequence;"
        "stored = Alignment.load(sys.argv[1]); stored.world_transform(1); stored.canvas()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.npz"], check=True)


def test_the_tree_and_the_reason_codes_are_stored(case, tmp_path):
    _, _, aligned = case
    aligned.save(tmp_path / "a.npz")
    loaded = Alignment.load(tmp_path / "a.npz")
    assert nx.utils.graphs_equal(loaded.tree, aligned.tree)
    assert loaded.verdict is aligned.verdict
    assert [reason.code for reason in loaded.reasons] == [reason.code for reason in aligned.reasons] != []


def test_a_file_without_edge_weights_or_codes_still_gives_its_tree():
    loaded = Alignment.load(Path(__file__).parents[1] / "stored/sequence/translation-0.1.0.npz")
    assert nx.is_tree(loaded.tree)
    assert len(loaded.tree) == len(loaded)
    assert {reason.code for reason in loaded.reasons} == {"unrecorded"}


def test_a_newer_file_is_refused(tmp_path):
    np.savez(tmp_path / "new.npz", facts=json.dumps({"version": 2}))
    with pytest.raises(regsure.InputError, match="newer RegSure"):
        Alignment.load(tmp_path / "new.npz")


@given(st.sampled_from(["shape", "spacing", "matrices", "quality", "parents", "facts"]), st.integers(0, 5))
def test_a_file_with_a_wrong_array_is_refused(tmp_path, name, kind):
    shifted_by((0, 0), (1, 1)).save(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as stored:
        arrays = dict(stored)
    arrays[name] = [np.array("x"), np.zeros(0), np.zeros((2, 2, 2)), np.full(2, np.nan), np.array(3), "[]"][kind]
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(regsure.InputError, match="cannot be read"):
        Alignment.load(tmp_path / "a.npz")


def test_canvases():
    aligned = shifted_by((0, 0), (4, -3), (-2, 1), (500, 500), poor=[3])
    boxes = {name: aligned.canvas(name) for name in ("anchor", "common", "all")}
    assert (boxes["anchor"].start, boxes["anchor"].size) == ((0, 0, 0), (30, 20, 1))
    assert (boxes["common"].start, boxes["common"].size) == ((2, 3, 0), (24, 16, 1))
    assert (boxes["all"].start, boxes["all"].size) == ((-4, -1, 0), (36, 24, 1))
    assert aligned.canvas().name == "anchor"
    assert shifted_by((0, 0), (16, 0)).canvas().name == "all"
    with pytest.raises(regsure.InputError, match="Choose 'all'"):
        shifted_by((0, 0), (31, 0)).canvas("common")


@given(st.floats(-180, 180), st.floats(-4, 4), st.floats(-4, 4))
def test_common_is_covered_by_every_frame_and_all_cuts_none(degrees, x, y):
    matrix = np.eye(4)
    matrix[:2, :2] = turn(degrees)
    centre = np.array([14.5, 9.5, 0])
    aligned = alignment_of(
        [np.eye(4), translations(centre + np.array([x, y, 0])) @ matrix @ translations(-centre)], (1, 20, 30)
    )
    frames = np.ones((2, 20, 30), np.uint8)
    assert aligned.apply(frames, "common").all()
    assert aligned.apply(frames, "all")[1].sum(dtype=int) == pytest.approx(600, abs=15)


@pytest.mark.parametrize("dtype", ["bool", "u1", "i1", "u2", ">u2", "i2", "u4", "i4", "i8", "u8", "f2", "f4", "f8"])
def test_every_type_is_kept_and_its_extremes_survive(dtype):
    kind = np.dtype(dtype)
    top = True if kind == np.dtype(bool) else np.finfo(kind).max if kind.kind == "f" else np.iinfo(kind).max
    result = shifted_by((0, 0), (0.5, 0.5)).apply(np.full((2, 20, 30), top, kind), "common")
    assert result.dtype == kind.newbyteorder("=")
    np.testing.assert_allclose(result.astype(float), float(top), rtol=1e-15)


@pytest.mark.parametrize("place", [1, 3])
def test_other_channels_are_recognised(place):
    aligned, frames = shifted_by((0, 0), (2.5, 1)), np.random.default_rng(0).random((5, 2, 20, 30))
    expected = np.stack([aligned.apply(channel) for channel in frames], axis=place)
    np.testing.assert_array_equal(aligned.apply(np.moveaxis(frames, 0, place)), expected)


def test_ct_is_padded_with_air_and_the_user_may_choose():
    frames = np.tile(np.where(np.arange(30) < 10, -1000, 40).astype(np.int16), (2, 20, 1))
    aligned = shifted_by((0, 0), (3, 0))
    assert aligned.apply(frames)[1, 0, -1] == -1000
    assert np.isnan(aligned.apply(frames.astype(float), fill=np.nan)[1, 0, -1])
    with pytest.raises(regsure.InputError, match="cannot hold"):
        aligned.apply(frames, fill=np.nan)


def test_poor_frames_are_kept_unless_dropped():
    aligned, frames = shifted_by((0, 0), (0, 0), (0, 0), poor=[1]), np.arange(3.0).repeat(600).reshape(3, 20, 30)
    assert aligned.apply(frames)[:, 0, 0].tolist() == [0, 1, 2]
    assert aligned.apply(frames, drop_poor=True)[:, 0, 0].tolist() == [0, 2]


@pytest.mark.parametrize("shape", [(3, 20, 30), (2, 30, 20)])
def test_frames_of_another_number_or_size_are_refused(shape):
    with pytest.raises(regsure.InputError, match="2 frames of 30 x 20"):
        shifted_by((0, 0), (1, 0)).apply(np.zeros(shape))


def flat_movie():
    """The true shifts, the true matrices and the clean frames behind the stored 2D alignments."""
    shifts = jitter(6)
    return shifts, None, film(shifts, noise=0)


def turning_volumes():
    """Likewise for the stored 3D alignment."""
    shifts, matrices = jitter(6, 2, 3), np.tile(np.eye(3), (6, 1, 1))
    matrices[:, :2, :2] = [turn(degrees) for degrees in (0, 2, -1, 3, -3, 1)]
    return shifts, matrices, film(shifts, (20, 28, 32), tissue((40, 48, 56)), noise=0, matrices=matrices)


@pytest.mark.parametrize(
    ("release", "model", "movie", "anchor", "mapped"),
    [
        ("0.1.0", "translation", flat_movie, 0, (7.609260, 8.382695)),
        ("0.1.0", "deformable", flat_movie, 0, (7.628181, 8.388641)),
        ("0.2.0", "translation", flat_movie, 0, (7.610868, 8.988779)),
        ("0.2.0", "rigid", turning_volumes, 5, (9.275148, 9.499574, 12.273510)),
        ("0.2.0", "deformable", flat_movie, 0, (7.632222, 8.996720)),
    ],
)
def test_what_a_release_stored_still_opens_and_aligns(release, model, movie, anchor, mapped):
    shifts, matrices, frames = movie()
    stored = Alignment.load(Path(__file__).parents[1] / f"stored/sequence/{model}-{release}.npz")
    assert (stored.model, stored.poor_frames, stored.verdict, stored.unit) == (model, [2], "reliable", "mm")
    assert stored.anchor == anchor
    assert stored.transform(1).TransformPoint([10.0] * len(mapped)) == pytest.approx(mapped, abs=1e-5)
    assert misses(stored, shifts, matrices)[~stored.poor].max() < 0.15
    assert stored.apply(frames, "common", drop_poor=True).std(axis=0).mean() < frames.std(axis=0).mean() / 10
