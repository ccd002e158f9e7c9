"""The page, the terminal and the Results lay out the same tables and sentences, and none of them misleads."""

import html
import re
from pathlib import Path

import numpy as np
import pytest
from makers import make_table
from msgspec.structs import replace
from records import changed, document_of, record_in

import featurekit
from featurekit.analyses.answer import cautions
from featurekit.analyses.comparators import Comparison
from featurekit.analyses.document import manuscript_of, overview
from featurekit.analyses.examples import Example, example_caption
from featurekit.analyses.wording import model_name
from featurekit.cohort.lesions import SYNTHETIC
from featurekit.errors import Note
from featurekit.evaluation.intervals import Difference, Estimate
from featurekit.models.specs import ModelSpec

STORED = sorted(path.parent for path in Path(__file__).parents[1].glob("stored/*/*/results.json"))


@pytest.fixture(scope="module")
def metastasis(tmp_path_factory):
    table = make_table(50, shift=0.5).assign(age=np.arange(50) % 11 + 50)
    options = {"outcome_name": "metastasis", "sensitivity": 0.8, "covariate": "age", "classifier": ["nb", "lda"]}
    out = tmp_path_factory.mktemp("tables")
    return featurekit.run(table=table, out=out, folds=3, repeats=3, permutations=0, workers=1, **options)


@pytest.fixture
def record(metastasis):
    return record_in(metastasis.folder)


def tables_of(record):
    return document_of(record).tables


def results_of(record):
    return " ".join(paragraph.text for paragraph in document_of(record).results)


def test_the_page_has_every_table_in_order_and_every_figure(metastasis, record):
    page = metastasis.report.read_text(encoding="utf-8")
    of_the_paper = {"performance", "models-by-cohort", "differences", "pipeline"}  # which repeat what the page has
    assert re.findall('class="table" id="([^"]+)"', page) == [
        one for one in tables_of(record) if one not in of_the_paper
    ]
    captions = document_of(record).figures
    assert set(captions) == {path.stem for path in metastasis.folder.glob("figures/*.svg")}
    assert all(figure.caption in html.unescape(page) for name, figure in captions.items() if name not in of_the_paper)


def test_all_models_are_scored_on_the_same_repeats_in_their_declared_order(record):
    table = tables_of(record)["models"]
    assert [row.cells[2] for row in table.rows] == [model["auc"] for model in record.grid]
    assert table.rows[0].strong and table.rows[0].cells[2] != record.headline.score.estimate
    assert "the first repeat" in table.note and "reported on 3" in table.note
    assert record.best.picked == max(model["auc"] for model in record.grid)
    assert f"selecting the best, it was {record.best.corrected.estimate:.2f}" in table.note


def test_the_operating_point_has_its_threshold_aim_and_counts(record):
    calls, said = record.headline.counts.by_class[0], results_of(record)
    assert "for a sensitivity of 80%" in said and f"a probability of {record.headline.threshold:.3f}" in said
    assert tables_of(record)["counts"].rows[1].cells == ["metastasis = 1", calls.false_negatives, calls.true_positives]


def test_scarce_events_are_a_caution_beside_three_sentences(record):
    assert "rests on only 25 patients of the class metastasis = 0" in cautions(record)[0].text
    assert "only 25" not in document_of(record).opening[0].text and "only 25" in results_of(record)


def test_the_published_classifiers_are_named_and_kept_apart_from_the_headline(record):
    caption = tables_of(record)["selection"].caption
    assert "Sarkar et al., 2023" in caption and "primary model used none" in caption
    assert "paper's" not in overview(record)


@pytest.mark.parametrize("low", [0.0004, 0.0006, 0.004, 0.02])
def test_higher_never_stands_beside_an_interval_from_zero(record, low):
    record.headline.score = Estimate(0.8, 0.7, 0.9)
    comparison = Comparison("size", Estimate(0.74, 0.6, 0.8), Difference(0.06, low, 0.12, 0.04))
    record = changed(record, comparisons=[comparison])
    said = results_of(record)
    assert not re.search(r"higher than that of lesion size alone \([^)]*CI 0\.0+ to", said)
    assert ("higher than that of lesion size" in said) == (low > 0.0005)


def test_an_examples_probability_stands_with_its_threshold(record):
    example = Example("hit", "p1", "1", "1", "1", 0.36, "")
    assert "0.36" not in example_caption(record, example)
    caption = example_caption(record, replace(example, threshold=0.31))
    assert "classified as metastasis = 1: its probability of 0.36 passed the threshold of 0.31" in caption


def test_notes_lose_what_speaks_to_the_user(record):
    notes = [
        SYNTHETIC,
        Note("The column centre is taken as the site. If it is not, say --column site=."),
        Note.on_method("3 lesions are unlike the training lesions.", advice="See the column unlike_training."),
        Note("features.csv has a blank column."),
    ]
    site = Comparison("site", Estimate(0.8, 0.7, 0.9), Difference(0.06, 0.01, 0.12, 0.04))
    record = changed(record, notes=notes, comparisons=[site])
    said, printed = results_of(record), overview(record)
    assert said.endswith("recognition of the site. 3 lesions are unlike the training lesions.")
    assert all(
        SYNTHETIC.text in part[0].text for part in (manuscript_of(record).abstract[1:], document_of(record).methods)
    )
    assert "The site alone predicted the outcome" in said
    for words in ("Quote the AUC", "column centre", "unlike_training", "1 further note"):
        assert words in printed and words not in said
    assert "features.csv" not in said


def test_models_have_readable_names(record):
    name = model_name(ModelSpec("resnet50+radiomics", "svm"), record.outcome)
    assert name == "support vector machine on ResNet-50 + radiomics features"


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_results_of_earlier_releases_have_tables_and_sentences(folder):
    record = record_in(folder)
    for table in tables_of(record).values():
        assert all(len(row.cells) in (1, len(table.header)) for row in table.rows)
    assert not re.search(r"--[a-z]|\.(csv|json)|\b(nan|None)\b", results_of(record))
    assert "manuscript.docx" not in str(featurekit.Results.load(folder))  # these folders have none


def test_the_terminal_points_to_the_manuscript(metastasis):
    assert "manuscript.docx" in str(metastasis)
