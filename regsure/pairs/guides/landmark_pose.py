"""A linear pose from landmarks and images together.

The landmarks say where to search, and which of the search's poses can be right. In the end both are measurements of
one pose. How far each errs is uncertain, so the result is the posterior mean over both errors: images that the
landmarks bear out count in full, and images that they contradict count for nothing.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from regsure.engine.linear.motion import LinearMotion, distances
from regsure.imaging.geometry import apply_matrix, translations
from regsure.pairs.guides.landmarks import Landmarks
from regsure.pairs.linear import LinearStage, Revision
from regsure.pairs.prepare import Pair
from regsure.pairs.race import weighted_mean
from regsure.transforms.point_fit import fit_matrix
from regsure.transforms.transform import LinearTransform
from regsure.verdict import Reason, rounded

_PROBES, _REWEIGHTINGS = 60, 10
_SLIGHT_PULL = 1e-6  # Enough to settle what too few landmarks leave open.
_NEAR = 0.3  # Of the image's radius. Landmarks that place it this well keep the search near.
_SEARCH_SLACK = 1 / 12  # Of the image's extent: how far a pose of the search may lie from where it will end.
_PENALTY, _MOST_PENALTY = 0.5, 0.9
# The factors on the two expected errors that are weighed, as powers of 2. A few landmarks can show that the images err
# more than expected, but agree with them too easily by chance to show that they err less.
_IMAGE_OCTAVES, _LANDMARK_OCTAVES = np.arange(0.0, 12), np.arange(-2.0, 7)
_SHARED_BIAS_VOXELS = 0.3  # What all measures may err alike.
_CLEAR_RIVAL = 4  # In errors of the landmarks' own pose. They tell a rival that is further off from the result.


def _blend(
    marks: Landmarks, weights: np.ndarray, pose: np.ndarray, pull: float, probes: np.ndarray, model: str
) -> np.ndarray:
    """Minimises the landmarks' weighted squared misses, plus `pull` times the probes' mean squared way from `pose`."""
    points, all_weights = np.r_[marks.fixed, probes], np.r_[weights, np.full(len(probes), pull / len(probes))]
    partners = np.r_[marks.moving, apply_matrix(pose, probes)]
    for _ in range(3 if model == "affine" else 1):  # Each affine step is drawn a little towards a rigid one.
        pose = fit_matrix(apply_matrix(pose, points), partners, model, marks.dimension, all_weights) @ pose
    return pose


def _information(marks: Landmarks, weights: np.ndarray, probes: np.ndarray, model: str) -> np.ndarray:
    """How firmly the landmarks hold each independent motion that moves the probes by 1 mm."""
    basis = LinearMotion(model, marks.dimension, probes).basis.reshape(-1, 4, 4)[:, :3]
    moves = (basis[..., :3] @ marks.fixed.T + basis[..., 3:]) * np.sqrt(weights)
    flat = moves.reshape(len(basis), -1)
    return np.maximum(np.linalg.eigvalsh(flat @ flat.T), 0)


@dataclass(frozen=True)
class LandmarkPrior:
    """What landmarks alone say of the pose."""

    marks: Landmarks  # Without the strays.
    pose: np.ndarray
    error: float  # That pose's expected error over the fixed image, in mm. It is huge if they leave a turn open.
    extent: float

    @classmethod
    def of(cls, marks: Landmarks, pair: Pair, model: str) -> "LandmarkPrior":
        extent = min(pair.fixed.base.content_extent, pair.moving.base.content_extent)
        probes = marks.fixed.mean(axis=0) + extent * np.kron([[0.5], [-0.5]], np.eye(marks.dimension, 3))
        if model == "affine":  # A few landmarks would shear an image by their errors. The search adds the shear.
            model = "similarity" if len(marks.fixed) >= marks.dimension else "rigid"
        shift, trust = translations(np.median(marks.moving - marks.fixed, axis=0)), np.ones(len(marks.fixed))
        for _ in range(_REWEIGHTINGS):
            weights = trust / marks.errors**2
            pose = _blend(marks, weights, shift, _SLIGHT_PULL * weights.sum(), probes, model)
            misses = marks.misses(pose)
            trust = 1 / (1 + (misses / np.maximum(marks.errors, np.median(misses))) ** 2)
        kept = marks.without(marks.strays(misses))
        errors = np.maximum(kept.errors, np.median(misses))
        held = _information(kept, errors**-2.0, probes, model.replace("similarity", "rigid"))
        return cls(kept, pose, float(np.sqrt(np.sum(1 / (held + 1e-30)))), extent)

    @property
    def near(self) -> bool:
        return self.error < _NEAR * self.extent / 2

    def penalties(self, matrices: np.ndarray) -> np.ndarray:
        """For the search's scores of poses from fixed to moving points. The one nearest the landmarks loses none."""
        allowed = np.maximum(self.marks.explained, 2 * np.median(self.marks.misses(self.pose)))
        misses = self.marks.misses(matrices) / (allowed + _SEARCH_SLACK * self.extent)
        penalties = _PENALTY * np.log1p(np.mean(misses**2, axis=-1))
        return np.minimum(penalties - penalties.min(), _MOST_PENALTY)


def _log_prior(octaves: np.ndarray) -> np.ndarray:
    """Cauchy's, whose tail lets either source be wholly wrong."""
    return -np.log1p(octaves**2)


def posterior_pose(marks: Landmarks, pose: np.ndarray, pose_error: float, probes: np.ndarray, model: str) -> np.ndarray:
    """From landmarks, and the images' `pose` with its expected error at the probes in mm."""
    weights = marks.errors**-2.0
    held = _information(marks, weights, probes, model)
    own_octaves = np.zeros(1) if marks.errors_given else _LANDMARK_OCTAVES
    poses, log_odds = [], []
    # The best pose depends on the ratio of the two errors alone.
    for ratio in np.unique(np.subtract.outer(_IMAGE_OCTAVES, own_octaves)):
        pull = len(held) / (pose_error * 2**ratio) ** 2
        blend = _blend(marks, weights, pose, pull, probes, model)
        away = np.mean(np.sum((apply_matrix(blend, probes) - apply_matrix(pose, probes)) ** 2, axis=1))
        cost = weights @ marks.misses(blend) ** 2 + pull * away
        likelihood = -0.5 * cost / 4**own_octaves - marks.fixed[:, : marks.dimension].size * np.log(2) * own_octaves
        priors = np.where(ratio + own_octaves < 0, -np.inf, _log_prior(ratio + own_octaves) + _log_prior(own_octaves))
        log_odds.append(np.logaddexp.reduce(likelihood + priors) - 0.5 * np.log1p(held / pull).sum())
        poses.append(blend)
    return weighted_mean(np.array(poses), softmax(log_odds), marks.fixed.mean(axis=0), model)


def fused_with_landmarks(linear: LinearStage, prior: LandmarkPrior) -> LinearStage:
    problem, evidence, pose = linear.problem, linear.evidence, linear.transform.linear
    probes = problem.probes[:: max(1, len(problem.probes) // _PROBES)]
    probes = apply_matrix(linear.outcome.matrix, probes) if problem.swapped else probes
    shared_bias = _SHARED_BIAS_VOXELS * evidence.resolution + (evidence.scale if evidence.weak_match else 0)
    pose_error = evidence.disagreement + evidence.misfit + shared_bias
    fused = posterior_pose(prior.marks, pose, pose_error, probes, problem.model)
    why = Reason(
        "landmarks_weighed",
        "The landmarks and the images were weighed against each other, which moved the images' own result by "
        f"{rounded(distances(fused, pose, probes))} mm.",
    )
    if evidence.rival > _CLEAR_RIVAL * prior.error:
        linear = replace(linear, evidence=replace(evidence, rival=0.0))
    return linear.revised(Revision("with landmarks", LinearTransform(fused, problem.dimension), why))
