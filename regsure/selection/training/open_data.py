"""The real pairs that the shipped selector learns from. Those that are derived from open data are written first."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from sklearn.cluster import KMeans

from regsure.imaging.volume import Volume
from regsure.selection.training.manifest import KnownPair, read_known_pairs

_CONTRASTS = ("T1", "T1POST", "T2", "FLAIR")
_WITHIN_A_PERSON = (("T1", "T1POST"), ("T1", "T2"), ("FLAIR", "T1"))
_BETWEEN_PEOPLE = (("T1", "T1"), ("T2", "T2"), ("T1", "T1"), ("FLAIR", "FLAIR"), ("T1", "T1"), ("T1", "T2"))
_TISSUES = 3
# Scans without a partner, and the frames of series in which next to nothing moves: (file, family, two frames or None).
_STILL = (
    ("abdomen/liver_CT.nii.gz", "ct-ct", None),
    ("sarcoma/028/CT.nii.gz", "ct-ct", None),
    ("sarcoma/043/CT.nii.gz", "ct-ct", None),
    ("resect/1/US.nii.gz", "us-us", None),
    ("resect/3/US.nii.gz", "us-us", None),
    ("fetal_head/000_HC.png", "us-us", None),
    ("fetal_head/020_HC.png", "us-us", None),
    ("breast/dce.nii.gz", "one-contrast", (1, 2)),
    ("fmri/bold.nii.gz", "one-contrast", (0, 20)),
    ("sunnybrook/HF-I-01_cine.nii.gz", "one-contrast", (0, 19)),
    *((f"sarcoma/{subject}/T1.nii.gz", "body-mr", None) for subject in ("001", "010", "018", "028", "043", "050")),
)


def subject_of(path: Path) -> str:
    """The collection, and the subject's folder or else the start of the file's name. A last letter marks a visit."""
    if path.parent.parent.name == "open":
        return f"{path.parent.name} {path.name.partition('_')[0]}"
    return f"{path.parent.parent.name} {path.parent.name.rstrip('ab')}"


def listed_pairs(data: Path) -> list[KnownPair]:
    """The pairs in the data folder's tables whose licence allows a model to ship."""
    return [
        replace(pair, subject=subject_of(pair.fixed))
        for table in ("pairs.csv", "anatomies.csv")
        for pair in read_known_pairs(data / table)
        if all(path.is_relative_to(data / "open") for path in (pair.fixed, pair.moving))
    ]


def _aligned(fixed: Path, moving: Path, subject: str, family: str) -> KnownPair:
    """Two images that stand aligned."""
    volume = Volume.from_image(sitk.ReadImage(fixed))
    tissue = volume.with_voxels(np.where(volume.voxels > volume.voxels.mean(), 1, np.nan))
    points = tissue.random_points(100, np.random.default_rng(0)).astype(float)
    return KnownPair(fixed, moving, points, points, "rigid", subject, f"{subject} {moving.name}", family, None)


def _still_pairs(data: Path, work: Path) -> Iterator[KnownPair]:
    for name, family, frames in _STILL:
        source = data / "open" / name
        paths = [source, source]
        if frames:
            series = sitk.ReadImage(source)
            paths = [work / f"{source.parent.name}-{frame}.nrrd" for frame in frames]
            for frame, path in zip(frames, paths, strict=True):
                sitk.WriteImage(series[:, :, :, frame], path)
        yield _aligned(paths[0], paths[1], subject_of(source), family)


def _write_brain(folder: Path, work: Path) -> dict[str, Path]:
    """Its contrasts, cropped, and a model-labelled map of three tissues that k-means finds in all of them."""
    images = {name: sitk.ReadImage(next(folder.glob(f"{name}_N4*")), sitk.sitkFloat32) for name in _CONTRASTS}
    images = {name: sitk.Maximum(image, 0) for name, image in images.items()}  # Resampling rang below the surround.
    values = np.stack([sitk.GetArrayFromImage(image) for image in images.values()], axis=-1)
    brain = values[..., 0] > 0
    scaled = values[brain] / values[brain].std(axis=0)
    clusters = KMeans(_TISSUES, n_init=3, random_state=0).fit(scaled[::50])
    labels = np.zeros(brain.shape, np.uint8)
    labels[brain] = 1 + np.argsort(np.argsort(clusters.cluster_centers_[:, 0]))[clusters.predict(scaled)]
    images["labels"] = sitk.GetImageFromArray(labels)
    images["labels"].CopyInformation(images["T1"])
    inside = np.argwhere(brain)[:, ::-1]
    box = tuple(map(slice, np.maximum(inside.min(axis=0) - 6, 0).tolist(), (inside.max(axis=0) + 7).tolist()))
    paths = {name: work / f"{folder.name}-{name}.nrrd" for name in images}
    for name, image in images.items():
        sitk.WriteImage(image[box], paths[name])
    return paths


def _brain_pairs(brains: Path, work: Path) -> Iterator[KnownPair]:
    """Pairs between people share their subjects, so all of these are left out together."""
    folders = sorted(file.parent for file in brains.glob("*/T1_N4*"))
    people = [_write_brain(folder, work) for folder in folders]
    for files in people:
        for first, second in _WITHIN_A_PERSON:
            yield _aligned(
                files[first], files[second], "further brains", "one-contrast" if second == "T1POST" else "mr-mr"
            )
    nowhere = np.empty((0, 3))
    for index, (one, other) in enumerate(list(permutations(people, 2))[: 2 * len(people)]):
        first, second = _BETWEEN_PEOPLE[index % len(_BETWEEN_PEOPLE)]
        name, labels = f"{one[first].stem} {other[second].stem}", (one["labels"], other["labels"])
        yield KnownPair(
            one[first], other[second], nowhere, nowhere, "deformable", "further brains", name, "atlas", 2, labels
        )


def open_pairs(data: Path, work: Path) -> list[KnownPair]:
    """`work / "brains"` may hold a folder for each further person, with skull-stripped contrasts on one grid."""
    derived = work / "derived"
    derived.mkdir(parents=True, exist_ok=True)
    return [*listed_pairs(data), *_still_pairs(data, derived), *_brain_pairs(work / "brains", derived)]
