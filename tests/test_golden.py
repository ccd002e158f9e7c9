"""Every command and kind of model predicts what golden/ holds. Only the documented API is used.

Tables meet 1e-6 anywhere. Networks round differently on other CPUs, so they meet it only on the kind of CPU that wrote
the files, which FEATUREKIT_EXACT=1 declares. Elsewhere, what does not jump with a rounding is held to `ROUNDED`, and
the scores, which jump when two predictions change places, to `JUMP`.

After a change that is meant to move the numbers, `python tests/test_golden.py [CASE ...]` rewrites the files.
"""

import contextlib
import io
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import TINY, lesion, make_cohort, make_phased_cohort, make_table, read_rows, seeded_weights, write_rows
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

import featurekit

GOLDEN = Path(__file__).parent / "golden"
EXACT, ROUNDED, JUMP = 1e-6, 2e-3, 0.051
#: No selection of features comes before these, so their probabilities move no more than their input does.
SMOOTH = ("default", "hlstm", "h-transformer", "3d-resnet")
HEADLINES = ("default", "knn", "nb", "svm", "lda", "dt")
SECOND_BACKBONE = "test_byobnet"
TEXT = dict.fromkeys(("patient_id", "lesion_id", "label", "predicted"), str)


def tiny(name=TINY):
    weights = seeded_weights(name, Path(f"{name}.safetensors"))
    return {"model": name, "weights": str(weights), "size": 32, "precision": "float32", "device": "cpu"}


def bladder(test_set=False):
    """A manifest, and one of new patients."""
    manifest = make_cohort(Path("cohort"))
    if test_set:
        rows = read_rows(manifest)
        write_rows(manifest, [row | {"split": "test" if row["patient_id"] >= "p18" else "train"} for row in rows])
    return manifest, make_cohort(Path("new"), 8, seed=1)


def liver():
    """A manifest of 30 patients, and one of 9 more."""
    rows = read_rows(make_phased_cohort(Path("cohort"), 39))
    known = [row for row in rows if int(row["patient_id"][1:]) < 30]
    return write_rows("cohort/manifest.csv", known), write_rows("cohort/new.csv", rows[len(known) :])


def key_results(results):
    numbers, summary, metric = {}, results.summary, results.record.outcome.metric.key
    for section in ("headline", "test"):
        if scores := summary.get(section):
            numbers |= {f"{section} {metric} {bound}": scores[metric][bound] for bound in ("estimate", "low", "high")}
            numbers[f"{section} permutation_p"] = scores.get("permutation_p")
    for comparison in summary.get("comparisons", []):
        gain = comparison["gain"]
        numbers |= {f"gain over {comparison['name']} {bound}": gain[bound] for bound in ("estimate", "low", "high")}
    return pd.DataFrame({"name": list(numbers), "value": np.array(list(numbers.values()), float)})


def read(source):
    """Without the site, which is copied from the sheet and is no prediction."""
    table = pd.read_csv(source, dtype=TEXT).drop(columns="site_name", errors="ignore")
    is_regression = "predicted" in table and not table.columns.str.startswith("p_").any()
    return table.astype({"predicted": float}) if is_regression else table


def outputs(results, **new_patients):
    """What a study wrote, and what its saved model says of new patients."""
    applied = featurekit.predict(results.model, out="applied", permutations=19, **new_patients)
    tables = {path.stem: read(path) for path in results.folder.glob("*predictions.csv")}
    return tables | {
        "results": key_results(results),
        "new-predictions": read("applied/predictions.csv"),
        "new-results": key_results(applied.validation),
    }


def table_study(headline):
    table = make_table(48, shift=0.6).assign(split=["train"] * 36 + ["test"] * 12)
    options = {"folds": 3, "repeats": 2, "permutations": 19 if headline == "default" else 4}
    options |= {} if headline == "default" else {"keep": 5}
    results = featurekit.select_and_classify(table=table, headline=headline, classifier=headline, **options)
    return outputs(results, table=make_table(12, shift=0.6, seed=1))


def untidy_table_study():
    """Three classes, two lesions a patient, sites, a covariate, and columns for each selection step to drop."""

    def untidy(lesions, seed):
        table, rows = make_table(lesions, shift=0.8, classes=3, seed=seed), np.arange(lesions)
        return table.assign(
            patient_id=[f"s{seed}-{row // 2}" for row in rows],
            lesion_id=rows % 2,
            site=np.where(rows // 2 % 2, "a", "b"),
            age=50 + rows // 2 * 7 % 30,
            x1=table["x1"].mask(rows % 7 == 0),
            x9=table["x9"].mask(rows % 5 > 0),
            x10=5.0,
            x11=2 * table["x0"] + table["x11"] / 100,
        )

    options = {"folds": 3, "repeats": 1, "permutations": 19, "keep": 5, "covariate": "age", "seed": 3}
    return outputs(featurekit.select_and_classify(table=untidy(60, 0), **options), table=untidy(12, 1))


def clinical_table(patients, seed):
    """Two sites that differ in their features, with an age and a stage that bear on the outcome."""
    table, random = make_table(patients, shift=0, seed=seed), np.random.default_rng([seed, 1])
    site, age, stage = np.arange(patients) % 2, random.integers(40, 85, patients), random.integers(3, size=patients)
    risk = table["x0"] + table["x1"] - 10 + (age - 60) / 15 + stage / 2 + site
    times, censoring = random.exponential(400 * np.exp(-risk / 2)), random.uniform(100, 900, patients)
    table[["x2", "x3"]] += site[:, None]
    return table.assign(
        site=np.array(["a", "b"])[site],
        age=age,
        stage=np.array(["I", "II", "III"])[stage],
        label=(risk + random.normal(size=patients)).round(2),
        time=np.minimum(times, censoring).round() + 1,
        event=(times < censoring).astype(int),
    )


def clinical_study(task, **options):
    def cohort(patients, seed):
        table = clinical_table(patients, seed)
        if task == "survival":
            return table.drop(columns="label")
        labels = table["label"] if task == "regression" else (table["label"] > 1).astype(int)
        return table.drop(columns=["time", "event"]).assign(label=labels)

    options |= {"task": task, "folds": 3, "repeats": 2, "permutations": 19, "covariate": ["age", "stage"]}
    return outputs(featurekit.select_and_classify(table=cohort(90, 0), **options), table=cohort(40, 1))


def table_estimators():
    known, new = make_table(shift=0.6), make_table(12, shift=0.6, seed=1).filter(like="x")
    features, labels = known.filter(like="x"), known["label"]
    default = featurekit.DefaultClassifier().fit(features, labels, groups=np.arange(len(known)) // 2)
    selector = featurekit.make_selector().set_params(importance__keep=5)
    paper = make_pipeline(selector, LinearDiscriminantAnalysis()).fit(features, labels)
    return {
        "default": pd.DataFrame(default.predict_proba(new)).add_prefix("p_").assign(predicted=default.predict(new)),
        "lda": pd.DataFrame(paper.predict_proba(new)).add_prefix("p_").assign(predicted=paper.predict(new)),
        "selected": pd.DataFrame({"name": selector.get_feature_names_out()}),
    }


def run_with_sites():
    (manifest, new), network = bladder(), tiny()
    options = {"task": "nmibc_vs_mibc", "folds": 3, "repeats": 2, "permutations": 19, "covariate": "age"}
    return outputs(featurekit.run(manifest, **options, **network), manifest=new, weights=network["weights"])


def run_on_images(**options):
    (manifest, new), options = bladder(), options | {"folds": 3, "repeats": 1, "permutations": 19}
    results = featurekit.run(manifest, classifier="default", **options)
    return outputs(results, manifest=new, **({"weights": options["weights"]} if "weights" in options else {}))


def run_with_phases():
    (manifest, new), network = liver(), tiny()
    results = featurekit.run(manifest, folds=3, repeats=1, permutations=19, classifier="nb", **network)
    return outputs(results, manifest=new, weights=network["weights"])


def two_backbones():
    manifest, new = bladder(test_set=True)
    first, second = tiny(), tiny(SECOND_BACKBONE)
    featurekit.extract(manifest, **first)
    featurekit.extract(manifest, **second)
    options = {"folds": 3, "repeats": 1, "permutations": 19, "classifier": ["default", "lda"]}
    results = featurekit.select_and_classify(manifest, model=[TINY, SECOND_BACKBONE], **options)
    return outputs(results, manifest=new, weights=first["weights"])


def fine_tune():
    manifest, new = bladder()
    options = {"folds": 2, "epochs": 2, "permutations": 19, "covariate": "age", "classifier": "lda"}
    return outputs(featurekit.fine_tune(manifest, **options, **tiny()), manifest=new)


def train_hlstm(cohort=liver, **options):
    (manifest, new), network = cohort(), tiny()
    results = featurekit.train_hlstm(manifest, **{"epochs": 2, "permutations": 19} | network | options)
    weights = {"weights": network["weights"]} if options.get("freeze") == "all" else {}
    return outputs(results, manifest=new, **weights)


def export():
    featurekit.extract(make_cohort(Path("cohort"), 6), export="features.csv", **tiny())
    return {"features": read("features.csv")}


def image_estimators():
    known, new = (pd.read_csv(manifest) for manifest in bladder())
    for rows, folder in ((known, "cohort/"), (new, "new/")):
        rows[["image", "mask"]] = folder + rows[["image", "mask"]]
    network = tiny()
    extractor = featurekit.Extractor(**network).fit(known)
    default = featurekit.DefaultClassifier(blocks=extractor.blocks_)
    default.fit(extractor.transform(known), known["label"], groups=known["patient_id"])
    of_arrays = featurekit.Extractor(**network, features="vector", modality="CT", spacing=(1.6, 0.8, 0.8))
    return {
        "default": pd.DataFrame(default.predict_proba(extractor.transform(new))).add_prefix("p_"),
        "features": pd.DataFrame(of_arrays.fit_transform([lesion(0), lesion(1)])).add_prefix("f"),
    }


TABLE_CASES = {f"table-{headline}": partial(table_study, headline) for headline in HEADLINES} | {
    "table-untidy": untidy_table_study,
    "table-estimators": table_estimators,
    "table-survival": partial(clinical_study, "survival"),
    "table-survival-combined": partial(clinical_study, "survival", headline="combined"),
    "table-regression": partial(clinical_study, "regression"),
    "table-combat": partial(clinical_study, "labels", harmonise="combat", classifier="default"),
}
NETWORK_CASES = {
    "run-sites": run_with_sites,
    "run-phases": run_with_phases,
    "run-radiomics": partial(run_on_images, model="radiomics"),
    "run-combat": lambda: run_on_images(harmonise="combat", **tiny()),
    "two-backbones": two_backbones,
    "fine-tune": fine_tune,
    "hlstm-frozen": partial(train_hlstm, freeze="all"),
    "hlstm-end-to-end": train_hlstm,
    "hlstm-folds": partial(train_hlstm, partial(bladder, test_set=True), freeze="all", folds=2),
    "h-transformer": partial(train_hlstm, architecture="h-transformer", freeze="all"),
    "3d-resnet": partial(train_hlstm, architecture="3d-resnet", max_slices=2, epochs=1, batch_size=16),
    "export": export,
    "image-estimators": image_estimators,
}
CASES = TABLE_CASES | NETWORK_CASES


def stable_part(table):
    """Without the calls, and with no probabilities of models that select features."""
    table = table.drop(columns="predicted", errors="ignore")
    if "classifier" in table:
        table.loc[~table["classifier"].isin(SMOOTH), table.columns.str.startswith("p_")] = np.nan
    return table


@pytest.mark.parametrize("case", CASES)
def test_predictions_are_the_golden_ones(case):
    exact = case in TABLE_CASES or os.environ.get("FEATUREKIT_EXACT") == "1"
    tables = CASES[case]()
    assert {f"{name}.csv.gz" for name in tables} == {path.name for path in (GOLDEN / case).iterdir()}
    for name, table in tables.items():
        actual, expected = read(io.StringIO(table.to_csv(index=False))), read(GOLDEN / case / f"{name}.csv.gz")
        assert list(actual) == list(expected), name
        if not exact:
            actual, expected = stable_part(actual), stable_part(expected)
        tolerance = EXACT if exact else JUMP if name.endswith("results") else ROUNDED
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=0, atol=tolerance, obj=name)


def rewrite(case):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        tables = CASES[case]()
    shutil.rmtree(GOLDEN / case, ignore_errors=True)
    (GOLDEN / case).mkdir(parents=True)
    for name, table in tables.items():
        undated = {"method": "gzip", "mtime": 0}
        table.to_csv(GOLDEN / case / f"{name}.csv.gz", index=False, float_format="%.8f", compression=undated)


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        rewrite(case)
