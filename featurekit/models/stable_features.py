"""Drops the radiomics features whose ICC across outlines is low, judged on each fit's training lesions alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from featurekit.errors import InputError, Note, counted
from featurekit.evaluation.icc import FEWEST_LESIONS, icc
from featurekit.extractors.features import Features
from featurekit.extractors.registry import has_radiomics
from featurekit.models.learner import Dataset, FitContext, Learner, Model
from featurekit.settings import RADIOMICS
from featurekit.storage import digest

SECOND_READER = "second reader"


@dataclass(frozen=True)
class OutlineFeatures:
    """A cohort's feature sets, measured with the `original` outlines and with `others`, such as a second reader's.

    `original` is keyed by feature set, and `others` by outline and then by feature set. Each has a row for every
    lesion. Lesions that are not marked in `redone` have no other outline, and repeat their original row.
    """

    original: Mapping[str, Features]
    others: Mapping[str, Mapping[str, Features]]
    redone: np.ndarray
    notes: tuple[Note, ...] = ()

    def ratings(self, name: str) -> np.ndarray:
        """Stack one feature set over all outlines for the ICC, as (outlines, lesions, columns), the original first.

        It is NaN for the lesions that have no other outline.
        """
        values = np.stack([features[name].values for features in (self.original, *self.others.values())])
        values[:, ~self.redone] = np.nan
        return values


def unstable_columns(ratings: np.ndarray, least_icc: float) -> np.ndarray:
    """Return a mask of the columns whose ICC is below `least_icc`, or undefined."""
    return ~(icc(ratings) >= least_icc)


class StableFeatureLearner(Learner):
    """A learner that sets the unstable radiomics columns to 0 and fits `inner`, whose model then ignores them."""

    def __init__(self, inner: Learner, outlines: OutlineFeatures, least_icc: float) -> None:
        self.inner = inner
        self.least_icc = least_icc
        self.specs = inner.specs
        self.inputs = inner.inputs
        self.trains = inner.trains
        self.slow = inner.slow
        self.permutations_per_job = inner.permutations_per_job
        self._radiomic_inputs = [name for name in inner.inputs if has_radiomics(name)]
        # A learner travels to a cluster with each job, so it keeps no more of the outlines than it needs.
        self._ratings = outlines.ratings(RADIOMICS) if self._radiomic_inputs else np.zeros(0)
        self._redone = outlines.redone

    def fingerprint(self) -> object:
        return "stable", self.inner.fingerprint(), self.least_icc, digest(self._ratings)

    def load_libraries(self) -> None:
        self.inner.load_libraries()

    def fit(self, training: Dataset, context: FitContext) -> list[Model]:
        return self.inner.fit(self._without_unstable(training), context)

    def permuted_scores(self, training: Dataset, labellings: np.ndarray, test: Dataset) -> np.ndarray:
        return self.inner.permuted_scores(self._without_unstable(training), labellings, test)

    def _without_unstable(self, training: Dataset) -> Dataset:
        if not self._radiomic_inputs:
            return training
        unstable = self._unstable(training.rows)
        features = dict(training.cohort_features)
        for name in self._radiomic_inputs:
            values = features[name].values.copy()
            radiomics = values[:, -len(unstable) :]
            radiomics[:, unstable] = 0
            features[name] = replace(features[name], values=values)
        return replace(training, cohort_features=features)

    def _unstable(self, rows: np.ndarray) -> np.ndarray:
        if (redone := int(self._redone[rows].sum())) < FEWEST_LESIONS:
            raise InputError(
                f"A fold trains on {counted(redone, 'lesion')} with another outline, and --drop-unstable needs "
                f"{FEWEST_LESIONS}. Give more lesions of every site a second_mask, or use --robustness in its place."
            )
        unstable = unstable_columns(self._ratings[:, rows], self.least_icc)
        if unstable.all():
            raise InputError(
                f"No radiomics feature reaches an ICC of {self.least_icc:g} in one of the folds. Lower "
                "--drop-unstable, or use --robustness in its place to see each feature's ICC."
            )
        return unstable
