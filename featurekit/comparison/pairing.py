"""comparison.json: the paired difference between the primary models of two studies."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from featurekit.analyses.comparators import Comparisons
from featurekit.analyses.record import Record
from featurekit.comparison.same_lesions import ScoredLesions, match_lesions, same_patients, shared_sites
from featurekit.errors import InputError
from featurekit.evaluation.intervals import UNKNOWN, Difference, Estimate
from featurekit.evaluation.samples import Predictions, Samples
from featurekit.outcomes import AnyOutcome
from featurekit.outcomes.base import Outcome
from featurekit.outcomes.small_sample import SmallSample
from featurekit.study.migrations.old_predictions import widened_for_repeated_ids
from featurekit.study.saved_model import Provenance
from featurekit.validation.differences import score_difference

PAIRING_FORMAT = 1


class ComparedStudy(msgspec.Struct):
    """One of the two studies. `name` is the part of its path that tells it from the other."""

    name: str
    command: str
    created: str
    extractor: str
    classifier: str
    fine_tuned: bool
    phases: list[str]
    synthetic: bool
    findings: list[str]
    earlier_studies: int
    unpaired: list[str]  # in which it was scored on patients that the other was not scored on
    mark_kind: str = ""  # if its lesions had marks in the place of outlines


class Side(msgspec.Struct):
    """The scores of one of two compared studies on the patients that they share.

    They are those of its results.json, unless it `borrowed_sites` from the other study.
    """

    scheme: str
    folds: int
    repeats: int
    score: Estimate
    within_score: Estimate | None
    borrowed_sites: bool


class Pair(msgspec.Struct):
    """Both models on one set of patients. `difference` is the first less the second, within `sites` if several."""

    lesions: int
    patients: int
    repeated_patients: int  # IDs whose rows a study found to repeat another's
    sites: int
    scarce: SmallSample | None
    same_folds: bool
    same_predictions: bool
    first: Side
    second: Side
    difference: Difference


class Pairing(msgspec.Struct):
    """The content of comparison.json. The first of the `pairs` leads: a test set, where both have the same one."""

    format: int
    command: str
    created: str
    versions: dict[str, str]
    settings: dict[str, Any]
    outcome: AnyOutcome = msgspec.field(name="task")
    metric: str
    first: ComparedStudy
    second: ComparedStudy
    pairs: list[Pair]


def build_pairing(
    names: Sequence[str], first: Sequence[ScoredLesions], second: Sequence[ScoredLesions], seed: int
) -> Pairing:
    """Compute the paired difference between two studies on each set of lesions that they share."""
    shared = [(scored, other) for scored in first for other in second if same_patients(scored, other)]
    # A cross-validation does not stand in for test sets that differ, which are what each study is judged by.
    if not shared or (len(first) == len(second) == 2 and not same_patients(first[0], second[0])):
        shared = [(first[0], second[0])]
    pairs = [_pair(scored, match_lesions(scored, other), seed) for scored, other in shared]
    record, made = first[0].record, Provenance.now({"seed": seed})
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


def _pair(first: ScoredLesions, second: ScoredLesions, seed: int) -> Pair:
    outcome, sites = first.record.outcome, shared_sites(first, second)
    made, other = (scored.at_sites(sites) if sites else scored.predictions for scored in (first, second))
    # One of the two may have found rows that repeat under other IDs, and then says who is one patient for both.
    samples = min(made.samples, other.samples, key=lambda samples: samples.patient_count)
    difference = score_difference(
        outcome, _of_patients(outcome, made, samples), _of_patients(outcome, other, samples), seed
    )
    patients = min(first.scores.patients, second.scores.patients)
    if patients < samples.patient_count:
        difference = widened_for_repeated_ids(
            difference, math.sqrt(samples.patient_count / patients), outcome.metric.largest_gain
        )
    return Pair(
        lesions=len(first.lesions),
        patients=patients,
        repeated_patients=len(first.patients) - patients,
        sites=len(set(sites)) if sites else 1,
        scarce=outcome.small_sample(samples),
        same_folds=np.array_equal(made.folds, other.folds),
        same_predictions=_have_same_scores(outcome, made, other),
        first=_side(first, made, seed),
        second=_side(second, other, seed),
        difference=difference,
    )


def _of_patients(outcome: Outcome, predictions: Predictions, samples: Samples) -> Predictions:
    """The predictions with the patients of `samples`. Only survival's targets say who is one patient too."""
    if not outcome.censored:
        samples = replace(predictions.samples, patients=samples.patients)
    return replace(predictions, samples=samples)


def _have_same_scores(outcome: Outcome, first: Predictions, second: Predictions) -> bool:
    return np.array_equal(
        outcome.ranking_scores(np.vstack(list(first.outputs))), outcome.ranking_scores(np.vstack(list(second.outputs)))
    )


def _side(scored: ScoredLesions, predictions: Predictions, seed: int) -> Side:
    within, borrowed = (
        scored.scores.within_score,
        predictions.samples.several_sites and scored.scores.within_score is None,
    )
    if borrowed:
        scorable = scored.record.outcome.can_score(predictions.samples.targets)
        within = scored.record.outcome.estimate(predictions, seed, within_sites=True) if scorable else UNKNOWN
    return Side(scored.scheme, scored.scores.folds, scored.scores.repeats, scored.scores.score, within, borrowed)


def _study(name: str, record: Record[Any], unpaired: list[str]) -> ComparedStudy:
    return ComparedStudy(
        name,
        record.command,
        record.created,
        record.headline.extractor,
        record.headline.classifier,
        record.primary.fine_tuned,
        record.counts.phases,
        synthetic=any(note.kind == "synthetic" for note in record.notes),
        findings=record.get(Comparisons).findings,
        earlier_studies=record.earlier_studies,
        unpaired=unpaired,
        mark_kind=record.mark_kind,
    )
