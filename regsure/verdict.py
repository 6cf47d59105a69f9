"""How far a result can be trusted, and why. All three jobs answer in these terms. Needs only the standard library."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from enum import StrEnum
from typing import Any, Self, SupportsFloat

UNRECORDED = "unrecorded"  # The code of a reason that was stored without one.


class Verdict(StrEnum):
    """Each equals its string, so `result.verdict == "reliable"` holds."""

    RELIABLE = "reliable"  # The estimated error is within the tolerance.
    CHECK = "check"  # It may be right, and a person has to look.
    FAILED = "failed"

    def __repr__(self) -> str:
        return repr(self.value)


class Reason(str):
    """A sentence for people. Its `code` is for scripts, and stays the same when the wording changes."""

    code: str

    def __new__(cls, code: str, text: str) -> Self:
        reason = super().__new__(cls, text)
        reason.code = code
        return reason

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.code, str(self)


def rounded(value: SupportsFloat, digits: int = 2) -> str:
    """For a sentence: 180, and not 1.8e+02."""
    return f"{Decimal(f'{float(value):.{digits}g}'):f}"


def apart(value: float, limit: float, least_digits: int = 2) -> tuple[str, str]:
    """Two numbers for a sentence that compares them, with as many digits as tell them apart."""
    telling = (digits for digits in range(least_digits, 7) if f"{value:.{digits}g}" != f"{limit:.{digits}g}")
    digits = next(telling, least_digits)
    return rounded(value, digits), rounded(limit, digits)


def reason_values(reasons: Iterable[Reason]) -> dict[str, list[str]]:
    """The reasons as they are stored: their texts, and their codes in the same order."""
    reasons = list(reasons)
    return {"reasons": [str(reason) for reason in reasons], "reason_codes": [reason.code for reason in reasons]}


def reasons_from(values: Mapping[str, Any]) -> list[Reason]:
    """The reverse of `reason_values`."""
    texts = values["reasons"]
    codes = values.get("reason_codes") or [UNRECORDED] * len(texts)
    return [Reason(code, text) for code, text in zip(codes, texts, strict=True)]
