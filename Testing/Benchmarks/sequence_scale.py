"""Time and memory of `regsure sequence` on long movies: python -m Testing.Benchmarks.sequence_scale DATA_FOLDER

It needs 11 GB of temporary disk space, and a system with os.wait4.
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

from regsure.sequence.result import Alignment

SIDE = 512


def write_movie(path, scene, count):
    """A noisy 16-bit movie that sways and drifts by whole pixels; returns its (x, y) shifts."""
    random = np.random.default_rng(0)
    time_axis = np.arange(count)[:, None]
    corners = (20 + 9 * np.sin(time_axis / 4 + (0, 1)) + time_axis / count * (60, 20)).astype(int)
    noise = random.integers(0, 6000, (2 * SIDE, 2 * SIDE), np.uint16)
    frames = (
        scene[y : y + SIDE, x : x + SIDE] + noise[row : row + SIDE, column : column + SIDE]
        for (x, y), (row, column) in zip(corners, random.integers(SIDE, size=(count, 2)), strict=True)
    )
    tifffile.imwrite(path, frames, shape=(count, SIDE, SIDE), dtype=np.uint16, bigtiff=True)
    return -corners


def measure(path, shifts):
    output, start = path.parent / "aligned", time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "regsure", "sequence", path, "--quiet", "-o", output])
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0
    aligned = Alignment.load(output / "transforms.npz")
    error = np.sqrt(np.sum(np.var(aligned.shifts - shifts, axis=0)))
    peak = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    print(f"{len(shifts):6} frames: {seconds:5.1f} s, peak memory {peak:.2f} GB, error {error:.3f} px", flush=True)
    shutil.rmtree(output)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    scene = tifffile.imread(parser.parse_args().data / "evaluation/microscopy/cortex_mean.tif")
    scene = np.pad(scene // 8, [(0, 64), (0, 0)], mode="reflect")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "movie.tif"
        _, short, long = (measure(path, write_movie(path, scene, count)) for count in (10, 1000, 10_000))
    print(f"Ten times the frames take {long / short:.1f} times as long.")


if __name__ == "__main__":
    main()
