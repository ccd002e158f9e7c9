"""Who was studied: the flow of patients, and Table 1 (tables/characteristics*.csv)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import msgspec
import numpy as np

from featurekit import configuration
from featurekit.analyses.characteristics.cohorts import cohort_sentences, side_by_side
from featurekit.analyses.characteristics.flow import flow_diagram, flow_sentences, has_gap
from featurekit.analyses.characteristics.summaries import (
    Breakdown,
    Characteristics,
    TableColumn,
    summarise_cohort,
)
from featurekit.analyses.characteristics.table_one import characteristics_table
from featurekit.analyses.display_names import IMAGES_NAME, SITE_NAME, refuse_unknown_names
from featurekit.analyses.record import Analysis, Findings, Record, Supplement
from featurekit.cohort.follow_up import stated_time_unit
from featurekit.cohort.lesions import Exclusion
from featurekit.errors import InputError
from featurekit.imaging.uptake import MEASURES, uptake_sentences
from featurekit.report.formatting import joined
from featurekit.report.parts import Block, Chapter, Folded, Paragraph, Priority, Section, Text
from featurekit.report.references import cite
from featurekit.settings import Settings
from featurekit.study.fitted import FittedStudy
from featurekit.study.subjects import Subjects

_MOST_NAMED = 200  # lesions that were left out
_FOLD_TITLES = {"site": "The patients by site", "set": "The patients by training and test set"}
_SPACING = (
    "Every file has pixels of exactly 1 mm. Confirm that the images were resampled to that: if their spacing was lost "
    "in a conversion, the sizes are wrong."
)


class CohortDescription(Analysis):
    """The cohort's counts and characteristics."""

    characteristics: Characteristics | None = None

    @classmethod
    def check(cls, subjects: Subjects, settings: Settings) -> None:
        cohort = subjects.cohort
        if subjects.outcome.censored:
            require_same_unit(settings.paper.time_unit, stated_time_unit(cohort.headers.follow_up))
        else:
            configuration.refuse_options(settings, ["time_unit"], "is for survival")
        if names := configuration.given_options(settings).get("display_name"):
            columns = {column.header: column.levels for column in cohort.columns}
            columns |= {SITE_NAME: [lesion.site for lesion in cohort.lesions]}
            columns |= {header: [] for header in (IMAGES_NAME, *cohort.headers.every) if header not in columns}
            of_outcome = {cohort.headers.label, *cohort.headers.follow_up.values()}
            refuse_unknown_names(names, {header: columns[header] for header in columns if header not in of_outcome})

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        test_rows = study.fitted.design.final.test if study.fitted else np.array([], int)
        subjects, covariates = Subjects(study.cohort, study.outcome), study.saved.description.covariates
        return cls(summarise_cohort(subjects, covariates, study.summaries, test_rows))

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        breakdowns = [*(self.characteristics.breakdowns if self.characteristics else []), cohorts_table(record)]
        rows = [row for table in breakdowns if table for row in table.characteristics]
        titles = {row.name.partition(",")[0] for row in rows if row.role == "uptake"}
        defined = uptake_sentences([name for name, (title, _) in MEASURES.items() if title in titles])
        of_uptake = [Paragraph(Supplement.FEATURES, joined(*defined))] if defined else []
        if not (rows := [row for row in rows if row.difference is not None]):
            return of_uptake
        sources = cite("austin")
        if any(len(row.levels) > 2 for row in rows):
            sources += f"; for more than two categories, {cite('yang')}"
        text = f"Groups of patients were compared by absolute standardised differences ({sources}), and not by tests."
        return [*of_uptake, Paragraph(Supplement.STATISTICS, text)]

    def sections(self, record: Record[Any]) -> list[Section]:
        described = msgspec.structs.replace(self.characteristics or Characteristics([]), time_unit=time_unit(record))
        tables = {one.by: characteristics_table(one, described, record) for one in described.breakdowns}
        flow, cohorts = flow_diagram(record), cohorts_table(record)
        gaps = [_screening_gap(one) for one in record.records if has_gap(one)]
        results = [Paragraph(Findings.PATIENTS, joined(*map(flow_sentences, record.records)), gaps, flow)]
        # A table whose columns are those cohorts, as by site where one site is the test set, would repeat Table 1.
        repeated = _sizes(cohorts.columns) if cohorts and cohorts.group_count > 1 else None
        cited = [
            tables[one.by]
            for one in described.breakdowns
            if _sizes(one.columns[1:]) != repeated and not (cohorts and one.by == "set")
        ]
        text = "The patients' characteristics were tabulated."
        if cohorts:
            text = joined(*cohort_sentences(record, cohorts, described.time_unit))
            if cohorts.group_count > 1:
                cited.insert(0, characteristics_table(cohorts, described, record))
        if cited:
            shows = [replace(cited[0], priority=Priority.ESSENTIAL), *cited[1:]]
            results.append(Paragraph(Findings.PATIENTS, text, [_SPACING] if described.unit_spacing else [], shows))
        blocks: list[Block] = [Text(flow_sentences(record)), Folded("Flow diagram", [*flow])]
        blocks += [Text(_who_was_left_out(excluded), "quiet") for excluded in record.counts.excluded if excluded.names]
        blocks += [Folded(_FOLD_TITLES[by], [table]) if by in _FOLD_TITLES else table for by, table in tables.items()]
        return [Section("Cohort", blocks, results, chapter=Chapter.COHORT)]


def cohorts_table(record: Record[Any]) -> Breakdown | None:
    """The cohorts of a paper side by side, unless an earlier release stored one of them."""
    described = [one.get(CohortDescription).characteristics for one in record.records]
    stored = [one.as_cohorts for one in described if one and one.as_cohorts]
    return side_by_side(record.records, stored) if len(stored) == len(described) else None


def time_unit(record: Record[Any]) -> str:
    """The unit of a survival study's times, by --time-unit or by its sheet. It is blank if neither says."""
    described = record.get(CohortDescription).characteristics
    return str(record.settings.get("time_unit") or (described.time_unit if described else ""))


def stored_median_follow_up(record: Record[Any]) -> float | None:
    """The median follow-up of all the patients of a survival study or validation, if it was reached."""
    described = record.get(CohortDescription).characteristics
    follow_up = described.breakdowns[0].columns[0].follow_up if described else None
    return follow_up.median if follow_up else None


def require_same_unit(given: str, stated: str) -> None:
    """Stop if two statements of the unit of time contradict each other. Either may be blank."""
    if given and stated and given != stated:
        raise InputError(
            f"The times are said to be in {given} and in {stated}, by --time-unit, a header or dates. The option only "
            "names the unit. Convert the times so that all cohorts have one, and name that."
        )


def _screening_gap(record: Record[Any]) -> str:
    cohort = record.main_evaluation.subject if record.is_validation else "the model's development"
    command = "`predict`" if record.is_validation else "the study or of `manuscript`"
    return (
        f"How many patients were screened for {cohort}, and why others were excluded beforehand. The option "
        f"--excluded-before of {command} writes that into the flow diagram."
    )


def _sizes(columns: Sequence[TableColumn]) -> list[tuple[int, int]]:
    return sorted((column.patients, column.lesions) for column in columns)


def _who_was_left_out(excluded: Exclusion) -> str:
    names = [*excluded.names[:_MOST_NAMED], *(["more in results.json"] if excluded.names[_MOST_NAMED:] else [])]
    return f"Left out ({excluded.reason}): {'; '.join(names)}."
