"""Points that a user placed on an image, brought onto the prepared pair."""

import os

import numpy as np
import SimpleITK as sitk

from regsure.imaging.geometry import apply_matrix, index_to_world
from regsure.imaging.points.files import read_point_file
from regsure.imaging.points.formats.reading import ReadingOptions
from regsure.imaging.points.image_space import ImageSpace
from regsure.imaging.points.lists import PointList, as_points, with_dimensions
from regsure.imaging.points.pairing import PointSource
from regsure.pairs.prepare import Pair
from regsure.transforms.chains.inversion import map_points_back


def points_on_image(source: PointSource, image: sitk.Image, side: str, what: str) -> PointList:
    """In the image's millimetres, from a file, a list, an array or a single point."""
    if isinstance(source, str | os.PathLike):
        source = read_point_file(source, ReadingOptions(side))
    elif not isinstance(source, PointList):
        is_single = np.ndim(np.asarray(source, object)) == 1
        source = PointList(as_points(source, f"{side} {what}", image.GetDimension() if is_single else None))
    return ImageSpace(side, "mm", image, None).physical(source, pixels=False)


def lie_in(image: sitk.Image, points: np.ndarray, margin: float = 0.0) -> np.ndarray:
    """Which points lie in the image, or beyond it by less than the part `margin` of its size."""
    size = np.array(image.GetSize())
    indices = apply_matrix(np.linalg.inv(index_to_world(image)), points[:, : len(size)])
    return np.all(np.abs(indices - (size - 1) / 2) <= (0.5 + margin) * size, axis=1)


def on_pyramid(pair: Pair, side: str, points: np.ndarray) -> np.ndarray:
    """The reverse of `pair.in_image`, as (n, 3)."""
    points = with_dimensions(points, 3, "points")
    if side == "moving" and pair.initial is not None:
        points = map_points_back(pair.initial, points)
    if pair.planes:
        points = apply_matrix(np.linalg.inv(getattr(pair.planes, side)), points) * [1, 1, 0]
    return points
