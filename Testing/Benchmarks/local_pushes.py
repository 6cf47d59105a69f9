"""How often the verdict on a rigid result notices a simulated local push in a real pair.

python -m Testing.Benchmarks.local_pushes DATA_FOLDER [SEED]
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import regsure
from regsure.selection.training.manifest import read_known_pairs
from Testing.support.volumes import pushed

WIDTHS_MM = 15, 20, 25  # The push's standard deviation.
PUSH_TOLERANCES = 3.5


def main(data, seed=3):
    rng, outcomes = np.random.default_rng(int(seed)), defaultdict(list)
    for known in read_known_pairs(Path(data) / "pairs.csv"):
        if known.family not in ("mr-mr", "ct-mr"):
            continue
        fixed, moving = (sitk.ReadImage(path, sitk.sitkFloat32) for path in (known.fixed, known.moving))
        for width in WIDTHS_MM:
            centre = 0.8 * rng.choice(known.fixed_points) + 0.2 * known.fixed_points.mean(axis=0)
            push = rng.normal(size=3)
            push *= PUSH_TOLERANCES * known.tolerance_mm / np.linalg.norm(push)
            image = pushed(fixed, centre, push, width)
            result = regsure.register(image, moving, tolerance_mm=known.tolerance_mm, history=False)
            marked = result.error_at([centre])[0] > known.tolerance_mm
            outcomes[known.family, width].append((result.verdict != "reliable", marked))
    print("| Pairs | Width, mm | Count | Not reliable | Marked on the map |")
    for (family, width), rows in outcomes.items():
        print(f"| {family} | {width} | {len(rows)} |", *(f"{count} |" for count in np.sum(rows, axis=0)))


if __name__ == "__main__":
    main(*sys.argv[1:])
