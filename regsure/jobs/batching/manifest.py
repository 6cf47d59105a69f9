"""A batch manifest as checked jobs, each with a folder of its own."""

import difflib
import hashlib
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from regsure.errors import InputError
from regsure.jobs.job import Job, job_class, job_from_request
from regsure.jobs.settings import settings_of
from regsure.outputs import AnyPath
from regsure.tables import Row, column_key, read_table

BATCH_JOBS = ("register", "check", "sequence", "landmarks", "apply", "export")
MAX_ROWS = 100_000
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")
_MOST_PROBLEMS = 20
_LONGEST_FOLDER_NAME = 50  # Windows limits a whole path to 260 characters.
# The batch's own files, and the names that Windows keeps for devices.
_RESERVED = re.compile(r"index\.html|summary\.csv|report\.json|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


@dataclass(frozen=True)
class ManifestRow:
    name: str
    folder: str  # One component, directly inside the output folder.
    job: Job
    refresh: bool = False  # Whether a result of another release is computed again.


def folder_names(names: list[str]) -> list[str]:
    """A name is its own folder where that is safe on every system. Otherwise it is cleaned up and gains a hash."""
    cleaned = [
        re.sub(r"[^\w .+()-]+", "_", unicodedata.normalize("NFC", name))[:_LONGEST_FOLDER_NAME].strip(" .-")
        for name in names
    ]
    uses = Counter(name.casefold() for name in cleaned)
    folders = []
    for name, folder in zip(names, cleaned, strict=True):
        if folder != name or not folder or uses[folder.casefold()] > 1 or _RESERVED.fullmatch(folder):
            # No cleaned name holds a tilde, so this cannot be another row's plain name.
            folder = f"{folder.replace('.', '_') or 'row'}~{hashlib.sha256(name.encode()).hexdigest()[:12]}"
        folders.append(folder)
    return folders


def _find_header(path: AnyPath, rows: list[Row]) -> int:
    for index, row in enumerate(rows):
        keys = set(map(column_key, row.cells))
        if {"fixed", "moving"} <= keys or keys & {"input", "result"}:
            return index
    raise InputError(f"{path} has no header row. It needs the columns 'fixed' and 'moving', or 'input', or 'result'.")


def _columns(path: AnyPath, header: Row, known: set[str]) -> list[str | None]:
    """The key of each column, or None for one to pass over. A mistyped option must not be passed over."""
    keys = [column_key(cell) for cell in header.cells]
    columns = [
        None if cell.startswith("#") or key in _REMARKS else key for cell, key in zip(header.cells, keys, strict=True)
    ]
    for cell, key in zip(header.cells, columns, strict=True):
        if key and key not in known:
            guess = difflib.get_close_matches(key, sorted(known), 1)
            hint = f"Did you mean '{guess[0]}'? " if guess else ""
            raise InputError(
                f"{path}, line {header.line}: no job has the option {cell!r}. {hint}"
                "To keep a column of your own, start its heading with #."
            )
        if key and columns.count(key) > 1:
            raise InputError(f"{path}, line {header.line}: the column {cell!r} appears twice. Remove one.")
    # Without a heading, only the first column has a meaning: it is the row number that pandas and R write.
    return [None if index == 0 and not key else key for index, key in enumerate(columns)]


def _values(row: Row, columns: list[str | None]) -> dict[str, str]:
    values = {}
    for index, cell in enumerate(row.cells):
        key = columns[index] if index < len(columns) else ""
        if cell and key == "":
            raise InputError(f"{cell!r} has no column heading. Put quotes around a value that holds the separator.")
        if cell and key and (cell != "NA" or key == "name"):  # R writes NA into empty cells.
            values[key] = cell
    return values


def _job(values: dict[str, str], folder: Path) -> Job:
    name = values.get("job", "register").casefold()
    if name not in BATCH_JOBS:
        raise InputError(f"Unknown job {values['job']!r}. Choose one of: {', '.join(BATCH_JOBS)}.")
    settings = settings_of(job_class(name))
    request = {key: value for key, value in values.items() if key != "name"} | {"job": name}
    for key, value in values.items():
        if key in settings and settings[key].kind is Path:
            # A manifest written on Windows names the same files on a cluster. "Copy as path" adds the quotes.
            request[key] = value.replace("\\", "/").strip('"')
        elif key in settings and key.endswith("series"):
            request[key] = re.sub(r"^(\d+)[.,]0$", r"\1", value)  # As pandas writes a column with gaps.
    job = job_from_request(request, folder)
    job.check()
    return job


def read_manifest(path: AnyPath) -> list[ManifestRow]:
    """Every row as a job. One error lists the rows that cannot run."""
    known = {"name", "job"}.union(*(settings_of(job_class(name)) for name in BATCH_JOBS))
    rows = read_table(path, columns=known).rows
    start = _find_header(path, rows)
    header = rows[start]
    columns = _columns(path, header, known)
    # Joined manifests repeat their header.
    rows = [row for row in rows[start + 1 :] if row.cells != header.cells]
    rows = [row for row in rows if not (row.cells[0].startswith("#") and len(row.cells) == 1)]
    if not 0 < len(rows) <= MAX_ROWS:
        raise InputError(f"{path} has {len(rows):,} rows below its header. Give it from 1 to {MAX_ROWS:,}.")
    folder = Path(path).absolute().parent
    lines: dict[str, int] = {}
    jobs, problems = [], []
    for number, row in enumerate(rows, 1):
        try:
            values = _values(row, columns)
            name = values.get("name", f"row-{number}")
            if name in lines:
                raise InputError(f"The name {name!r} is also on line {lines[name]}. Give each row its own.")
            lines[name] = row.line
            jobs.append(_job(values, folder))
        except InputError as error:
            problems.append(f"\n  line {row.line}: {error}")
    if problems:
        more = f"\n  and {len(problems) - _MOST_PROBLEMS:,} more" if len(problems) > _MOST_PROBLEMS else ""
        listing = "".join(problems[:_MOST_PROBLEMS]) + more
        raise InputError(f"Nothing was run, because {path} has problems in {len(problems):,} of its rows:{listing}")
    return [ManifestRow(*parts) for parts in zip(lines, folder_names(list(lines)), jobs, strict=True)]
