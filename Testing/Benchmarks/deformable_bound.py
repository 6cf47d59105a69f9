"""How well the deformable stage's `error_mm` bounds the true error, on pairs that go right and pairs that go wrong.

    python -m Testing.Benchmarks.deformable_bound DATA_FOLDER [SEED]

Each pair is bent from two linear poses: the best rigid fit to the truth, and that pose spoilt by up to 30 degrees and
40 mm, as if the linear stage had failed.
"""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.edges.forest import load_forest
from regsure.imaging.volume import Volume
from regsure.pairs.deformable import deform_pair
from regsure.pairs.prepare import prepare_pair
from regsure.samples import make_pair
from regsure.samples.motion import direction, linear_motion, move
from regsure.selection.training.manifest import read_known_pairs
from regsure.transforms.itk import to_matrix
from regsure.transforms.point_fit import nearest_rotation

TOLERANCE_MM = 3.0
CONTRASTS = [("T1", "T1"), ("T1", "T2"), ("CT", "CT"), ("CT", "T2"), ("CT", "PET"), ("US", "CT")]
SCANS = [
    ("open/brain/01a/FLAIR.nii.gz",) * 2,
    ("open/abdomen/liver_CT.nii.gz",) * 2,
    ("open/resect/1/US.nii.gz",) * 2,
    ("open/sarcoma/001/CT.nii.gz", "open/sarcoma/001/PET.nii.gz"),
    ("evaluation/organs/MR.nii.gz",) * 2,
]


def simulated(rng):
    for dimension, spacings in (2, [1.0, 2.0]), (3, [(2.0, 2.0, 2.0), (1.5, 1.5, 5.0)]):
        for index, modalities in enumerate(CONTRASTS * (4 - dimension)):
            options = {"bend_mm": rng.uniform(2, 9), "noise": rng.uniform(0.5, 2), "seed": int(rng.integers(1000))}
            organ = "heart" if "US" in modalities or rng.random() < 0.5 else "head"
            pair = make_pair(
                organ, modalities, "deformable", dimension=dimension, spacing=spacings[index % 2], **options
            )
            yield (
                f"simulated {dimension}D",
                "-".join(modalities),
                pair.fixed,
                pair.moving,
                pair.fixed_points,
                pair.moving_points,
            )


def warped_scans(data, rng):
    """Real scans, with a simulated bend of about a thirtieth of their size, and noise of their own on each side."""
    for paths in SCANS:
        source, moving = (sitk.ReadImage(data / path, sitk.sitkFloat32) for path in paths)
        bend = sitk.BSplineTransformInitializer(source, [3, 3, 3])
        bend.SetParameters(rng.normal(0, Volume.from_image(source).content_extent / 20, bend.GetNumberOfParameters()))
        values = sitk.GetArrayViewFromImage(source)
        fixed = sitk.Resample(source, bend, sitk.sitkLinear, float(values.min()))
        tissue = Volume.from_image(fixed)
        padding = max(values.min(), -500)
        tissue.voxels[tissue.voxels <= np.percentile(values[values > padding], 30)] = np.nan
        points = tissue.random_points(200, rng).astype(float)
        noisy = [_with_noise(image, padding, rng) for image in (fixed, moving)]
        yield "real, warped", paths[0].split("/")[1], *noisy, points, move(bend, points)


def _with_noise(image, padding, rng):
    values = sitk.GetArrayFromImage(image)
    content = values > max(padding, values.min())
    values[content] += rng.normal(0, 0.1 * values[content].std(), content.sum()).astype(np.float32)
    noisy = sitk.GetImageFromArray(values)
    noisy.CopyInformation(image)
    return noisy


def real(data):
    for pair in read_known_pairs(data / "pairs.csv"):
        if pair.family in ("breathing", "us-mr"):
            yield f"real {pair.family}", pair.name, pair.fixed, pair.moving, pair.fixed_points, pair.moving_points


def starts(sources, targets, rng):
    d = sources.shape[1]
    best, centre = np.eye(4), np.eye(4)
    best[:d, :d] = nearest_rotation((targets - targets.mean(axis=0)).T @ (sources - sources.mean(axis=0)))
    best[:d, 3] = targets.mean(axis=0) - best[:d, :d] @ sources.mean(axis=0)
    centre[:d, 3] = sources.mean(axis=0)
    axis = direction(3, rng) if d == 3 else np.array([0, 0, 1.0])
    slip = to_matrix(linear_motion(axis * rng.uniform(0, 30), direction(d, rng) * rng.uniform(0, 40)))
    return {"good": best, "spoilt": best @ centre @ slip @ np.linalg.inv(centre)}


def main(data, seed=0):
    rng = np.random.default_rng(seed)
    rows = []
    for family, name, fixed, moving, sources, targets in (*simulated(rng), *warped_scans(data, rng), *real(data)):
        pair = prepare_pair(fixed, moving)
        forests = [load_forest(modality, pair.dimension) for modality in pair.modalities]
        for start, matrix in starts(sources, targets, rng).items():
            result = deform_pair(
                pair, matrix, strategy=None, effort="standard", load_forests=forests.copy, seed=seed, progress=None
            )
            error = np.linalg.norm(move(result.solutions[0].transform.to_itk(), sources) - targets, axis=1).mean()
            rows.append((family, error, result.judgement.error_mm or np.inf))
            print(f"{family:15} {name:18} {start:7} error {error:6.2f}  bound {rows[-1][2]:6.2f}", flush=True)
    print("| Pairs | Runs | Within 3 mm | Those trusted | Given a bound | Bound holds | Beyond 6 mm | Those trusted |")
    for family in [*dict.fromkeys(row[0] for row in rows), "all"]:
        errors, bounds = np.array([row[1:] for row in rows if family in (row[0], "all")]).T
        good, bad, trusted, bounded = (
            errors <= TOLERANCE_MM,
            errors > 2 * TOLERANCE_MM,
            bounds <= TOLERANCE_MM,
            bounds < np.inf,
        )
        counts = good, good & trusted, bounded, bounded & (errors <= bounds), bad, bad & trusted
        print(f"| {family} | {len(errors)} |", " | ".join(str(each.sum()) for each in counts), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
