"""Would another outline change the answer? The features are made again, and each fold's model is applied to them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from featurekit.cohort import second_reader
from featurekit.cohort.lesions import Cohort, Lesion, Scan
from featurekit.errors import CohortError, InputError, Problem, counted, listed
from featurekit.evaluation.icc import icc_intervals
from featurekit.evaluation.intervals import UNKNOWN, Estimate
from featurekit.evaluation.samples import Predictions
from featurekit.extractors.base import Extractor
from featurekit.extractors.extraction import extract_scans
from featurekit.extractors.features import COVARIATES, Features, last_layer
from featurekit.extractors.radiomics.names import title
from featurekit.imaging.perturbations import perturbations
from featurekit.models.harmonised import outputs_of
from featurekit.models.learner import Dataset, Model
from featurekit.models.stable import SECOND_READER, Outlines, unstable_columns
from featurekit.outcomes.base import Outcome
from featurekit.results.robustness import Dropped, FeatureAgreement, OutlineScore, Robustness
from featurekit.settings import RADIOMICS, Settings
from featurekit.validation.comparisons import gain
from featurekit.validation.splits import Split

_FEWEST_PATIENTS = 10  # with a second reader's outline
_WITHOUT_SECOND_READER = (
    "to perturb the first reader's outlines instead, say --column second_mask= --column second_roi="
)
_COMBINED = (
    "The score includes the clinical columns, which no outline changes, so the images' own score may agree less well."
)


def require_outlines(cohort: Cohort) -> None:
    """Refuse what the manifest alone shows, which need not wait for any image to be read."""
    if not cohort.masked:
        raise InputError(
            "--robustness and --drop-unstable vary each lesion's outline, and this cohort has no masks. Give a "
            "manifest with a column mask, or leave these options out."
        )
    if not second_reader.has_second_reader(cohort):
        return
    if problems := second_reader.second_reader_problems(cohort):
        raise CohortError(problems)
    _require_enough([lesion for lesion in cohort.lesions if second_reader.read_twice(lesion)])


def redo(
    cohort: Cohort,
    features: Mapping[str, Features],
    extractors: Sequence[Extractor],
    names: Sequence[str],
    settings: Settings,
) -> Outlines:
    """Of the cohort's `features`, those of `names` and radiomics, beside what the extractors give of other outlines."""
    require_outlines(cohort)
    by_second_reader = second_reader.has_second_reader(cohort)
    redrawings: dict[str, Callable[[Scan], Scan]]
    if by_second_reader:
        redrawings = {SECOND_READER: second_reader.as_second_reader_drew}
        lesions = [lesion for lesion in cohort.lesions if second_reader.read_twice(lesion)]
    else:
        redrawings = {
            each.kind: partial(replace, perturbation=each) for each in perturbations(settings.validation.seed)
        }
        lesions = list(cohort.lesions)
    redrawn = [redraw(scan) for lesion in lesions for scan in lesion.scans for redraw in redrawings.values()]
    extraction = extract_scans([*cohort.scans, *redrawn], extractors, settings.runtime)
    lesions, notes = _readable(lesions, extraction.failures, by_second_reader, settings.cohort.skip_bad)

    original = _compared(features, names)
    others = {
        name: _compared(extraction.features(_redrawn(cohort, lesions, redraw), names), names)
        for name, redraw in redrawings.items()
    }
    keys = {lesion.key for lesion in lesions}
    outlines = Outlines(original, others, np.array([lesion.key in keys for lesion in cohort.lesions]))
    return replace(outlines, notes=(*notes, *_unchanged_notes(outlines)))


def assess(
    dataset: Dataset,
    outlines: Outlines,
    headline_models_by_fold: Sequence[Model],
    first_repeat_splits: Sequence[Split],
    least_icc: float,
    seed: int,
) -> Robustness:
    """Each fold's model, as it was fitted on the original outlines, scores its test lesions under every outline."""
    outcome, models, splits = dataset.outcome, headline_models_by_fold, first_repeat_splits
    original = _out_of_fold(dataset, {}, models, splits)
    others = {name: _out_of_fold(dataset, features, models, splits) for name, features in outlines.others.items()}
    redone = outlines.redone[original.rows]
    compared = original[redone]
    return Robustness(
        second_reader=SECOND_READER in others,
        lesions=len(compared.rows),
        patients=compared.samples.patient_count,
        cross_validated=len(original.rows),
        metric=outcome.metric.title,
        within_sites=compared.samples.several_sites,
        score_icc=_score_icc(outcome, [original, *others.values()], redone),
        original_score=_score(outcome, compared, seed),
        outlines=[_outline_score(outcome, name, other[redone], compared, seed) for name, other in others.items()],
        features=_feature_agreements(outlines, compared),
        dropped=_dropped(outlines, splits, original.rows, least_icc) if least_icc else None,
        notes=[*outlines.notes, *([_COMBINED] if COVARIATES in models[0].inputs else [])],
    )


def _require_enough(lesions: Sequence[Lesion]) -> None:
    patients = {lesion.patient_id for lesion in lesions if lesion.split != "test"}
    if len(patients) < _FEWEST_PATIENTS:
        raise InputError(
            f"There is a second_mask for {counted(len(patients), 'training patient')}, and agreement cannot be judged "
            f"on fewer than {_FEWEST_PATIENTS}. Add more; or, {_WITHOUT_SECOND_READER}."
        )


def _readable(
    lesions: Sequence[Lesion], failures: Sequence[Problem], by_second_reader: bool, skip_bad: bool
) -> tuple[list[Lesion], list[str]]:
    """The lesions that have features under every outline, and a note on the rest.

    A second mask is the user's to mend. A perturbation is not, so a lesion that fails under one stops nothing.
    """
    if not failures:
        return list(lesions), []
    rows = {problem.row for problem in failures}
    failed = [lesion for lesion in lesions if any(scan.row in rows for scan in lesion.scans)]
    readable = [lesion for lesion in lesions if not any(scan.row in rows for scan in lesion.scans)]
    if by_second_reader and not skip_bad:
        problems = [replace(problem, message=f"second_mask: {problem.message}") for problem in failures]
        raise CohortError(problems, "Name a second reader's structure under second_roi. Mend or blank these cells.")
    if by_second_reader:
        _require_enough(readable)
    elif all(lesion.split == "test" for lesion in readable):
        raise CohortError(failures, "No outline could be perturbed. Leave out --robustness and --drop-unstable.")
    # This note enters the manuscript, so it names no patient.
    left_out = f"{counted(len(failed), 'lesion')} (manifest rows: {listed(lesion.row for lesion in failed)})"
    return readable, [f"Another outline gave no features for {left_out}, which this comparison leaves out."]


def _redrawn(cohort: Cohort, lesions: Sequence[Lesion], redraw: Callable[[Scan], Scan]) -> Cohort:
    """The whole cohort, with these lesions outlined anew."""
    changed = {lesion.key: replace(lesion, scans=tuple(map(redraw, lesion.scans))) for lesion in lesions}
    return replace(cohort, lesions=tuple(changed.get(lesion.key, lesion) for lesion in cohort.lesions))


def _compared(features: Mapping[str, Features], names: Sequence[str]) -> dict[str, Features]:
    wanted = {*names, *map(last_layer, names), RADIOMICS}
    return {name: matrix for name, matrix in features.items() if name in wanted}


def _unchanged_notes(outlines: Outlines) -> list[str]:
    """A copy of the first reader's mask would pass for a second reader who agrees."""
    if SECOND_READER not in outlines.others:
        return []
    unchanged = outlines.redone.copy()
    for name in outlines.original:
        first, second = outlines.ratings(name)
        unchanged &= np.all(np.isclose(first, second, rtol=1e-6, atol=0, equal_nan=True), axis=1)
    if unchanged.sum() == outlines.redone.sum():
        raise InputError(
            "Every second_mask gives the same features as the first mask, so they seem to be copies. Name the second "
            f"reader's own files; or, {_WITHOUT_SECOND_READER}."
        )
    if not unchanged.any():
        return []
    return [
        f"Both readers' outlines give the same features for {counted(int(unchanged.sum()), 'lesion')}. If those masks "
        "are copies, the agreement is overstated: blank their second_mask."
    ]


def _out_of_fold(
    dataset: Dataset, features: Mapping[str, Features], models: Sequence[Model], splits: Sequence[Split]
) -> Predictions:
    """The predictions with some of the dataset's features replaced."""
    dataset = replace(dataset, cohort_features={**dataset.cohort_features, **features})
    samples, outputs = dataset.cohort_samples, []
    for model, split in zip(models, splits, strict=True):
        fold_outputs = outputs_of(model, dataset.of_rows(split.test))
        outputs.append(dataset.outcome.pooled(fold_outputs, samples.patients[split.test]))
    rows = np.concatenate([split.test for split in splits])
    folds = np.concatenate([np.full(len(split.test), split.fold) for split in splits])
    return Predictions(samples[rows], rows, folds[None], np.vstack(outputs)[None])[np.argsort(rows)]


def _score_icc(outcome: Outcome, by_outline: Sequence[Predictions], redone: np.ndarray) -> Estimate:
    """`by_outline` begins with the original. Of several classes' probabilities, the one that agrees least counts."""
    original = by_outline[0]
    scores = np.stack([outcome.ranking(predictions.outputs[0]) for predictions in by_outline]).astype(float)
    # Each fold's model has a level of its own, which no outline changes and which would pass for agreement.
    for fold in np.unique(original.folds):
        in_fold = original.folds[0] == fold
        scores[:, in_fold] -= scores[0, in_fold].mean(axis=0)
    scores, patients = scores[:, redone].round(12), original.samples.patients[redone]
    # Where a patient's lesions share one score, it counts once.
    distinct = np.unique(np.column_stack([patients, *scores]), axis=0, return_index=True)[1]
    estimates = icc_intervals(scores[:, distinct], patients[distinct])
    defined = [icc for icc in estimates if np.isfinite(icc.estimate)]
    return min(defined, key=lambda icc: icc.estimate, default=UNKNOWN)


def _score(outcome: Outcome, predictions: Predictions, seed: int) -> Estimate:
    """With several sites it is within them, as a paired change is."""
    if not outcome.can_score(predictions.samples.targets):
        return UNKNOWN
    return outcome.estimate(predictions, seed, within_sites=predictions.samples.several_sites)


def _outline_score(outcome: Outcome, name: str, other: Predictions, original: Predictions, seed: int) -> OutlineScore:
    score = _score(outcome, other, seed)
    return OutlineScore(name, score, gain(outcome, other, original, seed) if np.isfinite(score.estimate) else None)


def _feature_agreements(outlines: Outlines, compared: Predictions) -> list[FeatureAgreement]:
    if RADIOMICS not in outlines.original:
        return []
    estimates = icc_intervals(outlines.ratings(RADIOMICS)[:, compared.rows], compared.samples.patients)
    columns = outlines.original[RADIOMICS].names
    return [FeatureAgreement(column, title(column), icc) for column, icc in zip(columns, estimates, strict=True)]


def _dropped(outlines: Outlines, splits: Sequence[Split], training_rows: np.ndarray, least_icc: float) -> Dropped:
    ratings = outlines.ratings(RADIOMICS)

    def count(rows: np.ndarray) -> int:
        return int(unstable_columns(ratings[:, rows], least_icc).sum())

    return Dropped(least_icc, [count(split.train) for split in splits], count(training_rows))
