"""The DICOM series in a file or a folder, and the choice of one."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pydicom import uid

from regsure.errors import InputError
from regsure.imaging.formats.dicom.datasets import parsing, read_dataset
from regsure.imaging.formats.dicom.order import Stack, grouped, stacks_of, time_points
from regsure.imaging.formats.dicom.slices import slices_of
from regsure.imaging.formats.dicom.volumes import volumes_movie
from regsure.imaging.formats.reading import Reading
from regsure.imaging.limits import MOST_FILES, cut_short
from regsure.imaging.movie import Movie
from regsure.imaging.paths import files_under, is_dicom
from regsure.tables import parse_number

_MODALITY_NAMES = {"PT": "pet", "MR": "mri", "NM": "spect", "RTDOSE": "dose"}
_COMPANIONS = (uid.RTDoseStorage, uid.SecondaryCaptureImageStorage)  # Read when they are alone or asked for.
_LEAST_BYTES = 256  # A file that is cut shorter may no longer say what it is.
_MOST_LISTED = 100
_DEFERRED_BYTES = 1024  # A longer value is read when it is needed.
_PIXEL_FIELDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


@dataclass(frozen=True)
class _OtherFile:
    """A file that gave no slices, and what it had said of itself until then."""

    path: Path
    error: InputError | None = None
    sop_class_uid: str = ""
    series_uid: str = ""


def _read_file(path: Path) -> Stack | _OtherFile:
    if not path.is_file() or not is_dicom(path):
        return _OtherFile(path)
    kind = series = ""
    try:
        with parsing(path):
            header = read_dataset(path, defer_size=_DEFERRED_BYTES)
            kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID") or ""
            series = header.get("SeriesInstanceUID") or ""
            if "BitsAllocated" in header and not any(name in header for name in _PIXEL_FIELDS):
                raise cut_short(path)
            if "BitsAllocated" in header and header.get("Modality") != "SEG":
                return slices_of(path, header)
    except InputError as error:
        return _OtherFile(path, error, kind, series)
    return _OtherFile(path, None, kind, series)


def _name_pattern(path: Path) -> str:
    return ".dcm" if path.suffix.casefold() == ".dcm" else re.sub(r"\d+", "0", path.name)


def _require_whole(slices: Stack, others: list[_OtherFile]) -> None:
    """Refuse a file that starts, or is named, like these slices beside it. At a series' end it would leave no gap."""
    first, paths = slices[0], {one.path for one in slices}
    folders, patterns = {path.parent for path in paths}, set(map(_name_pattern, paths))
    for other in (other for other in others if other.path.parent in folders):
        stub = not other.path.exists() or other.path.stat().st_size < _LEAST_BYTES  # A link may lead nowhere.
        same_kind = other.sop_class_uid and first.sop_class_uid.startswith(other.sop_class_uid)
        same_series = same_kind and first.series["SeriesInstanceUID"].startswith(other.series_uid)
        unnamed = other.error and not other.sop_class_uid
        if same_series or ((stub or unnamed) and _name_pattern(other.path) in patterns):
            raise other.error or cut_short(other.path)


def _scan(source: Path) -> tuple[Stack, list[_OtherFile]]:
    paths = sorted(islice(files_under(source), MOST_FILES + 1)) if source.is_dir() else [source]
    if len(paths) > MOST_FILES:
        raise InputError(f"{source} holds more than {MOST_FILES:,} files. Choose the folder of one study or series.")
    found = list(map(_read_file, paths))
    others = [file for file in found if isinstance(file, _OtherFile)]
    slices = [one for file in found if isinstance(file, list) for one in file]
    if not slices:
        kinds = {uid.UID(other.sop_class_uid).name for other in others if other.sop_class_uid}
        only = f", only {', '.join(sorted(kinds)[:3])}" if kinds else ""
        raise next((other.error for other in others if other.error), None) or InputError(
            f"{source} holds no DICOM images{only}. Choose a folder of images, or name an image file."
        )
    copies = grouped(slices, lambda one: (one.sop_instance_uid or one.path, one.frame, *one.position))
    return [same[0] for same in copies], others


def _labelled(slices: Stack, split: Callable[[Stack], list[Stack]]) -> dict[str, Stack]:
    """Each stack under its series number, with a suffix where that is not enough."""
    numbered: dict[float, list[Stack]] = defaultdict(list)
    for series in grouped(slices, lambda one: (one.series["SeriesInstanceUID"], one.series["SeriesNumber"])):
        number = parse_number(series[0].series["SeriesNumber"]) or 0
        numbered[number] += [part for stack in stacks_of(series) for part in split(stack)]
    return {
        f"{number:.0f}.{index}" if len(numbered[number]) > 1 else f"{number:.0f}": stack
        for number in sorted(numbered)
        for index, stack in enumerate(numbered[number], 1)
    }


def _called(stacks: dict[str, Stack], series: str | None) -> list[str]:
    """The labels of the stacks that `series` names. Without it, dose, screenshots and localizers come last."""
    if series is None:
        scans = [
            label
            for label, (first, *_) in stacks.items()
            if first.sop_class_uid not in _COMPANIONS and "LOCALIZER" not in str(first.contrast)
        ]
        return scans or list(stacks)
    wanted = str(series).strip().casefold()
    number = wanted.replace(",", ".")  # A spreadsheet may give 5.1 a decimal comma.
    if number in stacks:
        return [number]

    def names(facts: dict[str, str]) -> list[str]:
        stated = [facts[name].casefold() for name in ("SeriesInstanceUID", "SeriesNumber", "SeriesDescription")]
        return [*stated, facts["Modality"].casefold(), _MODALITY_NAMES.get(facts["Modality"], "")]

    return [label for label, stack in stacks.items() if wanted in names(stack[0].series)]


def _choose(source: Path, stacks: dict[str, Stack], series: str | None) -> Stack:
    labels = _called(stacks, series)
    if len(labels) == 1:
        return stacks[labels[0]]
    listing = "".join(
        f"\n  {label}: {stack[0].series['Modality']} '{stack[0].series['SeriesDescription']}', "
        f"{stack[0].shape[1]} x {stack[0].shape[0]} x {len(stack)}"
        for label, stack in islice(stacks.items(), _MOST_LISTED)
        if series is None or not labels or label in labels
    )
    found = f"{len(stacks)} DICOM series" if series is None else f"{len(labels)} series called {series!r}"
    raise InputError(
        f"{source} holds {found}. Give the number of one as this input's 'series' (--fixed-series, --moving-series "
        f"or --series):{listing}"
    )


def _sequence(source: Path, slices: Stack, series: str | None) -> list[Stack]:
    """The repeats within one series, or else several series that have the same description and shape."""
    stacks = _labelled(slices, lambda stack: [stack])
    called = [stacks[label] for label in _called(stacks, series)]
    kinds = {(one[0].series["Modality"], one[0].series["SeriesDescription"], one[0].shape, len(one)) for one in called}
    separate = len({stack[0].series["SeriesInstanceUID"] for stack in called}) == len(called) > 1
    if len(kinds) == 1 and separate and all(len(time_points(stack)) == 1 for stack in called):
        return called
    return time_points(_choose(source, stacks, series))


def open_image(source: Path, reading: Reading) -> Movie:
    """A file, or one series of a folder and its subfolders."""
    slices, others = _scan(source)
    if reading.role == "sequence":
        volumes = _sequence(source, slices, reading.series)
        if len(volumes) == 1 and len(volumes[0]) > 1 and not (reading.axes or volumes[0][0].caveat == "unplaced"):
            raise InputError(f"{source} holds one volume's slices, and no sequence. Choose a cine or a dynamic study.")
    elif source.is_file() and len(stacks := stacks_of(slices)) == 1 and not re.search("[.,]", str(reading.series)):
        volumes = time_points(stacks[0])  # As in any file, `series` is left to choose a time point.
    else:
        volumes = [_choose(source, _labelled(slices, time_points), reading.series)]
    _require_whole([one for volume in volumes for one in volume], others)
    return volumes_movie(source, volumes, reading)
