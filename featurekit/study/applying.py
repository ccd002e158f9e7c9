"""Applying a saved model. Where the lesions have outcomes and are new to it, that gives a fitted study too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from featurekit import configuration
from featurekit.cohort.columns import header_key
from featurekit.cohort.covariates import Covariate
from featurekit.cohort.follow_up import stated_time_unit
from featurekit.cohort.lesions import Cohort
from featurekit.errors import InputError, Note, counted, listed
from featurekit.evaluation.samples import Predictions, integer_codes
from featurekit.extractors.features import COVARIATES, Features
from featurekit.models.learner import Model
from featurekit.outcomes.base import Outcome
from featurekit.remedies import filter_remedies
from featurekit.settings import Settings
from featurekit.steps import apply_steps
from featurekit.study import compatibility
from featurekit.study.clinical_variables import far_from_training, require_like_training, unseen_notes
from featurekit.study.combat_sites import harmonise_new_lesions, require_new_sites
from featurekit.study.design import EarlyCheck
from featurekit.study.feature_table import merge_repeated_patients
from featurekit.study.fitted import FittedStudy, PatientSet, Scheme, source_of
from featurekit.study.formulas import NamedFormula, write_contributions
from featurekit.study.new_lesions import NewLesions, read_new_lesions, with_simple_features
from featurekit.study.prediction_files import SAME_PATIENT_COLUMN, write_new_predictions
from featurekit.study.saved_model import SavedModel, find_model
from featurekit.study.subjects import Subjects
from featurekit.study.training_patients import notes_on_ids, training_patients
from featurekit.validation.permutation import held_out_p_value


@dataclass(frozen=True)
class PreparedPrediction:
    """A saved model with the features of new lesions, ready to write their predictions and to be validated on them.

    `unseen` are the lesions that can validate it: they have a target, and their patients were not trained on.
    """

    saved: SavedModel
    settings: Settings
    new: NewLesions
    unseen: Subjects
    flags: Mapping[str, Any]
    notes: Sequence[Note]

    @property
    def can_validate(self) -> bool:
        return _can_validate(self.unseen)

    def write_predictions(self, folder: Path) -> None:
        """Write predictions.csv, and for a linear model contributions.csv."""
        outputs = self._outputs(self.saved.model)
        write_new_predictions(folder / "predictions.csv", self.unseen.outcome, self.new.cohort, outputs, self.flags)
        description, model = self.saved.description, self.saved.model
        inputs = Features.joined([self.new.features[name] for name in model.inputs])
        if formula := NamedFormula.of(description.primary, model.steps, inputs.names, description):
            write_contributions(folder, formula, self.new.cohort, inputs.values)

    def validation(self, folder: Path) -> FittedStudy:
        """The study of the unseen lesions, with each saved model whose inputs they have."""
        saved, description, unseen = self.saved, self.saved.description, self.unseen
        rows = self.new.rows_of(unseen.cohort)
        predictions = {
            spec: Predictions.held_out(unseen.samples, self._outputs(model)[rows])
            for spec, model in {description.primary: saved.model, **saved.others}.items()
            if set(model.inputs) <= self.new.features.keys()
        }
        source = source_of((lesion.site for lesion in unseen.cohort.lesions), description.sites)
        p = held_out_p_value(unseen.outcome, predictions[description.primary], self.settings.validation)
        return FittedStudy(
            unseen.outcome,
            unseen.cohort,
            unseen.samples,
            PatientSet(Scheme.VALIDATION, predictions, source=source, permutation_p=p),
            test=None,
            settings=self.settings,
            folder=folder,
            saved=saved,
            unpooled=self._unpooled(saved.model)[rows],
            summaries=self.new.summaries,
            features={name: matrix[np.array(rows)] for name, matrix in self.new.features.items()},
            notes=[*unseen.cohort.notes(), *self.notes, *unseen.outcome.notes_on_thresholds([saved.model.steps])],
        )

    def _outputs(self, model: Model) -> np.ndarray:
        patients = integer_codes([lesion.patient_id for lesion in self.new.cohort.lesions])
        return self.unseen.outcome.pool_by_patient(self._unpooled(model), patients)

    def _unpooled(self, model: Model) -> np.ndarray:
        inputs = Features.joined([self.new.features[name] for name in model.inputs])
        return apply_steps(self.unseen.outcome.adapt_steps(model.steps), inputs.values)


def prepare_prediction(path: Path, settings: Settings, check: EarlyCheck) -> PreparedPrediction:
    """Load a saved model, get the new lesions' features as it needs them, and find the lesions that can validate it."""
    folder = find_model(path)
    saved = SavedModel.load(folder)
    description = saved.description
    settings, notes = _as_in_training(saved, folder, settings)
    cohort, features_of = read_new_lesions(saved, folder, settings)
    outcome, outcome_notes = description.outcome.for_new_cohort(cohort, settings.task)
    check(Subjects(outcome.select_lesions(cohort), outcome).raise_on_errors(), settings)
    if description.harmonised_sites:
        require_new_sites(description.harmonised_sites, cohort)
    covariates, covariate_notes = _usable_covariates(saved, cohort, settings)
    notes += [*outcome_notes, *covariate_notes]

    new = with_simple_features(features_of(), saved, covariates)
    flags, values = _flags(saved, folder, new, settings), new.features[description.extractor].values
    if sites := description.harmonised_sites:
        features, site_notes = harmonise_new_lesions(sites, saved.harmonisers, new.features, new.cohort)
        new, notes = replace(new, features=features), notes + site_notes

    unseen = _unseen_subjects(outcome, new.cohort, flags["seen_in_training"])
    notes += unseen_notes(covariates, unseen.cohort if _can_validate(unseen) else new.cohort)
    notes += _notes_on_lesions(new, flags, unseen.cohort)
    if not description.images and unseen.cohort.lesions:
        unseen = merge_repeated_patients(unseen, values[new.rows_of(unseen.cohort)])
        other_ids = {lesion.patient_id: lesion.same_patient_as for lesion in unseen.cohort.lesions}
        if any(other_ids.values()):
            flags[SAME_PATIENT_COLUMN] = [other_ids.get(lesion.patient_id, "") for lesion in new.cohort.lesions]
    if _can_validate(unseen):
        notes += notes_on_ids(saved, folder, settings.predict.recurring_ids)
    elif outcome.select_lesions(new.cohort).lesions or any(map(outcome.has_outcome, new.cohort.lesions)):
        notes.append(Note(f"There is no validation: it needs new {outcome.terms.needed_to_score}."))
    return PreparedPrediction(saved, settings, new, unseen, flags, notes)


def _can_validate(unseen: Subjects) -> bool:
    return bool(unseen.cohort.lesions) and unseen.outcome.can_score(unseen.targets)


def _as_in_training(saved: SavedModel, folder: Path, settings: Settings) -> tuple[Settings, list[Note]]:
    """The settings with the columns, modality and regions of the training study, and notes on them."""
    description, out, table = saved.description, settings.runtime.out, settings.cohort.table
    if Path(out, "model", "model.json").exists():
        raise InputError(f"{out} holds a study, whose results these would replace. Name another --out.")
    if description.images and table is not None:
        raise InputError(f"The model in {folder} was trained on images, so give it a --manifest.")
    if not description.images and table is None:
        raise InputError(f"The model in {folder} was trained on a feature table, so give it one with --table.")
    if not any(getattr(extractor, "recipe", None) for extractor in description.extractors.values()):
        configuration.refuse_options(settings, ["weights", "scheduler"], "is for a model whose network is frozen")
    images = description.images
    trained, source = description.about.settings, settings.manifest if table is None else table
    columns, notes = compatibility.trained_columns(
        trained.get("columns", {}), settings.cohort.columns, source, takes_marks=bool(images and images.mark_kind)
    )
    inherited = {"modality": trained.get("modality", "")}
    if images and images.mark_kind:
        inherited |= {"reduce_to": images.mark_kind, "field_of_view": images.field_of_view}
    if images and images.ring:
        inherited |= {"ring": images.ring.width, "ring_range": "..".join(map(str, images.ring.hounsfield or ()))}
    if unit := trained.get("time_unit") or stated_time_unit(trained.get("columns", {})):
        if settings.paper.time_unit not in ("", unit):
            raise InputError(f"The model was trained on times in {unit}. Convert these times to {unit} too.")
        inherited["time_unit"] = unit
    settings = configuration.with_defaults(settings, columns=columns, **inherited)
    excluded = settings.paper.excluded_before
    if (
        excluded == trained.get("excluded_before")
        and any(map(int, excluded.values()))
        and not settings.options["excluded_before"]
    ):
        # They are those of the training patients, from a study.toml beside both sheets.
        settings = replace(settings, paper=replace(settings.paper, excluded_before={}))
    covariates = tuple(covariate.name for covariate in description.covariates)
    return replace(settings, cohort=replace(settings.cohort, covariate=covariates)), [Note(note) for note in notes]


def _usable_covariates(saved: SavedModel, cohort: Cohort, settings: Settings) -> tuple[Sequence[Covariate], list[Note]]:
    """The model's covariates if the new sheet has them as training did, and notes on them.

    A combined model needs its own. Without them, another model only goes without its clinical comparators.
    """
    covariates, needed = saved.description.covariates, COVARIATES in saved.model.inputs
    if not (needed or any(map(saved.description.outcome.has_outcome, cohort.lesions))):
        return (), []
    try:
        require_like_training(covariates, cohort, fill_missing=settings.predict.fill_missing)
    except InputError as error:
        if needed:
            raise
        return (), [Note.on_method("There was no comparison with the clinical variables.", advice=str(error))]
    return covariates, []


def _flags(saved: SavedModel, folder: Path, new: NewLesions, settings: Settings) -> dict[str, Any]:
    """The columns of predictions.csv that say which predictions to be wary of."""
    values = new.features[saved.description.extractor].values
    trained_on = training_patients(saved, folder, new.cohort, new.digests, values, settings.predict.recurring_ids)
    flags: dict[str, Any] = {"unlike_training": saved.typical.is_outlier(values), "seen_in_training": trained_on}
    if COVARIATES in saved.model.inputs:
        flags["unlike_training"] |= far_from_training(saved.description.covariates, new.cohort)
    if any(new.filled_in):
        flags["filled_in"] = [listed(names, 5) for names in new.filled_in]
    lesions = new.cohort.lesions
    is_unnumbered = not saved.description.images and header_key("lesion_id") not in new.cohort.roles
    if is_unnumbered and len({lesion.patient_id for lesion in lesions}) < len(lesions):
        flags["row"] = [lesion.row for lesion in lesions]  # their numbers follow their values, and not the table
    return flags


def _unseen_subjects(outcome: Outcome, cohort: Cohort, trained_on: np.ndarray) -> Subjects:
    """The lesions that have a target, and whose patients are new to the model."""
    with_target = outcome.select_lesions(cohort)
    keys = {lesion.key for lesion in with_target.lesions}
    trained = [lesion for lesion, seen in zip(cohort.lesions, trained_on) if seen and lesion.key in keys]
    reason = "the model was trained on this patient"
    return Subjects(with_target.without(trained, reason), outcome)


def _notes_on_lesions(new: NewLesions, flags: Mapping[str, Any], scored: Cohort) -> list[Note]:
    """Notes on the sheet, on the lesions that were left out, and on those that are flagged.

    What a paper says of the inputs is of the `scored` lesions alone.
    """
    rows = new.rows_of(scored)
    filled = listed(dict.fromkeys(name for row in rows for name in new.filled_in[row]), 5)
    notes = [replace(note, text=filter_remedies(note.text, "predict")) for note in new.cohort.notes()]
    notes += [Note(f"Left out, since {group.reason}: {listed(group.names)}.") for group in new.cohort.excluded]
    for column, finding, detail in (
        ("filled_in", "For {}, a missing input was filled in", f" ({filled})"),
        ("unlike_training", "The features of {} were unlike those of the training lesions", ""),
    ):
        if flagged := _flagged(new, flags, column):
            text = f"{finding.format(counted(len(flagged), 'lesion'))}: see the column {column}."
            count = sum(bool(flags[column][row]) for row in rows)
            paper = f"{finding.format(counted(count, 'lesion'))}{detail}." if count else ""
            notes.append(Note(text, paper=paper, patients=tuple(dict.fromkeys(flagged))))
    if flagged := _flagged(new, flags, "seen_in_training"):
        finding = f"The cohort had {counted(len(flagged), 'lesion')} of patients that the model was trained on"
        text = f"{finding}: see the column seen_in_training. They were not scored."
        notes.append(Note(text, paper=f"{finding}, which were not scored.", patients=tuple(dict.fromkeys(flagged))))
    return notes


def _flagged(new: NewLesions, flags: Mapping[str, Any], column: str) -> list[str]:
    """The patient's ID of each lesion that this column of predictions.csv flags."""
    return [lesion.patient_id for lesion, flag in zip(new.cohort.lesions, flags.get(column, ())) if flag]
