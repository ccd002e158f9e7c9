import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import make_table, read_rows, write_rows
from sklearn.metrics import roc_auc_score

import featurekit
from featurekit import InputError

QUICK = {"folds": 3, "repeats": 1, "permutations": 0, "classifier": "default"}


def test_the_headline_can_be_recomputed_from_the_predictions(study, network):
    headline, rows = study.summary["headline"], study.predictions
    assert list(rows.columns) == [
        "patient_id",
        "lesion_id",
        "repeat",
        "fold",
        "extractor",
        "classifier",
        "label",
        "predicted",
        "p_NMIBC",
        "p_MIBC",
        "site_name",
    ]
    own = rows[(rows["extractor"] == network["model"]) & (rows["classifier"] == "default")]
    aucs = [roc_auc_score(fold["label"] == "MIBC", fold["p_MIBC"]) for _, fold in own.groupby(["repeat", "fold"])]
    assert len(aucs) == 8 and study.auc.estimate == pytest.approx(np.mean(aucs)) and study.auc.estimate > 0.9
    assert headline["permutation_p"] == 0.01 and headline["by_patient"]["patients"] == 24
    assert rows.groupby(["repeat", "patient_id"])["fold"].nunique().max() == 1
    assert set(study.table["classifier"]) == {"default", "knn", "nb", "svm", "lda", "dt"}


def test_the_evidence_is_all_there(study):
    summary = study.summary
    assert [row["name"] for row in summary["comparisons"]] == ["size", "site", "radiomics", "covariates", "combined"]
    assert all(row["left_out_auc"]["estimate"] > 0.8 for row in summary["sites"]["by_site"])
    assert summary["selection"][0]["survivors"]["importance"] <= 50 and 0 < summary["selection"][0]["jaccard"] <= 1
    assert summary["evidence"] and (study.folder / summary["examples"][0]["picture"]).is_file()
    assert (study.folder / "figures" / "f1.pdf").read_bytes().startswith(b"%PDF")
    assert not (study.folder / ".work").exists()


def test_row_order_and_workers_change_nothing():
    table = make_table(40).assign(patient_id=np.arange(40) // 2 * 2 + np.arange(40) % 4 // 3)
    options = {"folds": 4, "repeats": 2, "permutations": 50}
    one = featurekit.select_and_classify(table=table, workers=1, **options)
    other = featurekit.select_and_classify(
        table=table.sample(frac=1, random_state=0), workers=3, out="other", **options
    )
    assert one.predictions.equals(other.predictions)
    assert one.summary | {"created": 0} == other.summary | {"created": 0}


def test_the_headline_is_declared_and_does_not_follow_the_cache(manifest, network):
    featurekit.extract(**network)
    first = featurekit.select_and_classify(**QUICK).auc
    featurekit.extract(model="resnet18.tv_in1k", size=32)
    both = featurekit.select_and_classify(model=[network["model"], "resnet18.tv_in1k"], **QUICK)
    assert both.auc == first and len(both.table) == 2
    with pytest.raises(InputError, match="--model xception"):
        featurekit.select_and_classify(headline="xception:lda")


def test_a_selecting_headline_is_repeated_and_permuted():
    results = featurekit.select_and_classify(
        table=make_table(shift=2), headline="lda", **QUICK | {"repeats": 2, "permutations": 11}
    )
    assert (results.summary["headline"]["classifier"], results.summary["headline"]["repeats"]) == ("lda", 2)
    assert results.summary["headline"]["permutation_p"] == pytest.approx(1 / 12)


def test_a_site_that_gives_the_label_away_is_found():
    table = make_table(120, shift=0)
    table["site"] = np.where(np.arange(120) % 10 < 8, table["label"], 1 - table["label"])
    table.iloc[:, :12] += 3 * table[["site"]].to_numpy()
    summary = featurekit.select_and_classify(table=table, **QUICK | {"permutations": 200}).summary
    assert summary["headline"]["auc"]["estimate"] > 0.7 and "site alone predicted" in summary["findings"][0]
    assert summary["sites"]["within_auc"]["low"] < 0.5 and summary["headline"]["permutation_p"] > 0.05


def test_phases_with_some_missing_and_three_classes(phased, network):
    rows = [row | {"image": phased.parent / row["image"]} for row in read_rows(phased)]
    write_rows("manifest.csv", [row for row in rows if (row["label"], row["phase"]) != ("normal", "C3")])
    summary = featurekit.run(**network, **QUICK | {"classifier": "svm"}).summary
    assert summary["headline"]["auc"]["estimate"] > 0.9 and len(summary["headline"]["by_class"]) == 3
    assert "set of phases" in summary["findings"][0]


def test_a_pyradiomics_table(cli):
    table = make_table().rename(columns={"patient_id": "Case", "label": "Grade"})
    table = table.assign(Image="a.nrrd", Reader="x", **{"diagnostics_Mask-original_VoxelNum": table["Grade"] * 100})
    table.loc[::9, "x3"] = np.nan
    table.to_csv("table.csv", sep=";", decimal=",")
    cli("select-and-classify", "--table", "table.csv", "--id-column", "Case", "--label-column", "Grade", "--folds", 3)
    assert json.loads(Path("featurekit-out/labels/model/model.json").read_bytes())["extractors"]["table"][
        "columns"
    ] == list(table.columns[:12])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(x2=table["x2"] * 1e200), "row 2: x2 is .* above the limit"),
        (lambda table: table.assign(label=1), "2 to 100 classes"),
        (lambda table: table.assign(label=table.index < 2), "at least 3"),
        (lambda table: table.assign(x1=["<5", *table["x1"][1:]]), "row 2: x1 is '<5'"),
    ],
)
def test_a_table_that_cannot_be_studied_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        featurekit.select_and_classify(table=change(make_table()))


def test_the_texture_feature_id_is_not_the_id_column():
    table = make_table().rename(columns={"patient_id": "ID", "x0": "Id"})
    assert featurekit.select_and_classify(table=table, id_column="ID", **QUICK).summary["counts"]["patients"] == 60


def test_few_patients_lower_the_folds_and_say_so():
    results = featurekit.select_and_classify(table=make_table(6), permutations=20)
    assert "3 folds, not 10" in str(results)


def test_the_library_prints_nothing(capfd):
    featurekit.select_and_classify(table=make_table(), **QUICK)
    assert capfd.readouterr() == ("", "")
    assert isinstance(featurekit.Results.load("featurekit-out/labels").table, pd.DataFrame)


def test_a_tables_strongest_columns_are_listed():
    table = make_table(shift=0)
    table["x7"] -= 1.5 * table["label"]
    results = featurekit.select_and_classify(table=table, **QUICK)
    strongest = {"column": "x7", "auc": pytest.approx(1 - roc_auc_score(table["label"], table["x7"])), "higher_in": 0}
    assert results.summary["strongest_columns"][0] == strongest
    assert "Strongest single columns" in results.report.read_text(encoding="utf-8")
