"""Saved models and results of formats 1 and 2."""

from dataclasses import replace
from typing import Any

import numpy as np

from featurekit.errors import Note
from featurekit.extractors.features import last_layer_name
from featurekit.imaging.windows import PET_AS_STORED
from featurekit.models.classifiers import DecisionTree, NaiveBayes, NearestNeighbours, SupportVectorMachine
from featurekit.models.paper_pipeline import Rescale
from featurekit.models.scaling import Standardise
from featurekit.models.specs import ModelSpec, Role
from featurekit.outcomes import Classes
from featurekit.outcomes.classes.softmax import PredictClass, Softmax
from featurekit.settings import RADIOMICS
from featurekit.steps import FillBlanks, KeepColumns, Linear, Step, store_steps
from featurekit.storage import Arrays, arrays_under, prefixed, to_jsonable
from featurekit.training.blueprint import LOGITS

Stored = dict[str, Any]


def migrate_model(version: int, stored: Stored, arrays: Arrays) -> tuple[Stored, Arrays]:
    """The content of model.json and the arrays, from that format to today's."""
    if version < 2:
        stored, arrays = _model_from_format_1(stored, arrays)
    if version < 3:
        stored, arrays = _model_from_format_2(stored, arrays)
    return stored, arrays


def migrate_results(stored: Stored) -> Stored:
    """The content of results.json, from the format that it states to today's."""
    if stored["format"] < 2:
        stored = _results_from_format_1(stored)
    if stored["format"] < 3:
        stored = _results_from_format_2(stored)
    return stored


def _model_from_format_2(stored: Stored, arrays: Arrays) -> tuple[Stored, Arrays]:
    """Format 2 kept comparators by name, and neither radiomics protocols nor whether it was fine-tuned."""
    primary, others = _primary_model(stored, stored["about"]["settings"]), []
    for place, (name, comparator) in enumerate(stored.get("comparators", {}).items()):
        others.append(comparator | {"model": to_jsonable(primary.as_comparator(name))})
        arrays = arrays | prefixed(f"others/{place}", arrays_under(f"comparators/{name}", arrays))
    for extractor in stored["extractors"].values():
        if extractor["kind"] == RADIOMICS:
            extractor |= {"protocols": [], "definitions": 1}
    sites = stored.get("sites") or stored.get("harmonised_sites", ())
    return stored | {"fine_tuned": primary.fine_tuned, "other_models": others, "sites": sites}, arrays


def _results_from_format_2(stored: Stored) -> Stored:
    """Format 2 had no typed model, and its notes were plain text."""
    primary = _primary_model(stored["headline"], (stored.get("model") or stored)["settings"])
    notes = [
        Note(text, "synthetic", paper=text) if text.startswith("This cohort is synthetic") else Note(text)
        for text in stored["notes"]
    ]
    recipes = stored["backbones"].values()
    return stored | {
        "primary_model": to_jsonable(primary),
        "note_details": to_jsonable(notes),
        "published_weights": bool(recipes) and all(recipe["published"] for recipe in recipes),
    }


def _primary_model(names: Stored, settings: Stored) -> ModelSpec:
    """The model of these names. Only the commands that train a network recorded epochs among their settings."""
    model = ModelSpec(names["extractor"], names["classifier"], Role.PRIMARY)
    return replace(model, fine_tuned="epochs" in settings and not model.is_network)


def _model_from_format_1(stored: Stored, arrays: Arrays) -> tuple[Stored, Arrays]:
    """Format 1 kept each classifier's arrays under names of its own, and not as steps."""
    if stored["images"]:  # on a manifest these two had no effect
        stored["about"]["settings"] |= {"label_column": "label", "id_column": "patient_id"}
        _keep_pet_as_stored(stored)
    name, classifier, learned = stored["extractor"], stored["classifier"], arrays_under("model", arrays)
    call = (
        PredictClass(learned["priors"])
        if "priors" in learned
        else PredictClass.most_probable(len(stored["task"]["classes"]))
    )
    migrated = prefixed("typical", arrays_under("typical", arrays))
    steps: list[Step]
    if stored["network"]:
        extractor = {"kind": "network", "blueprint": stored["network"], "recipe": stored["recipe"]}
        inputs, steps = LOGITS, [Softmax()]
        migrated |= prefixed("network", learned)
    else:
        recipe = stored["recipe"]
        extractor = {"kind": "cnn", "recipe": recipe} if recipe else {"kind": "table", "columns": stored["columns"]}
        inputs = last_layer_name(name) if recipe and classifier != "default" else name
        steps = _steps(classifier, learned)
    descriptions, step_arrays = store_steps([*steps, call])
    changes = {
        "task": _outcome(stored["task"]),
        "extractors": {name: extractor},
        "inputs": [inputs],
        "steps": descriptions,
        "about": stored["about"] | {"settings": _settings(stored["about"]["settings"])},
    }
    return stored | changes, migrated | prefixed("steps", step_arrays)


def _results_from_format_1(stored: Stored) -> Stored:
    """Format 1 knew only classes, and had the score within sites only beside the sites."""
    migrated = {"comparisons": [], "findings": [], "earlier_studies": 0, "backbones": {}} | stored
    migrated |= {"task": _outcome(stored["task"]), "settings": _settings(stored["settings"])}
    if "sites" in stored:
        migrated["headline"] = stored["headline"] | {"within_auc": stored["sites"]["within_auc"]}
    return migrated


def _keep_pet_as_stored(stored: Stored) -> None:
    """Mark a model's PET as unconverted. Format 1 knew no SUV, and only a phase under the CT windows is no PET."""
    if set(stored["images"]["windows"].values()) == {"CT windows"}:
        return
    for reader in filter(None, (stored["images"], stored["recipe"])):
        if reader["crop"]["window"].strip().lower() != "percentile":
            reader["crop"]["window"] += PET_AS_STORED


def _steps(classifier: str, learned: Arrays) -> list[Step]:
    if classifier == "default":
        scaling = Standardise(learned["mean"], learned["scale"], learned["gain"])
        return [scaling, Linear(learned["slopes"], learned["offsets"]), Softmax()]
    selection: list[Step] = [
        KeepColumns(learned["columns"]),
        FillBlanks(learned["fill"], bool(learned["zero_is_missing"])),
        Rescale(learned["centre"], learned["spread"]),
    ]
    match classifier:
        case "knn":
            return [*selection, NearestNeighbours(learned["points"], learned["members"])]
        case "nb":
            return [*selection, NaiveBayes(learned["means"], learned["variances"], learned["shares"])]
        case "lda":
            return [*selection, Linear(learned["slopes"], learned["offsets"]), Softmax()]
        case "dt":
            return [
                *selection,
                DecisionTree(learned["children"], learned["feature"], learned["threshold"], learned["shares"]),
            ]
    margins = SupportVectorMachine(learned["points"], learned["duals"], learned["intercepts"], learned["gamma"].item())
    classes = len(learned["intercepts"])
    return [*selection, margins, Linear(learned["slope"] * np.eye(classes), np.zeros(classes)), Softmax()]


def _outcome(task: Stored) -> Stored:
    return to_jsonable(Classes.of(task["name"], task["classes"], task.get("labels")))


def _settings(settings: Stored) -> Stored:
    """The recorded settings, whose mappings were lists of NAME=VALUE, with a table's two headers apart."""
    columns, classes = (
        {name.strip(): value.strip() for name, _, value in (item.partition("=") for item in settings.get(option, ()))}
        for option in ("columns", "classes")
    )
    for name, option in (("label", "label_column"), ("patient_id", "id_column")):
        if settings.get(option, name) != name:
            columns.setdefault(name, settings[option])
    return settings | {
        "columns": columns,
        "classes": {name: (text or name).split(",") for name, text in classes.items()},
    }
