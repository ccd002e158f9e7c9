"""The command `train-hlstm`: train networks on the slices of several phases."""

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
    from featurekit.results import Results


@command(
    model=reworded("model", "The pretrained network that reads each slice: any name in the timm library."),
    folds=reworded(
        "folds", "Folds of a cross-validation. 0 splits the patients once, 7:2:1 into training, test and validation."
    ),
    keep_weights=reworded(
        "keep_weights", "Only with --freeze all: put the pretrained network's weights into the saved model too."
    ),
)
def train_hlstm(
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
    task: str | None = None,
    classes: ClassLabels | None = None,
    positive: str | int | None = None,
    horizon: Times | None = None,
    ignore_censoring: bool | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    outcome_name: str | None = None,
    time_unit: str | None = None,
    display_name: Pairs | None = None,
    excluded_before: Pairs | None = None,
    crop: str | None = None,
    slices: str | None = None,
    max_slices: int | None = None,
    window: str | None = None,
    size: int | None = None,
    model: Names | None = None,
    precision: str | None = None,
    weights: FilePath | None = None,
    device: str | None = None,
    scheduler: str | None = None,
    test_site: Names | None = None,
    subgroup: Names | None = None,
    folds: int | None = None,
    permutations: int | None = None,
    seed: int | None = None,
    keep_weights: bool | None = None,
    architecture: Names | None = None,
    drop_phases: int | None = None,
    patience: int | None = None,
    freeze: str | int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
) -> Results:
    """Train the hierarchical LSTM, or a network to compare it with, on every slice of every phase.

    Each architecture is trained on each backbone, all on the same split of the patients.

    An option that is None comes from the study.toml beside the manifest or table, or has the default stated below.

    Parameters
    ----------
    manifest : path or DataFrame, default 'manifest.csv'
        The sheet (CSV or Excel) that lists each image with its mask and outcome, as scan writes it. A study.toml beside
        it can hold any option.
    out : path, default 'featurekit-out'
        Folder for the report, the results and the computed features.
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
    sensitivity : float, default 0.0
        For two classes: choose the threshold on the training patients to reach this sensitivity, such as 0.9.
    specificity : float, default 0.0
        For two classes: choose the threshold for this specificity, in place of --sensitivity.
    outcome_name : str
        What the report calls the outcome, such as 'lung metastasis'. By default its column's header.
    time_unit : str
        For survival: the unit of your times. By default it is days for dates, or what the header ends in. Choose from
        days, weeks, months, years.
    display_name : mapping, or NAME=VALUE once or in a list
        What the manuscript calls a column, as in 't_stage=T stage'; one of its categories, as in t_stage:3=T3; or the
        images, as in 'images=T2-weighted MRI'.
    excluded_before : mapping, or NAME=VALUE once or in a list
        For the flow diagram: patients whom you excluded beforehand, as in 'previous surgery=12', or none=0.
    crop : str, default 'box'
        A square around the lesion (box), only what is inside its outline (masked), or the whole slice. Choose from box,
        masked, whole.
    slices : str, default 'all'
        The lesion's largest section in each of three planes, its largest slice alone, or all slices. Choose from
        planes, largest, all.
    max_slices : int, default 0
        Take at most this many slices of a lesion, evenly spaced; 0 is no limit.
    window : str, default 'auto'
        The grey-level window: auto, lung, soft-tissue, liver, brain, bone, a level and width as L40W400, a range as
        -160..240, or percentile for each image's own range.
    size : int, default 224
        Side in pixels to which each crop is resized; 0 is the size that the network was trained at.
    model : str or list of str, default ('resnet18.tv_in1k',)
        The pretrained network that reads each slice: any name in the timm library.
    precision : str, default 'auto'
        The network's arithmetic. auto takes the fastest that was measured to keep the default model's score. Choose
        from auto, float32, bfloat16, int8.
    weights : path
        A .safetensors or .pth file with the network's weights, in place of the published ones. For several networks, a
        folder with a file named after each.
    device : str, default 'auto'
        Where the network runs: auto, cpu, mps (Apple's GPU), cuda or cuda:N (NVIDIA's).
    scheduler : str
        Spread the work over the Dask cluster at this address.
    test_site : str or list of str
        Hold out all patients of this site, such as a hospital, as the test set.
    subgroup : str or list of str
        Also give the score in each level of this column, such as sex, and test their difference.
    folds : int, default 0
        Folds of a cross-validation. 0 splits the patients once, 7:2:1 into training, test and validation.
    permutations : int, default 1000
        How often the outcomes are shuffled for the p-value against chance; 0 gives no p-value. Where each shuffle
        refits the LASSO or an estimator of your own, the default is 99.
    seed : int, default 0
        The random seed. The same seed gives the same results.
    keep_weights : bool, default False
        Only with --freeze all: put the pretrained network's weights into the saved model too.
    architecture : str or list of str, default ('hlstm',)
        The H-LSTM, or a network to compare it with. Of several, the first is reported and saved. Choose from hlstm,
        h-transformer, 3d-resnet.
    drop_phases : int, default 2
        Hide up to this many phases at random in training, so that the network copes with missing ones.
    patience : int, default 2
        Stop training after this many epochs without improvement.
    freeze : str or int, default 'none'
        How many of the pretrained network's first stages stay as they are. More is faster. Choose from none, 1, 2, 3,
        4, all.
    epochs : int, default 30
        The most passes over the training patients.
    batch_size : int, default 8
        Lesions in each step of training. Fewer need less memory.
    learning_rate : float, default 0.001
        The size of a training step (Adam). Pretrained layers take smaller ones.

    Returns
    -------
    Results
        The finished study, which prints its main results.
    """
    settings = configure("train-hlstm", manifest, options_of(train_hlstm, locals()))
    from featurekit.results import run_study
    from featurekit.study.networks import design_train_hlstm

    return run_study(design_train_hlstm, settings)
