"""One paper for a finished study and its validations, from their folders alone."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from featurekit import configuration
from featurekit.analyses.characteristics import CohortDescription, require_same_unit, stored_median_follow_up, time_unit
from featurekit.analyses.coefficients import Coefficients
from featurekit.analyses.display_names import IMAGES_NAME, refuse_unknown_names
from featurekit.analyses.document import manuscript_of
from featurekit.analyses.examples import Examples
from featurekit.analyses.record import Record
from featurekit.analyses.subgroups import Subgroups
from featurekit.comparison.same_lesions import ScoredLesions, read_scored
from featurekit.errors import InputError, counted, listed
from featurekit.outcomes.survival.outcome import suggests_another_unit
from featurekit.report.manuscript import MANUSCRIPT
from featurekit.report.parts import figures_in
from featurekit.report.plotting import plot_process
from featurekit.results import Results, find_study, require_own_folder, write_paper
from featurekit.settings import Settings
from featurekit.storage import write
from featurekit.study.publishing import open_output

log = logging.getLogger(__name__)

_SAME_PREDICTION = 1e-4  # relative
_FEWEST_AGREEING = 10


def write_joint_paper(study: Path, validations: Sequence[Path], out: Path, settings: Settings) -> Path:
    """Write manuscript.docx with its tables and figures to `out`, and return its path."""
    with plot_process(settings.runtime.workers) as plotter:
        folders = [find_study(study, validation=False), *(find_study(one, validation=True) for one in validations)]
        require_own_folder(out, folders)
        records = [Results.load(folder).record for folder in folders]
        for folder, record in zip(folders[1:], records[1:]):
            _require_validation_of(folders[0], records[0], folder, record)
            if not settings.paper.time_unit:
                _require_like_follow_up(records[0], folder, record)
        _refuse_repeated_patients(folders, records)
        _drop_missing_examples(folders[0], records[0].get(Examples))
        paper = manuscript_of(_as_one_record(records, settings))
        with open_output(out) as output:
            pictures = [folders[0] / path for figure in figures_in(paper.blocks).values() for path in figure.pictures]
            for file in (*pictures, *folders[0].glob("tables/coefficients*.csv")):
                write(output.staged / file.relative_to(folders[0]), file.read_bytes(), durable=False)
            write_paper(output.staged, paper, paper.blocks, plotter)
            output.publish()
    return out / MANUSCRIPT


def _require_validation_of(study_folder: Path, study: Record[Any], folder: Path, record: Record[Any]) -> None:
    if study.is_validation:
        raise InputError(f"{study_folder} is a validation. Name the study that developed the model first.")
    remedy = f"`featurekit predict {study_folder}` validates this study's model."
    if not record.model:
        raise InputError(f"{folder} is a study with a model of its own, and no validation. {remedy}")
    if study.model_checksum and record.model_checksum:
        is_same = study.model_checksum == record.model_checksum
    else:  # an earlier release stored no checksum
        is_same = (record.model.created, record.model.settings) == (study.created, study.settings)
    if not is_same:
        raise InputError(
            f"{folder} is a validation of another model, made on {record.model.created[:10]}, than that of "
            f"{study_folder}. {remedy}"
        )


def _require_like_follow_up(study: Record[Any], folder: Path, record: Record[Any]) -> None:
    """Stop where a validation's times look as if they were in another unit, although its sheet does not say so."""
    trained, validated = stored_median_follow_up(study), stored_median_follow_up(record)
    if trained and validated and suggests_another_unit(validated, trained):
        raise InputError(
            f"The median follow-up is {validated:.4g} in {folder}, and {trained:.4g} in the study. If the units "
            "differ, convert that cohort's times and run `predict` again. If not, confirm the unit with --time-unit."
        )


def _refuse_repeated_patients(folders: Sequence[Path], records: Sequence[Record[Any]]) -> None:
    """Stop where two held-out cohorts share a patient, whom the paper would count twice."""
    if len(folders) == 1:
        return
    sets = [one for pair in zip(folders, records) for one in read_scored(*pair) if not one.predictions.refitted]
    for first, second in itertools.combinations(sets, 2):
        if shared := _shared_patients(first, second):
            raise InputError(
                f"{first.folder} and {second.folder} both scored {counted(len(shared), 'patient')} "
                f"({listed(shared, 5)}), whom the paper would count twice. Name only one of them, or validate again "
                "without those patients."
            )


def _shared_patients(first: ScoredLesions, second: ScoredLesions) -> list[str]:
    """The patients with the same ID, outcome and score in both cohorts. Two hospitals may well use the same IDs."""
    outcome, places = first.record.outcome, {lesion: place for place, lesion in enumerate(first.lesions)}
    scores, other_scores = (outcome.ranking_scores(one.predictions.outputs[0]) for one in (first, second))
    pairs = [(places[lesion], other) for other, lesion in enumerate(second.lesions) if lesion in places]
    alike = [(place, other) for place, other in pairs if first.labels[place] == second.labels[other]]
    # ComBat makes a score depend on who else is in the sheet, so many IDs that all agree in outcome have to do.
    all_agree = len(alike) == len(pairs) >= _FEWEST_AGREEING and len({str(first.labels[at]) for at, _ in alike}) > 1
    if not (all_agree and first.record.model_settings.get("harmonise") == "combat"):
        alike = [
            (at, other) for at, other in alike if np.allclose(scores[at], other_scores[other], _SAME_PREDICTION, 0)
        ]
    return sorted({first.lesions[place][0] for place, _ in alike})


def _drop_missing_examples(folder: Path, shown: Examples) -> None:
    """Keep only the examples whose pictures are among the study's figures, so that the rest of the paper is written."""
    at_hand = {f"figures/{path.name}" for path in folder.glob("figures/*.png")}
    if missing := [example.picture for example in shown.examples if example.picture not in at_hand]:
        log.warning("The paper leaves out the examples that are missing from %s: %s.", folder, listed(missing))
    shown.examples = [example for example in shown.examples if example.picture in at_hand]


def _as_one_record(records: Sequence[Record[Any]], settings: Settings) -> Record[Any]:
    """The study's record with those of its validations, all with the same names for things and unit of time."""
    study, paper = records[0], settings.paper
    if not study.outcome.censored:
        configuration.refuse_options(settings, ["time_unit"], "is for survival")
    units = [unit for unit in (paper.time_unit, *map(time_unit, records)) if unit]
    for unit in units:
        require_same_unit(units[0], unit)
    refuse_unknown_names(paper.display_name, _named_columns(records))
    names = dict(paper.display_name)
    for record in records:
        names |= {name: text for name, text in record.settings.get("display_name", {}).items() if name not in names}
    shared = {"time_unit": units[0] if units else "", "display_name": names}
    title = settings.task.outcome_name or study.outcome.title
    study, *validations = (
        replace(record, settings=record.settings | shared, outcome=replace(record.outcome, title=title))
        for record in records
    )
    study.settings["excluded_before"] = {**study.settings.get("excluded_before", {}), **paper.excluded_before}
    study.validations = [
        replace(record, number=number, is_numbered=len(validations) > 1) for number, record in enumerate(validations, 1)
    ]
    return study


def _named_columns(records: Sequence[Record[Any]]) -> dict[str, list[str]]:
    """What the results name, and so what can have a display name: each column, with its categories."""
    columns: dict[str, list[str]] = defaultdict(list, {IMAGES_NAME: []} if records[0].images else {})
    for record in records:
        described = record.get(CohortDescription).characteristics
        for table in filter(None, [*described.breakdowns, described.as_cohorts] if described else []):
            for row in (row for row in table.characteristics if row.role != "outcome"):
                columns[row.name] += row.levels
        for subgroup in record.get(Subgroups).subgroups:
            columns[subgroup.column] += [one.level for one in subgroup.levels]
    terms = [term.title for formula in records[0].get(Coefficients).formulas for term in formula.terms]
    return columns | {title: [] for title in terms if title not in columns}
