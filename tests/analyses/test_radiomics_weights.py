"""What the terminal and the page say about radiomics: as a comparator, as the headline, and feature by feature."""

import re
import shutil

import numpy as np
import pytest
from makers import make_cohort
from msgspec.structs import replace
from records import changed, page_text, plain_text, record_in

import featurekit
from featurekit.analyses.comparators import Comparison
from featurekit.analyses.document import overview, report_of
from featurekit.analyses.performance import presenter_of
from featurekit.analyses.radiomics_weights import strongest_features
from featurekit.evaluation.intervals import Difference, Estimate
from featurekit.extractors.features import Features
from featurekit.extractors.radiomics.names import title
from featurekit.models.learner import Dataset, FitContext, Model
from featurekit.models.ridge import RidgeLearner
from featurekit.models.specs import ModelSpec
from featurekit.outcomes.classes import Classes
from featurekit.outcomes.regression import Regression
from featurekit.report.page import write_report
from featurekit.settings import RADIOMICS
from featurekit.steps import Linear

QUICK = {"task": "nmibc_vs_mibc", "folds": 3, "repeats": 1, "permutations": 49, "workers": 1}
DOUBT = "itself not shown to be above chance"
COLUMNS = [f"x{column}" for column in range(30)]


def methods_text(folder):
    return plain_text(
        (folder / "report.html")
        .read_text(encoding="utf-8")
        .split('<div id="supplementary-methods">')[1]
        .split("</div>")[0]
    )


def redrawn(results, record, tmp_path):
    folder = shutil.copytree(results.folder, tmp_path / "redrawn")
    write_report(folder, report_of(record))
    return folder


def dataset_of(outcome, targets, values):
    samples = outcome.samples(targets, np.arange(len(targets)))
    return Dataset.whole(outcome, samples, {RADIOMICS: Features.single_block(values, COLUMNS)})


def strongest_of(outcome, targets, values):
    dataset, learner = dataset_of(outcome, targets, values), RidgeLearner(ModelSpec(RADIOMICS))
    trainings = [dataset.of_rows(np.flatnonzero(dataset.rows % 5 != fold)) for fold in range(5)]
    models = [learner.fit(training, FitContext())[0] for training in trainings]
    return {feature.column: feature for feature in strongest_features(models, COLUMNS)}


def noise():
    return np.random.default_rng(0).normal(size=(120, len(COLUMNS)))


@pytest.fixture(scope="module")
def alone(shared_cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    return featurekit.run(shared_cohort, model="radiomics", classifier="lda", keep=5, out=out, **QUICK)


@pytest.fixture(scope="module")
def joined(shared_cohort, network, tmp_path_factory):
    options = network | {"model": f"{network['model']}+radiomics", "classifier": "default"}
    return featurekit.run(shared_cohort, out=tmp_path_factory.mktemp("joined"), **options, **QUICK)


def test_a_quantitys_features_lead_with_their_direction_whatever_their_unit():
    values = noise()
    targets = 2 * values[:, 4] - values[:, 9]
    values[:, 4] *= 1e6
    strongest = strongest_of(Regression("regression"), targets, values)
    assert list(strongest)[:2] == ["x4", "x9"] and len(strongest) == 10
    assert strongest["x4"].weight == 1 and -0.7 < strongest["x9"].weight < -0.3
    assert strongest["x4"].folds == strongest["x9"].folds == 5


@pytest.mark.parametrize(
    ("classes", "higher", "lower"), [("ab", "b", "a"), ("abc", "c", "a class other than c")], ids=["two", "three"]
)
def test_a_direction_names_the_class(alone, classes, higher, lower):
    outcome, values, targets = Classes.of("labels", classes), noise(), np.arange(120) % len(classes)
    last_class = targets == len(classes) - 1
    values[:, 0] += 3 * last_class
    values[:, 1] -= 3 * last_class
    strongest, presenter = strongest_of(outcome, targets, values), presenter_of(changed(alone.record, outcome=outcome))
    directions = [presenter.direction(strongest[name].group, rises=strongest[name].weight > 0) for name in ("x0", "x1")]
    assert directions == [higher, lower]


def test_a_fold_agrees_only_with_the_same_sign_and_among_its_strongest():
    slopes = np.zeros((4, len(COLUMNS), 1))
    slopes[:, 1:12] = 0.1
    slopes[:, 12] = 1
    slopes[:, 0, 0] = 1, 1, -0.2, 0.01
    models = [Model((RADIOMICS,), (Linear(fold, np.zeros(1)),)) for fold in slopes]
    strongest = {feature.column: feature for feature in strongest_features(models, COLUMNS)}
    assert strongest["x0"].folds == 2 and strongest["x0"].weight > 0


def test_constant_features_are_never_listed():
    values = noise()
    values[:, 3:] = 7
    assert sorted(strongest_of(Regression("regression"), values[:, 0], values)) == ["x0", "x1", "x2"]


def test_the_page_lists_the_features_by_readable_name(alone):
    radiomics, page = alone.record.radiomics, page_text(alone.folder)
    assert len(radiomics.strongest) == 10
    for feature in radiomics.strongest:
        direction = "MIBC" if feature.weight > 0 else "NMIBC"
        assert f"{feature.title} {direction} {feature.weight:.2f} {feature.folds} {feature.column}" in page
    for chosen in alone.record.selection[0].most_chosen:
        assert f"{title(chosen.feature)} ({chosen.folds})" in page and title(chosen.feature) != chosen.feature


def test_radiomics_alone_has_no_word_of_a_network(alone):
    methods = methods_text(alone.folder)
    assert all(sentence in methods for sentence in alone.record.radiomics.sentences)
    assert f"ridge regression on {alone.record.radiomics.features} radiomics features." in methods
    assert not re.search("network|crop|pixels|window|stages|PyTorch", methods)
    assert "evidence" not in page_text(alone.folder)


def test_a_joined_headline_is_described_and_set_against_radiomics_alone(joined, network):
    methods = methods_text(joined.folder)
    assert f"each stage of {network['model']}, averaged" in methods and "and the radiomics features" in methods
    assert all(sentence in methods for sentence in joined.record.radiomics.sentences)
    assert "That model is not the primary one." in page_text(joined.folder)
    assert "Radiomics alone" in page_text(joined.folder) and "Radiomics alone" in repr(joined)


def test_a_validation_has_the_comparator_and_the_methods(joined, network, tmp_path):
    other = make_cohort(tmp_path / "other", seed=1)
    validation = featurekit.predict(joined.model, other, out="validation", weights=network["weights"], workers=1)
    assert "Radiomics alone" in page_text(validation.validation.folder) and "Radiomics alone" in repr(validation)
    assert "IBSI" in methods_text(validation.validation.folder)


@pytest.mark.parametrize(("low", "doubted"), [(0.45, True), (0.6, False)])
def test_features_of_a_model_at_chance_within_sites_are_doubted(joined, tmp_path, low, doubted):
    gain = Difference(0.1, 0.05, 0.15, 0.001)
    comparison = Comparison(RADIOMICS, Estimate(0.9, 0.8, 1), gain, Estimate(0.7, low, 0.9))
    record = changed(joined.record, comparisons=[comparison])
    assert (DOUBT in page_text(redrawn(joined, record, tmp_path))) == doubted


def test_features_are_doubted_where_the_permutation_test_fails(alone, tmp_path):
    record = record_in(alone.folder)
    record.headline = replace(record.headline, permutation_p=0.3)
    assert DOUBT in page_text(redrawn(alone, record, tmp_path))


def test_suvmax_keeps_its_capitals(alone):
    score = Estimate(0.9, 0.8, 1)
    comparison = Comparison("suv_max", score, Difference(0.02, -0.05, 0.09, 0.6), score)
    record = changed(alone.record, comparisons=[comparison])
    assert "did not differ significantly from that of SUVmax alone (0.90;" in overview(record)


def test_a_phases_name_stays_text(alone, tmp_path):
    record = record_in(alone.folder)
    record.radiomics.strongest[0].title = record.radiomics.strongest[0].column = record.radiomics.sentences[0] = "<i>"
    assert "<i>" not in (redrawn(alone, record, tmp_path) / "report.html").read_text(encoding="utf-8")
