"""The user's own scikit-learn estimators, and the classifiers beside the paper's five."""

import numpy as np
import pandas as pd
import pytest
from makers import make_cohort, make_table
from records import page_text
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import featurekit
from featurekit.models.classifiers import CLASSIFIERS, TrainingData
from featurekit.models.own_estimator import describe, takes_blanks, takes_groups
from featurekit.outcomes import Classes
from featurekit.steps import apply_steps, restore_steps, store_steps

QUICK = {"folds": 3, "repeats": 1, "permutations": 0}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("logistic", LogisticRegression()),
        ("forest", RandomForestClassifier(random_state=0)),
        ("boosting", GradientBoostingClassifier(random_state=0)),
    ],
)
def test_a_stored_classifier_gives_scikit_learns_probabilities(name, theirs, classes):
    values, targets = make_table(80, 4, classes=classes).filter(like="x").to_numpy() - 5, np.arange(80) % classes
    samples = Classes.of("labels", "abc"[:classes]).samples(targets[:55], np.arange(55))
    steps = restore_steps(*store_steps(CLASSIFIERS[name](TrainingData(values[:55], samples))))
    expected = theirs.fit(values[:55], targets[:55]).predict_proba(values[55:])
    np.testing.assert_allclose(apply_steps(steps, values[55:]), expected, atol=1e-9)


def test_a_forest_is_saved_and_has_no_formula():
    results = featurekit.run(table=make_table(), headline="forest", classifier="boosting", **QUICK)
    assert results.table["classifier"].tolist() == ["default", "boosting", "forest"]
    assert featurekit.predict(results.model, table=make_table(seed=1), out="new").validation.score.estimate > 0.8
    assert not (results.folder / "tables/coefficients.csv").exists()


@pytest.mark.parametrize(
    ("task", "estimator", "method", "column"),
    [
        ("", make_pipeline(StandardScaler(), LogisticRegression()), "predict_proba", "p_1"),
        ("regression", LinearRegression(), "predict", "predicted"),
    ],
)
def test_an_estimators_predictions_are_scikit_learns_on_the_same_folds(task, estimator, method, column):
    table = make_table().set_index("patient_id")
    if task:
        table["label"] = table["x0"] + np.random.default_rng(1).normal(size=60)
    options = QUICK | {"task": task, "classifier": {"mine": estimator}, "headline": "mine", "permutations": 19}
    results = featurekit.run(table=table.reset_index(), **options)
    ours = results.predictions.query("classifier == 'mine'").set_index("patient_id").loc[table.index]
    folds = PredefinedSplit(ours["fold"])
    theirs = cross_val_predict(estimator, table.filter(like="x"), table["label"], cv=folds, method=method)
    np.testing.assert_allclose(ours[column], theirs.reshape(60, -1)[:, -1], atol=1e-6)
    assert results.summary["headline"]["permutation_p"] == 0.05 and not hasattr(estimator, "n_features_in_")
    assert f"mine was the scikit-learn estimator {type(estimator).__name__}(" in page_text(results.folder)


class GroupsWanted(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, groups):
        assert isinstance(X, pd.DataFrame) and (np.bincount(groups) == 2).all()
        self.classes_ = np.unique(y)
        return self

    def __repr__(self):
        return "GroupsWanted"

    def predict_proba(self, X):
        return np.full((len(X), 2), 0.5)


def test_estimators_get_the_patients_as_groups_and_blanks_as_they_can_take_them():
    table = make_table(80).assign(patient_id=np.arange(80) % 40, site=np.where(np.arange(80) % 40 < 20, "a", "b"))
    table.loc[::9, "x1"] = np.nan
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1, 10]}, cv=GroupKFold(3))
    estimators = {"by <b>groups": GroupsWanted(), "search": search}
    results = featurekit.run(table=table, classifier=["lasso", estimators], harmonise="combat", **QUICK)
    scores = results.table.set_index("classifier")["auc"]
    assert scores["by <b>groups"] == 0.5 and scores["search"] > 0.8 and results.model.exists()
    assert [(one.took_groups, one.blanks_filled, one.calibrated) for one in results.record.own_estimators] == [
        (True, True, False),
        (True, True, True),
    ]
    assert "<b>groups" not in results.report.read_text(encoding="utf-8")


def test_what_an_estimator_asks_for_is_read_from_its_parts():
    assert takes_blanks(make_pipeline(SimpleImputer(), SVC())) and takes_blanks(HistGradientBoostingClassifier())
    assert not takes_blanks(make_pipeline(StandardScaler(), SVC()))
    assert takes_groups(make_pipeline(StandardScaler(), featurekit.DefaultClassifier()))
    assert not takes_groups(GridSearchCV(SVC(), {"C": [1]})) and not takes_groups(RandomForestClassifier())
    assert describe(make_pipeline(SVC(kernel=np.dot), memory="/home/me")).count("0x") == 0
    assert "home" not in describe(make_pipeline(SVC(), memory="/home/me"))


def test_an_estimator_without_a_seed_gives_the_same_twice_and_leaves_no_earlier_model_behind():
    earlier = featurekit.run(table=make_table(), classifier="default", **QUICK)
    options = QUICK | {"classifier": {"trees": RandomForestClassifier(5)}, "headline": "trees"}
    first = featurekit.run(table=make_table(), **options)
    assert first.score == featurekit.run(table=make_table(), out="again", **options).score
    assert not first.model.exists() and (earlier.folder / "earlier-1/model/model.json").exists()
    assert "There is no saved model" in str(first)
    for path in (first.folder, first.model):
        with pytest.raises(featurekit.InputError, match="no saved model"):
            featurekit.predict(path, table=make_table(seed=1), out="new")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classifier": SVC()}, "needs a name"),
        ({"classifier": {"mine": SVC}}, "no scikit-learn estimator"),
        ({"classifier": {"lasso": SVC()}}, "one of featurekit's own"),
        ({"classifier": {"a:b": SVC()}}, "without a colon"),
        ({"classifier": {"mine": LinearRegression()}}, "must be a scikit-learn classifier"),
        ({"classifier": {"mine": FrozenEstimator(SVC().fit([[0], [1]], [0, 1]))}}, "fitted beforehand"),
        ({"classifier": {"mine": SVC(C=-1)}}, "mine could not be fitted"),
        ({"classifier": {"mine": SVC()}, "headline": "mine", "sensitivity": 0.9}, "threshold of its own"),
        ({"classifier": {"mine": SVC()}, "headline": "yours"}, "names no classifier"),
    ],
)
def test_an_unsuitable_estimator_is_refused(options, message):
    with pytest.raises(featurekit.InputError, match=message):
        featurekit.run(table=make_table(), **QUICK | options)


@pytest.mark.parametrize(
    ("setting", "headline", "message"),
    [("drop_unstable = 0.9", "default", "cannot keep features from"), ("robustness = true", "mine", "can be stored")],
)
def test_options_that_an_estimator_cannot_follow_are_refused_also_in_study_toml(setting, headline, message, tmp_path):
    manifest = make_cohort(tmp_path / "cohort", 8)
    manifest.with_name("study.toml").write_text(setting)
    with pytest.raises(featurekit.InputError, match=message):
        featurekit.run(manifest, model="radiomics", classifier={"mine": SVC()}, headline=headline, **QUICK)
