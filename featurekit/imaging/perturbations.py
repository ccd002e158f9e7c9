"""Simulating another reader: an outline is dilated, eroded or shifted, and a mark is resized or moved."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from featurekit.imaging.marks.drawing import draw_mark
from featurekit.imaging.marks.field_of_view import side_of
from featurekit.imaging.marks.mark import Mark
from featurekit.imaging.orientation import mask_as_stored, reorient
from featurekit.imaging.volume import Mask, Volume, box_between
from featurekit.settings import CLICK, OUTLINE

GROWN, SHRUNK, SHIFTED = "grown", "shrunk", "shifted"
#: Increase this whenever the perturbation of a given mask changes. It is part of the cache keys.
VERSION = 1
#: By how much a mark is resized and moved, as a share of its size, and a click as a share of its field of view.
MARK_ERROR, CLICK_ERROR = 0.1, 0.05
_DISTANCE_MM = 1.0  # for an outline
_ROUNDING = 1e-3  # voxels; formats round the spacing differently, which must not change the radii
_DIRECTIONS_TRIED = 100


@dataclass(frozen=True)
class Perturbation:
    """One way to perturb a mask. `kind` is GROWN, SHRUNK or SHIFTED, and `seed` sets the direction of a shift."""

    kind: str
    seed: int = 0


def standard_perturbations(seed: int, region: str = OUTLINE) -> dict[str, Perturbation]:
    """Return three perturbations by name: larger, smaller and shifted. A click has no size, and gets three shifts.

    Only a shift takes the seed, so the others stay cached when the seed changes.
    """
    if region == CLICK:
        return {f"move {number}": Perturbation(SHIFTED, 3 * seed + number) for number in (1, 2, 3)}
    names = (GROWN, SHRUNK, SHIFTED) if region == OUTLINE else ("enlarged", "reduced", "moved")
    return dict(zip(names, (Perturbation(GROWN), Perturbation(SHRUNK), Perturbation(SHIFTED, seed))))


def perturb_mask(image: Volume, mask: Mask, perturbation: Perturbation) -> Mask:
    """Return the mask dilated, eroded or shifted, on the image's own grid.

    The result is never empty, stays inside the image, and covers the same tissue whatever the file's axis order.
    """
    upright_image, upright_mask = reorient(image, mask)
    assert upright_mask is not None
    if mask.mark:
        return replace(
            draw_mark(image, _perturbed_mark(mask.mark, perturbation, upright_image.shape)), notes=mask.notes
        )
    radii = _radii(upright_image, upright_mask)
    if perturbation.kind == GROWN:
        changed = _dilated(upright_mask, radii, upright_image.shape)
    elif perturbation.kind == SHRUNK:
        changed = _eroded(upright_mask, radii, upright_image.spacing)
    else:
        changed = _shifted(upright_mask, radii, upright_image.shape, perturbation.seed)
    return mask_as_stored(changed, upright_image, image)


def _perturbed_mark(mark: Mark, perturbation: Perturbation, image_shape: tuple[int, ...]) -> Mark:
    """Return the mark resized, or moved within its slice in a random direction and by at least a pixel."""
    if perturbation.kind != SHIFTED:
        return replace(mark, size=mark.size * (1 + MARK_ERROR if perturbation.kind == GROWN else 1 - MARK_ERROR))
    distance = CLICK_ERROR * side_of(mark) if mark.kind == CLICK else MARK_ERROR * mark.size[1:]
    angle = np.random.default_rng([perturbation.seed, *mark.voxel.tolist()]).uniform(0, 2 * np.pi)
    step = np.maximum(distance / mark.spacing[1:], 1) * [np.sin(angle), np.cos(angle)]
    return replace(mark, centre=np.clip(mark.rounded_centre + np.insert(step, 0, 0), 0, np.array(image_shape) - 1))


def _radii(image: Volume, mask: Mask) -> np.ndarray:
    """How many voxels the edge moves along each axis: at least one within a slice, and none across thick slices."""
    radii = np.floor(_DISTANCE_MM / image.spacing + 0.5 - _ROUNDING).astype(int)
    radii[1:] = np.maximum(radii[1:], 1)
    flat = np.array(mask.voxels.shape) == 1
    if flat[0] or image.uneven:
        radii[0] = 0
    elif flat.sum() == 1:  # drawn in one plane, though not in that of the slices
        radii = np.where(flat, 0, np.maximum(radii, 1))
    return radii


def _ball(radii: np.ndarray) -> np.ndarray:
    """Return the (n, 3) voxel offsets inside an ellipsoid whose semi-axes are `radii`."""
    offsets = np.indices(2 * radii + 1).reshape(3, -1).T - radii
    return offsets[((offsets / np.maximum(radii, 1)) ** 2).sum(axis=1) <= 1 + 1e-9]


def _dilated(mask: Mask, radii: np.ndarray, image_shape: tuple[int, ...]) -> Mask:
    voxels = np.zeros(mask.voxels.shape + 2 * radii, bool)
    for corner in _ball(radii) + radii:
        voxels[box_between(corner, corner + mask.voxels.shape)] |= mask.voxels
    start = mask.start - radii
    first = np.maximum(start, 0)
    stop = np.minimum(start + voxels.shape, image_shape)
    return Mask(first, voxels[box_between(first - start, stop - start)], mask.notes)


def _eroded(mask: Mask, radii: np.ndarray, spacing: np.ndarray) -> Mask:
    padded = np.pad(mask.voxels, np.column_stack([radii, radii]))
    voxels = mask.voxels.copy()
    for corner in _ball(radii) + radii:
        voxels &= padded[box_between(corner, corner + mask.voxels.shape)]
    if not voxels.any():  # leaving so thin a lesion as it is would count as perfect agreement
        voxels = _inner_half(mask.voxels, spacing)
    shrunk = Mask.trimmed(mask.start, voxels, mask.notes)
    assert shrunk is not None
    return shrunk


def _inner_half(voxels: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return the half of a mask's voxels that lie nearest to its centroid."""
    indices = np.argwhere(voxels)
    distances = np.linalg.norm((indices - indices.mean(axis=0)) * spacing, axis=1)
    nearest = np.argsort(distances.round(3), kind="stable")[: max(len(indices) // 2, 1)]
    inner = np.zeros_like(voxels)
    inner[tuple(indices[nearest].T)] = True
    return inner


def _shifted(mask: Mask, radii: np.ndarray, image_shape: tuple[int, ...], seed: int) -> Mask:
    """Return the mask shifted in a random direction that keeps it inside the image, or unchanged if none is found.

    The mask's content is part of the seed, so phases that share a mask move together, whatever their manifest rows.
    """
    content = hashlib.sha256(np.packbits(mask.voxels).tobytes()).digest()
    random = np.random.default_rng([seed, *mask.voxels.shape, *content])
    for direction in random.normal(size=(_DIRECTIONS_TRIED, 3)) * (radii > 0):
        start = mask.start + np.rint(radii * direction / np.linalg.norm(direction)).astype(int)
        if (start >= 0).all() and (start + mask.voxels.shape <= image_shape).all():
            return Mask(start, mask.voxels, mask.notes)
    return mask  # it fills the image
