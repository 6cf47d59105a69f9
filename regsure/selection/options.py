"""The values that the options of `register` take. Needs only the standard library."""

from regsure.selection.recipes import RECIPES
from regsure.selection.strategies import strategy_names

MODELS = ("translation", "rigid", "affine", "deformable")
EFFORTS = ("fast", "standard", "exhaustive")
MODALITIES = ("CT", "MR", "PET", "US", "other")
SELECTORS = ("fitness", "classifier")
STRATEGIES = strategy_names()
DEFORMABLE_STRATEGIES = tuple(RECIPES)
STIFFNESS_RANGE = (0.1, 100.0)
