"""Opening a DICOM series as a Volume: geometry from the headers, pixels only for the slices that are asked for."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median_low

import numpy as np
from pydicom.uid import UID

from featurekit.errors import InputError, listed
from featurekit.imaging.acquisition_parameters import AcquisitionParameters, valid_length_mm
from featurekit.imaging.dicom.headers import Frame, Header, read_dataset, read_header
from featurekit.imaging.dicom.pet import convert_to_suv
from featurekit.imaging.dicom.pixels import SliceReader
from featurekit.imaging.dicom.positions import (
    SAME_POSITION,
    even_spans,
    is_evenly_spaced,
    mean_step,
    normal_of,
    plane_to_affine,
    positions_along_normal,
    positions_of,
    sort_by_position,
)
from featurekit.imaging.dicom.series import Series, choose_series, group_into_series
from featurekit.imaging.files import list_files
from featurekit.imaging.images import READERS
from featurekit.imaging.limits import check_shape
from featurekit.imaging.suv import PET
from featurekit.imaging.volume import UNPLACED, EvenRun, Volume

_IMAGE_MODALITIES = ("CT", "MR", "PT", "")


def is_dicomdir(path: Path) -> bool:
    """Whether the path is a file named DICOMDIR."""
    return path.stem.upper() == "DICOMDIR" and path.is_file()


def dicomdir_files(path: Path) -> list[Path]:
    """Return the files that a DICOMDIR lists and that exist.

    Copying from a disc may have changed the case of their names, or added a suffix.
    """
    references = [record.get("ReferencedFileID") for record in read_dataset(path).get("DirectoryRecordSequence", [])]
    names = {(name if isinstance(name, str) else "/".join(name)).upper() for name in references if name}

    def is_listed(file: Path) -> bool:
        name = file.relative_to(path.parent).as_posix().upper()
        return name in names or name.removesuffix(";1").removesuffix(".DCM").rstrip(".") in names

    files = list(filter(is_listed, list_files(path.parent)))
    if not files:
        raise InputError(
            f"{path} is only an index, and no file that it lists is beside it. Name the folder that holds the images."
        )
    return files


def acquisition_from_headers(header: Header, frames: Sequence[Frame], *, placed: bool) -> AcquisitionParameters:
    """Return the acquisition parameters of a series whose `frames` are in order.

    Where slices differ, the most common kVp and kernel and the median thickness and spacing are used.
    """
    thicknesses = [frame.thickness for frame in frames if frame.thickness > 0]
    gaps = np.diff(positions_along_normal(frames)).tolist() if placed else []
    sides = [valid_length_mm(side) for side in frames[0].spacing]
    instances = [f"{frame.instance_uid}/{frame.index}" for frame in frames if frame.instance_uid]
    identity = " ".join([header.series_uid, *instances])
    return AcquisitionParameters(
        is_dicom=True,
        manufacturer=header.manufacturer,
        model=header.model,
        field_strength=header.field_strength,
        kvp=_commonest(frame.kvp for frame in frames),
        kernel=_commonest(frame.kernel for frame in frames),
        slice_thickness=valid_length_mm(median_low(thicknesses)) if thicknesses else None,
        slice_spacing=valid_length_mm(median_low(gaps)) if gaps else None,
        pixel_size=tuple(side for side in sides if side),
        stack_digest=hashlib.sha256(identity.encode()).hexdigest()[:20] if instances else "",
    )


def _commonest(values: Iterable[str]) -> str:
    counts = Counter(value for value in values if value)
    return max(sorted(counts), key=counts.__getitem__, default="")


def read(path: Path, wanted: str) -> Volume:
    """Open the series named `wanted` in a folder, DICOMDIR or single file. If that is blank there must be one scan."""
    files = list_files(path) if path.is_dir() else dicomdir_files(path) if is_dicomdir(path) else [path]
    headers = [header for header in map(read_header, files) if header]
    candidates = group_into_series(headers)
    if not candidates:
        raise InputError(_why_no_image(path, files, headers))
    series = choose_series(candidates, wanted, path)
    _refuse_truncated_files(series, files, headers)
    return to_volume(series, path)


def to_volume(series: Series, path: Path) -> Volume:
    """Stack a series into a Volume whose pixels are decoded on demand. PET is converted to SUV where possible."""
    header = series.header
    if series.mosaic:
        raise InputError(
            f"{path} is a mosaic: each file has a volume's slices tiled into one picture. Convert the series with "
            "dcm2niix and name its NIfTI file, or export it as single slices."
        )
    check_shape((len(series.frames), *header.shape), path)
    frames, affine = (
        _stack_with_geometry(series.frames, path) if series.placed else _stack_without_geometry(series.frames, path)
    )
    display_keys = [(frame.instance_number, frame.index) for frame in frames]
    uneven, even_runs = _unevenness(frames, path) if series.placed else ("", ())
    reader = SliceReader(frames, header.shape)
    volume = Volume(
        path=path,
        shape=(len(frames), *header.shape),
        affine=affine,
        read=reader,
        read_unpadded=reader.unpadded,
        uneven=uneven,
        even_runs=even_runs,
        placed=series.placed,
        calibrated=bool(frames[0].spacing),
        modality=header.modality,
        inverted=header.photometric == "MONOCHROME1",
        display_values=not header.photometric.startswith("MONOCHROME") or (header.eight_bit and _unscaled(frames[0])),
        frame_of_reference=header.frame_of_reference,
        series_uid=header.series_uid,
        instance_uids=tuple(frame.instance_uid for frame in frames),
        stack_order=tuple(sorted(range(len(display_keys)), key=display_keys.__getitem__))
        if len(set(display_keys)) == len(display_keys)
        else None,
        instance_numbers=()
        if any(frame.index for frame in frames)
        else tuple(frame.instance_number for frame in frames),
        technique=acquisition_from_headers(header, frames, placed=series.placed),
    )
    return convert_to_suv(volume, [frame.path for frame in frames]) if header.modality == PET else volume


def _unscaled(frame: Frame) -> bool:
    """Whether the rescale does nothing, or is a 12-bit original's, under which 256 levels would all be air."""
    return frame.slope == 1 and (frame.intercept == 0 or frame.intercept <= -1000)


def _stack_with_geometry(unsorted: Sequence[Frame], path: Path) -> tuple[list[Frame], np.ndarray]:
    """Return the slices sorted along their normal, and their affine, which keeps any gantry tilt."""
    frames = sort_by_position(unsorted)
    if len(frames) == 1:
        return frames, plane_to_affine(frames[0], normal_of(frames[0]) * (frames[0].thickness or 1))
    if not np.allclose([frame.spacing for frame in frames], frames[0].spacing, rtol=1e-3):
        raise InputError(f"{path} mixes slices of different pixel spacing. Export one reconstruction alone.")
    gaps = np.diff(positions_along_normal(frames))
    if gaps.min() < SAME_POSITION:
        at = int(gaps.argmin())
        raise InputError(
            f"{path} has duplicate slices: {frames[at].path.name} and {frames[at + 1].path.name} are different images "
            "at the same position, as from a repeated acquisition. Put each acquisition in a folder of its own."
        )
    return frames, plane_to_affine(frames[0], mean_step(positions_of(frames)))


def _unevenness(frames: list[Frame], path: Path) -> tuple[str, tuple[EvenRun, ...]]:
    """Return the error message for unevenly spaced slices, and their evenly spaced runs, the longest first.

    `frames` are in order. Both results are empty if the spacing is even.
    """
    positions = positions_of(frames)
    if is_evenly_spaced(positions):
        return "", ()
    runs = []
    for first, last in even_spans(positions):
        step = mean_step(positions[first : last + 1])
        affine = plane_to_affine(frames[first], step)
        affine[:3, 3] -= first * step
        if last - first > 1:  # any two slices are evenly spaced
            runs.append(EvenRun(affine, first, last, len(frames)))
    gaps = np.diff(positions_along_normal(frames))
    at = int(np.abs(gaps - np.median(gaps)).argmax())
    refusal = (
        f"{path} has a missing slice or uneven spacing: {frames[at].path.name} and {frames[at + 1].path.name} are "
        f"{gaps[at]:.2f} mm apart, and steps range from {gaps.min():.2f} to {gaps.max():.2f} mm. That is harmless only "
        "away from a mask and its crop. Export the series again, or keep only an evenly spaced part that holds the "
        "lesion."
    )
    return refusal, tuple(sorted(runs, key=lambda run: run.first - run.last))


def _stack_without_geometry(frames: Sequence[Frame], path: Path) -> tuple[list[Frame], np.ndarray]:
    """Return the frames of a single file without geometry, and a default affine. Refuses several such files."""
    if len({frame.path for frame in frames}) > 1:
        lacking = [frame.path.name for frame in frames if not (frame.position and frame.orientation and frame.spacing)]
        raise InputError(
            f"{path} has slices without position, orientation or spacing ({listed(lacking, 3)}), so they cannot be "
            "stacked. Name one file, or export the series with its geometry."
        )
    return list(frames), UNPLACED @ np.diag([frames[0].thickness or 1, *(frames[0].spacing or (1, 1)), 1])


def _refuse_truncated_files(series: Series, files: list[Path], headers: list[Header]) -> None:
    """Raise InputError if a file in the series' folders seems to be a truncated slice.

    A slice cut short within its header would pass for a stray file, and at the stack's end would leave no gap.
    """
    folders = {frame.path.parent for frame in series.frames}
    readable = {header.path for header in headers}
    truncated = [path for path in files if path not in readable and path.suffix.lower() == ".dcm"] + [
        header.path
        for header in headers
        if not header.frames
        and not _needs_no_pixels(header)
        and header.modality in _IMAGE_MODALITIES
        and header.series_uid in ("", series.header.series_uid)
        and not header.path.name.upper().startswith(("DICOMDIR", "DIRFILE"))
    ]
    if truncated := [path for path in truncated if path.parent in folders]:
        raise InputError(f"{truncated[0]} is damaged or truncated: it holds no image. Copy it again, or remove it.")


def _needs_no_pixels(header: Header) -> bool:
    """Whether a file's SOP class is not an image's, as for raw data, spectra and vendors' private objects.

    The modality is stored after the class UID, so a file that has a modality has its whole class UID.
    """
    return bool(header.sop_class and header.modality) and "Image Storage" not in UID(header.sop_class).name


def _why_no_image(path: Path, files: list[Path], headers: list[Header]) -> str:
    kinds = sorted({header.modality for header in headers} - set(_IMAGE_MODALITIES))
    if kinds:
        return f"{path} is DICOM {listed(kinds)}, not an image. Give a SEG or RTSTRUCT as the mask, beside its scan."
    if headers and all(map(_needs_no_pixels, headers)):
        return f"{path} is DICOM {UID(headers[0].sop_class).name}, not an image. Name the folder of the scan itself."
    if headers:
        return f"{headers[0].path} is damaged or truncated: it holds no pixels. Export or copy it again."
    if path.is_dir():
        return f"{path} has no DICOM image among its {len(files)} files. For other formats name the file itself."
    return f"{path} is damaged, or neither DICOM nor one of {', '.join(READERS)}. Unpack, convert or export it again."
