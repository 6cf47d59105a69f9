"""Thin-plate splines in files. SimpleITK has no such transform, so they are sampled where they will be used."""

import numpy as np
from scipy.spatial.distance import cdist

from regsure.imaging.geometry import apply_matrix, homogeneous
from regsure.transforms.chains.sampling import Region, sampled, sampled_inverse
from regsure.transforms.chains.stages import Stage, inverse_matrix

_CELLS_ACROSS = 36
# Around the landmarks and the points in question, in their longest side. Without such points it must be wide.
_MARGIN, _WIDE_MARGIN = 0.25, 2.0
_DISTANCES_AT_ONCE = 2**20


def thin_plate_weights(sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights (n, 3) of the kernel r and the 4x4 affine part of the spline through 3D pairs (Bookstein, 1989)."""
    design = np.column_stack([sources, np.ones(len(sources))])
    if sources.shape != targets.shape or np.linalg.matrix_rank(design) < 4:
        raise ValueError("its thin-plate spline needs four or more pairs of landmarks that do not lie in one plane")
    system = np.block([[cdist(sources, sources), design], [design.T, np.zeros((4, 4))]])
    solution = np.linalg.lstsq(system, np.vstack([targets, np.zeros((4, 3))]), rcond=None)[0]
    return solution[:-4], homogeneous(solution[-4:-1].T, solution[-1])


def thin_plate_stages(
    sources: np.ndarray, weights: np.ndarray, affine: np.ndarray, points: np.ndarray, *, inverse: bool = False
) -> list[Stage]:
    """x -> affine(x) + sum(weight * |x - source|), or its inverse, around the landmarks and the given input points."""
    back = inverse_matrix(affine)
    bends = weights @ back[:3, :3].T
    if inverse:
        points = apply_matrix(back, points)
    covered = np.concatenate([sources, points])
    longest = np.ptp(covered, axis=0).max()
    margin = longest * (_MARGIN if len(points) else _WIDE_MARGIN)
    side = (longest + 2 * margin) / _CELLS_ACROSS
    cells = np.ceil((np.ptp(covered, axis=0) + 2 * margin) / side).astype(int)
    region = Region(cells, homogeneous(side * np.eye(3), covered.min(axis=0) - margin), sources)

    def bend(inputs: np.ndarray) -> np.ndarray:
        pieces = np.array_split(inputs, len(inputs) * len(sources) // _DISTANCES_AT_ONCE + 1)
        return inputs + np.concatenate([cdist(piece, sources) @ bends for piece in pieces])

    return [back, *sampled_inverse(bend, region)] if inverse else [*sampled(bend, region), affine]
