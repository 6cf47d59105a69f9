import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from regsure import InputError
from regsure.imaging.dicom import find_time_points, read_stack
from regsure.imaging.files import read_image
from Testing.support.image_files import PATIENT, assert_same_image, noise_image, write_dicom


@pytest.fixture
def image():
    image = noise_image((8, 20, 24), "int16")
    image.SetOrigin((-100.0, 20.0, 300.0))
    image.SetDirection(Rotation.from_rotvec([30, 10, -20], degrees=True).as_matrix().ravel())
    return image


def test_nested_series_among_other_files(tmp_path, image):
    paths = write_dicom(image, tmp_path / "étude 1" / "images")
    shutil.copy(paths[2], tmp_path / "a copy.dcm")
    (tmp_path / "README.txt").write_text("Exported by the viewer")
    localizer = noise_image((1, 30, 30), "int16")
    write_dicom(localizer, paths[0].parent, prefix="scout")
    found = read_image(tmp_path)
    assert_same_image(found, image)
    assert [found.GetMetaData(key) for key in found.GetMetaDataKeys()] == ["CT"]


def test_tilted_gantry_keeps_each_slice_in_its_place(tmp_path, image):
    image.SetDirection((1, 0, 0, 0, 1, np.sin(0.3), 0, 0, np.cos(0.3)))
    write_dicom(image, tmp_path)
    assert_same_image(read_image(tmp_path), image)


def test_each_slice_has_its_own_scale(tmp_path, image):
    write_dicom(image, tmp_path, RescaleSlope=lambda index: 1 + index / 4, RescaleIntercept=0)
    expected = (sitk.GetArrayFromImage(image) + 1024) * (1 + np.arange(8) / 4)[:, None, None]
    np.testing.assert_allclose(sitk.GetArrayFromImage(read_image(tmp_path)), expected)


def test_several_series_are_listed_for_a_choice(tmp_path, image):
    other = noise_image((5, 20, 24), "int16", seed=1)
    write_dicom(image, tmp_path, number=2, description="Bone")
    write_dicom(other, tmp_path, number=10, modality="MR", description="T1 axial")
    with pytest.raises(InputError, match=r"2: CT 'Bone', 24 x 20 x 8\n  10: MR 'T1 axial', 24 x 20 x 5") as caught:
        read_image(tmp_path)
    assert PATIENT not in str(caught.value)
    for choice in "10", "mr", "t1 AXIAL":
        assert_same_image(read_image(tmp_path, series=choice), other)
    with pytest.raises(InputError, match="0 series called 'PET'"):
        read_image(tmp_path, series="PET")


def test_echoes_of_one_series_are_not_interleaved(tmp_path, image):
    write_dicom(image, tmp_path, prefix="a", EchoNumbers=1)
    write_dicom(image + 7, tmp_path, prefix="b", EchoNumbers=2)
    assert_same_image(read_image(tmp_path, series="1.2"), image + 7)


@pytest.mark.parametrize("slices", [1, 8])
@pytest.mark.parametrize("told_by", ["TriggerTime", "InstanceNumber", "number"])
def test_time_points_come_in_order(tmp_path, image, slices, told_by):
    volumes = [image[:, :, :slices] + time for time in range(3)]
    for prefix, time, volume in zip("cab", (5, 40, 100), volumes, strict=True):
        write_dicom(volume, tmp_path, prefix=prefix, **{told_by: time})
    for stack, volume in zip(find_time_points(tmp_path), volumes, strict=True):
        np.testing.assert_array_equal(*map(sitk.GetArrayFromImage, (read_stack(tmp_path, stack), volume)))


def test_repeated_positions_are_refused(tmp_path, image):
    for prefix in "ab":
        write_dicom(image, tmp_path, prefix=prefix)
    with pytest.raises(InputError, match="same position"):
        read_image(tmp_path)


def test_missing_slice_is_refused(tmp_path, image):
    write_dicom(image, tmp_path)[3].unlink()
    with pytest.raises(InputError, match="2 to 4 mm apart"):
        read_image(tmp_path)


@pytest.mark.parametrize("length", [0, 100, 140, 300, 420, 600, -500, -1])
def test_truncated_last_slice_is_refused(tmp_path, image, length):
    last = write_dicom(image, tmp_path)[-1]
    last.write_bytes(last.read_bytes()[:length])
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path)
