"""The layout of Table 1, and of its versions by outcome, by site and by set."""

import math
from typing import Any

from msgspec.structs import replace

from featurekit.analyses.characteristics.summaries import (
    Breakdown,
    Characteristic,
    Characteristics,
    Share,
    Summary,
)
from featurekit.analyses.characteristics.variables import SIZE_ROLES
from featurekit.analyses.display_names import SITE_NAME, column_name, level_name
from featurekit.analyses.record import Record
from featurekit.errors import counted, listed
from featurekit.evaluation.balance import FEWEST_COMPARED
from featurekit.imaging.units import PIXELS
from featurekit.outcomes.base import Outcome
from featurekit.report.formatting import duration, number, span
from featurekit.report.parts import Cell, Row, Table
from featurekit.report.references import cite

_NAMES = {
    "outcome": "characteristics",
    "site": "characteristics-by-site",
    "set": "characteristics-by-set",
    "cohort": "characteristics-by-cohort",
}
_UNKNOWN = "n/a"
SMD_DIGITS = 2
_UNIT_SPACING = "Sizes assume the pixel size of exactly one millimetre that every file stated."


def characteristics_table(breakdown: Breakdown, described: Characteristics, record: Record[Any]) -> Table:
    """Lay out Table 1 for one division of the cohort, such as by outcome."""
    breakdown = _with_display_names(breakdown, record)
    columns = breakdown.columns
    compares = breakdown.group_count > 1 and bool(breakdown.characteristics)
    header = ["Characteristic", *(column.name for column in columns)]
    if compares:
        header.append("SMD" if breakdown.group_count == 2 else "Largest SMD")
    rows = [
        Row(["Patients, n", *(column.patients for column in columns)]),
        Row(["Lesions, n", *(column.lesions for column in columns)]),
        *_follow_up_rows(breakdown, described.time_unit),
    ]
    for characteristic in breakdown.characteristics:
        first, *further = _rows(characteristic, _has_several_lesions(breakdown))
        rows.append(Row([*first.cells, _difference(characteristic)]) if compares else first)
        rows += further
    rows = [Row([*row.cells, *[None] * (len(header) - len(row.cells))], indented=row.indented) for row in rows]
    note = " ".join(
        [*_counting_notes(breakdown), *_row_notes(breakdown, described, record), *_abbreviations(breakdown)]
    )
    return Table(_NAMES[breakdown.by], _caption(breakdown, described, record), header, rows, note, SMD_DIGITS)


def with_outcome_named(row: Characteristic, outcome: Outcome) -> Characteristic:
    """A stored row, in which the outcome and its classes have the names that they have now."""
    if row.role != "outcome":
        return row
    return replace(row, name=outcome.title or row.name, levels=list(outcome.shown_classes or row.levels))


def _with_display_names(breakdown: Breakdown, record: Record[Any]) -> Breakdown:
    rows = []
    for row in (with_outcome_named(row, record.outcome) for row in breakdown.characteristics):
        levels = [
            level_name(record, row.name, level) + (" (not in training)" if level in row.unseen_levels else "")
            for level in row.levels
        ]
        rows.append(replace(row, name=column_name(record, row.name), levels=levels))
    columns = breakdown.columns
    if breakdown.by == "outcome" and record.outcome.shown_classes and not breakdown.pooled:
        columns = [
            columns[0],
            *(replace(one, name=name) for one, name in zip(columns[1:], record.outcome.shown_classes)),
        ]
    if breakdown.by == "site":
        columns = [replace(column, name=level_name(record, SITE_NAME, column.name)) for column in columns]
    return replace(breakdown, characteristics=rows, columns=columns)


def _caption(breakdown: Breakdown, described: Characteristics, record: Record[Any]) -> str:
    caption = "Characteristics of the patients and their lesions"
    if record.validations and breakdown.by != "cohort":
        caption += " without the validation cohorts"
    if breakdown.by != "outcome":
        return f"{caption}, by {'training and test set' if breakdown.by == 'set' else breakdown.by}."
    if len(breakdown.columns) > 1:
        caption += ", by whether the event was observed" if breakdown.columns[0].follow_up else ", by class"
    has_test_set = any(other.by == "set" for other in described.breakdowns)
    return f"{caption}, in the training and test sets together." if has_test_set else f"{caption}."


def _has_several_lesions(breakdown: Breakdown) -> bool:
    return any(column.lesions > column.patients for column in breakdown.columns)


def _follow_up_rows(breakdown: Breakdown, unit: str) -> list[Row]:
    follow_ups = [column.follow_up for column in breakdown.columns if column.follow_up]
    if not follow_ups:
        return []
    title = f"Median follow-up, {unit}" if unit else "Median follow-up"
    medians = Row([title, *(_time(follow_up.median) for follow_up in follow_ups)])
    if breakdown.by != "outcome":  # which has the events among its characteristics
        return [medians]
    return [Row(["Events, n (%)", share_text(follow_ups[0].events)]), medians]


def _time(time: float | None) -> Cell:
    if time is None:
        return duration(time)
    return int(time) if time.is_integer() else time


def _rows(characteristic: Characteristic, several_lesions: bool) -> list[Row]:
    summaries = characteristic.summaries
    title = characteristic.name + (f" ({characteristic.unit})" if characteristic.unit else "")
    if characteristic.per_lesion and several_lesions:
        title += ", per lesion"
    if characteristic.levels:
        rows = [Row([f"{title}, n (%)", *[None] * len(summaries)])]
        for place, level in enumerate(characteristic.levels):
            rows.append(Row([level, *(share_text(summary.levels[place]) for summary in summaries)], indented=True))
    else:
        digits = digits_for(characteristic)
        rows = [
            Row([title, *[None] * len(summaries)]),
            Row(["Mean (SD)", *(_mean(summary, digits) for summary in summaries)], indented=True),
            Row(["Median (IQR)", *(median_text(summary, digits) for summary in summaries)], indented=True),
        ]
    if _has_blanks(characteristic):
        name = "Not measured, n (%)" if characteristic.role in (*SIZE_ROLES, "uptake") else "Missing, n (%)"
        rows.append(Row([name, *(share_text(summary.blank) for summary in summaries)], indented=True))
    return rows


def _has_blanks(characteristic: Characteristic) -> bool:
    return any(summary.blank.count for summary in characteristic.summaries)


def digits_for(characteristic: Characteristic) -> int:
    """Decimals for the whole row: three figures of its median, and two of a narrow spread."""
    whole = next((summary.distribution for summary in characteristic.summaries if summary.distribution), None)
    if whole is None:
        return 0
    typical = abs(whole.median) or abs(whole.mean) or whole.sd or 1
    spread = whole.upper_quartile - whole.lower_quartile or typical
    # Rounding alone can leave the mean or the spread a hair from zero.
    if typical < 1e-9 * (whole.sd or 0):
        typical = whole.sd or 1
    spread = max(spread, 1e-4 * typical)
    typical = max(typical, spread / 10)
    return max(2 - math.floor(math.log10(typical)), 1 - math.floor(math.log10(spread)), 0)


def share_text(share: Share) -> str:
    return _UNKNOWN if share.percent is None else f"{share.count} ({number(share.percent, 1)}%)"


def _mean(summary: Summary, digits: int) -> str:
    values = summary.distribution
    return f"{number(values.mean, digits)} ({number(values.sd, digits)})" if values else _UNKNOWN


def median_text(summary: Summary, digits: int) -> str:
    values = summary.distribution
    if values is None:
        return _UNKNOWN
    quartiles = span(number(values.lower_quartile, digits), number(values.upper_quartile, digits))
    return f"{number(values.median, digits)} ({quartiles})"


def _difference(characteristic: Characteristic) -> Cell:
    if characteristic.no_overlap:
        return "no overlap"
    return _UNKNOWN if characteristic.difference is None else characteristic.difference


def _counting_notes(breakdown: Breakdown) -> list[str]:
    notes = []
    rows = breakdown.characteristics
    if _has_several_lesions(breakdown) and rows:
        notes.append("A patient counts once, except in the rows marked per lesion.")
    if breakdown.patients_in_several:
        patients = counted(breakdown.patients_in_several, "patient")
        notes.append(f"{patients} had lesions in more than one column, and each of those columns counts them.")
    if breakdown.pooled:
        pooled = listed(f"{column.name} (n = {column.patients})" for column in breakdown.pooled)
        notes.append(f"{breakdown.columns[-1].name} are those with the fewest patients: {pooled}.")
    if any(row.levels and _has_blanks(row) for row in rows):
        notes.append("The percentages of a characteristic's levels leave out missing values.")
    return notes


def _row_notes(breakdown: Breakdown, described: Characteristics, record: Record[Any]) -> list[str]:
    notes = []
    sizes = {row.role: row for row in breakdown.characteristics if row.role in SIZE_ROLES}
    if sizes:
        of_outlines = "Sizes are those of the outlines, and the area is that of the largest slice."
        notes.append(of_outlines if "area" in sizes else "Sizes are those of the marks.")
        if record.counts.phases[1:]:
            notes.append("Each is the mean over a lesion's phases or time points.")
        if any(row.unit == PIXELS for row in sizes.values()):
            notes.append("The files gave no pixel spacing, so sizes are in pixels.")
        if described.unit_spacing:
            notes.append(_UNIT_SPACING)
    if "area" in sizes:
        if "volume" not in sizes:
            notes.append("There is no volume, as at least half of the outlines are on a single slice.")
        elif sizes["volume"].summaries[0].blank.count > sizes["area"].summaries[0].blank.count:
            notes.append("A lesion whose image is a single slice has no volume.")
        if sizes["area"].summaries[0].blank.count:
            notes.append("Sizes in another unit than most are left out.")
    if any(row.unseen_levels for row in breakdown.characteristics):
        notes.append("The model treated a level that no training patient had as missing.")
    if breakdown.columns[0].follow_up:
        unit = "" if described.time_unit else ", in the unit in which the times were given"
        notes.append(f"Median follow-up is by the reverse Kaplan-Meier method{unit}.")
    if described.unreadable and breakdown.by == "outcome":
        headers = listed(described.unreadable)
        notes.append(f"Not described, as not every cell could be read as an age in years or as a sex: {headers}.")
    return notes


def _abbreviations(breakdown: Breakdown) -> list[str]:
    notes = []
    rows = breakdown.characteristics
    if any(not row.levels for row in rows):
        notes.append("IQR = interquartile range, SD = standard deviation.")
    if any(row.role == "uptake" for row in rows):
        notes.append("SUV = standardised uptake value, by body weight.")
    if breakdown.group_count > 1 and rows:
        between = "" if breakdown.group_count == 2 else ", the largest between any two of the groups shown"
        methods = f"{cite('austin')}; for more than two categories, {cite('yang')}"
        notes.append(f"SMD = absolute standardised mean difference ({methods}){between}.")
        if any(summary.known < FEWEST_COMPARED for row in rows for summary in row.summaries):
            notes.append("It leaves out a group with fewer than five values.")
        if any(row.no_overlap for row in rows):
            notes.append("It is infinite where two groups have no overlap.")
    return notes
