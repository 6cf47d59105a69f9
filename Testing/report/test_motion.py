import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from regsure.imaging.resampling import Grid
from regsure.report.motion import describe_motion
from regsure.report.pairs.overlays import Overlays


@given(st.tuples(*[st.floats(-100, 100)] * 3), st.sampled_from([1, 21]))
def test_motion_is_split_into_its_parts(degrees, slices):
    grid = Grid((21, 21, slices), (-10, -10, (1 - slices) / 2), (1, 1, 1), tuple(np.eye(3).ravel()))
    matrix = Rotation.from_rotvec(degrees, degrees=True).as_matrix() * [1.2, 1.0, 0.9]
    motion = describe_motion(sitk.AffineTransform(matrix.ravel(), (3, -4, 5)), grid)
    assert motion.rotation_degrees == pytest.approx(degrees, abs=1e-3)
    assert motion.translation_mm == pytest.approx((3, -4, 5))
    assert motion.stretch == pytest.approx((1.2, 1.0, 0.9))


@pytest.mark.parametrize("storage", ["LPS", "RAS", "PIL", "SRA"])
def test_planes_are_shown_the_radiological_way_however_the_voxels_are_stored(storage):
    voxels = np.random.default_rng(0).uniform(10, 20, (40, 40, 40))
    voxels[15:, :25, 15:] += 100  # Superior, anterior and left.
    image = sitk.DICOMOrient(sitk.GetImageFromArray(voxels), storage)
    overlays = Overlays(image, image, sitk.Transform())
    bright_corner = {"Axial": (20, -20), "Coronal": (20, -20), "Sagittal": (20, 20)}
    for name, picture in overlays.draw(overlays.identity).items():
        corners = [(row, column) for row in (20, -20) for column in (20, -20) if picture[row, column].min() > 128]
        assert corners == [bright_corner[name]]
