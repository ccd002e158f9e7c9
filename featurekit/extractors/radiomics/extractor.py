"""The extractor of radiomics features. It does not import torch."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from featurekit.cohort.lesions import Cohort, Lesion, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.cohort.region_kinds import region_kind
from featurekit.errors import InputError, Problem, counted
from featurekit.extractors.base import BaseExtractor, empty_ring_notes
from featurekit.extractors.features import Features
from featurekit.extractors.radiomics import methods_text, names
from featurekit.extractors.radiomics.columns import Columns
from featurekit.extractors.radiomics.measuring import DEFINITIONS, MeasurementRecord, RadiomicsPreprocessor
from featurekit.extractors.radiomics.protocol import (
    THICKEST_SLICE,
    Protocol,
    delta_pairs,
    named_phases,
    validate_settings,
)
from featurekit.extractors.radiomics.responses import response_names, validate_filters
from featurekit.imaging.crops import Facts
from featurekit.settings import OUTLINE, RADIOMICS, WAVELET, CropSettings, RadiomicsSettings
from featurekit.storage import Arrays, from_jsonable

_MIN_PROTOCOL_SHARE = 0.2  # of a phase's training lesions; a rarer protocol does not count as learned


class RadiomicsExtractor(BaseExtractor):
    """Extracts IBSI radiomics features from each lesion's image and mask.

    If the features are `required`, a lesion that cannot be measured is reported as a failure of its row. For a
    comparator they are not required, and that lesion's features are NaN.

    `crop` affects only a scan's summary, and `size` is only stored. A saved model gives `trained` and `definitions`,
    which `RadiomicsPreprocessor` explains, and the phases that were `filtered_in_2d`.
    """

    name = RADIOMICS
    activity = "Measuring"
    draws_thumbnails = False

    def __init__(
        self,
        settings: RadiomicsSettings,
        crop: CropSettings,
        size: int,
        *,
        required: bool = True,
        trained: tuple[tuple[str, Protocol], ...] = (),
        definitions: int = DEFINITIONS,
        filtered_in_2d: tuple[str, ...] | None = None,
    ) -> None:
        validate_settings(settings)
        validate_filters(settings)
        self._filtered_in_2d = filtered_in_2d
        self.settings = settings
        self.crop = crop
        self.size = size
        self.required = required
        self._preprocessor = RadiomicsPreprocessor(crop, settings, trained, definitions)
        self.by_phase = bool(trained or named_phases(settings))

    @classmethod
    def of_stored(cls, stored: Any) -> Self:
        """Rebuild an extractor from its `stored` record."""
        _, settings, crop, size = stored
        return cls(from_jsonable(RadiomicsSettings, settings), from_jsonable(CropSettings, crop), size)

    def stored(self) -> tuple[str, RadiomicsSettings, CropSettings, int]:
        return self.name, self.settings, self.crop, self.size

    def preprocessor(self) -> RadiomicsPreprocessor:
        return self._preprocessor

    def fingerprint(self) -> tuple[Any, ...]:
        return names.tags("3D"), self._preprocessor

    def description(self, facts: Facts) -> str:
        in_2d = " (fewer in 2D)" if WAVELET in self.settings.filter else ""
        responses = response_names(self.settings, 3, facts.unit)
        count = len(Columns("3D", not facts.is_marked, responses, facts.ring_label).names)
        return f"with {count:,} features each{in_2d}{' for every phase and change' if self.settings.delta else ''}"

    def compute(self, material: Arrays) -> Arrays:
        return material

    def failures(self, scans: Sequence[Scan], arrays_of_scan: Callable[[Scan], Arrays]) -> list[Problem]:
        if not self.required:
            return []
        refusals = {scan: MeasurementRecord.of(arrays_of_scan(scan)).refusal for scan in scans}
        return [Problem(refusal, scan.row) for scan, refusal in refusals.items() if refusal]

    def features(
        self, cohort: Cohort, arrays_of_scan: Callable[[Scan], Arrays], summaries: Mapping[Scan, ScanSummary]
    ) -> dict[str, Features]:
        """Return the radiomics matrix: the columns of each phase, and then those of each change between two."""
        phases, lesions = cohort.phases, len(cohort.lesions)
        columns = self.columns(cohort, arrays_of_scan, summaries)
        values = {phase: np.full((lesions, len(columns[phase].names)), np.nan) for phase in phases}
        for row, lesion in enumerate(cohort.lesions):
            for scan in lesion.scans:
                arrays = arrays_of_scan(scan)
                own = MeasurementRecord.of(arrays).columns
                values[scan.phase][row] = columns[scan.phase].taken_from(own, arrays["values"])
        parts = [
            _named(phase if phases[1:] else "", columns[phase], values[phase], 1 / len(phases)) for phase in phases
        ]
        pairs = delta_pairs(self.settings)
        for first, second in pairs:
            if not self._preprocessor.trained:
                _require_comparable(_protocol_pairs(cohort, arrays_of_scan, first, second), first, second)
            change = values[second] - columns[second].taken_from(columns[first], values[first])
            parts.append(_named(f"{second}_minus_{first}", columns[second], change, 1 / len(phases) / len(pairs)))
        return {self.name: Features.joined(parts)}

    def columns(
        self, cohort: Cohort, arrays_of_scan: Callable[[Scan], Arrays], summaries: Mapping[Scan, ScanSummary]
    ) -> dict[str, Columns]:
        """Return each phase's columns. They have the tags and wavelet bands of 3D, unless all of its lesions are 2D."""
        facts, with_shape = summaries[cohort.scans[0]].facts, region_kind(cohort, summaries) == OUTLINE
        accounts, columns = _accounts_by_phase(cohort, arrays_of_scan), {}
        in_2d = _filtered_in_2d(accounts) if self._filtered_in_2d is None else self._filtered_in_2d
        for phase in cohort.phases:
            mode = "2D" if {account.protocol.mode for account in accounts[phase]} == {"2D"} else "3D"
            responses = response_names(self.settings, 2 if phase in in_2d else 3, facts.unit)
            columns[phase] = Columns(mode, with_shape, responses, facts.ring_label)
        return columns

    def filtered_in_2d(self, cohort: Cohort, arrays_of_scan: Callable[[Scan], Arrays]) -> tuple[str, ...]:
        """Return the phases whose images were all filtered in 2D, and so have fewer wavelet bands."""
        return _filtered_in_2d(_accounts_by_phase(cohort, arrays_of_scan))

    def notes(self, cohort: Cohort, arrays_of_scan: Callable[[Scan], Arrays]) -> list[str]:
        accounts_by_phase = _accounts_by_phase(cohort, arrays_of_scan)
        notes = methods_text.unmeasured_notes(accounts_by_phase)
        for accounts in accounts_by_phase.values():
            in_2d = sum(account.protocol.mode == "2D" for account in accounts)
            if 0 < in_2d < len(accounts):
                notes.append(
                    f"Radiomics measured {counted(in_2d, 'lesion')} in 2D (regions in one slice, or slices over "
                    f"{THICKEST_SLICE:g} mm) and {len(accounts) - in_2d:,} in 3D. Their features were pooled, "
                    "although they are not wholly comparable."
                )
            if WAVELET in self.settings.filter and len({one.protocol.filter_dimensions for one in accounts}) > 1:
                flat = counted(sum(one.protocol.filter_dimensions == 2 for one in accounts), "lesion")
                notes.append(
                    f"The wavelet features of {flat} were treated as missing, since their images allowed no filtering "
                    "in 3D."
                )
        empty_rings = sum(one.empty_ring for accounts in accounts_by_phase.values() for one in accounts)
        notes += empty_ring_notes(empty_rings, "radiomics features")
        for first, second in delta_pairs(self.settings):
            pairs = _protocol_pairs(cohort, arrays_of_scan, first, second)
            if lacking := len(cohort.lesions) - len(pairs):
                notes.append(
                    f"The changes from {first} to {second} were treated as missing for {counted(lacking, 'lesion')} "
                    "that lacked either scan."
                )
            if unlike := sum(one.mode != other.mode for one, other in pairs):
                notes.append(
                    f"For {counted(unlike, 'lesion')}, one of {first} and {second} was measured in 2D and the other in "
                    "3D, which accounts for a part of their changes."
                )
        return notes

    def protocols(
        self, lesions: Iterable[Lesion], arrays_of_scan: Callable[[Scan], Arrays]
    ) -> tuple[tuple[str, Protocol], ...]:
        """Return the (phase, protocol) pairs that a model trained on these lesions has learned, the commonest first.

        A protocol counts if at least a fifth of the phase's measured lesions had it. That of a large lesion outlined in
        one slice counts however rare it is, since such a lesion cannot be measured otherwise.
        """
        accounts = [
            (scan.phase, MeasurementRecord.of(arrays_of_scan(scan))) for lesion in lesions for scan in lesion.scans
        ]
        counts = Counter((phase, account.protocol) for phase, account in accounts if not account.cause)
        large_single_slice = {
            (phase, one.protocol) for phase, one in accounts if one.protocol.section and not one.small
        }
        totals = Counter(phase for phase, _ in counts.elements())
        return tuple(
            (phase, protocol)
            for (phase, protocol), count in counts.most_common()
            if (phase, protocol) in large_single_slice or count >= _MIN_PROTOCOL_SHARE * totals[phase]
        )

    def methods_sentences(
        self, cohort: Cohort, arrays_of_scan: Callable[[Scan], Arrays], summaries: Mapping[Scan, ScanSummary]
    ) -> list[str]:
        """Return sentences for a paper's Methods on how this cohort's radiomics were computed."""
        return methods_text.sentences(
            _accounts_by_phase(cohort, arrays_of_scan), self.settings, summaries[cohort.scans[0]].facts
        )


def _named(prefix: str, columns: Columns, values: np.ndarray, share: float) -> Features:
    """One phase's or one change's part of the matrix, with this share of the weight."""
    names = tuple(f"{prefix}_{name}" for name in columns.names) if prefix else columns.names
    return Features(values, names, columns.blocks(share))


def _protocol_pairs(
    cohort: Cohort, arrays_of_scan: Callable[[Scan], Arrays], first: str, second: str
) -> list[tuple[Protocol, Protocol]]:
    """How each of two phases was measured, for each lesion that has both."""
    pairs = []
    for lesion in cohort.lesions:
        protocols = {scan.phase: MeasurementRecord.of(arrays_of_scan(scan)).protocol for scan in lesion.scans}
        if first in protocols and second in protocols:
            pairs.append((protocols[first], protocols[second]))
    return pairs


def _require_comparable(pairs: Sequence[tuple[Protocol, Protocol]], first: str, second: str) -> None:
    if not pairs:
        raise InputError(
            f"No lesion has both {first} and {second}, so --delta has nothing to subtract. Give the two rows of a "
            "lesion the same lesion_id."
        )
    if any((one.unit, one.bin_width, one.bins) != (other.unit, other.bin_width, other.bins) for one, other in pairs):
        raise InputError(
            f"--delta cannot subtract {first} from {second}, since their units or grey levels differ. Name two phases "
            "of one modality, with the same settings."
        )


def _filtered_in_2d(accounts: Mapping[str, Sequence[MeasurementRecord]]) -> tuple[str, ...]:
    return tuple(phase for phase, own in accounts.items() if {one.protocol.filter_dimensions for one in own} == {2})


def _accounts_by_phase(cohort: Cohort, arrays_of_scan: Callable[[Scan], Arrays]) -> dict[str, list[MeasurementRecord]]:
    accounts: dict[str, list[MeasurementRecord]] = {phase: [] for phase in cohort.phases}
    for scan in cohort.scans:
        accounts[scan.phase].append(MeasurementRecord.of(arrays_of_scan(scan)))
    return accounts
