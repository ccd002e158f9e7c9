"""The figures that a study of any outcome may have."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from featurekit.outcomes.base import Scores
from featurekit.report.effects import effect_rows
from featurekit.report.evaluations import fixed_test_set
from featurekit.report.forest import forest_plot
from featurekit.report.outcomes import Presenter
from featurekit.report.plotting import COLOURS, TICKS, Drawings, legend, panels, short
from featurekit.report.wording import classifier_name, compared_name, extractor_name, known
from featurekit.results.record import Comparison, FeatureMap, Learning, ModelRow, Record, Reliance

#: The rivals that a reader might use in its place. Shortcuts such as the site would only crowd the plot.
_ON_ROC_PLOT = ("size", "suv_max", "radiomics", "covariates", "combined", "images", "frozen")
#: How the names of the figures of a paper's body begin. The others only diagnose.
_IN_MANUSCRIPT = ("roc", "calibration", "decision-curve", "kaplan-meier", "predicted-observed", "forest", "phase")


def in_manuscript(name: str) -> bool:
    return name.removeprefix("test-").startswith(_IN_MANUSCRIPT)


def first_figures(
    presenter: Presenter, headline: Scores, feature_map: FeatureMap | None, group_names: Sequence[str]
) -> Drawings:
    """Those that need no model but the headline. The ROC plot also shows its rivals."""
    drawings = {name: draw for name, draw in presenter.figures(headline).items() if name != "roc"}
    if feature_map:
        drawings["embedding-map"] = partial(_map, presenter, feature_map, presenter.shown_groups(group_names))
    return drawings


def all_figures(presenter: Presenter, record: Record[Any]) -> Drawings:
    drawings = first_figures(presenter, record.headline, record.map, presenter.group_names(record))
    drawings |= presenter.figures(record.headline, _rivals(record, record.comparisons))
    if (test := fixed_test_set(record)) and known(test.scores.score):
        of_test = presenter.figures(test.scores, _rivals(record, test.comparisons))
        drawings |= {test.figure_prefix + name: draw for name, draw in of_test.items()}
    if effects := effect_rows(presenter, record):
        drawings["forest"] = partial(forest_plot, presenter, effects)
    if len(record.grid) > 1:
        drawings[presenter.charted_metric] = partial(_bar_chart_of_models, presenter, record.grid)
    if record.learning:
        drawings["learning"] = partial(_learning, presenter, record.learning)
    if record.reliance:
        drawings["phase-reliance"] = partial(_reliance, presenter, record.reliance)
    return drawings


def _rivals(record: Record[Any], comparisons: Sequence[Comparison]) -> list[tuple[str, Comparison]]:
    return [(compared_name(row.name, record), row) for row in comparisons if row.name in _ON_ROC_PLOT]


def _bar_chart_of_models(presenter: Presenter, grid: Sequence[ModelRow]) -> Axes:
    key = presenter.charted_metric
    (axes,) = panels("", short(presenter.full_name(key), 48), columns=2)
    extractors = list(dict.fromkeys(row["extractor"] for row in grid))
    classifiers = list(dict.fromkeys(row["classifier"] for row in grid))
    width = min(0.8 / len(classifiers), 0.15 * len(extractors))
    bars = []
    for place, classifier in enumerate(classifiers):
        rows = [row for row in grid if row["classifier"] == classifier]
        offset = (place + 0.5 - len(classifiers) / 2) * width
        centres = [extractors.index(row["extractor"]) + offset for row in rows]
        bars.append(axes.bar(centres, [row[key] for row in rows], 0.92 * width))
        axes.bar_label(bars[-1], fmt="%.2f", fontsize=7, rotation=90 if len(grid) > 14 else 0, padding=2)
    axes.set(ylim=(min(axes.get_ylim()[0], 0), 1.1), yticks=TICKS, xlim=(-0.5, len(extractors) - 0.5))
    axes.set_xticks(range(len(extractors)), [short(extractor_name(name), 22) for name in extractors])
    names = [classifier_name(classifier, short=True) for classifier in classifiers]
    legend(axes, bars, names, "lower center", ncols=len(classifiers), bbox_to_anchor=(0.5, 0.97))
    return axes


def _map(presenter: Presenter, feature_map: FeatureMap, group_names: Sequence[str]) -> Axes:
    colourings = {
        f"By {presenter.group_noun}": [group_names[group] for group in feature_map.groups],
        "By site": feature_map.sites,
    }
    titles = [title for title, labels in colourings.items() if len(set(labels)) > 1]
    both = panels("First component", "Second component", columns=2, count=2, left=0.25, bottom=0.25)
    points = np.array(feature_map.points)
    for axes, title in zip(both, titles):
        names = sorted(set(colourings[title]))
        dots = []
        for name, marker in zip(names, itertools.cycle("o^sDv")):
            x, y = points[np.equal(colourings[title], name)].T
            dots += axes.plot(x, y, marker, alpha=0.65, markersize=3.5, markeredgewidth=0)
        axes.set(title=title, xticks=[], yticks=[])
        legend(axes, dots, names, "upper right", frameon=True, framealpha=0.7)
    for unused in both[len(titles) :]:
        unused.set_visible(False)
    return both[0]


def _learning(presenter: Presenter, trainings: Sequence[Learning]) -> Axes:
    loss_axes, score_axes = panels("Epoch", presenter.loss_name, columns=2, count=2)
    for training in trainings:
        numbers = np.arange(len(training.epochs)) + 1
        lines = loss_axes.plot(numbers, [epoch.loss for epoch in training.epochs], ".-", color=COLOURS[0])
        lines += loss_axes.plot(numbers, [epoch.validation_loss for epoch in training.epochs], ".-", color=COLOURS[1])
        scores = np.array([epoch.validation_score for epoch in training.epochs], float)
        score_axes.plot(numbers, scores, ".-", color=COLOURS[1])
        best_score = scores[training.best - 1]
        kept = score_axes.plot(training.best, best_score, "o", color="black", fillstyle="none", markersize=7)
    bottom = min(score_axes.get_ylim()[0], presenter.metric.chance)
    score_axes.set(ylabel=f"Validation {presenter.metric.title}", ylim=(bottom, 1.02))
    for axes in (loss_axes, score_axes):
        axes.locator_params("x", integer=True, min_n_ticks=1)
    legend(loss_axes, lines, ["Training", "Validation"], "upper right")
    legend(score_axes, kept, ["Epoch kept"], "lower right")
    return loss_axes


def _reliance(presenter: Presenter, rows: Sequence[Reliance]) -> Axes:
    (axes,) = panels("Phase withheld", f"Mean change in {presenter.output_noun}")
    bars = axes.bar(range(len(rows)), [row.change for row in rows], 0.6)
    axes.bar_label(bars, fmt="%.2f", padding=2)
    axes.set_xticks(range(len(rows)), [short(row.phase, 44 // len(rows)) for row in rows])
    axes.margins(y=0.1)
    return axes
