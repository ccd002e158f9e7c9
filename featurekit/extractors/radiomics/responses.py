"""Choosing a lesion's filters from the settings, and the names of their responses."""

import math
import re

import numpy as np

from featurekit.errors import InputError
from featurekit.extractors.radiomics import filters
from featurekit.extractors.radiomics.preprocessing import UnmeasurableError, filter_spacing
from featurekit.extractors.radiomics.protocol import Protocol
from featurekit.imaging.units import length_label
from featurekit.imaging.volume import Volume
from featurekit.settings import WAVELET, RadiomicsSettings

#: A response has no natural unit or zero, so IBSI advises a fixed number of grey levels.
RESPONSE_BINS = 32
_LARGEST_SIGMA = 25  # millimetres
_LEAST_SIGMA = 0.75  # voxels; a narrower kernel no longer sums to 0, and mostly gives the intensity back


def log_sigmas(settings: RadiomicsSettings) -> list[float]:
    """The sigmas of the LoG filters that --filter names, in order. It refuses any filter that is not understood."""
    sigmas = set()
    for text in set(settings.filter) - {WAVELET}:
        match = re.fullmatch(r"log *= *(\d*\.?\d+) *(?:mm)?", text)
        if not match or not 0 < float(match[1]) <= _LARGEST_SIGMA:
            raise InputError(
                f"--filter cannot be {text!r}. Write {WAVELET}, or log=SIGMA with up to {_LARGEST_SIGMA} millimetres, "
                "as in log=3. Give the option once for each. The option --wavelet names another wavelet."
            )
        sigmas.add(float(match[1]))
    return sorted(sigmas)


def validate_filters(settings: RadiomicsSettings) -> None:
    """Raise InputError for a filter or a wavelet that does not exist."""
    log_sigmas(settings)
    if WAVELET in settings.filter:
        import pywt

        if settings.wavelet not in pywt.wavelist(kind="discrete"):
            raise InputError(
                f"--wavelet cannot be {settings.wavelet!r}. Write a name such as coif1, db3, sym4 or haar."
            )


def response_names(settings: RadiomicsSettings, dimensions: int, unit: str) -> tuple[str, ...]:
    """How the columns of each response begin, for filters in two or three dimensions. `unit` is that of lengths."""
    bands = filters.wavelet_bands(dimensions, invariant=settings.rotation_invariant)
    of_wavelet = [f"{WAVELET}_{band}" for band in bands if WAVELET in settings.filter]
    return (*of_wavelet, *(_log_name(sigma, unit) for sigma in log_sigmas(settings)))


def filters_for(settings: RadiomicsSettings, protocol: Protocol, image: Volume) -> list[filters.Filter]:
    """The filters for an upright image, in the order of `response_names`."""
    if not (dimensions := protocol.filter_dimensions):
        return []
    chosen = []
    if WAVELET in settings.filter:
        directions = tuple(int(math.copysign(1, max(axis, key=abs))) for axis in image.affine[:3, 3 - dimensions : 3].T)
        chosen.append(
            filters.wavelet(settings.wavelet, settings.wavelet_level, directions, invariant=settings.rotation_invariant)
        )
    spacing = filter_spacing(image, protocol)
    for sigma in log_sigmas(settings):
        if sigma < _LEAST_SIGMA * (coarsest := np.max(spacing[-dimensions:])):
            raise UnmeasurableError(
                "voxels too large for a filter",
                f"{image.path} is measured in voxels of up to {coarsest:.3g} mm, which are too large for a LoG of "
                f"{sigma:g} mm. Give a sigma of at least {math.ceil(10 * _LEAST_SIGMA * coarsest) / 10:g}, or smaller "
                "voxels with --resample.",
            )
        chosen.append(filters.laplacian_of_gaussian(_log_name(sigma, image.unit), sigma, spacing, dimensions))
    return chosen


def _log_name(sigma: float, unit: str) -> str:
    return f"log_{length_label(sigma, unit)}"
