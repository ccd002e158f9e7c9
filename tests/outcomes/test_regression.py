import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import make_cohort, make_table, read_rows, write_rows
from scipy.stats import spearmanr
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import featurekit
from featurekit import DefaultRegressor, InputError
from featurekit.evaluation.samples import Predictions
from featurekit.outcomes.regression import Regression
from featurekit.validation.differences import score_difference

QUICK = {"task": "regression", "folds": 4, "repeats": 2, "permutations": 99}


def quantities(patients=80, slope=1.0, seed=0):
    table = make_table(patients, shift=0, seed=seed)
    noise = np.random.default_rng([seed, 1]).normal(size=patients)
    return table.assign(label=(40 + 8 * (slope * (table["x0"] - table["x1"]) + noise)).round())


def with_quantities(manifest):
    """The lesion's brightness, which its class set, and a little of its row."""
    rows = [row | {"label": 40 + 90 * (row["label"] == "T2b") + at % 7} for at, row in enumerate(read_rows(manifest))]
    return write_rows(manifest, rows)


def test_the_metrics_are_those_of_scikit_learn_and_scipy():
    results = featurekit.run(table=quantities(), **QUICK)
    rows, metrics = results.predictions, results.record.headline.metrics
    assert results.folder.name == "regression" and list(rows.columns[-2:]) == ["label", "predicted"]
    repeats = [(repeat["label"], repeat["predicted"]) for _, repeat in rows.groupby("repeat")]
    for name, metric in {
        "r2": r2_score,
        "mae": mean_absolute_error,
        "spearman": lambda *two: spearmanr(*two)[0],
    }.items():
        assert metrics[name].estimate == pytest.approx(np.mean([metric(*repeat) for repeat in repeats]))
        assert metrics[name].low < metrics[name].estimate < metrics[name].high
    assert results.summary["headline"]["r2"]["estimate"] == results.score.estimate > 0.4
    assert results.summary["headline"]["permutation_p"] == 0.01 and "better than chance" in str(results)
    page = re.sub(r"<[^>]*>", "", results.report.read_text(encoding="utf-8"))
    assert "AUC" not in str(results) + page and "Mean absolute error" in page


def test_noise_explains_nothing():
    studies = [featurekit.run(table=quantities(slope=0, seed=seed), **QUICK) for seed in range(4)]
    assert np.mean([results.score.estimate for results in studies]) < 0
    assert not any("better than chance" in str(results) for results in studies)


def test_a_site_that_sets_the_level_explains_nothing_within_sites():
    table = quantities(120, slope=0).assign(site=np.arange(120) % 2)
    table["label"] += 30 * table["site"]
    table.iloc[:, :12] += 3 * table[["site"]].to_numpy()
    results = featurekit.run(table=table, **QUICK)
    rows = results.predictions.query("extractor == 'table'").merge(table[["patient_id", "site"]])
    centred = rows[["label", "predicted"]] - rows.groupby(["repeat", "site"])[["label", "predicted"]].transform("mean")
    within = results.record.sites.within_score
    assert within.estimate == pytest.approx(r2_score(centred["label"], centred["predicted"]))
    assert results.score.estimate > 0.5 and within.low < 0 and "site alone predicted" in results.record.findings[0]


def test_a_saved_model_is_the_estimator_and_is_validated():
    table, new = quantities(), quantities(seed=1).sort_values("patient_id")
    prediction = featurekit.predict(featurekit.run(table=table, **QUICK).model, table=new, out="new")
    expected = DefaultRegressor().fit(table.iloc[:, :12], table["label"]).predict(new.iloc[:, :12])
    assert prediction.predictions["predicted"].tolist() == pytest.approx(expected)
    assert prediction.validation.score.estimate == pytest.approx(r2_score(new["label"], expected))
    shifted = featurekit.predict("featurekit-out/regression", table=new.assign(label=new["label"] + 20), out="new")
    assert "too low by" in str(shifted)


def test_the_unit_of_the_label_changes_nothing():
    table = quantities()
    plain, scaled = (featurekit.run(table=table.assign(label=table["label"] * k + 1e6), **QUICK) for k in (1, 1e-3))
    assert scaled.score.estimate == pytest.approx(plain.score.estimate)


@pytest.mark.parametrize(
    ("command", "options"),
    [("run", {"covariate": "age"}), ("fine_tune", {"epochs": 1}), ("train_hlstm", {"freeze": "all", "epochs": 15})],
)
def test_every_command_predicts_a_quantity_from_images(manifest, network, command, options):
    with_quantities(manifest)
    results = getattr(featurekit, command)(task="regression", folds=3, permutations=20, **network, **options)
    assert results.score.estimate > 0.5 and (results.folder / "figures/predicted-observed.svg").exists()
    other = with_quantities(make_cohort(Path("other"), 12, seed=1))
    weights = {} if command == "fine_tune" else {"weights": network["weights"]}
    assert featurekit.predict(results.model, other, out="new", **weights).validation.score.estimate > 0.5


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (lambda label: ["12 mm", *label[1:]], {}, "row 2: label is '12 mm', which is no plain number"),
        (lambda label: ["1,250", *label[1:]], {}, "thousands separator"),
        (lambda label: label > 40, {}, "is no plain number"),
        (lambda label: (label > 40) * 1, {}, "3 different labels"),
        (lambda label: label, {"headline": "lda"}, "does not apply"),
        (lambda label: label, {"positive": "1"}, "for classes"),
    ],
)
def test_what_is_no_regression_is_refused(labels, options, message):
    table = quantities()
    with pytest.raises(InputError, match=message):
        featurekit.run(table=table.assign(label=labels(table["label"])), **QUICK | options)


def test_a_copy_of_the_label_is_asked_about():
    table = quantities()
    with pytest.raises(InputError, match="ranks the patients as their label does"):
        featurekit.run(table=pd.concat([table, (table["label"] / 7).rename("q")], axis=1), **QUICK)


@parametrize_with_checks([DefaultRegressor()])
def test_the_regressor_follows_scikit_learns_rules(estimator, check):
    check(estimator)


def test_a_gain_in_r2_may_exceed_one():
    outcome, targets = Regression("regression"), np.random.default_rng(0).normal(size=50)
    samples = outcome.samples(targets, np.arange(50))
    right, backwards = (Predictions.held_out(samples, sign * targets[:, None] + 0.3) for sign in (1, -0.5))
    difference = score_difference(outcome, right, backwards, 0)
    assert 1 < difference.low < difference.estimate < difference.high
