"""A study's design: which models are fitted on which splits, and where their features came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featurekit.cohort.covariates import Covariate
from featurekit.cohort.lesions import Scan
from featurekit.cohort.reading import Cropping, ScanSummary
from featurekit.extractors.cnn.extractor import CnnExtractor
from featurekit.extractors.cnn.recipe import Recipe
from featurekit.models.learner import Candidate, Dataset, Learner, Model
from featurekit.models.stable import Outlines
from featurekit.results.images import Images
from featurekit.results.saved_model import StoredExtractor
from featurekit.studies.subjects import Subjects
from featurekit.validation.splits import Split

if TYPE_CHECKING:
    from featurekit.training.sequence_learner import SequenceLearner


@dataclass(frozen=True)
class Origin:
    """Where the headline's features came from. `digests` has those by which each lesion is recognised."""

    digests: Sequence[set[str]]
    #: From the final model and its folder to the extractors as they are saved. It writes any weights there.
    store: Callable[[Model, Path], dict[str, StoredExtractor]]
    tuned_on: tuple[str, ...] = ()  # what the backbone had seen before this study
    summaries: Mapping[Scan, ScanSummary] = field(default_factory=dict)
    images: Images | None = None
    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    explainer: CnnExtractor | None = None  # if evidence maps are to be drawn
    radiomics_methods: Sequence[str] = ()  # how those features were made, if there are any


@dataclass(frozen=True)
class Trial:
    """What tells a network's run from the earlier ones in its folder: its lesions' files, and its settings."""

    files: Sequence[Sequence[str]]
    choices: dict[str, Any]


@dataclass(frozen=True)
class Occluder:
    """What it takes to withhold phases and slices from the headline's networks, and to show the crops they saw."""

    learner: "SequenceLearner"
    cropping: Cropping


@dataclass(frozen=True)
class Design:
    """The headline and the `comparators` are fitted on `repeats` of the `folds`, and the `grid` on `grid_repeats`.

    Both are fitted once more on the `final` split, to be saved, and the headline on each of the `left_out_sites`.
    """

    folder: str
    subjects: Subjects
    dataset: Dataset
    origin: Origin
    #: The learners that fit some candidates on one split, sharing what they can.
    learners: Callable[[Sequence[Candidate]], Sequence[Learner]]
    headline: Candidate
    comparators: Sequence[Candidate]
    grid: Sequence[Candidate]
    folds: Sequence[Split]
    final: Split
    repeats: int = 1
    grid_repeats: int = 1
    left_out_sites: Sequence[Split] = ()
    permuted: Candidate | None = None  # the model that is refitted to permuted targets, if any can be
    covariates: Sequence[Covariate] = ()
    harmonised: Sequence[str] = ()  # features, by name
    outlines: Outlines | None = None  # the features under other outlines, if asked for
    trial: Trial | None = None  # of networks on phases
    occluder: Occluder | None = None  # of such networks too
    notes: Sequence[str] = ()

    @property
    def first_folds(self) -> list[Split]:
        return [split for split in self.folds if split.repeat == 0]

    def learner_of(self, candidate: Candidate) -> Learner:
        (learner,) = self.learners([candidate])
        return learner

    def wanted(self) -> dict[Split, list[Candidate]]:
        """The candidates to fit on each split, the folds first."""
        wanted = {self.final: [self.headline, *self.comparators]}
        wanted |= {split: [self.headline] for split in self.left_out_sites}
        for split in self.folds:
            repeated = [self.headline, *self.comparators] if split.repeat < self.repeats else []
            grid = self.grid if split.repeat < self.grid_repeats else []
            wanted[split] = list(dict.fromkeys([*repeated, *grid]))
        return {split: wanted[split] for split in (*self.folds, *wanted)}
