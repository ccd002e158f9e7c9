"""The sample size beside what a model of this complexity needs, by the shrinkage criterion of Riley et al. (2020)."""

import bisect
import math
from typing import Any, Self

import numpy as np

from featurekit.analyses.record import Analysis, Findings, Methods, Record, Supplement
from featurekit.errors import counted
from featurekit.evaluation.samples import Samples
from featurekit.outcomes.base import Outcome
from featurekit.report.formatting import in_words, joined
from featurekit.report.parts import Chapter, Paragraph, Section, Text
from featurekit.report.references import cite
from featurekit.study.fitted import FittedStudy

_SHRINKAGE = 0.9
_EXPLAINED = 0.15  # Nagelkerke's R², as Riley et al. suggest where no earlier model is known
_OPTIMISM = 0.05  # of R², which is the most that they accept
_ADVISED_EVENTS = 100  # for a validation


class SampleSize(Analysis):
    """The training patients and their `events`, which for classes are the patients of the `rarest` one.

    A regression on the model's candidate `parameters` would have `needed` so many patients, and these patients have
    `supported` so many parameters. A validation has only its `held_out_events`, and a continuous outcome no events.
    """

    key = "sample_size"
    rarest: int | None = None
    patients: int | None = None
    events: int | None = None
    parameters: int | None = None  # None for a network that is trained, which has far too many
    needed: int | None = None
    supported: int | None = None
    held_out_events: int | None = None

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        outcome, size = study.outcome, cls()
        if study.held_out and not outcome.continuous:
            size.held_out_events = min(_patients_by_group(outcome, study.held_out.primary.samples))
        if not study.fitted:
            return size
        training, share = study.samples[study.training_rows], None
        size.patients = len(np.unique(training.patients))
        if not outcome.continuous:
            by_group = _patients_by_group(outcome, training)
            size.events, share = min(by_group), min(by_group) / size.patients
            size.rarest = None if outcome.censored else int(np.argmin(by_group))
        r2 = _EXPLAINED * (1 if share is None else largest_r2(share, censored=outcome.censored))

        def needed(parameters: int) -> int:
            return patients_needed(parameters, r2, continuous=outcome.continuous)

        size.supported = bisect.bisect_right(range(1, size.patients), size.patients, key=needed)
        if not study.primary.trains_network:
            size.parameters = _candidate_parameters(study)
            size.needed = needed(size.parameters)
        return size

    @property
    def is_too_small(self) -> bool:
        """Whether the training set is smaller than is needed, as it always is for a network."""
        return self.patients is not None and (self.needed is None or self.patients < self.needed)

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        gap = "How the number of patients was arrived at."
        if self.patients is None:
            return [Paragraph(Methods.STATISTICS, "", [gap])]
        details = joined(
            f"The sample size was compared with that at which an unpenalised regression would need to be shrunk by no "
            f"more than {1 - _SHRINKAGE:.0%} ({cite('riley')}). This assumed",
            f"an R² of {_EXPLAINED}, with an optimism of at most {_OPTIMISM}."
            if record.outcome.continuous
            else f"a Nagelkerke R² of {_EXPLAINED}.",
            "The rarest class was taken against the rest." if len(record.outcome.shown_classes) > 2 else "",
            "A stronger signal would have needed fewer patients. The method's other criteria were not applied.",
        )
        text = f"The sample size was compared with that required for the model's complexity ({cite('riley')})."
        return [Paragraph(Methods.STATISTICS, text, [gap]), Paragraph(Supplement.STATISTICS, details)]

    def sections(self, record: Record[Any]) -> list[Section]:
        text = joined(self._on_training(record), _on_held_out(record))
        return [Section("", [Text(text, "quiet")], [Paragraph(Findings.PATIENTS, text)], Chapter.COHORT)]

    def _on_training(self, record: Record[Any]) -> str:
        if self.patients is None or self.supported is None:
            return ""
        supported = f"a regression with at most {counted(self.supported, 'parameter')}"
        supported = supported if self.supported else "not even a regression with one parameter"
        sample = f"Under the assumption of a weak signal, the {self.patients:,} training patients"
        if self.events is not None:
            having = "the event" if self.rarest is None else record.outcome.shown_classes[self.rarest]
            sample += f" ({self.events:,} with {having})"
        sample += f" supported {supported}"
        if not (self.parameters and self.needed):
            return f"{sample}, whereas a network has many thousands."
        return (
            f"{sample}. The model had {counted(self.parameters, 'candidate parameter')}, for which an unpenalised "
            f"regression would have needed at least {self.needed:,} patients."
        )


def largest_r2(share: float, *, censored: bool) -> float:
    """The largest Cox-Snell R² that is possible where this share of the patients has the class or the event."""
    share = share if censored else min(share, 0.5)  # patients with several lesions can count in every class
    rest = -share if censored else (1 - share) * math.log(1 - share)
    return 1 - math.exp(2 * (share * math.log(share) + rest))


def patients_needed(parameters: int, r2: float, *, continuous: bool) -> int:
    """The fewest patients with whom the expected shrinkage factor reaches 0.9, given the adjusted (Cox-Snell) R²."""
    if not continuous:
        return math.ceil(parameters / ((_SHRINKAGE - 1) * math.log(1 - r2 / _SHRINKAGE)))

    def shrinkage(patients: int) -> float:
        apparent = (r2 * (patients - parameters - 1) + parameters) / (patients - 1)
        return 1 + (parameters - 2) / (patients * math.log(1 - apparent))

    # A few parameters need no shrinkage, but still make R² too high.
    candidates = range(math.ceil(1 + parameters * (1 - r2) / _OPTIMISM), 1000 * parameters)
    return candidates[bisect.bisect_left(candidates, _SHRINKAGE, key=shrinkage)]


def _patients_by_group(outcome: Outcome, samples: Samples) -> list[int]:
    """The patients who have each class, or only those with the event."""
    names, groups = outcome.display_groups(samples.targets)
    counts = [len(np.unique(samples.patients[groups == group])) for group in range(len(names))]
    return counts[1:] if outcome.censored else counts


def _candidate_parameters(study: FittedStudy) -> int:
    """The features that the primary model could choose from, and the terms of any clinical variables."""
    features = len(study.features[study.saved.model.inputs[0]].names)
    covariates = study.saved.description.covariates if study.primary.is_combined else ()
    return features + sum(max(len(covariate.levels) - 1, 1) for covariate in covariates)


def _on_held_out(record: Record[Any]) -> str:
    """A sentence on the held-out cohorts that are smaller than is advised."""
    small = [
        f"{cohort.subject} ({size.held_out_events})"
        for cohort in record.cohorts
        if cohort.is_held_out and (size := cohort.record.find(SampleSize))
        if size.held_out_events is not None and size.held_out_events < _ADVISED_EVENTS
    ]
    if not small:
        return ""
    events = "events" if record.outcome.censored else "patients in the rarest class"
    advised = f"the {_ADVISED_EVENTS} that are advised for a validation ({cite('validation-size')})"
    return f"There were fewer {events} in {in_words(small)} than {advised}."
