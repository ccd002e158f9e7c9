"""Logistic regression on a few columns. With more than two classes it is multinomial, against the first."""

from dataclasses import dataclass

import numpy as np

from featurekit.evaluation.likelihood import PRIOR_STD, Coefficients, Derivatives, Likelihood, minimise, standard_errors
from featurekit.evaluation.samples import Samples, group_means, integer_codes

_SITE_PRIOR_PRECISION = 1e-4  # nearly flat; it only keeps the intercept finite at a site with one class
_LEAST_AT_A_SITE = 20  # lesions; an intercept for each of many smaller sites would inflate the slopes


def logistic_regression(design: np.ndarray, truth: np.ndarray, samples: Samples) -> Coefficients:
    """Fit logistic regressions adjusted for site. The coefficients are (fits, classes but the first, terms)."""
    terms = design.shape[-1]
    design = np.concatenate([design, *_site_terms(design, integer_codes(samples.sites))], axis=-1)
    precision = np.where(np.arange(design.shape[-1]) < terms, PRIOR_STD**-2, _SITE_PRIOR_PRECISION)
    model = Logistic(design, truth, precision=precision)
    coefficients = model.fit()
    errors = standard_errors(model.derivatives(coefficients)[2], model.gradients(coefficients), samples.patients)
    return Coefficients(*(part.reshape(*design.shape[:2], -1)[..., :terms] for part in (coefficients, errors)))


def _site_terms(design: np.ndarray, sites: np.ndarray) -> list[np.ndarray]:
    """Return the design columns that adjust for site.

    Each large site has an intercept. The small ones share one, and are told apart by their mean of each term. That is
    the within-between model (Mundlak, 1978), in which the slopes still reflect only differences within a site.
    """
    is_small = np.bincount(sites)[sites] < _LEAST_AT_A_SITE
    own = np.where(is_small, -1, sites)
    intercepts = np.broadcast_to(own[:, None] == np.unique(own), (*design.shape[:-1], len(np.unique(own))))
    if len(np.unique(sites[is_small])) < 2:
        return [intercepts]
    return [intercepts, group_means(design, sites)[..., sites, :] * is_small[:, None]]


class Logistic:
    """A batch of binary or multinomial logistic regressions, with an optional normal prior.

    `design` is (fits, classes but the first, lesions, terms), so each class has its own. `truth` says whether a lesion
    is of the class, and the `offset` is added to its log odds. Both lack the last axis. `precision` is that of each
    term's prior. Coefficients are (fits, each class's terms in turn).
    """

    def __init__(
        self, design: np.ndarray, truth: np.ndarray, offset: np.ndarray | float = 0, precision: np.ndarray | float = 0
    ) -> None:
        self.design = design
        self.truth = truth
        self.offset = offset
        self.precision = np.tile(np.broadcast_to(precision, design.shape[-1]), design.shape[1])

    def fit(self) -> np.ndarray:
        """Return the coefficients that maximise the penalised likelihood."""
        return minimise(self.derivatives, np.zeros((len(self.design), len(self.precision))))

    def derivatives(self, coefficients: np.ndarray) -> Derivatives:
        """Return each fit's penalised negative log likelihood, with its gradient and Hessian."""
        design, (fits, classes, _, terms) = self.design, self.design.shape
        loss, probabilities = self._loss_and_probabilities(coefficients)
        gradient = ((probabilities - self.truth)[:, :, None] @ design).reshape(fits, -1)
        weighted = design * probabilities[..., None]
        hessian = np.diag(self.precision) - _side_by_side(weighted).mT @ _side_by_side(weighted)
        for at in range(classes):
            own = slice(at * terms, (at + 1) * terms)
            hessian[:, own, own] += design[:, at].mT @ weighted[:, at]
        return loss + coefficients**2 @ self.precision / 2, gradient + self.precision * coefficients, hessian

    def gradients(self, coefficients: np.ndarray) -> np.ndarray:
        """Return each lesion's contribution to the gradient, as (fits, lesions, coefficients)."""
        residuals = self._loss_and_probabilities(coefficients)[1] - self.truth
        return _side_by_side(self.design * residuals[..., None])

    def _loss_and_probabilities(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_odds = (self.design @ coefficients.reshape(*self.design.shape[:2], -1, 1))[..., 0] + self.offset
        highest = log_odds.max(axis=1, keepdims=True, initial=0)  # the first class has the log odds 0
        powers = np.exp(log_odds - highest)
        totals = np.exp(-highest) + powers.sum(axis=1, keepdims=True)
        loss = (np.log(totals) + highest).sum(axis=(1, 2)) - (self.truth * log_odds).sum(axis=(1, 2))
        return loss, powers / totals


def _side_by_side(by_class: np.ndarray) -> np.ndarray:
    """Reshape (fits, classes, lesions, terms) to (fits, lesions, classes times terms)."""
    return by_class.transpose(0, 2, 1, 3).reshape(len(by_class), by_class.shape[2], -1)


@dataclass(frozen=True)
class ClassLikelihood(Likelihood):
    """The binomial or multinomial likelihood. `truth` says which lesions are of each equation's class.

    Two classes have one equation, for the log odds. More have one each, with no reference class, as in glmnet.
    """

    truth: np.ndarray

    @property
    def equations(self) -> int:
        return self.truth.shape[1]

    def loss(self, scores: np.ndarray) -> np.ndarray:
        return (self.weights * (self._log_totals(scores)[:, 0] - (self.truth * scores).sum(axis=1))).sum(axis=1)

    def gradient(self, scores: np.ndarray) -> np.ndarray:
        return self.weights[:, None] * (self._probabilities(scores) - self.truth)

    def hessian(self, scores: np.ndarray, design: np.ndarray, of_equation: np.ndarray) -> np.ndarray:
        probabilities, weights = self._probabilities(scores), self.weights[:, None]
        if self.equations == 1:
            return design * (weights * probabilities * (1 - probabilities)) @ design.mT
        expected = design * (of_equation.mT @ probabilities)
        same_equation = of_equation.mT @ of_equation
        return (weights * expected @ design.mT) * same_equation - weights * expected @ expected.mT

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores - self._log_totals(scores))

    def _log_totals(self, scores: np.ndarray) -> np.ndarray:
        if self.equations == 1:
            return np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        highest = scores.max(axis=1, keepdims=True)
        return highest + np.log(np.exp(scores - highest).sum(axis=1, keepdims=True))
