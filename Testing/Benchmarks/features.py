"""Each feature through the API and the command, at the usual size and at ten times it.

python -m Testing.Benchmarks.features DATA_FOLDER [--only WORD...] [--sizes 1 10] [--cpu] [--first-run]

"First call" is a new Python process up to its first result, with the imports and the loading of the kernels.
"Warm call" is the same call again. The command is a whole process, with its files and its report. One that had to
compile kernels is run again.
"""

import argparse
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from Testing.Benchmarks.sequence_scale import write_movie
from Testing.support.image_files import write_dicom

PAIR = "evaluation/lung/baseline.nii.gz", "evaluation/lung/followup.nii.gz"
SLIDE = "evaluation/histology/Rat-Kidney_HE.jpg"
SCENE = "evaluation/microscopy/cortex_mean.tif"
USUAL_VOXELS, USUAL_FRAMES, FRAME_SIDE, USUAL_TIME_POINTS = 3_000_000, 200, 256, 20
TIMES = "\N{MULTIPLICATION SIGN}"
IMAGES = "fixed.nii.gz moving.nii.gz"
READ = "from regsure.imaging.files import read_image\n"
LOADED = READ + "fixed, moving = map(read_image, ['fixed.nii.gz', 'moving.nii.gz'])\n"
# What is set up, what is timed, and the command. Later ones use the results of the earlier commands.
FEATURES = {
    "Register, rigid": (LOADED, "regsure.register(fixed, moving)", f"register {IMAGES} -o rigid"),
    "Register, deformable": (
        LOADED,
        "regsure.register(fixed, moving, 'deformable')",
        f"register {IMAGES} --model deformable -o bent",
    ),
    "Check": (LOADED, "regsure.check(fixed, moving, 'rigid')", f"check {IMAGES} rigid -o checked"),
    "Rank": (
        LOADED,
        "regsure.rank(fixed, moving, ['rigid', 'bent'])",
        f"rank {IMAGES} rigid bent -o ranked",
    ),
    "Apply a deformation": (LOADED, "regsure.apply('bent', moving)", "apply bent moving.nii.gz -o moved"),
    "Invert a deformation": (
        "from regsure.report.pair_record import load_registration",
        "load_registration('bent').inverse",
        None,
    ),
    "Apply its inverse": (
        LOADED,
        "regsure.apply('bent', fixed, inverse=True)",
        "apply bent fixed.nii.gz --inverse -o moved",
    ),
    "Apply to a 4D series": (
        "",
        "regsure.apply('bent', 'series.nii', 'moved', keep_spacing=True)",
        "apply bent series.nii --keep-spacing -o moved",
    ),
    "Apply to points": ("", "regsure.apply('bent', 'cloud.csv', 'moved')", "apply bent cloud.csv -o moved"),
    "Export a field": ("", "regsure.export('bent', 'field', 'out')", "export bent --to field -o out"),
    "Apply to DICOM": (
        "",
        "regsure.apply('rigid', 'dicom', 'moved')",
        "apply rigid dicom -o moved",
    ),
    "Report": (
        "from regsure.jobs.job import job_from_request, run_job\n"
        "job = job_from_request({'job': 'accept', 'result': 'rigid', 'candidate': '1'})",
        "run_job(job, 'again')",
        None,
    ),
    "Review": ("", "regsure.review('rigid', 'accepted')", "review rigid accepted"),
    "Landmarks": ("", "regsure.fit_landmarks('fixed.csv', 'moving.csv')", "landmarks fixed.csv moving.csv -o points"),
    "Landmarks, with images": (
        "",
        None,
        "landmarks fixed.csv moving.csv --fixed-image fixed.nii.gz --moving-image moving.nii.gz -o points",
    ),
    "Align a movie": ("", "regsure.align_sequence('movie.tif')", "sequence movie.tif -o aligned"),
    "Deform a movie": (
        "",
        "regsure.align_sequence('movie.tif', 'deformable')",
        "sequence movie.tif --model deformable -o deformed",
    ),
    "Carry a contour": (
        "import numpy\nfrom regsure.sequence.result import Alignment\n"
        "aligned, disc = Alignment.load('deformed/transforms.npz'), numpy.load('disc.npy')",
        "aligned.propagate(disc, frame=0)",
        "sequence movie.tif --transforms deformed/transforms.npz --propagate disc.npy --frame 0 -o carried",
    ),
    "Batch of 2D pairs": ("", None, "batch cohort.csv -o cohort"),
    "Batch, resumed": ("", None, "batch cohort.csv -o cohort"),
    **{
        f"Read {kind}": (READ, f"read_image({name!r})", None)
        for kind, name in {"NIfTI": "fixed.nii.gz", "NRRD": "a.nrrd", "DICOM": "dicom", "PNG": "a.png"}.items()
    },
    "Read another tool's .h5": ("", "regsure.read_transform('theirs.h5')", None),
}
TIMED = """
import json, os, time
clock = lambda: sum(os.times()[:4]) if {cpu} else time.perf_counter()
start = clock()
import regsure
{setup}
{call}
first = clock()
{call}
print(json.dumps([first - start, clock() - first]))
"""


def resized(image, factor):
    """With `factor` times the voxels."""
    steps = factor ** (1 / image.GetDimension())
    size, spacing = np.round(np.multiply(image.GetSize(), steps)).astype(int), np.divide(image.GetSpacing(), steps)
    grid = image.GetOrigin(), spacing.tolist(), image.GetDirection()
    return sitk.Resample(image, size.tolist(), sitk.Transform(), sitk.sitkLinear, *grid, -1000)


def write_inputs(data, folder, size):
    """A lung's two CT scans, a stained slide, a movie, a series, points and rows; `size` times as much of each."""
    scans = [sitk.ReadImage(data / name, sitk.sitkInt16) for name in PAIR]
    fixed, moving = (resized(scan, size * USUAL_VOXELS / scan.GetNumberOfPixels()) for scan in scans)
    slide = resized(sitk.ReadImage(data / SLIDE), size)
    middle = scans[0].GetDepth() // 2
    files = {"fixed.nii.gz": fixed, "moving.nii.gz": moving, "a.nrrd": fixed, "a.png": slide}
    for name, image in (
        files | {"slice0.nrrd": scans[0][:, :, middle], "slice1.nrrd": scans[0][9:, :, middle + 1]}
    ).items():
        sitk.WriteImage(image, folder / name, compressionLevel=1)
    write_dicom(moving, folder / "dicom")
    (folder / "cohort.csv").write_text("fixed,moving\n" + "slice0.nrrd,slice1.nrrd\n" * 4 * size)
    random = np.random.default_rng(0)
    middle = fixed.TransformContinuousIndexToPhysicalPoint(np.divide(fixed.GetSize(), 2))
    cloud = middle + random.uniform(-60, 60, (1000 * size, 3))
    for name, points in {"fixed": cloud[: 20 * size], "moving": cloud[: 20 * size], "cloud": cloud}.items():
        np.savetxt(folder / f"{name}.csv", random.normal(points, 0.4), "%.4f", ",", header="x,y,z", comments="")
    coarse = resized(scans[1], USUAL_VOXELS / USUAL_TIME_POINTS / scans[1].GetNumberOfPixels())
    sitk.WriteImage(sitk.JoinSeries([coarse] * USUAL_TIME_POINTS * size), folder / "series.nii")
    scene = sitk.GetArrayFromImage(sitk.RescaleIntensity(sitk.ReadImage(data / SCENE, sitk.sitkFloat32), 0, 50_000))
    write_movie(folder / "movie.tif", scene.astype(np.uint16), USUAL_FRAMES * size, FRAME_SIDE)
    np.save(folder / "disc.npy", np.uint8(np.hypot(*np.indices([FRAME_SIDE] * 2) - FRAME_SIDE / 2) < FRAME_SIDE / 6))
    spline = sitk.BSplineTransformInitializer(fixed, [round(16 * size ** (1 / 3))] * 3)
    spline.SetParameters(random.normal(size=spline.GetNumberOfParameters()).tolist())
    sitk.WriteTransform(spline, folder / "theirs.h5")
    return fixed.GetSize()


def run(folder, cpu, *arguments, may_compile=False):
    """The seconds of a Python process, and what it printed."""

    def clock():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) if cpu else time.perf_counter()

    start = clock()
    ended = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert ended.returncode in (0, 3), (arguments, ended.stderr)
    if "First run" in ended.stderr and not may_compile:
        return run(folder, cpu, *arguments, may_compile=True)
    return clock() - start, ended.stdout


def row(name, seconds):
    cells = ["" if value is None else f"{value:.2f}" if value < 10 else f"{value:.0f}" for value in seconds]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def measure(folder, cpu, setup, call, command):
    whole = run(folder, cpu, "-m", "regsure", *shlex.split(command))[0] if command else None
    calls = json.loads(run(folder, cpu, "-c", TIMED.format(cpu=cpu, setup=setup, call=call))[1]) if call else [None] * 2
    return [*calls, whole]


def start_up(folder, cpu, first_run):
    print("\n| Start-up | Seconds |\n|---|---|")
    row("`import regsure`", [run(folder, cpu, "-c", "import regsure")[0]])
    row("`regsure --help`", [run(folder, cpu, "-m", "regsure", "--help")[0]])
    demo = "-m", "regsure", "demo"
    if first_run:
        os.environ["NUMBA_CACHE_DIR"] = str(folder / "kernels")
        row("`regsure demo`, first on a computer", [run(folder, cpu, *demo, may_compile=True)[0]])
    row("`regsure demo`", [run(folder, cpu, *demo)[0]])
    if first_run:
        del os.environ["NUMBA_CACHE_DIR"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="the features with these words; most need 'Register'")
    parser.add_argument("--sizes", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--cpu", action="store_true", help="processor time, for a computer that is busy")
    parser.add_argument("--first-run", action="store_true", help="also a demo that compiles its kernels")
    parser.add_argument("--folder", type=Path, help="keeps the inputs and the results")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = options.folder or Path(scratch)
        os.environ |= {"REGSURE_HISTORY": f"{scratch}/runs.sqlite", "PYTHONPATH": str(Path(__file__).parents[2])}
        folders = [home / str(size) for size in options.sizes]
        for size, folder in zip(options.sizes, folders, strict=True):
            if not folder.exists():
                folder.mkdir(parents=True)
                print(f"Volumes of {write_inputs(options.data, folder, size)}")
        headings = [f"{size}{TIMES}: {kind}" for size in options.sizes for kind in ("first", "warm", "command")]
        print(f"| Seconds | {' | '.join(headings)} |\n|{'---|' * (1 + len(headings))}")
        for name, feature in FEATURES.items():
            if any(word in name for word in options.only):
                row(name, [seconds for folder in folders for seconds in measure(folder, options.cpu, *feature)])
        if any(word in "Start-up" for word in options.only):
            start_up(Path(scratch), options.cpu, options.first_run)


if __name__ == "__main__":
    main()
