"""Training the selector on a site's own pairs or runs."""

from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import ClassVar

from regsure.errors import InputError
from regsure.jobs.job import Job
from regsure.jobs.settings import option
from regsure.progress import Progress, portion
from regsure.report.record import Record
from regsure.verdict import Reason

SELECTOR_FILE = "selector.npz"
MAX_TRAINING_PAIRS = 100_000
_LINEAR_SHARE = 0.3  # Of the time, when deformations are learnt too.


@dataclass(frozen=True, kw_only=True)
class TrainSelectorJob(Job):
    """Learn which strategy suits your own images, from pairs with known motion or from the run database.

    Writes selector.npz, for `register --selector`, and a report of how well it chooses for subjects or runs that were
    kept out of training.
    """

    name: ClassVar[str] = "train-selector"

    pairs: Path | None = option(
        None, "A CSV file with the columns fixed, moving, and truth or else fixed_labels and moving_labels."
    )
    history: str | None = option(None, "Without pairs: the run database, if not the usual one.", database=True)
    variants: int = option(6, "How many times each pair is degraded and moved anew; rounded up to be even.")
    simulated: int = option(52, "Simulated pairs to add, so that other kinds of image are not forgotten.")
    seed: int = option(0, "Draws the degradations and the motions.")
    scheduler: str | None = option(None, "The address of a Dask scheduler. By default, local processes do the work.")

    def check(self) -> None:
        super().check()
        if self.pairs and self.history:
            raise InputError("Give either 'pairs' or 'history', not both.")
        if self.variants < 1 or self.simulated < 0 or self.seed < 0:
            raise InputError("'variants' must be 1 or more, and 'simulated' and 'seed' 0 or more.")

    def run(self, folder: Path, progress: Progress) -> Record:
        from regsure.report.page import write_page

        record = self._from_pairs(self.pairs, folder, progress) if self.pairs else self._from_runs(folder)
        write_page(folder, "train_selector.html", record)
        return record

    def _from_pairs(self, table: Path, folder: Path, progress: Progress) -> Record:
        from regsure.jobs.batching.parallel import mapper
        from regsure.selection.training import site
        from regsure.selection.training.deformable_labelling import label_deformable_pair
        from regsure.selection.training.labelling import label_pair
        from regsure.selection.training.manifest import read_known_pairs
        from regsure.selection.training.pairs import recipes_for, repeated

        known = read_known_pairs(table)
        variants, simulated = (ceil(count / 2) for count in (self.variants, self.simulated))  # Each is repeated.
        count = 2 * (len(known) * variants + simulated)
        if not site.FEWEST_EXAMPLES <= count <= MAX_TRAINING_PAIRS:
            raise InputError(
                f"That makes {count:,} training pairs. Change 'variants' or 'simulated', so that there are from "
                f"{site.FEWEST_EXAMPLES} to {MAX_TRAINING_PAIRS:,}."
            )
        bent = [pair for pair in known if pair.model == "deformable"]
        linear_share = _LINEAR_SHARE if bent else 0.95
        with mapper(self.scheduler) as each:
            recipes = repeated(recipes_for(known, variants, simulated, self.seed))
            labels = site.label_pairs(label_pair, recipes, each, portion(progress, 0, linear_share))
            recipes = repeated(recipes_for(bent, variants, simulated, self.seed)) if bent else []
            deformations = site.label_pairs(label_deformable_pair, recipes, each, portion(progress, linear_share, 0.95))
        selector, validation = site.train_on_labels(labels)
        deformable, deformable_validation = site.train_on_deformations(deformations) if deformations else (None, [])
        replace(selector, deformable=deformable).save(folder / SELECTOR_FILE)
        if validation:
            reason = Reason("cross_validated", "Each subject was judged by a model that had not seen it.")
        else:
            reason = Reason("not_validated", "One subject is too few.")
        tables = {"validation": validation, "deformable_validation": deformable_validation}
        return self.record(network=selector.kind, examples=count, hits={}, reasons=[reason], **tables)

    def _from_runs(self, folder: Path) -> Record:
        from regsure.selection.database import read_runs
        from regsure.selection.training.site import train_on_runs

        selector, hits, count = train_on_runs(read_runs(self.history))
        selector.save(folder / SELECTOR_FILE)
        reason = Reason(
            "no_ground_truth", "Runs have no known truth, so this model learns which strategy the metrics rank first."
        )
        tables: dict[str, list[object]] = {"validation": [], "deformable_validation": []}
        return self.record(network=selector.kind, examples=count, hits=hits, reasons=[reason], **tables)
