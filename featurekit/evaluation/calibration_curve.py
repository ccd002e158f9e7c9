"""A smooth calibration curve with its confidence band, for the probability of a class or of an event by some time."""

import msgspec
import numpy as np

from featurekit.evaluation.intervals import FEWEST_FOR_AN_ERROR, REFIT_INFLATION, Z
from featurekit.evaluation.likelihood import Derivatives, minimise
from featurekit.evaluation.samples import Predictions, group_sums

_KNOTS = (0.1, 0.5, 0.9)  # quantiles, where R's rms puts three knots
_SHOWN = (0.025, 0.975)  # quantiles; beyond them a spline says little
_POINTS = 40
_EPSILON = 1e-6
_LARGEST_ERROR = 10  # in log odds, which only predictions that separate the outcomes reach


class CalibrationCurve(msgspec.Struct):
    """The observed proportion at each of some predicted probabilities, with its pointwise 95% confidence band."""

    predicted: list[float]
    observed: list[float]
    low: list[float]
    high: list[float]


def calibration_curve(
    predictions: Predictions, probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray | float = 1.0
) -> CalibrationCurve | None:
    """Regress the truth on a restricted cubic spline of the predicted log odds, or return None if that cannot be done.

    `probabilities` is (repeats, lesions). `truth` and `weights` have an entry for each lesion.
    """
    patients, repeats = predictions.samples.patients, len(probabilities)
    weights = np.broadcast_to(weights, truth.shape)
    if min(len(np.unique(patients[side & (weights > 0)])) for side in (truth, ~truth)) < FEWEST_FOR_AN_ERROR:
        return None
    if is_constant(predictions, probabilities):
        return None
    log_odds = _logit(probabilities.ravel())
    lowest, highest = np.quantile(probabilities, _SHOWN)
    knots, shown = np.quantile(log_odds, _KNOTS), np.linspace(lowest, highest, _POINTS)
    design, at_shown = _spline(log_odds, knots), _spline(_logit(shown), knots)
    truth, weights = np.tile(truth, repeats), np.tile(weights / repeats, repeats)

    def derivatives(coefficients: np.ndarray) -> Derivatives:
        scores = design @ coefficients
        fitted = _expit(scores)
        loss = weights @ (np.logaddexp(0, scores) - truth * scores)
        return loss, (weights * (fitted - truth)) @ design, (design.T * weights * fitted * (1 - fitted)) @ design

    coefficients = minimise(derivatives, np.zeros(design.shape[1]))
    information = derivatives(coefficients)[2]
    if np.linalg.eigvalsh(information)[0] < _EPSILON:
        return None
    covariance = np.linalg.inv(information)
    gradients = design * (weights * (_expit(design @ coefficients) - truth))[:, None]
    robust = ((group_sums(gradients, np.tile(patients, repeats)) @ covariance @ at_shown.T) ** 2).sum(axis=0)
    model_based = (at_shown @ covariance * at_shown).sum(axis=1)  # which holds up better with few patients
    errors = np.sqrt(np.maximum(robust, model_based)) * (REFIT_INFLATION if predictions.refitted else 1)
    if np.median(errors) > _LARGEST_ERROR:
        return None
    bands = [_expit(at_shown @ coefficients + side * Z * errors) for side in (0, -1, 1)]
    return CalibrationCurve(*np.round([shown, *bands], 4).tolist())


def is_constant(predictions: Predictions, values: np.ndarray) -> bool:
    """Whether every fold's model gave all of its lesions the same value, as a LASSO without a feature does."""
    return not any(
        np.ptp(of_repeat[folds == fold]) for of_repeat, folds in zip(values, predictions.folds) for fold in set(folds)
    )


def _spline(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The columns of a restricted cubic spline with three knots, or of a straight line where knots coincide."""
    first, middle, last = knots
    columns = [np.ones(len(values)), values]
    if min(middle - first, last - middle) > _EPSILON:
        cubes = np.maximum(values[:, None] - knots, 0) ** 3
        factors = np.array([last - middle, first - last, middle - first]) / (last - middle)
        columns.append(cubes @ factors / (last - first) ** 2)
    return np.column_stack(columns)


def _logit(probabilities: np.ndarray) -> np.ndarray:
    probabilities = probabilities.clip(_EPSILON, 1 - _EPSILON)
    return np.log(probabilities / (1 - probabilities))


def _expit(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -log_odds))
