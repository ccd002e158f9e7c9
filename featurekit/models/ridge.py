"""The default model: ridge regression on scaled blocks, its penalty chosen by leaving out one patient at a time."""

import threading
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from featurekit.extractors.features import Features
from featurekit.models.learner import Dataset, FitContext, Learner, Model, in_batches
from featurekit.models.scaling import Standardise
from featurekit.models.specs import ModelSpec
from featurekit.steps import Linear

PENALTIES = (1, 3, 10, 30, 100)  # times the mean diagonal of the Gram matrix
_CELLS_AT_ONCE = 1_000_000  # lesions times regressands, which bounds the memory of permutations
_LARGE_GRAM = 3500  # rows; with so many, `run_jobs` has memory for at most three jobs at once
_scipy_lock = threading.Lock()


@dataclass
class RidgeLearner(Learner):
    """The learner of the default model: ridge regression on some features, for any outcome."""

    spec: ModelSpec
    permutations_per_job = 1001

    def __post_init__(self) -> None:
        self.specs = [self.spec]
        self.inputs = (self.spec.features,)

    def fingerprint(self) -> object:
        return self.specs

    def fit(self, training: Dataset, context: FitContext) -> list[Model]:
        outcome, samples = training.outcome, training.samples
        ridge = Ridge(training.features(self.inputs), samples.patients, training.untuned, training.centred_sites)
        linear, left_out_scores = ridge.fit(outcome.ridge_targets(samples.targets[None]))
        calibration = outcome.calibrate(left_out_scores, samples.targets, training.untuned)
        return [Model(self.inputs, (ridge.scaling, linear, *calibration))]

    def permuted_scores(self, training: Dataset, labellings: np.ndarray, test: Dataset) -> np.ndarray:
        ridge = Ridge(training.features(self.inputs), training.samples.patients, sites=training.centred_sites)
        kernel = ridge.kernel(test.features(self.inputs).values)
        outcome, scores = training.outcome, []
        for batch in in_batches(labellings, _CELLS_AT_ONCE // outcome.ridge_targets(labellings[:1]).size):
            scores.append(outcome.rescale_scores(*ridge.scores(outcome.ridge_targets(batch), kernel), batch))
        return np.concatenate(scores)


def _eigendecomposition(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a Gram matrix's eigenvalues in ascending order, and its eigenvectors. It may overwrite the matrix.

    SciPy is twice as fast in single precision, since NumPy always works in double. But it blocks other threads, and so
    is only for matrices that are too large for many jobs to run at once.
    """
    if len(gram) < _LARGE_GRAM or gram.dtype != np.float32:
        return np.linalg.eigh(gram)
    from scipy.linalg import eigh

    # SciPy's own BLAS may have been loaded after the threads were limited. The lock keeps one job from lifting this
    # limit while another relies on it.
    with _scipy_lock, threadpool_limits(1):
        return eigh(gram.T, overwrite_a=True, check_finite=False, driver="evd")


class Ridge:
    """A ridge regression solver with closed-form leave-one-patient-out predictions.

    It precomputes all that does not depend on the targets, so that permutations share the work. Regressands, the
    response variables, are (labellings, lesions, scores). `untuned` marks the lesions that a fine-tuned backbone has
    not seen. The others' features already leak their targets, so leaving them out proves nothing: they are fitted, but
    do not count in choosing the penalty.

    With `sites`, each has an intercept of its own, which the scores leave out. Features that were centred at each site
    need that: a left-out patient is the opposite of the site's others, and would score against the site's outcomes.
    """

    def __init__(
        self,
        features: Features,
        patients: np.ndarray,
        untuned: np.ndarray | None = None,
        sites: np.ndarray | None = None,
    ) -> None:
        self.untuned = untuned
        self.sites = np.zeros(len(patients), int) if sites is None else sites
        self.scaling = Standardise.fit(features)
        self.design = self.scaling.apply(features.values)
        self.centre = self.design.mean(axis=0, dtype=float)
        self.scaling = replace(self.scaling, centre=self.centre)
        self.design -= self.centre.astype(self.design.dtype)
        if sites is not None:
            self._centre_at_sites(self.design)
        self.design *= self.scaling.gain.astype(self.design.dtype)
        rows, columns = self.design.shape
        gram = self.design @ self.design.T if rows <= columns else self.design.T @ self.design
        values, vectors = _eigendecomposition(gram)
        kept = values > max(values[-1], 1e-20) * 1e-6
        self.values, self.basis = values[kept].astype(float), vectors[:, kept].astype(self.design.dtype)
        #: With more lesions than features, `design.T @ basis`, which is then known without that product.
        self.loadings = None
        if rows > columns:
            singular_values = np.sqrt(self.values).astype(self.design.dtype)
            self.loadings = self.basis * singular_values
            self.basis = self.design @ (self.basis / singular_values)
        self.penalties = np.array(PENALTIES) * max(self.values.sum() / rows, 1e-12)
        self.shrinkage = (self.values / (self.values + self.penalties[:, None])).astype(self.design.dtype)
        sizes = np.bincount(patients)[patients]
        order = np.lexsort((patients, sizes))
        #: The patients' rows, as one (patients, n) array for each number n of lesions per patient.
        self.groups = [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]
        self.corrections = [self._corrections(group) for group in self.groups]

    def _centre_at_sites(self, values: np.ndarray) -> None:
        for site in np.unique(self.sites):
            here = slice(None) if (self.sites == site).all() else self.sites == site
            values[here] -= values[here].mean(axis=0)

    def _same_site(self, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which pairs of a patient's lesions share a site, and how many lesions other patients have there."""
        sites = self.sites[group]
        together = sites[:, :, None] == sites[:, None, :]
        return together, np.bincount(self.sites)[sites][:, :, None] - together.sum(axis=2, keepdims=True)

    def _corrections(self, group: np.ndarray) -> np.ndarray:
        """Return, for each penalty, each patient's block of I - H, inverted.

        It turns their residuals into those of a fit without them.
        """
        basis = self.basis[group]
        together, others = self._same_site(group)
        of_intercept = together * (others > 0) / (others + together.sum(axis=2, keepdims=True))
        hat = np.stack([(basis * shrink) @ basis.transpose(0, 2, 1) for shrink in self.shrinkage]) + of_intercept
        return np.linalg.inv(np.eye(group.shape[1]) * (1 + 1e-9) - hat).astype(basis.dtype)

    def _left_out_residuals(self, centred: np.ndarray, projected: np.ndarray, penalty: int) -> np.ndarray:
        """Return the leave-one-patient-out residuals for one penalty, as (lesions, columns)."""
        residuals = centred - self.basis @ (self.shrinkage[penalty][:, None] * projected)
        for group, corrections in zip(self.groups, self.corrections):
            correction = corrections[penalty]
            residuals[group] = correction @ residuals[group] if group.shape[1] > 1 else correction * residuals[group]
        return residuals

    def _solve(self, regressands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the dual coefficients and the leave-one-patient-out scores, each labelling under its best penalty.

        Both have a column for each score of each labelling.
        """
        labellings, lesions, scores = regressands.shape
        centred = regressands.transpose(1, 0, 2).reshape(lesions, -1).astype(self.design.dtype)
        self._centre_at_sites(centred)
        projected = self.basis.T @ centred
        unseen = slice(None) if self.untuned is None else self.untuned
        residuals = np.stack([self._left_out_residuals(centred, projected, at) for at in range(len(self.penalties))])
        errors = (residuals[:, unseen] ** 2).sum(axis=1).reshape(-1, labellings, scores).sum(axis=2)
        best = np.repeat(errors.argmin(axis=0), scores)
        duals = (projected / (self.values[:, None] + self.penalties[best])).astype(self.design.dtype)
        # Leaving a patient out moves the mean away from their value, which would look like a negative slope.
        drift = np.empty_like(centred)
        for group in self.groups:
            together, others = self._same_site(group)
            drift[group] = -(together @ centred[group]) / np.maximum(others, 1)
        return duals, (centred - residuals[best, :, np.arange(len(best))].T - drift).astype(float)

    def fit(self, regressands: np.ndarray) -> tuple[Linear, np.ndarray]:
        """Fit one labelling.

        Return the step from standardised features to scores, and the leave-one-patient-out scores.
        """
        duals, left_out_scores = self._solve(regressands)
        slopes = (self.design.T @ (self.basis @ duals)) * self.scaling.gain[:, None]
        return Linear(slopes, -self.centre @ slopes), left_out_scores

    def kernel(self, values: np.ndarray) -> np.ndarray:
        """Return new lesions' linear kernel with the training lesions, in the eigenbasis, for use in `scores`."""
        scaled = ((self.scaling.apply(values) - self.centre) * self.scaling.gain).astype(self.design.dtype)
        return scaled @ self.design.T @ self.basis if self.loadings is None else scaled @ self.loadings

    def scores(self, regressands: np.ndarray, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit each labelling, and return the new lesions' scores and the training lesions' leave-one-patient-out ones.

        Both are (labellings, lesions, scores).
        """
        duals, left_out_scores = self._solve(regressands)
        labellings, _, scores = regressands.shape
        new, left_out = (part.reshape(-1, labellings, scores) for part in (kernel @ duals, left_out_scores))
        return new.transpose(1, 0, 2), left_out.transpose(1, 0, 2)

    def principal_components(self) -> np.ndarray:
        """Return the training lesions' first two principal components, as (lesions, 2)."""
        components = (self.basis * np.sqrt(self.values))[:, :-3:-1]
        return np.pad(components, ((0, 0), (0, 2 - components.shape[1])))
