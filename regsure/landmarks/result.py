"""What `fit_landmarks` returns."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from regsure.errors import InputError, require_choice
from regsure.imaging.points.lists import Pairs, as_points, listed, require_confidence
from regsure.imaging.points.options import SPACES
from regsure.landmarks.common.ellipsoids import Ellipsoids
from regsure.landmarks.common.options import KINDS, METHODS, UNIT_SYMBOLS
from regsure.landmarks.comparison import leave_one_out_radius, published_shapes
from regsure.landmarks.fitting.diagnosis import PairingDiagnosis, diagnose
from regsure.landmarks.fitting.plane import InPlanePosterior, SlicePlane, between_planes, covariance_in_3d
from regsure.landmarks.fitting.plausibility import UNUSUAL, axis_warnings, order_warnings, scale_warnings
from regsure.landmarks.fitting.solution import LandmarkSolution, NoiseSetting
from regsure.verdict import Reason

_CHUNK = 8192  # Targets handled at once, which bounds the memory that a spline takes.
_WHY_LEFT_OUT = {  # The code and the words for each status.
    "unplaced": ("pairs_unplaced", "Left out because a point is unplaced"),
    "repeated": ("pairs_repeated", "Left out as a copy of an earlier pair"),
    "left out": ("pairs_left_out", "Left out"),
}


class LandmarkFit:
    """A fitted transform, from fixed points to moving points. Arrays have a row for every pair, used or not."""

    def __init__(
        self,
        pairs: Pairs,
        fixed: np.ndarray,
        moving: np.ndarray,
        solution: LandmarkSolution,
        noise: NoiseSetting,
        planes: tuple[SlicePlane, SlicePlane] | None,
    ) -> None:
        """`fixed`, `moving` and `solution` are the used pairs as they were fitted: in 2D, if there are `planes`."""
        self.pairs = pairs
        self.used = pairs.used
        self.planes = planes
        self.dimensions = pairs.fixed.shape[1]
        self.unit = noise.unit
        self.asked = solution.asked
        self.model = solution.model
        self.mapping = solution.mapping  # For arrays of points. `transform` is the same for SimpleITK.
        self.posterior = solution.posterior
        if planes:
            self.mapping = between_planes(solution.mapping, *planes)
            self.posterior = InPlanePosterior.of(solution.posterior, solution.mapping, fixed, *planes)
        self._fixed, self._moving = fixed, moving
        self._solution = solution
        self._noise = noise

    def __repr__(self) -> str:
        return f"<LandmarkFit: {self.model}, {self.used.sum()} pairs, RMS residual {self.rms:.3g} {self.unit}>"

    @cached_property
    def transform(self) -> sitk.Transform:
        return self.mapping.to_itk()

    @property
    def matrix(self) -> np.ndarray:
        """(d, d): the transform without its translation and its bending."""
        return self.mapping.linear[: self.dimensions, : self.dimensions]

    @cached_property
    def residuals(self) -> np.ndarray:
        """(n, d): each moving landmark less its mapped fixed one. NaN where a point is unplaced."""
        mapped = self.mapping.map(np.nan_to_num(self.pairs.fixed))
        return np.where(np.isnan(self.pairs.fixed), np.nan, self.pairs.moving - mapped)

    @property
    def distances(self) -> np.ndarray:
        """(n,): the lengths of the residuals."""
        return np.linalg.norm(self.residuals, axis=1)

    @property
    def rms(self) -> float:
        """The fiducial registration error. It says little about the error at a target."""
        return float(np.sqrt(np.mean(self.distances[self.used] ** 2)))

    @cached_property
    def diagnosis(self) -> PairingDiagnosis:
        """Mistakes that the pairs point to, by row. Nothing is corrected or left out unless you say so."""
        found = diagnose(self._fixed, self._moving, self._solution.posterior, self._noise)
        rows = np.flatnonzero(self.used).tolist()
        return replace(
            found,
            swapped=[(rows[first], rows[second]) for first, second in found.swapped],
            outliers={rows[pair]: distance for pair, distance in found.outliers.items()},
            suspects={rows[pair]: distance for pair, distance in found.suspects.items()},
        )

    @cached_property
    def statuses(self) -> list[str]:
        """For each pair: "used", "outlier", "swapped", "left out", "repeated" or "unplaced"."""
        statuses = self.pairs.statuses()
        for row in self.diagnosis.outliers:
            statuses[row] = "outlier"
        for first, second in self.diagnosis.swapped:
            statuses[first] = statuses[second] = "swapped"
        return statuses

    @property
    def reasons(self) -> list[Reason]:
        """How the points were paired, and which model and error were used and why."""
        reasons = [Reason("pairs_fitted", f"{self.used.sum()} pairs were fitted, paired by {self.pairs.pairing}.")]
        for status, (code, why) in _WHY_LEFT_OUT.items():
            labels = [label for label, its in zip(self.pairs.labels, self.statuses, strict=True) if its == status]
            if labels:
                reasons.append(Reason(code, f"{why}: {listed(labels)}."))
        if self.planes:
            text = "The landmarks lie in one slice, so the fit is 2D in that plane and measures nothing across."
            reasons.append(Reason("in_one_slice", text))
        return reasons + self._solution.reasons

    @property
    def warnings(self) -> list[Reason]:
        """What to look into before trusting the fit."""
        warnings = self._pairing_warnings() + self._mix_up_warnings
        if self.pairs.unpaired:
            warnings.append(Reason("unpaired", f"Left out for lack of a clear partner: {listed(self.pairs.unpaired)}."))
        return warnings + self._solution.warnings

    @cached_property
    def _mix_up_warnings(self) -> list[Reason]:
        """Of the order, the axes and the unit. A mistake that explains the fit is not followed by its symptoms."""
        diagnosis = self.diagnosis
        fixed, moving = self.pairs.fixed[self.used], self.pairs.moving[self.used]
        if diagnosis.swapped and not diagnosis.unrelated:
            return []
        warnings = order_warnings(fixed, moving, self.model)
        if diagnosis.unrelated or any(warning.code not in UNUSUAL for warning in warnings):
            return warnings
        fitted_dimensions = self._fixed.shape[1]
        matrix = self._solution.mapping.linear[:fitted_dimensions, :fitted_dimensions]
        if not diagnosis.mirrored:
            warnings += axis_warnings(fixed, moving, matrix)
        return warnings + scale_warnings(fixed, moving, matrix, self.unit)

    def _pairing_warnings(self) -> list[Reason]:
        diagnosis = self.diagnosis
        labels = self.pairs.labels
        if diagnosis.unrelated:
            text = "The two lists do not match as they are paired. Check their order, or pair by geometry."
            return [Reason("lists_unrelated", text)]
        warnings = []
        if diagnosis.mirrored:
            text = "One list is a mirrored copy of the other. Look for a flipped axis or image, or exchanged columns."
            warnings.append(Reason("mirrored", text))
        for first, second in diagnosis.swapped:
            warnings.append(Reason("pairs_swapped", f"The pairs {labels[first]} and {labels[second]} look swapped."))
        for row, distance in diagnosis.outliers.items():
            text = (
                f"The pair {labels[row]} is an outlier, {distance:.3g} {UNIT_SYMBOLS[self.unit]} from where the others "
                "put it. Place it again or leave it out."
            )
            warnings.append(Reason("outlier", text))
        for row, distance in diagnosis.suspects.items():
            text = (
                f"The pair {labels[row]} lies {distance:.3g} {UNIT_SYMBOLS[self.unit]} from where the others put it. "
                "They cannot tell whether it is misplaced or shows a real deformation. Look at it and add a pair near "
                "it; leave it out only if it is misplaced."
            )
            warnings.append(Reason("suspect_pair", text))
        return warnings

    def ellipsoids(
        self,
        targets: ArrayLike,
        confidence: float = 0.95,
        *,
        kind: str = "observed",
        method: str = "analytic",
        space: str = "fixed",
    ) -> Ellipsoids:
        """The region around each target's partner in the other image, centred where the transform puts it.

        Args:
            targets: (n, d) points in `space`, "fixed" or "moving".
            confidence: how often the partner lies inside, between 0 and 1.
            kind: "observed" bounds where the partner will be seen, its own localisation error included; "position"
                bounds its true position, which is the target registration error.
            method: "analytic"; or for comparison "leave-one-out", or "published" (Cramér-Rao for a rigid fit).
        """
        require_choice("kind", kind, KINDS)
        require_choice("method", method, METHODS)
        require_choice("space", space, SPACES)
        require_confidence(confidence)
        points = as_points(targets, "targets", self.dimensions)
        if np.isnan(points).any():
            raise InputError("A target has no position. Place it or remove it.")
        if space == "moving":
            points = self.mapping.map_back(points)
            if np.isnan(points).any():
                raise InputError("The spline folds at a target, which therefore has no place in the fixed image.")
        shapes = self._shapes(points, confidence, kind == "observed", method)
        if space == "fixed":
            return Ellipsoids.from_shapes(self.mapping.map(points), shapes, confidence, kind)
        back = np.linalg.inv(self.mapping.jacobians(points))
        return Ellipsoids.from_shapes(points, back @ shapes @ back.transpose(0, 2, 1), confidence, kind)

    def _shapes(self, points: np.ndarray, confidence: float, observed: bool, method: str) -> np.ndarray:
        """The (n, d, d) matrices of the ellipsoids in moving space: covariances, scaled to the confidence."""
        if method == "leave-one-out":
            radius = leave_one_out_radius(self._fixed, self._moving, self.model, confidence)
            return np.tile(radius**2 * np.eye(self.dimensions), (len(points), 1, 1))
        if method == "published":
            flat = self.planes[0].flatten(points) if self.planes else points
            shapes = published_shapes(self._fixed, self._moving, self.model, flat, confidence, observed=observed)
            return covariance_in_3d(self.planes[1], shapes) if self.planes else shapes
        noise = self.posterior.noise
        shapes = np.empty((len(points), self.dimensions, self.dimensions))
        for start in range(0, len(points), _CHUNK):
            some = points[start : start + _CHUNK]
            # Where the transform departs from what the landmarks say, as a rejected model does, that is error too.
            bias = self.posterior.mean(some) - self.mapping.map(some)
            shapes[start : start + _CHUNK] = self.posterior.covariance(some) + bias[:, :, None] * bias[:, None, :]
        noise_share = 1.0 if observed else noise.bending_share
        return noise.quantile(confidence, tails=observed) * (shapes + noise_share * noise.covariance)
