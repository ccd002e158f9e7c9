from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from configured import settings_of
from makers import make_table

import featurekit
from featurekit import InputError
from featurekit.cohort.manifest import read_manifest
from featurekit.cohort.table import read_table
from featurekit.outcomes.classes import Classes
from featurekit.settings import CohortSettings

CLEAN = "patient_id,image,mask,label\n007,é/a.nii,m/a.nii,pT2a\n8,é/b.nii,m/b.nii,Ta\nNA,é/c.nii,m/c.nii,\n"


def read(text, encoding="utf-8", **options):
    Path("manifest.csv").write_bytes(text.encode(encoding))
    return read_manifest("manifest.csv", settings_of(**options).cohort)


def gist(cohort):
    return [(x.patient_id, x.label, x.scans[0].image, x.scans[0].mask) for x in cohort.raise_on_errors().lesions]


def labelled(labels, **options):
    cohort = read("patient_id,image,label\n" + "".join(f"p{at:02},{at}.nii,{x}\n" for at, x in enumerate(labels)))
    task = Classes.from_cohort(cohort, settings_of(**options).task)
    return task.select_lesions(cohort), task


def test_ids_are_text():
    assert [lesion.patient_id for lesion in read(CLEAN).lesions] == ["007", "8", "NA"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace(",", ";"), "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        ("Bladder study, 2026\n\n" + CLEAN.replace("\n8", "\n,,,\n\n8"), "utf-8"),
        (CLEAN.replace("patient_id,image", "Patient ID,IMAGE").replace(",", " , "), "utf-8"),
        (CLEAN.replace("/", "\\"), "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        ("\n".join([CLEAN.split()[0], *reversed(CLEAN.split()[1:])]), "utf-8"),
    ],
)
def test_a_sheet_as_people_save_it_reads_like_the_clean_one(text, encoding):
    assert gist(read(text, encoding)) == gist(read(CLEAN))


def test_excel_and_dataframes():
    book = openpyxl.Workbook()
    for row in [["Title"], [], *(line.split(",") for line in CLEAN.split())]:
        book.active.append(row)
    book.active["A4"], book.active["A5"] = 7, 8
    book.active["A4"].number_format = "000"
    book.save("manifest.xlsx")
    expected = gist(read(CLEAN))
    assert gist(read_manifest("manifest.xlsx", CohortSettings())) == expected
    assert (
        gist(read_manifest(pd.read_csv("manifest.csv", dtype=str, keep_default_na=False), CohortSettings())) == expected
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient,image\np,a", "has no column 'patient_id'"),
        ("patient_id,image\n", "no rows"),
        ("patient_id,image,mask\np,a,m\nq,b,", "row 3: mask is blank"),
        ("patient_id,image,mask_path\np,a,m", "mask_path"),
        ("patient_id,image,phase\np,a,C1\np,b,arterial", "row 3: phase arterial is given twice"),
        ("patient_id,image,split\np,a,train\np,b,test", "both train and test"),
        ("patient_id,image\nab,a\nAB,b", "one spelling"),
        ("patient_id,image,phase,label\np,a,P,HCC\np,b,C1,ICC", "several values of label"),
        ('patient_id,image,label\np,"a,x\nq,b,y\n', "quote"),
        ("patient_id,image\np,a,b", "more cells"),
    ],
)
def test_a_faulty_sheet_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text).raise_on_errors()


def test_masks_tell_lesions_apart_and_phases_join_them():
    cohort = read("patient_id,image,mask,phase\np,a,m,C2\np,b,m,Native\np,a,n,C2\np,b,n,Native").raise_on_errors()
    assert cohort.phases == ("plain", "venous")
    assert [len(lesion.scans) for lesion in cohort.lesions] == [2, 2]


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("nmibc_vs_mibc", [None, None, 0, 0, 0, 1, 1, 1]),
        ("ptc_vs_mibc", [None, 0, None, None, None, 1, 1, 1]),
        ("normal_vs_cancer", [0, None, 1, 1, 1, 1, 1, 1]),
    ],
)
def test_stages_as_people_write_them(name, classes):
    labels = ["Normal wall", "ypT0", "pTa", "CIS", "nmibc", "pT2a", "t3", "T4aN1M0"]
    cohort, task = labelled(labels, task=name)
    assert [task.class_of(label) for label in labels] == classes
    assert sum(exclusion.count for exclusion in cohort.excluded) == classes.count(None)


def test_a_label_that_a_task_cannot_read_is_an_error():
    with pytest.raises(InputError, match=r"row 3.*T9"):
        labelled(["T1", "T9"], task="nmibc_vs_mibc")[0].raise_on_errors()


def test_classes_and_the_positive_one():
    cohort, task = labelled(["1", "2.0", "3", "5", ""], classes=["benign=1,2", "malignant=4,5"])
    assert (task.name, task.positive, len(cohort.lesions)) == ("benign_vs_malignant", "malignant", 3)
    assert labelled(["a", "b"], positive="a")[1].positive == "a"
    assert labelled(["normal", "cancer"])[1].positive == "cancer"
    assert labelled(["2", "10", "1"])[1].classes == ("1", "2", "10")


def test_study_toml_stands_between_defaults_and_options():
    Path("data").mkdir()
    Path("data/study.toml").write_text(
        'folds = 5\nseed = 3\nout = "results"\nfreeze = "all"\n[class]\nlow = [1, 2]\nhigh = 3'
    )
    settings = settings_of("data/manifest.csv", seed=4, folds=None)
    assert (settings.validation.folds, settings.validation.seed) == (5, 4)
    assert Path(settings.runtime.out) == Path("data/results")
    assert list(settings.task.classes.items()) == [("low", ("1", "2")), ("high", ("3",))]
    assert settings_of("data/manifest.csv", task="ptc_vs_mibc").task.classes == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fols = 5", "Is it folds"),
        ('folds = "5"', "whole number"),
        ("folds = = 5", "TOML"),
        ("format = 2", "Upgrade"),
        ('format = "1"', "without quotes"),
    ],
)
def test_a_faulty_study_toml_is_refused(text, message):
    Path("study.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        settings_of()


def test_an_option_that_a_command_would_ignore_is_refused():
    with pytest.raises(TypeError, match="unexpected keyword argument 'size'"):
        featurekit.select_and_classify(size=64)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1,234.5;0.25", [1234.5, 0.25]),
        ("1.234,5;1,234", [1234.5, 1.234]),
        ("1 234 567;-0,5", [1234567, -0.5]),
        ("1.234;12", [1.234, 12]),
        ("1,234;12", None),
        ("1.234;0,5", None),
    ],
)
def test_separators_in_numbers_are_read_or_questioned(cells, expected):
    Path("table.csv").write_text(f"patient_id;label;a;b\np;1;{cells}")
    if expected:
        assert read_table(CohortSettings(table="table.csv")).values.tolist() == [expected]
    else:
        with pytest.raises(InputError, match=r"row 2: a is 1.234, which could be"):
            read_table(CohortSettings(table="table.csv"))


@pytest.mark.parametrize("ids", [("1", "1.0"), ("001", "1"), ("P-01", "p1")])
def test_two_spellings_of_an_id_are_refused(ids):
    with pytest.raises(InputError, match="one spelling"):
        read("patient_id,image,split\n{},a,train\n{},b,test".format(*ids)).raise_on_errors()


def test_ids_that_only_look_alike_are_different_patients():
    ids = ["1", "10", "1.1", "1.10", "1-11", "11-1", "1a"]
    assert len(read("patient_id,image\n" + "".join(f"{x},{x}.nii\n" for x in ids)).raise_on_errors().lesions) == len(
        ids
    )


@pytest.mark.parametrize(
    "classes",
    [
        *[("no metastasis", "metastasis"), ("HPV-", "HPV+"), ("low risk", "high risk"), ("wildtype", "mutant")],
        *[("unmethylated", "methylated"), ("-", "+"), ("LN negative", "LN"), ("IDH-wt", "IDH-mut"), ("nein", "ja")],
        *[("benign", "not benign"), ("recurrence-free", "recurrence"), ("阴性", "阳性"), ("≤5", ">5"), ("-1", "1")],
        *[("low", "intermediate", "high"), ("non-responder", "good responder"), ("HER2(-)", "HER2(+)")],
        *[("normal", "NMIBC"), ("normal", "LGG"), ("normal", "low grade"), ("healthy", "benign"), ("control", "mild")],
        *[("normal", "non-invasive"), ("normal", "not normal"), ("normal", "benign", "malignant"), ("正常", "良性")],
        *[
            ("no wall invasion", "wall invasion"),
            ("negative", "wall thickening"),
            ("no local control", "local control"),
        ],
    ],
)
def test_the_finding_is_the_positive_class(classes):
    assert labelled(classes)[1].classes == classes


@pytest.mark.parametrize("blank", ["-", "\N{EN DASH}", "None", "n.a."])
def test_a_dash_among_numbers_is_no_class(blank):
    with pytest.raises(InputError, match='--class "0" --class "1"'):
        labelled(["0", "1", blank])
    assert len(labelled(["0", "1", blank], classes=["0", "1"])[0].lesions) == 2


def with_sites(reader, more_columns, **options):
    table = make_table(12).assign(image=list("abcdefghijkl"), **more_columns)
    if reader is read_manifest:
        return read_manifest(table, settings_of(**options).cohort)
    table = read_table(settings_of(table=table, **options).cohort)
    assert len(table.names) == 12
    return table.cohort


def sites(cohort):
    return {lesion.site for lesion in cohort.raise_on_errors().lesions}


@pytest.mark.parametrize("reader", [read_manifest, read_table])
class TestSites:
    @pytest.mark.parametrize(
        "header", ["Hospital", "Centre", "Institution", "Klinik", "医院", "Site name", "center_id"]
    )
    def test_a_plain_header_is_taken(self, reader, header):
        cohort = with_sites(reader, {header: [1, 2] * 6, "Tumour site": ["lung", "lung", "liver"] * 4})
        assert sites(cohort) == {"1", "2"}
        assert f"{header} is taken as the site" in str(cohort.problems)

    @pytest.mark.parametrize(
        "columns",
        [{"Hospital": [1, 2] * 6, "Centre": [1, 2, 3] * 4}, {"Referring hospital": [1, 2] * 6}],
    )
    def test_doubt_stops_and_both_remedies_work(self, reader, columns):
        header = next(iter(columns))
        with pytest.raises(InputError, match=f'--column "site={header}"'):
            with_sites(reader, columns)
        assert sites(with_sites(reader, columns, columns=f"site={header}")) == {"1", "2"}
        assert sites(with_sites(reader, columns, columns="site=")) == {""}

    def test_anatomy_is_no_site(self, reader):
        assert sites(with_sites(reader, {"Tumour site": ["lung", "liver"] * 6})) == {""}


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [(("良性", "恶性"), "gbk"), (("Zürich ✅", "Bern"), "utf-8"), (("bénin", "bösartig"), "cp1252")],
)
@pytest.mark.parametrize("rows", [2, 40])
def test_text_is_not_garbled(labels, encoding, rows):
    text = "patient_id,image,label\n" + "".join(f"p{at},{at}.nii,{labels[at % 2]}\n" for at in range(rows))
    assert {lesion.label for lesion in read(text, encoding).lesions} == set(labels)


def test_text_in_another_encoding_is_refused():
    labels = ("норма", "рак")
    with pytest.raises(InputError, match="CSV UTF-8"):
        read("patient_id,image,label\n" + "".join(f"p{at},{at}.nii,{labels[at % 2]}\n" for at in range(40)), "cp1251")
