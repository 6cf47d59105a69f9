"""Textured pictures, in which a part may have moved on its own."""

from functools import cache

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

CORNERS = np.array([[40.0, 50], [160, 40], [150, 160], [50, 150], [100, 90]])


def texture(shape, seed=0):
    noise = np.random.default_rng(seed).standard_normal((2, *shape))
    return (100 + 150 * ndimage.gaussian_filter(noise[0], 1.5) + 300 * ndimage.gaussian_filter(noise[1], 5)).astype(
        "f4"
    )


@cache
def organ_pair(dimension=2):
    """A ball has moved on its own. Gives the images, its mask in each, and its centre in each."""
    side, radius, shift = (200, 22, [12.0, -9]) if dimension == 2 else (56, 10, [4.0, -3, 2])
    moving, centre = texture([side] * dimension), np.full(dimension, 0.45 * side)
    places = np.moveaxis(np.indices(moving.shape)[::-1], 0, -1)
    from_centre = np.linalg.norm(places - centre, axis=-1)
    partners = places + np.clip((2.4 * radius - from_centre) / (1.2 * radius), 0, 1)[..., None] * shift
    fixed = ndimage.map_coordinates(moving, np.moveaxis(partners, -1, 0)[::-1], order=1, mode="nearest")
    masks = [(np.linalg.norm(places - at, axis=-1) < radius).astype("u1") for at in (centre, centre + shift)]
    return *map(sitk.GetImageFromArray, (fixed, moving, *masks)), centre[None], centre[None] + shift
