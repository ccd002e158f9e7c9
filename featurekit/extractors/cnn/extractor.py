"""The extractor that embeds crops with a frozen backbone. torch is imported only if the network has to be built."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.reading import Cropping, ScanSummary, read_or_raise
from featurekit.errors import InputError
from featurekit.extractors.base import BaseExtractor, empty_ring_notes
from featurekit.extractors.cache import Cache
from featurekit.extractors.cnn.embedder import Embedder
from featurekit.extractors.cnn.embeddings import embedding_features
from featurekit.extractors.cnn.recipe import EmbeddingRequest, Recipe
from featurekit.extractors.features import Features
from featurekit.imaging import windows
from featurekit.imaging.crops import Crops, Facts
from featurekit.settings import BackboneSettings, CropSettings
from featurekit.storage import Arrays, from_jsonable, read_record, safe_name, write_record

if TYPE_CHECKING:
    from featurekit.extractors.cnn.network import Network


_SUFFIXES = (".safetensors", ".pth")
_load_lock = threading.Lock()


def supplied_weights(name: str, weights: str) -> str:
    """Return the absolute path of a backbone's weights file, or "" for the published weights.

    `weights` may be a folder, which must then have one file named after the backbone.
    """
    if not weights:
        return ""
    path = Path(weights).absolute()
    if not path.is_dir():
        return str(path)
    names = [safe_name(name) + suffix for suffix in _SUFFIXES]
    files = [path / file_name for file_name in names if (path / file_name).is_file()]
    if len(files) != 1:
        fault = f"both {' and '.join(names)}. Remove one" if files else f"no {' or '.join(names)}. Put one there"
        raise InputError(f"--weights {weights} is a folder, and has {fault}.")
    return str(files[0])


class CnnExtractor(BaseExtractor):
    """Extracts embeddings with a frozen pretrained backbone.

    If an `expected` recipe is given, weights other than that recipe's are refused.
    """

    activity = "Embedding"

    def __init__(self, request: EmbeddingRequest, device: str, expected: Recipe | None = None) -> None:
        windows.fixed_range(request.crop.window)  # refuses a mistyped window before a network loads
        self.name = request.name
        self.request = request
        self.device = device
        self._weights = request.weights
        self._expected = expected
        self._recipe = expected
        self._embedder: Embedder | None = None

    @classmethod
    def from_settings(cls, backbones: BackboneSettings, crop: CropSettings, device: str) -> list["CnnExtractor"]:
        """Create one extractor for each backbone that the settings name."""
        requests = [
            EmbeddingRequest(name, supplied_weights(name, backbones.weights), backbones.precision, backbones.size, crop)
            for name in backbones.model
        ]
        return [cls(request, device) for request in requests]

    @classmethod
    def of_recipe(cls, name: str, recipe: Recipe, weights: str, device: str) -> "CnnExtractor":
        """Create an extractor that reproduces a recipe's embeddings, and refuses any other weights."""
        return cls(replace(recipe.request(supplied_weights(name, weights)), name=name), device, recipe)

    @classmethod
    def of_stored(cls, stored: Any, weights: str, device: str) -> "CnnExtractor":
        """Rebuild an extractor from its `stored` record. `weights` is its weights file's path, if that has changed."""
        request, recipe = stored
        request, recipe = from_jsonable(EmbeddingRequest, request), from_jsonable(Recipe, recipe)
        extractor = cls(replace(request, layout=recipe.layout), device, recipe)
        extractor._weights = supplied_weights(request.name, weights) or request.weights
        return extractor

    def stored(self) -> tuple[EmbeddingRequest, Recipe]:
        return self.request, self.recipe

    def __getstate__(self) -> dict[str, Any]:
        """Leave the network out of the pickle, since a cluster's workers load it themselves."""
        return vars(self) | {"_embedder": None}

    @property
    def recipe(self) -> Recipe:
        """The resolved settings of the embeddings, known once they have been extracted or looked up."""
        assert self._recipe is not None, "known once extracted or looked up"
        return self._recipe

    @property
    def tuned_on(self) -> tuple[str, ...]:
        return self.recipe.tuned_on

    def description(self, facts: Facts) -> str:
        return f"at {self.recipe.size} px in {self.recipe.precision}"

    def preprocessor(self) -> Cropping | None:
        size = (self._recipe or self.request).size
        return Cropping(self.request.crop, size) if size else None

    def fingerprint(self) -> tuple[Recipe] | None:
        """Return the recipe as the cache key. Equal weights share a key, whether downloaded or given as a file."""
        return None if self._recipe is None else (replace(self._recipe, published=False),)

    def restore_from_cache(self, cache: Cache) -> None:
        record = read_record(self._recipe_path(cache, self.request))
        self._recipe = record and from_jsonable(Recipe, record[1])
        if self._recipe and self._expected and self._recipe.weights_sha256 != self._expected.weights_sha256:
            self._recipe = None  # so that `load` runs and raises the error

    def load(self, cache: Cache) -> None:
        from featurekit.extractors.cnn.inference import load_embedder

        # A cache keeps the precision that it began with, also on a machine that would choose another.
        precision = (self._recipe or self.request).precision
        self._embedder = load_embedder(replace(self.request, precision=precision), self.device)
        recipe = self._embedder.recipe
        if recipe != self._recipe:
            # Also store it under the resolved request, which is the one that a saved model makes.
            resolved = replace(self.request, precision=recipe.precision, size=recipe.size, layout=recipe.layout)
            for request in (self.request, resolved):
                write_record(self._recipe_path(cache, request), {}, recipe)
        self._recipe = recipe
        if self._expected:
            self._expected.require_weights(recipe.weights_sha256, self.request.weights)

    def load_on_worker(self) -> None:
        with _load_lock:
            self._loaded_embedder()

    def compute(self, material: Crops) -> Arrays:
        return self._loaded_embedder()(material)

    def features(
        self, cohort: Cohort, arrays_of_scan: Callable[[Scan], Arrays], summaries: Mapping[Scan, ScanSummary]
    ) -> dict[str, Features]:
        return embedding_features(self.name, self.recipe, cohort, arrays_of_scan, summaries)

    def notes(self, cohort: Cohort, arrays_of_scan: Callable[[Scan], Arrays]) -> list[str]:
        with_ring = (scan for scan in cohort.scans if scan.region_settings.ring)
        return empty_ring_notes(
            sum("ring_stages" not in arrays_of_scan(scan) for scan in with_ring), "network features"
        )

    def evidence(self, scan: Scan, slopes: np.ndarray, centres: np.ndarray) -> tuple[Crops, np.ndarray]:
        """Return a scan's crops, and each pixel's contribution to a linear score of the pooled stages."""
        crops = read_or_raise(scan, Cropping(self.recipe.crop, self.recipe.size)).material
        return crops, self._loaded_embedder().evidence(crops, slopes, centres)

    def weights_file(self, weights: str = "") -> bytes:
        """Return the recipe's weights as the bytes of a .safetensors file. `weights` is their new path, if any."""
        from featurekit.extractors.cnn.weights import pack

        network = self._checked_network(supplied_weights(self.name, weights) or self._weights)
        return pack(network.tensors(), network.tuned_on)

    def require_weights(self, path: str) -> None:
        """Raise InputError if a file's weights are not the recipe's. The file used for extraction is not read again."""
        if (file := supplied_weights(self.name, path)) and file != self.request.weights:
            self._checked_network(file)

    def _checked_network(self, path: str) -> "Network":
        """Load the network from a weights file, and check that its weights are the recipe's."""
        from featurekit.extractors.cnn.network import load_network
        from featurekit.extractors.cnn.weights import sha256

        network = load_network(replace(self.request, weights=path))
        self.recipe.require_weights(sha256(network.tensors()), path)
        return network

    def _loaded_embedder(self) -> Embedder:
        if self._embedder is None:
            from featurekit.extractors.cnn.inference import load_embedder

            embedder = load_embedder(self.recipe.request(self._weights), self.device)
            self.recipe.require_weights(embedder.recipe.weights_sha256, self._weights)
            self._embedder = embedder
        return self._embedder

    def _recipe_path(self, cache: Cache, request: EmbeddingRequest) -> Path:
        """Return where the cache stores the recipe that a request resolved to, which saves loading the network."""
        return cache.note(self.folder_name(), request.by_content())
