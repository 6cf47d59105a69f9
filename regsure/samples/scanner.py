"""Images of a simulated subject, as each modality would show it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import ndimage

from regsure.errors import InputError, require_choice
from regsure.samples.anatomy import Anatomy, Tissue, smooth_noise
from regsure.samples.head import paint_head
from regsure.samples.heart import paint_heart
from regsure.samples.ultrasound import HALF_ANGLE, sweep

ORGANS = ("head", "heart")
MODALITIES = ("CT", "T1", "T2", "PET", "US", "FLAIR")
_PARTIAL_VOLUME_SIGMA = 0.4  # The blur of a scan, in its voxels.

# Hounsfield units (the chest with contrast agent), MR signal, uptake, and the three properties that form ultrasound.
_COLUMNS = ("CT", "T1", "T2", "FLAIR", "PET", "scatter", "impedance", "absorption")
_PROPERTIES = {
    Tissue.AIR: (-1000, 0, 0, 0, 0.0, 0.02, 1.0, 0.15),
    Tissue.FAT: (-95, 900, 520, 620, 0.4, 0.42, 1.42, 0.002),
    Tissue.MUSCLE: (50, 400, 220, 230, 0.8, 0.16, 1.66, 0.003),
    Tissue.BONE: (950, 110, 70, 70, 0.5, 0.50, 3.0, 0.3),
    Tissue.CSF: (8, 130, 950, 90, 0.2, 0.50, 1.50, 0.0),
    Tissue.GREY_MATTER: (40, 460, 500, 540, 7.0, 0.13, 1.60, 0.002),
    Tissue.WHITE_MATTER: (28, 680, 340, 420, 2.5, 0.10, 1.61, 0.002),
    Tissue.VENTRICLE: (5, 110, 1000, 70, 0.1, 0.005, 1.42, -0.003),
    Tissue.NUCLEUS: (38, 550, 420, 470, 7.5, 0.16, 1.62, 0.002),
    Tissue.EYE: (12, 160, 930, 90, 0.2, 0.005, 1.50, 0.0),
    Tissue.LESION: (62, 320, 760, 820, 11.0, 0.40, 1.66, 0.004),
    Tissue.LUNG: (-820, 40, 50, 40, 0.3, 0.40, 0.6, 0.12),
    Tissue.LIVER: (95, 560, 190, 240, 2.6, 0.20, 1.65, 0.003),
    Tissue.MYOCARDIUM: (100, 480, 230, 280, 7.0, 0.22, 1.68, 0.003),
    Tissue.LEFT_VENTRICLE: (360, 170, 820, 90, 1.5, 0.008, 1.60, -0.001),
    Tissue.RIGHT_VENTRICLE: (230, 190, 760, 100, 1.5, 0.008, 1.60, -0.001),
    Tissue.ATRIUM: (310, 200, 780, 100, 1.5, 0.008, 1.60, -0.001),
    Tissue.VESSEL: (300, 180, 740, 90, 1.5, 0.008, 1.60, -0.001),
}


@dataclass(frozen=True)
class Scan:
    """A simulated image and its `Tissue` labels, on one grid."""

    image: sitk.Image
    labels: sitk.Image


def make_anatomy(organ: str = "head", *, dimension: int = 3, spacing: ArrayLike = 4.0, seed: int = 0) -> Anatomy:
    """A subject, painted finely enough to be scanned at `spacing` millimetres."""
    require_choice("organ", organ, ORGANS)
    if dimension not in (2, 3) or not np.min(spacing) > 0:
        raise InputError("A sample has 2 or 3 dimensions and a positive spacing.")
    finest = float(np.min(spacing))
    return _paint(organ, dimension, max(1.0, finest / 1.4) if dimension == 3 else max(0.25, finest / 2), seed)


@lru_cache(maxsize=2)
def _paint(organ: str, dimension: int, spacing: float, seed: int) -> Anatomy:
    return (paint_head if organ == "head" else paint_heart)(spacing, dimension, np.random.default_rng(seed))


def make_scan(
    organ: str = "head", modality: str = "T1", *, dimension: int = 3, spacing: ArrayLike = 4.0, seed: int = 0
) -> Scan:
    """One image of one subject."""
    return render(make_anatomy(organ, dimension=dimension, spacing=spacing, seed=seed), modality, spacing, seed=seed)


def render(
    anatomy: Anatomy,
    modality: str,
    spacing: ArrayLike,
    *,
    to_rest: sitk.Transform | None = None,
    probe: ArrayLike | None = None,
    noise: float = 1.0,
    contrast: float = 0.0,
    seed: int = 0,
    frame: int = 0,
) -> Scan:
    """Scan a subject.

    `to_rest` maps the image's points to the anatomy's. `noise` scales the usual noise. `contrast` is the relative
    spread of each tissue's brightness around its usual value. Another `frame` has new noise and nothing else new.
    CT is int16, ultrasound uint8, the rest float32.
    """
    require_choice("sample modality", modality, MODALITIES)
    grid = _field_of_view(anatomy, modality, spacing, anatomy.probe if probe is None else probe)
    to_rest = to_rest or sitk.Transform(grid.GetDimension(), sitk.sitkIdentity)
    scanner = _Scanner(
        anatomy,
        grid,
        to_rest,
        noise,
        contrast,
        subject_random=np.random.default_rng([seed, MODALITIES.index(modality), 0]),
        frame_random=np.random.default_rng([seed, MODALITIES.index(modality), frame + 1]),
    )
    if modality == "CT":
        voxels = scanner.ct()
    elif modality == "PET":
        voxels = scanner.pet()
    elif modality == "US":
        voxels = scanner.ultrasound()
    else:
        voxels = scanner.mr(modality)
    image = sitk.GetImageFromArray(voxels)
    image.CopyInformation(grid)
    return Scan(image, sitk.Resample(anatomy.labels, grid, to_rest, sitk.sitkNearestNeighbor, 0, sitk.sitkUInt8, True))


@dataclass(frozen=True)
class _Scanner:
    """Forms the voxels `([z,] y, x)` of each modality on one grid."""

    anatomy: Anatomy
    grid: sitk.Image
    to_rest: sitk.Transform
    noise: float
    contrast: float
    subject_random: np.random.Generator  # For what all frames share.
    frame_random: np.random.Generator

    def ct(self) -> np.ndarray:
        return np.rint(self._tissue_map("CT", texture=3) + self._white_noise(5)).astype(np.int16)

    def pet(self) -> np.ndarray:
        """Blurred uptake, with correlated noise that grows as its square root, as counts do."""
        uptake = self._tissue_map("PET", texture=0.05, blur_mm=2.5)
        return np.maximum(uptake + np.sqrt(np.abs(uptake)) * ndimage.gaussian_filter(self._white_noise(0.4), 0.7), 0)

    def ultrasound(self) -> np.ndarray:
        scatter = self._tissue_map("scatter", texture=0.22)
        impedance = self._tissue_map("impedance")
        absorption = self._tissue_map("absorption")
        grey = sweep(scatter, impedance, absorption, self._steps, self.frame_random, speckle=self.noise)
        return np.rint(grey).astype(np.uint8)

    def mr(self, weighting: str) -> np.ndarray:
        """A magnitude image, with a coil's bias field and Rician noise."""
        axes = [np.arange(count) * step for count, step in zip(self.grid.GetSize()[::-1], self._steps, strict=True)]
        coil_bias = np.exp(np.float32(0.07) * smooth_noise(axes, 110, self.subject_random))
        real = self._tissue_map(weighting, texture=0.035) * coil_bias + self._white_noise(14)
        return np.hypot(real, self._white_noise(14))

    @property
    def _steps(self) -> np.ndarray:
        """The spacing along `([z,] y, x)`."""
        return np.array(self.grid.GetSpacing())[::-1]

    def _tissue_map(self, column: str, texture: float = 0.0, blur_mm: float = 0.0) -> np.ndarray:
        """One of `_COLUMNS` on the grid. `texture` is its spread within a tissue: in units for CT, else relative."""
        table = np.array([_PROPERTIES[tissue][_COLUMNS.index(column)] for tissue in Tissue], np.float32)
        spread = 0.0 if column == "impedance" else self.contrast  # Echoes come from its small differences.
        table[1:] *= np.exp(self.subject_random.normal(0, spread, len(table) - 1))
        air = float(table[Tissue.AIR])
        values = table.take(sitk.GetArrayViewFromImage(self.anatomy.labels))
        if texture:
            amplitude = (values > air).astype(np.float32) if column == "CT" else values - air
            values += np.float32(texture) * self.anatomy.texture * amplitude
        sigma = np.maximum(_PARTIAL_VOLUME_SIGMA * self._steps, blur_mm) / self.anatomy.labels.GetSpacing()[0]
        source = sitk.GetImageFromArray(ndimage.gaussian_filter(values, sigma, truncate=2.5))
        source.CopyInformation(self.anatomy.labels)
        resampled = sitk.Resample(source, self.grid, self.to_rest, sitk.sitkLinear, air, sitk.sitkFloat32, True)
        return sitk.GetArrayFromImage(resampled)

    def _white_noise(self, usual_deviation: float) -> np.ndarray:
        values = self.frame_random.standard_normal(self.grid.GetSize()[::-1], dtype=np.float32)
        return np.float32(self.noise * usual_deviation) * values


def _field_of_view(anatomy: Anatomy, modality: str, spacing: ArrayLike, probe: ArrayLike) -> sitk.Image:
    extent = anatomy.extent
    center = np.zeros(len(anatomy.extent))
    steps = np.broadcast_to(np.asarray(spacing, float), extent.shape)
    if modality == "US":
        extent = np.full(len(extent), 2 * anatomy.probe_depth * np.sin(HALF_ANGLE))
        extent[1] = anatomy.probe_depth
    size = np.maximum(np.rint(extent / steps), 2).astype(int)
    if modality == "US":
        center = np.array(probe, float)
        center[1] += (size[1] - 1) * steps[1] / 2
    grid = sitk.Image(size.tolist(), sitk.sitkUInt8)
    grid.SetSpacing(steps.tolist())
    grid.SetOrigin((center - (size - 1) * steps / 2).tolist())
    return grid
