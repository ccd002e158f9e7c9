"""Scanning a hospital's export into a manifest, as the command `scan` does."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from featurekit import parallel
from featurekit.cohort.export.diagnoses import read_diagnoses
from featurekit.cohort.export.inventory import take_inventory
from featurekit.cohort.export.notes import Notes
from featurekit.cohort.export.outcome_name import header_of_outcome, save_outcome_name
from featurekit.cohort.export.patient_matching import match_export
from featurekit.cohort.export.proposal import ProposedRow, StructureSelection
from featurekit.cohort.export.roles import FileRoleRules, Parts, parts_of
from featurekit.cohort.follow_up import FOLLOW_UP_COLUMNS
from featurekit.cohort.mark_columns import MARK_COLUMNS
from featurekit.cohort.unlisted import write_unlisted
from featurekit.errors import InputError, counted, listed
from featurekit.storage import write, write_csv

_SHOWN = 8  # notes of a kind; the file beside the manifest has all


@dataclass(frozen=True, repr=False)
class Scanned:
    """What `scan` wrote. `notes` lists, by kind, what could not be paired or had to be guessed."""

    manifest: Path
    rows: int
    patients: int
    notes: dict[str, list[str]]

    @property
    def notes_file(self) -> Path:
        return self.manifest.with_name(f"{self.manifest.stem}-notes.txt")

    def listing(self, most: int | None = None) -> list[str]:
        return _listing(self.notes, most, f"all are in {self.notes_file}")

    def __repr__(self) -> str:
        wrote = f"Wrote {self.manifest}: {counted(self.rows, 'row')} for {counted(self.patients, 'patient')}."
        return "\n".join([*self.listing(_SHOWN), f"{wrote} Look it over, then run `featurekit check`."])


@dataclass(frozen=True)
class Labels:
    """The sheets of diagnoses, paths or DataFrames, and what the user says of their columns."""

    sheets: Sequence[Any]
    id_column: str = ""
    label_column: str = ""
    copy: Sequence[str] = ()
    columns: Mapping[str, str] = field(default_factory=dict)  # the headers of time and event, of the dates, or of marks


def scan(
    root: Path,
    manifest: Path,
    labels: Labels,
    structures: StructureSelection,
    *,
    masks: str = "own",
    image_folders: Sequence[str | os.PathLike[str]] = (),
    mask_folders: Sequence[str | os.PathLike[str]] = (),
    workers: int = 0,
) -> Scanned:
    """Pair the images and masks under `root` with their diagnoses, and write the manifest and its notes."""
    if not labels.sheets and (labels.id_column or labels.label_column or labels.copy or labels.columns):
        raise InputError("--id-column, --label-column, --column and --copy are about a sheet. Name it with --labels.")
    mappable = (*FOLLOW_UP_COLUMNS, *MARK_COLUMNS)
    if other := [name for name, header in labels.columns.items() if name not in mappable or not header]:
        raise InputError(
            f"scan takes --column with a header for {listed(mappable, 30)}, and got {listed(other)}. There are "
            "also --id-column and --label-column."
        )
    notes = Notes()
    diagnoses = read_diagnoses(labels.sheets, labels.id_column, labels.label_column, labels.copy, labels.columns, notes)
    if masks == "shared" and any(row.image and row.mask for row in diagnoses):
        raise InputError("The sheet says which image each mask is for, so --masks shared has no effect. Leave it out.")
    roles = FileRoleRules(
        image_folders=tuple(_below(root, name) for name in image_folders),
        mask_folders=tuple(_below(root, name) for name in mask_folders),
        image_files=frozenset(parts_of(row.image) for row in diagnoses),
        mask_files=frozenset(parts_of(row.mask) for row in diagnoses),
    )
    pictures, outlines = take_inventory(root, roles, parallel.worker_count(workers), notes)
    outlines = [] if masks == "none" else outlines
    rows, unlisted = match_export(root, pictures, outlines, diagnoses, structures, masks, notes)
    if not rows:
        advice = (
            f"{root} holds no image that could be listed. Check the folder. If the images and masks are there, name "
            "their folders with --image-folder and --mask-folder, or list whole images with --masks none."
        )
        raise InputError("\n".join([*_listing(notes.by_kind(), _SHOWN, "and more"), advice]))
    table = [_cells(row, manifest.parent) for row in rows]
    columns = dict.fromkeys(name for cells in table for name in cells)
    header = [name for name in columns if name == "label" or any(cells.get(name) for cells in table)]
    write_csv(manifest, header, ([cells.get(name, "") for name in header] for cells in table))
    write_unlisted(manifest, unlisted)
    save_outcome_name(manifest, header_of_outcome(diagnoses), notes)
    scanned = Scanned(manifest, len(rows), len({row.patient_id for row in rows}), notes.by_kind())
    write(scanned.notes_file, "\n".join([*scanned.listing(), ""]))
    return scanned


def _below(root: Path, folder: str | os.PathLike[str]) -> Parts:
    """A folder inside the export, given by its name or by its path from the export or from here."""
    path = Path(folder)
    from_here = path.is_absolute() or not (root / path).is_dir()
    if from_here and path.is_dir() and path.resolve().is_relative_to(root.resolve()):
        path = path.resolve().relative_to(root.resolve())
    if not (parts := parts_of(str(path))):
        raise InputError(f"--image-folder and --mask-folder take a folder inside {root}, and got {str(folder)!r}.")
    return parts


def _listing(notes: Mapping[str, Sequence[str]], most: int | None, remainder: str) -> list[str]:
    lines = []
    for kind, entries in notes.items():
        lines += [f"{kind} ({len(entries):,}):", *(f"  {entry}" for entry in entries[:most])]
        if most and len(entries) > most:
            lines.append(f"  ... {remainder}")
    return lines


def _cells(row: ProposedRow, folder: Path) -> dict[str, str]:
    pair = row.pair

    def relative(path: Path) -> str:
        same_drive = path.resolve().anchor == folder.resolve().anchor
        return Path(os.path.relpath(path.resolve(), folder.resolve()) if same_drive else path.resolve()).as_posix()

    return {
        "patient_id": row.patient_id,
        "lesion_id": row.lesion_id,
        "phase": row.phase,
        "image": relative(pair.picture.path),
        "series": pair.picture.selector,
        "mask": relative(pair.outline.path) if pair.outline else "",
        "roi": pair.roi,
        "modality": row.modality,
        "label": "",
    } | row.cells
