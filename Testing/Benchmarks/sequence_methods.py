"""The five methods side by side: python -m Testing.Benchmarks.sequence_methods DATA_FOLDER {simulated,real}

`simulated` films a real image of cortex with known motion. `real` uses movies whose own motion is unknown.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import tifffile
from scipy import ndimage

import regsure
from regsure.sequence.sources import open_movie
from regsure.sequence.summary import summarise

METHODS = ("template", "sequential", "one-stage", "two-stage", "robust")
SIDE, COUNT = 192, 240
# name: (drift in pixels, deformation in pixels, photons in a pixel, whether some frames are spoilt)
SIMULATED = {
    "steady": (30, 0, 12, False),
    "poor frames": (30, 0, 12, True),
    "dim": (30, 0, 0.4, False),
    "long drift, poor frames": (400, 0, 12, True),
    "deformed, poor frames": (30, 1.5, 12, True),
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


def simulate(scene, drift, bend, photons, spoilt, random):
    """The frames, which of them are poor, and the function from a frame's (y, x) points to the scene's."""
    time = np.arange(COUNT)[:, None]
    centres = np.array(scene.shape) / 2 + (time / COUNT - 0.5) * (0.25 * drift, drift)
    centres += 5 * np.sin(time / 3.5 + (0, 1)) + random.normal(0, 1, (COUNT, 2))
    waves, strengths = random.normal(0, 0.015, (3, 2)), random.normal(0, bend / 1.2, (COUNT, 3, 2))

    def to_scene(index, points):
        return points - SIDE / 2 + centres[index] + np.sin(points @ waves.T + (0, 2, 4)) @ strengths[index]

    poor = spoilt & ((random.random(COUNT) < 0.07) | ((time[:, 0] >= 80) & (time[:, 0] < 90)))
    poor[[0, COUNT // 2]] = False  # The baselines' anchor, and the reference for SSIM.
    grid, frames = np.indices((SIDE, SIDE)).reshape(2, -1).T, []
    for index in range(COUNT):
        frame = ndimage.map_coordinates(scene, to_scene(index, grid).T, order=1, mode="nearest").reshape(SIDE, SIDE)
        if poor[index]:
            frame = ndimage.gaussian_filter(frame, 10) if index % 2 else np.full_like(frame, 0.3)
        frames.append(random.poisson(frame * photons * (1 - 0.4 * index / COUNT)))
    return np.array(frames, np.uint16), poor, to_scene


def scatter(aligned, poor, to_scene):
    """The RMS distance between the pieces of tissue that the same points of the anchor lead to."""
    points = list(itertools.product(np.linspace(0.25 * SIDE, 0.75 * SIDE, 4), repeat=2))
    tissue = []
    for index in np.flatnonzero(~poor).tolist():
        transform = aligned.transform(index)
        tissue.append(to_scene(index, np.array([transform.TransformPoint(point)[::-1] for point in points])))
    return np.sqrt(np.mean(np.sum((tissue - np.median(tissue, axis=0)) ** 2, axis=-1)))


def similarity(aligned, source, reference):
    with open_movie(source) as movie:
        return summarise(aligned, movie, aligned.canvas("anchor"), reference=reference).mean_ssim


def simulated(data):
    scene = tifffile.imread(data / "evaluation/microscopy/cortex_mean.tif").astype(np.float32)
    scene = ndimage.gaussian_filter(scene / scene.mean(), 0.7)
    for name, settings in SIMULATED.items():
        frames, poor, to_scene = simulate(scene, *settings, np.random.default_rng(0))
        for method in METHODS:
            aligned = regsure.align_sequence(frames, "deformable" if settings[1] else "translation", method=method)
            before, after = similarity(aligned, frames, COUNT // 2)
            error = scatter(aligned, poor, to_scene)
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


def dice(labels):
    """The mean overlap of the three labels, over all pairs of frames."""
    masks = ([frame == label for frame in labels] for label in (1, 2, 3))
    pairs = (pair for frames in masks for pair in itertools.combinations(frames, 2))
    return np.mean([2 * np.sum(a & b) / (a.sum() + b.sum()) for a, b in pairs])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["simulated", "real"])
    options = parser.parse_args()
    {"simulated": simulated, "real": real}[options.part](options.data)
