"""HDF5 crashes on some damaged files and never returns from others."""

import h5py
import numpy as np
import pytest
import SimpleITK as sitk

from regsure import InputError
from regsure.transforms.files import read_transform, write_transform
from regsure.transforms.formats import hdf5
from Testing.support.handover import AROUND, MOTIONS
from Testing.support.transforms import AFFINE, largest_gap, points_in


@pytest.fixture
def no_packages(monkeypatch, tmp_path_factory):
    """As in a Slicer where the worker's packages are not installed."""
    folder = tmp_path_factory.mktemp("packages")
    for name in "h5py", "nibabel":
        (folder / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    monkeypatch.setattr(hdf5, "package_folders", [folder])


@pytest.fixture(params=["worker", "Slicer"])
def process(request):
    if request.param == "Slicer":
        request.getfixturevalue("no_packages")


@pytest.mark.parametrize("motion", ["rigid", "field"])
def test_any_changed_byte_of_our_own_file_is_seen(tmp_path, motion):
    write_transform(MOTIONS[motion], path := tmp_path / "transform.h5")
    whole = path.read_bytes()
    assert largest_gap(sitk.ReadTransform(path), MOTIONS[motion], points_in(AROUND)) < 1e-9
    for place in np.random.default_rng(0).integers(8, len(whole) - 30, 30):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(InputError, match="damaged"):
            read_transform(path)


def test_our_own_file_still_opens_after_another_program_has_edited_it(tmp_path):
    write_transform(sitk.TranslationTransform(3, (1, 2, 3)), path := tmp_path / "transform.h5")
    with h5py.File(path, "r+") as file:
        file["TransformGroup/0/TransformParameters"][0] = 7
    assert read_transform(path).TransformPoint((0, 0, 0)) == (7, 2, 3)


def test_a_whole_file_of_another_program_is_read(tmp_path, process):
    sitk.WriteTransform(MOTIONS["spline"], path := tmp_path / "theirs.h5")
    assert largest_gap(read_transform(path), MOTIONS["spline"], points_in(AROUND)) < 1e-9


def test_several_transforms_are_not_taken_for_the_first(tmp_path, process):
    sitk.WriteTransform(AFFINE, path := tmp_path / "two.h5")
    with h5py.File(path, "r+") as file:
        file.copy("TransformGroup/0", "TransformGroup/1")
    with pytest.raises(InputError, match=r"lists 2 transforms|needs the package h5py"):
        read_transform(path)


def test_a_missing_package_is_named(tmp_path, no_packages):
    (path := tmp_path / "grid.mnc").write_bytes(hdf5.SIGNATURE)
    with (
        pytest.raises(ModuleNotFoundError, match="needs the package nibabel"),
        hdf5.read_apart(hdf5.minc_vectors, path),
    ):
        pass


def endless(content):
    """A free block of no size in the heap of strings, past which HDF5 never gets."""
    start = content.index(b"GCOL") + 16
    return content[:start] + bytes(16) + content[start + 16 :]


@pytest.mark.parametrize("damage", [endless, lambda content: content[: len(content) // 2]])
def test_a_damaged_file_of_another_program_is_refused(tmp_path, monkeypatch, process, damage):
    monkeypatch.setattr(hdf5, "_LEAST_SECONDS", 0.5)
    sitk.WriteTransform(AFFINE, path := tmp_path / "theirs.h5")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"theirs\.h5: it is damaged"):
        read_transform(path)
