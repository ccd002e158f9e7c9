"""Turning image-mask pairs into manifest rows, with IDs, phases and labels."""

import fnmatch
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from featurekit.cohort.export import names, patients
from featurekit.cohort.export.diagnoses import Diagnosis, merge_cells
from featurekit.cohort.export.lesions import lesions_of, without_modalities
from featurekit.cohort.export.mask_pairing import ImageMaskPair
from featurekit.cohort.export.notes import Notes
from featurekit.cohort.export.patients import Patient, PatientIndex
from featurekit.cohort.export.phasing import PhaseAssigner, modalities_of_files
from featurekit.cohort.sites import names_site
from featurekit.errors import InputError, counted, listed


@dataclass(frozen=True)
class ProposedRow:
    """One proposed manifest row. `cells` has the label, the site and the columns copied from the sheet."""

    pair: ImageMaskPair
    patient_id: str
    lesion_id: str
    phase: str
    modality: str
    cells: dict[str, str]


@dataclass(frozen=True)
class StructureSelection:
    """The user's choice of the mask structures to include, from --roi and --roi-label.

    `wanted` has the patterns of structures that take the patient's diagnosis. `mapped` gives other patterns their own
    label.
    """

    wanted: Sequence[str]
    mapped: Mapping[str, str]

    def label(self, pair: ImageMaskPair) -> str | None:
        """Return the label that --roi-label gives a pair's structure, or None if no pattern matches."""
        pattern = _matching_pattern(pair, self.mapped)
        return self.mapped[pattern] if pattern else None

    def keeps(self, pair: ImageMaskPair) -> bool:
        """Whether a pair's structure goes into the manifest. One that is mapped to a blank label does not."""
        label = self.label(pair)
        return bool(not self.wanted or _matching_pattern(pair, self.wanted)) if label is None else bool(label)


def propose_rows(
    pairs: Sequence[ImageMaskPair],
    diagnoses: Mapping[Patient, Sequence[Diagnosis]] | None,
    structures: StructureSelection,
    register: PatientIndex,
    notes: Notes,
) -> list[ProposedRow]:
    """Build the manifest rows from image-mask pairs, assigning IDs, phases, labels and sites.

    `diagnoses` is None if there is no sheet, and the labels may then come from folder names.
    """
    cohort = _lesions(pairs, structures, register)
    ids = patients.patient_ids(cohort, register, notes)
    classes = patients.class_folders(cohort, register) if diagnoses is None else {}
    for name in sorted(set(classes.values())):
        notes.add("Labels taken from the names of folders; --labels gives others", name)
    phasing = PhaseAssigner([lesion for lesions in cohort.values() for lesion in lesions.values()], register, notes)
    unclear: dict[str, set[str]] = defaultdict(set)
    phased = []
    for patient in sorted(cohort, key=ids.__getitem__):
        lesions = cohort[patient]
        of_patient = (diagnoses or {}).get(patient, ())
        for name, lesion in lesions.items():
            lesion_id = name or ("unnamed" if "1" in lesions else "1")
            rows, named = _diagnoses_of(lesion, lesion_id, of_patient, alone=not name and len(lesions) == 1)
            cells = merge_cells(rows, f"patient {ids[patient]}") or {"label": classes.get(patient, "")}
            if label := structures.label(lesion[0]):
                cells = cells | {"label": label}
            elif of_patient and not rows:
                notes.add("Lesions that the sheet does not list, left without a label", f"{ids[patient]}: {lesion_id}")
            elif not (named or structures.wanted) and (rows or classes):
                unclear[ids[patient]].add(lesion[0].name.casefold())
            cells = cells | _site(patient, [*rows, *of_patient], register)
            for phase, pair in phasing.by_phase(lesion).items():
                mark = dict(pair.rows[0].mark if pair.rows else ())  # which may differ between phases
                phased.append((patient, lesion_id, phase, pair, cells | mark))
    _refuse_ambiguous_structures(unclear, notes)
    modalities = modalities_of_files([(phase, pair) for _, _, phase, pair, _ in phased], register)
    proposed = []
    for patient, lesion_id, phase, pair, cells in phased:
        stated = next((row.modality for row in pair.rows if row.modality), "")
        modality = "" if pair.picture.series else stated or modalities.get(phase, "")
        proposed.append(ProposedRow(pair, ids[patient], lesion_id, phase, modality, cells))
    return proposed


def _lesions(
    pairs: Sequence[ImageMaskPair], structures: StructureSelection, register: PatientIndex
) -> dict[Patient, dict[str, list[ImageMaskPair]]]:
    """Group the pairs of the chosen structures by patient and lesion. A pattern that matches nothing is an error."""
    by_patient: dict[Patient, list[ImageMaskPair]] = defaultdict(list)
    for pattern in structures.wanted:
        pairs = _with_union(pairs, pattern)
    for pair in pairs:
        by_patient[pair.patient].append(pair)
    renamed = {patient: without_modalities(theirs, register) for patient, theirs in by_patient.items()}
    every = [pair for theirs in renamed.values() for pair in theirs]
    for pattern in (*structures.wanted, *structures.mapped):
        if every and not any(_matching_pattern(pair, [pattern]) for pair in every):
            present = listed(sorted({pair.name for pair in every} - {""}), 40)
            remedy = f"There are: {present}." if present else "No mask names any; leave the option out."
            raise InputError(f"No structure is called {pattern!r}. {remedy}")
    kept = {patient: list(filter(structures.keeps, theirs)) for patient, theirs in renamed.items()}
    return {patient: lesions_of(theirs, register) for patient, theirs in kept.items() if theirs}


def _with_union(pairs: Sequence[ImageMaskPair], pattern: str) -> list[ImageMaskPair]:
    """The pairs with one for a pattern such as L-1+L-2 in the place of its parts, wherever a file has them all."""
    first, *others = parts = pattern.casefold().split("+")
    held = {(pair.outline, pair.roi.casefold()) for pair in pairs}

    def is_joined(pair: ImageMaskPair) -> bool:
        return bool(others) and pair.roi.casefold() in parts and all((pair.outline, part) in held for part in parts)

    kept = (pair for pair in pairs if not is_joined(pair) or pair.roi.casefold() == first)
    return [replace(pair, name=pattern, roi=pattern) if is_joined(pair) else pair for pair in kept]


def _diagnoses_of(
    lesion: Sequence[ImageMaskPair], lesion_id: str, of_patient: Sequence[Diagnosis], *, alone: bool
) -> tuple[list[Diagnosis], bool]:
    """The rows that hold for a lesion, and whether they name it. A row that names another lesion never holds."""
    if by_file := list(dict.fromkeys(row for pair in lesion for row in pair.rows)):
        # A row that names a file of many structures, or an image of many masks, does not say which it means.
        is_marked = bool(by_file[0].mark) and not lesion[0].outline
        return by_file, is_marked or all(row.roi or (row.mask and not lesion[0].roi) for row in by_file)
    spellings = {lesion_id, *(name for pair in lesion for name in (pair.name, pair.roi))} - {""}
    if lesion_id != lesion[0].name.casefold():
        # Mask 1 on a patient's second image is not their lesion 1.
        spellings = {name for name in spellings if name == lesion_id or not name.isdigit()}
    keys = set(map(names.lesion_key, spellings))
    general = [row for row in of_patient if not (row.roi or row.lesion)]
    if named := [row for row in of_patient if names.lesion_key(row.roi or row.lesion) in keys]:
        return named, True
    return list(of_patient) if alone and len(of_patient) == 1 else general, False


def _site(patient: Patient, rows: Sequence[Diagnosis], register: PatientIndex) -> dict[str, str]:
    """Return the site cells: from the sheet, or else from a folder that is named like a site or has its own sheet."""
    for row in rows:
        if stated := {header: cell for header, cell in row.cells.items() if cell and names_site(header) == "yes"}:
            return stated
    folder = register.sheet_folder(rows[0], patient) if rows else ""
    if folder and (names.is_split_or_batch(folder) or folder.casefold() == rows[0].cells["label"].casefold()):
        folder = ""
    return {"site": patients.site_folder(patient) or folder}


def _refuse_ambiguous_structures(structures: Mapping[str, set[str]], notes: Notes) -> None:
    """Raise InputError if it is unclear which of a patient's structures the diagnosis is for."""
    present = sorted({name for theirs in structures.values() for name in theirs if name})
    if unclear := [patient for patient, theirs in structures.items() if len(theirs) > 1]:
        raise InputError(
            f"There is one diagnosis, but there are several structures for {counted(len(unclear), 'patient')} "
            f"({listed(unclear, 3)}): {listed(present, 40)}. Name those that the diagnosis holds for with --roi NAME, "
            'or all with --roi "*". Give those with a label of their own as --roi-label NAME=normal.'
        )
    if len(present) > 1:
        notes.add("Structures that took their patient's diagnosis", listed(present, 40))


def _matching_pattern(pair: ImageMaskPair, patterns: Iterable[str]) -> str:
    """The first pattern that fits a structure's name, with or without the modality in it."""
    spellings = {pair.name.casefold(), (pair.name if pair.roi.isdigit() else pair.roi or pair.name).casefold()}
    for pattern in patterns:
        folded = pattern.casefold()
        if any(name == folded or fnmatch.fnmatchcase(name, folded) for name in spellings):
            return pattern
    return ""
