"""A published number is what its label says."""

import json
import re
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from makers import make_cohort, make_table, read_rows, write_rows
from records import document_of
from scipy import special
from sklearn.metrics import roc_auc_score

import featurekit
from featurekit import InputError
from featurekit.evaluation.samples import Predictions
from featurekit.extractors.features import COVARIATES, TABLE, Features
from featurekit.models.clinical_model import ClinicalLearner
from featurekit.models.learner import ALL_INPUTS, Dataset, FitContext
from featurekit.models.ridge import RidgeLearner
from featurekit.models.specs import ModelSpec
from featurekit.outcomes import Classes, Regression, Survival
from featurekit.outcomes.survival.patients import targets_of
from featurekit.settings import ValidationSettings
from featurekit.study.combat_sites import harmonise_new_lesions
from featurekit.study.saved_model import SavedModel
from featurekit.validation.permutation import held_out_p_value, permutation_indices

QUICK = {"classifier": "default", "folds": 3, "repeats": 1, "permutations": 19, "workers": 1}
CLINICAL = {"covariate": ["age", "histology"], "headline": "combined"}


def two_hospitals(task="two classes", patients=240, seed=0):
    """The second hospital has worse outcomes and most of the squamous tumours, which themselves do better."""
    table, random = make_table(patients, 6, shift=0, seed=seed), np.random.default_rng([seed, 1])
    second, age = np.arange(patients) % 2, random.normal(60, 10, patients).round()
    squamous = random.random(patients) < 0.15 + 0.7 * second
    risk = table["x0"] - 5 + (age - 60) / 20 + 3 * second - 0.8 * squamous - 1
    table = table.assign(site=np.array(["A", "B"])[second], age=age, histology=np.where(squamous, "squamous", "adeno"))
    if task == "survival":
        times = np.ceil(random.exponential(300 * np.exp(-risk)))
        return table.drop(columns="label").assign(time=times, event=random.random(patients) < 0.8)
    noisy = risk + random.logistic(size=patients)
    return table.assign(label={"regression": noisy, "three classes": np.digitize(noisy, [-1, 1])}.get(task, noisy > 0))


def study_of(table, task="two classes", **options):
    return featurekit.run(table=table, **({} if "classes" in task else {"task": task}), **QUICK | options)


def manuscript(folder):
    with zipfile.ZipFile(folder / "manuscript.docx") as document:
        return re.sub("<[^>]*>", "", document.read("word/document.xml").decode())


def checklist(folder):
    rows = (list(row.values()) for row in read_rows(folder / "tables" / "metrics-checklist.csv"))
    return {cells[0].partition(".")[0]: " ".join(cells[1:]) for cells in rows}


@pytest.mark.parametrize("sites", [True, False])
@pytest.mark.parametrize("task", ["two classes", "three classes", "regression", "survival"])
def test_the_printed_coefficients_reproduce_predict(task, sites):
    unused = [] if sites else ["site"]
    study = study_of(two_hospitals(task).drop(columns=unused), task, permutations=0, **CLINICAL)
    new = two_hospitals(task, 30, seed=1).filter(regex="^x|patient_id|age|histology").sort_values("patient_id")
    predictions = featurekit.predict(study.model, table=new, out="new").predictions
    if "classes" in task:
        probabilities = predictions.filter(like="p_").to_numpy()
        linear = np.log(probabilities[:, 1:] / probabilities[:, :1])
    else:
        linear = predictions.filter(regex="^(risk|predicted)$").to_numpy()

    printed = np.array([float(list(row.values())[1]) for row in read_rows(study.folder / "tables" / "effects.csv")])
    slopes = (printed if task == "regression" else np.log(printed)).reshape(-1, 3)
    image_scores = SavedModel.load(study.model).model.steps[0].apply(new.filter(like="x").to_numpy())
    for equation, (age, squamous, image_score) in enumerate(slopes):
        by_hand = age * new["age"] / 10 + squamous * (new["histology"] == "squamous")
        intercepts = linear[:, equation] - by_hand - image_score * image_scores[:, equation]
        assert np.ptp(intercepts) < 1e-5
    assert (slopes[-1, 1] < 0) == sites, "without the site, histology stands in for the hospital"


def test_a_combined_model_has_its_own_permutation_test():
    table = two_hospitals().drop(columns="site").assign(x0=np.random.default_rng(3).normal(size=240))
    study = study_of(table, permutations=99, **CLINICAL)
    assert study.summary["headline"]["permutation_p"] == 0.01
    assert "no permutation test" not in str(study) and not study.summary["notes"]
    assert "clinical variables included" in manuscript(study.folder)


def outcome_and_targets(name, risk, patients):
    random = np.random.default_rng(1)
    if name == "survival":
        times = np.ceil(random.exponential(9 * np.exp(-risk)))
        return Survival("survival"), targets_of(times[patients], (np.arange(len(risk)) % 4 > 0)[patients], patients)
    noisy = (risk + random.normal(size=len(risk)))[patients]
    if name == "regression":
        return Regression("regression"), noisy
    return Classes.of("labels", name), np.digitize(noisy, [0, 1][: len(name) - 1])


@pytest.mark.parametrize("name", ["01", "012", "regression", "survival"])
@pytest.mark.parametrize("site_count", [1, 3])
def test_a_held_out_p_value_is_that_of_the_printed_score(name, site_count):
    random, patients = np.random.default_rng(0), np.repeat(np.arange(45), 1 + np.arange(45) % 2)
    risk = random.normal(size=45)
    outcome, targets = outcome_and_targets(name, risk, patients)
    scores = 0.15 * risk[patients, None] + random.normal(size=(len(patients), 4)) ** 3 + patients[:, None] % site_count
    outputs = outcome.pool_by_patient(scores[:, : len(name) + 1 if name.isdigit() else 1], patients)
    samples = outcome.samples(targets, patients, patients % site_count)

    def printed(donors):
        permuted = targets[donors]
        if name == "survival":
            permuted[:, 2] = patients
        made = Predictions.held_out(outcome.samples(permuted, patients, samples.sites), outputs)
        return outcome.score(made, within_sites=site_count > 1)

    under_chance = np.array([printed(donors) for donors in permutation_indices(samples, range(200), 0)])
    p = held_out_p_value(outcome, Predictions.held_out(samples, outputs), ValidationSettings(permutations=199))
    assert p == (under_chance >= under_chance[0] - 1e-12).mean()


@pytest.mark.parametrize("name", ["01", "012", "regression", "survival"])
@pytest.mark.parametrize("learner", [ClinicalLearner(ModelSpec(TABLE, "combined")), RidgeLearner(ModelSpec(TABLE))])
def test_permuted_fits_are_those_of_the_model_itself(name, learner):
    random, patients = np.random.default_rng(0), np.repeat(np.arange(60), 1 + np.arange(60) % 2)
    values = random.normal(size=(len(patients), 7))
    outcome, targets = outcome_and_targets(name, random.normal(size=60), patients)
    features = {TABLE: Features.single_block(values[:, 1:]), COVARIATES: Features.single_block(values[:, :1])}
    samples, train, test = outcome.samples(targets, patients, patients % 3), np.arange(75), np.arange(75, 90)
    labellings = targets[permutation_indices(samples, range(4), 0)]
    whole = Dataset.whole(outcome, samples, features)
    together = learner.permuted_scores(whole.of_rows(train), labellings[:, train], whole.of_rows(test))
    for labelling, scores in zip(labellings, together):
        permuted = Dataset.whole(outcome, outcome.samples(labelling, patients, samples.sites), features)
        (model,) = learner.fit(permuted.of_rows(train), FitContext())
        outputs = outcome.ranking_scores(model.predict(permuted.of_rows(test))[ALL_INPUTS])
        if name.isdigit():
            outputs = special.logit(outputs) if name == "01" else np.log(outputs[:, 2:] / outputs[:, :1])
            scores = scores if name == "01" else scores[:, 2:] - scores[:, :1]
        if isinstance(learner, RidgeLearner) and name != "regression":  # only their order counts
            assert np.corrcoef(scores.T, outputs.T)[0, 1] == pytest.approx(1)
        else:
            assert np.ptp(scores - outputs) < 1e-6


def test_a_held_out_hospital_is_external_and_one_site_is_no_comparator():
    table = two_hospitals()
    study = study_of(table.assign(split=np.where(table["site"] == "B", "test", "train")), covariate="age")
    assert "In the external test set (" in str(study) and "external evaluation" in manuscript(study.folder)
    assert "site" not in [row["name"] for row in study.summary["comparisons"]]
    assert "name several sites" in checklist(study.folder)["4"]
    assert "DeLong's method" in manuscript(study.folder) and "paired bootstrap" not in manuscript(study.folder)


@pytest.mark.parametrize(
    ("sites", "setting"),
    [
        ("a", "In the internal validation"),
        ("C", "In the external validation"),
        (["A", "C"] * 30, "In the validation"),
        ("", "In the validation"),
    ],
)
def test_only_a_validation_at_other_sites_is_external(sites, setting):
    model = study_of(two_hospitals(patients=60), permutations=0).model
    new = two_hospitals(patients=60, seed=1).assign(site=sites)
    validation = featurekit.predict(model, table=new, out="new", permutations=0).validation
    assert f"{setting} cohort (60 patients)" in str(validation)
    assert bool(re.search("(?i)external (validation cohort|eval)", manuscript(validation.folder))) == (sites == "C")
    assert checklist(validation.folder)["27"].startswith("Not met") == (sites == "a")


def test_a_comparison_that_could_not_be_made_is_not_met():
    table = two_hospitals(patients=60).assign(site=[f"site {number}" for number in range(60)])
    study = study_of(table, covariate="age", permutations=0)
    assert checklist(study.folder)["25"].startswith("Not met")
    assert all(row["gain"]["estimate"] is None for row in study.summary["comparisons"])


def test_a_repeated_patient_and_their_event_count_once_and_go_unnamed():
    table = two_hospitals("survival", 100).assign(event=True)
    copies = table[:30].assign(patient_id=[f"copy-{number}" for number in range(30)])
    study = study_of(pd.concat([table, copies]), "survival")
    summary, text = study.summary, manuscript(study.folder)
    assert summary["headline"]["events"] == summary["headline"]["patients"] == summary["counts"]["patients"] == 100
    assert summary["characteristics"]["breakdowns"][0]["columns"][0]["patients"] == 100
    assert "under other IDs for 30 patients" in text and not re.search(r"copy-\d|s0-\d", text)
    assert re.search(r"copy-\d|s0-\d", str(study))
    shutil.copytree(study.folder, "again")
    assert featurekit.compare(study.folder, "again").summary["pairs"][0]["patients"] == 100
    with pytest.raises(InputError, match=r"has the features of patient .*, but another time or event"):
        study_of(pd.concat([table, copies.assign(time=copies["time"] + 1)]), "survival")


def test_a_roc_curve_says_which_area_its_label_is():
    study = study_of(make_table(50, shift=0.5), folds=10, repeats=2)
    rows = study.predictions
    area = roc_auc_score(rows["label"] == "1", rows["p_1"])
    assert f"{area:.2f}" != f"{study.auc.estimate:.2f}"
    legend = document_of(study.record).figures["roc"].draw().get_legend()
    assert legend.get_title().get_text() == "Mean AUC over folds (95% CI)"
    low, high = f"{study.auc.low:.2f}", f"{study.auc.high:.2f}"
    assert legend.get_texts()[0].get_text() == f"Ridge (primary): {study.auc.estimate:.2f} ({low}\N{EN DASH}{high})"


def test_a_combined_model_is_named_after_its_regression():
    study = study_of(two_hospitals("survival", 80), "survival", **CLINICAL)
    assert "Primary model: Cox regression on the clinical variables" in " ".join(str(study).split())


def test_the_grid_keeps_its_declared_order():
    study = study_of(make_table(), classifier=["dt", "lda", "knn"], keep=5, permutations=0)
    assert list(study.table["classifier"]) == ["default", "dt", "lda", "knn"]


def test_select_and_classify_has_the_comparators_of_run(manifest, network):
    options = QUICK | {"permutations": 0, "task": "nmibc_vs_mibc"}
    assert "28 lesions computed" in str(featurekit.extract(manifest, out="apart", **network))
    apart = featurekit.select_and_classify(manifest, out="apart", **options)
    assert apart.summary["comparisons"] == featurekit.run(manifest, **options, **network).summary["comparisons"]
    assert "radiomics" in [row["name"] for row in apart.summary["comparisons"]]
    binned = featurekit.run(manifest, bins=8, **options, **network).summary["comparisons"]
    assert featurekit.select_and_classify(manifest, **options).summary["comparisons"] == binned


def test_dropping_unstable_features_needs_a_model_that_has_them(manifest, network):
    with pytest.raises(InputError, match="--model names none"):
        featurekit.run(manifest, drop_unstable=0.75, **QUICK, **network)


def test_combat_leaves_the_size_of_lesions_alone(manifest, network):
    saved = SavedModel.load(featurekit.run(manifest, harmonise="combat", radiomics=False, **QUICK, **network).model)
    new = make_cohort(manifest.parent / "new", 24, seed=1)
    write_rows(new, [row | {"site": row["site"].replace("b", "c")} for row in read_rows(new)])
    embeddings = featurekit.extract(new, out="new", **network)
    before = embeddings.features()
    after = harmonise_new_lesions(saved.description.harmonised_sites, saved.harmonisers, before, embeddings.cohort)[0]
    is_same = (before[network["model"]].values == after[network["model"]].values).all(axis=0)
    assert is_same[-3:].all() and is_same.mean() < 0.5


def test_fine_tuning_states_the_precision_that_it_ran_in(manifest, network, monkeypatch):
    from featurekit.training import tuning_learner

    build_embedder = tuning_learner.build_embedder
    monkeypatch.setattr(
        tuning_learner,
        "build_embedder",
        lambda tuned, request, device: build_embedder(tuned, replace(request, precision="bfloat16"), device),
    )
    study = featurekit.fine_tune(manifest, folds=2, epochs=1, permutations=0, classifier="default", **network)
    saved = json.loads((study.model / "model.json").read_bytes())["extractors"][network["model"]]["recipe"]
    assert study.summary["backbones"][network["model"]]["precision"] == saved["precision"] == "bfloat16"


def test_lesions_that_were_cut_from_one_scan_are_one_image(study):
    assert (study.summary["counts"]["lesions"], study.summary["acquisition"]["overall"]["images"]) == (28, 24)


def test_a_validation_counts_a_repeated_patient_once():
    model = study_of(two_hospitals("survival", 60), "survival", covariate="age").model
    new = two_hospitals("survival", 60, seed=1)
    once, twice = (
        featurekit.predict(model, table=table, out=out, permutations=0).validation
        for out, table in (("once", new), ("twice", pd.concat([new, new.assign(patient_id="t" + new["patient_id"])])))
    )
    assert twice.summary["headline"]["events"] == once.summary["headline"]["events"]
    assert twice.summary["comparisons"] == once.summary["comparisons"]
    assert "60 patients" in str(featurekit.compare("twice", shutil.copytree("twice", "again")))


@pytest.mark.parametrize("task", ["two classes", "regression", "survival"])
def test_a_column_that_only_names_the_site_has_no_ratio(task):
    table = two_hospitals(task, 80)
    study = study_of(table.assign(vendor=table["site"] + "x"), task, covariate=["age", "vendor"], permutations=0)
    age, vendor, _ = (term["slope"]["estimate"] for term in study.summary["effects"]["terms"])
    assert age and vendor is None and "cannot be told from that of the site" in manuscript(study.folder)


def test_compare_follows_each_studys_own_order_of_classes():
    table = make_table(90, classes=3)
    first, second = (study_of(table, classes=list(order), out=order, permutations=0) for order in ("012", "201"))
    difference = featurekit.compare("012", "201").difference
    assert difference.estimate == pytest.approx(first.auc.estimate - second.auc.estimate)
    assert difference.low < 0 < difference.high
