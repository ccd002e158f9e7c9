"""How each kind of outcome is shown: a module here, named by the outcome's tag."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from featurekit.outcomes.base import Outcome
from featurekit.report.evaluations import Evaluation
from featurekit.report.parts import Figure, Table
from featurekit.report.plotting import Drawings
from featurekit.results.record import Comparison, Example, Record


class Presenter:
    """An outcome's words, tables and figures. Wherever `scores` are taken, they are of its `scores_type`."""

    metric_names: ClassVar[Mapping[str, str]]
    #: The metrics after the leading one, in the table of all models and in that of missing phases.
    model_columns: ClassVar[tuple[str, ...]]
    phase_columns: ClassVar[tuple[str, ...]]
    charted_metric: ClassVar[str]  # the metric of the bar chart of all models
    loss_name: ClassVar[str]

    # Each of these fills the gap in a sentence.
    group_noun: ClassVar[str]  # "stratified by ..."
    output_noun: ClassVar[str]  # "Mean change in ..."
    below_chance: ClassVar[str]  # "The interval lies below chance: ..."
    why_unscored: ClassVar[str]  # "The fixed test set ..., so it has no score."
    comparable_patients: ClassVar[str] = "patients"  # "too few ... share a site to tell"
    target_noun: ClassVar[str] = "label"  # "permutations of ...s"
    scored_noun: ClassVar[str] = "lesion"  # "Comparing only ...s of the same site"
    regression_name: ClassVar[str]  # "The clinical model was a ..."
    evidence_colours: ClassVar[str]  # "Below each crop is the evidence: ..."
    higher_in: ClassVar[str]  # heads the group in which a column of the table is highest

    #: Whether the slopes of `Outcome.regress` are logarithms of ratios, and else differences.
    effects_are_ratios: ClassVar[bool] = True
    #: Whether `Outcome.groups` are what is predicted, so that an AUC between them means something.
    groups_are_the_outcome: ClassVar[bool] = False

    def __init__(self, outcome: Any) -> None:
        self.outcome = outcome
        self.metric = outcome.metric

    def title(self) -> str:
        """Of the page."""
        raise NotImplementedError

    def group_names(self, record: Record[Any]) -> list[str]:
        return self.shown_groups([group.name for group in record.counts.groups])

    def shown_groups(self, names: Sequence[str]) -> list[str]:
        """The outcome's groups, as a reader should see them."""
        return list(names)

    def make_up(self, record: Record[Any]) -> str:
        """A sentence on how the outcome is spread over the cohort."""
        raise NotImplementedError

    def convention(self) -> str:
        """What a reader must know to read the scores, for the first line in the terminal."""
        raise NotImplementedError

    def achievement(self) -> str:
        """Fills "the model ... of 0.81", and so ends in the leading metric's name."""
        raise NotImplementedError

    def needed_to_score(self) -> str:
        """Fills "There is no validation: it needs new ...", as `Outcome.can_score` has it."""
        return "patients with different outcomes"

    def in_practice(self, scores: Any) -> str:
        """Fills "Its ...", which stands in the answer when there is no simpler model to compare with."""
        raise NotImplementedError

    def basis(self, scores: Any) -> str:
        """Follows "of 60 patients", where their number alone does not say how much a score rests on."""
        return ""

    def effect_name(self) -> str:
        """What a slope of `Outcome.regress` is shown as."""
        raise NotImplementedError

    def direction(self, group: int | None, *, rises: bool) -> str:
        """Fills "A higher value speaks for ...", given whether it raises the linear score, which may be a group's."""
        raise NotImplementedError

    def miscalibration(self, scores: Any) -> str:
        """Sentences on predictions that are too high or too low, if they are."""
        return ""

    def qualifier(self, key: str) -> str:
        """What a metric is of, where its name alone could mislead."""
        return ""

    def full_name(self, key: str) -> str:
        return f"{self.metric_names[key]} {self.qualifier(key)}".strip()

    def score_rows(self, scores: Any, across: str) -> dict[str, str]:
        """The title of each metric in the page's table of scores. The leading metric's says `across`."""
        raise NotImplementedError

    def score_columns(self, scores: Any) -> dict[str, Any]:
        """That table's columns by title. Each has `metrics` and a `within_score`."""
        return {"By lesion": scores}

    def note_on_scores(self, scores: Any) -> str:
        """Stands below that table."""
        raise NotImplementedError

    def note_on_models(self, record: Record[Any]) -> str:
        """Stands below the table of all models."""
        return ""

    def how_called(self, record: Record[Any], scores: Any) -> str:
        """Sentences on the threshold, without which the table of scores cannot be read."""
        return ""

    def further_results(self, record: Record[Any], evaluation: Evaluation) -> list[str]:
        """That table's further rows, in sentences."""
        raise NotImplementedError

    def calibration(self, scores: Any) -> str:
        """Sentences on how predictions agree with what was observed, whether they do or not."""
        raise NotImplementedError

    def scarcity(self, scores: Any) -> str:
        """Fills "The AUC rests on ...", for scores that are `scarce`."""
        raise NotImplementedError

    def example_caption(self, example: Example, record: Record[Any]) -> str:
        """What was true of a lesion, and what was predicted."""
        raise NotImplementedError

    def on_examples(self, record: Record[Any]) -> str:
        """What a reader must know to read those captions."""
        return ""

    def remarks(self, record: Record[Any]) -> list[str]:
        """The terminal's last lines."""
        return []

    def tables(self, evaluation: Evaluation) -> list[Table]:
        """Those that follow the table of scores."""
        return []

    def figures(self, scores: Any, rivals: Sequence[tuple[str, Comparison]] = ()) -> Drawings:
        raise NotImplementedError

    def captions(self, evaluation: Evaluation) -> list[Figure]:
        """Of `figures`, under the same names, and the main one first."""
        raise NotImplementedError


def presenter_of(outcome: Outcome) -> Presenter:
    """An outcome's module names its subclass as `PRESENTER`."""
    presenter_type: type[Presenter] = importlib.import_module(f"{__name__}.{_tag(outcome)}").PRESENTER
    return presenter_type(outcome)


def _tag(outcome: Outcome) -> str:
    return str(type(outcome).__struct_config__.tag)
