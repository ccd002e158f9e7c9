"""report.html: one file that opens offline."""

from pathlib import Path
from typing import Any

from featurekit.report import narrative
from featurekit.report.answer import answer, cautions
from featurekit.report.captions import captions_of, example_caption, examples_legend
from featurekit.report.evaluations import all_evaluations
from featurekit.report.outcomes import presenter_of
from featurekit.report.parts import Contents
from featurekit.report.radiomics import doubt
from featurekit.report.tables.acquisition import acquisition_sentences
from featurekit.report.templating import load, render
from featurekit.report.wording import capitalised, headline_name, score_name
from featurekit.results.record import Record
from featurekit.storage import write


def load_templates() -> None:
    """Compiling them takes longer than filling them in, and can be done while the study runs."""
    for template in ("base.html", "macros.html", "report.html"):
        load(template)


def write_report(folder: Path, record: Record[Any], contents: Contents) -> None:
    """From the record, and the figures and pictures that are in the folder."""
    presenter = presenter_of(record.outcome)
    evaluations = [
        {
            "title": evaluation.title,
            "prefix": evaluation.figure_prefix,
            "text": presenter.how_called(record, evaluation.scores),
            "figures": [figure.name for figure in captions_of(presenter, record, evaluation)],
        }
        for evaluation in all_evaluations(record)
    ]
    examples = [
        (example.kind, (folder / example.picture).read_bytes(), example_caption(presenter, record, example))
        for example in record.examples
    ]
    page = render(
        "report.html",
        record=record,
        presenter=presenter,
        model=capitalised(headline_name(record, presenter.regression_name)),
        answer=answer(presenter, record),
        cautions=cautions(presenter, record),
        tables=contents.tables,
        characteristics=[name for name in contents.tables if name.startswith("characteristics")],
        on_acquisition=acquisition_sentences(record),
        evaluations=evaluations,
        score_name=score_name(record),
        on_robustness=narrative.robustness_sentences(record),
        radiomics_doubt=doubt(presenter, record),
        captions=contents.figures,
        drawings={path.stem: path.read_bytes() for path in folder.glob("figures/*.svg")},
        examples=examples,
        on_examples=examples_legend(presenter, record),
        methods=contents.methods,
        results=contents.results,
    )
    write(folder / "report.html", page)
