"""95% intervals from a bootstrap over patients."""

import math
from dataclasses import dataclass

import numpy as np

from featurekit.evaluation import metrics
from featurekit.evaluation.samples import Predictions, Samples

DRAWS = 400  # they estimate a standard error, not a percentile, so few suffice
Z = 1.96
#: A bootstrap of out-of-fold predictions misses that each of two patients helps to predict the other. Without signal
#: that doubles the variance, and with signal it adds less. benchmarks/simulate.py checks the coverage.
REFIT_INFLATION = math.sqrt(2)


@dataclass(frozen=True)
class Estimate:
    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Difference:
    """Of two models' AUC on the same folds, with a two-sided p-value."""

    estimate: float
    low: float
    high: float
    p: float


def bootstrap_weights(samples: Samples, seed: int, draws: int = DRAWS) -> np.ndarray:
    """(1 + draws, lesions): ones, and then how often each lesion's patient is drawn."""
    patients = samples.patients.max() + 1
    drawn = np.random.default_rng([seed, 2, 2]).multinomial(patients, np.full(patients, 1 / patients), draws)
    return np.vstack([np.ones(patients), drawn])[:, samples.patients]


def standard_error(draws: np.ndarray, predictions: Predictions) -> float:
    finite = draws[np.isfinite(draws)]
    return float(finite.std() if finite.size else 0) * (REFIT_INFLATION if predictions.refitted else 1)


def proportion(values: np.ndarray, predictions: Predictions) -> Estimate:
    """Wilson's interval for a score between 0 and 1, from the score and its bootstrap draws.

    Where the draws do not vary, as after no mistake at all, the patients of the smallest class set its width.
    """
    estimate = float(values[0])
    if not math.isfinite(estimate):
        return Estimate(math.nan, math.nan, math.nan)
    error, carriers = standard_error(values[1:], predictions), (predictions.samples.counts() > 0).sum(axis=0)
    spread = max(estimate * (1 - estimate), 0)
    size = spread / error**2 if min(error, spread) > 1e-9 else float(carriers[carriers > 0].min())
    centre, half = estimate + Z**2 / (2 * size), Z * math.sqrt(spread / size + (Z / (2 * size)) ** 2)
    low, high = ((centre + side * half) / (1 + Z**2 / size) for side in (-1, 1))
    return Estimate(estimate, max(min(low, estimate), 0.0), min(max(high, estimate), 1.0))


def auc_draws(
    predictions: Predictions, weights: np.ndarray, *, within_sites: bool = False, sparse: bool = False
) -> np.ndarray:
    """(draws, scored classes). The first row is the mean AUC over folds.

    In a draw, or where the folds are `sparse`, a fold may hold few pairs or none, so each counts by its pairs.
    """
    columns = []
    for which in metrics.scored_classes(predictions.samples.classes):
        right, every = metrics.fold_pairs(predictions, which, weights, within_sites=within_sites)
        draws = metrics.ratio(right.sum(axis=1), every.sum(axis=1))
        if not (sparse or within_sites) and every[0].any():
            draws[0] = np.nanmean(metrics.ratio(right[0], every[0]))
        columns.append(draws)
    return np.column_stack(columns)


def auc(predictions: Predictions, seed: int, **options: bool) -> Estimate:
    draws = auc_draws(predictions, bootstrap_weights(predictions.samples, seed), **options)
    return proportion(draws.mean(axis=1), predictions)


def compare(one: Predictions, other: Predictions, seed: int) -> Difference:
    """How much higher the AUC of `one` is, paired by fold and by drawn patient."""
    weights = bootstrap_weights(one.samples, seed)
    gains = (auc_draws(one, weights) - auc_draws(other, weights)).mean(axis=1)
    gain, error = float(gains[0]), standard_error(gains[1:], one)
    p = math.erfc(abs(gain) / error / math.sqrt(2)) if error > 1e-12 else 1.0
    return Difference(gain, gain - Z * error, gain + Z * error, p)
