"""Permutation tests of the primary metric. They stay valid where a patient has several lesions and targets."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featurekit.evaluation.intervals import safe_divide
from featurekit.evaluation.samples import Predictions, Samples, integer_codes
from featurekit.evaluation.stratification import unstratified_folds
from featurekit.models.learner import Dataset, Learner
from featurekit.outcomes.base import Outcome
from featurekit.settings import RuntimeSettings, ValidationSettings
from featurekit.validation.checkpoints import Job, JobResult, run_jobs
from featurekit.validation.splits import Split

log = logging.getLogger(__name__)
_PERMUTATIONS_AT_ONCE = 1000
_SIGNIFICANCE_LEVEL = 0.05


def permutation_indices(samples: Samples, numbers: Iterable[int], seed: int) -> np.ndarray:
    """Return the numbered permutations, as (permutations, lesions): the index of the lesion whose target each gets.

    Permutation 0 is the identity.

    Patients of the same site and number of lesions exchange their targets whole, which keeps how alike one patient's
    targets are. These are then shuffled among that patient's lesions. A permutation depends on its number alone.
    """
    sizes = np.bincount(samples.patients)
    by_patient = np.lexsort((samples.sites, samples.patients))
    sites_of_patients = np.split(samples.sites[by_patient], np.cumsum(sizes)[:-1])
    exchange_groups = integer_codes([sites.tobytes().hex() for sites in sites_of_patients])[samples.patients]
    receivers = np.lexsort((samples.sites, samples.patients, exchange_groups))

    def shuffle(number: int) -> np.ndarray:
        donors = np.arange(len(samples), dtype=np.int32)
        if number:
            random = np.random.default_rng([seed, 3, number])
            patient_order = random.permutation(len(sizes))[samples.patients]
            donors[receivers] = np.lexsort((random.random(len(samples)), samples.sites, patient_order, exchange_groups))
        return donors

    return np.array([shuffle(number) for number in numbers])


@dataclass(frozen=True)
class _PermutationJob(Job):
    """A job that refits a learner on one split for a batch of permutations, and tallies the primary metric."""

    numbers: range
    seed: int
    donors: np.ndarray  # (permutations, the cohort's lesions)

    def fingerprint(self) -> object:
        return self.numbers.start, self.numbers.stop, self.seed, "leading metric"

    def run(self, dataset: Dataset) -> JobResult:
        targets, train, test = dataset.cohort_samples.targets, self.split.train, self.split.test
        labellings = targets[self.donors[:, train]]
        tested = dataset.of_rows(test)
        scores = self.learner.permuted_scores(dataset.of_rows(train), labellings, tested)
        return {"tally": _tally(dataset.outcome, targets[self.donors[:, test]], scores, tested.samples)}, None


def refitted_p_value(
    training: Dataset,
    learner: Learner,
    folds: int,
    settings: ValidationSettings,
    checkpoints: Path,
    runtime: RuntimeSettings,
) -> float | None:
    """Return the permutation p-value of a cross-validation, refitting the learner for every permutation.

    The folds are not stratified, since folds stratified by the true targets would favour those. Return None if no
    permutations are asked for.
    """
    if not settings.permutations:
        return None
    if learner.slow:
        log.warning(
            "Each of %s permutations repeats the whole fit in every fold, which can take hours. "
            "--permutations sets fewer.",
            f"{settings.permutations:,}",
        )
    rows, samples, jobs = training.rows, training.samples, []
    blind = unstratified_folds(samples, folds, settings.seed)
    splits = [Split(rows[blind != fold], rows[blind == fold]) for fold in range(folds)]
    for numbers in _batches(settings.permutations, learner.permutations_per_job):
        donors = np.zeros((len(numbers), len(training.cohort_samples)), np.int32)
        donors[:, rows] = rows[permutation_indices(samples, numbers, settings.seed)]
        jobs += [_PermutationJob(learner, split, numbers, settings.seed, donors) for split in splits]
    tallies = [arrays["tally"] for arrays, _ in run_jobs(training, jobs, checkpoints, runtime)]
    return _p_value([np.sum(tallies[first : first + folds], axis=0) for first in range(0, len(tallies), folds)])


def held_out_p_value(outcome: Outcome, predictions: Predictions, settings: ValidationSettings) -> float | None:
    """Return the permutation p-value on a test set. The model never saw these targets, so nothing is refitted."""
    if not settings.permutations:
        return None
    return _held_out_test(outcome, predictions.samples, predictions.outputs[0], settings)[0]


def foldwise_p_value(outcome: Outcome, predictions: Predictions, settings: ValidationSettings) -> float | None:
    """Return a permutation p-value for a cross-validation that is too slow to refit, by testing each fold separately.

    Return None where not even a perfect model could be significant.

    Each fold of the first repeat is a test set for its own model. The folds' tests depend on each other, since each
    model was trained on the others' targets, so pooling their predictions is not valid. Bonferroni's rule holds under
    any dependence, and finds a signal far more often than the means of p-values that also do.
    """
    if not settings.permutations:
        return None
    samples, folds, outputs = predictions.samples, predictions.folds[0], predictions.outputs[0]
    held_out = [folds == fold for fold in np.unique(folds)]
    tests = [_held_out_test(outcome, samples[lesions], outputs[lesions], settings) for lesions in held_out]
    p, lowest_possible = len(tests) * np.min(tests, axis=0)
    return min(float(p), 1.0) if lowest_possible < _SIGNIFICANCE_LEVEL else None


def _held_out_test(
    outcome: Outcome, samples: Samples, outputs: np.ndarray, settings: ValidationSettings
) -> tuple[float, float]:
    """Return the p-value of fixed predictions, and its lower bound: the share of permutations that change no target."""
    scores, tallies, unchanged = outcome.ranking_scores(outputs)[None], [], 0
    for numbers in _batches(settings.permutations, _PERMUTATIONS_AT_ONCE):
        labellings = samples.targets[permutation_indices(samples, numbers, settings.seed)]
        tallies.append(_tally(outcome, labellings, scores, samples))
        unchanged += int((labellings == samples.targets).reshape(len(numbers), -1).all(axis=1).sum())
    return _p_value(tallies), unchanged / (settings.permutations + 1)


def _tally(outcome: Outcome, labellings: np.ndarray, scores: np.ndarray, samples: Samples) -> np.ndarray:
    """Sum the primary metric's numerator and denominator over sites, since a study reports it within sites."""
    tally = np.zeros((2, len(labellings), scores.shape[-1]))
    for site in np.unique(samples.sites):
        here = samples.sites == site
        tally += outcome.metric_fraction(labellings[:, here], scores[:, here], samples.patients[here])
    return tally


def _batches(permutations: int, size: int) -> Iterator[range]:
    """Yield the permutation numbers in batches, starting with 0, which stands for the true targets."""
    numbers = range(permutations + 1)
    return (numbers[first : first + size] for first in numbers[::size])


def _p_value(tallies: list[np.ndarray]) -> float:
    """Return the share of labellings that score at least as high as the true one, which is the first."""
    numerators, denominators = np.concatenate(tallies, axis=1)
    scores = safe_divide(numerators, denominators, 0.5).mean(axis=1)
    return float((scores >= scores[0] - 1e-12).mean())
