"""Methods and the checklists say of a study only what its record shows."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from records import changed, document_of, record_in

import featurekit
from featurekit.analyses.checklists.items import Status
from featurekit.analyses.comparators import Comparison
from featurekit.analyses.document import manuscript_of
from featurekit.analyses.examples.occlusions import Attribution, PhaseAttribution, SliceAttribution
from featurekit.analyses.harmonisation import Harmonisation
from featurekit.analyses.learning_curves import Epoch, TrainingHistory
from featurekit.analyses.robustness import Dropped, Robustness
from featurekit.evaluation.intervals import UNKNOWN, Difference, Estimate
from featurekit.outcomes.operating_point import OperatingPoint
from featurekit.report.references import backbone_reference, cite, works_cited
from featurekit.study.saved_model import Provenance

STORED = sorted(path.parent for path in (Path(__file__).parents[1] / "stored").rglob("results.json"))
SCORE = Estimate(0.8, 0.7, 0.9)
MET, NOT_MET, NOT_APPLICABLE, AUTHORS = Status.MET, Status.NOT_MET, Status.NOT_APPLICABLE, Status.AUTHORS
NEVER_KNOWN = ("1", "2", "3", "4", "5", "6", "7", "C2", "8", "9", "10", "11", "28", "29", "30")


def paragraphs(record):
    return document_of(record).methods


def text(record):
    return " ".join(paragraph.text for paragraph in paragraphs(record))


def gaps(record):
    return " ".join(gap for paragraph in paragraphs(record) for gap in paragraph.gaps)


def cited(record):
    return set(works_cited(text(record)))


def answers(record):
    rows = document_of(record).tables["metrics-checklist"].rows
    return {row.cells[0].partition(".")[0]: row.cells[1] for row in rows if len(row.cells) > 1}


def scored(record, **fields):
    return changed(record, headline=replace(record.headline, **fields))


def with_primary(record, **fields):
    primary = dataclasses.replace(record.primary, **fields)
    return scored(changed(record, primary=primary), extractor=primary.features, classifier=primary.learner)


def compared(record, *names):
    return changed(record, comparisons=[Comparison(name, SCORE, Difference(0.1, 0.0, 0.2, 0.05)) for name in names])


def validation_of(record):
    model = Provenance(record.created, record.versions, record.settings)
    applied = changed(record, command="predict", model=model, backbones={}, radiomics=None, grid=[], selection=[])
    return scored(changed(applied, winner=None, effects=None, learning=[], sites=None), folds=1, repeats=1)


def outlined(record, dropped=None):
    robustness = Robustness(
        second_reader=False,
        lesions=20,
        patients=20,
        cross_validated=20,
        metric="AUC",
        within_sites=False,
        score_icc=SCORE,
        original_score=SCORE,
        outlines=[],
        dropped=dropped,
    )
    return changed(record, robustness=robustness)


@pytest.fixture(scope="module")
def records(study, tmp_path_factory):
    """Real studies, and records made from them that differ in one respect."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(60, 3)), columns=["a", "b", "c"]).assign(patient_id=range(60))
    time = np.exp(table["a"] + random.normal(size=60))

    def of_table(task, **columns):
        options = {"folds": 3, "repeats": 1, "permutations": 0, "workers": 1, "out": tmp_path_factory.mktemp(task)}
        return featurekit.run(table=table.assign(**columns), task=task, **options).record

    images = study.record
    recipes = {name: dataclasses.replace(recipe, published=True) for name, recipe in images.backbones.items()}
    published = changed(images, backbones=recipes, sites=None, published_weights=True)
    radiomics = with_primary(changed(images, backbones={}), features="radiomics")
    hlstm = record_in(Path(__file__).parents[1] / "stored/format-1/train-hlstm")
    drawn = changed(scored(hlstm, folds=1), test_set_drawn=True, sites=None)
    survival = of_table("survival", time=time, event=(np.arange(60) % 4 > 0).astype(int))
    dropped = Dropped(0.8, [3], 3)
    fine_tuned = changed(published, command="fine-tune", settings=images.settings | {"epochs": 4}, learning=[])
    fine_tuned = with_primary(fine_tuned, fine_tuned=True)
    return {
        "images": images,
        "published": published,
        "unmasked": changed(images, counts=replace(images.counts, masked=False)),
        "phases": changed(images, counts=replace(images.counts, phases=["CT", "MR"])),
        "lda": with_primary(images, learner="lda"),
        "radiomics": radiomics,
        "no radiomics": compared(changed(images, radiomics=None), "size"),
        "outlined": outlined(radiomics),
        "stable radiomics": outlined(radiomics, dropped),
        "stable comparator": outlined(images, dropped),
        "harmonised": changed(images, harmonisation=Harmonisation("combat", [40, 20], 10, 15)),
        "clinical only": compared(published, "covariates"),
        "permuted only": compared(published),
        "untested": scored(compared(published), permutation_p=None),
        "unscored": scored(published, score=UNKNOWN),
        "test set": changed(published, test=images.headline),
        "unscored test set": changed(published, test=replace(images.headline, score=UNKNOWN)),
        "fine-tuned": fine_tuned,
        "with curves": changed(fine_tuned, learning=[TrainingHistory([Epoch(1.0, 1.0, 0.5)], 1)]),
        "hlstm": drawn,
        "hlstm, fixed test set": changed(drawn, test_set_drawn=False),
        "hlstm, folds": scored(changed(drawn, test_set_drawn=False), folds=3, permutation_p=0.01),
        "validation": validation_of(images),
        "validation of hlstm": validation_of(hlstm),
        "regression": of_table("regression", label=time),
        "survival": survival,
        "no horizon": scored(survival, horizons=[]),
        "validation of survival": validation_of(survival),
    }


def test_methods_have_a_journals_headings(records):
    methods = manuscript_of(records["images"]).methods
    headings = ["Patients", "Imaging and segmentation", "Model development", "Validation", "Statistical analysis"]
    assert [paragraph.heading for paragraph in methods] == headings
    assert sum(len(paragraph.text.split()) for paragraph in methods) < 600


def test_every_paragraph_is_tidy_and_lists_exactly_what_it_cites(records):
    for record in [*records.values(), *(record_in(folder) for folder in STORED)]:
        for paragraph in paragraphs(record):
            assert not re.search(r"  | [.,;)]|\( |\.\.|,,|None|--|[{}]", paragraph.text), paragraph.text
            assert paragraph.text.endswith((".", ".)")) or (paragraph.gaps and not paragraph.text)
            citations = set(re.findall(r"\w+(?: et al\.)?, (?:19|20)\d\d(?=[);])", paragraph.text))
            assert len(citations) == len(works_cited(paragraph.text)), paragraph.text


@pytest.mark.parametrize(
    ("key", "using", "not_using"),
    [
        ("ibsi", "radiomics", "no radiomics"),
        ("ibsi", "validation", "validation of hlstm"),
        ("combat", "harmonised", "images"),
        ("icc", "outlined", "radiomics"),
        ("hybrid", "lda", "regression"),
        ("hlstm", "hlstm", "images"),
        ("harrell", "survival", "regression"),
        ("austin", "images", "regression"),
    ],
)
def test_a_work_is_cited_only_where_its_method_was_used(records, key, using, not_using):
    (work,) = works_cited(cite(key))
    assert work in cited(records[using]) - cited(records[not_using])


def test_a_backbone_is_not_credited_to_a_relatives_paper():
    names = ["resnet50", "resnet18.tv_in1k", "xception", "resnet50d", "efficientnetv2_s"]
    assert [backbone_reference(name) for name in names] == ["resnet", "resnet", "xception", None, None]


@pytest.mark.parametrize(
    ("words", "true_of", "false_of"),
    [
        ("each refitting the model", "images", "fine-tuned"),
        ("each refitting the model", "images", "validation"),
        ("divided at random", "hlstm", "hlstm, fixed test set"),
        ("PyTorch", "images", "regression"),
        ("pixels", "images", "radiomics"),
        ("training prevalence", "images", "lda"),
        ("the primary model did not use that selection", "images", "lda"),
        ("in cross-validation", "survival", "validation of survival"),
    ],
)
def test_a_sentence_stands_only_where_it_is_true(records, words, true_of, false_of):
    assert words in text(records[true_of])
    assert words not in text(records[false_of])


def test_methods_state_the_thresholds_aim(records):
    for name in ("images", "validation", "hlstm"):
        record = records[name]
        record = changed(record, outcome=replace(record.outcome, aim=OperatingPoint("sensitivity", 0.9)))
        assert "aimed at a sensitivity of 0.9." in text(record) and "training prevalence" not in text(record)


def test_methods_describe_occlusion_and_the_shortcuts(records):
    record = records["images"]
    phase = PhaseAttribution("", None, [SliceAttribution(1, 9, "axial", "head", 0.5)], 0)
    examples = [replace(record.examples[0], drivers=Attribution("classes", [phase]))]
    assert "occlusion" in text(changed(record, examples=examples)) and "occlusion" not in text(record)
    assert "the scanner (manufacturer" in text(compared(record, "scanner", "thickness"))
    assert "logarithm of the slice thickness" in text(compared(record, "thickness"))


def test_gaps_ask_for_what_only_the_authors_know(records):
    assert all(words in gaps(records["images"]) for words in ("Ethics", "dates", "reference standard", "Who segmented"))
    assert "unit of time" in gaps(records["survival"]) and "Who segmented" not in gaps(records["survival"])
    assert "test set were chosen" in gaps(records["test set"])
    assert "been pretrained" in gaps(records["images"]) and "Where the weights" not in gaps(records["published"])


def test_users_text_is_neither_escaped_nor_run(records):
    record, name = records["images"], "<b>{{ 1 + 1 }} & 年齢"
    assert name in text(changed(record, covariates=[replace(record.covariates[0], name=name)]))


def test_the_checklist_has_thirty_items_five_conditions_and_no_total(records):
    numbers = list(answers(records["images"]))
    assert [number for number in numbers if number.isdigit()] == [str(number) for number in range(1, 31)]
    assert [number for number in numbers if not number.isdigit()] == ["C1", "C2", "C3", "C4", "C5"]


def test_what_no_record_can_show_is_never_ticked(records):
    for record in [*records.values(), *(record_in(folder) for folder in STORED)]:
        given = answers(record)
        assert {given[number] for number in NEVER_KNOWN} == {AUTHORS}
        assert MET not in (given["16"], given["17"], given["19"], given["27"])


RULES = {
    "C1": {"images": Status.YES, "unmasked": AUTHORS, "survival": AUTHORS},
    "C3": {"images": Status.YES, "no radiomics": Status.NO, "survival": AUTHORS},
    "C4": {"fine-tuned": Status.YES, "hlstm": Status.NO},
    "C5": {"validation of hlstm": Status.YES, "fine-tuned": Status.NO},
    "12": {"radiomics": MET, "no radiomics": NOT_APPLICABLE, "survival": AUTHORS},
    "13": {"images": MET, "hlstm": MET, "validation": AUTHORS, "survival": AUTHORS},
    "14": {
        "stable radiomics": MET,
        "stable comparator": NOT_MET,
        "outlined": NOT_MET,
        "images": NOT_MET,
        "hlstm": NOT_APPLICABLE,
        "survival": AUTHORS,
    },
    "15": {"lda": MET, "images": NOT_MET, "hlstm": NOT_APPLICABLE, "survival": AUTHORS, "validation": AUTHORS},
    "16": {"images": NOT_MET, "hlstm": NOT_APPLICABLE},
    "17": {"hlstm": NOT_MET, "images": NOT_APPLICABLE, "validation of hlstm": AUTHORS},
    "18": {"published": MET, "images": AUTHORS, "test set": AUTHORS, "survival": AUTHORS, "validation": AUTHORS},
    "19": {"images": AUTHORS, "survival": NOT_MET},
    "20": {"images": MET, "regression": MET, "with curves": MET, "fine-tuned": NOT_MET, "unscored": NOT_MET},
    "21": {"images": MET, "unscored": NOT_MET},
    "22": {"images": MET, "regression": MET, "survival": MET, "no horizon": MET, "unscored": NOT_MET},
    "23": {"images": MET, "phases": NOT_MET, "survival": AUTHORS},
    "24": {"images": MET, "clinical only": AUTHORS, "permuted only": NOT_MET},
    "25": {"clinical only": MET, "permuted only": MET, "untested": NOT_MET},
    "26": {
        "hlstm": MET,
        "hlstm, fixed test set": AUTHORS,
        "images": AUTHORS,
        "test set": AUTHORS,
        "validation": AUTHORS,
    },
    "27": {
        "validation": AUTHORS,
        "test set": AUTHORS,
        "hlstm, fixed test set": AUTHORS,
        "images": AUTHORS,
        "published": NOT_MET,
        "hlstm": NOT_MET,
        "unscored test set": NOT_MET,
    },
}


@pytest.mark.parametrize("number", RULES)
def test_an_item_follows_the_record(records, number):
    assert {name: answers(records[name])[number] for name in RULES[number]} == RULES[number]


@pytest.mark.parametrize(("name", "count"), [("tripod-ai", 52), ("clear", 58), ("metrics", 35)])
def test_a_checklist_has_every_item_and_ticks_nothing_that_only_the_authors_know(records, name, count):
    for record in records.values():
        rows = [row for row in document_of(record).tables[f"{name}-checklist"].rows if len(row.cells) > 1]
        assert len({row.cells[0].partition(".")[0] for row in rows}) == count
        for row in rows:
            assert row.is_gap == (row.cells[1] == AUTHORS)
            if re.search("(?i)ethic|eligib|fund|blind|title|shared|public|limitation|reference standard", row.cells[0]):
                assert row.is_gap
