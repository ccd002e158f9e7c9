"""What a learner is given, and what it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from featurekit.evaluation.samples import Samples
from featurekit.extractors.features import COMBINED, Features, last_layer
from featurekit.outcomes.base import Outcome
from featurekit.settings import DEFAULT_CLASSIFIER
from featurekit.steps import Step, apply_steps
from featurekit.storage import Arrays

#: Among a model's predictions, those from all that a lesion has. A network adds others, from some of its phases.
WHOLE = "all"
#: Among what a final model has `learned` if it makes its own features: those of some training lesions, their rows in
#: the cohort, and which of them a fine-tuned backbone has not seen.
TYPICAL, TYPICAL_ROWS, UNTUNED = "typical", "typical-rows", "untuned"


class Candidate(NamedTuple):
    """A model by name. A comparator is one whose extractor is `size` or the like."""

    extractor: str
    classifier: str

    def without_covariates(self) -> "Candidate":
        return self._replace(classifier=DEFAULT_CLASSIFIER) if self.classifier == COMBINED else self


@dataclass(frozen=True)
class Dataset:
    """Some `rows` of a cohort. `cohort_samples` and `cohort_features` are the whole cohort's, and are not copied.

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
        return cls(outcome, samples, features, np.arange(len(samples)))

    def of_rows(self, rows: np.ndarray) -> "Dataset":
        return replace(self, rows=rows, untuned=None, centred_sites=None)

    @property
    def samples(self) -> Samples:
        return self.cohort_samples[self.rows]

    def features(self, inputs: Sequence[str]) -> Features:
        return Features.joined([self.cohort_features[name][self.rows] for name in inputs])

    def selectable(self, extractor: str) -> str:
        """The features of an extractor that the five selection steps take."""
        return last_layer(extractor) if last_layer(extractor) in self.cohort_features else extractor


@dataclass(frozen=True)
class Model:
    """`steps` turn the features named in `inputs` into the outcome's outputs.

    `learned` and `facts` hold whatever else there is to keep, such as a network's weights and its learning curve.
    """

    inputs: tuple[str, ...]
    steps: tuple[Step, ...]
    learned: Arrays = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)

    def predict(self, dataset: Dataset) -> Arrays:
        """Outputs by what they were made from: `WHOLE`, and perhaps more, with NaN where a lesion lacks that."""
        return {WHOLE: apply_steps(self.steps, dataset.features(self.inputs).values)}


@dataclass(frozen=True)
class Occasion:
    """Which fit of a study this is. `final` is that of the model which is saved."""

    repeat: int = 0
    fold: int = 0
    final: bool = False
    checkpoints: Path = Path()  # a folder that lasts until the study is whole
    trainings_ahead: int = 0  # told to a study's first training only, so that it can say how long all will take


class Learner:
    """Fits one or several `candidates`, whose shared steps are then fitted once."""

    candidates: Sequence[Candidate]
    #: The features that it reads, whose content names its checkpoints.
    inputs: tuple[str, ...]
    #: Whether it trains a network, which takes every core and stays on this machine.
    trains = False
    #: Whether a fit takes seconds. Such fits go first, and figures are drawn meanwhile.
    slow = False
    permutations_per_job = 10

    def fingerprint(self) -> object:
        """All that decides its models beside the dataset, in a form that JSON can hold."""
        raise NotImplementedError

    def load_libraries(self) -> None:
        """Import what `fit` needs, so that a limit on threads reaches it."""

    def fit(self, training: Dataset, occasion: Occasion) -> list[Model]:
        """A model for each candidate."""
        raise NotImplementedError

    def permuted_scores(self, training: Dataset, labellings: np.ndarray, test: Dataset) -> np.ndarray:
        """(labellings, test lesions, scores) of the first candidate, fitted anew to each labelling's targets."""
        raise NotImplementedError


def in_batches(labellings: np.ndarray, size: int) -> list[np.ndarray]:
    """At most `size` labellings at a time, and at least one."""
    size = max(size, 1)
    return [labellings[start : start + size] for start in range(0, len(labellings), size)]
