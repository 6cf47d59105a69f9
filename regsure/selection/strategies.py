"""A strategy names one measure and one optimizer. A run takes it from the search's poses to a result."""

import time
import zlib
from dataclasses import dataclass, field

import numpy as np

from regsure.edges.forest import Forest
from regsure.edges.prediction import edge_map
from regsure.engine.linear import optimize_poses
from regsure.engine.measures import MEASURES, Sampling
from regsure.engine.optimizers import Schedule
from regsure.engine.scoring import Measure
from regsure.errors import InputError
from regsure.imaging.pyramid import Pyramid
from regsure.selection.arena import Arena
from regsure.selection.options import STRATEGIES

P = dict(points=(8000, 20000), us=6, patch=2, iters=30, power=0.0, close=0.8)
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
    measure: Measure = field(init=False)  # At the last level done.
    levels_done: int = 0
    seconds: float = 0.0

    def __post_init__(self) -> None:
        self.matrix = self.arena.hypotheses.matrices[0]

    @property
    def finished(self) -> bool:
        return self.levels_done == len(self.arena.levels)

    def _sampling(self, level: int, backward: bool = False) -> Sampling:
        arena, name = self.arena, self.strategy.measure
        blur, density = VARIANTS[self.strategy.variant]
        spacing = arena.levels[level] * blur
        pyramids = [arena.small, arena.large]
        while name == "ssc" and arena.large.level(spacing).voxels.size > _MOST_DESCRIBED_VOXELS * arena.diligence:
            spacing *= 2
        if name == "edges":
            pyramids = [edge_pyramid(*each, arena.levels[-1]) for each in zip(pyramids, arena.forests(), strict=True)]
        count = P["points"][level == len(arena.levels) - 1] * density * arena.diligence
        if name in ("lncc", "ngf", "lc2", "gradient", "edges"):
            count *= P["patch"]
        rng = np.random.default_rng([arena.seed, level, backward, zlib.crc32(name.encode())])
        first, second = pyramids[:: -1 if backward else 1]
        matrix = np.linalg.inv(self.matrix) if backward else self.matrix
        echo = [modality == "US" for modality in arena.modalities[:: -1 if backward else 1]] == [False, True]
        return Sampling(first, second, spacing, count, rng, matrix, echo)

    def advance(self) -> None:
        """Do the next level. The first also decides among the poses that the search could not tell apart."""
        began, arena = time.thread_time(), self.arena
        sampling = self._sampling(self.levels_done)
        self.measure = MEASURES[self.strategy.measure](sampling)
        starts = self.matrix[None]
        if self.levels_done == 0:
            support = arena.hypotheses.support
            starts = arena.hypotheses.matrices[support >= support[0] - (1 - P["close"])]
        spacing = sampling.spacing
        schedule = Schedule(spacing / 2, spacing / (100 if self.levels_done + 1 == len(arena.levels) else 20), P["iters"], arena.seed, arena.check)
        found = optimize_poses(
            self.measure, starts, arena.model, arena.dimension, schedule,
            optimizer=self.strategy.optimizer, stiffness=arena.stiffness, overlap_power=P["power"],
        )
        self.matrix = found.matrices[np.argmax(found.similarity * found.overlap**0.25)]
        self.levels_done += 1
        self.seconds += time.thread_time() - began

    def finish(self) -> "Run":
        while not self.finished:
            self.advance()
        return self
