"""Reading the earlier studies in an output folder: whether they differ from a new one, and who their patients were."""

import csv
import itertools
import json
from pathlib import Path
from typing import Any

from featurekit.settings import PaperSettings
from featurekit.storage import digest, unescaped, write_csv

RESULTS = "results.json"
EARLIER = "earlier-"
TRAINING_PATIENTS = "training-patients.csv"
#: What differs between two runs of one study, in results.json and model.json.
_CIRCUMSTANCES = ("created", "about", "earlier_studies", "runs")
_DRAWN = (".html", ".svg", ".pdf", ".png", ".docx")  # from results.json, and with its date
_TABLES = "tables"  # a folder that is drawn from it too


def same_content(old: Path, new: Path) -> bool:
    """Whether a study's new file or folder has the same content as the old one, so that it may replace it."""
    if old.is_dir() and old.name == _TABLES and new.is_dir():
        return all((new / path.name).is_file() for path in old.iterdir())
    if old.is_dir():
        return all(same_content(path, new / path.name) for path in old.iterdir())
    if not new.is_file():
        return False
    if old.suffix == ".json":
        return _substance(old) == _substance(new)
    return old.suffix in _DRAWN or old.read_bytes() == new.read_bytes()


def count_earlier_studies(out: Path, staged: Path, summary: dict[str, Any]) -> int:
    """How many other studies in `out` looked at mostly the same patients. Validations count among themselves."""
    patients = patients_of(staged)
    validation = summary["command"] == "predict"
    others = set()
    for pattern in (RESULTS, f"*/{RESULTS}", f"*/{EARLIER}*/{RESULTS}"):
        for path in out.glob(pattern):
            substance = _substance(path)
            if "headline" not in substance or (substance.get("command") == "predict") != validation:
                continue
            theirs = patients_of(path.parent)
            if 2 * len(patients & theirs) > min(len(patients), len(theirs)):
                others.add(digest(_untitled(substance)))
    return len(others - {digest(_untitled(_without_circumstances(summary)))})


def write_training_patients(folder: Path, patients: set[str]) -> None:
    """Write the list of IDs by which `predict` knows the training patients of a single split."""
    write_csv(folder / TRAINING_PATIENTS, ["patient_id"], ([patient] for patient in sorted(patients)))


def patients_of(folder: Path, name: str = "predictions.csv") -> set[str]:
    """The patient IDs in a CSV file of a study's folder; none if the file is missing or was altered."""
    try:
        with (folder / name).open(encoding="utf-8-sig", newline="") as stream:
            rows = csv.DictReader(stream)
            # Each model and repeat lists the same patients again.
            blocks = itertools.groupby(rows, lambda row: (row.get("repeat"), row.get("extractor")))
            return {unescaped(row["patient_id"]) for _, block in itertools.islice(blocks, 1) for row in block}
    except (OSError, UnicodeDecodeError, KeyError, csv.Error):
        return set()


def stored_summary(path: Path) -> dict[str, Any]:
    """The content of a JSON file, or nothing if it cannot be read."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _substance(path: Path) -> dict[str, Any]:
    """The content of a JSON file without what differs between two runs of one study."""
    return _without_circumstances(stored_summary(path))


def _untitled(content: dict[str, Any]) -> dict[str, Any]:
    """A summary without the names that the user gave, since another name is no further look at the patients.

    Table 1 and the saved model bear those names, and test nothing.
    """
    untitled = {name: value for name, value in content.items() if name not in ("characteristics", "model_checksum")}
    for section, titles in (("task", ["title"]), ("settings", ["outcome_name", *vars(PaperSettings())])):
        if isinstance(content.get(section), dict):
            untitled[section] = {name: value for name, value in content[section].items() if name not in titles}
    return untitled


def _without_circumstances(content: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in content.items() if name not in _CIRCUMSTANCES}
