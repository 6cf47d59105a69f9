"""The error at every voxel of the fixed image."""

import numpy as np
import SimpleITK as sitk
from scipy.interpolate import make_interp_spline

from regsure.errors import InputError
from regsure.imaging.limits import require_size
from regsure.imaging.resampling import Grid
from regsure.landmarks.result import LandmarkFit

_NODES = 50_000  # The error is smooth, so it is computed at about this many places and interpolated.
_SPLINE_WORK = 4e9  # A spline's error costs the square of its pairs at each place.
_THIN_AXIS = 4  # Voxels. An axis with no more takes no share of the nodes.


def error_map(
    fit: LandmarkFit, grid: Grid, confidence: float = 0.95, *, kind: str = "position", method: str = "analytic"
) -> sitk.Image:
    """The longest radius of the ellipsoid that a target at each voxel would have, in the moving image's unit."""
    size = np.array(grid.size)
    if len(size) != fit.dimensions:
        raise InputError(f"The image is {len(size)}D and the landmarks are {fit.dimensions}D. Give both alike.")
    require_size("The error map", grid.size, 1)
    nodes = min(_NODES, _SPLINE_WORK / fit.used.sum() ** 2) if fit.model == "thin-plate" else _NODES
    counts = np.minimum(size, round(nodes ** (1 / max(1, int(np.sum(size > _THIN_AXIS))))))
    knots = [np.linspace(0, length - 1, count) for length, count in zip(size, counts, strict=True)]
    indices = np.stack(np.meshgrid(*knots, indexing="ij"), axis=-1).reshape(-1, len(size))
    points = indices * grid.spacing @ np.reshape(grid.direction, (len(size), -1)).T + grid.origin
    radii = fit.ellipsoids(points, confidence, kind=kind, method=method).radii[:, 0]

    # The square of a linear model's error is close to quadratic, which a cubic spline follows.
    squares = ((radii / radii.max()) ** 2).reshape(counts).T.astype(np.float32)
    floor = squares.min() / 4  # The spline may undershoot, but not below half of the smallest radius.
    for length, places in zip(size[::-1], knots[::-1], strict=True):
        basis = np.eye(len(places))
        if len(places) < length:
            basis = make_interp_spline(places, basis, k=3)(np.arange(length))
        squares = np.tensordot(squares, basis.astype(np.float32), (0, 1))
    values = np.sqrt(np.maximum(squares, floor, out=squares), out=squares)
    values *= np.float32(radii.max())
    image = sitk.GetImageFromArray(values, isVector=False)
    image.SetOrigin(grid.origin)
    image.SetSpacing(grid.spacing)
    image.SetDirection(grid.direction)
    return image
