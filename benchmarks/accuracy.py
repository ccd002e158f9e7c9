"""The default model on real cohorts and tables, and the H-LSTM on the synthetic liver demo.

    FEATUREKIT_TEST_DATA=FOLDER python benchmarks/accuracy.py [images] [tables] [liver] [networks]

Without further words, all parts run.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import real_data, scratch

import featurekit
from featurekit.synthetic.liver import write_export

TASKS = {"bladder_mri": {}, "lung_ct": {"classes": {"benign": [1, 2], "malignant": [4, 5]}}, "glioma_mri": {}}
HEADLINE_ONLY = {"permutations": 0, "classifier": "default"}


def shown(results):
    return f"{results.auc.estimate:.3f} ({results.auc.low:.3f} to {results.auc.high:.3f})"


def images(cohorts):
    for name, task in TASKS.items():
        results = featurekit.run(cohorts / name / "manifest.csv", evidence=False, **task, **HEADLINE_ONLY)
        alone = {row["name"]: round(row["auc"]["estimate"], 3) for row in results.summary["comparisons"]}
        print(f"{name}: {shown(results)}; {alone}")


def tables(cohorts):
    options = {"id_column": "ID", "label_column": "Target", **HEADLINE_ONLY}
    aucs = {
        path.name: featurekit.select_and_classify(table=path, **options).auc.estimate
        for path in sorted(cohorts.glob("tables/*.gz"))
    }
    print(pd.Series(aucs).round(3).to_string(), f"{len(aucs)} tables: mean {pd.Series(aucs).mean():.4f}", sep="\n")


def liver(_):
    featurekit.scan("export", labels=write_export(Path()))
    rows, options = pd.read_csv("manifest.csv"), {"freeze": "all", "size": 96, "permutations": 0}
    for dropped in (2, 0):
        sets = pd.concat(
            featurekit.train_hlstm(drop_phases=dropped, seed=seed, **options).phase_table for seed in range(3)
        )
        by_count = sets.groupby(sets["phases"].str.count(r"\+") + 1)["auc"].agg(["mean", "min"]).round(3)
        print(f"Up to {dropped} dropped in training; AUC by phases given, over 3 splits: {by_count.to_dict('index')}")
    labels, aucs = rows.groupby("patient_id")["label"].first(), []
    for seed in range(3):
        shuffled = dict(zip(labels.index, np.random.default_rng(seed).permutation(labels)))
        aucs.append(
            featurekit.train_hlstm(
                rows.assign(label=rows["patient_id"].map(shuffled)), seed=seed, **options
            ).auc.estimate
        )
    print(f"Shuffled labels: {np.round(aucs, 3)}")


def networks(cohorts):
    for name in ("lung_ct", "glioma_mri"):
        results = featurekit.train_hlstm(cohorts / name / "manifest.csv", freeze="all", folds=10, **TASKS[name])
        print(f"{name}, frozen H-LSTM, 10 folds: {shown(results)}")
    manifest = cohorts / "bladder_mri" / "manifest.csv"
    for architecture in ("hlstm", "h-transformer", "3d-resnet"):
        results = featurekit.train_hlstm(manifest, architecture=architecture, size=64, max_slices=8)
        print(f"bladder_mri, {architecture} end to end, test set: {shown(results)}")
    results = featurekit.fine_tune(manifest, model="resnet18.tv_in1k", size=64, folds=5, **HEADLINE_ONLY)
    print(
        f"bladder_mri, fine-tuned: {shown(results)}; frozen {results.summary['comparisons'][-1]['auc']['estimate']:.3f}"
    )


if __name__ == "__main__":
    cohorts, parts = (
        real_data() / "cohorts",
        {part.__name__: part for part in (images, tables, liver, networks)},
    )
    for name in sys.argv[1:] or parts:
        with scratch():
            parts[name](cohorts)
