"""A paper's cohorts side by side: the training set, any test set and each validation, from their stored summaries."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from featurekit.analyses.characteristics.summaries import (
    Breakdown,
    Characteristic,
    Summary,
    TableColumn,
    share_of,
    with_difference,
)
from featurekit.analyses.characteristics.table_one import (
    SMD_DIGITS,
    digits_for,
    median_text,
    share_text,
    with_outcome_named,
)
from featurekit.analyses.characteristics.variables import SIZE_ROLES
from featurekit.analyses.display_names import column_name, level_name
from featurekit.analyses.record import Record
from featurekit.cohort.cells import category
from featurekit.cohort.columns import header_key
from featurekit.report.formatting import capitalised, duration, in_words, number

#: One cohort's column, and its rows, each with that one summary.
_Cohort = tuple[TableColumn, list[Characteristic]]
_MEASURES = {
    "age": "age",
    "volume": "lesion volume",
    "area": "area of a lesion's largest slice",
    "diameter": "lesion diameter",
    "side": "longer side of a lesion's box",
}


def cohort_names(record: Record[Any]) -> list[str]:
    """What a record's sets of patients are called, which for a cross-validation is its training set."""
    held_out = [evaluation.name for evaluation in record.evaluations if evaluation.is_held_out]
    return held_out if record.is_validation else ["training set", *held_out]


def with_article(name: str) -> str:
    """A cohort's name in a sentence. One with a number takes no article."""
    return name if name[-1].isdigit() else f"the {name}"


def side_by_side(records: Sequence[Record[Any]], stored: Sequence[Breakdown]) -> Breakdown:
    """One table of the cohorts of all records, given each one's `Characteristics.as_cohorts`."""
    cohorts: list[_Cohort] = []
    for record, breakdown in zip(records, stored):
        for name, place in zip(cohort_names(record), range(1, 3) if breakdown.group_count else [0]):
            rows = [with_outcome_named(row, record.outcome) for row in breakdown.characteristics]
            rows = [replace(row, summaries=[row.summaries[place]]) for row in rows]
            cohorts.append((replace(breakdown.columns[place], name=capitalised(name)), rows))
    of_lesions = {_subject(row) for _, rows in cohorts for row in rows if row.per_lesion}
    matched: dict[tuple[object, ...], dict[int, Characteristic]] = {}
    for place, (column, rows) in enumerate(cohorts):
        for row in rows:
            # Where each patient has one lesion, a row counts either.
            per_lesion = _subject(row) in of_lesions if column.lesions == column.patients else row.per_lesion
            matched.setdefault((*_subject(row), per_lesion), {})[place] = replace(row, per_lesion=per_lesion)
    columns = [column for column, _ in cohorts]
    return Breakdown("cohort", columns, [_across_cohorts(records[0], rows, columns) for rows in matched.values()])


def _subject(row: Characteristic) -> tuple[object, ...]:
    """What a row describes, however each cohort's sheet spells it."""
    return row.role, "" if row.role == "outcome" else header_key(row.name), row.unit, bool(row.levels)


def _across_cohorts(
    record: Record[Any], rows: dict[int, Characteristic], columns: Sequence[TableColumn]
) -> Characteristic:
    """One row from those that some cohorts have, by their places. In the others, all of its values are missing."""
    first, summaries = next(iter(rows.values())), []

    def shown(level: str) -> str:  # two spellings with one display name are one category
        return category(level_name(record, first.name, level))

    levels: dict[str, str] = {}
    for level in (level for row in rows.values() for level in row.levels):
        levels.setdefault(shown(level), level)
    for place, column in enumerate(columns):
        total = column.lesions if first.per_lesion else column.patients
        row = rows.get(place) or replace(first, levels=[], summaries=[Summary(0, share_of(total, total))])
        summary, counts = row.summaries[0], dict.fromkeys(levels, 0)
        for level, share in zip(row.levels, summary.levels):
            counts[shown(level)] += share.count
        summaries.append(replace(summary, levels=[share_of(count, summary.known) for count in counts.values()]))
    unseen = [level for row in rows.values() for level in row.unseen_levels]
    whole = replace(first, summaries=summaries, levels=list(levels.values()), unseen_levels=unseen)
    return with_difference(whole, summaries)


def cohort_sentences(record: Record[Any], table: Breakdown, time_unit: str) -> list[str]:
    """The outcome, follow-up, age, sex and lesion size in each cohort, and where the cohorts differed most."""
    places = [f" in {with_article(column.name.lower())}" if table.columns[1:] else "" for column in table.columns]
    outcome, *others = table.characteristics
    sentences = [_sentence(record, outcome, places)]
    if follow_ups := [column.follow_up for column in table.columns if column.follow_up]:
        medians = (duration(one.median, time_unit) + place for one, place in zip(follow_ups, places))
        sentences.append(f"The median follow-up was {in_words(medians)}.")
    sizes = [row for row in others if row.role in SIZE_ROLES]
    sentences += [_sentence(record, row, places) for row in others if row.role in ("age", "sex") or row in sizes[:1]]
    if compared := [row for row in table.characteristics if row.role != "site" and (row.difference or row.no_overlap)]:
        largest = max(compared, key=lambda row: (row.no_overlap, row.difference or 0))
        name = "the outcome" if largest is outcome else _MEASURES.get(largest.role, column_name(record, largest.name))
        apart = " and apart from the site" if any(row.role == "site" for row in others) else ""
        size = "infinite" if largest.no_overlap else number(largest.difference, SMD_DIGITS)
        sentences.append(
            f"Between the cohorts{apart}, the largest standardised difference was that of {name}, which was {size}."
        )
    return sentences


def _sentence(record: Record[Any], row: Characteristic, places: Sequence[str]) -> str:
    known = [(summary, place) for summary, place in zip(row.summaries, places) if summary.known]
    if not known:
        return ""
    if not row.levels:
        name, unit = _MEASURES.get(row.role, record.outcome.title or "outcome"), f" {row.unit}" if row.unit else ""
        medians = (median_text(one, digits_for(row)).replace(" (", f"{unit} (IQR ") + place for one, place in known)
        return f"The median {name} was {in_words(medians)}."
    noun = (
        "lesions"
        if row.per_lesion and any(one.counts.lesions > one.counts.patients for one in record.records)
        else "patients"
    )
    if row.role == "outcome" and len(row.levels) == 2:
        level = 0 if record.outcome.censored else 1
        subject = "The event occurred" if record.outcome.censored else f"The outcome was {row.levels[level]}"
        shares = (f"{share_text(one.levels[level])} of {one.known} {noun}{place}" for one, place in known)
        return f"{subject} in {in_words(shares)}."
    levels = [level_name(record, row.name, level) for level in row.levels]
    by_cohort = [
        f"{in_words(f'{level} in {share_text(share)}' for level, share in zip(levels, one.levels) if share.count)} of "
        f"{one.known} {noun}{place}"
        for one, place in known
    ]
    return f"{'Sex was recorded as' if row.role == 'sex' else 'The outcome was'} {'; and '.join(by_cohort)}."
