"""manuscript.docx and tables/*.csv say what results.json says, and lose nothing that a user has written."""

import csv
import html
import io
import logging
import math
import re
import shutil
import zipfile
from dataclasses import replace
from datetime import datetime

import docx
import numpy as np
import pytest
from docx.shared import Mm
from figures import cut_labels, drawn, rendering
from makers import make_table, read_rows
from matplotlib import font_manager
from matplotlib.figure import Figure
from records import changed, clinical_table, document_of

import featurekit
from featurekit.analyses.document import manuscript_of
from featurekit.evaluation.intervals import Estimate
from featurekit.report import fonts
from featurekit.report.forest import ForestRow, forest_figures
from featurekit.report.parts import Row, Table, tables_in
from featurekit.report.word import WordFile
from featurekit.storage import unescaped

QUICK = {"folds": 3, "repeats": 2, "permutations": 19, "workers": 1}
NUMBER = re.compile(r"(?<![\w.])-?\d[\d,]*(?:\.\d+)?(?![\w²])%?")
#: These hold so many numbers that any rounded one would be among them.
POINTS = {"curves", "roc", "points", "observed", "predicted", "times", "censored", "net_benefit", "low", "high"}
POINTS |= {"contributions", "quintiles", "path", "survival", "precision_recall"}
#: The numbers of Methods that are the same in every study, such as the 400 draws of the bootstrap.
CONSTANTS = [0.005, 0.01, 0.05, 0.15, 0.5, 0.6, 0.95, 1, 1.15, 1.3, 1.35, 2, 3, 5, 10, 20, 25, 95, 99.5, 100, 300, 400]
CONSTANTS += [-1000, -160, -20, 180, 240, 3000]  # Hounsfield units
FORMULA, MARKUP = '=HYPERLINK("x")', "<w:b/>&{PAGE}\x0b"


def two_sites_with_split(seed=0):
    table = clinical_table(90, seed).drop(columns="stage")
    return table.assign(
        site=np.repeat(["north", "south"], 45),
        split=np.where(np.arange(90) % 5 < 2, "test", "train"),
    )


@pytest.fixture(scope="module")
def studies(study, tmp_path_factory):
    def run(table, **options):
        return featurekit.run(table=table, covariate="age", out=tmp_path_factory.mktemp("out"), **QUICK, **options)

    table, random = two_sites_with_split(), np.random.default_rng(1)
    follow_up = {"time": np.ceil(random.exponential(30 * np.exp(5 - table["x0"]))), "event": random.random(90) < 0.7}
    classes = run(table, classifier="default", sensitivity=0.8)
    new = two_sites_with_split(seed=3).drop(columns="split")
    validation = featurekit.predict(classes.model, table=new, permutations=19, out=tmp_path_factory.mktemp("out"))
    return {
        "images": study,
        "classes": classes,
        "quantity": run(table.assign(label=table["x0"] + random.normal(size=90)), task="regression"),
        "survival": run(table.drop(columns="label").assign(**follow_up), task="survival", horizon=12),
        "validation": validation.validation,
    }


@pytest.fixture(params=["images", "classes", "quantity", "survival", "validation"])
def results(request, studies):
    return studies[request.param]


def stored_numbers(value):
    """Those of results.json. A ratio is stored as its logarithm, and a finding or a level as text."""
    if isinstance(value, dict):
        bounds = [*value.get("slope", {}).values(), *value.get("univariable_slope", {}).values()]
        ratios = [math.exp(bound) for bound in bounds if bound is not None and bound < 700]
        value = value | {"created": None}  # the time of day would let a test pass by luck
        kept = [item for key, item in value.items() if not (key in POINTS and isinstance(item, list))]
        return ratios + stored_numbers(kept)
    if isinstance(value, list):
        return [number for item in value for number in stored_numbers(item)]
    if isinstance(value, str):
        return [as_number(text) for text in NUMBER.findall(value)]
    return [] if value is None else [float(value)]


def as_number(text):
    return float(text.rstrip("%,").replace(",", ""))


def rounds_to(text, numbers):
    digits = len(text.rstrip("%,").partition(".")[2])
    numbers = np.array(numbers)
    if text.endswith("%"):
        numbers = np.concatenate([numbers, 100 * numbers])
    return np.any(np.abs(numbers - as_number(text)) <= 0.5001 * 10**-digits)


def unfounded(text, numbers):
    """The numbers of a text that are none of these. The thresholds of net benefit have a test of their own."""
    text = re.sub(r"SHA-256 \w+|\d{4}-\d\d-\d\d", "", text)
    text = re.sub(r"95% CI|(Table|Figure)s? S?\d+((, | and )S?\d+)*|, (19|20)\d\d\b|< 0\.001", "", text)
    text = re.sub(
        "\N{MINUS SIGN} ?", "-", re.sub(r"over thresholds in steps of 5%.*?(\.( |$)|$)", "", text, flags=re.I)
    )
    return [number for number in NUMBER.findall(text) if not rounds_to(number, numbers)]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


#: Tables with numbers that are rounded or worked out for the reader. test_formulas.py checks the last two.
DERIVED = ("tripod-ai-checklist", "clear-checklist", "metrics-checklist", "formula", "nomogram")


def printed_tables(results):
    """The CSV files, without the whole formulas, which test_formulas.py sets against `predict`."""
    return [path for path in results.folder.glob("tables/*.csv") if not path.stem.startswith("coefficients")]


def word_tables(results):
    """By name, as rows of texts."""
    document = docx.Document(results.folder / "manuscript.docx")
    captions = [
        p.text.partition(". ")[2] for p in document.paragraphs if re.match(r"Table S?\d+( \(continued\))?\. ", p.text)
    ]
    names = {table.caption: name for name, table in tables_in(manuscript_of(results.record).blocks).items()}
    tables = {}
    for caption, table in zip(captions, document.tables, strict=True):
        rows = [[cell.text for cell in row.cells] for row in table.rows]
        if caption:
            tables[name := names[caption]] = rows
        else:  # it goes on from the last
            tables[name] = [left + right[1:] for left, right in zip(tables[name], rows)]
    assert len(tables) == len(names)
    return tables


def section(results, heading):
    paragraphs = docx.Document(results.folder / "manuscript.docx").paragraphs
    start = [p.text for p in paragraphs].index(heading) + 1
    stop = next(at for at in range(start, len(paragraphs)) if paragraphs[at].style.name == "Heading 1")
    return [paragraph for paragraph in paragraphs[start:stop] if paragraph.text]


def test_every_number_of_the_csv_files_is_in_the_results(results):
    numbers = stored_numbers(results.summary)
    paths = [path for path in printed_tables(results) if path.stem not in DERIVED]
    assert {"characteristics", "scores", "comparisons"} <= {path.stem for path in paths}
    for path in paths:
        for cell in (cell for row in read_csv(path)[1:] for cell in row[1:]):
            if re.fullmatch(r"-?\d+(\.\d+)?(e-?\d+)?", cell):
                assert np.isclose(numbers, float(cell), rtol=1e-12, atol=0).any(), (path.name, cell)
            else:
                assert not unfounded(cell, numbers), (path.name, cell)


def test_each_row_of_the_word_file_is_that_of_its_csv_file_rounded(results):
    tables = word_tables(results)
    assert {"performance", "models-by-cohort"} <= tables.keys() <= {path.stem for path in printed_tables(results)}
    for name, rows in tables.items():
        lines = read_csv(results.folder / "tables" / f"{name}.csv")
        assert len(rows) == len(lines)
        for row, line in zip(rows[1:], lines[1:]):
            assert row[0].replace("\N{MINUS SIGN}", "-") == unescaped(line[0])
            if len(set(row)) > 1:
                exact = [float(text) for cell in line[1:] for text in re.findall(r"-?\d+\.?\d*(?:e-\d+)?", cell)]
                assert not unfounded(" ".join(row[1:]), exact or [math.nan]), (name, row)


@pytest.mark.parametrize(
    "heading", ["Abstract", "Key points", "Materials and methods", "Results", "Supplementary methods"]
)
def test_every_number_of_the_text_is_in_the_results(results, heading):
    numbers = stored_numbers(results.summary) + (CONSTANTS if "methods" in heading else [0.5, 100])
    for paragraph in section(results, heading):
        written = "".join(run.text for run in paragraph.runs if not run.font.highlight_color)
        assert not unfounded(written, numbers), written


def test_the_word_file_follows_from_the_stored_results_alone(results, tmp_path):
    shutil.copytree(
        results.folder,
        "copy",
        ignore=lambda _, names: [one for one in names if not re.match("results|fig|hit|miss", one)],
    )
    assert contents(featurekit.manuscript("copy")) == contents(results.folder / "manuscript.docx")


def contents(path):
    document = docx.Document(path)
    cells = [cell.text for table in document.tables for row in table.rows for cell in row.cells]
    return [paragraph.text for paragraph in document.paragraphs], cells


def test_the_abstract_and_the_tables_give_each_cohort_its_own_scores(results):
    summary, key, tables = results.summary, results.record.outcome.metric.key, word_tables(results)
    abstract = " ".join(paragraph.text for paragraph in section(results, "Abstract")).replace("\N{MINUS SIGN}", "-")
    stored = [summary["headline"], *([summary["test"]] if "test" in summary else [])]
    compared = [summary["comparisons"], summary.get("test_comparisons")]
    for column, (scores, comparisons) in enumerate(zip(stored, compared), 1):
        cohort = tables["models-by-cohort"][0][column].removesuffix(", within sites").lower()
        score = scores[f"within_{key}"]
        assert re.search(
            rf"In (the )?{cohort}, the [^.]* was {score['estimate']:z.2f} \(95% CI {score['low']:z.2f}", abstract
        )
        clinical = next(row for row in comparisons if row["name"] == "covariates")[f"within_{key}"]
        cells = {row[0]: row[column].replace("\N{MINUS SIGN}", "-") for row in tables["models-by-cohort"]}
        assert cells["Clinical variables alone"].startswith(f"{clinical['estimate']:z.2f} ({clinical['low']:z.2f}")
        assert tables["performance"][1][column] == str(scores["patients"])


def test_the_paper_has_a_journals_shape_and_cites_each_table_and_figure_in_turn(results):
    paragraphs = docx.Document(results.folder / "manuscript.docx").paragraphs
    text = " ".join(paragraph.text for paragraph in paragraphs if not re.match("Table|Figure", paragraph.text))
    for noun, most in (("Table", 5), ("Figure", 6)):
        captions = [match[1] for paragraph in paragraphs if (match := re.match(rf"{noun} (S?\d+)\. ", paragraph.text))]
        pointers = re.findall(rf"{noun}s? (S?\d+(?:(?:, | and )S?\d+)*)", text)
        cited = list(dict.fromkeys(re.findall(r"S?\d+", " ".join(pointers))))
        assert sorted(cited, key=lambda number: number.startswith("S")) == captions
        assert 0 < sum(number.isdigit() for number in captions) <= most


def test_advice_and_the_products_own_words_stay_inside_the_gaps(results):
    for paragraph in docx.Document(results.folder / "manuscript.docx").paragraphs:
        written = "".join(run.text for run in paragraph.runs if not run.font.highlight_color)
        assert not re.search(r"(?i) --|\b(you|your|should|quote|beats?|headline|called|rival|luck)\b", written), written


def test_the_basic_facts_are_stated(study):
    record = changed(study.record, published_weights=True, primary=replace(study.record.primary, features="resnet50"))
    methods = " ".join(paragraph.text for paragraph in manuscript_of(record).methods)
    assert "used CT" in methods and "ResNet-50 (He et al., 2016), a neural network pretrained on ImageNet" in methods
    assert "ImageNet" not in " ".join(paragraph.text for paragraph in section(study, "Materials and methods"))
    assert all(re.match(r"\w+ [A-Z]+[,.]", paragraph.text) for paragraph in section(study, "References"))


def test_no_label_is_cut_and_every_figure_fits_a_page(results):
    for name, figure in document_of(results.record).figures.items():
        made = drawn(figure, results.folder)
        assert (name, cut_labels(made)) == (name, [])
        assert made.get_figwidth() <= 6.7 and made.get_figheight() <= 8.7


def test_long_names_are_wrapped_and_not_cut():
    long = "poorly differentiated adenocarcinoma of the lung"
    table = clinical_table(90).replace({"label": {0: "other", 1: long}, "stage": {"late": f"late {long}"}})
    names = {"age": "Age at the first consultation, in completed years"}
    results = featurekit.run(table=table, covariate=["age", "stage"], subgroup="stage", display_name=names, **QUICK)
    for name, figure in document_of(results.record).figures.items():
        assert (name, cut_labels(drawn(figure, results.folder))) == (name, [])


def test_a_tall_forest_plot_goes_on_in_a_further_figure(tmp_path):
    rows = [ForestRow(f"level {number}", Estimate(0.7, 0.6, 0.8), "") for number in range(60)]
    figures = [drawn(figure, tmp_path) for figure in forest_figures("forest", "", rows, "AUC", 0.5)]
    assert len(figures) == 2 and all(figure.get_figheight() <= 8.7 for figure in figures)
    assert sum(text.get_text().startswith("level") for figure in figures for text in figure.axes[0].texts) == 60


def test_a_wide_table_is_divided_so_that_no_number_breaks():
    document = WordFile(datetime(2020, 1, 1))
    row = Row(["Model", *[Estimate(-0.123, -0.456, 0.789)] * 7])
    document.add_table("Table 1", Table("wide", "Wide.", ["Name", *"abcdefg"], [row]))
    parts = docx.Document(io.BytesIO(document.content())).tables
    assert [cell.text for part in parts for cell in part.rows[0].cells[1:]] == [*"abcdefg"]
    for part in parts:
        assert sum(column.width for column in part.columns) <= Mm(170.1)
        assert min(column.width for column in list(part.columns)[1:]) > Mm(38)


def test_wide_tables_are_set_in_landscape_and_the_pages_after_them_upright():
    document = WordFile(datetime(2020, 1, 1))
    table = Table("wide", "Wide.", ["Name", *"abcde"], [Row(["Model", *[Estimate(-0.123, -0.456, 0.789)] * 5])])
    document.start_page([table])
    document.add_table("Table 1", table)
    document.start_page()
    written = docx.Document(io.BytesIO(document.content()))
    assert [round(page.page_width.mm) for page in written.sections] == [210, 297, 210] and len(written.tables) == 1


def test_a_pointer_to_a_table_never_enters_a_formulas_brackets(studies):
    text = " ".join(paragraph.text for paragraph in section(studies["classes"], "Supplementary methods"))
    assert "1 / (1 + exp(\N{MINUS SIGN}score)) (Table" in text.replace("-score", "\N{MINUS SIGN}score")


def test_the_leading_score_stands_under_its_own_name(results):
    title = results.record.outcome.metric.title
    for prefix, scores in (("", results.record.headline), ("test-", results.record.test)):
        if scores:
            rows = read_csv(results.folder / "tables" / f"{prefix}scores.csv")
            rows = {row[0].removeprefix("Harrell's "): row[1:4] for row in rows}
            for scope, score in (("within", scores.within_score), ("across", scores.score)):
                assert list(map(float, rows[f"{title} {scope} sites"])) == [score.estimate, score.low, score.high]


def test_the_page_has_the_sentences_of_the_word_file(results):
    page = html.unescape(results.report.read_text(encoding="utf-8")).replace("\N{MINUS SIGN}", "-")
    for heading in ("Materials and methods", "Results", "Supplementary methods"):
        for paragraph in section(results, heading):
            if paragraph.style.name != "Normal":
                continue
            written = "".join(run.text for run in paragraph.runs if not run.font.highlight_color)
            written = re.sub(r"( \(|; )(Table|Figure)s? S?\d.*", "", written.replace("\N{MINUS SIGN}", "-"))
            assert written.strip() in page


def test_gaps_are_marked_figures_shown_and_citations_listed(results):
    document = docx.Document(results.folder / "manuscript.docx")
    methods = section(results, "Materials and methods")
    assert any("ethic" in run.text.lower() for p in methods for run in p.runs if run.font.highlight_color)
    captions = [p for p in document.paragraphs if re.match(r"Figure S?\d+\. ", p.text)]
    assert len(document.inline_shapes) == len(captions) > 0
    references = [p.text for p in section(results, "References")]
    citations = re.findall(r"(\w+)(?: et al\.| and \w+)?,? \(?((?:19|20)\d\d)[);]", " ".join(p.text for p in methods))
    assert citations
    for author, year in citations:
        assert any(author in reference and year in reference for reference in references), (author, year)


def test_a_users_text_stays_text():
    table = two_sites_with_split().drop(columns="split")
    table = table.assign(label=np.where(table["label"], FORMULA, "<i>b</i>"), site=np.repeat(["@north", MARKUP], 45))
    results = featurekit.run(table=table, classifier="default", **QUICK)
    cells = [cell for path in results.folder.glob("tables/*.csv") for row in read_csv(path) for cell in row]
    assert any(unescaped(cell).startswith(FORMULA) for cell in cells)
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]
    assert any(FORMULA in cell for cell in word_tables(results)["characteristics"][0])
    assert any("<w:b/>&{PAGE}" in row[0] for row in word_tables(results)["sites"])
    with zipfile.ZipFile(results.folder / "manuscript.docx") as archive:
        assert not re.search(r"w:fld|w:instrText|w:hyperlink", archive.read("word/document.xml").decode())
    assert "<i>b</i>" not in results.report.read_text(encoding="utf-8")


def test_a_manuscript_that_was_worked_on_survives_the_same_study_again():
    def run():
        return featurekit.run(table=make_table(), classifier="default", **QUICK).folder

    run()
    folder = run()
    assert not (folder / "earlier-1").exists()
    document = docx.Document(folder / "manuscript.docx")
    document.add_paragraph("A week's work.")
    document.save(folder / "manuscript.docx")
    run()
    assert docx.Document(folder / "earlier-1" / "manuscript.docx").paragraphs[-1].text == "A week's work."
    assert read_rows(folder / "tables" / "scores.csv") == read_rows(folder / "earlier-1" / "tables" / "scores.csv")


@pytest.fixture
def installed_fonts(monkeypatch):
    def install(*families):
        fonts._families_with.cache_clear()
        monkeypatch.setattr(font_manager, "findSystemFonts", lambda: list(map(font_manager.findfont, families)))

    yield install
    fonts._families_with.cache_clear()


def test_a_character_is_drawn_from_an_installed_font_that_has_it(installed_fonts):
    installed_fonts("DejaVu Serif", "STIXGeneral")
    figure = Figure()
    text = figure.text(0, 0, "grade \N{HIRAGANA LETTER NO}")
    assert fonts.add_fonts(figure) == ""
    assert "STIXGeneral" in text.get_fontfamily()
    figure.savefig("figure.png")


def test_characters_that_no_font_has_are_named_and_left_to_the_browser(installed_fonts, caplog):
    installed_fonts()
    table = make_table()
    with caplog.at_level(logging.WARNING), rendering():
        results = featurekit.run(table=table.replace({"label": {0: "良性", 1: "恶性"}}), positive="恶性", **QUICK)
    assert "No font on this computer has the characters" in caplog.text
    assert ">恶性<" in (results.folder / "figures" / "confusion.svg").read_text(encoding="utf-8")
