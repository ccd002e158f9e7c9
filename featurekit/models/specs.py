"""What a model is, as a typed value: its features, its learner and its role in a study.

The two tables here hold all that the rest of the code has to know about a kind of learner or comparator.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from featurekit.errors import InputError, listed
from featurekit.extractors.cnn.backbones import find_backbone
from featurekit.extractors.features import (
    COVARIATES,
    PHASES,
    SCANNER,
    SITE,
    SIZE,
    SLICES,
    SUV_MAX,
    TABLE,
    THICKNESS,
    UPTAKE,
)
from featurekit.extractors.registry import extractor_names, has_radiomics
from featurekit.settings import (
    COMBINED,
    COMBINED_LASSO,
    DEFAULT_CLASSIFIER,
    LASSO,
    RADIOMICS,
    VOLUME_NETWORK,
)

#: The comparators that are models of the primary model's own features, as the combined one is too.
IMAGES, FROZEN = "images", "frozen"
#: The learner that takes the clinical variables alone.
CLINICAL = "clinical"
#: What the LASSO is called where --l1-ratio makes it this.
ELASTIC_NET = "elastic-net"


class Family(Enum):
    """How a learner is fitted."""

    RIDGE = auto()
    LASSO = auto()
    REGRESSION = auto()  # on the clinical variables, and perhaps on an image score
    SELECTING = auto()  # a classifier behind the five selection steps
    NETWORK = auto()
    OWN = auto()  # a scikit-learn estimator that the user gave


@dataclass(frozen=True)
class LearnerKind:
    """A kind of learner, with its name in a sentence, in a figure's legend and in Methods."""

    family: Family
    title: str
    short_title: str
    in_methods: str = ""  # where Methods say more than the title
    takes_volumes: bool = False  # whether it is a network without a backbone, which takes every phase at once
    image_score: str = ""  # for a combined model, the learner whose score it takes


_OVER_PHASES = "over each phase's slices, and one over the phases"
LEARNERS = {
    DEFAULT_CLASSIFIER: LearnerKind(Family.RIDGE, "ridge regression", "Ridge"),
    CLINICAL: LearnerKind(Family.REGRESSION, "clinical model", "Clinical"),
    COMBINED: LearnerKind(Family.REGRESSION, "combined model", "Combined", image_score=DEFAULT_CLASSIFIER),
    LASSO: LearnerKind(Family.LASSO, "LASSO regression", "LASSO"),
    COMBINED_LASSO: LearnerKind(Family.REGRESSION, "combined model", "Combined", image_score=LASSO),
    ELASTIC_NET: LearnerKind(Family.LASSO, "elastic-net regression", "Elastic net"),
    f"{COMBINED}-{ELASTIC_NET}": LearnerKind(Family.REGRESSION, "combined model", "Combined", image_score=ELASTIC_NET),
    "knn": LearnerKind(Family.SELECTING, "k-nearest neighbours", "k-NN", "5-nearest neighbours"),
    "nb": LearnerKind(Family.SELECTING, "naive Bayes", "Naive Bayes", "Gaussian naive Bayes"),
    "svm": LearnerKind(
        Family.SELECTING, "support vector machine", "SVM", "a support vector machine with a radial kernel"
    ),
    "lda": LearnerKind(Family.SELECTING, "linear discriminant analysis", "LDA"),
    "dt": LearnerKind(Family.SELECTING, "decision tree", "Tree", "a decision tree"),
    "logistic": LearnerKind(
        Family.SELECTING, "logistic regression", "Logistic", "logistic regression with an L2 penalty (C = 1)"
    ),
    "forest": LearnerKind(Family.SELECTING, "random forest", "Forest", "a random forest of 100 trees"),
    "boosting": LearnerKind(
        Family.SELECTING, "gradient boosting", "Boosting", "gradient boosting in 100 rounds of trees of depth 3"
    ),
    "hlstm": LearnerKind(
        Family.NETWORK,
        "hierarchical LSTM",
        "H-LSTM",
        f"a hierarchical long short-term memory network (H-LSTM; one bidirectional LSTM {_OVER_PHASES})",
    ),
    "h-transformer": LearnerKind(
        Family.NETWORK,
        "hierarchical Transformer",
        "H-Transformer",
        f"a hierarchical Transformer (one encoder {_OVER_PHASES})",
    ),
    VOLUME_NETWORK: LearnerKind(
        Family.NETWORK, "3D ResNet", "3D ResNet", "a 3D ResNet with the phases as channels", takes_volumes=True
    ),
}


def learner_kind(name: str) -> LearnerKind:
    """The kind of a learner. A name that is not one of ours is that of the user's own estimator."""
    return LEARNERS.get(name) or LearnerKind(Family.OWN, name, name, f"the authors' own estimator ({name})")


@dataclass(frozen=True)
class ComparatorKind:
    """A kind of simpler model with which the primary model is compared."""

    title: str
    takes_article: bool = False
    inputs: str = ""  # in the words of Methods, if it is the ridge on inputs of its own
    confounder: str = ""  # its name in the checklist, if it examines one
    saved: bool = False  # for external validation, which takes inputs that another cohort can have
    is_alternative: bool = True  # whether the answer asks if it would do as well as the primary model
    #: If it is no model to use, but a check for a shortcut: what it shows by scoring above chance, and the advice.
    shortcut: tuple[str, str] | None = None
    differs_by_site: bool = False  # so that across sites it would only repeat what is found for the site
    needs_training_sites: bool = False  # so that it means nothing at a site which only the test set has


COMPARATORS = {
    SIZE: ComparatorKind(
        "Lesion size alone",
        inputs="lesion size ({size_measures})",
        confounder="lesion size",
        saved=True,
    ),
    SUV_MAX: ComparatorKind(
        "SUVmax alone",
        inputs="SUVmax (the logarithm of the highest body-weight SUV in the lesion's region)",
        saved=True,
    ),
    UPTAKE: ComparatorKind(
        "PET measures alone",
        inputs="the PET measures together (their logarithms)",
        saved=True,
    ),
    RADIOMICS: ComparatorKind("Radiomics alone", inputs="the standardised radiomics features", saved=True),
    COVARIATES: ComparatorKind(
        "Clinical variables alone", takes_article=True, confounder="clinical variables", saved=True
    ),
    COMBINED: ComparatorKind("Combined model", takes_article=True, saved=True, is_alternative=False),
    IMAGES: ComparatorKind("{Inputs} alone", takes_article=True, saved=True, is_alternative=False),
    FROZEN: ComparatorKind("Network left frozen", takes_article=True, is_alternative=False),
    SITE: ComparatorKind(
        "Site alone",
        takes_article=True,
        inputs="the site",
        confounder="site",
        is_alternative=False,  # to beat it within sites is to beat chance
        shortcut=(
            "The site alone predicted the outcome ({metric} {score}), so scores across sites may partly reflect "
            "recognition of the site.",
            "Quote the {metric} within sites.",
        ),
        needs_training_sites=True,
    ),
    SCANNER: ComparatorKind(
        "Scanner alone",
        takes_article=True,
        inputs="the scanner (manufacturer, model and field strength, as far as they were known and varied within a "
        "site)",
        confounder="scanner",
        shortcut=(
            "The scanner alone predicted the outcome ({metric} {score}), so a model could have scored by recognising "
            "the scanner rather than the disease.",
            "Check the result on the patients of one scanner.",
        ),
        differs_by_site=True,
        needs_training_sites=True,
    ),
    THICKNESS: ComparatorKind(
        "Slice thickness alone",
        inputs="the logarithm of the slice thickness (or of the slice spacing, where no thickness was stated)",
        confounder="slice thickness",
        shortcut=(
            "The thickness or spacing of the slices alone predicted the outcome ({metric} {score}), so a model could "
            "have scored by recognising the protocol rather than the disease.",
            "Check the result at one slice thickness.",
        ),
        differs_by_site=True,
    ),
    PHASES: ComparatorKind(
        "Set of phases alone",
        takes_article=True,
        inputs="the set of phases that a lesion had",
        confounder="set of phases",
        shortcut=(
            "The set of phases that were acquired predicted the outcome by itself ({metric} {score}), so a model "
            "could have scored by noticing what is missing.",
            "Check the result on patients who have all phases.",
        ),
    ),
    SLICES: ComparatorKind(
        "Number of slices alone",
        takes_article=True,
        inputs="the logarithm of the number of slices",
        confounder="number of slices",
        shortcut=(
            "The number of slices predicted the outcome by itself ({metric} {score}), so part of the score may come "
            "from how much was scanned or outlined, and not from what the images show.",
            "",
        ),
    ),
}


class Role(StrEnum):
    """What a model is fitted for."""

    PRIMARY = "primary"  # to be reported and saved
    COMPARATOR = "comparator"
    SECONDARY = "secondary"  # to be tabulated beside the primary model


@dataclass(frozen=True)
class ModelSpec:
    """One model of a study, before or after it is fitted.

    `features` is a name of --model, "table", or that of a simple input such as "size". `learner` is a key of
    `LEARNERS` or the name of the user's own estimator, and `comparator` one of `COMPARATORS` if that is its role.
    """

    features: str
    learner: str = DEFAULT_CLASSIFIER
    role: Role = Role.SECONDARY
    comparator: str = ""
    fine_tuned: bool = False

    @classmethod
    def comparator_on(cls, features: str) -> "ModelSpec":
        """The comparator that is the ridge on inputs of its own, such as the lesion's size."""
        return cls(features, role=Role.COMPARATOR, comparator=features)

    def as_comparator(self, name: str) -> "ModelSpec":
        """The comparator `name` of a study whose primary model this is."""
        if name == COVARIATES:
            return ModelSpec(COVARIATES, CLINICAL, Role.COMPARATOR, name)
        if name == FROZEN:
            return ModelSpec(self.features, self.learner, Role.COMPARATOR, name)
        if name in (COMBINED, IMAGES):
            combined = f"{COMBINED}-{self.learner}" if self.uses_lasso else COMBINED
            learner = combined if name == COMBINED else self.kind.image_score
            return ModelSpec(self.features, learner, Role.COMPARATOR, name, self.fine_tuned)
        return ModelSpec.comparator_on(name)

    def contains(self, other: "ModelSpec") -> bool:
        """Whether the other model is this one, or gives the image score that this one takes."""
        return other.features == self.features and other.learner in (self.learner, self.kind.image_score)

    @property
    def kind(self) -> LearnerKind:
        return learner_kind(self.learner)

    @property
    def selects_features(self) -> bool:
        return self.kind.family is Family.SELECTING

    @property
    def uses_lasso(self) -> bool:
        """Whether it is the LASSO or the elastic net, or takes the score of one."""
        return learner_kind(self.kind.image_score or self.learner).family is Family.LASSO

    @property
    def penalty_name(self) -> str:
        """Which of those two it uses, for a sentence."""
        return "elastic net" if self.learner.endswith(ELASTIC_NET) else "LASSO"

    @property
    def is_own_estimator(self) -> bool:
        """Whether the user gave it as a scikit-learn estimator, which cannot be saved."""
        return self.kind.family is Family.OWN

    @property
    def has_fixed_decision_rule(self) -> bool:
        """Whether it predicts the most probable class, and has neither a threshold to move nor heat maps."""
        return self.selects_features or self.is_own_estimator

    @property
    def is_network(self) -> bool:
        """Whether a network gives the prediction itself, and not only the features."""
        return self.kind.family is Family.NETWORK

    @property
    def is_combined(self) -> bool:
        """Whether it takes the clinical variables beside its features."""
        return bool(self.kind.image_score)

    @property
    def trains_network(self) -> bool:
        return self.is_network or self.fine_tuned

    @property
    def has_radiomics(self) -> bool:
        return has_radiomics(self.features)

    @property
    def backbone(self) -> str:
        """The pretrained network that reads the images. It is blank if there is none."""
        first = extractor_names(self.features)[0]
        return "" if first in (TABLE, *COMPARATORS) or self.kind.takes_volumes else first

    @property
    def name(self) -> str:
        """Its column in model-scores.csv: "primary", a comparator's name, or such as "resnet50:default"."""
        return "primary" if self.role is Role.PRIMARY else self.comparator or f"{self.features}:{self.learner}"

    @property
    def labels(self) -> tuple[str, str]:
        """Its cells under `extractor` and `classifier` in predictions.csv and results.json."""
        if self.comparator:
            return self.comparator, self.learner if self.comparator == FROZEN or self.uses_lasso else DEFAULT_CLASSIFIER
        return self.features, self.learner


def parse_headline(text: str, features: Sequence[str]) -> ModelSpec:
    """The primary model that --headline names as [NETWORK:]MODEL, on one of a study's `features`."""
    network, _, learner = text.rpartition(":")
    named = [name for name in features if find_backbone(name) == find_backbone(network or features[0])]
    if not named:
        raise InputError(f"--headline names {network}, but the study has {listed(features)}. Add --model {network}.")
    return ModelSpec(named[0], learner, Role.PRIMARY)
