"""Every model in every cohort, and the differences between them (tables/models-by-cohort.csv, differences.csv)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from featurekit.analyses.comparators import Contrast, Verdict, comparisons_on, contrasts_on, credit_for_differences
from featurekit.analyses.record import Analysis, Evaluation, Findings, Record
from featurekit.analyses.secondary_models import secondary_models_on
from featurekit.analyses.wording import comparator_name, model_label, primary_label, primary_name
from featurekit.errors import counted
from featurekit.evaluation.intervals import UNKNOWN, Estimate
from featurekit.evaluation.net_benefit import DecisionCurve
from featurekit.extractors.features import SITE, SIZE
from featurekit.models.specs import COMPARATORS, IMAGES, ModelSpec
from featurekit.report.formatting import CI, capitalised, in_words, joined, known, number, p_value
from featurekit.report.parts import Chapter, Figure, Paragraph, Priority, Row, Section, Table
from featurekit.report.plotting import COLOURS, GREY, legend, line_count, panels, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_AT_A_GLANCE = 8  # models


@dataclass(frozen=True)
class ScoredModel:
    """One model in one cohort. Its `score` is that within sites if there are several, and the rest are across them.

    It `is_minor` if it is a check for a shortcut, or one of the many classifiers behind the feature selection.
    """

    score: Estimate
    across_sites: Estimate
    roc: list[list[float]] | None = None
    net_benefit: Sequence[DecisionCurve] = ()
    is_minor: bool = False


def other_models_in(cohort: Evaluation) -> dict[str, ScoredModel]:
    """The comparators and the secondary models, by their short names. The site alone is chance by definition."""
    models = {}
    for one in comparisons_on(cohort):
        if one.name != SITE:
            scored = ScoredModel(
                one.within_score or one.score, one.score, one.roc, one.net_benefit, _is_minor(one.name)
            )
            models[comparator_name(one.name, cohort.record)] = scored
    for other in secondary_models_on(cohort):
        scored = ScoredModel(other.within_score or other.score, other.score, other.roc, (), _is_minor(other.model))
        label = model_label(other.model, cohort.record.primary)
        models[other.model.name if label in models else label] = scored
    return models


def _is_minor(model: str | ModelSpec) -> bool:
    return model.selects_features if isinstance(model, ModelSpec) else bool(COMPARATORS[model].shortcut)


def model_colours(cohorts: Sequence[Evaluation]) -> dict[str, str]:
    """A colour for each model that is drawn beside the primary one, which is the same in every panel."""
    names = dict.fromkeys(
        name for cohort in cohorts for name, one in other_models_in(cohort).items() if not one.is_minor
    )
    return dict(zip(names, COLOURS[1:]))


class ModelsByCohort(Analysis):
    """The stored scores of all models side by side. It computes and stores nothing."""

    def sections(self, record: Record[Any]) -> list[Section]:
        if not any(map(_contrasts, record.cohorts)):
            return []
        tables, leading = [_models_table(record), _differences_table(record)], record.leading_cohorts
        texts = [_in_full(cohort) for cohort in leading]
        texts += [in_brief(cohort, cohort.place) for cohort in record.cohorts if cohort not in leading]
        classifiers = joined(*map(_on_classifiers, record.cohorts))
        opening = f"The {record.outcome.metric.title} of the primary model was compared with that of the other models."
        results = [Paragraph(Findings.COMPARISON, opening, shows=tables)]
        results += [
            Paragraph(Findings.COMPARISON, text) for text in (*texts, classifiers, credit_for_differences(record))
        ]
        return [Section("", [], results, Chapter.PERFORMANCE)]


def _scores_by_model(record: Record[Any]) -> tuple[dict[str, list[Estimate]], set[str]]:
    """Each model's score in each cohort, the primary model first, and which of them are minor."""
    others = [other_models_in(cohort) for cohort in record.cohorts]
    minor = {name for models in others for name, one in models.items() if one.is_minor}
    scores = {primary_label(record): [cohort.score for cohort in record.cohorts]}
    for name in sorted(dict.fromkeys(name for models in others for name in models), key=minor.__contains__):
        scores[name] = [models[name].score if name in models else UNKNOWN for models in others]
    return scores, minor


def _table(name: str, caption: str, record: Record[Any], scores: dict[str, list[Estimate]], note: str) -> Table:
    header = ["Model", *(cohort.title + (", within sites" if cohort.scope else "") for cohort in record.cohorts)]
    rows = [Row([label, *row], strong=not place) for place, (label, row) in enumerate(scores.items())]
    return Table(name, caption, header, rows, note, digits=2, priority=Priority.ESSENTIAL)


def _models_table(record: Record[Any]) -> Table:
    scores, metric = _scores_by_model(record)[0], record.outcome.metric.title
    has_secondary = any(map(secondary_models_on, record.cohorts))
    repeats = record.settings.get("grid_repeats", record.headline.repeats)
    note = joined(
        f"The primary model was {primary_name(record)}.",
        f"The model of the {record.inputs_name} alone was its {record.score_name}."
        if record.primary.is_combined
        else "",
        "Other models of image features were ridge regressions, unless another learner is named."
        if record.images and not record.primary.is_network
        else "",
        f"The secondary models were cross-validated in {counted(repeats, 'repeat')}, and the others in "
        f"{record.headline.repeats}."
        if has_secondary and record.is_cross_validated and repeats != record.headline.repeats
        else "",
        "" if all(known(score) for row in scores.values() for score in row) else "n/a = not available in that cohort.",
        CI,
    )
    return _table("models-by-cohort", f"{metric} (95% CI) of each model, by cohort.", record, scores, note)


def at_a_glance(record: Record[Any]) -> tuple[Table, Figure]:
    """A small table and figure of the models by cohort, for the top of the page. They leave out what would not fit."""
    (scores, minor), metric = _scores_by_model(record), record.outcome.metric
    shortcuts = {comparator_name(name, record) for name, kind in COMPARATORS.items() if kind.shortcut}
    shown = [name for name in scores if name not in shortcuts]
    if len(shown) > _MOST_AT_A_GLANCE:
        shown = [name for name in shown if name not in minor][:_MOST_AT_A_GLANCE]
    further = len(scores.keys() - shortcuts) - len(shown)
    across = [f"{number(one.scores.score.estimate)} {one.place}" for one in record.cohorts if one.scope]
    note = joined(
        f"Across sites, the primary model has {in_words(across)}." if across else "",
        "Quote the primary model: the best of several scores is partly luck."
        if any(map(secondary_models_on, record.cohorts))
        else "",
        f"tables/models-by-cohort.csv has {further} more." if further else "",
    )
    scores = {name: scores[name] for name in shown}
    draw = partial(_draw, scores, [cohort.title for cohort in record.cohorts], metric.title, metric.chance)
    caption = f"{metric.title} of each model, with its 95% confidence interval. The dotted line is chance."
    table = _table("overview", f"{metric.title} (95% CI)", record, scores, note)
    return replace(table, digits=3), Figure("overview", caption, draw)


def _draw(scores: dict[str, list[Estimate]], cohorts: Sequence[str], metric: str, chance: float) -> "Axes":
    labels, lines = [wrapped(name, 20) for name in scores], []
    row_height = max(0.08 * (len(cohorts) + 1), 0.13 * max(map(line_count, labels))) + 0.04
    (axes,) = panels(metric, "", left=1.35, height=row_height * len(scores) + 0.7)
    axes.axvline(chance, linestyle=":", color=GREY)
    for place, column in enumerate(zip(*scores.values())):
        rows = np.arange(len(scores)) + (place - (len(cohorts) - 1) / 2) / (len(cohorts) + 1)
        axes.hlines(rows, [one.low for one in column], [one.high for one in column], COLOURS[place], linewidth=1)
        lines += axes.plot([one.estimate for one in column], rows, "s", color=COLOURS[place], markersize=3)
    axes.set_yticks(range(len(scores)), labels, size=7)
    axes.set_ylim(len(scores) - 0.5, -0.5)
    axes.locator_params("x", nbins=4)
    legend(axes, lines, cohorts, "lower right", bbox_to_anchor=(1, 1), ncols=2, fontsize=7, borderaxespad=0)
    return axes


def _contrasts(cohort: Evaluation) -> list[Contrast]:
    """The comparisons in one cohort, the primary model's first. Minor classifiers count only if there is no other."""
    contrasts = [contrast for contrast in contrasts_on(cohort) if contrast.comparator != SITE]
    secondary = {
        one.model: Contrast(cohort.record, "", cohort.score, one.model, one.within_score or one.score, one.gain)
        for one in secondary_models_on(cohort)
        if one.gain
    }
    contrasts += [contrast for model, contrast in secondary.items() if not model.selects_features]
    return sorted(contrasts, key=lambda contrast: bool(contrast.model)) or list(secondary.values())


def _differences_table(record: Record[Any]) -> Table:
    rows = []
    for cohort in record.cohorts:
        if contrasts := _contrasts(cohort):
            rows.append(Row([cohort.title + (", within sites" if cohort.scope else "")]))
        for one in contrasts:
            model = comparator_name(one.model, record) if one.model else "Primary model"
            other = one.comparator
            other = (
                model_label(other, record.primary) if isinstance(other, ModelSpec) else comparator_name(other, record)
            )
            rows.append(Row([model, other, *one.test_cells], indented=True))
    metric = record.outcome.metric.title
    note = f"A positive difference favours the model. The p-values were not adjusted for multiple comparisons. {CI}"
    header = ["Model", "Comparator", f"Difference in {metric} (95% CI)", "p"]
    caption = f"Paired differences in the {metric} between models."
    return Table("differences", caption, header, rows, note, priority=Priority.WANTED)


def _in_full(cohort: Evaluation) -> str:
    """A sentence on each comparison in one cohort, except the checks for shortcuts, which have their cautions."""
    sentences: list[str] = []
    for one in _contrasts(cohort):
        if _is_minor(one.comparator):
            continue
        subject = f"the {cohort.record.outcome.metric.title}{cohort.scope} of {one.model_name}"
        if not sentences:
            subject = f"{cohort.place}, {subject}"
        elif not one.model:
            subject = "it"
        sentences.append(f"{capitalised(subject)} {one.finding}.")
    return joined(*sentences)


def in_brief(cohort: Evaluation, place: str = "") -> str:
    """One sentence on the primary model against every simpler model that could take its place, or none."""
    record, contrasts, by_verdict = cohort.record, contrasts_on(cohort), defaultdict(list)
    for one in contrasts:
        if not one.model and COMPARATORS[str(one.comparator)].is_alternative and not _is_beaten_shortcut(one):
            by_verdict[one.verdict].append(one.comparator_name + _bracketed_p(one))
    if not by_verdict:
        return ""
    findings = []
    for verdict, names in by_verdict.items():
        findings.append(
            f"{verdict.value[1]} that of {in_words(names, 'or' if verdict is Verdict.NOT_SHOWN else 'and')}"
        )
    subject = f"the {record.outcome.metric.title}{cohort.scope}"
    sentence = f"{place}, {subject}" if place else subject
    sentence += f" {', and '.join(findings)}"
    # A combined model's lead over size may be that of its clinical variables, and silence would read as a win.
    for one in contrasts:
        if (one.model, one.comparator) == (IMAGES, SIZE):
            sentence += (
                f"; that of {one.model_name} ({number(one.model_score.estimate, 2)}) {one.verdict.value[1]} that of "
                f"lesion size{_bracketed_p(one)}"
            )
    if record.counts.masked and SIZE not in [one.comparator for one in contrasts]:
        sentence += "; lesion size was not compared"
    return f"{capitalised(sentence)}."


def _is_beaten_shortcut(contrast: Contrast) -> bool:
    return _is_minor(contrast.comparator) and contrast.verdict is Verdict.BETTER


def _bracketed_p(contrast: Contrast) -> str:
    score = number(contrast.comparator_score.estimate, 2)
    return f" ({score}; {p_value(contrast.difference.p)})" if contrast.known else ""


def _on_classifiers(cohort: Evaluation) -> str:
    """A sentence on the range of the classifiers behind the feature selection."""
    scores = [one.within_score or one.score for one in secondary_models_on(cohort) if one.model.selects_features]
    if not (estimates := [score.estimate for score in scores if known(score)]):
        return ""
    lowest, highest = (number(extreme(estimates), 2) for extreme in (min, max))
    models = f"{len(estimates)} secondary models" if estimates[1:] else "secondary model"
    extent = f"was {lowest}" if lowest == highest else f"ranged from {lowest} to {highest}"
    metric = cohort.record.outcome.metric.title + cohort.scope
    return f"{capitalised(cohort.place)}, the {metric} of the {models} with feature selection {extent}."
