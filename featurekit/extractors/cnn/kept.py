"""Converted networks in the user's cache folder, so that a later run needs neither torch nor timm."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
import platformdirs

from featurekit.errors import InputError
from featurekit.extractors.cnn.agreement import disagreement
from featurekit.extractors.cnn.calibration import synthetic_crops
from featurekit.extractors.cnn.embedder import Embedder
from featurekit.extractors.cnn.recipe import Recipe, Request
from featurekit.extractors.cnn.runtime import Compiled, describe_cpu, packed, unpacked
from featurekit.settings import CropSettings
from featurekit.storage import digest, read_record, restored, write_record

log = logging.getLogger(__name__)
#: Raise this when the same request comes to give another graph, or `auto` another precision.
_CONVERSION = 1
_MOST_BYTES = 2**30  # beyond which those that were used longest ago are deleted
_LIBRARIES = ("openvino", "timm", "torch", "torchvision")


def find(request: Request) -> Embedder | None:
    """None unless it is there, whole, and still gives what it gave when it was checked against the plain pass."""
    try:
        return _load(request)
    except (ImportError, OSError, RuntimeError) as error:  # no OpenVINO, an unreadable folder, a graph gone wrong
        log.debug("No converted %s is taken from the cache: %s", request.name, error)
        return None


def _load(request: Request) -> Embedder | None:
    note = read_record(_note_of(request))
    record = note and read_record(_folder() / note[1])
    if not (note and record):
        return None
    arrays = record[0]
    recipe = replace(restored(Recipe, record[1]), crop=request.crop, published=not request.weights)
    runner = Compiled(unpacked(arrays), recipe.precision)
    if fault := disagreement([_probe(runner, recipe.size)], [arrays["probe"]], recipe.precision):
        raise RuntimeError(fault)
    with suppress(OSError):
        (_folder() / note[1]).touch()
    return Embedder(recipe, runner)


def keep(request: Request, embedder: Embedder) -> None:
    """For the request, and for the one that a saved model will make. An unwritable folder costs only time."""
    recipe, runner = embedder.recipe, embedder.runner
    if not isinstance(runner, Compiled):
        return
    name = f"{_name(replace(recipe, crop=CropSettings(), published=False))}.network"
    try:
        arrays = packed(runner.graph) | {"probe": _probe(runner, recipe.size)}
        write_record(_folder() / name, arrays, recipe)
        for asked in (request, recipe.request(request.weights)):
            write_record(_note_of(asked), {}, name)
        _make_room()
    except (InputError, OSError) as error:
        log.warning(
            "The converted %s cannot be kept in %s (%s), so each run converts it again. Set FEATUREKIT_CACHE to a "
            "folder that you may read and write.",
            request.name,
            _folder(),
            getattr(error.__cause__ or error, "strerror", error),
        )


def _folder() -> Path:
    return Path(os.environ.get("FEATUREKIT_CACHE") or platformdirs.user_cache_dir("featurekit", appauthor=False))


def _note_of(request: Request) -> Path:
    """It names the network that the request came to. How the scans are cropped has no part in that."""
    return _folder() / f"{_name(replace(request.by_content(), crop=CropSettings()))}.request"


def _name(subject: Request | Recipe) -> str:
    versions = [metadata.version(library) for library in _LIBRARIES]
    return digest(_CONVERSION, subject, versions, describe_cpu(), os.environ.get("ONEDNN_MAX_CPU_ISA"))


def _probe(runner: Compiled, size: int) -> np.ndarray:
    """The mean of each channel of each output, on a fixed crop."""
    outputs = runner(synthetic_crops(1, size))
    return np.concatenate([output.reshape(output.shape[1], -1).mean(axis=1) for output in outputs])


def _make_room() -> None:
    newest, *others = sorted(_folder().glob("*.network"), key=lambda path: -path.stat().st_mtime)
    taken = newest.stat().st_size
    for path in others:
        taken += path.stat().st_size
        if taken > _MOST_BYTES:
            path.unlink()
