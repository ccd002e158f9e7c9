"""Reading DICOM segmentations (SEG): binary, fractional and label map."""

from functools import partial
from pathlib import Path

import numpy as np
import pydicom

from featurekit.errors import InputError
from featurekit.imaging.dicom.headers import Frame, frames_of, functional_group, read_dataset
from featurekit.imaging.dicom.pixels import stored_pixels
from featurekit.imaging.dicom.positions import normal_of, plane_to_affine
from featurekit.imaging.limits import check_shape
from featurekit.imaging.marks.drawing import outline_or_click
from featurekit.imaging.masks.references import check_not_truncated, mask_file_with_references
from featurekit.imaging.masks.resample import resample_mask
from featurekit.imaging.masks.structures import MaskFile, Structure
from featurekit.imaging.volume import Mask, Volume

_ON_GRID = 0.1  # slice steps


def read(path: Path) -> MaskFile:
    """Open a DICOM SEG file, with one structure for each segment."""
    dataset = read_dataset(path, defer_size="1 MB")
    check_not_truncated(dataset, path)
    structures = [
        Structure(str(segment.get("SegmentLabel") or "").strip(), str(number), partial(_draw, dataset, number, path))
        for segment in dataset.SegmentSequence
        if (number := int(segment.SegmentNumber))  # a label map's segment 0 is its background
    ]
    return mask_file_with_references(structures, dataset)


def _draw(dataset: pydicom.Dataset, number: int, path: Path, image: Volume) -> Mask | None:
    """Return segment `number` as a mask on the image's grid, or None if it covers no voxel there."""
    frames = frames_of(dataset, path)
    drawn = [(frame, inside) for frame in frames if (inside := _segment_in_frame(dataset, frame, number)) is not None]
    if not drawn:
        return None
    if not (image.placed and all(frame.position and frame.orientation and frame.spacing for frame in frames)):
        if image.shape == (1, dataset.Rows, dataset.Columns) and len(drawn) == 1:
            return outline_or_click(image, drawn[0][1])
        raise InputError(f"{path} or {image.path} has no geometry, so they cannot be aligned. Export both with it.")
    affine = plane_to_affine(drawn[0][0], _step(dataset, frames, image))
    offsets = (np.array([frame.position for frame, _ in drawn]) - affine[:3, 3]) @ np.linalg.inv(affine[:3, :3]).T
    rounded_offsets = np.rint(offsets).astype(int)
    if np.abs(offsets - rounded_offsets)[:, 0].max() > 2 * _ON_GRID:
        raise InputError(f"{path} has unevenly spaced frames that miss the slices of {image.path}. Export it again.")
    starts = rounded_offsets + [inside.start for _, inside in drawn]
    first = starts.min(axis=0)
    shape = (starts + [inside.voxels.shape for _, inside in drawn]).max(axis=0) - first
    check_shape(list(shape), path)
    voxels = np.zeros(shape, bool)
    for start, (_, inside) in zip(starts, drawn):
        voxels[Mask(start - first, inside.voxels).box] |= inside.voxels
    return resample_mask(image, affine, Mask(first, voxels))


def _segment_in_frame(dataset: pydicom.Dataset, frame: Frame, number: int) -> Mask | None:
    """Return the pixels of a frame that belong to a segment, or None. Fractional values are thresholded at one half."""
    kind = dataset.SegmentationType
    if kind != "LABELMAP":
        owner = functional_group(dataset, frame.index, "SegmentIdentificationSequence")
        if owner is None:
            raise ValueError(f"frame {frame.index + 1} names no segment")
        if int(owner.ReferencedSegmentNumber) != number:
            return None
    if dataset.BitsAllocated == 1 and not dataset.file_meta.TransferSyntaxUID.is_compressed:
        pixels = _unpack(dataset, frame.index)
    else:
        pixels = stored_pixels(dataset, frame.index, frame.path)
    half = dataset.MaximumFractionalValue / 2 if kind == "FRACTIONAL" else 0.5
    return Mask.trimmed(np.zeros(3, int), (pixels == number if kind == "LABELMAP" else pixels >= half)[None])


def _unpack(dataset: pydicom.Dataset, index: int) -> np.ndarray:
    """One frame of packed bits, which need not start on a byte."""
    data = np.frombuffer(dataset.PixelData, np.uint8)
    if dataset["PixelData"].VR == "OW" and not dataset.file_meta.TransferSyntaxUID.is_little_endian:
        data = data.view(np.uint16).byteswap().view(np.uint8)
    count = dataset.Rows * dataset.Columns
    if data.size * 8 < count * int(dataset.get("NumberOfFrames") or 1):
        raise ValueError("its pixel data is shorter than its frames")
    byte, bit = divmod(index * count, 8)
    bits = np.unpackbits(data[byte : byte + count // 8 + 2], bitorder="little")
    return bits[bit : bit + count].reshape(dataset.Rows, dataset.Columns)


def _step(dataset: pydicom.Dataset, frames: tuple[Frame, ...], image: Volume) -> np.ndarray:
    """Return the vector in millimetres between the segmentation's slices, of which the empty ones may be left out."""
    normal = normal_of(frames[0])
    positions = np.array([frame.position for frame in frames])
    gaps = np.diff(np.sort(positions @ normal))
    gaps = gaps[gaps > 0.01]
    measures = functional_group(dataset, 0, "PixelMeasuresSequence") or pydicom.Dataset()
    declared = abs(float(measures.get("SpacingBetweenSlices") or frames[0].thickness))
    image_gap = abs(image.affine[:3, 0] @ normal)
    step = declared or image_gap or 1.0
    if gaps.size and (gaps.min() < step / 2 or np.abs(gaps / step - np.rint(gaps / step)).max() > _ON_GRID):
        step = gaps.min()
    levels = image.patient_to_index(positions)[:, 0]
    parallel = np.abs(normal @ image.affine[:3, 1:3]).max() < 1e-3 * image.spacing[1:].min()
    if parallel and np.abs(levels - np.rint(levels)).max() < _ON_GRID and step < 1.5 * image_gap:
        return image.affine[:3, 0]  # the image's own slices, whose step may be tilted
    return normal * step
