"""Table 1, against pandas and lifelines."""

import itertools
import math
import re
from pathlib import Path

import makers
import numpy as np
import pandas as pd
import pytest
from records import changed, document_of, record_in

from featurekit.analyses.characteristics.summaries import Characteristics, summarise_cohort
from featurekit.analyses.characteristics.table_one import characteristics_table
from featurekit.cohort.covariates import Covariate
from featurekit.cohort.manifest import read_manifest
from featurekit.cohort.reading import Cropping, read_scan
from featurekit.evaluation import balance
from featurekit.outcomes.base import Outcome
from featurekit.settings import CohortSettings, CropSettings, TaskSettings
from featurekit.storage import from_jsonable, to_jsonable
from featurekit.study.subjects import Subjects

#: It gives no display names, and none to an outcome or its classes.
RECORD = changed(record_in(Path(__file__).parents[1] / "stored/format-1/train-hlstm"), outcome=Outcome("any"))


def sheet(patients=60, **columns):
    random = np.random.default_rng(0)
    usual = {
        "patient_id": [f"p{number:03}" for number in range(patients)],
        "image": [f"{number}.nii" for number in range(patients)],
        "label": random.choice(["benign", "malignant"], patients),
        "weight": random.normal(75, 12, patients).round(1),
    }
    return pd.DataFrame(usual | columns)


def described(frame, covariates=(), task="", read=False, columns=None):
    cohort = read_manifest(frame, CohortSettings(columns=columns or {}))
    subjects = Subjects.of_task(cohort, TaskSettings(task=task))
    cohort = subjects.cohort
    coded = [
        subjects.covariates(CohortSettings(covariate=(name,)))[0] if isinstance(name, str) else name
        for name in covariates
    ]
    need = Cropping(CropSettings(), 16)
    summaries = {scan: read_scan(scan, [need])[need].summary for scan in cohort.scans} if read else {}
    test_rows = np.flatnonzero([lesion.split == "test" for lesion in cohort.lesions])
    characteristics = summarise_cohort(subjects, coded, summaries, test_rows)
    assert from_jsonable(Characteristics, to_jsonable(characteristics)) == characteristics
    tables = shown(characteristics)
    assert all(len(row.cells) == len(table.header) <= 8 for table in tables for row in table.rows)
    assert "nan" not in words(characteristics).split()
    return characteristics


def shown(characteristics):
    return [characteristics_table(breakdown, characteristics, RECORD) for breakdown in characteristics.breakdowns]


def words(characteristics):
    tables = shown(characteristics)
    cells = [table.text_of(cell) for table in tables for row in table.rows for cell in row.cells]
    return " ".join([*cells, *(table.note for table in tables)])


def row_of(breakdown, name):
    return next(row for row in breakdown.characteristics if row.name == name)


def austin(first, second):
    return abs(first.mean() - second.mean()) / math.sqrt((first.var() + second.var()) / 2)


def test_numbers_are_those_of_pandas():
    frame = sheet()
    frame.loc[::7, "weight"] = np.nan
    (breakdown,) = described(frame, ["weight"]).breakdowns
    groups = [frame.weight, *(frame.weight[frame.label == column.name] for column in breakdown.columns[1:])]
    weight = row_of(breakdown, "weight")
    for summary, values in zip(weight.summaries, groups, strict=True):
        expected = values.describe()[["mean", "std", "50%", "25%", "75%"]]
        assert list(to_jsonable(summary.distribution).values()) == pytest.approx(list(expected))
        assert summary.blank.count == values.isna().sum()
        assert summary.blank.percent == pytest.approx(100 * values.isna().mean())
    assert weight.difference == pytest.approx(austin(*groups[1:]))


def test_a_yes_or_no_is_counted_and_gets_the_difference_of_proportions():
    frame = sheet(smoker=np.arange(60) % 3 // 2)
    smoker = row_of(described(frame, ["smoker"]).breakdowns[0], "smoker")
    first, second = frame.groupby("label").smoker.mean()
    assert smoker.levels == ["0", "1"]
    assert [summary.levels[1].percent for summary in smoker.summaries[1:]] == pytest.approx([100 * first, 100 * second])
    spread = math.sqrt((first * (1 - first) + second * (1 - second)) / 2)
    assert smoker.difference == pytest.approx(abs(first - second) / spread)


def test_the_difference_of_levels_is_a_mahalanobis_distance_whichever_level_is_dropped():
    first, second = np.repeat([0, 1, 2, 3], [10, 20, 5, 0]), np.repeat([0, 1, 2, 3], [4, 9, 12, 6])
    dummies = [pd.get_dummies(pd.Categorical(group, range(4))).iloc[:, :-1].astype(float) for group in (first, second)]
    gap = dummies[0].mean() - dummies[1].mean()
    covariance = sum(np.cov(group.T, ddof=0) for group in dummies) / 2
    assert balance.standardised_categorical_difference(np.array([[10, 20, 5, 0], [4, 9, 12, 6]])) == pytest.approx(
        math.sqrt(gap @ np.linalg.inv(covariance) @ gap)
    )


def test_groups_without_spread_are_alike_or_infinitely_apart():
    rounding = np.full(7, 0.1).std(ddof=1)
    assert balance.standardised_mean_difference((np.full(7, 0.1).mean(), 0.1), (rounding, 0)) == 0
    assert balance.standardised_mean_difference((0.1, 0.3), (rounding, 0)) == math.inf
    assert balance.standardised_categorical_difference(np.array([[7, 0], [13, 0]])) == 0
    assert balance.standardised_categorical_difference(np.array([[2, 1, 0, 0], [0, 0, 1, 2]])) == math.inf


def test_a_constant_and_a_group_of_blanks_are_shown_as_such():
    site = np.repeat(["a", "b"], 30)
    frame = sheet(site=site, dose=60.0, scanner=np.where(site == "a", "old", "new"))
    frame.loc[site == "b", "weight"] = np.nan
    characteristics = described(frame, ["weight", "dose", "scanner"])
    by_site = characteristics.breakdowns[1]
    weight = row_of(by_site, "weight")
    assert (weight.difference, weight.summaries[2].distribution, weight.summaries[2].blank.percent) == (None, None, 100)
    assert row_of(by_site, "dose").difference == 0
    assert row_of(by_site, "scanner").no_overlap and "no overlap" in words(characteristics)


def test_a_patient_counts_once_for_what_is_theirs_and_may_be_in_two_classes():
    first = sheet(20, lesion_id=1, label=["benign", "malignant"] * 10, lobe=["upper", "upper", "lower", "lower"] * 5)
    further = first.iloc[[0, 0, 0]].assign(lesion_id=[2, 3, 4], image=["x", "y", "z"], label="malignant", lobe="lower")
    further["weight"] = [first.weight[0], np.nan, first.weight[0]]
    characteristics = described(pd.concat([first, further]), ["weight", "lobe"])
    (breakdown,) = characteristics.breakdowns
    assert [(column.patients, column.lesions) for column in breakdown.columns] == [(20, 23), (10, 10), (11, 13)]
    assert breakdown.patients_in_several == 1
    weight, lobe = breakdown.characteristics
    assert (weight.per_lesion, weight.summaries[0].known, weight.summaries[0].blank.count) == (False, 20, 0)
    assert weight.summaries[0].distribution.mean == pytest.approx(first.weight.mean())
    assert [share.count for share in lobe.summaries[0].levels] == [13, 10]
    assert "lobe, per lesion" in words(characteristics)


def test_follow_up_is_that_of_lifelines_and_counts_patients():
    KaplanMeierFitter = pytest.importorskip("lifelines").KaplanMeierFitter

    random = np.random.default_rng(1)
    frame = sheet(time=random.integers(1, 40, 60), event=random.integers(0, 2, 60), site=["a", "b", "c"] * 20)
    second_lesions = frame[:15].assign(lesion_id=2, image=lambda rows: "second" + rows.image)
    by_event, by_site = described(pd.concat([frame.assign(lesion_id=1), second_lesions]), task="survival").breakdowns
    for column, patients in zip(by_site.columns, [frame, *(rows for _, rows in frame.groupby("site"))], strict=True):
        assert (
            column.follow_up.median == KaplanMeierFitter().fit(patients.time, 1 - patients.event).median_survival_time_
        )
        assert column.follow_up.events.count == patients.event.sum()
    assert [(column.name, column.follow_up) for column in by_event.columns[1:]] == [("Event", None), ("Censored", None)]
    assert by_event.columns[1].patients == by_site.characteristics[0].summaries[0].levels[0].count == frame.event.sum()


def test_a_quantity_is_a_row_and_several_groups_get_the_largest_difference():
    frame = sheet(label=np.arange(60) % 7, site=["a", "b", "c"] * 20, split=["train"] * 45 + ["test"] * 15)
    whole, by_site, by_set = described(frame, task="regression").breakdowns
    assert len(whole.columns) == 1
    assert whole.characteristics[0].summaries[0].distribution.mean == pytest.approx(frame.label.mean())
    pairs = itertools.combinations([labels for _, labels in frame.groupby("site").label], 2)
    assert by_site.characteristics[0].difference == pytest.approx(max(itertools.starmap(austin, pairs)))
    assert [column.patients for column in by_set.columns] == [60, 45, 15]


def test_many_sites_and_classes_fit_a_page_and_nobody_is_lost():
    frame = sheet(240, label=list("abcdefghijkl") * 20, site=[f"s{min(number // 5, 39)}" for number in range(240)])
    by_class, by_site = described(frame, ["weight"]).breakdowns
    for breakdown in (by_class, by_site):
        assert sum(column.patients for column in breakdown.columns[1:]) == 240
    assert "s39" in [column.name for column in by_site.columns]
    assert (len(by_class.pooled), len(by_site.pooled), len(by_site.characteristics[0].levels)) == (8, 36, 12)


def test_a_level_that_training_never_had_is_shown_but_free_text_is_not():
    stage = Covariate("stage", ("I", "II"))
    frame = sheet(stage=["i", "II", "III", ""] * 15)
    (row,) = described(frame, [stage, Covariate("absent")]).breakdowns[0].characteristics
    assert (row.levels, row.unseen_levels) == (["I", "II", "III"], ["III"])
    assert [share.count for share in (*row.summaries[0].levels, row.summaries[0].blank)] == [15] * 4
    assert "Secret" not in str(described(sheet(stage=[f"Secret {number}" for number in range(60)]), [stage]))


def test_age_and_sex_are_described_unasked():
    frame = sheet(**{"Age (years)": ["065Y", "70", "", "45,5"] * 15, "Sex": ["M", "female", "f"] * 20})
    age, sex = described(frame).breakdowns[0].characteristics
    assert (age.summaries[0].distribution.median, age.summaries[0].blank.count) == (65, 15)
    assert (sex.levels, [share.count for share in sex.summaries[0].levels]) == (["Female", "Male"], [40, 20])
    assert len(described(sheet(age=np.arange(60) + 20), ["age"]).breakdowns[0].characteristics) == 1


@pytest.mark.parametrize("cell", ["Secret", "1949-12-31", "19491231", "90+"])
def test_other_cells_under_age_and_sex_are_never_shown(cell):
    characteristics = described(sheet(age=[cell, *["50"] * 59], sex=[cell, *["F"] * 59]))
    assert characteristics.unreadable == ["age", "sex"]
    assert not characteristics.breakdowns[0].characteristics
    assert cell not in str(characteristics)


def test_an_age_that_is_the_outcome_is_described_once():
    frame = sheet(age=np.arange(60) + 20).drop(columns="label")
    (breakdown,) = described(frame, task="regression", columns={"label": "age"}).breakdowns
    assert [row.role for row in breakdown.characteristics] == ["outcome"]


def sized(folder, suffix, slices, outlined=slice(None), spacing=(0.8, 0.8, 1.6)):
    for number, count in enumerate(slices):
        image = makers.lesion(number, (count, 20, 20))[0].clip(0, 255).astype(np.uint8)
        mask = np.zeros_like(image)
        mask[slice(None) if number else outlined, 5:15, 5:10] = 1
        for name, array in (("image", image), ("mask", mask)):
            saved = makers.sitk.GetImageFromArray(array[0]) if suffix == "png" else makers.placed(array, spacing)
            makers.save(saved, folder / f"{name}{number}.{suffix}")
    files = {name: [folder / f"{name}{at}.{suffix}" for at in range(len(slices))] for name in ("image", "mask")}
    frame = sheet(len(slices), label=["a", "b"] * (len(slices) // 2), **files)
    return described(frame, read=True)


def test_sizes_are_in_millimetres_and_one_slice_has_no_volume(tmp_path):
    volume, area = sized(tmp_path, "nii", [3, 3, 3, 1]).breakdowns[0].characteristics
    assert (volume.unit, volume.summaries[0].blank.count, area.unit) == ("mL", 1, "mm²")
    assert volume.summaries[0].distribution.mean == pytest.approx(150 * 0.8 * 0.8 * 1.6 / 1000)
    assert area.summaries[0].distribution.mean == pytest.approx(50 * 0.8 * 0.8)


def test_a_small_lesion_on_one_slice_of_a_stack_has_a_volume(tmp_path):
    characteristics = sized(tmp_path, "nii", [3, 3, 3, 3], outlined=1, spacing=(1, 1, 1))
    volume = characteristics.breakdowns[0].characteristics[0]
    assert volume.summaries[0].distribution.mean == pytest.approx((50 + 3 * 150) / 4 / 1000)
    assert "exactly one millimetre" in words(characteristics)


def test_the_unit_of_time_is_named_only_where_the_header_ends_in_it():
    for header, unit in (("OS (months)", "months"), ("five_years_time", "")):
        frame = sheet(event=[0, 1] * 30, **{header: np.arange(60) + 1})
        assert described(frame, task="survival", columns={"time": header}).time_unit == unit


def test_pictures_have_an_area_in_pixels(tmp_path):
    (area,) = sized(tmp_path, "png", [1, 1]).breakdowns[0].characteristics
    assert (area.unit, area.summaries[0].distribution.mean) == ("pixels", pytest.approx(50))


def test_earlier_results_have_no_table():
    record = record_in(Path(__file__).parents[1] / "stored/format-1/train-hlstm")
    assert record.characteristics is None
    document = document_of(record)
    assert not [name for name in document.tables if name.startswith("characteristics")]
    assert re.fullmatch(
        r"The training set comprised [^.]* and the test set comprised [^.]*\.", document.results[0].text
    )
