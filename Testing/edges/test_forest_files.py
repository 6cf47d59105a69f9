import contextlib
import io
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

from regsure import InputError
from regsure.edges.examples import TrainingImage
from regsure.edges.forest import Forest, load_forest
from regsure.edges.model_file import write_model
from regsure.edges.prediction import edge_map
from regsure.edges.training import ForestPlan, train_stages
from regsure.imaging.volume import Volume
from regsure.threads import limit_threads
from Testing.support.confined import confined_regsure

DISC = (np.hypot(*(np.indices((40, 40)) - 20)) < 10)[None]
IMAGE = Volume.from_array(DISC + np.random.default_rng(0).normal(0, 0.1, DISC.shape), (1, 1, 1))


def tiny_forest():
    plan = ForestPlan(2, classes=1, one_organ=True, stages=2, trees=3, samples=1500, features=64, tries=8)
    example = TrainingImage(np.clip(IMAGE.voxels, 0, 1), DISC.astype(np.uint8), 0)
    return Forest(2, 1.0, False, False, train_stages([example], plan, 0, None))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("forest") / "forest.npz"
    tiny_forest().save(path)
    return path


def test_a_forest_is_the_same_after_saving_and_on_any_thread_count(saved):
    limit_threads(1)
    try:
        expected = edge_map(IMAGE, tiny_forest()).voxels
    finally:
        limit_threads(None)
    np.testing.assert_array_equal(edge_map(IMAGE, load_forest(saved)).voxels, expected)
    assert expected[0, 20, 10] > 0.3 > expected[0, 20, 20]


@pytest.mark.parametrize(
    ("kind", "version", "message"),
    [("edge forest", 3, "newer RegSure"), ("selector", 1, "kind 'selector'"), ("edge forest", 1, "damaged")],
)
def test_other_models_are_refused(tmp_path, kind, version, message):
    write_model(tmp_path / "model.npz", kind, version, {})
    with pytest.raises(InputError, match=message):
        load_forest(tmp_path / "model.npz")


@pytest.mark.parametrize("name", ["forest", "US"])
@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_forests_of_a_release_give_the_maps_that_they_gave(release, name):
    stored = Path(__file__).parents[1] / "stored/edges"
    forest = load_forest(stored / f"forest-{release}.npz" if name == "forest" else name, 2)
    with np.load(stored / f"maps-{release}.npz") as maps:
        found = edge_map(Volume.from_array(maps["image"], (1, 1, 1)), forest, completed=True)
        np.testing.assert_allclose(found.voxels, maps[name], atol=1e-6)


@pytest.mark.parametrize(("release", "overreach", "modality"), [("0.1.0", 0, ""), ("0.2.0", 3, "US")])
def test_a_forest_of_a_release_keeps_its_settings(release, overreach, modality):
    forest = load_forest(Path(__file__).parents[1] / f"stored/edges/forest-{release}.npz", 2)
    assert (forest.dimension, forest.spacing_mm, len(forest.stages)) == (2, 1.0, 2)
    assert (forest.overreach, forest.modality) == (overreach, modality)


def test_a_forest_past_the_limit_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("kind.npy", b"")
        archive.filelist[0].file_size = 2**30 + 1
    sitk.WriteImage(IMAGE.to_image(), tmp_path / "image.nrrd")
    arguments = "edge-map", tmp_path / "image.nrrd", "--forest", tmp_path / "huge.npz", "-o", tmp_path / "out"
    outcome = confined_regsure(*arguments, memory_bytes=2**30)
    assert outcome.exit_code == 2
    assert "limit of 1024 MB" in " ".join(outcome.output.split())


def test_a_pickle_a_folder_and_a_missing_file_are_refused(tmp_path):
    np.savez(tmp_path / "pickle.npz", kind=np.array({}, object))
    for path in tmp_path / "pickle.npz", tmp_path, tmp_path / "missing.npz":
        with pytest.raises(InputError, match=r"damaged|no model file"):
            load_forest(path)


def test_an_array_that_claims_terabytes_is_refused(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**13,)})
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("kind.npy", header.getvalue())
    with pytest.raises(InputError, match="damaged"):
        load_forest(tmp_path / "huge.npz")


@pytest.mark.parametrize(
    ("name", "value"), [("roots", 10**6), ("roots", -1), ("children", 0), ("children", -(10**6)), ("probes", 100)]
)
def test_trees_that_would_loop_or_read_outside_their_arrays_are_refused(saved, tmp_path, name, value):
    forest = load_forest(saved)
    array = getattr(forest.stages[0], name).copy()
    array[0] = value
    replace(forest, stages=(replace(forest.stages[0], **{name: array}), forest.stages[1])).save(tmp_path / "bad.npz")
    with pytest.raises(InputError, match="inconsistent"):
        load_forest(tmp_path / "bad.npz")


@settings(max_examples=150)
@given(st.data())
def test_a_damaged_file_is_refused_or_harmless(saved, tmp_path, data):
    with zipfile.ZipFile(saved) as archive:
        members = {name: bytearray(archive.read(name)) for name in archive.namelist()}

    def damage(content):
        place = data.draw(st.integers(0, len(content) - 1))
        content[place : place + data.draw(st.sampled_from([1, 1, 4, 10**6]))] = data.draw(st.binary(max_size=4))
        return content

    if inside := data.draw(st.booleans()):
        damage(members[data.draw(st.sampled_from(sorted(members)))])
    whole = io.BytesIO()
    with zipfile.ZipFile(whole, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), bytes(content), zipfile.ZIP_DEFLATED)
    (tmp_path / "damaged.npz").write_bytes(whole.getvalue() if inside else damage(bytearray(whole.getvalue())))
    with contextlib.suppress(InputError):
        assert np.nanmax(edge_map(IMAGE, load_forest(tmp_path / "damaged.npz")).voxels) <= 1.001
