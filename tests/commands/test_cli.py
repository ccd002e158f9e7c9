import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from makers import flags, lesion, save

from featurekit.cli import commands

#: Runs the command line, fails on any use of the network, and names the heavy libraries that were imported.
WATCHED = """
import atexit, os, sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("connection:", arguments, flush=True)
        os._exit(9)
sys.addaudithook(watch)
atexit.register(lambda: print("imported:", *sorted({"numpy", "sklearn", "torch"} & set(sys.modules))))
from featurekit.cli import main
main()
"""


def imported(*arguments):
    done = subprocess.run([sys.executable, "-c", WATCHED, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stdout + done.stderr
    return done.stdout.splitlines()[-1].split()[1:]


@pytest.mark.parametrize("name", commands.commands)
def test_every_command_has_help(cli, name):
    assert "Show this message" in cli(name, "--help")


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"]])
def test_help_imports_no_heavy_library(arguments):
    assert imported(*arguments) == []


@pytest.mark.slow
def test_commands_import_only_what_they_need_and_open_no_connection(manifest, cli, monkeypatch):
    monkeypatch.setenv("FEATUREKIT_CACHE", str(Path("kept").absolute()))
    backbone = ["--model", "resnet18.tv_in1k", "--size", 32]
    cli("extract", *backbone, "--out", "download")
    assert imported("check") == ["numpy"]
    shutil.rmtree("kept")
    assert imported("extract", *backbone, "--out", "converted") == ["numpy", "torch"]
    assert imported("extract", *backbone) == ["numpy"]  # another study finds the network converted
    assert imported("select-and-classify", "--folds", 3) == ["numpy", "sklearn"]
    assert imported("predict", "featurekit-out/labels") == ["numpy"]
    assert "torch" in imported("train-hlstm", *backbone, "--epochs", 1)
    assert "torch" in imported("fine-tune", *backbone, "--epochs", 1, "--folds", 2, "--classifier", "default")
    assert {path.stem for path in Path("featurekit-out/labels/figures").glob("*.svg")} >= {"roc", "f1", "embedding-map"}


def test_inspect_prints_json(cli):
    image, mask = lesion()
    facts = json.loads(cli("inspect", save(image, "a.nii"), "--mask", save(mask, "b.nii"), "--json"))
    assert (facts["voxels"], facts["roi_voxels"]) == (image.size, mask.sum())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--manifest", "none.csv"], "none.csv does not exist"),
        (["run", "--task", "bladder"], "Choose from normal_vs_cancer"),
        (["run", "--task", "ptc_vs_mibc"], "Class PTC has 0 patients"),
        (["run", "--window", "wide"], "not understood"),
        (["run", "--folds", "1"], "at least 2"),
        (["run", "--folds", "0"], "--folds"),
        (["run", "--covariate", "weight"], "no column 'weight'"),
        (["extract", "--export", "table.xls"], "neither"),
        (["extract", "--weights", "none.pth"], "none.pth does not exist"),
        (["predict", "nowhere"], "does not exist"),
    ],
)
def test_bad_input_exits_with_2_and_a_remedy(manifest, cli, arguments, message):
    assert message in cli(*arguments, status=2)


def test_the_two_commands_of_a_study(manifest, network, cli):
    cli("extract", *flags(network))
    output = cli("select-and-classify", "--class", "low=pTa", "--class", "high=T2b", "--folds", 3, "--positive", "low")
    assert "positive class: low" in output and "AUC" in output
    headline = json.loads(Path("featurekit-out/low_vs_high/results.json").read_bytes())["headline"]
    assert headline["auc"]["low"] <= headline["auc"]["estimate"] <= headline["auc"]["high"]
    assert (headline["extractor"], headline["classifier"]) == (network["model"], "default")
