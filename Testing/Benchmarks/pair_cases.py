"""The real pairs of a data folder, each put out of alignment in two ways.

near  a crop and a small rigid offset, written into the header
far   a crop and a large rigid offset, resampled; the origin moves too, except where the images were tracked
"""

import zlib
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from regsure.selection.training.manifest import KnownPair, read_known_pairs

TRACKED = {"us-mr", "breathing"}
# The most degrees and millimetres, by whether the pair was tracked.
OFFSETS = {False: {"near": (8, 8), "far": (35, 25)}, True: {"near": (0, 0), "far": (10, 8)}}


@dataclass
class Case:
    name: str
    known: KnownPair
    fixed: sitk.Image
    moving: sitk.Image
    moving_points: np.ndarray

    def error(self, mapping):
        mapped = np.array([mapping(point) for point in self.known.fixed_points.tolist()])
        return np.linalg.norm(mapped - self.moving_points, axis=1).mean()


def _heading(rng):
    vector = rng.normal(size=3)
    return vector / np.linalg.norm(vector)


def _misaligned(image, points, level, tracked, rng):
    if not tracked:
        image = sitk.Crop(image, *(rng.uniform(0, 0.12, (2, 3)) * image.GetSize()).astype(int).tolist())
    degrees, millimetres = OFFSETS[tracked][level]
    turn = Rotation.from_rotvec(_heading(rng) * degrees * rng.uniform(0.5, 1), degrees=True).as_matrix()
    shift = (np.eye(3) - turn) @ points.mean(axis=0) + _heading(rng) * millimetres * rng.uniform(0.5, 1)
    if level == "far" and not tracked:
        shift += _heading(rng) * rng.uniform(0, 300)
    axes, moved = np.reshape(image.GetDirection(), (3, 3)), sitk.Image(image)
    moved.SetOrigin(turn @ image.GetOrigin() + shift)
    moved.SetDirection((turn @ axes).ravel())
    if level == "far":
        size, spacing = np.array(image.GetSize()), np.array(image.GetSpacing())
        middle = moved.TransformContinuousIndexToPhysicalPoint((size - 1) / 2)
        origin = middle + axes @ ((rng.uniform(-0.06, 0.06, 3) * size - (size - 1) / 2) * spacing)
        grid = size.tolist(), sitk.Transform(), sitk.sitkLinear, origin, spacing, axes.ravel()
        moved = sitk.Resample(moved, *grid, float(sitk.GetArrayViewFromImage(image).min()))
    return moved, points @ turn.T + shift


def cases(data, seed, families):
    for known in read_known_pairs(data / "pairs.csv"):
        for level in ("near", "far") if known.family in families else ():
            name = f"{known.family}/{known.name}/{level}"
            rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
            fixed, moving = (sitk.ReadImage(path, sitk.sitkFloat32) for path in (known.fixed, known.moving))
            moving, points = _misaligned(moving, known.moving_points, level, known.family in TRACKED, rng)
            yield Case(name, known, fixed, moving, points)
