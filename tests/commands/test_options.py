"""Every option of every command takes effect, or is refused."""

import dataclasses
import inspect
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from configured import options_taken_by, settings_of
from makers import TINY, make_cohort, make_table, read_rows, seeded_weights, write_rows

import featurekit
from featurekit import InputError, configuration, storage
from featurekit.cli import commands
from featurekit.commands.options import PARAMETERS
from featurekit.settings import Settings

QUICK = {"folds": 2, "repeats": 1, "permutations": 0, "classifier": "default"}
#: A value other than the default for each option that an input may have no use for.
STATED = {
    "modality": "MR", "phase_order": "plain", "crop": "whole", "slices": "all", "max_slices": 2, "window": "lung",
    "size": 64, "model": "resnet18", "precision": "float32", "weights": "w.pth", "device": "cuda", "export": "a.csv",
    "evidence": True, "keep_weights": True, "ignore": "age", "feature": "age", "keep": 5, "scheduler": "127.0.0.1:1",
    "penalty": "1se", "l1_ratio": 0.5,
    "horizon": 365, "resample": 0, "bin_width": 5, "bins": 8, "intensity_range": "0..9", "radiomics": True,
    "robustness": True, "drop_unstable": 0.5, "export_inputs": "headline", "categorical": "age", "continuous": "age",
    "time_unit": "days", "coordinates": "voxel", "slice_order": "position", "reduce_to": "box", "field_of_view": "40",
    "allow_air": True, "ring": 3, "ring_range": "0..9", "interpolation": "cubic", "outlier_cut": 3, "filter": "wavelet",
    "wavelet": "haar", "wavelet_level": 2, "rotation_invariant": True, "delta": "pre,post",
}  # fmt: skip
#: Settings that reach their stage under another name.
READ_AS = {"label_column": "columns", "id_column": "columns"}


@pytest.fixture
def consulted(monkeypatch):
    """The settings that are read by anything but the code that parses, copies and records them."""
    names = set()

    def watched(self, name):
        caller = sys._getframe(1)
        if caller.f_code.co_filename not in (configuration.__file__, dataclasses.__file__, storage.__file__):
            names.add(name)
        return object.__getattribute__(self, name)

    for stage in dataclasses.fields(Settings):
        if dataclasses.is_dataclass(stage.type):
            monkeypatch.setattr(stage.type, "__getattribute__", watched)
    return names


def without_modality(manifest):
    write_rows(manifest, [row | {"modality": ""} for row in read_rows(manifest)])


def walks(network):
    """Each command on each kind of input: its name, what must come first, and its options."""
    table, training = {"table": make_table()}, {"epochs": 1, "permutations": 5}

    def images():
        return featurekit.run(**network, **QUICK).model

    return {
        "check": ("check", None, {}),
        "extract": ("extract", None, network),
        "run": ("run", None, network | QUICK | {"classifier": "lda"}),
        "run a table": ("run", None, table | QUICK | {"classifier": "lda"}),
        "select-and-classify": ("select-and-classify", lambda: images() and None, QUICK | {"evidence": True}),
        "select-and-classify a table": ("select-and-classify", None, table | QUICK),
        "fine-tune": ("fine-tune", None, network | QUICK | training),
        "train-hlstm": ("train-hlstm", None, network | training | {"freeze": "all"}),
        "predict": ("predict", images, {"weights": network["weights"], "out": "new"}),
        "predict a table": ("predict", lambda: featurekit.run(**table, **QUICK).model, {"table": make_table(seed=1)}),
    }


@pytest.mark.parametrize("walk", walks({"weights": ""}))
def test_every_option_is_consulted_or_refused(manifest, network, consulted, walk):
    command, before, options = walks(network)[walk]
    function = getattr(featurekit, command.replace("-", "_"))
    without_modality(manifest)
    arguments = [model] if before and (model := before()) else []
    if walk == "predict":
        without_modality(make_cohort(Path(), 8, seed=1))
    consulted.clear()
    function(*arguments, **options)
    # Work on one core meets --workers, and a sound cohort meets --skip-bad.
    used = consulted | {"workers", "skip_bad"}
    used |= {"display_name", "excluded_before"}  # a report reads these from the stored settings
    for name in (name for name in options_taken_by(command) if READ_AS.get(name, name) not in used):
        assert name in STATED, f"{walk} never looks at {name}"
        with pytest.raises(InputError, match=r"[Ll]eave it out"):
            function(*arguments, **options | {name: STATED[name]})


@pytest.mark.parametrize("command", commands.commands)
def test_a_command_has_a_real_signature_and_documents_each_parameter(command):
    function = getattr(featurekit, command.replace("-", "_"))
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert parameter.annotation not in (parameter.empty, "Any")
        entry = re.search(rf"^\*?{name} : (.+)\n    \S", inspect.getdoc(function), re.MULTILINE)
        default = PARAMETERS[function][name].default
        assert (default is parameter.empty) == (parameter.default is parameter.empty)
        assert entry and (", default " in entry[1]) == (default not in (parameter.empty, None, "", (), {}))
    offered = {parameter.name for parameter in commands.commands[command].params}
    assert offered - {"as_json"} == parameters.keys() - {"options"}


def test_a_docstring_has_the_defaults_of_its_command():
    assert "size : int, default 128" in featurekit.run.__doc__
    assert "size : int, default 224" in featurekit.train_hlstm.__doc__


@pytest.mark.parametrize("name", featurekit.__all__)
def test_every_public_name_exists(name):
    assert getattr(featurekit, name).__name__ == name


@pytest.mark.parametrize(
    ("name", "spellings", "expected"),
    [
        ("model", ["vgg16", ["vgg16"], ("vgg16", "vgg16")], ("vgg16",)),
        ("columns", ["mask=", ["mask = "], {"mask": ""}], {"mask": ""}),
        ("classes", [["a=1, 2", "3"], {"a": "1,2", 3: 3}, {"a": [1, 2], "3": ["3"]}], {"a": ("1", "2"), "3": ("3",)}),
        ("out", ["results", Path("results")], "results"),
        ("positive", ["1", 1, np.int64(1)], "1"),
        ("folds", [3, np.int64(3)], 3),
    ],
)
def test_the_spellings_of_an_option_give_one_setting(name, spellings, expected):
    for spelling in spellings:
        assert configuration.given_options(settings_of(**{name: spelling})) == {name: expected}


def test_what_is_inherited_yields_to_study_toml_and_to_the_caller():
    Path("study.toml").write_text('modality = "MR"\n[columns]\nsite = "a"')
    inherited = {"modality": "CT", "skip_bad": True, "columns": {"mask": "", "site": "b", "label": "c"}}
    cohort = configuration.with_defaults(settings_of(label_column="d"), **inherited).cohort
    assert (cohort.modality, cohort.skip_bad, cohort.columns) == ("MR", True, {"mask": "", "site": "a", "label": "d"})


def test_label_and_id_columns_are_the_same_for_manifests_and_tables(manifest, network):
    rows = [
        row | {"Case": row["patient_id"], "old": "yes" if int(row["age"]) > 64 else "no"} for row in read_rows(manifest)
    ]
    write_rows(manifest, [row | {"patient_id": "all"} for row in rows])
    summary = featurekit.run(label_column="old", id_column="Case", **network, **QUICK).summary
    assert summary["task"]["classes"] == ["no", "yes"] and summary["counts"]["patients"] == 24
    table = make_table().assign(side=["left", "left", "right"] * 20)
    results = featurekit.select_and_classify(table=table, columns={"label": "side"}, **QUICK)
    assert results.summary["task"]["classes"] == ["left", "right"]
    with pytest.raises(InputError, match="Give one of them"):
        featurekit.run(label_column="old", columns={"label": "site"})


def test_a_column_on_the_command_line_joins_those_of_study_toml():
    Path("study.toml").write_text('[columns]\nmask = ""\nlabel = "a"')
    assert settings_of(label_column="b").cohort.columns == {"mask": "", "label": "b"}


def test_select_and_classify_does_not_pass_over_what_it_is_told_of_the_images(manifest, network):
    featurekit.extract(**network)
    with pytest.raises(InputError, match="other weights"):
        featurekit.select_and_classify(weights=seeded_weights(TINY, "other.safetensors", 1), **QUICK)
    Path("study.toml").write_text('window = "lung"')
    with pytest.raises(InputError, match=r"window = lung.*featurekit extract"):
        featurekit.select_and_classify(**QUICK)
    featurekit.extract(**network)
    assert featurekit.select_and_classify(**QUICK).summary["images"]["crop"]["window"] == "lung"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fine-tune", "--keep-weights"], "No such option"),
        (["train-hlstm", "--keep-weights"], "always saved whole"),
        (["run", "--evidence", "--headline", "svm"], "--evidence"),
        (["run", "--manifest", "a.csv", "--table", "b.csv"], "Give one of them"),
        (["check", "--crop", "masked", "--column", "mask="], "--crop masked"),
    ],
)
def test_an_option_without_effect_is_refused(manifest, cli, arguments, message):
    assert message in cli(*arguments, status=2)
