"""Reading each scan's image and mask into the inputs that extractors need. A failure becomes that row's problem."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from featurekit import parallel
from featurekit.cohort.lesions import Scan
from featurekit.errors import InputError, Problem
from featurekit.imaging import windows
from featurekit.imaging.crops import Crops, Facts, make_crops
from featurekit.imaging.images import open_image
from featurekit.imaging.marks.mark import MisplacedMarkError
from featurekit.imaging.marks.overview import draw_overview
from featurekit.imaging.regions import studied_region
from featurekit.imaging.uneven_spacing import read_mask_on_even_grid
from featurekit.imaging.volume import Mask, Volume
from featurekit.settings import CropSettings
from featurekit.storage import Arrays

CONTOUR_COLOUR = (255, 214, 10)
_RING_COLOUR = (80, 200, 255)
THUMBNAIL = 112  # pixels a side, of each view
_MOST_VIEWS = 3
_WORTH_PROCESSES, _FOLDER_EFFORT = 60, 10  # in files; fewer are read faster than a worker process starts
_READ_AHEAD_BYTES = 256 * 2**20


@dataclass(frozen=True)
class ScanSummary:
    """A scan's metadata and thumbnail, which is a JPEG of up to three views, and a mark's whole slice."""

    facts: Facts
    thumbnail: bytes = b""  # empty if only radiomics read the scan
    largest: int = 0  # which of the thumbnail's views is the largest slice


class PreprocessedScan(NamedTuple):
    """One extractor's input from one scan, with the scan's summary."""

    material: Any  # what an extractor computes from, such as crops
    summary: ScanSummary


class Preprocessor(Protocol):
    """A preprocessing step that turns an image and its mask into an extractor's input.

    It runs in the process that reads the scan, so it must be small, hashable and picklable.
    """

    @property
    def most_bytes(self) -> int:
        """The largest size of its output in bytes, or 0 if that depends on the lesion."""

    def __call__(self, image: Volume, mask: Mask | None, modality: str) -> PreprocessedScan: ...

    def __hash__(self) -> int: ...


PreprocessedScans = dict[Preprocessor, PreprocessedScan]


@dataclass(frozen=True)
class Cropping:
    """The preprocessing step that makes crops of one size."""

    settings: CropSettings
    size: int

    def __post_init__(self) -> None:
        windows.fixed_range(self.settings.window)  # a mistyped window is the user's error, and not every row's

    @property
    def most_bytes(self) -> int:
        views = {"largest": 1, "planes": 3, "all": 0}[self.settings.slices]
        return views * 5 * self.size**2  # three channels, the mask and a ring

    def __call__(self, image: Volume, mask: Mask | None, modality: str) -> PreprocessedScan:
        crops, facts = make_crops(image, mask, self.settings, self.size, modality)
        overview = draw_overview(image, mask.mark, THUMBNAIL, CONTOUR_COLOUR) if mask and mask.mark else None
        return PreprocessedScan(crops, ScanSummary(facts, *_thumbnail(crops, facts.window, overview)))


@dataclass(frozen=True)
class SummaryPreprocessor:
    """The preprocessing step that gives a scan's summary without its crops. Subclasses add arrays in `material`."""

    crop: CropSettings
    most_bytes = 16384  # mostly the thumbnail's

    def __post_init__(self) -> None:
        windows.fixed_range(self.crop.window)  # refuses a mistyped window before any scan is read

    def material(self, image: Volume, mask: Mask | None, modality: str, phase: str = "") -> Arrays:
        """Return the arrays that an extractor takes from the scan. The base class returns none."""
        return {}

    def summary(self, image: Volume, mask: Mask | None, modality: str) -> ScanSummary:
        """Return the scan's summary. It is not called if another step drew a thumbnail with the same crop settings."""
        return Cropping(self.crop, THUMBNAIL)(image, mask, modality).summary

    def __call__(self, image: Volume, mask: Mask | None, modality: str) -> PreprocessedScan:
        summary = self.summary(image, mask, modality)
        return PreprocessedScan(self.material(image, mask, modality), summary)


def read_scan(scan: Scan, preprocessors: Sequence[Preprocessor]) -> PreprocessedScans | Problem:
    """Open a scan's image and mask and run each preprocessing step on them. Bad input is returned as a Problem."""
    try:
        image = open_image(scan.image, scan.series)
        if scan.modality and image.modality in ("CT", "MR", "PT") and scan.modality != image.modality:
            raise InputError(f"{scan.image} is {image.modality}, but modality says {scan.modality}. Correct one.")
        image, mask = read_mask_on_even_grid(image, scan.mask or scan.mark, scan.roi)
        mask = mask and studied_region(image, mask, scan.region_settings, scan.modality, scan.perturbation)
        return _preprocess(preprocessors, image, mask, scan.modality, scan.phase)
    except InputError as error:
        return Problem(str(error), scan.row, misplaced=isinstance(error, MisplacedMarkError))


def read_or_raise(scan: Scan, preprocessor: Preprocessor) -> PreprocessedScan:
    """Run one preprocessing step on a scan, as `read_scan` does, but raise InputError for bad input."""
    readings = read_scan(scan, [preprocessor])
    if isinstance(readings, Problem):
        raise InputError(str(readings))
    return readings[preprocessor]


def with_thumbnail(scan: Scan, summary: ScanSummary, crop: CropSettings) -> ScanSummary:
    """Return a scan's summary, and read the scan again if that lacks its thumbnail."""
    return summary if summary.thumbnail else read_or_raise(scan, SummaryPreprocessor(crop)).summary


def _preprocess(
    preprocessors: Sequence[Preprocessor], image: Volume, mask: Mask | None, modality: str, phase: str
) -> PreprocessedScans:
    """Run each preprocessing step, reusing a summary that another has already made."""
    readings: PreprocessedScans = {}
    summaries: dict[CropSettings, ScanSummary] = {}  # the metadata does not depend on the crop's size
    for preprocessor in preprocessors:
        if isinstance(preprocessor, Cropping):
            readings[preprocessor] = preprocessor(image, mask, modality)
            summaries[preprocessor.settings] = readings[preprocessor].summary
    for preprocessor in preprocessors:
        if isinstance(preprocessor, SummaryPreprocessor):
            summary = summaries.get(preprocessor.crop) or preprocessor.summary(image, mask, modality)
            readings[preprocessor] = PreprocessedScan(preprocessor.material(image, mask, modality, phase), summary)
            if summary.thumbnail:
                summaries[preprocessor.crop] = summary
        elif preprocessor not in readings:
            readings[preprocessor] = preprocessor(image, mask, modality)
    return {preprocessor: readings[preprocessor] for preprocessor in preprocessors}


def read_scans(
    needs_by_scan: Mapping[Scan, Sequence[Preprocessor]], workers: int
) -> AbstractContextManager[Iterator[PreprocessedScans | Problem]]:
    """Return a context manager that gives an iterator over the results of `read_scan`, in order.

    Parsing is pure Python, so large jobs are read in worker processes, which start on entry.
    """
    jobs = list(needs_by_scan.items())
    effort = sum(_FOLDER_EFFORT if scan.image.is_dir() else 1 for scan, _ in jobs[:_WORTH_PROCESSES])
    sizes = [
        preprocessor.most_bytes
        for preprocessor in {preprocessor for _, preprocessors in jobs for preprocessor in preprocessors}
    ]
    ahead = _READ_AHEAD_BYTES // sum(sizes) if sizes and all(sizes) else 0
    return parallel.on_processes(
        _read_job,
        jobs,
        workers if effort >= _WORTH_PROCESSES else 1,
        batch=min(max(len(jobs) // (8 * workers), 1), 16 if ahead else 1),
        ahead=ahead,
    )


def _read_job(job: tuple[Scan, Sequence[Preprocessor]]) -> PreprocessedScans | Problem:
    return read_scan(*job)


def sorted_by_folder(scans: Iterable[Scan]) -> list[Scan]:
    """Sort scans by image path, so that each folder's headers are read once."""
    return sorted(scans, key=lambda scan: (scan.image, scan.row))


def shown_views(crops: Crops) -> list[int]:
    """Return the indices of up to three crops to display: all, or else the largest and one near each end."""
    count = len(crops.pixels)
    return list(range(count)) if count <= _MOST_VIEWS else sorted({count // 6, crops.largest, count - 1 - count // 6})


def draw_contour(picture: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Draw the contour of a uint8 mask on a uint8 picture of (rows, columns, 3), and return the result."""
    if mask is None:
        return picture
    return np.where(_edge(mask)[..., None], np.array(CONTOUR_COLOUR, np.uint8), picture)


def _edge(mask: np.ndarray) -> np.ndarray:
    inside = np.zeros((mask.shape[0] + 2, mask.shape[1] + 2), bool)
    inside[1:-1, 1:-1] = mask > 127
    return inside[1:-1, 1:-1] & ~(inside[:-2, 1:-1] & inside[2:, 1:-1] & inside[1:-1, :-2] & inside[1:-1, 2:])


def _thumbnail(crops: Crops, window: str, overview: Image.Image | None) -> tuple[bytes, int]:
    """Return a JPEG of the displayed views side by side, then any `overview`, and the position of the largest view.

    It is assembled in Pillow, since moving colour pictures to and from NumPy costs more than resizing them.
    """

    def small(picture: Image.Image) -> Image.Image:
        return picture.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR, reducing_gap=1)

    shown = shown_views(crops)
    strip = Image.new("RGB", (THUMBNAIL * (len(shown) + (overview is not None)), THUMBNAIL))
    for place, (view, grey) in enumerate(zip(shown, windows.for_viewing(crops.pixels[shown], window))):
        tile = small(Image.fromarray(grey)).convert("RGB")
        if crops.masks is not None:
            mask = np.asarray(small(Image.fromarray(crops.masks[view])))
            if crops.rings is not None:
                with_ring = np.asarray(small(Image.fromarray(crops.rings[view]))) + mask.astype(int)
                tile.paste(_RING_COLOUR, mask=Image.fromarray(_edge(with_ring)))
            tile.paste(CONTOUR_COLOUR, mask=Image.fromarray(_edge(mask)))
        strip.paste(tile, (THUMBNAIL * place, 0))
    if overview is not None:
        strip.paste(overview, (THUMBNAIL * len(shown), 0))
    stream = io.BytesIO()
    strip.save(stream, "JPEG", quality=80)
    return stream.getvalue(), shown.index(crops.largest)
