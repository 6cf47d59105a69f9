"""What Slicer adds to the API's time.

python -m Testing.Benchmarks.slicer_overhead FIXED MOVING [pairs|sequences|points]

The large pair is the given one with ten times the voxels. The sequences and the points are simulated.
"""

import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import regsure
from regsure.imaging.files import read_image, write_image
from regsure.jobs.edge_map import EdgeMapJob
from regsure.samples import make_sequence
from Testing.support.landmarks import make_case
from Testing.support.slicer_user import start

host = start()

from regsure.scene import volumes  # noqa: E402
from regsure.scene.sequence.logic import add_sequence  # noqa: E402
from regsure.scene.worker.client import worker  # noqa: E402
from Testing.support.scene import add_points, add_transform, rigid  # noqa: E402


def seconds(work, repeats=1, then=lambda: None):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
        then()
    return statistics.median(times)


def compare(name, api, logic, repeats, then=lambda: None, cold=False):
    """With `cold`, also the first call of a session, which starts the worker and loads the kernels."""
    first = ""
    if cold:
        api()
        worker.stop()
        first = f", first call {seconds(logic, 1, then):.2f} s"
    print(
        f"  {name}: API {seconds(api, repeats):.3f} s, logic {seconds(logic, repeats, then):.3f} s{first}", flush=True
    )


def enlarged(image):
    size = np.round(np.array(image.GetSize()) * 10 ** (1 / 3)).astype(int)
    spacing = np.array(image.GetSpacing()) * image.GetSize() / size
    grid = size.tolist(), sitk.Transform(), sitk.sitkLinear, image.GetOrigin(), spacing.tolist(), image.GetDirection()
    return sitk.Resample(image, *grid)


def handing_on(logic, images, nodes, folder):
    """What follows a deformable registration. Each is timed after one call that loads its kernels."""
    result, outputs = logic.register(*nodes, "deformable", history=False), (folder / str(n) for n in itertools.count())
    saved = next(outputs)
    logic.saveReport(saved)
    files = {"fixed": folder / "image.nrrd", "moving": folder / "moving.nrrd"}
    write_image(images[1], files["moving"])
    for name, api, in_slicer in (
        ("apply", lambda: regsure.apply(saved, images[1]), lambda: logic.apply(nodes[1])),
        (
            "apply the inverse",
            lambda: regsure.apply(saved, images[0], inverse=True),
            lambda: logic.apply(nodes[0], inverse=True),
        ),
        (
            "export a field",
            lambda: regsure.export(saved, "field", next(outputs), **files),
            lambda: logic.export("field", next(outputs)),
        ),
        ("check", lambda: regsure.check(*images, result.transform), lambda: logic.check(*nodes, result.transformNode)),
    ):
        api(), in_slicer()
        compare(name, api, in_slicer, 1)
    logic.endCheck()
    logic.undo()


def pair(images, usual, folder):
    panel, repeats = host.panel("RegSelect"), 3 if usual else 1
    logic, nodes = panel.logic, [volumes.add_volume(image, "Volume") for image in images]
    print("Pair of", *(image.GetSize() for image in images))
    write_image(images[0], folder / "image.nrrd")
    for model in ("rigid", "deformable"):
        compare(
            f"{model}, resampled",
            lambda model=model: regsure.register(*images, model, history=False).resample(images[1]),
            lambda model=model: logic.register(*nodes, model, history=False, resample=True),
            *(repeats if model == "rigid" else 1, logic.undo, usual),
        )
    handing_on(logic, images, nodes, folder)
    moves = [rigid((turn, 0, 0), (0, turn, 0)) for turn in range(10)]
    parents = [add_transform(move) for move in moves]
    compare("rank 10", lambda: regsure.rank(*images, moves), lambda: logic.rank(*nodes, parents), repeats, cold=usual)
    job = EdgeMapJob(image=folder / "image.nrrd")
    compare(
        "edge map",
        lambda: job.compute(lambda fraction, message: None),
        lambda: logic.edgeMap(nodes[0]),
        repeats,
        cold=usual,
    )
    panel.settings.fixed, panel.settings.moving = nodes
    panel.settings.resample, panel.settings.view = True, "checkerboard"
    print(f"  longest stall, with resampling and a checkerboard: {host.click(panel, panel.ui.registerButton):.2f} s")
    panel.ui.registerButton.click()
    host.wait_until(lambda: panel.status.bar.value > 10)
    print(f"  cancel: {seconds(panel.status.cancelButton.click):.2f} s")


def pairs(*paths):
    images = [read_image(path) for path in paths]
    with tempfile.TemporaryDirectory() as folder:
        pair(images, True, Path(folder))
    host.reset()
    with tempfile.TemporaryDirectory() as folder:
        pair([enlarged(image) for image in images], False, Path(folder))


def sequence(count, spacing, cold):
    movie, panel = make_sequence("head", count=20, spacing=spacing).frames, host.panel("MSTSequence")
    frames = np.resize(np.concatenate([movie, movie[::-1]]), (count, *movie.shape[1:]))
    panel.settings.sequence = add_sequence(frames[:, None], np.eye(4), "Movie")
    stalls = []
    compare(
        f"Sequence of {frames.shape}",
        lambda: regsure.align_sequence(frames).apply(frames),
        lambda: stalls.append(host.click(panel, panel.ui.alignButton)),
        *(1, panel.logic.undo, cold),
    )
    print(f"    longest stall {stalls[-1]:.2f} s")
    panel.logic.align()
    drawn = np.uint8(frames[0] > frames[0].mean())
    labels = volumes.add_volume(sitk.GetImageFromArray(drawn), "Drawn", labels=True)
    volumes.fill_volume(labels, drawn[None], np.eye(4))
    alone = regsure.align_sequence(frames)
    compare("  carry a contour", lambda: alone.propagate(drawn, frame=0), lambda: panel.logic.propagate(labels, 0), 1)
    host.reset()


def sequences(*paths):
    for count, spacing in ((1_000, 4.0), (10_000, 4.0), (200, 0.8), (2_000, 0.8)):
        sequence(count, spacing, cold=count <= 1_000)


def points(*paths):
    logic = host.panel("LandmarkError").logic
    for count in (20, 200):
        case = make_case(pairs=count, targets=count)
        lists = [add_points(each) for each in (case.fixed, case.moving, case.targets)]
        compare(
            f"{count} pairs and targets",
            lambda case=case: regsure.fit_landmarks(case.fixed, case.moving).ellipsoids(case.targets, kind="position"),
            lambda lists=lists: logic.fit(*lists),
            *(3, lambda: None, count == 20),
        )


if __name__ == "__main__":
    for measure in (pairs, sequences, points):
        if measure.__name__ in (sys.argv[3:] or [measure.__name__]):
            measure(*sys.argv[1:3])
            host.reset()
