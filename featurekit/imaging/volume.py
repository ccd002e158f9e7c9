"""The core types: `Volume`, an image in patient space, and `Mask`, a region on its grid."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.acquisition_parameters import AcquisitionParameters
from featurekit.imaging.marks.mark import Mark
from featurekit.imaging.rings import Ring
from featurekit.imaging.units import MILLIMETRES, PIXELS
from featurekit.settings import OUTLINE

BoundingBox = tuple[slice, ...]

#: For files without geometry: stored slices run from head to foot, and rows and columns are shown as stored.
UNPLACED = np.array([[0.0, 0, 1, 0], [0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1]])
_SHEAR = 2e-3  # shear below this fraction of a step is ignored, since positions are rounded in the files
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601


@dataclass(frozen=True)
class EvenRun:
    """A run of evenly spaced slices in an unevenly spaced series.

    It covers slices `first` to `last`, inclusive, of a stack of `count`. `affine` is valid only for those.
    """

    affine: np.ndarray
    first: int
    last: int
    count: int

    def contains_slices(self, slices: np.ndarray) -> bool:
        """Whether all fractional slice indices lie within the run, or beyond an end that is also the stack's end."""
        clear_below = self.first == 0 or slices.min() >= self.first - 1e-3
        clear_above = self.last == self.count - 1 or slices.max() <= self.last + 1e-3
        return bool(clear_below and clear_above)


@dataclass(frozen=True)
class Volume:
    """A 2D or 3D image with its geometry, whose voxels are decoded on demand.

    `shape` is (slices, rows, columns), and `read` takes a box in that order and returns rescaled values,
    which for PET are body-weight SUV wherever `suv.require_suv` passes.
    `affine` maps (slice, row, column, 1) to millimetres in DICOM's patient axes: left, posterior, superior.
    """

    path: Path
    shape: tuple[int, ...]
    affine: np.ndarray
    read: Callable[[BoundingBox], np.ndarray]
    placed: bool = True  # whether the file gives a position and orientation in patient space
    calibrated: bool = True  # whether the file says how large a pixel is; if not, one counts as a millimetre
    #: An alternative geometry in the header: a NIfTI's qform, if that differs from its sform.
    second_affine: np.ndarray | None = None
    modality: str = ""
    inverted: bool = False  # low values are white
    display_values: bool = False  # 8 bits or colour: already windowed, so not Hounsfield units
    frame_of_reference: str = ""
    series_uid: str = ""
    instance_uids: tuple[str, ...] = ()
    #: The slice at each position of the stack as ImageJ shows it; None where that order is unknown.
    stack_order: tuple[int, ...] | None = None
    #: The instance number of each slice, for DICOM with a file for each.
    instance_numbers: tuple[float, ...] = ()
    #: As `read`, with NaN for what the file declares to be padding; None for formats that cannot.
    read_unpadded: Callable[[BoundingBox], np.ndarray] | None = None
    #: The error message to raise if the slices are unevenly spaced, so that `affine` misplaces some; else blank.
    uneven: str = ""
    even_runs: tuple[EvenRun, ...] = ()
    even_run: EvenRun | None = None  # the one that `affine` follows, once a mask has chosen it
    #: DICOM PET: each slice's SUV factor and the volume before conversion, or else why it could not be converted.
    suv_factors: np.ndarray | None = None
    unconverted: "Volume | None" = None
    suv_refusal: str = ""
    #: The acquisition parameters; None where they are to be derived from the grid.
    technique: AcquisitionParameters | None = None

    def __post_init__(self) -> None:
        if not np.isfinite(self.affine).all() or abs(np.linalg.det(self.affine)) < 1e-12:
            raise InputError(f"{self.path} has damaged geometry: a spacing or direction is zero. Export it again.")

    @cached_property
    def spacing(self) -> np.ndarray:
        """Millimetres between neighbouring slices, rows and columns."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @cached_property
    def steps(self) -> np.ndarray:
        """The (3, 3) matrix that maps an index to millimetres across the slices, down a slice, and along its rows.

        Those three directions are at right angles, so it is diagonal unless the grid is sheared, as by a tilted gantry.
        """
        triangle = np.flip(np.linalg.qr(self.affine[:3, 2::-1]).R)
        triangle = triangle * np.sign(np.diag(triangle))[:, None]
        return np.where(np.abs(triangle) > _SHEAR * self.spacing, triangle, 0)

    @property
    def unit(self) -> str:
        """The unit in which lengths are measured."""
        return MILLIMETRES if self.calibrated else PIXELS

    def read_all(self) -> np.ndarray:
        """Return all rescaled voxel values as (slices, rows, columns)."""
        return self.read((slice(None),) * 3)

    def patient_to_index(self, points: np.ndarray) -> np.ndarray:
        """Convert (n, 3) patient coordinates in millimetres to fractional (slice, row, column) indices."""
        return (points - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def index_to_patient(self, indices: np.ndarray) -> np.ndarray:
        """Convert (n, 3) fractional (slice, row, column) indices to patient coordinates in millimetres."""
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]

    def require_even(self, indices: np.ndarray) -> None:
        """Refuse (n, 3) indices that reach unevenly spaced slices."""
        if self.even_run is not None:
            # The run counts slices as the files do, and this volume may have been reoriented since.
            to_slice = np.linalg.inv(self.even_run.affine)[0]
            if self.even_run.contains_slices(self.index_to_patient(indices) @ to_slice[:3] + to_slice[3]):
                return
        if self.uneven:
            raise InputError(self.uneven)

    @classmethod
    def from_array(
        cls, path: Path, array: np.ndarray, affine: np.ndarray, slope: float = 1, intercept: float = 0, **facts: Any
    ) -> "Volume":
        """Wrap a (slices, rows, columns) array of stored values as a Volume. `facts` set its other fields."""

        def read(box: BoundingBox) -> np.ndarray:
            return array[box] if (slope, intercept) == (1, 0) else array[box] * np.float64(slope) + intercept

        facts.setdefault("display_values", array.dtype == np.uint8 and (slope, intercept) == (1, 0))
        return cls(path, array.shape, affine, read, stack_order=tuple(range(len(array))), **facts)


@dataclass(frozen=True)
class Mask:
    """A binary mask on an image's grid, stored as its bounding box.

    `start` is the (slice, row, column) index of the box's first voxel, and `voxels` is True inside the structure.
    `notes` are warnings for the user. With a `mark`, it is no outline, but the ellipsoid that stands in for one.
    """

    start: np.ndarray
    voxels: np.ndarray
    notes: tuple[str, ...] = ()
    mark: Mark | None = None
    ring: Ring | None = None  # around it, which is measured too

    @property
    def kind(self) -> str:
        """Whether it is an outline, or which kind of mark."""
        return self.mark.kind if self.mark else OUTLINE

    @property
    def largest_slice(self) -> int:
        """The index in `voxels` of the slice with the most of them; of several, the first."""
        return int(self.voxels.sum(axis=(1, 2)).argmax())

    @property
    def box(self) -> BoundingBox:
        """The bounding box, as slice objects that index the image."""
        return box_between(self.start, self.start + self.voxels.shape)

    @classmethod
    def trimmed(cls, start: np.ndarray, voxels: np.ndarray, notes: tuple[str, ...] = ()) -> "Mask | None":
        """The mask without its empty border, or None if all is empty."""
        first, stop = [], []
        for axis in range(3):
            used = np.flatnonzero(voxels.any(axis=tuple(other for other in range(3) if other != axis)))
            if not used.size:
                return None
            first.append(used[0])
            stop.append(used[-1] + 1)
        return cls(start + first, voxels[box_between(np.array(first), np.array(stop))], notes)

    def padded(self, reach: np.ndarray | int, image_shape: tuple[int, ...]) -> "Mask":
        """The mask in a box that is larger by `reach` voxels to each side, as far as the image goes."""
        start = np.maximum(self.start - reach, 0)
        voxels = np.zeros(np.minimum(self.start + self.voxels.shape + reach, image_shape) - start, bool)
        voxels[box_between(self.start - start, self.start - start + self.voxels.shape)] = self.voxels
        return Mask(start, voxels)

    def __or__(self, other: "Mask") -> "Mask":
        start = np.minimum(self.start, other.start)
        stop = np.maximum(self.start + self.voxels.shape, other.start + other.voxels.shape)
        voxels = np.zeros(stop - start, bool)
        for part in (self, other):
            voxels[box_between(part.start - start, part.start - start + part.voxels.shape)] |= part.voxels
        return Mask(start, voxels, tuple(dict.fromkeys(self.notes + other.notes)))


def box_between(start: np.ndarray, stop: np.ndarray) -> BoundingBox:
    """Return the slice objects that index an array from `start` up to, but not including, `stop`."""
    return tuple(slice(int(first), int(last)) for first, last in zip(start, stop))


def axes_to_affine(steps: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Build a Volume's affine from a file's origin and axis vectors.

    `steps` has one vector a row, fastest axis first, in two or three dimensions.
    """
    affine = np.eye(4)
    affine[: steps.shape[1], : len(steps)] = steps.T
    if len(steps) == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    affine[: len(origin), 3] = origin
    return affine[:, [2, 1, 0, 3]]


def as_slices(array: np.ndarray, path: Path) -> np.ndarray:
    """Reshape a 2D or 3D array, slowest axis first, to (slices, rows, columns). Refuses any other array."""
    if array.ndim < 2 or array.size != np.prod(array.shape[-3:]):
        raise InputError(
            f"{path} has {array.ndim} dimensions {array.shape[::-1]}, where one 2D or 3D image is needed. "
            "Save each time point or channel as a file of its own, and list them as phases."
        )
    return array.reshape((1, *array.shape)[-3:])


def to_greyscale(colour: np.ndarray) -> np.ndarray:
    """Convert colour to greyscale (BT.601 luma). The last axis is red, green, blue and optionally alpha."""
    return colour[..., :3] @ _LUMA
