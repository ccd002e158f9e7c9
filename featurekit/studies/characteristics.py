"""Table 1: the cohort as a whole, and by outcome, by site, and by training and test set."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from featurekit.cohort.covariates import Covariate
from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.evaluation import balance
from featurekit.evaluation.samples import Samples, codes
from featurekit.extractors.simple import site_names
from featurekit.outcomes.base import Outcome
from featurekit.outcomes.classes.outcome import Classes
from featurekit.outcomes.survival.kaplan_meier import median_follow_up
from featurekit.outcomes.survival.outcome import Survival
from featurekit.outcomes.survival.patients import EVENT, follow_up
from featurekit.results.characteristics import (
    Breakdown,
    Characteristic,
    Characteristics,
    Column,
    Distribution,
    FollowUp,
    GroupedBy,
    Share,
    Summary,
)
from featurekit.studies.traits import Trait, clinical_traits, has_unit_spacing, size_traits

_MOST_GROUPS = 5  # columns that an upright page holds beside the whole cohort's


@dataclass(frozen=True)
class _Grouping:
    """`groups` has each lesion's place among the `names`. The last name may stand for several `pooled` groups."""

    by: GroupedBy
    names: Sequence[str]
    groups: np.ndarray
    pooled: Sequence[Column] = ()


def describe(
    cohort: Cohort,
    outcome: Outcome,
    samples: Samples,
    covariates: Sequence[Covariate],
    summaries: Mapping[Scan, ScanSummary],
    test_rows: np.ndarray,
) -> Characteristics:
    """`samples` are of all the cohort's lesions, of which `test_rows` are the test set. A table has no `summaries`."""
    patients = samples.patients
    traits, unreadable = clinical_traits(cohort, covariates)
    traits += size_traits(cohort, summaries)
    outcome_trait = _outcome_trait(outcome, samples.targets)
    survival_targets = samples.targets if isinstance(outcome, Survival) else None

    sites = site_names(cohort)
    by_site = _grouping("site", sorted(set(sites)), codes(sites), patients)
    several_sites = len(by_site.names) > 1
    site_traits = [Trait("Site", "site", by_site.groups.astype(float), by_site.names)] if several_sites else []

    if outcome_trait.levels:
        by_outcome = _grouping("outcome", outcome_trait.levels, outcome_trait.values.astype(int), patients)
        tables = [(by_outcome, [*traits, *site_traits])]
    else:
        tables = [(_Grouping("outcome", (), np.zeros_like(patients)), [outcome_trait, *traits, *site_traits])]
    if several_sites:
        tables.append((by_site, [outcome_trait, *traits]))
    if len(test_rows):
        in_test = np.isin(np.arange(len(patients)), test_rows).astype(int)
        tables.append((_Grouping("set", ("Training set", "Test set"), in_test), [outcome_trait, *traits, *site_traits]))

    breakdowns = [_breakdown(grouping, rows, patients, survival_targets) for grouping, rows in tables]
    time_unit = "" if survival_targets is None else _time_unit(cohort.headers.follow_up)
    return Characteristics(breakdowns, unreadable, time_unit, has_unit_spacing(cohort, summaries))


def _time_unit(headers: Mapping[str, str]) -> str:
    """It is known for the time between two dates, and where the header ends in it, as os_months does."""
    if "start" in headers:
        return "days"
    stated = re.search(r"(days|weeks|months|years)\W*$", headers.get("time", "").casefold())
    return stated[1] if stated else ""


def _outcome_trait(outcome: Outcome, targets: np.ndarray) -> Trait:
    if isinstance(outcome, Survival):
        return Trait(outcome.title or "Status", "outcome", 1 - targets[:, EVENT], ("Event", "Censored"))
    if isinstance(outcome, Classes):
        return Trait(outcome.title or "Class", "outcome", targets.astype(float), outcome.shown_classes)
    return Trait(outcome.title or "Outcome", "outcome", targets.astype(float))


def _grouping(by: GroupedBy, names: Sequence[str], groups: np.ndarray, patients: np.ndarray) -> _Grouping:
    """Where there are more groups than a page holds, those with the fewest patients become one."""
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
    grouping: _Grouping, traits: Sequence[Trait], patients: np.ndarray, survival_targets: np.ndarray | None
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
        [_characteristic(trait, members, patients) for trait in traits],
        list(grouping.pooled),
        patients_in_several=int((groups_a_patient > 1).sum()),
    )


def _column(name: str, lesions: np.ndarray, patients: np.ndarray) -> Column:
    return Column(name, len(np.unique(patients[lesions])), int(lesions.sum()))


def _follow_up(targets: np.ndarray) -> FollowUp:
    times, events = follow_up(targets)
    return FollowUp(_share(int(events.sum()), len(events)), median_follow_up(times, events))


def _characteristic(trait: Trait, members: Sequence[np.ndarray], patients: np.ndarray) -> Characteristic:
    """`members` says which lesions each column has."""
    of_patients = None if trait.role in ("volume", "area") else _patients_values(trait.values, patients)
    if of_patients is None:
        columns = [trait.values[lesions] for lesions in members]
    else:
        columns = [of_patients[np.unique(patients[lesions])] for lesions in members]
    known = [values[~np.isnan(values)] for values in columns]
    measure = balance.difference_of_levels if trait.levels else balance.difference_of_means
    difference = balance.largest_difference(known[1:], measure)
    return Characteristic(
        trait.name,
        trait.role,
        per_lesion=of_patients is None,
        summaries=[_summary(values, len(column), len(trait.levels)) for values, column in zip(known, columns)],
        difference=None if difference == math.inf else difference,
        no_overlap=difference == math.inf,
        unit=trait.unit,
        levels=list(trait.levels),
        unseen_levels=list(trait.unseen_levels),
    )


def _patients_values(values: np.ndarray, patients: np.ndarray) -> np.ndarray | None:
    """(patients,), or None if the lesions of any patient disagree. A value may stand beside just one of them."""
    lowest, highest = np.full((2, patients.max() + 1), np.nan)
    np.fmin.at(lowest, patients, values)
    np.fmax.at(highest, patients, values)
    return lowest if np.array_equal(lowest, highest, equal_nan=True) else None


def _summary(known: np.ndarray, total: int, level_count: int) -> Summary:
    blank = _share(total - len(known), total)
    if level_count:
        counts = np.bincount(known.astype(int), minlength=level_count)
        return Summary(len(known), blank, levels=[_share(int(count), len(known)) for count in counts])
    if not len(known):
        return Summary(0, blank)
    median, lower_quartile, upper_quartile = np.quantile(known, [0.5, 0.25, 0.75]).tolist()
    sd = float(known.std(ddof=1)) if len(known) > 1 else None
    return Summary(len(known), blank, Distribution(float(known.mean()), sd, median, lower_quartile, upper_quartile))


def _share(count: int, total: int) -> Share:
    return Share(count, 100 * count / total if total else None)
