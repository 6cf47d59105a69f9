import numpy as np
import pytest
import SimpleITK as sitk
from scipy.ndimage import map_coordinates

from regsure import InputError
from regsure.samples import MODALITIES, ORGANS, Tissue, make_pair, make_scan, make_sequence
from regsure.samples.motion import MOTIONS, move

view = sitk.GetArrayFromImage


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize("motion", MOTIONS)
def test_the_true_transform_aligns_labels_and_landmarks(motion, dimension):
    pair = make_pair(motion=motion, dimension=dimension, spacing=3 if dimension == 3 else 1, seed=3)

    def agreement(transform):
        carried = sitk.Resample(pair.moving_labels, pair.fixed, transform, sitk.sitkNearestNeighbor)
        return (view(carried) == view(pair.fixed_labels))[view(pair.fixed_labels) > 0].mean()

    identity = sitk.Transform(dimension, sitk.sitkIdentity)
    assert agreement(pair.transform) > max(0.7, agreement(identity) + 0.2)
    assert pair.error(identity) > 5
    np.testing.assert_allclose(move(pair.transform, pair.fixed_landmarks), pair.moving_landmarks, atol=1e-3)


@pytest.mark.parametrize("organ", ORGANS)
@pytest.mark.parametrize("modality", MODALITIES)
def test_a_seed_gives_one_image_and_another_seed_another_subject(organ, modality):
    first, other, again = (make_scan(organ, modality, spacing=(4, 4, 6), seed=seed) for seed in (1, 2, 1))
    assert first.image.GetSpacing() == (4, 4, 6)
    np.testing.assert_array_equal(view(first.image), view(again.image))
    assert (view(first.labels) != view(other.labels)).mean() > 0.05


def test_ultrasound_has_a_fan_dark_blood_and_a_shadow_behind_the_lung():
    scan = make_scan("heart", "US", dimension=2, spacing=1)
    grey, labels = view(scan.image), view(scan.labels)
    assert grey[0, 0] == grey[-1, -1] == 0

    def brightness(tissue):
        return np.median(grey[(labels == tissue) & (grey > 0)])

    assert brightness(Tissue.MYOCARDIUM) > 2 * max(brightness(Tissue.LEFT_VENTRICLE), brightness(Tissue.LUNG))


def test_a_large_bend_does_not_fold():
    pair = make_pair("heart", motion="deformable", bend_mm=15)
    image = pair.fixed
    field = sitk.TransformToDisplacementField(
        pair.transform, sitk.sitkVectorFloat64, image.GetSize(), image.GetOrigin(), image.GetSpacing()
    )
    assert view(sitk.DisplacementFieldJacobianDeterminant(field)).min() > 0.3


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize("motion", MOTIONS)
def test_the_points_of_a_sequence_follow_the_tissue(motion, dimension):
    movie = make_sequence(motion=motion, count=4, dimension=dimension, spacing=4, noise=0, poor={1: "blank"})
    assert movie.poor_frames == [1]
    assert np.ptp(movie.frames[1]) == 0

    def values(frame, points):
        return map_coordinates(movie.frames[frame], (movie.points[points] / movie.spacing).T[::-1], order=1)

    assert np.median(np.abs(values(3, 3) - values(0, 0))) < 0.6 * np.median(np.abs(values(3, 0) - values(0, 0)))


def test_bad_arguments_are_refused():
    with pytest.raises(InputError, match="head, heart"):
        make_pair("knee")
    with pytest.raises(InputError, match="positive spacing"):
        make_scan(spacing=0)
