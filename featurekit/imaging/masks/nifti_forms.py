"""Placing a mask when a NIfTI file's qform and sform differ. ITK programs may use the first, nibabel the second."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.marks.mark import MisplacedMarkError
from featurekit.imaging.masks.grids import GridMatch, compare_grids, displacement
from featurekit.imaging.masks.structures import with_note
from featurekit.imaging.volume import Mask, Volume

BY_QFORM = "a file's qform and sform differ, and image and mask were matched by the qform"
_NEGLIGIBLE = 0.5  # voxels


def place_by_best_affine(image: Volume, grid: Volume, place: Callable[[Volume, Volume], Mask | None]) -> Mask | None:
    """Return `place(image, grid)`, using the qform or sform of each under which the two grids match best.

    Raises InputError if equally good choices put the mask on different voxels.
    """
    if image.second_affine is None and grid.second_affine is None:
        return place(image, grid)
    pairs = list(itertools.product(_forms(image), _forms(grid)))
    fits = [compare_grids(*pair) for pair in pairs]
    if max(fits) == GridMatch.IDENTICAL:
        best = [pairs[fits.index(GridMatch.IDENTICAL)]]
    else:
        pairs = list(itertools.product(_credible_forms(image), _credible_forms(grid)))
        fits = [compare_grids(*pair) for pair in pairs]
        best = [pair for pair, pair_fit in zip(pairs, fits) if pair_fit == max(fits)]
        # A mask that kept both of the image's forms lies the same under either.
        if len(pairs) == 4 and _same_relation(pairs[0], pairs[3]):
            best = pairs[:1]
    masks = []
    for image_form, grid_form in best:
        mask = place(image_form, grid_form)
        by_sforms = image_form is image and grid_form is grid
        masks.append(mask if by_sforms else with_note(mask, BY_QFORM))
    return _agreed(masks, image if image.second_affine is not None else grid)


def draw_with_either_affine(image: Volume, draw: Callable[[Volume], Mask | None]) -> Mask | None:
    """Return `draw(image)`, and raise InputError if the image's qform and sform give different masks.

    This is for outlines and marks in patient space, which have no grid that could show which form they were drawn
    with. A form under which the mask misses the image is ignored.
    """
    masks, misses = [], []
    for form in _credible_forms(image):
        try:
            masks.append(draw(form) if form is image else with_note(draw(form), BY_QFORM))
        except MisplacedMarkError as error:
            misses.append(error)
    if not masks:
        raise misses[0]
    return _agreed(masks, image)


def _forms(volume: Volume) -> list[Volume]:
    """Return the volume under its sform and, if that differs, under its qform."""
    if volume.second_affine is None:
        return [volume]
    return [volume, replace(volume, affine=volume.second_affine, second_affine=None)]


def _credible_forms(volume: Volume) -> list[Volume]:
    """Return `_forms`, without a qform that was never filled in or that only approximates the sform."""
    qform = volume.second_affine
    if qform is None:
        return [volume]
    directions = volume.affine[:3, :3] / volume.spacing
    sheared = not np.allclose(directions.T @ directions, np.eye(3), atol=1e-3)
    lacks_shear = sheared and np.allclose(qform[:3, 3], volume.affine[:3, 3], atol=0.01)
    if lacks_shear or not qform[:3, 3].any() or displacement(volume, qform) < _NEGLIGIBLE:
        return [volume]
    return _forms(volume)


def _same_relation(first: tuple[Volume, Volume], second: tuple[Volume, Volume]) -> bool:
    """Whether two (image, mask grid) pairs have the same mapping from mask voxels to image voxels."""
    relations = [np.linalg.solve(image.affine, grid.affine) for image, grid in (first, second)]
    return np.allclose(relations[0], relations[1], atol=1e-3)


def _agreed(candidates: Iterable[Mask | None], ambiguous: Volume) -> Mask | None:
    """Return the mask on which all candidates other than None agree, or raise InputError if they differ."""
    masks = [mask for mask in candidates if mask is not None]
    for other in masks[1:]:
        if not (np.array_equal(other.start, masks[0].start) and np.array_equal(other.voxels, masks[0].voxels)):
            raise InputError(
                f"{ambiguous.path} has two geometries in its header, a qform and an sform, which put the mask on "
                "different voxels. Open image and mask in the program in which the mask was drawn, check that they "
                "match, and save both from there."
            )
    return masks[0] if masks else None
