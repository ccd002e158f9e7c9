"""results.json and predictions.csv, written and read."""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from featurekit.cohort.lesions import Cohort
from featurekit.errors import InputError
from featurekit.evaluation.samples import Predictions
from featurekit.extractors.simple import site_names
from featurekit.models.learner import Candidate
from featurekit.outcomes import KINDS
from featurekit.outcomes.base import Outcome
from featurekit.results.format_1 import migrate_results
from featurekit.results.record import Record
from featurekit.storage import plain, read_json, restored, write_csv

RESULTS_FORMAT = 2
RESULTS = "results.json"
SITE_COLUMN = "site_name"  # not "site", which would collide when predictions are merged with the manifest
SAME_PATIENT_COLUMN = "same_patient_as"
_SCORE_PREFIXES = ("", "within_", "left_out_", "validation_")


def as_json(record: Record[Any]) -> dict[str, Any]:
    return _renamed(plain(record), "score", record.outcome.metric.key)


def read_summary(folder: Path) -> dict[str, Any]:
    """results.json as it was stored."""
    return read_json(folder / RESULTS, RESULTS_FORMAT)


def read_record_file(folder: Path) -> Record[Any]:
    summary = read_summary(folder)
    try:
        summary = migrate_results(summary) if summary["format"] == 1 else summary
        kind = KINDS[summary["task"]["kind"]]
        return restored(Record[kind.scores_type], _renamed(summary, kind.metric.key, "score"))  # type: ignore[name-defined]
    except (msgspec.ValidationError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / RESULTS} is damaged ({error}). Restore it from a copy, or run the study again."
        ) from error


def _renamed(summary: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    summary = copy.deepcopy(summary)
    models = [summary["headline"], summary.get("test") or {}]
    sites = summary.get("sites") or {}
    sections = [*models, *(model.get("by_patient") or {} for model in models)]
    sections += [epoch for run in summary.get("learning", ()) for epoch in run["epochs"]]
    sections += [rival for site in sites.get("by_site", ()) for rival in site.get("comparisons", ())]
    sections += [*summary["comparisons"], *summary.get("test_comparisons", ())]
    for section in (*sections, sites, *sites.get("by_site", ())):
        for prefix in _SCORE_PREFIXES:
            if prefix + old in section:
                section[prefix + new] = section.pop(prefix + old)
    return summary


def site_column(cohort: Cohort) -> dict[str, list[str]]:
    """The last column of predictions.csv, by its header. A cohort from one site has none."""
    sites = site_names(cohort)
    return {SITE_COLUMN: sites} if len(set(sites)) > 1 else {}


def write_predictions(
    path: Path,
    outcome: Outcome,
    cohort: Cohort,
    predictions: Mapping[Candidate, Predictions],
    phase_sets: Mapping[tuple[str, ...], Predictions] | None = None,
) -> None:
    """Out-of-fold predictions. A network's also say which phases it was given; the sets are the first candidate's."""

    def rows(candidate: Candidate, made: Predictions, *phases: str) -> Iterator[list[object]]:
        targets = outcome.target_cells(made.samples.targets)
        for repeat in range(made.repeats):
            columns = zip(made.rows, made.folds[repeat].tolist(), targets, outcome.output_cells(made.outputs[repeat]))
            for row, fold, target, outputs in columns:
                last = [cells[row] for cells in last_columns.values()]
                yield [*cohort.lesions[row].key, repeat + 1, fold + 1, *candidate, *target, *outputs, *phases, *last]

    twins = [lesion.same_patient_as for lesion in cohort.lesions]
    last_columns = ({SAME_PATIENT_COLUMN: twins} if any(twins) else {}) | site_column(cohort)
    header = ["patient_id", "lesion_id", "repeat", "fold", "extractor", "classifier"]
    header += [*outcome.target_header, *outcome.output_header]
    if phase_sets is None:
        blocks = [rows(candidate, made) for candidate, made in predictions.items()]
    else:
        header.append("phases")
        blocks = [rows(candidate, made, "all") for candidate, made in predictions.items()]
        blocks += [rows(next(iter(predictions)), made, "+".join(phases)) for phases, made in phase_sets.items()]
    write_csv(path, [*header, *last_columns], (row for block in blocks for row in block))
