"""Choosing the slices and square regions of a reoriented image from which a lesion's crops are taken."""

from dataclasses import dataclass

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.marks.field_of_view import side_of
from featurekit.imaging.volume import Mask, Volume
from featurekit.settings import CLICK

_MARGIN_FACTOR, _MARGIN_MM = 1.3, 3.0
_UNMASKED_SLICES = 3  # how many slices the `planes` setting takes from an image without a mask


@dataclass(frozen=True)
class View:
    """A square region of one slice, from which one crop is made. The slice is number `index` along `axis`.

    `centre` and `side` are (down, across) in voxels of the two other axes, where voxel i spans i to i + 1.
    """

    axis: int
    index: int
    centre: np.ndarray
    side: np.ndarray

    @property
    def plane(self) -> list[int]:
        """The two axes that span the view's slice."""
        return [axis for axis in range(3) if axis != self.axis]

    @property
    def corners(self) -> np.ndarray:
        """The square's four corners as (slice, row, column) indices, where voxel i is centred on i."""
        signs = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])
        return np.insert(self.centre - 0.5 + signs * self.side / 2, self.axis, self.index, axis=1)


def choose_views(image: Volume, mask: Mask | None, crop: str, slices: str, most: int) -> tuple[list[View], int]:
    """Return the views to crop for a lesion, in order, and the index of the one that shows its largest slice.

    `crop` and `slices` are the crop settings of those names. `most` limits the number of views, unless it is 0.
    """
    if mask is None:
        if crop == "masked":
            raise InputError("--crop masked blanks all outside a mask, and there is none. Add masks, or leave it out.")
        count = {"largest": 1, "planes": _UNMASKED_SLICES, "all": image.shape[0]}[slices]
        indices = _spread_evenly(np.arange(image.shape[0]), min(count, most or count))
        return [_view(image, None, 0, index) for index in indices], len(indices) // 2
    if crop == "masked" and mask.kind == CLICK:
        raise InputError(
            "--crop masked blanks all outside the lesion, and a click does not say where that ends. Leave it out."
        )
    framing_mask = None if crop == "whole" else mask
    if slices == "all":
        areas = mask.voxels.sum(axis=(1, 2))
        used = _spread_evenly(np.flatnonzero(areas), most or len(areas))
        # One square for the whole stack, so that the sequence shows the lesion growing and shrinking.
        first = _view(image, framing_mask, 0, None)
        return [View(0, int(mask.start[0] + i), first.centre, first.side) for i in used], _largest(areas[used])
    axes = range(3 if slices == "planes" and image.shape[0] > 1 and framing_mask else 1)[: most or 3]
    return [_view(image, framing_mask, axis, _main_section(mask, axis)) for axis in axes], 0


def _main_section(mask: Mask, axis: int) -> int:
    """The index along an axis of the section through a mark's centre, or of an outline's largest."""
    if mask.mark:
        return int(mask.mark.voxel[axis])
    return _largest(mask.voxels.sum(axis=tuple({0, 1, 2} - {axis}))) + int(mask.start[axis])


def _view(image: Volume, mask: Mask | None, axis: int, index: int | None) -> View:
    """The square around the mask in one section, or in all of them; without a mask, around the whole section."""
    plane = [other for other in range(3) if other != axis]
    spacing = image.spacing[plane]
    if mask is None:
        extent = np.array(image.shape)[plane]
        return View(axis, index or 0, extent / 2, (extent * spacing).max() / spacing)
    if mark := mask.mark:  # its ellipsoid may be cut off by the image's edge
        side = side_of(mark) if mark.kind == CLICK else _side(mark.size[plane].max(), mask)
        return View(axis, index or 0, mark.rounded_centre[plane] + 0.5, side / spacing)
    inside = mask.voxels.any(axis=axis) if index is None else mask.voxels.take(index - mask.start[axis], axis)
    first, last = np.array([np.flatnonzero(np.any(inside, axis=other))[[0, -1]] for other in (1, 0)]).T
    side = _side(((last + 1 - first) * spacing).max(), mask)
    return View(axis, index or 0, mask.start[plane] + (first + last + 1) / 2, side / spacing)


def _side(length: float, mask: Mask) -> float:
    """The side of the square around a lesion of this length, in millimetres. It is wide enough for a ring."""
    return max(_MARGIN_FACTOR * length, length + 2 * mask.ring.width if mask.ring else 0) + _MARGIN_MM


def _largest(areas: np.ndarray) -> int:
    """Return the index of the largest area; of several equal ones, the middle one."""
    tied = np.flatnonzero(areas == areas.max())
    return int(tied[len(tied) // 2])


def _spread_evenly(indices: np.ndarray, most: int) -> np.ndarray:
    """Return at most `most` of the indices, evenly spread."""
    count = min(most, len(indices))
    return indices[(2 * np.arange(count) + 1) * len(indices) // (2 * count)]
