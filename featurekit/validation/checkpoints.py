"""Runs independent jobs and checkpoints each result on disk until the study ends, so that a rerun resumes."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import featurekit
from featurekit import parallel
from featurekit.models.learner import Dataset, Learner
from featurekit.progress import track
from featurekit.settings import RuntimeSettings
from featurekit.storage import Arrays, digest, read_record, write_record
from featurekit.validation.splits import Split

_MEMORY_BUDGET = 2.8e9  # bytes that jobs running at once may take
#: Processes take a second to start, and each job takes the features along. Larger features keep threads busy anyway.
_FEWEST_FOR_PROCESSES, _MOST_BYTES_FOR_PROCESSES = 20, 20_000_000
#: A job's result: arrays, and JSON-compatible values.
JobResult = tuple[Arrays, Any]


@dataclass(frozen=True)
class Job:
    """Base class of a checkpointed unit of work on one learner and one split."""

    learner: Learner
    split: Split

    def fingerprint(self) -> object:
        """Return what determines the result besides the data, the learner and the split, for the checkpoint's key."""
        raise NotImplementedError

    def run(self, dataset: Dataset) -> JobResult:
        """Do the work, and return its result as arrays and JSON-compatible values."""
        raise NotImplementedError


def run_jobs(dataset: Dataset, jobs: Sequence[Job], folder: Path, runtime: RuntimeSettings) -> list[JobResult]:
    """Run the jobs that have no checkpoint in `folder`, and return all the results in the order of `jobs`.

    A result does not depend on where its job ran, or on which jobs ran with it.
    """
    paths = [folder / name for name in _names(dataset, jobs)]
    products = {at: record for at, path in enumerate(paths) if (record := read_record(path))}
    waiting = [at for at in range(len(jobs)) if at not in products]
    waiting.sort(key=lambda at: (not jobs[at].learner.trains, jobs[at].learner.holds_gil, not jobs[at].learner.slow))
    results = _run(dataset, [jobs[at] for at in waiting], runtime)
    for at, product in zip(waiting, track(results, "Fitting", len(waiting)), strict=True):
        write_record(paths[at], *product)
        products[at] = product
    return [products[at] for at in range(len(jobs))]


def _names(dataset: Dataset, jobs: Sequence[Job]) -> Iterator[str]:
    """Yield each job's checkpoint file name, a hash of everything that determines its result."""

    @functools.cache
    def content(name: str) -> str:
        return digest(dataset.cohort_features[name].values, dataset.cohort_features[name].blocks)

    samples = dataset.cohort_samples
    outcome = dataset.outcome.fingerprint()
    shared = digest(featurekit.__version__, outcome, samples.targets, samples.patients, samples.sites)
    for job in jobs:
        learner, split = job.learner, job.split
        features = [content(name) for name in learner.inputs]
        yield digest(shared, features, learner.fingerprint(), split.train, split.test, job.fingerprint())


def _run(dataset: Dataset, jobs: Sequence[Job], runtime: RuntimeSettings) -> Iterator[JobResult]:
    """Yield the jobs' results. Networks are trained first and one at a time, since each takes every core."""
    for job in jobs:
        job.learner.load_libraries()
    fits = [job for job in jobs if not job.learner.trains]
    with threadpool_limits(1), _despite_shared_warning_filters():
        yield from (job.run(dataset) for job in jobs if job.learner.trains)
        if fits and runtime.scheduler:
            yield from parallel.on_cluster(_on_worker, dataset, fits, runtime.scheduler)
        elif fits:
            largest = max((features.values for features in dataset.cohort_features.values()), key=np.size)
            in_memory = _MEMORY_BUDGET // (5 * largest.nbytes + 40 * min(largest.shape) ** 2)
            workers = int(np.clip(in_memory, 1, parallel.worker_count(runtime.workers)))
            apart = [job for job in fits if job.learner.holds_gil]  # which come last
            if len(apart) < _FEWEST_FOR_PROCESSES or largest.nbytes > _MOST_BYTES_FOR_PROCESSES:
                apart = []
            with parallel.on_processes(functools.partial(_on_worker, dataset), apart, workers) as later:
                yield from parallel.on_threads(lambda job: job.run(dataset), fits[: len(fits) - len(apart)], workers)
                yield from later


@contextlib.contextmanager
def _despite_shared_warning_filters() -> Iterator[None]:
    """Let scikit-learn's forests grow on several threads.

    Each tree empties Python's warning filters for a moment. Another thread may then keep the empty list, after which
    every tree warns, wrongly, that it was started without scikit-learn's own `Parallel`.
    """
    show = warnings.showwarning

    def show_others(message: Warning | str, *where: Any) -> None:
        if "sklearn.utils.parallel.delayed" not in str(message):
            show(message, *where)

    with warnings.catch_warnings():
        warnings.showwarning = show_others  # type: ignore[assignment]
        yield


def _on_worker(dataset: Dataset, job: Job) -> JobResult:
    job.learner.load_libraries()
    threadpool_limits(1)  # never restored: lifting the limit would lift it for the worker's other threads too
    return job.run(dataset)
