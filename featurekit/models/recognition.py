"""Recognising a model's training lesions by their features, also when these were rounded or computed again.

A model keeps a sketch of each training lesion: a few signed sums of its standardised features. There are fewer sums
than features, so no row can be worked out from them. A new lesion is a training lesion if it lies so much nearer to
one's sketch than any other training patient does that chance cannot explain it.
"""

import numpy as np

from featurekit.cohort.repeats import telling_cells
from featurekit.errors import InputError
from featurekit.models.scaling import Standardise
from featurekit.storage import Arrays

_MOST_SUMS = 48
_NEAREST_RATIO = 0.6  # of the distance to the next patient; nothing further off is the same lesion
_ALONE = 1e-6  # the chance below which one lesion is recognised by itself
_TOGETHER = (1e-4, 1e-2)  # chances that will do if far more lesions are that near than they explain
_ONCE_SUSPECTED = 0.01  # how unlikely that must be, in a cohort that is known to hold training lesions
_SUSPECT = 0.15  # a chance that recognises no lesion, but shows when many have it
_BLURRED = 0.05  # deviations of rounding, from which training lesions begin to go unrecognised
_ROWS_AT_ONCE = 500
_MOST_DECIMALS = 12


def sketch_training(scaling: Standardise, values: np.ndarray, patients: np.ndarray) -> Arrays:
    """What `recognise` needs. Lesions stand in the order of their sketches, which says nothing about who they are."""
    varying = np.flatnonzero(scaling.scale > 0)
    count = min(2 * len(varying) // 3, _MOST_SUMS)
    if not count:
        return {}
    # Columns of like magnitude share a sum, so that rounding which wipes out the smallest spoils few sums.
    columns = varying[np.argsort(scaling.scale[varying], kind="stable")]
    mixing = {
        "columns": columns,
        "sum_of_column": np.arange(len(columns)) * count // len(columns),
        "weights": np.random.default_rng(0).uniform(0.5, 1.5, len(columns)) * np.resize([1, -1], len(columns)),
    }
    sketches = _sketches(mixing, scaling, values)
    order = np.lexsort(sketches.T)
    _, first_lesion, patient_of = np.unique(patients[order], return_index=True, return_inverse=True)
    return mixing | {
        "sketches": sketches[order],
        "patients": first_lesion[patient_of],
        "steps": _rounding_steps(values[:, columns]),
    }


def recognise(training: Arrays, scaling: Standardise, values: np.ndarray) -> np.ndarray:
    """(lesions,): which rows of `values` are training lesions."""
    if not training:
        return np.zeros(len(values), bool)
    sums = _intact_sums(training, scaling, values)
    known, patients = training["sketches"][:, sums], training["patients"]
    spacing, neighbour = _nearest(known, known, patients, [patients])
    next_spacing, _ = _nearest(known, known, patients, [patients, patients[neighbour]])
    distinct = spacing > 0
    if not distinct.any():
        return np.zeros(len(values), bool)
    # The chance of lying within a share t of the spacing is t to the power of the data's intrinsic dimension, which
    # the two nearest neighbours give (Facco et al., 2017). In a table of few values, patients also coincide.
    growth = np.log(next_spacing[distinct] / spacing[distinct]).mean()
    dimension = np.clip(1 / max(growth, 1e-9), 1, sums.sum())
    coinciding = 1 - distinct.mean()
    distance, match = _nearest(_sketches(training, scaling, values)[:, sums], known, patients, [])
    ratio = np.divide(distance, spacing[match], out=(distance > 0).astype(float), where=distinct[match])
    chance = np.minimum(ratio, 1) ** dimension
    # A row that two training patients share, or that has no telling value, may be that of any number of others.
    telling = telling_cells(values[:, training["columns"]])
    candidates = distinct[match] & telling.any(axis=1)
    is_near = candidates & (ratio < _NEAREST_RATIO)
    recognised = is_near & (chance + coinciding * _can_coincide(training, scaling, telling) <= _ALONE)
    for level in _TOGETHER:
        near = is_near & (chance <= level)
        if _beyond_chance(near[candidates & ~recognised], level + coinciding, recognised.any()):
            recognised |= near
    blurred = np.median(_added_rounding(training, scaling, values)) > _BLURRED
    if blurred and _beyond_chance(chance[~recognised] <= _SUSPECT, _SUSPECT + coinciding, recognised.any()):
        raise InputError(
            "The table seems to hold rows that the model was trained on, but is rounded too coarsely to tell which. "
            "Save it with all its decimals."
        )
    return recognised


def _sketches(mixing: Arrays, scaling: Standardise, values: np.ndarray) -> np.ndarray:
    terms = scaling.apply(values)[:, mixing["columns"]] * mixing["weights"]
    starts = np.flatnonzero(np.diff(mixing["sum_of_column"], prepend=-1))
    return np.add.reduceat(terms, starts, axis=1).astype(np.float32)


def _rounding_steps(values: np.ndarray) -> np.ndarray:
    """(columns,): the coarsest of 1, 0.1, 0.01, ... to which a column is rounded, or 0."""
    steps = np.zeros(values.shape[1])
    exact = values[:_ROWS_AT_ONCE].astype(float)
    for decimals in reversed(range(_MOST_DECIMALS)):
        possible = np.flatnonzero(_is_rounded(exact[:1], decimals))  # one row rules out most of a network's columns
        steps[possible[_is_rounded(exact[:, possible], decimals)]] = 10.0**-decimals
    return steps


def _is_rounded(values: np.ndarray, decimals: int) -> np.ndarray:
    return ((values.round(decimals) == values) | np.isnan(values)).all(axis=0)


def _can_coincide(training: Arrays, scaling: Standardise, telling: np.ndarray) -> np.ndarray:
    """(lesions,): whether a row can equal another person's by chance, having no telling value with many digits."""
    is_fine = training["steps"] * scaling.scale[training["columns"]] <= 1e-3
    return ~(telling & is_fine).any(axis=1)


def _added_rounding(training: Arrays, scaling: Standardise, values: np.ndarray) -> np.ndarray:
    """(columns,): the step, in deviations, of those that are rounded more coarsely than they were in training."""
    steps = _rounding_steps(values[:, training["columns"]])
    return np.where(steps > training["steps"], steps * scaling.scale[training["columns"]], 0)


def _intact_sums(training: Arrays, scaling: Standardise, values: np.ndarray) -> np.ndarray:
    """The sums none of whose columns is blank in the new table, or rounded there beyond its deviation."""
    wiped_out = _added_rounding(training, scaling, values) > 1
    wiped_out |= np.isnan(values[:, training["columns"]]).all(axis=0)
    intact = np.bincount(training["sum_of_column"], wiped_out) == 0
    return intact if intact.mean() >= 0.25 else np.ones_like(intact)


def _nearest(
    points: np.ndarray, known: np.ndarray, patients: np.ndarray, barred: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's distance to the nearest known sketch that is not of its `barred` patients, and which that is."""
    points, known = points.astype(float), known.astype(float)
    nearest = np.empty(len(points), int)
    for start in range(0, len(points), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        remoteness = (known**2).sum(axis=1) - 2 * points[rows] @ known.T
        for patient in barred:
            remoteness[patient[rows, None] == patients] = np.inf
        nearest[rows] = remoteness.argmin(axis=1)
    return np.linalg.norm(points - known[nearest], axis=1), nearest


def _beyond_chance(near: np.ndarray, expected: float, any_recognised: bool) -> bool:
    """Whether more lesions are near than the `expected` share explains, by Chernoff's bound."""
    if not near.size or (share := near.mean()) <= expected:
        return False
    rest = (1 - share) * np.log((1 - share) / (1 - expected)) if share < 1 else 0
    bound = np.exp(-near.size * (share * np.log(share / expected) + rest))
    return bound < (_ONCE_SUSPECTED if any_recognised else _ALONE)
