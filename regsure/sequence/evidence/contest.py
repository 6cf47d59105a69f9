"""The poses of one group's frames compete with no motion, and with what a search that ignores contrast finds."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from regsure.imaging.geometry import translations
from regsure.sequence.evidence.cells import DETAIL_BLUR, CellMatches, CellReference, FrameBatch, fine_detail
from regsure.sequence.evidence.freedoms import Freedoms
from regsure.sequence.evidence.orientation import best_shifts, orientations
from regsure.sequence.evidence.regions import region_misses, strained_cells
from regsure.sequence.evidence.rule import LIKELY, SURE, helps_usually, loses

# In the reference's voxels.
_APART = 0.5  # The scores of poses that are nearer hardly differ. Their steps tell them apart.
_WELL_APART = 2.5  # Noise does not make the right pose score worse than one so far from it.
_WORTH_A_STEP = 0.15  # The fits are more precise than the cells, unless something misled them.
_SMEARING = 0.7
_FAR = 8  # A search that starts so far off sees too little of the frame.
_HARMLESS = 0.05  # Motion this small may stay, whether it is noise or not.
_MOST_NOISE = 1.0  # A longer motion is no noise of the fit, and is left to the scores.

_USUAL_QUANTILE = 0.75
_UNLIKE = 0.7  # Of the usual match. A frame below it may have another contrast, which misleads the fits.
_ALIKE = 0.85  # Likewise, for a frame that has the same contrast.
_LEAST_MATCH = 0.15  # Of the match that the reference leads one to expect. With less, a frame's place is unknown.
_MOST_LOST = 1 / 3  # Of a frame's votes, likewise.
_LEAST_VOTES = 1.0  # To judge by,
_ENOUGH_VOTES = 3.0  # and to estimate an error. Fewer cells may all lie on one spot that flashes.
_SPOT_VOTES = 5.0  # One spot fills no more. That it moved cannot be told from another spot's flash.
_BEND_GAIN = 0.03  # Of what a linear pose leaves unexplained. A B-spline gains less by fitting noise.
_BEND_ERROR = 0.1  # Of its size. A deformation was fitted to the very cells that judge it, and is guessed between them.
_LEAST_STRAINED = 4  # Cells. Noise and flashes seldom strain so many.
CLEAR_PEAK = 5.5  # A prominence that chance hardly gives.
_OUT_OF_FOCUS = 2.0  # Voxels.
_LEAST_DETAIL = 0.3  # Of the expected share, in a cell whose fine detail matches.
_UNHELD = 0.005  # Of the information in the firmest direction.
_FORETOLD = 0.6  # Of their distance from no motion. Neighbours that are nearer to each other foretell a frame.
_ACTIVE = 2.0  # Times the variance of their noise: positions that spread more hold more motion than noise.


@dataclass
class Findings:
    """What the cells show of each frame. Lengths are in the units of the spacing."""

    match: np.ndarray  # As a part of what the reference leads one to expect.
    match_noise: np.ndarray  # Its standard error.
    share: np.ndarray  # Of the cells' variance that is explained. Unlike the match, it compares between references.
    distance: np.ndarray  # Voxels from no motion.
    advantage: np.ndarray  # The evidence for the pose over no motion; NaN where they hardly differ.
    displaced: np.ndarray  # 1 where the cells agree on a better pose nearby.
    turn_evidence: np.ndarray  # That a frame which is only shifted needs a rotation too.
    turn: np.ndarray  # How far a rotation would move the cells, where the evidence for it is sure.
    error: np.ndarray  # The RMS over the field; inf where the cells cannot tell.
    uneven: np.ndarray  # 1 where some region is lost, or so far off that it would smear an average.
    strained: np.ndarray  # How many cells are surely out of place on their own, as in a heart that beats.
    worst_miss: np.ndarray  # Of the region that is farthest out of place,
    worst_region: np.ndarray  # and its index.

    @classmethod
    def unknown(cls, count: int) -> Self:
        findings = cls(*np.zeros((len(fields(cls)), count)))
        findings.advantage[:] = np.nan
        findings.error[:] = np.inf
        return findings

    def put(self, rows: np.ndarray, others: "Findings") -> None:
        for name, values in vars(others).items():
            getattr(self, name)[rows] = values

    def __getitem__(self, rows: np.ndarray) -> "Findings":
        return Findings(**{name: values[rows] for name, values in vars(self).items()})

    @property
    def surely_turned(self) -> np.ndarray:
        """Beyond what chance gives even once in a long sequence."""
        return self.turn_evidence > 2 * SURE

    @property
    def bends(self) -> np.ndarray:
        return self.strained >= _LEAST_STRAINED

    @property
    def confirmed(self) -> np.ndarray:
        """A long way from no motion, one bright spot may have found another, so the whole field must speak for it."""
        return np.isfinite(self.error) & ((self.distance < _FAR) | (self.advantage > 2 * SURE))

    @property
    def maybe_misled(self) -> np.ndarray:
        """Frames that another contrast may have displaced alike. In an average they would confirm one another."""
        unlikely = (self.match < _UNLIKE) & (self.advantage < LIKELY)
        return self.confirmed & (unlikely | ((self.distance > _WELL_APART) & (self.advantage < 0)))

    def doubted(self, usual: float, usually_helps: bool) -> np.ndarray:
        """The frames that match worse than is `usual`, or no better than unmoved, or better a little way off."""
        return self.unlike(usual) | loses(self.advantage, usually_helps) | (self.displaced > 0)

    def unproved(self, usual: float, usually_helps: bool) -> np.ndarray:
        """The frames whose motion lacks sure evidence, and for which the others cannot speak, as they fit worse."""
        odd = self.unlike(usual) | (self.uneven > 0) | ~self.confirmed | (self.advantage < -LIKELY)
        # A change of contrast shifts a fit by a fraction of a voxel, which is too little for the scores to expose.
        slight = np.isnan(self.advantage) & (self.distance > _HARMLESS) & (self.match < _ALIKE * max(usual, 1))
        far = (self.distance >= _FAR) & ~self.confirmed
        return (odd & (self.advantage < SURE)) | ((slight | far) & (not usually_helps))

    def unlike(self, usual: float) -> np.ndarray:
        return self.match < np.minimum(_UNLIKE * usual, usual - SURE * self.match_noise)


def usual_match(matches: np.ndarray) -> float:
    return float(np.sort(matches)[round(_USUAL_QUANTILE * (len(matches) - 1))]) if len(matches) else 1.0


class Contest:
    """Poses are 4x4 matrices of a linear `model`, and `still` is the pose of a frame that has not moved."""

    def __init__(self, reference: CellReference, model: str, still: np.ndarray, *, turns: bool = True) -> None:
        self.reference = reference
        self.still = still
        self.freedoms = Freedoms(reference, model)
        self._seeks_turns = turns and model == "translation"
        self._voxel = np.linalg.norm(reference.to_world[:3, :3], axis=0)[: reference.grid.dimension]
        self._votes = reference.votes / max(reference.votes.sum(), 1e-30)
        self._metric = self._squared_lengths(self._with_turns if self._seeks_turns else self.freedoms)
        centres = np.pad(reference.grid.centres, [(0, 0), (0, 1)], constant_values=1)
        self._moments = centres.T @ (centres * self._votes[:, None])

    @cached_property
    def _with_turns(self) -> Freedoms:
        return Freedoms(self.reference, "rigid")

    @property
    def is_blind(self) -> bool:
        """Whether the reference has too little structure to judge by."""
        return bool(self.reference.votes.sum() < _LEAST_VOTES)

    @property
    def spread(self) -> float:
        """How far the structure reaches from its centre, as a part of how far the field does."""
        variance = np.trace(self._moments[:3, :3]) - np.sum(self._moments[:3, 3] ** 2)
        return float(np.sqrt(max(variance, 0) / self.reference.grid.centres.var(axis=0).sum()))

    def _squared_lengths(self, freedoms: Freedoms) -> np.ndarray:
        """The quadratic form that gives the mean squared motion of the cells, in the units of the spacing."""
        moves = freedoms.moves * self._voxel[:, None]
        return np.tensordot(moves * self._votes[:, None, None], moves, ((0, 1), (0, 1)))

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Between poses, as the RMS over the cells in voxels."""
        to_world = self.reference.to_world
        differences = np.linalg.inv(to_world) @ (first - second) @ to_world
        return np.sqrt(np.maximum(np.sum(differences @ self._moments * differences, axis=(1, 2)), 0))

    def motion_helps(self, findings: Findings, matrices: np.ndarray) -> bool:
        """Whether motion usually helps these frames, which are in their order.

        One contrast misleads all its frames alike, so frames that stay at one displacement are a single witness.
        """
        evidence = np.where((findings.distance < _FAR) | findings.confirmed, findings.advantage, np.nan)
        moved = ~np.isnan(evidence)
        steps = self.distances(matrices[moved][1:], matrices[moved][:-1])
        independent = np.sum(steps**2) / max(2 * np.sum(findings.distance[moved] ** 2), 1e-30)
        return helps_usually(evidence, min(independent, 1))

    def examine(self, batch: FrameBatch, matrices: np.ndarray) -> tuple[Findings, np.ndarray]:
        """The findings, and the covariances of the poses."""
        reference = self.reference
        matches = reference.compare(batch, matrices)
        findings = Findings.unknown(len(batch))
        findings.match, findings.match_noise = _match(reference, matches)
        findings.share = np.sum(matches.votes * matches.shares, axis=1) / np.maximum(matches.votes.sum(axis=1), 1e-30)
        findings.distance = self.distances(matrices, self.still)
        moved = np.flatnonzero(findings.distance >= _APART)
        if batch.splines is None and len(moved):
            findings.advantage[moved] = reference.advantage(matches[moved], self._unmoved(batch[moved]))
        steps = self.freedoms.steps(matches)
        findings.displaced = 1.0 * ((steps.evidence() > SURE) & (np.linalg.norm(steps.steps, axis=1) > _WORTH_A_STEP))
        wanted = steps
        if self._seeks_turns:  # A turn that the model cannot follow is a part of its error.
            wanted = turning = self._with_turns.steps(matches)
            part = slice(len(self.freedoms), None)
            lengths = np.linalg.norm(turning.steps[:, part], axis=1) * self._voxel.min()
            findings.turn_evidence = turning.evidence(part)
            findings.turn = np.where(findings.turn_evidence > SURE, lengths, 0)

        misses = region_misses(reference, batch, matrices, matches)
        lengths = np.linalg.norm(misses.shifts * self._voxel, axis=2) * misses.credible
        findings.uneven = 1.0 * (misses.lost | (np.linalg.norm(misses.shifts, axis=2) > _SMEARING)).any(axis=1)
        findings.strained = strained_cells(reference, matches, findings.match).sum(axis=1)
        findings.worst_miss = lengths.max(axis=1)
        findings.worst_region = lengths.argmax(axis=1)
        votes = misses.votes.sum(axis=1)
        by_region = (misses.votes * lengths**2).sum(axis=1) / np.maximum(votes, 1e-30)
        noise = np.einsum("pq,npq->n", self._metric, wanted.covariances)
        as_whole = np.einsum("np,pq,nq->n", wanted.steps, self._metric, wanted.steps) * (wanted.evidence() > SURE)
        if batch.bends is not None:
            noise += _BEND_ERROR**2 * (
                np.square(batch.bends[:, :, : len(self._voxel)].mean(axis=3) * self._voxel).sum(axis=2) @ self._votes
            )
        lost = (misses.votes * misses.lost).sum(axis=1)
        plausible = findings.match + findings.match_noise >= _LEAST_MATCH
        enough = votes >= np.where(findings.distance > _MOST_NOISE, _SPOT_VOTES, _ENOUGH_VOTES)
        known = enough & plausible & (lost <= _MOST_LOST * votes)
        known &= as_whole + noise < (_FAR * self._voxel.max()) ** 2  # The slopes tell nothing of such a distance.
        findings.error = np.where(known, np.sqrt(np.maximum(by_region, as_whole) + noise), np.inf)
        return findings, steps.covariances

    def share_detail(self, batch: FrameBatch, matrices: np.ndarray) -> np.ndarray:
        """The frames whose fine detail is the reference's, and not that of a blurred copy of it."""
        details = replace(batch, images=fine_detail(batch.images))
        references = self._detail_references
        sharp, blurred = (other.compare(details, matrices) for other in references)
        matching = sharp.votes * (sharp.shares > _LEAST_DETAIL * references[0].expected)
        widely = matching.sum(axis=1) > sharp.votes.sum(axis=1) / 2  # A torn frame matches in a few strips.
        return widely & (_match(references[0], sharp)[0] > _match(references[1], blurred)[0])

    @cached_property
    def _detail_references(self) -> list[CellReference]:
        reference = self.reference
        images = (fine_detail(reference.image[None], blur)[0] for blur in (DETAIL_BLUR, _OUT_OF_FOCUS))
        return [CellReference(reference.grid, reference.to_world, image, None) for image in images]

    def matches_turned(self, batch: FrameBatch, turned: np.ndarray) -> bool:
        """Whether one frame surely matches better near one of the `turned` poses than near the first, its own."""
        copies = batch[np.zeros(len(turned), int)]
        searched, prominence = self.searched(copies, turned)
        fitted = self._with_turns.fitted(batch, searched[[prominence.argmax()]])
        turned_matches, own = (self.reference.compare(batch, poses) for poses in (fitted, searched[:1]))
        return bool(prominence.max() > CLEAR_PEAK and self.reference.advantage(turned_matches, own)[0] > 2 * SURE)

    def best_turned(self, batch: FrameBatch, turned: np.ndarray) -> np.ndarray:
        """One frame's best fit from the `turned` poses, if that surely beats the first, its own. Else its own."""
        copies = batch[np.zeros(len(turned), int)]
        fitted = self.freedoms.fitted(copies, self.searched(copies, turned)[0])
        own = self.reference.compare(copies, turned[np.zeros(len(turned), int)])
        evidence = self.reference.advantage(self.reference.compare(copies, fitted), own)
        return fitted[evidence.argmax()] if evidence.max() > SURE else turned[0]

    def against_simpler(
        self, batch: FrameBatch, matrices: np.ndarray, simpler_batch: FrameBatch, simpler: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The evidence for the poses over a simpler model's, and about how much of the field they differ in.

        The evidence is NaN where two linear poses hardly differ.
        """
        reference = self.reference
        own, rival = reference.compare(batch, matrices), reference.compare(simpler_batch, simpler)
        if batch.bends is None:
            apart = self.distances(matrices, simpler) > _WORTH_A_STEP
            return np.where(apart, reference.advantage(own, rival), np.nan), np.ones(len(batch))
        centres = np.pad(reference.grid.centres, [(0, 0), (0, 1)], constant_values=1)
        linear = np.linalg.inv(reference.to_world) @ (matrices - simpler) @ reference.to_world
        moves = batch.bends.mean(axis=3) + centres @ linear[:, :3].swapaxes(1, 2)
        if simpler_batch.bends is not None:
            moves -= simpler_batch.bends.mean(axis=3)
        squares = np.sum(moves**2, axis=2)
        extent = (squares @ self._votes) ** 2 / np.maximum(squares**2 @ self._votes, 1e-30)
        # A heart may be all that bends, so the cells count as far as the B-spline moves them.
        bent = replace(own, votes=own.votes * np.minimum(squares / _SMEARING**2, 1))
        return reference.advantage(bent, rival.raised(_BEND_GAIN), local=True), extent

    def _unmoved(self, batch: FrameBatch) -> CellMatches:
        return self.reference.compare(batch, np.broadcast_to(self.still, (len(batch), 4, 4)))

    def winners(
        self, batch: FrameBatch, matrices: np.ndarray, usually_helps: bool, confirmed: np.ndarray | bool = True
    ) -> np.ndarray:
        """For frames whose `matrices` are in doubt, the poses that the evidence supports.

        A pose that most of the field has `confirmed` yields only to one that is surely better. Another also yields
        to a clear match at another place.
        """
        reference = self.reference
        own = reference.compare(batch, matrices)
        unmoved = self._unmoved(batch)
        still = np.broadcast_to(self.still, matrices.shape)
        starts = _either(reference.advantage(unmoved, own) > 0, still, matrices)
        far = self.distances(matrices, still) > _FAR
        clear = np.zeros(len(batch), bool)
        for origins in [matrices, _either(far, still, matrices)] if far.any() else [matrices]:
            searched, prominence = self.searched(batch, origins)
            ahead = reference.advantage(reference.compare(batch, searched), reference.compare(batch, starts)) > 0
            starts, clear = _either(ahead, searched, starts), np.where(ahead, prominence > CLEAR_PEAK, clear)
        fitted = self.freedoms.fitted(batch, starts)
        found_elsewhere = clear & (self.distances(fitted, matrices) > _MOST_NOISE)
        better = reference.advantage(reference.compare(batch, fitted), own) > SURE * (confirmed | ~found_elsewhere)
        best = _either(better & (self.distances(fitted, matrices) > _WORTH_A_STEP), fitted, matrices)
        evidence = reference.advantage(reference.compare(batch, best), unmoved)
        untested = ~better & (self.distances(best, self.still) < _WORTH_A_STEP)
        astray = (self.distances(best, self.still) > _FAR) & (evidence < 0)
        return _either((loses(evidence, usually_helps) | astray) & ~untested, still, best)

    def guessed(self, known: np.ndarray, matrices: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Poses for `frames`, from the `matrices` of the sorted `known` ones.

        They lie between their neighbours if known frames that far apart foretell each other, and else stay put.
        """
        if not len(frames):
            return matrices[:0]
        amounts = self.freedoms.amounts(np.linalg.solve(self.still, matrices))
        between = np.column_stack([np.interp(frames, known, column) for column in amounts.T])
        gaps = np.abs(frames[:, None] - known).min(axis=1)
        for gap in np.unique(gaps):
            first, second = amounts[np.isin(known + gap, known)], amounts[np.isin(known - gap, known)]
            apart, moved = (np.linalg.norm(part, axis=1).sum() for part in (first - second, (first + second) / 2))
            if not apart < _FORETOLD * moved:
                between[gaps == gap] = 0
        return self.still @ self.freedoms.matrices(between)

    def surely_better_or(self, batch: FrameBatch, matrices: np.ndarray, others: np.ndarray) -> np.ndarray:
        """For each frame, its matrix if that surely matches better than the other, and else the other."""
        own, rival = (self.reference.compare(batch, poses) for poses in (matrices, others))
        return _either(self.reference.advantage(own, rival) > SURE, matrices, others)

    def searched(self, batch: FrameBatch, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The poses, shifted to where the frames' edges match best; and the prominence of those matches."""
        reference = self.reference
        moving = orientations(reference.aligned(batch, matrices))
        shifts = np.zeros((len(batch), 3))
        dimension = reference.grid.dimension
        shifts[:, :dimension], prominence = best_shifts(reference.orientations, moving, dimension)
        return matrices @ translations(shifts @ reference.to_world[:3, :3].T), prominence

    @cached_property
    def unheld(self) -> np.ndarray:
        """Which of the principal directions the reference's structure does not hold, as along a straight tube."""
        strengths = np.linalg.eigvalsh(self.freedoms.information)
        return strengths < _UNHELD * strengths[-1]

    def held(self, matrices: np.ndarray, covariances: np.ndarray, usually_helps: bool) -> np.ndarray:
        """The poses, without their motion in the directions in which it does not rise above its noise."""
        if usually_helps and not self.unheld.any():
            return matrices
        directions = np.linalg.eigh(self.freedoms.information).eigenvectors
        amounts = self.freedoms.amounts(np.linalg.solve(self.still, matrices)) @ directions
        variances = np.einsum("pi,npq,qi->ni", directions, covariances, directions)
        active = np.mean(np.minimum((amounts - np.median(amounts, axis=0)) ** 2 / variances, SURE**2), axis=0) > _ACTIVE
        size = np.sqrt(np.mean(amounts**2, axis=0))
        # The frame that stands for no motion has its noise too.
        sure = np.abs(amounts) > SURE * np.sqrt(2 * variances)
        kept = (usually_helps | active | sure | (size < _HARMLESS) | (np.abs(amounts) > _MOST_NOISE)) & ~self.unheld
        shortened = self.still @ self.freedoms.matrices(amounts * kept @ directions.T)
        return _either(kept.all(axis=1), matrices, shortened)


def _match(reference: CellReference, matches: CellMatches) -> tuple[np.ndarray, np.ndarray]:
    """`Findings.match` and its standard error."""
    everywhere = np.ones(len(reference.votes), np.float32)
    expected = np.maximum(matches.votes @ reference.expected, 1e-6)
    return matches.matched(everywhere) / expected, matches.share_noise(everywhere) / expected


def _either(chosen: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each frame, its `first` matrix if it is `chosen`, and else its `second`."""
    return np.where(chosen[:, None, None], first, second)
