"""A second reader's masks, from the columns second_mask and second_roi. Only the robustness study uses them."""

from dataclasses import replace

from featurekit.cohort.columns import header_key
from featurekit.cohort.lesions import Cohort, Lesion, Scan
from featurekit.errors import Problem

SECOND_READER_COLUMNS = ("second_mask", "second_roi")


def has_second_reader(cohort: Cohort) -> bool:
    """Whether the manifest has a second_mask or second_roi column, even a blank one."""
    return any(header_key(name) in cohort.roles for name in SECOND_READER_COLUMNS)


def has_second_masks(lesion: Lesion) -> bool:
    """Whether every scan of the lesion has a second reader's mask."""
    return all(scan.second_mask for scan in lesion.scans)


def with_second_mask(scan: Scan) -> Scan:
    """Return the scan with the second reader's mask in place of the first reader's.

    Without a second_roi the first reader's structure name is kept, since a file's only structure could be another
    lesion.
    """
    return replace(
        scan, mask=scan.second_mask, roi=scan.second_roi or scan.roi, mark=None, second_mask=None, second_roi=""
    )


def second_reader_problems(cohort: Cohort) -> list[Problem]:
    """Return a problem for each row whose second mask is missing where needed, or is the same as the first."""
    problems = []
    for lesion in cohort.lesions:
        for scan in lesion.scans:
            if message := _problem_message(scan, lesion):
                problems.append(Problem(message, scan.row))
    return problems


def _problem_message(scan: Scan, lesion: Lesion) -> str:
    if scan.second_mask:
        second = with_second_mask(scan)
        if (second.mask, second.roi) == (scan.mask, scan.roi):
            return (
                "second_mask is the first reader's outline, which would count as perfect agreement. Blank it, or name "
                "the second reader's structure under second_roi."
            )
    elif scan.second_roi:
        return "second_roi is set, but there is no second_mask. Name its file, which may be the same as under mask."
    elif any(other.second_mask for other in lesion.scans):
        return "second_mask is blank, but another phase of this lesion has one. Give all of its phases one, or none."
    return ""
