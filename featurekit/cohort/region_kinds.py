"""The one kind of region, an outline or a kind of mark, that a study's lesions must share, and its checks."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.errors import CohortError, Problem, describe_rows
from featurekit.imaging.marks.mark import KINDS
from featurekit.imaging.marks.placement import IN_AIR
from featurekit.settings import CLICK, OUTLINE

_MOST_MISPLACED, _FEW_SLIPS = 0.05, 2  # a share of the marks, and a number that is allowed in any cohort
_SAME_PLACE_MM = 2.0
_ALL_MISREAD = "The coordinates of all may be misread: check --coordinates, and look at the marks in check.html."


def region_kind(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> str:
    """The kind of region that a cohort's lesions have, or '' for whole images. It stops if they have several."""
    rows = _rows_by_kind(cohort, summaries)
    if len(rows) > 1:
        raise CohortError([_mixed(rows)])
    return next(iter(rows), "")


def describe_regions(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> str:
    """What the lesions have, with the median size of marks, by which a column that was missed or misread shows."""
    if not cohort.masked:
        return "no masks or marks, so whole images are studied"
    if len(rows := _rows_by_kind(cohort, summaries)) != 1:
        return ""
    facts = [summaries[scan].facts for scan in cohort.scans if scan in summaries]
    text = f"each has {KINDS[next(iter(rows))]}"
    if facts[0].is_marked and facts[0].size:
        text += (
            f", with a median length of {statistics.median(math.exp(one.size[0]) for one in facts):.1f} {facts[0].unit}"
        )
    return text


def region_problems(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> list[Problem]:
    """Find mixed kinds of region, options for marks that have no effect, and misplaced marks."""
    rows = _rows_by_kind(cohort, summaries)
    if len(rows) != 1:
        return [_mixed(rows)] if rows else []
    settings, (kind,) = cohort.scans[0].region_settings, rows
    if settings.field_of_view and kind != CLICK:
        return [
            Problem(
                f"--field-of-view is for clicks, and each lesion has {KINDS[kind]}. Leave it out, also of study.toml."
            )
        ]
    if settings.allow_air and all(summaries[scan].facts.drawn == OUTLINE for scan in cohort.scans if scan in summaries):
        return [Problem("--allow-air is for marks, and each lesion was outlined. Leave it out, also of study.toml.")]
    return _in_air(cohort, summaries) + _copied_between_grids(cohort, summaries)


def misread_coordinates(cohort: Cohort, failures: Sequence[Problem]) -> list[Problem]:
    """A problem if so many marks were refused that the others are likely to be misplaced too."""
    rows = [problem.row or 0 for problem in failures if problem.misplaced]
    if len(rows) <= _FEW_SLIPS or not _are_many(rows, cohort):
        return []
    remedy = "If only these are wrong, correct or remove their rows, since --skip-bad does not leave so many out."
    return [Problem(f"The marks of {describe_rows(rows)} lie where no lesion can. {_ALL_MISREAD} {remedy}")]


def _in_air(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> list[Problem]:
    """A problem if more marks seem to lie in air than cavities and ground glass explain."""
    rows = [scan.row for scan in cohort.scans if scan in summaries and IN_AIR in summaries[scan].facts.notes]
    if not _are_many(rows, cohort):
        return []
    remedy = "If they are meant to lie there, say --allow-air."
    return [Problem(f"The marks of {describe_rows(rows)} lie in air or aerated lung. {_ALL_MISREAD} {remedy}")]


def _copied_between_grids(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> list[Problem]:
    """A problem for each phase that repeats another's coordinates in voxels, though they mean another place on it."""
    problems = []
    for lesion in cohort.lesions:
        placed = {scan: summaries[scan].facts.mark_position for scan in lesion.scans if scan.mark and scan in summaries}
        for first, other in itertools.combinations(filter(placed.get, placed), 2):
            if first.mark == other.mark and math.dist(placed[first], placed[other]) > _SAME_PLACE_MM:
                message = (
                    f"the mark has the same voxels as in row {first.row}, but the two images have different grids. "
                    "Give each its own coordinates, or give them in millimetres."
                )
                problems.append(Problem(message, other.row))
    return problems


def _are_many(rows: Sequence[int], cohort: Cohort) -> bool:
    """Whether these rows are more than a few slips, or else most of a very small cohort."""
    count = len(cohort.scans)
    return len(rows) > min(max(_MOST_MISPLACED * count, _FEW_SLIPS), count / 2)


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
        f"{simplest} to treat all alike, or else redraw or remove those that differ."
    )
