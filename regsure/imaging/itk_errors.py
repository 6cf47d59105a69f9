"""ITK's file readers and writers, made safe for threads and reworded for the person who chose the file."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import SimpleITK as sitk

from regsure.errors import InputError, is_out_of_memory

# HDF5 and the NRRD library keep global state.
_one_at_a_time = threading.RLock()


@contextmanager
def itk_errors(problem: str, remedy: str) -> Iterator[None]:
    """Turn a SimpleITK exception into an InputError that keeps its cause and drops its C++ location."""
    try:
        with _one_at_a_time:
            yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise InputError(
                f"{problem}: there is not enough memory. Unless it is damaged, crop or downsample it."
            ) from error
        last_line = str(error).strip().rpartition("\n")[2]
        cause = re.sub(r"^.*(ERROR: ?(\w+ ?\(\w+\): ?)?|\[\w+\] \w+: )", "", last_line).strip(" .")[:200]
        if "fread got only" in cause or "bytes but received" in cause:
            cause = "it is truncated"
        elif "fwrite wrote only" in cause:
            cause = "the disk is full"
        # After "Reason:" comes the C library's last error, which is seldom about this file.
        detail = f" ({cause})" if cause.isprintable() and cause and not cause.startswith("Reason:") else ""
        raise InputError(f"{problem}{detail}. {remedy}") from error
    except UnicodeDecodeError as error:  # ITK's message quoted a damaged file.
        raise InputError(f"{problem}. {remedy}") from error
    except TypeError as error:
        if "std::string" not in str(error) and "PathType" not in str(error):
            raise
        raise InputError(f"{problem}: its path is not valid Unicode. Rename it.") from error


def itk_header(path: Path, kind: str) -> sitk.ImageFileReader:
    """ITK's reading of a header, by the ImageIO of that name."""
    reader = sitk.ImageFileReader()
    with itk_errors(f"Cannot read {path} as an image", "Check that it is complete, or convert it to NRRD."):
        reader.SetImageIO(f"{kind}ImageIO")
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
    return reader
