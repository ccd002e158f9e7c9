"""manuscript.docx: a paper in a journal's order, with a few tables and figures, and then its supplement."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import groupby
from pathlib import Path

from featurekit.report.formatting import in_words, joined, with_details
from featurekit.report.parts import Figure, Manuscript, Paragraph, Priority, Table, figures_in, tables_in
from featurekit.report.references import works_cited
from featurekit.report.word import WordFile
from featurekit.storage import write

MANUSCRIPT = "manuscript.docx"
_MOST_TABLES, _MOST_FIGURES = 5, 6
_ENDS_IN_ASIDE = re.compile(r" \([^()]*\)$")  # and not in the bracket of a formula
_FRONT = (
    "Each highlighted gap asks for what only the authors know. Replace or delete them all.",
    "Title, which names the patients, the images and the outcome, and says that a model was developed or validated",
    "Authors and affiliations",
)
_INTRODUCTION = "The clinical problem, existing models, for whom and for what this one is meant, and the study's aim."
_DISCUSSION = "The main findings, how they compare with earlier studies, and what they mean for practice."
_DECLARATIONS = (
    "Funding, and conflicts of interest.",
    "The study's protocol and registration, and any involvement of patients or the public.",
    "Whether and where the data, the settings and the model are shared.",
)


def write_manuscript(folder: Path, paper: Manuscript) -> None:
    """Write manuscript.docx, which takes in the figures that are in the folder."""
    tables, figures = tables_in(paper.blocks), figures_in(paper.blocks)
    table_numbers, figure_numbers = _numbers(tables, _MOST_TABLES), _numbers(figures, _MOST_FIGURES)
    document = WordFile(datetime.fromisoformat(paper.created))

    def add_section(title: str, paragraphs: Sequence[Paragraph]) -> None:
        document.add_heading(title, 1)
        for heading, under_heading in groupby(paragraphs, lambda paragraph: paragraph.heading):
            document.add_heading(heading, 2)
            for paragraph in under_heading:
                document.add_paragraph(_pointing(paragraph, table_numbers, figure_numbers), paragraph.gaps)

    def add_exhibits(headings: tuple[str, str], *, supplementary: bool) -> None:
        if names := [name for name, number in table_numbers.items() if number.startswith("S") == supplementary]:
            document.start_page(tables[name] for name in names)
            document.add_heading(headings[0], 1)
        for name in names:
            document.add_table(f"Table {table_numbers[name]}", tables[name])
        if names := [name for name, number in figure_numbers.items() if number.startswith("S") == supplementary]:
            document.start_page()
            document.add_heading(headings[1], 1)
        for name in names:
            png = (folder / "figures" / f"{name}.png").read_bytes()
            document.add_figure(f"Figure {figure_numbers[name]}", figures[name].caption, png)

    for gap in _FRONT:
        document.add_paragraph("", [gap])
    add_section("Abstract", paper.abstract)
    document.add_heading("Key points", 1)
    for point in paper.key_points:
        document.add_paragraph(point, style="List Bullet")
    document.add_paragraph("", ["Keywords"])
    document.start_page()
    document.add_heading("Introduction", 1)
    document.add_paragraph("", [_INTRODUCTION])
    add_section("Materials and methods", paper.methods)
    add_section("Results", paper.results)
    document.add_heading("Discussion", 1)
    document.add_paragraph("", [_DISCUSSION, joined("The limitations.", *paper.limitations)])
    document.add_heading("Declarations", 1)
    document.add_paragraph("", _DECLARATIONS)
    document.add_heading("References", 1)
    captions = [joined(table.caption, table.note) for table in tables.values()]
    for reference in works_cited(joined(*(paragraph.text for paragraph in paper.paragraphs), *captions)):
        document.add_paragraph(reference)
    add_exhibits(("Tables", "Figures"), supplementary=False)
    document.start_page()
    add_section("Supplementary methods", paper.supplement)
    add_exhibits(("Supplementary tables", "Supplementary figures"), supplementary=True)
    write(folder / MANUSCRIPT, document.content(), durable=False)


def _numbers(exhibits: Mapping[str, Table] | Mapping[str, Figure], most: int) -> dict[str, str]:
    """Number tables or figures in the order in which they are cited. Beyond the `most` wanted ones, they get an S."""
    by_claim = sorted(exhibits, key=lambda name: -exhibits[name].priority)
    chosen = [name for name in by_claim[:most] if exhibits[name].priority > Priority.SUPPLEMENT]
    main = {name: f"{number}" for number, name in enumerate((name for name in exhibits if name in chosen), 1)}
    return main | {name: f"S{number}" for number, name in enumerate((name for name in exhibits if name not in main), 1)}


def _pointing(paragraph: Paragraph, tables: Mapping[str, str], figures: Mapping[str, str]) -> str:
    """A paragraph's text, which ends by pointing to its tables and figures."""
    labels = []
    for noun, numbers in (
        ("Table", [tables[name] for name in tables_in(paragraph.shows)]),
        ("Figure", [figures[name] for name in figures_in(paragraph.shows)]),
    ):
        if numbers:
            labels.append(f"{noun}{'s' if numbers[1:] else ''} {in_words(sorted(numbers, key=_supplement_last))}")
    if not labels:
        return paragraph.text
    text, pointer = paragraph.text.removesuffix("."), "; ".join(labels)
    return f"{with_details(text, pointer)}." if _ENDS_IN_ASIDE.search(text) else f"{text} ({pointer})."


def _supplement_last(number: str) -> tuple[bool, int]:
    return number.startswith("S"), int(number.removeprefix("S"))
