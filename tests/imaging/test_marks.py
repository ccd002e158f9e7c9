"""One lesion must give the same crops and features from every convention and file in which it can be marked."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from makers import lesion, placed, save, save_seg, save_series, slices_of
from marking import TO_RAS, save_fcsv, save_imagej, save_markups
from PIL import Image
from scipy.spatial.transform import Rotation

import featurekit
from featurekit import InputError
from featurekit.cohort.manifest import read_manifest
from featurekit.cohort.reading import Cropping, read_scan
from featurekit.errors import Problem
from featurekit.extractors.radiomics.measuring import RadiomicsPreprocessor
from featurekit.imaging.images import open_image
from featurekit.imaging.marks.drawing import click_at, diameter_around
from featurekit.imaging.marks.placement import IN_AIR
from featurekit.imaging.masks import read_mask
from featurekit.imaging.perturbations import perturb_mask, standard_perturbations
from featurekit.imaging.regions import studied_region
from featurekit.settings import CohortSettings, CropSettings, RadiomicsSettings, RegionSettings

CROPPING = Cropping(CropSettings(), 32)
RADIOMICS = RadiomicsPreprocessor(CropSettings(), RadiomicsSettings())
SPACING, CENTRE, SIDES = np.array([0.8, 0.8, 1.6]), np.array([24, 19, 3]), np.array([14, 9, 5])  # as x, y and z
POINT, BOX = ("point_x", "point_y", "point_z"), ("box_width", "box_height", "box_depth")


def reading(image, settings=None, modality="CT", **cells):
    """What a study takes from one row of a manifest, or that row's problem."""
    row = pd.DataFrame([{"patient_id": "p", "image": str(image), "modality": modality, **cells}])
    (scan,) = read_manifest(row, CohortSettings(), RegionSettings(**settings or {})).raise_on_errors().scans
    return read_scan(scan, [CROPPING, RADIOMICS])


def facts_of(*arguments, **cells):
    return reading(*arguments, **cells)[CROPPING].summary.facts


def assert_same(first, second):
    for result in (first, second):
        assert not isinstance(result, Problem), result
    for name in ("pixels", "masks"):
        crops = [getattr(result[CROPPING].material, name).astype(int) for result in (first, second)]
        assert np.abs(crops[0] - crops[1]).max() <= 1
    facts = [result[CROPPING].summary.facts for result in (first, second)]
    assert facts[0].region == facts[1].region
    assert facts[0].size == pytest.approx(facts[1].size, abs=1e-4)
    # Formats round the spacing differently, which can move a resampled voxel to the next whole number.
    np.testing.assert_allclose(first[RADIOMICS].material["values"], second[RADIOMICS].material["values"], rtol=1e-2)


def at(point):
    return dict(zip(POINT, point))


def scan_in(geometry):
    image = placed(lesion()[0])
    if geometry == "oblique":
        image.SetDirection(Rotation.from_euler("xyz", (12, -9, 24), degrees=True).as_matrix().ravel())
    if geometry == "flipped":
        image.SetDirection((-1, 0, 0, 0, 1, 0, 0, 0, -1))
    if geometry == "tilted":  # the slices lean, and the table moves along z
        image.SetDirection((1, 0, 0, 0, np.cos(0.3), 0, 0, np.sin(0.3), 1))
    return image


@pytest.mark.parametrize("geometry", ["axial", "flipped", "oblique", "tilted"])
@pytest.mark.parametrize("kind", ["click", "diameter", "box"])
def test_every_convention_and_file_gives_the_same_features(geometry, kind):
    image = scan_in(geometry)
    files = [
        save_series(slices_of(image), "series"),
        save(image, "image.nrrd" if geometry == "tilted" else "image.nii"),
    ]

    def in_lps(index):
        return np.array(image.TransformContinuousIndexToPhysicalPoint(np.array(index, float).tolist()))

    lps, ends = in_lps(CENTRE), CENTRE + np.array([[-3, -4, 0], [3, 4, 0]])
    in_voxels = {"click": {}, "diameter": {"diameter": 10}, "box": dict(zip(BOX, SIDES))}[kind]
    in_mm = {"click": {}, "diameter": {"diameter": 8}, "box": dict(zip(BOX, SIDES * SPACING))}[kind]
    rows = [
        ({"coordinates": "voxel"}, at(CENTRE) | in_voxels),
        ({"coordinates": "voxel-from-1"}, at(CENTRE + 1) | in_voxels),
        ({"coordinates": "lps"}, at(lps.round(3)) | in_mm),
        ({"coordinates": "ras"}, at((lps * TO_RAS).round(3)) | in_mm),
    ]
    if kind == "click":
        voxel = sitk.Image(image.GetSize(), sitk.sitkUInt8)
        voxel.CopyInformation(image)
        voxel[CENTRE.tolist()] = 1
        masks = [
            save(voxel, "voxel.nrrd"),
            save_markups("a.mrk.json", "Fiducial", [lps]),
            save_markups("b.mrk.json", "Fiducial", [1000 * lps * TO_RAS], "RAS", coordinateUnits="um"),
            save_fcsv("a.fcsv", [lps], status=",2,0"),
            save_fcsv("b.fcsv", [lps * TO_RAS], "0"),
            save_imagej("a.roi", [CENTRE[:2]], CENTRE[2] + 1),
        ]
    elif kind == "diameter":
        line = [in_lps(end) for end in ends]
        masks = [
            save_markups("a.mrk.json", "Line", line),
            save_fcsv("a.fcsv", line, "1", "vtkMRMLMarkupsLineNode"),
            save_imagej("a.roi", ends[:, :2].tolist(), CENTRE[2] + 1, line=True),
        ]
        rows.append(({}, {"mask": save_fcsv("b.fcsv", line), "roi": "F-1+F-2"}))
        rows.append(({"coordinates": "voxel"}, at(CENTRE) | {"diameter_mm": 8}))
        rows.append(({"coordinates": "lps"}, at(lps) | {"Diameter (cm)": 0.8}))
    else:
        # Slicer writes an ROI's axes as the columns of a matrix, row by row.
        axes = np.eye(3) if geometry == "tilted" else np.reshape(image.GetDirection(), (3, 3))
        roi = {"size": (SIDES * SPACING)[[1, 0, 2]], "orientation": (axes[:, [1, 0, 2]] * TO_RAS[:, None]).ravel()}
        masks = [save_markups("a.mrk.json", "ROI", center=lps, size=SIDES * SPACING)]
        masks += (
            [] if geometry == "tilted" else [save_markups("b.mrk.json", "ROI", [], "RAS", center=lps * TO_RAS, **roi)]
        )
        rows.append(
            ({"coordinates": "voxel"}, at(CENTRE) | {"box_width_mm": 11.2, "Box height (px)": 9, "box_depth": 5})
        )
        for system, centre, half in (("voxel", CENTRE, (SIDES - 1) / 2), ("lps", lps, SIDES * SPACING / 2)):
            corners = {f"{axis}_min": value for axis, value in zip("xyz", centre - half)}
            corners |= {f"{axis}_max": value for axis, value in zip("xyz", centre + half)}
            rows.append(({"coordinates": system}, corners))
    rows += [({}, {"mask": mask}) for mask in masks]

    expected = reading(files[1], rows[0][0], **rows[0][1])
    assert expected[CROPPING].summary.facts.region == kind
    for file in files:
        for settings, cells in rows:
            assert_same(expected, reading(file, settings, **cells))


@pytest.mark.parametrize("sizes", [{}, {"diameter": 9.6}, dict(zip(BOX, (11.2, 8, 6.4)))])
def test_the_order_of_a_files_axes_changes_nothing(sizes):
    image = placed(lesion()[0])
    cells = at(image.TransformContinuousIndexToPhysicalPoint((23.5, 19.25, 3.5))) | sizes
    expected = reading(save(image, "image.nii"), {"coordinates": "lps"}, **cells)
    for code in ("RAI", "ASL", "IRP"):
        assert_same(
            expected, reading(save(sitk.DICOMOrient(image, code), f"{code}.nii"), {"coordinates": "lps"}, **cells)
        )


def test_slices_that_can_be_counted_in_two_orders_need_the_users_word():
    datasets = slices_of(placed(lesion()[0]))
    for dataset in datasets:
        dataset.InstanceNumber = 50 - dataset.InstanceNumber
    series, voxel = save_series(datasets, "series"), {"coordinates": "voxel"}
    expected = reading(save(lesion()[0], "image.nii"), voxel, **at(CENTRE))
    assert "--slice-order instance" in reading(series, voxel, **at(CENTRE)).message
    assert_same(expected, reading(series, voxel | {"slice_order": "position"}, **at(CENTRE)))
    assert_same(expected, reading(series, voxel | {"slice_order": "imagej"}, **at((24, 19, 5))))
    by_instance = {"coordinates": "voxel-from-1", "slice_order": "instance"}
    assert_same(expected, reading(series, by_instance, **at((25, 20, 46))))
    assert "slices are 41 to 49" in reading(series, by_instance, **at((25, 20, 6))).message
    assert_same(expected, reading(series, mask=save_imagej("a.roi", [(24, 19)], 6)))
    assert_same(expected, reading(series, mask=save_imagej("b.roi", [(3, 3), (24, 19)], [1, 6]), roi="2"))


def test_one_voxel_is_a_click_only_where_it_was_drawn_as_one():
    image, voxel = placed(lesion()[0]), np.zeros((9, 40, 44), np.uint8)
    voxel[3, 19, 24] = 1
    series = save_series(datasets := slices_of(image), "series")
    assert facts_of(series, mask=save_seg(datasets, {"click": voxel}, "seg.dcm")).region == "click"
    coarse = open_image(save(sitk.BinShrink(image, (4, 4, 1)), "coarse.nii"))
    assert read_mask(save(voxel, "voxel.nii"), coarse).kind == "click"
    voxel[3, 16:19, 24:27] = 1
    outline = read_mask(save(voxel, "outline.nii"), coarse)
    assert (outline.kind, outline.voxels.size) == ("outline", 1)
    voxel[4, 19, 24] = 2
    union = read_mask(save(voxel, "labels.nii"), open_image(series), "1+2")
    assert (union.kind, union.voxels.sum()) == ("outline", 11)


def test_an_outline_is_reduced_to_what_a_reader_would_have_drawn():
    outline = np.zeros((9, 40, 44), np.uint8)
    outline[3, 15:24, 18:31] = outline[2:6, 12:20, 22:25] = 1
    image, mask = save(lesion()[0], "image.nii"), save(outline, "mask.nii")
    longest = np.hypot(8, 12) + 1
    drawn = {
        "box": at((24, 17.5, 3.5)) | dict(zip(BOX, (13, 12, 4))),
        "rectangle": at((24, 17.5, 3)) | dict(zip(BOX, (13, 12))),
        "diameter": at(CENTRE) | {"diameter": longest},
        "click": at(CENTRE),
    }
    for kind, cells in drawn.items():
        assert_same(reading(image, {"coordinates": "voxel"}, **cells), reading(image, {"reduce_to": kind}, mask=mask))
    box = facts_of(image, {"reduce_to": "box"}, mask=mask)
    assert (box.drawn, np.exp(box.size)) == ("outline", pytest.approx([10.4, 9.6, 6.4]))
    simpler = facts_of(image, {"coordinates": "voxel", "reduce_to": "diameter"}, **drawn["box"])
    assert (simpler.drawn, np.exp(simpler.size)) == ("box", pytest.approx([10.4]))
    richer = reading(image, {"coordinates": "voxel", "reduce_to": "box"}, **drawn["diameter"])
    assert "a diameter, which says less than a box" in richer.message


def test_an_outline_in_one_coronal_plane_is_measured_in_that_plane():
    outline = np.zeros((9, 40, 44), np.uint8)
    outline[:, 19, 22:27] = 1
    facts = facts_of(save(lesion()[0], "image.nii"), {"reduce_to": "rectangle"}, mask=save(outline, "mask.nii"))
    assert np.exp(facts.size) == pytest.approx([9 * 1.6, 5 * 0.8])


def test_a_diameter_is_a_ball_in_millimetres():
    image = open_image(save(placed(np.zeros((40, 60, 90), np.int16), (0.5, 0.7, 1.1)), "image.nii"))
    ball = diameter_around(image, image.index_to_patient(np.array([20, 30, 45])), 30)
    assert ball.voxels.sum() * 0.5 * 0.7 * 1.1 == pytest.approx(np.pi / 6 * 30**3, rel=0.01)


def test_a_clicks_field_of_view_is_fixed_and_its_discs_count_equally():
    stripes = np.tile(np.arange(200, dtype=np.int16), (1, 200, 1))  # a pixel's value is its column
    image, click = save(placed(stripes, (0.5, 0.5, 1)), "image.nii"), {"point_x": 100, "point_y": 100}
    cropping = Cropping(CropSettings(window="0..255"), 200)
    for text, side in (("", 100), ("30", 60), ("20%", 40)):
        settings = RegionSettings("voxel", field_of_view=text)
        rows = pd.DataFrame([{"patient_id": "p", "image": image, **click}])
        crops = read_scan(read_manifest(rows, CohortSettings(), settings).scans[0], [cropping])[cropping].material
        assert np.ptp(crops.pixels) == pytest.approx(side, abs=1)
        radii = np.hypot(*(np.indices((200, 200)) - 99.5)) / 100
        shares = [crops.masks[0][radii < scale + 0.02].sum() / crops.masks.sum() for scale in (1 / 9, 1 / 3)]
        assert shares == pytest.approx([(1 + 1 / 9 + 1 / 81) / 3, (2 + 1 / 9) / 3], abs=0.04)
    Image.fromarray(stripes[0].astype(np.uint8)).save("picture.png")
    assert facts_of("picture.png", {"coordinates": "voxel"}, "MR", **click).field_of_view == "30%"
    assert "30%" in reading("picture.png", {"coordinates": "voxel", "field_of_view": "50"}, "MR", **click).message


def chest(modality):
    """A body in air, with a dark lung that has a nodule at (40, 50)."""
    y, x = np.indices((100, 120))
    values = np.where(np.hypot((y - 50) / 30, (x - 60) / 45) < 1, 40, -1000)
    values[np.hypot(y - 50, x - 45) < 18] = -860
    values[np.hypot(y - 50, x - 40) < 3] = -100
    values = values + np.random.default_rng(0).normal(0, 15, (3, 100, 120))
    return save(placed(values if modality == "CT" else np.abs(values + 1000), (1, 1, 1)), "chest.nii")


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_marks_outside_the_image_or_the_body_are_refused(modality):
    image, voxel = chest(modality), {"coordinates": "voxel"}
    assert not facts_of(image, voxel, modality, **at((40, 50, 1))).notes
    assert facts_of(image, voxel, modality, **at((54, 50, 1))).notes == ((IN_AIR,) if modality == "CT" else ())
    for point, words in (
        ((60, 6, 1), "outside the body"),
        ((40, 50, 3), "slices are 0 to 2"),
        ((120, 5, 1), "(120, 5, 1), counted from 0"),
    ):
        problem = reading(image, voxel, modality, **at(point))
        assert words in problem.message
        assert problem.misplaced
    assert facts_of(image, voxel | {"allow_air": True}, modality, **at((60, 6, 1))).region == "click"


def test_a_perturbed_mark_is_resized_or_moved():
    image = open_image(save(placed(np.zeros((9, 200, 200), np.int16)), "image.nii"))
    point = image.index_to_patient(np.array([4, 100, 100]))
    drawn = diameter_around(image, point, 40)
    grown, shrunk, shifted = (perturb_mask(image, drawn, one).mark for one in standard_perturbations(0).values())
    assert [grown.lengths, shrunk.lengths, shifted.lengths] == [[pytest.approx(size)] for size in (44, 36, 40)]
    assert np.linalg.norm((shifted.centre - drawn.mark.centre) * shifted.spacing) == pytest.approx(4)
    click = studied_region(image, click_at(image, point), RegionSettings(allow_air=True), "")
    moved = [perturb_mask(image, click, one).mark for one in standard_perturbations(0, "click").values()]
    assert [np.linalg.norm((mark.centre - click.mark.centre) * 0.8) for mark in moved] == pytest.approx([2.5] * 3)
    assert len({tuple(mark.centre) for mark in moved}) == 3


def test_markups_that_are_no_single_mark_are_refused():
    image, point = save(lesion()[0], "image.nii"), (9.2, 35.2, 9.8)
    unplaced = [{"label": "F-1", "position": [0, 0, 0], "positionStatus": "undefined"}]
    Image.fromarray(lesion()[1][4]).save("picture.png")
    for files, words in (
        ((image, save_markups("a.mrk.json", "Fiducial", [point, point])), "F-1 \\(1\\), F-2 \\(2\\)"),
        ((image, save_markups("b.mrk.json", "Fiducial", controlPoints=unplaced)), "is empty"),
        ((image, save_markups("c.mrk.json", "ClosedCurve", [point] * 3)), "a point, a line or an ROI"),
        ((image, save_markups("d.mrk.json", "Line", [point, point])), "measures 0 mm"),
        ((image, save_fcsv("a.fcsv", [point], status=",0,0")), "is empty"),
        ((image, save_fcsv("b.fcsv", [point], "2")), "LPS or RAS"),
        (("picture.png", save_fcsv("c.fcsv", [point])), "no position in the patient"),
    ):
        with pytest.raises(InputError, match=words):
            featurekit.inspect(*files)
    Path("cut.mrk.json").write_text('{"markups": [')
    with pytest.raises(InputError, match="damaged"):
        featurekit.inspect(image, "cut.mrk.json")
    line = save_markups("e.mrk.json", "Line", [point, (9.2, 43.2, 9.8)])
    assert "a diameter of 8.0 mm" in featurekit.inspect(image, line).notes[0]
