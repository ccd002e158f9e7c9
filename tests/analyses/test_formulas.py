"""coefficients.csv, contributions.csv, the printed formula and the nomogram, against what `predict` gives."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import make_cohort, make_table
from records import changed, clinical_table, document_of, page_text
from scipy.special import expit

import featurekit
from featurekit.analyses.nomogram import Nomogram
from featurekit.models.specs import ModelSpec
from featurekit.report.nomogram import Axis, draw_nomogram

QUICK = {"folds": 3, "repeats": 1, "permutations": 0, "classifier": "default"}
REFERENCE = Path(__file__).parents[1] / "reference"
R = json.loads((REFERENCE / "lasso.json").read_text(encoding="utf-8"))


def cohort(task="", classes=2, seed=0):
    """One feature is 0.998 ± 0.001, as some radiomics features are. There are blanks, and outliers among the new."""
    table, random = clinical_table(120, seed, classes), np.random.default_rng([seed, 5])
    if task == "regression":
        table["label"] = 100 * (table["x0"] - table["x1"] + random.normal(size=120))
    if task == "survival":
        times = random.exponential(np.exp(3 + table["x0"] - table["x1"]))
        table = table.drop(columns="label").assign(time=np.ceil(times), event=(random.random(120) < 0.7) * 1)
    table["x0"] = 0.993 + table["x0"] / 1000
    table.loc[5::11, ["x0", "x1"]] = np.nan
    if seed:
        table.loc[::7, ["x1", "x2"]] *= [30, -30]
    return table


def by_hand(path, patients, **which):
    """The scores as someone with a spreadsheet would compute them, and the row of the intercept."""
    rows = pd.read_csv(path, dtype={"class": str})
    for column, value in which.items():
        rows = rows[rows[column] == value]
    score = pd.Series(rows.iloc[0]["coefficient"], patients.index)
    for _, row in rows.iloc[1:].iterrows():
        name, _, level = row["term"].partition("=")
        values = (patients[name] == level).mask(patients[name].isna()) if level else patients[name]
        values = values.astype(float).mask((values == 0) & ("zero_is_blank" in row))
        score += row["coefficient"] * values.fillna(row["fill"]).clip(row.get("low"), row.get("high"))
    return score, rows.iloc[0]


def predicted(results, new, **options):
    prediction = featurekit.predict(results.model, table=new, out="new", permutations=0, **options)
    return prediction.predictions.set_index("patient_id").loc[new["patient_id"]].reset_index()


@pytest.mark.parametrize(
    ("task", "headline"),
    [
        *((task, headline) for task in ("", "regression", "survival") for headline in ("lasso", "combined")),
        *(("", headline) for headline in ("default", "combined-lasso", "lda", "logistic")),
    ],
)
def test_the_formula_gives_what_predict_does_for_blanks_and_outliers(task, headline):
    options = {"task": task, "headline": headline, "covariate": ["age", "stage"]}
    results, new = featurekit.run(table=cohort(task), **options, **QUICK), cohort(task, seed=1)
    new.loc[::13, "stage"] = np.nan
    score, intercept = by_hand(results.folder / "tables/coefficients.csv", new)
    found = predicted(results, new)
    if task == "survival":
        horizon = found.filter(like="survival_").columns[0]
        survival = intercept[f"baseline_{horizon}"] ** np.exp(score.clip(upper=700))
        np.testing.assert_allclose(survival, found[horizon], atol=1e-9)
        assert ((score > intercept["high_risk_above"]) == found["high_risk"]).all()
    expected = {"": lambda: np.log(found["p_1"] / found["p_0"]), "regression": lambda: found["predicted"]}
    np.testing.assert_allclose(score, expected.get(task, lambda: found["risk"])(), atol=1e-7)

    contributions = pd.read_csv("new/contributions.csv").set_index("patient_id").loc[new["patient_id"]]
    np.testing.assert_allclose(contributions.iloc[:, 2:].sum(axis=1), score, atol=1e-7)
    np.testing.assert_allclose(contributions["(score)"], score, atol=1e-7)
    assert ("stage" in contributions) == headline.startswith("combined")


def test_several_classes_have_an_equation_each_and_every_saved_linear_model_a_file():
    options = QUICK | {"headline": "lasso", "covariate": "age"}
    results, new = featurekit.run(table=cohort(classes=3), **options), cohort(classes=3, seed=1)
    found = predicted(results, new)
    for name in "12":
        score, _ = by_hand(results.folder / "tables/coefficients.csv", new, **{"class": name})
        np.testing.assert_allclose(score, np.log(found[f"p_{name}"] / found["p_0"]), atol=1e-7)
    files = {path.stem.removeprefix("coefficients-") for path in results.folder.glob("tables/coefficients-*")}
    assert files == {"covariates", "combined", "image-score", "table-default"} and results.record.nomogram is None


def test_a_harmonised_model_has_a_formula_for_each_site():
    def at_sites(table):
        table["site"] = np.where(table.index % 4 < 2, "North", "South")
        table.loc[table["site"] == "South", ["x1", "x3"]] *= 2
        return table

    results = featurekit.run(table=at_sites(cohort()), harmonise="combat", headline="lasso", **QUICK)
    found = predicted(results, new := at_sites(cohort(seed=1)))
    for site, patients in new.groupby("site"):
        score, _ = by_hand(results.folder / "tables/coefficients.csv", patients, site=site)
        np.testing.assert_allclose(expit(score), found["p_1"][patients.index], atol=1e-9)


@pytest.mark.parametrize("headline", ["lasso", "default", "lda"])
def test_the_formula_takes_the_exported_features_of_images(headline, shared_cohort, network, tmp_path):
    options = network | {"model": f"{network['model']}+radiomics"}
    penalty = {"penalty": 0.02} if headline == "lasso" else {}
    results = featurekit.run(shared_cohort, headline=headline, **penalty, **options, **QUICK)
    new = make_cohort(tmp_path / "other", 6, seed=1)
    inputs = "last-layer" if headline == "lda" else "headline"
    embeddings = featurekit.extract(new, export="features.csv", export_inputs=inputs, **options)
    exported = pd.read_csv("features.csv", dtype={"lesion_id": str})
    pd.testing.assert_frame_equal(embeddings.to_frame(inputs), exported, check_dtype=False)
    score, _ = by_hand(results.folder / "tables/coefficients.csv", exported)
    found = featurekit.predict(results.model, new, weights=network["weights"], out="new", permutations=0).predictions
    np.testing.assert_allclose(expit(score), found["p_T2b"], atol=1e-6)
    if headline == "default":
        assert list(pd.read_csv("new/contributions.csv"))[4:9] == ["stage1", "stage2", "stage3", "stage4", "log_volume"]
        assert len(results.record.contributions.examples) == len(results.record.examples)


def test_contributions_are_shapley_values_whose_mean_in_training_is_zero():
    table = cohort().assign(x1=lambda table: np.exp(table["x1"]))  # skewed, so that clipping moves its mean
    results = featurekit.run(table=table, **QUICK)
    predicted(results, table)
    contributions = pd.read_csv("new/contributions.csv")
    assert contributions.filter(regex="^x").mean().abs().max() < 1e-9
    assert contributions["(base value)"][0] == pytest.approx(contributions["(score)"].mean())


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    options = {"task": "survival", "headline": "lasso", "penalty": "1se", "covariate": ["age", "stage"], "repeats": 2}
    return featurekit.run(table=cohort("survival"), out=tmp_path_factory.mktemp("out"), **QUICK | options)


def test_the_printed_formula_has_enough_digits_and_says_how_often_each_feature_was_kept(printed):
    intercept, terms = re.search(r"Score = (\S+) (.*?\])\. ", page_text(printed.folder)).groups()
    patients = cohort("survival").dropna()
    score = float(intercept) + sum(
        (1 if sign == "+" else -1) * float(size) * patients[name]
        for sign, size, name in re.findall(r"(\S) (\S+) \S \[(\w+)\]", terms)
    )
    assert (score - by_hand(printed.folder / "tables/coefficients.csv", patients)[0]).abs().median() < 1e-3
    table = pd.read_csv(printed.folder / "tables/formula.csv", index_col=0)
    assert table["Folds that kept it, of 6"][["x0", "x1"]].between(5, 6).all()
    assert {"lasso", "nomogram", "contributions"} <= document_of(printed.record).figures.keys()
    assert "within one standard error" in page_text(printed.folder) and "ridge regression's score" not in page_text(
        printed.folder
    )
    search = printed.record.lasso
    assert sum(bool(row[search.chosen]) for row in search.path) == printed.record.formulas[0].kept
    assert featurekit.Results.load(printed.folder).record.formulas == printed.record.formulas


def test_the_nomograms_points_give_the_saved_combined_models_risk(printed):
    nomogram, patients = printed.record.nomogram, cohort("survival").dropna()
    patients["LASSO score"] = by_hand(printed.folder / "tables/coefficients.csv", patients)[0]
    total = 0
    for axis in nomogram.axes:
        if axis.is_categorical:
            total += patients[axis.name].map(dict(zip(axis.labels, axis.points)))
        else:
            total += np.interp(patients[axis.name], list(map(float, axis.labels)), axis.points)
    risks, _ = by_hand(printed.folder / "tables/coefficients-combined.csv", patients)
    np.testing.assert_allclose(nomogram.lowest_score + total / nomogram.points_per_unit, risks, atol=1e-7)


@pytest.mark.parametrize("name", ["ill", "time"])
def test_the_nomograms_points_are_those_of_rms(name, printed):
    expected, ages = R[f"nomogram_{name}"], np.arange(-3, 3.5, 0.5)
    slopes = expected["coefficients"]
    effects = [
        Axis("age", list(map(str, ages)), list(ages * slopes["age"])),
        Axis("smoker", ["0", "1"], [0, slopes["smoker"]]),
        Axis("stage", ["I", "II", "III"], [0, slopes["stage=II"], slopes["stage=III"]]),
    ]
    record = printed.record if name == "time" else featurekit.run(table=make_table(), **QUICK).record
    intercept = -expected["centre"] if name == "time" else slopes["Intercept"]
    nomogram = Nomogram.of(
        ModelSpec("table", "combined"), effects, intercept, {"baseline_survival_10": expected.get("baseline")}
    )
    for axis in nomogram.axes:
        assert axis.points == pytest.approx(expected[axis.name], abs=1e-6)
    rows = document_of(changed(record, nomogram=nomogram)).tables["nomogram"].rows
    totals = {float(row.cells[1]): row.cells[2] for row in rows if row.cells[0].startswith("Probability")}
    assert [totals[float(at)] for at in expected["at"]] == pytest.approx(expected["totals"], abs=0.05)


def test_an_axis_ends_where_the_model_clips():
    table = make_table(100, width=3, shift=1.5).assign(x0=lambda table: np.exp(table["x0"]))
    results = featurekit.run(table=table, **QUICK)
    high = pd.read_csv(results.folder / "tables/coefficients.csv", index_col=0)["high"]["x0"]
    sign, limit = results.record.nomogram.axes[0].labels[-1].split()
    assert sign == "≥" and limit.isdigit() and int(limit) == pytest.approx(high, rel=0.005)


@pytest.mark.parametrize(("task", "chance"), [("", 0.5), ("survival", 0.5), ("regression", 0)])
def test_a_lasso_without_features_says_so_and_is_chance(task, chance):
    options = QUICK | {"task": task, "headline": "lasso", "penalty": 1e4, "permutations": 9}
    results = featurekit.run(table=cohort(task), **options)
    assert results.score.estimate == pytest.approx(chance, abs=0.02 if task == "regression" else 0)
    assert results.summary["headline"]["permutation_p"] == 1
    assert "kept no feature when it was fitted to all training patients" in str(results)
    assert "PPV 0%" not in page_text(results.folder)
    assert pd.read_csv(results.folder / "tables/coefficients.csv")["term"].tolist() == ["(intercept)"]
    validation = featurekit.predict(results.model, table=cohort(task, seed=1), out="new", permutations=9).validation
    assert "kept no feature" in str(validation) and validation.score.estimate <= chance


def test_the_lassos_threshold_aims_at_a_sensitivity():
    results = featurekit.run(table=make_table(200, shift=0.5), headline="lasso", sensitivity=0.95, **QUICK)
    assert results.summary["headline"]["metrics"]["sensitivity"]["estimate"] == pytest.approx(0.95, abs=0.05)


def test_an_elastic_net_is_not_called_a_lasso():
    results = featurekit.run(table=cohort(), headline="lasso", l1_ratio=0.5, covariate="age", **QUICK)
    assert "LASSO" not in page_text(results.folder) and "alpha = 0.5" in page_text(results.folder)


def test_the_lasso_has_fewer_permutations_unless_they_are_given():
    options = {"table": make_table(30, 4), "folds": 2, "repeats": 1, "classifier": "default", "headline": "lasso"}
    assert featurekit.run(**options).summary["settings"]["permutations"] == 99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "1se"}, "is for the LASSO"),
        ({"headline": "lasso", "penalty": "best"}, "Write min, 1se, or a number above 0"),
        ({"headline": "lasso", "penalty": 0}, "a number above 0"),
        ({"headline": "combined-lasso"}, "combined-lasso needs clinical variables"),
        ({"classifier": "lasso", "keep": 5}, "--keep is for"),
    ],
)
def test_options_without_effect_are_refused(options, message):
    with pytest.raises(featurekit.InputError, match=message):
        featurekit.run(table=make_table(), **QUICK | options)


def test_methods_do_not_vouch_for_a_tables_columns(printed):
    (validation,) = (one for one in document_of(printed.record).methods if one.heading == "Validation")
    assert (
        "every step from the table on" in validation.text
        and "no column of the table was selected" in validation.gaps[0]
    )


def test_a_nomogram_says_which_points_rest_on_few_lesions(printed):
    table = cohort()
    table.loc[:5, "stage"] = "IV"
    results = featurekit.run(table=table, covariate="stage", **QUICK)
    assert "The points for stage = IV rest on fewer than 10 lesions" in page_text(results.folder)
    assert "rest on fewer" not in page_text(printed.folder)


def test_every_category_stands_at_its_own_points_however_crowded_the_axis():
    crowded = Axis("histology", [f"carcinoma {number}" for number in range(6)], [0, 1, 2, 4, 7, 9], is_categorical=True)
    axes = draw_nomogram([Axis("age", ["40", "90"], [0, 100]), crowded], [])
    places = {text.get_text(): text.get_position() for text in axes.texts}
    assert [100 * places[label][0] / axes.get_xlim()[1] for label in crowded.labels] == pytest.approx(crowded.points)
    assert len({round(places[label][1], 3) for label in crowded.labels}) == 6


def test_the_univariable_score_of_noise_is_not_protective():
    random = np.random.default_rng(103)
    table = pd.DataFrame(random.normal(size=(80, 10))).add_prefix("x")
    table = table.assign(patient_id=range(80), label=random.permutation(80) % 2, age=random.normal(60, 9, 80))
    effect = featurekit.run(table=table, covariate="age", **QUICK).record.effects.terms[-1]
    assert effect.covariate is None and effect.univariable_slope.estimate == 0
