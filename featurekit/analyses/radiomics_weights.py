"""How radiomics was measured, and which features carry the ridge on it (tables/radiomics-features.csv)."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np

from featurekit.analyses.comparators import comparisons_on
from featurekit.analyses.performance import presenter_of
from featurekit.analyses.record import Analysis, Record, Supplement
from featurekit.analyses.wording import above_chance, is_significant, model_name
from featurekit.errors import counted
from featurekit.extractors.radiomics.names import title
from featurekit.models.learner import Model
from featurekit.models.specs import IMAGES, ModelSpec
from featurekit.report.formatting import joined, known, with_ci
from featurekit.report.parts import Chapter, Folded, Paragraph, Row, Section, Table, Text
from featurekit.report.references import cite
from featurekit.settings import DEFAULT_CLASSIFIER, RADIOMICS
from featurekit.steps import Linear
from featurekit.study.fitted import FittedStudy

_STRONGEST = 10


class StrongFeature(msgspec.Struct):
    """One of the radiomics features with the largest weights in the ridge.

    `weight` is the ridge's for one standard deviation, as a mean over folds and a share of the strongest feature's. If
    it is positive, a higher value speaks for the positive class or for `group`, a higher outcome, or an earlier event.
    """

    column: str
    title: str
    weight: float
    group: int | None  # of more than two classes, the one that is set against the rest
    folds: int  # in which it is among the strongest, with this sign


class RadiomicsWeights(Analysis):
    """The `strongest` features of the ridge on radiomics alone, in the first repeat's `folds`."""

    key = "radiomics"
    extractor: str
    sentences: list[str]  # for Methods
    features: int
    folds: int
    strongest: list[StrongFeature]

    @classmethod
    def compute(cls, study: FittedStudy) -> Self | None:
        if not (study.fitted and (design := study.fitted.design).source.radiomics_methods):
            return None
        ridge = next(model for model in design.models if model.labels == (RADIOMICS, DEFAULT_CLASSIFIER))
        columns, models = design.dataset.cohort_features[RADIOMICS].names, study.fitted.by_fold(ridge)
        sentences = list(design.source.radiomics_methods)
        return cls(RADIOMICS, sentences, len(columns), len(models), strongest_features(models, columns))

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        standard = f"The software had been tested against the reference values of the IBSI ({cite('ibsi')})."
        return [Paragraph(Supplement.FEATURES, joined(*self.sentences, standard))]

    def sections(self, record: Record[Any]) -> list[Section]:
        if not self.strongest:
            return []
        presenter, model, doubt = presenter_of(record), ModelSpec(self.extractor), self._doubt(record)
        table = Table(
            "radiomics-features",
            joined(
                f"The features with the most weight in the {model_name(model, record.outcome)}, of "
                f"{counted(self.features, 'feature')}.",
                "" if model.labels == record.primary.labels else "That model is not the primary one.",
            ),
            [
                "Feature",
                "A higher value speaks for",
                "Relative weight",
                f"Folds that agree, of {self.folds}",
                "IBSI tag",
            ],
            [
                Row(
                    [one.title, presenter.direction(one.group, rises=one.weight > 0), one.weight, one.folds, one.column]
                )
                for one in self.strongest
            ],
            joined(
                doubt,
                "A weight is a mean over the folds of the first repeat.",
                "It is for one SD, with the other features held fixed. Every family of features has the same "
                "say, which favours those of a small family. A fold agrees if the feature is among its strongest, with "
                "that direction. Folds share most of their patients, so their agreement is no test, and features that "
                "measure nearly the same stand in for each other.",
                "The weights are across sites, so a feature may also tell the scanner." if record.several_sites else "",
                "IBSI = Image Biomarker Standardisation Initiative. SD = standard deviation.",
            ),
            digits=2,
        )
        fold = Folded("Which features carry the radiomics model?", [Text(doubt, "caution"), table])
        return [Section("", [fold], chapter=Chapter.DETAILS)]

    def _doubt(self, record: Record[Any]) -> str:
        """A warning if the model could be chance. One of noise has strongest features too, on which its folds agree."""
        score, p, metric = None, None, record.outcome.metric
        is_of_primary = record.primary.features == self.extractor and not record.primary.uses_lasso
        names = (self.extractor, IMAGES) if is_of_primary else (self.extractor,)
        for comparison in comparisons_on(record.main_evaluation):
            if comparison.name in names:
                score = comparison.within_score or comparison.score
        if record.primary.labels == (self.extractor, DEFAULT_CLASSIFIER):
            score, p = record.main_evaluation.score, record.headline.permutation_p
        if score is None or not known(score):
            return "Whether this model is above chance was not tested, so these features may be noise."
        if above_chance(score, metric) and (p is None or is_significant(p)):
            return ""
        scope = record.main_evaluation.scope
        return (
            f"This model is itself not shown to be above chance: its {metric.title}{scope} is {with_ci(score, 2)}. "
            "These features may be noise, however well the folds agree, so do not report them as findings."
        )


def strongest_features(models: Sequence[Model], columns: Sequence[str]) -> list[StrongFeature]:
    """The features with the most weight in a ridge, given its model in each fold."""
    # (folds, features, scores), with a score for each class if there are more than two
    weights = np.stack([_relative(_ridge_weights(model)) for model in models])
    mean_weights = _relative(weights.mean(axis=0))
    leaders_by_fold = [_leaders(fold_weights) for fold_weights in weights]
    several_scores = weights.shape[2] > 1
    features = []
    for place in _leaders(mean_weights):
        score = int(np.abs(mean_weights[place]).argmax())
        weight = float(mean_weights[place, score])
        same_sign = weights[:, place, score] * weight > 0
        leads = np.array([place in leaders for leaders in leaders_by_fold])
        agreeing_folds = int((same_sign & leads).sum())
        group = score if several_scores else None
        features.append(StrongFeature(columns[place], title(columns[place]), round(weight, 4), group, agreeing_folds))
    return features


def _ridge_weights(model: Model) -> np.ndarray:
    """The (features, scores) weights on standardised features. The calibration never turns a score round."""
    return next(step for step in model.steps if isinstance(step, Linear)).slopes


def _relative(weights: np.ndarray) -> np.ndarray:
    """Weights as shares of the largest, or the fold that chose the lightest penalty would outvote the others."""
    return weights / (np.abs(weights).max() or 1)


def _leaders(weights: np.ndarray) -> list[int]:
    """The places of the strongest features, in order. One without weight, as a dropped one, is left out."""
    strengths = np.abs(weights).max(axis=1)
    return [int(place) for place in np.argsort(-strengths, kind="stable")[:_STRONGEST] if strengths[place] > 0]
