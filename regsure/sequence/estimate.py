"""What each method finds, and what it is asked for."""

from dataclasses import dataclass, field

import numpy as np

from regsure.transforms.transform import Transform
from regsure.verdict import Reason


@dataclass(frozen=True)
class AlignmentOptions:
    """The arguments of `align_sequence` that steer a method."""

    model: str
    method: str
    width: int
    groups: int | None
    anchor: int | None
    node_spacing: float | None
    tolerance: float | None


@dataclass
class Estimate:
    """What a method found. `Alignment` describes the fields."""

    poses: list[Transform]  # From the anchor's points to each frame's. The deformable model's are all B-splines.
    anchor: int
    local_anchors: list[int]
    groups: np.ndarray
    parents: np.ndarray
    edge_weights: np.ndarray
    quality: np.ndarray
    good: np.ndarray
    warnings: list[Reason] = field(default_factory=list)
