"""Volumes whose slices lie side by side in one picture: Siemens' mosaics and United Imaging's grids."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from regsure.errors import InputError
from regsure.imaging.formats.dicom.source import Slice

_SIEMENS_COUNT, _UIH_TILES = 0x0019100A, 0x00651051


def _tiles(picture: Slice, count: int, rows: int, columns: int) -> list[Slice]:
    height, width = picture.shape[0] // rows, picture.shape[1] // columns
    corners = ((index // columns * height, index % columns * width) for index in range(count))
    return [replace(picture, shape=(height, width), corner=corner) for corner in corners]


def _mosaic(picture: Slice, header: Any) -> list[Slice]:
    from nibabel.nicom import csareader

    private: Any = csareader.get_csa_header(header, "image") or {"tags": {}}
    count, normal = csareader.get_n_mosaic(private), csareader.get_slice_normal(private)
    if not count and _SIEMENS_COUNT in header:
        stated = header[_SIEMENS_COUNT].value
        count = int.from_bytes(stated, "little") if isinstance(stated, bytes) else stated
    if not (count and picture.spacing and picture.thickness):
        raise InputError(
            f"{picture.path} is a mosaic that does not state the number or the spacing of its slices. Anonymisers "
            "remove those private fields. Export it with them, or as single slices."
        )
    side = math.ceil(math.sqrt(count))
    tiles = _tiles(picture, count, side, side)
    # The stated position is the corner of a slice as large as the whole mosaic, about the same centre.
    margin = np.subtract(picture.shape, tiles[0].shape)[::-1] / 2 * picture.spacing
    origin = picture.position + picture.axes[:, :2] @ margin
    step = picture.axes[:, 2] * picture.thickness * (1 if normal is None else np.sign(picture.axes[:, 2] @ normal))
    caveat = "tile_order" if normal is None else ""
    return [replace(tile, position=origin + index * step, caveat=caveat) for index, tile in enumerate(tiles)]


def _grid(picture: Slice, header: Any) -> list[Slice]:
    places = header[_UIH_TILES].value if _UIH_TILES in header else ()
    if not places or not all("ImagePositionPatient" in place for place in places):
        raise InputError(f"{picture.path} is a grid of slices without their positions. Export it as single slices.")
    columns = math.ceil(math.sqrt(len(places)))
    tiles = _tiles(picture, len(places), math.ceil(len(places) / columns), columns)
    positions = (np.array(place.ImagePositionPatient, float) for place in places)
    return [replace(tile, position=position) for tile, position in zip(tiles, positions, strict=True)]


def unpacked(picture: Slice, header: Any) -> list[Slice]:
    """The tiles of a picture, or the picture itself."""
    kind = header.get("ImageType") or ()
    if "MOSAIC" in kind:
        return _mosaic(picture, header)
    return _grid(picture, header) if "VFRAME" in kind or "GRID" in kind else [picture]
