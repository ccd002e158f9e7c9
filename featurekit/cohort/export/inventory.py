"""The images and outlines in an export, found from file names and headers."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from featurekit import parallel
from featurekit.errors import InputError
from featurekit.imaging.dicom.headers import Header, read_header
from featurekit.imaging.dicom.series import Series, group, scans
from featurekit.imaging.files import decoding, require, walk
from featurekit.imaging.images import READERS, reader_of
from featurekit.imaging.limits import MAX_FILES_IN_EXPORT
from featurekit.imaging.masks import DICOM_READERS, IMAGEJ_ENDINGS, open_mask
from featurekit.progress import track

_FILES_A_JOB = 500
_WORTH_PROCESSES = 4000  # files
_MASK_WORD = re.compile(
    r"(?:mask|seg|segmentation|label|labelmap|roi|roiset|outline|contour|annotation|gt)s?(?:t[rs])?"
)
_IMAGE_WORD = re.compile(r"(?:image|img|scan|volume|dicom|dcm|nifti)s?(?:t[rs])?|0000")


@dataclass(frozen=True, eq=False)
class Item:
    """`parts` are the folders and the bare file name below the export. Only DICOM has a `header`."""

    path: Path
    parts: tuple[str, ...]
    header: Header | None

    @property
    def words(self) -> tuple[str, ...]:
        return telling_words(*self.parts)


@dataclass(frozen=True, eq=False)
class Picture(Item):
    series: Series | None = None

    def __str__(self) -> str:
        return (
            f"{self.path} ({self.series.header.description or self.series.header.series_number})"
            if self.series
            else str(self.path)
        )


@dataclass(frozen=True, eq=False)
class Outline(Item):
    """`structures` has a name and a `roi` for each; a label map's are not known without its voxels."""

    structures: tuple[tuple[str, str], ...] = ()
    series_uids: frozenset[str] = frozenset()
    instance_uids: frozenset[str] = frozenset()
    frames_of_reference: frozenset[str] = frozenset()


@dataclass
class Notes:
    """What the user should look at, by kind."""

    found: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, kind: str, what: object) -> None:
        self.found[kind].append(str(what))


def words_of(*texts: str) -> list[str]:
    """'P1_mask2' is p1, mask and 2."""
    return re.findall(r"(?:mask|seg|label|roi)(?=\d)|[^\s_.,-]+", " ".join(texts).casefold())


def telling_words(*texts: str) -> tuple[str, ...]:
    """Without those that only say whether a file is an image or a mask."""
    return tuple(word for word in words_of(*texts) if not (_MASK_WORD.fullmatch(word) or _IMAGE_WORD.fullmatch(word)))


def take_inventory(root: Path, workers: int, notes: Notes) -> tuple[list[Picture], list[Outline]]:
    require(root)
    if not root.is_dir():
        raise InputError(f"{root} is a file. Name the folder that holds the export, and unpack it if it is an archive.")
    paths = walk(root, MAX_FILES_IN_EXPORT)
    workers = workers if len(paths) >= _WORTH_PROCESSES else 1
    with parallel.on_processes(partial(_look_at, root), paths, workers, batch=_FILES_A_JOB) as results:
        found = list(track(results, "Reading headers", len(paths)))
    for error in (one for one in found if isinstance(one, str)):
        notes.add("Files that could not be read", error)
    # Anonymisers may leave nothing in the headers to tell two patients' series apart, but their folders do.
    filed: dict[tuple[object, ...], list[Header]] = defaultdict(list)
    for header in (one for one in found if isinstance(one, Header)):
        filed[header.patient_id, header.study_uid, None if header.series_uid else header.path.parent].append(header)
    pictures = [one for one in found if isinstance(one, Picture)]
    for every in map(group, filed.values()):
        proper = [series for series in scans(every) if not series.header.localizer]
        pictures += [_picture(root, series) for series in proper]
        for series in (series for series in every if not any(series is one for one in proper)):
            notes.add("Localizers and screenshots, left out", _picture(root, series))
    return sorted(pictures, key=lambda picture: picture.path), [one for one in found if isinstance(one, Outline)]


def _picture(root: Path, series: Series) -> Picture:
    path = Path(os.path.commonpath({frame.path for frame in series.frames}))
    return Picture(path, _parts(root, path), series.header, series)


def _parts(root: Path, path: Path) -> tuple[str, ...]:
    endings = "|".join(map(re.escape, (*READERS, *IMAGEJ_ENDINGS, ".dcm")))
    parts = path.relative_to(root).parts
    return (*parts[:-1], re.sub(rf"(?i)(?:{endings})$", "", parts[-1])) if parts else ()


def _look_at(root: Path, path: Path) -> Header | Item | str | None:
    """What a file is, or why it cannot be read."""
    try:
        with decoding(path):
            return _identify(root, path)
    except InputError as error:
        return str(error)


def _identify(root: Path, path: Path) -> Header | Item | None:
    header = None
    if reader_of(path):
        parts = _parts(root, path)
        if not any(map(_MASK_WORD.fullmatch, words_of(*parts))):
            return Picture(path, parts, None)
        if not path.name.lower().endswith(".seg.nrrd"):
            return Outline(path, parts, None)
    elif path.suffix.lower() not in IMAGEJ_ENDINGS:
        header = read_header(path)
        if header is None or header.modality not in DICOM_READERS:
            return header
    file = open_mask(path)
    names = [structure.name for structure in file.structures]
    structures = tuple(
        (one.name or one.value, one.name if one.name and names.count(one.name) == 1 else one.value)
        for one in file.structures
    )
    return Outline(
        path, _parts(root, path), header, structures, file.series_uids, file.instance_uids, file.frames_of_reference
    )
