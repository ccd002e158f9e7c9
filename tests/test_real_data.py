"""Files from real scanners and programs, which are not part of the repository."""

import json

import pytest
from click.testing import CliRunner

import featurekit
from featurekit.cli import commands


def agrees(result, expected):
    if causes := expected.get("error_mentions"):
        return result.exit_code == 2 and any(cause.lower() in result.output.lower() for cause in causes)
    tolerance = {"rel": expected["rel_tol"]}
    found = json.loads(result.stdout) if result.exit_code == 0 else {}
    names = expected.keys() & {"voxels", "mean", "roi_voxels", "roi_mean"}
    return names and all(found.get(name) == pytest.approx(expected[name], **tolerance) for name in names)


def test_format_cases(real_data):
    folder, wrong = real_data / "formats", []
    for case in json.loads((folder / "cases.json").read_bytes()):
        options = {
            "--mask": case.get("mask") and folder / case["mask"],
            "--roi": case.get("label"),
            "--series": case.get("series"),
        }
        given = [str(part) for pair in options.items() if pair[1] is not None for part in pair]
        result = CliRunner().invoke(
            commands, ["inspect", str(folder / case["image"]), "--json", *given], catch_exceptions=False
        )
        if not any(agrees(result, case[key]) for key in ("expect", "or_expect") if key in case):
            wrong.append((case["id"], result.output))
    assert not wrong


def test_the_bladder_cohort(real_data):
    results = featurekit.run(real_data / "cohorts" / "bladder_mri" / "manifest.csv", task="nmibc_vs_mibc")
    assert results.auc.estimate >= 0.87 and "site alone" in results.summary["findings"][0]
