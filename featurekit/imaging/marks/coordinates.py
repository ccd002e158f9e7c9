"""Marks that are given as numbers in a sheet, and the conventions by which those are read."""

from dataclasses import dataclass

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.marks.drawing import box_around, click_at, diameter_around
from featurekit.imaging.masks.alignment import has_exif_transform
from featurekit.imaging.masks.nifti_forms import draw_with_either_affine
from featurekit.imaging.orientation import patient_axes, reorient, stored_axes
from featurekit.imaging.volume import Mask, Volume

#: The number of the first voxel, in each convention that counts voxels.
FIRST_VOXEL = {"voxel": 0, "voxel-from-1": 1}
#: The signs that turn each convention in millimetres into DICOM's, which is LPS.
TO_LPS = {"lps": np.array([1.0, 1, 1]), "ras": np.array([-1.0, -1, 1])}
_MOST_OBLONG = 1.25  # of a pixel's sides, up to which a diameter in pixels has one length


@dataclass(frozen=True)
class TypedMark:
    """A mark as a sheet gives it. `point` is its centre as x, y and perhaps z, and `box` has the sides along those.

    `coordinates` and `slice_order` are the options of those names. Sizes are in the unit of the coordinates, except for
    `diameter_mm`.
    """

    point: tuple[float, ...]
    coordinates: str
    slice_order: str = ""
    box: tuple[float, ...] = ()
    diameter: float = 0
    diameter_mm: float = 0

    def draw(self, image: Volume) -> Mask:
        """Return the mark on an image's grid."""
        if len(self.point) < 3 and (image.shape[0] > 1 or self.coordinates in TO_LPS):
            raise InputError(f"The mark does not say on which slice of {image.path} it lies. Give it a point_z.")
        if self.diameter_mm and not image.calibrated:
            raise InputError(f"{image.path} does not say how large a pixel is. Give a diameter in pixels, not in mm.")
        if self.coordinates in FIRST_VOXEL:
            return self._draw_at(image, image.index_to_patient(self._index(image)))
        require_geometry(image, "Give the mark in voxels, with --coordinates voxel.")
        mask = draw_with_either_affine(image, lambda form: self._draw_at(form, TO_LPS[self.coordinates] * self.point))
        assert mask is not None
        return mask

    def _draw_at(self, image: Volume, point: np.ndarray) -> Mask:
        if self.box:
            return box_around(image, point, self._sides(image))
        if self.diameter:
            return diameter_around(image, point, self.diameter * self._unit_of_diameter(image))
        return diameter_around(image, point, self.diameter_mm) if self.diameter_mm else click_at(image, point)

    def _index(self, image: Volume) -> np.ndarray:
        """The centre as (slice, row, column) of the image as stored."""
        if has_exif_transform(image):
            raise InputError(
                f"{image.path} is rotated or mirrored by its EXIF orientation, which only some programs obey. Open it "
                "in the program in which it was marked, and save it from there as BMP or without EXIF data."
            )
        column, row, *number = np.array(self.point) - FIRST_VOXEL[self.coordinates]
        return np.array([self._slice(image, number[0]) if number else 0, row, column])

    def _slice(self, image: Volume, number: float) -> float:
        """The index of a slice's number, from 0. DICOM files can be counted by position or by instance number."""
        count = image.shape[0]
        if self.slice_order == "position" or not -0.5 <= number < count - 0.5:
            return number
        if image.stack_order is None:
            raise InputError(
                f"{image.path} repeats its instance numbers, so a viewer may show its slices in any order. If they "
                "were counted by their position, say --slice-order position."
            )
        by_instance = float(np.interp(number, range(count), image.stack_order))
        if self.slice_order != "instance" and image.stack_order != tuple(range(count)):
            raise InputError(
                f"{image.path} has its slices in one order by instance number and in another by position. Say "
                "--slice-order instance if they were counted in a PACS or in ImageJ, and --slice-order position if in "
                "3D Slicer, ITK-SNAP or SimpleITK."
            )
        return by_instance

    def _sides(self, image: Volume) -> np.ndarray:
        """The box's sides in millimetres along the reoriented image's axes. The first is NaN if it has no depth."""
        sides = np.array([*self.box, np.nan][:3])
        if self.coordinates in FIRST_VOXEL:
            sides = (sides[::-1] * image.spacing)[stored_axes(image)]
        else:
            sides = sides[patient_axes(image)] if len(self.box) == 3 else sides[::-1]
        if np.isnan(sides[1:]).any():
            raise InputError(f"{image.path} is not stored slice by slice, so a box on it needs a box_depth. Add one.")
        return sides

    def _unit_of_diameter(self, image: Volume) -> float:
        """The millimetres in one unit of the diameter."""
        if self.coordinates in TO_LPS:
            return 1.0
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
