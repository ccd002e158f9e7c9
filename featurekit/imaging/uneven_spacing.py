"""Reading a mask onto an image, including a DICOM series whose slices are evenly spaced only in parts."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.images import open_image, reader_of
from featurekit.imaging.marks.coordinates import TypedMark
from featurekit.imaging.masks import read_mask
from featurekit.imaging.masks.structures import PARTLY_OUTSIDE
from featurekit.imaging.volume import Mask, Volume

_NOTE = "the slices are unevenly spaced, but not at the lesion"
_SAME_SLICE = 0.25  # slice steps


def read_mask_on_even_grid(image: Volume, source: Path | TypedMark | None, roi: str = "") -> tuple[Volume, Mask | None]:
    """Read a sheet's mark, or the structure `roi` of a mask file, onto an image's grid. Return the image and the mask.

    An unevenly spaced image is returned with the affine of the evenly spaced run of slices that contains the lesion. It
    is refused if there is no such run, or no mask.
    """
    if source is None:
        if image.uneven:
            raise InputError(image.uneven)
        return image, None
    draw = source.draw if isinstance(source, TypedMark) else partial(read_mask, source, roi=roi)
    if not image.uneven:
        return image, draw(image)
    errors = []
    for run in image.even_runs:
        regridded = replace(image, affine=run.affine, even_run=run)
        try:
            mask = draw(regridded)
        except InputError as error:  # it may lie beyond this grid, and on the next
            errors.append(error)
            continue
        slices = mask.box[0]
        # A lesion on the run's last slice may go on in the gap, so its neighbours must belong to the run too.
        if run.contains_slices(np.array([slices.start - 1, slices.stop])) and PARTLY_OUTSIDE not in mask.notes:
            if isinstance(source, Path):
                _refuse_converted_grid(source, regridded, mask)
            return regridded, replace(mask, notes=(*mask.notes, _NOTE))
    if errors and len(errors) == len(image.even_runs):
        raise type(errors[0])(f"{errors[0]} Also, {image.uneven}")
    raise InputError(image.uneven)


def _refuse_converted_grid(path: Path, image: Volume, mask: Mask) -> None:
    """Refuse a label map that was drawn on an evenly spaced conversion of an unevenly spaced series.

    Converters give such a series a single slice spacing, so the label map misstates where its slices lie.
    """
    if reader_of(path) is None:
        return
    try:
        grid = open_image(path)
    except InputError:  # several volumes, which share one grid
        grid = open_image(path, "1")
    if not grid.placed or sorted(grid.shape) != sorted(image.shape):
        return
    slices = np.arange(image.shape[0])[mask.box[0]]
    axis = np.abs(np.linalg.solve(grid.affine[:3, :3], image.affine[:3, 0])).argmax()
    levels = grid.patient_to_index(image.index_to_patient(np.outer(slices, [1, 0, 0])))[:, axis]
    if min(np.abs(levels - order).max() for order in (slices, image.shape[0] - 1 - slices)) > _SAME_SLICE:
        raise InputError(
            f"{path} has a slice for each of {image.path}, but at even steps, which that series does not have. By "
            "position and by slice number it marks different tissue. Name the converted image that it was drawn on."
        )
