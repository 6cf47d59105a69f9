"""How much of a fit's residual is a real effect, such as strain or bending, and how much is noise.

The effect is a Gaussian random effect of unknown size. The residual's scores along its principal directions have
variance noise * (1 + ratio * eigenvalue). Their likelihood is the restricted one of Patterson and Thompson (1971).
Averaging over the ratio, instead of picking one, is what keeps the coverage when the evidence is weak.
"""

from dataclasses import dataclass

import numpy as np

_RATIO_COUNT = 48  # Evenly spaced in their logarithm.
_WEAKEST_EFFECT = 0.3  # The smallest effect that counts as one, as a mean signal-to-noise ratio of the scores.
_HEADROOM = 1e3  # The ratios reach this many times the one that the scores suggest, where the likelihood has died away.


@dataclass(frozen=True)
class EffectPosterior:
    ratios: np.ndarray  # Variance of the effect over that of the noise. The first is 0: no effect.
    weights: np.ndarray  # The posterior probability of each ratio.
    variances: np.ndarray  # The noise variance that each ratio leaves.
    variance: float  # The noise variance, over all ratios.
    dof: float  # The degrees of freedom of that variance.
    log_likelihood_ratio: float  # Of the best ratio against no effect.


def effect_posterior(
    eigenvalues: np.ndarray,
    squared_scores: np.ndarray,
    unexplained: float,
    dof: float,
    *,
    prior_odds: float,
    noise_known: bool,
    largest_ratio: float | None = None,
) -> EffectPosterior:
    """The posterior of an effect's size, under a prior that is uniform in its logarithm.

    Args:
        eigenvalues, squared_scores: one for each principal direction of the effect.
        unexplained: the sum of squares that the effect cannot explain.
        dof: the degrees of freedom of the scores and the unexplained part together.
        prior_odds: of an effect against none, for each factor of e in its variance.
        noise_known: the noise variance is 1. Otherwise it is integrated out.
    """
    smallest_ratio = _WEAKEST_EFFECT / eigenvalues.mean()
    if largest_ratio is None:
        noise = 1.0 if noise_known else unexplained / (dof - len(eigenvalues))
        largest_ratio = _HEADROOM * (squared_scores.sum() / noise + len(eigenvalues)) / eigenvalues.sum()
    log_step = np.log(largest_ratio / smallest_ratio) / (_RATIO_COUNT - 1)
    ratios = np.concatenate([[0.0], smallest_ratio * np.exp(log_step * np.arange(_RATIO_COUNT))])

    score_variances = 1 + ratios[:, None] * eigenvalues  # (ratio, direction), in units of the noise variance.
    sums_of_squares = unexplained + (squared_scores / score_variances).sum(axis=1)
    data_terms = sums_of_squares if noise_known else dof * np.log(sums_of_squares)
    log_likelihoods = -0.5 * (np.log(score_variances).sum(axis=1) + data_terms)
    weights = np.exp(log_likelihoods - log_likelihoods.max())
    weights[1:] *= prior_odds * log_step
    weights /= weights.sum()
    log_likelihood_ratio = float(log_likelihoods.max() - log_likelihoods[0])
    if noise_known:
        return EffectPosterior(ratios, weights, np.ones_like(ratios), 1.0, np.inf, log_likelihood_ratio)

    # The mixture of the precision's gamma distributions is replaced by one with the same mean and variance.
    precisions = dof / sums_of_squares
    mean_precision = weights @ precisions
    relative_variance = weights @ (precisions / mean_precision) ** 2 * (1 + 2 / dof) - 1
    return EffectPosterior(
        ratios, weights, 1 / precisions, float(1 / mean_precision), float(2 / relative_variance), log_likelihood_ratio
    )
