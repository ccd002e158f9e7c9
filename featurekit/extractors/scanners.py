"""The scanner and the slice thickness as comparators, wherever they say more than the site does."""

from collections.abc import Mapping, Sequence

import numpy as np

from featurekit.cohort.acquisition import Acquired, acquired_images
from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.extractors.features import SCANNER, THICKNESS, Features

_OF_A_SCANNER = ("manufacturer", "model", "field_strength")
_SAME_THICKNESS = 0.02  # of a logarithm: 0.62, 0.625 and 0.63 mm are one setting, rounded in three ways


def acquisition_features(
    cohort: Cohort, summaries: Mapping[Scan, ScanSummary], sites: np.ndarray, training: np.ndarray
) -> dict[str, Features]:
    """`sites` has a number for each lesion. What is unknown is NaN, and is not taken for one more scanner."""
    images, places = acquired_images(cohort, summaries)
    columns: dict[str, dict[str, np.ndarray]] = {SCANNER: {}, THICKNESS: {}}
    by_phase = [{scan.phase: images[places[scan]] for scan in lesion.scans} for lesion in cohort.lesions]
    for phase in cohort.phases:
        of_lesions = [of_lesion.get(phase) for of_lesion in by_phase]
        prefix = f"{phase}_" if len(cohort.phases) > 1 else ""
        for parameter in _OF_A_SCANNER:
            for value, column in _indicators(of_lesions, parameter, sites, training).items():
                columns[SCANNER][f"{prefix}{parameter}_{value}"] = column
        log_thickness = np.log([_thickness(image) for image in of_lesions])
        if _varies_within_a_site(log_thickness[training], sites[training], _SAME_THICKNESS):
            columns[THICKNESS][f"{prefix}log_thickness"] = log_thickness
    return {
        name: Features.plain(np.column_stack(list(named.values())), list(named))
        for name, named in columns.items()
        if named
    }


def _indicators(
    images: Sequence[Acquired | None], parameter: str, sites: np.ndarray, training: np.ndarray
) -> dict[str, np.ndarray]:
    """A column of 0 and 1 for each value of a parameter; none if in training the site tells the value."""
    values = [str(image.values.get(parameter, "")) if image else "" for image in images]
    code_of = {value: code for code, value in enumerate(sorted(set(values) - {""}))}
    codes = np.array([code_of.get(value, np.nan) for value in values], float)
    if not _varies_within_a_site(codes[training], sites[training]):
        return {}
    return {value: np.where(np.isnan(codes), np.nan, codes == code) for value, code in code_of.items()}


def _thickness(image: Acquired | None) -> float:
    """Where no thickness is stated, the spacing of the stored slices is what a model could notice of it."""
    values = image.values if image else {}
    return float(values.get("slice_thickness", values.get("slice_spacing", np.nan)))


def _varies_within_a_site(values: np.ndarray, sites: np.ndarray, tolerance: float = 0) -> bool:
    known = ~np.isnan(values)
    return any(np.ptp(values[known & (sites == site)]) > tolerance for site in np.unique(sites[known]))
