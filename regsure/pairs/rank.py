"""Ranking the transforms that any tools found for a pair."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from regsure.errors import InputError
from regsure.imaging.files import ImageSource
from regsure.imaging.pyramid import Pyramid
from regsure.imaging.volume import Volume
from regsure.pairs.prepare import prepare_pair
from regsure.progress import Progress, portion
from regsure.selection.candidates import Candidate, Ranking
from regsure.selection.metrics import METRICS, Metric
from regsure.selection.ranking import rank_candidates
from regsure.selection.scoring import LOCAL_METRICS
from regsure.transforms.files import TransformSource, read_transform

MAX_TRANSFORMS = 10_000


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
    candidates = _named_candidates(transforms, fixed, moving)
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


def _named_candidates(
    transforms: Iterable[TransformSource] | Mapping[str, TransformSource], fixed: ImageSource, moving: ImageSource
) -> list[Candidate]:
    if isinstance(transforms, str) or not isinstance(transforms, Iterable):
        raise InputError("'transforms' must be a list of transforms or of their files, even if there is only one.")
    given = list(
        islice(transforms.items() if isinstance(transforms, Mapping) else enumerate(transforms, 1), MAX_TRANSFORMS + 1)
    )
    if not 0 < len(given) <= MAX_TRANSFORMS:
        raise InputError(f"Give from 1 to {MAX_TRANSFORMS:,} transforms to rank.")
    candidates = []
    for key, source in given:
        transform = read_transform(source, fixed, moving)
        default = Path(source).name if isinstance(source, str | os.PathLike) else f"transform {key}"
        candidates.append(Candidate(str(key) if isinstance(transforms, Mapping) else default, transform))
    return candidates
