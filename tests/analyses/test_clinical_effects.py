"""What the terminal and the page say about clinical variables, a combined model, and patients who were held out."""

import math
import re

import numpy as np
import pytest
from msgspec.structs import replace
from records import changed, clinical_table, document_of, page_text

import featurekit
from featurekit.analyses.clinical_effects import CodedCovariate, Effect, Effects
from featurekit.analyses.comparators import Comparison
from featurekit.evaluation.intervals import UNKNOWN, Difference, Estimate
from featurekit.report.terminal import table_text
from featurekit.results import write_documents

QUICK = {"folds": 4, "repeats": 1, "permutations": 49, "classifier": "default", "workers": 1}
CLINICAL = {"covariate": ["age", "stage"]}
GAIN, NO_GAIN = Difference(0.1, 0.05, 0.15, 0.001), Difference(0.02, -0.05, 0.09, 0.6)


def first_sentences(record):
    return " ".join(document_of(record).opening[0].text.splitlines())


@pytest.fixture(scope="module")
def combined(tmp_path_factory):
    out = tmp_path_factory.mktemp("combined")
    return featurekit.run(table=clinical_table(), headline="combined", out=out, **CLINICAL, **QUICK)


@pytest.fixture(scope="module")
def with_split(tmp_path_factory):
    table = clinical_table().assign(split=np.repeat(["train", "test"], [80, 40]))
    return featurekit.run(table=table, out=tmp_path_factory.mktemp("split"), **CLINICAL, **QUICK)


def test_effects_are_shown_as_odds_ratios(combined):
    doubling = Estimate(math.log(2), math.log(1.25), math.log(3.2))
    covariates = [CodedCovariate("stage", ["early", "late"], 0), CodedCovariate("days", [], 0)]
    terms = [
        Effect("stage", "late", 1, None, doubling, 0.004),
        Effect("days", None, 1, None, Estimate(0.0002, 0.0001, 0.0003), 0.0001),
        Effect(None, None, 0.37, None, doubling, 0.004),
    ]
    record = changed(combined.record, covariates=covariates, effects=Effects(terms, adjusted_for_site=True))
    printed = " ".join(table_text(document_of(record).tables["effects"]).replace("\N{EN DASH}", " to ").split())
    assert "stage: late vs early 2.00 (1.25 to 3.20) 0.004" in printed
    assert "days, per 1 unit 1.00020 (1.00010 to 1.00030)" in printed
    assert "Features' score, per SD 2.00" in printed and "and for site" in printed
    assert "Odds ratio for class 1" in printed


def test_a_quantity_has_differences():
    table = clinical_table()
    table["label"] = table["x0"] + 0.5 * table["age"].fillna(60) + np.random.default_rng(0).normal(0, 4, len(table))
    results = featurekit.run(table=table, task="regression", **CLINICAL, **QUICK)
    rows = document_of(results.record).tables["effects"].rows
    assert [row.cells[1] for row in rows] == [effect.slope for effect in results.record.effects.terms]
    assert "Multivariable difference in the outcome" in page_text(results.folder) and "linear regression" in page_text(
        results.folder
    )


def test_each_of_several_classes_has_its_effects():
    results = featurekit.run(table=clinical_table(classes=3), **CLINICAL, **QUICK)
    page = page_text(results.folder)
    assert all(f"class {name} vs class 0: stage: late vs early" in page for name in "12")
    assert "logistic regression (multinomial, against class 0)" in page


def test_methods_name_each_covariate_its_coding_and_its_blanks(combined):
    methods = page_text(combined.folder).split(" Supplementary methods ")[1]
    assert "age (a number, entered linearly; missing for 3 training lesions)" in methods
    assert "stage (categories: late, spread, each against early; missing for no training lesion)" in methods
    assert all(words in methods for words in ("training mean", "could not fall below 0", "widened by √2"))
    assert "Sarkar" not in methods and "on 12 features" in methods
    assert (combined.folder / "figures/forest.pdf").exists()


def test_a_users_category_stays_text(combined, tmp_path):
    covariates = [CodedCovariate("<i>x", ["<script>", "$\\bad{$"], 0)]
    effects = Effects([Effect("<i>x", "$\\bad{$", 1, None, Estimate(9.0, -900.0, 900.0), 0.9)], False)
    write_documents(tmp_path, changed(combined.record, covariates=covariates, effects=effects))
    assert not re.search("<script>|<i>", (tmp_path / "report.html").read_text(encoding="utf-8"))


def test_a_combined_model_is_named_and_set_against_its_columns(combined):
    said = first_sentences(combined.record)
    assert "Primary model: logistic regression on the clinical variables and a score" in str(combined)
    assert "higher than that of the clinical variables alone" in said and "features alone" not in said


def test_a_combined_models_gain_is_not_credited_to_the_images(combined):
    comparisons = [Comparison(name, Estimate(0.7, 0.6, 0.8), GAIN) for name in ("size", "covariates", "images")]
    comparisons[0].gain_of_images = NO_GAIN
    said = first_sentences(changed(combined.record, comparisons=comparisons))
    assert "that of the features alone (0.70) did not differ significantly from that of lesion size" in said


def test_unbeaten_size_is_named_though_another_rival_is_harder(with_split):
    rival_score, loss = Estimate(0.7, 0.6, 0.8), Difference(-0.05, -0.15, 0.05, 0.3)
    comparisons = [Comparison("size", rival_score, NO_GAIN), Comparison("covariates", rival_score, loss)]
    record = changed(with_split.record, test=None, comparisons=comparisons)
    assert "did not differ significantly from that of lesion size alone" in first_sentences(record)


def test_the_test_set_leads_with_its_own_comparisons_and_figures(with_split):
    record = with_split.record
    clinical = next(row for row in record.test_comparisons if row.name == "covariates")
    for text in (str(with_split), page_text(with_split.folder)):
        before = text.split("Cross-validation")[0]
        assert f"In the test set (40 patients), the AUC for class 1 was {record.test.score.estimate:.2f}" in before
        assert f"clinical variables alone ({clinical.score.estimate:.2f}; p " in before
    assert "Test set" in [text.get_text() for text in document_of(record).figures["roc"].draw().figure.texts]


def test_a_test_set_without_a_score_says_so_first(with_split, tmp_path):
    record = changed(with_split.record, test=replace(with_split.record.test, score=UNKNOWN), test_comparisons=[])
    assert first_sentences(record).startswith("The test set lacks a class, so it has no AUC. In cross-validation")
    write_documents(tmp_path, record)
    assert "Test set" not in (tmp_path / "tables/performance.csv").read_text(encoding="utf-8")


def test_a_validation_compares_at_each_site(with_split):
    table = clinical_table(seed=1).assign(site=np.repeat(["north", "south"], 60))
    results = featurekit.predict(with_split.model, table=table, out="external", permutations=49).validation
    assert "missing for 3 validation lesions" in page_text(results.folder)
    assert "within sites was higher than that of the clinical variables alone" in str(results)
    for site in results.record.sites.by_site:
        clinical = next(row for row in site.comparisons if row.name == "covariates")
        scores = f"{site.score.estimate:.3f} Clinical variables alone {clinical.score.estimate:.3f}"
        assert f"{site.site} Primary model {scores}" in page_text(results.folder)
