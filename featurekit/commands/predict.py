"""The command `predict`: apply a saved model, and validate it where there are outcomes."""

from __future__ import annotations

from pathlib import Path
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
from featurekit.configuration import Option, configure
from featurekit.settings import MANIFEST

if TYPE_CHECKING:
    from featurekit.results import Prediction


@command(
    out=reworded("out", "Folder for the predictions, and for the report of a validation."),
    table=reworded("table", "The new patients' sheet of features, for a model that was made from such a sheet."),
    classes=reworded("classes", "Say which of the new labels belong to a class of the model, as in --class 1=mutant."),
    weights=reworded(
        "weights", "The file of the network's weights that the model was made with, if it was not the published one."
    ),
    model=Option("The folder of a study, or of its saved model."),
)
def predict(
    model: FilePath,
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
    allow_air: bool | None = None,
    classes: ClassLabels | None = None,
    horizon: Times | None = None,
    time_unit: str | None = None,
    display_name: Pairs | None = None,
    excluded_before: Pairs | None = None,
    weights: FilePath | None = None,
    device: str | None = None,
    scheduler: str | None = None,
    table: Sheet | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    subgroup: Names | None = None,
    permutations: int | None = None,
    seed: int | None = None,
    fill_missing: bool | None = None,
    recurring_ids: str | None = None,
) -> Prediction:
    """Apply a saved model to new patients.

    Where their manifest or table has outcomes, this is a validation, with a report of its own.

    An option that is None comes from the study.toml beside the manifest or table, or has the default stated below.

    Parameters
    ----------
    model : path
        The folder of a study, or of its saved model.
    manifest : path or DataFrame, default 'manifest.csv'
        The sheet (CSV or Excel) that lists each image with its mask and outcome, as scan writes it. A study.toml beside
        it can hold any option.
    out : path, default 'featurekit-out'
        Folder for the predictions, and for the report of a validation.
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
    allow_air : bool, default False
        Accept marks that seem to lie in air, in aerated lung or outside the body.
    classes : mapping, or list of NAME=LABEL,LABEL
        Say which of the new labels belong to a class of the model, as in --class 1=mutant.
    horizon : float or list of float
        For survival: the time at which it is predicted, in the unit of your times (days for dates).
    time_unit : str
        For survival: the unit of your times. By default it is days for dates, or what the header ends in. Choose from
        days, weeks, months, years.
    display_name : mapping, or NAME=VALUE once or in a list
        What the manuscript calls a column, as in 't_stage=T stage'; one of its categories, as in t_stage:3=T3; or the
        images, as in 'images=T2-weighted MRI'.
    excluded_before : mapping, or NAME=VALUE once or in a list
        For the flow diagram: patients whom you excluded beforehand, as in 'previous surgery=12', or none=0.
    weights : path
        The file of the network's weights that the model was made with, if it was not the published one.
    device : str, default 'auto'
        Where the network runs: auto, cpu, mps (Apple's GPU), cuda or cuda:N (NVIDIA's).
    scheduler : str
        Spread the work over the Dask cluster at this address.
    table : path or DataFrame
        The new patients' sheet of features, for a model that was made from such a sheet.
    label_column : str, default 'label'
        The header of the column with the outcome.
    id_column : str, default 'patient_id'
        The header of the column with the patient IDs.
    subgroup : str or list of str
        Also give the score in each level of this column, such as sex, and test their difference.
    permutations : int, default 1000
        How often the outcomes are shuffled for the p-value against chance; 0 gives no p-value. Where each shuffle
        refits the LASSO or an estimator of your own, the default is 99.
    seed : int, default 0
        The random seed. The same seed gives the same results.
    fill_missing : bool, default False
        Where a column or phase is missing, use the training patients' mean in its place.
    recurring_ids : str, default 'ask'
        Whether patient IDs that also occur in the training study are the same people. ask stops if there are any.
        Choose from ask, same, different.

    Returns
    -------
    Prediction
        The predictions, and the validation if there is one.
    """
    settings = configure("predict", manifest, options_of(predict, locals()))
    from featurekit.results import run_prediction

    return run_prediction(Path(model), settings)
