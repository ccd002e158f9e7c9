import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import files_in, make_table, read_rows, write_rows
from sklearn.metrics import roc_auc_score

import featurekit
from featurekit import compare
from featurekit.errors import InputError

QUICK = {"classifier": "default", "permutations": 0, "folds": 3, "repeats": 2, "workers": 1}


@pytest.fixture(autouse=True)
def without_reports(monkeypatch):
    """A comparison reads none of a study's figures, which take most of its time."""
    monkeypatch.setattr("featurekit.results.write_documents", lambda *arguments: None)


def study(name, table, **options):
    return featurekit.select_and_classify(table=table, out=name, **QUICK | options)


def noisier(table, spread=4):
    """Other features of the same patients, in another order of rows."""
    features = table.filter(like="x")
    noise = np.random.default_rng(1).normal(0, spread, features.shape)
    return table.assign(**(features + noise)).sample(frac=1, random_state=0)


def table_of(task):
    table = make_table(90)
    severity = table.x1 - table.x0 + np.random.default_rng(2).normal(0, 0.8, len(table))
    if task == "regression":
        return table.assign(label=severity)
    if task == "survival":
        return table.drop(columns="label").assign(time=np.exp(-severity / 2), event=(table.index % 4 > 0) * 1)
    return table


def with_sites(table):
    return table.assign(site=np.where(table.index % 3, "north", "south"))


def as_format_2(folder):
    """Make it a folder of an earlier release, which has its predictions only as CSV files."""
    path = folder / "results.json"
    path.write_text(json.dumps(json.loads(path.read_text(encoding="utf-8")) | {"format": 2}), encoding="utf-8")
    (folder / "predictions.arrays").unlink()
    return folder


def without_site_column(folder):
    for path in as_format_2(folder).glob("*predictions.csv"):
        write_rows(path, [{name: cell for name, cell in row.items() if name != "site_name"} for row in read_rows(path)])


@pytest.mark.parametrize("task", ["", "regression", "survival"])
def test_the_difference_is_that_of_the_stated_scores_whatever_the_folds(task):
    first = study("good", table_of(task), task=task)
    second = study("poor", noisier(table_of(task)), task=task, folds=4, repeats=1, seed=3)
    compared, reverse = compare("good", "poor"), compare("poor", "good")
    (pair,) = compared.pairing.pairs
    assert (pair.first.score, pair.second.score) == (first.score, second.score)
    assert compared.difference.estimate == pytest.approx(first.score.estimate - second.score.estimate)
    assert (reverse.difference.high, reverse.difference.p) == (-compared.difference.low, compared.difference.p)
    assert "A does better than B" in repr(compared)
    assert "B does better than A" in repr(reverse)
    assert "The folds differ (A: 2 repeats of 3 folds; B: 1 repeat of 4 folds)" in repr(compared)


def test_it_equals_the_gain_over_a_comparator():
    table = make_table().assign(age=np.random.default_rng(0).normal(60, 9, 60))
    combined = study("combined", table, covariate="age", headline="combined")
    study("alone", table, covariate="age")
    (gain,) = [row.gain for row in combined.record.comparisons if row.name == "images"]
    assert compare("combined", "alone").difference == gain


def test_several_sites_are_compared_within_them_and_one_folder_may_know_them():
    first = study("first", with_sites(make_table()))
    second = study("second", noisier(with_sites(make_table())))
    within = first.record.headline.within_score.estimate - second.record.headline.within_score.estimate
    assert compare("first", "second").difference.estimate == pytest.approx(within)
    without_site_column(first.folder)
    without_site_column(second.folder)
    assert compare("first", "second").difference.estimate == pytest.approx(within)
    study("siteless", noisier(make_table()))
    assert "B was run without sites" in repr(compare("first", "siteless"))
    study("moved", make_table().assign(site=["north"] * 30 + ["south"] * 30))
    with pytest.raises(InputError, match=r"sites differ.*patient s0-0 is of south against north"):
        compare("first", "moved")


def test_a_fixed_test_set_leads():
    table = make_table().assign(split=["train"] * 40 + ["test"] * 20)
    first, second = study("first", table), study("second", noisier(table))
    test, folds = compare("first", "second").pairing.pairs
    assert (test.first.score, test.second.score) == (first.record.test.score, second.record.test.score)
    assert (test.patients, folds.patients) == (20, 40)
    study("other", table.assign(split=["test"] * 20 + ["train"] * 40))
    with pytest.raises(InputError, match=r"not the same patients.*same test set"):
        compare("first", "other")


def test_validations_are_compared_on_the_patients_that_they_scored():
    study("first", make_table())
    study("second", noisier(make_table()))
    new = with_sites(make_table(40, seed=1)).astype({"label": str})
    new.loc[0, "label"] = ""
    featurekit.predict(
        "first/labels", table=pd.concat([new, with_sites(make_table())[:3]]), out="first-new", permutations=0
    )
    featurekit.predict("second/labels", table=new, out="second-new", permutations=0)
    (pair,) = compare("first-new", "second-new").pairing.pairs
    scored = pd.read_csv("second-new/predictions.csv").dropna(subset="label")
    assert (pair.patients, pair.sites) == (39, 2)
    assert pair.second.score.estimate == pytest.approx(roc_auc_score(scored.label, scored.p_1))
    without_site_column(Path("first-new"))
    without_site_column(Path("second-new"))
    with pytest.raises(InputError, match="without each lesion's site"):
        compare("first-new", "second-new")


def test_lesions_that_two_tables_number_differently_and_respelled_ids_are_matched():
    table = make_table().assign(patient_id=[f"P{row // 2}" for row in range(60)])
    study("first", table)
    study("second", noisier(table.assign(patient_id=[f"p-{row // 2:03}" for row in range(60)])))
    assert compare("first", "second").pairing.pairs[0].patients == 30


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda table: table[2:], {}, "not the same patients.*Only in first.labels: s0-0, s0-1"),
        (lambda table: table.assign(lesion_id="left"), {}, "lesions are not.*lesion left of s0-0"),
        (lambda table: table.assign(label=[1, *table.label[1:]]), {}, "patient s0-0 has label 0 against label 1"),
        (lambda table: table.assign(label=table.label + 2), {}, "classes differ: first.labels has 0, 1"),
        (lambda table: table, {"positive": "0"}, 'again with --positive "1"'),
        (lambda table: table.assign(label=table.index % 7), {"task": "regression"}, "predicts classes.*a quantity"),
    ],
)
def test_another_cohort_or_question_is_refused(change, options, words):
    study("first", make_table())
    study("second", change(make_table()), **options)
    with pytest.raises(InputError, match=words):
        compare("first", "second")


def test_classes_of_one_name_and_other_labels_are_refused():
    table = make_table(classes=3)
    study("first", table, classes={"low": [0], "high": [1, 2]})
    study("second", table, classes={"low": [0, 1], "high": [2]})
    with pytest.raises(InputError, match="defined differently: low is 0 in first"):
        compare("first", "second")


def test_folders_that_name_no_one_study_are_refused():
    folder = study("first", make_table()).folder
    with pytest.raises(InputError, match="the same study"):
        compare("first", folder)
    with pytest.raises(InputError, match="no folder"):
        compare("first", "absent")
    shutil.copytree(folder, "first/copy")
    with pytest.raises(InputError, match=r"holds 2 studies: first.copy, first.labels"):
        compare("first", folder)
    assert "very same predictions" in repr(compare(folder, "first/copy"))


def test_an_old_folders_predictions_that_were_changed_are_refused():
    study("first", make_table())
    path = as_format_2(study("second", noisier(make_table())).folder) / "predictions.csv"
    rows = read_rows(path)
    write_rows(path, [row | {"p_1": round(float(row["p_1"]))} for row in rows])
    with pytest.raises(InputError, match=r"and results.json says"):
        compare("first", "second")
    write_rows(path, rows[1:])
    with pytest.raises(InputError, match="not those of the 60 lesions"):
        compare("first", "second")


def test_out_gets_the_same_numbers_and_words_and_the_studies_stay_as_they_are():
    study("first", make_table())
    study("=a&b", noisier(make_table()))
    before = files_in(".")
    compared = compare("first", "=a&b", out="both")
    assert before.items() <= files_in(".").items()
    assert all(path.parts[0] == "both" for path in files_in(".").keys() - before.keys())
    stored = json.loads(Path("both/comparison.json").read_text())
    difference = stored["pairs"][0]["difference"]
    assert stored["format"] == 1
    assert list(read_rows("both/comparison.csv")[-1].values())[1:] == [str(value) for value in difference.values()][:4]
    page = compared.report.read_text(encoding="utf-8")
    (answer,) = [line for line in repr(compared).splitlines() if line.startswith("In cross-validation")]
    assert answer.replace("&", "&amp;").replace("<", "&lt;") in page
    assert str(Path.cwd()) not in page + json.dumps(stored)
    with pytest.raises(InputError, match="would change the folder"):
        compare("first", "=a&b", out="first/labels/both")


def test_a_networks_own_test_set_is_refused_with_a_remedy_that_works(manifest, network, cli):
    featurekit.run(manifest, evidence=False, radiomics=False, **network, **QUICK)
    training = {"epochs": 1, "freeze": "all", "permutations": 0, "workers": 1} | network
    featurekit.train_hlstm(manifest, **training)
    folders = "featurekit-out/labels", "featurekit-out/labels-hlstm"
    with pytest.raises(InputError, match=r"Run train-hlstm again for featurekit-out.labels-hlstm with --folds 3"):
        compare(*folders)
    featurekit.train_hlstm(manifest, folds=3, **training)
    assert "within sites" in cli("compare", *folders)
