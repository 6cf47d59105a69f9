"""The report's cost, the verdicts of `check`, and pictures: python -m Testing.Benchmarks.review DATA_FOLDER TASK"""

import argparse
import csv
import io
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image

import regsure
from regsure.imaging.files import read_image
from regsure.jobs.batch import run_batch
from regsure.jobs.register import RegisterJob
from Testing.support.browser import chromium, opened
from Testing.support.services import PROJECT

SUBJECTS = "005", "010", "024", "035"


def cost(data, scratch):
    """In a new process, so that the report's imports count."""
    job = RegisterJob(
        fixed=data / "open/brain/01b/FLAIR.nii.gz", moving=data / "open/brain/01b/T2.nii.gz", history="off"
    )
    images = job.read()
    result = job.compute(images=images)
    record = RegisterJob(**vars(job) | {"transform_only": True}).write(result, scratch, images=images)
    wall, processor = time.perf_counter(), time.process_time()
    from regsure.report.pairs.page import write_registration_page

    write_registration_page(scratch, record, result, *images, job.drawings())
    size = (scratch / "report.html").stat().st_size / 1e6
    print(f"{time.perf_counter() - wall:.2f} s, {time.process_time() - processor:.2f} s of CPU time, {size:.1f} MB")


def verdicts(data, scratch):
    """The rigid fit to each pair's true points, as it is and moved in a random direction by some tolerances."""
    counts, rng = Counter(), np.random.default_rng(0)
    with (data / "pairs.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["family"] in ("mr-mr", "ct-mr")]
    for row in rows:
        images = read_image(data / row["fixed"]), read_image(data / row["moving"])
        points = np.loadtxt(data / row["truth"], delimiter=",", skiprows=1)
        truth, tolerance = regsure.fit_landmarks(points[:, :3], points[:, 3:], "rigid").transform, row["tolerance_mm"]
        for times in 0, 1.5, 4:
            direction = rng.normal(size=3)
            shift = times * float(tolerance) * direction / np.linalg.norm(direction)
            moved = sitk.CompositeTransform([truth, sitk.TranslationTransform(3, shift.tolist())])
            counts[row["family"], times, regsure.check(*images, moved, tolerance_mm=float(tolerance)).verdict] += 1
    print(*sorted(counts.items()), sep="\n")


def save(page, name, bottom):
    box = page.locator(bottom).last.bounding_box()
    clip = {"x": 0, "y": 0, "width": 1120, "height": box["y"] + box["height"] + 12}
    picture = Image.open(io.BytesIO(page.screenshot(full_page=True, clip=clip))).convert("RGB")
    picture.save(PROJECT / "Resources/Screenshots" / name, optimize=True)


def pictures(data, scratch):
    folders = {name: data.absolute() / "open/sarcoma" / name for name in SUBJECTS}
    rows = [f"sarcoma {name},{one}/CT.nii.gz,{one}/T1.nii.gz,off" for name, one in folders.items()]
    (scratch / "cohort.csv").write_text("\n".join(["name,fixed,moving,history", *rows]))
    results = run_batch(scratch / "cohort.csv", scratch / "out", workers=1)
    best, one = min(zip(results, folders.values(), strict=True), key=lambda each: each[0].error_mm or float("inf"))
    regsure.review(scratch / "out" / best.folder, "accepted", level=0, note="An example of a note")
    run_batch(scratch / "cohort.csv", scratch / "out", workers=1)
    transform = scratch / "out" / best.folder / "transform.h5"
    (scratch / "check.csv").write_text(
        "name,job,fixed,moving,transform,fixed_labels,moving_labels\n"
        f"check,check,{one}/CT.nii.gz,{one}/T1.nii.gz,{transform},{one}/CT_tumour.nii.gz,{one}/T1_tumour.nii.gz"
    )
    run_batch(scratch / "check.csv", scratch, workers=1)
    with chromium() as browser:
        with opened(browser, scratch / "out/index.html") as page:
            save(page, "batch.png", "section")
        with opened(browser, scratch / "check/report.html") as page:
            page.wait_for_selector("#viewer[aria-busy=false]")
            page.click("text=Middle")
            page.check("[value=checkerboard]")
            page.wait_for_selector("#viewer[aria-busy=false]")
            save(page, "report.png", "#measurements")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("task", choices=["cost", "verdicts", "pictures"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"cost": cost, "verdicts": verdicts, "pictures": pictures}[arguments.task](arguments.data, Path(folder))
