"""Every model is scored on a test set and in a validation, and --test-site chooses the test set."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import make_cohort, make_table, seeded_weights
from sklearn.metrics import roc_auc_score

import featurekit
from featurekit.study.fitted import load_predictions

QUICK = {"folds": 3, "repeats": 1, "permutations": 0, "classifier": "default"}


def three_sites(classes=2):
    return make_table(90, classes=classes).assign(site=np.repeat(["North", "South", "West"], 30))


def auc_of(scores, column):
    return roc_auc_score(scores["label"] == "T2b", scores[column])


def test_each_model_has_the_test_score_that_it_has_as_the_primary_model(manifest, network, tmp_path):
    name = network["model"]
    models = [name, "radiomics", f"{name}+radiomics"]
    options = QUICK | network | {"model": models, "test_site": "b", "evidence": False}
    results = featurekit.run(manifest, **options | {"classifier": "lda"})
    scores, table = results.model_scores, results.table.set_index(["extractor", "classifier"])
    others = [f"{name}:lda", *(f"{model}:{learner}" for model in models[1:] for learner in ("default", "lda"))]
    assert list(scores) == ["patient_id", "lesion_id", "label", "primary", "size", "radiomics", *others, "site_name"]
    assert results.test_score.estimate == pytest.approx(auc_of(scores, "primary"))
    for column in others:
        assert table.loc[tuple(column.split(":")), "test_auc"] == pytest.approx(auc_of(scores, column))
    assert table["auc"].notna().all() and (results.folder / "tables" / "held-out-models.csv").exists()

    alone = featurekit.run(manifest, **options, headline=f"{models[2]}:default")
    assert alone.model_scores["primary"].tolist() == pytest.approx(scores[f"{models[2]}:default"].tolist())

    new = make_cohort(tmp_path / "new", 10, seed=1)
    applying = {"manifest": new, "weights": network["weights"], "permutations": 0}
    first = featurekit.predict(results.folder / "earlier-1", out="first", **applying).validation.model_scores
    second = featurekit.predict(alone.model, out="second", **applying).validation.model_scores
    assert first[f"{models[2]}:default"].tolist() == pytest.approx(second["primary"].tolist())
    assert first["radiomics:default"].tolist() == first["radiomics"].tolist()


def test_a_test_site_gives_what_a_split_column_does():
    table = three_sites()
    by_site = featurekit.run(table=table, test_site=["west"], **QUICK)
    by_column = featurekit.run(table=table.assign(split=["train"] * 60 + ["test"] * 30), out="column", **QUICK)
    pd.testing.assert_frame_equal(by_site.model_scores, by_column.model_scores)
    assert by_site.score == by_column.score and by_site.summary["test"]["source"] == "external"
    assert "evaluated in the external test set (from West)." in by_site.report.read_text(encoding="utf-8")


def test_several_classes_have_a_column_each():
    scores = featurekit.run(table=three_sites(3), test_site="West", **QUICK).model_scores
    assert scores[["primary:p_0", "primary:p_1", "primary:p_2"]].sum(axis=1).tolist() == pytest.approx([1] * 30)


def test_a_cross_validation_alone_has_no_test_score():
    results = featurekit.run(table=three_sites(), **QUICK)
    assert results.test_score is None and results.model_scores is None and "test_auc" not in results.table


@pytest.mark.parametrize(
    ("change", "sites", "message"),
    [
        (lambda table: table, "East", "names 'East', and the sites are North, South, West"),
        (lambda table: table, ["North", "South", "West"], "no patient to train on"),
        (lambda table: table.drop(columns="site"), "West", "needs each patient's site"),
        (lambda table: table.assign(split="train"), "West", "--column split="),
        (lambda table: table.assign(site=table["site"].mask(table.index == 3)), "West", "row 5: site is blank"),
        (lambda table: table.replace({"s0-89": "s0-1"}), "West", "patient s0-1 is at"),
    ],
)
def test_a_test_site_that_is_unclear_is_refused(change, sites, message):
    with pytest.raises(featurekit.InputError, match=message):
        featurekit.run(table=change(three_sites()), test_site=sites, **QUICK)


def test_the_remedy_for_a_split_column_works():
    results = featurekit.run(table=three_sites().assign(split="train"), test_site="West", columns="split=", **QUICK)
    assert results.summary["test"]["patients"] == 30


def test_the_stored_arrays_hold_every_models_predictions():
    results = featurekit.run(table=three_sites(), test_site="West", **QUICK | {"classifier": "nb", "repeats": 2})
    stored = load_predictions(results.folder, results.record.outcome)
    assert [model.name for model in stored.main.predictions] == ["primary", "site", "table:nb"]
    assert stored.outcome.score(stored.main.primary) == pytest.approx(results.score.estimate)
    for model, predictions in stored.test.predictions.items():
        assert predictions.outputs[0, :, 1].tolist() == pytest.approx(results.model_scores[model.name].tolist())

    (results.folder / "predictions.arrays").write_bytes(b"fk01")
    with pytest.raises(featurekit.InputError, match="missing or damaged"):
        load_predictions(results.folder, results.record.outcome)


def test_the_site_alone_is_not_scored_at_a_new_site_and_no_prior_choice_is_claimed():
    results = featurekit.run(table=three_sites(), test_site="West", **QUICK | {"classifier": "lda"})
    assert "site" in [row["name"] for row in results.summary["comparisons"]] and "site" not in results.model_scores
    page = results.report.read_text(encoding="utf-8")
    assert "secondary model with feature selection was" in page and "was chosen beforehand" not in page


def test_a_second_backbone_is_scored_in_a_validation_if_its_weights_are_given(manifest, network, tmp_path):
    first, second = network["model"], "resnet10t"
    Path("weights").mkdir()
    shutil.copy(network["weights"], f"weights/{first}.safetensors")
    seeded_weights(second, Path(f"weights/{second}.safetensors"))
    options = QUICK | network | {"model": [first, second], "weights": "weights", "evidence": False}
    study = featurekit.run(manifest, **options, keep_weights=True, radiomics=False)
    Path(f"weights/{first}.safetensors").unlink()  # which the model holds itself
    new = {"manifest": make_cohort(tmp_path / "new", 10, seed=1), "permutations": 0}
    assert f"{second}:default" in featurekit.predict(study.model, weights="weights", **new).validation.model_scores

    Path(f"weights/{second}.safetensors").unlink()
    without = featurekit.predict(study.model, weights="weights", out="without", **new).validation
    assert f"{second}:default" not in without.model_scores
    assert f"The secondary models on {second} were not scored." in [note.paper for note in without.record.notes]
