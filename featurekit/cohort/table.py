"""A table of features, such as pyradiomics writes, as a cohort and a matrix."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from featurekit.cohort.cells import Numbers
from featurekit.cohort.lesions import Cohort, Exclusion
from featurekit.cohort.manifest import COLUMNS, Row, columns_of, headers_of, to_cohort, to_lesion
from featurekit.cohort.sheets import key, read_sheet
from featurekit.errors import InputError, Problem, counted, listed
from featurekit.settings import Settings
from featurekit.storage import digest

TUNED_COLUMN = "tuned_on"
_NO_FEATURE = re.compile(r"diagnostics.*|generalinfo.*|unnamed:.*|index|id|(?:case|subject|study|row)(?:id|no)|")
_LARGEST = 1e30  # scikit-learn's trees sum in float32
_MOSTLY = 0.5  # a column with more numbers than this is a feature, and text in it is a mistake


@dataclass(frozen=True)
class Table:
    """`values` has a row for each of `keys` and a column for each of `names`; NaN is missing."""

    cohort: Cohort
    names: tuple[str, ...]
    values: np.ndarray
    keys: dict[tuple[str, str], int]

    def rows_of(self, cohort: Cohort) -> np.ndarray:
        return self.values[[self.keys[lesion.key] for lesion in cohort.lesions]]


def read_table(source: Any, settings: Settings, wanted: Sequence[str] = ()) -> Table:
    """Every column of numbers, or just the `wanted` ones, which a saved model needs."""
    headers = headers_of(settings) | {"patient_id": settings.id_column, "label": settings.label_column}
    required = [[settings.id_column]] + ([] if wanted else [[settings.label_column]])
    sheet = read_sheet(source, required, "Name them with --id-column and --label-column.")
    if sheet.column(settings.label_column) is None:
        headers["label"] = ""
    columns = columns_of(sheet, headers)
    kept = {name: at for name, at in columns.items() if name in map(key, (*COLUMNS, TUNED_COLUMN, *settings.covariate))}
    candidates = [
        at
        for at, header in enumerate(sheet.header)
        if at not in kept.values()
        and not (_NO_FEATURE.fullmatch(key(header)) or key(header) in map(key, COLUMNS))
        and not any(fnmatch.fnmatch(header.casefold(), pattern.casefold()) for pattern in settings.ignore)
    ]
    rows, vectors, numbers = [], [], Numbers()
    text: dict[int, list[tuple[int, str]]] = defaultdict(list)
    for position, cells in sheet.rows:
        rows.append(Row(position, {name: cells[at] for name, at in kept.items()}))
        vectors.append(_numbers([cells[at] for at in candidates], position, text, numbers))
    numbers.refuse_doubt(sheet.name)
    values = np.array(vectors)
    values[~np.isfinite(values)] = np.nan
    names = [sheet.header[at] for at in candidates]
    used = _features(sheet.name, names, values, text, wanted)
    names, values = [names[at] for at in used], values[:, used]
    for row, at in np.argwhere(np.abs(values) > _LARGEST)[:1]:
        raise InputError(
            f"{sheet.name}, row {rows[row].number}: {names[at]} is {values[row, at]:g}, above the limit of "
            f"{_LARGEST:g}. Blank it if it stands for a failure, or rescale the column."
        )
    unused = sorted(set(sheet.header) - {*names, *(sheet.header[at] for at in kept.values()), ""})
    note = f"{counted(len(unused), 'column')} not used as features: {listed(unused, 5)}."
    return _as_table(rows, tuple(names), values, [Problem(note, warning=True)] if unused else [])


def _numbers(cells: list[str], position: int, text: dict[int, list[tuple[int, str]]], numbers: Numbers) -> np.ndarray:
    try:
        if not any("_" in cell for cell in cells):  # Python would read 1_2 as twelve
            return np.array(cells, float)
    except ValueError:
        pass
    parsed = [numbers.read(cell, position) for cell in cells]
    for at in (at for at, value in enumerate(parsed) if value is None):
        text[at].append((position, cells[at]))
    return np.array(parsed, float)


def _features(
    source: str, names: list[str], values: np.ndarray, text: dict[int, list[tuple[int, str]]], wanted: Sequence[str]
) -> list[int]:
    counts = np.isfinite(values).sum(axis=0)
    where = {name: at for at, name in enumerate(names)}
    if lacking := [name for name in wanted if name not in where]:
        raise InputError(f"{source} lacks {counted(len(lacking), 'feature')} of the model: {listed(lacking, 5)}.")
    used = [where[name] for name in wanted] or [at for at, n in enumerate(counts) if n > _MOSTLY * (n + len(text[at]))]
    for at in used:
        if text[at]:
            row, cell = text[at][0]
            raise InputError(
                f"{source}, row {row}: {names[at]} is {cell!r}, in a column of numbers. Write a plain number or leave "
                "it blank; if the column is no feature, name it with --ignore."
            )
        if where[names[at]] != at:
            raise InputError(f"{source} has two columns called {names[at]!r}. Rename or remove one.")
    if not used:
        raise InputError(f"{source} has no column of numbers to use as a feature. Check its separator and header.")
    return used


def _as_table(rows: list[Row], names: tuple[str, ...], values: np.ndarray, problems: list[Problem]) -> Table:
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
    return Table(cohort, names, values, keys)
