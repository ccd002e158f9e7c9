"""Absolute standardised differences, which measure the imbalance between groups whatever their size."""

import math

import numpy as np

#: In a smaller group the spread is so uncertain that it would nearly always give the largest difference.
FEWEST_COMPARED = 5
_ROUNDING = 1e-12  # relative to the mean; it leaves a constant with a tiny spread


def standardised_mean_difference(means: tuple[float, float], sds: tuple[float, float]) -> float:
    """Return the absolute standardised mean difference of two groups (Austin, 2009).

    The denominator is the root of the mean of the two variances. It is infinite between two different constants.
    """
    gap, spread = abs(means[0] - means[1]), math.hypot(*sds) / math.sqrt(2)
    negligible = _ROUNDING * max(map(abs, means))
    if spread <= negligible:
        return 0.0 if gap <= negligible else math.inf
    return gap / spread


def standardised_categorical_difference(counts: np.ndarray) -> float:
    """Return the standardised difference of a categorical variable between two groups (Yang and Dalton, 2012).

    `counts` is (2, levels). For two levels it is Austin's difference of proportions. It is infinite where the groups
    have no level in common.
    """
    if not counts.all(axis=0).any():
        return math.inf
    # The shares add up to one, so one level says nothing that the others do not.
    shares = (counts / counts.sum(axis=1, keepdims=True))[:, counts.any(axis=0)][:, 1:]
    covariance = np.mean([np.diag(share) - np.outer(share, share) for share in shares], axis=0)
    gap = shares[0] - shares[1]
    return math.sqrt(max(gap @ np.linalg.solve(covariance, gap), 0))
