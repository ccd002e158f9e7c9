"""The command `scan`: write a manifest for a hospital's export."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from featurekit.commands.options import FilePath, Names, Pairs, Sheet, command
from featurekit.configuration import Option, as_list, parse_pairs
from featurekit.errors import InputError
from featurekit.settings import MANIFEST

if TYPE_CHECKING:
    from featurekit.cohort.export.scanning import Scanned

_MASKS = ("own", "shared", "none")


@command(
    folder=Option("The folder with the images and masks (DICOM, NIfTI and others), at any depth."),
    labels=Option(
        "Your sheet of outcomes (CSV or Excel). Each row has a patient ID or file names, and a diagnosis or a time "
        "and event.",
        "SHEET",
    ),
    id_column=Option("The header of the sheet's patient IDs, if scan does not find it.", "HEADER"),
    label_column=Option("The header of the sheet's outcome, if scan does not find it.", "HEADER"),
    columns=Option(
        "For survival, say which header is time or event, as in time=OS_months. Dates named as start and end give a "
        "time in days, and are not copied. 'event=CNSR is 0' says which code is the event, and censored_at names a "
        "column with the censored patients' times. For marks, say which is point_x, diameter or the like.",
        "NAME=HEADER",
        flag="column",
    ),
    copy=Option("Copy this column into the manifest, though it may identify a patient.", "HEADER"),
    image_folder=Option("A folder that holds images, if scan does not find it.", "NAME"),
    mask_folder=Option("A folder that holds masks, if scan does not find it.", "NAME"),
    roi=Option("Use only the outlined structures of this name, such as GTV*; * stands for any text.", "NAME"),
    roi_label=Option("Give the structures of this name a label of their own, as in Wall=normal.", "NAME=LABEL"),
    masks=Option(
        "Use each mask or mark on the series that it was drawn on (own), on all of the patient's series that are "
        "aligned with it (shared), or leave out all mask files (none).",
        choices=_MASKS,
    ),
    manifest=Option("The .csv file to write.", "FILE"),
    overwrite=Option("Replace the manifest if there is one."),
    workers=Option("Processor cores to use; 0 is all."),
)
def scan(
    folder: FilePath,
    *,
    labels: Sheet | Sequence[Sheet] | None = (),
    id_column: str = "",
    label_column: str = "",
    columns: Pairs = (),
    copy: Names = (),
    image_folder: FilePath | Sequence[FilePath] = (),
    mask_folder: FilePath | Sequence[FilePath] = (),
    roi: Names = (),
    roi_label: Pairs = (),
    masks: str = "own",
    manifest: FilePath = MANIFEST,
    overwrite: bool = False,
    workers: int = 0,
) -> Scanned:
    """Write a manifest for a hospital's export of images, masks and outcomes.

    Parameters
    ----------
    folder : path
        The folder with the images and masks (DICOM, NIfTI and others), at any depth.
    labels : path or DataFrame, or a list of them
        Your sheet of outcomes (CSV or Excel). Each row has a patient ID or file names, and a diagnosis or a time and
        event.
    id_column : str
        The header of the sheet's patient IDs, if scan does not find it.
    label_column : str
        The header of the sheet's outcome, if scan does not find it.
    columns : mapping, or NAME=VALUE once or in a list
        For survival, say which header is time or event, as in time=OS_months. Dates named as start and end give a time
        in days, and are not copied. 'event=CNSR is 0' says which code is the event, and censored_at names a column with
        the censored patients' times. For marks, say which is point_x, diameter or the like.
    copy : str or list of str
        Copy this column into the manifest, though it may identify a patient.
    image_folder : path or list of paths
        A folder that holds images, if scan does not find it.
    mask_folder : path or list of paths
        A folder that holds masks, if scan does not find it.
    roi : str or list of str
        Use only the outlined structures of this name, such as GTV*; * stands for any text.
    roi_label : mapping, or NAME=VALUE once or in a list
        Give the structures of this name a label of their own, as in Wall=normal.
    masks : str, default 'own'
        Use each mask or mark on the series that it was drawn on (own), on all of the patient's series that are aligned
        with it (shared), or leave out all mask files (none). Choose from own, shared, none.
    manifest : path, default 'manifest.csv'
        The .csv file to write.
    overwrite : bool, default False
        Replace the manifest if there is one.
    workers : int, default 0
        Processor cores to use; 0 is all.

    Returns
    -------
    Scanned
        The path of the manifest, its counts, and what could not be paired.
    """
    target = Path(manifest)
    if target.suffix.lower() != ".csv":
        raise InputError(f"scan writes a .csv file, and --manifest names {target}. Give a name that ends in .csv.")
    if masks not in _MASKS:
        raise InputError(f"--masks cannot be {masks!r}. Choose from own, shared or none.")
    if workers < 0:
        raise InputError(f"--workers must be at least 0, not {workers}.")
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists. Name another file with --manifest, or replace it with --overwrite.")
    from featurekit.cohort.export import scanning
    from featurekit.cohort.export.proposal import StructureSelection

    return scanning.scan(
        Path(folder),
        target,
        scanning.Labels(as_list(labels), id_column, label_column, as_list(copy), parse_pairs(columns, "--column")),
        StructureSelection(as_list(roi), parse_pairs(roi_label, "--roi-label")),
        masks=masks,
        image_folders=as_list(image_folder),
        mask_folders=as_list(mask_folder),
        workers=workers,
    )
