"""The landmarks, their residuals and the targets' ellipsoids, drawn over the error in the fixed image."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from regsure.landmarks.assessment import Assessment
from regsure.landmarks.common.options import UNIT_SYMBOLS

_WITHIN, _BEYOND, _INK, _PALE, _NEXT = "#1a7443", "#b3261e", "#1c2430", "#98a2b0", "#d9480f"
_MOST_DRAWN, _MOST_NAMED = 500, 12
_SAMPLES = 40  # Of the error, along each side of a view.
_HALF_WIDTH = 0.65  # Of a view, as a share of the points' extent.
_LARGEST_DRAWN = 0.15  # Of that half width: errors are magnified up to this.


@dataclass(frozen=True)
class _View:
    title: str
    axes: np.ndarray  # (d, 2): the directions across and up the page.
    names: tuple[str, str]
    downwards: bool


def _views(result: Assessment) -> list[_View]:
    fit, unit = result.fit, np.eye(result.fit.dimensions)
    if fit.dimensions == 2:
        return [_View("", unit, ("x", "y"), True)]
    if fit.planes and abs(fit.planes[0].frame[2, 2]) < 1:
        return [_View("In the slice", fit.planes[0].frame[:, :2], ("across", "along"), False)]
    return [
        _View("Axial", unit[:, [0, 1]], ("left", "posterior"), True),
        _View("Coronal", unit[:, [0, 2]], ("left", "superior"), False),
        _View("Sagittal", unit[:, [1, 2]], ("posterior", "superior"), False),
    ][: 1 if fit.planes else 3]


class _LandmarkLayout:
    """Everything in the fixed image's space, with errors magnified until they can be seen."""

    def __init__(self, result: Assessment) -> None:
        self.result = result
        fit = result.fit
        pairs = np.flatnonzero(~np.isnan(fit.distances))
        self.pairs = pairs[:: len(pairs) // _MOST_DRAWN + 1]
        self.chosen = np.arange(0, len(result.labels), len(result.labels) // _MOST_DRAWN + 1)
        self.landmarks, self.targets = fit.pairs.fixed[self.pairs], result.fixed_targets[self.chosen]
        back = np.linalg.inv(fit.matrix)
        self.residuals = fit.residuals[self.pairs] @ back.T
        self.semi_axes = (result.ellipsoids.axes * result.ellipsoids.radii[:, None, :])[self.chosen]
        if result.space == "fixed":
            self.semi_axes = back @ self.semi_axes
        points = np.vstack([self.landmarks, self.targets])
        self.middle = (points.min(axis=0) + points.max(axis=0)) / 2
        self.half_width = _HALF_WIDTH * np.ptp(points, axis=0).max()
        largest = max(np.linalg.norm(self.semi_axes, axis=1).max(), np.linalg.norm(self.residuals, axis=1).max() / 2)
        steps = [step * 10**power for power in range(4) for step in (1, 2, 5)]
        self.magnification = max(
            (step for step in steps if step * largest < _LARGEST_DRAWN * self.half_width), default=1
        )

    def errors(self, view: _View, method: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The longest radius over the view's plane through the middle of the targets."""
        result = self.result
        across, up = np.meshgrid(
            *np.linspace(-self.half_width, self.half_width, _SAMPLES) + (self.middle @ view.axes)[:, None]
        )
        through = (self.landmarks if result.fit.planes else self.targets).mean(axis=0)
        points = through + (np.column_stack([across.ravel(), up.ravel()]) - through @ view.axes) @ view.axes.T
        regions = result.fit.ellipsoids(
            points, result.ellipsoids.confidence, kind=result.ellipsoids.kind, method=method
        )
        return across, up, regions.radii[:, 0].reshape(across.shape)

    def draw(self, axes: Axes, view: _View) -> None:
        result, starts, centers = self.result, self.landmarks @ view.axes, self.targets @ view.axes
        tones = {"used": _INK, "left out": _PALE, "repeated": _PALE}
        colours = [tones.get(result.fit.statuses[pair], _BEYOND) for pair in self.pairs]
        ends = starts + self.magnification * self.residuals @ view.axes
        axes.add_collection(LineCollection(list(np.stack([starts, ends], axis=1)), colors=colours, linewidths=1.1))
        axes.scatter(starts[:, 0], starts[:, 1], s=11, c=colours, zorder=3)
        turns, radii, _ = np.linalg.svd(view.axes.T @ self.semi_axes)  # The ellipse of each ellipsoid's shadow.
        angles = np.linspace(0, 2 * np.pi, 40)
        outlines = (turns * radii[:, None, :]) @ [np.cos(angles), np.sin(angles)] * self.magnification
        colours = [
            _BEYOND if radius > result.tolerance else _WITHIN for radius in result.ellipsoids.radii[self.chosen, 0]
        ]
        shapes = list(outlines.transpose(0, 2, 1) + centers[:, None])
        axes.add_collection(PolyCollection(shapes, facecolors=[f"{c}40" for c in colours], edgecolors=colours))
        across, up = self.middle @ view.axes
        axes.set_xlim(across - self.half_width, across + self.half_width)
        axes.set_ylim(*(up + self.half_width * np.array([1, -1]) * (1 if view.downwards else -1)))
        axes.set_aspect("equal")


def layout_figure(result: Assessment, method: str, suggestion: np.ndarray | None) -> tuple[Figure, int]:
    """The figure, and how much its residuals and ellipses are magnified."""
    layout, views, unit = _LandmarkLayout(result), _views(result), UNIT_SYMBOLS[result.fit.unit]
    figure = Figure(figsize=(11, 4.1) if len(views) > 1 else (7, 6))
    panels = figure.subplots(1, len(views), squeeze=False)[0]
    figure.subplots_adjust(*((0.06, 0.2, 0.94) if len(views) > 1 else (0.12, 0.15, 0.88)), 0.93, 0.25)
    fields = [layout.errors(view, method) for view in views]
    levels = MaxNLocator(12).tick_values(0, max(field[2].max() for field in fields) or 1.0)
    for axes, view, field in zip(panels, views, fields, strict=True):
        shading = axes.contourf(*field, levels=levels, cmap="Blues", alpha=0.45)
        if result.space == "fixed" and field[2].min() < result.tolerance < field[2].max():
            axes.contour(*field, levels=[result.tolerance], colors=_WITHIN, linestyles="dashed", linewidths=1)
        layout.draw(axes, view)
        if len(result.labels) <= _MOST_NAMED:
            for number, center in enumerate(layout.targets @ view.axes, 1):
                axes.annotate(str(number), center, (5, 5), textcoords="offset points", fontsize=9, color=_INK)
        if suggestion is not None:
            axes.plot(*suggestion @ view.axes, "*", color=_NEXT, markersize=10, zorder=4)
        axes.set_title(view.title, fontsize=11)
        axes.set(xlabel=f"{view.names[0]} ({unit})", ylabel=f"{view.names[1]} ({unit})")
        axes.tick_params(labelsize=8)
    bar = figure.colorbar(shading, ax=list(panels), fraction=0.04, pad=0.02)
    bar.set_label(f"longest radius ({unit})")
    keys = {
        "landmark and residual": Line2D([], [], color=_INK, marker="o", markersize=3),
        "target within tolerance": Line2D([], [], color=_WITHIN, marker="o", fillstyle="none", linestyle=""),
        "beyond": Line2D([], [], color=_BEYOND, marker="o", fillstyle="none", linestyle=""),
    }
    if suggestion is not None:
        keys["best next landmark"] = Line2D([], [], color=_NEXT, marker="*", markersize=9, linestyle="")
    figure.legend(keys.values(), keys, loc="lower center", ncols=4, frameon=False, fontsize=9)
    return figure, layout.magnification


def layout_thumbnail(result: Assessment) -> NDArray[np.uint8]:
    figure = Figure(figsize=(2, 2), dpi=96)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    _LandmarkLayout(result).draw(axes, _views(result)[0])
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
