"""Running independent jobs on threads, processes or a Dask cluster. Each job uses one core, so pools never nest.

The pools are concurrent.futures', loky's and Dask's. joblib.Parallel would wrap all three, but it starts a job whenever
one ends, however many results are waiting, so a consumer that is slower than the workers would fill the memory.
"""

import atexit
import gc
import itertools
import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from featurekit.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")
_JOBS_PER_WORKER = 4  # jobs in flight for each worker, which bounds the memory of waiting results
_IDLE_SECONDS = 30
_CONNECT_SECONDS = 15
#: Garbage-collection threshold, in new objects. Our libraries make a million lasting ones, which each collection walks.
GC_THRESHOLD = 200_000


def worker_count(workers: int = 0) -> int:
    """Return the number of workers to use: `workers` if it is not 0, or else the physical cores available.

    Those are limited by affinity, cgroup quota and OMP_NUM_THREADS.
    """
    from joblib import cpu_count

    limit = os.environ.get("OMP_NUM_THREADS", "")
    given = cpu_count(only_physical_cores=True)
    return workers or (min(given, int(limit)) if limit.isdigit() and int(limit) else given)


def on_threads(job: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Generator[Result, None, None]:
    """Run `job` on each item in a thread pool, and yield the results in order. For jobs that release the GIL."""
    pool = ThreadPoolExecutor(workers)
    with pool, _in_order(lambda item: pool.submit(job, item), items, _JOBS_PER_WORKER * workers) as results:
        yield from results


@contextmanager
def on_processes(
    job: Callable[[Item], Result], items: Sequence[Item], workers: int, *, batch: int = 1, ahead: int = 0
) -> Iterator[Iterator[Result]]:
    """Run `job` on each item in a process pool, and provide an iterator over the results in order.

    It is for jobs in pure Python, such as parsing DICOM headers. Callers need no `__main__` guard. Work begins on entry
    and runs up to `ahead` items ahead of the caller, at a lower priority.
    """
    if workers == 1 or not items:
        yield map(job, items)
        return
    batches = (items[start : start + batch] for start in range(0, len(items), batch))
    ahead = max(ahead // batch, _JOBS_PER_WORKER * workers)
    with (
        process_pool(workers) as pool,
        _in_order(lambda some: pool.submit(_run_batch, job, some), batches, ahead) as results,
    ):
        yield itertools.chain.from_iterable(results)


@contextmanager
def process_pool(workers: int, idle_seconds: float | None = _IDLE_SECONDS) -> Iterator[Executor]:
    """Open a process pool, whose workers start with the first job, and end when they have been idle for so long."""
    # Not the package loky: it registers the same start method as this copy, which breaks scikit-learn's n_jobs.
    from joblib.externals.loky import ProcessPoolExecutor

    quiet = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
    pool = ProcessPoolExecutor(
        workers, timeout=idle_seconds, env=quiet, initializer=_init_worker, initargs=(os.getpid(),)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")  # an idle one, which is replaced
        try:
            yield pool
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise
        pool.shutdown()


def _run_batch(job: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return [job(item) for item in items]


def _init_worker(parent: int) -> None:
    """Set up a worker process: it exits with its parent, ignores Ctrl-C and runs at a low priority."""

    def end_with_parent() -> None:
        """Exit once the parent is gone. A worker that is handing over a result would otherwise wait for ever."""
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.getppid() == parent:  # on Windows a launcher may stand between, and broken pipes end the worker
        threading.Thread(target=end_with_parent, daemon=True).start()
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)  # or the parent would wait for one last collection
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    if hasattr(os, "nice"):
        os.nice(10)


def on_cluster(
    job: Callable[[Any, Item], Result], shared: Any, items: Iterable[Item], scheduler: str
) -> Generator[Result, None, None]:
    """Run `job(shared, item)` for each item on Dask workers, and yield the results in order.

    `shared` is sent once, and a lost worker's jobs are run again.
    """
    with _client(scheduler) as client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # scattered data would die with its worker
        sent = client.submit(_Opaque(shared).open, pure=False)
        slots = max(sum(client.nthreads().values()), 64)  # workers may still be waiting in a queue
        with _in_order(
            lambda item: client.submit(_Opaque(item).run, job, sent, pure=False), items, _JOBS_PER_WORKER * slots
        ) as results:
            yield from results


class _Opaque:
    """A wrapper that keeps Dask from searching dataclasses and tuples for tasks, and rebuilding them."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def open(self) -> Any:
        return self.content

    def run(self, job: Callable[[Any, Any], Any], shared: Any) -> Any:
        return job(shared, self.content)


@contextmanager
def _client(scheduler: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask. Install featurekit with its `cluster` extra.") from error
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler} ({error}). Check its address.") from error
    with client:
        yield client


@contextmanager
def _in_order(submit: Callable[[Item], Any], items: Iterable[Item], ahead: int) -> Iterator[Iterator[Any]]:
    """Provide an iterator over the jobs' results in order, keeping at most `ahead` jobs submitted."""
    futures = map(submit, items)
    waiting = deque(itertools.islice(futures, ahead))

    def results() -> Iterator[Any]:
        while waiting:
            result = waiting.popleft().result()
            waiting.extend(itertools.islice(futures, 1))
            yield result

    try:
        yield results()
    finally:
        for future in waiting:
            future.cancel()
