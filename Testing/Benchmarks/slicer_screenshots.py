"""The manual's pictures of RegSelect and MSTSequence: python -m Testing.Benchmarks.slicer_screenshots"""

import numpy as np
from PIL import Image

from Testing.SlicerHost.host import ROOT, start

WIDTH, SIDE = 460, 380


def save(name, *columns):
    """Columns of pictures, side by side."""
    stacks = [np.vstack(column) for column in columns]
    Image.fromarray(np.hstack(stacks)).quantize(256, dither=Image.Dither.NONE).save(
        ROOT / "Resources" / "Screenshots" / f"{name}.png", optimize=True
    )


def regselect(host):
    views = [host.slice_view(name, plane, (SIDE, SIDE)) for name, plane in (("Red", "Axial"), ("Green", "Coronal"))]
    panel = host.panel("RegSelect")
    host.click(panel, panel.ui.sampleButton)
    host.choose(panel, panel.ui.view, "colours")
    before = [view.grab() for view in views]
    host.click(panel, panel.ui.registerButton)
    save("regselect", [host.grab(panel, WIDTH, 2 * SIDE)], before, [view.grab() for view in views])


def mstsequence(host):
    view, panel = host.slice_view(size=(SIDE, SIDE)), host.panel("MSTSequence")
    host.click(panel, panel.ui.sampleButton)
    host.click(panel, panel.ui.alignButton)
    columns = []
    for after in (False, True):
        panel.logic.showAfter(after)
        columns.append([panel.logic.showFrame(frame) or view.grab() for frame in (0, 39)])
    panel.update()
    save("mstsequence-panel", [host.grab(panel, WIDTH, 2 * SIDE)], *columns)


if __name__ == "__main__":
    for draw in (regselect, mstsequence):
        draw(start())
        start().reset()
