"""The sequence job's labels or points, from their file through all frames into files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import tifffile

from regsure.imaging.formats.reading import MILLIMETRES
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.movie import Movie
from regsure.landmarks.point_files import read_points
from regsure.outputs import confirm_written
from regsure.progress import Progress
from regsure.report.sequence.record import Curves, frame_columns, write_columns
from regsure.sequence.drawings import labels_on_grid
from regsure.sequence.propagation import carried_labels, label_sizes
from regsure.sequence.result import Alignment

_POINT_SUFFIXES = (".json", ".fcsv", ".csv", ".tsv", ".txt", ".tag")
_KEPT_SUFFIXES = (".nii.gz", ".nii", ".mha", ".npy", ".tif", ".tiff")  # Other label maps are written as NRRD.


@dataclass(frozen=True)
class _DrawnLabels:
    labels: np.ndarray  # (z, y, x)
    suffix: str

    def write(self, folder: Path, alignment: Alignment, movie: Movie, frame: int, progress: Progress) -> Curves:
        motion = alignment.motion
        carried = np.empty((len(alignment), *motion.shape), self.labels.dtype)
        for index, labels in enumerate(carried_labels(motion, self.labels, frame)):
            progress(index / len(carried), "Carrying the labels through the frames")
            carried[index] = labels
        _write_label_frames(folder / f"propagated{self.suffix}", carried, movie)
        values = np.unique(self.labels[self.labels != 0])
        sizes = np.array([label_sizes(labels, values, motion) for labels in carried])
        title = f"volume ({movie.unit}³)" if motion.dimension == 3 else f"area ({movie.unit}²)"
        curves = Curves(title, {f"label {value:g}": size for value, size in zip(values, sizes.T, strict=True)})
        columns = {f"{name} {title}": size for name, size in curves.values.items()}
        write_columns(folder / "propagated.csv", frame_columns(alignment, movie) | columns)
        return curves


@dataclass(frozen=True)
class _DrawnPoints:
    voxels: np.ndarray  # (n, 3) indices.
    names: list[str]
    to_file: np.ndarray  # From indices to the coordinates that are written,
    unit: str  # in this unit.

    def write(self, folder: Path, alignment: Alignment, movie: Movie, frame: int, progress: Progress) -> Curves:
        spacing = alignment.motion.spacing
        voxels = alignment.propagate(self.voxels * spacing, frame) / spacing
        places = apply_matrix(self.to_file, voxels.reshape(-1, 3)).reshape(voxels.shape)
        distances = np.linalg.norm(places - places[frame], axis=2)
        columns = frame_columns(alignment, movie)
        curves = Curves(f"distance from frame {frame} ({self.unit})", {})
        for number, name in enumerate(self.names):
            key = name if self.names.count(name) == 1 else f"{name} ({number + 1})"
            columns |= {f"{key} {axis} ({self.unit})": places[:, number, row] for row, axis in enumerate("xyz")}
            columns[f"{key} distance ({self.unit})"] = curves.values[key] = distances[:, number]
        write_columns(folder / "propagated.csv", columns)
        return curves


Drawing = _DrawnLabels | _DrawnPoints


def read_drawing(path: Path, movie: Movie) -> Drawing:
    """A label map or a point file that belongs to one frame of the movie."""
    name = path.name.lower()
    if not name.endswith(_POINT_SUFFIXES):
        suffix = next((suffix for suffix in _KEPT_SUFFIXES if name.endswith(suffix)), ".nrrd")
        return _DrawnLabels(labels_on_grid(path, movie.frame_shape, movie.index_to_world), suffix)
    points = read_points(path)
    names = [points.name(row) for row in range(len(points.positions))]
    in_pixels = points.unit == "px"
    positions = points.positions
    if points.unit is not None and not in_pixels:
        positions = points.in_unit("mm").positions / MILLIMETRES.get(movie.unit, 1.0)
    to_file = np.eye(4) if in_pixels else movie.index_to_world
    if positions.shape[1] == 2:
        positions = np.column_stack([positions, np.full(len(positions), to_file[2, 3])])
    return _DrawnPoints(
        apply_matrix(np.linalg.inv(to_file), positions), names, to_file, "px" if in_pixels else movie.unit
    )


def _write_label_frames(path: Path, frames: np.ndarray, movie: Movie) -> None:
    """(t, z, y, x) label maps, where the movie lies."""
    frames = frames.view(np.uint8) if frames.dtype == bool else frames
    flat = movie.dimension == 2
    if path.suffix == ".npy":
        np.save(path, frames[:, 0] if flat else frames)
    elif path.suffix in (".tif", ".tiff"):
        axes = "TYX" if flat else "TZYX"
        tifffile.imwrite(path, frames[:, 0] if flat else frames, photometric="minisblack", metadata={"axes": axes})
    else:
        image = sitk.GetImageFromArray(frames, isVector=False)
        direction = np.eye(4)
        direction[:3, :3] = movie.index_to_world[:3, :3] / movie.spacing
        step = 1.0 if movie.times is None or len(movie) < 2 else float(np.median(np.diff(movie.times)))
        image.SetSpacing([*movie.spacing, step if step > 0 else 1.0])
        image.SetOrigin([*movie.index_to_world[:3, 3], 0])
        image.SetDirection(direction.ravel().tolist())
        sitk.WriteImage(image, path, useCompression=True)
        confirm_written(path)
