"""Cross-validation: the one place where a learner is fitted on some patients and applied to others."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featurekit.evaluation.samples import Predictions, Samples
from featurekit.models.learner import ALL_INPUTS, Dataset, FitContext, Learner, Model
from featurekit.models.specs import ModelSpec
from featurekit.settings import RuntimeSettings
from featurekit.steps import restore_steps, store_steps
from featurekit.storage import Arrays, arrays_under, prefixed, to_jsonable
from featurekit.validation.checkpoints import Job, JobResult, run_jobs
from featurekit.validation.splits import Split

#: The key, in a fit's outputs, of each lesion's own prediction before any pooling by patient.
UNPOOLED = "unpooled"


@dataclass(frozen=True)
class SplitFit:
    """A model fitted on one split, and its outputs for the test rows.

    Only the first repeat's models keep their steps.
    """

    model: Model
    outputs: Arrays


Fits = dict[tuple[ModelSpec, Split], SplitFit]


@dataclass(frozen=True)
class _FitJob(Job):
    """A job that fits a learner on a split's training rows, and predicts its test rows."""

    context: FitContext

    def fingerprint(self) -> object:
        return self.context.repeat, self.context.fold, self.context.final, UNPOOLED

    def run(self, dataset: Dataset) -> JobResult:
        arrays: Arrays = {}
        descriptions, patients = [], dataset.cohort_samples.patients[self.split.test]
        for at, model in enumerate(self.learner.fit(dataset.of_rows(self.split.train), self.context)):
            predicted = model.predict(dataset.of_rows(self.split.test))
            outputs = {name: dataset.outcome.pool_by_patient(values, patients) for name, values in predicted.items()}
            outputs[UNPOOLED] = predicted[ALL_INPUTS]
            steps, step_arrays = store_steps(model.steps if self.split.repeat == 0 else ())
            for part, content in (("outputs", outputs), ("steps", step_arrays), ("learned", model.learned)):
                arrays |= prefixed(f"{at}/{part}", content)
            descriptions.append({"inputs": model.inputs, "steps": steps, "facts": model.facts, "outputs": [*outputs]})
        return arrays, to_jsonable(descriptions)


def cross_validate(
    dataset: Dataset,
    plan: Iterable[tuple[Learner, Split]],
    checkpoints: Path,
    runtime: RuntimeSettings,
    saved: Collection[tuple[ModelSpec, Split]] = (),
) -> Fits:
    """Fit each learner on its split's training rows, and apply it to the test rows. `saved` are the final fits."""
    plan, jobs = list(plan), []
    trainings = sum(learner.trains for learner, _ in plan)
    for learner, split in plan:
        final = any((spec, split) in saved for spec in learner.specs)
        jobs.append(_FitJob(learner, split, FitContext(split.repeat, split.fold, final, checkpoints, trainings)))
        trainings = 0 if learner.trains else trainings
    fits = {}
    for job, (arrays, descriptions) in zip(jobs, run_jobs(dataset, jobs, checkpoints, runtime)):
        for at, (spec, described) in enumerate(zip(job.learner.specs, descriptions)):
            steps = restore_steps(described["steps"], arrays_under(f"{at}/steps", arrays))
            model = Model(tuple(described["inputs"]), steps, arrays_under(f"{at}/learned", arrays), described["facts"])
            outputs = {name: arrays[f"{at}/outputs/{name}"] for name in described["outputs"]}
            fits[spec, job.split] = SplitFit(model, outputs)
    return fits


def gather_predictions(
    fits: Mapping[tuple[ModelSpec, Split], SplitFit],
    spec: ModelSpec,
    splits: Sequence[Split],
    samples: Samples,
    variant: str = ALL_INPUTS,
) -> Predictions:
    """Assemble a model's `Predictions` from the splits that it was fitted on.

    A single split counts as a test set.

    Lesions that lack the `variant`, such as a set of phases, are left out.
    """
    parts = {split: fits[spec, split].outputs[variant] for split in splits if (spec, split) in fits}
    rows = np.unique(np.concatenate([split.test for split in parts]))
    shape = (max(split.repeat for split in parts) + 1, len(rows))
    folds, outputs = np.zeros(shape, int), np.zeros((*shape, next(iter(parts.values())).shape[1]))
    for split, split_outputs in parts.items():
        places = split.repeat, np.searchsorted(rows, split.test)
        folds[places], outputs[places] = split.fold, split_outputs
    predictions = Predictions(samples[rows], rows, folds, outputs, refitted=len(parts) > 1)
    return predictions if variant in (ALL_INPUTS, UNPOOLED) else predictions[~np.isnan(outputs[0, :, 0])]
