"""The bladder paper's pipeline: five selection steps, fitted once a fold, and any of its classifiers behind them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from featurekit.errors import InputError
from featurekit.extractors.features import Features
from featurekit.models.classifiers import CLASSIFIERS, TrainingData
from featurekit.models.learner import Dataset, FitContext, Learner, Model
from featurekit.models.specs import ModelSpec
from featurekit.outcomes.classes.softmax import PredictClass
from featurekit.steps import Step, apply_steps


@dataclass(frozen=True)
class Rescale(Step, kind="rescale"):
    """A step that standardises each column with a fixed centre and scale."""

    centre: np.ndarray
    spread: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (values - self.centre) / self.spread


@dataclass
class PaperLearner(Learner):
    """Fits the five-step feature selection on one extractor's features, and then each classifier in `specs`."""

    specs: Sequence[ModelSpec]
    inputs: tuple[str, ...]
    keep: int
    seed: int
    slow = True

    def fingerprint(self) -> object:
        return self.specs, self.keep, self.seed

    def load_libraries(self) -> None:
        import featurekit.selection  # noqa: F401

    def fit(self, training: Dataset, context: FitContext) -> list[Model]:
        features, samples = training.features(self.inputs), training.samples
        shared = self._select(features, samples.targets)
        selected = TrainingData(apply_steps(shared, features.values), samples, self.seed, training.untuned)
        predict_class = PredictClass.most_probable(samples.stratum_count)
        return [
            Model(self.inputs, (*shared, *CLASSIFIERS[spec.learner](selected), predict_class)) for spec in self.specs
        ]

    def _select(self, features: Features, targets: np.ndarray) -> list[Step]:
        """Fit the five selection steps, and return them followed by a standardisation."""
        from featurekit.selection import make_selector

        selector = make_selector(keep=self.keep, zero_is_missing=features.zero_is_missing, random_state=self.seed)
        values, steps = features.values, []
        for name, estimator in selector.steps:
            steps.append(estimator.fit(values, targets).as_step(name))
            values = steps[-1].apply(values).astype(values.dtype, copy=False)
            if not values.shape[1]:
                raise InputError(
                    f"No feature survives the {name} step. Check the features, or use --classifier default."
                )
        return [*steps, Rescale(values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float))]
