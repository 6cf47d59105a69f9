"""The decorator for inner loops: compiled once, cached for the user, free of the GIL."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event

from regsure.interrupts import interrupts_held
from regsure.kernel_cache import cache_if_possible, warn_once

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything but the promise that no value is NaN or infinite, which would silence the checks for them.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
_fingerprints: dict[str, str] = {}


def _fingerprint(function: Callable[..., Any]) -> str:
    """A hash of the function's file and of the files whose kernels it imports.

    Numba looks at the first alone, and would go on running the old code of the others after an update.
    """
    module = function.__module__
    if module not in _fingerprints:
        digest = hashlib.sha256(Path(__file__).read_bytes() + Path(function.__code__.co_filename).read_bytes())
        for value in function.__globals__.values():
            if isinstance(value, numba.core.dispatcher.Dispatcher):
                digest.update(_fingerprints.get(value.__module__, "").encode())
        _fingerprints[module] = digest.hexdigest()[:16]
    return _fingerprints[module]


def _compile(function: Function, **options: object) -> Function:
    folder = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("regsure", appauthor=False) / "kernels"
    config: Any = numba.config
    previous = config.CACHE_DIR
    config.CACHE_DIR = str(Path(folder) / _fingerprint(function))
    try:
        kernel: Any = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy", **options)(function)
        cache_if_possible(kernel)
        kernel.compile = interrupts_held()(kernel.compile)  # LLVM calls back into Python, also to load a kernel.
        return cast(Function, kernel)
    finally:
        config.CACHE_DIR = previous


def compiled(function: Function) -> Function:
    """Compile a kernel. Import the kernels that it calls by name, so that the cache follows their changes."""
    # A kernel that another calls exists twice, alone and inside its caller, with sums in different orders. Unless it
    # is inlined, the first run would use one copy and cached runs the other, and their results would differ.
    return _compile(function, forceinline=True)


def inlined(function: Function) -> Function:
    """Compile a small helper into each kernel that calls it."""
    return _compile(function, inline="always")


class _FirstRunNotice(event.Listener):
    def on_start(self, happening: Any) -> None:
        if happening.data["dispatcher"].py_func.__module__ in _fingerprints:
            warn_once("First run: compiling the kernels for this computer, in under a minute.")

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _FirstRunNotice())
