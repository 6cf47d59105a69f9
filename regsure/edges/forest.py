"""A trained structured forest for edge detection (Dollár and Zitnick, 2015), and its file."""

from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

import numpy as np

from regsure.edges.model_file import open_model, write_model
from regsure.outputs import AnyPath

SHIPPED = ("US", "CT", "MR")
SHIPPED_FOLDER = Path(__file__).with_name("models")
IMAGE_CHANNELS = 10
LEAF_LEVELS = 15  # A leaf's probabilities are whole fifteenths, which pack well; the trees' mean is much finer.
_KIND, _VERSION = "edge forest", 2
_ORGAN_CHANNELS = 6  # The offset (z, y, x) and the distance from the organ's centre, and two slopes away from it.
# What a file may hold. These are far above what training makes, and bound a prediction's memory and sums.
_FARTHEST_PROBE = 64
_MOST_TREES = 256
_LONGEST_PATCH_SIDE = 31
_MOST_MAPS = 8


def channel_count(maps: int) -> int:
    """Of the image, of each predicted map at two scales, and with regions six that tell the way to the organ."""
    return IMAGE_CHANNELS + 2 * maps + (_ORGAN_CHANNELS if maps > 1 else 0)


@dataclass(frozen=True, eq=False)
class Stage:
    """Trees in one table of nodes. A later stage also sees the maps that the one before it predicted."""

    roots: np.ndarray  # int32, a node for each tree
    probes: np.ndarray  # int8 (node, 2, 4): the feature is the difference of two values, each at (z, y, x, channel)
    thresholds: np.ndarray  # uint8; a greater feature goes to the right child, which follows the left
    children: np.ndarray  # int32, the left child; at a leaf, ~index of its patch
    patches: np.ndarray  # uint8 (leaf, z, y, x, map); map 0 is the edge, any others are regions


@dataclass(frozen=True, eq=False)
class Forest:
    """Maps an image to the probability of an edge. A 2D forest takes a volume slice by slice."""

    dimension: int
    spacing_mm: float  # The voxel size at which it works.
    any_scale: bool  # Whether it also knows coarser voxels, so that a coarse image need not be enlarged.
    hounsfield: bool  # Whether it expects CT numbers, rather than scaling each image by its own range.
    stages: tuple[Stage, ...]
    overreach: int = 0  # How many voxels beyond an image's content it has learned to continue an organ's outline.
    modality: str = ""  # Of its images, if that was stated in training.

    def save(self, path: AnyPath) -> None:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)} | {"stages": len(self.stages)}
        for index, stage in enumerate(self.stages):
            arrays |= {f"{field.name}{index}": getattr(stage, field.name) for field in fields(stage)}
        write_model(path, _KIND, _VERSION, arrays)


def load_forest(source: AnyPath, dimension: int = 3) -> Forest:
    """The forest in a file, or the shipped one for a modality and dimension. PET and "other" get that of MR."""
    if isinstance(source, str) and source in (*SHIPPED, "PET", "other"):
        return _shipped(source if source in SHIPPED else "MR", dimension)
    with open_model(source, _KIND, _VERSION) as arrays:
        forest = Forest(
            int(arrays["dimension"]),
            float(arrays["spacing_mm"]),
            bool(arrays["any_scale"]),
            bool(arrays["hounsfield"]),
            tuple(
                Stage(*(np.ascontiguousarray(arrays[f"{field.name}{index}"]) for field in fields(Stage)))
                for index in range(int(arrays["stages"]))
            ),
            int(arrays.get("overreach", 0)),  # Version 1 has neither.
            str(arrays.get("modality", "")),
        )
        if not _is_sound(forest):
            raise ValueError("its trees are inconsistent")
    return forest


def shipped_path(modality: str, dimension: int) -> Path:
    return SHIPPED_FOLDER / f"{modality.lower()}-{dimension}d.npz"


@cache
def _shipped(modality: str, dimension: int) -> Forest:
    return load_forest(shipped_path(modality, dimension))


def _is_sound(forest: Forest) -> bool:
    """Whether every index is in range and every path ends. The compiled kernel checks none of this."""
    if forest.dimension not in (2, 3) or not 0 <= forest.overreach <= _FARTHEST_PROBE:
        return False
    channels = IMAGE_CHANNELS
    for stage in forest.stages:
        if not (_has_sound_arrays(stage) and _has_sound_trees(stage) and _has_sound_probes(stage, channels)):
            return False
        if not _has_sound_patches(stage, forest.dimension):
            return False
        channels = channel_count(stage.patches.shape[4])
    return bool(forest.stages) and 0 < forest.spacing_mm < np.inf


def _has_sound_arrays(stage: Stage) -> bool:
    nodes = len(stage.children)
    types = [getattr(stage, field.name).dtype for field in fields(stage)]
    return (
        types == [np.int32, np.int8, np.uint8, np.int32, np.uint8]
        and stage.roots.ndim == 1
        and stage.probes.shape == (nodes, 2, 4)
        and stage.thresholds.shape == (nodes,)
        and stage.children.shape == (nodes,)
        and stage.patches.ndim == 5
    )


def _has_sound_trees(stage: Stage) -> bool:
    """Children come after their parents, so every path ends, and it ends at a patch."""
    nodes = len(stage.children)
    splits = np.flatnonzero(stage.children >= 0)
    left_children = stage.children[splits]
    patch_indices = ~stage.children[stage.children < 0]
    return bool(
        0 < len(stage.roots) <= _MOST_TREES
        and np.all((stage.roots >= 0) & (stage.roots < nodes))
        and np.all((left_children > splits) & (left_children < nodes - 1))
        and np.all(patch_indices < len(stage.patches))
    )


def _has_sound_probes(stage: Stage, channels: int) -> bool:
    offsets, probed = stage.probes[..., :3].astype(int), stage.probes[..., 3]
    return bool(np.all(np.abs(offsets) <= _FARTHEST_PROBE) and np.all((probed >= 0) & (probed < channels)))


def _has_sound_patches(stage: Stage, dimension: int) -> bool:
    _, *sides, maps = stage.patches.shape
    return bool(
        all(side % 2 == 1 and side <= _LONGEST_PATCH_SIDE for side in sides)
        and min(sides[-dimension:]) > 1
        and 0 < maps <= _MOST_MAPS
        and stage.patches.max() <= LEAF_LEVELS
    )
