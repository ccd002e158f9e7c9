"""PET as body-weight SUV. Expected values are worked out here from the definition."""

import json
import math
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
from makers import lesion, placed, save, save_series, slices_of, write_rows

import featurekit
from featurekit.errors import InputError
from featurekit.imaging.crops import make_crops
from featurekit.imaging.images import open_image
from featurekit.imaging.suv import as_stored, require_suv
from featurekit.imaging.uneven_spacing import read_mask_on_even_grid
from featurekit.imaging.uptake import measure_uptake
from featurekit.imaging.volume import UNPLACED, Mask, Volume
from featurekit.settings import CropSettings

FLUORINE, ZIRCONIUM = 6586.2, 282_276.0
DOSE, WEIGHT = 370e6, 70
QUICK = {"folds": 2, "repeats": 1, "permutations": 0}
INJECTION = {"RadionuclideTotalDose": DOSE, "RadionuclideHalfLife": FLUORINE, "RadiopharmaceuticalStartTime": "090000"}
SCAN = {
    "Units": "BQML",
    "CorrectedImage": ["DECY", "ATTN"],
    "DecayCorrection": "START",
    "PatientWeight": WEIGHT,
    "SeriesDate": "20200102",
    "SeriesTime": "100000",
    "AcquisitionDate": "20200102",
    "AcquisitionTime": "100000",
}


def per_becquerel(seconds=3600, half_life=FLUORINE):
    return 1000 * WEIGHT / (DOSE * 0.5 ** (seconds / half_life))


def uptake(seed=0, peak=6.0):
    noise, mask = lesion(seed, brightness=0)
    return (1 + noise / 200 + peak * mask).clip(0.1), mask


def pet_slices(suv, factor=None, **changes):
    """Slices whose rescaled values times `factor` are `suv`, each with its own slope. None removes an element."""
    datasets = slices_of(placed(np.zeros(suv.shape, np.int16)), Modality="PT", RescaleIntercept=0)
    for dataset, plane in zip(datasets, suv / (factor or per_becquerel())):
        dataset.RescaleSlope = f"{plane.max() / 32000:.6g}"
        dataset.PixelData = np.rint(plane / float(dataset.RescaleSlope)).astype("<u2").tobytes()
        dataset.RadiopharmaceuticalInformationSequence = [injection := pydicom.Dataset()]
        for keyword, value in (SCAN | INJECTION | changes).items():
            if value is not None:
                setattr(injection if keyword.startswith("Radio") else dataset, keyword, value)
    return datasets


def with_private(datasets, group, creator, offset, kind, value):
    for dataset in datasets:
        dataset.private_block(group, creator, create=True).add_new(offset, kind, value)
    return datasets


def assert_reads_as_suv(datasets):
    volume = open_image(save_series(datasets, "pet"))
    require_suv(volume)
    np.testing.assert_allclose(volume.read_all(), uptake()[0], atol=5e-4)


def crops_of(path, window="auto", modality=""):
    image, mask = read_mask_on_even_grid(open_image(path), save(uptake()[1], "mask.nii"))
    return make_crops(image, mask, CropSettings(window=window), 32, modality)


@pytest.mark.parametrize(
    ("factor", "changes"),
    [
        (per_becquerel(), {}),
        (per_becquerel(), {"AcquisitionTime": "100001.5"}),
        (
            per_becquerel(),
            {"RadiopharmaceuticalStartTime": None, "RadiopharmaceuticalStartDateTime": "20200102080000+0000"}
            | {"TimezoneOffsetFromUTC": "+0100"},
        ),
        (per_becquerel(), {"SeriesTime": "094000", "FrameReferenceTime": 89_858, "ActualFrameDuration": 180_000}),
        (per_becquerel(), {"SeriesTime": "153000", "FrameReferenceTime": 0, "Manufacturer": "GE MEDICAL SYSTEMS"}),
        (per_becquerel(), {"RadionuclideTotalDose": DOSE / 1e6, "PatientWeight": 1000 * WEIGHT}),
        (70 / 56.52, {"Units": "GML", "SUVType": "LBMJAMES128", "PatientSize": 1.75, "PatientSex": "M"}),
        (70 / 45.1970, {"Units": "GML", "SUVType": "LBMJANMA", "PatientSize": 175, "PatientSex": "F"}),
        (70 / 69.405, {"Units": "GML", "SUVType": "IBW", "PatientSize": 1.75, "PatientSex": "O"}),
        (70_000 / 18_481.4, {"Units": "CM2ML", "SUVType": "BSA", "PatientSize": 1.75}),
        (per_becquerel(), {"SeriesDate": None, "AcquisitionDate": None}),
        (per_becquerel(), {"RadiopharmaceuticalStartDateTime": "20200105090000"}),
        (per_becquerel(), {"RadiopharmaceuticalStartTime": None, "RadiopharmaceuticalStartDateTime": "202001020900"}),
        (per_becquerel(), {"RadiopharmaceuticalStartTime": "233000", "SeriesTime": "0030", "AcquisitionTime": "0030"}),
        (per_becquerel(0), {"DecayCorrection": "ADMIN", "RadiopharmaceuticalStartTime": None}),
        (1, {"Units": "GML", "PatientWeight": None, "RadionuclideTotalDose": None}),
        (
            per_becquerel(73 * 3600, ZIRCONIUM),
            {"RadionuclideHalfLife": ZIRCONIUM, "RadiopharmaceuticalStartDateTime": "20191230090000.00+0100"},
        ),
    ],
)
def test_dicom_is_read_as_suv(factor, changes):
    assert_reads_as_suv(pet_slices(uptake()[0], factor, **changes))


@pytest.mark.parametrize(("offset", "scale", "factor"), [(0x00, 0.002, 0.002), (0x09, 4, 4 * per_becquerel())])
def test_philips_counts(offset, scale, factor):
    datasets = pet_slices(uptake()[0], factor, Units="CNTS")
    assert_reads_as_suv(with_private(datasets, 0x7053, "Philips PET Private Group", offset, "DS", scale))


@pytest.mark.parametrize("series_time", ["094000", "101000", "153000"])
@pytest.mark.parametrize("element", [(0x0009, "GEMS_PETD_01", 0x0D), (0x0071, "SIEMENS MED PT", 0x22)])
def test_the_scanners_private_time_goes_first(element, series_time):
    datasets = pet_slices(uptake()[0], SeriesTime=series_time, AcquisitionTime="101000")
    assert_reads_as_suv(with_private(datasets, *element, "DT", "20200102100000.00"))


def test_without_decay_correction_each_bed_has_its_own_time():
    uncorrected = {"DecayCorrection": "NONE", "CorrectedImage": ["ATTN"], "ActualFrameDuration": 180_000}
    first = pet_slices(uptake()[0], per_becquerel(3689.858), **uncorrected)
    later = pet_slices(uptake()[0], per_becquerel(4889.858), AcquisitionTime="102000", **uncorrected)
    for dataset, other in list(zip(first, later))[4:]:
        dataset.RescaleSlope, dataset.AcquisitionTime = other.RescaleSlope, other.AcquisitionTime
    assert_reads_as_suv(first)


def test_ibsis_reference_objects(real_data):
    """The object in SUV by body surface is stored in steps of 0.04 of body-weight SUV."""
    with tarfile.open(real_data / "references/suv/objects.tar.xz") as archive:
        archive.extractall(filter="data")
    folders = sorted(Path("DRO").glob("DRO_*/PT"))
    assert len(folders) == 17
    for folder in folders:
        image, mask = read_mask_on_even_grid(open_image(folder), Path("DRO/DRO_0_0/mask/DRO_mask.nii.gz"))
        found = np.percentile(image.read(mask.box)[mask.voxels], [0, 50, 100])
        assert found == pytest.approx([0.2, 1, 4], abs=0.038 if "2_3" in str(folder) else 0.002), folder


def test_a_reprocessed_series_without_its_first_bed_is_traced_back_to_its_start():
    mean_count_rate_at = 89.858  # seconds into three minutes of fluorine's decay
    timing = {"ActualFrameDuration": 180_000, "FrameReferenceTime": round(1000 * (600 + mean_count_rate_at))}
    assert_reads_as_suv(pet_slices(uptake()[0], SeriesTime="153000", AcquisitionTime="101000", **timing))


def test_the_earliest_bed_counts_wherever_it_lies():
    datasets = pet_slices(uptake()[0], SeriesTime="100000", AcquisitionTime="100900")
    datasets[-1].AcquisitionTime = "100000"
    assert_reads_as_suv(datasets)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"PatientWeight": None, "RadionuclideTotalDose": None}, "Patient's Weight .*Radionuclide Total Dose"),
        ({"PatientWeight": 0}, "lacks Patient's Weight"),
        ({"RadionuclideHalfLife": None}, "lacks Radionuclide Half Life"),
        ({"RadiopharmaceuticalStartTime": ""}, "lacks Radiopharmaceutical Start Time"),
        ({"AcquisitionTime": None}, "lacks Acquisition Time"),
        ({"RadionuclideHalfLife": ZIRCONIUM}, "lacks Radiopharmaceutical Start DateTime"),
        ({"PatientWeight": 700}, "implausible in kilograms or grams"),
        ({"RadionuclideTotalDose": 10}, "implausible in becquerels or megabecquerels"),
        (dict.fromkeys(("SeriesTime", "AcquisitionTime", "RadiopharmaceuticalStartTime"), "000000"), "all midnight"),
        ({"SeriesTime": "094000"}, "neither a Frame Reference Time nor the scanner's private"),
        ({"RadionuclideHalfLife": 109.8}, "half-life of 2 minutes"),
        ({"RadiopharmaceuticalStartTime": "103000"}, "30 minutes after the scan"),
        ({"RadiopharmaceuticalStartTime": "000000"}, "600 minutes before the scan"),
        ({"CorrectedImage": ["DECY"]}, "not corrected for attenuation"),
        ({"DecayCorrection": "NONE"}, "Decay Correction is NONE"),
        ({"Units": "CNTS"}, "without Philips' scale factors"),
        ({"Units": "PROPCPS"}, "Units are PROPCPS"),
        ({"Units": "GML", "SUVType": "LBM"}, "lacks Patient's Size"),
        ({"Units": "GML"}, "looks like Bq/ml"),
    ],
)
def test_what_gives_no_suv_is_refused_with_a_way_on(changes, cause):
    folder = save_series(pet_slices(uptake()[0], **changes), "pet")
    with pytest.raises(InputError, match=f"{cause}.*--window percentile"):
        crops_of(folder)
    _, facts = crops_of(folder, "percentile")
    assert not facts.uptake and "no comparison with SUVmax" in facts.notes[0]


def test_slices_that_disagree_are_refused():
    datasets = pet_slices(uptake()[0])
    datasets[3].PatientWeight = 90
    with pytest.raises(InputError, match="slices differ"):
        require_suv(open_image(save_series(datasets, "pet")))


def test_a_converted_file_is_taken_to_be_in_suv():
    suv, mask = uptake()
    from_dicom, _ = crops_of(save_series(pet_slices(suv), "pet"))
    from_nifti, facts = crops_of(save(suv, "suv.nii"), modality="PT")
    assert facts.window == "SUV 0 to 20" and facts.uptake["suv_max"] == pytest.approx(suv[mask > 0].max())
    np.testing.assert_allclose(from_nifti.pixels, from_dicom.pixels, atol=1)
    assert from_nifti.pixels[0, 0, 16, 16] == pytest.approx(255 * 7 / 20, abs=6)


@pytest.mark.parametrize(("scale", "shift", "cause"), [(4000, 0, "Bq/ml"), (1e-4, 0, "at most"), (100, -1000, "CT")])
def test_a_file_that_is_plainly_not_in_suv_is_refused(scale, shift, cause):
    with pytest.raises(InputError, match=f"{cause}.*--window percentile"):
        crops_of(save(uptake()[0] * scale + shift, "pet.nii"), modality="PT")


def test_a_stated_window_is_in_suv():
    folder = save_series(pet_slices(uptake()[0]), "pet")
    assert crops_of(folder, "0..5")[0].pixels[0, 0, 16, 16] == 255
    for window in ("brain", "0..20000", "-160..240"):
        with pytest.raises(InputError, match=r"is PET.*--window auto"):
            crops_of(folder, window)


def test_percentiles_and_the_identity_of_an_image_do_not_depend_on_the_weight():
    weighed = save_series(pet_slices(uptake()[0]), "weighed")
    unweighed = save_series(pet_slices(uptake()[0], PatientWeight=None), "unweighed")
    np.testing.assert_array_equal(as_stored(open_image(weighed)).read_all(), open_image(unweighed).read_all())
    crops, facts = crops_of(unweighed, "percentile")
    np.testing.assert_array_equal(crops_of(weighed, "percentile")[0].pixels, crops.pixels)
    assert crops_of(weighed)[1].pixel_digests == facts.pixel_digests


def test_inspect_gives_the_stored_unit_and_the_way_to_suv():
    suv, mask = uptake()
    inspection = featurekit.inspect(save_series(pet_slices(suv), "pet"), save(mask, "mask.nii"))
    assert inspection.mean == pytest.approx(suv.mean() / per_becquerel(), rel=1e-4)
    suv_max = inspection.notes[1].removeprefix("SUVmax in the mask is ")
    assert float(suv_max) == pytest.approx(suv[mask > 0].max(), abs=0.01)


def pet_ct_cohort(patients, seed=0, **changes):
    """Uptake tells the class, and CT nothing."""
    rows = []
    for number in range(patients):
        name = f"p{seed}_{number}"
        suv, mask = uptake([seed, number], peak=3 + 5 * (number % 2) + math.sin(number))
        save_series(pet_slices(suv, **changes), f"{name}/pet")
        save(lesion([seed, number, 1])[0], f"{name}/ct.nii")
        row = {"patient_id": name, "label": number % 2, "mask": save(mask, f"{name}/mask.nii")}
        rows.append(row | {"phase": "ct", "image": f"{name}/ct.nii", "modality": "CT"})
        rows.append(row | {"phase": "pet", "image": f"{name}/pet", "modality": "PET"})
    return write_rows(f"cohort{seed}.csv", rows)


def measures_of(suv, inside, spacing):
    image = Volume.from_array(Path("pet"), suv, UNPLACED * [*spacing, 1])
    return measure_uptake(image, Mask.trimmed(np.zeros(3, int), inside))


@pytest.mark.parametrize("spacing", [(5, 4.07, 4.07), (3.27, 2.73, 2.73), (2, 1, 1.5)])
def test_the_measures_of_uptake_are_exact_on_anisotropic_grids(spacing):
    millilitres, inside = math.prod(spacing) / 1000, np.zeros((15, 21, 21), bool)
    inside[3:12, 3:18, 3:18] = True
    suv = np.full(inside.shape, 2.0)
    suv[7, 10, 10], suv[0, 0, 0] = 52, 99  # the sphere holds all of the first voxel, and the second is outside
    mean = 2 + 50 / inside.sum()
    assert measures_of(suv, inside, spacing) == pytest.approx(
        {
            "suv_max": 52,
            "suv_peak": 2 + 50 * millilitres,
            "suv_mean": mean,
            "mtv": inside.sum() * millilitres,
            "tlg": inside.sum() * millilitres * mean,
        },
        rel=2e-3,
    )


def test_suv_peak_is_around_the_best_centre_and_not_the_hottest_voxel():
    suv = np.ones((12, 30, 30))
    suv[2:10, 2:12, 2:12], suv[6, 24, 24] = 6, 9
    assert measures_of(suv, suv > 1, (3, 2, 2))["suv_peak"] == pytest.approx(6)


def test_the_export_has_the_suv_max_that_resampling_loses():
    featurekit.extract(pet_ct_cohort(2), model="radiomics", export="pet.csv")
    exported, (suv, mask) = pd.read_csv("pet.csv").iloc[0], uptake([0, 0], peak=3)
    assert exported["suv_max"] == pytest.approx(suv[mask > 0].max(), rel=1e-3)
    assert exported["mtv"] == pytest.approx(mask.sum() * 0.8 * 0.8 * 1.6 / 1000)
    assert "not SUVmax" in Path("pet-methods.txt").read_text(encoding="utf-8")


def test_the_export_has_the_change_in_uptake():
    mask = save(uptake()[1], "mask.nii")
    rows = [
        {"patient_id": "p", "phase": phase, "image": save(uptake(peak=peak)[0], f"{phase}.nii"), "mask": mask}
        for phase, peak in (("pre", 6), ("post", 2))
    ]
    frame = featurekit.extract(pd.DataFrame(rows), modality="PT", model="radiomics", delta="pre,post").to_frame()
    assert frame["post_minus_pre_suv_max"][0] == pytest.approx(-4) and frame["post_minus_pre_mtv"][0] == 0


def test_uptake_is_in_table_one_and_is_a_comparator_also_in_a_validation(network):
    results = featurekit.run(pet_ct_cohort(12), radiomics=False, **network, **QUICK)
    assert {"suv_max", "pet"} <= {comparison["name"] for comparison in results.summary["comparisons"]}
    rows = pd.read_csv(results.folder / "tables" / "characteristics.csv").iloc[:, 0].tolist()
    assert {"SUVpeak", "Metabolic tumour volume (mL)"} <= set(rows)
    assert "sphere of 1 mL" in results.report.read_text(encoding="utf-8")
    new = pet_ct_cohort(12, seed=1)
    validation = featurekit.predict(results.model, new, weights=network["weights"], permutations=0).validation
    assert {"suv_max", "pet"} <= {comparison["name"] for comparison in validation.summary["comparisons"]}
    windows = json.loads((results.model / "model.json").read_bytes())["images"]["windows"]
    assert windows == {"ct": "CT windows", "pet": "SUV 0 to 20"}


@pytest.mark.parametrize("changes", [{}, {"RadionuclideTotalDose": None}], ids=["with dose", "without"])
def test_a_model_of_format_1_keeps_its_percentiles_beside_the_ct_windows(changes):
    """Release 0.1.0 trained the model on `pet_ct_cohort(12)`, and made the expected predictions."""
    stored = Path(__file__).parents[1] / "stored" / "format-1" / "pet-ct"
    predictions = featurekit.predict(stored / "model", pet_ct_cohort(3, seed=1, **changes), permutations=0).predictions
    expected = pd.read_csv(stored / "expected.csv")
    pd.testing.assert_frame_equal(predictions.filter(like="p_"), expected.filter(like="p_"), rtol=0, atol=2e-3)


def test_the_percentile_window_is_a_way_on_without_a_dose(network):
    manifest = pet_ct_cohort(12, RadionuclideTotalDose=None)
    with pytest.raises(InputError, match=r"row 3: .*lacks Radionuclide Total Dose"):
        featurekit.run(manifest, **network, **QUICK)
    results = featurekit.run(manifest, window="percentile", **network, **QUICK)
    assert "suv_max" not in [comparison["name"] for comparison in results.summary["comparisons"]]
