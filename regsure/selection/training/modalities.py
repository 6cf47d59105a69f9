"""Rebuilds the guess of an image's modality, from open data and simulations in the forms that users bring.

python -m regsure.selection.training.modalities DATA_FOLDER
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from sklearn.neural_network import MLPClassifier

from regsure.imaging.appearance import traits
from regsure.imaging.masks import without_ringing
from regsure.imaging.volume import Volume
from regsure.pairs.modality import SHIPPED_PATH, ModalityGuesser
from regsure.samples import ORGANS, make_picture_pair, make_scan
from regsure.samples.anatomy import smooth_noise
from regsure.selection.networks import scaling_of
from regsure.selection.options import MODALITIES
from regsure.selection.training.networks import classifier_layers, ensemble
from regsure.selection.training.open_data import subject_of

# Files under open/, their modality, and the variants of each.
_OPEN = (
    *(("sarcoma/*/CT.nii.gz", "CT", 30), ("abdomen/*CT.nii.gz", "CT", 150), ("sarcoma/*/PET.nii.gz", "PET", 30)),
    *(("sarcoma/*/T1.nii.gz", "MR", 12), ("brain/*/*.nii.gz", "MR", 25), ("epi/*.nii.gz", "MR", 30)),
    *(("breast/*.nii.gz", "MR", 40), ("fmri/*.nii.gz", "MR", 40), ("sunnybrook/*_ed.nii.gz", "MR", 14)),
    *(("resect/*/[MTF]*.nii.gz", "MR", 25), ("resect/*/US.nii.gz", "US", 60), ("fetal_head/*HC.png", "US", 10)),
    *(("sarcoma/*/CT_tumour.nii.gz", "other", 0), ("sunnybrook/*_ed_labels.nii.gz", "other", 0)),
)
_SIMULATED = {"CT": "CT", "T1": "MR", "T2": "MR", "FLAIR": "MR", "PET": "PET", "US": "US", "SPECT": "PET"}
_FIRST_SEED, _SIMULATED_SUBJECTS, _SIMULATED_VARIANTS, _LABEL_MAPS, _PICTURES = 900_000, 24, 10, 5, 300
_NOISES = 100
_CT_WINDOWS_HU = ((0, 80), (-20, 130), (-160, 240), (-100, 200), (-1350, 150), (-500, 1500), (-1000, 1000))
_MOST_VOXELS = 250_000  # Slices are left out down to this, which changes none of the traits.
_UNITS, _PENALTY = 48, 0.5


@dataclass(frozen=True)
class Example:
    subject: str
    modality: str
    traits: dict[str, float]


def _cut(volume: Volume, flat: bool, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The voxels and the (z, y, x) spacing of some slices, often cropped and often resampled."""
    voxels, spacing = volume.voxels, volume.spacing[::-1].copy()
    if flat:
        voxels = voxels[int(rng.uniform(0.3, 0.7) * len(voxels))][None]
    voxels = voxels[:: min(1 + voxels.size // _MOST_VOXELS, max(1, len(voxels) // 4))]
    if rng.random() < 0.3:
        margins = (rng.uniform(0, 0.28, (2, 2)) * voxels.shape[1:]).astype(int)
        voxels = voxels[:, margins[0, 0] : -1 - margins[1, 0], margins[0, 1] : -1 - margins[1, 1]]
    if rng.random() < 0.45:
        factor = max(np.exp(rng.uniform(-1.1, 0.4)), 24 / min(voxels.shape[1:]))
        image = sitk.GetImageFromArray(voxels)
        size = [int(side * factor) for side in voxels.shape[:0:-1]] + [len(voxels)]
        if factor < 0.6 and rng.random() < 0.5:
            voxels = ndimage.uniform_filter(voxels, (1, 2, 2))
            image = sitk.GetImageFromArray(voxels)
        grid = {"outputOrigin": (0.3, 0.4, 0), "outputSpacing": (1 / factor, 1 / factor, 1)}
        voxels = sitk.GetArrayFromImage(sitk.Resample(image, size, useNearestNeighborExtrapolator=True, **grid))
        spacing[1:] /= factor
        spacing[0] = spacing[1] if rng.random() < 0.4 else spacing[0]
    return voxels, spacing


def _stripped(voxels: np.ndarray, modality: str, rng: np.random.Generator) -> np.ndarray:
    """Only the inside of the body, and for MR at times with its contrast reversed."""
    body = ndimage.uniform_filter((voxels > np.mean(voxels)).astype(np.float32), (1, *[voxels.shape[2] // 7 + 1] * 2))
    inside = body > rng.uniform(0.5, 0.85) * body.max()
    if modality == "MR" and rng.random() < 0.3:
        voxels = rng.uniform(1, 1.4) * np.percentile(voxels, 99.9) - voxels
    return np.where(inside, voxels if modality == "CT" else np.maximum(voxels, 0), 0 if modality == "MR" else -1000)


def _rescaled(voxels: np.ndarray, modality: str, rng: np.random.Generator) -> np.ndarray:
    """In its own units, in others, or through a window."""
    form, top = rng.random(), max(float(np.percentile(voxels, rng.choice([99, 99.9, 100]))), 1e-6)
    if form < 0.5:
        gains = {"MR": np.exp(rng.uniform(4.5, 9.5)) / top, "PET": rng.choice([1, 1, 30, 3000])}
        voxels = voxels * gains.get(modality, 1) + (1024 if modality == "CT" and form < 0.05 else 0)
        return np.rint(voxels) if modality == "MR" and rng.random() < 0.6 else voxels
    low, high = _CT_WINDOWS_HU[rng.integers(len(_CT_WINDOWS_HU))] if modality == "CT" else (0, top)
    windowed = np.clip((voxels - low) / (high - low), 0, 1) ** (1 if modality == "CT" else rng.uniform(0.8, 1.15))
    if form < 0.85:
        return np.rint(255 * windowed)
    if form < 0.9:
        return low + windowed * (high - low)
    return windowed if form < 0.96 else (windowed - windowed.mean()) / (windowed.std() + 1e-9)


def _variant(volume: Volume, modality: str, rng: np.random.Generator) -> Volume:
    flat = volume.dimension == 2 or rng.random() < 0.25
    voxels, spacing = _cut(volume, flat, rng)
    if rng.random() < {"MR": 0.3, "CT": 0.1}.get(modality, 0):
        voxels = _stripped(voxels, modality, rng)
    voxels = _rescaled(voxels, modality, rng)
    is_picture = flat and modality in ("US", "other")
    # Pictures and arrays lose their spacing.
    if rng.random() < (0.7 if is_picture else 0.05 if flat else 0.15):
        spacing[:] = 1
    elif is_picture:
        spacing[:] = np.exp(rng.uniform(-2.5 if modality == "US" else -7, 0.5 if modality == "US" else -0.7))
    return Volume.from_array(voxels, tuple(spacing[::-1]))


def _spect(uptake: Volume, rng: np.random.Generator) -> Volume:
    """Counts on coarse voxels, smoothed as a reconstruction does."""
    step = np.maximum(np.rint(rng.uniform(3, 7) / uptake.spacing), 1).astype(int)
    blurred = ndimage.gaussian_filter(uptake.voxels, rng.uniform(3, 6) / uptake.spacing[::-1])
    blurred = blurred[:: step[2], :: step[1], :: step[0]] ** rng.uniform(1, 2)
    counts = rng.poisson(blurred / blurred.max() * np.exp(rng.uniform(3, 7))).astype(np.float32)
    counts, margin = ndimage.gaussian_filter(counts, rng.uniform(0, 1.2)), int(rng.integers(30))
    counts = np.pad(counts, [(0, 0), (margin, margin), (margin, margin)])
    return Volume.from_array(np.rint(counts), tuple(uptake.spacing * step))


def _label_map(tissues: Volume, rng: np.random.Generator) -> Volume:
    """The tissues under other numbers, and cut into parcels as an atlas is."""
    parcels = np.indices(tissues.voxels.shape).sum(axis=0) // rng.integers(8, 80)
    numbers = rng.integers(1, rng.choice([2, 20, 250, 2000]), 256)
    labels = np.where(tissues.voxels > rng.integers(4), numbers[(tissues.voxels.astype(int) + 20 * parcels) % 256], 0)
    labels = labels.repeat(2, axis=2)
    return Volume.from_array(labels, (rng.choice([1, rng.uniform(0.5, 4)]),) * tissues.dimension)


def _picture(seed: int, rng: np.random.Generator) -> Volume:
    """A fundus, a section in bright or dark field, or scattered cells."""
    size, stop = int(rng.uniform(200, 600)), rng.random() < (0.9 if seed % 2 else 0.2)
    made = make_picture_pair(
        "fundus" if seed % 2 else "section", size=size, field_stop=stop, overlay=rng.random() < 0.1,
        noise=np.exp(rng.uniform(-2, 1)), seed=seed,
    )  # fmt: skip
    voxels = sitk.GetArrayFromImage(made.fixed).astype(np.float32)
    if stop:  # Some are dim and grainy, and most sensors are wider than the field.
        grain = smooth_noise([np.arange(size, dtype=float)] * 2, rng.uniform(0.8, 4), rng)
        voxels = 255 * (voxels / 255) ** np.exp(rng.uniform(-0.4, 0.7)) * (1 + rng.uniform(0, 0.12) * grain)
        sides, cut = int(size * max(0, rng.uniform(-0.1, 0.25))), int(size * rng.uniform(0, 0.06))
        voxels = np.pad(voxels, [(0, 0), (sides, sides)], constant_values=voxels[0, 0])[cut : size - cut]
    else:
        fine, broad = (smooth_noise([np.arange(size, dtype=float)] * 2, s, rng) for s in (rng.uniform(1, 6), size / 4))
        stain = rng.uniform(0.1, 0.8) * voxels + rng.uniform(10, 60) * np.abs(fine)
        tissue = rng.uniform(200, 255) - (broad > rng.uniform(-1.5, 0.3)) * stain + rng.normal(0, 1, fine.shape)
        cells = voxels / rng.uniform(1, 8) + 60 * np.maximum(fine - 1, 0) + rng.normal(0, rng.uniform(0, 6), fine.shape)
        voxels = np.maximum((voxels, tissue, tissue, cells, 128 + 30 * fine)[rng.integers(5)], 0)
    return Volume.from_array(np.rint(np.minimum(voxels, 255)), (1, 1))


def _sources(data: Path, rng: np.random.Generator) -> Iterator[tuple[str, str, Volume, int]]:
    """Each image's subject, modality, volume and number of variants."""
    for pattern, modality, count in _OPEN:
        for path in sorted((data / "open").glob(pattern)):
            image = sitk.ReadImage(path, sitk.sitkFloat32)
            volume = Volume.from_image(image[:, :, :, 0] if image.GetDimension() == 4 else image)
            yield subject_of(path), modality, volume, count
            if modality == "PET":
                yield subject_of(path), modality, _spect(volume, rng), count // 4
    for seed in range(_FIRST_SEED, _FIRST_SEED + _SIMULATED_SUBJECTS):
        dimension = 2 if seed % 3 == 0 else 3
        spacing = rng.uniform(0.6, 3) if dimension == 2 else rng.uniform(1.8, 4.5)
        for name, modality in _SIMULATED.items():
            shown = name.replace("SPECT", "PET")
            scan = make_scan(ORGANS[seed % 2], shown, dimension=dimension, spacing=spacing, seed=seed)
            volume = Volume.from_image(scan.image)
            count = _SIMULATED_VARIANTS // (2 if modality == "MR" else 1)
            yield f"simulated {seed}", modality, _spect(volume, rng) if name == "SPECT" else volume, count
        for _ in range(_LABEL_MAPS):
            yield f"simulated {seed}", "other", _label_map(Volume.from_image(scan.labels), rng), 0
    for seed in range(_FIRST_SEED, _FIRST_SEED + _PICTURES):
        yield f"simulated picture {seed}", "other", _picture(seed, rng), 3


def _noise(seed: int) -> Volume:
    """An array that shows no body."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=[rng.integers(24, 64)] * 3 if seed % 2 else [rng.integers(64, 256)] * 2)
    values = ndimage.gaussian_filter(values, rng.choice([0, rng.uniform(0.5, 5)]))
    values = values * 10 ** rng.uniform(0, 3) - rng.integers(2) * values.min()
    return Volume.from_array(values, (1,) * values.ndim)


def examples(data: Path) -> list[Example]:
    """Of each image as it is stored, and of its variants."""
    rng = np.random.default_rng(0)
    return [
        Example(subject, modality, traits(without_ringing(_variant(volume, modality, rng) if index else volume)))
        for subject, modality, volume, count in _sources(data, rng)
        for index in range(count + 1)
    ] + [Example(f"simulated noise {seed}", "other", traits(_noise(seed))) for seed in range(_NOISES)]


def fit_guesser(known: Sequence[Example]) -> ModalityGuesser:
    scaling = scaling_of([example.traits for example in known])
    inputs = np.array([scaling.standardised(example.traits) for example in known])
    classes = [MODALITIES.index(example.modality) for example in known]

    def fit(seed: int) -> list[np.ndarray]:
        model = MLPClassifier((_UNITS,), alpha=_PENALTY, solver="lbfgs", max_iter=150, random_state=seed)
        return classifier_layers(model.fit(inputs, classes), len(MODALITIES))

    return ModalityGuesser(scaling.features, scaling.centre, scaling.scale, ensemble(fit))


if __name__ == "__main__":
    fit_guesser(examples(Path(sys.argv[1]))).save(SHIPPED_PATH)
