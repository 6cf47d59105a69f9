"""HDF5 files, on which the library may crash or loop for ever if they are damaged.

Our own files end with a checksum, which HDF5 passes over, and are read directly if it holds. Any other file is read
by a process of its own. That process runs this file, which therefore imports nothing of RegSure's.
"""

import faulthandler
import json
import os
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

SIGNATURE = b"\x89HDF"
_SEAL = b"RegSure CRC-32 v1 "
_DIGITS = 8
_LEAST_SECONDS, _BYTES_PER_SECOND = 10, 2**19  # Far slower than any disk and any decompression.
_NO_MEMORY, _NO_PACKAGE = 12, 13  # Exit statuses.
_ONLY_THE_FIRST = b"more than one transform"  # SimpleITK drops the others, and only warns.
# Slicer's Python is a launcher, which takes some arguments for itself and sets paths of its own.
_START = (
    "import json, os, runpy, sys; sys.path[:], sys.argv[:] = json.loads(os.environ['REGSURE_HDF5']); "
    "os.environ.pop('ITK_AUTOLOAD_PATH', None); runpy.run_path(sys.argv[0], run_name='__main__')"
)
HOW_TO_INSTALL = "In Slicer, register once in RegSelect, which installs it"

# Folders in which the reading process looks for packages first. Slicer has no h5py or nibabel, and names its worker's.
package_folders: list[Path] = []


def _seal_of(content: bytes | memoryview) -> bytes:
    return _SEAL + f"{zlib.crc32(content):0{_DIGITS}x}".encode()


def seal(path: Path) -> None:
    """Vouch for a file that this process has just written."""
    checksum = _seal_of(path.read_bytes())
    with path.open("ab") as file:
        file.write(checksum)


def is_sealed(path: Path) -> bool:
    """Whether it is a file of ours. One that has changed since it was sealed raises ValueError."""
    length = len(_SEAL) + _DIGITS
    content = memoryview(path.read_bytes())
    if not bytes(content[-length:]).startswith(_SEAL):
        return False
    if content[-length:] != _seal_of(content[:-length]):
        raise ValueError("it is damaged, for its checksum does not hold")
    return True


@contextmanager
def read_apart(reader: Callable[[Path, Path, float], None], path: Path) -> Iterator[Path]:
    """Yield the scratch folder that one of this file's readers has filled in another process."""
    seconds = _LEAST_SECONDS + path.stat().st_size / _BYTES_PER_SECOND
    with tempfile.TemporaryDirectory() as folder:
        arguments = [__file__, reader.__name__, path, folder, seconds]
        launch = json.dumps([[*package_folders, *sys.path], arguments], default=str)
        done = subprocess.run(
            [sys.executable, "-P", "-c", _START],
            env=os.environ | {"REGSURE_HDF5": launch, "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        if done.returncode == _NO_PACKAGE:
            name = done.stdout.decode().strip()
            raise ModuleNotFoundError(
                f"Reading {path} needs the package {name}, which this Python lacks. {HOW_TO_INSTALL}.", name=name
            )
        if done.returncode == _NO_MEMORY:
            raise ValueError("it is damaged, or there is not enough memory for it")
        if done.returncode or _ONLY_THE_FIRST in done.stderr:
            raise ValueError("it is damaged, or holds no transform")
        yield Path(folder)


def _limit_time(seconds: float) -> None:
    """End this process if it takes too long. That works inside C code too, and needs no parent."""
    faulthandler.dump_traceback_later(seconds, exit=True)


def itk_entries(path: Path, folder: Path, seconds: float) -> None:
    """entries.npz: the class, the parameters and the fixed parameters of each transform in turn."""
    import h5py
    import numpy as np

    _limit_time(seconds)
    arrays = []
    with h5py.File(path, locking=False) as file:
        for _, group in sorted(file["TransformGroup"].items(), key=lambda item: int(item[0])):
            arrays.append(np.array(group["TransformType"][0].decode()))
            for name in "Parameters", "FixedParameters":
                misspelt = group.get(f"Tranform{name}", ())  # As ITK 4 wrote it.
                arrays.append(np.array(group.get(f"Transform{name}", misspelt)))
    faulthandler.cancel_dump_traceback_later()
    np.savez(folder / "entries.npz", *arrays)


def itk_copy(path: Path, folder: Path, seconds: float) -> None:
    """transform.h5: the transform as ITK writes it anew. It needs no h5py, but knows none of Slicer's classes."""
    import SimpleITK as sitk

    copy = folder / "given.h5"  # ITK goes by the ending.
    copy.write_bytes(path.read_bytes())
    _limit_time(seconds)
    sitk.WriteTransform(sitk.ReadTransform(str(copy)), str(folder / "transform.h5"))


def minc_vectors(path: Path, folder: Path, seconds: float) -> None:
    """grid.npz: the `vectors` (z, y, x, 3) of a MINC 2 displacement volume, and its `affine`."""
    import nibabel
    import numpy as np

    _limit_time(seconds)
    image = nibabel.load(path)
    # nibabel has no public way to the axes' names, and its image class takes a fourth axis for time.
    axes = ("zspace", "yspace", "xspace", "vector_dimension")
    names = [name for name in image.dataobj.minc_file._dim_names if name in axes]
    vectors = np.moveaxis(np.asarray(image.dataobj, float), names.index("vector_dimension"), -1)
    np.savez(folder / "grid.npz", vectors=vectors, affine=image.affine)


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]), float(sys.argv[4]))
    except MemoryError:
        sys.exit(_NO_MEMORY)
    except ImportError as error:
        print(error.name)
        sys.exit(_NO_PACKAGE)
