"""The primary model's score in each level of a --subgroup column (tables/subgroups.csv and its forest plot)."""

import difflib
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from featurekit import configuration
from featurekit.analyses.display_names import column_name, level_name
from featurekit.analyses.record import Analysis, Evaluation, Findings, Methods, Record, Supplement
from featurekit.cohort.cells import category
from featurekit.cohort.columns import Column, header_key
from featurekit.cohort.lesions import Cohort
from featurekit.errors import InputError, counted
from featurekit.evaluation.intervals import REFIT_INFLATION, UNKNOWN, Estimate
from featurekit.evaluation.samples import Predictions
from featurekit.outcomes.base import SCORE_FIELDS, Outcome
from featurekit.report.forest import ForestRow, forest_figures
from featurekit.report.formatting import (
    CI,
    capitalised,
    in_words,
    interval,
    joined,
    known,
    mid_sentence,
    p_value,
    with_ci,
)
from featurekit.report.parts import Paragraph, PValue, Row, Section, Table
from featurekit.settings import CohortSettings, Settings
from featurekit.study.fitted import FittedStudy, PatientSet
from featurekit.study.subjects import Subjects

_MOST_LEVELS = 12
_MOST_UNCUT = 6  # different numbers; a column with more is cut at its median
#: Patients of the rarer class, or events. With fewer, a level's standard error is too uncertain for the test.
_FEWEST_TESTED = 10
_BLANK = "Not recorded"


class LevelScore(msgspec.Struct, rename=SCORE_FIELDS):
    """The leading metric among the lesions of one level, which with several sites is that within them."""

    level: str
    lesions: int
    patients: int
    score: Estimate
    tested: bool  # whether it has enough patients to take part in the test


class Subgroup(msgspec.Struct):
    """The score in each level of one column. `p` tests whether they differ, and needs two levels that can be tested."""

    column: str
    levels: list[LevelScore]
    p: float | None
    patients_in_several: int  # whose lesions are in more than one level

    def name(self, one: LevelScore) -> str:
        """A level as a sentence calls it. A code or a range needs its column, as in "age > 60"."""
        return one.level if one.level[:1].isalpha() else f"{self.column} {one.level}"


class Subgroups(Analysis, omit_defaults=True):
    """The subgroups of the main set of patients, and of a test set beside it."""

    of_each_cohort = True
    subgroups: list[Subgroup] = []
    test_subgroups: list[Subgroup] = []

    @classmethod
    def check(cls, subjects: Subjects, settings: Settings) -> None:
        if not subjects.cohort.lesions:
            configuration.refuse_options(
                settings, ["subgroup"], "is for a validation, and no patient here has an outcome"
            )
            return
        for name in settings.cohort.subgroup:
            _levels(subjects.cohort, subjects.outcome, name, settings.cohort)

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        names = {header_key(name): name for name in study.settings.cohort.subgroup}.values()
        columns = {name: _levels(study.cohort, study.outcome, name, study.settings.cohort) for name in names}

        def subgroups_of(patients: PatientSet) -> list[Subgroup]:
            return [score_levels(study.outcome, patients.primary, name, *columns[name], study.seed) for name in columns]

        return cls(*map(subgroups_of, study.sets))

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        if not self.subgroups:
            return []
        outcome = record.outcome
        scale = "log(1 - R²)" if outcome.continuous else f"the logit of the {outcome.metric.title}"
        text = joined(
            f"For subgroups the model was not refitted. A measurement with more than {_MOST_UNCUT} values was divided "
            "at its median over the whole cohort.",
            _sentence_on_pairs(record, record.main_evaluation),
            f"The levels were compared by a Wald test of heterogeneity (Cochran's Q) on {scale}, leaving out those in "
            f"which {_exclusion_rule(outcome)}.",
        )
        columns = in_words(column_name(record, subgroup.column) for subgroup in self.subgroups)
        summary = f"The {outcome.metric.title} was also estimated in subgroups by {columns}."
        gap = "Whether the subgroups were chosen before any results were seen."
        return [Paragraph(Methods.STATISTICS, summary, [gap]), Paragraph(Supplement.STATISTICS, text)]

    def sections(self, record: Record[Any]) -> list[Section]:
        return [
            _section(record, evaluation, subgroups)
            for evaluation in record.evaluations
            if (subgroups := self.test_subgroups if evaluation.is_test else self.subgroups)
            and not evaluation.is_unscored
        ]


def _levels(cohort: Cohort, outcome: Outcome, name: str, settings: CohortSettings) -> tuple[list[str], np.ndarray]:
    """The levels of a column, and each lesion's place among them, which is NaN for a blank."""
    column = _column(cohort, outcome, name)
    named_codes = [cohort.sheet_column(header) for header in ("site", *settings.categorical)]
    holds_codes = len(column.levels) <= _MOST_UNCUT or column.header in [one.header for one in named_codes if one]
    is_id = column.header == cohort.roles["patientid"].header
    if column.kind == "number" and not holds_codes and not is_id:
        numbers = column.checked_numbers()
        median = float(np.nanmedian(numbers))
        low, high, is_high = ("≤", ">", numbers > median) if (numbers > median).any() else ("<", "≥", numbers >= median)
        return [f"{low} {median:g}", f"{high} {median:g}"], np.where(np.isnan(numbers), np.nan, is_high)
    levels = [level for level in column.levels if category(level) != category(_BLANK)]
    if not levels:
        raise InputError(f"The column {name} is blank for every lesion. Fill it in, or leave out --subgroup {name}.")
    if is_id or column.kind == "date" or len(levels) > _MOST_LEVELS:
        held = "dates" if column.kind == "date" else counted(len(levels), "different value")
        raise InputError(
            f"The column {name} has {held}, and --subgroup takes numbers or up to {_MOST_LEVELS} categories. Add a "
            "column that groups them, and name that."
        )
    return levels, column.level_indices(levels)


def _column(cohort: Cohort, outcome: Outcome, name: str) -> Column:
    """The column that --subgroup names, with an entry for each lesion."""
    if (column := cohort.column(name)) is None:
        close = difflib.get_close_matches(name, cohort.headers.every, 1)
        advice = f"Is it {close[0]!r}?" if close else "Check its spelling, or add it."
        raise InputError(f"There is no column {name!r} for --subgroup. {advice}")
    if column.header in (cohort.headers.follow_up.values() if outcome.censored else [cohort.headers.label]):
        raise InputError(
            f"--subgroup {name} is the outcome, which cannot be predicted within its own levels. Name another."
        )
    return cohort.column(name, of_patient=cohort.is_patient_level(column)) or column


def score_levels(
    outcome: Outcome, predictions: Predictions, name: str, levels: Sequence[str], places: np.ndarray, seed: int
) -> Subgroup:
    """The score in each level that these predictions have, given the level of each lesion of the cohort."""
    places, within_sites = places[predictions.rows], predictions.samples.several_sites
    members = [*(places == place for place in range(len(levels))), np.isnan(places)]
    scores, tested_scores = [], []
    for level, lesions in zip([*levels, _BLANK], members):
        if not lesions.any():
            continue
        part, score, support = predictions[lesions], UNKNOWN, 0
        if outcome.can_score(part.samples.targets) and outcome.comparable(part, within_sites=True):
            score = (
                outcome.estimate(part, seed, within_sites=True) if within_sites else outcome.site_estimate(part, seed)
            )
            support = outcome.effective_patients(part, within_sites=within_sites)
        tested = known(score) and support >= _FEWEST_TESTED and lesions is not members[-1]
        scores.append(LevelScore(level, len(part.rows), part.samples.patient_count, score, tested))
        if tested:
            error = outcome.standard_error(part, None, seed, within_sites=within_sites).size
            error *= REFIT_INFLATION if part.refitted else 1
            tested_scores.append(_on_normal_scale(outcome, score.estimate, error, support))
    p = _heterogeneity(*np.transpose(tested_scores)) if len(tested_scores) > 1 else None
    levels_a_patient = np.sum([np.bincount(predictions.samples.patients, lesions) > 0 for lesions in members], axis=0)
    return Subgroup(name, scores, p, int((levels_a_patient > 1).sum()))


def _on_normal_scale(outcome: Outcome, score: float, error: float, patients: int) -> tuple[float, float]:
    """A score and its standard error as the logit of an AUC or C-index, or as log(1 - R²).

    On the score's own scale, a small level with a lucky score would have too small an error, and pass for different.
    """
    # A level without a single mistake shows no spread, though one more patient could move it this far.
    step = 0.5 / patients
    score, error = min(score, 1 - step), max(error, step)
    if outcome.continuous:
        return math.log(1 - score), error / (1 - score)
    score = max(score, step)
    return math.log(score / (1 - score)), error / (score * (1 - score))


def _heterogeneity(estimates: np.ndarray, errors: np.ndarray) -> float:
    """The p-value of Cochran's Q, that independent estimates are of one value. For two it is the usual z-test."""
    from scipy.special import chdtrc

    mean = np.average(estimates, weights=errors**-2)
    return float(chdtrc(len(estimates) - 1, (((estimates - mean) / errors) ** 2).sum()))


def _section(record: Record[Any], evaluation: Evaluation, subgroups: Sequence[Subgroup]) -> Section:
    metric, overall = record.outcome.metric, evaluation.score
    title, subgroups = metric.title + evaluation.scope, [_with_display_names(record, one) for one in subgroups]
    rows, forest, sentences = [], [ForestRow("All patients", overall, interval(overall, 2), highlighted=True)], []
    for subgroup in subgroups:
        p = PValue(math.nan if subgroup.p is None else subgroup.p)
        forest.append(ForestRow(subgroup.column, None, "" if subgroup.p is None else p_value(subgroup.p)))
        for one in subgroup.levels:
            test = p if one is subgroup.levels[0] else None
            rows.append(Row([subgroup.column, one.level, one.patients, one.lesions, one.score, test]))
            forest.append(ForestRow(f"{one.level} (n = {one.patients})", one.score, interval(one.score, 2)))
        sentences.append(_sentence(subgroup, title, record.outcome))
    table = Table(
        f"{evaluation.prefix}subgroups",
        f"Performance of the primary model in subgroups, {evaluation.place}.",
        ["Variable", "Level", "Patients", "Lesions", f"{title} (95% CI)", "p for heterogeneity"],
        rows,
        joined(_sentence_on_pairs(record, evaluation), *_notes(subgroups, record.outcome), CI),
    )
    figures = forest_figures(
        f"{evaluation.prefix}subgroups",
        f"Forest plot of the {title} in subgroups {evaluation.place}, with 95% confidence intervals and the p-values "
        "for heterogeneity. The dotted line is chance, and n counts patients.",
        forest,
        title,
        metric.chance,
    )
    text = f"{capitalised(evaluation.place)}, {mid_sentence(joined(*sentences))}"
    results = Paragraph(Findings.SUBGROUPS, text, shows=[table, *figures])
    return Section("Subgroups", [table, *figures], [results], evaluation.chapter, evaluation.subtitle)


def _with_display_names(record: Record[Any], subgroup: Subgroup) -> Subgroup:
    levels = [replace(one, level=level_name(record, subgroup.column, one.level)) for one in subgroup.levels]
    return replace(subgroup, column=column_name(record, subgroup.column), levels=levels)


def _sentence(subgroup: Subgroup, title: str, outcome: Outcome) -> str:
    """The scores by one column, for a manuscript's Results."""
    stated = [
        f"{with_ci(one.score, 2)} for {subgroup.name(one)}"
        for one in subgroup.levels
        if known(one.score) and one.level != _BLANK
    ]
    if not stated:
        return f"By {subgroup.column}, no level had enough {outcome.terms.comparable_patients} for a score."
    test = "fewer than two levels could be tested"
    if subgroup.p is not None:
        test = f"test of heterogeneity, {p_value(subgroup.p)}"
    return f"The {title} by {subgroup.column} was {in_words(stated)} ({test})."


def _sentence_on_pairs(record: Record[Any], evaluation: Evaluation) -> str:
    """A sentence on which pairs a cross-validated AUC or C-index counts, since a fold holds few of a level."""
    if record.outcome.continuous or evaluation.scores.folds == 1:
        return ""
    return (
        f"In cross-validation, the {record.outcome.metric.title} of a level counted the pairs that shared a "
        f"fold{' and a site' if record.several_sites else ''}, summed over all folds."
    )


def _exclusion_rule(outcome: Outcome) -> str:
    """The rule by which a level is left out of the test."""
    return f"fewer than {_FEWEST_TESTED} {outcome.terms.effective_patients} could be compared"


def _notes(subgroups: Sequence[Subgroup], outcome: Outcome) -> Iterator[str]:
    yield (
        "The p-value tests whether the score differs between a variable's levels. It was not adjusted for the number "
        "of variables, and a large one does not establish equal performance."
    )
    if any(one.level == _BLANK for subgroup in subgroups for one in subgroup.levels):
        yield "Patients without a recorded value took no part in the test."
    for subgroup in subgroups:
        if untested := [subgroup.name(one) for one in subgroup.levels if not one.tested and one.level != _BLANK]:
            yield f"The test by {subgroup.column} leaves out {in_words(untested)}, where {_exclusion_rule(outcome)}."
        if subgroup.patients_in_several:
            patients = counted(subgroup.patients_in_several, "patient")
            yield f"For {subgroup.column}, {patients} had lesions in several levels, which the test takes as separate."
