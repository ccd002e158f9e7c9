"""Making the windowed, resized crops of a lesion that a network takes as input.

They depend only on that lesion's files and the settings.
"""

import hashlib
from dataclasses import dataclass

import msgspec
import numpy as np
from PIL import Image

from featurekit.imaging import hounsfield, suv, views, windows
from featurekit.imaging.acquisition_parameters import AcquisitionParameters, acquisition_from_grid
from featurekit.imaging.marks.field_of_view import pooling_weights
from featurekit.imaging.orientation import mask_as_stored, reorient
from featurekit.imaging.rings import Ring, ring_label
from featurekit.imaging.uptake import measure_uptake
from featurekit.imaging.views import View
from featurekit.imaging.volume import Mask, Volume, box_between
from featurekit.settings import CLICK, OUTLINE, CropSettings

_FEWEST_DISTINCT = 16  # pixels with fewer distinct values could be alike by chance, so they identify no image
_NO_SUV = "this PET gives no SUV, so there is no comparison with SUVmax; `featurekit check --window auto` says why"
_ROUNDING = 1e-3  # voxels; formats round the spacing differently, which must not move a square's edge by a voxel


@dataclass(frozen=True)
class Crops:
    """The square 8-bit crops of one lesion, with the matching crops of its mask.

    `pixels` is (views, 3, size, size), and `masks` is (views, size, size) or None; both are uint8. A click's masks
    are the weights with which it is pooled.
    """

    pixels: np.ndarray
    masks: np.ndarray | None
    largest: int = 0  # index of the view in which the lesion is largest
    rings: np.ndarray | None = None  # as `masks`, of the ring around the lesion

    @classmethod
    def of(cls, arrays: dict[str, np.ndarray]) -> "Crops":
        """Rebuild crops from the dictionary that `arrays` returns. `largest` is not in it, and is left at 0."""
        return cls(arrays["pixels"], arrays.get("masks"), rings=arrays.get("rings"))

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the pixels, and any masks and rings, as a dictionary of arrays for the cache."""
        arrays = {"pixels": self.pixels, "masks": self.masks, "rings": self.rings}
        return {name: array for name, array in arrays.items() if array is not None}


class Facts(msgspec.Struct, frozen=True, rename={"pixel_digests": "marks"}):
    """Metadata recorded when a lesion is read, such as its size, window, modality, acquisition and warnings."""

    size: tuple[float, ...]  # an outline's log volume, largest area and height, or a mark's log lengths
    slices: int
    window: str
    modality: str  # blank if neither the file nor its manifest row gives it
    unit: str  # the unit of length of `size`: millimetres, or pixels
    pixel_digests: tuple[str, ...]  # hashes that identify the same image in any format
    notes: tuple[str, ...]
    uptake: dict[str, float] = {}  # the measures of PET that gives SUV
    technique: AcquisitionParameters = AcquisitionParameters()
    region: str = ""  # the kind that is studied, if there is a mask or a mark
    drawn: str = ""  # the kind that the reader drew
    field_of_view: str = ""  # of a click
    mark_position: tuple[float, ...] = ()  # in patient space, if the image has one
    ring: Ring | None = None

    @property
    def ring_label(self) -> str:
        """How the names of the ring's columns begin, or '' without one."""
        return ring_label(self.ring, self.unit)

    @property
    def is_marked(self) -> bool:
        """Whether the region is a mark."""
        return self.region not in ("", OUTLINE)


@dataclass(frozen=True)
class _Framing:
    """A lesion's views as they were read from its upright image, with their window, before any is resized."""

    image: Volume
    mask: Mask | None
    views: list[View]
    largest: int
    patches: list[tuple[np.ndarray, np.ndarray]]  # as `_read` returns them
    window: windows.Window
    facts: Facts


def read_facts(image: Volume, mask: Mask | None, settings: CropSettings, modality: str = "") -> Facts:
    """Return the metadata that `make_crops` would, without making any crop."""
    # The metadata is the same for any size of crop, and an infinite one needs the narrowest border to be read.
    return _frame(image, mask, settings, np.inf, modality).facts


def make_crops(
    image: Volume, mask: Mask | None, settings: CropSettings, size: int, modality: str = ""
) -> tuple[Crops, Facts]:
    """Return a lesion's crops, `size` pixels a side, and its metadata. Only the slices needed are decoded."""
    framing = _frame(image, mask, settings, size, modality)
    mask, window = framing.mask, framing.window
    pixels = np.empty((len(framing.views), 3, size, size), np.uint8)
    masks = None if mask is None else np.empty((len(framing.views), size, size), np.uint8)
    for number, (view, (patch, corner)) in enumerate(zip(framing.views, framing.patches)):
        values = np.where(np.isnan(patch), np.float32(window.black), patch.clip(*window.limits))
        pixels[number] = window.apply(_resized(values, corner, view, size, Image.Resampling.BICUBIC))
        if mask is not None and masks is not None:
            inside = _mask_patch(mask, view, corner, patch)
            masks[number] = np.rint(255 * _resized(inside, corner, view, size, Image.Resampling.BILINEAR))
    rings = _ring_crops(framing, mask, mask.ring, size) if mask and mask.ring else None
    if masks is not None and settings.crop == "masked":
        kept = np.minimum(masks.astype(np.uint16) + (0 if rings is None else rings), 255)
        pixels = (pixels * kept[:, None] // 255).astype(np.uint8)
    return Crops(pixels, masks, framing.largest, rings), framing.facts


def _frame(image: Volume, mask: Mask | None, settings: CropSettings, size: float, modality: str) -> _Framing:
    """Choose and read a lesion's views, with the border that resizing them to `size` needs."""
    modality = modality or image.modality
    in_suv = windows.takes_suv(settings.window, modality)
    if in_suv:
        suv.require_suv(image)
    uptake, suv_notes = _uptake(image, mask, settings.window) if modality == suv.PET else ({}, ())
    technique = _technique(image)
    stored, upright_mask = reorient(suv.as_stored(image), mask)  # a corrected weight does not make it another image
    image, mask = reorient(image, mask) if in_suv else (stored, upright_mask)
    chosen, largest = views.choose_views(image, mask, settings.crop, settings.slices, settings.max_slices)
    if image.uneven:
        image.require_even(np.concatenate([view.corners for view in chosen]))
    patches = [_read(image, view, size) for view in chosen]
    neighbourhood = np.concatenate(
        [_without_border(patch, corner, view).ravel() for (patch, corner), view in zip(patches, chosen)]
    )
    neighbourhood = neighbourhood[np.isfinite(neighbourhood)]
    shifted = windows.takes_hounsfield(settings.window, image, modality) and hounsfield.is_shifted(
        image, mask, neighbourhood
    )
    window = windows.choose_window(settings.window, image, modality, neighbourhood, shifted=shifted)
    facts = Facts(
        size=() if mask is None else _log_size(image, mask),
        slices=image.shape[0] if mask is None else len(mask.voxels),
        window=window.name,
        modality=modality,
        unit=image.unit,
        pixel_digests=_pixel_digests(stored, mask),
        notes=window.notes + (mask.notes if mask else ()) + suv_notes,
        uptake=uptake,
        technique=technique,
    )
    if mask is not None:
        facts = msgspec.structs.replace(facts, region=mask.kind, drawn=mask.kind, ring=mask.ring)
    if mask is not None and (mark := mask.mark):
        position = tuple(image.index_to_patient(mark.centre).tolist()) if image.placed else ()
        facts = msgspec.structs.replace(
            facts, drawn=mark.reduced_from or mark.kind, field_of_view=mark.field_of_view, mark_position=position
        )
    return _Framing(image, mask, chosen, largest, patches, window, facts)


def _ring_crops(framing: _Framing, mask: Mask, ring: Ring, size: int) -> np.ndarray:
    """The ring in each view, as the mask's crops are. Around an outline in one slice, it keeps to that slice."""
    as_drawn, outline = reorient(framing.image, mask, along_outline=not mask.mark)
    assert outline is not None
    in_plane = len(outline.voxels) == 1
    box = outline.padded(ring.reach(as_drawn.spacing, in_plane=in_plane), as_drawn.shape)
    shell = Mask(box.start, ring.around(box.voxels, as_drawn.spacing, in_plane=in_plane))
    shell = mask_as_stored(shell, as_drawn, framing.image)
    rings = np.empty((len(framing.views), size, size), np.uint8)
    for number, (view, (patch, corner)) in enumerate(zip(framing.views, framing.patches)):
        inside = _mask_patch(shell, view, corner, patch) * ring.is_tissue(patch)
        rings[number] = np.rint(255 * _resized(inside, corner, view, size, Image.Resampling.BILINEAR))
    return rings


def _technique(image: Volume) -> AcquisitionParameters:
    if image.technique is not None:
        return image.technique
    return acquisition_from_grid(image.shape, image.affine) if image.calibrated else AcquisitionParameters()


def _uptake(image: Volume, mask: Mask | None, window: str) -> tuple[dict[str, float], tuple[str, ...]]:
    """Return the lesion's measures of uptake, or none and a warning if the PET cannot be converted to SUV."""
    if mask is None or window.endswith(windows.PET_AS_STORED):
        return {}, ()
    if not windows.takes_suv(window, suv.PET) and suv.why_not_suv(image):
        return {}, (_NO_SUV,)
    return measure_uptake(image, mask), ()


def _read(image: Volume, view: View, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Read a view's square with the border that resampling needs, and return it with its top left index.

    Pixels that were not scanned are NaN.
    """
    reach = view.side / 2 + 2 * np.maximum(view.side / size, 1) + 1
    corner, end = np.floor(view.centre - reach).astype(int), np.ceil(view.centre + reach).astype(int)
    first, stop = np.maximum(corner, 0), np.minimum(end, np.array(image.shape)[view.plane])
    box = list(box_between(first, stop))
    box.insert(view.axis, slice(view.index, view.index + 1))
    patch = np.full(end - corner, np.nan, np.float32)
    patch[box_between(first - corner, stop - corner)] = (image.read_unpadded or image.read)(tuple(box)).squeeze(
        view.axis
    )
    return patch, corner


def _without_border(patch: np.ndarray, corner: np.ndarray, view: View) -> np.ndarray:
    """Return the part of a patch that lies within the view's square, without the resampling border."""
    centre, half = view.centre - corner, view.side / 2 - _ROUNDING
    return patch[box_between(np.floor(centre - half), np.ceil(centre + half))]


def _mask_patch(mask: Mask, view: View, corner: np.ndarray, patch: np.ndarray) -> np.ndarray:
    """Return the mask in the view's plane as floats, on a patch of the image whose top left index is `corner`."""
    shape = patch.shape
    if mask.mark and mask.kind == CLICK:
        return pooling_weights(mask.mark, view.plane, corner, shape) * ~np.isnan(patch)
    inside = mask.voxels.take(view.index - mask.start[view.axis], view.axis)
    start = mask.start[view.plane] - corner
    first, stop = np.maximum(start, 0), np.minimum(start + inside.shape, shape)
    section = np.zeros(shape, np.float32)
    section[box_between(first, stop)] = inside[box_between(first - start, stop - start)]
    return section


def _resized(values: np.ndarray, corner: np.ndarray, view: View, size: int, kernel: Image.Resampling) -> np.ndarray:
    (top, left), (bottom, right) = view.centre - corner - view.side / 2, view.centre - corner + view.side / 2
    return np.asarray(Image.fromarray(values).resize((size, size), kernel, (left, top, right, bottom)))


def _log_size(image: Volume, mask: Mask) -> tuple[float, ...]:
    """Return the logarithms of the lesion's volume, its largest area in a slice, and its extent across slices.

    A mark has only the lengths that its reader measured.
    """
    if mask.mark:
        return tuple(np.log(mask.mark.lengths).tolist())
    areas = mask.voxels.sum(axis=(1, 2))
    pixel = np.linalg.norm(np.cross(image.affine[:3, 1], image.affine[:3, 2]))
    thickness = abs(np.linalg.det(image.affine)) / pixel
    return tuple(np.log([areas.sum() * pixel * thickness, areas.max() * pixel, len(areas) * thickness]).tolist())


def _pixel_digests(image: Volume, mask: Mask | None) -> tuple[str, ...]:
    """Return hashes of pixel values by which a duplicate image is recognised in any file format.

    The middle slice identifies the same image with another mask. The lesion's largest slice is hashed too, and so are
    its pixels inside the mask, which identify a cropped copy.
    """

    def whole_slice(index: int) -> np.ndarray:
        return image.read((slice(index, index + 1), slice(None), slice(None)))[0]

    samples = [whole_slice(image.shape[0] // 2)]
    if mask is not None:
        largest = mask.largest_slice
        if (index := int(mask.start[0]) + largest) != image.shape[0] // 2:
            samples.append(whole_slice(index))
        samples.append(samples[-1][mask.box[1:]][mask.voxels[largest]])
    distinctive = filter(_is_distinctive, samples)
    digests = (hashlib.sha256((np.ascontiguousarray(sample, np.float32) + 0).data) for sample in distinctive)
    return tuple(sorted({digest.hexdigest()[:20] for digest in digests}))


def _is_distinctive(pixels: np.ndarray) -> bool:
    """Whether pixels have enough distinct values to identify an image. For most, a small sample settles that."""
    sample = pixels.ravel()[:: pixels.size // 4096 | 1]
    return any(len(np.unique(values)) >= _FEWEST_DISTINCT for values in (sample[::32], sample))
