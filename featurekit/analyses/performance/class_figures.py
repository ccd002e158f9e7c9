"""The ROC curves, precision-recall curves and confusion matrices of a study of classes."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from featurekit.analyses.models_by_cohort import model_colours, other_models_in
from featurekit.analyses.record import Evaluation
from featurekit.analyses.wording import primary_label
from featurekit.outcomes.classes.curves import Curves
from featurekit.report.formatting import interval, joined
from featurekit.report.panels import Panel, panel_figures
from featurekit.report.parts import Figure, Priority
from featurekit.report.plotting import COLOURS, GREY, MOST_NAMED, TICKS, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A curve's x and y values, and its colour if it is not the primary model's.
_Line = tuple[Sequence[Sequence[float]], str]


def roc_figures(cohorts: Sequence[Evaluation], classes: Sequence[str]) -> list[Figure]:
    """The ROC curves of the positive class with those of other models, or else of each of the `classes`."""
    cohorts = [cohort for cohort in cohorts if cohort.scores.curves]
    colours = model_colours(cohorts)
    caption = joined(
        f"ROC curves for {'each class against the rest' if classes[1:] else classes[0]}.",
        "In cross-validation the curves pool all folds, and the AUCs are means over folds."
        if not all(cohort.is_held_out for cohort in cohorts)
        else "",
        "AUC = area under the curve, CI = confidence interval, ROC = receiver operating characteristic.",
    )
    return panel_figures("roc", caption, [_roc_panel(one, classes, colours) for one in cohorts], Priority.ESSENTIAL)


def _roc_panel(cohort: Evaluation, classes: Sequence[str], colours: Mapping[str, str]) -> Panel:
    scores = cohort.scores
    lines: list[_Line] = [(curves.roc, "") for curves in scores.curves]
    names = classes if scores.by_class else [primary_label(cohort.record)]
    areas = dict(zip(names, [metrics["auc"] for metrics in scores.by_class] or [scores.score]))
    for name, model in other_models_in(cohort).items():
        if model.roc and name in colours:
            lines.append((model.roc, colours[name]))
            areas[name] = model.across_sites
    legend = [f"{name}: {interval(area, 2)}" for name, area in areas.items()]
    title = (
        f"{'AUC' if cohort.is_held_out else 'Mean AUC over folds'}{' across sites' if cohort.scope else ''} (95% CI)"
    )
    return Panel(cohort.title, partial(_roc, lines), "1 - specificity", "Sensitivity", legend, title, height=2.5)


def _roc(lines: Sequence[_Line], axes: "Axes") -> list[Any]:
    _unit_square(axes)
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    return [
        axes.plot(*points, color=colour, linewidth=0.8)[0] if colour else axes.plot(*points, zorder=3)[0]
        for points, colour in lines
    ]


def precision_recall_figures(cohorts: Sequence[Evaluation], classes: Sequence[str]) -> list[Figure]:
    """The precision-recall curves of each of the `classes`."""
    panels = [
        Panel(cohort.title, partial(_precision_recall, cohort.scores.curves), "Sensitivity", "PPV", classes)
        for cohort in cohorts
        if cohort.scores.curves
    ]
    return panel_figures("precision-recall", "PPV (precision) against sensitivity (recall). Dotted: a guess.", panels)


def _precision_recall(by_class: Sequence[Curves], axes: "Axes") -> list[Any]:
    _unit_square(axes)
    lines = []
    for curves, colour in zip(by_class, itertools.cycle(COLOURS)):
        lines += axes.plot(*curves.precision_recall, color=colour)
        axes.plot([0, 1], [curves.prevalence, curves.prevalence], ":", color=colour)
    return lines


def confusion_figures(cohorts: Sequence[Evaluation], classes: Sequence[str]) -> list[Figure]:
    """The confusion matrix of each cohort."""
    panels = []
    for cohort in cohorts:
        counts = np.array(cohort.scores.counts.matrix if cohort.scores.counts else cohort.scores.confusion)
        panels.append(Panel(cohort.title, partial(_confusion, counts, classes), left=1.25, bottom=1.15, height=1.9))
    repeats = " In cross-validation they are those of the first repeat." if cohorts[0].scores.repeats > 1 else ""
    caption = f"Confusion matrices of lesions, with the true class in rows and the predicted one in columns.{repeats}"
    return panel_figures("confusion", caption, panels)


def _confusion(counts: np.ndarray, classes: Sequence[str], axes: "Axes") -> list[Any]:
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    step = len(classes) // 14 + 1
    names = [wrapped(name, 18, most_lines=max(min(14 // len(classes), 4), 1)) for name in classes]
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    places = np.arange(len(names)) + 0.5
    axes.set_xticks(places[::step], names[::step], rotation=90, size=7)
    axes.set_yticks(places[::step], names[::step], size=7)
    axes.invert_yaxis()
    if len(names) <= MOST_NAMED:
        for true, predicted in itertools.product(range(len(names)), repeat=2):
            colour = "white" if shares[true, predicted] > 0.55 else "black"
            count = f"{round(counts[true, predicted], 1):g}"
            axes.text(places[predicted], places[true], count, ha="center", va="center", color=colour)
    return []


def _unit_square(axes: "Axes") -> None:
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), xticks=TICKS, yticks=TICKS)
