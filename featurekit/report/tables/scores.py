"""The primary model's scores on one set of patients, and with phases missing."""

from typing import Any

from featurekit.errors import counted
from featurekit.evaluation.intervals import UNKNOWN
from featurekit.report.evaluations import Evaluation, main_evaluation
from featurekit.report.outcomes import Presenter
from featurekit.report.parts import Row, Table
from featurekit.report.wording import CI, headline_name, joined
from featurekit.results.record import Record

_ACROSS_SITES = (
    "Unless they say otherwise, the rest and the figures are across sites: they include whatever the site alone "
    "predicts."
)


def scores_table(presenter: Presenter, record: Record[Any], evaluation: Evaluation) -> Table:
    """With several sites the score within them comes first, since the first number is the one that gets quoted."""
    scores, metric = evaluation.scores, presenter.metric
    columns = presenter.score_columns(scores)
    rows = []
    if scores.within_score:
        within = [column.within_score or UNKNOWN for column in columns.values()]
        rows += [Row([f"{metric.title} within sites", *within], strong=True), Row([_ACROSS_SITES])]
    for key, title in presenter.score_rows(scores, " across sites" if scores.within_score else "").items():
        estimates = [column.metrics.get(key, UNKNOWN) for column in columns.values()]
        rows.append(Row([title, *estimates], strong=not rows))
    return Table(
        f"{evaluation.figure_prefix}scores",
        f"Performance of the primary model ({headline_name(record, presenter.regression_name)}) "
        f"{evaluation.place}, with "
        f"{counted(scores.lesions, 'lesion')} of {counted(scores.patients, 'patient')}.",
        ["Measure", *(f"{title} (95% CI)" for title in columns)],
        rows,
        joined(presenter.note_on_scores(scores), CI),
    )


def phases_table(presenter: Presenter, record: Record[Any]) -> Table | None:
    if not record.phase_sets:
        return None
    metric, further_keys = presenter.metric, presenter.phase_columns
    title = f"{metric.title} across sites" if record.sites else metric.title
    rows = [
        Row([" + ".join(row.phases), row.lesions, *(row.metrics[key] for key in (metric.key, *further_keys))])
        for row in record.phase_sets
    ]
    return Table(
        "phases",
        f"Performance {main_evaluation(record).place} when the model is given only some of the phases.",
        ["Phases given", "Lesions", title, *map(presenter.full_name, further_keys)],
        rows,
        "Each row is of the lesions that have those phases. In brackets: 95% confidence intervals.",
        digits=2,
    )
