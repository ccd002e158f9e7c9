"""The LASSO and the elastic net: L1-penalised regression, whose penalty is chosen by inner folds of whole patients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from featurekit.evaluation.intervals import safe_divide
from featurekit.evaluation.stratification import dealt_folds
from featurekit.models.elastic_net import ElasticNet
from featurekit.models.learner import Dataset, FitContext, Learner, Model
from featurekit.models.scaling import Standardise
from featurekit.models.specs import ModelSpec
from featurekit.settings import LEAST_DEVIANCE, ONE_STANDARD_ERROR, LassoSettings
from featurekit.steps import Linear

INNER_FOLDS = 10
#: The search ends so many penalties after the least deviance, since smaller ones only overfit more and would take most
#: of the time. The deviance has risen if it lies above the least by more than the standard error of either.
STEPS_IF_RISEN, STEPS_AT_MOST = 4, 20
#: From one penalty to the next. That is glmnet's grid, or every second penalty of it if features outnumber lesions.
_PENALTY_RATIO = 1e-4 ** (1 / 99)
_MOST_PENALTIES, _MOST_PENALTIES_IF_WIDE = 100, 50
_SMALLEST_PENALTY = 1e-8  # so that targets which never vary have a grid too
_PATH_TOLERANCE, _FINAL_TOLERANCE = 1e-2, 1e-7  # of the penalty
_INTERCEPT_TOLERANCE = 1e-11
_CELLS_AT_ONCE = 3_000_000  # fits times the coefficients and working design of each, which bounds the memory


@dataclass
class LassoLearner(Learner):
    """The learner of the LASSO on some features, for any outcome."""

    spec: ModelSpec
    settings: LassoSettings
    seed: int

    permutations_per_job = 25

    def __post_init__(self) -> None:
        self.specs = [self.spec]
        self.inputs = (self.spec.features,)

    def fingerprint(self) -> object:
        return self.specs, self.settings, self.seed

    def fit(self, training: Dataset, context: FitContext) -> list[Model]:
        outcome, targets = training.outcome, training.samples.targets
        lasso = Lasso(training, self.spec.features, self.settings, self.seed)
        linear, left_out_scores, facts = lasso.fit(context)
        last_steps = outcome.fit_intercept(linear.apply(lasso.scaling.apply(lasso.values)), targets)
        untuned = training.unseen_by_backbone
        last_steps = outcome.with_threshold(last_steps, left_out_scores[untuned], targets[untuned])
        return [Model(self.inputs, (lasso.scaling, linear, *last_steps), facts=facts)]

    def permuted_scores(self, training: Dataset, labellings: np.ndarray, test: Dataset) -> np.ndarray:
        lasso = Lasso(training, self.spec.features, self.settings, self.seed)
        new_scores, _ = lasso.scores(labellings, test.features(self.inputs).values)
        return new_scores @ np.linalg.pinv(training.outcome.contrasts)


@dataclass(frozen=True)
class PenaltySearch:
    """The search for one labelling's penalty, with an entry for each penalty that was tried, and what it chose.

    `deviances` are the inner folds' mean, with their standard `errors`. `path` is (penalties, equations, columns), and
    `slopes` is its entry for the chosen penalty, which alone has full precision. Both are for standardised features.
    `left_out_scores` are each lesion's from the inner fold that lacked its patient, as (lesions, equations).
    """

    penalties: np.ndarray
    deviances: np.ndarray
    errors: np.ndarray
    path: np.ndarray
    chosen: int
    slopes: np.ndarray
    left_out_scores: np.ndarray


class _Trial(NamedTuple):
    """What one penalty gave: the inner folds' deviance and scores, and the coefficients for all lesions."""

    deviance: float
    error: float
    coefficients: np.ndarray
    left_out_scores: np.ndarray


class Lasso:
    """The LASSO on one training set, for any number of labellings.

    The features are filled in and clipped as for the ridge, and then standardised as glmnet does. So its coefficients
    are glmnet's for the clipped features. Scores have a column for each equation of the outcome's regression.
    """

    def __init__(self, training: Dataset, features: str, settings: LassoSettings, seed: int) -> None:
        self.outcome, self.samples, self.untuned = training.outcome, training.samples, training.unseen_by_backbone
        self.settings, self.seed = settings, seed
        matrix = training.features([features])
        self.values, scaling = matrix.values, Standardise.fit(matrix)
        clipped = scaling.apply(self.values).astype(float)
        self.scaling = replace(scaling, centre=clipped.mean(axis=0))
        self.gain = safe_divide(1.0, clipped.std(axis=0), 0)
        self.design = ((clipped - self.scaling.centre) * self.gain).T

    def fit(self, context: FitContext) -> tuple[Linear, np.ndarray, dict[str, Any]]:
        """Fit the true targets. Return the step from standardised features to scores, the left-out scores, and facts.

        The facts are the columns that were `kept`, and for the final model the `search` for its penalty.
        """
        (search,) = self.search(self.samples.targets[None])
        facts: dict[str, Any] = {"kept": np.flatnonzero(search.slopes.any(axis=0))}
        if context.final:
            equations, columns = np.nonzero(search.path.any(axis=0))
            curve = {name: getattr(search, name) for name in ("penalties", "deviances", "errors", "chosen")}
            facts["search"] = curve | {"columns": columns, "path": search.path[:, equations, columns].T}
        return self._linear(search), self._contrasted(search.left_out_scores), facts

    def scores(self, labellings: np.ndarray, new_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit each labelling, and return new lesions' scores and the left-out ones: (labellings, lesions, scores)."""
        cells = (INNER_FOLDS + 1) * self.outcome.contrasts.shape[0] * (len(self.design) + 30 * len(self.samples))
        batches = np.array_split(labellings, min(len(labellings) * cells // _CELLS_AT_ONCE + 1, len(labellings)))
        searches = (search for batch in batches for search in self.search(batch))
        new = self.scaling.apply(new_values)
        scores = [(self._linear(search).apply(new), self._contrasted(search.left_out_scores)) for search in searches]
        new_scores, left_out_scores = map(np.array, zip(*scores))
        return new_scores, left_out_scores

    def _linear(self, search: PenaltySearch) -> Linear:
        slopes = self._contrasted(search.slopes.T) * self.gain[:, None]
        return Linear(slopes, -self.scaling.centre @ slopes)

    def _contrasted(self, by_class: np.ndarray) -> np.ndarray:
        return by_class @ self.outcome.contrasts

    def inner_folds(self, targets: np.ndarray) -> np.ndarray:
        """Each lesion's inner fold, stratified by these targets and grouped by patient."""
        count, strata = self.outcome.strata(targets, self.samples.patients)
        samples = replace(self.samples, strata=strata, stratum_count=count)
        return dealt_folds(samples, INNER_FOLDS, np.random.default_rng([self.seed, 4]))

    def search(self, labellings: np.ndarray) -> list[PenaltySearch]:
        """Lower each labelling's penalty step by step, in all its inner folds and on all its lesions, and pick one."""
        folds = np.array([self.inner_folds(targets) for targets in labellings])
        # Each labelling has a fit on all lesions, and then one without each inner fold.
        is_left_out = folds[:, None] == np.arange(-1, folds.max() + 1)[:, None]
        fits = np.arange(is_left_out[..., 0].size).reshape(len(labellings), -1)
        targets, is_left_out = np.repeat(labellings, fits.shape[1], axis=0), is_left_out.reshape(fits.size, -1)
        trained = self.outcome.likelihood(targets, ~is_left_out)
        with_left_out = self.outcome.likelihood(targets, ~is_left_out | self.untuned)
        fold_sizes = (with_left_out.weights - trained.weights).sum(axis=1)[fits[:, 1:]]
        units = trained.units[fits[:, 0]]

        solver = ElasticNet(self.design, trained.averaged(), self.settings.l1_ratio)
        solver.solve(fits.ravel(), np.full(fits.size, 1e6), np.full(fits.size, _INTERCEPT_TOLERANCE))
        grids = [self._grid(highest, unit) for highest, unit in zip(solver.null_penalties(fits[:, 0]), units)]
        trials: list[list[_Trial]] = [[] for _ in labellings]
        searching = list(range(len(labellings)))
        while searching:
            group = fits[searching].ravel()
            penalties = np.repeat([grids[one][len(trials[one])] for one in searching], fits.shape[1])
            solver.solve(group, penalties, _PATH_TOLERANCE * self.settings.l1_ratio * penalties)
            scores = solver.scores[group]
            # A difference, since Cox's likelihood is no sum over patients (Verweij and van Houwelingen, 1993).
            losses = (with_left_out[group].loss(scores) - trained[group].loss(scores)).reshape(len(searching), -1)
            left_out = (scores - solver.coefficients[group, :, :1]) * is_left_out[group, None]
            left_out = left_out.reshape(*losses.shape, *scores.shape[1:]).sum(axis=1)
            deviances, errors = _mean_deviance(losses[:, 1:] * units[searching, None] ** 2, fold_sizes[searching])
            for one, *trial in zip(searching, deviances, errors, solver.coefficients[fits[searching, 0]], left_out):
                trials[one].append(_Trial(*trial))
            searching = [one for one in searching if not self._is_finished(trials[one], grids[one])]

        searches = []
        for whole, grid, tried, unit in zip(fits[:, :1], grids, trials, units):
            deviances, errors, path, left_out = map(np.array, zip(*tried))
            chosen = self._choose(deviances, errors)
            solver.restart(whole, path[[chosen]])
            solver.solve(whole, grid[[chosen]], _FINAL_TOLERANCE * grid[[chosen]])
            slopes = solver.coefficients[whole[0], :, 1:] * unit
            penalties, path = grid[: len(path)] * unit, path[..., 1:] * unit
            path[chosen] = slopes
            left_out = left_out[chosen].T * unit * slopes.any()
            searches.append(PenaltySearch(penalties, deviances, errors, path, chosen, slopes, left_out))
        return searches

    def _grid(self, highest: float, unit: float) -> np.ndarray:
        """The penalties to try, from the one that keeps no feature. They end at a penalty that the user has fixed."""
        columns, lesions = self.design.shape
        steps = np.arange(_MOST_PENALTIES_IF_WIDE if lesions < columns else _MOST_PENALTIES)
        grid = max(highest, _SMALLEST_PENALTY) * _PENALTY_RATIO**steps
        if (fixed := self.settings.fixed_penalty) is None:
            return grid
        return np.append(grid[grid > fixed / unit], fixed / unit)

    def _is_finished(self, tried: Sequence[_Trial], grid: np.ndarray) -> bool:
        if len(tried) == len(grid) or self.settings.fixed_penalty is not None:
            return len(tried) == len(grid)
        best = int(np.argmin([trial.deviance for trial in tried]))
        has_risen = tried[-1].deviance > tried[best].deviance + max(tried[best].error, tried[-1].error)
        return len(tried) - 1 - best >= (STEPS_IF_RISEN if has_risen else STEPS_AT_MOST)

    def _choose(self, deviances: np.ndarray, errors: np.ndarray) -> int:
        best = int(deviances.argmin())
        if self.settings.penalty == ONE_STANDARD_ERROR:
            return int(np.argmax(deviances <= deviances[best] + errors[best]))
        return best if self.settings.penalty == LEAST_DEVIANCE else len(deviances) - 1


def _mean_deviance(losses: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The deviance per left-out lesion and its standard error, from each inner fold's summed loss and its size."""
    deviances = safe_divide(2 * losses, sizes, 0)
    means = np.average(deviances, axis=1, weights=sizes)
    variances = np.average((deviances - means[:, None]) ** 2, axis=1, weights=sizes)
    return means, np.sqrt(variances / np.maximum(np.count_nonzero(sizes, axis=1) - 1, 1))
