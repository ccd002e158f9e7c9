"""Matching an export's images, masks and diagnoses into manifest rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from featurekit.cohort.export.diagnoses import Diagnosis
from featurekit.cohort.export.items import ExportImage, ExportMask
from featurekit.cohort.export.mask_pairing import ImageMaskPair, pair_masks_with_images
from featurekit.cohort.export.named_files import FileFinder, pair_named, sheets_naming_files
from featurekit.cohort.export.notes import Notes
from featurekit.cohort.export.path_parsing import parse_paths
from featurekit.cohort.export.patients import Patient, PatientIndex
from featurekit.cohort.export.proposal import ProposedRow, StructureSelection, propose_rows
from featurekit.cohort.export.sheet_marks import with_sheet_marks
from featurekit.cohort.manifest import id_key
from featurekit.cohort.unlisted import Unlisted
from featurekit.imaging.masks import MARKUPS_ENDINGS


def match_export(
    root: Path,
    pictures: Sequence[ExportImage],
    outlines: Sequence[ExportMask],
    diagnoses: Sequence[Diagnosis],
    structures: StructureSelection,
    masks: str,
    notes: Notes,
) -> tuple[list[ProposedRow], list[Unlisted]]:
    """Match images, masks and diagnoses into proposed manifest rows, and list and note whatever is left over.

    `masks` is "own", "shared" or "none".
    """
    known = {row.patient for row in diagnoses} - {""}
    sheet_folders = {path.resolve().parent.name for path in {row.path for row in diagnoses} if path}
    filings = parse_paths(pictures, outlines, known, sheet_folders if len(sheet_folders) > 1 else (), notes)
    register = PatientIndex(root, filings, diagnoses)
    image_finder, mask_finder = FileFinder(pictures, register, known), FileFinder(outlines, register, known)
    naming = sheets_naming_files(diagnoses, image_finder, mask_finder, register)
    by_file = [row for row in diagnoses if row.sheet in naming]
    by_id = [row for row in diagnoses if row.sheet not in naming and row.patient]

    outlines = _without_stray_markups(outlines, register, Notes() if by_file else notes)
    # What the names alone suggest is of no interest where the sheets name both files of every row.
    all_named = bool(diagnoses) and not by_id and all(row.image and row.mask for row in by_file)
    if outlines:
        by_name = pair_masks_with_images(
            pictures, outlines, register, masks == "shared", Notes() if all_named else notes
        )
    else:
        by_name = [ImageMaskPair(register.patients[picture], picture) for picture in pictures]
    pairs = pair_named(by_file, image_finder, None if masks == "none" else mask_finder, by_name, register, notes)
    of_patients = register.rows_of_patients(by_id)
    named = {pair.picture for pair in pairs}
    pairs += [pair for pair in by_name if pair.picture not in named and (not by_file or pair.patient in of_patients)]
    if any(row.mark for row in diagnoses):
        pairs = with_sheet_marks(pairs, pictures, of_patients, register, masks == "shared", notes)
    rows = propose_rows(pairs, of_patients if diagnoses else None, structures, register, notes)

    used = {item for pair in pairs for item in (pair.picture, pair.outline)}
    present = {row.pair.patient for row in rows}
    for item in (*pictures, *outlines) if by_file else ():
        if item not in used:
            notes.add("Files that are in no complete row of the sheets, left out", item.path)
    for picture in () if by_file else pictures:
        if picture not in used:
            whose = "Further images" if register.patients[picture] in present else "Images of patients"
            notes.add(f"{whose} without a mask; see --masks", picture)
    matched = {row for patient in present for row in of_patients.get(patient, ())}
    for diagnosis in by_id:
        if diagnosis not in matched:
            notes.add("Patients of the sheet without a row in the manifest", diagnosis.patient)
    labelled = {row.patient_id for row in rows if row.cells.get("label") or row.cells.get("time")}
    for row in rows:
        if diagnoses and row.patient_id not in labelled:
            notes.add("Patients without a diagnosis in the sheet", row.patient_id)
        header = row.pair.picture.header
        if row.pair.patient.name not in known and not (header and header.patient_id == row.pair.patient.name):
            notes.add("Patient IDs taken from paths; all of one patient's rows must share theirs", row.patient_id)
    in_sheets = {register.patients[picture] for picture in named} | of_patients.keys()
    unlisted = _absent_patients(rows, diagnoses, of_patients, in_sheets if by_file else None, register)
    unpaired = [outline for outline in outlines if outline not in used and not by_file]
    with_marks = {row.sheet for row in by_id if row.mark}
    of_lesions = by_file + [row for row in by_id if row.sheet in with_marks]
    return rows, unlisted + _absent_lesions(rows, of_lesions, unpaired, register)


def _without_stray_markups(outlines: Sequence[ExportMask], register: PatientIndex, notes: Notes) -> list[ExportMask]:
    """The masks without the markups of patients who have outlines too, since a saved scene often has a ruler."""
    markups = {outline for outline in outlines if outline.path.name.lower().endswith(MARKUPS_ENDINGS)}
    outlined = {register.patients.get(outline) for outline in outlines if outline not in markups} - {None}
    kept = []
    for outline in outlines:
        if outline in markups and register.patients.get(outline) in outlined:
            notes.add("Markups of patients who have outlines, left out; see --mask-folder", outline.path)
        else:
            kept.append(outline)
    return kept


def _absent_patients(
    rows: Sequence[ProposedRow],
    diagnoses: Sequence[Diagnosis],
    of_patients: Mapping[Patient, Sequence[Diagnosis]],
    in_sheets: set[Patient] | None,
    register: PatientIndex,
) -> list[Unlisted]:
    """The patients of the export or the sheets who got no row. Sheets that name files choose those `in_sheets`."""
    present = {row.pair.patient for row in rows}
    with_images = dict.fromkeys(register.patients.values())
    unlisted = []
    for patient in with_images:
        if patient not in present:
            is_wanted = in_sheets is None or patient in in_sheets
            unlisted.append(Unlisted(patient.name, "no usable mask" if is_wanted else "no complete row in the sheet"))
    found = {row for theirs in of_patients.values() for row in theirs} | {one for row in rows for one in row.pair.rows}
    names = {id_key(patient.name) for patient in with_images} | {id_key(row.patient) for row in found}
    without_images = {id_key(row.patient): row.patient for row in diagnoses if row.patient and row not in found}
    return unlisted + [Unlisted(name, "no image") for key, name in without_images.items() if key not in names]


def _absent_lesions(
    rows: Sequence[ProposedRow], of_lesions: Sequence[Diagnosis], unpaired: Sequence[ExportMask], register: PatientIndex
) -> list[Unlisted]:
    """The further lesions of patients who got a row. With several phases, a file that is left over need not be one.

    `of_lesions` are the sheets' rows that each stand for a lesion, as those with files or marks do.
    """
    if len({row.phase for row in rows}) > 1:
        return []
    counts, paired = Counter(row.patient_id for row in rows), {one for row in rows for one in row.pair.rows}
    of_patient = {row.pair.patient: row.patient_id for row in rows}
    of_name = {one.patient: row.patient_id for row in rows for one in row.pair.rows if one.patient}
    absent = [(of_name.get(one.patient), "no image or mask") for one in of_lesions if one not in paired]
    absent += [(of_patient.get(register.patients[one]), "no image") for one in unpaired if one in register.patients]
    return [Unlisted(patient_id, reason, counts[patient_id]) for patient_id, reason in absent if patient_id]
