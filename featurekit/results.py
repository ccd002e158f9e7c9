"""Running a study from its design to its published folder, and what the user gets back."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from featurekit.analyses import analyse, check_early, record_from, summary_of
from featurekit.analyses.document import overview, report_of
from featurekit.analyses.model_grid import ModelGrid
from featurekit.analyses.record import RESULTS_FORMAT, Record
from featurekit.analyses.secondary_models import SecondaryModels
from featurekit.errors import InputError, listed
from featurekit.evaluation.intervals import Estimate
from featurekit.report.page import notebook_frame, write_report
from featurekit.report.parts import Block, Manuscript, figures_in, tables_in
from featurekit.report.plotting import plot_process, writing_figures
from featurekit.report.spreadsheets import write_table
from featurekit.settings import Settings
from featurekit.storage import read_json, write_json
from featurekit.study.applying import prepare_prediction
from featurekit.study.design import Design, EarlyCheck
from featurekit.study.fitted import FittedStudy
from featurekit.study.fitting import fit_study
from featurekit.study.history import EARLIER, RESULTS, count_earlier_studies
from featurekit.study.prediction_files import MODEL_SCORES, read_predictions, write_model_scores
from featurekit.study.publishing import StudyFolder, open_output

if TYPE_CHECKING:
    import pandas

_FOR_THE_PAPER = "For a paper: manuscript.docx has an abstract, Methods, Results, tables and figures."


@dataclass(frozen=True, repr=False)
class Results:
    """A finished study or validation. It prints its main results, and shows its report in a notebook.

    Parameters
    ----------
    folder : Path
        The folder that holds its files.
    summary : dict
        The content of results.json.
    record : Record
        The same with types.
    """

    folder: Path
    summary: dict[str, Any]
    record: Record[Any]

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Results":
        """Read a study that this or an earlier release wrote.

        Parameters
        ----------
        folder : path
            The folder that holds its results.json.

        Returns
        -------
        Results
            The study.
        """
        path = Path(folder, RESULTS)
        summary = read_json(path, RESULTS_FORMAT)
        try:
            return cls(Path(folder), summary, record_from(summary))
        except (msgspec.ValidationError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}). Restore it from a copy, or run the study again.") from error

    @property
    def score(self) -> Estimate:
        """The primary model's AUC, R² or C-index, which is that of the cross-validation where there is one."""
        return self.record.headline.score

    @property
    def test_score(self) -> Estimate | None:
        """The same on the held-out patients of a test set or a validation, or None if there are none."""
        if self.record.test:
            return self.record.test.score
        return None if self.record.is_cross_validated else self.score

    @property
    def auc(self) -> Estimate:
        """The same as `score`, in a study of classes."""
        if "auc" not in self.record.headline.metrics:
            raise AttributeError(f"This study has no AUC. Its {self.record.outcome.metric.title} is `score`.")
        return self.score

    @property
    def model(self) -> Path:
        """The folder of the saved model."""
        return self.folder / "model"

    @property
    def report(self) -> Path:
        """The path of report.html."""
        return self.folder / "report.html"

    @property
    def predictions(self) -> "pandas.DataFrame":
        """The content of predictions.csv."""
        return self._read("predictions.csv")

    @property
    def model_scores(self) -> "pandas.DataFrame | None":
        """The content of model-scores.csv, with each model's score for each held-out lesion; or None without one."""
        return self._read(MODEL_SCORES) if (self.folder / MODEL_SCORES).exists() else None

    @property
    def table(self) -> "pandas.DataFrame":
        """A row for each model, in the declared order. Its score on held-out patients is in `test_auc` or the like."""
        import pandas

        key = self.record.outcome.metric.key
        grid, held_out = self.record.get(ModelGrid), self.record.get(SecondaryModels)
        rows = {(row["extractor"], row["classifier"]): dict(row) for row in grid.grid}
        for one in held_out.held_out_models:
            row = rows.setdefault(one.model.labels, {"extractor": one.model.features, "classifier": one.model.learner})
            row |= {
                f"test_{key}": one.score.estimate,
                f"test_{key}_low": one.score.low,
                f"test_{key}_high": one.score.high,
            }
            if one.within_score:
                row[f"test_within_{key}"] = one.within_score.estimate
        return pandas.DataFrame(rows.values()).drop(columns="folds", errors="ignore")

    @property
    def phase_table(self) -> "pandas.DataFrame":
        """For a network on phases, a row for each set of phases, with each metric and its interval."""
        import pandas

        rows = [
            {"phases": " + ".join(row["phases"]), "lesions": row["lesions"], **row["metrics"]}
            for row in self.summary.get("phase_sets", [])
        ]
        return pandas.json_normalize(rows, sep="_").rename(columns=lambda name: name.removesuffix("_estimate"))

    def _read(self, name: str) -> "pandas.DataFrame":
        return read_predictions(self.folder / name, of_classes=bool(self.record.outcome.shown_classes))

    def __repr__(self) -> str:
        text = overview(self.record)
        return f"{text}\n\n{_FOR_THE_PAPER}" if (self.folder / "manuscript.docx").exists() else text

    def _repr_html_(self) -> str:
        return notebook_frame(self.report.read_text(encoding="utf-8"), "Report", 48)


@dataclass(frozen=True, repr=False)
class Prediction:
    """What `predict` made of some new patients.

    Parameters
    ----------
    path : Path
        The path of predictions.csv.
    notes : tuple of str
        What to know about how the patients were read and predicted.
    validation : Results or None
        The validation, if enough lesions have outcomes and are new to the model.
    of_classes : bool
        Whether the model predicts classes.
    """

    path: Path
    notes: tuple[str, ...]
    validation: Results | None
    of_classes: bool

    @property
    def predictions(self) -> "pandas.DataFrame":
        """The content of predictions.csv."""
        return read_predictions(self.path, of_classes=self.of_classes)

    def __repr__(self) -> str:
        lines = [repr(self.validation)] if self.validation else [f"Note: {note}" for note in self.notes]
        return "\n".join([*lines, f"Predictions: {self.path}"])


def find_study(path: Path, *, validation: bool | None = None) -> Path:
    """The folder that is named, or the only study in it. `validation` says which is meant if it has both kinds."""
    if path.name == RESULTS and path.is_file():
        return path.parent
    inside = sorted(file.parent for file in path.glob(f"*/{RESULTS}") if not file.parent.name.startswith(EARLIER))
    if (path / RESULTS).is_file():
        # By default `predict` writes into the very folder that holds the studies' folders.
        if not inside or validation or not Results.load(path).record.is_validation:
            return path
        if validation is None:
            inside.append(path / RESULTS)
    if len(inside) > 1:
        raise InputError(f"{path} holds {len(inside)} studies: {listed(inside)}. Name one of them.")
    if inside:
        return inside[0]
    if not path.is_dir():
        raise InputError(f"{path} is no folder. Name that of a finished study or validation, which holds {RESULTS}.")
    if (path / "predictions.csv").is_file():
        raise InputError(
            f"{path} has predictions but no {RESULTS}. `predict` validates only where it has new patients with enough "
            "outcomes to score, such as some of each class."
        )
    raise InputError(f"{path} holds no finished study or validation. Name a folder with a {RESULTS}.")


def require_own_folder(out: Path, studies: Sequence[Path]) -> None:
    """Stop if writing to `out` would change any of these studies, or other results."""
    remedy = "Name a folder of its own with --out."
    for study in studies:
        if out.resolve().is_relative_to(study.resolve()):
            raise InputError(f"--out {out} would change the folder of the study {study}. {remedy}")
    if any((out / name).exists() for name in (RESULTS, "predictions.csv")):
        raise InputError(f"--out {out} holds other results. {remedy}")


def run_study(make_design: Callable[[Settings, EarlyCheck], Design], settings: Settings) -> Results:
    """Draw up a study's design, fit it, analyse it and publish its folder."""
    with plot_process(settings.runtime.workers) as plotter:
        design = make_design(settings, check_early)
        with open_output(settings.runtime.out, design.folder) as output:
            return _publish(fit_study(design, settings, output), output, plotter)


def run_prediction(model: Path, settings: Settings) -> Prediction:
    """Apply a saved model and publish its predictions, with a validation where the patients allow one."""
    prepared, validation = prepare_prediction(model, settings, check_early), None
    with open_output(settings.runtime.out) as output:
        prepared.write_predictions(output.staged)
        if prepared.can_validate:
            validation = _publish(prepared.validation(output.staged), output)
        else:
            output.publish()
    notes, of_classes = tuple(note.text for note in prepared.notes), bool(prepared.unseen.outcome.shown_classes)
    return Prediction(output.folder / "predictions.csv", notes, validation, of_classes)


def _publish(study: FittedStudy, output: StudyFolder, plotter: Executor | None = None) -> Results:
    """Analyse a fitted study, write its results and its report, and put all of its files in place."""
    study.save(output.staged)
    if study.held_out:
        write_model_scores(output.staged, study, study.held_out)
    record = analyse(study)
    record.earlier_studies = count_earlier_studies(output.out, output.staged, summary_of(record))
    summary = summary_of(record)
    write_json(output.staged / RESULTS, summary)
    write_documents(output.staged, record, plotter)
    output.publish()
    return Results(output.folder, summary, record)


def write_documents(folder: Path, record: Record[Any], plotter: Executor | None = None) -> None:
    """Write a study's figures, its page, its manuscript and its tables. A `plotter` is a process that draws."""
    report = report_of(record)
    write_paper(folder, report.manuscript, report.blocks, plotter)
    write_report(folder, report)


def write_paper(folder: Path, paper: Manuscript, blocks: Sequence[Block], plotter: Executor | None) -> None:
    """Write manuscript.docx, and the files of the tables and figures among some blocks, which include its own."""
    with writing_figures(folder, list(figures_in(blocks).values()), figures_in(paper.blocks), plotter):
        from featurekit.report.manuscript import write_manuscript  # python-docx is slow to import

        for table in tables_in(blocks).values():
            write_table(folder / "tables" / f"{table.name}.csv", table)
    write_manuscript(folder, paper)
