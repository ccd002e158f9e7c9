"""Harrell's and Uno's C. Everything has one row a patient.

A pair can be compared if one patient had the event while the other was still followed. Someone censored at the very
time of an event outlived it, and two events at one time cannot be compared. Equal risks count as half right.
"""

from collections.abc import Iterator

import numpy as np

from featurekit.evaluation.intervals import ratio
from featurekit.evaluation.samples import Predictions, codes
from featurekit.outcomes.survival.patients import EVENT, TIME

_EVENTS_AT_ONCE = 128  # so that memory grows with the patients, and not with their pairs


def c_draws(
    patients: Predictions, weights: np.ndarray, *, within_sites: bool = False, event_weights: np.ndarray | None = None
) -> np.ndarray:
    """(draws,). The first is the mean C over folds. Uno's C weighs each pair by the `event_weights` of its event.

    In a draw, or within sites, a fold may hold few pairs or none, so each counts by its pairs.
    """
    right, every = fold_pairs(patients, weights, within_sites=within_sites, event_weights=event_weights)
    draws = ratio(right.sum(axis=0), every.sum(axis=0))
    if not within_sites and every[:, 0].any():
        draws[0] = np.nanmean(ratio(right[:, 0], every[:, 0]))
    return draws


def fold_pairs(
    patients: Predictions, weights: np.ndarray, *, within_sites: bool = False, event_weights: np.ndarray | None = None
) -> np.ndarray:
    """(2, folds of all repeats, draws): the weight of the rightly ordered pairs, and of all that can be compared."""
    targets = patients.samples.targets
    turns, events = _turns(targets), targets[:, EVENT] > 0
    event_weights = events if event_weights is None else events * event_weights
    weights = np.ascontiguousarray(weights.T, float)
    counts = [
        _pairs(turns[rows], event_weights[rows], outputs[rows, 0], weights[rows])
        for outputs, strata in zip(patients.outputs, patients.fold_strata(within_sites=within_sites))
        for rows in _in_turn(turns, strata)
    ]
    return np.stack(counts, axis=1)


def influence(patients: Predictions, *, within_sites: bool) -> np.ndarray:
    """(patients,): how far each moves C. The sum of squares is the variance that R's survival::concordance gives."""
    targets = patients.samples.targets
    turns, events = _turns(targets), targets[:, EVENT] > 0
    right, every = counts = np.zeros((2, len(targets)))
    for outputs, strata in zip(patients.outputs, patients.fold_strata(within_sites=within_sites)):
        for members in _in_turn(turns, strata):
            for rows, later, *pairs in _blocks_of_pairs(turns[members], events[members], outputs[members, 0]):
                counts[:, members[rows]] += [part.sum(axis=1) for part in pairs]
                counts[:, members[later]] += [part.sum(axis=0) for part in pairs]
    return ratio(right - every * ratio(right.sum(), every.sum()), every.sum() / 2, 0)


def paired_patients(patients: Predictions, *, within_sites: bool = False) -> int:
    """The patients whose event another in their fold outlived, or those who outlived one, whichever are fewer."""
    targets = patients.samples.targets
    turns, events = _turns(targets), targets[:, EVENT] > 0
    earlier, later = np.zeros((2, len(targets)), bool)
    for strata in patients.fold_strata(within_sites=within_sites):
        last_turn = np.zeros(strata.max() + 1, int)
        first_event = np.full(strata.max() + 1, turns.max())
        np.maximum.at(last_turn, strata, turns)
        np.minimum.at(first_event, strata[events], turns[events])
        earlier |= events & (turns < last_turn[strata])
        later |= turns > first_event[strata]
    return int(min(earlier.sum(), later.sum()))


def ordered_pairs(labellings: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """(2, labellings): the rightly ordered pairs and all that can be compared, given risks as (labellings or 1, n)."""
    turns = _turns(labellings.reshape(-1, labellings.shape[-1])).reshape(labellings.shape[:2])
    risks = np.broadcast_to(risks, turns.shape)
    # Sorted by turn and then by risk, two events of one time never fall. Against the turns, every other pair does.
    right, wrong, every = (_falling_pairs(turns, values) for values in (risks, -risks, -turns))
    return np.stack([(every + right - wrong) / 2, every])


def _falling_pairs(turns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(labellings,): the pairs of an event and a patient of a later turn whose value is lower.

    As in a merge sort, each round splits every group by the next bit of the values' ranks, and counts the pairs that
    the split decides. That takes n log n steps, and not one for each pair.
    """
    labellings, patients = turns.shape
    order = np.lexsort((values, turns))
    ranks = np.argsort(np.argsort(np.take_along_axis(values, order, axis=1), axis=1, kind="stable"), axis=1)
    is_event = np.take_along_axis(turns, order, axis=1) % 2 == 0
    size = 1 << (patients - 1).bit_length()
    padding = np.broadcast_to(2 * np.arange(patients, size), (labellings, size - patients))
    entries = np.hstack([2 * ranks + is_event, padding]).astype(np.int32)  # the lowest bit marks an event
    counts = np.zeros(labellings)
    while size > 1:
        groups = entries.reshape(labellings, -1, size)
        is_high = groups & size > 0
        lower_after = size // 2 - np.cumsum(~is_high, axis=2, dtype=np.int32)
        counts += (lower_after * (is_high & (groups & 1))).sum(axis=(1, 2))
        entries = np.stack([groups[side].reshape(labellings, -1, size // 2) for side in (~is_high, is_high)], axis=2)
        size //= 2
    return counts


def has_pairs(targets: np.ndarray) -> bool:
    turns, events = _turns(targets), targets[:, EVENT] > 0
    return bool(events.any() and turns[events].min() < turns.max())


def _turns(targets: np.ndarray) -> np.ndarray:
    """Whole numbers in the order in which the patients leave. A patient outlived every event of a lower turn."""
    return 2 * codes(targets[:, TIME]) + (targets[:, EVENT] == 0)


def _in_turn(turns: np.ndarray, strata: np.ndarray) -> list[np.ndarray]:
    """The rows of each stratum, sorted by turn."""
    order = np.lexsort((turns, strata))
    return np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)


def _pairs(turns: np.ndarray, event_weights: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(2, draws), for patients who are sorted by turn, and whose `weights` are (patients, draws)."""
    counts = np.zeros((2, weights.shape[1]))
    from_here_on = np.cumsum(weights[::-1], axis=0)[::-1]
    for rows, later, credit, comparable in _blocks_of_pairs(turns, event_weights > 0, risks):
        counted = weights[rows] * event_weights[rows, None]
        counts[0] += (counted * (credit @ weights[later])).sum(axis=0)
        counts[1] += (counted * from_here_on[len(turns) - comparable.sum(axis=1)]).sum(axis=0)
    return counts


def _blocks_of_pairs(
    turns: np.ndarray, events: np.ndarray, risks: np.ndarray
) -> Iterator[tuple[np.ndarray, slice, np.ndarray, np.ndarray]]:
    """Some events and the patients after them, with each pair's credit and whether it can be compared."""
    first_later = np.searchsorted(turns, turns, side="right")
    earlier = np.flatnonzero(events & (first_later < len(turns)))
    for start in range(0, len(earlier), _EVENTS_AT_ONCE):
        rows = earlier[start : start + _EVENTS_AT_ONCE]
        later = slice(first_later[rows[0]], None)
        comparable = turns[rows, None] < turns[later]
        credit = (risks[rows, None] > risks[later]) + 0.5 * (risks[rows, None] == risks[later])
        credit *= comparable
        yield rows, later, credit, comparable
