"""The texture families, against IBSI's formulas as plain loops over full matrices, and against its digital phantom."""

import csv
import tracemalloc
from collections import Counter
from itertools import permutations, product

import nibabel
import numpy as np
import pytest
from scipy import ndimage

from featurekit.extractors.radiomics import texture

pytestmark = pytest.mark.filterwarnings("error")
MODES = ["3D", "2D"]


def phantom(seed, shape=(4, 5, 6), levels=(1, 2, 3, 5), filled=0.8):
    random = np.random.default_rng(seed)
    return random.choice(levels, shape) * (random.random(shape) < filled)


def moved(voxel, step, times=1):
    return tuple(index + times * change for index, change in zip(voxel, step))


def entropy(probabilities):
    probabilities = probabilities[probabilities > 0]
    return -(probabilities * np.log2(probabilities)).sum()


def cooccurrence(region, step, highest):
    pairs = [(level, region[moved(voxel, step)]) for voxel, level in region.items() if moved(voxel, step) in region]
    if not pairs:
        return [np.nan] * 25
    levels = sorted(set(region.values()))
    p = np.zeros((len(levels), len(levels)))
    for first, second in pairs:
        p[levels.index(first), levels.index(second)] += 1
    p = (p + p.T) / (2 * len(pairs))
    i, j = np.meshgrid(levels, levels, indexing="ij")
    gap = abs(i - j)
    mean = (p * i).sum()
    variance = (p * (i - mean) ** 2).sum()
    independent = np.outer(p.sum(0), p.sum(0))
    hxy1 = -(p[p > 0] * np.log2(independent[p > 0])).sum()

    def distribution(values):
        average = (p * values).sum()
        return average, (p * (values - average) ** 2).sum(), entropy(np.bincount(values.ravel(), p.ravel()))

    weights = [p, gap**2, gap, 1 / (1 + gap), 1 / (1 + gap / highest), 1 / (1 + gap**2), 1 / (1 + (gap / highest) ** 2)]
    return [
        *(p.max(), mean, variance, entropy(p), *distribution(gap), *distribution(i + j)),
        *((p * weight).sum() for weight in weights),
        (p[gap > 0] / gap[gap > 0] ** 2).sum(),
        (p * (i - mean) * (j - mean)).sum() / variance if variance else np.nan,
        (p * i * j).sum(),
        *((p * (i + j - 2 * mean) ** power).sum() for power in (2, 3, 4)),
        (entropy(p) - hxy1) / entropy(p.sum(0)) if variance else np.nan,
        np.sqrt(max(0, 1 - np.exp(-2 * (entropy(independent) - entropy(p))))),
    ]


def by_level_and_size(things, voxels):
    i, j = np.array(things, float).T
    count = len(things)
    p = np.array(list(Counter(things).values())) / count
    powers = [(0, -2), (0, 2), (-2, 0), (2, 0), (-2, -2), (2, -2), (-2, 2), (2, 2)]
    squares = [sum(number**2 for number in Counter(values).values()) for values in (i, j)]
    return [
        *((i**level_power * j**size_power).mean() for level_power, size_power in powers),
        *(square / count**power for square in squares for power in (1, 2)),
        *(count / voxels, i.var(), j.var(), entropy(p), (p**2).sum()),
    ]


def run_length(region, step):
    runs = []
    for voxel, level in region.items():
        if region.get(moved(voxel, step, -1)) != level:
            length = 1
            while region.get(moved(voxel, step, length)) == level:
                length += 1
            runs.append((level, length))
    return by_level_and_size(runs, len(region))[:16]


def size_zone(region, steps):
    unvisited = dict(region)
    zones = []
    while unvisited:
        seed, level = unvisited.popitem()
        zone = [seed]
        for voxel in zone:
            for step in steps:
                if unvisited.get(moved(voxel, step)) == level:
                    del unvisited[moved(voxel, step)]
                    zone.append(moved(voxel, step))
        zones.append((level, len(zone)))
    return by_level_and_size(zones, len(region))[:16]


def neighbourhoods(region, steps):
    for voxel, level in region.items():
        yield level, [region[moved(voxel, step)] for step in steps if moved(voxel, step) in region]


def grey_tone_difference(region, steps):
    n, s = Counter(), Counter()
    for level, around in neighbourhoods(region, steps):
        if around:
            n[level] += 1
            s[level] += abs(level - np.mean(around))
    if not n:
        return [np.nan] * 5
    if not s.total():
        return [np.nan, 0, 0, 0, 0]
    p = {level: count / n.total() for level, count in n.items()}
    pairs = list(product(p, p))
    weighted = sum(p[i] * s[i] for i in p)
    imbalance = sum(abs(i * n[i] - j * n[j]) for i, j in pairs) / n.total()
    return [
        1 / weighted,
        sum(p[i] * p[j] * (i - j) ** 2 for i, j in pairs) / (len(p) * (len(p) - 1)) * s.total() / n.total(),
        weighted / imbalance if imbalance else np.nan,
        sum(abs(i - j) * (p[i] * s[i] + p[j] * s[j]) / (p[i] + p[j]) for i, j in pairs) / n.total(),
        sum((p[i] + p[j]) * (i - j) ** 2 for i, j in pairs) / s.total(),
    ]


def dependence(region, steps):
    counts = [(level, 1 + around.count(level)) for level, around in neighbourhoods(region, steps)]
    return by_level_and_size(counts, len(region))


def by_plain_loops(levels, mode):
    lesion = {voxel: int(level) for voxel, level in np.ndenumerate(levels) if level}
    steps = [step for step in product((-1, 0, 1), repeat=3) if any(step) and (mode == "3D" or step[0] == 0)]
    directions = [step for step in steps if step > (0, 0, 0) and any(moved(voxel, step) in lesion for voxel in lesion)]
    regions = [lesion]
    if mode == "2D":
        slices = {voxel[0] for voxel in lesion}
        regions = [{voxel: level for voxel, level in lesion.items() if voxel[0] == index} for index in slices]
    families = [
        [cooccurrence(region, step, int(levels.max())) for region in regions for step in directions],
        [run_length(region, step) for region in regions for step in directions],
        *([family(region, steps) for region in regions] for family in (size_zone, grey_tone_difference, dependence)),
    ]
    means = [np.ma.masked_invalid(np.array(rows, float)).mean(axis=0).filled(np.nan) for rows in families]
    return dict(zip(texture.tags(mode), np.concatenate(means), strict=True))


PHANTOMS = {
    "dense": phantom(0),
    "scattered": phantom(1, filled=0.2),
    "large zones": phantom(2, levels=(1, 1, 1, 1, 2), filled=1),
    "winding zones": phantom(3, shape=(2, 16, 17), levels=(1, 2), filled=0.9),
    "uniform": phantom(4, levels=(3,)),
    "a line": phantom(5, shape=(1, 1, 12)),
    "a column": phantom(6, shape=(3, 9, 1)),
    "runs of every length": np.tri(18, dtype=int)[None] + 1,
    "runs longer than a byte counts": np.repeat([1, 2, 1], [257, 2, 128])[None, None],
    "a run and a level that fill a byte": np.repeat([127, 1], [126, 1])[None, :, None],
    "an empty slice and a speck": np.stack([phantom(7)[0], np.zeros((5, 6), int), np.pad([[2]], ((0, 4), (0, 5)))]),
    "levels at a byte's limit": phantom(8, levels=(1, 254, 255)).astype(np.uint8),
    "hundreds of levels": phantom(9, shape=(5, 7, 7), levels=range(1, 700)),
    "very high levels": phantom(10, shape=(2, 3, 3), levels=(1, 300, 70_000)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", PHANTOMS)
def test_features_equal_plain_loops(name, mode):
    expected = by_plain_loops(PHANTOMS[name], mode)
    assert texture.measure(PHANTOMS[name], mode) == pytest.approx(expected, rel=1e-9, abs=1e-7, nan_ok=True)


@pytest.mark.parametrize("highest", [1, 2, 3, 4, 7, 15, 31, 49, 50, 63, 90, 127, 128, 256])
def test_small_integer_types_never_overflow(highest):
    levels = phantom(highest, shape=(2, 3, 3), levels=(1, highest, highest), filled=1)
    for mode in MODES:
        assert texture.measure(levels, mode) == pytest.approx(by_plain_loops(levels, mode), abs=1e-7, nan_ok=True)


@pytest.mark.parametrize("mode", MODES)
def test_the_digital_phantom_is_within_tolerance(real_data, mode):
    folder = real_data / "references" / "ibsi1"
    image, mask = (nibabel.load(folder / "digital_phantom" / f"{name}.nii.gz") for name in ("image", "mask"))
    levels = (image.get_fdata() * (mask.get_fdata() > 0)).astype(int).T
    with (folder / "reference_digital_phantom.csv").open(encoding="utf-8-sig") as file:
        references = {row["tag"]: row for row in csv.DictReader(file)}
    for tag, value in texture.measure(levels, mode).items():
        error = abs(float(f"{value:.3g}") - float(references[tag]["reference value"]))
        assert error <= float(references[tag]["tolerance"]), tag


@pytest.mark.parametrize("mode", MODES)
def test_flips_permutations_and_margins_change_nothing(mode):
    levels = phantom(11)
    expected = pytest.approx(texture.measure(levels, mode), rel=1e-10)
    orders = [order for order in permutations(range(3)) if mode == "3D" or order[0] == 0]
    for order, flipped in product(orders, [(), (0,), (1,), (2,), (0, 1, 2)]):
        assert texture.measure(np.flip(levels.transpose(order), flipped), mode) == expected
    assert texture.measure(np.pad(levels, 2), mode) == expected


def test_a_single_slice_has_the_same_features_in_both_modes():
    levels = phantom(12, shape=(1, 8, 9))
    assert list(texture.measure(levels, "3D").values()) == pytest.approx(list(texture.measure(levels, "2D").values()))


@pytest.mark.parametrize("mode", MODES)
def test_a_single_voxel_lacks_the_features_that_need_a_pair(mode):
    for tag, value in texture.measure(np.full((1, 1, 1), 4), mode).items():
        assert np.isnan(value) == tag.startswith(("cm_", "rlm_", "ngt_")), tag


def test_an_empty_mask_lacks_every_feature():
    assert np.isnan(list(texture.measure(np.zeros((2, 2, 2), int), "3D").values())).all()


def test_a_uniform_lesion_lacks_correlation_and_coarseness():
    missing = [tag for tag, value in texture.measure(np.full((3, 3, 3), 7), "3D").items() if np.isnan(value)]
    assert missing == ["cm_corr_3D_avg", "cm_info_corr1_3D_avg", "ngt_coarseness_3D"]


def test_every_feature_has_its_own_title_and_the_same_place_in_both_modes():
    assert Counter(tag.split("_")[0] for tag in texture.TITLES) == {"cm": 25, "rlm": 16, "szm": 16, "ngt": 5, "ngl": 17}
    assert len(set(texture.TITLES.values())) == len(texture.TITLES)
    for mode in MODES:
        assert list(texture.measure(phantom(0), mode)) == texture.tags(mode)
        assert [tag.split(f"_{mode}")[0] for tag in texture.tags(mode)] == list(texture.TITLES)


def test_zones_of_a_larger_lesion_equal_a_labelling_of_each_level():
    levels = phantom(13, shape=(20, 30, 30), levels=range(1, 9))
    zones = [ndimage.label(levels == level, np.ones((3, 3, 3)))[0] for level in range(1, 9)]
    sizes = np.concatenate([np.bincount(labels.ravel())[1:] for labels in zones])
    features = texture.measure(levels, "3D")
    assert features["szm_lze_3D"] == pytest.approx((sizes**2).mean())
    assert features["szm_z_perc_3D"] == pytest.approx(1 / sizes.mean())


@pytest.mark.parametrize("mode", MODES)
def test_memory_follows_the_box_with_thousands_of_levels_and_a_huge_zone(mode):
    levels = phantom(14, shape=(30, 30, 30), levels=range(1, 3000))
    levels[:25] = 3000
    tracemalloc.start()
    try:
        texture.measure(levels, mode)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1000 * levels.size


@pytest.mark.parametrize(
    ("levels", "mode", "cause"),
    [
        (np.ones((2, 2, 2), int), "2.5D", "'2D' or '3D'"),
        (np.ones((2, 2), int), "2D", "3D array of integers"),
        (np.ones((2, 2, 2)), "3D", "float64"),
        (np.full((2, 2, 2), -1), "3D", "lowest is -1"),
    ],
)
def test_bad_input_is_refused(levels, mode, cause):
    with pytest.raises(ValueError, match=cause):
        texture.measure(levels, mode)
