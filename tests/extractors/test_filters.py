"""Filtered images, against IBSI's reference data and against filtering the whole image."""

import json
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from makers import lesion, make_cohort, placed, read_rows, save, write_rows

import featurekit
from featurekit.errors import InputError
from featurekit.extractors.radiomics import preprocessing
from featurekit.extractors.radiomics.columns import Columns
from featurekit.extractors.radiomics.filters import laplacian_of_gaussian, wavelet
from featurekit.extractors.radiomics.measuring import MeasurementRecord, measure
from featurekit.extractors.radiomics.names import title
from featurekit.imaging.volume import UNPLACED, Mask, Volume
from featurekit.settings import RadiomicsSettings

QUICK = {"folds": 2, "repeats": 1, "permutations": 0}
BOTH = ("wavelet", "log=2")


def log(sigma, dimensions):
    return laplacian_of_gaussian("log", sigma, np.full(3, 2.0), dimensions), "log"


def band(family, level, name, invariant):
    return wavelet(family, level, (1, 1, 1), invariant=invariant), f"wavelet_{name}"


MAPS = {
    "2_a": ("impulse", "constant", log, 3, 3),
    "2_b": ("checkerboard", "", log, 5, 3),
    "2_c": ("checkerboard", "", log, 5, 2),
    "5_a_1": ("impulse", "constant", band, "db2", 1, "LHL", False),
    "5_a_2": ("impulse", "constant", band, "db2", 1, "LLH", True),
    "6_a_1": ("sphere", "wrap", band, "coif1", 1, "HHL", False),
    "6_a_2": ("sphere", "wrap", band, "coif1", 1, "LHH", True),
    "7_a_1": ("checkerboard", "", band, "haar", 2, "LLL", True),
    "7_a_2": ("checkerboard", "", band, "haar", 2, "HHH", True),
}


@pytest.mark.parametrize("name", MAPS)
def test_ibsi_response_maps(real_data, name):
    def voxels(path):
        return np.asarray(nibabel.load(real_data / f"references/ibsi2/{path}.nii.gz").dataobj, float).T

    phantom, edge, make, *arguments = MAPS[name]
    (made, response), image, expected = make(*arguments), voxels(f"phantoms/{phantom}"), voxels(f"response_maps/{name}")
    margin = 12 if edge else 0  # the filter itself mirrors
    responses = dict(made.responses(np.pad(image, margin, edge or "edge"), (slice(margin, margin + 64),) * 3))
    assert np.abs(responses[response] - expected).max() <= 0.01 * np.ptp(expected)


def beyond_tolerance(values, real_data, prefixes):
    table = pd.read_csv(real_data / "references/ibsi2/reference_values.csv", sep=";")
    table = table[table.filter_id.isin(prefixes)]
    assert len(table) >= 17 * len(prefixes)
    measured = [float(f"{values[prefixes[row.filter_id] + row.feature_tag]:.3g}") for row in table.itertuples()]
    table = table.assign(measured=measured)
    return table[~((table.measured - table.consensus_value).abs() <= table.tolerance * (1 + 1e-9))].to_dict("records")


@pytest.mark.slow
@pytest.mark.parametrize("level", [1, 2])
def test_ibsi_values_in_3d_through_the_command_line(real_data, cli, level):
    phantom = real_data / "references/ibsi1/ct_phantom"
    row = {"patient_id": "p", "image": phantom / "image.nii.gz", "mask": phantom / "mask.nii.gz", "modality": "CT"}
    write_rows(Path("manifest.csv"), [row])
    options = "--model radiomics --resample 1 --interpolation cubic --intensity-range -1000..400 --export b.csv"
    options += f" --filter wavelet --wavelet db3 --wavelet-level {level} --rotation-invariant"
    cli("extract", *options.split(), *(["--filter", "log=1.5"] if level == 1 else []))
    prefixes = {"1.B": "", "3.B": "log_1.5mm_", "6.B": "wavelet_LLH_"} if level == 1 else {"7.B": "wavelet_HHH_"}
    assert beyond_tolerance(pd.read_csv("b.csv").iloc[0], real_data, prefixes) == []
    assert f"db3 wavelet at level {level}" in Path("b-methods.txt").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("level", [1, 2])
def test_ibsi_values_in_2d(real_data, level):
    """The slices are declared thick, so that each is filtered by itself."""
    image, mask = (
        sitk.ReadImage(real_data / f"references/ibsi1/ct_phantom/{name}.nii.gz") for name in ("image", "mask")
    )
    settings = {"resample": 0, "intensity_range": "-1000..400", "filter": ("wavelet", "log=1.5"), "wavelet": "db3"}
    values = measured(
        *map(sitk.GetArrayFromImage, (image, mask)),
        (9, *image.GetSpacing()[:2]),
        wavelet_level=level,
        rotation_invariant=True,
        **settings,
    )
    prefixes = {"1.A": "", "3.A": "log_1.5mm_", "6.A": "wavelet_LH_"} if level == 1 else {"7.A": "wavelet_HH_"}
    assert beyond_tolerance(values, real_data, prefixes) == []


def measured(image, inside, spacing=(1.6, 0.8, 0.8), shear=0, **settings):
    affine = UNPLACED * [*spacing, 1]
    affine[:, 0] += shear * affine[:, 1]
    volume = Volume.from_array(Path("scan"), image, affine)
    arrays = measure(volume, Mask.trimmed(np.zeros(3, int), inside != 0), RadiomicsSettings(**settings), "CT")
    return pd.Series(arrays["values"], MeasurementRecord.of(arrays).columns.names)


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
@pytest.mark.parametrize("slices", [slice(None), slice(18, None)], ids=["inside", "at the edge"])
def test_filtering_the_box_equals_filtering_the_whole_image(monkeypatch, interpolation, slices):
    image, mask = (array[slices] for array in lesion(shape=(40, 90, 94)))
    settings = {"filter": BOTH, "wavelet_level": 2, "interpolation": interpolation}
    in_the_box, resampled = measured(image, mask, **settings), preprocessing.resampled
    monkeypatch.setattr(preprocessing, "resampled", lambda *given: resampled(*given[:3], np.full(3, 99)))
    pd.testing.assert_series_equal(in_the_box, measured(image, mask, **settings), rtol=1e-5)


def test_filters_leave_the_unfiltered_features_as_they_are():
    plain = measured(*lesion())
    pd.testing.assert_series_equal(measured(*lesion(), filter=BOTH)[plain.index], plain)


def test_a_response_follows_the_patient_and_not_the_order_of_the_voxels():
    rows = []
    for order in ("LPS", "RAI", "SLA"):
        image, mask = (
            save(sitk.DICOMOrient(placed(one), order), f"{order}{at}.nii") for at, one in enumerate(lesion())
        )
        rows.append({"patient_id": order, "image": image, "mask": mask, "modality": "CT"})
    frame = featurekit.extract(pd.DataFrame(rows), model="radiomics", filter=BOTH, ring=3).to_frame()
    values = frame.filter(regex="wavelet|log_").to_numpy()
    np.testing.assert_allclose(values[1:], values[[0, 0]], rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("shear", [0, 0.3])
def test_a_cubic_spline_does_not_measure_blank_voxels(shear):
    image, mask = lesion(brightness=300)
    image = np.where(np.arange(44) < 24, image, np.nan)
    linear, cubic = (measured(image, mask, shear=shear, interpolation=name) for name in ("linear", "cubic"))
    assert cubic["stat_mean"] == pytest.approx(linear["stat_mean"], rel=0.1)


def test_a_model_that_filtered_in_3d_refuses_a_single_slice():
    (image, mask), settings = lesion(), RadiomicsSettings(filter=BOTH)
    outline = Mask.trimmed(np.array([4, 0, 0]), mask[4:5] > 0)
    whole, single = (Volume.from_array(Path("scan"), one, UNPLACED) for one in (image, image[4:5]))
    trained = MeasurementRecord.of(measure(whole, outline, settings, "CT")).protocol
    arrays = measure(single, replace(outline, start=outline.start * [0, 1, 1]), settings, "CT", "", [trained])
    assert "filtered in 3D" in MeasurementRecord.of(arrays).refusal


def test_select_and_classify_describes_the_filters_that_were_extracted(manifest, network):
    featurekit.extract(model="radiomics", filter="log=2")
    featurekit.extract(**network)
    results = featurekit.select_and_classify(model="radiomics", task="nmibc_vs_mibc", classifier="default", **QUICK)
    assert "also in filtered images" in results.report.read_text(encoding="utf-8")


def test_a_flat_response_has_no_texture_of_rounding_errors():
    _, mask = lesion()
    values = measured(np.full(mask.shape, 40, np.int16), mask, filter=BOTH)
    assert values["wavelet_HHH_ih_entropy"] == 0 and values["log_2mm_stat_var"] == pytest.approx(0, abs=1e-20)


def test_however_many_filters_there_are_they_weigh_a_quarter_of_the_unfiltered_features():
    plain = sum(block.weight for block in Columns().blocks(1))
    for count in (1, 11):
        blocks = replace(Columns(), responses=tuple(map(str, range(count)))).blocks(1)
        assert sum(block.weight for block in blocks) == pytest.approx(1.25 * plain)


def test_a_column_has_a_readable_title():
    assert title("t2_ring_5mm_log_1.5mm_stat_mean").endswith("(t2, ring 5 mm, LoG 1.5 mm)")
    assert title("wavelet_HHL_stat_mean").endswith("(wavelet HHL)")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"filter": "gabor"}, "Write wavelet, or log=SIGMA"),
        ({"filter": "log=0.3"}, "sigma of at least 0.8"),
        ({"filter": "wavelet", "wavelet": "morl"}, "such as coif1"),
        ({"wavelet_level": 2}, "without --filter wavelet"),
        ({"delta": "pre"}, "two different phases"),
        ({"delta": "pre,post"}, "which the manifest lacks"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(manifest, options, words):
    with pytest.raises(InputError, match=words):
        featurekit.extract(model="radiomics", **options)


def with_second_time_point(manifest):
    """Each lesion again, 30 HU brighter."""
    rows = [
        row | {"lesion_id": Path(row["image"]).stem, "phase": "pre"}
        | {name: manifest.parent / row[name] for name in ("image", "mask")}
        for row in read_rows(manifest)
    ]  # fmt: skip
    later = [
        row | {"phase": "post", "image": save(sitk.ReadImage(row["image"]) + 30, f"{row['image']}.post.nii")}
        for row in rows
    ]
    return pd.DataFrame(rows + later)


def test_a_change_is_the_second_time_point_less_the_first():
    cohort = with_second_time_point(make_cohort(Path("cohort"), 2))
    extracted = featurekit.extract(cohort[:-1], model="radiomics", delta="pre,post")
    np.testing.assert_allclose(extracted.to_frame()["post_minus_pre_stat_mean"], [30, 30, np.nan], atol=0.01)
    assert "missing for 1 lesion that lacked either scan" in str(extracted)


def test_a_change_needs_two_like_scans_of_one_lesion():
    cohort = with_second_time_point(make_cohort(Path("cohort"), 2))
    for unlike, words in (
        (cohort.assign(lesion_id=range(len(cohort))), "No lesion has both"),
        (cohort.assign(modality=cohort.phase.map({"pre": "CT", "post": "MR"})), "units or grey levels differ"),
    ):
        with pytest.raises(InputError, match=words):
            featurekit.extract(unlike, model="radiomics", delta="pre,post", export="a.csv")


@pytest.mark.slow
def test_a_saved_model_measures_new_lesions_with_its_filters_ring_and_changes():
    new = with_second_time_point(make_cohort(Path("new"), 6, seed=1))
    cohort = pd.concat(
        [with_second_time_point(make_cohort(Path("cohort"), 12)).assign(split="train"), new.assign(split="test")]
    )
    options = {"model": "radiomics", "filter": "log=2", "ring": 3, "ring_range": "-20..400", "delta": "pre,post"}
    results = featurekit.run(cohort, task="nmibc_vs_mibc", **options, **QUICK)
    page = results.report.read_text(encoding="utf-8")
    for words in (
        "Laplacian of Gaussian (sigma 2 mm",
        "32 bins",
        "a shell of 3 mm",
        "-20 to 400 HU",
        "from pre to post",
    ):
        assert words in page.replace("\N{MINUS SIGN}", "-")
    predicted = featurekit.predict(results.model, new, permutations=0).predictions
    tested = pd.read_csv(results.folder / "test-predictions.csv")
    np.testing.assert_allclose(predicted.filter(like="p_"), tested.filter(like="p_"), atol=1e-5)


def test_a_saved_model_of_single_slices_keeps_its_four_wavelet_bands():
    def single_slices(folder, patients, seed):
        rows = read_rows(make_cohort(folder, patients, seed=seed))
        for row in rows:
            for name in ("image", "mask"):
                stack = sitk.ReadImage(folder / row[name])
                middle = stack.GetDepth() // 2
                row[name] = save(stack[:, :, middle : middle + 1], f"{folder / row[name]}.slice.nii")
        return pd.DataFrame(rows)

    options = {"model": "radiomics", "filter": "wavelet", "classifier": "default", "task": "nmibc_vs_mibc"}
    results = featurekit.run(single_slices(Path("cohort"), 12, 0), **options, **QUICK)
    assert json.loads((results.model / "model.json").read_bytes())["extractors"]["radiomics"]["flat_phases"] == [""]
    assert len(featurekit.predict(results.model, single_slices(Path("new"), 4, 1)).predictions) == 5
