"""The lesions whose outcome is known, with their targets, covariates, final split and check for leaks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from featurekit.cohort import checks, phases
from featurekit.cohort.columns import header_key
from featurekit.cohort.covariates import Covariate
from featurekit.cohort.label_leakage import LeakageTarget, find_leaks, raise_on_suspect_columns
from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.cohort.table import FeatureTable
from featurekit.errors import InputError, Problem, listed
from featurekit.evaluation.samples import Samples
from featurekit.extractors.simple_features import site_names
from featurekit.outcomes import choose_outcome
from featurekit.outcomes.base import Outcome
from featurekit.outcomes.survival.sheet import times_and_events
from featurekit.settings import CohortSettings, TaskSettings
from featurekit.validation.splits import Split, final_split

_LIVER_TUMOURS = {"HCC", "ICC"}


@dataclass(frozen=True)
class Subjects:
    """The lesions that a study is about, which are those whose outcome is known, together with that `Outcome`."""

    cohort: Cohort
    outcome: Outcome

    @classmethod
    def of_task(cls, cohort: Cohort, settings: TaskSettings) -> "Subjects":
        """The lesions of the task, with the problems that their outcomes show."""
        outcome = choose_outcome(cohort, settings)
        return cls(outcome.check_enough_patients(outcome.select_lesions(cohort)), outcome)

    def raise_on_errors(self) -> "Subjects":
        """The same subjects, unless their cohort has a problem that is more than a warning."""
        self.cohort.raise_on_errors()
        return self

    def with_readable_images(
        self, summaries: Mapping[Scan, ScanSummary], failures: Sequence[Problem], skip_bad: bool
    ) -> "Subjects":
        """The subjects whose images could be read. It stops if those images show a problem."""
        rows = {scan.row for scan in self.cohort.scans}
        cohort = checks.exclude_unreadable(
            self.cohort, [problem for problem in failures if problem.row in rows], skip_bad
        )
        cohort = cohort.with_problems(checks.cross_image_problems(cohort, summaries))
        return Subjects(self.outcome.check_enough_patients(cohort), self.outcome).raise_on_errors()

    @cached_property
    def targets(self) -> np.ndarray:
        return self.outcome.targets(self.cohort.lesions)

    @cached_property
    def samples(self) -> Samples:
        return samples_of(self.outcome, self.cohort, self.targets)

    @property
    def group_names(self) -> Sequence[str]:
        return self.outcome.display_groups(self.targets)[0]

    @property
    def groups(self) -> np.ndarray:
        return self.outcome.display_groups(self.targets)[1]

    def final_split(self) -> Split:
        """The split into all training lesions and any fixed test set."""
        return final_split(self.samples, np.array([lesion.split == "test" for lesion in self.cohort.lesions]))

    def covariates(self, settings: CohortSettings) -> list[Covariate]:
        """The clinical variables, coded by the training lesions."""
        training = replace(self.cohort, lesions=tuple(self.cohort.lesions[row] for row in self.final_split().train))
        names = {header_key(name): name for name in settings.covariate}.values()
        return [Covariate.of(name, training, settings) for name in names]

    def refuse_leaks(self, settings: CohortSettings, table: FeatureTable | None = None) -> None:
        """Stop where a covariate, or a feature of the table, may hold the outcome, unless --feature vouches for it."""
        cohort, is_survival = self.cohort, self.outcome.censored
        of_outcome = cohort.headers.follow_up.values() if is_survival else [cohort.headers.label]
        answering = {*of_outcome, cohort.roles["patientid"].header}
        for name in settings.covariate:
            if (column := cohort.sheet_column(name)) and column.header in answering:
                raise InputError(f"--covariate {name} would hand the model the answer. Name a clinical variable.")
        covariates = self.covariates(settings)
        headers = [covariate.name for covariate in covariates] + list(table.names if table else ())
        if not headers:
            return
        values = [covariate.coded(cohort)[:, None] for covariate in covariates]
        values += [table.rows_of(cohort)] if table else []
        patients = [lesion.patient_id for lesion in cohort.lesions]
        if is_survival:
            answers = LeakageTarget.of_survival(patients, *times_and_events(cohort.lesions))
        else:
            answers = LeakageTarget(patients, self.groups, self.targets if self.outcome.continuous else None)
        suspects = (table.suspects if table else {}) | find_leaks(np.hstack(values), headers, answers, covariates)
        vouched = {*map(header_key, settings.feature), *map(header_key, table.vouched if table else ())}
        doubtful = {header: why for header, why in suspects.items() if header_key(header) not in vouched}
        raise_on_suspect_columns(cohort.roles["patientid"].source, doubtful, headers[: len(covariates)])

    def missing_liver_phases(self) -> list[Problem]:
        """A problem for each patient of a multi-phase liver cohort who lacks the plain phase, or has no other."""
        cohort = self.cohort
        in_liver_phases = len(cohort.phases) > 1 and set(cohort.phases) <= set(phases.LIVER)
        if not (in_liver_phases and cohort.lesions and _LIVER_TUMOURS & {name.upper() for name in self.group_names}):
            return []
        return [
            Problem(
                f"patient {lesion.patient_id} has {listed(scan.phase for scan in lesion.scans)} only, and a liver "
                "study needs the plain phase and at least one more. Add the missing phase, or blank the label.",
                lesion.row,
            )
            for lesion in cohort.lesions
            if len(lesion.scans) < 2 or all(scan.phase != phases.PLAIN for scan in lesion.scans)
        ]


def samples_of(outcome: Outcome, cohort: Cohort, targets: np.ndarray) -> Samples:
    """A cohort's targets, patients and sites as arrays."""
    patients = [lesion.person for lesion in cohort.lesions]
    return outcome.samples(targets, np.array(patients), np.array(site_names(cohort)))
