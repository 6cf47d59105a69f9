"""Simulated deformations of any image, as displacement fields with exact truth."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from regsure.errors import require_choice
from regsure.imaging.body import body_level

DEFORMATIONS = ("smooth", "fine", "sliding", "contraction", "hinge", "patchy")

_NODES_ACROSS = 48  # Of the field, across the body.
# The waves that make up a field: how many lie across the body, and their mean size as a part of its width.
_WAVES = {"smooth": [(3, 0.022)], "fine": [(3, 0.012), (8, 0.01), (16, 0.005)], "sliding": [(5, 0.007)]}
_WAVES |= {"contraction": [(3, 0.005)], "hinge": [(3, 0.001)], "patchy": []}


def _waves(
    positions: np.ndarray, across: int, mean_size: float, body: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """A random smooth field at positions (..., d), which count body widths."""
    dimension = positions.shape[-1]
    places = np.moveaxis(positions - positions.reshape(-1, dimension).min(axis=0), -1, 0) * across
    shape = [int(along.max()) + 2 for along in places]
    knots = random.standard_normal((dimension, *shape))
    field = np.stack([ndimage.map_coordinates(one, places, prefilter=False, mode="mirror") for one in knots], axis=-1)
    return field * mean_size / np.linalg.norm(field[body], axis=-1).mean()


def _sliding(positions: np.ndarray, body: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The inside of a tube slides along it, more in some places than in others, as organs do in a breath."""
    inside = positions[body]
    axis = positions.shape[-1] - 1 if random.random() < 0.7 else random.integers(positions.shape[-1])
    scaled = (positions - inside.mean(axis=0)) / inside.std(axis=0)
    from_axis = np.linalg.norm(np.delete(scaled, axis, axis=-1), axis=-1)
    wall = np.quantile(from_axis[body], random.uniform(0.5, 0.75))
    depth = 1 + 0.3 * np.tanh(scaled @ random.standard_normal(positions.shape[-1]))
    field = np.zeros_like(positions)
    field[..., axis] = random.choice([-1, 1]) * random.uniform(0.03, 0.11) * depth * (from_axis < wall)
    return field


def _contraction(positions: np.ndarray, body: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A ball shrinks or swells, as a heart or a bladder does."""
    inside = positions[body]
    offsets = positions - (inside.mean(axis=0) + 0.5 * inside.std(axis=0) * random.standard_normal(inside.shape[1]))
    closeness = np.exp(-0.5 * np.sum(offsets**2, axis=-1, keepdims=True) / random.uniform(0.1, 0.2) ** 2)
    return offsets * closeness * random.choice([-0.4, 0.6]) * random.uniform(0.6, 1)


def _hinge(positions: np.ndarray, body: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One end of the body turns about a joint, as a limb or a head does."""
    inside, dimension = positions[body], positions.shape[-1]
    along, across = np.linalg.qr(random.standard_normal((dimension, 2)))[0].T
    centre = inside.mean(axis=0)
    joint = centre + along * np.quantile((inside - centre) @ along, random.uniform(0.55, 0.93))
    beyond, aside = (positions - joint) @ along, (positions - joint) @ across
    angle = np.radians(random.uniform(3, 25)) * (0.5 + 0.5 * np.tanh(beyond / random.uniform(0.02, 0.1)))
    turned = (beyond + 1j * aside) * (np.exp(1j * angle) - 1)
    return turned.real[..., None] * along + turned.imag[..., None] * across


def _patchy(positions: np.ndarray, body: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A few ragged regions have drifted, and the rest has not, as gas and bowel do between two scans."""
    heights = _waves(positions, int(random.integers(3, 7)), 1, body, random)[..., 0]
    foot = np.quantile(heights[body], random.uniform(0.6, 0.93))
    share = np.clip((heights - foot) / (random.uniform(0.3, 1.2) * heights[body].std()), 0, 1)
    return share[..., None] * _waves(positions, 1, np.exp(random.uniform(np.log(0.02), np.log(0.2))), body, random)


_LOCAL_MOTIONS = {"sliding": _sliding, "contraction": _contraction, "hinge": _hinge, "patchy": _patchy}


def random_deformation(image: sitk.Image, kind: str, random: np.random.Generator) -> sitk.Transform:
    """A transform over the image, in proportion to the body that it shows. Resampling through it deforms the image."""
    require_choice("deformation", kind, DEFORMATIONS)
    dimension, voxels = image.GetDimension(), sitk.GetArrayViewFromImage(image)
    level = body_level(voxels)
    width = (np.count_nonzero(voxels > level) * np.prod(image.GetSpacing())) ** (1 / dimension)
    steps = np.maximum(np.round(width / _NODES_ACROSS / np.array(image.GetSpacing())), 1).astype(int)
    grid = sitk.BinShrink(image, steps.tolist())
    body = sitk.GetArrayFromImage(grid) > level
    positions = np.moveaxis(np.indices(body.shape)[::-1], 0, -1) * grid.GetSpacing() / width
    strength = random.uniform(0.5, 1.4)
    field = sum(_waves(positions, across, strength * size, body, random) for across, size in _WAVES[kind])
    if kind in _LOCAL_MOTIONS:
        field += _LOCAL_MOTIONS[kind](positions, body, random)
    vectors = sitk.GetImageFromArray(width * field @ np.reshape(image.GetDirection(), (dimension, -1)).T, isVector=True)
    vectors.CopyInformation(grid)
    # Beyond its last node ITK would drop the field at once.
    return sitk.DisplacementFieldTransform(sitk.ZeroFluxNeumannPad(vectors, [2] * dimension, [2] * dimension))


def with_lesion(image: sitk.Image, random: np.random.Generator, width: float = 0.0) -> tuple[sitk.Image, np.ndarray]:
    """The image with a dark cavity or a bright lesion deep in the body, and the mask of that.

    `width` is its diameter in mm; by default a tenth to a fifth of the body's.
    """
    voxels, spacing = sitk.GetArrayFromImage(image).astype(np.float32), np.array(image.GetSpacing()[::-1])
    body = voxels > body_level(voxels)
    width = width or random.uniform(0.1, 0.2) * (body.sum() * spacing.prod()) ** (1 / voxels.ndim)
    inside = np.argwhere(body)
    centre = inside.mean(axis=0) + random.uniform(-1, 1, voxels.ndim) * inside.std(axis=0)
    offsets = (np.moveaxis(np.indices(voxels.shape), 0, -1) - centre) * spacing
    share = np.clip((width / 2 - np.linalg.norm(offsets, axis=-1)) / spacing.min() + 0.5, 0, 1)
    value = 1.2 * np.percentile(voxels[body], 99) if random.random() < 0.5 else body_level(voxels)
    result = sitk.GetImageFromArray((voxels + share * (value - voxels)).astype(np.float32))
    result.CopyInformation(image)
    return result, share > 0.5
