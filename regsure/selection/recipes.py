"""The portfolio of deformable recipes. Needs only the standard library."""

from regsure.engine.deformable.recipe import Recipe

_PORTFOLIO = (
    Recipe("field", "lncc", "field", "momentum", stiffness=5),
    Recipe("field-sliding", "lncc", "field", "momentum", stiffness=3, sliding=True),
    Recipe("field-contraction", "lncc", "field", "momentum", block_search=False, stiffness=0.5, large_strain=True),
    Recipe("field-atlas", "lncc", "field", "momentum", "affine", block_search=False, large_strain=True),
    Recipe("field", "ssc", "field", "momentum", stiffness=3),
    Recipe("bspline-sliding", "lncc", "bspline", "newton", sliding=True),
    Recipe("bspline", "nmi", "bspline", "newton", resolution=0.6, stiffness=30),
    Recipe("bspline", "ssc", "bspline", "newton", resolution=0.4, stiffness=100),
    Recipe("bspline-stiff", "nmi", "bspline", "newton", block_search=False, resolution=0.25, stiffness=500),
    Recipe("bspline-stiff", "lc2", "bspline", "newton", block_search=False, resolution=0.25, stiffness=500),
)
RECIPES = {recipe.name: recipe for recipe in _PORTFOLIO}
