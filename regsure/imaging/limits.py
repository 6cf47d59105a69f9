"""The largest images that RegSure takes. Sizes are checked from the header, before any voxel is read."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from regsure.errors import InputError

MAX_VALUES = 2**31  # Voxels times channels: more than 1024 x 1024 x 2000.
MAX_SIDE = 2**16
MOST_FILES = 100_000  # In a DICOM folder.
MOST_FRAMES = 1_000_000
MOST_FRAME_VALUES = 2**28  # In one frame of a sequence, over all its channels; a canvas has the same limit.


def require_size(what: object, size: Sequence[int], channels: int = 1) -> None:
    """Refuse an image, or one frame of a sequence, that is empty or past the limits."""
    shape = " x ".join(map(str, size))
    values = math.prod(map(int, size)) * channels
    if values <= 0:
        raise InputError(f"{what} is empty ({shape} voxels). Choose an image with content.")
    if values > MAX_VALUES or max(size) > MAX_SIDE:
        raise InputError(
            f"{what} claims {shape} voxels, past the limits of {MAX_VALUES:,} values and {MAX_SIDE:,} along a side. "
            "If the file is not damaged, crop or downsample it."
        )


def cut_short(path: object) -> InputError:
    """The error for a file that holds less than its header promises."""
    return InputError(
        f"{path} is truncated or damaged: it holds less than its header promises. Copy or export it again."
    )


@contextmanager
def refusing_damage(path: object, kind: str) -> Iterator[None]:
    """Around a library's parser, which raises whatever a damaged file leads it to."""
    try:
        yield
    except (InputError, MemoryError, PermissionError, FileNotFoundError):
        raise
    except NotImplementedError as error:
        raise InputError(f"{path} is a kind of {kind} that is not supported ({error}). Convert it to NRRD.") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"Cannot read {path} as {kind} ({cause}). It may be truncated or damaged. Check that it is complete."
        ) from error
