"""CLEAR, the guideline for reporting radiomics research (Kocak et al., 2023), in our own words."""

from typing import Any

from featurekit.analyses.checklists.items import (
    Answer,
    Guideline,
    Item,
    Rule,
    Status,
    class_imbalance,
    for_authors,
    gap_in,
    measures_radiomics,
    of_development,
    of_images,
    of_our_learners,
    reported_in,
    tested_against,
    unless_trained_network,
)
from featurekit.analyses.clinical_effects import ClinicalEffects
from featurekit.analyses.contributions import Contributions
from featurekit.analyses.examples import Examples
from featurekit.analyses.feature_selection import FeatureSelection
from featurekit.analyses.lasso_penalty import LassoPenalty
from featurekit.analyses.record import Record
from featurekit.analyses.robustness import Robustness
from featurekit.extractors.features import COVARIATES
from featurekit.settings import COMBINED

_IN_PATIENTS, _IN_IMAGING = gap_in("Methods, Patients"), gap_in("Methods, Imaging and segmentation")
_IN_INTRODUCTION, _DISCUSSED, _DECLARED = map(gap_in, ("the Introduction", "the Discussion", "the Declarations"))
_IN_FEATURES = of_images(of_development(reported_in("Supplementary methods, Features")))
_IN_MODEL = of_our_learners(reported_in("Supplementary methods, Model"))
_IN_STATISTICS = reported_in("Methods, Statistical analysis, and its supplement")


def _of_radiomics(rule: Rule) -> Rule:
    absent = Status.NOT_APPLICABLE, "No hand-crafted features were measured."
    return of_images(lambda record: rule(record) if measures_radiomics(record) else absent)


def _split(record: Record[Any]) -> Answer:
    if record.test or not (record.is_cross_validated or record.test_set_drawn):
        return Status.AUTHORS, "Methods, Validation has a gap for how the held-out patients were chosen."
    return Status.MET, "Methods, Validation."


def _clinical_variables(record: Record[Any]) -> Answer:
    if record.get(ClinicalEffects).covariates:
        return gap_in("Methods, Model development")(record)
    return Status.NOT_APPLICABLE, "No clinical variable was a predictor."


def _feature_count(record: Record[Any]) -> Answer:
    if record.primary.is_network:
        return Status.NOT_APPLICABLE, "The network predicts from the images directly."
    return Status.MET, "The figure of the pipeline, and the supplementary methods."


def _reliability(record: Record[Any]) -> Answer:
    if record.find(Robustness):
        of_marks = " The lesions had marks in the place of segmentations." if record.mark_kind else ""
        return Status.MET, f"Methods, Validation, and its supplement.{of_marks}"
    return Status.AUTHORS, f"This analysis did not examine other {'marks' if record.mark_kind else 'segmentations'}."


def _scaling(record: Record[Any]) -> Answer:
    if record.primary.is_network:
        return Status.NOT_APPLICABLE, "The network predicts from the images directly."
    if record.primary.selects_features:
        return Status.AUTHORS, "The supplement describes the selection, and not how the selected features were scaled."
    return _IN_MODEL(record)


def _performance(record: Record[Any]) -> Answer:
    if record.is_cross_validated or record.is_validation:
        return reported_in("Results, Model performance")(record)
    return Status.AUTHORS, "Results have the test set, and not the performance in training."


def _dimension_reduction(record: Record[Any]) -> Answer:
    if record.get(FeatureSelection).selection or record.find(LassoPenalty):
        return Status.MET, "Supplementary methods, Model."
    return Status.NOT_APPLICABLE, "No model selected features."


def _feature_statistics(record: Record[Any]) -> Answer:
    if record.primary.selects_features or record.primary.uses_lasso:
        return Status.AUTHORS, "The selected features are counted. Their distributions are not given."
    return Status.AUTHORS, "It applies if features were selected or tested for reproducibility."


def _models_compared(record: Record[Any]) -> Answer:
    if tested_against(record):
        return _IN_STATISTICS(record)
    return Status.AUTHORS, "It applies if models were compared."


def _against_clinical(record: Record[Any]) -> Answer:
    compared = tested_against(record)
    if COVARIATES in compared and (COMBINED in compared or record.primary.is_combined):
        return Status.MET, "Methods, Model development, and Results, Comparison with other models."
    return Status.NOT_MET, "There was no comparison with clinical and combined models."


def _explanations(record: Record[Any]) -> Answer:
    examples = record.get(Examples)
    if record.primary.uses_lasso and record.find(Contributions):
        return Status.MET, "Supplementary methods, and the figure of SHAP values."
    if examples.evidence or any(example.drivers for example in examples.examples):
        return Status.AUTHORS, "The example lesions show where the model looked. What that means has to be discussed."
    return Status.AUTHORS, "It applies if the model's predictions are explained."


CLEAR = Guideline(
    "CLEAR",
    "clear",
    {
        "Title, abstract and introduction": (
            Item("1", "The title names the radiomic method", gap_in("the title")),
            Item(
                "2",
                "The abstract is structured and complete",
                for_authors("Its Methods and Results are drafted, and the rest are gaps."),
            ),
            Item("3", "There are fitting keywords", gap_in("the front matter")),
            Item("4", "The scientific or clinical background", _IN_INTRODUCTION),
            Item("5", "Why radiomics was used", _IN_INTRODUCTION),
            Item("6", "The aim of the study", _IN_INTRODUCTION),
        ),
        "Study design": (
            Item(
                "7",
                "The guidelines that were followed",
                for_authors("Met once this checklist is completed and submitted."),
            ),
            Item("8", "Ethics approval, consent and data protection", _IN_PATIENTS),
            Item("9", "How the sample size was determined", gap_in("Methods, Statistical analysis")),
            Item("10", "Whether the study was retrospective or prospective", _IN_PATIENTS),
            Item("11", "Who was eligible", _IN_PATIENTS),
            Item("12", "A diagram of the technical steps", of_images(reported_in("The figure of the pipeline"))),
        ),
        "Data and segmentation": (
            Item("13", "Where the data came from", _IN_PATIENTS),
            Item("14", "Whether these patients are in other publications", _IN_PATIENTS),
            Item("15", "How the data were divided", unless_trained_network(_split)),
            Item("16", "How the images were acquired", _IN_IMAGING),
            Item("17", "What the other predictors were", _clinical_variables),
            Item("18", "What the reference standard was", _IN_PATIENTS),
            Item("19", "How the lesions were segmented", _IN_IMAGING),
            Item("20", "Who segmented them", _IN_IMAGING),
        ),
        "Preprocessing and features": (
            Item("21", "How the images were preprocessed", of_images(gap_in("Supplementary methods, Preprocessing"))),
            Item("22", "How they were resampled", _of_radiomics(_IN_FEATURES)),
            Item("23", "How their intensities were discretised", _of_radiomics(_IN_FEATURES)),
            Item("24", "Whether they were filtered", _of_radiomics(_IN_FEATURES)),
            Item(
                "25",
                "How the features were extracted",
                of_images(of_development(reported_in("Supplementary methods"))),
            ),
            Item("26", "Which families of features there were", _of_radiomics(_IN_FEATURES)),
            Item("27", "How many features there were", of_development(_feature_count)),
            Item(
                "28",
                "That all other settings were the defaults",
                for_authors("The file results.json has every setting."),
            ),
        ),
        "Preparation and modelling": (
            Item(
                "29",
                "What was done about missing data",
                for_authors("The supplement covers this analysis, and not what came before."),
            ),
            Item("30", "How unequal the classes were, and what was done about it", class_imbalance),
            Item("31", "How reliable the segmentations were", _reliability),
            Item("32", "How the features were scaled", of_images(_scaling)),
            Item("33", "How their number was reduced", of_images(of_our_learners(_dimension_reduction))),
            Item("34", "Which algorithms were used", _IN_MODEL),
            Item("35", "How they were trained and tuned", _IN_MODEL),
            Item(
                "36",
                "What was done about confounders",
                for_authors("The comparators examine some. Whether others matter is a judgement."),
            ),
            Item("37", "How the final model was chosen", gap_in("Methods, Statistical analysis")),
        ),
        "Evaluation": (
            Item(
                "38",
                "Whether testing was internal or external",
                for_authors("Methods, Validation has it, but only the authors know the institutions."),
            ),
            Item(
                "39",
                "The measures of performance, and why they were chosen",
                for_authors("Methods name them, but give no reason."),
            ),
            Item("40", "How uncertainty was measured", _IN_STATISTICS),
            Item("41", "How models were compared", _models_compared),
            Item("42", "How the model was set against clinical and combined ones", _against_clinical),
            Item("43", "How its predictions were explained", _explanations),
        ),
        "Results": (
            Item(
                "44",
                "The patients' characteristics",
                for_authors("Table 1 has what the data show. Whether that is enough is a judgement."),
            ),
            Item(
                "45",
                "A diagram of who was included",
                for_authors(
                    "The flow diagram has what the data show and what the authors stated of earlier exclusions."
                ),
            ),
            Item("46", "Statistics of the features", _feature_statistics),
            Item("47", "The model's performance", _performance),
            Item("48", "Its comparison with clinical and combined models", _against_clinical),
        ),
        "Discussion": (
            Item("49", "The main findings", _DISCUSSED),
            Item("50", "How they differ from earlier work", _DISCUSSED),
            Item("51", "What they mean for practice", _DISCUSSED),
            Item("52", "Strengths and limitations", _DISCUSSED),
        ),
        "Open science": (
            Item("53", "The images and segmentations are shared", _DECLARED),
            Item("54", "The features are shared", _DECLARED),
            Item("55", "The scripts or settings of preprocessing are shared", _DECLARED),
            Item("56", "The code for modelling is shared", _DECLARED),
            Item("57", "The final model is shared", _DECLARED),
            Item("58", "A tool that is ready for use is shared", _DECLARED),
        ),
    },
)
