"""What a checklist is made of, and the rules that several of them share.

An item is met only if the study's record proves all of it. Where it proves a part, or where something may have been
done before featurekit saw the data, the answer is left to the authors.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from featurekit.analyses.comparators import comparisons_on
from featurekit.analyses.record import Record
from featurekit.report.formatting import known
from featurekit.settings import RADIOMICS


class Status(StrEnum):
    """The answer to an item of the checklist, such as met or not met."""

    MET = "Met"
    NOT_MET = "Not met"
    NOT_APPLICABLE = "Not applicable"
    AUTHORS = "Only the authors can say"
    # Of a condition, which decides whether some items apply.
    YES = "Yes"
    NO = "No"


#: With where it is met, or why it is not.
Answer = tuple[Status, str]
Rule = Callable[[Record[Any]], Answer]


@dataclass(frozen=True)
class Item:
    """One item of the checklist, with the rule that answers it."""

    number: str  # as its guideline has it
    question: str
    rule: Rule


@dataclass(frozen=True)
class Guideline:
    """A published checklist, with its items in our own words by category, and the key of the `work` that has them."""

    name: str
    work: str
    items: Mapping[str, Sequence[Item]]
    note: str = ""


BEFORE_THE_TABLE = (Status.AUTHORS, "It depends on how the table of features was made.")
IN_TRAINING = (Status.AUTHORS, "It belongs to the study that developed the model.")
UNSCORED = (Status.NOT_MET, "The model could not be scored on these patients.")


def for_authors(remark: str) -> Rule:
    """The rule of an item that only the authors can answer."""
    return lambda record: (Status.AUTHORS, remark)


def gap_in(place: str) -> Rule:
    """The same, where the manuscript has a highlighted gap for it."""
    return for_authors(f"There is a gap for it in {place}.")


def reported_in(place: str) -> Rule:
    """The rule of an item that every manuscript meets if its model could be scored."""
    return lambda record: (Status.MET, f"{place}.") if known(record.headline.score) else UNSCORED


def of_development(rule: Rule) -> Rule:
    """A rule that a validation alone cannot answer."""
    return lambda record: IN_TRAINING if record.is_validation else rule(record)


def of_images(rule: Rule) -> Rule:
    """A rule that a study of a feature table cannot answer."""
    return lambda record: rule(record) if record.images else BEFORE_THE_TABLE


def of_our_learners(rule: Rule) -> Rule:
    """A rule about training, which cannot be answered for the authors' own estimator."""
    own = Status.AUTHORS, "It depends on the steps of the authors' own estimator."
    return of_development(lambda record: own if record.primary.is_own_estimator else rule(record))


def class_imbalance(record: Record[Any]) -> Answer:
    """Whether it is stated what was done about unequal classes."""
    if not record.outcome.shown_classes:
        return Status.NOT_APPLICABLE, "The outcome is no class."
    return of_images(of_our_learners(reported_in("Supplementary methods, Model: the classes were not rebalanced")))(
        record
    )


def tested_against(record: Record[Any]) -> set[str]:
    """The comparators whose difference from the model could be estimated."""
    return {one.name for cohort in record.cohorts for one in comparisons_on(cohort) if known(one.gain)}


def measures_radiomics(record: Record[Any]) -> bool:
    """Whether the primary model or a comparator takes radiomics features."""
    return record.primary.has_radiomics or RADIOMICS in [one.name for one in comparisons_on(record.main_evaluation)]


def unless_trained_network(rule: Rule) -> Rule:
    """A rule about counts or settings, some of which are missing where a network was trained."""
    missing = Status.AUTHORS, "The patients who were set aside while the network was trained are not counted."
    return lambda record: missing if record.primary.trains_network and not record.is_validation else rule(record)
