from dataclasses import replace

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model import Ridge as PlainRidge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from featurekit.extractors.features import Block, Features
from featurekit.models.classifiers import CLASSIFIERS, TrainingData
from featurekit.models.formula import formula_of
from featurekit.models.learner import Dataset, FitContext
from featurekit.models.paper_pipeline import PaperLearner
from featurekit.models.ridge import Ridge, RidgeLearner
from featurekit.models.specs import ModelSpec
from featurekit.outcomes.classes import Classes
from featurekit.outcomes.classes.softmax import calibrate, softmax
from featurekit.steps import apply_steps, restore_steps, store_steps


def outcome_of(classes):
    return Classes.of("labels", "012"[:classes])


def fitted(values, samples, classifier="default", untuned=None):
    """A learner's steps, after they have been stored and restored."""
    dataset = Dataset.whole(outcome_of(samples.stratum_count), samples, {"x": Features.single_block(values)})
    learner = RidgeLearner(ModelSpec("x"))
    if classifier != "default":
        learner = PaperLearner([ModelSpec("x", classifier)], ("x",), keep=4, seed=0)
    return restore_steps(*store_steps(learner.fit(replace(dataset, untuned=untuned), FitContext())[0].steps))


def probabilities(steps, values):
    return apply_steps(steps, values)[:, :-1]


def slopes_of(ridge, targets):
    """Those of a fit to two classes, on the ridge's own design."""
    return ridge.fit(targets[None, :, None])[0].slopes[:, 0] / ridge.scaling.gain


def data(rows=60, width=6, classes=2, seed=0):
    random = np.random.default_rng(seed)
    patients = np.sort(np.r_[np.arange(rows // 2), random.integers(rows // 2, size=rows - rows // 2)])
    y = patients % classes
    X = random.normal(size=(rows, width)) + (np.arange(width) % classes == y[:, None]) * 2 / width**0.5
    return X, outcome_of(classes).samples(y, patients)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("knn", KNeighborsClassifier()),
        ("nb", GaussianNB()),
        ("lda", LinearDiscriminantAnalysis()),
        ("dt", DecisionTreeClassifier(random_state=0)),
    ],
)
def test_plain_arrays_predict_as_scikit_learn_does(name, theirs, classes):
    (X, samples), new = data(classes=classes), data(seed=1)[0]
    ours = apply_steps(CLASSIFIERS[name](TrainingData(X, samples)), new)
    assert ours == pytest.approx(theirs.fit(X, samples.targets).predict_proba(new), abs=1e-9)


def test_the_svms_log_odds_are_its_scaled_margins():
    (X, samples), new = data(), data(seed=1)[0]
    steps = CLASSIFIERS["svm"](TrainingData(X, samples))
    p = apply_steps(steps, new)
    assert np.log(p[:, 1] / p[:, 0]) == pytest.approx(
        steps[1].slopes[0, 0] * SVC().fit(X, samples.targets).decision_function(new)
    )


@pytest.mark.parametrize("width", [8, 200], ids=["tall", "wide"])
def test_the_penalty_is_that_of_really_leaving_each_patient_out(width):
    (X, samples), new = data(width=width), data(width=width, seed=1)[0]
    ours = Ridge(Features.single_block(X), samples.patients)
    Z, y, errors = ours.design, samples.targets, []
    for penalty in ours.penalties:
        held = [samples.patients == patient for patient in np.unique(samples.patients)]
        errors.append(sum(((PlainRidge(penalty).fit(Z[~h], y[~h]).predict(Z[h]) - y[h]) ** 2).sum() for h in held))
    best = PlainRidge(ours.penalties[np.argmin(errors)]).fit(Z, y)
    assert slopes_of(ours, y) == pytest.approx(best.coef_, abs=1e-6)
    expected = best.predict((ours.scaling.apply(new) - ours.centre) * ours.scaling.gain) - y.mean()
    assert ours.scores(y[None, :, None], ours.kernel(new))[0][0, :, 0] == pytest.approx(expected, abs=1e-6)
    p = probabilities(fitted(X, samples), new)
    assert np.corrcoef(np.log(p[:, 1] / p[:, 0]), expected)[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("width", [10, 400])
def test_the_solver_of_large_cohorts_gives_the_same_scores(width, monkeypatch):
    X, samples = data(width=width)

    def scores():
        ridge = Ridge(Features.single_block(X.astype(np.float32)), samples.patients)
        return np.concatenate(ridge.scores(samples.targets[None, :, None], ridge.kernel(X)))

    expected = scores()
    monkeypatch.setattr("featurekit.models.ridge._LARGE_GRAM", 1)
    assert scores() == pytest.approx(expected, abs=1e-5)


def test_permutations_in_one_product_equal_fits_one_by_one():
    X, samples = data(classes=3)
    ours, random = Ridge(Features.single_block(X), samples.patients), np.random.default_rng(0)
    y = np.array([samples.targets, *(random.permutation(samples.targets) for _ in range(5))])
    regressands, kernel = outcome_of(3).ridge_targets(y), ours.kernel(X)
    one_by_one = [ours.scores(labelling[None], kernel) for labelling in regressands]
    for together, apart in zip(ours.scores(regressands, kernel), zip(*one_by_one)):
        assert together == pytest.approx(np.concatenate(apart))


def test_blocks_count_by_weight_and_not_by_width():
    X, samples = data(width=103)
    design = Ridge(Features(X, (), (Block(100), Block(3, 0.5))), samples.patients).design
    assert (design[:, :100].var(axis=0).sum(), design[:, 100:].var(axis=0).sum()) == pytest.approx((1, 0.5), rel=0.03)


def test_units_blanks_and_constant_columns_do_no_harm():
    X, samples = data()
    X[::7, 2] = np.nan
    odd = np.column_stack([X * [1e-6, 1, 1, 1e7, 1, 1], np.full(60, 0.1), np.full(60, np.nan)])
    plain, scaled = (probabilities(fitted(values, samples), values) for values in (X, odd))
    assert scaled == pytest.approx(plain)


def test_calibration_is_logistic_regression():
    random = np.random.default_rng(0)
    score = random.normal(size=2000)
    y = (random.logistic(size=2000) < 2 * score - 1).astype(int)
    scores = np.column_stack([-score, score])
    slope, offsets = calibrate(scores, y)
    expected = LogisticRegression(C=1e6).fit(score[:, None], y).predict_proba(score[:, None])
    assert softmax(slope * scores + offsets) == pytest.approx(expected, abs=1e-3)
    assert calibrate(-scores, y)[0] > 0


def test_the_linear_form_gives_the_log_odds_also_of_an_outlier():
    X, samples = data()
    steps, rows = fitted(X, samples), X[:2] * [[1], [9]]
    p, direction = probabilities(steps, rows), np.array([-1, 1])
    constant = apply_steps(steps[:3], steps[0].mean[None])[0] @ direction
    forms = [formula_of(steps).line_through(row, direction) for row in rows]
    sums = [slopes @ (row - means) + constant for row, (slopes, means) in zip(rows, forms)]
    assert sums == pytest.approx(np.log(p[:, 1] / p[:, 0]))


def memorised(signal, rows=1200):
    """Features in which a backbone has spelt out the labels of three lesions in four, and those of new lesions."""
    random = np.random.default_rng(0)
    y = np.arange(rows) % 2
    untuned = np.arange(rows) % 8 < 2
    X, new = random.normal(size=(2, rows, 4)) + signal * (y[:, None] - 0.5)
    X[~untuned] += 1.5 * (y[~untuned, None] - 0.5)
    return X, outcome_of(2).samples(y, np.arange(rows)), untuned, new


@pytest.mark.parametrize("classifier", ["default", "svm"])
def test_labels_that_a_backbone_has_memorised_do_not_make_the_model_overconfident(classifier):
    features, samples, untuned, new = memorised(signal=0.5)

    def calibration_slope(untuned):
        p = probabilities(fitted(features, samples, classifier, untuned), new)
        log_odds = np.log(p[:, 1:] / p[:, :1])
        return LogisticRegression(C=1e6).fit(log_odds, samples.targets).coef_.item()

    assert calibration_slope(None) < 0.6
    assert calibration_slope(untuned) == pytest.approx(1, abs=0.25)


def test_only_untuned_patients_choose_the_penalty():
    features, samples, untuned, _ = memorised(signal=0, rows=80)
    ours = Ridge(Features.single_block(features), samples.patients, untuned)

    def error(penalty, row):
        others = samples.patients != row
        model = PlainRidge(penalty).fit(ours.design[others], samples.targets[others])
        return (model.predict(ours.design[[row]]).item() - samples.targets[row]) ** 2

    errors = [sum(error(penalty, row) for row in np.flatnonzero(untuned)) for penalty in ours.penalties]
    slopes = slopes_of(ours, samples.targets)
    best = PlainRidge(ours.penalties[np.argmin(errors)]).fit(ours.design, samples.targets)
    assert slopes == pytest.approx(best.coef_)
    judged_by_all = slopes_of(Ridge(Features.single_block(features), samples.patients), samples.targets)
    assert np.linalg.norm(slopes) < np.linalg.norm(judged_by_all)


def test_scores_that_tell_nothing_give_the_share_of_all_training_lesions():
    y = np.array([0] * 18 + [1] * 2)
    untuned = np.isin(np.arange(20), [0, 1, 2, 19])
    offsets = calibrate(np.zeros((20, 2)), y, untuned=untuned)[1]
    assert softmax(offsets) == pytest.approx([0.9, 0.1])
