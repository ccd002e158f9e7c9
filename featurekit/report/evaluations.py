"""The sets of patients that a record's model was scored on. A study with a fixed test set has two."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from featurekit.outcomes.base import Scores
from featurekit.results.record import Comparison, Record
from featurekit.results.sources import held_out_name


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    comparisons: Sequence[Comparison]
    setting: str  # fills "... 60 lesions of 50 patients, the model"
    place: str  # fills "Performance ...", in a caption
    title: str = ""  # where there are two to tell apart
    figure_prefix: str = ""  # of its tables' names too


def main_evaluation(record: Record[Any]) -> Evaluation:
    """The one that `headline` holds: a cross-validation, a network's own test set, or a validation."""
    scores = record.headline
    if record.sites:  # older results have the score within sites only there
        scores = msgspec.structs.replace(scores, within_score=record.sites.within_score)
    if record.command == "predict":
        name = held_out_name(scores.source, is_validation=True)
        setting, place = f"In {name} on", f"in {name}"
    elif scores.folds > 1:
        setting, place = "In cross-validation on", "in cross-validation"
    elif scores.source == "external":
        setting, place = "On the external test set of", "on the external test set"
    else:
        setting, place = "On a test set of", "on the test set"
    title = "Cross-validation on the training patients" if record.test else ""
    return Evaluation(scores, record.comparisons, setting, place, title)


def fixed_test_set(record: Record[Any]) -> Evaluation | None:
    """It leads wherever there is one, since it is what the study set out to be judged by."""
    if not record.test:
        return None
    name = "external test set" if record.test.source == "external" else "fixed test set"
    return Evaluation(
        record.test, record.test_comparisons, f"On the {name} of", f"on the {name}", name.capitalize(), "test-"
    )


def all_evaluations(record: Record[Any]) -> list[Evaluation]:
    """In the order in which they are shown."""
    return [evaluation for evaluation in (fixed_test_set(record), main_evaluation(record)) if evaluation]
