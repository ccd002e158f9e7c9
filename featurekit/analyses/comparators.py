"""The primary model against simpler ones, such as the lesion's size (tables/comparisons.csv)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self

import msgspec

from featurekit.analyses.record import Analysis, Evaluation, Methods, Record, Supplement
from featurekit.analyses.wording import (
    above_chance,
    comparator_name,
    model_name,
    paired_test_sentences,
    size_measures,
    takes_size,
)
from featurekit.errors import Note
from featurekit.evaluation.intervals import UNKNOWN, Difference, Estimate
from featurekit.evaluation.net_benefit import DecisionCurve
from featurekit.evaluation.samples import Predictions
from featurekit.extractors.features import COVARIATES, SITE, SIZE, SUV_MAX, UPTAKE
from featurekit.models.specs import COMPARATORS, FROZEN, IMAGES, ModelSpec
from featurekit.outcomes.base import SCORE_FIELDS, Metric, Outcome
from featurekit.report.formatting import CI, in_words, joined, known, mid_sentence, number, p_value
from featurekit.report.parts import Cell, Paragraph, PValue, Row, Section, Table
from featurekit.settings import COMBINED, RADIOMICS
from featurekit.study.fitted import FittedStudy
from featurekit.validation.differences import difference_from_site_model, score_difference

_ON_TESTS = (
    "Models were compared by two-sided tests that were paired by patient, at a significance level of 0.05 and without "
    "adjustment for multiple comparisons."
)


class Comparison(msgspec.Struct, omit_defaults=True, rename=SCORE_FIELDS):
    """The stored comparison with one comparator: its score, and as `gain` the primary model's score less that.

    With several sites the difference is within them.

    For the combined model as a comparator, `gain` is its own score less that of the clinical variables alone.
    """

    name: str
    score: Estimate
    gain: Difference
    within_score: Estimate | None = None
    gain_of_images: Difference | None = None  # over size, without the covariates of a combined primary model
    roc: list[list[float]] | None = None
    net_benefit: list[DecisionCurve] = []  # of two classes, or at each horizon


class Comparisons(Analysis, omit_defaults=True):
    """The comparisons on the main set of patients, and on a test set beside it. `findings` has the cautions as text."""

    comparisons: list[Comparison]
    findings: list[str]
    test_comparisons: list[Comparison] = []

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        outcome, on_test = study.outcome, []
        comparisons = compare_with_simpler(outcome, study.main.primary, study.main.comparators, study.seed)
        if study.test and outcome.can_score(study.test.primary.samples.targets):
            on_test = compare_with_simpler(outcome, study.test.primary, study.test.comparators, study.seed)
        return cls(comparisons, [note.text for note in shortcuts(outcome.metric, comparisons)], on_test)

    def cautions(self, record: Record[Any]) -> list[Note]:
        return shortcuts(record.outcome.metric, self.comparisons)

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        names, sentences = [comparison.name for comparison in self.comparisons], []
        if not names:
            return []
        if inputs := [
            COMPARATORS[name].inputs.format(size_measures=size_measures(record))
            for name in names
            if COMPARATORS[name].inputs
        ]:
            which = "each of these" if len(inputs) > 1 else "one input"
            sentences.append(f"The model was compared with ridge regression on {which} alone: {'; '.join(inputs)}.")
        if FROZEN in names:
            also = "also " if inputs else ""
            sentences.append(f"It was {also}compared with the same model on the backbone left frozen.")
        if record.is_validation:
            how = "to the same training patients as the model, saved with it, and applied unchanged too"
        else:
            how = "and scored in the same folds as the primary model"
            if not record.is_cross_validated:
                how = "to the same training set as the primary model, and scored on the same test set"
        tests = paired_test_sentences(one.gain for cohort in record.cohorts for one in comparisons_on(cohort))
        others = in_words(_in_sentence(name, record) for name in names)
        return [
            Paragraph(Methods.MODEL, f"The primary model was compared with {others}."),
            Paragraph(Methods.STATISTICS, _ON_TESTS),
            Paragraph(Supplement.COMPARATORS, joined(*sentences, f"The comparators were fitted {how}.")),
            Paragraph(Supplement.STATISTICS, tests),
        ]

    def sections(self, record: Record[Any]) -> list[Section]:
        return [_section(evaluation) for evaluation in record.evaluations if contrasts_on(evaluation)]


def compare_with_simpler(
    outcome: Outcome,
    primary: Predictions,
    comparators: Mapping[str, Predictions],
    seed: int,
    *,
    with_curves: bool = True,
) -> list[Comparison]:
    """The paired comparison of the primary model with each comparator, on the same lesions."""
    comparisons, chance, several_sites = [], outcome.metric.chance, primary.samples.several_sites
    for name, comparator in comparators.items():
        score = outcome.estimate(comparator, seed)
        if name == SITE and several_sites:
            by_definition = Estimate(chance, chance, chance)
            comparison = Comparison(name, score, difference_from_site_model(outcome, primary, seed), by_definition)
        else:
            model, baseline = (comparator, comparators[COVARIATES]) if name == COMBINED else (primary, comparator)
            within = outcome.estimate(comparator, seed, within_sites=True) if several_sites else None
            comparison = Comparison(name, score, score_difference(outcome, model, baseline, seed), within)
        if with_curves:
            comparison.roc, comparison.net_benefit = outcome.roc(comparator), outcome.decision_curves(comparator)
        if name == SIZE and IMAGES in comparators:
            comparison.gain_of_images = score_difference(outcome, comparators[IMAGES], comparator, seed)
        comparisons.append(comparison)
    return comparisons


def shortcuts(metric: Metric, comparisons: Sequence[Comparison]) -> list[Note]:
    """Warn of each comparator that should not predict the outcome, such as the scanner, and yet does."""
    notes = []
    for comparison in comparisons:
        kind, score, scope = COMPARATORS[comparison.name], comparison.score, ""
        if kind.differs_by_site and comparison.within_score:
            score, scope = comparison.within_score, " within sites"
        if kind.shortcut and score.low > metric.chance:
            finding, advice = (
                text.format(metric=metric.title, score=f"{score.estimate:.2f}{scope}") for text in kind.shortcut
            )
            notes.append(Note(joined(finding, advice), "caution", paper=finding))
    return notes


def comparisons_on(evaluation: Evaluation) -> list[Comparison]:
    """The stored comparisons with simpler models, for the cross-validation or for the test set."""
    stored = evaluation.record.get(Comparisons)
    return stored.test_comparisons if evaluation.is_test else stored.comparisons


class Verdict(Enum):
    """Whether a difference shows one model to be better, worse or neither, in words for a table and a sentence."""

    BETTER = "Higher", "was higher than"
    NOT_SHOWN = "No significant difference", "did not differ significantly from"
    WORSE = "Lower", "was lower than"
    #: A comparator can fall below chance by bad luck, and to be above such a one shows nothing.
    NEAR_CHANCE = "Higher, but could itself be chance", "was not significantly above chance, although higher than"
    UNKNOWN = "Too few to compare", "could not be compared with"


@dataclass(frozen=True)
class Contrast:
    """One row of the table of comparisons: a model's score, a comparator's score and their difference.

    With several sites, all three are within them.
    """

    record: Record[Any]
    model: str  # a comparator's name, or blank for the primary model
    model_score: Estimate
    comparator: str | ModelSpec  # a comparator's name, or a secondary model
    comparator_score: Estimate
    difference: Difference

    @property
    def known(self) -> bool:
        return known(self.model_score) and known(self.comparator_score)

    @property
    def verdict(self) -> Verdict:
        """What the difference shows, going by the digits that are printed."""
        if not self.known:
            return Verdict.UNKNOWN
        if round(self.difference.low, 3) > 0:
            return Verdict.BETTER if above_chance(self.model_score, self.record.outcome.metric) else Verdict.NEAR_CHANCE
        return Verdict.WORSE if round(self.difference.high, 3) < 0 else Verdict.NOT_SHOWN

    @property
    def model_name(self) -> str:
        """The model's name in a sentence."""
        return _in_sentence(self.model, self.record) if self.model else "the primary model"

    @property
    def comparator_name(self) -> str:
        """The comparator's name in a sentence."""
        if isinstance(self.comparator, ModelSpec):
            return model_name(self.comparator, self.record.outcome)
        return _in_sentence(self.comparator, self.record)

    @property
    def test_cells(self) -> list[Cell]:
        """The difference and its p-value, for a table."""
        return [self.difference, PValue(self.difference.p)] if self.known else [UNKNOWN, "n/a"]

    def cells(self) -> list[Cell]:
        """Its row under `contrast_header`."""
        model = comparator_name(self.model, self.record) if self.model else "Primary model"
        comparator: list[Cell] = [comparator_name(str(self.comparator), self.record), self.comparator_score.estimate]
        return [model, self.model_score.estimate, *comparator, *self.test_cells, self.verdict.value[0]]

    @property
    def finding(self) -> str:
        """What follows "The model's AUC" in a sentence, with both scores, their difference and its test."""
        finding, difference = f"{self.verdict.value[1]} that of {self.comparator_name}", self.difference
        if not self.known:
            return finding
        # The interval beside a "higher" must not begin at what reads as 0.
        digits = 2 if round(difference.low, 2) and round(difference.high, 2) else 3
        estimate, low, high = (
            number(value, digits) for value in (difference.estimate, difference.low, difference.high)
        )
        return (
            f"{finding} ({number(self.model_score.estimate, 2)} vs {number(self.comparator_score.estimate, 2)}; "
            f"difference {estimate}, 95% CI {low} to {high}; {p_value(difference.p)})"
        )


def _in_sentence(comparator: str, record: Record[Any]) -> str:
    name = mid_sentence(comparator_name(comparator, record))
    return f"the {name}" if COMPARATORS[comparator].takes_article else name


def contrasts_on(evaluation: Evaluation) -> list[Contrast]:
    """The rows of the table of comparisons, for the cross-validation or for the test set."""
    comparisons = comparisons_on(evaluation)
    return contrasts_of(evaluation.record, evaluation.score, comparisons, within_sites=bool(evaluation.scope))


def contrasts_of(
    record: Record[Any], primary_score: Estimate, comparisons: Sequence[Comparison], *, within_sites: bool = False
) -> list[Contrast]:
    """Turn stored comparisons into rows of their table. One that has no score within sites is left out."""
    scores = {row.name: score for row in comparisons if (score := row.within_score if within_sites else row.score)}
    contrasts = []
    for row in comparisons:
        if row.name not in scores:
            continue
        if row.name == COMBINED:
            contrasts.append(Contrast(record, COMBINED, scores[COMBINED], COVARIATES, scores[COVARIATES], row.gain))
        else:
            contrasts.append(Contrast(record, "", primary_score, row.name, scores[row.name], row.gain))
        if row.gain_of_images:
            contrasts.append(Contrast(record, IMAGES, scores[IMAGES], row.name, scores[row.name], row.gain_of_images))
    return contrasts


def contrast_header(title: str) -> list[str]:
    """The header of the table of comparisons, given the title of the metric."""
    return ["Model", title, "Comparator", f"Its {title}", "Difference (95% CI)", "p", "Reading"]


def _section(evaluation: Evaluation) -> Section:
    """The page's section on comparators. It has all of them, since to name only those which were beaten misleads."""
    contrasts, metric = contrasts_on(evaluation), evaluation.record.outcome.metric
    inflation = metric.paired_inflation if evaluation.scores.folds > 1 else 1
    how_tested = paired_test_sentences((contrast.difference for contrast in contrasts), inflation=inflation)
    table = Table(
        f"{evaluation.prefix}comparisons",
        f"Comparison with simpler models {evaluation.place}.",
        contrast_header(metric.title + evaluation.scope),
        [Row(contrast.cells()) for contrast in contrasts],
        joined(credit_for_differences(evaluation.record), how_tested, CI),
    )
    return Section("Would something simpler do?", [table], chapter=evaluation.chapter, subtitle=evaluation.subtitle)


def credit_for_differences(record: Record[Any]) -> str:
    """Sentences on what else the primary model takes, without which its lead over a comparator would mislead."""
    compared = {comparison.name for comparison in record.get(Comparisons).comparisons}
    if record.primary.is_combined and compared & {SIZE, RADIOMICS, SUV_MAX, UPTAKE}:
        return (
            "The primary model included the clinical variables, which may account for any difference from lesion size "
            "or another measure of the images."
        )
    if takes_size(record) and SIZE in compared:
        return "The primary model included lesion size, so its difference from size alone is what the features added."
    return ""
