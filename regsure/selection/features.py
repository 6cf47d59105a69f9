"""What the selector knows of a pair: how the images look, how they are sampled, and how they relate where they meet."""

import numpy as np

from regsure.engine.measures.table import toned
from regsure.pairs.prepare import Pair
from regsure.pairs.search import Arena
from regsure.selection.options import MODALITIES

_BINS = 12


def _joint_statistics(arena: Arena) -> dict[str, float]:
    """At the search's best pose, on the level that it used."""
    spacing, pose = arena.search.scouts[0][1], arena.hypotheses.matrices[0]
    points = arena.small.level(spacing).random_points(2000, np.random.default_rng(0))
    large = arena.searched_large
    values = np.stack([toned(arena.small, spacing).at(points), toned(large, spacing).at(points, pose)])
    inside = ~np.isnan(values).any(axis=0)
    statistics = {"overlap": float(inside.mean()), "information": 0.0, "correlation": 0.0, "equality": 0.0}
    values = values[:, inside]
    if inside.sum() < 30 or not values.std(axis=1).all():
        return statistics
    first, second = np.clip(values * _BINS, 0, _BINS - 1).astype(int)
    joint = np.bincount(first * _BINS + second, minlength=_BINS**2).reshape(_BINS, _BINS) / len(first)
    rows, columns, both = (-np.sum(p * np.log(p + 1e-12)) for p in (joint.sum(axis=1), joint.sum(axis=0), joint))
    own, other = arena.small.level(spacing).at(points[inside]), large.level(spacing).at(points[inside], pose)
    by_chance = own.var() + other.var() + (own.mean() - other.mean()) ** 2
    return statistics | {
        "information": float((rows + columns) / max(both, 1e-9) - 1),
        "correlation": float(np.corrcoef(values)[0, 1]),
        "equality": float(max(0, 1 - np.mean((own - other) ** 2) / max(by_chance, 1e-30))),
    }


def pair_features(pair: Pair, arena: Arena) -> dict[str, float]:
    """The features by name. They are the same whichever image is called fixed."""
    d, extent = arena.dimension, arena.small.base.content_extent
    features = {f"count_{name}": float(pair.modalities.count(name)) for name in MODALITIES}
    features |= {
        "same_modality": float(pair.modalities[0] == pair.modalities[1]),
        "three_dimensional": float(d == 3),
        "affine": float(arena.model == "affine"),
        "lead": arena.hypotheses.lead,
        "log_field_ratio": float(np.log(arena.searched_large.base.content_extent / extent)),
    }
    sides = zip(("small", "large"), (arena.small, arena.large), pair.looks[:: -1 if arena.swapped else 1], strict=True)
    for side, pyramid, looks in sides:
        spacing = pyramid.base.spacing[:d]
        features |= {
            f"{side}_log_voxels_across": float(np.log(extent) - np.log(spacing).mean()),
            f"{side}_log_anisotropy": float(np.log(spacing.max() / spacing.min())),
            f"{side}_log_noise": float(np.log(looks.noise + 0.003)),
            f"{side}_log_texture": float(np.log(looks.texture + 0.003)),
            f"{side}_skew": looks.skew,
        }
    return features | _joint_statistics(arena)
