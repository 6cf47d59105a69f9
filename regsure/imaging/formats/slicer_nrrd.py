"""Slicer's volume sequences, .seq.nrrd. SimpleITK reads them, but cannot write their list axis and its labels."""

import re
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.caveats import KEY_PREFIX
from regsure.imaging.files import read_image
from regsure.imaging.formats.raw import write_raw
from regsure.imaging.formats.text_headers import read_fields
from regsure.imaging.movie import Movie, new_movie
from regsure.progress import Progress
from regsure.tables import parse_number

_AXIS_FIELDS = re.compile(
    rb"^(dimension|sizes|kinds|labels|units|center(ing)?s|space directions|thicknesses): .*\n", re.MULTILINE
)
_INDEX_KEY = re.compile(r"axis \d index (type|values)")
_ITEM_KEY = re.compile(r"axis \d item (\d{1,9}) (.+)")


def as_slicer_sequence(movie: Movie, facts: dict[str, str]) -> Movie:
    """Have the movie written as a .seq.nrrd, with the fields `facts` of the one that it came from."""
    movie.suffix, movie.write = ".seq.nrrd", partial(_write, facts)
    return movie


def listed_times(facts: dict[str, str], count: int) -> tuple[np.ndarray | None, str]:
    """The sequence's index values if they are numbers, and their unit."""
    times = [parse_number(value) for value in _index(facts, "values").split()]
    return np.array(times) if len(times) == count and None not in times else None, _of_list(facts, "units")


def _index(facts: dict[str, str], field: str) -> str:
    return facts.get(f"axis 3 index {field}") or facts.get(f"axis 0 index {field}", "")


def _of_list(facts: dict[str, str], field: str) -> str:
    """The label or unit of the list axis, which ITK puts in the pixel unless colours are there."""
    return facts.get(f"NRRD_{field}[3]") or facts.get(f"NRRD_{field}[pixel]", "")


def read_nrrd(path: Path) -> sitk.Image:
    """The image, with its list axis's label and unit. SimpleITK 2.5 drops the unit."""
    fields, end = read_fields(path)
    kinds = fields.get("kinds", "").split()
    colours = len(kinds) == 5 and kinds[4] == "list" and "datafile" not in fields
    image = _read_colours(path, fields, end) if colours else read_image(path)
    for field in ("labels", "units") if "list" in kinds else ():
        values = re.findall(r'"([^"]*)"', fields.get(field, ""))
        if len(values) == len(kinds):
            image.SetMetaData(f"NRRD_{field}[pixel]", storable(values[kinds.index("list")]))
    return image


def _read_colours(path: Path, fields: dict[str, str], end: int) -> sitk.Image:
    """SimpleITK 2.5 reads no list of colour volumes, so it gets a copy that calls them one tall volume."""
    sizes = re.fullmatch(r"((?:\d{1,9} +){3})(\d{1,9}) +(\d{1,9})", fields.get("sizes", ""), re.ASCII)
    if not sizes:
        return read_image(path)
    depth, count = int(sizes[2]), int(sizes[3])
    tall = [
        f"dimension: 4\nsizes: {sizes[1]}{depth * count}\nkinds: {fields['kinds'].removesuffix('list')}",
        f"space directions: {fields.get('spacedirections', '').removesuffix('none')}\n\n",
    ]
    with path.open("rb") as source, tempfile.TemporaryDirectory() as folder:
        header = _AXIS_FIELDS.sub(b"", source.read(end)).rstrip(b"\r\n")
        copy = Path(folder, path.name)
        with copy.open("wb") as file:
            file.write(header + "\n".join(["", *tall]).encode(errors="surrogateescape"))
            shutil.copyfileobj(source, file)
        try:
            volume = read_image(copy)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(path))) from error
    frames = [volume[:, :, start : start + depth] for start in range(0, depth * count, depth)]
    for frame in frames:
        frame.SetOrigin(volume.GetOrigin())
    image = sitk.JoinSeries(frames)
    for key, value in metadata(volume).items():
        image.SetMetaData(key, storable(value))
    return image


def metadata(image: sitk.Image) -> dict[str, str]:
    return {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if key == storable(key)}


def storable(text: str) -> str:
    """SimpleITK hands out text that was not UTF-8, but does not take it back."""
    return text.encode(errors="replace").decode()


def _write(facts: dict[str, str], movie: Movie, path: Path, progress: Progress | None) -> None:
    count, channels, *shape = movie.shape
    colour = [{3: "RGB-color", 4: "RGBA-color"}.get(channels, "vector")] if channels > 1 else []
    vectors = [f"({','.join(map(repr, column))})" for column in movie.index_to_world[:3].T.tolist()]
    kind = {"f4": "float", "f8": "double"}.get(movie.dtype.str[1:], movie.dtype.name)
    label = _of_list(facts, "labels") or ("frame" if movie.times is None else "time")
    unit = "" if movie.times is None else movie.time_unit
    fields = {
        "type": kind,
        "dimension": 4 + len(colour),
        "space": "left-posterior-superior",
        "sizes": " ".join(map(str, [channels, *shape[::-1], count] if colour else [*shape[::-1], count])),
        "space directions": " ".join(["none", *vectors[:3], "none"] if colour else [*vectors[:3], "none"]),
        "kinds": " ".join([*colour, "domain domain domain list"]),
        "labels": '"" ' * (3 + len(colour)) + _quoted(label),
        "units": '"" ' * (3 + len(colour)) + _quoted(unit),
        "endian": sys.byteorder,
        "encoding": "raw",
        "space origin": vectors[3],
    }
    lines = [f"{name}: {value}" for name, value in fields.items()]
    lines += [f"{_escaped(key)}:={_escaped(value)}" for key, value in _carried(facts, movie).items()]
    path.write_bytes("\n".join(["NRRD0004", *lines, "", ""]).encode(errors="surrogateescape"))
    ordered = new_movie((count, *shape, channels), "TZYXC", movie.dtype, movie.read)
    write_raw(ordered, path, path.stat().st_size, progress)


def _carried(facts: dict[str, str], movie: Movie) -> dict[str, str]:
    """The source's own fields, with those of single frames renumbered."""
    kept = list(range(len(movie))) if movie.kept is None else movie.kept.tolist()
    places = {old: new for new, old in enumerate(kept)}
    carried = {"DataNodeClassName": f"vtkMRML{'Vector' if movie.shape[1] > 1 else 'Scalar'}VolumeNode"}
    for key, value in facts.items():
        if item := _ITEM_KEY.fullmatch(key):
            if int(item[1]) in places:
                carried[f"axis 3 item {places[int(item[1])]:04d} {item[2]}"] = value
        elif not key.startswith(("ITK_", "NRRD_", KEY_PREFIX)) and not _INDEX_KEY.fullmatch(key):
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
