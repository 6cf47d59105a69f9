"""Inverting ITK's deformations, and resampling through them."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from regsure.imaging.resampling import Grid, resample
from regsure.transforms.chains.inversion import inverted, map_points_back
from regsure.transforms.chains.solving import solve
from regsure.transforms.chains.stages import image_on, parts_of
from regsure.transforms.chains.warping import warp
from regsure.transforms.itk import map_points
from Testing.support.handover import FIELD, SPLINE
from Testing.support.transforms import AFFINE, GRID_PAIRS, bent, field_of, grid, noise_on, points_in

PLANE = Grid((60, 50), (-20.0, 5.0), (2.0, 3.0), (0.8, 0.6, 0.6, -0.8))
SPACES = {
    "3D": (grid((0.5, -0.4, 0.7), left_handed=True), AFFINE),
    "2D": (PLANE, sitk.Similarity2DTransform(1.2, 0.4, (3, -4))),
}


def rough_field(where, linear, seed):
    """It is still at its rim, and neighbouring nodes move by up to half of their distance against each other."""
    d = len(where.size)
    noise = np.random.default_rng(seed).normal(size=(*np.subtract(where.size[::-1], 8), d))
    vectors = ndimage.gaussian_filter(np.pad(noise, [(4, 4)] * d + [(0, 0)]), [1] * d + [0], truncate=3)
    vectors *= 0.5 * min(where.spacing) / max(np.abs(np.diff(vectors, axis=axis)).max() for axis in range(d))
    return sitk.CompositeTransform([linear, sitk.DisplacementFieldTransform(image_on(where, vectors))])


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("deformed", [rough_field, lambda where, linear, seed: bent(where, linear, 7.0, seed)])
@settings(max_examples=3)
@given(seed=st.integers(0, 1000))
def test_there_and_back(space, deformed, seed):
    transform, points = deformed(*SPACES[space], seed), points_in(SPACES[space][0], 20_000)
    there = map_points(transform, points)
    back = map_points(inverted(transform), there)
    assert np.linalg.norm(back - points, axis=1).max() < 0.1
    assert np.linalg.norm(map_points(transform, back) - there, axis=1).max() < 0.1
    assert np.linalg.norm(map_points_back(transform, there) - points, axis=1).max() < 1e-3


def test_a_point_that_is_caught_at_a_kink_is_still_found():
    def zigzag(points):
        """Three shears, so it is one-to-one."""
        sheared = points.copy()
        for axis in range(3):
            sheared[:, axis] += 1.5 * np.abs(sheared[:, axis - 1] % 2 - 1)
        return sheared

    points = np.random.default_rng(0).uniform(-5, 5, (2000, 3))
    assert np.abs(solve(zigzag, zigzag(points), zigzag(points), 1e-5) - points).max() < 1e-3


@pytest.mark.parametrize("space", SPACES)
def test_no_patches_are_spent_on_a_fold(space):
    where, linear = SPACES[space]
    spline = bent(where, linear, 100)
    for folded in spline, sitk.DisplacementFieldTransform(field_of(spline, where)):
        assert len(parts_of(inverted(folded))) < 6


@pytest.mark.parametrize("grids", GRID_PAIRS)
@pytest.mark.parametrize(("dtype", "channels", "labels"), [("f4", (), False), ("i2", (), True), ("u1", (3,), False)])
def test_the_kernels_give_what_itk_gives(grids, dtype, channels, labels):
    fixed, moving = GRID_PAIRS[grids]
    image = noise_on(moving, dtype, channels)
    for transform in SPLINE, sitk.CompositeTransform([FIELD, bent(fixed)]):
        ours, itks = (sitk.GetArrayFromImage(how(image, fixed, transform, labels=labels)) for how in (warp, resample))
        assert ours.dtype == itks.dtype
        assert np.mean(~np.isclose(ours, itks, atol=1e-3)) < 1e-4
