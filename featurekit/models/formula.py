"""A linear model as one formula in its features' own units, worked out from the steps that make its predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from featurekit.evaluation.intervals import safe_divide
from featurekit.models.clinical_model import ImageScore
from featurekit.models.combat import ComBat
from featurekit.models.paper_pipeline import Rescale
from featurekit.models.scaling import CLIP, Standardise
from featurekit.outcomes.classes.softmax import Softmax
from featurekit.outcomes.survival.baseline import BaselineHazard
from featurekit.steps import FillBlanks, KeepColumns, Linear, Step, missing_cells


@dataclass(frozen=True)
class Formula:
    """A score that is `intercepts` plus each term's value times its `coefficients`, which are (terms, equations).

    The score is a predicted value, a log hazard, or the log odds of each class but the first against that one.
    `columns` are the terms' places among the model's inputs. A blank value is replaced by `fill`, and a value is then
    kept between `low` and `high`, which are NaN where there is no limit. `means` are those of the training lesions
    after that.
    """

    columns: np.ndarray
    coefficients: np.ndarray
    intercepts: np.ndarray
    fill: np.ndarray
    low: np.ndarray
    high: np.ndarray
    means: np.ndarray
    zero_is_blank: bool = False

    @classmethod
    def plain(cls, coefficients: np.ndarray, intercepts: np.ndarray) -> "Formula":
        """The formula that takes every input as it is."""
        unset = np.full(len(coefficients), np.nan)
        return cls(np.arange(len(coefficients)), coefficients, intercepts, unset, unset, unset, unset)

    def __getitem__(self, terms: np.ndarray | slice) -> "Formula":
        return replace(self, **{name: getattr(self, name)[terms] for name in _FIELDS_BY_TERM})

    def term_values(self, inputs: np.ndarray) -> np.ndarray:
        """The filled and clipped value of each term, as (lesions, terms)."""
        values = inputs[:, self.columns].astype(float)
        filled = np.where(missing_cells(values, self.zero_is_blank), self.fill, values)
        return np.fmin(np.fmax(filled, self.low), self.high)

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        """The lesions' scores, as (lesions, equations)."""
        return self.term_values(inputs) @ self.coefficients + self.intercepts

    @property
    def base_values(self) -> np.ndarray:
        """The mean score of the training lesions, in each equation."""
        return self.means @ self.coefficients + self.intercepts

    def contributions(self, inputs: np.ndarray) -> np.ndarray:
        """What each term adds to the `base_values`, as (lesions, terms, equations). These are its exact SHAP values."""
        return (self.term_values(inputs) - self.means)[..., None] * self.coefficients

    def line_through(self, inputs: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return slopes and means for which one lesion's score is `slopes @ (inputs - means)`, up to a constant.

        A clipped input has a smaller slope. The score weighs the classes by `direction`, which adds up to 0.
        """
        slopes, means = np.zeros((2, len(inputs)))
        distances = np.nan_to_num(inputs[self.columns] - self.fill)
        shares = safe_divide(np.abs(self.term_values(inputs[None])[0] - self.fill), np.abs(distances), 1)
        slopes[self.columns] = self.coefficients @ direction[-len(self.intercepts) :] * shares
        means[self.columns] = self.fill
        return slopes, means

    def before_combat(self, combat: ComBat, site: int) -> "Formula":
        """The formula for features of a training site that are not yet harmonised. They are the first inputs."""
        factors, shifts = np.ones(len(self.columns)), np.zeros(len(self.columns))
        harmonised = self.columns < len(combat.mean)
        factors[harmonised], shifts[harmonised] = (part[self.columns[harmonised]] for part in combat.line_at(site))
        limits = {name: (getattr(self, name) - shifts) / factors for name in ("fill", "low", "high", "means")}
        return replace(self.of_rescaled(factors, shifts), **limits)

    def of_rescaled(self, factors: np.ndarray, shifts: np.ndarray) -> "Formula":
        """The coefficients and intercepts for values that are first multiplied by `factors` and moved by `shifts`."""
        coefficients = self.coefficients * factors[:, None]
        return replace(self, coefficients=coefficients, intercepts=self.intercepts + shifts @ self.coefficients)

    def _before(self, step: Step) -> "Formula | None":
        """The formula for the inputs of a step whose outputs this one takes, or None if the step is not linear."""
        columns = self.columns
        match step:
            case Linear(slopes, offsets):
                intercepts = self.intercepts + offsets[columns] @ self.coefficients
                return Formula.plain(slopes[:, columns] @ self.coefficients, intercepts)
            case KeepColumns():
                return replace(self, columns=step.columns[columns])
            case FillBlanks(means, zero_is_missing):
                fill = means[columns].astype(float)
                return replace(self, fill=fill, means=fill, zero_is_blank=zero_is_missing)
            case Rescale(centre, spread):
                return self.of_rescaled(1 / spread[columns], -centre[columns] / spread[columns])
            case Standardise():
                mean, scale = step.mean[columns].astype(float), step.scale[columns]
                deviation = safe_divide(1.0, scale, 0)
                means = mean + np.broadcast_to(step.centre, step.mean.shape)[columns] * deviation
                limits = {"low": mean - CLIP * deviation, "high": mean + CLIP * deviation}
                return replace(self.of_rescaled(scale, -mean * scale), fill=mean, means=means, **limits)
            case ImageScore():
                scores = len(step.offsets)
                images, clinical = _before_steps(self[:scores], step.steps), self[scores:]
                assert images is not None
                clinical = replace(clinical, columns=clinical.columns - scores + len(step.mean))
                joined: dict[str, Any] = {
                    name: np.concatenate([getattr(images, name), getattr(clinical, name)]) for name in _FIELDS_BY_TERM
                }
                return replace(images, **joined)
        return None


_FIELDS_BY_TERM = ("columns", "coefficients", "fill", "low", "high", "means")


def formula_of(steps: Sequence[Step]) -> Formula | None:
    """A model's formula, without the terms whose coefficient is 0. It is None if the model is not linear."""
    link = next((at for at, step in enumerate(steps) if isinstance(step, Softmax | BaselineHazard)), len(steps))
    if not (link and isinstance(last := steps[link - 1], Linear)):
        return None
    outputs = np.eye(len(last.offsets))
    if steps[link:] and isinstance(steps[link], Softmax):
        outputs = outputs[:, 1:] - outputs[:, :1]
    formula = _before_steps(Formula.plain(outputs, np.zeros(outputs.shape[1])), steps[:link])
    return formula and formula[np.flatnonzero(formula.coefficients.any(axis=1))]


def _before_steps(formula: Formula | None, steps: Sequence[Step]) -> Formula | None:
    """The formula for the inputs of these steps, given that for their outputs."""
    for step in reversed(steps):
        formula = formula and formula._before(step)
    return formula
