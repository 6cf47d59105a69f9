"""One array for each frame, kept in memory while that is cheap and in a temporary file beyond."""

import math
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from regsure.errors import InputError

MOST_BYTES_IN_MEMORY = 2**28  # Leaves room for several jobs side by side on a laptop.


@contextmanager
def _needing_room() -> Iterator[None]:
    """A job would blame its output folder for any OSError."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to the temporary folder {tempfile.tempdir or ''}: {error.strerror or error}. Make room "
            "there, or name another in the environment variable TMPDIR."
        ) from error


class FrameStore:
    """Rows that threads may read and write. Use it in a `with` block, after which the rows are gone."""

    def __init__(self, count: int, shape: Sequence[int], dtype: DTypeLike) -> None:
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self._row_bytes = math.prod(shape) * self.dtype.itemsize
        # Not a memory map, whose pages would count as this process's memory.
        with _needing_room():
            self._file = tempfile.TemporaryFile() if count * self._row_bytes > MOST_BYTES_IN_MEMORY else None  # noqa: SIM115
        self._rows = np.empty((0 if self._file else count, *shape), dtype)
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._rows = self._rows[:0].copy()
        if self._file:
            with suppress(OSError):  # Rows that a full disk did not take are no longer wanted.
                self._file.close()

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        """A copy of these rows."""
        if self._file is None:
            return self._rows[indices]
        rows = np.empty((len(indices), *self.shape), self.dtype)
        with self._lock, _needing_room():
            for index, row in zip(indices.tolist(), rows, strict=True):
                self._file.seek(index * self._row_bytes)
                self._file.readinto(row.data)
        return rows

    def __setitem__(self, indices: np.ndarray, rows: np.ndarray) -> None:
        if self._file is None:
            self._rows[indices] = rows
            return
        with self._lock, _needing_room():
            for index, row in zip(indices.tolist(), np.ascontiguousarray(rows, self.dtype), strict=True):
                self._file.seek(index * self._row_bytes)
                self._file.write(row.data)
