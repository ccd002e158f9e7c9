"""What earlier releases stored still opens, and gives the same numbers. Files in stored/ are never rewritten.

The networks are zipped. So that they pack small, their backbone has eight live channels a layer, and their LSTMs'
weights were rounded before the release saved them and predicted with them. Each study.zip of format 2 holds a study
and its validation on the new patients, of whom expected.csv has the first.
"""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import TINY, make_cohort, make_phased_cohort, read_rows, write_rows

import featurekit
from featurekit.extractors.cnn.inference import load_embedder
from featurekit.extractors.cnn.recipe import EmbeddingRequest
from featurekit.imaging.crops import Crops
from featurekit.settings import CropSettings

STORED = Path(__file__).parent / "stored"
MODELS = sorted(path.parent for path in STORED.glob("*/*/model.*"))
RESULTS = sorted(path.parent for path in STORED.rglob("results.json"))
STUDIES = sorted(path.parent for path in STORED.glob("*/*/study.zip") if path.parent.name != "interrupted")


def new_patients(model):
    if model.name == "hlstm-frozen" or model.name.startswith("liver"):
        rows = read_rows(make_phased_cohort(Path(), 36))
        return {"manifest": write_rows("new.csv", [row for row in rows if int(row["patient_id"][1:]) >= 30])}
    if model.name == "single-slices":
        return {"manifest": make_cohort(Path(), 4, seed=5, one_slice=True)}
    if model.name in ("images", "hlstm-end-to-end", "fine-tuned", "int8", "radiomics", "joined-combat"):
        return {"manifest": make_cohort(Path(), 4, seed=5)}
    return {"table": "new.csv" if model in STUDIES else model.parent / "new.csv"}


def assert_as_expected(predictions, folder):
    expected = pd.read_csv(folder / "expected.csv")
    pd.testing.assert_frame_equal(predictions.filter(like="p_"), expected.filter(like="p_"), rtol=0, atol=2e-3)


def assert_kept(stored, loaded, where="summary"):
    """Keys may be added at any depth, but none may be lost or changed."""
    if isinstance(stored, dict):
        assert stored.keys() <= loaded.keys(), where
        for key, value in stored.items():
            assert_kept(value, loaded[key], f"{where}.{key}")
    elif isinstance(stored, list):
        assert len(loaded) == len(stored), where
        for index, value in enumerate(stored):
            assert_kept(value, loaded[index], f"{where}[{index}]")
    else:
        assert loaded == stored, where


@pytest.mark.parametrize("folder", MODELS, ids=lambda path: path.name)
def test_a_stored_model_predicts_as_it_did(folder):
    model = folder
    if (folder / "model.zip").exists():
        model = Path("model")
        shutil.unpack_archive(folder / "model.zip", model)
    assert_as_expected(featurekit.predict(model, permutations=0, **new_patients(folder)).predictions, folder)


@pytest.mark.parametrize("folder", RESULTS, ids=lambda path: path.name)
def test_stored_results_open(folder):
    stored = json.loads((folder / "results.json").read_bytes())
    results = featurekit.Results.load(folder)
    assert_kept(stored, results.summary)
    assert {bound: getattr(results.auc, bound) for bound in ("estimate", "low", "high")} == stored["headline"]["auc"]
    assert "AUC" in str(results)
    assert list(results.table.get("auc", [])) == [row["auc"] for row in stored.get("grid", [])]
    assert list(results.phase_table.get("auc", [])) == [
        row["metrics"]["auc"]["estimate"] for row in stored.get("phase_sets", [])
    ]


@pytest.mark.parametrize("folder", STUDIES, ids=lambda path: path.name)
def test_a_stored_study_predicts_as_it_did(folder):
    shutil.unpack_archive(folder / "study.zip")
    applied = featurekit.predict("study", permutations=0, **new_patients(folder))
    expected = pd.read_csv(folder / "expected.csv", dtype={"predicted": str} if "regression" not in folder.name else {})
    actual = applied.predictions[expected.columns][: len(expected)]
    tolerance = 1e-5 if folder.name.startswith("table") else 5e-4
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=0, atol=tolerance)
    assert applied.validation.score.estimate == pytest.approx(
        featurekit.Results.load("validation").score.estimate, abs=1e-6 if folder.name.startswith("table") else 0.1
    )


def test_an_earlier_combined_model_with_a_score_for_every_class_has_a_formula():
    folder = STORED / "format-2" / "table-three-classes"
    shutil.unpack_archive(folder / "study.zip")
    applied = featurekit.predict("study", permutations=0, out="new", **new_patients(folder))
    scores = pd.read_csv("new/contributions.csv").query("`class` == 2")["(score)"]
    np.testing.assert_allclose(scores, np.log(applied.predictions["p_2"] / applied.predictions["p_0"]), atol=1e-7)
    assert set(pd.read_csv("new/tables/coefficients-image-score.csv")["class"]) == {0, 1, 2}
    assert set(pd.read_csv("new/tables/coefficients.csv")["class"]) == {1, 2}


@pytest.mark.parametrize("part", ["study", "validation"])
@pytest.mark.parametrize("folder", STUDIES, ids=lambda path: path.name)
def test_a_stored_study_opens_and_can_be_compared(folder, part):
    shutil.unpack_archive(folder / "study.zip")
    stored = json.loads(Path(part, "results.json").read_bytes())
    results = featurekit.Results.load(part)
    assert_kept(stored, results.summary)
    assert results.score.estimate == stored["headline"][results.record.outcome.metric.key]["estimate"]
    assert f"{results.score.estimate:z.3f}" in str(results)
    shutil.copytree(part, "copy")
    for pair in featurekit.compare(part, "copy").summary["pairs"]:
        assert pair["same_predictions"]


def test_an_interrupted_training_resumes_to_the_uninterrupted_result(caplog):
    """It stopped after three of five steps. Its arrays are rounded to pack small, which moves the result by 5e-4.

    Its name depends on the bytes of the images and weights, so those are stored with it.
    """
    folder = STORED / "format-1" / "interrupted"
    shutil.unpack_archive(folder / "study.zip")
    network = {"model": TINY, "weights": "weights.safetensors", "size": 32, "precision": "float32"}
    training = {"freeze": "all", "epochs": 1, "batch_size": 3, "learning_rate": 0.01}
    with caplog.at_level(logging.INFO, "featurekit"):
        results = featurekit.train_hlstm(permutations=0, **network, **training)
    assert "Resuming" in caplog.text
    assert_as_expected(results.predictions, folder)


def eight_bit_stages():
    """Of a fixed pattern. A confident model's probabilities would hardly show another calibration or rounding."""
    pattern = np.add.outer(np.arange(64) ** 2 // 9, 3 * np.arange(64)) % 256
    crops = Crops(np.broadcast_to(pattern.astype(np.uint8), (1, 3, 64, 64)).copy(), None)
    return load_embedder(EmbeddingRequest("resnet18.tv_in1k", "", "int8", 64, CropSettings()), "cpu")(crops)["stages"][
        0
    ]


def test_eight_bits_are_calibrated_and_rounded_as_stored_models_expect():
    expected = np.loadtxt(STORED / "format-2" / "int8" / "stages.csv")
    assert np.linalg.norm(eight_bit_stages() - expected) < 0.01 * np.linalg.norm(expected)
