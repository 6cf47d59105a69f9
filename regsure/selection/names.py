"""Metrics and strategies in words, for the panel and the report. Needs only the standard library."""

import re

from regsure.engine.measures.table import MEASURES

_METRICS = {
    "msd": "Squared difference",
    "adi": "Absolute difference",
    "edi": "Entropy of the difference",
    "mif": "Mutual information",
    "ncc": "Correlation",
    "cor": "Correlation ratio",
    "woo": "Woods' criterion",
    "red": "Redundancy",
    "uni": "Universal metric",
    "aum": "Alternative universal metric",
} | {name: measure.title for name, measure in MEASURES.items()}
_METHODS = {
    "newton": "quasi-Newton",
    "descent": "gradient descent",
    "momentum": "gradient descent",
    "powell": "Powell's search",
    "annealing": "annealing",
    "blocks": "block matching",
}
_VARIANTS = {
    "dense": "more samples",
    "smooth": "smoothed",
    "field": "free deformation",
    "field-sliding": "deformation with sliding",
    "field-contraction": "contracting deformation",
    "field-atlas": "deformation between people",
    "bspline": "B-spline",
    "bspline-sliding": "B-spline with sliding",
    "bspline-stiff": "stiff B-spline",
}
_STRATEGY = re.compile(rf"\b({'|'.join(_METRICS)})\+({'|'.join(_METHODS)})(?:/([a-z-]+))?\b")


def metric_name(code: str) -> str:
    return _METRICS.get(code, code.replace("_", " ").capitalize())


def readable(text: str) -> str:
    """The text with words in place of each strategy's code, such as "nmi+newton"."""

    def words(found: re.Match[str]) -> str:
        measure, method, variant = found.groups()
        details = [_VARIANTS.get(variant, variant)] if variant else []
        return f"{_METRICS[measure]} ({', '.join([*details, _METHODS[method]])})"

    return _STRATEGY.sub(words, text)
