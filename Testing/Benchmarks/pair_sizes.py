"""Time and memory of `register` as simulated images grow: python -m Testing.Benchmarks.pair_sizes"""

import time
import tracemalloc

import numpy as np
import SimpleITK as sitk

import regsure
from regsure.samples import make_pair

SIZES = [
    ((128, 128, 75), (64, 64, 44)),
    ((512, 512, 300), (256, 256, 176)),
    ((1024, 1024, 750), (512, 512, 440)),
    ((512, 512), (512, 512)),
    ((8192, 8192), (8192, 8192)),
]


def enlarged(image, size):
    spacing = np.multiply(image.GetSpacing(), image.GetSize()) / size
    origin = image.GetOrigin() + (spacing - image.GetSpacing()) / 2
    return sitk.Resample(image, size, sitk.Transform(), sitk.sitkLinear, origin, spacing, (), 0, sitk.sitkInt16)


def measured(images, model):
    tracemalloc.start()
    regsure.register(*images, model, history=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    began = time.perf_counter()
    result = regsure.register(*images, model, history=False)
    return result.transform, time.perf_counter() - began, peak / 1e9


if __name__ == "__main__":
    print("| CT | MR |", "Rigid, then deformable: error, mm | Time, s | Memory above the inputs, GB |")
    for sizes in SIZES:
        pair = make_pair("head", ("CT", "T1"), dimension=len(sizes[0]), spacing=len(sizes[0]) - 1.5, degrees=20, seed=3)
        images = [enlarged(image, size) for image, size in zip((pair.fixed, pair.moving), sizes, strict=True)]
        cells = ["x".join(map(str, size)) for size in sizes]
        for model in "rigid", "deformable":
            transform, seconds, gigabytes = measured(images, model)
            cells += [f"{figure:.2f}" for figure in (pair.error(transform), seconds, gigabytes)]
        print("|", " | ".join(cells), "|", flush=True)
