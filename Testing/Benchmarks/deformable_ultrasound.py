"""Edge maps against their rivals on ultrasound pairs, after rigid and after deformable alignment.

python -m Testing.Benchmarks.deformable_ultrasound DATA_FOLDER [STRATEGY...]
"""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import regsure
from regsure.samples import make_pair
from regsure.samples.motion import move
from regsure.selection.training.manifest import read_known_pairs

STRATEGIES = ("edges+blocks", "ssc+newton", "local_nmi+newton", "lc2+newton")
SUBJECTS = range(900, 903)  # Seeds that no shipped forest was trained on.


def brains(data):
    for pair in read_known_pairs(data / "pairs.csv"):
        if pair.family == "us-mr":
            yield sitk.ReadImage(pair.fixed), sitk.ReadImage(pair.moving), pair.fixed_points, pair.moving_points


def hearts(contrast):
    for seed in SUBJECTS:
        pair = make_pair(
            "heart", ("US", contrast), "deformable", spacing=2, degrees=8, shift_mm=8, bend_mm=4, seed=seed
        )
        yield pair.fixed, pair.moving, pair.fixed_landmarks, pair.moving_landmarks


def summary(transforms, cases):
    errors = [
        np.linalg.norm(move(transform, sources) - targets, axis=1).mean()
        for transform, (_, _, sources, targets) in zip(transforms, cases, strict=True)
    ]
    return f"{np.median(errors):.1f} ({max(errors):.1f})"


def main(data, strategies):
    families = [("MR", list(brains(data))), ("CT", list(hearts("CT"))), ("MR", list(hearts("T2")))]
    print("Mean landmark error in mm: the median pair (the worst pair)")
    print("| Strategy |", *(f"{name}: rigid | deformable |" for name in ("Brain US-MR", "Heart US-CT", "Heart US-MR")))
    before = [summary([sitk.Transform()] * len(cases), cases) for _, cases in families]
    print("| none |", " | | ".join(before), "| |")
    for strategy in strategies:
        cells = []
        for modality, cases in families:
            options = {"strategy": strategy, "modalities": ("US", modality), "history": False}
            for model in "rigid", "deformable":
                cells.append(
                    summary([regsure.register(*case[:2], model, **options).transform for case in cases], cases)
                )
        print(f"| `{strategy}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or STRATEGIES)
