"""What each method finds, and what it is asked for."""

from dataclasses import dataclass, field

import numpy as np

from regsure.transforms.transform import Transform


@dataclass(frozen=True)
class AlignmentOptions:
    model: str
    method: str
    width: int
    groups: int | None
    anchor: int | None
    node_spacing: float | None


@dataclass
class Estimate:
    poses: list[Transform]  # From the anchor's points to each frame's.
    anchor: int
    local_anchors: list[int]
    groups: np.ndarray
    parents: np.ndarray
    quality: np.ndarray
    good: np.ndarray
    doubts: list[str] = field(default_factory=list)
