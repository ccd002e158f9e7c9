"""Each of these fails if selection, scaling or grouping moves out of the folds."""

import numpy as np
import pandas as pd
import pytest
from makers import make_table

import featurekit

QUICK = {"folds": 5, "repeats": 1, "permutations": 0}


def test_pure_noise_scores_about_half():
    results = featurekit.select_and_classify(table=make_table(120, 2048, shift=0), **QUICK | {"permutations": 200})
    assert results.table["auc"].between(0.32, 0.68).all() and abs(results.table["auc"].mean() - 0.5) < 0.1
    assert results.summary["headline"]["permutation_p"] > 0.05


def test_near_duplicates_with_labels_by_patient_score_about_half():
    table = make_table(100, 100, shift=0).loc[np.repeat(range(100), 3)].reset_index(drop=True)
    table.iloc[:, :100] += np.random.default_rng(1).normal(0, 0.01, (300, 100))
    assert featurekit.select_and_classify(table=table, **QUICK).table["auc"].max() < 0.68
    ungrouped = table.assign(patient_id=range(300))
    assert featurekit.select_and_classify(table=ungrouped, **QUICK).table["auc"].max() > 0.85


def test_the_same_rows_under_other_ids_share_a_fold():
    table = make_table(40)
    results = featurekit.select_and_classify(
        table=pd.concat([table, table.assign(patient_id=table["patient_id"] + "b")]), **QUICK
    )
    assert results.predictions.groupby(results.predictions["patient_id"].str.rstrip("b"))["fold"].nunique().max() == 1


def test_no_prediction_depends_on_another_patient_of_its_fold():
    table = make_table(50, 30)
    before = featurekit.select_and_classify(table=table, **QUICK).predictions
    table.iloc[0, :30] = 1000.0
    after = featurekit.select_and_classify(table=table, **QUICK).predictions
    changed = before["patient_id"] == table["patient_id"][0]
    mates = (before["fold"] == before["fold"][changed].iloc[0]) & ~changed
    assert after["p_1"][mates].tolist() == pytest.approx(before["p_1"][mates].tolist(), abs=1e-12)
    assert not np.allclose(after["p_1"][~mates & ~changed], before["p_1"][~mates & ~changed])


def test_a_fixed_test_set_enters_neither_folds_nor_model():
    table = make_table(60).assign(split=["train"] * 44 + ["test"] * 16)
    results = featurekit.select_and_classify(table=table, **QUICK)
    alone = featurekit.select_and_classify(table=table[:44], out="alone", **QUICK)
    assert results.predictions.equals(alone.predictions)
    assert (results.model / "arrays.safetensors").read_bytes() == (alone.model / "arrays.safetensors").read_bytes()
    assert results.summary["test"]["lesions"] == len(pd.read_csv(results.folder / "test-predictions.csv")) == 16
