"""Files give the same result through the API and the command, also those that are saved in unusual ways."""

import gzip

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

import regsure
from regsure.imaging.formats.sources import open_movie
from regsure.sequence.result import Alignment
from Testing.support import command
from Testing.support.image_files import write_dicom, write_enhanced_dicom
from Testing.support.movie_files import (
    COLOUR,
    FRAMES,
    HYPERSTACK,
    SHIFTS,
    SHIFTS_3D,
    VOLUMES,
    arranged,
    placed,
    run,
    write_ome_in_files,
    write_slicer_nrrd,
)
from Testing.support.movies import misses


def _folder(names, frames=FRAMES, image=lambda number, frame: sitk.GetImageFromArray(frame)):
    def save(folder):
        folder.mkdir()
        for number, (name, frame) in enumerate(zip(names, frames, strict=False)):
            if name.endswith(".npy"):
                np.save(folder / name, frame)
            else:
                sitk.WriteImage(image(number, frame), folder / name)

    return save


def _packed_colours(path):
    write_slicer_nrrd(path, COLOUR[:, None], False)
    header, _, values = path.read_bytes().partition(b"\n\n")
    path.write_bytes(header.replace(b"encoding: raw", b"encoding: gzip") + b"\n\n" + gzip.compress(values))


def _dynamic_study(folder):
    for index, volume in enumerate(VOLUMES):
        write_dicom(placed(volume), folder, prefix=f"{index}_", modality="MR", TriggerTime=30 * index)


def _in_4d(path):
    sitk.WriteImage(sitk.JoinSeries([placed(volume) for volume in VOLUMES]), path)


FILES = {
    "a.ome.tif": lambda path: tifffile.imwrite(path, arranged(HYPERSTACK, "CZTYX"), metadata={"axes": "CZTYX"}),
    "imagej.tif": lambda path: tifffile.imwrite(path, arranged(HYPERSTACK, "TZCYX"), imagej=True),
    "part 0.ome.tif": lambda path: write_ome_in_files(path.parent, [np.split(FRAMES, 3)]),
    "cine.seq.nrrd": _packed_colours,
    "a.nii.gz": _in_4d,
    "a.img": _in_4d,
    "enhanced.dcm": lambda path: write_enhanced_dicom([placed(volume) for volume in VOLUMES], path),
    "study": _dynamic_study,
    "decimal times": _folder([f"t{time}.tif" for time in (0.0, 0.25, 0.5, 0.75, 1.0, 1.25)]),
    "two counts": _folder([f"t1.{count}.png" for count in range(7, 13)]),
    "arrays": _folder([f"t{count}.npy" for count in range(6)]),
}


@pytest.mark.parametrize("name", FILES)
def test_the_api_and_the_command_agree(tmp_path, name):
    FILES[name](source := tmp_path / name)
    outcome = command.regsure("sequence", source, "-o", tmp_path / "out")
    assert outcome.exit_code == 0, outcome.output
    aligned = regsure.align_sequence(source)
    assert misses(aligned, SHIFTS if aligned.motion.dimension == 2 else SHIFTS_3D).max() < 0.15
    np.testing.assert_array_equal(Alignment.load(tmp_path / "out/transforms.npz").shifts, aligned.shifts)
    with open_movie(next((tmp_path / "out").glob("aligned*"))) as movie:
        written = movie.read(np.arange(len(movie)))
    with open_movie(source) as movie:
        np.testing.assert_array_equal(written, aligned.apply(movie.read(np.arange(6)), axes="TCZYX"))


def test_a_position_that_lies_in_another_ome_file_is_read_from_there(tmp_path):
    write_ome_in_files(tmp_path, [[FRAMES], [FRAMES[::-1]]])
    assert misses(run(tmp_path / "part 0.ome.tif", series="1")[0], SHIFTS[::-1]).max() < 0.08


def test_the_folder_of_an_ome_tiff_in_several_files_does_not_repeat_its_frames(tmp_path):
    write_ome_in_files(tmp_path, [np.split(FRAMES, 6)])
    with pytest.raises(regsure.InputError, match="Give this file"):
        regsure.align_sequence(tmp_path)


def _moved(number, volume, **changes):
    image = placed(volume)
    for name, change in changes.items():
        getattr(image, f"Set{name}")(change(number))
    return image


def test_frames_with_their_own_origins_come_out_in_one_place(tmp_path):
    names = [f"t{number}.nrrd" for number in range(6)]
    _folder(names, VOLUMES, lambda *frame: _moved(*frame, Origin=lambda n: (3 * n, 0, 0)))(tmp_path / "in")
    aligned, written = run(tmp_path / "in")
    assert {sitk.ReadImage(written / name).GetOrigin() for name in names} == {(0, 0, 0)}
    assert any("different places" in reason for reason in aligned.reasons)


@pytest.mark.parametrize(
    "change", [{"Spacing": lambda n: (1 + n, 1, 1)}, {"Direction": lambda n: np.diag([(-1.0) ** n, 1, 1]).ravel()}]
)
def test_frames_on_other_grids_are_refused(tmp_path, change):
    _folder(["t1.nrrd", "t2.nrrd"], VOLUMES, lambda *frame: _moved(*frame, **change))(tmp_path / "in")
    for source in tmp_path / "in", [_moved(number, VOLUMES[number], **change) for number in range(2)]:
        with pytest.raises(regsure.InputError, match="another spacing or orientation"):
            regsure.align_sequence(source)


def test_two_frames_that_would_get_one_name_are_refused(tmp_path):
    _folder(["a.jpg", "a.png"], FRAMES.astype(np.uint8))(tmp_path / "in")
    with pytest.raises(regsure.InputError, match="different kinds of name"):
        run(tmp_path / "in")
