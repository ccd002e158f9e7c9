"""A sheet of diagnoses, with one row a patient or a lesion."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from featurekit.cohort.manifest import COLUMNS
from featurekit.cohort.sheets import Sheet, key, read_sheet
from featurekit.errors import InputError, listed

# Usual headers, in tiers. Two of one tier in a sheet leave the choice to the user.
_IDS = (("patient_id",), ("patient", "subject_id", "subject", "case_id", "case", "pid", "mrn", "pseudonym"), ("id",))
_LABELS = (
    ("label",),
    ("diagnosis", "stage", "t_stage", "class", "outcome", "histology", "pathology", "grade", "target"),
)
_LESIONS = ("roi", "structure", "lesion_id", "lesion")
_PERSONAL = re.compile(r".*(?:name|birth|geburt|naissance|address|phone).*|dob|mrn|patient")


@dataclass(frozen=True)
class Diagnosis:
    row: int
    lesion: str
    cells: dict[str, str]  # the label, and the columns that are carried into the manifest


@dataclass(frozen=True)
class Diagnoses:
    name: str
    by_patient: dict[str, list[Diagnosis]]

    def of_lesion(self, patient: str, lesion: str) -> Diagnosis | None:
        own = self.by_patient.get(patient, [])
        return next((one for one in own if one.lesion and one.lesion.casefold() == lesion.casefold()), None)

    def of_patient(self, patient: str) -> dict[str, str]:
        own = self.by_patient.get(patient, [])
        if len(labels := {one.cells["label"].casefold() for one in own} - {""}) > 1:
            raise InputError(
                f"{self.name}, rows {listed(one.row for one in own)}: patient {patient} has the diagnoses "
                f"{listed(sorted(labels))}. Keep one, or add a column roi that names the structure of each."
            )
        return {name: cell for one in reversed(own) for name, cell in one.cells.items() if cell}


def read_diagnoses(source: Any, id_column: str, label_column: str) -> Diagnoses:
    ids, labels = ((id_column,),) if id_column else _IDS, ((label_column,),) if label_column else _LABELS
    required = [[name for tier in tiers for name in tier] for tiers in (ids, labels)]
    sheet = read_sheet(source, required, "Name them with --id-column and --label-column.")
    patient, label = _column(sheet, ids, "--id-column"), _column(sheet, labels, "--label-column")
    lesion = next((at for name in _LESIONS if (at := sheet.column(name)) is not None), None)
    ours = {key(name) for name in COLUMNS} - {"site", "split"}
    carried = {
        header: at
        for at, header in enumerate(sheet.header)
        if header
        and at not in (patient, label, lesion)
        and key(header) not in ours
        and not _PERSONAL.fullmatch(key(header))
    }
    found = defaultdict(list)
    for row, cells in sheet.rows:
        if cells[patient]:
            own = {"label": cells[label]} | {header: cells[at] for header, at in carried.items()}
            found[cells[patient]].append(Diagnosis(row, "" if lesion is None else cells[lesion], own))
    return Diagnoses(sheet.name, dict(found))


def _column(sheet: Sheet, tiers: tuple[tuple[str, ...], ...], option: str) -> int:
    found = next(own for tier in tiers if (own := [at for name in tier if (at := sheet.column(name)) is not None]))
    if len(found) > 1:
        raise InputError(
            f"{sheet.name} has the columns {listed(sheet.header[at] for at in found)}. Pick one with {option}."
        )
    return found[0]
