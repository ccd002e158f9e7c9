"""The Kaplan-Meier curves of the risk groups, with the numbers at risk (figures/kaplan-meier.svg)."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from featurekit.analyses.record import Evaluation
from featurekit.outcomes.survival.scores import RiskGroup, SurvivalScores
from featurekit.report.formatting import duration, joined, known, p_value, with_ci
from featurekit.report.panels import Panel, panel_figures
from featurekit.report.parts import Figure, Priority
from featurekit.report.plotting import COLOURS, TICKS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AT_RISK_TITLE, _AT_RISK_ROW = 37, 10  # points below the time axis
_NAMES_AT = -0.3  # of the axes' width
_GROUP_COLOURS = {"low risk": COLOURS[0], "high risk": COLOURS[1]}


def kaplan_meier_figures(cohorts: Sequence[Evaluation], unit: str) -> list[Figure]:
    """A panel for each cohort, with the hazard ratio between its groups and, where it is valid, the log-rank test."""
    cohorts = [cohort for cohort in cohorts if cohort.scores.risk_groups]
    caption = joined(
        "Kaplan-Meier curves of the risk groups, with 95% confidence bands. Ticks mark censored patients. The groups",
        "were cut at the median risk of the training patients.",
        "The cross-validation is shown for its first repeat, and has no valid log-rank test."
        if not all(cohort.is_held_out for cohort in cohorts)
        else "",
        "With several sites, the hazard ratio and the test are stratified by site."
        if any(cohort.scope for cohort in cohorts)
        else "",
        "HR = hazard ratio of the high-risk against the low-risk group.",
    )
    panels = [
        Panel(
            cohort.title,
            partial(_kaplan_meier, cohort.scores),
            f"Time ({unit})" if unit else "Time",
            "Event-free proportion",
            [group.name.capitalize() for group in cohort.scores.risk_groups],
            _comparison(cohort.scores),
            legend_columns=2,
            height=2.0,
            left=0.8,
            bottom=0.88,
        )
        for cohort in cohorts
    ]
    return panel_figures("kaplan-meier", caption, panels, Priority.ESSENTIAL)


def _comparison(scores: SurvivalScores) -> str:
    ratio = scores.group_hazard_ratio
    parts = [f"HR {with_ci(ratio, 2)}"] if ratio and known(ratio) else []
    return "; ".join(parts + ([] if scores.logrank_p is None else [f"log-rank {p_value(scores.logrank_p)}"]))


def _kaplan_meier(scores: SurvivalScores, axes: "Axes") -> list[Any]:
    """A curve for each risk group, with its band and a tick for each censored patient, above the numbers at risk."""
    lines = []
    _write_below(axes, "Number at risk", _NAMES_AT, _AT_RISK_TITLE, weight="bold")
    for place, group in enumerate(scores.risk_groups, 1):
        colour, depth = _GROUP_COLOURS[group.name], _AT_RISK_TITLE + place * _AT_RISK_ROW
        lines += _curve(axes, group, colour)
        _write_below(axes, group.name.capitalize(), _NAMES_AT, depth, color=colour)
        for time, count in zip(scores.at_risk_times, group.at_risk):
            _write_below(axes, str(count), time, depth, x_scale="data", ha="center", color=colour)
    last = max(time for group in scores.risk_groups for time in (*group.times, *group.censored, *scores.at_risk_times))
    axes.set_xticks(scores.at_risk_times, [duration(time) for time in scores.at_risk_times], size=7)
    axes.set(xlim=(0, 1.01 * last or 1), ylim=(0, 1.02), yticks=TICKS)
    return lines


def _curve(axes: "Axes", group: RiskGroup, colour: str) -> list:
    """Draw one group's curve, which runs on to the last patient who was censored."""
    times = [*group.times, max([*group.times, *group.censored])]
    survival, low, high = ([*values, values[-1]] for values in (group.survival, group.low, group.high))
    axes.fill_between(times, low, high, step="post", color=colour, alpha=0.15, linewidth=0)
    steps = np.searchsorted(group.times, group.censored, side="right") - 1
    axes.plot(group.censored, np.array(group.survival)[steps], "|", color=colour, markersize=5, markeredgewidth=0.7)
    return axes.step(times, survival, where="post", color=colour)


def _write_below(
    axes: "Axes",
    text: str,
    x: float,
    depth: float,
    *,
    x_scale: str = "axes fraction",
    ha: str = "left",
    color: str = "black",
    weight: str = "normal",
) -> None:
    axes.annotate(
        text,
        (x, 0),
        (0, -depth),
        xycoords=(x_scale, "axes fraction"),
        textcoords="offset points",
        annotation_clip=False,
        ha=ha,
        color=color,
        weight=weight,
        size=7,
    )
