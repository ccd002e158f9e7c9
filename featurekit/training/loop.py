"""The training loop: Adam, early stopping, and checkpoints from which it resumes to the same result."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from featurekit.errors import InputError, counted
from featurekit.extractors.cnn.devices import device_lock
from featurekit.progress import track
from featurekit.settings import TrainingSettings
from featurekit.storage import Arrays, arrays_under, prefixed, read_record, write_record
from featurekit.training.backbone import SliceEncoder
from featurekit.training.engine import Engine, Loss
from featurekit.training.hlstm import Phases

log = logging.getLogger(__name__)
_PRETRAINED_RATE, _SCRATCH_RATE = 0.03, 0.1  # times --learning-rate, for an ImageNet backbone and the 3D ResNet's
_L2 = 1e-4
_MAX_GRADIENT_NORM = 5.0
_STANDARDISATION_LESIONS = 48  # the most lesions that a trainable backbone's standardisation is fitted on
_SAVE_SECONDS = 120  # between checkpoints within an epoch
_QUICK_EPOCHS_SECONDS = 15  # epochs that take less are not each worth a checkpoint
_MEASURED_SECONDS = 3  # training is timed for this long before its duration is estimated
_MIN_ESTIMATE_SECONDS = 300  # a shorter estimate is not logged


@dataclass(frozen=True)
class TrainingTask:
    """The data, loss, augmentation and validation of one training run.

    `rows` are the training lesions, and `targets` holds the whole cohort's targets as `loss` takes them. `lesion` loads
    a row's phases, and `vary` augments them. `validate` returns the validation loss and the outcome's score.
    """

    rows: np.ndarray
    targets: np.ndarray
    loss: Loss
    lesion: Callable[[int], Phases]
    vary: Callable[[Phases, np.random.Generator], Phases] = lambda lesion, random: lesion
    validate: Callable[[], tuple[float, float]] | None = None


@dataclass
class History:
    """The progress of a training run: each finished epoch's losses and score, and the best epoch.

    `step` and `loss` belong to the current epoch. `best` counts from 1.
    """

    epochs: list[dict[str, Any]] = field(default_factory=list)
    best: int = 0
    step: int = 0
    loss: float = 0.0
    finished: bool = False

    def close_epoch(self, validation: tuple[float, float] | None, settings: TrainingSettings) -> None:
        """Record a finished epoch, update the best epoch, and decide whether to stop.

        The best epoch has the highest validation score, then the lowest loss. An improvement in either postpones early
        stopping. Without validation, the latest epoch is the best.
        """
        loss, score = validation or (-len(self.epochs), 0)
        known_score = score if math.isfinite(score) else None  # as a checkpoint gives it back
        self.epochs.append({"loss": self.loss, "validation_loss": loss, "validation_score": known_score})
        ranks = [
            (-math.inf if epoch["validation_score"] is None else epoch["validation_score"], -epoch["validation_loss"])
            for epoch in self.epochs
        ]
        self.best, self.step, self.loss = ranks.index(max(ranks)) + 1, 0, 0.0
        last_improved = max(self.best, int(np.argmax([rank[1] for rank in ranks])) + 1)
        self.finished = len(self.epochs) >= min(settings.epochs, last_improved + settings.patience)


def train(
    engine: Engine, task: TrainingTask, settings: TrainingSettings, seed: int, checkpoint: Path, announce: int = 0
) -> History:
    """Train the engine's network, resuming from `checkpoint` if it exists, and leave it at its best epoch.

    `announce` is the number of such runs that lie ahead, for the logged time estimate; 0 logs none.
    """
    with device_lock(engine.device):
        return _train(engine, task, settings, seed, checkpoint, announce)


def _train(
    engine: Engine, task: TrainingTask, settings: TrainingSettings, seed: int, checkpoint: Path, announce: int
) -> History:
    network, optimiser = engine.network, _optimiser(engine, settings.learning_rate)
    history, best = _resume(checkpoint, engine, optimiser) or _initialise(engine, task, seed)
    steps = math.ceil(len(task.rows) / settings.batch_size)
    started = saved = time.monotonic()
    steps_taken = 0
    while not history.finished:
        epoch = len(history.epochs)
        batches = np.array_split(np.random.default_rng([seed, epoch]).permutation(task.rows), steps)
        for rows in track(batches[history.step :], f"Epoch {epoch + 1}", steps - history.step):
            random = np.random.default_rng([seed, epoch, history.step + 1])
            optimiser.zero_grad()
            lesions = [task.vary(task.lesion(row), random) for row in rows]
            loss = engine.accumulate_gradients(lesions, task.targets[rows], task.loss)
            if not math.isfinite(loss):
                raise InputError(
                    f"Training broke down in epoch {epoch + 1}: the loss is {loss}. Lower --learning-rate."
                )
            torch.nn.utils.clip_grad_norm_(
                network.parameters(), _MAX_GRADIENT_NORM, foreach=engine.device.type != "mps"
            )
            optimiser.step()
            history.step, history.loss, steps_taken = history.step + 1, history.loss + loss / steps, steps_taken + 1
            if announce and steps_taken > 1 and (spent := time.monotonic() - started) > _MEASURED_SECONDS:
                _log_time_estimate(spent / steps_taken * steps, settings.epochs, announce)
                announce = 0
            if time.monotonic() - saved > _SAVE_SECONDS:
                saved = _save_checkpoint(checkpoint, engine, optimiser, history, best)
        history.close_epoch(task.validate() if task.validate else None, settings)
        best = state_of(network) if history.best == len(history.epochs) else best
        if history.finished or time.monotonic() - saved > _QUICK_EPOCHS_SECONDS:
            saved = _save_checkpoint(checkpoint, engine, optimiser, history, best)
    load_state(network, best)
    return history


def state_of(module: torch.nn.Module) -> Arrays:
    """Return a copy of a module's state dict as NumPy arrays."""
    with device_lock(next(module.parameters()).device):
        return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def load_state(module: torch.nn.Module, state: Arrays) -> None:
    """Load a state dict of NumPy arrays into a module."""
    module.load_state_dict({name: torch.tensor(array) for name, array in state.items()})


def _optimiser(engine: Engine, rate: float) -> torch.optim.Adam:
    network = engine.network
    share = _PRETRAINED_RATE if network.by_slice else _SCRATCH_RATE
    head = [parameter for name, parameter in network.named_parameters() if not name.startswith("backbone.")]
    groups = [{"params": list(network.backbone.parameters()), "lr": rate * share}, {"params": head, "lr": rate}]
    return torch.optim.Adam(groups, weight_decay=_L2, fused=engine.device.type != "mps")


def _initialise(engine: Engine, task: TrainingTask, seed: int) -> tuple[History, Arrays]:
    """Fit the slice encoder's standardisation on a sample of training slices, and return an empty history and state."""
    if isinstance(encoder := engine.network.backbone, SliceEncoder):
        most = None if encoder.network is None else _STANDARDISATION_LESIONS
        rows = np.random.default_rng(seed).permutation(task.rows)[:most]

        def sample_vectors(row: int) -> torch.Tensor:
            slices = engine.network.items(task.lesion(row))
            return engine.vectors([slices[:: len(slices) // 4 + 1]])

        encoder.standardise_by(torch.cat(list(engine.each(sample_vectors, rows.tolist()))))
    return History(), {}


def _save_checkpoint(path: Path, engine: Engine, optimiser: torch.optim.Adam, history: History, best: Arrays) -> float:
    """Write a checkpoint, and return the monotonic time at which it was written."""
    arrays = prefixed("best", best)
    if not history.finished:
        arrays |= prefixed("now", state_of(engine.network))
        for index, state in optimiser.state_dict()["state"].items():
            arrays |= {f"{index}/{name}": value.cpu().numpy() for name, value in state.items()}
    write_record(path, arrays, history)
    return time.monotonic()


def _resume(path: Path, engine: Engine, optimiser: torch.optim.Adam) -> tuple[History, Arrays] | None:
    """Restore a checkpoint and return its history and best weights, or None if there is no checkpoint."""
    if (record := read_record(path)) is None:
        return None
    arrays, history = record[0], History(**record[1])
    for epoch in history.epochs:
        if "validation_auc" in epoch:  # its name in the checkpoints of the first release
            epoch["validation_score"] = epoch.pop("validation_auc")
    if not history.finished:
        log.info("Resuming after %s.", counted(len(history.epochs), "epoch"))
        load_state(engine.network, arrays_under("now", arrays))
        parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        for index, parameter in enumerate(parameters):
            if state := {name: torch.tensor(array) for name, array in arrays_under(str(index), arrays).items()}:
                step = state.pop("step")
                # Fused Adam walks memory, so its moments must be laid out as their parameter is.
                moments = {name: torch.empty_like(parameter).copy_(moment) for name, moment in state.items()}
                optimiser.state[parameter] = moments | {"step": step}
        optimiser.load_state_dict(optimiser.state_dict())  # which puts each step count on the right device
    return history, arrays_under("best", arrays)


def _log_time_estimate(epoch: float, epochs: int, runs: int) -> None:
    """Log the longest that training may take, if that is long. `epoch` is the seconds per epoch."""
    if (most := epoch * epochs * runs) > _MIN_ESTIMATE_SECONDS:
        log.info(
            "An epoch takes about %s, and %s of up to %s at most %s. --max-slices, --size and --freeze shorten it. "
            "If it is interrupted, the same command resumes.",
            *(_duration(epoch), counted(runs, "run"), counted(epochs, "epoch"), _duration(most)),
        )


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
