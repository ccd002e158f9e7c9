"""Radiomics preprocessing in IBSI's order: resampling, resegmentation, standardisation and discretisation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from featurekit.errors import InputError
from featurekit.extractors.radiomics import protocol as protocols
from featurekit.extractors.radiomics.protocol import HOUNSFIELD, MOST_LEVELS, SUV, Protocol
from featurekit.extractors.radiomics.resampling import (
    SPLINE_REACH,
    Axis,
    interpolate,
    interpolate_cubic,
    rectangular_grid,
)
from featurekit.imaging import hounsfield
from featurekit.imaging.volume import BoundingBox, Mask, Volume, box_between

#: The most voxels in a lesion's resampled bounding box: a cube of 32 cm at 1 mm.
MOST_VOXELS = 2**25
_NO_MARGIN = np.zeros(3, int)
_TIE = 1e-6  # so that rounding error decides no value that lies on a threshold
_Interpolation = Callable[[np.ndarray], np.ndarray]


class UnmeasurableError(InputError):
    """Raised for a lesion that can be read but not measured. `cause` is a short reason that names no file."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


@dataclass(frozen=True)
class Region:
    """A lesion's bounding box of intensities and masks, as (slices, rows, columns) with `steps` as in `Volume`.

    `mask` is IBSI's morphological mask (the outline), and `intensity_mask` those of its voxels whose intensity counts.
    The box may have a margin, for filters and a ring.
    """

    intensities: np.ndarray
    mask: np.ndarray
    intensity_mask: np.ndarray
    steps: np.ndarray
    #: Which voxels lie inside the scan. A box around a sheared grid has corners that do not.
    scanned: np.ndarray | bool = True

    @property
    def bounds(self) -> BoundingBox:
        """The box of the mask, without any margin."""
        inside = Mask.trimmed(np.zeros(3, int), self.mask)
        assert inside is not None
        return inside.box

    def within(self, box: BoundingBox) -> "Region":
        return Region(self.intensities[box], self.mask[box], self.intensity_mask[box], self.steps)


def resampled(image: Volume, mask: Mask, protocol: Protocol, margin: np.ndarray = _NO_MARGIN) -> Region | None:
    """Return the lesion resampled to the protocol's grid, or None if it is so small that no new voxel is inside it.

    It has a `margin` of so many new voxels along each axis, as far as the image goes.
    """
    axes, steps = _axes(image, protocol), image.steps.copy()
    if protocol.section:
        steps[1:, 0] = 0  # one slice is not sheared against another
    covering = [axis.covering(old) for axis, old in zip(axes, mask.box)]
    shape = [max(new.stop - new.start, 0) for new in covering]
    if math.prod(shape + 2 * margin) > MOST_VOXELS:
        raise UnmeasurableError(
            "too large",
            f"The lesion in {image.path} would fill a box of {' x '.join(map(str, shape + 2 * margin))} voxels, and "
            f"radiomics takes at most {MOST_VOXELS:,}. Check its mask, or choose larger voxels with --resample.",
        )
    if 0 in shape:
        return None
    reach = np.full(3, 1 + SPLINE_REACH * protocol.cubic)  # in old voxels
    if margin.any():
        to_old = np.abs(np.linalg.solve(steps, np.diag(filter_spacing(image, protocol))))
        reach += np.ceil(to_old @ margin).astype(int)
    outline = mask.padded(reach, image.shape)
    stored = image.read(outline.box)
    new_steps, is_sheared = np.diag([axis.new_spacing for axis in axes]), np.tril(steps, -1).any()
    if is_sheared and protocol.voxel:
        nearby = mask.padded(1, image.shape)
        middle = nearby.start + np.array(nearby.voxels.shape) // 2 - outline.start
        resample = rectangular_grid(stored.shape, middle, steps, np.diag(new_steps))
        region = _from_sheared_grid(stored, outline, resample, margin, new_steps, cubic=protocol.cubic)
    else:
        inside = interpolate(outline.voxels, _positions(axes, covering, outline)) >= 0.5 - _TIE
        if (lesion := Mask.trimmed(np.array([new.start for new in covering]), inside)) is None:
            return None
        if protocol.section and margin[0]:  # a filter in 3D needs slices as near as the pixels are
            axes[0] = replace(axes[0], new_spacing=filter_spacing(image, protocol)[0], through=int(mask.start[0]))
            new_slice = round((mask.start[0] - axes[0].origin) / axes[0].step)
            lesion = replace(lesion, start=np.array([new_slice, *lesion.start[1:]]))
        lesion = lesion.padded(margin, tuple(axis.new_length for axis in axes))
        positions = _positions(axes, [range(part.start, part.stop) for part in lesion.box], outline)
        linear, spline = partial(interpolate, positions=positions), partial(interpolate_cubic, positions=positions)
        intensities = _interpolated(stored, linear, spline, cubic=protocol.cubic)
        region = Region(intensities, lesion.voxels, lesion.voxels, steps if is_sheared else new_steps)
    if region is None:
        return None
    if protocol.rounded and _whole_numbers(stored):
        region = replace(region, intensities=np.rint(region.intensities.round(6)))
    return replace(region, intensity_mask=region.mask & np.isfinite(region.intensities))


def _interpolated(stored: np.ndarray, linear: _Interpolation, spline: _Interpolation, *, cubic: bool) -> np.ndarray:
    """Interpolate intensities in one of two ways. Any that lies next to a blank is blank, and no other."""
    if not cubic:
        return linear(stored)
    intensities = spline(values := without_blanks(stored))
    if values is not stored:
        intensities[~np.isfinite(linear(stored))] = np.nan
    return intensities


def _from_sheared_grid(
    stored: np.ndarray,
    outline: Mask,
    resample: Callable[..., np.ndarray],
    margin: np.ndarray,
    new_steps: np.ndarray,
    *,
    cubic: bool,
) -> Region | None:
    """Resample a box of a sheared grid, and its outline, with a function from `rectangular_grid`."""
    shares = resample(outline.voxels.astype(np.uint8), order=1, mode="grid-constant")
    if (lesion := Mask.trimmed(np.zeros(3, int), shares >= 0.5 - _TIE)) is None:
        return None
    lesion = lesion.padded(margin, shares.shape)
    linear, spline = (partial(resample, order=order, mode="reflect") for order in (1, 3))
    intensities = _interpolated(stored, linear, spline, cubic=cubic)[lesion.box]
    scanned = resample(np.ones(stored.shape, np.uint8), order=0, mode="grid-constant")[lesion.box] > 0
    return Region(intensities, lesion.voxels, lesion.voxels, new_steps, scanned)


def filter_spacing(image: Volume, protocol: Protocol) -> np.ndarray:
    """Return the spacing of the grid on which an image is filtered, which in 3D has resampled slices too."""
    mode = "3D" if protocol.filter_dimensions == 3 else protocol.mode
    return np.array([axis.new_spacing for axis in _axes(image, replace(protocol, mode=mode))])


def without_blanks(values: np.ndarray) -> np.ndarray:
    """Return the values with the mean in the place of any that is no number, which a filter would spread."""
    is_known = np.isfinite(values)
    return values if is_known.all() or not is_known.any() else np.where(is_known, values, values[is_known].mean())


def _positions(axes: Sequence[Axis], new: Sequence[range], old: Mask) -> list[np.ndarray]:
    """Return the centres of some new voxels along each axis, as fractional indices in an old box."""
    return [
        (axis.positions(voxels) - start).clip(0, length - 1)
        for axis, voxels, start, length in zip(axes, new, old.start, old.voxels.shape)
    ]


def require_hounsfield(region: Region, protocol: Protocol, image: Volume, mask: Mask) -> None:
    """Raise UnmeasurableError for CT that has lost its rescale intercept, whatever window a network sees it through."""
    is_read_as_hounsfield = protocol.rounded and protocol.lowest is not None and protocol.lowest < 0
    near = region.intensities[np.isfinite(region.intensities)]
    if is_read_as_hounsfield and hounsfield.is_shifted(image, mask, near):
        raise UnmeasurableError(
            "not in Hounsfield units",
            f"{image.path} seems to hold Hounsfield units + 1024, which radiomics cannot compare with other scans. "
            "Convert it again with its rescale intercept. Say --intensity-range 0..4000 with --window percentile if "
            "every scan is stored so or if this one shows only bone.",
        )


def require_narrower_bins(region: Region, protocol: Protocol, image: Volume) -> None:
    """Raise UnmeasurableError if the bin width exceeds every intensity's magnitude, which suggests another unit.

    That would leave a single grey level. A cyst in Hounsfield units, or a cold lesion under PET's own width, may
    rightly have one.
    """
    values = region.intensities[np.isfinite(region.intensities)]
    if not (protocol.bin_width and values.size and 0 < np.abs(values).max() < protocol.bin_width):
        return
    if (protocol.unit == HOUNSFIELD and _whole_numbers(values)) or (protocol.unit == SUV and protocol.bin_width <= 1):
        return
    raise UnmeasurableError(
        "a single grey level",
        f"{image.path} has values from {values.min():.3g} to {values.max():.3g} at the lesion, which a bin width of "
        f"{protocol.bin_width:g} makes a single grey level. Use images in the unit of that width, or give --bins, or a "
        "--bin-width that suits them. A phase takes its own as in --bin-width adc=25.",
    )


def resegmented(region: Region, protocol: Protocol, image: Volume) -> Region:
    """Return the region without the voxels beyond the protocol's range, and then its outliers. The outline stays."""
    lowest = -math.inf if protocol.lowest is None else protocol.lowest
    highest = math.inf if protocol.highest is None else protocol.highest
    kept = region.intensity_mask & (region.intensities >= lowest) & (region.intensities <= highest)
    if not kept.any():
        raise UnmeasurableError(
            "no voxel within the intensity range",
            f"No voxel of the lesion in {image.path} has a value from {lowest:g} to {highest:g}. Check its mask, or "
            "give a wider --intensity-range.",
        )
    if protocol.outlier_cut:
        values = region.intensities[kept]
        deviations = np.abs(region.intensities - values.mean())
        kept &= deviations <= max(protocol.outlier_cut * values.std(), deviations[kept].min())
    return replace(region, intensity_mask=kept)


def grey_levels(region: Region, protocol: Protocol, image: Volume) -> np.ndarray:
    """Discretise the region's intensities into grey levels: from 1 inside its intensity mask, and 0 outside."""
    values = region.intensities[region.intensity_mask]
    least, most = values.min(), values.max()
    if protocol.bin_width is not None:
        lowest = least if protocol.lowest is None else protocol.lowest
        levels = np.floor((values - lowest) / protocol.bin_width + _TIE) + 1
    else:
        assert protocol.bins is not None
        shares = (values - least) / ((most - least) or 1)
        levels = np.minimum(np.floor(protocol.bins * shares + _TIE) + 1, protocol.bins)
    if levels.max() > MOST_LEVELS:
        raise UnmeasurableError(
            "too many grey levels",
            f"The lesion in {image.path} has values up to {most:g}, which makes {levels.max():,.0f} grey levels, and "
            f"radiomics takes at most {MOST_LEVELS:,}. Give a larger --bin-width, or --bins in its place.",
        )
    box = np.zeros(region.mask.shape, np.int32)
    box[region.intensity_mask] = levels
    return box


def standardised(region: Region, protocol: Protocol, image: Volume, mask: Mask) -> Region:
    """Return the region with intensities standardised by the mean and standard deviation in and around the lesion.

    This removes the scanner's gain and offset.
    """
    margin = np.floor(protocols.SURROUNDINGS / np.diag(image.steps) + 1e-3).astype(int)
    if protocol.mode == "2D":
        margin[0] = 0
    start = np.maximum(mask.start - margin, 0)
    stop = np.minimum(mask.start + mask.voxels.shape + margin, image.shape)
    nearby = image.read(box_between(start, stop))
    tissue = nearby != 0  # zeros come from padding or skull stripping
    tissue[box_between(mask.start - start, mask.start - start + mask.voxels.shape)] |= mask.voxels
    reference = nearby[tissue & np.isfinite(nearby)].astype(float)
    scores = (region.intensities - reference.mean()) / (reference.std() or 1)
    if image.inverted:
        scores = -scores
    return replace(region, intensities=protocols.STANDARD_MEAN + protocols.STANDARD_DEVIATION * scores)


def _axes(image: Volume, protocol: Protocol) -> list[Axis]:
    """Return each axis's length and its spacing before and after resampling. In 2D the slice spacing is kept."""
    if protocol.voxel and not image.calibrated:
        raise UnmeasurableError(
            "no pixel size",
            f"{image.path} does not say how large its pixels are, so it cannot be resampled. Leave out --resample.",
        )
    spacing = [float(f"{side:.6g}") for side in np.diag(image.steps)]  # as far as every format keeps it
    new_spacing = [protocol.voxel or side for side in spacing]
    if protocol.mode == "2D":
        new_spacing[0] = spacing[0]
    return [Axis(*sizes) for sizes in zip(image.shape, spacing, new_spacing)]


def _whole_numbers(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or np.array_equal(values, np.rint(values), equal_nan=True)
