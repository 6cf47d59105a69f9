import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from hypothesis import given
from hypothesis import strategies as st

from regsure.samples import make_scan
from regsure.scene import transforms, volumes
from regsure.scene.placement import Correction
from regsure.scene.task import run
from Testing.support.scene import FLIP, add_points, add_transform, bend, in_world, rigid, scene_state

POINTS = np.random.default_rng(0).uniform(-60, 60, (20, 3))


def field():
    direction = rigid().GetMatrix()
    origin = rigid(shift=(0, 0, 0)).TransformPoint((-200.0, -200.0, -200.0))
    image = sitk.TransformToDisplacementField(bend(), sitk.sitkVectorFloat64, (41,) * 3, origin, (10,) * 3, direction)
    return sitk.DisplacementFieldTransform(image)


KINDS = {
    "translation": lambda: sitk.TranslationTransform(3, (2, -4, 5)),
    "rigid": rigid,
    "affine": lambda: sitk.AffineTransform([1.1, 0.1, 0, -0.05, 0.9, 0.1, 0, 0.2, 1], (3, 4, 5), (10, 20, -30)),
    "spline": bend,
    "field": field,
    "composite": lambda: sitk.CompositeTransform([rigid(), bend(), rigid((3, 4, 5), (1, 2, 3))]),
}


def moved(transform, points=POINTS):
    return np.array([transform.TransformPoint(point) for point in points.tolist()])


@pytest.mark.parametrize("kind", KINDS)
def test_a_node_moves_markups_as_the_transform_does_also_after_reopening(host, kind, tmp_path):
    transform = KINDS[kind]()
    add_transform(transform, "Result", add_points(moved(transform)))
    for tolerance in (0.02, 0.2 if kind == "field" else 0.02):  # Slicer reopens a field with cubic interpolation.
        shown = slicer.util.arrayFromMarkupsControlPoints(slicer.util.getNode("Points"), world=True)
        np.testing.assert_allclose(shown * FLIP, POINTS, atol=tolerance)
        host.save_and_reopen(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_node_moves_a_volume_as_the_transform_does(host, kind):
    transform, image = KINDS[kind](), sitk.Cast(make_scan("head", "T1", spacing=(6, 7, 8)).image, sitk.sitkFloat32)
    fixed, moving = volumes.add_volume(image, "Fixed"), volumes.add_volume(image, "Moving")
    add_transform(transform, "Result", moving)
    expected = sitk.GetArrayFromImage(sitk.Resample(image, transform))
    ours = run(volumes.PlacedVolume.of(moving).resampled(volumes.PlacedVolume.of(fixed).lattice)).voxels
    assert np.mean(np.abs(ours - expected) < 1e-3 * expected.max()) > 0.999


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_any_node_becomes_a_simpleitk_transform(host, kind, inverted):
    node = add_transform(KINDS[kind]())
    if inverted:
        node.Inverse()
    back = transforms.to_sitk(node.GetTransformFromParent(), POINTS * FLIP)
    expected = transforms.move_points(node.GetTransformFromParent(), POINTS * FLIP) * FLIP
    np.testing.assert_allclose(moved(back), expected, atol=0.05)


@pytest.mark.parametrize("parent", ["rigid", "spline"])
@pytest.mark.parametrize("shared", [False, True])
def test_a_correction_goes_on_top_and_moves_nothing_else(host, parent, shared):
    mover, carried, other = (add_points(POINTS) for _ in range(3))
    parent = add_transform(KINDS[parent](), "Parent", mover, *[other] * shared)
    before, state = {node: in_world(node, POINTS) for node in (mover, carried, other)}, scene_state()
    motion = rigid((5, 6, 7), (4, 3, 2))
    correction = Correction.create([mover, carried], "Correction", linear=True)
    correction.set(transforms.to_vtk(motion))
    correction.apply()
    for node in (mover, carried):
        np.testing.assert_allclose(moved(motion, in_world(node, POINTS)), before[node], atol=0.05)
    np.testing.assert_allclose(in_world(other, POINTS), before[other])
    chain = [correction.nodes[0], parent] if shared else [parent, correction.nodes[0]]
    assert transforms.parents(mover) == chain
    correction.remove()
    assert scene_state() == state


def test_an_output_node_that_is_already_a_parent_loses_nothing(host):
    mover = add_points(POINTS)
    parent = add_transform(rigid(), "Parent", mover)
    before = in_world(mover, POINTS)
    correction = Correction.create([mover], "Correction", linear=True, into=parent)
    correction.set(transforms.to_vtk(sitk.TranslationTransform(3, (5, 0, 0))))
    correction.apply()
    np.testing.assert_allclose(in_world(mover, POINTS), before - (5, 0, 0), atol=1e-6)
    correction.remove(keep=parent)
    np.testing.assert_allclose(in_world(mover, POINTS), before, atol=1e-6)


@given(st.lists(st.floats(-170, 170), min_size=6, max_size=6), st.floats(0.2, 5))
def test_a_linear_transform_and_its_inverse_survive_the_round_trip(numbers, scale):
    transform = sitk.CompositeTransform([rigid(numbers[:3], numbers[3:]), sitk.ScaleTransform(3, (scale, 1, -1))])
    there = transforms.to_vtk(transform)
    np.testing.assert_allclose(moved(transforms.to_sitk(there, POINTS)), moved(transform), atol=1e-8)
    back = transforms.to_sitk(transforms.inverse(there), POINTS)
    np.testing.assert_allclose(moved(back, moved(transform)), POINTS, atol=1e-8)
