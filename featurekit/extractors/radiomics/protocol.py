"""Choosing an image's radiomics preprocessing protocol, from the settings and that image alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from featurekit.cohort.phases import canonical
from featurekit.errors import InputError, listed
from featurekit.imaging.volume import Volume
from featurekit.imaging.windows import parse_value_range
from featurekit.settings import RadiomicsSettings

#: The most grey levels allowed. Texture matrices grow with the square of this.
MOST_LEVELS = 1024
#: The largest slice spacing for 3D texture, in mm. Beyond it, interpolation would invent most of the texture.
THICKEST_SLICE = 6.0
#: Intensities without a unit are standardised within this many millimetres of the lesion's box.
SURROUNDINGS = 10.0
#: Not 0 and 1, since features that divide by the mean, or weigh by intensity, need values above zero.
STANDARD_MEAN, STANDARD_DEVIATION = 300.0, 100.0
HOUNSFIELD, SUV = "HU", "SUV"

_ROUNDING = 1e-3  # millimetres, by which formats may differ


@dataclass(frozen=True)
class Protocol:
    """The radiomics preprocessing of one image: its resampling, intensity range, standardisation and discretisation.

    Exactly one of `bin_width` and `bins` is set. An end of the range that is None is open.
    """

    unit: str = ""  # blank where intensities have none
    mode: str = "3D"
    voxel: float = 1.0  # millimetres; 0 keeps the grid
    lowest: float | None = None
    highest: float | None = None
    bin_width: float | None = None
    bins: int | None = None
    standardised: bool = False
    rounded: bool = False  # after interpolation, if the file holds whole numbers
    section: bool = False  # the outline lies in one slice, so its shape is measured in 2D too
    cubic: bool = False  # intensities are interpolated by cubic spline, and not linearly
    outlier_cut: float = 0  # standard deviations from the mean; 0 keeps every voxel
    filter_dimensions: int = 0  # 0 without filters. It follows the image, and so may be 3 for an outline in one slice


_CT_DEFAULTS = Protocol(HOUNSFIELD, lowest=-1000.0, highest=3000.0, bin_width=25.0, rounded=True)
_PET_DEFAULTS = Protocol(SUV, voxel=2.0, lowest=0.0, bin_width=0.25)
_OTHER_DEFAULTS = Protocol(bins=32, standardised=True)


def protocol_for(settings: RadiomicsSettings, image: Volume, modality: str, phase: str = "") -> Protocol:
    """Choose the resampling, intensity range and binning for the radiomics of an upright image.

    The modality's defaults are overridden by the settings for all phases, and then by those for this one.
    """
    protocol = _defaults(image, modality)
    protocol = replace(
        protocol,
        cubic=settings.interpolation == "cubic",
        outlier_cut=settings.outlier_cut,
        filter_dimensions=(3 if protocol.mode == "3D" else 2) if settings.filter else 0,
    )
    # Settings for all phases come first, so that a phase's own bin count replaces a common width.
    for stated in (_given_settings(settings, name) for name in dict.fromkeys(("", phase))):
        if "resample" in stated:
            protocol = replace(protocol, voxel=stated["resample"])
        if "bins" in stated:
            protocol = replace(protocol, bins=stated["bins"], bin_width=None)
        if "bin_width" in stated:
            protocol = replace(protocol, bins=None, bin_width=stated["bin_width"])
        if "intensity_range" in stated:
            lowest, highest = parse_range(stated["intensity_range"])
            protocol = replace(protocol, lowest=lowest, highest=highest)
            if not modality and lowest < 0:  # NIfTI never says that it is CT, but MR and PET have no such values
                protocol = replace(protocol, rounded=True)
    # A width or a range is in the image's own units, which must then be kept.
    in_own_units = protocol.bin_width is not None or protocol.lowest is not None
    return replace(protocol, standardised=False) if in_own_units else protocol


def validate_settings(settings: RadiomicsSettings) -> None:
    """Raise InputError for settings that no image could be measured with."""
    for stated in (_given_settings(settings, phase) for phase in ("", *named_phases(settings))):
        if {"bin_width", "bins"} <= stated.keys():
            raise InputError("--bin-width and --bins are two ways to make grey levels. Give one of them.")
        if not 0 < stated.get("bin_width", 1) < math.inf:
            raise InputError(f"--bin-width must be a number above 0, not {stated['bin_width']:g}.")
        if stated.get("bins", 0) > MOST_LEVELS:
            raise InputError(f"--bins must be at most {MOST_LEVELS}, not {stated['bins']}.")
        if stated.get("resample") == math.inf:
            raise InputError("--resample must be the side of a voxel in millimetres, or 0 to keep the grid.")
        if "intensity_range" in stated:
            parse_range(stated["intensity_range"])


def require_phases(settings: RadiomicsSettings, phases: Sequence[str]) -> None:
    """Raise InputError if a setting names a phase that the cohort lacks."""
    if unknown := [phase for phase in named_phases(settings) if phase not in phases]:
        known = f"Its phases are {listed(phases)}." if any(phases) else "Give one value for all images."
        raise InputError(f"A setting of radiomics names the phase {listed(unknown)}, which the manifest lacks. {known}")
    if unknown := [phase for pair in delta_pairs(settings) for phase in pair if phase not in phases]:
        known = f"Its phases are {listed(phases)}." if any(phases) else "Name each time point in a column phase."
        raise InputError(f"--delta names the phase {listed(unknown)}, which the manifest lacks. {known}")


def delta_pairs(settings: RadiomicsSettings) -> list[tuple[str, str]]:
    """Return the first and the second phase of each change that --delta asks for."""
    pairs = []
    for text in settings.delta:
        first, _, second = (canonical(name.strip()) for name in text.partition(","))
        if not (first and second) or first == second:
            raise InputError(f"--delta cannot be {text!r}. Write two different phases, as in pre,post.")
        pairs.append((first, second))
    return pairs


def named_phases(settings: RadiomicsSettings) -> list[str]:
    """Return the phases that have settings of their own."""
    by_phase = (value for value in _by_phase(settings).values() if isinstance(value, tuple))
    return sorted({canonical(phase) for pairs in by_phase for phase, _ in pairs if phase})


def parse_range(text: str) -> tuple[float, float]:
    """Parse an --intensity-range such as -1000..400 into its lowest and highest value."""
    if (limits := parse_value_range(text)) is None:
        raise InputError(
            f"--intensity-range {text!r} is not understood. Write the lowest and the highest value, as in -1000..400."
        )
    return limits


def _by_phase(settings: RadiomicsSettings) -> dict[str, Any]:
    """Return the settings that each phase can have a value of its own for."""
    return {spec.name: getattr(settings, spec.name) for spec in fields(settings) if spec.metadata.get("by_phase")}


def _given_settings(settings: RadiomicsSettings, phase: str) -> dict[str, Any]:
    """Return the settings given for exactly this phase or, if `phase` is blank, those given for all phases."""
    stated = {}
    for name, value in _by_phase(settings).items():
        for its_phase, its_value in value if isinstance(value, tuple) else [("", value)]:
            if canonical(its_phase) == phase and its_value not in (None, ""):
                stated[name] = its_value
    return stated


def _defaults(image: Volume, modality: str) -> Protocol:
    protocol = (
        _OTHER_DEFAULTS
        if image.display_values
        else {"CT": _CT_DEFAULTS, "PT": _PET_DEFAULTS}.get(modality, _OTHER_DEFAULTS)
    )
    single = image.shape[0] == 1
    if single or not image.calibrated or image.steps[0, 0] > THICKEST_SLICE + _ROUNDING:
        protocol = replace(protocol, mode="2D")
    # A radiograph's or an ultrasound picture's detail lies far below a millimetre.
    if not image.calibrated or (single and modality not in ("CT", "MR", "PT")):
        protocol = replace(protocol, voxel=0.0)
    return protocol
