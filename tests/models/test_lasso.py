"""The LASSO against glmnet. reference/lasso.R made the values."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from featurekit.extractors.features import COVARIATES, TABLE, Features
from featurekit.models.clinical_model import ClinicalLearner
from featurekit.models.formula import formula_of
from featurekit.models.lasso import Lasso, LassoLearner, _Trial
from featurekit.models.learner import ALL_INPUTS, Dataset, FitContext
from featurekit.models.specs import ModelSpec
from featurekit.outcomes import Classes, Regression, Survival
from featurekit.outcomes.survival.patients import targets_of
from featurekit.settings import LassoSettings
from featurekit.validation.permutation import permutation_indices

REFERENCE = Path(__file__).parents[1] / "reference"
PATIENTS = pd.read_csv(REFERENCE / "features.csv")
VALUES = PATIENTS.filter(regex=r"^x").to_numpy()
R = json.loads((REFERENCE / "lasso.json").read_text(encoding="utf-8"))["lasso"]
OUTCOMES = {
    "ill": Classes.of("labels", "01"),
    "grade": Classes.of("labels", "012"),
    "volume": Regression("regression"),
    "time": Survival("survival", (5.0,)),
}


def dataset_of(name, values=VALUES, lesions=slice(None)):
    patients = np.arange(len(PATIENTS))[lesions]
    targets = PATIENTS[name].to_numpy()[patients]
    if name == "time":
        targets = targets_of(targets, PATIENTS["event"].to_numpy()[patients], patients)
    features = {TABLE: Features.single_block(values[patients]), COVARIATES: Features.single_block(VALUES[patients, :1])}
    return Dataset.whole(OUTCOMES[name], OUTCOMES[name].samples(targets, patients), features)


def slopes_of(dataset, **settings):
    """In the features' own units, as (equations, columns)."""
    lasso = Lasso(dataset, TABLE, LassoSettings(**settings), 0)
    (search,) = lasso.search(dataset.samples.targets[None])
    return search.slopes * lasso.gain * lasso.scaling.scale


@pytest.mark.parametrize(("name", "fit"), [(name, fit) for name in R for fit in R[name]["fits"]])
def test_at_a_fixed_penalty_the_coefficients_are_glmnets(name, fit):
    slopes = slopes_of(dataset_of(name), penalty=str(fit["penalty"]), l1_ratio=fit["l1_ratio"])
    expected = pd.DataFrame(fit["slopes"], columns=[f"x{at + 1}" for at in range(80)]).fillna(0).to_numpy(float)
    assert ((slopes != 0) == (expected != 0)).all()
    np.testing.assert_allclose(slopes * VALUES.std(axis=0), expected * VALUES.std(axis=0), atol=1e-5)


@pytest.mark.parametrize("rule", ["min", "1se"])
@pytest.mark.parametrize("name", R)
def test_on_the_same_inner_folds_the_curve_and_the_penalty_are_those_of_cv_glmnet(name, rule, monkeypatch):
    monkeypatch.setattr(Lasso, "inner_folds", lambda self, targets: PATIENTS["fold"].to_numpy())
    dataset = dataset_of(name)
    (search,) = Lasso(dataset, TABLE, LassoSettings(rule), 0).search(dataset.samples.targets[None])
    shared = min(len(search.penalties), len(R[name]["penalties"]))
    assert search.penalties[:shared] == pytest.approx(R[name]["penalties"][:shared])
    # glmnet standardises the features again in each inner fold.
    assert search.deviances[:shared] == pytest.approx(R[name]["deviances"][:shared], rel=0.02)
    assert search.errors[:shared] == pytest.approx(R[name]["errors"][:shared], rel=0.1)
    assert search.penalties[search.chosen] == pytest.approx(R[name][rule], rel=0.1)


def test_of_two_copies_of_a_feature_one_is_kept():
    slopes = slopes_of(dataset_of("ill", np.hstack([VALUES, 3 * VALUES + 1])), penalty="0.05")[0]
    assert slopes.any() and not (slopes[:80] * slopes[80:]).any()
    assert slopes[:80] + 3 * slopes[80:] == pytest.approx(slopes_of(dataset_of("ill"), penalty="0.05")[0], abs=1e-4)


def test_a_patient_counts_once_in_the_cox_model_however_many_lesions_they_have():
    once, thrice = dataset_of("time"), dataset_of("time", lesions=np.repeat(np.arange(70), 3))
    assert slopes_of(thrice, penalty="0.1") == pytest.approx(slopes_of(once, penalty="0.1"), abs=1e-5)


def test_inner_folds_keep_a_patients_lesions_together_and_are_stratified():
    dataset = dataset_of("ill", lesions=np.repeat(np.arange(70), 2))
    folds = Lasso(dataset, TABLE, LassoSettings(), 0).inner_folds(dataset.samples.targets)
    assert (folds[::2] == folds[1::2]).all() and np.ptp(np.bincount(folds, dataset.samples.targets)) <= 2


@pytest.mark.parametrize("name", R)
@pytest.mark.parametrize(
    "learner",
    [
        LassoLearner(ModelSpec(TABLE, "lasso"), LassoSettings(), 0),
        ClinicalLearner(ModelSpec(TABLE, "combined-lasso"), LassoSettings()),
    ],
)
def test_each_permutation_is_a_whole_new_fit(name, learner):
    dataset, train, test = dataset_of(name), np.arange(55), np.arange(55, 70)
    outcome, samples = dataset.outcome, dataset.samples
    labellings = samples.targets[permutation_indices(samples, range(3), 0)]
    together = learner.permuted_scores(dataset.of_rows(train), labellings[:, train], dataset.of_rows(test))
    for targets, scores in zip(labellings, together):
        permuted = replace(dataset, cohort_samples=outcome.samples(targets, samples.patients))
        (model,) = learner.fit(permuted.of_rows(train), FitContext())
        alone = formula_of(model.steps).scores(permuted.of_rows(test).features(model.inputs).values)
        scores = scores @ outcome.contrasts
        assert scores - scores[0] == pytest.approx(alone - alone[0], abs=0.02)


def test_the_features_of_a_fine_tuned_backbone_do_not_choose_the_penalty_by_what_it_has_seen():
    untuned, values = np.arange(70) % 3 == 0, np.random.default_rng(0).normal(size=(70, 20))
    values[~untuned, 0] += 6 * PATIENTS["ill"].to_numpy()[~untuned] - 3
    dataset = dataset_of("ill", values)
    assert abs(slopes_of(replace(dataset, untuned=untuned))[0, 0]) < abs(slopes_of(dataset)[0, 0]) * 0.6


@pytest.mark.parametrize("name", R)
def test_features_that_never_vary_give_everyone_one_prediction(name):
    dataset = dataset_of(name, np.ones((70, 3)))
    (model,) = LassoLearner(ModelSpec(TABLE, "lasso"), LassoSettings(), 0).fit(dataset, FitContext(final=True))
    assert not np.ptp(model.predict(dataset)[ALL_INPUTS], axis=0).any() and not len(model.facts["kept"])


def test_the_search_goes_on_past_a_rise_that_is_within_the_folds_scatter():
    lasso = Lasso(dataset_of("ill"), TABLE, LassoSettings(), 0)

    def ends_at(deviance):
        tried = [_Trial(1.38, 0.001, None, None), *[_Trial(deviance, 0.03, None, None)] * 5]
        return lasso._is_finished(tried, np.ones(50))

    assert ends_at(1.42) and not ends_at(1.40)
