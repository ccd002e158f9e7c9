"""The one kind of region, an outline or a kind of mark, that all lesions of a study must have."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.errors import CohortError, Problem, describe_rows
from featurekit.imaging.marks.mark import KINDS
from featurekit.settings import CLICK, OUTLINE

_MOST_MISPLACED, _FEW_SLIPS = 0.05, 2  # a share of the marks, and a number that is allowed in any cohort


def region_kind(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> str:
    """The kind of region that a cohort's lesions have, or '' for whole images. It stops if they have several."""
    rows = _rows_by_kind(cohort, summaries)
    if len(rows) > 1:
        raise CohortError([_mixed(rows)])
    return next(iter(rows), "")


def region_problems(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> list[Problem]:
    """A problem if the lesions have several kinds of region, or if an option for marks has no effect on theirs."""
    rows = _rows_by_kind(cohort, summaries)
    if len(rows) != 1:
        return [_mixed(rows)] if rows else []
    settings, (kind,) = cohort.scans[0].mark_settings, rows
    if settings.field_of_view and kind != CLICK:
        return [
            Problem(
                f"--field-of-view is for clicks, and each lesion has {KINDS[kind]}. Leave it out, also of study.toml."
            )
        ]
    if settings.allow_air and all(summaries[scan].facts.drawn == OUTLINE for scan in cohort.scans if scan in summaries):
        return [Problem("--allow-air is for marks, and each lesion was outlined. Leave it out, also of study.toml.")]
    return []


def misread_coordinates(cohort: Cohort, failures: Sequence[Problem]) -> list[Problem]:
    """A problem if so many marks are misplaced that the others are likely to be too, though they lie on tissue."""
    misplaced = sum(problem.misplaced for problem in failures)
    if misplaced <= max(_MOST_MISPLACED * len(cohort.scans), _FEW_SLIPS):
        return []
    message = (
        f"{misplaced:,} of {len(cohort.scans):,} marks lie where no lesion can, so the coordinates of all may be "
        "misread, and --skip-bad does not leave these out. Check --coordinates, and look at the marks with "
        "`featurekit check`. If only these are wrong, correct or remove their rows."
    )
    return [Problem(message)]


def _rows_by_kind(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for scan in cohort.scans:
        if scan in summaries and (kind := summaries[scan].facts.region):
            rows[kind].append(scan.row)
    return {kind: rows[kind] for kind in KINDS if kind in rows}


def _mixed(rows: Mapping[str, list[int]]) -> Problem:
    mix = ", and ".join(f"{KINDS[kind]} in {describe_rows(numbers)}" for kind, numbers in rows.items())
    simplest = list(rows)[-1]
    one_voxel = " A mask of one voxel counts as a click." if simplest == CLICK and OUTLINE in rows else ""
    return Problem(
        f"The lesions have {mix}. How a lesion was marked can give its outcome away.{one_voxel} Say --reduce-to "
        f"{simplest} to treat all alike, or mark them in one way."
    )
