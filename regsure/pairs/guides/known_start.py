"""A pose that was known before: an initial transform, a shared frame of reference, a hybrid scanner's, a tracker's.

It may be better than anything that the images can tell, and it may be false. So it is left for clear evidence only.
"""

from dataclasses import replace

import numpy as np

from regsure.engine.linear.motion import distances
from regsure.imaging.formats.dicom.source import dicom_source
from regsure.pairs.evidence import AWAY, peak_lost_at
from regsure.pairs.linear import LinearStage, Revision
from regsure.pairs.result import Solution
from regsure.transforms.transform import LinearTransform
from regsure.verdict import Reason, rounded

START = "start"
_LEAST_OVERLAP = 0.4  # Of the smaller image. Images that were known to be aligned show the same place.
_CLEAR_LOSS = 0.25  # Of the match's peak. Unlike images that are truly aligned fall short of their peak by less.
_CLEAR_DISTANCE = 3  # In units of what the measures dispute.
_SHARED_BIAS_VOXELS = 0.2  # All measures may place an edge of another modality wrongly by so much.


def _source(linear: LinearStage, initial: bool, shared_frame: bool | None) -> str | None:
    """Why the pose in which the images stand may be right."""
    pair = linear.pair
    if initial:
        return "The initial transform"
    fixed, moving = (series and series.frame_of_reference for series in map(dicom_source, pair.images))
    if shared_frame or (shared_frame is None and fixed and fixed == moving):
        return "The images' shared frame of reference"
    if shared_frame is False or (fixed and moving) or pair.dimension == 2:
        return None
    if sorted(pair.modalities) in (["CT", "PET"], ["MR", "PET"]):
        return "The stored position, which may be a hybrid scanner's,"
    return "The stored position, which may be a tracker's," if "US" in pair.modalities else None


def is_clear_move(linear: LinearStage, distance: float, disputed: float, *, of_part: bool = False) -> bool:
    """Whether a pose lies further from the start than errors of measurement explain. A part holds it less firmly."""
    bias = _SHARED_BIAS_VOXELS * linear.evidence.resolution * (len(set(linear.pair.modalities)) - 1)
    return distance > _CLEAR_DISTANCE * max(disputed, (2 if of_part else 1) * bias)


def with_known_start(linear: LinearStage, initial: bool, shared_frame: bool | None) -> LinearStage:
    """With the start as the result, or as one more candidate. `initial` says whether the user gave one."""
    source, problem, e = _source(linear, initial, shared_frame), linear.problem, linear.evidence
    if not source or np.mean(~np.isnan(problem.whole_large.level(problem.coarse).at(problem.probes))) < _LEAST_OVERLAP:
        return linear
    start, away = (
        LinearTransform(np.eye(4), problem.dimension),
        distances(linear.outcome.matrix, np.eye(4), problem.probes),
    )
    on_same_peak = away < AWAY * problem.coarse
    measured_sharply = on_same_peak and is_clear_move(linear, float(away), max(e.disagreement, e.inverse))
    if measured_sharply or peak_lost_at(problem, linear.outcome.matrix, np.eye(4)) > _CLEAR_LOSS:
        why = f"{source} was left, as the images match clearly better {rounded(away)} mm from it."
        return replace(linear, passed_over=(Solution(START, start, 0.0, why),))
    if not on_same_peak:
        linear = replace(linear, evidence=replace(e, rival=max(e.rival, float(away))))
    why = f"{source} was kept. The images match best {rounded(away)} mm from it, but not clearly better."
    return linear.revised(Revision(START, start, Reason("start_kept", why)))
