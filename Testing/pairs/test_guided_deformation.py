"""What a user who knows better can ask of a deformation, and regions that have no partner."""

from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk

import regsure
from regsure.samples import make_pair
from regsure.samples.motion import move
from Testing.support.volumes import texture


def like(array, image):
    result = sitk.GetImageFromArray(array)
    result.CopyInformation(image)
    return result


def disc(image, centre, radius):
    y, x = np.indices(image.GetSize()[::-1])
    return np.hypot(x - centre[0], y - centre[1]) < radius


def area(result, mask):
    return np.count_nonzero(sitk.GetArrayFromImage(result.resample(mask, labels=True)))


@cache
def swelling():
    """A textured slice with a bright tumour, and the same after the tumour's area has grown by half."""
    moving = texture((160, 160), (1, 1), blur_mm=2).to_image()
    tumour = disc(moving, (80, 80), 18)
    moving = like(sitk.GetArrayFromImage(moving) + np.float32(0.5) * tumour, moving)
    offsets = np.moveaxis(np.indices((160, 160))[::-1] - 80.0, 0, -1)
    inwards = -0.25 * offsets * np.exp(-np.sum(offsets**2, axis=-1, keepdims=True) / 2 / 28**2)
    fixed = sitk.Resample(moving, sitk.DisplacementFieldTransform(sitk.GetImageFromArray(inwards, isVector=True)))
    return fixed, moving, like(tumour.astype(np.uint8), moving)


def test_a_named_structure_keeps_its_volume():
    fixed, moving, tumour = swelling()
    before = np.count_nonzero(sitk.GetArrayFromImage(tumour))
    assert area(regsure.register(fixed, moving, "deformable"), tumour) > 1.35 * before
    kept = regsure.register(fixed, moving, "deformable", keep_volume=tumour)
    assert area(kept, tumour) == pytest.approx(before, rel=0.05)


@pytest.mark.parametrize("strategy", ["lncc+momentum/field", "lncc+newton/bspline-sliding"])
def test_a_stiffer_deformation_changes_volumes_less(strategy):
    pair = make_pair("head", ("T1", "T1"), "deformable", dimension=2, spacing=1.5, bend_mm=5, seed=2)
    fixed, moving = pair.fixed, pair.moving
    soft, stiff = (regsure.register(fixed, moving, "deformable", strategy=strategy, stiffness=s) for s in (0.1, 100))
    assert np.ptp(stiff.deformation.jacobian_range) < 0.7 * np.ptp(soft.deformation.jacobian_range)


@pytest.mark.parametrize("strategy", [None, "lncc+momentum/field", "lncc+newton/bspline-sliding"])
def test_label_maps_align_an_organ_that_the_images_do_not_show(strategy):
    image = texture((160, 160), (1, 1), blur_mm=2).to_image()
    voxels = np.where(disc(image, (80, 80), 45), 0, sitk.GetArrayFromImage(image))
    fixed, moving = (like(voxels + np.random.default_rng(n).normal(0, 0.005, voxels.shape), image) for n in (1, 2))
    here, there = disc(image, (76, 80), 14), disc(image, (84, 82), 14)
    labels = {
        "fixed_labels": like(7 * here.astype(np.uint8), image),
        "moving_labels": like(7 * there.astype(np.uint8), image),
    }
    result = regsure.register(fixed, moving, "deformable", strategy=strategy, **labels)
    carried = sitk.GetArrayFromImage(result.resample(labels["moving_labels"], labels=True)) == 7
    assert 2 * np.sum(carried & here) / (carried.sum() + here.sum()) > 0.93
    far = np.array([[15.0, 15], [140, 20], [20, 140], [145, 145]])
    np.testing.assert_allclose(move(result.transform, far), far, atol=0.5)


@pytest.mark.parametrize("side", ["fixed", "moving"])
@pytest.mark.parametrize("brightness", [0.05, 1.5])
def test_a_resection_or_a_new_lesion_is_not_pulled_shut(side, brightness):
    pair = make_pair("head", ("T1", "T1"), "deformable", dimension=2, spacing=1, bend_mm=3, seed=4)
    images = {"fixed": pair.fixed, "moving": pair.moving}
    voxels = sitk.GetArrayFromImage(images[side]).astype(np.float32)
    centre = np.array(images[side].GetSize()) / 2 + (32, 20)
    hole = disc(images[side], centre, 14)
    voxels[hole] = brightness * voxels.max()
    images[side] = like(voxels, images[side])
    result = regsure.register(images["fixed"], images["moving"], "deformable")
    points = np.array([images[side].TransformIndexToPhysicalPoint(at) for at in np.argwhere(hole)[:, ::-1].tolist()])
    if side == "moving":
        assert area(result, like(hole.astype(np.uint8), images[side])) == pytest.approx(hole.sum(), rel=0.25)
    else:
        assert np.linalg.norm(move(result.transform, points) - move(pair.transform, points), axis=1).mean() < 1.5
    assert pair.error(result.transform) < 1


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("rigid", {"stiffness": 2}, "deformable"),
        ("affine", {"strategy": "lncc+momentum/field"}, "deformable"),
        ("deformable", {"stiffness": 0}, "from 0.1 to 100"),
        ("deformable", {"stiffness": "firm"}, "from 0.1 to 100"),
        ("deformable", {"fixed_labels": 1}, "in pairs"),
        ("deformable", {"fixed_labels": 1, "moving_labels": 2}, "share no label"),
        ("deformable", {"keep_volume": 0}, "marks nothing"),
        ("deformable", {"keep_volume": 1, "strategy": "lncc+momentum/field"}, "cannot keep a volume"),
    ],
)
def test_what_cannot_be_done_is_refused(model, options, cause):
    fixed, moving, tumour = swelling()
    given = {name: tumour * value if name.endswith(("labels", "volume")) else value for name, value in options.items()}
    with pytest.raises(regsure.InputError, match=cause):
        regsure.register(fixed, moving, model, **given)
