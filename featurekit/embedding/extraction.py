"""Filling the cache. Each scan is read once for all backbones, and torch is imported only if one must run."""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from featurekit import parallel
from featurekit.cohort.lesions import Scan
from featurekit.cohort.reading import Reading, Seen, by_folder, for_each, read_scan
from featurekit.embedding.cache import Cache, Shelf
from featurekit.embedding.recipe import Recipe, Request
from featurekit.errors import InputError, Problem, counted
from featurekit.imaging.crops import CropSettings
from featurekit.progress import track
from featurekit.settings import Settings
from featurekit.storage import Arrays

if TYPE_CHECKING:
    from featurekit.embedding.inference import Embedder

log = logging.getLogger(__name__)
_loading = threading.Lock()
Made = tuple[Seen, list[Arrays]] | Problem


@dataclass(frozen=True)
class Extracted:
    """One backbone's embeddings, in the cache."""

    request: Request
    recipe: Recipe
    shelf: Shelf
    embedder: "Embedder | None" = None  # if the network had to be loaded

    @property
    def name(self) -> str:
        return self.request.name


@dataclass(frozen=True)
class Extraction:
    backbones: list[Extracted]
    seen: dict[Scan, Seen]
    failures: list[Problem]
    computed: int = 0


def embed(
    scans: Sequence[Scan], requests: Sequence[Request], settings: Settings, expected: Recipe | None = None
) -> Extraction:
    """Embed what the cache lacks. A scan that fails costs no other.

    The requests share their crop settings. Weights other than those of an `expected` recipe are refused.
    """
    cache, workers = Cache(settings.out), parallel.cores(settings.workers)
    keys, failures = cache.keys(scans, workers)
    backbones, seen, lacking = [], {}, {}
    for request in requests:
        known = cache.recipe(request)
        found = cached(cache.shelf(request.name, known, keys)) if known else {}
        recipe, embedder = known, None
        if recipe is None or len(found) < len(keys):
            # A cache keeps the precision that it began with, also on a machine that would choose another.
            embedder = load_embedder(replace(request, precision=known.precision) if known else request, settings.device)
            recipe = embedder.recipe
            cache.remember(request, recipe)
            found = found if recipe == known else cached(cache.shelf(request.name, recipe, keys))
            lacking[len(backbones)] = (embedder, keys.keys() - found.keys())
        if expected:
            expected.require_weights(recipe.weights_sha256, request.weights)
        backbones.append(Extracted(request, recipe, cache.shelf(request.name, recipe, keys), embedder))
        seen |= found
    todo = by_folder({scan for _, own in lacking.values() for scan in own})
    if todo:
        from featurekit.embedding.devices import computing

        log.info("Embedding %s; %s in the cache.", counted(len(todo), "image"), f"{len(keys) - len(todo):,}")
        jobs = [(scan, [at for at, (_, own) in lacking.items() if scan in own]) for scan in todo]
        embedders = {at: embedder for at, (embedder, _) in lacking.items()}
        with computing(1), closing(_run(jobs, embedders, backbones, settings, workers)) as results:  # type: ignore[type-var]
            for (scan, wanted), made in zip(jobs, track(results, "Embedding", len(jobs))):
                _store(scan, made, [backbones[at].shelf for at in wanted], seen, failures)
    return Extraction(backbones, seen, failures, len(todo))


def store_crops(
    scans: Sequence[Scan], crop: CropSettings, size: int, settings: Settings
) -> tuple[Shelf, dict[Scan, Seen], list[Problem]]:
    """Cache the crops themselves, so that training decodes no file twice."""
    cache, workers = Cache(settings.out), parallel.cores(settings.workers)
    keys, failures = cache.keys(scans, workers)
    shelf = cache.crop_shelf(crop, size, keys)
    seen = cached(shelf)
    todo = by_folder(keys.keys() - seen.keys())
    readings = for_each(partial(read_scan, settings=crop, sizes=[size]), todo, workers)
    for scan, reading in zip(todo, track(readings, "Reading", len(todo))):
        made = reading if isinstance(reading, Problem) else (reading.seen, [reading.crops[size].arrays()])
        _store(scan, made, [shelf], seen, failures)
    return shelf, seen, failures


def look_up(scans: Sequence[Scan], names: Sequence[str], settings: Settings) -> Extraction:
    """What `extract` recorded for some backbones. A scan that can be read but is not there is an error."""
    cache = Cache(settings.out)
    keys, failures = cache.keys(scans, parallel.cores(settings.workers))
    backbones, seen = [], {}
    for name in names:
        request, recipe = cache.recorded(name)
        backbones.append(Extracted(request, recipe, cache.shelf(name, recipe, keys)))
        seen |= (found := cached(backbones[-1].shelf))
        for scan in (lacking := [scan for scan in keys if scan not in found]):
            if not isinstance(reading := read_scan(scan, recipe.crop, [recipe.size]), Problem):
                raise InputError(
                    f"The cache of {name} lacks {counted(len(lacking), 'image')}, such as row {scan.row} "
                    f"({scan.image}): it was made from other files, or is unfinished or damaged. Run `featurekit "
                    "extract` again, which computes only these."
                )
            failures.append(reading)
    return Extraction(backbones, seen, list(dict.fromkeys(failures)))


def cached(shelf: Shelf) -> dict[Scan, Seen]:
    return {scan: found[1] for scan in shelf.keys if (found := shelf.get(scan))}


def _store(scan: Scan, made: Made, shelves: Iterable[Shelf], seen: dict[Scan, Seen], failures: list[Problem]) -> None:
    if isinstance(made, Problem):
        failures.append(made)
        return
    seen[scan] = made[0]
    for shelf, arrays in zip(shelves, made[1]):
        shelf.put(scan, arrays, made[0])


def _run(
    jobs: list[tuple[Scan, list[int]]],
    embedders: Mapping[int, "Embedder"],
    backbones: Sequence[Extracted],
    settings: Settings,
    workers: int,
) -> Iterator[Made]:
    if settings.scheduler:
        shared = ([(one.recipe, one.request.weights) for one in backbones], settings.device)
        remote = [(scan.anchored(), wanted) for scan, wanted in jobs]
        return parallel.on_cluster(_on_worker, shared, remote, settings.scheduler)
    sizes = sorted({backbone.recipe.size for backbone in backbones})
    readings = for_each(
        partial(read_scan, settings=backbones[0].recipe.crop, sizes=sizes), [s for s, _ in jobs], workers
    )
    pairs = zip(readings, ([embedders[at] for at in wanted] for _, wanted in jobs))
    return parallel.on_threads(lambda pair: _embed(*pair), pairs, workers)


def _embed(reading: Reading | Problem, embedders: Sequence["Embedder"]) -> Made:
    if isinstance(reading, Problem):
        return reading
    return reading.seen, [embedder(reading.crops[embedder.recipe.size]) for embedder in embedders]


def load_embedder(request: Request, device: str) -> "Embedder":
    from featurekit.embedding.devices import computing
    from featurekit.embedding.inference import Embedder

    with computing(1):
        return Embedder(request, device)


def embedder_of(recipe: Recipe, weights: str, device: str) -> "Embedder":
    """The network that made a recipe's embeddings, and no other."""
    embedder = load_embedder(recipe.request(weights), device)
    recipe.require_weights(embedder.recipe.weights_sha256, weights)
    return embedder


def _on_worker(shared: tuple[list[tuple[Recipe, str]], str], job: tuple[Scan, list[int]]) -> Made:
    import torch

    (backbones, device), (scan, wanted) = shared, job
    torch.set_num_threads(1)
    with _loading:
        embedders = [_workers_embedder(*backbones[at], device) for at in wanted]
    sizes = sorted({recipe.size for recipe, _ in backbones})
    return _embed(read_scan(scan, backbones[0][0].crop, sizes), embedders)


_workers_embedder = lru_cache(maxsize=8)(embedder_of)
