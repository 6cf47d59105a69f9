"""What was measured of a transform, beside the tolerances of AAPM TG-132. Needs only the standard library."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import mean
from typing import Any, NamedTuple, Self

from regsure.verdict import apart

LEAST_DICE = 0.8  # The lower end of TG-132's range.
_MOST_NAMED = 4  # More structures are summed up.


class MeasuredRow(NamedTuple):
    name: str
    value: str
    tolerance: str
    within: bool


@dataclass(frozen=True)
class StructureMatch:
    """The distances are between the two surfaces. They are None if either structure misses the fixed image."""

    dice: float
    mean_distance_mm: float | None
    distance_95_mm: float | None


@dataclass(frozen=True)
class Measurements:
    voxel_mm: float  # The largest voxel side of the two images, which is the tolerance of every distance.
    structures: dict[str, StructureMatch] = field(default_factory=dict)
    landmark_errors_mm: dict[str, float] = field(default_factory=dict)
    jacobian_range: tuple[float, float] | None = None
    inverse_consistency_mm: float | None = None
    unpaired: list[str] = field(default_factory=list)  # Structures and landmarks that only one image has.
    guided: bool = False  # The structures and the landmarks helped to find the transform, and so flatter it.

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        structures = {name: StructureMatch(**match) for name, match in values["structures"].items()}
        jacobians = values["jacobian_range"] and tuple(values["jacobian_range"])
        return cls(**{**values, "structures": structures, "jacobian_range": jacobians})

    @property
    def mean_miss_mm(self) -> float:
        """By the landmarks or by the structures' surfaces, whichever miss by more."""
        surfaces = [match.mean_distance_mm or 0.0 for match in self.structures.values()]
        return max(mean(self.landmark_errors_mm.values() or [0.0]), mean(surfaces or [0.0]))

    def _distance_row(self, name: str, distance: float | None, more: str = "") -> MeasuredRow:
        value, limit = apart(distance or 0.0, self.voxel_mm)
        text = "outside the image" if distance is None else f"{value} mm{more}"
        return MeasuredRow(name, text, f"up to {limit} mm", distance is not None and distance <= self.voxel_mm)

    def _structure_rows(self, name: str, match: StructureMatch) -> list[MeasuredRow]:
        dice = apart(match.dice, LEAST_DICE)[0]
        more = f" (95% within {match.distance_95_mm or 0:.3g} mm)"
        return [
            MeasuredRow(f"{name}: overlap (Dice)", dice, "at least 0.8 to 0.9", match.dice >= LEAST_DICE),
            self._distance_row(f"{name}: mean surface distance", match.mean_distance_mm, more),
        ]

    def rows(self) -> list[MeasuredRow]:
        """The summary that the report and the panel show."""
        rows = []
        if errors := self.landmark_errors_mm:
            worst = max(errors, key=errors.__getitem__)
            more = f" (most: {errors[worst]:.3g} mm at {worst})"
            rows.append(self._distance_row(f"Mean error at landmarks ({len(errors)})", mean(errors.values()), more))
        matches = sorted(self.structures.items(), key=lambda item: item[1].dice)
        if len(matches) > _MOST_NAMED:
            found = [match for _, match in matches if match.mean_distance_mm is not None]
            overall = StructureMatch(
                mean(match.dice for _, match in matches),
                mean(match.mean_distance_mm or 0.0 for match in found) if found else None,
                mean(match.distance_95_mm or 0.0 for match in found) if found else None,
            )
            furthest = max(matches, key=lambda item: item[1].mean_distance_mm or 0.0)
            extremes = {f"{name} (worst)": match for name, match in (matches[0], furthest)}
            matches = [(f"Mean of {len(matches)} structures", overall), *extremes.items()]
        for name, match in matches:
            rows += self._structure_rows(name, match)
        if self.jacobian_range:
            low, high = self.jacobian_range
            span = " to ".join(dict.fromkeys(f"{end:.3g}" for end in (low, high)))
            rows.append(MeasuredRow("Volume change (Jacobian)", span, "no negative values", low > 0))
        if self.inverse_consistency_mm is not None:
            rows.append(self._distance_row("Inverse consistency", self.inverse_consistency_mm))
        return rows
