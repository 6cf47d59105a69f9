"""Ranking transforms of a pair: many metrics, their ranks, and the first principal component of those."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.files import ImageSource
from regsure.imaging.pyramid import Pyramid
from regsure.imaging.volume import Volume
from regsure.pairs.prepare import prepare_pair
from regsure.pairs.result import Candidate, Ranking
from regsure.progress import Progress, portion
from regsure.selection.metrics import DIFFERENCE_METRICS, INFORMATION_METRICS, METRICS, Metric, column_ranks
from regsure.selection.scoring import LOCAL_METRICS, Placement, Scoreboard
from regsure.transforms.files import TransformSource, read_transform

MAX_TRANSFORMS = 10_000

_FULL_TRUST = 0.6  # Of the widest overlap. Below it a score counts for less.
_LEAST_TRUST = 0.1
_DISSENT = 0.3  # The part of the votes that the first component may overrule.
_FOLDED = 0.002  # The part of the overlap that may be turned inside out.


def rank(
    fixed: ImageSource,
    moving: ImageSource,
    transforms: Iterable[TransformSource] | Mapping[str, TransformSource],
    *,
    metrics: Mapping[str, Metric] | None = None,
    fixed_mask: ImageSource | None = None,
    moving_mask: ImageSource | None = None,
    modalities: Sequence[str | None] | None = None,
    progress: Progress | None = None,
) -> Ranking:
    """Rank transforms from any tool, linear or not, by how well they align a pair.

    Each transform, or file of one, maps fixed points to moving points; a mapping gives them names. `metrics` adds your
    own by name: `metric(fixed_values, moving_values)` returns a score from 0 to 1, where 1 is best.
    """
    candidates = _named_candidates(transforms)
    for name, metric in (metrics or {}).items():
        if name in (*METRICS, *LOCAL_METRICS) or not callable(metric):
            raise InputError(f"The metric '{name}' must be a function, and not share its name with a built-in one.")
    portion(progress)(0.0, "Preparing the images")
    pair = prepare_pair(fixed, moving, fixed_mask=fixed_mask, moving_mask=moving_mask, modalities=modalities)
    for candidate in candidates:
        if (found := candidate.transform.GetDimension()) != len(pair.fixed_grid.size):
            raise InputError(
                f"{candidate.name} is a {found}D transform, and the images are {len(pair.fixed_grid.size)}D. "
                "Give transforms that were made for this pair."
            )
    pyramids = pair.fixed, pair.moving
    if pair.planes:  # The transforms act on the slices where they lie in space.
        pyramids = _in_space(pair.fixed, pair.planes.fixed), _in_space(pair.moving, pair.planes.moving)
    ranking = rank_candidates(*pyramids, candidates, pair.modalities, metrics=metrics, progress=progress)
    if not any(candidate.overlap for candidate in candidates):
        raise InputError(
            "The images do not overlap under any of the transforms. Check that these belong to this pair, "
            "and that they map fixed points to moving points in LPS."
        )
    return ranking


def _in_space(pyramid: Pyramid, frame: np.ndarray) -> Pyramid:
    return Pyramid(Volume(pyramid.base.voxels, frame @ pyramid.base.to_world))


def _named_candidates(transforms: Iterable[TransformSource] | Mapping[str, TransformSource]) -> list[Candidate]:
    if isinstance(transforms, str) or not isinstance(transforms, Iterable):
        raise InputError("'transforms' must be a list of transforms or of their files, even if there is only one.")
    given = list(
        islice(transforms.items() if isinstance(transforms, Mapping) else enumerate(transforms, 1), MAX_TRANSFORMS + 1)
    )
    if not 0 < len(given) <= MAX_TRANSFORMS:
        raise InputError(f"Give from 1 to {MAX_TRANSFORMS:,} transforms to rank.")
    candidates = []
    for key, source in given:
        transform = read_transform(source)
        default = f"transform {key}" if isinstance(source, sitk.Transform) else Path(source).name
        candidates.append(Candidate(str(key) if isinstance(transforms, Mapping) else default, transform))
    return candidates


def rank_candidates(
    fixed: Pyramid,
    moving: Pyramid,
    candidates: Sequence[Candidate],
    modalities: tuple[str, str],
    *,
    metrics: Mapping[str, Metric] | None = None,
    spacing: float | None = None,
    progress: Progress | None = None,
) -> Ranking:
    """Fill in each candidate's scores, overlap, components and rank. Transforms act on the volumes' world points.

    `spacing` names pyramid levels that are made already, for a quicker and rougher ranking.
    A candidate that comes with a note, such as one dropped early, is scored like the rest and keeps the note.
    """
    report = portion(progress)
    report(0.0, "Ranking")
    transforms = [candidate.transform for candidate in candidates]
    board = Scoreboard(fixed, moving, transforms, modalities[1] == "US" != modalities[0], metrics or {}, spacing)
    # A transform that squeezes the fixed image into a corner of the other compares little too.
    evidence = np.array([place.inside.mean() * np.sqrt(min(place.stretch, 1)) for place in board.placements])
    trusts = np.minimum(evidence / max(_FULL_TRUST * evidence.max(), 1e-12), 1)
    unsound = np.zeros(len(candidates), int)
    for index, (candidate, place, trust) in enumerate(zip(candidates, board.placements, trusts, strict=True)):
        report((index + 1) / (len(candidates) + 1), "Ranking")
        candidate.overlap = float(min(1, place.inside.mean() * max(1, board.size_ratio * place.stretch)))
        candidate.scores = {
            name: float(min(score, trust * score + (1 - trust) * board.by_chance[name]))
            for name, score in board.scores(candidate.transform).items()
        }
        unsound[index], note = _flaw(place, trust)
        candidate.note = f"{candidate.note} {note}".strip()

    used = [*_fitting_metrics(candidates, modalities), *(metrics or {})]
    table = np.array([[candidate.scores[name] for name in used] for candidate in candidates])
    votes = np.array([1 / len(INFORMATION_METRICS) if name in INFORMATION_METRICS else 1 for name in used])
    components = rank_components(table, votes)
    for place_in_order, index in enumerate(np.lexsort((-table @ votes, -components[:, 0].round(9), unsound)), 1):
        candidates[index].rank = place_in_order
        candidates[index].components = (float(components[index, 0]), float(components[index, 1]))
    return Ranking(list(candidates), used)


def _flaw(place: Placement, trust: float) -> tuple[int, str]:
    """How far back a candidate must go whatever its scores, and what to tell the user."""
    if trust < _LEAST_TRUST:
        return 2, "Ranked last: it leaves next to no overlap."
    if _FOLDED < place.reversed < 1:
        return 1, f"Ranked last: it folds {place.reversed:.1%} of the overlap."
    notes = ["It mirrors the image."] * (place.reversed == 1)
    return 0, " ".join(notes + ["Its scores are lowered, as it overlaps far less than another."] * bool(trust < 0.9))


def _fitting_metrics(candidates: Sequence[Candidate], modalities: tuple[str, str]) -> list[str]:
    """The metrics whose assumptions hold for this pair, as its best-correlated candidate shows."""
    if modalities.count("US") == 1:
        return list(LOCAL_METRICS)
    scores = max((candidate.scores for candidate in candidates), key=lambda scores: scores["ncc"])
    correlation = 2 * scores["ncc"] - 1
    linear = modalities[0] == modalities[1] and correlation > 0.7 and correlation**2 > 0.92 * scores["cor"]
    # Equal intensities leave a squared difference, relative to chance, of 1 - correlation.
    equal = linear and 1 / max(scores["msd"], 1e-9) - 1 < 1.5 * (1 - correlation) + 0.01
    misleading = (() if equal else DIFFERENCE_METRICS) + (() if linear else ("ncc",))
    return [name for name in (*METRICS, *LOCAL_METRICS) if name not in misleading]


def rank_components(table: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Each row's place (n, 2) on the first two principal components of the ranks. On the first, more is better.

    `votes` weighs the columns, so that near copies can share one.
    """
    centred = (column_ranks(table) - (len(table) - 1) / 2) / len(table) * np.sqrt(votes)
    second, first = np.linalg.eigh(centred.T @ centred)[1][:, -2:].T
    # A component's sign is arbitrary. And a metric that opposes the rest may be ignored, but never read backwards.
    first = np.maximum(first * np.copysign(1, first @ np.sqrt(votes)), 0)
    if votes[first == 0].sum() > _DISSENT * votes.sum():
        first = np.sqrt(votes)  # The component describes a quarrel, not quality. The mean rank hears both sides.
    second = second * np.copysign(1, second[np.abs(second).round(9).argmax()])
    return centred @ np.column_stack([first / np.linalg.norm(first), second])
