"""The dense motion model, from coarse to fine.

This is greedy diffeomorphic registration (Christensen and others, 1996; Joshi and others, 2004). Each step smooths the
forces into a small velocity, composes the field with it, and lets the field diffuse a little. The field has a node for
every two voxels, which holds all that so smooth a velocity can add.
"""

from dataclasses import dataclass
from math import ceil, sqrt

import numpy as np

from regsure.engine.deformable.bspline_fit import PointTerm
from regsure.engine.deformable.direction import Direction
from regsure.engine.deformable.recipe import Recipe
from regsure.engine.dense.correlation import WindowedCorrelation
from regsure.engine.dense.field_kernels import blur_rows, compose_step, diffuse, gaussian_taps, over_rows
from regsure.engine.dense.point_forces import PointForces
from regsure.engine.measures.images import equalised
from regsure.engine.measures.table import MEASURES
from regsure.imaging.geometry import translations
from regsure.imaging.volume import Volume
from regsure.transforms.deformation import LatticeTransform
from regsure.transforms.dense import DenseField

MOST_VOXELS = 8_000_000  # Of the last level. A larger image is followed down to this many, for time and memory.
# Voxels across the overlap: at the first level, at least; and at the last of the coarse ones, at most.
_FIRST_VOXELS, _COARSE_VOXELS = 14, {2: 200, 3: 66}
_FIRST_SEARCHED = 28  # At the first level after a discrete search, which a coarser one would only blur.
_ITERATIONS, _LAST_ITERATIONS = 30, 12
# In a level's voxels.
_VELOCITY_SIGMA = 2.0
_LONGEST_STEP = 0.7  # With the momentum it doubles, which is still less than a node.
_GAIN = 2.0  # The step that a unit of force gives.
_THICK = 1.6  # Along an axis with thicker voxels, each has a node of its own.
_MOMENTUM = {"momentum": 0.5, "descent": 0.0}
_DIFFUSION = 0.06  # The part of its difference from each neighbour that a node loses in one step.
_STABLE_DIFFUSION = 0.14  # Beyond a sixth, an explicit step would overshoot.
_SLIDING_STRAIN, _SLIDING_DIFFUSION = 0.05, 3.0
_FULL_GUIDANCE_STIFFNESS = 12  # A softer field would overshoot under the full pull of label maps.
_POINTS_PER_NODE, _MOST_POINTS = 2, 400_000


@dataclass(frozen=True)
class _Lattice:
    cell: np.ndarray  # The voxels of a level that one node owns along x, y and z.
    shape: tuple[int, int, int]
    to_world: np.ndarray

    @classmethod
    def over(cls, level: Volume, spacing: float) -> "_Lattice":
        cell = np.where((level.spacing < _THICK * spacing) & (level.size >= 4), 2, 1)
        depth, height, width = (-(-level.size // cell)).tolist()[::-1]
        return cls(cell, (depth, height, width), level.to_world @ translations((cell - 1) / 2) @ np.diag([*cell, 1.0]))

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.to_world[:3, :3], axis=0)

    def in_nodes(self, length: float) -> np.ndarray:
        """A length in mm, in nodes along x, y and z; 0 along an axis of one node."""
        return np.where(np.array(self.shape[::-1]) > 1, length / self.spacing, 0).astype(np.float32)


def level_spacings(direction: Direction, recipe: Recipe, *, fine: bool) -> list[float]:
    """The spacings in mm of the coarse or of the fine levels, an octave apart."""
    voxel = max(direction.spacing(np.inf), direction.fixed.base.spacing_for(MOST_VOXELS))
    spacings = [voxel / recipe.resolution]
    while direction.extent / (2 * spacings[0]) >= (_FIRST_SEARCHED if recipe.block_search else _FIRST_VOXELS):
        spacings.insert(0, 2 * spacings[0])
    coarse = max(1, sum(direction.extent / spacing <= _COARSE_VOXELS[direction.dimension] for spacing in spacings[:-1]))
    return spacings[coarse:] if fine else spacings[:coarse]


def fit_field_levels(direction: Direction, recipe: Recipe, start: LatticeTransform, *, fine: bool) -> LatticeTransform:
    """The field after its coarse or its fine levels. `start` must lie parallel to the fixed image."""
    spacings = level_spacings(direction, recipe, fine=fine)
    for spacing in spacings:
        iterations = _LAST_ITERATIONS if fine and spacing == spacings[-1] else _ITERATIONS
        start = _fit_level(direction, recipe, start, spacing, iterations)
    return start


def _fit_level(
    direction: Direction, recipe: Recipe, start: LatticeTransform, spacing: float, iterations: int
) -> DenseField:
    fixed = equalised(direction.fixed, spacing)
    lattice = _Lattice.over(fixed, spacing)
    axes = lattice.to_world[:3, :3]
    in_mm = start.displacements_on(lattice.shape, lattice.to_world)
    field = np.tensordot(in_mm, np.linalg.inv(axes).T[: len(in_mm)].astype(np.float32), (0, 0))

    nodes = np.count_nonzero(fixed.mask) / np.prod(lattice.cell)
    guidance_share = min(1, recipe.stiffness / _FULL_GUIDANCE_STIFFNESS)
    terms = [term.scaled(guidance_share) for term in direction.guidance(direction, spacing, 2 * spacing)]
    correlation = None
    if MEASURES[recipe.measure].at_every_voxel:
        moving = equalised(direction.moving, spacing)
        to_moving = moving.to_index @ direction.matrix @ lattice.to_world
        correlation = WindowedCorrelation(
            fixed.voxels, moving.voxels, to_moving, lattice.cell, lattice.in_nodes(spacing), direction.same_contrast
        )
    else:
        sampled = direction.sampled(recipe.measure, spacing, min(_POINTS_PER_NODE * nodes, _MOST_POINTS))
        terms = [PointTerm(sampled.points, sampled.cost, 1 / MEASURES[recipe.measure].sharpness), *terms]
    at_points = [PointForces(term, lattice.shape, lattice.to_world, direction.matrix) for term in terms]

    flow = _Flow(field, lattice, spacing, nodes, recipe)
    forces = np.empty_like(field)
    for _ in range(iterations):
        direction.check()
        if correlation:
            correlation.fill(forces, flow.field)
        else:
            forces.fill(0)
        for term in at_points:
            term.add_to(forces, flow.field)
        flow.step(forces)
    return DenseField(flow.field @ axes.T.astype(np.float32), lattice.to_world, direction.matrix)


class _Flow:
    """A field in node units on its way along the forces.

    Every length is the same in millimetres along all axes. So thick slices are hardly smoothed into one another, and
    move through their plane only as far as the images ask.
    """

    def __init__(self, field: np.ndarray, lattice: _Lattice, spacing: float, nodes: float, recipe: Recipe) -> None:
        self.field = field
        self._spare, self._smooth, self._velocity = np.zeros((3, *field.shape), np.float32)
        self._node_spacing = lattice.spacing.astype(np.float32)
        self._taps = [
            gaussian_taps(sigma) for sigma in lattice.in_nodes(_VELOCITY_SIGMA * spacing * recipe.stiffness**0.25)
        ]
        self._longest = lattice.in_nodes(_LONGEST_STEP * spacing)
        self._momentum = np.float32(_MOMENTUM[recipe.optimizer])
        # The forces are those of a mean over the voxels. The gain undoes that, so that weak evidence gives short steps.
        self._force_scales = lattice.in_nodes(_GAIN / sqrt(recipe.stiffness) * spacing * nodes / _LONGEST_STEP)
        diffusion = _DIFFUSION * sqrt(recipe.stiffness) * (_SLIDING_DIFFUSION if recipe.sliding else 1)
        rates = diffusion * lattice.in_nodes(2 * spacing) ** 2
        self._diffusions = ceil(rates.sum() / (3 * _STABLE_DIFFUSION))
        self._rates = (rates / self._diffusions).astype(np.float32)
        self._yield_strain = np.float32(_SLIDING_STRAIN if recipe.sliding else np.inf)

    def step(self, forces: np.ndarray) -> None:
        over_rows(blur_rows, forces, *self._taps, self._smooth)
        arguments = self._force_scales, self._longest, self._momentum, self._velocity
        over_rows(compose_step, self.field, self._smooth, *arguments, self._spare)
        self.field, self._spare = self._spare, self.field
        for _ in range(self._diffusions):
            over_rows(diffuse, self.field, self._node_spacing, self._rates, self._yield_strain, self._spare)
            self.field, self._spare = self._spare, self.field
