"""Every model that a study tried, and the best one's score once corrected for that (tables/models.csv, runs.csv)."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from featurekit.analyses.performance import presenter_of
from featurekit.analyses.performance.presenter import Presenter
from featurekit.analyses.record import Analysis, Findings, Methods, Record, Supplement
from featurekit.analyses.wording import PUBLISHED_CLASSIFIERS, features_name, model_name
from featurekit.errors import counted
from featurekit.evaluation.intervals import Estimate
from featurekit.evaluation.samples import Predictions
from featurekit.models.specs import ModelSpec, learner_kind
from featurekit.outcomes.base import Outcome
from featurekit.outcomes.classes.scores import f1_draws
from featurekit.report.formatting import in_words, joined, with_ci
from featurekit.report.parts import Chapter, Figure, Folded, Paragraph, Row, Section, Table, tables_in
from featurekit.report.plotting import TICKS, legend, line_count, panels, wrapped
from featurekit.report.references import cite
from featurekit.settings import PAPER_CLASSIFIERS
from featurekit.storage import digest, to_jsonable
from featurekit.study.fitted import FittedStudy
from featurekit.study.history import RESULTS, stored_summary
from featurekit.validation.differences import bias_corrected_best

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A row of a table of models: its names and choices, and the outcome's `point_scores`.
ModelRow = dict[str, Any]


class Best(msgspec.Struct):
    """The model of the grid with the highest leading metric: its score as picked, and corrected for that."""

    extractor: str
    classifier: str
    picked: float
    corrected: Estimate


class Winner(msgspec.Struct):
    """The best of the paper's classifiers by F1, and its scores once corrected for having been picked."""

    extractor: str
    classifier: str
    corrected_f1: Estimate
    corrected_auc: Estimate


class ModelGrid(Analysis, omit_defaults=True):
    """The scores of every combination of features and classifier that was tried, which is called the grid.

    They stand in the order in which the models were declared, since a ranking invites quoting its top row.
    """

    grid: list[ModelRow] = []  # with several sites, each row also has "within_" and the metric's key
    best: Best | None = None
    winner: Winner | None = None
    split: str = ""  # a digest of a network's lesions and test set
    runs: list[ModelRow] = []  # of networks on that split, with their crop and training settings

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        if not study.fitted:
            return cls()
        design, outcome = study.fitted.design, study.outcome
        grid = {model: study.main.predictions[model].first_repeats(design.grid_repeats) for model in design.grid}
        rows = to_jsonable([_row(outcome, model, predictions) for model, predictions in grid.items()])
        result = cls(rows, best_model(outcome, grid, study.seed), best_classifier(outcome, grid, study.seed))
        if network := design.network:
            result.split = digest(
                network.files, study.samples.targets, study.main.primary.rows, study.main.primary.folds
            )
            result.runs = _runs_on_split(study.fitted.output.folder, result.split, rows, network.choices)
        return result

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        paragraphs = []
        models = [ModelSpec(row["extractor"], row["classifier"]) for row in self.grid]
        others = [model for model in models if not record.primary.contains(model)]
        names = [model_name(model, record.outcome) for model in others if not model.selects_features]
        if selecting := sum(model.selects_features for model in others):
            names.append(f"{counted(selecting, 'classifier')} with feature selection ({cite('hybrid')})")
        if names:
            paragraphs.append(Paragraph(Methods.MODEL, f"Secondary analyses used {in_words(names)}."))
        if self.best or self.winner:
            text = (
                "The score of the best of several models was corrected for that choice by bootstrap bias correction "
                f"({cite('bias-correction')})."
            )
            paragraphs.append(Paragraph(Supplement.STATISTICS, text))
        return paragraphs

    def sections(self, record: Record[Any]) -> list[Section]:
        presenter, folds = presenter_of(record), []
        if len(self.grid) > 1:
            key = presenter.charted_metric
            caption = f"{presenter.full_name(key)} of each model {record.main_evaluation.place}."
            caption = joined(caption, _on_repeats(record), "The highest bar is partly luck.")
            figure = Figure(key, caption, partial(_bar_chart, presenter, self.grid), wide=True)
            folds.append(Folded("All models", [self._models_table(presenter, record), figure]))
        if len(self.runs) > len(self.grid):
            folds.append(Folded("Every run on this split", [self._runs_table(presenter, record)]))
        if not folds:
            return []
        text = self._on_best(record) if self.best else "Other networks had been trained on the same patients."
        results = Paragraph(Findings.COMPARISON, text, shows=list(tables_in(folds).values()))
        return [Section("", folds, [results], chapter=Chapter.DETAILS)]

    def _models_table(self, presenter: Presenter, record: Record[Any]) -> Table:
        metric = presenter.metric
        titles = {metric.key: metric.title}
        if record.several_sites:
            titles = {
                f"within_{metric.key}": f"{metric.title} within sites",
                metric.key: f"{metric.title} across sites",
            }
        titles |= {key: presenter.full_name(key) for key in presenter.model_columns if key in self.grid[0]}
        rows = []
        for model in self.grid:
            is_primary = (model["extractor"], model["classifier"]) == record.primary.labels
            name = learner_kind(model["classifier"]).title + (" (primary)" if is_primary else "")
            rows.append(
                Row([features_name(model["extractor"]), name, *_scores(model, list(titles))], strong=is_primary)
            )
        first_further = presenter.metric_names[presenter.model_columns[0]]
        return Table(
            "models",
            f"All models {record.main_evaluation.place}.",
            ["Features", "Model", *titles.values()],
            rows,
            joined(
                "None of these has the clinical variables." if record.primary.is_combined else "",
                _on_repeats(record),
                f"{first_further} and the scores after it are across sites." if record.several_sites else "",
                self._on_best(record),
                *self._on_published_classifiers(presenter, record),
            ),
        )

    def _on_best(self, record: Record[Any]) -> str:
        if not (best := self.best):
            return ""
        title = record.outcome.metric.title + record.main_evaluation.scope
        name = model_name(ModelSpec(best.extractor, best.classifier), record.outcome)
        return (
            f"Of the {len(self.grid)} models that were tried {record.main_evaluation.place}, {name} had the highest "
            f"{title}. After correction for selecting the best, it was {with_ci(best.corrected, 2)}."
        )

    def _on_published_classifiers(self, presenter: Presenter, record: Record[Any]) -> Iterator[str]:
        aim = record.outcome.aim
        if aim and any(ModelSpec(row["extractor"], row["classifier"]).has_fixed_decision_rule for row in self.grid):
            has_lasso = any(ModelSpec(row["extractor"], row["classifier"]).uses_lasso for row in self.grid)
            fixed = "the penalised regressions have" if has_lasso else "ridge regression has"
            yield f"Only {fixed} a threshold fixed for {aim.metric}: the others predict the likeliest class."
        if winner := self.winner:
            name = model_name(ModelSpec(winner.extractor, winner.classifier), record.outcome)
            yield (
                f"Among {PUBLISHED_CLASSIFIERS}, {name} had the highest {presenter.full_name('f1')}. After correction "
                f"for that selection, it was {with_ci(winner.corrected_f1)}."
            )

    def _runs_table(self, presenter: Presenter, record: Record[Any]) -> Table:
        metric = presenter.metric
        titles = {metric.key: f"{metric.title} across sites" if record.several_sites else metric.title}
        titles.setdefault(presenter.charted_metric, presenter.full_name(presenter.charted_metric))
        rows = []
        for run in self.runs:
            names = [features_name(run["extractor"]), learner_kind(run["classifier"]).title]
            choices = [str(run["freeze"]), run["drop_phases"], run["size"]]
            rows.append(Row([*names, *choices, *_scores(run, list(titles))]))
        return Table(
            "runs",
            "Every network that was trained on this split of the patients.",
            ["Backbone", "Architecture", "Stages frozen", "Most phases dropped", "Size (pixels)", *titles.values()],
            rows,
            "Each run has looked at the same test patients, so the best of them is optimistic.",
        )


def _row(outcome: Outcome, model: ModelSpec, predictions: Predictions) -> ModelRow:
    row = {"extractor": model.features, "classifier": model.learner} | outcome.point_scores(predictions)
    if predictions.samples.several_sites:
        row[f"within_{outcome.metric.key}"] = outcome.score(predictions, within_sites=True)
    return row


def best_model(outcome: Outcome, grid: Mapping[ModelSpec, Predictions], seed: int) -> Best | None:
    """The model with the highest leading metric, which with several sites is that within them."""
    if len(grid) < 2:
        return None
    models = list(grid.values())
    within_sites = models[0].samples.several_sites
    if math.isnan(outcome.score(models[0], within_sites=within_sites)):
        return None
    draws, patients = (
        partial(outcome.bootstrap_scores, within_sites=within_sites),
        outcome.effective_patients(models[0], within_sites=within_sites),
    )
    place, (corrected,) = bias_corrected_best(models, [draws], patients, seed)
    return Best(*list(grid)[place].labels, outcome.score(models[place], within_sites=within_sites), corrected)


def best_classifier(outcome: Outcome, grid: Mapping[ModelSpec, Predictions], seed: int) -> Winner | None:
    """The published classifier with the highest F1 score, which is how the paper picks one."""
    classifiers = [candidate for candidate in grid if candidate.learner in PAPER_CLASSIFIERS]
    if len(classifiers) < 2:
        return None
    models = [grid[candidate] for candidate in classifiers]
    place, (f1, auc) = bias_corrected_best(
        models, [f1_draws, outcome.bootstrap_scores], outcome.effective_patients(models[0]), seed
    )
    return Winner(*classifiers[place].labels, f1, auc)


def _runs_on_split(folder: Path, split: str, grid: list[ModelRow], choices: dict[str, Any]) -> list[ModelRow]:
    """This study's runs, behind the folder's earlier ones that had the same lesions and split but other choices."""
    runs = [choices | {name: value for name, value in row.items() if name != "folds"} for row in grid]
    earlier = stored_summary(folder / RESULTS)
    if earlier.get("split") == split:
        runs = earlier["runs"] + runs
    names = ("extractor", "classifier", *choices)
    return list({tuple(run[name] for name in names): run for run in runs}.values())


def _scores(model: ModelRow, keys: Sequence[str]) -> list[float]:
    return [math.nan if model.get(key) is None else float(model[key]) for key in keys]


def _on_repeats(record: Record[Any]) -> str:
    """A note where the grid has another number of repeats than the primary model, which then has two scores."""
    repeats = record.settings.get("grid_repeats")
    if not repeats or repeats == record.headline.repeats:
        return ""
    first = "first repeat" if repeats == 1 else f"first {repeats} repeats"
    return (
        f"So that they can be compared, all are scored here on the {first} of the cross-validation. Elsewhere, the "
        f"primary model and its comparators are reported on {counted(record.headline.repeats, 'repeat')}."
    )


def _bar_chart(presenter: Presenter, grid: Sequence[ModelRow]) -> "Axes":
    key = presenter.charted_metric
    y_name = wrapped(presenter.full_name(key), 36)
    (axes,) = panels("", y_name, columns=2, left=0.45 + 0.14 * line_count(y_name), bottom=0.6)
    extractors = list(dict.fromkeys(row["extractor"] for row in grid))
    classifiers = list(dict.fromkeys(row["classifier"] for row in grid))
    width = min(0.8 / len(classifiers), 0.15 * len(extractors))
    bars = []
    for place, classifier in enumerate(classifiers):
        rows = [row for row in grid if row["classifier"] == classifier]
        offset = (place + 0.5 - len(classifiers) / 2) * width
        centres = [extractors.index(row["extractor"]) + offset for row in rows]
        bars.append(axes.bar(centres, [row[key] for row in rows], 0.92 * width))
        axes.bar_label(bars[-1], fmt="%.2f", fontsize=7, rotation=90 if len(grid) > 14 else 0, padding=2)
    axes.set(ylim=(min(axes.get_ylim()[0], 0), 1.1), yticks=TICKS, xlim=(-0.5, len(extractors) - 0.5))
    axes.set_xticks(
        range(len(extractors)), [wrapped(features_name(name), 80 // len(extractors)) for name in extractors]
    )
    names = [learner_kind(classifier).short_title for classifier in classifiers]
    legend(axes, bars, names, "lower center", ncols=len(classifiers), bbox_to_anchor=(0.5, 0.97))
    return axes
