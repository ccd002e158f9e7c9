"""The hybrid method of Sarkar et al. (2023): five backbones by five classifiers by three tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas
from matplotlib.figure import Figure

import featurekit

BACKBONES = ("xception", "alexnet", "googlenet", "inception_v3", "resnet50")
TASKS = ("normal_vs_cancer", "nmibc_vs_mibc", "ptc_vs_mibc")


@dataclass(frozen=True)
class BladderStudy:
    """`results` has each task's headline, report and saved model."""

    results: dict[str, featurekit.Results]

    @property
    def table(self) -> pandas.DataFrame:
        """The paper's tables, one below the other: each task's extractors and classifiers, ranked by F1."""
        tables = {task: results.table for task, results in self.results.items()}
        return pandas.concat(tables, names=["task"]).reset_index("task").reset_index(drop=True)

    def chart(self) -> Figure:
        """The paper's bars of F1, one panel a task."""
        figure = Figure((8, 3 * len(self.results)), layout="constrained")
        for axes, (task, results) in zip(figure.subplots(len(self.results), squeeze=False)[:, 0], self.results.items()):
            scores = results.table.pivot(index="extractor", columns="classifier", values="f1")
            title = f"{task} (positive: {results.summary['task']['positive']})"
            scores.plot.bar(ax=axes, title=title, xlabel="", ylabel="F1", ylim=(0, 1), rot=0)
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        return figure


def run(
    manifest: Any = "manifest.csv",
    *,
    backbones: Sequence[str] = BACKBONES,
    tasks: Sequence[str] = TASKS,
    fine_tuned: bool = False,
    **options: Any,
) -> BladderStudy:
    """As in the paper, each backbone sees the largest slice at its own size. `options` go to every task's study.

    Each lesion is embedded once; the later tasks find it in the cache.
    """
    study = featurekit.fine_tune if fine_tuned else featurekit.run
    options = {"slices": "largest", "size": 0, **options}
    return BladderStudy({task: study(manifest, model=backbones, task=task, **options) for task in tasks})
