"""Drawing a click, a diameter or a box on an image, as a mask that carries its `Mark`."""

from dataclasses import replace

import numpy as np

from featurekit.imaging.marks.mark import CHECK_COORDINATES, Mark, MisplacedMarkError
from featurekit.imaging.orientation import mask_as_stored, reorient
from featurekit.imaging.units import unit_symbol
from featurekit.imaging.volume import Mask, Volume
from featurekit.settings import BOX, CLICK, DIAMETER, RECTANGLE

_ON_THE_SURFACE = 1e-3  # a voxel's centre on the ellipsoid is inside, however the spacing was rounded
_LARGEST = 2  # times the image's longest side


def click_at(image: Volume, point: np.ndarray) -> Mask:
    """Draw a click at a point in patient space."""
    return _drawn(image, CLICK, point, np.zeros(3))


def outline_or_click(image: Volume, mask: Mask) -> Mask:
    """Return a mask that was drawn on the image's own grid as it is, or as a click if it has one voxel."""
    if mask.voxels.size > 1:
        return mask
    return replace(click_at(image, image.index_to_patient(mask.start)), notes=mask.notes)


def diameter_around(image: Volume, point: np.ndarray, length: float) -> Mask:
    """Draw a diameter of `length` millimetres, whose middle is a point in patient space."""
    return _drawn(image, DIAMETER, point, np.full(3, length))


def diameter_between(image: Volume, ends: np.ndarray) -> Mask:
    """Draw the diameter between (2, 3) points in patient space."""
    return diameter_around(image, ends.mean(axis=0), float(np.linalg.norm(ends[1] - ends[0])))


def box_around(image: Volume, point: np.ndarray, sides: np.ndarray) -> Mask:
    """Draw a box around a point in patient space. Its `sides` are in millimetres along the reoriented image's axes.

    It is a box in one slice if its first side is NaN, or if the image has no other slice.
    """
    is_flat = np.isnan(sides[0]) or 1 in image.shape
    return _drawn(image, RECTANGLE, point, rectangle_size(sides)) if is_flat else _drawn(image, BOX, point, sides)


def rectangle_size(sides: np.ndarray) -> np.ndarray:
    """The size of a box in one slice. The lesion is taken to reach as far across the slices as its shorter side."""
    return np.array([sides[1:].min(), *sides[1:]])


def draw_mark(image: Volume, mark: Mark) -> Mask:
    """Return the voxels of a mark's ellipsoid that lie within the image, on the grid of the image as stored."""
    upright, _ = reorient(image, None)
    centre, radii = mark.rounded_centre, np.maximum(mark.extent, 1) / 2
    start = np.maximum(np.floor(centre - radii), 0).astype(int)
    stop = np.minimum(np.ceil(centre + radii) + 1, upright.shape).astype(int)
    across, down, along = (
        ((np.arange(start[axis], stop[axis]) - centre[axis]) / radii[axis]) ** 2 for axis in range(3)
    )
    voxels = down[:, None] + along <= (1 + _ON_THE_SURFACE - across)[:, None, None]
    voxels[tuple(mark.voxel - start)] = True
    mask = Mask.trimmed(start, voxels)
    assert mask is not None
    return replace(mask_as_stored(mask, upright, image), mark=mark)


def _drawn(image: Volume, kind: str, point: np.ndarray, size: np.ndarray) -> Mask:
    """Draw a reader's mark, and refuse one that is outside the image or of an impossible size."""
    upright, _ = reorient(image, None)
    mark = Mark(kind, upright.patient_to_index(point), size, upright.spacing)
    if not (np.abs(mark.centre) < 2**31).all() or (mark.voxel < 0).any() or (mark.voxel >= upright.shape).any():
        index = ", ".join(f"{value:.0f}" for value in image.patient_to_index(point)[::-1])
        raise MisplacedMarkError(
            f"The mark lies outside {image.path}: it is at voxel ({index}), counted from 0, and the image "
            f"has {' x '.join(map(str, image.shape[::-1]))}. {CHECK_COORDINATES}"
        )
    if kind != CLICK and not 0 < min(mark.lengths) <= size.max() <= _LARGEST * (upright.spacing * upright.shape).max():
        unit = unit_symbol(image.unit)
        raise MisplacedMarkError(
            f"The mark measures {' x '.join(f'{length:.4g}' for length in mark.lengths)} {unit}, which no lesion in "
            f"{image.path} can. Correct it."
        )
    return draw_mark(image, mark)
