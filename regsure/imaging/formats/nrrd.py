"""NRRD through pynrrd, with Slicer's volume sequences, .seq.nrrd."""

import re
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
import SimpleITK as sitk

from regsure.imaging.caveats import NO_SLICE_SPACING, OTHER_UNIT
from regsure.imaging.formats.nrrd_writing import INDEX_KEY, as_slicer_sequence, listed_times, write_as_source
from regsure.imaging.formats.raw import packed_movie, raw_movie
from regsure.imaging.formats.reading import PIXEL, Reading, carried
from regsure.imaging.limits import refusing_damage, require_size
from regsure.imaging.movie import Movie, array_movie
from regsure.verdict import Reason

_TO_LPS = {"ras": (-1, -1, 1), "right-anterior": (-1, -1, 1), "las": (1, -1, 1), "left-anterior": (1, -1, 1)}
_SPATIAL_KINDS = ("domain", "space", "time", "???", "none")
_LONGEST_LINE = 2**22
_KEY_VALUE = re.compile(r"((?:(?!: ).)*?):=(.*)")
_ESCAPES = {"\\n": "\n", "\\\\": "\\"}


def _header(path: Path) -> tuple[Any, list[str], int]:
    """Its parsed fields, its lines, and where it ends. pynrrd would drop the letters beyond ASCII."""
    with refusing_damage(path, "NRRD"), path.open("rb") as file:
        stored = takewhile(lambda line: line.strip(b"\r\n"), iter(partial(file.readline, _LONGEST_LINE), b""))
        lines = [line.decode(errors="surrogateescape").rstrip("\r\n") for line in stored]
        listed = next((index for index, line in enumerate(lines) if re.match("data ?file: LIST", line)), len(lines))
        lines = lines[: listed + 1]  # The names of files follow.
        return nrrd.read_header([line for line in lines if not _KEY_VALUE.match(line)]), lines, file.tell()


def _data_files(path: Path, fields: Any) -> list[Path]:
    return [path.parent / fields[name] for name in ("data file", "datafile") if name in fields]


def partner_files(path: Path) -> list[Path]:
    return _data_files(path, _header(path)[0])


def stated_shape(path: Path) -> tuple[int, ...]:
    return tuple(_header(path)[0].get("sizes", ()))


def _steps(fields: Any) -> np.ndarray:
    """A row for each axis, in the file's own space. It is NaN for an axis that lies outside space."""
    count = fields["dimension"]
    if "space directions" in fields:
        rows = list(fields["space directions"])
        width = max(len(row) for row in rows if row is not None)
        return np.array([np.full(width, np.nan) if row is None else row for row in rows], float)
    spatial = [kind.lower() in _SPATIAL_KINDS for kind in fields.get("kinds", ["domain"] * count)]
    steps = np.full((count, sum(spatial)), np.nan)
    steps[spatial] = np.diag(np.nan_to_num(np.asarray(fields.get("spacings", np.ones(count)))[spatial], nan=1))
    return steps


def _origin(fields: Any, steps: np.ndarray) -> np.ndarray:
    if "space origin" in fields:
        return np.nan_to_num(np.asarray(fields["space origin"], float))
    spatial = ~np.isnan(steps[:, 0])
    edges = np.asarray(fields.get("axis mins", np.full(len(steps), np.nan)))[spatial]
    in_cells = np.array(fields.get("centerings", ["cell"] * len(steps)))[spatial] != "node"
    return np.zeros(steps.shape[1]) if np.isnan(edges).any() else edges + in_cells * steps[spatial].diagonal() / 2


def _own_axes(fields: Any, steps: np.ndarray, is_sequence: bool, reading: Reading) -> str:
    kinds = fields.get("kinds", [""] * len(steps))
    spatial = iter("XYZT?")
    letters = ["" if np.isnan(step[0]) else next(spatial) for step in steps]
    for axis in reversed([axis for axis, letter in enumerate(letters) if not letter]):
        if "T" in letters or "color" in kinds[axis]:
            letters[axis] = "C"
        elif kinds[axis] in ("time", "domain") or (kinds[axis] == "list" and is_sequence):
            letters[axis] = "T"
        else:  # The layers of a segmentation are a list too.
            letters[axis] = reading.component_axis(fields["sizes"][axis], listed=kinds[axis] == "list")
    return "".join(letters[::-1])


def _voxels(path: Path, fields: Any, start: int, axes: str, **facts: Any) -> Movie:
    shape, dtype = tuple(fields["sizes"][::-1].tolist()), nrrd.reader._determine_datatype(fields)
    file, start = next(((file, 0) for file in _data_files(path, fields)), (path, start))
    skips = any(fields.get(name) for name in ("line skip", "lineskip", "byte skip", "byteskip"))
    if fields["encoding"] == "raw" and file.is_file() and not skips:
        return raw_movie(file, start, shape, dtype, axes, **facts)
    require_size(path, shape)
    if fields["encoding"] in ("gzip", "gz") and file.is_file() and not skips:  # pynrrd takes twice as long.
        return packed_movie(file, start, 0, shape, dtype, axes, **facts)
    if fields["encoding"] == "hex" or re.search("^LIST|%", file.name):  # pynrrd reads neither.
        return array_movie(sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="NrrdImageIO")), axes, **facts)
    with path.open("rb") as stream:
        stream.seek(start)
        return array_movie(nrrd.read_data(fields, stream, str(path), "C"), axes, **facts)


def signs_to_lps(fields: dict[str, Any]) -> tuple[int, int, int]:
    space = fields.get("space", "").casefold()
    return next((signs for name, signs in _TO_LPS.items() if space.startswith(name)), (1, 1, 1))


def open_image(path: Path, reading: Reading) -> Movie:
    fields, lines, end = _header(path)
    pairs = (found.groups() for found in map(_KEY_VALUE.match, lines) if found and not found[1].startswith("#"))
    facts = {key: re.sub(r"\\[n\\]", lambda escape: _ESCAPES[escape[0]], value) for key, value in pairs}
    steps = _steps(fields)
    origin, spatial = _origin(fields, steps), steps[~np.isnan(steps[:, 0])]
    is_sequence = any(map(INDEX_KEY.fullmatch, facts)) or ".seq." in path.name.lower()
    own = _own_axes(fields, steps, is_sequence, reading)
    axes, notes = reading.named_axes(own, fields["sizes"][::-1].tolist(), path)

    to_world, width = np.eye(4), min(len(origin), 3)
    to_world[:width, : len(spatial[:3])], to_world[:width, 3] = spatial[:3, :3].T, origin[:3]
    if len(spatial) == 2:
        to_world[:3, 2] = np.cross(to_world[:3, 0], to_world[:3, 1])
    to_world = np.diag([*signs_to_lps(fields), 1]) @ to_world
    stated = np.isfinite(fields.get("spacings", [])).sum() if "space directions" not in fields else len(spatial)
    caveats = [NO_SLICE_SPACING] if stated < 3 else []
    if units := [unit for unit in fields.get("space units", ())[:3] if not re.match("mm|millimet|$", unit)]:
        text = f"has the NRRD unit {units[0][:20]!a}. As in ITK and Slicer, one of those counts as 1 mm."
        caveats.append(Reason(OTHER_UNIT, text))

    placed = {"index_to_world": to_world, "unit": "mm" if stated else PIXEL, "placed": True}
    movie = _voxels(path, fields, end, axes, notes=notes, caveats=caveats, **placed)
    movie.metadata = carried(facts)
    if len(spatial) > 3 and axes[0] == "T":
        movie.times = origin[-1] + np.arange(len(movie)) * np.linalg.norm(spatial[3])
    elif "T" in own and own == axes:
        label, unit = (dict(zip(own[::-1], fields.get(name, ()))).get("T", "") for name in ("labels", "units"))  # noqa: B905
        movie.times, movie.time_unit = listed_times(facts, len(movie)), unit
        return as_slicer_sequence(movie, label)
    movie.suffix, movie.write = ".nrrd", partial(write_as_source, lines, np.nan_to_num(steps), origin)
    return movie
