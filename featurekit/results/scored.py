"""A finished headline's predictions, read back from its folder."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from featurekit.cohort.phases import natural
from featurekit.errors import InputError
from featurekit.evaluation.intervals import Estimate
from featurekit.evaluation.samples import Predictions, codes
from featurekit.outcomes import Classes, Survival
from featurekit.outcomes.base import Outcome, Scores
from featurekit.outcomes.survival.patients import targets_of
from featurekit.results.files import RESULTS, SAME_PATIENT_COLUMN, SITE_COLUMN
from featurekit.results.record import Record
from featurekit.results.sources import held_out_name
from featurekit.storage import unescaped

Scheme = str  # "cross-validation", or what `held_out_name` gives
LesionKey = tuple[str, str]  # the patient's ID and the lesion's
_Cells = dict[str, str]
_RESTORE = "Restore it from a copy, or run the study again."
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Scored:
    """The headline on one set of lesions. `scores` and `within_score` are as results.json states them.

    `lesions`, `labels` and `sites` are in the order of `predictions`. A label is a lesion's cells under the outcome's
    `target_header`. `sites` is None where there is one site, or where the folder does not say which lesion is of which.
    """

    folder: Path
    record: Record[Any]
    scheme: Scheme
    scores: Scores
    within_score: Estimate | None
    lesions: Sequence[LesionKey]
    labels: Sequence[Sequence[Any]]
    sites: Sequence[str] | None
    predictions: Predictions

    @property
    def patients(self) -> set[str]:
        return {patient for patient, _ in self.lesions}

    def at_sites(self, sites: Sequence[str]) -> Predictions:
        return replace(self.predictions, samples=replace(self.predictions.samples, sites=codes(sites)))

    def agrees_with(self, sites: Sequence[str]) -> bool:
        """Whether these sites give the score within sites that results.json states."""
        if self.within_score is None or len(set(sites)) < 2:
            return False
        return is_same(self.record.outcome.score(self.at_sites(sites), within_sites=True), self.within_score)


def is_same(score: float, stated: Estimate) -> bool:
    return bool(np.isclose(score, stated.estimate, rtol=_ROUNDING, atol=_ROUNDING, equal_nan=True))


def read_scored(folder: Path, record: Record[Any]) -> list[Scored]:
    """A fixed test set comes first, and then the cross-validation. Any other record has one set of lesions."""
    held_out = held_out_name(record.headline.source, is_validation=record.command == "predict")
    scheme = "cross-validation" if record.headline.folds > 1 else held_out
    sets = [_read(folder / "predictions.csv", record, scheme, record.headline)]
    if record.test:
        scheme = held_out_name(record.test.source, is_validation=False)
        sets.insert(0, _read(folder / "test-predictions.csv", record, scheme, record.test))
    return _with_mapped_sites(sets)


def _read(path: Path, record: Record[Any], scheme: Scheme, scores: Scores) -> Scored:
    try:
        scored = _parsed(path, record, scheme, scores)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. {_RESTORE}") from error
    except KeyError as error:
        raise InputError(f"{path} has lost its column {error}. {_RESTORE}") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is no longer as it was written: {error}. {_RESTORE}") from error
    score, title = record.outcome.score(scored.predictions), record.outcome.metric.title
    if not is_same(score, scores.score):
        raise InputError(
            f"The {title} of {path} is {score:.6f}, and {RESULTS} says {scores.score.estimate:.6f}, so one of the two "
            f"was changed, as a spreadsheet does when it saves. {_RESTORE}"
        )
    if scored.sites and not scored.agrees_with(scored.sites):
        raise InputError(f"The sites in {path} do not give the {title} within sites of {RESULTS}. {_RESTORE}")
    return scored


def _parsed(path: Path, record: Record[Any], scheme: Scheme, scores: Scores) -> Scored:
    outcome, repeats = record.outcome, _headline_rows(path, record, scores)
    lesions = [_key(cells) for cells in repeats[0]]
    for rows in repeats:
        if [_key(cells) for cells in rows] != lesions or not len(rows) == len(set(lesions)) == scores.lesions:
            raise ValueError(f"its rows are not those of the {scores.lesions} lesions that {RESULTS} counts")
    patients = np.array([cells.get(SAME_PATIENT_COLUMN) or cells["patient_id"] for cells in repeats[0]])
    targets = _targets(outcome, repeats[0], patients)
    samples = outcome.samples(targets, patients)
    folds = np.array([[int(cells.get("fold", 1)) - 1 for cells in rows] for rows in repeats])
    outputs = np.array([[_outputs(outcome, cells) for cells in rows] for rows in repeats], float)
    predictions = Predictions(samples, np.arange(len(lesions)), folds, outputs, scheme == "cross-validation")
    sites = [cells.get(SITE_COLUMN, "") for cells in repeats[0]]
    return Scored(
        path.parent,
        record,
        scheme,
        scores,
        scores.within_score,
        lesions,
        outcome.target_cells(targets),
        sites if len(set(sites)) > 1 else None,
        predictions,
    )


def _headline_rows(path: Path, record: Record[Any], scores: Scores) -> list[list[_Cells]]:
    """Those of each repeat that was scored, in the order of a cohort. The grid may have further repeats."""
    repeats: list[list[_Cells]] = [[] for _ in range(scores.repeats)]
    with path.open(encoding="utf-8-sig", newline="") as stream:
        for cells in csv.DictReader(stream, restval=""):
            repeat = int(cells.get("repeat", 1))
            if 1 <= repeat <= scores.repeats and _was_scored(cells, record):
                repeats[repeat - 1].append({name: unescaped(cell) for name, cell in cells.items() if name})
    return [sorted(rows, key=lambda cells: _cohort_order(_key(cells))) for rows in repeats]


def _was_scored(cells: _Cells, record: Record[Any]) -> bool:
    if record.command == "predict":
        return bool(cells[record.outcome.target_header[0]]) and cells["seen_in_training"].lower() != "true"
    model = unescaped(cells["extractor"]), cells["classifier"]
    return model == (record.headline.extractor, record.headline.classifier) and cells.get("phases", "all") == "all"


def _key(cells: _Cells) -> LesionKey:
    return cells["patient_id"], cells["lesion_id"]


def _cohort_order(lesion: LesionKey) -> tuple[Any, ...]:
    return lesion[0], natural(lesion[1]), lesion[1]


def _targets(outcome: Outcome, rows: Sequence[_Cells], patients: np.ndarray) -> np.ndarray:
    if isinstance(outcome, Classes):
        return np.array([_class_number(outcome, cells["label"]) for cells in rows])
    numbers = np.array([[float(cells[name]) for cells in rows] for name in outcome.target_header])
    if isinstance(outcome, Survival):
        return targets_of(numbers[0], numbers[1], patients)
    return numbers[0]


def _outputs(outcome: Outcome, cells: _Cells) -> list[float]:
    if isinstance(outcome, Classes):
        probabilities = [float(cells[f"p_{name}"]) for name in outcome.classes]
        return [*probabilities, _class_number(outcome, cells["predicted"])]
    # The first is the prediction or the risk, and the leading metric takes no other.
    return [float(cells[outcome.output_header[0]])]


def _class_number(outcome: Classes, name: str) -> int:
    if name not in outcome.classes:
        raise ValueError(f"{name!r} is none of the study's classes")
    return outcome.classes.index(name)


def _with_mapped_sites(sets: list[Scored]) -> list[Scored]:
    """Earlier releases wrote no sites beside the predictions, but their map of the features has a whole cohort's."""
    feature_map = sets[0].record.map
    cohort = sorted((lesion for scored in sets for lesion in scored.lesions), key=_cohort_order)
    if feature_map is None or len(feature_map.sites) != len(cohort):
        return sets
    site_of = dict(zip(cohort, feature_map.sites))
    completed = []
    for scored in sets:
        sites = [site_of[lesion] for lesion in scored.lesions]
        completed.append(replace(scored, sites=sites) if not scored.sites and scored.agrees_with(sites) else scored)
    return completed
