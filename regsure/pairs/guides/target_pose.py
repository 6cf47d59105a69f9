"""From the pose of the whole images to that of a target.

A target may have moved on its own, and may hardly show in one of the images. So the blocks in and around it are
searched widely, which places it by its surround on all sides. Then its own detail is matched, if that says anything.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from regsure.engine.deformable.displacement_search import search_displacements
from regsure.engine.linear.motion import Poses, distances, optimize_poses, score_poses
from regsure.engine.linear.search import OVERLAP_POWER, Hypotheses
from regsure.engine.measures.sampling import Sampling
from regsure.engine.measures.table import MEASURES
from regsure.engine.optimizers import Schedule
from regsure.engine.overlap import around
from regsure.imaging.geometry import apply_matrix, grid_indices, translations
from regsure.imaging.pyramid import Pyramid
from regsure.pairs.guides.known_start import START, is_clear_move
from regsure.pairs.guides.target import Target
from regsure.pairs.linear import LinearStage, Revision
from regsure.pairs.race import weighted_mean
from regsure.pairs.refinement import StrategyRun
from regsure.pairs.result import Solution
from regsure.pairs.search import LinearProblem
from regsure.selection.strategies import Strategy
from regsure.threads import map_threads
from regsure.transforms.point_fit import fit_matrix
from regsure.transforms.transform import LinearTransform
from regsure.verdict import Reason, rounded

_SEARCH_VOXELS = {2: (54, 80), 3: (32, 48)}  # Across the smaller image, in a wide search and in a finer one.
# In voxels of a search: the surround that takes part, and the distance over which a block's weight falls by e.
_SURROUND, _FALLING = 12, 2.0
_AGREEING_VOXELS = 1.5  # A block that misses the fit by more counts for less.
_DIRECTION_WEIGHTS = np.array(
    [2.0, 1.0]
)  # A target is drawn on the image that shows it best, so its blocks count more.
_UNCONFIRMED_WEIGHT, _FEWEST_BLOCKS, _REWEIGHTINGS = 0.1, 8, 6
# The scan of shifts: its voxels across the target, its step in those, and its reach as a part of the image's extent.
_SCAN_VOXELS, _SCAN_STEP, _SCAN_REACH = {2: 24, 3: 12}, 1.25, 1 / 6
_MOST_SCAN_STEPS, _SCAN_POINTS, _SCAN_KEPT = {2: 20, 3: 8}, 1200, 12
_JUMP_PENALTY = 0.15  # The part by which the scan's place must match better than the one that the surround gives.
_MOST_DETAIL_VOXELS = {2: 300, 3: 64}  # Across the target with its margin.
_DETAIL_REACH = 12  # In those voxels.
_MOST_DISAGREEMENT = 0.5  # In a level's voxels. Measures that differ by more are following noise.
_RANKING_NOTE = "The metrics score the whole images, which this result lets go for the target's sake."


def refined_at_target(linear: LinearStage, target: Target) -> LinearStage:
    pair, problem, on_fixed = linear.pair, linear.problem, target.side == "fixed"
    own, other = (pair.fixed, pair.moving) if on_fixed else (pair.moving, pair.fixed)
    matrix = start = (linear.transform if on_fixed else linear.transform.inverse()).linear
    estimates = matrix[None]
    for across in _SEARCH_VOXELS[pair.dimension]:
        problem.check()
        spacing = max(problem.small.base.content_extent / across, problem.levels[-1])
        if (found := _by_blocks(own, other, target, matrix, spacing, problem.model)) is not None:
            matrix, estimates = _towards(matrix, found, target, problem.model, _DIRECTION_WEIGHTS), found
    basis = "the anatomy around it, as its own detail does not settle its place"
    if (found := _by_detail(problem, own, other, target, matrix)) is not None:
        matrix, estimates = _towards(matrix, found, target, problem.model), found
        basis = "its own detail"
        linear = _without_own_rival(linear, matrix if on_fixed else np.linalg.inv(matrix))
    moved = distances(matrix, start, target.probes)
    why = Reason("target_moved", f"The target was aligned by {basis}. That moved it by {rounded(moved)} mm.")
    poses = [LinearTransform(one if on_fixed else np.linalg.inv(one), pair.dimension) for one in (matrix, *estimates)]
    if linear.revisions and linear.revisions[-1].name == START:
        spread = _mean_and_spread(estimates, target, problem.model)[1] if len(estimates) > 1 else 0.0
        if not is_clear_move(linear, float(moved), spread, of_part=True):
            note = f"The target would move by {rounded(moved)} mm, which is too little to leave the start."
            return replace(linear, passed_over=(Solution("target", poses[0], 0.0, note),))
    return linear.revised(Revision("target", poses[0], why, poses[1:], _RANKING_NOTE))


def _without_own_rival(linear: LinearStage, pose: np.ndarray) -> LinearStage:
    """A second pose of the whole images that is no further off than the target's is explained by its motion."""
    problem, evidence = linear.problem, linear.evidence
    apart = distances(np.linalg.inv(pose) if problem.swapped else pose, linear.outcome.matrix, problem.probes)
    is_explained = evidence.rival < apart + problem.levels[0]
    return replace(linear, evidence=replace(evidence, rival=0.0)) if is_explained else linear


def _mean_and_spread(
    estimates: np.ndarray, target: Target, model: str, weights: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Of independent estimates of a pose. Their standard deviation is in mm at the target."""
    weights = np.ones(len(estimates)) if weights is None else weights
    mean = weighted_mean(estimates, weights, target.probes.mean(axis=0), model)
    return mean, float(np.sqrt(np.sum(distances(estimates, mean, target.probes) ** 2) / (len(estimates) - 1)))


def _towards(
    start: np.ndarray, estimates: np.ndarray, target: Target, model: str, weights: np.ndarray | None = None
) -> np.ndarray:
    """The step to the estimates' mean, taken as far as it stands out from its noise, as by a Wiener filter."""
    mean, spread = _mean_and_spread(estimates, target, model, weights)
    step = float(distances(mean, start, target.probes))
    trust = max(0.0, 1 - spread**2 / len(estimates) / (step**2 + 1e-30))
    return weighted_mean(np.array([start, mean]), np.array([1 - trust, trust]), target.probes.mean(axis=0), model)


def _by_blocks(
    own: Pyramid, other: Pyramid, target: Target, matrix: np.ndarray, spacing: float, model: str
) -> np.ndarray | None:
    """The poses from a search in each direction; None if the images share too little around the target."""
    surround, inverse = _SURROUND * spacing, np.linalg.inv(matrix)
    from_target = target.distances(surround, spacing)
    here = Pyramid(around(own.level(spacing), target.probes, surround))
    there = Pyramid(around(other.level(spacing), apply_matrix(matrix, target.probes), surround))

    def search(backward: bool) -> np.ndarray | None:
        sides, mapping = ((there, here), inverse) if backward else ((here, there), matrix)
        matches = search_displacements(*sides, partial(apply_matrix, mapping), spacing)
        points, partners = (matches.targets, matches.centres) if backward else (matches.centres, matches.targets)
        nearness = np.nan_to_num(np.exp(-from_target.at(points) / (_FALLING * spacing)))
        if np.count_nonzero(nearness) < _FEWEST_BLOCKS:
            return None
        weights = nearness * matches.weights * np.where(matches.confirmed, 1, _UNCONFIRMED_WEIGHT)
        partners, agreement = apply_matrix(inverse, partners), 1.0
        for _ in range(_REWEIGHTINGS):
            step = fit_matrix(points, partners, model, target.dimension, weights * agreement)
            misses = np.linalg.norm(apply_matrix(step, points) - partners, axis=1)
            agreement = 1 / np.hypot(1, misses / (_AGREEING_VOXELS * spacing))
        return matrix @ step

    found = map_threads(search, (False, True))
    return None if any(one is None for one in found) else np.array(found)


def _best_shift(
    problem: LinearProblem, small: Pyramid, other: Pyramid, matrix: np.ndarray, finest: float
) -> np.ndarray:
    """Where the target by itself fits best, of all places in reach. Blocks hold a small one back with its surround."""
    d = problem.dimension
    spacing = max(finest, small.base.content_extent / _SCAN_VOXELS[d])
    step = _SCAN_STEP * spacing
    count = int(min(_MOST_SCAN_STEPS[d], _SCAN_REACH * problem.small.base.content_extent / step))
    shifts = grid_indices([2 * count + 1 if axis >= 3 - d else 1 for axis in range(3)]) - count * np.eye(d, 3).sum(
        axis=0
    )
    poses = matrix @ translations(step * shifts[np.linalg.norm(shifts, axis=1) <= count])
    large = Pyramid(around(other.level(problem.levels[-1]), apply_matrix(matrix, small.base.corners), count * step))
    measure = MEASURES["ssc"].sample(Sampling(small, large, spacing, _SCAN_POINTS, np.random.default_rng(0), matrix))

    def best(found: Poses, most: int) -> np.ndarray:
        return found.matrices[np.argsort(-found.similarity * found.overlap**OVERLAP_POWER, kind="stable")[:most]]

    schedule = Schedule(spacing / 2, spacing / 10, 10, check=problem.check)
    return best(optimize_poses(measure, best(score_poses(measure, poses), _SCAN_KEPT), "translation", d, schedule), 1)[
        0
    ]


def _by_detail(
    problem: LinearProblem, own: Pyramid, other: Pyramid, target: Target, matrix: np.ndarray
) -> np.ndarray | None:
    """The poses that several measures find for the target with its margin; None unless they agree."""
    voxel = max(own.base.voxel_side, other.base.voxel_side)
    small = Pyramid(target.with_margin(own.base, voxel))
    fine = max(voxel, small.base.content_extent / _MOST_DETAIL_VOXELS[target.dimension])
    if not small.base.mask.any():
        return None
    poses = np.array([matrix, _best_shift(problem, small, other, matrix, 2 * fine)])
    corners = np.concatenate([apply_matrix(pose, small.base.corners) for pose in poses])
    large = Pyramid(around(other.base, corners, _DETAIL_REACH * fine))
    start = Hypotheses(poses, np.ones(2), np.array([0, _JUMP_PENALTY]))
    local = replace(problem, small=small, large=large, levels=(2 * fine, fine), hypotheses=start)
    measures = dict.fromkeys(("lncc", "ssc", problem.profile.check_measure))
    runs = [StrategyRun(local, Strategy(measure, "newton")) for measure in measures]
    for spacing in local.levels:
        map_threads(StrategyRun.advance, runs)
        found = np.array([run.matrix for run in runs])
        if _mean_and_spread(found, target, problem.model)[1] > _MOST_DISAGREEMENT * spacing:
            return None
    return found
