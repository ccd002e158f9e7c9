"""Summary statistics of one image and its mask, on the image's own grid, for `featurekit inspect`."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging import suv
from featurekit.imaging.images import open_image
from featurekit.imaging.marks.mark import KINDS
from featurekit.imaging.uneven_spacing import read_mask_on_even_grid
from featurekit.imaging.units import unit_symbol
from featurekit.imaging.uptake import MEASURES, measure_uptake
from featurekit.imaging.volume import Mask, Volume


@dataclass(frozen=True)
class Inspection:
    """The geometry and intensity statistics of an image, and of the region inside its mask if one was given.

    `shape` and `spacing_mm` are in the order slices, rows, columns. Means are of rescaled values.

    For DICOM PET these are in the files' own unit, such as Bq/ml, and `notes` says how they become SUV.
    """

    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    has_geometry: bool
    modality: str
    voxels: int
    mean: float
    minimum: float
    maximum: float
    roi_voxels: int | None = None
    roi_mean: float | None = None
    roi_volume_mm3: float | None = None
    notes: tuple[str, ...] = ()


def inspect(
    image: str | os.PathLike[str], mask: str | os.PathLike[str] | None = None, *, roi: str = "", series: str = ""
) -> Inspection:
    """Read an image, and a mask if given, as a study would. Voxels that are not numbers stay out of the means."""
    if roi and mask is None:
        raise InputError("--roi picks a structure in a mask. Name the mask with --mask.")
    volume, outline = read_mask_on_even_grid(
        open_image(Path(image), series), None if mask is None else Path(mask), str(roi)
    )
    suv_notes = _suv_notes(volume, outline) if volume.modality == suv.PET else ()
    volume = suv.as_stored(volume)
    total, count, low, high = 0.0, 0, np.inf, -np.inf
    for index in range(volume.shape[0]):
        plane = volume.read((slice(index, index + 1), slice(None), slice(None)))
        if (values := plane[np.isfinite(plane)]).size:
            total, count = total + values.sum(dtype=float), count + values.size
            low, high = min(low, float(values.min())), max(high, float(values.max()))
    if not count:
        raise InputError(f"{image} holds no voxel that is a number. Export it again.")
    voxels = int(np.prod(volume.shape))
    whole_image = Inspection(
        shape=tuple(int(length) for length in volume.shape),
        spacing_mm=tuple(round(float(step), 6) for step in volume.spacing),
        has_geometry=volume.placed,
        modality=volume.modality,
        voxels=voxels,
        mean=float(total / count),
        minimum=low,
        maximum=high,
        notes=suv_notes + ((f"{voxels - count:,} voxels are not numbers",) if count < voxels else ()),
    )
    if outline is None:
        return whole_image
    inside = volume.read(outline.box)[outline.voxels]
    numbers = inside[np.isfinite(inside)]
    return replace(
        whole_image,
        roi_voxels=inside.size,
        roi_mean=float(numbers.mean(dtype=float)) if numbers.size else None,
        roi_volume_mm3=float(inside.size * abs(np.linalg.det(volume.affine))),
        notes=whole_image.notes + outline.notes + _mark_notes(volume, outline),
    )


def _mark_notes(volume: Volume, mask: Mask) -> tuple[str, ...]:
    """Return a note that says which mark a mask is, and what it measures."""
    if not mask.mark:
        return ()
    if not (lengths := " x ".join(f"{length:.1f}" for length in mask.mark.lengths)):
        return ("this is a click, and the region is its voxel",)
    unit = unit_symbol(volume.unit)
    return (f"this is {KINDS[mask.kind]} of {lengths} {unit}, and the region is the ellipsoid of that size",)


def _suv_notes(volume: Volume, outline: Mask | None) -> tuple[str, ...]:
    """Return notes that give a PET image's SUV conversion factor and uptake, or the reason that it has no SUV."""
    if cause := suv.why_not_suv(volume):
        return (f"this PET gives no SUV: {cause.removesuffix('.')}",)
    factors = np.ones(1) if volume.suv_factors is None else volume.suv_factors
    times = " to ".join(dict.fromkeys(f"{factor:.6g}" for factor in (factors.min(), factors.max())))
    conversion = f"body-weight SUV is these values times {times}"
    measures = {} if outline is None else measure_uptake(volume, outline)
    return conversion, *(
        f"{MEASURES[name][0]} in the mask is {value:.2f} {MEASURES[name][1]}".strip()
        for name, value in measures.items()
    )
