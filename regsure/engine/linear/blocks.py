"""Robust block matching (Ourselin and others, 2001): a linear transform from where small blocks correlate best.

Up to half of the blocks may be matched wrongly, as under a shadow or a missing edge, without moving the fit.
"""

from collections.abc import Callable, Sequence

import numpy as np

from regsure.compiled import compiled
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.volume import Volume
from regsure.threads import split_rows
from regsure.transforms.point_fit import fit_matrix

_WIDTHS = {2: 8, 3: 5}  # Voxels along a block's edge.
_REACH = 3  # Voxels searched in each direction.
_MOST_BLOCKS = 500
_FEWEST_BLOCKS = 8
_AGREEING = 2.0  # A pair agrees with a fit within this many median misses.
_ROUNDS = 8
_SETTLED_VOXELS = 1 / 20
_MOST_TRIMMINGS = 20
_HIGHEST_CORRELATION = 1.01  # A flat window divides by rounding error, and may exceed this.


def match_blocks(
    levels: Sequence[tuple[Volume, Volume]],
    start: np.ndarray,
    model: str,
    *,
    check: Callable[[], None] | None = None,
) -> np.ndarray:
    """Improve the matrix `start` by a translation, rigid or affine motion, on (fixed, moving) from coarse to fine.

    The images must be bright in the same places. `check` is called in every round, and may raise to cancel.
    """
    matrix = start
    for fixed, moving in levels:
        d = fixed.dimension
        spacing = max(float(volume.spacing[:d].min()) for volume in (fixed, moving))
        axes = fixed.to_world[:3, :3] / fixed.spacing * spacing
        centres, blocks = _textured_blocks(fixed, moving, matrix, axes)
        window = _offsets(_WIDTHS[d] + 2 * _REACH, d) @ axes.T
        points = centres.astype(np.float32)[:, None, None, None] + window.astype(np.float32)
        for _ in range(_ROUNDS):
            if check:
                check()
            shifts = np.empty((len(blocks), 3))
            split_rows(_best_shifts, len(blocks), blocks, moving.at(points, matrix), shifts, grain=40)
            matched = ~np.isnan(shifts[:, 0])
            if matched.sum() < _FEWEST_BLOCKS:
                break
            sources = centres[matched]
            step = trimmed_fit(sources, sources + shifts[matched] @ axes.T, model, d)
            matrix = matrix @ step
            if np.abs(apply_matrix(step, sources) - sources).max() < _SETTLED_VOXELS * spacing:
                break
    return matrix


def trimmed_fit(sources: np.ndarray, targets: np.ndarray, model: str, dimension: int) -> np.ndarray:
    """Least trimmed squares: the 4x4 matrix that fits the better half of the (n, 3) pairs, and all that agree."""
    misses = np.linalg.norm(sources + np.median(targets - sources, axis=0) - targets, axis=1)
    kept = np.zeros(len(misses), bool)
    for _ in range(_MOST_TRIMMINGS):
        before, kept = kept, misses <= np.median(misses)
        if np.array_equal(before, kept):
            break
        matrix = fit_matrix(sources[kept], targets[kept], model, dimension)
        misses = np.linalg.norm(apply_matrix(matrix, sources) - targets, axis=1)
    kept = misses <= _AGREEING * np.median(misses)
    return fit_matrix(sources[kept], targets[kept], model, dimension)


def _offsets(width: int, dimension: int) -> np.ndarray:
    """The (z, y, x, 3) voxels of a block, from its centre."""
    shape = np.array([width if dimension == 3 else 1, width, width])
    return (np.moveaxis(np.indices(tuple(shape)), 0, -1) - (shape - 1) / 2)[..., ::-1]


def _textured_blocks(fixed: Volume, moving: Volume, matrix: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, ...]:
    """The centres and the values, of mean 0 and norm 1, of the more varied half of the blocks in the overlap."""
    offsets = _offsets(_WIDTHS[fixed.dimension], fixed.dimension) @ axes.T
    centres = fixed.random_points(4 * _MOST_BLOCKS, np.random.default_rng(0)).astype(float)
    centres = centres[~np.isnan(moving.at(centres, matrix))]
    values = fixed.at(centres[:, None, None, None] + offsets)
    values -= values.mean(axis=(1, 2, 3), keepdims=True)
    norms = np.sqrt(np.sum(values**2, axis=(1, 2, 3)))
    varied = np.flatnonzero(norms > 0)
    if len(varied):
        varied = varied[norms[varied] >= np.median(norms[varied])]
        varied = varied[:: -(-len(varied) // _MOST_BLOCKS)]
    return centres[varied], values[varied] / norms[varied, None, None, None]


@compiled
def _best_shifts(start: int, stop: int, blocks: np.ndarray, windows: np.ndarray, shifts: np.ndarray) -> None:
    """For each block, the (x, y, z) shift of highest correlation in its window, between voxels; NaN if none."""
    depth, height, width = windows.shape[1:]
    spans = (width - blocks.shape[3] + 1, height - blocks.shape[2] + 1, depth - blocks.shape[1] + 1)
    strides = (1, width, width * height)
    # Every shift is a flat offset into the window, so that one long loop serves them all.
    length = 1 + (spans[0] - 1) + (spans[1] - 1) * strides[1] + (spans[2] - 1) * strides[2]
    products, sums, squares = np.empty(length, np.float32), np.empty(length, np.float32), np.empty(length, np.float32)
    window = np.empty(depth * height * width, np.float32)
    for block in range(start, stop):
        values = windows[block].reshape(-1)
        for i in range(len(window)):
            window[i] = values[i] - windows[block, depth // 2, height // 2, width // 2]
        products[:], sums[:], squares[:] = 0, 0, 0
        for z in range(blocks.shape[1]):
            for y in range(blocks.shape[2]):
                for x in range(blocks.shape[3]):
                    own, seen = blocks[block, z, y, x], window[x + y * strides[1] + z * strides[2] :]
                    for i in range(length):
                        products[i] += own * seen[i]
                        sums[i] += seen[i]
                        squares[i] += seen[i] * seen[i]
        best, highest = -1, 0.0
        for i in range(length):
            products[i] /= np.sqrt(squares[i] - sums[i] * sums[i] / blocks[block].size)
            is_shift = i % width < spans[0] and i // width % height < spans[1]
            if highest < products[i] < _HIGHEST_CORRELATION and is_shift:
                best, highest = i, products[i]
        place = (best % width, best // width % height, best // strides[2])
        for axis in range(3):
            shift = place[axis] - (spans[axis] - 1) / 2 if best >= 0 else np.nan
            if best >= 0 and 0 < place[axis] < spans[axis] - 1:
                behind, ahead = highest - products[best - strides[axis]], highest - products[best + strides[axis]]
                if behind >= 0 and ahead >= 0 and behind + ahead > 0:
                    shift += (behind - ahead) / (2 * (behind + ahead))  # The vertex of a parabola.
            shifts[block, axis] = shift
