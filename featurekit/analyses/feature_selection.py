"""What the five selection steps kept, and how far the folds agree on that (tables/selection.csv)."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np

from featurekit.analyses.record import Analysis, Record, Supplement
from featurekit.analyses.wording import features_name
from featurekit.extractors.radiomics.names import title
from featurekit.extractors.registry import has_radiomics
from featurekit.models.learner import Dataset, Model
from featurekit.models.specs import Family, learner_kind
from featurekit.report.formatting import joined
from featurekit.report.parts import Cell, Chapter, Folded, Paragraph, Row, Section, Table
from featurekit.report.references import cite
from featurekit.steps import KeepColumns
from featurekit.study.fitted import FittedStudy

_MOST_CHOSEN = 10
_STEPS = ("At the start", "Not too sparse", "Varying", "Not too correlated", "Most important")


class ChosenFeature(msgspec.Struct):
    """A feature, and the number of folds that selected it."""

    feature: str
    folds: int


class Selection(msgspec.Struct):
    """How many features survive each step, and how far the folds agree on the last ones (mean Jaccard index)."""

    extractor: str
    survivors: dict[str, float]
    jaccard: float
    in_every_fold: int
    most_chosen: list[ChosenFeature]


class FeatureSelection(Analysis, omit_defaults=True):
    """The selection from each set of features, which the published classifiers share."""

    selection: list[Selection] = []

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        if not (fitted := study.fitted):
            return cls()
        selecting = {model.features: model for model in (*fitted.design.grid, study.primary) if model.selects_features}
        return cls(
            [_selection(name, fitted.design.dataset, fitted.by_fold(model)) for name, model in selecting.items()]
        )

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        if not self.selection:
            return []
        secondary = ""
        if not record.primary.selects_features:
            kinds = map(learner_kind, sorted(record.settings["classifier"]))
            names = "; ".join(kind.in_methods or kind.title for kind in kinds if kind.family is Family.SELECTING)
            rule = ", each predicting the class of highest probability" if record.outcome.aim else ""
            secondary = (
                "As a secondary analysis, other classifiers were fitted to selected features "
                f"({names}){rule}; the primary model did not use that selection."
            )
        steps = (
            f"Following a published method ({cite('hybrid')}), features were selected in five steps: those "
            f"{'zero or missing' if record.images else 'missing'} in over 95% of lesions were dropped, gaps were "
            "filled with the mean, those with a coefficient of variation below 0.01 were dropped, as was the less "
            f"informative of each pair correlated above 0.95, and up to {record.settings['keep']} of highest "
            "importance in a random forest of 100 trees were kept."
        )
        last_layer = "Of a network, this selection took only the last layer's features." if record.backbones else ""
        return [Paragraph(Supplement.MODEL, joined(secondary, steps, last_layer))]

    def sections(self, record: Record[Any]) -> list[Section]:
        if not self.selection:
            return []
        of_primary = "used these steps" if record.primary.selects_features else "used none of these steps"
        table = Table(
            "selection",
            f"Features left after each step of selection, by the method of {cite('hybrid')}. The primary "
            f"model {of_primary}.",
            ["Features", *_STEPS, "Kept in every fold", "Overlap of folds"],
            [
                Row([features_name(one.extractor), *_survivor_cells(one), one.in_every_fold, one.jaccard])
                for one in self.selection
            ],
            joined(
                "Counts are means over folds. The overlap is the mean Jaccard index of two folds' features: 1 is the "
                "same set, 0 none shared.",
                *(_most_chosen(selection, named=len(self.selection) > 1) for selection in self.selection),
            ),
            digits=2,
        )
        fold = Folded("Feature selection in five steps", [table])
        return [
            Section(
                "",
                [fold],
                [
                    Paragraph(
                        Supplement.MODEL, "The features that were left after each step were counted.", shows=[table]
                    )
                ],
                chapter=Chapter.DETAILS,
            )
        ]


def _selection(name: str, dataset: Dataset, folds: Sequence[Model]) -> Selection:
    columns = dataset.cohort_features[folds[0].inputs[0]].names
    survivors, kept = zip(*(_survivors(model, len(columns)) for model in folds))
    counts = np.bincount(np.concatenate(kept))
    most = [column for column in np.argsort(-counts, kind="stable")[:_MOST_CHOSEN] if counts[column]]
    overlaps = [len(np.intersect1d(*pair)) / len(np.union1d(*pair)) for pair in itertools.combinations(kept, 2)]
    return Selection(
        name,
        {step: float(np.mean([fold[step] for fold in survivors])) for step in survivors[0]},
        jaccard=float(np.mean(overlaps)),
        in_every_fold=int((counts == len(folds)).sum()),
        most_chosen=[ChosenFeature(columns[column], int(counts[column])) for column in most],
    )


def _survivors(model: Model, width: int) -> tuple[dict[str, int], np.ndarray]:
    """How many columns are left after each step that drops some, and which in the end."""
    columns, counts = np.arange(width), {"start": width}
    for step in model.steps:
        if isinstance(step, KeepColumns):
            columns = columns[step.columns]
            counts[step.reason] = len(columns)
    return counts, columns


def _survivor_cells(selection: Selection) -> list[Cell]:
    means = [mean for step, mean in selection.survivors.items() if step != "impute"]
    return [int(mean) if mean == int(mean) else mean for mean in means]


def _most_chosen(selection: Selection, *, named: bool) -> str:
    source = f" of {features_name(selection.extractor)}" if named else ""
    readable = title if has_radiomics(selection.extractor) else str
    features = "; ".join(f"{readable(chosen.feature)} ({chosen.folds})" for chosen in selection.most_chosen)
    return f"Chosen most often{source}, with the number of folds: {features}."
