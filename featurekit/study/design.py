"""A study's design: which models are fitted on which splits, and where their features came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featurekit.cohort.covariates import Covariate
from featurekit.cohort.lesions import Scan
from featurekit.cohort.reading import Cropping, ScanSummary
from featurekit.errors import Note
from featurekit.extractors.cnn.extractor import CnnExtractor
from featurekit.extractors.cnn.recipe import Recipe
from featurekit.models.learner import Dataset, Learner, Model
from featurekit.models.specs import COMPARATORS, ModelSpec, Role
from featurekit.models.stable_features import OutlineFeatures
from featurekit.settings import Settings
from featurekit.study.saved_model import Images, StoredExtractor
from featurekit.study.subjects import Subjects
from featurekit.validation.splits import Split

if TYPE_CHECKING:
    from featurekit.training.sequence_learner import SequenceLearner

#: Refuses, from the sheet alone and before any network runs, what an analysis could not do with these subjects.
EarlyCheck = Callable[[Subjects, Settings], None]


@dataclass(frozen=True)
class FeatureSource:
    """Where a study's features came from, as far as its saved model and its report have to know."""

    #: For each lesion, the digests of its pixels or its row, by which `predict` recognises it.
    digests: Sequence[set[str]]
    #: From the final primary model and its folder to the extractors as they are saved. It writes any weights there.
    store: Callable[[Model, Path], dict[str, StoredExtractor]]
    tuned_on: tuple[str, ...] = ()  # the digests of what the backbones had seen before this study
    summaries: Mapping[Scan, ScanSummary] = field(default_factory=dict)
    images: Images | None = None
    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    explainer: CnnExtractor | None = None  # if heat maps are to be drawn
    radiomics_methods: Sequence[str] = ()  # how those features were made, if there are any


@dataclass(frozen=True)
class PhaseNetwork:
    """A primary model that is a network on phases.

    Its lesions' `files` and its `choices` of settings tell this run from the earlier ones in its folder.
    """

    learner: "SequenceLearner"
    cropping: Cropping
    files: Sequence[Sequence[str]]
    choices: dict[str, Any]


@dataclass(frozen=True)
class Design:
    """The models of a study, and the splits of the patients on which each is fitted.

    The primary model and its `comparators` are fitted on `repeats` of the `folds`, and the `grid` on `grid_repeats`.
    The `final` split has all training patients, and any test set. The grid may include the primary model.
    """

    folder: str
    subjects: Subjects
    dataset: Dataset
    source: FeatureSource
    #: The learners that fit some models on one split, sharing what they can.
    learners: Callable[[Sequence[ModelSpec]], Sequence[Learner]]
    primary: ModelSpec
    comparators: Sequence[ModelSpec]
    grid: Sequence[ModelSpec]
    folds: Sequence[Split]
    final: Split
    repeats: int = 1
    grid_repeats: int = 1
    left_out_sites: Sequence[Split] = ()
    permuted: ModelSpec | None = None  # the model that is refitted to permuted targets, if any can be
    covariates: Sequence[Covariate] = ()
    harmonised: Sequence[str] = ()  # features, by name
    outlines: OutlineFeatures | None = None  # the features under other outlines, if asked for
    network: PhaseNetwork | None = None
    notes: Sequence[Note] = ()

    @property
    def models(self) -> list[ModelSpec]:
        """Every model, the primary one first."""
        others = [*self.grid, *self.comparators] if self.network else [*self.comparators, *self.grid]
        return list(dict.fromkeys([self.primary, *others]))

    @property
    def saved_models(self) -> list[ModelSpec]:
        """The models beside the primary one that are saved with it, so that a validation can score them too."""
        comparators = [model for model in self.comparators if COMPARATORS[model.comparator].saved]
        secondary = [model for model in self.grid if model.role is Role.SECONDARY and not model.trains_network]
        return comparators + [model for model in secondary if not model.has_fixed_decision_rule]

    @property
    def tested_models(self) -> list[ModelSpec]:
        """The models that are scored on a test set, without those that mean nothing at a new site."""
        if not self.has_separate_test_set:
            return self.models
        return [one for one in self.models if not (one.comparator and COMPARATORS[one.comparator].needs_training_sites)]

    @property
    def first_folds(self) -> list[Split]:
        """The folds of the first repeat."""
        return [split for split in self.folds if split.repeat == 0]

    @property
    def has_separate_test_set(self) -> bool:
        """Whether there is a test set beside the cross-validation."""
        return bool(self.final.test.size) and self.final not in self.folds

    def models_by_split(self) -> dict[Split, list[ModelSpec]]:
        """The models to fit on each split, the folds first."""
        plan = {}
        for split in self.folds:
            repeated = [self.primary, *self.comparators] if split.repeat < self.repeats else []
            grid = self.grid if split.repeat < self.grid_repeats else []
            plan[split] = list(dict.fromkeys([*repeated, *grid]))
        plan[self.final] = self.tested_models if self.final.test.size else [self.primary, *self.saved_models]
        return plan | {split: [self.primary] for split in self.left_out_sites}
