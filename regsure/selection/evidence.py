"""Checks on a linear result that its optimizer did not optimise. Lengths are in millimetres."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regsure.engine.linear import LinearMotion, distances, optimize_poses, score_poses
from regsure.engine.measures import MEASURES, Sampling, compact_regions
from regsure.engine.optimizers import Schedule
from regsure.engine.scoring import Measure
from regsure.selection.arena import Arena
from regsure.threads import map_threads

_REGIONS = 8


@dataclass(frozen=True)
class Evidence:
    disagreement: float  # The median distance to what other measures found.
    inverse: float  # How far the result moves when the images swap roles.
    misfit: float  # How far parts of the image would move if each could on its own.
    resolution: float  # The voxel side of the coarser image.
    scale: float  # A 24th of the smaller image's extent.
    peak: float  # How much better the images match here than a few voxels away, as a ratio less 1.
    firmness: float  # The match's curvature in its flattest direction of motion, over that in its steepest.
    lead: float  # Of the best pose of the search over the next.
    rival: float  # The distance to that next pose.
    overlap: float
    stretch: float  # The largest factor by which the transform lengthens or shortens; infinite if it mirrors.
    echo: bool  # Whether ultrasound meets another modality.


def _measure(arena: Arena, name: str, matrix: np.ndarray, count: int, backward: bool = False) -> Measure:
    first, second = (arena.large, arena.small) if backward else (arena.small, arena.large)
    spacing = arena.levels[min(1, len(arena.levels) - 1) if arena.dimension == 2 else 0]
    rng = np.random.default_rng([arena.seed, count, 99])
    return MEASURES[name](Sampling(first, second, spacing, count * min(arena.diligence, 3), rng, matrix))


def _descend(arena: Arena, measure: Measure, start: np.ndarray, model: str, iterations: int) -> np.ndarray:
    schedule = Schedule(arena.levels[0] / 2, arena.levels[-1] / 20, iterations, check=arena.check)
    found = optimize_poses(measure, start[None], model, arena.dimension, schedule, stiffness=arena.search.stiffness)
    return found.matrices[0]


def _inverse(arena: Arena, matrix: np.ndarray, name: str) -> float:
    # The start is off by a voxel, or an optimizer that stalled would look consistent.
    nudge = np.eye(4)
    nudge[: arena.dimension, 3] = 0.3 * arena.levels[0]
    start = nudge @ np.linalg.inv(matrix)
    back = _descend(arena, _measure(arena, name, start, 12_000, backward=True), start, arena.model, 20)
    return float(distances(back @ matrix, np.eye(4), arena.probes))


def _regional_shifts(arena: Arena, matrix: np.ndarray, measure: Measure, centres: np.ndarray) -> np.ndarray:
    """The shift that the points nearest to each centre would choose; NaN where too few are in the overlap."""
    size = len(measure.points) // len(measure.weights) if len(measure.weights) > 1 else 1
    points, fixed = (array.reshape(-1, size, array.shape[1]) for array in (measure.points, measure.fixed))
    middles = points[:, size // 2]
    nearest = np.argmax(middles @ centres.T - 0.5 * np.sum(centres**2, axis=1), axis=1)
    shifts = np.full(centres.shape, np.nan)
    for region in range(len(centres)):
        if len(members := np.flatnonzero(nearest == region)) * size >= 200:
            part = replace(
                measure,
                points=points[members].reshape(-1, 3),
                fixed=fixed[members].reshape(-1, fixed.shape[2]),
                weights=np.ones(len(members) if len(measure.weights) > 1 else 1),
            )
            shifts[region] = (_descend(arena, part, matrix, "translation", 8) - matrix)[:3, 3]
    return shifts


def _firmness(arena: Arena, matrix: np.ndarray, measures: Sequence[Measure]) -> float:
    """A direction is firm if either measure holds it."""
    motion = LinearMotion(arena.model, arena.dimension, arena.probes)
    size = min(len(motion.basis), 3 * arena.dimension - 3)  # Shifts and turns come first.
    steps = motion.matrices(arena.coarse / 2 * np.kron([[1], [-1]], np.eye(size, len(motion.basis))))
    total = np.zeros((size, size))
    for measure in measures:
        slopes = motion.pull_back(steps, matrix[:3].T @ measure.of_matrices(matrix @ steps)[1])[:, :size]
        curvature = slopes[size:] - slopes[:size]
        total += (curvature + curvature.T) / max(float(np.linalg.norm(curvature)), 1e-30)
    flattest, *_, steepest = np.linalg.eigvalsh(total)
    return float(flattest / steepest) if steepest > 0 else 0.0


def _peak_and_overlap(arena: Arena, matrix: np.ndarray, measure: Measure) -> tuple[float, float]:
    shifted = np.tile(matrix, (1 + 2 * arena.dimension, 1, 1))
    shifted[1:, :3, 3] += 3 * arena.coarse * np.kron([[1], [-1]], np.eye(arena.dimension, 3))
    poses = score_poses(measure, shifted)
    return float(poses.similarity[0] / max(poses.similarity[1:].mean(), 1e-3) - 1), float(poses.overlap[0])


def gather_evidence(arena: Arena, matrix: np.ndarray, others: Sequence[np.ndarray]) -> Evidence:
    """For the pose `matrix`, given the poses that other measures reached."""
    echo, d, probes = arena.diligence > 1, arena.dimension, arena.probes
    centres = probes[compact_regions(probes, _REGIONS)].mean(axis=1)
    name = "ssc" if echo else "nmi"
    measures = map_threads(lambda each: _measure(arena, each[0], matrix, each[1]), [("lncc", 20_000), (name, 10_000)])
    tasks: list[Callable[[], Any]] = [
        lambda: [_regional_shifts(arena, matrix, measure, centres) for measure in measures],
        lambda: _inverse(arena, matrix, name),
        lambda: (_firmness(arena, matrix, measures), *_peak_and_overlap(arena, matrix, measures[0])),
    ]
    (first, second), inverse, (firmness, peak, overlap) = map_threads(lambda task: task(), tasks)
    # The noise of two unlike measures cancels in their product, and what they both see remains.
    products = np.sum(first * second, axis=1)
    products = products[~np.isnan(products)]
    stretches = np.linalg.svd(matrix[:d, :d], compute_uv=False)
    hypotheses = arena.hypotheses
    return Evidence(
        disagreement=float(np.median(distances(np.array(others), matrix, probes))),
        inverse=inverse,
        misfit=float(np.sqrt(np.maximum(products, 0)).mean()) if len(products) else arena.levels[0],
        resolution=max(float(np.prod(side.base.spacing[:d])) ** (1 / d) for side in (arena.small, arena.large)),
        scale=arena.small.base.content_extent / 24,
        peak=peak,
        firmness=firmness,
        lead=hypotheses.lead,
        rival=float(distances(hypotheses.matrices[:2], matrix, probes).max()),
        overlap=overlap,
        stretch=float(max(stretches.max(), 1 / stretches.min())) if np.linalg.det(matrix) > 0 else np.inf,
        echo=echo,
    )
