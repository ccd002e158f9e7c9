"""A nomogram of the combined model, or of a short formula (figures/nomogram.svg and tables/nomogram.csv).

Its points are those of R's rms: the variable with the largest range of effect runs from 0 to 100.
"""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import msgspec
import numpy as np

from featurekit.analyses.performance import presenter_of
from featurekit.analyses.record import Analysis, Methods, Record
from featurekit.analyses.wording import model_name, term_title
from featurekit.errors import listed
from featurekit.extractors.features import COVARIATES
from featurekit.models.learner import Model
from featurekit.models.specs import ModelSpec, Role
from featurekit.report.formatting import capitalised, joined
from featurekit.report.parts import Figure, Folded, Paragraph, Row, Section, Table
from featurekit.report.plotting import panels, round_values, short
from featurekit.study.fitted import FittedStudy
from featurekit.study.formulas import IMAGE_SCORE, NamedFormula

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_AXES = 15
_MOST_POINTS = 100
_FEW_LESIONS = 10
_WIDTH, _LEFT, _RIGHT, _ROW_HEIGHT = 6.7, 2.1, 0.35, 0.46  # inches
_CHARACTER = 0.062  # inches, at the size of a label
_NAME_WIDTH = 34  # characters in a line


class Axis(msgspec.Struct):
    """One variable of a nomogram, with the points of some of its values, or of each of its categories.

    The `rare` categories are those that few training lesions had.
    """

    name: str
    labels: list[str]
    points: list[float]
    is_categorical: bool = False
    rare: list[str] = []


class Nomogram(Analysis):
    """The axes of a model's nomogram. Its score is `lowest_score` plus the total points over `points_per_unit`."""

    key = "nomogram"

    model: ModelSpec
    axes: list[Axis]
    lowest_score: float
    points_per_unit: float
    constants: dict[str, float]

    @classmethod
    def compute(cls, study: FittedStudy) -> Self | None:
        if not study.fitted or len(study.outcome.shown_classes) > 2:  # whose probabilities follow from no single sum
            return None
        models = study.final_models
        signatures = [spec for spec in models if spec.role is Role.PRIMARY or spec.uses_lasso]
        if study.saved.harmonisers or study.primary.fine_tuned:  # then a reader could not measure the features
            signatures = []
        for spec in (*(spec for spec in models if spec.is_combined), *signatures):
            if (named := study.formula_of(spec, models[spec])) and (terms := _terms(study, spec, models[spec], named)):
                return cls.of(spec, *terms, study.outcome.formula_constants(models[spec].steps))
        return None

    @classmethod
    def of(cls, model: ModelSpec, effects: Sequence[Axis], intercept: float, constants: dict[str, float]) -> Self:
        """The nomogram of axes whose `points` are still their parts of the score."""
        points_per_unit = _MOST_POINTS / max(np.ptp(axis.points) for axis in effects)
        axes = [
            msgspec.structs.replace(axis, points=[(part - min(axis.points)) * points_per_unit for part in axis.points])
            for axis in effects
        ]
        lowest_score = intercept + sum(min(axis.points) for axis in effects)
        return cls(model, axes, float(lowest_score), float(points_per_unit), constants)

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        text = f"A nomogram was drawn from the coefficients of {self._subject(record)}."
        return [Paragraph(Methods.MODEL, text)]

    def sections(self, record: Record[Any]) -> list[Section]:
        most = sum(max(axis.points) for axis in self.axes)
        predictions = []
        highest_score = self.lowest_score + most / self.points_per_unit
        for name, scores in presenter_of(record).prediction_scales(self.constants, self.lowest_score, highest_score):
            totals = {label: (score - self.lowest_score) * self.points_per_unit for label, score in scores.items()}
            reached = {label: total for label, total in totals.items() if 0 <= total <= most}
            predictions.append(Axis(name, list(reached), list(reached.values())))
        rare = listed(f"{axis.name} = {label}" for axis in self.axes for label in axis.rare)
        caption = joined(
            f"Nomogram of {self._subject(record)}.",
            "Read each variable's points on the top line, and add them up. The prediction stands below that total.",
            "A patient with several lesions takes the highest total."
            if record.outcome.censored and record.counts.lesions > record.counts.patients
            else "",
            rare and f"The points for {rare} rest on fewer than {_FEW_LESIONS} lesions, and are unreliable.",
        )
        figure = Figure("nomogram", caption, partial(_draw, self.axes, predictions), wide=True, in_body=True)
        rows = [
            Row([axis.name, *cells]) for axis in (*self.axes, *predictions) for cells in zip(axis.labels, axis.points)
        ]
        note = "Points between two values of a variable lie on a straight line. A prediction's are the total points."
        table = Table("nomogram", "Points of the nomogram.", ["Variable", "Value", "Points"], rows, note, digits=1)
        results = Paragraph("Nomogram", f"The nomogram shows {self._subject(record)}.", shows=[figure, table])
        return [Section("Nomogram", [figure, Folded("Its points", [table])], [results])]

    def _subject(self, record: Record[Any]) -> str:
        if self.model.role is Role.PRIMARY:
            return "the primary model"
        name = "the combined model" if self.model.is_combined else model_name(self.model, record.outcome)
        return f"{name}, which is not the primary one"


def _terms(study: FittedStudy, spec: ModelSpec, model: Model, named: NamedFormula) -> tuple[list[Axis], float] | None:
    """Each variable's part of the score over its training range, and the intercept; or None if they cannot be drawn."""
    inputs, score_name = study.inputs_of(model, study.training_rows).values, "Image score"
    if spec.is_combined:
        image_score, named = named.stages(model.steps)
        scores = image_score.formula.scores(inputs)
        if spec.fine_tuned:  # its features are not kept, and the score is in standard deviations
            scores = np.resize([-3.0, 3.0], scores.shape)
        elif spec.role is not Role.PRIMARY and study.primary.uses_lasso and len(image_score.terms):
            scores, named = _in_primary_score(study, inputs, scores, named)
            score_name = f"{study.primary.penalty_name} score"
        inputs = np.hstack([scores, study.features[COVARIATES][study.training_rows].values])
    formula, axes = named.formula, []
    if not 0 < len(groups := dict.fromkeys(named.groups[column] for column in formula.columns)) <= _MOST_AXES:
        return None
    values, slopes = formula.term_values(inputs), dict(zip(named.terms, formula.coefficients[:, 0].tolist()))
    categorical = {one.name: one for one in study.saved.description.covariates if one.levels and spec.is_combined}
    for place, column in enumerate(formula.columns):
        if covariate := categorical.pop(group := named.groups[column], None):
            parts = [slopes.get(name, 0.0) for name in covariate.columns]
            counts = np.nansum(inputs[:, [named.names.index(name) for name in covariate.columns]], axis=0)
            rare = [level for level, count in zip(covariate.levels, counts) if count < _FEW_LESIONS]
            axes.append(Axis(covariate.name, list(covariate.levels), parts, is_categorical=True, rare=rare))
        elif not any(axis.is_categorical and axis.name == group for axis in axes):
            name = capitalised(score_name) if group == IMAGE_SCORE else term_title(named.names[column], spec)
            ticks = _ticks(values[:, place], formula.low[place], formula.high[place])
            axes.append(Axis(name, list(ticks), [tick * slopes[named.names[column]] for tick in ticks.values()]))
    return (axes, float(formula.intercepts[0])) if len(axes) <= max(_MOST_AXES, len(groups)) else None


def _in_primary_score(
    study: FittedStudy, inputs: np.ndarray, scores: np.ndarray, named: NamedFormula
) -> tuple[np.ndarray, NamedFormula]:
    """The primary LASSO's scores, and a combined formula that takes those, so that the printed formula feeds its axis.

    The combined model's own image `scores` are the same but for their unit and origin.
    """
    primary = study.formula_of(study.primary, study.saved.model)
    assert primary is not None
    own_scores, formula = primary.formula.scores(inputs), named.formula
    slope, offset = np.polyfit(own_scores[:, 0], scores[:, 0], 1)
    is_score = formula.columns == 0
    return own_scores, replace(named, formula=formula.of_rescaled(np.where(is_score, slope, 1), is_score * offset))


def _ticks(values: np.ndarray, low: float, high: float) -> dict[str, float]:
    """Round values that cover a variable's range, by their labels. Where the model clips it, the axis ends there."""
    ticks = round_values(values.min(), values.max(), whole=bool((values % 1 == 0).mean() > 0.5))
    digits = max(math.ceil(math.log10(max(map(abs, ticks)) / (ticks[1] - ticks[0]))) + 2, 3)
    lowest, highest = (float(f"{limit:.{digits}g}") for limit in (low, high))
    labelled = {f"≤ {lowest:.10g}": low} if ticks[0] < low else {}
    labelled |= {f"{tick:.10g}": tick for tick in ticks if not (tick < low or tick > high)}
    return labelled | ({f"≥ {highest:.10g}": high} if ticks[-1] > high else {})


class _Line(NamedTuple):
    """An axis as it is drawn, on a scale that runs to `full` points across the page."""

    axis: Axis
    full: float


def _draw(variables: Sequence[Axis], predictions: Sequence[Axis]) -> "Axes":
    totals = round_values(0, sum(max(axis.points) for axis in variables))
    lines = [_Line(_ruler("Points", range(0, _MOST_POINTS + 1, 10)), _MOST_POINTS)]
    lines += [_Line(axis, _MOST_POINTS) for axis in variables]
    lines += [_Line(axis, totals[-1]) for axis in (_ruler("Total points", totals), *predictions) if axis.points]
    (axes,) = panels("", "", columns=2, left=_LEFT, right=_RIGHT, bottom=0.1, height=_ROW_HEIGHT * len(lines) + 0.35)
    axes.set(xlim=(0, 1), ylim=(len(lines) - 0.5, -0.5))
    axes.set_axis_off()
    inches = _WIDTH - _LEFT - _RIGHT
    for row, (axis, full) in enumerate(lines):
        places = np.array(axis.points) / full
        name = textwrap.fill(axis.name, _NAME_WIDTH, max_lines=3, placeholder="…")
        axes.text((0.05 - _LEFT) / inches, row, name, va="center", fontsize=7.5, linespacing=1)
        axes.plot([places.min(), places.max()], [row, row], color="black", linewidth=0.8, clip_on=False)
        labels = _label_sides(axis, places * inches, above=row == 0)
        for place, label, side in labels:
            axes.plot([place / inches] * 2, [row, row + 0.1 * side], color="black", linewidth=0.6, clip_on=False)
            axes.text(place / inches, row + 0.14 * side, label, ha="center", va="top" if side > 0 else "bottom", size=7)
    return axes


def _ruler(name: str, points: Sequence[float]) -> Axis:
    return Axis(name, [f"{value:g}" for value in points], list(points))


def _label_sides(axis: Axis, places: np.ndarray, *, above: bool) -> list[tuple[float, str, int]]:
    """Each tick's place in inches, its label, and 1 if that stands below the line or -1 if above.

    A number for which there is no room is left out. The ends come first, and may take either side.
    """
    placed: list[tuple[float, str, int]] = []

    def has_room(place: float, label: str, side: int) -> bool:
        on_side = [(other, text) for other, text, its_side in placed if its_side == side]
        return all(abs(place - other) > _CHARACTER * (len(label + text) / 2 + 0.7) for other, text in on_side)

    ends = [int(places.argmin()), int(places.argmax())]
    for tick in dict.fromkeys([*ends, *range(len(places))]):
        place, label = float(places[tick]), short(axis.labels[tick], 20)
        sides = (-1,) if above else (1, -1) if axis.is_categorical or tick in ends else (1,)
        if side := next((side for side in sides if has_room(place, label, side)), 0):
            placed.append((place, label, side))
        elif axis.is_categorical:  # it shares the label of the nearest category, whose points are much the same
            nearest = min(range(len(placed)), key=lambda at: abs(placed[at][0] - place))
            placed[nearest] = (placed[nearest][0], f"{placed[nearest][1]}, {label}", placed[nearest][2])
    return placed
