"""All the classification metrics of a model, with their confidence intervals."""

from dataclasses import astuple, replace
from typing import Any

import msgspec
import numpy as np

from featurekit.evaluation.intervals import (
    UNKNOWN,
    Estimate,
    bootstrap_weights,
    concordance_from_draws,
    concordance_interval,
    proportion_interval,
    rate_interval,
)
from featurekit.evaluation.samples import Predictions, Samples
from featurekit.outcomes.base import SCORE_FIELDS, Scores
from featurekit.outcomes.classes import delong, denominators, metrics
from featurekit.outcomes.classes.calibration import calibration_intercept, calibration_slope
from featurekit.outcomes.classes.counts import ConfusionCounts
from featurekit.outcomes.classes.curves import Curves
from featurekit.outcomes.classes.metrics import (
    auc_draws,
    class_count,
    predicted_classes_of,
    probabilities_of,
    scored_classes_of,
)

Estimates = dict[str, Estimate]


class PatientScores(msgspec.Struct, omit_defaults=True, rename=SCORE_FIELDS):
    """Patient-level classification metrics, for a cohort in which a patient may have several lesions."""

    patients: int
    metrics: Estimates
    within_score: Estimate | None = None
    counts: ConfusionCounts | None = None


class ClassScores(Scores, kw_only=True):
    """The scores of a classifier.

    `metrics` are for the positive one of two classes, or else the mean over `by_class`.
    """

    by_class: list[Estimates]
    confusion: list[list[float]]  # true by predicted, the mean over repeats
    counts: ConfusionCounts | None = None  # absent in earlier releases' results
    curves: list[Curves] = msgspec.field(default_factory=list)
    by_fold: dict[str, list[float | None]] = msgspec.field(default_factory=dict)
    by_patient: PatientScores | None = None  # where a patient has several lesions


def estimate_all(predictions: Predictions, seed: int) -> tuple[Estimates, list[Estimates], np.ndarray]:
    """Return every metric with its interval, overall and by class, and the mean confusion matrix over repeats."""
    scored, weights = scored_classes_of(predictions), bootstrap_weights(predictions.samples, seed)
    counts = metrics.confusion(predictions, weights)
    rates = {name: values.mean(axis=1)[:, scored] for name, values in metrics.rates(counts).items()}
    rates["npv"] = metrics.npv(counts)[:, scored]
    pooled_aucs = np.column_stack([metrics.pooled_auc(predictions, which, weights) for which in scored])
    auprcs = _auprc(predictions, weights)
    aucs = auc_draws(predictions, weights[:1])[0]
    brier = (weights @ metrics.squared_errors(predictions) / weights.sum(axis=1, keepdims=True))[:, scored]
    patients = [denominators.of_rates(predictions, which) for which in scored]
    slopes = np.array([astuple(calibration_slope(predictions, which)) for which in scored])

    def estimates(columns: list[int]) -> dict[str, Estimate]:
        """Return every metric, averaged over the scored classes at these positions."""
        smallest_class = min(patients[at][side] for at in columns for side in ("sensitivity", "specificity"))
        error = delong.standard_error(predictions, None, [scored[at] for at in columns])
        auc = concordance_interval(float(aucs[columns].mean()), error, predictions, smallest_class)
        pooled_auc = concordance_from_draws(pooled_aucs[:, columns].mean(axis=1), predictions, smallest_class)
        scores = {
            "auc": auc,
            "pooled_auc": pooled_auc if predictions.refitted else auc,
            "auprc": proportion_interval(auprcs[:, columns].mean(axis=1), predictions, smallest_class),
        }
        for name, draws in rates.items():
            denominator = denominators.of_mean([patients[at][name] for at in columns])
            denominator = min(denominator, patients[0]["accuracy"])  # the classes' rates share their patients
            scores[name] = rate_interval(draws[:, columns].mean(axis=1), predictions, denominator)
        if len(columns) == 1 and not counts[0, :, :, scored[columns[0]]].any():  # the class is never predicted
            scores["precision"] = UNKNOWN
        scores["brier"] = proportion_interval(brier[:, columns].mean(axis=1), predictions, patients[0]["accuracy"])
        scores["calibration_slope"] = Estimate(*slopes[columns].mean(axis=0))
        # One class's excess is another's lack, so a mean of intercepts would look well calibrated whatever they are.
        if len(columns) == 1:
            scores["calibration_intercept"] = calibration_intercept(predictions, scored[columns[0]])
        return scores

    by_class = [estimates([column]) for column in range(len(scored))] if len(scored) > 1 else []
    for class_scores in by_class:
        del class_scores["accuracy"]
    return estimates(list(range(len(scored)))), by_class, counts[0].mean(axis=0)


def _auprc(predictions: Predictions, weights: np.ndarray) -> np.ndarray:
    """Return the area under the precision-recall curve, averaged over repeats, as (draws, scored classes)."""
    y, scored = predictions.samples.targets, scored_classes_of(predictions)
    areas = [
        [metrics.average_precision(y == c, p[:, c], weights) for c in scored] for p in probabilities_of(predictions)
    ]
    return np.mean(areas, axis=0).T


def point_scores(predictions: Predictions) -> dict[str, Any]:
    """Return the AUC, the AUPRC and the `metrics.rates` without intervals. Per-fold values are under "folds"."""
    samples = predictions.samples
    scored, aucs = scored_classes_of(predictions), metrics.fold_aucs(predictions).mean(axis=0)
    pooled = metrics.rates(metrics.confusion(predictions, np.ones((1, len(samples)))))
    of_fold = np.equal.outer(np.arange(predictions.folds.max() + 1), predictions.folds).astype(float)
    counts = [metrics.confusion(predictions, of_fold[:, repeat])[:, repeat] for repeat in range(predictions.repeats)]
    by_fold = {name: values[:, scored].mean(axis=1) for name, values in metrics.rates(np.concatenate(counts)).items()}
    means = {name: float(values[..., scored].mean()) for name, values in pooled.items()}
    return {
        "auc": float(aucs.mean()),
        **means,
        "auprc": float(_auprc(predictions, np.ones((1, len(samples)))).mean()),
        "folds": {"auc": aucs, **by_fold},
    }


def by_patient(predictions: Predictions) -> Predictions:
    """Aggregate lesion-level predictions to one row per patient.

    With two classes, a patient is positive if any lesion is, and gets their highest probability. With more, the lesions
    vote and their probabilities are averaged; a patient with several true classes is left out.
    """
    samples, classes = predictions.samples, class_count(predictions)
    counts = samples.counts()
    order = np.argsort(samples.patients, kind="stable")
    starts = np.flatnonzero(np.diff(samples.patients[order], prepend=-1))
    probabilities, predicted = probabilities_of(predictions)[:, order], predicted_classes_of(predictions)[:, order]
    if classes == 2:
        highest = np.maximum.reduceat(probabilities[..., 1], starts, axis=1)
        probabilities = np.stack([1 - highest, highest], axis=-1)
        predicted = np.maximum.reduceat(predicted, starts, axis=1)
    else:
        probabilities = np.add.reduceat(probabilities, starts, axis=1) / counts.sum(axis=1)[:, None]
        votes = np.add.reduceat(np.eye(classes)[predicted], starts, axis=1)
        predicted = (votes + probabilities / 2).argmax(axis=-1)
    targets = np.maximum.reduceat(samples.targets[order], starts)
    first_lesions = predictions[order[starts]]
    patients = Samples(targets, targets, np.arange(len(targets)), first_lesions.samples.sites, classes)
    merged = replace(first_lesions, samples=patients, outputs=np.dstack([probabilities, predicted]))
    return merged if classes == 2 else merged[(counts > 0).sum(axis=1) == 1]


def f1_draws(predictions: Predictions, weights: np.ndarray) -> np.ndarray:
    """Return the F1 score for each row of bootstrap weights, as (draws,)."""
    by_class = metrics.rates(metrics.confusion(predictions, weights))["f1"]
    return by_class[..., scored_classes_of(predictions)].mean(axis=(1, 2))
