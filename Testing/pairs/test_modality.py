"""Where a modality comes from, and the guess on the forms that users bring. All images are simulated."""

import numpy as np
import pytest
import SimpleITK as sitk

import regsure
from regsure.imaging.volume import Volume
from regsure.pairs.prepare import prepared_volume
from regsure.report.pair_record import described_modalities
from regsure.samples import Tissue, make_pair, make_scan


def eight_bits(image, low, high):
    return sitk.Cast(sitk.IntensityWindowing(sitk.Cast(image, sitk.sitkFloat32), low, high, 0, 255), sitk.sitkUInt8)


def stripped(weighting):
    scan = make_scan("head", weighting, spacing=2.5)
    return sitk.Mask(scan.image, (scan.labels >= int(Tissue.CSF)) & (scan.labels != int(Tissue.EYE)))


def spect():
    uptake = sitk.SmoothingRecursiveGaussian(make_scan("heart", "PET", spacing=4.8).image, 5)
    return sitk.Cast(uptake * 40, sitk.sitkUInt16)


@pytest.mark.parametrize(
    ("make", "modality"),
    [
        (lambda: eight_bits(stripped("T1"), 0, 900), "MR"),
        (lambda: eight_bits(stripped("T2"), 0, 1100), "MR"),
        (lambda: eight_bits(make_scan("heart", "T2", spacing=(2, 2, 8)).image, 0, 900), "MR"),
        (lambda: eight_bits(make_scan("head", "CT", spacing=2.5).image, -10, 120), "CT"),
        (lambda: make_scan("heart", "US", dimension=2, spacing=1).image, "US"),
        (spect, "PET"),
    ],
)
def test_the_guess_holds_for_derived_images(make, modality):
    assert prepared_volume(make(), None, None, "fixed")[1] == modality


@pytest.mark.parametrize("interpolator", [sitk.sitkBSpline, sitk.sitkLanczosWindowedSinc])
def test_ripples_around_a_stripped_brain_are_blank(interpolator):
    brain = stripped("T1")[::2, ::2, ::2]
    rang = sitk.Resample(brain, sitk.TranslationTransform(3, (2, 2, 2)), interpolator)
    assert sitk.GetArrayViewFromImage(rang).min() < 0
    before, after = (prepared_volume(image, None, "MR", "fixed")[2].blank for image in (brain, rang))
    assert before - 0.2 < after <= before


def test_a_difference_image_keeps_its_negative_values():
    brain = stripped("T1")
    difference = brain - sitk.Mask(brain * 0 + 480, brain > 0)
    assert (
        np.nanmin(prepared_volume(difference, None, "MR", "fixed")[0].voxels)
        == Volume.from_image(difference).voxels.min()
    )


def test_each_modality_is_shown_with_its_source():
    pair = make_pair("head", ("T1", "T2"), dimension=2, spacing=2)
    pair.fixed.SetMetaData("0008|0060", "NM ")
    result = regsure.register(pair.fixed, pair.moving, effort="fast")
    described = described_modalities(result.modalities, result.modality_sources)
    assert described == "fixed PET or SPECT (from its header), moving MR (guessed)"
    result = regsure.register(pair.fixed, pair.moving, effort="fast", modalities=("CT", None))
    assert (result.modalities, result.modality_sources) == (("CT", "MR"), ("given", "guessed"))
