"""Three views of a ranking: parallel coordinates, the metrics' correlations, and the principal components."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.cluster import hierarchy

from regsure.selection.candidates import Ranking
from regsure.selection.metrics import column_ranks

_BEST, _INK, _PALE = "#d9480f", "#1c2430", "#98a2b0"
_NAMED = 5  # The best candidates, which the legend lists.
_MOST_NUMBERED = 20  # More points or lines are drawn small, and without their ranks.
_NARROW_INCHES = 8  # Below this there is no room for the legend and the scores' ranges.


def ranking_figures(ranking: Ranking, width: float = 10.0) -> dict[str, Figure]:
    """The figures by their captions; none for a single candidate, and only the first for two.

    `width` is that of the page or panel, in inches. Where it allows, the last two figures take half of it.
    """
    candidates = [ranking.candidates[index] for index in ranking.order]
    names = list(dict.fromkeys(name for candidate in candidates for name in candidate.scores))
    if len(candidates) < 2 or not names:
        return {}
    table = np.nan_to_num([[candidate.scores.get(name, 0.0) for name in names] for candidate in candidates])
    colours = colormaps["Blues"](np.linspace(0.95, 0.3, len(candidates)))
    colours[0] = colormaps["Oranges"](0.75)
    labels = [f"{candidate.rank}. {_shortened(candidate.name)}" for candidate in candidates[:_NAMED]]
    used = ranking.metrics_used
    figures = {
        "Scores: a line for each candidate. The best is orange, and paler lines rank lower.": _parallel_coordinates(
            table, names, used, colours, labels, width
        )
    }
    if len(candidates) > 2:
        side = min(width, 5)
        points = np.array([candidate.components for candidate in candidates])
        figures["Metrics: how alike their ranks are, with like ones side by side."] = _correlations(
            table, names, used, side
        )
        figures["Principal components of the ranks. The first gives the order."] = _components(points, colours, side)
    return figures


def _shortened(name: str) -> str:
    return name if len(name) <= 22 else f"{name[:8]}\N{HORIZONTAL ELLIPSIS}{name[-13:]}"


def _axes(width: float, height: float, box: tuple[float, float, float, float]) -> tuple[Figure, Axes]:
    """Ticks take most of the time to draw a plot, so these have none and are labelled with plain text."""
    figure = Figure((width, height))
    axes = figure.add_axes(box)
    axes.set_axis_off()
    return figure, axes


def _write(axes: Axes, x: float, y: float, text: str, colour: object = _INK, **style: object) -> None:
    # Names come from users, and a dollar sign in one must not start a formula.
    axes.text(x, y, text, {"color": colour, "size": 9, "ha": "center", "va": "center", "parse_math": False} | style)


def _parallel_coordinates(
    table: np.ndarray, names: list[str], used: list[str], colours: np.ndarray, labels: list[str], width: float
) -> Figure:
    narrow = width < _NARROW_INCHES
    figure, axes = _axes(width, 3.3, (0.02, 0.17, 0.96 if narrow else 0.78, 0.75))
    low, high = table.min(axis=0), table.max(axis=0)
    heights = np.where(high > low, (table - low) / np.maximum(high - low, 1e-12), 0.5)
    lines = np.stack(np.broadcast_arrays(np.arange(len(names)), heights), axis=2)
    widths = np.where(np.arange(len(table)) == 0, 2.6, 1.4 if len(table) < _MOST_NUMBERED else 0.7)
    axes.vlines(range(len(names)), 0, 1, "#d5dae1", linewidth=1)
    axes.add_collection(LineCollection(list(lines[::-1]), colors=colours[::-1], linewidths=widths[::-1]))
    for x, name in enumerate(names):
        colour = _INK if name in used else _PALE
        if narrow:
            _write(axes, x, -0.03, name[:7], colour, va="top", rotation=90)
            continue
        _write(axes, x, -0.16, name[:9], colour, size=10)
        _write(axes, x, 1.05, f"{high[x]:.3f}", _PALE, size=8)
        _write(axes, x, -0.06, f"{low[x]:.3f}", _PALE, size=8)
    if narrow:
        _write(axes, 0, 1.06, labels[0], _BEST, ha="left")
    else:
        for row, label in enumerate(labels):
            _write(axes, len(names) - 0.6, 0.97 - 0.09 * row, label, _INK if row else _BEST, ha="left")
    axes.set(xlim=(-0.3, len(names) - 0.8), ylim=(-0.01, 1.01))
    return figure


def _correlations(table: np.ndarray, names: list[str], used: list[str], side: float) -> Figure:
    """Spearman's correlations between the metrics, in the order of an average-linkage clustering."""
    figure, axes = _axes(side, 0.88 * side, (0.15, 0.15, 0.7, 0.8))
    ranks = column_ranks(table) - (len(table) - 1) / 2
    ranks /= np.maximum(np.linalg.norm(ranks, axis=0), 1e-12)
    order = hierarchy.leaves_list(hierarchy.linkage(ranks.T, "average", optimal_ordering=True))
    count = len(names)
    style: dict[str, Any] = {"cmap": "RdBu", "vmin": -1, "vmax": 1, "interpolation": "none", "aspect": "auto"}
    axes.imshow(ranks[:, order].T @ ranks[:, order], **style)
    key = (count * 1.03 - 0.5, count * 1.07 - 0.5, count - 0.5, -0.5)
    axes.imshow(np.linspace(1, -1, 21)[:, None], extent=key, clip_on=False, **style)
    for y, text in (0, "+1"), ((count - 1) / 2, "0"), (count - 1, "\N{MINUS SIGN}1"):
        _write(axes, key[1] + 0.15, y, text, ha="left")
    for place, index in enumerate(order):
        colour = _INK if names[index] in used else _PALE
        _write(axes, -0.7, place, names[index][:9], colour, ha="right")
        _write(axes, place, count - 0.3, names[index][:9], colour, va="top", rotation=90)
    axes.set(xlim=(-0.5, count - 0.5), ylim=(count - 0.5, -0.5))
    return figure


def _components(points: np.ndarray, colours: np.ndarray, side: float) -> Figure:
    figure, axes = _axes(side, 0.88 * side, (0.09, 0.09, 0.88, 0.86))
    reach = 1.15 * max(np.abs(points).max(), 1e-6)
    axes.add_collection(
        LineCollection([[(-reach, 0), (reach, 0)], [(0, -reach), (0, reach)]], colors="#d5dae1", zorder=0)
    )
    axes.scatter(
        points[::-1, 0],
        points[::-1, 1],
        s=150 if len(points) <= _MOST_NUMBERED else 24,
        c=colours[::-1],
        edgecolors="white",
        linewidths=0.5,
    )
    if len(points) <= _MOST_NUMBERED:
        for rank in range(len(points), 0, -1):  # The best last, so that it lies on top.
            x, y = points[rank - 1]
            on_dark_point = rank <= 0.7 * len(points)
            _write(axes, x, y, str(rank), "white" if on_dark_point else _INK, size=8)
    _write(axes, 0, -1.1 * reach, "worse   \N{LEFTWARDS ARROW}   first component   \N{RIGHTWARDS ARROW}   better")
    _write(axes, -1.1 * reach, 0, "second component: where the metrics disagree", rotation=90)
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
    return figure
