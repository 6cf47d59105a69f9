"""The similarity of one group of points, and its derivative by each point's moving value.

In every kernel `fixed` is (n, channels), and row i of `seen` holds the moving value at point i and its three slopes.
That value is NaN outside the moving image. The derivative goes to `pull`, and is read only for points inside.
"""

import numpy as np
from numpy import float32, uint64

from regsure.compiled import compiled, inlined
from regsure.imaging.interpolation import blend, cell_strides, locate

SSC_CHANNELS = 12
_ZERO, _HALF, _ONE = float32(0), float32(0.5), float32(1)
_SIXTH = float32(1 / 6)


@inlined
def _parzen_place(value: float32, bins: int) -> tuple[uint64, float32]:
    """The first of the four bins that a value from 0 to 1 falls in, and how far along the second it lies."""
    position = min(max(value, _ZERO), _ONE) * float32(bins - 3)
    first = min(int(position), bins - 4)
    return uint64(first), position - float32(first)


@inlined
def _entropy(counts: np.ndarray, total: float) -> float:
    """The entropy of the counts, each of which is replaced by the logarithm of its probability."""
    entropy, scale = _ZERO, float32(1 / total)
    for i in range(len(counts)):
        if counts[i] > 0:
            probability = counts[i] * scale
            counts[i] = np.log(probability)
            entropy -= probability * counts[i]
    return float(entropy)


@compiled
def mutual_information(fixed: np.ndarray, seen: np.ndarray, pull: np.ndarray, bins: int) -> float:
    """(H(F) + H(M)) / H(F, M) - 1, with plain bins for the fixed values and cubic Parzen bins for the moving ones."""
    table = np.zeros((bins + 2) * bins, float32)
    joint, rows, columns = table[: bins * bins], table[bins * bins : -bins], table[-bins:]
    one, two, three, count = uint64(1), uint64(2), uint64(3), 0
    for i in range(len(fixed)):
        if seen[i, 0] == seen[i, 0]:
            first, t = _parzen_place(seen[i, 0], bins)
            cell, s = uint64(min(int(fixed[i, 0] * float32(bins)), bins - 1) * bins) + first, _ONE - t
            joint[cell] += _SIXTH * s * s * s
            joint[cell + one] += float32(2 / 3) - t * t * (_ONE - _HALF * t)
            joint[cell + two] += float32(2 / 3) - s * s * (_ONE - _HALF * s)
            joint[cell + three] += _SIXTH * t * t * t
            count += 1
    for row in range(bins):
        for column in range(bins):
            rows[row] += joint[uint64(row * bins + column)]
            columns[column] += joint[uint64(row * bins + column)]
    if count == 0:
        return 0.0
    joint_entropy = _entropy(joint, count)
    ratio = (_entropy(rows, count) + _entropy(columns, count)) / joint_entropy
    scale = float32((bins - 3) / (count * joint_entropy))
    for row in range(bins):
        for column in range(bins):
            cell = uint64(row * bins + column)
            joint[cell] = scale * (float32(ratio) * joint[cell] - columns[column])
    for i in range(len(fixed)):
        pull[i] = 0
        if _ZERO < seen[i, 0] < _ONE:
            first, t = _parzen_place(seen[i, 0], bins)
            cell, s = uint64(min(int(fixed[i, 0] * float32(bins)), bins - 1) * bins) + first, _ONE - t
            pull[i] = (
                _HALF * (t * t * joint[cell + three] - s * s * joint[cell])
                + t * (float32(1.5) * t - float32(2)) * joint[cell + one]
                - s * (float32(1.5) * s - float32(2)) * joint[cell + two]
            )
    return ratio - 1


@compiled
def mean_squares(fixed: np.ndarray, seen: np.ndarray, pull: np.ndarray, chance: float) -> float:
    """1 - the mean squared difference, over what unrelated points would give."""
    total, count = 0.0, 0
    for i in range(len(fixed)):
        pull[i] = seen[i, 0] - fixed[i, 0]
        if pull[i] == pull[i]:
            total += pull[i] * pull[i]
            count += 1
    scale = 1 / (max(count, 1) * chance)
    for i in range(len(fixed)):
        pull[i] *= float32(-2 * scale)
    return 1 - total * scale


@inlined
def correlation(
    fixed: np.ndarray, seen: np.ndarray, pull: np.ndarray, first: int, last: int, floor: float, squared: bool
) -> float:
    """The correlation coefficient or its square. `floor`, added to each variance, quietens flat patches."""
    count = f = m = ff = mm = fm = 0.0
    for point in range(first, last):
        i = uint64(point)
        if seen[i, 0] == seen[i, 0]:
            a, b = float(fixed[i, 0]), float(seen[i, 0])
            count, f, m, ff, mm, fm = count + 1, f + a, m + b, ff + a * a, mm + b * b, fm + a * b
    f, m = f / count, m / count
    ff, mm, fm = ff + count * (floor - f * f), mm + count * (floor - m * m), fm - count * f * m
    norm = 1 / np.sqrt(ff * mm)
    r, slope = fm * norm, fm / mm
    scale = 2 * r * norm if squared else norm
    for point in range(first, last):
        i = uint64(point)
        pull[i] = scale * (fixed[i, 0] - f - slope * (seen[i, 0] - m))
    return r * r if squared else r


@inlined
def gradient_alignment(fixed: np.ndarray, seen: np.ndarray, pull: np.ndarray, first: int, floor: float) -> float:
    """The squared cosine between the two gradients, each from three pairs of points on either side of a centre."""
    ff, mm, fm = floor, floor, 0.0
    for i in range(first, first + 6, 2):
        a, b = fixed[i + 1, 0] - fixed[i, 0], seen[i + 1, 0] - seen[i, 0]
        ff, mm, fm = ff + a * a, mm + b * b, fm + a * b
    for i in range(first, first + 6, 2):
        a, b = fixed[i + 1, 0] - fixed[i, 0], seen[i + 1, 0] - seen[i, 0]
        pull[i + 1] = 2 * fm / (ff * mm) * (a - fm / mm * b)
        pull[i] = -pull[i + 1]
    return fm * fm / (ff * mm)


@inlined
def _echo_and_sources(fixed: np.ndarray, seen: np.ndarray, i: uint64) -> tuple[float, float, float]:
    if fixed.shape[1] == 1:
        return float(fixed[i, 0]), float(seen[0, i, 0]), float(seen[1, i, 0])
    return float(seen[0, i, 0]), float(fixed[i, 0]), float(fixed[i, 1])


@inlined
def linear_combination(
    fixed: np.ndarray, seen: np.ndarray, pull: np.ndarray, first: int, last: int, floor: float
) -> float:
    """LC2: the part of the echo's variance that the other image's intensity and gradient magnitude explain.

    The side with one channel is the echo. Here `seen` and `pull` have a leading axis for the moving channels.
    """
    count = e = p = g = ee = pp = gg = pg = ep = eg = 0.0
    for point in range(first, last):
        if seen[0, uint64(point), 0] == seen[0, uint64(point), 0]:
            a, b, c = _echo_and_sources(fixed, seen, uint64(point))
            count, e, p, g = count + 1, e + a, p + b, g + c
            ee, pp, gg, pg, ep, eg = ee + a * a, pp + b * b, gg + c * c, pg + b * c, ep + a * b, eg + a * c
    e, p, g = e / count, p / count, g / count
    ee, pp, gg = ee + count * (floor - e * e), pp + count * (floor - p * p), gg + count * (floor - g * g)
    pg, ep, eg = pg - count * p * g, ep - count * e * p, eg - count * e * g
    determinant = pp * gg - pg * pg
    by_p, by_g = (ep * gg - eg * pg) / determinant, (eg * pp - ep * pg) / determinant
    explained, scale = (by_p * ep + by_g * eg) / ee, 2 / ee
    for point in range(first, last):
        i = uint64(point)
        a, b, c = _echo_and_sources(fixed, seen, i)
        fitted = by_p * (b - p) + by_g * (c - g)
        if fixed.shape[1] == 1:
            pull[0, i], pull[1, i] = scale * by_p * (a - e - fitted), scale * by_g * (a - e - fitted)
        else:
            pull[0, i] = scale * (fitted - explained * (a - e))
    return explained


@compiled
def descriptor_distances(
    descriptors: np.ndarray, matrix: np.ndarray, points: np.ndarray, fixed: np.ndarray, seen: np.ndarray
) -> None:
    """Fill `seen` with each point's squared distance between fixed and moving descriptors, and its slopes."""
    flat, strides = descriptors.reshape(-1), cell_strides(descriptors.shape, SSC_CHANNELS)
    for point in range(len(points)):
        i = uint64(point)
        inside, first, fx, fy, fz = locate(matrix, points, i, descriptors.shape)
        seen[i, 0] = np.nan
        if inside:
            first *= uint64(SSC_CHANNELS)
            total = x = y = z = _ZERO
            for channel in range(SSC_CHANNELS):
                value, dx, dy, dz = blend(flat, first + uint64(channel), strides, fx, fy, fz)
                value -= fixed[i, uint64(channel)]
                total, x, y, z = total + value * value, x + value * dx, y + value * dy, z + value * dz
            seen[i, 0], seen[i, 1], seen[i, 2], seen[i, 3] = total, x + x, y + y, z + z
