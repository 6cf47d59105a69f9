"""A trained structured forest, and its file."""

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
_FARTHEST_PROBE = 64


def channel_count(maps: int) -> int:
    """Of the image, of each predicted map at two scales, and with regions six that tell the way to the organ."""
    return IMAGE_CHANNELS + 2 * maps + 6 * (maps > 1)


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
        nodes = len(stage.children)
        types = [getattr(stage, field.name).dtype for field in fields(stage)]
        if types != [np.int32, np.int8, np.uint8, np.int32, np.uint8] or stage.patches.ndim != 5:
            return False
        inner, offsets = stage.children >= 0, stage.probes[..., :3]
        if not (
            stage.children.shape == stage.thresholds.shape == (nodes,)
            and stage.probes.shape == (nodes, 2, 4)
            and stage.roots.ndim == 1
            and 0 < len(stage.roots) <= 256
            and np.all((stage.roots >= 0) & (stage.roots < nodes))
            and np.all((stage.children[inner] > np.flatnonzero(inner)) & (stage.children[inner] < nodes - 1))
            and np.all(~stage.children[~inner] < len(stage.patches))
            and np.all((stage.probes[..., 3] >= 0) & (stage.probes[..., 3] < channels))
            and -_FARTHEST_PROBE <= offsets.min() <= offsets.max() <= _FARTHEST_PROBE
            and all(side % 2 == 1 and side < 32 for side in stage.patches.shape[1:4])
            and min(stage.patches.shape[4 - forest.dimension : 4]) > 1
            and 0 < stage.patches.shape[4] <= 8
            and stage.patches.max() <= LEAF_LEVELS
        ):
            return False
        channels = channel_count(stage.patches.shape[4])
    return bool(forest.stages) and 0 < forest.spacing_mm < np.inf
