"""ComBat: its numbers, what each patient's values may depend on, and a study and its saved model with it."""

import numpy as np
import pandas as pd
import pytest

import featurekit
from featurekit.analyses.harmonisation import Harmonisation, site_auc
from featurekit.errors import InputError
from featurekit.evaluation.samples import Samples, integer_codes
from featurekit.extractors.features import Features
from featurekit.models.combat import ComBat
from featurekit.models.formula import formula_of
from featurekit.models.harmonised import HarmonisedLearner, combats_of, outputs_of
from featurekit.models.learner import ALL_INPUTS, Dataset, FitContext, Model
from featurekit.models.ridge import RidgeLearner
from featurekit.models.specs import ModelSpec
from featurekit.outcomes.classes.outcome import Classes
from featurekit.validation.splits import fold_splits

QUICK = {"harmonise": "combat", "classifier": "default", "folds": 5, "repeats": 1, "permutations": 0}
NAMES = np.array(["North", "South", "West"])
CLASSES = Classes.of("label", ["0", "1"])


def scanned(sites, width=20, effect=1.0, seed=0):
    """Noise to which each site adds a shift and a scale of its own."""
    random = np.random.default_rng(seed)
    shifts, log_scales = effect * random.normal(size=(2, sites.max() + 1, width))
    return 10 + shifts[sites] + np.exp(0.2 * log_scales[sites]) * random.normal(size=(len(sites), width))


def site_table(patients=90, width=20, effect=1.0, signal=0.0, prevalences=(0.5, 0.5, 0.5), seed=0):
    sites = np.arange(patients) % len(prevalences)
    labels = (np.random.default_rng([seed, 1]).random(patients) < np.array(prevalences)[sites]).astype(int)
    values = scanned(sites, width, effect, seed) + signal * labels[:, None]
    table = pd.DataFrame(values, columns=[f"x{column}" for column in range(width)])
    return table.assign(patient_id=[f"p{seed}-{row:03}" for row in range(patients)], label=labels, site=NAMES[sites])


def harmonise(values, sites, zero_is_missing=False):
    features = Features(values, (), (), zero_is_missing)
    return ComBat.fit(features, sites).apply(values, sites, np.arange(len(sites)))


def test_it_equals_the_reference_in_r(real_data):
    folder = real_data / "references" / "combat"
    values = pd.read_csv(folder / "input.csv").to_numpy().T
    sites = pd.read_csv(folder / "covariates.csv")["batch"].to_numpy()
    expected = pd.read_csv(folder / "expected_parametric_unadjusted.csv").to_numpy().T
    np.testing.assert_allclose(harmonise(values, sites), expected, rtol=0, atol=1e-9)


def test_it_equals_neurocombat_on_real_features(real_data):
    expected = pd.read_csv(real_data / "references" / "combat" / "owkin_lung_expected.csv.gz", index_col="ID")
    table = pd.read_csv(real_data / "cohorts" / "survival_tables" / "owkin_lung.csv.gz", index_col="ID")
    table, columns = table.loc[expected.index], expected.columns.drop("site")
    np.testing.assert_allclose(
        harmonise(table[columns].to_numpy(), integer_codes(table["site"])), expected[columns], rtol=1e-9
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_awkward_columns_keep_their_type_and_their_missing_cells(dtype):
    sites = np.arange(60) % 3
    values = scanned(sites).astype(dtype)
    values[:, 0] = 0.1
    values[:, 1] = 0.1 * sites + 0.1
    values[sites == 0, 2] = 0.7
    values[:, 3] = np.nan
    values[sites == 1, 4] = np.nan
    values[3:, 5] = np.nan
    values[::4, 6] = 0
    training = sites < 2
    combat = ComBat.fit(Features(values[training], (), (), zero_is_missing=True), sites[training])
    applied = combat.apply(values, sites, np.arange(60))
    learned_from = combat.apply_to_training(values[training], sites[training])
    for result, given in ((applied, values), (learned_from, values[training])):
        assert result.dtype == dtype and not np.isinf(result).any()
        assert (np.isnan(result) == np.isnan(given)).all() and ((result == 0) == (given == 0)).all()
        assert (result[:, 0] == dtype(0.1)).all() and np.ptp(result[:, 1]) == 0


@pytest.mark.filterwarnings("error")
def test_a_single_column_gets_one_mean_and_spread_at_every_site():
    sites = np.arange(60) % 3
    by_site = pd.Series(harmonise(scanned(sites, width=1), sites)[:, 0]).groupby(sites)
    assert np.ptp(by_site.mean()) < 1e-9 and np.ptp(by_site.std()) < 1e-9


def test_at_a_known_site_a_patient_depends_on_no_other_test_patient():
    sites = np.arange(60) % 3
    values = scanned(sites)
    combat = ComBat.fit(Features.single_block(values[:45]), sites[:45])
    together = combat.apply(values[45:], sites[45:], np.arange(15))
    assert (combat.apply(values[45:46], sites[45:46], np.arange(1)) == together[:1]).all()


def test_at_a_new_site_a_patient_is_harmonised_from_the_others_alone():
    sites = np.repeat([0, 1, 2], 24)
    values, patients = scanned(sites, effect=3), np.arange(24) // 2
    combat = ComBat.fit(Features.single_block(values[:48]), sites[:48])

    def with_first_lesion_moved(by):
        moved = values[48:].copy()
        moved[0] += by
        return combat.apply(moved, sites[48:], patients)

    still, near, far = map(with_first_lesion_moved, (0, 5, 10))
    np.testing.assert_allclose(far[0] - near[0], near[0] - still[0], rtol=1e-6)
    np.testing.assert_allclose(far[1], still[1], rtol=1e-6)  # the same patient's other lesion
    assert not np.allclose(far[2], still[2])
    assert np.abs(still.mean(axis=0) - combat.mean).max() < 0.3
    with pytest.raises(InputError, match="has 9 patients, and ComBat needs 10"):
        combat.apply(values[48:66], sites[48:66], patients[:18])


def test_one_wild_column_at_a_new_site_does_not_flatten_the_rest():
    sites = np.repeat([0, 1, 2], 20)
    values = scanned(sites)
    values[40:, 0] *= 1e4
    combat = ComBat.fit(Features.single_block(values[:40]), sites[:40])
    spreads = combat.apply(values[40:], sites[40:], np.arange(20)).std(axis=0) / combat.deviation
    assert spreads.min() > 0.7 and spreads.max() < 1.6


def test_a_restored_model_predicts_alike_and_no_target_reaches_combat():
    sites, targets = np.arange(60) % 3, np.arange(60) % 2
    features = {"net": Features.single_block(scanned(sites) + targets[:, None])}
    learner = HarmonisedLearner(RidgeLearner(ModelSpec("net")), ["net", "net/last-layer"])

    def fitted(targets):
        dataset = Dataset.whole(CLASSES, Samples(targets, targets, np.arange(60), sites, 2), features)
        return learner.fit(dataset.of_rows(np.arange(45)), FitContext())[0], dataset.of_rows(np.arange(45, 60))

    model, test = fitted(targets)
    restored = Model(model.inputs, model.steps, model.learned)
    assert (outputs_of(restored, test) == model.predict(test)[ALL_INPUTS]).all()
    other, _ = fitted(np.roll(targets, 1))
    assert all((other.learned[name] == array).all() for name, array in model.learned.items())

    rests = []
    for row in test.rows:
        lesion = test.of_rows(np.array([row]))
        formula = formula_of(restored.steps).before_combat(combats_of(restored)["net"], lesion.samples.sites[0])
        slopes, means = formula.line_through(lesion.features(["net"]).values[0], np.array([-1, 1]))
        first, second = outputs_of(restored, lesion)[0, :2]
        rests.append(np.log(second / first) - slopes @ (features["net"].values[row] - means))
    assert np.ptp(rests) < 1e-6


def told(values, sites):
    targets = np.arange(len(sites)) // 2 % 2
    samples = Samples(targets, targets, np.arange(len(sites)), sites, 2)
    dataset = Dataset.whole(CLASSES, samples, {"table": Features.single_block(values)})
    return site_auc(dataset, "table", fold_splits(samples, dataset.rows, 5, 1, 0), 0)


def test_site_telling_finds_what_combat_removes_and_what_it_cannot():
    sites = np.arange(160) % 2
    removed = [told(scanned(sites, seed=seed), sites) for seed in range(10)]
    assert min(telling.before for telling in removed) > 0.95
    assert np.mean([telling.after for telling in removed]) == pytest.approx(0.5, abs=0.06)
    values = scanned(sites)
    values[sites == 1] += 2 * np.random.default_rng(1).normal(size=(80, 1))  # at one site the features go together
    assert "still above chance" in told(values, sites).summary()
    assert "one site" in told(values, 0 * sites).summary()


def test_the_report_does_not_pass_off_a_value_below_chance_as_success():
    below = Harmonisation("combat", [40, 20], 10, 10, before=0.9, after=0.2, margin=0.1)
    assert "no better than 0.5" in below.summary()
    assert "AUC" not in Harmonisation("combat", [40], 10, 10).summary()


def test_noise_whose_sites_differ_in_prevalence_scores_half():
    """Sites whose features do not differ are the hardest: there ComBat corrects nothing but chance."""
    table = site_table(240, 1500, effect=0, prevalences=(0.15, 0.5, 0.85))
    results = featurekit.select_and_classify(table=table, **QUICK | {"permutations": 99})
    headline = results.summary["headline"]
    assert abs(headline["auc"]["estimate"] - 0.5) < 0.1
    assert abs(results.summary["sites"]["within_auc"]["estimate"] - 0.5) < 0.1
    assert headline["permutation_p"] > 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="site"), "no row has one. Add a column called site"),
        (lambda table: table.assign(site="North"), "every patient is at North"),
        (lambda table: table.assign(site=["", *table["site"][1:]]), "blank in row 2"),
        (lambda table: table.assign(site=[*["Tiny"] * 4, *table["site"][4:]]), "Tiny has 4 in training"),
        (
            lambda table: table.assign(site=[*["Far"] * 6, *table["site"][6:]], split=["test"] * 6 + ["train"] * 84),
            "Far has 6 in the test set",
        ),
    ],
)
def test_sites_that_cannot_be_harmonised_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        featurekit.select_and_classify(table=change(site_table()), **QUICK)


@pytest.fixture(scope="module")
def harmonised_study(tmp_path_factory):
    """With a test set of all of West and some of North, and the table."""
    table = site_table(120, effect=3, signal=0.7)
    held_out = (table["site"] == "West") | ((table["site"] == "North") & (table.index < 18))
    table = table.assign(split=np.where(held_out, "test", "train"))
    results = featurekit.select_and_classify(table=table, out=tmp_path_factory.mktemp("harmonised"), **QUICK)
    return results, table[held_out].drop(columns="split")


def test_the_study_records_and_reports_how_well_the_site_is_told(harmonised_study):
    results, _ = harmonised_study
    recorded = results.summary["harmonisation"]
    assert recorded["before"] > 0.95 and recorded["after"] < 0.8 and recorded["patients_by_site"] == [40, 34]
    page = (results.folder / "report.html").read_text(encoding="utf-8")
    assert "Do the features tell the site?" in page and "empirical-Bayes ComBat" in page


def test_the_saved_model_gives_the_test_set_its_predictions_whatever_the_case_of_sites(harmonised_study):
    results, test = harmonised_study
    predicted = featurekit.predict(results.model, table=test.assign(site=test["site"].str.upper()), out="new")
    expected = pd.read_csv(results.folder / "test-predictions.csv")
    assert predicted.predictions["p_1"].tolist() == pytest.approx(expected["p_1"].tolist(), abs=1e-6)
    assert 0.25 < predicted.predictions["p_1"].mean() < 0.75
    assert "same names: North" in " ".join(predicted.notes) and "WEST (40 patients)" in " ".join(predicted.notes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="site"), "no row has one"),
        (lambda table: table.assign(site=["", *table["site"][1:]]), "blank in row 2"),
        (lambda table: table[table["site"] == "West"][:9], "West has 9"),
    ],
)
def test_predict_refuses_patients_that_cannot_be_harmonised(harmonised_study, change, message):
    results, test = harmonised_study
    with pytest.raises(InputError, match=message):
        featurekit.predict(results.model, table=change(test), out="new")


def test_images_are_harmonised_too(manifest, network):
    options = QUICK | {"task": "nmibc_vs_mibc", "folds": 4, "classifier": ["default", "lda"]}
    results = featurekit.run(manifest, out="study", **options, **network)
    assert results.summary["harmonisation"]["patients_by_site"] == [12, 12]
    predicted = featurekit.predict(results.model, manifest, out="new", weights=network["weights"])
    assert predicted.predictions["seen_in_training"].all()


def test_sites_that_differ_in_prevalence_do_not_flatten_the_probabilities():
    sites = np.arange(150) % 3
    targets = (np.random.default_rng(0).random(150) < np.array([0.15, 0.5, 0.85])[sites]).astype(int)
    features = {"table": Features.single_block(scanned(sites, width=2000) + 0.2 * targets[:, None])}
    dataset = Dataset.whole(CLASSES, Samples(targets, targets, np.arange(150), sites, 2), features)
    learner = HarmonisedLearner(RidgeLearner(ModelSpec("table")), ["table"])
    (model,) = learner.fit(dataset.of_rows(np.arange(90)), FitContext())
    probabilities = outputs_of(model, dataset.of_rows(np.arange(90, 150)))[:, 1]
    assert ((probabilities - targets[90:]) ** 2).mean() < 0.15
