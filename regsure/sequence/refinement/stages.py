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
from regsure.sequence.frames.warp import IDENTITY, binned, warped
from regsure.sequence.graph.clusters import members_of
from regsure.sequence.graph.linking import FrameGraph, interpolated_in_time
from regsure.sequence.graph.quality import relative
from regsure.sequence.refinement.fitting import FixedImage, FrameFit, FrameFitter
from regsure.sequence.spectral.fourier import ShiftMatches
from regsure.sequence.spectral.spectra import Spectra
from regsure.sequence.translation.search import FramePositions, fits_its_average
from regsure.tasks import run_tasks, spread
from regsure.transforms.transform import LinearTransform, Transform
from regsure.verdict import Reason

_SEEDS = 12  # The frames of a group that make its average,
_DIM_SEEDS = 48  # or so many if they are dim.
_LEAST_COVER = 0.15  # Of the seeds, for a voxel of the average to count.
# A frame's correlation with its average, over that with its best neighbour. Noise raises it, and change lowers it.
_DIM_RATIO, _CHANGING_RATIO = 1.15, 0.8

_WEAK_TIE = 0.3  # Two images that are less similar than this do not show the same.
_KEY_OVERLAP = 0.6  # A group is tied to the key group if they share this much of the field,
_KEY_SIMILARITY = 0.8  # and match this well, relative to the group's match with its neighbour.
_ANCHOR_SIMILARITY = 0.6  # Likewise for a tracked frame and the anchor.
_TURNS_TRIED = 2  # The best by their spectra.

_IN_PLACE = 1.5  # Binned voxels that a fitted frame may still be off its average.
_RECOVERED = 0.8  # Of the usual score. Fitting lifts any frame's a little, so a poor one must come this close.

_LEAST_BATCHES, _MOST_IN_BATCH = 24, 6  # Batches spare calls, but must leave work for all threads.
_MESSAGE = "Fitting frames to their averages"


@dataclass(frozen=True)
class _GroupAverage:
    group: int
    image: np.ndarray  # At the finest level, with the fitter's margin.
    pyramid: list[Volume]
    fixed: FixedImage
    spectrum: np.ndarray


class Refinement:
    """Improves on `placement`, whose quality scores and good frames it updates."""

    def __init__(self, fitter: FrameFitter, spectra: Spectra, graph: FrameGraph, placement: FramePositions) -> None:
        self.fitter = fitter
        self.spectra = spectra
        self.placement = placement
        self.shifts = fitter.shift(placement.offsets)  # As 4x4 matrices.
        self.poses: list[Transform] = [LinearTransform(shift) for shift in self.shifts]  # From its average to a frame.
        self.matches = ShiftMatches.zeros(len(self.shifts))  # Of each fitted frame with its average.
        self.warnings: list[Reason] = []
        # Where noise sets frames apart, they are more like their average than like one another. Where the tissue
        # changes its shape, as a heart does, it is the other way round.
        good = placement.good
        ratio = np.median(placement.quality[good]) / max(np.median(graph.support[good]), 1e-6) if good.sum() > 2 else 1
        self.dim = bool(ratio > _DIM_RATIO)
        self.changing = bool(ratio < _CHANGING_RATIO and fitter.lattice is not None)

    def run(
        self, members: Sequence[np.ndarray], anchors: Sequence[int], anchor: int, progress: Progress
    ) -> list[Transform]:
        """The poses from the points of `anchor` to each frame. Groups are taken outwards from the anchor's."""
        groups = self.placement.groups
        root = int(groups[anchor])
        frames_done = 0

        def align(group: int) -> _GroupAverage:
            nonlocal frames_done
            start = frames_done
            frames_done += len(members[group])
            report = portion(progress, start / len(groups), frames_done / len(groups))
            return self._align_group(group, members[group], anchors[group], report)

        first = align(root)
        group_poses = {root: self.poses[anchor].inverse()}
        for outwards in (range(root + 1, len(members)), range(root - 1, -1, -1)):
            previous = key = first
            for group in outwards:
                current = align(group)
                group_poses[group], key = self._place_group(current, previous, key, group_poses, anchors)
                previous = current
        self._judge_frames(anchors)

        def from_anchor(frame: int) -> Transform:
            return self.fitter.joined(self.poses[frame], group_poses[groups[frame]])

        return run_tasks(from_anchor, range(len(groups)), portion(progress, 1, 1), _MESSAGE)

    def _place_group(
        self,
        current: _GroupAverage,
        previous: _GroupAverage,
        key: _GroupAverage,
        group_poses: dict[int, Transform],
        anchors: Sequence[int],
    ) -> tuple[Transform, _GroupAverage]:
        """The pose from the anchor's points to a group's average, and the key group for the next.

        Errors would add up from neighbour to neighbour, so groups are tied to one key group while they match it.
        """
        fitter = self.fitter
        step = self._step_between(previous, current, anchors)
        pose = fitter.joined(step.pose, group_poses[previous.group])
        from_key = pose.linear @ np.linalg.inv(group_poses[key.group].linear)
        if key is not previous and fitter.overlap(from_key) > _KEY_OVERLAP:
            direct = key.fixed.fit(current.pyramid, LinearTransform(from_key))
            if direct.similarity > max(_KEY_SIMILARITY * step.similarity, _WEAK_TIE):
                return fitter.joined(direct.pose, group_poses[key.group]), key
        return pose, previous

    def _step_between(self, previous: _GroupAverage, current: _GroupAverage, anchors: Sequence[int]) -> FrameFit:
        """From one group's average to the next's. If they hardly match it is their shift, with a warning."""
        shift = self.fitter.shift(self.placement.centres[current.group] - self.placement.centres[previous.group])
        starts = self._starts(previous.spectrum, current.image, self.fitter.margin, shift)
        step = previous.fixed.fit(current.pyramid, previous.fixed.rough_fit(current.pyramid, starts).pose)
        if step.similarity >= _WEAK_TIE:
            return step
        if not self.warnings and self.placement.good[anchors[current.group]]:
            text = (
                f"The frames around {anchors[previous.group]} and those around {anchors[current.group]} hardly match, "
                "so only a shift ties them together."
            )
            self.warnings.append(Reason("groups_hardly_match", text))
        return FrameFit(LinearTransform(shift), step.similarity)

    def _align_group(self, group: int, frames: np.ndarray, anchor: int, progress: Progress) -> _GroupAverage:
        """Align a few seed frames, average them, and fit all the frames to that average."""
        fitter = self.fitter
        good = np.union1d(frames[self.placement.good[frames]], [anchor])
        seeds = np.union1d(spread(good, _DIM_SEEDS if self.dim else _SEEDS), [anchor])
        if self.changing:
            share = 0.6
            self._track(good, anchor, portion(progress, 0, share))
        else:
            share = 0.7 * len(seeds) / (len(seeds) + len(frames))
            self._fit_seeds(seeds, good if self.dim else np.array([anchor]), anchor, portion(progress, 0, share))
        self._borrow_turns(frames, np.isin(frames, good if self.changing else seeds))
        image = self._average(seeds, portion(progress, share, share))
        pyramid = fitter.pyramid(image, fitter.margin)
        spectrum = self.spectra.of_images(self._thumbnail(IDENTITY, image, fitter.margin)[None])
        mean = _GroupAverage(group, image, pyramid, FixedImage(fitter, pyramid), spectrum)

        def fit_and_score(some: np.ndarray) -> None:
            thumbnails = [self._fit_to_average(frame, mean) for frame in some.tolist()]
            self.matches.put(some, self._match(spectrum, thumbnails))

        textured = frames[self.spectra.detail[frames] > 0]
        size = int(np.clip(len(textured) // _LEAST_BATCHES, 1, _MOST_IN_BATCH))
        pieces = [textured[start : start + size] for start in range(0, len(textured), size)]
        run_tasks(fit_and_score, pieces, portion(progress, share, 1), _MESSAGE)
        return mean

    def _fit_to_average(self, frame: int, mean: _GroupAverage) -> np.ndarray:
        """Improve the frame's pose, and return its thumbnail as it then lies."""
        image = self.fitter.read(frame)
        pyramid = self.fitter.pyramid(image)
        pose = self.poses[frame]
        worth_fitting = True
        if not self.placement.good[frame]:  # It may only be turned too far to match by a shift.
            rough = mean.fixed.rough_fit(pyramid, self._starts(mean.spectrum, image, 0, pose.linear))
            pose = rough.pose
            worth_fitting = rough.similarity >= _WEAK_TIE
        if worth_fitting:
            pose = mean.fixed.fit(pyramid, pose, tracked=self.changing).pose
        self.poses[frame] = pose
        return self._thumbnail(pose, image, 0)

    def _fixed_average(self, frames: np.ndarray, progress: Progress) -> FixedImage:
        image = self._average(frames, portion(progress, 0, 0))
        return FixedImage(self.fitter, self.fitter.pyramid(image, self.fitter.margin))

    def _fit_seeds(self, seeds: np.ndarray, averaged: np.ndarray, anchor: int, progress: Progress) -> None:
        """Fit the seeds to the average of the frames `averaged`, which are only shifted as yet."""
        fixed = self._fixed_average(averaged, progress)
        starts = self.shifts[seeds] @ self._follow_turns(fixed, seeds, anchor, portion(progress, 0, 0))

        def fit(place: int) -> None:
            frame = seeds[place]
            self.poses[frame] = fixed.fit(self.fitter.frame_pyramid(frame), LinearTransform(starts[place])).pose

        # The anchor need not be fitted to itself alone.
        places = [place for place, frame in enumerate(seeds) if frame != anchor or len(averaged) > 1]
        run_tasks(fit, places, progress, _MESSAGE)

    def _track(self, frames: np.ndarray, anchor: int, progress: Progress) -> None:
        """Follow the tissue from frame to frame, outwards from the anchor. Each step is checked against the anchor."""
        fitter = self.fitter
        assert fitter.lattice is not None
        fixed_anchor = self._fixed_average(np.array([anchor]), progress)
        middle = int(np.searchsorted(frames, anchor))
        pairs = [*itertools.pairwise(frames[middle:]), *itertools.pairwise(frames[middle::-1])]

        def fit_step(pair: tuple[int, int]) -> FrameFit:
            previous, frame = pair
            fixed = FixedImage(fitter, fitter.frame_pyramid(previous))
            moving = fitter.frame_pyramid(frame)
            shift = self.shifts[frame] @ np.linalg.inv(self.shifts[previous])
            return fixed.fit(moving, fixed.rough_fit(moving, fitter.turned(shift)).pose)

        for (previous, frame), step in zip(pairs, run_tasks(fit_step, pairs, progress, _MESSAGE), strict=True):
            tracked = fitter.lattice.composed(step.pose, self.poses[previous])
            checked = fixed_anchor.fit(fitter.frame_pyramid(frame), tracked, tracked=True)
            # Once the texture has changed altogether, the anchor can only mislead.
            self.poses[frame] = checked.pose if checked.similarity > _ANCHOR_SIMILARITY * step.similarity else tracked

    def _borrow_turns(self, frames: np.ndarray, known: np.ndarray) -> None:
        """Give the frames that are not `known` their own shift, and the rest of the nearest known one's linear part."""
        nearest = frames[known][np.rint(interpolated_in_time(known, np.cumsum(known) - 1.0)).astype(int)]
        for frame, other in zip(frames[~known], nearest[~known], strict=True):
            turn = np.linalg.solve(self.shifts[other], self.poses[other].linear)
            self.poses[frame] = LinearTransform(self.shifts[frame] @ turn)

    def _follow_turns(self, fixed: FixedImage, seeds: np.ndarray, anchor: int, progress: Progress) -> np.ndarray:
        """What each seed needs besides its shift. Each starts from the last, so a turn may grow without limit."""
        turns = np.tile(np.eye(4), (len(seeds), 1, 1))

        def follow(places: np.ndarray) -> None:
            turn = np.eye(4)
            for place in places:
                shift = self.shifts[seeds[place]]
                turned = self.fitter.turned(shift @ turn)
                if self.dim:  # Among many starts, noise would pick a false one.
                    turned = turned[:1]
                rough = fixed.rough_fit(self.fitter.frame_pyramid(seeds[place]), np.concatenate([[shift], turned]))
                turn = np.linalg.solve(shift, rough.pose.linear)
                turns[place] = turn

        later = np.flatnonzero(seeds > anchor)
        earlier = np.flatnonzero(seeds < anchor)[::-1]
        run_tasks(follow, [later, earlier], progress, _MESSAGE)
        return turns

    def _average(self, frames: np.ndarray, progress: Progress) -> np.ndarray:
        """The mean of the frames under their poses, at the finest level and with the fitter's margin."""
        fitter = self.fitter
        frame_grid = fitter.view.placement(fitter.levels[-1])
        window_grid = fitter.view.placement(fitter.levels[-1], fitter.margin)

        def aligned(frame: int) -> np.ndarray:
            return warped(self.poses[frame], fitter.read(frame), frame_grid, fitter.window_shape, window_grid)

        def read(some: np.ndarray) -> np.ndarray:
            return np.stack([aligned(frame) for frame in some])

        return average(read, frames, fitter.window_shape, fitter.view.size, progress, least_cover=_LEAST_COVER)

    def _thumbnail(self, pose: Transform, image: np.ndarray, margin: np.ndarray | int) -> np.ndarray:
        """An image of the finest level, resampled through `pose` on the grid of a frame's spectrum."""
        view = self.fitter.view
        finest = self.fitter.levels[-1]
        factors = np.maximum(self.spectra.factors // finest, 1)
        small = binned(image[None], factors)[0]
        small_grid = view.placement(finest * factors, margin)
        spectrum_grid = view.placement(self.spectra.factors)
        return warped(pose, small, small_grid, self.spectra.shape, spectrum_grid, reach=np.inf)

    def _match(self, spectrum: np.ndarray, thumbnails: list[np.ndarray]) -> ShiftMatches:
        others = self.spectra.of_images(np.stack(thumbnails))
        return self.spectra.match(spectrum.repeat(len(thumbnails), axis=0), others)

    def _starts(
        self, spectrum: np.ndarray, image: np.ndarray, margin: np.ndarray | int, guess: np.ndarray
    ) -> np.ndarray:
        """The matrix `guess`, and the turns of it that best match `spectrum`, each with the shift that it needs."""
        turns = self.fitter.turned(guess)
        matches = self._match(spectrum, [self._thumbnail(LinearTransform(turn), image, margin) for turn in turns])
        best = np.argsort(-matches.scores)[:_TURNS_TRIED]
        return np.concatenate([[guess], turns[best] @ self.fitter.shift(matches.shifts[best])])

    def _judge_frames(self, anchors: Sequence[int]) -> None:
        """Score the frames as they now lie. One that is still poor keeps its shift and takes a neighbour's turn."""
        placement = self.placement
        matches = self.matches
        in_place = (np.abs(matches.shifts) <= _IN_PLACE * self.spectra.factors).all(axis=1)
        fitting = fits_its_average(matches, self.spectra.detail) & in_place
        recovered = fitting & (relative(matches.sure_scores) > _RECOVERED)
        astray = ~in_place & ~np.isin(np.arange(len(in_place)), anchors)
        placement.good = (placement.good | recovered) & ~astray
        placement.quality = matches.scores
        for frames in members_of(placement.groups):
            if placement.good[frames].any():
                self._borrow_turns(frames, placement.good[frames])
            else:
                for frame in frames:
                    self.poses[frame] = LinearTransform(self.shifts[frame])
