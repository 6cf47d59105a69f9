"""The fields of a job: their help, their choices, and their values from text or JSON."""

import dataclasses
import math
import os
import re
import typing
from dataclasses import dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any

from regsure.errors import InputError
from regsure.tables import GROUPED_NUMBER, parse_number
from regsure.transforms.conventions import CONVENTION_CHOICES

_TRUTH = dict.fromkeys(("true", "yes", "y", "on", "1"), True) | dict.fromkeys(("false", "no", "n", "off", "0"), False)


def argument(help: str, *, choices: tuple[str, ...] = ()) -> Any:
    """A required field, positional on the command line."""
    return dataclasses.field(metadata={"help": help, "choices": choices})


def option(
    default: Any,
    help: str,
    *,
    choices: tuple[str, ...] = (),
    or_file: bool = False,
    database: bool = False,
) -> Any:
    """A field with a default. `or_file` lets a file stand in for a choice.

    A `database` is a file, a URL or "off". It may hold a password, so it stays out of reports.
    """
    metadata = {"help": help, "choices": choices, "or_file": or_file, "database": database}
    return dataclasses.field(default=default, metadata=metadata)


def convention_option() -> Any:
    """The field `convention` of a job that takes transform files."""
    help = "Of a transform file that does not state its own, such as a bare matrix: one for all, or one for each."
    return option(None, help, choices=CONVENTION_CHOICES)


def _path(value: str | os.PathLike[str], folder: Path) -> Path:
    return (folder / os.path.expanduser(value)).absolute()  # noqa: PTH111 (Path's raises on "~draft.nrrd")


@dataclass(frozen=True)
class Setting:
    """One field of a job, read from its annotation: str, int, float, bool or Path, a tuple of one, or None."""

    name: str
    kind: type
    count: int | None  # 1 for a single value, the length of a tuple, or None for any length.
    required: bool
    default: Any
    help: str
    choices: tuple[str, ...] = ()
    or_file: bool = False
    database: bool = False

    def convert(self, value: Any, folder: Path = Path()) -> Any:
        """The typed value. Text holds several values between semicolons; paths are relative to `folder`."""
        if value is None:
            if self.required:
                raise InputError(f"'{self.name}' is missing. Give it: {self.help}")
            return self.default
        if self.count == 1:
            if self.kind in (int, float) and isinstance(value, str):
                self._require_no_thousands(value.strip())
            return self._convert_one(value, folder)
        if isinstance(value, str):
            value = self._split(value)
        elif isinstance(value, Real | os.PathLike):
            value = [value]
        values = tuple(self._convert_one(item, folder) for item in value)
        if not values:
            return self.convert(None)
        if self.count and len(values) != self.count:
            raise InputError(f"'{self.name}' takes {self.count} values, not {len(values)}.")
        return values

    def _require_no_thousands(self, text: str) -> None:
        """A fill of -1,024 is no fraction, and frame 1.000 may not be frame 1."""
        if GROUPED_NUMBER.fullmatch(text) and ("," in text or self.kind is int):
            whole, rest = re.split("[.,]", text)
            fraction = f"{whole}.{rest}".rstrip("0").rstrip(".")
            raise InputError(
                f"'{self.name}' is {text!r}, which may have a thousands separator. Write {whole}{rest} or {fraction}."
            )

    def _split(self, text: str) -> list[str]:
        if ";" in text or self.kind is Path:
            return [part.strip() for part in text.split(";") if part.strip()]
        parts = re.fullmatch(r"\s*(-?\d+),(\d+)\s*", text)
        if self.kind is float and parts:
            one, two = f"{parts[1]}.{parts[2]}", f"{parts[1]}.0,{parts[2]}.0"
            raise InputError(f"'{self.name}' is {text!r}, which may be one number or two. Write {one} or {two}.")
        if self.kind is float and " " in text.strip():  # Here a comma may be a decimal mark.
            return [part.strip(",") for part in text.split()]
        return text.replace(",", " ").split()

    def _convert_one(self, value: Any, folder: Path) -> Any:
        if self.kind is Path:
            return _path(value, folder)
        if self.kind is bool:
            truth = _TRUTH.get(str(value).casefold())
            if truth is None:
                raise InputError(f"'{self.name}' must be yes or no, not {value!r}.")
            return truth
        if self.kind in (int, float):
            number: Any = value if isinstance(value, Real) else parse_number(str(value))
            if number is None or not math.isfinite(number) or (self.kind is int and number != int(number)):
                wanted = "a whole number" if self.kind is int else "a number"
                raise InputError(f"'{self.name}' must be {wanted}, not {value!r}.")
            return self.kind(number)
        text = str(value)
        if self.database and "://" not in text:
            if text.casefold() in _TRUTH:
                return None if _TRUTH[text.casefold()] else "off"
            return str(_path(text, folder))
        for choice in self.choices:
            if choice.casefold() == text.casefold():
                return choice
        if self.or_file and (Path(text).is_absolute() or os.path.isfile(folder / text)):  # noqa: PTH113 (Path's raises on an overlong name)
            return str((folder / text).absolute())
        if self.choices:
            allowed = ", ".join(self.choices) + (", or a file" if self.or_file else "")
            raise InputError(f"Unknown {self.name} {text!r}. Choose one of: {allowed}.")
        return text


@cache
def settings_of(job_class: type) -> dict[str, Setting]:
    """The settings of a job, by name."""
    hints = typing.get_type_hints(job_class)
    settings = {}
    for field in dataclasses.fields(job_class):
        kind = hints[field.name]
        count: int | None = 1
        if isinstance(kind, UnionType):  # X | None
            kind = next(member for member in typing.get_args(kind) if member is not NoneType)
        if members := typing.get_args(kind):  # tuple[X, X] or tuple[X, ...]
            kind = members[0]
            count = None if members[-1] is ... else len(members)
        required = field.default is dataclasses.MISSING
        default = None if required else field.default
        settings[field.name] = Setting(field.name, kind, count, required, default, **field.metadata)
    return settings
