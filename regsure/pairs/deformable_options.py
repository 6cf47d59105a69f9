"""What a user who knows better asks of a deformation."""

from dataclasses import dataclass
from numbers import Real

from regsure.engine.deformable.recipe import Recipe
from regsure.errors import InputError
from regsure.imaging.files import ImageSource
from regsure.selection.options import STIFFNESS_RANGE
from regsure.selection.recipes import RECIPES

_LEAST_GUIDED_RESOLUTION = 0.4  # A coarser lattice cannot shape a structure.


@dataclass(frozen=True)
class DeformableOptions:
    stiffness: float = 1.0  # A factor on each recipe's own.
    keep_volume: ImageSource | None = None  # A mask on the moving image.
    fixed_labels: ImageSource | None = None
    moving_labels: ImageSource | None = None

    def check(self, model: str, recipe: Recipe | None) -> None:
        """Refuse what cannot be done, rather than leave it undone without a word."""
        low, high = STIFFNESS_RANGE
        if not (isinstance(self.stiffness, Real) and low <= self.stiffness <= high):
            raise InputError(f"'stiffness' must be a number from {low:g} to {high:g}, not {self.stiffness!r}.")
        if (self.fixed_labels is None) != (self.moving_labels is None):
            raise InputError("Label maps guide a deformation only in pairs. Give 'fixed_labels' and 'moving_labels'.")
        asked = {
            "'stiffness'": self.stiffness != 1,
            "'keep_volume'": self.keep_volume is not None,
            "'fixed_labels'": self.fixed_labels is not None,
            "This strategy": recipe is not None,
        }
        if model != "deformable" and any(asked.values()):
            raise InputError(f"{max(asked, key=asked.__getitem__)} is for deformations. Choose the model 'deformable'.")
        if recipe and recipe.motion != "bspline" and self.keep_volume is not None:
            raise InputError(f"{recipe.name} cannot keep a volume. Name a B-spline strategy, or none.")

    def allowed_recipes(self) -> list[str]:
        """Those to choose from. Only a B-spline's optimizer can hold a volume against the pull of the images."""
        guided = self.keep_volume is not None or self.fixed_labels is not None
        return [
            name
            for name, recipe in RECIPES.items()
            if (self.keep_volume is None or recipe.motion == "bspline")
            and (not guided or recipe.resolution >= _LEAST_GUIDED_RESOLUTION)
        ]
