"""METRICS, a score for the quality of radiomics studies (Kocak et al., 2024), in our own words."""

from collections.abc import Sequence
from typing import Any

from featurekit.analyses.acquisition import Acquisition
from featurekit.analyses.by_site import Sites
from featurekit.analyses.checklists.items import (
    BEFORE_THE_TABLE,
    IN_TRAINING,
    UNSCORED,
    Answer,
    Guideline,
    Item,
    Rule,
    Status,
    for_authors,
    measures_radiomics,
    reported_in,
    tested_against,
)
from featurekit.analyses.learning_curves import LearningCurves
from featurekit.analyses.performance import presenter_of
from featurekit.analyses.record import Record
from featurekit.analyses.robustness import Robustness
from featurekit.analyses.sample_size import SampleSize
from featurekit.extractors.features import COVARIATES, SITE, SIZE, SUV_MAX
from featurekit.models.specs import COMPARATORS
from featurekit.report.formatting import known
from featurekit.settings import LEAST_DEVIANCE, ONE_STANDARD_ERROR

_NO_TABLE_OF_FEATURES = (Status.NOT_APPLICABLE, "The network predicts from the images directly.")


def _held_out_sources(record: Record[Any]) -> set[str]:
    """Whether each held-out cohort is external, internal or mixed, or blank if that is unknown."""
    return {cohort.scores.source for cohort in record.cohorts if cohort.is_held_out}


def _several_institutions(record: Record[Any]) -> Answer:
    if record.several_sites or _held_out_sources(record) & {"external", "mixed"}:
        return Status.AUTHORS, "The data name several sites, but a site need not be an institution."
    return Status.AUTHORS, "The data do not tell sites apart."


def _protocol(record: Record[Any]) -> Answer:
    if record.find(Acquisition):
        return Status.AUTHORS, "The supplementary methods have what the headers say. Contrast and timing are missing."
    return Status.AUTHORS, "No acquisition parameters were recorded."


def _segmented(record: Record[Any]) -> Answer:
    if not record.images:
        return BEFORE_THE_TABLE
    if record.counts.masked:
        return Status.YES, "The images were cropped around marks." if record.mark_kind else "Segmentations were used."
    return Status.AUTHORS, "No segmentations were used, but cropping the images beforehand would count."


def _of_segmentation(remark: str) -> Rule:
    def rule(record: Record[Any]) -> Answer:
        if record.images and record.counts.masked:
            return Status.AUTHORS, remark
        return Status.AUTHORS, "It applies only if C1 does."

    return rule


def _hand_crafted(record: Record[Any]) -> Answer:
    if not record.images:
        return BEFORE_THE_TABLE
    if measures_radiomics(record):
        return Status.YES, f"For {'the primary model' if record.primary.has_radiomics else 'a comparator'}."
    return Status.NO, "No radiomics features were measured."


def _preprocessing(record: Record[Any]) -> Answer:
    if not record.images:
        return BEFORE_THE_TABLE
    return Status.AUTHORS, "The supplementary methods describe it. Whether it suits these images is a judgement."


def _standard_software(record: Record[Any]) -> Answer:
    if not record.images:
        return BEFORE_THE_TABLE
    if not measures_radiomics(record):
        return Status.NOT_APPLICABLE, "No radiomics features were measured."
    return Status.MET, "Methods, Model development (IBSI definitions) and Statistical analysis (software)."


def _extraction_settings(record: Record[Any]) -> Answer:
    if not record.images:
        return BEFORE_THE_TABLE
    if record.is_validation:
        return IN_TRAINING
    return Status.MET, "Supplementary methods, from Preprocessing to Model."


def _tabular(record: Record[Any]) -> Answer:
    if record.primary.is_network:
        return Status.NO, "The network predicts from the images directly."
    return Status.YES, "The model takes a row of features for each lesion."


def _end_to_end(record: Record[Any]) -> Answer:
    if record.primary.is_network:
        return Status.YES, "The network predicts from the images directly."
    return Status.NO, "The model takes a row of features for each lesion."


def _unstable_removed(record: Record[Any]) -> Answer:
    if record.primary.is_network:
        return _NO_TABLE_OF_FEATURES
    if record.is_validation:
        return IN_TRAINING
    if not record.images:
        return BEFORE_THE_TABLE
    if not (robustness := record.find(Robustness)):
        return Status.NOT_MET, "The stability of the features was not examined."
    if not robustness.dropped:
        return Status.NOT_MET, f"Other {robustness.noun}s were tried, but no feature was removed for that."
    if record.primary.backbone:
        return Status.NOT_MET, "Only radiomics features were screened, and not the primary model's deep features."
    return Status.MET, f"Supplementary methods, and the results under other {robustness.noun}s."


def _redundant_removed(record: Record[Any]) -> Answer:
    if record.primary.is_network:
        return _NO_TABLE_OF_FEATURES
    if record.is_validation:
        return IN_TRAINING
    if record.primary.selects_features:
        return Status.MET, "Supplementary methods, Model, and the table of feature selection."
    if record.primary.uses_lasso:
        return Status.MET, "Methods, Model development."
    if record.primary.is_own_estimator:
        return Status.AUTHORS, "It depends on the steps of the authors' own estimator."
    if not record.images:
        return Status.AUTHORS, "The primary model removes none. Some may have been removed before the table was made."
    return Status.NOT_MET, "The primary model shrinks the weights of its features, and removes none as redundant."


def _dimensionality(record: Record[Any]) -> Answer:
    if record.primary.is_network:
        return _NO_TABLE_OF_FEATURES
    if record.is_validation:
        return IN_TRAINING
    if (size := record.find(SampleSize)) and size.is_too_small:
        return Status.NOT_MET, "Results show fewer patients than the candidate features would need."
    return Status.AUTHORS, "That the patients suffice has to be argued."


def _network_robustness(record: Record[Any]) -> Answer:
    if not record.primary.is_network:
        return Status.NOT_APPLICABLE, "The model is no end-to-end network."
    if record.is_validation:
        return IN_TRAINING
    return Status.NOT_MET, "The network was not tried on repeated scans, other outlines or perturbed images."


def _partition(record: Record[Any]) -> Answer:
    if record.is_validation:
        return Status.AUTHORS, "Recognised training patients were not scored. One with a new ID and scan would be."
    if not record.images:
        return Status.AUTHORS, "Met from the table on. Nothing may have been fitted on all patients before it."
    if record.primary.is_own_estimator or (
        record.primary.uses_lasso and record.settings["penalty"] not in (LEAST_DEVIANCE, ONE_STANDARD_ERROR)
    ):
        return Status.AUTHORS, "Met if the model's settings were not chosen on these patients."
    if record.primary.backbone and not record.published_weights:
        return Status.AUTHORS, "Met if the backbone's first weights were not trained on any of these patients."
    if record.test or not (record.is_cross_validated or record.test_set_drawn):
        return Status.AUTHORS, "No patient is in two sets, but how and when the test set was chosen is not recorded."
    return Status.MET, "Methods, Validation."


def _confounding(record: Record[Any]) -> Answer:
    tested = tested_against(record) | ({SITE} if record.several_sites else set())
    if examined := [kind.confounder for name, kind in COMPARATORS.items() if name in tested and kind.confounder]:
        return Status.AUTHORS, f"Examined: {', '.join(examined)}. Whether others matter is a judgement."
    return Status.NOT_MET, "No possible confounder was examined."


def _suitable_metrics(record: Record[Any]) -> Answer:
    if not known(record.headline.score):
        return UNSCORED
    places = ["The table of performance"]
    if record.outcome.shown_classes:
        places.append("the ROC curves")
    if record.get(LearningCurves).learning:
        places.append("the learning curves")
    elif record.primary.trains_network and not record.is_validation:
        return Status.NOT_MET, "The scores are given, but a network was trained and its loss curves are not."
    return Status.MET, f"{'; '.join(places)}."


def _uncertainty(record: Record[Any]) -> Answer:
    if not known(record.headline.score):
        return UNSCORED
    return Status.MET, "The table of performance, and Methods, Statistical analysis."


def _calibration(record: Record[Any]) -> Answer:
    scores = record.headline
    if not known(scores.score):
        return UNSCORED
    if presenter_of(record).calibration_results(scores):
        return Status.MET, "Results, under Calibration."
    return Status.NOT_MET, "There were too few patients to examine it."


def _one_image_set(record: Record[Any]) -> Answer:
    if not record.images:
        return BEFORE_THE_TABLE
    if len(record.counts.phases) <= 1:
        return Status.MET, "Methods, Imaging and segmentation: one series of each lesion."
    return Status.NOT_MET, "Several phases or sequences were used, with no paired test against a model of one."


def _without_radiomics(record: Record[Any]) -> Answer:
    tested = tested_against(record)
    if usual := [words for name, words in ((SIZE, "lesion size"), (SUV_MAX, "SUVmax")) if name in tested]:
        return Status.MET, f"The table of differences: {' and '.join(usual)}."
    if COVARIATES in tested:
        return Status.AUTHORS, "Met if the clinical variables in the table of differences reflect clinical practice."
    return Status.NOT_MET, "There is no comparison with lesion size or clinical variables."


def _simple_model(record: Record[Any]) -> Answer:
    if tested_against(record) & {SIZE, SUV_MAX, COVARIATES}:
        return Status.MET, "The table of differences."
    if any(scores and scores.permutation_p for scores in (record.headline, record.test)):
        return Status.MET, "The permutation test against chance, in Results."
    return Status.NOT_MET, "The model has no test against a simple model, and no permutation test of its own."


def _internal_test(record: Record[Any]) -> Answer:
    if _held_out_sources(record) == {"external"}:
        return Status.AUTHORS, "The tested patients are all of other sites. Nested cross-validation can count."
    if record.test_set_drawn:
        return reported_in("Methods, Validation, and the table of performance")(record)
    if _held_out_sources(record):
        return Status.AUTHORS, "Met if a held-out cohort comes from the same source as the training patients."
    return Status.AUTHORS, "No test set was scored. Nested cross-validation can count, if it guided no choice."


def _external_test(record: Record[Any]) -> Answer:
    sources = _held_out_sources(record)
    if sources & {"external", "mixed"}:
        who = "The" if sources == {"external"} else "Some of the"
        return Status.AUTHORS, f"{who} tested patients are of other sites than training. Met if those are institutions."
    if sources == {"internal"} and (record.is_validation or not record.several_sites):
        return Status.NOT_MET, "The tested patients are all of the sites of training."
    if sources and (record.validations or not record.test_set_drawn):
        return Status.AUTHORS, "Met if a held-out cohort comes from another institution than the training patients."
    left_out_scores = [site.left_out_score for site in sites.by_site] if (sites := record.find(Sites)) else []
    if any(score and known(score) for score in left_out_scores):
        return Status.AUTHORS, "Sites were left out in turn (the table of sites). That counts only for institutions."
    return Status.NOT_MET, "No cohort of another source was scored."


#: By category.
_ITEMS: dict[str, Sequence[Item]] = {
    "Study design": (
        Item(
            "1",
            "A guideline for radiomics or machine learning shaped the design and the report",
            for_authors("Filling in this table afterwards does not meet it."),
        ),
        Item(
            "2",
            "Stated eligibility criteria yield patients like those the model is meant for",
            for_authors("Add the criteria to Methods, Patients."),
        ),
        Item(
            "3",
            "The outcome rests on a sound reference standard, which is defined",
            for_authors("Add it to Methods, Patients."),
        ),
    ),
    "Imaging data": (
        Item("4", "The images come from more than one institution", _several_institutions),
        Item(
            "5",
            "The images were acquired in a way that is established in clinical practice",
            for_authors("Name any guideline that the protocol followed."),
        ),
        Item("6", "The acquisition is described well enough to repeat it", _protocol),
        Item(
            "7",
            "The time from imaging to the reference standard is stated and fitting",
            for_authors("Add it to Methods, Patients."),
        ),
    ),
    "Segmentation": (
        Item("C1", "Were regions outlined or cropped?", _segmented),
        Item(
            "C2",
            "Was that done without any human step?",
            _of_segmentation("The files do not say how the regions were made."),
        ),
        Item(
            "8",
            "How the regions were outlined is described",
            _of_segmentation("Add it to Methods, Imaging and segmentation."),
        ),
        Item(
            "9",
            "Fully automatic outlines were measured against those of experts",
            _of_segmentation("It applies only if C2 does."),
        ),
        Item(
            "10",
            "One reader, or one automatic tool, outlined the tested patients",
            _of_segmentation("The files do not say who made the regions."),
        ),
    ),
    "Image processing and feature extraction": (
        Item("C3", "Were hand-crafted features measured?", _hand_crafted),
        Item("11", "The preprocessing suits the images and is described", _preprocessing),
        Item("12", "Hand-crafted features come from named software that follows a standard", _standard_software),
        Item("13", "The settings of feature extraction, or the network, are reported", _extraction_settings),
    ),
    "Feature processing": (
        Item("C4", "Does the model work on a table of features?", _tabular),
        Item("C5", "Does a network go from the images to the prediction?", _end_to_end),
        Item("14", "Features that change with the scan or the outline were removed", _unstable_removed),
        Item("15", "Features that add nothing to the others were removed", _redundant_removed),
        Item("16", "There are enough patients for the number of features", _dimensionality),
        Item("17", "An end-to-end network was shown to withstand small changes of its input", _network_robustness),
    ),
    "Preparation for modelling": (
        Item("18", "Patients were divided before anything was fitted, and none is on both sides", _partition),
        Item("19", "Confounders were looked for and dealt with", _confounding),
    ),
    "Metrics and comparison": (
        Item("20", "The measures of performance fit the task", _suitable_metrics),
        Item("21", "Estimates come with their uncertainty", _uncertainty),
        Item("22", "Calibration was examined", _calibration),
        Item("23", "One kind of image was used, or several were shown to do better", _one_image_set),
        Item("24", "The model was tested against an approach without radiomics", _without_radiomics),
        Item("25", "The model was tested against a simple model, or against no information", _simple_model),
    ),
    "Testing": (
        Item("26", "The model was tested on separate patients of the same source", _internal_test),
        Item("27", "The model was tested on patients of another institution", _external_test),
    ),
    "Open science": (
        Item("28", "Images, outlines or features are public", for_authors("Say where, if they are.")),
        Item(
            "29",
            "The code is public, with instructions",
            for_authors("It takes the settings in results.json, and any scripts that prepared the data."),
        ),
        Item(
            "30",
            "The final model is public, with instructions",
            for_authors("A model is shared only once others can obtain it."),
        ),
    ),
}


METRICS = Guideline(
    "METRICS",
    "metrics",
    _ITEMS,
    "C1 to C5 are the conditions that decide which items apply. There is no total score, since that needs the authors' "
    "answers.",
)
