"""The similarity of one group of points, and its derivative by each point's moving value.

In every kernel `fixed` is (n, channels), and `seen` holds the moving value at each point, which is NaN outside the
moving image. The derivative goes to `pull`, and is read only for points inside.
"""

import numpy as np
from numpy import float32, uint64

from regsure.compiled import compiled, inlined
from regsure.imaging.interpolation import blend, cell_strides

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
        if seen[i] == seen[i]:
            first, t = _parzen_place(seen[i], bins)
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
        if _ZERO < seen[i] < _ONE:
            first, t = _parzen_place(seen[i], bins)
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
        pull[i] = seen[i] - fixed[i, 0]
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
        if seen[i] == seen[i]:
            a, b = float(fixed[i, 0]), float(seen[i])
            count, f, m, ff, mm, fm = count + 1, f + a, m + b, ff + a * a, mm + b * b, fm + a * b
    f, m = f / count, m / count
    ff, mm, fm = ff + count * (floor - f * f), mm + count * (floor - m * m), fm - count * f * m
    norm = 1 / np.sqrt(ff * mm)
    r, slope = fm * norm, fm / mm
    scale = 2 * r * norm if squared else norm
    for point in range(first, last):
        i = uint64(point)
        pull[i] = scale * (fixed[i, 0] - f - slope * (seen[i] - m))
    return r * r if squared else r


@inlined
def gradient_alignment(fixed: np.ndarray, seen: np.ndarray, pull: np.ndarray, first: int, floor: float) -> float:
    """The squared cosine between the two gradients, each from three pairs of points on either side of a centre."""
    ff, mm, fm = floor, floor, 0.0
    for i in range(first, first + 6, 2):
        a, b = fixed[i + 1, 0] - fixed[i, 0], seen[i + 1] - seen[i]
        ff, mm, fm = ff + a * a, mm + b * b, fm + a * b
    for i in range(first, first + 6, 2):
        a, b = fixed[i + 1, 0] - fixed[i, 0], seen[i + 1] - seen[i]
        pull[i + 1] = 2 * fm / (ff * mm) * (a - fm / mm * b)
        pull[i] = -pull[i + 1]
    return fm * fm / (ff * mm)


@inlined
def linear_combination(signals: np.ndarray, pulls: np.ndarray, first: int, last: int, floor: float) -> float:
    """LC2: the part of the echo's variance that the other image's intensity and gradient magnitude explain.

    `signals` (3, n) holds those three, in that order, and `pulls` gets the derivative by each.
    """
    count = e = p = g = ee = pp = gg = pg = ep = eg = 0.0
    for point in range(first, last):
        i = uint64(point)
        a, b, c = float(signals[0, i]), float(signals[1, i]), float(signals[2, i])
        share = 1.0 if a + b == a + b else 0.0
        a, b, c = a if share else 0.0, b if share else 0.0, c if share else 0.0
        count, e, p, g = count + share, e + a, p + b, g + c
        ee, pp, gg, pg, ep, eg = ee + a * a, pp + b * b, gg + c * c, pg + b * c, ep + a * b, eg + a * c
    e, p, g = e / count, p / count, g / count
    ee, pp, gg = ee + count * (floor - e * e), pp + count * (floor - p * p), gg + count * (floor - g * g)
    pg, ep, eg = pg - count * p * g, ep - count * e * p, eg - count * e * g
    determinant = pp * gg - pg * pg
    by_p, by_g = (ep * gg - eg * pg) / determinant, (eg * pp - ep * pg) / determinant
    explained, scale = (by_p * ep + by_g * eg) / ee, 2 / ee
    for point in range(first, last):
        i = uint64(point)
        echo, fitted = signals[0, i] - e, by_p * (signals[1, i] - p) + by_g * (signals[2, i] - g)
        pulls[0, i] = scale * (fitted - explained * echo)
        pulls[1, i], pulls[2, i] = scale * by_p * (echo - fitted), scale * by_g * (echo - fitted)
    return explained


@compiled
def descriptor_distances(
    descriptors: np.ndarray, cells: np.ndarray, places: np.ndarray, fixed: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` (4, n) with each point's squared distance between fixed and moving descriptors, and its slopes."""
    flat, strides = descriptors.reshape(-1), cell_strides(descriptors.shape[:3], SSC_CHANNELS)
    for i in range(len(cells)):
        first, fx, fy, fz = uint64(cells[i]) * uint64(SSC_CHANNELS), places[0, i], places[1, i], places[2, i]
        total = x = y = z = _ZERO
        for channel in range(SSC_CHANNELS):
            value, dx, dy, dz = blend(flat, first + uint64(channel), strides, fx, fy, fz)
            value -= fixed[i, channel]
            total, x, y, z = total + value * value, x + value * dx, y + value * dy, z + value * dz
        out[0, i], out[1, i], out[2, i], out[3, i] = total, x + x, y + y, z + z
