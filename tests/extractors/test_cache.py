import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from makers import TINY, flags, lesion, read_rows, save, seeded_weights, write_rows

import featurekit
from featurekit import InputError
from featurekit.cohort import reading
from featurekit.cohort.manifest import read_manifest
from featurekit.extractors.base import BaseExtractor
from featurekit.extractors.cnn import recipe
from featurekit.extractors.crop_extractor import CropExtractor
from featurekit.extractors.extraction import extract_scans
from featurekit.extractors.features import Features, last_layer_name
from featurekit.settings import CohortSettings, CropSettings, RuntimeSettings

QUICK = {"folds": 3, "repeats": 1, "permutations": 0, "classifier": "default"}


def computed(*manifest, **options):
    return featurekit.extract(*manifest, **options).extraction.computed


def test_only_what_changed_is_computed_again(manifest, network):
    assert computed(**network) == 28
    write_rows(manifest, [row | {"label": "T1"} for row in reversed(read_rows(manifest))])
    assert computed(**network) == 0
    Path("moved").mkdir()
    for name in ("images", "masks", "manifest.csv"):
        shutil.move(name, "moved")
    assert computed("moved/manifest.csv", **network) == 0
    save(lesion(radius=5)[1], "moved/masks/p03_0.nii.gz")
    assert computed("moved/manifest.csv", **network) == 1
    assert computed("moved/manifest.csv", **network, window="lung") == 28
    assert computed("moved/manifest.csv", **network | {"weights": seeded_weights(TINY, "other.safetensors", 1)}) == 28


def test_a_damaged_entry_is_computed_again(manifest, network):
    before = featurekit.extract(**network).features()[TINY].values
    first, second = sorted(Path("featurekit-out/features", TINY).glob("*/*"))[:2]
    first.write_bytes(first.read_bytes()[:-5] + b"12345")
    second.write_bytes(b"")
    with pytest.raises(InputError, match="lacks 2 lesions"):
        featurekit.select_and_classify(**QUICK)
    again = featurekit.extract(**network)
    assert again.extraction.computed == 2 and np.array_equal(again.features()[TINY].values, before)


def test_a_cache_of_other_files_or_none_is_refused(manifest, network, cli):
    assert "featurekit extract" in cli("select-and-classify", status=2)
    cli("extract", *flags(network))
    assert "not xception" in cli("select-and-classify", "--model", "xception", status=2)
    save(lesion(99)[0], "images/p01_0.nii.gz")
    assert "made from other files" in cli("select-and-classify", status=2)


def test_one_bad_lesion_costs_no_other_and_goes_only_on_request(manifest, network):
    Path("images/p05_0.nii.gz").write_bytes(b"broken")
    with pytest.raises(InputError, match=r"(?s)row 8: .*p05_0.*--skip-bad"):
        featurekit.extract(**network)
    with pytest.raises(InputError, match="p05_0"):
        featurekit.select_and_classify(**QUICK)
    results = featurekit.select_and_classify(skip_bad=True, **QUICK)
    assert results.summary["counts"]["lesions"] == 27
    assert "p05, lesion 1" in results.report.read_text(encoding="utf-8")


def test_an_embedding_does_not_depend_on_the_cohort_or_the_workers(manifest, network):
    whole = featurekit.extract(**network, workers=2).features()[TINY].values
    alone = featurekit.extract(pd.read_csv(manifest)[-1:], **network, workers=1, out="alone")
    assert np.array_equal(alone.features()[TINY].values[0], whole[-1])


def test_the_export_holds_the_last_layer(manifest, network):
    vectors = featurekit.extract(**network, export="table.csv").features()[last_layer_name(TINY)].values
    featurekit.extract(**network, export="table.npz")
    table = pd.read_csv("table.csv")
    assert list(table.columns[:6]) == ["patient_id", "lesion_id", "label", "site", "f0", "f1"]
    assert np.array_equal(table.filter(regex=r"^f\d").to_numpy(np.float32), vectors)
    assert np.array_equal(np.load("table.npz")["features"], vectors)
    assert featurekit.select_and_classify(table="table.csv", **QUICK).summary["features"] == vectors.shape[1]


def test_what_an_earlier_reading_cached_is_not_served(manifest, network, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("featurekit.extractors.cache._READING", None)
        assert computed(**network) == 28
    assert computed(**network) == 28


def test_features_have_names(manifest, phased, network):
    plain, with_phases = (featurekit.extract(source, **network).features() for source in (manifest, phased))
    assert (plain[TINY].names[12], plain[TINY].names[-3]) == ("stage1_12", "log_volume")
    assert (with_phases[TINY].names[0], with_phases[last_layer_name(TINY)].names[1]) == ("plain_stage1_0", "plain_f1")
    for features in (*plain.values(), *with_phases.values()):
        assert len(set(features.names)) == features.values.shape[1] == sum(block.width for block in features.blocks)


def test_a_mistyped_window_is_refused_before_a_network_loads(manifest):
    with pytest.raises(InputError, match="window 'lugn' is not understood"):
        featurekit.extract(model="no_such_backbone", size=0, window="lugn")


class Brightness(BaseExtractor):
    name = "brightness"

    def preprocessor(self):
        return reading.Cropping(CropSettings(), 32)

    def fingerprint(self):
        return ("mean of the crops",)

    def compute(self, material):
        return {"mean": np.array([material.pixels.mean()])}

    def features(self, cohort, arrays_of_scan, summaries):
        means = np.array([arrays_of_scan(scan)["mean"] for scan in cohort.scans])
        return {self.name: Features.single_block(means, ["mean"])}


def test_a_scan_is_opened_once_for_all_extractors_and_equal_needs_are_met_once(manifest, monkeypatch):
    for name in ("open_image", "make_crops"):
        monkeypatch.setattr(reading, name, Mock(wraps=getattr(reading, name)))
    cohort, runtime = read_manifest(manifest, CohortSettings()), RuntimeSettings(workers=1)
    larger = CropExtractor(CropSettings(), 40)
    larger.name = "larger"
    extraction = extract_scans(cohort.scans, [Brightness(), CropExtractor(CropSettings(), 32), larger], runtime)
    assert (reading.open_image.call_count, reading.make_crops.call_count) == (28, 2 * 28)
    again = extract_scans(cohort.scans, [Brightness()], runtime)
    expected = [extraction.folders["crops"][scan]["pixels"].mean() for scan in cohort.scans]
    assert again.computed == 0 and again.features(cohort)["brightness"].values[:, 0].tolist() == expected


def test_a_file_of_weights_is_hashed_once_until_it_changes(manifest, network, monkeypatch):
    monkeypatch.setattr("featurekit.storage._MIN_AGE_NS", -(10**9))
    monkeypatch.setattr(recipe, "file_digest", Mock(wraps=recipe.file_digest))
    options = network | {"weights": shutil.copy(network["weights"], "own.safetensors")}
    featurekit.extract(**options)
    assert recipe.file_digest.call_count == 1
    seeded_weights(network["model"], "own.safetensors", 1)
    assert featurekit.extract(**options).extraction.computed == 28
