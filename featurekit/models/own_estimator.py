"""A scikit-learn estimator of the user's own as a learner. It cannot be saved, since loading it would run code."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from featurekit.errors import InputError
from featurekit.evaluation.samples import Samples
from featurekit.models.classifiers import TrainingData, with_calibration
from featurekit.models.learner import Dataset, FitContext, Learner, Model
from featurekit.models.scaling import Standardise
from featurekit.models.specs import LEARNERS, ModelSpec
from featurekit.outcomes import Outcome
from featurekit.outcomes.classes.softmax import PredictClass
from featurekit.steps import FillBlanks, Step


@dataclass(frozen=True)
class FittedEstimator(Step, kind="estimator"):
    """A step that asks a fitted estimator for its predictions. Once it has been stored, it can no longer be applied."""

    predict: Callable[[np.ndarray], np.ndarray] | None = field(default=None, metadata={"stored": False})

    def apply(self, values: np.ndarray) -> np.ndarray:
        assert self.predict is not None
        return self.predict(values)


@dataclass
class OwnEstimatorLearner(Learner):
    """The learner that fits a fresh clone of the user's estimator to a DataFrame of the unscaled features."""

    spec: ModelSpec
    estimator: Any
    seed: int

    slow = True

    def __post_init__(self) -> None:
        self.specs = [self.spec]
        self.inputs = (self.spec.features,)

    def fingerprint(self) -> object:
        return secrets.token_hex()  # its code may have changed since an interrupted study, so no fit is taken up again

    def fit(self, training: Dataset, context: FitContext) -> list[Model]:
        outcome, features, samples = training.outcome, training.features(self.inputs), training.samples
        values, steps = features.values, list[Step]()
        if not takes_blanks(self.estimator):
            steps.append(FillBlanks(Standardise.fit(features).mean, False))
            values = steps[0].apply(values)
        method = prediction_method(self.estimator, outcome)
        fit = partial(self._fit, outcome, features.names, method)
        if method == "decision_function":
            steps += with_calibration(fit, TrainingData(values, samples, self.seed, training.untuned))
        else:
            steps.append(fit(values, samples))
        if not outcome.continuous:
            steps.append(PredictClass.most_probable(samples.stratum_count))
        return [Model(self.inputs, tuple(steps))]

    def _fit(self, outcome: Outcome, names: tuple[str, ...], method: str, values: np.ndarray, samples: Samples) -> Step:
        import pandas
        import sklearn

        estimator, name = sklearn.clone(self.estimator), self.spec.learner
        for part in _parts(estimator):
            if getattr(part, "random_state", 0) is None:
                part.random_state = self.seed
        groups = {"groups": samples.patients} if takes_groups(estimator) else {}
        with sklearn.config_context(enable_metadata_routing=bool(groups)):
            try:
                estimator.fit(pandas.DataFrame(values, columns=list(names), copy=True), samples.targets, **groups)
            except ValueError as error:
                raise InputError(
                    f"The estimator {name} could not be fitted to the training patients: {error}"
                ) from error
        outputs = outcome.logit_count

        def predict(rows: np.ndarray) -> np.ndarray:
            predicted = np.zeros((len(rows), outputs))
            if len(rows):
                given = getattr(estimator, method)(pandas.DataFrame(rows, columns=list(names), copy=True))
                given = np.reshape(given, (len(rows), -1))
                predicted[:, -given.shape[1] :] = given  # the one margin of two classes is the second's
            if not np.isfinite(predicted).all():
                raise InputError(f"The estimator {name} predicted something that is not a number. Check its steps.")
            return predicted

        return FittedEstimator(predict)


def require_usable(name: str, estimator: Any, outcome: Outcome) -> None:
    """Refuse an estimator that does not suit the outcome, or that would not be fitted afresh in each fold."""
    from sklearn.base import is_classifier, is_regressor
    from sklearn.frozen import FrozenEstimator

    if name in LEARNERS:
        raise InputError(f"{name} is the name of one of featurekit's own models. Call yours 'my {name}' or the like.")
    if outcome.censored:
        raise InputError(f"The estimator {name} cannot be used for survival. Use 'default' or 'lasso' in its place.")
    needed, suits = ("regressor", is_regressor) if outcome.continuous else ("classifier", is_classifier)
    if not (hasattr(estimator, "__sklearn_tags__") and suits(estimator)):
        raise InputError(f"This study predicts {outcome.terms.predicted}, so {name} must be a scikit-learn {needed}.")
    if not hasattr(estimator, prediction_method(estimator, outcome)):
        raise InputError(f"The estimator {name} gives no score. It needs predict_proba or decision_function.")
    for part in _parts(estimator):
        was_fitted = getattr(part, "prefit", False) or str(getattr(part, "cv", "")) == "prefit"
        if was_fitted or isinstance(part, FrozenEstimator):
            raise InputError(
                f"The estimator {name} has a part that was fitted beforehand, perhaps on these very patients. Give it "
                "unfitted, so that each fold can fit its own."
            )


def prediction_method(estimator: Any, outcome: Outcome) -> str:
    """The name of the estimator's method that gives its scores."""
    if outcome.continuous:
        return "predict"
    return "predict_proba" if hasattr(estimator, "predict_proba") else "decision_function"


def takes_blanks(estimator: Any) -> bool:
    """Whether an estimator has an imputer, or says that it takes missing values."""
    from sklearn.utils import get_tags

    parts = _parts(estimator)
    has_imputer = any(hasattr(part, "missing_values") for part in parts)
    return has_imputer or all(
        get_tags(part).input_tags.allow_nan for part in parts if hasattr(part, "__sklearn_tags__")
    )


def takes_groups(estimator: Any) -> bool:
    """Whether an estimator asks for `groups`: in the signature of `fit`, or as a search with grouped folds does."""
    from sklearn.utils.metadata_routing import get_routing_for_object
    from sklearn.utils.validation import has_fit_parameter

    return has_fit_parameter(estimator, "groups") or bool(get_routing_for_object(estimator).consumes("fit", ["groups"]))


def describe(estimator: Any) -> str:
    """An estimator as the call that makes it, without the addresses and folders of this computer."""
    from sklearn.base import BaseEstimator

    text = " ".join(BaseEstimator.__repr__(estimator, N_CHAR_MAX=2000).split())
    return re.sub(r" at 0x\w+|memory=(?:'[^']*'|\w+\([^)]*\)),? ?", "", text)


def _parts(estimator: Any) -> list[Any]:
    """An estimator, and the estimators and splitters inside it."""
    inner = estimator.get_params().values()
    return [estimator, *(part for part in inner if hasattr(part, "get_params") or hasattr(part, "get_n_splits"))]
