"""The points of a report's curves, for one class against the rest."""

from dataclasses import dataclass

import numpy as np

from featurekit.evaluation.metrics import ratio
from featurekit.evaluation.samples import Predictions

_GRID = np.linspace(0, 1, 201)
_THRESHOLDS = np.linspace(0.01, 0.99, 99)
_PER_BIN, _MOST_BINS = 15, 10


@dataclass(frozen=True)
class Curves:
    """Each curve is (2, points): x, then y."""

    prevalence: float
    roc: np.ndarray
    precision_recall: np.ndarray
    calibration: np.ndarray
    net_benefit: np.ndarray


def curves(predictions: Predictions, which: int) -> Curves:
    """The ROC curve is the mean over folds, as the AUC is. The others pool the folds."""
    positive, scores = predictions.samples.y == which, predictions.probabilities[..., which]
    folds = [(own == fold, score) for own, score in zip(predictions.folds, scores) for fold in np.unique(own)]
    rocs = []
    for rows, score in folds:
        hits, misses = _running(positive[rows], score[rows])
        if hits[-1] and misses[-1]:
            rocs.append(np.interp(_GRID, np.r_[0, misses / misses[-1]], np.r_[0, hits / hits[-1]]))
    precisions = []
    for score in scores:
        hits, misses = _running(positive, score)
        reached = np.searchsorted(hits, np.maximum(_GRID * hits[-1] - 1e-9, 1e-9)).clip(max=len(hits) - 1)
        precisions.append(ratio(hits, hits + misses)[reached])
    truth, pooled = np.tile(positive, len(scores)), scores.ravel()
    bins = np.array_split(np.argsort(pooled, kind="stable"), np.clip(len(positive) // _PER_BIN, 2, _MOST_BINS))
    called = pooled >= _THRESHOLDS[:, None]
    benefit = (called & truth).mean(axis=1) - (called & ~truth).mean(axis=1) * _THRESHOLDS / (1 - _THRESHOLDS)
    return Curves(
        prevalence=float(positive.mean()),
        roc=np.array([np.r_[0, _GRID], np.r_[0, np.mean(rocs, axis=0)]]).round(4),
        precision_recall=np.array([_GRID, np.mean(precisions, axis=0)]).round(4),
        calibration=np.array([(pooled[rows].mean(), truth[rows].mean()) for rows in bins]).T.round(4),
        net_benefit=np.array([_THRESHOLDS, benefit]).round(4),
    )


def _running(positive: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """True and false calls at each distinct threshold, from the highest down."""
    order = np.argsort(-score, kind="stable")
    last = np.flatnonzero(np.diff(score[order], append=-np.inf))
    return np.cumsum(positive[order])[last], np.cumsum(~positive[order])[last]
