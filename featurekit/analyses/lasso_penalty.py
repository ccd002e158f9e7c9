"""How the LASSO's penalty was chosen, and its coefficients' path (figures/lasso.svg)."""

import itertools
from functools import partial
from statistics import median
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from featurekit.analyses.record import Analysis, Findings, Methods, Record, Supplement
from featurekit.analyses.wording import features_name
from featurekit.errors import Note, counted
from featurekit.models.lasso import INNER_FOLDS, STEPS_AT_MOST, STEPS_IF_RISEN
from featurekit.models.specs import ModelSpec, Role
from featurekit.report.formatting import joined
from featurekit.report.panels import Panel, panel_figures
from featurekit.report.parts import Block, Paragraph, Priority, Section, Text
from featurekit.report.plotting import COLOURS, GREY
from featurekit.report.references import cite
from featurekit.settings import LEAST_DEVIANCE, ONE_STANDARD_ERROR
from featurekit.storage import from_jsonable
from featurekit.study.fitted import FittedStudy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COUNTS = 7  # above a figure


class LassoPenalty(Analysis):
    """The search for the penalty of a study's first LASSO, on all training patients, with an entry for each penalty.

    `path` has a row for each standardised coefficient that was ever other than 0, which belongs to one of `columns`.
    """

    key = "lasso"

    model: ModelSpec
    penalties: list[float]
    deviances: list[float]
    errors: list[float]
    chosen: int
    columns: list[int]
    path: list[list[float]]
    kept_by_fold: list[int]  # the number of features in each fold's model

    @classmethod
    def compute(cls, study: FittedStudy) -> Self | None:
        spec = next((spec for spec in study.final_models if spec.uses_lasso), None)
        if not (study.fitted and spec):
            return None
        kept = [len(model.facts["kept"]) for model in study.fitted.in_every_fold(spec)]
        return from_jsonable(
            cls, {**study.fitted.final(spec).facts["search"], "model": vars(spec), "kept_by_fold": kept}
        )

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        outcome, settings, name = record.outcome, record.settings, self.model.penalty_name
        regression = outcome.terms.regression_name
        if len(outcome.shown_classes) > 2:
            regression = f"multinomial {regression}"
        penalty = f"an L1 penalty ({cite('lasso')})"
        if settings["l1_ratio"] < 1:
            penalty = f"a mix of an L1 and an L2 penalty (alpha = {settings['l1_ratio']:g})"
        rules = {
            LEAST_DEVIANCE: "the one with the least deviance",
            ONE_STANDARD_ERROR: "the largest whose deviance was within one standard error of the least",
        }
        choice = f"Its penalty was fixed at λ = {settings['penalty']}."
        gaps = ["How that penalty was chosen. If it was chosen on these patients, the scores are optimistic."]
        if rule := rules.get(settings["penalty"]):
            gaps = []
            choice = (
                f"Within each fold's training patients, and again for the final model, its penalty λ was chosen by "
                f"{INNER_FOLDS}-fold cross-validation grouped by patient, as {rule}. Each λ that was tried was 9% "
                f"below the last. The search ended {STEPS_IF_RISEN} values after the least deviance if that had risen "
                f"by a standard error, {STEPS_AT_MOST} values after it otherwise, or at the end of glmnet's "
                "default range."
            )
        text = joined(
            "" if self.model.role is Role.PRIMARY else f"The {name} was fitted as a secondary model.",
            f"The {name} was a {regression} with {penalty}, with the objective function of glmnet ({cite('glmnet')}).",
            "Missing values were given the training mean, and features were clipped at three SDs and standardised.",
            "Tied times were treated by Breslow's method, as was the baseline hazard." if outcome.censored else "",
            "A patient's lesions shared a weight of 1."
            if outcome.censored and record.counts.lesions > record.counts.patients
            else "",
            choice,
            "Only patients on whom the backbone had not been fine-tuned counted in that deviance."
            if self.model.fine_tuned and rule
            else "",
        )
        how = "was chosen by cross-validation within the training patients" if rule else "was fixed"
        summary = f"The {name} ({cite('lasso')}) selected features, and its penalty {how}."
        return [Paragraph(Methods.MODEL, summary, gaps), Paragraph(Supplement.MODEL, text)]

    def cautions(self, record: Record[Any]) -> list[Note]:
        is_common = self.model.role is Role.PRIMARY and 2 * self.kept_by_fold.count(0) >= len(self.kept_by_fold)
        return [Note(self._on_empty_folds(), "caution")] if is_common else []

    def sections(self, record: Record[Any]) -> list[Section]:
        name, kept, is_primary = self.model.penalty_name, self.kept_by_fold, self.model.role is Role.PRIMARY
        of_features = f" on {features_name(self.model.features)} features" if record.images else ""
        text = joined(
            f"In the {len(kept)} folds, the {name}{of_features} kept a median of {median(kept):g} features (range "
            f"{min(kept)} to {max(kept)}).",
            self._on_empty_folds(),
            f"On all training patients its penalty was λ = {self.penalties[self.chosen]:.3g}.",
        )
        caption = (
            f"Choice of the {name}'s penalty on all training patients. (A) Deviance in inner cross-validation, with "
            "one standard error. (B) Coefficients of the standardised features, in colour if the final model had them. "
            "The numbers above count the features kept, and the dashed line is the λ of the final model."
        )
        panels = [
            Panel("", partial(_curve, self), "log(λ)", "Deviance"),
            Panel("", partial(_path, self), "log(λ)", "Coefficient"),
        ]
        figures = panel_figures("lasso", caption, panels, Priority.IF_ROOM if is_primary else Priority.SUPPLEMENT)
        blocks: list[Block] = [Text(text), *figures]
        return [Section(f"The {name}'s penalty", blocks, [Paragraph(Findings.MODEL, text, shows=blocks)])]

    def _on_empty_folds(self) -> str:
        if not (empty := self.kept_by_fold.count(0)):
            return ""
        result = (
            "In those folds the model had only the clinical variables"
            if self.model.is_combined
            else "Such a model predicted the same for everyone, and was scored as chance"
        )
        folds = counted(len(self.kept_by_fold), "fold")
        return f"The {self.model.penalty_name} kept no feature in {empty} of {folds}. {result}."


def _curve(search: LassoPenalty, axes: "Axes") -> list[Any]:
    logs = _mark_penalties(search, axes)
    deviances, errors = np.array(search.deviances), np.array(search.errors)
    axes.vlines(logs, deviances - errors, deviances + errors, color=GREY, linewidth=0.8)
    axes.plot(logs, deviances, "o", color=COLOURS[1], markersize=3)
    return []


def _path(search: LassoPenalty, axes: "Axes") -> list[Any]:
    logs = _mark_penalties(search, axes)
    colours = itertools.cycle(COLOURS[:6])
    axes.axhline(0, color="black", linewidth=0.5)
    for coefficients in sorted(search.path, key=lambda coefficients: bool(coefficients[search.chosen])):
        colour = next(colours) if coefficients[search.chosen] else "#cccccc"
        axes.plot(logs, coefficients, color=colour, linewidth=0.9)
    return []


def _mark_penalties(search: LassoPenalty, axes: "Axes") -> np.ndarray:
    """Mark the chosen penalty and the numbers of features above a panel, and return the penalties' logarithms."""
    axes.ticklabel_format(axis="y", scilimits=(-2, 4), useOffset=False)
    logs = np.log(search.penalties)
    axes.axvline(logs[search.chosen], color="black", linestyle="--", linewidth=0.8)
    step = len(logs) // _MOST_COUNTS + 1
    for place in range(search.chosen % step, len(logs), step):
        count = len({column for column, row in zip(search.columns, search.path) if row[place]})
        axes.text(logs[place], 1.02, str(count), ha="center", transform=axes.get_xaxis_transform())
    return logs
