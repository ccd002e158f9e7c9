"""What the terminal and the page claim, given the numbers beside it."""

import itertools
import re
import subprocess
import sys

import numpy as np
import pytest
from makers import make_table
from msgspec.structs import replace
from records import changed, document_of, page_text, record_in
from sklearn.metrics import roc_auc_score

import featurekit
from featurekit.analyses.by_site import Sites
from featurekit.analyses.comparators import Comparison
from featurekit.analyses.document import overview
from featurekit.analyses.strongest_columns import StrongColumn
from featurekit.evaluation.intervals import Difference, Estimate
from featurekit.results import write_documents

QUICK = {"folds": 5, "repeats": 2, "permutations": 99, "classifier": "default", "workers": 1}
ABOVE, INCLUDING, BARELY, BELOW = (0.75, 0.64, 0.85), (0.7, 0.48, 0.88), (0.6, 0.503, 0.7), (0.3, 0.2, 0.42)


def named_table(**options):
    table = make_table(**options)
    return table.assign(label=table["label"].map({0: "benign", 1: "malignant"}))


@pytest.fixture(scope="module")
def one_site(tmp_path_factory):
    return featurekit.run(table=named_table(), out=tmp_path_factory.mktemp("one"), **QUICK)


@pytest.fixture(scope="module")
def only_the_site_matters(tmp_path_factory):
    random = np.random.default_rng(0)
    table, sites = make_table(160, shift=0), np.arange(160) // 80
    table[[f"x{at}" for at in range(6)]] += 2.0 * sites[:, None]
    table["label"] = (random.random(160) < 0.2 + 0.6 * sites).astype(int)
    table = table.assign(site=np.array(["north", "south"])[sites], age=random.normal(60, 8, 160).round(1))
    return featurekit.run(table=table, out=tmp_path_factory.mktemp("sites"), covariate="age", **QUICK)


def test_recognising_the_site_is_no_gain(only_the_site_matters):
    summary, printed = only_the_site_matters.summary, str(only_the_site_matters)
    assert summary["headline"]["auc"]["low"] > 0.5
    assert all(row["gain"]["low"] < 0 for row in summary["comparisons"])
    assert f"within sites was {summary['sites']['within_auc']['estimate']:.2f}" in printed
    assert "explained by the site" in printed and "higher than" not in printed
    page = page_text(only_the_site_matters.folder)
    clinical, combined = (row["within_auc"]["estimate"] for row in summary["comparisons"][-2:])
    assert f"Combined model {combined:.3f} Clinical variables alone {clinical:.3f} {combined - clinical:.3f}" in page
    assert not re.search(r"\d Higher", page)


@pytest.mark.parametrize(
    ("auc", "p", "sites", "test_set"),
    list(
        itertools.product([ABOVE, INCLUDING, BARELY, BELOW], [None, 0.01, 50 / 1001, 0.3], [False, True], [False, True])
    ),
)
def test_a_verdict_fits_the_interval_and_p_beside_it(one_site, auc, p, sites, test_set):
    record = record_in(one_site.folder)
    scores = replace(record.headline, score=Estimate(*auc), permutation_p=p)
    if sites:
        scores = replace(scores, score=Estimate(0.95, 0.9, 0.99), within_score=Estimate(*auc))
    record = replace(record, test=scores) if test_set else replace(record, headline=scores)
    if sites and not test_set:
        record = changed(record, sites=Sites(Estimate(*auc), by_site=[]))
    said = overview(record).split("In the test set (" if test_set else "In cross-validation (")[1]
    assert re.search(r"\(95% CI ([\d.]+)", said)[1] == f"{auc[1]:.2f}"
    assert ("better than chance" in said) == (auc == ABOVE and p == 0.01)
    assert ("could be chance" in said) == (auc in (INCLUDING, BARELY) and p != 0.01)
    assert ("explained by the site" in said) == (sites and auc != ABOVE)


@pytest.mark.parametrize(
    ("auc", "gains", "expected"),
    [
        (ABOVE, [(0.1, 0.02, 0.18)], "was higher than that of lesion size"),
        (ABOVE, [(0.1, 0.0004, 0.2)], "did not differ significantly"),
        (ABOVE, [(0.1, 0.02, 0.18), (0.15, -0.01, 0.31)], "did not differ significantly from that of the clinical"),
        (ABOVE, [(-0.1, -0.18, -0.02)], "was lower than"),
        (INCLUDING, [(0.3, 0.1, 0.5)], "was not significantly above chance"),
    ],
)
def test_higher_means_every_simpler_model_and_chance(one_site, auc, gains, expected):
    record = record_in(one_site.folder)
    record.headline.score = Estimate(*auc)
    comparisons = [
        Comparison(name, Estimate(*np.subtract(auc, gain[0])), Difference(*gain, p=0.5))
        for name, gain in zip(["size", "covariates"], gains)
    ]
    assert expected in overview(changed(record, comparisons=comparisons))


def test_a_true_gain_is_still_shown_within_sites():
    table = make_table(120).assign(site=np.repeat(["north", "south"], 60), age=np.arange(120) % 7 + 50)
    printed = str(featurekit.run(table=table, covariate="age", **QUICK))
    assert "better than chance" in printed and "within sites was higher than that of the clinical" in printed


def test_a_site_for_each_patient_allows_no_claim():
    table = make_table(shift=2).assign(site=[f"clinic {at}" for at in range(60)], age=np.arange(60) % 7 + 50)
    results = featurekit.run(table=table, covariate="age", **QUICK)
    for text in (str(results), page_text(results.folder)):
        assert "may be explained by the site" in text
        assert not re.search(r"\b(nan|None|beats|Gain|better than chance)\b", text)


def test_probabilities_that_are_too_low_are_named_in_the_answer():
    training = named_table(patients=400, shift=0.5)
    rare = training[(training["label"] == "benign") | (training.index % 8 == 1)]
    model = featurekit.run(table=rare, **QUICK)
    assert "too low" not in str(model)
    external = featurekit.predict(model.model, table=named_table(patients=300, shift=0.5, seed=1), out="external")
    predicted = external.predictions["p_malignant"].mean()
    assert f"of malignant were too low ({predicted:.0%} on average, against an observed proportion of 50%" in str(
        external
    )


def test_the_pooled_auc_is_what_a_reviewer_recomputes(one_site):
    rows = one_site.predictions
    pooled = roc_auc_score(rows["label"] == "malignant", rows["p_malignant"])
    assert one_site.summary["headline"]["metrics"]["pooled_auc"]["estimate"] == pytest.approx(pooled, abs=1e-4)
    assert "pooled over folds" not in page_text(one_site.folder)  # it would be a second AUC for one model


def test_each_rate_names_its_class(one_site):
    page = page_text(one_site.folder)
    for name in ("Sensitivity", "Specificity", "PPV", "NPV", "F1"):
        assert page.count(f"{name} for malignant") == 1  # one model has no table of models
    assert "AUC for malignant" in str(one_site) and "positive class: malignant" in str(one_site)


def test_earlier_studies_and_strongest_columns_are_shown(one_site, tmp_path):
    assert "declared" not in page_text(one_site.folder) and "earlier stud" not in str(one_site)
    columns = [StrongColumn("volume", auc=0.81, higher_in=0)]
    record = changed(one_site.record, earlier_studies=2, strongest_columns=columns)
    write_documents(tmp_path, record)
    assert "2 earlier studies" in page_text(tmp_path) and "volume 0.81 benign" in page_text(tmp_path)
    assert "2 earlier studies" in overview(record)


def test_printing_a_study_imports_no_matplotlib(one_site):
    script = "import sys, featurekit; print(featurekit.Results.load(sys.argv[1])); print('matplotlib' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-X", "utf8", "-c", script, one_site.folder], encoding="utf-8")
    assert "the AUC for malignant was" in printed and printed.split()[-1] == "False"


def test_the_terminal_has_one_screen_and_the_page_opens_with_three_sentences(study):
    assert sum(-(-len(line) // 120) or 1 for line in str(study).splitlines()) <= 30
    answer = document_of(study.record).opening[0].text.splitlines()
    assert len(answer) == 3 and all(sentence.count(". ") == 0 for sentence in answer)
