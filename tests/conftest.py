import gc
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from figures import blank_files, rendering
from makers import TINY, make_cohort, make_phased_cohort, seeded_weights

import featurekit
from featurekit.cli import commands
from featurekit.parallel import GC_THRESHOLD


def pytest_configure(config):
    """Give each of xdist's workers, which start later, one core. Tests of parallel work name their own `workers`."""
    gc.set_threshold(GC_THRESHOLD)
    if config.getoption("numprocesses", None):
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def converted_networks(tmp_path_factory):
    """They are kept apart from the user's."""
    os.environ["FEATUREKIT_CACHE"] = str(tmp_path_factory.mktemp("converted"))


@pytest.fixture(scope="session", autouse=True)
def blank_figure_files():
    """Figures are drawn, but saved as blank ones unless a test is in `rendering`. Saving took a third of the suite."""
    with blank_files():
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    """Options for a tiny backbone with seeded weights, so that most tests download nothing."""
    weights = seeded_weights(TINY, tmp_path_factory.mktemp("weights") / "tiny.safetensors")
    return {"model": TINY, "weights": str(weights), "size": 32, "precision": "float32"}


@pytest.fixture(scope="session")
def shared_cohort(tmp_path_factory):
    return make_cohort(tmp_path_factory.mktemp("cohort"))


@pytest.fixture(scope="session")
def phased(tmp_path_factory):
    """A liver-like manifest that tests must not change."""
    return make_phased_cohort(tmp_path_factory.mktemp("phased"))


@pytest.fixture
def manifest(shared_cohort, tmp_path):
    """A copy of the cohort in the current folder."""
    shutil.copytree(shared_cohort.parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / "manifest.csv"


@pytest.fixture(scope="session")
def study(shared_cohort, network, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    options = {"task": "nmibc_vs_mibc", "folds": 4, "repeats": 2, "permutations": 99, "covariate": "age"}
    with rendering():
        return featurekit.run(shared_cohort, out=out, **options, **network)


@pytest.fixture
def cli():
    def invoke(*arguments, status=0):
        result = CliRunner().invoke(commands, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("FEATUREKIT_TEST_DATA")):
        pytest.skip("FEATUREKIT_TEST_DATA names no folder of real cohorts and format cases")
    return Path(folder)
