"""What a file is opened for, and what its axes then mean."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from regsure.errors import InputError
from regsure.imaging.caveats import KEY_PREFIX
from regsure.imaging.formats.dicom.source import MODALITY_TAG
from regsure.imaging.movie import checked_axes, reading_shape
from regsure.imaging.paths import without_folders

MICRON, PIXEL = "\N{MICRO SIGN}m", "px"
MILLIMETRES = {"pm": 1e-9, "Å": 1e-7, "nm": 1e-6, MICRON: 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3, "in": 25.4}
_MOST_CHANNELS = 4  # A longer axis without a name is no colour.
_LAYOUTS = {2: ["YX"], 3: ["TYX", "ZYX"], 4: ["TZYX", "TYXC", "TCYX"], 5: ["TZYXC", "TCZYX", "TZCYX"]}


def is_carried(key: str) -> bool:
    """Whether a header field is passed on. DICOM's may name the patient, and ITK's describe the source's layout."""
    return key == MODALITY_TAG or not re.match(rf"[0-9a-fA-F]{{4}}\|[0-9a-fA-F]{{4}}|ITK_|NRRD_|{KEY_PREFIX}", key)


def carried(fields: Mapping[str, str]) -> dict[str, str]:
    """The header fields that are passed on. Other programs leave the paths of their inputs in them."""
    return {key: without_folders(value) for key, value in fields.items() if is_carried(key)}


@dataclass(frozen=True)
class Reading:
    role: Literal["still", "sequence", "frame"]  # A frame is one of a folder's files.
    axes: str | None = None
    series: str | None = None
    frame_shape: tuple[int, ...] | None = None  # If known, it tells an array's channels from its slices.
    as_pages: bool = False  # The user says how the pages are interleaved, so the header does not count.

    def named_axes(self, own: str, shape: Sequence[int], what: object) -> tuple[str, list[str]]:
        """Our letters for a file's axes, of which "?" has no name; and what had to be assumed."""
        if self.axes:
            return checked_axes(self.axes, shape), []
        if self.role == "frame" and "?" in own:
            raise InputError(
                f"{what} has several pages, and does not say what they are. Set 'axes' to TYX if each file is a part "
                "of one movie, or to ZYX or CYX if each is one time point."
            )
        if self.role == "still" and own.count("?") == 1:
            return checked_axes(own.replace("?", "C" if "Z" in own else "Z"), shape), []
        letters, notes = list(own), []
        if "T" not in own and ("?" in own or (self.role == "sequence" and own not in ("YX", "YXC"))):
            # ImageJ calls the pages of any plain stack slices, and three or four grey frames are often saved as RGB.
            first = next((own.index(axis) for axis in "?Z" if axis in own), 0)
            if own[first] != "?":
                notes.append(f"The file names no time axis, so its axis {own[first]} was taken as time.")
            letters[first] = "T"
        for place in (place for place, letter in enumerate(letters) if letter == "?"):
            letters[place] = "Z" if shape[place] > _MOST_CHANNELS and "Z" not in letters else "C"
            meaning = "depth" if letters[place] == "Z" else "channels"
            if shape[place] > 1:
                notes.append(f"An unnamed axis of length {shape[place]} was taken as {meaning}. If not, set 'axes'.")
        return checked_axes("".join(letters), shape), notes

    def component_axis(self, count: int, *, listed: bool = False) -> str:
        """What the values within a voxel are, where a file has no time axis: programs keep time points there too."""
        return "T" if self.role != "still" and (listed or count > _MOST_CHANNELS) else "C"

    def array_axes(self, shape: tuple[int, ...]) -> str:
        """Of an array, which names none."""
        if self.axes:
            return checked_axes(self.axes, shape)
        if self.role != "sequence":
            return Reading("sequence").array_axes((1, *shape))[1:]
        layouts = _LAYOUTS.get(len(shape), [])
        for layout in layouts:
            if reading_shape(shape, layout)[2:] == self.frame_shape:
                return layout
        if len(shape) in (4, 5) and shape[-1] <= _MOST_CHANNELS:
            return "TYXC" if len(shape) == 4 else "TZYXC"
        if len(shape) in (2, 3, 4):
            return layouts[0]
        raise InputError(
            f"Frames come as (t, y, x) or (t, z, y, x), not in the shape {shape}. For channels, name the 'axes', "
            "as in 'TCZYX'."
        )
