"""The figures of an aligned sequence, for report.json and motion.csv."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from regsure.sequence.canvas import LEAST_KEPT, OutputCanvas, kept_fractions
from regsure.sequence.result import Alignment
from regsure.tables import write_table
from regsure.verdict import Reason, reason_values

if TYPE_CHECKING:  # The process that draws the plots need not load the kernels.
    from regsure.imaging.movie import Movie
    from regsure.sequence.summary import SequenceSummary


@dataclass(frozen=True)
class Curves:
    """One quantity of several things, over the frames."""

    title: str
    values: dict[str, np.ndarray]


def sequence_values(
    alignment: Alignment, movie: "Movie", canvas: OutputCanvas, summary: "SequenceSummary", drop_poor: bool
) -> dict[str, Any]:
    motion = alignment.motion
    good = ~alignment.poor
    before, after = summary.mean_ssim
    return {
        "verdict": alignment.verdict,
        **reason_values([*alignment.reasons, *_output_notes(alignment, canvas, drop_poor)]),
        "model": alignment.model,
        "strategy": alignment.method,
        "frames": len(alignment),
        "frame_size": motion.size,
        "channels": movie.shape[1],
        "spacing": motion.spacing,
        "unit": alignment.unit,
        "anchor": alignment.anchor,
        "local_anchors": alignment.local_anchors,
        "poor_frames": alignment.poor_frames,
        **_error_values(alignment),
        "largest_shift": np.linalg.norm(alignment.shifts[good], axis=1).max(initial=0),
        "ssim_before": before,
        "ssim_after": after,
        "canvas": canvas,
        "aligned": f"aligned{movie.suffix}",
    }


def _error_values(alignment: Alignment) -> dict[str, float | None]:
    """The worst good frame's estimated error, if all are known. A batch shows it where it is in millimetres."""
    if alignment.errors is None:
        return {"largest_error": None, "tolerance": None, "error_mm": None}
    worst = alignment.errors[~alignment.poor].max(initial=0)
    error = float(worst) if np.isfinite(worst) else None
    return {
        "largest_error": error,
        "tolerance": alignment.tolerance,
        "error_mm": error if alignment.unit == "mm" else None,
    }


def _output_notes(alignment: Alignment, canvas: OutputCanvas, drop_poor: bool) -> list[Reason]:
    """How the written frames differ from the input's in field and number."""
    motion = alignment.motion
    good = ~alignment.poor
    notes = []
    if canvas.name == "all" and canvas.shape != motion.shape:
        text = "The output is larger than a frame, so that it holds all that any good frame saw."
        notes.append(Reason("canvas_enlarged", text))
    elif good.any():
        kept = kept_fractions(motion.voxel_matrices[good], motion.size).min()
        if kept <= LEAST_KEPT:
            text = f"One good frame keeps only {kept:.0%} of itself on this canvas. The canvas 'all' cuts none."
            notes.append(Reason("canvas_cuts_frames", text))
    if drop_poor and alignment.poor_frames:
        text = "The poor frames were left out, so the output has gaps in time. motion.csv lists every frame."
        notes.append(Reason("poor_frames_dropped", text))
    return notes


def motion_columns(alignment: Alignment) -> dict[str, dict[str, np.ndarray]]:
    """Each kind of motion that the model has, by its name and unit, with its columns."""
    motion = alignment.motion
    unit = alignment.unit
    kinds = {f"shift ({unit})": dict(zip(("x", "y", "z"), alignment.shifts.T, strict=False))}
    if alignment.model in ("rigid", "affine"):
        names = ["x", "y", "z"] if motion.dimension == 3 else ["z"]
        kinds["rotation (degrees)"] = dict(zip(names, motion.degrees.T[-len(names) :], strict=True))
    if alignment.model == "affine":
        kinds["scale"] = {"mean": np.linalg.det(motion.matrices) ** (1 / motion.dimension)}
    if motion.bends is not None:
        kinds[f"deformation ({unit})"] = {"rms": motion.bend_sizes}
    return kinds


def frame_columns(alignment: Alignment, movie: "Movie") -> dict[str, np.ndarray]:
    """The first columns of a table with a row for each frame."""
    columns: dict[str, np.ndarray] = {"frame": np.arange(len(alignment))}
    if movie.times is not None:
        columns[f"time ({movie.time_unit})" if movie.time_unit else "time"] = movie.times
    return columns


def write_motion_table(path: Path, alignment: Alignment, movie: "Movie") -> None:
    columns = frame_columns(alignment, movie)
    for kind, parts in motion_columns(alignment).items():
        name, _, unit = kind.partition(" ")
        columns |= {f"{name} {part} {unit}".strip(): values.astype(float).round(6) for part, values in parts.items()}
    columns |= {"quality": alignment.quality.round(4), "poor": alignment.poor.astype(int)}
    columns |= {"group": alignment.groups, "parent": alignment.parents}
    if alignment.errors is not None:
        columns[f"error ({alignment.unit})"] = alignment.errors.round(6)
    write_columns(path, columns)


def write_columns(path: Path, columns: dict[str, np.ndarray]) -> None:
    """What is unknown stays an empty cell."""
    # Adding 0 turns -0.0 into 0.0.
    rows = zip(*((values.round(9) + 0).tolist() for values in columns.values()), strict=True)
    write_table(path, list(columns), ([value if math.isfinite(value) else "" for value in row] for row in rows))
