import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from makers import TINY, lesion, make_cohort, placed, save, save_series, slices_of, write_rows
from scipy import ndimage

import featurekit
from featurekit.cohort.manifest import read_manifest
from featurekit.cohort.reading import Cropping, read_scan
from featurekit.errors import InputError
from featurekit.extractors.extraction import extract_scans, load_extraction
from featurekit.extractors.radiomics import names, preprocessing
from featurekit.extractors.radiomics.extractor import RadiomicsExtractor
from featurekit.extractors.radiomics.measuring import MeasurementRecord, measure, region_features
from featurekit.extractors.radiomics.protocol import HOUNSFIELD, Protocol
from featurekit.extractors.registry import extractor_names
from featurekit.imaging.images import open_image
from featurekit.imaging.orientation import reorient
from featurekit.imaging.uneven_spacing import read_mask_on_even_grid
from featurekit.imaging.volume import UNPLACED, Mask, Volume
from featurekit.settings import CohortSettings, CropSettings, RadiomicsSettings, RuntimeSettings


def volume_of(array, spacing=(1.6, 0.8, 0.8), **facts):
    return Volume.from_array(Path("scan"), array, UNPLACED * [*spacing, 1], **facts)


def measured(image, inside, modality="CT", spacing=(1.6, 0.8, 0.8), facts=None, **settings):
    mask = Mask.trimmed(np.zeros(3, int), inside != 0)
    arrays = measure(volume_of(image, spacing, **(facts or {})), mask, RadiomicsSettings(**settings), modality)
    account = MeasurementRecord.of(arrays)
    return pd.Series(arrays["values"], account.columns.names), account


def manifest_of(pairs, modality="CT"):
    rows = [
        {"patient_id": f"p{number}", "image": image, "mask": mask, "modality": modality}
        for number, (image, mask) in enumerate(pairs)
    ]
    write_rows(Path("manifest.csv"), rows)
    return "manifest.csv"


def saved_lesions(count, **options):
    return [
        tuple(save(array, f"{seed}_{kind}.nii.gz") for kind, array in zip(("image", "mask"), lesion(seed, **options)))
        for seed in range(count)
    ]


def beyond_tolerance(values, real_data, configuration):
    table = pd.read_csv(real_data / f"references/ibsi1/reference_{configuration}.csv", index_col="tag")
    table = table.loc[list(values)].dropna(subset="reference value")
    assert len(table) >= 130
    return {
        tag: (values[tag], expected)
        for tag, expected, tolerance in zip(table.index, table["reference value"], table["tolerance"])
        if not abs(float(f"{values[tag]:.3g}") - float(expected)) <= float(tolerance) * (1 + 1e-9)
    }


@pytest.fixture
def ct_phantom(real_data):
    return [real_data / "references/ibsi1/ct_phantom" / name for name in ("image.nii.gz", "mask.nii.gz")]


@pytest.mark.parametrize(
    ("configuration", "protocol"),
    {
        "A": Protocol(HOUNSFIELD, "2D", 0, -500, 400, bin_width=25),
        "B": Protocol(HOUNSFIELD, "2D", 2, -500, 400, bins=32),
        "D": Protocol(HOUNSFIELD, "3D", 2, bins=32, outlier_cut=3),
        "E": Protocol(HOUNSFIELD, "3D", 2, -1000, 400, bins=32, cubic=True, outlier_cut=3),
    }.items(),
    ids="ABDE",
)
def test_ibsi_configurations_are_within_tolerance(real_data, ct_phantom, configuration, protocol):
    image, mask = reorient(*read_mask_on_even_grid(open_image(ct_phantom[0]), ct_phantom[1]))
    region = preprocessing.resampled(image, mask, replace(protocol, rounded=True))
    region = preprocessing.resegmented(region, protocol, image)
    values = region_features(region, preprocessing.grey_levels(region, protocol, image), protocol)
    assert beyond_tolerance(values, real_data, f"config_{configuration}") == {}


@pytest.mark.parametrize("modality", ["CT", ""])
def test_ibsi_configuration_c_through_the_command_line(real_data, ct_phantom, cli, modality):
    options = ["--resample", 2, "--bin-width", 25, "--intensity-range", "-1000..400", "--export", "c.csv"]
    cli("extract", "--manifest", manifest_of([ct_phantom], modality), "--model", "radiomics", *options)
    values = pd.read_csv("c.csv").iloc[0][list(names.tags("3D"))].to_dict()
    assert beyond_tolerance(values, real_data, "config_C") == {}


def test_ibsi_digital_phantom_through_the_command_line(real_data, cli):
    files = [real_data / "references/ibsi1/digital_phantom" / name for name in ("image.nii.gz", "mask.nii.gz")]
    manifest_of([files], "")
    cli("extract", "--model", "radiomics", "--resample", 0, "--bin-width", 1, "--export", "digital.csv")
    values = pd.read_csv("digital.csv").iloc[0][list(names.tags("3D"))].to_dict()
    assert beyond_tolerance(values, real_data, "digital_phantom") == {}


@pytest.mark.parametrize("voxel", [0.5, 1, 3])
def test_resampling_the_box_equals_resampling_the_whole_image(voxel):
    image, inside = lesion()
    inside[:2, :3, :4] = 1  # at the image's edge
    volume = volume_of(image + 0.25)
    region = preprocessing.resampled(volume, Mask.trimmed(np.zeros(3, int), inside != 0), Protocol(voxel=voxel))
    counts = np.ceil(np.round(image.shape * volume.spacing / voxel, 6))
    lines = [
        (length - 1) / 2 + (np.arange(count) - (count - 1) / 2) * voxel / side
        for length, count, side in zip(image.shape, counts, volume.spacing)
    ]
    grid = np.meshgrid(*lines, indexing="ij")
    whole, outline = (
        ndimage.map_coordinates(array, grid, float, order=1, mode="nearest") for array in (image + 0.25, inside)
    )
    np.testing.assert_allclose(region.intensities[region.mask], whole[outline >= 0.5 - 1e-6], atol=1e-5)


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_flipped_permuted_and_dicom_give_the_same_values(modality):
    image, mask = (placed(array, (0.7, 0.9, 2.5)) for array in lesion())
    pairs = [(save_series(slices_of(image, Modality=modality), "series"), save(mask, "mask.nii.gz"))]
    for code in ("LPS", "RAI", "SLA", "PIR"):
        pairs.append((save(sitk.DICOMOrient(image, code), f"{code}.nii.gz"), pairs[0][1]))
    values = [
        measure(*read_mask_on_even_grid(open_image(image_path), mask_path), RadiomicsSettings(), modality)["values"]
        for image_path, mask_path in pairs
    ]
    assert np.isfinite(values[0]).all()
    for other in values[1:]:
        np.testing.assert_allclose(other, values[0], rtol=1e-9)


def test_mr_is_free_of_the_scanners_gain_and_offset_unless_units_are_named():
    image, inside = lesion()
    image = image + 500
    values, _ = measured(image, inside, "MR")
    np.testing.assert_allclose(measured(7.5 * image + 40, inside, "MR")[0], values, rtol=1e-6)
    assert values["ih_max"] == 32
    as_stored, _ = measured(image, inside, "MR", resample=0, bin_width=10)
    assert as_stored["stat_mean"] == pytest.approx(image[inside > 0].mean())


def test_pet_has_fixed_bins_from_zero_and_needs_suv():
    image, inside = lesion()
    uptake = np.abs(image) / 20
    values, account = measured(uptake, inside, "PT", resample=0)
    assert values["ih_max"] == uptake[inside > 0].max() // 0.25 + 1
    assert not account.cause
    series = save_series(slices_of(placed(image), Modality="PT"), "series")
    arrays = measure(
        *read_mask_on_even_grid(open_image(series), save(inside, "mask.nii.gz")), RadiomicsSettings(), "PT"
    )
    assert np.isnan(arrays["values"]).all()
    assert MeasurementRecord.of(arrays).cause == "PET without SUV"


def test_rescaled_ct_is_not_taken_for_hounsfield_units():
    image, inside = lesion()
    assert "--bins" in measured(image / 1000, inside)[1].refusal
    assert measured(image / 1000, inside, bins=32)[0]["ih_max"] == 32


def test_ct_levels_start_at_the_ranges_lower_end_and_the_outline_is_kept():
    image, inside = lesion()
    whole, _ = measured(image, inside, resample=0)
    assert whole["ih_min"] == (image[inside > 0].min() + 1000) // 25 + 1
    cut, _ = measured(image, inside, resample=0, intensity_range="100..120")
    assert (cut["stat_min"], cut["stat_max"], cut["morph_volume"]) == (100, 120, whole["morph_volume"])


def test_pictures_single_slices_and_thick_ones_are_2d():
    image, inside = lesion()
    assert measured(image, inside, spacing=(5, 1, 1))[1].protocol.mode == "3D"
    assert measured(image, inside, spacing=(8, 1, 1))[1].protocol.mode == "2D"
    assert measured(image[4:5], inside[4:5])[1].protocol.mode == "2D"
    picture = measured(image, inside, "", facts={"calibrated": False})[1].protocol
    assert (picture.mode, picture.voxel) == ("2D", 0)


def test_a_cohort_of_both_modes_has_one_set_of_columns_and_says_so():
    thick = tuple(save(placed(array, (1, 1, 8)), f"thick{at}.nii.gz") for at, array in enumerate(lesion(9)))
    embeddings = featurekit.extract(manifest_of([*saved_lesions(1), thick]), model="radiomics")
    features = embeddings.features()["radiomics"]
    assert features.names == names.tags("3D")
    assert np.isfinite(features.values).all()
    assert "1 lesion in 2D" in str(embeddings)
    assert featurekit.extract(manifest_of([thick]), model="radiomics").features()["radiomics"].names == names.tags("2D")


@pytest.mark.filterwarnings("error")
def test_what_a_tiny_lesion_leaves_undefined_is_missing():
    image, inside = lesion()[0], np.zeros((9, 40, 44))
    inside[4, 20, 20] = 1
    values, _ = measured(image, inside, resample=0)
    assert values["stat_mean"] == image[4, 20, 20]
    assert values.filter(like="cm_").isna().all()
    values, account = measured(image, inside, resample=5)
    assert values.isna().all()
    assert account.cause
    assert not account.refusal


def test_voxels_that_are_not_finite_are_left_out():
    image, inside = lesion()
    image = image.astype(np.float32)
    image[4, 20, 22], image[4, 18, 22] = np.nan, np.inf
    for modality in ("CT", "MR"):
        assert np.isfinite(measured(image, inside, modality)[0]).all()


def test_memory_follows_the_box():
    image, inside = lesion()
    start = np.array([500, 900, 900])

    def read(box):
        return image[tuple(slice(part.start - first, part.stop - first) for part, first in zip(box, start))]

    huge = Volume(Path("scan"), (1000, 2000, 2000), UNPLACED, read)
    measured(image, inside)  # imports are not counted
    tracemalloc.start()
    arrays = measure(huge, Mask.trimmed(start, inside != 0), RadiomicsSettings(0.7, 25), "MR")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(arrays["values"]).all()
    assert peak < 20e6


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"intensity_range": "2000..3000"}, "wider --intensity-range"),
        ({"bin_width": 0.1}, "grey levels"),
        ({"resample": 0.001}, "larger voxels"),
    ],
)
def test_an_unmeasurable_lesion_stops_the_model_but_not_the_comparator(settings, words):
    manifest = manifest_of(saved_lesions(1))
    for _ in ("computed", "cached"):
        with pytest.raises(InputError, match=f"row 2: .*{words}"):
            featurekit.extract(manifest, model="radiomics", **settings)
    cohort = read_manifest(manifest, CohortSettings())
    comparator = RadiomicsExtractor(RadiomicsSettings(**settings), CropSettings(), 128, required=False)
    extraction = extract_scans(cohort.scans, [comparator], RuntimeSettings())
    assert not extraction.failures
    assert np.isnan(extraction.features(cohort)["radiomics"].values).all()
    sentence = comparator.methods_sentences(cohort, extraction.folders["radiomics"].__getitem__, extraction.summaries)[
        -1
    ]
    assert "could not measure 1 lesion" in sentence
    assert ".nii" not in sentence


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bins": 8, "bin_width": 2}, "Give one of them"),
        ({"bin_width": 0}, "above 0"),
        ({"bins": 5000}, "at most 1024"),
        ({"intensity_range": "400..-1000"}, "not understood"),
        ({"crop": "masked"}, "--crop is for a network"),
        ({"window": "lung"}, "--intensity-range"),
        ({"model": "resnet50", "resample": 0}, "--resample is for radiomics"),
        ({"model": "resnet50+resnet18"}, "one backbone with radiomics"),
    ],
)
def test_options_that_cannot_take_effect_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        featurekit.extract(manifest_of(saved_lesions(1)), **{"model": "radiomics"} | options)


def test_radiomics_without_masks_is_refused():
    with pytest.raises(InputError, match="no masks"):
        featurekit.extract(manifest_of([(saved_lesions(1)[0][0], "")]), model="radiomics")
    with pytest.raises(InputError, match="no masks"):
        featurekit.Extractor("radiomics").fit([lesion()[0]])


def test_facts_equal_a_backbones():
    scan = read_manifest(manifest_of(saved_lesions(1)), CohortSettings()).scans[0]
    preprocessors = [
        Cropping(CropSettings(), 224),
        RadiomicsExtractor(RadiomicsSettings(), CropSettings(), 224).preprocessor(),
    ]
    of_backbone, of_radiomics = (reading.summary.facts for reading in read_scan(scan, preprocessors).values())
    assert of_backbone == of_radiomics


def test_phases_stand_side_by_side_with_readable_names():
    (first, first_mask), (second, second_mask), (third, third_mask) = saved_lesions(3)
    rows = [("a", "t_1", first, first_mask), ("a", "t2", second, second_mask), ("b", "t2", third, third_mask)]
    frame = pd.DataFrame(rows, columns=["patient_id", "phase", "image", "mask"]).assign(lesion_id="1").astype(str)
    features = featurekit.extract(frame, model="radiomics", modality="MR").features()["radiomics"]
    table = pd.DataFrame(features.values, columns=features.names)
    assert table.filter(regex="^t_1_").isna().all(axis=1).tolist() == [False, True]
    assert sum(block.width for block in features.blocks) == len(features.names)
    assert len(features.blocks) == 2 * 8
    assert names.title("t_1_stat_mean") == f"{names.title('stat_mean')} (t_1)"
    assert len({names.title(column) for column in features.names} - set(features.names)) == len(features.names)


def test_joined_with_a_backbone_it_is_exported_and_looked_up(network):
    name, manifest = f"{TINY}+radiomics", manifest_of(saved_lesions(2))
    assert extractor_names(f"radiomics+{TINY}") == (TINY, "radiomics")
    embeddings = featurekit.extract(manifest, **network | {"model": name}, bins=8, export="both.csv")
    features = embeddings.features()
    assert features[name].names == features[TINY].names + names.tags("3D")
    assert {"f0", "morph_volume"} <= set(pd.read_csv("both.csv").columns)
    again = load_extraction(embeddings.cohort.scans, [name], name, RuntimeSettings()).features(
        embeddings.cohort, [name]
    )
    np.testing.assert_array_equal(again[name].values, features[name].values)
    assert featurekit.Extractor(**network | {"model": name}).fit_transform([lesion()]).shape[1] == len(
        again[name].names
    )


def test_the_estimator_gives_rows_and_arrays_the_same_values():
    rows = pd.read_csv(manifest_of(saved_lesions(2)))
    extractor = featurekit.Extractor("radiomics", modality="CT", spacing=(1.6, 0.8, 0.8), bins=16)
    of_rows = extractor.fit_transform(rows)
    np.testing.assert_allclose(extractor.transform([lesion(0), lesion(1)]), of_rows, rtol=1e-6)
    assert tuple(extractor.get_feature_names_out()) == names.tags("3D")


def test_no_torch_is_imported():
    manifest_of(saved_lesions(1))
    code = "import sys, featurekit; featurekit.extract(model='radiomics'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_select_and_classify_follows_extract_and_its_model_predicts(manifest):
    featurekit.extract(model="radiomics", bins=16)
    options = {"task": "nmibc_vs_mibc", "folds": 3, "repeats": 1, "permutations": 0, "classifier": "default"}
    results = featurekit.select_and_classify(**options)
    assert "ridge regression on radiomics" in str(results)
    assert "16 bins" in results.report.read_text(encoding="utf-8")
    assert featurekit.predict(results.model, make_cohort(Path("new"), 8, seed=1), recurring_ids="different")
