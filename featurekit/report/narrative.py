"""The Results of a manuscript. The page and the terminal take their sentences from here too."""

from collections.abc import Sequence
from typing import Any

from featurekit.errors import counted
from featurekit.report.answer import against_chance, comparison_sentence, how_good, scarce_events, why_no_test_score
from featurekit.report.effects import EffectRow, adjustment, effect_rows
from featurekit.report.evaluations import Evaluation, all_evaluations, fixed_test_set, main_evaluation
from featurekit.report.gains import IMAGES_OVER_SIZE, Gain, gains
from featurekit.report.notes import for_manuscript, without_options
from featurekit.report.outcomes import Presenter
from featurekit.report.parts import Paragraph
from featurekit.report.tables.characteristics import characteristics_sentences
from featurekit.report.tables.comparisons import credit_for_gains
from featurekit.report.tables.models import best_sentence
from featurekit.report.wording import interval, joined, known, mid_sentence, number, p_value, with_article, with_ci
from featurekit.results.record import Record

_MOST_SITES = 6  # in a sentence


def results_paragraphs(presenter: Presenter, record: Record[Any]) -> list[Paragraph]:
    cohort = [*cohort_sentences(presenter, record), *characteristics_sentences(presenter, record)]
    paragraphs = [
        Paragraph(
            "Patients",
            joined(*cohort),
            gaps=["How many patients were screened, and why others were excluded before this analysis."],
            shows=("characteristics",),
        )
    ]
    for evaluation in all_evaluations(record):
        where, prefix = f" {evaluation.place}" if evaluation.title else "", evaluation.figure_prefix
        names = ["scores", *(table.name.removeprefix(prefix) for table in presenter.tables(evaluation))]
        names += [figure.name for figure in presenter.captions(evaluation)]
        performance, compared = _performance(presenter, record, evaluation), _comparisons(record, evaluation)
        paragraphs += [
            Paragraph(f"Performance{where}", performance, shows=tuple(prefix + name for name in names)),
            Paragraph(f"Comparison with simpler models{where}", compared, shows=(f"{prefix}comparisons",)),
        ]
    harmonised = record.harmonisation.summary() if record.harmonisation else ""
    paragraphs += [
        Paragraph("Clinical variables", _effects(presenter, record), shows=("effects", "forest")),
        Paragraph("Sites", sites_sentences(presenter, record), shows=("site",)),
        Paragraph("Harmonisation", harmonised, shows=("harmonisation",)),
        Paragraph("Robustness to the outline", robustness_sentences(record), shows=("outlines", "feature-agreement")),
        Paragraph("Missing phases", _phases(presenter, record), shows=("phase",)),
        Paragraph("Other models", _other_models(presenter, record), shows=("models", "runs", "selection")),
        _cautions(presenter, record),
    ]
    return [paragraph for paragraph in paragraphs if paragraph.text or paragraph.gaps]


def cohort_sentences(presenter: Presenter, record: Record[Any]) -> list[str]:
    counts = record.counts
    sentences = [
        f"The analysis included {counted(counts.lesions, 'lesion')} of {counted(counts.patients, 'patient')}.",
        presenter.make_up(record),
    ]
    if counts.excluded:
        reasons = [f"{counted(left.count, 'lesion')} ({without_options(left.reason)})" for left in counts.excluded]
        sentences.append(f"Excluded before that: {'; '.join(reasons)}.")
    if test := fixed_test_set(record):
        sentences.append(
            f"The training set had {counted(record.headline.patients, 'patient')}, and the {test.title.lower()} "
            f"{test.scores.patients:,}."
        )
    return sentences


def sites_sentences(presenter: Presenter, record: Record[Any]) -> str:
    if not record.sites:
        return ""
    title, within = presenter.metric.title, record.sites.within_score
    if not known(within):
        return f"Too few {presenter.comparable_patients} share a site for any {title} within sites."
    sentences = [
        f"Comparing only {presenter.scored_noun}s of the same site, the {title} {main_evaluation(record).place} was "
        f"{with_ci(within, 2)}."
    ]
    scores = {site.site: site.score for site in record.sites.by_site if site.score and known(site.score)}
    if len(scores) > _MOST_SITES:
        estimates = [score.estimate for score in scores.values()]
        sentences.append(f"At single sites it ranged from {number(min(estimates), 2)} to {number(max(estimates), 2)}.")
    elif scores:
        at_sites = "; ".join(f"{with_ci(score, 2)} at {site}" for site, score in scores.items())
        sentences.append(f"By site it was {at_sites}.")
    return joined(*sentences)


def robustness_sentences(record: Record[Any]) -> str:
    robustness = record.robustness
    if not robustness:
        return ""
    grade = robustness.score_grade()
    return joined(
        *for_manuscript([robustness.summary()]),
        f"The intraclass correlation (ICC) of the model's score shows {grade} agreement." if grade else "",
        ""
        if robustness.second_reader
        else "Real readers can differ by more, so this is no study of agreement between readers.",
    )


def _performance(presenter: Presenter, record: Record[Any], evaluation: Evaluation) -> str:
    scores = evaluation.scores
    if scores is record.test and not known(scores.score):
        return why_no_test_score(presenter)
    return joined(
        how_good(presenter, record, evaluation),
        against_chance(presenter, record, scores),
        presenter.how_called(record, scores),
        *presenter.further_results(record, evaluation),
        presenter.calibration(scores),
        presenter.miscalibration(scores),
    )


def _comparisons(record: Record[Any], evaluation: Evaluation) -> str:
    """Every one, since a paper that names only those it wins misleads."""
    compared = gains(record, evaluation)
    if not compared:
        return ""
    scope = "All comparisons are within sites." if evaluation.scores.within_score else ""
    return joined(scope, *map(_comparison, compared), credit_for_gains(record, compared))


def _comparison(gain: Gain) -> str:
    if not gain.known:
        return f"There were too few patients for a comparison with {with_article(gain.rival)}."
    if gain.name == "site":  # beating it is beating chance, which has its own sentence and test
        return f"Within sites the site alone is chance by definition, and the difference is {with_ci(gain.difference)}."
    if gain.name == "combined":
        subject = f"The model of {mid_sentence(gain.model)}"
    elif gain.name == IMAGES_OVER_SIZE:
        subject = "Without the clinical columns, the model"
    else:
        subject = "The model"
    return comparison_sentence(subject, gain)


def _effects(presenter: Presenter, record: Record[Any]) -> str:
    terms = [
        f"{row.size_text.replace('(', '(95% CI ').removesuffix(')')}, {p_value(row.p)}) for {_term(row)}"
        for row in effect_rows(presenter, record)
        if known(row.size)
    ]
    if not terms:
        return ""
    return (
        f"In the combined model, a {presenter.regression_name} on the training patients, each term was "
        f"{adjustment(record)}. The "
        f"{mid_sentence(presenter.effect_name())} was {'; '.join(terms)}."
    )


def _term(row: EffectRow) -> str:
    """The user's own names keep their capitals."""
    return f"the {mid_sentence(row.name)}" if row.of_images and not row.group else row.name


def _phases(presenter: Presenter, record: Record[Any]) -> str:
    key = presenter.metric.key
    scores = [f"{interval(row.metrics[key], 2)} from {' + '.join(row.phases)}" for row in record.phase_sets or ()]
    if not scores:
        return ""
    title = presenter.metric.title + (" across sites" if record.sites else "")
    return f"With only some of the phases given, the {title} (95% CI) was {'; '.join(scores)}."


def _other_models(presenter: Presenter, record: Record[Any]) -> str:
    if len(record.grid) < 2 and len(record.runs) < 2:
        return ""
    return joined("Other models were scored on the same patients.", best_sentence(presenter, record))


def _cautions(presenter: Presenter, record: Record[Any]) -> Paragraph:
    notes = for_manuscript(record.notes)
    sentences = [*scarce_events(presenter, record), *for_manuscript(record.findings), *notes]
    if earlier := record.earlier_studies:
        analyses = "1 other analysis" if earlier == 1 else f"{earlier} other analyses"
        sentences.append(f"At least {analyses} of this cohort came before this one.")
    gaps: Sequence[str] = ()
    if len(notes) < len(record.notes):
        gaps = ["The report has further notes on how the data were read. State here any that bear on the result."]
    return Paragraph("Cautions", joined(*sentences), gaps)
