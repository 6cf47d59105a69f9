"""Each measure's value against a plain formula, and its gradient against finite differences."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.interpolate import BSpline

from regsure.engine.measures.sampling import Sampling
from regsure.engine.measures.self_similarity import NEIGHBOUR_PAIRS, self_similarity
from regsure.engine.measures.table import MEASURES
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid
from regsure.threads import limit_threads
from Testing.support.volumes import blobs, pose

CASES = [(name, False) for name in MEASURES] + [("lc2", True)]


def build(name, dimension, moving_is_ultrasound=False, count=5000):
    """A measure whose points all fall well inside the moving image."""
    moving = blobs(dimension)
    voxels = np.full_like(moving.voxels, np.nan)
    inner = (slice(6, -6) if dimension == 3 else slice(None), slice(6, -6), slice(6, -6))
    voxels[inner] = (moving.voxels + 0.5 * blobs(dimension, seed=1).voxels)[inner]
    sampling = Sampling(
        Pyramid(moving.with_voxels(voxels)),
        Pyramid(moving),
        1.0,
        count,
        np.random.default_rng(0),
        None,
        moving_is_ultrasound,
    )
    return MEASURES[name].sample(sampling)


def entropy(counts):
    shares = counts[counts > 0] / counts.sum()
    return -np.sum(shares * np.log(shares))


def nmi(fixed, moving, bins):
    bins, cubic = int(bins), BSpline.basis_element(np.arange(-2.0, 3), extrapolate=False)
    spread = np.nan_to_num(cubic(np.arange(bins) - 1 - np.clip(moving, 0, 1) * (bins - 3)))
    joint = np.eye(bins)[np.minimum(fixed[:, 0] * bins, bins - 1).astype(int)].T @ spread
    return (entropy(joint.sum(axis=0)) + entropy(joint.sum(axis=1))) / entropy(joint) - 1


def correlation(fixed, moving, floor):
    covariance = np.cov(fixed[:, 0], moving[:, 0], bias=True)
    return covariance[0, 1] / np.sqrt((covariance[0, 0] + floor) * (covariance[1, 1] + floor))


def ngf(fixed, moving, floor):
    a, b = (values[1::2, 0] - values[::2, 0] for values in (fixed, moving))
    return (a @ b) ** 2 / ((a @ a + floor) * (b @ b + floor))


def lc2(fixed, moving, floor):
    echo, sources = (fixed, moving) if fixed.shape[1] == 1 else (moving, fixed)
    covariance = np.cov(np.hstack([echo, sources]).T, bias=True) + floor * np.eye(3)
    return covariance[0, 1:] @ np.linalg.solve(covariance[1:, 1:], covariance[0, 1:]) / covariance[0, 0]


def squares(fixed, moving, chance):
    return 1 - np.mean(np.sum((fixed - moving) ** 2, axis=1)) / chance


FORMULAS = {
    "nmi": nmi,
    "local_nmi": nmi,
    "lncc": lambda *group: correlation(*group) ** 2,
    "gradient": correlation,
    "edges": correlation,
    "detail": correlation,
    "ngf": ngf,
    "lc2": lc2,
    "mse": squares,
    "ssc": squares,
}


def plain_similarity(name, measure, points):
    channels = np.moveaxis(measure.moving, -1, 0) if name == "ssc" else measure.moving
    indices = apply_matrix(measure.to_index, points.astype(float)).T[::-1]
    seen = np.stack([ndimage.map_coordinates(channel, indices, float, order=1) for channel in channels], axis=1)
    groups = (np.split(values.astype(float), len(measure.weights)) for values in (measure.fixed, seen))
    return np.mean([FORMULAS[name](fixed, moving, measure.setting) for fixed, moving in zip(*groups, strict=True)])


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize(("name", "moving_is_ultrasound"), CASES)
def test_value_is_that_of_the_plain_formula(name, moving_is_ultrasound, dimension):
    measure, matrix = build(name, dimension, moving_is_ultrasound, 3000), pose(dimension, 1, 1)
    mapped = apply_matrix(matrix, measure.points)
    similarity, _, overlap = measure.of_matrices(matrix[None])
    assert overlap[0] == pytest.approx(1)
    assert similarity[0] == pytest.approx(plain_similarity(name, measure, mapped), abs=2e-4)
    assert measure.cost(mapped)[0] == pytest.approx(1 - similarity[0], abs=2e-4)


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize(("name", "moving_is_ultrasound"), CASES)
def test_gradients_are_those_of_finite_differences(name, moving_is_ultrasound, dimension):
    measure, matrix = build(name, dimension, moving_is_ultrasound), pose(dimension, 1, 1)
    by_matrix, numeric = measure.of_matrices(matrix[None])[1][0], np.zeros((3, 4))
    for row, column in np.ndindex(dimension, 4):
        step = np.zeros((4, 4))
        step[row, column] = 0.02 if column == 3 else 0.0005
        ahead, behind = measure.of_matrices(np.array([matrix + step, matrix - step]))[0]
        numeric[row, column] = (ahead - behind) / (2 * step[row, column])
    for part in np.s_[:, :3], np.s_[:, 3]:
        assert np.linalg.norm(by_matrix[part] - numeric[part]) < 0.03 * np.linalg.norm(numeric[part])

    mapped = apply_matrix(matrix, measure.points)
    by_point = measure.cost(mapped)[1]
    step = 0.005 * np.sign(by_point)
    change = (measure.cost(mapped + step)[0] - measure.cost(mapped - step)[0]) / 2
    assert np.sum(by_point * step) == pytest.approx(change, rel=0.03)


@pytest.mark.parametrize("dimension", [2, 3])
def test_descriptors_are_those_of_the_plain_formula(dimension):
    volume = blobs(dimension)
    shifted = [[np.roll(volume.voxels, -step[::-1], (0, 1, 2)) for step in pair] for pair in NEIGHBOUR_PAIRS[dimension]]
    patches = np.stack([ndimage.gaussian_filter((a - b) ** 2, 0.8, radius=2) for a, b in shifted], axis=-1)
    excess = patches - patches.min(axis=-1, keepdims=True)
    inner = np.s_[4:-4, 4:-4, 4:-4] if dimension == 3 else np.s_[:, 4:-4, 4:-4]
    expected = np.exp(-excess / (excess.mean(axis=-1, keepdims=True) + 0.02 * patches[inner].mean()))
    np.testing.assert_allclose(self_similarity(volume)[inner], expected[inner], atol=0.03)


def test_descriptors_ignore_contrast():
    volume = blobs(3)
    np.testing.assert_allclose(
        self_similarity(volume.with_voxels(7 - 3 * volume.voxels)), self_similarity(volume), atol=1e-3
    )


@pytest.mark.parametrize("name", MEASURES)
def test_points_outside_have_no_say(name):
    measure = build(name, 3)
    similarity, by_matrix, overlap = measure.of_matrices(np.array([pose(3, 0, 15), pose(3, 0, 500)]))
    assert 0 < overlap[0] < 1
    assert np.isfinite(by_matrix).all()
    assert (similarity[1], overlap[1], np.abs(by_matrix[1]).max()) == (0, 0, 0)


@pytest.mark.parametrize("name", MEASURES)
def test_thread_count_changes_no_bit(name):
    outcomes = []
    try:
        for threads in 1, 3:
            limit_threads(threads)
            measure = build(name, 3, count=60_000)
            outcomes.append((*measure.of_matrices(pose(3, 1, 1)[None]), *measure.cost(measure.points)))
    finally:
        limit_threads(None)
    np.testing.assert_equal(*outcomes)
