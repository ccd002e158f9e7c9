"""Every model that a study tried."""

import math
from collections.abc import Sequence
from typing import Any

from featurekit.errors import counted
from featurekit.report.evaluations import main_evaluation
from featurekit.report.outcomes import Presenter
from featurekit.report.parts import Row, Table
from featurekit.report.wording import classifier_name, extractor_name, is_combined, joined, model_name, number, with_ci
from featurekit.results.record import ModelRow, Record


def models_table(presenter: Presenter, record: Record[Any]) -> Table | None:
    if len(record.grid) < 2:
        return None
    metric = presenter.metric
    titles = {metric.key: metric.title}
    if record.sites:
        titles = {f"within_{metric.key}": f"{metric.title} within sites", metric.key: f"{metric.title} across sites"}
    titles |= {key: presenter.full_name(key) for key in presenter.model_columns if key in record.grid[0]}
    rows = []
    for model in record.grid:
        headline = (model["extractor"], model["classifier"]) == (record.headline.extractor, record.headline.classifier)
        name = classifier_name(model["classifier"]) + (" (primary)" if headline else "")
        rows.append(Row([extractor_name(model["extractor"]), name, *_scores(model, list(titles))], strong=headline))
    first_further = presenter.metric_names[presenter.model_columns[0]]
    return Table(
        "models",
        f"All models {main_evaluation(record).place}.",
        ["Features", "Model", *titles.values()],
        rows,
        joined(
            "None of these has the clinical columns." if is_combined(record) else "",
            on_repeats(record),
            f"{first_further} and the scores after it are across sites." if record.sites else "",
            best_sentence(presenter, record),
            presenter.note_on_models(record),
        ),
    )


def best_sentence(presenter: Presenter, record: Record[Any]) -> str:
    if not (best := record.best):
        return "The best number of a column is partly luck, and no result."
    title = presenter.metric.title + (" within sites" if record.sites else "")
    return (
        f"The highest {title} was that of {model_name(best.extractor, best.classifier)} ({number(best.picked)}). "
        f"After correction for selecting the best of {len(record.grid)} models, it was {with_ci(best.corrected)}."
    )


def runs_table(presenter: Presenter, record: Record[Any]) -> Table | None:
    if len(record.runs) <= len(record.grid):
        return None
    metric = presenter.metric
    titles = {metric.key: f"{metric.title} across sites" if record.sites else metric.title}
    titles.setdefault(presenter.charted_metric, presenter.full_name(presenter.charted_metric))
    rows = []
    for run in record.runs:
        names = [extractor_name(run["extractor"]), classifier_name(run["classifier"])]
        choices = [str(run["freeze"]), run["drop_phases"], run["size"]]
        rows.append(Row([*names, *choices, *_scores(run, list(titles))]))
    return Table(
        "runs",
        "Every network that was trained on this split of the patients.",
        ["Backbone", "Architecture", "Stages frozen", "Most phases dropped", "Size (pixels)", *titles.values()],
        rows,
        "Each run has looked at the same test patients, so the best of them is optimistic.",
    )


def _scores(model: ModelRow, keys: Sequence[str]) -> list[float]:
    return [math.nan if model.get(key) is None else float(model[key]) for key in keys]


def on_repeats(record: Record[Any]) -> str:
    """Where the grid has another number of repeats than the primary model, which then has two scores."""
    repeats = record.settings.get("grid_repeats")
    if not repeats or repeats == record.headline.repeats:
        return ""
    first = "first repeat" if repeats == 1 else f"first {repeats} repeats"
    return (
        f"So that they can be compared, all are scored here on the {first} of the cross-validation. Elsewhere, the "
        f"primary model and its comparators are reported on {counted(record.headline.repeats, 'repeat')}."
    )
