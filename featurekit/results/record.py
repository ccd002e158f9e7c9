"""results.json as types. A study and a validation have the same record."""

from typing import Any, Generic, TypeVar

import msgspec

from featurekit.cohort.lesions import Exclusion
from featurekit.evaluation.intervals import Difference, Estimate
from featurekit.extractors.cnn.recipe import Recipe
from featurekit.outcomes import AnyOutcome
from featurekit.outcomes.base import Scores
from featurekit.results.acquisition import Acquisition
from featurekit.results.characteristics import Characteristics
from featurekit.results.drivers import Drivers
from featurekit.results.harmonisation import Harmonisation
from featurekit.results.images import Images
from featurekit.results.radiomics import Radiomics
from featurekit.results.robustness import Robustness

OutcomeScores = TypeVar("OutcomeScores", bound=Scores)
#: A row of a table of models: its names and choices, and the outcome's `point_scores`.
ModelRow = dict[str, Any]


class About(msgspec.Struct):
    """When, with what and how something was made. `settings` are by option, without those of a machine."""

    created: str
    versions: dict[str, str]
    settings: dict[str, Any]


class Group(msgspec.Struct):
    name: str = msgspec.field(name="class")
    lesions: int
    patients: int


class Counts(msgspec.Struct):
    lesions: int
    patients: int
    groups: list[Group] = msgspec.field(name="by_class")
    excluded: list[Exclusion]
    phases: list[str]
    masked: bool


class Comparison(msgspec.Struct, omit_defaults=True):
    """`gain` is the headline's score less this one; for `combined`, its score less that of the covariates.

    Where the headline is itself combined, `images` is the model without the covariates.
    With several sites it is the difference of their scores within sites. In format 1 it was not, and `within_score`
    is absent.
    """

    name: str
    score: Estimate
    gain: Difference
    within_score: Estimate | None = None
    gain_of_images: Difference | None = None  # over size, without the covariates of a combined headline
    roc: list[list[float]] | None = None


class SiteScore(msgspec.Struct):
    site: str
    lesions: list[int]  # by group
    score: Estimate | None
    left_out_score: Estimate | None
    comparisons: list[Comparison] = []  # in a validation


class Sites(msgspec.Struct):
    within_score: Estimate
    by_site: list[SiteScore]


class CodedCovariate(msgspec.Struct):
    """A clinical column as the training lesions had it. Without `levels` it holds numbers; the first is the reference.

    A blank cell gets the training mean, or the training shares of the levels. A validation counts its own `blanks`.
    """

    name: str
    levels: list[str]
    blanks: int


class Effect(msgspec.Struct):
    """One term of the regression on the clinical columns and the image score, each adjusted for the others.

    `slope` is on the regression's own scale: log odds, log hazard, or the quantity. It is for one `level` against the
    covariate's reference, or else for a rise by `unit`, which for the image score is its standard deviation.
    """

    covariate: str | None  # None for the image score
    level: str | None
    unit: float
    group: int | None  # of more than two classes, the one that is set against the first
    slope: Estimate
    p: float


class Effects(msgspec.Struct):
    """Results that are not `of_saved_model` had a fit of their own for this, with each class against the rest."""

    terms: list[Effect]
    adjusted_for_site: bool
    of_saved_model: bool = False


class Best(msgspec.Struct):
    """The model of the grid with the highest leading metric: its score as picked, and corrected for that."""

    extractor: str
    classifier: str
    picked: float
    corrected: Estimate


class Winner(msgspec.Struct):
    """The best of the paper's classifiers by F1, and its scores once corrected for having been picked."""

    extractor: str
    classifier: str
    corrected_f1: Estimate
    corrected_auc: Estimate


class ChosenFeature(msgspec.Struct):
    feature: str
    folds: int


class Selection(msgspec.Struct):
    """How many features survive each step, and how far the folds agree on the last ones (mean Jaccard index)."""

    extractor: str
    survivors: dict[str, float]
    jaccard: float
    in_every_fold: int
    most_chosen: list[ChosenFeature]


class StrongColumn(msgspec.Struct):
    column: str
    auc: float
    higher_in: int  # a group


class FeatureMap(msgspec.Struct):
    """The first two principal components, of a sample if the cohort is large."""

    points: list[list[float]]
    groups: list[int] = msgspec.field(name="classes")
    sites: list[str]


class Example(msgspec.Struct):
    kind: str  # "hit" or "miss"
    patient_id: str
    lesion_id: str
    label: str
    predicted: str
    probability: float | None
    picture: str
    drivers: Drivers | None = None
    threshold: float | None = None  # of two classes: what `probability` had to pass in the model that made this call


class PhaseSet(msgspec.Struct):
    phases: list[str]
    lesions: int
    metrics: dict[str, Estimate]


class Reliance(msgspec.Struct):
    """How far predictions move, on average, when a phase is withheld."""

    phase: str
    change: float


class Epoch(msgspec.Struct):
    loss: float
    validation_loss: float
    validation_score: float | None


class Learning(msgspec.Struct):
    epochs: list[Epoch]
    best: int  # counts from 1


class Record(msgspec.Struct, Generic[OutcomeScores], kw_only=True, omit_defaults=True):
    """In the file, each `score`, `within_score` and the like bears the name of the outcome's metric, as `auc` does."""

    format: int
    command: str
    created: str
    versions: dict[str, str]
    settings: dict[str, Any]
    outcome: AnyOutcome = msgspec.field(name="task")
    counts: Counts
    notes: list[str]
    headline: OutcomeScores
    comparisons: list[Comparison]
    findings: list[str]
    earlier_studies: int
    backbones: dict[str, Recipe]
    images: Images | None
    test: OutcomeScores | None = None
    test_comparisons: list[Comparison] = []
    test_set_drawn: bool = False  # at random, since no split column fixed it
    characteristics: Characteristics | None = None
    acquisition: Acquisition | None = None
    covariates: list[CodedCovariate] = []
    effects: Effects | None = None
    radiomics: Radiomics | None = None
    harmonisation: Harmonisation | None = None
    robustness: Robustness | None = None
    sites: Sites | None = None
    grid: list[ModelRow] = []  # with several sites, each row also has "within_" and the metric's key
    best: Best | None = None
    winner: Winner | None = None
    selection: list[Selection] = []
    features: int | None = None  # that the headline takes
    strongest_columns: list[StrongColumn] = []
    map: FeatureMap | None = None
    examples: list[Example] = []
    evidence: bool | None = None  # whether the examples have maps of it
    phase_sets: list[PhaseSet] | None = None
    reliance: list[Reliance] | None = None
    learning: list[Learning] = []
    split: str = ""  # a digest of a network's lesions and test set
    runs: list[ModelRow] = []  # of networks on that split, with their crop and training settings
    model: About | None = None  # in a validation, of the model that was applied
