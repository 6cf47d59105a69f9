"""The default method's two stages for rigid, affine and deformable motion.

Each frame is fitted to the average of its group, and each average to those nearer the anchor.
"""

from collections.abc import Sequence

import numpy as np

from regsure.imaging.volume import Volume
from regsure.progress import Progress, portion
from regsure.sequence.averages import average
from regsure.sequence.clusters import members_of
from regsure.sequence.fitting import Fitter, Reference
from regsure.sequence.linking import Links, between
from regsure.sequence.motion import Pose, linear_part
from regsure.sequence.poses import inverted
from regsure.sequence.quality import relative
from regsure.sequence.search import Placement, fits_its_average
from regsure.sequence.spectra import Matches, Spectra
from regsure.sequence.tasks import run_tasks
from regsure.sequence.warp import binned, seen_through

_SEEDS = 12  # The frames of a group that make its average, unless they are dim.
_DIM_SEEDS = 48
_MESSAGE = "Fitting frames to their averages"


class Refinement:
    """Improves on `placement`, whose quality scores and good frames it updates."""

    def __init__(self, fitter: Fitter, spectra: Spectra, links: Links, placement: Placement) -> None:
        self.fitter, self.spectra, self.links, self.placement = fitter, spectra, links, placement
        self.shifts = fitter.shift(placement.offsets)
        self.poses: list[Pose] = list(self.shifts)  # From each frame's average to the frame.
        count, good = len(self.shifts), placement.good
        self.found = Matches(np.zeros((count, 3)), np.zeros(count), np.zeros(count))
        # Where noise and not motion sets frames apart, they are more like their average than like one another.
        self.dim = good.any() and np.median(placement.quality[good]) > 1.15 * np.median(links.support[good])

    def run(self, members: Sequence[np.ndarray], anchors: Sequence[int], anchor: int, progress: Progress) -> list[Pose]:
        """The poses from the points of `anchor` to each frame."""
        groups = self.placement.groups
        root = int(groups[anchor])
        done = 0

        def align(group: int) -> list[Volume]:
            nonlocal done
            start, done = done, done + len(members[group])
            report = portion(progress, start / len(groups), done / len(groups))
            return self._align_group(members[group], anchors[group], report)

        first = align(root)
        placed = {root: inverted(self.poses[anchor])}
        for way in (range(root + 1, len(members)), range(root - 1, -1, -1)):
            if way:
                chain = _Chain(self.fitter, self.placement.centres, root, first, placed[root])
                placed |= {group: chain.add(group, align(group)) for group in way}
        self._judge()
        return run_tasks(
            lambda frame: self.fitter.joined(self.poses[frame], placed[groups[frame]]),
            range(len(groups)),
            portion(progress, 1, 1),
            _MESSAGE,
        )

    def _align_group(self, frames: np.ndarray, anchor: int, progress: Progress) -> list[Volume]:
        fitter = self.fitter
        good = np.union1d(frames[self.placement.good[frames]], [anchor])
        spread = np.linspace(0, len(good) - 1, _DIM_SEEDS if self.dim else _SEEDS).round().astype(int)
        seeds = np.union1d(good[spread], [anchor])
        share = 0.7 * len(seeds) / (len(seeds) + len(frames))
        image = self._average(good if self.dim else np.array([anchor]), portion(progress, 0, 0))
        reference = Reference(fitter, fitter.pyramid(image, fitter.margin))
        turns = self._follow_turns(reference, seeds, anchor, portion(progress, 0, 0))
        known = np.isin(frames, seeds)
        nearest = _nearest(known)
        starts = dict(zip(frames.tolist(), self.shifts[frames] @ turns[nearest], strict=True))

        def fit_seed(frame: int) -> None:
            self.poses[frame] = reference.fit(fitter.pyramid(fitter.read(frame)), starts[frame]).pose

        run_tasks(fit_seed, seeds[self.dim | (seeds != anchor)].tolist(), portion(progress, 0, share), _MESSAGE)
        image = self._average(seeds, portion(progress, share, share))
        pyramid = fitter.pyramid(image, fitter.margin)
        reference = Reference(fitter, pyramid)
        expected = self._spectrum(np.eye(4), image, fitter.margin)

        def fit(frame: int) -> None:
            own = fitter.read(frame)
            levels, start = fitter.pyramid(own), self.poses[frame] if frame in seeds else starts[frame]
            if not self.placement.good[frame]:  # It may only be turned too far to match by a shift.
                start = reference.rough_fit(levels, fitter.turned(linear_part(start))).pose
            self.poses[frame] = reference.fit(levels, start).pose
            matches = self.spectra.match(expected, self._spectrum(self.poses[frame], own, 0))
            for name, values in vars(matches).items():
                vars(self.found)[name][frame] = values[0]

        run_tasks(fit, frames[self.spectra.detail[frames] > 0].tolist(), portion(progress, share, 1), _MESSAGE)
        return pyramid

    def _follow_turns(self, reference: Reference, seeds: np.ndarray, anchor: int, progress: Progress) -> np.ndarray:
        """What each seed needs besides its shift. Each starts from the last, so a turn may grow without limit."""
        fitter, turns = self.fitter, np.tile(np.eye(4), (len(seeds), 1, 1))

        def follow(places: np.ndarray) -> None:
            turn = np.eye(4)
            for place in places:
                shift, levels = self.shifts[seeds[place]], fitter.pyramid(fitter.read(seeds[place]))
                starts = np.r_[[shift], fitter.turned(shift @ turn)[: 1 if self.dim else None]]
                turn = turns[place] = np.linalg.solve(shift, reference.rough_fit(levels, starts).pose)

        ways = np.flatnonzero(seeds > anchor), np.flatnonzero(seeds < anchor)[::-1]
        run_tasks(follow, ways, progress, _MESSAGE)
        return turns

    def _average(self, frames: np.ndarray, progress: Progress) -> np.ndarray:
        fitter = self.fitter
        grid = fitter.window_shape, fitter.placement(fitter.levels[-1], fitter.margin)

        def read(some: np.ndarray) -> np.ndarray:
            own = fitter.placement(fitter.levels[-1])
            return np.stack([seen_through(self.poses[frame], fitter.read(frame), own, *grid) for frame in some])

        return average(read, frames, fitter.window_shape, fitter.view.size, progress, least_cover=0.15)

    def _spectrum(self, pose: Pose, image: np.ndarray, margin: np.ndarray | int) -> np.ndarray:
        """Of an image of the finest level, seen through `pose` on the grid of a frame's spectrum."""
        fitter, spectra = self.fitter, self.spectra
        factors = np.maximum(spectra.factors // fitter.levels[-1], 1)
        placed = fitter.placement(fitter.levels[-1] * factors, margin)
        thumbnail = seen_through(
            pose, binned(image[None], factors)[0], placed, spectra.shape, fitter.placement(spectra.factors), reach=0.5
        )
        return spectra.of_images(thumbnail[None])

    def _judge(self) -> None:
        """Score the frames as they now lie. One that is still poor keeps its shift and takes a neighbour's turn."""
        placement, found = self.placement, self.found
        in_place = (np.abs(found.shifts) <= 1.5 * self.spectra.factors).all(axis=1)
        fitting = fits_its_average(found, self.spectra.detail) & in_place
        # Fitting lifts the score of any frame a little, so a poor one must come close to the others to be pardoned.
        pardoned = fitting & (relative(found.scores * found.certain) > 0.8)
        placement.good, placement.quality = placement.good | pardoned, found.scores
        for frames in members_of(placement.groups):
            known = placement.good[frames]
            nearest = frames[known][_nearest(known)] if known.any() else frames
            for frame, other in zip(frames[~known], nearest[~known], strict=True):
                turn = np.linalg.solve(self.shifts[other], linear_part(self.poses[other])) if known.any() else np.eye(4)
                self.poses[frame] = self.shifts[frame] @ turn


def _nearest(known: np.ndarray) -> np.ndarray:
    """For each place, which of the known ones is nearest."""
    return np.rint(between(known, np.cumsum(known) - 1.0)).astype(int)


class _Chain:
    """Places one group's average after another. Each is tied to the earliest that it still matches."""

    def __init__(self, fitter: Fitter, centres: np.ndarray, group: int, pyramid: list[Volume], pose: Pose) -> None:
        self._fitter, self._centres = fitter, centres
        self._group = group
        self._last = self._key = Reference(fitter, pyramid), pose

    def add(self, group: int, pyramid: list[Volume]) -> Pose:
        """The pose from the anchor's points to this group's average."""
        fitter, (last, last_pose), (key, key_pose) = self._fitter, self._last, self._key
        shift = fitter.shift(self._centres[group] - self._centres[self._group])
        step = last.fit(pyramid, last.rough_fit(pyramid, fitter.turned(shift)).pose)
        pose = fitter.joined(step.pose, last_pose)
        if key is not last:
            start = linear_part(pose) @ np.linalg.inv(linear_part(key_pose))
            direct = key.fit(pyramid, start) if fitter.overlap(start) > 0.6 else None
            if direct is not None and direct.similarity > 0.8 * step.similarity:
                pose = fitter.joined(direct.pose, key_pose)
            else:
                self._key = self._last
        self._group, self._last = group, (Reference(fitter, pyramid), pose)
        return pose
