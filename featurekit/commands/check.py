"""The command `check`: find a cohort's problems and draw its crops, without fitting anything."""

from __future__ import annotations

from typing import TYPE_CHECKING

from featurekit.commands.options import (
    ClassLabels,
    FilePath,
    Names,
    Pairs,
    Sheet,
    Times,
    command,
    options_of,
    reworded,
)
from featurekit.configuration import configure
from featurekit.settings import MANIFEST

if TYPE_CHECKING:
    from featurekit.study.checking import Checked


@command(
    out=reworded("out", "Folder for check.html, the page that shows every crop."),
)
def check(
    manifest: Sheet = MANIFEST,
    *,
    out: FilePath | None = None,
    workers: int | None = None,
    columns: Pairs | None = None,
    modality: str | None = None,
    phase_order: Names | None = None,
    skip_bad: bool | None = None,
    coordinates: str | None = None,
    slice_order: str | None = None,
    reduce_to: str | None = None,
    field_of_view: str | float | None = None,
    allow_air: bool | None = None,
    ring: float | None = None,
    ring_range: str | None = None,
    task: str | None = None,
    classes: ClassLabels | None = None,
    positive: str | int | None = None,
    horizon: Times | None = None,
    ignore_censoring: bool | None = None,
    crop: str | None = None,
    slices: str | None = None,
    max_slices: int | None = None,
    window: str | None = None,
    size: int | None = None,
) -> Checked:
    """Find every problem of a cohort in one pass, and draw its crops.

    An option that is None comes from the study.toml beside the manifest or table, or has the default stated below.

    Parameters
    ----------
    manifest : path or DataFrame, default 'manifest.csv'
        The sheet (CSV or Excel) that lists each image with its mask and outcome, as scan writes it. A study.toml beside
        it can hold any option.
    out : path, default 'featurekit-out'
        Folder for check.html, the page that shows every crop.
    workers : int, default 0
        Processor cores to use; 0 is all.
    columns : mapping, or NAME=VALUE once or in a list
        Say which of your headers is label, time, event, site or the like, as in label=diagnosis. With nothing after =,
        that column is ignored. Dates named as start and end give a time in days. 'event=CNSR is 0' says which code is
        the event, and censored_at names a column with the censored patients' times.
    modality : str
        CT, MR or PT (PET), where neither the sheet nor the file says.
    phase_order : str or list of str
        The contrast phases or sequences, in their order of acquisition.
    skip_bad : bool, default False
        Leave out lesions whose files cannot be read, and list them in the report.
    coordinates : str
        What the sheet's coordinates and sizes count: voxels (column, row and slice) from 0 or from 1, or millimetres as
        in DICOM (lps) or as 3D Slicer shows them (ras). Choose from voxel, voxel-from-1, lps, ras.
    slice_order : str
        For coordinates in voxels on DICOM: whether a slice is given by its instance number, as in a PACS, by its place
        in ImageJ's stack, or by its position, as in 3D Slicer. It is needed where these differ. Choose from instance,
        imagej, position.
    reduce_to : str
        Reduce every outline or mark to this kind of mark. A rectangle is a box in one slice. Choose from box,
        rectangle, diameter, click.
    field_of_view : str or float
        The side of the square that is seen around a click. By default 50 mm, or for pictures without a pixel size 30%
        of the longer side.
    allow_air : bool, default False
        Accept marks that seem to lie in air, in aerated lung or outside the body.
    ring : float, default 0.0
        Also take the features of a shell of this width around each lesion: the peritumoral region.
    ring_range : str
        On CT, the Hounsfield units that count in the ring. By default -950..400, without air and bone.
    task : str
        What is predicted: survival for the time to an event, regression for a number, or a built-in grouping of labels
        such as nmibc_vs_mibc. Without it, each label is a class.
    classes : mapping, or list of NAME=LABEL,LABEL
        Group labels into a class, as in --class low=1,2 --class high=3.
    positive : str or int
        Which of two classes counts as positive, for sensitivity and PPV. By default the last.
    horizon : float or list of float
        For survival: the time at which it is predicted, in the unit of your times (days for dates).
    ignore_censoring : bool, default False
        Study an event, or its time, as a plain label, though patients were followed for different times.
    crop : str, default 'box'
        A square around the lesion (box), only what is inside its outline (masked), or the whole slice. Choose from box,
        masked, whole.
    slices : str, default 'planes'
        The lesion's largest section in each of three planes, its largest slice alone, or all slices. Choose from
        planes, largest, all.
    max_slices : int, default 0
        Take at most this many slices of a lesion, evenly spaced; 0 is no limit.
    window : str, default 'auto'
        The grey-level window: auto, lung, soft-tissue, liver, brain, bone, a level and width as L40W400, a range as
        -160..240, or percentile for each image's own range.
    size : int, default 128
        Side in pixels to which each crop is resized; 0 is the size that the network was trained at.

    Returns
    -------
    Checked
        The cohort's problems and counts, and the path of the page.
    """
    settings = configure("check", manifest, options_of(check, locals()))
    from featurekit.study.checking import check_cohort

    return check_cohort(settings)
