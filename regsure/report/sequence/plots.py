"""The plots of an aligned sequence: its tree, and its motion and quality over time."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from regsure.report.page import figure_uri
from regsure.report.sequence.record import motion_columns
from regsure.sequence.judging import runs_of
from regsure.sequence.result import Alignment

_POOR, _INK, _GREY = "#c5221f", "#1c2430", "#98a2b0"
_LINES = ("#22609e", "#e08a1e", "#1a7443")
_GROUPS = np.delete(matplotlib.colormaps["tab10"](np.arange(10)), [3, 7], axis=0)  # Red is for poor frames.
_MANY = 2000  # Frames, past which marks are drawn as a picture and lines by their extremes.
_WIDTH = 10.4


def plot_uris(alignment: Alignment, frames: np.ndarray, ssim: np.ndarray) -> dict[str, str]:
    """Both plots, for a page. `ssim` is that of the `frames`, before and after."""
    return {"tree": figure_uri(_tree_figure(alignment)), "motion": figure_uri(_motion_figure(alignment, frames, ssim))}


def _tree_figure(alignment: Alignment) -> Figure:
    """Time runs across, and each frame lies as high as it is like the others, so poor frames hang below."""
    count, poor, quality = len(alignment), alignment.poor, alignment.quality
    figure = Figure((_WIDTH, 3.2), dpi=130)
    figure.subplots_adjust(0.07, 0.15, 0.99, 0.88)
    axes = figure.subplots()
    # Past some thousands the marks only cover one another, and drawing them would take longer than aligning.
    frames = np.union1d(np.linspace(0, count - 1, min(count, 4 * _MANY)).astype(int), np.flatnonzero(poor)[: 4 * _MANY])
    points = np.c_[np.arange(count), quality]
    colours = _GROUPS[alignment.groups % len(_GROUPS)]
    children = frames[alignment.parents[frames] >= 0]
    parents = alignment.parents[children]
    inside = (alignment.groups[children] == alignment.groups[parents]) & ~poor[children]
    edge_colours = np.where(inside[:, None], colours[children], matplotlib.colors.to_rgba(_GREY))
    size, flat = float(np.clip(4000 / count, 2, 30)), count > 300
    along = np.linspace(0, 1, 2 if flat else 9)[:, None]
    edges = points[children, None] + along * (points[parents] - points[children])[:, None]
    edges[..., 1] -= (np.minimum(np.abs(parents - children) - 1, 8) * 0.06 * along * (1 - along)).T  # Bowed, to show.
    axes.add_collection(LineCollection(list(edges), colors=edge_colours, linewidths=size**0.5 / 5, rasterized=flat))
    good, bad = frames[~poor[frames]], frames[poor[frames]]
    axes.scatter(good, quality[good], size, colours[good], linewidths=0, zorder=2, rasterized=flat)
    axes.scatter(bad, quality[bad], max(size, 12), _POOR, marker="x", linewidths=1, label="poor frame", rasterized=flat)
    anchors, anchor = alignment.local_anchors, alignment.anchor
    axes.plot(anchors, quality[anchors], "o", color=_INK, markersize=9, fillstyle="none", label="group's anchor")
    axes.plot(anchor, quality[anchor], "*", color=_INK, markersize=12, label="anchor")
    axes.set_ylim(-0.05, min(1.08, 1.15 * quality.max() + 0.02))
    _dress(axes, "quality", count)
    axes.set_xlabel("frame")
    return figure


def _motion_figure(alignment: Alignment, frames: np.ndarray, ssim: np.ndarray) -> Figure:
    kinds, count = motion_columns(alignment), len(alignment)
    height = 0.6 + 1.9 * (len(kinds) + 1)
    figure = Figure((_WIDTH, height), dpi=130)
    figure.subplots_adjust(0.07, 0.5 / height, 0.99, 1 - 0.35 / height, hspace=0.3)
    panels = figure.subplots(len(kinds) + 1, sharex=True)
    for axes, parts in zip(panels, kinds.values(), strict=False):
        for colour, (name, values) in zip(_LINES, parts.items(), strict=False):
            axes.plot(*_outline(values), color=colour, linewidth=1 if count < 400 else 0.6, label=name)
    for colour, name, values in zip((_GREY, _LINES[0]), ("before", "after"), ssim, strict=True):
        panels[-1].plot(frames, values, ".-", color=colour, linewidth=0.8, markersize=3, label=name)
    spans = [[(a - 0.5, 0), (b + 0.5, 0), (b + 0.5, 1), (a - 0.5, 1)] for a, b in runs_of(alignment.poor)[:_MANY]]
    for axes, label in zip(panels, [*kinds, "SSIM with the anchor"], strict=True):
        if spans:
            shade = PolyCollection(spans, facecolors=_POOR, alpha=0.13, transform=axes.get_xaxis_transform())
            shade.set(label="poor frames", rasterized=len(spans) > 100)
            axes.add_collection(shade, autolim=False)
        _dress(axes, label, count)
    panels[-1].set_xlabel("frame")
    return figure


def _outline(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A line that looks like that of all the values, with a bounded number of points."""
    if len(values) <= _MANY:
        return np.arange(len(values)), values
    starts = np.linspace(0, len(values), _MANY // 2, endpoint=False).astype(int)
    return starts.repeat(2), np.c_[np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)].ravel()


def _dress(axes: Axes, label: str, count: int) -> None:
    axes.set_ylabel(label, parse_math=False)  # A unit comes from the user's file.
    axes.set_xlim(-0.5 - 0.01 * count, 1.01 * count - 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e1e5eb")
    axes.set_axisbelow(True)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=4, frameon=False, fontsize=9, borderaxespad=0)
