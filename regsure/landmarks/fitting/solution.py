"""From pairs of points to a transform, a belief about the truth, and the reasons for both."""

from dataclasses import dataclass, field, replace

import numpy as np

from regsure.errors import InputError
from regsure.landmarks.fitting.belief import Belief, LinearBelief, MixedBelief, linear_belief, rounding_error
from regsure.landmarks.fitting.linear import FLAT, Array, Design, LinearMap, fit_linear, parameter_count, widths
from regsure.landmarks.fitting.noise import Shape, estimate_shape, with_tails
from regsure.landmarks.fitting.point_map import Bending, PointMap
from regsure.landmarks.fitting.thin_plate import Modes, SplineBelief
from regsure.landmarks.options import UNIT_SYMBOLS

_REJECT = 0.01  # The p-value below which a model, or a stated error, is called wrong.
_DOUBT = 0.05
_PREFER_AFFINE = 0.03  # Weaker evidence of strain than this only widens the ellipsoids.
_STRAIN_ODDS = 0.22  # Prior odds of strain, as `weigh` takes them, when nobody has vouched for the model.
_VOUCHED_ODDS = 0.01
_BENDING_HINT = {False: 0.3, True: 2.0}  # The log likelihood ratio that starts to widen the ellipsoids, by vouching.
_BENDING_PROOF = 4.0  # One that noise alone seldom reaches.
_BENDING_PAIRS = 200  # The test for bending is cubic in the pairs, so longer lists are thinned to this.
_LEAST_DOF = 3  # An estimate of the noise from fewer degrees of freedom is of no use.
_THIN = 0.05  # Landmarks thinner than this share of their width leave a least-squares affine fit wild.


@dataclass(frozen=True)
class NoiseSetting:
    shape: str  # One of options.NOISES.
    given: Array | None  # The covariance, if it is known.
    assumed: float  # The standard deviation to fall back on.
    unit: str


@dataclass
class Solution:
    asked: str  # The model as the user named it, or "auto".
    model: str
    point_map: PointMap
    belief: Belief
    reasons: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def solve(fixed: Array, moving: Array, model: str, noise: NoiseSetting) -> Solution:
    """Fit pairs that `requirements.require_enough` has passed."""
    return _Solver(fixed, moving, noise).solve(model)


def _thickness(points: Array) -> float:
    spread = widths(points)
    return float(spread[-1] / spread[0]) if spread[0] else 0.0


def _chance(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


class _Solver:
    def __init__(self, fixed: Array, moving: Array, noise: NoiseSetting) -> None:
        self.fixed, self.moving, self.noise = fixed, moving, noise
        self.design, self.unit = Design(fixed), UNIT_SYMBOLS[noise.unit]
        self.count, self.dimensions = fixed.shape
        self.shape = Shape(np.eye(self.dimensions)) if noise.given is None else Shape(noise.given, known=True)
        self.stated = self.shape.known  # Whether the error was given or assumed. The residuals may overrule it.
        self.doubt = 1.0  # Of a linear model: 0 while the user has named it and the landmarks agree.
        self.reasons: list[str] = []
        self.warnings: list[str] = []

    def solve(self, asked: str) -> Solution:
        belief: Belief
        if (model := asked) == "thin-plate":
            self._assume_noise_if_needed("affine")
            modes = Modes(self.fixed, self.moving)
            self._require_invertible(modes.affine)
            belief = spline = self._spline(modes)
            undo = np.linalg.inv(modes.affine.matrix).T
            bending = Bending.sampled(lambda points: spline.bending(points) @ undo, self.fixed)
            point_map = PointMap(modes.affine.matrix, modes.affine.offset, bending)
            self.reasons.append("A thin-plate spline was fitted, smoothed as far as the localisation error calls for.")
            if point_map.folds():
                self.warnings.append("The spline folds space over. Look for a wrong pair, or choose the affine model.")
        else:
            model, fit, linear = self._linear(asked)
            self._require_invertible(fit)
            point_map = PointMap(fit.matrix, fit.offset)
            belief = self._allow_for_bending(model, linear, asked != "auto")
        self._describe_noise(belief)
        return Solution(asked, model, point_map, belief, self.reasons, self.warnings)

    def _require_invertible(self, fit: LinearMap) -> None:
        if np.linalg.svd(fit.coefficients[:, 1:], compute_uv=False)[-1] < 10 * rounding_error(self.moving):
            raise InputError(
                "The best fit squashes space flat. Check which point goes with which, add a pair away from the "
                "others, or choose the rigid model."
            )

    def _spare(self, model: str) -> int:
        return self.count * self.dimensions - parameter_count(model, self.dimensions)

    def _assume_noise_if_needed(self, model: str) -> None:
        if not self.shape.known and self._spare(model) < _LEAST_DOF:
            self.shape, self.stated = Shape(self.noise.assumed**2 * np.eye(self.dimensions), known=True), True
            self.warnings.append(
                f"{self.count} pairs are too few to estimate the localisation error of this fit, so "
                f"{self.noise.assumed:.3g} {self.unit} along each axis was assumed. Add pairs, or give the error."
            )

    def _linear(self, asked: str) -> tuple[str, LinearMap, LinearBelief]:
        """The model to use, its fit, and the belief about it."""
        narrow = "rigid" if asked == "auto" else asked
        self._assume_noise_if_needed(narrow)
        fit, scale_p = fit_linear(self.design, self.moving, narrow), 1.0
        if narrow == "rigid":
            scale_p = self._test_scale(fit)
            if asked == "auto" and scale_p < _REJECT:
                narrow, fit = "similarity", fit_linear(self.design, self.moving, "similarity")
                self._assume_noise_if_needed(narrow)
        testable = self._spare("affine") >= 2
        wide = "affine" if testable or narrow == "affine" else "similarity"
        belief = self._believe(fit, narrow, wide, _STRAIN_ODDS if asked == "auto" and testable else _VOUCHED_ODDS)
        strain_p = belief.strain_p if testable else 1.0
        if asked != "auto":  # The user's word counts less and less.
            self.doubt = float(np.interp(min(scale_p, strain_p), (_REJECT, _DOUBT), (1, 0)))
        if asked != "auto" and self.doubt:
            odds = _VOUCHED_ODDS + self.doubt * (_STRAIN_ODDS - _VOUCHED_ODDS)
            belief = linear_belief(fit, self.moving, narrow, wide, self.shape, odds)

        model = "affine" if asked == "auto" and strain_p < _PREFER_AFFINE else narrow
        if model != narrow and _thickness(self.fixed) < _THIN:
            fit = belief.mean
        elif self.shape.known or self.shape.trust > 0.5:
            fit = fit_linear(self.design, self.moving, model, np.linalg.inv(self.shape.matrix))
        elif model != narrow:
            fit = fit_linear(self.design, self.moving, model)
        self._describe_choice(asked, model, fit, scale_p, strain_p)
        if not testable and model != "affine":
            self.warnings.append(
                f"Rigidity was not checked: a test for stretch and shear takes {self.dimensions + 2} pairs. The "
                f"ellipsoids assume that the {model} model is right."
            )
        return model, fit, belief

    def _test_scale(self, rigid: LinearMap) -> float:
        belief = linear_belief(rigid, self.moving, "rigid", "similarity", self.shape, _VOUCHED_ODDS)
        if belief.noise_p < _REJECT:  # Against too small an error, any scale would look significant.
            estimated = replace(self.shape, known=False)
            belief = linear_belief(rigid, self.moving, "rigid", "similarity", estimated, _VOUCHED_ODDS)
        return belief.strain_p

    def _believe(self, fit: LinearMap, narrow: str, wide: str, odds: float) -> LinearBelief:
        belief = linear_belief(fit, self.moving, narrow, wide, self.shape, odds)
        if belief.noise_p < _REJECT:
            self.shape = replace(self.shape, known=False)
        elif not self.shape.known and self.noise.shape != "round":
            residuals = self.moving - belief.mean.fitted
            self.shape = estimate_shape(residuals, belief.residual_dof, shrink=self.noise.shape == "auto")
        if self.shape.trust or belief.noise_p < _REJECT:
            belief = linear_belief(fit, self.moving, narrow, wide, self.shape, odds)
        return belief

    def _spline(self, modes: Modes) -> SplineBelief:
        if self.noise.given is not None:
            self.shape = Shape(self.noise.given, known=True)
        elif not self.shape.known and self.noise.shape != "round":
            self.shape = modes.noise_shape(shrink=self.noise.shape == "auto")
        belief = SplineBelief(modes, self.shape)
        if self.noise.given is not None and len(modes.scores) > self.dimensions + 1:
            free = SplineBelief(modes, replace(self.shape, known=False))
            if np.trace(free.noise.covariance) > 4 * np.trace(self.noise.given) and free.log_likelihood_ratio < 1:
                self.shape = replace(self.shape, known=False)
                return free
        return belief

    def _allow_for_bending(self, model: str, linear: LinearBelief, vouched: bool) -> Belief:
        """Moves towards the spline's belief as far as the residuals vary smoothly from place to place."""
        linear = replace(linear, noise=with_tails(linear.noise, self.moving - linear.mean.fitted))
        some = np.linspace(0, self.count - 1, min(self.count, _BENDING_PAIRS)).astype(int)
        if self.count < self.dimensions + 2 or _thickness(self.fixed[some]) < FLAT:
            return linear
        modes = Modes(self.fixed[some], self.moving[some])
        spline = SplineBelief(modes, replace(self.shape, known=False))
        evidence = spline.log_likelihood_ratio if self.count >= self.dimensions + 5 else 0.0
        share = float(np.interp(evidence, (_BENDING_HINT[vouched], _BENDING_PROOF), (0, 1)))
        if share < 1:
            doubt = float(np.interp(evidence, (_BENDING_HINT[False], _BENDING_HINT[True]), (self.doubt, 1)))
            linear = replace(linear, noise=replace(linear.noise, misfit=doubt and doubt * self._misfit(modes)))
            return MixedBelief(linear, spline, share) if share else linear
        self.warnings.append(
            f"The landmarks bend in a way that the {model} model cannot follow, and the ellipsoids take in that "
            "misfit. The thin-plate model would follow it."
        )
        return self._spline(modes)

    def _misfit(self, modes: Modes) -> float:
        """Bending that is too slight to prove passes for noise, but unlike noise it does not average out."""
        given = self.noise.given
        share = modes.bending_share(self.shape if given is None else Shape(given, known=True))
        return share / max(share, 1 - share) if self.shape.known else share  # A known noise holds none of it.

    def _describe_choice(self, asked: str, model: str, fit: LinearMap, scale_p: float, strain_p: float) -> None:
        if asked != "auto":
            self.reasons.append(f"The {model} model was fitted, as asked, and is trusted as far as the pairs agree.")
            if (p := min(scale_p, strain_p)) < _REJECT:
                self.warnings.append(
                    f"The landmarks reject the {model} model ({_chance(p)}), and the ellipsoids take in its misfit. "
                    "Choose the model 'auto' for a closer fit."
                )
            return
        stretches = np.linalg.svd(fit.matrix, compute_uv=False)
        if model == "affine":
            why = f"lengths change by factors from {stretches[-1]:.4g} to {stretches[0]:.4g} ({_chance(strain_p)})"
        elif model == "similarity":
            why = f"the moving landmarks are {stretches[0]:.4g} times as far apart ({_chance(scale_p)})"
        elif self._spare("affine") >= 2:
            why = f"the landmarks show no clear scaling ({_chance(scale_p)}), stretch or shear ({_chance(strain_p)})"
        else:
            why = f"the landmarks show no clear scaling ({_chance(scale_p)})"
        self.reasons.append(f"The {model} model was chosen: {why}.")

    def _describe_noise(self, belief: Belief) -> None:
        deviations = np.sqrt(np.abs(np.linalg.eigvalsh(belief.noise.covariance)))[::-1]
        if deviations[0] < 1.001 * deviations[-1]:
            size = f"{deviations[0]:.3g} {self.unit} along each axis"
        else:
            size = f"{', '.join(f'{value:.3g}' for value in deviations)} {self.unit} along its principal axes"
        self.reasons.append(f"The localisation error is {'taken' if self.shape.known else 'estimated'} as {size}.")
        if self.stated and not self.shape.known:
            self.warnings.append("The residuals are too large for the stated localisation error, so they set its size.")
        if self.noise.shape == "anisotropic" and self.noise.given is None and not self.shape.trust:
            self.warnings.append("There are too few pairs to estimate an anisotropic error, so it is taken as round.")
        if belief.noise.excess > 0.3:
            self.reasons.append("The errors have heavy tails, which widen the ellipsoids of observed positions.")
        if deviations[0] < 100 * rounding_error(self.moving):
            self.warnings.append(
                "The pairs agree exactly, so they show no localisation error. If they were copied or computed, give "
                "the error that you expect."
            )
