"""The command `scan`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featurekit import parallel
from featurekit.cohort.export.diagnoses import read_diagnoses
from featurekit.cohort.export.inventory import Notes, take_inventory
from featurekit.cohort.export.pairing import Pair, pair_up
from featurekit.cohort.export.patients import assign
from featurekit.cohort.export.proposal import Proposed, propose
from featurekit.errors import InputError, counted
from featurekit.settings import MANIFEST, pairs
from featurekit.storage import write, write_csv

_SHOWN = 8  # notes of a kind; the file beside the manifest has all


@dataclass(frozen=True, repr=False)
class Scanned:
    """`notes` lists, by kind, what could not be paired or had to be guessed."""

    manifest: Path
    rows: int
    patients: int
    notes: dict[str, list[str]]

    @property
    def notes_file(self) -> Path:
        return self.manifest.with_name(f"{self.manifest.stem}-notes.txt")

    def listing(self, most: int | None = None) -> list[str]:
        lines = []
        for kind, own in self.notes.items():
            lines += [f"{kind} ({len(own):,}):", *(f"  {one}" for one in own[:most])]
            lines += [f"  ... all are in {self.notes_file}"] if most and len(own) > most else []
        return lines

    def __repr__(self) -> str:
        wrote = f"Wrote {self.manifest}: {counted(self.rows, 'row')} for {counted(self.patients, 'patient')}."
        return "\n".join([*self.listing(_SHOWN), f"{wrote} Look it over, then run `featurekit check`."])


def scan(
    folder: str | os.PathLike[str],
    *,
    labels: Any = None,
    id_column: str = "",
    label_column: str = "",
    roi: Sequence[str] = (),
    roi_label: Mapping[str, str] | Sequence[str] = (),
    masks: str = "own",
    manifest: str | os.PathLike[str] = MANIFEST,
    overwrite: bool = False,
    workers: int = 0,
) -> Scanned:
    """Write a manifest for an export. `labels` is a sheet or DataFrame; the options are the command's."""
    target, notes = Path(manifest), Notes()
    if target.suffix.lower() != ".csv" or masks not in ("own", "shared", "none") or workers < 0:
        raise InputError(f"The manifest is a .csv file and masks is own, shared or none; got {target} and {masks!r}.")
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists. Name another file with --manifest, or replace it with --overwrite.")
    mapped = dict(roi_label) if isinstance(roi_label, Mapping) else pairs(tuple(roi_label), "--roi-label")
    diagnoses = None if labels is None else read_diagnoses(labels, id_column, label_column)
    pictures, outlines = take_inventory(Path(folder), parallel.cores(workers), notes)
    outlines = [] if masks == "none" else outlines
    patients = assign([*pictures, *outlines], diagnoses.by_patient if diagnoses else (), notes)
    if outlines:
        found = pair_up(pictures, outlines, patients, masks == "shared", notes)
    else:
        found = [Pair(patients[picture], picture) for picture in pictures]
    rows = propose(found, diagnoses, [roi] if isinstance(roi, str) else roi, mapped, notes)
    outlined, present = {pair.picture for pair in found}, {row.pair.patient for row in rows}
    for picture in (picture for picture in pictures if picture not in outlined):
        other = patients[picture] in present
        notes.add(
            "Further images without a mask; see --masks" if other else "Images of patients without a mask; see --masks",
            picture,
        )
    for patient in sorted({row.pair.patient for row in rows if not row.cells.get("label")}) if diagnoses else ():
        notes.add("Patients without a diagnosis in the sheet", patient)
    for patient in sorted(diagnoses.by_patient.keys() - present) if diagnoses else ():
        notes.add("Patients of the sheet without a row in the manifest", patient)
    scanned = Scanned(
        target, len(rows), len(present), {kind: list(dict.fromkeys(own)) for kind, own in notes.found.items()}
    )
    if not rows:
        raise InputError(
            "\n".join([*scanned.listing(_SHOWN), f"{folder} holds no image that could be listed. Check the folder."])
        )
    cells = [_cells(row, target.parent) for row in rows]
    header = [
        name
        for name in dict.fromkeys(name for own in cells for name in own)
        if name == "label" or any(own.get(name) for own in cells)
    ]
    write_csv(target, header, ([own.get(name, "") for name in header] for own in cells))
    write(scanned.notes_file, "\n".join([*scanned.listing(), ""]))
    return scanned


def _cells(row: Proposed, folder: Path) -> dict[str, str]:
    pair, series = row.pair, row.pair.picture.series

    def relative(path: Path) -> str:
        same_drive = path.resolve().anchor == folder.resolve().anchor
        return Path(os.path.relpath(path.resolve(), folder.resolve()) if same_drive else path.resolve()).as_posix()

    return {
        "patient_id": pair.patient,
        "lesion_id": row.lesion,
        "phase": row.phase,
        "image": relative(pair.picture.path),
        "series": next(iter(series.names), "") if series else "",
        "mask": relative(pair.outline.path) if pair.outline else "",
        "roi": pair.roi,
        "label": "",
    } | row.cells
