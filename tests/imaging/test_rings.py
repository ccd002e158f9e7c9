"""The ring around a lesion, against the volumes of exact shells."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import make_cohort

import featurekit
from featurekit.errors import InputError
from featurekit.extractors.radiomics.measuring import MeasurementRecord, measure
from featurekit.imaging.crops import make_crops
from featurekit.imaging.regions import studied_region
from featurekit.imaging.volume import UNPLACED, Mask, Volume
from featurekit.settings import CropSettings, RadiomicsSettings, RegionSettings


def ball(spacing, radius, fill=lambda z, y, x: 0 * (z + y + x) + 40, **ring):
    """A synthetic CT, and a ball in it with a ring."""
    along = np.ix_(*((np.arange(int(70 / step)) + 0.3) * step - 35 for step in spacing))
    image = Volume.from_array(Path("ct"), fill(*along), UNPLACED * [*spacing, 1])
    inside = Mask.trimmed(np.zeros(3, int), sum(axis**2 for axis in along) <= radius**2)
    return image, studied_region(image, inside, RegionSettings(**ring), "CT")


def measured(image, mask, **settings):
    arrays = measure(image, mask, RadiomicsSettings(**settings), "CT")
    return pd.Series(arrays["values"], MeasurementRecord.of(arrays).columns.names)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (2.5, 0.7, 0.7), (3, 0.9, 0.6)])
@pytest.mark.parametrize(("radius", "width"), [(10, 3), (20, 5), (12, 10)])
def test_a_ring_has_the_volume_of_the_exact_shell(spacing, radius, width):
    volume = measured(*ball(spacing, radius, ring=width))[f"ring_{width}mm_morph_vol_approx"]
    assert volume == pytest.approx(4 / 3 * math.pi * ((radius + width) ** 3 - radius**3), rel=0.075)


@pytest.mark.parametrize("width", [3, 5, 10])
def test_a_ring_around_a_cuboid_has_steiners_volume(width):
    """Unlike a ball, this shape is exactly what thick slices hold."""
    image, _ = ball((2.5, 0.7, 0.8), 1)
    inside = Mask(np.array([10, 35, 30]), np.ones((8, 30, 25), bool))
    mask, (a, b, c) = studied_region(image, inside, RegionSettings(ring=width), "CT"), (20, 21, 20)
    exact = 2 * (a * b + b * c + a * c) * width + math.pi * (a + b + c) * width**2 + 4 / 3 * math.pi * width**3
    assert measured(image, mask)[f"ring_{width}mm_morph_vol_approx"] == pytest.approx(exact, rel=0.05)


def test_around_an_outline_in_one_slice_the_ring_keeps_to_that_slice():
    image, mask = ball((2, 0.7, 0.7), 15, lambda z, y, x: 0 * (y + x) + z + 40, ring=5)
    middle = len(mask.voxels) // 2
    mask = replace(mask, start=np.add(mask.start, [middle, 0, 0]), voxels=mask.voxels[middle : middle + 1])
    assert measured(image, mask)["ring_5mm_stat_range"] == 0


def air_and_bone(z, y, x):
    return 0 * (z + y) + np.select([x < -12, x > 12], [-1000.0, 900.0], 40.0)


def test_air_and_bone_are_left_out_unless_the_range_is_widened():
    values = measured(*ball((1, 1, 1), 10, air_and_bone, ring=6))
    assert values["ring_6mm_stat_min"] == values["ring_6mm_stat_max"] == 40
    values = measured(*ball((1, 1, 1), 10, air_and_bone, ring=6, ring_range="-1000..1000"))
    assert values["ring_6mm_stat_range"] == 1900


def test_a_ring_wholly_in_air_is_missing_and_the_lesion_is_still_measured():
    values = measured(*ball((1, 1, 1), 10, lambda z, y, x: np.where(z**2 + y**2 + x**2 <= 100, 40.0, -1000), ring=3))
    assert values["stat_mean"] == 40 and values.filter(like="ring").isna().all()


def test_a_crop_holds_the_whole_ring_in_true_millimetres():
    crops, _ = make_crops(*ball((2.5, 0.7, 0.7), 10, lambda z, y, x: z + y + x, ring=10), CropSettings(), 96, "CT")
    for ring, mask in zip(crops.rings, crops.masks):
        assert not ring[[0, -1]].any() and not ring[:, [0, -1]].any()
        assert ring.sum() / mask.sum() == pytest.approx((20**2 - 10**2) / 10**2, rel=0.08)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"ring_range": "0..9"}, "without --ring"), ({"ring": 3, "ring_range": "wide"}, "--ring-range")],
)
def test_a_range_that_cannot_work_is_refused(manifest, options, words):
    with pytest.raises(InputError, match=words):
        featurekit.check(**options)


@pytest.mark.parametrize(
    ("options", "words"), [({"ring": 0.5}, "too narrow"), ({"ring": 5, "reduce_to": "click"}, "a click does not say")]
)
def test_a_ring_that_means_nothing_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        ball((1, 1, 1), 10, **options)


def test_empty_and_incomplete_rings_are_counted(network):
    options = network | {"model": f"{network['model']}+radiomics", "ring": 6, "ring_range": "500..600"}
    said = str(featurekit.extract(make_cohort(Path("few"), 1), **options))
    assert said.count("In 2 scans the peritumoral region held no voxel") == 2 and "edge of the image" in said


def test_on_a_sheared_grid_the_ring_ends_with_the_scan():
    image, _ = ball((1, 1, 1), 1)
    sheared = replace(image, affine=image.affine + np.outer(image.affine[:, 1], [0.05, 0, 0, 0]))
    at_the_end = Mask(np.array([0, 30, 30]), np.ones((6, 10, 10), bool))
    plain, tilted = (
        measured(one, studied_region(one, at_the_end, RegionSettings(ring=5), "CT"))["ring_5mm_morph_vol_approx"]
        for one in (image, sheared)
    )
    assert tilted == pytest.approx(plain, rel=0.03)


def test_a_network_pools_the_ring_and_a_saved_model_keeps_it(manifest, network):
    options = {"folds": 2, "repeats": 1, "permutations": 0, "radiomics": False}
    results = featurekit.run(
        task="nmibc_vs_mibc", ring=4, export="a.csv", export_inputs="headline", **network, **options
    )
    columns = pd.read_csv("a.csv").columns
    assert columns.str.startswith("ring_4mm_stage").sum() == columns.str.startswith("stage").sum() > 0
    assert "over the peritumoral region" in results.report.read_text(encoding="utf-8")
    new = make_cohort(Path("new"), 4, seed=1)
    assert len(featurekit.predict(results.model, new, weights=network["weights"]).predictions) == 5
