"""`featurekit manuscript`: one paper for a study and its validations, with display names and the flow of patients."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import docx
import numpy as np
import pandas as pd
import pytest
from makers import make_cohort
from records import clinical_table, document_of

import featurekit
from featurekit import InputError
from featurekit.analyses.characteristics.flow import flow_sentences
from featurekit.cohort.manifest import read_manifest
from featurekit.errors import Problem
from featurekit.settings import CohortSettings

QUICK = {"folds": 3, "repeats": 1, "permutations": 19, "workers": 1}
STORED = sorted((Path(__file__).parent / "stored/format-2").glob("*/study.zip"))


def patients(seed, site, count=70):
    table, random = clinical_table(count, seed), np.random.default_rng(seed)
    follow_up = {"time": np.ceil(random.exponential(30 * np.exp(5 - table["x0"]))), "event": random.random(count) < 0.7}
    return table.drop(columns="label").assign(site=site, patient_id=[f"{site}{at}" for at in range(count)], **follow_up)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    out = tmp_path_factory.mktemp("paper")
    options = {"task": "survival", "horizon": 20, "covariate": ["age", "stage"], "headline": "combined", **QUICK}
    study = featurekit.run(table=patients(0, "north"), out=out / "study", **options)
    for seed, site in enumerate(("south", "west"), 1):
        table = patients(seed, site)
        table["age"] += 5 * seed
        featurekit.predict(study.model, table=table, out=out / site, permutations=19)
    return study.folder, out / "south", out / "west"


def text_of(path):
    document = docx.Document(path)
    cells = [cell.text for table in document.tables for row in table.rows for cell in row.cells]
    return " ".join([*(paragraph.text for paragraph in document.paragraphs), *cells])


def rows_of(path, name):
    with (path.parent / "tables" / f"{name}.csv").open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


def test_each_cohort_has_its_own_column_and_sentence(folders, cli):
    assert "manuscript.docx" in cli("manuscript", *folders, "--out", "paper", "--time-unit", "months")
    path = Path("paper/manuscript.docx")
    header, primary, *_ = rows_of(path, "models-by-cohort")
    names = ["cross-validation", "external validation cohort 1", "external validation cohort 2"]
    assert header[1::3] == [name.capitalize() for name in names]
    for place, (name, folder) in enumerate(zip(names, folders)):
        score = featurekit.Results.load(folder).score
        assert list(map(float, primary[1 + 3 * place :][:3])) == [score.estimate, score.low, score.high]
        assert f"In {name}, the C-index was {score.estimate:.2f} (95% CI {score.low:.2f}" in text_of(path)
    assert "cohort 2 (from west)" in text_of(path) and "at 20 months" in text_of(path)
    assert "at time" not in text_of(path).lower() and "The unit of time" not in text_of(path)


def test_table_1_sets_the_cohorts_side_by_side(folders):
    header, *rows = rows_of(featurekit.manuscript(*folders[:2]), "characteristics-by-cohort")
    assert header == ["Characteristic", "Training set", "External validation cohort", "SMD"]
    first, second = patients(0, "north")["age"], patients(1, "south")["age"] + 5
    place = [row[0] for row in rows].index("age")
    assert float(rows[place][3]) == pytest.approx(
        abs(first.mean() - second.mean()) / np.sqrt((first.var() + second.var()) / 2)
    )
    assert rows[place + 1][1:3] == [f"{ages.mean():.1f} ({ages.std():.1f})" for ages in (first, second)]
    assert ["south", "0 (0.0%)", "70 (100.0%)", ""] in rows


def test_display_names_reach_every_table_sentence_and_figure(folders):
    names = {"STAGE": "Disease extent", "stage:late": "Advanced", "site:south": "Hospital B"}
    path = featurekit.manuscript(*folders[:2], display_name=names, outcome_name="overall survival")
    text = text_of(path)
    assert (
        "Disease extent: Advanced vs early" in text and "(from Hospital B)" in text and "for overall survival" in text
    )
    assert not {"stage", "late", "south"} & set(text.replace(":", " ").replace("=", " ").replace(",", " ").split())
    with pytest.raises(InputError, match="names 'stage:lat', which is none of"):
        featurekit.manuscript(folders[0], display_name="stage:lat=Advanced")


def test_the_image_score_of_a_combined_model_is_listed_once_and_its_coefficients_go_along(folders):
    path = featurekit.manuscript(*folders)
    scores = [tuple(row[1:]) for row in rows_of(path, "models-by-cohort")[1:]]
    assert len(set(scores)) == len(scores) == 3 and "Secondary analyses" not in text_of(path)
    for name in ("coefficients", "coefficients-image-score"):
        assert rows_of(path, name) == rows_of(folders[0] / path.name, name)


def test_two_spellings_with_one_name_share_a_row_and_only_scored_lesions_are_counted(folders):
    table = patients(3, "east").replace({"stage": {"late": "advanced"}}).astype({"event": object})
    table.loc[:9, ["time", "event"]] = np.nan
    featurekit.predict(folders[0] / "model", table=table, out="east", fill_missing=True, permutations=0)
    path = featurekit.manuscript(folders[0], "east", display_name={"stage:late": "Late", "stage:advanced": "Late"})
    trained, validated = (patients(0, "north")["stage"] == "late").sum(), (table["stage"][10:] == "advanced").sum()
    (row,) = (row for row in rows_of(path, "characteristics-by-cohort") if row[0].startswith("Late"))
    assert [cell.partition(" (")[0] for cell in row[1:3]] == [f"{trained}", f"{validated}"] and row[0] == "Late"
    assert f"For {validated} lesions, a missing input was filled in (stage)." in text_of(path)
    assert f"For {validated} lesions, stage is advanced" in text_of(path)


def test_times_that_look_like_another_unit_have_to_be_confirmed(folders):
    table = patients(3, "east")
    featurekit.predict(folders[0] / "model", table=table.assign(time=table["time"] * 30), out="east", permutations=0)
    with pytest.raises(InputError, match=r"median follow-up is .* in east"):
        featurekit.manuscript(folders[0], "east")
    assert featurekit.manuscript(folders[0], "east", time_unit="days").exists()


def test_earlier_exclusions_belong_to_their_own_cohort():
    Path("study.toml").write_text("[excluded_before]\nsurgery = 12")
    for seed, site in enumerate(("north", "south")):
        patients(seed, site).to_csv(f"{site}.csv", index=False)
    study = featurekit.run(table="north.csv", task="survival", ignore=["age", "stage"], **QUICK)
    featurekit.predict(study.model, table="south.csv", out="south", permutations=0)
    text = text_of(featurekit.manuscript(study.folder, "south", excluded_before="motion=5"))
    assert "12 patients (surgery) and 5 patients (motion), the training set" in text and text.count("(surgery)") == 1
    assert "screened for the external validation cohort" in text and "screened for the model's" not in text


def test_a_harmonised_cohort_is_not_counted_twice():
    table = pd.concat([patients(0, "north"), patients(1, "south")])
    study = featurekit.run(table=table, task="survival", ignore=["age", "stage"], harmonise="combat", **QUICK)
    for name, count in (("all", 70), ("some", 50)):
        featurekit.predict(study.model, table=patients(2, "west")[:count], out=name, permutations=0)
    with pytest.raises(InputError, match="both scored 50 patients"):
        featurekit.manuscript(study.folder, "all", "some")


def test_only_validations_of_this_model_are_taken(folders):
    study, south, _ = folders
    options = {"task": "survival", "horizon": 20, "covariate": ["age", "stage"], "headline": "combined", **QUICK}
    other = featurekit.run(table=patients(5, "north"), out="other", **options).folder
    for arguments, message in (
        ((other, south), "a validation of another model"),
        ((study, other), "a model of its own"),
        ((south, study), "is a validation. Name the study"),
        ((study, south, south), "both scored 70 patients"),
    ):
        with pytest.raises(InputError, match=message):
            featurekit.manuscript(*arguments)
    with pytest.raises(InputError, match="would change the folder"):
        featurekit.manuscript(study, south, out=south / "paper")
    assert not Path("featurekit-manuscript").exists()
    again = featurekit.run(table=patients(0, "north"), out="again", outcome_name="death", **options).folder
    assert featurekit.manuscript(again, south).exists()


def test_a_manuscript_that_was_worked_on_is_kept(folders):
    path = featurekit.manuscript(folders[0])
    document = docx.Document(path)
    document.add_paragraph("A week's work.")
    document.save(path)
    featurekit.manuscript(*folders[:2])
    assert "A week's work." in text_of(path.parent / "earlier-1" / path.name)


def test_units_of_time_must_agree():
    table = patients(0, "north").rename(columns={"time": "os_months"})
    options = {"task": "survival", "columns": "time=os_months", "ignore": ["age", "stage"], **QUICK}
    with pytest.raises(InputError, match="in days and in months"):
        featurekit.run(table=table, time_unit="days", **options)
    with pytest.raises(InputError, match="--time-unit is for survival"):
        featurekit.run(table=clinical_table().drop(columns="stage"), time_unit="days", **QUICK)
    study = featurekit.run(table=table, **options)
    with pytest.raises(InputError, match="trained on times in months"):
        featurekit.predict(study.model, table=patients(1, "south"), columns="time=time", time_unit="days", out="new")
    with pytest.raises(InputError, match="in years and in months"):
        featurekit.manuscript(study.folder, time_unit="years")


@pytest.mark.parametrize("archive", STORED, ids=lambda path: path.parent.name)
def test_what_an_earlier_release_stored_gives_a_paper(archive):
    shutil.unpack_archive(archive)
    text = text_of(featurekit.manuscript("study", "validation"))
    assert "smooth" not in text.lower()  # which that release did not fit
    assert all(
        f"{featurekit.Results.load(part).score.estimate:z.2f}".lstrip("-") in text for part in ("study", "validation")
    )


def test_the_flow_diagram_counts_what_scan_check_and_the_task_left_out(network, tmp_path):
    sheet = pd.read_csv(make_cohort(tmp_path / "made")).drop_duplicates("patient_id")
    for row in sheet.itertuples():
        for folder, path in (("images", row.image), ("masks", row.mask)):
            (tmp_path / "export" / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(tmp_path / "made" / path, tmp_path / "export" / folder / f"{row.patient_id}.nii.gz")
    without_mask, unreadable, unlabelled = sheet["patient_id"][:3]
    Path(f"export/masks/{without_mask}.nii.gz").unlink()
    labels = pd.concat([sheet[["patient_id", "label"]], pd.DataFrame({"patient_id": ["x98", "x99"], "label": "pTa"})])
    featurekit.scan("export", labels=labels[labels["patient_id"] != unlabelled])
    Path(f"export/images/{unreadable}.nii.gz").write_bytes(b"")
    options = {"task": "nmibc_vs_mibc", "skip_bad": True, "modality": "MR", "classifier": "default", **QUICK, **network}
    record = featurekit.run(excluded_before={"previous surgery": 4}, radiomics=False, **options).record
    boxes = [text.get_text() for text in document_of(record).figures["flow"].draw().texts]
    total = len(sheet) + 2
    assert f"Screened: {total + 4} patients" in boxes and f"Included: {total - 5} patients" in boxes
    reasons = [
        "4 patients: previous surgery",
        "1 patient: no usable mask",
        "2 patients: no image",
        "1 patient: no label",
    ]
    assert {*reasons, "1 patient: files could not be read"} <= set(boxes)
    assert "2 patients (no image)" in flow_sentences(record) and "x98" not in json.dumps(boxes)

    manifest = pd.read_csv("manifest.csv")  # to which the user adds one of those patients
    added = manifest.tail(1).assign(patient_id="x99")
    pd.concat([manifest, added]).to_csv("manifest.csv", index=False)
    unlisted = read_manifest("manifest.csv", CohortSettings()).unlisted
    assert {one.reason: one.patients for one in unlisted} == {"no usable mask": 1, "no image": 1}


def test_a_note_about_a_row_names_its_patient(manifest):
    cohort = read_manifest(manifest, CohortSettings())
    row = cohort.lesions[3].rows[0]
    (note,) = replace(cohort, problems=(Problem("the mask is empty", row, warning=True),)).notes()[-1:]
    assert note.text == f"Patient {cohort.lesions[3].patient_id} (row {row}): the mask is empty"
