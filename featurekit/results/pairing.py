"""comparison.json: the paired difference between the headlines of two studies."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from featurekit.errors import InputError
from featurekit.evaluation.intervals import UNKNOWN, Difference, Estimate, Z, normal, two_sided_p
from featurekit.evaluation.samples import Predictions, Samples
from featurekit.outcomes import AnyOutcome, Classes
from featurekit.outcomes.base import Outcome
from featurekit.outcomes.scarcity import Scarcity
from featurekit.results.building import about
from featurekit.results.matching import matched, same_patients, shared_sites
from featurekit.results.record import Record
from featurekit.results.scored import Scheme, Scored
from featurekit.validation.comparisons import gain

PAIRING_FORMAT = 1


class Study(msgspec.Struct):
    """`name` is the part of its folder's path that tells it from the other. `findings` are its own shortcuts."""

    name: str
    command: str
    created: str
    extractor: str
    classifier: str
    phases: list[str]
    synthetic: bool
    findings: list[str]
    earlier_studies: int
    unpaired: list[Scheme]  # in which it was scored on patients that the other was not scored on


class Side(msgspec.Struct):
    """Its scores are those of its results.json, except one within sites for which it `borrowed_sites`."""

    scheme: Scheme
    folds: int
    repeats: int
    score: Estimate
    within_score: Estimate | None
    borrowed_sites: bool


class Pair(msgspec.Struct):
    """Both headlines on one set of patients. `difference` is the first less the second, within `sites` if several."""

    lesions: int
    patients: int
    repeated_patients: int  # IDs whose rows a study found to repeat another's
    sites: int
    scarce: Scarcity | None
    same_folds: bool
    same_predictions: bool
    first: Side
    second: Side
    difference: Difference


class Pairing(msgspec.Struct):
    """The first of the `pairs` leads: a fixed test set, where both have the same one."""

    format: int
    command: str
    created: str
    versions: dict[str, str]
    settings: dict[str, Any]
    outcome: AnyOutcome = msgspec.field(name="task")
    metric: str
    first: Study
    second: Study
    pairs: list[Pair]


def build_pairing(names: Sequence[str], first: Sequence[Scored], second: Sequence[Scored], seed: int) -> Pairing:
    """From each study's sets of lesions, as `read_scored` gives them."""
    shared = [(scored, other) for scored in first for other in second if same_patients(scored, other)]
    # A cross-validation does not stand in for test sets that differ, which are what each study is judged by.
    if not shared or (len(first) == len(second) == 2 and not same_patients(first[0], second[0])):
        shared = [(first[0], second[0])]
    pairs = [_pair(scored, matched(scored, other), seed) for scored, other in shared]
    record, made = first[0].record, about({"seed": seed})
    if not any(math.isfinite(pair.first.score.estimate) for pair in pairs):
        raise InputError(
            f"The only patients that {first[0].folder} and {second[0].folder} share are a test set that has no "
            f"{record.outcome.metric.title}. Add patients of every outcome to it, and run both again."
        )
    first_unpaired = [scored.scheme for scored in first if all(scored is not paired for paired, _ in shared)]
    second_unpaired = [scored.scheme for scored in second if all(scored is not paired for _, paired in shared)]
    return Pairing(
        PAIRING_FORMAT,
        "compare",
        made.created,
        made.versions,
        made.settings,
        record.outcome,
        record.outcome.metric.key,
        _study(names[0], record, first_unpaired),
        _study(names[1], second[0].record, second_unpaired),
        pairs,
    )


def _pair(first: Scored, second: Scored, seed: int) -> Pair:
    outcome, sites = first.record.outcome, shared_sites(first, second)
    made, other = (scored.at_sites(sites) if sites else scored.predictions for scored in (first, second))
    # One of the two may have found rows that repeat under other IDs, and then says who is one patient for both.
    samples = min(made.samples, other.samples, key=lambda samples: samples.patient_count)
    difference = gain(outcome, _of_patients(outcome, made, samples), _of_patients(outcome, other, samples), seed)
    patients = min(first.scores.patients, second.scores.patients)
    if patients < samples.patient_count:
        difference = _widened(difference, math.sqrt(samples.patient_count / patients), outcome.metric.largest_gain)
    return Pair(
        lesions=len(first.lesions),
        patients=patients,
        repeated_patients=len(first.patients) - patients,
        sites=len(set(sites)) if sites else 1,
        scarce=outcome.scarcity(samples),
        same_folds=np.array_equal(made.folds, other.folds),
        same_predictions=np.array_equal(made.outputs, other.outputs),
        first=_side(first, made, seed),
        second=_side(second, other, seed),
        difference=difference,
    )


def _of_patients(outcome: Outcome, predictions: Predictions, samples: Samples) -> Predictions:
    """With the patients of `samples`. Classes keep their own numbers, since two studies may order them differently."""
    if isinstance(outcome, Classes):
        samples = replace(predictions.samples, patients=samples.patients)
    return replace(predictions, samples=samples)


def _widened(difference: Difference, factor: float, most: float) -> Difference:
    """Earlier releases' folders say how many IDs repeat another's rows, but not which, so the error is too small."""
    error = factor * max(difference.high - difference.estimate, difference.estimate - difference.low) / Z
    interval = normal(difference.estimate, error)
    p = two_sided_p(difference.estimate / error)
    return Difference(interval.estimate, max(interval.low, -most), min(interval.high, most), p, difference.method)


def _side(scored: Scored, predictions: Predictions, seed: int) -> Side:
    within, borrowed = scored.within_score, predictions.samples.several_sites and scored.within_score is None
    if borrowed:
        scorable = scored.record.outcome.can_score(predictions.samples.targets)
        within = scored.record.outcome.estimate(predictions, seed, within_sites=True) if scorable else UNKNOWN
    return Side(scored.scheme, scored.scores.folds, scored.scores.repeats, scored.scores.score, within, borrowed)


def _study(name: str, record: Record[Any], unpaired: list[Scheme]) -> Study:
    return Study(
        name,
        record.command,
        record.created,
        record.headline.extractor,
        record.headline.classifier,
        record.counts.phases,
        synthetic=any(note.startswith("This cohort is synthetic") for note in record.notes),
        findings=record.findings,
        earlier_studies=record.earlier_studies,
        unpaired=unpaired,
    )
