"""How time and memory grow: python -m Testing.Benchmarks.sequence_scale DATA_FOLDER {long,models,cancel}

`long` runs the command on up to 10,000 frames, and needs 11 GB of temporary disk space. `models` times each model
through the API and the command. `cancel` finds the longest wait for a progress call on large volumes.
All need a system with os.wait4.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile

import regsure
from regsure.sequence.options import MODELS
from regsure.sequence.result import Alignment
from Testing.support.movies import tissue


def write_movie(path, scene, count, side):
    """A noisy 16-bit movie that sways and drifts by whole pixels; returns its (x, y) shifts."""
    random = np.random.default_rng(0)
    time_axis = np.arange(count)[:, None]
    corners = (20 + 9 * np.sin(time_axis / 4 + (0, 1)) + time_axis / count * (60, 20)).astype(int)
    noise = random.integers(0, 6000, (2 * side, 2 * side), np.uint16)
    frames = (
        scene[y : y + side, x : x + side] + noise[row : row + side, column : column + side]
        for (x, y), (row, column) in zip(corners, random.integers(side, size=(count, 2)), strict=True)
    )
    tifffile.imwrite(path, frames, shape=(count, side, side), dtype=np.uint16, bigtiff=True)
    return -corners


def run_command(path, shifts, model="translation", **environment):
    """Its seconds, peak gigabytes (at least those of this process) and error."""
    output, start = path.parent / "aligned", time.perf_counter()
    command = [sys.executable, "-m", "regsure", "sequence", path, "--model", model, "--quiet", "-o", output]
    _, status, usage = os.wait4(subprocess.Popen(command, env=os.environ | environment).pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0
    error = np.sqrt(np.sum(np.var(Alignment.load(output / "transforms.npz").shifts - shifts, axis=0)))
    peak = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    shutil.rmtree(output)
    return seconds, peak, error


def long(scene, path):
    for count in 10, 1000, 10_000:
        seconds, peak, error = run_command(path, write_movie(path, scene, count, 512))
        print(f"{count:6} frames: {seconds:5.1f} s, peak memory {peak:.2f} GB, error {error:.3f} px", flush=True)


def models(scene, path):
    for count, side in (200, 256), (2000, 256), (200, 810):
        shifts = write_movie(path, scene, count, side)
        for model in MODELS:
            regsure.align_sequence(few := tifffile.imread(path, key=range(5)), model).apply(few)
            start = time.perf_counter()
            regsure.align_sequence(path, model).apply(path)
            line = f"{count:4} x {side}² {model:11} API {time.perf_counter() - start:5.2f} s"
            print(f"{line}, command {run_command(path, shifts, model)[0]:4.1f} s", flush=True)
    shifts = write_movie(path, scene, 200, 256)
    for model in "translation", "deformable":
        print(
            f"First run, {model}: {run_command(path, shifts, model, NUMBA_CACHE_DIR=str(path.parent / model))[0]:.1f} s"
        )


def cancel(scene, path):
    volume = np.kron(tissue((80, 136, 136)).astype(np.int16), np.ones((4, 4, 4), np.int16))
    corners = np.random.default_rng(0).integers(9, size=(5, 3))
    frames = np.stack([volume[z : z + 300, y : y + 512, x : x + 512] for z, y, x in corners])
    for model in MODELS:
        regsure.align_sequence(few := frames[:3, :40, :64, :64], model).apply(few)
        calls = [time.perf_counter()]

        def note(fraction=1, message="", calls=calls):
            calls.append(time.perf_counter())

        regsure.align_sequence(frames, model, progress=note).apply(frames, progress=note)
        note()
        print(f"{model:11} {calls[-1] - calls[0]:4.1f} s, longest wait {np.diff(calls).max():.2f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["long", "models", "cancel"])
    options = parser.parse_args()
    scene = tifffile.imread(options.data / "evaluation/microscopy/cortex_mean.tif")
    scene = np.pad(scene // 8, [(0, max(900 - side, 0)) for side in scene.shape], mode="reflect")
    with tempfile.TemporaryDirectory() as scratch:
        {"long": long, "models": models, "cancel": cancel}[options.part](scene, Path(scratch) / "movie.tif")


if __name__ == "__main__":
    main()
