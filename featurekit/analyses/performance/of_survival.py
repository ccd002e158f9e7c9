"""How a model of the time to an event is shown (tables/risk-groups.csv, horizons.csv)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from featurekit.analyses.characteristics import time_unit
from featurekit.analyses.performance.kaplan_meier_figure import kaplan_meier_figures
from featurekit.analyses.performance.presenter import PROBABILITIES, Presenter, Scale
from featurekit.analyses.performance.risks import Risks
from featurekit.analyses.record import Evaluation, Record
from featurekit.errors import counted
from featurekit.evaluation.intervals import UNKNOWN, Estimate
from featurekit.outcomes.survival.scores import HorizonScores, SurvivalScores
from featurekit.report.formatting import (
    CI,
    capitalised,
    duration,
    in_words,
    joined,
    known,
    number,
    p_value,
    percent,
    with_ci,
    with_details,
)
from featurekit.report.parts import Block, Figure, Folded, Row, Table


class SurvivalPresenter(Presenter):
    """The words, tables and figures for the performance of a model of the time to an event."""

    metric_names: ClassVar[dict[str, str]] = {
        "c_index": "C-index",
        "uno_c": "Uno's C",
        "hazard_ratio": "Hazard ratio per SD of the risk",
        "calibration_slope": "Calibration slope",
    }
    model_columns = phase_columns = ("uno_c",)
    charted_metric = "c_index"
    example_rule = "those whose outcome most clearly agreed, and disagreed, with the predicted risk"
    loss_name = "Squared error of residuals"
    output_noun = "risk"
    below_chance = "the model ranked the patients the wrong way round"
    evidence_colours = "red raises the risk, and blue lowers it"
    higher_in = "Higher among"
    explained_score = "the risk (log hazard)"
    site_terms = (
        "stratified by site. Its predictions used these slopes with one baseline hazard, estimated from all training "
        "patients"
    )
    prior = "(SD 5), which kept them finite where a category had no event"
    convention = "a higher risk means an earlier event"
    linear_score = "the log hazard ratio against the mean training patient"
    effect_name = "Hazard ratio"

    def __init__(self, record: Record[SurvivalScores]) -> None:
        super().__init__(record)
        self.title = f"Predicting {self.outcome.title or 'the time to an event'}"
        self.purpose = f"predict {self.outcome.title or 'the time to an event'}"
        self.score_title = f"C-index for {self.outcome.title}" if self.outcome.title else "C-index"
        self._unit = time_unit(record)

    def _at(self, time: float) -> str:
        return f"at {duration(time, self._unit)}" if self._unit else f"at time {duration(time)}"

    def score_rows(self, scores: SurvivalScores, across: str) -> dict[str, str]:
        hazard_ratio = self.metric_names["hazard_ratio"] + (", within sites" if across else "")
        titles = self.metric_names | {"c_index": f"Harrell's C-index{across}", "hazard_ratio": hazard_ratio}
        return {key: title for key, title in titles.items() if key in scores.metrics}

    def score_columns(self, scores: SurvivalScores) -> dict[str, Any]:
        return {"By patient": scores}

    def note_on_scores(self, scores: SurvivalScores) -> str:
        return (
            "The C-index is the proportion of comparable pairs of patients in which the one with the higher risk had "
            "the event first. The risk is the predicted log hazard, and its SD that of the cohort. Well calibrated "
            "risks have a slope of 1. AUC = area under the time-dependent ROC curve, SD = standard deviation."
        )

    def measures(self, scores: SurvivalScores) -> dict[str, Estimate]:
        measures = super().measures(scores)
        if any(cohort.scope for cohort in self.record.cohorts):
            measures = {
                title.replace("of the risk", "of the risk, within sites"): one for title, one in measures.items()
            }
        for horizon in scores.horizons:
            at = self._at(horizon.time)
            measures |= {f"AUC {at}": horizon.auc, f"Brier score {at}": horizon.brier}
        return measures

    def tables(self, evaluation: Evaluation) -> list[Block]:
        scores = evaluation.scores
        risk_groups = _risk_groups_table(evaluation, self._unit) if scores.risk_groups else None
        horizons = (
            _horizons_table(evaluation, [self._at(one.time) for one in scores.horizons]) if scores.horizons else None
        )
        return [Folded("Risk groups, and scores at each time", [risk_groups, horizons])]

    def main_figures(self, cohorts: Sequence[Evaluation]) -> list[Figure]:
        return kaplan_meier_figures(cohorts, self._unit)

    def risks(self, cohort: Evaluation) -> list[Risks]:
        return [
            Risks(
                self._at(horizon.time),
                "Predicted event-free probability",
                list(zip(*((point.predicted, point.observed.estimate) for point in horizon.calibration))),
                horizon.smooth_calibration,
                1 - horizon.observed.estimate,
                horizon.net_benefit,
                place,
            )
            for place, horizon in enumerate(cohort.scores.horizons)
            if horizon.calibration
        ]

    def basis(self, scores: SurvivalScores) -> str:
        return f", {counted(scores.events, 'event')}"

    def further_results(self, scores: SurvivalScores) -> list[str]:
        sentences = []
        if known(uno_c := scores.metrics["uno_c"]):
            until = f", truncated {self._at(scores.uno_time)}," if scores.uno_time else ""
            sentences.append(f"Uno's C{' across sites' if scores.within_score else ''}{until} was {with_ci(uno_c, 2)}.")
        if (ratio := scores.group_hazard_ratio) and known(ratio):
            test = "" if scores.logrank_p is None else f"log-rank {p_value(scores.logrank_p)}"
            stated = with_details(with_ci(ratio, 2), test)
            sentences.append(f"The hazard ratio of the high-risk against the low-risk group was {stated}.")
        elif len(scores.risk_groups) == 1:
            sentences.append(f"All patients fell into the {scores.risk_groups[0].name.replace(' ', '-')} group.")
        return sentences

    def calibration_results(self, scores: SurvivalScores) -> list[str]:
        slope = scores.metrics.get("calibration_slope", UNKNOWN)
        clauses = [f"the calibration slope was {with_ci(slope, 2)}"] if known(slope) else []
        for horizon in (horizon for horizon in scores.horizons if known(horizon.brier)):
            clauses.append(
                f"{self._at(horizon.time)}, after {counted(horizon.events, 'event')}, the Brier score was "
                f"{number(horizon.brier.estimate)}, against {number(horizon.null_brier)} without a model"
            )
            if not _is_miscalibrated(horizon):
                clauses.append(
                    f"the mean predicted event-free probability was {percent(horizon.predicted)}, and the observed "
                    f"proportion {percent(horizon.observed)}"
                )
        return clauses

    def miscalibration(self, scores: SurvivalScores) -> list[str]:
        return [
            f"the predicted event-free probabilities {self._at(one.time)} were too "
            f"{'high' if one.predicted > one.observed.estimate else 'low'}: {percent(one.predicted)} on average, "
            f"against an observed proportion of {percent(one.observed)}"
            for one in scores.horizons
            if _is_miscalibrated(one)
        ]

    def in_practice(self, scores: SurvivalScores) -> str:
        return f"the hazard ratio per SD of the predicted log hazard was {with_ci(scores.metrics['hazard_ratio'], 2)}"

    def direction(self, group: int | None, *, rises: bool) -> str:
        return "an earlier event" if rises else "a later event"

    def score_link(self, constants: Mapping[str, float]) -> str:
        chances = [f"{chance:.4g} {at}" for at, chance in self._baseline_survival(constants).items()]
        return (
            "The probability of being free of the event is S raised to the power exp(score), where S is "
            f"{in_words(chances)}. The risk is high above a score of {constants['high_risk_above']:.4g}."
        )

    def prediction_scales(self, constants: Mapping[str, float], lowest: float, highest: float) -> list[Scale]:
        return [
            (
                f"Probability of being free of the event {at}",
                {f"{p:g}": math.log(math.log(p) / math.log(chance)) for p in PROBABILITIES},
            )
            for at, chance in self._baseline_survival(constants).items()
            if 0 < chance < 1
        ]

    def _baseline_survival(self, constants: Mapping[str, float]) -> dict[str, float]:
        chances = (chance for name, chance in constants.items() if name.startswith("baseline_"))
        return dict(zip(map(self._at, self.outcome.horizons), chances))


def _is_miscalibrated(horizon: HorizonScores) -> bool:
    """Whether the mean prediction lies outside the observed survival's interval, going by the printed digits."""
    low, predicted, high = (
        round(share, 2) for share in (horizon.observed.low, horizon.predicted, horizon.observed.high)
    )
    return known(horizon.brier) and not low <= predicted <= high


def _risk_groups_table(evaluation: Evaluation, unit: str) -> Table:
    scores = evaluation.scores
    rows = [
        Row(
            [capitalised(group.name), group.patients, group.events, duration(group.median) if group.patients else "n/a"]
        )
        for group in scores.risk_groups
    ]
    return Table(
        f"{evaluation.prefix}risk-groups",
        f"Risk groups {evaluation.place}{', in the first repeat' if scores.repeats > 1 else ''}.",
        ["Group", "Patients", "Events", "Median time to the event" + (f" ({unit})" if unit else "")],
        rows,
        joined("The groups were cut at the median risk of the training patients.", _on_log_rank(scores)),
    )


def _on_log_rank(scores: SurvivalScores) -> str:
    if scores.folds > 1:
        return (
            "A log-rank test would not have been valid, since each fold's groups were made with the other folds' "
            "outcomes."
        )
    if scores.logrank_p is None:
        return ""
    return f"Log-rank test{', stratified by site' if scores.within_score else ''}: {p_value(scores.logrank_p)}."


def _horizons_table(evaluation: Evaluation, titles: Sequence[str]) -> Table:
    """The scores at each horizon, which is a column, since there are few of them and many measures."""
    horizons = evaluation.scores.horizons
    across = " across sites" if evaluation.scope else ""
    rows = [
        Row(["Events until then", *(horizon.events for horizon in horizons)]),
        Row(["Patients still at risk", *(horizon.at_risk for horizon in horizons)]),
        Row([f"Time-dependent AUC{across} (95% CI)", *(horizon.auc for horizon in horizons)]),
        Row(["Brier score (95% CI)", *(horizon.brier for horizon in horizons)]),
        Row(["Brier score of no model", *(horizon.null_brier for horizon in horizons)]),
        Row(["Event-free, mean prediction", *(horizon.predicted for horizon in horizons)]),
        Row(["Event-free, observed proportion (95% CI)", *(horizon.observed for horizon in horizons)]),
    ]
    all_known = all(known(horizon.auc) for horizon in horizons)
    return Table(
        f"{evaluation.prefix}horizons",
        f"Discrimination and calibration at each time, {evaluation.place}.",
        ["Measure", *map(capitalised, titles)],
        rows,
        joined(
            'A lower Brier score is better; "no model" gives every patient the observed proportion.',
            ""
            if all_known
            else "A score is n/a where too few patients had the event by then, or were followed beyond it.",
            CI,
        ),
    )
