"""The learner that fine-tunes a backbone on the training patients, and fits other learners on its features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from featurekit import parallel
from featurekit.cohort.lesions import Cohort, Scan
from featurekit.errors import InputError
from featurekit.evaluation.samples import Samples
from featurekit.evaluation.stratification import assign_parts
from featurekit.extractors.cache import CacheFolder
from featurekit.extractors.cnn import weights
from featurekit.extractors.cnn.embedder import Embedder
from featurekit.extractors.cnn.embeddings import embedding_features
from featurekit.extractors.cnn.extractor import CnnExtractor
from featurekit.extractors.cnn.inference import build_embedder
from featurekit.extractors.cnn.network import Network, load_network
from featurekit.extractors.cnn.recipe import Recipe
from featurekit.extractors.crop_extractor import CropExtractor
from featurekit.extractors.extraction import Extraction, extract_scans
from featurekit.extractors.features import Features
from featurekit.extractors.known_patients import pixel_digests
from featurekit.imaging.crops import Crops
from featurekit.models.learner import TYPICAL, TYPICAL_ROWS, UNTUNED, Dataset, FitContext, Learner, Model
from featurekit.progress import track
from featurekit.settings import RuntimeSettings, TrainingSettings
from featurekit.storage import Arrays, digest, to_jsonable
from featurekit.training.backbone import SliceEncoder, vector_length
from featurekit.training.hlstm import LesionNetwork, Phases
from featurekit.training.loop import TrainingTask, train
from featurekit.training.sequences import engine_for, lesion_loader

_TUNING_SHARE, _CALIBRATION_SHARE = 3, 1  # shares of the training patients


class FineTuningNetwork(LesionNetwork):
    """A backbone with one linear layer on the mean vector of a lesion's views, for fine-tuning.

    The layer's weights start at zero, so its first errors do not disturb the pretrained backbone.
    """

    def __init__(self, network: Network, features: int, outputs: int) -> None:
        super().__init__()
        self.backbone, self.output = SliceEncoder(network, features), nn.Linear(features, outputs)
        nn.init.zeros_(self.output.weight)

    def classify(self, vectors: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        return self.output(torch.stack([views.mean(dim=0) for views in vectors.split(counts.sum(dim=1).tolist())]))


def random_flip(lesion: Phases, random: np.random.Generator) -> Phases:
    """Augment a lesion by flipping all its crops vertically and horizontally, each with probability one half."""
    axes = [axis for axis in (2, 3) if random.random() < 0.5]
    return [None if slices is None else slices.flip(axes) for slices in lesion]


def embed_means(embedder: Embedder, scans: Sequence[Scan], crops: CacheFolder, workers: int) -> dict[Scan, Arrays]:
    """Return each scan's embedding averaged over its views, so that a whole cohort's embeddings fit in memory."""

    def embed(scan: Scan) -> Arrays:
        return {kind: views.mean(axis=0)[None] for kind, views in embedder(Crops.of(crops[scan])).items()}

    embeddings = parallel.on_threads(embed, scans, workers)
    return dict(zip(scans, track(embeddings, "Embedding", len(scans)), strict=True))


def calibration_lesions(samples: Samples, seed: int, repeat: int, fold: int) -> np.ndarray:
    """Return a boolean per training lesion: whether it is held out from fine-tuning, to calibrate the model on."""
    parts = assign_parts(samples, [_TUNING_SHARE, _CALIBRATION_SHARE], np.random.default_rng([seed, repeat, fold, 2]))
    if parts is None:
        raise InputError(
            "There are too few patients to fine-tune: each fold needs training patients of every class, some to "
            "tune the backbone and others to calibrate the model. Use `featurekit run`, which tunes nothing."
        )
    return parts == 1


@dataclass(frozen=True, kw_only=True)
class _TunedModel(Model):
    """A model that predicts from the features of its own fine-tuned backbone."""

    cohort_features: Mapping[str, Features]  # with the tuned backbone's in the place of the frozen one's

    def predict(self, dataset: Dataset) -> Arrays:
        return super().predict(replace(dataset, cohort_features=self.cohort_features))


class FineTunedLearner(Learner):
    """Fine-tunes an extraction's backbone `name` for a fixed number of epochs, then fits `learners` on its features."""

    trains = True

    def __init__(
        self,
        extraction: Extraction,
        name: str,
        cohort: Cohort,
        learners: Sequence[Learner],
        settings: TrainingSettings,
        precision: str,
        seed: int,
        runtime: RuntimeSettings,
    ) -> None:
        extractor, keys = extraction.extractors[name], extraction.folders[name].keys
        assert isinstance(extractor, CnnExtractor)
        self.extractor, self.summaries, self.cohort, self.learners = extractor, extraction.summaries, cohort, learners
        self.settings, self.precision, self.seed, self.runtime = settings, precision, seed, runtime
        self.files = [[keys[scan] for scan in lesion.scans] for lesion in cohort.lesions]
        self.specs = [spec for learner in learners for spec in learner.specs]
        self.inputs = tuple(dict.fromkeys(features for learner in learners for features in learner.inputs))

    def fingerprint(self) -> object:
        fitted_after = [learner.fingerprint() for learner in self.learners]
        return [
            "fine-tuned",
            self.extractor.name,
            self.extractor.recipe,
            self.files,
            self._hyperparameters(),
            fitted_after,
        ]

    def load_libraries(self) -> None:
        for learner in self.learners:
            learner.load_libraries()

    def fit(self, training: Dataset, context: FitContext) -> list[Model]:
        untuned = calibration_lesions(training.samples, self.seed, context.repeat, context.fold)
        tuned = training.of_rows(training.rows[~untuned])
        name = digest(
            self.extractor.recipe, self.files, training.cohort_samples.targets, tuned.rows, self._hyperparameters()
        )
        checkpoint = context.checkpoints / f"{name}-training"
        tuned_features, recipe, weights_file = self._tune(tuned, checkpoint, context.trainings_ahead)
        features = {**training.cohort_features, **tuned_features}
        training = replace(training, cohort_features=features, untuned=untuned)
        workers = parallel.worker_count(self.runtime.workers)
        fits = parallel.on_threads(lambda learner: learner.fit(training, context), self.learners, workers)
        models = [model for fit in fits for model in fit]
        learned, facts = {}, {}
        if context.final:
            typical = features[self.extractor.name].values[training.rows]
            learned = {TYPICAL: typical, TYPICAL_ROWS: training.rows, UNTUNED: untuned}
            learned["weights"] = np.frombuffer(weights_file, np.uint8)
            facts["recipe"] = to_jsonable(recipe)
        checkpoint.unlink()  # it holds a whole network, and the finished fit is checkpointed in its place
        return [
            _TunedModel(
                model.inputs, model.steps, model.learned | learned, {**model.facts, **facts}, cohort_features=features
            )
            for model in models
        ]

    def _tune(self, tuned: Dataset, checkpoint: Path, announce: int) -> tuple[dict[str, Features], Recipe, bytes]:
        """Fine-tune the backbone, and return the whole cohort's new features, their recipe and a weights file.

        The file records the images that the backbone was tuned on.
        """
        outcome, targets, cohort, runtime = tuned.outcome, tuned.cohort_samples.targets, self.cohort, self.runtime
        request = self.extractor.recipe.request(self.extractor.request.weights)
        cropper = CropExtractor(request.crop, request.size)
        crops = extract_scans(cohort.scans, [cropper], runtime).folders[cropper.name]
        network = load_network(request)
        digests = pixel_digests(cohort, self.summaries)
        network.tuned_on = tuple(sorted(set(network.tuned_on).union(*(digests[row] for row in tuned.rows))))
        length = vector_length(network, request.size)
        network_targets = outcome.network_targets(targets, targets[tuned.rows])
        task = TrainingTask(tuned.rows, network_targets, outcome.loss, lesion_loader(cohort, crops), random_flip)
        build = partial(FineTuningNetwork, network, length, outcome.logit_count)
        with engine_for(build, self.precision, runtime, self.seed, self.settings.freeze, size=request.size) as engine:
            train(engine, task, self.settings, self.seed, checkpoint, announce)
        weights_file = weights.pack(network.cpu().tensors(), network.tuned_on)
        # The precision that `auto` chose for the frozen weights was validated for those only, so choose again.
        embedder = build_embedder(network, replace(request, precision=self.precision), runtime.device)
        embeddings = embed_means(embedder, cohort.scans, crops, engine.workers)
        recipe = replace(embedder.recipe, published=False)
        features = embedding_features(self.extractor.name, recipe, cohort, embeddings.__getitem__, self.summaries)
        return features, recipe, weights_file

    def _hyperparameters(self) -> dict[str, object]:
        """Return the settings that affect fine-tuning, for fingerprints and checkpoint names."""
        choices = {name: getattr(self.settings, name) for name in ("freeze", "epochs", "batch_size", "learning_rate")}
        return choices | {"seed": self.seed, "precision": self.precision}
