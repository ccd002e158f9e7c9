"""How a study of classes is shown."""

from collections.abc import Sequence
from typing import Any, ClassVar

from featurekit.errors import counted, listed
from featurekit.outcomes.classes import Classes
from featurekit.outcomes.classes.scores import ClassScores
from featurekit.report.evaluations import Evaluation
from featurekit.report.operating_point import rates_sentences, threshold_sentences
from featurekit.report.outcomes import Presenter
from featurekit.report.outcomes.classes_figures import class_figures
from featurekit.report.parts import Figure, Table
from featurekit.report.plotting import Drawings
from featurekit.report.tables.classes import PREDICTIVE_VALUES, by_class_table, counts_table
from featurekit.report.wording import PUBLISHED_CLASSIFIERS, joined, known, model_name, number, with_ci
from featurekit.results.record import Comparison, Example, Record
from featurekit.settings import PAPER_CLASSIFIERS

_MOST_LISTED = 6  # classes in a sentence
#: The metrics that change with which class is positive.
_OF_A_CLASS = ("sensitivity", "specificity", "precision", "npv", "f1", "auprc", "calibration_intercept")
_POOLED_CURVES = (
    "The curves pool all folds, so their areas differ from the AUCs in the tables, which are means over folds."
)


class ClassPresenter(Presenter):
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
    group_noun = "class"
    output_noun = "probability"
    below_chance = "the model ranks these lesions the wrong way round"
    why_unscored = "lacks a class"
    comparable_patients = "patients of different classes"
    regression_name = "logistic regression"
    evidence_colours = "red speaks for its call, blue against"
    higher_in = "Higher in"
    groups_are_the_outcome = True

    @property
    def _positive(self) -> str:
        """As a reader should see it. It is blank with more than two classes."""
        return self.outcome.shown_classes[1] if self.outcome.positive else ""

    @property
    def _scored_classes(self) -> list[str]:
        """Those that have curves."""
        return [self._positive] if self._positive else list(self.outcome.shown_classes)

    def title(self) -> str:
        classes = self.outcome.classes
        between = listed(classes) if len(classes) > 4 else " vs ".join(classes)
        return f"{self.outcome.title}: {between}" if self.outcome.title else between

    def shown_groups(self, names: Sequence[str]) -> list[str]:
        return list(self.outcome.shown_classes)

    def make_up(self, record: Record[ClassScores]) -> str:
        groups = zip(self.outcome.shown_classes, record.counts.groups)
        sizes = [
            f"{name} in {counted(group.lesions, 'lesion')} of {counted(group.patients, 'patient')}"
            for name, group in groups
        ]
        return f"The outcome was {'; '.join(sizes)}."

    def convention(self) -> str:
        if self._positive:
            return f"positive class: {self._positive.removeprefix('class ')}"
        return "scores are means over classes, each against the rest"

    def achievement(self) -> str:
        classes = self.outcome.shown_classes
        if self.outcome.positive:
            return f"tells {classes[1]} from {classes[0]} with an AUC"
        if len(classes) > _MOST_LISTED:
            return f"tells the {len(classes)} classes apart with a macro AUC"
        return f"tells {listed(classes[:-1])} and {classes[-1]} apart with a macro AUC"

    def needed_to_score(self) -> str:
        return f"patients of each of {listed(self.outcome.classes)}"

    def in_practice(self, scores: ClassScores) -> str:
        sensitivity, specificity = (
            f"a {key} {self.qualifier(key)} of {scores.metrics[key].estimate:.0%}"
            for key in ("sensitivity", "specificity")
        )
        return f"calls have {sensitivity} and {specificity}"

    def effect_name(self) -> str:
        return f"Odds ratio for {self._positive}" if self.outcome.positive else "Odds ratio"

    def direction(self, group: int | None, *, rises: bool) -> str:
        classes = self.outcome.shown_classes
        if group is None:
            return classes[1] if rises else classes[0]
        return classes[group] if rises else f"a class other than {classes[group]}"

    def miscalibration(self, scores: ClassScores) -> str:
        """A sentence for each class whose calibration intercept is not 0, by its interval."""
        sentences = []
        for name, metrics, curves in zip(self._scored_classes, scores.by_class or [scores.metrics], scores.curves):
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

    def qualifier(self, key: str) -> str:
        """It names the class, so that a sensitivity is never read as the other class's."""
        if key not in _OF_A_CLASS:
            return ""
        return f"for {self._positive}" if self.outcome.positive else "(class mean)"

    def score_rows(self, scores: ClassScores, across: str) -> dict[str, str]:
        """The AUC pooled over folds is left to results.json, so that the model has one AUC."""
        keys = ["sensitivity", "specificity", "precision", "npv", "accuracy", "f1", "auprc", "brier"]
        keys += ["calibration_slope", "calibration_intercept"]
        return {"auc": f"AUC{across}"} | {key: self.full_name(key) for key in keys if key in scores.metrics}

    def score_columns(self, scores: ClassScores) -> dict[str, Any]:
        return super().score_columns(scores) | ({"By patient": scores.by_patient} if scores.by_patient else {})

    def note_on_scores(self, scores: ClassScores) -> str:
        if not scores.by_patient:
            by_patient = ""
        elif self._positive:
            by_patient = "A patient counts as positive if any lesion is, and scores as their most suspect lesion."
        else:
            by_patient = "By patient, the lesions vote, and patients with lesions of several classes are left out."
        return joined(
            "The AUC is the mean over folds." if scores.folds > 1 else "",
            "Well calibrated probabilities have a slope of 1 and an intercept of 0.",
            by_patient,
            "AUC = area under the ROC curve, AUPRC = area under the precision-recall curve,",
            PREDICTIVE_VALUES,
        )

    def note_on_models(self, record: Record[ClassScores]) -> str:
        sentences = []
        if self.outcome.aim and any(row["classifier"] in PAPER_CLASSIFIERS for row in record.grid):
            sentences.append(
                f"Only ridge regression has a threshold fixed for {self.outcome.aim.metric}: the others make their "
                "own calls."
            )
        if winner := record.winner:
            sentences.append(
                f"Among {PUBLISHED_CLASSIFIERS}, {model_name(winner.extractor, winner.classifier)} had the highest "
                f"{self.full_name('f1')}. After correction for that selection, it was {with_ci(winner.corrected_f1)}."
            )
        return joined(*sentences)

    def how_called(self, record: Record[ClassScores], scores: ClassScores) -> str:
        return joined(*threshold_sentences(self.outcome, record, scores))

    def further_results(self, record: Record[ClassScores], evaluation: Evaluation) -> list[str]:
        scores: Any = evaluation.scores
        return rates_sentences(self.outcome, scores)

    def calibration(self, scores: ClassScores) -> str:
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
        subject = "For the predicted probabilities" if self._positive else "As means over the classes"
        return f"{subject}, {'; '.join(measures)}." if measures else ""

    def scarcity(self, scores: Any) -> str:
        rarest = self.outcome.shown_classes[scores.scarce.group]
        return f"only {counted(scores.scarce.count, 'patient')} of the class {rarest}"

    def example_caption(self, example: Example, record: Record[ClassScores]) -> str:
        """A probability without its threshold would mislead, since a call needs no majority."""
        shown = dict(zip(self.outcome.classes, self.outcome.shown_classes))
        call = f"{shown[example.label]}, called {shown[example.predicted]}"
        if example.probability is None:
            return f"{call}."
        if example.threshold is not None:
            digits = 2 if number(example.probability, 2) != number(example.threshold, 2) else 4
            return (
                f"{call}: its probability of {number(example.probability, digits)} passed the threshold of "
                f"{number(example.threshold, digits)} for that call."
            )
        return f"{call}." if self._positive else f"{call} with probability {number(example.probability, 2)}."

    def on_examples(self, record: Record[ClassScores]) -> str:
        if not self._positive:
            return joined(self.how_called(record, record.headline), "A call may thus have a probability below 0.5.")
        thresholds = {(example.predicted, example.threshold) for example in record.examples}
        if len(thresholds) > len({predicted for predicted, _ in thresholds}):
            return "Each lesion was called by its own fold's model, so the threshold differs from lesion to lesion."
        return ""

    def remarks(self, record: Record[ClassScores]) -> list[str]:
        return [
            f"Strongest single column: {strongest.column}, higher in {self.outcome.shown_classes[strongest.higher_in]} "
            f"(AUC {number(strongest.auc, 2)}; picked on all lesions, so no result)."
            for strongest in record.strongest_columns[:1]
        ]

    def tables(self, evaluation: Evaluation) -> list[Table]:
        scores: Any = evaluation.scores
        if not known(scores.score):
            return []
        classes = self.outcome.shown_classes
        tables = [
            counts_table(evaluation, scores, classes),
            by_class_table(evaluation, scores, classes, self.metric_names),
        ]
        return [table for table in tables if table]

    def figures(self, scores: ClassScores, rivals: Sequence[tuple[str, Comparison]] = ()) -> Drawings:
        return class_figures(self, scores, rivals)

    def captions(self, evaluation: Evaluation) -> list[Figure]:
        scores: Any = evaluation.scores
        subject = f"for {self._positive}" if self._positive else "for each class against the rest"
        where = f"{subject} {evaluation.place}{', across sites' if scores.within_score else ''}"
        roc = joined(
            f"ROC curves {where}.",
            "Dashed: simpler models." if any(row.roc for row in evaluation.comparisons) else "",
            _POOLED_CURVES if scores.folds > 1 else "",
        )
        if scores.within_score:
            benefit = "Knowing only the site can also lift a curve above those of treating all and treating none."
        else:
            benefit = "The model helps at thresholds where it lies above both treating all and treating none."
        repeats = ", in the first repeat" if scores.counts else ", as the mean over repeats"
        return [
            Figure("roc", roc),
            Figure(
                "calibration",
                f"Calibration {where}. On the dotted line, the observed proportion equals the predicted probability.",
            ),
            Figure("precision-recall", f"PPV (precision) against sensitivity (recall) {where}. Dotted: a guess."),
            Figure("decision-curve", f"Decision curve {where}. {benefit}"),
            Figure(
                "confusion", f"Confusion matrix of lesions {evaluation.place}{repeats if scores.repeats > 1 else ''}."
            ),
        ]


PRESENTER = ClassPresenter
