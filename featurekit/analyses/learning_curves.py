"""The learning curves of a primary model that is a network (figures/learning.svg)."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from featurekit.analyses.performance import presenter_of
from featurekit.analyses.performance.presenter import Presenter
from featurekit.analyses.record import Analysis, Record, Supplement
from featurekit.outcomes.base import SCORE_FIELDS, score_keys
from featurekit.report.parts import Chapter, Figure, Folded, Paragraph, Section
from featurekit.report.plotting import COLOURS, legend, panels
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
        figure = Figure("learning", caption, partial(_learning, presenter_of(record), self.learning), wide=True)
        results = Paragraph(Supplement.MODEL, "The loss was recorded after each epoch.", shows=[figure])
        return [Section("", [Folded("Training", [figure])], [results], chapter=Chapter.DETAILS)]


def _learning(presenter: Presenter, trainings: Sequence[TrainingHistory]) -> "Axes":
    loss_axes, score_axes = panels("Epoch", presenter.loss_name, columns=2, count=2)
    for training in trainings:
        numbers = np.arange(len(training.epochs)) + 1
        lines = loss_axes.plot(numbers, [epoch.loss for epoch in training.epochs], ".-", color=COLOURS[0])
        lines += loss_axes.plot(numbers, [epoch.validation_loss for epoch in training.epochs], ".-", color=COLOURS[1])
        scores = np.array([epoch.validation_score for epoch in training.epochs], float)
        score_axes.plot(numbers, scores, ".-", color=COLOURS[1])
        best_score = scores[training.best - 1]
        kept = score_axes.plot(training.best, best_score, "o", color="black", fillstyle="none", markersize=7)
    bottom = min(score_axes.get_ylim()[0], presenter.metric.chance)
    score_axes.set(ylabel=f"Validation {presenter.metric.title}", ylim=(bottom, 1.02))
    for axes in (loss_axes, score_axes):
        axes.locator_params("x", integer=True, min_n_ticks=1)
    legend(loss_axes, lines, ["Training", "Validation"], "upper right")
    legend(score_axes, kept, ["Epoch kept"], "lower right")
    return loss_axes
