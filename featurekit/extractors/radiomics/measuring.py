"""Computing one lesion's radiomics. It runs in the process that reads the scan, so only the features are sent back."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from featurekit.cohort.reading import ScanSummary, SummaryPreprocessor
from featurekit.errors import InputError
from featurekit.extractors.radiomics import histogram, morphology, preprocessing, statistics, texture
from featurekit.extractors.radiomics.columns import Columns
from featurekit.extractors.radiomics.filters import Filter
from featurekit.extractors.radiomics.preprocessing import Region, UnmeasurableError
from featurekit.extractors.radiomics.protocol import HOUNSFIELD, SUV, Protocol, protocol_for
from featurekit.extractors.radiomics.responses import RESPONSE_BINS, filters_for
from featurekit.imaging.crops import read_facts
from featurekit.imaging.orientation import reorient
from featurekit.imaging.rings import Ring, ring_label
from featurekit.imaging.suv import require_suv
from featurekit.imaging.volume import Mask, Volume
from featurekit.settings import RadiomicsSettings
from featurekit.storage import Arrays

#: The version of the feature definitions. Increase it when a code change alters values. A saved model keeps its own.
DEFINITIONS = 2
_SINGLE_SLICE_VERSION = 2  # version 1 measured an outline in one slice as a solid, and took any bin width
_FLAT = 1e-9  # of the intensities: a response that varies by less does so through rounding alone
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
    responses: tuple[str, ...] = ()  # as in `Columns`
    ring: str = ""
    empty_ring: bool = False

    @property
    def columns(self) -> Columns:
        """The columns of the lesion's cached values."""
        return Columns(self.protocol.mode, responses=self.responses, ring=self.ring)

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        """Decode the record from a lesion's cached arrays."""
        return msgspec.json.decode(arrays["account"].tobytes(), type=cls)

    def to_arrays(self, values: dict[str, float]) -> Arrays:
        """Return the arrays to cache for a lesion: its feature values (NaN where `values` has none) and this record."""
        row = [values.get(name, np.nan) for name in self.columns.names]
        return {"values": np.array(row, float), "account": np.frombuffer(msgspec.json.encode(self), np.uint8)}


@dataclass(frozen=True)
class RadiomicsPreprocessor(SummaryPreprocessor):
    """The `Preprocessor` that computes a lesion's radiomics as its scan is read.

    For a saved model, `trained` has the protocols of its training lesions by phase, the commonest first, and
    `definitions` the version of the feature definitions that it was trained with.
    """

    settings: RadiomicsSettings
    trained: tuple[tuple[str, Protocol], ...] = ()
    definitions: int = DEFINITIONS

    def summary(self, image: Volume, mask: Mask | None, modality: str) -> ScanSummary:
        return ScanSummary(read_facts(image, mask, self.crop, modality))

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
        filters = filters_for(settings, protocol, image)
        margin = np.max([np.zeros(3, int), *(each.reach for each in filters)], axis=0)
        if mask.ring:
            margin += mask.ring.reach(preprocessing.filter_spacing(image, protocol), in_plane=protocol.section)
        lesion = preprocessing.resampled(image, upright_mask, protocol, margin)
        if lesion is None:
            return MeasurementRecord(protocol, "smaller than a resampled voxel").to_arrays({})
        without_margin = lesion.within(lesion.bounds) if margin.any() else lesion
        preprocessing.require_hounsfield(without_margin, protocol, image, upright_mask)
        if is_current or protocol.unit == HOUNSFIELD:
            preprocessing.require_narrower_bins(without_margin, protocol, image)
        if protocol.standardised:
            lesion = preprocessing.standardised(lesion, protocol, image, upright_mask)
        regions = {"": preprocessing.resegmented(lesion, protocol, image)}
        ring = ring_label(mask.ring, image.unit)
        if mask.ring and (shell := _shell(lesion, mask.ring, protocol, image)):
            regions[f"{ring}_"] = shell
        values: dict[str, float] = {}
        for prefix, region in regions.items():
            features = _features_with_responses(region, filters, protocol, image, with_shape=not mask.mark)
            values |= {prefix + name: value for name, value in features.items()}
    except UnmeasurableError as error:
        return MeasurementRecord(protocol, error.cause, str(error)).to_arrays({})
    is_small = protocol.section and _is_small(image, upright_mask)
    responses = tuple(name for each in filters for name in each.terms)
    empty_ring = bool(ring) and len(regions) == 1
    record = MeasurementRecord(protocol, small=is_small, responses=responses, ring=ring, empty_ring=empty_ring)
    return record.to_arrays(values)


def _shell(lesion: Region, ring: Ring, protocol: Protocol, image: Volume) -> Region | None:
    """Return the ring around a lesion whose box has the margin for it, or None if none of its voxels counts."""
    spacing = preprocessing.filter_spacing(image, protocol)
    voxels = ring.around(lesion.mask, spacing, in_plane=protocol.section) & lesion.scanned
    shell = Region(lesion.intensities, voxels, voxels & ring.is_tissue(lesion.intensities), lesion.steps)
    try:
        return preprocessing.resegmented(shell, protocol, image)
    except UnmeasurableError:
        return None


def _features_with_responses(
    region: Region, filters: Sequence[Filter], protocol: Protocol, image: Volume, *, with_shape: bool
) -> dict[str, float]:
    """Return the features of a region whose box has the filters' margin, and those of each filter's response in it."""
    box = region.bounds
    inner = region.within(box)
    features = region_features(
        inner, preprocessing.grey_levels(inner, protocol, image), protocol, with_shape=with_shape
    )
    if not filters:
        return features
    binning = replace(protocol, bin_width=None, bins=protocol.bins or RESPONSE_BINS)
    intensities = preprocessing.without_blanks(region.intensities)
    negligible = _FLAT * np.abs(intensities).max()
    for name, response in itertools.chain.from_iterable(each.responses(intensities, box) for each in filters):
        values = response[inner.intensity_mask]
        if np.ptp(values) <= negligible:
            filtered = replace(inner, intensities=np.full(response.shape, values.mean()))
        else:
            filtered = replace(inner, intensities=response)
        levels = preprocessing.grey_levels(filtered, binning, image)
        of_response = region_features(filtered, levels, binning, with_shape=False)
        features |= {f"{name}_{tag}": value for tag, value in of_response.items()}
    return features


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
    if image.shape[0] == 1 and not (same_unit := [one for one in same_unit if one.filter_dimensions < 3]):
        raise UnmeasurableError(
            "a single slice, which cannot be filtered in 3D",
            f"{image.path} is a single slice, and the model's images were filtered in 3D. Give the whole scan.",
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
