"""The command `select-and-classify`: cross-validate models on cached features or on a table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from featurekit.commands.options import (
    Classifiers,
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
    model=reworded("model", "Which of the extracted features to study. By default those of the last extract."),
    weights=reworded("weights", "Where the file of weights that extract used is now, if it has moved."),
)
def select_and_classify(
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
    sensitivity: float | None = None,
    specificity: float | None = None,
    outcome_name: str | None = None,
    time_unit: str | None = None,
    display_name: Pairs | None = None,
    excluded_before: Pairs | None = None,
    model: Names | None = None,
    weights: FilePath | None = None,
    device: str | None = None,
    scheduler: str | None = None,
    table: Sheet | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    ignore: Names | None = None,
    feature: Names | None = None,
    test_site: Names | None = None,
    subgroup: Names | None = None,
    folds: int | None = None,
    permutations: int | None = None,
    seed: int | None = None,
    keep_weights: bool | None = None,
    repeats: int | None = None,
    grid_repeats: int | None = None,
    classifier: Classifiers | None = None,
    headline: str | None = None,
    keep: int | None = None,
    penalty: str | float | None = None,
    l1_ratio: float | None = None,
    covariate: Names | None = None,
    categorical: Names | None = None,
    continuous: Names | None = None,
    radiomics: bool | None = None,
    harmonise: str | None = None,
    robustness: bool | None = None,
    drop_unstable: float | None = None,
    evidence: bool | None = None,
) -> Results:
    """Fit and cross-validate models on extracted features, or on a table.

    The networks, and how the manifest is read, are by default those of the last `extract` into `out`.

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
    model : str or list of str, default ('resnet50',)
        Which of the extracted features to study. By default those of the last extract.
    weights : path
        Where the file of weights that extract used is now, if it has moved.
    device : str, default 'auto'
        Where the network runs: auto, cpu, mps (Apple's GPU), cuda or cuda:N (NVIDIA's).
    scheduler : str
        Spread the work over the Dask cluster at this address.
    table : path or DataFrame
        Study a sheet of features, such as pyradiomics writes, in place of images.
    label_column : str, default 'label'
        The header of the column with the outcome.
    id_column : str, default 'patient_id'
        The header of the column with the patient IDs.
    ignore : str or list of str
        A column of the --table that the model must not use; * stands for any text.
    feature : str or list of str
        A --covariate or a column of the --table to use, though it looks like an ID or an outcome.
    test_site : str or list of str
        Hold out all patients of this site, such as a hospital, as the test set.
    subgroup : str or list of str
        Also give the score in each level of this column, such as sex, and test their difference.
    folds : int, default 10
        Folds of the cross-validation. All lesions of a patient stay in one fold.
    permutations : int, default 1000
        How often the outcomes are shuffled for the p-value against chance; 0 gives no p-value. Where each shuffle
        refits the LASSO or an estimator of your own, the default is 99.
    seed : int, default 0
        The random seed. The same seed gives the same results.
    keep_weights : bool, default False
        Put the network's weights into the saved model, so that it needs no download.
    repeats : int, default 5
        How often the primary model's cross-validation is repeated, with other folds.
    grid_repeats : int, default 1
        How often the cross-validation is repeated for the models of --classifier.
    classifier : str, mapping from names to estimators, or a list of them, default ('knn', 'nb', 'svm', 'lda', 'dt')
        Further models to tabulate. lasso is for any outcome. The others classify after feature selection: nearest
        neighbours, naive Bayes, support vector machine, linear discriminant, decision tree, logistic regression, random
        forest, gradient boosting. default adds none. In Python, {'name': estimator} adds one of your own. Choose from
        default, lasso, knn, nb, svm, lda, dt, logistic, forest, boosting.
    headline : str, default 'default'
        The primary model, which is reported and saved: default (ridge regression), lasso for a short formula, one of
        --classifier, or combined or combined-lasso for the images with each --covariate. Choose it before you see any
        result.
    keep : int, default 50
        How many features are selected for --classifier. The default model selects none, and uses all.
    penalty : str or float, default 'min'
        The LASSO's penalty: min has the least error in inner folds, and 1se is the largest within one standard error of
        that, which keeps fewer features. A number fixes it, as glmnet's lambda does.
    l1_ratio : float, default 1.0
        Below 1, the LASSO becomes an elastic net with this share of its penalty (glmnet's alpha), which keeps similar
        features together.
    covariate : str or list of str
        A clinical variable, such as age, to compare the images with and to add to them.
    categorical : str or list of str
        A --covariate whose numbers are categories. By default up to six codes from 0 to 10 are.
    continuous : str or list of str
        A --covariate whose codes, such as a count from 0 to 4, are to enter as one number.
    radiomics : bool, default True
        Compare the primary model with radiomics alone, where there are masks.
    harmonise : str, default 'none'
        With combat, differences between sites are removed from the features, as fitted on training patients only.
        Choose from none, combat.
    robustness : bool, default False
        Measure again with slightly altered outlines, and a second reader's if given, and report what changes.
    drop_unstable : float, default 0.0
        Drop the radiomics features whose ICC across outlines, in the training patients, is below this, such as 0.75.
        Turns on --robustness.
    evidence : bool, default False
        Draw heat maps of what drove the prediction for a few lesions.

    Returns
    -------
    Results
        The finished study, which prints its main results.
    """
    settings = configure("select-and-classify", manifest, options_of(select_and_classify, locals()))
    from featurekit.results import run_study
    from featurekit.study.hybrid import design_select_and_classify
    from featurekit.study.image_features import as_extracted

    if settings.cohort.table is None:
        settings = as_extracted(settings)
    return run_study(design_select_and_classify, settings)
