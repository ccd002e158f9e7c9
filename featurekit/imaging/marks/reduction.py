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
    if mask.kind == kind:
        assert mask.mark is not None
        return mask.mark
    mark = _of_mark(mask.mark, kind) if mask.mark else _of_outline(image, mask, kind)
    return replace(mark, reduced_from=mask.kind)


def _of_mark(mark: Mark, kind: str) -> Mark:
    """A box's middle slice, its longer side within a slice, or the centre of a box or a diameter."""
    sizes = {RECTANGLE: rectangle_size(mark.size), DIAMETER: np.full(3, mark.lengths[0]), CLICK: np.zeros(3)}
    return replace(mark, kind=kind, size=sizes[kind])


def _of_outline(image: Volume, mask: Mask, kind: str) -> Mark:
    """An outline as a mark. One that was drawn in a single coronal or sagittal plane is measured in that plane."""
    upright, _ = reorient(image, None)
    as_drawn, outline = reorient(image, mask, along_outline=True)
    assert outline is not None
    centre, size = _measured(outline, as_drawn.spacing, kind)
    to_upright = np.rint(np.linalg.solve(upright.affine, as_drawn.affine))[:3]
    return Mark(kind, to_upright @ [*centre, 1], np.abs(to_upright[:, :3]) @ size, upright.spacing)


def _measured(outline: Mask, spacing: np.ndarray, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The centre and size of an outline's bounding box, or of a mark on its largest slice."""
    if kind == BOX:
        return outline.start + (np.array(outline.voxels.shape) - 1) / 2, spacing * outline.voxels.shape
    largest = outline.largest_slice
    pixels = np.insert(np.argwhere(outline.voxels[largest]), 0, largest, axis=1) + outline.start
    if kind == RECTANGLE:
        first, last = pixels.min(axis=0), pixels.max(axis=0)
        return (first + last) / 2, rectangle_size((last + 1 - first) * spacing)
    if kind == DIAMETER:
        ends = _farthest_apart(pixels, spacing)
        # A calliper is set on the lesion's edges, half a pixel beyond each of these centres.
        return ends.mean(axis=0), np.full(3, np.linalg.norm((ends[1] - ends[0]) * spacing) + spacing[1:].mean())
    distances = np.linalg.norm((pixels - pixels.mean(axis=0)) * spacing, axis=1)
    return pixels[distances.round(3).argmin()], np.zeros(3)


def _farthest_apart(pixels: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The two of a slice's sorted (n, 3) pixels that lie farthest apart. Each is the first or last of its row."""
    firsts = np.flatnonzero(np.diff(pixels[:, 1], prepend=-1))
    ends = pixels[np.union1d(firsts, [*(firsts[1:] - 1), len(pixels) - 1])]
    squares = sum(
        (np.subtract.outer(ends[:, axis], ends[:, axis]) * spacing[axis] / spacing[2]) ** 2 for axis in (1, 2)
    )
    return ends[list(np.unravel_index(np.round(squares, 2).argmax(), (len(ends), len(ends))))]
