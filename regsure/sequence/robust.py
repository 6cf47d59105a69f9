"""The default method: the published two stages, with poor frames set aside and averages in place of single frames."""

from dataclasses import dataclass

import numpy as np

from regsure.imaging.geometry import translations
from regsure.progress import Progress, portion
from regsure.sequence.estimate import AlignmentOptions, Estimate
from regsure.sequence.frames.warp import shifted
from regsure.sequence.graph.clusters import cut_tree, members_of
from regsure.sequence.graph.linking import Links, link_frames
from regsure.sequence.graph.quality import textured_share
from regsure.sequence.spectral.spectra import Spectra
from regsure.sequence.translation.search import FramePositions, search_averages
from regsure.sequence.translation.subpixel import refine_shifts
from regsure.transforms.transform import LinearTransform, Transform


@dataclass
class Survey:
    """All that the spectra tell."""

    links: Links
    members: list[np.ndarray]
    placement: FramePositions

    def textured_share(self, spectra: Spectra) -> float:
        """In how much of the field the two most alike frames show more than noise."""
        if not len(self.links.pairs):
            return 0.0
        best = self.links.matches.scores.argmax()
        first, second = spectra.view.read(self.links.pairs[best], spectra.factors)
        shifts = self.links.matches.shifts[best, None] / spectra.factors
        return textured_share(first, shifted(second[None], shifts, spectra.shape)[0])


def survey(spectra: Spectra, request: AlignmentOptions, progress: Progress) -> Survey:
    links = link_frames(spectra, request.width, portion(progress, 0, 0.7))
    likeness = np.append(links.matches.scores, 0)[links.tree.edges]
    groups = cut_tree(links.tree, likeness, links.positions / spectra.view.shape, links.trusted, request.groups)
    members = members_of(groups)
    return Survey(links, members, search_averages(spectra, links, groups, members, portion(progress, 0.7, 1)))


def robust_estimate(spectra: Spectra, found: Survey, request: AlignmentOptions, progress: Progress) -> Estimate:
    view, placement, members = spectra.view, found.placement, found.members
    anchors = [_most_typical(frames, placement, found.links, spectra) for frames in members]
    anchor = _final_anchor(anchors, placement, view.shape) if request.anchor is None else request.anchor
    if placement.good[anchor]:
        anchors[placement.groups[anchor]] = anchor
    poses: list[Transform]
    doubts: list[str] = []
    if request.model == "translation":
        refine_shifts(view, placement, members, spectra.factors, progress)
        positions = placement.positions
        matrices = translations(((positions - positions[anchor]) * view.spacing)[:, ::-1])
        poses = [LinearTransform(matrix) for matrix in matrices]
    else:
        from regsure.sequence.refinement.fitting import (
            FrameFitter,  # The engine takes a while to load, and shifts do without it.
        )
        from regsure.sequence.refinement.stages import Refinement

        reach = np.quantile(np.abs(placement.offsets[placement.good | found.links.trusted]), 0.95, axis=0)
        margin = np.minimum(reach, np.divide(view.shape, 4)) * (request.model == "deformable")
        fitter = FrameFitter(view, request.model, margin, request.node_spacing, found.textured_share(spectra))
        refinement = Refinement(fitter, spectra, found.links, placement)
        poses, doubts = refinement.run(members, anchors, anchor, progress), refinement.doubts
    loose = placement.good & (placement.quality < 0.5 * found.links.support)
    if loose.sum() > 0.02 * len(view):
        richer = " A richer model may follow them." * (request.model != "deformable")
        doubts.append(
            f"Some frames ({loose.sum():,}) match their neighbours far better than their group's average, so the "
            f"tissue changes in a way that the {request.model} model does not undo.{richer}"
        )
    parents = found.links.tree.hung_from(anchor, found.links.pairs).parents
    return Estimate(poses, anchor, anchors, placement.groups, parents, placement.quality, placement.good, doubts)


def _most_typical(frames: np.ndarray, placement: FramePositions, links: Links, spectra: Spectra) -> int:
    """The frame that differs least from its group's average, with a preference for the middle of the field.

    The published rule starts from the highest entropy, which is where a frame of pure noise lies.
    """
    distance = np.linalg.norm(placement.offsets[frames] / spectra.view.shape, axis=1)
    merit = placement.quality[frames] * (1 - distance) + 2 * placement.good[frames] + links.trusted[frames]
    return int(frames[merit.argmax()])


def _final_anchor(anchors: list[int], placement: FramePositions, shape: tuple[int, ...]) -> int:
    """The local anchor nearest the middle of the drift, so that the frames keep most of themselves on its canvas."""
    positions = placement.positions / shape
    seen = positions[placement.good]
    distance = np.linalg.norm(positions[anchors] - (seen.min(axis=0) + seen.max(axis=0)) / 2, axis=1)
    return anchors[np.argmax(0.1 * placement.quality[anchors] - distance + 1e3 * placement.good[anchors])]
