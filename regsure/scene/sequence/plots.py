"""A table of each frame's motion and quality, and Slicer's plots of them."""

import itertools

import numpy as np
import slicer
from slicer.i18n import tr as _
from vtk.util.numpy_support import numpy_to_vtk

from regsure.scene.task import Node
from regsure.scene.volumes import add_node
from regsure.sequence.result import Alignment

_COLOURS = ((0.12, 0.44, 0.71), (0.94, 0.55, 0.10), (0.18, 0.63, 0.26), (0.85, 0.21, 0.20))
_GREY = (0.45, 0.45, 0.45)
_MOST_CURVES = 8  # The table has the others.


def _table(name: str, columns: dict[str, np.ndarray]) -> Node:
    node = add_node("vtkMRMLTableNode", name)
    for heading, values in columns.items():
        column = numpy_to_vtk(np.array(values, float), deep=True)
        column.SetName(heading)
        node.AddColumn(column)
    return node


def _series(table: Node, column: str, colour: tuple[float, ...], *, dots: bool = False) -> Node:
    series = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLPlotSeriesNode", column)  # Its name is its legend.
    series.SetPlotType(series.PlotTypeScatter)
    series.SetAndObserveTableNodeID(table.GetID())
    series.SetXColumnName(table.GetColumnName(0))
    series.SetYColumnName(column)
    series.SetColor(*colour)
    series.SetMarkerStyle(series.MarkerStyleCircle if dots else series.MarkerStyleNone)
    series.SetLineStyle(series.LineStyleNone if dots else series.LineStyleSolid)
    return series


def _chart(title: str, y_title: str, series: list[Node]) -> Node:
    chart = add_node("vtkMRMLPlotChartNode", title)
    chart.SetTitle(title)
    chart.SetXAxisTitle(_("Frame"))
    chart.SetYAxisTitle(y_title)
    for line in series:
        chart.AddAndObservePlotSeriesNodeID(line.GetID())
    return chart


def add_plots(alignment: Alignment, name: str) -> list[Node]:
    """The nodes that were made: first the chart of motion, the chart of quality and the table."""
    frame, quality, poor = _("Frame"), _("Quality"), _("Poor")
    labels = (_("Along rows"), _("Along columns"), _("Across slices"))
    shifts = dict(zip(labels, alignment.shifts.T, strict=False))
    columns = {frame: np.arange(len(alignment)), **shifts, quality: alignment.quality, poor: alignment.poor}
    error = _("Estimated error")
    if alignment.errors is not None:
        columns[error] = np.where(np.isfinite(alignment.errors), alignment.errors, np.nan)
    tables = [_table(_("{name} frames").format(name=name), columns)]
    moves = [_series(tables[0], column, colour) for column, colour in zip(shifts, _COLOURS, strict=False)]
    if error in columns:
        moves.append(_series(tables[0], error, _GREY))
    scores = [_series(tables[0], quality, _COLOURS[0])]
    if alignment.poor_frames:
        flagged = {frame: np.array(alignment.poor_frames), poor: alignment.quality[alignment.poor_frames]}
        tables.append(_table(_("{name} poor frames").format(name=name), flagged))
        scores.append(_series(tables[1], poor, _COLOURS[3], dots=True))
    motion = _chart(_("{name} motion").format(name=name), _("Shift ({unit})").format(unit=alignment.unit), moves)
    scoring = _chart(_("{name} quality").format(name=name), _("Quality (poor in red)"), scores)
    scoring.SetLegendVisibility(False)  # It would cover the last frames.
    scoring.SetYAxisRangeAuto(False)  # Or a sequence of good frames would look erratic.
    scoring.SetYAxisRange(-0.05, 1.05)
    return [motion, scoring, *tables, *moves, *scores]


def add_curves(name: str, title: str, curves: dict[str, np.ndarray]) -> list[Node]:
    """A chart of values over the frames, which comes first among the nodes that were made."""
    frames = np.arange(len(next(iter(curves.values()))))
    table = _table(_("{name} over time").format(name=name), {_("Frame"): frames, **curves})
    shown = list(curves)[:_MOST_CURVES]
    lines = [_series(table, column, colour) for column, colour in zip(shown, itertools.cycle(_COLOURS), strict=False)]
    return [_chart(_("{name} over time").format(name=name), title, lines), table, *lines]


def show_chart(chart: Node) -> None:
    slicer.modules.plots.logic().ShowChartInLayout(chart)
