"""The guide's pictures, cut from reports: python -m Testing.Benchmarks.guide_pictures DATA_FOLDER WORK_FOLDER"""

import argparse
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.jobs.job import run_job
from regsure.jobs.register import RegisterJob
from regsure.jobs.sequence import SequenceJob
from Testing.support.browser import chromium, opened
from Testing.support.services import PROJECT
from Testing.support.volumes import pushed

FOLDER = PROJECT / "Resources/Screenshots"
PUSH_MM, PUSH_WIDTH_MM = 14, 25


def run_jobs(data, work):
    t2 = sitk.ReadImage(data / "brain/01b/T2.nii.gz")
    one_side = np.add(t2.TransformContinuousIndexToPhysicalPoint((np.array(t2.GetSize()) - 1) / 2), (30, -15, 15))
    sitk.WriteImage(pushed(t2, one_side, (0, PUSH_MM, 0), PUSH_WIDTH_MM), work / "T2.nrrd")
    brain = {"fixed": data / "brain/01b/T1.nii.gz", "moving": work / "T2.nrrd", "tolerance_mm": 3, "history": "off"}
    heart = data / "sunnybrook/HF-I-01"
    jobs = {
        "error-map": RegisterJob(**brain),
        "jacobian": RegisterJob(**brain, model="deformable", inverse_file=False),
        "contour": SequenceJob(
            input=f"{heart}_cine.nii.gz", model="deformable", propagate=f"{heart}_ed_labels.nii.gz", frame=0
        ),
        "motion": SequenceJob(input=data / "fmri/bold.nii.gz", model="rigid", interpolation="cubic"),
    }
    for name, job in jobs.items():
        run_job(job, work / name)


def save(page, name, first, last, share=1.0):
    """The page from the top of one element to the bottom of another, or the upper share of that."""
    top, bottom = page.locator(first).first.bounding_box(), page.locator(last).first.bounding_box()
    scrolled = page.evaluate("scrollY")
    height = share * (bottom["y"] + bottom["height"] - top["y"])
    clip = {"x": 30, "y": top["y"] + scrolled - 8, "width": 1060, "height": height + 16}
    page.screenshot(path=FOLDER / f"{name}.png", full_page=True, clip=clip)


def take_pictures(work):
    with chromium() as browser:
        for name, index, place, first in (
            ("error-map", "0", "Worst place", "section"),
            ("jacobian", "1", "Middle", "#viewer"),
        ):
            with opened(browser, work / name / "report.html") as page:
                page.wait_for_selector("#viewer[aria-busy=false]")
                page.click(f"button:has-text('{place}')")
                page.check("[value=fade]")
                page.fill("[name=fade]", "0")
                page.select_option("[name=map]", index)
                page.wait_for_selector("#viewer[aria-busy=false]")
                save(page, name, first, "#viewer > .note")
        for name, heading, share in ("contour", "Carried through", 1.0), ("motion", "Motion over time", 0.465):
            with opened(browser, work / name / "report.html") as page:
                section = f"section:has(h2:has-text('{heading}'))"
                save(page, name, section, section, share)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    run_jobs(arguments.data / "open", arguments.work)
    take_pictures(arguments.work)
