"""What RegSelect asks of the worker besides whole jobs. This runs where there is no Slicer."""

from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.files import read_image, write_image
from regsure.imaging.paths import format_of
from regsure.imaging.resampling import Grid
from regsure.jobs.edge_map import EdgeMapJob
from regsure.jobs.handover.options import Unconfirmed
from regsure.jobs.job import job_from_request, run_job
from regsure.jobs.rank import RankJob
from regsure.progress import Progress
from regsure.report.pair_record import ranking_from, ranking_values
from regsure.transforms.chains.stages import corners_of
from regsure.transforms.formats.frames import spatial_grid

_INCHES = 4.3
_SAME_PLACE = 0.1  # Of a voxel. Slicer rounds the positions of DICOM slices.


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


def original_of(copy: str, file: str, progress: Progress) -> tuple[str, str | None]:
    """The path and the series of what a volume was loaded from, if that still lies where the volume does.

    Otherwise the volume's `copy` stands in for it. Slicer may have turned the order of the voxels round.
    """
    from regsure.jobs.handover.dicom.objects import read_header

    path, series = Path(file), None
    try:
        if path.is_file() and format_of(path) == "dicom":
            path, series = path.parent, str(read_header(path).get("SeriesInstanceUID"))
        grids = [spatial_grid(read_image(path, series=series)), Grid.of(read_image(copy))] if file else []
    except InputError:
        grids = []
    if not grids or len(grids[0].size) != 3:
        return copy, None
    gaps = np.linalg.norm(corners_of(grids[0])[:, None] - corners_of(grids[1]), axis=-1).min(axis=1)
    return (str(path), series) if gaps.max() < _SAME_PLACE * min(grids[1].spacing) else (copy, None)


def hand_on(request: dict[str, Any], output: str, progress: Progress) -> tuple[str, str] | None:
    """The job `apply` or `export`. Returns what the user must first confirm, if anything."""
    try:
        run_job(job_from_request(request), output, progress)
    except Unconfirmed as doubt:
        return doubt.doubt, doubt.problem
    return None
