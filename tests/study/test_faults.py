"""Interruptions, full disks and rivals. benchmarks/kills.py kills real processes at random moments."""

import errno
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from makers import files_in, flags, make_table, study_files

import featurekit
from featurekit import InputError
from featurekit.extractors.cache import CacheFolder
from featurekit.selection import ImportanceSelector
from featurekit.validation import checkpoints

pytestmark = pytest.mark.slow

QUICK = {"folds": 3, "repeats": 2, "permutations": 20, "classifier": "default", "workers": 1}


def failing(function, error, at):
    """`function`, but for the call with that number. Its `calls` counts them."""

    def wrapped(*arguments, **options):
        wrapped.calls += 1
        if wrapped.calls == at:
            raise error
        return function(*arguments, **options)

    wrapped.calls = 0
    return wrapped


def test_ctrl_c_in_extract_keeps_what_is_done(manifest, network, cli, monkeypatch):
    monkeypatch.setattr(CacheFolder, "put", failing(CacheFolder.put, KeyboardInterrupt, 11))
    assert "Finished work is kept" in cli("extract", *flags(network), status=130)
    assert featurekit.extract(**network).extraction.computed == 28 - 10


def test_an_interrupted_study_redoes_only_unfinished_fits(monkeypatch):
    expected = featurekit.select_and_classify(table=make_table(), out="whole", **QUICK)
    monkeypatch.setattr(checkpoints, "write_record", writes := failing(checkpoints.write_record, KeyboardInterrupt, 5))
    with pytest.raises(KeyboardInterrupt):
        featurekit.select_and_classify(table=make_table(), **QUICK)
    resumed = featurekit.select_and_classify(table=make_table(), **QUICK)
    assert writes.calls == 6 + 1 + 3 + 1  # folds, the final fit, permutations, and the write that failed
    assert resumed.predictions.equals(expected.predictions)


def test_checkpoints_of_other_data_are_not_used(monkeypatch):
    monkeypatch.setattr(checkpoints, "write_record", failing(checkpoints.write_record, KeyboardInterrupt, 9))
    with pytest.raises(KeyboardInterrupt):
        featurekit.select_and_classify(table=make_table(), **QUICK)
    one, other = (
        featurekit.select_and_classify(table=make_table(shift=0), out=out, **QUICK) for out in ("featurekit-out", "b")
    )
    assert one.predictions.equals(other.predictions)


@pytest.mark.parametrize("write", range(1, 6))
def test_a_full_disk_leaves_the_previous_results_whole(monkeypatch, write):
    before = study_files(folder := featurekit.select_and_classify(table=make_table(), **QUICK).folder)
    monkeypatch.setattr(os, "fsync", failing(os.fsync, OSError(errno.ENOSPC, "No space left on device"), write))
    with pytest.raises(InputError, match="No space left"):
        featurekit.select_and_classify(table=make_table(seed=1), **QUICK)
    assert study_files(folder) == before


def test_nothing_is_written_beside_the_data(manifest, network, tmp_path_factory):
    before = files_in(".")
    featurekit.run(out=tmp_path_factory.mktemp("elsewhere"), **network, **QUICK)
    assert files_in(".") == before


@pytest.mark.parametrize("command", ["extract", "check", "run"])
def test_an_output_folder_that_cannot_be_made_is_named(manifest, network, cli, command):
    options = [] if command == "check" else flags(network)
    assert "--out" in cli(command, *options, "--out", "manifest.csv/out", status=2)


def test_two_runs_at_once_on_one_cache(manifest, network):
    command = [sys.executable, "-m", "featurekit", "run", *flags(network | QUICK)]
    rivals = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    expected = featurekit.run(out="alone", **network, **QUICK)
    assert [rival.wait() for rival in rivals] == [0, 0]
    assert featurekit.Results.load("featurekit-out/labels").predictions.equals(expected.predictions)
    assert not Path("featurekit-out/labels/earlier-1").exists()


@pytest.mark.parametrize(
    ("where", "error"),
    [("cohort.reading.make_crops", IndexError), ("imaging.images.nifti.read_volumes", MemoryError)],
)
def test_a_fault_that_is_not_the_files_drops_no_patient(manifest, network, monkeypatch, where, error):
    monkeypatch.setattr(f"featurekit.{where}", failing(None, error, 1))
    with pytest.raises(error):
        featurekit.extract(skip_bad=True, workers=1, **network)


def test_forests_stay_quiet_when_a_thread_has_emptied_the_warning_filters(monkeypatch, recwarn):
    choose = ImportanceSelector._choose
    monkeypatch.setattr(ImportanceSelector, "_choose", lambda *given: warnings.resetwarnings() or choose(*given))
    featurekit.run(table=make_table(), classifier="lda", folds=2, repeats=1, permutations=0)
    assert not [warning for warning in recwarn if "delayed" in str(warning.message)]
