"""The default method: the published two stages, with poor frames set aside and averages in place of single frames."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from regsure.imaging.geometry import translations
from regsure.progress import Progress, portion
from regsure.sequence.estimate import AlignmentOptions, Estimate
from regsure.sequence.frames.warp import shifted
from regsure.sequence.graph.clusters import cut_tree, members_of
from regsure.sequence.graph.linking import FrameGraph, link_frames
from regsure.sequence.graph.quality import textured_share
from regsure.sequence.spectral.spectra import Spectra
from regsure.sequence.translation.search import FramePositions, search_averages
from regsure.transforms.transform import LinearTransform, Transform
from regsure.verdict import Reason

_MARGIN_QUANTILE = 0.95  # The averages' margin holds all but the farthest shifts,
_MOST_MARGIN = 0.25  # up to this part of the field.
# In choosing an anchor, these outweigh any difference in quality, which runs from 0 to 1.
_GOOD_BONUS, _TRUSTED_BONUS = 2, 1
_FINAL_GOOD_BONUS = 1e3  # A drift may span many fields.
_FINAL_QUALITY_WEIGHT = 0.1  # In fields of view: quality decides only between anchors that are about as central.


@dataclass
class CoarseAlignment:
    """Each frame's shift and group, as far as the spectra of binned frames tell them."""

    graph: FrameGraph
    members: list[np.ndarray]
    placement: FramePositions

    def textured_share(self, spectra: Spectra) -> float:
        """In how much of the field the two most alike frames show more than noise."""
        if not len(self.graph.pairs):
            return 0.0
        best = self.graph.matches.scores.argmax()
        first, second = spectra.view.read(self.graph.pairs[best], spectra.factors)
        shifts = self.graph.matches.shifts[best, None] / spectra.factors
        return textured_share(first, shifted(second[None], shifts, spectra.shape)[0])


def align_coarsely(spectra: Spectra, options: AlignmentOptions, progress: Progress) -> CoarseAlignment:
    """Link the frames, cut their tree into groups, and find each frame on its group's average."""
    graph = link_frames(spectra, options.width, portion(progress, 0, 0.7))
    # The root's edge is -1, which picks the appended 0.
    similarity = np.append(graph.matches.scores, 0)[graph.tree.edges]
    groups = cut_tree(graph.tree, similarity, graph.positions / spectra.view.shape, graph.trusted, options.groups)
    members = members_of(groups)
    return CoarseAlignment(graph, members, search_averages(spectra, graph, groups, members, portion(progress, 0.7, 1)))


def robust_estimate(
    spectra: Spectra, coarse: CoarseAlignment, options: AlignmentOptions, progress: Progress
) -> Estimate:
    """Choose the anchors, and fit the model from `coarse.placement`."""
    view = spectra.view
    coarse = replace(coarse, placement=copy.deepcopy(coarse.placement))  # The fit rescores the frames.
    placement = coarse.placement
    members = coarse.members
    anchors = [_most_typical(frames, placement, coarse.graph, spectra) for frames in members]
    anchor = _final_anchor(anchors, placement, view.shape) if options.anchor is None else options.anchor
    if placement.good[anchor]:
        anchors[placement.groups[anchor]] = anchor
    poses: list[Transform]
    warnings: list[Reason] = []
    if options.model == "translation":
        positions = placement.positions
        matrices = translations(((positions - positions[anchor]) * view.spacing)[:, ::-1])
        poses = [LinearTransform(matrix) for matrix in matrices]
    else:
        poses, warnings = _fit_model(spectra, coarse, options, anchors, anchor, progress)
    tree = coarse.graph.tree.hung_from(anchor)
    return Estimate(
        poses,
        anchor,
        anchors,
        placement.groups,
        tree.parents,
        tree.weights,
        placement.quality,
        placement.good.copy(),
        warnings,
    )


def _fit_model(
    spectra: Spectra,
    coarse: CoarseAlignment,
    options: AlignmentOptions,
    anchors: list[int],
    anchor: int,
    progress: Progress,
) -> tuple[list[Transform], list[Reason]]:
    """The rigid, affine or deformable poses, and any warnings."""
    # The engine takes a while to load, and translations do without it.
    from regsure.sequence.refinement.fitting import FrameFitter
    from regsure.sequence.refinement.stages import Refinement

    view = spectra.view
    placement = coarse.placement
    margin = np.zeros(3)
    if options.model == "deformable":  # A B-spline needs the average to reach wherever a frame does.
        offsets = np.abs(placement.offsets[placement.good | coarse.graph.trusted])
        margin = np.minimum(np.quantile(offsets, _MARGIN_QUANTILE, axis=0), np.multiply(view.shape, _MOST_MARGIN))
    fitter = FrameFitter(view, options.model, margin, options.node_spacing, coarse.textured_share(spectra))
    refinement = Refinement(fitter, spectra, coarse.graph, placement)
    poses = refinement.run(coarse.members, anchors, anchor, progress)
    return poses, refinement.warnings


def _most_typical(frames: np.ndarray, placement: FramePositions, graph: FrameGraph, spectra: Spectra) -> int:
    """The frame that differs least from its group's average, with a preference for the middle of the field.

    The published rule starts from the highest entropy, which is where a frame of pure noise lies.
    """
    distance = np.linalg.norm(placement.offsets[frames] / spectra.view.shape, axis=1)
    merit = (
        placement.quality[frames] * (1 - distance)
        + _GOOD_BONUS * placement.good[frames]
        + _TRUSTED_BONUS * graph.trusted[frames]
    )
    return int(frames[merit.argmax()])


def _final_anchor(anchors: list[int], placement: FramePositions, shape: tuple[int, ...]) -> int:
    """The local anchor nearest the middle of the drift, so that the frames keep most of themselves on its canvas."""
    positions = placement.positions / shape
    seen = positions[placement.good]
    distance = np.linalg.norm(positions[anchors] - (seen.min(axis=0) + seen.max(axis=0)) / 2, axis=1)
    merit = _FINAL_QUALITY_WEIGHT * placement.quality[anchors] - distance + _FINAL_GOOD_BONUS * placement.good[anchors]
    return anchors[merit.argmax()]
