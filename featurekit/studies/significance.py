"""Whether a study's headline could be chance, by the permutation test that its design can afford."""

from pathlib import Path

from featurekit.report.wording import p_value
from featurekit.settings import Settings, ValidationSettings
from featurekit.studies.design import Design
from featurekit.validation.cross_validate import Fits, gather
from featurekit.validation.permutation import foldwise_p_value, held_out_p_value, refitted_p_value


def permutation_test(design: Design, fits: Fits, settings: Settings, work: Path) -> tuple[float | None, list[str]]:
    """The headline's p-value, and notes on how the study was validated. `work` holds checkpoints."""
    validation = settings.validation
    predictions = gather(fits, design.headline, design.first_folds, design.dataset.cohort_samples)
    if not predictions.refitted:
        return held_out_p_value(design.subjects.outcome, predictions, validation), []
    folds, p = len(design.first_folds), None
    notes = []
    if folds < validation.folds:
        notes.append(f"There are {folds} folds, not {validation.folds}, so that each holds every kind of patient.")
    if design.learner_of(design.headline).trains and validation.permutations:
        p, remarks = _foldwise_test(design, fits, validation)
        notes += remarks
    if design.permuted is None:
        return p, notes
    training, learner = design.dataset.of_rows(design.final.train), design.learner_of(design.permuted)
    refitted_p = refitted_p_value(training, learner, folds, validation, work, settings.runtime)
    if refitted_p is None:
        return p, notes
    if design.permuted == design.headline:
        return refitted_p, notes
    frozen = "The comparator with the network left frozen had a permutation test of its own"
    return p, [*notes, f"{frozen}: {p_value(refitted_p)}."]


def _foldwise_test(design: Design, fits: Fits, validation: ValidationSettings) -> tuple[float | None, list[str]]:
    """For a network, which is too slow to train again for each permutation."""
    predictions = gather(fits, design.headline, design.folds, design.dataset.cohort_samples)
    p = foldwise_p_value(design.subjects.outcome, predictions, validation)
    if p is None:
        why = "with folds this small, or permutations this few, even a perfect network could not reach p < 0.05"
        return None, [f"The network has no permutation test: {why}."]
    return p, []
