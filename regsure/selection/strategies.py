"""A strategy names one measure and one optimizer. A run takes it from the search's poses to a result."""

import time
import zlib
from dataclasses import dataclass, field

import numpy as np

from regsure.edges.forest import Forest
from regsure.edges.prediction import edge_map
from regsure.engine.linear.blocks import match_blocks
from regsure.engine.linear.motion import optimize_poses, score_poses
from regsure.engine.measures.table import CORRELATED_IMAGES, MEASURES, Sampling
from regsure.engine.optimizers import Schedule
from regsure.errors import InputError
from regsure.imaging.pyramid import Pyramid
from regsure.pairs.search import Arena
from regsure.selection.options import STRATEGIES

_POINTS, _LAST_POINTS = 8000, 20_000
_PATCH_MEASURES = ("lncc", "ngf", "lc2", "gradient", "edges")  # A patch takes many points to say one thing.
_GRADIENT_FREE = ("powell", "annealing")  # They need many more evaluations, so each takes fewer points.
_CLOSE_RIVAL = 0.2  # A pose of the search whose support is this near to the best is tried too.
_MOST_DESCRIBED_VOXELS = 400_000  # Descriptors hold twelve numbers a voxel, so they stop at a coarser level.
# The parameter variants of the exhaustive effort: the factors on the spacing and on the sample points.
VARIANTS = {"": (1, 1), "dense": (1, 4), "smooth": (2, 1)}


@dataclass(frozen=True)
class Strategy:
    measure: str
    optimizer: str
    variant: str = ""

    @classmethod
    def named(cls, name: str) -> "Strategy":
        """From a name such as "nmi+newton" or "nmi+newton/dense"."""
        plain, _, variant = str(name).casefold().replace(" ", "").partition("/")
        if plain not in STRATEGIES or variant not in VARIANTS:
            raise InputError(f"Unknown strategy {name!r}. Choose one of: {', '.join(STRATEGIES)}.")
        measure, _, optimizer = plain.partition("+")
        return cls(measure, optimizer, variant)

    @property
    def name(self) -> str:
        return f"{self.measure}+{self.optimizer}" + f"/{self.variant}" * bool(self.variant)


def edge_pyramid(pyramid: Pyramid, forest: Forest, spacing: float) -> Pyramid:
    """The pyramid of an image's edge map, for use at `spacing` millimetres and coarser."""
    level = pyramid.level(spacing) if forest.any_scale else pyramid.base
    return pyramid.keep(("edges", id(forest), id(level)), lambda: Pyramid(edge_map(level, forest)))


@dataclass
class Run:
    """A strategy on its way from coarse to fine."""

    arena: Arena
    strategy: Strategy
    matrix: np.ndarray = field(init=False)  # From the arena's small image to its large one.
    levels_done: int = 0
    seconds: float = 0.0

    def __post_init__(self) -> None:
        self.matrix = self.arena.hypotheses.matrices[0]

    @property
    def finished(self) -> bool:
        return self.levels_done == len(self.arena.levels)

    def _sampling(self) -> Sampling:
        arena, name, level = self.arena, self.strategy.measure, self.levels_done
        blur, density = VARIANTS[self.strategy.variant]
        spacing, pyramids = arena.levels[level] * blur, [arena.small, arena.large]
        if name == "ssc":
            while spacing < arena.levels[0] and arena.large.level(spacing).voxels.size > _MOST_DESCRIBED_VOXELS:
                spacing *= 2
        if name == "edges":
            pyramids = [edge_pyramid(*each, arena.levels[-1]) for each in zip(pyramids, arena.forests(), strict=True)]
        count = (_LAST_POINTS if level == len(arena.levels) - 1 else _POINTS) * density * arena.diligence
        count *= 2 if name in _PATCH_MEASURES else 1
        count //= 3 if self.strategy.optimizer in _GRADIENT_FREE else 1
        rng = np.random.default_rng([arena.seed, level, zlib.crc32(name.encode())])
        return Sampling(pyramids[0], pyramids[1], spacing, count, rng, self.matrix)

    def advance(self) -> None:
        """Do the next level. The first also decides among the poses that the search could not tell apart."""
        began, arena, name, optimizer = time.perf_counter(), self.arena, self.strategy.measure, self.strategy.optimizer
        sampling, starts, handicap = self._sampling(), self.matrix[None], np.zeros(1)
        if self.levels_done == 0:
            close = arena.hypotheses.support >= arena.hypotheses.support[0] - _CLOSE_RIVAL
            starts, handicap = arena.hypotheses.matrices[close], arena.hypotheses.handicap[close]
        measure, spacing = MEASURES[name](sampling), sampling.spacing
        self.levels_done += 1
        if optimizer == "blocks":
            image = CORRELATED_IMAGES[name]
            images = [(image(sampling.fixed, spacing), image(sampling.moving, spacing))]
            matrices = [match_blocks(images, start, arena.model, check=arena.check) for start in starts]
            found = score_poses(measure, np.array(matrices))
        else:
            schedule = Schedule(spacing / 2, spacing / (100 if self.finished else 20), 30, arena.seed, arena.check)
            # Only ultrasound leaves an affine pose so loosely held that it needs the search's restraint to the end.
            stiffness = arena.search.stiffness if arena.diligence > 1 else 0.0
            found = optimize_poses(
                measure, starts, arena.model, arena.dimension, schedule, optimizer=optimizer, stiffness=stiffness
            )
        self.matrix = found.matrices[np.argmax(found.similarity * found.overlap**0.25 * (1 - handicap))]
        self.seconds += time.perf_counter() - began

    def finish(self) -> "Run":
        while not self.finished:
            self.advance()
        return self
