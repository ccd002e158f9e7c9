"""The `Learner` interface, with the `Dataset` that a learner is fitted on and the `Model` that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from featurekit.evaluation.samples import Samples
from featurekit.extractors.features import Features, last_layer_name
from featurekit.models.specs import ModelSpec
from featurekit.outcomes.base import Outcome
from featurekit.steps import Step, apply_steps
from featurekit.storage import Arrays

#: The key of a model's predictions from all of a lesion's inputs. A network adds others, from subsets of the phases.
ALL_INPUTS = "all"
#: Keys in `Model.learned` of a final model that computes its own features: the features of some training lesions,
#: their rows in the cohort, and which of them a fine-tuned backbone has not seen.
TYPICAL, TYPICAL_ROWS, UNTUNED = "typical", "typical-rows", "untuned"


@dataclass(frozen=True)
class Dataset:
    """A subset of a cohort's lesions, given by `rows`, with their features and outcome.

    `cohort_samples` and `cohort_features` are the whole cohort's, and are not copied.

    Where the features are a fine-tuned backbone's, `untuned` marks those of the rows that it has not seen.
    `centred_sites` has each row's site where the features were centred at each site, on these very rows.
    """

    outcome: Outcome
    cohort_samples: Samples
    cohort_features: Mapping[str, Features]
    rows: np.ndarray
    untuned: np.ndarray | None = None
    centred_sites: np.ndarray | None = None

    @classmethod
    def whole(cls, outcome: Outcome, samples: Samples, features: Mapping[str, Features]) -> "Dataset":
        """Return the dataset of all the cohort's lesions."""
        return cls(outcome, samples, features, np.arange(len(samples)))

    def of_rows(self, rows: np.ndarray) -> "Dataset":
        """Return the dataset of other rows of the same cohort, with `untuned` and `centred_sites` cleared."""
        return replace(self, rows=rows, untuned=None, centred_sites=None)

    @property
    def samples(self) -> Samples:
        return self.cohort_samples[self.rows]

    @property
    def unseen_by_backbone(self) -> np.ndarray:
        """A mask of the rows that no fine-tuned backbone has seen."""
        return np.ones(len(self.rows), bool) if self.untuned is None else self.untuned

    def features(self, inputs: Sequence[str]) -> Features:
        """Return the named feature sets for these rows, side by side."""
        return Features.joined([self.cohort_features[name][self.rows] for name in inputs])

    def selection_input(self, extractor: str) -> str:
        """Return the name of the feature set that feature selection uses: an extractor's last layer, if it has one."""
        return last_layer_name(extractor) if last_layer_name(extractor) in self.cohort_features else extractor


@dataclass(frozen=True)
class Model:
    """A fitted model, whose `steps` turn the features named in `inputs` into the outcome's outputs.

    `learned` and `facts` hold whatever else there is to keep, such as a network's weights and its learning curve.
    """

    inputs: tuple[str, ...]
    steps: tuple[Step, ...]
    learned: Arrays = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)

    def predict(self, dataset: Dataset) -> Arrays:
        """Return the outputs for a dataset, under the key `ALL_INPUTS`.

        A subclass may add outputs from part of the input, such as some phases, with NaN where a lesion lacks that part.
        """
        return {ALL_INPUTS: apply_steps(self.steps, dataset.features(self.inputs).values)}


@dataclass(frozen=True)
class FitContext:
    """The context of one fit in a study: its repeat and fold, and whether it is the `final` model, which is saved."""

    repeat: int = 0
    fold: int = 0
    final: bool = False
    checkpoints: Path = Path()  # a folder that lasts until the study ends
    trainings_ahead: int = 0  # networks to train; set only for a study's first, which estimates the total time


class Learner:
    """Base class of an algorithm that fits one or several `specs`. Steps that they share are fitted once."""

    specs: Sequence[ModelSpec]
    #: The names of the feature sets that it reads. Their content is part of its checkpoints' keys.
    inputs: tuple[str, ...]
    #: Whether it trains a network, which takes every core and stays on this machine.
    trains = False
    #: Whether a fit takes seconds. Such fits go first, so that no core is left waiting for the last of them.
    slow = False
    permutations_per_job = 10

    @property
    def holds_gil(self) -> bool:
        """Whether a fit is many small steps in Python, so that threads would only wait for each other."""
        return any(spec.uses_lasso for spec in self.specs)

    def fingerprint(self) -> object:
        """Return everything besides the dataset that determines the fitted models, as JSON-compatible values."""
        raise NotImplementedError

    def load_libraries(self) -> None:
        """Import the libraries that `fit` needs, so that a limit on threads applies to them."""

    def fit(self, training: Dataset, context: FitContext) -> list[Model]:
        """Fit and return one model for each of the `specs`."""
        raise NotImplementedError

    def permuted_scores(self, training: Dataset, labellings: np.ndarray, test: Dataset) -> np.ndarray:
        """Refit the first model to each labelling, and return its test scores as (labellings, lesions, scores).

        A labelling is one permutation of the training targets. A subclass may have a faster way than one fit for each.
        """
        outcome, samples = training.outcome, training.cohort_samples
        scores = np.zeros((len(labellings), len(test.rows), outcome.ridge_targets(labellings[:1]).shape[-1]))
        for number, labelling in enumerate(labellings):
            if outcome.can_score(labelling):
                targets = samples.targets.copy()
                targets[training.rows] = labelling
                permuted = replace(training, cohort_samples=outcome.samples(targets, samples.patients, samples.sites))
                scores[number] = outcome.ranking_scores(self.fit(permuted, FitContext())[0].predict(test)[ALL_INPUTS])
        return scores


def in_batches(labellings: np.ndarray, size: int) -> list[np.ndarray]:
    """Split the labellings into batches of at most `size`, and at least one."""
    size = max(size, 1)
    return [labellings[start : start + size] for start in range(0, len(labellings), size)]
