"""What RegSelect asks of the worker besides whole jobs. This runs where there is no Slicer."""

from pathlib import Path
from typing import Any

import SimpleITK as sitk

from regsure.imaging.files import write_image
from regsure.jobs.edge_map import EdgeMapJob
from regsure.jobs.job import job_from_request
from regsure.jobs.rank import RankJob
from regsure.progress import Progress
from regsure.report.pair_record import ranking_from, ranking_values

_INCHES = 4.3


def rank(request: dict[str, Any], progress: Progress) -> dict[str, Any]:
    """The rank job without its page."""
    job = job_from_request(request)
    assert isinstance(job, RankJob)
    return ranking_values(job.compute(progress))


def edge_map(request: dict[str, Any], file: str, progress: Progress) -> None:
    """The edge-map job without its page."""
    job = job_from_request(request)
    assert isinstance(job, EdgeMapJob)
    write_image(job.compute(progress), file)


def draw_plots(values: dict[str, Any], folder: str, progress: Progress) -> dict[str, str]:
    """The report's plots of a ranking: the caption of each PNG file."""
    from regsure.report.pairs.ranking_plots import ranking_figures

    ranking = ranking_from(values, [sitk.Transform()] * len(values["candidates"]))
    captions = {}
    for number, (caption, figure) in enumerate(ranking_figures(ranking, width=_INCHES).items()):
        file = str(Path(folder) / f"{number}.png")
        figure.savefig(file, dpi=186)
        captions[file] = caption
    return captions
