"""Reports get passed on, and folders are often named after patients. So a report names files without their folders.

Later commands still have to find a result's inputs. For that the report holds a digest of each folder on the way to
them, which is matched against the folders that exist. Needs only the standard library.
"""

import hashlib
import os
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from regsure.imaging.paths import all_without_folders, split_names

_DIGEST_LETTERS = 16


def _digest(folder: Path) -> str:
    """The same for every spelling that macOS or Windows takes for one folder."""
    spelling = unicodedata.normalize("NFC", str(folder)).casefold()
    return hashlib.sha256(os.fsencode(spelling)).hexdigest()[:_DIGEST_LETTERS]


def _name_and_location(value: Any) -> tuple[Any, Any]:
    """A setting without its folders, and the digests that lead to them, if it has any."""
    if isinstance(value, list):
        parts = [_name_and_location(item) for item in value]
        locations = [location for _, location in parts]
        return [name for name, _ in parts], locations if any(locations) else None
    if not isinstance(value, str) or not Path(value).is_absolute():
        return value, None
    file = split_names(value)[0]
    suffix = value.removeprefix(str(file)) if value.startswith(str(file)) else ""  # Structures, as in rs.dcm#GTV/2.
    file = file.resolve() if file.name == ".." else file.parent.resolve() / file.name
    root, *folders = reversed(file.parents or [file])
    return file.name + suffix, " ".join([*map(_digest, folders), str(root)])


def _found(name: Any, location: Any, passable: list[Path]) -> Any:
    if not location:
        return name
    if isinstance(name, list):
        return [_found(*item, passable) for item in zip(name, location, strict=True)]
    *digests, root = re.split(f"(?<=[0-9a-f]{{{_DIGEST_LETTERS}}}) ", location)
    folders = {Path(root)}
    for digest in digests:
        inside = set(passable)
        for folder in folders:
            with suppress(OSError):
                inside.update(folder.iterdir())
        folders = {folder for folder in inside if _digest(folder) == digest}
    paths = [str(folder / name) for folder in folders]
    if len(paths) > 1:
        paths = [path for path in paths if split_names(path)[0].exists()]
    # Never the bare name, which could be another patient's file in the working folder.
    return paths[0] if len(paths) == 1 else str(Path(root, "(its folder is gone)", name))


def fit_to_pass_on(record: Mapping[str, Any]) -> dict[str, Any]:
    """The record without any full path. Its `locations` stand for the folders of its settings."""
    settings, locations = {}, dict(record.get("locations", {}))
    for key, value in record["settings"].items():
        settings[key], location = _name_and_location(value)
        if location or not value:
            locations[key] = location
    locations = {key: location for key, location in locations.items() if location}
    rest = {key: settings if key == "settings" else all_without_folders(value) for key, value in record.items()}
    return rest | {"locations": locations}


def located_settings(record: Mapping[str, Any], result: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings of the record in the folder `result`, with the full path of each file."""
    # On a shared computer, the folders above one's own can often be passed through but not listed.
    passable = [folder for known in (result, os.curdir) for folder in Path(known, "_").resolve().parents]
    locations = record.get("locations", {})
    return {key: _found(value, locations.get(key), passable) for key, value in record["settings"].items()}
