"""A person's decision on a result: review.json beside a report, and review.csv in a batch. Standard library only."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from regsure.errors import InputError, require_choice
from regsure.outputs import AnyPath, write_text
from regsure.report.record import PAGE, Record, plain, read_record
from regsure.tables import Row, column_key, parse_number, read_table

REVIEW, REVIEW_TABLE = "review.json", "review.csv"
REVIEW_FORMAT = 1
ACCEPTED, REJECTED = "accepted", "rejected"
LEVELS = (
    "Aligned throughout",
    "Aligned at the target",
    "Usable, but the anatomy has changed shape",
    "For looking only, not for locating",
    "Not usable",
)
COLUMNS = ("name", "decision", "level", "note", "reviewer", "reviewed", "result", "format")
_UNUSABLE = len(LEVELS) - 1
_IDENTIFYING = ("job", "created", "settings", "verdict", "error_mm", "strategy", "checksums", "motion")
_SPELLINGS = {"accept": ACCEPTED, "reject": REJECTED}
_IN_PAGE = re.compile(r'(?<=<script id="stored-review" type="application/json">).*?(?=</script>)', re.DOTALL)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class ReviewRecord:
    decision: str = ""  # Empty while there is only a note.
    level: int | None = None  # An index into LEVELS.
    note: str = ""
    reviewer: str = ""
    identity: str = ""  # The patient and the series, if the reviewer asked for them.
    reviewed: str = field(default_factory=_now)

    def __post_init__(self) -> None:
        if self.decision:
            require_choice("decision", self.decision, (ACCEPTED, REJECTED))
        if self.level is not None and (type(self.level) is not int or not 0 <= self.level <= _UNUSABLE):
            raise InputError(f"The accuracy level must be a whole number from 0 to {_UNUSABLE}, not {self.level!r}.")
        if self.decision == ACCEPTED and self.level == _UNUSABLE:
            raise InputError(f"Level {_UNUSABLE} means that a result is not usable. Reject it, or give another level.")

    @property
    def time(self) -> datetime:
        return datetime.fromisoformat(self.reviewed).astimezone(UTC)

    def values(self) -> dict[str, Any]:
        return {"format": REVIEW_FORMAT} | asdict(self)


def _require_format(version: float, source: object) -> None:
    if version > REVIEW_FORMAT:
        raise InputError(f"{source} was written by a newer RegSure. Update RegSure to read it.")


def review_from(values: Mapping[str, Any], source: object = "The review") -> ReviewRecord:
    _require_format(values["format"], source)
    return ReviewRecord(**{one.name: values[one.name] for one in fields(ReviewRecord)})


def latest(reviews: Iterable[ReviewRecord | None]) -> ReviewRecord | None:
    """The first of equally late ones. Give review.csv's first: an edit in a spreadsheet leaves the time as it was."""
    return max(filter(None, reviews), key=lambda review: review.time, default=None)


def result_id(record: Record) -> str:
    """Ties a decision to the result that was looked at. The letter keeps a spreadsheet from reading a number."""
    names = (*_IDENTIFYING, "locations") if "locations" in record else _IDENTIFYING
    text = json.dumps([plain(record.get(name)) for name in names], sort_keys=True)
    return "r" + hashlib.sha256(text.encode()).hexdigest()[:16]


def _history(folder: Path) -> list[tuple[str, ReviewRecord]]:
    """Every review in a folder with the result that it is about, oldest first."""
    path = folder / REVIEW
    if not path.exists():
        return []
    try:
        return [(entry["result"], review_from(entry, path)) for entry in json.loads(path.read_text(encoding="utf-8"))]
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read the reviews in {path} ({error!r}). Restore the file, or move it.") from error


def read_review(folder: AnyPath, record: Record | None = None) -> ReviewRecord | None:
    """The last review of the result that a folder now holds."""
    wanted = result_id(record or read_record(folder))
    return next((review for result, review in reversed(_history(Path(folder))) if result == wanted), None)


def write_review(folder: AnyPath, review: ReviewRecord) -> None:
    """Add a review to review.json, which keeps the earlier ones, and show it in report.html."""
    folder = Path(folder)
    history = [*_history(folder), (result_id(read_record(folder)), review)]
    entries = [one.values() | {"result": result} for result, one in history]
    write_text(folder / REVIEW, json.dumps(entries, indent=1) + "\n")
    if (folder / PAGE).exists():
        inert = json.dumps(review.values()).replace("<", "\\u003c")
        write_text(folder / PAGE, _IN_PAGE.sub(lambda _: inert, (folder / PAGE).read_text(encoding="utf-8"), count=1))


def _typed(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from reading a formula."""
    return cell[1:] if re.match(r"'\s*[=+@-]", cell) else cell


def _review_in(cells: Mapping[str, str], saved: datetime) -> ReviewRecord:
    _require_format(parse_number(cells.get("format", "")) or REVIEW_FORMAT, "It")
    try:
        time = datetime.fromisoformat(cells.get("reviewed", "")).astimezone(UTC)
    except ValueError:  # A spreadsheet has written the date in its own way.
        time = saved
    decision, level = cells.get("decision", "").casefold(), cells.get("level", "")
    numbers: Mapping[float | None, Any] = {float(number): number for number in range(len(LEVELS))}
    return ReviewRecord(
        _SPELLINGS.get(decision, decision),
        numbers.get(parse_number(level), level) if level else None,
        _typed(cells.get("note", "")),
        _typed(cells.get("reviewer", "")),
        reviewed=time.isoformat(timespec="milliseconds"),
    )


def _is_header(row: Row) -> bool:
    return {"result", "decision"} <= set(map(column_key, row.cells))


def read_review_table(path: Path) -> dict[str, ReviewRecord]:
    """What a cohort's page exported, by `result_id`."""
    rows = read_table(path, columns=COLUMNS).rows
    start = next((index for index, row in enumerate(rows) if _is_header(row)), None)
    if start is None:
        raise InputError(f"{path} lacks the columns 'result' and 'decision'. Export it from index.html, or move it.")
    keys, saved = list(map(column_key, rows[start].cells)), datetime.fromtimestamp(path.stat().st_mtime, UTC)
    reviews: dict[str, ReviewRecord] = {}
    for row in rows[start + 1 :]:
        cells = dict(zip(keys, row.cells, strict=False))
        result = cells.get("result", "").casefold()
        try:
            if re.fullmatch("r[0-9a-f]{16}", result):
                review = _review_in(cells, saved)
                reviews[result] = latest([review, reviews.get(result)]) or review
            elif cells.get("decision") and not _is_header(row):
                raise InputError("Its 'result' is not one that the page exported, so the decision belongs to no row.")
        except InputError as error:
            raise InputError(f"Line {row.line} of {path}: {error}") from error
    return reviews


@lru_cache(maxsize=1)
def _table_as_saved(path: Path, saved: int) -> dict[str, ReviewRecord]:
    return read_review_table(path)


def is_rejected(folder: AnyPath, record: Record) -> bool:
    """By the result's last review, which for a row of a batch may be in the batch's review.csv."""
    table = Path(folder).resolve().with_name(REVIEW_TABLE)
    exported = _table_as_saved(table, table.stat().st_mtime_ns) if "batch" in record and table.is_file() else {}
    review = latest([exported.get(result_id(record)), read_review(folder, record)])
    return review is not None and review.decision == REJECTED
