"""`run` embeds what its task needs, and a later task has the rest embedded."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
from makers import TINY, lesion, read_rows, save, seeded_weights, write_rows

import featurekit
from featurekit import InputError
from featurekit.cohort import reading

QUICK = {"folds": 3, "repeats": 1, "permutations": 0, "classifier": "default", "evidence": False, "workers": 1}
NARROW = {"classes": {"low": ["pTa"], "high": ["T2b"]}}
WIDE = {"classes": {"low": ["pTa", "T1"], "high": ["T2b"]}}


@pytest.fixture
def with_t1(manifest):
    """The narrow task leaves out the three lesions of stage T1."""
    rows = read_rows(manifest)
    write_rows(manifest, [row | {"label": "T1"} if row["patient_id"] in ("p02", "p04", "p08") else row for row in rows])


def records(name=TINY):
    return sorted(Path("featurekit-out/features", name).glob("*/[!.]*"))


def test_a_later_task_gets_what_a_whole_extraction_would_give(with_t1, network, monkeypatch):
    monkeypatch.setattr(reading, "make_crops", Mock(wraps=reading.make_crops))
    weights = shutil.copy(network["weights"], "first.safetensors")
    featurekit.run(**NARROW, **QUICK, **network | {"weights": weights})
    assert (len(records()), len(records("radiomics")), reading.make_crops.call_count) == (25, 25, 28)
    page = Path("featurekit-out/check.html").read_text(encoding="utf-8")
    assert page.count('<img alt="Crop"') == 28 and "Not readable" not in page

    shutil.move(weights, "moved.safetensors")
    with pytest.raises(InputError, match=r"did not need.*--weights"):
        featurekit.select_and_classify(**WIDE, **QUICK)
    with pytest.raises(InputError, match="weights"):
        featurekit.select_and_classify(**WIDE, **QUICK, weights=seeded_weights(TINY, "other.safetensors", 1))
    later = featurekit.select_and_classify(**WIDE, **QUICK, weights="moved.safetensors")
    featurekit.extract(**network, out="whole")
    assert later.predictions.equals(featurekit.select_and_classify(**WIDE, **QUICK, out="whole").predictions)


def test_damage_and_other_files_are_not_taken_for_deferral(with_t1, network):
    featurekit.run(**NARROW, **QUICK, **network, radiomics=False)
    records()[0].unlink()
    save(lesion(99)[0], "images/p02_0.nii.gz")
    with pytest.raises(InputError, match="lacks 2 lesions"):
        featurekit.select_and_classify(**WIDE, **QUICK)
    assert featurekit.extract(**network).extraction.computed == 4


def test_an_export_has_every_lesion(with_t1, network):
    featurekit.run(**NARROW, **QUICK, **network, radiomics=False, export="all.csv")
    assert len(read_rows(Path("all.csv"))) == 28


def test_lesions_outside_the_task_are_still_checked(with_t1, network):
    shutil.copy("images/p01_0.nii.gz", "images/p02_0.nii.gz")
    Path("images/p04_0.nii.gz").write_bytes(b"broken")
    with pytest.raises(InputError, match=r"(?s)p04_0.*--skip-bad"):
        featurekit.run(**NARROW, **QUICK, **network, radiomics=False)
    assert "p02 has the same image as patient p01" in Path("featurekit-out/check.html").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="p02 has the same image as patient p01"):
        featurekit.select_and_classify(**WIDE, **QUICK, skip_bad=True)


def test_radiomics_draws_thumbnails_only_for_what_shows_them(with_t1, monkeypatch):
    def pictures(results):
        return {path.name: path.read_bytes() for path in results.folder.glob("figures/*-[0-9].png")}

    for name in ("open_image", "make_crops"):
        monkeypatch.setattr(reading, name, Mock(wraps=getattr(reading, name)))
    options = {"folds": 3, "repeats": 1, "permutations": 0, "classifier": "default", "workers": 1, **NARROW}
    at_once = featurekit.run(model="radiomics", out="at-once", **options)
    assert (reading.open_image.call_count, reading.make_crops.call_count) == (28, 28)

    featurekit.extract(model="radiomics", workers=1)
    assert reading.make_crops.call_count == 28
    assert pictures(featurekit.select_and_classify(**options)) == pictures(at_once) != {}
    featurekit.run(model="radiomics", **options)
    assert Path("featurekit-out/check.html").read_bytes() == Path("at-once/check.html").read_bytes()
