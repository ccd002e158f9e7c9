"""Studies of lesions that have a click, a diameter or a box."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import lesion, placed, read_rows, save, write_rows
from marking import save_markups, with_marks

import featurekit
from featurekit import InputError

QUICK = {"task": "nmibc_vs_mibc", "folds": 2, "repeats": 1, "permutations": 0, "classifier": "default"}
VOXEL = {"coordinates": "voxel"}
ON_THE_LESION = (9.2, 35.2, 11.4)  # LPS


def problems_of(manifest, **options):
    return "\n".join(str(problem) for problem in featurekit.check(manifest, **options).problems if not problem.warning)


def edited(manifest, changes):
    """The manifest's first six rows, with other cells in some."""
    rows = read_rows(manifest)[:6]
    blanks = {name: "" for cells in changes.values() for name in cells}
    return write_rows("edited.csv", [blanks | row | {"label": ""} | changes.get(at, {}) for at, row in enumerate(rows)])


def test_a_study_of_clicks_claims_no_size_or_shape(manifest, network):
    clicks = with_marks(manifest)
    results = featurekit.run(clicks, **VOXEL, **QUICK, **network, field_of_view=30, robustness=True, export="all.csv")
    assert results.auc.estimate > 0.9
    assert {row["name"] for row in results.summary["comparisons"]} == {"site", "radiomics"}
    assert [row["outline"] for row in results.summary["robustness"]["outlines"]] == ["move 1", "move 2", "move 3"]
    assert not [row for row in results.summary["robustness"]["features"] if row["feature"].startswith("morph")]
    page = " ".join((results.folder / "report.html").read_text("utf-8").split())
    assert "marked beforehand by a single point" in page
    assert "a square of 30 mm" in page
    for claim in ("had been segmented", "and lesion size", "morphology", "dilated", "Lesion volume"):
        assert claim not in page

    # The model brings its field of view, and reduces an outline to the click that it would have had.
    mask = np.zeros((9, 40, 44), np.uint8)
    mask[4, 17:22, 21:28] = 1
    outlined = write_rows("outlined.csv", [row | {"mask": save(mask, "m.nii")} for row in read_rows(manifest)[:3]])
    marked = write_rows("three.csv", read_rows(clicks)[:3])
    first = featurekit.predict(results.model, outlined, weights=network["weights"], out="a")
    second = featurekit.predict(results.model, marked, weights=network["weights"], out="b", **VOXEL)
    pd.testing.assert_frame_equal(first.predictions, second.predictions)


def test_outlines_reduced_to_boxes_can_be_compared_and_take_no_clicks(manifest, network, study):
    boxes = featurekit.run(manifest, **QUICK, **network, reduce_to="box", radiomics=False, evidence=False)
    assert "size" in {row["name"] for row in boxes.summary["comparisons"]}
    page = " ".join((boxes.folder / "report.html").read_text("utf-8").split())
    assert "a segmentation, which was reduced automatically to a three-dimensional bounding box" in page
    assert "Longer side of the box" in page
    assert np.isfinite(featurekit.compare(study.folder, boxes.folder, out="compared").difference.estimate)

    clicks, options = write_rows("few.csv", read_rows(with_marks(manifest))[:2]), {"weights": network["weights"]}
    with pytest.raises(InputError, match=r"had a box, and the marks of 2 rows \(2, 3\) say less"):
        featurekit.predict(boxes.model, clicks, out="a", **VOXEL, **options)
    with pytest.raises(InputError, match="trained on outlines"):
        featurekit.predict(study.model, clicks, out="b", **VOXEL, **options)
    in_files = edited(manifest, {0: {"mask": save_markups("a.mrk.json", "Fiducial", [ON_THE_LESION])}})
    with pytest.raises(InputError, match=r"row 2: .* has a click, and the model's lesions each had an outline"):
        featurekit.predict(study.model, in_files, out="c", **options)


def test_select_and_classify_reads_the_marks_as_extract_did(manifest):
    diameters = with_marks(manifest, diameter=10)
    columns = featurekit.extract(diameters, model="radiomics", **VOXEL).to_frame().columns
    assert "stat_mean" in columns
    assert not columns.str.startswith("morph").any()
    results = featurekit.select_and_classify(diameters, **QUICK)
    assert results.summary["images"]["mark_kind"] == "diameter"
    assert "size" in {row["name"] for row in results.summary["comparisons"]}


@pytest.mark.parametrize(
    ("cells", "simplest"),
    [
        ({"mask": "voxel.nii"}, "click"),
        ({"mask": "", "point_x": 24, "point_y": 19, "point_z": 4, "diameter": 9}, "diameter"),
        ({"mask": "", "point_x": 24, "point_y": 19, "point_z": 4, "box_width": 9, "box_height": 7}, "rectangle"),
    ],
)
def test_a_mixed_cohort_stops_and_its_remedy_works(manifest, cells, simplest):
    save(np.pad(np.ones((1, 1, 1), np.uint8), [(4, 4), (19, 20), (24, 19)]), "voxel.nii")
    mixed, options = edited(manifest, {2: cells}), {} if cells["mask"] else VOXEL
    assert "in row 4. How a lesion was marked can give its outcome away" in problems_of(mixed, **options)
    with pytest.raises(InputError, match=f"--reduce-to {simplest} "):
        featurekit.extract(mixed, model="radiomics", **options)
    assert not problems_of(mixed, reduce_to=simplest, **options)


def test_many_misplaced_marks_stop_a_study_even_with_skip_bad(manifest):
    clicks = with_marks(manifest)
    assert not problems_of(edited(clicks, {1: {"point_z": 40}}), skip_bad=True, **VOXEL)
    misread = edited(clicks, {row: {"point_z": 40} for row in range(3)})
    with pytest.raises(InputError, match="coordinates of all may be misread"):
        featurekit.extract(misread, model="radiomics", skip_bad=True, **VOXEL)
    in_lung = {row: {"image": save(lesion(row, brightness=0)[0] - 880, f"{row}.nii")} for row in range(3)}
    assert "3 rows (2, 3, 4) lie in air or aerated lung" in problems_of(edited(clicks, in_lung), **VOXEL)
    assert not problems_of(edited(clicks, in_lung), allow_air=True, **VOXEL)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({"point_y": ""}, "but no point_y"),
        ({"point_z": ""}, "on which slice"),
        ({"point_x": "", "point_y": "", "point_z": ""}, "neither a mark nor a mask"),
        ({"diameter": "12 mm"}, "no plain number"),
        ({"diameter": 0}, "0 or less"),
        ({"diameter": 1e6}, "which no lesion"),
        ({"diameter": 5, "box_width": 5, "box_height": 5}, "diameter and box_width each give"),
        ({"box_depth": 5}, "no box_width"),
    ],
)
def test_a_faulty_mark_is_its_rows_problem(manifest, cells, words):
    assert words in problems_of(edited(with_marks(manifest), {2: cells}), **VOXEL).split("row 4: ")[1]


def test_options_for_marks_take_effect_or_are_refused(manifest):
    outlines = write_rows("outlines.csv", read_rows(edited(manifest, {0: {"diameter": "large"}})))
    assert not problems_of(outlines)
    assert "--field-of-view is for clicks" in problems_of(outlines, field_of_view=40)
    assert "--allow-air is for marks" in problems_of(outlines, allow_air=True)
    sized = with_marks(manifest, **{"Size (mm)": 9})
    for sheet, options, words in (
        (outlines, VOXEL, "--coordinates is for marks"),
        (outlines, {"columns": "mask=", "reduce_to": "box"}, "this cohort has none"),
        (with_marks(manifest, "small.csv", diameter=1), {"coordinates": "lps"}, "as in diameter_cm"),
        (sized, {}, "--coordinates voxel for"),
        (sized, {"coordinates": "lps", "slice_order": "position"}, "--slice-order is for coordinates in voxels"),
        (sized, VOXEL | {"field_of_view": "wide"}, "cannot be 'wide'"),
        (sized, VOXEL | {"columns": "point_z=Size (mm)"}, "is in mm by its header"),
        (outlines, {"columns": "diameter=age"}, "--column diameter= is for marks"),
    ):
        with pytest.raises(InputError, match=words):
            featurekit.check(sheet, **options)


def test_the_extractor_takes_marks_and_keeps_to_one_kind(network):
    image, outline = lesion()
    voxel = np.pad([[[1]]], [(4, 4), (19, 20), (24, 19)])
    extractor = featurekit.Extractor(**network, modality="CT").fit([(image, voxel)])
    assert not [name for name in extractor.get_feature_names_out() if name.startswith("log_")]
    with pytest.raises(InputError, match="kind of mark"):
        extractor.transform([(image, outline)])
    extractor.set_params(reduce_to="diameter").fit([(image, outline)])
    assert extractor.get_feature_names_out()[-1] == "log_diameter"


def export_of(patients, names=("ct",)):
    for number in range(patients):
        for place, name in enumerate(names):
            save(lesion([number, place])[0], f"export/P{number}/{name}.nii.gz")


def test_scan_pairs_markups_files():
    export_of(3)
    save_markups("export/P0/F.mrk.json", "Fiducial", [ON_THE_LESION])
    save_markups("export/P1/F_1.mrk.json", "Fiducial", [ON_THE_LESION, np.add(ON_THE_LESION, 3)])
    save(lesion()[1], "export/P2/mask.nii.gz")
    save_markups("export/P2/ruler.mrk.json", "Line", [ON_THE_LESION, np.add(ON_THE_LESION, 3)])
    scanned = featurekit.scan("export", labels=pd.DataFrame({"patient_id": ["P0", "P1", "P2"], "label": "a"}), roi="*")
    rows = [(row["patient_id"], Path(row["mask"]).name, row["roi"]) for row in read_rows(scanned.manifest)]
    assert rows == [
        ("P0", "F.mrk.json", "F-1"),
        ("P1", "F_1.mrk.json", "F-1"),
        ("P1", "F_1.mrk.json", "F-2"),
        ("P2", "mask.nii.gz", ""),
    ]
    for roi, expected in (("F-1", ["F-1", "F-1"]), ("F-1+F-2", ["F-1+F-2"])):
        assert [
            row["roi"] for row in read_rows(featurekit.scan("export", roi=roi, overwrite=True).manifest)
        ] == expected


def test_scan_takes_marks_from_a_sheet():
    export_of(3)
    Path("marks.csv").write_text("Patient;X;Y;Z;Size mm\nP0;24;19;4;8,5\nP1;24;19;4;7,5\nP1;10;12;3;6,5\n")
    outcomes = pd.DataFrame({"patient_id": ["P0", "P1", "P2"], "label": ["a", "b", "a"], "age": [50, 60, 70]})
    columns = {"point_x": "X", "point_y": "Y", "point_z": "Z", "diameter": "Size mm"}
    scanned = featurekit.scan("export", labels=["marks.csv", outcomes], columns=columns)
    rows = [
        [row[name] for name in ("patient_id", "lesion_id", "label", "age", "point_x", "diameter_mm")]
        for row in read_rows(scanned.manifest)
    ]
    assert rows == [
        ["P0", "1", "a", "50", "24", "8.5"],
        ["P1", "1", "b", "60", "10", "6.5"],
        ["P1", "2", "b", "60", "24", "7.5"],
    ]
    assert "P2" in repr(scanned)
    assert scanned.notes["Patients whose one diagnosis was given to each of their marks"] == ["P1"]

    sheet = pd.DataFrame({"patient_id": "P0", "label": ["a", "b"], "point_x": [24, None], "point_y": [19, None]})
    assert len(featurekit.scan("export", labels=sheet, overwrite=True).notes["Rows without a mark, left out"]) == 1
    assert "no image or mask" in Path("manifest-excluded.json").read_text()
    with pytest.raises(InputError, match="row 2 has a mark, but no patient ID"):
        featurekit.scan("export", labels=sheet.assign(patient_id=["", "P0"]), overwrite=True)


def test_scan_puts_no_mark_on_a_series_that_it_was_not_made_on():
    export_of(2, ("arterial", "venous"))
    sheet = pd.DataFrame({"patient_id": ["P0", "P1"], "label": ["a", "b"], "point_x": 24, "point_y": 19, "point_z": 4})
    with pytest.raises(InputError, match="Marks that fit no image or several"):
        featurekit.scan("export", labels=sheet)
    assert featurekit.scan("export", labels=sheet, masks="shared").rows == 4
    by_phase = pd.concat([sheet.assign(phase="arterial"), sheet.assign(phase="venous", point_z=5)])
    rows = read_rows(featurekit.scan("export", labels=by_phase, overwrite=True).manifest)
    assert [(row["lesion_id"], Path(row["image"]).name, row["point_z"]) for row in rows[:2]] == [
        ("1", "arterial.nii.gz", "4"),
        ("1", "venous.nii.gz", "5"),
    ]
    two_lesions = pd.concat([by_phase, by_phase.assign(point_x=10)])
    with pytest.raises(InputError, match="in a column lesion_id"):
        featurekit.scan("export", labels=two_lesions, overwrite=True)


def test_scan_keeps_a_clinical_diameter_apart_from_the_marks():
    export_of(1)
    pd.DataFrame([{"patient_id": "P0", "point_x": 24, "point_y": 19, "point_z": 4}]).to_csv("marks.csv", index=False)
    outcomes = pd.DataFrame([{"patient_id": "P0", "label": "a", "Diameter": 3.5}])
    (row,) = read_rows(featurekit.scan("export", labels=["marks.csv", outcomes]).manifest)
    assert (row["clinical_Diameter"], "Diameter" in row) == ("3.5", False)


def test_voxels_that_are_repeated_on_another_grid_are_refused():
    save(lesion()[0], "a.nii")
    save(placed(lesion(1)[0], spacing=(1, 1, 3)), "b.nii")
    rows = pd.DataFrame(
        {"image": ["a.nii", "b.nii"], "phase": ["t1", "t2"], "point_x": 24, "point_y": 19, "point_z": 4}
    )
    assert "different grids" in problems_of(rows.assign(patient_id="p"), **VOXEL)
