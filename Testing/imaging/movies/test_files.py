"""Every format is read with its axes, spacing and timing, and written back with them."""

import itertools

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile

import regsure
from regsure.imaging.formats.sources import open_movie
from Testing.support import command
from Testing.support.image_files import PATIENT, write_dicom
from Testing.support.movie_files import (
    COLOUR,
    FRAMES,
    HYPERSTACK,
    PLAIN,
    SHIFTS,
    SHIFTS_3D,
    VOLUMES,
    arranged,
    placed,
    run,
    write_slicer_nrrd,
)
from Testing.support.movies import misses


def without_frame_2(frames):
    return np.where((np.arange(len(frames)) == 2).reshape(-1, *[1] * (frames.ndim - 1)), 0, frames)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("axes", ["".join(order) + "YX" for order in itertools.permutations("TCZ")])
def test_ome_in_any_axis_order(tmp_path, axes, compression):
    facts = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.6, "PhysicalSizeZ": 2000, "PhysicalSizeZUnit": "nm"}
    facts |= {"axes": axes, "TimeIncrement": 0.25, "Channel": {"Name": ["noise", "grün <b>"]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", arranged(HYPERSTACK, axes), metadata=facts, compression=compression)
    aligned, written = run(tmp_path / "a.ome.tif", canvas="common")
    assert misses(aligned, SHIFTS_3D).max() < 0.15
    assert (aligned.channel, aligned.motion.spacing.tolist(), written.name) == (1, [0.5, 0.6, 2], "aligned.ome.tif")
    with tifffile.TiffFile(written) as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes) == ("ome", axes)
        expected = aligned.apply(HYPERSTACK, "common", axes="TCZYX")
        np.testing.assert_array_equal(tiff.asarray(), arranged(expected, axes))
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
    assert (pixels["PhysicalSizeX"], pixels["TimeIncrement"], pixels["Channel"][1]["Name"]) == (0.5, 0.25, "grün <b>")


def test_ome_time_stamps_follow_their_frames(tmp_path):
    stamps = [0, 1, 2.5, 3, 4.5, 9]
    tifffile.imwrite(
        tmp_path / "a.ome.tif", without_frame_2(FRAMES), metadata={"axes": "TYX", "Plane": {"DeltaT": stamps}}
    )
    with open_movie(run(tmp_path / "a.ome.tif", drop_poor=True)[1]) as movie:
        assert movie.times.tolist() == [0, 1, 3, 4.5, 9]


def test_several_positions_are_listed_for_a_choice(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for name, frames in ("left", FRAMES), ("right", FRAMES[::-1]):
            writer.write(frames, metadata={"axes": "TYX", "Name": name})
    with pytest.raises(regsure.InputError, match=r"2 series.*left.*right"):
        run(tmp_path / "a.ome.tif")
    aligned, written = run(tmp_path / "a.ome.tif", series="right")
    np.testing.assert_array_equal(tifffile.imread(written), aligned.apply(FRAMES[::-1]))
    np.testing.assert_array_equal(tifffile.imread(written), aligned.apply(tmp_path / "a.ome.tif", series="right"))
    assert misses(aligned, SHIFTS[::-1]).max() < 0.08


@pytest.mark.parametrize("byteorder", "<>")
def test_an_imagej_hyperstack_keeps_its_metadata(tmp_path, byteorder):
    ramp = np.tile(np.arange(256, dtype=np.uint8), (3, 1))
    labels = [f"plane {number}" for number in range(120)]
    facts = {"axes": "TZCYX", "unit": "um", "spacing": 2.0, "finterval": 0.5, "mode": "composite", "Info": "lens=40 µ"}
    facts |= {"LUTs": [ramp, ramp // 2], "Ranges": (0.0, 9.0, 1.0, 200.0), "Labels": labels}
    source = arranged(without_frame_2(HYPERSTACK), "TZCYX")
    tifffile.imwrite(tmp_path / "a.tif", source, imagej=True, resolution=(2, 2), metadata=facts, byteorder=byteorder)
    aligned, written = run(tmp_path / "a.tif", drop_poor=True)
    assert (aligned.motion.spacing.tolist(), aligned.unit, aligned.poor_frames) == ([0.5, 0.5, 2], "µm", [2])
    with tifffile.TiffFile(written) as tiff:
        np.testing.assert_array_equal(tiff.asarray(), aligned.apply(source, axes="TZCYX", drop_poor=True))
        kept = tiff.imagej_metadata
        assert (tiff.series[0].axes, tiff.pages.first.resolution) == ("TZCYX", (2, 2))
    assert all(kept[key] == facts[key] for key in ("unit", "spacing", "finterval", "mode", "Info", "Ranges"))
    assert kept["Labels"] == labels[:40] + labels[60:]
    np.testing.assert_array_equal(kept["LUTs"], facts["LUTs"])


@pytest.mark.parametrize("kind", PLAIN)
def test_tiffs_as_programs_save_them(tmp_path, kind):
    frames, save = PLAIN[kind]
    save(tmp_path / "Фильм 1.TIF")
    aligned, written = run(tmp_path / "Фильм 1.TIF")
    assert misses(aligned, SHIFTS[: len(frames)]).max() < 0.08
    np.testing.assert_array_equal(tifffile.imread(written), aligned.apply(frames))


def test_the_user_may_name_the_axes(tmp_path):
    channels_first = np.stack([FRAMES, FRAMES // 2])
    tifffile.imwrite(tmp_path / "a.tif", channels_first)
    aligned, written = run(tmp_path / "a.tif", axes="ctyx")
    np.testing.assert_array_equal(tifffile.imread(written)[0], aligned.apply(FRAMES))


@pytest.mark.parametrize("order", "CF")
def test_npy(tmp_path, order):
    np.save(tmp_path / "a.npy", np.asarray(COLOUR, order=order))
    aligned, written = run(tmp_path / "a.npy")
    assert misses(aligned, SHIFTS).max() < 0.08
    np.testing.assert_array_equal(np.load(written), aligned.apply(COLOUR))


def _assert_world_transforms_give(written_frames, aligned, frames):
    for index, frame in enumerate(written_frames):
        expected = sitk.Resample(
            sitk.Cast(placed(frames[index]), sitk.sitkFloat32), frame, aligned.world_transform(index)
        )
        assert np.mean(np.abs(sitk.GetArrayFromImage(expected) - sitk.GetArrayFromImage(frame)) > 0.51) < 0.002


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("frames", [VOLUMES, FRAMES[:, None]], ids=["volumes", "slices"])
def test_4d_images_stay_where_they_are_in_the_world(tmp_path, suffix, frames):
    sitk.WriteImage(sitk.JoinSeries([placed(frame) for frame in frames], 0, 2.5), tmp_path / f"a{suffix}")
    aligned, written = run(tmp_path / f"a{suffix}", canvas="all", model="rigid")
    result = sitk.ReadImage(written)
    assert (written.name, result.GetPixelID()) == (f"aligned{suffix}", sitk.sitkUInt16)
    np.testing.assert_allclose(result.GetSpacing(), (0.5, 0.6, 2, 2.5), rtol=1e-5)
    _assert_world_transforms_give([result[:, :, :, index] for index in range(6)], aligned, frames)


def test_a_volume_whose_third_axis_is_time(tmp_path):
    sitk.WriteImage(placed(FRAMES), tmp_path / "a.nii.gz")
    aligned, written = run(tmp_path / "a.nii.gz")
    assert misses(aligned, SHIFTS).max() < 0.08
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(written)), aligned.apply(FRAMES))


@pytest.mark.parametrize(
    ("frames", "list_first"),
    [
        (VOLUMES, True),
        (VOLUMES, False),
        (VOLUMES[:3], False),
        (VOLUMES[:2], True),
        (FRAMES[:, None], False),
        (COLOUR[:, None], False),
    ],
)
def test_slicer_sequences(tmp_path, frames, list_first):
    write_slicer_nrrd(tmp_path / "a.seq.nrrd", frames, list_first)
    aligned, written = run(tmp_path / "a.seq.nrrd", canvas="all")
    assert misses(aligned, (SHIFTS_3D if frames.shape[1] > 1 else SHIFTS)[: len(frames)]).max() < 0.15
    with open_movie(written) as movie:
        assert (movie.times.tolist(), movie.time_unit) == ([7 * index for index in range(len(frames))], "ms")
        result = movie.read(np.arange(len(frames)))
    np.testing.assert_array_equal(result[:, 0], aligned.apply(frames if frames.ndim == 4 else frames[..., 0], "all"))
    if frames.ndim == 4:
        image = sitk.ReadImage(written)
        volumes = [sitk.VectorIndexSelectionCast(image, index) for index in range(len(frames))]
        _assert_world_transforms_give(volumes, aligned, frames)


@pytest.mark.parametrize("frames", [VOLUMES, COLOUR[:, None]], ids=["grey", "colour"])
def test_slicer_opens_our_sequence_with_its_index_and_attributes(tmp_path, frames):
    import slicer

    write_slicer_nrrd(tmp_path / "a.seq.nrrd", without_frame_2(frames), False)
    scene = slicer.vtkMRMLScene()
    node, storage = scene.AddNewNodeByClass("vtkMRMLSequenceNode"), slicer.vtkMRMLVolumeSequenceStorageNode()
    scene.AddNode(storage)
    storage.SetFileName(str(run(tmp_path / "a.seq.nrrd", drop_poor=True)[1]))
    assert storage.ReadData(node)
    assert [node.GetNthIndexValue(i) for i in range(node.GetNumberOfDataNodes())] == ["0", "7", "21", "28", "35"]
    assert (node.GetIndexName(), node.GetIndexUnit(), node.GetAttribute("study")) == ("time", "ms", "pilot")
    assert node.GetNthDataNode(2).GetAttribute("note") == "fourth"
    assert node.GetNthDataNode(0).GetImageData().GetDimensions() == frames.shape[3:0:-1]


@pytest.mark.parametrize("frames", [FRAMES.astype(np.uint8), COLOUR], ids=["grey", "colour"])
def test_a_multi_frame_dicom_cine_becomes_a_slicer_sequence_without_the_patient(tmp_path, frames):
    file = pydicom.Dataset()
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    file.SOPClassUID, file.SOPInstanceUID = pydicom.uid.UltrasoundMultiFrameImageStorage, "1.2.3"
    file.PatientName, file.Modality, file.FrameTime = PATIENT, "US", 40
    file.set_pixel_data(frames, "RGB" if frames.ndim == 4 else "MONOCHROME2", 8, generate_instance_uid=False)
    file.save_as(tmp_path / "IM1", enforce_file_format=True)
    assert command.regsure("sequence", tmp_path / "IM1", "-o", tmp_path / "out").exit_code == 0
    assert not any(PATIENT.encode() in path.read_bytes() for path in (tmp_path / "out").iterdir())
    aligned = regsure.align_sequence(tmp_path / "IM1")
    assert misses(aligned, SHIFTS).max() < 0.1
    with open_movie(tmp_path / "out/aligned.seq.nrrd") as movie:
        assert (movie.times.tolist(), movie.time_unit) == ([0, 40, 80, 120, 160, 200], "ms")
        np.testing.assert_array_equal(np.moveaxis(movie.read(np.arange(6)), 1, -1).squeeze(), aligned.apply(frames))


@pytest.mark.parametrize(("frames", "shifts"), [(VOLUMES, SHIFTS_3D), (FRAMES[:, None], SHIFTS)], ids=["3D", "2D"])
def test_a_dynamic_study_in_a_dicom_folder(tmp_path, frames, shifts):
    for index, frame in enumerate(frames):
        write_dicom(placed(frame), tmp_path / "study", prefix=f"{index * 5 % 6}_", TriggerTime=30 * index)
    aligned, written = run(tmp_path / "study")
    assert misses(aligned, shifts).max() < 0.15
    with open_movie(written) as movie:
        assert movie.times.tolist() == [0, 30, 60, 90, 120, 150]


def test_one_dicom_volume_is_no_sequence(tmp_path):
    write_dicom(placed(VOLUMES[0]), tmp_path / "ct")
    with pytest.raises(regsure.InputError, match="one volume"):
        run(tmp_path / "ct")


@pytest.mark.parametrize(("suffix", "frames"), [(".tif", FRAMES), (".png", COLOUR), (".nii.gz", VOLUMES)])
def test_a_folder_is_read_in_the_order_of_its_numbers(tmp_path, suffix, frames):
    folder, numbers = tmp_path / "frames", [1, 2, 9, 10, 11, 100]
    folder.mkdir()
    for junk in ("Thumbs.db", "notes.txt", f"._t1{suffix}"):
        (folder / junk).write_text("not a frame")
    frames = without_frame_2(frames)
    for number, frame in zip(numbers, frames, strict=True):
        sitk.WriteImage(sitk.GetImageFromArray(frame, isVector=suffix == ".png"), folder / f"t{number}{suffix}")
    aligned, written = run(folder, drop_poor=True, canvas="all")
    assert np.delete(misses(aligned, SHIFTS_3D if suffix == ".nii.gz" else SHIFTS), 2).max() < 0.15
    assert len(list(written.iterdir())) == 5
    result = [sitk.GetArrayFromImage(sitk.ReadImage(written / f"t{n}{suffix}")) for n in numbers if n != 9]
    np.testing.assert_array_equal(result, aligned.apply(frames, "all", drop_poor=True))


def test_a_movie_in_several_parts(tmp_path):
    (tmp_path / "parts").mkdir()
    for number, part in enumerate((FRAMES[:4], FRAMES[4:])):
        tifffile.imwrite(tmp_path / f"parts/m_{number}.tif", part, photometric="minisblack")
    with pytest.raises(regsure.InputError, match="TYX if each file is a part"):
        run(tmp_path / "parts")
    aligned, written = run(tmp_path / "parts", axes="TYX")
    result = np.concatenate([tifffile.imread(written / f"m_{number}.tif") for number in (0, 1)])
    np.testing.assert_array_equal(result, aligned.apply(FRAMES))


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no"),
        (["t1", "t2", "t3", "mean"], "different kinds of name"),
        (["t1_c1", "t1_c2", "t2_c1", "t2_c2"], "more than one axis"),
        (["t1", "t2", "t33"], "must be alike"),
    ],
)
def test_folders_that_are_not_one_sequence_are_refused(tmp_path, names, cause):
    for name in names:
        tifffile.imwrite(tmp_path / f"{name}.tif", FRAMES[0, : 40 + len(name)])
    with pytest.raises(regsure.InputError, match=cause):
        regsure.align_sequence(tmp_path)


@pytest.mark.parametrize("name", ["mask.npy", "mask.tif", "mask.png", "mask.nrrd"])
def test_mask_files(tmp_path, name):
    mask = np.zeros((48, 64), np.uint8)
    mask[4:40, 10:50] = 255
    if name == "mask.npy":
        np.save(tmp_path / name, mask)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(mask), tmp_path / name)
    expected = regsure.align_sequence(FRAMES, mask=mask).shifts
    np.testing.assert_array_equal(regsure.align_sequence(FRAMES, mask=tmp_path / name).shifts, expected)


def test_a_mask_on_another_grid_counts_where_it_lies():
    mask = np.zeros(VOLUMES.shape[1:], np.uint8)
    mask[:, 2:20, :18] = 1
    movie = sitk.JoinSeries([placed(volume) for volume in VOLUMES])
    expected = regsure.align_sequence(movie, mask=mask).shifts
    np.testing.assert_array_equal(regsure.align_sequence(movie, mask=placed(mask)[::-1, 1:, :]).shifts, expected)
