"""Whether a large part of the field moves on its own, as the liver does beneath a still chest wall.

Such a part smears the average that the review compares with, and in noise one region alone is too small to show it.
So some frames are also compared with the anchor alone, in slabs that hold a good share of the structure.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from regsure.imaging.geometry import apply_matrix, translations
from regsure.progress import Progress, portion
from regsure.sequence.evidence.cells import CellGrid, CellReference, FrameBatch
from regsure.sequence.evidence.orientation import best_shifts, orientations
from regsure.sequence.evidence.review import Review
from regsure.sequence.evidence.rule import SURE
from regsure.sequence.frames.aligned import aligned_frames
from regsure.sequence.frames.view import View
from regsure.tasks import batches, run_tasks, spread

_WORST_PROBED, _SPREAD_PROBED = 3, 4  # Frames: those that match least, and some from all over the sequence.
_MOST_MEASURED = 200  # Frames, once the probed ones show such a part.
_MOST_DRIFT = 0.2  # Of the field. A frame that is farther from the anchor may not show a slab at all.
_SLAB_SHARES = (0.2, 0.4)  # Of the votes, from either end of each axis.
_BLUR = 0.7  # Voxels. Two single frames have twice the noise of one.
_LEAST_SHIFT = 1.5  # Voxels. The regions see a shorter one, and another contrast can shift an edge so far.
_EVIDENCE = 1.5 * SURE  # The best of many slabs and frames is taken.
_MESSAGE = "Checking the result"


def add_large_parts(review: Review, view: View, least_distance: float, progress: Progress) -> None:
    """Raise the findings of the frames in which a slab is surely farther out of place than `least_distance`."""
    estimate, findings = review.estimate, review.findings
    others = np.setdiff1d(np.flatnonzero(estimate.good), [estimate.anchor])
    drifts = (np.array([pose.linear for pose in estimate.poses])[others] @ np.append(view.centre, 1))[
        :, :3
    ] - view.centre
    others = others[(np.abs(drifts[:, ::-1]) < _MOST_DRIFT * view.spacing * view.shape).all(axis=1)]
    if not len(others) or findings.worst_miss[others].max() > least_distance:
        return
    slabs = _Slabs(review, view, least_distance)
    if not slabs.reference.votes.any():
        return

    def found_in(frames: np.ndarray, report: Progress) -> bool:
        return any(run_tasks(slabs.measure, batches(frames, slabs.masks.size), report, _MESSAGE))

    probed = np.union1d(others[np.argsort(findings.match[others])[:_WORST_PROBED]], spread(others, _SPREAD_PROBED))
    if found_in(probed, portion(progress, 0, 0)):
        found_in(spread(np.setdiff1d(others, probed), _MOST_MEASURED), progress)


class _Slabs:
    def __init__(self, review: Review, view: View, least_distance: float) -> None:
        self._review, self._view, self._least_distance = review, view, least_distance
        anchor = review.estimate.anchor
        (image,) = aligned_frames(view, review.estimate.poses, [anchor], review.factors, anchor)
        grid = CellGrid(image.voxels.shape, len(view.moving_axes))
        self.reference = CellReference(grid, image.to_world, _smoothed(image.voxels[None])[0], None)
        self.masks = _slab_masks(grid, self.reference.votes)
        self._holds_cell = grid.at_cells(self.masks).mean(axis=2) > 0.5
        self._orientations = orientations(image.voxels[None]) * self.masks[:, None]

    def measure(self, frames: np.ndarray) -> bool:
        """Record what the frames show, and return whether any has a slab out of place."""
        review, reference = self._review, self.reference
        poses, dimension = review.estimate.poses, reference.grid.dimension
        volumes = aligned_frames(self._view, poses, frames.tolist(), review.factors, review.estimate.anchor)
        images = np.array([volume.voxels for volume in volumes])
        shifts = best_shifts(self._orientations, orientations(images)[:, None], dimension)[0]
        moves = shifts @ reference.to_world[:3, :dimension].T
        lengths = np.linalg.norm(moves, axis=2)
        rows, slabs = np.nonzero((lengths > self._least_distance) & (np.linalg.norm(shifts, axis=2) > _LEAST_SHIFT))
        if not len(rows):
            return False
        batch = FrameBatch(_smoothed(images)[rows], reference.to_world, np.zeros(len(rows), np.int64))
        moved, unmoved = (reference.compare(batch, translations(share * moves[rows, slabs])) for share in (1, 0))
        votes = np.minimum(moved.votes, unmoved.votes) * self._holds_cell[slabs]
        moved, unmoved = replace(moved, votes=votes), replace(unmoved, votes=votes)
        sure = np.flatnonzero(reference.advantage(moved, unmoved, local=True) > _EVIDENCE)
        for index in sure:
            self._record(frames[rows[index]], lengths[rows[index], slabs[index]], moved.votes[index])
        return len(sure) > 0

    def _record(self, frame: int, length: float, votes: np.ndarray) -> None:
        review, reference = self._review, self.reference
        findings = review.findings
        findings.error[frame] = max(findings.error[frame], length * np.sqrt(votes.sum() / reference.votes.sum()))
        if length > findings.worst_miss[frame]:
            centre = apply_matrix(reference.to_world, np.average(reference.grid.centres, axis=0, weights=votes))
            findings.worst_miss[frame] = length
            review.places[frame] = review.estimate.poses[frame].map(centre[None])[0] / self._view.spacing[::-1]


def _smoothed(images: np.ndarray) -> np.ndarray:
    return np.asarray(ndimage.gaussian_filter(images, _BLUR, axes=(2, 3), truncate=2))


def _slab_masks(grid: CellGrid, votes: np.ndarray) -> np.ndarray:
    """(slabs, z, y, x). Each reaches from one end of an axis to the far side of the cells that complete its share."""
    masks = []
    for axis in range(grid.dimension):
        for sign in (1, -1):
            ends = (sign * grid.voxels[:, axis]).max(axis=1)
            order = np.argsort(ends)
            limits = ends[order[np.searchsorted(np.cumsum(votes[order]), np.multiply(_SLAB_SHARES, votes.sum()))]]
            masks += [sign * np.indices(grid.shape, sparse=True)[2 - axis] <= limit for limit in limits]
    return np.stack([np.broadcast_to(mask, grid.shape) for mask in masks])
