"""How far an alignment can be trusted, in plain sentences."""

import numpy as np

from regsure.imaging.movie import Movie
from regsure.sequence.estimate import Estimate
from regsure.sequence.evidence.review import Review
from regsure.sequence.evidence.small_parts import MovingPart, moving_part
from regsure.sequence.frames.view import LEAST_LAYERS, View
from regsure.sequence.wording import MOST_RUNS_NAMED, frames_named, runs_of, voxel_named
from regsure.verdict import Reason, Verdict, apart

_MOST_POOR = 0.25  # Of the frames. Poor frames are told by what is usual, which so many would begin to shape.
_WEAK_QUALITY = 0.15  # A median correlation. Below it, noise limits the precision.
_LONG_RUN = 50  # So many poor frames in a row are more likely another field than a mishap.
_OFTEN = 0.2  # Of the frames. A part that changes in fewer is not worth a note.
_LEAST_VALUES = 12**2  # In a frame, to fit more than a shift.

_LEAST_MM, _MOST_MM, _LEAST_PIXELS = 2.0, 5.0, 1.5  # Of the default tolerance.
_LEAST_OF_SIDE, _MOST_OF_SIDE = 0.005, 0.02  # Of the longest side. Under a microscope, 2 mm would excuse any result.
REGION_TOLERANCES = 2  # By so many, one region may be off while the frame as a whole is within the tolerance.
_LEAST_PART_MISS = 2  # Pixels. A dense fit finds as much in the noise of a part that is in place.
_TURN_TOLERANCES = 0.5  # A rotation moves the rim about twice as far as the field on average.
_REMEDIES = {
    "translation": "Try a richer model, such as the deformable one",
    "rigid": "Try the deformable model",
    "affine": "Try the deformable model",
    "deformable": "Try a smaller node spacing",
}


def default_tolerance(movie: Movie) -> float:
    """The largest voxel side. As for a pair it is from 2 to 5 mm, and in other units a pixel and a half at least."""
    spacing = movie.spacing[: movie.dimension]
    pixel = spacing[:2].max()
    extent = np.max(spacing * movie.frame_shape[::-1][: movie.dimension])
    if movie.unit == "mm":
        usual = np.clip(spacing.max(), min(_LEAST_MM, _MOST_OF_SIDE * extent), max(_MOST_MM, pixel))
    else:
        usual = max(spacing.max(), _LEAST_PIXELS * pixel)
    return float(max(usual, _LEAST_OF_SIDE * extent))


def judge(review: Review, view: View, model: str, tolerance: float, unit: str) -> tuple[Verdict, list[Reason]]:
    """The verdict and its reasons."""
    estimate = review.estimate
    if len(estimate.good) == 1:
        return Verdict.RELIABLE, [Reason("single_frame", "There is only one frame, so nothing was moved.")]
    if estimate.good.sum() < 2:
        text = "No two frames match. They may be blank, pure noise or unrelated; check the channel and the mask."
        return Verdict.FAILED, [Reason("no_frames_match", text)]
    warnings = [
        *estimate.warnings,
        *_error_warnings(review, view, model, tolerance, unit),
        *_quality_warnings(estimate),
        *_size_warnings(view, model),
    ]
    notes = _change_notes(review)
    # A region that is out of place has been named already, with the same remedy.
    if all(warning.code != "motion_left" for warning in warnings) and (part := moving_part(review, view)):
        text = f"{_part_in_words(review, view, part, unit)} {_REMEDIES[model]}."
        if part.distance > max(tolerance, _LEAST_PART_MISS * view.spacing[1:].min()):
            warnings.append(Reason("motion_left", text))
        notes = [Reason("bending_left", text)]
    if warnings:
        return Verdict.CHECK, [_tally(estimate.good), *warnings]
    text = (
        f"The estimated error of the good frames is at most {review.findings.error[estimate.good].max():.2g} {unit} "
        f"over the whole field, within the tolerance of {tolerance:.3g} {unit}."
    )
    return Verdict.RELIABLE, [_tally(estimate.good), Reason("within_tolerance", text), *notes]


def _part_in_words(review: Review, view: View, part: MovingPart, unit: str) -> str:
    frames = frames_named(review.estimate.good & review.findings.bends)
    return (
        f"In {frames}, a small part of the field still moves on its own: by about {part.distance:.1f} {unit}, around "
        f"{voxel_named(view, part.voxel, part.frame)}."
    )


def _change_notes(review: Review) -> list[Reason]:
    changed = review.estimate.good & review.findings.bends
    if changed.sum() < _OFTEN * review.estimate.good.sum():
        return []
    text = (
        f"In {frames_named(changed)}, small parts of the field change in a way that was not shown to be motion, as "
        "when cells fire, contrast agent arrives or tissue passes through the slice."
    )
    return [Reason("parts_change", text)]


def _error_warnings(review: Review, view: View, model: str, tolerance: float, unit: str) -> list[Reason]:
    findings = review.findings
    good = review.estimate.good
    warnings = []
    known = np.isfinite(findings.error)
    over = good & known & (findings.error > tolerance)
    astray = (good & (findings.worst_miss > REGION_TOLERANCES * tolerance)) | (over & (findings.worst_miss > tolerance))
    if astray.any():
        worst = int(np.argmax(findings.worst_miss * astray))
        text = (
            f"In {frames_named(astray)}, a part of the field is still out of place: by up to "
            f"{findings.worst_miss[worst]:.1f} {unit}, around {voxel_named(view, review.places[worst], worst)}. "
            f"{_REMEDIES[model]}, or draw a mask around what should stand still."
        )
        warnings.append(Reason("motion_left", text))
    if (over & ~astray).any():
        error, limit = apart(findings.error[over & ~astray].max(), tolerance)
        text = (
            f"The estimated error of {frames_named(over & ~astray)} is up to {error} "
            f"{unit} over the whole field, more than the tolerance of {limit} {unit}."
        )
        warnings.append(Reason("above_tolerance", text))
    turned = good & findings.surely_turned & (findings.turn > _TURN_TOLERANCES * tolerance)
    if turned.any():
        text = f"The tissue is turned in {frames_named(turned)}, so its rim is out of place. Choose the rigid model."
        warnings.append(Reason("rotation_left", text))
    if (good & ~known).any():
        text = (
            f"The error of {frames_named(good & ~known)} is unknown: too much of the field is faint, changed or far "
            f"out of place. Look at them. {_REMEDIES[model]}, if they still move."
        )
        warnings.append(Reason("error_unknown", text))
    return warnings


def _size_warnings(view: View, model: str) -> list[Reason]:
    warnings = []
    if model != "translation" and view.size < _LEAST_VALUES:
        text = f"Frames this small do not determine the {model} model. Choose translation."
        warnings.append(Reason("frames_too_small", text))
    if 1 < view.shape[0] < LEAST_LAYERS:
        text = f"A stack of only {view.shape[0]} slices was aligned in their plane. Motion across them remains."
        warnings.append(Reason("thin_stack", text))
    return warnings


def _quality_warnings(estimate: Estimate) -> list[Reason]:
    good = estimate.good
    warnings = []
    if not good[estimate.anchor]:
        text = f"The anchor, frame {estimate.anchor}, is a poor frame, so its own place is uncertain."
        warnings.append(Reason("poor_anchor", text))
    if np.count_nonzero(~good) > _MOST_POOR * len(good):
        text = "So many frames are poor that some may have been misjudged. Look at them."
        warnings.append(Reason("many_poor_frames", text))
    long_runs = [f"{first} to {last}" for first, last in runs_of(~good) if last - first >= _LONG_RUN]
    if long_runs:
        text = (
            f"Frames {', '.join(long_runs[:MOST_RUNS_NAMED])} could not be tied to the rest. If they show another "
            "field, align them separately."
        )
        warnings.append(Reason("long_poor_run", text))
    quality = np.median(estimate.quality[good])
    if quality < _WEAK_QUALITY:
        text = f"Even the good frames match only weakly (quality {quality:.2f}), so their motion is imprecise."
        warnings.append(Reason("weak_matches", text))
    return warnings


def _tally(good: np.ndarray) -> Reason:
    count = len(good)
    poor = count - int(good.sum())
    if not poor:
        return Reason("all_frames_match", f"All {count:,} frames match the frames around them.")
    verb, owner = ("is", "its") if poor == 1 else ("are", "their")
    return Reason(
        "some_poor_frames",
        f"{count - poor:,} of {count:,} frames match the frames around them. The other {poor:,} {verb} marked as poor "
        f"and placed by {owner} neighbours, or left in place where those tell nothing.",
    )
