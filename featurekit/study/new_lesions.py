"""The lesions to which a saved model is applied, with the features that it takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from featurekit.cohort import checks
from featurekit.cohort.covariates import Covariate
from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.manifest import read_cohort
from featurekit.cohort.reading import ScanSummary
from featurekit.cohort.region_kinds import region_problems
from featurekit.cohort.table import FeatureTable, read_table
from featurekit.errors import InputError, Problem, listed
from featurekit.extractors.base import BaseExtractor
from featurekit.extractors.cnn.extractor import CnnExtractor
from featurekit.extractors.crop_extractor import CropExtractor
from featurekit.extractors.extraction import Extraction, extract_scans
from featurekit.extractors.features import COVARIATES, SIZE, SUV_MAX, Features
from featurekit.extractors.known_patients import pixel_digests
from featurekit.extractors.radiomics.extractor import RadiomicsExtractor
from featurekit.extractors.registry import distinct_extractor_names, extractor_names
from featurekit.extractors.simple_features import lesion_sizes, uptake_comparators
from featurekit.models.specs import ModelSpec
from featurekit.settings import Settings
from featurekit.study import compatibility
from featurekit.study.clinical_variables import covariate_features, filled_covariates
from featurekit.study.feature_table import row_digests
from featurekit.study.image_features import without_unfair_radiomics
from featurekit.study.saved_model import (
    WEIGHTS,
    ModelDescription,
    SavedModel,
    StoredColumns,
    StoredNetwork,
    StoredRadiomics,
)
from featurekit.training.blueprint import LOGITS


@dataclass(frozen=True)
class NewLesions:
    """A cohort with its features. The lists have an entry for each lesion."""

    cohort: Cohort
    features: Mapping[str, Features]
    filled_in: list[list[str]]  # the phases or columns for which the training mean stood in
    digests: list[set[str]]
    summaries: Mapping[Scan, ScanSummary] = field(default_factory=dict)

    def rows_of(self, part: Cohort) -> list[int]:
        """The places here of the lesions of a part of the cohort."""
        places = {lesion.key: place for place, lesion in enumerate(self.cohort.lesions)}
        return [places[lesion.key] for lesion in part.lesions]


def read_new_lesions(saved: SavedModel, folder: Path, settings: Settings) -> tuple[Cohort, Callable[[], NewLesions]]:
    """The cohort of the table or manifest, and a function that gets its features, which can take long."""
    extractor = saved.description.main_extractor
    if isinstance(extractor, StoredColumns):
        table = read_table(settings.cohort, extractor.columns, extractor.of_patient)
        return table.cohort.raise_on_errors(), partial(_from_table, saved, table, settings)
    cohort = read_cohort(settings).raise_on_errors()
    return cohort, partial(_from_images, saved, cohort, folder, settings)


def with_simple_features(new: NewLesions, saved: SavedModel, covariates: Sequence[Covariate]) -> NewLesions:
    """The lesions with their size, uptake and covariates too, as far as a saved model takes those."""
    features, filled_in = dict(new.features), new.filled_in
    if SIZE in saved.inputs and (sizes := lesion_sizes(new.cohort, new.summaries)):
        features[SIZE] = sizes
    images = saved.description.images
    if images and SUV_MAX in saved.inputs:
        features |= uptake_comparators(new.cohort, new.summaries, images.pet_phases)
    if covariates:
        features[COVARIATES] = covariate_features(covariates, new.cohort)
    if COVARIATES in saved.model.inputs:
        filled_in = [first + second for first, second in zip(filled_in, filled_covariates(covariates, new.cohort))]
    return replace(new, features=features, filled_in=filled_in)


def _from_table(saved: SavedModel, table: FeatureTable, settings: Settings) -> NewLesions:
    values = table.rows_of(table.cohort)
    if not settings.predict.fill_missing:
        compatibility.refuse_blank_features(table.names, values, table.cohort)
    blanks = [[table.names[column] for column in np.flatnonzero(np.isnan(row))] for row in values]
    features = {saved.description.extractor: Features.single_block(values, table.names)}
    return NewLesions(table.cohort, features, blanks, row_digests(values))


def _from_images(saved: SavedModel, cohort: Cohort, folder: Path, settings: Settings) -> NewLesions:
    primary, images = saved.description.primary, saved.description.images
    assert images is not None
    compatibility.refuse_other_layout(images, cohort)
    skips_phases = primary.is_network and not primary.kind.takes_volumes
    if not (skips_phases or settings.predict.fill_missing):
        compatibility.refuse_absent_phases(images, cohort)
    cohort = replace(cohort, phases=images.phases)
    extraction, names, left_out = _extract(saved, cohort, folder, settings)
    summaries = extraction.summaries
    failures = [*extraction.failures, *compatibility.incompatible_scans(images, summaries)]
    cohort = checks.exclude_unreadable(cohort, failures, settings.cohort.skip_bad)
    cohort.with_problems(region_problems(cohort, summaries)).raise_on_errors()
    if isinstance(stored := saved.description.main_extractor, StoredNetwork):
        from featurekit.training.sequences import apply_saved

        (cached,) = extraction.folders.values()
        logits, vectors = apply_saved(stored.blueprint, saved.model.learned, cohort, cached, settings.runtime)
        features = {LOGITS: Features.single_block(logits), primary.features: Features.single_block(vectors)}
    else:
        features = extraction.features(cohort, names)
    features, unfair = without_unfair_radiomics(features, [primary.features])
    remarks = [*left_out, *unfair, *checks.cross_image_problems(cohort, summaries), *extraction.notes(cohort)]
    cohort = cohort.with_problems(replace(problem, warning=True) for problem in remarks)
    filled_in = [[] for _ in cohort.lesions] if skips_phases else compatibility.absent_phases(images, cohort)
    return NewLesions(cohort, features, filled_in, pixel_digests(cohort, summaries), summaries)


def _extract(
    saved: SavedModel, cohort: Cohort, folder: Path, settings: Settings
) -> tuple[Extraction, list[str], list[Problem]]:
    """The extraction for the primary model, and for the others too where there are outcomes to score them on.

    Beside it stand the names of the features, and warnings if another model's network cannot be loaded.
    """
    description, primary = saved.description, saved.description.primary

    def extraction_for(models: Sequence[ModelSpec]) -> tuple[Extraction, list[str]]:
        names = list(dict.fromkeys(model.features for model in models))
        extractors = [_extractor(description, part, folder, settings) for part in distinct_extractor_names(names)]
        return extract_scans(cohort.scans, extractors, settings.runtime), names

    models = [primary]
    if any(map(description.outcome.has_outcome, cohort.lesions)):
        models += [model for model in saved.others if model.backbone or model.has_radiomics]
    other_backbones = {model.backbone for model in models} - {primary.backbone, ""}
    try:
        return *extraction_for(models), []
    except InputError as error:
        if not other_backbones:
            raise
        warnings = [
            Problem(f"The secondary models on {listed(sorted(other_backbones))} were not scored.", for_paper=True),
            Problem(f"{error} For several networks, --weights takes a folder with a file named after each."),
        ]
        return *extraction_for([model for model in models if model.backbone not in other_backbones]), warnings


def _extractor(description: ModelDescription, name: str, folder: Path, settings: Settings) -> BaseExtractor:
    """One of a saved model's extractors."""
    stored, images = description.extractors[name], description.images
    is_primary = name in extractor_names(description.extractor)
    assert images is not None
    if isinstance(stored, StoredRadiomics):
        return RadiomicsExtractor(
            stored.settings,
            images.crop,
            images.size,
            required=is_primary,
            trained=stored.protocols,
            definitions=stored.definitions,
            filtered_in_2d=stored.filtered_in_2d,
        )
    if not (recipe := getattr(stored, "recipe", None)):
        return CropExtractor(images.crop, images.size)
    weights = settings.backbone.weights
    is_one_file = bool(weights) and not Path(weights).is_dir()
    if is_primary and not is_one_file:
        weights = str(next(folder.glob(WEIGHTS), weights))
    elif is_one_file and not is_primary and description.primary.backbone:  # then the file is the primary model's
        weights = ""
    return CnnExtractor.of_recipe(name, recipe, weights, settings.runtime.device)
