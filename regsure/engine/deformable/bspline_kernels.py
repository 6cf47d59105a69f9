"""The B-spline's inner loops. Nodes are float32 (z, y, x, 4), so that four neighbours along x fill one vector."""

import numpy as np

from regsure.compiled import compiled, inlined
from regsure.engine.vectors import add_from, add_into, outer, sum_of_fours, zeros

_ZERO, _ONE, _HALF, _SIXTH = np.float32(0), np.float32(1), np.float32(1 / 2), np.float32(1 / 6)


@inlined
def _weights(position: np.float32, count: int) -> tuple[int, tuple[np.float32, np.float32, np.float32, np.float32]]:
    """The first of the four nodes that reach a lattice position, and their weights."""
    inside = min(position, np.float32(count - 2)) if position > _ONE else _ONE
    cell = min(int(inside), count - 3)
    t = inside - np.float32(cell)
    s = _ONE - t
    first, last = s * s * s * _SIXTH, t * t * t * _SIXTH
    second = np.float32(2 / 3) + t * t * (t * _HALF - _ONE)
    return cell - 1, (first, second, _ONE - first - second - last, last)


@compiled
def locate(positions: np.ndarray, counts: np.ndarray, corners: np.ndarray, weights: np.ndarray) -> None:
    """For each lattice position, the index of its first node and its (3, 4) weights along x, y and z."""
    for point in range(len(positions)):
        corner = 0
        for axis in range(2, -1, -1):
            node, along = 0, (_ONE, _ZERO, _ZERO, _ZERO)
            if counts[axis] > 1:
                node, along = _weights(positions[point, axis], counts[axis])
            corner = corner * counts[axis] + node
            for index in range(4):
                weights[point, axis, index] = along[index]
        corners[point] = corner


@compiled
def evaluate(
    start: int,
    stop: int,
    nodes: np.ndarray,
    corners: np.ndarray,
    weights: np.ndarray,
    base: np.ndarray,
    out: np.ndarray,
) -> None:
    """`base` plus the spline, at each located point."""
    depth, height, width = nodes.shape[:3]
    for point in range(np.uintp(start), np.uintp(stop)):
        total = zeros()
        for z in range(min(depth, 4)):
            for y in range(4):
                weight = weights[point, 2, z] * weights[point, 1, y]
                total = add_from(total, weight, nodes, 4 * (corners[point] + (z * height + y) * width))
        along_x = (weights[point, 0, 0], weights[point, 0, 1], weights[point, 0, 2], weights[point, 0, 3])
        value = sum_of_fours(total, outer(along_x, (_ONE, _ONE, _ONE, _ONE)))
        for axis in range(3):
            out[point, axis] = base[point, axis] + value[axis]


@compiled
def spread(
    start: int, stop: int, nodes: np.ndarray, corners: np.ndarray, weights: np.ndarray, values: np.ndarray
) -> None:
    """The transpose of `evaluate`: add each point's value to its nodes."""
    depth, height, width = nodes.shape[:3]
    for point in range(np.uintp(start), np.uintp(stop)):
        along_x = (weights[point, 0, 0], weights[point, 0, 1], weights[point, 0, 2], weights[point, 0, 3])
        row = outer(along_x, (values[point, 0], values[point, 1], values[point, 2], _ZERO))
        for z in range(min(depth, 4)):
            for y in range(4):
                weight = weights[point, 2, z] * weights[point, 1, y]
                add_into(row, weight, nodes, 4 * (corners[point] + (z * height + y) * width))
