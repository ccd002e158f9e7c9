"""The clinical variables of a study as features, and whether those of new patients are written as in training."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from featurekit.cohort.covariates import Covariate
from featurekit.cohort.lesions import Cohort
from featurekit.errors import InputError, Note, counted, listed
from featurekit.extractors.features import Features

_MOST_UNSEEN = 0.2  # of the lesions; more than that are another spelling, and no rare category
_FARTHEST = 5  # training deviations between the training mean and a new cohort's median
_FEWEST_TYPICAL = 5  # patients whose median says what is usual in their cohort
_STEADY, _UNIT_FACTOR = 0.25, 5  # a standard deviation below this share of the mean allows no such multiple of it


def covariate_features(covariates: Sequence[Covariate], cohort: Cohort) -> Features:
    """The covariates as features, with a block for each."""
    return Features.joined(
        [Features.single_block(covariate.values(cohort), covariate.columns) for covariate in covariates]
    )


def unseen_notes(covariates: Sequence[Covariate], cohort: Cohort) -> list[Note]:
    """A note for each covariate that has a category which no training patient had."""
    return [
        Note.on_method(f"{_name_unseen(covariate, unseen)} It was treated as missing.")
        for covariate in covariates
        if (unseen := covariate.unseen_categories(cohort))
    ]


def filled_covariates(covariates: Sequence[Covariate], cohort: Cohort) -> list[list[str]]:
    """For each lesion, the covariates for which the training mean stands in."""
    blanks = np.column_stack([np.isnan(covariate.coded(cohort)) for covariate in covariates])
    return [[covariate.name for covariate, blank in zip(covariates, row) if blank] for row in blanks]


def require_like_training(covariates: Sequence[Covariate], cohort: Cohort, *, fill_missing: bool) -> None:
    """Refuse columns that are absent, empty, or written in other words or units than the model's."""
    if absent := [covariate.name for covariate in covariates if not covariate.is_in(cohort)]:
        raise InputError(
            f"The sheet lacks the model's clinical {'variables' if absent[1:] else 'variable'} {listed(absent)}. Give "
            "each a column with that header. For one that was not recorded, leave it empty and say --fill-missing."
        )
    for covariate in covariates:
        values, unseen = covariate.coded(cohort), covariate.unseen_categories(cohort)
        known = values[~np.isnan(values)]
        if unseen.total() > _MOST_UNSEEN * len(cohort.lesions) and not fill_missing:
            raise InputError(
                f"{_name_unseen(covariate, unseen)} Write it as {listed(covariate.levels)}, or count it as blank with "
                "--fill-missing."
            )
        if not (known.size or fill_missing):
            raise InputError(f"The column {covariate.name} is blank. Fill it in, or say --fill-missing.")
        patients = {lesion.patient_id for lesion, value in zip(cohort.lesions, values) if not np.isnan(value)}
        if known.size and _is_other_unit(covariate, float(np.median(known)), len(patients)):
            raise InputError(
                f"{covariate.name} is about {np.median(known):.4g} here, and was {covariate.mean:.4g} (SD "
                f"{covariate.deviation:.2g}) in training. Write it in the unit that the model was trained with."
            )


def far_from_training(covariates: Sequence[Covariate], cohort: Cohort) -> np.ndarray:
    """For each lesion, whether any covariate lies far from its training mean."""
    return np.any([_is_far(covariate, covariate.coded(cohort)) for covariate in covariates], axis=0)


def _is_other_unit(covariate: Covariate, median: float, patients: int) -> bool:
    """Whether the new patients' median shows another unit.

    A few patients may well have a rare value, such as a high tumour marker. But no age is five times the usual.
    """
    if not _is_far(covariate, np.array(median)):
        return False
    if patients >= _FEWEST_TYPICAL:
        is_yes_or_no = median in (0, 1) and 0 <= covariate.mean <= 1
        return not is_yes_or_no
    is_steady = covariate.deviation < _STEADY * covariate.mean
    return is_steady and median > 0 and not 1 / _UNIT_FACTOR < median / covariate.mean < _UNIT_FACTOR


def _is_far(covariate: Covariate, values: np.ndarray) -> np.ndarray:
    """Whether values lie far from the training mean. Categories, and numbers that never varied, never do."""
    return (np.abs(values - covariate.mean) > _FARTHEST * covariate.deviation) & (covariate.deviation > 0)


def _name_unseen(covariate: Covariate, unseen: Counter[str]) -> str:
    lesions = counted(unseen.total(), "lesion")
    return f"For {lesions}, {covariate.name} is {listed(sorted(unseen), 5)}, which no training patient had."
