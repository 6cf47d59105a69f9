"""What `fit_landmarks` returns."""

from functools import cached_property

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from regsure.errors import InputError, require_choice
from regsure.landmarks.comparison import leave_one_out_radius, published_shapes
from regsure.landmarks.ellipsoids import Ellipsoids
from regsure.landmarks.fitting.belief import Belief
from regsure.landmarks.fitting.diagnosis import Diagnosis, diagnose
from regsure.landmarks.fitting.linear import Array, widths
from regsure.landmarks.fitting.plane import Plane, PlaneBelief, lift_map, thicken
from regsure.landmarks.fitting.solution import NoiseSetting, Solution
from regsure.landmarks.options import KINDS, METHODS, SPACES, UNIT_SYMBOLS
from regsure.landmarks.points import Pairs, as_points, listed, require_confidence
from regsure.transforms.point_fit import nearest_rotation

_CHUNK = 8192  # Targets handled at once, which bounds the memory that a spline takes.
_WHY_LEFT_OUT = {
    "unplaced": "Left out because a point is unplaced",
    "repeated": "Left out as a copy of an earlier pair",
    "left out": "Left out",
}
_UNIT_RATIOS = np.array([10, 25.4, 100, 1e3, 1e6])


class LandmarkFit:
    """A fitted transform, from fixed points to moving points. Arrays have a row for every pair, used or not."""

    def __init__(
        self,
        pairs: Pairs,
        fixed: Array,
        moving: Array,
        solution: Solution,
        noise: NoiseSetting,
        planes: tuple[Plane, Plane] | None,
    ) -> None:
        """`fixed`, `moving` and `solution` are the used pairs as they were fitted: in 2D, if there are `planes`."""
        self.pairs, self.used, self.planes = pairs, pairs.used, planes
        self.model, self.unit, self.dimensions = solution.model, noise.unit, pairs.fixed.shape[1]
        self.asked = solution.asked
        self._fixed, self._moving, self._solution, self._noise = fixed, moving, solution, noise
        self.point_map = solution.point_map
        self.belief: Belief = solution.belief
        if planes:
            self.point_map = lift_map(solution.point_map, *planes)
            scale = float(np.sqrt(abs(np.linalg.det(solution.point_map.matrix))))
            lever = len(fixed) * widths(fixed)[int(len(fixed) > 2)] ** 2
            tilt = float(np.trace(solution.belief.noise.covariance) / 2 / lever)
            self.belief = PlaneBelief(solution.belief, *planes, scale, tilt)

    def __repr__(self) -> str:
        return f"<LandmarkFit: {self.model}, {self.used.sum()} pairs, RMS residual {self.rms:.3g} {self.unit}>"

    @cached_property
    def transform(self) -> sitk.Transform:
        return self.point_map.transform()

    @cached_property
    def residuals(self) -> Array:
        """(n, d): each moving landmark less its mapped fixed one. NaN where a point is unplaced."""
        return self.pairs.moving - self.point_map(np.nan_to_num(self.pairs.fixed)) + 0 * self.pairs.fixed

    @property
    def distances(self) -> Array:
        """(n,): the lengths of the residuals."""
        return np.linalg.norm(self.residuals, axis=1)

    @property
    def rms(self) -> float:
        """The fiducial registration error. It says little about the error at a target."""
        return float(np.sqrt(np.mean(self.distances[self.used] ** 2)))

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """Mistakes that the pairs point to, by row. Nothing is corrected or left out unless you say so."""
        found, rows = diagnose(self._fixed, self._moving, self._solution, self._noise), np.flatnonzero(self.used)
        found.swapped = [(int(rows[first]), int(rows[second])) for first, second in found.swapped]
        found.outliers = {int(rows[pair]): distance for pair, distance in found.outliers.items()}
        return found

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
    def reasons(self) -> list[str]:
        """How the points were paired, and which model and error were used and why."""
        reasons = [f"{self.used.sum()} pairs were fitted, paired by {self.pairs.pairing}."]
        for status, sentence in _WHY_LEFT_OUT.items():
            if names := [name for name, its in zip(self.pairs.labels, self.statuses, strict=True) if its == status]:
                reasons.append(f"{sentence}: {listed(names)}.")
        if self.planes:
            reasons.append(
                "The landmarks lie in one slice, so the fit is 2D in that plane and measures nothing across."
            )
        if np.trace(nearest_rotation(self.point_map.matrix)[:2, :2]) < -1.9:
            reasons.append(
                "The fit is nearly a half turn, as it would be if one list were in RAS and the other in LPS."
            )
        return reasons + self._solution.reasons

    @property
    def warnings(self) -> list[str]:
        """What to look into before trusting the fit."""
        found, labels, warnings = self.diagnosis, self.pairs.labels, []
        if found.unrelated:
            warnings.append("The two lists do not match as they are paired. Check their order, or pair by geometry.")
        else:
            if found.mirrored:
                warnings.append("One list is a mirrored copy of the other. Look for a flipped axis or image.")
            warnings += [f"The pairs {labels[one]} and {labels[other]} look swapped." for one, other in found.swapped]
            warnings += [
                f"The pair {labels[row]} is an outlier, {distance:.3g} {UNIT_SYMBOLS[self.unit]} from where the others "
                "put it. Place it again or leave it out."
                for row, distance in found.outliers.items()
            ]
        stretches = np.linalg.svd(self.point_map.matrix, compute_uv=False)
        ratios = np.maximum(stretches, 1 / stretches)[:, None] / _UNIT_RATIOS
        if self.unit != "px" and np.all(np.abs(ratios - 1) < 0.05, axis=0).any():
            warnings.append(
                f"The moving landmarks are {stretches.mean():.3g} times as far apart as the fixed ones, as if the two "
                f"lists had different units. Check that both are in {UNIT_SYMBOLS[self.unit]}."
            )
        if self.pairs.unpaired:
            warnings.append(f"Left out for lack of a clear partner: {listed(self.pairs.unpaired)}.")
        return warnings + self._solution.warnings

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
            points = self.point_map.inverse(points)
            if np.isnan(points).any():
                raise InputError("The spline folds at a target, which therefore has no place in the fixed image.")
        shapes = self._shapes(points, confidence, kind == "observed", method)
        if space == "fixed":
            return Ellipsoids.from_shapes(self.point_map(points), shapes, confidence, kind)
        back = np.linalg.inv(self.point_map.jacobians(points))
        return Ellipsoids.from_shapes(points, back @ shapes @ back.transpose(0, 2, 1), confidence, kind)

    def _shapes(self, points: Array, confidence: float, observed: bool, method: str) -> Array:
        if method == "leave-one-out":
            radius = leave_one_out_radius(self._fixed, self._moving, self.model, confidence)
            return np.tile(radius**2 * np.eye(self.dimensions), (len(points), 1, 1))
        if method == "published":
            flat = self.planes[0].flatten(points) if self.planes else points
            shapes = published_shapes(self._fixed, self._moving, self.model, flat, confidence, observed=observed)
            return thicken(self.planes[1], shapes) if self.planes else shapes
        noise = self.belief.noise
        shapes = np.empty((len(points), self.dimensions, self.dimensions))
        for start in range(0, len(points), _CHUNK):
            some = points[start : start + _CHUNK]
            # Where the transform departs from what the landmarks say, as a rejected model does, that is error too.
            bias = self.belief.mean(some) - self.point_map(some)
            shapes[start : start + _CHUNK] = self.belief.covariance(some) + bias[:, :, None] * bias[:, None, :]
        return noise.quantile(confidence, tails=observed) * (
            shapes + (1 if observed else noise.misfit) * noise.covariance
        )
