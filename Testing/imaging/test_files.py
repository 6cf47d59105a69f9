import gzip
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from regsure import InputError
from regsure.imaging.files import count_values, read_image, write_image
from Testing.support.image_files import assert_same_image, noise_image, patch

VOLUMES = ["nrrd", "nhdr", "nii", "nii.gz", "hdr", "mha", "mhd"]
PICTURES = ["png", "jpg", "tif"]


def oblique(image):
    image.SetOrigin((-250.0, 30.5, 700.0))
    image.SetDirection((Rotation.from_rotvec([20, -15, 18], degrees=True).as_matrix() * [1, 1, -1]).ravel())
    return image


@pytest.mark.parametrize("ending", VOLUMES)
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_volume_round_trip_in_any_script(tmp_path, ending, dtype):
    image, path = oblique(noise_image(dtype=dtype)), tmp_path / "données 画像" / f"été.{ending}"
    write_image(image, path)
    assert_same_image(read_image(path), image)
    assert read_image(path).GetPixelID() == image.GetPixelID()
    assert count_values(path) == image.GetNumberOfPixels()


@pytest.mark.parametrize("ending", ["nrrd", "nii", "nii.gz", "mha", *PICTURES])
def test_capital_endings(tmp_path, ending):
    path = tmp_path / f"scan.{ending}"
    write_image(noise_image((40, 48)), path)
    expected = sitk.ReadImage(path)
    assert_same_image(read_image(path.rename(tmp_path / path.name.upper())), expected)


@pytest.mark.parametrize("ending", PICTURES)
def test_colour_pictures_read_as_itk_reads_them(tmp_path, ending):
    path = tmp_path / f"slide.{ending}"
    Image.fromarray(sitk.GetArrayFromImage(noise_image((40, 48, 3)))).save(path, dpi=(300, 300))
    assert read_image(path).GetNumberOfComponentsPerPixel() == 3
    assert_same_image(read_image(path), sitk.ReadImage(path))


@pytest.mark.parametrize("kept", [0, 0.02, 0.6, 0.98])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("ending", [*VOLUMES, *PICTURES, "dcm"])
def test_truncated_file_is_refused(tmp_path, ending, compress, kept):
    path = tmp_path / f"scan.{ending}"
    write_image(noise_image((90, 80) if ending in ("png", "jpg", "dcm") else (12, 40, 48)), path, compress=compress)
    largest = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: int(kept * largest.stat().st_size)])
    with pytest.raises(InputError, match="scan"):
        read_image(path)


def test_flipped_bit_in_compressed_nifti_is_refused(tmp_path):
    write_image(noise_image(), path := tmp_path / "scan.nii.gz")
    patch(path, 5000, "B", path.read_bytes()[5000] ^ 4)
    with pytest.raises(InputError, match="damaged"):
        read_image(path)


def test_nifti_keeps_nan_and_applies_its_scale(tmp_path):
    image = noise_image(dtype="float32")
    image[3, 2, 1] = np.nan
    write_image(image, path := tmp_path / "scan.nii")
    patch(path, 112, "<2f", 2.0, -1024.0)
    assert_same_image(read_image(path), image * 2 - 1024)


def test_nifti_in_several_gzip_members(tmp_path):
    write_image(noise_image(), plain := tmp_path / "scan.nii")
    content = plain.read_bytes()
    (tmp_path / "parts.nii.gz").write_bytes(gzip.compress(content[:9000]) + gzip.compress(content[9000:]))
    assert_same_image(read_image(tmp_path / "parts.nii.gz"), noise_image())


@pytest.mark.parametrize("qform_code", [0, 1])
def test_sheared_nifti_keeps_its_shear(tmp_path, qform_code):
    write_image(noise_image(), path := tmp_path / "tilted.nii")
    patch(path, 252, "<h", qform_code)
    patch(path, 280, "<12f", -0.5, 0, 0, 10, 0, -0.75, -0.4, 20, 0, 0, 2, 30)
    assert read_image(path).TransformIndexToPhysicalPoint((2, 4, 10)) == pytest.approx((-9, -13, 50))


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_microscope_stack_has_its_calibration_and_its_channels(tmp_path, flavour):
    voxels = np.random.default_rng(0).integers(0, 999, (5, 2, 20, 30), dtype="uint16")
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3}
    metadata = {"axes": "ZCYX"} | (sizes if flavour == "ome" else {"unit": "um", "spacing": 3})
    tifffile.imwrite(tmp_path / "stack.tif", voxels, resolution=(2, 2), metadata=metadata, **{flavour: True})
    image = read_image(tmp_path / "stack.tif")
    assert image.GetSpacing() == pytest.approx((0.0005, 0.0005, 0.003))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image), np.moveaxis(voxels, 1, -1))


@pytest.mark.parametrize("ending", ["nii", "tif"])
@given(st.lists(st.tuples(st.integers(0, 351), st.sampled_from([0, 1, 127, 128, 255])), min_size=1, max_size=4))
def test_damaged_header_is_read_or_refused(tmp_path, ending, changes):
    write_image(noise_image((3, 4, 5)), path := tmp_path / f"scan.{ending}")
    for offset, value in changes:
        patch(path, offset, "B", value)
    with suppress(InputError):
        assert read_image(path).GetNumberOfPixels() > 0


def test_what_is_no_image_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("not an image")
    for source, cause in [
        (tmp_path / "absent.nrrd", "no file"),
        (tmp_path / "notes.txt", "Cannot read"),
        (tmp_path, "no DICOM"),
        (tmp_path / ("x" * 300), "too long"),
        (np.zeros((4, 4)), "GetImageFromArray"),
        (sitk.Image(), "empty"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_image(source)


UNDER_A_MEMORY_CAP = """
import resource, sys
from regsure import InputError
from regsure.imaging.files import read_image
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
for path in sys.argv[1:]:
    try:
        read_image(path)
    except InputError:
        print("refused")
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
"""


def test_huge_claims_are_refused_without_taking_the_memory(tmp_path):
    for side in 1200, 30000:
        (tmp_path / f"{side}.nrrd").write_text(
            f"NRRD0004\ntype: short\ndimension: 3\nsizes: {side} {side} {side}\nendian: little\nencoding: raw\n\nxx"
        )
        (tmp_path / f"{side}.mha").write_text(
            f"NDims = 3\nDimSize = {side} {side} {side}\nElementType = MET_SHORT\nElementDataFile = LOCAL\nxx"
        )
        write_image(noise_image(dtype="int16"), nifti := tmp_path / f"{side}.nii")
        patch(nifti, 42, "<3h", side, side, side)
        nifti.with_suffix(".nii.gz").write_bytes(gzip.compress(nifti.read_bytes()))
        write_image(noise_image((8, 8)), tiff := tmp_path / f"{side}.tif")
        with tifffile.TiffFile(tiff, mode="r+") as opened:
            for tag in "ImageWidth", "ImageLength":
                opened.pages.first.tags[tag].overwrite(side * 33, dtype="I")
    files = list(tmp_path.iterdir())
    ended = subprocess.run([sys.executable, "-c", UNDER_A_MEMORY_CAP, *files], capture_output=True, check=True)
    *answers, pages_touched = ended.stdout.split()
    assert answers == [b"refused"] * len(files)
    assert int(pages_touched) < 100_000
