import gzip
import re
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
from regsure.imaging.caveats import BOUNDLESS_CODES, caveats, pair_caveats
from regsure.imaging.files import count_values, files_of, read_image, write_image
from regsure.imaging.time_points import still_image
from Testing.support.confined import confined_python
from Testing.support.image_files import assert_same_image, noise_image, patch, write_dicom

VOLUMES = ["nrrd", "nhdr", "nii", "nii.gz", "hdr", "mha", "mhd"]
PICTURES = ["png", "jpg", "bmp", "tif"]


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
    expected = read_image(path)
    assert_same_image(read_image(path.rename(tmp_path / path.name.upper())), expected)


@pytest.mark.parametrize("ending", PICTURES)
def test_colour_pictures_take_no_size_from_their_dots_per_inch(tmp_path, ending):
    path = tmp_path / f"slide.{ending}"
    Image.fromarray(sitk.GetArrayFromImage(noise_image((40, 48, 3)))).save(path, dpi=(300, 300))
    assert read_image(path).GetNumberOfComponentsPerPixel() == 3
    assert_same_image(read_image(path), sitk.GetImageFromArray(np.asarray(Image.open(path)), isVector=True))


def test_pictures_say_what_a_pixel_counts_as(tmp_path):
    picture = Image.fromarray(sitk.GetArrayFromImage(noise_image((40, 48))))
    picture.save(tmp_path / "a.jpg", dpi=(72, 72))
    picture.save(tmp_path / "b.png")
    sentences = pair_caveats(read_image(tmp_path / "a.jpg"), read_image(tmp_path / "b.png"))
    assert sentences[0].startswith("Each image states no pixel size, so one pixel counts as 1 mm")
    assert re.match(r"The fixed image loads .* 0\.352778 x 0\.352778\. .* set it to 1 x 1\.$", sentences[1])


@pytest.mark.parametrize("kept", [0, 0.02, 0.6, 0.98])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("ending", [*VOLUMES, *PICTURES, "dcm"])
def test_truncated_file_is_refused(tmp_path, ending, compress, kept):
    path = tmp_path / f"scan.{ending}"
    write_image(
        noise_image((90, 80) if ending in ("png", "jpg", "bmp", "dcm") else (12, 40, 48)), path, compress=compress
    )
    largest = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: int(kept * largest.stat().st_size)])
    with pytest.raises(InputError, match="scan"):
        read_image(path)


@pytest.mark.parametrize("ending", ["nii.gz", "mha", "nrrd"])
def test_flipped_bit_in_compressed_voxels_is_refused(tmp_path, ending):
    write_image(noise_image(), path := tmp_path / f"scan.{ending}", compress=True)
    patch(path, 5000, "B", path.read_bytes()[5000] ^ 4)
    with pytest.raises(InputError, match=r"damaged|complete"):
        read_image(path)


@pytest.mark.parametrize("ending", ["mha", "mhd", "nii.gz"])
@pytest.mark.parametrize("channels", [1, 3])
def test_compressed_round_trip(tmp_path, ending, channels):
    planes = [noise_image(dtype="int16", seed=seed) for seed in range(channels)]
    image = oblique(sitk.Compose(planes) if channels > 1 else planes[0])
    write_image(image, path := tmp_path / f"scan.{ending}", compress=True)
    assert_same_image(read_image(path), image)
    assert files_of(path) == sorted(tmp_path.iterdir())


def test_metaimage_that_aborts_itk(tmp_path):
    write_image(noise_image(dtype="int16"), path := tmp_path / "scan.mha", compress=True)
    content = path.read_bytes()
    path.write_bytes(content.replace(b"CompressedDataSize", b"CompressedD~taSize"))
    assert_same_image(read_image(path), noise_image())
    changes = {
        b"ElementDataFile": b"x",
        b"SHORT": b"UCHAR",
        b"Data = True\nComp": b"x = 0\nComp",
        b"ms = 3": b"ms = -1",
    }
    for good, bad in changes.items():
        path.write_bytes(content.replace(good, bad))
        with pytest.raises(InputError, match="damaged"):
            read_image(path)


def test_nifti_renamed_on_its_way(tmp_path):
    write_image(noise_image(), tmp_path / "scan.nii")
    assert_same_image(read_image((tmp_path / "scan.nii").rename(tmp_path / "unpacked.nii.gz")), noise_image())
    write_image(noise_image(), tmp_path / "pair.hdr")
    for file in list(tmp_path.glob("pair.*")):
        file.rename(tmp_path / file.name.upper())
    assert_same_image(read_image(tmp_path / "PAIR.HDR"), noise_image())


@pytest.mark.parametrize(
    ("codes", "first_row", "said", "mirrored"),
    [
        ((1, 1), (-0.5, 0, 0, 0), "", False),
        ((1, 2), (-0.5, 0, 0, 40), "puts it elsewhere", False),
        ((0, 2), (-0.6, 0, 0, 0), "puts it elsewhere", False),
        ((1, 2), (0.5, 0, 0, 0), "mirror image", True),
        ((0, 0), (-0.5, 0, 0, 0), "no orientation", True),
    ],
)
def test_nifti_with_a_doubtful_place_says_so(tmp_path, codes, first_row, said, mirrored):
    write_image(noise_image(), path := tmp_path / "scan.nii")
    patch(path, 252, "<2h", *codes)
    patch(path, 280, "<4f", *first_row)
    image = read_image(path)
    assert_same_image(image, sitk.ReadImage(path))
    sentences = pair_caveats(noise_image(), image)
    doubt = "sides_unknown" in [sentence.code for sentence in sentences]
    assert (bool(sentences), doubt) == (bool(said), mirrored)
    assert said in "".join(sentences)
    assert "sides_unknown" not in [sentence.code for sentence in pair_caveats(image, image)]


def test_nrrd_unit_that_itk_ignores_is_named(tmp_path):
    write_image(noise_image(), path := tmp_path / "atlas.nrrd")
    assert caveats(read_image(path)) == []
    path.write_bytes(path.read_bytes().replace(b"encoding:", b'space units: "um" "um" "um"\nencoding:'))
    assert "'um'" in caveats(image := read_image(path))[0]
    assert pair_caveats(image, image)[-1].code in BOUNDLESS_CODES
    assert "spacing_unknown" not in [reason.code for reason in pair_caveats(*[read_image(path, spacing=0.002)] * 2)]


@pytest.mark.parametrize("ending", ["nii.gz", "nrrd"])
def test_one_time_point_of_a_4d_file(tmp_path, ending):
    volumes = [oblique(noise_image(seed=seed)) for seed in range(3)]
    write_image(sitk.JoinSeries(volumes), path := tmp_path / f"bold.{ending}")
    assert_same_image(read_image(path, series="2"), volumes[1])
    with pytest.raises(InputError, match="from 1 to 3"):
        read_image(path, series="0")
    with pytest.raises(InputError, match="sequence of 3"):
        still_image(read_image(path), "The image")


def test_tiff_is_not_cut_down_to_its_first_series(tmp_path):
    voxels = sitk.GetArrayFromImage(noise_image())
    for plane in voxels:
        tifffile.imwrite(path := tmp_path / "pieces.tif", plane, append=True)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(read_image(path)), voxels)
    with tifffile.TiffWriter(path := tmp_path / "wells.ome.tif") as writer:
        for number in 1, 2:
            writer.write(voxels[number], metadata={"PhysicalSizeX": number, "PhysicalSizeXUnit": "mm"})
    with pytest.raises(InputError, match="2 series"):
        read_image(path)
    assert read_image(path, series="1").GetSpacing() == pytest.approx((2, 2))


def test_tiff_movie_is_no_volume(tmp_path):
    tifffile.imwrite(path := tmp_path / "movie.tif", np.zeros((9, 9, 9), "u1"), imagej=True, metadata={"axes": "TYX"})
    with pytest.raises(InputError, match="sequence"):
        read_image(path)


@pytest.mark.parametrize(("unit", "mm"), [("Microns", 1e-3), ("\\u00B5m", 1e-3), ("inches", 25.4), ("furlong", 1)])
def test_imagej_units(tmp_path, unit, mm):
    facts = {"axes": "ZYX", "unit": unit, "spacing": 3}
    tifffile.imwrite(
        path := tmp_path / "z.tif", np.zeros((9, 9, 9), "u1"), imagej=True, resolution=(2, 4), metadata=facts
    )
    assert read_image(path).GetSpacing() == pytest.approx((0.5 * mm, 0.25 * mm, 3 * mm))
    said = caveats(read_image(path))
    assert ("unknown unit" in said[0]) == (unit == "furlong")
    assert said[-1].endswith(f"set it to {0.5 * mm:g} x {0.25 * mm:g} x {3 * mm:g}.")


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


@pytest.mark.parametrize("ending", ["nii", "tif", "nrrd", "mha"])
@given(st.lists(st.tuples(st.integers(0, 351), st.sampled_from([0, 1, 127, 128, 255])), min_size=1, max_size=4))
def test_damaged_header_is_read_or_refused(tmp_path, ending, changes):
    write_image(noise_image((3, 4, 5)), path := tmp_path / f"scan.{ending}")
    for offset, value in changes:
        patch(path, offset % path.stat().st_size, "B", value)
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
for path in sys.argv[1:]:
    try:
        read_image(path)
    except InputError:
        print("refused", path)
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
        wide = min(side * 33, 65000)
        Image.new("L", (8, 8)).save(bitmap := tmp_path / f"{side}.bmp")
        patch(bitmap, 18, "<2i", wide, wide)
        Image.new("L", (8, 8)).save(photo := tmp_path / f"{side}.jpg")
        patch(photo, photo.read_bytes().index(b"\xff\xc0") + 5, ">2H", wide, wide)
        write_dicom(noise_image((2, 8, 8), "int16"), tmp_path / f"{side}", Rows=wide // 2, Columns=wide // 2)
        (tmp_path / f"{side}-packed.nrrd").write_bytes(
            (tmp_path / f"{side}.nrrd").read_bytes().replace(b"raw\n\nxx", b"gzip\n\n" + gzip.compress(b"xx"))
        )
    files = list(tmp_path.iterdir())
    ended = confined_python("-c", UNDER_A_MEMORY_CAP, *files, memory_bytes=2**31)
    assert re.findall("refused (.*)", ended.output) == list(map(str, files))
    assert int(ended.output.split()[-1]) < 100_000  # Pages touched
