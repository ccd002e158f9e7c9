"""How a study of a quantity is shown."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from featurekit.errors import counted, listed
from featurekit.outcomes.regression import RegressionScores
from featurekit.report.evaluations import Evaluation
from featurekit.report.outcomes import Presenter
from featurekit.report.parts import Figure
from featurekit.report.plotting import GREY, Drawings, panels
from featurekit.report.wording import known, number, with_ci
from featurekit.results.record import Comparison, Example, Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class RegressionPresenter(Presenter):
    metric_names: ClassVar[dict[str, str]] = {
        "r2": "R²",
        "mae": "Mean absolute error",
        "spearman": "Spearman's correlation",
        "mean_error": "Mean error, predicted less observed",
    }
    model_columns = phase_columns = ("mae", "spearman")
    charted_metric = "r2"
    loss_name = "Squared error"
    group_noun = "label"
    output_noun = "prediction"
    below_chance = "the model does worse than these lesions' own mean"
    why_unscored = "has too few different labels"
    regression_name = "linear regression"
    effects_are_ratios = False
    evidence_colours = "red raises its prediction, and blue lowers it"
    higher_in = "Highest for outcomes of"

    @property
    def _quantity(self) -> str:
        return self.outcome.title or "the outcome"

    def title(self) -> str:
        return f"Predicting {self.outcome.title or 'a quantity'}"

    def make_up(self, record: Record[RegressionScores]) -> str:
        if record.characteristics:  # whose sentences give its median and quartiles
            return ""
        ranges = listed(f"{group.name} in {group.lesions:,}" for group in record.counts.groups)
        return f"The value of {self._quantity} was {ranges} of the lesions."

    def convention(self) -> str:
        return "an R² of 0 is no better than the mean"

    def achievement(self) -> str:
        return f"predicts {self._quantity} with an R²"

    def needed_to_score(self) -> str:
        return "patients with at least three lesions in all, whose labels differ"

    def in_practice(self, scores: RegressionScores) -> str:
        error, correlation = scores.metrics["mae"].estimate, number(scores.metrics["spearman"].estimate, 2)
        return f"predictions are off by {error:.3g} on average, and their Spearman correlation is {correlation}"

    def effect_name(self) -> str:
        return f"Difference in {self._quantity}"

    def direction(self, group: int | None, *, rises: bool) -> str:
        return f"a {'higher' if rises else 'lower'} value of {self._quantity}"

    def miscalibration(self, scores: RegressionScores) -> str:
        error = scores.metrics["mean_error"]
        if not (error.low > 0 or error.high < 0):
            return ""
        low, high = sorted((abs(error.low), abs(error.high)))
        side = "high" if error.estimate > 0 else "low"
        return (
            f"Its predictions are too {side} by {abs(error.estimate):.3g} on average (95% CI {low:.3g} to {high:.3g})."
        )

    def score_rows(self, scores: RegressionScores, across: str) -> dict[str, str]:
        return self.metric_names | {"r2": f"R²{across}"}

    def note_on_scores(self, scores: RegressionScores) -> str:
        return f"Errors are in the unit of {self._quantity}."

    def further_results(self, record: Record[RegressionScores], evaluation: Evaluation) -> list[str]:
        error, correlation = evaluation.scores.metrics["mae"], evaluation.scores.metrics["spearman"]
        return [
            f"The mean absolute error was {with_ci(error)}, and Spearman's correlation between predicted and "
            f"observed values {with_ci(correlation, 2)}."
        ]

    def calibration(self, scores: RegressionScores) -> str:
        error = scores.metrics["mean_error"]
        return f"The mean error, predicted less observed, was {with_ci(error)}." if known(error) else ""

    def scarcity(self, scores: Any) -> str:
        return f"only {counted(scores.scarce.count, 'patient')}"

    def example_caption(self, example: Example, record: Record[RegressionScores]) -> str:
        return f"observed {example.label}, predicted {example.predicted}."

    def captions(self, evaluation: Evaluation) -> list[Figure]:
        repeat = ", in the first repeat" if evaluation.scores.repeats > 1 else ""
        caption = (
            f"Predicted against observed values of {self._quantity} {evaluation.place}{repeat}. On the dotted line "
            "they agree."
        )
        return [Figure("predicted-observed", caption)]

    def figures(self, scores: RegressionScores, rivals: Sequence[tuple[str, Comparison]] = ()) -> Drawings:
        return {"predicted-observed": partial(_predicted_against_observed, scores)}


def _predicted_against_observed(scores: RegressionScores) -> "Axes":
    (axes,) = panels("Observed", "Predicted", left=0.7)
    axes.plot(scores.observed, scores.predicted, "o", alpha=0.5, markersize=3.5, markeredgewidth=0)
    ends = [extreme([*scores.observed, *scores.predicted]) for extreme in (min, max)]
    axes.plot(ends, ends, ":", color=GREY)
    return axes


PRESENTER = RegressionPresenter
