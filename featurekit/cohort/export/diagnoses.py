"""Reading the sheets of diagnoses, which have one row per patient, lesion or pair of files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from featurekit.cohort.cells import category
from featurekit.cohort.censoring import matching_time_header
from featurekit.cohort.columns import NEVER_CALCULATED, UNCALCULATED, Column, header_key
from featurekit.cohort.export import names
from featurekit.cohort.export.copied_columns import is_safe_to_copy
from featurekit.cohort.export.notes import Notes
from featurekit.cohort.export.survival_columns import follow_up_cells, follow_up_columns
from featurekit.cohort.follow_up import FOLLOW_UP_COLUMNS
from featurekit.cohort.manifest import COLUMNS
from featurekit.cohort.mark_columns import (
    LOCATING_COLUMNS,
    MARK_COLUMNS,
    filled_numbers,
    mark_column_named,
    mark_columns,
    unit_of,
)
from featurekit.cohort.sheets import Sheet, read_sheet
from featurekit.errors import InputError, listed

Tiers = tuple[tuple[str, ...], ...]


def _file_headers(*nouns: str) -> Tiers:
    """Return tiers of the usual headers for a column of file names, such as image_path and then image_file."""
    return tuple(tuple(noun + suffix for noun in nouns) for suffix in ("_path", "_file", "_filename", "_name", ""))


# Usual headers, in tiers. Two of one tier in a sheet leave the choice to the user.
_IDS = (
    ("patient_id",),
    ("patient", "subject_id", "subject", "case_id", "case", "pid", "mrn", "pseudonym", "participant_id"),
    ("id", "brats_2020_subject_id", "brats20id", "brats21id"),
)
_LABELS = (
    ("label",),
    ("diagnosis", "stage", "t_stage", "class", "outcome", "histology", "pathology", "grade", "target"),
)
_STRUCTURES = (("roi",), ("structure",), ("roi_name",), ("structure_name",))
_LESIONS = (("lesion_id",), ("lesion",), ("lesion_no",), ("lesion_number",))
_IMAGES = (*_file_headers("image", "img"), ("scan_path", "scan_file", "file_name", "file_path", "file"))
_MASKS = _file_headers("mask", "segmentation", "seg", "annotation")


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """One row of a sheet of diagnoses.

    `cells` has the label and the columns that are copied to the manifest. Any of the other fields may be blank.
    """

    sheet: str
    path: Path | None
    row: int
    cells: dict[str, str]
    patient: str = ""
    lesion: str = ""
    roi: str = ""
    image: str = ""
    mask: str = ""
    series: str = ""
    phase: str = ""
    modality: str = ""
    mark: tuple[tuple[str, str], ...] = ()  # the headers and cells of its mark, if it has one
    is_mapped: bool = False  # whether its time and event are from the headers that --column names
    label_header: str = ""  # as typed

    def __str__(self) -> str:
        return f"{self.sheet}, row {self.row}"


def read_diagnoses(
    sources: Sequence[Any],
    id_column: str,
    label_column: str,
    copy: Sequence[str],
    mapped: Mapping[str, str],
    notes: Notes,
) -> list[Diagnosis]:
    """Read the rows of all sheets (files or DataFrames), leaving out columns that may identify a patient.

    The columns in `copy` are always kept. `mapped` has the headers of the follow-up and of the marks.
    """
    rows = [row for source in sources for row in _read(source, id_column, label_column, mapped)]
    if label_column and not any(row.cells["label"] for row in rows) and any(row.mark for row in rows):
        raise InputError(f"--label-column: no sheet has values in a column {label_column!r}. Check the spelling.")
    for of_role, is_found in (
        (FOLLOW_UP_COLUMNS, any(row.is_mapped for row in rows)),
        (MARK_COLUMNS, any(row.mark for row in rows)),
    ):
        if not is_found and (headers := [repr(header) for name, header in mapped.items() if name in of_role]):
            raise InputError(f"--column: no sheet has a column {listed(headers)}. Check the spelling.")
    spellings: dict[str, str] = {}
    values: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for row in rows:
        for header, cell in row.cells.items():
            header = spellings.setdefault(
                header_key(header), header_key(header) if header_key(header) in COLUMNS else header
            )
            values[header].add((row.sheet, row.patient or row.image or row.mask, cell))
    if unknown := [header for header in copy if header_key(header) not in spellings]:
        further = listed((header for header in values if header != "label"), 40) or "none"
        raise InputError(f"--copy: no sheet has a further column {listed(map(repr, unknown))}. There are: {further}.")
    copied = {"label", *map(header_key, copy), *(header_key(header) for row in rows for header, _ in row.mark)}
    for header, entries in values.items():
        cells = [cell for *_, cell in entries]
        if header_key(header) in copied or is_safe_to_copy(header, [cell for cell in cells if cell != UNCALCULATED]):
            if UNCALCULATED in cells:
                source = next(sheet for sheet, _, cell in entries if cell == UNCALCULATED)
                raise InputError(f"{source}: {header} {NEVER_CALCULATED}")
            copied.add(header_key(header))
        elif any(cells):
            notes.add("Columns left out, as they may identify a patient; --copy HEADER takes one", header)
    rows = [
        replace(
            row,
            cells={spellings[header_key(name)]: cell for name, cell in row.cells.items() if header_key(name) in copied},
        )
        for row in rows
    ]
    return _apart_from_marks(rows, notes)


def merge_cells(rows: Sequence[Diagnosis], whose: str) -> dict[str, str]:
    """Merge the cells of rows about the same patient or lesion, keeping the values on which they agree.

    A conflict in the label, site, time or event raises InputError, which names the subject as `whose`.
    """
    cells = {}
    for header in dict.fromkeys(header for row in rows for header in row.cells):
        values = {category(cell): cell for row in reversed(rows) if (cell := row.cells.get(header))}
        if len(values) == 1:
            (cells[header],) = values.values()
        elif values and header_key(header) in ("label", "site", "time", "event"):
            same_sheet = len({row.sheet for row in rows}) == 1
            where = f"{rows[0].sheet}, rows {listed(row.row for row in rows)}" if same_sheet else listed(rows)
            raise InputError(
                f"{where}: {whose} has several values of {header}: {listed(sorted(values.values()))}. Keep one row, "
                "or add a column roi that names the structure of each. If they are different people, add the "
                "columns image and mask with the paths of their files, and give each their own ID."
            )
    return cells


def _read(source: Any, id_column: str, label_column: str, mapped: Mapping[str, str]) -> list[Diagnosis]:
    """Read one sheet's rows, with all of its further columns."""
    ids = ((id_column,),) if id_column else _IDS
    labels = ((label_column,),) if label_column else _LABELS
    # Files may stand in for the ID, and a survival time for the label. A sheet of marks needs no outcome.
    naming = [name for tier in (ids if id_column else (*ids, *_IMAGES, *_MASKS)) for name in tier]
    outcomes = [name for tier in (labels if label_column else (*labels, ("time", *mapped.values()))) for name in tier]
    outcomes += [mapped.get(name, name) for name in LOCATING_COLUMNS]
    remedies = [
        "Say which column has the patient IDs, with --id-column HEADER.",
        "Say which column has the outcome, with --label-column HEADER, or for survival with --column time=HEADER "
        "--column event=HEADER.",
    ]
    sheet = read_sheet(source, [naming, outcomes], remedies)
    marks = mark_columns(sheet, mapped)
    mapped = {name: header for name, header in mapped.items() if name in FOLLOW_UP_COLUMNS}
    follow_up = follow_up_columns(sheet, mapped)
    label = _find_by_tier(sheet, labels, "Pick one with --label-column.")
    if not label_column and label in follow_up.values():
        label = None
    found = {"patient": _find_by_tier(sheet, ids, "Pick one with --id-column.")}
    others = {"roi": _STRUCTURES, "lesion": _LESIONS, "image": _IMAGES, "mask": _MASKS}
    for name, tiers in (others | {name: ((name,),) for name in ("series", "phase", "modality")}).items():
        column = _find_by_tier(sheet, tiers, "Rename all but one.")
        found[name] = None if column is label else column
    found["mask"] = found["mask"] or _column_of_masks(sheet, found["image"])
    reserved = {header_key(name) for name in COLUMNS} - {"site", "split"}
    if follow_up:
        reserved |= {"time", "event", *(header_key(column.header) for column in follow_up.values())}
    # An event keeps its own column too, by which a study knows that the label is one.
    is_event = label and matching_time_header(label.header, sheet.header)
    taken = {*found.values(), None if is_event else label, *marks.values()}
    further = {
        column.header: column.cells
        for column in sheet.columns
        if column.header and column not in taken and header_key(column.header) not in reserved
    }
    path = None if hasattr(source, "columns") else Path(source)
    fields = {name: column.cells for name, column in found.items() if column}
    numbers = sheet.columns[0].rows
    blanks = [""] * len(numbers)
    row_patients = next((fields[name] for name in ("patient", "image", "mask") if name in fields), blanks)
    label_header = "" if label is None or is_event or follow_up else label.header
    outcomes_of_rows = zip(label.cells if label else blanks, follow_up_cells(follow_up, mapped, row_patients))
    marks_of_rows = _marks_of_rows(marks, len(numbers))
    rows = []
    for at, (label_cell, outcome) in enumerate(outcomes_of_rows):
        carried = {"label": label_cell} | outcome | {header: cells[at] for header, cells in further.items()}
        carried |= marks_of_rows[at]
        own = {name: cells[at] for name, cells in fields.items()}
        row = Diagnosis(
            sheet.name,
            path,
            numbers[at],
            carried,
            **own,
            mark=marks_of_rows[at],
            is_mapped=bool(follow_up),
            label_header=label_header,
        )
        if row.patient or row.image or row.mask:
            rows.append(row)
        elif row.mark:
            raise InputError(f"{row} has a mark, but no patient ID. Fill it in on every row.")
    return rows


def _marks_of_rows(columns: Mapping[str, Column], row_count: int) -> list[tuple[tuple[str, str], ...]]:
    """Each row's mark as the manifest has it, under the standard headers with any unit, or none without a position."""
    for column in columns.values():
        column.checked_numbers()
    headers = {name: f"{name}_{unit_of(column.header)}".removesuffix("_") for name, column in columns.items()}
    return [
        tuple((header, f"{numbers[name]:.15g}" if name in numbers else "") for name, header in headers.items())
        if numbers.keys() & LOCATING_COLUMNS
        else ()
        for numbers in filled_numbers(columns, row_count)
    ]


def _apart_from_marks(rows: Sequence[Diagnosis], notes: Notes) -> list[Diagnosis]:
    """The rows with another header for any column, such as a clinical diameter, that would pass for a mark's."""
    with_marks = {row.sheet for row in rows if row.mark}

    def header_for(header: str) -> str:
        if not mark_column_named(header):
            return header
        notes.add("Columns renamed, so that they are not taken for a part of the marks", f"clinical_{header}")
        return f"clinical_{header}"

    return [
        replace(row, cells={header_for(header): cell for header, cell in row.cells.items()})
        if with_marks and row.sheet not in with_marks
        else row
        for row in rows
    ]


def _column_of_masks(sheet: Sheet, images: Column | None) -> Column | None:
    """The one column under another header, such as mask_new or label_file, that holds the names of mask files."""
    columns = [
        column
        for column in sheet.columns
        if column is not images and names.says_mask(column.header) and any(map(names.has_extension, column.cells))
    ]
    return columns[0] if len(columns) == 1 else None


def _find_by_tier(sheet: Sheet, tiers: Tiers, remedy: str) -> Column | None:
    """Return the column from the first tier of headers that the sheet has, or None. Two in one tier are an error."""
    for tier in tiers:
        columns = [column for name in tier if (column := sheet.column(name))]
        if len(columns) > 1:
            raise InputError(f"{sheet.name} has the columns {listed(column.header for column in columns)}. {remedy}")
        if columns:
            return columns[0]
    return None
