"""The two-stage method of Saha, Ray, McArdle and Ley, and the three baselines that they compare it with."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from regsure.progress import Progress, portion
from regsure.sequence.estimate import AlignmentOptions, Estimate
from regsure.sequence.frames.store import FrameStore
from regsure.sequence.frames.warp import shifted, warped
from regsure.sequence.graph.clusters import cut_tree, members_of
from regsure.sequence.graph.tree import Tree, near_pairs
from regsure.sequence.refinement.fitting import FixedImage, FrameFitter
from regsure.sequence.robust import CoarseAlignment
from regsure.sequence.spectral.fourier import ShiftMatches
from regsure.sequence.spectral.spectra import Spectra
from regsure.tasks import batches, run_tasks
from regsure.transforms.transform import LinearTransform, Transform

_LEAST_OVERLAP = 0.25  # Of the field. On less, a fit is more likely to go wrong than to help.
_RANGE_FRAMES = 16  # Set the range of the histograms.
_ENTROPY_BINS = 256
_LEAST_COMPARED = 16  # Voxels that two images must share to have a mean squared error.
_NO_OVERLAP_ERROR = 1e30  # Finite, so that it can still weigh an edge.
_MESSAGE = "Fitting the frames"


@dataclass
class _MethodResult:
    poses: list[Transform]
    anchor: int
    tree: Tree  # Hung from the anchor.
    groups: np.ndarray | None = None
    local_anchors: list[int] | None = None


def published_estimate(
    spectra: Spectra, coarse: CoarseAlignment, options: AlignmentOptions, progress: Progress
) -> Estimate:
    """Align by the method that `options` names. The coarse alignment lends only its edges and quality scores."""
    count = len(spectra.view)
    fitter = FrameFitter(spectra.view, options.model, np.zeros(3), options.node_spacing, coarse.textured_share(spectra))
    with FrameStore(count, spectra.shape, np.float32) as thumbnails:
        method = _Published(spectra, coarse, options, fitter, thumbnails)
        ways = {"template": method.to_template, "sequential": method.in_sequence, "one-stage": method.in_one_stage}
        route = ways.get(options.method, method.in_two_stages)(progress)
    placement = coarse.placement
    groups = np.zeros(count, int) if route.groups is None else route.groups
    anchors = route.local_anchors or [route.anchor]
    return Estimate(
        route.poses,
        route.anchor,
        anchors,
        groups,
        route.tree.parents,
        route.tree.weights,
        placement.quality,
        placement.good,
    )


class _Published:
    """The four methods. `thumbnails` is an empty store for the binned frames."""

    def __init__(
        self,
        spectra: Spectra,
        coarse: CoarseAlignment,
        options: AlignmentOptions,
        fitter: FrameFitter,
        thumbnails: FrameStore,
    ) -> None:
        self.spectra = spectra
        self.options = options
        self.fitter = fitter
        self.thumbnails = thumbnails
        self.frames = np.arange(len(spectra.view))
        self.pairs = near_pairs(self.frames, options.width)
        self.shifts = coarse.graph.matches.shifts[: len(self.pairs)]
        self.scores = coarse.graph.matches.scores[: len(self.pairs)]
        self.entropies = np.zeros(len(self.frames))
        self.first_anchor = int(coarse.placement.good.argmax()) if options.anchor is None else options.anchor

    def to_template(self, progress: Progress) -> _MethodResult:
        """Every frame on one frame, by default the first that is not poor."""
        anchor = self.first_anchor
        spectra = self.spectra
        template = spectra.of_frames(np.array([anchor]))

        def match(frames: np.ndarray) -> ShiftMatches:
            return spectra.match(template.repeat(len(frames), axis=0), spectra.of_frames(frames))

        pieces = batches(self.frames, spectra.view.size)
        matches = ShiftMatches.joined(run_tasks(match, pieces, portion(progress, 0, 0.1), _MESSAGE))
        poses = self._fit_all(
            anchor, self.frames, self._poses(self.fitter.shift(matches.shifts)), portion(progress, 0.1, 1)
        )
        spokes = np.column_stack([np.full_like(self.frames, anchor), self.frames])
        return _MethodResult(
            poses, anchor, Tree.of_edges(spokes, 1 - matches.scores, np.delete(self.frames, anchor), anchor)
        )

    def in_sequence(self, progress: Progress) -> _MethodResult:
        """Every frame on the one before it, as StackReg does (Thévenaz and others, 1998, doi:10.1109/83.650848)."""
        anchor = self.first_anchor
        tree = Tree.of_edges(self.pairs, 1 - self.scores, np.flatnonzero(np.diff(self.pairs) == 1), anchor)
        return _MethodResult(self._along(tree, self.options.model, progress), anchor, tree)

    def in_one_stage(self, progress: Progress) -> _MethodResult:
        """Every frame on its neighbour in the minimum spanning tree, as MISTICA does (Ray and others, 2016)."""
        tree = self._spanning_tree(portion(progress, 0, 0.1))
        anchor = self.options.anchor
        if anchor is None:
            anchor = self._choose_anchor(self.frames, self.fitter.shift(tree.positions(self.pairs, self.shifts)))
        tree = tree.hung_from(anchor)
        return _MethodResult(self._along(tree, self.options.model, portion(progress, 0.1, 1)), anchor, tree)

    def in_two_stages(self, progress: Progress) -> _MethodResult:
        """Every frame on its group's anchor, and from there on the final anchor."""
        tree = self._spanning_tree(portion(progress, 0, 0.1))
        groups = self._groups(tree)
        members = members_of(groups)
        rough_model = "translation" if self.options.model == "translation" else "rigid"
        rough = np.array([pose.linear for pose in self._along(tree, rough_model, portion(progress, 0.1, 0.4))])
        anchors = [self._choose_anchor(frames, rough) for frames in members]
        anchor = self._choose_anchor(np.array(anchors), rough) if self.options.anchor is None else self.options.anchor
        anchors[groups[anchor]] = anchor

        def fit_from_rough(fixed: int, frames: np.ndarray, report: Progress) -> list[Transform]:
            return self._fit_all(fixed, frames, self._poses(rough[frames] @ np.linalg.inv(rough[fixed])), report)

        anchor_poses = fit_from_rough(anchor, np.array(anchors), portion(progress, 0.4, 0.4))
        first_stage = portion(progress, 0.4, 0.7)
        poses: dict[int, Transform] = {}
        for frames, local_anchor, anchor_pose in zip(members, anchors, anchor_poses, strict=True):
            report = portion(first_stage, len(poses) / len(groups), (len(poses) + len(frames)) / len(groups))
            for frame, pose in zip(frames.tolist(), fit_from_rough(local_anchor, frames, report), strict=True):
                poses[frame] = self.fitter.joined(pose, anchor_pose)
        starts = [poses[frame] for frame in sorted(poses)]
        final = self._fit_all(anchor, self.frames, starts, portion(progress, 0.7, 1))
        return _MethodResult(final, anchor, tree.hung_from(anchor), groups, anchors)

    def _poses(self, matrices: np.ndarray) -> list[Transform]:
        return [self.fitter.pose_of(matrix) for matrix in matrices]

    def _groups(self, tree: Tree) -> np.ndarray:
        """By normalized cuts, where a Gaussian kernel turns each edge's residual into a similarity."""
        kernel_width = max(2 * np.median(tree.weights), 1e-30)
        similarity = np.exp(-((tree.weights / kernel_width) ** 2))
        drift = tree.positions(self.pairs, self.shifts) / self.spectra.view.shape
        return cut_tree(tree, similarity, drift, np.ones(len(self.frames), bool), self.options.groups)

    def _spanning_tree(self, progress: Progress) -> Tree:
        """The tree of least RMS residuals after a translation. Also fills `thumbnails` and `entropies`."""
        spectra = self.spectra
        view = spectra.view
        sample = view.read(view.sample(_RANGE_FRAMES), spectra.factors)
        known = sample[~np.isnan(sample)]
        span = (known.min(), known.max() + 1e-3) if known.size else (0, 1)

        def shrink(frames: np.ndarray) -> None:
            images = view.read(frames, spectra.factors)
            self.thumbnails[frames] = images
            counts = [np.histogram(np.clip(image[~np.isnan(image)], *span), _ENTROPY_BINS, span)[0] for image in images]
            shares = counts / np.maximum(np.sum(counts, axis=1, keepdims=True), 1)
            self.entropies[frames] = special.entr(shares).sum(axis=1)

        def compare(edges: np.ndarray) -> np.ndarray:
            first, second = (self.thumbnails[ends] for ends in self.pairs[edges].T)
            return np.sqrt(_mean_squares(first - shifted(second, self.shifts[edges] / spectra.factors, spectra.shape)))

        run_tasks(shrink, batches(self.frames, view.size), portion(progress, 0, 0.5), "Reading the frames")
        pieces = batches(np.arange(len(self.pairs)), spectra.size)
        residuals = np.concatenate([[], *run_tasks(compare, pieces, portion(progress, 0.5, 1), "Linking frames")])
        return Tree.minimal(len(self.frames), self.pairs, residuals)

    def _choose_anchor(self, frames: np.ndarray, matrices: np.ndarray) -> int:
        """The frame of highest entropy; or the frame closest to it, if the MSE is lower in the other direction."""
        placed = self.spectra.view.placement(self.spectra.factors)

        def error(fixed: int, moving: int) -> float:
            self.fitter.view.check()
            pose = LinearTransform(matrices[moving] @ np.linalg.inv(matrices[fixed]))
            first, second = self.thumbnails[np.array([fixed, moving])]
            return float(_mean_squares((first - warped(pose, second, placed, first.shape, placed))[None])[0])

        richest = int(frames[self.entropies[frames].argmax()])
        errors = {frame: error(richest, frame) for frame in frames.tolist() if frame != richest}
        closest = min(errors, key=errors.__getitem__, default=None)
        return closest if closest is not None and error(closest, richest) < errors[closest] else richest

    def _along(self, tree: Tree, model: str, progress: Progress) -> list[Transform]:
        """Fit each frame to its parent, and join the poses from the root outwards."""
        fitter = self.fitter
        children = tree.order[1:].tolist()
        positions = tree.positions(self.pairs, self.shifts)

        def fit(frame: int) -> Transform:
            parent = tree.parents[frame]
            reference = FixedImage(fitter, fitter.frame_pyramid(parent))
            start = LinearTransform(fitter.shift(positions[frame] - positions[parent]))
            return reference.fit(fitter.frame_pyramid(frame), start, model).pose

        poses: list[Transform] = [fitter.pose_of(np.eye(4))] * len(self.frames)
        for frame, step in zip(children, run_tasks(fit, children, progress, _MESSAGE), strict=True):
            fitter.view.check()
            above = poses[tree.parents[frame]]
            poses[frame] = (
                fitter.joined(step, above) if model == "deformable" else LinearTransform(step.linear @ above.linear)
            )
        return poses

    def _fit_all(
        self, fixed: int, frames: np.ndarray, starts: Sequence[Transform], progress: Progress
    ) -> list[Transform]:
        """Fit the frames to frame `fixed`. One that hardly overlaps it keeps its start."""
        fitter = self.fitter
        reference = FixedImage(fitter, fitter.frame_pyramid(fixed))

        def fit(place: int) -> Transform:
            if frames[place] == fixed:
                return fitter.pose_of(np.eye(4))
            if fitter.overlap(starts[place].linear) < _LEAST_OVERLAP:
                return starts[place]
            return reference.fit(fitter.frame_pyramid(frames[place]), starts[place]).pose

        return run_tasks(fit, range(len(frames)), progress, _MESSAGE)


def _mean_squares(differences: np.ndarray) -> np.ndarray:
    """Of each image, without its NaN; huge where that leaves next to nothing."""
    seen = np.count_nonzero(~np.isnan(differences), axis=(1, 2, 3))
    return np.where(
        seen >= _LEAST_COMPARED, np.nansum(differences**2, axis=(1, 2, 3)) / np.maximum(seen, 1), _NO_OVERLAP_ERROR
    )
