"""What a kind of outcome must know. Nothing outside this package, the report's parts aside, knows one by name."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from featurekit.cohort.lesions import Cohort, Lesion
from featurekit.evaluation.intervals import REFIT_INFLATION, Estimate, concordance_interval, p_against_half
from featurekit.evaluation.likelihood import Coefficients
from featurekit.evaluation.samples import Predictions, Samples, codes
from featurekit.outcomes.aim import Aim
from featurekit.outcomes.scarcity import Scarcity
from featurekit.settings import TaskSettings
from featurekit.steps import Step
from featurekit.storage import plain

if TYPE_CHECKING:
    from torch import Tensor

#: With fewer patients who can be compared within their site, a score within sites is an anecdote.
_FEWEST_WITHIN_SITES = 5


@dataclass(frozen=True)
class Metric:
    """The score that leads a report. `key` names it in results.json."""

    key: str
    title: str
    chance: float
    largest_gain: float = 1.0  # of one model over another
    #: By which a cross-validation widens the standard error of a difference. benchmarks/intervals.py checks it.
    paired_inflation: float = REFIT_INFLATION


class StandardError(NamedTuple):
    """`method` is a key by which the report names how it was computed."""

    size: float
    method: str


class Scores(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One model's scores on some lesions. An outcome's subclass adds what its figures need."""

    score: Estimate  # the outcome's leading metric
    metrics: dict[str, Estimate]
    lesions: int
    patients: int
    repeats: int
    folds: int
    permutation_p: float | None
    within_score: Estimate | None = None  # with several sites
    extractor: str = ""
    classifier: str = ""
    threshold: float | None = None  # of the saved model, where it calls one of two classes
    scarce: Scarcity | None = None  # where there are too few patients for the interval to mean much
    #: Of held-out patients: "external" if none is from a site of training, "internal" if all are, or else "mixed". It
    #: is blank where the sheets do not say.
    source: str = ""


@dataclass(frozen=True)
class Showcase:
    """A lesion that the report shows. `direction` weighs the model's last linear outputs into what is explained."""

    kind: str  # "hit" or "miss"
    lesion: int
    label: str
    predicted: str
    direction: np.ndarray
    probability: float | None = None


class _Declared(msgspec.Struct, frozen=True, kw_only=True):
    """What a user may declare of an outcome. As keywords, these can have defaults ahead of each kind's own fields."""

    title: str = ""  # its name in words, if known
    aim: Aim | None = None  # only of two classes


class Outcome(_Declared, frozen=True, tag_field="kind"):
    """What is predicted. `name` is the study's folder.

    Targets have a row a lesion. A model's outputs have a row a lesion too, in the columns that the outcome defines.
    """

    name: str

    metric: ClassVar[Metric]
    scores_type: ClassVar[type[Scores]]
    #: The further classifiers that apply, beside the default model.
    classifiers: ClassVar[tuple[str, ...]] = ()

    def fingerprint(self) -> object:
        """What decides a fit, and so names its checkpoint. The title does not, and nor does an aim that is not set."""
        fields = plain(self)
        del fields["title"]
        if self.aim is None:
            del fields["aim"]
        return fields

    # From the sheet

    @classmethod
    def choose(cls, cohort: Cohort, settings: TaskSettings) -> Self:
        raise NotImplementedError

    def is_stated(self, lesion: Lesion) -> bool:
        """Whether the sheet says anything about this lesion's outcome."""
        return bool(lesion.label)

    def for_new_cohort(self, cohort: Cohort, settings: TaskSettings) -> tuple[Self, list[str]]:
        """A saved model's outcome as it reads another sheet, and notes on how it does."""
        raise NotImplementedError

    def select(self, cohort: Cohort) -> Cohort:
        """The lesions that have a target. The rest are counted, and a cell that cannot be read is a problem."""
        raise NotImplementedError

    def require_enough(self, cohort: Cohort) -> Cohort:
        """The selected lesions, with a problem if there are too few to learn from."""
        raise NotImplementedError

    def targets(self, lesions: Sequence[Lesion]) -> np.ndarray:
        raise NotImplementedError

    def groups(self, targets: np.ndarray) -> tuple[Sequence[str], np.ndarray]:
        """A few groups by which a report counts and colours the lesions: their names, and each lesion's."""
        raise NotImplementedError

    def strata(self, targets: np.ndarray, patients: np.ndarray) -> tuple[int, np.ndarray]:
        """How many strata every fold must hold, and each lesion's."""
        names, groups = self.groups(targets)
        return len(names), groups

    def samples(self, targets: np.ndarray, patients: np.ndarray, sites: np.ndarray | None = None) -> Samples:
        patients = codes(patients)
        count, strata = self.strata(targets, patients)
        return Samples(targets, strata, patients, np.zeros_like(patients) if sites is None else codes(sites), count)

    # For a linear model

    def regressands(self, targets: np.ndarray) -> np.ndarray:
        """What is regressed on, as (labellings, lesions, scores), from the targets of each labelling."""
        raise NotImplementedError

    def calibrate(self, scores: np.ndarray, targets: np.ndarray, trusted: np.ndarray | None) -> list[Step]:
        """The steps from such scores to outputs, a linear one first, fitted to scores made without each patient.

        Where a fine-tuned backbone has seen some of the lesions, only the `trusted` others' scores count.
        """
        raise NotImplementedError

    def with_threshold(self, steps: Sequence[Step], scores: np.ndarray, targets: np.ndarray) -> list[Step]:
        """The steps of `calibrate`, with their call moved to the `aim`, given scores made without each patient."""
        return list(steps)

    def rescaled(self, scores: np.ndarray, left_out_scores: np.ndarray, labellings: np.ndarray) -> np.ndarray:
        """Each labelling's scores times the slope that `calibrate` would give them, unless only their order counts."""
        return scores

    # For the clinical model

    @property
    def contrasts(self) -> np.ndarray:
        """(scores, equations): it turns a linear model's scores into one for each equation of `regress`."""
        return np.ones((1, 1))

    def regress(self, design: np.ndarray, labellings: np.ndarray, samples: Samples) -> Coefficients:
        """The field's usual regression within sites, on a few terms of about unit spread: logistic, linear or Cox's.

        It is fitted to each labelling's targets. `design` is (labellings, equations, lesions, terms), and the result
        lacks the lesions. No site's intercept or baseline hazard is returned.
        """
        raise NotImplementedError

    def with_intercept(self, scores: np.ndarray, targets: np.ndarray) -> list[Step]:
        """The steps that turn fixed scores into outputs. They add one intercept or baseline hazard, and no slope."""
        raise NotImplementedError

    # For any model

    def pooled(self, outputs: np.ndarray, patients: np.ndarray) -> np.ndarray:
        """The outputs as they are scored and written. Where the outcome is the patient's, all their lesions get one."""
        return outputs

    def steps_for(self, steps: Sequence[Step]) -> Sequence[Step]:
        """A saved model's steps, made to give this outcome's outputs, which `for_new_cohort` may have changed."""
        return steps

    # For a network

    @property
    def network_width(self) -> int:
        raise NotImplementedError

    def network_targets(self, targets: np.ndarray, training: np.ndarray) -> np.ndarray:
        """Targets as `loss` takes them. Whatever that needs is learned from the `training` targets."""
        raise NotImplementedError

    def loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        """The sum over lesions."""
        raise NotImplementedError

    def after_network(self, training: np.ndarray, logits: np.ndarray, validation: np.ndarray) -> list[Step]:
        """The steps from logits to outputs, given the training targets, and the validation logits and targets."""
        raise NotImplementedError

    # Scoring

    def can_score(self, targets: np.ndarray) -> bool:
        raise NotImplementedError

    def draws(self, predictions: Predictions, weights: np.ndarray, *, within_sites: bool = False) -> np.ndarray:
        """(draws,): the leading metric under each row of (draws, lesions) weights, of which the first is all ones."""
        raise NotImplementedError

    def score(self, predictions: Predictions, *, within_sites: bool = False) -> float:
        """The leading metric, or NaN where too few patients can be compared."""
        if not self.comparable(predictions, within_sites=within_sites):
            return math.nan
        return float(self.draws(predictions, np.ones((1, len(predictions.samples))), within_sites=within_sites)[0])

    def support(self, predictions: Predictions, *, within_sites: bool = False) -> int:
        """How many patients the leading metric rests on."""
        raise NotImplementedError

    def comparable(self, predictions: Predictions, *, within_sites: bool) -> bool:
        return self.support(predictions, within_sites=within_sites) >= (_FEWEST_WITHIN_SITES if within_sites else 1)

    def error(self, model: Predictions, rival: Predictions | None, seed: int, *, within_sites: bool) -> StandardError:
        """Of the leading metric, or of its difference from a `rival`'s. It takes no account of refitting."""
        raise NotImplementedError

    def estimate(self, predictions: Predictions, seed: int, *, within_sites: bool = False) -> Estimate:
        """The leading metric with its interval, which unless overridden is that of a share of ordered pairs."""
        return self._interval(self.score(predictions, within_sites=within_sites), predictions, seed, within_sites)

    def site_estimate(self, predictions: Predictions, seed: int) -> Estimate:
        """The same for one site's lesions. A fold may hold few of them or none, so each counts by its pairs."""
        score = self.draws(predictions, np.ones((1, len(predictions.samples))), within_sites=True)[0]
        return self._interval(float(score), predictions, seed, within_sites=False)

    def _interval(self, score: float, predictions: Predictions, seed: int, within_sites: bool) -> Estimate:
        error = self.error(predictions, None, seed, within_sites=within_sites).size
        return concordance_interval(score, error, predictions, self.support(predictions, within_sites=within_sites))

    def p_above_chance(self, interval: Estimate) -> float:
        """The two-sided test that an `estimate` inverts."""
        return p_against_half(interval)

    def ranking(self, outputs: np.ndarray) -> np.ndarray:
        """(lesions, scores) from outputs, ordering the lesions as a linear model's scores do."""
        raise NotImplementedError

    def tally(self, labellings: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> np.ndarray:
        """(2, labellings, scores): the numerator and denominator of the leading metric, in one fold at one site.

        `labellings` has each one's targets, and `scores` is (labellings or 1, lesions, scores).
        """
        raise NotImplementedError

    def details(self, predictions: Predictions, seed: int) -> dict[str, Any]:
        """`metrics`, and the fields that `scores_type` adds."""
        raise NotImplementedError

    def scarcity(self, samples: Samples) -> Scarcity | None:
        """None if these are enough patients for the interval of the leading metric to mean something."""
        raise NotImplementedError

    def roc(self, predictions: Predictions) -> list[list[float]] | None:
        """Of two classes, the ROC curve: a list of 1 - specificity, and one of sensitivity."""
        return None

    def describe(self, predictions: Predictions, seed: int) -> Scores:
        samples, details = predictions.samples, self.details(predictions, seed)
        return self.scores_type(
            score=details["metrics"][self.metric.key],
            within_score=self.estimate(predictions, seed, within_sites=True) if samples.several_sites else None,
            lesions=len(samples),
            patients=samples.patient_count,
            repeats=predictions.repeats,
            folds=len(np.unique(predictions.folds)),
            permutation_p=None,
            scarce=self.scarcity(samples),
            **details,
        )

    def point_scores(self, predictions: Predictions) -> dict[str, Any]:
        """A row of the table of all models: the metrics without intervals, and under "folds" those of each fold."""
        raise NotImplementedError

    def threshold(self, steps: Sequence[Step]) -> float | None:
        """Of two classes, the probability of the positive one above which a model's steps call it."""
        return None

    def threshold_of_call(self, steps: Sequence[Step], predicted: str) -> float | None:
        """The same for the class that was `predicted`, on the scale of that class's own probability."""
        return None

    def notes_on_thresholds(self, models: Sequence[Sequence[Step]]) -> list[str]:
        """Given the steps of each of the headline's models."""
        return []

    # In files and pages

    @property
    def target_header(self) -> list[str]:
        """With `output_header`, the last columns of predictions.csv."""
        return ["label"]

    @property
    def output_header(self) -> list[str]:
        raise NotImplementedError

    def target_cells(self, targets: np.ndarray) -> list[list[object]]:
        raise NotImplementedError

    def output_cells(self, outputs: np.ndarray) -> list[list[object]]:
        raise NotImplementedError

    def change(self, outputs: np.ndarray, other_outputs: np.ndarray) -> np.ndarray:
        """(lesions,): how far each prediction moved."""
        raise NotImplementedError

    def showcases(self, targets: np.ndarray, outputs: np.ndarray, most: int) -> list[Showcase]:
        """The surest hits and the worst misses, `most` of each."""
        raise NotImplementedError
