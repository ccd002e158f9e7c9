"""A finished study, read from its files."""

import html
import os
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featurekit import report
from featurekit.evaluation.intervals import Estimate
from featurekit.report import text
from featurekit.results.files import RESULTS, SAME_PATIENT_COLUMN, SITE_COLUMN, as_json, read_record_file, read_summary
from featurekit.results.history import count_earlier_studies
from featurekit.results.output import Output
from featurekit.results.record import Record
from featurekit.storage import unescaped, write_json

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, repr=False)
class Results:
    """`summary` is results.json, and `record` the same with types. It prints, and shows its report in a notebook."""

    folder: Path
    summary: dict[str, Any]
    record: Record[Any]

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Results":
        return cls(Path(folder), read_summary(Path(folder)), read_record_file(Path(folder)))

    @property
    def score(self) -> Estimate:
        """The headline's leading metric, whatever the outcome."""
        return self.record.headline.score

    @property
    def auc(self) -> Estimate:
        """Of the headline, in a study of classes."""
        if "auc" not in self.record.headline.metrics:
            raise AttributeError(f"This study has no AUC. Its {self.record.outcome.metric.title} is `score`.")
        return self.score

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def predictions(self) -> "pandas.DataFrame":
        return read_predictions(self.folder / "predictions.csv")

    @property
    def table(self) -> "pandas.DataFrame":
        """One row for each extractor and classifier, in the order in which they were declared."""
        import pandas

        return pandas.DataFrame(self.record.grid).drop(columns="folds", errors="ignore")

    @property
    def phase_table(self) -> "pandas.DataFrame":
        """Of a network on phases: one row for each set of phases, with each metric and the bounds of its interval."""
        import pandas

        rows = [
            {"phases": " + ".join(row["phases"]), "lesions": row["lesions"], **row["metrics"]}
            for row in self.summary.get("phase_sets", [])
        ]
        return pandas.json_normalize(rows, sep="_").rename(columns=lambda name: name.removesuffix("_estimate"))

    def __repr__(self) -> str:
        return text.overview(self.record)

    def _repr_html_(self) -> str:
        page = html.escape(self.report.read_text(encoding="utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:48em;border:0" title="Report"></iframe>'


def read_predictions(path: Path) -> "pandas.DataFrame":
    """IDs and classes stay text, as they were in the manifest."""
    import pandas

    words = ["patient_id", "lesion_id", "extractor", SAME_PATIENT_COLUMN, SITE_COLUMN]
    if any(column.startswith("p_") for column in pandas.read_csv(path, nrows=0).columns):
        words += ["label", "predicted"]
    return pandas.read_csv(path, converters=dict.fromkeys(words, unescaped))


def finish(output: Output, record: Record[Any], artist: Executor | None = None) -> Results:
    """Write results.json, draw the report from it, here or in an `artist` process, and put everything in place."""
    record.earlier_studies = count_earlier_studies(output.out, output.staged, as_json(record))
    write_json(output.staged / RESULTS, as_json(record))
    staged = Results.load(output.staged)
    draw = partial(report.draw, output.staged.absolute(), staged.record)
    if artist:
        artist.submit(draw).result()
    else:
        draw()
    output.publish()
    return Results(output.folder, staged.summary, staged.record)
