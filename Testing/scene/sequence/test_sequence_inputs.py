"""What users bring, through MSTSequence's logic."""

import numpy as np
import pydicom
import pytest
import slicer
import tifffile
from scipy import ndimage

from regsure import InputError
from regsure.samples import make_sequence
from regsure.scene import transforms, volumes
from regsure.scene.sequence.frames import browser_of
from regsure.scene.sequence.logic import MSTSequenceLogic, add_sequence
from regsure.scene.task import run
from regsure.scene.volumes import PlacedVolume
from Testing.support.scene import add_transform, rigid, scene_state

MOVIE = make_sequence("head", count=8, spacing=2.5)
GREY = (MOVIE.frames / MOVIE.frames.max() * 255).clip(0).astype(np.uint8)
OBLIQUE = transforms.as_matrix(transforms.to_vtk(rigid((30, 20, 40))))


@pytest.fixture
def logic(host):
    return MSTSequenceLogic()


def frames_of(sequence):
    count = sequence.GetNumberOfDataNodes()
    return np.array([slicer.util.arrayFromVolume(sequence.GetNthDataNode(index)) for index in range(count)])


def world_misses(movie, result, sequence):
    """How far each frame's anatomy, under its transform node, lies from the anchor's."""

    def seen(index):
        points = movie.points[index] / movie.spacing
        placement = PlacedVolume.of(sequence.GetNthDataNode(index)).placement
        own = transforms.move_points(placement, np.pad(points, ((0, 0), (0, 3 - points.shape[1]))))
        return transforms.move_points(result.GetNthDataNode(index).GetTransformToParent(), own)

    places = np.array([seen(index) for index in range(len(movie.frames))])
    return np.linalg.norm(places - np.median(places, axis=0), axis=2).mean(axis=1)


@pytest.mark.parametrize("model", ["translation", "rigid", "affine", "deformable"])
@pytest.mark.parametrize("dimension", [2, 3])
def test_the_transforms_reproduce_the_frames_in_an_oblique_plane_after_reopening(
    host, logic, model, dimension, tmp_path
):
    movie = make_sequence("head", "T2", model, count=5, dimension=dimension, spacing=2.0 if dimension == 2 else 5.0)
    frames = movie.frames[:, None] if dimension == 2 else movie.frames
    sequence = add_sequence(frames, OBLIQUE * (*movie.spacing, *[1] * (4 - dimension)), "Cine")
    parent = add_transform(rigid(), "Parent", browser_of(sequence).GetProxyNode(sequence))
    result = logic.align(sequence, model, canvas="all")
    assert result.browserNode is browser_of(sequence)
    assert result.volumeNode.GetParentTransformNode() is result.transformNode.GetParentTransformNode() is parent
    host.save_and_reopen(tmp_path)

    stored = logic.stored
    assert world_misses(movie, stored.transforms, stored.input).max() < 0.5 * movie.spacing[0]
    last = PlacedVolume.of(stored.input.GetNthDataNode(4)).then(
        stored.transforms.GetNthDataNode(4).GetTransformToParent()
    )
    aligned = PlacedVolume.of(stored.aligned.GetNthDataNode(4))
    assert np.corrcoef(run(last.resampled(aligned.lattice)).voxels.ravel(), aligned.voxels.ravel())[0, 1] > 0.995
    if model == "deformable":
        spline = transforms.to_sitk(stored.transforms.GetNthDataNode(4).GetTransformFromParent(), np.eye(3))
        assert spline.Downcast().GetName() == "CompositeTransform"  # Not a dense field.


def test_a_colour_cine_keeps_its_colours_and_timing(logic):
    sequence = add_sequence(np.stack([GREY, GREY // 2, 0 * GREY], -1)[:, None], np.diag([2.5, 2.5, 1, 1]), "Echo", 0.04)
    sequence.SetIndexUnit("ms")
    result = logic.align(browser_of(sequence).GetProxyNode(sequence))  # Users pick the volume that shows it.
    assert world_misses(MOVIE, result.transformSequenceNode, sequence).max() < 0.5
    frames = frames_of(result.sequenceNode)
    assert (frames.shape, frames.dtype) == ((8, 1, *GREY.shape[1:], 3), np.uint8)
    assert not frames[..., 2].any()
    assert (result.sequenceNode.GetIndexUnit(), result.sequenceNode.GetNthIndexValue(7)) == ("ms", "0.28")
    assert result.volumeNode.IsA("vtkMRMLVectorVolumeNode")


def test_slices_across_another_axis_and_at_changing_places_are_aligned(logic):
    sequence = add_sequence(MOVIE.frames[:, :, None], np.diag([2.5, 7, 2.5, 1]), "Coronal")
    sequence.GetNthDataNode(3).SetOrigin(40, 5, -9)
    result = logic.align(sequence)
    places = []
    for index in range(8):
        points = np.insert(MOVIE.points[index] / 2.5, 1, 0, axis=1)
        own = transforms.move_points(PlacedVolume.of(sequence.GetNthDataNode(index)).placement, points)
        places.append(
            transforms.move_points(result.transformSequenceNode.GetNthDataNode(index).GetTransformToParent(), own)
        )
    assert np.ptp(places, axis=0).max() < 1


def test_a_volume_whose_third_axis_is_time_comes_back_as_one_too(host, logic):
    view = host.slice_view()
    stack = volumes.add_node("vtkMRMLScalarVolumeNode", "Stack")
    volumes.fill_volume(stack, MOVIE.frames, np.diag([2.5, 2.5, 3, 1]))
    region = volumes.add_node("vtkMRMLMarkupsROINode", "On one slice")
    region.SetCenter(90, 110, 12)
    region.SetSize(150, 150, 2)
    result = logic.align(stack, mask=region, anchor=2)
    assert MOVIE.errors(2, result.transform).max() < 0.5
    np.testing.assert_array_equal(slicer.util.arrayFromVolume(result.stackNode), frames_of(result.sequenceNode)[:, 0])
    logic.showFrame(5)
    assert view.logic.GetSliceOffset() == pytest.approx(15)


def test_sparse_spots_keep_their_type_and_do_not_wrap(logic):
    spots = np.zeros((64, 64))
    spots[tuple(np.random.default_rng(0).integers(8, 56, (2, 25)))] = 200_000
    shifts = np.arange(6) / 2
    frames = np.array([ndimage.shift(ndimage.gaussian_filter(spots, 1), (0, x), order=1) for x in shifts], np.uint16)
    result = logic.align(add_sequence(frames[:, None], np.eye(4), "Spots"), anchor=0)
    np.testing.assert_allclose(result.shifts[:, 0], shifts, atol=0.1)
    assert frames_of(result.sequenceNode).dtype == np.uint16
    assert frames_of(result.sequenceNode).max() <= frames.max()


def test_a_jump_in_low_counts_is_found(logic):
    frames = np.repeat(100 + 30 * MOVIE.frames[:1] / MOVIE.frames.max(), 6, axis=0).astype(np.uint8)
    frames[3:] = np.roll(frames[3:], 5, axis=2)
    result = logic.align(add_sequence(frames[:, None], np.eye(4), "Dim"), anchor=0)
    np.testing.assert_allclose(result.shifts[:, 0], [0, 0, 0, 5, 5, 5], atol=0.1)


def test_poor_frames_first_and_in_a_long_run_are_flagged_and_harmless(logic):
    movie = make_sequence("head", count=24, spacing=2.5, poor={0: "blank", **dict.fromkeys(range(8, 16), "noise")})
    result = logic.align(add_sequence(movie.frames[:, None], np.diag([2.5, 2.5, 1, 1]), "Gaps"))
    assert result.poor_frames == movie.poor_frames
    assert movie.errors(result.anchor, result.transform).max() < 0.5


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_frames_with_nan_borders(logic, count):
    frames = MOVIE.frames[:count].astype(np.float32)
    frames[:, :4] = np.nan
    result = logic.align(add_sequence(frames[:, None], np.eye(4), "Short"))
    assert result.sequenceNode.GetNumberOfDataNodes() == count
    assert np.isfinite(slicer.util.arrayFromTransformMatrix(result.transformNode)).all()


def test_label_maps_are_carried_without_new_values(logic):
    logic.align(add_sequence(MOVIE.frames[:, None], np.eye(4), "Movie"))
    labels, frame = volumes.add_node("vtkMRMLSequenceNode", "Labels"), slicer.vtkMRMLLabelMapVolumeNode()
    for index, voxels in enumerate(MOVIE.frames):
        volumes.fill_volume(frame, 10 * (voxels[None] > voxels.mean()).astype(np.uint8), np.eye(4))
        labels.SetDataNodeAtValue(frame, f"{index / 2:g}")
    carried = logic.apply(labels)
    assert carried.GetNthDataNode(0).IsA("vtkMRMLLabelMapVolumeNode")
    assert set(np.unique(frames_of(carried))) == {0, 10}
    assert np.mean(frames_of(carried)[0] == frames_of(carried)[-1]) > 0.93


def test_what_is_no_sequence_of_like_images_is_refused(logic):
    uneven = add_sequence(MOVIE.frames[:, None], np.eye(4), "Uneven")
    uneven.GetNthDataNode(5).SetSpacing(2, 2, 1)
    empty, transform = volumes.add_node("vtkMRMLSequenceNode", "Empty"), add_transform(rigid())
    live = add_sequence(MOVIE.frames[:, None], np.eye(4), "Live")
    browser_of(live).SetRecordingActive(True)
    logic.getParameterNode()
    state = scene_state()
    causes = {uneven: "Frame 5 of Uneven differs", empty: "holds no volumes", transform: "is needed", live: "recorded"}
    for node, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            logic.align(node)
    assert scene_state() == state


def test_a_hyperstack_file_is_aligned_on_its_telling_channel(logic, tmp_path):
    noise = np.random.default_rng(0).integers(0, 50, MOVIE.frames.shape)
    stack = np.stack([noise, MOVIE.frames.clip(0)], axis=1).astype(np.uint16)
    tifffile.imwrite(tmp_path / "cells.tif", stack, imagej=True, metadata={"axes": "TCYX"})
    result = logic.align(tmp_path / "cells.tif", output=tmp_path / "out", spacing=(2.5, 2.5))
    assert result.channel == 1
    assert MOVIE.errors(result.anchor, result.transform).max() < 0.5
    assert tifffile.imread(result.folder / "aligned.tif").shape == stack.shape


@pytest.mark.parametrize("axes", ["TCYX", "CTYX"])
def test_an_ome_tiff_keeps_its_axes_and_spacing(logic, tmp_path, axes):
    stack = np.stack([MOVIE.frames.clip(0)] * 2, axis=axes.index("C")).astype(np.uint16)
    sizes = {"PhysicalSizeX": 2.5, "PhysicalSizeY": 2.5}
    tifffile.imwrite(tmp_path / "cells.ome.tif", stack, photometric="minisblack", metadata={"axes": axes, **sizes})
    result = logic.align(tmp_path / "cells.ome.tif")
    assert MOVIE.errors(result.anchor, result.transform).max() < 0.5
    with tifffile.TiffFile(next(result.folder.glob("aligned.*"))) as file:
        assert (file.series[0].axes, file.series[0].shape) == (axes, stack.shape)
        assert 'PhysicalSizeX="2.5"' in file.ome_metadata


def test_a_dicom_cine_becomes_a_file_that_slicer_opens_as_a_sequence(logic, tmp_path):
    file = pydicom.Dataset()
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    file.SOPClassUID, file.SOPInstanceUID = pydicom.uid.UltrasoundMultiFrameImageStorage, "1.2.3"
    file.Modality, file.FrameTime, file.PixelSpacing = "US", 40, [2.5, 2.5]
    file.set_pixel_data(GREY, "MONOCHROME2", 8, generate_instance_uid=False)
    file.save_as(tmp_path / "IM1", enforce_file_format=True)
    result = logic.align(tmp_path / "IM1")
    assert MOVIE.errors(result.anchor, result.transform).max() < 0.5
    sequence = slicer.modules.sequences.logic().AddSequence(str(result.folder / "aligned.seq.nrrd"))
    frames = frames_of(sequence)
    assert (frames.shape, sequence.GetNthIndexValue(7)) == ((8, 1, *GREY.shape[1:]), "280")
    assert np.corrcoef(frames[0].ravel(), frames[-1].ravel())[0, 1] > 0.95


def test_17000_small_frames_in_the_scene(logic):
    shifts = np.random.default_rng(0).integers(-3, 4, 17_000)
    texture = ndimage.gaussian_filter(np.random.default_rng(1).random((24, 32)), 1.5, mode="wrap").astype(np.float32)
    frames = texture[:, np.arange(4, 28) - shifts[:, None]].swapaxes(0, 1)
    result = logic.align(add_sequence(frames[:, None], np.eye(4), "Long"), canvas="common")
    np.testing.assert_allclose(result.shifts[:, 0], shifts - shifts[result.anchor], atol=0.1)
    last = 16_999
    assert result.sequenceNode.GetNthIndexValue(last) == result.transformSequenceNode.GetNthIndexValue(last) == "8499.5"
    moved = result.transformSequenceNode.GetNthDataNode(last).GetTransformToParent().TransformPoint(0, 0, 0)
    assert moved[0] == pytest.approx(shifts[result.anchor] - shifts[last], abs=0.1)
    ends = [slicer.util.arrayFromVolume(result.sequenceNode.GetNthDataNode(index)) for index in (0, last)]
    np.testing.assert_allclose(*ends, atol=0.05 * np.ptp(texture))


def test_a_parent_that_changes_with_the_frame_does_not_shake_the_result(logic):
    """As under a tracked probe, or under the transforms of an earlier alignment."""
    sequence = add_sequence(MOVIE.frames[:, None], np.diag([2.5, 2.5, 1, 1]), "Tracked")
    first, shown = logic.align(sequence, anchor=0), browser_of(sequence).GetProxyNode(sequence)
    shown.SetAndObserveTransformNodeID(first.transformNode.GetID())
    state, second = scene_state(), logic.align(sequence, anchor=5)
    logic.showFrame(5)
    place = PlacedVolume.of(shown).lattice.points()
    for frame in (0, 5, 7):
        logic.showFrame(frame)
        np.testing.assert_allclose(PlacedVolume.of(second.volumeNode).lattice.points(), place, atol=1e-6)
    logic.undo()
    assert scene_state() == state


def test_phases_with_names_keep_their_transforms_after_reopening(host, logic, tmp_path):
    phases = ["native", "arterial", "venous", "late"]
    sequence, frame = volumes.add_node("vtkMRMLSequenceNode", "Phases"), slicer.vtkMRMLScalarVolumeNode()
    sequence.SetIndexType(sequence.TextIndex)
    for phase, voxels in zip(phases, MOVIE.frames, strict=False):
        volumes.fill_volume(frame, voxels[None], np.eye(4))
        sequence.SetDataNodeAtValue(frame, phase)
    moves = logic.align(sequence, anchor=0).transformSequenceNode
    expected = slicer.util.arrayFromTransformMatrix(moves.GetNthDataNode(2))
    host.save_and_reopen(tmp_path)
    logic.showFrame(2)
    stored = logic.stored
    assert [stored.transforms.GetNthIndexValue(index) for index in range(4)] == phases
    np.testing.assert_allclose(slicer.util.arrayFromTransformMatrix(stored.proxy(stored.transforms)), expected)


def test_a_sequence_that_is_deleted_during_the_work_stops_it(logic):
    sequence = add_sequence(MOVIE.frames[:, None], np.eye(4), "Movie")

    def delete(fraction, message):
        if "Loading" in message and sequence.GetScene():
            slicer.mrmlScene.RemoveNode(sequence)

    with pytest.raises(InputError, match="Movie was deleted"):
        logic.align(sequence, progress=delete)
    assert logic.stored is None


def add_time_points(frames, matrix, labels=""):
    """A MultiVolume where Slicer has that module, else a diffusion volume, which holds its frames alike."""
    kind = (
        "vtkMRMLMultiVolumeNode" if hasattr(slicer, "vtkMRMLMultiVolumeNode") else "vtkMRMLDiffusionWeightedVolumeNode"
    )
    node = volumes.add_node(kind, "Perfusion")
    volumes.fill_volume(node, np.ascontiguousarray(np.moveaxis(frames, 0, -1)), matrix)
    node.SetAttribute("MultiVolume.FrameLabels", labels)
    node.CreateDefaultDisplayNodes()
    return node


@pytest.mark.parametrize(("labels", "last"), [("0,1.5,3,4.5,7", "7"), ("0,800,800,0,800", "4"), ("", "4")])
def test_the_time_points_of_a_multivolume_are_aligned_and_not_its_slices(logic, labels, last):
    movie = make_sequence("head", "T2", count=5, dimension=3, spacing=5.0)
    node, other = (add_time_points(movie.frames * gain, OBLIQUE * (5, 5, 5, 1), labels) for gain in (1, 2))
    parent = add_transform(rigid(), "Parent", node, other)
    logic.getParameterNode()
    state = scene_state()
    result = logic.align(node)
    assert (len(result), result.sequenceNode.GetNthIndexValue(4)) == (5, last)
    assert world_misses(movie, result.transformSequenceNode, logic.stored.input).max() < 2.5
    assert result.volumeNode.GetParentTransformNode() is parent
    np.testing.assert_allclose(frames_of(logic.apply(other)), 2 * frames_of(result.sequenceNode), atol=1)
    logic.undo()
    assert scene_state() == state


def test_a_multivolume_counts_as_its_shown_time_point_in_a_pair(host):
    node = add_time_points(MOVIE.frames[:, None], OBLIQUE)
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    (display.SetFrameComponent if node.IsA("vtkMRMLMultiVolumeNode") else display.SetDiffusionComponent)(3)
    np.testing.assert_array_equal(PlacedVolume.of(node).voxels[0], MOVIE.frames[3])
