"""The default model's standardisation of features, block by block."""

from dataclasses import dataclass, field

import numpy as np

from featurekit.extractors.features import Features
from featurekit.steps import Step

#: This share of a block's mean standard deviation is added to each column's, so a nearly dead channel stays small.
_FLOOR = 0.1
CLIP = 3.0  # standard deviations


@dataclass(frozen=True)
class Standardise(Step, kind="standardise"):
    """A step that standardises each column and clips outliers.

    It holds each column's `mean` and the `scale` that standardises it. `gain` is the factor that gives the column's
    block its weight; `apply` does not use it.
    """

    mean: np.ndarray
    scale: np.ndarray
    gain: np.ndarray
    #: The mean of the training lesions' outputs, which clipping moves from 0. Contributions are measured from it.
    centre: np.ndarray = field(default_factory=lambda: np.zeros(1))

    @classmethod
    def fit(cls, features: Features) -> "Standardise":
        """Estimate each column's mean, scale and gain, ignoring missing values. A constant column gets a scale of 0."""
        values = features.values
        missing = np.isnan(values)
        counts = np.maximum(len(values) - missing.sum(axis=0), 1)
        present = np.where(missing, 0, values) if missing.any() else values
        mean = (present.sum(axis=0, dtype=float) / counts).astype(values.dtype)
        centred = values - mean
        centred[missing] = 0
        std = np.sqrt(np.einsum("ij,ij->j", centred, centred) / counts).astype(float)
        std[std <= 4 * np.finfo(values.dtype).eps * np.abs(mean)] = 0  # constant, but for rounding
        scale, gain = np.zeros(len(mean)), np.zeros(len(mean))
        for block, stop in zip(features.blocks, np.cumsum([block.width for block in features.blocks])):
            columns = slice(stop - block.width, stop)
            if (varies := std[columns] > 0).any():
                floor = _FLOOR * std[columns].mean() if block.alike else 0
                scale[columns] = varies / np.where(varies, std[columns] + floor, 1)
                gain[columns] = np.sqrt(block.weight / ((std[columns] * scale[columns]) ** 2).sum())
        return cls(mean, scale, gain)

    def apply(self, values: np.ndarray, limit: float = CLIP) -> np.ndarray:
        """Return the standardised values, clipped to plus or minus `limit`. A missing value becomes 0, the mean."""
        standardised = values - self.mean
        standardised *= self.scale.astype(standardised.dtype)
        np.clip(standardised, -limit, limit, out=standardised)
        standardised[np.isnan(standardised)] = 0
        return standardised
