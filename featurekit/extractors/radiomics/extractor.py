"""The extractor of radiomics features. It does not import torch."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from featurekit.cohort.lesions import Cohort, Lesion, Scan
from featurekit.cohort.reading import THUMBNAIL, Cropping, ScanSummary
from featurekit.cohort.region_kinds import region_kind
from featurekit.errors import Problem, counted
from featurekit.extractors.base import BaseExtractor
from featurekit.extractors.features import Block, Features
from featurekit.extractors.radiomics import methods_text, names
from featurekit.extractors.radiomics.measuring import DEFINITIONS, MeasurementRecord, RadiomicsPreprocessor
from featurekit.extractors.radiomics.protocol import THICKEST_SLICE, Protocol, named_phases, validate_settings
from featurekit.settings import OUTLINE, RADIOMICS, CropSettings, RadiomicsSettings
from featurekit.storage import Arrays, from_jsonable

_FAMILY_WEIGHT = 0.5  # so that the eight families together weigh as much as a ResNet's four stages
_MIN_PROTOCOL_SHARE = 0.2  # of a phase's training lesions; a rarer protocol does not count as learned


class RadiomicsExtractor(BaseExtractor):
    """Extracts IBSI radiomics features from each lesion's image and mask.

    `crop` and `size` affect only a scan's summary. If the features are `required`, a lesion that cannot be measured is
    reported as a failure of its row. For a comparator they are not required, and that lesion's features are NaN.
    `trained` and `definitions` come from a saved model; see `RadiomicsPreprocessor`.
    """

    name = RADIOMICS
    activity = "Measuring"

    def __init__(
        self,
        settings: RadiomicsSettings,
        crop: CropSettings,
        size: int,
        *,
        required: bool = True,
        trained: tuple[tuple[str, Protocol], ...] = (),
        definitions: int = DEFINITIONS,
    ) -> None:
        validate_settings(settings)
        self.settings = settings
        self.crop = crop
        self.size = size
        self.required = required
        thumbnail_size = min(size or THUMBNAIL, THUMBNAIL)  # larger crops would only be shrunk again
        self._preprocessor = RadiomicsPreprocessor(Cropping(crop, thumbnail_size), settings, trained, definitions)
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

    def description(self, region: str) -> str:
        return f"with {len(names.tags('3D', with_shape=region == OUTLINE))} features each"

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
        """Return the radiomics matrix, with phases concatenated and one block per feature family and phase.

        A phase's texture columns have the 3D tags, unless all of its lesions were measured in 2D. Marks give no
        columns of shape.
        """
        phases, with_shape = cohort.phases, region_kind(cohort, summaries) == OUTLINE
        width = len(names.tags("3D", with_shape=with_shape))
        values = np.full((len(cohort.lesions), len(phases), width), np.nan)
        modes: dict[str, set[str]] = {phase: set() for phase in phases}
        for row, lesion in enumerate(cohort.lesions):
            for scan in lesion.scans:
                arrays = arrays_of_scan(scan)
                values[row, phases.index(scan.phase)] = arrays["values"][-width:]  # those of shape come first
                modes[scan.phase].add(MeasurementRecord.of(arrays).protocol.mode)
        columns = tuple(
            f"{phase}_{tag}" if len(phases) > 1 else tag
            for phase in phases
            for tag in names.tags("2D" if modes[phase] == {"2D"} else "3D", with_shape=with_shape)
        )
        blocks = tuple(
            Block(size, _FAMILY_WEIGHT / len(phases))
            for size in names.family_sizes(with_shape=with_shape) * len(phases)
        )
        return {self.name: Features(values.reshape(len(values), -1), columns, blocks)}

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

    def methods_sentences(self, cohort: Cohort, arrays_of_scan: Callable[[Scan], Arrays], region: str) -> list[str]:
        """Return sentences for a paper's Methods on how this cohort's radiomics were computed."""
        return methods_text.sentences(_accounts_by_phase(cohort, arrays_of_scan), with_shape=region == OUTLINE)


def _accounts_by_phase(cohort: Cohort, arrays_of_scan: Callable[[Scan], Arrays]) -> dict[str, list[MeasurementRecord]]:
    accounts: dict[str, list[MeasurementRecord]] = {phase: [] for phase in cohort.phases}
    for scan in cohort.scans:
        accounts[scan.phase].append(MeasurementRecord.of(arrays_of_scan(scan)))
    return accounts
