"""Which moving point goes with which fixed point."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from regsure.errors import InputError, require_choice
from regsure.landmarks.common.options import PAIRINGS, UNITS
from regsure.landmarks.common.points import Pairs, PointList, as_points, listed, with_dimensions
from regsure.landmarks.point_files import read_points

PointSource = ArrayLike | PointList | str | os.PathLike[str]


def label_key(label: str) -> str:
    """A label without what a person would not notice: letter case, spacing, and how a whole number is written."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    whole = key.removesuffix(".0")
    return (whole.lstrip("0") or "0") if whole.isdecimal() else key


def _is_row_count(keys: list[str]) -> bool:
    return any(keys == [str(start + row) for row in range(len(keys))] for start in (0, 1))


def _choose(fixed: list[str], moving: list[str]) -> str:
    """Labels decide where they say more than the order does."""
    shared = set(fixed) & set(moving) - {""}
    if not shared or (_is_row_count(fixed) and _is_row_count(moving)):
        return "order"
    in_step = len(fixed) == len(moving) and all(
        first == second or not (first and second and {first, second} & shared)
        for first, second in zip(fixed, moving, strict=True)
    )
    distinct = all(len(set(keys)) == len(keys) and "" not in keys for keys in (fixed, moving))
    if in_step and (not distinct or 2 * len(shared) < len(fixed)):
        return "order"
    return "label"


def _by_label(fixed: PointList, moving: PointList, keys: list[list[str]]) -> list[tuple[int, int]]:
    shared = set(keys[0]) & set(keys[1]) - {""}
    if not shared:
        raise InputError("The two lists have no label in common. Give partners the same label, or pair by order.")
    for side, points, names in zip(("fixed", "moving"), (fixed, moving), keys, strict=True):
        if repeated := [key for key, times in Counter(names).items() if times > 1 and key in shared]:
            shown = listed([points.name(names.index(key)) for key in repeated[:9]])
            raise InputError(f"The {side} list has a label more than once: {shown}. Rename one, or pair by order.")
    partners = {key: row for row, key in enumerate(keys[1])}
    return [(row, partners[key]) for row, key in enumerate(keys[0]) if key in shared]


def gather_pairs(
    fixed_points: PointSource,
    moving_points: PointSource,
    pairing: str,
    leave_out: Iterable[int | str],
    unit: str,
    *,
    rigid: bool = False,
) -> Pairs:
    """Pair two lists by "label", "order" or "geometry"; "auto" takes labels where they match, and else the order."""
    require_choice("pairing", pairing, PAIRINGS)
    require_choice("unit", unit, UNITS)
    fixed, moving = point_list(fixed_points, "fixed", unit), point_list(moving_points, "moving", unit)
    dimensions = min(fixed.positions.shape[1], moving.positions.shape[1])
    first = with_dimensions(fixed.positions, dimensions, "fixed landmarks")
    second = with_dimensions(moving.positions, dimensions, "moving landmarks")
    keys = [[label_key(label) for label in points.labels] for points in (fixed, moving)]
    if pairing == "auto":
        pairing = _choose(*keys)
    if pairing == "label":
        rows = _by_label(fixed, moving, keys)
    elif pairing == "geometry":
        from regsure.landmarks.matching import match_by_geometry  # scipy.optimize is slow to load.

        placed = [np.flatnonzero(~np.isnan(points[:, 0])) for points in (first, second)]
        found = match_by_geometry(first[placed[0]], second[placed[1]], rigid=rigid)
        rows = [(int(placed[0][one]), int(placed[1][other])) for one, other in found]
    elif np.isnan(first[len(second) :]).all() and np.isnan(second[len(first) :]).all():
        rows = [(row, row) for row in range(min(len(first), len(second)))]  # Any surplus is unplaced, or a footnote.
    else:
        fewer = "fixed" if len(first) < len(second) else "moving"
        raise InputError(
            f"There are {len(first)} fixed and {len(second)} moving landmarks, and no labels to pair them by. Add "
            f"{abs(len(first) - len(second))} to the {fewer} list, give partners the same label, or pair by geometry."
        )
    taken = np.array(rows, dtype=int).reshape(-1, 2).T
    unpaired = [
        f"{side} {points.name(row)}"
        for side, points, used in zip(("fixed", "moving"), (fixed, moving), taken, strict=True)
        if len(used) < len(points.positions)
        for row in np.setdiff1d(np.flatnonzero(~np.isnan(points.positions[:, 0])), used)
    ]
    labels = tuple(fixed.name(row) for row, _ in rows)
    first, second = first[taken[0]], second[taken[1]]
    placed_pairs = ~np.isnan(first[:, 0] + second[:, 0])
    pairs = Pairs(first, second, placed_pairs, labels, tuple(rows), pairing, tuple(unpaired))
    return pairs.without(find_pairs(labels, leave_out))


def point_list(source: PointSource, side: str, unit: str) -> PointList:
    """The "fixed" or "moving" points of an array, a list or a file, in this unit."""
    if isinstance(source, str | os.PathLike):
        source = read_points(source, side=side)
    if not isinstance(source, PointList):
        return PointList(as_points(source, f"{side} landmarks"))
    if source.unit == "px" and unit != "px":
        raise InputError(f"The {side} points are pixel indices. Choose the unit px, or give the {side} image.")
    points = source.in_unit(unit)
    points = replace(points, positions=as_points(points.positions, f"{side} landmarks"))
    if points.labels and len(points.labels) != len(points.positions):
        raise InputError(f"There are {len(points.labels)} labels for {len(points.positions)} {side} landmarks.")
    return points


def find_pairs(labels: tuple[str, ...], names: Iterable[int | str]) -> list[int]:
    """The indices of pairs that are given by label or by index."""
    indices: list[int] = []
    wanted = [names] if isinstance(names, str | Integral) else list(names)
    rows: dict[str, list[int]] = {}
    for row, label in enumerate(labels if wanted else ()):
        rows.setdefault(label_key(label), []).append(row)
    for name in wanted:
        if isinstance(name, str):
            found = rows.get(label_key(name), [])
        else:
            found = [name] if isinstance(name, Integral) and 0 <= name < len(labels) else []
        if len(found) != 1:
            raise InputError(
                f"{'Several pairs are' if found else 'No pair is'} called {name!r}, so it cannot be left out. The "
                f"pairs are: {listed(labels)}."
            )
        indices += found
    return indices
