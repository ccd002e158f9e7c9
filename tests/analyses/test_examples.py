import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from makers import lesion, placed, save, write_rows
from PIL import Image

import featurekit
from featurekit.analyses.examples import _COLOURS, Examples, _colours, colour_key, occlusions
from featurekit.analyses.examples.occlusions import (
    Attribution,
    PhaseAttribution,
    SliceAttribution,
    attribution_sentence,
)
from featurekit.analyses.performance.of_classes import ClassPresenter
from featurekit.analyses.performance.of_survival import SurvivalPresenter
from featurekit.cohort.lesions import Scan
from featurekit.cohort.reading import Cropping
from featurekit.outcomes import Classes
from featurekit.outcomes.base import ExampleCase
from featurekit.settings import CropSettings
from featurekit.training import sequence_learner
from featurekit.training.engine import Engine, slice_counts
from featurekit.training.hlstm import HLSTM
from featurekit.training.occlusion import occlude
from featurekit.training.rivals import HTransformer

pytestmark = pytest.mark.slow

PHASES = ("plain", "arterial", "venous")
QUICK = {"freeze": "all", "permutations": 0}


def planted_cohort(folder, patients=48):
    """Only one arterial slice of every second patient is bright: the fourth from the feet, so the sixth of nine."""
    rows = []
    for number in range(patients):
        random, ill = np.random.default_rng(number), number % 2
        mask = np.zeros((9, 24, 24), np.uint8)
        mask[1:6, 5:19, 5:19] = 1
        mask_file = save(mask, folder / f"{number}-mask.nii")
        outcomes = {"label": 10 + 30 * ill + number % 3, "time": 60 - 50 * ill + number / 10, "event": 1}
        for phase in PHASES:
            image = random.normal(40, 8, mask.shape)
            image[3, 7:17, 7:17] += 200 * (ill and phase == "arterial")
            files = {"image": save(image.astype(np.int16), folder / f"{number}-{phase}.nii"), "mask": mask_file}
            rows.append({"patient_id": f"p{number}", "phase": phase, "modality": "CT", **files, **outcomes})
    write_rows(folder / "classes.csv", [row | {"label": "ill" if row["label"] > 20 else "well"} for row in rows])
    write_rows(folder / "regression.csv", rows)
    write_rows(folder / "survival.csv", rows)
    return folder


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return planted_cohort(tmp_path_factory.mktemp("planted"))


@pytest.mark.parametrize("outcome", ["classes", "regression", "survival"])
def test_the_planted_phase_and_slice_are_found(planted, network, outcome):
    task = {} if outcome == "classes" else {"task": outcome}
    results = featurekit.train_hlstm(planted / f"{outcome}.csv", epochs=10, **task, **QUICK, **network)
    hits = [example for example in results.summary["examples"] if example["kind"] == "hit"]
    ill = [example for example in hits if int(example["patient_id"][1:]) % 2]
    assert ill
    for example in ill:
        phase = max(example["drivers"]["phases"], key=lambda phase: abs(phase["part"]))
        shown = phase["slices"][phase["shown"]]
        assert [section["number"] for section in phase["slices"]] == [4, 5, 6, 7, 8]
        assert (phase["phase"], shown["number"], shown["count"], shown["counted_from"]) == ("arterial", 6, 9, "head")
        assert phase["part"] > 0 and shown["part"] > 0
        assert np.asarray(Image.open(results.folder / example["picture"]))[100, 240].min() > 200


def test_a_part_is_what_the_scored_network_loses_and_a_resumed_study_trains_nothing(planted, network, monkeypatch):
    options = network | QUICK | {"task": "regression", "epochs": 1, "folds": 2}
    expected = featurekit.train_hlstm(planted / "regression.csv", out="whole", **options)
    predicted = expected.predictions.query("classifier == 'hlstm'").set_index(["patient_id", "phases"])["predicted"]
    for example in expected.summary["examples"]:
        lost = predicted[example["patient_id"], "all"] - predicted[example["patient_id"], "plain+venous"]
        assert example["drivers"]["phases"][1]["part"] == pytest.approx(lost, abs=1e-3)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Examples, "compute", interrupt)
        featurekit.train_hlstm(planted / "regression.csv", out="begun", **options)
    shutil.move("begun", "moved")
    monkeypatch.delattr(Engine, "accumulate_gradients")
    resumed = featurekit.train_hlstm(planted / "regression.csv", out="moved", **options)
    assert resumed.summary["examples"] == expected.summary["examples"]


@pytest.mark.parametrize("architecture", [HLSTM, HTransformer])
def test_withholding_equals_a_pass_without_it_and_runs_the_backbone_once(architecture):
    torch.manual_seed(0)
    network, seen = architecture(torch.nn.Linear(5, 6), 6, 4, 3), []
    phases = [torch.randn(18, 5), None, torch.randn(1, 5), torch.randn(3, 5)]
    network.backbone.register_forward_hook(lambda module, inputs, vectors: seen.append(len(vectors)))
    occlusion = occlude(Engine(network, torch.device("cpu"), "float32", 1), phases)
    assert sum(seen) == 22 and list(occlusion.without_phase) == list(occlusion.without_slice) == [0, 2, 3]
    for phase, place in [(0, 0), (0, 17), (2, 0), (3, 1)]:
        thinned = list(phases)
        thinned[phase] = phases[phase][torch.arange(len(phases[phase])) != place]
        logits = network(network.items(thinned), slice_counts([thinned])).detach().numpy()[0]
        assert occlusion.without_slice[phase][place] == pytest.approx(logits, abs=1e-5)


@pytest.mark.parametrize("orientation", ["LPS", "RAI", "SPL"])
def test_slices_are_counted_in_the_patient_whatever_the_file_order(tmp_path, orientation):
    mask = np.zeros((9, 20, 30), np.uint8)
    mask[1, 4, 20:25] = mask[1, 2:7, 22] = mask[0:3, 4, 22] = 1
    image, mask = (sitk.DICOMOrient(placed(array), orientation) for array in (lesion(0, mask.shape)[0], mask))
    scan = Scan(1, save(image, tmp_path / "image.nii"), save(mask, tmp_path / "mask.nii"))
    _, places = occlusions._read(scan, Cropping(CropSettings(slices="planes"), 32))
    assert places == [(8, 9, "axial", "head"), (5, 20, "coronal", "front"), (23, 30, "sagittal", "right")]


def test_the_sentence_names_the_largest_parts_and_what_is_counted():
    def phase(name, part, slice_parts):
        slices = [SliceAttribution(11 + at, 40, "axial", "head", part) for at, part in enumerate(slice_parts)]
        return PhaseAttribution(name, part, slices, 1)

    both = Attribution("survival", [phase("plain", 0.4, [0.1, 0.2]), phase("venous", -1.5, [0.0, -0.031])])
    risk = SurvivalPresenter.explained_score
    assert attribution_sentence(both, risk) == (
        "Of the phases, venous matters most: it lowers the risk (log hazard) by 1.50. Of the slices, slice 12 of 40 "
        "(plain, axial, counted from the head end) matters most: it raises the risk (log hazard) by 0.20."
    )
    both.noticeable = 0.3
    assert attribution_sentence(both, risk).endswith("by 1.50. No single slice moves the risk (log hazard) much.")
    whole_volumes = Attribution("classes", [phase(name, 1.0, [None, None]) for name in "ab"])
    assert "slice" not in attribution_sentence(whole_volumes, ClassPresenter.explained_score)


def test_a_survival_example_is_the_lesion_that_gave_the_risk(network):
    def cohort(seed):
        """Odd patients have an early event, and the second of their three lesions is bright."""
        rows = []
        for number in range(12):
            follow_up = {"patient_id": f"{seed}-{number}", "time": 60 - 50 * (number % 2) + number / 10, "event": 1}
            for place, name in enumerate("abc"):
                image, mask = lesion([seed, number, place], brightness=180 * (number % 2 and name == "b"))
                stem = f"{seed}-{number}-{name}"
                files = {"image": save(image, f"{stem}.nii"), "mask": save(mask, f"{stem}-mask.nii")}
                rows.append({"lesion_id": name, "modality": "CT", **files, **follow_up})
        return write_rows(f"{seed}.csv", rows)

    results = featurekit.run(cohort(0), task="survival", folds=2, repeats=1, permutations=0, **network)
    prediction = featurekit.predict(results.model, cohort(1), out="new", weights=network["weights"])
    for shown in (results.record.examples, prediction.validation.record.examples):
        assert {example.lesion_id for example in shown if int(example.patient_id[2:]) % 2} == {"b"}


def test_a_network_fixes_its_threshold_on_its_validation_patients(planted, network, monkeypatch):
    courses, train = [], sequence_learner.train

    def watched_training(engine, course, *rest):
        courses.append(course)
        return train(engine, course, *rest)

    monkeypatch.setattr(sequence_learner, "train", watched_training)
    options = {"positive": "ill", "sensitivity": 0.5, "epochs": 1}
    results = featurekit.train_hlstm(planted / "classes.csv", **options, **QUICK, **network)
    lesions = featurekit.predict(results.model, planted / "classes.csv", out="new", weights=network["weights"])
    trained_on = lesions.predictions.query("seen_in_training")
    validation = trained_on.drop(index=courses[0].rows).query("label == 'ill'")
    assert results.summary["headline"]["threshold"] == pytest.approx(validation["p_ill"].median(), abs=1e-5)


def test_a_class_has_one_colour_whichever_class_was_predicted():
    outcome = Classes.of("labels", ["benign", "malignant"])
    for_benign, for_malignant = (
        _colours(outcome, ExampleCase("hit", 0, name, name, np.array(direction)))
        for name, direction in (("benign", [1, -1]), ("malignant", [-1, 1]))
    )
    assert for_benign == for_malignant[::-1] == (_COLOURS["blue"], _COLOURS["red"])
    assert colour_key(outcome.shown_classes) == "blue favours benign and red favours malignant"
