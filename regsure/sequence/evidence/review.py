"""Going over every frame of an estimate: keeping the motion that the evidence supports, and estimating its error.

Each frame is compared with a reference for its group, and each of those with the anchor's, or with a nearer one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from regsure.imaging.geometry import apply_matrix
from regsure.progress import Progress, portion
from regsure.sequence.estimate import Estimate
from regsure.sequence.evidence.cells import CellGrid, CellReference, FrameBatch
from regsure.sequence.evidence.contest import CLEAR_PEAK, Contest, Findings, usual_match
from regsure.sequence.evidence.rule import LIKELY, SURE, helps_usually, loses
from regsure.sequence.frames.aligned import window_over
from regsure.sequence.frames.averages import average
from regsure.sequence.frames.warp import VOXEL_EDGE, warped
from regsure.sequence.graph.quality import sharpness
from regsure.sequence.refinement.turns import turned
from regsure.sequence.spectral.spectra import Spectra
from regsure.tasks import batches, run_tasks, spread
from regsure.transforms.transform import LinearTransform, Transform

_MESSAGE = "Checking every frame"
_VOLUME_VALUES = 64**3  # A volume is binned less than for its spectrum, so that a slice holds several cells.
_LEAST_AVERAGED, _MOST_AVERAGED = 8, 64  # Frames in a reference: the dimmer they are, the more.
_LEAST_HALF = 2  # Frames in each half. With fewer, the group's anchor alone is the reference.
_SMALL_GROUP = 2**20  # Binned voxels in all its frames.
_SAME_FIELD = 0.1  # A drift, in fields of view.
_FEW_FRAMES = 8  # Among so few, no match is usual, so all are challenged.
_LEAST_SHARPNESS = 0.3  # Of the usual detail. A blurred frame stays poor, however well its outlines match.
_NEARLY_SURE = 2.0  # Standard errors.
_TORN = 1.2  # Voxels. A poor frame with a region so far out of place stays poor.
_POOR_TRIED, _MOST_TRIED_TURNED = 6, 2  # Frames in a whole sequence.
_KEY_OVERLAP = 0.6  # A group is compared with the key group while they share this much of the field,
_KEY_MATCH = 0.5  # and match this well.


@dataclass
class Review:
    """The estimate as the evidence supports it, and what is left to doubt."""

    estimate: Estimate
    findings: Findings  # The errors count from the anchor.
    places: np.ndarray  # (frames, 3): the (x, y, z) voxel of each frame that is farthest out of place.
    withdrawn: np.ndarray  # The frames whose motion was taken back for want of evidence.
    factors: np.ndarray  # A binning at which the frames still match clearly.
    unheld: bool  # Whether the structure leaves some direction of the model free.
    may_have_turned: bool  # Whether a frame that does not match does so once it is turned.
    spread: float  # The least `Contest.spread` of any group.
    extent: float  # The part of the field in which the model usually differs from the simpler one; 0 if it never does.


@dataclass
class _Group:
    reference: CellReference
    still: np.ndarray  # The pose of the group's anchor.
    moves: bool  # Whether motion usually helps its frames.
    error: float = 0.0  # Of its place among the anchor's points.


class Reviewer:
    """`model` is linear. Unless `correct`, the poses are only judged. They compete with any `simpler` ones.

    To `refit` is to fit the model to the cells first, from the estimate's poses. `misfits` flags the frames that
    the simpler model has been shown to leave partly out of place; for them any gain is enough.
    """

    def __init__(
        self,
        spectra: Spectra,
        estimate: Estimate,
        model: str,
        *,
        correct: bool = True,
        refit: bool = False,
        simpler: Estimate | None = None,
        misfits: np.ndarray | None = None,
    ) -> None:
        self._misfits = np.zeros(len(estimate.good), bool) if misfits is None else misfits
        self._view = spectra.view
        self._estimate = estimate
        self._model = model
        self._simpler = simpler
        self._refit = refit
        self._bent = not isinstance(estimate.poses[0], LinearTransform)
        self._correct = correct and not self._bent
        dimension = len(self._view.moving_axes)
        self._factors = spectra.cell_factors if dimension == 2 else self._view.binning(_VOLUME_VALUES)
        self._coarsest = spectra.factors
        self._grid = CellGrid((self._view.shape // self._factors).tolist(), dimension)
        self._to_world = self._view.placement(self._factors)
        self._poses = list(estimate.poses)
        self._matrices = np.array([pose.linear for pose in estimate.poses])
        self._good = estimate.good.copy()
        self._changed = np.zeros(len(self._good), bool)  # The frames whose fit was overruled.
        self._withdrawn = np.zeros(len(self._good), bool)
        if simpler is not None:  # A frame that the richer fit lost may have been found before.
            for frame in np.flatnonzero(simpler.good & ~estimate.good).tolist():
                self._overrule(frame, simpler.poses[frame])
            self._good |= simpler.good
        self._sharp = sharpness(spectra.detail, spectra.contrast) > _LEAST_SHARPNESS
        self._halves = np.zeros(len(self._good), np.int64)
        self._findings = Findings.unknown(len(self._good))
        self._places = np.zeros((len(self._good), 3))
        self._unheld = False
        self._spread = 1.0
        self._extents: list[float] = []
        self._may_have_turned = False
        self._poor_to_try = spread(np.flatnonzero(~self._good & self._sharp), _POOR_TRIED)
        self._recovered = False
        self._misfits_to_turn = _POOR_TRIED
        self._turns_to_try = _MOST_TRIED_TURNED if model == "translation" or refit else 0

    def run(self, members: Sequence[np.ndarray], progress: Progress) -> Review:
        """Review the groups of `members`, outwards from the anchor's."""
        estimate = self._estimate
        members = self._joined(members)
        root = next(number for number, frames in enumerate(members) if estimate.anchor in frames)
        done = 0

        def review(number: int) -> _Group | None:
            nonlocal done
            start = done
            done += len(members[number])
            return self._review_group(members[number], portion(progress, *np.divide([start, done], len(self._good))))

        first = review(root)
        for outwards in (range(root + 1, len(members)), range(root - 1, -1, -1)):
            previous = key = first
            for number in outwards:
                current = review(number)
                if current is not None:
                    key = (
                        current
                        if key is None or previous is None
                        else self._link(current, key, previous, members[number])
                    )
                    previous = current
        self._findings.error[~self._good] = np.inf
        if self._bent:
            self._follow_neighbours()
        if self._good[estimate.anchor]:
            self._findings.error[estimate.anchor] = 0
        if self._correct:
            matrices = self._matrices @ np.linalg.inv(self._matrices[estimate.anchor])
            self._poses = [LinearTransform(matrix) for matrix in matrices]
        reviewed = replace(estimate, poses=self._poses, good=self._good)
        return Review(
            reviewed,
            self._findings,
            self._places,
            self._withdrawn,
            self._coarsest,
            self._unheld,
            self._may_have_turned,
            self._spread,
            float(np.median(self._extents or [0])),
        )

    def _joined(self, members: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Small groups that see the same field share a reference, which would cost more than their frames."""
        view = self._view
        drifts = (self._matrices @ np.append(view.centre, 1))[:, 2::-1] / (view.spacing * view.shape)
        joined = [members[0]]
        for frames in members[1:]:
            near = np.abs(np.median(drifts[frames], axis=0) - np.median(drifts[joined[-1]], axis=0)).max() < _SAME_FIELD
            if near and len(joined[-1]) * math.prod(self._grid.shape) < _SMALL_GROUP:
                joined[-1] = np.union1d(joined[-1], frames)
            else:
                joined.append(frames)
        return joined

    def _pose(self, frame: int) -> Transform:
        return self._poses[frame] if self._bent else LinearTransform(self._matrices[frame])

    def _batch(self, frames: np.ndarray, reference: CellReference, images: np.ndarray | None = None) -> FrameBatch:
        if images is None:
            images = self._view.read(frames, self._factors)
        batch = FrameBatch(images, self._to_world, self._halves[frames])
        return reference.posed(batch, [self._poses[frame] for frame in frames]) if self._bent else batch

    def _batches(self, frames: np.ndarray) -> list[np.ndarray]:
        return batches(frames, max(math.prod(self._grid.shape), self._view.size // 8))

    def _review_group(self, frames: np.ndarray, progress: Progress) -> _Group | None:
        good = frames[self._good[frames]]
        if not len(good):
            return None
        anchor = self._anchor_of(good)
        reference = self._reference(good, anchor, portion(progress, 0, 0))
        contest = Contest(reference, self._model, self._matrices[anchor].copy())
        if contest.is_blind:
            return None
        others = good[good != anchor]
        if self._simpler is not None:
            self._simplify(contest, others, portion(progress, 0, 0))
        covariances = self._examine(contest, others, portion(progress, 0, 0.8))
        findings = self._findings[others]
        moves = contest.motion_helps(findings, self._matrices[others])
        self._unheld |= bool(contest.unheld.any())
        self._spread = min(self._spread, contest.spread)
        if self._correct:
            usual = usual_match(findings.match)
            doubted = findings.doubted(usual, moves) | ~findings.confirmed | (len(others) < _FEW_FRAMES)
            changed = self._challenge(contest, others[doubted], moves, portion(progress, 0.8, 0.9))
            if self._model != "translation":
                changed = np.union1d(changed, self._turn_misfits(contest, others[findings.unlike(usual)]))
            self._changed[changed] = True
            covariances[np.isin(others, changed)] = self._examine(contest, changed, portion(progress, 0.9, 0.9))
            if len(others):
                self._matrices[others] = contest.held(self._matrices[others], covariances, moves)
            self._withdraw(contest, others, anchor, moves, portion(progress, 0.9, 0.9))
            poor = frames[~self._good[frames] & self._sharp[frames]]
            self._recover(contest, poor, moves, portion(progress, 0.9, 1))
            tried = np.union1d(others, poor)
            self._try_turns(contest, tried[np.isinf(self._findings.error[tried])])
            self._place_poor(contest, frames, portion(progress, 1, 1))
        self._findings.error[anchor] = 0
        return _Group(reference, contest.still, moves)

    def _anchor_of(self, good: np.ndarray) -> int:
        estimate = self._estimate
        if estimate.anchor in good:
            return estimate.anchor
        chosen = np.intersect1d(good, estimate.local_anchors)
        return int(chosen[len(chosen) // 2] if len(chosen) else good[estimate.quality[good].argmax()])

    def _reference(self, good: np.ndarray, anchor: int, progress: Progress) -> CellReference:
        """From the anchor, and from those frames around it that lie on it beyond doubt."""
        view, grid = self._view, self._grid
        window = window_over(view, self._matrices[anchor], self._factors)

        def aligned(frame: int, image: np.ndarray) -> np.ndarray:
            return warped(self._pose(frame), image, self._to_world, grid.shape, window, reach=VOXEL_EDGE)

        sharp = aligned(anchor, view.read(np.array([anchor]), self._factors)[0])
        alone = CellReference(grid, window, sharp, None)
        signal = max(usual_match(alone.expected), 1e-3)
        count = int(np.clip(_LEAST_AVERAGED * 0.5 / signal, _LEAST_AVERAGED, _MOST_AVERAGED))
        near = good[np.argsort(np.abs(good - anchor), kind="stable")[1:count]]
        if len(near) + 1 < 2 * _LEAST_HALF:
            return alone
        pieces = run_tasks(lambda some: view.read(some, self._factors), batches(near, view.size), progress, _MESSAGE)
        images = np.concatenate(pieces)
        contest = Contest(alone, self._model, self._matrices[anchor], turns=False)
        if not contest.is_blind:
            batch = self._batch(near, alone, images)
            if self._refit:
                self._matrices[near] = contest.freedoms.fitted(batch, self._matrices[near])
            findings, _ = contest.examine(batch, self._matrices[near])
            sure = ~findings.doubted(usual_match(findings.match), True) & (findings.uneven == 0)
            sure &= ~findings.maybe_misled
            near, images = near[sure], images[sure]
        if len(near) + 1 < 2 * _LEAST_HALF:
            return alone
        layers = np.stack([sharp, *map(aligned, near.tolist(), images)])
        halves = [
            average(layers.__getitem__, np.arange(half, len(layers), 2), grid.shape, sharp.size, None, least_cover=0)
            for half in (0, 1)
        ]
        self._halves[near[1::2]] = 1  # They are a part of half 0.
        reference = CellReference(grid, window, sharp, np.stack(halves))
        reference.expect(reference.compare(self._batch(near, reference, images), self._matrices[near]))
        return reference

    def _examine(self, contest: Contest, frames: np.ndarray, progress: Progress) -> np.ndarray:
        """Record the frames' findings, and return the covariances of their poses."""

        def examine(some: np.ndarray) -> np.ndarray:
            findings, covariances = contest.examine(self._batch(some, contest.reference), self._matrices[some])
            self._findings.put(some, findings)
            centres = np.pad(self._grid.region_centres, [(0, 0), (0, 1)], constant_values=1)
            places = self._matrices[some] @ contest.reference.to_world @ centres[findings.worst_region, :, None]
            self._places[some] = places[:, :3, 0] / self._view.spacing[::-1]
            return covariances

        count = len(contest.freedoms)
        return np.concatenate(
            [np.zeros((0, count, count)), *run_tasks(examine, self._batches(frames), progress, _MESSAGE)]
        )

    def _challenge(self, contest: Contest, frames: np.ndarray, moves: bool, progress: Progress) -> np.ndarray:
        """Give the frames the poses that win, and return those that changed."""
        before = self._matrices[frames]

        def challenge(some: np.ndarray) -> None:
            batch, confirmed = self._batch(some, contest.reference), self._findings[some].confirmed
            self._matrices[some] = contest.winners(batch, self._matrices[some], moves, confirmed)

        run_tasks(challenge, self._batches(frames), progress, _MESSAGE)
        return frames[(self._matrices[frames] != before).any(axis=(1, 2))]

    def _turn_misfits(self, contest: Contest, frames: np.ndarray) -> np.ndarray:
        """A round body that matches badly may have been fitted at the wrong turn. Returns the frames that changed."""
        view = self._view
        frames = frames[(self._findings.uneven[frames] > 0) & (self._findings.advantage[frames] < SURE)]
        frames = spread(frames, self._misfits_to_turn)
        self._misfits_to_turn -= len(frames)
        before = self._matrices[frames]
        for frame in frames:
            turns = turned(self._matrices[frame], view.centre, len(view.moving_axes))
            self._matrices[frame] = contest.best_turned(self._batch(frame[None], contest.reference), turns)
        return frames[(self._matrices[frames] != before).any(axis=(1, 2))]

    def _withdraw(self, contest: Contest, frames: np.ndarray, anchor: int, moves: bool, progress: Progress) -> None:
        """Take back motion that is unproved, unless it is likely and no larger than that of the proved frames.

        Where motion usually helps, one jolt may be the largest of all. It stays if it is nearly sure.
        """
        findings = self._findings[frames]
        unproved = findings.unproved(usual_match(findings.match), moves)
        if not unproved.any():
            return
        reach = findings.distance[~unproved].max(initial=0)
        jolts = moves & findings.confirmed & (findings.advantage > _NEARLY_SURE)
        likely = unproved & (jolts | ((findings.distance < reach) & (findings.advantage > LIKELY)))
        # The chance that such a frame has not moved at all is a part of its expected squared error.
        doubt = findings.distance[likely] * self._to_world[0, 0] * np.sqrt(ndtr(-findings.advantage[likely]))
        self._findings.error[frames[likely]] = np.hypot(findings.error[likely], doubt)
        proved, withdrawn = np.union1d(frames[~unproved], [anchor]), frames[unproved & ~likely]
        self._matrices[withdrawn] = contest.guessed(proved, self._matrices[proved], withdrawn)
        self._withdrawn[withdrawn] = True
        self._examine(contest, withdrawn, progress)

    def _place_poor(self, contest: Contest, frames: np.ndarray, progress: Progress) -> None:
        """A poor frame keeps its pose if that is surely better than the one that the good frames suggest."""
        good, poor = frames[self._good[frames]], frames[~self._good[frames]]
        guesses = contest.guessed(good, self._matrices[good], poor)
        sharp = self._sharp[poor]  # The cells confirm nothing in the others.
        self._matrices[poor[~sharp]] = guesses[~sharp]

        def place(rows: np.ndarray) -> None:
            batch = self._batch(poor[rows], contest.reference)
            self._matrices[poor[rows]] = contest.surely_better_or(batch, self._matrices[poor[rows]], guesses[rows])

        run_tasks(place, self._batches(np.flatnonzero(sharp)), progress, _MESSAGE)

    def _recover(self, contest: Contest, poor: np.ndarray, moves: bool, progress: Progress) -> None:
        """Take back the poor frames that match once their contrast does not count."""

        def recover(some: np.ndarray) -> None:
            batch = self._batch(some, contest.reference)
            searched, prominence = contest.searched(batch, self._matrices[some])
            hopeful = np.flatnonzero(prominence > CLEAR_PEAK)
            if len(hopeful):
                hopeful = hopeful[contest.share_detail(batch[hopeful], searched[hopeful])]
            if not len(hopeful):
                return
            batch, some = batch[hopeful], some[hopeful]
            matrices = contest.winners(batch, searched[hopeful], moves)
            findings, covariances = contest.examine(batch, matrices)
            found = np.isfinite(findings.error) & (findings.worst_miss < _TORN * self._to_world[0, 0])
            self._findings.put(some[found], findings[found])
            self._matrices[some[found]] = contest.held(matrices, covariances, moves)[found]
            self._good[some[found]] = self._changed[some[found]] = True

        # Most poor frames are spoilt for good, so a few are tried first.
        first = poor if self._recovered else np.intersect1d(poor, self._poor_to_try)
        run_tasks(recover, self._batches(first), progress, _MESSAGE)
        if self._good[first].any():
            self._recovered = True
            run_tasks(recover, self._batches(np.setdiff1d(poor, first)), portion(progress, 1, 1), _MESSAGE)

    def _try_turns(self, contest: Contest, frames: np.ndarray) -> None:
        """See whether some frames that do not match are only turned too far for a shift."""
        view = self._view
        for frame in spread(frames, self._turns_to_try):
            self._turns_to_try -= 1
            turns = turned(self._matrices[frame], view.centre, len(view.moving_axes))
            self._may_have_turned |= contest.matches_turned(self._batch(np.array([frame]), contest.reference), turns)

    def _simplify(self, contest: Contest, frames: np.ndarray, progress: Progress) -> None:
        """Give the simpler model's pose to the frames for which the richer one does not earn its place."""
        assert self._simpler is not None
        frames = frames[self._simpler.good[frames]]
        simpler = [self._simpler.poses[frame] for frame in frames]
        evidence, extents = np.zeros((2, len(frames)))

        def compare(rows: np.ndarray) -> None:
            some, rivals = frames[rows], [simpler[row] for row in rows]
            images = self._view.read(some, self._factors)
            batch = self._batch(some, contest.reference, images)
            if self._refit:
                self._matrices[some] = contest.freedoms.fitted(batch, self._matrices[some])
            rival_batch = contest.reference.posed(batch, rivals)
            matrices = np.array([pose.linear for pose in rivals])
            evidence[rows], extents[rows] = contest.against_simpler(batch, self._matrices[some], rival_batch, matrices)

        run_tasks(compare, self._batches(np.arange(len(frames))), progress, _MESSAGE)
        lost = loses(evidence, helps_usually(evidence)) & ~(self._misfits[frames] & (evidence > 0))
        self._extents += extents[~lost].tolist()
        for row in np.flatnonzero(lost):
            self._overrule(frames[row], simpler[row])

    def _overrule(self, frame: int, pose: Transform) -> None:
        self._poses[frame] = self._poses[frame].approximating(pose.map, pose.linear)
        self._matrices[frame] = pose.linear
        self._changed[frame] = True

    def _follow_neighbours(self) -> None:
        """A poor frame was placed by the good ones around it. If those were overruled, it takes the nearest's pose."""
        good, poor = np.flatnonzero(self._good), np.flatnonzero(~self._good)
        if not len(good):
            return
        around = good[np.clip(np.searchsorted(good, poor)[:, None] + (-1, 0), 0, len(good) - 1)]
        for frame, neighbours in zip(poor.tolist(), around, strict=True):
            if self._changed[neighbours].any():
                nearest = neighbours[np.abs(neighbours - frame).argmin()]
                self._overrule(frame, LinearTransform(self._matrices[nearest].copy()))

    def _link(self, group: _Group, key: _Group, previous: _Group, frames: np.ndarray) -> _Group:
        """Review the place of a group, whose `frames` move with it. Returns the key group for the next."""
        batch = FrameBatch(group.reference.image[None], group.reference.to_world, np.zeros(1, np.int64))
        matrix = np.eye(4)[None]
        for other in [key] if key is previous else [key, previous]:
            contest = Contest(other.reference, self._model, np.linalg.solve(group.still, other.still))
            matrix = contest.freedoms.fitted(batch, np.eye(4)[None]) if self._refit else matrix
            findings, covariances = contest.examine(batch, matrix)
            seen = contest.reference.compare(batch, matrix).votes.sum() / contest.reference.votes.sum()
            if seen > _KEY_OVERLAP and findings.match[0] > _KEY_MATCH:
                break
        if self._correct:
            moves = group.moves or other.moves
            if findings.doubted(1, moves)[0] or not findings.confirmed[0]:
                matrix = contest.winners(batch, matrix, moves, findings.confirmed)
                findings, covariances = contest.examine(batch, matrix)
            if findings.unproved(1, moves)[0]:
                matrix = contest.still[None]
                findings, covariances = contest.examine(batch, matrix)
            matrix = contest.held(matrix, covariances, moves)
            self._matrices[frames] @= matrix[0]
            group.still = group.still @ matrix[0]
            group.reference.to_world = np.linalg.solve(matrix[0], group.reference.to_world)
        group.error = float(np.hypot(other.error, findings.error[0]))
        self._findings.error[frames] = np.hypot(self._findings.error[frames], group.error)
        self._findings.turn_evidence[frames] = np.maximum(
            self._findings.turn_evidence[frames], findings.turn_evidence[0]
        )
        self._findings.turn[frames] = np.maximum(self._findings.turn[frames], findings.turn[0])
        farther = frames[self._findings.worst_miss[frames] < findings.worst_miss[0]]
        self._findings.worst_miss[farther] = findings.worst_miss[0]
        place = apply_matrix(
            group.still @ other.reference.to_world, self._grid.region_centres[findings.worst_region[0]]
        )
        self._places[farther] = place / self._view.spacing[::-1]
        return other
