"""The measures of a lesion's uptake that nuclear medicine reports, taken on the PET scan's own grid."""

import math
from collections.abc import Sequence

import numpy as np

from featurekit.imaging.volume import Mask, Volume

#: Each measure's column, and its name and unit in a paper.
MEASURES = {
    "suv_max": ("SUVmax", ""),
    "suv_peak": ("SUVpeak", ""),
    "suv_mean": ("SUVmean", ""),
    "mtv": ("Metabolic tumour volume", "mL"),
    "tlg": ("Total lesion glycolysis", "g"),
}
_DEFINITIONS = {
    "suv_max": "SUVmax was the highest value in the lesion.",
    "suv_peak": "SUVpeak was the highest mean in a sphere of 1 mL that was centred on a voxel of the lesion.",
    "suv_mean": "SUVmean was the lesion's mean.",
    "mtv": "The metabolic tumour volume was that of the segmentation, with no further threshold.",
    "tlg": "Total lesion glycolysis was that volume times SUVmean.",
}
_MM3_PER_ML = 1000
_PEAK_RADIUS = (3 * _MM3_PER_ML / (4 * math.pi)) ** (1 / 3)  # of a sphere of 1 mL, in millimetres
_FINEST_STEP = 0.25  # millimetres between the points by which a voxel's share of that sphere is found


def measure_uptake(image: Volume, mask: Mask) -> dict[str, float]:
    """Return the measures of a lesion in an image in SUV, by their columns. There are none if no voxel is a number.

    A mark does not show where the lesion ends, and gives only SUVmax and SUVpeak.
    """
    inside = (image.read_unpadded or image.read)(mask.box)[mask.voxels]
    if not (values := inside[np.isfinite(inside)]).size:
        return {}
    measures = {"suv_max": float(values.max())}
    if image.calibrated:
        measures["suv_peak"] = _peak(image, mask)
    if not mask.mark:
        measures["suv_mean"] = float(values.mean(dtype=float))
    if image.calibrated and not mask.mark:
        measures["mtv"] = inside.size * abs(float(np.linalg.det(image.affine))) / _MM3_PER_ML
        measures["tlg"] = measures["mtv"] * measures["suv_mean"]
    return measures


def uptake_sentences(columns: Sequence[str]) -> list[str]:
    """Return the sentences for Methods that define the measures among these columns."""
    defined = [text for name, text in _DEFINITIONS.items() if any(column.endswith(name) for column in columns)]
    return ["Uptake was measured as body-weight SUV on the PET scan's own grid.", *defined] if defined else []


def _peak(image: Volume, mask: Mask) -> float:
    """SUVpeak: the highest mean in a sphere of 1 mL around any voxel of the lesion, as far as it was scanned."""
    sphere = _sphere(image.steps)
    reach = np.array(sphere.shape) // 2
    around = mask.padded(reach, image.shape)
    values = (image.read_unpadded or image.read)(around.box).astype(float)
    is_known = np.isfinite(values)
    size = (values.shape + 2 * reach).tolist()
    spectrum = np.fft.rfftn(sphere, size, (0, 1, 2))
    centres = tuple((np.argwhere(around.voxels & is_known) + reach).T)

    def sums_in_spheres(voxels: np.ndarray) -> np.ndarray:
        return np.fft.irfftn(np.fft.rfftn(voxels, size, (0, 1, 2)) * spectrum, size, (0, 1, 2))[centres]

    return float((sums_in_spheres(np.where(is_known, values, 0)) / sums_in_spheres(is_known)).max())


def _sphere(steps: np.ndarray) -> np.ndarray:
    """The share of each voxel that lies within the sphere around the middle one. `steps` are a Volume's."""
    reach = np.ceil(_PEAK_RADIUS * np.linalg.norm(np.linalg.inv(steps), axis=1) - 0.5).astype(int)
    points = np.ceil(np.minimum(np.diag(steps), 2 * _PEAK_RADIUS) / _FINEST_STEP - 1e-3).astype(int)
    lines = [(np.arange((2 * far + 1) * count) + 0.5) / count - far - 0.5 for far, count in zip(reach, points)]
    squares = sum(sum(step * line for step, line in zip(row, np.ix_(*lines)) if step) ** 2 for row in steps)
    by_voxel = np.reshape(squares <= _PEAK_RADIUS**2, np.column_stack([2 * reach + 1, points]).ravel())
    return by_voxel.mean(axis=(1, 3, 5))
