"""A nomogram of the combined model, or of a short formula (figures/nomogram.svg and tables/nomogram.csv).

Its points are those of R's rms: the variable with the largest range of effect runs from 0 to 100.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import msgspec
import numpy as np

from featurekit.analyses.display_names import column_name, level_name
from featurekit.analyses.performance import presenter_of
from featurekit.analyses.record import Analysis, Findings, Methods, Record
from featurekit.analyses.wording import model_name, term_title
from featurekit.errors import listed
from featurekit.extractors.features import COVARIATES
from featurekit.models.learner import Model
from featurekit.models.specs import ModelSpec, Role
from featurekit.report.formatting import capitalised, joined
from featurekit.report.nomogram import MOST_POINTS, Axis, draw_nomogram
from featurekit.report.parts import Figure, Folded, Paragraph, Priority, Row, Section, Table
from featurekit.report.plotting import round_values
from featurekit.study.fitted import FittedStudy
from featurekit.study.formulas import IMAGE_SCORE, IMAGE_SCORE_FILE, PRIMARY_FILE, NamedFormula

_MOST_AXES = 15
_FEW_LESIONS = 10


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
        points_per_unit = MOST_POINTS / max(np.ptp(axis.points) for axis in effects)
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
        axes = [_with_display_names(record, axis) for axis in self.axes]
        most = sum(max(axis.points) for axis in axes)
        predictions = []
        highest_score = self.lowest_score + most / self.points_per_unit
        for name, scores in presenter_of(record).prediction_scales(self.constants, self.lowest_score, highest_score):
            totals = {label: (score - self.lowest_score) * self.points_per_unit for label, score in scores.items()}
            reached = {label: total for label, total in totals.items() if 0 <= total <= most}
            predictions.append(Axis(name, list(reached), list(reached.values())))
        rare = listed(f"{axis.name} = {label}" for axis in axes for label in axis.rare)
        caption = joined(
            f"Nomogram of {self._subject(record)}.",
            "Each variable's points are read on the top line and added up. The prediction stands below their total.",
            "A patient with several lesions takes the highest total."
            if record.outcome.censored and record.counts.lesions > record.counts.patients
            else "",
            *(f"The formula of the axis {axis.name} is in the file {axis.formula}." for axis in axes if axis.formula),
            rare and f"The points for {rare} rest on fewer than {_FEW_LESIONS} lesions, and are unreliable.",
        )
        figure = Figure(
            "nomogram", caption, partial(draw_nomogram, axes, predictions), wide=True, priority=Priority.WANTED
        )
        rows = [Row([axis.name, *cells]) for axis in axes for cells in zip(axis.labels, axis.points)]
        for axis in predictions:
            rows += [Row([axis.name, label, total]) for total, label in sorted(zip(axis.points, axis.labels))]
        note = (
            "Points between two values of a variable lie on a straight line. The last rows give the total points at "
            "which each prediction is reached."
        )
        table = Table("nomogram", "Points of the nomogram.", ["Variable", "Value", "Points"], rows, note, digits=1)
        results = Paragraph(Findings.MODEL, f"The nomogram shows {self._subject(record)}.", shows=[figure, table])
        return [Section("Nomogram", [figure, Folded("Its points", [table])], [results])]

    def _subject(self, record: Record[Any]) -> str:
        if self.model.role is Role.PRIMARY:
            return "the primary model"
        name = "the combined model" if self.model.is_combined else model_name(self.model, record.outcome)
        return f"{name}, which was not the primary one"


def _with_display_names(record: Record[Any], axis: Axis) -> Axis:
    labels, rare = ([level_name(record, axis.name, label) for label in part] for part in (axis.labels, axis.rare))
    return msgspec.structs.replace(axis, name=column_name(record, axis.name), labels=labels, rare=rare)


def _terms(study: FittedStudy, spec: ModelSpec, model: Model, named: NamedFormula) -> tuple[list[Axis], float] | None:
    """Each variable's part of the score over its training range, and the intercept; or None if they cannot be drawn."""
    inputs = study.inputs_of(model, study.training_rows).values
    score_name, score_file = term_title(IMAGE_SCORE, spec), IMAGE_SCORE_FILE
    if spec.is_combined:
        image_score, named = named.stages(model.steps)
        scores = image_score.formula.scores(inputs)
        if spec.fine_tuned:  # its features are not kept, and the score is in standard deviations
            scores = np.resize([-3.0, 3.0], scores.shape)
        elif spec.role is not Role.PRIMARY and study.primary.uses_lasso and len(image_score.terms):
            scores, named = _in_primary_score(study, inputs, scores, named)
            score_name, score_file = capitalised(f"{study.primary.penalty_name} score"), PRIMARY_FILE
        inputs = np.hstack([scores, study.features[COVARIATES][study.training_rows].values])
    categorical = {one.name: one for one in study.saved.description.covariates if one.levels and spec.is_combined}
    formula, axes = named.formula, []
    groups = [named.groups[column] for column in formula.columns]
    places = {group if group in categorical else name: at for at, (group, name) in enumerate(zip(groups, named.terms))}
    if not 0 < len(places) <= _MOST_AXES:
        return None
    values, slopes = formula.term_values(inputs), dict(zip(named.terms, formula.coefficients[:, 0].tolist()))
    for name, place in places.items():
        if covariate := categorical.get(name):
            parts = [slopes.get(column, 0.0) for column in covariate.columns]
            counts = np.nansum(inputs[:, [named.names.index(column) for column in covariate.columns]], axis=0)
            rare = [level for level, count in zip(covariate.levels, counts) if count < _FEW_LESIONS]
            axes.append(Axis(name, list(covariate.levels), parts, is_categorical=True, rare=rare))
        else:
            ticks = _ticks(values[:, place], formula.low[place], formula.high[place])
            title, file = (score_name, score_file) if name == IMAGE_SCORE else (term_title(name, spec), "")
            axes.append(Axis(title, list(ticks), [tick * slopes[name] for tick in ticks.values()], formula=file))
    return axes, float(formula.intercepts[0])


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
