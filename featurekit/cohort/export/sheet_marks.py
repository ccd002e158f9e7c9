"""Pairing the marks in a sheet's rows with the images that they were made on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from featurekit.cohort import phases
from featurekit.cohort.export import names
from featurekit.cohort.export.diagnoses import Diagnosis
from featurekit.cohort.export.items import ExportImage
from featurekit.cohort.export.mask_pairing import ImageMaskPair, phase_named
from featurekit.cohort.export.notes import Notes
from featurekit.cohort.export.patients import Patient, PatientIndex
from featurekit.errors import InputError

_MarkCells = tuple[tuple[str, str], ...]
_SEVERAL_IMAGES = (
    "Marks that fit no image or several; name one in a column series or image, or use them on all with --masks shared"
)


def with_sheet_marks(
    pairs: Sequence[ImageMaskPair],
    pictures: Sequence[ExportImage],
    of_patients: Mapping[Patient, Sequence[Diagnosis]],
    register: PatientIndex,
    share: bool,
    notes: Notes,
) -> list[ImageMaskPair]:
    """Return the pairs that have a mask or a mark, given those that masks and file names have made.

    `of_patients` has the rows that name a patient and no file. A patient who has masks keeps those.
    """
    outlined = [pair for pair in pairs if pair.outline]
    with_masks = {pair.patient for pair in outlined}
    images = defaultdict(list)
    for picture in pictures:
        images[register.patients[picture]].append(picture)
    by_row: dict[Diagnosis, list[ImageMaskPair]] = defaultdict(list)
    for pair in pairs:
        if not pair.outline and pair.rows and pair.rows[0].mark:
            by_row[pair.rows[0]].append(pair)
    for patient, rows in of_patients.items():
        for row in (row for row in rows if row.mark):
            if patient in with_masks:
                notes.add("Marks that are not used, since their patient has mask files; see --masks none", row)
            else:
                by_row[row] = [
                    ImageMaskPair(patient, one, rows=(row,)) for one in _fitting(row, images[patient], register)
                ]
    marked = []
    for row, fitting in by_row.items():
        shared = len({pair.picture.acquisition for pair in fitting}) > 1
        if not fitting or (shared and not share):
            notes.add(_SEVERAL_IMAGES, f"{row}: {row.patient or row.image}")
        else:
            marked += [replace(pair, shared=shared) for pair in fitting]
    with_marks = {pair.rows[0].sheet for pair in marked}
    for patient in (patient for patient in of_patients if patient not in with_masks):
        for row in (row for row in of_patients[patient] if row.sheet in with_marks and not row.mark):
            notes.add("Rows without a mark, left out", row)
    if marked:
        notes.add("Marks taken from a sheet; give the next command --coordinates", marked[0].rows[0].sheet)
    marked = [_with_outcome(pair, of_patients.get(pair.patient, ())) for pair in _named(marked, register)]
    for pair in marked:
        if pair.name and any(row.cells["label"] and not (row.lesion or row.roi) for row in pair.rows[1:]):
            notes.add("Patients whose one diagnosis was given to each of their marks", pair.patient.name)
    return outlined + marked


def _fitting(row: Diagnosis, pictures: Sequence[ExportImage], register: PatientIndex) -> list[ExportImage]:
    """A patient's images that agree with a row's series, or else with its phase."""
    if row.series:
        return [picture for picture in pictures if picture.is_selected_by(row.series)]
    if row.phase:
        return [picture for picture in pictures if phase_named(picture, register) == phases.canonical(row.phase)]
    return list(pictures)


def _named(pairs: Sequence[ImageMaskPair], register: PatientIndex) -> list[ImageMaskPair]:
    """The pairs with a name that tells lesions apart: a row's `roi`, or a number where an image has several marks."""
    on_image: dict[ExportImage, set[_MarkCells]] = defaultdict(set)
    of_patient: dict[Patient, set[_MarkCells]] = defaultdict(set)
    phases_of: dict[Patient, set[str]] = defaultdict(set)
    for pair in pairs:
        phases_of[pair.patient].add(pair.rows[0].phase or phase_named(pair.picture, register))
        on_image[pair.picture].add(pair.rows[0].mark)
        of_patient[pair.patient].add(pair.rows[0].mark)
    with_several = {pair.patient for pair in pairs if len(on_image[pair.picture]) > 1}

    def number(pair: ImageMaskPair) -> str:
        row = pair.rows[0]
        if row.lesion or pair.patient not in with_several:
            return ""
        if on_image[pair.picture] != of_patient[pair.patient] and len(phases_of[pair.patient]) > 1:
            raise InputError(
                f"{row}: patient {pair.patient.name} has several marks in several phases. Say which are of one lesion, "
                "in a column lesion_id."
            )
        return str(sorted(of_patient[pair.patient]).index(row.mark) + 1)

    return [replace(pair, name=pair.rows[0].roi or number(pair)) for pair in pairs]


def _with_outcome(pair: ImageMaskPair, of_patient: Sequence[Diagnosis]) -> ImageMaskPair:
    """The pair with the rows of other sheets that hold for its whole patient, or that name its lesion."""
    own = pair.rows[0]
    lesions = {names.lesion_key(""), names.lesion_key(own.lesion or own.roi)}
    others = [row for row in of_patient if row.sheet != own.sheet and not row.mark]
    return replace(pair, rows=(own, *(row for row in others if names.lesion_key(row.lesion or row.roi) in lesions)))
