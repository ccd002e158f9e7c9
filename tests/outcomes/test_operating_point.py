"""Counts that agree with their rates, a threshold for a stated aim, and scores that rest on few patients."""

from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from makers import make_cohort, make_table

import featurekit
from featurekit.errors import InputError
from featurekit.evaluation.samples import Predictions
from featurekit.extractors.features import COVARIATES, TABLE, Features
from featurekit.models.clinical_model import ClinicalLearner
from featurekit.models.learner import ALL_INPUTS, Dataset, FitContext
from featurekit.models.ridge import RidgeLearner
from featurekit.models.specs import CLINICAL, ModelSpec
from featurekit.outcomes import Classes, Regression, Survival
from featurekit.outcomes.classes.threshold import Threshold
from featurekit.outcomes.operating_point import OperatingPoint
from featurekit.outcomes.small_sample import SmallSample
from featurekit.outcomes.survival.patients import targets_of
from featurekit.settings import COMBINED
from featurekit.steps import apply_steps
from featurekit.storage import to_jsonable
from featurekit.validation import splits
from featurekit.validation.checkpoints import _names
from featurekit.validation.cross_validate import _FitJob, cross_validate

QUICK = {"folds": 3, "repeats": 2, "permutations": 0, "classifier": "default"}
TWO = Classes.of("labels", ("0", "1"))
SENSITIVE = msgspec.structs.replace(TWO, aim=OperatingPoint("sensitivity", 0.9))
LEARNERS = [
    RidgeLearner(ModelSpec(TABLE)),
    ClinicalLearner(ModelSpec(COVARIATES, CLINICAL)),
    ClinicalLearner(ModelSpec(TABLE, COMBINED)),
]


def simulated(outcome, patients, seed=0):
    random, targets = np.random.default_rng(seed), np.arange(patients) % 2
    values = random.normal(size=(patients, 41)) + 0.3 * targets[:, None]
    features = {TABLE: Features.single_block(values[:, 1:]), COVARIATES: Features.single_block(values[:, :1])}
    return Dataset.whole(outcome, outcome.samples(targets, np.arange(patients)), features)


def called(outcome, targets, calls, patients=None):
    """Predictions of one test set."""
    patients = np.arange(len(targets)) if patients is None else patients
    outputs = np.column_stack([np.eye(len(outcome.classes))[calls] * 0.5 + 0.5 / len(outcome.classes), calls])
    return Predictions.held_out(outcome.samples(np.array(targets), patients), outputs)


def test_a_study_with_an_aim_can_be_recomputed_and_its_model_keeps_the_threshold():
    table = make_table(60, shift=0.5)
    results = featurekit.select_and_classify(table=table, sensitivity=0.9, **QUICK)
    headline = results.summary["headline"]
    rows = pd.read_csv(results.folder / "predictions.csv").query("extractor == 'table'")
    matrix = pd.crosstab(*(rows.query("repeat == 1")[column] for column in ("label", "predicted"))).to_numpy()
    (tn, fp), (fn, tp) = matrix
    assert headline["counts"]["matrix"] == matrix.tolist()
    shares = {"sensitivity": (tp, fn), "specificity": (tn, fp), "precision": (tp, fp), "npv": (tn, fn)}
    for name, (right, wrong) in shares.items():
        fraction = headline["counts"]["by_class"][0]["rates"][name]
        assert (fraction["count"], fraction["total"]) == (right, right + wrong)
        assert fraction["rate"]["low"] <= fraction["rate"]["estimate"] == right / (right + wrong)
    negatives = rows.query("predicted == 0")
    npv = (negatives["label"] == 0).groupby(negatives["repeat"]).mean().mean()
    assert headline["metrics"]["npv"]["estimate"] == pytest.approx(npv)

    applied = featurekit.predict(results.model, table=make_table(40, shift=0.5, seed=1), out="new", permutations=0)
    new, summary = applied.predictions, applied.validation.summary
    assert (new["predicted"].astype(int) == (new["p_1"] > headline["threshold"])).all()
    assert summary["headline"]["threshold"] == headline["threshold"] != 0.5
    assert summary["task"]["aim"] == {"metric": "sensitivity", "value": 0.9}
    assert summary["headline"]["scarce"] == {"of": "class", "count": 20, "limit": 30, "group": 0}
    assert "scarce" not in headline

    titled = featurekit.select_and_classify(table=table, sensitivity=0.9, outcome_name="Metastasis", **QUICK)
    assert titled.summary["earlier_studies"] == 0


def test_counts_are_by_class_and_by_patient():
    three = Classes.of("labels", "abc")
    scores = three.evaluate(called(three, [0, 0, 1, 1, 2, 2], [0, 1, 1, 1, 2, 0]), 0)
    assert [of_class["npv"].estimate for of_class in scores.by_class] == pytest.approx([3 / 4, 1, 4 / 5])
    assert [counts.true_negatives for counts in scores.counts.by_class] == [3, 3, 4]
    scores = TWO.evaluate(called(TWO, [0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 0, 0], np.array([0, 0, 1, 1, 2, 2])), 0)
    assert scores.by_patient.counts.matrix == [[1, 0], [1, 1]]
    assert scores.by_patient.metrics["npv"].estimate == 0.5


def test_without_a_negative_call_the_npv_is_unknown():
    scores = TWO.evaluate(called(TWO, [0, 0, 1, 1], [1, 1, 1, 1]), 0)
    fraction = scores.counts.by_class[0].rates["npv"]
    assert fraction.total == 0 and np.isnan([fraction.percent, scores.metrics["npv"].estimate]).all()


@pytest.mark.parametrize("metric", ["sensitivity", "specificity"])
@pytest.mark.parametrize("learner", LEARNERS, ids=["default", "clinical", "combined"])
def test_new_patients_come_near_the_aim(learner, metric):
    outcome, aimed_at = msgspec.structs.replace(TWO, aim=OperatingPoint(metric, 0.9)), int(metric == "sensitivity")
    shares = []
    for seed in range(12):
        dataset = simulated(outcome, 500, seed)
        (model,) = learner.fit(dataset.of_rows(np.arange(100)), FitContext())
        calls = model.predict(dataset.of_rows(np.arange(100 + aimed_at, 500, 2)))[ALL_INPUTS][:, -1]
        shares.append(np.mean(calls == aimed_at))
    assert np.mean(shares) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("learner", LEARNERS, ids=["default", "clinical", "combined"])
def test_no_threshold_depends_on_the_patients_that_it_calls(learner, tmp_path):
    def threshold(flipped):
        dataset = simulated(SENSITIVE, 80)
        dataset.cohort_samples.targets[flipped] ^= 1
        for features in dataset.cohort_features.values():
            features.values[flipped] += 1
        split = splits.Split(np.arange(60), np.arange(60, 80))
        (fit,) = cross_validate(dataset, [(learner, split)], tmp_path, featurekit.settings.RuntimeSettings()).values()
        return SENSITIVE.threshold(fit.model.steps)

    assert threshold(slice(0)) == threshold(slice(60, 80)) != threshold(slice(10))


def test_after_fine_tuning_only_the_untuned_patients_fix_the_threshold():
    targets, untuned = np.arange(80) % 2, np.arange(80) < 40
    scores = np.random.default_rng(0).normal(targets, 1)[:, None]
    memorised = np.where(untuned, scores[:, 0], 10 * targets)[:, None]
    first, second = (SENSITIVE.calibrate(values, targets, untuned)[-1] for values in (scores, memorised))
    assert first == second and first.lesions == 20


def test_a_network_fixes_it_on_its_validation_patients_and_says_if_they_are_few():
    logits = np.column_stack([np.zeros(8), np.arange(8.0) - 6]).astype(np.float32)
    steps = SENSITIVE.calibrate_network(np.arange(50) % 2, logits, np.arange(8) // 4)
    assert apply_steps(steps, logits)[:, -1].tolist() == [0] * 4 + [1] * 4
    assert "only 4 lesions" in SENSITIVE.notes_on_thresholds([steps])[0].text


def test_an_example_of_the_negative_class_has_the_complement_of_the_threshold(shared_cohort, network):
    options = QUICK | network | {"evidence": False, "radiomics": False, "keep_weights": True}
    results = featurekit.run(shared_cohort, sensitivity=0.75, **options)
    new = make_cohort(Path("other"), 12, seed=1)
    record = featurekit.predict(results.model, new, permutations=0, out="new").validation.record
    threshold = record.headline.threshold
    assert threshold != 0.5
    shown = {(example.predicted, example.threshold) for example in record.examples}
    assert shown == {("T2b", threshold), ("pTa", 1 - threshold)}


@pytest.mark.parametrize(("metric", "call"), [("sensitivity", 1), ("specificity", 0)])
def test_ties_are_called_in_favour_of_the_aim(metric, call):
    threshold = Threshold.fit(OperatingPoint(metric, 0.9), np.full(40, 0.3), np.arange(40) % 2)
    assert threshold.apply(np.array([[0.7, 0.3]]))[0, -1] == call


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (make_table(classes=3), {}, "there are 3"),
        (make_table().assign(label=np.arange(60) % 7 * 1.5), {"task": "regression"}, "regression"),
        (make_table().rename(columns={"label": "event"}).assign(time=range(1, 61)), {"task": "survival"}, "survival"),
        (make_table(), {"headline": "lda"}, "--headline lda"),
        (make_table(16), {}, "needs 9 patients of class 1.*0.88 or less"),
    ],
)
def test_an_aim_that_cannot_take_effect_is_refused(table, options, words):
    with pytest.raises(InputError, match=f"--sensitivity .*{words}"):
        featurekit.select_and_classify(table=table, sensitivity=0.9, permutations=0, **options)


def test_few_events_or_patients_are_counted_by_patient():
    patients = np.arange(120) // 2
    survival, quantity = Survival("survival"), Regression("regression")
    targets = targets_of(patients + 1.0, patients < 29, patients)
    assert survival.small_sample(survival.samples(targets, patients)) == SmallSample("events", 29, 30)
    assert quantity.small_sample(quantity.samples(patients * 1.0, patients)) is None
    assert quantity.small_sample(quantity.samples(patients[:98] * 1.0, patients[:98])) == SmallSample(
        "patients", 49, 50
    )
    assert TWO.small_sample(TWO.samples((patients < 20).astype(int), patients)) == SmallSample("class", 20, 30, 1)


def test_a_checkpoint_is_named_by_the_aim_and_not_by_the_title():
    job = _FitJob(LEARNERS[0], splits.Split(np.arange(8), np.arange(8, 10)), FitContext())
    outcomes = (TWO, msgspec.structs.replace(TWO, title="metastasis"), SENSITIVE)
    untitled, titled, aimed = (next(_names(simulated(outcome, 10), [job])) for outcome in outcomes)
    assert untitled == titled != aimed
    assert to_jsonable(TWO).keys() - TWO.fingerprint().keys() == {"title", "aim"}


@pytest.mark.parametrize(
    ("labels", "shown"),
    [
        ({"0": ["0"], "1": ["1"]}, ("grade = 0", "grade = 1")),
        ({"No": ["no"], "Yes": ["yes"]}, ("grade = No", "grade = Yes")),
        ({"benign": ["benign"], "malignant": ["malignant"]}, ("benign", "malignant")),
        ({"0": ["1", "2"], "1": ["3"]}, ("0", "1")),
    ],
)
def test_bare_codes_are_shown_with_the_title(labels, shown):
    assert msgspec.structs.replace(Classes.of("labels", [*labels], labels), title="grade").shown_classes == shown
