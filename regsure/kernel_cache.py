"""Compiled kernels on disk. Whatever is wrong with the cache costs the time to compile again, and no more."""

import hashlib
import logging
import pickle
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numba

from regsure.errors import InputError
from regsure.outputs import staged_file

_UNCACHED = "The compiled kernels cannot be saved, so each run starts slowly. Set NUMBA_CACHE_DIR to another folder."
_CHECKSUM_BYTES = 4


@cache
def warn_once(message: str) -> None:
    logging.getLogger("regsure").warning(message)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


class _CheckedFiles:
    """In place of numba's index and numbered files: one file with a checksum for each signature of a kernel.

    Numba would run damaged machine code, and processes that compile side by side can mix up its numbers.
    """

    def __init__(self, numbas: Any) -> None:
        self._stem = Path(numbas.cache_path, numbas._impl.filename_base)
        self._source = numbas._impl.locator.get_source_stamp()

    def _path(self, key: object) -> Path:
        digest = hashlib.sha256(repr((key, numba.__version__)).encode()).hexdigest()
        return Path(f"{self._stem}.{digest[:16]}.nbc")

    def load(self, key: object) -> Any:
        try:
            stored = self._path(key).read_bytes()
        except OSError:
            return None
        content = stored[_CHECKSUM_BYTES:]
        if not content or stored[:_CHECKSUM_BYTES] != _checksum(content):
            return None
        source, stored_key, code = pickle.loads(content)
        return code if (source, stored_key) == (self._source, key) else None

    def save(self, key: object, code: Any) -> None:
        content = numba.core.serialize.dumps((self._source, key, code))
        with staged_file(self._path(key)) as scratch:
            scratch.write_bytes(_checksum(content) + content)


def cache_if_possible(kernel: Any) -> None:
    """Keep a kernel's machine code in numba's current cache folder."""
    try:
        kernel.enable_caching()
    except RuntimeError:
        warn_once(_UNCACHED)
        return
    kernel._cache._cache_file = _CheckedFiles(kernel._cache)
    save = kernel._cache.save_overload

    def save_if_possible(*arguments: object) -> None:
        try:
            save(*arguments)
        except (OSError, InputError):
            warn_once(_UNCACHED)

    kernel._cache.save_overload = save_if_possible
