"""A study's folder. New files are finished out of sight, and only then take the place of the old ones."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from featurekit.storage import safe_name, unwritable, write_csv
from featurekit.study.plan import Candidate, Scored
from featurekit.study.subjects import Subjects

#: What a study may write, in the order of publishing: results.json stands for a whole set.
_OURS = ("model", "figures", "predictions.csv", "test-predictions.csv", "report.html", "results.json")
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
        """Only renames happen here, so a full disk cannot leave half of the new files."""
        for name in _OURS:
            new, old = self.staged / name, self.folder / name
            if name == "model" and old.exists():
                if not new.exists() or _same_model(new, old):
                    continue
                old.rename(_beside(old))
            elif old.is_dir() or (old.exists() and not new.exists()):
                old.rename(self.staged / f"old-{name}")
            if new.exists():
                new.replace(old)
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
