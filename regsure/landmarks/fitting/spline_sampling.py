"""ITK cannot store a thin-plate spline, so it is sampled into a B-spline, which ITK and Slicer evaluate alike."""

import numpy as np
from scipy import ndimage

from regsure.imaging.geometry import homogeneous
from regsure.transforms.bspline import BSpline
from regsure.transforms.transform import PointMapping

# Both are shares of the longest side of the landmarks' bounding box.
_MARGIN = 0.6  # The lattice reaches this far beyond the landmarks.
_FADE = 0.3  # Over this outer part of the margin, the bending fades to nothing.

_ZERO_LAYERS = 3  # A cubic B-spline vanishes where three layers of nodes do, so the lattice's edge does not show.
_NODES_AT_ONCE = 1024  # Bounds the memory of the thin-plate kernel.

# Lattice cells along that side: for each gap between neighbouring landmarks, at least, and at most.
# 3D gets fewer, so that the fit keeps up with a dragged point.
_CELLS = {2: (8, 40, 160), 3: (3, 10, 24)}


def sample_spline(bending: PointMapping, linear: np.ndarray, landmarks: np.ndarray) -> BSpline:
    """The transform x -> linear(x + bending(x)) around (n, d) fixed landmarks. `linear` is 4x4."""
    count, dimensions = landmarks.shape
    cells_per_gap, fewest_cells, most_cells = _CELLS[dimensions]
    gaps = np.sqrt(count) if dimensions == 2 else np.cbrt(count)
    cells = np.clip(cells_per_gap * gaps, fewest_cells, most_cells)
    extents = np.ptp(landmarks, axis=0)
    side = extents.max()
    spacing = side / cells
    first_node = landmarks.min(axis=0) - _MARGIN * side
    node_counts = np.ceil((extents + 2 * _MARGIN * side) / spacing).astype(int) + 1

    nodes = first_node + spacing * np.indices(node_counts).reshape(dimensions, -1).T
    batches = [bending(nodes[start : start + _NODES_AT_ONCE]) for start in range(0, len(nodes), _NODES_AT_ONCE)]
    components = np.concatenate(batches).reshape(*node_counts, dimensions)
    for length in node_counts:  # Each product moves its axis to the end, which leaves (component, x, y[, z]).
        components = np.tensordot(components, _to_coefficients(length, _FADE * cells), (0, 1))

    if dimensions == 2:
        components = components[..., None]
    coefficients = np.zeros((*components.T.shape[:3], 3))
    coefficients[..., :dimensions] = components.T
    to_world = homogeneous(spacing * np.eye(dimensions), first_node - _ZERO_LAYERS * spacing)
    return BSpline(coefficients, to_world, linear)


def _to_coefficients(length: int, fade_cells: float) -> np.ndarray:
    """The matrix from values along a row of nodes to coefficients that interpolate them, fade out and end in zeros."""
    from_edge = np.minimum(np.arange(length), np.arange(length)[::-1])
    depth = np.minimum(from_edge / fade_cells, 1)
    smoothstep = depth**2 * (3 - 2 * depth)
    weights = ndimage.spline_filter1d(np.eye(length), axis=0) * smoothstep[:, None]
    return np.pad(weights, ((_ZERO_LAYERS, _ZERO_LAYERS), (0, 0)))
