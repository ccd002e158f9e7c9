"""What filters and a ring add to a cohort's score, and the memory that they take for a large synthetic lesion.

FEATUREKIT_TEST_DATA=FOLDER python benchmarks/filters.py [scores] [memory]
"""

import sys

import pandas as pd
from marks import TASKS
from measuring import FEATUREKIT, ball, measure, real_data, save_nifti, scratch

import featurekit

FILTERS = ["wavelet", "log=2", "log=3", "log=5"]
STUDIES = {
    "radiomics": {"model": "radiomics"},
    "with filters": {"model": "radiomics", "filter": FILTERS},
    "with a ring": {"model": "radiomics", "ring": 5},
    "network": {"radiomics": False, "evidence": False},
    "network with a ring": {"radiomics": False, "evidence": False, "ring": 5},
}


def scores():
    for name, task in TASKS.items():
        for study, options in STUDIES.items():
            manifest = real_data() / "cohorts" / name / "manifest.csv"
            results = featurekit.run(manifest, permutations=0, classifier="default", **task, **options)
            score = results.summary["headline"]["c_index" if "task" in task else "auc"]
            print(f"{name}, {study}: {score['estimate']:.3f}")


def memory():
    image, mask = ball(0, (100, 200, 200), 62.1, 60)
    row = {"patient_id": 1, "image": save_nifti(image, "image.nii"), "mask": save_nifti(mask, "mask.nii")}
    pd.DataFrame([row | {"modality": "CT"}]).to_csv("manifest.csv", index=False)
    options = ["--model", "radiomics", *(f"--filter={name}" for name in FILTERS)]
    for more in ([], ["--ring", 10, "--rotation-invariant", "--wavelet-level", 2, "--interpolation", "cubic"]):
        print(f"{mask.sum() * 2 / 1000:,.0f} mL, {more}: {measure(*FEATUREKIT, 'extract', *options, *more)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scores, memory)}
    for name in sys.argv[1:] or parts:
        with scratch():
            parts[name]()
