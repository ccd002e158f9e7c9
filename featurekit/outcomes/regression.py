"""Continuous outcomes. A target is the number in `label`, and a model's one output is its prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import numpy as np

from featurekit.cohort.cells import is_missing
from featurekit.cohort.censoring import refuse_censored_time
from featurekit.cohort.lesions import Cohort, Lesion
from featurekit.errors import InputError, Note, Problem, counted
from featurekit.evaluation import intervals
from featurekit.evaluation.calibration_curve import is_constant
from featurekit.evaluation.intervals import UNKNOWN, Estimate, bootstrap_weights, safe_divide, standard_error
from featurekit.evaluation.likelihood import PRIOR_STD, Coefficients, Likelihood, standard_errors
from featurekit.evaluation.ranks import mean_ranks
from featurekit.evaluation.samples import Predictions, Samples, group_means, integer_codes
from featurekit.outcomes.base import ExampleCase, Metric, Outcome, Scores, StandardError, Terms
from featurekit.outcomes.operating_point import refuse_operating_point
from featurekit.outcomes.small_sample import SmallSample, check_sample_size
from featurekit.settings import TaskSettings
from featurekit.steps import Linear, Step

if TYPE_CHECKING:
    from torch import Tensor

_FEWEST_PATIENTS, _FEWEST_VALUES = 10, 3
_PATIENTS_PER_STRATUM, _MOST_STRATA = 20, 4
_LARGEST_TARGET = 1e15  # the ridge regression squares the targets in float32
_LEAST_SLOPE = 1e-3  # as a standardised slope; a negative one would reverse the ranking by chance
_LEAST_UNEXPLAINED = 1e-12  # so that a perfect model has a logarithm
_MOST_POINTS = 1000


class RegressionScores(Scores, kw_only=True):
    """The scores of a regression, with the points of its plot of observed against predicted values."""

    #: The points are from the first repeat, thinned to evenly spaced lesions if there are many.
    observed: list[float]
    predicted: list[float]


class Regression(Outcome, frozen=True, tag="regression"):
    """A continuous outcome, scored by R². Every metric pools the folds of a repeat, and is the mean over repeats."""

    metric: ClassVar[Metric] = Metric("r2", "R²", 0.0, largest_gain=math.inf)
    scores_type: ClassVar[type[Scores]] = RegressionScores
    terms: ClassVar[Terms] = Terms(
        predicted="a quantity",
        group_noun="label",
        why_unscored="has too few different labels",
        needed_to_score="patients with at least three lesions in all, whose labels differ",
        comparable_patients="patients",
        effective_patients="patients",
        regression_name="linear regression",
    )
    continuous: ClassVar[bool] = True

    @classmethod
    def from_cohort(cls, cohort: Cohort, settings: TaskSettings) -> "Regression":
        if not any(lesion.label for lesion in cohort.lesions):
            raise InputError("No lesion has a label. Add a label column, or map one, as in --column label=volume.")
        if not settings.ignore_censoring:
            refuse_censored_time(cohort)
        return cls("regression").for_new_cohort(cohort, settings)[0]

    def for_new_cohort(self, cohort: Cohort, settings: TaskSettings) -> tuple["Regression", list[Note]]:
        if settings.classes or settings.positive:
            raise InputError("--class and --positive are for classes, and this task is a regression. Leave them out.")
        if settings.horizon:
            raise InputError("--horizon is for survival, and this task is a regression. Leave it out.")
        refuse_operating_point(settings, "this task is a regression. Leave it out")
        return msgspec.structs.replace(self, title=settings.outcome_name or self.title or cohort.label_header), []

    def select_lesions(self, cohort: Cohort) -> Cohort:
        cohort = cohort.without((lesion for lesion in cohort.lesions if is_missing(lesion.label)), "no label")
        unreadable = [lesion for lesion in cohort.lesions if not abs(lesion.label_number) < _LARGEST_TARGET]
        faults = {fault.row: fault for fault in cohort.roles["label"].parse_problems} if unreadable else {}
        message = "the label {!r} is no number that can be predicted. Correct it, or leave it blank."
        problems = [faults.get(lesion.row, Problem(message.format(lesion.label), lesion.row)) for lesion in unreadable]
        return cohort.without(unreadable, "unreadable label").with_problems(problems)

    def check_enough_patients(self, cohort: Cohort) -> Cohort:
        training = [lesion for lesion in cohort.lesions if lesion.split != "test"]
        patients, values = len({lesion.patient_id for lesion in training}), len(set(self.targets(training)))
        if patients >= _FEWEST_PATIENTS and values >= _FEWEST_VALUES:
            return cohort
        message = (
            f"A regression needs {_FEWEST_PATIENTS} patients and {_FEWEST_VALUES} different labels to train on, and "
            f"has {counted(patients, 'patient')} and {counted(values, 'label')}. For classes, leave out --task."
        )
        return cohort.with_problems([Problem(message)])

    def targets(self, lesions: Sequence[Lesion]) -> np.ndarray:
        return np.array([lesion.label_number for lesion in lesions], float)

    def display_groups(self, targets: np.ndarray) -> tuple[Sequence[str], np.ndarray]:
        """Group the lesions into tertiles of the target, as far as ties allow."""
        groups = integer_codes(np.searchsorted(np.quantile(targets, [1 / 3, 2 / 3], method="lower"), targets))
        ranges = (targets[groups == group] for group in range(groups.max() + 1))
        return [" to ".join(dict.fromkeys(f"{end:.4g}" for end in (part.min(), part.max()))) for part in ranges], groups

    def strata(self, targets: np.ndarray, patients: np.ndarray) -> tuple[int, np.ndarray]:
        """Stratify into equal parts by rank, so that no rare value lowers the number of folds."""
        count = int(np.clip((patients.max() + 1) // _PATIENTS_PER_STRATUM, 1, _MOST_STRATA))
        return count, np.argsort(np.argsort(targets, kind="stable")) * count // len(targets)

    def ridge_targets(self, targets: np.ndarray) -> np.ndarray:
        return (targets - targets.mean(axis=-1, keepdims=True))[..., None]

    def calibrate(self, scores: np.ndarray, targets: np.ndarray, untuned: np.ndarray | None) -> list[Step]:
        """Fit a straight line through the training mean, with the least-squares slope."""
        unseen = slice(None) if untuned is None else untuned
        slope = _slopes(scores[unseen, 0], targets[unseen], targets.std())
        return [Linear(slope.reshape(1, 1), np.array([targets.mean()]))]

    def rescale_scores(self, scores: np.ndarray, left_out_scores: np.ndarray, labellings: np.ndarray) -> np.ndarray:
        return scores * _slopes(left_out_scores[..., 0], labellings, labellings.std(axis=1))[:, None, None]

    def fit_regression(self, design: np.ndarray, labellings: np.ndarray, samples: Samples) -> Coefficients:
        """Fit least squares after centring at each site. The slopes' prior is in residual standard deviations."""
        sites, (lesions, terms) = integer_codes(samples.sites), design.shape[-2:]
        design, values = (
            part - group_means(part, sites)[..., sites, :] for part in (design, labellings[:, None, :, None])
        )
        gram = design.mT @ design + np.eye(terms) / PRIOR_STD**2
        slopes = np.linalg.solve(gram, design.mT @ values)
        residuals = design @ slopes - values
        variance = np.maximum(residuals.mT @ residuals / max(lesions - terms - sites.max() - 1, 1), 1e-100)
        errors = standard_errors(gram / variance, design * residuals / variance, samples.patients)
        return Coefficients(slopes[..., 0], errors)

    def likelihood(self, labellings: np.ndarray, included: np.ndarray) -> Likelihood:
        spreads = np.maximum(labellings.std(axis=1), 1e-300)
        return _LeastSquares(
            included.astype(float), self.ridge_targets(labellings).mT / spreads[:, None, None], spreads
        )

    def fit_intercept(self, scores: np.ndarray, targets: np.ndarray) -> list[Step]:
        return [Linear(np.ones((1, 1)), np.array([targets.mean() - scores.mean()]))]

    @property
    def logit_count(self) -> int:
        return 1

    def network_targets(self, targets: np.ndarray, training: np.ndarray) -> np.ndarray:
        return ((targets - training.mean()) / (training.std() or 1)).astype(np.float32)

    def loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        return ((logits[:, 0] - targets) ** 2).sum()

    def calibrate_network(self, training: np.ndarray, logits: np.ndarray, validation: np.ndarray) -> list[Step]:
        return [Linear(np.array([[training.std()]]), np.array([training.mean()]))]

    def can_score(self, targets: np.ndarray) -> bool:
        return len(targets) >= _FEWEST_VALUES and bool(np.ptp(targets))

    def bootstrap_scores(
        self, predictions: Predictions, weights: np.ndarray, *, within_sites: bool = False
    ) -> np.ndarray:
        """Return R² for each bootstrap draw. Within sites, targets and predictions are first centred at each site."""
        targets, sites = predictions.samples.targets, predictions.samples.sites
        groups = integer_codes(sites) if within_sites else np.zeros_like(sites)
        errors = predictions.outputs[..., 0] - targets
        if within_sites:
            unexplained = np.mean([_within_sum_of_squares(repeat, groups, weights) for repeat in errors], axis=0)
        else:
            unexplained = weights @ (errors**2).mean(axis=0)
        return 1 - safe_divide(unexplained, _within_sum_of_squares(targets, groups, weights))

    def effective_patients(self, predictions: Predictions, *, within_sites: bool = False) -> int:
        """Return the degrees of freedom: the number of patients, less one for each mean that is subtracted."""
        samples = predictions.samples
        return samples.patient_count - (len(np.unique(samples.sites)) if within_sites else 1)

    def standard_error(
        self, model: Predictions, comparator: Predictions | None, seed: int, *, within_sites: bool
    ) -> StandardError:
        weights = bootstrap_weights(model.samples, seed)[1:]
        draws = self.bootstrap_scores(model, weights, within_sites=within_sites)
        if comparator:
            draws -= self.bootstrap_scores(comparator, weights, within_sites=within_sites)
        return StandardError(intervals.bootstrap_std(draws), "bootstrap")

    def estimate(self, predictions: Predictions, seed: int, *, within_sites: bool = False) -> Estimate:
        """Return R² with a bootstrap interval that is normal in log(1 - R²), which keeps it below 1."""
        if not self.comparable(predictions, within_sites=within_sites):
            return UNKNOWN
        draws = self.bootstrap_scores(
            predictions, bootstrap_weights(predictions.samples, seed), within_sites=within_sites
        )
        logs = np.log(np.maximum(1 - draws, _LEAST_UNEXPLAINED))
        # A model that guesses the mean hardly varies from draw to draw, though one patient can move it by this much.
        least_error = 1 / self.effective_patients(predictions, within_sites=within_sites)
        ends = intervals.wald_interval(float(logs[0]), max(standard_error(logs[1:], predictions), least_error))
        return Estimate(float(draws[0]), -math.expm1(ends.high), -math.expm1(ends.low))

    def site_estimate(self, predictions: Predictions, seed: int) -> Estimate:
        return self.estimate(predictions, seed)

    def p_above_chance(self, interval: Estimate) -> float:
        middle, end = (math.log(max(1 - value, _LEAST_UNEXPLAINED)) for value in (interval.estimate, interval.low))
        return intervals.two_sided_p(intervals.Z * middle / (end - middle))

    def ranking_scores(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def metric_fraction(self, labellings: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> np.ndarray:
        """Return the explained and the total sum of squares, both around the mean."""
        total, unexplained = (
            len(patients) * values.var(axis=1) for values in (labellings, labellings - scores[..., 0])
        )
        return np.stack([total - unexplained, total])[..., None]

    def score_fields(self, predictions: Predictions, seed: int) -> dict[str, Any]:
        weights = bootstrap_weights(predictions.samples, seed)
        draws = self._metric_draws(predictions, weights)
        metrics = {
            "r2": self.estimate(predictions, seed),
            "mae": _transformed_interval(draws["mae"] + 1e-300, predictions, np.log, np.exp),
            "spearman": _transformed_interval(draws["spearman"] * (1 - 1e-12), predictions, np.arctanh, np.tanh),
            "mean_error": _transformed_interval(draws["mean_error"], predictions, np.asarray, np.asarray),
            "calibration_slope": _calibration_slope(predictions, weights),
        }
        shown = slice(None, None, len(predictions.samples) // _MOST_POINTS + 1)
        observed, predicted = predictions.samples.targets[shown], predictions.outputs[0, shown, 0]
        return {"metrics": metrics, "observed": observed.tolist(), "predicted": predicted.tolist()}

    def small_sample(self, samples: Samples) -> SmallSample | None:
        return check_sample_size("patients", samples.patient_count)

    def point_scores(self, predictions: Predictions) -> dict[str, Any]:
        draws = self._metric_draws(predictions, np.ones((1, len(predictions.samples))))
        return {name: float(values[0]) for name, values in draws.items()}

    def _metric_draws(self, predictions: Predictions, weights: np.ndarray) -> dict[str, np.ndarray]:
        targets, repeats = predictions.samples.targets, predictions.outputs[..., 0]
        shares = weights / weights.sum(axis=1, keepdims=True)
        return {
            "r2": self.bootstrap_scores(predictions, weights),
            "mae": shares @ np.abs(repeats - targets).mean(axis=0),
            "spearman": np.mean(
                [_correlation(mean_ranks(targets), mean_ranks(repeat), shares) for repeat in repeats], axis=0
            ),
            "mean_error": shares @ (repeats - targets).mean(axis=0),
        }

    @property
    def output_header(self) -> list[str]:
        return ["predicted"]

    def target_cells(self, targets: np.ndarray) -> list[list[object]]:
        return [[target] for target in targets.tolist()]

    def output_cells(self, outputs: np.ndarray) -> list[list[object]]:
        return outputs.tolist()

    def prediction_distance(self, outputs: np.ndarray, other_outputs: np.ndarray) -> np.ndarray:
        return np.abs(outputs - other_outputs)[:, 0]

    def example_cases(self, targets: np.ndarray, outputs: np.ndarray, most: int) -> list[ExampleCase]:
        """Choose the lesions where the model improves most on predicting the mean, and those of largest error."""
        errors = np.abs(outputs[:, 0] - targets)
        misses = np.argsort(-errors, kind="stable")[:most]
        improvements = np.abs(targets - targets.mean()) - errors
        hits = [lesion for lesion in np.argsort(-improvements, kind="stable") if lesion not in misses][:most]
        return [
            ExampleCase(kind, lesion, f"{targets[lesion]:.4g}", f"{outputs[lesion, 0]:.4g}", np.ones(1))
            for kind, lesions in (("hit", hits), ("miss", misses))
            for lesion in lesions
        ]


@dataclass(frozen=True)
class _LeastSquares(Likelihood):
    """The normal likelihood of `targets` that were divided by their standard deviations, the `spreads`."""

    targets: np.ndarray
    spreads: np.ndarray

    safe_step = math.inf

    @property
    def units(self) -> np.ndarray:
        return self.spreads

    def loss(self, scores: np.ndarray) -> np.ndarray:
        return (self.weights * (scores - self.targets)[:, 0] ** 2).sum(axis=1) / 2

    def gradient(self, scores: np.ndarray) -> np.ndarray:
        return self.weights[:, None] * (scores - self.targets)

    def hessian(self, scores: np.ndarray, design: np.ndarray, of_equation: np.ndarray) -> np.ndarray:
        return self.weights[:, None] * design @ design.mT


def _slopes(scores: np.ndarray, targets: np.ndarray, target_spread: np.ndarray) -> np.ndarray:
    """Return the least-squares slopes along the last axis. None is negative, and scores that never vary get 0."""
    centred = scores - scores.mean(axis=-1, keepdims=True)
    spread = centred.std(axis=-1)
    per_std = np.maximum(safe_divide((centred * targets).mean(axis=-1), spread, 0), _LEAST_SLOPE * target_spread)
    return safe_divide(per_std, spread, 0)


def _within_sum_of_squares(values: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted sum of squares around each group's weighted mean, as (draws,)."""
    values = values - (np.bincount(groups, values) / np.bincount(groups))[groups]  # keeps the difference below exact
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    sums, sizes = (np.add.reduceat(terms[:, order], starts, axis=1) for terms in (weights * values, weights))
    return weights @ values**2 - safe_divide(sums**2, sizes, 0).sum(axis=1)


def _transformed_interval(draws: np.ndarray, predictions: Predictions, transform: Any, inverse: Any) -> Estimate:
    """Return the estimate with an interval that is normal on the scale of `transform`. `inverse` undoes that."""
    if not math.isfinite(draws[0]):
        return UNKNOWN
    interval = intervals.wald_interval(float(transform(draws[0])), standard_error(transform(draws[1:]), predictions))
    return Estimate(*(float(inverse(value)) for value in (interval.estimate, interval.low, interval.high)))


def _calibration_slope(predictions: Predictions, weights: np.ndarray) -> Estimate:
    """The slope of a linear regression of the outcome on its predictions, with the repeats pooled."""
    predicted, shares = predictions.outputs[..., 0], weights / weights.sum(axis=1, keepdims=True)
    if is_constant(predictions, predicted):
        return UNKNOWN
    predicted, targets = predicted - predicted.mean(), predictions.samples.targets - predictions.samples.targets.mean()
    means = shares @ predicted.mean(axis=0)
    covariances = shares @ (predicted * targets).mean(axis=0) - means * (shares @ targets)
    slopes = safe_divide(covariances, shares @ (predicted**2).mean(axis=0) - means**2)
    return _transformed_interval(slopes, predictions, np.asarray, np.asarray)


def _correlation(first: np.ndarray, second: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the weighted Pearson correlation for each row of `shares`, which are weights that sum to 1."""
    first, second = (values - (shares @ values)[:, None] for values in (first, second))
    variances = (shares * first**2).sum(axis=1) * (shares * second**2).sum(axis=1)
    return safe_divide((shares * first * second).sum(axis=1), np.sqrt(variances) * (variances > 1e-18))
