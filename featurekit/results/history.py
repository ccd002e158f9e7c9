"""The studies that an output folder already holds."""

import csv
import itertools
import json
from pathlib import Path
from typing import Any

from featurekit.results.files import RESULTS
from featurekit.results.record import ModelRow
from featurekit.storage import digest, unescaped, write_csv

EARLIER = "earlier-"
TRAINING_PATIENTS = "training-patients.csv"
#: What differs between two runs of one study, in results.json and model.json.
_CIRCUMSTANCES = ("created", "about", "earlier_studies", "runs")
_DRAWN = (".html", ".svg", ".pdf", ".png", ".docx")  # from results.json, and with its date
_TABLES = "tables"  # a folder that is drawn from it too


def same_content(old: Path, new: Path) -> bool:
    """Whether nothing is lost if a study's new file or folder replaces the old one."""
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


def runs_on_split(folder: Path, split: str, grid: list[ModelRow], choices: dict[str, Any]) -> list[ModelRow]:
    """Some networks' runs, behind a folder's earlier ones that had the same lesions and split but other choices."""
    runs = [choices | {name: value for name, value in row.items() if name != "folds"} for row in grid]
    earlier = _content(folder / RESULTS)
    if earlier.get("split") == split:
        runs = earlier["runs"] + runs
    names = ("extractor", "classifier", *choices)
    return list({tuple(run[name] for name in names): run for run in runs}.values())


def write_training_patients(folder: Path, patients: set[str]) -> None:
    write_csv(folder / TRAINING_PATIENTS, ["patient_id"], ([patient] for patient in sorted(patients)))


def patients_of(folder: Path, name: str = "predictions.csv") -> set[str]:
    """The IDs in one of a folder's files; none if it is missing, or no longer as it was written."""
    try:
        with (folder / name).open(encoding="utf-8-sig", newline="") as stream:
            rows = csv.DictReader(stream)
            # Each model and repeat lists the same patients again.
            blocks = itertools.groupby(rows, lambda row: (row.get("repeat"), row.get("extractor")))
            return {unescaped(row["patient_id"]) for _, block in itertools.islice(blocks, 1) for row in block}
    except (OSError, UnicodeDecodeError, KeyError, csv.Error):
        return set()


def _content(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _substance(path: Path) -> dict[str, Any]:
    return _without_circumstances(_content(path))


def _untitled(content: dict[str, Any]) -> dict[str, Any]:
    """Another name for the outcome is no further look at the patients. Table 1 bears that name, and tests nothing."""
    untitled = {name: value for name, value in content.items() if name != "characteristics"}
    for section, title in (("task", "title"), ("settings", "outcome_name")):
        if isinstance(content.get(section), dict):
            untitled[section] = {name: value for name, value in content[section].items() if name != title}
    return untitled


def _without_circumstances(content: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in content.items() if name not in _CIRCUMSTANCES}
