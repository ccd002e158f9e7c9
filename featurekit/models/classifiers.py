"""The classifiers that follow feature selection: the bladder paper's five, and three more.

scikit-learn fits them with its defaults, and the result is kept as steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from featurekit.evaluation.samples import Samples
from featurekit.evaluation.stratification import assign_parts
from featurekit.outcomes.classes.metrics import scored_classes
from featurekit.outcomes.classes.softmax import Softmax, calibrate, softmax
from featurekit.steps import Linear, Step

_NEIGHBOURS = 5
_INNER_FOLDS = 3


@dataclass(frozen=True)
class TrainingData:
    """A classifier's training data: standardised features and their samples.

    `untuned` marks the lesions that a fine-tuned backbone has not seen. Any calibration must use only those.
    """

    values: np.ndarray
    samples: Samples
    seed: int = 0
    untuned: np.ndarray | None = None


def _squared_distances(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    distances = -2 * rows @ points.T
    distances += (rows**2).sum(axis=1)[:, None]
    distances += (points**2).sum(axis=1)
    return distances


@dataclass(frozen=True)
class NearestNeighbours(Step, kind="knn"):
    """A k-nearest-neighbours classifier, which outputs each class's share of the five nearest training lesions."""

    points: np.ndarray
    members: np.ndarray  # (points, classes)

    def apply(self, values: np.ndarray) -> np.ndarray:
        nearest = np.argsort(_squared_distances(values, self.points), axis=1, kind="stable")[:, :_NEIGHBOURS]
        return self.members[nearest].mean(axis=1)


def _fit_knn(training: TrainingData) -> list[Step]:
    return [NearestNeighbours(training.values, np.eye(training.samples.stratum_count)[training.samples.targets])]


@dataclass(frozen=True)
class NaiveBayes(Step, kind="nb"):
    """A Gaussian naive Bayes classifier, which outputs class probabilities."""

    means: np.ndarray
    variances: np.ndarray
    shares: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        misfit = (values[:, None] - self.means) ** 2 / self.variances + np.log(self.variances)
        return softmax(np.log(self.shares) - misfit.sum(axis=2) / 2)


def _fit_nb(training: TrainingData) -> list[Step]:
    from sklearn.naive_bayes import GaussianNB

    fitted = GaussianNB().fit(training.values, training.samples.targets)
    return [NaiveBayes(fitted.theta_, np.maximum(fitted.var_, 1e-12), fitted.class_prior_)]


@dataclass(frozen=True)
class SupportVectorMachine(Step, kind="svm"):
    """The decision function of an RBF support vector machine: one for two classes, or else one-vs-rest."""

    points: np.ndarray
    duals: np.ndarray
    intercepts: np.ndarray
    gamma: float

    @classmethod
    def fit(cls, values: np.ndarray, samples: Samples) -> "SupportVectorMachine":
        """Fit the machines with scikit-learn's SVC, and keep their support vectors."""
        from sklearn.svm import SVC

        classes = samples.stratum_count
        gamma = float(1 / (values.shape[1] * (values.var() or 1)))  # scikit-learn's "scale"
        duals, intercepts = np.zeros((len(values), classes)), np.zeros(classes)
        for which in scored_classes(classes):
            fitted = SVC(gamma=gamma).fit(values, samples.targets == which)
            duals[fitted.support_, which], intercepts[which] = fitted.dual_coef_[0], fitted.intercept_[0]
        used = duals.any(axis=1)
        return cls(values[used], duals[used], intercepts, gamma)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return np.exp(-self.gamma * _squared_distances(values, self.points)) @ self.duals + self.intercepts


def _fit_svm(training: TrainingData) -> list[Step]:
    return with_calibration(SupportVectorMachine.fit, training)


def with_calibration(fit: Callable[[np.ndarray, Samples], Step], training: TrainingData) -> list[Step]:
    """Fit a classifier that gives a margin for each class, and calibrate those on inner folds of whole patients.

    The margins are scaled but not shifted, so that the classifier's own predicted class is unchanged.
    """
    values, samples, classes = training.values, training.samples, training.samples.stratum_count
    folds = assign_parts(samples, [1] * _INNER_FOLDS, np.random.default_rng(training.seed))
    slope = 1.0
    if folds is not None:
        out_of_fold = np.empty((len(values), classes))
        for held in (folds == fold for fold in range(_INNER_FOLDS)):
            out_of_fold[held] = fit(values[~held], samples[~held]).apply(values[held])
        slope = calibrate(out_of_fold, samples.targets, offsets=False, untuned=training.untuned)[0]
    return [fit(values, samples), Linear(slope * np.eye(classes), np.zeros(classes)), Softmax()]


def _fit_lda(training: TrainingData) -> list[Step]:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    values, targets, classes = training.values, training.samples.targets, training.samples.stratum_count
    if not any(np.ptp(values[targets == which], axis=0).any() for which in range(classes)):
        values = values + np.random.default_rng(training.seed).normal(0, 1e-3, values.shape)  # LDA needs some spread
    return _linear_steps(LinearDiscriminantAnalysis().fit(values, targets))


def _fit_logistic(training: TrainingData) -> list[Step]:
    from sklearn.linear_model import LogisticRegression

    return _linear_steps(LogisticRegression(max_iter=1000).fit(training.values, training.samples.targets))


def _linear_steps(fitted: Any) -> list[Step]:
    first = len(fitted.classes_) - len(fitted.coef_)  # of two classes, only the second has a row
    return [Linear(np.pad(fitted.coef_.T, ((0, 0), (first, 0))), np.pad(fitted.intercept_, (first, 0))), Softmax()]


@dataclass(frozen=True)
class DecisionTree(Step, kind="dt"):
    """One or more decision trees, which output the sum of the `shares` of the leaves that a lesion reaches.

    In a single tree those are class proportions.
    """

    children: np.ndarray  # (nodes, 2), negative at a leaf
    feature: np.ndarray
    threshold: np.ndarray
    shares: np.ndarray
    roots: np.ndarray = field(default_factory=lambda: np.zeros(1, int))

    @classmethod
    def of(cls, trees: Sequence[Any], shares: Sequence[np.ndarray]) -> "DecisionTree":
        """Join scikit-learn's trees, given the (nodes, classes) that each one adds."""
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = [np.column_stack([tree.children_left, tree.children_right]) for tree in trees]
        return cls(
            np.concatenate([np.where(pairs < 0, pairs, pairs + root) for pairs, root in zip(children, roots)]),
            np.concatenate([tree.feature for tree in trees]),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate(shares),
            roots,
        )

    def apply(self, values: np.ndarray) -> np.ndarray:
        rounded = values.astype(np.float32)  # as scikit-learn's trees read their input
        nodes = np.tile(self.roots, (len(values), 1))
        while (is_inner := self.children[nodes, 0] >= 0).any():
            inner = nodes[is_inner]
            goes_right = rounded[np.nonzero(is_inner)[0], self.feature[inner]] > self.threshold[inner]
            nodes[is_inner] = self.children[inner, goes_right.astype(int)]
        return self.shares[nodes].sum(axis=1)


def _fit_dt(training: TrainingData) -> list[Step]:
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(random_state=training.seed).fit(training.values, training.samples.targets).tree_
    return [DecisionTree.of([tree], [tree.value[:, 0]])]


def _fit_forest(training: TrainingData) -> list[Step]:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(random_state=training.seed).fit(training.values, training.samples.targets)
    trees, classes = [estimator.tree_ for estimator in forest.estimators_], len(forest.classes_)
    # Whole votes are summed before they are divided, so that equal probabilities stay exactly equal.
    mean = Linear(np.eye(classes) / len(trees), np.zeros(classes))
    return [DecisionTree.of(trees, [tree.value[:, 0] for tree in trees]), mean]


def _fit_boosting(training: TrainingData) -> list[Step]:
    from sklearn.ensemble import GradientBoostingClassifier

    fitted = GradientBoostingClassifier(random_state=training.seed).fit(training.values, training.samples.targets)
    classes, trees, shares = np.eye(len(fitted.classes_)), [], []
    for stage in fitted.estimators_:
        for estimator, of_class in zip(stage, classes[-len(stage) :]):  # of two classes, only the second has trees
            trees.append(estimator.tree_)
            shares.append(fitted.learning_rate * estimator.tree_.value[:, 0] * of_class)
    return [DecisionTree.of(trees, shares), Linear(classes, np.log(fitted.init_.class_prior_)), Softmax()]


#: The function that fits each classifier. It returns the steps from standardised features to class probabilities.
CLASSIFIERS: dict[str, Callable[[TrainingData], list[Step]]] = {
    "knn": _fit_knn,
    "nb": _fit_nb,
    "svm": _fit_svm,
    "lda": _fit_lda,
    "dt": _fit_dt,
    "logistic": _fit_logistic,
    "forest": _fit_forest,
    "boosting": _fit_boosting,
}
