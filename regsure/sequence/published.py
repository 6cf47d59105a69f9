"""The two-stage method of Saha, Ray, McArdle and Ley, and the three baselines that they compare it with."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from regsure.imaging.geometry import apply_matrix
from regsure.progress import Progress, portion
from regsure.sequence.estimate import AlignmentOptions, Estimate
from regsure.sequence.frames.store import Store
from regsure.sequence.frames.tasks import batches, run_tasks
from regsure.sequence.frames.warp import seen_through, shifted
from regsure.sequence.graph.clusters import cut_tree, members_of
from regsure.sequence.graph.tree import Tree, near_pairs
from regsure.sequence.refinement.fitting import FixedImage, FrameFitter
from regsure.sequence.robust import Survey
from regsure.sequence.spectral.spectra import Spectra
from regsure.transforms.transform import LinearTransform, Transform

_LEAST_OVERLAP = 0.25
_MESSAGE = "Fitting the frames"


@dataclass
class _Route:
    poses: list[Transform]
    anchor: int
    parents: np.ndarray
    groups: np.ndarray | None = None
    local_anchors: list[int] | None = None


def published_estimate(spectra: Spectra, found: Survey, request: AlignmentOptions, progress: Progress) -> Estimate:
    """Align by the method that `request` names. The survey lends its edges and its quality scores, and no more."""
    count = len(spectra.view)
    fitter = FrameFitter(spectra.view, request.model, np.zeros(3), request.node_spacing, found.textured_share(spectra))
    with Store(count, spectra.shape, np.float32) as thumbnails:
        method = _Published(spectra, found, request, fitter, thumbnails)
        ways = {"template": method.to_template, "sequential": method.in_sequence, "one-stage": method.in_one_stage}
        route = ways.get(request.method, method.in_two_stages)(progress)
    placement = found.placement
    groups = np.zeros(count, int) if route.groups is None else route.groups
    anchors = route.local_anchors or [route.anchor]
    estimate = Estimate(route.poses, route.anchor, anchors, groups, route.parents, placement.quality, placement.good)
    if astray := _astray(route.poses, found, fitter):
        estimate.doubts.append(
            f"The method '{request.method}' puts {astray} good frames far from where they match the frames around "
            "them. The method 'robust' is less easily led astray."
        )
    return estimate


def _astray(poses: list[Transform], found: Survey, fitter: FrameFitter) -> int:
    """How many good frames lie far from where the survey found them."""
    good, view = found.placement.good, fitter.view
    places = np.array([apply_matrix(np.linalg.inv(pose.linear), view.centre) for pose in poses])
    misses = (places[:, ::-1] / view.spacing + found.placement.positions)[good]
    allowed = 2 if fitter.model == "translation" else 2 + 0.03 * max(view.shape)
    return int(np.sum(np.linalg.norm(misses - np.median(misses, axis=0), axis=1) > allowed))


class _Published:
    def __init__(
        self, spectra: Spectra, found: Survey, request: AlignmentOptions, fitter: FrameFitter, thumbnails: Store
    ) -> None:
        self.spectra, self.request, self.fitter, self.thumbnails = spectra, request, fitter, thumbnails
        self.frames = np.arange(len(spectra.view))
        self.pairs = near_pairs(self.frames, request.width)
        self.shifts = found.links.matches.shifts[: len(self.pairs)]
        self.entropies = np.zeros(len(self.frames))

    def to_template(self, progress: Progress) -> _Route:
        """Every frame on one frame, by default the first."""
        anchor = self.request.anchor or 0
        spectra = self.spectra
        template = spectra.of_frames(np.array([anchor]))

        def match(frames: np.ndarray) -> np.ndarray:
            return spectra.match(template.repeat(len(frames), axis=0), spectra.of_frames(frames)).shifts

        shifts = run_tasks(match, batches(self.frames, spectra.view.size), portion(progress, 0, 0.1), _MESSAGE)
        starts = self.fitter.shift(np.concatenate(shifts))
        poses = self._fit_all(
            anchor, self.frames, [self.fitter.pose_of(start) for start in starts], portion(progress, 0.1, 1)
        )
        return _Route(poses, anchor, np.where(self.frames == anchor, -1, anchor))

    def in_sequence(self, progress: Progress) -> _Route:
        """Every frame on the one before it, as StackReg does."""
        anchor = self.request.anchor or 0
        tree = Tree.of_edges(len(self.frames), self.pairs, np.flatnonzero(np.diff(self.pairs) == 1), anchor)
        return _Route(self._along(tree, self.request.model, progress), anchor, tree.parents)

    def in_one_stage(self, progress: Progress) -> _Route:
        """Every frame on its neighbour in the minimum spanning tree, as MISTICA does."""
        tree, _ = self._spanning_tree(portion(progress, 0, 0.1))
        anchor = self.request.anchor
        if anchor is None:
            anchor = self._choose_anchor(self.frames, self.fitter.shift(tree.positions(self.pairs, self.shifts)))
        tree = tree.hung_from(anchor, self.pairs)
        return _Route(self._along(tree, self.request.model, portion(progress, 0.1, 1)), anchor, tree.parents)

    def in_two_stages(self, progress: Progress) -> _Route:
        """Every frame on its group's anchor, and from there on the final anchor."""
        fitter, request = self.fitter, self.request
        tree, residuals = self._spanning_tree(portion(progress, 0, 0.1))
        own = np.append(residuals, 0)[tree.edges]
        likeness = np.exp(-((own / max(2 * np.median(own), 1e-30)) ** 2))
        drift = tree.positions(self.pairs, self.shifts) / self.spectra.view.shape
        groups = cut_tree(tree, likeness, drift, np.ones(len(own), bool), request.groups)
        members = members_of(groups)
        rough = "translation" if request.model == "translation" else "rigid"
        rigid = np.array([pose.linear for pose in self._along(tree, rough, portion(progress, 0.1, 0.4))])
        anchors = [self._choose_anchor(frames, rigid) for frames in members]
        anchor = self._choose_anchor(np.array(anchors), rigid) if request.anchor is None else request.anchor
        anchors[groups[anchor]] = anchor
        starts = [fitter.pose_of(start) for start in rigid[anchors] @ np.linalg.inv(rigid[anchor])]
        placed = self._fit_all(anchor, np.array(anchors), starts, portion(progress, 0.4, 0.4))
        poses: dict[int, Transform] = {}
        for frames, local, place in zip(members, anchors, placed, strict=True):
            report = portion(progress, *(0.4 + 0.3 * (len(poses) + np.array([0, len(frames)])) / len(own)))
            fitted = self._fit_all(
                local, frames, [fitter.pose_of(start) for start in rigid[frames] @ np.linalg.inv(rigid[local])], report
            )
            poses |= {frame: fitter.joined(pose, place) for frame, pose in zip(frames.tolist(), fitted, strict=True)}
        final = self._fit_all(anchor, self.frames, [poses[i] for i in sorted(poses)], portion(progress, 0.7, 1))
        return _Route(final, anchor, tree.hung_from(anchor, self.pairs).parents, groups, anchors)

    def _spanning_tree(self, progress: Progress) -> tuple[Tree, np.ndarray]:
        """The tree of least residuals after a translation, and every edge's residual."""
        spectra, view = self.spectra, self.spectra.view
        sample = view.read(view.sample(16), spectra.factors)
        known = sample[~np.isnan(sample)]
        span = (known.min(), known.max() + 1e-3) if known.size else (0, 1)

        def shrink(frames: np.ndarray) -> None:
            self.thumbnails[frames] = images = view.read(frames, spectra.factors)
            counts = [np.histogram(np.clip(image[~np.isnan(image)], *span), 256, span)[0] for image in images]
            shares = counts / np.maximum(np.sum(counts, axis=1, keepdims=True), 1)
            self.entropies[frames] = special.entr(shares).sum(axis=1)

        def compare(edges: np.ndarray) -> np.ndarray:
            first, second = (self.thumbnails[ends] for ends in self.pairs[edges].T)
            return np.sqrt(_mean_squares(first - shifted(second, self.shifts[edges] / spectra.factors, spectra.shape)))

        run_tasks(shrink, batches(self.frames, view.size), portion(progress, 0, 0.5), "Reading the frames")
        pieces = batches(np.arange(len(self.pairs)), spectra.size)
        residuals = np.concatenate([[], *run_tasks(compare, pieces, portion(progress, 0.5, 1), "Linking frames")])
        return Tree.minimal(len(self.frames), self.pairs, residuals), residuals

    def _choose_anchor(self, frames: np.ndarray, matrices: np.ndarray) -> int:
        """The frame of highest entropy; or the frame closest to it, if the MSE is lower in the other direction."""
        placed = self.spectra.view.placement(self.spectra.factors)

        def error(fixed: int, moving: int) -> float:
            self.fitter.view.check()
            pose = LinearTransform(matrices[moving] @ np.linalg.inv(matrices[fixed]))
            first, second = self.thumbnails[np.array([fixed, moving])]
            return float(_mean_squares((first - seen_through(pose, second, placed, first.shape, placed))[None])[0])

        richest = int(frames[self.entropies[frames].argmax()])
        errors = {frame: error(richest, frame) for frame in frames.tolist() if frame != richest}
        closest = min(errors, key=errors.__getitem__, default=None)
        return closest if closest is not None and error(closest, richest) < errors[closest] else richest

    def _along(self, tree: Tree, model: str, progress: Progress) -> list[Transform]:
        """Fit each frame to its parent, and join the poses from the root outwards."""
        fitter, children = self.fitter, tree.order[1:].tolist()
        positions = tree.positions(self.pairs, self.shifts)

        def fit(frame: int) -> Transform:
            parent = tree.parents[frame]
            reference = FixedImage(fitter, fitter.pyramid(fitter.read(parent)))
            start = LinearTransform(fitter.shift(positions[frame] - positions[parent]))
            return reference.fit(fitter.pyramid(fitter.read(frame)), start, model).pose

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
        reference = FixedImage(fitter, fitter.pyramid(fitter.read(fixed)))

        def fit(place: int) -> Transform:
            if frames[place] == fixed:
                return fitter.pose_of(np.eye(4))
            if fitter.overlap(starts[place].linear) < _LEAST_OVERLAP:
                return starts[place]
            return reference.fit(fitter.pyramid(fitter.read(frames[place])), starts[place]).pose

        return run_tasks(fit, range(len(frames)), progress, _MESSAGE)


def _mean_squares(differences: np.ndarray) -> np.ndarray:
    """Of each image, without its NaN; infinite where that leaves next to nothing."""
    seen = np.count_nonzero(~np.isnan(differences), axis=(1, 2, 3))
    return np.where(seen >= 16, np.nansum(differences**2, axis=(1, 2, 3)) / np.maximum(seen, 1), 1e30)
