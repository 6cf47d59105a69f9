"""Which moving point goes with which fixed point."""

import os
import unicodedata
from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from regsure.errors import InputError
from regsure.imaging.points.files import read_point_file
from regsure.imaging.points.formats.reading import ReadingOptions
from regsure.imaging.points.lists import Pairs, PointList, as_points, listed, with_dimensions

PointSource = ArrayLike | PointList | str | os.PathLike[str]
PairedRows = list[tuple[int, int]]  # For each pair, its row in the fixed list and in the moving list.

_MOST_REPEATS_NAMED = 9


def label_key(label: str) -> str:
    """A label without what a person would not notice: letter case, spacing, and how a whole number is written."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    whole = key.removesuffix(".0")
    if not whole.isdecimal():
        return key
    return whole.lstrip("0") or "0"


def in_one_dimension(fixed: PointList, moving: PointList) -> tuple[PointList, PointList]:
    """Both lists in 2D, if one of them is."""
    dimensions = min(fixed.positions.shape[1], moving.positions.shape[1])
    return (
        replace(fixed, positions=with_dimensions(fixed.positions, dimensions, "fixed landmarks")),
        replace(moving, positions=with_dimensions(moving.positions, dimensions, "moving landmarks")),
    )


def pair_lists(fixed: PointList, moving: PointList, pairing: str = "auto") -> Pairs:
    """By "label" or "order"; "auto" takes labels where they match, and else the order."""
    if pairing == "auto":
        pairing = _choose_pairing(_label_keys(fixed), _label_keys(moving))
    rows = _rows_by_label(fixed, moving) if pairing == "label" else _rows_by_order(fixed, moving)
    return pairs_at(rows, fixed, moving, pairing)


def _label_keys(points: PointList) -> list[str]:
    return [label_key(label) for label in points.labels]


def _shared_keys(fixed_keys: list[str], moving_keys: list[str]) -> set[str]:
    return (set(fixed_keys) & set(moving_keys)) - {""}


def _are_row_numbers(keys: list[str]) -> bool:
    return any(keys == [str(start + row) for row in range(len(keys))] for start in (0, 1))


def _choose_pairing(fixed_keys: list[str], moving_keys: list[str]) -> str:
    """Labels decide where they say more than the order does."""
    shared = _shared_keys(fixed_keys, moving_keys)
    if not shared or (_are_row_numbers(fixed_keys) and _are_row_numbers(moving_keys)):
        return "order"
    if len(fixed_keys) != len(moving_keys):
        return "label"
    for fixed_key, moving_key in zip(fixed_keys, moving_keys, strict=True):
        labelled_differently = fixed_key and moving_key and fixed_key != moving_key
        if labelled_differently and (fixed_key in shared or moving_key in shared):
            return "label"  # The labels contradict the order.
    all_distinct = all(len(set(keys)) == len(keys) and "" not in keys for keys in (fixed_keys, moving_keys))
    mostly_shared = len(shared) >= len(fixed_keys) / 2
    return "label" if all_distinct and mostly_shared else "order"


def _rows_by_label(fixed: PointList, moving: PointList) -> PairedRows:
    fixed_keys, moving_keys = _label_keys(fixed), _label_keys(moving)
    shared = _shared_keys(fixed_keys, moving_keys)
    if not shared:
        raise InputError("The two lists have no label in common. Give partners the same label, or pair by order.")
    for side, points, keys in (("fixed", fixed, fixed_keys), ("moving", moving, moving_keys)):
        repeated = [key for key, times in Counter(keys).items() if times > 1 and key in shared]
        if repeated:
            shown = listed([points.name(keys.index(key)) for key in repeated[:_MOST_REPEATS_NAMED]])
            raise InputError(f"The {side} list has a label more than once: {shown}. Rename one, or pair by order.")
    moving_rows = {key: row for row, key in enumerate(moving_keys)}
    return [(row, moving_rows[key]) for row, key in enumerate(fixed_keys) if key in shared]


def _rows_by_order(fixed: PointList, moving: PointList) -> PairedRows:
    """One list may be longer only by rows that hold no point, such as a footnote."""
    fixed_count, moving_count = len(fixed.positions), len(moving.positions)
    count = min(fixed_count, moving_count)
    if fixed.placed[count:].any() or moving.placed[count:].any():
        shorter = "fixed" if fixed_count < moving_count else "moving"
        raise InputError(
            f"There are {fixed_count} fixed and {moving_count} moving landmarks, and no labels to pair them by. Add "
            f"{abs(fixed_count - moving_count)} to the {shorter} list, or give partners the same label. A fit to the "
            "points alone can also pair by geometry."
        )
    return [(row, row) for row in range(count)]


def pairs_at(rows: PairedRows, fixed: PointList, moving: PointList, pairing: str) -> Pairs:
    fixed_rows, moving_rows = np.array(rows, dtype=int).reshape(-1, 2).T
    return Pairs(
        fixed=fixed.positions[fixed_rows],
        moving=moving.positions[moving_rows],
        used=fixed.placed[fixed_rows] & moving.placed[moving_rows],
        labels=tuple(fixed.name(row) for row, _ in rows),
        rows=tuple(rows),
        pairing=pairing,
        unpaired=_unpaired(fixed, fixed_rows, "fixed") + _unpaired(moving, moving_rows, "moving"),
    )


def _unpaired(points: PointList, paired_rows: np.ndarray, side: str) -> tuple[str, ...]:
    """The names of the placed points that have no partner."""
    lacks_partner = points.placed.copy()
    lacks_partner[paired_rows] = False
    return tuple(f"{side} {points.name(row)}" for row in np.flatnonzero(lacks_partner).tolist())


def point_list(source: PointSource, side: str, unit: str) -> PointList:
    """The "fixed" or "moving" points of an array, a list or a file, in this unit."""
    if isinstance(source, str | os.PathLike):
        source = read_point_file(source, ReadingOptions(side))
    if not isinstance(source, PointList):
        return PointList(as_points(source, f"{side} landmarks"))
    if source.unit == "px" and unit != "px":
        raise InputError(f"The {side} points are pixel indices. Choose the unit px, or give the {side} image.")
    points = source.in_unit(unit)
    points = replace(points, positions=as_points(points.positions, f"{side} landmarks"))
    if points.labels and len(points.labels) != len(points.positions):
        raise InputError(f"There are {len(points.labels)} labels for {len(points.positions)} {side} landmarks.")
    return points
