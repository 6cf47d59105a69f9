"""What keeps a B-spline plausible while it is fitted. Each penalty adds its derivative to `gradient`."""

import numpy as np

from regsure.compiled import compiled, inlined

_SQUEEZED = 0.3  # Below this Jacobian the folding penalty sets in.
_GENTLE_SLOPE = 0.03  # Below this the total variation is rounded off, so that it has a derivative.


@compiled
def bending(coefficients: np.ndarray, spacing: np.ndarray, weight: float, gradient: np.ndarray) -> float:
    """`weight` times the mean over the nodes of the squared second derivatives, which are in 1/mm."""
    depth, height, width = coefficients.shape[:3]
    values, slopes = coefficients.reshape(-1), gradient.reshape(-1)
    strides = (3, 3 * width, 3 * width * height)
    bends = np.empty(3 * width)
    total = 0.0
    for first in range(3):
        for second in range(first + 1):
            times = 1 if first == second else 2  # A mixed derivative stands twice in the energy.
            scale = weight * times / ((spacing[first] * spacing[second]) ** 2 * depth * height * width)
            # Each difference along an axis leaves one node fewer there.
            a, b = strides[first], strides[second]
            length = 3 * (width - (first == 0) - (second == 0))
            for z in range(depth - (first == 2) - (second == 2)):
                for y in range(height - (first == 1) - (second == 1)):
                    row = z * strides[2] + y * strides[1]
                    here, past_a, past_b, far = (
                        values[row:],
                        values[row + a :],
                        values[row + b :],
                        values[row + a + b :],
                    )
                    for x in range(length):
                        bends[x] = here[x] - past_a[x] - past_b[x] + far[x]
                        total += scale * bends[x] ** 2
                    for offset, sign in (0, 2), (a, -2), (b, -2), (a + b, 2):
                        target = slopes[row + offset :]
                        for x in range(length):
                            target[x] += sign * scale * bends[x]
    return total


@inlined
def _edge(nodes: np.ndarray, node: int, stride: int, axes: np.ndarray, axis: int) -> tuple[float, float, float]:
    """The deformed lattice's edge from a node to its neighbour."""
    return (
        axes[0, axis] + nodes[node + stride, 0] - nodes[node, 0],
        axes[1, axis] + nodes[node + stride, 1] - nodes[node, 1],
        axes[2, axis] + nodes[node + stride, 2] - nodes[node, 2],
    )


@inlined
def _cross(a: tuple[float, float, float], b: tuple[float, float, float]) -> tuple[float, float, float]:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@compiled
def folding(coefficients: np.ndarray, axes: np.ndarray, volume: float, weight: float, gradient: np.ndarray) -> float:
    """`weight` times the mean squared shortfall of the cells' Jacobians. `volume` is the determinant of `axes`."""
    depth, height, width = coefficients.shape[:3]
    nodes, slopes = coefficients.reshape(-1, 3), gradient.reshape(-1, 3)
    strides = (1, width, width * height if depth > 1 else 0)
    scale = weight / len(nodes)
    total = 0.0
    for z in range(max(depth - 1, 1)):
        for y in range(height - 1):
            for node in range((z * height + y) * width, (z * height + y + 1) * width - 1):
                a, b = _edge(nodes, node, strides[0], axes, 0), _edge(nodes, node, strides[1], axes, 1)
                c = _edge(nodes, node, strides[2], axes, 2)
                face = _cross(b, c)
                shortfall = _SQUEEZED - (a[0] * face[0] + a[1] * face[1] + a[2] * face[2]) / volume
                if shortfall > 0:
                    total += scale * shortfall**2
                    faces = (face, _cross(c, a), _cross(a, b))
                    for axis in range(3):
                        for component in range(3):
                            push = 2 * scale * shortfall * faces[axis][component] / volume
                            slopes[node + strides[axis], component] -= push
                            slopes[node, component] += push
    return total


@compiled
def variation(coefficients: np.ndarray, to_lattice: np.ndarray, weight: float, gradient: np.ndarray) -> float:
    """`weight` times the mean size of the displacement's gradient. Unlike bending, it lets organs slide."""
    depth, height, width = coefficients.shape[:3]
    nodes, slopes = coefficients.reshape(-1, 3), gradient.reshape(-1, 3)
    strides = (1, width, width * height if depth > 1 else 0)
    metric, pulls = np.zeros((3, 3)), np.empty((3, 3))
    for first in range(3):
        for second in range(3):
            for axis in range(3):
                metric[first, second] += to_lattice[first, axis] * to_lattice[second, axis]
    scale = weight / len(nodes)
    total = 0.0
    for z in range(max(depth - 1, 1)):
        for y in range(height - 1):
            for node in range((z * height + y) * width, (z * height + y + 1) * width - 1):
                squares = _GENTLE_SLOPE**2
                for component in range(3):
                    here = nodes[node, component]
                    a, b = nodes[node + strides[0], component] - here, nodes[node + strides[1], component] - here
                    c = nodes[node + strides[2], component] - here
                    for axis in range(3):
                        pulls[component, axis] = metric[axis, 0] * a + metric[axis, 1] * b + metric[axis, 2] * c
                    squares += pulls[component, 0] * a + pulls[component, 1] * b + pulls[component, 2] * c
                size = np.sqrt(squares)
                total += scale * (size - _GENTLE_SLOPE)
                for component in range(3):
                    for axis in range(3):
                        slopes[node + strides[axis], component] += scale / size * pulls[component, axis]
                        slopes[node, component] -= scale / size * pulls[component, axis]
    return total
