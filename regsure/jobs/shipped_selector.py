"""Rebuilds the shipped selector: `python -m regsure.jobs.shipped_selector DATA_FOLDER WORK_FOLDER [SCHEDULER]`.

The labels and the trials are kept in the work folder, where the benchmarks find them. A rerun starts from those.
"""

import sys
from pathlib import Path

from regsure.jobs.batching.parallel import mapper
from regsure.selection.selector import SHIPPED_PATH
from regsure.selection.training.shipped import build, examples


def rebuild(data: str, work: str, scheduler: str | None = None) -> None:
    Path(work).mkdir(parents=True, exist_ok=True)
    with mapper(scheduler) as each:
        selector = build(*examples(Path(data).absolute(), Path(work), each))
    selector.save(SHIPPED_PATH)
    print(f"Wrote {SHIPPED_PATH}, which prefers the {selector.kind} network.")


if __name__ == "__main__":
    rebuild(*sys.argv[1:])
