"""Every setting and its one default, in a small object for each stage.

The command line, study.toml and the Python API all take their defaults and their help from here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

MANIFEST = "manifest.csv"
DEFAULT_CLASSIFIER = "default"
#: The model that is no backbone, and what joins it to one.
RADIOMICS, JOIN = "radiomics", "+"
SURVIVAL_TASK = "survival"
TIME_UNITS = ("days", "weeks", "months", "years")
#: What an export can hold.
LAST_LAYER, HEADLINE_INPUTS = "last-layer", "headline"
PAPER_CLASSIFIERS = ("knn", "nb", "svm", "lda", "dt")
FURTHER_CLASSIFIERS = ("logistic", "forest", "boosting")
LASSO = "lasso"
#: The models of the clinical variables with the ridge's score, and with the LASSO's.
COMBINED, COMBINED_LASSO = "combined", "combined-lasso"
#: The default number of permutations where the primary model has no closed form to refit it by.
FEW_PERMUTATIONS = 99
#: The rules that choose the LASSO's penalty.
LEAST_DEVIANCE, ONE_STANDARD_ERROR = "min", "1se"
HIERARCHIES = ("hlstm", "h-transformer")
VOLUME_NETWORK = "3d-resnet"
#: The kinds of region: an outline, and the marks. A rectangle is a box in one slice.
OUTLINE, BOX, RECTANGLE, DIAMETER, CLICK = "outline", "box", "rectangle", "diameter", "click"
#: What is seen around a click, on images with a pixel size and on those without.
FIELD_OF_VIEW, FIELD_OF_VIEW_OF_PICTURES = "50 mm", "30%"
RING_RANGE = "-950..400"
WAVELET = "wavelet"
#: Where a command departs from the defaults below. No folds means the liver paper's 7:2:1 split.
COMMAND_DEFAULTS: dict[str, dict[str, Any]] = {
    "run": {"evidence": True},
    "fine-tune": {"epochs": 4, "batch_size": 16, "repeats": 1},
    "train-hlstm": {"model": ("resnet18.tv_in1k",), "size": 224, "slices": "all", "folds": 0},
}


def _setting(default: Any, text: str, metavar: str | None = None, **limits: Any) -> Any:
    """Declare a setting with its default, help text and limits.

    With a tuple as its default the option repeats, and with a mapping it repeats as NAME=VALUE.
    """
    metadata = {"help": text, "metavar": metavar, **limits}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class RuntimeSettings:
    """Settings for where the work is done. None of them changes a result."""

    out: str = _setting("featurekit-out", "Folder for the report, the results and the computed features.", "FOLDER")
    workers: int = _setting(0, "Processor cores to use; 0 is all.", least=0)
    device: str = _setting(
        "auto", "Where the network runs: auto, cpu, mps (Apple's GPU), cuda or cuda:N (NVIDIA's).", "NAME"
    )
    scheduler: str = _setting("", "Spread the work over the Dask cluster at this address.", "ADDRESS")


@dataclass(frozen=True)
class CohortSettings:
    """Settings for reading a manifest or a feature table."""

    columns: Mapping[str, str] = _setting(
        {},
        "Say which of your headers is label, time, event, site or the like, as in label=diagnosis. With nothing after "
        "=, that column is ignored. Dates named as start and end give a time in days. 'event=CNSR is 0' says which "
        "code is the event, and censored_at names a column with the censored patients' times.",
        "NAME=HEADER",
        flag="column",
    )
    modality: str = _setting("", "CT, MR or PT (PET), where neither the sheet nor the file says.", "NAME")
    phase_order: tuple[str, ...] = _setting(
        (), "The contrast phases or sequences, in their order of acquisition.", "PHASE"
    )
    skip_bad: bool = _setting(False, "Leave out lesions whose files cannot be read, and list them in the report.")
    covariate: tuple[str, ...] = _setting(
        (), "A clinical variable, such as age, to compare the images with and to add to them.", "HEADER"
    )
    categorical: tuple[str, ...] = _setting(
        (), "A --covariate whose numbers are categories. By default up to six codes from 0 to 10 are.", "HEADER"
    )
    continuous: tuple[str, ...] = _setting(
        (), "A --covariate whose codes, such as a count from 0 to 4, are to enter as one number.", "HEADER"
    )
    test_site: tuple[str, ...] = _setting(
        (), "Hold out all patients of this site, such as a hospital, as the test set.", "NAME"
    )
    subgroup: tuple[str, ...] = _setting(
        (), "Also give the score in each level of this column, such as sex, and test their difference.", "HEADER"
    )
    table: Any = _setting(None, "Study a sheet of features, such as pyradiomics writes, in place of images.", "FILE")  # noqa: RUF009
    ignore: tuple[str, ...] = _setting(
        (), "A column of the --table that the model must not use; * stands for any text.", "HEADER"
    )
    feature: tuple[str, ...] = _setting(
        (), "A --covariate or a column of the --table to use, though it looks like an ID or an outcome.", "HEADER"
    )


@dataclass(frozen=True)
class RegionSettings:
    """Settings for a lesion's region: the marks that stand in for outlines, and the ring around either."""

    coordinates: str = _setting(
        "",
        "What the sheet's coordinates and sizes count: voxels (column, row and slice) from 0 or from 1, or millimetres "
        "as in DICOM (lps) or as 3D Slicer shows them (ras).",
        choices=("voxel", "voxel-from-1", "lps", "ras"),
    )
    slice_order: str = _setting(
        "",
        "For coordinates in voxels on DICOM: whether a slice is given by its instance number, as in a PACS, by its "
        "place in ImageJ's stack, or by its position, as in 3D Slicer. It is needed where these differ.",
        choices=("instance", "imagej", "position"),
    )
    reduce_to: str = _setting(
        "",
        "Reduce every outline or mark to this kind of mark. A rectangle is a box in one slice.",
        choices=(BOX, RECTANGLE, DIAMETER, CLICK),
    )
    field_of_view: str = _setting(
        "",
        f"The side of the square that is seen around a click. By default {FIELD_OF_VIEW}, or for pictures without a "
        f"pixel size {FIELD_OF_VIEW_OF_PICTURES} of the longer side.",
        "MM|SHARE%",
    )
    allow_air: bool = _setting(False, "Accept marks that seem to lie in air, in aerated lung or outside the body.")
    ring: float = _setting(
        0.0,
        "Also take the features of a shell of this width around each lesion: the peritumoral region.",
        "MM",
        least=0,
        most=50,
    )
    ring_range: str = _setting(
        "",
        f"On CT, the Hounsfield units that count in the ring. By default {RING_RANGE}, without air and bone.",
        "LOW..HIGH",
    )


@dataclass(frozen=True)
class TaskSettings:
    """Settings that define the outcome to predict."""

    task: str = _setting(
        "",
        "What is predicted: survival for the time to an event, regression for a number, or a built-in grouping of "
        "labels such as nmibc_vs_mibc. Without it, each label is a class.",
        "NAME",
    )
    classes: Mapping[str, tuple[str, ...]] = _setting(
        {}, "Group labels into a class, as in --class low=1,2 --class high=3.", "NAME=LABEL,LABEL", flag="class"
    )
    positive: str = _setting(
        "", "Which of two classes counts as positive, for sensitivity and PPV. By default the last.", "CLASS"
    )
    horizon: tuple[float, ...] = _setting(
        (),
        "For survival: the time at which it is predicted, in the unit of your times (days for dates).",
        "TIME",
        item=float,
    )
    ignore_censoring: bool = _setting(
        False, "Study an event, or its time, as a plain label, though patients were followed for different times."
    )
    sensitivity: float = _setting(
        0.0,
        "For two classes: choose the threshold on the training patients to reach this sensitivity, such as 0.9.",
        "SHARE",
    )
    specificity: float = _setting(
        0.0, "For two classes: choose the threshold for this specificity, in place of --sensitivity.", "SHARE"
    )
    outcome_name: str = _setting(
        "", "What the report calls the outcome, such as 'lung metastasis'. By default its column's header.", "TEXT"
    )


@dataclass(frozen=True)
class CropSettings:
    """Settings for cropping a lesion for a network. The size may differ by backbone, so it is in `BackboneSettings`."""

    crop: str = _setting(
        "box",
        "A square around the lesion (box), only what is inside its outline (masked), or the whole slice.",
        choices=("box", "masked", "whole"),
    )
    slices: str = _setting(
        "planes",
        "The lesion's largest section in each of three planes, its largest slice alone, or all slices.",
        choices=("planes", "largest", "all"),
    )
    max_slices: int = _setting(0, "Take at most this many slices of a lesion, evenly spaced; 0 is no limit.", least=0)
    window: str = _setting(
        "auto",
        "The grey-level window: auto, lung, soft-tissue, liver, brain, bone, a level and width as L40W400, a range as "
        "-160..240, or percentile for each image's own range.",
        "WINDOW",
    )


@dataclass(frozen=True)
class BackboneSettings:
    """Settings for the pretrained networks that turn crops into features."""

    model: tuple[str, ...] = _setting(
        ("resnet50",),
        "What turns an image into features: a pretrained network (resnet50, xception, any name in the timm library), "
        "radiomics, or both, as resnet50+radiomics.",
        "NAME",
    )
    size: int = _setting(
        128,
        "Side in pixels to which each crop is resized; 0 is the size that the network was trained at.",
        least=0,
        most=1024,
    )
    precision: str = _setting(
        "auto",
        "The network's arithmetic. auto takes the fastest that was measured to keep the default model's score.",
        choices=("auto", "float32", "bfloat16", "int8"),
    )
    weights: str = _setting(
        "",
        "A .safetensors or .pth file with the network's weights, in place of the published ones. For several networks, "
        "a folder with a file named after each.",
        "PATH",
    )


@dataclass(frozen=True)
class RadiomicsSettings:
    """Settings for preprocessing a lesion for radiomics.

    Those left out follow from each image's modality.

    Each of the first four is one value for all images, or pairs of a phase and its value, where a blank phase means all
    others.
    """

    resample: float | tuple[tuple[str, float], ...] | None = _setting(
        None,
        "Resample to voxels of this size in mm; 0 keeps the scan's own. By default it depends on the modality.",
        "[PHASE=]MM",
        item=float,
        least=0,
        by_phase=True,
    )
    bin_width: float | tuple[tuple[str, float], ...] | None = _setting(
        None,
        "Fixed bin width for grey levels, for all images or as in adc=25 for one phase. By default 25 HU for CT, and "
        "0.25 SUV for PET.",
        "[PHASE=]WIDTH",
        item=float,
        by_phase=True,
    )
    bins: int | tuple[tuple[str, int], ...] | None = _setting(
        None,
        "Fixed number of bins in each lesion, in place of a width. By default 32 for MR.",
        "[PHASE=]N",
        item=int,
        least=2,
        by_phase=True,
    )
    intensity_range: str | tuple[tuple[str, str], ...] = _setting(
        "", "Measure only the voxels within this range, such as -1000..400.", "[PHASE=]LOW..HIGH", by_phase=True
    )
    interpolation: str = _setting(
        "linear", "How intensities are resampled: linearly, or by cubic spline.", choices=("linear", "cubic")
    )
    outlier_cut: float = _setting(
        0.0,
        "Leave out a lesion's voxels that are more than so many standard deviations from its mean, such as 3.",
        "SD",
        least=0,
        most=100,
    )
    filter: tuple[str, ...] = _setting(
        (),
        "Also measure a filtered image: each band of a wavelet, or a Laplacian of Gaussian of SIGMA mm.",
        "wavelet|log=SIGMA",
    )
    wavelet: str = _setting("coif1", "The wavelet's family, by its name in PyWavelets, such as db3 or haar.", "NAME")
    wavelet_level: int = _setting(1, "The level of the wavelet transform whose bands are measured.", least=1, most=3)
    rotation_invariant: bool = _setting(False, "Average each band of the wavelet over all right-angle rotations.")
    delta: tuple[str, ...] = _setting(
        (),
        "Also take each radiomics feature's change from one phase or time point to another, as in pre,post.",
        "FIRST,SECOND",
    )


@dataclass(frozen=True)
class ValidationSettings:
    """Settings for the cross-validation and the permutation test."""

    folds: int = _setting(
        10, "Folds of the cross-validation. All lesions of a patient stay in one fold.", least=0, most=100
    )
    repeats: int = _setting(
        5, "How often the primary model's cross-validation is repeated, with other folds.", least=1, most=100
    )
    grid_repeats: int = _setting(
        1, "How often the cross-validation is repeated for the models of --classifier.", least=1, most=100
    )
    permutations: int = _setting(
        1000,
        "How often the outcomes are shuffled for the p-value against chance; 0 gives no p-value. Where each "
        f"shuffle refits the LASSO or an estimator of your own, the default is {FEW_PERMUTATIONS}.",
        least=0,
        most=100_000,
    )
    seed: int = _setting(0, "The random seed. The same seed gives the same results.", least=0, most=2**31 - 1)


@dataclass(frozen=True)
class GridSettings:
    """Settings for the models that are fitted to features, and for which of them is the primary model."""

    classifier: tuple[str, ...] = _setting(
        PAPER_CLASSIFIERS,
        "Further models to tabulate. lasso is for any outcome. The others classify after feature selection: nearest "
        "neighbours, naive Bayes, support vector machine, linear discriminant, decision tree, logistic regression, "
        "random forest, gradient boosting. default adds none. In Python, {'name': estimator} adds one of your own.",
        choices=(DEFAULT_CLASSIFIER, LASSO, *PAPER_CLASSIFIERS, *FURTHER_CLASSIFIERS),
    )
    headline: str = _setting(
        DEFAULT_CLASSIFIER,
        "The primary model, which is reported and saved: default (ridge regression), lasso for a short formula, one of "
        "--classifier, or combined or combined-lasso for the images with each --covariate. Choose it before you see "
        "any result.",
        "[NETWORK:]MODEL",
    )
    keep: int = _setting(
        50, "How many features are selected for --classifier. The default model selects none, and uses all.", least=1
    )
    radiomics: bool = _setting(True, "Compare the primary model with radiomics alone, where there are masks.")
    harmonise: str = _setting(
        "none",
        "With combat, differences between sites are removed from the features, as fitted on training patients only.",
        choices=("none", "combat"),
    )
    robustness: bool = _setting(
        False, "Measure again with slightly altered outlines, and a second reader's if given, and report what changes."
    )
    drop_unstable: float = _setting(
        0.0,
        "Drop the radiomics features whose ICC across outlines, in the training patients, is below this, such as "
        "0.75. Turns on --robustness.",
        "ICC",
        least=0,
        most=1,
    )


@dataclass(frozen=True)
class LassoSettings:
    """Settings for the LASSO's penalty."""

    penalty: str = _setting(
        LEAST_DEVIANCE,
        "The LASSO's penalty: min has the least error in inner folds, and 1se is the largest within one standard error "
        "of that, which keeps fewer features. A number fixes it, as glmnet's lambda does.",
        "min|1se|LAMBDA",
    )
    l1_ratio: float = _setting(
        1.0,
        "Below 1, the LASSO becomes an elastic net with this share of its penalty (glmnet's alpha), which keeps "
        "similar features together.",
        "SHARE",
        least=0.05,
        most=1,
    )

    @property
    def fixed_penalty(self) -> float | None:
        return None if self.penalty in (LEAST_DEVIANCE, ONE_STANDARD_ERROR) else float(self.penalty)


@dataclass(frozen=True)
class TrainingSettings:
    """Settings for training a network."""

    architecture: tuple[str, ...] = _setting(
        ("hlstm",),
        "The H-LSTM, or a network to compare it with. Of several, the first is reported and saved.",
        choices=(*HIERARCHIES, VOLUME_NETWORK),
    )
    drop_phases: int = _setting(
        2, "Hide up to this many phases at random in training, so that the network copes with missing ones.", least=0
    )
    patience: int = _setting(2, "Stop training after this many epochs without improvement.", least=1)
    freeze: str = _setting(
        "none",
        "How many of the pretrained network's first stages stay as they are. More is faster.",
        choices=("none", *"1234", "all"),
    )
    epochs: int = _setting(30, "The most passes over the training patients.", least=1)
    batch_size: int = _setting(8, "Lesions in each step of training. Fewer need less memory.", least=1)
    learning_rate: float = _setting(
        1e-3, "The size of a training step (Adam). Pretrained layers take smaller ones.", least=1e-9
    )


@dataclass(frozen=True)
class OutputSettings:
    """Settings for the optional outputs: exported features, heat maps and stored weights."""

    export: str = _setting("", "Also write the features, one row for each lesion, to this .csv or .npz file.", "FILE")
    export_inputs: str = _setting(
        LAST_LAYER,
        "What --export holds of a network: its last layer, or the image features that the primary model takes, which "
        "by default are every stage's channels and the lesion's size.",
        choices=(LAST_LAYER, HEADLINE_INPUTS),
    )
    evidence: bool = _setting(False, "Draw heat maps of what drove the prediction for a few lesions.")
    keep_weights: bool = _setting(
        False, "Put the network's weights into the saved model, so that it needs no download."
    )


@dataclass(frozen=True)
class PaperSettings:
    """Settings that only the words of the report and the manuscript depend on."""

    time_unit: str = _setting(
        "",
        "For survival: the unit of your times. By default it is days for dates, or what the header ends in.",
        choices=TIME_UNITS,
    )
    display_name: Mapping[str, str] = _setting(
        {},
        "What the manuscript calls a column, as in 't_stage=T stage'; one of its categories, as in t_stage:3=T3; or "
        "the images, as in 'images=T2-weighted MRI'.",
        "NAME=TEXT",
    )
    excluded_before: Mapping[str, str] = _setting(
        {},
        "For the flow diagram: patients whom you excluded beforehand, as in 'previous surgery=12', or none=0.",
        "REASON=N",
    )


@dataclass(frozen=True)
class PredictSettings:
    """Settings for how `predict` treats missing inputs, and patient IDs that also occur in training."""

    fill_missing: bool = _setting(
        False, "Where a column or phase is missing, use the training patients' mean in its place."
    )
    recurring_ids: str = _setting(
        "ask",
        "Whether patient IDs that also occur in the training study are the same people. ask stops if there are any.",
        choices=("ask", "same", "different"),
    )


@dataclass(frozen=True)
class Settings:
    """All the settings of one command, grouped by stage. A study passes each stage only its own group."""

    command: str
    manifest: Any  # a path or a DataFrame
    runtime: RuntimeSettings
    cohort: CohortSettings
    regions: RegionSettings
    task: TaskSettings
    crop: CropSettings
    backbone: BackboneSettings
    radiomics: RadiomicsSettings
    validation: ValidationSettings
    grid: GridSettings
    lasso: LassoSettings
    training: TrainingSettings
    output: OutputSettings
    paper: PaperSettings
    predict: PredictSettings
    #: Every option that the command takes, None where the caller left it out.
    options: Mapping[str, Any]
    #: The caller's own scikit-learn estimators, by their names in `grid.classifier`.
    estimators: Mapping[str, Any] = field(default_factory=dict)
