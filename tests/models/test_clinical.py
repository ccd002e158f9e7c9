"""Images with clinical variables: the model, its effects, and its validation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import featurekit
from featurekit.errors import InputError
from featurekit.evaluation.likelihood import PRIOR_STD
from featurekit.extractors.features import Features
from featurekit.models.clinical_model import ClinicalLearner
from featurekit.models.learner import Dataset, FitContext
from featurekit.models.specs import ModelSpec
from featurekit.outcomes.classes import Classes
from featurekit.outcomes.regression import Regression

QUICK = {"classifier": "default", "folds": 4, "repeats": 1, "permutations": 19, "workers": 1}
CLINICAL = {"covariate": ["age", "stage"]}


def synthetic(patients=600, seed=0, prefix="p"):
    """The log odds rise by 0.7 for 10 years, by 1.5 for stage III, and by 1 for a deviation of the features' signal."""
    random = np.random.default_rng(seed)
    signal, age = random.normal(size=patients), random.normal(60, 10, patients).round(1)
    stage = random.choice(["I", "II", "III"], patients)
    log_odds = signal + 0.07 * (age - 60) + 1.5 * (stage == "III") - 0.5
    columns = {
        "patient_id": [f"{prefix}{number}" for number in range(patients)],
        "label": np.where(random.logistic(size=patients) < log_odds, "malignant", "benign"),
        "age": age,
        "stage": stage,
    }
    return pd.DataFrame(columns | {f"x{at}": signal + random.normal(size=patients) for at in range(8)})


@pytest.fixture(scope="module")
def combined(tmp_path_factory):
    out = tmp_path_factory.mktemp("combined")
    return featurekit.run(table=synthetic(), out=out, headline="combined", **CLINICAL, **QUICK)


@pytest.fixture(scope="module")
def beside(tmp_path_factory):
    return featurekit.run(table=synthetic(), out=tmp_path_factory.mktemp("beside"), **CLINICAL, **QUICK)


def new_patients(patients=200):
    return synthetic(patients, seed=1, prefix="n")


def applied(study, table, tmp_path, **options):
    return featurekit.predict(study.folder / "model", table=table, out=tmp_path / "new", permutations=19, **options)


def by_name(comparisons):
    return {row["name"]: row for row in comparisons}


def regressed(outcome, design, targets, patients):
    slopes, errors = outcome.fit_regression(design[None, None], targets[None], outcome.samples(targets, patients))
    return slopes.ravel(), errors.ravel()


def test_the_regressions_equal_those_of_scikit_learn():
    random = np.random.default_rng(0)
    design = random.normal(size=(400, 3))
    quantity, patients = design @ [1, 0, -0.5] + random.logistic(size=400), np.arange(400)
    slopes, _ = regressed(Classes.of("labels", ["a", "b"]), design, (quantity > 0).astype(int), patients)
    reference = LogisticRegression(C=PRIOR_STD**2, tol=1e-10).fit(design, quantity > 0)
    assert slopes == pytest.approx(reference.coef_[0], abs=1e-4)
    slopes, errors = regressed(Regression("regression"), design, quantity, patients)
    assert slopes == pytest.approx(LinearRegression().fit(design, quantity).coef_, abs=1e-3)
    assert errors == pytest.approx(np.pi / np.sqrt(3 * 400), rel=0.2)


def test_copies_of_a_patients_lesion_do_not_narrow_the_errors():
    random = np.random.default_rng(0)
    design, truth, outcome = random.normal(size=(200, 1)), random.integers(2, size=200), Classes.of("labels", "ab")
    thrice = np.repeat(np.arange(200), 3)
    once = regressed(outcome, design, truth, np.arange(200))[1]
    assert regressed(outcome, design[thrice], truth[thrice], thrice)[1] == pytest.approx(once, rel=0.05)


def test_the_effects_hold_the_true_ones(combined):
    terms = {(term["covariate"], term["level"]): term for term in combined.summary["effects"]["terms"]}
    assert list(terms) == [("age", None), ("stage", "II"), ("stage", "III"), (None, None)]
    assert terms["age", None]["unit"] == 10
    for term, truth in zip(terms.values(), [0.7, 0, 1.5, 0.9]):
        assert term["slope"]["low"] < truth < term["slope"]["high"]
    assert combined.summary["covariates"][1] == {"name": "stage", "levels": ["I", "II", "III"], "blanks": 0}


def test_the_combined_headline_is_the_comparator_of_that_name(combined, beside):
    assert combined.summary["headline"]["auc"] == by_name(beside.summary["comparisons"])["combined"]["auc"]
    rivals = by_name(combined.summary["comparisons"])
    assert rivals["images"]["auc"] == beside.summary["headline"]["auc"]
    assert rivals["covariates"]["gain"]["low"] > 0


def test_features_of_noise_cost_the_clinical_columns_little(tmp_path):
    table = synthetic()
    table.loc[:, "x0":] = np.random.default_rng(5).normal(size=(len(table), 8))
    results = featurekit.run(table=table, out=tmp_path, headline="combined", **CLINICAL, **QUICK)
    assert abs(by_name(results.summary["comparisons"])["covariates"]["gain"]["estimate"]) < 0.02


def test_features_that_only_show_the_age_neither_protect_nor_inflate_it(tmp_path):
    ratios = []
    for seed in range(4):
        table = synthetic(80, seed)
        noise = np.random.default_rng(seed).normal(size=(80, 8))
        table.loc[:, "x0":] = table.age.to_numpy()[:, None] / 10 + noise
        results = featurekit.run(table=table, out=tmp_path / str(seed), covariate="age", **QUICK)
        age, score = (term["slope"]["estimate"] for term in results.summary["effects"]["terms"])
        alone = LogisticRegression(C=1e6).fit(table[["age"]] / 10, table.label).coef_[0, 0]
        assert score > 0 or age == pytest.approx(alone, abs=0.01)
        ratios.append(score)
    assert min(ratios) == 0


def test_a_combined_headline_needs_a_covariate(tmp_path):
    with pytest.raises(InputError, match="--covariate"):
        featurekit.run(table=synthetic(), out=tmp_path, headline="combined", **QUICK)


def test_a_test_set_scores_as_the_saved_model_does(tmp_path):
    table = pd.concat([synthetic().assign(split="train"), new_patients().assign(split="test")])
    study = featurekit.run(table=table, out=tmp_path / "study", headline="combined", **CLINICAL, **QUICK)
    validation = applied(study, new_patients(), tmp_path).validation.summary
    assert validation["headline"]["auc"]["estimate"] == pytest.approx(study.summary["test"]["auc"]["estimate"])
    for name, row in by_name(study.summary["test_comparisons"]).items():
        assert by_name(validation["comparisons"])[name]["gain"]["estimate"] == pytest.approx(row["gain"]["estimate"])


def test_a_validation_compares_at_each_site(beside, tmp_path):
    summary = applied(beside, new_patients().assign(site=["a", "b"] * 100), tmp_path).validation.summary
    assert list(by_name(summary["comparisons"])) == ["covariates", "combined"]
    for site in summary["sites"]["by_site"]:
        rival = by_name(site["comparisons"])["covariates"]
        assert rival["gain"]["estimate"] == pytest.approx(site["auc"]["estimate"] - rival["auc"]["estimate"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="age"), "lacks the model's clinical variable age"),
        (lambda table: table.assign(age=np.nan), "age is blank"),
        (lambda table: table.assign(age=table.age * 12), "in the unit"),
        (lambda table: table.assign(stage="stage " + table.stage), "stage III, which no training patient had"),
    ],
)
def test_columns_unlike_the_models_are_refused_or_go_uncompared(combined, beside, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        applied(combined, change(new_patients()), tmp_path)
    prediction = applied(beside, change(new_patients()), tmp_path)
    assert not prediction.validation.summary["comparisons"]
    assert message in " ".join(prediction.notes)


def test_a_rare_unseen_category_is_named_and_counts_as_blank(combined, tmp_path):
    table = new_patients(20).drop(columns="label")
    table.loc[0, "stage"] = "IV"
    unseen = applied(combined, table, tmp_path)
    assert "stage is IV" in " ".join(unseen.notes)
    predictions = unseen.predictions.set_index("patient_id")
    assert predictions.filled_in["n0"] == "stage"
    table.loc[0, "stage"] = ""
    assert applied(combined, table, tmp_path).predictions.set_index("patient_id").equals(predictions)


@pytest.mark.parametrize("task", ["three classes", "regression", "survival"])
def test_every_outcome_saves_a_combined_model(task, tmp_path):
    def with_outcome(table):
        risk = table.x0 + table.age / 5 + np.random.default_rng(2).normal(size=len(table))
        if task == "survival":
            return table.drop(columns="label").assign(time=np.exp(8 - risk / 3).round(), event=table.index % 4 > 0)
        return table.assign(label=risk if task == "regression" else pd.qcut(risk, 3, labels=list("abc")).astype(str))

    options = {} if task == "three classes" else {"task": task}
    training = with_outcome(synthetic(120))
    study = featurekit.run(table=training, out=tmp_path / "study", headline="combined", **CLINICAL, **QUICK, **options)
    ages = [term for term in study.summary["effects"]["terms"] if term["covariate"] == "age"]
    assert ages[-1]["slope"]["low"] > 0
    rivals = by_name(applied(study, with_outcome(new_patients()), tmp_path).validation.summary["comparisons"])
    assert rivals["images"]["gain"]["low"] > 0
    assert rivals["covariates"]["gain"]["low"] > 0


def test_a_patients_harmless_lesions_do_not_inflate_the_hazard_ratio_of_the_image_score(tmp_path):
    table = synthetic(200).drop(columns="label")
    times = np.random.default_rng(0).exponential(1000 * np.exp(-table.loc[:, "x0":].mean(axis=1)))
    table = table.assign(time=times.round(1), event=table.index % 4 > 0, lesion_id="a")
    harmless = table.assign(lesion_id="b")
    harmless.loc[:, "x0":"x7"] = np.random.default_rng(1).normal(-4, 0.3, (200, 8))
    both = pd.concat([table, harmless])
    summary = featurekit.run(table=both, out=tmp_path, task="survival", covariate="age", **QUICK).summary
    of_risk = summary["headline"]["metrics"]["hazard_ratio"]["estimate"]
    assert np.exp(summary["effects"]["terms"][-1]["slope"]["estimate"]) == pytest.approx(of_risk, rel=0.2)


def test_a_validation_of_images_has_size_and_the_clinical_columns(manifest, network, tmp_path):
    rows = pd.read_csv(manifest, dtype=str).drop(columns="site")
    for column in ("image", "mask"):
        rows[column] = [str(manifest.parent / path) for path in rows[column]]
    new = rows.patient_id.isin(rows.patient_id.unique()[::3])
    rows.assign(split=np.where(new, "test", "train")).to_csv(tmp_path / "all.csv", index=False)
    rows[new].to_csv(tmp_path / "new.csv", index=False)
    options = QUICK | network | {"task": "nmibc_vs_mibc", "covariate": "age", "headline": "combined"}
    study = featurekit.run(manifest=tmp_path / "all.csv", out=tmp_path / "study", **options)
    assert study.summary["evidence"]
    prediction = featurekit.predict(
        study.folder / "model", manifest=tmp_path / "new.csv", out=tmp_path / "new", weights=network["weights"]
    )
    rivals, tested = by_name(prediction.validation.summary["comparisons"]), by_name(study.summary["test_comparisons"])
    assert list(rivals) == ["size", "radiomics", "covariates", "images"]
    difference = rivals["images"]["auc"]["estimate"] - rivals["size"]["auc"]["estimate"]
    assert rivals["size"]["gain_of_images"]["estimate"] == pytest.approx(difference)
    for name, rival in rivals.items():
        assert rival["auc"]["estimate"] == pytest.approx(tested[name]["auc"]["estimate"])


def test_many_small_sites_neither_inflate_nor_confound_an_odds_ratio():
    random, sites, outcome = np.random.default_rng(0), np.arange(4000) // 5, Classes.of("labels", "ab")
    of_site = random.normal(size=800)[sites]
    design = random.normal(size=(4000, 2)) + of_site[:, None] * [0, 1]
    truth = (random.logistic(size=4000) < design[:, 0] + 0.7 * of_site).astype(int)
    slopes, _ = outcome.fit_regression(design[None, None], truth[None], outcome.samples(truth, np.arange(4000), sites))
    assert slopes.ravel() == pytest.approx([1, 0], abs=0.1)


def test_after_fine_tuning_a_column_takes_no_credit_for_the_image_score():
    random, outcome = np.random.default_rng(0), Regression("regression")
    signal, noise, error = random.normal(size=(3, 800, 1))
    features = {"table": Features.single_block(signal), "covariates": Features.single_block(signal + noise)}
    whole = Dataset.whole(outcome, outcome.samples((signal + error)[:, 0], np.arange(800)), features)
    learner = ClinicalLearner(ModelSpec("table", "combined"))
    (model,) = learner.fit(replace(whole, untuned=np.arange(800) < 200), FitContext(final=True))
    column = model.facts["effects"]["terms"][0]["slope"]
    assert column.low < 0 < column.high
