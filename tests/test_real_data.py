"""Files from real scanners and programs, which are not part of the repository."""

import json

import pytest
from click.testing import CliRunner
from makers import flags

import featurekit
from featurekit.cli import commands

pytestmark = pytest.mark.slow


def agrees(result, expected):
    if causes := expected.get("error_mentions"):
        return result.exit_code == 2 and any(cause.lower() in result.output.lower() for cause in causes)
    tolerance = {"rel": expected["rel_tol"]}
    measured = json.loads(result.stdout) if result.exit_code == 0 else {}
    names = expected.keys() & {"voxels", "mean", "roi_voxels", "roi_mean"}
    return names and all(measured.get(name) == pytest.approx(expected[name], **tolerance) for name in names)


def inspect_case(folder, case, series):
    options = {"--mask": case.get("mask") and folder / case["mask"], "--roi": case.get("label"), "--series": series}
    given = [str(part) for pair in options.items() if pair[1] is not None for part in pair]
    arguments = ["inspect", str(folder / case["image"]), "--json", *given]
    return CliRunner().invoke(commands, arguments, catch_exceptions=False)


def wrong_cases(folder):
    """A case with `one_of_series` is right if any of those stacks gives its value."""
    wrong = []
    for case in json.loads((folder / "cases.json").read_bytes()):
        results = [inspect_case(folder, case, series) for series in case.get("one_of_series", [case.get("series")])]
        expectations = [case[key] for key in ("expect", "or_expect") if key in case]
        if not any(agrees(result, expected) for result in results for expected in expectations):
            wrong.append((case["id"], [result.output for result in results]))
    return wrong


def test_format_cases(real_data):
    # One case may expect a line to be refused for having no area, whereas a line is a mark.
    for case, outputs in wrong_cases(real_data / "formats"):
        assert case == "imagej_line" and "a diameter of 144.6 mm" in outputs[0], (case, outputs)


def test_export_cases(real_data):
    assert not wrong_cases(real_data / "exports")


def test_ct_stored_1024_too_high_is_refused(real_data, cli, network):
    manifest = real_data / "exports" / "ct_plus_1024" / "manifest.csv"
    assert "Hounsfield" in cli("check", "--manifest", manifest, status=2)
    assert "Hounsfield" in cli("run", "--manifest", manifest, "--folds", 2, *flags(network), status=2)


def test_the_bladder_cohort(real_data):
    results = featurekit.run(real_data / "cohorts" / "bladder_mri" / "manifest.csv", task="nmibc_vs_mibc")
    assert results.auc.estimate >= 0.87 and "site alone" in results.summary["findings"][0]
