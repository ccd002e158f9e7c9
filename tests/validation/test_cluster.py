"""A real scheduler and two worker processes on loopback."""

import os

import numpy as np
import psutil
import pytest
from makers import TINY, make_table

import featurekit
from featurekit.cohort.manifest import read_manifest
from featurekit.extractors.cache import CacheFolder
from featurekit.extractors.crop_extractor import CropExtractor
from featurekit.extractors.extraction import extract_scans
from featurekit.settings import CohortSettings, CropSettings, RuntimeSettings
from featurekit.validation import checkpoints

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

OPTIONS = {"folds": 4, "repeats": 3, "permutations": 100, "classifier": ["lda", "svm"]}


@pytest.fixture
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "scheduler_port": 0,
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=False) as connected:
        yield connected


def killing(function, client, killed):
    """`function`, which kills a worker as the first result comes in."""
    victims = list(client.run(os.getpid).values())

    def wrapped(*arguments):
        if not killed:
            killed.append(victims[0])
            psutil.Process(victims[0]).kill()
        return function(*arguments)

    return wrapped


def test_extraction_equals_the_local_one_although_a_worker_dies(manifest, network, client, monkeypatch):
    expected, killed = featurekit.extract(out="local", **network).features()[TINY], []
    monkeypatch.setattr(CacheFolder, "put", killing(CacheFolder.put, client, killed))
    on_cluster = featurekit.extract(scheduler=client.scheduler.address, **network).features()[TINY]
    assert killed and np.array_equal(on_cluster.values, expected.values)


def test_stored_crops_equal_the_local_ones(manifest, client):
    scans, extractors = read_manifest(manifest, CohortSettings()).scans, [CropExtractor(CropSettings(), 32)]
    runtimes = RuntimeSettings(out="local"), RuntimeSettings(scheduler=client.scheduler.address)
    local, on_cluster = (extract_scans(scans, extractors, runtime).folders["crops"] for runtime in runtimes)
    assert all(np.array_equal(local[scan]["pixels"], on_cluster[scan]["pixels"]) for scan in scans)


def test_folds_and_permutations_equal_the_local_ones_although_a_worker_dies(client, monkeypatch):
    expected, killed = featurekit.select_and_classify(table=make_table(shift=0.3), out="local", **OPTIONS), []
    monkeypatch.setattr(checkpoints, "write_record", killing(checkpoints.write_record, client, killed))
    on_cluster = featurekit.select_and_classify(
        table=make_table(shift=0.3), scheduler=client.scheduler.address, **OPTIONS
    )
    assert killed and on_cluster.predictions.equals(expected.predictions)
    assert on_cluster.summary["headline"] == expected.summary["headline"]


def test_the_lasso_is_the_same_on_one_core_in_processes_and_on_a_cluster(client):
    options = {"table": make_table(shift=0.5), "headline": "lasso", "classifier": "default", "folds": 7, "repeats": 3}
    expected = featurekit.run(workers=1, permutations=9, out="one", **options)
    for where in ({"workers": 2}, {"scheduler": client.scheduler.address}):
        results = featurekit.run(permutations=9, out=next(iter(where)), **where, **options)
        assert results.predictions.equals(expected.predictions)
        assert all(results.summary[key] == expected.summary[key] for key in ("headline", "formulas", "lasso"))
