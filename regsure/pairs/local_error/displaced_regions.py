"""Regions of a volume that are plainly displaced, though too small for the error model to believe it.

The wide search makes neighbours agree, which flattens a local push to less than half its height. So each window of
eight blocks proposes a displacement by itself, and a finer search of that window has to confirm it.
"""

from dataclasses import dataclass

import numpy as np

from regsure.engine.deformable.displacement_search import BlockScores, peak_displacements, score_window
from regsure.engine.measures.images import equalised
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.volume import Volume
from regsure.pairs.local_error.evidence import LocalEvidence
from regsure.threads import map_threads

# In steps of the wide search.
_FINER_STEP = 0.6
_REACH = 4  # Of the finer search. The error model sees a longer displacement by itself.
_AGREEING = 0.6
_FINER_BLOCKS = 3  # Along each axis of a window.
_MOST_WINDOWS = 6
_LEAST_SHOWN = 0.7  # The part of a window that both images must show. The edge of a view matches other edges.
_LEAST_GAIN = 0.1  # In the score, over every displacement that is at most half as long.
_PEAK_OVER_MEAN = 1.2  # A window measures its mean displacement, and its middle moves further.
_PROPOSED_PART = 0.85  # The wide search may see only so much of a displacement.


@dataclass(frozen=True)
class DisplacedRegion:
    centre: np.ndarray  # In the fixed pyramid.
    radius_mm: float
    error_mm: float  # At the centre.


def _in_windows(by_block: np.ndarray) -> np.ndarray:
    """The mean over every two by two by two blocks, of an array (z, y, x, ...)."""
    by_block = by_block[1:] + by_block[:-1]
    by_block = by_block[:, 1:] + by_block[:, :-1]
    return (by_block[:, :, 1:] + by_block[:, :, :-1]) / 8


def _proposals(blocks: BlockScores, judged: Volume, least_steps: float) -> list[tuple[np.ndarray, np.ndarray]]:
    """The centres and displacements of the windows that match best, and gain most, by moving at least so far."""
    layout = np.column_stack([blocks.found.shape, blocks.voxels.size[::-1] // blocks.found.shape])
    shown = _in_windows(blocks.voxels.mask.reshape(layout.ravel()).mean(axis=(1, 3, 5)))
    windows = np.argwhere(shown > _LEAST_SHOWN)
    centres = apply_matrix(blocks.to_world, windows[:, ::-1] + 0.5)
    counted = judged.with_voxels(judged.mask).nearest(centres) > 0
    if not counted.any():
        return []
    scores = _in_windows(blocks.within(_REACH))[*windows[counted].T]
    shifts, highest = peak_displacements(scores), scores.max(axis=(1, 2, 3))
    lengths, merits = np.linalg.norm(shifts, axis=1), highest * (highest - scores[:, _REACH, _REACH, _REACH])
    far = np.flatnonzero((lengths > least_steps) & (lengths < _REACH))
    best = far[np.argsort(-merits[far], kind="stable")[:_MOST_WINDOWS]]
    return list(zip(centres[counted][best], shifts[best], strict=True))


def _confirmed(evidence: LocalEvidence, centre: np.ndarray, proposed: np.ndarray) -> DisplacedRegion | None:
    fixed, moving = (equalised(side, evidence.fine) for side in evidence.sides)
    axes, step = _FINER_STEP * evidence.blocks.voxels.to_world[:3, :3], _FINER_STEP * evidence.spacing
    scores, side = score_window(fixed, moving, evidence.mapping, centre, axes, _FINER_BLOCKS)
    shift = peak_displacements(scores)
    length = float(np.linalg.norm(shift))
    near = np.linalg.norm(np.indices(scores.shape) - len(scores) // 2, axis=0) <= length / 2
    if np.linalg.norm(_FINER_STEP * shift - proposed) > _AGREEING or scores.max() - scores[near].max() < _LEAST_GAIN:
        return None
    return DisplacedRegion(centre, side * step / 2, _PEAK_OVER_MEAN * length * step)


def displaced_regions(evidence: LocalEvidence, judged: Volume, far_mm: float) -> list[DisplacedRegion]:
    """Those with their centre in the content of `judged` and an error beyond `far_mm`, the worst first.

    A window of a 2D image has too few pixels to tell a displacement from chance, so there are none.
    """
    if evidence.blocks.voxels.dimension == 2:
        return []
    proposals = _proposals(evidence.blocks, judged, _PROPOSED_PART * far_mm / _PEAK_OVER_MEAN / evidence.spacing)
    regions = map_threads(lambda proposal: _confirmed(evidence, *proposal), proposals)
    return sorted((one for one in regions if one and one.error_mm > far_mm), key=lambda one: -one.error_mm)
