"""Running extractors over scans to fill the cache.

A scan is opened once for all extractors, and only extractors with something to compute are loaded.
"""

import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

from featurekit import parallel
from featurekit.cohort.lesions import Cohort, Scan, scan_noun
from featurekit.cohort.reading import (
    PreprocessedScans,
    Preprocessor,
    ScanSummary,
    read_scan,
    read_scans,
    sorted_by_folder,
)
from featurekit.errors import InputError, Problem, counted
from featurekit.extractors.base import BaseExtractor
from featurekit.extractors.cache import Cache, CacheFolder
from featurekit.extractors.features import Features
from featurekit.extractors.registry import (
    distinct_extractor_names,
    extractor_names,
    restore_extractor,
    with_joint_features,
    with_recorded_recipe,
)
from featurekit.extractors.summaries import SummaryExtractor
from featurekit.progress import track
from featurekit.settings import CropSettings, RuntimeSettings
from featurekit.storage import Arrays, digest

log = logging.getLogger(__name__)
#: A scan's new records in the cache, by the extractor's name.
Records = dict[str, tuple[Arrays, ScanSummary]]
#: For each scan that must be read, the extractors that lack it.
_Plan = dict[Scan, list[BaseExtractor]]


@dataclass(frozen=True)
class Extraction:
    """The result of an extraction: the extractors and their cache folders by name, and the scans that failed.

    `summaries` come from the first extractor, or from the primary model's, and from radiomics may lack thumbnails.
    `computed` counts the scans that were not already in the cache.
    """

    extractors: dict[str, BaseExtractor]
    folders: dict[str, CacheFolder]
    summaries: dict[Scan, ScanSummary]
    failures: list[Problem]
    computed: int = 0

    def features(self, cohort: Cohort, names: Sequence[str] = ()) -> dict[str, Features]:
        """Return each extractor's features, and those of any joint model in `names`, as in 'resnet50+radiomics'."""
        features: dict[str, Features] = {}
        for name, extractor in self.extractors.items():
            features |= extractor.features(cohort, self.folders[name].__getitem__, self.summaries)
        return with_joint_features(features, names)

    def notes(self, cohort: Cohort) -> list[Problem]:
        """Return the extractors' warnings about this cohort's features."""
        return [
            Problem(note, warning=True, for_paper=True)
            for name, extractor in self.extractors.items()
            for note in extractor.notes(cohort, self.folders[name].__getitem__)
        ]


@dataclass(frozen=True)
class DeferredScans:
    """Scans whose feature extraction is postponed because the current task does not need them.

    They are still read and summarised, so that every check sees the whole cohort.
    """

    scans: frozenset[Scan] = frozenset()
    crop: CropSettings = field(default_factory=CropSettings)


def extract_scans(
    scans: Sequence[Scan],
    extractors: Sequence[BaseExtractor],
    runtime: RuntimeSettings,
    deferred: DeferredScans | None = None,
    *,
    thumbnails: bool = False,
) -> Extraction:
    """Compute and cache the arrays that the cache lacks, except for the `deferred` scans.

    A scan that fails is reported in the result and does not stop the others. With `thumbnails`, every summary has one.
    """
    cache, workers, deferred = Cache(runtime.out), parallel.worker_count(runtime.workers), deferred or DeferredScans()
    keys, failures = cache.keys(scans, workers)
    for extractor in extractors:
        extractor.restore_from_cache(cache)
    summariser = SummaryExtractor(deferred.crop)
    # The summaries come from the first reader, so the summariser leads where the first extractor draws no thumbnails.
    readers = [summariser, *extractors] if thumbnails and not extractors[0].draws_thumbnails else extractors
    cached: dict[BaseExtractor, dict[Scan, ScanSummary]] = {
        summariser: _cached_summaries(cache, summariser, {scan: keys[scan] for scan in deferred.scans & keys.keys()})
    }
    cached |= {extractor: _cached_summaries(cache, extractor, keys) for extractor in readers}
    ordered = sorted_by_folder(keys)

    def lacking(scan: Scan) -> list[BaseExtractor]:
        if scan not in deferred.scans:
            return [extractor for extractor in readers if scan not in cached[extractor]]
        return [] if scan in cached[readers[0]] or scan in cached[summariser] else [summariser]

    def plan() -> _Plan:
        return {scan: its_extractors for scan in ordered if (its_extractors := lacking(scan))}

    with ExitStack() as stack:

        @functools.cache  # reuses the reading that was started early, unless loading changed the jobs
        def start_reading(
            jobs: tuple[tuple[Scan, tuple[Preprocessor, ...]], ...],
        ) -> Iterator[PreprocessedScans | Problem]:
            return stack.enter_context(read_scans(dict(jobs), workers))

        todo = plan()
        if all(extractor.preprocessor() for extractor in extractors) and not runtime.scheduler:
            start_reading(_reading_jobs(todo))  # while the networks load
        active = _active_extractors(todo, extractors)
        for extractor in extractors:
            recalled = extractor.fingerprint()
            if recalled is None or extractor in active:
                extractor.load(cache)
            if extractor.fingerprint() != recalled:
                cached[extractor] = _cached_summaries(cache, extractor, keys)

        folders = {extractor: _folder(cache, extractor, keys) for extractor in cached}
        todo = plan()
        computed = [scan for scan, needed_by in todo.items() if needed_by != [summariser]]
        if active := _active_extractors(todo, [*extractors, summariser]):
            activity = active[0].activity
            if computed:
                cached_count = sum(scan not in deferred.scans for scan in keys) - len(computed)
                log.info("%s %s; %s in the cache.", activity, _count_phrase(computed), f"{cached_count:,}")
            if only_checked := [scan for scan in todo if scan in deferred.scans]:
                log.info("Checking %s that this task does not need.", _count_phrase(only_checked))
            if runtime.scheduler:
                jobs = [
                    (scan.with_absolute_paths(), [each.name for each in needed_by]) for scan, needed_by in todo.items()
                ]
                results = parallel.on_cluster(_compute_on_worker, active, jobs, runtime.scheduler)
            else:
                readings = start_reading(_reading_jobs(todo))
                results = parallel.on_threads(lambda job: _compute_records(*job), zip(readings, todo.values()), workers)
            stack.enter_context(closing(results))
            for (scan, its_extractors), records in zip(todo.items(), track(results, activity, len(todo))):
                if isinstance(records, Problem):
                    failures.append(records)
                    continue
                for extractor in its_extractors:
                    arrays, summary = records[extractor.name]
                    folders[extractor].put(scan, arrays, summary)
                    cached[extractor][scan] = summary
    summaries = cached[summariser] | cached[readers[0]]
    for extractor in extractors:
        needed = [scan for scan in cached[extractor] if scan not in deferred.scans]
        failures += extractor.failures(needed, folders[extractor].__getitem__)
        readable = deferred.scans & summaries.keys()
        folders[extractor].defer([scan for scan in readable if scan not in cached[extractor]])
    by_name = {extractor.name: extractor for extractor in extractors}
    return Extraction(
        by_name, {name: folders[each] for name, each in by_name.items()}, summaries, failures, len(computed)
    )


def recorded_extractors(names: Sequence[str], runtime: RuntimeSettings, weights: str = "") -> list[BaseExtractor]:
    """Rebuild the extractors that `extract` or `run` last recorded for these models."""
    cache = Cache(runtime.out)
    return [
        restore_extractor(cache.recorded(name), weights, runtime.device) for name in distinct_extractor_names(names)
    ]


def load_extraction(
    scans: Sequence[Scan], names: Sequence[str], headline: str, runtime: RuntimeSettings, weights: str = ""
) -> Extraction:
    """Open the features that `extract` or `run` cached for these models, which may have different crops.

    Scans that a `run` deferred are computed now. Any other readable scan that is not cached is an error. `headline`
    names the primary model.
    """
    cache = Cache(runtime.out)
    keys, failures = cache.keys(scans, parallel.worker_count(runtime.workers))
    extractors = dict(zip(distinct_extractor_names(names), recorded_extractors(names, runtime, weights)))
    folders = {name: _folder(cache, extractor, keys) for name, extractor in extractors.items()}
    deferred = {name: folder.deferred() for name, folder in folders.items()}
    summaries = {name: folder.summaries() for name, folder in folders.items()}
    for name, extractor in extractors.items():
        lacking = [scan for scan in keys if scan not in summaries[name] and scan not in deferred[name]]
        failures += _read_errors(lacking, extractor)
    computed = 0
    for name, extractor in extractors.items():
        if postponed := [scan for scan in keys if scan in deferred[name] and scan not in summaries[name]]:
            # Here --scheduler is for the folds, so its workers may not see the images.
            locally = replace(runtime, scheduler="")
            extraction = extract_scans(postponed, [with_recorded_recipe(extractor, weights, runtime.device)], locally)
            computed = max(computed, extraction.computed)
            # From the recorded folder, so that features of another recipe can never be mixed in.
            summaries[name] |= _folder(cache, extractor, {scan: keys[scan] for scan in postponed}).summaries()
            failures += _read_errors([scan for scan in postponed if scan not in summaries[name]], extractor)
        failures += extractor.failures(list(summaries[name]), folders[name].__getitem__)
    return Extraction(
        extractors, folders, summaries[extractor_names(headline)[0]], list(dict.fromkeys(failures)), computed
    )


def _read_errors(lacking: Sequence[Scan], extractor: BaseExtractor) -> list[Problem]:
    """Return the read error of each uncached scan. If one is readable, raise InputError: the cache is at fault."""
    problems = []
    for scan in lacking:
        problem = read_scan(scan, _preprocessors([extractor]))
        if not isinstance(problem, Problem):
            raise InputError(
                f"The cache of {extractor.name} lacks {_count_phrase(lacking)}, such as row {scan.row} "
                f"({scan.image}): it was made from other files, with other options for marks or a ring, or by "
                "another release, or is unfinished or damaged. Run `featurekit extract` again with these options, "
                "which computes only these."
            )
        problems.append(problem)
    return problems


def _count_phrase(scans: Sequence[Scan]) -> str:
    return counted(len(scans), scan_noun({scan.phase for scan in scans}))


def _active_extractors(plan: _Plan, extractors: Sequence[BaseExtractor]) -> list[BaseExtractor]:
    """Return the extractors that have at least one scan to compute."""
    return [extractor for extractor in extractors if any(extractor in wanted for wanted in plan.values())]


def _reading_jobs(plan: _Plan) -> tuple[tuple[Scan, tuple[Preprocessor, ...]], ...]:
    return tuple((scan, _preprocessors(extractors)) for scan, extractors in plan.items())


def _folder(cache: Cache, extractor: BaseExtractor, keys: Mapping[Scan, str]) -> CacheFolder:
    fingerprint = extractor.fingerprint()
    assert fingerprint is not None
    if extractor.by_phase:
        keys = {scan: digest(key, scan.phase) for scan, key in keys.items()}
    return cache.folder(extractor.folder_name(), fingerprint, keys)


def _cached_summaries(cache: Cache, extractor: BaseExtractor, keys: Mapping[Scan, str]) -> dict[Scan, ScanSummary]:
    """Return the summaries of the scans that are already cached for an extractor."""
    return {} if extractor.fingerprint() is None else _folder(cache, extractor, keys).summaries()


def _preprocessors(extractors: Sequence[BaseExtractor]) -> tuple[Preprocessor, ...]:
    """Return the extractors' distinct preprocessors, so that equal ones are read only once."""
    return tuple(dict.fromkeys(preprocessor for extractor in extractors if (preprocessor := extractor.preprocessor())))


def _compute_records(readings: PreprocessedScans | Problem, extractors: Sequence[BaseExtractor]) -> Records | Problem:
    """Compute each extractor's record from one scan's readings, or pass on its read error."""
    if isinstance(readings, Problem):
        return readings
    records = {}
    for extractor in extractors:
        preprocessor = extractor.preprocessor()
        assert preprocessor is not None
        material, summary = readings[preprocessor]
        records[extractor.name] = extractor.compute(material), summary
    return records


def _compute_on_worker(extractors: Sequence[BaseExtractor], job: tuple[Scan, list[str]]) -> Records | Problem:
    """Read one scan on a cluster's worker, and compute the records of the extractors that the job names."""
    scan, names = job
    wanted = [extractor for extractor in extractors if extractor.name in names]
    for extractor in wanted:
        extractor.load_on_worker()
    return _compute_records(read_scan(scan, _preprocessors(wanted)), wanted)
