"""`align_sequence`: from frames to a transform, a quality score and a poor flag for each."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from regsure.errors import InputError, require_choice
from regsure.progress import Progress, portion
from regsure.sequence.artefacts.audit import audit
from regsure.sequence.artefacts.fixed_pattern import find_unfollowed
from regsure.sequence.estimate import Estimate, Request
from regsure.sequence.frames.content import choose_view
from regsure.sequence.frames.movie import Movie
from regsure.sequence.frames.sources import open_movie
from regsure.sequence.frames.store import Store
from regsure.sequence.frames.tasks import run_tasks
from regsure.sequence.frames.view import View
from regsure.sequence.judging import judge
from regsure.sequence.motion import Motion, linear_part
from regsure.sequence.options import GRAPH_WIDTH, METHODS, MODELS, MOST_GRAPH_WIDTH
from regsure.sequence.result import Alignment
from regsure.sequence.robust import Survey, robust_estimate, survey
from regsure.sequence.spectral.search import Placement
from regsure.sequence.spectral.spectra import Spectra
from regsure.transforms.bspline import BSpline

_FAINT = 0.25  # A median quality.


def align_sequence(
    frames: Any,
    model: str = "translation",
    spacing: Sequence[float] | float | None = None,
    *,
    method: str = "robust",
    anchor: int | None = None,
    groups: int | None = None,
    width: int = GRAPH_WIDTH,
    channel: int | None = None,
    mask: Any = None,
    node_spacing: float | None = None,
    axes: str | None = None,
    series: str | None = None,
    progress: Progress | None = None,
) -> Alignment:
    """Find the motion of every frame of a 2D or 3D sequence. The result's `apply` resamples the frames.

    frames: an array (t, [z,] y, x), a SimpleITK image, a file, a folder, or a list of frames or of their files.
    model: "translation", "rigid", "affine" or "deformable".
    spacing: (x, y[, z]). By default the file's, or 1.
    method: "robust"; the published "two-stage"; or its baselines "one-stage", "sequential" and "template".
    anchor: the frame that the others are brought to, counted from 0. By default it is chosen.
    groups: how many groups the tree is cut into. By default as many as the length and the drift need.
    width: how many frames ahead each frame is compared with.
    channel: the channel to estimate on, counted from 0. By default the most telling one, or their mean.
    mask: an array, image or file of one frame's shape. Only what lies in its non-zero part counts.
    node_spacing: of the deformable model's B-spline, in the units of the spacing.
    axes: one letter of TCZYX for each axis, where the array or the file does not tell.
    series: which series of a file or DICOM folder that holds several.
    """
    request = Request(model, method, width, groups, anchor, node_spacing)
    with open_movie(frames, axes=axes, series=series, spacing=spacing) as movie:
        return align_movie(movie, request, channel, mask, portion(progress))


def align_movie(movie: Movie, request: Request, channel: int | None, mask: Any, progress: Progress) -> Alignment:
    _check(request, movie)
    progress = movie.watch(progress)
    view = choose_view(movie, channel, mask, portion(progress, 0, 0))
    if request.method != "robust":
        from regsure.sequence.published import published_estimate as estimate_by  # It loads the engine.
    else:
        estimate_by = robust_estimate
    surveyed = 0.5 if (request.model, request.method) == ("translation", "robust") else 0.1

    def attempt(report: Progress) -> tuple[Spectra, Placement, Estimate]:
        spectra, found = _best_survey(view, request, portion(report, 0, surveyed))
        return spectra, found.placement, estimate_by(spectra, found, request, portion(report, surveyed, 1))

    spectra, placement, estimate = attempt(progress)
    checking = portion(progress, 1, 1)
    if moving := find_unfollowed(spectra, placement, estimate, checking):
        if moving.is_tissue:
            moving.leave_out_pattern(checking)
            spectra, placement, estimate = attempt(checking)
        estimate.doubts += moving.doubts(estimate)
    estimate.doubts += audit(spectra, estimate, request.model, checking)
    verdict, reasons = judge(estimate)
    return Alignment(
        motion=_motion(estimate, movie, portion(progress, 1, 1)),
        model=request.model,
        method=request.method,
        anchor=int(estimate.anchor),
        local_anchors=[int(frame) for frame in estimate.local_anchors],
        poor_frames=np.flatnonzero(~estimate.good).tolist(),
        quality=estimate.quality,
        parents=estimate.parents,
        groups=estimate.groups,
        verdict=verdict,
        reasons=reasons + view.notes + movie.notes,
        channel=view.channel,
        unit=movie.unit,
        index_to_world=movie.index_to_world,
    )


def _best_survey(view: View, request: Request, progress: Progress) -> tuple[Spectra, Survey]:
    spectra, found = _surveyed(Spectra.frugal(view), request, progress)
    good, quality = found.placement.good, found.placement.quality
    if len(view) == 1:
        quality[:] = 1
    elif spectra.factors.max() > 1 and np.median((quality * good)[spectra.detail > 0]) < _FAINT:
        # Binning drowns small, sparse spots in the noise around them, so look again more closely.
        closer = _surveyed(Spectra(view, 16 * spectra.size), request, portion(progress, 1, 1))
        if closer[1].placement.good.sum() >= good.sum():
            return closer
    return spectra, found


def _surveyed(spectra: Spectra, request: Request, progress: Progress) -> tuple[Spectra, Survey]:
    with Store(len(spectra.view), spectra.fourier.shape, np.complex64) as store:
        spectra.fill(store, portion(progress, 0, 0.4))
        if not spectra.detail.any():
            raise InputError("Every frame is blank, so there is nothing to align. Check the channel and the mask.")
        return spectra, survey(spectra, request, portion(progress, 0.4, 1))


def _check(request: Request, movie: Movie) -> None:
    require_choice("model", request.model, MODELS)
    require_choice("method", request.method, METHODS)
    ranges = {"width": (1, MOST_GRAPH_WIDTH), "groups": (1, len(movie)), "anchor": (0, len(movie) - 1)}
    for name, (least, most) in ranges.items():
        value = getattr(request, name)
        if (value is not None or name == "width") and not (isinstance(value, Integral) and least <= int(value) <= most):
            raise InputError(f"'{name}' must be a whole number from {least} to {most}, not {value!r}.")
    least_spacing = 2 * movie.spacing[:2].min()
    if request.node_spacing is not None and not least_spacing <= request.node_spacing < np.inf:
        raise InputError(f"'node_spacing' must be at least two pixels, {least_spacing:g}, not {request.node_spacing}.")


def _motion(estimate: Estimate, movie: Movie, progress: Progress) -> Motion:
    """The poses as arrays. The anchor's is exactly the identity, and no B-spline folds."""
    poses, anchor = estimate.poses, estimate.anchor
    matrices = np.array(poses if isinstance(poses, np.ndarray) else [linear_part(pose) for pose in poses])
    matrices[anchor] = np.eye(4)
    example = None if isinstance(poses, np.ndarray) else next((p for p in poses if isinstance(p, BSpline)), None)
    if example is None:
        return Motion(movie.frame_shape, movie.spacing, matrices)
    bends = np.zeros((len(poses), *example.coefficients.shape), np.float32)
    lattices = np.tile(example.to_world, (len(poses), 1, 1))

    def keep(frame: int) -> None:
        if frame != anchor and isinstance(pose := poses[frame], BSpline):
            gentle = np.ptp(pose.coefficients) < 0.3 * pose.spacing[: pose.dimension].min()  # Too little to fold.
            bends[frame], lattices[frame] = (pose if gentle else pose.unfolded()).coefficients, pose.to_world

    run_tasks(keep, range(len(poses)), progress, "Checking for folds")
    return Motion(movie.frame_shape, movie.spacing, matrices, bends, lattices)
