"""A study's folder. New files are finished out of sight, and only then take the place of the old ones."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from featurekit.storage import read_record, safe_name, unwritable, write_csv, write_record
from featurekit.study.plan import Candidate, Scored
from featurekit.study.subjects import Subjects

_PREDICTED = ("patient_id", "lesion_id", "repeat", "fold", "extractor", "classifier", "label", "predicted")


class Output:
    """`work` holds checkpoints, and `staged` the new files. Use it through `opened`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.work = folder, folder / ".work"
        self.work.mkdir(exist_ok=True)
        for stale in self.work.glob("staged-*"):
            shutil.rmtree(stale, ignore_errors=True)
        self.staged = Path(tempfile.mkdtemp(prefix="staged-", dir=self.work))

    def publish(self) -> None:
        """Old files give way only by renames, so a full disk cannot leave half of the new ones."""
        new_model, old_model, ledger = self.staged / "model", self.folder / "model", self.folder / ".written"
        files = [path for path in self.staged.rglob("*") if path.is_file() and new_model not in path.parents]
        names = sorted((path.relative_to(self.staged).as_posix() for path in files), key="results.json".__eq__)
        before = (read_record(ledger) or ({}, []))[1]
        write_record(ledger, {}, sorted({*before, *names}))
        for name in names:
            (self.folder / name).parent.mkdir(exist_ok=True)
        if new_model.exists() and not _same_model(new_model, old_model):
            if old_model.exists():
                old_model.rename(_beside(old_model))
            new_model.rename(old_model)
        # Of what lies in the folder, only what an earlier run wrote may go: the rest is the user's.
        for name in set(before) - set(names):
            (self.folder / name).unlink(missing_ok=True)
        for name in names:  # results.json comes last, and so stands for a whole set
            (self.staged / name).replace(self.folder / name)
        shutil.rmtree(self.work)


@contextmanager
def opened(out: str | os.PathLike[str], name: str = "") -> Iterator[Output]:
    """One study at a time writes to a folder; a second waits. The lock ends with its process, however that ends."""
    folder = Path(out, name and safe_name(name))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            yield Output(folder)
    except OSError as error:
        raise unwritable(Path(error.filename or folder), error) from error


def write_predictions(path: Path, subjects: Subjects, scored: Mapping[Candidate, Scored]) -> None:
    write_csv(
        path, prediction_header(subjects), (r for c, own in scored.items() for r in prediction_rows(subjects, c, own))
    )


def prediction_header(subjects: Subjects) -> list[str]:
    return [*_PREDICTED, *(f"p_{name}" for name in subjects.task.classes)]


def prediction_rows(subjects: Subjects, candidate: Candidate, scored: Scored) -> Iterator[list[object]]:
    """Repeats and folds count from 1."""
    classes, own = subjects.task.classes, scored.predictions
    keys = [subjects.cohort.lesions[row].key for row in scored.rows]
    for repeat in range(len(own.folds)):
        columns = (own.folds[repeat] + 1, own.samples.y, own.predicted[repeat], own.probabilities[repeat])
        for key, fold, label, predicted, probabilities in zip(keys, *(column.tolist() for column in columns)):
            yield [*key, repeat + 1, fold, *candidate, classes[label], classes[predicted], *probabilities]


def _same_model(new: Path, old: Path) -> bool:
    """Whether the old folder holds all that the new one does, undamaged."""

    def content(path: Path) -> object:
        try:
            return json.loads(path.read_bytes()) | {"about": None} if path.suffix == ".json" else path.read_bytes()
        except (OSError, ValueError, TypeError):
            return None

    return all(content(path) == content(old / path.name) for path in new.iterdir())


def _beside(model: Path) -> Path:
    return next(path for number in range(1, 10**6) if not (path := model.with_name(f"model-{number}")).exists())
