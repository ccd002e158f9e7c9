"""Paired tests and the regressions within sites, against what reference/values.R computed on a synthetic cohort."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import featurekit
from featurekit.evaluation.intervals import Z
from featurekit.evaluation.samples import Predictions
from featurekit.outcomes import Classes, Regression, Survival
from featurekit.outcomes.survival.patients import targets_of
from featurekit.validation.differences import score_difference

REFERENCE = Path(__file__).parents[1] / "reference"
R = json.loads((REFERENCE / "values.json").read_text())
COHORT = pd.read_csv(REFERENCE / "patients.csv")
EACH_ALONE, SITES = np.arange(len(COHORT)), COHORT["site"].to_numpy()
OUTCOMES = {
    "ill": (Classes.of("labels", "01"), COHORT["ill"].to_numpy()),
    "grade": (Classes.of("labels", "012"), COHORT["grade"].to_numpy()),
    "volume": (Regression("regression"), COHORT["volume"].to_numpy()),
    "time": (Survival("survival"), targets_of(COHORT["time"], COHORT["event"], EACH_ALONE)),
}


def both_models(column, patients=EACH_ALONE, sites=None):
    """A risk of survival is the first output, and a probability of the positive class the second."""
    outcome, targets = OUTCOMES[column]
    samples = outcome.samples(targets, patients, sites)
    return outcome, *(Predictions.held_out(samples, COHORT[[name] * 3].to_numpy()) for name in ("first", "second"))


def test_two_aucs_are_compared_as_by_proc():
    outcome, first, second = both_models("ill")
    difference = score_difference(outcome, first, second, seed=0)
    assert difference.method == "delong"
    assert [difference.low, difference.high] == pytest.approx(R["delong"]["interval"], abs=1e-5)
    assert difference.p == pytest.approx(R["delong"]["p"])


def test_the_interval_of_an_auc_is_wilsons_with_the_error_of_proc():
    outcome, first, _ = both_models("ill")
    auc = outcome.evaluate(first, seed=0).score
    size = auc.estimate * (1 - auc.estimate) / R["delong"]["error_of_first"] ** 2
    for end in (auc.low, auc.high):
        assert abs(auc.estimate - end) == pytest.approx(Z * np.sqrt(end * (1 - end) / size))
    assert auc == outcome.estimate(first, seed=1)


def test_several_lesions_of_a_patient_are_compared_in_obuchowskis_form():
    difference = score_difference(*both_models("ill", COHORT["patient"].to_numpy()), seed=0)
    assert difference.method == "obuchowski"
    assert (difference.high - difference.estimate) / Z == pytest.approx(R["obuchowski"])


@pytest.mark.parametrize(("name", "sites"), [("concordance", None), ("concordance_within_sites", SITES)])
def test_two_c_indices_are_compared_as_by_concordance(name, sites):
    outcome, first, second = both_models("time", sites=sites)
    difference = score_difference(outcome, first, second, seed=0)
    assert difference.estimate == pytest.approx(R[name]["difference"])
    assert (difference.high - difference.estimate) / Z == pytest.approx(R[name]["error"])
    assert outcome.standard_error(first, None, 0, within_sites=True).size == pytest.approx(R[name]["error_of_first"])


@pytest.mark.parametrize("column", OUTCOMES)
def test_the_regressions_within_sites_are_those_of_r(column):
    """Terms in large units leave nothing of the wide prior, which R lacks."""
    outcome, targets = OUTCOMES[column]
    terms = 1000 * COHORT[["age", "smoker"]].to_numpy()
    design = np.broadcast_to(terms, (1, outcome.contrasts.shape[1], *terms.shape))
    slopes, errors = outcome.fit_regression(design, targets[None], outcome.samples(targets, EACH_ALONE, SITES))
    assert 1000 * slopes.ravel() == pytest.approx(R[column]["slopes"], abs=1e-4)
    assert 1000 * errors.ravel() == pytest.approx(R[column]["errors"], abs=1e-4)


FURTHER = json.loads((REFERENCE / "lasso.json").read_text(encoding="utf-8"))
STAGES = np.eye(3)[COHORT["grade"]][:, 1:]


@pytest.mark.parametrize(("name", "sites"), [("hazards", None), ("hazards_within_sites", SITES)])
def test_the_tests_of_proportional_hazards_are_those_of_cox_zph(name, sites):
    outcome, targets = Survival("survival"), targets_of(COHORT["time"], COHORT["event"], EACH_ALONE)
    design = np.column_stack([COHORT[["first", "age", "smoker"]], STAGES])
    variables = [np.array(terms) for terms in ([0], [1], [2], [3, 4])]
    tests = outcome.hazard_tests(design, variables, outcome.samples(targets, EACH_ALONE, sites))
    np.testing.assert_allclose(tests, FURTHER[name], rtol=1e-6)


def test_univariable_odds_ratios_are_those_of_glm():
    table = COHORT[["site", "age", "first", "second"]].assign(
        patient_id=EACH_ALONE, label=COHORT["ill"], stage=np.array(["I", "II", "III"])[COHORT["grade"]]
    )
    options = {"folds": 3, "repeats": 1, "permutations": 0, "classifier": "default"}
    terms = featurekit.run(table=table, covariate=["age", "stage"], **options).record.effects.terms
    slopes = [term.univariable_slope for term in terms if term.covariate == "stage"]
    found = [(slope.estimate, (slope.high - slope.low) / 3.92) for slope in slopes]
    np.testing.assert_allclose(found, FURTHER["univariable"], rtol=0.03)  # the weak prior is the difference
