"""The five methods side by side: python -m Testing.Benchmarks.sequence_methods DATA_FOLDER {simulated,real,hearts}

`simulated` films a real image of cortex with known motion. `real` uses movies whose own motion is unknown.
`hearts` carries the end-diastolic outline of the left ventricle to end-systole.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import regsure
from regsure.imaging.formats.sources import open_movie
from regsure.sequence.summary import summarise
from Testing.Benchmarks.sequence_cases import cortex, mapping_of, residual_motion

METHODS = ("template", "sequential", "one-stage", "two-stage", "robust")
SIDE, COUNT = 192, 240
# name: (drift in pixels, deformation in pixels, photons in a pixel, whether some frames are spoilt)
SIMULATED = {
    "steady": (30, 0, 12, False),
    "poor frames": (30, 0, 12, True),
    "dim": (30, 0, 0.4, False),
    "long drift, poor frames": (400, 0, 12, True),
    "deformed, poor frames": (30, 2.5, 12, True),
}
REAL = [
    ("evaluation/microscopy/hippocampus.tif", "translation"),
    ("evaluation/microscopy/hippocampus.tif", "deformable"),
    ("evaluation/microscopy/pc12.tif", "translation"),
    ("evaluation/echo_cine/cine.nii.gz", "deformable"),
    ("evaluation/echo_cine/colour.dcm", "deformable"),
    ("evaluation/echo_cine/valve_4d.nii.gz", "deformable"),
    ("open/breast/dce.nii.gz", "rigid"),
    ("open/breast/dce.nii.gz", "deformable"),
]


def similarity(aligned, source, reference):
    with open_movie(source) as movie:
        return summarise(aligned, movie, aligned.canvas("anchor"), reference=reference).mean_ssim


def simulated(data):
    for name, (drift, bend, photons, spoilt) in SIMULATED.items():
        spared = [0, COUNT // 2] if spoilt else slice(None)  # The baselines' anchor, and the reference for SSIM.
        case = cortex(data, np.random.default_rng(0), COUNT, SIDE, drift * np.array([1, 0.25]), bend, photons, spared)
        for method in METHODS:
            aligned = regsure.align_sequence(case.frames, case.model, method=method)
            before, after = similarity(aligned, case.frames, COUNT // 2)
            error = residual_motion(case, mapping_of(aligned))
            print(f"{name:24} {method:11} error {error:6.2f} px, SSIM {before:.3f} to {after:.3f}, {aligned.verdict}")


def real(data):
    for name, model in REAL:
        for method in METHODS:
            aligned = regsure.align_sequence(data / name, model, method=method)
            # An anchor is not smoothed by interpolation, so one reference alone would favour some methods.
            references = [
                frame for frame in np.unique(np.linspace(0, len(aligned) - 1, 5).astype(int)) if not aligned.poor[frame]
            ]
            before, after = np.mean([similarity(aligned, data / name, frame) for frame in references], axis=0)
            line = f"{Path(name).name:16} {model:11} {method:11} SSIM {before:.3f} to {after:.3f}, {aligned.verdict}"
            if name.endswith("/cine.nii.gz"):
                labels = sitk.GetArrayFromImage(sitk.ReadImage(data / name.replace("cine.nii", "cine_gt.nii")))
                moved = aligned.apply(labels, "anchor", interpolation="nearest")
                line += f", Dice {dice(labels):.3f} to {dice(moved):.3f}"
            print(f"{line}, poor {aligned.poor_frames}", flush=True)


def hearts(data):
    """In the one whole cine, and in every other subject's sequence of those two frames alone."""
    for path in sorted((data / "open/sunnybrook").glob("*_ed.nii.gz")):
        stem = str(path).removesuffix("ed.nii.gz")
        images = [sitk.ReadImage(f"{stem}{name}.nii.gz") for name in ("ed", "es", "ed_labels", "es_labels")]
        *phases, drawn, wanted = map(sitk.GetArrayFromImage, images)
        cine = Path(f"{stem}cine.nii.gz")
        frames = sitk.GetArrayFromImage(sitk.ReadImage(cine)) if cine.exists() else np.array(phases)
        diastole, systole = (int(np.abs(frames - 1.0 * one).sum(axis=(1, 2, 3)).argmin()) for one in phases)
        aligned = regsure.align_sequence(frames, "deformable", images[0].GetSpacing())
        carried = aligned.propagate(drawn, frame=diastole)[systole]
        before, after = (overlap(labels > 0, wanted > 0) for labels in (drawn, carried))
        print(f"{path.name:20} {len(frames):2} frames, Dice {before:.3f} to {after:.3f}, {aligned.verdict}", flush=True)


def overlap(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def dice(labels):
    """The mean overlap of the three labels, over all pairs of frames."""
    masks = ([frame == label for frame in labels] for label in (1, 2, 3))
    pairs = (pair for frames in masks for pair in itertools.combinations(frames, 2))
    return np.mean(list(itertools.starmap(overlap, pairs)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["simulated", "real", "hearts"])
    options = parser.parse_args()
    {"simulated": simulated, "real": real, "hearts": hearts}[options.part](options.data)
