"""Scores of predictions. Each takes (draws, lesions) weights, so that one code serves estimate and bootstrap."""

import numpy as np

from featurekit.evaluation.intervals import ratio
from featurekit.evaluation.samples import Predictions


def probabilities_of(predictions: Predictions) -> np.ndarray:
    """(repeats, lesions, classes). The outputs' last column is the class that was called."""
    return predictions.outputs[..., :-1]


def calls_of(predictions: Predictions) -> np.ndarray:
    return predictions.outputs[..., -1].astype(int)


def class_count(predictions: Predictions) -> int:
    return predictions.samples.stratum_count


def scored_in(predictions: Predictions) -> list[int]:
    return scored_classes(class_count(predictions))


def scored_classes(classes: int) -> list[int]:
    """The classes whose scores are averaged: the positive one of two, or else all."""
    return [1] if classes == 2 else list(range(classes))


def pairs(positive: np.ndarray, score: np.ndarray, strata: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(2, draws, strata): the weight of rightly ordered pairs of a positive and a negative, and of all such pairs."""
    order = np.lexsort((score, strata))
    new_stratum = np.diff(strata[order], prepend=-1) != 0
    ties = np.flatnonzero(new_stratum | (np.diff(score[order], prepend=0) != 0))
    ordered = weights[:, order]
    ups, downs = (np.add.reduceat(ordered * side[order], ties, axis=1) for side in (positive, ~positive))
    starts = np.flatnonzero(new_stratum[ties])
    below = np.cumsum(downs, axis=1) - downs
    all_ups, all_downs = np.add.reduceat(ups, starts, axis=1), np.add.reduceat(downs, starts, axis=1)
    right = np.add.reduceat(ups * (below + downs / 2), starts, axis=1) - all_ups * below[:, starts]
    return np.stack([right, all_ups * all_downs])


def fold_pairs(predictions: Predictions, which: int, weights: np.ndarray, *, within_sites: bool = False) -> np.ndarray:
    """`pairs` for one class against the rest, in every fold of every repeat."""
    samples = predictions.samples
    strata = predictions.fold_strata(within_sites=within_sites)
    repeats = zip(probabilities_of(predictions), strata)
    return np.concatenate(
        [pairs(samples.targets == which, p[:, which], folds, weights) for p, folds in repeats], axis=-1
    )


def fold_aucs(predictions: Predictions) -> np.ndarray:
    """(scored classes, folds of all repeats)."""
    ones = np.ones((1, len(predictions.samples)))
    return np.array([ratio(*fold_pairs(predictions, c, ones))[0] for c in scored_in(predictions)])


def auc_draws(predictions: Predictions, weights: np.ndarray, *, within_sites: bool = False) -> np.ndarray:
    """(draws, scored classes). The first row is the mean AUC over folds.

    In a draw, or within sites, a fold may hold few pairs or none, so each counts by its pairs.
    """
    columns = []
    for which in scored_in(predictions):
        right, every = fold_pairs(predictions, which, weights, within_sites=within_sites)
        draws = ratio(right.sum(axis=1), every.sum(axis=1))
        if not within_sites and every[0].any():
            draws[0] = np.nanmean(ratio(right[0], every[0]))
        columns.append(draws)
    return np.column_stack(columns)


def ordered_pairs(targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(2, labellings, scored classes): rightly ordered pairs and all pairs in one fold.

    `targets` is (labellings, lesions), and `scores` (labellings, lesions, scored classes).
    """
    positive = targets[..., None] == scored_classes(max(scores.shape[-1], 2))
    # A stable sort from each end breaks ties both ways, and the mean of the two counts a tie as half.
    forward = np.argsort(np.argsort(scores, axis=1, kind="stable"), axis=1)
    backward = np.argsort(np.argsort(scores[:, ::-1], axis=1, kind="stable"), axis=1)[:, ::-1]
    ups = positive.sum(axis=1)
    right = ((forward + backward) / 2 * positive).sum(axis=1) - ups * (ups - 1) / 2
    return np.stack([right, ups * (targets.shape[1] - ups)])


def pooled_auc(predictions: Predictions, which: int, weights: np.ndarray) -> np.ndarray:
    """(draws,): the AUC of all folds' and repeats' predictions taken together, which is the ROC curve's area."""
    repeats = predictions.repeats
    positive = np.tile(predictions.samples.targets == which, repeats)
    scores = probabilities_of(predictions)[..., which].ravel()
    one_stratum = np.zeros(len(scores), int)
    batches = np.array_split(weights, min(repeats, len(weights)))  # so that memory does not grow with the repeats
    counts = [pairs(positive, scores, one_stratum, np.tile(batch, repeats)) for batch in batches]
    return ratio(*np.concatenate(counts, axis=1))[:, 0]


def confusion(predictions: Predictions, weights: np.ndarray) -> np.ndarray:
    """(draws, repeats, true class, predicted class), pooled over the folds of a repeat."""
    classes = class_count(predictions)
    counts = np.zeros((len(weights), len(calls_of(predictions)), classes * classes), weights.dtype)
    for repeat, predicted in enumerate(calls_of(predictions)):
        cells = predictions.samples.targets * classes + predicted
        order = np.argsort(cells, kind="stable")
        used, starts = np.unique(cells[order], return_index=True)
        counts[:, repeat, used] = np.add.reduceat(weights[:, order], starts, axis=1)
    return counts.reshape(len(weights), -1, classes, classes)


def rates(counts: np.ndarray) -> dict[str, np.ndarray]:
    """The paper's five metrics from (..., true, predicted), as (..., classes). Precision without a call is 0."""
    hits = np.diagonal(counts, axis1=-2, axis2=-1)
    true, called = counts.sum(axis=-1), counts.sum(axis=-2)
    total = true.sum(axis=-1, keepdims=True)
    return {
        "accuracy": np.broadcast_to(ratio(hits.sum(axis=-1, keepdims=True), total), hits.shape),
        "sensitivity": ratio(hits, true),
        "specificity": ratio(total - true - called + hits, total - true),
        "precision": ratio(hits, called, 0),
        "f1": ratio(2 * hits, true + called, 0),
    }


def npv(counts: np.ndarray) -> np.ndarray:
    """(draws, classes) from what `confusion` gives: the mean over the repeats that have a negative call, if any has."""
    hits = np.diagonal(counts, axis1=-2, axis2=-1)
    true, called = counts.sum(axis=-1), counts.sum(axis=-2)
    not_called = called.sum(axis=-1, keepdims=True) - called
    by_repeat = ratio(not_called - (true - hits), not_called, 0)
    return ratio(by_repeat.sum(axis=1), (not_called > 0).sum(axis=1))


def average_precision(positive: np.ndarray, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(draws,): the area under the precision-recall curve."""
    order = np.argsort(-score, kind="stable")
    ties = np.flatnonzero(np.diff(score[order], prepend=np.inf))
    ordered = weights[:, order]
    hits, calls = (np.add.reduceat(part, ties, axis=1) for part in (ordered * positive[order], ordered))
    return ratio((hits * ratio(hits.cumsum(axis=1), calls.cumsum(axis=1), 0)).sum(axis=1), hits.sum(axis=1))


def squared_errors(predictions: Predictions) -> np.ndarray:
    """(lesions, classes), whose mean is the Brier score."""
    return ((probabilities_of(predictions) - np.eye(class_count(predictions))[predictions.samples.targets]) ** 2).mean(
        axis=0
    )
