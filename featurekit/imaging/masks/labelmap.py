"""Label maps: any image format, with one value for each structure."""

from functools import partial
from pathlib import Path

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.images import open_image, reader_of
from featurekit.imaging.masks.resample import onto
from featurekit.imaging.masks.structures import MaskFile, Structure
from featurekit.imaging.volume import Mask, Volume

_MOST_LABELS = 200
_JPEG_RINGING = 48  # grey levels by which compression moves black and white


def read(path: Path) -> MaskFile:
    if reader_of(path) == "picture":
        from featurekit.imaging.images.picture import read_labels

        return from_volume(read_labels(path))
    return from_volume(open_image(path))


def from_volume(grid: Volume) -> MaskFile:
    labels = grid.read_all()
    if labels.dtype.kind == "f":
        labels = np.nan_to_num(labels)
    if grid.path.suffix.lower() in (".jpg", ".jpeg") and (np.minimum(labels, 255 - labels) < _JPEG_RINGING).all():
        labels = (labels > 127) * np.uint8(255)
    used = Mask.trimmed(np.zeros(3, int), labels != 0)
    if used is None:
        return MaskFile([])
    labels = labels[used.box]
    values = np.unique(labels[used.voxels])
    if len(values) > _MOST_LABELS or (len(values) > 1 and np.abs(values - np.rint(values)).max() > 1e-3):
        raise InputError(
            f"{grid.path} is not a mask: with {len(values):,} distinct values it looks like an image or a probability "
            "map. Check that image and mask are not swapped, or threshold it to whole-numbered labels."
        )
    if used.voxels.size == np.prod(grid.shape) and used.voxels.all() and len(values) > 1:
        raise InputError(f"{grid.path} is not a mask: it has no background of 0. Check that it is not the image.")

    def draw(value: float, image: Volume) -> Mask | None:
        return onto(image, grid, used if len(values) == 1 else Mask.trimmed(used.start, labels == value))

    return MaskFile([Structure("", f"{round(float(value), 3):.10g}", partial(draw, value)) for value in values])
