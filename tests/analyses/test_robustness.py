import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from makers import lesion, make_cohort, placed, read_rows, save, write_rows

import featurekit
from featurekit.analyses.robustness import assess_outlines
from featurekit.cohort.lesions import Scan
from featurekit.cohort.manifest import read_manifest
from featurekit.errors import InputError
from featurekit.evaluation.icc import icc, icc_intervals
from featurekit.extractors.cache import content_keys
from featurekit.extractors.features import Features
from featurekit.imaging.images import open_image
from featurekit.imaging.masks import read_mask
from featurekit.imaging.perturbations import perturb_mask, standard_perturbations
from featurekit.imaging.volume import UNPLACED, Mask, Volume
from featurekit.models.learner import ALL_INPUTS, Dataset, FitContext
from featurekit.models.paper_pipeline import PaperLearner
from featurekit.models.ridge import RidgeLearner
from featurekit.models.specs import ModelSpec
from featurekit.models.stable_features import OutlineFeatures, StableFeatureLearner
from featurekit.outcomes import choose_outcome
from featurekit.settings import RADIOMICS, CohortSettings, TaskSettings
from featurekit.storage import digest, file_digest
from featurekit.study.other_outlines import require_outlines
from featurekit.study.saved_model import SavedModel
from featurekit.validation.splits import fold_splits

SHROUT_AND_FLEISS = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7.0]])
GROWN, SHRUNK, SHIFTED = standard_perturbations(0).values()
QUICK = {"task": "nmibc_vs_mibc", "folds": 3, "repeats": 1, "permutations": 0, "workers": 1, "classifier": "default"}


def test_icc_of_the_published_example():
    (agreement,) = icc_intervals(SHROUT_AND_FLEISS.T[..., None], np.arange(6))
    assert [agreement.estimate, agreement.low, agreement.high] == pytest.approx([0.290, 0.019, 0.761], abs=5e-4)


def test_icc_skips_incomplete_lesions_and_is_undefined_for_constants():
    ratings = np.vstack([SHROUT_AND_FLEISS, [50, np.nan, 1, 1]]).T
    identical = np.tile(np.arange(7.0), (4, 1))
    columns = np.stack([ratings, identical, np.full((4, 7), 0.1), np.full((4, 7), np.nan)], axis=-1)
    assert icc(columns) == pytest.approx([0.290, 1, np.nan, np.nan], abs=5e-4, nan_ok=True)
    assert icc_intervals(columns, np.arange(7))[1].low == pytest.approx(1)


def test_icc_intervals_cover_the_truth_and_widen_where_lesions_share_a_patient():
    random = np.random.default_rng(0)
    ratings = random.normal(0, 2, (30, 500)) + random.normal(0, 1, (2, 30, 500))
    intervals = icc_intervals(ratings, np.arange(30))
    assert 0.92 < np.mean([interval.low < 0.8 < interval.high for interval in intervals]) < 0.98
    assert icc_intervals(ratings[..., :1], np.arange(30) // 3)[0].low < intervals[0].low


def blank_image(shape, spacing):
    return Volume.from_array(Path("image"), np.zeros(shape), UNPLACED * [*spacing, 1])


@pytest.mark.parametrize(
    ("spacing", "reach"), [((1, 1, 1), (1, 1, 1)), ((5, 0.5, 0.5), (0, 2, 2)), ((3, 4, 4), (0, 1, 1))]
)
def test_the_edge_moves_by_about_a_millimetre(spacing, reach):
    image, cube = blank_image((20, 20, 20), spacing), Mask(np.array([5, 5, 5]), np.ones((7, 7, 7), bool))
    assert tuple(cube.start - perturb_mask(image, cube, GROWN).start) == reach
    assert tuple(perturb_mask(image, cube, SHRUNK).start - cube.start) == reach
    shifts = np.abs(
        [perturb_mask(image, cube, standard_perturbations(seed)["shifted"]).start - cube.start for seed in range(30)]
    )
    assert tuple(shifts.max(axis=0)) == reach
    assert shifts.any(axis=1).all()


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 2, 3), (2, 1, 4), (2, 2, 2), (4, 5, 6)])
@pytest.mark.parametrize("perturbation", [GROWN, SHRUNK, SHIFTED])
def test_an_outline_is_never_emptied_and_stays_in_the_image(shape, perturbation):
    image = blank_image((4, 5, 6), (1, 1, 1))
    mask = perturb_mask(image, Mask(np.zeros(3, int), np.ones(shape, bool)), perturbation)
    assert mask.voxels.any()
    assert (mask.start >= 0).all()
    assert (mask.start + mask.voxels.shape <= image.shape).all()


@pytest.mark.parametrize("radius", [1.6, 7])
def test_the_same_tissue_is_outlined_however_the_file_is_stored(radius):
    tissues = []
    for order in ("LPS", "SAR", "PIL"):
        files = [
            save(sitk.DICOMOrient(placed(array), order), f"{order}{at}.nii")
            for at, array in enumerate(lesion(radius=radius))
        ]
        image = open_image(files[0])
        masks = [
            perturb_mask(image, read_mask(files[1], image), perturbation)
            for perturbation in standard_perturbations(3).values()
        ]
        tissues.append([sorted(image.read(mask.box)[mask.voxels].tolist()) for mask in masks])
    assert tissues[0] == tissues[1] == tissues[2]


def test_only_a_perturbation_changes_a_scans_key():
    image, mask = (save(array, f"{at}.nii") for at, array in enumerate(lesion()))
    scan = Scan(2, image, mask)
    scans = [scan, replace(scan, second_mask=image)]
    scans += [
        replace(scan, perturbation=perturbation)
        for perturbation in (*standard_perturbations(0).values(), standard_perturbations(1)["shifted"])
    ]
    keys = content_keys(scans, Path("memo"), 1)[0]
    contents = [digest(".nii", [file_digest(path)]) for path in (image, mask)]
    assert keys[scans[0]] == keys[scans[1]] == digest(contents, "", "", "")
    assert len(set(keys.values())) == 5


def sheet(patients=12, **columns):
    rows = [
        {"patient_id": f"p{at}", "image": f"{at}.nii", "mask": f"m{at}.nii", "label": "ab"[at % 2]}
        | {name: cell.format(at) for name, cell in columns.items()}
        for at in range(patients)
    ]
    return write_rows("sheet.csv", rows)


def test_pet_is_read_as_pt():
    assert read_manifest(sheet(), CohortSettings(modality="pet")).scans[0].modality == "PT"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"mask": ""}, "has no masks"),
        ({"second_mask": ""}, "for 0 training patients"),
        ({"second_mask": "m{}.nii"}, "row 2: second_mask is the first reader's"),
        ({"second_roi": "GTV"}, "row 2: second_roi is set"),
    ],
)
def test_what_the_sheet_shows_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        require_outlines(read_manifest(sheet(**columns), CohortSettings()))


def test_the_second_readers_columns_can_be_ignored():
    settings = CohortSettings(columns={"second_mask": "", "second_roi": ""})
    require_outlines(read_manifest(sheet(second_mask="", second_roi=""), settings))


def dataset_and_outlines(name=RADIOMICS, backbone_width=0):
    """Sixty lesions. Of six radiomics columns, the last two are new noise under the other outline."""
    random, targets = np.random.default_rng(0), np.arange(60) % 2
    values = random.normal(size=(60, backbone_width + 6)) + targets[:, None]
    other = values + random.normal(0, 0.05, values.shape)
    other[:, -2:] = random.normal(size=(60, 2))
    original, redone = (
        {RADIOMICS: Features.single_block(matrix[:, -6:]), name: Features.single_block(matrix)}
        for matrix in (values, other)
    )
    outcome = choose_outcome(read_manifest(sheet(), CohortSettings()), TaskSettings())
    dataset = Dataset.whole(outcome, outcome.samples(targets, np.arange(60)), original)
    return dataset, OutlineFeatures(original, {"grown": redone}, np.ones(60, bool))


@pytest.mark.parametrize("name", [RADIOMICS, "resnet+radiomics"])
@pytest.mark.parametrize("paper", [False, True])
def test_a_model_ignores_the_unstable_columns_and_no_others(name, paper):
    dataset, outlines = dataset_and_outlines(name, 0 if name == RADIOMICS else 3)
    inner = PaperLearner([ModelSpec(name, "lda")], (name,), 20, 0) if paper else RidgeLearner(ModelSpec(name))
    (model,) = StableFeatureLearner(inner, outlines, 0.75).fit(dataset, FitContext())
    values, matters = dataset.cohort_features[name].values, []
    for nudge in np.eye(values.shape[1]):
        nudged = replace(dataset, cohort_features={name: Features.single_block(values + nudge)})
        matters.append(not np.array_equal(model.predict(nudged)[ALL_INPUTS], model.predict(dataset)[ALL_INPUTS]))
    assert matters == [True] * (len(matters) - 2) + [False] * 2


def test_held_out_lesions_have_no_say_in_what_is_dropped():
    dataset, outlines = dataset_and_outlines()
    spoiled = outlines.others["grown"][RADIOMICS].values.copy()
    spoiled[40:, 0] = 1000
    tampered = replace(outlines, others={"grown": {RADIOMICS: Features.single_block(spoiled)}})

    def kept(outlines, rows):
        learner = StableFeatureLearner(RidgeLearner(ModelSpec(RADIOMICS)), outlines, 0.75)
        return (learner.fit(dataset.of_rows(rows), FitContext())[0].steps[0].scale > 0).tolist()

    assert kept(tampered, np.arange(40)) == kept(outlines, np.arange(40)) == [True] * 4 + [False] * 2
    assert not kept(tampered, np.arange(60))[0]


def test_dropping_every_feature_is_refused():
    dataset, outlines = dataset_and_outlines()
    with pytest.raises(InputError, match="Lower --drop-unstable"):
        StableFeatureLearner(RidgeLearner(ModelSpec(RADIOMICS)), outlines, 0.9999).fit(dataset, FitContext())


def test_a_score_that_moves_for_every_lesion_keeps_its_auc_and_loses_its_icc():
    dataset, outlines = dataset_and_outlines()
    moved = Features.single_block(outlines.original[RADIOMICS].values + 0.8)
    splits = fold_splits(dataset.samples, dataset.rows, 3, 1, 0)
    learner = RidgeLearner(ModelSpec(RADIOMICS))
    models = [learner.fit(dataset.of_rows(split.train), FitContext())[0] for split in splits]
    assessed = assess_outlines(dataset, replace(outlines, others={"grown": {RADIOMICS: moved}}), models, splits, 0, 0)
    assert assessed.outlines[0].change.estimate == pytest.approx(0, abs=0.01)
    assert assessed.score_icc.estimate < 0.8


@pytest.fixture(scope="module")
def small_cohort(tmp_path_factory):
    return make_cohort(tmp_path_factory.mktemp("robustness"), patients=14)


def with_second_reader(manifest, lesions=14):
    """A manifest in the current folder whose first lesions have a second, wider outline."""
    rows = read_rows(manifest)
    for at, row in enumerate(rows):
        row |= {name: manifest.parent / row[name] for name in ("image", "mask")} | {"second_mask": "", "site": ""}
        if at < lesions:
            wider = sitk.BinaryDilate(sitk.ReadImage(str(row["mask"])), (1, 0, 0))
            row["second_mask"] = save(wider, f"second/{at}.nii.gz")
    return rows


def results_of(out):
    (path,) = Path(out).glob("*/results.json")
    return json.loads(path.read_text()), path.parent


def test_the_lasso_keeps_no_unstable_feature(small_cohort):
    options = {"model": "radiomics", "headline": "lasso", "l1_ratio": 0.1, "drop_unstable": 0.75}
    summary = featurekit.run(small_cohort, **options, **QUICK).summary
    stable = {row["feature"] for row in summary["robustness"]["features"] if (row["icc"]["estimate"] or 0) >= 0.75}
    kept = {row["term"] for row in read_rows(Path("featurekit-out/nmibc_vs_mibc/tables/coefficients.csv"))[1:]}
    assert kept and kept <= stable


def test_a_radiomics_study_drops_features_and_its_model_predicts(small_cohort):
    featurekit.run(small_cohort, out="out", model="radiomics", drop_unstable=0.75, **QUICK)
    results, folder = results_of("out")
    assessed = results["robustness"]
    assert [row["outline"] for row in assessed["outlines"]] == ["grown", "shrunk", "shifted"]
    assert assessed["original_score"] == pytest.approx(results["sites"]["within_auc"])
    reached = [row for row in assessed["features"] if (row["icc"]["estimate"] or 0) >= 0.75]
    assert 0 < len(reached) == len(assessed["features"]) - assessed["dropped"]["in_saved_model"]
    scale = SavedModel.load(folder / "model").model.steps[0].scale
    assert [row for row, kept in zip(assessed["features"], scale, strict=True) if kept] == reached
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "Would another outline change the answer?" in page
    assert "ICC(2,1)" in page

    featurekit.predict(folder / "model", make_cohort(Path("new"), patients=4, seed=1), out="applied", workers=1)
    (predictions,) = Path("applied").rglob("predictions.csv")
    assert len(read_rows(predictions)) == 5


def test_a_network_is_scored_under_a_second_readers_outlines(small_cohort, network):
    manifest = write_rows("manifest.csv", with_second_reader(small_cohort))
    featurekit.run(manifest, out="out", robustness=True, radiomics=False, **QUICK, **network)
    assessed = results_of("out")[0]["robustness"]
    assert (assessed["second_reader"], assessed["lesions"], assessed["cross_validated"]) == (True, 14, 17)
    assert assessed["score_icc"]["low"] < assessed["score_icc"]["estimate"] < 1
    assert not assessed["features"]


def test_a_second_mask_that_is_missing_or_a_copy_is_refused(small_cohort):
    rows = with_second_reader(small_cohort)
    rows[1]["second_mask"].unlink()
    manifest = write_rows("manifest.csv", rows)
    with pytest.raises(InputError, match="row 3: second_mask"):
        featurekit.run(manifest, out="out", model="radiomics", robustness=True, **QUICK)
    for row in rows[:14]:
        shutil.copy(row["mask"], row["second_mask"])
    with pytest.raises(InputError, match="seem to be copies"):
        featurekit.run(manifest, out="out", model="radiomics", robustness=True, **QUICK)
