"""Myocardial boundaries found by forests trained on other patients, and the time for an edge map.

python -m Testing.Benchmarks.edge_forests DATA_FOLDER [echo|cardiac_mr|speed]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from regsure.edges.forest import load_forest
from regsure.edges.prediction import edge_map
from regsure.imaging.volume import Volume
from regsure.jobs.job import run_job
from regsure.jobs.train_edges import TrainEdgesJob
from regsure.samples import make_scan
from regsure.tables import write_table

MYOCARDIUM = 2
# The MR files have no spacing, so nothing tells that their slices are thick; short-axis views lie at any angle.
OPTIONS = {"echo": {"modality": "US"}, "cardiac_mr": {"modality": "MR", "dimension": 2, "any_orientation": True}}


def f_score(data, name):
    labels = sorted((data / "evaluation" / name).absolute().glob("*_gt.*"))
    rows = [(path.with_name(path.name.replace("_gt", "")), path, path.name.partition("_")[0]) for path in labels]
    with tempfile.TemporaryDirectory() as scratch:
        write_table(Path(scratch, "table.csv"), ("image", "labels", "subject"), rows)
        job = TrainEdgesJob(table=Path(scratch, "table.csv"), organ=(MYOCARDIUM,), **OPTIONS[name])
        start = time.process_time()
        record = run_job(job, Path(scratch, "result"))
        size = Path(scratch, "result", "forest.npz").stat().st_size
    found = record["validation"]
    print(
        f"{name}: {record['training']['subjects']} patients to train, {found['subjects']} to test;",
        "forest F {f_score:.3f} (precision {precision:.2f}, recall {recall:.2f});".format(**found["forest"]),
        f"gradient F {found['gradient']['f_score']:.3f}; {time.process_time() - start:.0f} CPU-s; {size / 1e6:.0f} MB",
    )


def speed():
    head = Volume.from_image(make_scan(spacing=1.4).image).voxels[:128, 16:144, :128]
    for side in 128, 256:
        volume = Volume.from_array(np.tile(head, [side // 128] * 3), (1, 1, 1))
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            edge_map(volume, load_forest("MR"))
            seconds.append(time.perf_counter() - start)
        print(f"Edge map of {volume.voxels.shape}: {np.median(seconds):.2f} s")


if __name__ == "__main__":
    for part in sys.argv[2:] or (*OPTIONS, "speed"):
        speed() if part == "speed" else f_score(Path(sys.argv[1]), part)
