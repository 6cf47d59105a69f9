"""Checks on a linear result that its optimizer did not optimise. Lengths are in millimetres."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regsure.engine.linear.motion import LinearMotion, Poses, distances, optimize_poses, score_poses
from regsure.engine.linear.search import distinct_poses
from regsure.engine.linear.starts import mirrorings, self_repeats
from regsure.engine.measures.scoring import Measure
from regsure.engine.measures.table import MEASURES, Sampling, compact_regions
from regsure.engine.optimizers import Schedule, quasi_newton
from regsure.imaging.geometry import apply_matrix
from regsure.pairs.search import Arena
from regsure.threads import map_threads

_REGIONS = 8
_NEARLY = 0.88  # The part of the result's match that makes another pose its rival.
_HOPELESS_MIRROR = 0.7  # The part of it below which a mirror image is not followed to a finer level.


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
    rival: float  # The distance to the furthest pose that matches nearly as well; 0 if there is none.
    mirror: float  # The match of the best mirror image, over the result's.
    overlap: float
    size_ratio: float  # How many times wider the one image is than the other.
    stretch: float  # The largest factor by which the transform lengthens or shortens; infinite if it mirrors.
    echo: bool  # Whether ultrasound meets another modality.


def _measure(arena: Arena, name: str, matrix: np.ndarray, fine: bool = False, backward: bool = False) -> Measure:
    first, second = (arena.large, arena.small) if backward else (arena.small, arena.large)
    spacing = arena.levels[min(2, len(arena.levels) - 1) if fine else 0]
    count = (20_000 if name == "lncc" else 10_000) * min(arena.diligence, 3)
    return MEASURES[name](Sampling(first, second, spacing, count, np.random.default_rng([arena.seed, 99]), matrix))


def _descend(arena: Arena, measure: Measure, starts: np.ndarray, model: str, iterations: int) -> Poses:
    schedule = Schedule(arena.levels[0] / 2, arena.levels[-1] / 20, iterations, check=arena.check)
    return optimize_poses(measure, starts, model, arena.dimension, schedule, stiffness=arena.search.stiffness)


def _inverse(arena: Arena, matrix: np.ndarray, name: str) -> float:
    # The start is off by a voxel, or an optimizer that stalled would look consistent.
    nudge = np.eye(4)
    nudge[: arena.dimension, 3] = 0.3 * arena.levels[0]
    start = nudge @ np.linalg.inv(matrix)
    back = _descend(
        arena, _measure(arena, name, start, fine=arena.diligence == 1, backward=True), start[None], arena.model, 20
    )
    return float(distances(back.matrices[0] @ matrix, np.eye(4), arena.probes))


def _improve_shifts(
    arena: Arena, matrix: np.ndarray, measure: Measure, centres: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """The shift that the points nearest to each centre would choose. A patch stays whole."""
    size = len(measure.points) // len(measure.weights) if len(measure.weights) > 1 else 1
    nearness = measure.points[size // 2 :: size] @ centres.T - 0.5 * np.sum(centres**2, axis=1)
    members = np.eye(len(centres), dtype=np.float32)[nearness.argmax(axis=1).repeat(size)]
    mapped = apply_matrix(matrix, measure.points).astype(np.float32)

    def objective(tried: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cost, by_point = measure.cost(mapped + members @ tried.reshape(-1, 3).astype(np.float32))
        return np.array([cost]), (members.T @ by_point).reshape(1, -1)

    schedule = Schedule(arena.levels[0] / 2, arena.levels[-1] / 20, 10, check=arena.check)
    return quasi_newton(objective, shifts.reshape(1, -1), schedule).reshape(-1, 3)


def _regional_shifts(arena: Arena, matrix: np.ndarray, name: str, coarse: Measure) -> np.ndarray:
    """The coarse level finds large shifts, and the fine one takes back those that only its blur suggested."""
    centres = arena.probes[compact_regions(arena.probes, _REGIONS)].mean(axis=1)
    shifts = _improve_shifts(arena, matrix, coarse, centres, np.zeros_like(centres))
    fine = _measure(arena, name, matrix, fine=True) if arena.diligence == 1 and len(arena.levels) > 1 else coarse
    return _improve_shifts(arena, matrix, fine, centres, shifts)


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


def _against_shifts(arena: Arena, matrix: np.ndarray, measure: Measure) -> tuple[float, float, float]:
    """The similarity here, that a few voxels away, and the overlap."""
    shifted = np.tile(matrix, (1 + 2 * arena.dimension, 1, 1))
    shifted[1:, :3, 3] += 3 * arena.coarse * np.kron([[1], [-1]], np.eye(arena.dimension, 3))
    poses = score_poses(measure, shifted)
    return float(poses.similarity[0]), max(float(poses.similarity[1:].mean()), 1e-3), float(poses.overlap[0])


def _rival(arena: Arena, matrix: np.ndarray, measures: dict[str, Measure]) -> float:
    """The search's other poses are improved first, because many are only on their way here."""
    close = arena.hypotheses.support > arena.hypotheses.support[0] - 0.35
    repeats = matrix @ self_repeats(arena.small.level(arena.coarse))
    if close.sum() == 1 and not len(repeats):
        return 0.0
    matrices = np.r_[matrix[None], arena.hypotheses.matrices[close], repeats]
    worth = np.zeros(len(matrices))
    whole = replace(arena, large=arena.searched_large)  # A rival may lie outside the part around the result.
    for name, measure in reversed(measures.items()):
        measure = measure if arena.large is whole.large else _measure(whole, name, matrix)
        found = _descend(arena, measure, matrices, arena.model, 20)
        matrices, gains = found.matrices, (found.similarity - _against_shifts(arena, matrix, measure)[1])
        worth += gains * found.overlap**0.5 / max(gains[0] * found.overlap[0] ** 0.5, 1e-9) / len(measures)
    return float(distances(matrices[worth >= min(_NEARLY, worth[0])], matrices[0], arena.probes).max())


def _mirror(arena: Arena, matrix: np.ndarray) -> float:
    """A head or a trunk fits its mirror image well enough to pass every other check, but not as well as itself."""
    if arena.diligence > 1:
        return 0.0  # Ultrasound shows one side, and matches too weakly for the two to be compared.
    small, large, coarse = arena.small, arena.searched_large, arena.coarse
    rng, model = np.random.default_rng([arena.seed, 98]), arena.model.replace("translation", "rigid")
    before, after = (mirrorings(side.level(coarse), rng) for side in (small, large))
    matrices, ratio = np.r_[matrix[None], matrix @ before, after @ matrix], 0.0
    for spacing, count, kept in zip((coarse, *arena.levels), (700, 4000, 8000), (4, 2, 1), strict=False):
        measure = MEASURES["nmi"](Sampling(small, large, spacing, count, rng))
        schedule = Schedule(1.5 * spacing, spacing / 8, 16, check=arena.check)
        found = optimize_poses(
            measure, matrices, model, arena.dimension, schedule, overlap_power=0.5, stiffness=arena.search.stiffness
        )
        away = _against_shifts(arena, matrix, measure)[1]
        gains = (found.similarity - away) * found.overlap**0.5
        best = 1 + np.array(distinct_poses(found.matrices[1:], gains[1:], arena.probes[::10], spacing, kept))
        # Where nothing matches, a mirror image that is less bad says nothing.
        ratio = float(gains[best[0]] / max(gains[0], 0.5 * away))
        if ratio < _HOPELESS_MIRROR:
            break
        matrices = found.matrices[[0, *best]]
    return ratio


def gather_evidence(arena: Arena, matrix: np.ndarray, others: Sequence[np.ndarray]) -> Evidence:
    """For the pose `matrix`, given the poses that other measures reached."""
    echo, d, probes = arena.diligence > 1, arena.dimension, arena.probes
    name = "ssc" if echo else "nmi"
    measures = map_threads(lambda each: _measure(arena, each, matrix), ["lncc", name])
    tasks: list[Callable[[], Any]] = [
        lambda: _regional_shifts(arena, matrix, "lncc", measures[0]),
        lambda: _regional_shifts(arena, matrix, name, measures[1]),
        lambda: _inverse(arena, matrix, name),
        lambda: (_firmness(arena, matrix, measures), *_against_shifts(arena, matrix, measures[0])),
        lambda: _rival(arena, matrix, {"lncc": measures[0], name: measures[1]}),
        lambda: _mirror(arena, matrix),
    ]
    first, second, inverse, (firmness, here, away, overlap), rival, mirror = map_threads(lambda task: task(), tasks)
    # The noise of two unlike measures cancels in their product, and what they both see remains.
    products = np.sum(first * second, axis=1)
    stretches = np.linalg.svd(matrix[:d, :d], compute_uv=False)
    return Evidence(
        disagreement=float(np.median(distances(np.array(others), matrix, probes))),
        inverse=inverse,
        misfit=float(np.sqrt(np.maximum(products, 0)).mean()),
        resolution=max(float(np.prod(side.base.spacing[:d])) ** (1 / d) for side in (arena.small, arena.large)),
        scale=arena.small.base.content_extent / 24,
        peak=here / away - 1,
        firmness=firmness,
        lead=arena.hypotheses.lead,
        rival=rival,
        mirror=mirror,
        overlap=overlap,
        size_ratio=arena.searched_large.base.content_extent / arena.small.base.content_extent,
        stretch=float(max(stretches.max(), 1 / stretches.min())) if np.linalg.det(matrix) > 0 else np.inf,
        echo=echo,
    )
