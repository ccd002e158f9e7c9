"""A table of features, such as pyradiomics writes, as a cohort and a matrix."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from featurekit.cohort.column_selection import ColumnSelection, select_columns
from featurekit.cohort.columns import Column, are_patient_level, header_key, rows_for_blanks
from featurekit.cohort.follow_up import follow_up_headers
from featurekit.cohort.headers import mentions_outcome, names_radiomic_feature, names_time, written_by_program
from featurekit.cohort.lesions import Cohort, Exclusion, Lesion
from featurekit.cohort.manifest import (
    COLUMNS,
    SheetRow,
    add_site,
    headers_of,
    read_with_columns,
    rows_of,
    standard_columns,
    to_cohort,
    to_lesion,
    with_columns,
)
from featurekit.cohort.metadata_columns import find_metadata_columns
from featurekit.cohort.sheets import Sheet, cleaned
from featurekit.cohort.sites import could_be_sites, names_site
from featurekit.errors import InputError, Problem, counted, listed
from featurekit.settings import CohortSettings
from featurekit.storage import digest

TUNED_COLUMN = "tuned_on"
_FEWEST_FILLED = 0.05  # of a usual row's cells; a failed extraction leaves no more than the clinical variables
_FEWEST_WITH_SEVERAL = 5  # patients with several rows, to show that a feature is the patient's
_SHARE_WITH_VALUE = 2 / 3  # of those patients
_RESERVED_KEYS = frozenset(map(header_key, (*COLUMNS, "time", "event")))


@dataclass(frozen=True)
class FeatureTable:
    """A feature table: its cohort and its matrix of features.

    `values` has a row for each of `keys` and a column for each of `names`; NaN is missing. `suspects` says, by header,
    why a column may not be a feature, and `vouched` holds those that the user confirmed with --feature.
    """

    cohort: Cohort
    names: tuple[str, ...]
    values: np.ndarray
    keys: dict[tuple[str, str], int]
    suspects: dict[str, str] = field(default_factory=dict)
    vouched: frozenset[str] = frozenset()

    def rows_of(self, cohort: Cohort) -> np.ndarray:
        """Return the features of a cohort's lesions, in their order, as (lesions, features)."""
        return self.values[[self.keys[lesion.key] for lesion in cohort.lesions]]


def read_table(
    settings: CohortSettings, wanted: Sequence[str] = (), of_patient: Sequence[str] = (), *, of_survival: bool = False
) -> FeatureTable:
    """Read the feature table that the settings name.

    The features are all numeric columns but IDs, dates and the like, or just the `wanted` ones, which a saved model
    needs. The model also says which of them are patient-level (`of_patient`). With `of_survival` no label is needed.
    """
    headers = headers_of(settings.columns)
    required = {"patient_id": "Say which column has the patient IDs, with --id-column HEADER."}
    if not (wanted or of_survival):
        required["label"] = (
            "Say which column has the outcome, with --label-column HEADER. For times and events, say --task survival."
        )
    sheet = read_with_columns(settings.table, headers, required)
    # A study.toml may name columns that only the table of the training patients has.
    choices = select_columns(sheet, settings, must_match=not wanted)
    sheet = replace(sheet, ignored=choices.ignored)
    if sheet.column(headers["label"]) is None and not (of_survival and settings.columns.get("label")):
        headers["label"] = ""
    roles = standard_columns(sheet, headers)
    notes = add_site(sheet, roles, settings, but={*choices.named_features, *wanted})
    follow_up = [name for name in follow_up_headers(roles, settings.columns) if of_survival or name in settings.columns]
    in_roles = [roles[header_key(name)] for name in (*COLUMNS, *follow_up) if header_key(name) in roles]
    clinical = [column for name in (TUNED_COLUMN, *settings.covariate) if (column := sheet.column(name))]
    patients = roles["patientid"].cells

    suspects: dict[str, str] = {}
    if wanted:
        features = _model_columns(sheet, wanted, choices)
    else:
        features, suspects, unused_notes = _select_features(sheet, in_roles, clinical, choices, patients)
        notes += unused_notes
    values = _feature_matrix(sheet, features)
    filled = np.isfinite(values).sum(axis=1)
    names = tuple(wanted or (column.header for column in features))
    of_patient = tuple(of_patient if wanted else _patient_level_features(names, values, patients))
    for at in map(names.index, of_patient):
        values[:, at] = values[rows_for_blanks(values[:, at], patients), at]

    table = _as_table(rows_of(roles), names, values, notes)
    subgroups = [column for name in settings.subgroup if (column := sheet.column(name))]
    kept = dict.fromkeys([*roles.values(), *clinical, *subgroups])
    cohort = with_columns(table.cohort, sheet, kept, roles, settings, choices.ignored)
    cohort = replace(cohort, headers=replace(cohort.headers, of_patient=of_patient))
    scored = [lesion for lesion in cohort.lesions if wanted or (lesion.follow_up if of_survival else lesion.label)]
    cohort = _without_empty_rows(replace(table, cohort=cohort), filled, scored, sheet.name, skip_bad=settings.skip_bad)
    # A table with one survival endpoint often has others, so a --feature wildcard does not exempt them from checks.
    possible_outcomes = {
        name for name in choices.features if of_survival and (mentions_outcome(name) or names_time(name))
    }
    vouched = (choices.features - possible_outcomes) | choices.named_features
    return replace(table, cohort=cohort, suspects=suspects, vouched=frozenset(vouched))


def _model_columns(sheet: Sheet, wanted: Sequence[str], choices: ColumnSelection) -> list[Column]:
    """Return the columns that a saved model needs, or raise InputError if one is absent or ignored."""
    by_header = defaultdict(list)
    for column in sheet.columns:
        by_header[column.header].append(column)
    if lacking := [name for name in wanted if cleaned(name) not in by_header]:
        raise InputError(
            f"{sheet.name} lacks {counted(len(lacking), 'feature')} of the model: {listed(lacking, 5)}. "
            "Add them, under the headers that the training table had."
        )
    if ignored := [name for name in wanted if name in choices.ignored]:
        raise InputError(f"The model needs {listed(ignored, 5)} of {sheet.name}. Take that out of --ignore.")
    return [column for name in wanted for column in by_header[cleaned(name)]]


def _select_features(
    sheet: Sheet,
    in_roles: Sequence[Column],
    clinical: Sequence[Column],
    choices: ColumnSelection,
    patients: Sequence[str],
) -> tuple[list[Column], dict[str, str], list[Problem]]:
    """Return the feature columns, the reasons to doubt some of them, and warnings about the unused columns."""
    features, bookkeeping, others = [], [], []
    for column in sheet.columns:
        header = column.header
        if column in in_roles and header in choices.named_features and column not in clinical:
            raise InputError(f"--feature names {header!r}, which is the ID, the outcome or the site. Remove one use.")
        if column in in_roles or column in clinical or not header:
            continue
        if header in choices.ignored:
            others.append(header)
        elif header in choices.named_features:
            features.append(column)
        elif header_key(header) in _RESERVED_KEYS or (header not in choices.features and _is_site_or_setting(column)):
            bookkeeping.append(header)
        elif column.require_calculated().kind == "number":
            features.append(column)
        else:
            others.append(header)
    candidates = [column for column in features if column.header not in choices.features]
    found = find_metadata_columns(candidates, patients)
    features = [column for column in features if column.header not in found.plain]
    suspects = {header: f"looks like {kind}" for header, kind in found.doubtful.items()}
    return features, suspects, _unused_column_warnings([*bookkeeping, *found.plain], others)


def _patient_level_features(names: Sequence[str], values: np.ndarray, patients: Sequence[str]) -> list[str]:
    """Return the names of the patient-level features.

    This takes more evidence than for a covariate, since a blank may be a failed measurement.
    """
    with_several_rows = sum(count > 1 for count in Counter(patients).values())
    if with_several_rows < _FEWEST_WITH_SEVERAL:
        return []
    chosen = are_patient_level(values, patients, _SHARE_WITH_VALUE * with_several_rows)
    return [name for name, is_chosen in zip(names, chosen) if is_chosen and not names_radiomic_feature(name)]


def _is_site_or_setting(column: Column) -> bool:
    """Whether a column holds a program's settings, or the codes of a place that is not the study's site."""
    return written_by_program(column.header) or (names_site(column.header) != "no" and could_be_sites(column.cells))


def _feature_matrix(sheet: Sheet, features: Sequence[Column]) -> np.ndarray:
    """Stack the columns into an array of (rows, features), or raise InputError if they are unusable."""
    if not features:
        raise InputError(
            f"{sheet.name} has no column of numbers to use as a feature. Check its row of headers, or keep a column "
            "that looks like an ID or a date with --feature."
        )
    if repeated := [header for header, count in Counter(column.header for column in features).items() if count > 1]:
        raise InputError(f"{sheet.name} has two columns called {repeated[0]!r}. Rename or remove one.")
    advice = "If the column is not a feature, name it with --ignore."
    return np.column_stack([column.require_calculated().checked_numbers(advice) for column in features])


def _unused_column_warnings(bookkeeping: list[str], others: list[str]) -> list[Problem]:
    messages = []
    if bookkeeping:
        # pyradiomics writes dozens of these, which would hide the rest.
        names = sorted(bookkeeping, key=lambda name: "diagnostics" in name.casefold())
        count = counted(len(names), "column")
        messages.append(
            f"{count} not used as features, being IDs, dates, sites or a program's settings: {listed(names, 30)}. To "
            "use one, name it with --feature."
        )
    if others:
        messages.append(f"{counted(len(others), 'column')} not used as features: {listed(others)}.")
    return [Problem(message, warning=True) for message in messages]


def _without_empty_rows(
    table: FeatureTable, filled: np.ndarray, scored: Sequence[Lesion], source: str, *, skip_bad: bool
) -> Cohort:
    """Report the lesions that have almost no features, or exclude them with `skip_bad`.

    `filled` counts each row's features. Imputing a whole row would score an average patient under this ID.
    """
    fewest = max(1, _FEWEST_FILLED * np.median(filled))
    cohort = table.cohort
    empty = [lesion for lesion in scored if filled[table.keys[lesion.key]] < fewest]
    if empty and len(empty) == len(cohort.lesions):
        raise InputError(f"No row of {source} has a value for any feature. Extract the features again.")
    if skip_bad:
        return cohort.without(empty, "the row has no features", named=True)
    problems = []
    for lesion in empty:
        count = filled[table.keys[lesion.key]]
        amount = f"only {count} of {len(table.names):,} features" if count else "no feature"
        message = f"patient {lesion.patient_id} has {amount} in {source}. Extract them again, or say --skip-bad."
        problems.append(Problem(message, lesion.row))
    return cohort.with_problems(problems)


def _as_table(
    rows: list[SheetRow], names: tuple[str, ...], values: np.ndarray, problems: list[Problem]
) -> FeatureTable:
    """Build a `FeatureTable` with one lesion per row, excluding the rows without a patient ID."""
    lesions = []
    keys: dict[tuple[str, str], int] = {}
    counts: dict[str, int] = defaultdict(int)
    # Lesions without a lesion_id are numbered by their values, so that the order of rows does not matter.
    for at in sorted(range(len(rows)), key=lambda at: digest(values[at])):
        row = rows[at]
        if not row["patient_id"]:
            continue
        counts[row["patient_id"]] += 1
        lesion = to_lesion(row["lesion_id"] or str(counts[row["patient_id"]]), [row], problems)
        if lesion.key in keys:
            message = (
                f"this patient and lesion_id also stand in row {rows[keys[lesion.key]].number}. Give each one row."
            )
            problems.append(Problem(message, row.number))
        keys[lesion.key] = at
        lesions.append(lesion)
    cohort = to_cohort(lesions, problems)
    if nameless := tuple(f"row {row.number}" for row in rows if not row["patient_id"]):
        cohort = replace(cohort, excluded=(Exclusion("no patient ID", len(nameless), nameless),))
    return FeatureTable(cohort, names, values, keys)
