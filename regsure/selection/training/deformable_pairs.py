"""Training pairs for the deformable choice: real motion where it is known, and else simulated motion of real scans."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from regsure.imaging.body import body_level
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.volume import Volume
from regsure.pairs.prepare import prepare_pair
from regsure.samples.deformations import random_deformation, with_lesion
from regsure.selection.training.pairs import TrainingCase, TrainingRecipe, known_images, moved, simulated_images
from regsure.selection.training.truth import PointTruth, Truth
from regsure.transforms.itk import map_points
from regsure.transforms.point_fit import best_matrix

# Some pairs stay as they are, since many that users bring have hardly deformed.
_KINDS = ("smooth", "fine", "sliding", "contraction", "")
_MOST_VOXELS = 900_000  # Larger images are made coarser, so that labelling takes seconds for each.
_POINTS = 1500
_LESION_EVERY = 7
_AIR_HU = -1024
_SHADING, _CT_SHADING, _SHADING_KNOTS = 0.2, 0.04, 7
_SIZE_DEVIATION = 0.07


def _coarser(image: sitk.Image) -> sitk.Image:
    spacing, lengths = np.array(image.GetSpacing()), np.multiply(image.GetSize(), image.GetSpacing())
    while np.prod(lengths / spacing) > _MOST_VOXELS:
        spacing = np.maximum(spacing, 1.05 * spacing.min())
    if spacing.tolist() == list(image.GetSpacing()):
        return image
    return sitk.Resample(
        image,
        (lengths // spacing).astype(int).tolist(),
        sitk.Transform(),
        sitk.sitkLinear,
        image.GetOrigin(),
        spacing.tolist(),
        image.GetDirection(),
        useNearestNeighborExtrapolator=True,
    )


def _shaded(image: sitk.Image, rng: np.random.Generator) -> sitk.Image:
    """A second scan is never as bright everywhere: tissue moves past the coils, takes up contrast or fills with air."""
    voxels = sitk.GetArrayFromImage(image)
    lowest = voxels.min()
    knots = rng.normal(0, _CT_SHADING if lowest < _AIR_HU / 2 else _SHADING, (_SHADING_KNOTS,) * voxels.ndim)
    gain = np.exp(ndimage.zoom(knots, np.array(voxels.shape) / _SHADING_KNOTS, np.float32, order=1))
    shaded = sitk.GetImageFromArray(lowest + (voxels - lowest) * gain)
    shaded.CopyInformation(image)
    return shaded


def _with_noise(image: sitk.Image, rng: np.random.Generator) -> sitk.Image:
    """Two copies of one scan need it, or the scan's own noise would match."""
    voxels = sitk.GetArrayFromImage(image)
    contrast = np.std(voxels[voxels > body_level(voxels)])
    noise = rng.standard_normal(voxels.shape, np.float32) * np.float32(contrast * rng.uniform(0.05, 0.2))
    lowest = voxels.min()
    noisy = sitk.GetImageFromArray(np.where(voxels > lowest, lowest + np.abs(voxels + noise - lowest), voxels))
    noisy.CopyInformation(image)
    return noisy


def linear_fit(truth: PointTruth, model: str) -> np.ndarray:
    fixed, moving = (points - points.mean(axis=0) for points in (truth.fixed, truth.moving))
    matrix, dimension = np.eye(4), 3 if fixed[:, 2].any() else 2
    fixed, moving = fixed[:, :dimension], moving[:, :dimension]
    matrix[:dimension, :dimension] = best_matrix(
        moving.T @ fixed, fixed.T @ fixed, model.replace("translation", "rigid")
    )
    matrix[:3, 3] = truth.moving.mean(axis=0) - matrix[:3, :3] @ truth.fixed.mean(axis=0)
    return matrix


def _deformed(
    fixed: sitk.Image, moving: sitk.Image, matrix: np.ndarray, kind: str, rng: np.random.Generator
) -> tuple[sitk.Image, PointTruth]:
    """The fixed image after a simulated deformation, and points of the body that both images show."""
    deformation, lowest = random_deformation(fixed, kind, rng), float(sitk.GetArrayViewFromImage(fixed).min())
    volume = Volume.from_image(sitk.Resample(fixed, deformation, sitk.sitkLinear, np.nan))
    body = volume.with_voxels(np.where(volume.voxels > body_level(sitk.GetArrayViewFromImage(fixed)), 1, np.nan))
    points = body.random_points(_POINTS, rng).astype(float)
    partners = apply_matrix(matrix, map_points(deformation, points))
    shown = ~np.isnan(Volume.from_image(moving).at(partners))
    return volume.to_image(lowest), PointTruth(points[shown], partners[shown])


def _resized(image: sitk.Image, truth: Truth, rng: np.random.Generator) -> tuple[sitk.Image, Truth]:
    """Brains that were brought into a standard space get back the differences of size that people have."""
    volume = Volume.from_image(image)
    to_world = volume.to_world @ np.diag([*np.exp(rng.normal(0, _SIZE_DEVIATION, 3)), 1])
    to_world[:3, 3] += (volume.to_world - to_world)[:3, :3] @ volume.size / 2
    return Volume(volume.voxels, to_world).to_image(), truth.moved(to_world @ volume.to_index)


def make_deformable_case(recipe: TrainingRecipe, kinds: Sequence[str] = _KINDS) -> TrainingCase:
    """The seed draws the motion. Each `repeat` of it has its own noise, contrast and pose."""
    rng = np.random.default_rng(recipe.seed)
    truth: Truth
    if recipe.known:
        fixed, moving, truth, ultrasound = known_images(recipe.known)
        model = recipe.known.model
    else:
        fixed, moving, truth, model, ultrasound = simulated_images(recipe, rng)
    fixed, moving = (_coarser(sitk.Clamp(image, sitk.sitkFloat32, _AIR_HU)) for image in (fixed, moving))
    if model != "deformable" and isinstance(truth, PointTruth):
        kinds = ("smooth", "") if ultrasound else kinds
        if kind := kinds[recipe.seed % len(kinds)]:
            fixed, truth = _deformed(fixed, moving, linear_fit(truth, model), kind, rng)
    if recipe.family == "atlas":
        moving, truth = _resized(moving, truth, rng)
    if rng.random() < 0.5:
        fixed, moving, truth = moving, fixed, truth.swapped()
    rng = np.random.default_rng([recipe.seed, recipe.repeat])
    one_scan = recipe.known is not None and recipe.known.fixed == recipe.known.moving
    if one_scan:
        moving = _shaded(moving, np.random.default_rng([recipe.seed, recipe.repeat, 1]))
    fixed, moving = (_with_noise(image, rng) if one_scan or rng.random() < 0.3 else image for image in (fixed, moving))
    if isinstance(truth, PointTruth) and recipe.seed % _LESION_EVERY == 0:
        moving = with_lesion(moving, rng)[0]
    moving, motion = moved(moving, truth.moving_centre, True, rng, in_header=True)
    return TrainingCase.of(prepare_pair(fixed, moving), "deformable", truth.moved(motion), recipe)
