"""The evidence of a transform's error at each place. It needs nothing but the images; witnesses add to it.

Lengths are logarithms, in voxels of the wide search, so that a brain, a trunk and a slide look alike. The features'
names are stored in the model, so they never change.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regsure.engine.deformable.agreement import map_quickly
from regsure.engine.deformable.displacement_search import LEAST_STRUCTURE, BlockScores, score_blocks
from regsure.engine.measures.images import equalised
from regsure.engine.measures.sampling import Sampling
from regsure.engine.overlap import around
from regsure.imaging.body import body_of, tissue_of
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.interpolation import sample
from regsure.imaging.pyramid import Pyramid, filter_array
from regsure.imaging.volume import Volume
from regsure.pairs.error_map import largest_beside
from regsure.pairs.evidence import PoseEvidence
from regsure.pairs.local_error import patches
from regsure.threads import map_threads
from regsure.transforms.transform import PointMapping, Transform

Fields = dict[str, np.ndarray]

_FIRST_LEVEL = {2: 80, 3: 48}  # Voxels across the smaller image. The linear stage has made these levels already.
_SEARCH_STEPS = {2: (40, 80, 120), 3: (24, 32, 48)}  # Across the body: at least, as a rule, and at most.
_VOXELS_PER_STEP = 3.0
_SHORTEST_TELLING_STEP_MM = 4.0
_LEVELS_IN_STEPS = 1.15, 0.55  # The coarsest levels for the search and for the patches.
_FINEST_LEVEL_VOXELS = 0.63
_PATCH_POINTS_PER_BLOCK = {2: 250, 3: 135}
_PROBES, _FEWEST_PROBES = 4000, 5
_NEAR, _FAR = 0.6, 1.6  # Two neighbourhoods, as standard deviations in blocks.
_SHORTEST = 0.02  # In voxels of the search. It keeps the logarithm of no displacement finite.
_LOOSEST = 2.0  # In a patch's voxels: how far a place may lie that no patch holds.
_FAINT = 0.05  # Of a block's usual structure.


@dataclass(frozen=True)
class Witnesses:
    """What RegSure's own registration saw on its way. Another tool's transform has none of it."""

    rivals: Sequence[Transform] = ()  # The other candidates.
    directions: Sequence[Transform] = ()  # A deformation's forward fit, and its separate backward one.
    pose: PoseEvidence | None = None  # For a linear result.

    @property
    def source(self) -> str:
        return "deformable" if self.directions else "linear" if self.pose else "foreign"


@dataclass(frozen=True)
class LocalEvidence:
    blocks: BlockScores
    body: Volume  # A level of the fixed image, with content only there.
    tissue: Volume  # On that level: the share of tissue around each voxel.
    by_block: Fields
    by_voxel: Fields  # Of the search.
    of_pair: dict[str, float]
    mapping: PointMapping
    witnesses: Witnesses
    sides: tuple[Pyramid, Pyramid]  # The fixed and the moving image,
    fine: float  # and the spacing of their level for the patches.

    @property
    def spacing(self) -> float:
        """The search's step in mm, which is the unit of every length."""
        return self.blocks.spacing

    def at(self, points: np.ndarray) -> Fields:
        """Each feature at fixed points (n, 3). It is NaN where the witnesses say nothing."""
        points = points.astype(np.float32)
        features = _sampled(self.by_block, self.blocks.to_world, points)
        features |= _sampled(self.by_voxel, self.blocks.voxels.to_world, points)
        features |= self._witnessed(points)
        return features | {name: np.full(len(points), value, np.float32) for name, value in self.of_pair.items()}

    def shown_at(self, points: np.ndarray) -> np.ndarray:
        """The part of each point's surround that both images show."""
        return _sampled({"shown": self.by_voxel["shown"]}, self.blocks.voxels.to_world, points)["shown"]

    def _witnessed(self, points: np.ndarray) -> Fields:
        mapped, seen = self.mapping(points), self.witnesses
        lengths = dict.fromkeys(("spread", "round_trip", "deformation", "strain"), np.full(len(points), np.nan))
        if seen.rivals:
            lengths["spread"] = np.min([_length(map_quickly(one, points) - mapped) for one in seen.rivals], axis=0)
        if seen.directions:
            forward, backward = seen.directions
            lengths["round_trip"] = _length(map_quickly(backward, map_quickly(forward, points)) - points)
            moved = mapped - apply_matrix(forward.linear, points)
            steps = self.blocks.voxels.to_world[:3, : self.blocks.voxels.dimension].T.astype(np.float32)
            beside = [self.mapping(points + step) - apply_matrix(forward.linear, points + step) for step in steps]
            lengths["deformation"], lengths["strain"] = (
                _length(moved),
                _length(np.hstack([one - moved for one in beside])),
            )
        return {name: _log_length(length / self.spacing) for name, length in lengths.items()}


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def _log_length(voxels: np.ndarray | float) -> np.ndarray:
    return np.log(voxels + _SHORTEST)


def _sampled(fields: Fields, to_world: np.ndarray, points: np.ndarray) -> Fields:
    stack = np.stack(list(fields.values()), axis=-1).astype(np.float32)
    positions = apply_matrix(np.linalg.inv(to_world), points).clip(0, np.array(stack.shape[2::-1]) - 1)
    return dict(zip(fields, sample(stack, np.eye(4), positions).T, strict=True))


def _blurred(array: np.ndarray, sigma: float) -> np.ndarray:
    return filter_array(np.ascontiguousarray(array, np.float32), np.full(3, sigma))


def _search_features(blocks: BlockScores) -> tuple[Fields, dict[str, float]]:
    """How far the blocks would move, whether that is believed, and how much better they would match there."""
    structure, confirmed = blocks.structure * blocks.found, blocks.confirmed
    usual = float(np.sum(structure**2) / max(structure.sum(), 1e-9)) or 1.0
    standing, at_agreed, at_best = np.moveaxis(blocks.scores, -1, 0) * blocks.found
    distance = _length(blocks.agreed)
    # Each of these is a sum over structure, so that a flat block takes the values of its neighbours.
    sums = {
        "match": standing,
        "gain": np.maximum(at_agreed - standing, 0),
        "own_gain": np.maximum(at_best - standing, 0),
        "support": structure * confirmed,
        "distance": structure * distance,
        "own_distance": structure * _length(blocks.own_best),
    }
    of_pair = {name: float(values.sum() / max(structure.sum(), 1e-9)) for name, values in sums.items()}
    fields = {"block_distance": _log_length(distance), "confirmed": confirmed * blocks.found}
    for reach, sigma in ("near", _NEAR), ("far", _FAR):
        weight = _blurred(structure, sigma)
        fields[f"{reach}_structure"] = np.log(weight / usual + _FAINT)
        for name, values in sums.items():
            mean = (_blurred(values, sigma) + _FAINT * usual * of_pair[name]) / (weight + _FAINT * usual)
            fields[f"{reach}_{name}"] = _log_length(mean) if name.endswith("distance") else mean
        believed = structure * confirmed
        motion = (
            _blurred(blocks.agreed * believed[..., None], sigma)
            / (_blurred(believed, sigma) + _FAINT * usual)[..., None]
        )
        fields[f"{reach}_motion"] = _log_length(_length(motion))
    fields["largest_motion"] = largest_beside(fields["near_motion"])
    fields["largest_gain"] = largest_beside(fields["near_gain"])
    fields["relative_match"] = fields["near_match"] / (max(of_pair["match"], 0) + _FAINT)
    return fields, {
        f"pair_{name}": float(_log_length(value)) if name.endswith("distance") else value
        for name, value in of_pair.items()
    }


def _patch_features(sums: np.ndarray, voxel: float) -> tuple[Fields, dict[str, float]]:
    """`voxel` is that of the patches, in voxels of the search."""
    totals = sums.sum(axis=(0, 1, 2))
    squared = float(totals[patches.SQUARED_CORRELATION] / max(totals[patches.COUNT], 1))
    fields = {}
    for reach, sigma in ("near", _NEAR), ("far", _FAR):
        local = _blurred(sums, sigma)
        compliance = np.linalg.inv(local[..., patches.STIFFNESS].reshape(-1, 3, 3) + np.eye(3) / _LOOSEST**2)
        if len(sums) == 1:
            compliance[:, 2, 2] = 0
        shifts = _length((compliance @ local[..., patches.FORCE].reshape(-1, 3, 1))[..., 0])
        looseness = np.sqrt(np.trace(compliance, axis1=1, axis2=2))
        fields[f"{reach}_shift"] = _log_length(voxel * shifts).reshape(sums.shape[:3])
        fields[f"{reach}_looseness"] = _log_length(voxel * looseness).reshape(sums.shape[:3])
        fields[f"{reach}_correlation"] = (local[..., patches.SQUARED_CORRELATION] + squared / 4) / (
            local[..., patches.COUNT] + 1 / 4
        )
    fields["relative_correlation"] = fields["near_correlation"] / (squared + _FAINT)
    weights = sums[..., patches.COUNT] + 1e-9
    return fields, {
        "pair_correlation": squared,
        "pair_signed_correlation": abs(float(totals[patches.CORRELATION] / max(totals[patches.COUNT], 1))),
        "pair_shift": float(np.average(fields["near_shift"], weights=weights)),
        "pair_far_shift": float(np.average(fields["far_shift"], weights=weights)),
    }


def _voxel_features(blocks: BlockScores, in_body: np.ndarray) -> tuple[Fields, dict[str, float]]:
    """At the search's own resolution, which shows where a region that matches ends."""
    fields = {"shown": _blurred(blocks.voxels.mask, 2)}
    of_pair = {}
    for name, sigma in ("mismatch", 0.8), ("wide_mismatch", 2.0):
        power = _blurred(np.nan_to_num(blocks.voxels.voxels), sigma) + LEAST_STRUCTURE
        fields[name] = np.log(_blurred(blocks.differences, sigma) / power + _FAINT)
        usual = np.nanmedian(blocks.voxels.with_voxels(fields[name]).at(in_body))
        fields[f"unusual_{name}"], of_pair[f"pair_{name}"] = fields[name] - usual, float(usual)
    fields["structure"] = np.log(power)
    fields["worst_mismatch"] = largest_beside(largest_beside(fields["unusual_mismatch"] * blocks.voxels.mask))
    return fields, of_pair


def _pose_features(pose: PoseEvidence | None, spacing: float) -> dict[str, float]:
    names = "pose_disagreement", "pose_inverse", "pose_misfit", "pose_peak", "pose_conditioning"
    if pose is None:
        return dict.fromkeys(names, np.nan)
    lengths = _log_length(np.array([pose.disagreement, pose.inverse, pose.misfit]) / spacing)
    sharpness = np.log(np.maximum([pose.peak, pose.conditioning], 0) + _FAINT)
    return dict(zip(names, [*lengths.tolist(), *sharpness.tolist()], strict=True))


def _search_step(extent: float, voxel: float, thickest: float, dimension: int) -> float:
    """In mm. A large body gets more steps, or an error of twice the usual tolerance would be less than one."""
    fewest, usual, most = _SEARCH_STEPS[dimension]
    steps = np.clip(extent / voxel / _VOXELS_PER_STEP, fewest, usual)
    steps = np.clip(extent / max(2 * thickest, _SHORTEST_TELLING_STEP_MM), steps, most)
    return max(extent / float(steps), voxel)


def _octave(first: float, most: float, least: float) -> float:
    """The coarsest of the linear stage's levels that is no coarser than `most`, unless it would be below `least`."""
    level = 2 * first
    while level > most and level / 2 > least:
        level /= 2
    return level


def gather_local_evidence(
    fixed: Pyramid, moving: Pyramid, mapping: PointMapping, witnesses: Witnesses, *, deforms: bool, weak_match: bool
) -> LocalEvidence | None:
    """None if the mapping leaves the images apart. `weak_match` is that of the modalities' profile."""
    d, voxel = fixed.base.dimension, max(fixed.base.voxel_side, moving.base.voxel_side)
    thickest = max(float(side.base.spacing[:d].max()) for side in (fixed, moving))
    first_level = min(fixed.base.content_extent, moving.base.content_extent) / _FIRST_LEVEL[d]
    fixed_level, rng = fixed.level(first_level), np.random.default_rng(0)
    is_tissue = tissue_of(fixed_level)
    body = body_of(fixed_level, is_tissue)
    size_ratio = (body.content_extent / moving.base.content_extent) ** d
    probes = body.random_points(_PROBES * int(np.clip(size_ratio / 20, 1, 50)), rng)
    shown = ~np.isnan(moving.level(first_level).at(mapping(probes)))
    if shown.sum() < _FEWEST_PROBES:
        return None

    extent = body.content_extent * shown.mean() ** (1 / d)
    spacing = _search_step(extent, voxel, thickest, d)
    level, fine = (_octave(first_level, part * spacing, _FINEST_LEVEL_VOXELS * voxel) for part in _LEVELS_IN_STEPS)
    own = around(fixed.level(level), probes[shown], spacing, worth=1)
    if (part := around(fixed.level(fine), probes[shown], spacing)) is not fixed.level(fine):
        fixed = Pyramid(part)
    here, there = map_threads(lambda side: equalised(Pyramid(side), spacing), (own, moving.level(level)))
    blocks = score_blocks(here, there, mapping, spacing)

    count = _PATCH_POINTS_PER_BLOCK[d] * max(int(blocks.found.sum()), 100)
    sums = patches.patch_sums(Sampling(fixed, moving, fine, count, rng), mapping, blocks.found.shape, blocks.to_world)
    (by_search, of_search), (by_patches, of_patches) = _search_features(blocks), _patch_features(sums, fine / spacing)
    by_voxel, of_voxels = _voxel_features(blocks, probes[shown])
    sampling = {"voxel": float(np.log(voxel / spacing)), "thickest_voxel": float(np.log(thickest / spacing))}
    kinds = {"three_dimensional": float(d == 3), "deforms": float(deforms), "weak_match": float(weak_match)}
    of_pair = of_search | of_patches | of_voxels | sampling | kinds | _pose_features(witnesses.pose, spacing)
    tissue = body.with_voxels(_blurred(is_tissue, 1))
    by_block = by_search | by_patches
    return LocalEvidence(blocks, body, tissue, by_block, by_voxel, of_pair, mapping, witnesses, (fixed, moving), fine)
