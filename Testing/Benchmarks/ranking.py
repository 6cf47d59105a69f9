"""How well ranks follow the true error on real pairs, and how long ranking takes.

python -m Testing.Benchmarks.ranking DATA_FOLDER [accuracy|speed]
"""

import sys
import time
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation
from scipy.stats import spearmanr

import regsure
from regsure.engine.linear.motion import optimize_poses
from regsure.engine.measures.sampling import Sampling
from regsure.engine.measures.table import MEASURES
from regsure.engine.optimizers import Schedule
from regsure.imaging.geometry import apply_matrix
from regsure.pairs.prepare import prepare_pair
from regsure.selection.training.manifest import read_known_pairs
from regsure.transforms.itk import to_transform

COUNT = 186


def real_pairs(data):
    for pair in read_known_pairs(data / "pairs.csv"):
        yield pair.family, pair.fixed, pair.moving, pair.fixed_points, pair.moving_points


def offsets(sources, targets, rng):
    """The best rigid fit, put off by 0.5 to 30 mm."""
    centre = sources.mean(axis=0)
    best = Rotation.align_vectors(targets - targets.mean(axis=0), sources - centre)[0]
    radius = np.linalg.norm(sources - centre, axis=1).mean()
    matrices = np.tile(np.eye(4), (COUNT, 1, 1))
    for matrix, size in zip(matrices, np.exp(rng.uniform(np.log(0.5), np.log(30), COUNT)), strict=True):
        matrix[:3, :3] = (best * Rotation.from_rotvec(rng.normal(size=3) * size / radius / 2.5)).as_matrix()
        matrix[:3, 3] = targets.mean(axis=0) - matrix[:3, :3] @ centre + rng.normal(size=3) * size / 2.2
    return matrices


def runs(pair, starts, rng):
    """Short registrations from those offsets, by six measures at three resolutions, good and bad alike."""
    extent = min(pair.fixed.base.content_extent, pair.moving.base.content_extent)
    variants = list(product(("nmi", "lncc", "ssc", "ngf", "mse", "gradient"), (16, 28, 48)))
    found = []
    for (name, across), some in zip(variants, np.array_split(starts, len(variants)), strict=True):
        spacing = extent / across
        measure = MEASURES[name].sample(Sampling(pair.fixed, pair.moving, spacing, 3000, rng, some[0]))
        found.append(optimize_poses(measure, some, "rigid", 3, Schedule(spacing / 2, spacing / 20, 8)).matrices)
    return np.concatenate(found)


def accuracy(data):
    figures = defaultdict(list)
    for family, fixed, moving, sources, targets in real_pairs(data):
        rng, images = np.random.default_rng(7), [sitk.ReadImage(path) for path in (fixed, moving)]
        starts, row = offsets(sources, targets, rng), []
        for matrices in starts, runs(prepare_pair(*images), starts, rng):
            errors = np.array([np.linalg.norm(apply_matrix(m, sources) - targets, axis=1).mean() for m in matrices])
            ranking = regsure.rank(*images, [to_transform(matrix, 3) for matrix in matrices])
            row.append(spearmanr([candidate.rank for candidate in ranking.candidates], errors)[0])
        figures[family].append([*row, errors[ranking.order[0]], errors.min(), np.median(errors)])
    figures["all"] = [row for rows in figures.values() for row in rows]
    print("| Pairs | Offsets: mean (worst) | Runs: mean (worst) | Error of the first run | best | median |")
    for family, rows in figures.items():
        means, lowest = np.mean(rows, axis=0), np.min(rows, axis=0)
        cells = [f"{means[i]:.2f} ({lowest[i]:.2f})" for i in (0, 1)] + [f"{mm:.1f}" for mm in means[2:]]
        print(f"| {family} ({len(rows)}) |", " | ".join(cells), "|")


def speed(data):
    _, fixed, moving, sources, targets = next(pair for pair in real_pairs(data) if pair[0] == "mr-mr")
    rng, images = np.random.default_rng(7), [sitk.ReadImage(path) for path in (fixed, moving)]
    linear = [to_transform(matrix, 3) for matrix in offsets(sources, targets, rng)]
    bent = []
    for transform in linear:
        spline = sitk.BSplineTransformInitializer(images[0], (12, 12, 8))
        spline.SetParameters(rng.normal(0, 2, spline.GetNumberOfParameters()).tolist())
        bent.append(sitk.CompositeTransform([transform, spline]))
    regsure.rank(*images, linear[:2])
    for name, transforms in ("rigid", linear), ("B-spline", bent):
        start = time.perf_counter()
        regsure.rank(*images, transforms)
        print(f"{COUNT} {name} transforms of a {images[0].GetSize()} MR pair: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    for part in sys.argv[2:] or ("accuracy", "speed"):
        {"accuracy": accuracy, "speed": speed}[part](Path(sys.argv[1]))
