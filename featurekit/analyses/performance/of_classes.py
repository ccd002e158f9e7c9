"""How a model of classes is shown: its threshold, its rates and its counts (tables/counts.csv, scores-by-class.csv)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from featurekit.analyses.performance.class_figures import class_figures
from featurekit.analyses.performance.presenter import PROBABILITIES, Presenter, Scale
from featurekit.analyses.record import Evaluation, Record
from featurekit.errors import counted, listed
from featurekit.evaluation.intervals import Estimate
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
    loss_name = "Cross-entropy"
    output_noun = "probability"
    below_chance = "the model ranks these lesions the wrong way round"
    evidence_colours = "red speaks for its call, blue against"
    higher_in = "Higher in"
    explained_score = "the log odds of this call"
    site_terms = (
        "fitted with an intercept for each site. Sites of fewer than 20 lesions shared one, and were adjusted for by "
        "their mean of each term instead. Its predictions use these slopes with one intercept, fitted to all training "
        "patients"
    )
    prior = "(SD 5), which kept them finite where a category has only one outcome"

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
            self.achievement = f"tells {shown[1]} from {shown[0]} with an AUC"
            self.effect_name = f"Odds ratio for {self.positive}"
            self.linear_score = f"the log odds of {self.positive}"
        else:
            classes = f"the {len(shown)} classes" if len(shown) > _MOST_LISTED else in_words(shown)
            self.convention = "scores are means over classes, each against the rest"
            self.achievement = f"tells {classes} apart with a macro AUC"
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
            by_patient = "A patient counts as positive if any lesion is, and scores as their most suspect lesion."
        else:
            by_patient = "By patient, the lesions vote, and patients with lesions of several classes are left out."
        return joined(
            "The AUC is the mean over folds." if scores.folds > 1 else "",
            "Well calibrated probabilities have a slope of 1 and an intercept of 0.",
            by_patient,
            "AUC = area under the ROC curve, AUPRC = area under the precision-recall curve,",
            _PREDICTIVE_VALUES,
        )

    def tables(self, evaluation: Evaluation) -> list[Block]:
        scores, classes = evaluation.scores, self.outcome.shown_classes
        by_class = _by_class_table(evaluation, scores, classes, self.metric_names)
        return [_counts_table(evaluation, scores, classes), Folded("Scores of each class", [by_class])]

    def figures(self, evaluation: Evaluation) -> list[Figure]:
        return class_figures(self, evaluation)

    def decision_rule(self, scores: ClassScores) -> str:
        primary, threshold, aim = self.record.primary, self.record.headline.threshold, self.outcome.aim
        if primary.has_fixed_decision_rule:
            return "The classifier made its calls by its own rule, with no threshold chosen for this task."
        if not self.positive:
            relative = "" if primary.is_network else " relative to its proportion of the training lesions"
            return f"A lesion was called the class whose probability was highest{relative}."
        if threshold is None:
            return ""
        if aim:
            purpose = f"fixed on training patients for a {aim.metric} of {100 * aim.value:g}%"
        elif primary.is_network:
            purpose = "that picks the likelier class"
        else:
            purpose = "set at that class's proportion of the training lesions"
        rule = f"A lesion was called {self.positive} above a probability of {number(threshold)}"
        if scores.folds == 1:
            return f"{rule}, a threshold {purpose}."
        if primary.is_network and not aim:
            return f"{rule}, in every fold."
        return (
            f"Each fold's model called a lesion {self.positive} above a threshold of its own, {purpose}. "
            f"The final model's threshold is a probability of {number(threshold)}."
        )

    def further_results(self, scores: ClassScores) -> list[str]:
        return [*_rates_sentences(self.outcome, scores), self._calibration(scores)]

    def _calibration(self, scores: ClassScores) -> str:
        names = {
            "calibration_slope": "calibration slope",
            "calibration_intercept": "calibration intercept",
            "brier": "Brier score",
        }
        measures = [
            f"the {name} was {with_ci(scores.metrics[key], 3 if key == 'brier' else 2)}"
            for key, name in names.items()
            if key in scores.metrics and known(scores.metrics[key])
        ]
        subject = "For the predicted probabilities" if self.positive else "As means over the classes"
        return f"{subject}, {'; '.join(measures)}." if measures else ""

    def miscalibration(self, scores: ClassScores) -> str:
        """A sentence for each class whose calibration intercept is not 0, by its interval."""
        sentences = []
        for name, metrics, curves in zip(self.scored_classes, scores.by_class or [scores.metrics], scores.curves):
            intercept = metrics.get("calibration_intercept")
            if not intercept or not (round(intercept.low, 2) > 0 or round(intercept.high, 2) < 0):
                continue
            predicted, observed = f"{curves.mean_probability:.0%}", f"{curves.prevalence:.0%}"
            if predicted != observed:
                sentences.append(
                    f"Its probabilities of {name} are too {'low' if intercept.estimate > 0 else 'high'}: {predicted} "
                    f"on average, where {observed} is the observed proportion; the calibration intercept is "
                    f"{with_ci(intercept, 2)}."
                )
        return " ".join(sentences)

    def in_practice(self, scores: ClassScores) -> str:
        sensitivity, specificity = (
            f"a {key} {self._of_class()} of {scores.metrics[key].estimate:.0%}"
            for key in ("sensitivity", "specificity")
        )
        return f"calls have {sensitivity} and {specificity}"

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

    def calibration_shown(self, scores: ClassScores) -> str:
        return "The calibration plot, and the Brier score in the table of scores."


def _rates_sentences(outcome: Classes, scores: ClassScores) -> list[str]:
    """Sentences on sensitivity and the other rates. Counts stand beside a rate only where they give that very rate."""
    counts = scores.counts
    fractions = counts.by_class[0].rates if counts and outcome.positive and scores.repeats == 1 else {}
    rates = []
    for key, name in _RATES.items():
        if key in scores.metrics and known(scores.metrics[key]):
            fraction = f"{fractions[key].count} of {fractions[key].total}; " if fractions else ""
            rates.append(f"{name} {_with_details(scores.metrics[key], fraction)}")
    subject = f"For {outcome.shown_classes[1]}" if outcome.positive else "As means over the classes"
    across = " and across sites" if scores.within_score else ""
    averaged = f", on average over {scores.repeats} repeats" if scores.repeats > 1 else ""
    sentences = [f"{subject}{across}, the calls had {', '.join(rates[:-1])} and {rates[-1]}{averaged}."]
    if not counts or fractions:
        return sentences
    when = f"In the first of {scores.repeats} repeats" if scores.repeats > 1 else "In all"
    if not outcome.positive:
        lesions = counted(counts.accuracy.total, "lesion")
        return [*sentences, f"{when}, {counts.accuracy.count} of {lesions} were called correctly."]
    calls = counts.by_class[0]
    return [
        *sentences,
        f"{when} there were {counted(calls.true_positives, 'true positive')}, "
        f"{counted(calls.false_negatives, 'false negative')}, {counted(calls.true_negatives, 'true negative')} and "
        f"{counted(calls.false_positives, 'false positive')}.",
    ]


def _with_details(rate: Estimate, fraction: str) -> str:
    return f"{percent(rate.estimate)} ({fraction}95% CI {percent(rate.low)} to {percent(rate.high)})"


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
        f"The primary model's calls {evaluation.place}, as numbers of {' and of '.join(matrices).lower()}.",
        ["True class", *(f"Called {name}" for name in classes)],
        rows,
        note,
        in_body=True,
        in_terminal=True,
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
        in_body=True,
    )
