"""What the MSTSequence panel holds."""

from typing import Any

from slicer.i18n import tr as _

from regsure.scene.settings import Reference, Settings, Value
from regsure.sequence.options import GRAPH_WIDTH


class MSTSequenceSettings(Settings):
    """A channel or anchor of -1, and 0 groups, leave the choice to RegSure."""

    source = Value("scene")  # Or "file".
    sequence = Reference()
    file = Value("")
    outputFolder = Value("")
    model = Value("auto")
    method = Value("robust")
    mask = Reference()
    channel = Value(-1)
    anchor = Value(-1)
    groups = Value(0)
    graphWidth = Value(GRAPH_WIDTH)
    axes = Value("")
    series = Value("")
    canvas = Value("auto")
    interpolation = Value("linear")
    dropPoor = Value(False)
    other = Reference()
    drawing = Reference()
    result = Reference()  # The node of the latest StoredAlignment.

    def obstacle(self) -> str:
        """Why these settings cannot be aligned, if so."""
        if self.source == "file":
            return "" if self.file else str(_("Choose a file."))
        return "" if self.sequence else str(_("Choose a sequence, or load the sample."))

    def options(self) -> dict[str, Any]:
        """The keyword arguments of `MSTSequenceLogic.align`."""
        options = {
            "model": self.model,
            "method": self.method,
            "channel": None if self.channel < 0 else self.channel,
            "anchor": None if self.anchor < 0 else self.anchor,
            "groups": self.groups or None,
            "width": self.graphWidth,
            "canvas": self.canvas,
            "interpolation": self.interpolation,
            "drop_poor": self.dropPoor,
        }
        if self.source == "file":
            typed = {"axes": self.axes.strip() or None, "series": self.series.strip() or None}
            return options | typed | {"output": self.outputFolder or None}
        return options | {"mask": self.mask}
