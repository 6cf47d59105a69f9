"""Does the default alignment do harm, and is its verdict true? python -m Testing.Benchmarks.sequence_harm DATA SEED

Real CT, MR, PET and ultrasound images are filmed through simulated motion, contrast changes, noise and artefacts.
All of those are drawn at random from the lists below, and every sequence is aligned with the default settings.
A frame's error is the mean over points of the tissue; a sequence's is that of its worst frame that was not spoilt.
"""

import argparse
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

import regsure

SOURCES = (
    "brain/*/*.nii.gz",
    "sarcoma/0*/CT.nii.gz",
    "sarcoma/0*/T1.nii.gz",
    "sarcoma/0*/PET.nii.gz",
    "abdomen/*.nii.gz",
    "epi/*.nii.gz",
    "sunnybrook/*_ed.nii.gz",
    "resect/*/US.nii.gz",
    "fetal_head/*_HC.png",
)
MOTIONS = ("none", "none", "none", "jitter", "drift", "jump", "turns", "nod", "bending", "part moves")
CONTRASTS = ("steady", "steady", "steady", "diffusion", "inversion", "labelling", "inflow", "flashes", "bands")
ARTEFACTS = ("none", "none", "none", "none", "poor frames", "fixed pattern", "uneven light")
NOISES = (0.01, 0.03, 0.1)  # Of the bright tissue's value.
VOLUME_SHARE = 0.3
SIDES = {2: (80, 160), 3: (40, 64)}  # The range of the longest side, in voxels.
COUNTS = {2: (8, 40), 3: (5, 14)}


@dataclass
class Sequence:
    name: str
    frames: np.ndarray
    spacing: np.ndarray  # (x, y[, z])
    to_tissue: list  # For each frame, a function from its points to the tissue's.
    points: np.ndarray
    spoilt: np.ndarray


@cache
def read(path):
    image = sitk.ReadImage(path, sitk.sitkFloat32)
    return np.maximum(sitk.GetArrayFromImage(image), -1000), np.array(image.GetSpacing())


def scene(data, dimension, rng):
    """A real image from 0 to about 1 on a small grid, and its spacing."""
    patterns = SOURCES if dimension == 2 else SOURCES[:-1]
    paths = sorted((data / "open").glob(patterns[rng.integers(len(patterns))]))
    path = paths[rng.integers(len(paths))]
    voxels, spacing = read(path)
    if voxels.ndim > dimension:
        voxels, spacing = voxels[int(len(voxels) * rng.uniform(0.4, 0.6))], spacing[:2]
    step = (spacing * voxels.shape[::-1])[:2].max() / rng.integers(*SIDES[dimension])
    wanted = np.maximum(spacing, step)
    ratios = (wanted / spacing)[::-1]
    shape = (voxels.shape / ratios).astype(int)
    voxels = ndimage.affine_transform(ndimage.gaussian_filter(voxels, (ratios - 1) / 2.5), ratios, 0, shape, order=1)
    voxels -= voxels.min()
    return f"{path.parent.name}/{path.name.split('.')[0]}", voxels / np.percentile(voxels, 99), wanted


def motions(kind, count, extent, voxel, rng):
    dimension = len(extent)
    time = np.linspace(0, 1, count)[:, None]
    reach = rng.uniform(0.01, 0.06) * extent
    shifts, turns, bends = np.zeros((count, dimension)), np.zeros((count, 3)), np.zeros((count, dimension))
    direction = rng.uniform(-1, 1, dimension)
    if kind in ("jitter", "turns", "bending", "part moves"):
        shifts = reach * rng.uniform(-0.5, 0.5, shifts.shape)
    if kind == "drift":
        shifts = 2 * reach * direction * (time - 0.5)
    if kind == "jump":
        shifts = 2 * reach * direction * (time > rng.uniform(0.2, 0.8))
    if kind == "turns":
        turns = rng.uniform(1, 6) * rng.uniform(-1, 1, turns.shape)
    if kind == "nod":
        turns = rng.uniform(2, 8) * (time - 0.5) * np.eye(3)[rng.integers(3) if dimension == 3 else 2]
    if kind in ("bending", "part moves"):
        size = rng.uniform(1, 4) if kind == "bending" else rng.uniform(3, 10)
        bends = size * voxel * direction / np.linalg.norm(direction) * np.sin(time * count / rng.uniform(1, 3))
    if dimension == 2:
        turns[:, :2] = 0
    wave, phase = rng.uniform(-1, 1, dimension) * 2 * np.pi / extent.max(), rng.uniform(0, 2 * np.pi)
    border = extent[1] * rng.uniform(0.55, 0.7)

    def motion(shift, rotation, bend):
        def to_tissue(points):
            share = np.sin(points @ wave + phase) if kind == "bending" else points[:, 1] > border
            turned = (points - extent / 2) @ rotation[:dimension, :dimension].T + extent / 2
            return turned + shift + share[:, None] * bend

        return to_tissue

    return list(map(motion, shifts, Rotation.from_rotvec(turns, degrees=True).as_matrix(), bends))


def blobs(image, count, rng):
    """Soft spots on the tissue."""
    places = np.argwhere(image > 0.25)
    grid = np.indices(image.shape).T
    widths = rng.uniform(0.03, 0.1, count) * max(image.shape)
    centres = places[rng.integers(len(places), size=count)]
    return [np.exp(-((((grid - at) / width) ** 2).sum(-1) ** 2)).T for at, width in zip(centres, widths, strict=True)]


def contrasts(kind, image, count, rng):
    """The tissue as it looks at each time."""
    spots = blobs(image, 6, rng)
    for index, time in enumerate(np.linspace(0, 1, count)):
        if kind == "diffusion" and index % 4:  # What was brightest turns dark.
            yield image * np.exp(-np.interp(image, [0.4, 1], [0.7, 3]))
        elif kind == "inversion":  # Recovery after an inversion pulse, as in T1 mapping.
            yield image * np.abs(1 - 2 * np.exp(-(0.1 + 3 * time**2) / (0.3 + image)))
        elif kind == "labelling":  # Two calibration frames, then pairs with the background suppressed.
            yield image if index < 2 else 0.3 * np.sqrt(np.maximum(image, 0)) * (1 - 0.05 * (index % 2) * spots[0])
        elif kind == "inflow":
            yield image + sum(2 * spot / (1 + np.exp(12 * (0.3 + 0.15 * n - time))) for n, spot in enumerate(spots[:3]))
        elif kind == "flashes":
            yield image * 0.5 + 2 * spots[int(time * 5.99)]
        else:
            yield image


def make(data, rng):
    dimension = 3 if rng.random() < VOLUME_SHARE else 2
    source, image, spacing = scene(data, dimension, rng)
    motion, contrast, artefact, noise = (rng.choice(kinds) for kinds in (MOTIONS, CONTRASTS, ARTEFACTS, NOISES))
    count = rng.integers(*COUNTS[dimension])
    to_tissue = motions(motion, count, spacing * image.shape[::-1], spacing[0], rng)
    grid = np.indices(image.shape)
    points = grid.reshape(dimension, -1)[::-1].T * spacing
    frames = np.array(
        [
            ndimage.map_coordinates(now, (move(points) / spacing).T[::-1], order=3, mode="nearest").reshape(now.shape)
            for now, move in zip(contrasts(contrast, image, count, rng), to_tissue, strict=True)
        ]
    )
    if contrast == "bands":  # They move through the slices, or down the rows.
        phases = grid[0] / rng.uniform(1, 4) + rng.uniform(0.5, 2) * np.arange(count).reshape(-1, *[1] * dimension)
        frames *= 1 - 0.25 * (1 + np.sin(phases))
    spoilt = np.zeros(count, bool)
    if artefact == "poor frames":
        spoilt[rng.integers(count, size=1 + count // 8)] = True
        frames[spoilt] = rng.choice([0, 0.2]) * rng.random(frames[spoilt].shape)
    if artefact == "fixed pattern":
        frames += rng.uniform(0.02, 0.15) * (rng.normal(size=image.shape[-2:]) + rng.normal(size=image.shape[-1]))
    if artefact == "uneven light":
        frames *= 0.4 + grid[-1] / image.shape[-1]
    frames += rng.normal(0, noise, frames.shape)
    tissue = points[(ndimage.gaussian_filter(image, 1) > 0.15).ravel()]
    name = f"{dimension}D {source}, {motion}, {contrast}, {artefact}, noise {noise}"
    return Sequence(name, frames.astype(np.float32), spacing, to_tissue, rng.choice(tissue, 300), spoilt)


def errors(sequence, anchor, pose):
    wanted = sequence.to_tissue[anchor](sequence.points)
    found = np.array([move(pose(index)(sequence.points)) for index, move in enumerate(sequence.to_tissue)])
    return np.linalg.norm(found - wanted, axis=2).mean(axis=1)


def outcome(sequence):
    """The ways in which the sequence counts, and a line about it."""
    aligned = regsure.align_sequence(sequence.frames, spacing=sequence.spacing)
    after = errors(sequence, aligned.anchor, lambda index: aligned.motion.pose(index).map)
    before = errors(sequence, aligned.anchor, lambda index: lambda points: points)[~sequence.spoilt].max()
    error = after[~sequence.spoilt].max()
    vouched = after[~sequence.spoilt & ~aligned.poor].max(initial=0)  # A verdict leaves out the frames flagged as poor.
    reliable = aligned.verdict == "reliable"
    good = error <= aligned.tolerance
    counts = {
        "sequences": True,
        "harmed": error > 1.1 * before + sequence.spacing.min() / 4,
        "reliable beyond twice the tolerance": reliable and vouched > 2 * aligned.tolerance,
        "within the tolerance": good,
        "within the tolerance and reliable": good and reliable,
    }
    codes = " ".join(reason.code for reason in aligned.reasons[1:])
    voxel = sequence.spacing.min()
    line = (
        f"{sequence.name}: {before / voxel:.2f} to {error / voxel:.2f} voxels, tolerance "
        f"{aligned.tolerance / voxel:.2f}, {aligned.model}, {len(aligned.poor_frames)} poor, {aligned.verdict} {codes}"
    )
    return [name for name, holds in counts.items() if holds], line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=200)
    options = parser.parse_args()
    totals = Counter()
    for number in range(options.count):
        counted, line = outcome(make(options.data, np.random.default_rng([options.seed, number])))
        totals.update(counted)
        print(number, line, counted[1:], flush=True)
    print(dict(totals))
