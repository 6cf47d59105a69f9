"""Voxels that are stored with gzip or zlib."""

import zlib
from pathlib import Path

import numpy as np

from regsure.imaging.limits import cut_short

_ANY_WRAPPER = 32 + zlib.MAX_WBITS
_BEST_RATIO = 1032  # The most that deflate can achieve.
_PIECE = 2**18


def unpack(path: Path, length: int, *, start: int = 0, exact: bool = False) -> np.ndarray:
    """The first `length` bytes that unpack from `start` on. With `exact`, there must be no more.

    The gzip module works in pieces so small that two threads mostly wait for each other.
    """
    if length > path.stat().st_size * _BEST_RATIO:
        raise cut_short(path)
    content = np.empty(length + 1, np.uint8)  # Asking for a byte more makes zlib compare its checksum.
    filled = 0
    stream = zlib.decompressobj(_ANY_WRAPPER)
    with path.open("rb") as file:
        file.seek(start)
        while filled < length or (filled == length and not stream.eof):
            piece = stream.unused_data or file.read(_PIECE)
            if not piece:
                raise cut_short(path)
            if stream.eof:  # Another member follows.
                stream = zlib.decompressobj(_ANY_WRAPPER)
            try:
                part = np.frombuffer(stream.decompress(piece, length + 1 - filled), np.uint8)
            except zlib.error as error:
                raise cut_short(path) from error
            content[filled : filled + len(part)] = part
            filled += len(part)
    if exact and filled > length:
        raise cut_short(path)
    return content[:length]
