"""The pairs of a landmark fit, which may be found by geometry, and left out."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np

from regsure.errors import InputError, require_choice
from regsure.imaging.points.lists import Pairs, PointList, listed
from regsure.imaging.points.options import UNITS
from regsure.imaging.points.pairing import (
    PairedRows,
    PointSource,
    in_one_dimension,
    label_key,
    pair_lists,
    pairs_at,
    point_list,
)
from regsure.landmarks.common.options import PAIRINGS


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
    fixed, moving = in_one_dimension(point_list(fixed_points, "fixed", unit), point_list(moving_points, "moving", unit))
    if pairing == "geometry":
        pairs = pairs_at(_rows_by_geometry(fixed, moving, rigid), fixed, moving, pairing)
    else:
        pairs = pair_lists(fixed, moving, pairing)
    return pairs.without(find_pairs(pairs.labels, leave_out))


def _rows_by_geometry(fixed: PointList, moving: PointList, rigid: bool) -> PairedRows:
    from regsure.landmarks.matching import match_by_geometry  # scipy.optimize is slow to load.

    fixed_rows, moving_rows = np.flatnonzero(fixed.placed), np.flatnonzero(moving.placed)
    matches = match_by_geometry(fixed.positions[fixed_rows], moving.positions[moving_rows], rigid=rigid)
    return [(int(fixed_rows[one]), int(moving_rows[other])) for one, other in matches]


def find_pairs(labels: tuple[str, ...], names: Iterable[int | str]) -> list[int]:
    """The indices of pairs that are given by label or by index."""
    wanted = [names] if isinstance(names, str | Integral) else list(names)
    if not wanted:
        return []
    rows_by_key: dict[str, list[int]] = {}
    for row, label in enumerate(labels):
        rows_by_key.setdefault(label_key(label), []).append(row)
    indices: list[int] = []
    for name in wanted:
        if isinstance(name, str):
            found = rows_by_key.get(label_key(name), [])
        else:
            found = [name] if isinstance(name, Integral) and 0 <= name < len(labels) else []
        if len(found) != 1:
            raise InputError(
                f"{'Several pairs are' if found else 'No pair is'} called {name!r}, so it cannot be left out. The "
                f"pairs are: {listed(labels)}."
            )
        indices += found
    return indices
