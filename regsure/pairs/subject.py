"""Telling a subject from the apparatus around it, such as a table or a head rest, when the two moved differently."""

from dataclasses import replace

import numpy as np

from regsure.engine.linear.motion import Poses, distances, optimize_poses
from regsure.engine.measures.sampling import Sampling
from regsure.engine.measures.scoring import SampledMeasure
from regsure.engine.measures.table import MEASURES
from regsure.engine.optimizers import Schedule
from regsure.imaging.body import enclosed
from regsure.imaging.masks import sample_values
from regsure.imaging.pyramid import Pyramid, filter_array
from regsure.imaging.volume import Volume
from regsure.pairs.prepare import Pair
from regsure.pairs.search import LinearProblem

_THICKNESS_SIGMA = 2.0  # In voxels of a level that is about 50 across. A blur this wide dissolves thin shells.
_CORE, _NEAR_CORE = 0.7, 0.05
_POINTS = 12_000
_LEAST_SHARE = 0.15  # Of the image's structure. Less cannot hold the pose against the subject.
_IN_AIR = 0.04  # From the darkest value to the subject's. Lungs are brighter than the air around a table.
_RIGID_MATCH = 0.77  # Squared local correlation: about 0.9 for one solid thing, and 0.6 for skin in two contrasts.
_ALL_ROUND = 0.5  # The least variance of the directions, beside a whole ring's. A half ring has 0.2.
_LEAST_OVERLAP = 0.5
_APART = 0.15  # In voxels of the level.


def _body(level: Volume) -> np.ndarray:
    """The thick bright parts of the level, with their outline and their cavities."""
    values = sample_values(level.voxels)
    bright = level.voxels > (np.percentile(values, 2) + values[values >= values.mean()].mean()) / 2
    sigmas = _THICKNESS_SIGMA * level.voxel_side / level.spacing
    thickness = filter_array(bright.astype(np.float32), sigmas)
    return enclosed(filter_array((thickness >= _CORE * thickness.max()).astype(np.float32), sigmas) > _NEAR_CORE)


def _surrounded_by_air(level: Volume, body: np.ndarray) -> bool:
    around, inside = (sample_values(level.voxels[part]) for part in (~body, body))
    if not len(around) or not len(inside):
        return False
    darkest, usual = np.percentile(around, [2, 50])
    return bool(usual - darkest < _IN_AIR * (np.median(inside) - darkest))


def _patches(measure: SampledMeasure, chosen: np.ndarray) -> SampledMeasure:
    points = chosen.repeat(len(measure.points) // len(chosen))
    return replace(measure, points=measure.points[points], fixed=measure.fixed[points], weights=measure.weights[chosen])


def _surrounds(offsets: np.ndarray, dimension: int) -> bool:
    """Whether places lie all round the subject's centre, as a scalp's do. A table's lie to one side, or in a plane."""
    directions = (offsets / np.linalg.norm(offsets, axis=1, keepdims=True))[:, :dimension]
    return bool(np.linalg.eigvalsh(np.cov(directions.T))[0] > _ALL_ROUND / dimension)


def _moved_apart(problem: LinearProblem) -> bool:
    """Whether something solid around the subject matches at a pose that the subject would leave."""
    spacing = problem.levels[0]
    level = problem.small.level(spacing)
    if not level.mask.any() or not _surrounded_by_air(level, body := _body(level)):
        return False
    sampling = Sampling(problem.small, problem.whole_large, spacing, _POINTS, np.random.default_rng(problem.seed))
    measure = MEASURES["lncc"].sample(sampling)

    shares = level.with_voxels(body).nearest(measure.points).reshape(len(measure.weights), -1).mean(axis=1)
    contrast = measure.fixed.reshape(len(shares), -1).std(axis=1)
    around, within = (shares == 0) & (contrast > contrast.mean() / 2), shares > 0.5
    if not within.any() or around.sum() < _LEAST_SHARE * within.sum():
        return False

    centres = measure.points.reshape(len(shares), -1, 3).mean(axis=1)
    if _surrounds(centres[around] - centres[within].mean(axis=0), problem.dimension):
        return False

    def descend(patches: np.ndarray, starts: np.ndarray) -> Poses:
        schedule = Schedule(spacing / 2, spacing / 20, 15, check=problem.check)
        model = problem.model.replace("affine", "rigid")
        return optimize_poses(_patches(measure, patches), starts, model, problem.dimension, schedule)

    apparatus = descend(around, np.r_[[np.eye(4)], problem.hypotheses.matrices])
    held = apparatus.matrices[(apparatus.similarity > _RIGID_MATCH) & (apparatus.overlap > _LEAST_OVERLAP)]
    subject_points = _patches(measure, within).points[::20].astype(float)
    # A table fits wherever it is slid along itself, so it is enough that the subject stays at one of its poses.
    least = max(_APART * spacing, problem.small.base.voxel_side / 2)  # Two contrasts draw an edge that far apart.
    return len(held) > 0 and distances(descend(within, held).matrices, held, subject_points).min() > least


def _subject_of(pyramid: Pyramid, spacing: float) -> Pyramid:
    level, base = pyramid.level(spacing), pyramid.base
    subject = level.with_voxels(_body(level)).resampled(base.voxels.shape, base.to_world)
    return Pyramid(base.with_voxels(np.where(subject.voxels < 0.5, np.nan, base.voxels)))


def without_apparatus(pair: Pair, problem: LinearProblem) -> Pair | None:
    """The pair's subject alone, if what is around it moved differently; else None."""
    # Two modalities seldom show the same apparatus.
    if pair.modalities[0] != pair.modalities[1] or not _moved_apart(problem):
        return None
    fixed, moving = (_subject_of(pyramid, problem.levels[0]) for pyramid in (pair.fixed, pair.moving))
    return replace(pair, fixed=fixed, moving=moving)
