"""The primary model's performance on each set of patients (tables/performance.csv, scores.csv and others)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from featurekit.analyses.performance.of_classes import ClassPresenter
from featurekit.analyses.performance.of_regression import RegressionPresenter
from featurekit.analyses.performance.of_survival import SurvivalPresenter
from featurekit.analyses.performance.presenter import Presenter
from featurekit.analyses.performance.risks import net_benefit_finding, risk_figures
from featurekit.analyses.record import Analysis, Evaluation, Findings, Record
from featurekit.analyses.sample_size import SampleSize
from featurekit.analyses.wording import above_chance, is_significant, primary_name, size_in_words, too_few
from featurekit.errors import Note, counted
from featurekit.evaluation.intervals import UNKNOWN
from featurekit.outcomes import Classes
from featurekit.outcomes.base import Outcome, Scores
from featurekit.outcomes.regression import Regression
from featurekit.outcomes.survival.outcome import Survival
from featurekit.report.formatting import CI, capitalised, joined, known, number, p_value, with_ci, with_details
from featurekit.report.parts import Block, Chapter, Folded, Paragraph, Priority, Row, Section, Table, Text

_PRESENTERS: dict[type[Outcome], type[Presenter]] = {
    Classes: ClassPresenter,
    Regression: RegressionPresenter,
    Survival: SurvivalPresenter,
}
_ACROSS_SITES = (
    "Unless they say otherwise, the other measures are across sites: they include whatever the site alone predicts."
)
_NOTABLE = 0.03  # of a score; a smaller step from within sites to across them explains nothing


def presenter_of(record: Record[Any]) -> Presenter:
    """The `Presenter` that words and draws the results of a record's kind of outcome."""
    return _PRESENTERS[type(record.outcome)](record)


class Performance(Analysis):
    """The tables, figures and sentences on the scores, which the record itself holds as `headline` and `test`."""

    def sections(self, record: Record[Any]) -> list[Section]:
        presenter, cohorts = presenter_of(record), record.cohorts
        main = presenter.main_figures(cohorts)
        of_risks = risk_figures([(cohort, presenter.risks(cohort)) for cohort in cohorts])
        first, *others = (_discrimination(presenter, one) for each in record.records for one in each.evaluations[::-1])
        results = [replace(first, shows=[_performance_table(presenter, cohorts), *main, *first.shows]), *others]
        results.append(Paragraph(Findings.PERFORMANCE, presenter.decision_rule(record.leading_cohorts[0].scores)))
        heading, unshown = Findings.UTILITY if of_risks else Findings.CALIBRATION, of_risks
        for text in filter(None, (_calibration(presenter, cohort) for cohort in cohorts)):
            results.append(Paragraph(heading, text, shows=unshown))
            unshown = []
        blocks: list[Block] = [*main, *of_risks, Folded("More figures", presenter.further_figures(cohorts))]
        overall = Section("Performance", blocks, results, Chapter.PERFORMANCE)
        return [overall, *(_section(presenter, evaluation) for evaluation in record.evaluations)]

    def cautions(self, record: Record[Any]) -> list[Note]:
        notes, presenter, metric = [], presenter_of(record), record.outcome.metric
        for one in record.evaluations:
            if (scarce := one.scores.scarce) and known(one.scores.score):
                text = f"The {metric.title} {one.place} rests on {too_few(record.outcome, scarce)}"
                is_stated = one.is_held_out and record.find(SampleSize) and not record.outcome.continuous
                paper = "" if is_stated else f"{text.replace('rests', 'rested', 1)}."
                advice = "That is too few for it or its interval to mean much."
                notes.append(Note(f"{text}. {advice}", "caution", paper=paper))
            if not one.is_unscored:
                findings = [_site_as_explanation(one), *_sentences(one.place, presenter.miscalibration(one.scores))]
                notes += [Note(finding, "caution") for finding in findings if finding]
        return notes


def _section(presenter: Presenter, evaluation: Evaluation) -> Section:
    """The page's tables of one set of patients."""
    tables = presenter.tables(evaluation) if known(evaluation.scores.score) else []
    blocks = [Text(presenter.decision_rule(evaluation.scores)), _scores_table(presenter, evaluation), *tables]
    return Section(f"Scores {evaluation.place}", blocks, chapter=evaluation.chapter)


def _discrimination(presenter: Presenter, cohort: Evaluation) -> Paragraph:
    """The paragraph of Results on one cohort's scores. The cross-validation's is brief where others lead."""
    if cohort.is_unscored:
        return Paragraph(Findings.PERFORMANCE, why_no_test_score(presenter.outcome))
    scores, metric, p = cohort.scores, presenter.metric, cohort.scores.permutation_p
    sentences = [score_sentence(cohort, "" if p is None else f"permutation {p_value(p)}")]
    if round(cohort.score.high, 2) < metric.chance:
        sentences.append(f"This was below chance: {presenter.below_chance}.")
    elif known(cohort.score) and not above_chance(cohort.score, metric):
        despite = ", although the test was significant" if p is not None and is_significant(p) else ""
        sentences.append(f"The confidence interval included {metric.chance:g}, which is chance{despite}.")
    elif p is not None and not is_significant(p):
        sentences.append("The permutation test did not confirm that this was above chance.")
    if cohort.scope and known(cohort.score):
        sentences.append(f"Across sites it was {with_ci(scores.score, 2)}.")
    sentences.append(_site_as_explanation(cohort))
    if cohort not in presenter.record.leading_cohorts or not known(scores.score):
        return Paragraph(Findings.PERFORMANCE, joined(*sentences))
    text = joined(*sentences, *presenter.further_results(scores))
    return Paragraph(Findings.PERFORMANCE, text, shows=presenter.tables(cohort))


def _calibration(presenter: Presenter, cohort: Evaluation) -> str:
    scores = cohort.scores
    benefit = map(net_benefit_finding, presenter.risks(cohort) if cohort in presenter.record.leading_cohorts else ())
    clauses = [*presenter.calibration_results(scores), *presenter.miscalibration(scores), *filter(None, benefit)]
    return joined(*_sentences(cohort.place, clauses))


def _sentences(place: str, clauses: Sequence[str]) -> list[str]:
    """Each clause as a sentence, of which the first says where it holds."""
    return [f"{capitalised(clause if number else f'{place}, {clause}')}." for number, clause in enumerate(clauses)]


def _performance_table(presenter: Presenter, cohorts: Sequence[Evaluation]) -> Table:
    """The manuscript's table of the primary model, with a column for each cohort."""
    title, by_cohort = presenter.metric.title, [presenter.measures(cohort.scores) for cohort in cohorts]
    rows = [Row(["Patients, n", *(cohort.scores.patients for cohort in cohorts)])]
    if presenter.outcome.censored:
        rows.append(Row(["Events, n", *(cohort.scores.events for cohort in cohorts)]))
    elif any(cohort.scores.lesions > cohort.scores.patients for cohort in cohorts):
        rows.append(Row(["Lesions scored, n", *(cohort.scores.lesions for cohort in cohorts)]))
    if with_sites := [cohort for cohort in cohorts if cohort.scope]:
        rows.append(Row([f"{title} within sites", *(cohort.score for cohort in cohorts)], strong=True))
        title += " across sites"
    rows.append(Row([title, *(cohort.scores.score for cohort in cohorts)], strong=not with_sites))
    for name in dict.fromkeys(name for measures in by_cohort for name in measures):
        rows.append(Row([name, *(measures.get(name, UNKNOWN) for measures in by_cohort)]))
    note = joined(
        "In brackets are 95% confidence intervals.",
        _ACROSS_SITES if with_sites else "",
        presenter.note_on_scores(
            max((cohort.scores for cohort in cohorts), key=lambda scores: scores.lesions - scores.patients)
        ),
    )
    caption = f"Performance of the primary model ({primary_name(presenter.record)})."
    return Table(
        "performance", caption, ["Measure", *(one.title for one in cohorts)], rows, note, 2, Priority.ESSENTIAL
    )


def _scores_table(presenter: Presenter, evaluation: Evaluation) -> Table:
    """The table of scores. That within sites comes first, since the first number is the one that gets quoted."""
    scores, metric, record = evaluation.scores, presenter.metric, presenter.record
    columns = presenter.score_columns(scores)
    rows = []
    if scores.within_score:
        within = [column.within_score or UNKNOWN for column in columns.values()]
        rows += [Row([f"{metric.title} within sites", *within], strong=True), Row([_ACROSS_SITES])]
    for key, title in presenter.score_rows(scores, " across sites" if scores.within_score else "").items():
        estimates = [column.metrics.get(key, UNKNOWN) for column in columns.values()]
        rows.append(Row([title, *estimates], strong=not rows))
    return Table(
        f"{evaluation.prefix}scores",
        f"Performance of the primary model ({primary_name(record)}) "
        f"{evaluation.place}, with "
        f"{counted(scores.lesions, 'lesion')} of {counted(scores.patients, 'patient')}.",
        ["Measure", *(f"{title} (95% CI)" for title in columns)],
        rows,
        joined(presenter.note_on_scores(scores), CI),
    )


def why_no_test_score(outcome: Outcome) -> str:
    """The sentence for a test set that cannot be scored."""
    return f"The test set {outcome.terms.why_unscored}, so it has no {outcome.metric.title}."


def score_sentence(cohort: Evaluation, test: str = "", *, with_size: bool = False) -> str:
    """The sentence that states the primary model's score, which with several sites is that within them."""
    presenter, scores = presenter_of(cohort.record), cohort.scores
    score, scope = cohort.score, cohort.scope
    if scope and not known(score):
        score, scope = scores.score, " across sites"
    size = f" ({size_in_words(scores.lesions, scores.patients)}{presenter.basis(scores)})" if with_size else ""
    stated = with_details(with_ci(score, 2), test) if known(score) else "not estimable"
    return f"{capitalised(cohort.place)}{size}, the {presenter.score_title}{scope} was {stated}."


def _site_as_explanation(cohort: Evaluation) -> str:
    """A sentence on a score across sites that the site alone may explain, if it may."""
    outcome, across, within = cohort.record.outcome, cohort.scores.score, cohort.scores.within_score
    if within is None:
        return ""
    explained = (
        f"The {outcome.metric.title} of {number(across.estimate, 2)} across sites {cohort.place} may be explained by "
        "the site"
    )
    if not known(within):
        return f"{explained}: too few {outcome.terms.comparable_patients} shared a site to tell."
    site_adds = across.estimate - within.estimate > _NOTABLE
    is_lost = above_chance(across, outcome.metric) and not above_chance(within, outcome.metric)
    return f"{explained}." if site_adds and is_lost else ""


def against_chance(record: Record[Any], scores: Scores) -> str:
    """Whether the score is better than chance, which takes both the interval and the permutation test."""
    metric, score, p = record.outcome.metric, scores.within_score or scores.score, scores.permutation_p
    # A network is not trained again for each permutation: its folds' p-values are combined, at a cost in power.
    conservative = record.primary.trains_network and scores.folds > 1
    chance = f"{metric.chance:g}"
    if p is None:
        test = "no permutation test was run on this model"
    else:
        kind = "conservative permutation" if conservative else "permutation"
        test = f"{kind} {p_value(p)}{', within sites' if scores.within_score else ''}"
    if not known(score):
        return ""
    significant = p is not None and is_significant(p)
    if above_chance(score, metric):
        if p is None:
            return f"The interval lies above the {chance} of chance; {test}."
        if significant:
            return f"That is better than chance ({test})."
        return f"That is inconclusive: the interval lies above {chance}, but the test does not confirm it ({test})."
    if round(score.high, 2) < metric.chance:
        return f"The interval lies below the {chance} of chance: {presenter_of(record).below_chance}."
    if significant:
        return (
            f"That is inconclusive: the test finds a signal ({test}), but the interval includes the {chance} of chance."
        )
    return f"That could be chance ({test})."
