import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regsure.engine.linear.motion import LinearMotion, distances, optimize_poses
from regsure.engine.measures.sampling import Sampling
from regsure.engine.measures.table import MEASURES
from regsure.engine.optimizers import OPTIMIZERS, Schedule
from regsure.errors import Cancelled
from regsure.imaging.pyramid import Pyramid
from regsure.transforms.itk import to_matrix, to_transform
from Testing.support.volumes import blobs, moved, pose

MODELS = ["translation", "rigid", "affine"]


def recovered(measure, optimizer, model, dimension, truth):
    fixed = blobs(dimension)
    built = MEASURES[measure].sample(
        Sampling(Pyramid(fixed), Pyramid(moved(fixed, truth)), 1, 4000, np.random.default_rng(0))
    )
    found = optimize_poses(built, np.eye(4)[None], model, dimension, Schedule(1, 0.01, 40), optimizer=optimizer)
    return distances(found.matrices[0], truth, built.points)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("measure", MEASURES)
def test_every_optimizer_works_with_every_measure(measure, optimizer):
    assert recovered(measure, optimizer, "rigid", 3, pose(3, 2, 1.2)) < 0.2


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize("model", MODELS)
def test_each_model_recovers_its_own_motion(model, dimension):
    truth = pose(dimension, 0 if model == "translation" else 1, 1.5)
    truth[:2, :2] += (model == "affine") * np.array([[0.02, 0.01], [0, -0.015]])
    assert recovered("lncc", "newton", model, dimension, truth) < 0.05


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_optimizers_take_each_start_to_its_own_minimum(optimizer):
    minima, curvature = np.array([[3.0, -2, 1], [-1, 0.5, 4]]), np.array([[2, 0.8, 0], [0.8, 1, 0], [0, 0, 0.5]])

    def objective(parameters, rows):
        offsets = parameters - minima[rows]
        return np.sum(offsets @ curvature * offsets, axis=1), 2 * offsets @ curvature

    found = OPTIMIZERS[optimizer](objective, np.zeros((2, 3)), Schedule(1, 1e-3, 80))
    np.testing.assert_allclose(found, minima, atol=0.03)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_optimizers_can_be_cancelled(optimizer):
    def cancel():
        raise Cancelled

    with pytest.raises(Cancelled):
        OPTIMIZERS[optimizer](lambda x, _: (x[:, 0], x), np.ones((1, 2)), Schedule(1, 1e-3, 9, check=cancel))


@given(st.sampled_from(MODELS), st.sampled_from([2, 3]), st.integers(0, 1000))
def test_motion_laws(model, dimension, seed):
    rng = np.random.default_rng(seed)
    points = (rng.normal(0, 30, (200, 3)) + 300) * (np.arange(3) < dimension)
    motion = LinearMotion(model, dimension, points)
    parameters, direction = rng.normal(0, 3, (2, 1, len(motion.basis)))
    matrix = motion.matrices(parameters)
    np.testing.assert_allclose(matrix @ motion.matrices(-parameters), [np.eye(4)], atol=1e-9)
    np.testing.assert_allclose(to_matrix(to_transform(matrix[0], dimension)), matrix[0], atol=1e-9)
    if model != "affine":
        np.testing.assert_allclose(matrix[0, :3, :3] @ matrix[0, :3, :3].T, np.eye(3), atol=1e-12)
    by_matrix = rng.normal(size=(1, 4, 4))
    change = (motion.matrices(parameters + 1e-6 * direction) - motion.matrices(parameters - 1e-6 * direction)) / 2e-6
    assert np.sum(motion.pull_back(matrix, by_matrix) * direction) == pytest.approx(
        np.sum(by_matrix * change), 1e-4, 1e-5
    )
