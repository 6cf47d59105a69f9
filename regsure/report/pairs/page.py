"""report.html of a registration and of a ranking."""

from pathlib import Path
from typing import Any

import SimpleITK as sitk

from regsure.pairs.error_map import BAND_COLOURS, band_names
from regsure.pairs.result import Registration
from regsure.report.page import figure_uri, write_page, write_thumbnail
from regsure.report.pair_record import described_modalities
from regsure.report.pairs.overlays import Overlays
from regsure.report.pairs.ranking_plots import ranking_figures
from regsure.report.record import Record
from regsure.selection.candidates import Ranking

# Each preview adds about 80 kB to the page.
_MOST_PREVIEWS = 24


def _context(
    folder: Path,
    ranking: Ranking,
    chosen: int | None,
    transform: sitk.Transform,
    fixed: sitk.Image,
    moving: sitk.Image,
    through: tuple[float, ...] | None = None,
) -> dict[str, Any]:
    overlays = Overlays(fixed, moving, transform, through)
    after = overlays.draw(transform)
    write_thumbnail(folder, max(after.values(), key=lambda picture: min(picture.shape[:2])))
    previewed = [index for index in ranking.order[:_MOST_PREVIEWS] if index != chosen]
    return {
        "before": overlays.draw(overlays.identity),
        "after": after,
        "previews": {index: overlays.draw(ranking.candidates[index].transform) for index in previewed},
        "chosen": chosen,
        "order": ranking.order,
        "metrics": list(dict.fromkeys(name for candidate in ranking.candidates for name in candidate.scores)),
        "figures": {caption: figure_uri(figure) for caption, figure in ranking_figures(ranking).items()},
    }


def _error_context(result: Registration, fixed: sitk.Image, moving: sitk.Image) -> dict[str, Any]:
    if result.local_error is None or result.worst_point is None:
        return {"errors": None}
    at_worst, tolerance = Overlays(fixed, moving, result.transform, result.worst_point), result.tolerance_mm
    legend = dict(zip(band_names(tolerance), BAND_COLOURS.tolist(), strict=True))
    pictures = at_worst.draw_errors(result.local_error, tolerance)
    return {"errors": pictures, "at_worst": at_worst.draw(result.transform), "legend": legend}


def write_registration_page(
    folder: Path, record: Record, result: Registration, fixed: sitk.Image, moving: sitk.Image
) -> None:
    ranking = Ranking(result.candidates, result.metrics_used)
    chosen = next((index for index in ranking.order if result.candidates[index].name == result.strategy), None)
    context = _context(folder, ranking, chosen, result.transform, fixed, moving, result.target_centre)
    context["modalities"] = described_modalities(result.modalities, result.modality_sources)
    write_page(folder, "register.html", record, **context, **_error_context(result, fixed, moving))


def write_ranking_page(folder: Path, record: Record, ranking: Ranking, fixed: sitk.Image, moving: sitk.Image) -> None:
    best = ranking.order[0]
    context = _context(folder, ranking, best, ranking.candidates[best].transform, fixed, moving)
    write_page(folder, "rank.html", record, **context)
