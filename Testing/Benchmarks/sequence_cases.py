"""Real images filmed through known motion."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import tifffile
from scipy import ndimage
from scipy.spatial.transform import Rotation


@dataclass
class Case:
    model: str
    frames: np.ndarray
    spacing: tuple
    motion: Callable  # (index, points of that frame) -> points of the tissue
    poor: np.ndarray


def sway(count, amplitude, rng):
    """Breathing, heartbeat and jitter, as (count, 2) shifts."""
    time_axis = np.arange(count)[:, None]
    breath = np.sin(2 * np.pi * time_axis / rng.uniform(19, 29) + rng.uniform(0, 6, 2)) ** 3
    pulse = np.sin(2 * np.pi * time_axis / rng.uniform(3.7, 5.3) + rng.uniform(0, 6, 2))
    return amplitude * (0.6 * breath + 0.25 * pulse + rng.uniform(-0.15, 0.15, (count, 2)))


def spoil(frame, rng):
    kind = rng.integers(3)
    if kind == 0:
        return ndimage.gaussian_filter(frame, rng.uniform(8, 14))
    if kind == 1:
        return np.full_like(frame, 0.3 * frame.mean())
    bands = np.array_split(frame, 12)
    return np.vstack([np.roll(band, rng.integers(-40, 40), axis=1) for band in bands])


def film(source, shape, count, motion):
    """Yield `count` frames that look at source(index) through the motion."""
    grid = np.indices(shape)[::-1].reshape(len(shape), -1).T.astype(float)
    for index in range(count):
        yield ndimage.map_coordinates(source(index), motion(index, grid).T[::-1], order=1, mode="nearest").reshape(
            shape
        )


def cortex(data, rng, count, size, drift, bend, photons=12, spared=slice(0)):
    """Two-photon cortex with drift, sway, bleaching, shot noise and runs of poor frames, but for the `spared`."""
    texture = ndimage.gaussian_filter(
        tifffile.imread(data / "evaluation/microscopy/cortex_mean.tif").astype(np.float32), 0.7
    )
    texture *= photons / texture.mean()
    shifts = (
        (np.array(texture.shape[::-1]) - size) / 2
        + sway(count, 9, rng)
        + np.linspace(-0.5, 0.5, count)[:, None] * drift
    )
    waves, phases = rng.uniform(-1, 1, (4, 2)) * 2 * np.pi / 380, rng.uniform(0, 6, 4)
    weights = bend * np.stack([sway(count, 1, rng) for _ in waves], axis=1)

    def motion(index, points):
        return points + shifts[index] + (np.sin(points @ waves.T + phases) @ weights[index] if bend else 0)

    poor = np.zeros(count, bool)
    for start in rng.integers(0, count, count // 30):
        poor[start : start + rng.integers(1, 5)] = True
    start = rng.integers(count // 4, count // 2)
    poor[start : start + 9] = True
    poor[spared] = False
    frames = np.empty((count, size, size), np.uint16)
    for index, frame in enumerate(film(lambda _: texture, (size, size), count, motion)):
        frames[index] = 20 * rng.poisson((spoil(frame, rng) if poor[index] else frame) * (1 - 0.5 * index / count))
    return Case("deformable" if bend else "translation", frames, (1.0, 1.0), motion, poor)


def shaken(data, rng, name, margin):
    """A real, nearly still movie with its own noise and activity, seen through a moving window."""
    movie = tifffile.imread(data / f"evaluation/microscopy/{name}.tif").astype(np.float32)
    shifts = margin + sway(len(movie), margin, rng)

    def motion(index, points):
        return points + shifts[index]

    shape = tuple(np.array(movie.shape[1:]) - 2 * margin)
    frames = np.array(list(film(movie.__getitem__, shape, len(movie), motion))).round().astype(np.uint16)
    return Case("translation", frames, (1.0, 1.0), motion, np.zeros(len(movie), bool))


def fmri(data, rng, count=40):
    image = sitk.ReadImage(data / "open/fmri/bold.nii.gz")
    volume, spacing = sitk.GetArrayFromImage(image).mean(axis=0), np.array(image.GetSpacing()[:3])
    centre = (np.array(volume.shape[::-1]) - 1) / 2 * spacing
    rotations = Rotation.from_rotvec(np.cumsum(rng.normal(0, 0.5, (count, 3)), axis=0), degrees=True).as_matrix()
    shifts = np.cumsum(rng.normal(0, 0.5, (count, 3)), axis=0)

    def motion(index, points):
        return (points - centre) @ rotations[index].T + centre + shifts[index]

    clean = np.array(list(film(lambda _: volume, volume.shape, count, lambda i, p: motion(i, p * spacing) / spacing)))
    frames = (clean + rng.normal(0, 8, clean.shape)).round().astype(np.int16)
    return Case("rigid", frames, tuple(spacing), motion, np.zeros(count, bool))


CASES = {
    "artery": lambda data, rng: cortex(data, rng, 1000, 448, np.array([70, 30]), 0),
    "bending": lambda data, rng: cortex(data, rng, 400, 448, np.array([40, 20]), 2.5),
    "long-drift": lambda data, rng: cortex(data, rng, 600, 192, np.array([450, 120]), 0),
    "endoscope": lambda data, rng: shaken(data, rng, "endoscope", 12),
    "two-photon": lambda data, rng: shaken(data, rng, "two_photon", 4),
    "fmri": fmri,
}


def mapping_of(alignment):
    """As the peers give it: from a frame's index and points of the reference to those of the frame."""

    def mapping(index, points):
        transform = alignment.transform(index)
        return np.array([transform.TransformPoint(point) for point in points.tolist()])

    mapping.poor_frames = alignment.poor_frames
    return mapping


def residual_motion(case, mapping):
    extent = np.array(case.frames.shape[:0:-1]) * case.spacing
    points = np.stack(np.meshgrid(*(np.linspace(0.25, 0.75, 5) * side for side in extent)), -1).reshape(-1, len(extent))
    tissue = np.array([case.motion(index, mapping(index, points)) for index in np.flatnonzero(~case.poor).tolist()])
    return np.sqrt(np.mean(np.sum((tissue - np.median(tissue, axis=0)) ** 2, axis=-1)))
