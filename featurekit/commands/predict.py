from __future__ import annotations

from typing import TYPE_CHECKING

from featurekit.commands.options import (
    ClassLabels,
    FilePath,
    Names,
    Pairs,
    Sheet,
    Times,
    documented,
    options_of,
    reworded,
)
from featurekit.configuration import Option, configure
from featurekit.settings import MANIFEST

if TYPE_CHECKING:
    from featurekit.studies.predict import Prediction


@documented(
    out=reworded("out", "Folder for the predictions, and for the report of a validation."),
    table=reworded("table", "The new patients' sheet of features, for a model that was made from such a sheet."),
    classes=reworded("classes", "Say which of the new labels belong to a class of the model, as in --class 1=mutant."),
    weights=reworded(
        "weights", "The file of the network's weights that the model was made with, if it was not the published one."
    ),
    model=Option("The folder of a study, or of its saved model."),
)
def predict(
    model: FilePath,
    manifest: Sheet = MANIFEST,
    *,
    out: FilePath | None = None,
    workers: int | None = None,
    columns: Pairs | None = None,
    modality: str | None = None,
    phase_order: Names | None = None,
    skip_bad: bool | None = None,
    classes: ClassLabels | None = None,
    horizon: Times | None = None,
    weights: FilePath | None = None,
    device: str | None = None,
    scheduler: str | None = None,
    table: Sheet | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    permutations: int | None = None,
    seed: int | None = None,
    fill_missing: bool | None = None,
    recurring_ids: str | None = None,
) -> Prediction:
    """Apply a saved model to a manifest or a `table`. Where these have outcomes, it is a validation."""
    settings = configure("predict", manifest, options_of(predict, locals()))
    from featurekit.studies import predict as study

    return study.predict(model, settings)
