import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from regsure.engine.linear.blocks import match_blocks, trimmed_fit
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid
from regsure.imaging.volume import Volume
from regsure.samples import make_pair
from regsure.transforms.itk import to_transform


def levels(fixed, moving, spacings):
    return [(Pyramid(fixed).level(spacing), Pyramid(moving).level(spacing)) for spacing in spacings]


@pytest.mark.parametrize("model", ["translation", "rigid", "affine"])
@pytest.mark.parametrize("dimension", [2, 3])
def test_recovers_a_known_motion_though_a_part_is_spoilt(model, dimension):
    spacing = 1.0 if dimension == 2 else 3.0
    pair = make_pair("head", ("T1", "T1"), model, dimension=dimension, spacing=spacing, seed=3)
    fixed, moving = Volume.from_image(pair.fixed), Volume.from_image(pair.moving)
    quarter = moving.voxels[..., : moving.size[0] // 4]
    quarter[:] = np.roll(quarter, 3, axis=1)
    found = match_blocks(levels(fixed, moving, [6.0, 3.0, spacing]), np.eye(4), model)
    assert pair.error(to_transform(np.eye(4), dimension)) > 4
    assert pair.error(to_transform(found, dimension)) < spacing / 4


def test_the_start_is_kept_where_nothing_can_be_matched():
    volume = Volume.from_image(make_pair("head", ("T1", "T1"), "rigid").fixed)
    away = np.eye(4)
    away[0, 3] = 1000
    np.testing.assert_array_equal(match_blocks([(volume, volume)], away, "rigid"), away)
    blank = volume.with_voxels(np.zeros_like(volume.voxels))
    for pair in (volume, blank), (blank, volume):
        np.testing.assert_array_equal(match_blocks([pair], np.eye(4), "affine"), np.eye(4))


def test_trimmed_fit_ignores_four_wrong_pairs_in_ten():
    rng = np.random.default_rng(0)
    truth = np.eye(4)
    truth[:3, :3], truth[:3, 3] = Rotation.from_rotvec([0.1, -0.05, 0.08]).as_matrix(), (3, -2, 5)
    sources = rng.uniform(-50, 50, (200, 3))
    targets = apply_matrix(truth, sources)
    targets[:80] += rng.normal(10, 10, (80, 3))
    np.testing.assert_allclose(trimmed_fit(sources, targets, "rigid", 3), truth, atol=1e-9)
