"""DICOM as scanners and clinics write it, generated in the likeness of the public dcm_qa collections."""

import shutil
import struct

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from scipy.spatial.transform import Rotation

from regsure import InputError
from regsure.imaging.caveats import caveats
from regsure.imaging.files import read_image
from regsure.imaging.formats.sources import open_movie
from Testing.support.dicom_objects import dataset, save
from Testing.support.image_files import assert_same_image, noise_image, write_dicom


@pytest.fixture
def image():
    image = noise_image((7, 20, 24), "int16")
    image.SetOrigin((-100.0, 20.0, 300.0))
    image.SetDirection(Rotation.from_rotvec([30, 10, -20], degrees=True).as_matrix().ravel())
    return image


def tiled(image, path, rows, columns, step=1):
    """One picture of all the slices, in their order or in reverse."""
    planes = np.zeros((rows * columns, 20, 24), np.int16)
    planes[:7] = sitk.GetArrayFromImage(image)[::step] + 1024
    file = pydicom.dcmread(write_dicom(image[:, :, :1], path.parent / "single")[0])
    file.set_pixel_data(np.block([list(row) for row in planes.reshape(rows, columns, 20, 24)]), "MONOCHROME2", 16)
    file.SpacingBetweenSlices = 2
    return file


def csa_header(**fields):
    content = b"SV10\4\3\2\1" + struct.pack("<2I", len(fields), 77)
    for name, values in fields.items():
        content += struct.pack("<64si4s3i", name.encode(), len(values), b"FD", 0, len(values), 77)
        content += b"".join(struct.pack("<4i16s", 16, 16, 77, 16, b"%.8f" % value) for value in values)
    return content.replace(b"FD\0\0", b"US\0\0", 1).replace(b"7.00000000", b"7\0\0\0\0\0\0\0\0\0", 1)


@pytest.mark.parametrize(("step", "anonymised"), [(1, False), (-1, False), (1, True)])
def test_siemens_mosaic(tmp_path, image, step, anonymised):
    file = tiled(image, path := tmp_path / "mosaic", 3, 3, step)
    file.ImageType = ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]
    corner = image.TransformIndexToPhysicalPoint((-24, -20, 0 if step > 0 else 6))
    file.ImagePositionPatient = [f"{value:.5f}" for value in corner]
    if anonymised:
        file.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", 7)
    else:
        normal = step * np.reshape(image.GetDirection(), (3, 3))[:, 2]
        header = csa_header(NumberOfImagesInMosaic=[7], SliceNormalVector=normal)
        file.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", header)
    file.save_as(path)
    assert_same_image(found := read_image(path), image)
    assert [caveat.code for caveat in caveats(found)] == (["may_be_mirrored"] if anonymised else [])


def test_united_imaging_grid(tmp_path, image):
    file = tiled(image, path := tmp_path / "grid", 3, 3, -1)
    file.ImageType = ["ORIGINAL", "PRIMARY", "M", "VFRAME"]
    del file.ImagePositionPatient
    corners = (image.TransformIndexToPhysicalPoint((0, 0, z)) for z in range(6, -1, -1))
    places = [dataset(ImagePositionPatient=[f"{value:.5f}" for value in corner]) for corner in corners]
    file.private_block(0x65, "Image Private Header", create=True).add_new(0x51, "SQ", places)
    file.save_as(path)
    assert_same_image(read_image(path), image)


def region(centimetres, kind=1, units=3):
    steps = {"PhysicalDeltaX": centimetres, "PhysicalDeltaY": 2 * centimetres}
    return dataset(RegionSpatialFormat=kind, PhysicalUnitsXDirection=units, PhysicalUnitsYDirection=3, **steps)


@pytest.mark.parametrize("frames", [1, 5])
@pytest.mark.parametrize(
    ("regions", "spacing"),
    [
        ([region(0.03)], (0.3, 0.6)),
        ([region(0.004, kind=3, units=4), region(0.03), region(0.03)], (0.3, 0.6)),
        ([region(0.03), region(0.05)], (1, 1)),
    ],
)
def test_ultrasound_calibration(tmp_path, frames, regions, spacing):
    pixels = sitk.GetArrayFromImage(noise_image((frames, 20, 24))).squeeze()
    fields = {"Modality": "US", "FrameTime": 20, "SequenceOfUltrasoundRegions": regions}
    path = save(tmp_path / "us", uid.UltrasoundMultiFrameImageStorage, pixels, **fields)
    found = read_image(path, series="1")
    assert found.GetSpacing()[:2] == pytest.approx(spacing)
    assert ("no pixel size" if spacing == (1, 1) else "set the spacing to 0.3 x 0.6 mm") in caveats(found)[0]
    with open_movie(path) as movie:
        assert (len(movie), *movie.spacing[:2]) == pytest.approx((frames, *spacing))


ORDERS = {
    "triggered": (
        {"TriggerTime": [112, 110, 115, 111], "AcquisitionTime": ["101500", "101501", "101502", "101504"]},
        4000,
    ),
    "jitter alone": ({"TriggerTime": [112, 110, 115, 111], "InstanceNumber": [1, 2, 3, 4]}, None),
    "midnight": ({"AcquisitionTime": ["235958", "235959", "000000", "000001"]}, 3000),
    "two days": ({"AcquisitionDateTime": ["2026010123", "2026010201", "2026010202", "2026010223"]}, 86_400_000),
    "cine from many beats": (
        {
            "TriggerTime": [0, 200, 400, 600],
            "InstanceNumber": [1, 2, 3, 4],
            "AcquisitionTime": ["101503", "101500", "101502", "101501"],
        },
        600,
    ),
    "dynamic PET": (
        {
            "FrameReferenceTime": [5000, 15000, 50000, 210000],
            "InstanceNumber": [4, 3, 2, 1],
            "AcquisitionNumber": [1, 2, 3, 4],
        },
        210000,
    ),
    "control, then label": ({"TriggerTime": [300, 550, 300, 550], "InstanceNumber": [1, 3, 2, 4]}, None),
}


@pytest.mark.parametrize("name", ORDERS)
def test_time_order_and_times(tmp_path, image, name):
    tags, last_time = ORDERS[name]
    for time, prefix in enumerate("cadb"):
        write_dicom(image[:, :, :2] + time, tmp_path, prefix=prefix, **{tag: tags[tag][time] for tag in tags})
    with open_movie(tmp_path) as movie:
        assert (movie.read(np.arange(4))[:, 0, 0, 0, 0] - image[0, 0, 0]).tolist() == [0, 1, 2, 3]
        assert (None if movie.times is None else movie.times[-1]) == last_time


@pytest.mark.parametrize(("time", "absent", "count"), [(3, [4, 5, 6], 3), (1, [3], 4)])
def test_a_dynamic_study_that_lacks_slices(tmp_path, image, time, absent, count):
    files = [write_dicom(image + t, tmp_path, prefix=f"{t}", AcquisitionNumber=t + 1) for t in range(4)]
    for index in absent:
        files[time][index].unlink()
    with open_movie(tmp_path) as movie:
        found = movie.read(np.arange(len(movie)))[:, 0, [0, 1, 2, 4, 5, 6]]
        assert len(movie.notes) == 1
    expected = sitk.GetArrayFromImage(image)[[0, 1, 2, 4, 5, 6]] + np.arange(count)[:, None, None, None]
    np.testing.assert_array_equal(found, expected)


def test_volumes_that_follow_the_head_are_not_interleaved(tmp_path, image):
    for time in range(3):
        image.SetOrigin(image.TransformContinuousIndexToPhysicalPoint((0, 0, 0.1)))
        write_dicom(image, tmp_path, prefix=f"{time}", AcquisitionNumber=time + 1, SliceThickness=2)
    with open_movie(tmp_path) as movie:
        assert movie.shape == (3, 1, 7, 20, 24)


def test_float_map(tmp_path):
    values = np.random.default_rng(0).normal(size=(20, 24)).astype("<f4")
    fields = {"Rows": 20, "Columns": 24, "SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2"}
    path = save(tmp_path / "adc", uid.ParametricMapStorage, BitsAllocated=32, FloatPixelData=values.tobytes(), **fields)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(read_image(path))[0], values)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_compressed_slices(tmp_path, image, syntax):
    encoders = {
        uid.JPEGLosslessSV1: lambda plane: imagecodecs.jpeg8_encode(plane, lossless=True, bitspersample=16),
        uid.JPEG2000Lossless: lambda plane: imagecodecs.jpeg2k_encode(plane, codecformat="j2k"),
    }
    for path in write_dicom(image, tmp_path, PixelRepresentation=0):
        file = pydicom.dcmread(path)
        if syntax in encoders:
            file.PixelData = encapsulate([bytes(encoders[syntax](file.pixel_array))])
            file.file_meta.TransferSyntaxUID = syntax
        else:
            file.compress(syntax)
        file.save_as(path)
    assert_same_image(read_image(tmp_path), image)


@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.HTJ2KLossless])
@pytest.mark.parametrize(("shape", "kind"), [((20, 24), "i2"), ((20, 24, 3), "u2")])
def test_jpeg_2000_of_signed_values_or_deep_colours(tmp_path, syntax, shape, kind):
    values = np.random.default_rng(0).integers(-2000, 2000, shape).astype(kind)
    file = pydicom.dcmread(path := save(tmp_path / "a.dcm", uid.SecondaryCaptureImageStorage, np.ones((9, 9), "u1")))
    file.set_pixel_data(values, "RGB" if len(shape) == 3 else "MONOCHROME2", 16)
    file.PixelData = encapsulate([bytes(imagecodecs.jpeg2k_encode(values, codecformat="j2k"))])
    file.file_meta.TransferSyntaxUID = syntax
    file.save_as(path)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(read_image(path))[0], values)


def test_frames_without_a_stated_step_say_so(tmp_path):
    pixels = sitk.GetArrayFromImage(noise_image((5, 20, 24)))
    found = read_image(save(tmp_path / "nm", uid.NuclearMedicineImageStorage, pixels, PixelSpacing=[4, 4]))
    assert (found.GetSpacing(), [caveat.code for caveat in caveats(found)]) == ((4, 4, 4), ["no_slice_spacing"])


def test_video_is_unsupported_and_not_damaged(tmp_path, image):
    file = pydicom.dcmread(path := write_dicom(image[:, :, :1], tmp_path)[0])
    file.PixelData, file.file_meta.TransferSyntaxUID = encapsulate([b"film"]), uid.MPEG4HP41
    file.save_as(path)
    with pytest.raises(InputError, match=r"MPEG-4.* not supported") as caught:
        read_image(path)
    assert "damaged" not in str(caught.value)


def test_other_files_beside_a_series_do_no_harm(tmp_path, image):
    files = write_dicom(image, tmp_path, modality="PT")
    (tmp_path / "dump.txt").write_text(str(pydicom.dcmread(files[0])))
    (tmp_path / "empty").touch()
    for number in range(7):
        Image.new("L", (24, 20)).save(tmp_path / f"preview{number}.jpg")
    write_dicom(image[:, :, :1], tmp_path, number=2, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    save(tmp_path / "report.dcm", uid.SecondaryCaptureImageStorage, np.ones((9, 9), "u1"), SeriesNumber=501)
    save(tmp_path / "notes.dcm", uid.BasicTextSRStorage, Modality="SR")
    broken = write_dicom(image, tmp_path / "another", number=3)[0]
    broken.write_bytes(broken.read_bytes()[:-50])
    assert_same_image(read_image(tmp_path, series="PET"), image)
    shutil.rmtree(broken.parent)
    assert_same_image(read_image(tmp_path), image)
