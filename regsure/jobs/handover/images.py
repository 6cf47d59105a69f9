"""Images, series and label maps, resampled along a route."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.caveats import KEY_PREFIX, PLACE_CODES, SPACING_CODES, caveats
from regsure.imaging.files import ImageSource, read_image
from regsure.imaging.formats.itk import movie_image
from regsure.imaging.formats.reading import MILLIMETRES
from regsure.imaging.formats.sources import open_movie
from regsure.imaging.geometry import place, translations
from regsure.imaging.limits import require_size
from regsure.imaging.resampling import Grid, looks_like_labels
from regsure.jobs.handover.route import Route, same_grid
from regsure.transforms.chains.stages import grid_at, grid_to_world
from regsure.transforms.chains.warping import warp

_SEGMENT_KEY, _TIME_KEY = "Segment0_ID", f"{KEY_PREFIX}time_axis"
_ABOUT_THE_GRID = ("Segmentation_ReferenceImageExtentOffset", "Segmentation_ConversionParameters")


@dataclass(frozen=True)
class Resampling:
    interpolation: str = "auto"
    reference: Grid | None = None  # In place of the destination's grid.
    keep_spacing: bool = False
    fill: float | None = None


def time_points_of(image: sitk.Image) -> list[sitk.Image]:
    if image.GetDimension() < 4:
        return [image]
    frames = [image[:, :, :, index] for index in range(image.GetSize()[3])]
    for key in image.GetMetaDataKeys():
        frames[0].SetMetaData(key, image.GetMetaData(key))
    frames[0].SetMetaData(_TIME_KEY, f"{image.GetOrigin()[3]} {image.GetSpacing()[3]}")
    return frames


def time_axis(frames: list[sitk.Image]) -> tuple[float, float]:
    """When the first time point is, and how far apart they are."""
    start, step = frames[0].GetMetaData(_TIME_KEY).split() if frames[0].HasMetaDataKey(_TIME_KEY) else (0, 1)
    return float(start), float(step)


def joined(frames: list[sitk.Image]) -> sitk.Image:
    """One image, with any time points along its last axis."""
    return frames[0] if len(frames) == 1 else sitk.JoinSeries(frames, *time_axis(frames))


def read_time_points(source: ImageSource, series: str | None = None) -> list[sitk.Image]:
    """An image, or each time point of a series."""
    try:
        return time_points_of(read_image(source, series=series))
    except InputError as as_still:
        try:
            movie = open_movie(source, series=series)
        except InputError:
            raise as_still from None
        with movie:
            # Separate series that only look alike are not moved as one.
            if len(movie) < 2 or len({one.series_uid for one in movie.dicom}) > 1:
                raise
            movie.index_to_world = np.diag([*[MILLIMETRES.get(movie.unit, 1)] * 3, 1]) @ movie.index_to_world
            return [movie_image(movie, index) for index in range(len(movie))]


def with_spacing_of(grid: Grid, image: sitk.Image) -> Grid:
    """The same box, with the image's voxel size along the axis that runs nearest to each of its own."""
    d = len(grid.size)
    cosines = np.reshape(grid.direction, (d, d)).T @ np.reshape(image.GetDirection(), (d, d))
    spacing = np.array(image.GetSpacing())[np.abs(cosines).argmax(axis=1)]
    steps = np.r_[spacing / grid.spacing, np.ones(3 - d)]
    size = np.maximum(np.ceil(grid.size / steps[:d] - 1e-6), 1).astype(int)
    start = np.r_[(np.subtract(grid.size, 1) - (size - 1) * steps[:d]) / 2, np.zeros(3 - d)]
    return grid_at(size.tolist(), grid_to_world(grid) @ translations(start) @ np.diag([*steps, 1]))


def _on_source(image: sitk.Image, route: Route) -> sitk.Image:
    """A picture that states no pixel size, or one that the user overruled, lies on a source image of its own size."""
    if not route.source.spacing and not any(caveat.code in SPACING_CODES for caveat in caveats(image)):
        return image
    grid = route.source.known_grid
    return place(sitk.Image(image), grid_to_world(grid)) if grid and grid.size == image.GetSize() else image


def output_grid(image: sitk.Image, route: Route, resampling: Resampling, name: object) -> Grid:
    grid = resampling.reference or route.destination.grid
    if not image.GetDimension() == len(grid.size) == route.dimension:
        raise InputError(
            f"{name} is {image.GetDimension()}D, the transform {route.dimension}D and the {route.destination.side} "
            f"image {len(grid.size)}D. Give an image of the {route.source.side} image's space."
        )
    return with_spacing_of(grid, image) if resampling.keep_spacing else grid


def is_label_map(frames: list[sitk.Image], resampling: Resampling) -> bool:
    """All frames count, since the first of a dynamic scan may be empty."""
    if resampling.interpolation == "auto":
        return frames[0].HasMetaDataKey(_SEGMENT_KEY) or all(map(looks_like_labels, frames))
    return resampling.interpolation == "nearest"


def _is_blank(image: sitk.Image) -> bool:
    voxels = sitk.GetArrayViewFromImage(image)
    return not np.fmin.reduce(voxels, axis=None) < np.fmax.reduce(voxels, axis=None)


def _doubt_place(image: sitk.Image, route: Route, name: object) -> None:
    """A header that leaves the place open does no harm if it gives the grid that was registered."""
    unsure = [caveat for caveat in caveats(image) if caveat.code in PLACE_CODES]
    if unsure and (source := route.source.known_grid) and not same_grid(Grid.of(image), source):
        text = f"{name} {unsure[0].partition('. ')[0].rstrip('.')}, and is not on the {route.source.side} image's grid."
        route.doubt("place_unknown", f"{text} Check that it overlays that image, or save it on that grid.")


def note_doubts(before: sitk.Image, after: sitk.Image, route: Route, name: object) -> None:
    """Signs that an input belongs to the other image, or to neither."""
    _doubt_place(before, route, name)
    source, destination = route.source.registered_grid, route.destination.registered_grid
    grid = Grid.of(before)
    if source and destination and same_grid(grid, destination) and not same_grid(grid, source):
        advice = "leave out --inverse" if route.inverse else "add --inverse"
        text = f"{name} lies on the {route.destination.side} image's grid. If it belongs to that image, {advice}."
        route.doubt("other_direction", text)
    if _is_blank(after) and not _is_blank(before):
        text = f"{name} lands nowhere in the {route.destination.side} image. Check that it lies on the "
        route.doubt("nothing_lands", f"{text}{route.source.side} one.")


def move_time_points(frames: list[sitk.Image], route: Route, resampling: Resampling, name: object) -> list[sitk.Image]:
    """The pixel type is kept, and so are a segmentation's names and colours."""
    first = _on_source(frames[0], route)
    grid, labels = output_grid(first, route, resampling, name), is_label_map(frames, resampling)
    require_size(f"The moved {name}", (*grid.size, len(frames)), first.GetNumberOfComponentsPerPixel())
    moved = [warp(_on_source(frame, route), grid, route.pull, labels=labels, fill=resampling.fill) for frame in frames]
    shown = next((index for index, frame in enumerate(frames[:-1]) if not _is_blank(frame)), -1)
    note_doubts(_on_source(frames[shown], route), moved[shown], route, name)
    if first.GetNumberOfComponentsPerPixel() == route.dimension and "float" in first.GetPixelIDTypeAsString():
        text = f"The values of {name} were moved as channels. If they are a deformation, chain it with --then."
        route.doubt("vectors_not_turned", text)
    keep_segments(frames[0], moved[0])
    if len(frames) > 1:
        moved[0].SetMetaData(_TIME_KEY, " ".join(map(str, time_axis(frames))))
    return moved


def segment_fields(image: sitk.Image) -> dict[str, str]:
    """Slicer's description of the segments of a label map."""
    return {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if key.startswith("Segment")}


def keep_segments(before: sitk.Image, after: sitk.Image) -> None:
    """Give the moved label map the description of its segments, without what that says about the old grid."""
    for key, value in segment_fields(before).items():
        if key not in _ABOUT_THE_GRID and not key.endswith("_Extent"):
            after.SetMetaData(key, value)
        if key.endswith("_ID"):
            after.SetMetaData(key.replace("_ID", "_Extent"), " ".join(f"0 {side - 1}" for side in after.GetSize()))


def move_image(source: ImageSource, route: Route, resampling: Resampling, series: str | None = None) -> sitk.Image:
    name = "The image" if isinstance(source, sitk.Image) else Path(source).name
    return joined(move_time_points(read_time_points(source, series), route, resampling, name))
