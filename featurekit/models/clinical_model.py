"""The clinical model: logistic, linear or Cox regression on clinical variables, and optionally the image score.

It is one fit within sites, so that no variable stands in for the hospital. That fit is validated, saved and printed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from featurekit.evaluation.intervals import REFIT_INFLATION, safe_divide, two_sided_p, wald_interval
from featurekit.evaluation.likelihood import Coefficients
from featurekit.evaluation.samples import Samples, group_means, integer_codes
from featurekit.extractors.features import COVARIATES, Features
from featurekit.models.learner import Dataset, FitContext, Learner, Model, in_batches
from featurekit.models.ridge import Ridge
from featurekit.models.scaling import Standardise
from featurekit.models.specs import ModelSpec
from featurekit.outcomes.base import Outcome
from featurekit.steps import FillBlanks, Linear, Step

_INNER_FOLDS = 10
_CELLS_AT_ONCE = 200_000  # design-matrix cells in a batch of permutations; few enough to stay in the CPU cache


@dataclass(frozen=True)
class ImageScore(Step, kind="image-score"):
    """A step that replaces the image features, which come first, with the default model's scores.

    The clinical columns that follow are kept.
    """

    mean: np.ndarray
    scale: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        width = len(self.mean)
        scaled = Standardise(self.mean, self.scale, np.ones(width)).apply(values[:, :width])
        return np.hstack([scaled @ self.slopes + self.offsets, values[:, width:]], dtype=float)


@dataclass
class ClinicalLearner(Learner):
    """The learner of the clinical model, and of the combined one.

    The combined model also takes the ridge's score of its features, which is made without each training patient.
    """

    spec: ModelSpec
    permutations_per_job = 1001

    def __post_init__(self) -> None:
        self.specs = [self.spec]
        self.images = self.spec.features if self.spec.is_combined else ""
        self.inputs = (self.images, COVARIATES) if self.images else (COVARIATES,)

    def fingerprint(self) -> object:
        return "clinical within sites", self.specs

    def fit(self, training: Dataset, context: FitContext) -> list[Model]:
        outcome, samples = training.outcome, training.samples
        terms = _Terms(training.features([COVARIATES]))
        equations = outcome.contrasts.shape[1]
        scoring, scores = self._image_scores(training) if self.images else (None, np.zeros((len(samples), equations)))
        design = _design(scores[None], terms.design)
        untuned = _unseen_by_backbone(training) if self.images else np.ones(len(samples), bool)
        coefficients = _regress(outcome, design[:, :, untuned], samples.targets[None, untuned], samples[untuned])
        last_steps = outcome.fit_intercept(_linear_predictors(design, coefficients.slopes)[0], samples.targets)
        if outcome.aim:
            left_out = _left_out_scores(outcome, design[:, :, untuned], samples[untuned])
            last_steps = outcome.with_threshold(last_steps, left_out, samples.targets[untuned])

        image_slopes, clinical = coefficients.slopes[0, :, 0], terms.linear(coefficients.slopes[0, :, 1:].T)
        if scoring is None:
            return [Model(self.inputs, (FillBlanks(terms.means, False), clinical, *last_steps))]
        fill = FillBlanks(np.concatenate([np.zeros(equations), terms.means]), False)
        linear = Linear(np.vstack([np.diag(image_slopes), clinical.slopes]), clinical.offsets)
        facts = {}
        if context.final:
            facts["effects"] = _effects(coefficients, terms, design[0][:, untuned], samples[untuned])
        return [Model(self.inputs, (scoring, fill, linear, *last_steps), facts=facts)]

    def permuted_scores(self, training: Dataset, labellings: np.ndarray, test: Dataset) -> np.ndarray:
        outcome, samples, ridge = training.outcome, training.samples, self._ridge(training)
        terms, kernel = _Terms(training.features([COVARIATES])), ridge.kernel(test.features([self.images]).values)
        new_terms, scores = terms.of(test.features([COVARIATES]).values), []
        cells = len(samples) * outcome.contrasts.shape[1] * (len(terms.columns) + 2)
        for batch in in_batches(labellings, _CELLS_AT_ONCE // cells):
            new, left_out = (part @ outcome.contrasts for part in ridge.scores(outcome.ridge_targets(batch), kernel))
            if samples.patient_count < len(samples):
                left_out = np.stack([outcome.pool_by_patient(part, samples.patients) for part in left_out])
            scale = safe_divide(1.0, left_out.std(axis=1, keepdims=True), 0)
            slopes = _regress(outcome, _design(left_out * scale, terms.design), batch, samples).slopes
            scores.append(_linear_predictors(_design(new * scale, new_terms), slopes))
        return np.concatenate(scores) @ np.linalg.pinv(outcome.contrasts)

    def _ridge(self, training: Dataset) -> Ridge:
        features = training.features([self.images])
        return Ridge(features, training.samples.patients, training.untuned, training.centred_sites)

    def _image_scores(self, training: Dataset) -> tuple[ImageScore, np.ndarray]:
        """Return the step that scores new lesions, and the training lesions' leave-one-patient-out scores.

        Both are in standard deviations. A fine-tuned backbone's features leak the targets of the lesions it was tuned
        on, so their scores count as missing. Those lesions are also left out of the regression, where the clinical
        terms would take the credit for the missing score.
        """
        outcome, samples, ridge = training.outcome, training.samples, self._ridge(training)
        linear, scores = ridge.fit(outcome.ridge_targets(samples.targets[None]))
        slopes, offsets, scores = (part @ outcome.contrasts for part in (linear.slopes, linear.offsets, scores))
        scores, untuned = outcome.pool_by_patient(scores, samples.patients), _unseen_by_backbone(training)
        centre, std = scores[untuned].mean(axis=0), scores[untuned].std(axis=0)
        scale = safe_divide(slopes.any(axis=0), std, 0)  # features that never vary leave only rounding in the scores
        step = ImageScore(ridge.scaling.mean, ridge.scaling.scale, slopes * scale, (offsets - centre) * scale)
        return step, (scores - centre) * scale * untuned[:, None]


class _Terms:
    """The design matrix of the clinical variables: mean-imputed, centred, and with continuous ones standardised.

    Of a covariate's categories, the first that these lesions have is the reference. It gets no term, and nor does a
    column that does not vary.
    """

    def __init__(self, covariates: Features) -> None:
        values = covariates.values.astype(float)
        scaling = Standardise.fit(Features.single_block(values))
        self.means = scaling.mean
        self.scales = scaling.scale.copy()
        self.categories = [columns for columns in _block_columns(covariates) if len(columns) > 1]
        for columns in self.categories:
            present = columns[self.scales[columns] > 0]
            self.scales[present] = 1
            self.scales[present[:1]] = 0
        self.columns = np.flatnonzero(self.scales)
        self.design = self.of(values)

    def of(self, values: np.ndarray) -> np.ndarray:
        """Return the design matrix for some lesions' clinical values."""
        return np.nan_to_num((values - self.means) * self.scales)[:, self.columns]

    def linear(self, slopes: np.ndarray) -> Linear:
        """Return the linear step from the imputed clinical columns to the scores, given the terms' `slopes`."""
        of_columns = np.zeros((len(self.means), slopes.shape[1]))
        of_columns[self.columns] = slopes * self.scales[self.columns, None]
        for columns in self.categories:  # so that a category which training never had counts as a blank
            present = columns[self.means[columns] > 0]
            of_columns[present] -= self.means[columns] @ of_columns[columns]
        return Linear(of_columns, -self.means @ of_columns)


def _block_columns(features: Features) -> list[np.ndarray]:
    """Return the column indices of each block."""
    ends = np.cumsum([block.width for block in features.blocks])
    return np.split(np.arange(ends[-1]), ends[:-1])


def _unseen_by_backbone(training: Dataset) -> np.ndarray:
    """Return a mask of the training lesions that no fine-tuned backbone has seen."""
    return np.ones(len(training.rows), bool) if training.untuned is None else training.untuned


def _design(image_scores: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Build the (labellings, equations, lesions, terms) design: each equation's image score, then clinical terms."""
    own = image_scores.mT[..., None]
    return np.concatenate([own, np.broadcast_to(terms, (*own.shape[:2], *terms.shape))], axis=-1)


def _linear_predictors(design: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Return the linear predictors, as (labellings, lesions, equations)."""
    return (design @ slopes[..., None])[..., 0].mT


def _regress(outcome: Outcome, design: np.ndarray, labellings: np.ndarray, samples: Samples) -> Coefficients:
    """Fit the outcome's regression, holding the image score's slope at 0 where it would be negative.

    Leaving a patient out moves their score away from their outcome, so a score without signal tends to get a negative
    slope. That would rank new patients backwards, and inflate the terms that correlate with the score.
    """
    slopes, errors = outcome.fit_regression(design, labellings, samples)
    design, errors = design.copy(), errors.copy()
    while (negative := (slopes[..., 0] < 0) & design[..., 0].any(axis=-1)).any():
        design[negative, :, 0] = 0
        refit = negative.any(axis=1)
        slopes[refit], new_errors = outcome.fit_regression(design[refit], labellings[refit], samples)
        errors[refit, :, 1:] = new_errors[..., 1:]
    return Coefficients(slopes, errors)


def _left_out_scores(outcome: Outcome, design: np.ndarray, samples: Samples) -> np.ndarray:
    """Return each lesion's cross-validated scores, for choosing a threshold.

    In-sample scores would be optimistic.

    Patients are dealt to the folds in order of class, which stratifies them.
    """
    patient_ranks = np.argsort(np.argsort(samples.counts().argmax(axis=1), kind="stable"))
    folds = patient_ranks[samples.patients] % _INNER_FOLDS
    scores = np.empty((len(samples), design.shape[1]))
    for fold in range(folds.max() + 1):
        others = samples[folds != fold]
        slopes = _regress(outcome, design[:, :, folds != fold], others.targets[None], others).slopes
        scores[folds == fold] = _linear_predictors(design[:, :, folds == fold], slopes)[0]
    return scores


def _effects(coefficients: Coefficients, terms: _Terms, design: np.ndarray, samples: Samples) -> dict[str, Any]:
    """Return the model's coefficients with their intervals.

    `column` indexes the covariates; None is the image score.
    """
    effects, sites = [], integer_codes(samples.sites)
    scores, clinical = design[..., 0].T, design[0, :, 1:]
    constant_within_sites = np.isclose(clinical, group_means(clinical, sites)[sites]).all(axis=0)
    for at, (slopes, errors, score) in enumerate(zip(coefficients.slopes[0], coefficients.errors[0], scores.T)):
        group = at + 1 if scores.shape[1] > 1 else None
        estimates = np.where(constant_within_sites, np.nan, slopes[1:])  # their slopes are only the prior's
        for column, slope, error in zip(terms.columns, estimates, errors[1:]):
            effects.append(_effect(int(column), group, slope, error, terms.scales[column]))
        if score.any():  # each patient's score was learned from the others' outcomes, which widens its error
            effects.append(_effect(None, group, slopes[0], errors[0] * REFIT_INFLATION, 1))
    return {"terms": effects, "adjusted_for_site": samples.several_sites, "of_saved_model": True}


def _effect(column: int | None, group: int | None, slope: float, error: float, scale: float) -> dict[str, Any]:
    """Return one coefficient with its interval and p-value, in a readable unit such as 10 years.

    That unit is the power of ten nearest the variable's standard deviation.
    """
    unit = float(10 ** np.round(-np.log10(scale)))
    estimate = wald_interval(float(slope * scale * unit), float(error * scale * unit))
    return {"column": column, "unit": unit, "group": group, "slope": estimate, "p": two_sided_p(slope / error)}
