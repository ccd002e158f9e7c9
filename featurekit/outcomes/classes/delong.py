"""DeLong's variance of an AUC (DeLong et al., 1988), in Obuchowski's form (1997) for a patient's several lesions."""

import math

import numpy as np

from featurekit.evaluation.intervals import safe_divide
from featurekit.evaluation.samples import Predictions, integer_codes
from featurekit.outcomes.classes.metrics import probabilities_of


def standard_error(
    model: Predictions, comparator: Predictions | None, classes: list[int], *, within_sites: bool = False
) -> float:
    """Return DeLong's standard error of an AUC, or of its difference from a comparator's if one is given.

    The AUC is the mean over `classes`, each against the rest.
    """
    influence = _influence(model, classes, within_sites)
    if comparator:
        influence -= _influence(comparator, classes, within_sites)
    counts = model.samples.counts()
    with_positive = (counts[:, classes] > 0).any(axis=1).sum()
    with_negative = (counts[:, classes] < counts.sum(axis=1, keepdims=True)).any(axis=1).sum()
    patients = np.array([[with_positive, len(counts)], [len(counts), with_negative]])
    return math.sqrt(max((influence @ influence.T * safe_divide(patients, patients - 1, 1)).sum(), 0))


def _influence(predictions: Predictions, classes: list[int], within_sites: bool) -> np.ndarray:
    """Return each patient's influence on the AUC through their positive and their negative lesions, as (2, patients).

    Only lesions of one fold are paired.
    """
    samples, by_class = predictions.samples, []
    strata = predictions.fold_strata(within_sites=within_sites)
    for which in classes:
        positive, repeats = samples.targets == which, zip(probabilities_of(predictions)[..., which], strata)
        concordant, total = np.sum([_placements(positive, scores, of_repeat) for scores, of_repeat in repeats], axis=0)
        of_lesions = safe_divide(concordant - total * safe_divide(concordant.sum(), total.sum()), total.sum() / 2, 0)
        by_class.append([np.bincount(samples.patients, of_lesions * side) for side in (positive, ~positive)])
    return np.mean(by_class, axis=0)


def _placements(positive: np.ndarray, scores: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Count each lesion's concordant pairs, and all its pairs, with the other class in its stratum, as (2, lesions)."""
    first = strata * len(scores)
    places = first + integer_codes(scores)
    counts = np.empty((2, len(scores)))
    for side in (positive, ~positive):
        others = np.sort(places[~side])
        start, end = np.searchsorted(others, first[side]), np.searchsorted(others, first[side] + len(scores))
        middle = (np.searchsorted(others, places[side]) + np.searchsorted(others, places[side], side="right")) / 2
        counts[:, side] = np.where(positive[side], middle - start, end - middle), end - start
    return counts
