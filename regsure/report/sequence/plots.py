"""The plots of an aligned sequence: its tree, and its motion and quality over time."""

import itertools

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from regsure.report.page import figure_uri
from regsure.report.sequence.record import Curves, motion_columns
from regsure.sequence.result import Alignment
from regsure.sequence.wording import runs_of

_POOR, _INK, _GREY = "#c5221f", "#1c2430", "#98a2b0"
_LINES = ("#22609e", "#e08a1e", "#1a7443")
_GROUPS = np.delete(matplotlib.colormaps["tab10"](np.arange(10)), [3, 7], axis=0)  # Red is for poor frames.
_MANY = 2000  # Frames, past which marks are drawn as a picture and lines by their extremes.
_MOST_MARKS = 4 * _MANY  # More only cover one another, and drawing them would take longer than aligning.
_CROWDED = 300  # Frames, past which the tree is drawn as a picture with straight edges.
_BOW, _MOST_BOWS = 0.06, 8  # An edge sags by this much quality for each frame that it skips, so as not to hide others.
_MOST_CURVES, _LONGEST_NAME = 8, 24  # That a legend has room for.
_WIDTH = 10.4  # Inches.


def plot_uris(alignment: Alignment, frames: np.ndarray, ssim: np.ndarray, carried: Curves | None) -> dict[str, str]:
    """The plots, for a page. `ssim` is that of the `frames`, before and after."""
    return {
        "tree": figure_uri(_tree_figure(alignment)),
        "motion": figure_uri(_motion_figure(alignment, frames, ssim)),
        "carried": "" if carried is None else figure_uri(_curves_figure(carried, len(alignment))),
    }


def _curves_figure(curves: Curves, count: int) -> Figure:
    figure = Figure((_WIDTH, 3.2), dpi=130)
    figure.subplots_adjust(0.09, 0.15, 0.99, 0.84)
    axes = figure.subplots()
    for name, values in itertools.islice(curves.values.items(), _MOST_CURVES):
        axes.plot(*_envelope(values), linewidth=1.2, label=f" {name[:_LONGEST_NAME]}")  # A leading _ would hide it.
    _style_axes(axes, curves.title, count)
    axes.set_xlabel("frame")
    return figure


def _plot_errors(axes: Axes, errors: np.ndarray, tolerance: float, poor: np.ndarray) -> None:
    known = np.isfinite(errors)
    top = 1.2 * max(tolerance, errors[known].max(initial=0))
    axes.plot(*_envelope(np.where(known, errors, np.nan)), ".-", color=_LINES[0], linewidth=0.8, markersize=3)
    axes.axhline(tolerance, color=_INK, linewidth=0.8, linestyle="--", label="tolerance")
    unknown = np.flatnonzero(~known & ~poor)[:_MOST_MARKS]
    if len(unknown):
        axes.plot(unknown, np.full(len(unknown), 0.95 * top), "^", color=_LINES[1], markersize=4, label="unknown")
    axes.set_ylim(0, top)


def _tree_figure(alignment: Alignment) -> Figure:
    """Time runs across, and each frame lies as high as it is like the others, so poor frames hang below."""
    count = len(alignment)
    poor = alignment.poor
    quality = alignment.quality
    figure = Figure((_WIDTH, 3.2), dpi=130)
    figure.subplots_adjust(0.07, 0.15, 0.99, 0.88)
    axes = figure.subplots()
    evenly_spread = np.linspace(0, count - 1, min(count, _MOST_MARKS)).astype(int)
    frames = np.union1d(evenly_spread, np.flatnonzero(poor)[:_MOST_MARKS])
    colours = _GROUPS[alignment.groups % len(_GROUPS)]
    size = float(np.clip(4000 / count, 2, 30))  # A mark's area in square points.
    crowded = count > _CROWDED
    edges = _tree_edges(alignment, frames, colours, crowded)
    edges.set(linewidth=size**0.5 / 5, rasterized=crowded)
    axes.add_collection(edges)
    good, bad = frames[~poor[frames]], frames[poor[frames]]
    axes.scatter(good, quality[good], size, colours[good], linewidths=0, zorder=2, rasterized=crowded)
    axes.scatter(
        bad, quality[bad], max(size, 12), _POOR, marker="x", linewidths=1, label="poor frame", rasterized=crowded
    )
    anchors, anchor = alignment.local_anchors, alignment.anchor
    axes.plot(anchors, quality[anchors], "o", color=_INK, markersize=9, fillstyle="none", label="group's anchor")
    axes.plot(anchor, quality[anchor], "*", color=_INK, markersize=12, label="anchor")
    axes.set_ylim(-0.05, min(1.08, 1.15 * quality.max() + 0.02))
    _style_axes(axes, "quality", count)
    axes.set_xlabel("frame")
    return figure


def _tree_edges(alignment: Alignment, frames: np.ndarray, colours: np.ndarray, straight: bool) -> LineCollection:
    """From each of the frames to its parent: in the frame's colour inside a group, and else grey."""
    children = frames[alignment.parents[frames] >= 0]
    parents = alignment.parents[children]
    points = np.column_stack([np.arange(len(alignment)), alignment.quality])
    along = np.linspace(0, 1, 2 if straight else 9)[:, None]
    edges = points[children, None] + along * (points[parents] - points[children])[:, None]
    skipped = np.minimum(np.abs(parents - children) - 1, _MOST_BOWS)
    edges[..., 1] -= (skipped * _BOW * along * (1 - along)).T
    inside = (alignment.groups[children] == alignment.groups[parents]) & ~alignment.poor[children]
    return LineCollection(
        list(edges), colors=np.where(inside[:, None], colours[children], matplotlib.colors.to_rgba(_GREY))
    )


def _motion_figure(alignment: Alignment, frames: np.ndarray, ssim: np.ndarray) -> Figure:
    kinds = motion_columns(alignment)
    count = len(alignment)
    errors = [] if alignment.errors is None else [f"estimated error ({alignment.unit})"]
    labels = [*kinds, *errors, "SSIM with the anchor"]
    height = 0.6 + 1.9 * len(labels)
    figure = Figure((_WIDTH, height), dpi=130)
    figure.subplots_adjust(0.07, 0.5 / height, 0.99, 1 - 0.35 / height, hspace=0.3)
    panels = figure.subplots(len(labels), sharex=True)
    if alignment.errors is not None and alignment.tolerance is not None:
        _plot_errors(panels[-2], alignment.errors, alignment.tolerance, alignment.poor)
    for axes, parts in zip(panels, kinds.values(), strict=False):
        for colour, (name, values) in zip(_LINES, parts.items(), strict=False):
            axes.plot(*_envelope(values), color=colour, linewidth=1 if count < 400 else 0.6, label=name)
    for colour, name, values in zip((_GREY, _LINES[0]), ("before", "after"), ssim, strict=True):
        panels[-1].plot(frames, values, ".-", color=colour, linewidth=0.8, markersize=3, label=name)
    spans = [[(a - 0.5, 0), (b + 0.5, 0), (b + 0.5, 1), (a - 0.5, 1)] for a, b in runs_of(alignment.poor)[:_MANY]]
    for axes, label in zip(panels, labels, strict=True):
        if spans:
            shade = PolyCollection(spans, facecolors=_POOR, alpha=0.13, transform=axes.get_xaxis_transform())
            shade.set(label="poor frames", rasterized=len(spans) > 100)
            axes.add_collection(shade, autolim=False)
        _style_axes(axes, label, count)
    panels[-1].set_xlabel("frame")
    return figure


def _envelope(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A line that looks like that of all the values, with a bounded number of points."""
    if len(values) <= _MANY:
        return np.arange(len(values)), values
    starts = np.linspace(0, len(values), _MANY // 2, endpoint=False).astype(int)
    return starts.repeat(2), np.c_[np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)].ravel()


def _style_axes(axes: Axes, label: str, count: int) -> None:
    axes.set_ylabel(label, parse_math=False)  # A unit comes from the user's file.
    axes.set_xlim(-0.5 - 0.01 * count, 1.01 * count - 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e1e5eb")
    axes.set_axisbelow(True)
    legend = axes.legend(
        loc="lower right", bbox_to_anchor=(1, 0.97), ncols=4, frameon=False, fontsize=9, borderaxespad=0
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # So do the names of points.
