"""Builds a command's `Settings` from its options and study.toml. Every option is parsed and checked here, once."""

import difflib
import itertools
import math
import os
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

from featurekit.errors import InputError, listed
from featurekit.settings import (
    COMBINED,
    COMBINED_LASSO,
    COMMAND_DEFAULTS,
    FEW_PERMUTATIONS,
    JOIN,
    LASSO,
    LEAST_DEVIANCE,
    MANIFEST,
    ONE_STANDARD_ERROR,
    RADIOMICS,
    SURVIVAL_TASK,
    WAVELET,
    RadiomicsSettings,
    RegionSettings,
    Settings,
    TaskSettings,
)

STUDY_FORMAT = 1
_PATHS = ("out", "weights", "table", "export")
_MACHINE_OPTIONS = (*_PATHS, "workers", "device", "scheduler", "export_inputs")
_TASK_OPTIONS = ("task", "classes", "positive")
_BINNING_OPTIONS = ("bin_width", "bins")
_THRESHOLD_OPTIONS = ("sensitivity", "specificity")
_TASKS_WITHOUT_THRESHOLD = (SURVIVAL_TASK, "regression")
RADIOMICS_OPTIONS = tuple(spec.name for spec in fields(RadiomicsSettings))
REGION_OPTIONS = tuple(spec.name for spec in fields(RegionSettings))
_IMAGE_OPTIONS = (
    "modality", "phase_order", "crop", "slices", "max_slices", "window", "size", "model", "precision", "weights",
    "export", "export_inputs", "keep_weights", "evidence", "radiomics", "robustness", "drop_unstable",
    *RADIOMICS_OPTIONS, *REGION_OPTIONS,
)  # fmt: skip
#: Options that are another way to write a --column, and the column of each.
_COLUMN_OPTIONS = {"label_column": "label", "id_column": "patient_id"}
_KIND_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


@dataclass(frozen=True)
class Option:
    """An option's help text, default and allowed values. Its type is that of its default, or else `item`."""

    help: str
    metavar: str | None = None
    default: Any = ""
    choices: tuple[str, ...] = ()
    least: float = -math.inf
    most: float = math.inf
    flag: str = ""  # the command-line flag, if it differs from the option's name
    item: type = str  # the value type of an option that repeats, or has no default
    by_phase: bool = False  # whether PHASE=VALUE gives a phase a value of its own
    any_number: bool = False  # whether it is an argument that may be given any number of times


_STAGES: dict[str, Any] = {spec.name: spec.type for spec in fields(Settings) if is_dataclass(spec.type)}
OPTIONS = {
    **{
        spec.name: Option(default=getattr(stage(), spec.name), **spec.metadata)
        for stage in _STAGES.values()
        for spec in fields(stage)
    },
    "label_column": Option("The header of the column with the outcome.", "HEADER", "label"),
    "id_column": Option("The header of the column with the patient IDs.", "HEADER", "patient_id"),
}


_LEARNERS = (*OPTIONS["classifier"].choices, COMBINED, COMBINED_LASSO)


def flag_of(name: str, option: Option) -> str:
    """Return an option's command-line flag, such as --bin-width."""
    return "--" + (option.flag or name.replace("_", "-"))


def configure(command: str, manifest: Any, options: Mapping[str, Any]) -> Settings:
    """Build a command's settings from its defaults, then the study.toml beside the manifest or table, then `options`.

    `options` has every option that the command takes, with None for those that the caller left out.
    """
    if options.get("table") is not None and (_is_frame(manifest) or str(manifest) != MANIFEST):
        raise InputError("--manifest and --table each name the cohort. Give one of them.")
    estimators = _own_estimators(options.get("classifier"))
    options = {name: None if value is None else _parsed(name, value) for name, value in options.items()}
    settings = _merge_layers(command, manifest, options, {}, estimators)
    _check_covariate_options(settings)
    if settings.cohort.table is None:
        refuse_options(settings, ["ignore"], "is for the columns of a --table, and this cohort is of images")
        return settings
    refuse_options(settings, _IMAGE_OPTIONS, "is for images, and this cohort is a table of features")
    if settings.runtime.device not in ("auto", "cpu"):
        refuse_options(settings, ["device"], "is for a network, and a table of features needs none")
    return settings


def with_defaults(settings: Settings, **options: Any) -> Settings:
    """Rebuild the settings with `options` in place of the defaults. study.toml and the caller still take precedence."""
    inherited = {name: _parsed(name, value) for name, value in options.items()}
    return _merge_layers(settings.command, settings.manifest, settings.options, inherited, settings.estimators)


def given_options(settings: Settings) -> dict[str, Any]:
    """Return the options that the caller gave explicitly."""
    return {name: value for name, value in settings.options.items() if value is not None}


def refuse_options(settings: Settings, names: Iterable[str], why: str) -> None:
    """Raise InputError if the caller gave any of these options, which cannot take effect.

    Turning one off is allowed.
    """
    given = given_options(settings)
    in_force = [name for name in names if name in given and (given[name] or OPTIONS[name].default is None)]
    if flags := [flag_of(name, OPTIONS[name]) for name in in_force]:
        likewise = f", and likewise {listed(flags[1:])}" if flags[1:] else ""
        raise InputError(f"{flags[0]} {why}. Leave it out{likewise}.")


def recorded(settings: Settings) -> dict[str, Any]:
    """Return the option values that results.json records: all that the command takes, except machine-specific ones."""
    values = {option: settings.cohort.columns.get(column, column) for option, column in _COLUMN_OPTIONS.items()}
    for stage in _STAGES:
        values |= vars(getattr(settings, stage))
    inherited = [name for name in RADIOMICS_OPTIONS if values[name] != OPTIONS[name].default]  # from `extract`
    return {name: values[name] for name in (*settings.options, *inherited) if name not in _MACHINE_OPTIONS}


def read_study_file(source: object) -> tuple[Path | None, dict[str, Any]]:
    """Return the path of the study.toml beside a manifest or table, and its options (none if there is no such file)."""
    path = Path(source).parent / "study.toml" if isinstance(source, str | os.PathLike) else None
    return path, _read_study(path) if path and path.is_file() else {}


def as_list(value: Any) -> list[Any]:
    """Return a repeatable option's value as a list, whether it was given once, as a list or not at all."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def parse_pairs(value: Any, flag: str) -> dict[str, Any]:
    """Parse 'NAME=VALUE' items into a dict, in their order. A mapping is copied as it is."""
    if isinstance(value, Mapping):
        return dict(value)
    mapping: dict[str, str] = {}
    for item in dict.fromkeys(map(str, as_list(value))):
        name, equals, text = (part.strip() for part in item.partition("="))
        if not (name and equals):
            raise InputError(f"{flag} takes NAME=VALUE, and got {item!r}. Write a name, then =, then its value.")
        if name in mapping:
            raise InputError(f"{flag} names {name} twice, as {mapping[name]!r} and {text!r}. Give each name once.")
        mapping[name] = text
    return mapping


def _merge_layers(
    command: str, manifest: Any, options: Mapping[str, Any], inherited: Mapping[str, Any], estimators: Mapping[str, Any]
) -> Settings:
    """Build checked settings from the defaults, `inherited`, study.toml and `options`, each overriding those before."""
    given = {name: value for name, value in options.items() if value is not None}
    stored = read_study_file(given["table"] if _names_table(given) else manifest)[1]
    taken = set(options)
    if "table" in taken or "table" not in stored:  # otherwise they are the table's columns, not the manifest's
        taken.update(_COLUMN_OPTIONS)
    if given.keys() & {"task", "classes"} or command == "predict":  # a saved model brings its classes
        taken.difference_update(_TASK_OPTIONS)
        if given.get("task") != SURVIVAL_TASK:
            taken.discard("horizon")
    if given.get("task", stored.get("task")) != SURVIVAL_TASK and command != "predict":
        stored.pop("time_unit", None)
    if given.keys() & _BINNING_OPTIONS:  # the caller's binning replaces that of study.toml
        taken.difference_update(_BINNING_OPTIONS)
    if given.keys() & _THRESHOLD_OPTIONS or given.get("task") in _TASKS_WITHOUT_THRESHOLD:
        taken.difference_update(_THRESHOLD_OPTIONS)
    if "export_inputs" in taken:  # `extract` fits no model, but may export the primary model's inputs
        taken.add("headline")
    if _is_other_outcome(stored, given, inherited):
        taken.discard("outcome_name")
    stored = {name: value for name, value in stored.items() if name in taken}

    values = {**COMMAND_DEFAULTS.get(command, {}), **inherited, **stored, **given}
    values["columns"] = _columns(inherited) | _columns(stored) | _columns(given)
    if values.get("drop_unstable"):
        if given.get("robustness") is False:
            raise InputError("--drop-unstable needs the other outlines that --no-robustness turns off. Leave one out.")
        values["robustness"] = True
    if str(values.get("headline")).rpartition(":")[2] in (LASSO, COMBINED_LASSO, *estimators):
        values.setdefault("permutations", FEW_PERMUTATIONS)
    if not _names_table(values):
        values["table"] = None
    stages = {
        name: stage(**{spec.name: values[spec.name] for spec in fields(stage) if spec.name in values})
        for name, stage in _STAGES.items()
    }
    settings = Settings(command, manifest, options=options, estimators=estimators, **stages)
    _refuse_impossible(settings)
    return settings


def _refuse_impossible(settings: Settings) -> None:
    """Raise InputError for values that are out of range or contradict each other."""
    folds, backbone = settings.validation.folds, settings.backbone
    if folds == 1:
        raise InputError("--folds must be at least 2, not 1: one fold is tested while the others are trained on.")
    for reason, count in settings.paper.excluded_before.items():
        if not count.isdecimal():
            raise InputError(f"--excluded-before takes a number of patients, and got {count!r} for {reason!r}.")
    if 0 < backbone.size < 32:
        raise InputError(f"--size must be at least 32 pixels, not {backbone.size}. Or write 0 for the network's own.")
    for flag, names in (("--model", backbone.model), ("--architecture", settings.training.architecture)):
        if not names:
            raise InputError(f"{flag} needs at least one name. Give one, or leave the option out.")
    if not settings.regions.ring:
        refuse_options(settings, ["ring_range"], "has no effect without --ring")
    if WAVELET not in settings.radiomics.filter:
        refuse_options(
            settings, ["wavelet", "wavelet_level", "rotation_invariant"], "has no effect without --filter wavelet"
        )
    if not settings.output.export:
        refuse_options(settings, ["export_inputs"], "says what --export FILE writes, and no such file is named")
    networks = {part.strip() for name in backbone.model for part in name.split(JOIN)} - {RADIOMICS}
    if backbone.weights and len(networks) > 1 and not Path(backbone.weights).is_dir():
        raise InputError(
            f"A file of --weights is for one network, and --model names {len(networks)}. Name a folder that has a file "
            "for each, such as resnet50.safetensors."
        )
    if "repeats" in settings.options and not folds:
        raise InputError(f"{settings.command} cross-validates, so it needs --folds 2 or more.")
    if (headline := settings.grid.headline).rpartition(":")[2] not in (known := (*_LEARNERS, *settings.estimators)):
        raise InputError(
            f"--headline {headline} names no classifier. Write one of {listed(known, 20)}, perhaps after a network, as "
            "in resnet50:lda."
        )
    _refuse_impossible_threshold(settings.task)
    if impossible := [horizon for horizon in settings.task.horizon if not 0 < horizon < math.inf]:
        raise InputError(f"--horizon must be a time above 0, in the unit of the column time, not {impossible[0]:g}.")
    if settings.task.task == SURVIVAL_TASK:
        refuse_options(settings, ["ignore_censoring"], "is for a label, and survival allows for censoring")
    elif settings.task.horizon and "task" in settings.options:
        raise InputError("--horizon is a time at which survival is predicted. Leave it out, or add --task survival.")


def _check_covariate_options(settings: Settings) -> None:
    """Raise InputError if an option that describes a covariate names another column, or if two of them conflict."""
    cohort, given = settings.cohort, given_options(settings)
    for name in ("categorical", "continuous", *(["feature"] if cohort.table is None else [])):
        for header in given.get(name, ()):
            if header.casefold() not in map(str.casefold, cohort.covariate):
                raise InputError(f'--{name} {header!r} is no covariate. Add --covariate "{header}", or leave it out.')
    if both := sorted(set(cohort.categorical) & set(cohort.continuous)):
        raise InputError(f"--categorical and --continuous both name {both[0]!r}. Name it with one of them.")


def _refuse_impossible_threshold(task: TaskSettings) -> None:
    aims = {name: getattr(task, name) for name in _THRESHOLD_OPTIONS if getattr(task, name)}
    for name, share in aims.items():
        if not 0 < share < 1:
            raise InputError(f"--{name} must lie between 0 and 1, not {share:g}. For 90%, write --{name} 0.9.")
        if task.task in _TASKS_WITHOUT_THRESHOLD:
            raise InputError(f"--{name} sets a threshold between two classes, and {task.task} has none. Leave it out.")
    if len(aims) > 1:
        raise InputError("--sensitivity and --specificity each set the one threshold. Give one of them.")


def _is_other_outcome(stored: Mapping[str, Any], given: Mapping[str, Any], inherited: Mapping[str, Any]) -> bool:
    """Whether the caller chose other outcome columns than study.toml, whose name for the outcome would mislead."""
    was_survival = stored.get("task") == SURVIVAL_TASK
    is_survival = given.get("task") == SURVIVAL_TASK if given.keys() & {"task", "classes"} else was_survival
    before = _columns(stored)
    now = _columns(inherited) | before | _columns(given)
    names = ("time", "event", "start", "end") if is_survival else ("label",)
    return is_survival != was_survival or any(now[name] != before.get(name, name) for name in names if name in now)


def _is_frame(value: object) -> bool:
    return hasattr(value, "columns")  # an isinstance check would import pandas


def _names_table(options: Mapping[str, Any]) -> bool:
    return _is_frame(options.get("table")) or bool(options.get("table"))


def _columns(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the header that the options give each column, whether by --column, --label-column or --id-column."""
    columns = dict(options.get("columns", {}))
    for option, column in _COLUMN_OPTIONS.items():
        if option in options and columns.setdefault(column, options[option]) != options[option]:
            raise InputError(
                f"{flag_of(option, OPTIONS[option])} is {options[option]!r}, but --column says "
                f"{column}={columns[column]}. Give one of them."
            )
    return columns


def _read_study(path: Path) -> dict[str, Any]:
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Save it as UTF-8, with text in quotes, Windows paths in single ones."
        ) from error
    if (version := stored.pop("format", STUDY_FORMAT)) != STUDY_FORMAT:
        is_later = isinstance(version, int) and version > STUDY_FORMAT
        remedy = "Upgrade featurekit" if is_later else f"Write format = {STUDY_FORMAT}, without quotes"
        raise InputError(f"{path} has format {version!r}, and this release reads {STUDY_FORMAT}. {remedy}.")
    name_of_flag = {option.flag: name for name, option in OPTIONS.items() if option.flag}
    options = {}
    for key, value in stored.items():
        name = name_of_flag.get(key, key.replace("-", "_"))
        if name not in OPTIONS:
            close = difflib.get_close_matches(name, OPTIONS, 1)
            raise InputError(f"{path} has no setting {name!r}. " + (f"Is it {close[0]}?" if close else "See --help."))
        try:
            options[name] = _parsed(name, path.parent / str(value) if name in _PATHS and value else value)
        except InputError as error:
            raise InputError(f"{path}, in the line of {key}: {error}") from None
    return options


def _parsed(name: str, value: Any) -> Any:
    """Convert an option's value, in any accepted form, to the type of its setting."""
    default = OPTIONS[name].default
    if name == "table":
        return value if _is_frame(value) else _checked(name, value, str)
    if name == "classes":
        return _classes(value)
    if name == "classifier":
        items = (item if isinstance(item, Mapping) else [_checked(name, item, str)] for item in as_list(value))
        return tuple(dict.fromkeys(itertools.chain(*items)))
    if name == "field_of_view" and isinstance(value, float):
        return f"{value:g}"
    if name == "filter":
        return tuple(dict.fromkeys(_checked(name, item, str).strip().lower() for item in as_list(value)))
    if name == "penalty":
        return _penalty(value)
    if OPTIONS[name].by_phase:
        return _by_phase(name, value)
    if isinstance(default, Mapping):
        mapping = parse_pairs(value, flag_of(name, OPTIONS[name]))
        return {str(key).strip(): _checked(name, item, str).strip() for key, item in mapping.items()}
    if isinstance(default, tuple):
        return tuple(dict.fromkeys(_checked(name, item, OPTIONS[name].item) for item in as_list(value)))
    return _checked(name, value, OPTIONS[name].item if default is None else type(default))


def _own_estimators(classifiers: Any) -> dict[str, Any]:
    """Return the estimators in the value of `classifier`, which is a mapping or a list of mappings and names."""
    estimators: dict[str, Any] = {}
    for item in as_list(classifiers):
        if hasattr(item, "fit"):
            raise InputError("An estimator needs a name for the report, as in classifier={'my model': estimator}.")
        estimators |= item if isinstance(item, Mapping) else {}
    for name, estimator in estimators.items():
        if not (isinstance(name, str) and name.strip()) or ":" in name:
            raise InputError(f"An estimator cannot be called {name!r}. Give it a name in words, without a colon.")
        if isinstance(estimator, type) or not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
            raise InputError(f"{name} is no scikit-learn estimator. Give an object such as LogisticRegression().")
    return estimators


def _penalty(value: Any) -> str:
    """Parse --penalty, which is one of two rules or a number above 0."""
    text = str(value).strip().casefold()
    with suppress(ValueError):
        if text in (LEAST_DEVIANCE, ONE_STANDARD_ERROR) or 0 < float(text) < math.inf:
            return text
    raise InputError(
        f"--penalty cannot be {value!r}. Write {LEAST_DEVIANCE}, {ONE_STANDARD_ERROR}, or a number above 0."
    )


def _by_phase(name: str, value: Any) -> Any:
    """Parse a per-phase option into one value for all phases, or into (phase, value) pairs.

    It accepts either of those, a mapping, or PHASE=VALUE items.
    """
    option = OPTIONS[name]
    values: dict[str, Any] = {}
    for item in value.items() if isinstance(value, Mapping) else as_list(value):
        pair = as_list(item.rsplit("=", 1) if isinstance(item, str) else item)
        phase, given = pair if len(pair) == 2 else ("", item)
        if isinstance(given, str) and option.item is not str:
            with suppress(ValueError):
                given = option.item(given)
        checked = _checked(name, given, option.item)
        if values.setdefault(str(phase).strip(), checked) != checked:
            whose = f"the phase {phase}" if phase else "all phases"
            raise InputError(f"{flag_of(name, option)} has two values for {whose}. Give one.")
    return tuple(values.items()) if values.keys() - {""} else values.get("", option.default)


def _classes(value: Any) -> dict[str, tuple[str, ...]]:
    """Parse --class into the labels of each class."""
    if not isinstance(value, Mapping):
        items = [_checked("classes", item, str) for item in as_list(value)]
        # A label without NAME= is a class of its own.
        value = parse_pairs([item if "=" in item else f"{item}={item}" for item in items], "--class")
    classes = {}
    for name, labels in value.items():
        texts = labels.split(",") if isinstance(labels, str) else map(str, as_list(labels))
        classes[str(name).strip()] = tuple(text.strip() for text in texts if text.strip())
    return classes


def _checked(name: str, value: Any, kind: type) -> Any:
    """Convert one value to the type `kind`, and check it against the option's choices and limits."""
    import msgspec  # imported late, so that --help stays fast

    option = OPTIONS[name]
    flag = flag_of(name, option)
    if hasattr(value, "dtype") and not getattr(value, "shape", True):
        value = value.item()  # one of numpy's scalars
    if kind is str and isinstance(value, os.PathLike | int):
        value = str(value)
    try:
        value = msgspec.convert(value, kind)
    except msgspec.ValidationError:
        raise InputError(f"{flag} must be {_KIND_NAMES[kind]}, not {value!r}.") from None
    if option.choices and value not in option.choices:
        raise InputError(f"{flag} cannot be {value!r}. Choose from {listed(option.choices)}.")
    if kind is float and math.isnan(value):
        raise InputError(f"{flag} must be {_KIND_NAMES[kind]}, not {value!r}.")
    if kind in (int, float) and not option.least <= value <= option.most:
        most = f" and at most {option.most:,}" if option.most < math.inf else ""
        raise InputError(f"{flag} must be at least {option.least}{most}, not {value}.")
    return value
