"""Five landmarks with the images, beside the five alone, judged on the other landmarks of real ultrasound pairs.

python -m Testing.Benchmarks.ultrasound_landmarks DATA_FOLDER [DRAWS]

The folder's pairs.csv lists the pairs, with their models and their landmarks.
"""

import csv
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import regsure
from regsure.transforms.itk import map_points

GIVEN = 5


def errors_of_draw(images, model, landmarks, rng):
    """The mean error on the other landmarks: of the five with the images, and of the five alone."""
    given, others = np.split(rng.permutation(landmarks), [GIVEN])
    points = given[:, :3], given[:, 3:]
    results = regsure.register(*images, model, landmarks=points, history=False), regsure.fit_landmarks(*points, model)
    misses = [map_points(result.transform, others[:, :3]) - others[:, 3:] for result in results]
    return np.linalg.norm(misses, axis=-1).mean(axis=1)


def main(folder, draws):
    with (folder / "pairs.csv").open(newline="") as table:
        rows = [row for row in csv.DictReader(table) if row["family"] == "us-mr"]
    for row in rows:
        images = [sitk.ReadImage(folder / row[side]) for side in ("fixed", "moving")]
        landmarks, rng = np.loadtxt(folder / row["truth"], delimiter=",", skiprows=1), np.random.default_rng(7)
        errors = np.array([errors_of_draw(images, row["model"], landmarks, rng) for _ in range(draws)])
        (both, alone), better = errors.mean(axis=0), np.sum(errors[:, 0] <= errors[:, 1])
        figures = f"with images {both:.2f} mm, alone {alone:.2f} mm, no worse in {better} of {draws}"
        print(f"{row['name']:18} {row['model']:7} {figures}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 6)
