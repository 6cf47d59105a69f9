"""Checks on a linear result that its optimizer did not optimise. Lengths are in millimetres."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regsure.engine.linear.motion import LinearMotion, Poses, distances, optimize_poses, score_poses
from regsure.engine.linear.search import CLEAR_MARGIN, OVERLAP_POWER, distinct_poses
from regsure.engine.linear.starts import mirrorings, self_repeats
from regsure.engine.measures.sampling import Sampling, compact_regions
from regsure.engine.measures.scoring import SampledMeasure
from regsure.engine.measures.table import MEASURES
from regsure.engine.optimizers import Schedule, quasi_newton
from regsure.imaging.geometry import apply_matrix
from regsure.pairs.search import LinearProblem
from regsure.threads import map_threads

SCALES_ACROSS = 24  # An image's extent, in units of its scale.
_POINTS = 10_000  # Twice as many for a measure of patches.
_REGIONS = 8
_NUDGE = 0.3  # Voxels. The backward run starts this far off, or an optimizer that stalled would look consistent.
AWAY = 3  # In coarse voxels: beyond the peak of any right match.
_PART = 0.3  # Of the larger image, which the two have in common.
_CHANCE_DETAIL = 0.15  # The correlation of fine detail that a search finds in unrelated pictures.
_NEARLY = 0.88  # The part of the result's match that makes another pose its rival.
_HOPELESS_MIRROR = 0.7  # The part of it below which a mirror image is not followed to a finer level.
_MIRROR_POINTS, _MIRRORS_KEPT = (700, 4000, 8000), (4, 2, 1)  # At each level.


@dataclass(frozen=True)
class PoseEvidence:
    disagreement: float  # The median distance to what other measures found.
    inverse: float  # How far the result moves when the images swap roles.
    misfit: float  # How far parts of the image would move if each could on its own.
    resolution: float  # The voxel side of the coarser image.
    scale: float  # The smaller image's extent, over SCALES_ACROSS.
    peak: float  # How much better the images match here than a few voxels away, as a ratio less 1.
    conditioning: float  # The match's curvature in its flattest direction of motion, over that in its steepest.
    margin: float  # Of the best pose of the search over the next.
    rival: float  # The distance to the furthest pose that matches nearly as well; 0 if there is none.
    mirror: float  # The match of the best mirror image, over the result's.
    overlap: float
    size_ratio: float  # How many times wider the one image is than the other.
    stretch: float  # The largest factor by which the transform lengthens or shortens; infinite if it mirrors.
    weak_match: bool  # Whether even the right pose matches weakly for these modalities.
    too_coarse: bool = False  # Whether the images have too few voxels to tell a match from chance.
    look_alikes: float = 0.0  # For a small part of an image: how well other places match it, beside the result.


def _sampled(
    problem: LinearProblem, name: str, matrix: np.ndarray, *, fine: bool = False, backward: bool = False
) -> SampledMeasure:
    first, second = (problem.large, problem.small) if backward else (problem.small, problem.large)
    spacing = problem.fine if fine else problem.levels[0]
    count = _POINTS * (2 if MEASURES[name].by_patches else 1) * problem.profile.check_point_factor
    rng = np.random.default_rng([problem.seed, 99])
    return MEASURES[name].sample(Sampling(first, second, spacing, count, rng, matrix))


def _schedule(problem: LinearProblem, iterations: int) -> Schedule:
    return Schedule(problem.levels[0] / 2, problem.levels[-1] / 20, iterations, check=problem.check)


def _descend(problem: LinearProblem, measure: SampledMeasure, starts: np.ndarray) -> Poses:
    schedule, stiffness = _schedule(problem, 20), problem.plan.stiffness
    return optimize_poses(measure, starts, problem.model, problem.dimension, schedule, stiffness=stiffness)


def _inverse_consistency(problem: LinearProblem, matrix: np.ndarray, name: str) -> float:
    """How far points land from themselves, sent through the result and a registration in the other direction."""
    nudge = np.eye(4)
    nudge[: problem.dimension, 3] = _NUDGE * problem.levels[0]
    start = nudge @ np.linalg.inv(matrix)
    measure = _sampled(problem, name, start, fine=problem.profile.checks_finely, backward=True)
    back = _descend(problem, measure, start[None]).matrices[0]
    return float(distances(back @ matrix, np.eye(4), problem.probes))


def _improved_shifts(
    problem: LinearProblem, matrix: np.ndarray, measure: SampledMeasure, centres: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """The shift that the points nearest to each centre would choose. A patch stays whole."""
    size = len(measure.points) // len(measure.weights) if len(measure.weights) > 1 else 1
    nearness = measure.points[size // 2 :: size] @ centres.T - 0.5 * np.sum(centres**2, axis=1)
    members = np.eye(len(centres), dtype=np.float32)[nearness.argmax(axis=1).repeat(size)]
    mapped = apply_matrix(matrix, measure.points).astype(np.float32)

    def objective(tried: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cost, by_point = measure.cost(mapped + members @ tried.reshape(-1, 3).astype(np.float32))
        return np.array([cost]), (members.T @ by_point).reshape(1, -1)

    return quasi_newton(objective, shifts.reshape(1, -1), _schedule(problem, 10)).reshape(-1, 3)


def _regional_shifts(problem: LinearProblem, matrix: np.ndarray, name: str, coarse: SampledMeasure) -> np.ndarray:
    """The coarse level finds large shifts, and the fine one takes back those that only its blur suggested."""
    centres = problem.probes[compact_regions(problem.probes, _REGIONS)].mean(axis=1)
    shifts = _improved_shifts(problem, matrix, coarse, centres, np.zeros_like(centres))
    has_finer = problem.profile.checks_finely and len(problem.levels) > 1
    fine = _sampled(problem, name, matrix, fine=True) if has_finer else coarse
    return _improved_shifts(problem, matrix, fine, centres, shifts)


def _conditioning(problem: LinearProblem, matrix: np.ndarray, measures: Sequence[SampledMeasure]) -> float:
    """The reciprocal condition number of the measures' summed Hessians. A direction is held if either holds it."""
    motion = LinearMotion(problem.model, problem.dimension, problem.probes)
    size = min(len(motion.basis), 3 * problem.dimension - 3)  # Shifts and turns come first.
    steps = motion.matrices(problem.coarse / 2 * np.kron([[1], [-1]], np.eye(size, len(motion.basis))))
    total = np.zeros((size, size))
    for measure in measures:
        slopes = motion.pull_back(steps, matrix[:3].T @ measure.of_matrices(matrix @ steps)[1])[:, :size]
        curvature = slopes[size:] - slopes[:size]
        total += (curvature + curvature.T) / max(float(np.linalg.norm(curvature)), 1e-30)
    flattest, *_, steepest = np.linalg.eigvalsh(total)
    return float(flattest / steepest) if steepest > 0 else 0.0


def _against_shifts(problem: LinearProblem, matrix: np.ndarray, measure: SampledMeasure) -> tuple[float, float, float]:
    """The similarity here, that a few voxels away, and the overlap."""
    shifted = np.tile(matrix, (1 + 2 * problem.dimension, 1, 1))
    shifted[1:, :3, 3] += AWAY * problem.coarse * np.kron([[1], [-1]], np.eye(problem.dimension, 3))
    poses = score_poses(measure, shifted)
    return float(poses.similarity[0]), max(float(poses.similarity[1:].mean()), 1e-3), float(poses.overlap[0])


def peak_lost_at(problem: LinearProblem, matrix: np.ndarray, other: np.ndarray) -> float:
    """The part of the match's peak at `matrix` that the pose `other` falls short of, as the mean of two measures."""

    def lost(name: str) -> float:
        whole = replace(problem, large=problem.whole_large)
        measure = _sampled(whole, name, matrix)
        (here, away, _), there = _against_shifts(problem, matrix, measure), score_poses(measure, other[None])
        return float(here - there.similarity[0]) / max(here - away, 1e-9)

    return float(np.mean(map_threads(lost, ["lncc", problem.profile.check_measure])))


def _rival_distance(problem: LinearProblem, matrix: np.ndarray, measures: dict[str, SampledMeasure]) -> float:
    """The search's other poses are improved first, because many are only on their way here."""
    close = problem.hypotheses.scores > problem.hypotheses.scores[0] - CLEAR_MARGIN
    repeats = matrix @ self_repeats(problem.small.level(problem.coarse))
    if close.sum() == 1 and not len(repeats):
        return 0.0
    matrices = np.r_[matrix[None], problem.hypotheses.matrices[close], repeats]
    shares = np.zeros(len(matrices))  # Of the result's gain over chance.
    whole = replace(problem, large=problem.whole_large)  # A rival may lie outside the part around the result.
    for name, cropped in reversed(measures.items()):
        measure = cropped if problem.large is whole.large else _sampled(whole, name, matrix)
        found = _descend(problem, measure, matrices)
        gains = (found.similarity - _against_shifts(problem, matrix, measure)[1]) * found.overlap**OVERLAP_POWER
        shares += gains / max(gains[0], 1e-9) / len(measures)
        matrices = found.matrices
    return float(distances(matrices[shares >= min(_NEARLY, shares[0])], matrices[0], problem.probes).max())


def _mirror_ratio(problem: LinearProblem, matrix: np.ndarray) -> float:
    """A head or a trunk fits its mirror image well enough to pass every other check, but not as well as itself."""
    if not problem.profile.checks_mirror:
        return 0.0
    small, large, model = problem.small, problem.whole_large, problem.model.replace("translation", "rigid")
    rng = np.random.default_rng([problem.seed, 98])
    before, after = (mirrorings(side.level(problem.coarse), rng) for side in (small, large))
    matrices = np.r_[matrix[None], matrix @ before, after @ matrix]
    ratio = 0.0
    for spacing, count, kept in zip((problem.coarse, *problem.levels), _MIRROR_POINTS, _MIRRORS_KEPT, strict=False):
        measure = MEASURES[problem.profile.check_measure].sample(Sampling(small, large, spacing, count, rng))
        schedule = Schedule(1.5 * spacing, spacing / 8, 16, check=problem.check)
        restraints: dict[str, Any] = {"overlap_power": OVERLAP_POWER, "stiffness": problem.plan.stiffness}
        found = optimize_poses(measure, matrices, model, problem.dimension, schedule, **restraints)
        away = _against_shifts(problem, matrix, measure)[1]
        gains = (found.similarity - away) * found.overlap**OVERLAP_POWER
        best = 1 + np.array(distinct_poses(found.matrices[1:], gains[1:], problem.probes[::10], spacing, kept))
        # Where nothing matches, a mirror image that is less bad says nothing.
        ratio = float(gains[best[0]] / max(gains[0], away / 2))
        if ratio < _HOPELESS_MIRROR:
            break
        matrices = found.matrices[[0, *best]]
    return ratio


def _look_alikes(problem: LinearProblem, overlap: float) -> float:
    """The median score of the search's other poses, where a true partner would leave them far behind.

    That holds for a small part of a scan in another of its modality. The next vertebra is only the best of several.
    """
    sizes = problem.small.base.content_extent / problem.whole_large.base.content_extent
    is_part, others = overlap * sizes**problem.dimension < _PART, problem.hypotheses.scores[1:]
    if not is_part or not problem.one_modality or problem.plan.near or not len(others):
        return 0.0
    return float(np.median(others))


def _stretch(matrix: np.ndarray, dimension: int) -> float:
    stretches = np.linalg.svd(matrix[:dimension, :dimension], compute_uv=False)
    return float(max(stretches.max(), 1 / stretches.min())) if np.linalg.det(matrix) > 0 else np.inf


def gather_evidence(problem: LinearProblem, matrix: np.ndarray, others: Sequence[np.ndarray]) -> PoseEvidence:
    """For the pose `matrix`, given the poses that other measures reached."""
    name = problem.profile.check_measure
    local, second = map_threads(lambda each: _sampled(problem, each, matrix), ["lncc", name])
    tasks: list[Callable[[], Any]] = [
        lambda: _regional_shifts(problem, matrix, "lncc", local),
        lambda: _regional_shifts(problem, matrix, name, second),
        lambda: _inverse_consistency(problem, matrix, name),
        lambda: _conditioning(problem, matrix, [local, second]),
        lambda: _rival_distance(problem, matrix, {"lncc": local, name: second}),
        lambda: _mirror_ratio(problem, matrix),
    ]
    shifts, other_shifts, inverse, conditioning, rival, mirror = map_threads(lambda task: task(), tasks)
    here, away, overlap = _against_shifts(problem, matrix, local)
    peak = here / away - 1
    if name == "detail":  # Faint vessels hardly raise the correlation of intensities.
        peak = max(peak, _against_shifts(problem, matrix, second)[0] / _CHANCE_DETAIL - 1)
    # The noise of two unlike measures cancels in their product, and what they both see remains.
    shared_squares = np.sum(shifts * other_shifts, axis=1)
    extent = problem.small.base.content_extent
    resolution = max(problem.small.base.voxel_side, problem.large.base.voxel_side)
    return PoseEvidence(
        disagreement=float(np.median(distances(np.array(others), matrix, problem.probes))),
        inverse=inverse,
        misfit=float(np.sqrt(np.maximum(shared_squares, 0)).mean()),
        resolution=resolution,
        scale=extent / SCALES_ACROSS,
        peak=peak,
        conditioning=conditioning,
        margin=problem.hypotheses.margin,
        rival=rival,
        mirror=mirror,
        overlap=overlap,
        size_ratio=problem.whole_large.base.content_extent / extent,
        stretch=_stretch(matrix, problem.dimension),
        weak_match=problem.profile.weak_match,
        too_coarse=extent / resolution < problem.profile.fewest_voxels,
        look_alikes=_look_alikes(problem, overlap),
    )
