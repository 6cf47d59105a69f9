"""Model files: named plain arrays in a .npz, with their kind and format version. Nothing in one can run."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any

import numpy as np

from regsure.errors import InputError
from regsure.outputs import AnyPath, staged_file

MAX_MODEL_BYTES = 2**30
_DAMAGE = (OSError, EOFError, KeyError, IndexError, TypeError, ValueError, RuntimeError, SyntaxError)


def write_model(path: AnyPath, kind: str, version: int, arrays: Mapping[str, Any]) -> None:
    with staged_file(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, kind=kind, version=version, **arrays)


@contextmanager
def open_model(path: AnyPath, kind: str, version: int) -> Iterator[Mapping[str, np.ndarray]]:
    """Yield the file's arrays. A missing or ill-formed one, also in the caller's block, becomes an `InputError`."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:  # noqa: PTH123
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_MODEL_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_MODEL_BYTES >> 20} MB for a model.")
            found = str(arrays["kind"])
            if found != kind:
                raise InputError(f"{path} holds a model of the kind '{found[:40]}'. Choose one of the kind '{kind}'.")
            if int(arrays["version"]) > version:
                raise InputError(f"{path} was made by a newer RegSure. Update RegSure to use it.")
            yield arrays
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"There is no model file {path}. Check the path.") from error
    except MemoryError as error:
        raise InputError(f"There is not enough memory for {path}, or it is damaged. Free some memory.") from error
    except (*_DAMAGE, SystemError, zipfile.BadZipFile, zlib.error, TokenError) as error:
        raise InputError(
            f"{path} is damaged, or is no {kind} ({error}). Choose the .npz file that training wrote."
        ) from error
