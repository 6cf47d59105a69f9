"""Movies of one simulated subject that drifts and breathes, with some spoilt frames."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import ndimage

from regsure.errors import require_choice
from regsure.samples import motion as motions
from regsure.samples.scanner import make_anatomy, render

FLAWS = ("blank", "noise", "blurred")
_FRAMES_A_BREATH = 9.3  # Not a whole number, so that no pose repeats.


@dataclass(frozen=True)
class SampleSequence:
    """`frames` is `(t, [z,] y, x)`. Points are in millimetres from the first voxel, as `align_sequence` has them."""

    frames: np.ndarray
    spacing: tuple[float, ...]
    points: np.ndarray  # `(t, n, d)`: the same places of the anatomy in each frame.
    poor_frames: list[int]

    def errors(self, anchor: int, transform: Callable[[int], sitk.Transform]) -> np.ndarray:
        """Each good frame's mean error in millimetres, where `transform(i)` maps the anchor's points to frame i."""
        good = [index for index in range(len(self.frames)) if index not in self.poor_frames]
        misses = [motions.move(transform(index), self.points[anchor]) - self.points[index] for index in good]
        return np.linalg.norm(misses, axis=2).mean(axis=1)


def make_sequence(
    organ: str = "heart",
    modality: str = "T2",
    motion: str = "translation",
    *,
    count: int = 24,
    dimension: int = 2,
    spacing: ArrayLike = 2.0,
    degrees: float = 4.0,
    shift_mm: float = 8.0,
    bend_mm: float = 3.0,
    poor: Mapping[int, str] | None = None,
    noise: float = 1.0,
    seed: int = 0,
) -> SampleSequence:
    """A movie whose motion reaches about the given sizes. `poor` maps frame indices to one of `FLAWS`."""
    require_choice("motion", motion, motions.MOTIONS)
    poor = poor or {}
    anatomy = make_anatomy(organ, dimension=dimension, spacing=spacing, seed=seed)
    random = np.random.default_rng([seed, 2])
    shifts = shift_mm * _wander(count, dimension, random)
    turns = (0 if motion == "translation" else degrees) * _wander(count, 3, random)
    strain = motions.random_strain(dimension, random)  # Always drawn, so that a seed's later draws stay the same.
    if motion != "affine":
        strain = np.zeros_like(strain)
    bends = [motions.random_bend(anatomy, bend_mm, random) for _ in range(2)] if motion == "deformable" else []
    frames, points = [], []
    rest_points = None
    for index in range(count):
        phase = 2 * np.pi * index / _FRAMES_A_BREATH
        linear = motions.linear_motion(turns[index], shifts[index], strain * np.sin(phase))
        to_rest = sitk.CompositeTransform(dimension)
        if bends:
            to_rest.AddTransform(motions.bend(anatomy, np.sin(phase) * bends[0] + 0.5 * np.cos(phase) * bends[1]))
        to_rest.AddTransform(linear.GetInverse())
        scan = render(anatomy, modality, spacing, to_rest=to_rest, noise=noise, seed=seed, frame=index)
        if rest_points is None:
            rest_points = motions.move(to_rest, motions.points_in_view(scan, 40, random))
        unbent = motions.move_back(to_rest.GetNthTransform(0), rest_points) if bends else rest_points
        points.append(motions.move(linear, unbent) - scan.image.GetOrigin())
        frame = sitk.GetArrayFromImage(scan.image)
        frames.append(_spoil(frame, poor[index], random) if index in poor else frame)
    return SampleSequence(np.array(frames), scan.image.GetSpacing(), np.array(points), sorted(poor))


def _wander(count: int, dimension: int, random: np.random.Generator) -> np.ndarray:
    """Drift, breathing and jitter, together about 1 at most."""
    drift = np.outer(np.linspace(-0.6, 0.6, count), motions.direction(dimension, random))
    breath = np.outer(np.sin(2 * np.pi * np.arange(count) / _FRAMES_A_BREATH), motions.direction(dimension, random))
    return drift + 0.4 * breath + random.normal(0, 0.06, (count, dimension))


def _spoil(frame: np.ndarray, flaw: str, random: np.random.Generator) -> np.ndarray:
    require_choice("flaw", flaw, FLAWS)
    if flaw == "blurred":
        return ndimage.gaussian_filter(frame, max(frame.shape) / 14)
    if flaw == "noise":
        return random.permutation(frame.ravel()).reshape(frame.shape)
    return np.full_like(frame, frame.min())
