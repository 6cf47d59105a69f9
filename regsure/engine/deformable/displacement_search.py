"""A discrete search over displacements, which finds motion too large for a gradient to see.

Each block of the fixed image is scored at every displacement within reach. Semi-global matching (Hirschmüller, 2008)
then lets neighbouring blocks share their scores, at a price for differing that allows organs to slide.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from regsure.compiled import compiled
from regsure.engine.measures.images import equalised
from regsure.engine.measures.self_similarity import self_similarity
from regsure.engine.vectors import LANES, add_from, add_into, zeros
from regsure.imaging.geometry import apply_matrix, translations
from regsure.imaging.pyramid import Pyramid, filter_array
from regsure.imaging.volume import Volume
from regsure.threads import split_rows
from regsure.transforms.transform import PointMapping

CHANCE_SUPPORT = 0.2  # Unrelated images can reach this much, so matches are not believed below it.
_REACH = (LANES - 1) // 2  # In voxels, so that one vector holds every displacement along x.
_REACHES = {2: np.array([_REACH, _REACH, 0]), 3: np.full(3, _REACH)}
_NEVER = np.float32(-1e9)
_BLOCKS = {2: (7, 7, 1), 3: (4, 4, 4)}  # Their size in voxels.
_SURROUND = np.full(3, 1.5)  # The blur, in voxels, against which contrast is local.
# The score that neighbours give up by differing: for each voxel of difference, and at most.
_STEP_PRICE, _JUMP_PRICE = np.float32(0.03), np.float32(0.25)
LEAST_STRUCTURE = 0.02  # The mean squared feature of a block that shows more than noise.
_CONFIRMING_VOXELS = 1.5  # A block confirms the agreed displacement if its own best one is this near.
_NOISE_POWER = 0.1  # Of the mean power.


@dataclass(frozen=True)
class BlockMatches:
    """Where the blocks that have content were found."""

    spacing: float  # The step of the search, in mm.
    centres: np.ndarray  # Fixed points.
    targets: np.ndarray  # Their moving points, as agreed with the neighbours.
    confirmed: np.ndarray  # Whether the block finds that displacement by itself too.
    weights: np.ndarray  # By how much structure each has. They sum to 1.

    @property
    def support(self) -> float:
        """The confirmed share: about 0.05 for unrelated images, and over 0.5 for clear images of the same thing."""
        return float(self.weights @ self.confirmed)

    def among(self, kept: np.ndarray) -> "BlockMatches":
        weights = self.weights[kept] / self.weights[kept].sum()
        return BlockMatches(self.spacing, self.centres[kept], self.targets[kept], self.confirmed[kept], weights)


@dataclass(frozen=True)
class BlockScores:
    """Every block of the search, as arrays (z, y, x, ...). Displacements are in voxels, along the grid's axes."""

    spacing: float
    to_world: np.ndarray  # From a block's index to its centre.
    voxels: Volume  # How much structure each voxel of the search has; NaN unless both images show it.
    differences: np.ndarray  # Half the squared distance between the two images' features at each of those voxels.
    structure: np.ndarray
    own_best: np.ndarray
    agreed: np.ndarray
    scores: np.ndarray  # Where the block stands, at the agreed displacement, and at its own best.
    found: np.ndarray  # Whether the block has structure, and the agreed displacement lies in the other image.
    all_scores: np.ndarray  # (z, y, x) of the block, and (z, y, x) of the displacement, from seven voxels back.

    @property
    def confirmed(self) -> np.ndarray:
        return np.linalg.norm(self.agreed - self.own_best, axis=-1) < _CONFIRMING_VOXELS

    def within(self, reach: int) -> np.ndarray:
        """In 3D, the scores of the displacements of up to so many voxels along each axis."""
        near = slice(_REACH - reach, _REACH + reach + 1)
        return self.all_scores[..., near, near, near]


def _compared(
    fixed: Volume, moving: Volume, mapping: PointMapping, counts: np.ndarray, to_world: np.ndarray
) -> tuple[list[Volume], list[np.ndarray], np.ndarray]:
    """Both images on the voxels of so many blocks, their features, and each block's scores.

    The moving image has a margin of the search's reach.
    """
    size, reach = counts * _BLOCKS[fixed.dimension], _REACHES[fixed.dimension]
    here = fixed.resampled(tuple(size[::-1]), to_world)
    wider_size = size + 2 * reach + (1, 0, 0)  # A vector's last lane reads one voxel more.
    there = moving.warped(tuple(wider_size[::-1]), to_world @ translations(-reach), mapping)
    own, other = map(_features, (here, there))  # Too unequal in size to give each a thread.
    # What the other image does not show would match something by chance, and drag its neighbours into the overlap.
    own *= there.mask[_standing(here)]
    scores = np.zeros((*counts[::-1], 2 * reach[2] + 1, 2 * _REACH + 1, LANES), np.float32)
    split_rows(_score_blocks, counts[1] * counts[2], own, other, scores)
    scores[..., -1] = _NEVER
    return [here, there], [own, other], scores


def _standing(here: Volume) -> tuple[slice, ...]:
    """The voxels of the moving image with its margin that lie on those of the fixed one."""
    return tuple(slice(at, at + size) for at, size in zip(_REACHES[here.dimension], here.size, strict=True))[::-1]


def score_window(
    fixed: Volume, moving: Volume, mapping: PointMapping, centre: np.ndarray, axes: np.ndarray, count: int
) -> tuple[np.ndarray, int]:
    """In 3D, the scores (z, y, x) of `count` blocks along each axis that move as one, and that window's side in voxels.

    The columns of `axes` are the steps from one voxel to the next.
    """
    counts, to_world = np.full(3, count), np.eye(4)
    size = counts * _BLOCKS[fixed.dimension]
    to_world[:3, :3], to_world[:3, 3] = axes, centre - axes @ (size - 1) / 2
    return _compared(fixed, moving, mapping, counts, to_world)[2][..., :-1].mean(axis=(0, 1, 2)), int(size[0])


def score_blocks(fixed: Volume, moving: Volume, mapping: PointMapping, spacing: float) -> BlockScores:
    """Search up to seven voxels of `spacing` mm along each axis, around where `mapping` sends the fixed points."""
    block, reach = np.array(_BLOCKS[fixed.dimension]), _REACHES[fixed.dimension]
    counts, to_world = _block_grid(fixed, block, spacing)
    (here, there), (own, other), scores = _compared(fixed, moving, mapping, counts, to_world)
    own_best, agreed, standing = peak_displacements(scores), _agreed_peaks(scores), _standing(here)

    blocks = np.indices(scores.shape[:3])
    places = (np.moveaxis(np.rint(at + reach).astype(int), -1, 0)[::-1] for at in (0 * agreed, agreed, own_best))
    power = np.einsum("c...,c...->...", own, own)
    structure = power.reshape(np.stack([counts, block], axis=1)[::-1].ravel()).mean(axis=(1, 3, 5))
    shown, differences = here.mask & there.mask[standing], own - other[:, *standing]
    from_blocks = to_world @ translations((block - 1) / 2) @ np.diag([*block, 1.0])
    partners = np.moveaxis(blocks[::-1], 0, -1) + agreed / block
    return BlockScores(
        spacing,
        from_blocks,
        here.with_voxels(np.where(shown, power, np.nan)),
        np.einsum("c...,c...->...", differences, differences) * shown / 2,
        structure,
        own_best,
        agreed,
        np.stack([scores[*blocks, *place] for place in places], axis=-1),
        (structure > LEAST_STRUCTURE) & ~np.isnan(there.at(partners, from_blocks)),
        scores,
    )


def search_displacements(fixed: Pyramid, moving: Pyramid, mapping: PointMapping, spacing: float) -> BlockMatches:
    """The matches of `score_blocks`, on the pyramids' level of that spacing."""
    blocks = score_blocks(equalised(fixed, spacing), equalised(moving, spacing), mapping, spacing)
    centres = apply_matrix(blocks.to_world, np.argwhere(blocks.found)[:, ::-1])
    partners = centres + blocks.agreed[blocks.found] @ blocks.voxels.to_world[:3, :3].T
    weights = blocks.structure[blocks.found].astype(float)
    targets = mapping(partners).astype(float)
    return BlockMatches(spacing, centres, targets, blocks.confirmed[blocks.found], weights / weights.sum())


def _block_grid(level: Volume, block: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """How many blocks along x, y and z cover the level, and the placement of their voxels."""
    counts = np.ceil(level.size * level.spacing / spacing / block).astype(int)
    steps = spacing / level.spacing
    if level.dimension == 2:
        counts[2], steps[2] = 1, 1
    to_level = np.diag([*steps, 1.0])
    to_level[:3, 3] = (level.size - 1) / 2 - steps * (counts * block - 1) / 2
    return counts, level.to_world @ to_level


def _agreed_peaks(scores: np.ndarray) -> np.ndarray:
    """Each block's displacement in voxels, after semi-global matching and a median over its neighbours."""
    scores = scores.copy()
    for axis in range(3):
        _share_along(scores, axis)
    padded = np.pad(peak_displacements(scores), [(1, 1)] * 3 + [(0, 0)], mode="edge")
    return np.median(sliding_window_view(padded, (3, 3, 3), axis=(0, 1, 2)), axis=(4, 5, 6))


def _features(volume: Volume) -> np.ndarray:
    """(channels, z, y, x) vectors whose products average 0 between unrelated places, and are 0 without content."""
    contrast = self_similarity(volume)
    contrast -= filter_array(contrast, _SURROUND)
    power = filter_array(np.einsum("...c,...c->...", contrast, contrast), _SURROUND)
    # Descriptors describe the noise of empty air as keenly as they do an organ.
    detail = filter_array((volume.voxels - filter_array(volume.voxels, _SURROUND)) ** 2, _SURROUND)
    scale = np.sqrt(detail / _floored(detail) / _floored(power))
    features = np.multiply(np.moveaxis(contrast, -1, 0), scale, order="C")
    np.copyto(features, 0, where=np.isnan(scale) | np.isnan(contrast[..., 0]))
    return features


def _floored(power: np.ndarray) -> np.ndarray:
    return power + np.float32(_NOISE_POWER * np.nansum(power) / max(1, np.count_nonzero(~np.isnan(power))) + 1e-12)


@compiled
def _score_blocks(start: int, stop: int, fixed: np.ndarray, moving: np.ndarray, scores: np.ndarray) -> None:
    """For each block (z, y, x) and displacement (z, y, x), the mean product of the features."""
    channels, depth, height, width = moving.shape
    deep, wide = fixed.shape[1] // scores.shape[0], fixed.shape[3] // scores.shape[2]
    values = np.empty(channels * deep * wide * wide, np.float32)
    places = np.empty(len(values), np.intp)
    for row in range(start, stop):
        block_z, block_y = divmod(row, scores.shape[1])
        for block_x in range(scores.shape[2]):
            count = 0
            for channel in range(channels):
                for z in range(block_z * deep, (block_z + 1) * deep):
                    for y in range(block_y * wide, (block_y + 1) * wide):
                        # Features are smooth, so a chessboard of the voxels says as much as all of them.
                        for x in range(block_x * wide + (z + y + channel) % 2, (block_x + 1) * wide, 2):
                            values[count] = fixed[channel, z, y, x] * 2 / (deep * wide * wide)
                            places[count] = ((channel * depth + z) * height + y) * width + x
                            count += values[count] != 0  # A zero is overwritten by the next value.
            out = scores[block_z, block_y, block_x]
            for z in range(out.shape[0]):
                # Three rows at a time, so that no sum waits for its own last step.
                for y in range(0, out.shape[1], 3):
                    first, second, third, shift = zeros(), zeros(), zeros(), (z * height + y) * width
                    for i in range(count):
                        first = add_from(first, values[i], moving, places[i] + shift)
                        second = add_from(second, values[i], moving, places[i] + shift + width)
                        third = add_from(third, values[i], moving, places[i] + shift + 2 * width)
                    add_into(first, 1, out[z, y], 0)
                    add_into(second, 1, out[z, y + 1], 0)
                    add_into(third, 1, out[z, y + 2], 0)


def _share_along(scores: np.ndarray, axis: int) -> None:
    """Add to each block's scores what the best run of blocks on either side along an axis gains by them."""
    if scores.shape[axis] == 1:
        return
    lines = scores.reshape(int(np.prod(scores.shape[:axis])), scores.shape[axis], -1, scores[0, 0, 0].size)
    strides = np.array([1, LANES, LANES * scores.shape[4]][: 3 if scores.shape[3] > 1 else 2])
    split_rows(_pass_messages, len(lines) * lines.shape[2], lines, strides)


@compiled
def _pass_messages(start: int, stop: int, scores: np.ndarray, strides: np.ndarray) -> None:
    """In place: dynamic programming both ways along each line of blocks, at a truncated linear price."""
    length, labels = scores.shape[1], scores.shape[3]
    message, spare = np.empty(labels, np.float32), np.empty(labels, np.float32)
    unshared = np.empty((length, labels), np.float32)
    for line in range(start, stop):
        outer, inner = divmod(line, scores.shape[2])
        for position in range(length):
            own, kept = scores[outer, position, inner], unshared[position]
            for i in range(labels):
                kept[i] = own[i]
        for first, direction in (0, 1), (length - 1, -1):
            message[:] = 0
            for position in range(first, first + direction * (length - 1), direction):
                own, total = unshared[position], scores[outer, position + direction, inner]
                for i in range(labels):
                    message[i] += own[i]
                least = _highest(message, spare[: labels // (2 * _REACH + 1)]) - _JUMP_PRICE
                for stride in strides:
                    for i in range(labels):
                        spare[i] = message[i]
                    ahead, old_ahead = message[stride:], spare[stride:]
                    for i in range(labels - stride):
                        ahead[i] = max(ahead[i], spare[i] - _STEP_PRICE)
                    for i in range(labels - stride):
                        message[i] = max(message[i], old_ahead[i] - _STEP_PRICE)
                for i in range(labels):
                    message[i] = max(message[i] - least, np.float32(0))
                    total[i] += message[i]


@compiled
def _highest(values: np.ndarray, row: np.ndarray) -> np.float32:
    """The maximum, by folding `values` into the scratch `row` first, which a processor does many at a time."""
    row[:] = highest = _NEVER
    for first in range(0, len(values), len(row)):
        part = values[first:]
        for i in range(len(row)):
            row[i] = max(row[i], part[i])
    for value in row:
        highest = max(highest, value)
    return highest


def peak_displacements(scores: np.ndarray) -> np.ndarray:
    """The (x, y, z) displacement of the highest score (..., z, y, x), between voxels; 0 if none stands out."""
    shape = np.minimum(scores.shape[-3:], 2 * _REACH + 1)  # Without a vector's last lane.
    flat = scores.reshape(-1, *scores.shape[-3:])
    rows = np.arange(len(flat))
    best = np.array(np.unravel_index(flat.reshape(len(flat), -1).argmax(axis=1), flat.shape[1:]))
    highest = flat[(rows, *best)]
    best[:, highest <= flat[(rows, *shape // 2)]] = shape[:, None] // 2
    peaks = best.astype(float)
    for axis, unit in enumerate(np.eye(3, dtype=int)[:, :, None]):
        inner = (best[axis] > 0) & (best[axis] < shape[axis] - 1)
        behind, ahead = (highest - flat[(rows, *(best + sign * unit * inner))] for sign in (-1, 1))
        peaks[axis] += (behind - ahead) / (2 * (behind + ahead) + 1e-12)
    return (peaks.T - shape // 2)[:, ::-1].reshape(*scores.shape[:-3], 3)
