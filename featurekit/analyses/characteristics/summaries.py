"""The numbers of Table 1, for the whole cohort and by outcome, by site, and by training and test set."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
import numpy as np

from featurekit.analyses.characteristics.variables import (
    Variable,
    VariableRole,
    clinical_variables,
    has_unit_spacing,
    size_variables,
    uptake_variables,
)
from featurekit.cohort.covariates import Covariate
from featurekit.cohort.follow_up import stated_time_unit
from featurekit.cohort.lesions import Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.evaluation import balance
from featurekit.evaluation.samples import integer_codes
from featurekit.extractors.simple_features import site_names
from featurekit.outcomes.base import Outcome
from featurekit.outcomes.survival.kaplan_meier import median_follow_up
from featurekit.outcomes.survival.patients import EVENT, follow_up
from featurekit.study.subjects import Subjects

GroupedBy = Literal["outcome", "site", "set", "cohort"]
_MOST_GROUPS = 5  # columns that an upright page holds beside the whole cohort's


class Share(msgspec.Struct):
    """A count and its percentage."""

    count: int
    percent: float | None  # None where it is of nobody


class Distribution(msgspec.Struct):
    """The mean and the quartiles of some numbers. These are interpolated linearly, as R and pandas do."""

    mean: float
    sd: float | None  # of a sample, so None for one value
    median: float
    lower_quartile: float
    upper_quartile: float


class Summary(msgspec.Struct, omit_defaults=True):
    """The statistics of one variable in one group of patients.

    `levels` are shares of the `known` values, and `blank` is a share of all.
    """

    known: int
    blank: Share
    distribution: Distribution | None = None
    levels: list[Share] = []


class Characteristic(msgspec.Struct, omit_defaults=True):
    """One row of Table 1. Without `levels` it holds numbers. It counts each patient once, unless `per_lesion`."""

    name: str
    role: VariableRole
    per_lesion: bool
    summaries: list[Summary]  # one a column
    #: The absolute standardised difference; of more than two groups, the largest between any two.
    difference: float | None
    no_overlap: bool = False  # the difference is infinite, which JSON cannot hold
    unit: str = ""
    levels: list[str] = []
    unseen_levels: list[str] = []  # those of the levels that no training patient had


class FollowUpSummary(msgspec.Struct):
    """The events and the median follow-up of a group of patients."""

    events: Share  # of the patients
    median: float | None  # by the reverse Kaplan-Meier method; None if it is not reached


class TableColumn(msgspec.Struct, omit_defaults=True):
    """One group of patients, which is a column of Table 1."""

    name: str
    patients: int
    lesions: int
    follow_up: FollowUpSummary | None = None


class Breakdown(msgspec.Struct, omit_defaults=True):
    """Table 1 divided by outcome, site or set. Its first column is the whole cohort, and may be the only one.

    Where it sets a paper's cohorts side by side, it has no such column.
    """

    by: GroupedBy
    columns: list[TableColumn]
    characteristics: list[Characteristic]
    pooled: list[TableColumn] = []  # small groups, which share the last column
    patients_in_several: int = 0  # whose lesions are in more than one column

    @property
    def group_count(self) -> int:
        return len(self.columns) - (self.by != "cohort")


class Characteristics(msgspec.Struct, omit_defaults=True):
    """The numbers of Table 1, divided by outcome and perhaps also by site and by training and test set."""

    breakdowns: list[Breakdown]
    unreadable: list[str] = []  # columns of age or sex that hold something else, and are not described
    time_unit: str = ""  # of follow-up, where it is known
    unit_spacing: bool = False  # every file has pixels of 1 mm, which may stand in for a spacing that was lost
    #: For a paper's Table 1: by set if there are two, with the site even if there is one, and outcomes by lesion.
    as_cohorts: Breakdown | None = None


@dataclass(frozen=True)
class _Grouping:
    """A division of the lesions into the columns of a table.

    `groups` has each lesion's place among the `names`. The last name may stand for several `pooled` groups.
    """

    by: GroupedBy
    names: Sequence[str]
    groups: np.ndarray
    pooled: Sequence[TableColumn] = ()


def summarise_cohort(
    subjects: Subjects, covariates: Sequence[Covariate], summaries: Mapping[Scan, ScanSummary], test_rows: np.ndarray
) -> Characteristics:
    """Table 1 of all the lesions, of which `test_rows` are the test set. A table of features has no `summaries`."""
    cohort, outcome, targets, patients = subjects.cohort, subjects.outcome, subjects.targets, subjects.samples.patients
    variables, unreadable = clinical_variables(cohort, covariates)
    variables += size_variables(cohort, summaries) + uptake_variables(cohort, summaries)
    of_outcome = _outcome_variable(outcome, targets)
    sites = site_names(cohort)
    by_site = _grouping("site", sorted(set(sites)), integer_codes(sites), patients)
    site = Variable("Site", "site", by_site.groups.astype(float), by_site.names)
    of_site = [site] if by_site.names[1:] else []

    if of_outcome.levels:
        by_outcome = _grouping("outcome", of_outcome.levels, of_outcome.values.astype(int), patients)
        tables = [(by_outcome, [*variables, *of_site])]
    else:
        tables = [(_Grouping("outcome", (), np.zeros_like(patients)), [of_outcome, *variables, *of_site])]
    if of_site:
        tables.append((by_site, [of_outcome, *variables]))
    in_test = np.isin(np.arange(len(patients)), test_rows).astype(int)
    by_set = _Grouping("set", ("Training set", "Test set") if len(test_rows) else (), in_test)
    if by_set.names:
        tables.append((by_set, [of_outcome, *variables, *of_site]))
    as_cohorts = [replace(of_outcome, of_lesion=not outcome.censored), *variables]
    as_cohorts += [site] if any(lesion.site for lesion in cohort.lesions) else []

    survival_targets = targets if outcome.censored else None
    breakdowns = [_breakdown(grouping, rows, patients, survival_targets) for grouping, rows in tables]
    time_unit = stated_time_unit(cohort.headers.follow_up) if outcome.censored else ""
    for_paper = _breakdown(by_set, as_cohorts, patients, survival_targets)
    return Characteristics(breakdowns, unreadable, time_unit, has_unit_spacing(cohort, summaries), for_paper)


def _outcome_variable(outcome: Outcome, targets: np.ndarray) -> Variable:
    if outcome.censored:
        return Variable(outcome.title or "Status", "outcome", 1 - targets[:, EVENT], ("Event", "Censored"))
    if outcome.shown_classes:
        return Variable(outcome.title or "Class", "outcome", targets.astype(float), outcome.shown_classes)
    return Variable(outcome.title or "Outcome", "outcome", targets.astype(float))


def _grouping(by: GroupedBy, names: Sequence[str], groups: np.ndarray, patients: np.ndarray) -> _Grouping:
    """The grouping, in which the smallest groups become one where there are more than a page holds."""
    if len(names) <= _MOST_GROUPS:
        return _Grouping(by, names, groups)
    columns = [_column(name, groups == group, patients) for group, name in enumerate(names)]
    by_size = sorted(range(len(names)), key=lambda group: -columns[group].patients)
    kept, pooled = sorted(by_size[: _MOST_GROUPS - 1]), by_size[_MOST_GROUPS - 1 :]
    places = np.full(len(names), len(kept))
    places[kept] = range(len(kept))
    rest = "Other sites" if by == "site" else "Other classes"
    return _Grouping(by, [*(names[group] for group in kept), rest], places[groups], [columns[at] for at in pooled])


def _breakdown(
    grouping: _Grouping, variables: Sequence[Variable], patients: np.ndarray, survival_targets: np.ndarray | None
) -> Breakdown:
    names = ["All patients", *grouping.names]
    members = [np.ones(len(patients), bool), *(grouping.groups == group for group in range(len(grouping.names)))]
    columns = [_column(name, lesions, patients) for name, lesions in zip(names, members)]
    if survival_targets is not None:
        # Among only those with the event, or only those without, the reverse Kaplan-Meier curve means nothing.
        followed = columns[:1] if grouping.by == "outcome" else columns
        for column, lesions in zip(followed, members):
            column.follow_up = _follow_up(survival_targets[lesions])
    groups_a_patient = np.bincount(np.unique(np.column_stack([patients, grouping.groups]), axis=0)[:, 0])
    return Breakdown(
        grouping.by,
        columns,
        [_characteristic(variable, members, patients) for variable in variables],
        list(grouping.pooled),
        patients_in_several=int((groups_a_patient > 1).sum()),
    )


def _column(name: str, lesions: np.ndarray, patients: np.ndarray) -> TableColumn:
    return TableColumn(name, len(np.unique(patients[lesions])), int(lesions.sum()))


def _follow_up(targets: np.ndarray) -> FollowUpSummary:
    times, events = follow_up(targets)
    return FollowUpSummary(share_of(int(events.sum()), len(events)), median_follow_up(times, events))


def _characteristic(variable: Variable, members: Sequence[np.ndarray], patients: np.ndarray) -> Characteristic:
    """A variable's summary in each column. `members` says which lesions each column has."""
    of_patients = None if variable.of_lesion else _patients_values(variable.values, patients)
    if of_patients is None:
        columns = [variable.values[lesions] for lesions in members]
    else:
        columns = [of_patients[np.unique(patients[lesions])] for lesions in members]
    known = [values[~np.isnan(values)] for values in columns]
    summaries = [_summary(values, len(column), len(variable.levels)) for values, column in zip(known, columns)]
    row = Characteristic(variable.name, variable.role, of_patients is None, summaries, None, unit=variable.unit)
    row.levels, row.unseen_levels = list(variable.levels), list(variable.unseen_levels)
    return with_difference(row, summaries[1:])


def with_difference(row: Characteristic, groups: Sequence[Summary]) -> Characteristic:
    """The row with the largest standardised difference between any two of these groups that are large enough."""
    pairs = itertools.combinations([group for group in groups if group.known >= balance.FEWEST_COMPARED], 2)
    largest = max(itertools.starmap(_difference, pairs), default=None)
    return msgspec.structs.replace(
        row, difference=None if largest == math.inf else largest, no_overlap=largest == math.inf
    )


def _difference(first: Summary, second: Summary) -> float:
    if (one := first.distribution) and (other := second.distribution):
        return balance.standardised_mean_difference((one.mean, other.mean), (one.sd or 0, other.sd or 0))
    counts = [[share.count for share in summary.levels] for summary in (first, second)]
    return balance.standardised_categorical_difference(np.array(counts))


def _patients_values(values: np.ndarray, patients: np.ndarray) -> np.ndarray | None:
    """Each patient's value, which may stand beside just one of their lesions; or None if any patient's differ."""
    lowest, highest = np.full((2, patients.max() + 1), np.nan)
    np.fmin.at(lowest, patients, values)
    np.fmax.at(highest, patients, values)
    return lowest if np.array_equal(lowest, highest, equal_nan=True) else None


def _summary(known: np.ndarray, total: int, level_count: int) -> Summary:
    blank = share_of(total - len(known), total)
    if level_count:
        counts = np.bincount(known.astype(int), minlength=level_count)
        return Summary(len(known), blank, levels=[share_of(int(count), len(known)) for count in counts])
    if not len(known):
        return Summary(0, blank)
    median, lower_quartile, upper_quartile = np.quantile(known, [0.5, 0.25, 0.75]).tolist()
    sd = float(known.std(ddof=1)) if len(known) > 1 else None
    return Summary(len(known), blank, Distribution(float(known.mean()), sd, median, lower_quartile, upper_quartile))


def share_of(count: int, total: int) -> Share:
    return Share(count, 100 * count / total if total else None)
