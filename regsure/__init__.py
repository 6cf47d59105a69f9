"""RegSure: image registration that chooses its own method and says how far the result can be trusted.

Importing this package is cheap. Each public name loads its own dependencies when it is first used.
"""

from importlib import import_module
from typing import Any

from regsure.errors import Cancelled, InputError
from regsure.verdict import Reason, Verdict

__version__ = "0.3.0"

_HOMES = {
    "register": "regsure.pairs.register",
    "rank": "regsure.pairs.rank",
    "check": "regsure.pairs.checking.check",
    "review": "regsure.jobs.reviewing",
    "apply": "regsure.jobs.handover.applying",
    "export": "regsure.jobs.handover.exporting",
    "read_transform": "regsure.transforms.files",
    "align_sequence": "regsure.sequence.align",
    "fit_landmarks": "regsure.landmarks.fit",
}
__all__ = ["Cancelled", "InputError", "Reason", "Verdict", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'regsure' has no attribute {name!r}")
    try:
        return getattr(import_module(_HOMES[name]), name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"regsure.{name} needs the package {error.name}, which this Python lacks. In Slicer, use the module's "
            "logic class, which runs it in the worker; elsewhere, install RegSure with pip.",
            name=error.name,
        ) from error


def __dir__() -> list[str]:
    return __all__
