"""Rebuilds the shipped selector, and then the model of the local error, which learns from that selector's results.

    python -m regsure.jobs.shipped_selector DATA_FOLDER WORK_FOLDER [SCHEDULER]

The labels and the trials are kept in the work folder, where the benchmarks find them. A rerun starts from those.
"""

import sys
from dataclasses import replace
from pathlib import Path

from regsure.jobs.batching.parallel import mapper
from regsure.pairs.local_error.model import SHIPPED_PATH as ERROR_MODEL_PATH
from regsure.selection.selector import SHIPPED_PATH, shipped_selector
from regsure.selection.training.error_learning import fit_error_model
from regsure.selection.training.open_data import open_pairs
from regsure.selection.training.recipe_choice import fit_recipe_selector
from regsure.selection.training.shipped import build, deformable_examples, error_examples, linear_examples


def rebuild(data: str, work: str, scheduler: str | None = None) -> None:
    known = open_pairs(Path(data).absolute(), Path(work).absolute())
    with mapper(scheduler) as each:
        selector = build(*linear_examples(known, Path(work), each))
        deformable = fit_recipe_selector(deformable_examples(known, Path(work), each))
    replace(selector, deformable=deformable).save(SHIPPED_PATH)
    print(f"Wrote {SHIPPED_PATH}, which prefers the {selector.kind} network.")
    shipped_selector.cache_clear()
    with mapper(scheduler) as each:
        fit_error_model(error_examples(known, Path(work), each)).save(ERROR_MODEL_PATH)
    print(f"Wrote {ERROR_MODEL_PATH}.")


if __name__ == "__main__":
    rebuild(*sys.argv[1:])
