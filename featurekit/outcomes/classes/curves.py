"""The points of the ROC, precision-recall, calibration and decision curves, for one class against the rest."""

import msgspec
import numpy as np

from featurekit.evaluation.calibration_curve import CalibrationCurve, calibration_curve
from featurekit.evaluation.intervals import safe_divide
from featurekit.evaluation.net_benefit import THRESHOLDS, DecisionCurve, decision_curve
from featurekit.evaluation.samples import Predictions
from featurekit.outcomes.classes.metrics import probabilities_of

_GRID = np.linspace(0, 1, 201)
_MOST_ROC_POINTS = 500
_PER_BIN, _MOST_BINS = 15, 10


class Curves(msgspec.Struct, kw_only=True):
    """The curves of one class against the rest. Each is a list of x values and a list of y values."""

    prevalence: float
    mean_probability: float | None = None  # absent in format 1
    roc: list[list[float]]
    precision_recall: list[list[float]]
    calibration: list[list[float]]
    smooth_calibration: CalibrationCurve | None = None
    net_benefit: DecisionCurve


def curves(predictions: Predictions, which: int) -> Curves:
    """Compute the curves of class `which` against the rest.

    All pool the folds: a mean of small folds' ROC curves would show points that no threshold reaches.
    """
    positive, scores = predictions.samples.targets == which, probabilities_of(predictions)[..., which]
    precisions = []
    for score in scores:
        tp, fp = _cumulative_positives(positive, score)
        reached = np.searchsorted(tp, np.maximum(_GRID * tp[-1] - 1e-9, 1e-9)).clip(max=len(tp) - 1)
        precisions.append(safe_divide(tp, tp + fp)[reached])
    truth, pooled = np.tile(positive, len(scores)), scores.ravel()
    bins = np.array_split(np.argsort(pooled, kind="stable"), np.clip(len(positive) // _PER_BIN, 2, _MOST_BINS))
    return Curves(
        prevalence=float(positive.mean()),
        mean_probability=float(pooled.mean()),
        roc=roc(predictions, which),
        precision_recall=np.array([_GRID, np.mean(precisions, axis=0)]).round(4).tolist(),
        calibration=np.array([(pooled[rows].mean(), truth[rows].mean()) for rows in bins]).T.round(4).tolist(),
        smooth_calibration=calibration_curve(predictions, scores, positive),
        net_benefit=net_benefit_of(predictions, which),
    )


def net_benefit_of(predictions: Predictions, which: int) -> DecisionCurve:
    """Return the decision curve of class `which`."""
    treated = probabilities_of(predictions)[:, None, :, which] >= THRESHOLDS[:, None]
    true_positives = treated & (predictions.samples.targets == which)
    return decision_curve(treated.mean(axis=-1), safe_divide(true_positives.sum(axis=-1), treated.sum(axis=-1)))


def roc(predictions: Predictions, which: int) -> list[list[float]]:
    """Return the ROC curve of class `which`, pooled over folds and repeats: [1 - specificity, sensitivity]."""
    truth = np.tile(predictions.samples.targets == which, predictions.repeats)
    return _roc(truth, probabilities_of(predictions)[..., which].ravel()).round(4).tolist()


def _roc(positive: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Return the ROC points as (2, points), one per threshold. A large cohort's are thinned, to keep the page small."""
    tp, fp = (np.r_[0, counts] for counts in _cumulative_positives(positive, score))
    kept = np.linspace(0, len(tp) - 1, _MOST_ROC_POINTS).round().astype(int)
    last_without_false_positive = np.flatnonzero(fp == 0)[-1]
    kept = np.union1d(kept, [last_without_false_positive])
    return np.array([fp[kept] / fp[-1], tp[kept] / tp[-1]])


def _cumulative_positives(positive: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of true and false positives at each distinct threshold, from the highest down."""
    order = np.argsort(-score, kind="stable")
    last = np.flatnonzero(np.diff(score[order], append=-np.inf))
    return np.cumsum(positive[order])[last], np.cumsum(~positive[order])[last]
