"""What the selector knows of a pair: how the images look, how they are sampled, and how they relate where they meet.

The features' names are stored in models and run databases, so they never change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regsure.engine.deformable.agreement import map_quickly
from regsure.engine.deformable.symmetric import BlockSearch
from regsure.engine.linear.search import Hypotheses
from regsure.engine.measures.images import equalised
from regsure.imaging.appearance import Appearance
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid
from regsure.selection.options import MODALITIES

_POINTS, _FEWEST_POINTS = 2000, 30
_BINS = 12
_UNCONFIRMED_WEIGHT = 0.1
_LEAST_STEPS = 0.05  # Of the discrete search, which tells no smaller motion from none.
_QUIETEST = 0.003  # Added to noise and texture, whose logarithm would otherwise single out clean images.


class DescribedImage(NamedTuple):
    pyramid: Pyramid
    appearance: Appearance


def _joint_statistics(small: Pyramid, large: Pyramid, pose: np.ndarray, spacing: float) -> dict[str, float]:
    """The overlap, the normalised mutual information, the correlation, and how nearly the values are equal."""
    points = small.level(spacing).random_points(_POINTS, np.random.default_rng(0))
    values = np.stack([equalised(small, spacing).at(points), equalised(large, spacing).at(points, pose)])
    inside = ~np.isnan(values).any(axis=0)
    statistics = {"overlap": float(inside.mean()), "information": 0.0, "correlation": 0.0, "equality": 0.0}
    values = values[:, inside]
    if inside.sum() < _FEWEST_POINTS or not values.std(axis=1).all():
        return statistics
    first, second = np.clip(values * _BINS, 0, _BINS - 1).astype(int)
    joint = np.bincount(first * _BINS + second, minlength=_BINS**2).reshape(_BINS, _BINS) / len(first)
    rows, columns, both = (-np.sum(p * np.log(p + 1e-12)) for p in (joint.sum(axis=1), joint.sum(axis=0), joint))
    own, other = small.level(spacing).at(points[inside]), large.level(spacing).at(points[inside], pose)
    by_chance = own.var() + other.var() + (own.mean() - other.mean()) ** 2
    return statistics | {
        "information": float((rows + columns) / max(both, 1e-9) - 1),
        "correlation": float(np.corrcoef(values)[0, 1]),
        "equality": float(max(0, 1 - np.mean((own - other) ** 2) / max(by_chance, 1e-30))),
    }


def pair_features(
    small: DescribedImage,
    large: DescribedImage,
    modalities: Sequence[str],
    model: str,
    hypotheses: Hypotheses,
    spacing: float,
) -> dict[str, float]:
    """The features by name, given what a search at `spacing` mm found. They do not depend on which image is fixed."""
    d, extent = small.pyramid.base.dimension, small.pyramid.base.content_extent
    features = {f"count_{name}": float(modalities.count(name)) for name in MODALITIES}
    features |= {
        "same_modality": float(modalities[0] == modalities[1]),
        "three_dimensional": float(d == 3),
        "affine": float(model == "affine"),
        "lead": hypotheses.margin,
        "log_field_ratio": float(np.log(large.pyramid.base.content_extent / extent)),
    }
    for side, (pyramid, appearance) in ("small", small), ("large", large):
        voxel = pyramid.base.spacing[:d]
        features |= {
            f"{side}_log_voxels_across": float(np.log(extent) - np.log(voxel).mean()),
            f"{side}_log_anisotropy": float(np.log(voxel.max() / voxel.min())),
            f"{side}_log_noise": float(np.log(appearance.noise + _QUIETEST)),
            f"{side}_log_texture": float(np.log(appearance.texture + _QUIETEST)),
            f"{side}_skew": appearance.skew,
        }
    return features | _joint_statistics(small.pyramid, large.pyramid, hypotheses.matrices[0], spacing)


def deformation_features(search: BlockSearch) -> dict[str, float]:
    """What the discrete search saw: how well the blocks match, and how large, uneven and abrupt their motion is."""
    direction, matches = search.directions[0], search.matches[0]
    weights = matches.weights * np.where(matches.confirmed, 1, _UNCONFIRMED_WEIGHT)
    weights /= weights.sum()

    def log_mean(offsets: np.ndarray, power: int = 1) -> float:
        steps = np.linalg.norm(offsets, axis=1) / matches.spacing
        return float(np.log((weights @ steps**power) ** (1 / power) + _LEAST_STEPS))

    displacements = matches.targets - apply_matrix(direction.matrix, matches.centres)
    design = np.column_stack([matches.centres - matches.centres.mean(axis=0), np.ones(len(weights))])
    root = np.sqrt(weights)[:, None]
    affine = design @ np.linalg.lstsq(design * root, displacements * root, rcond=None)[0]
    signed, squared = search.correlations
    return {
        "support": search.support,
        "patch_correlation": signed,
        "squared_patch_correlation": squared,
        "log_displacement": log_mean(displacements),
        "log_largest_displacements": log_mean(displacements, 4),
        "log_affine_displacement": log_mean(affine),
        "log_rough_displacement": log_mean(matches.targets - map_quickly(search.splines[0], matches.centres)),
    }
