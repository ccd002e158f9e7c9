"""Calibration plots and decision curves, of a class's probability or of the risk of an event by some time."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from featurekit.analyses.models_by_cohort import model_colours, other_models_in
from featurekit.analyses.record import Evaluation
from featurekit.analyses.wording import primary_label
from featurekit.evaluation.calibration_curve import CalibrationCurve
from featurekit.evaluation.net_benefit import THRESHOLDS, DecisionCurve, net_benefit
from featurekit.report.formatting import in_words, joined, percent, span
from featurekit.report.panels import Panel, panel_figures
from featurekit.report.parts import Figure, Priority
from featurekit.report.plotting import COLOURS, GREY, TICKS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HEIGHT = 1.65  # inches, so that three cohorts fit a page
_JUDGED = slice(4, None, 5)  # the thresholds 5%, 10% and so on; between finer ones a curve crosses by chance
_NOTICEABLE = 0.005  # of net benefit, which is one true positive in 200 patients


@dataclass(frozen=True)
class Risks:
    """How one kind of predicted probability fared in one cohort.

    `groups` has the mean prediction and the observed proportion of groups of equal size. For survival they and the
    `curve` are of being free of the event, while `prevalence` and `net_benefit` are always of the event.
    """

    subject: str  # "Calibration ...", such as "for MIBC" or "at 2 years"
    x_name: str
    groups: Sequence[Sequence[float]]
    curve: CalibrationCurve | None
    prevalence: float
    net_benefit: DecisionCurve
    place: int | None  # among each comparator's decision curves, if they have this one


def risk_figures(by_cohort: Sequence[tuple[Evaluation, Sequence[Risks]]]) -> list[Figure]:
    """A row for each cohort and kind of probability, with its calibration plot and its decision curve."""
    colours, rows = model_colours([cohort for cohort, _ in by_cohort]), []
    subjects = {risks.subject for _, of_cohort in by_cohort for risks in of_cohort}
    for cohort, of_cohort in by_cohort:
        for number, risks in enumerate(of_cohort):
            title = cohort.title if len(subjects) == 1 else f"{cohort.title}, {risks.subject}"
            decision = [_decision_panel(title, cohort, risks, colours)] if risks.net_benefit else []
            rows.append((number, [_calibration_panel(title, risks), *decision]))
    subject = f" {subjects.pop()}" if len(subjects) == 1 else ""
    every = [risks for _, of_cohort in by_cohort for risks in of_cohort]
    lengths = [len(risks.net_benefit[0]) for risks in every if risks.net_benefit]
    caption = joined(
        f"Calibration plots and decision curves{subject}." if lengths else f"Calibration{subject}.",
        "Dots are groups of equal size, and the dotted diagonal is perfect calibration.",
        "Smooth curves have 95% confidence bands." if any(risks.curve for risks in every) else "",
        "A model is useful where its net benefit exceeds that of both treating all and treating none."
        if lengths
        else "",
        "A decision curve is interrupted where none of those above the threshold was followed for long enough."
        if any(length < len(THRESHOLDS) for length in lengths)
        else "",
        "All are across sites." if any(cohort.scope for cohort, _ in by_cohort) else "",
    )
    panels = [panel for _, row in sorted(rows, key=lambda numbered: numbered[0]) for panel in row]
    return panel_figures("calibration", caption, panels, Priority.ESSENTIAL)


def _calibration_panel(title: str, risks: Risks) -> Panel:
    legend = ["Groups of equal size", *(["Smooth curve"] if risks.curve else [])]
    draw = partial(_draw_calibration, risks)
    return Panel(title, draw, risks.x_name, "Observed proportion", legend, legend_columns=2, height=_HEIGHT)


def _draw_calibration(risks: Risks, axes: "Axes") -> list[Any]:
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    lines = axes.plot(*risks.groups, "o", color="black", markersize=3, zorder=3, clip_on=False)
    if curve := risks.curve:
        axes.fill_between(curve.predicted, curve.low, curve.high, color=COLOURS[0], alpha=0.18, linewidth=0)
        lines += axes.plot(curve.predicted, curve.observed, color=COLOURS[0])
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), xticks=TICKS, yticks=TICKS)
    return lines


def _decision_panel(title: str, cohort: Evaluation, risks: Risks, colours: Mapping[str, str]) -> Panel:
    others = {
        name: (model.net_benefit[risks.place], colours[name])
        for name, model in other_models_in(cohort).items()
        if risks.place is not None and model.net_benefit and name in colours
    }
    legend = [primary_label(cohort.record), *others, "Treat all", "Treat none"]
    draw = partial(_draw_decision_curves, risks, list(others.values()))
    return Panel(title, draw, "Threshold probability", "Net benefit", legend, legend_columns=2, height=_HEIGHT)


def _draw_decision_curves(risks: Risks, others: Sequence[tuple[DecisionCurve, str]], axes: "Axes") -> list[Any]:
    lines = axes.plot(THRESHOLDS, _at_every_threshold(risks.net_benefit), color=COLOURS[0], zorder=3)
    for curve, colour in others:
        lines += axes.plot(THRESHOLDS, _at_every_threshold(curve), color=colour, linewidth=0.8)
    lines += axes.plot(THRESHOLDS, net_benefit(1, risks.prevalence, THRESHOLDS), "k--", linewidth=0.8, zorder=4)
    lines += axes.plot([0, 1], [0, 0], ":", color="black", linewidth=1)
    # Harm shows in full up to twice the largest benefit. At the highest thresholds it has no bound.
    harm = -min((benefit for threshold, benefit in zip(*risks.net_benefit) if threshold <= 0.5), default=0)
    lowest = -np.clip(1.1 * harm, risks.prevalence / 5, 2 * risks.prevalence)
    axes.set(xlim=(0, THRESHOLDS[_JUDGED][-1]), xticks=TICKS[:-1], ylim=(lowest, 1.1 * risks.prevalence))
    axes.locator_params("y", nbins=4)
    return lines


def _at_every_threshold(curve: DecisionCurve) -> np.ndarray:
    """A curve's net benefit, with NaN where it is unknown, so that no line is drawn across."""
    by_percent = {round(100 * threshold): benefit for threshold, benefit in zip(*curve)}
    return np.array([by_percent.get(round(100 * threshold), np.nan) for threshold in THRESHOLDS])


def net_benefit_finding(risks: Risks) -> str:
    """A clause on the thresholds at which the model did better or worse than treating all or none."""
    if not risks.net_benefit:
        return ""
    thresholds, benefit = THRESHOLDS[_JUDGED], _at_every_threshold(risks.net_benefit)[_JUDGED]
    treat_all = net_benefit(1, risks.prevalence, thresholds)
    margin = benefit - np.maximum(treat_all, 0)
    better = _ranges(thresholds, margin > _NOTICEABLE)
    worse = {
        "lower than that of treating all": _ranges(thresholds, (margin < -_NOTICEABLE) & (treat_all > 0)),
        "negative": _ranges(thresholds, (margin < -_NOTICEABLE) & (treat_all <= 0)),
    }
    findings = ["was nowhere higher than that of both treating all and treating none"]
    if better:
        findings = [f"was higher than that of both treating all and treating none at {better}"]
    findings += [f"was {how} at {where}" for how, where in worse.items() if where]
    return f"over thresholds in steps of 5%, the estimated net benefit {risks.subject} {', and '.join(findings)}"


def _ranges(thresholds: np.ndarray, holds: np.ndarray) -> str:
    """The runs of thresholds at which something holds, in words."""
    runs = [list(run) for is_held, run in itertools.groupby(range(len(holds)), holds.__getitem__) if is_held]
    ends = [(percent(thresholds[run[0]]), percent(thresholds[run[-1]])) for run in runs]
    return in_words(first if first == last else span(first, last) for first, last in ends) if ends else ""
