"""Two scans of one simulated subject, with the motion between them."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from regsure.errors import require_choice
from regsure.samples import motion as motions
from regsure.samples.scanner import make_anatomy, render


@dataclass(frozen=True)
class SamplePair:
    """`transform` maps fixed points to moving points. Point arrays are `(n, d)` in LPS millimetres."""

    fixed: sitk.Image
    moving: sitk.Image
    transform: sitk.Transform
    fixed_labels: sitk.Image
    moving_labels: sitk.Image
    fixed_points: np.ndarray  # Scattered through the tissue that the narrower image shows.
    moving_points: np.ndarray
    landmark_names: list[str]
    fixed_landmarks: np.ndarray
    moving_landmarks: np.ndarray

    def error(self, transform: sitk.Transform) -> float:
        """The mean distance in millimetres between where a result puts the points and where they belong."""
        return float(np.linalg.norm(motions.move(transform, self.fixed_points) - self.moving_points, axis=1).mean())


def make_pair(
    organ: str = "head",
    modalities: tuple[str, str] = ("T1", "T2"),
    motion: str = "rigid",
    *,
    dimension: int = 3,
    spacing: ArrayLike = 4.0,
    moving_spacing: ArrayLike | None = None,
    degrees: float = 8.0,
    shift_mm: float = 8.0,
    bend_mm: float = 4.0,
    noise: float = 1.0,
    contrast: float = 0.0,
    seed: int = 0,
) -> SamplePair:
    """A pair whose motion has exactly the given size, in directions that the seed draws.

    "affine" adds up to 8% of strain to the rigid motion, and "deformable" a smooth bend of `bend_mm` on average.
    A spacing is one number or `(x, y[, z])`. See `render` for `noise` and `contrast`.
    """
    require_choice("motion", motion, motions.MOTIONS)
    moving_spacing = spacing if moving_spacing is None else moving_spacing
    finest = min(np.min(spacing), np.min(moving_spacing))
    anatomy = make_anatomy(organ, dimension=dimension, spacing=finest, seed=seed)
    random = np.random.default_rng([seed, 1])
    axis = motions.direction(3, random) if dimension == 3 else np.array([0, 0, random.choice([-1, 1])])
    linear = motions.linear_motion(
        axis * (0 if motion == "translation" else degrees),
        motions.direction(dimension, random) * shift_mm,
        motions.random_strain(dimension, random) if motion == "affine" else 0.0,
    )
    # The fixed image carries the bend and the moving image the linear part, so that no bend needs inverting.
    bend = sitk.Transform(dimension, sitk.sitkIdentity)
    transform: sitk.Transform = linear
    if motion == "deformable":
        bend = motions.bend(anatomy, motions.random_bend(anatomy, bend_mm, random))
        transform = sitk.CompositeTransform([linear, bend])
    probe = motions.move_back(bend, anatomy.probe[None])[0]
    fixed = render(
        anatomy, modalities[0], spacing, to_rest=bend, probe=probe, noise=noise, contrast=contrast, seed=2 * seed
    )
    moving = render(
        anatomy,
        modalities[1],
        moving_spacing,
        to_rest=linear.GetInverse(),
        probe=linear.TransformPoint(anatomy.probe.tolist()),
        noise=noise,
        contrast=contrast,
        seed=2 * seed + 1,
    )
    if modalities[1] == "US" and modalities[0] != "US":
        points = motions.move_back(bend, motions.move(linear.GetInverse(), motions.points_in_view(moving, 100, random)))
    else:
        points = motions.points_in_view(fixed, 100, random)
    landmarks = np.array(list(anatomy.landmarks.values()))
    return SamplePair(
        fixed.image,
        moving.image,
        transform,
        fixed.labels,
        moving.labels,
        points,
        motions.move(transform, points),
        list(anatomy.landmarks),
        motions.move_back(bend, landmarks),
        motions.move(linear, landmarks),
    )
