"""Reducing an outline to a mark, or a mark to a simpler one, as a reader would have drawn it."""

from dataclasses import replace

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.marks.drawing import rectangle_size
from featurekit.imaging.marks.mark import KINDS, Mark, can_reduce
from featurekit.imaging.orientation import reorient
from featurekit.imaging.volume import Mask, Volume
from featurekit.settings import BOX, CLICK, DIAMETER, RECTANGLE


def reduced(image: Volume, mask: Mask, kind: str) -> Mark:
    """Return the mark of this kind that an outline or another mark gives. On a single slice, a box has no depth."""
    if kind == BOX and 1 in image.shape:
        kind = RECTANGLE
    if not can_reduce(mask.kind, kind):
        raise InputError(
            f"The lesion in {image.path} has {KINDS[mask.kind]}, which says less than {KINDS[kind]}. Give it "
            f"{KINDS[kind]} or an outline, or say --reduce-to {mask.kind}."
        )
    if mask.mark and mask.kind == kind:
        return mask.mark
    mark = mask.mark or _of_outline(image, mask, kind)
    sizes = {
        BOX: mark.size,
        RECTANGLE: rectangle_size(mark.size),
        DIAMETER: np.full(3, mark.size[1:].max()),
        CLICK: np.zeros(3),
    }
    return replace(mark, kind=kind, size=sizes[kind], reduced_from=mask.kind)


def _of_outline(image: Volume, mask: Mask, kind: str) -> Mark:
    """An outline's bounding box; that of its largest slice, or the longest diameter there; or a point inside it."""
    upright, outline = reorient(image, mask)
    assert outline is not None
    spacing, voxels = upright.spacing, outline.voxels
    if kind == BOX:
        return Mark(kind, outline.start + (np.array(voxels.shape) - 1) / 2, spacing * voxels.shape, spacing)
    largest = outline.largest_slice
    pixels = np.insert(np.argwhere(voxels[largest]), 0, largest, axis=1) + outline.start
    if kind == RECTANGLE:
        first, last = pixels.min(axis=0), pixels.max(axis=0)
        return Mark(kind, (first + last) / 2, (last + 1 - first) * spacing, spacing)
    if kind == DIAMETER:
        ends = _farthest_apart(pixels, spacing)
        # A calliper is set on the lesion's edges, half a pixel beyond each of these centres.
        length = np.linalg.norm((ends[1] - ends[0]) * spacing) + spacing[1:].mean()
        return Mark(kind, ends.mean(axis=0), np.full(3, length), spacing)
    distances = np.linalg.norm((pixels - pixels.mean(axis=0)) * spacing, axis=1)
    return Mark(kind, pixels[distances.round(3).argmin()].astype(float), np.zeros(3), spacing)


def _farthest_apart(pixels: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The two of a slice's sorted (n, 3) pixels that lie farthest apart. Each is the first or last of its row."""
    firsts = np.flatnonzero(np.diff(pixels[:, 1], prepend=-1))
    ends = pixels[np.union1d(firsts, [*(firsts[1:] - 1), len(pixels) - 1])]
    squares = sum(
        (np.subtract.outer(ends[:, axis], ends[:, axis]) * spacing[axis] / spacing[2]) ** 2 for axis in (1, 2)
    )
    return ends[list(np.unravel_index(np.round(squares, 2).argmax(), (len(ends), len(ends))))]
