"""report.html of a registration, a checked transform and a ranking."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from regsure.pairs.checking.measurements import Measurements
from regsure.pairs.checking.measuring import Drawings
from regsure.pairs.result import Registration
from regsure.report.page import figure_uri, write_page, write_thumbnail
from regsure.report.pair_record import described_modalities
from regsure.report.pairs.overlays import Overlays
from regsure.report.pairs.viewer import viewer_data
from regsure.report.record import Record, plain
from regsure.selection.candidates import Ranking

# Each preview adds about 80 kB to the page.
_MOST_PREVIEWS = 24


def _figures(ranking: Ranking) -> dict[str, str]:
    from regsure.report.pairs.ranking_plots import ranking_figures  # A check does without matplotlib.

    return {caption: figure_uri(figure) for caption, figure in ranking_figures(ranking).items()}


def _context(
    folder: Path, ranking: Ranking, chosen: int | None, transform: sitk.Transform, overlays: Overlays
) -> dict[str, Any]:
    after = overlays.draw(transform)
    write_thumbnail(folder, max(after.values(), key=lambda picture: min(picture.shape[:2])))
    return {
        "before": overlays.draw(overlays.identity),
        "after": after,
        "chosen": chosen,
        "order": ranking.order,
        "metrics": list(dict.fromkeys(name for candidate in ranking.candidates for name in candidate.scores)),
        "figures": _figures(ranking) if ranking.candidates else {},
    }


def _sized(
    ranking: Ranking, chosen: int | None, overlays: Overlays, viewer: Callable[[float], Any], detail: float
) -> dict[str, Any]:
    previewed = [index for index in ranking.order[: round(detail * _MOST_PREVIEWS)] if index != chosen]
    return {
        "previews": {index: overlays.draw(ranking.candidates[index].transform) for index in previewed},
        "viewer": plain(viewer(detail)),
    }


def write_registration_page(
    folder: Path, record: Record, result: Registration, fixed: sitk.Image, moving: sitk.Image, drawings: Drawings
) -> None:
    ranking, overlays = Ranking(result.candidates, result.metrics_used), Overlays(fixed, moving, result.transform)
    chosen = next((index for index in ranking.order if result.candidates[index].name == result.strategy), None)
    viewer = partial(viewer_data, overlays, result.transform, result, drawings)
    write_page(
        folder,
        f"{record['job']}.html",
        record,
        partial(_sized, ranking, chosen, overlays, viewer),
        **_context(folder, ranking, chosen, result.transform, overlays),
        modalities=described_modalities(result.modalities, result.modality_sources),
        measured=Measurements.from_values(record["measurements"]).rows(),
    )


def write_ranking_page(folder: Path, record: Record, ranking: Ranking, fixed: sitk.Image, moving: sitk.Image) -> None:
    best = ranking.order[0]
    transform = ranking.candidates[best].transform
    overlays = Overlays(fixed, moving, transform)
    sized = partial(_sized, ranking, best, overlays, partial(viewer_data, overlays, transform, None, Drawings()))
    write_page(folder, "rank.html", record, sized, **_context(folder, ranking, best, transform, overlays))
