"""Stacks of slices or frames as one picture each, which mosaic.js takes apart again."""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regsure.report.page import data_uri

_MOST_JPEG_BYTES = 1_400_000
_QUALITIES = (90, 80, 65, 45, 25, 10)  # Noise takes the later ones.


def _encoded(picture: Image.Image, kind: str, **options: int) -> io.BytesIO:
    content = io.BytesIO()
    picture.save(content, format=kind, **options)
    return content


def mosaic(stack: NDArray[np.uint8], *, exact: bool = False) -> dict[str, Any]:
    """The `size` (x, y, z) of a (z, y, x) stack, and the `source` of a picture with its slices in rows."""
    depth, height, width = stack.shape
    columns = min(depth, math.ceil(math.sqrt(depth * height / width)))
    padded = np.pad(stack, [(0, -depth % columns), (0, 0), (0, 0)])
    picture = Image.fromarray(padded.reshape(-1, columns, height, width).swapaxes(1, 2).reshape(-1, columns * width))
    if exact:
        source = data_uri(_encoded(picture, "PNG", compress_level=2), "png")
    else:
        for quality in _QUALITIES:
            if (content := _encoded(picture, "JPEG", quality=quality)).tell() <= _MOST_JPEG_BYTES:
                break
        source = data_uri(content, "jpeg")
    return {"size": [width, height, depth], "source": source}
