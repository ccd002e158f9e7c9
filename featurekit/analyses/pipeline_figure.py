"""A diagram of the steps from the images to the prediction (figures/pipeline.svg)."""

from functools import partial
from typing import Any

from featurekit.analyses.clinical_effects import ClinicalEffects
from featurekit.analyses.display_names import column_name, images_name
from featurekit.analyses.marks import REGION_NAMES
from featurekit.analyses.record import Analysis, Methods, Record
from featurekit.analyses.wording import features_name, takes_size
from featurekit.errors import counted, listed
from featurekit.models.specs import learner_kind
from featurekit.report.diagrams import Box, draw_pipeline
from featurekit.report.formatting import capitalised
from featurekit.report.parts import Figure, Paragraph, Priority
from featurekit.report.references import is_from_imagenet

_SLICES = {"planes": "Largest section in three planes", "largest": "Largest slice", "all": "Every slice"}
_SLICES_OF_A_MARK = {
    "planes": "Up to three planes through the mark",
    "largest": "Marked slice",
    "all": "Slices around the mark",
}
_SLICES_WITHOUT_MASK = {"planes": "Up to three slices", "largest": "Middle slice", "all": "Every slice"}


class PipelineFigure(Analysis):
    """The primary model's steps as boxes. It computes and stores nothing."""

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        steps = [*_inputs(record), _features(record), _model(record), _evaluation(record)]
        caption = "Steps of the analysis with the primary model."
        figure = Figure("pipeline", caption, partial(draw_pipeline, steps), wide=True, priority=Priority.ESSENTIAL)
        return [Paragraph(Methods.MODEL, "The supplementary methods give the settings of every step.", shows=[figure])]


def _inputs(record: Record[Any]) -> list[Box]:
    if not (images := record.images):
        return []
    region = f"Lesion marked by {REGION_NAMES[images.mark_kind]}" if images.mark_kind else "Segmented lesion"
    entries = [capitalised(images_name(record)), *([region] if images.masked else [])]
    entries += ["Peritumoral region"] if record.takes_ring else []
    slices = _SLICES_OF_A_MARK if images.mark_kind else _SLICES if images.masked else _SLICES_WITHOUT_MASK
    steps = []
    if record.primary.backbone or record.primary.is_network:
        steps.append(slices[images.crop.slices])
        steps.append(f"Windowed, and resized to {images.size} pixels")
    steps += ["Images filtered"] if record.primary.has_radiomics and record.model_settings.get("filter") else []
    steps += ["Grey levels discretised"] if record.primary.has_radiomics else []
    return [Box("Images", entries), Box("Preprocessing", steps)]


def _features(record: Record[Any]) -> Box:
    primary, entries = record.primary, []
    if backbone := primary.backbone:
        is_known = record.published_weights and is_from_imagenet(backbone)
        entries.append(features_name(backbone) + (", pretrained on ImageNet" if is_known else ", pretrained"))
        entries += ["Fine-tuned on the training patients"] if primary.fine_tuned else []
    entries += ["Radiomics"] if primary.has_radiomics else []
    entries += ["Changes between scans"] if primary.has_radiomics and record.model_settings.get("delta") else []
    entries += ["Lesion size"] if takes_size(record) else []
    entries += [] if record.images else ["From a table"]
    entries += [f"{counted(record.features, 'feature')} in all"] if record.features and not primary.is_network else []
    entries += ["Harmonised by ComBat"] if record.model_settings.get("harmonise") == "combat" else []
    return Box("Features", entries or ["Learned by the network"])


def _model(record: Record[Any]) -> Box:
    primary = record.primary
    entries = ["Feature selection in five steps"] if primary.selects_features else []
    entries.append(capitalised(learner_kind(primary.kind.image_score or primary.learner).title))
    if primary.is_combined:
        variables = listed((column_name(record, one.name) for one in record.get(ClinicalEffects).covariates), 6)
        entries.append(f"{capitalised(record.outcome.terms.regression_name)} on its score and {variables}")
    return Box("Model", entries)


def _evaluation(record: Record[Any]) -> Box:
    folds = record.headline.folds
    return Box("Evaluation", [one.title if one.is_held_out else f"{folds}-fold {one.name}" for one in record.cohorts])
