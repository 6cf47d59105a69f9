"""Aligned frames as NRRD, in the source's layout or as a Slicer sequence. pynrrd's writer takes no stream."""

import re
import sys
from functools import partial
from pathlib import Path

import nrrd
import numpy as np

from regsure.imaging.formats.raw import write_raw
from regsure.imaging.formats.reading import is_carried
from regsure.imaging.movie import Movie, new_movie
from regsure.imaging.paths import without_folders
from regsure.progress import Progress
from regsure.tables import parse_number

_STORAGE_FIELDS = re.compile(
    r"(type|dimension|sizes|endian|encoding|data ?file|(line|byte) ?skip|space origin|axis ?m..s): "
)
INDEX_KEY = re.compile(r"axis \d index (type|values)")
_ITEM_KEY = re.compile(r"axis \d item (\d{1,9}) (.+)")


def _index(facts: dict[str, str], field: str) -> str:
    return facts.get(f"axis 3 index {field}") or facts.get(f"axis 0 index {field}", "")


def listed_times(facts: dict[str, str], count: int) -> np.ndarray | None:
    """The index values of a Slicer sequence, if they are numbers."""
    times = [parse_number(value) for value in _index(facts, "values").split()]
    return np.array(times) if len(times) == count and None not in times else None


def as_slicer_sequence(movie: Movie, label: str = "") -> Movie:
    """Have the movie written as a .seq.nrrd. `label` names its index."""
    movie.suffix, movie.write = ".seq.nrrd", partial(_write_sequence, label)
    return movie


def _write(lines: list[str], movie: Movie, path: Path, progress: Progress | None) -> None:
    kind = {"f4": "float", "f8": "double"}.get(movie.dtype.str[1:], movie.dtype.name)
    sizes = " ".join(map(str, movie.source_shape[::-1]))
    storage = [f"type: {kind}", f"dimension: {len(movie.axes)}", f"sizes: {sizes}", f"endian: {sys.byteorder}"]
    header = "\n".join(["NRRD0005", *storage, "encoding: raw", *map(without_folders, lines), "", ""])
    path.write_bytes(header.encode(errors="surrogateescape"))
    write_raw(movie, path, path.stat().st_size, progress)


def write_as_source(
    lines: list[str], steps: np.ndarray, origin: np.ndarray, movie: Movie, path: Path, progress: Progress | None
) -> None:
    kept = [line for line in lines[1:] if not _STORAGE_FIELDS.match(line) and is_carried(line.partition(":=")[0])]
    origin = origin + movie.source_start() @ steps
    if any(line.startswith("space directions: ") for line in kept):
        kept.append(f"space origin: {nrrd.format_vector(origin)}")
    elif origin.any():
        kept = [line for line in kept if not re.match("(spacings|units): ", line)]
        directions = nrrd.format_optional_matrix(np.where(steps.any(axis=1, keepdims=True), steps, np.nan))
        kept += [f"space dimension: {len(origin)}", f"space directions: {directions}"]
        kept.append(f"space origin: {nrrd.format_vector(origin)}")
    _write(kept, movie, path, progress)


def _write_sequence(label: str, movie: Movie, path: Path, progress: Progress | None) -> None:
    count, channels, *shape = movie.shape
    colour = [{3: "RGB-color", 4: "RGBA-color"}.get(channels, "vector")] if channels > 1 else []
    *directions, origin = map(nrrd.format_vector, movie.index_to_world[:3].T)
    unnamed = '"" ' * (3 + len(colour))
    lines = [
        "space: left-posterior-superior",
        "space directions: " + " ".join(["none"] * len(colour) + [*directions, "none"]),
        "kinds: " + " ".join([*colour, "domain domain domain list"]),
        "labels: " + unnamed + _quoted(label or ("frame" if movie.times is None else "time")),
        "units: " + unnamed + _quoted("" if movie.times is None else movie.time_unit),
        f"space origin: {origin}",
        *(f"{_escaped(key)}:={_escaped(value)}" for key, value in _carried(movie).items()),
    ]
    sizes = (count, *shape, channels) if colour else (count, *shape)
    _write(lines, new_movie(sizes, "TZYXC"[: len(sizes)], movie.dtype, movie.read), path, progress)


def _carried(movie: Movie) -> dict[str, str]:
    """The source's own fields, with those of single frames renumbered."""
    kept = list(range(len(movie))) if movie.kept is None else movie.kept.tolist()
    places = {old: new for new, old in enumerate(kept)}
    facts = {} if movie.dicom else movie.metadata
    carried = {"DataNodeClassName": f"vtkMRML{'Vector' if movie.shape[1] > 1 else 'Scalar'}VolumeNode"}
    for key, value in facts.items():
        if item := _ITEM_KEY.fullmatch(key):
            if int(item[1]) in places:
                carried[f"axis 3 item {places[int(item[1])]:04d} {item[2]}"] = value
        elif not INDEX_KEY.fullmatch(key):
            carried[key] = value
    values = _index(facts, "values").split()
    if len(values) > kept[-1]:
        values = [values[old] for old in kept]
    else:
        values = [f"{value:.10g}" for value in (kept if movie.times is None else movie.times)]
    return carried | {"axis 3 index type": _index(facts, "type") or "numeric", "axis 3 index values": " ".join(values)}


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", " ")


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\\r\n]', " ", text) + '"'
