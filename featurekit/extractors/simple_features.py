"""Simple comparator features that need no image model: size, uptake, site, scanner, phases and number of slices."""

import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.cohort.region_kinds import region_kind
from featurekit.cohort.scanners import ImageAcquisition, acquired_images
from featurekit.evaluation.samples import integer_codes
from featurekit.extractors.features import PHASES, SCANNER, SITE, SIZE, SLICES, SUV_MAX, THICKNESS, UPTAKE, Features
from featurekit.imaging.suv import PET
from featurekit.imaging.uptake import MEASURES
from featurekit.settings import BOX, DIAMETER, OUTLINE, RECTANGLE

_SCANNER_PARAMETERS = ("manufacturer", "model", "field_strength")
_THICKNESS_TOLERANCE = 0.02  # on a log scale: 0.62, 0.625 and 0.63 mm are one setting, rounded in three ways
#: The columns of lesion size that each kind of region gives, in the order of `Facts.size`. A click gives none.
SIZE_NAMES = {
    OUTLINE: ("log_volume", "log_largest_area", "log_height"),
    BOX: ("log_longer_side", "log_shorter_side", "log_depth"),
    RECTANGLE: ("log_longer_side", "log_shorter_side"),
    DIAMETER: ("log_diameter",),
}
_LEAST_UPTAKE = 0.01  # a lesion without uptake has no logarithm


def acquisition_features(
    cohort: Cohort, summaries: Mapping[Scan, ScanSummary], sites: np.ndarray, training: np.ndarray
) -> dict[str, Features]:
    """Return scanner indicators and log slice thickness, where they vary within a site in the training set.

    `sites` has an integer code for each lesion, and `training` a boolean. An unknown value is NaN, and does not count
    as one more scanner.
    """
    images, image_indices = acquired_images(cohort, summaries)
    columns: dict[str, dict[str, np.ndarray]] = {SCANNER: {}, THICKNESS: {}}
    by_phase = [{scan.phase: images[image_indices[scan]] for scan in lesion.scans} for lesion in cohort.lesions]
    for phase in cohort.phases:
        phase_images = [lesion_images.get(phase) for lesion_images in by_phase]
        prefix = f"{phase}_" if len(cohort.phases) > 1 else ""
        for parameter in _SCANNER_PARAMETERS:
            for value, column in _indicators(phase_images, parameter, sites, training).items():
                columns[SCANNER][f"{prefix}{parameter}_{value}"] = column
        log_thickness = np.log([_thickness(image) for image in phase_images])
        if _varies_within_a_site(log_thickness[training], sites[training], _THICKNESS_TOLERANCE):
            columns[THICKNESS][f"{prefix}log_thickness"] = log_thickness
    return {
        name: Features.single_block(np.column_stack(list(named.values())), list(named))
        for name, named in columns.items()
        if named
    }


def _indicators(
    images: Sequence[ImageAcquisition | None], parameter: str, sites: np.ndarray, training: np.ndarray
) -> dict[str, np.ndarray]:
    """Return a 0/1 column for each value of a parameter, or none if the site determines it in the training set."""
    values = [str(image.values.get(parameter, "")) if image else "" for image in images]
    code_of = {value: code for code, value in enumerate(sorted(set(values) - {""}))}
    codes = np.array([code_of.get(value, np.nan) for value in values], float)
    if not _varies_within_a_site(codes[training], sites[training]):
        return {}
    return {value: np.where(np.isnan(codes), np.nan, codes == code) for value, code in code_of.items()}


def _thickness(image: ImageAcquisition | None) -> float:
    """Return the stated slice thickness, or else the slice spacing, which is what a model could notice of it."""
    values = image.values if image else {}
    return float(values.get("slice_thickness", values.get("slice_spacing", np.nan)))


def _varies_within_a_site(values: np.ndarray, sites: np.ndarray, tolerance: float = 0) -> bool:
    known = ~np.isnan(values)
    return any(np.ptp(values[known & (sites == site)]) > tolerance for site in np.unique(sites[known]))


def simple_features(
    cohort: Cohort, summaries: Mapping[Scan, ScanSummary], *, sequences: bool = False
) -> dict[str, Features]:
    """Return the simple comparators' feature sets by name, leaving out any that is constant in the training set.

    A study of a feature table has no `summaries`. The number of slices is included only with `sequences`, since only
    sequence networks can see it.
    """
    training = np.array([lesion.split != "test" for lesion in cohort.lesions])
    features = {}
    if sizes := lesion_sizes(cohort, summaries):
        features[SIZE] = sizes
    features |= uptake_comparators(cohort, summaries)
    sites = site_names(cohort)
    names = [f"site_{site}" for site in sorted(set(sites))]
    features[SITE] = Features.single_block(np.eye(len(names))[integer_codes(sites)], names)
    if summaries:
        features |= acquisition_features(cohort, summaries, integer_codes(sites), training)
        counts = np.full((len(cohort.lesions), len(cohort.phases)), np.nan)
        for row, lesion in enumerate(cohort.lesions):
            for scan in lesion.scans:
                counts[row, cohort.phases.index(scan.phase)] = summaries[scan].facts.slices
        features[PHASES] = Features.single_block((counts > 0).astype(float), names_by_phase(cohort.phases, ["present"]))
        if sequences:
            features[SLICES] = Features.single_block(np.log(counts), names_by_phase(cohort.phases, ["log_slices"]))
    return {name: matrix for name, matrix in features.items() if _varies(matrix.values[training])}


def lesion_sizes(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> Features | None:
    """Return the logarithms of each lesion's size, averaged over its phases, or None if its region gives none."""
    if not (names := SIZE_NAMES.get(region_kind(cohort, summaries))):
        return None
    sizes = [[summaries[scan].facts.size for scan in lesion.scans] for lesion in cohort.lesions]
    return Features.single_block(np.array([np.mean(phase_sizes, axis=0) for phase_sizes in sizes]), names)


def uptake_measures(
    cohort: Cohort, summaries: Mapping[Scan, ScanSummary], phases: Sequence[str] = ()
) -> Features | None:
    """Return SUVmax and the other measures of uptake in each PET phase, with NaN for a lesion that lacks the phase.

    A saved model names its `phases`, which a new cohort may not all have. The result is None without masks or PET, and
    if any PET scan gives no SUV: a comparator that knew only some patients' uptake would be unfairly weak.
    """
    facts = {scan: summaries[scan].facts for scan in cohort.scans if scan in summaries}
    pet = {scan: scan_facts.uptake for scan, scan_facts in facts.items() if scan_facts.modality == PET}
    if not pet or not all(pet.values()):
        return None
    pet_phases = {scan.phase for scan in pet}
    phases = phases or [phase for phase in cohort.phases if phase in pet_phases]
    names = [name for name in MEASURES if any(name in measures for measures in pet.values())]
    values = np.full((len(cohort.lesions), len(phases), len(names)), np.nan)
    for row, lesion in enumerate(cohort.lesions):
        for scan in lesion.scans:
            if scan.phase not in phases:
                continue
            if scan not in pet:  # this scan is not known to be PET
                return None
            values[row, phases.index(scan.phase)] = [pet[scan].get(name, np.nan) for name in names]
    return Features.single_block(values.reshape(len(values), -1), names_by_phase(phases, names))


def with_uptake_changes(measures: Features, pairs: Sequence[tuple[str, str]]) -> Features:
    """Return the measures of uptake, followed by their changes from the first to the second phase of each pair."""
    columns = dict(zip(measures.names, measures.values.T))
    for (first, second), name in itertools.product(pairs, MEASURES):
        if {f"{first}_{name}", f"{second}_{name}"} <= columns.keys():
            columns[f"{second}_minus_{first}_{name}"] = columns[f"{second}_{name}"] - columns[f"{first}_{name}"]
    return Features.single_block(np.column_stack(list(columns.values())), list(columns))


def uptake_comparators(
    cohort: Cohort, summaries: Mapping[Scan, ScanSummary], phases: Sequence[str] = ()
) -> dict[str, Features]:
    """Return the logarithms of SUVmax alone, and of all measures of uptake, where `uptake_measures` has any."""
    if (measures := uptake_measures(cohort, summaries, phases)) is None:
        return {}
    logarithms = np.log(np.maximum(measures.values, _LEAST_UPTAKE))
    names = np.array([re.sub(f"({'|'.join(MEASURES)})$", r"log_\1", name) for name in measures.names])
    is_maximum = np.char.endswith(names, SUV_MAX)
    return {
        SUV_MAX: Features.single_block(logarithms[:, is_maximum], names[is_maximum].tolist()),
        UPTAKE: Features.single_block(logarithms, names.tolist()),
    }


def site_names(cohort: Cohort) -> list[str]:
    """Return each lesion's site, with names that differ only in case spelled one way."""
    spellings = {site.casefold(): site for site in sorted({lesion.site for lesion in cohort.lesions}, reverse=True)}
    return [spellings[lesion.site.casefold()] or "(blank)" for lesion in cohort.lesions]


def names_by_phase(phases: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """Return the column names repeated for each phase, prefixed with the phase's name if there are several."""
    return tuple(names) if len(phases) == 1 else tuple(f"{phase}_{name}" for phase in phases for name in names)


def _varies(values: np.ndarray) -> bool:
    return bool((np.fmax.reduce(values) > np.fmin.reduce(values)).any())
