"""How much of a fit's residual is a real effect, such as strain or bending, and how much is noise.

The effect is a Gaussian random effect of unknown size. The residual's scores along its principal directions have
variance noise * (1 + ratio * strength). Averaging over that ratio, where picking one would ignore the doubt about it,
is what keeps the coverage when the evidence is weak.
"""

from dataclasses import dataclass

import numpy as np

from regsure.landmarks.fitting.linear import Array

_STEPS = 48
_WEAKEST_EFFECT = 0.3  # The smallest effect that counts as one, as a mean signal-to-noise ratio of the scores.


@dataclass(frozen=True)
class Evidence:
    ratios: Array  # Variance of the effect over that of the noise. The first is 0: no effect.
    weights: Array  # The posterior probability of each ratio.
    variances: Array  # The noise variance that each ratio leaves.
    variance: float  # The noise variance, over all ratios.
    dof: float  # The degrees of freedom of that variance.
    log_likelihood_ratio: float  # Of the best ratio against no effect.


def weigh(
    strengths: Array, squares: Array, rest: float, dof: float, *, odds: float, known: bool, high: float | None = None
) -> Evidence:
    """Weigh the sizes of an effect, up to the ratio `high`.

    `squares` are the squared scores and `rest` is the sum of squares that the effect cannot explain; `dof` counts both.
    `odds` are the prior odds of an effect against none, for each factor of e in its variance. With `known`, the noise
    variance is 1.
    """
    low = _WEAKEST_EFFECT / strengths.mean()
    if high is None:
        noise = 1.0 if known else rest / (dof - len(strengths))
        high = 1e3 * (squares.sum() / noise + len(strengths)) / strengths.sum()
    step = np.log(high / low) / (_STEPS - 1)
    ratios = np.concatenate([[0.0], low * np.exp(step * np.arange(_STEPS))])
    spreads = 1 + ratios[:, None] * strengths
    totals = rest + (squares / spreads).sum(axis=1)
    likelihoods = -0.5 * (np.log(spreads).sum(axis=1) + (totals if known else dof * np.log(totals)))
    weights = np.exp(likelihoods - likelihoods.max())
    weights[1:] *= odds * step
    weights /= weights.sum()
    gain = float(likelihoods.max() - likelihoods[0])
    if known:
        return Evidence(ratios, weights, np.ones_like(ratios), 1.0, np.inf, gain)
    # The mixture of the precision's gamma laws is replaced by one gamma law with the same mean and variance.
    precisions = dof / totals
    mean = weights @ precisions
    relative_variance = weights @ (precisions / mean) ** 2 * (1 + 2 / dof) - 1
    return Evidence(ratios, weights, 1 / precisions, float(1 / mean), float(2 / relative_variance), gain)
