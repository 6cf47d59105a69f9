"""What `regsure register` adds to the API's time: python -m Testing.Benchmarks.command DATA_FOLDER [--cold]"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import SimpleITK as sitk

import regsure
from regsure.imaging.files import read_image, write_image
from regsure.selection.database import finish_logging

PAIRS = (
    ("open/sarcoma/010/CT.nii.gz", "open/sarcoma/010/T1.nii.gz"),
    ("open/brain/03b/T1.nii.gz", "open/brain/03b/T2.nii.gz"),
)


def seconds(task, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        task()
        times.append(time.perf_counter() - start)
    return median(times)


def enlarged(path, scratch):
    """The image with more than ten times the voxels."""
    write_image(sitk.Expand(read_image(path), (2, 2, 3)), scratch / path.name, compress=True)
    return scratch / path.name


def measure(paths, scratch):
    def command(name="register", *more):
        words = "-m", "regsure", name, *paths, *more, "-q", "-o", scratch / name
        subprocess.run([sys.executable, *words], check=True)

    images = [read_image(path) for path in paths]
    aligned = regsure.register(*images).resample(images[1])
    finish_logging()
    api = seconds(lambda: regsure.register(*images))
    files = seconds(lambda: ([read_image(path) for path in paths], write_image(aligned, scratch / "image.nrrd")))
    whole = seconds(command)
    print(f"API {api:.2f} s, files {files:.2f} s, command {whole:.2f} s: it adds {whole - api - files:.2f} s")
    transforms = sorted(scratch.glob("register/candidates/*"))
    api, whole = seconds(lambda: regsure.rank(*images, transforms)), seconds(lambda: command("rank", *transforms))
    print(f"  Ranking {len(transforms)} transforms of {images[0].GetSize()}: API {api:.2f} s, command {whole:.2f} s")
    return command


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cold", action="store_true", help="also time a first run, which compiles the kernels")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REGSURE_HISTORY"] = f"{scratch}/runs.sqlite"
        pairs = [[options.data / name for name in pair] for pair in PAIRS]
        pairs.append([enlarged(path, Path(scratch)) for path in pairs[-1]])
        commands = [measure(pair, Path(scratch)) for pair in pairs]
        if options.cold:
            os.environ["NUMBA_CACHE_DIR"] = f"{scratch}/kernels"
            print(f"First run: {seconds(commands[0], 1):.0f} s")
        finish_logging()


if __name__ == "__main__":
    main()
