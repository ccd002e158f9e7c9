"""The text that goes with exported features, from which to write a paper's Methods."""

from collections.abc import Sequence

import featurekit
from featurekit.cohort.lesions import Cohort
from featurekit.extractors.cnn.extractor import CnnExtractor
from featurekit.extractors.cnn.recipe import Recipe
from featurekit.extractors.extraction import Extraction
from featurekit.extractors.radiomics.extractor import RadiomicsExtractor
from featurekit.extractors.simple_features import uptake_measures
from featurekit.imaging.crops import Facts
from featurekit.imaging.marks.mark import KINDS
from featurekit.imaging.rings import ring_of_cohort
from featurekit.imaging.uptake import uptake_sentences
from featurekit.report.references import cite, works_cited
from featurekit.settings import RADIOMICS

_IS_NOT_SUV_MAX = "The radiomics feature stat_max is taken after any resampling, and is therefore not SUVmax."


def export_methods(cohort: Cohort, extraction: Extraction, names: Sequence[str], *, stages: bool, uptake: bool) -> str:
    """Describe the features of the named extractors, and with `uptake` any measures of PET.

    A backbone gave its pooled `stages`, or else its last layer.
    """
    summaries = extraction.summaries
    facts = summaries[cohort.scans[0]].facts
    paragraphs = [[f"The features were computed with featurekit {featurekit.__version__}.", *_region(facts)]]
    if ring := ring_of_cohort(summaries[scan].facts.ring for scan in cohort.scans):
        shell = ring.in_words(facts.unit, marked=facts.is_marked)
        if stages or RADIOMICS in names:
            paragraphs[0] += [f"The peritumoral region was {shell}.", ring.details()]
        if set(names) != {RADIOMICS}:
            paragraphs[0].append(f"A network's crop was widened where necessary to hold {shell}.")
    for name in names:
        extractor = extraction.extractors[name]
        if isinstance(extractor, CnnExtractor):
            windows = dict.fromkeys(summaries[scan].facts.window for scan in cohort.scans)
            paragraphs.append(_backbone(extractor.recipe, facts, list(windows), stages))
        elif isinstance(extractor, RadiomicsExtractor):
            standards = cite("ibsi") + (f"; {cite('ibsi_filters')}" if extractor.settings.filter else "")
            sentences = extractor.methods_sentences(cohort, extraction.folders[name].__getitem__, summaries)
            paragraphs.append([*sentences, f"The software had been tested against IBSI's values ({standards})."])
    if uptake and (measures := uptake_measures(cohort, summaries)):
        paragraphs.append([*uptake_sentences(measures.names), *[_IS_NOT_SUV_MAX] * (RADIOMICS in names)])
    text = "\n\n".join(" ".join(sentences) for sentences in paragraphs)
    return "\n\n".join([text, *works_cited(text)]) + "\n"


def _region(facts: Facts) -> list[str]:
    if not facts.is_marked:
        return []
    view = f", with a field of view of {facts.field_of_view}" if facts.field_of_view else ""
    return [f"Each lesion's region was derived from {KINDS[facts.region]}{view}, and not from a segmentation."]


def _backbone(recipe: Recipe, facts: Facts, windows: Sequence[str], stages: bool) -> list[str]:
    taken = "last pooling layer"
    if stages:
        regions = "the lesion and over the peritumoral region" if facts.ring else "the lesion"
        taken = f"feature maps of each stage, pooled over {regions if facts.region else 'the image'}"
    crop = recipe.crop.crop if facts.region else "whole"
    return [
        f"Network features came from {recipe.backbone}, with {'published' if recipe.published else 'supplied'} weights "
        f"(SHA-256 {recipe.weights_sha256[:12]}), in {recipe.precision}.",
        f"They were its {taken}, averaged over each lesion's views.",
        f"The views were chosen by the settings slices = {recipe.crop.slices} and crop = {crop}, resized to "
        f"{recipe.size} pixels, and windowed as follows: {'; '.join(windows)}.",
    ]
