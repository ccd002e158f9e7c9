"""Encoding of clinical variables as model inputs."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from featurekit.cohort.cells import is_missing
from featurekit.cohort.columns import MOST_LEVELS, Column, header_key
from featurekit.cohort.lesions import Cohort
from featurekit.errors import InputError, counted
from featurekit.settings import CohortSettings

_MOST_CODES, _HIGHEST_CODE = 6, 10  # of a yes or no, a stage or a grade


@dataclass(frozen=True)
class Covariate:
    """A clinical variable that a model takes as input: numeric, or categorical and one-hot encoded.

    The `levels`, or else the `mean` and standard deviation (`deviation`), are those of the training lesions. If
    `of_patient` is set, the value may be given in just one of a patient's rows; models saved in format 2 never set it.
    """

    name: str
    levels: tuple[str, ...] = ()
    mean: float = 0.0
    deviation: float = 0.0
    of_patient: bool = False

    @classmethod
    def of(cls, name: str, training: Cohort, settings: CohortSettings) -> "Covariate":
        """Fit the encoding of the column `name` on the training lesions.

        A column with a few small integers is treated as categorical, unless the settings say otherwise.
        """
        of_patient = training.is_patient_level(cls(name).column(training))
        column = cls(name, of_patient=of_patient).column(training)
        is_number = header_key(name) in map(header_key, settings.continuous)
        if column.kind == "number" and not is_number and header_key(name) not in map(header_key, settings.categorical):
            advice = f'If it holds categories, say --categorical "{name}".' if len(column.levels) <= MOST_LEVELS else ""
            is_number = not _are_codes(column.checked_numbers(advice))
        if is_number and not np.isnan(numbers := column.checked_numbers()).all():
            return cls(name, (), float(np.nanmean(numbers)), float(np.nanstd(numbers)), of_patient)
        if column.kind == "date" or not 2 <= len(column.levels) <= MOST_LEVELS:
            held = "dates" if column.kind == "date" else counted(len(column.levels), "different value")
            raise InputError(
                f"The column {name} has {held}, and a covariate needs numbers or 2 to {MOST_LEVELS} categories. "
                f"Correct the column, or leave out --covariate {name}."
            )
        return cls(name, tuple(column.levels), of_patient=of_patient)

    @property
    def columns(self) -> list[str]:
        """The names of the encoded columns: `name=level` for each category, or the name alone if numeric."""
        return [f"{self.name}={level}" for level in self.levels] or [self.name]

    def is_in(self, cohort: Cohort) -> bool:
        """Whether the cohort's sheet has this variable's column."""
        return cohort.sheet_column(self.name) is not None

    def column(self, cohort: Cohort) -> Column:
        """Return this variable's column with one entry per lesion, or raise InputError if the cohort lacks it."""
        if (column := cohort.column(self.name, of_patient=self.of_patient, levels=self.levels)) is None:
            raise InputError(
                f"There is no column {self.name!r} to use as a covariate. Check its spelling, or add it. If scan left "
                f'it out of the manifest, scan again with --copy "{self.name}".'
            )
        return column

    def unseen_categories(self, cohort: Cohort) -> Counter[str]:
        """Count the lesions in each category that did not occur in training."""
        column = self.column(cohort)
        entries = zip(column.cells, column.level_indices(self.levels)) if self.levels else ()
        return Counter(cell for cell, place in entries if np.isnan(place) and not is_missing(cell))

    def coded(self, cohort: Cohort) -> np.ndarray:
        """Return each lesion's numeric value or category index, with NaN for a blank or an unseen category."""
        column = self.column(cohort)
        return column.level_indices(self.levels) if self.levels else column.checked_numbers()

    def values(self, cohort: Cohort) -> np.ndarray:
        """Return the variable as an array of (lesions, columns), one-hot if categorical, with NaN where unknown."""
        coded = self.coded(cohort)[:, None]
        return np.where(np.isnan(coded), np.nan, coded == np.arange(len(self.levels))) if self.levels else coded


def _are_codes(numbers: np.ndarray) -> bool:
    """Whether the values are a few small integers, and so probably category codes."""
    distinct = np.unique(numbers[~np.isnan(numbers)])
    return 2 <= len(distinct) <= _MOST_CODES and bool(np.isin(distinct, range(_HIGHEST_CODE + 1)).all())
