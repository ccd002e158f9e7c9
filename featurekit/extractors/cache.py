"""The on-disk cache in the folder `features`: a record per scan and fingerprint, and what was last extracted."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from featurekit import parallel
from featurekit.cohort.lesions import Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.errors import InputError, Problem, listed
from featurekit.imaging import perturbations
from featurekit.imaging.crops import Facts
from featurekit.imaging.files import reporting_decode_errors, source_files
from featurekit.progress import track
from featurekit.settings import RegionSettings
from featurekit.storage import (
    Arrays,
    digest,
    file_digest,
    file_stamp,
    from_jsonable,
    has_settled,
    read_record,
    safe_name,
    write_record,
)

#: The version of the cache's folder names and keys, which training checkpoints refer to.
CACHE_FORMAT = 1
#: Increase this when a code change alters the crops or facts of the same files. Older records are then recomputed.
_READING = 6
_DEFERRED = ".deferred"
_SMALL_BYTES = 2**14  # arrays up to this size, such as most radiomics, stay in memory once read or written


def content_keys(scans: Sequence[Scan], memo: Path, workers: int) -> tuple[dict[Scan, str], list[Problem]]:
    """Return each scan's cache key, and the problems of scans whose files cannot be read.

    The file `memo` stores digests by file size and time stamps, so that unchanged files are not hashed again.
    """
    known: dict[str, str] = (read_record(memo) or ({}, {}))[1]
    before = len(known)

    def digest_path(path: Path) -> str | InputError:
        try:
            with reporting_decode_errors(path):
                files = source_files(path)
                stats = [file.stat() for file in files]
                stamps = [(str(file), *file_stamp(status)) for file, status in zip(files, stats)]
                stamp = digest(str(path.absolute()), stamps)
                if stamp in known:
                    return known[stamp]
                names = [file.relative_to(path).as_posix() for file in files] if path.is_dir() else path.suffix
                content = digest(names, [file_digest(file) for file in files])
        except InputError as error:
            return error
        if all(map(has_settled, stats)):
            known[stamp] = content
        return content

    paths = list(dict.fromkeys(path for scan in scans for path in (scan.image, scan.mask) if path))
    digests = dict(zip(paths, track(parallel.on_threads(digest_path, paths, workers), "Comparing files", len(paths))))
    if len(known) > before:
        write_record(memo, {}, known)
    keys, problems = {}, []
    for scan in scans:
        contents = [digests[path] for path in (scan.image, scan.mask) if path]
        if errors := [content for content in contents if isinstance(content, InputError)]:
            problems += [Problem(str(error), scan.row) for error in errors]
        else:
            marking = (scan.mark, scan.region_settings) if scan.mark or scan.region_settings != RegionSettings() else ()
            perturbation = (perturbations.VERSION, scan.perturbation) if scan.perturbation else ()
            keys[scan] = digest(contents, scan.roi, scan.series, scan.modality, *marking, *perturbation)
    return keys, problems


@dataclass(frozen=True)
class CacheFolder:
    """The cached records of one extractor with one fingerprint. `keys` gives each scan's file name."""

    folder: Path
    keys: Mapping[Scan, str]
    _small: dict[Scan, Arrays] = field(default_factory=dict, repr=False, compare=False)

    def get(self, scan: Scan) -> tuple[Arrays, ScanSummary] | None:
        """Return a scan's arrays and summary, or None if its record is missing, damaged or outdated."""
        if (record := self._valid_record(scan)) is None:
            return None
        arrays, thumbnail, notes = record
        return arrays, ScanSummary(from_jsonable(Facts, notes["facts"]), thumbnail.tobytes(), notes["largest"])

    def _valid_record(self, scan: Scan) -> tuple[Arrays, np.ndarray, Any] | None:
        """Return a record's arrays, thumbnail and notes, or None if it is missing, damaged or outdated."""
        if scan not in self.keys or (record := read_record(self.folder / self.keys[scan])) is None:
            return None
        arrays, notes = record
        if notes.get("reading") != _READING:
            return None
        thumbnail = arrays.pop("thumbnail")
        self._keep_if_small(scan, arrays)
        return arrays, thumbnail, notes

    def _keep_if_small(self, scan: Scan, arrays: Arrays) -> None:
        if sum(array.nbytes for array in arrays.values()) <= _SMALL_BYTES:
            self._small[scan] = arrays

    def __getitem__(self, scan: Scan) -> Arrays:
        if scan in self._small:
            return self._small[scan]
        if (record := self._valid_record(scan)) is None:
            raise InputError(f"The cache in {self.folder} changed during the study. Run the command again.")
        return record[0]

    def with_records_of(self, other: "CacheFolder") -> "CacheFolder":
        """Return a copy that reads the scans of `other` from that folder, and all other scans from this one."""
        elsewhere = {scan: str(other.folder.absolute() / key) for scan, key in other.keys.items()}
        return CacheFolder(self.folder, {**self.keys, **elsewhere})

    def summaries(self) -> dict[Scan, ScanSummary]:
        """Return the summary of each scan that has a valid record."""
        return {scan: record[1] for scan in self.keys if (record := self.get(scan))}

    def put(self, scan: Scan, arrays: Arrays, summary: ScanSummary) -> None:
        """Write a scan's arrays and summary to the cache."""
        thumbnail = np.frombuffer(summary.thumbnail, np.uint8)
        notes = {"reading": _READING, "facts": summary.facts, "largest": summary.largest}
        write_record(self.folder / self.keys[scan], arrays | {"thumbnail": thumbnail}, notes)
        self._keep_if_small(scan, arrays)

    def defer(self, scans: Sequence[Scan]) -> None:
        """Mark scans as postponed until a later task needs them, so that their absence is not taken for damage."""
        for scan in scans:
            path = self.folder / self.keys[scan]
            if path.exists() and self._valid_record(scan) is None:
                path.unlink(missing_ok=True)  # damaged or outdated
        if keys := sorted({self.keys[scan] for scan in scans}):
            # One file per set of scans, so that commands that share the folder do not overwrite each other's.
            write_record(self.folder / f"{_DEFERRED}-{digest(keys)[:16]}", {}, keys)

    def deferred(self) -> set[Scan]:
        """Return the scans that were postponed and have not been computed since."""
        notes = (read_record(path) for path in self.folder.glob(f"{_DEFERRED}-*"))
        keys = {key for note in notes if note for key in note[1]}
        return {scan for scan, key in self.keys.items() if key in keys and not (self.folder / key).exists()}


class Cache:
    """The feature cache of one output folder, with a subfolder for each extractor."""

    def __init__(self, out: str | os.PathLike[str]) -> None:
        self.root = Path(out, "features")

    def keys(self, scans: Sequence[Scan], workers: int) -> tuple[dict[Scan, str], list[Problem]]:
        """Return each scan's content-based cache key, and the problems of scans whose files cannot be read."""
        return content_keys(scans, self.root / ".digests", workers)

    def folder(self, folder_name: str, fingerprint: Sequence[Any], keys: Mapping[Scan, str]) -> CacheFolder:
        """Return the folder of records for one extractor and fingerprint."""
        return CacheFolder(self.root / folder_name / digest(CACHE_FORMAT, *fingerprint)[:16], keys)

    def note(self, folder_name: str, subject: Any) -> Path:
        """Return the path at which an extractor may store metadata about `subject`, such as a request's recipe."""
        return self.root / folder_name / f".{digest(CACHE_FORMAT, subject)[:16]}"

    def record(self, extractors: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        """Save the stored form of each extractor that `extract` ran, and the options it read the manifest with."""
        for name, stored in extractors.items():
            write_record(self.root / safe_name(name) / ".extracted", {}, stored)
        write_record(self.root / ".extracted", {}, {"model": list(extractors), **options})

    def recorded_options(self) -> dict[str, Any]:
        """Return the models and manifest options of the last extraction. Raise InputError if there was none."""
        if (record := read_record(self.root / ".extracted")) is None:
            raise InputError(f"{self.root} holds no features. Run `featurekit extract` first, with the same --out.")
        return record[1]

    def recorded(self, name: str) -> Any:
        """Return the stored form of the extractor `name`. Raise InputError if it was never run."""
        if (record := read_record(self.root / safe_name(name) / ".extracted")) is None:
            available = sorted(path.parent.name for path in self.root.glob("*/.extracted"))
            raise InputError(
                f"{self.root} holds {listed(available)}, but not {name}. Run `featurekit extract --model {name}`."
            )
        return record[1]
