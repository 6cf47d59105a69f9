"""The landmarks, their residuals and the targets' ellipsoids, drawn over the error in the fixed image."""

from dataclasses import dataclass
from typing import NamedTuple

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

_WITHIN = "#1a7443"
_BEYOND = "#b3261e"
_INK = "#1c2430"
_PALE = "#98a2b0"
_NEXT = "#d9480f"
_STATUS_COLOURS = {"used": _INK, "left out": _PALE, "repeated": _PALE}  # Any other status is a mistake.
_MOST_DRAWN = 500  # Landmarks, and targets. Longer lists are thinned out.
_MOST_NUMBERED = 12  # Targets.
_OUTLINE_POINTS = 40
_MAGNIFICATIONS = [step * 10**power for power in range(4) for step in (1, 2, 5)]
_SAMPLES = 40  # Of the error, along each side of a view.
_HALF_WIDTH = 0.65  # Of a view, as a share of the points' extent.
_LARGEST_DRAWN = 0.15  # Of that half width: errors are magnified up to this.


@dataclass(frozen=True)
class _View:
    title: str
    axes: np.ndarray  # (d, 2): the directions across and up the page.
    names: tuple[str, str]
    downwards: bool


class _ErrorField(NamedTuple):
    """The longest radius on a square grid over a view."""

    across: np.ndarray
    up: np.ndarray
    radius: np.ndarray


def _views(result: Assessment) -> list[_View]:
    fit = result.fit
    lps = np.eye(fit.dimensions)
    if fit.dimensions == 2:
        return [_View("", lps, ("x", "y"), downwards=True)]
    axial = _View("Axial", lps[:, [0, 1]], ("left", "posterior"), downwards=True)
    if fit.planes:
        frame = fit.planes[0].frame
        if abs(frame[2, 2]) < 1:
            return [_View("In the slice", frame[:, :2], ("across", "along"), downwards=False)]
        return [axial]
    coronal = _View("Coronal", lps[:, [0, 2]], ("left", "superior"), downwards=False)
    sagittal = _View("Sagittal", lps[:, [1, 2]], ("posterior", "superior"), downwards=False)
    return [axial, coronal, sagittal]


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // _MOST_DRAWN + 1]


class _LandmarkLayout:
    """Everything in the fixed image's space, with errors magnified until they can be seen."""

    def __init__(self, result: Assessment) -> None:
        self.result = result
        fit = result.fit
        self.pair_rows = _thinned(np.flatnonzero(~np.isnan(fit.distances)))
        self.target_rows = _thinned(np.arange(len(result.labels)))
        self.landmarks = fit.pairs.fixed[self.pair_rows]
        self.targets = result.fixed_targets[self.target_rows]

        moving_to_fixed = np.linalg.inv(fit.matrix)
        self.residuals = fit.residuals[self.pair_rows] @ moving_to_fixed.T
        self.semi_axes = (result.ellipsoids.axes * result.ellipsoids.radii[:, None, :])[self.target_rows]
        if result.space == "fixed":  # The ellipsoids are then in moving space.
            self.semi_axes = moving_to_fixed @ self.semi_axes

        points = np.vstack([self.landmarks, self.targets])
        self.middle = (points.min(axis=0) + points.max(axis=0)) / 2
        self.half_width = _HALF_WIDTH * np.ptp(points, axis=0).max()
        self.magnification = self._magnification()

    def _magnification(self) -> int:
        longest_radius = np.linalg.norm(self.semi_axes, axis=1).max()
        longest_residual = np.linalg.norm(self.residuals, axis=1).max()
        largest = max(longest_radius, longest_residual / 2)  # A residual may be as long as an ellipse is wide.
        room = _LARGEST_DRAWN * self.half_width
        return max((factor for factor in _MAGNIFICATIONS if factor * largest < room), default=1)

    def error_field(self, view: _View, method: str) -> _ErrorField:
        """Over the view's plane through the middle of the targets."""
        fit = self.result.fit
        ellipsoids = self.result.ellipsoids
        offsets = np.linspace(-self.half_width, self.half_width, _SAMPLES)
        middle_across, middle_up = self.middle @ view.axes
        across, up = np.meshgrid(offsets + middle_across, offsets + middle_up)
        on_page = np.column_stack([across.ravel(), up.ravel()])
        through = (self.landmarks if fit.planes else self.targets).mean(axis=0)
        points = through + (on_page - through @ view.axes) @ view.axes.T
        regions = fit.ellipsoids(points, ellipsoids.confidence, kind=ellipsoids.kind, method=method)
        return _ErrorField(across, up, regions.radii[:, 0].reshape(across.shape))

    def draw(self, axes: Axes, view: _View) -> None:
        self._draw_landmarks(axes, view)
        self._draw_ellipses(axes, view)
        across, up = self.middle @ view.axes
        axes.set_xlim(across - self.half_width, across + self.half_width)
        axes.set_ylim(up - self.half_width, up + self.half_width)
        if view.downwards:
            axes.invert_yaxis()
        axes.set_aspect("equal")

    def _draw_landmarks(self, axes: Axes, view: _View) -> None:
        colours = [_STATUS_COLOURS.get(self.result.fit.statuses[row], _BEYOND) for row in self.pair_rows]
        starts = self.landmarks @ view.axes
        ends = starts + self.magnification * self.residuals @ view.axes
        axes.add_collection(LineCollection(list(np.stack([starts, ends], axis=1)), colors=colours, linewidths=1.1))
        axes.scatter(starts[:, 0], starts[:, 1], s=11, c=colours, zorder=3)

    def _draw_ellipses(self, axes: Axes, view: _View) -> None:
        """The outline of each ellipsoid's shadow on the view."""
        directions, radii, _ = np.linalg.svd(view.axes.T @ self.semi_axes)
        angles = np.linspace(0, 2 * np.pi, _OUTLINE_POINTS)
        circle = np.array([np.cos(angles), np.sin(angles)])
        offsets = (directions * radii[:, None, :]) @ circle * self.magnification
        outlines = offsets.transpose(0, 2, 1) + (self.targets @ view.axes)[:, None]
        longest_radii = self.result.ellipsoids.radii[self.target_rows, 0]
        colours = [_BEYOND if radius > self.result.tolerance else _WITHIN for radius in longest_radii]
        translucent = [f"{colour}40" for colour in colours]
        axes.add_collection(PolyCollection(list(outlines), facecolors=translucent, edgecolors=colours))


def layout_figure(result: Assessment, method: str, suggestion: np.ndarray | None) -> tuple[Figure, int]:
    """The figure, and how much its residuals and ellipses are magnified."""
    layout = _LandmarkLayout(result)
    views = _views(result)
    unit = UNIT_SYMBOLS[result.fit.unit]
    figure, panels = _empty_figure(len(views))
    fields = [layout.error_field(view, method) for view in views]
    levels = MaxNLocator(12).tick_values(0, max(field.radius.max() for field in fields) or 1.0)
    for axes, view, field in zip(panels, views, fields, strict=True):
        shading = axes.contourf(*field, levels=levels, cmap="Blues", alpha=0.45)
        if result.space == "fixed" and field.radius.min() < result.tolerance < field.radius.max():
            axes.contour(*field, levels=[result.tolerance], colors=_WITHIN, linestyles="dashed", linewidths=1)
        layout.draw(axes, view)
        if len(result.labels) <= _MOST_NUMBERED:
            for number, center in enumerate(layout.targets @ view.axes, 1):
                axes.annotate(str(number), center, (5, 5), textcoords="offset points", fontsize=9, color=_INK)
        if suggestion is not None:
            axes.plot(*suggestion @ view.axes, "*", color=_NEXT, markersize=10, zorder=4)
        axes.set_title(view.title, fontsize=11)
        axes.set(xlabel=f"{view.names[0]} ({unit})", ylabel=f"{view.names[1]} ({unit})")
        axes.tick_params(labelsize=8)
    bar = figure.colorbar(shading, ax=panels, fraction=0.04, pad=0.02)
    bar.set_label(f"longest radius ({unit})")
    _add_legend(figure, with_suggestion=suggestion is not None)
    return figure, layout.magnification


def _empty_figure(panel_count: int) -> tuple[Figure, list[Axes]]:
    if panel_count > 1:
        figure = Figure(figsize=(11, 4.1))
        figure.subplots_adjust(left=0.06, bottom=0.2, right=0.94, top=0.93, wspace=0.25)
    else:
        figure = Figure(figsize=(7, 6))
        figure.subplots_adjust(left=0.12, bottom=0.15, right=0.88, top=0.93)
    return figure, list(figure.subplots(1, panel_count, squeeze=False)[0])


def _add_legend(figure: Figure, *, with_suggestion: bool) -> None:
    keys = {
        "landmark and residual": Line2D([], [], color=_INK, marker="o", markersize=3),
        "target within tolerance": Line2D([], [], color=_WITHIN, marker="o", fillstyle="none", linestyle=""),
        "beyond": Line2D([], [], color=_BEYOND, marker="o", fillstyle="none", linestyle=""),
    }
    if with_suggestion:
        keys["best next landmark"] = Line2D([], [], color=_NEXT, marker="*", markersize=9, linestyle="")
    figure.legend(keys.values(), keys, loc="lower center", ncols=4, frameon=False, fontsize=9)


def layout_thumbnail(result: Assessment) -> NDArray[np.uint8]:
    figure = Figure(figsize=(2, 2), dpi=96)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    _LandmarkLayout(result).draw(axes, _views(result)[0])
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
