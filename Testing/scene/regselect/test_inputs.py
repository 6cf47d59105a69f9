"""What users bring, through RegSelect's logic. Alignment is measured where Slicer shows the volumes."""

import dataclasses

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from regsure import Cancelled, InputError
from regsure.imaging.files import read_image
from regsure.samples import make_pair
from regsure.scene import transforms, volumes
from regsure.scene.regselect.logic import RegSelectLogic
from regsure.scene.task import run
from Testing.support.scene import (
    FLIP,
    add_pair,
    add_points,
    add_transform,
    bend,
    in_world,
    rigid,
    scene_state,
    world_error,
)

PAIR = make_pair("head", ("T1", "T2"))


@pytest.fixture
def logic(host):
    return RegSelectLogic()


def placed(pair, which, matrix):
    """The pair with one image's header moved by a 4x4 matrix."""
    image = sitk.Image(getattr(pair, which))
    axes = matrix[:3, :3] @ (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())
    image.SetOrigin(matrix[:3, :3] @ image.GetOrigin() + matrix[:3, 3])
    image.SetSpacing(np.linalg.norm(axes, axis=0))
    image.SetDirection((axes / image.GetSpacing()).ravel())
    points = getattr(pair, f"{which}_points") @ matrix[:3, :3].T + matrix[:3, 3]
    return dataclasses.replace(pair, **{which: image, f"{which}_points": points})


def matrix_of(transform):
    return transforms.FLIP @ transforms.as_matrix(transforms.to_vtk(transform)) @ transforms.FLIP


@pytest.mark.parametrize("under", ["fixed", "moving", "both"])
def test_volumes_under_a_linear_parent_are_registered_where_they_are_seen(logic, under):
    fixed, moving = add_pair(PAIR)
    children = {"fixed": [fixed], "moving": [moving], "both": [fixed, moving]}[under]
    parent = add_transform(rigid(), "Parent", *children)
    stays, was = in_world(fixed, PAIR.fixed_landmarks), in_world(moving, PAIR.moving_landmarks)
    result = logic.register(fixed, moving, resample=True)
    assert world_error(PAIR, fixed, moving) < 1
    np.testing.assert_allclose(in_world(fixed, PAIR.fixed_landmarks), stays)
    assert (parent in transforms.parents(moving)) == (under != "fixed")
    now = in_world(moving, PAIR.moving_landmarks)
    np.testing.assert_allclose([result.transform.TransformPoint(point) for point in now.tolist()], was, atol=1e-6)
    assert result.volumeNode.GetParentTransformNode() is fixed.GetParentTransformNode()


@pytest.mark.parametrize("under", ["fixed", "moving"])
def test_volumes_under_a_warp_are_registered_where_they_are_seen(logic, under):
    """The voxels are bent one way and the parent bends them back, so only what is seen fits rigidly."""
    warp, image = bend(10), getattr(PAIR, under)
    straight = volumes.add_volume(image, "Straight")
    back = transforms.inverse(transforms.to_vtk(warp))
    picture = volumes.PlacedVolume.of(straight)
    bent = run(picture.then(transforms.inverse(back)).resampled(picture.lattice))
    points = np.array([warp.TransformPoint(point) for point in getattr(PAIR, f"{under}_points").tolist()])
    pair = dataclasses.replace(PAIR, **{under: run(bent.image()), f"{under}_points": points})
    nodes = dict(zip(("fixed", "moving"), add_pair(pair), strict=True))
    add_transform(warp, "Warp", nodes[under])
    logic.register(nodes["fixed"], nodes["moving"])
    assert world_error(pair, nodes["fixed"], nodes["moving"]) < 1.5


def test_a_deformable_result_reproduces_its_volume_moves_markups_and_inverts(host, logic, tmp_path):
    pair = make_pair("head", ("T1", "T1"), "deformable", bend_mm=5)
    fixed, moving = add_pair(pair)
    points = add_points(pair.moving_points[:60])
    result = logic.register(fixed, moving, "deformable", carry=[points], resample=True)
    assert not result.transformNode.IsLinear()
    expected = sitk.GetArrayFromImage(result.resample(pair.moving)).astype(float)
    assert np.mean(np.abs(slicer.util.arrayFromVolume(result.volumeNode) - expected) <= 1) > 0.999
    host.save_and_reopen(tmp_path)
    assert not logic.stored.outdated()
    seen = slicer.util.arrayFromMarkupsControlPoints(slicer.util.getNode("Points"), world=True) * FLIP
    assert np.linalg.norm(seen - pair.fixed_points[:60], axis=1).mean() < 2.5
    back = [result.transform.TransformPoint(point) for point in seen.tolist()]
    np.testing.assert_allclose(back, pair.moving_points[:60], atol=0.05)


def test_a_field_moves_points_as_before_in_a_reopened_scene_without_a_visit_to_the_module(host, logic, tmp_path):
    pair = make_pair("head", ("T1", "T1"), "deformable", bend_mm=5)
    points = add_points(pair.moving_points)
    logic.register(*add_pair(pair), "deformable", strategy="lncc+momentum/field", carry=[points])
    before = slicer.util.arrayFromMarkupsControlPoints(points, world=True)
    host.save_and_reopen(tmp_path)
    after = slicer.util.arrayFromMarkupsControlPoints(slicer.util.getNode("Points"), world=True)
    np.testing.assert_allclose(after, before, atol=0.01)


GEOMETRIES = {
    "oblique": lambda: placed(placed(PAIR, "moving", turn := matrix_of(rigid((30, 0, 30)))), "fixed", turn),
    "left-handed": lambda: dataclasses.replace(PAIR, moving=PAIR.moving[:, :, ::-1]),
    "sheared": lambda: placed(placed(PAIR, "moving", shear := np.eye(4) + 0.05 * np.eye(4, k=2)), "fixed", shear),
    "unequal spacing": lambda: make_pair("head", ("T1", "T2"), moving_spacing=(2.5, 3, 6)),
    "origins apart": lambda: placed(PAIR, "moving", matrix_of(rigid((0, 0, 0), (300, -300, 300)))),
    "small field": lambda: dataclasses.replace(PAIR, moving=PAIR.moving[8:36, 12:44, 12:34]),
    "aligned": lambda: make_pair("head", ("T1", "T2"), degrees=0, shift_mm=0),
}


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_any_geometry_aligns(logic, geometry):
    pair = GEOMETRIES[geometry]()
    fixed, moving = add_pair(pair)
    logic.register(fixed, moving)
    assert world_error(pair, fixed, moving) < 1.5


@pytest.mark.parametrize("how", ["chosen", "already the parent", "warp"])
def test_an_initial_transform_is_used_once_and_included(logic, how):
    turn = rigid((0, 0, 170), (40, 0, 0))
    pair = placed(PAIR, "moving", matrix_of(turn))
    fixed, moving = add_pair(pair)
    initial = add_transform(sitk.CompositeTransform([turn, *[bend(0.3)] * (how == "warp")]), "Initial")
    if how == "already the parent":
        moving.SetAndObserveTransformNodeID(initial.GetID())
    logic.register(fixed, moving, initial=initial)
    assert world_error(pair, fixed, moving) < 1.5


@pytest.mark.parametrize("model", ["rigid", "deformable"])
@pytest.mark.parametrize("colour", [False, True])
def test_single_slices_are_registered_in_their_plane(logic, model, colour):
    pair = make_pair("head", ("T1", "T1"), model, dimension=2, spacing=1.5)
    if colour:
        grey = [sitk.Cast(sitk.RescaleIntensity(image), sitk.sitkUInt8) for image in (pair.fixed, pair.moving)]
        pair = dataclasses.replace(pair, fixed=sitk.Compose(*[grey[0]] * 3), moving=sitk.Compose(*[grey[1]] * 3))
    fixed, moving = add_pair(pair)
    add_transform(rigid((60, 20, 0)), "Oblique plane", fixed, moving)
    result = logic.register(fixed, moving, model, resample=True)
    assert world_error(pair, fixed, moving) < 1.5
    ours, theirs = (slicer.util.arrayFromVolume(node).astype(float) for node in (result.volumeNode, fixed))
    assert ours.shape == theirs.shape == (1, *pair.fixed.GetSize()[::-1], *[3] * colour)
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.9


def test_padding_and_nan_are_no_content_and_labels_are_carried_whole(logic):
    pair = make_pair("head", ("T1", "CT"), shift_mm=20)
    fixed = volumes.add_volume(sitk.Cast(pair.fixed, sitk.sitkFloat32), "MR")
    slicer.util.arrayFromVolume(fixed)[:, :6] = np.nan
    moving = volumes.add_volume(sitk.ConstantPad(pair.moving, (4, 4, 0), (4, 4, 0), -3024), "CT")
    labels = volumes.add_volume(pair.moving_labels * 10, "Labels", labels=True)
    result = logic.register(fixed, moving, carry=[labels], resample=True)
    assert world_error(pair, fixed, moving) < 1.5
    assert np.mean(slicer.util.arrayFromVolume(result.volumeNode) == 0) < 0.01
    assert labels.GetParentTransformNode() is result.transformNode
    logic.harden()
    assert not np.any(slicer.util.arrayFromVolume(labels) % 10)


def test_the_black_surround_of_an_ultrasound_fan_is_no_content(logic):
    pair = make_pair("heart", ("US", "US"), dimension=2, spacing=1.0, degrees=4, shift_mm=6)
    fixed, moving = add_pair(pair)
    logic.register(fixed, moving)  # The two fans coincide, and the hearts in them do not.
    assert world_error(pair, fixed, moving) < 2


def test_a_mask_decides_which_part_is_aligned(logic):
    """The left third of the moving head is 12 mm higher than the rest."""
    voxels = sitk.GetArrayFromImage(PAIR.fixed)
    third = voxels.shape[2] * 2 // 5
    voxels[..., :third] = np.roll(voxels[..., :third], 3, axis=0)
    image = sitk.GetImageFromArray(voxels)
    image.CopyInformation(PAIR.fixed)
    fixed, moving = volumes.add_volume(PAIR.fixed, "Fixed"), volumes.add_volume(image, "Moving")
    region = volumes.add_node("vtkMRMLMarkupsROINode", "Left")
    corner = np.array(PAIR.fixed.TransformIndexToPhysicalPoint((third - 1, 0, 0)))
    region.SetSize(200, 600, 600)
    region.SetCenter((corner - (100, 0, 0)) * FLIP)
    result = logic.register(fixed, moving, "translation", fixed_mask=region)
    np.testing.assert_allclose(result.transform.TransformPoint((0, 0, 0)), (0, 0, 12), atol=0.5)

    left = add_transform(result.transform, "Left")
    logic.undo()
    nodes = [add_transform(rigid((0, 0, 0), (0, 0, 0)), "Right"), left]
    assert list(logic.rank(fixed, moving, nodes).order) == [0, 1]
    assert list(logic.rank(fixed, moving, nodes, fixed_mask=region).order) == [1, 0]
    whole, masked = (logic.check(fixed, moving, left, fixed_mask=mask).error_mm for mask in (None, region))
    assert masked < whole / 2


def test_a_report_goes_to_any_path_and_reproduces_the_scene(logic, tmp_path):
    fixed, moving = add_pair(PAIR)
    moving.SetName('é/画像: "1"')
    result = logic.register(fixed, moving, resample=True)
    logic.saveReport(tmp_path / "résultat 画像")
    saved = sitk.GetArrayFromImage(read_image(tmp_path / "résultat 画像" / "registered.nrrd")).astype(float)
    assert np.mean(np.abs(saved - slicer.util.arrayFromVolume(result.volumeNode)) <= 1) > 0.999
    slicer.util.arrayFromVolume(moving)[:] += 1
    with pytest.raises(InputError, match="moved or edited"):
        logic.saveReport(tmp_path / "stale")


def test_unrelated_images_are_never_reliable(logic):
    fixed, moving = volumes.add_volume(PAIR.fixed, "Head"), volumes.add_volume(make_pair("heart").moving, "Heart")
    result = logic.register(fixed, moving)
    assert result.verdict != "reliable"
    assert (moving.GetParentTransformNode() is None) == (result.verdict == "failed")


@pytest.mark.parametrize(
    ("moving", "options", "cause"),
    [
        (lambda: volumes.add_volume(PAIR.moving * 0, "Constant"), {}, "constant|same value|one value"),
        (lambda: volumes.add_node("vtkMRMLScalarVolumeNode", "Empty"), {}, "Empty is empty"),
        (lambda: volumes.add_volume(PAIR.moving[:, :, 20], "Slice"), {}, "slice"),
        (lambda: add_points([[0, 0, 0]]), {}, "volume node is needed"),
        (lambda: slicer.util.getNode("Fixed"), {}, "cannot move too"),
        (lambda: slicer.util.getNode("Moving"), {"model": "elastic"}, "Unknown model"),
        (lambda: slicer.util.getNode("Moving"), {"speed": 3}, "no option 'speed'"),
        (lambda: slicer.util.getNode("Moving"), {"carry": ["Points"]}, "list of nodes"),
        (lambda: slicer.util.getNode("Moving"), {"outputTransform": "Result"}, "transform node is needed"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(logic, moving, options, cause):
    fixed, moving = add_pair(PAIR)[0], moving()
    logic.getParameterNode()
    state = scene_state()
    with pytest.raises(InputError, match=cause):
        logic.register(fixed, moving, **options)
    assert scene_state() == state


def test_an_output_never_replaces_an_input(logic):
    fixed, moving = add_pair(PAIR)
    with pytest.raises(InputError, match="would replace an input"):
        logic.register(fixed, moving, outputVolume=fixed)
    parent = add_transform(rigid(), "Fixed's parent", fixed)
    with pytest.raises(InputError, match="cannot move too"):
        logic.register(fixed, moving, carry=[parent])
    stays = in_world(fixed, PAIR.fixed_landmarks)
    assert logic.register(fixed, moving, outputTransform=parent).transformNode is parent
    np.testing.assert_allclose(in_world(fixed, PAIR.fixed_landmarks), stays)
    assert world_error(PAIR, fixed, moving) < 1


def test_registrations_stack_and_are_undone_one_by_one(logic):
    fixed, moving = add_pair(PAIR)
    errors = [world_error(PAIR, fixed, moving)]
    for model in ("translation", "rigid"):
        logic.register(fixed, moving, model)
        errors.append(world_error(PAIR, fixed, moving))
    assert errors.pop() < 1
    while errors:
        logic.undo()
        assert world_error(PAIR, fixed, moving) == pytest.approx(errors.pop())
    assert logic.stored is None


def test_a_script_cancels_from_its_progress_callback(logic):
    def stop(fraction, message):
        raise Cancelled

    with pytest.raises(Cancelled):
        logic.register(*add_pair(PAIR), progress=stop)
    assert logic.stored is None
