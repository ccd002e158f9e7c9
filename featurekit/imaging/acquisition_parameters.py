"""The acquisition parameters of an image. None identifies a person, a place, a date or an individual scanner."""

import msgspec
import numpy as np

_DIGITS = 4  # decimal places of a millimetre; beyond them formats differ by rounding alone
_SQUARE_TOLERANCE = 1e-3  # relative difference allowed between the sides of a square pixel


class AcquisitionParameters(msgspec.Struct, frozen=True, omit_defaults=True):
    """The acquisition parameters of an image: scanner, tube voltage, kernel, slice thickness and voxel size.

    Text is as in the header, and lengths are in millimetres. Unknown values are blank or None.
    """

    is_dicom: bool = False
    manufacturer: str = ""
    model: str = ""
    field_strength: str = ""
    kvp: str = ""
    kernel: str = ""
    slice_thickness: float | None = None  # stated only by DICOM; not the spacing, as slices may overlap or have gaps
    slice_spacing: float | None = None
    pixel_size: tuple[float, ...] = ()  # height and width
    stack_digest: str = ""  # the same for a DICOM series under any name or path


def acquisition_from_grid(shape: tuple[int, ...], affine: np.ndarray) -> AcquisitionParameters:
    """Return the slice spacing and pixel size of a calibrated (slices, rows, columns) grid.

    A single slice has no slice spacing.
    """
    steps = affine[:3, :3].T
    lengths = np.linalg.norm(steps, axis=1)
    slice_axis = _slice_axis(shape, lengths)
    pixel_area = np.linalg.norm(np.cross(*np.delete(steps, slice_axis, axis=0)))
    spacing = abs(np.linalg.det(steps)) / pixel_area  # at right angles to the slices, even under a tilted gantry
    return AcquisitionParameters(
        slice_spacing=valid_length_mm(spacing) if shape[slice_axis] > 1 else None,
        pixel_size=tuple(round(float(side), _DIGITS) for side in np.delete(lengths, slice_axis)),
    )


def valid_length_mm(length: float) -> float | None:
    """Round a length in millimetres, or return None if it is invalid, such as a 0 or -1 that means unknown."""
    return round(float(length), _DIGITS) if 10**-_DIGITS <= length < np.inf else None


def _slice_axis(shape: tuple[int, ...], lengths: np.ndarray) -> int:
    """Guess the axis along which slices were acquired.

    Converters reorder axes, so slices are taken to lie in the plane whose pixels are square.
    """
    if 1 in shape:
        return shape.index(1)
    for axis in range(3):
        height, width = np.delete(lengths, axis)
        if abs(height - width) <= _SQUARE_TOLERANCE * width:
            return axis
    return int(lengths.argmax())
