"""summary.csv and index.html of a batch, worst first."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from regsure.imaging.paths import without_folders
from regsure.outputs import RECORD
from regsure.report.page import render
from regsure.report.record import PAGE, SUMMARY, THUMBNAIL, Record, is_outdated
from regsure.report.review import COLUMNS, ReviewRecord, result_id
from regsure.tables import write_table
from regsure.verdict import Verdict

# A row's status is its verdict, or one of these.
ERROR = "error"  # It could not run.
PENDING = "pending"  # It has not run yet.
DONE = "done"  # Its job gives no verdict.
STATUSES = (ERROR, Verdict.FAILED, PENDING, Verdict.CHECK, DONE, Verdict.RELIABLE)  # Worst first.
_COLUMNS = ("name", "job", "verdict", "error_mm", "strategy", "seconds", "report", "message", "decision", "note")


@dataclass(frozen=True)
class RowResult:
    name: str
    folder: str
    job: str
    status: str = PENDING
    error_mm: float | None = None
    strategy: str = ""
    seconds: float | None = None
    reasons: tuple[str, ...] = ()  # Or the cause of an error.
    report: str = ""  # Relative to the batch's folder, like the thumbnail.
    thumbnail: str = ""
    resumed: bool = False
    result: str = ""  # Its `result_id`.
    review: ReviewRecord | None = None
    is_outdated: bool = False  # Another release computed it.

    @property
    def message(self) -> str:
        return " ".join(self.reasons)

    @classmethod
    def of(cls, name: str, folder: str, record: Record, files: Collection[str], *, resumed: bool) -> Self:
        return cls(
            name,
            folder,
            record["job"],
            status=Verdict(record["verdict"]) if record.get("verdict") else DONE,
            error_mm=record.get("error_mm"),
            strategy=record.get("strategy") or "",
            seconds=record["batch"]["seconds"],
            reasons=tuple(record.get("reasons") or ()),
            report=f"{folder}/{PAGE if PAGE in files else RECORD}",
            thumbnail=f"{folder}/{THUMBNAIL}" if THUMBNAIL in files else "",
            resumed=resumed,
            result=result_id(record),
            is_outdated=is_outdated(record),
        )


def tally(rows: Sequence[RowResult]) -> dict[str, int]:
    counts = Counter(row.status for row in rows)
    return {status: counts[status] for status in STATUSES if counts[status]}


def outdated_notice(rows: Sequence[RowResult]) -> str:
    if not (count := sum(row.is_outdated for row in rows)):
        return ""
    return (
        f"Another release of RegSure computed {count:,} of these rows. Its changelog lists the results that could be "
        "wrong. To compute them again, add --refresh."
    )


def _badness(row: RowResult) -> tuple[int, float]:
    return STATUSES.index(row.status), -(math.inf if row.error_mm is None else row.error_mm)


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")


def write_summary(folder: Path, title: str, rows: Sequence[RowResult]) -> None:
    rows = [replace(row, reasons=tuple(map(without_folders, row.reasons))) for row in sorted(rows, key=_badness)]
    cells = (
        (
            row.name,
            row.job,
            row.status,
            _rounded(row.error_mm),
            row.strategy,
            _rounded(row.seconds),
            row.report,
            row.message,
            row.review.decision if row.review else "",
            row.review.note if row.review else "",
        )
        for row in rows
    )
    write_table(folder / SUMMARY, _COLUMNS, cells)
    filed = {row.result: replace(row.review, identity="").values() for row in rows if row.review}
    page = render(
        "batch.html",
        title=title,
        counts=tally(rows),
        notice=outdated_notice(rows),
        rows=rows,
        columns=COLUMNS,
        filed=filed,
    )
    (folder / "index.html").write_text(page, encoding="utf-8", errors="replace")
