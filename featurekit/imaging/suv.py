"""Body-weight standardised uptake values (SUV) of PET: applying the conversion, and checking it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.volume import BoundingBox, Volume

PET = "PT"
_WITHOUT_SUV = "Or study it with a network alone and --window percentile, which needs no SUV."
_CONVERT = "Convert it to body-weight SUV, or name the scanner's own DICOM series."
_SAMPLED_SLICES = 9
# Wide on purpose: urine and some tracers pass an SUV of 100, whereas tissue in Bq/ml is in the thousands.
_HIGHEST_TYPICAL, _LOWEST_PEAK = 200, 0.02
_LOWEST = -100  # filtered back-projection dips a little below zero, and CT far below


def require_suv(volume: Volume) -> None:
    """Refuse PET whose `read` does not give body-weight SUV, with the cause and the remedy."""
    if cause := why_not_suv(volume):
        raise InputError(f"{volume.path} gives no SUV: {cause} {_WITHOUT_SUV}")


def why_not_suv(volume: Volume) -> str:
    """Return the reason that a volume's values cannot be taken as SUV, or "" if they can.

    Converted DICOM and other formats alike must have values that are plausible as SUV.
    """
    if volume.display_values:
        return f"it holds display values (8 bits or colour). {_CONVERT}"
    return volume.suv_refusal or _why_implausible(volume)


def apply_suv_factors(volume: Volume, factors: np.ndarray) -> Volume:
    """Return the volume in SUV, with each slice multiplied by its entry in `factors` when it is read."""

    def read_suv(read: Callable[[BoundingBox], np.ndarray], box: BoundingBox) -> np.ndarray:
        return read(box) * factors[box[0], None, None]

    return replace(
        volume,
        read=partial(read_suv, volume.read),
        read_unpadded=partial(read_suv, volume.read_unpadded or volume.read),
        suv_factors=factors,
        unconverted=volume,
    )


def as_stored(volume: Volume) -> Volume:
    """The volume with the values that its files state, such as Bq/ml. Its axes must still be as they were read."""
    stored = volume.unconverted
    return replace(volume, read=stored.read, read_unpadded=stored.read_unpadded) if stored else volume


def _why_implausible(volume: Volume) -> str:
    """Return the reason that a volume's values are implausible as SUV, or "" if they are plausible.

    Slices from across the scan are sampled, since one lesion may well be very hot or cold.
    """
    read = volume.read_unpadded or volume.read
    indices = np.unique(np.linspace(0, volume.shape[0] - 1, _SAMPLED_SLICES).round().astype(int))
    planes = [read((slice(index, index + 1), slice(None), slice(None))) for index in indices.tolist()]
    values = np.concatenate([plane[np.isfinite(plane)] for plane in planes])
    remedy = "Check its units, dose and weight, or export it again." if volume.instance_uids else _CONVERT
    if values.size and (low := np.percentile(values, 1)) < _LOWEST:
        return f"its values go down to {low:.0f}, as in CT. Check its modality and its file."
    uptake = np.sort(values[values > 0])
    if not uptake.size:
        return ""
    # Half of all activity lies above this value, however much air surrounds the patient.
    activity = uptake.cumsum(dtype=float)
    typical = uptake[np.searchsorted(activity, activity[-1] / 2)]
    if typical > _HIGHEST_TYPICAL:
        return f"its tissue would have an SUV of about {typical:,.0f}, which looks like Bq/ml or counts. {remedy}"
    if uptake[-1] < _LOWEST_PEAK:
        return f"its tissue would have an SUV of at most {uptake[-1]:.2g}, where about 1 is usual. {remedy}"
    return ""
