"""The edge maps of a pair, made only if a strategy asks for them."""

from collections.abc import Callable, Sequence
from functools import cache

from regsure.edges.forest import Forest, load_forest
from regsure.edges.prediction import edge_map
from regsure.errors import InputError
from regsure.imaging.pyramid import Pyramid
from regsure.outputs import AnyPath
from regsure.pairs.prepare import Pair

EdgeModel = AnyPath | Sequence[AnyPath] | None
ForestLoader = Callable[[], list[Forest]]  # Gives the fixed and the moving image's forests.


def forest_loader(pair: Pair, edge_model: EdgeModel = None) -> ForestLoader:
    """Of the shipped forests for the pair's modalities. A user's own are loaded, and so checked, at once."""
    if edge_model is None:
        return cache(lambda: [load_forest(modality, pair.dimension) for modality in pair.modalities])
    sources = list(edge_model) if isinstance(edge_model, list | tuple) else [edge_model] * 2
    if len(sources) != 2:
        raise InputError("'edge_model' takes one forest for both images, or one for each.")
    forests = [load_forest(source, pair.dimension) for source in sources]  # type: ignore[arg-type]
    return lambda: forests


def edge_pyramid(pyramid: Pyramid, forest: Forest, spacing: float) -> Pyramid:
    """The pyramid of an image's edge map, for use at `spacing` millimetres and coarser."""
    level = pyramid.level(spacing) if forest.any_scale else pyramid.base
    return pyramid.keep(("edges", id(forest), id(level)), lambda: Pyramid(edge_map(level, forest)))
