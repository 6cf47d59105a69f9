"""`align_sequence`: from frames to a transform, an estimated error, a quality score and a poor flag for each."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from regsure.errors import InputError, require_choice
from regsure.imaging.formats.sources import open_movie
from regsure.imaging.movie import Movie
from regsure.progress import Progress, portion
from regsure.sequence.content import choose_view
from regsure.sequence.estimate import AlignmentOptions, Estimate
from regsure.sequence.evidence.large_parts import add_large_parts
from regsure.sequence.judging import REGION_TOLERANCES, default_tolerance, judge
from regsure.sequence.motion import SequenceMotion
from regsure.sequence.options import GRAPH_WIDTH, METHODS, MODELS, MOST_GRAPH_WIDTH
from regsure.sequence.result import Alignment
from regsure.sequence.second_looks import best_motion
from regsure.tasks import own_threads_only, run_tasks
from regsure.transforms.bspline import BSpline
from regsure.verdict import Reason

# Coefficients that differ by less than this part of the node spacing cannot fold (Choi and Lee, 2000).
_FOLD_FREE_RANGE = 0.3


def align_sequence(
    frames: Any,
    model: str = "auto",
    spacing: Sequence[float] | float | None = None,
    *,
    method: str = "robust",
    anchor: int | None = None,
    groups: int | None = None,
    width: int = GRAPH_WIDTH,
    channel: int | None = None,
    mask: Any = None,
    node_spacing: float | None = None,
    tolerance: float | None = None,
    axes: str | None = None,
    series: str | None = None,
    planes: int | None = None,
    channels: int | None = None,
    progress: Progress | None = None,
) -> Alignment:
    """Find the motion of every frame of a 2D or 3D sequence. The result's `apply` resamples the frames.

    frames: an array (t, [z,] y, x), a SimpleITK image, a file, a folder, or a list of frames or of their files.
    model: "translation", "rigid", "affine" or "deformable"; or "auto", which is one of the first two.
    spacing: (x, y[, z]). By default the file's, or 1.
    method: "robust"; the published "two-stage"; or its baselines "one-stage", "sequential" and "template".
    anchor: the frame that the others are brought to, counted from 0. By default it is chosen.
    groups: how many groups the tree is cut into. By default as many as the length and the drift need.
    width: how many frames ahead each frame is compared with.
    channel: the channel to estimate on, counted from 0. By default the most telling one, or their mean.
    mask: an array, image or file of one frame's shape. Only what lies in its non-zero part counts.
    node_spacing: of the deformable model's B-spline, in the units of the spacing.
    tolerance: the largest error of a frame that is called reliable, in the units of the spacing.
    axes: one letter of TCZYX for each axis, where the array or the file does not tell.
    series: which series of a file or DICOM folder that holds several.
    planes, channels: how many of each take turns in the pages, channels fastest, where the file does not tell.
    """
    options = AlignmentOptions(model, method, width, groups, anchor, node_spacing, tolerance)
    with open_movie(frames, axes=axes, series=series, spacing=spacing, planes=planes, channels=channels) as movie:
        return align_movie(movie, options, channel, mask, portion(progress))


def align_movie(
    movie: Movie, options: AlignmentOptions, channel: int | None, mask: Any, progress: Progress
) -> Alignment:
    """`align_sequence` for a movie that is open."""
    _check(options, movie)
    progress = movie.watch(progress)
    view = choose_view(movie, channel, mask, portion(progress, 0, 0))
    tolerance = default_tolerance(movie) if options.tolerance is None else float(options.tolerance)
    with own_threads_only():
        found = best_motion(view, options, progress)
        add_large_parts(found.review, found.view, REGION_TOLERANCES * tolerance, portion(progress, 1, 1))
    review, model = found.review, found.model
    estimate = review.estimate
    verdict, reasons = judge(review, found.view, model, tolerance, movie.unit)
    return Alignment(
        motion=_motion(estimate, model, movie, portion(progress, 1, 1)),
        model=model,
        method=options.method,
        anchor=int(estimate.anchor),
        local_anchors=[int(frame) for frame in estimate.local_anchors],
        poor_frames=np.flatnonzero(~estimate.good).tolist(),
        quality=estimate.quality,
        parents=estimate.parents,
        errors=review.findings.error,
        tolerance=tolerance,
        edge_weights=estimate.edge_weights,
        groups=estimate.groups,
        verdict=verdict,
        reasons=[*reasons, *view.notes, *(Reason("input_assumption", note) for note in movie.notes)],
        channel=view.channel,
        unit=movie.unit,
        index_to_world=movie.index_to_world,
    )


def _check(options: AlignmentOptions, movie: Movie) -> None:
    require_choice("model", options.model, MODELS)
    require_choice("method", options.method, METHODS)
    _require_whole("width", options.width, 1, MOST_GRAPH_WIDTH)
    if options.groups is not None:
        _require_whole("groups", options.groups, 1, len(movie))
    if options.anchor is not None:
        _require_whole("anchor", options.anchor, 0, len(movie) - 1)
    if options.tolerance is not None and not (isinstance(options.tolerance, Real) and 0 < options.tolerance < np.inf):
        raise InputError(f"'tolerance' must be a positive number, not {options.tolerance!r}.")
    least_spacing = 2 * movie.spacing[:2].min()
    if options.node_spacing is not None and not least_spacing <= options.node_spacing < np.inf:
        raise InputError(f"'node_spacing' must be at least two pixels, {least_spacing:g}, not {options.node_spacing}.")


def _require_whole(name: str, value: object, least: int, most: int) -> None:
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        raise InputError(f"'{name}' must be a whole number from {least} to {most}, not {value!r}.")


def _motion(estimate: Estimate, model: str, movie: Movie, progress: Progress) -> SequenceMotion:
    """The poses as arrays. The anchor's is exactly the identity, and no B-spline folds."""
    matrices = np.array([pose.linear for pose in estimate.poses])
    matrices[estimate.anchor] = np.eye(4)
    if model != "deformable":
        return SequenceMotion(movie.frame_shape, movie.spacing, matrices)
    splines = cast(list[BSpline], estimate.poses)
    bends = np.zeros((len(splines), *splines[0].coefficients.shape), np.float32)
    lattices = np.array([spline.to_world for spline in splines])

    def store_unfolded(frame: int) -> None:
        spline = splines[frame]
        may_fold = np.ptp(spline.coefficients) >= _FOLD_FREE_RANGE * spline.spacing[: spline.dimension].min()
        bends[frame] = spline.unfolded().coefficients if may_fold else spline.coefficients

    moved = [frame for frame in range(len(splines)) if frame != estimate.anchor]
    run_tasks(store_unfolded, moved, progress, "Checking for folds")
    return SequenceMotion(movie.frame_shape, movie.spacing, matrices, bends, lattices)
