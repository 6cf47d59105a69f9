"""The default method's two stages for rigid, affine and deformable motion.

Each frame is fitted to the average of its group, and each average to those nearer the anchor.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regsure.imaging.volume import Volume
from regsure.progress import Progress, portion
from regsure.sequence.frames.averages import average
from regsure.sequence.frames.tasks import run_tasks, spread
from regsure.sequence.frames.warp import IDENTITY, binned, seen_through
from regsure.sequence.graph.clusters import members_of
from regsure.sequence.graph.linking import Links, between
from regsure.sequence.graph.quality import relative
from regsure.sequence.refinement.fitting import FixedImage, FrameFit, FrameFitter
from regsure.sequence.spectral.fourier import ShiftMatches
from regsure.sequence.spectral.spectra import Spectra
from regsure.sequence.translation.search import FramePositions, fits_its_average
from regsure.transforms.transform import LinearTransform, Transform

_SEEDS = 12  # The frames of a group that make its average, unless they are dim.
_DIM_SEEDS = 48
_WEAK_TIE = 0.3  # Two images that are less similar than this do not show the same.
_MESSAGE = "Fitting frames to their averages"


@dataclass(frozen=True)
class _Average:
    image: np.ndarray
    pyramid: list[Volume]
    reference: FixedImage
    spectrum: np.ndarray


_Group = tuple[int, _Average]


class Refinement:
    """Improves on `placement`, whose quality scores and good frames it updates."""

    def __init__(self, fitter: FrameFitter, spectra: Spectra, links: Links, placement: FramePositions) -> None:
        self.fitter, self.spectra, self.links, self.placement = fitter, spectra, links, placement
        self.shifts = fitter.shift(placement.offsets)
        self.poses: list[Transform] = [
            LinearTransform(shift) for shift in self.shifts
        ]  # From each frame's average to the frame.
        count, good = len(self.shifts), placement.good
        self.found = ShiftMatches(np.zeros((count, 3)), np.zeros(count), np.zeros(count))
        self.doubts: list[str] = []
        gain = np.median(placement.quality[good]) / max(np.median(links.support[good]), 1e-6) if good.sum() > 2 else 1
        # Where noise sets frames apart, they are more like their average than like one another. Where the tissue
        # changes its shape, as a heart does, it is the other way round.
        self.dim, self.changing = bool(gain > 1.15), bool(gain < 0.8 and fitter.lattice is not None)

    def run(
        self, members: Sequence[np.ndarray], anchors: Sequence[int], anchor: int, progress: Progress
    ) -> list[Transform]:
        """The poses from the points of `anchor` to each frame."""
        groups = self.placement.groups
        root = int(groups[anchor])
        done = 0

        def align(group: int) -> _Average:
            nonlocal done
            start, done = done, done + len(members[group])
            report = portion(progress, start / len(groups), done / len(groups))
            return self._align_group(members[group], anchors[group], report)

        first = align(root)
        placed = {root: self.poses[anchor].inverse()}
        for way in (range(root + 1, len(members)), range(root - 1, -1, -1)):
            last = key = root, first
            for group in way:
                this = group, align(group)
                placed[group], key = self._place(this, last, key, placed, anchors)
                last = this
        self._judge(anchors)
        return run_tasks(
            lambda frame: self.fitter.joined(self.poses[frame], placed[groups[frame]]),
            range(len(groups)),
            portion(progress, 1, 1),
            _MESSAGE,
        )

    def _place(
        self, this: _Group, last: _Group, key: _Group, placed: dict[int, Transform], anchors: Sequence[int]
    ) -> tuple[Transform, _Group]:
        """The pose from the anchor's points to a group's average, and the key group for the next.

        Errors would add up from neighbour to neighbour, so groups are tied to one key group while they match it.
        """
        fitter, (group, average), (neighbour, before) = self.fitter, this, last
        shift = fitter.shift(self.placement.centres[group] - self.placement.centres[neighbour])
        starts = self._starts(before.spectrum, average.image, fitter.margin, shift)
        step = before.reference.fit(average.pyramid, before.reference.rough_fit(average.pyramid, starts).pose)
        if step.similarity < _WEAK_TIE:
            step = FrameFit(LinearTransform(shift), step.similarity)
            if not self.doubts and self.placement.good[anchors[group]]:
                self.doubts.append(
                    f"The frames around {anchors[neighbour]} and those around {anchors[group]} hardly match, so only "
                    "a shift ties them together."
                )
        pose = fitter.joined(step.pose, placed[neighbour])
        start = pose.linear @ np.linalg.inv(placed[key[0]].linear)
        if key is not last and fitter.overlap(start) > 0.6:
            direct = key[1].reference.fit(average.pyramid, LinearTransform(start))
            if direct.similarity > max(0.8 * step.similarity, _WEAK_TIE):
                return fitter.joined(direct.pose, placed[key[0]]), key
        return pose, last

    def _align_group(self, frames: np.ndarray, anchor: int, progress: Progress) -> _Average:
        fitter = self.fitter
        good = np.union1d(frames[self.placement.good[frames]], [anchor])
        seeds = np.union1d(spread(good, _DIM_SEEDS if self.dim else _SEEDS), [anchor])
        if self.changing:
            share, placed = 0.6, good
            self._track(good, anchor, portion(progress, 0, share))
        else:
            share, placed = 0.7 * len(seeds) / (len(seeds) + len(frames)), seeds
            self._fit_seeds(seeds, good if self.dim else np.array([anchor]), anchor, portion(progress, 0, share))
        known = np.isin(frames, placed)
        for frame, nearest in zip(frames[~known], placed[_nearest(known)][~known], strict=True):
            self._borrow_turn(frame, nearest)
        image = self._average(seeds, portion(progress, share, share))
        pyramid = fitter.pyramid(image, fitter.margin)
        reference = FixedImage(fitter, pyramid)
        expected = self.spectra.of_images(self._thumbnail(IDENTITY, image, fitter.margin)[None])

        def fit(frame: int) -> np.ndarray:
            own, hopeless = fitter.read(frame), False
            levels, start = fitter.pyramid(own), self.poses[frame]
            if not self.placement.good[frame]:  # It may only be turned too far to match by a shift.
                rough = reference.rough_fit(levels, self._starts(expected, own, 0, start.linear))
                start, hopeless = rough.pose, rough.similarity < _WEAK_TIE
            self.poses[frame] = start if hopeless else reference.fit(levels, start, tracked=self.changing).pose
            return self._thumbnail(self.poses[frame], own, 0)

        def fit_and_score(some: np.ndarray) -> None:
            matches = self._match(expected, [fit(frame) for frame in some.tolist()])
            for name, values in vars(matches).items():
                vars(self.found)[name][some] = values

        textured = frames[self.spectra.detail[frames] > 0]
        size = int(np.clip(len(textured) // 24, 1, 6))  # Batches spare calls, but must leave work for all threads.
        pieces = [textured[start : start + size] for start in range(0, len(textured), size)]
        run_tasks(fit_and_score, pieces, portion(progress, share, 1), _MESSAGE)
        return _Average(image, pyramid, reference, expected)

    def _fit_seeds(self, seeds: np.ndarray, models: np.ndarray, anchor: int, progress: Progress) -> None:
        """Fit the seeds to the average of the frames `models`, which are only shifted as yet."""
        fitter = self.fitter
        reference = FixedImage(fitter, fitter.pyramid(self._average(models, portion(progress, 0, 0)), fitter.margin))
        starts = self.shifts[seeds] @ self._follow_turns(reference, seeds, anchor, portion(progress, 0, 0))

        def fit(place: int) -> None:
            self.poses[seeds[place]] = reference.fit(
                fitter.pyramid(fitter.read(seeds[place])), LinearTransform(starts[place])
            ).pose

        run_tasks(fit, np.flatnonzero((seeds != anchor) | (len(models) > 1)).tolist(), progress, _MESSAGE)

    def _track(self, frames: np.ndarray, anchor: int, progress: Progress) -> None:
        """Follow the tissue from frame to frame, outwards from the anchor. Each step is checked against the anchor."""
        fitter, middle = self.fitter, int(np.searchsorted(frames, anchor))
        home = FixedImage(
            fitter, fitter.pyramid(self._average(np.array([anchor]), portion(progress, 0, 0)), fitter.margin)
        )
        assert fitter.lattice is not None
        pairs = [*itertools.pairwise(frames[middle:]), *itertools.pairwise(frames[middle::-1])]

        def step(pair: tuple[int, int]) -> FrameFit:
            last, this = (fitter.pyramid(fitter.read(frame)) for frame in pair)
            reference, shift = FixedImage(fitter, last), self.shifts[pair[1]] @ np.linalg.inv(self.shifts[pair[0]])
            return reference.fit(this, reference.rough_fit(this, fitter.turned(shift)).pose)

        for (last, this), near in zip(pairs, run_tasks(step, pairs, progress, _MESSAGE), strict=True):
            start = fitter.lattice.composed(near.pose, self.poses[last])
            checked = home.fit(fitter.pyramid(fitter.read(this)), start, tracked=True)
            # Once the texture has changed altogether, the anchor can only mislead.
            self.poses[this] = checked.pose if checked.similarity > 0.6 * near.similarity else start

    def _borrow_turn(self, frame: int, other: int) -> None:
        self.poses[frame] = LinearTransform(
            self.shifts[frame] @ np.linalg.solve(self.shifts[other], self.poses[other].linear)
        )

    def _follow_turns(self, reference: FixedImage, seeds: np.ndarray, anchor: int, progress: Progress) -> np.ndarray:
        """What each seed needs besides its shift. Each starts from the last, so a turn may grow without limit."""
        fitter, turns = self.fitter, np.tile(np.eye(4), (len(seeds), 1, 1))

        def follow(places: np.ndarray) -> None:
            turn = np.eye(4)
            for place in places:
                shift, levels = self.shifts[seeds[place]], fitter.pyramid(fitter.read(seeds[place]))
                starts = np.r_[[shift], fitter.turned(shift @ turn)[: 1 if self.dim else None]]
                turn = turns[place] = np.linalg.solve(shift, reference.rough_fit(levels, starts).pose.linear)

        ways = np.flatnonzero(seeds > anchor), np.flatnonzero(seeds < anchor)[::-1]
        run_tasks(follow, ways, progress, _MESSAGE)
        return turns

    def _average(self, frames: np.ndarray, progress: Progress) -> np.ndarray:
        fitter = self.fitter
        grid = fitter.window_shape, fitter.view.placement(fitter.levels[-1], fitter.margin)

        def read(some: np.ndarray) -> np.ndarray:
            own = fitter.view.placement(fitter.levels[-1])
            return np.stack([seen_through(self.poses[frame], fitter.read(frame), own, *grid) for frame in some])

        return average(read, frames, fitter.window_shape, fitter.view.size, progress, least_cover=0.15)

    def _thumbnail(self, pose: Transform, image: np.ndarray, margin: np.ndarray | int) -> np.ndarray:
        """An image of the finest level, seen through `pose` on the grid of a frame's spectrum."""
        fitter, spectra = self.fitter, self.spectra
        factors = np.maximum(spectra.factors // fitter.levels[-1], 1)
        placed, grid = (
            fitter.view.placement(fitter.levels[-1] * factors, margin),
            fitter.view.placement(spectra.factors),
        )
        return seen_through(pose, binned(image[None], factors)[0], placed, spectra.shape, grid, reach=np.inf)

    def _match(self, expected: np.ndarray, thumbnails: list[np.ndarray]) -> ShiftMatches:
        return self.spectra.match(
            expected.repeat(len(thumbnails), axis=0), self.spectra.of_images(np.stack(thumbnails))
        )

    def _starts(
        self, expected: np.ndarray, image: np.ndarray, margin: np.ndarray | int, guess: np.ndarray
    ) -> np.ndarray:
        """`guess`, and the turns of it that best match the spectrum `expected`, each with the shift that it needs."""
        turns = self.fitter.turned(guess)
        matches = self._match(expected, [self._thumbnail(LinearTransform(turn), image, margin) for turn in turns])
        best = np.argsort(-matches.scores)[:2]
        return np.r_[[guess], turns[best] @ self.fitter.shift(matches.shifts[best])]

    def _judge(self, anchors: Sequence[int]) -> None:
        """Score the frames as they now lie. One that is still poor keeps its shift and takes a neighbour's turn."""
        placement, found = self.placement, self.found
        in_place = (np.abs(found.shifts) <= 1.5 * self.spectra.factors).all(axis=1)
        fitting = fits_its_average(found, self.spectra.detail) & in_place
        # Fitting lifts the score of any frame a little, so a poor one must come close to the others to be pardoned.
        pardoned = fitting & (relative(found.scores * found.certain) > 0.8)
        astray = ~in_place & ~np.isin(np.arange(len(in_place)), anchors)
        placement.good, placement.quality = (placement.good | pardoned) & ~astray, found.scores
        for frames in members_of(placement.groups):
            known = placement.good[frames]
            nearest = frames[known][_nearest(known)] if known.any() else frames
            for frame, other in zip(frames[~known], nearest[~known], strict=True):
                self.poses[frame] = LinearTransform(self.shifts[frame])
                self._borrow_turn(frame, other)


def _nearest(known: np.ndarray) -> np.ndarray:
    """For each place, which of the known ones is nearest."""
    return np.rint(between(known, np.cumsum(known) - 1.0)).astype(int)
