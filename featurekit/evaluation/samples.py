"""What evaluation knows of a cohort, and of a model's predictions for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np


def codes(values: Sequence[object] | np.ndarray) -> np.ndarray:
    """Each value's rank among the distinct ones."""
    return np.unique(np.asarray(values), return_inverse=True)[1].ravel()


def group_sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(..., groups, columns) from (..., rows, columns): the sum over each group's rows, in the groups' order."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    return np.add.reduceat(values[..., order, :], starts, axis=-2)


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return group_sums(values, groups) / np.unique(groups, return_counts=True)[1][:, None]


@dataclass(frozen=True)
class Samples:
    """One entry a lesion: its target as the outcome codes it, and a number for its stratum, patient and site.

    Every part of a split must hold each of the `stratum_count` strata. For classes, these are the classes.
    """

    targets: np.ndarray
    strata: np.ndarray
    patients: np.ndarray
    sites: np.ndarray
    stratum_count: int

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: np.ndarray) -> "Samples":
        patients = codes(self.patients[rows])
        return Samples(self.targets[rows], self.strata[rows], patients, self.sites[rows], self.stratum_count)

    @property
    def patient_count(self) -> int:
        return int(self.patients.max()) + 1

    @property
    def several_sites(self) -> bool:
        return len(np.unique(self.sites)) > 1

    def counts(self) -> np.ndarray:
        """(patients, strata): how many lesions of each stratum each patient has."""
        counts = np.zeros((self.patient_count, self.stratum_count), int)
        np.add.at(counts, (self.patients, self.strata), 1)
        return counts


@dataclass(frozen=True)
class Predictions:
    """`folds` is (repeats, lesions), and `outputs` (repeats, lesions, the outcome's columns).

    Each is from a model that never saw the lesion's patient. `rows` are the lesions' places in the cohort. `refitted`
    says that the folds' models were trained on each other's lesions, which makes their scores vary more than those of
    one model on a test set.
    """

    samples: Samples
    rows: np.ndarray
    folds: np.ndarray
    outputs: np.ndarray
    refitted: bool = True

    @classmethod
    def held_out(cls, samples: Samples, outputs: np.ndarray) -> "Predictions":
        return cls(samples, np.arange(len(samples)), np.zeros((1, len(samples)), int), outputs[None], refitted=False)

    def __getitem__(self, lesions: np.ndarray) -> "Predictions":
        folds, outputs = self.folds[:, lesions], self.outputs[:, lesions]
        return Predictions(self.samples[lesions], self.rows[lesions], folds, outputs, self.refitted)

    @property
    def repeats(self) -> int:
        return len(self.folds)

    def first(self, repeats: int) -> "Predictions":
        return replace(self, folds=self.folds[:repeats], outputs=self.outputs[:repeats])

    def fold_strata(self, *, within_sites: bool = False) -> np.ndarray:
        """(repeats, lesions): lesions that share a number were scored by one model, and if asked are of one site."""
        sites = self.samples.sites
        return self.folds * (sites.max() + 1) + sites if within_sites else self.folds
