"""How a model of a continuous outcome is shown."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from featurekit.analyses.performance.presenter import Presenter, Scale
from featurekit.analyses.record import Evaluation, Record
from featurekit.outcomes.regression import RegressionScores
from featurekit.report.formatting import known, number, with_ci
from featurekit.report.parts import Figure
from featurekit.report.plotting import GREY, panels, round_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class RegressionPresenter(Presenter):
    """The words, tables and figures for the performance of a model of a continuous outcome."""

    metric_names: ClassVar[dict[str, str]] = {
        "r2": "R²",
        "mae": "Mean absolute error",
        "spearman": "Spearman's correlation",
        "mean_error": "Mean error, predicted less observed",
    }
    model_columns = phase_columns = ("mae", "spearman")
    charted_metric = "r2"
    loss_name = "Squared error"
    output_noun = "prediction"
    below_chance = "the model does worse than these lesions' own mean"
    evidence_colours = "red raises its prediction, and blue lowers it"
    higher_in = "Highest for outcomes of"
    explained_score = "the prediction"
    site_terms = (
        "fitted with an intercept for each site. Its predictions use these slopes with one intercept, fitted to all "
        "training patients"
    )
    prior = "(five times the residual SD)"
    convention = "an R² of 0 is no better than the mean"

    def __init__(self, record: Record[RegressionScores]) -> None:
        super().__init__(record)
        self._quantity = self.outcome.title or "the outcome"
        self.title = f"Predicting {self.outcome.title or 'a quantity'}"
        self.achievement = f"predicts {self._quantity} with an R²"
        self.linear_score = f"its prediction of {self._quantity}"
        self.effect_name = f"Difference in {self._quantity}"

    def score_rows(self, scores: RegressionScores, across: str) -> dict[str, str]:
        return self.metric_names | {"r2": f"R²{across}"}

    def note_on_scores(self, scores: RegressionScores) -> str:
        return f"Errors are in the unit of {self._quantity}."

    def figures(self, evaluation: Evaluation) -> list[Figure]:
        repeat = ", in the first repeat" if evaluation.scores.repeats > 1 else ""
        caption = (
            f"Predicted against observed values of {self._quantity} {evaluation.place}{repeat}. On the dotted line "
            "they agree."
        )
        draw = partial(_predicted_against_observed, evaluation.scores)
        return [Figure(f"{evaluation.prefix}predicted-observed", caption, draw, in_body=True)]

    def further_results(self, scores: RegressionScores) -> list[str]:
        metrics, bias = scores.metrics, scores.metrics["mean_error"]
        return [
            f"The mean absolute error was {with_ci(metrics['mae'])}, and Spearman's correlation between predicted and "
            f"observed values {with_ci(metrics['spearman'], 2)}.",
            f"The mean error, predicted less observed, was {with_ci(bias)}." if known(bias) else "",
        ]

    def miscalibration(self, scores: RegressionScores) -> str:
        error = scores.metrics["mean_error"]
        if not (error.low > 0 or error.high < 0):
            return ""
        low, high = sorted((abs(error.low), abs(error.high)))
        side = "high" if error.estimate > 0 else "low"
        return (
            f"Its predictions are too {side} by {abs(error.estimate):.3g} on average (95% CI {low:.3g} to {high:.3g})."
        )

    def in_practice(self, scores: RegressionScores) -> str:
        error, correlation = scores.metrics["mae"].estimate, number(scores.metrics["spearman"].estimate, 2)
        return f"predictions are off by {error:.3g} on average, and their Spearman correlation is {correlation}"

    def direction(self, group: int | None, *, rises: bool) -> str:
        return f"a {'higher' if rises else 'lower'} value of {self._quantity}"

    def score_link(self, constants: Mapping[str, float]) -> str:
        return f"The score is the prediction of {self._quantity}."

    def prediction_scales(self, constants: Mapping[str, float], lowest: float, highest: float) -> list[Scale]:
        return [
            (f"Prediction of {self._quantity}", {f"{value:.10g}": value for value in round_values(lowest, highest)})
        ]

    def calibration_shown(self, scores: RegressionScores) -> str:
        return "The plot of predicted against observed values, and the mean error in the table of scores."


def _predicted_against_observed(scores: RegressionScores) -> "Axes":
    (axes,) = panels("Observed", "Predicted", left=0.7)
    axes.plot(scores.observed, scores.predicted, "o", alpha=0.5, markersize=3.5, markeredgewidth=0)
    ends = [extreme([*scores.observed, *scores.predicted]) for extreme in (min, max)]
    axes.plot(ends, ends, ":", color=GREY)
    return axes
