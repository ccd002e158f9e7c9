"""Reading a manifest into a cohort, with every problem that can be found without opening the images."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from featurekit.cohort import phases
from featurekit.cohort.cells import category
from featurekit.cohort.columns import Column, header_key
from featurekit.cohort.follow_up import FOLLOW_UP_COLUMNS, event_coding, follow_up_headers, with_follow_up
from featurekit.cohort.lesions import Cohort, Headers, Lesion, Scan
from featurekit.cohort.mark_columns import MARK_COLUMNS, read_marks
from featurekit.cohort.second_reader import SECOND_READER_COLUMNS
from featurekit.cohort.sheets import Sheet, read_sheet
from featurekit.cohort.sites import choose_site, names_site, with_test_sites
from featurekit.cohort.unlisted import read_unlisted
from featurekit.configuration import OPTIONS, REGION_OPTIONS, flag_of, given_options, refuse_options
from featurekit.errors import InputError, Problem, listed
from featurekit.imaging.marks.coordinates import FIRST_VOXEL
from featurekit.imaging.marks.field_of_view import parse_field_of_view
from featurekit.imaging.regions import parse_ring_range
from featurekit.settings import CohortSettings, RegionSettings, Settings

COLUMNS = ("patient_id", "lesion_id", "image", "mask", "roi", "series", "phase", "modality", "label", "site", "split")
_MAPPABLE = (*COLUMNS, *FOLLOW_UP_COLUMNS, *SECOND_READER_COLUMNS)
#: The columns that a manifest cannot do without, and what to do where one is missing.
_REQUIRED = {
    "patient_id": "Say which column has the patient IDs, with --column patient_id=HEADER.",
    "image": (
        "Say which column has the paths of the images, with --column image=HEADER. For a sheet of outcomes, first run "
        "`featurekit scan FOLDER --labels SHEET`. For a sheet of features, use --table."
    ),
}
_MARK = "(mark)"  # the key of a cell that tells a row's mark from others, as a mask's path does
_FILES = ("image", "series", "mask", _MARK, "roi")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_MODALITIES = {"MRI": "MR", "PET": "PT", "CECT": "CT", "CTA": "CT"}


@dataclass(frozen=True)
class SheetRow:
    """One row of a sheet: its number, its cells by `header_key`, and its label as a number."""

    number: int
    cells: dict[str, str]
    label_number: float

    def __getitem__(self, name: str) -> str:
        return self.cells.get(header_key(name), "")


def read_cohort(settings: Settings) -> Cohort:
    """Read a command's manifest, and refuse the options for marks that cannot take effect on it."""
    parse_ring_range(settings.regions.ring_range)  # a slip is the user's error, and not every row's
    if settings.regions.field_of_view:
        parse_field_of_view(settings.regions.field_of_view)
    cohort = read_manifest(settings.manifest, settings.cohort, settings.regions)
    if not any(scan.mark for scan in cohort.scans) and all(problem.warning for problem in cohort.problems):
        given = given_options(settings)
        idle = [flag_of(name, OPTIONS[name]) for name in ("coordinates", "slice_order") if name in given]
        idle += [f"--column {name}=" for name in MARK_COLUMNS if given.get("columns", {}).get(name)]
        if idle:
            raise InputError(
                f"{idle[0]} is for marks in a sheet, and this one uses none. If it has their coordinates, name those "
                "columns, as in --column point_x=HEADER --column point_y=HEADER. If not, leave it out."
            )
        if not cohort.masked:
            refuse_options(settings, REGION_OPTIONS, "is for masks or marks, and this cohort has none")
    elif settings.regions.coordinates not in FIRST_VOXEL:
        refuse_options(settings, ["slice_order"], "is for coordinates in voxels")
    return cohort


def read_manifest(source: Any, settings: CohortSettings, region_settings: RegionSettings | None = None) -> Cohort:
    """Read a cohort from a manifest file, or from a DataFrame whose paths are relative to the current folder."""
    headers, region_settings = headers_of(settings.columns), region_settings or RegionSettings()
    sheet = read_with_columns(source, headers, _REQUIRED)
    folder = Path() if hasattr(source, "columns") else Path(source).parent
    roles = standard_columns(sheet, headers)
    for header in sheet.header:
        # Studying whole images, or patients of unknown phase, because of a typing slip would go unnoticed.
        meant = re.fullmatch(r"(mask|roi|phase|split)(s|path|file|filename|name)", header_key(header))
        if meant and meant[1] not in {*roles, *settings.columns} and header not in headers.values():
            raise InputError(
                f"{sheet.name} has a column {header!r} but none called {meant[1]}. Rename it or say --column "
                f"{meant[1]}={header}; to ignore it, say --column {meant[1]}=."
            )
    notes = add_site(sheet, roles, settings)
    rows = rows_of(
        roles, [column for column in sheet.columns if header_key(column.header) not in map(header_key, _MAPPABLE)]
    )

    problems = [
        problem for name in ("patient_id", "image") for problem in blank_cell_problems(rows, name, "Fill it in.")
    ]
    marks = read_marks(sheet, settings.columns, [row["mask"] for row in rows], region_settings, problems)
    for row in rows:
        if row.number in marks:
            row.cells[_MARK] = str(marks[row.number] or row.number)

    def scan(row: SheetRow) -> Scan:
        modality = (row["modality"] or settings.modality).upper()
        return Scan(
            row=row.number,
            image=_path(folder, row["image"]),
            mask=_path(folder, row["mask"]) if row["mask"] else None,
            roi=row["roi"],
            series=row["series"],
            phase=phases.canonical(row["phase"]),
            modality=_MODALITIES.get(modality, modality),
            second_mask=_path(folder, row["second_mask"]) if row["second_mask"] else None,
            second_roi=row["second_roi"],
            mark=marks.get(row.number),
            region_settings=region_settings,
            cells=row.cells,
        )

    problems += _region_problems(rows)
    if any(row["phase"] for row in rows):
        problems += blank_cell_problems(rows, "phase", "Name the phase of every row.")
    lesions = []
    order = phases.in_order({phases.canonical(row["phase"]) for row in rows}, settings.phase_order)
    for patient_rows in grouped([row for row in rows if row["patient_id"] and row["image"]], "patient_id"):
        for lesion_id, lesion_rows in _group_by_lesion(patient_rows, problems).items():
            scans = sorted(map(scan, lesion_rows), key=lambda image: order.index(image.phase))
            lesions.append(to_lesion(lesion_id, lesion_rows, problems, tuple(scans)))
    cohort = with_columns(to_cohort(lesions, problems + notes, order), sheet, sheet.columns, roles, settings)
    return cohort if hasattr(source, "columns") else replace(cohort, unlisted=read_unlisted(Path(source), cohort))


def _region_problems(rows: Sequence[SheetRow]) -> list[Problem]:
    """A problem for each row that lacks a mask or mark where others have one, or names a structure without a mask."""
    without = [row for row in rows if not (row["mask"] or row[_MARK])]
    if any(row[_MARK] for row in rows):
        message = "there is neither a mark nor a mask. Having one can give the label away, so give every row one."
    elif len(without) < len(rows):
        message = (
            "mask is blank. Having a mask can give the label away: give every row one, or use whole images with "
            "--column mask=."
        )
    else:
        message = "roi names a structure, but there is no mask. Name its file under mask."
        without = [row for row in rows if row["roi"]]
    return [Problem(message, row.number) for row in without]


def read_with_columns(source: Any, headers: Mapping[str, str], remedies: Mapping[str, str]) -> Sheet:
    """Read a sheet that must have each column in `remedies`, under its header in `headers`.

    `remedies` maps each required column to the advice to give if it is missing.
    """
    for name, remedy in remedies.items():
        if not headers[name]:
            raise InputError(f"The column {name} is needed, so --column {name}= cannot leave it out. {remedy}")
    return read_sheet(source, [[headers[name]] for name in remedies], list(remedies.values()))


def headers_of(mapped: Mapping[str, str]) -> dict[str, str]:
    """Map each standard column name to its header in the sheet, given the --column options."""
    if unknown := mapped.keys() - {*_MAPPABLE, *MARK_COLUMNS}:
        raise InputError(
            f"--column cannot map {listed(sorted(unknown))}. Write NAME=HEADER, with your own header after the =, and "
            f"before it one of {listed((*_MAPPABLE, *MARK_COLUMNS), 40)}."
        )
    headers = {name: mapped.get(name, name) for name in _MAPPABLE}
    return headers | {"event": event_coding(headers["event"])[0]}


def standard_columns(sheet: Sheet, headers: Mapping[str, str]) -> dict[str, Column]:
    """Return the sheet's standard columns, such as patient_id and label, by the `header_key` of their standard name."""
    roles = {}
    for name, header in headers.items():
        if column := header and sheet.column(header):
            roles[header_key(name)] = column
        elif header not in ("", name):
            raise InputError(
                f"{sheet.name} has no column {header!r} to use as {name}. It has {listed(sheet.header)}. "
                f"Name one of them with --column {name}=HEADER."
            )
    return roles


def add_site(
    sheet: Sheet, roles: dict[str, Column], settings: CohortSettings, but: Collection[str] = ()
) -> list[Problem]:
    """Detect the site column and add it to `roles`, unless the user has named one, and return any warnings.

    The headers in `but` are not considered.
    """
    if "site" in settings.columns:
        return []
    taken = {*but, *(column.header for name, column in roles.items() if name != "site")}
    free = (column for column in sheet.columns if column.header not in taken)
    possible = {column.header: column for column in free if names_site(column.header) != "no"}
    site, notes = choose_site(sheet.name, {header: column.cells for header, column in possible.items()})
    if site:
        roles["site"] = possible[site].require_calculated()
    return notes


def rows_of(roles: Mapping[str, Column], further: Sequence[Column] = ()) -> list[SheetRow]:
    """Turn the standard columns, and any `further` ones, into a list of rows."""
    columns = {header_key(column.header): column for column in further} | dict(roles)
    numbers = roles["patientid"].rows
    labels = roles["label"].numbers.tolist() if "label" in roles else [math.nan] * len(numbers)
    cells = zip(*(column.cells for column in columns.values()))
    return [
        SheetRow(number, dict(zip(columns, of_row)), label) for number, of_row, label in zip(numbers, cells, labels)
    ]


def with_columns(
    cohort: Cohort,
    sheet: Sheet,
    columns: Iterable[Column],
    roles: Mapping[str, Column],
    settings: CohortSettings,
    ignored: Collection[str] = (),
) -> Cohort:
    """The cohort with some of its sheet's columns, its headers and its patients' follow-up."""
    dropped = {header_key(name) for name, header in settings.columns.items() if not header}
    every = tuple(
        header for header in sheet.header if header and header not in ignored and header_key(header) not in dropped
    )
    label = roles["label"].header if "label" in roles else ""
    headers = Headers(every, label, follow_up_headers(roles, settings.columns))
    cohort = replace(cohort, headers=headers, columns=tuple(columns), roles=roles)
    return with_test_sites(with_follow_up(cohort, settings.columns), settings.test_site)


def blank_cell_problems(rows: Iterable[SheetRow], name: str, remedy: str) -> list[Problem]:
    """Return a problem for each row in which the column `name` is blank."""
    return [Problem(f"{name} is blank. {remedy}", row.number) for row in rows if not row[name]]


def grouped(rows: Iterable[SheetRow], *names: str) -> list[list[SheetRow]]:
    """Group rows by their values in the named columns, in sorted order."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[name] for name in names)].append(row)
    return [groups[name] for name in sorted(groups)]


def to_lesion(
    lesion_id: str, rows: Sequence[SheetRow], problems: list[Problem], scans: tuple[Scan, ...] = ()
) -> Lesion:
    """Build a lesion from its rows.

    The label, site and split may be given in just one row. Rows that disagree are added to `problems`.
    """
    agreed = []
    for name in ("label", "site", "split"):
        values = sorted({" ".join(row[name].split()) for row in rows} - {""})
        if len(set(map(category, values))) > 1:
            message = f"one lesion has several values of {name}: {listed(values)}. Correct one, or add lesion_id."
            problems.append(Problem(message, rows[-1].number))
        agreed.append(values[0] if values else "")
    label, site, split = agreed
    if split and split.casefold() not in _SPLITS:
        problems.append(Problem(f"split is {split!r}. Write train or test.", rows[0].number))
    split = _SPLITS.get(split.casefold(), split)
    label_number = next((row.label_number for row in rows if row["label"]), math.nan)
    return Lesion(rows[0]["patient_id"], lesion_id, rows[0].number, label, site, split, scans, label_number)


def to_cohort(lesions: list[Lesion], problems: list[Problem], order: tuple[str, ...] = ("",)) -> Cohort:
    """Sort lesions into a cohort, and report IDs that are spelled in two ways and blank or conflicting splits."""
    lesions.sort(key=lambda lesion: (lesion.patient_id, phases.natural_sort_key(lesion.lesion_id)))
    first: dict[tuple[str, ...], Lesion] = {}
    has_split = any(lesion.split for lesion in lesions)
    for lesion in lesions:
        other = first.setdefault(id_key(lesion.patient_id), lesion)
        if other.patient_id != lesion.patient_id:
            message = (
                f"patient {lesion.patient_id} is written {other.patient_id} in row {other.row}. Use one spelling, or "
                "add a letter to one ID if they are two people."
            )
            problems.append(Problem(message, lesion.row))
        elif has_split and not lesion.split and lesion.label:
            problems.append(Problem("split is blank. Write train or test in every row.", lesion.row))
        elif lesion.split and other.split and lesion.split != other.split:
            message = (
                f"patient {lesion.patient_id} is in both train and test, so the model would be tested on someone it "
                "has seen. Put all their rows in one."
            )
            problems.append(Problem(message, lesion.row))
    return Cohort(tuple(lesions), order, tuple(problems))


def id_key(patient_id: str) -> tuple[str, ...]:
    """Normalise a patient ID for comparison: 1, 1.0 and 001 are equal, as are P-01 and p1."""
    text = unicodedata.normalize("NFKC", patient_id).casefold().lstrip("'#")
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", text)
    parts = re.findall(r"\d+|\D+", text)
    parts = [part.lstrip("0") or "0" if part.isdigit() else re.sub(r"[\s_.-]", "", part) for part in parts]
    return tuple(part for part in parts if part)


def _group_by_lesion(rows: list[SheetRow], problems: list[Problem]) -> dict[str, list[SheetRow]]:
    """Group one patient's rows by lesion, and add duplicate rows to `problems`."""
    if any(row["lesion_id"] for row in rows):
        problems += blank_cell_problems(rows, "lesion_id", "Give all of a patient's rows one, or none.")
        lesions = {group[0]["lesion_id"]: group for group in grouped(rows, "lesion_id")}
    else:
        lesions = _infer_lesions(rows)
    for group in lesions.values():
        seen: dict[str, SheetRow] = {}
        for row in group:
            if (first := seen.setdefault(phases.canonical(row["phase"]), row)) is not row:
                what = f"phase {row['phase']}" if row["phase"] else "this lesion"
                remedy = "Remove one row, or tell them apart by lesion_id or phase."
                problems.append(Problem(f"{what} is given twice, also in row {first.number}. {remedy}", row.number))
    named = {problem.row for problem in problems[-len(rows) :]}
    for first, *repeats in grouped(rows, *_FILES):
        region = "mark" if first[_MARK] else "mask"
        message = f"the same image and {region} stand in row {first.number}. Correct or remove one."
        problems += [Problem(message, row.number) for row in repeats if row.number not in named]
    return lesions


def _infer_lesions(rows: list[SheetRow]) -> dict[str, list[SheetRow]]:
    """Group rows without a lesion_id into the fewest lesions that their masks distinguish, with no phase twice."""

    def count_phases(group: list[SheetRow]) -> int:
        return len({phases.canonical(row["phase"]) for row in group})

    for names in [(), ("roi",), ("mask", _MARK), ("mask", _MARK, "roi"), *([] if rows[0]["phase"] else [_FILES])]:
        groups = grouped(rows, *names)
        # With one mask a phase, a phase given twice must not pass for several lesions of one phase each.
        split_by_phase = count_phases(rows) > 1 and any(len(group) == 1 for group in groups)
        if all(count_phases(group) == len(group) for group in groups) and not split_by_phase:
            by_roi = names == ("roi",) and all(row["roi"] for row in rows)
            return {group[0]["roi"] if by_roi else str(number): group for number, group in enumerate(groups, 1)}
    return {"1": rows}


def _path(folder: Path, text: str) -> Path:
    """Resolve a path cell against `folder`, allowing for backslashes, quotes and macOS's decomposed accents."""
    text = os.path.expanduser(text.strip('"').replace("\\", "/"))  # noqa: PTH111
    decomposed = folder / unicodedata.normalize("NFD", text)
    return decomposed if not text.isascii() and os.path.exists(decomposed) else folder / text  # noqa: PTH110
