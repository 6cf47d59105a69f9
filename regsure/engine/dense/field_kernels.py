"""The inner loops over a field. It is float32 (z, y, x, channels), and displacements count nodes along x, y and z."""

from collections.abc import Callable
from math import ceil

import numpy as np
from numpy import float32, uint32, uint64

from regsure.compiled import compiled, inlined
from regsure.imaging.interpolation import blend, cell_strides, locate
from regsure.threads import split_rows

NODES_PER_THREAD = 20_000  # Fewer take less time than handing them over.
_NARROWEST_SIGMA = 0.3  # In nodes. A narrower Gaussian gives the neighbours no weight.
_IDENTITY = np.eye(4, dtype=np.float32)


def over_rows(kernel: Callable[..., None], field: np.ndarray, *arguments: object) -> None:
    """Share out the field's (z, y) rows to `kernel(start, stop, field, *arguments)`."""
    split_rows(kernel, field.shape[0] * field.shape[1], field, *arguments, grain=1 + NODES_PER_THREAD // field.shape[2])


def gaussian_taps(sigma: float) -> np.ndarray:
    reach = ceil(2 * sigma) if sigma >= _NARROWEST_SIGMA else 0
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / max(sigma, _NARROWEST_SIGMA)) ** 2)
    return (taps / taps.sum()).astype(np.float32)


@inlined
def _add_scaled(total: np.ndarray, weight: float32, values: np.ndarray, first_term: bool) -> None:
    if first_term:
        for i in range(len(total)):
            total[i] = weight * values[i]
    else:
        for i in range(len(total)):
            total[i] += weight * values[i]


@compiled
def blur_rows(
    start: int,
    stop: int,
    field: np.ndarray,
    along_x: np.ndarray,
    along_y: np.ndarray,
    along_z: np.ndarray,
    out: np.ndarray,
) -> None:
    """A separable filter with the edge values repeated, in one pass that stays in the processor's cache.

    `filter_array` takes three passes and allows for NaN, which would double the time of a dense step.
    """
    depth, height, width, channels = field.shape
    length, reach_x, reach_y = width * channels, len(along_x) // 2, len(along_y) // 2
    rows, out_rows = field.reshape(depth, height, length), out.reshape(depth, height, length)
    recent = np.empty((len(along_y), length), float32)  # The last rows, filtered along z. They take turns.
    padded = np.empty(length + 2 * reach_x * channels, float32)
    middle = padded[reach_x * channels : reach_x * channels + length]
    for row in range(start, stop):
        z, y = divmod(row, height)
        for new in range(y - reach_y if row == start or y == 0 else y + reach_y, y + reach_y + 1):
            for tap in range(len(along_z)):
                source = rows[min(max(z + tap - len(along_z) // 2, 0), depth - 1), min(max(new, 0), height - 1)]
                _add_scaled(recent[(new + reach_y) % len(along_y)], along_z[tap], source, tap == 0)
        for tap in range(len(along_y)):
            _add_scaled(middle, along_y[tap], recent[(y + tap) % len(along_y)], tap == 0)
        for i in range(reach_x * channels):
            padded[i] = middle[i % channels]
            padded[reach_x * channels + length + i] = middle[length - channels + i % channels]
        for tap in range(len(along_x)):
            _add_scaled(out_rows[z, y], along_x[tap], padded[tap * channels :], tap == 0)


@compiled
def compose_step(
    start: int,
    stop: int,
    field: np.ndarray,
    forces: np.ndarray,
    scales: np.ndarray,
    longest: np.ndarray,
    momentum: float32,
    velocity: np.ndarray,
    out: np.ndarray,
) -> None:
    """out(x) = v(x) + field(x + v(x)), where v is the forces, scaled and limited softly, plus a part of the last v."""
    depth, height, width = field.shape[:3]
    flat, strides = field.reshape(-1), cell_strides(field.shape, 3)
    points, cells, fractions = np.empty((width, 3), float32), np.empty(width, uint32), np.empty((3, width), float32)
    last_x, last_y, last_z = float32(width - 1), float32(height - 1), float32(depth - 1)
    for row in range(start, stop):
        z, y = divmod(row, height)
        force, step, result = forces[z, y], velocity[z, y], out[z, y]
        for x in range(width):
            a, b, c = force[x, 0] * scales[0], force[x, 1] * scales[1], force[x, 2] * scales[2]
            limit = float32(1) / np.sqrt(float32(1) + a * a + b * b + c * c)
            step[x, 0] = a = momentum * step[x, 0] + a * limit * longest[0]
            step[x, 1] = b = momentum * step[x, 1] + b * limit * longest[1]
            step[x, 2] = c = momentum * step[x, 2] + c * limit * longest[2]
            points[x, 0] = min(max(float32(x) + a, float32(0)), last_x)
            points[x, 1] = min(max(float32(y) + b, float32(0)), last_y)
            points[x, 2] = min(max(float32(z) + c, float32(0)), last_z)
        locate(_IDENTITY, points, (depth, height, width), cells, fractions)
        for x in range(width):
            first = uint64(cells[x]) * uint64(3)
            for axis in range(3):
                moved = blend(flat, first + uint64(axis), strides, fractions[0, x], fractions[1, x], fractions[2, x])[0]
                result[x, axis] = step[x, axis] + moved


@compiled
def diffuse(
    start: int,
    stop: int,
    field: np.ndarray,
    spacing: np.ndarray,
    rates: np.ndarray,
    yield_strain: float32,
    out: np.ndarray,
) -> None:
    """One explicit step of diffusion between neighbours, which weakens where their strain exceeds `yield_strain`.

    That is gradient descent on a rounded total variation, so a boundary that slides stays sharp.
    """
    depth, height, width = field.shape[:3]
    rows, out_rows = field.reshape(depth, height, -1), out.reshape(depth, height, -1)
    for row in range(start, stop):
        z, y = divmod(row, height)
        own, result = rows[z, y], out_rows[z, y]
        for i in range(len(own)):
            result[i] = own[i]
        for axis in range(3):
            if rates[axis] == 0:
                continue
            scale = float32(1) / (spacing[axis] * yield_strain)
            sx, sy, sz, rate = spacing[0] * scale, spacing[1] * scale, spacing[2] * scale, rates[axis]
            for side in (-1, 1):
                if axis == 0:
                    here, there = own[3 * (side < 0) :], own[3 * (side > 0) :]
                    target, count = result[3 * (side < 0) :], width - 1
                else:
                    other_z = min(max(z + side, 0), depth - 1) if axis == 2 else z
                    other_y = min(max(y + side, 0), height - 1) if axis == 1 else y
                    here, there, target, count = own, rows[other_z, other_y], result, width
                for x in range(count):
                    a, b, c = (
                        there[3 * x] - here[3 * x],
                        there[3 * x + 1] - here[3 * x + 1],
                        there[3 * x + 2] - here[3 * x + 2],
                    )
                    share = rate / np.sqrt(float32(1) + (a * sx) ** 2 + (b * sy) ** 2 + (c * sz) ** 2)
                    target[3 * x] += share * a
                    target[3 * x + 1] += share * b
                    target[3 * x + 2] += share * c
