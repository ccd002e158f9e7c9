"""Carrying a design out: fitting its models, and testing the primary one against chance and saving it."""

import shutil
from dataclasses import replace

import numpy as np

from featurekit import configuration
from featurekit.errors import Note
from featurekit.evaluation.samples import Predictions
from featurekit.extractors.features import Features
from featurekit.models.learner import TYPICAL, TYPICAL_ROWS, UNTUNED, Model
from featurekit.models.training_distribution import TrainingDistribution
from featurekit.report.formatting import p_value
from featurekit.settings import Settings
from featurekit.storage import arrays_under
from featurekit.study.clinical_variables import unseen_notes
from featurekit.study.combat_sites import fit_final_combats
from featurekit.study.design import Design
from featurekit.study.fitted import FittedModels, FittedStudy, PatientSet, Scheme, source_of
from featurekit.study.history import write_training_patients
from featurekit.study.prediction_files import write_predictions
from featurekit.study.publishing import StudyFolder
from featurekit.study.saved_model import ModelDescription, Provenance, SavedModel
from featurekit.validation.cross_validate import UNPOOLED, cross_validate
from featurekit.validation.permutation import foldwise_p_value, held_out_p_value, refitted_p_value


def fit_study(design: Design, settings: Settings, output: StudyFolder) -> FittedStudy:
    """Fit a design, and stage the saved model and the files of predictions."""
    subjects, primary = design.subjects, design.primary
    plan = [
        (learner, split) for split, models in design.models_by_split().items() for learner in design.learners(models)
    ]
    finals = [(model, design.final) for model in (primary, *design.saved_models)]
    fitted = FittedModels(design, cross_validate(design.dataset, plan, output.work, settings.runtime, finals), output)

    is_single_split = design.final in design.folds
    main, notes = (_test_set(fitted, settings), []) if is_single_split else _cross_validation(fitted, settings)
    notes += subjects.outcome.notes_on_thresholds(
        [model.steps for model in (*fitted.by_fold(primary), fitted.final(primary))]
    )
    study = FittedStudy(
        subjects.outcome,
        subjects.cohort,
        subjects.samples,
        main,
        _test_set(fitted, settings) if design.has_separate_test_set else None,
        settings=settings,
        folder=output.staged,
        saved=_saved_model(fitted, settings),
        unpooled=fitted.predictions(primary, design.first_folds, UNPOOLED).outputs[0],
        summaries=design.source.summaries,
        notes=[*subjects.cohort.notes(), *notes, *design.notes, *unseen_notes(design.covariates, subjects.cohort)],
        features=design.dataset.cohort_features,
        fitted=fitted,
    )
    if primary.is_own_estimator:
        shutil.rmtree(output.staged / "model", ignore_errors=True)  # a fine-tuned backbone is of no use without it
    else:
        study.saved.save(output.staged / "model")
    phase_sets = fitted.with_some_phases("given") if design.network else None
    write_predictions(output.staged / "predictions.csv", study, main.predictions, phase_sets)
    if study.test:
        write_predictions(output.staged / "test-predictions.csv", study, {primary: study.test.primary})
    if is_single_split:  # then predictions.csv lists only the test patients
        write_training_patients(output.staged, {subjects.cohort.lesions[row].patient_id for row in design.final.train})
    return study


def _test_set(fitted: FittedModels, settings: Settings) -> PatientSet:
    design = fitted.design
    predictions = {model: fitted.predictions(model, [design.final]) for model in design.tested_models}
    source = source_of(_sites(design, design.final.test), _sites(design, design.final.train))
    p = held_out_p_value(design.subjects.outcome, predictions[design.primary], settings.validation)
    return PatientSet(Scheme.TEST_SET, predictions, source=source, permutation_p=p)


def _cross_validation(fitted: FittedModels, settings: Settings) -> tuple[PatientSet, list[Note]]:
    """The out-of-fold predictions, and notes on how they were made and tested."""
    design, notes = fitted.design, []
    predictions = {model: fitted.predictions(model, design.folds) for model in design.models}
    if (folds := len(design.first_folds)) < settings.validation.folds:
        notes.append(
            f"There were {folds} folds, not {settings.validation.folds}, so that each held every kind of patient."
        )
    p, on_test = _permutation_test(fitted, predictions[design.primary], settings)
    patients = PatientSet(Scheme.CROSS_VALIDATION, predictions, design.repeats, permutation_p=p)
    return patients, [Note.on_method(text) for text in (*notes, *on_test)]


def _permutation_test(fitted: FittedModels, primary: Predictions, settings: Settings) -> tuple[float | None, list[str]]:
    """The primary model's p-value in cross-validation, by the test that it can afford, and sentences on that."""
    design, validation, p, sentences = fitted.design, settings.validation, None, []
    if not validation.permutations:
        return None, []
    if design.primary.trains_network:  # which is too slow to train again for each permutation
        p = foldwise_p_value(design.subjects.outcome, primary, validation)
        if p is None:
            why = "with folds this small, or permutations this few, even a perfect network could not reach p < 0.05"
            sentences.append(f"The network had no permutation test: {why}.")
    if design.permuted is None:
        return p, sentences
    training, (learner,) = design.dataset.of_rows(design.final.train), design.learners([design.permuted])
    folds = len(design.first_folds)
    refitted_p = refitted_p_value(training, learner, folds, validation, fitted.output.work, settings.runtime)
    if design.permuted == design.primary or refitted_p is None:
        return refitted_p, sentences
    frozen = "The comparator with the network left frozen had a permutation test of its own"
    return p, [*sentences, f"{frozen}: {p_value(refitted_p)}."]


def _sites(design: Design, rows: np.ndarray) -> set[str]:
    return {design.subjects.cohort.lesions[row].site for row in rows}


def _saved_model(fitted: FittedModels, settings: Settings) -> SavedModel:
    """The models of all training patients, with what `predict` needs to apply them."""
    design, source, primary = fitted.design, fitted.design.source, fitted.design.primary
    model, others = fitted.final(primary), {other: fitted.final(other) for other in design.saved_models}
    inputs = {name for one in (model, *others.values()) for name in one.inputs}
    harmonised_sites, harmonisers = fit_final_combats(design, [name for name in design.harmonised if name in inputs])
    description = ModelDescription(
        outcome=design.subjects.outcome,  # type: ignore[arg-type]
        extractor=primary.features,
        classifier=primary.learner,
        fine_tuned=primary.fine_tuned,
        threshold=design.subjects.outcome.threshold(model.steps),
        extractors=source.store(model, fitted.output.staged / "model"),
        images=source.images,
        inputs=model.inputs,
        trained_on=tuple(sorted(set(source.tuned_on).union(*(source.digests[row] for row in design.final.train)))),
        about=Provenance.now(configuration.recorded(settings)),
        covariates=tuple(design.covariates),
        sites=tuple(sorted(_sites(design, design.final.train))),
        harmonised_sites=harmonised_sites,
    )
    kept = Model(model.inputs, model.steps, arrays_under("network", model.learned))
    return SavedModel(description, kept, _training_distribution(design, model), others, harmonisers)


def _training_distribution(design: Design, model: Model) -> TrainingDistribution:
    """What the final model's training lesions are like."""
    dataset, name = design.dataset, design.primary.features
    rows = model.learned.get(TYPICAL_ROWS, design.final.train)
    if TYPICAL not in model.learned:
        features = dataset.of_rows(rows).features([name])
    elif name in dataset.cohort_features:  # a fine-tuned backbone's have the blocks of the frozen one's
        features = replace(dataset.cohort_features[name], values=model.learned[TYPICAL])
    else:
        features = Features.single_block(model.learned[TYPICAL])
    return TrainingDistribution.of(features, dataset.cohort_samples.patients[rows], model.learned.get(UNTUNED))
