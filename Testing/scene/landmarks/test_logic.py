from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from regsure import InputError, fit_landmarks
from regsure.landmarks.common.ellipsoid_markups import Description, write_ellipsoids
from regsure.landmarks.common.ellipsoids import Ellipsoids
from regsure.report.record import read_record
from regsure.scene import transforms
from regsure.scene.landmarks.drawing import model_of
from regsure.scene.landmarks.logic import LandmarkErrorLogic
from Testing.support.landmark_rows import CASE, InputRows, Outcome
from Testing.support.landmarks import make_case, moved
from Testing.support.scene import FLIP, add_points, add_transform, bend, in_world, rigid, scene_state


@pytest.fixture
def logic(host):
    return LandmarkErrorLogic()


@pytest.fixture
def lists(host):
    return add_points(CASE.fixed, "Fixed"), add_points(CASE.moving, "Moving"), add_points(CASE.targets, "Targets")


def seen(node):
    return slicer.util.arrayFromMarkupsControlPoints(node, world=True).reshape(-1, 3) * FLIP


def mapped(transformNode, points):
    return transforms.move_points(transformNode.GetTransformFromParent(), points * FLIP) * FLIP


def assert_drawn(model, regions):
    """Every corner of the surfaces lies on its ellipsoid."""
    corners = slicer.util.arrayFromModelPoints(model).reshape(len(regions), -1, 3) * FLIP
    local = (corners - regions.centers[:, None]) @ regions.axes / regions.radii[:, None]
    assert np.allclose(np.linalg.norm(local, axis=2), 1, atol=1e-3)


@contextmanager
def batch_processing():
    slicer.mrmlScene.StartState(slicer.mrmlScene.BatchProcessState)
    yield
    slicer.mrmlScene.EndState(slicer.mrmlScene.BatchProcessState)


def nudge(node, row=0, by=1.0):
    x, y, z = node.GetNthControlPointPosition(row)
    node.SetNthControlPointPosition(row, x + by, y, z)


class TestInputs(InputRows):
    @pytest.fixture
    def interface(self, logic):
        def interface(fixed, moving, **options):
            lists = logic.loadPoints(fixed, "fixed"), logic.loadPoints(moving, "moving")
            before = scene_state()
            try:
                result = logic.fit(*lists, **options)
            except InputError:
                assert scene_state() == before
                raise
            shown = transforms.to_sitk(result.transformNode.GetTransformFromParent(), seen(lists[0]) * FLIP)
            return Outcome(shown, result.model, result.statuses, " ".join(result.reasons))

        return interface


def test_the_self_test_passes(host):
    import LandmarkError

    LandmarkError.LandmarkErrorTest().runTest()


@pytest.mark.parametrize("model", ["auto", "thin-plate"])
@pytest.mark.parametrize("space", ["fixed", "moving"])
def test_the_scene_shows_the_apis_ellipsoids_where_the_transform_puts_the_targets(logic, model, space):
    case = make_case(1, 20, bend=3, reach=70)
    points = case.targets if space == "fixed" else case.true
    lists = add_points(case.fixed), add_points(case.moving), add_points(points)
    expected = fit_landmarks(case.fixed, case.moving, model).ellipsoids(points, kind="position", space=space)
    result = logic.fit(*lists, model, targets_in=space, tolerance=np.median(expected.radii[:, 0]))
    assert_drawn(result.modelNode, expected)
    there, here = (points, seen(result.ellipsoidsNode))[:: 1 if space == "fixed" else -1]
    assert np.allclose(mapped(result.transformNode, there), here, atol=1e-4)
    tones = vtk_to_numpy(result.modelNode.GetPolyData().GetPointData().GetScalars()).reshape(4, -1)[:, 0]
    assert list(tones > 1) == list(expected.radii[:, 0] > np.median(expected.radii[:, 0]))
    logic.align()
    assert np.allclose(seen(result.ellipsoidsNode), seen(lists[2]), atol=0.01)
    assert result.modelNode.GetParentTransformNode() is result.ellipsoidsNode.GetParentTransformNode()


def test_points_under_a_parent_that_moves_are_followed_in_the_world(logic, lists):
    parent = add_transform(rigid(), "Parent", lists[1])
    result = logic.fit(*lists)
    for motion in (rigid(), rigid((40, 0, -5), (0, 80, 3)), bend(0.5)):
        transforms.set_from_parent(parent, transforms.to_vtk(motion))
        expected = fit_landmarks(CASE.fixed, seen(lists[1])).ellipsoids(CASE.targets, kind="position")
        assert np.allclose(seen(result.ellipsoidsNode), expected.centers, atol=0.01)
        assert np.abs(expected.centers - in_world(lists[1], CASE.true)).max() < 3


@pytest.mark.parametrize("parent", ["none", "own", "shared", "by hand"])
def test_aligning_does_not_feed_back_into_the_fit(logic, lists, parent):
    if parent in ("own", "shared"):
        add_transform(rigid(), "Parent", *(lists if parent == "shared" else lists[1:2]))
    before = logic.fit(*lists)
    state, moving = scene_state(), seen(lists[1])
    if parent == "by hand":
        lists[1].SetAndObserveTransformNodeID(before.transformNode.GetID())
    logic.align()
    for by in (1, -1):
        nudge(lists[1], by=by)
    assert np.allclose(logic.result.matrix, before.matrix)
    assert np.abs(seen(lists[1]) - seen(lists[0])).max() < 2
    assert np.allclose(seen(before.ellipsoidsNode), seen(lists[2]))
    logic.align(False)
    assert scene_state() == state
    assert np.allclose(seen(lists[1]), moving)


def test_an_aligned_point_is_refitted_when_it_is_dropped(logic, lists):
    logic.fit(*lists)
    logic.align()
    before = logic.result
    lists[1].InvokeEvent(lists[1].PointStartInteractionEvent)
    nudge(lists[1], by=10)
    assert logic.result is before
    lists[1].InvokeEvent(lists[1].PointEndInteractionEvent)
    assert logic.result.statuses[0] == "outlier"


def test_unplacing_skipping_and_previewing_points(logic, lists):
    result = logic.fit(*lists)
    lists[0].UnsetNthControlPointPosition(1)
    lists[1].SetNthControlPointPositionMissing(2)
    lists[2].UnsetNthControlPointPosition(0)
    assert result.ellipsoidsNode.GetNumberOfControlPoints() == 3
    assert logic.result.statuses[:4] == ["used", "unplaced", "unplaced", "used"]
    row = lists[0].AddControlPoint(vtk.vtkVector3d(1, 2, 3))
    assert result.modelNode.GetPolyData().GetNumberOfPoints() == 0
    with pytest.raises(InputError, match="Add 1 to the moving list"):
        _ = logic.result
    lists[0].SetNthControlPointPosition(row, 1, 2, 4, lists[0].PositionPreview)
    assert_drawn(result.modelNode, logic.result.assessment.ellipsoids)


def test_a_left_out_pair_stays_out_when_others_are_deleted(logic, lists):
    logic.fit(*lists, leave_out=[5])
    for node in lists[:2]:
        node.RemoveNthControlPoint(0)
    assert logic.result.statuses.index("left out") == 4


def test_other_lists_get_their_own_nodes(logic, lists):
    first = logic.fit(*lists)
    second = logic.fit(lists[0], add_points(CASE.moving + 50), lists[2])
    assert np.allclose(mapped(second.transformNode, CASE.targets) - mapped(first.transformNode, CASE.targets), 50)
    assert logic.fit(*lists, "affine").transformNode is first.transformNode


def observers():
    return sum(str(item).count("vtkObserver") for item in (slicer.mrmlScene, *slicer.mrmlScene.GetNodes()))


def test_10000_live_updates_add_no_nodes_or_observers(logic, host):
    host.panel("LandmarkError")
    case = make_case(pairs=3, targets=1)
    lists = add_points(case.fixed), add_points(case.moving), add_points(case.targets)
    result = logic.fit(*lists)
    before = scene_state(), observers()
    for step in range(10_000):
        nudge(lists[min(step % 20, 2)], by=1e-3)  # Mostly the target, which is the quickest.
        if step % 500 == 0:
            slicer.app.processEvents()
    assert (scene_state(), observers()) == before
    assert_drawn(result.modelNode, fit_landmarks(*map(seen, lists[:2])).ellipsoids(seen(lists[2]), kind="position"))


@pytest.mark.parametrize("model", ["affine", "thin-plate"])
def test_a_saved_renamed_and_reopened_scene_is_restored_and_live(logic, lists, host, tmp_path, model):
    before = logic.fit(*lists, model, leave_out=[2], confidence=0.9, localization_error=(0.6, 0.6, 0.9))
    logic.suggest()
    logic.align()
    lists[0].SetName("Renamed")
    before.ellipsoidsNode.SetName("Also renamed")
    kinds = [f"vtkMRML{kind}Node" for kind in ("Model", "MarkupsFiducial", "Transform", "ColorTable")]
    names = [sorted(node.GetName() for node in slicer.util.getNodesByClass(kind)) for kind in kinds]
    assert slicer.util.saveScene(str(tmp_path / "first.mrb"))
    slicer.mrmlScene.Clear()
    slicer.util.loadScene(str((tmp_path / "first.mrb").rename(tmp_path / "second.mrb")), {})
    after = logic.result
    assert [sorted(node.GetName() for node in slicer.util.getNodesByClass(kind)) for kind in kinds] == names
    assert (after.model, after.statuses, after.aligned) == (model, before.statuses, True)
    assert_drawn(after.modelNode, before.assessment.ellipsoids)
    assert np.allclose(mapped(after.transformNode, CASE.targets), before.assessment.ellipsoids.centers, atol=1e-4)
    nudge(logic.settings.targets, by=30)
    assert np.allclose(seen(after.ellipsoidsNode), seen(logic.settings.targets), atol=0.01)


def test_an_ellipsoid_file_draws_itself_when_it_is_opened(host, tmp_path):
    regions = fit_landmarks(CASE.fixed, CASE.moving).ellipsoids(CASE.targets, kind="position")
    write_ellipsoids(tmp_path / "ellipsoids.mrk.json", regions, "abcd", "mm", 2)
    node = slicer.mrmlScene.GetNodeByID(
        slicer.modules.markups.logic().LoadMarkups(str(tmp_path / "ellipsoids.mrk.json"))
    )
    model = model_of(node)
    assert_drawn(model, regions)
    node.RemoveNthControlPoint(0)
    assert_drawn(model, Ellipsoids(regions.centers[1:], regions.radii[1:], regions.axes[1:], 0.95, "position"))
    node.SetDisplayVisibility(False)
    assert not model.GetDisplayVisibility()
    slicer.mrmlScene.RemoveNode(node)
    assert model.GetScene() is None


@pytest.mark.parametrize("grouped", ["not", "modify", "batch"])
@pytest.mark.parametrize("motion", ["rigid", "mirroring", "bending"])
def test_hardening_a_list_keeps_its_ellipsoids_as_they_were_seen(logic, lists, motion, grouped):
    result = logic.fit(*lists, localization_error=(0.5, 1, 3))
    node, model = result.ellipsoidsNode, result.modelNode
    mirroring = sitk.AffineTransform([0, 2, 0.3, 1, 0, 0, 0, 0, 0.5], (4, 5, 6))
    inner = add_transform(
        {"rigid": rigid((40, 10, -25)), "mirroring": mirroring, "bending": bend(0.5)}[motion], "A", node
    )
    outer = add_transform(rigid((0, 35, 0)), "B", inner)
    node.SetAndObserveTransformNodeID(outer.GetID())  # Changing the parent is no hardening.
    node.SetAndObserveTransformNodeID(inner.GetID())
    assert_drawn(model, result.assessment.ellipsoids)
    corners = transforms.move_points(transforms.to_world(model), slicer.util.arrayFromModelPoints(model))

    with {"not": nullcontext(), "modify": slicer.util.NodeModify(node), "batch": batch_processing()}[grouped]:
        node.HardenTransform()

    assert model.GetParentTransformNode() is None
    rows = range(node.GetNumberOfControlPoints())
    radii = np.array([Description.parse(node.GetNthControlPointDescription(row)).radii for row in rows])
    axes = np.reshape([node.GetNthControlPointOrientationMatrix(row) for row in rows], (-1, 3, 3)) * FLIP[:, None]
    local = (corners.reshape(len(radii), -1, 3) * FLIP - seen(node)[:, None]) @ axes / radii[:, None]
    assert np.allclose(np.linalg.norm(local, axis=2), 1, atol=0.03 if motion == "bending" else 1e-3)
    assert np.allclose(np.linalg.det(axes), 1)
    assert_drawn(model, Ellipsoids(seen(node), radii, axes, 0.95, "position"))


@pytest.mark.parametrize("role", ["transformNode", "ellipsoidsNode", "modelNode"])
def test_a_deleted_output_returns_with_the_next_change(logic, lists, role):
    logic.fit(*lists)
    logic.align()
    slicer.mrmlScene.RemoveNode(getattr(logic.result, role))
    nudge(lists[0])
    result = logic.result
    assert_drawn(result.modelNode, result.assessment.ellipsoids)
    assert np.allclose(mapped(result.transformNode, CASE.targets), result.assessment.ellipsoids.centers)
    assert np.allclose(
        seen(result.ellipsoidsNode), CASE.targets if result.aligned else result.assessment.ellipsoids.centers
    )


@pytest.mark.parametrize("under", [False, True])
def test_another_transform_is_checked_whether_or_not_the_points_are_under_it(logic, lists, under):
    fit = fit_landmarks(CASE.fixed, CASE.moving)
    other = sitk.CompositeTransform([sitk.TranslationTransform(3, (0, 0, 7)), fit.transform])
    node = add_transform(other, "Other", *lists[1:2] * under)
    assert np.allclose(
        logic.check(node, *lists[:2]).errors, np.linalg.norm(moved(other, CASE.fixed) - CASE.moving, axis=1)
    )


def test_the_error_map_the_resampled_volume_and_the_report_agree_with_the_scene(logic, tmp_path):
    logic.loadSample()
    logic.leaveOut(1)
    result, errors = logic.result, logic.errorMap()
    to_index = vtk.vtkMatrix4x4()
    errors.GetRASToIJKMatrix(to_index)
    indices = transforms.move_points(
        transforms.from_matrix(slicer.util.arrayFromVTKMatrix(to_index)), seen(logic.settings.targets) * FLIP
    )
    at_targets = slicer.util.arrayFromVolume(errors)[tuple(indices.round().astype(int).T[::-1])]
    assert np.allclose(at_targets, result.assessment.ellipsoids.radii[:, 0], rtol=0.03)
    logic.saveReport(tmp_path / "report")
    record = read_record(tmp_path / "report")
    assert (record["error"], record["pairs"][1]["status"]) == (pytest.approx(result.error), "left out")
    written = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "report" / "registered.nrrd"))
    assert np.abs(slicer.util.arrayFromVolume(logic.resample()) - written.astype(float)).mean() < 1
    nudge(logic.settings.fixed)
    assert errors.GetName().endswith("(out of date)")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((0, 0), {}, "two different lists"),
        ((0, 3), {}, "point list in the scene is needed"),
        ((0, 1), {"colour": 1}, "no option 'colour'"),
        ((0, 1), {"kind": "both"}, "Unknown kind"),
        ((0, 1), {"moving_volume": "CT"}, "volume node is needed"),
    ],
)
def test_bad_arguments_change_nothing(logic, lists, arguments, options, message):
    assert logic.settings.fixed is None
    before = scene_state()
    with pytest.raises(InputError, match=message):
        logic.fit(*((*lists, None)[index] for index in arguments), **options)
    assert (scene_state(), logic.settings.fixed) == (before, None)
