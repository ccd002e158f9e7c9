"""The features of a study of images: finding them in the cache, and keeping how they were made."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from featurekit import configuration
from featurekit.cohort.lesions import Cohort
from featurekit.errors import InputError, Problem, counted
from featurekit.extractors.cache import Cache
from featurekit.extractors.cnn.extractor import CnnExtractor
from featurekit.extractors.extraction import Extraction, extract_scans, load_extraction, recorded_extractors
from featurekit.extractors.features import Features
from featurekit.extractors.known_patients import of_known_patients, pixel_digests, raise_if_tuned_on
from featurekit.extractors.radiomics.extractor import RadiomicsExtractor
from featurekit.extractors.radiomics.measuring import DEFINITIONS, MeasurementRecord
from featurekit.extractors.registry import has_radiomics
from featurekit.models.learner import Model
from featurekit.models.specs import ModelSpec, parse_headline
from featurekit.settings import RADIOMICS, RuntimeSettings, Settings
from featurekit.storage import write
from featurekit.study.design import FeatureSource
from featurekit.study.saved_model import WEIGHTS, Images, StoredBackbone, StoredExtractor, StoredRadiomics
from featurekit.study.subjects import Subjects

_MOST_UNMEASURED = 0.1  # of the lesions


def backbones_of(extraction: Extraction) -> dict[str, CnnExtractor]:
    """The extractors of an extraction that are networks, by name."""
    return {name: extractor for name, extractor in extraction.extractors.items() if isinstance(extractor, CnnExtractor)}


def as_extracted(settings: Settings) -> Settings:
    """The settings with those of the last `extract` or `run`, and of the last radiomics if a model takes that."""
    cache = Cache(settings.runtime.out)
    settings = configuration.with_defaults(settings, **cache.recorded_options())
    if not any(map(has_radiomics, settings.backbone.model)):
        return settings
    return replace(settings, radiomics=RadiomicsExtractor.of_stored(cache.recorded(RADIOMICS)).settings)


def recorded_extraction(cohort: Cohort, settings: Settings) -> Extraction:
    """The features that `extract` or `run` left in the cache, with the radiomics comparator that `run` would have."""
    names, weights = settings.backbone.model, settings.backbone.weights
    primary = parse_headline(settings.grid.headline, names)
    for extractor in recorded_extractors(names, settings.runtime, weights):
        if isinstance(extractor, CnnExtractor):
            _refuse_other_extraction(extractor, settings)
    extraction = load_extraction(cohort.scans, names, primary.features, settings.runtime, weights)
    if not (settings.grid.radiomics and cohort.masked) or RADIOMICS in extraction.extractors:
        return extraction
    request = backbones_of(extraction)[primary.backbone].request
    radiomics = RadiomicsExtractor(settings.radiomics, request.crop, request.size, required=False)
    locally = replace(settings.runtime, scheduler="")  # which here is for the folds
    measured = extract_scans(list(extraction.summaries), [radiomics], locally)
    return replace(
        extraction,
        extractors=extraction.extractors | measured.extractors,
        folders=extraction.folders | measured.folders,
        failures=[*extraction.failures, *measured.failures],
    )


def image_source(subjects: Subjects, extraction: Extraction, primary: ModelSpec, settings: Settings) -> FeatureSource:
    """Describe how the features of images were made, for the saved model and the report.

    It refuses patients on whom a backbone was fine-tuned.
    """
    cohort, summaries, backbones = subjects.cohort, extraction.summaries, backbones_of(extraction)
    digests = pixel_digests(cohort, summaries)
    for name, extractor in backbones.items():
        raise_if_tuned_on(cohort, of_known_patients(cohort, digests, extractor.recipe.tuned_on), name)
    backbone = backbones.get(primary.backbone)
    radiomics = extraction.extractors.get(RADIOMICS)
    assert radiomics is None or isinstance(radiomics, RadiomicsExtractor)
    shown = backbone.recipe if backbone else radiomics
    assert shown is not None

    def store(model: Model, folder: Path) -> dict[str, StoredExtractor]:
        stored: dict[str, StoredExtractor] = {name: StoredBackbone(one.recipe) for name, one in backbones.items()}
        if backbone and settings.output.keep_weights:
            write(folder / WEIGHTS, backbone.weights_file(settings.backbone.weights))
        if radiomics:
            training = (cohort.lesions[row] for row in subjects.final_split().train)
            protocols = radiomics.protocols(training, extraction.folders[RADIOMICS].__getitem__)
            filtered_in_2d = radiomics.filtered_in_2d(cohort, extraction.folders[RADIOMICS].__getitem__)
            stored[RADIOMICS] = StoredRadiomics(radiomics.settings, protocols, DEFINITIONS, filtered_in_2d)
        return stored

    methods: Sequence[str] = (
        radiomics.methods_sentences(cohort, extraction.folders[RADIOMICS].__getitem__, summaries) if radiomics else ()
    )
    return FeatureSource(
        digests,
        store,
        tuple(digest for extractor in backbones.values() for digest in extractor.recipe.tuned_on),
        summaries,
        Images.of(cohort, subjects.final_split().train, summaries, shown.crop, shown.size),
        recipes={name: extractor.recipe for name, extractor in backbones.items()},
        explainer=backbone if settings.output.evidence and not primary.has_fixed_decision_rule else None,
        radiomics_methods=methods,
    )


def with_test_set_as_trained(cohort: Cohort, extraction: Extraction, runtime: RuntimeSettings) -> Extraction:
    """Measure a test set's radiomics again with the training lesions' settings, as `predict` would."""
    radiomics = extraction.extractors.get(RADIOMICS)
    if not isinstance(radiomics, RadiomicsExtractor) or all(lesion.split != "test" for lesion in cohort.lesions):
        return extraction
    folder = extraction.folders[RADIOMICS]
    measured = [lesion for lesion in cohort.lesions if all(map(folder.get, lesion.scans))]
    trained = radiomics.protocols((lesion for lesion in measured if lesion.split != "test"), folder.__getitem__)
    scans = (scan for lesion in measured if lesion.split == "test" for scan in lesion.scans)
    if not (
        unlike := [scan for scan in scans if (scan.phase, MeasurementRecord.of(folder[scan]).protocol) not in trained]
    ):
        return extraction
    as_trained = RadiomicsExtractor(
        radiomics.settings, radiomics.crop, radiomics.size, required=radiomics.required, trained=trained
    )
    again = extract_scans(unlike, [as_trained], replace(runtime, scheduler=""))
    folders = extraction.folders | {RADIOMICS: folder.with_records_of(again.folders[RADIOMICS])}
    return replace(extraction, folders=folders, failures=[*extraction.failures, *again.failures])


def without_unfair_radiomics(
    features: dict[str, Features], models: Sequence[str]
) -> tuple[dict[str, Features], list[Problem]]:
    """Drop the radiomics comparator, with a warning, if so many lesions lack radiomics that a comparison is unfair.

    Radiomics stays where any of the `models` takes it.
    """
    if RADIOMICS not in features or any(map(has_radiomics, models)):
        return features, []
    unmeasured = np.isnan(features[RADIOMICS].values).all(axis=1)
    if unmeasured.mean() <= _MOST_UNMEASURED:
        return features, []
    why = f"There was no comparison with radiomics, which could not measure {counted(unmeasured.sum(), 'lesion')}."
    kept = {name: matrix for name, matrix in features.items() if not has_radiomics(name)}
    return kept, [Problem(why, warning=True, for_paper=True)]


def refuse_radiomics(settings: Settings) -> None:
    """Stop a command that trains a network if --model names radiomics."""
    if any(map(has_radiomics, settings.backbone.model)):
        raise InputError(f"{settings.command} trains a network, which radiomics is not. Use `featurekit run`.")


def _refuse_other_extraction(extractor: CnnExtractor, settings: Settings) -> None:
    """Stop if study.toml asks for other crops or another precision than the cached features have."""
    path, stored = configuration.read_study_file(settings.manifest)
    request, recipe = extractor.request, extractor.recipe
    done = {name: {value} for name, value in vars(request.crop).items()}
    done |= {"size": {request.size, recipe.size}, "precision": {"auto", recipe.precision}}
    for name in sorted(done.keys() & stored.keys()):
        if stored[name] not in done[name]:
            raise InputError(
                f"{path} says {name} = {stored[name]}, but {extractor.name} was last extracted otherwise. Run "
                f"`featurekit extract --model {extractor.name}` again, or take that line out."
            )
    if settings.backbone.weights:
        extractor.require_weights(settings.backbone.weights)
