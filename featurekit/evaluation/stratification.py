"""Stratified splits that keep each patient's lesions together, and put every stratum in every part."""

from collections.abc import Sequence

import numpy as np

from featurekit.errors import InputError
from featurekit.evaluation.samples import Samples


def stratified_folds(samples: Samples, folds: int, repeats: int, seed: int) -> np.ndarray:
    """Assign each lesion to a fold in each repeat, as (repeats, lesions), stratified and grouped by patient.

    There are fewer folds than asked if a stratum would be missing from one.
    """
    counts = samples.counts()
    for number in range(min(folds, (counts > 0).sum(axis=0).min()), 1, -1):
        assigned = [
            assign_parts(samples, [1] * number, np.random.default_rng([seed, repeat])) for repeat in range(repeats)
        ]
        if all(parts is not None for parts in assigned):
            return np.array(assigned)
    raise InputError("The patients cannot be split so that each fold holds every class. Add patients or merge classes.")


def assign_parts(samples: Samples, shares: Sequence[float], random: np.random.Generator) -> np.ndarray | None:
    """Split the patients into stratified parts of the relative sizes `shares`, and return each lesion's part.

    Return None if a part lacks a stratum.
    """
    counts = samples.counts()
    patients_per_stratum = (counts > 0).sum(axis=0)
    rarest = np.where(counts > 0, patients_per_stratum, len(counts) + 1).min(axis=1)
    # Patients of a rare stratum or with many lesions are the hardest to place, so they go first.
    order = np.lexsort(
        (random.random(len(counts)), -(counts.sum(axis=1) > 2 * counts.sum() / len(counts)).astype(int), rarest)
    )
    wanted = np.outer(shares, counts.sum(axis=0)) / sum(shares)
    assigned = np.zeros_like(wanted)
    parts = np.empty(len(counts), int)
    for patient, noise in zip(order, random.random((len(counts), len(shares)))):
        lesions = counts[patient]
        fullness = (assigned + lesions / 2) / wanted @ (lesions / lesions.sum())
        uncovered = (assigned == 0) @ (lesions > 0).astype(float)
        parts[patient] = part = np.argmin(fullness - 1e3 * uncovered + 1e-9 * noise)
        assigned[part] += lesions
    return parts[samples.patients] if assigned.all() else None


def dealt_folds(samples: Samples, folds: int, random: np.random.Generator | None = None) -> np.ndarray:
    """Deal the patients to folds in order of stratum, and return each lesion's fold. It is quick, for inner folds.

    With `random`, the patients of a stratum are shuffled first. A rare stratum may be missing from some folds.
    """
    order = random.permutation(samples.patient_count) if random else np.arange(samples.patient_count)
    ranks = np.argsort(np.lexsort((order, samples.counts().argmax(axis=1))))
    return ranks[samples.patients] % folds


def split_in_two(samples: Samples, first: int, second: int, seed: int) -> np.ndarray:
    """Split the patients in the ratio `first` to `second`, stratified. Return a mask of the second part's lesions."""
    parts = assign_parts(samples, [first, second], np.random.default_rng([seed, first]))
    if parts is None:
        raise InputError(
            "There are too few patients to have every class in training, validation and test. Merge classes."
        )
    return parts == 1


def unstratified_folds(samples: Samples, folds: int, seed: int) -> np.ndarray:
    """Assign each lesion to a fold by patient, without looking at the labels, as a permutation test requires."""
    return (np.random.default_rng([seed, 1, 1]).permutation(samples.patient_count) % folds)[samples.patients]
