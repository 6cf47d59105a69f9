"""A list of points, and two lists paired up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from regsure.errors import InputError
from regsure.imaging.points.options import MAX_COORDINATE, MAX_POINTS, MILLIMETRES


@dataclass(frozen=True)
class PointList:
    """Points in LPS. One that is unplaced or skipped is a row of NaN, which keeps the others in their places."""

    positions: np.ndarray
    labels: tuple[str, ...] = ()  # Empty, or one for each point.
    unit: str | None = None  # The unit that the source states, if it does. "px" is a pixel index.

    @property
    def placed(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.positions[:, 0])

    def name(self, index: int) -> str:
        return (self.labels[index] if self.labels else "") or str(index + 1)

    def in_unit(self, unit: str) -> "PointList":
        """Converted, where both units are lengths. Slicer takes a pixel of unknown size for a millimetre."""
        if self.unit not in MILLIMETRES:
            return self
        factor = MILLIMETRES[self.unit] / MILLIMETRES.get(unit, 1.0)
        return replace(self, positions=self.positions * factor, unit=unit)


@dataclass(frozen=True)
class Pairs:
    fixed: np.ndarray
    moving: np.ndarray
    used: NDArray[np.bool_]  # False where a point is unplaced, or the pair is left out or repeated.
    labels: tuple[str, ...]
    rows: tuple[tuple[int, int], ...]  # Where each pair stands in the fixed and the moving list.
    pairing: str  # "label", "order" or "geometry"
    unpaired: tuple[str, ...] = ()  # Each as "fixed NAME" or "moving NAME".
    repeated: tuple[int, ...] = ()

    def without(self, indices: list[int]) -> "Pairs":
        used = self.used.copy()
        used[indices] = False
        return replace(self, used=used)

    def without_repeats(self) -> "Pairs":
        """A copy of a pair is no further evidence, and would make the error look smaller than it is."""
        rows = np.flatnonzero(self.used)
        if len(np.unique(self.fixed[rows, 0] + self.moving[rows, 1])) == len(rows):  # Much quicker than whole rows.
            return self
        firsts = np.unique(np.hstack([self.fixed, self.moving])[rows], axis=0, return_index=True)[1]
        repeated = np.delete(rows, firsts).tolist()
        return replace(self.without(repeated), repeated=tuple(repeated))

    def statuses(self) -> list[str]:
        """For each pair: "used", "left out", "repeated" or "unplaced"."""
        unplaced = np.isnan(self.fixed[:, 0] + self.moving[:, 0])
        statuses = np.where(self.used, "used", np.where(unplaced, "unplaced", "left out"))
        statuses[list(self.repeated)] = "repeated"
        return list(statuses.tolist())


def as_points(values: ArrayLike, what: str, dimensions: int | None = None) -> np.ndarray:
    """A checked (n, 2) or (n, 3) copy. With `dimensions`, a single point or none will do too."""
    try:
        points = np.array(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The {what} must be rows of 2 or 3 numbers: {error}") from error
    if points.size == 0 and points.ndim < 2:
        points = points.reshape(0, dimensions or 3)
    if dimensions and points.ndim == 1:
        points = points[None]
    if points.ndim != 2 or points.shape[1] not in ((dimensions,) if dimensions else (2, 3)):
        wanted = f"(n, {dimensions})" if dimensions else "(n, 2) or (n, 3)"
        raise InputError(f"The {what} must have the shape {wanted}, one row for each point, not {points.shape}.")
    if len(points) > MAX_POINTS and not dimensions:
        raise InputError(f"There are {len(points)} {what}, and the limit is {MAX_POINTS}. Thin them out.")
    if np.any(np.abs(points) > MAX_COORDINATE):
        raise InputError(f"The {what} have a coordinate beyond {MAX_COORDINATE:g}. Correct or remove that point.")
    points[np.isnan(points).any(axis=1)] = np.nan
    return points


def with_dimensions(points: np.ndarray, dimensions: int, what: str, level: float = 0.0) -> np.ndarray:
    """2D points put in the axial slice at `level`, or 3D points of one axial slice without their third coordinate."""
    if points.shape[1] < dimensions:
        return np.column_stack([points, np.where(np.isnan(points[:, 0]), np.nan, level)])
    if points.shape[1] > dimensions and len(set(points[~np.isnan(points[:, 2]), 2])) > 1:
        raise InputError(f"The {what} are 3D and lie in several slices, but the rest is 2D. Give all in 2D or in 3D.")
    return points[:, :dimensions]


def listed(names: Sequence[str], most: int = 8) -> str:
    """Names for a sentence."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def from_ras(points: np.ndarray) -> np.ndarray:
    """RAS to LPS, which is also LPS to RAS."""
    return points * (-1, -1, 1)[: points.shape[-1]]


def require_confidence(confidence: float) -> None:
    if not 0 < confidence < 1:
        raise InputError(f"The confidence must lie between 0 and 1, such as 0.95, not {confidence}.")
