"""Cohorts for batch runs, and tasks that worker processes can import."""

import csv
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk

from regsure.jobs.job import Job
from regsure.jobs.settings import option
from regsure.outputs import listed_files
from regsure.pairs.history import log_registration
from regsure.pairs.result import Registration
from regsure.report.record import read_record
from regsure.samples import make_pair
from regsure.selection.candidates import Candidate


def write_pair(folder, pair, prefix=""):
    paths = folder / f"{prefix}fixed.nrrd", folder / f"{prefix}moving.nrrd"
    for image, path in zip((pair.fixed, pair.moving), paths, strict=True):
        sitk.WriteImage(image, path)
    return paths


def write_cohort(folder, count):
    """A manifest of small 2D pairs, and the pairs by name."""
    pairs = {f"s{seed}": make_pair(dimension=2, spacing=2, seed=seed) for seed in range(count)}
    lines = ["name,fixed,moving,effort,transform only"]
    for name, pair in pairs.items():
        write_pair(folder, pair, f"{name}-")
        lines.append(f"{name},{name}-fixed.nrrd,{name}-moving.nrrd,fast,yes")
    (folder / "cohort.csv").write_text("\n".join(lines))
    return folder / "cohort.csv", pairs


def read_summary(output):
    with (output / "summary.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def whole_results(output):
    """The transform's parameters for each result folder, which must be complete."""
    results = {}
    for folder in (path for path in Path(output).glob("[!.]*") if path.is_dir()):
        assert all((folder / name).stat().st_size for name in listed_files(folder))
        assert read_record(folder)["verdict"]
        transform = sitk.ReadTransform(folder / "transform.h5")
        results[folder.name] = transform.GetParameters() + transform.GetFixedParameters()
    return results


@dataclass(frozen=True, kw_only=True)
class ScriptedJob(Job):
    """Ends as it is told to."""

    name = "register"
    ending: str = option("reliable", "A verdict, 'raise' or 'die'.")
    error_mm: float | None = option(None, "To report.")

    def run(self, folder, progress):
        (folder / "half-written").write_text("x")
        if self.ending == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.ending == "raise":
            raise ZeroDivisionError("a fault of ours")
        return self.record(verdict=self.ending, error_mm=self.error_mm)


def busy_interval(seconds):
    from regsure.threads import thread_count

    start = time.time()
    time.sleep(seconds)
    return start, time.time(), thread_count()


def registration(strategy="nmi+newton", verdict="reliable", modalities=("CT", "MR")):
    from regsure.imaging.resampling import Grid

    candidates = [
        Candidate(name, sitk.TranslationTransform(3, (rank, 0, 0)), {"nmi": 1 / rank, "ncc": float("nan")}, rank, 0.25)
        for rank, name in enumerate(dict.fromkeys([strategy, "ssc+powell", "nmi+newton"]), 1)
    ]
    return Registration(
        transform=candidates[0].transform,
        verdict=verdict,
        error_mm=0.8,
        reasons=["They agree."],
        candidates=candidates,
        strategy=strategy,
        choice=["It ranks first."],
        metrics_used=["nmi"],
        model="rigid",
        effort="standard",
        modalities=modalities,
        tolerance_mm=2.0,
        seed=0,
        seconds=0.5,
        features={"noise": 0.25},
        fixed_grid=Grid.of(sitk.Image([8, 8, 8], sitk.sitkUInt8)),
    )


def log_runs(history, count=10):
    for _ in range(count):
        log_registration(registration(), history)
        time.sleep(0.03)
