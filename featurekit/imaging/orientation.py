"""Reorienting images to one axis order: head to foot, front to back, the patient's right to left."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from featurekit.imaging.volume import UNPLACED, BoundingBox, Mask, Volume

#: An axis this many times coarser than both others is the one along which the scan was acquired.
_THICK_SLICE_RATIO = 2.5
_ORDERS = np.array(list(itertools.permutations(range(3))))
_NARROWEST_PLANE = 4  # voxels; a narrower mask may be one voxel thick by chance


def reorient(image: Volume, mask: Mask | None, *, along_outline: bool = False) -> tuple[Volume, Mask | None]:
    """Reorient an image and its mask to the standard display orientation, by permuting and flipping axes only.

    Slices are axial, unless the scan is a single slice or a stack of thick ones in another plane. With
    `along_outline`, a mask that was drawn in a single coronal or sagittal plane makes the slices follow that.
    """
    order, backwards = _axial_order(image)
    slice_axis = _slice_axis(image, order[0])
    if (
        mask
        and along_outline
        and mask.voxels.shape[slice_axis] > 1
        and sorted(mask.voxels.shape)[1] >= _NARROWEST_PLANE
    ):
        slice_axis = mask.voxels.shape.index(1) if 1 in mask.voxels.shape else slice_axis
    order = _with_first(order, slice_axis)
    flipped = tuple(slice(None, None, -1 if back else 1) for back in backwards)

    def read_reoriented(read: Callable[[BoundingBox], np.ndarray], box: BoundingBox) -> np.ndarray:
        stored = []
        for axis, length in enumerate(image.shape):
            start, stop, _ = box[order.index(axis)].indices(length)
            stored.append(slice(length - stop, length - start) if backwards[axis] else slice(start, stop))
        return read(tuple(stored))[flipped].transpose(order)

    affine = image.affine.copy()
    for axis in np.flatnonzero(backwards):
        affine[:, 3] += affine[:, axis] * (image.shape[axis] - 1)
        affine[:, axis] *= -1
    reoriented = replace(
        image,
        shape=tuple(image.shape[axis] for axis in order),
        affine=affine[:, [*order, 3]],
        read=partial(read_reoriented, image.read),
        read_unpadded=partial(read_reoriented, image.read_unpadded or image.read),
    )
    if mask is None:
        return reoriented, None
    start = np.where(backwards, image.shape - mask.start - mask.voxels.shape, mask.start)
    return reoriented, replace(mask, start=start[order], voxels=mask.voxels[flipped].transpose(order))


def mask_as_stored(mask: Mask, upright_image: Volume, image: Volume) -> Mask:
    """Map a mask from the reoriented grid back to the grid of the image as stored."""
    to_stored = np.rint(np.linalg.solve(image.affine, upright_image.affine)).astype(int)
    permutation, offset = to_stored[:3, :3], to_stored[:3, 3]
    corners = np.array([mask.start, mask.start + mask.voxels.shape - 1]) @ permutation.T + offset
    voxels = mask.voxels.transpose(np.abs(permutation).argmax(axis=1))
    backwards = tuple(np.flatnonzero(permutation.sum(axis=1) < 0).tolist())
    return replace(mask, start=corners.min(axis=0), voxels=np.ascontiguousarray(np.flip(voxels, backwards)))


def stored_axes(image: Volume) -> list[int]:
    """For each axis of the reoriented image, the axis of the image as stored that it is."""
    order, _ = _axial_order(image)
    return _with_first(order, _slice_axis(image, order[0]))


def patient_axes(image: Volume) -> list[int]:
    """For each axis of the reoriented image, which of the patient's x, y and z runs nearest to it."""
    order, _ = _axial_order(image)
    return [2 - order.index(axis) for axis in stored_axes(image)]


def _with_first(axes: list[int], first: int) -> list[int]:
    return [first, *(axis for axis in axes if axis != first)]


def _axial_order(image: Volume) -> tuple[list[int], list[bool]]:
    """The stored axes that run nearest to the patient's z, y and x, and whether each stored axis runs backwards."""
    # cosines[a, b]: how far the file's axis b runs along upright axis a
    cosines = UNPLACED[:3, :3].T @ image.affine[:3, :3] / image.spacing
    order = _ORDERS[np.abs(cosines[range(3), _ORDERS]).sum(axis=1).argmax()].tolist()
    return order, (cosines[np.argsort(order), range(3)] < 0).tolist()


def _slice_axis(image: Volume, axial: int) -> int:
    """Return the stored axis to slice along: `axial`, unless the scan is one slice or thick slices in another plane."""
    if image.shape[axial] > 1 and 1 in image.shape:
        return image.shape.index(1)
    _, middle, coarsest = np.sort(image.spacing)
    thick = image.placed and image.shape[axial] > 1 and coarsest > (_THICK_SLICE_RATIO + 1e-3) * middle
    return int(image.spacing.argmax()) if thick else axial
