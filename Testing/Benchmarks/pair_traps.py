"""What becomes of the real CT, MR and PET pairs when one image is flipped, cut down or wrongly scaled.

python -m Testing.Benchmarks.pair_traps DATA_FOLDER [SEED]
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import regsure
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.volume import Volume
from Testing.Benchmarks.pair_cases import cases


def slices(image, first, last):
    return image[:, :, int(first * image.GetDepth()) : int(last * image.GetDepth())]


def rescaled(case, factors):
    matrix, volume = np.diag([*factors, 1.0]), Volume.from_image(case.moving)
    return case.fixed, Volume(volume.voxels, matrix @ volume.to_world).to_image(), matrix


def traps(case):
    same, middle = np.eye(4), tuple(slice(side // 3, 2 * side // 3) for side in case.moving.GetSize())
    return {
        "Left and right swapped": rescaled(case, (-1, 1, 1)),
        "Slices in reverse order": rescaled(case, (1, 1, -1)),
        "Spacing 10% too large": rescaled(case, (1.1, 1.1, 1.1)),
        "A slab of an eighth": (case.fixed, slices(case.moving, 0.45, 0.575), same),
        "A third along each axis": (case.fixed, case.moving[middle], same),
        "A third in common": (slices(case.fixed, 0, 0.6), slices(case.moving, 0.4, 1), same),
        "Nothing in common": (slices(case.fixed, 0, 0.35), slices(case.moving, 0.65, 1), same),
    }


def error_where_shown(case, moving, motion, result):
    """In tolerances, at the corners of the middle half of the moving image, by the truth's linear fit."""
    volume, truth = Volume.from_image(moving), np.eye(4)
    targets = (volume.corners + volume.corners.mean(axis=0)) / 2
    known = np.column_stack([apply_matrix(motion, case.moving_points), np.ones(len(case.moving_points))])
    truth[:3] = np.linalg.lstsq(known, case.known.fixed_points)[0].T
    mapped = [result.transform.TransformPoint(point) for point in apply_matrix(truth, targets).tolist()]
    return np.linalg.norm(mapped - targets, axis=1).mean() / case.known.tolerance_mm


def main(data, seed=1):
    counts = defaultdict(Counter)
    for case in cases(Path(data), int(seed), ["mr-mr", "ct-mr", "ct-pet"]):
        for name, (fixed, moving, motion) in traps(case).items() if case.name.endswith("near") else ():
            result = regsure.register(fixed, moving, tolerance_mm=case.known.tolerance_mm, history=False)
            error = error_where_shown(case, moving, motion, result)
            kind = "good" if error <= 1 else "near" if error <= 2 else "wrong"
            counts[name].update([kind, (kind, result.verdict), "mirror" * ("mirror image" in result.reasons[0])])
    print("| Trap | Within tolerance (reliable) | Up to twice it (reliable) | Beyond (reliable) | Called flipped |")
    for name, count in counts.items():
        cells = (f"{count[kind]} ({count[kind, 'reliable']}) |" for kind in ("good", "near", "wrong"))
        print(f"| {name} |", *cells, f"{count['mirror']} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
