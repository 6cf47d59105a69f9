"""An .xfm file whose transform is a displacement volume."""

import h5py
import numpy as np
import pytest

from regsure import read_transform
from Testing.support.transforms import RAS

XFM = "MNI Transform File\nTransform_Type = Grid_Transform;\n{}Displacement_Volume = grid.mnc;\n"
START, STEP, SIZE = -60.0, 5.0, 25
STRETCH, SHIFT = np.array([0.02, -0.03, 0.01]), np.array([1.0, 2.0, -3.0])


def write_grid(path):
    positions = np.moveaxis(START + STEP * np.indices((SIZE,) * 3)[::-1], 0, -1)
    with h5py.File(path, "w") as file:
        image = file.create_dataset("minc-2.0/image/0/image", data=positions * STRETCH + SHIFT)
        image.attrs["dimorder"] = np.bytes_("zspace,yspace,xspace,vector_dimension")
        file["minc-2.0/image/0/image-min"], file["minc-2.0/image/0/image-max"] = 0.0, 1.0
        for name in "xspace", "yspace", "zspace", "vector_dimension":
            axis = file.create_dataset(f"minc-2.0/dimensions/{name}", data=0)
            axis.attrs.update(start=START, step=STEP, spacing=np.bytes_("regular__"))


@pytest.mark.parametrize("is_inverted", [False, True])
def test_the_volume_moves_points_as_it_states(tmp_path, is_inverted):
    write_grid(tmp_path / "grid.mnc")
    (path := tmp_path / "warp.xfm").write_text(XFM.format("Invert_Flag = True;\n" * is_inverted))
    before = np.array([12.0, -7.0, 18.0])
    after = before + before * STRETCH + SHIFT
    fixed, moving = (before, after) if is_inverted else (after, before)  # The file maps moving points to fixed ones.
    assert read_transform(path).TransformPoint(fixed * RAS) == pytest.approx(moving * RAS, abs=0.01)
