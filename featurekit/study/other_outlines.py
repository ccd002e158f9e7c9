"""Measuring each lesion's features again, under a second reader's outline or under perturbed ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from featurekit.cohort import second_reader
from featurekit.cohort.lesions import Cohort, Lesion, Scan
from featurekit.errors import CohortError, InputError, Note, Problem, counted, listed
from featurekit.extractors.base import BaseExtractor
from featurekit.extractors.extraction import extract_scans
from featurekit.extractors.features import Features, last_layer_name
from featurekit.imaging.perturbations import standard_perturbations
from featurekit.models.stable_features import SECOND_READER, OutlineFeatures
from featurekit.settings import OUTLINE, RADIOMICS, Settings

_FEWEST_PATIENTS = 10  # with a second reader's outline
_WITHOUT_SECOND_READER = (
    "to perturb the first reader's outlines instead, say --column second_mask= --column second_roi="
)


def require_outlines(cohort: Cohort) -> None:
    """Stop if the manifest alone shows that the outlines cannot be varied."""
    if not cohort.masked:
        raise InputError(
            "--robustness and --drop-unstable vary each lesion's outline or mark, and this cohort has no masks. Give a "
            "manifest with a column mask, or leave these options out."
        )
    if not second_reader.has_second_reader(cohort):
        return
    if problems := second_reader.second_reader_problems(cohort):
        raise CohortError(problems)
    _require_enough([lesion for lesion in cohort.lesions if second_reader.has_second_masks(lesion)])


def measure_other_outlines(
    cohort: Cohort,
    features: Mapping[str, Features],
    extractors: Sequence[BaseExtractor],
    names: Sequence[str],
    region: str,
    settings: Settings,
) -> OutlineFeatures:
    """The features of `names`, and radiomics, under the original outlines and under each other one.

    `region` is the cohort's kind of region. Marks are varied as outlines are.
    """
    require_outlines(cohort)
    by_second_reader = second_reader.has_second_reader(cohort)
    redrawings: dict[str, Callable[[Scan], Scan]]
    if by_second_reader:
        redrawings = {SECOND_READER: partial(_of_second_reader, region)}
        lesions = [lesion for lesion in cohort.lesions if second_reader.has_second_masks(lesion)]
    else:
        perturbations = standard_perturbations(settings.validation.seed, region)
        redrawings = {name: partial(replace, perturbation=each) for name, each in perturbations.items()}
        lesions = list(cohort.lesions)
    redrawn = [redraw(scan) for lesion in lesions for scan in lesion.scans for redraw in redrawings.values()]
    extraction = extract_scans([*cohort.scans, *redrawn], extractors, settings.runtime)
    marked = [
        Problem(f"{scan.mask} is a mark, and the first reader drew an outline.", scan.row)
        for scan, summary in extraction.summaries.items()
        if region == OUTLINE and summary.facts.is_marked
    ]
    lesions, notes = _readable(lesions, [*extraction.failures, *marked], by_second_reader, settings.cohort.skip_bad)

    original = _compared(features, names)
    others = {
        name: _compared(extraction.features(_redrawn(cohort, lesions, redraw), names), names)
        for name, redraw in redrawings.items()
    }
    keys = {lesion.key for lesion in lesions}
    outlines = OutlineFeatures(original, others, np.array([lesion.key in keys for lesion in cohort.lesions]))
    return replace(outlines, notes=(*notes, *_unchanged_notes(outlines)))


def _of_second_reader(region: str, scan: Scan) -> Scan:
    """The scan with what the second reader drew, reduced to the first reader's kind of mark if that is one."""
    reduce_to = "" if region == OUTLINE else region
    return replace(
        second_reader.with_second_mask(scan), region_settings=replace(scan.region_settings, reduce_to=reduce_to)
    )


def _require_enough(lesions: Sequence[Lesion]) -> None:
    patients = {lesion.patient_id for lesion in lesions if lesion.split != "test"}
    if len(patients) < _FEWEST_PATIENTS:
        raise InputError(
            f"There is a second_mask for {counted(len(patients), 'training patient')}, and agreement cannot be judged "
            f"on fewer than {_FEWEST_PATIENTS}. Add more; or, {_WITHOUT_SECOND_READER}."
        )


def _readable(
    lesions: Sequence[Lesion], failures: Sequence[Problem], by_second_reader: bool, skip_bad: bool
) -> tuple[list[Lesion], list[Note]]:
    """The lesions that have features under every outline, and a note on the rest.

    A second mask is the user's to mend. A perturbation is not, so a lesion that fails under one stops nothing.
    """
    if not failures:
        return list(lesions), []
    rows = {problem.row for problem in failures}
    failed = [lesion for lesion in lesions if any(scan.row in rows for scan in lesion.scans)]
    readable = [lesion for lesion in lesions if not any(scan.row in rows for scan in lesion.scans)]
    if by_second_reader and not skip_bad:
        problems = [replace(problem, message=f"second_mask: {problem.message}") for problem in failures]
        raise CohortError(problems, "Name a second reader's structure under second_roi. Mend or blank these cells.")
    if by_second_reader:
        _require_enough(readable)
    elif all(lesion.split == "test" for lesion in readable):
        raise CohortError(failures, "No outline could be perturbed. Leave out --robustness and --drop-unstable.")
    left_out = f"{counted(len(failed), 'lesion')} (manifest rows: {listed(lesion.row for lesion in failed)})"
    return readable, [
        Note.on_method(f"Another outline gave no features for {left_out}, which this comparison left out.")
    ]


def _redrawn(cohort: Cohort, lesions: Sequence[Lesion], redraw: Callable[[Scan], Scan]) -> Cohort:
    """The whole cohort, with these lesions outlined anew."""
    changed = {lesion.key: replace(lesion, scans=tuple(map(redraw, lesion.scans))) for lesion in lesions}
    return replace(cohort, lesions=tuple(changed.get(lesion.key, lesion) for lesion in cohort.lesions))


def _compared(features: Mapping[str, Features], names: Sequence[str]) -> dict[str, Features]:
    wanted = {*names, *map(last_layer_name, names), RADIOMICS}
    return {name: matrix for name, matrix in features.items() if name in wanted}


def _unchanged_notes(outlines: OutlineFeatures) -> list[Note]:
    """A note on second outlines that give the first one's features, since a copy would pass for agreement."""
    if SECOND_READER not in outlines.others:
        return []
    unchanged = outlines.redone.copy()
    for name in outlines.original:
        first, second = outlines.ratings(name)
        unchanged &= np.all(np.isclose(first, second, rtol=1e-6, atol=0, equal_nan=True), axis=1)
    if unchanged.sum() == outlines.redone.sum():
        raise InputError(
            "Every second_mask gives the same features as the first mask, so they seem to be copies. Name the second "
            f"reader's own files; or, {_WITHOUT_SECOND_READER}."
        )
    if not unchanged.any():
        return []
    same = f"Both readers' outlines gave the same features for {counted(int(unchanged.sum()), 'lesion')}."
    advice = "If those masks are copies, the agreement is overstated: blank their second_mask."
    return [Note.on_method(same, advice=advice)]
