"""How a model of classes is shown: its threshold, its rates and its counts (tables/counts.csv, scores-by-class.csv)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from featurekit.analyses.performance.class_figures import confusion_figures, precision_recall_figures, roc_figures
from featurekit.analyses.performance.presenter import PROBABILITIES, Presenter, Scale
from featurekit.analyses.performance.risks import Risks
from featurekit.analyses.record import Evaluation, Record
from featurekit.errors import listed
from featurekit.evaluation.intervals import UNKNOWN, Estimate
from featurekit.outcomes import Classes
from featurekit.outcomes.classes.scores import ClassScores
from featurekit.report.formatting import in_words, joined, known, number, percent, with_ci
from featurekit.report.parts import Block, Figure, Folded, Row, Table

_MOST_LISTED = 6  # classes in a sentence
#: The metrics that change with which class is positive.
_OF_A_CLASS = ("sensitivity", "specificity", "precision", "npv", "f1", "auprc", "calibration_intercept")
_RATES = {"sensitivity": "sensitivity", "specificity": "specificity", "precision": "PPV", "npv": "NPV"}
_PREDICTIVE_VALUES = "NPV = negative predictive value, PPV = positive predictive value."
_OF_EACH_CLASS = ("auc", "sensitivity", "specificity", "precision", "npv", "f1", "calibration_intercept")


class ClassPresenter(Presenter):
    """The words, tables and figures for the performance of a model of two or more classes."""

    outcome: Classes
    metric_names: ClassVar[dict[str, str]] = {
        "auc": "AUC",
        "accuracy": "Accuracy",
        "sensitivity": "Sensitivity",
        "specificity": "Specificity",
        "precision": "PPV",
        "npv": "NPV",
        "f1": "F1",
        "auprc": "AUPRC",
        "brier": "Brier score",
        "calibration_slope": "Calibration slope",
        "calibration_intercept": "Calibration intercept",
    }
    model_columns = ("accuracy", "sensitivity", "specificity", "precision", "f1")
    phase_columns = ("auprc", "accuracy", "sensitivity", "precision", "f1")
    charted_metric = "f1"
    example_rule = "the most confident correct and incorrect predictions"
    loss_name = "Cross-entropy"
    output_noun = "probability"
    below_chance = "the model ranked the lesions the wrong way round"
    evidence_colours = "red favours the predicted class, and blue speaks against it"
    higher_in = "Higher in"
    explained_score = "the log odds of the predicted class"
    site_terms = (
        "fitted with an intercept for each site. Sites of fewer than 20 lesions shared one, and were adjusted for by "
        "their mean of each term instead. Its predictions used these slopes with one intercept, fitted to all training "
        "patients"
    )
    prior = "(SD 5), which kept them finite where a category had only one outcome"

    def __init__(self, record: Record[ClassScores]) -> None:
        super().__init__(record)
        names, shown = self.outcome.classes, self.outcome.shown_classes
        #: As a reader should see it. It is blank with more than two classes.
        self.positive = shown[1] if self.outcome.positive else ""
        #: The classes that have curves.
        self.scored_classes = [self.positive] if self.positive else list(shown)
        between = listed(names) if len(names) > 4 else " vs ".join(names)
        self.title = f"{self.outcome.title}: {between}" if self.outcome.title else between
        if self.positive:
            self.convention = f"positive class: {self.positive.removeprefix('class ')}"
            self.purpose, self.score_title = f"distinguish {shown[1]} from {shown[0]}", f"AUC for {shown[1]}"
            self.effect_name = f"Odds ratio for {self.positive}"
            self.linear_score = f"the log odds of {self.positive}"
        else:
            classes = f"the {len(shown)} classes" if len(shown) > _MOST_LISTED else in_words(shown)
            self.convention = "scores are means over classes, each against the rest"
            self.purpose, self.score_title = f"distinguish between {classes}", "macro-averaged AUC"
            self.effect_name = "Odds ratio"
            self.linear_score = f"the log odds of the class in brackets against {shown[0]}"

    def full_name(self, key: str) -> str:
        return joined(self.metric_names[key], self._of_class() if key in _OF_A_CLASS else "")

    def _of_class(self) -> str:
        return f"for {self.positive}" if self.positive else "(class mean)"

    def score_rows(self, scores: ClassScores, across: str) -> dict[str, str]:
        # The AUC pooled over folds is left to results.json, so that the model has one AUC.
        keys = ["sensitivity", "specificity", "precision", "npv", "accuracy", "f1", "auprc", "brier"]
        keys += ["calibration_slope", "calibration_intercept"]
        return {"auc": f"AUC{across}"} | {key: self.full_name(key) for key in keys if key in scores.metrics}

    def score_columns(self, scores: ClassScores) -> dict[str, Any]:
        return super().score_columns(scores) | ({"By patient": scores.by_patient} if scores.by_patient else {})

    def note_on_scores(self, scores: ClassScores) -> str:
        if not scores.by_patient:
            by_patient = ""
        elif self.positive:
            by_patient = "By patient, the most suspicious lesion counted, and a patient was positive if any lesion was."
        else:
            by_patient = "By patient, the lesions voted, and patients with lesions of several classes were left out."
        return joined(
            "In cross-validation, the AUC is the mean over folds." if scores.folds > 1 else "",
            "Well calibrated probabilities have a slope of 1 and an intercept of 0.",
            by_patient,
            "AUC = area under the ROC curve, AUPRC = area under the precision-recall curve,",
            _PREDICTIVE_VALUES,
        )

    def tables(self, evaluation: Evaluation) -> list[Block]:
        scores, classes = evaluation.scores, self.outcome.shown_classes
        by_class = _by_class_table(evaluation, scores, classes, self.metric_names)
        return [_counts_table(evaluation, scores, classes), Folded("Scores of each class", [by_class])]

    def measures(self, scores: ClassScores) -> dict[str, Estimate]:
        measures = super().measures(scores)
        if by_patient := scores.by_patient:
            across = " across sites" if by_patient.within_score else ""
            titles = {"auc": f"AUC{across}"} | {key: self.full_name(key) for key in ("sensitivity", "specificity")}
            measures |= {f"{title}, by patient": by_patient.metrics[key] for key, title in titles.items()}
        return measures

    def main_figures(self, cohorts: Sequence[Evaluation]) -> list[Figure]:
        return roc_figures(cohorts, self.scored_classes)

    def further_figures(self, cohorts: Sequence[Evaluation]) -> list[Figure]:
        return [
            *precision_recall_figures(cohorts, self.scored_classes),
            *confusion_figures(cohorts, self.outcome.shown_classes),
        ]

    def risks(self, cohort: Evaluation) -> list[Risks]:
        place = 0 if self.positive else None
        return [
            Risks(
                f"for {name}",
                "Predicted probability",
                one.calibration,
                one.smooth_calibration,
                one.prevalence,
                one.net_benefit,
                place,
            )
            for name, one in zip(self.scored_classes, cohort.scores.curves)
            if len(self.scored_classes) <= _MOST_LISTED
        ]

    def decision_rule(self, scores: ClassScores) -> str:
        primary, threshold, aim = self.record.primary, self.record.headline.threshold, self.outcome.aim
        if primary.has_fixed_decision_rule:
            return "The classifier assigned classes by its own rule, with no threshold chosen for this task."
        if not self.positive:
            relative = "" if primary.is_network else " relative to its proportion of the training lesions"
            return f"A lesion was assigned to the class whose probability was highest{relative}."
        if threshold is None:
            return ""
        if aim:
            purpose = f"fixed on training patients for a {aim.metric} of {100 * aim.value:g}%"
        elif primary.is_network:
            purpose = "that was not tuned"
        else:
            purpose = "set at that class's proportion of the training lesions"
        rule = f"A lesion was classified as {self.positive} above a probability of {number(threshold)}"
        if scores.folds == 1:
            return f"{rule}, a threshold {purpose}."
        if primary.is_network and not aim:
            return f"{rule}, in every fold."
        return (
            f"Each fold's model classified a lesion as {self.positive} above a threshold of its own, {purpose}. "
            f"The final model's threshold was a probability of {number(threshold)}."
        )

    def further_results(self, scores: ClassScores) -> list[str]:
        # Counts stand beside a rate only where they give that very rate.
        has_fractions = self.positive and scores.repeats == 1
        fractions = scores.counts.by_class[0].rates if scores.counts and has_fractions else {}
        rates: list[str] = []
        for key, name in _RATES.items():
            if key in scores.metrics and known(scores.metrics[key]):
                fraction = f"{fractions[key].count} of {fractions[key].total}; " if fractions else ""
                rate = percent(scores.metrics[key]).replace("(", f"({fraction}")
                rates.append(f"{name} {rate}" if rates else f"{name} was {rate}")
        scope = "Across sites, the" if scores.within_score else "The"
        return [f"{scope} {'' if self.positive else 'macro-averaged '}{in_words(rates)}."]

    def calibration_results(self, scores: ClassScores) -> list[str]:
        names = {"calibration_slope": "calibration slope", "calibration_intercept": "intercept", "brier": "Brier score"}
        measures = [
            (name, with_ci(scores.metrics[key], 2))
            for key, name in names.items()
            if known(scores.metrics.get(key, UNKNOWN))
        ]
        mean = "" if self.positive else "mean "
        stated = [f"the {mean}{name} {'' if place else 'was '}{value}" for place, (name, value) in enumerate(measures)]
        return [in_words(stated)] if stated else []

    def miscalibration(self, scores: ClassScores) -> list[str]:
        """A clause for each class whose calibration intercept is not 0, by its interval."""
        clauses = []
        for name, metrics, curves in zip(self.scored_classes, scores.by_class or [scores.metrics], scores.curves):
            intercept = metrics.get("calibration_intercept")
            if not intercept or not (round(intercept.low, 2) > 0 or round(intercept.high, 2) < 0):
                continue
            predicted, observed = percent(curves.mean_probability), percent(curves.prevalence)
            if predicted != observed:
                clauses.append(
                    f"the predicted probabilities of {name} were too {'low' if intercept.estimate > 0 else 'high'} "
                    f"({predicted} on average, against an observed proportion of {observed})"
                )
        return clauses

    def in_practice(self, scores: ClassScores) -> str:
        sensitivity, specificity = (percent(scores.metrics[key]) for key in ("sensitivity", "specificity"))
        mean, across = "" if self.positive else "macro-averaged ", " across sites" if scores.within_score else ""
        return f"the {mean}sensitivity{across} was {sensitivity} and the specificity {specificity}"

    def direction(self, group: int | None, *, rises: bool) -> str:
        classes = self.outcome.shown_classes
        if group is None:
            return classes[1] if rises else classes[0]
        return classes[group] if rises else f"a class other than {classes[group]}"

    def score_link(self, constants: Mapping[str, float]) -> str:
        if self.positive:
            return f"The probability of {self.positive} is 1 / (1 + exp(-score))."
        first = self.outcome.shown_classes[0]
        return (
            f"With a score of 0 for {first}, a class's probability is exp(score) over the sum of that for all classes."
        )

    def prediction_scales(self, constants: Mapping[str, float], lowest: float, highest: float) -> list[Scale]:
        return [(f"Probability of {self.positive}", {f"{p:g}": math.log(p / (1 - p)) for p in PROBABILITIES})]


def _counts_table(evaluation: Evaluation, scores: ClassScores, classes: Sequence[str]) -> Table | None:
    """The confusion matrix of the first repeat. It has no rates, which would differ from the means over repeats."""
    if not scores.counts:
        return None
    matrices = {"Lesions": scores.counts.matrix}
    if scores.by_patient and scores.by_patient.counts:
        matrices["Patients"] = scores.by_patient.counts.matrix
    rows = []
    for unit, matrix in matrices.items():
        if len(matrices) > 1:
            rows.append(Row([unit]))
        rows += [Row([name, *calls], indented=len(matrices) > 1) for name, calls in zip(classes, matrix)]
    note = ""
    if scores.repeats > 1:
        note = (
            f"The counts are of the first of {scores.repeats} repeats. Sensitivity and the other rates are means over "
            "all repeats, so they can differ from what these counts give."
        )
    return Table(
        f"{evaluation.prefix}counts",
        f"True and predicted classes {evaluation.place}, as numbers of {' and of '.join(matrices).lower()}.",
        ["True class", *(f"Predicted {name}" for name in classes)],
        rows,
        note,
    )


def _by_class_table(
    evaluation: Evaluation, scores: ClassScores, classes: Sequence[str], metric_names: Mapping[str, str]
) -> Table | None:
    if not scores.by_class:
        return None
    keys = [key for key in _OF_EACH_CLASS if key in scores.by_class[0]]
    across = " and across sites" if scores.within_score else ""
    return Table(
        f"{evaluation.prefix}scores-by-class",
        f"Performance for each class against the rest, {evaluation.place}{across}.",
        ["Class", *(metric_names[key] for key in keys)],
        [Row([name, *(metrics[key] for key in keys)]) for name, metrics in zip(classes, scores.by_class)],
        f"In brackets: 95% confidence intervals. {_PREDICTIVE_VALUES}",
        digits=2,
    )
