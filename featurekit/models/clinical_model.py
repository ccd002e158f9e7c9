"""The clinical model: logistic, linear or Cox regression on clinical variables, and optionally the image score.

It is one fit within sites, so that no variable stands in for the hospital. That fit is validated, saved and printed.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from featurekit.evaluation.intervals import safe_divide
from featurekit.evaluation.likelihood import Coefficients
from featurekit.evaluation.samples import Samples
from featurekit.evaluation.stratification import dealt_folds
from featurekit.extractors.features import COVARIATES, Features
from featurekit.models.effect_sizes import effect_sizes
from featurekit.models.lasso import Lasso, LassoLearner
from featurekit.models.learner import Dataset, FitContext, Learner, Model, in_batches
from featurekit.models.ridge import Ridge, RidgeLearner
from featurekit.models.scaling import Standardise
from featurekit.models.specs import ModelSpec
from featurekit.outcomes.base import Outcome
from featurekit.settings import LassoSettings
from featurekit.steps import FillBlanks, Linear, Step, apply_steps

_INNER_FOLDS = 10
_CELLS_AT_ONCE = 200_000  # design-matrix cells in a batch of permutations; few enough to stay in the CPU cache


@dataclass(frozen=True)
class ImageScore(Step, kind="image-score"):
    """A step that replaces the image features, which come first, with the scores of the ridge or the LASSO.

    The clinical variables that follow are kept.
    """

    mean: np.ndarray
    scale: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    centre: np.ndarray = field(default_factory=lambda: np.zeros(1))

    @property
    def steps(self) -> tuple[Standardise, Linear]:
        """The steps from the image features alone to the scores."""
        scaling = Standardise(self.mean, self.scale, np.ones(len(self.mean)), self.centre)
        return scaling, Linear(self.slopes, self.offsets)

    def apply(self, values: np.ndarray) -> np.ndarray:
        width = len(self.mean)
        return np.hstack([apply_steps(self.steps, values[:, :width]), values[:, width:]], dtype=float)


@dataclass
class ClinicalLearner(Learner):
    """The learner of the clinical model, and of the combined one.

    The combined model also takes a score of its features, which is made without each training patient. That is the
    ridge's score, or the LASSO's if there are `lasso` settings.
    """

    spec: ModelSpec
    lasso: LassoSettings | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        self.specs = [self.spec]
        self.permutations_per_job = (LassoLearner if self.lasso else RidgeLearner).permutations_per_job
        self.images = self.spec.features if self.spec.is_combined else ""
        self.inputs = (self.images, COVARIATES) if self.images else (COVARIATES,)

    def fingerprint(self) -> object:
        return "clinical within sites", self.specs, self.lasso, self.seed

    def fit(self, training: Dataset, context: FitContext) -> list[Model]:
        outcome, samples = training.outcome, training.samples
        terms = ClinicalTerms(training.features([COVARIATES]))
        equations = outcome.contrasts.shape[1]
        scoring, scores, facts = None, np.zeros((len(samples), equations)), dict[str, Any]()
        if self.images:
            scoring, scores, facts = self._image_scores(training, context)
        design = _design(scores[None], terms.design)
        untuned = training.unseen_by_backbone if self.images else np.ones(len(samples), bool)
        regress = partial(_regress, outcome, labellings=samples.targets[None, untuned], samples=samples[untuned])
        coefficients = regress(design[:, :, untuned])
        last_steps = outcome.fit_intercept(_linear_predictors(design, coefficients.slopes)[0], samples.targets)
        if outcome.aim:
            left_out = _left_out_scores(outcome, design[:, :, untuned], samples[untuned])
            last_steps = outcome.with_threshold(last_steps, left_out, samples.targets[untuned])

        image_slopes, clinical = coefficients.slopes[0, :, 0], terms.linear(coefficients.slopes[0, :, 1:].T)
        if scoring is None:
            return [Model(self.inputs, (FillBlanks(terms.means, False), clinical, *last_steps))]
        fill = FillBlanks(np.concatenate([np.zeros(equations), terms.means]), False)
        linear = Linear(np.vstack([np.diag(image_slopes), clinical.slopes]), clinical.offsets)
        if context.final:
            facts["effects"] = effect_sizes(
                outcome, coefficients, regress, terms, design[:, :, untuned], samples[untuned]
            )
        return [Model(self.inputs, (scoring, fill, linear, *last_steps), facts=facts)]

    def permuted_scores(self, training: Dataset, labellings: np.ndarray, test: Dataset) -> np.ndarray:
        outcome, samples = training.outcome, training.samples
        terms, refit = ClinicalTerms(training.features([COVARIATES])), self._refitted_scores(training, test)
        new_terms, scores = terms.of(test.features([COVARIATES]).values), []
        cells = len(samples) * outcome.contrasts.shape[1] * (len(terms.columns) + 2)
        for batch in in_batches(labellings, _CELLS_AT_ONCE // cells):
            new, left_out = refit(batch)
            if samples.patient_count < len(samples):
                left_out = np.stack([outcome.pool_by_patient(part, samples.patients) for part in left_out])
            scale = safe_divide(1.0, left_out.std(axis=1, keepdims=True), 0)
            slopes = _regress(outcome, _design(left_out * scale, terms.design), batch, samples).slopes
            scores.append(_linear_predictors(_design(new * scale, new_terms), slopes))
        return np.concatenate(scores) @ np.linalg.pinv(outcome.contrasts)

    def _ridge(self, training: Dataset) -> Ridge:
        features = training.features([self.images])
        return Ridge(features, training.samples.patients, training.untuned, training.centred_sites)

    def _refitted_scores(self, training: Dataset, test: Dataset) -> Callable[[np.ndarray], Iterable[np.ndarray]]:
        """Return a function from labellings to the image scores of the test lesions, and the left-out ones."""
        outcome, values = training.outcome, test.features([self.images]).values
        if self.lasso:
            return partial(Lasso(training, self.images, self.lasso, self.seed).scores, new_values=values)
        ridge = self._ridge(training)
        kernel = ridge.kernel(values)
        return lambda batch: (part @ outcome.contrasts for part in ridge.scores(outcome.ridge_targets(batch), kernel))

    def _image_scores(self, training: Dataset, context: FitContext) -> tuple[ImageScore, np.ndarray, dict[str, Any]]:
        """Return the step that scores new lesions, each training lesion's score without its patient, and any facts.

        Both scores are in standard deviations. A fine-tuned backbone's features leak the targets of the lesions it was
        tuned on, so their scores count as missing. Those lesions are also left out of the regression, where the
        clinical terms would take the credit for the missing score.
        """
        outcome, samples = training.outcome, training.samples
        if self.lasso:
            lasso = Lasso(training, self.images, self.lasso, self.seed)
            linear, scores, facts = lasso.fit(context)
            scaling, slopes, offsets = lasso.scaling, linear.slopes, linear.offsets
        else:
            ridge = self._ridge(training)
            linear, scores = ridge.fit(outcome.ridge_targets(samples.targets[None]))
            slopes, offsets, scores = (part @ outcome.contrasts for part in (linear.slopes, linear.offsets, scores))
            scaling, facts = ridge.scaling, {}
        scores, untuned = outcome.pool_by_patient(scores, samples.patients), training.unseen_by_backbone
        centre, std = scores[untuned].mean(axis=0), scores[untuned].std(axis=0)
        has_features = np.asarray(slopes.any(axis=0))  # without any, the scores hold only rounding errors
        scale = safe_divide(has_features, std, 0)
        step = ImageScore(scaling.mean, scaling.scale, slopes * scale, (offsets - centre) * scale, scaling.centre)
        return step, (scores - centre) * scale * untuned[:, None], facts


class ClinicalTerms:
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
        #: The places of each covariate's terms among the `columns`.
        self.variables = [np.flatnonzero(np.isin(self.columns, columns)) for columns in _block_columns(covariates)]
        self.design = self.of(values)

    def of(self, values: np.ndarray) -> np.ndarray:
        """Return the design matrix for some lesions' clinical values."""
        return np.nan_to_num((values - self.means) * self.scales)[:, self.columns]

    def linear(self, slopes: np.ndarray) -> Linear:
        """Return the linear step from the imputed clinical variables to the scores, given the terms' `slopes`."""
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
    """Return each lesion's cross-validated scores, for choosing a threshold. In-sample ones would be optimistic."""
    folds = dealt_folds(samples, _INNER_FOLDS)
    scores = np.empty((len(samples), design.shape[1]))
    for fold in range(folds.max() + 1):
        others = samples[folds != fold]
        slopes = _regress(outcome, design[:, :, folds != fold], others.targets[None], others).slopes
        scores[folds == fold] = _linear_predictors(design[:, :, folds == fold], slopes)[0]
    return scores
