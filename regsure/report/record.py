"""report.json. Needs only the standard library."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import regsure
from regsure.errors import InputError
from regsure.outputs import RECORD, AnyPath
from regsure.report.locations import fit_to_pass_on
from regsure.versions import package_versions

SCHEMA_VERSION = 2  # Version 1 has full paths in its settings, and no locations.
PAGE = "report.html"
SUMMARY = "summary.csv"
THUMBNAIL = "thumbnail.jpg"
Record = dict[str, Any]


def plain(value: Any) -> Any:
    """JSON values from arrays, paths, tuples and dataclasses. A number that is not finite becomes None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def new_record(job: str, settings: Mapping[str, Any], results: Mapping[str, Any]) -> Record:
    """A job's results between the fields that every report has."""
    return {
        "schema_version": SCHEMA_VERSION,
        "job": job,
        **plain(results),
        "settings": dict(settings),
        "versions": package_versions(),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def is_outdated(record: Record) -> bool:
    """Whether another release wrote it."""
    return bool(record["versions"]["regsure"] != regsure.__version__)


def with_reason_codes(record: Record) -> Record:
    """The record with `reason_codes`: the code of each of its `reasons`, in their order."""
    if "reasons" not in record:
        return record
    return record | {"reason_codes": [reason.code for reason in record["reasons"]]}


def write_record(folder: Path, record: Record) -> None:
    (folder / RECORD).write_text(json.dumps(fit_to_pass_on(plain(record)), indent=1) + "\n", encoding="utf-8")


def require_schema(record: Any, source: object = "The report") -> Record:
    """The record itself, if this release can read it."""
    if not isinstance(record, dict) or not isinstance(record.get("schema_version"), int) or "job" not in record:
        raise InputError(f"{source} is not a RegSure report. Choose the folder that a job wrote.")
    if record["schema_version"] > SCHEMA_VERSION:
        raise InputError(f"{source} was written by a newer RegSure. Update RegSure to read it.")
    return record


def read_record(folder: AnyPath) -> Record:
    """The report.json of a result folder."""
    path = Path(folder) / RECORD
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({error}). Choose the folder that a job wrote.") from error
    return require_schema(record, path)
