"""Pairing images and masks by the file names that a sheet gives, which override any guess from the paths."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

from featurekit.cohort.export import names
from featurekit.cohort.export.diagnoses import Diagnosis
from featurekit.cohort.export.items import ExportImage, ExportItem, ExportMask
from featurekit.cohort.export.mask_pairing import ImageMaskPair, structures_on
from featurekit.cohort.export.notes import Notes
from featurekit.cohort.export.patients import Patient, PatientIndex
from featurekit.cohort.export.roles import Parts, parts_of
from featurekit.cohort.manifest import id_key
from featurekit.cohort.sites import names_site
from featurekit.errors import InputError, listed

Kind = TypeVar("Kind", bound=ExportItem)
_ABSENT = "Rows of the sheets whose file was not found; if it is there, see --image-folder and --mask-folder"


class FileFinder(Generic[Kind]):
    """An index that finds files by the end of their path.

    The extension is optional, as are the leading zeros that Excel drops.
    """

    def __init__(self, items: Sequence[Kind], register: PatientIndex, known: Collection[str]) -> None:
        self._register = register
        self._known = known
        self._paths = {item: parts_of(str(item.path.absolute())) for item in items}
        self._by_tail: dict[tuple[Parts, Parts], list[Kind]] = defaultdict(list)
        for item, (*folders, name) in self._paths.items():
            # An nnU-Net channel also answers to the name of its case.
            for key in {id_key(name), *map(id_key, item.parts[-1:])}:
                for start in range(len(folders) + 1):
                    self._by_tail[tuple(folders[start:]), key].append(item)

    def knows(self, cell: str) -> bool:
        """Whether any file's path ends in the text of this cell."""
        return bool(self._ending_in(parts_of(cell)))

    def find(self, cell: str, row: Diagnosis) -> list[Kind]:
        """Return the files that a cell names, within the folders that its row applies to. Exact spellings win."""
        wanted = parts_of(cell)
        items = [item for item in self._ending_in(wanted) if not self._in_other_patients_folder(item, wanted, row)]
        scope = self._register.scope(row, by_label=self._register.restarts and len(wanted) == 1)
        items = [item for item in items if scope <= set(map(id_key, self._paths[item])) | self._group(item)]
        spelled_alike = [item for item in items if self._paths[item][-1] == wanted[-1]]
        if self._register.restarts and not scope and not re.fullmatch(r"[1-9]\d*", cell):
            items = spelled_alike  # 02 in another centre is no stand-in for an absent 002
        name = Path(cell.replace("\\", "/")).name.casefold()
        return [item for item in items if item.path.name.casefold() == name] or spelled_alike or items

    def _ending_in(self, wanted: Parts) -> list[Kind]:
        return self._by_tail.get((wanted[:-1], id_key(wanted[-1])), []) if wanted else []

    def _in_other_patients_folder(self, item: Kind, wanted: Parts, row: Diagnosis) -> bool:
        """Whether a file lies in another patient's folder, since each of them may hold a ct.nii.

        A folder that the cell spells out is not held against the file.
        """
        name = self._register.filings[item].name
        if row.patient in ("", name) or name not in self._known:
            return False
        return any(folder == name or id_key(folder) == id_key(name) for folder in item.parts[: -len(wanted)])

    def _group(self, item: Kind) -> frozenset[tuple[str, ...]]:
        return self._register.filings[item].group_keys


def sheets_naming_files(
    rows: Sequence[Diagnosis], images: FileFinder[ExportImage], masks: FileFinder[ExportMask], register: PatientIndex
) -> set[str]:
    """Return the names of the sheets whose rows are matched by file name instead of by patient ID.

    A header is not enough: a column Image may also hold CT or a slice number, and Segmentation yes or 1.
    """
    filed = {filing.name for filing in register.filings.values()}
    by_id = {row.sheet for row in rows if row.patient in filed}

    def names_file(row: Diagnosis, cell: str, finder: FileFinder[Kind]) -> bool:
        return names.has_extension(cell) or (finder.knows(cell) and not (cell.isdigit() and row.sheet in by_id))

    with_ids = {row.sheet for row in rows if row.patient}
    naming = {row.sheet for row in rows if names_file(row, row.image, images) or names_file(row, row.mask, masks)}
    return naming | ({row.sheet for row in rows} - with_ids)


def pair_named(
    rows: Sequence[Diagnosis],
    images: FileFinder[ExportImage],
    masks: FileFinder[ExportMask] | None,
    by_name: Sequence[ImageMaskPair],
    register: PatientIndex,
    notes: Notes,
) -> list[ImageMaskPair]:
    """Return the image-mask pairs that the sheet rows name.

    Where a row names only one file, `by_name` gives the other. `masks` is None if masks are not used.
    """
    partners: dict[ExportItem | None, list[ImageMaskPair]] = defaultdict(list)
    for pair in by_name:
        partners[pair.picture].append(pair)
        partners[pair.outline].append(pair)
    with_masks = {row.sheet for row in rows if row.mask} if masks else set()
    pairs = []
    for row in rows:
        pictures = images.find(row.image, row)
        if row.series:
            pictures = [picture for picture in pictures if picture.is_selected_by(row.series)]
        outlines = masks.find(row.mask, row) if masks else []
        if row.image and not pictures:
            notes.add(_ABSENT, f"{row}: image {row.image}")
        elif row.sheet in with_masks and not (outlines or (row.mark and not row.mask)):
            notes.add(_ABSENT, f"{row}: mask {row.mask or 'is blank'}")
        else:
            _refuse_ambiguous_files(row, pictures, outlines, register)
            if pictures and outlines:
                named = [pair for outline in outlines for pair in _pairs(row, pictures, outline, outlines, register)]
            else:
                named = [pair for item in (*pictures, *outlines) for pair in partners[item]]
            if row.mark and not named:
                named = [ImageMaskPair(register.patients[picture], picture) for picture in pictures]
            if row.roi:
                named = [_with_roi(pair, row.roi) for pair in named if _may_hold(pair, row.roi)]
            if not named:
                notes.add("Rows of the sheets without an image, mask or structure to go with them", row)
            pairs += [replace(pair, patient=_patient(row, pair, register), rows=(row,)) for pair in named]
    _refuse_shared_files(pairs)
    return pairs


def _refuse_ambiguous_files(
    row: Diagnosis, pictures: list[ExportImage], outlines: list[ExportMask], register: PatientIndex
) -> None:
    """Raise InputError if a row's file names fit several patients or folders, such as those of two hospitals."""
    for cell, items in ((row.image, pictures), (row.mask, outlines)):
        filings = [register.filings[item] for item in items]
        if len({filing.group_keys for filing in filings}) > 1:
            raise register.ambiguous(row, cell, [filing.group for filing in filings])
        if len({filing.name for filing in filings}) > 1:
            paths = listed(dict.fromkeys(item.path for item in items))
            raise InputError(f"{row}: {cell} could be any of {paths}. Write its folders before the name.")
    if pictures and outlines and register.restarts and len(parts_of(row.image)) == 1:
        image, mask = register.filings[pictures[0]], register.filings[outlines[0]]
        if not (image.group_keys <= mask.group_keys or mask.group_keys <= image.group_keys):
            raise register.ambiguous(row, f"the pair of {row.image} and {row.mask}", [image.group, mask.group])


def _pairs(
    row: Diagnosis,
    pictures: list[ExportImage],
    outline: ExportMask,
    candidates: list[ExportMask],
    register: PatientIndex,
) -> list[ImageMaskPair]:
    """Pair each structure of a mask with the row's images. `candidates` are all masks that fit the row."""
    if len(candidates) > 1:  # as in T1/masks/001 and T2/masks/001
        rest = register.filings[outline].rest
        pictures = [picture for picture in pictures if set(register.filings[picture].rest) <= set(rest)]
    shared = len({picture.acquisition for picture in pictures}) > 1
    return [
        ImageMaskPair(register.patients[picture], picture, outline, name, roi, shared)
        for picture in pictures
        for name, roi in structures_on(outline, picture, register)
    ]


def _may_hold(pair: ImageMaskPair, roi: str) -> bool:
    """Whether a pair is the structure `roi`, or has no structure chosen yet."""
    return not pair.roi or roi.casefold() in (pair.roi.casefold(), pair.name.casefold())


def _with_roi(pair: ImageMaskPair, roi: str) -> ImageMaskPair:
    """Apply a sheet's `roi` to a pair: a number picks a label of a label map, and any other word names the mask."""
    if pair.roi or not pair.outline:
        return pair
    is_label = roi.replace("+", "").isdigit() and names.lesion_key(roi) != names.lesion_key(pair.name)
    return replace(pair, name=roi, roi=roi if is_label else "")


def _patient(row: Diagnosis, pair: ImageMaskPair, register: PatientIndex) -> Patient:
    """Return a pair's patient, preferring the sheet's ID, which holds across class folders but not across sites."""
    if not row.patient:
        return pair.patient
    scope = register.scope(row)
    group = tuple(name for name in pair.patient.group if id_key(name) in scope or names.is_site(name))
    group = group or tuple(cell for header, cell in row.cells.items() if cell and names_site(header) == "yes")[:1]
    return Patient(row.patient, group, frozenset(map(id_key, group)))


def _refuse_shared_files(pairs: Sequence[ImageMaskPair]) -> None:
    """Raise InputError if the sheets give one image or mask to two patients."""
    owners: dict[ExportItem, ImageMaskPair] = {}
    for pair in pairs:
        for item in filter(None, (pair.picture, pair.outline)):
            first = owners.setdefault(item, pair)
            if first.patient != pair.patient:
                raise InputError(
                    f"{first.rows[0]} and {pair.rows[0]} give {item.path} to two patients. Correct or remove one row."
                )
