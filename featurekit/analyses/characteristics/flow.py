"""The flow of patients, from those who were screened to those who were analysed (figures/flow.svg)."""

from collections.abc import Sequence
from typing import Any

from featurekit.analyses.characteristics.cohorts import cohort_names, with_article
from featurekit.analyses.record import Record
from featurekit.analyses.wording import size_in_words
from featurekit.cohort.lesions import Exclusion
from featurekit.errors import counted
from featurekit.report.diagrams import Box, Flow, Stage, flow_figures
from featurekit.report.formatting import capitalised, in_words, joined
from featurekit.report.parts import Figure

_MOST_REASONS = 8  # in a box


def flow_diagram(record: Record[Any]) -> list[Figure]:
    """The flow diagram of a study and its validations."""
    flows = [Flow(_title(one) if record.validations else "", _stages(one)) for one in record.records]
    return flow_figures("flow", "Flow of patients through the study.", flows)


def has_gap(record: Record[Any]) -> bool:
    """Whether the authors have yet to say whom they excluded before featurekit saw the data."""
    return not record.settings.get("excluded_before")


def flow_sentences(record: Record[Any]) -> str:
    """Who was excluded from one study or validation, and who was analysed in which set."""
    counts, (first, *others) = record.counts, cohort_names(record)
    sizes = [f"{with_article(name)} comprised {size}" for name, size in zip([first, *others], set_sizes(record))]
    analysed = f"{in_words(sizes)}."
    if not (excluded := [*_excluded_before(record), *counts.unlisted, *counts.excluded]):
        return capitalised(analysed)
    reasons = in_words(f"{_size(one)} ({one.reason})" for one in excluded[:_MOST_REASONS])
    return joined(f"After the exclusion of {reasons}{', among others' if excluded[_MOST_REASONS:] else ''},", analysed)


def _title(record: Record[Any]) -> str:
    return record.main_evaluation.title if record.is_validation else "Model development"


def _stages(record: Record[Any]) -> list[Stage]:
    """The stages of one flow. They are counted from the last, since each has the next one's patients and more."""
    counts, lesions, patients = record.counts, record.counts.lesions, record.counts.patients
    noun = "lesion" if lesions > patients and not record.outcome.censored else "patient"
    sizes = [one.lesions if noun == "lesion" else one.patients for one in counts.groups]
    groups = [f"{name}: {counted(size, noun)}" for name, size in zip(_groups(record), sizes)]
    box, stages = (
        Box(f"Included: {size_in_words(lesions, patients)}", groups if len(groups) <= _MOST_REASONS else []),
        [],
    )
    if len(names := cohort_names(record)) > 1:
        stages.append(Stage([Box(capitalised(name), [size]) for name, size in zip(names, set_sizes(record))]))
    are_counted = all(one.patients is not None for one in counts.excluded)  # the patients, beside the lesions
    with_data = "With images" if record.images else "In the table of features"
    for title, excluded in (
        (with_data, counts.excluded),
        ("In the image export or the outcome sheet", counts.unlisted),
        ("Screened", _excluded_before(record)),
    ):
        if not excluded:
            continue
        stages.append(Stage([box], _exclusions(excluded)))
        lesions += sum(one.count for one in excluded)
        patients += sum(one.patients or 0 for one in excluded)
        size = counted(patients, "patient") if are_counted else ""
        if excluded is counts.excluded:
            size = size_in_words(lesions, patients) if are_counted else counted(lesions, "lesion")
        box = Box(f"{title}: {size}" if size else title)
    if has_gap(record):
        stages.append(Stage([box], Box("[Excluded beforehand, with the reasons]", is_gap=True)))
        box = Box("[Patients screened]", is_gap=True)
    return [Stage([box]), *reversed(stages)]


def _groups(record: Record[Any]) -> Sequence[str]:
    return ["Censored", "Event"] if record.outcome.censored else record.outcome.shown_classes


def set_sizes(record: Record[Any]) -> list[str]:
    """The size of each of `cohort_names`. A network's single split has scores only for its test set."""
    counts = record.counts
    if len(cohort_names(record)) == 1:
        return [size_in_words(counts.lesions, counts.patients)]
    test = record.test or record.headline
    training = size_in_words(counts.lesions - test.lesions, counts.patients - test.patients)
    return [training, size_in_words(test.lesions, test.patients)]


def _excluded_before(record: Record[Any]) -> list[Exclusion]:
    stated = record.settings.get("excluded_before", {})
    return [Exclusion(reason, 0, patients=int(count)) for reason, count in stated.items() if int(count)]


def _exclusions(excluded: Sequence[Exclusion]) -> Box:
    entries = [f"{_size(one)}: {one.reason}" for one in excluded[:_MOST_REASONS]]
    if others := excluded[_MOST_REASONS:]:
        together = Exclusion("", sum(one.count for one in others), patients=sum(one.patients or 0 for one in others))
        entries.append(f"{_size(together)}: other reasons")
    return Box("Excluded", entries)


def _size(excluded: Exclusion) -> str:
    """The lesions that were left out, and the patients who had no other."""
    if not excluded.patients:
        return counted(excluded.count, "lesion")
    patients = counted(excluded.patients, "patient")
    return (
        f"{excluded.count:,} lesions, including all those of {patients}"
        if excluded.count > excluded.patients
        else patients
    )
