"""Comparing frames with a reference in small cells, each with a gain and an offset of its own.

The fits maximise one correlation, which the brightest structure rules. Here every cell with structure has one vote,
and its gain may have either sign, so a change of contrast is no evidence of motion. A cell lies within one slice, so
neither is a band that moves through the slices. Positions and shifts are (x, y[, z]) voxels of the reference.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy import uint64
from scipy import ndimage

from regsure.compiled import compiled, inlined
from regsure.imaging.geometry import grid_indices
from regsure.sequence.evidence.orientation import orientations
from regsure.sequence.frames.warp import warped
from regsure.transforms.transform import LinearTransform, Transform

_CELL_SIDE = 8  # Voxels: enough for a correlation, and few enough to show one or two tissues.
_REGIONS_ACROSS = (5, 5, 3)  # At most, along x, y and z.
_LEAST_REGION_SIDE = {2: 16, 3: 12}  # Voxels, by the number of axes. A region holds several cells.
_MOST_CELLS = 1200  # A volume with more has cells in only some of its slices.

_LEAST_SEEN = 0.5  # Of a cell's samples.
_LEAST_RELIABILITY = 0.3  # Two images of noise seldom correlate more in one cell.
_SMEARED = 0.15  # An average that is so much less reliable than one frame was smeared by motion.
_STRONG_QUANTILE = 0.9
_FAINT = 0.15  # Of a strong cell's contrast. A fainter cell, as of air, has less than half a vote.
_VARIANCE_FLOOR = 1e-3  # Of the cells' mean variance. A flatter cell counts as noise.
_MODEL_ERROR = 0.05  # Of a cell's variance. Even without noise, interpolation leaves about that much unexplained.
_SAMPLES_PER_INDEPENDENT = 2  # Interpolation makes neighbouring samples share their noise.
_SHARE_NOISE = 0.12  # The standard deviation of a cell's share, where that is low.
_SAME_CELLS = 0.75  # Of the votes. Two poses that share fewer are also compared where only one shows the field.
DETAIL_BLUR = 1.0  # Voxels.
_TINY = 1e-30


@dataclass(frozen=True)
class FrameBatch:
    """Binned frames that are to be compared with a reference."""

    images: np.ndarray  # (n, z, y, x)
    to_world: np.ndarray  # From their voxels to their points.
    halves: np.ndarray  # For each, the half of the reference that it is no part of.
    # For frames that bend: their B-splines, and how those displace the samples, as (n, cells, 3, samples).
    splines: Sequence[Transform] | None = None
    bends: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: np.ndarray) -> "FrameBatch":
        part = replace(self, images=self.images[rows], halves=self.halves[rows])
        if self.splines is None or self.bends is None:
            return part
        return replace(part, splines=[self.splines[row] for row in rows], bends=self.bends[rows])


@dataclass(frozen=True)
class CellMatches:
    """For (frames, cells). With the cell's curvature H, its shift u best solves precision * H u = pull."""

    votes: np.ndarray  # From 0 to 1; 0 where the frame does not show the cell.
    shares: np.ndarray  # Of the cell's variance that the reference explains, beyond chance.
    precisions: np.ndarray
    pulls: np.ndarray  # (frames, cells, dimension)

    def __getitem__(self, rows: np.ndarray) -> "CellMatches":
        return CellMatches(self.votes[rows], self.shares[rows], self.precisions[rows], self.pulls[rows])

    def matched(self, parts: np.ndarray) -> np.ndarray:
        """The sum of the shares by their votes, in each of the parts whose columns flag their cells."""
        return (self.votes * self.shares) @ parts

    def share_noise(self, parts: np.ndarray) -> np.ndarray:
        """The standard error of `matched`."""
        return _SHARE_NOISE * np.sqrt(self.votes**2 @ parts)

    def raised(self, part: float) -> "CellMatches":
        """As if this part of what is unexplained were explained too."""
        return replace(self, shares=self.shares + part * (1 - self.shares))


class CellGrid:
    """Cells that tile images of a (z, y, x) shape, and the larger regions that hold them."""

    def __init__(self, shape: Sequence[int], dimension: int) -> None:
        self.shape = tuple(shape)
        self.dimension = dimension
        size = np.array(shape[::-1])
        sides = np.append(np.minimum(size[:2] // 2, _CELL_SIDE), 1)
        counts = np.rint(size / sides).astype(int)
        counts[2] = np.clip(_MOST_CELLS // counts[:2].prod(), 1, size[2])
        places = grid_indices(counts[::-1].tolist())
        corners = np.rint(places * (size - sides) / np.maximum(counts - 1, 1)).astype(int)
        self.voxels = corners[:, :, None] + grid_indices(sides[::-1].tolist()).T  # (cells, 3, n)
        self.centres = self.voxels.mean(axis=2)
        self._sides = sides
        # Interpolation smooths noise most between voxels. Samples off the grid keep that from favouring any pose.
        random = np.random.default_rng(0)
        jitter = random.random(self.voxels.shape) - 0.5
        jitter[:, 2] = jitter[:, 2, :1] if dimension == 3 else 0
        self.samples = np.clip(self.voxels + jitter, 0, size[:, None] - 1).astype(np.float32)

        self.region_counts = np.clip(size // _LEAST_REGION_SIDE[dimension], 1, _REGIONS_ACROSS)
        self.region_size = size // self.region_counts
        region_places = np.minimum(self.centres // self.region_size, self.region_counts - 1).astype(int)
        self.regions = np.ravel_multi_index(tuple(region_places.T[::-1]), self.region_counts[::-1])
        self.in_region = np.equal.outer(self.regions, np.arange(self.region_counts.prod())).astype(np.float32)
        self.region_centres = (grid_indices(self.region_counts[::-1]) + 0.5) * self.region_size - 0.5
        self.black = places.sum(axis=1) % 2 == 0  # As on a chessboard.

    @cached_property
    def voxel_regions(self) -> np.ndarray:
        """The region of each (z, y, x) voxel."""
        places = np.indices(self.shape).T // self.region_size[::-1]
        return np.ravel_multi_index(tuple(places.T), self.region_counts[::-1], mode="clip")

    def at_cells(self, images: np.ndarray) -> np.ndarray:
        """(..., z, y, x) images as (..., cells, voxels)."""
        return images[..., self.voxels[:, 2], self.voxels[:, 1], self.voxels[:, 0]]

    def sampled(self, images: np.ndarray) -> np.ndarray:
        """(n, z, y, x) images at the samples: (n, cells, samples)."""
        values = np.empty((len(images), *self.samples[:, 0].shape), np.float32)
        _sample_all(np.ascontiguousarray(images, np.float32), self.samples, values)
        return values

    def smoothness(self, image: np.ndarray) -> np.ndarray:
        """Each cell's correlation between neighbouring voxels. It is about the part of its variance that is tissue."""
        cells = self.at_cells(image).reshape(-1, self._sides[1], self._sides[0])
        pairs = ((cells[:, 1:], cells[:, :-1]), (cells[:, :, 1:], cells[:, :, :-1]))
        return np.mean([correlation(*(side.reshape(len(cells), -1) for side in pair)) for pair in pairs], axis=0)


class CellReference:
    """What the tissue looks like, from one sharp `frame` and two averages of different frames, its `halves`.

    A frame is compared with the half that it is no part of, so its own noise confirms nothing. Only structure that
    both halves show counts. All are (z, y, x) images whose voxels lie at `to_world` among the anchor's points.
    """

    def __init__(self, grid: CellGrid, to_world: np.ndarray, frame: np.ndarray, halves: np.ndarray | None) -> None:
        self.grid = grid
        self.to_world = to_world
        smoothness = np.maximum(grid.smoothness(frame), 0)
        reliability = smoothness
        agreement = np.ones(len(smoothness))
        self._averaged = np.zeros(len(smoothness), bool)
        images = np.stack([frame, frame])
        if halves is not None:
            agreement = correlation(*grid.sampled(halves))
            # Where a part moves on its own, the averages would hide it. The one frame shows it.
            excess = (smoothness - agreement - _SMEARED) * (smoothness > 0)
            smeared = (excess @ grid.in_region > 0)[grid.regions]
            self._averaged = ~smeared
            images = halves.copy()
            x, y, z = grid.voxels[smeared].transpose(1, 0, 2)
            images[:, z, y, x] = frame[z, y, x]
            reliability = np.where(smeared, smoothness, agreement)
            agreement = np.where(smeared, 1, agreement)
        self.image = images.mean(axis=0)

        slopes = [np.gradient(images, axis=3 - axis) for axis in range(grid.dimension)]
        terms = np.stack([grid.sampled(part) for part in (images, *slopes)], axis=2)  # (2, cells, terms, samples)
        known = ~np.isnan(terms.sum(axis=(0, 2)))
        terms = _centred(terms, known[:, None])
        norms = np.sqrt(np.sum(terms[:, :, 0] ** 2, axis=-1))
        contrast = norms.mean(axis=0)
        usable = (known.mean(axis=1) >= _LEAST_SEEN) & (reliability > _LEAST_RELIABILITY)
        usable &= norms.min(axis=0) > _VARIANCE_FLOOR * contrast.max()
        strong = np.quantile(contrast[usable], _STRONG_QUANTILE) if usable.any() else 1.0
        self.votes = np.where(usable, reliability * contrast**2 / (contrast**2 + (_FAINT * strong) ** 2), 0).astype(
            float
        )
        self.expected = reliability * smoothness  # About the share that a frame in place has.
        self._terms = np.ascontiguousarray(terms / np.where(usable, norms, np.inf)[:, :, None, None], np.float32)
        self._known = known.astype(np.float32)
        self._independent = known.shape[1] / _SAMPLES_PER_INDEPENDENT
        self.curvatures = self._shared_curvatures() / np.maximum(agreement, _LEAST_RELIABILITY)[:, None, None]

    def expect(self, matches: CellMatches) -> None:
        """Take what to expect of the averaged cells from the `matches` of frames that are known to be in place."""
        shown = np.maximum(matches.votes.sum(axis=0), _TINY)
        shares = np.maximum((matches.votes * matches.shares).sum(axis=0) / shown, 0)
        self.expected = np.where(self._averaged, shares, self.expected)

    @cached_property
    def orientations(self) -> np.ndarray:
        return orientations(self.image[None])

    def _shared_curvatures(self) -> np.ndarray:
        """Each cell's Gauss-Newton matrix, from one half's slopes times the other's, so that noise holds nothing."""
        values, slopes = self._terms[:, :, :1], self._terms[:, :, 1:]
        first, second = slopes - (slopes @ values.swapaxes(2, 3)) * values  # The gain takes up the rest.
        products = first @ second.swapaxes(1, 2)
        return (products + products.swapaxes(1, 2)) / 2

    def posed(self, batch: FrameBatch, poses: Sequence[Transform]) -> FrameBatch:
        """The batch with the bends of these poses, if they have any."""
        if isinstance(poses[0], LinearTransform):
            return replace(batch, splines=None, bends=None)
        voxel = np.diag(self.to_world)[:3]
        bends = np.zeros((len(poses), *self.grid.samples.shape), np.float32)
        for pose, bend in zip(poses, bends, strict=True):
            for axis, field in enumerate(pose.displacements_on(self.grid.shape, self.to_world)):
                bend[:, axis] = self.grid.at_cells(field) / voxel[axis]
        return replace(batch, splines=poses, bends=bends)

    def aligned(self, batch: FrameBatch, matrices: np.ndarray) -> np.ndarray:
        """The frames on the reference's voxels."""
        poses = batch.splines or [LinearTransform(matrix) for matrix in matrices]
        pairs = zip(poses, batch.images, strict=True)
        return np.stack([warped(*pair, batch.to_world, self.grid.shape, self.to_world) for pair in pairs])

    def compare(self, batch: FrameBatch, matrices: np.ndarray, shifts: np.ndarray | None = None) -> CellMatches:
        """The frames under their 4x4 poses, with each cell moved by any (frames, cells, dimension) `shifts`."""
        samples = self.grid.samples[None] if batch.bends is None else self.grid.samples + batch.bends
        if shifts is not None:
            samples = samples + np.pad(shifts, [(0, 0), (0, 0), (0, 3 - shifts.shape[2])])[..., None].astype("f4")
        to_index = (np.linalg.inv(batch.to_world) @ matrices @ self.to_world).astype(np.float32)
        sums = np.zeros((len(batch), len(self.votes), 3 + self.grid.dimension), np.float32)
        images = np.ascontiguousarray(batch.images, np.float32)
        _compare(images, to_index, samples, batch.halves, self._terms, self._known, self.votes > 0, sums)
        seen, variances, along_values, along_slopes = sums[..., 0], sums[..., 1], sums[..., 2], sums[..., 3:]
        floor = _VARIANCE_FLOOR * variances.mean(axis=1, keepdims=True) + _TINY
        scales = 1 / np.sqrt(variances + floor)
        correlations = along_values * scales
        squares = np.minimum(correlations**2, 1)
        votes = self.votes * seen
        weights = votes * self._independent / (1 - squares + _MODEL_ERROR)
        shares = squares - 1 / self._independent
        pulls = -(weights * correlations * scales)[..., None] * along_slopes
        return CellMatches(votes, shares, weights * np.maximum(shares, 0), pulls)

    def advantage(self, first: CellMatches, second: CellMatches, *, local: bool = False) -> np.ndarray:
        """For each frame, the evidence that `first` matches better than `second`.

        Neighbouring cells may err alike, so the regions must agree too, unless the gain may be `local`.
        """
        votes, either = np.minimum(first.votes, second.votes), np.maximum(first.votes, second.votes)
        gains = first.shares - second.shares
        total = (votes * gains).sum(axis=1)
        all_votes = np.maximum(votes.sum(axis=1), _TINY)
        mean = total / all_votes
        deviations = votes * (gains - mean[:, None])
        variance = np.sum(deviations**2, axis=1)
        if not local:
            variance = np.maximum(variance, np.sum((deviations @ self.grid.in_region) ** 2, axis=1))
        # A pose must not win by pushing what speaks against it out of the field.
        apart = all_votes < _SAME_CELLS * either.sum(axis=1)
        total += apart * np.sum((either - votes) * gains, axis=1) / 2
        # A few cells may agree by chance, so the variance is at least that of one share's noise.
        unexplained = 1 + _MODEL_ERROR - (votes * second.shares).sum(axis=1) / all_votes
        return total / np.sqrt(variance + (unexplained / self._independent) ** 2)

    def regional_advantages(self, first: CellMatches, second: CellMatches) -> np.ndarray:
        """`advantage` within each region: (frames, regions). One spot that changes does not decide it."""
        grid = self.grid
        votes = np.minimum(first.votes, second.votes)
        gains = first.shares - second.shares
        totals = (votes * gains) @ grid.in_region
        means = totals / np.maximum(votes @ grid.in_region, _TINY)
        variances = (votes * (gains - means[:, grid.regions])) ** 2 @ grid.in_region
        return totals / np.sqrt(variances + 1 / self._independent**2)


def _centred(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Less their mean along the last axis, and 0 where they are not known."""
    values = np.where(known, values, np.float32(0))
    counts = np.maximum(known.sum(axis=-1, keepdims=True), 1).astype(np.float32)
    return (values - values.sum(axis=-1, keepdims=True) / counts) * known


def correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Along the last axis, without NaN."""
    known = ~np.isnan(first + second)
    first, second = _centred(first, known), _centred(second, known)
    norms = np.sqrt((first**2).sum(axis=-1)) * np.sqrt((second**2).sum(axis=-1))
    return (first * second).sum(axis=-1) / np.maximum(norms, _TINY)


def fine_detail(images: np.ndarray, blur: float = DETAIL_BLUR) -> np.ndarray:
    """Of (n, z, y, x) images: the Laplacian of each slice, with the noise of single voxels damped."""
    return np.asarray(ndimage.gaussian_laplace(images, blur, axes=(2, 3), truncate=3))


@inlined
def _interpolate(image: np.ndarray, matrix: np.ndarray, points: np.ndarray, firsts, weights, values) -> None:  # type: ignore[no-untyped-def]
    """Fill `values` with the image at matrix @ points, or NaN beyond its edge. `firsts` and `weights` are scratch."""
    depth, height, width = image.shape
    flat = image.reshape(-1)
    zero, half, nan = np.float32(0), np.float32(0.5), np.float32(np.nan)
    last_x, last_y = np.float32(width - 1), np.float32(height - 1)
    for i in range(len(values)):
        x = matrix[0, 0] * points[0, i] + matrix[0, 1] * points[1, i] + matrix[0, 2] * points[2, i] + matrix[0, 3]
        y = matrix[1, 0] * points[0, i] + matrix[1, 1] * points[1, i] + matrix[1, 2] * points[2, i] + matrix[1, 3]
        values[i] = zero if (x >= -half) & (x <= last_x + half) & (y >= -half) & (y <= last_y + half) else nan
        x, y = min(max(x, zero), last_x), min(max(y, zero), last_y)
        column, row = min(np.int32(x), np.int32(width - 2)), min(np.int32(y), np.int32(height - 2))
        firsts[i] = row * np.int32(width) + column
        weights[0, i], weights[1, i] = x - np.float32(column), y - np.float32(row)
    if depth > 1:
        last_z = np.float32(depth - 1)
        for i in range(len(values)):
            z = matrix[2, 0] * points[0, i] + matrix[2, 1] * points[1, i] + matrix[2, 2] * points[2, i] + matrix[2, 3]
            values[i] += zero if (z >= -half) & (z <= last_z + half) else nan
            z = min(max(z, zero), last_z)
            layer = min(np.int32(z), np.int32(depth - 2))
            firsts[i] += layer * np.int32(width * height)
            weights[2, i] = z - np.float32(layer)
    one, down, behind = uint64(1), uint64(width), uint64(width * height)
    for i in range(len(values)):
        first = uint64(firsts[i])
        upper = flat[first] + weights[0, i] * (flat[first + one] - flat[first])
        lower = flat[first + down] + weights[0, i] * (flat[first + down + one] - flat[first + down])
        value = upper + weights[1, i] * (lower - upper)
        if depth > 1:
            first += behind
            upper = flat[first] + weights[0, i] * (flat[first + one] - flat[first])
            lower = flat[first + down] + weights[0, i] * (flat[first + down + one] - flat[first + down])
            value += weights[2, i] * (upper + weights[1, i] * (lower - upper) - value)
        values[i] += value


@compiled
def _sample_all(images: np.ndarray, samples: np.ndarray, values: np.ndarray) -> None:
    count = samples.shape[2]
    firsts, weights = np.empty(count, np.int32), np.empty((3, count), np.float32)
    identity = np.zeros((4, 4), np.float32)
    for axis in range(3):
        identity[axis, axis] = 1
    for n in range(len(images)):
        for cell in range(len(samples)):
            _interpolate(images[n], identity, samples[cell], firsts, weights, values[n, cell])


@compiled
def _compare(
    images: np.ndarray,
    matrices: np.ndarray,
    samples: np.ndarray,
    halves: np.ndarray,
    terms: np.ndarray,
    known: np.ndarray,
    voting: np.ndarray,
    sums: np.ndarray,
) -> None:
    """sums[n, cell]: the part seen, the variance, the product with the reference, and the rest's with its slopes."""
    count = samples.shape[3]
    firsts, weights = np.empty(count, np.int32), np.empty((3, count), np.float32)
    values, seen = np.empty(count, np.float32), np.empty(count, np.float32)
    zero = np.float32(0)
    for n in range(len(images)):
        for cell in range(len(voting)):
            if not voting[cell]:
                continue
            _interpolate(images[n], matrices[n], samples[n % len(samples), cell], firsts, weights, values)
            own = terms[halves[n], cell]
            number, mean, own_mean = zero, zero, zero
            for i in range(count):
                missing = np.isnan(values[i])
                seen[i] = zero if missing else known[cell, i]
                values[i] = zero if missing else values[i]
                number += seen[i]
                mean += seen[i] * values[i]
                own_mean += seen[i] * own[0, i]
            if number < _LEAST_SEEN * count:
                continue
            mean /= number
            own_mean /= number
            variance, product, own_variance = zero, zero, zero
            for i in range(count):
                values[i] = seen[i] * (values[i] - mean)
                seen[i] *= own[0, i] - own_mean  # From here on, the reference where the frame is seen.
                variance += values[i] * values[i]
                product += values[i] * seen[i]
                own_variance += seen[i] * seen[i]
            if own_variance < _VARIANCE_FLOOR:
                continue
            gain = product / own_variance
            sums[n, cell, 0] = number / count
            sums[n, cell, 1] = variance
            sums[n, cell, 2] = product / math.sqrt(own_variance)
            for term in range(1, len(own)):
                total = zero
                for i in range(count):
                    total += (values[i] - gain * seen[i]) * own[term, i]
                sums[n, cell, 2 + term] = total
