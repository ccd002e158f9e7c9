"""Problems that show only when the lesions of a cohort are compared with each other."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from featurekit.cohort.lesions import Cohort, Lesion, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.cohort.region_kinds import misread_coordinates, region_problems
from featurekit.errors import CohortError, InputError, Problem, describe_rows, listed
from featurekit.imaging.crops import Facts


def cross_image_problems(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> list[Problem]:
    """Find images that two patients share, and mixed modalities, windows, units or regions. Add the warnings."""
    facts = {scan: summary.facts for scan, summary in summaries.items()}
    notes: dict[str, list[tuple[Lesion, Scan]]] = defaultdict(list)
    by_phase: dict[str, list[tuple[Lesion, Scan]]] = defaultdict(list)
    for lesion in cohort.lesions:
        for scan in (scan for scan in lesion.scans if scan in facts):
            by_phase[scan.phase].append((lesion, scan))
            for note in facts[scan].notes:
                notes[note].append((lesion, scan))
    problems = _shared_images(cohort, facts)
    problems += [_warning(note, scans) for note, scans in notes.items()]
    for scans in by_phase.values():
        # Two modalities also differ in their windows, but no window mends that.
        problems += _mixed_modalities(scans, facts) or _mixed_windows([scan for _, scan in scans], facts)
    return problems + _mixed_units(cohort, facts) + region_problems(cohort, summaries)


def _warning(note: str, scans: Sequence[tuple[Lesion, Scan]]) -> Problem:
    """A note from reading some files, with their patients and rows."""
    (lesion, scan), *others = in_order = sorted(scans, key=lambda pair: pair[1].row)
    if not others:
        return Problem(f"{note}.", scan.row, warning=True, patient=lesion.patient_id)
    named = listed((f"{lesion.patient_id} in row {scan.row}" for lesion, scan in in_order), 3)
    return Problem(f"{len(scans):,} rows (patients {named}): {note}.", warning=True)


def _shared_images(cohort: Cohort, facts: Mapping[Scan, Facts]) -> list[Problem]:
    problems = []
    owners: dict[str, tuple[Lesion, Scan]] = {}
    for lesion in cohort.lesions:
        for scan in (scan for scan in lesion.scans if scan in facts):
            identities = (*facts[scan].pixel_digests, f"{scan.image}|{scan.series}")
            earlier = [owners.setdefault(identity, (lesion, scan)) for identity in identities]
            for other, its_scan in [pair for pair in earlier if pair[0].patient_id != lesion.patient_id][:1]:
                message = (
                    f"patient {lesion.patient_id} has the same image as patient {other.patient_id} in row "
                    f"{its_scan.row}, so the model could be tested on an image that it was trained on. Remove one, or "
                    "correct its image."
                )
                if (scan.mask, scan.roi, scan.mark) != (its_scan.mask, its_scan.roi, its_scan.mark):
                    message += " If these are two lesions of one person, give both one ID and each its own lesion_id."
                problems.append(Problem(message, scan.row))
    return problems


def _mixed_modalities(scans: Sequence[tuple[Lesion, Scan]], facts: Mapping[Scan, Facts]) -> list[Problem]:
    """Report mixed modalities within one phase, whose features cannot share a column."""
    rows: dict[str, list[int]] = defaultdict(list)
    of_patient: dict[str, set[str]] = defaultdict(set)
    for lesion, scan in scans:
        if modality := facts[scan].modality:
            rows[modality].append(scan.row)
            of_patient[lesion.patient_id].add(modality)
    if len(rows) < 2:
        return []
    remedy = "Study one modality, and remove the other rows."
    # Where each patient has one modality, phases would only tell the model who had which scan.
    if any(len(modalities) > 1 for modalities in of_patient.values()):
        remedy += " Or, where they show one lesion, give them the same lesion_id and write the modality under phase."
    return [Problem(f"The images mix modalities: {_describe_mix(rows)}. {remedy}")]


def _mixed_windows(scans: Sequence[Scan], facts: Mapping[Scan, Facts]) -> list[Problem]:
    counts = Counter(facts[scan].window for scan in scans)
    if len(counts) < 2:
        return []
    mix = " and ".join(f"{count} by {name}" for name, count in counts.items())
    unstated = [scan.row for scan in scans if not facts[scan].modality]
    remedy = f"State the modality of {describe_rows(unstated)}." if unstated else "Use --window percentile for all."
    return [Problem(f"The images would get different windows, {mix}, which can give the outcome away. {remedy}")]


def _mixed_units(cohort: Cohort, facts: Mapping[Scan, Facts]) -> list[Problem]:
    units: dict[str, list[int]] = defaultdict(list)
    for scan in cohort.scans:
        if scan in facts and facts[scan].region:
            units[facts[scan].unit].append(scan.row)
    if len(units) < 2:
        return []
    remedy = "Use the scans that the pictures came from, or study the two kinds of file apart."
    return [Problem(f"Lesion sizes would be in {_describe_mix(units)}, which cannot be compared. {remedy}")]


def _describe_mix(rows: Mapping[str, list[int]]) -> str:
    return " and ".join(f"{kind} in {describe_rows(numbers)}" for kind, numbers in rows.items())


def exclude_unreadable(cohort: Cohort, failures: Sequence[Problem], skip_bad: bool) -> Cohort:
    """Exclude the lesions that could not be read if `skip_bad` is set, and otherwise raise CohortError for them.

    It is also an error if no lesion is left.
    """
    if misread := misread_coordinates(cohort, failures):
        raise CohortError([*misread, *failures])
    if failures and not skip_bad:
        advice = "The work on all other lesions is kept. Mend these, or leave them out with --skip-bad."
        raise CohortError(failures, advice)
    rows = {problem.row for problem in failures}
    bad = [lesion for lesion in cohort.lesions if any(scan.row in rows for scan in lesion.scans)]
    if len(bad) == len(cohort.lesions):
        raise CohortError(failures, "No lesion is left.") if failures else InputError("No lesion is left to use.")
    return cohort.without(bad, "files could not be read", named=True)
