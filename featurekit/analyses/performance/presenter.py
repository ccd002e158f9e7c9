"""What a report has to know about a kind of outcome. Each kind has a subclass in this folder."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from featurekit.analyses.performance.risks import Risks
from featurekit.analyses.record import Evaluation, Record
from featurekit.evaluation.intervals import Estimate
from featurekit.report.parts import Block, Figure

#: An axis of predictions: its title, and the linear score at each of its labels.
Scale = tuple[str, dict[str, float]]
#: The probabilities that such an axis marks, those first that should keep their label where room is short.
PROBABILITIES = (0.5, 0.1, 0.9, 0.3, 0.7, 0.01, 0.99, 0.05, 0.95, 0.2, 0.8, 0.4, 0.6, 0.001, 0.999)


class Presenter:
    """The words, tables and figures of one kind of outcome. Any `scores` are of that outcome's `scores_type`."""

    metric_names: ClassVar[Mapping[str, str]]
    #: The metrics after the leading one, in the table of all models and in that of missing phases.
    model_columns: ClassVar[tuple[str, ...]]
    phase_columns: ClassVar[tuple[str, ...]]
    charted_metric: ClassVar[str]  # the metric of the bar chart of all models
    loss_name: ClassVar[str]
    # Each of these fills the gap in a sentence.
    output_noun: ClassVar[str]  # "Mean change in ..."
    below_chance: ClassVar[str]  # "The interval lies below chance: ..."
    evidence_colours: ClassVar[str]  # "Below each crop is the evidence: ..."
    example_rule: ClassVar[str]  # "The examples are ..."
    explained_score: ClassVar[str]  # "This slice raises ..."
    higher_in: ClassVar[str]  # heads the group in which a column of the table is highest
    site_terms: ClassVar[str]  # "The clinical model compared patients within sites only: it was ..."
    prior: ClassVar[str]  # "Its slopes had a wide normal prior ..."
    # A subclass sets these from its outcome.
    title: str  # of the page
    convention: str  # what a reader must know to read the scores
    purpose: str  # "A model was developed to ..."
    score_title: str  # "The ... was 0.81", which is the leading metric and what it is of
    effect_name: str  # what a coefficient of the clinical model is shown as
    linear_score: str  # "The model's score, which is ..."

    def __init__(self, record: Record[Any]) -> None:
        self.record = record
        self.outcome: Any = record.outcome
        self.metric = record.outcome.metric

    def full_name(self, key: str) -> str:
        """A metric's name, with the class that it is of where the name alone could mislead."""
        return self.metric_names[key]

    def score_rows(self, scores: Any, across: str) -> dict[str, str]:
        """The title of each metric in the table of scores. That of the leading metric ends in `across`."""
        raise NotImplementedError

    def score_columns(self, scores: Any) -> dict[str, Any]:
        """The columns of the table of scores, by title. Each has `metrics` and a `within_score`."""
        return {"By lesion": scores}

    def note_on_scores(self, scores: Any) -> str:
        """The note below the table of scores."""
        raise NotImplementedError

    def tables(self, evaluation: Evaluation) -> list[Block]:
        """The tables that follow the table of scores, some of them folded."""
        return []

    def measures(self, scores: Any) -> dict[str, Estimate]:
        """The rows of the manuscript's table of performance that follow the leading metric, by title."""
        titles = self.score_rows(scores, "").items()
        return {title: scores.metrics[key] for key, title in titles if key != self.metric.key and key in scores.metrics}

    def main_figures(self, cohorts: Sequence[Evaluation]) -> list[Figure]:
        """The figure of how well the model tells patients apart, with a panel for each cohort."""
        raise NotImplementedError

    def further_figures(self, cohorts: Sequence[Evaluation]) -> list[Figure]:
        """Figures that only the page has."""
        return []

    def risks(self, cohort: Evaluation) -> list[Risks]:
        """The predicted probabilities that can be calibrated and acted on, such as those at each horizon."""
        return []

    def basis(self, scores: Any) -> str:
        """What follows "60 patients", where their number alone does not say how much a score rests on."""
        return ""

    def decision_rule(self, scores: Any) -> str:
        """Sentences on how scores became predicted classes, without which the table of scores cannot be read."""
        return ""

    def further_results(self, scores: Any) -> list[str]:
        """Sentences on the metrics after the leading one."""
        raise NotImplementedError

    def calibration_results(self, scores: Any) -> list[str]:
        """Clauses on calibration, each of which can begin a sentence."""
        raise NotImplementedError

    def miscalibration(self, scores: Any) -> list[str]:
        """Clauses on predictions that were too high or too low, if they were."""
        raise NotImplementedError

    def in_practice(self, scores: Any) -> str:
        """A clause on the most telling of the other metrics, for the answer and the abstract."""
        raise NotImplementedError

    def direction(self, group: int | None, *, rises: bool) -> str:
        """What a feature speaks for, given whether it raises the linear score, which may be that of a `group`."""
        raise NotImplementedError

    def score_link(self, constants: Mapping[str, float]) -> str:
        """Sentences on how a linear model's score becomes its prediction, given the outcome's `formula_constants`."""
        raise NotImplementedError

    def prediction_scales(self, constants: Mapping[str, float], lowest: float, highest: float) -> list[Scale]:
        """The last axes of a nomogram whose scores run from `lowest` to `highest`."""
        raise NotImplementedError
