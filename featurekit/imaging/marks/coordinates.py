"""Marks that are given as numbers in a sheet, and the conventions by which those are read."""

from dataclasses import dataclass

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.marks.drawing import box_around, click_at, diameter_around
from featurekit.imaging.marks.mark import CHECK_COORDINATES, MisplacedMarkError
from featurekit.imaging.masks.alignment import has_exif_transform
from featurekit.imaging.masks.nifti_forms import draw_with_either_affine
from featurekit.imaging.orientation import patient_axes, reorient, stored_axes
from featurekit.imaging.volume import Mask, Volume
from featurekit.settings import BOX, CLICK, DIAMETER, RECTANGLE

#: The number of the first voxel, in each convention that counts voxels.
FIRST_VOXEL = {"voxel": 0, "voxel-from-1": 1}
#: The signs that turn each convention in millimetres into DICOM's, which is LPS.
TO_LPS = {"lps": np.array([1.0, 1, 1]), "ras": np.array([-1.0, -1, 1])}
_MOST_OBLONG = 1.25  # of a pixel's sides, up to which a diameter in pixels has one length


@dataclass(frozen=True)
class TypedMark:
    """A mark as a sheet gives it. `point` is its centre as x, y and perhaps z.

    `size` is empty for a click, and else holds a diameter, or a box's sides along those axes. Each length is in
    millimetres, unless `size_in_voxels` says otherwise. `coordinates` and `slice_order` are the options of those names.
    """

    point: tuple[float, ...]
    size: tuple[float, ...]
    size_in_voxels: tuple[bool, ...]
    coordinates: str
    slice_order: str

    @property
    def kind(self) -> str:
        return (CLICK, DIAMETER, RECTANGLE, BOX)[len(self.size)]

    def draw(self, image: Volume) -> Mask:
        """Return the mark on an image's grid."""
        if len(self.point) < 3 and (image.shape[0] > 1 or self.coordinates in TO_LPS):
            raise InputError(f"The mark does not say on which slice of {image.path} it lies. Give it a point_z.")
        if self.coordinates in FIRST_VOXEL:
            if not (image.calibrated or all(self.size_in_voxels)):
                raise InputError(f"{image.path} does not say how large a pixel is. Give the mark's size in pixels.")
            return self._draw_at(image, image.index_to_patient(self._index(image)))
        require_geometry(image, "Give the mark in voxels, with --coordinates voxel.")
        mask = draw_with_either_affine(image, lambda form: self._draw_at(form, TO_LPS[self.coordinates] * self.point))
        assert mask is not None
        return mask

    def _draw_at(self, image: Volume, point: np.ndarray) -> Mask:
        if self.kind == DIAMETER:
            return diameter_around(image, point, self.size[0] * (_pixel_size(image) if self.size_in_voxels[0] else 1))
        return box_around(image, point, self._sides(image)) if self.size else click_at(image, point)

    def _index(self, image: Volume) -> np.ndarray:
        """The centre as (slice, row, column) of the image as stored."""
        if has_exif_transform(image):
            raise InputError(
                f"{image.path} is rotated or mirrored by its EXIF orientation, which only some programs obey. Open it "
                "in the program in which it was marked, and save it from there as BMP or without EXIF data."
            )
        column, row, *number = np.array(self.point) - FIRST_VOXEL[self.coordinates]
        return np.array([self._slice(image, number[0]) if number else 0, row, column])

    def _slice(self, image: Volume, z: float) -> float:
        """The index of the slice at `z`, from 0. DICOM slices can be counted in several ways."""
        count, order = image.shape[0], self.slice_order
        if order == "instance" and not image.instance_uids:
            raise InputError(
                f"{image.path} is not DICOM, and has no instance numbers. Name the series in which the slices were "
                "counted, or leave out --slice-order to count them as this file stores them."
            )
        if order == "position" or count == 1:
            return z
        if image.stack_order is None:
            raise InputError(
                f"{image.path} repeats its instance numbers, so a viewer may show its slices in any order. If they "
                "were counted by their position, say --slice-order position."
            )
        if not order and image.stack_order != tuple(range(count)):
            raise InputError(
                f"{image.path} has its slices in one order by instance number and in another by position. Say "
                "--slice-order instance if they were counted in a PACS, imagej if in ImageJ, and position if in 3D "
                "Slicer, ITK-SNAP or SimpleITK."
            )
        numbers = sorted(image.instance_numbers) if order == "instance" else []
        numbers = numbers or list(range(1, count + 1))
        if not numbers[0] - 0.5 <= z + 1 < numbers[-1] + 0.5:
            first, last = (number - 1 + FIRST_VOXEL[self.coordinates] for number in (numbers[0], numbers[-1]))
            raise MisplacedMarkError(
                f"The mark lies outside {image.path}, whose slices are {first:g} to {last:g}. {CHECK_COORDINATES}"
            )
        return float(np.interp(z + 1, numbers, image.stack_order))

    def _sides(self, image: Volume) -> np.ndarray:
        """The box's sides in millimetres along the reoriented image's axes. The first is NaN if it has no depth."""
        sides = np.array([*self.size, np.nan][:3])
        if self.coordinates in FIRST_VOXEL:
            units = np.where([*self.size_in_voxels, True][:3], image.spacing[::-1], 1)
            sides = (sides * units)[::-1][stored_axes(image)]
        else:
            sides = sides[patient_axes(image)]
        if np.isnan(sides[1:]).any():
            raise InputError(
                f"The slices of {image.path} do not lie in the plane of x and y, so a box on it needs its size along "
                "all three axes. Give it a box_depth, or z_min and z_max."
            )
        return sides


def _pixel_size(image: Volume) -> float:
    """The millimetres in a pixel, for a diameter that is given in pixels."""
    pixel = reorient(image, None)[0].spacing[1:]
    if pixel.max() > _MOST_OBLONG * pixel.min():
        raise InputError(
            f"{image.path} has pixels of {pixel[1]:.3g} x {pixel[0]:.3g} mm, so a diameter in pixels has no single "
            "length. Give it in millimetres, in a column diameter_mm."
        )
    return float(pixel.mean())


def require_geometry(image: Volume, remedy: str) -> None:
    """Refuse an image on which a mark in millimetres cannot be placed."""
    if not image.placed:
        raise InputError(f"{image.path} has no position in the patient, and the mark is in millimetres. {remedy}")
