"""The hybrid study with each backbone trained on each fold's training patients."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from featurekit.cohort.manifest import read_manifest
from featurekit.errors import InputError
from featurekit.extractors.cnn.extractor import CnnExtractor
from featurekit.extractors.cnn.recipe import Recipe
from featurekit.extractors.extraction import extract_scans
from featurekit.extractors.features import COMBINED, IMAGES
from featurekit.models.learner import Candidate, Learner, Model
from featurekit.results.saved_model import WEIGHTS, Embedding, StoredExtractor
from featurekit.settings import Settings
from featurekit.storage import restored, write
from featurekit.studies import hybrid
from featurekit.studies.conduct import conduct
from featurekit.studies.finished import Results
from featurekit.studies.origins import refuse_radiomics

_FROZEN = "frozen"


def fine_tune(settings: Settings) -> Results:
    training, runtime = settings.training, settings.runtime
    if training.freeze in ("4", "all"):
        raise InputError(
            f"With --freeze {training.freeze} there is nothing to tune. Freeze less, or use `featurekit run`."
        )
    refuse_radiomics(settings)
    subjects = hybrid.checked_subjects(read_manifest(settings.manifest, settings.cohort), settings)
    backbones = CnnExtractor.all_of(settings.backbone, settings.crop, runtime.device)
    extraction = extract_scans(subjects.cohort.scans, backbones, runtime)
    frozen = hybrid.image_design(subjects, extraction, settings)

    from featurekit.training.tuning_learner import FineTunedLearner, untuned_lesions

    for split in (*frozen.folds, frozen.final):  # too few patients are refused before any training
        untuned_lesions(frozen.subjects.samples[split.train], settings.validation.seed, split.repeat, split.fold)
    headline, cohort = frozen.headline, frozen.subjects.cohort
    inputs = hybrid.inputs_beside(headline) | {_FROZEN: [headline.extractor]}

    def learners(candidates: Sequence[Candidate]) -> list[Learner]:
        by_backbone: dict[str, list[Learner]] = {}
        for learner in hybrid.learners_for(frozen.dataset, inputs, settings, candidates):
            name = learner.candidates[0].extractor
            by_backbone.setdefault(headline.extractor if name in (COMBINED, IMAGES) else name, []).append(learner)
        precision, seed, planned = settings.backbone.precision, settings.validation.seed, []
        for name, inner in by_backbone.items():
            if name in extraction.extractors:
                inner = [FineTunedLearner(extraction, name, cohort, inner, training, precision, seed, runtime)]
            planned += inner
        return planned

    left_frozen = Candidate(_FROZEN, headline.classifier)
    design = replace(
        frozen,
        folder=f"{frozen.folder}-fine-tuned",
        origin=replace(frozen.origin, store=partial(_store_tuned, headline.extractor)),
        learners=learners,
        comparators=[*frozen.comparators, left_frozen],
        left_out_sites=(),
        permuted=left_frozen,
    )
    return conduct(design, settings)


def _store_tuned(name: str, model: Model, folder: Path) -> dict[str, StoredExtractor]:
    write(folder / WEIGHTS, model.learned["weights"].tobytes())
    return {name: Embedding(restored(Recipe, model.facts["recipe"]))}
