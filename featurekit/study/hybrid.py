"""The designs of `run`, `select-and-classify` and `fine-tune`: classical models on a network's or other features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from featurekit import configuration
from featurekit.cohort.lesions import Cohort
from featurekit.cohort.manifest import read_cohort
from featurekit.cohort.region_kinds import region_kind
from featurekit.errors import InputError, listed
from featurekit.extractors.cnn.extractor import CnnExtractor
from featurekit.extractors.cnn.recipe import Recipe
from featurekit.extractors.extraction import Extraction, extract_scans
from featurekit.extractors.features import COVARIATES, TABLE, Features, last_layer_name
from featurekit.extractors.registry import distinct_extractor_names, has_radiomics
from featurekit.extractors.simple_features import simple_features
from featurekit.models.clinical_model import ClinicalLearner
from featurekit.models.harmonised import HarmonisedLearner
from featurekit.models.lasso import LassoLearner
from featurekit.models.learner import Dataset, Learner, Model
from featurekit.models.own_estimator import OwnEstimatorLearner, require_usable
from featurekit.models.paper_pipeline import PaperLearner
from featurekit.models.ridge import RidgeLearner
from featurekit.models.specs import ELASTIC_NET, FROZEN, IMAGES, Family, ModelSpec, parse_headline
from featurekit.models.stable_features import StableFeatureLearner
from featurekit.outcomes.operating_point import refuse_operating_point
from featurekit.settings import COMBINED, COMBINED_LASSO, DEFAULT_CLASSIFIER, JOIN, LASSO, RADIOMICS, Settings
from featurekit.storage import from_jsonable, write
from featurekit.study.checking import write_check
from featurekit.study.clinical_variables import covariate_features
from featurekit.study.combat_sites import harmonisable_splits, require_sites
from featurekit.study.design import Design, EarlyCheck, FeatureSource
from featurekit.study.extracting import exclude_unreadable_and_export, extract_cohort
from featurekit.study.feature_table import read_table_subjects, row_digests
from featurekit.study.image_features import (
    backbones_of,
    image_source,
    recorded_extraction,
    refuse_radiomics,
    with_test_set_as_trained,
    without_unfair_radiomics,
)
from featurekit.study.other_outlines import measure_other_outlines, require_outlines
from featurekit.study.saved_model import WEIGHTS, StoredBackbone, StoredColumns, StoredExtractor
from featurekit.study.subjects import Subjects
from featurekit.validation.splits import fold_splits, site_splits


def design_run(settings: Settings, check: EarlyCheck) -> Design:
    """The design of `run`, which first checks the images and extracts their features."""
    if settings.cohort.table is not None:
        return _table_design(settings, check)
    whole = read_cohort(settings)
    subjects = _checked_subjects(whole, settings, check)
    extraction = extract_cohort(
        whole, settings, studied=subjects.cohort, comparator=settings.grid.radiomics, thumbnails=True
    )
    write_check(whole, extraction.summaries, extraction.failures, settings)
    exclude_unreadable_and_export(whole, extraction, settings)
    return _image_design(subjects, extraction, settings)


def design_select_and_classify(settings: Settings, check: EarlyCheck) -> Design:
    """The design of `select-and-classify`, on a table or on the features that are in the cache."""
    if settings.cohort.table is not None:
        return _table_design(settings, check)
    subjects = _checked_subjects(read_cohort(settings), settings, check)
    return _image_design(subjects, recorded_extraction(subjects.cohort, settings), settings)


def design_fine_tune(settings: Settings, check: EarlyCheck) -> Design:
    """The design of `fine-tune`: that of `run`, with each backbone trained on each fold's training patients."""
    training, runtime, seed = settings.training, settings.runtime, settings.validation.seed
    if training.freeze in ("4", "all"):
        raise InputError(
            f"With --freeze {training.freeze} there is nothing to tune. Freeze less, or use `featurekit run`."
        )
    refuse_radiomics(settings)
    subjects = _checked_subjects(read_cohort(settings), settings, check)
    backbones = CnnExtractor.from_settings(settings.backbone, settings.crop, runtime.device)
    extraction = extract_scans(subjects.cohort.scans, backbones, runtime)
    frozen = _image_design(subjects, extraction, settings)
    from featurekit.training.tuning_learner import FineTunedLearner, calibration_lesions

    for split in (*frozen.folds, frozen.final):  # too few patients are refused before any training
        calibration_lesions(frozen.subjects.samples[split.train], seed, split.repeat, split.fold)

    def tuned(model: ModelSpec) -> ModelSpec:
        return replace(model, fine_tuned=bool(model.backbone))

    def learners(models: Sequence[ModelSpec]) -> list[Learner]:
        planned = list(frozen.learners([model for model in models if not model.fine_tuned]))
        for name in dict.fromkeys(model.features for model in models if model.fine_tuned):
            inner = frozen.learners([model for model in models if model.fine_tuned and model.features == name])
            cohort, precision = frozen.subjects.cohort, settings.backbone.precision
            planned.append(FineTunedLearner(extraction, name, cohort, inner, training, precision, seed, runtime))
        return planned

    def store(model: Model, folder: Path) -> dict[str, StoredExtractor]:
        write(folder / WEIGHTS, model.learned["weights"].tobytes())
        return {frozen.primary.features: StoredBackbone(from_jsonable(Recipe, model.facts["recipe"]))}

    left_frozen = frozen.primary.as_comparator(FROZEN)
    return replace(
        frozen,
        folder=f"{frozen.folder}-fine-tuned",
        source=replace(frozen.source, store=store),
        learners=learners,
        primary=tuned(frozen.primary),
        comparators=[*map(tuned, frozen.comparators), left_frozen],
        grid=[*map(tuned, frozen.grid)],
        left_out_sites=(),
        permuted=left_frozen,
    )


def learners_for(dataset: Dataset, settings: Settings, models: Sequence[ModelSpec]) -> list[Learner]:
    """The learners that fit these models. Classifiers on the same features share one selection of them."""
    learners: list[Learner] = []
    seed = settings.validation.seed
    for model in models:
        match model.kind.family:
            case Family.RIDGE:
                learners.append(RidgeLearner(model))
            case Family.LASSO:
                learners.append(LassoLearner(model, settings.lasso, seed))
            case Family.REGRESSION:
                learners.append(ClinicalLearner(model, settings.lasso if model.uses_lasso else None, seed))
            case Family.OWN:
                learners.append(OwnEstimatorLearner(model, settings.estimators[model.learner], seed))
    selecting = [model for model in models if model.selects_features]
    for features in dict.fromkeys(model.features for model in selecting):
        sharing = [model for model in selecting if model.features == features]
        learners.append(PaperLearner(sharing, (dataset.selection_input(features),), settings.grid.keep, seed))
    return learners


def _primary_model(settings: Settings, features: Sequence[str]) -> ModelSpec:
    """The model that --headline declares. Options that cannot take effect with it are refused."""
    primary = _as_penalised(parse_headline(settings.grid.headline, features), settings)
    if primary.is_combined and not settings.cohort.covariate:
        raise InputError(
            f"--headline {settings.grid.headline} needs clinical variables. Name them, as in --covariate age."
        )
    if settings.estimators and settings.grid.drop_unstable:  # it would be trained without them, and then given them
        raise InputError(
            "--drop-unstable cannot keep features from an estimator of your own. Leave out one of the two."
        )
    if primary.is_own_estimator:
        why = f"needs a model that can be stored, and {primary.learner} is an estimator of your own"
        configuration.refuse_options(settings, ["keep_weights"], why)
        if settings.grid.robustness:
            raise InputError(f"--robustness {why}. Leave it out, also of study.toml.")
    if primary.has_fixed_decision_rule:
        configuration.refuse_options(
            settings, ["evidence"], "draws the default model's heat maps, and --headline is another"
        )
        cause = f"--headline {settings.grid.headline} has a threshold of its own, which cannot be moved"
        refuse_operating_point(settings.task, f"{cause}. Leave out one of the two")
    models = [primary, *(ModelSpec(primary.features, name) for name in settings.grid.classifier)]
    if not any(model.uses_lasso for model in models):
        why = "is for the LASSO, and has no effect without --headline lasso or --classifier lasso"
        configuration.refuse_options(settings, ["penalty", "l1_ratio"], why)
    if not any(model.selects_features for model in models):
        configuration.refuse_options(
            settings, ["keep"], "is for the published classifiers, and --classifier names none"
        )
    return primary


def _as_penalised(model: ModelSpec, settings: Settings) -> ModelSpec:
    """The model under the name of the elastic net, if it is a LASSO that --l1-ratio makes one."""
    if model.uses_lasso and settings.lasso.l1_ratio < 1:
        return replace(model, learner=model.learner.replace(LASSO, ELASTIC_NET))
    return model


def _checked_subjects(cohort: Cohort, settings: Settings, check: EarlyCheck) -> Subjects:
    """The lesions of the task. Whatever the sheet alone shows to be wrong is refused here, before a network runs."""
    subjects = Subjects.of_task(cohort, settings.task).raise_on_errors()
    primary = _primary_model(settings, settings.backbone.model)
    _grid_learners(subjects, settings)
    if settings.grid.drop_unstable and not any(map(has_radiomics, settings.backbone.model)):
        raise InputError(
            "--drop-unstable drops radiomics features, and --model names none. Say --model radiomics or "
            f"--model {primary.features}{JOIN}radiomics, or use --robustness in its place."
        )
    subjects.refuse_leaks(settings.cohort)
    if settings.grid.robustness or settings.grid.drop_unstable:
        require_outlines(subjects.cohort)
    if settings.grid.harmonise != "none":
        require_sites(subjects, [])
    check(subjects, settings)
    return subjects


def _image_design(subjects: Subjects, extraction: Extraction, settings: Settings) -> Design:
    extraction = with_test_set_as_trained(subjects.cohort, extraction, settings.runtime)
    subjects = subjects.with_readable_images(extraction.summaries, extraction.failures, settings.cohort.skip_bad)
    names = list(dict.fromkeys(settings.backbone.model))
    primary = _primary_model(settings, names)
    features, unfair = without_unfair_radiomics(extraction.features(subjects.cohort, names), names)
    subjects = replace(subjects, cohort=subjects.cohort.with_problems([*unfair, *extraction.notes(subjects.cohort)]))
    if unfair:
        extraction = replace(extraction, extractors={**backbones_of(extraction)})
    design = _design(
        subjects, names, features, image_source(subjects, extraction, primary, settings), primary, settings
    )
    if settings.grid.robustness or settings.grid.drop_unstable:
        design = _with_other_outlines(design, extraction, settings)
    return _harmonised(design, [*names, RADIOMICS], settings)


def _table_design(settings: Settings, check: EarlyCheck) -> Design:
    primary = _primary_model(settings, [TABLE])
    subjects, features = read_table_subjects(settings)
    check(subjects, settings)
    stored = StoredColumns(features.names, subjects.cohort.headers.of_patient)
    source = FeatureSource(row_digests(features.values), lambda model, folder: {TABLE: stored})
    return _harmonised(_design(subjects, [TABLE], {TABLE: features}, source, primary, settings), [TABLE], settings)


def _design(
    subjects: Subjects,
    names: Sequence[str],
    features: Mapping[str, Features],
    source: FeatureSource,
    primary: ModelSpec,
    settings: Settings,
) -> Design:
    """The design with every comparator that the cohort allows, and a grid on each of the features in `names`."""
    simple = simple_features(subjects.cohort, source.summaries)
    comparators = list(simple)
    if RADIOMICS in features and primary.features != RADIOMICS:
        comparators.append(RADIOMICS)
    if covariates := subjects.covariates(settings.cohort):
        simple[COVARIATES] = covariate_features(covariates, subjects.cohort)
        comparators += [COVARIATES, IMAGES if primary.is_combined else COMBINED]
    learners = _grid_learners(subjects, settings)
    grid = [_as_penalised(ModelSpec(name, learner), settings) for name in names for learner in learners]
    dataset = Dataset.whole(subjects.outcome, subjects.samples, {**features, **simple})
    validation, final = settings.validation, subjects.final_split()
    repeats = max(validation.repeats, validation.grid_repeats)
    return Design(
        subjects.outcome.name,
        subjects,
        dataset,
        source,
        partial(learners_for, dataset, settings),
        primary,
        comparators=[primary.as_comparator(name) for name in comparators],
        grid=[primary if model.labels == primary.labels else model for model in grid],
        folds=fold_splits(subjects.samples, final.train, validation.folds, repeats, validation.seed),
        final=final,
        repeats=validation.repeats,
        grid_repeats=validation.grid_repeats,
        left_out_sites=site_splits(subjects.samples, final.train),
        permuted=primary,
        covariates=covariates,
    )


def _grid_learners(subjects: Subjects, settings: Settings) -> list[str]:
    """The learners of the grid. Those that follow feature selection apply only to classes."""
    for name, estimator in settings.estimators.items():
        require_usable(name, estimator, subjects.outcome)
    headline = settings.grid.headline.rpartition(":")[2]
    applicable = (DEFAULT_CLASSIFIER, LASSO, *subjects.outcome.classifiers, *settings.estimators)
    stated = settings.grid.classifier if "classifier" in configuration.given_options(settings) else ()
    if other := [name for name in (headline, *stated) if name not in (COMBINED, COMBINED_LASSO, *applicable)]:
        raise InputError(f"{listed(other)} tells classes apart, and does not apply to this task. Leave it out.")
    if not subjects.outcome.classifiers:
        configuration.refuse_options(
            settings, ["keep"], "is for the published classifiers, which only tell classes apart"
        )
    names = dict.fromkeys((DEFAULT_CLASSIFIER, *settings.grid.classifier, headline))
    return [name for name in names if name in applicable]


def _with_other_outlines(design: Design, extraction: Extraction, settings: Settings) -> Design:
    """The design with its features under other outlines, and if asked, learners that drop the unstable ones."""
    least_icc = settings.grid.drop_unstable
    measured = [name for name in (*settings.backbone.model, RADIOMICS) if has_radiomics(name)]
    measured = measured if RADIOMICS in extraction.extractors else []
    names = list(dict.fromkeys([design.primary.features, *measured]))
    extractors = [extraction.extractors[part] for part in distinct_extractor_names(names)]
    cohort = design.subjects.cohort
    region = region_kind(cohort, extraction.summaries)
    outlines = measure_other_outlines(cohort, design.dataset.cohort_features, extractors, names, region, settings)
    design = replace(design, outlines=outlines)
    if not least_icc:
        return design
    return _wrapped(
        design, _with_last_layers(measured), lambda learner: StableFeatureLearner(learner, outlines, least_icc)
    )


def _harmonised(design: Design, extractors: Sequence[str], settings: Settings) -> Design:
    """The design with ComBat in front of each learner on these features, if --harmonise asks for it."""
    if settings.grid.harmonise == "none":
        return design
    require_sites(design.subjects, [*design.folds, design.final])
    inputs = [name for name in _with_last_layers(extractors) if name in design.dataset.cohort_features]
    left_out_sites = harmonisable_splits(design.subjects, design.left_out_sites)
    design = replace(design, harmonised=inputs, left_out_sites=left_out_sites)
    return _wrapped(design, inputs, lambda learner: HarmonisedLearner(learner, inputs))


def _with_last_layers(extractors: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*extractors, *map(last_layer_name, extractors)]))


def _wrapped(design: Design, inputs: Sequence[str], wrap: Callable[[Learner], Learner]) -> Design:
    """The design in which each learner that takes any of the `inputs` is wrapped."""

    def learners(models: Sequence[ModelSpec]) -> list[Learner]:
        inner = design.learners(models)
        return [wrap(learner) if set(learner.inputs) & set(inputs) else learner for learner in inner]

    return replace(design, learners=learners)
