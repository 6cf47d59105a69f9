"""Ranking transforms of a pair: many metrics, their ranks, and the first principal component of those."""

from collections.abc import Mapping, Sequence

import numpy as np

from regsure.imaging.pyramid import Pyramid
from regsure.progress import Progress, portion
from regsure.selection.candidates import Candidate, Ranking
from regsure.selection.metrics import DIFFERENCE_METRICS, INFORMATION_METRICS, METRICS, Metric, column_ranks
from regsure.selection.profiles import profile_of
from regsure.selection.scoring import LOCAL_METRICS, Coverage, Scorer

_FULL_TRUST = 0.6  # Of the widest overlap. Below it a score counts for less.
_NOTABLE_TRUST, _LEAST_TRUST = 0.9, 0.1  # Below these a candidate gets a note, and is ranked last.
_DISSENT = 0.3  # The part of the votes that the first component may overrule.
_UNEVENNESS_PRICE = 0.25
_FOLDED = 0.002  # The part of the overlap that may be turned inside out.
# Intensities are related linearly if they correlate this well, and a line explains this much of what any curve does.
_LINEAR_CORRELATION, _LINEAR_SHARE = 0.7, 0.92
_EQUAL_LEEWAY, _EQUAL_NOISE = 1.5, 0.01  # On the squared difference that equal intensities would leave.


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
    moving_is_ultrasound = modalities[1] == "US" and modalities[0] != "US"
    scorer = Scorer(fixed, moving, transforms, moving_is_ultrasound, metrics or {}, spacing)
    # A transform that squeezes the fixed image into a corner of the other compares little too.
    evidence = np.array([coverage.inside.mean() * np.sqrt(min(coverage.stretch, 1)) for coverage in scorer.coverages])
    trusts = np.minimum(evidence / max(_FULL_TRUST * evidence.max(), 1e-12), 1)
    unsound = np.zeros(len(candidates), int)
    for index, (candidate, coverage, trust) in enumerate(zip(candidates, scorer.coverages, trusts, strict=True)):
        report((index + 1) / (len(candidates) + 1), "Ranking")
        candidate.overlap = float(min(1, coverage.inside.mean() * max(1, scorer.size_ratio * coverage.stretch)))
        candidate.scores = {
            name: float(min(score, trust * score + (1 - trust) * scorer.by_chance[name]))
            for name, score in scorer.scores(candidate.transform).items()
        }
        unsound[index], note = _flaw(coverage, trust)
        candidate.note = f"{candidate.note} {note}".strip()

    used = [*_fitting_metrics(candidates, modalities, fixed.base.dimension), *(metrics or {})]
    table = np.array([[candidate.scores[name] for name in used] for candidate in candidates])
    table -= _prices(table, candidates, scorer.coverages)
    votes = np.array([1 / len(INFORMATION_METRICS) if name in INFORMATION_METRICS else 1 for name in used])
    components = rank_components(table, votes)
    for place_in_order, index in enumerate(np.lexsort((-table @ votes, -components[:, 0].round(9), unsound)), 1):
        candidates[index].rank = place_in_order
        candidates[index].components = (float(components[index, 0]), float(components[index, 1]))
    return Ranking(list(candidates), used)


def _prices(table: np.ndarray, candidates: Sequence[Candidate], coverages: Sequence[Coverage]) -> np.ndarray:
    """What each candidate's scores lose for its deformation, since the softest fit always matches best.

    The price is set in local correlation, and carried to each other metric by how widely that one's scores spread.
    """
    spread = np.std([candidate.scores["lncc"] for candidate in candidates])
    rates = table.std(axis=0) / spread if spread else np.ones(table.shape[1])
    return _UNEVENNESS_PRICE * np.outer([coverage.unevenness for coverage in coverages], rates)


def _flaw(coverage: Coverage, trust: float) -> tuple[int, str]:
    """How far back a candidate must go whatever its scores, and what to tell the user."""
    if trust < _LEAST_TRUST:
        return 2, "Ranked last: it leaves next to no overlap."
    if _FOLDED < coverage.reversed < 1:
        return 1, f"Ranked last: it folds {coverage.reversed:.1%} of the overlap."
    notes = []
    if coverage.reversed == 1:
        notes.append("It mirrors the image.")
    if trust < _NOTABLE_TRUST:
        notes.append("Its scores are lowered, as it overlaps far less than another.")
    return 0, " ".join(notes)


def _fitting_metrics(candidates: Sequence[Candidate], modalities: tuple[str, str], dimension: int) -> list[str]:
    """The metrics whose assumptions hold for this pair, as its best-correlated candidate shows."""
    if not profile_of(modalities, dimension).global_metrics:
        return list(LOCAL_METRICS)
    scores = max((candidate.scores for candidate in candidates), key=lambda scores: scores["ncc"])
    correlation = 2 * scores["ncc"] - 1
    follows_a_line = correlation > _LINEAR_CORRELATION and correlation**2 > _LINEAR_SHARE * scores["cor"]
    linear = modalities[0] == modalities[1] and follows_a_line
    # Equal intensities leave a squared difference, relative to chance, of 1 - correlation.
    equal = linear and 1 / max(scores["msd"], 1e-9) - 1 < _EQUAL_LEEWAY * (1 - correlation) + _EQUAL_NOISE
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
