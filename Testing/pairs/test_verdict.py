"""Results that look right and are not must never be called reliable. All images are simulated."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import regsure
from regsure.pairs.evidence import PoseEvidence
from regsure.pairs.judging import judge
from regsure.samples import make_pair, make_scan
from regsure.selection.selector import shipped_selector

GOOD = PoseEvidence(0.2, 0.2, 0.2, 1.0, 6.0, 2.0, 0.3, 0.9, 0.0, 0.6, 0.9, 1.0, 1.0, False)


def noise(shape, seed, sigma=0):
    return sitk.GetImageFromArray(ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma))


@pytest.mark.parametrize("effort", ["fast", "standard"])
@pytest.mark.parametrize("model", ["rigid", "affine", "deformable"])
@pytest.mark.parametrize("dimension", [2, 3])
def test_unrelated_images_are_never_reliable(dimension, model, effort):
    head, heart = (
        make_scan(organ, "T1", dimension=dimension, spacing=2 * dimension - 2) for organ in ("head", "heart")
    )
    shape = (40, 40, 40) if dimension == 3 else (150, 150)
    for images in (head.image, heart.image), (noise(shape, 1, 3), noise(shape, 2, 3)), (head.image, noise(shape, 3)):
        assert regsure.register(*images, model, effort=effort, tolerance_mm=10).verdict != "reliable"


def test_noise_gets_no_bound_and_mostly_fails():
    results = [regsure.register(make_scan().image, noise((50, 50, 50), seed)) for seed in range(5)]
    assert all(result.error_mm is None and "same anatomy" in result.reasons[-1] for result in results)
    assert [result.verdict for result in results].count("failed") >= 3


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_a_rigid_result_on_bent_anatomy_is_not_reliable(seed, dimension):
    pair = make_pair("head", ("T1", "T2"), "deformable", dimension=dimension, spacing=2, bend_mm=8, seed=seed)
    result = regsure.register(pair.fixed, pair.moving)
    assert pair.error(result.transform) > result.tolerance_mm
    assert result.verdict != "reliable"


@pytest.mark.parametrize("model", ["rigid", "deformable"])
@pytest.mark.parametrize("shape", ["cylinder", "rings", "lattice", "tiles"])
def test_symmetry_leaves_the_pose_open(shape, model):
    _, y, x = np.indices((48, 64, 64) if shape == "cylinder" else (1, 160, 160))
    texture = 8 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 160)), 2, mode="wrap")
    pattern = {
        "cylinder": ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 64)), 2)[y % 64, x % 64] * 8,
        "rings": np.cos(np.hypot(x - 80, y - 80) / 3) * (np.hypot(x - 80, y - 80) < 70),
        "lattice": np.cos(x / 4) + np.cos(y / 4),
        "tiles": texture[y % 40, x],
    }[shape].squeeze()
    fixed, moving = (sitk.GetImageFromArray(pattern) + 0.05 * noise(pattern.shape, seed) for seed in (1, 2))
    assert regsure.register(fixed, moving[:, 40:110] if shape == "tiles" else moving, model).verdict != "reliable"


@pytest.mark.parametrize(
    ("modalities", "dimension", "axis", "model", "effort"),
    [
        (("T1", "T2"), 3, 0, "rigid", "standard"),
        (("T1", "T1"), 3, 2, "affine", "standard"),
        (("T1", "T1"), 3, 0, "deformable", "standard"),
        (("CT", "CT"), 3, 0, "rigid", "fast"),
        (("CT", "PET"), 3, 0, "rigid", "standard"),
        (("FLAIR", "T1"), 2, 0, "rigid", "standard"),
        (("T1", "T1"), 2, 0, "translation", "standard"),
    ],
)
def test_a_flipped_head_is_named_and_an_initial_mirror_mends_it(modalities, dimension, axis, model, effort):
    pair = make_pair("head", modalities, model.replace("deformable", "rigid"), dimension=dimension, spacing=dimension)
    mirror = sitk.ScaleTransform(dimension, [-1 if each == axis else 1 for each in range(dimension)])
    flipped = sitk.TransformGeometry(pair.moving, mirror)
    result = regsure.register(pair.fixed, flipped, model, effort=effort, tolerance_mm=20)
    assert result.verdict != "reliable"
    assert "mirror image" in result.reasons[0]
    mended = regsure.register(pair.fixed, flipped, model, effort=effort, initial=mirror, tolerance_mm=20)
    assert mended.verdict == "reliable"
    assert pair.error(sitk.CompositeTransform([mirror, mended.transform])) < 2


@pytest.mark.parametrize("factor", [0.001, 10])
def test_a_wrong_unit_of_length_is_named(factor):
    pair = make_pair(dimension=2, spacing=2)
    pair.moving.SetSpacing(np.multiply(pair.moving.GetSpacing(), factor))
    result = regsure.register(pair.fixed, pair.moving)
    assert result.verdict != "reliable"
    assert "unit of their spacings" in result.reasons[-1]


def test_the_tolerance_decides_between_reliable_and_check():
    pair = make_pair(dimension=2, spacing=2)
    loose, tight = (regsure.register(pair.fixed, pair.moving, tolerance_mm=mm) for mm in (3, 0.01))
    assert (loose.verdict, tight.verdict) == ("reliable", "check")
    assert loose.error_mm == tight.error_mm
    assert "more than the tolerance" in tight.reasons[0]


@pytest.mark.parametrize("flaw", [{"overlap": 0.05}, {"stretch": np.inf}, {"peak": np.nan}, {"mirror": 2.0}])
def test_an_implausible_result_fails(flaw):
    assert judge(GOOD, shipped_selector().calibration, True).least_error_mm == 0
    assert judge(replace(GOOD, **flaw), shipped_selector().calibration, True).failed


@given(st.sampled_from(["disagreement", "inverse", "misfit"]), st.floats(0.2, 30), st.floats(0, 30), st.booleans())
def test_worse_evidence_never_lifts_a_doubt(name, length, more, raced):
    better, worse = (
        judge(replace(GOOD, **{name: value}), shipped_selector().calibration, raced).least_error_mm
        for value in (length, length + more)
    )
    assert worse >= better
