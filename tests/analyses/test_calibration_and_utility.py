"""Calibration curves and slopes, net benefit and the sample size, against independent calculations."""

import numpy as np
import pandas as pd
import pytest
from makers import make_table
from scipy.interpolate import CubicSpline
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import featurekit
from featurekit.analyses.performance.risks import Risks, net_benefit_finding
from featurekit.analyses.sample_size import largest_r2, patients_needed
from featurekit.evaluation.calibration_curve import calibration_curve
from featurekit.evaluation.net_benefit import THRESHOLDS, net_benefit
from featurekit.evaluation.samples import Predictions, Samples

QUICK = {"folds": 3, "repeats": 1, "permutations": 0, "workers": 1}


def curve_of(probabilities, truth, copies=1):
    patients = np.repeat(np.arange(len(truth)), copies)
    probabilities, truth = probabilities[patients], truth[patients]
    samples = Samples(truth.astype(int), truth.astype(int), patients, 0 * patients, 2)
    return calibration_curve(Predictions.held_out(samples, probabilities[:, None]), probabilities[None], truth)


def simulated(seed, patients=200):
    random = np.random.default_rng(seed)
    probabilities = expit(random.normal(size=patients))
    return probabilities, random.random(patients) < probabilities


def test_the_smooth_curve_is_a_logistic_regression_on_a_natural_spline():
    probabilities, truth = simulated(0)
    knots = np.quantile(logit(probabilities), [0.1, 0.5, 0.9])
    spline = CubicSpline(knots, np.eye(3)[:, 1:], bc_type="natural")

    def basis(values):
        inside = logit(values).clip(knots[0], knots[-1])
        return spline(inside) + spline(inside, 1) * (logit(values) - inside)[:, None]

    curve = curve_of(probabilities, truth)
    model = LogisticRegression(C=1e12, tol=1e-10).fit(basis(probabilities), truth)
    assert curve.observed == pytest.approx(model.predict_proba(basis(np.array(curve.predicted)))[:, 1], abs=5e-4)


def test_its_band_covers_the_truth_and_does_not_shrink_with_copies_of_a_lesion():
    curves = [curve_of(*simulated(seed)) for seed in range(200)]
    covered = [np.less(one.low, one.predicted) & np.less(one.predicted, one.high) for one in curves]
    assert 0.93 < np.mean(covered) < 0.98
    assert curve_of(*simulated(0), copies=4).low == pytest.approx(curves[0].low, abs=0.02)


def test_there_is_no_curve_where_none_can_be_fitted():
    probabilities, truth = simulated(0)
    assert curve_of(np.full(200, 0.4), truth) is None
    assert curve_of(probabilities, probabilities > 0.5) is None
    assert curve_of(probabilities, np.arange(200) < 4) is None


def test_a_test_set_of_survival_gives_what_lifelines_does():
    lifelines = pytest.importorskip("lifelines")
    table, random = make_table(200).drop(columns="label"), np.random.default_rng(0)
    table["time"], table["event"] = random.exponential(30 * np.exp(5 - table["x0"])), random.random(200) < 0.7
    table["split"] = ["train", "test"] * 100
    results = featurekit.run(table=table, task="survival", horizon=20, **QUICK)
    rows, scores = pd.read_csv(results.folder / "test-predictions.csv"), results.record.test
    for column, stated in (("risk", scores.metrics["calibration_slope"]), ("high_risk", scores.group_hazard_ratio)):
        fit = lifelines.CoxPHFitter().fit(rows[["time", "event", column]], "time", "event").summary.iloc[0]
        name = "coef" if column == "risk" else "exp(coef)"
        expected = fit[[name, f"{name} lower 95%", f"{name} upper 95%"]].tolist()
        assert [stated.estimate, stated.low, stated.high] == pytest.approx(expected, rel=1e-3)
    assert scores.uno_time == pytest.approx(
        rows["time"][(rows["event"] == 1) & (rows["time"] < rows["time"].max())].max()
    )
    benefit = dict(zip(*scores.horizons[0].net_benefit))
    for threshold in (0.2, 0.4, 0.6):
        treated = rows[1 - rows["survival_20"] >= threshold]
        risk = 1 - lifelines.KaplanMeierFitter().fit(treated["time"], treated["event"]).predict(20)
        expected = len(treated) / 100 * (risk - (1 - risk) * threshold / (1 - threshold))
        assert benefit[threshold] == pytest.approx(expected, abs=1e-4)


def test_the_calibration_slope_of_a_continuous_outcome_is_that_of_least_squares():
    table = make_table(80)
    table["label"] = table["x0"] + np.random.default_rng(0).normal(size=80)
    results = featurekit.run(table=table, task="regression", **QUICK)
    slope, _ = np.polyfit(results.predictions["predicted"], results.predictions["label"], 1)
    assert results.record.headline.metrics["calibration_slope"].estimate == pytest.approx(slope, rel=1e-4)


def test_net_benefit_below_that_of_treating_all_is_said():
    default = np.maximum(net_benefit(1, 0.5, THRESHOLDS), 0)
    margin = np.select([THRESHOLDS < 0.32, THRESHOLDS < 0.42, THRESHOLDS < 0.72], [-0.05, 0, 0.1], -0.02)

    def finding(benefit):
        return net_benefit_finding(Risks("for MIBC", "", [], None, 0.5, [THRESHOLDS, benefit], 0)).replace(
            "\N{EN DASH}", " to "
        )

    assert finding(default + margin).endswith(
        "none at 45% to 70%, and was lower than that of treating all at 5% to 30%, and was negative at 75% to 95%"
    )
    assert finding(default).endswith("was nowhere higher than that of both treating all and treating none")


def test_the_sample_size_is_that_of_the_examples_of_riley_et_al():
    assert patients_needed(24, 0.288, continuous=False) == 623
    assert patients_needed(30, 0.051, continuous=False) == 5143
    assert patients_needed(25, 0.2, continuous=True) == 918
    assert [round(largest_r2(share, censored=False), 2) for share in (0.5, 0.1, 0.01)] == [0.75, 0.48, 0.11]


def test_the_sample_size_counts_the_training_patients_and_their_rarest_class():
    table = make_table(300).assign(label=np.arange(300) % 3 == 0, split=["train"] * 240 + ["test"] * 60)
    size = featurekit.run(table=table, classifier="default", **QUICK).record.sample_size
    r2 = 0.15 * largest_r2(1 / 3, censored=False)
    assert (size.patients, size.events, size.held_out_events, size.parameters) == (240, 80, 20, 12)
    assert size.needed == patients_needed(12, r2, continuous=False)
    assert (
        patients_needed(size.supported, r2, continuous=False)
        <= 240
        < patients_needed(size.supported + 1, r2, continuous=False)
    )
