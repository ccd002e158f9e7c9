"""A solver for many regressions with an elastic-net penalty on one design matrix, of which the LASSO is a special case.

Each minimises glmnet's objective, loss + penalty * (l1_ratio * sum |b| + (1 - l1_ratio) * sum b² / 2), by proximal
Newton steps on the few coefficients that are, or may become, other than 0. The inner folds and permutations of a study
are solved together, so that the work is a few large matrix products. docs/benchmarks.md says why no library does it.
"""

import numpy as np

from featurekit.evaluation.likelihood import Likelihood

_MOST_STEPS = 500
_FEWEST_CANDIDATES = 6  # coefficients that may enter in one Newton step
_JITTER = 1e-11  # so that a flat direction is no error


class ElasticNet:
    """A batch of penalised regressions, one for each fit of the `likelihood`. Each `solve` starts from the last.

    `design` is (columns, lesions), standardised. `coefficients` is (fits, equations, 1 + columns), where each
    equation's first is its intercept, which has no penalty. `scores` is (fits, equations, lesions).
    """

    def __init__(self, design: np.ndarray, likelihood: Likelihood, l1_ratio: float) -> None:
        self.design = np.vstack([np.ones(design.shape[1]), design])
        self.likelihood = likelihood
        self.l1_ratio = l1_ratio
        fits, equations = len(likelihood.weights), likelihood.equations
        self.coefficients = np.zeros((fits, equations, len(self.design)))
        self.scores = np.zeros((fits, equations, design.shape[1]))
        self._score_gradients = np.zeros_like(self.scores)
        #: How much each coefficient deserves a place in the next step. Only its order counts, so float32 will do.
        self._priorities = np.zeros((fits, equations * len(self.design)), np.float32)
        self._rough_design = self.design.astype(np.float32)
        self._update(np.arange(fits), likelihood)

    def null_penalties(self, fits: np.ndarray) -> np.ndarray:
        """The smallest penalty at which each fit keeps no feature, once its intercepts alone have been fitted."""
        return np.abs(self._score_gradients[fits] @ self.design[1:].T).max(axis=(1, 2), initial=0) / self.l1_ratio

    def restart(self, fits: np.ndarray, coefficients: np.ndarray) -> None:
        """Put these fits back to coefficients that they had before."""
        self.coefficients[fits], self.scores[fits] = coefficients, coefficients @ self.design
        self._update(fits, self.likelihood[fits])

    def solve(self, fits: np.ndarray, penalties: np.ndarray, tolerances: np.ndarray) -> None:
        """Move each of these fits to its optimum, until no coefficient's subgradient exceeds its tolerance."""
        coefficients = self.coefficients.reshape(len(self.coefficients), -1)
        for _ in range(_MOST_STEPS):
            working = self._working_sets(fits)
            equations, columns = np.divmod(working, len(self.design))
            design, current = self.design[columns], coefficients[fits[:, None], working]
            of_equation = equations[:, None] == np.arange(self.likelihood.equations)[:, None]
            strengths = penalties[:, None] * (columns > 0)
            l1, l2 = self.l1_ratio * strengths, (1 - self.l1_ratio) * strengths
            gradients = (self._score_gradients[fits] @ design.mT * of_equation).sum(axis=1) + l2 * current

            excess = np.where(current == 0, np.abs(gradients) - l1, np.abs(gradients + l1 * np.sign(current)))
            if not (unsolved := excess.max(axis=1) > tolerances).any():
                return
            fits, penalties, tolerances, working, design, of_equation, current, gradients, l1, l2 = (
                part[unsolved]
                for part in (fits, penalties, tolerances, working, design, of_equation, current, gradients, l1, l2)
            )

            likelihood = self.likelihood[fits]
            hessians = likelihood.hessian(self.scores[fits], design, of_equation)
            hessians += (l2 + _JITTER)[:, None] * np.eye(working.shape[1])
            steps = _minimise_quadratics(hessians, gradients, current, l1, tolerances / 2) - current
            moves = (of_equation * steps[:, None]) @ design
            damping = np.maximum(np.abs(moves).max(axis=(1, 2)) / likelihood.safe_step, 1)
            coefficients[fits[:, None], working] = current + steps / damping[:, None]
            self.scores[fits] += moves / damping[:, None, None]
            self._update(fits, likelihood)

    def _update(self, fits: np.ndarray, likelihood: Likelihood) -> None:
        """Compute the gradients of fits whose scores have changed."""
        self._score_gradients[fits] = gradients = likelihood.gradient(self.scores[fits])
        priorities = np.abs(gradients.reshape(-1, gradients.shape[-1]).astype(np.float32) @ self._rough_design.T)
        priorities[:, 0] = np.inf
        priorities[(self.coefficients[fits] != 0).reshape(priorities.shape)] = np.inf
        self._priorities[fits] = priorities.reshape(len(fits), -1)

    def _working_sets(self, fits: np.ndarray) -> np.ndarray:
        """For each fit, the places of the coefficients that are in use, and of those with the steepest gradients."""
        priorities = self._priorities[fits]
        in_use = int(np.count_nonzero(priorities == np.inf, axis=1).max())
        size = min(in_use + max(in_use // 4, _FEWEST_CANDIDATES), priorities.shape[1])
        return np.sort(np.argpartition(priorities, -size, axis=1)[:, -size:], axis=1)


def _minimise_quadratics(
    hessians: np.ndarray, gradients: np.ndarray, start: np.ndarray, l1: np.ndarray, tolerances: np.ndarray
) -> np.ndarray:
    """Minimise quadratic functions plus an L1 penalty, by the active-set method of Osborne et al. (2000).

    Each is given by its Hessian, and its gradient at `start`. A coefficient leaves when it would change its sign, and
    they enter one at a time, so that of two copies of a feature only one is kept.
    """
    solutions, gradients, all_signs = start.copy(), gradients.copy(), np.sign(start)
    unsolved, identity = np.arange(len(start)), np.eye(start.shape[1])
    for _ in range(_MOST_STEPS):
        hessian, values, signs, strength = (part[unsolved] for part in (hessians, solutions, all_signs, l1))
        active, rows = (signs != 0) | (strength == 0), np.arange(len(unsolved))
        system = np.where(active[:, None] & active[..., None], hessian, identity)
        step = -np.linalg.solve(system, ((gradients[unsolved] + strength * signs) * active)[..., None])[..., 0]

        crosses = (strength > 0) & ((values + step) * signs < 0)
        reach = np.divide(-values, step, out=np.ones_like(step), where=crosses)
        step *= reach.min(axis=1, keepdims=True)
        leaves = crosses & (reach == reach.min(axis=1, keepdims=True))
        solutions[unsolved], signs[leaves] = np.where(leaves, 0, values + step), 0
        gradients[unsolved] = gradient = gradients[unsolved] + (hessian @ step[..., None])[..., 0]

        excess = np.where(active, 0, np.abs(gradient) - strength)
        steepest, is_blocked = excess.argmax(axis=1), leaves.any(axis=1)
        enters = ~is_blocked & (excess[rows, steepest] > tolerances[unsolved])
        signs[rows[enters], steepest[enters]] = -np.sign(gradient[rows[enters], steepest[enters]])
        all_signs[unsolved] = signs
        if not (unsolved := unsolved[is_blocked | enters]).size:
            break
    return solutions
