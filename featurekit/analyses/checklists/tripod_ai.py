"""TRIPOD+AI, the guideline for reporting prediction models (Collins et al., 2024), in our own words."""

from typing import Any

from featurekit.analyses.by_site import Sites
from featurekit.analyses.characteristics import cohorts_table
from featurekit.analyses.checklists.items import (
    Answer,
    Guideline,
    Item,
    Status,
    class_imbalance,
    for_authors,
    gap_in,
    of_development,
    of_images,
    of_our_learners,
    reported_in,
    unless_trained_network,
)
from featurekit.analyses.coefficients import Coefficients
from featurekit.analyses.record import Record
from featurekit.analyses.subgroups import Subgroups

_IN_PATIENTS, _IN_INTRODUCTION = gap_in("Methods, Patients"), gap_in("the Introduction")
_DECLARED, _DISCUSSED = gap_in("the Declarations"), gap_in("the Discussion")


def _across_sites(record: Record[Any]) -> Answer:
    if any(one.find(Sites) for one in record.records):
        return Status.MET, "Methods, Statistical analysis, and Results, Sites and subgroups."
    return Status.AUTHORS, "It applies if a cohort had several centres that the data do not tell apart."


def _how_predicted(record: Record[Any]) -> Answer:
    if any(cohort.is_held_out for cohort in record.cohorts):
        return Status.MET, "Methods: the fitted model was applied unchanged, by the software that is named."
    return Status.NOT_APPLICABLE, "No separate cohort was scored."


def _not_updated(record: Record[Any]) -> Answer:
    return Status.NOT_APPLICABLE, "The model was not updated in this analysis."


def _cohorts_compared(record: Record[Any]) -> Answer:
    if record.is_validation:
        return Status.NOT_MET, "The training patients are not described."
    if not any(cohort.is_held_out for cohort in record.cohorts):
        return Status.NOT_APPLICABLE, "No separate cohort was scored."
    table = cohorts_table(record)
    if table and {"age", "sex"} <= {row.role for row in table.characteristics}:
        return Status.AUTHORS, "Table 1 compares the cohorts. Whether it has every important predictor is a judgement."
    return Status.AUTHORS, "Table 1 lacks the age or the sex of the patients in each cohort."


def _full_model(record: Record[Any]) -> Answer:
    if record.get(Coefficients).formulas:
        return Status.AUTHORS, "The file coefficients.csv has the whole formula. Met once it is published."
    return Status.AUTHORS, "Met once others can obtain the model."


def _performance(record: Record[Any]) -> Answer:
    if any(one.get(Subgroups).subgroups for one in record.records):
        return Status.AUTHORS, "Results give intervals and subgroups. Whether those are the key ones is a judgement."
    return Status.AUTHORS, "Results give intervals, and no subgroups. Met if none is important."


TRIPOD_AI = Guideline(
    "TRIPOD+AI",
    "tripod-ai",
    {
        "Title and abstract": (
            Item(
                "1",
                "The title says that a model was developed or evaluated, for whom and for what",
                gap_in("the title"),
            ),
            Item(
                "2",
                "The abstract is complete",
                for_authors("Its Methods and Results are drafted, and the rest are gaps."),
            ),
        ),
        "Introduction": (
            Item("3a", "The clinical setting, the reason for a model, and existing models", _IN_INTRODUCTION),
            Item("3b", "The patients, the place in care and the users that the model is meant for", _IN_INTRODUCTION),
            Item(
                "3c",
                "Known inequalities in health between groups of people",
                for_authors("Add them to the Introduction."),
            ),
            Item("4", "The aim, and whether it is development, validation or both", _IN_INTRODUCTION),
        ),
        "Methods": (
            Item("5a", "Where each cohort's data came from, and how representative they are", _IN_PATIENTS),
            Item("5b", "When recruitment and follow-up began and ended", _IN_PATIENTS),
            Item("6a", "The setting, with the number and places of the centres", _IN_PATIENTS),
            Item("6b", "Who was eligible", _IN_PATIENTS),
            Item("6c", "Any treatments, and how the model dealt with them", _IN_PATIENTS),
            Item(
                "7",
                "How the data were prepared and checked, in every group alike",
                of_images(gap_in("Supplementary methods, Preprocessing")),
            ),
            Item("8a", "What the outcome is, why it was chosen, and how and when it was assessed", _IN_PATIENTS),
            Item("8b", "Who assessed an outcome that needs judgement", _IN_PATIENTS),
            Item("8c", "Whether they were blinded", _IN_PATIENTS),
            Item(
                "9a",
                "How the candidate predictors were chosen",
                of_development(for_authors("Methods name them, but not why they were chosen.")),
            ),
            Item(
                "9b",
                "How and when each predictor was measured, and whether blinded",
                gap_in("Methods, Imaging and segmentation"),
            ),
            Item("9c", "Who assessed predictors that need judgement", gap_in("Methods, Imaging and segmentation")),
            Item(
                "10",
                "How the sample size came about, and that it was enough",
                for_authors("Results set it against the model's complexity. The reasons are a gap."),
            ),
            Item(
                "11",
                "What was done about missing data, and why any were left out",
                for_authors("The flow diagram and the supplement cover this analysis, and not what came before."),
            ),
            Item(
                "12a",
                "Which data served for development, and which for evaluation",
                of_development(reported_in("Methods, Validation")),
            ),
            Item(
                "12b",
                "How the predictors were scaled or transformed",
                of_images(of_our_learners(reported_in("Supplementary methods"))),
            ),
            Item(
                "12c",
                "The kind of model and why, its tuning and its internal validation",
                of_development(for_authors("Methods give all but the reason for this kind of model.")),
            ),
            Item("12d", "How differences between centres were dealt with", _across_sites),
            Item(
                "12e",
                "The measures and plots of performance, and how models were compared",
                reported_in("Methods, Statistical analysis, and its supplement"),
            ),
            Item("12f", "Any updating of the model after its evaluation", _not_updated),
            Item("12g", "How the predictions of the evaluation were computed", _how_predicted),
            Item("13", "Any correction for unequal classes", class_imbalance),
            Item(
                "14",
                "What was done about fairness",
                for_authors("Subgroups by sex, age or ethnicity can be a part of it."),
            ),
            Item(
                "15",
                "What the model gives, and how and why any threshold was set",
                of_development(
                    for_authors("Methods describe the output and any threshold, but not why it suits practice.")
                ),
            ),
            Item("16", "How the evaluation differed from the development", _IN_PATIENTS),
            Item("17", "Ethics approval and consent", _IN_PATIENTS),
        ),
        "Open science and involvement": (
            Item("18a", "Who funded the study, and their role", _DECLARED),
            Item("18b", "Conflicts of interest", _DECLARED),
            Item("18c", "Where the protocol is, if there is one", _DECLARED),
            Item("18d", "Whether the study was registered", _DECLARED),
            Item("18e", "Whether the data can be obtained", _DECLARED),
            Item("18f", "Whether the code can be obtained", _DECLARED),
            Item("19", "Whether patients or the public were involved", _DECLARED),
        ),
        "Results": (
            Item(
                "20a",
                "The flow of patients, with their outcomes and follow-up",
                for_authors(
                    "The flow diagram has what the data show and what the authors stated of earlier exclusions."
                ),
            ),
            Item(
                "20b",
                "The patients' characteristics, key dates and treatments",
                for_authors("Table 1 has what the data show, without dates or treatments."),
            ),
            Item("20c", "The evaluation's patients beside those of the development", _cohorts_compared),
            Item(
                "21",
                "The patients and outcomes in each analysis",
                unless_trained_network(reported_in("Results, Patient characteristics, and Table 1")),
            ),
            Item("22", "The whole model, so that others can use it", of_development(_full_model)),
            Item("23a", "Performance with confidence intervals, also in key subgroups", _performance),
            Item("23b", "Differences in performance between centres", _across_sites),
            Item("24", "The results of any updating", _not_updated),
        ),
        "Discussion": (
            Item("25", "What the results mean, fairness included", _DISCUSSED),
            Item("26", "The limitations and their effects", _DISCUSSED),
            Item(
                "27a", "What to do in practice about poor or missing inputs", for_authors("Add it to the Discussion.")
            ),
            Item("27b", "What users must do and know", for_authors("Add it to the Discussion.")),
            Item("27c", "The next steps for research", for_authors("Add them to the Discussion.")),
        ),
    },
)
