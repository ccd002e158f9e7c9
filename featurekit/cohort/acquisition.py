"""How each image was acquired: what its file says, and else the manifest's own columns, in one spelling."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from featurekit.cohort.cells import is_missing
from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.imaging.crops import Facts

#: The headers that may stand in for each parameter, as `_bare` leaves them, the surest first. A bare "thickness" may
#: be the tumour's.
_HEADERS = {
    "manufacturer": ("manufacturer", "scannermanufacturer", "vendor", "scannervendor"),
    "model": ("manufacturermodelname", "manufacturersmodelname", "scannermodel", "modelname", "model", "scanner"),
    "field_strength": ("magneticfieldstrength", "fieldstrength", "tesla"),
    "kvp": ("kvp", "tubevoltage"),
    "kernel": ("convolutionkernel", "reconstructionkernel", "kernel"),
    "slice_thickness": ("slicethickness",),
    "slice_spacing": ("spacingbetweenslices", "slicespacing"),
    "pixel_size": ("pixelspacing", "pixelsize"),
}
_PARAMETER_OF_HEADER = {header: name for name, headers in _HEADERS.items() for header in headers}
_UNIT_OF_HEADER = re.compile(r"(?:(?<=thickness)|(?<=spacing)|(?<=slices)|(?<=size))mm$|(?<=strength)t$|(?<=age)kvp?$")
_QUANTITY = re.compile(r"(\d+(?:[.,]\d*)?(?:e[-+]?\d+)?|[.,]\d+) ?(?:mm|t|tesla|kvp?)?", re.IGNORECASE)
_REMOVED = re.compile(r"anonym\w*|removed|redacted|de-?identified|not (?:known|available)", re.IGNORECASE)
#: One maker goes by several names, from one software release to the next.
_MAKERS = {
    "Siemens": r"siemens",
    "GE": r"ge(?![a-z])|gems|general electric",
    "Philips": r"philips",
    "Toshiba": r"toshiba",
    "Canon": r"canon",
    "Hitachi": r"hitachi",
    "United Imaging": r"uih|united imaging",
}
_GAUSS_A_TESLA, _STRONGEST_TESLA = 10_000, 30  # older scanners write gauss
_NOMINAL_TESLA, _OFF_NOMINAL = (1.5, 3.0), 0.04  # a "3 T" magnet may say 2.89


@dataclass(frozen=True)
class Acquired:
    """One image. Its `values` are by parameter, and lack what is unknown."""

    phase: str
    modality: str
    is_dicom: bool
    values: Mapping[str, str | float]
    from_manifest: frozenset[str]


def acquired_images(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> tuple[list[Acquired], dict[Scan, int]]:
    """Each image once, however many lesions it shows, and the place among them of each scan's.

    Other files than DICOM do not say which series they are of, and are often cut out around each lesion. Those of one
    patient and phase count as one image if they were acquired alike.
    """
    rows_of_image: dict[tuple[object, ...], list[Scan]] = {}
    for lesion in cohort.lesions:
        for scan in lesion.scans:
            facts = summaries[scan].facts
            stack = facts.technique.stack_digest or (*_acquired([scan], facts).values.items(), scan.modality)
            rows_of_image.setdefault((lesion.patient_id, scan.phase, stack), []).append(scan)
    images = [_acquired(rows, summaries[rows[0]].facts) for rows in rows_of_image.values()]
    places = {scan: place for place, rows in enumerate(rows_of_image.values()) for scan in rows}
    return _in_one_spelling(images), places


@lru_cache(maxsize=1024)
def parameter_of(header: str) -> str:
    """The parameter that a column such as 'Slice thickness (mm)' holds, or ''."""
    return _PARAMETER_OF_HEADER.get(_bare(header), "")


def _bare(header: str) -> str:
    return _UNIT_OF_HEADER.sub("", re.sub(r"[\W_]", "", header.casefold()))


def _acquired(rows: list[Scan], facts: Facts) -> Acquired:
    technique = facts.technique
    in_file = {name: _value(name, getattr(technique, name)) for name in _HEADERS}
    values = {name: value for name, value in in_file.items() if value}
    stated = [_stated(scan.cells) for scan in rows]
    from_manifest = set()
    for name in _HEADERS.keys() - values.keys():
        answers = [cells[name] for cells in stated if name in cells]
        if len({str(answer).casefold() for answer in answers}) == 1:  # rows that contradict each other tell nothing
            values[name] = min(answers)
            from_manifest.add(name)
    return Acquired(rows[0].phase, facts.modality, technique.is_dicom, values, frozenset(from_manifest))


def _stated(cells: Mapping[str, str]) -> dict[str, str | float]:
    """What a row of the manifest says of its image."""
    by_header = {_bare(header): cell for header, cell in cells.items() if parameter_of(header)}
    stated: dict[str, str | float] = {}
    for header, name in _PARAMETER_OF_HEADER.items():
        if header in by_header and (value := _value(name, by_header[header])):
            stated.setdefault(name, value)
    return stated


@lru_cache(maxsize=4096)
def _value(name: str, written: str | float | tuple[float, ...] | None) -> str | float | None:
    """A name or a number. An oblong pixel's size is the mean of its sides."""
    if not written:
        return None
    if isinstance(written, tuple):
        return round(sum(written) / len(written), 4)
    if not isinstance(written, str):
        return written
    text = " ".join("".join(letter if letter.isprintable() else " " for letter in written).split())
    if is_missing(text) or _REMOVED.fullmatch(text):
        return None
    if name == "manufacturer":
        return next((maker for maker, start in _MAKERS.items() if re.match(start, text, re.IGNORECASE)), text)
    if name in ("model", "kernel"):
        return re.sub(r" ?\\ ?", "/", text.strip("\\"))  # DICOM parts a kernel from its strength by a backslash
    quantity = _QUANTITY.fullmatch(text)
    number = float(quantity[1].replace(",", ".")) if quantity else 0.0
    if not 0 < number < math.inf:
        return None
    return _tesla(number) if name == "field_strength" else number


def _tesla(strength: float) -> float:
    tesla = strength / _GAUSS_A_TESLA if strength > _STRONGEST_TESLA else strength
    nominal = [value for value in _NOMINAL_TESLA if abs(tesla - value) <= _OFF_NOMINAL * value]
    return nominal[0] if nominal else round(tesla, 3)


def _in_one_spelling(images: list[Acquired]) -> list[Acquired]:
    """AVANTO and Avanto are one model."""
    texts = {(name, value) for image in images for name, value in image.values.items() if isinstance(value, str)}
    spellings = {(name, text.casefold()): text for name, text in sorted(texts)}
    if len(spellings) == len(texts):
        return images

    def respelled(image: Acquired) -> Acquired:
        values = {name: spellings.get((name, str(value).casefold()), value) for name, value in image.values.items()}
        return replace(image, values=values)

    return [respelled(image) for image in images]
