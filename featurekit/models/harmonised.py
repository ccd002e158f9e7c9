"""Wraps any learner in ComBat harmonisation, which is fitted on the same training lesions."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from featurekit.models.combat import ComBat
from featurekit.models.learner import ALL_INPUTS, Dataset, FitContext, Learner, Model
from featurekit.storage import Arrays, arrays_under, prefixed

_COMBAT_KEY = "combat"
#: ComBat models, by the name of the feature set that each harmonises.
ComBats = Mapping[str, ComBat]


@dataclass(frozen=True)
class HarmonisedModel(Model):
    """A model that applies ComBat to the features before predicting.

    A checkpoint restores it as a plain `Model`, which `outputs_of` applies.
    """

    combats: ComBats = field(default_factory=dict)

    def predict(self, dataset: Dataset) -> Arrays:
        return super().predict(harmonise_dataset(self.combats, dataset))


class HarmonisedLearner(Learner):
    """A learner that harmonises the features named in `inputs` with ComBat, and then fits the `inner` learner."""

    def __init__(self, inner: Learner, inputs: Collection[str]) -> None:
        self.inner = inner
        self.harmonised_inputs = tuple(name for name in inner.inputs if name in inputs)
        self.specs = inner.specs
        self.inputs = inner.inputs
        self.trains = inner.trains
        self.slow = inner.slow
        self.permutations_per_job = inner.permutations_per_job

    def fingerprint(self) -> object:
        return f"{_COMBAT_KEY} without size", self.harmonised_inputs, self.inner.fingerprint()

    def load_libraries(self) -> None:
        self.inner.load_libraries()

    def fit(self, training: Dataset, context: FitContext) -> list[Model]:
        combats = fit_combats(training, self.harmonised_inputs)
        kept = prefixed(_COMBAT_KEY, store_combats(combats)) if context.repeat == 0 else {}  # as with a model's steps
        return [
            HarmonisedModel(model.inputs, model.steps, model.learned | kept, model.facts, combats)
            for model in self.inner.fit(harmonise_training(combats, training), context)
        ]

    def permuted_scores(self, training: Dataset, labellings: np.ndarray, test: Dataset) -> np.ndarray:
        combats = fit_combats(training, self.harmonised_inputs)  # no target goes in, so all labellings share them
        return self.inner.permuted_scores(
            harmonise_training(combats, training), labellings, harmonise_dataset(combats, test)
        )


def fit_combats(training: Dataset, inputs: Collection[str]) -> ComBats:
    """Fit one ComBat model to each of the named feature sets, on the training rows."""
    return {name: ComBat.fit(training.features([name]), training.samples.sites) for name in inputs}


def harmonise_dataset(combats: ComBats, dataset: Dataset) -> Dataset:
    """Return the dataset with its rows harmonised, for prediction."""
    samples = dataset.samples
    return _map_rows(combats, dataset, lambda combat, values: combat.apply(values, samples.sites, samples.patients))


def harmonise_training(combats: ComBats, training: Dataset) -> Dataset:
    """Return the training set that the `combats` were fitted on, harmonised and centred at each site, for fitting."""
    sites = training.samples.sites
    centred = _map_rows(combats, training, lambda combat, values: combat.apply_to_training(values, sites))
    return replace(centred, centred_sites=sites) if combats else training


def _map_rows(combats: ComBats, dataset: Dataset, change: Callable[[ComBat, np.ndarray], np.ndarray]) -> Dataset:
    """Return the dataset with `change` applied to its rows' features.

    Other rows stay, as learners index by cohort row.
    """
    features = dict(dataset.cohort_features)
    for name, combat in combats.items():
        values = features[name].values.copy()
        values[dataset.rows] = change(combat, values[dataset.rows])
        features[name] = replace(features[name], values=values)
    return replace(dataset, cohort_features=features)


def store_combats(combats: ComBats) -> Arrays:
    """Serialise ComBat models as arrays named 'features/field'."""
    return {f"{name}/{part}": array for name, combat in combats.items() for part, array in vars(combat).items()}


def restore_combats(arrays: Arrays) -> ComBats:
    """Rebuild the ComBat models that `store_combats` serialised."""
    parts: dict[str, Arrays] = defaultdict(dict)
    for path, array in arrays.items():
        name, _, part = path.rpartition("/")  # the name of some features may itself have a slash
        parts[name][part] = array
    return {name: ComBat(**of_name) for name, of_name in parts.items()}


def combats_of(model: Model) -> ComBats:
    """Return the ComBat models stored with a model of the first repeat. There are none if it was not harmonised."""
    return restore_combats(arrays_under(_COMBAT_KEY, model.learned))


def outputs_of(model: Model, dataset: Dataset) -> np.ndarray:
    """Apply a model of the first repeat to a dataset, harmonising the features first if the model was trained so.

    The outputs are (rows, the outcome's columns), and are not yet pooled by patient.
    """
    return Model(model.inputs, model.steps).predict(harmonise_dataset(combats_of(model), dataset))[ALL_INPUTS]
