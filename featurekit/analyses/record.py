"""The record of a study, which is results.json with types, and the interface of the analyses that it holds."""

from collections import Counter
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import msgspec

from featurekit import configuration
from featurekit.cohort.lesions import Exclusion
from featurekit.errors import Note
from featurekit.evaluation.intervals import Estimate
from featurekit.extractors.cnn.recipe import Recipe
from featurekit.imaging.marks.mark import KINDS
from featurekit.models.specs import ModelSpec
from featurekit.outcomes import AnyOutcome
from featurekit.outcomes.base import Scores
from featurekit.report.formatting import capitalised, known
from featurekit.report.parts import Block, Chapter, Paragraph, Section
from featurekit.settings import Settings
from featurekit.study.fitted import FittedStudy, PatientSet, Scheme, held_out_name
from featurekit.study.saved_model import Images, Provenance, StoredBackbone
from featurekit.study.subjects import Subjects

RESULTS_FORMAT = 3
OutcomeScores = TypeVar("OutcomeScores", bound=Scores)
SomeAnalysis = TypeVar("SomeAnalysis", bound="Analysis")


class Analysis(msgspec.Struct):
    """One analysis of a study. Its fields are its result, and its methods compute that and put it into words.

    In results.json it stands under its `key`. Without one, each of its fields is a key of the file.
    """

    key: ClassVar[str] = ""
    #: Whether a paper repeats its Methods and sections for each validation. Others speak of all cohorts at once, or
    #: only of the model.
    of_each_cohort: ClassVar[bool] = False

    @classmethod
    def check(cls, subjects: Subjects, settings: Settings) -> None:
        """Refuse what the sheet alone shows to be impossible. It is called before any network runs."""

    @classmethod
    def compute(cls, study: FittedStudy) -> Self | None:
        """The result for a study. One with a `key` is None where it does not apply, and any other is then empty."""
        return cls()

    def methods(self, record: "Record[Any]") -> list[Paragraph]:
        """Its paragraphs under the headings of `Methods` and of the `Supplement`."""
        return []

    def sections(self, record: "Record[Any]") -> list[Section]:
        """Its tables, figures and sentences, for the page and under the headings of the manuscript's `Findings`."""
        return []

    def cautions(self, record: "Record[Any]") -> list[Note]:
        """What it found that should stand beside the answer."""
        return []

    def appendix(self, record: "Record[Any]") -> list[Block]:
        """What it adds for the paper, after Methods and Results."""
        return []


class Methods(StrEnum):
    """The headings of a manuscript's Methods, in their order. They take a page or two."""

    PATIENTS = "Patients"
    IMAGING = "Imaging and segmentation"
    MODEL = "Model development"
    VALIDATION = "Validation"
    STATISTICS = "Statistical analysis"


class Findings(StrEnum):
    """The headings of a manuscript's Results, in their order."""

    PATIENTS = "Patient characteristics"
    MODEL = "The fitted model"
    PERFORMANCE = "Model performance"
    COMPARISON = "Comparison with other models"
    CALIBRATION = "Calibration"
    UTILITY = "Calibration and clinical utility"  # in its place, where there are decision curves
    SUBGROUPS = "Sites and subgroups"
    FURTHER = "Further analyses"
    REMARKS = "Other observations"


class Supplement(StrEnum):
    """The headings of the supplementary methods, which have every setting, in their order."""

    IMAGING = "Image acquisition"
    PREPROCESSING = "Preprocessing"
    FEATURES = "Features"
    MODEL = "Model"
    COMPARATORS = "Comparators"
    VALIDATION = "Validation procedure"
    STATISTICS = "Statistical methods"
    CHECKLISTS = "Checklists"


class GroupCount(msgspec.Struct):
    """The size of one class, or of another group by which an outcome is counted."""

    name: str = msgspec.field(name="class")
    lesions: int
    patients: int


class CohortCounts(msgspec.Struct):
    """How many lesions and patients were studied, and who was left out."""

    lesions: int
    patients: int
    groups: list[GroupCount] = msgspec.field(name="by_class")
    excluded: list[Exclusion]
    phases: list[str]
    masked: bool
    unlisted: list[Exclusion] = []  # by `scan`, before the manifest
    drawn: dict[str, int] = {}  # how many regions of each kind the readers drew

    @classmethod
    def of(cls, study: FittedStudy) -> "CohortCounts":
        """Count all of a study's lesions, including any test set."""
        cohort, samples = study.cohort, study.samples
        names, groups = study.outcome.display_groups(samples.targets)
        by_group = [
            GroupCount(name, int((groups == group).sum()), len(set(samples.patients[groups == group])))
            for group, name in enumerate(names)
        ]
        phases = [phase for phase in cohort.phases if phase]
        excluded, unlisted = list(cohort.excluded), list(cohort.unlisted)
        kinds = Counter(study.summaries[scan].facts.drawn for scan in cohort.scans)
        drawn = {kind: kinds[kind] for kind in KINDS if kind in kinds}
        return cls(len(samples), samples.patient_count, by_group, excluded, phases, cohort.masked, unlisted, drawn)


@dataclass(frozen=True)
class Evaluation:
    """The primary model's scores on one set of patients, with the words by which a report speaks of that set."""

    record: "Record[Any]" = field(compare=False)  # the name tells the sets of one paper apart
    scores: Any = field(compare=False)  # of the outcome's `scores_type`
    name: str  # such as "cross-validation" or "external test set"
    is_test: bool = False  # whether it is a test set beside a cross-validation

    @property
    def title(self) -> str:
        return capitalised(self.name)

    @property
    def subject(self) -> str:
        """Its name in a sentence, such as "the test set" or "validation cohort 2"."""
        return f"the {self.name}" if self.is_held_out and not self.record.is_numbered else self.name

    @property
    def place(self) -> str:
        return f"in {self.subject}"

    @property
    def is_held_out(self) -> bool:
        return self.is_test or self.scores.folds == 1

    @property
    def subtitle(self) -> str:
        """Its title on a page that has two sets to tell apart."""
        return self.title if self.record.test else ""

    @property
    def score(self) -> Estimate:
        """The leading metric by which the model is judged, which with several sites is that within them."""
        return self.scores.within_score or self.scores.score

    @property
    def scope(self) -> str:
        """What follows the name of that metric."""
        return " within sites" if self.scores.within_score else ""

    @property
    def prefix(self) -> str:
        """How the names of its tables and figures begin."""
        if self.record.number:
            return f"validation-{self.record.number}-"
        return "test-" if self.is_test else ""

    @property
    def chapter(self) -> Chapter:
        return Chapter.TEST_SET if self.is_test else Chapter.RESULTS

    @property
    def is_unscored(self) -> bool:
        """Whether it is a test set that has too few patients of some kind for a score."""
        return self.is_test and not known(self.scores.score)


class Record(msgspec.Struct, Generic[OutcomeScores], kw_only=True, omit_defaults=True):
    """What a study or a validation was, the scores of its primary model, and its analyses.

    Each analysis's keys of results.json can be read as attributes too, such as `record.sites`.
    """

    format: int
    command: str
    created: str
    versions: dict[str, str]
    settings: dict[str, Any]
    outcome: AnyOutcome = msgspec.field(name="task")
    primary: ModelSpec = msgspec.field(name="primary_model")
    counts: CohortCounts
    notes: list[Note] = msgspec.field(name="note_details")
    headline: OutcomeScores  # on the main set of patients
    earlier_studies: int
    backbones: dict[str, Recipe]
    images: Images | None
    test: OutcomeScores | None = None
    test_set_drawn: bool = False  # at random, since nothing fixed it
    features: int | None = None  # that the primary model takes
    model: Provenance | None = None  # in a validation, of the model that was applied
    model_checksum: str = ""  # of the model that was saved or applied
    published_weights: bool = False  # whether its backbone began from weights that were published, and not supplied
    analyses: list[Analysis] = []
    # These are not stored. They are set where one paper has a study and its validations.
    validations: list[Any] = []  # their records
    number: int = 0  # of a validation among those, from 1
    is_numbered: bool = False  # whether it has others beside it, so that its name takes that number

    @classmethod
    def of(cls, study: FittedStudy) -> "Record[Any]":
        """The record of a study, as yet without its analyses."""
        description, fitted = study.saved.description, study.fitted
        made = description.about if fitted else Provenance.now(configuration.recorded(study.settings))
        names = {"extractor": description.extractor, "classifier": description.classifier}
        headline = msgspec.structs.replace(_scores(study, study.main), **names, threshold=description.threshold)
        inputs = fitted.design.dataset.cohort_features.get(description.inputs[0]) if fitted else None
        has_fixed_test_set = any(lesion.split == "test" for lesion in study.cohort.lesions)
        return cls(
            format=RESULTS_FORMAT,
            command=study.settings.command,
            created=made.created,
            versions=made.versions,
            settings=made.settings,
            outcome=study.outcome,  # type: ignore[arg-type]
            primary=study.primary,
            counts=CohortCounts.of(study),
            notes=list({note.text: note for note in study.notes}.values()),
            headline=headline,  # type: ignore[arg-type]
            earlier_studies=0,
            backbones=_recipes(study),
            images=description.images,
            test=_scores(study, study.test) if study.test else None,  # type: ignore[arg-type]
            test_set_drawn=study.main.scheme is Scheme.TEST_SET and not has_fixed_test_set,
            features=len(inputs.names) if inputs else None,
            model=None if fitted else description.about,
            model_checksum=study.saved.checksum,
            published_weights=_has_published_weights(study),
        )

    def find(self, kind: type[SomeAnalysis]) -> SomeAnalysis | None:
        """The analysis of this kind, if the study has it."""
        return next((analysis for analysis in self.analyses if isinstance(analysis, kind)), None)

    def get(self, kind: type[SomeAnalysis]) -> SomeAnalysis:
        """The analysis of a kind that has no `key`, which every study has."""
        return next(analysis for analysis in self.analyses if isinstance(analysis, kind))

    if not TYPE_CHECKING:  # so that a misspelt field stays an error

        def __getattr__(self, name: str) -> Any:
            for kind in Analysis.__subclasses__():
                if name == kind.key:
                    return self.find(kind)
                if not kind.key and name in kind.__struct_fields__:
                    return getattr(self.get(kind), name)
            raise AttributeError(name)

    @property
    def is_validation(self) -> bool:
        return self.model is not None

    @property
    def is_cross_validated(self) -> bool:
        return self.headline.folds > 1

    @property
    def several_sites(self) -> bool:
        """Whether the main set of patients has more than one site."""
        return self.headline.within_score is not None

    @property
    def mark_kind(self) -> str:
        """The kind of mark that the lesions had in the place of outlines, if any."""
        return self.images.mark_kind if self.images else ""

    @property
    def takes_ring(self) -> bool:
        """Whether the primary model took features of the peritumoral region, as a network's last layer does not."""
        return bool(self.images and self.images.ring) and (
            self.primary.has_radiomics or not self.primary.selects_features
        )

    @property
    def inputs_name(self) -> str:
        """What the primary model reads. A feature table need not have come from images."""
        return "images" if self.images else "features"

    @property
    def score_name(self) -> str:
        """What the ridge's score is called as a term of the combined model."""
        return "image score" if self.images else "features' score"

    @property
    def model_settings(self) -> dict[str, Any]:
        """The settings with which the model was trained."""
        return (self.model or self).settings

    @property
    def main_evaluation(self) -> Evaluation:
        """The one that `headline` holds: a cross-validation, a network's own test set, or a validation."""
        name = held_out_name(self.headline.source, is_validation=self.is_validation)
        if self.is_validation:
            name += f" cohort {self.number}" if self.is_numbered else " cohort"
        return Evaluation(self, self.headline, "cross-validation" if self.is_cross_validated else name)

    @property
    def evaluations(self) -> list[Evaluation]:
        """The sets of patients that the primary model was scored on. A test set beside a cross-validation leads."""
        if not self.test:
            return [self.main_evaluation]
        test = Evaluation(self, self.test, held_out_name(self.test.source, is_validation=False), is_test=True)
        return [test, self.main_evaluation]

    @property
    def records(self) -> list["Record[Any]"]:
        """This record, and those of the validations that share its paper."""
        return [self, *self.validations]

    @property
    def cohorts(self) -> list[Evaluation]:
        """Every set of patients of the paper that could be scored: the cross-validation, a test set, validations."""
        return [one for record in self.records for one in reversed(record.evaluations) if not one.is_unscored]

    @property
    def leading_cohorts(self) -> list[Evaluation]:
        """Those by which the model is judged, which are the held-out ones wherever there are any."""
        return [cohort for cohort in self.cohorts if cohort.is_held_out] or self.cohorts


def _scores(study: FittedStudy, patients: PatientSet) -> Scores:
    scores = study.outcome.evaluate(patients.primary, study.seed)
    return msgspec.structs.replace(scores, permutation_p=patients.permutation_p, source=patients.source)


def _has_published_weights(study: FittedStudy) -> bool:
    if not study.fitted:
        recipe = getattr(study.saved.description.main_extractor, "recipe", None)
        return bool(recipe and recipe.published)
    recipes = study.fitted.design.source.recipes.values()
    return not study.settings.backbone.weights and all(recipe.published for recipe in recipes)


def _recipes(study: FittedStudy) -> dict[str, Recipe]:
    """How each backbone ran. Fine-tuning chooses its precision anew, so that is the saved backbone's."""
    recipes, saved = study.fitted.design.source.recipes if study.fitted else {}, study.saved.description.main_extractor
    if study.primary.fine_tuned and isinstance(saved, StoredBackbone):
        recipes = {name: replace(recipe, precision=saved.recipe.precision) for name, recipe in recipes.items()}
    return {name: replace(recipe, tuned_on=()) for name, recipe in recipes.items()}
