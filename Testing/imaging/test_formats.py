"""Each format has one reader, for stills and movies alike, and it invents nothing."""

import gzip

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import regsure
from regsure.imaging.caveats import caveats
from regsure.imaging.files import read_image, read_labels
from regsure.imaging.formats.reading import MILLIMETRES
from regsure.imaging.formats.sources import open_movie
from regsure.imaging.geometry import index_to_world
from regsure.imaging.resampling import air_or_zero
from regsure.jobs.register import RegisterJob
from regsure.jobs.sequence import SequenceJob
from regsure.samples import make_pair
from Testing.support.image_files import assert_same_image, write_dicom, write_enhanced_dicom
from Testing.support.movie_files import FRAMES, SHIFTS_3D, VOLUMES, placed, run, write_slicer_nrrd
from Testing.support.movies import misses

PLACED = index_to_world(placed(VOLUMES[0]))
AFFINE = np.diag([-1, -1, 1, 1]) @ PLACED
UPRIGHT = np.diag([0.5, 0.6, 2, 1])


def by_itk(path):
    sitk.WriteImage(sitk.JoinSeries([placed(volume) for volume in VOLUMES]), path)


def dynamic_study(folder):
    for time, volume in enumerate(VOLUMES):
        write_dicom(placed(volume), folder, prefix=f"{time}_", modality="MR", AcquisitionNumber=time)


def files(ending, save, frames=VOLUMES):
    def write(folder):
        folder.mkdir()
        for number, frame in enumerate(frames):
            save(frame, folder / f"t{number}{ending}")

    return write


def ome(path):
    sizes = {"PhysicalSizeX": 500, "PhysicalSizeY": 600, "PhysicalSizeZ": 2000}
    tifffile.imwrite(path, VOLUMES, ome=True, bigtiff=True, metadata={"axes": "TZYX", **sizes})


def imagej(path):
    facts = {"axes": "TZYX", "unit": "mm", "spacing": 2}
    tifffile.imwrite(path, VOLUMES, imagej=True, resolution=(2, 1 / 0.6), metadata=facts)


FORMATS = {
    **dict.fromkeys(("a.nii", "a.nii.gz", "a.hdr", "a.nrrd", "a.nhdr", "a.mha", "a.mhd"), (by_itk, PLACED)),
    "two.nii.gz": (lambda path: nibabel.Nifti2Image(VOLUMES.T, AFFINE).to_filename(path), PLACED),
    "a.mgz": (lambda path: nibabel.MGHImage(VOLUMES.T.astype("i2"), AFFINE).to_filename(path), PLACED),
    "a.seq.nrrd": (lambda path: write_slicer_nrrd(path, VOLUMES, True), PLACED),
    "a.dcm": (lambda path: write_enhanced_dicom([placed(volume) for volume in VOLUMES], path), PLACED),
    "dicom": (dynamic_study, PLACED),
    "volumes": (files(".nrrd", lambda frame, path: sitk.WriteImage(placed(frame), path)), PLACED),
    "a.ome.btf": (ome, UPRIGHT),
    "imagej.tif": (imagej, UPRIGHT),
}


@pytest.mark.parametrize("name", FORMATS)
def test_register_and_sequence_get_the_same_geometry(tmp_path, name):
    save, expected = FORMATS[name]
    save(path := tmp_path / name)
    first, second = ("1.1", "1.2") if name == "dicom" else ("1", "2")
    job = RegisterJob(fixed=path, moving=path, fixed_series=first, moving_series=second)
    for image, volume in zip(job.read(), VOLUMES, strict=False):
        np.testing.assert_allclose(index_to_world(image), expected, atol=1e-3)
        np.testing.assert_array_equal(sitk.GetArrayFromImage(image), volume)
    aligned, written = run(path, canvas="all")
    assert misses(aligned, SHIFTS_3D).max() < 0.15
    scale = MILLIMETRES[aligned.unit]
    np.testing.assert_allclose(aligned.index_to_world[:3] * scale, expected[:3], atol=1e-3)
    if expected is PLACED:  # The output stays where it is in the world.
        with open_movie(written) as movie:
            np.testing.assert_allclose(
                movie.index_to_world[:, 3], PLACED @ (*aligned.canvas("all").start, 1), atol=1e-3
            )


@pytest.mark.parametrize("ending", [".tif", ".png", ".jpg", ".bmp"])
def test_pictures_are_in_pixels_as_stills_and_as_movies(tmp_path, ending):
    def save(frame, path):
        Image.fromarray(frame.astype("u1")).save(path, dpi=(254, 254))

    files(ending, save, FRAMES)(folder := tmp_path / "frames")
    with SequenceJob(input=folder).open() as movie:
        assert (movie.unit, *movie.spacing[:2]) == ("px", *read_image(folder / f"t0{ending}").GetSpacing())
        assert movie.spacing.tolist() == [1, 1, 1]


@pytest.mark.parametrize("ending", [".tif", ".png"])
def test_a_picture_that_itk_wrote_keeps_its_spacing(tmp_path, ending):
    image = sitk.GetImageFromArray(FRAMES[0])
    image.SetSpacing((0.1, 0.2))
    sitk.WriteImage(image, path := tmp_path / f"a{ending}")
    assert_same_image(read_image(path), image)
    assert caveats(read_image(path)) == []
    with open_movie(path) as movie:
        assert (movie.unit, *movie.spacing[:2]) == ("mm", pytest.approx(0.1), pytest.approx(0.2))


@pytest.mark.parametrize(("per_centimetre", "spacing"), [(20000, 0.0005), (118, 1)])
def test_a_resolution_too_fine_for_print_is_a_pixel_size(tmp_path, per_centimetre, spacing):
    tifffile.imwrite(path := tmp_path / "a.tif", FRAMES[0], resolution=[per_centimetre] * 2, resolutionunit=3)
    assert read_image(path).GetSpacing() == pytest.approx((spacing, spacing))
    with open_movie(path) as movie:
        assert movie.spacing[0] * MILLIMETRES.get(movie.unit, 1) == pytest.approx(spacing)


@pytest.mark.parametrize("ending", [".png", ".tif", ".bmp"])
def test_a_picture_with_a_palette_has_its_colours(tmp_path, ending):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 255, (20, 24, 3), "u1")).quantize(40)
    picture.save(path := tmp_path / f"a{ending}")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(read_image(path)), picture.convert("RGB"))


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_png_keeps_its_depth(tmp_path, channels, dtype):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (20, 24, channels), dtype).squeeze()
    (path := tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(read_image(path)), pixels, strict=True)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha"])
def test_frames_are_read_in_any_order(tmp_path, name):
    by_itk(path := tmp_path / name)
    with open_movie(path) as movie:
        for indices in [0], [1, 2, 3], [4, 5, 0, 1, 1, 3, 2]:
            np.testing.assert_array_equal(movie.read(np.array(indices))[:, 0], VOLUMES[indices])


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i8", "f2", "f8"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_tiff_stack_of_any_type(tmp_path, dtype, compression):
    grey = FRAMES.astype("u1").astype(dtype)
    tifffile.imwrite(path := tmp_path / "a.tif", grey, compression=compression)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(read_image(path)), grey)


def test_white_is_largest_in_a_still_tiff(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", grey := FRAMES[0].astype("u1"), photometric="miniswhite")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(read_image(path)), 255 - grey)


NRRD_HEADERS = [
    "space: RAS\nspace directions: (0,0.5,0) (0.6,0,0.1) (0,0,2)\nspace origin: (1,2,3)",
    "space: left-anterior-superior\nspace directions: (0.5,0,0) (0,0.6,0) (0,0,-2)\nspace origin: (1,2,3)",
    "spacings: 0.5 0.6 2",
    "spacings: 0.5 0.6 2\naxis mins: 5 6 7\ncenterings: cell node cell",
    "space dimension: 3\nspace directions: (0.5,0,0) (0,0.6,0) (0,0,2)\nnote:=a: b\\nc",
]


@pytest.mark.parametrize("fields", NRRD_HEADERS)
@pytest.mark.parametrize("storage", ["raw", "gzip", "ascii", "hex", "skip", "list"])
def test_nrrd_is_read_as_itk_reads_it(tmp_path, fields, storage):
    values = VOLUMES[0].astype(">u2")
    encoding, more, content = {
        "raw": ("raw", "", values.tobytes()),
        "gzip": ("gzip", "", gzip.compress(values.tobytes())),
        "ascii": ("ascii", "", " ".join(map(str, values.flat)).encode()),
        "hex": ("hex", "", values.tobytes().hex().encode()),
        "skip": ("raw", "byte skip: 3\n", b"abc" + values.tobytes()),
        "list": ("raw", "data file: LIST\n" + "\n".join(map(str, range(10))), b""),
    }[storage]
    for number, plane in enumerate(values):
        plane.tofile(tmp_path / str(number))
    header = f"NRRD0005\ntype: ushort\ndimension: 3\nsizes: 28 24 10\nendian: big\n{fields}\nencoding: {encoding}\n"
    (path := tmp_path / "a.nrrd").write_bytes(f"{header}{more}\n".encode() + content)
    assert_same_image(read_image(path), expected := sitk.ReadImage(path))
    if "note" in fields:
        assert read_image(path).GetMetaData("note") == expected.GetMetaData("note")


@pytest.mark.parametrize("ending", [".png", ".tif"])
def test_grey_with_alpha_is_grey(tmp_path, ending):
    grey = FRAMES[0].astype("u1")
    Image.fromarray(grey).convert("LA").save(path := tmp_path / f"a{ending}")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(read_image(path)), grey)


def test_a_folder_of_slices_is_a_volume(tmp_path):
    files(".tif", lambda plane, path: tifffile.imwrite(path, plane), VOLUMES[0])(folder := tmp_path / "slices")
    image = read_image(folder, spacing=(0.5, 0.6, 2))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image), VOLUMES[0])
    assert (image.GetSpacing(), [caveat.code for caveat in caveats(image)]) == ((0.5, 0.6, 2), ["loaded_otherwise"])
    assert read_labels(folder, image).GetSpacing() == image.GetSpacing()
    (folder / "t4.tif").unlink()
    with pytest.raises(regsure.InputError, match="skip"):
        read_image(folder)


def test_without_a_slice_spacing_no_pair_is_reliable(tmp_path):
    pair = make_pair("head", ("T1", "T1"), spacing=4.0, degrees=3, shift_mm=4)
    paths = {side: tmp_path / f"{side}.ome.tif" for side in ("fixed", "moving")}
    for side, path in paths.items():
        facts = {"axes": "ZYX", "PhysicalSizeX": 4000, "PhysicalSizeY": 4000}
        tifffile.imwrite(path, sitk.GetArrayFromImage(getattr(pair, side)), metadata=facts)
    result = RegisterJob(**paths).compute()
    assert (result.verdict, result.reasons[-1].code) == ("check", "spacing_unknown")
    assert RegisterJob(**paths, fixed_spacing="4", moving_spacing="4;4;4").compute().verdict == "reliable"
    image = read_image(paths["fixed"])
    image.SetSpacing((4, 4, 5))
    assert caveats(image) == []


@pytest.mark.parametrize(
    "names",
    [
        ["m_ch1", "m_ch2"],
        ["C1-m", "C2-m"],
        ["ChanA", "ChanB"],
        ["m_green", "m_red"],
        ["t1_ch1", "t1_ch2", "t2_ch1"],
    ],
)
def test_files_of_several_channels_are_not_one_movie(tmp_path, names):
    for name in names:
        tifffile.imwrite(tmp_path / f"{name}.tif", FRAMES, imagej=True, metadata={"axes": "TYX"})
    with pytest.raises(regsure.InputError, match="several channels"):
        open_movie(tmp_path)
    with open_movie(tmp_path, series=names[1]) as movie:
        assert len(movie) == len(FRAMES)


@pytest.mark.parametrize("name", ["a.ome.tif", "imagej.tif", "a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.npy"])
def test_a_recording_that_was_stopped_early(tmp_path, name):
    path, lost = tmp_path / name, 2 * VOLUMES[0].nbytes
    if name == "a.ome.tif":
        tifffile.imwrite(path, VOLUMES[:4], metadata={"axes": "TZYX"})
        tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace('SizeT="4"', 'SizeT="6"'))
    elif name == "imagej.tif":
        description = tifffile.imagej_description(VOLUMES.shape, "TZYX")
        for page in VOLUMES.reshape(-1, 24, 28)[:43]:
            tifffile.imwrite(path, page, description=description, metadata=None, append="force")
    else:
        np.save(path, VOLUMES) if name == "a.npy" else by_itk(path)
        unpack, pack = (gzip.decompress, gzip.compress) if name.endswith("gz") else (bytes, bytes)
        path.write_bytes(pack(unpack(path.read_bytes())[:-lost]))
    aligned, written = run(path)
    assert misses(aligned, SHIFTS_3D[:4]).max() < 0.15
    assert any("4 whole frames of the 6" in reason for reason in aligned.reasons)
    with open_movie(written) as movie:
        assert (len(movie), any("stopped" in note for note in movie.notes)) == (4, False)


TWO_CHANNELS = np.stack([VOLUMES, VOLUMES // 2], axis=2)  # (t, z, c, y, x)


@pytest.mark.parametrize(("flyback", "first"), [(0, 0), (2, 0), (1, 4)])
def test_scanimage_pages_unfold_as_the_header_says(tmp_path, flyback, first):
    settings = (
        "SI.hChannels.channelSave = [1;2]\nSI.hFastZ.enable = true\nSI.hStackManager.numSlices = 10\n"
        f"SI.hFastZ.discardFlybackFrames = {str(bool(flyback)).lower()}\n"
        f"SI.hFastZ.numDiscardFlybackFrames = {flyback}\n"
        "SI.hStackManager.framesPerSlice = 1\nSI.hStackManager.stackZStepSize = 2\n"
    )
    frames = np.pad(TWO_CHANNELS, [(0, 0), (0, flyback), (0, 0), (0, 0), (0, 0)]).reshape(-1, 2, 24, 28)
    with tifffile.TiffWriter(path := tmp_path / "scan.tif", bigtiff=True) as writer:
        for number, page in list(enumerate(frames.reshape(-1, 24, 28)))[2 * first :]:
            tags = {"software": settings, "description": f"frameNumbers = {number // 2 + 1:8d}\n", "metadata": None}
            writer.write(page, resolution=(20000, 20000), resolutionunit="CENTIMETER", **tags)
    whole = TWO_CHANNELS[1:] if first else TWO_CHANNELS
    aligned, written = run(path)
    assert (aligned.unit, aligned.motion.spacing.tolist()) == ("µm", [0.5, 0.5, 2])
    np.testing.assert_array_equal(tifffile.imread(written), aligned.apply(whole, axes="TZCYX"))
    with open_movie(written) as movie:
        assert movie.shape == (len(whole), 2, 10, 24, 28)


@pytest.mark.parametrize("name", ["a.tif", "a.npy", "pages"])
def test_pages_unfold_as_the_user_says(tmp_path, name):
    pages = TWO_CHANNELS.reshape(-1, 24, 28)[:-3]
    savers = {"a.tif": tifffile.imwrite, "a.npy": np.save}
    if name in savers:
        savers[name](tmp_path / name, pages)
    else:
        files(".tif", lambda page, path: tifffile.imwrite(path, page), pages)(tmp_path / name)
    aligned, written = run(tmp_path / name, planes=10, channels=2)
    assert misses(aligned, SHIFTS_3D[:5]).max() < 0.15
    assert any("last 17 pages" in reason for reason in aligned.reasons)
    expected = aligned.apply(TWO_CHANNELS[:5], axes="TZCYX")
    np.testing.assert_array_equal(aligned.apply(pages, planes=10, channels=2), expected)
    with open_movie(written) as movie:
        np.testing.assert_array_equal(movie.to_array(), expected.reshape(-1, 24, 28))


@given(st.floats(-250, 2000), st.floats(20, 20000), st.integers(0, 99))
def test_signed_noise_is_never_taken_for_ct(mean, spread, seed):
    assert air_or_zero(np.random.default_rng(seed).normal(mean, spread, 20000), "") == 0


@pytest.mark.parametrize("padding", [-1000, -1500, -3024])
def test_ct_is_filled_with_air_unless_the_file_names_another_modality(padding):
    values = sitk.GetArrayFromImage(make_pair("head", ("CT", "CT"), spacing=4.0).fixed).astype(float)
    values[:, :8] = padding
    assert [air_or_zero(values, modality) for modality in ("", "CT", "PT")] == [-1000, -1000, 0]


def test_an_unsupported_format_is_not_called_damaged(tmp_path):
    (tmp_path / "a.czi").write_bytes(b"ZISRAWFILE" + bytes(500))
    for read in read_image, open_movie:
        with pytest.raises(regsure.InputError, match="not supported") as caught:
            read(tmp_path / "a.czi")
        assert "damaged" not in str(caught.value)
