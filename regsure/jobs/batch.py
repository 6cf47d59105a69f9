"""Running a manifest: each row into its own folder, resuming where an earlier run stopped."""

import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from regsure.errors import InputError
from regsure.jobs.batching.fingerprints import content_fingerprint, stamp_fingerprint
from regsure.jobs.batching.manifest import ManifestRow, read_manifest
from regsure.jobs.batching.parallel import open_pool, run_each
from regsure.jobs.batching.pools import Pool
from regsure.jobs.claims import claimed
from regsure.jobs.job import require_own_folder, run_job
from regsure.outputs import RECORD, AnyPath, listed_files, remove_leftovers, staged_folder
from regsure.progress import Progress, portion
from regsure.report.batch_summary import ERROR, PENDING, RowResult, write_summary
from regsure.report.record import Record, is_outdated, read_record
from regsure.report.review import REVIEW_TABLE, latest, read_review, read_review_table


def _finished(entry: ManifestRow, output: Path) -> Record | None:
    """The report of a complete result that a batch wrote, and that may be kept."""
    folder = output / entry.folder
    files = listed_files(folder)
    if RECORD not in files or not all((folder / name).is_file() for name in files):
        return None
    try:
        record = read_record(folder)
    except InputError:
        return None
    return record if "batch" in record and not (entry.refresh and is_outdated(record)) else None


def _result(entry: ManifestRow, output: Path, record: Record, *, resumed: bool) -> RowResult:
    files = listed_files(output / entry.folder)
    row = RowResult.of(entry.name, entry.folder, record, files, resumed=resumed)
    return replace(row, review=read_review(output / entry.folder, record))


def _resumed(entry: ManifestRow, output: Path) -> RowResult | None:
    record = _finished(entry, output)
    try:
        unchanged = record is not None and record["batch"]["stamp"] == stamp_fingerprint(entry.job)
    except OSError:
        return None
    return _result(entry, output, record, resumed=True) if record and unchanged else None


def run_row(task: tuple[ManifestRow, Path]) -> RowResult:
    """Runs in a worker. Content is compared here, where reading it holds up no other row."""
    entry, output = task
    start = time.perf_counter()
    entry.job.check()
    fingerprints = {"stamp": stamp_fingerprint(entry.job), "content": content_fingerprint(entry.job)}
    earlier = _finished(entry, output)
    if earlier and earlier["batch"]["content"] == fingerprints["content"]:
        return _result(entry, output, earlier, resumed=True)

    def notes() -> Record:
        return {"batch": fingerprints | {"name": entry.name, "seconds": time.perf_counter() - start}}

    return _result(entry, output, run_job(entry.job, output / entry.folder, notes=notes), resumed=False)


def _memory(task: tuple[ManifestRow, Path]) -> int:
    try:
        return task[0].job.memory_bytes()
    except OSError:  # The row will say what is wrong.
        return 0


def _failure(row: RowResult, error: BaseException, output: Path) -> RowResult:
    message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    if (output / row.folder / RECORD).exists():
        message += " Its folder still holds an earlier result, which is out of date."
    return replace(row, status=ERROR, reasons=(message,))


def _require_inputs_kept(entries: list[ManifestRow], output: Path) -> None:
    """Refuse a row that reads what another row would replace while it runs."""
    folders = {entry.folder for entry in entries}
    inputs = {path for entry in entries for path in entry.job.inputs()}
    for path in inputs:
        if folders.isdisjoint(path.parts) or not path.resolve().is_relative_to(output):
            continue
        folder, _, inside = path.resolve().relative_to(output).as_posix().partition("/")
        if folder in folders and inside in listed_files(output / folder):
            raise InputError(f"The input {path} is a result that this batch would replace. Choose another output.")


def _run(pool: Pool, entries: list[ManifestRow], rows: list[RowResult], output: Path, report: Progress) -> None:
    """Run the pending rows, and replace each in `rows` by its result as it arrives."""
    pending = [index for index, row in enumerate(rows) if row.status == PENDING]
    tasks = [(entries[index], output) for index in pending]
    counts = Counter(done=len(rows) - len(pending))

    def show() -> None:
        errors = f", {counts['errors']:,} with errors" if counts["errors"] else ""
        report(counts["done"] / len(rows), f"{counts['done']:,} of {len(rows):,} rows{errors}")

    for position, outcome in run_each(pool, run_row, tasks, memory=_memory, idle=show):
        index = pending[position]
        rows[index] = _failure(rows[index], outcome, output) if isinstance(outcome, BaseException) else outcome
        counts.update(done=1, errors=int(rows[index].status == ERROR))
        show()


def run_batch(
    manifest: AnyPath,
    output: AnyPath,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    refresh: bool = False,
    progress: Progress | None = None,
) -> list[RowResult]:
    """Run every row, write summary.csv and index.html, and return the rows in the manifest's order.

    `refresh` repeats the finished rows that another release computed.
    """
    report = portion(progress)
    report(0.0, "Checking the manifest")
    entries = [replace(entry, refresh=refresh) for entry in read_manifest(manifest)]
    with claimed(output):
        return _run_in(Path(output).resolve(), manifest, entries, scheduler, workers, report)


def _run_in(
    output: Path,
    manifest: AnyPath,
    entries: list[ManifestRow],
    scheduler: str | None,
    workers: int | None,
    report: Progress,
) -> list[RowResult]:
    require_own_folder(output, "batch")
    _require_inputs_kept(entries, output)
    rows = [_resumed(entry, output) or RowResult(entry.name, entry.folder, entry.job.name) for entry in entries]
    pending = [row for row in rows if row.status == PENDING]
    exported = read_review_table(output / REVIEW_TABLE) if (output / REVIEW_TABLE).is_file() else {}

    def summarise() -> None:
        rows[:] = [replace(row, review=latest([exported.get(row.result), row.review])) for row in rows]
        for folder in output, *(output / row.folder for row in pending):
            remove_leftovers(folder)
        with staged_folder(output, inputs=[manifest]) as scratch:
            write_summary(scratch, Path(manifest).name, rows)

    with ExitStack() as at_the_end, open_pool(scheduler, workers, len(pending)) as pool:
        if pending:
            at_the_end.callback(summarise)  # Also after Ctrl-C, once the workers are gone.
        summarise()  # An earlier summary must not outlive the results that it describes.
        if pending:
            _run(pool, entries, rows, output, report)
    return rows
