"""What the user says about a point file, for where the file itself does not."""

from dataclasses import dataclass

from regsure.errors import InputError, require_choice
from regsure.imaging.points.options import COORDINATES, DECIMAL_MARKS, SPACES


@dataclass(frozen=True)
class ReadingOptions:
    side: str = "fixed"  # The list to take from a file that holds both.
    coordinates: str = "auto"
    decimal_mark: str = "auto"

    def __post_init__(self) -> None:
        require_choice("side", self.side, SPACES)
        require_choice("coordinates", self.coordinates, COORDINATES)
        require_choice("decimal mark", self.decimal_mark, DECIMAL_MARKS)

    def stated_ras(self, why_needed: str) -> bool:
        """Whether the user says RAS, for a file whose coordinate system we must not guess."""
        if self.coordinates == "auto":
            raise InputError(
                f"{why_needed} Choose its coordinates, LPS or RAS (--{self.side}-coordinates of 'landmarks', "
                "--coordinates of 'apply'), or add the line '# CoordinateSystem = LPS' or RAS."
            )
        return self.coordinates == "RAS"
