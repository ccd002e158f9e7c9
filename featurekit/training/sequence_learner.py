"""The learner that trains the H-LSTM or one of its comparator networks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from msgspec import UNSET

from featurekit.cohort.lesions import Cohort
from featurekit.evaluation.samples import Predictions
from featurekit.evaluation.stratification import split_in_two
from featurekit.extractors.cnn.devices import choose_device, choose_precision, torch_settings
from featurekit.extractors.cnn.network import load_network
from featurekit.models.learner import ALL_INPUTS, TYPICAL, TYPICAL_ROWS, Dataset, FitContext, Learner, Model
from featurekit.models.specs import ModelSpec
from featurekit.settings import RuntimeSettings, TrainingSettings
from featurekit.steps import apply_steps
from featurekit.storage import Arrays, digest, prefixed, to_jsonable
from featurekit.training import phase_subsets
from featurekit.training.blueprint import LOGITS, Blueprint
from featurekit.training.engine import Engine, keep_phases, present_phases
from featurekit.training.hlstm import Phases
from featurekit.training.inputs import NetworkInput
from featurekit.training.loop import History, TrainingTask, state_of, train
from featurekit.training.occlusion import Occlusion, occlude
from featurekit.training.sequences import apply_network, build_network, crop_size, engine_for, lesion_loader

#: How the training patients are split. The validation patients decide when to stop, and fix any threshold.
_TRAINING_SHARE, _VALIDATION_SHARE = 7, 1


@dataclass(frozen=True, kw_only=True)
class _NetworkModel(Model):
    """A trained sequence network as a `Model`.

    `variants` maps a lesion's phases to those that each named prediction uses. An empty subset gives NaN.
    """

    engine: Engine
    load: Callable[[int], Phases]
    variants: Callable[[phase_subsets.Subset], dict[str, phase_subsets.Subset]]

    def predict(self, dataset: Dataset) -> Arrays:
        with torch_settings(1):
            lesions = list(self.engine.each(self._logits, dataset.rows.tolist()))
        predictions = {}
        for name in self.variants(()):
            logits = np.zeros((len(lesions), dataset.outcome.logit_count))
            given = np.array([name in lesion for lesion in lesions], bool)
            for position in np.flatnonzero(given):
                logits[position] = lesions[position][name]
            predictions[name] = np.where(given[:, None], apply_steps(self.steps, logits), np.nan)
        return predictions

    def _logits(self, row: int) -> Arrays:
        lesion = self.load(row)
        variants = {name: phases for name, phases in self.variants(tuple(present_phases(lesion))).items() if phases}
        distinct = list(dict.fromkeys(variants.values()))
        logits, _ = self.engine.logits(lesion, distinct)
        return {name: logits[distinct.index(phases)] for name, phases in variants.items()}


class SequenceLearner(Learner):
    """Trains one network architecture on one `NetworkInput`, with early stopping on a share of the training patients.

    With `phase_sets`, its models also predict from subsets of each lesion's phases.
    """

    inputs = ()
    trains = True

    def __init__(
        self,
        spec: ModelSpec,
        feed: NetworkInput,
        cohort: Cohort,
        settings: TrainingSettings,
        precision: str,
        seed: int,
        runtime: RuntimeSettings,
        *,
        phase_sets: bool,
    ) -> None:
        self.specs = [spec]
        self.feed, self.cohort, self.phase_sets = feed, cohort, phase_sets
        self.settings, self.seed, self.runtime = settings, seed, runtime
        # A head alone gains nothing from bfloat16, and in it oneDNN's 3D convolution gradient is wrong on two slices.
        self.asked_precision = precision if feed.request else "float32"
        self.precision = choose_precision(precision, choose_device(runtime.device)) if feed.request else "float32"

    def fingerprint(self) -> object:
        return [
            self.specs,
            self.precision,
            self.phase_sets,
            self.feed.features,
            self._input_identity(),
            self._hyperparameters(),
        ]

    def fit(self, training: Dataset, context: FitContext) -> list[Model]:
        learning, validation = self._split_validation(training)
        targets, load = training.cohort_samples.targets, lesion_loader(self.cohort, self.feed.folder)
        with self._trained_engine(training, context, load) as (engine, history):
            logits, _ = apply_network(engine, load, validation.rows)
            steps = tuple(training.outcome.calibrate_network(targets[learning.rows], logits, targets[validation.rows]))
            learned = {}
            if context.final:
                learned = prefixed("network", state_of(engine.network))
                learned |= {TYPICAL: apply_network(engine, load, learning.rows)[1], TYPICAL_ROWS: learning.rows}
        blueprint = replace(self._blueprint(training), precision=engine.precision)
        facts = {"blueprint": to_jsonable(blueprint), "learning": {"epochs": history.epochs, "best": history.best}}
        return [_NetworkModel((LOGITS,), steps, learned, facts, engine=engine, load=load, variants=self._phase_subsets)]

    def occlusions(self, training: Dataset, checkpoints: Path, rows: Sequence[int]) -> list[Occlusion]:
        """Return the occlusion analysis of the lesions in `rows`, by the network that `fit` trained on `training`.

        The network comes from its checkpoint, since a resumed study does not repeat finished fits.
        """
        load = lesion_loader(self.cohort, self.feed.folder)
        with self._trained_engine(training, FitContext(checkpoints=checkpoints), load) as (engine, _):
            return list(engine.each(lambda row: occlude(engine, load(row)), rows))

    @contextmanager
    def _trained_engine(
        self, training: Dataset, context: FitContext, load: Callable[[int], Phases]
    ) -> Iterator[tuple[Engine, History]]:
        """Yield the engine at its best epoch, and the history. Only epochs that the checkpoint lacks are trained."""
        outcome, feed, targets = training.outcome, self.feed, training.cohort_samples.targets
        learning, validation = self._split_validation(training)
        blueprint = self._blueprint(training)
        # Keep this digest stable, or training that an earlier release began could not be resumed.
        name = digest(
            blueprint, *self._input_identity(), targets, learning.rows, validation.rows, self._hyperparameters()
        )
        checkpoint = context.checkpoints / name
        network_targets = outcome.network_targets(targets, targets[learning.rows])
        build = partial(build_network, blueprint, load_network(feed.request) if feed.request else None)

        def validate() -> tuple[float, float]:
            logits, _ = apply_network(engine, load, validation.rows)
            loss = outcome.loss(torch.from_numpy(logits), torch.from_numpy(network_targets[validation.rows]))
            steps = outcome.calibrate_network(targets[learning.rows], logits, targets[validation.rows])
            predictions = Predictions.held_out(validation.samples, apply_steps(steps, logits))
            return loss.item() / len(logits), float(outcome.bootstrap_scores(predictions, np.ones((1, len(logits))))[0])

        task = TrainingTask(learning.rows, network_targets, outcome.loss, load, self._drop_phases, validate)
        freeze, size = self.settings.freeze, crop_size(load(0))
        with engine_for(build, self.asked_precision, self.runtime, self.seed, freeze, size=size) as engine:
            yield engine, train(engine, task, self.settings, self.seed, checkpoint, context.trainings_ahead)

    def _split_validation(self, training: Dataset) -> tuple[Dataset, Dataset]:
        """Split the training patients into those that the network learns from and those for validation."""
        set_aside = split_in_two(training.samples, _TRAINING_SHARE, _VALIDATION_SHARE, self.seed)
        return training.of_rows(training.rows[~set_aside]), training.of_rows(training.rows[set_aside])

    def _blueprint(self, training: Dataset) -> Blueprint:
        return Blueprint(
            architecture=self.specs[0].learner,
            backbone=self.feed.request.backbone if self.feed.request else "",
            features=self.feed.features,
            phases=len(self.cohort.phases),
            classes=training.outcome.logit_count,
            precision=self.precision,
            layout=self.feed.layout,
        )

    def _drop_phases(self, lesion: Phases, random: np.random.Generator) -> Phases:
        """Augment a lesion by dropping phases at random."""
        return keep_phases(
            lesion,
            phase_subsets.drop_random_phases(
                present_phases(lesion), self.cohort.phases, self.settings.drop_phases, random
            ),
        )

    def _phase_subsets(self, phases: phase_subsets.Subset) -> dict[str, phase_subsets.Subset]:
        """Return the phases that each named prediction uses, for a lesion that has these phases."""
        return {ALL_INPUTS: phases} | (
            phase_subsets.prediction_subsets(phases, self.cohort.phases) if self.phase_sets else {}
        )

    def _input_identity(self) -> list[object]:
        """Return what identifies the input data and initial weights, for fingerprints and checkpoint names."""
        folder = self.feed.folder
        files = [[(scan.phase, folder.keys[scan]) for scan in lesion.scans] for lesion in self.cohort.lesions]
        sources: list[object] = [folder.folder.name, self.feed.weights_sha256, files, self.cohort.phases]
        return sources if self.feed.layout is UNSET else [*sources, self.feed.layout]

    def _hyperparameters(self) -> dict[str, object]:
        """Return the training settings and seed, for fingerprints and checkpoint names."""
        choices = asdict(self.settings) | {"seed": self.seed}
        del choices["architecture"]  # what else is trained changes nothing here
        return choices
