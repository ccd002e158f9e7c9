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
    marked = [pair for pair in pairs if not pair.outline and pair.rows and pair.rows[0].mark]
    images = defaultdict(list)
    for picture in pictures:
        images[register.patients[picture]].append(picture)
    with_masks = {pair.patient for pair in outlined}
    for patient, rows in of_patients.items():
        for row in (row for row in rows if row.mark and patient not in with_masks):
            fitting = _fitting(row, images[patient], register)
            shared = len({picture.acquisition for picture in fitting}) > 1
            if not fitting or (shared and not share):
                notes.add(_SEVERAL_IMAGES, f"{row}: patient {row.patient}")
            else:
                marked += [ImageMaskPair(patient, picture, shared=shared, rows=(row,)) for picture in fitting]
    if marked:
        notes.add("Marks taken from a sheet; give the next command --coordinates", marked[0].rows[0].sheet)
    return outlined + [_with_outcome(pair, of_patients.get(pair.patient, ())) for pair in _named(marked)]


def _fitting(row: Diagnosis, pictures: Sequence[ExportImage], register: PatientIndex) -> list[ExportImage]:
    """A patient's images that agree with a row's series, or else with its phase."""
    if row.series:
        return [picture for picture in pictures if picture.is_selected_by(row.series)]
    if row.phase:
        return [picture for picture in pictures if phase_named(picture, register) == phases.canonical(row.phase)]
    return list(pictures)


def _named(pairs: Sequence[ImageMaskPair]) -> list[ImageMaskPair]:
    """The pairs with a name that tells lesions apart: a row's `roi`, or a number where an image has several marks."""
    on_image: dict[ExportImage, set[tuple[str, ...]]] = defaultdict(set)
    of_patient: dict[Patient, set[tuple[str, ...]]] = defaultdict(set)
    for pair in pairs:
        on_image[pair.picture].add(pair.rows[0].mark)
        of_patient[pair.patient].add(pair.rows[0].mark)
    with_several = {pair.patient for pair in pairs if len(on_image[pair.picture]) > 1}

    def number(pair: ImageMaskPair) -> str:
        in_order = sorted(of_patient[pair.patient])
        return str(in_order.index(pair.rows[0].mark) + 1) if pair.patient in with_several else ""

    return [replace(pair, name=pair.rows[0].roi or number(pair)) for pair in pairs]


def _with_outcome(pair: ImageMaskPair, of_patient: Sequence[Diagnosis]) -> ImageMaskPair:
    """The pair with the rows of other sheets that hold for its whole patient, or that name its lesion."""
    own = pair.rows[0]
    lesions = {names.lesion_key(""), names.lesion_key(own.lesion or own.roi)}
    others = [row for row in of_patient if row.sheet != own.sheet and not row.mark]
    return replace(pair, rows=(own, *(row for row in others if names.lesion_key(row.lesion or row.roi) in lesions)))
