"""Values against a calculation that shares no code with featurekit."""

import itertools

import numpy as np
import pytest
from scipy import optimize, special, stats
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, roc_auc_score

from featurekit.analyses.comparators import compare_with_simpler
from featurekit.evaluation.ranks import mean_ranks
from featurekit.evaluation.samples import Predictions
from featurekit.outcomes.classes import Classes
from featurekit.outcomes.classes.curves import curves
from featurekit.settings import ValidationSettings
from featurekit.validation.differences import bias_corrected_best, score_difference
from featurekit.validation.permutation import held_out_p_value

TWO = Classes.of("labels", "01")


def predictions_of(y, risks, sites=None, folds=None):
    samples, outputs = TWO.samples(y, np.arange(len(y)), sites), np.column_stack([1 - risks, risks, risks > 0.5])
    if folds is None:
        return Predictions.held_out(samples, outputs)
    return Predictions(samples, np.arange(len(y)), folds[None], outputs[None])


def noisy_risks(signal, seed):
    return special.expit(signal + np.random.default_rng(seed).normal(size=len(signal)))


def test_a_paired_gain_agrees_with_delongs_test():
    y = np.arange(300) % 2
    better, worse = noisy_risks(1.2 * y, 1), noisy_risks(0.7 * y, 2)
    wins = [np.greater.outer(risks[y == 1], risks[y == 0]).astype(float) for risks in (better, worse)]
    differences = wins[0] - wins[1]
    error = np.sqrt(sum(differences.mean(axis=axis).var(ddof=1) / 150 for axis in (0, 1)))
    gain = score_difference(TWO, predictions_of(y, better), predictions_of(y, worse), 0)
    assert gain.estimate == pytest.approx(differences.mean())
    assert (gain.high - gain.estimate, gain.estimate - gain.low) == pytest.approx([1.96 * error] * 2)
    assert stats.norm.isf(gain.p / 2) == pytest.approx(differences.mean() / error)


def test_with_several_sites_every_gain_is_within_sites():
    random = np.random.default_rng(0)
    sites, folds = np.arange(400) // 200, np.arange(400) % 4
    y = (random.random(400) < 0.2 + 0.6 * sites).astype(int)
    signals = {"headline": 3 * sites, "combined": 2 * sites, "covariates": 0 * y, "frozen": 0 * y, "size": 0 * y}
    risks = {name: noisy_risks(signal, seed) for seed, (name, signal) in enumerate(signals.items(), 1)}
    risks["site"] = 0.2 + 0.6 * sites

    def within(name):
        pairs = itertools.product(np.flatnonzero(y == 1), np.flatnonzero(y == 0))
        alike = np.array([(ill, well) for ill, well in pairs if (sites[ill], folds[ill]) == (sites[well], folds[well])])
        return (np.sign(risks[name][alike[:, 0]] - risks[name][alike[:, 1]]).mean() + 1) / 2

    models = {name: predictions_of(y, values, sites, folds) for name, values in risks.items()}
    assert roc_auc_score(y, risks["combined"]) > roc_auc_score(y, risks["covariates"]) + 0.15
    for row in compare_with_simpler(TWO, models.pop("headline"), models, 0):
        model, rival = ("combined", "covariates") if row.name == "combined" else ("headline", row.name)
        assert row.gain.estimate == pytest.approx(within(model) - within(rival))
        assert row.within_score.estimate == pytest.approx(within(row.name))
        assert row.gain.low < 0 and row.gain.p > 0.05


@pytest.mark.parametrize("shared_sites", [0, 1, 3])
def test_sites_too_small_to_compare_show_no_gain(shared_sites):
    y, sites = np.arange(60) % 2, np.arange(60)
    sites[: 2 * shared_sites] //= 2
    perfect, guess = predictions_of(y, 0.1 + 0.8 * y, sites), predictions_of(y, np.full(60, 0.5), sites)
    for row in compare_with_simpler(TWO, perfect, {"site": guess, "size": guess}, 0):
        assert np.isnan([row.gain.estimate, row.gain.low, row.gain.high, row.gain.p]).all()


@pytest.mark.parametrize(("patients", "shown"), [(4, False), (40, True)])
def test_a_gain_whose_draws_never_vary_still_has_an_interval_that_fits_its_p(patients, shown):
    y = np.arange(patients) % 2
    gain = score_difference(TWO, predictions_of(y, 0.1 + 0.8 * y), predictions_of(y, np.full(patients, 0.5)), 0)
    assert gain.low < gain.estimate == 0.5
    assert (gain.low > 0) == (gain.p < 0.05) == shown


def test_calibration_slope_and_intercept_equal_a_logistic_regression():
    random = np.random.default_rng(0)
    log_odds = random.normal(-1, 1.5, 600)
    y = (random.random(600) < special.expit(0.6 * log_odds + 0.5)).astype(int)
    scores = TWO.evaluate(predictions_of(y, special.expit(log_odds)), 0).metrics
    slope = LogisticRegression(C=1e12, tol=1e-10).fit(log_odds[:, None], y).coef_.item()
    assert scores["calibration_slope"].estimate == pytest.approx(slope, abs=1e-4)
    intercept = optimize.brentq(lambda shift: special.expit(log_odds + shift).sum() - y.sum(), -5, 5)
    fitted = special.expit(log_odds + intercept)
    error = np.linalg.norm(y - fitted) / (fitted * (1 - fitted)).sum()
    assert scores["calibration_intercept"].estimate == pytest.approx(intercept)
    assert scores["calibration_intercept"].low == pytest.approx(intercept - 1.96 * error)


def test_the_intercept_is_found_for_probabilities_of_0_and_1():
    y = np.arange(100) % 2
    risks = (np.arange(100) < 20).astype(float)
    # The 20 stay certain, so 30 of the other 80 have to come from a probability of one in a million.
    expected = special.logit(30 / 80) - special.logit(1e-6)
    assert TWO.evaluate(predictions_of(y, risks), 0).metrics["calibration_intercept"].estimate == pytest.approx(
        expected
    )


def test_net_benefit_follows_its_definition():
    y = (np.arange(200) % 3 == 0).astype(int)
    risks = noisy_risks(2 * y - 1, 0)
    for threshold, benefit in np.transpose(curves(predictions_of(y, risks), 1).net_benefit)[::7]:
        _, false_alarms, _, hits = confusion_matrix(y, risks >= threshold).ravel()
        assert benefit == pytest.approx((hits - false_alarms * threshold / (1 - threshold)) / 200, abs=1e-4)


def test_the_held_out_p_value_is_that_of_the_exact_rank_test():
    y = np.arange(30) % 2
    risks = noisy_risks(0.6 * y, 4)
    exact = stats.mannwhitneyu(risks[y == 1], risks[y == 0], alternative="greater", method="exact").pvalue
    assert 0.01 < exact < 0.4
    assert held_out_p_value(TWO, predictions_of(y, risks), ValidationSettings(permutations=4000)) == pytest.approx(
        exact, abs=0.015
    )


def test_the_held_out_p_value_permutes_within_sites():
    y, sites = np.array([0, 0, 0, 1, 0, 1, 1, 1]), np.arange(8) // 4
    # Each site's labels can lie in four ways, and only the true one of the 16 scores this high.
    predictions = predictions_of(y, np.linspace(0.1, 0.9, 8), sites)
    assert held_out_p_value(TWO, predictions, ValidationSettings(permutations=4000)) == pytest.approx(1 / 16, abs=0.01)


def test_each_rate_has_the_interval_of_its_own_denominator():
    y = (np.arange(150) < 50).astype(int)
    scores = TWO.evaluate(predictions_of(y, np.where(np.arange(150) < 2, 0.9, 0.1)), 0).metrics
    for name, trials in [("precision", 2), ("specificity", 100)]:
        expected = stats.binomtest(trials, trials).proportion_ci(method="wilson")
        assert (scores[name].low, scores[name].high) == pytest.approx(tuple(expected), abs=1e-4)


def test_a_ppv_without_a_call_is_unknown():
    precision = TWO.evaluate(predictions_of(np.arange(40) % 2, np.full(40, 0.1)), 0).metrics["precision"]
    assert np.isnan([precision.estimate, precision.low, precision.high]).all()


def test_a_flawless_winner_is_not_certain():
    y = np.arange(20) % 2
    _, (auc,) = bias_corrected_best([predictions_of(y, 0.1 + 0.8 * y)] * 2, [TWO.bootstrap_scores], 10, 0)
    assert auc.low == pytest.approx(stats.binomtest(10, 10).proportion_ci(method="wilson").low, abs=1e-4)


def test_mean_ranks_are_those_of_scipy():
    values = np.random.default_rng(0).choice([1, 2, 2.5, 7, np.inf], size=(30, 4))
    assert np.array_equal(mean_ranks(values), rankdata(values, axis=0))


@pytest.mark.parametrize("positives", [1, 2, 4])
def test_a_few_positive_patients_show_no_difference_between_guesses(positives):
    y = (np.arange(40 + positives) < positives).astype(int)
    guesses = [predictions_of(y, noisy_risks(0 * y, seed)) for seed in range(200)]
    assert np.mean([score_difference(TWO, *pair, 0).p < 0.05 for pair in zip(guesses[::2], guesses[1::2])]) <= 0.06
    assert np.mean([TWO.estimate(guess, 0).low > 0.5 for guess in guesses]) <= 0.03
