"""The default model from marks and from outlines, and the time that each takes.

    FEATUREKIT_TEST_DATA=FOLDER python benchmarks/marks.py [scores] [times]

The marks are derived from the outlines. Each end of a box or a diameter is displaced at random, with a standard
deviation of 5% of the lesion, and a click is the middle of that diameter. The brain's boxes are its publishers' own.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK as sitk
from measuring import FEATUREKIT, measure, real_data, scratch
from scipy.spatial.distance import pdist, squareform

import featurekit

TASKS = {
    "brain_mri": {},
    "bladder_mri": {},
    "lung_ct": {"classes": {"benign": [1, 2], "malignant": [4, 5]}},
    "lung_survival_ct": {"task": "survival"},
}
POINT, SIDES = ["point_x", "point_y", "point_z"], ["box_width", "box_height", "box_depth"]
ERROR = 0.05


def displaced_marks(mask_file, random):
    """A box and a diameter in voxels, as the columns of a manifest."""
    mask = sitk.GetArrayFromImage(sitk.ReadImage(mask_file)) > 0
    mask = mask.reshape(-1, *mask.shape[-2:])
    last = np.array(mask.shape[::-1]) - 1
    voxels = np.argwhere(mask)[:, ::-1]
    corners = np.array([voxels.min(axis=0) - 0.5, voxels.max(axis=0) + 0.5])
    corners += ERROR * np.ptp(corners, axis=0) * random.normal(size=(2, 3))
    box = dict(zip(POINT, corners.mean(axis=0).clip(0, last))) | dict(zip(SIDES, np.ptp(corners, axis=0)))

    largest = mask.sum(axis=(1, 2)).argmax()
    padded = np.pad(mask[largest], 1)
    edge = np.argwhere(mask[largest] & ~(padded[1:-1, :-2] & padded[1:-1, 2:]))[:, ::-1]
    distances = squareform(pdist(edge))
    ends = edge[list(np.unravel_index(distances.argmax(), distances.shape))]
    ends = ends + ERROR * (distances.max() + 1) * random.normal(size=(2, 2))
    click = dict(zip(POINT, [*ends.mean(axis=0).clip(0, last[:2]), largest]))
    return box, click | {"diameter": np.linalg.norm(ends[1] - ends[0]) + 1}


def write_manifests(cohort):
    """The cohort's manifest with outlines, and with each kind of mark, by the kind's name."""
    rows = pd.read_csv(cohort / "manifest.csv")
    rows["image"], rows["mask"] = ([cohort / path for path in rows[name]] for name in ("image", "mask"))
    random = np.random.default_rng(0)
    boxes, diameters = map(pd.DataFrame, zip(*(displaced_marks(path, random) for path in rows["mask"])))
    clicks = diameters[POINT]
    if (cohort / "boxes.csv").exists():
        boxes = rows[["patient_id"]].merge(pd.read_csv(cohort / "boxes.csv"))[POINT[:2] + SIDES[:2]]
        clicks = boxes[POINT[:2]]
    marks = {"box": boxes, "diameter": diameters, "click": clicks}
    sheets = {"outline": rows} | {kind: rows.drop(columns="mask").join(columns) for kind, columns in marks.items()}
    for kind, sheet in sheets.items():
        sheet.to_csv(f"{cohort.name}-{kind}.csv", index=False)
    return {kind: Path(f"{cohort.name}-{kind}.csv") for kind in sheets}


def scores(cohorts):
    for name, task in TASKS.items():
        for kind, manifest in write_manifests(cohorts / name).items():
            options = task | ({} if kind == "outline" else {"coordinates": "voxel"})
            results = featurekit.run(manifest, evidence=False, permutations=0, classifier="default", **options)
            metric = "c_index" if "task" in task else "auc"
            alone = {row["name"]: round(row[metric]["estimate"], 3) for row in results.summary["comparisons"]}
            print(f"{name}, {kind}: {results.summary['headline'][metric]['estimate']:.3f}; {alone}")


def times(cohorts):
    """Whole processes by turns, each with an empty cache of features. The first round converts the network."""
    for name in ("brain_mri", "bladder_mri"):
        manifests = write_manifests(cohorts / name)
        for command in ("check", "extract", "run"):
            seconds = {kind: [] for kind in manifests}
            for turn in range(3):
                for kind, manifest in manifests.items():
                    options = ["--manifest", manifest, "--out", f"{name}-{command}-{kind}-{turn}"]
                    options += [] if kind == "outline" else ["--coordinates", "voxel"]
                    seconds[kind].append(measure(*FEATUREKIT, command, *options).seconds)
            print(f"{name}, {command}:", ", ".join(f"{kind} {np.median(own):.1f} s" for kind, own in seconds.items()))


if __name__ == "__main__":
    cohorts, parts = real_data() / "cohorts", {part.__name__: part for part in (scores, times)}
    for name in sys.argv[1:] or parts:
        with scratch():
            parts[name](cohorts)
