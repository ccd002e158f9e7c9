"""The study of Huang et al. (2024): the H-LSTM on five backbones, its two rivals, and incomplete sets of phases."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas

import featurekit

BACKBONES = (
    "resnet18.tv_in1k",
    "vgg16.tv_in1k",
    "densenet121.tv_in1k",
    "inception_v3.tv_in1k",
    "efficientnet_b0.ra_in1k",
)
RIVALS = ("h-transformer", "3d-resnet")
_SCORES = ["extractor", "classifier", "auc", "auprc", "accuracy", "sensitivity", "precision", "f1"]


@dataclass(frozen=True)
class LiverStudy:
    """`results` is of the H-LSTM on the first backbone. `runs` has a row for every network, all on the same split."""

    results: featurekit.Results
    runs: pandas.DataFrame

    @property
    def backbones(self) -> pandas.DataFrame:
        return self.runs[self.runs["classifier"] == "hlstm"]

    @property
    def architectures(self) -> pandas.DataFrame:
        return self.runs[self.runs["extractor"].isin([self.results.summary["headline"]["extractor"], "none"])]

    @property
    def incomplete_phases(self) -> pandas.DataFrame:
        return self.results.phase_table


def run(
    manifest: Any = "manifest.csv",
    *,
    backbones: Sequence[str] = BACKBONES,
    rivals: Sequence[str] = RIVALS,
    **options: Any,
) -> LiverStudy:
    """`options` are those of `train-hlstm`; on a laptop, begin with `freeze="all"` or a small `size`."""
    if "classes" not in options:
        options = {"task": "normal_vs_hcc_vs_icc", **options}
    tables = []
    if backbones[1:]:
        tables.append(featurekit.train_hlstm(manifest, model=backbones[1:], architecture="hlstm", **options).table)
    # The headline was declared beforehand. It runs last, so that its report and model are the ones in the folder.
    results = featurekit.train_hlstm(manifest, model=backbones[0], architecture=["hlstm", *rivals], **options)
    return LiverStudy(results, pandas.concat([results.table, *tables], ignore_index=True)[_SCORES])
