"""How a study of the time to an event is shown."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from featurekit.errors import counted
from featurekit.outcomes.survival.scores import SurvivalScores
from featurekit.report.evaluations import Evaluation
from featurekit.report.outcomes import Presenter
from featurekit.report.outcomes.survival_figures import calibration, kaplan_meier
from featurekit.report.parts import Figure, Table
from featurekit.report.plotting import Drawings
from featurekit.report.tables.survival import TIME_UNIT, horizons_table, on_log_rank, risk_groups_table
from featurekit.report.wording import duration, joined, known, percent, with_ci
from featurekit.results.record import Comparison, Example, Record


class SurvivalPresenter(Presenter):
    metric_names: ClassVar[dict[str, str]] = {
        "c_index": "C-index",
        "uno_c": "Uno's C",
        "hazard_ratio": "Hazard ratio per SD of the risk",
    }
    model_columns = phase_columns = ("uno_c",)
    charted_metric = "c_index"
    loss_name = "Squared error of residuals"
    group_noun = "event"
    output_noun = "risk"
    below_chance = "the model ranks these patients the wrong way round"
    why_unscored = "has too few events"
    comparable_patients = "patients whose times can be compared"
    target_noun = "outcome"
    scored_noun = "patient"
    regression_name = "Cox regression"
    evidence_colours = "red raises the risk, and blue lowers it"
    higher_in = "Higher among"

    def title(self) -> str:
        return f"Predicting {self.outcome.title or 'the time to an event'}"

    def make_up(self, record: Record[SurvivalScores]) -> str:
        if record.characteristics:  # whose sentences give the events, with the follow-up
            return ""
        censored, with_event = record.counts.groups
        return f"The event occurred in {counted(with_event.patients, 'patient')}, with {censored.patients:,} censored."

    def convention(self) -> str:
        return "a higher risk means an earlier event"

    def achievement(self) -> str:
        return f"ranks the patients by {self._what_is_ranked()} with a C-index"

    def _what_is_ranked(self) -> str:
        return f"their time to the event ({self.outcome.title})" if self.outcome.title else "their time to the event"

    def needed_to_score(self) -> str:
        return "patients with a time and an event, of whom some had the event while others were still followed"

    def in_practice(self, scores: SurvivalScores) -> str:
        return f"C-index by Uno's method, which allows for censoring, is {with_ci(scores.metrics['uno_c'], 2)}"

    def basis(self, scores: SurvivalScores) -> str:
        return f" with {counted(scores.events, 'event')}"

    def effect_name(self) -> str:
        return "Hazard ratio"

    def direction(self, group: int | None, *, rises: bool) -> str:
        return "an earlier event" if rises else "a later event"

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

    def score_rows(self, scores: SurvivalScores, across: str) -> dict[str, str]:
        hazard_ratio = self.metric_names["hazard_ratio"] + (", within sites" if across else "")
        return self.metric_names | {"c_index": f"Harrell's C-index{across}", "hazard_ratio": hazard_ratio}

    def score_columns(self, scores: SurvivalScores) -> dict[str, Any]:
        return {"By patient": scores}

    def note_on_scores(self, scores: SurvivalScores) -> str:
        return (
            "The C-index is the proportion of pairs of patients in which the one with the higher risk had the event "
            f"first. Of {counted(scores.patients, 'patient')}, {scores.events:,} had the event, and the median "
            f"follow-up was {duration(scores.median_follow_up)}. {TIME_UNIT} SD = standard deviation."
        )

    def further_results(self, record: Record[SurvivalScores], evaluation: Evaluation) -> list[str]:
        scores: Any = evaluation.scores
        sentences = []
        if known(hazard_ratio := scores.metrics["hazard_ratio"]):
            scope = ", within sites," if scores.within_score else ""
            sentences.append(f"The hazard ratio per SD of the risk{scope} was {with_ci(hazard_ratio, 2)}.")
        if scores.folds == 1 and scores.risk_groups and (log_rank := on_log_rank(scores)):
            sentences.append(f"The patients at high and at low predicted risk were compared. {log_rank}")
        return sentences

    def calibration(self, scores: SurvivalScores) -> str:
        sentences = [
            f"At time {duration(horizon.time)}, the mean predicted probability of being free of the event was "
            f"{percent(horizon.predicted)}, and the observed proportion "
            f"{percent(horizon.observed).replace('(', '(95% CI ')}."
            for horizon in scores.horizons
            if known(horizon.brier)
        ]
        return joined(*sentences)

    def scarcity(self, scores: Any) -> str:
        return f"only {counted(scores.scarce.count, 'event')}"

    def example_caption(self, example: Example, record: Record[SurvivalScores]) -> str:
        return f"{example.label}; predicted: {example.predicted}."

    def on_examples(self, record: Record[SurvivalScores]) -> str:
        return "A risk is high if it is above the median risk of the training patients."

    def tables(self, evaluation: Evaluation) -> list[Table]:
        scores: Any = evaluation.scores
        tables = []
        if known(scores.score) and scores.risk_groups:
            tables.append(risk_groups_table(evaluation, scores))
        if known(scores.score) and scores.horizons:
            tables.append(horizons_table(evaluation, scores))
        return tables

    def captions(self, evaluation: Evaluation) -> list[Figure]:
        scores: Any = evaluation.scores
        repeat = ", in the first repeat" if scores.repeats > 1 else ""
        curves = (
            f"Kaplan-Meier curves of the risk groups {evaluation.place}{repeat}, with 95% confidence bands. Ticks "
            "mark censored patients. The groups were cut at the median risk of the training patients."
        )
        captions = [Figure("kaplan-meier", curves, wide=True)]
        for place, horizon in enumerate(scores.horizons, 1):
            caption = (
                f"Calibration at time {duration(horizon.time)} {evaluation.place}, with 95% confidence intervals. On "
                "the dotted line, the observed proportion equals the predicted probability."
            )
            captions.append(Figure(f"calibration-{place}", caption))
        return captions

    def figures(self, scores: SurvivalScores, rivals: Sequence[tuple[str, Comparison]] = ()) -> Drawings:
        drawings: Drawings = {}
        if any(group.patients for group in scores.risk_groups):
            drawings["kaplan-meier"] = partial(kaplan_meier, scores)
        for place, horizon in enumerate(scores.horizons, 1):
            if horizon.calibration:
                drawings[f"calibration-{place}"] = partial(calibration, horizon)
        return drawings


PRESENTER = SurvivalPresenter
