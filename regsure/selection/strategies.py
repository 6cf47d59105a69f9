"""The portfolio of linear strategies. Each names one measure and one optimizer. Needs only the standard library."""

from dataclasses import dataclass
from typing import NamedTuple

from regsure.engine.measures.table import MEASURES
from regsure.errors import InputError

GRADIENT_OPTIMIZERS = ("newton", "descent")
GRADIENT_FREE_OPTIMIZERS = ("powell", "annealing")
BLOCK_MATCHING = "blocks"


class Variant(NamedTuple):
    """Factors on a strategy's settings, for the exhaustive effort."""

    spacing: int
    points: int


VARIANTS = {"": Variant(1, 1), "dense": Variant(1, 4), "smooth": Variant(2, 1)}


def strategy_names() -> tuple[str, ...]:
    """Every measure with every optimizer. Block matching correlates, so it goes only with the measures that do."""
    return tuple(
        f"{name}+{optimizer}"
        for name, measure in MEASURES.items()
        for optimizer in (*GRADIENT_OPTIMIZERS, *GRADIENT_FREE_OPTIMIZERS, BLOCK_MATCHING)
        if optimizer != BLOCK_MATCHING or measure.correlated_image
    )


@dataclass(frozen=True)
class Strategy:
    measure: str
    optimizer: str
    variant: str = ""

    @classmethod
    def named(cls, name: str) -> "Strategy":
        """From a name such as "nmi+newton" or "nmi+newton/dense"."""
        plain, _, variant = str(name).casefold().replace(" ", "").partition("/")
        if plain not in strategy_names() or variant not in VARIANTS:
            raise InputError(f"Unknown strategy {name!r}. Choose one of: {', '.join(strategy_names())}.")
        measure, _, optimizer = plain.partition("+")
        return cls(measure, optimizer, variant)

    @property
    def plain_name(self) -> str:
        return f"{self.measure}+{self.optimizer}"

    @property
    def name(self) -> str:
        return f"{self.plain_name}/{self.variant}" if self.variant else self.plain_name
