"""One direction of a deformable registration: what every recipe fits to."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from regsure.engine.deformable.bspline_fit import PointTerm
from regsure.engine.measures.sampling import Sampling
from regsure.engine.measures.scoring import SampledMeasure
from regsure.engine.measures.table import MEASURES
from regsure.imaging.pyramid import Pyramid

_MOST_VALUES = 8_400_000  # Of an image of several channels, for its memory's sake.

# Further terms of the cost, such as label maps, for a direction at a level's spacing and a lattice's node spacing.
Guidance = Callable[["Direction", float, float], list[PointTerm]]


@dataclass(frozen=True)
class Direction:
    """Every length follows from `extent`, so that a brain, a chest and a slide are treated alike."""

    fixed: Pyramid
    moving: Pyramid
    matrix: np.ndarray  # The linear pose, from fixed to moving points.
    extent: float  # Of the overlap, in the fixed image's millimetres.
    backward: bool  # Whether the pair's two images have swapped roles.
    moving_is_ultrasound: bool
    same_contrast: bool  # Whether the images are bright in the same places.
    guidance: Guidance
    seed: int
    check: Callable[[], None]  # It may raise to cancel.

    @property
    def dimension(self) -> int:
        return self.fixed.base.dimension

    def spacing(self, across: float, least_voxels: float = 1.0) -> float:
        """In mm: that of so many steps across the overlap, and at least so many of the finest voxel side."""
        return max(self.extent / across, least_voxels * float(self.fixed.base.spacing[: self.dimension].min()))

    def spacing_for(self, voxels: float) -> float:
        """The spacing at which the larger image has this many voxels."""
        return max(self.fixed.base.spacing_for(voxels), self.moving.base.spacing_for(voxels))

    def sampled(self, name: str, spacing: float, count: float) -> SampledMeasure:
        """A measure with about `count` points in the overlap."""
        measure = MEASURES[name]
        if measure.channels > 1:
            spacing = max(spacing, self.spacing_for(_MOST_VALUES / measure.channels))
        # Points outside the overlap are wasted, and more than a few in a voxel say nothing new.
        count *= np.clip((self.fixed.base.content_extent / self.extent) ** self.dimension, 1, 2)
        count = min(count, 3 * self.fixed.level(spacing).voxels.size)
        rng = np.random.default_rng([self.seed, round(self.extent / spacing)])
        return measure.sample(
            Sampling(self.fixed, self.moving, spacing, int(count), rng, self.matrix, self.moving_is_ultrasound)
        )
