"""The single columns of a feature table that go most closely with the outcome (tables/strongest-columns.csv)."""

from typing import Any, Self

import msgspec

from featurekit.analyses.performance import presenter_of
from featurekit.analyses.record import Analysis, Record
from featurekit.analyses.wording import group_names
from featurekit.cohort.label_leakage import strongest_columns
from featurekit.extractors.features import TABLE
from featurekit.report.parts import Cell, Chapter, Folded, Row, Section, Table, Text
from featurekit.storage import from_jsonable
from featurekit.study.fitted import FittedStudy

_ADVICE = "If a column was not known when the scan was taken, or only keeps the books, leave it out with --ignore."


class StrongColumn(msgspec.Struct):
    """A column of a feature table, with its AUC for the class or group that it best separates from the rest."""

    column: str
    auc: float
    higher_in: int  # a group


class StrongestColumns(Analysis, omit_defaults=True):
    """The columns that best predict the outcome alone, shown so that a user may notice a leak. They are no result."""

    strongest_columns: list[StrongColumn] = []

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        if not study.fitted or study.summaries:
            return cls()
        rows, features = study.main.primary.rows, study.fitted.design.dataset.cohort_features[TABLE]
        groups = study.outcome.display_groups(study.samples.targets)[1]
        return cls(
            from_jsonable(list[StrongColumn], strongest_columns(features.values[rows], features.names, groups[rows]))
        )

    def sections(self, record: Record[Any]) -> list[Section]:
        if not self.strongest_columns:
            return []
        groups = group_names(record)
        header = ["Column", presenter_of(record).higher_in]
        rows: list[list[Cell]] = [[column.column, groups[column.higher_in]] for column in self.strongest_columns]
        if record.outcome.shown_classes:  # otherwise the groups are not what is predicted, and an AUC would mislead
            header.insert(1, "AUC alone across sites" if record.several_sites else "AUC alone")
            for row, column in zip(rows, self.strongest_columns):
                row.insert(1, column.auc)
        table = Table(
            "strongest-columns",
            "The single columns of the feature table that go most closely with the outcome.",
            header,
            [Row(cells) for cells in rows],
            f"They were picked on all lesions, by {record.outcome.terms.group_noun} alone, so this is no result.",
            digits=2,
        )
        fold = Folded("Strongest single columns", [table, Text(_ADVICE, "quiet")])
        return [Section("", [fold], chapter=Chapter.DETAILS)]
