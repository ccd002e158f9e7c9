"""The `Outcome` interface, which classification, regression and survival each implement.

Code outside this package, apart from the report's parts, is meant to work with any kind of outcome.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from featurekit.cohort.lesions import Cohort, Lesion
from featurekit.errors import Note
from featurekit.evaluation.intervals import REFIT_INFLATION, Estimate, concordance_interval, p_against_half
from featurekit.evaluation.likelihood import Coefficients, Likelihood, ScoreTest
from featurekit.evaluation.net_benefit import DecisionCurve
from featurekit.evaluation.samples import Predictions, Samples, integer_codes
from featurekit.outcomes.operating_point import OperatingPoint
from featurekit.outcomes.small_sample import SmallSample
from featurekit.settings import TaskSettings
from featurekit.steps import Step
from featurekit.storage import to_jsonable

if TYPE_CHECKING:
    from torch import Tensor

#: With fewer patients who can be compared within their site, a score within sites is too noisy to report.
_FEWEST_WITHIN_SITES = 5
#: In results.json, these fields bear the name of the outcome's metric, as `auc` and `within_auc` do.
SCORE_FIELDS = {f"{prefix}score": f"{prefix}<metric>" for prefix in ("", "within_", "left_out_", "validation_")}


def score_keys(metric: str) -> dict[str, str]:
    """The keys under which the `SCORE_FIELDS` are stored for this metric."""
    return {name: name.replace("<metric>", metric) for name in SCORE_FIELDS.values()}


@dataclass(frozen=True)
class Metric:
    """An outcome's primary metric, such as the AUC, with its value by chance. `key` names it in results.json."""

    key: str
    title: str
    chance: float
    largest_gain: float = 1.0  # the largest possible difference between two models' scores
    #: The factor on a difference's standard error in a cross-validation. benchmarks/intervals.py checks it.
    paired_inflation: float = REFIT_INFLATION


@dataclass(frozen=True)
class Terms:
    """The words by which messages and reports speak of a kind of outcome. Each fills the gap in a sentence."""

    predicted: str  # "This study predicts ..."
    group_noun: str  # "Lesions by ..."
    why_unscored: str  # "The fixed test set ..., so it has no score."
    needed_to_score: str  # "There is no validation: it needs new ..."
    comparable_patients: str  # "Too few ... share a site to tell."
    effective_patients: str  # "Fewer than 10 ... could be compared."
    regression_name: str  # "The clinical model was a ..."


class StandardError(NamedTuple):
    """A standard error, and a key for the `method` that computed it, which the report names."""

    size: float
    method: str


class Scores(msgspec.Struct, kw_only=True, omit_defaults=True, rename=SCORE_FIELDS):
    """One model's metrics on a set of lesions. Each outcome's subclass adds the data for its figures."""

    score: Estimate  # the outcome's primary metric
    metrics: dict[str, Estimate]
    lesions: int
    patients: int
    repeats: int
    folds: int
    permutation_p: float | None
    within_score: Estimate | None = None  # the same within sites, if there are several
    extractor: str = ""
    classifier: str = ""
    threshold: float | None = None  # the saved model's decision threshold, if there are two classes
    scarce: SmallSample | None = None  # where there are too few patients for the interval to mean much
    #: The kind of test set: "external" if no patient is from a training site, "internal" if all are, or else "mixed".
    #: It is blank where the sheets do not say.
    source: str = ""


@dataclass(frozen=True)
class ExampleCase:
    """An example lesion for the report, predicted either well or badly.

    `direction` has the weights that combine the model's last linear outputs into the score that is explained.
    """

    kind: str  # "hit" or "miss"
    lesion: int
    label: str
    predicted: str
    direction: np.ndarray
    probability: float | None = None


class _UserFields(msgspec.Struct, frozen=True, kw_only=True):
    """The fields that a user may set on any outcome. Being keyword-only, they can have defaults before other fields."""

    title: str = ""  # its name in words, if known
    aim: OperatingPoint | None = None  # the operating point; only for two classes


class Outcome(_UserFields, frozen=True, tag_field="kind"):
    """Base class of what a study predicts, which defines how targets are read, fitted, scored and written.

    `name` is the study's folder. Targets have one row per lesion. So do a model's outputs, in the columns that the
    outcome defines. A labelling is one assignment of targets to the lesions: the true one, or a permutation of it.
    """

    name: str

    metric: ClassVar[Metric]
    scores_type: ClassVar[type[Scores]]
    terms: ClassVar[Terms]
    #: Whether a target is a number on a scale, and whether it is a time that may be censored. Otherwise it is a class.
    continuous: ClassVar[bool] = False
    censored: ClassVar[bool] = False
    #: The further classifiers that apply, beside the default model.
    classifiers: ClassVar[tuple[str, ...]] = ()

    @property
    def kind(self) -> str:
        """The kind of outcome as it is stored: "classes", "regression" or "survival"."""
        return str(self.__struct_config__.tag)

    @property
    def shown_classes(self) -> tuple[str, ...]:
        """The names of the classes as a reader should see them. Other kinds of outcome have none."""
        return ()

    def fingerprint(self) -> object:
        """Return the fields that determine a fit, for its checkpoint's key: all but the title and an unset `aim`."""
        fields = to_jsonable(self)
        del fields["title"]
        if self.aim is None:
            del fields["aim"]
        return fields

    # Reading the sheet

    @classmethod
    def from_cohort(cls, cohort: Cohort, settings: TaskSettings) -> Self:
        """Build the outcome for a training cohort from the task settings."""
        raise NotImplementedError

    def has_outcome(self, lesion: Lesion) -> bool:
        """Whether the sheet gives any outcome data for this lesion."""
        return bool(lesion.label)

    def for_new_cohort(self, cohort: Cohort, settings: TaskSettings) -> tuple[Self, list[Note]]:
        """Adapt a saved model's outcome to another cohort and its settings, and return it with notes for the user."""
        raise NotImplementedError

    def select_lesions(self, cohort: Cohort) -> Cohort:
        """Return the cohort with only the lesions that have a target.

        The rest are counted as excluded, and an unreadable cell is recorded as a problem.
        """
        raise NotImplementedError

    def check_enough_patients(self, cohort: Cohort) -> Cohort:
        """Return the cohort, with a problem added if it has too few training patients to learn from."""
        raise NotImplementedError

    def targets(self, lesions: Sequence[Lesion]) -> np.ndarray:
        """Encode the lesions' outcomes as an array with one row per lesion."""
        raise NotImplementedError

    def display_groups(self, targets: np.ndarray) -> tuple[Sequence[str], np.ndarray]:
        """Group the lesions by target for the report's counts and colours.

        Return the names, and each lesion's group.
        """
        raise NotImplementedError

    def strata(self, targets: np.ndarray, patients: np.ndarray) -> tuple[int, np.ndarray]:
        """Return the number of strata for stratified splitting, and each lesion's stratum. Every fold must hold all."""
        names, groups = self.display_groups(targets)
        return len(names), groups

    def samples(self, targets: np.ndarray, patients: np.ndarray, sites: np.ndarray | None = None) -> Samples:
        """Build the `Samples` for these targets, encoding patients, sites and strata as integers."""
        patients = integer_codes(patients)
        count, strata = self.strata(targets, patients)
        return Samples(
            targets, strata, patients, np.zeros_like(patients) if sites is None else integer_codes(sites), count
        )

    # For a linear model

    def ridge_targets(self, targets: np.ndarray) -> np.ndarray:
        """Return the response variables of the ridge regression, as (labellings, lesions, scores).

        `targets` holds the targets of each labelling.
        """
        raise NotImplementedError

    def calibrate(self, scores: np.ndarray, targets: np.ndarray, untuned: np.ndarray | None) -> list[Step]:
        """Fit the steps that turn ridge scores into outputs, on leave-one-patient-out `scores`.

        The first is linear.

        Where a fine-tuned backbone has seen some of the lesions, `untuned` marks the others, and only their scores
        count.
        """
        raise NotImplementedError

    def with_threshold(self, steps: Sequence[Step], scores: np.ndarray, targets: np.ndarray) -> list[Step]:
        """Return the steps of `calibrate` with the threshold set to reach the `aim`, if any, on left-out `scores`."""
        return list(steps)

    def rescale_scores(self, scores: np.ndarray, left_out_scores: np.ndarray, labellings: np.ndarray) -> np.ndarray:
        """Multiply each labelling's scores by the slope that `calibrate` would fit, for a permutation test.

        Where the metric depends only on their order, they are returned unchanged.
        """
        return scores

    # For the clinical model and the LASSO

    @property
    def contrasts(self) -> np.ndarray:
        """The (scores, equations) matrix from a ridge model's scores to one for each equation of `fit_regression`."""
        return np.ones((1, 1))

    def fit_regression(self, design: np.ndarray, labellings: np.ndarray, samples: Samples) -> Coefficients:
        """Fit the outcome's standard regression (logistic, linear or Cox), adjusted for site, to each labelling.

        `design` is (labellings, equations, lesions, terms), with a few terms of about unit variance. The coefficients
        are (labellings, equations, terms). No site's intercept or baseline hazard is returned.
        """
        raise NotImplementedError

    def hazard_tests(self, design: np.ndarray, variables: Sequence[np.ndarray], samples: Samples) -> list[ScoreTest]:
        """Test that regression for proportional hazards, if it assumes them: each variable's columns, and then all."""
        return []

    def likelihood(self, labellings: np.ndarray, included: np.ndarray) -> Likelihood:
        """Return that regression's likelihood for the LASSO, of each labelling on the lesions that are `included`."""
        raise NotImplementedError

    def fit_intercept(self, scores: np.ndarray, targets: np.ndarray) -> list[Step]:
        """Return the steps from fixed scores to outputs, fitting an intercept or baseline hazard but no slope."""
        raise NotImplementedError

    # For any model

    def pool_by_patient(self, outputs: np.ndarray, patients: np.ndarray) -> np.ndarray:
        """Return the outputs as they are scored and written.

        If the outcome belongs to the patient, all their lesions get the same output.
        """
        return outputs

    def adapt_steps(self, steps: Sequence[Step]) -> Sequence[Step]:
        """Adapt a saved model's steps to this outcome's outputs, which `for_new_cohort` may have changed."""
        return steps

    # For a network

    @property
    def logit_count(self) -> int:
        """The number of logits that a network must output."""
        raise NotImplementedError

    def network_targets(self, targets: np.ndarray, training: np.ndarray) -> np.ndarray:
        """Convert targets to the form that `loss` takes. Any scaling is estimated from the `training` targets."""
        raise NotImplementedError

    def loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        """Return a network's training loss, summed over the lesions."""
        raise NotImplementedError

    def calibrate_network(self, training: np.ndarray, logits: np.ndarray, validation: np.ndarray) -> list[Step]:
        """Fit the steps from a network's logits to outputs.

        `training` holds the training targets. `logits` and `validation` are the validation set's logits and targets.
        """
        raise NotImplementedError

    # Scoring

    def can_score(self, targets: np.ndarray) -> bool:
        """Whether the targets vary enough for the primary metric to be defined."""
        raise NotImplementedError

    def bootstrap_scores(
        self, predictions: Predictions, weights: np.ndarray, *, within_sites: bool = False
    ) -> np.ndarray:
        """Return the primary metric for each bootstrap draw, as (draws,).

        `weights` is (draws, lesions). Its first row is all ones, and gives the point estimate.
        """
        raise NotImplementedError

    def score(self, predictions: Predictions, *, within_sites: bool = False) -> float:
        """Return the primary metric, or NaN where too few patients can be compared."""
        if not self.comparable(predictions, within_sites=within_sites):
            return math.nan
        return float(
            self.bootstrap_scores(predictions, np.ones((1, len(predictions.samples))), within_sites=within_sites)[0]
        )

    def effective_patients(self, predictions: Predictions, *, within_sites: bool = False) -> int:
        """Return the number of patients that the primary metric is effectively based on."""
        raise NotImplementedError

    def comparable(self, predictions: Predictions, *, within_sites: bool) -> bool:
        """Whether enough patients can be compared with each other to report the primary metric."""
        return self.effective_patients(predictions, within_sites=within_sites) >= (
            _FEWEST_WITHIN_SITES if within_sites else 1
        )

    def standard_error(
        self, model: Predictions, comparator: Predictions | None, seed: int, *, within_sites: bool
    ) -> StandardError:
        """Return the standard error of the primary metric, or of its difference from a comparator's if one is given.

        It takes no account of refitting in a cross-validation.
        """
        raise NotImplementedError

    def estimate(self, predictions: Predictions, seed: int, *, within_sites: bool = False) -> Estimate:
        """Return the primary metric with its 95% confidence interval, by default that of an AUC or C-index."""
        return self._interval(self.score(predictions, within_sites=within_sites), predictions, seed, within_sites)

    def site_estimate(self, predictions: Predictions, seed: int) -> Estimate:
        """Return the primary metric with its confidence interval, for the predictions of one site.

        A fold may hold few of the site's lesions or none, so each fold is weighted by its number of pairs.
        """
        score = self.bootstrap_scores(predictions, np.ones((1, len(predictions.samples))), within_sites=True)[0]
        return self._interval(float(score), predictions, seed, within_sites=False)

    def _interval(self, score: float, predictions: Predictions, seed: int, within_sites: bool) -> Estimate:
        error = self.standard_error(predictions, None, seed, within_sites=within_sites).size
        return concordance_interval(
            score, error, predictions, self.effective_patients(predictions, within_sites=within_sites)
        )

    def p_above_chance(self, interval: Estimate) -> float:
        """Return the two-sided p-value against chance that agrees with an interval from `estimate`."""
        return p_against_half(interval)

    def ranking_scores(self, outputs: np.ndarray) -> np.ndarray:
        """Extract from outputs the (lesions, scores) that rank the lesions as a ridge model's scores do."""
        raise NotImplementedError

    def metric_fraction(self, labellings: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> np.ndarray:
        """Return the primary metric's numerator and denominator for each labelling, in one fold at one site.

        A permutation test sums these over folds and sites. `labellings` holds each labelling's targets, `scores` is
        (labellings or 1, lesions, scores), and the result is (2, labellings, scores).
        """
        raise NotImplementedError

    def score_fields(self, predictions: Predictions, seed: int) -> dict[str, Any]:
        """Compute the outcome-specific fields of its `Scores`: `metrics`, and those that `scores_type` adds."""
        raise NotImplementedError

    def small_sample(self, samples: Samples) -> SmallSample | None:
        """Return a small-sample warning, or None if there are enough patients for a meaningful confidence interval."""
        raise NotImplementedError

    def roc(self, predictions: Predictions) -> list[list[float]] | None:
        """Return the ROC curve as a list of 1 - specificity and one of sensitivity.

        None unless there are two classes.
        """
        return None

    def decision_curves(self, predictions: Predictions) -> list[DecisionCurve]:
        """Return the decision curve of the positive one of two classes, or that at each horizon. Others have none."""
        return []

    def evaluate(self, predictions: Predictions, seed: int) -> Scores:
        """Evaluate the predictions in full, and return all their `Scores` except the permutation p-value."""
        samples, details = predictions.samples, self.score_fields(predictions, seed)
        return self.scores_type(
            score=details["metrics"][self.metric.key],
            within_score=self.estimate(predictions, seed, within_sites=True) if samples.several_sites else None,
            lesions=len(samples),
            patients=samples.patient_count,
            repeats=predictions.repeats,
            folds=len(np.unique(predictions.folds)),
            permutation_p=None,
            scarce=self.small_sample(samples),
            **details,
        )

    def point_scores(self, predictions: Predictions) -> dict[str, Any]:
        """Return the metrics without intervals, for the table of all models. Any per-fold values are under "folds"."""
        raise NotImplementedError

    def threshold(self, steps: Sequence[Step]) -> float | None:
        """Return the probability above which a model predicts the positive class. None unless there are two classes."""
        return None

    def formula_constants(self, steps: Sequence[Step]) -> dict[str, float]:
        """Return what it takes besides a linear model's score to get its outputs, by column of coefficients.csv."""
        threshold = self.threshold(steps)
        return {} if threshold is None else {"threshold": threshold}

    def notes_on_thresholds(self, models: Sequence[Sequence[Step]]) -> list[Note]:
        """Return warnings about thresholds chosen on too few lesions.

        `models` holds the steps of each fit of the primary model.
        """
        return []

    # For files and reports

    @property
    def target_header(self) -> list[str]:
        """The headers of the target columns in predictions.csv. With `output_header`, they are its last columns."""
        return ["label"]

    @property
    def output_header(self) -> list[str]:
        """The headers of the prediction columns in predictions.csv."""
        raise NotImplementedError

    def target_cells(self, targets: np.ndarray) -> list[list[object]]:
        """Return each lesion's cells under `target_header`."""
        raise NotImplementedError

    def output_cells(self, outputs: np.ndarray) -> list[list[object]]:
        """Return each lesion's cells under `output_header`."""
        raise NotImplementedError

    def prediction_distance(self, outputs: np.ndarray, other_outputs: np.ndarray) -> np.ndarray:
        """Return the distance between two predictions of each lesion, as (lesions,)."""
        raise NotImplementedError

    def example_cases(self, targets: np.ndarray, outputs: np.ndarray, most: int) -> list[ExampleCase]:
        """Choose example lesions for the report: the clearest successes and the worst errors, up to `most` of each."""
        raise NotImplementedError
