"""Resampling a mask from its own grid to an image's, by nearest neighbour."""

import itertools
from dataclasses import replace

import numpy as np

from featurekit.imaging.marks.drawing import click_at
from featurekit.imaging.marks.mark import MisplacedMarkError
from featurekit.imaging.masks.structures import PARTLY_OUTSIDE
from featurekit.imaging.volume import Mask, Volume, box_between

# A voxel centre halfway between two of the mask's would be rounded by the file's axis order. This shift, in
# millimetres of patient space, settles it alike for every order.
_TIE_BREAK = np.array([0.0011, 0.0013, 0.0017])
_SAME_GRID = 0.01  # voxels


def resample_mask(image: Volume, affine: np.ndarray, mask: Mask) -> Mask | None:
    """Resample a mask, whose grid has the given affine, to the image's grid by nearest neighbour.

    An image voxel is inside if its centre falls in a voxel of the mask. Returns None if none does. A mask of one voxel
    is a click at that voxel's centre, however coarse either grid is.
    """
    if mask.voxels.size == 1:
        return _click(image, affine[:3, :3] @ mask.start + affine[:3, 3], mask.notes)
    shape = np.array(mask.voxels.shape)
    to_image = np.linalg.inv(image.affine) @ affine
    to_image[:3, 3] += to_image[:3, :3] @ mask.start
    corners = np.array(list(itertools.product(*[(0, length - 1) for length in shape])))
    centres = corners @ to_image[:3, :3].T + to_image[:3, 3]
    reach = np.abs(to_image[:3, :3]).sum(axis=1) / 2
    start = np.maximum(np.ceil(centres.min(axis=0) - reach - _SAME_GRID), 0).astype(int)
    stop = np.minimum(np.floor(centres.max(axis=0) + reach + _SAME_GRID) + 1, image.shape).astype(int)
    if (stop <= start).any():
        return None
    notes = mask.notes
    if _extends_outside(image, mask, to_image, centres):
        notes += (PARTLY_OUTSIDE,)
    offset = np.rint(to_image[:3, 3]).astype(int)
    if np.abs(centres - corners - offset).max() < _SAME_GRID and np.abs(reach - 0.5).max() < _SAME_GRID:
        return Mask.trimmed(start, mask.voxels[box_between(start - offset, stop - offset)], notes)

    to_mask = np.linalg.inv(to_image)
    to_mask[:3, 3] += np.linalg.solve(affine[:3, :3], _TIE_BREAK)
    rows, columns = np.ogrid[start[1] : stop[1], start[2] : stop[2]]
    in_plane = [step[1] * rows + step[2] * columns + step[3] for step in to_mask[:3]]
    padded = np.pad(mask.voxels, 1)
    voxels = np.empty(stop - start, bool)
    for plane, index in zip(voxels, range(start[0], stop[0])):
        nearest = [np.rint(in_plane[axis] + to_mask[axis, 0] * index).clip(-1, shape[axis]) for axis in range(3)]
        plane[:] = padded[tuple(axis.astype(np.intp) + 1 for axis in nearest)]
    return Mask.trimmed(start, voxels, notes)


def _click(image: Volume, point: np.ndarray, notes: tuple[str, ...]) -> Mask | None:
    try:
        return replace(click_at(image, point), notes=notes)
    except MisplacedMarkError:
        return None


def _extends_outside(image: Volume, mask: Mask, to_image: np.ndarray, corners: np.ndarray) -> bool:
    """Whether the centre of any voxel of the mask lies outside the image."""

    def outside(points: np.ndarray) -> bool:
        return bool(((points < -0.51) | (points > np.array(image.shape) - 0.49)).any())

    return outside(corners) and any(
        outside(np.insert(np.argwhere(plane), 0, index, axis=1) @ to_image[:3, :3].T + to_image[:3, 3])
        for index, plane in enumerate(mask.voxels)
    )
