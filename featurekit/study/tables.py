"""A feature table as the subject of a study."""

from dataclasses import replace

import numpy as np

from featurekit.cohort.lesions import Cohort
from featurekit.cohort.sheets import key
from featurekit.cohort.table import TUNED_COLUMN, read_table
from featurekit.errors import Problem, counted, listed
from featurekit.settings import Settings
from featurekit.storage import digest
from featurekit.study.hybrid import Hybrid
from featurekit.study.inputs import TABLE, Source
from featurekit.study.plan import declare_headline
from featurekit.study.subjects import Subjects, labelled, refuse_tuned

_FEWEST_FRACTIONS = 4  # rows with fewer distinct values that are not whole numbers could be alike by chance


def table_study(command: str, source: object, settings: Settings) -> Hybrid:
    headline = declare_headline(settings.headline, [TABLE])
    table = read_table(source, settings)
    cohort, task = labelled(table.cohort, settings)
    values = table.rows_of(cohort.sound())
    refuse_tuned(
        cohort, np.array([x.others.get(key(TUNED_COLUMN)) == "yes" for x in cohort.lesions]), "The table's backbone"
    )
    marks = row_marks(values)
    if twins := _twins(cohort, marks):
        message = (
            f"The same row stands under other IDs for {counted(len(twins), 'patient')} ({listed(sorted(twins), 5)}). "
            "Such patients count as one and share a fold."
        )
        cohort = replace(cohort, problems=(*cohort.problems, Problem(message, warning=True)))
    subjects = Subjects(cohort, task, twins)
    return Hybrid(command, subjects, settings, headline, [Source.of_table(values)], marks, columns=table.names)


def row_marks(values: np.ndarray) -> list[set[str]]:
    """Digests of sorted values, so that neither the order of columns nor a spreadsheet's last digits hide a row."""
    rows = (np.unique(row[~np.isnan(row)].astype(np.float32)) for row in values)
    return [{digest(row)[:20]} if np.count_nonzero(row % 1) >= _FEWEST_FRACTIONS else set() for row in rows]


def _twins(cohort: Cohort, marks: list[set[str]]) -> dict[str, str]:
    owners: dict[str, str] = {}
    twins: dict[str, str] = {}

    def root(patient: str) -> str:
        while patient in twins:
            patient = twins[patient]
        return patient

    for lesion, own in zip(cohort.lesions, marks):
        for mark in own:
            first, second = sorted(map(root, (owners.setdefault(mark, lesion.patient_id), lesion.patient_id)))
            if first != second:
                twins[second] = first
    return {patient: root(patient) for patient in twins}
