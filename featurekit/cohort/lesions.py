"""The data classes of a cohort: patients' lesions, and the scans that show them."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from featurekit.cohort.columns import Column, are_patient_level, find_column, header_key, rows_for_blanks
from featurekit.errors import CohortError, InputError, Note, Problem
from featurekit.imaging.marks.coordinates import TypedMark
from featurekit.imaging.perturbations import Perturbation
from featurekit.settings import RegionSettings

_IS_SYNTHETIC = "This cohort is synthetic. Its scores show how the tool works, and say nothing about patients."
SYNTHETIC = Note(_IS_SYNTHETIC, "synthetic", paper=_IS_SYNTHETIC)
_PLAIN_HEADERS = ("label", "labels", "class", "target", "y")


def outcome_title(header: str) -> str:
    """Return a header as the outcome's name, or '' if it is generic, such as 'label' or 'class'."""
    return "" if header.casefold() in _PLAIN_HEADERS else header


@dataclass(frozen=True)
class Scan:
    """One row of a manifest: one image of a lesion."""

    row: int
    image: Path
    mask: Path | None = None
    roi: str = ""
    series: str = ""
    phase: str = ""
    modality: str = ""
    second_mask: Path | None = None  # a second reader's mask
    second_roi: str = ""
    mark: TypedMark | None = None  # from the sheet, in the place of a mask
    region_settings: RegionSettings = field(default_factory=RegionSettings)
    perturbation: Perturbation | None = None  # of the mask, applied as it is read
    cells: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)  # keyed by `header_key`

    def with_absolute_paths(self) -> "Scan":
        """Return the scan with absolute image and mask paths, for a process with another working directory."""
        return replace(self, image=self.image.absolute(), mask=self.mask and self.mask.absolute())


def scan_noun(phases: Collection[str]) -> str:
    """The noun for counting scans in a message. It is never "image", since one image may show several lesions."""
    return "lesion" if len(phases) <= 1 else "manifest row"


@dataclass(frozen=True)
class FollowUp:
    """How long a patient was followed, and whether that ended in the event (1) or was censored (0). NaN is unknown."""

    time: float
    event: float


@dataclass(frozen=True)
class Lesion:
    """One lesion of a patient, the unit that gets one label and one prediction.

    Lesions from a feature table have no scans.
    """

    patient_id: str
    lesion_id: str
    row: int
    label: str = ""
    site: str = ""
    split: str = ""
    scans: tuple[Scan, ...] = ()
    label_number: float = math.nan  # for a continuous outcome
    follow_up: FollowUp | None = None  # the patient's
    same_patient_as: str = ""  # another ID, under which a table has this patient's row too

    @property
    def person(self) -> str:
        """The ID by which patients are counted and kept in one fold."""
        return self.same_patient_as or self.patient_id

    @property
    def key(self) -> tuple[str, str]:
        return self.patient_id, self.lesion_id

    @property
    def rows(self) -> list[int]:
        """The numbers of its rows in the sheet, one for each phase."""
        return [scan.row for scan in self.scans] or [self.row]


@dataclass(frozen=True)
class Exclusion:
    """Lesions that a study leaves out, and why. `count` is their number, or 0 for patients who had no known lesion."""

    reason: str
    count: int
    names: tuple[str, ...] = ()
    patients: int | None = None  # who have no other lesion; earlier releases did not count them


@dataclass(frozen=True)
class Headers:
    """A sheet's headers, and which of them hold the label, the follow-up and patient-level features.

    `every` leaves out those that the user said to ignore.
    """

    every: tuple[str, ...] = ()
    label: str = ""
    follow_up: Mapping[str, str] = field(default_factory=dict)  # of event, and of time or else start and end
    of_patient: tuple[str, ...] = ()  # a table's patient-level features, which one row may give for all


@dataclass(frozen=True)
class Cohort:
    """The lesions of a study, with their sheet's columns, the exclusions and the problems found in reading them.

    The order of the lesions does not depend on the order of the rows.
    """

    lesions: tuple[Lesion, ...]
    phases: tuple[str, ...] = ("",)
    problems: tuple[Problem, ...] = ()
    excluded: tuple[Exclusion, ...] = ()
    unlisted: tuple[Exclusion, ...] = ()  # what `scan` left out of the manifest
    headers: Headers = Headers()
    follow_up_problems: tuple[Problem, ...] = ()  # these count only in a survival study
    #: The sheet's columns over all of its rows, without a table's features. `roles` has the standard ones by role.
    columns: tuple[Column, ...] = ()
    roles: Mapping[str, Column] = field(default_factory=dict)

    @property
    def scans(self) -> list[Scan]:
        return [scan for lesion in self.lesions for scan in lesion.scans]

    @property
    def masked(self) -> bool:
        """Whether any scan has a mask or a mark."""
        return any(scan.mask or scan.mark for scan in self.scans)

    @property
    def label_header(self) -> str:
        """The header of the outcome's column as typed, or '' if it is generic, such as 'label'."""
        return outcome_title(self.headers.label)

    def sheet_column(self, name: str) -> Column | None:
        """Return the column with this header, or else this role, with one entry per sheet row; None if absent."""
        return find_column(self.columns, name) or self.roles.get(header_key(name))

    def column(self, name: str, *, of_patient: bool = False, levels: Sequence[str] = ()) -> Column | None:
        """Return a column with one entry per lesion, or None if the sheet lacks it.

        A value may be given in just one of a lesion's rows or, with `of_patient`, in any of the patient's. A cell that
        is one of the `levels` is a value, even if it looks like a blank.
        """
        if (column := self.sheet_column(name)) is None:
            return None
        values = np.where(np.isnan(column.values), -1 - column.level_indices(levels), column.values)
        places = rows_for_blanks(values, self.roles["patientid"].cells) if of_patient else np.arange(len(values))
        place_of_row = dict(zip(column.rows, places.tolist()))
        chosen = []
        for lesion in self.lesions:
            own = [place_of_row[row] for row in lesion.rows]
            first, *others = [at for at in own if not math.isnan(values[at])] or own[:1]
            if differing := [at for at in others if values[at] != values[first]]:
                other = differing[0]
                raise InputError(
                    f"{column.source}, row {column.rows[other]}: {column.header} is {column.cells[other]}, but "
                    f"{column.cells[first]} for the same lesion in row {column.rows[first]}. Correct or blank one."
                )
            chosen.append(first)
        return column.take(chosen)

    def is_patient_level(self, column: Column) -> bool:
        """Whether a column with one entry per lesion describes the patient, as age does, and not the lesion."""
        return bool(are_patient_level(column.values[:, None], [lesion.patient_id for lesion in self.lesions])[0])

    def flagged(self, name: str) -> list[bool]:
        """Return, for each lesion, whether the column `name` says "yes". All are False if there is no such column."""
        column = self.column(name)
        return [cell == "yes" for cell in column.cells] if column else [False] * len(self.lesions)

    def without(self, lesions: Iterable[Lesion], reason: str, *, named: bool = False) -> "Cohort":
        """Return the cohort without these lesions, and record the exclusion. `named` also records their IDs."""
        gone = {lesion.key for lesion in lesions}
        if not gone:
            return self
        names = tuple(f"{patient}, lesion {lesion}" for patient, lesion in sorted(gone)) if named else ()
        kept = tuple(lesion for lesion in self.lesions if lesion.key not in gone)
        patients = len({patient for patient, _ in gone} - {lesion.patient_id for lesion in kept})
        return replace(self, lesions=kept, excluded=(*self.excluded, Exclusion(reason, len(gone), names, patients)))

    def with_problems(self, problems: Iterable[Problem]) -> "Cohort":
        """Return the cohort with these problems added."""
        return replace(self, problems=(*self.problems, *problems))

    def notes(self) -> list[Note]:
        """The cohort's warnings as notes, after one that says so if it is synthetic."""
        notes = [SYNTHETIC] if all(self.flagged("synthetic")) else []
        for problem in self.naming_patients(self.problems):
            if problem.warning:
                paper = problem.message if problem.for_paper else ""
                notes.append(Note(str(problem), paper=paper, patients=(problem.patient,) if problem.patient else ()))
        return notes

    def naming_patients(self, problems: Iterable[Problem]) -> list[Problem]:
        """Return the problems, each with the patient of its row."""
        patient_of_row = {row: lesion.patient_id for lesion in self.lesions for row in lesion.rows}
        return [replace(one, patient=patient_of_row.get(one.row or 0, one.patient)) for one in problems]

    def raise_on_errors(self) -> "Cohort":
        """Raise CohortError if any problem is more than a warning, and otherwise return the cohort."""
        if errors := [problem for problem in self.problems if not problem.warning]:
            raise CohortError(errors)
        return self
