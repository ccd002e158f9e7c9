"""The calibration slope and intercept of one class's predicted probabilities."""

import math

import numpy as np

from featurekit.evaluation.calibration_curve import is_constant
from featurekit.evaluation.intervals import REFIT_INFLATION, UNKNOWN, Estimate, wald_interval
from featurekit.evaluation.samples import Predictions
from featurekit.outcomes.classes.logistic import Logistic
from featurekit.outcomes.classes.metrics import probabilities_of

_EPSILON = 1e-6  # probabilities are kept this far from 0 and 1, where the logit is infinite


def calibration_slope(predictions: Predictions, which: int) -> Estimate:
    """Return the calibration slope of class `which`, with its confidence interval.

    It is the slope of a logistic regression of the truth on the predicted log odds. Below 1 is overconfident.
    """
    truth, log_odds = _truth_and_log_odds(predictions, which)
    if truth.all() or not truth.any() or is_constant(predictions, log_odds.reshape(predictions.repeats, -1)):
        return UNKNOWN
    positives, negatives = log_odds[truth], log_odds[~truth]
    if positives.min() >= negatives.max() or positives.max() <= negatives.min():
        return UNKNOWN  # no finite slope fits classes that do not overlap
    design = np.column_stack([np.ones(len(truth)), log_odds])
    return _last_coefficient(predictions, truth, design, offset=np.zeros(len(truth)))


def calibration_intercept(predictions: Predictions, which: int) -> Estimate:
    """Return the calibration intercept (calibration-in-the-large) of class `which`, with its confidence interval.

    It is the intercept of the same regression with its slope held at 1. Above 0, the probabilities are too low.
    """
    truth, log_odds = _truth_and_log_odds(predictions, which)
    if truth.all() or not truth.any():
        return UNKNOWN
    return _last_coefficient(predictions, truth, np.ones((len(truth), 1)), offset=log_odds)


def _truth_and_log_odds(predictions: Predictions, which: int) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each lesion is of the class, and its predicted log odds, with the repeats concatenated."""
    probabilities = probabilities_of(predictions)[..., which].ravel().clip(_EPSILON, 1 - _EPSILON)
    truth = np.tile(predictions.samples.targets == which, predictions.repeats)
    return truth, np.log(probabilities / (1 - probabilities))


def _last_coefficient(predictions: Predictions, truth: np.ndarray, design: np.ndarray, offset: np.ndarray) -> Estimate:
    """Fit a logistic regression, and return its last coefficient with a sandwich interval clustered by patient."""
    model = Logistic(design[None, None], truth, offset)
    coefficients = model.fit()
    inverse_hessian = np.linalg.pinv(model.derivatives(coefficients)[2][0])
    patients = np.tile(predictions.samples.patients, predictions.repeats)
    influence = np.bincount(patients, model.gradients(coefficients)[0] @ inverse_hessian[-1])
    error = math.hypot(*influence) * (REFIT_INFLATION if predictions.refitted else 1)
    return wald_interval(float(coefficients[0, -1]), error)
