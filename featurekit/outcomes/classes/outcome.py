"""The classification outcome. A target is the index of the lesion's class."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import numpy as np

from featurekit.cohort.cells import category
from featurekit.cohort.censoring import refuse_censored_label
from featurekit.cohort.lesions import Cohort, Lesion
from featurekit.cohort.phases import natural_sort_key
from featurekit.errors import InputError, Note, Problem, counted, listed
from featurekit.evaluation.likelihood import Coefficients, Likelihood
from featurekit.evaluation.net_benefit import DecisionCurve
from featurekit.evaluation.samples import Predictions, Samples
from featurekit.outcomes.base import ExampleCase, Metric, Outcome, Scores, StandardError, Terms
from featurekit.outcomes.classes import delong, denominators, labels, metrics, scores
from featurekit.outcomes.classes.counts import count_predictions
from featurekit.outcomes.classes.curves import curves, net_benefit_of, roc
from featurekit.outcomes.classes.labels import BUILT_IN
from featurekit.outcomes.classes.logistic import ClassLikelihood, Logistic, logistic_regression
from featurekit.outcomes.classes.softmax import PredictClass, Softmax, calibrate
from featurekit.outcomes.classes.threshold import Threshold, fewest_lesions_for, operating_point_class
from featurekit.outcomes.operating_point import OperatingPoint, refuse_operating_point
from featurekit.outcomes.small_sample import SmallSample, check_sample_size
from featurekit.settings import FURTHER_CLASSIFIERS, PAPER_CLASSIFIERS, TaskSettings
from featurekit.steps import Linear, Step, apply_steps
from featurekit.storage import to_jsonable

if TYPE_CHECKING:
    from torch import Tensor

_LABELS_TASK = "labels"  # the task in which each label is a class
_FEWEST_PATIENTS = 3  # in each class: one to test, and two for the inner folds


class Classes(Outcome, frozen=True, tag="classes"):
    """A categorical outcome, scored by the AUC.

    With two `classes`, the last is the `positive` one. `labels` lists each class's labels, unless the task is built in.
    """

    classes: tuple[str, ...]
    positive: str | None
    labels: dict[str, list[str]] = msgspec.field(default_factory=dict)

    metric: ClassVar[Metric] = Metric("auc", "AUC", 0.5)
    scores_type: ClassVar[type[Scores]] = scores.ClassScores
    terms: ClassVar[Terms] = Terms(
        predicted="classes",
        group_noun="class",
        why_unscored="lacks a class",
        needed_to_score="patients of each class",
        comparable_patients="patients of different classes",
        effective_patients="patients of the rarer class",
        regression_name="logistic regression",
    )
    classifiers: ClassVar[tuple[str, ...]] = (*PAPER_CLASSIFIERS, *FURTHER_CLASSIFIERS)

    @classmethod
    def of(cls, name: str, classes: Sequence[str], class_labels: dict[str, list[str]] | None = None) -> "Classes":
        """Build the outcome from its class names. With two, the second is the positive one."""
        return cls(name, tuple(classes), classes[1] if len(classes) == 2 else None, class_labels or {})

    @classmethod
    def from_cohort(cls, cohort: Cohort, settings: TaskSettings) -> "Classes":
        present = _labels_in(cohort)
        if not present:
            raise InputError(
                "No lesion has a label. Add a label column, or map one, as in --column label=diagnosis. For times and "
                "events, say --task survival."
            )
        if settings.task and settings.classes:
            raise InputError("--task and --class each define the task. Give one of them.")
        if not settings.ignore_censoring:
            refuse_censored_label(cohort)
        if settings.task in BUILT_IN:
            name, class_labels = settings.task, {}
        elif settings.task not in ("", _LABELS_TASK):
            raise InputError(
                f"There is no task {settings.task!r}. Choose from {listed(BUILT_IN)}, regression, survival, or use "
                "--class."
            )
        elif settings.classes:
            name, class_labels = "_vs_".join(settings.classes), labels.given_classes(settings.classes, present)
        else:
            name, class_labels = _LABELS_TASK, labels.labels_as_classes(present)
        classes = list(class_labels or BUILT_IN[name][1])
        if settings.positive:
            chosen = [other for other in classes if category(other) == category(settings.positive)]
            if len(classes) != 2 or not chosen:
                raise InputError(f"--positive names one of two classes, and the classes are {listed(classes)}.")
            classes.sort(key=chosen.__contains__)
        if len(classes) > 2:
            refuse_operating_point(
                settings, f"there are {len(classes)}: {listed(classes)}. Leave it out, or make two with --class"
            )
        title = settings.outcome_name or cohort.label_header
        return msgspec.structs.replace(
            cls.of(name, classes, class_labels), title=title, aim=OperatingPoint.from_settings(settings)
        )

    @property
    def shown_classes(self) -> tuple[str, ...]:
        """The class names for display. A bare code reads "metastasis = 1", or "class 1" if the outcome has no title."""
        bare = all(labels.is_bare_code(name, self.labels.get(name, ())) for name in self.classes)
        if bare and self.title:
            return tuple(f"{self.title} = {name}" for name in self.classes)
        return tuple(f"class {name}" if bare and name.isdigit() else name for name in self.classes)

    def for_new_cohort(self, cohort: Cohort, settings: TaskSettings) -> tuple["Classes", list[Note]]:
        if settings.horizon:
            raise InputError("--horizon is for survival, and this model tells classes apart. Leave it out.")
        refuse_operating_point(
            settings, "a saved model keeps the one from its training. Leave it out, or train again with it"
        )
        titled = msgspec.structs.replace(self, title=settings.outcome_name or self.title)
        return titled._with_labels_of(cohort, settings)

    def _with_labels_of(self, cohort: Cohort, settings: TaskSettings) -> tuple["Classes", list[Note]]:
        """Map another cohort's labels to the model's classes. Return the outcome, and notes on how they were read."""
        present = _labels_in(cohort)
        remedy = " ".join(f'--class "{name}=..."' for name in self.classes[:3])
        if settings.classes:
            if set(settings.classes) != set(self.classes):
                raise InputError(f"The model's classes are {listed(self.classes)}. Give each its labels: {remedy}.")
            return msgspec.structs.replace(self, labels=labels.given_classes(settings.classes, present)), []
        unread = [label for label in present if self.labels and self.class_of(label) is None]
        if not unread:
            return self, []
        wider = msgspec.structs.replace(self, labels=labels.with_synonyms(self.labels))
        if wider.labels and all(wider.class_of(label) is not None for label in present):
            meanings = [f"{label} as {self.classes[wider.class_of(label) or 0]}" for label in unread]
            return wider, [Note.on_method(f"The labels were read as the model's classes: {listed(meanings)}.")]
        lacks_a_class = len(set(map(self.class_of, present)) - {None}) < len(self.classes)
        if (self.name == _LABELS_TASK and lacks_a_class) or len(unread) == len(present) > 1:
            raise InputError(
                f"The labels {listed(unread)} are not the model's, which are {listed(self.classes)}. Say which is "
                f"which, as {remedy}; to predict without a validation, say --column label=."
            )
        return self, []

    def class_of(self, label: str) -> int | None:
        """Return the index of a label's class, or None if the task does not use it."""
        if self.labels:
            name = next((name for name in self.classes if category(label) in self.labels[name]), None)
        else:
            name = labels.built_in_class(self.name, label)
        return None if name is None else self.classes.index(name)

    def select_lesions(self, cohort: Cohort) -> Cohort:
        cohort = cohort.without((lesion for lesion in cohort.lesions if not lesion.label), "no label")
        for label in sorted(_labels_in(cohort), key=natural_sort_key):
            lesions = [lesion for lesion in cohort.lesions if lesion.label == label]
            try:
                if self.class_of(label) is None:
                    cohort = cohort.without(lesions, f"label {label} is not part of the task")
            except InputError as error:
                problems = [Problem(str(error), lesion.row) for lesion in lesions]
                cohort = cohort.without(lesions, "unreadable label").with_problems(problems)
        return cohort

    def check_enough_patients(self, cohort: Cohort) -> Cohort:
        training = [lesion for lesion in cohort.lesions if lesion.split != "test"]
        class_and_patient = set(zip(self.targets(training), (lesion.patient_id for lesion in training)))
        patients = Counter(target for target, _ in class_and_patient)
        if self.aim and _FEWEST_PATIENTS <= (count := patients[operating_point_class(self.aim)]) < fewest_lesions_for(
            self.aim
        ):
            message = (
                f"{self.aim.option} needs {fewest_lesions_for(self.aim)} patients of class "
                f"{self.classes[operating_point_class(self.aim)]} to fix its threshold on, and there are {count} to "
                f"train on. Ask for {100 * count // (count + 1) / 100:g} or less, or leave it out."
            )
            cohort = cohort.with_problems([Problem(message)])
        return cohort.with_problems(
            Problem(
                f"Class {name} has {counted(patients[target], 'patient')} to train on, and every class needs at least "
                f"{_FEWEST_PATIENTS}. Check the labels and the task, or merge classes with --class."
            )
            for target, name in enumerate(self.classes)
            if patients[target] < _FEWEST_PATIENTS
        )

    def targets(self, lesions: Sequence[Lesion]) -> np.ndarray:
        classes = {label: self.class_of(label) for label in {lesion.label for lesion in lesions}}
        return np.array([classes[lesion.label] for lesion in lesions], int)

    def display_groups(self, targets: np.ndarray) -> tuple[Sequence[str], np.ndarray]:
        return self.classes, targets

    def ridge_targets(self, targets: np.ndarray) -> np.ndarray:
        return targets[..., None] == metrics.scored_classes(len(self.classes))

    def calibrate(self, scores: np.ndarray, targets: np.ndarray, untuned: np.ndarray | None) -> list[Step]:
        """Fit a softmax to the scores, followed by the step that predicts a class.

        Without an `aim`, that is the class with the highest probability relative to its prevalence in training.
        """
        to_classes = np.array([[-1.0, 1.0]]) if self.positive else np.eye(len(self.classes))
        slope, offsets = calibrate(scores @ to_classes, targets, untuned=untuned)
        shares = np.bincount(targets, minlength=len(self.classes)) / len(targets)
        steps = [Linear(slope * to_classes, offsets), Softmax(), PredictClass(shares)]
        unseen = slice(None) if untuned is None else untuned
        return self.with_threshold(steps, scores[unseen], targets[unseen])

    def with_threshold(self, steps: Sequence[Step], scores: np.ndarray, targets: np.ndarray) -> list[Step]:
        if self.aim is None:
            return list(steps)
        to_probabilities = steps[:-1]
        probabilities = apply_steps(to_probabilities, scores.astype(float))[:, 1]
        return [*to_probabilities, Threshold.fit(self.aim, probabilities, targets)]

    @property
    def contrasts(self) -> np.ndarray:
        """The contrasts of each class against the first, which is the reference."""
        count = len(self.classes)
        return np.ones((1, 1)) if self.positive else np.eye(count)[:, 1:] - np.eye(count)[:, :1]

    def fit_regression(self, design: np.ndarray, labellings: np.ndarray, samples: Samples) -> Coefficients:
        return logistic_regression(design, self._indicators(labellings), samples)

    def likelihood(self, labellings: np.ndarray, included: np.ndarray) -> Likelihood:
        return ClassLikelihood(included.astype(float), self.ridge_targets(labellings).mT)

    def fit_intercept(self, scores: np.ndarray, targets: np.ndarray) -> list[Step]:
        count, log_odds = len(self.classes), scores.T[None]
        intercepts = Logistic(np.ones((*log_odds.shape, 1)), self._indicators(targets[None]), log_odds).fit()
        shares = np.bincount(targets, minlength=count) / len(targets)
        return [Linear(np.eye(count)[1:], np.append(0, intercepts)), Softmax(), PredictClass(shares)]

    def _indicators(self, labellings: np.ndarray) -> np.ndarray:
        """One-hot encode the targets without the first class, as (labellings, classes but the first, lesions)."""
        return labellings[:, None] == np.arange(1, len(self.classes))[:, None]

    @property
    def logit_count(self) -> int:
        return len(self.classes)

    def network_targets(self, targets: np.ndarray, training: np.ndarray) -> np.ndarray:
        return targets

    def loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        return -logits.log_softmax(dim=1).gather(1, targets[:, None]).sum()

    def calibrate_network(self, training: np.ndarray, logits: np.ndarray, validation: np.ndarray) -> list[Step]:
        return self.with_threshold([Softmax(), PredictClass.most_probable(len(self.classes))], logits, validation)

    def can_score(self, targets: np.ndarray) -> bool:
        return len(np.unique(targets)) == len(self.classes)

    def bootstrap_scores(
        self, predictions: Predictions, weights: np.ndarray, *, within_sites: bool = False
    ) -> np.ndarray:
        return metrics.auc_draws(predictions, weights, within_sites=within_sites).mean(axis=1)

    def effective_patients(self, predictions: Predictions, *, within_sites: bool = False) -> int:
        return denominators.of_auc(predictions, within_sites=within_sites)

    def standard_error(
        self, model: Predictions, comparator: Predictions | None, seed: int, *, within_sites: bool
    ) -> StandardError:
        size = delong.standard_error(model, comparator, metrics.scored_classes_of(model), within_sites=within_sites)
        return StandardError(size, "obuchowski" if model.samples.patient_count < len(model.samples) else "delong")

    def ranking_scores(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, metrics.scored_classes(len(self.classes))]

    def metric_fraction(self, labellings: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> np.ndarray:
        return metrics.ordered_pairs(labellings, scores)

    def score_fields(self, predictions: Predictions, seed: int) -> dict[str, Any]:
        overall, by_class, confusion = scores.estimate_all(predictions, seed)
        details: dict[str, Any] = {"metrics": overall, "by_class": by_class, "confusion": confusion.tolist()}
        details["counts"] = count_predictions(predictions, seed)
        if not self.can_score(predictions.samples.targets):
            return details
        details["curves"] = [curves(predictions, which) for which in metrics.scored_classes_of(predictions)]
        details["by_fold"] = to_jsonable(scores.point_scores(predictions)["folds"])
        if predictions.samples.patient_count < len(predictions.samples):
            patients = scores.by_patient(predictions)
            if self.can_score(patients.samples.targets):
                within = self.estimate(patients, seed, within_sites=True) if patients.samples.several_sites else None
                estimates = scores.estimate_all(patients, seed)[0]
                counts = count_predictions(patients, seed)
                details["by_patient"] = scores.PatientScores(len(patients.samples), estimates, within, counts)
        return details

    def small_sample(self, samples: Samples) -> SmallSample | None:
        patients = (samples.counts() > 0).sum(axis=0)
        return check_sample_size("class", int(patients.min()), int(patients.argmin()))

    def roc(self, predictions: Predictions) -> list[list[float]] | None:
        return roc(predictions, 1) if self.positive and self.can_score(predictions.samples.targets) else None

    def decision_curves(self, predictions: Predictions) -> list[DecisionCurve]:
        return [net_benefit_of(predictions, 1)] if self.positive else []

    def point_scores(self, predictions: Predictions) -> dict[str, Any]:
        return scores.point_scores(predictions)

    def threshold(self, steps: Sequence[Step]) -> float | None:
        last_step = steps[-1]
        if isinstance(last_step, Threshold):
            return float(last_step.probability)
        return float(last_step.shares[1]) if self.positive and isinstance(last_step, PredictClass) else None

    def notes_on_thresholds(self, models: Sequence[Sequence[Step]]) -> list[Note]:
        """Warn if any fit chose its threshold on too few lesions to reach the `aim`.

        A fold has only some of the patients, and a network chooses its threshold on a small part of those.
        """
        lesions = [int(steps[-1].lesions) for steps in models if isinstance(steps[-1], Threshold)]
        if self.aim is None or not lesions or min(lesions) >= fewest_lesions_for(self.aim):
            return []
        name = self.shown_classes[operating_point_class(self.aim)].removeprefix("class ")
        finding = (
            f"A threshold was fixed on only {counted(min(lesions), 'lesion')} of the class {name}, and a "
            f"{self.aim.metric} of "
            f"{self.aim.value:g} needs {fewest_lesions_for(self.aim)}."
        )
        return [Note.on_method(finding, f"Expect a lower {self.aim.metric} than that in new patients.")]

    @property
    def output_header(self) -> list[str]:
        return ["predicted", *(f"p_{name}" for name in self.classes)]

    def target_cells(self, targets: np.ndarray) -> list[list[object]]:
        return [[self.classes[target]] for target in targets.tolist()]

    def output_cells(self, outputs: np.ndarray) -> list[list[object]]:
        return [[self.classes[int(predicted)], *probabilities] for *probabilities, predicted in outputs.tolist()]

    def prediction_distance(self, outputs: np.ndarray, other_outputs: np.ndarray) -> np.ndarray:
        """Return the total variation distance between each lesion's two sets of probabilities."""
        return np.abs(outputs - other_outputs)[:, :-1].sum(axis=1) / 2

    def example_cases(self, targets: np.ndarray, outputs: np.ndarray, most: int) -> list[ExampleCase]:
        """Choose the most confident correct and wrong predictions, taking the true classes in turn.

        The score that is explained is the log odds of the predicted class.
        """
        predicted_classes, count = outputs[:, -1].astype(int), len(self.classes)
        confidence = outputs[np.arange(len(predicted_classes)), predicted_classes]
        cases = []
        for kind, among in (("hit", predicted_classes == targets), ("miss", predicted_classes != targets)):
            by_confidence = [lesion for lesion in np.argsort(-confidence, kind="stable") if among[lesion]]
            turns: dict[int, int] = {}
            for target in range(count):
                turns |= {
                    lesion: turn for turn, lesion in enumerate(at for at in by_confidence if targets[at] == target)
                }
            for lesion in sorted(by_confidence, key=turns.__getitem__)[:most]:
                against_rest = np.where(np.arange(count) == predicted_classes[lesion], 1, -1 / (count - 1))
                label, predicted = self.classes[targets[lesion]], self.classes[predicted_classes[lesion]]
                cases.append(ExampleCase(kind, lesion, label, predicted, against_rest, float(confidence[lesion])))
        return cases


def _labels_in(cohort: Cohort) -> list[str]:
    return sorted({lesion.label for lesion in cohort.lesions} - {""})
