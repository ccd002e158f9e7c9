import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from makers import TINY, lesion, make_cohort, make_table, read_rows, save, seeded_weights, write_rows

import featurekit
from featurekit import InputError
from featurekit.study.prediction_files import read_predictions

QUICK = {"folds": 3, "repeats": 1, "permutations": 0, "classifier": "default"}


@pytest.mark.parametrize(
    ("headline", "precision"), [("default", "float32"), ("default", "bfloat16"), ("svm", "float32")]
)
def test_a_new_process_gives_the_fitted_models_probabilities(manifest, network, headline, precision):
    rows = [row | {"split": "test" if row["patient_id"] > "p17" else "train"} for row in read_rows(manifest)]
    write_rows(manifest, rows)
    results = featurekit.run(**network | {"precision": precision}, **QUICK, headline=headline, keep_weights=True)
    expected = read_predictions(results.folder / "test-predictions.csv", of_classes=True)["p_T2b"].tolist()
    write_rows("new.csv", [row for row in rows if row["split"] == "test"])
    command = [sys.executable, "-m", "featurekit", "predict", results.model, "--manifest", "new.csv", "--out", "new"]
    subprocess.run(command, check=True, capture_output=True)
    assert read_predictions("new/predictions.csv", of_classes=True)["p_T2b"].tolist() == pytest.approx(
        expected, abs=1e-5
    )
    alone = featurekit.predict(results.model, write_rows("one.csv", rows[-1:]), out="one")
    assert alone.validation is None and alone.predictions["p_T2b"][0] == pytest.approx(expected[-1], abs=1e-5)


@pytest.mark.parametrize("headline", ["default", "knn", "nb", "lda", "dt"])
def test_a_table_model_finds_its_columns_by_name(headline):
    table = make_table(classes=3).assign(split=["train"] * 45 + ["test"] * 15)
    results = featurekit.select_and_classify(table=table, headline=headline, **QUICK)
    new = table[45:].iloc[:, ::-1].drop(columns="label").assign(extra=1.5)
    found = featurekit.predict(results.folder, table=new, out="new")
    expected = read_predictions(results.folder / "test-predictions.csv", of_classes=True)
    assert found.predictions["p_2"].tolist() == pytest.approx(expected["p_2"].tolist())
    assert found.predictions["predicted"].equals(expected["predicted"])
    with pytest.raises(InputError, match="x3"):
        featurekit.predict(results.model, table=new.drop(columns="x3"))


def test_new_patients_with_labels_are_a_validation(study, network):
    found = featurekit.predict(study.model, make_cohort(Path("other"), 12, seed=1), weights=network["weights"])
    assert (
        found.validation.auc.estimate > 0.9
        and "In the internal validation cohort" in found.validation.report.read_text(encoding="utf-8")
    )
    assert not found.predictions["seen_in_training"].any() and found.predictions["unlike_training"].mean() < 0.2


def test_training_patients_are_never_scored(study, network, manifest):
    renamed = [row | {"patient_id": "x" + row["patient_id"]} for row in read_rows(manifest)]
    found = featurekit.predict(study.model, write_rows(manifest, renamed), weights=network["weights"])
    assert found.validation is None and found.predictions["seen_in_training"].all() and "not scored" in str(found)
    assert not Path("featurekit-out/results.json").exists()
    new = [
        row | {name: f"new/{row[name]}" for name in ("image", "mask")}
        for row in read_rows(make_cohort(Path("new"), 8, 1))
    ]
    mixed = featurekit.predict(study.model, write_rows(manifest, renamed + new), weights=network["weights"])
    assert mixed.validation.summary["headline"]["lesions"] == len(new)


def test_a_lesion_unlike_the_training_ones_is_marked(study, network):
    image, mask = lesion(5, (30, 90, 90), brightness=-700, radius=30)
    row = {"patient_id": "odd", "image": save(image, "a.nii"), "mask": save(mask, "b.nii"), "modality": "CT"}
    assert featurekit.predict(study.model, pd.DataFrame([row]), weights=network["weights"]).predictions[
        "unlike_training"
    ][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"modality": "MR"}, "one modality"), ({"mask": ""}, "with masks"), ({"phase": "venous"}, "not venous")],
)
def test_images_of_another_kind_are_refused(study, network, manifest, change, message):
    with pytest.raises(InputError, match=message):
        featurekit.predict(
            study.model, write_rows(manifest, [read_rows(manifest)[0] | change]), weights=network["weights"]
        )


def test_other_weights_are_refused(study, manifest):
    with pytest.raises(InputError, match="--weights"):
        featurekit.predict(study.model)
    with pytest.raises(InputError, match="other weights"):
        featurekit.predict(study.model, weights=seeded_weights(TINY, "other.safetensors", 1))


def test_a_studys_own_folder_is_not_overwritten(study, manifest):
    with pytest.raises(InputError, match="holds a study"):
        featurekit.predict(study.model, out=study.folder)


def test_the_model_names_no_patient_or_path(study):
    text = (study.model / "model.json").read_text(encoding="utf-8")
    assert "p01" not in text and str(study.folder.parent.parent) not in text
    assert {path.name for path in study.model.iterdir()} == {"model.json", "arrays.safetensors"}


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("arrays.safetensors", lambda content: content[:-4] + b"1234", "damaged"),
        ("arrays.safetensors", lambda content: content[:50], "damaged"),
        ("model.json", lambda content: content.replace(b'"size": 32', b'"size": 64'), "edited"),
        ("model.json", lambda content: content[:90], "damaged"),
        ("model.json", lambda content: json.dumps(json.loads(content) | {"format": 99}).encode(), "Upgrade"),
    ],
)
def test_a_damaged_model_is_refused(study, name, damage, message):
    path = Path(shutil.copytree(study.model, "model"), name)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        featurekit.predict("model")


def test_a_users_own_files_stay_and_an_outdated_validation_goes():
    model = featurekit.select_and_classify(table=make_table(), **QUICK).model
    Path("figures").mkdir()
    Path("figures/mine.svg").write_text("mine")
    assert featurekit.predict(model, table=make_table(seed=1), out=".").validation.report.exists()
    featurekit.predict(model, table=make_table(seed=1).drop(columns="label"), out=".")
    assert [path.name for path in Path("figures").iterdir()] == ["mine.svg"] and not Path("report.html").exists()
