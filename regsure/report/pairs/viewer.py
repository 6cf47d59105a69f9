"""What viewer.js shows: both images and all that lies on them, in one box whose axes run to L, P and S."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.imaging.caveats import caveats
from regsure.imaging.files import read_labels
from regsure.imaging.geometry import apply_matrix, grid_indices
from regsure.imaging.paths import holds_points
from regsure.imaging.points.lists import with_dimensions
from regsure.imaging.resampling import Grid
from regsure.pairs.checking.measuring import Drawings
from regsure.pairs.conclusion import PATIENT_SIDES
from regsure.pairs.error_map import BAND_COLOURS, BAND_OPACITIES, ErrorMap, band_names, bands
from regsure.pairs.result import Registration
from regsure.report.mosaic import mosaic
from regsure.report.pairs.overlays import PLANES, Overlays, WindowedImage
from regsure.threads import map_threads
from regsure.transforms.chains.inversion import map_points_back
from regsure.transforms.chains.jacobian import volume_changes_at
from regsure.transforms.chains.stages import grid_at, grid_to_world
from regsure.transforms.chains.warping import warp

Layer = dict[str, Any]

_IMAGE_VOXELS, _ERROR_VOXELS, _JACOBIAN_VOXELS = 3_500_000, 500_000, 150_000
_LONGEST_SIDE = 2048
_MOST_OUTLINES, _MOST_POINTS = 6, 2000
_CODES = np.arange(256)
_FINE_STEPS = 2**16 - 1
_CODE_SHARES = 0.55, 0.25, 0.2  # For the first window, for the commonest values, and for the whole range.
_CODES_PER_TOLERANCE, _CODES_PER_DOUBLING = 20, 48
_SHRINKS, _GROWS, _FOLDS = (0, 114, 178), (230, 120, 0), (255, 0, 255)
_COLOURS = {"fixed": (255, 225, 0), "moving": (0, 225, 255), "target": (255, 70, 70)}
_OBLIQUE = 0.35  # A direction with this much of a second axis has two letters.


class _ViewedBox:
    """A part of the fixed image. Its grids have that image's axes, and `upright` turns their voxels."""

    def __init__(
        self, overlays: Overlays, fixed: sitk.Image, moving: sitk.Image, holding: np.ndarray, detail: float
    ) -> None:
        self._detail = detail
        grid = Grid.of(fixed)
        self.dimension, self._size = len(grid.size), np.array((*grid.size, 1)[:3])
        self._fixed_to_world = grid_to_world(grid)
        self._order, self._signs = [*overlays.nearest_axes, 2][:3], np.array([*overlays.signs, 1][:3])
        inside = np.clip(apply_matrix(np.linalg.inv(self._fixed_to_world), holding) + 0.5, 0, self._size)
        low, high = np.array([*overlays.low, 0][:3]), np.array([*overlays.high, 1][:3])
        self._low = np.floor(np.vstack([low, inside]).min(axis=0))
        self._voxels = np.ceil(np.vstack([high, inside]).max(axis=0)) - self._low
        self._spacing = np.array((*grid.spacing, 1)[:3])
        self._finest = np.minimum(self._spacing, np.median(moving.GetSpacing()))
        self.grid = self.grid_of(_IMAGE_VOXELS)
        self.size = np.array((*self.grid.size, 1)[:3])[self._order]
        turn = np.eye(4)
        turn[:3, :3] = np.eye(3)[:, self._order] * self._signs
        turn[self._order, 3] = np.where(self._signs < 0, self.size - 1, 0)
        self.to_world = grid_to_world(self.grid) @ turn

    def grid_of(self, most_voxels: int) -> Grid:
        extent = self._voxels * self._spacing
        side = max(self._finest.min(), extent[self._size > 1].max() / _LONGEST_SIDE)
        while True:
            counts = np.where(self._size > 1, np.round(extent / np.maximum(self._finest, side)).clip(1), 1)
            if counts.prod() <= self._detail * most_voxels:
                break
            side *= 1.03
        to_fixed = np.diag([*self._voxels / counts, 1.0])
        to_fixed[:3, 3] = self._low + (self._voxels / counts - 1) / 2
        return grid_at(counts[: self.dimension].astype(int).tolist(), self._fixed_to_world @ to_fixed)

    def upright(self, voxels: np.ndarray) -> np.ndarray:
        x, y, z = self._signs.tolist()
        return voxels.reshape(-1, *voxels.shape[-2:]).T.transpose(self._order).T[::z, ::y, ::x]

    def indices(self, points: np.ndarray) -> np.ndarray:
        return apply_matrix(np.linalg.inv(self.to_world), points)


def _grey_layer(box: _ViewedBox, shown: WindowedImage, transform: sitk.Transform) -> Layer:
    """8 bits serve any window, since the codes lie closest where the values matter. `values` turns them back."""
    voxels = sitk.GetArrayFromImage(warp(shown.image, box.grid, transform, labels=False)).astype(np.float32)
    voxels = voxels[..., :3].mean(axis=-1) if voxels.ndim > box.dimension else voxels
    np.copyto(voxels, shown.low, where=~np.isfinite(voxels))
    low, high = min(float(voxels.min()), shown.low), max(float(voxels.max()), shown.high)
    knots = np.unique([low, shown.low, shown.high, high, *np.quantile(voxels.ravel()[::101], np.linspace(0, 1, 33))])
    in_window = np.clip((knots - shown.low) / (shown.high - shown.low), 0, 1)
    codes = 255 * np.dot(_CODE_SHARES, [in_window, np.linspace(0, 1, len(knots)), (knots - low) / (high - low)])
    table = np.interp(np.linspace(low, high, _FINE_STEPS + 1), knots, codes).round().astype(np.uint8)
    coded = table[((voxels - low) * (_FINE_STEPS / (high - low))).astype(np.uint16)]
    return mosaic(box.upright(coded)) | {"values": np.interp(_CODES, codes, knots), "window": [shown.low, shown.high]}


def _error_layer(box: _ViewedBox, errors: ErrorMap, tolerance: float) -> Layer:
    bounds = sitk.GetArrayFromImage(errors.on(box.grid_of(_ERROR_VOXELS)))
    codes = np.where(np.isfinite(bounds), np.ceil(bounds * (_CODES_PER_TOLERANCE / tolerance)).clip(0, 254), 255)
    values = np.append(_CODES[:-1] / _CODES_PER_TOLERANCE * tolerance, np.inf)
    texts = [f"up to {value:.3g} mm" for value in values[:-2]] + [f"may be over {values[-3]:.3g} mm", "unknown"]
    return mosaic(box.upright(codes.astype(np.uint8)), exact=True) | {
        "name": "Estimated error",
        "tints": np.column_stack([BAND_COLOURS, BAND_OPACITIES])[bands(values, tolerance)],
        "texts": texts,
        "legend": list(zip(band_names(tolerance), BAND_COLOURS, strict=True)),
    }


def _jacobian_layer(box: _ViewedBox, transform: sitk.Transform) -> Layer:
    grid = box.grid_of(_JACOBIAN_VOXELS)
    shape = (*grid.size, 1)[:3][::-1]
    changes = volume_changes_at(transform, apply_matrix(grid_to_world(grid), grid_indices(shape))).reshape(shape)
    codes = np.where(changes > 0, np.rint(128 + _CODES_PER_DOUBLING * np.log2(changes.clip(1e-9))).clip(1, 255), 0)
    doublings = (_CODES - 128) / _CODES_PER_DOUBLING
    tints = np.column_stack([np.where(doublings[:, None] < 0, _SHRINKS, _GROWS), 0.75 * np.abs(doublings).clip(0, 1)])
    tints[0] = *_FOLDS, 1
    return mosaic(box.upright(codes.astype(np.uint8)), exact=True) | {
        "name": "Volume change (Jacobian)",
        "tints": tints.round(2),
        "texts": ["folded", *(f"\N{MULTIPLICATION SIGN} {2**doubling:.2f}" for doubling in doublings[1:])],
        "legend": [("Smaller in the moving image", _SHRINKS), ("Larger", _GROWS), ("Folded", _FOLDS)],
    }


def _outline_layer(box: _ViewedBox, labels: sitk.Image, transform: sitk.Transform, look: Layer) -> Layer:
    voxels = np.nan_to_num(sitk.GetArrayFromImage(warp(labels, box.grid, transform, labels=True, fill=0)))
    voxels = voxels.max(axis=-1) if voxels.ndim > box.dimension else voxels
    codes = voxels.astype(np.uint8) if voxels.dtype.itemsize == 1 else np.where(voxels, 1 + voxels.astype(int) % 255, 0)
    return mosaic(box.upright(codes.astype(np.uint8)), exact=True) | look


def _look(name: str, side: str, role: str = "") -> Layer:
    return {"name": name, "colour": _COLOURS[role or side], "moves": side == "moving"}


class _Marks:
    """The drawings as label maps with their transforms, and as named points in the fixed image."""

    def __init__(self, drawings: Drawings, images: Sequence[sitk.Image], transform: sitk.Transform) -> None:
        self._images = dict(zip(("fixed", "moving"), images, strict=True))
        self._transforms = {"fixed": sitk.Transform(transform.GetDimension(), sitk.sitkIdentity), "moving": transform}
        self.outlines: list[tuple[sitk.Image, sitk.Transform, Layer]] = []
        self.points: list[tuple[list[str], np.ndarray, Layer]] = []
        self.target = np.empty((0, 3))  # A point of it, near its middle.
        labels = [("fixed", drawings.fixed_labels), ("moving", drawings.moving_labels)]
        for side, source in dict.fromkeys([*labels, *(("moving", one) for one in drawings.carried)]):
            if source is not None and len(self.outlines) < _MOST_OUTLINES:
                drawn = read_labels(source, self._images[side])
                self.outlines.append((drawn, self._transforms[side], _look(f"Drawn on {side}", side)))
        for side in self._images:
            if (source := getattr(drawings, f"{side}_target")) is not None:
                self._add_target(side, source)
        if drawings.landmarks is not None:
            pairs = drawings.pairs(images)
            for side, names in ("fixed", pairs.names), ("moving", []):
                self.points.append(
                    (names, self._on_fixed(side, getattr(pairs, side)), _look(f"Placed on {side}", side))
                )

    def _on_fixed(self, side: str, points: np.ndarray) -> np.ndarray:
        return map_points_back(self._transforms[side], with_dimensions(points[:_MOST_POINTS], 3, "points"))

    def _add_target(self, side: str, source: Any) -> None:
        from regsure.pairs.guides.placed_points import points_on_image

        image, look = self._images[side], _look("Target", side, "target")
        if isinstance(source, str | os.PathLike) and holds_points(Path(source)):
            given = points_on_image(source, image, side, "target points")
            points = given.positions[given.placed]
            self.points.append(([], self._on_fixed(side, points), look))
        else:
            mask = read_labels(source, image, as_mask=True)
            self.outlines.append((mask, self._transforms[side], look))
            voxels = sitk.GetArrayViewFromImage(mask).reshape(-1, mask.GetHeight(), mask.GetWidth())
            points = apply_matrix(grid_to_world(Grid.of(mask)), np.argwhere(np.nan_to_num(voxels))[:, ::-1])
        middle = self._on_fixed(side, points[[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()]])
        self.target = middle[np.isfinite(middle).all(axis=1)]


def _letters(direction: np.ndarray) -> str:
    direction = direction / np.linalg.norm(direction)
    axes = np.argsort(-np.abs(direction))[:2]
    return "".join(PATIENT_SIDES[axis][int(direction[axis] > 0)] for axis in axes if abs(direction[axis]) > _OBLIQUE)


def _planes(box: _ViewedBox, has_sides: bool) -> list[Layer]:
    planes = []
    for name, (across, down, flip) in (PLANES if box.dimension == 3 else {"Image": (0, 1, 1)}).items():
        right, bottom = box.to_world[:3, across], flip * box.to_world[:3, down]
        letters = [_letters(direction) for direction in (-right, right, -bottom, bottom)] if has_sides else []
        if min(box.size[[across, down]]) > 1:
            planes.append({"name": name, "across": across, "down": down, "flip": flip, "letters": letters})
    return planes


def viewer_data(
    overlays: Overlays, transform: sitk.Transform, result: Registration | None, drawings: Drawings, detail: float
) -> Layer:
    """A ranking has no `result`. The layers get the part `detail` of their usual voxels."""
    fixed, moving = overlays.fixed, overlays.moving
    marks = _Marks(drawings, (fixed.image, moving.image), transform)
    places = {"Target": marks.target[0]} if len(marks.target) else {}
    if result and result.worst_point:
        places["Worst place"] = np.array((*result.worst_point, 0)[:3])
    places["Middle"] = apply_matrix(grid_to_world(Grid.of(fixed.image)), np.array((*overlays.middle, 0)[:3]))
    box = _ViewedBox(overlays, fixed.image, moving.image, np.array([*places.values()]), detail)

    greys = (fixed, overlays.identity), (moving, transform), (moving, overlays.identity)
    tasks: list[tuple[str, Callable[[], Layer]]] = [("images", partial(_grey_layer, box, *each)) for each in greys]
    tasks += [("outlines", partial(_outline_layer, box, *each)) for each in marks.outlines]
    if result and result.local_error:
        tasks.append(("maps", partial(_error_layer, box, result.local_error, result.tolerance_mm)))
    if not transform.IsLinear():
        tasks.append(("maps", partial(_jacobian_layer, box, transform)))
    layers: dict[str, list[Layer]] = {"images": [], "outlines": [], "maps": []}
    for (kind, _), layer in zip(tasks, map_threads(lambda task: task[1](), tasks), strict=True):
        layers[kind].append(layer)

    unplaced = any(caveat.code in ("may_be_mirrored", "no_slice_spacing") for caveat in caveats(fixed.image))
    has_sides = box.dimension == 3 and not unplaced
    return layers | {
        "size": box.size,
        "toWorld": box.to_world,
        "sides": PATIENT_SIDES if has_sides else None,
        "planes": _planes(box, has_sides),
        "modalities": result.modalities if result else ("", ""),
        "places": [(name, box.indices(point)) for name, point in places.items()],
        "points": [look | {"names": names, "at": box.indices(points).round(2)} for names, points, look in marks.points],
    }
