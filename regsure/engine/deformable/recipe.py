"""How one deformation is fitted. Needs only the standard library."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class Recipe:
    """The numbers are factors on each motion model's usual settings, which follow from the size of the overlap."""

    label: str
    measure: str
    motion: str  # "bspline" or "field"
    optimizer: str
    start: str = "rigid"  # Or "affine". A linear stage that was affine already stays so.
    block_search: bool = True  # Whether it starts from the discrete search's displacements.
    resolution: float = 1.0
    stiffness: float = 1.0
    sliding: bool = False  # Whether a sharp change of motion costs no more than a gentle one of the same size.
    # Whether a chamber may change to a fraction of its size, as in a heartbeat or between two people. Then a region
    # that seems to have no partner is followed too, and so is the outline against a blank surround. And the result is
    # the forward fit alone, since the two directions do not meet inside such a chamber.
    large_strain: bool = False

    @property
    def name(self) -> str:
        return f"{self.measure}+{self.optimizer}/{self.label}"

    def stiffened(self, factor: float) -> Self:
        """A B-spline's knots do most of its smoothing, so its penalty must change more to have a like effect."""
        return replace(self, stiffness=self.stiffness * factor ** (2 if self.motion == "bspline" else 1))
