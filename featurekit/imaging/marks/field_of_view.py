"""A click's field of view: the square that a network sees around it, and the discs over which it is pooled."""

import re
from dataclasses import replace

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.marks.mark import Mark
from featurekit.imaging.orientation import reorient
from featurekit.imaging.volume import Volume
from featurekit.settings import FIELD_OF_VIEW, FIELD_OF_VIEW_OF_PICTURES

#: The diameters of the discs, as shares of the field of view. The middle one is the click's ball for radiomics.
SCALES = (1 / 9, 1 / 3, 1.0)
_PIXELS = (4, 5000)  # the fewest and the most across a field of view
_ON_THE_EDGE = 1e-3  # a pixel's centre on a disc's edge is inside, however the spacing was rounded


def parse_field_of_view(text: str) -> tuple[float, bool]:
    """Parse --field-of-view into its number, and whether that is a percentage of the image and not millimetres."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(mm|%|)", text.strip().lower())
    if not match or not 0 < float(match[1]) <= (100 if match[2] == "%" else 500):
        raise InputError(
            f"--field-of-view cannot be {text!r}. Write up to 500 millimetres, such as 80, or a share of the image, "
            "such as 40%."
        )
    return float(match[1]), match[2] == "%"


def with_field_of_view(image: Volume, click: Mark, text: str) -> Mark:
    """Return a click with the size that the option --field-of-view gives it. A blank `text` is the default."""
    number, is_share = parse_field_of_view(text or (FIELD_OF_VIEW if image.calibrated else FIELD_OF_VIEW_OF_PICTURES))
    if not (is_share or image.calibrated):
        raise InputError(
            f"{image.path} does not say how large a pixel is, and the field of view is {number:g} mm. Give a share of "
            f"the image, such as --field-of-view {FIELD_OF_VIEW_OF_PICTURES}."
        )
    upright, _ = reorient(image, None)
    side = number / 100 * (upright.spacing * upright.shape)[1:].max() if is_share else number
    if not _PIXELS[0] <= (pixels := side / click.spacing[1:].min()) <= _PIXELS[1]:
        raise InputError(
            f"The field of view is {pixels:,.0f} pixels wide in {image.path}, and must be {_PIXELS[0]} to "
            f"{_PIXELS[1]:,}. Give another with --field-of-view."
        )
    return replace(click, size=np.full(3, SCALES[1] * side), field_of_view=f"{number:g}{'%' if is_share else ' mm'}")


def side_of(click: Mark) -> float:
    """The side of a click's field of view in millimetres."""
    return float(click.size[0] / SCALES[1])


def pooling_weights(click: Mark, plane: list[int], corner: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Weights up to 1 under which a mean is the mean over the discs around a click, each counting equally.

    They are for a patch of `shape` along the two axes of `plane`, whose top left index is `corner`.
    """
    down, along = (
        (np.arange(start, start + length) - click.voxel[axis]) * click.spacing[axis]
        for axis, start, length in zip(plane, corner, shape)
    )
    squared_distances = down[:, None] ** 2 + along**2
    weights = np.zeros(shape, np.float32)
    for scale in SCALES:
        disc = squared_distances <= ((scale + _ON_THE_EDGE) * side_of(click) / 2) ** 2
        weights[disc] += 1 / np.count_nonzero(disc)
    return weights / weights.max()
