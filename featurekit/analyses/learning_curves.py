"""The learning curves of a primary model that is a network (figures/learning.svg)."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from featurekit.analyses.performance import presenter_of
from featurekit.analyses.record import Analysis, Record, Supplement
from featurekit.outcomes.base import SCORE_FIELDS, score_keys
from featurekit.report.panels import Panel, panel_figures
from featurekit.report.parts import Chapter, Folded, Paragraph, Section
from featurekit.report.plotting import COLOURS
from featurekit.storage import from_jsonable
from featurekit.study.fitted import FittedStudy

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Epoch(msgspec.Struct, rename=SCORE_FIELDS):
    """The losses and the validation score after one epoch."""

    loss: float
    validation_loss: float
    validation_score: float | None


class TrainingHistory(msgspec.Struct):
    """The epochs of one network's training, and which of them was kept."""

    epochs: list[Epoch]
    best: int  # counts from 1


class LearningCurves(Analysis, omit_defaults=True):
    """The loss and the validation score by epoch, for the network of each fold of the first repeat."""

    learning: list[TrainingHistory] = []

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        histories = [model.facts["learning"] for model in study.primary_by_fold if "learning" in model.facts]
        return cls(from_jsonable(list[TrainingHistory], histories, score_keys("score")))

    def sections(self, record: Record[Any]) -> list[Section]:
        if not self.learning:
            return []
        each_fold = ", one for each fold" if len(self.learning) > 1 else ""
        caption = f"Learning curves{each_fold}. A ring marks the epoch that was kept."
        presenter, draw_losses = presenter_of(record), partial(_losses, self.learning)
        draw_scores, score_name = partial(_scores, self.learning, presenter.metric.chance), presenter.metric.title
        figures = panel_figures(
            "learning",
            caption,
            [
                Panel("", draw_losses, "Epoch", presenter.loss_name, ["Training", "Validation"], legend_columns=2),
                Panel("", draw_scores, "Epoch", f"Validation {score_name}", ["Epoch kept"]),
            ],
        )
        results = Paragraph(Supplement.MODEL, "The loss was recorded after each epoch.", shows=figures)
        return [Section("", [Folded("Training", figures)], [results], chapter=Chapter.DETAILS)]


def _losses(trainings: Sequence[TrainingHistory], axes: "Axes") -> list[Any]:
    for training in trainings:
        numbers = np.arange(len(training.epochs)) + 1
        lines = axes.plot(numbers, [epoch.loss for epoch in training.epochs], ".-", color=COLOURS[0])
        lines += axes.plot(numbers, [epoch.validation_loss for epoch in training.epochs], ".-", color=COLOURS[1])
    axes.locator_params("x", integer=True, min_n_ticks=1)
    return lines


def _scores(trainings: Sequence[TrainingHistory], chance: float, axes: "Axes") -> list[Any]:
    for training in trainings:
        scores = np.array([epoch.validation_score for epoch in training.epochs], float)
        axes.plot(np.arange(len(scores)) + 1, scores, ".-", color=COLOURS[1])
        kept = axes.plot(training.best, scores[training.best - 1], "o", color="black", fillstyle="none", markersize=7)
    axes.set_ylim(min(axes.get_ylim()[0], chance), 1.02)
    axes.locator_params("x", integer=True, min_n_ticks=1)
    return kept
