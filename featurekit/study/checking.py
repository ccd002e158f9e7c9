"""Checking a cohort: every problem in one pass, and a page of its crops."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from featurekit import parallel
from featurekit.cohort import checks
from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.manifest import read_cohort
from featurekit.cohort.reading import Cropping, ScanSummary, read_scans, sorted_by_folder
from featurekit.cohort.region_kinds import describe_regions, misread_coordinates
from featurekit.errors import CohortError, InputError, Problem, counted, listed
from featurekit.progress import track
from featurekit.remedies import filter_remedies
from featurekit.report.page import write_gallery
from featurekit.settings import SURVIVAL_TASK, Settings
from featurekit.study.subjects import Subjects

_SHOWN_SIZE = 224  # where the size is each backbone's own


@dataclass(frozen=True, repr=False)
class Checked:
    """What `check` found in a cohort. It prints its counts and problems.

    Parameters
    ----------
    lesions : int
        The number of lesions.
    patients : int
        The number of patients.
    counts : dict
        The lesions by label, class, site and phase.
    problems : tuple of Problem
        Every problem and warning, with its row.
    page : Path
        The path of check.html, which shows every crop.
    regions : str
        Whether the lesions have outlines or marks, or are whole images.
    """

    lesions: int
    patients: int
    counts: dict[str, dict[str, int]]
    problems: tuple[Problem, ...]
    page: Path
    regions: str = ""

    @property
    def ok(self) -> bool:
        """Whether the cohort has no problem but warnings."""
        return all(problem.warning for problem in self.problems)

    def __repr__(self) -> str:
        lines = [f"{counted(self.lesions, 'lesion')} of {counted(self.patients, 'patient')}"]
        for kind, counts in self.counts.items():
            lines.append(f"  by {kind}: {listed(f'{name} {count}' for name, count in counts.items())}")
        lines += [f"  {self.regions}"] if self.regions else []
        lines += [f"{'Note' if problem.warning else 'Problem'}: {problem}" for problem in self.problems]
        errors = sum(not problem.warning for problem in self.problems)
        verdict = counted(errors, "problem") if errors else "No problem"
        return "\n".join([*lines, f"{verdict}. Look at each lesion in {self.page}"])


def check_cohort(settings: Settings) -> Checked:
    """Read every image of the manifest, and report on the cohort."""
    cohort = read_cohort(settings)
    scans, cropping = sorted_by_folder(cohort.scans), Cropping(settings.crop, settings.backbone.size or _SHOWN_SIZE)
    summaries, failures = {}, []
    with read_scans(dict.fromkeys(scans, (cropping,)), parallel.worker_count(settings.runtime.workers)) as readings:
        for scan, reading in zip(scans, track(readings, "Reading", len(scans))):
            if isinstance(reading, Problem):
                failures.append(reading)
            else:
                summaries[scan] = reading[cropping].summary
    return write_check(cohort, summaries, failures, settings)


def write_check(
    cohort: Cohort, summaries: Mapping[Scan, ScanSummary], failures: Sequence[Problem], settings: Settings
) -> Checked:
    """Gather the problems of a cohort whose images have been read, and write check.html."""
    lesions = cohort.lesions
    problems = [*cohort.problems, *(replace(failure, warning=settings.cohort.skip_bad) for failure in failures)]
    problems += misread_coordinates(cohort, failures) + checks.cross_image_problems(cohort, summaries)
    counts = {"label": Counter(lesion.label or "(blank)" for lesion in lesions)}
    has_task = bool(settings.task.task or settings.task.classes)
    if has_task or any(lesion.label for lesion in lesions):
        try:
            subjects = Subjects.of_task(cohort, settings.task)
        except CohortError as error:
            problems += error.problems
        except InputError as error:
            problems.append(Problem(str(error), warning=not has_task))
        else:
            # Without a task, rare labels are no fault: the task that is yet to be named may merge them.
            of_task = subjects.cohort.problems[len(cohort.problems) :]
            problems += [replace(problem, warning=problem.warning or not has_task) for problem in of_task]
            if settings.task.task == SURVIVAL_TASK:
                for exclusion in subjects.cohort.excluded:
                    message = f"{counted(exclusion.count, 'lesion')} will be left out: {exclusion.reason}."
                    problems.append(Problem(message, warning=True))
            problems += subjects.missing_liver_phases()
            if has_task and subjects.cohort.lesions:
                names, noun = subjects.group_names, subjects.outcome.terms.group_noun
                counts[noun] = Counter(names[group] for group in subjects.groups)
    if not any(lesion.label for lesion in lesions) and any(lesion.follow_up for lesion in lesions):
        del counts["label"]
        if not has_task:
            problems.append(Problem("To have time and event checked too, say --task survival.", warning=True))
    problems = [replace(problem, message=filter_remedies(problem.message, settings.command)) for problem in problems]
    counts["site"] = Counter(lesion.site for lesion in lesions if lesion.site)
    counts["phase"] = Counter(scan.phase for scan in cohort.scans if scan.phase)
    checked = Checked(
        len(lesions),
        len({lesion.patient_id for lesion in lesions}),
        {kind: dict(sorted(of_kind.items())) for kind, of_kind in counts.items() if of_kind},
        tuple(sorted(cohort.naming_patients(problems), key=lambda problem: (not problem.warning, problem.row or 0))),
        Path(settings.runtime.out, "check.html"),
        describe_regions(cohort, summaries),
    )
    write_gallery(checked.page, lesions, summaries, checked.counts, checked.problems)
    return checked
