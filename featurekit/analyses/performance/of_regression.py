"""How a model of a continuous outcome is shown."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from featurekit.analyses.performance.presenter import Presenter, Scale
from featurekit.analyses.record import Evaluation, Record
from featurekit.evaluation.intervals import UNKNOWN
from featurekit.outcomes.regression import RegressionScores
from featurekit.report.formatting import known, with_ci
from featurekit.report.panels import Panel, panel_figures
from featurekit.report.parts import Figure, Priority
from featurekit.report.plotting import GREY, round_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class RegressionPresenter(Presenter):
    """The words, tables and figures for the performance of a model of a continuous outcome."""

    metric_names: ClassVar[dict[str, str]] = {
        "r2": "R²",
        "mae": "Mean absolute error",
        "spearman": "Spearman's correlation",
        "mean_error": "Mean error, predicted minus observed",
        "calibration_slope": "Calibration slope",
    }
    model_columns = phase_columns = ("mae", "spearman")
    charted_metric = "r2"
    example_rule = "those in which it improved most on predicting the mean, and those with the largest errors"
    loss_name = "Squared error"
    output_noun = "prediction"
    below_chance = "the model did worse than these lesions' own mean"
    evidence_colours = "red raises the prediction, and blue lowers it"
    higher_in = "Highest for outcomes of"
    explained_score = "the prediction"
    site_terms = (
        "fitted with an intercept for each site. Its predictions used these slopes with one intercept, fitted to all "
        "training patients"
    )
    prior = "(five times the residual SD)"
    convention = "an R² of 0 is no better than the mean"

    def __init__(self, record: Record[RegressionScores]) -> None:
        super().__init__(record)
        self._quantity = self.outcome.title or "the outcome"
        self.title = f"Predicting {self.outcome.title or 'a continuous outcome'}"
        self.purpose = f"predict {self._quantity}"
        self.score_title = f"R² for {self.outcome.title}" if self.outcome.title else "R²"
        self.linear_score = f"its prediction of {self._quantity}"
        self.effect_name = f"Difference in {self._quantity}"

    def score_rows(self, scores: RegressionScores, across: str) -> dict[str, str]:
        titles = self.metric_names | {"r2": f"R²{across}"}
        return {key: title for key, title in titles.items() if key in scores.metrics}

    def note_on_scores(self, scores: RegressionScores) -> str:
        return f"Errors are in the unit of {self._quantity}."

    def main_figures(self, cohorts: Sequence[Evaluation]) -> list[Figure]:
        repeat = (
            " For cross-validation, the dots are of the first repeat and R² of all."
            if cohorts[0].scores.repeats > 1
            else ""
        )
        caption = (
            f"Predicted against observed values of {self._quantity}. The dotted line is perfect agreement.{repeat}"
        )
        panels = [
            Panel(
                cohort.title,
                partial(_predicted_against_observed, cohort.scores),
                "Observed",
                "Predicted",
                [f"R²{cohort.scope} {with_ci(cohort.score, 2)}"],
                height=2.5,
            )
            for cohort in cohorts
        ]
        return panel_figures("predicted-observed", caption, panels, Priority.ESSENTIAL)

    def further_results(self, scores: RegressionScores) -> list[str]:
        error, correlation = (with_ci(scores.metrics[key], 2) for key in ("mae", "spearman"))
        return [f"The mean absolute error was {error}, and Spearman's correlation {correlation}."]

    def calibration_results(self, scores: RegressionScores) -> list[str]:
        names = {"calibration_slope": "calibration slope", "mean_error": "mean error (predicted minus observed)"}
        measures = {name: scores.metrics.get(key, UNKNOWN) for key, name in names.items()}
        return [f"the {name} was {with_ci(measure, 2)}" for name, measure in measures.items() if known(measure)]

    def miscalibration(self, scores: RegressionScores) -> list[str]:
        error = scores.metrics["mean_error"]
        if not (error.low > 0 or error.high < 0):
            return []
        side = "high" if error.estimate > 0 else "low"
        return [f"the predictions were too {side} by {abs(error.estimate):.3g} on average"]

    def in_practice(self, scores: RegressionScores) -> str:
        return f"the mean absolute error was {with_ci(scores.metrics['mae'], 2)}"

    def direction(self, group: int | None, *, rises: bool) -> str:
        return f"a {'higher' if rises else 'lower'} value of {self._quantity}"

    def score_link(self, constants: Mapping[str, float]) -> str:
        return f"The score is the prediction of {self._quantity}."

    def prediction_scales(self, constants: Mapping[str, float], lowest: float, highest: float) -> list[Scale]:
        return [
            (f"Prediction of {self._quantity}", {f"{value:.10g}": value for value in round_values(lowest, highest)})
        ]


def _predicted_against_observed(scores: RegressionScores, axes: "Axes") -> list[Any]:
    dots = axes.plot(
        scores.observed,
        scores.predicted,
        "o",
        alpha=min(0.6, 150 / len(scores.observed) + 0.1),
        markersize=3.5,
        markeredgewidth=0,
    )
    ends = [extreme([*scores.observed, *scores.predicted]) for extreme in (min, max)]
    axes.plot(ends, ends, ":", color=GREY)
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    axes.ticklabel_format(scilimits=(-2, 4))
    return dots
