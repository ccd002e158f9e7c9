"""Intensity windowing, which maps voxel values to the three 8-bit channels of a network's input."""

import re
from dataclasses import dataclass

import numpy as np

from featurekit.errors import InputError, listed
from featurekit.imaging.suv import PET
from featurekit.imaging.volume import Volume

#: The named CT windows, each as its lowest and highest Hounsfield unit.
NAMED = {
    "lung": (-1000.0, 400.0),
    "soft-tissue": (-160.0, 240.0),
    "liver": (-20.0, 180.0),
    "brain": (0.0, 80.0),
    "bone": (-500.0, 1300.0),
}
PERCENTILES, CT_WINDOWS = "percentiles", "CT windows"
SUV_WINDOW, _SUV = "SUV 0 to 20", (0.0, 20.0)
#: Suffix of the `window` setting of a model that was trained before PET was converted to SUV.
PET_AS_STORED = " (PET as stored)"
UNKNOWN_MODALITY = "nothing says whether this is CT, so percentiles are used; add a modality column, or --modality"
_CT = (NAMED["lung"], NAMED["soft-tissue"], NAMED["liver"])
_UNSCALED = ("MR", "PT", "US", "NM", "MG", "CR", "DX", "XA")  # DICOM's names of modalities without fixed units
_SUV_BOUNDS = (-1, 200)
_PERCENT = (0.5, 99.5)
_AERATED, _SHARE_IN_LUNG = -500, 0.2  # a crop with this share of its pixels below so many HU is of the lung
_LEAST_WHITE_SUV = 2.5
_SHIFT = 1024
_SHIFTED = f"the values look like Hounsfield units + {_SHIFT}, and the window is applied to them as they are"
_NUMBER = r"([-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?)"


@dataclass(frozen=True)
class Window:
    """An intensity window: one (low, high) range for all three channels, or one range for each."""

    name: str
    ranges: tuple[tuple[float, float], ...]
    inverted: bool = False
    notes: tuple[str, ...] = ()

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest value over all ranges."""
        return min(low for low, _ in self.ranges), max(high for _, high in self.ranges)

    @property
    def black(self) -> float:
        """The voxel value that is shown as black."""
        return self.limits[self.inverted]

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Map (rows, columns) voxel values to a (3, rows, columns) uint8 image."""
        low, high = np.array(self.ranges, np.float32).T[:, :, None, None]
        levels = np.rint(((values - low) * (255 / (high - low))).clip(0, 255)).astype(np.uint8)
        return np.broadcast_to(255 - levels if self.inverted else levels, (3, *values.shape))


def for_viewing(pixels: np.ndarray, window: str) -> np.ndarray:
    """A lesion's (views, 3, rows, columns) crops in grey, as a radiologist would window them.

    Of the three CT windows it takes that for lung or for soft tissue. PET runs from 0 to the hottest pixel.
    """
    first_channel = pixels[:, 0]
    if window == CT_WINDOWS:
        # Black is air outside the body, or was not scanned.
        is_aerated = (first_channel > 0) & (first_channel < np.interp(_AERATED, NAMED["lung"], (0, 255)))
        return first_channel if is_aerated.mean() > _SHARE_IN_LUNG else pixels[:, 1]
    if window == SUV_WINDOW:
        white = max(first_channel.max(), np.interp(_LEAST_WHITE_SUV, _SUV, (0, 255)))
        return np.rint(first_channel * (255 / white)).astype(np.uint8)
    return first_channel


def fixed_range(text: str) -> tuple[float, float] | None:
    """The range that a `window` setting names, or None if it depends on the image."""
    text = text.removesuffix(PET_AS_STORED).strip().lower().replace("_", "-")
    if text in ("auto", "percentile"):
        return None
    if text in NAMED:
        return NAMED[text]
    if limits := parse_value_range(text):
        return limits
    if (match := re.fullmatch(rf"l{_NUMBER} *w{_NUMBER}", text)) and float(match[2]) > 0:
        return float(match[1]) - float(match[2]) / 2, float(match[1]) + float(match[2]) / 2
    raise InputError(
        f"The window {text!r} is not understood. Write lowest and highest value as -160..240, level and width as "
        f"L40W400, or one of auto, percentile, {listed(NAMED)}."
    )


def parse_value_range(text: str) -> tuple[float, float] | None:
    """Parse a range such as -160..240 or 0..3e-3 into (low, high), or return None if the text is no such range."""
    match = re.fullmatch(rf"{_NUMBER} *(?:\.\.|:) *{_NUMBER}", text.strip())
    lowest, highest = map(float, match.groups() if match else (0, 0))
    return (lowest, highest) if -np.inf < lowest < highest < np.inf else None


def takes_hounsfield(text: str, image: Volume, modality: str) -> bool:
    """Whether a `window` setting reads this image's values as Hounsfield units."""
    if image.display_values or modality in _UNSCALED or text.strip().lower() == "percentile":
        return False
    return modality == "CT" or fixed_range(text) in NAMED.values()


def takes_suv(text: str, modality: str) -> bool:
    """Whether a `window` setting reads an image's values as SUV."""
    return modality == PET and text.strip().lower() != "percentile" and not text.endswith(PET_AS_STORED)


def choose_window(text: str, image: Volume, modality: str, values: np.ndarray, *, shifted: bool = False) -> Window:
    """Return the window that the `window` setting `text` gives for a lesion. Refuses one unsuited to the values.

    `values` are the finite voxel values around the lesion, and `shifted` says whether they seem to be HU + 1024.
    """
    if not values.size or values.min() == values.max():
        raise InputError(f"{image.path} is blank at the lesion: all voxels are alike. Check the image and its mask.")
    low, high = float(values.min()), float(values.max())
    if takes_suv(text, modality):
        return _suv_window(text, image, low, high)
    text = text.removesuffix(PET_AS_STORED)
    fixed, auto = fixed_range(text), text.strip().lower() == "auto"
    if fixed in NAMED.values() and image.display_values and image.instance_uids:
        raise InputError(
            f"{image.path} holds display values (8 bits or colour), but the window {text} is in Hounsfield units. "
            "Export the original series, or use --window percentile."
        )
    if fixed or (auto and modality == "CT" and not image.display_values):
        window = Window(
            text if fixed else CT_WINDOWS, (fixed,) if fixed else _CT, image.inverted, (_SHIFTED,) if shifted else ()
        )
        if shifted and window.limits[1] < _SHIFT:
            raise InputError(
                f"{image.path} does not seem to hold Hounsfield units: its values at the lesion run from {low:g} to "
                f"{high:g}, as in CT stored as HU + {_SHIFT}, and {window.name} would show tissue as white. Convert it "
                "again with its rescale intercept, or use --window percentile. If it does show only bone or "
                "contrast, use --window bone."
            )
        if max(min(high, top) - max(low, bottom) for bottom, top in window.ranges) < np.ptp(window.ranges[-1]) / 32:
            raise InputError(
                f"{image.path} has values from {low:g} to {high:g} at the lesion, which {window.name} would show as "
                "nearly blank. If they are not Hounsfield units, use --window percentile."
            )
        return window
    notes = dict.fromkeys(_UNSCALED, ()) | {"CT": ("this CT holds display values, so percentiles are used",)}
    bottom, top = np.percentile(values[values != 0], _PERCENT)
    limits = (float(bottom), float(top)) if bottom < top else (low, high)
    return Window(PERCENTILES, (limits,), image.inverted, notes.get(modality, (UNKNOWN_MODALITY,)) if auto else ())


def _suv_window(text: str, image: Volume, low: float, high: float) -> Window:
    """Return the window for PET in SUV, given the lowest and highest value at the lesion.

    It is never inverted: whether a scanner shows uptake as black says nothing about the patient.
    """
    fixed = fixed_range(text)
    if fixed is None:
        return Window(SUV_WINDOW, (_SUV,))
    if text.strip().lower().replace("_", "-") in NAMED:
        raise InputError(f"{image.path} is PET, but the window {text} is in Hounsfield units. Use --window auto.")
    bottom, top = fixed
    # A cold lesion is rightly dark, so only a range that cannot be meant as SUV is refused.
    if not _SUV_BOUNDS[0] <= bottom < top <= _SUV_BOUNDS[1]:
        raise InputError(
            f"{image.path} is PET, with an SUV from {low:.2g} to {high:.3g} at the lesion, but the window {text} is "
            "no range of SUV. Give one such as 0..10, or use --window auto."
        )
    return Window(f"SUV {bottom:g} to {top:g}", (fixed,))
