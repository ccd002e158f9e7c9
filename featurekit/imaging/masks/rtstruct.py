"""DICOM RT structure sets."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pydicom

from featurekit.errors import InputError
from featurekit.imaging.dicom.headers import read_dataset
from featurekit.imaging.masks.polygons import Outlines, fill_slices
from featurekit.imaging.masks.references import check_whole, items, with_references
from featurekit.imaging.masks.structures import MaskFile, Structure
from featurekit.imaging.volume import Mask, Volume

_CONTOUR_DATA = 0x30060050
_SAME_PLANE = 0.1  # slice steps


def read(path: Path) -> MaskFile:
    dataset = read_dataset(path)
    check_whole(dataset, path)
    names = {int(item.ROINumber): str(item.get("ROIName") or "").strip() for item in dataset.StructureSetROISequence}
    structures: list[Structure] = []
    file = with_references(structures, dataset)
    for roi in dataset.ROIContourSequence:
        closed = [item for item in items(roi, "ContourSequence") if item.ContourGeometricType.startswith("CLOSED")]
        if closed:  # points and open lines, such as an isocentre, enclose nothing
            number = int(roi.ReferencedROINumber)
            structures.append(Structure(names[number], str(number), partial(_draw, closed, file, path)))
    return file


def _draw(contours: list[pydicom.Dataset], file: MaskFile, path: Path, image: Volume) -> Mask | None:
    if not image.placed:
        raise InputError(f"{image.path} has no geometry, so {path} cannot be laid on it. Use the DICOM series.")
    outlines = sorted((image.patient_to_index(_points(contour)) for contour in contours), key=lambda o: o[:, 0].mean())
    planes: dict[float, list[np.ndarray]] = defaultdict(list)
    level = -np.inf
    for outline in outlines:
        if np.ptp(outline[:, 0]) > 0.5:
            raise InputError(
                f"{path} was drawn on slices that are not parallel to those of {image.path}. Pair it with the series "
                "that it was drawn on, or export it as a label map."
            )
        if outline[:, 0].mean() - level > _SAME_PLANE:
            level = outline[:, 0].mean()
        planes[level].append(outline[:, 1:])
    levels = np.array(list(planes))
    steps = np.diff(levels)
    own_series = image.series_uid in file.series_uids
    # On another reconstruction, each contour stands for a slab as thick as the step between contours.
    reach = 0.5 if own_series or not steps.size else max(0.5, np.sort(steps)[(len(steps) - 1) // 2] / 2)
    slices: dict[int, list[Outlines]] = {}
    first, last = np.clip([levels[0] - reach, levels[-1] + reach], -1, image.shape[0])
    for index in range(int(np.floor(first)), int(np.ceil(last)) + 1):
        distances = np.abs(levels - index - 1e-3)  # the offset gives a slice between two contours to one of them
        if distances.min() <= reach:
            slices[index] = [planes[levels[distances.argmin()]]]
    return fill_slices(slices, image.shape)


def _points(contour: pydicom.Dataset) -> np.ndarray:
    """(n, 3) millimetres, parsed in one call where pydicom would make an object of each number."""
    value = contour.get_item(_CONTOUR_DATA).value
    numbers = value.strip(b"\0 ").split(b"\\") if isinstance(value, bytes) else value
    points = np.array(numbers, float).reshape(-1, 3)
    if len(points) != int(contour.get("NumberOfContourPoints") or len(points)) or not np.isfinite(points).all():
        raise ValueError("a contour lacks some of its points")
    return points
