"""The design of `train-hlstm`: networks on slices and phases, all on the same split of the patients."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from featurekit import configuration
from featurekit.cohort.manifest import read_cohort
from featurekit.cohort.reading import Cropping
from featurekit.errors import InputError, Note
from featurekit.evaluation.stratification import split_in_two
from featurekit.extractors.known_patients import of_known_patients, pixel_digests, raise_if_tuned_on
from featurekit.extractors.simple_features import simple_features
from featurekit.models.learner import Dataset, Learner, Model
from featurekit.models.ridge import RidgeLearner
from featurekit.models.specs import ModelSpec
from featurekit.settings import VOLUME_NETWORK, Settings, ValidationSettings
from featurekit.storage import from_jsonable, write
from featurekit.study.design import Design, EarlyCheck, FeatureSource, PhaseNetwork
from featurekit.study.image_features import refuse_radiomics
from featurekit.study.saved_model import WEIGHTS, Images, StoredExtractor, StoredNetwork
from featurekit.study.subjects import Subjects
from featurekit.training.blueprint import Blueprint
from featurekit.validation.splits import Split, fold_splits

_TRAINING, _TEST = 8, 2  # the paper's 7:2:1, whose validation patients the learner takes from the training ones


def design_train_hlstm(settings: Settings, check: EarlyCheck) -> Design:
    """The design with each architecture on each backbone, of which the first is the primary model."""
    training, runtime, seed = settings.training, settings.runtime, settings.validation.seed
    refuse_radiomics(settings)
    if training.freeze != "all" or training.architecture[0] == VOLUME_NETWORK:
        why = "is for a backbone that stays frozen; a network that is trained is always saved whole"
        configuration.refuse_options(settings, ["keep_weights"], why)
    subjects = Subjects.of_task(read_cohort(settings), settings.task)
    subjects = replace(
        subjects, cohort=subjects.cohort.with_problems(subjects.missing_liver_phases())
    ).raise_on_errors()
    check(subjects, settings)

    from featurekit.training.inputs import prepare_inputs
    from featurekit.training.sequence_learner import SequenceLearner

    feeds = prepare_inputs(subjects.cohort, settings.backbone, settings.crop, training, runtime)
    primary, feed = next(iter(feeds.items()))
    failures = list(dict.fromkeys(problem for other in feeds.values() for problem in other.failures))
    subjects = subjects.with_readable_images(feed.summaries, failures, settings.cohort.skip_bad)
    cohort, digests = subjects.cohort, pixel_digests(subjects.cohort, feed.summaries)
    for model, other in feeds.items():
        raise_if_tuned_on(cohort, of_known_patients(cohort, digests, other.tuned_on), model.features)

    def network(model: ModelSpec) -> SequenceLearner:
        precision, phase_sets = settings.backbone.precision, model == primary
        return SequenceLearner(model, feeds[model], cohort, training, precision, seed, runtime, phase_sets=phase_sets)

    def learners(models: Sequence[ModelSpec]) -> list[Learner]:
        return [network(model) if model.is_network else RidgeLearner(model) for model in models]

    def store(model: Model, folder: Path) -> dict[str, StoredExtractor]:
        if feed.extractor and settings.output.keep_weights:
            write(folder / WEIGHTS, feed.extractor.weights_file(settings.backbone.weights))
        recipe = feed.extractor.recipe if feed.extractor else None
        return {primary.features: StoredNetwork(from_jsonable(Blueprint, model.facts["blueprint"]), recipe)}

    folds, final = _splits(subjects, settings.validation)
    simple = simple_features(cohort, feed.summaries, sequences=True)
    images = Images.of(cohort, final.train, feed.summaries, settings.crop, feed.size)
    recipes = {model.features: other.extractor.recipe for model, other in feeds.items() if other.extractor}
    choices = asdict(settings.crop) | {"size": settings.backbone.size} | asdict(training)
    del choices["architecture"]
    notes = []
    if set(training.architecture) == {VOLUME_NETWORK}:
        notes.append(Note("The 3D ResNet has no backbone, so --model, --weights and --freeze play no part."))
    files = [[feed.folder.keys[scan] for scan in lesion.scans] for lesion in cohort.lesions]
    return Design(
        f"{subjects.outcome.name}-hlstm",
        subjects,
        Dataset.whole(subjects.outcome, subjects.samples, simple),
        FeatureSource(digests, store, feed.tuned_on, feed.summaries, images, recipes),
        learners,
        primary,
        comparators=[ModelSpec.comparator_on(name) for name in simple],
        grid=list(feeds),
        folds=folds,
        final=final,
        network=PhaseNetwork(network(primary), Cropping(settings.crop, feed.size), files, choices),
        notes=notes,
    )


def _splits(subjects: Subjects, validation: ValidationSettings) -> tuple[Sequence[Split], Split]:
    """The splits that are scored, and the one whose model is saved."""
    final, samples = subjects.final_split(), subjects.samples
    if validation.folds:
        return fold_splits(samples, final.train, validation.folds, 1, validation.seed), final
    if not final.test.size:
        tested = split_in_two(samples[final.train], _TRAINING, _TEST, validation.seed)
        final = Split(final.train[~tested], final.train[tested])
    elif not subjects.outcome.can_score(samples.targets[final.test]):
        why = subjects.outcome.terms.why_unscored
        raise InputError(f"The test set of the split column {why}. Add patients to it, or use --folds.")
    return [final], final
