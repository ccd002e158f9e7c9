"""Recognising CT whose rescale was lost, so that air is near 0 and water near 1024."""

import numpy as np

from featurekit.imaging.volume import Mask, Volume

_FAT = -80  # a slice in Hounsfield units has fat or air below this
_FILL = -1500  # below this lies only what scanners put outside their field of view
_SHIFTED_TISSUE = (880, 1150)  # fat to enhancing organs
_SHIFTED_LUNG = (120, 700)
_DARKEST_SHIFTED_LESION = 200  # anything darker would be air or lung


def is_shifted(image: Volume, mask: Mask | None, near: np.ndarray) -> bool:
    """Whether CT is stored as HU + 1024, judged on the whole slice in which the lesion is largest.

    `near` holds the voxel values around the lesion. If they include fat or air, no slice needs to be read.
    """
    if not near.size or _has_fat_or_air(near):
        return False
    index, inside = image.shape[0] // 2, np.zeros(image.shape[1:], bool)
    if mask is not None:
        largest = mask.largest_slice
        index = int(mask.start[0]) + largest
        inside[mask.box[1:]] = mask.voxels[largest]
    section = (image.read_unpadded or image.read)((slice(index, index + 1), slice(None), slice(None)))[0]
    return _looks_shifted(section, inside)


def _has_fat_or_air(values: np.ndarray) -> bool:
    return _fraction_between(values, _FILL, _FAT) > 0.005


def _looks_shifted(section: np.ndarray, inside: np.ndarray) -> bool:
    """Whether a whole slice is stored as HU + 1024 or so. `inside` marks the lesion, and may be empty.

    Bone, calcium and contrast reach such values too, so a bright lesion alone proves nothing: what lies around it must
    look like a shifted body or a shifted lung.
    """
    measured = section > _FILL
    lesion, around = section[measured & inside], section[measured & ~inside]
    if not around.size or _has_fat_or_air(section[measured]):
        return False
    # True soft tissue lies a little above shifted air, which is at 0 to 24.
    if _fraction_between(around, 30, 70) > max(0.25, _fraction_between(around, -30, 30)):
        return False
    # A dark lesion is more likely true soft tissue than shifted air, so more shifted tissue must surround it.
    min_body_fraction = 0.15 if lesion.size and np.median(lesion) < _DARKEST_SHIFTED_LESION else 0.05
    # Soft tissue crowds into a narrow band, whereas bone spreads far to both sides of it.
    if _fraction_between(around, *_SHIFTED_TISSUE) > max(
        min_body_fraction, 0.6 * _fraction_between(around, 500, np.inf)
    ):
        return True
    in_lung = _fraction_between(around, *_SHIFTED_LUNG) > 0.5 and _fraction_between(around, _FAT, 80) < 0.15
    return bool(in_lung and lesion.size and _SHIFTED_TISSUE[0] < np.percentile(lesion, 75) < _SHIFTED_TISSUE[1])


def _fraction_between(values: np.ndarray, low: float, high: float) -> float:
    return np.count_nonzero((values > low) & (values <= high)) / values.size
