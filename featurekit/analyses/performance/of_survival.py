"""How a model of the time to an event is shown (tables/risk-groups.csv, horizons.csv)."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from featurekit.analyses.performance.presenter import PROBABILITIES, Presenter, Scale
from featurekit.analyses.performance.survival_figures import survival_figures
from featurekit.analyses.record import Evaluation, Record
from featurekit.errors import counted
from featurekit.outcomes.survival.scores import SurvivalScores
from featurekit.report.formatting import CI, capitalised, duration, in_words, joined, known, p_value, percent, with_ci
from featurekit.report.parts import Block, Figure, Folded, Row, Table

_TIME_UNIT = "Times are in the unit in which follow-up was recorded, or in days if it was recorded as dates."


class SurvivalPresenter(Presenter):
    """The words, tables and figures for the performance of a model of the time to an event."""

    metric_names: ClassVar[dict[str, str]] = {
        "c_index": "C-index",
        "uno_c": "Uno's C",
        "hazard_ratio": "Hazard ratio per SD of the risk",
    }
    model_columns = phase_columns = ("uno_c",)
    charted_metric = "c_index"
    loss_name = "Squared error of residuals"
    output_noun = "risk"
    below_chance = "the model ranks these patients the wrong way round"
    scored_noun = "patient"
    evidence_colours = "red raises the risk, and blue lowers it"
    higher_in = "Higher among"
    explained_score = "the risk (log hazard)"
    site_terms = (
        "stratified by site. Its predictions use these slopes with one baseline hazard, estimated from all training "
        "patients"
    )
    prior = "(SD 5), which kept them finite where a category has no event"
    convention = "a higher risk means an earlier event"
    linear_score = "the log hazard ratio against the mean training patient"
    effect_name = "Hazard ratio"

    def __init__(self, record: Record[SurvivalScores]) -> None:
        super().__init__(record)
        named = f" ({self.outcome.title})" if self.outcome.title else ""
        self.title = f"Predicting {self.outcome.title or 'the time to an event'}"
        self.achievement = f"ranks the patients by their time to the event{named} with a C-index"

    def score_rows(self, scores: SurvivalScores, across: str) -> dict[str, str]:
        hazard_ratio = self.metric_names["hazard_ratio"] + (", within sites" if across else "")
        return self.metric_names | {"c_index": f"Harrell's C-index{across}", "hazard_ratio": hazard_ratio}

    def score_columns(self, scores: SurvivalScores) -> dict[str, Any]:
        return {"By patient": scores}

    def note_on_scores(self, scores: SurvivalScores) -> str:
        return (
            "The C-index is the proportion of pairs of patients in which the one with the higher risk had the event "
            f"first. Of {counted(scores.patients, 'patient')}, {scores.events:,} had the event, and the median "
            f"follow-up was {duration(scores.median_follow_up)}. {_TIME_UNIT} SD = standard deviation."
        )

    def tables(self, evaluation: Evaluation) -> list[Block]:
        scores = evaluation.scores
        risk_groups = _risk_groups_table(evaluation, scores) if scores.risk_groups else None
        horizons = _horizons_table(evaluation, scores) if scores.horizons else None
        return [Folded("Risk groups, and scores at each time", [risk_groups, horizons])]

    def figures(self, evaluation: Evaluation) -> list[Figure]:
        return survival_figures(evaluation)

    def basis(self, scores: SurvivalScores) -> str:
        return f" with {counted(scores.events, 'event')}"

    def further_results(self, scores: SurvivalScores) -> list[str]:
        sentences = []
        if known(hazard_ratio := scores.metrics["hazard_ratio"]):
            scope = ", within sites," if scores.within_score else ""
            sentences.append(f"The hazard ratio per SD of the risk{scope} was {with_ci(hazard_ratio, 2)}.")
        if scores.folds == 1 and scores.risk_groups and (log_rank := _on_log_rank(scores)):
            sentences.append(f"The patients at high and at low predicted risk were compared. {log_rank}")
        return sentences + [
            f"At time {duration(horizon.time)}, the mean predicted probability of being free of the event was "
            f"{percent(horizon.predicted)}, and the observed proportion "
            f"{percent(horizon.observed).replace('(', '(95% CI ')}."
            for horizon in scores.horizons
            if known(horizon.brier)
        ]

    def miscalibration(self, scores: SurvivalScores) -> str:
        """A sentence for each horizon where the mean prediction lies outside the observed survival's interval."""
        sentences = []
        for horizon in scores.horizons:
            predicted, observed = horizon.predicted, horizon.observed
            if not known(horizon.brier):  # too few patients to judge by
                continue
            if round(predicted, 2) < round(observed.low, 2) or round(predicted, 2) > round(observed.high, 2):
                sentences.append(
                    f"Its probabilities of being free of the event at time {duration(horizon.time)} are too "
                    f"{'high' if predicted > observed.estimate else 'low'}: {percent(predicted)} on average, where "
                    f"{percent(observed)} is observed."
                )
        return " ".join(sentences)

    def in_practice(self, scores: SurvivalScores) -> str:
        return f"C-index by Uno's method, which allows for censoring, is {with_ci(scores.metrics['uno_c'], 2)}"

    def direction(self, group: int | None, *, rises: bool) -> str:
        return "an earlier event" if rises else "a later event"

    def score_link(self, constants: Mapping[str, float]) -> str:
        chances = [f"{chance:.4g} at time {time}" for time, chance in self._baseline_survival(constants).items()]
        return (
            "The probability of being free of the event is S raised to the power exp(score), where S is "
            f"{in_words(chances)}. The risk is high above a score of {constants['high_risk_above']:.4g}."
        )

    def prediction_scales(self, constants: Mapping[str, float], lowest: float, highest: float) -> list[Scale]:
        return [
            (
                f"Probability of being free of the event at time {time}",
                {f"{p:g}": math.log(math.log(p) / math.log(chance)) for p in PROBABILITIES},
            )
            for time, chance in self._baseline_survival(constants).items()
            if 0 < chance < 1
        ]

    def _baseline_survival(self, constants: Mapping[str, float]) -> dict[str, float]:
        chances = (chance for name, chance in constants.items() if name.startswith("baseline_"))
        return dict(zip(map(duration, self.outcome.horizons), chances))

    def calibration_shown(self, scores: SurvivalScores) -> str:
        is_examined = any(known(horizon.brier) for horizon in scores.horizons)
        return "The table of horizons and the calibration plots." if is_examined else ""


def _risk_groups_table(evaluation: Evaluation, scores: SurvivalScores) -> Table:
    rows = [
        Row(
            [capitalised(group.name), group.patients, group.events, duration(group.median) if group.patients else "n/a"]
        )
        for group in scores.risk_groups
    ]
    return Table(
        f"{evaluation.prefix}risk-groups",
        f"Risk groups {evaluation.place}{', in the first repeat' if scores.repeats > 1 else ''}.",
        ["Group", "Patients", "Events", "Median time to the event"],
        rows,
        joined("The groups were cut at the median risk of the training patients.", _on_log_rank(scores)),
    )


def _on_log_rank(scores: SurvivalScores) -> str:
    if scores.folds > 1:
        return (
            "There is no log-rank test: each fold's groups were made with the other folds' outcomes, so it would not "
            f"be valid.{' The permutation test takes its place.' if scores.permutation_p else ''}"
        )
    if scores.logrank_p is None:
        return ""
    return f"Log-rank test{', stratified by site' if scores.within_score else ''}: {p_value(scores.logrank_p)}."


def _horizons_table(evaluation: Evaluation, scores: SurvivalScores) -> Table:
    """The scores at each horizon, which is a column, since there are few of them and many measures."""
    horizons = scores.horizons
    across = " across sites" if scores.within_score else ""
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
        ["Measure", *(f"At time {duration(horizon.time)}" for horizon in horizons)],
        rows,
        joined(
            'A lower Brier score is better; "no model" gives every patient the observed proportion.',
            ""
            if all_known
            else "A score is n/a where too few patients had the event by then, or were followed beyond it.",
            CI,
        ),
        in_terminal=True,
    )
