"""The one rule: the simpler explanation stands, unless evidence that a step did not optimise speaks for the step.

Evidence is a z-score: a gain over its standard error, which is taken from how much the parts of a frame disagree.
"""

import numpy as np

SURE = 3.0  # Standard errors. Chance reaches this in about one frame of a thousand.
LIKELY = 1.0  # And this in one frame of six.
# The median evidence that a step gains by fitting noise: over very many frames, and at most over few.
_CHANCE, _MOST_CHANCE = 0.25, 1.5
_FEW = 0.25  # Of the frames.


def helps_usually(evidence: np.ndarray, independent: float = 1.0) -> bool:
    """Whether a step helps most of the frames that it moves. The evidence of the others is NaN.

    Only the `independent` part of the frames counts as separate witnesses.
    """
    moved = evidence[~np.isnan(evidence)]
    if not len(moved):
        return False
    # Where a step moves few of many frames, those may be the ones in which noise led it farthest.
    most = _MOST_CHANCE if len(moved) > _FEW * len(evidence) else SURE
    return bool(np.median(moved) > min(_CHANCE + SURE / np.sqrt(max(independent * len(moved), 1)), most))


def loses(evidence: np.ndarray, usually_helps: bool) -> np.ndarray:
    """The frames that do not keep a step. One frame alone may be too noisy to tell, so the others speak for it too."""
    return evidence <= (-SURE if usually_helps else SURE)
