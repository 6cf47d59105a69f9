"""Training an edge forest on a user's images and labels."""

import math
import os
import random
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from regsure.errors import InputError
from regsure.jobs.job import Job
from regsure.jobs.settings import argument, option
from regsure.progress import Progress, portion
from regsure.report.record import Record
from regsure.selection.options import EFFORTS, MODALITIES
from regsure.tables import Row, column_key, read_table

FOREST_FILE = "forest.npz"
MAX_ROWS = 10_000
_COLUMNS = {"image": "image", "images": "image", "labels": "labels", "label": "labels"}
_COLUMNS |= {"subject": "subject", "patient": "subject"}


def _find_header(table: Path, rows: list[Row]) -> tuple[int, list[str]]:
    """The index of the header row, and the key of each column, which is empty for one to pass over."""
    for index, row in enumerate(rows):
        keys = [_COLUMNS.get(column_key(cell), "") for cell in row.cells]
        if "image" in keys and "labels" in keys:
            return index, keys
    raise InputError(f"{table} has no header row. It needs the columns 'image' and 'labels', and may have 'subject'.")


def read_rows(table: Path) -> list[tuple[Path, Path, str]]:
    """Each row's image, label map and subject. Paths are relative to the table; other columns are passed over."""
    rows = read_table(table, columns=_COLUMNS).rows
    start, keys = _find_header(table, rows)
    if twice := [key for key in keys if key and keys.count(key) > 1]:
        raise InputError(f"{table}, line {rows[start].line}: the column '{twice[0]}' appears twice. Remove one.")
    rows = [row for row in rows[start + 1 :] if row.cells != rows[start].cells]
    rows = [row for row in rows if len(row.cells) > 1 or not row.cells[0].startswith("#")]
    if not 0 < len(rows) <= MAX_ROWS:
        raise InputError(f"{table} has {len(rows):,} rows below its header. Give it from 1 to {MAX_ROWS:,}.")
    found = []
    subjects: dict[Path, str] = {}
    for line, cells in rows:
        values = dict(zip(keys, cells, strict=False))
        if len(cells) > len(keys):
            raise InputError(f"{table}, line {line}: there are more cells than headings. Put quotes around each path.")
        if missing := [key for key in keys if key and not values.get(key)]:
            raise InputError(f"{table}, line {line}: '{missing[0]}' is empty. Fill it in, or remove the row.")
        image, labels = (table.parent / values[key].replace("\\", "/") for key in ("image", "labels"))
        for path in image, labels:
            if not os.path.exists(path):  # noqa: PTH110 (Path's raises on an overlong or forbidden path)
                raise InputError(f"{table}, line {line}: there is no file {path}. Check the path.")
        # An image that is listed twice must not be both learned from and validated on.
        subject = subjects.setdefault(image.resolve(), values.get("subject", str(line)).casefold())
        found.append((image, labels, subject))
    return found


@dataclass(frozen=True, kw_only=True)
class TrainEdgesJob(Job):
    """Train an edge forest on your own images and label maps, of one modality.

    Writes forest.npz, for `register --edge-model` and `edge-map --forest`, and a report of how well it finds the
    boundaries in subjects that were kept out of training.
    """

    name: ClassVar[str] = "train-edges"

    table: Path = argument("A CSV file with the columns image and labels, and optionally subject.")
    organ: tuple[int, ...] | None = option(None, "The labels of the one organ to outline. By default all boundaries.")
    modality: str | None = option(None, "Of the images; guessed if not given.", choices=MODALITIES)
    dimension: int | None = option(None, "2 takes volumes slice by slice. By default 3, unless the slices are thick.")
    spacing_mm: float | None = option(None, "The voxel size at which the forest works. By default the images' own.")
    any_orientation: bool = option(False, "Also learn the images turned and mirrored in every way.")
    effort: str = option("standard", "Seconds, a minute or two, or several minutes of training.", choices=EFFORTS)
    validation: float = option(0.25, "The part of the subjects to keep out of training and to measure on.")
    seed: int = option(0, "The same inputs and seed give the same forest.")
    scheduler: str | None = option(None, "The address of a Dask scheduler to grow the trees. By default, threads do.")

    def check(self) -> None:
        super().check()
        if self.dimension not in (None, 2, 3):
            raise InputError(f"'dimension' must be 2 or 3, not {self.dimension}.")
        if self.spacing_mm is not None and self.spacing_mm <= 0:
            raise InputError(f"'spacing_mm' must be more than 0, not {self.spacing_mm:g}.")
        if not 0 <= self.validation < 1:
            raise InputError(f"'validation' must be from 0 to below 1, not {self.validation:g}.")
        if self.seed < 0:
            raise InputError(f"'seed' must be 0 or more, not {self.seed}.")
        if 0 in (self.organ or ()):
            raise InputError("The label 0 is the background. Give the organ's own label.")

    def run(self, folder: Path, progress: Progress) -> Record:
        rows = read_rows(self.table)
        from regsure.edges.learning import train_forest, try_forest
        from regsure.jobs.batching.parallel import mapper
        from regsure.report.edge_pages import ForestValidation, write_training_page
        from regsure.selection.training.edge_images import read_cases

        cases = read_cases(rows, self.modality, portion(progress, 0.0, 0.05))
        subjects = sorted({case.subject for case in cases})
        count = min(math.ceil(self.validation * len(subjects)), len(subjects) - 1)
        kept_out = set(random.Random(self.seed).sample(subjects, count))
        organ = self.organ or ()
        with mapper(self.scheduler) if self.scheduler else nullcontext() as each, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # Each tree needs the whole table of patches.
            forest = train_forest(
                [case for case in cases if case.subject not in kept_out],
                organ=organ,
                dimension=self.dimension,
                spacing_mm=self.spacing_mm,
                any_orientation=self.any_orientation,
                effort=self.effort,
                seed=self.seed,
                progress=portion(progress, 0.05, 0.9),
                mapper=each,
            )
        replace(forest, modality=self.modality or "").save(folder / FOREST_FILE)
        unseen = [case for case in cases if case.subject in kept_out]
        validation = ForestValidation(len(unseen))
        for index, case in enumerate(unseen):
            progress(0.9 + 0.1 * index / len(unseen), "Validating")
            validation.add(case.name, try_forest(forest, case, organ))
        record = self.record(
            dimension=forest.dimension,
            spacing_mm=forest.spacing_mm,
            training={"images": len(cases) - len(unseen), "subjects": len(subjects) - count},
            validation={"images": len(unseen), "subjects": count} | validation.values(),
            reasons=validation.reasons(),
        )
        write_training_page(folder, record, validation)
        return record
