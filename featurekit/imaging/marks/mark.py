"""The type `Mark`, and the words for each kind of region."""

from dataclasses import dataclass

import numpy as np

from featurekit.errors import InputError
from featurekit.settings import BOX, CLICK, DIAMETER, OUTLINE, RECTANGLE

#: Each kind of region in words. A kind can be reduced to any that follows it.
KINDS = {
    OUTLINE: "an outline",
    BOX: "a box",
    RECTANGLE: "a box in one slice",
    DIAMETER: "a diameter",
    CLICK: "a click",
}
#: What a message says wherever the cause may be a misread coordinate.
CHECK_COORDINATES = "Check the mark, and that it belongs to this image. If it is from a sheet, check --coordinates."
_ROUNDING = 0.01  # voxels; a centre halfway between two must fall to one side, however its coordinates were rounded


class MisplacedMarkError(InputError):
    """A mark lies where no lesion can be, as it does if its coordinates are misread."""


@dataclass(frozen=True)
class Mark:
    """A click, a diameter or a box, on the reoriented grid of its image.

    Each array is in the order slices, rows, columns. `centre` is a fractional index, and `size` and `spacing` are in
    millimetres. The region that stands for the lesion is the ellipsoid of that size. A click has a size of 0 until it
    is given its field of view.
    """

    kind: str
    centre: np.ndarray
    size: np.ndarray
    spacing: np.ndarray
    reduced_from: str = ""  # the kind that the reader drew, if it was another
    field_of_view: str = ""  # of a click, as the option is written

    @property
    def extent(self) -> np.ndarray:
        """The size in voxels."""
        return self.size / self.spacing

    @property
    def voxel(self) -> np.ndarray:
        """The index of the voxel at the centre."""
        return np.floor(self.centre + 0.5 + _ROUNDING).astype(int)

    @property
    def rounded_centre(self) -> np.ndarray:
        """The centre to half a voxel, so that the last digits of a coordinate change no feature.

        A click, and a mark along an axis on which it is thinner than two voxels, is centred on its voxel.
        """
        to_half = np.floor(2 * self.centre + 0.5 + _ROUNDING) / 2
        return np.where((self.kind == CLICK) | (self.extent < 2 - _ROUNDING), self.voxel, to_half)

    @property
    def lengths(self) -> list[float]:
        """What the reader measured, in millimetres: a diameter, or a box's longer side, shorter side and depth."""
        depth, *sides = size = self.size.tolist()
        if self.kind == BOX:
            return [max(sides), min(sides), depth]
        return {RECTANGLE: [max(size), min(size)], DIAMETER: [depth], CLICK: []}[self.kind]


def can_reduce(kind: str, simpler: str) -> bool:
    """Whether a region of one kind says all that the `simpler` kind does."""
    return list(KINDS).index(kind) <= list(KINDS).index(simpler)
