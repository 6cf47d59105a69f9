import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from regsure import InputError
from regsure.imaging.caveats import caveats
from regsure.imaging.files import read_image
from regsure.imaging.formats.itk import movie_image
from regsure.imaging.formats.sources import open_movie
from regsure.imaging.time_points import still_image
from Testing.support.image_files import PATIENT, assert_same_image, noise_image, write_dicom, write_enhanced_dicom


@pytest.fixture
def image():
    image = noise_image((8, 20, 24), "int16")
    image.SetOrigin((-100.0, 20.0, 300.0))
    image.SetDirection(Rotation.from_rotvec([30, 10, -20], degrees=True).as_matrix().ravel())
    return image


def time_points(source, **options):
    with open_movie(source, **options) as movie:
        return [movie_image(movie, index) for index in range(len(movie))]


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
    for found, volume in zip(time_points(tmp_path), volumes, strict=True):
        np.testing.assert_array_equal(*map(sitk.GetArrayFromImage, (found, volume)))


def test_repeated_positions_are_refused(tmp_path, image):
    for prefix in "ab":
        write_dicom(image, tmp_path, prefix=prefix)
    with pytest.raises(InputError, match="same position"):
        read_image(tmp_path)


@pytest.fixture
def ramp(image):
    """Its values rise evenly from slice to slice, so interpolation restores any of them exactly."""
    ramp = sitk.GetImageFromArray(np.int16(sitk.GetArrayFromImage(image)[0] + 6 * np.arange(19)[:, None, None]))
    ramp.SetSpacing(image.GetSpacing())
    ramp.SetOrigin(image.GetOrigin())
    ramp.SetDirection(image.GetDirection())
    return ramp


@pytest.mark.parametrize("absent", [[3], [3, 4], [1, 8, 9], [10, 11, 13, 14, 16, 17]])
@pytest.mark.parametrize("tilt", [0, 0.3])
def test_missing_or_thicker_slices_are_resampled_with_a_note(tmp_path, ramp, absent, tilt):
    if tilt:
        ramp.SetDirection((1, 0, 0, 0, 1, np.sin(tilt), 0, 0, np.cos(tilt)))
    for index, path in enumerate(write_dicom(ramp, tmp_path)):
        if index in absent:
            path.unlink()
    found = read_image(tmp_path)
    assert_same_image(found, ramp)
    assert "resampled to 2 mm" in caveats(found)[0]


def test_three_missing_slices_in_a_row_are_refused(tmp_path, ramp):
    for path in write_dicom(ramp, tmp_path)[5:8]:
        path.unlink()
    with pytest.raises(InputError, match="2 to 8 mm apart"):
        read_image(tmp_path)


@pytest.mark.parametrize("length", [0, 100, 140, 300, 420, 600, -500, -1])
def test_truncated_last_slice_is_refused(tmp_path, image, length):
    last = write_dicom(image, tmp_path)[-1]
    last.write_bytes(last.read_bytes()[:length])
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path)


def test_slice_whose_link_leads_nowhere_is_refused(tmp_path, image):
    last = write_dicom(image, tmp_path)[-1]
    last.unlink()
    last.symlink_to(tmp_path / "not fetched")
    with pytest.raises(InputError, match=last.name):
        read_image(tmp_path)


def test_structure_set_beside_mr_slices_is_passed_over(tmp_path, image):
    slices = write_dicom(image, tmp_path, modality="MR", SOPClassUID=pydicom.uid.MRImageStorage)
    outlines = pydicom.dcmread(slices[0], stop_before_pixels=True)
    outlines.SOPClassUID = outlines.file_meta.MediaStorageSOPClassUID = pydicom.uid.RTStructureSetStorage
    del outlines.Rows, outlines.Columns
    outlines.save_as(tmp_path / "RS.dcm")
    assert_same_image(read_image(tmp_path), image)


def test_slices_of_another_spacing_are_another_volume(tmp_path, image):
    write_dicom(image, tmp_path, PixelSpacing=lambda index: [1, 1] if index < 5 else [2, 2])
    with pytest.raises(InputError, match="2 DICOM series"):
        read_image(tmp_path)


def test_mosaic_without_its_private_fields_is_refused(tmp_path, image):
    write_dicom(image[:, :, :1], tmp_path, ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"])
    with pytest.raises(InputError, match="number or the spacing of its slices"):
        read_image(tmp_path)


def test_one_file_of_a_series_says_so(tmp_path, image):
    assert "give its folder" in caveats(read_image(write_dicom(image, tmp_path)[0]))[0]
    assert caveats(read_image(tmp_path)) == []


@pytest.mark.parametrize("order", [range(8), range(7, -1, -1), None])
@pytest.mark.parametrize("slope", [lambda index: 1, lambda index: 0.5 ** (1 + index % 3)])
@pytest.mark.parametrize("tilt", [0, 0.3])
def test_enhanced_frames_keep_their_places_and_scales(tmp_path, image, order, slope, tilt):
    if tilt:
        image.SetDirection((1, 0, 0, 0, 1, np.sin(tilt), 0, 0, np.cos(tilt)))
    path = write_enhanced_dicom([image], tmp_path / "enhanced", order=order, slope=slope)
    for source in path, tmp_path:
        found = read_image(source)
        assert_same_image(found, image)
        assert found.GetMetaDataKeys() == ("0008|0060",)


def test_enhanced_time_points_are_not_taken_for_slices(tmp_path, image):
    path = write_enhanced_dicom([image, image + 5, image + 9], tmp_path / "dynamic.dcm")
    with pytest.raises(InputError, match=r"1\.3: MR '', 24 x 20 x 8"):
        read_image(tmp_path)
    assert read_image(path).GetSize() == (24, 20, 8, 3)
    assert_same_image(read_image(path, series="2"), image + 5)
    assert_same_image(read_image(path, series="1,2"), image + 5)
    assert_same_image(time_points(path)[2], image + 9)


def test_enhanced_file_with_a_missing_frame_is_resampled(tmp_path, ramp):
    path = write_enhanced_dicom([ramp], tmp_path / "gap.dcm", order=[0, 1, 2, *range(4, 19)])
    assert_same_image(read_image(path), ramp)


def test_cine_is_no_volume(tmp_path, image):
    cine = pydicom.dcmread(path := write_dicom(image[:, :, :1], tmp_path, modality="US")[0])
    cine.SOPClassUID = cine.file_meta.MediaStorageSOPClassUID = pydicom.uid.UltrasoundMultiFrameImageStorage
    del cine.PixelSpacing, cine.RescaleSlope, cine.RescaleIntercept
    frames = np.uint8(sitk.GetArrayViewFromImage(image))
    cine.set_pixel_data(frames, "MONOCHROME2", 8)
    cine.FrameTime = 33
    cine.save_as(path)
    with pytest.raises(InputError, match="sequence of 8 time points"):
        still_image(read_image(path), "The image")
    third = still_image(read_image(path, series="3"), "The image")
    np.testing.assert_array_equal(sitk.GetArrayViewFromImage(third), frames[2:3])
    assert "one pixel counts as 1 mm" in caveats(third)[0]


def test_slices_that_claim_more_rows_than_they_hold_are_refused(tmp_path, image):
    write_dicom(image, tmp_path, Rows=40)
    with pytest.raises(InputError, match="DICOM"):
        read_image(tmp_path)


@pytest.mark.parametrize("packed", [False, True])
def test_enhanced_cine_of_one_slice(tmp_path, image, packed):
    frames = [image[:, :, :1] + time for time in range(4)]
    path = write_enhanced_dicom(frames, tmp_path / "cine.dcm")
    if packed:
        file = pydicom.dcmread(path)
        file.compress(pydicom.uid.RLELossless)
        file.save_as(path)
    for found, frame in zip(time_points(path), frames, strict=True):
        np.testing.assert_array_equal(sitk.GetArrayViewFromImage(found), sitk.GetArrayViewFromImage(frame))
        assert found.GetOrigin() == pytest.approx(frame.GetOrigin())


def test_palette_colours(tmp_path, image):
    file = pydicom.dcmread(path := write_dicom(image[:, :, :1], tmp_path, modality="US")[0])
    file.SOPClassUID = file.file_meta.MediaStorageSOPClassUID = pydicom.uid.UltrasoundImageStorage
    del file.RescaleSlope, file.RescaleIntercept
    file.set_pixel_data(np.arange(10_000).astype("u1").reshape(100, 100), "PALETTE COLOR", 8)
    for colour in "Red", "Green", "Blue":
        file.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        file.add_new(f"{colour}PaletteColorLookupTableData", "OW", (257 * np.arange(256, dtype="<u2")).tobytes())
    file.save_as(path)
    assert read_image(path)[77, 0, 0] == (77, 77, 77)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        read_image(path)
