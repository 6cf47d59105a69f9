"""Batch runs: python -m Testing.Benchmarks.batch DATA_FOLDER {rate,large,kills}"""

import argparse
import csv
import itertools
import os
import random
import tempfile
import time
from pathlib import Path

from regsure.jobs.batching.manifest import read_manifest
from regsure.jobs.job import run_job
from regsure.selection.database import finish_logging
from regsure.tables import write_table
from Testing.support.cohorts import read_summary, whole_results
from Testing.support.services import kill_tree, python_process, wait_until


def write_manifest(options, scratch, count):
    """The real pairs over and over, and how many different ones there are."""
    with (options.data / "pairs.csv").open(newline="") as file:
        pairs = [row for row in csv.DictReader(file) if row["family"] in options.families]
    rows = [
        (
            f"{pair['name']}-{index}",
            str(options.data / pair["fixed"]),
            str(options.data / pair["moving"]),
            pair["model"],
        )
        for index, pair in zip(range(count), itertools.cycle(pairs))
    ]
    write_table(scratch / "cohort.csv", ("name", "fixed", "moving", "model"), rows)
    return scratch / "cohort.csv", len(pairs)


def batch(manifest, output):
    return python_process("regsure", "batch", manifest, "-o", output, "--quiet")


def time_batch(manifest, output):
    start = time.perf_counter()
    with batch(manifest, output) as run:
        assert run.wait() in (0, 3)
    assert {"error", "pending"}.isdisjoint(row["verdict"] for row in read_summary(output))
    return time.perf_counter() - start


def rate(options, scratch):
    """The command from start to end, against a warm loop that runs each different pair twice."""
    manifest, different = write_manifest(options, scratch, 200)
    jobs = [entry.job for entry in read_manifest(manifest)]
    for job in {job.model: job for job in jobs}.values():
        run_job(job, scratch / "warm")
    finish_logging()
    times = [0.0] * different
    for index, job in enumerate(jobs[: 2 * different]):
        start = time.perf_counter()
        run_job(job, scratch / f"loop-{index}")
        times[index % different] += (time.perf_counter() - start) / 2
    loop = sum(times[index % different] for index in range(len(jobs)))
    whole = time_batch(manifest, scratch / "out")
    print(f"200 rows of {different} pairs: warm loop {loop:.1f} s, batch {whole:.1f} s, {loop / whole:.0%} of its rate")
    print(f"Rerun with nothing to do: {time_batch(manifest, scratch / 'out'):.1f} s")


def large(options, scratch):
    manifest, _ = write_manifest(options, scratch, 10_000)
    start = time.perf_counter()
    with batch(manifest, scratch / "out"):
        wait_until(lambda: (scratch / "out" / "index.html").exists())
        print(f"10,000 rows checked and listed after {time.perf_counter() - start:.1f} s")
        wait_until(lambda: list(scratch.glob("out/[!.]*/report.json")))
        print(f"First result after {time.perf_counter() - start:.1f} s")


def kills(options, scratch):
    """Each try kills a new batch, with its workers, at a random moment and then resumes it."""
    manifest, _ = write_manifest(options, scratch, 6)
    duration = time_batch(manifest, scratch / "whole")
    expected, moments, found = whole_results(scratch / "whole"), random.Random(0), []
    for attempt in range(20):
        output = scratch / f"try-{attempt}"
        with batch(manifest, output) as run:
            # Every other try waits for the first result, since most of so short a batch is its start-up.
            if attempt % 2:
                wait_until(lambda output=output: list(output.glob("[!.]*/report.json")))
            time.sleep(moments.uniform(0, duration * (0.15 if attempt % 2 else 1)))
            kill_tree(run)
        found.append(len(whole_results(output)))
        time_batch(manifest, output)
        assert whole_results(output) == expected
        assert not list(output.rglob(".regsure-staging*"))
    print(f"20 of 20 tries resumed to the same {len(expected)} whole results. Finished when killed: {sorted(found)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("check", choices=["rate", "large", "kills"])
    parser.add_argument("--families", nargs="+", default=["ct-mr", "ct-pet"], help="of pairs.csv")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REGSURE_HISTORY"] = f"{scratch}/runs.sqlite"
        globals()[options.check](options, Path(scratch))


if __name__ == "__main__":
    main()
