"""The user's own scikit-learn estimators, as Methods describe them."""

from typing import Any, Self

import msgspec
import numpy as np

from featurekit.analyses.record import Analysis, Record, Supplement
from featurekit.errors import Note
from featurekit.models import own_estimator
from featurekit.report.formatting import joined
from featurekit.report.parts import Paragraph
from featurekit.study.fitted import FittedStudy


class OwnEstimator(msgspec.Struct):
    """An estimator as the call that makes it, and how it was fitted."""

    name: str
    call: str
    took_groups: bool
    blanks_filled: bool
    calibrated: bool


class OwnEstimators(Analysis, omit_defaults=True):
    """The estimators that the user gave as `classifier`."""

    own_estimators: list[OwnEstimator] = []

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        described = []
        for name, estimator in study.settings.estimators.items():
            inputs = {model.features for model in study.main.predictions if model.learner == name}
            has_blanks = any(np.isnan(study.features[features].values).any() for features in inputs)
            described.append(
                OwnEstimator(
                    name,
                    own_estimator.describe(estimator),
                    own_estimator.takes_groups(estimator),
                    blanks_filled=has_blanks and not own_estimator.takes_blanks(estimator),
                    calibrated=own_estimator.prediction_method(estimator, study.outcome) == "decision_function",
                )
            )
        return cls(described)

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        gap = "How the estimator and its settings were chosen. If that was on these patients, its score is optimistic."
        return [Paragraph(Supplement.MODEL, _sentences(one), [gap]) for one in self.own_estimators]

    def cautions(self, record: Record[Any]) -> list[Note]:
        text = (
            f"There is no saved model, since {record.primary.learner} is an estimator of your own, which could not be "
            "loaded without running code. To score it on other patients, make them the test set of this study."
        )
        return [Note(text, "caution")] if record.primary.is_own_estimator else []


def _sentences(estimator: OwnEstimator) -> str:
    return joined(
        f"The model {estimator.name} was the scikit-learn estimator {estimator.call}.",
        "A fresh copy of it was fitted to the unscaled features of each fold's training patients, with the study's "
        "seed wherever it had none.",
        "It was given the patients as groups." if estimator.took_groups else "",
        "Missing values were first given the training mean." if estimator.blanks_filled else "",
        "Its decision function was scaled to probabilities on inner folds of whole patients."
        if estimator.calibrated
        else "",
    )
