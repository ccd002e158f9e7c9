"""Every metric of a model, with its interval."""

import math
from dataclasses import dataclass

import numpy as np

from featurekit.evaluation import metrics
from featurekit.evaluation.intervals import (
    REFIT_INFLATION,
    Estimate,
    Z,
    auc_draws,
    bootstrap_weights,
    proportion,
)
from featurekit.evaluation.samples import Predictions, Samples

_SUREST = 1e-6  # probabilities are kept this far from 0 and 1, where the logit is infinite
_WINNER_DRAWS = 500


@dataclass(frozen=True)
class Scores:
    """`overall` is of the positive one of two classes, or else the mean over `by_class`."""

    overall: dict[str, Estimate]
    by_class: list[dict[str, Estimate]]
    confusion: np.ndarray  # (true, predicted), the mean over repeats


@dataclass(frozen=True)
class Winner:
    """The candidate with the best F1, and what picking it is worth on patients that played no part in the pick."""

    index: int
    f1: Estimate
    auc: Estimate


def score(predictions: Predictions, seed: int) -> Scores:
    samples = predictions.samples
    scored, weights = metrics.scored_classes(samples.classes), bootstrap_weights(samples, seed)
    counts = metrics.confusion(predictions, weights)
    draws = {
        "auc": auc_draws(predictions, weights),
        **{name: values.mean(axis=1)[:, scored] for name, values in metrics.rates(counts).items()},
        "auprc": _auprc(predictions, weights),
        "brier": (weights @ metrics.squared_errors(predictions) / weights.sum(axis=1, keepdims=True))[:, scored],
    }
    slopes = np.array([calibration_slope(predictions, which) for which in scored])

    def estimates(columns: slice) -> dict[str, Estimate]:
        slope, error = slopes[columns].mean(axis=0)
        found = {name: proportion(values[:, columns].mean(axis=1), predictions) for name, values in draws.items()}
        return found | {"calibration_slope": Estimate(slope, slope - Z * error, slope + Z * error)}

    by_class = [estimates(slice(index, index + 1)) for index in scored] if len(scored) > 1 else []
    for own in by_class:
        del own["accuracy"]
    return Scores(estimates(slice(None)), by_class, counts[0].mean(axis=0))


def _auprc(predictions: Predictions, weights: np.ndarray) -> np.ndarray:
    """(draws, scored classes), the mean over repeats."""
    y, scored = predictions.samples.y, metrics.scored_classes(predictions.samples.classes)
    areas = [[metrics.average_precision(y == c, p[:, c], weights) for c in scored] for p in predictions.probabilities]
    return np.mean(areas, axis=0).T


def point_scores(predictions: Predictions) -> dict[str, object]:
    """AUC and the paper's metrics without intervals, and the same for each fold."""
    samples = predictions.samples
    scored, aucs = metrics.scored_classes(samples.classes), metrics.fold_aucs(predictions).mean(axis=0)
    pooled = metrics.rates(metrics.confusion(predictions, np.ones((1, len(samples)))))
    of_fold = np.equal.outer(np.arange(predictions.folds.max() + 1), predictions.folds).astype(float)
    counts = [metrics.confusion(predictions, of_fold[:, repeat])[:, repeat] for repeat in range(len(predictions.folds))]
    by_fold = {name: values[:, scored].mean(axis=1) for name, values in metrics.rates(np.concatenate(counts)).items()}
    means = {name: float(values[..., scored].mean()) for name, values in pooled.items()}
    return {
        "auc": float(aucs.mean()),
        **means,
        "auprc": float(_auprc(predictions, np.ones((1, len(samples)))).mean()),
        "folds": {"auc": aucs, **by_fold},
    }


def calibration_slope(predictions: Predictions, which: int) -> tuple[float, float]:
    """The slope of a logistic regression of the truth on the predicted log odds, and its error by patient."""
    samples, repeats = predictions.samples, len(predictions.folds)
    p = predictions.probabilities[..., which].ravel().clip(_SUREST, 1 - _SUREST)
    truth, odds = np.tile(samples.y == which, repeats), np.log(p / (1 - p))
    if (
        truth.all()
        or not truth.any()
        or odds[truth].min() >= odds[~truth].max()
        or odds[truth].max() <= odds[~truth].min()
    ):
        return math.nan, math.nan  # no finite slope fits classes that do not overlap
    design, fitted = np.column_stack([np.ones(len(p)), odds]), np.zeros(2)
    for _ in range(30):
        expected = (1 + np.tanh(design @ fitted / 2)) / 2
        inverse = np.linalg.pinv(design.T * (expected * (1 - expected)) @ design)
        fitted += inverse @ design.T @ (truth - expected)
    influence = np.bincount(np.tile(samples.patients, repeats), design @ inverse[1] * (truth - expected))
    return float(fitted[1]), float(np.linalg.norm(influence)) * (REFIT_INFLATION if predictions.refitted else 1)


def corrected_winner(candidates: list[Predictions], seed: int) -> Winner:
    """Bootstrap bias correction (Tsamardinos et al., 2018): pick on the drawn patients, and score on the rest."""
    samples: Samples = candidates[0].samples
    scored, drawn = metrics.scored_classes(samples.classes), bootstrap_weights(samples, seed, _WINNER_DRAWS)

    def f1(predictions: Predictions, weights: np.ndarray) -> np.ndarray:
        return metrics.rates(metrics.confusion(predictions, weights))["f1"][..., scored].mean(axis=(1, 2))

    picks = np.argmax([f1(candidate, drawn) for candidate in candidates], axis=0)
    fair = []
    for pick in np.unique(picks[1:]):
        rest = (drawn[1:][picks[1:] == pick] == 0).astype(float)
        aucs = auc_draws(candidates[pick], rest, sparse=True).mean(axis=1)
        fair.append(np.column_stack([f1(candidates[pick], rest), aucs]))
    columns = [column[np.isfinite(column)] for column in np.vstack(fair).T]
    found = [
        Estimate(c.mean(), *np.percentile(c, [2.5, 97.5])) if c.size else Estimate(*[math.nan] * 3) for c in columns
    ]
    return Winner(int(picks[0]), *found)
