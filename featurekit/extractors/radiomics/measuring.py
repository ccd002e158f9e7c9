"""Computing one lesion's radiomics. It runs in the process that reads the scan, so only the features are sent back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from featurekit.cohort.reading import SummaryPreprocessor
from featurekit.errors import InputError
from featurekit.extractors.radiomics import histogram, morphology, names, preprocessing, statistics, texture
from featurekit.extractors.radiomics.preprocessing import Region, UnmeasurableError
from featurekit.extractors.radiomics.protocol import HOUNSFIELD, SUV, Protocol, protocol_for
from featurekit.imaging.orientation import reorient
from featurekit.imaging.suv import require_suv
from featurekit.imaging.volume import Mask, Volume
from featurekit.settings import RadiomicsSettings
from featurekit.storage import Arrays

#: The version of the feature definitions. Increase it when a code change alters values. A saved model keeps its own.
DEFINITIONS = 2
_SINGLE_SLICE_VERSION = 2  # version 1 measured an outline in one slice as a solid, and took any bin width
_SMALL_MILLIMETRES, _SMALL_SLICES = 10.0, 3  # a lesion no wider than either may well lie wholly in one slice
NO_MASK = "Radiomics measures inside an outline, and there are no masks. Add masks or marks, or use a backbone alone."


@dataclass(frozen=True)
class MeasurementRecord:
    """A record of how a lesion was measured, or of why it could not be.

    If it could not, `cause` gives the reason in brief, and `refusal` the full error message with a remedy, if any.
    """

    protocol: Protocol
    cause: str = ""
    refusal: str = ""
    small: bool = False  # it lies in one slice for being small, and not because only one was outlined

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        """Decode the record from a lesion's cached arrays."""
        return msgspec.json.decode(arrays["account"].tobytes(), type=cls)

    def to_arrays(self, values: dict[str, float]) -> Arrays:
        """Return the arrays to cache for a lesion: its feature values (NaN where `values` has none) and this record."""
        row = [values.get(tag, np.nan) for tag in names.tags(self.protocol.mode)]
        return {"values": np.array(row, float), "account": np.frombuffer(msgspec.json.encode(self), np.uint8)}


@dataclass(frozen=True)
class RadiomicsPreprocessor(SummaryPreprocessor):
    """The `Preprocessor` that computes a lesion's radiomics as its scan is read, with the summary that a backbone has.

    For a saved model, `trained` has the protocols of its training lesions by phase, the commonest first, and
    `definitions` the version of the feature definitions that it was trained with.
    """

    settings: RadiomicsSettings
    trained: tuple[tuple[str, Protocol], ...] = ()
    definitions: int = DEFINITIONS

    def material(self, image: Volume, mask: Mask | None, modality: str, phase: str = "") -> Arrays:
        if mask is None:
            raise InputError(NO_MASK)
        trained = [protocol for its_phase, protocol in self.trained if its_phase == phase]
        return measure(image, mask, self.settings, modality or image.modality, phase, trained, self.definitions)


def measure(
    image: Volume,
    mask: Mask,
    settings: RadiomicsSettings,
    modality: str,
    phase: str = "",
    trained: Sequence[Protocol] = (),
    definitions: int = DEFINITIONS,
) -> Arrays:
    """Return a lesion's features and `MeasurementRecord` as arrays. All are NaN if it cannot be measured."""
    is_current = definitions >= _SINGLE_SLICE_VERSION
    image, upright_mask = reorient(image, mask, along_outline=is_current and not mask.mark)
    assert upright_mask is not None
    protocol = protocol_for(settings, image, modality, phase)
    if is_current and len(upright_mask.voxels) == 1:
        protocol = replace(protocol, mode="2D", section=True)
    try:
        if trained and protocol not in trained:
            protocol = _training_protocol(protocol, trained, image, upright_mask)
        if protocol.unit == SUV:
            _require_suv(image)
        region = preprocessing.resampled(image, upright_mask, protocol)
        if region is None:
            return MeasurementRecord(protocol, "smaller than a resampled voxel").to_arrays({})
        preprocessing.require_hounsfield(region, protocol, image, upright_mask)
        if is_current or protocol.unit == HOUNSFIELD:
            preprocessing.require_narrower_bins(region, protocol, image)
        region = preprocessing.resegmented(region, protocol, image)
        if protocol.standardised:
            region = preprocessing.standardised(region, protocol, image, upright_mask)
        levels = preprocessing.grey_levels(region, protocol, image)
    except UnmeasurableError as error:
        return MeasurementRecord(protocol, error.cause, str(error)).to_arrays({})
    account = MeasurementRecord(protocol, small=protocol.section and _is_small(image, upright_mask))
    return account.to_arrays(region_features(region, levels, protocol, with_shape=not mask.mark))


def region_features(
    region: Region, levels: np.ndarray, protocol: Protocol, *, with_shape: bool = True
) -> dict[str, float]:
    """Return the features of a preprocessed lesion, keyed by their IBSI tags. A mark has no shape of its lesion."""
    features = (
        statistics.measure(region.intensities[region.intensity_mask])
        | histogram.measure(levels[region.intensity_mask])
        | texture.measure(levels, protocol.mode)
    )
    if with_shape:
        features |= morphology.measure(
            region.mask, region.steps, region.intensities, region.intensity_mask, section=protocol.section
        )
    return features


def _training_protocol(own: Protocol, trained: Sequence[Protocol], image: Volume, mask: Mask) -> Protocol:
    """Return the training protocol to use for a lesion whose own files would give another, such as 2D for 3D."""
    same_unit = [protocol for protocol in trained if protocol.unit == own.unit]
    if not same_unit:
        units = [protocol.unit or "no known unit" for protocol in (own, trained[0])]
        raise UnmeasurableError(
            "other units than in training",
            f"{image.path} has intensities in {units[0]}, and the model's images had them in {units[1]}. State its "
            "modality, and give the model the kind of image that it was trained on.",
        )
    if matching := [protocol for protocol in same_unit if protocol.section == own.section]:
        return matching[0]
    if mask.mark or (own.section and _is_small(image, mask)):  # a mark's slices depend on their thickness alone
        return own
    drawn = ("in one slice", "in all their slices") if own.section else ("in several slices", "in one slice")
    raise UnmeasurableError(
        "outlined otherwise than in training",
        f"The lesion in {image.path} is outlined {drawn[0]}, and the model's lesions were {drawn[1]}, so its size and "
        "shape would mean something else. Outline it as they were.",
    )


def _is_small(image: Volume, mask: Mask) -> bool:
    """Return whether a lesion is so narrow in plane that it may lie wholly in one slice."""
    thickness, *pixel = np.diag(image.steps)
    width = (np.array(mask.voxels.shape[1:]) * pixel).max()
    return bool(width <= max(_SMALL_MILLIMETRES, _SMALL_SLICES * thickness))


def _require_suv(image: Volume) -> None:
    try:
        require_suv(image)
    except InputError as error:
        raise UnmeasurableError("PET without SUV", str(error)) from error
