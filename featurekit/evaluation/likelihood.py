"""Likelihoods, and the maximum-likelihood fit of a few coefficients, as for a calibration or a clinical model.

scipy could fit them, but importing its optimisers makes a validation a quarter slower, and a study has hundreds of such
fits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from featurekit.evaluation.samples import group_sums

_MOST_STEPS = 100
_CONVERGED = 1e-9
#: A loss, its gradient and its Hessian. Any leading axes are those of separate fits.
Derivatives = tuple[Any, np.ndarray, np.ndarray]
#: The standard deviation of the slopes' normal prior. It keeps them finite where a category has only one outcome.
PRIOR_STD = 5.0


class Coefficients(NamedTuple):
    """The slopes of regressions and their standard errors, with the terms along the last axis."""

    slopes: np.ndarray
    errors: np.ndarray


class ScoreTest(NamedTuple):
    """A chi-squared test, with its degrees of freedom."""

    statistic: float
    degrees: int
    p: float


@dataclass(frozen=True)
class Likelihood:
    """The weighted negative log likelihood of linear scores, for a batch of fits to the same lesions.

    Every field has the fits along its first axis. `weights` is (fits, lesions), and is 0 for a lesion that a fit leaves
    out. Scores are (fits, equations, lesions), in `units` of the outcome.
    """

    weights: np.ndarray

    #: How far a Newton step may move any score, and still be sure to lower the loss.
    safe_step: ClassVar[float] = 1.5

    @property
    def equations(self) -> int:
        return 1

    @property
    def units(self) -> np.ndarray:
        return np.ones(len(self.weights))

    def __getitem__(self, fits: np.ndarray) -> Self:
        return type(self)(*(values[fits] for values in vars(self).values()))

    def averaged(self) -> Self:
        """The same with each fit's weights adding up to 1, so that its loss is a mean."""
        return replace(self, weights=self.weights / self.weights.sum(axis=1, keepdims=True))

    def loss(self, scores: np.ndarray) -> np.ndarray:
        """Each fit's loss, which is half its deviance."""
        raise NotImplementedError

    def gradient(self, scores: np.ndarray) -> np.ndarray:
        """The gradient of the loss by each score."""
        raise NotImplementedError

    def hessian(self, scores: np.ndarray, design: np.ndarray, of_equation: np.ndarray) -> np.ndarray:
        """The Hessian of the loss by the coefficients of some terms, as (fits, terms, terms).

        `design` is (fits, terms, lesions), and `of_equation` says which equation has each, as (fits, equations, terms).
        """
        raise NotImplementedError


def minimise(derivatives: Callable[[np.ndarray], Derivatives], start: np.ndarray) -> np.ndarray:
    """Return the coefficients that minimise a convex loss, or several at once, by Newton's method with step halving."""
    coefficients, (loss, gradient, hessian) = start, derivatives(start)
    jitter = 1e-12 * np.eye(start.shape[-1])  # so that a flat direction is no error
    for _ in range(_MOST_STEPS):
        step = np.linalg.solve(hessian + jitter, gradient[..., None])[..., 0]
        while (moving := np.abs(step).max(axis=-1, initial=0) > _CONVERGED).any():
            reached = derivatives(coefficients - step)
            overshot = moving & ~(reached[0] <= loss + 1e-12 * np.abs(loss))
            if not overshot.any():
                break
            step[overshot] /= 2
        else:
            return coefficients
        coefficients, (loss, gradient, hessian) = coefficients - step, reached
    return coefficients


def standard_errors(hessian: np.ndarray, gradients: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Return the coefficients' model-based standard errors, or their cluster-robust ones if those are larger.

    The cluster-robust (sandwich) errors are by patient, and apply only where a patient has several lesions.

    `gradients` has each lesion's share of the loss's gradient, as (..., lesions, coefficients).
    """
    covariance = np.linalg.inv(hessian)
    variances = np.diagonal(covariance, axis1=-2, axis2=-1)
    if len(np.unique(patients)) < len(patients):
        sandwich = ((group_sums(gradients, patients) @ covariance) ** 2).sum(axis=-2)
        variances = np.maximum(variances, sandwich)
    return np.sqrt(variances)
