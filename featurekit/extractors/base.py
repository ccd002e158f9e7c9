"""The interface that every feature extractor implements, so that `extraction` needs to know no particular kind."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.reading import Preprocessor, ScanSummary
from featurekit.errors import Problem, counted
from featurekit.extractors.cache import Cache
from featurekit.extractors.features import Features
from featurekit.imaging.crops import Facts
from featurekit.storage import Arrays, safe_name


def empty_ring_notes(count: int, features: str) -> list[str]:
    """Return a note if so many scans had a ring without any voxel that counts, and so lack those `features`."""
    text = f"In {counted(count, 'scan')} the peritumoral region held no voxel that could be measured."
    return [f"{text} Its {features} were treated as missing."] if count else []


class BaseExtractor:
    """Base class of feature extractors, which turn each scan into cached arrays and those arrays into features.

    A subclass implements `preprocessor`, `fingerprint`, `compute` and `features`. It is pickled to reach a cluster.
    Whatever is slow to import or to build belongs in `load`, which a full cache never calls.
    """

    name: str
    #: The label of the progress bar.
    activity = "Reading"
    #: Whether a scan's arrays also depend on the name of its phase.
    by_phase = False
    #: Whether the summaries that its preprocessor gives have thumbnails.
    draws_thumbnails = True

    def preprocessor(self) -> Preprocessor | None:
        """Return what must be read from each image and mask, such as crops, or None if unknown until `load`."""
        raise NotImplementedError

    def fingerprint(self) -> tuple[Any, ...] | None:
        """Return everything besides a scan's files that determines its arrays, as a cache key.

        It must be serialisable as JSON. It is None if unknown until `load`.
        """
        raise NotImplementedError

    def compute(self, material: Any) -> Arrays:
        """Compute one scan's arrays from the data that `preprocessor` asked for. Several threads call it at once."""
        raise NotImplementedError

    def features(
        self, cohort: Cohort, arrays_of_scan: Callable[[Scan], Arrays], summaries: Mapping[Scan, ScanSummary]
    ) -> dict[str, Features]:
        """Return feature matrices with one row per lesion, keyed by the extractor's name and any further names."""
        raise NotImplementedError

    def failures(self, scans: Sequence[Scan], arrays_of_scan: Callable[[Scan], Arrays]) -> list[Problem]:
        """Return a problem for each scan that could be read but whose arrays are unusable."""
        return []

    def notes(self, cohort: Cohort, arrays_of_scan: Callable[[Scan], Arrays]) -> list[str]:
        """Return warnings for the user about this cohort's features."""
        return []

    @property
    def tuned_on(self) -> tuple[str, ...]:
        """The pixel digests of the images that it was fine-tuned on. Their patients cannot be scored with it."""
        return ()

    def folder_name(self) -> str:
        """Return the name of this extractor's folder in the cache."""
        return safe_name(self.name)

    def description(self, facts: Facts) -> str:
        """Return a phrase on the features, to follow 'resnet50: 28 lesions'. `facts` are those of any lesion."""
        return ""

    def stored(self) -> Any:
        """Return the record from which `registry.restore_extractor` rebuilds this extractor."""
        return self.fingerprint()

    def restore_from_cache(self, cache: Cache) -> None:
        """Restore from the cache what an earlier `load` determined, so that loading may be skipped."""

    def load(self, cache: Cache) -> None:
        """Do the slow setup that `compute` needs, such as loading a network, while the first scans are read."""

    def load_on_worker(self) -> None:
        """Do the setup of `load` on a cluster's worker. It is called before every scan."""
