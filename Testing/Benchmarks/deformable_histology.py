"""Landmark error on the two pairs of differently stained slides.

python -m Testing.Benchmarks.deformable_histology DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import regsure
from regsure.samples.motion import move

PAIRS = {
    "Lung lesion": ("Izd2-29-041-w35_HE", "Izd2-29-041-w35_proSPC"),
    "Rat kidney": ("Rat-Kidney_HE", "Rat-Kidney_PanCytokeratin"),
}


def main(data):
    folder = data / "evaluation/histology"
    print("| Pair | Landmarks | As stored | Rigid | Affine | Deformable |   (mean and median, in pixels)")
    for title, names in PAIRS.items():
        images = [sitk.ReadImage(folder / f"{name}.jpg") for name in names]
        for image in images:
            image.SetSpacing((1, 1))
        lists = [np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)[:, 1:] for name in names]
        # The lists are paired by row, and one of the kidney's is longer.
        sources, targets = (points[: min(map(len, lists))] for points in lists)
        results = [regsure.register(*images, model, history=False) for model in ("rigid", "affine", "deformable")]
        mapped = [sources, *(move(result.transform, sources) for result in results)]
        errors = [np.linalg.norm(points - targets, axis=1) for points in mapped]
        cells = " | ".join(f"{each.mean():.1f} ({np.median(each):.1f})" for each in errors)
        print(f"| {title} | {len(sources)} | {cells} |", results[-1].strategy, results[-1].verdict, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
