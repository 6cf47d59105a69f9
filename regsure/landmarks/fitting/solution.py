"""From pairs of points to a transform, a posterior of the true mapping, and the reasons for both."""

from dataclasses import dataclass, replace

import numpy as np

from regsure.errors import InputError
from regsure.imaging.geometry import homogeneous
from regsure.landmarks.common.options import UNIT_SYMBOLS
from regsure.landmarks.fitting import explanations
from regsure.landmarks.fitting.linear import (
    FLAT,
    DesignMatrix,
    LinearEstimate,
    fit_linear,
    parameter_count,
    principal_spreads,
    rounding_error,
)
from regsure.landmarks.fitting.linear_posterior import LinearPosterior, linear_posterior
from regsure.landmarks.fitting.noise import LocalizationNoise, NoiseShape, estimate_shape, with_tails
from regsure.landmarks.fitting.posterior import MixturePosterior, Posterior
from regsure.landmarks.fitting.spline_sampling import sample_spline
from regsure.landmarks.fitting.thin_plate import BendingModes, SplinePosterior
from regsure.transforms.transform import LinearTransform, Transform
from regsure.verdict import Reason

# p-values.
_REJECT = 0.01  # Below this a model, or a stated error, is called wrong.
_SUSPECT = 0.05  # From here down to _REJECT, a model that the user named counts less and less.
_PREFER_AFFINE = 0.03  # Weaker evidence of strain than this only widens the ellipsoids.

# Prior odds of strain, as `effect_posterior` takes them.
_STRAIN_ODDS_AUTO = 0.22
_STRAIN_ODDS_NAMED = 0.01  # The user has named the model.

# Log likelihood ratios of bending against none.
_BENDING_ONSET_AUTO = 0.3  # From here it widens the ellipsoids,
_BENDING_ONSET_NAMED = 2.0  # or from here if the user has named the model.
_BENDING_PROOF = 4.0  # Noise alone seldom reaches this.

_MOST_BENDING_PAIRS = 200  # The test for bending is cubic in the pairs, so longer lists are thinned to this.
_LEAST_BENDING_MODES = 4  # Fewer cannot tell smooth residuals from rough ones.
_LEAST_NOISE_DOF = 3  # An estimate of the noise from fewer degrees of freedom is of no use.
_LEAST_TEST_DOF = 2  # The affine fit must leave this many for a test of stretch and shear.
_THIN = 0.05  # Landmarks thinner than this share of their width leave a least-squares affine fit wild.
_WEIGHTED_FROM = 0.5  # An estimated noise shape weights the fit once its empirical weight exceeds this.
_HEAVY_TAILS = 0.3  # An excess kurtosis that widens the ellipsoids enough to be mentioned.

# Under a spline, residuals overrule a given error if they have this many times its variance, and are not smooth.
_OVERRULING_VARIANCE = 4
_NOT_SMOOTH = 1.0  # As a log likelihood ratio of bending.

# In rounding errors of the moving points.
_SINGULAR = 10  # A fit that leaves the landmarks no thicker than this has no inverse.
_EXACT = 100  # A smaller localisation error is none.


@dataclass(frozen=True)
class NoiseSetting:
    shape: str  # One of options.NOISES.
    given: np.ndarray | None  # The covariance, if it is known.
    assumed: float  # The standard deviation to fall back on.
    unit: str


@dataclass(frozen=True)
class LandmarkSolution:
    asked: str  # The model as the user named it, or "auto".
    model: str
    mapping: Transform
    posterior: Posterior
    reasons: list[Reason]
    warnings: list[Reason]


def solve(
    fixed: np.ndarray, moving: np.ndarray, model: str, noise: NoiseSetting, warnings: list[Reason]
) -> LandmarkSolution:
    """Fit (n, d) pairs that `check_configuration` has passed, with these `warnings`."""
    return _LandmarkSolver(fixed, moving, model, noise, warnings).solve()


def _thickness(points: np.ndarray) -> float:
    """The narrowest spread of the points, as a share of their widest."""
    spreads = principal_spreads(points)
    return float(spreads[-1] / spreads[0]) if spreads[0] else 0.0


class _LandmarkSolver:
    """Solves once. Its steps revise `shape` as they learn about the noise, and add to `reasons` and `warnings`."""

    def __init__(
        self, fixed: np.ndarray, moving: np.ndarray, asked: str, noise: NoiseSetting, warnings: list[Reason]
    ) -> None:
        self.fixed, self.moving = fixed, moving
        self.count, self.dimensions = fixed.shape
        self.design = DesignMatrix(fixed)
        self.asked = asked
        self.automatic = asked == "auto"
        self.noise = noise
        self.unit = UNIT_SYMBOLS[noise.unit]
        self.shape = NoiseShape(np.eye(self.dimensions)) if noise.given is None else NoiseShape(noise.given, known=True)
        self.noise_stated = self.shape.known  # Whether it was given or assumed. The residuals may overrule it.
        # How far to allow for what a linear model leaves out: 0 while the user has named it and the landmarks agree.
        self.allowance = 1.0
        self.reasons: list[Reason] = []
        self.warnings = list(warnings)

    def solve(self) -> LandmarkSolution:
        if self.asked == "thin-plate":
            model = self.asked
            mapping, posterior = self._fit_spline()
        else:
            model, fit, linear = self._fit_linear()
            self._require_invertible(fit)
            mapping = LinearTransform(homogeneous(fit.matrix, fit.offset), self.dimensions)
            posterior = self._allow_for_bending(model, linear)
        self._describe_noise(posterior.noise)
        return LandmarkSolution(self.asked, model, mapping, posterior, self.reasons, self.warnings)

    def _require_invertible(self, fit: LinearEstimate) -> None:
        if np.linalg.svd(fit.coefficients[:, 1:], compute_uv=False)[-1] < _SINGULAR * rounding_error(self.moving):
            raise InputError(
                "The best fit squashes space flat. Check which point goes with which, add a pair away from the "
                "others, or choose the rigid model."
            )

    def _residual_dof(self, model: str) -> int:
        return self.count * self.dimensions - parameter_count(model, self.dimensions)

    @property
    def _strain_testable(self) -> bool:
        return self._residual_dof("affine") >= _LEAST_TEST_DOF

    def _assume_noise_if_needed(self, model: str) -> None:
        if not self.shape.known and self._residual_dof(model) < _LEAST_NOISE_DOF:
            self.shape = NoiseShape(self.noise.assumed**2 * np.eye(self.dimensions), known=True)
            self.noise_stated = True
            self.warnings.append(explanations.error_assumed(self.count, self.noise.assumed, self.unit))

    def _fit_linear(self) -> tuple[str, LinearEstimate, LinearPosterior]:
        """The model to use, its fit, and its posterior."""
        narrow, fit, scale_p = self._fit_narrow_model()
        wide = "affine" if self._strain_testable or narrow == "affine" else "similarity"
        odds = _STRAIN_ODDS_AUTO if self.automatic and self._strain_testable else _STRAIN_ODDS_NAMED
        posterior = self._estimate_noise_and_strain(fit, narrow, wide, odds)
        strain_p = posterior.strain_p if self._strain_testable else 1.0
        if not self.automatic:
            self.allowance = float(np.interp(min(scale_p, strain_p), (_REJECT, _SUSPECT), (1, 0)))
            if self.allowance > 0:
                odds = _STRAIN_ODDS_NAMED + self.allowance * (_STRAIN_ODDS_AUTO - _STRAIN_ODDS_NAMED)
                posterior = linear_posterior(fit, self.moving, narrow, wide, self.shape, odds)

        model = "affine" if self.automatic and strain_p < _PREFER_AFFINE else narrow
        if model != narrow and _thickness(self.fixed) < _THIN:
            fit = posterior.mean
        elif self.shape.known or self.shape.empirical_weight > _WEIGHTED_FROM:
            fit = fit_linear(self.design, self.moving, model, np.linalg.inv(self.shape.matrix))
        elif model != narrow:
            fit = fit_linear(self.design, self.moving, model)
        self._describe_model(model, fit, scale_p, strain_p)
        return model, fit, posterior

    def _fit_narrow_model(self) -> tuple[str, LinearEstimate, float]:
        """The named model, or else rigid or similarity; its fit; and the p-value of there being no scaling."""
        model = "rigid" if self.automatic else self.asked
        self._assume_noise_if_needed(model)
        fit = fit_linear(self.design, self.moving, model)
        scale_p = self._test_scale(fit) if model == "rigid" else 1.0
        if self.automatic and scale_p < _REJECT:
            model = "similarity"
            fit = fit_linear(self.design, self.moving, model)
            self._assume_noise_if_needed(model)
        return model, fit, scale_p

    def _test_scale(self, rigid: LinearEstimate) -> float:
        posterior = linear_posterior(rigid, self.moving, "rigid", "similarity", self.shape, _STRAIN_ODDS_NAMED)
        if posterior.noise_p < _REJECT:  # Against too small an error, any scale would look significant.
            estimated = replace(self.shape, known=False)
            posterior = linear_posterior(rigid, self.moving, "rigid", "similarity", estimated, _STRAIN_ODDS_NAMED)
        return posterior.strain_p

    def _estimate_noise_and_strain(self, fit: LinearEstimate, narrow: str, wide: str, odds: float) -> LinearPosterior:
        """The posterior, taken a second time if its residuals revise the noise."""
        posterior = linear_posterior(fit, self.moving, narrow, wide, self.shape, odds)
        overruled = posterior.noise_p < _REJECT
        if overruled:
            self.shape = replace(self.shape, known=False)
        elif not self.shape.known and self.noise.shape != "round":
            residuals = self.moving - posterior.mean.fitted
            self.shape = estimate_shape(residuals, posterior.residual_dof, shrink=self.noise.shape == "auto")
        if overruled or self.shape.empirical_weight > 0:
            return linear_posterior(fit, self.moving, narrow, wide, self.shape, odds)
        return posterior

    def _fit_spline(self) -> tuple[Transform, Posterior]:
        self._assume_noise_if_needed("affine")
        modes = BendingModes(self.fixed, self.moving)
        affine = modes.affine
        self._require_invertible(affine)
        posterior = self._spline_posterior(modes)
        to_fixed = np.linalg.inv(affine.matrix).T  # A transform's displacement comes before its linear part.
        linear = homogeneous(affine.matrix, affine.offset)
        spline = sample_spline(lambda points: posterior.bending(points) @ to_fixed, linear, self.fixed)
        self.reasons.append(explanations.SPLINE_FITTED)
        if spline.folds():
            self.warnings.append(explanations.SPLINE_FOLDS)
        return spline, posterior

    def _spline_posterior(self, modes: BendingModes) -> SplinePosterior:
        given = self.noise.given
        if given is not None:
            self.shape = NoiseShape(given, known=True)
        elif not self.shape.known and self.noise.shape != "round":
            self.shape = modes.noise_shape(shrink=self.noise.shape == "auto")
        if given is not None and len(modes.scores) > self.dimensions + 1:
            estimated_shape = replace(self.shape, known=False)
            estimated = SplinePosterior(modes, estimated_shape)
            much_larger = np.trace(estimated.noise.covariance) > _OVERRULING_VARIANCE * np.trace(given)
            if much_larger and estimated.log_likelihood_ratio < _NOT_SMOOTH:
                self.shape = estimated_shape
                return estimated
        return SplinePosterior(modes, self.shape)

    def _allow_for_bending(self, model: str, linear: LinearPosterior) -> Posterior:
        """Moves towards the spline's posterior as far as the residuals vary smoothly from place to place."""
        linear = replace(linear, noise=with_tails(linear.noise, self.moving - linear.mean.fitted))
        subset = np.linspace(0, self.count - 1, min(self.count, _MOST_BENDING_PAIRS)).astype(int)
        mode_count = self.count - self.dimensions - 1
        if mode_count < 1 or _thickness(self.fixed[subset]) < FLAT:
            return linear
        modes = BendingModes(self.fixed[subset], self.moving[subset])
        spline = SplinePosterior(modes, replace(self.shape, known=False))
        evidence = spline.log_likelihood_ratio if mode_count >= _LEAST_BENDING_MODES else 0.0
        onset = _BENDING_ONSET_AUTO if self.automatic else _BENDING_ONSET_NAMED
        spline_weight = float(np.interp(evidence, (onset, _BENDING_PROOF), (0, 1)))
        if spline_weight >= 1:
            self.warnings.append(explanations.bending_not_followed(model))
            return self._spline_posterior(modes)
        allowance = float(np.interp(evidence, (_BENDING_ONSET_AUTO, _BENDING_ONSET_NAMED), (self.allowance, 1)))
        if allowance > 0:
            linear = replace(linear, noise=replace(linear.noise, bending_share=allowance * self._bending_share(modes)))
        return MixturePosterior(linear, spline, spline_weight) if spline_weight > 0 else linear

    def _bending_share(self, modes: BendingModes) -> float:
        """Bending that is too slight to prove passes for noise, but unlike noise it does not average out."""
        given = self.noise.given
        share = modes.bending_share(self.shape if given is None else NoiseShape(given, known=True))
        return share / max(share, 1 - share) if self.shape.known else share  # A known noise holds none of it.

    def _describe_model(self, model: str, fit: LinearEstimate, scale_p: float, strain_p: float) -> None:
        if self.automatic:
            tested_p = strain_p if self._strain_testable else None
            self.reasons.append(explanations.model_chosen(model, fit.matrix, scale_p, tested_p))
        else:
            self.reasons.append(explanations.model_named(model))
            if min(scale_p, strain_p) < _REJECT:
                self.warnings.append(explanations.model_rejected(model))
        if not self._strain_testable and model != "affine":
            self.warnings.append(explanations.rigidity_unchecked(model, self.dimensions))

    def _describe_noise(self, noise: LocalizationNoise) -> None:
        deviations = np.sqrt(np.abs(np.linalg.eigvalsh(noise.covariance)))[::-1]
        self.reasons.append(explanations.localization_error(deviations, self.unit, known=self.shape.known))
        if self.noise_stated and not self.shape.known:
            self.warnings.append(explanations.ERROR_OVERRULED)
        if self.noise.shape == "anisotropic" and self.noise.given is None and self.shape.empirical_weight == 0:
            self.warnings.append(explanations.ERROR_TAKEN_AS_ROUND)
        if noise.excess_kurtosis > _HEAVY_TAILS:
            self.reasons.append(explanations.HEAVY_TAILS)
        if deviations[0] < _EXACT * rounding_error(self.moving):
            self.warnings.append(explanations.EXACT_PAIRS)
