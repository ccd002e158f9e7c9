"""The primary model against simpler ones, such as the lesion's size (tables/comparisons.csv)."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self

import msgspec

from featurekit.analyses.record import Analysis, Evaluation, Methods, Record
from featurekit.analyses.wording import above_chance, comparator_name, paired_test_sentences
from featurekit.errors import Note
from featurekit.evaluation.intervals import UNKNOWN, Difference, Estimate
from featurekit.evaluation.samples import Predictions
from featurekit.extractors.features import COVARIATES, SITE, SIZE, SUV_MAX
from featurekit.models.specs import COMPARATORS, FROZEN, IMAGES
from featurekit.outcomes.base import SCORE_FIELDS, Metric, Outcome
from featurekit.report.formatting import CI, joined, known, mid_sentence, number, with_ci
from featurekit.report.parts import Cell, Paragraph, PValue, Row, Section, Table
from featurekit.settings import COMBINED, RADIOMICS
from featurekit.study.fitted import FittedStudy
from featurekit.validation.differences import difference_from_site_model, score_difference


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
        if inputs := [COMPARATORS[name].inputs for name in names if COMPARATORS[name].inputs]:
            which = "each of these" if len(inputs) > 1 else "one input"
            sentences.append(f"The model was compared with ridge regression on {which} alone: {'; '.join(inputs)}.")
        if FROZEN in names:
            also = "also " if inputs else ""
            sentences.append(f"It was {also}compared with the same model on the backbone left frozen.")
        if record.is_validation:
            how = "to the same training patients as the model, saved with it, and applied unchanged too"
        else:
            where = "in the same folds" if record.is_cross_validated else "with the same test set"
            how = f"and scored {where} as the primary model"
        tests = paired_test_sentences(comparison.gain for comparison in (*self.comparisons, *self.test_comparisons))
        return [
            Paragraph(Methods.COMPARATORS, joined(*sentences, f"The comparators were fitted {how}.")),
            Paragraph(Methods.STATISTICS, joined(tests, "They are not adjusted for multiple comparisons.")),
        ]

    def sections(self, record: Record[Any]) -> list[Section]:
        return [_section(record, evaluation) for evaluation in record.evaluations if contrasts_on(record, evaluation)]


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
        comparison.roc = outcome.roc(comparator) if with_curves else None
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


def comparisons_on(record: Record[Any], evaluation: Evaluation) -> list[Comparison]:
    """The stored comparisons with simpler models, for the cross-validation or for the test set."""
    stored = record.get(Comparisons)
    return stored.test_comparisons if evaluation.is_test else stored.comparisons


class Verdict(Enum):
    """Whether a difference shows one model to be better, worse or neither, in words for a table and a sentence."""

    BETTER = "Gain", "beats"
    NOT_SHOWN = "No gain shown", "is not shown to beat"
    WORSE = "Worse", "does worse than"
    #: A comparator can fall below chance by bad luck, and to be above such a one shows nothing.
    NEAR_CHANCE = "Higher, but could itself be chance", "could itself be chance, though it scores above"
    UNKNOWN = "Too few to compare", ""


@dataclass(frozen=True)
class Contrast:
    """One row of the table of comparisons: a model's score, a comparator's score and their difference.

    With several sites, all three are within them.
    """

    record: Record[Any]
    model: str  # a comparator's name, or blank for the primary model
    model_score: Estimate
    comparator: str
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

    def cells(self) -> list[Cell]:
        """Its row under `contrast_header`."""
        record = self.record
        if self.model:
            model = comparator_name(self.model, record)
        elif record.primary.is_combined:
            model = f"{record.inputs_name.capitalize()} with clinical columns"
        else:
            model = "Primary model"
        comparator = [comparator_name(self.comparator, record), self.comparator_score.estimate]
        test = [self.difference, PValue(self.difference.p)] if self.known else [UNKNOWN, "n/a"]
        return [model, self.model_score.estimate, *comparator, *test, self.verdict.value[0]]  # type: ignore[list-item]

    def sentence(self, primary: str = "The model") -> str:
        """The comparison in words, in which `primary` stands for the primary model."""
        record, name = self.record, mid_sentence(comparator_name(self.comparator, self.record))
        name = f"the {name}" if COMPARATORS[self.comparator].takes_article else name
        if not self.known:
            return f"There were too few patients for a comparison with {name}."
        # Three digits, so that the interval beside a "beats" never begins at what reads as 0.
        difference = with_ci(self.difference)
        if self.comparator == SITE:
            return f"Within sites the site alone is chance by definition, and the difference is {difference}."
        subject = {
            COMBINED: f"The model of {mid_sentence(comparator_name(COMBINED, record))}",
            IMAGES: "Without the clinical columns, the model",
        }.get(self.model, primary)
        barely = self.verdict is Verdict.BETTER and round(self.difference.low, 2) == 0
        return (
            f"{subject} {self.verdict.value[1]} {name} ({record.outcome.metric.title} "
            f"{number(self.comparator_score.estimate, 2)}): the difference is {difference}"
            f"{', an interval that only just excludes 0' if barely else ''}."
        )


def contrasts_on(record: Record[Any], evaluation: Evaluation) -> list[Contrast]:
    """The rows of the table of comparisons, for the cross-validation or for the test set."""
    comparisons = comparisons_on(record, evaluation)
    return contrasts_of(record, evaluation.score, comparisons, within_sites=bool(evaluation.scope))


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


def _section(record: Record[Any], evaluation: Evaluation) -> Section:
    """The section on comparators. It has all of them, since a paper that names only those which it wins misleads."""
    contrasts, metric = contrasts_on(record, evaluation), record.outcome.metric
    inflation = metric.paired_inflation if evaluation.scores.folds > 1 else 1
    how_tested = paired_test_sentences((contrast.difference for contrast in contrasts), inflation=inflation)
    credit = _credit_for_gains(record, {contrast.comparator for contrast in contrasts})
    table = Table(
        f"{evaluation.prefix}comparisons",
        f"Comparison with simpler models {evaluation.place}.",
        contrast_header(metric.title + evaluation.scope),
        [Row(contrast.cells()) for contrast in contrasts],
        joined(credit, how_tested, CI),
        in_body=True,
        in_terminal=True,
    )
    scope = "All comparisons are within sites." if evaluation.scope else ""
    text = joined(scope, *(contrast.sentence() for contrast in contrasts), credit)
    results = Paragraph(evaluation.heading("Comparison with simpler models"), text, shows=[table])
    return Section(
        "Would something simpler do?", [table], [results], chapter=evaluation.chapter, subtitle=evaluation.title
    )


def _credit_for_gains(record: Record[Any], compared: Collection[str]) -> str:
    """A warning that a combined model's gain is not that of the images."""
    if not record.primary.is_combined or SIZE not in compared:
        return ""
    others = RADIOMICS in compared or SUV_MAX in compared
    return joined(
        "A gain over lesion size may come from the clinical columns.",
        f"It does not show that the {record.inputs_name} beat size.",
        "The same holds for a gain over any other measure of the images." if others else "",
    )
