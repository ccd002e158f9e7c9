"""Pairing each mask with the images that it was drawn on, by its DICOM references or its name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from featurekit.cohort import phases
from featurekit.cohort.export import names
from featurekit.cohort.export.diagnoses import Diagnosis
from featurekit.cohort.export.items import ExportImage, ExportItem, ExportMask
from featurekit.cohort.export.notes import Notes
from featurekit.cohort.export.path_parsing import ONLY_PATIENT
from featurekit.cohort.export.patients import Patient, PatientIndex
from featurekit.cohort.manifest import id_key

_NO_IMAGE = "Masks whose image was not found; if it is there, name the folders with --image-folder and --mask-folder"
_SEVERAL_IMAGES = "Masks that fit several series; --masks shared uses them on all"


@dataclass(frozen=True)
class ImageMaskPair:
    """An image of a patient, with one structure of a mask if there is a mask.

    `name` is the structure's name, or what the mask's file name adds to the image's. `shared` means that the mask is
    used on several acquisitions. `rows` are the sheet rows that name these files, and `drawn_on` is the image that the
    mask refers to.
    """

    patient: Patient
    picture: ExportImage
    outline: ExportMask | None = None
    name: str = ""
    roi: str = ""
    shared: bool = False
    rows: tuple[Diagnosis, ...] = ()
    drawn_on: ExportImage | None = None


def pair_masks_with_images(
    pictures: Sequence[ExportImage], outlines: Sequence[ExportMask], register: PatientIndex, share: bool, notes: Notes
) -> list[ImageMaskPair]:
    """Pair each structure of each mask with its images, and note the masks that fit none or several.

    With `share`, a mask is used on all images that it fits, and on the patient's other series in that frame of
    reference.
    """
    index: dict[object, list[ExportImage]] = defaultdict(list)
    acquisitions = {picture: picture.acquisition for picture in pictures}
    for picture in pictures:
        keys = {register.patients[picture], acquisitions[picture]}
        if series := picture.series:
            keys |= {series.header.series_uid, *(frame.instance_uid for frame in series.frames)} - {""}
        for key in keys:
            index[key].append(picture)

    def look_up(keys: Iterable[object]) -> list[ExportImage]:
        return list(dict.fromkeys(picture for key in keys for picture in index.get(key, ())))

    referenced = {
        outline: look_up(sorted(outline.instance_uids)) or look_up(sorted(outline.series_uids)) for outline in outlines
    }
    outlined = {picture for targets in referenced.values() for picture in targets}
    pairs = []
    for outline in outlines:
        of_patient = look_up([register.patients.get(outline)])
        if outline.header:
            certain = referenced[outline]
            if len({register.patients[picture] for picture in certain}) > 1:  # an anonymiser reused the UIDs
                certain = [picture for picture in certain if picture in of_patient]
            # The outline of an absent PET must not land on the CT in the same frame of reference that has its own.
            possible = [
                picture
                for picture in of_patient
                if _frame_of_reference(picture) in outline.frames_of_reference
                and not (outline.series_uids and picture in outlined)
            ]
        else:
            certain, possible = _match_by_name(outline, of_patient, register)
        targets = certain or possible
        several = len({acquisitions[picture] for picture in targets}) > 1
        # Using one mask on several series assumes that they are registered, which only the user can confirm.
        if not certain or (several and certain[0].series):
            if not targets or (several and not share):
                notes.add(_SEVERAL_IMAGES if targets else _NO_IMAGE, outline.path)
                continue
            notes.add("Masks paired by patient or frame of reference alone", f"{outline.path} with {targets[0]}")
        patient = register.patients[targets[0]]
        if share and targets[0].header:
            same_frame = [
                picture
                for picture in look_up([patient])
                if _frame_of_reference(picture) == _frame_of_reference(targets[0])
            ]
            targets = targets + [
                picture for picture in same_frame if not (picture.header and picture.header.projection)
            ]
        targets = look_up(acquisitions[picture] for picture in targets)
        structures = structures_on(outline, targets[0], register)
        shared = len({acquisitions[picture] for picture in targets}) > 1
        drawn_on = certain[0] if len(certain) == 1 else None
        pairs += [
            ImageMaskPair(patient, picture, outline, name, roi, shared, drawn_on=drawn_on)
            for picture in targets
            for name, roi in structures
        ]
    return pairs


def structures_on(outline: ExportMask, picture: ExportImage, register: PatientIndex) -> list[tuple[str, str]]:
    """The name and the `roi` of each structure of a mask. One without a name takes it from the mask's path."""
    return [(name or _mask_name(outline, picture, register), roi) for name, roi in outline.structures or [("", "")]]


def _mask_name(outline: ExportMask, picture: ExportImage, register: PatientIndex) -> str:
    """Name a mask by the words in its path that its image's path lacks: '2' for 042_2 on 042."""
    mask, image = register.filings[outline], register.filings[picture]
    image_folders = image.group_keys | (image.alias or image).group_keys
    folders = [folder for folder in mask.group if id_key(folder) not in image_folders]
    unmatched = Counter(image.rest)
    words = list(mask.rest)
    if mask.name not in (image.name, (image.alias or image).name, ONLY_PATIENT):
        words = [*names.distinctive_words(mask.name), *words]
        unmatched.update(names.distinctive_words(image.name))
    extra = []
    for word in (*names.distinctive_words(*folders), *words):
        unmatched[word] -= 1
        if unmatched[word] < 0 and not names.is_technique(word):
            extra.append(word)
    name = " ".join(extra)
    return "" if phases.from_description(name) else name


def _frame_of_reference(picture: ExportImage) -> str | None:
    return picture.header.frame_of_reference if picture.header else None


def _match_by_name(
    outline: ExportMask, pictures: list[ExportImage], register: PatientIndex
) -> tuple[list[ExportImage], list[ExportImage]]:
    """Return the patient's images that the mask's name points to, and those that it does not rule out."""

    def rest(item: ExportItem) -> tuple[str, ...]:
        return register.filings[item].rest

    def core(item: ExportItem) -> set[str]:
        return {word for word in rest(item) if not names.is_technique(word)}

    def same_numbers(picture: ExportImage) -> bool:
        return bool(picture.series) or all(a == b for a, b in zip(numbers(rest(picture)), numbers(rest(outline))))

    if exact := [picture for picture in pictures if rest(picture) == rest(outline)]:
        return exact, exact
    pictures = list(filter(same_numbers, pictures))
    for read in (phase_named, modality_named):
        if wanted := read(outline, register):
            alike = [picture for picture in pictures if read(picture, register) == wanted]
            pictures = alike or [picture for picture in pictures if not read(picture, register)]
    within = [picture for picture in pictures if core(picture) <= core(outline)]
    longest = max((len(core(picture)) for picture in within), default=0)
    if longest:
        return [picture for picture in within if len(core(picture)) == longest], pictures
    around = [picture for picture in pictures if core(outline) <= core(picture)]
    return around or within, pictures


def numbers(words: Iterable[str]) -> list[str]:
    """The numbers among a path's words that count lesions or visits."""
    return [match[1] for word in words if (match := re.fullmatch(r"(?:l|lesion|tumou?r|nodule)?0*(\d+)", word))]


def phase_named(item: ExportItem, register: PatientIndex) -> str:
    """The phase that a series' description or else its path names, if any."""
    described = phases.from_description(item.header.description) if item.header else ""
    return described or phases.from_description(" ".join(register.filings[item].rest))


def modality_named(item: ExportItem, register: PatientIndex) -> str:
    """The modality in an image's header, or else in its path."""
    if isinstance(item, ExportImage) and item.header:
        return item.header.modality
    channel = names.words_of(item.channel) if isinstance(item, ExportImage) else []
    return names.modality_of(channel) or names.modality_of(register.filings[item].rest)
