"""What Slicer adds to the API's time, and its longest stall: python -m Testing.Benchmarks.slicer_overhead FIXED MOVING

The sequences are simulated.
"""

import statistics
import sys
import time

import numpy as np

import regsure
from regsure.imaging.files import read_image
from regsure.samples import make_sequence
from Testing.SlicerHost.host import start

host = start()

from regsure.scene import volumes  # noqa: E402
from regsure.scene.sequence.logic import add_sequence  # noqa: E402


def seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def pair(*paths):
    images, panel = [read_image(path) for path in paths], host.panel("RegSelect")
    panel.settings.fixed, panel.settings.moving = nodes = [volumes.add_volume(image, "Volume") for image in images]
    print("Pair of", *(image.GetSize() for image in images))

    def logic():
        panel.logic.register(*nodes, history=False)
        panel.logic.undo()

    def api():
        regsure.register(*images, history=False)

    print(f"  first call, which starts the worker: {seconds(logic):.2f} s")
    api()
    print(f"  API {seconds(api, 3):.2f} s, logic {seconds(logic, 3):.2f} s")
    panel.settings.resample, panel.settings.view = True, "checkerboard"
    print(f"  longest stall, with resampling and a checkerboard: {host.click(panel, panel.ui.registerButton):.2f} s")
    panel.ui.registerButton.click()
    host.wait_until(lambda: panel.status.bar.value > 20)
    print(f"  cancel: {seconds(panel.status.cancelButton.click):.2f} s")


def sequence(count, spacing):
    movie, panel = make_sequence("head", count=50, spacing=spacing).frames, host.panel("MSTSequence")
    frames = np.resize(np.concatenate([movie, movie[::-1]]), (count, *movie.shape[1:]))
    panel.logic.align(add_sequence(frames[:20, None], np.eye(4), "Warm-up"))
    regsure.align_sequence(frames[:20]).apply(frames[:20])
    panel.settings.sequence = add_sequence(frames[:, None], np.eye(4), "Movie")
    stalls = []
    api = seconds(lambda: regsure.align_sequence(frames).apply(frames))
    ours = seconds(lambda: stalls.append(host.click(panel, panel.ui.alignButton)))
    print(f"Sequence of {frames.shape}: API {api:.2f} s, panel {ours:.2f} s, longest stall {stalls[0]:.2f} s")


if __name__ == "__main__":
    pair(*sys.argv[1:])
    for count in (1_000, 10_000):
        host.reset()
        sequence(count, 4.0)
