"""Differences between the scores of models.

With several sites they are computed within sites, so that a model earns nothing by recognising the site.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from featurekit.evaluation.intervals import (
    FEWEST_FOR_AN_ERROR,
    UNKNOWN,
    UNKNOWN_DIFFERENCE,
    Difference,
    Estimate,
    bootstrap_weights,
    two_sided_p,
    wald_interval,
    wilson_interval,
)
from featurekit.evaluation.samples import Predictions
from featurekit.outcomes.base import Outcome

#: A model's score under each row of (draws, lesions) weights.
Draws = Callable[[Predictions, np.ndarray], np.ndarray]
_WINNER_DRAWS = 500


def score_difference(outcome: Outcome, model: Predictions, comparator: Predictions, seed: int) -> Difference:
    """Return the score of `model` minus that of a comparator, with a confidence interval and a p-value.

    The comparison is paired by patient. The two may have different folds.
    """
    within_sites = model.samples.several_sites
    difference = outcome.score(model, within_sites=within_sites) - outcome.score(comparator, within_sites=within_sites)
    if math.isnan(difference):
        return UNKNOWN_DIFFERENCE
    error, method = outcome.standard_error(model, comparator, seed, within_sites=within_sites)
    if model.refitted or comparator.refitted:
        error *= outcome.metric.paired_inflation
    # With few patients, or two models that rank all pairs alike, the error can be 0. One patient's effect is its floor.
    patients = min(outcome.effective_patients(side, within_sites=within_sites) for side in (model, comparator))
    if error < 1e-9 or (patients < FEWEST_FOR_AN_ERROR and error < 1 / patients):
        error, method = 1 / patients, "least"
    interval, most = wald_interval(difference, error), outcome.metric.largest_gain
    return Difference(
        difference, max(interval.low, -most), min(interval.high, most), two_sided_p(difference / error), method
    )


def difference_from_site_model(outcome: Outcome, model: Predictions, seed: int) -> Difference:
    """Return the difference between the model's score and that of a model which knows only the site.

    Within sites the latter scores chance, so this is the within-site score and its interval, minus chance.
    """
    within, chance = outcome.estimate(model, seed, within_sites=True), outcome.metric.chance
    if math.isnan(within.estimate):
        return UNKNOWN_DIFFERENCE
    p = outcome.p_above_chance(within)
    return Difference(within.estimate - chance, within.low - chance, within.high - chance, p, "site")


def bias_corrected_best(
    candidates: Sequence[Predictions], scores: Sequence[Draws], patients: int, seed: int
) -> tuple[int, list[Estimate]]:
    """Return the index of the best candidate by the first of the `scores`, and its scores corrected for selection bias.

    This is bootstrap bias correction (Tsamardinos et al., 2018): select on the drawn patients, and score on the rest.
    `patients` is the number that the scores are based on.
    """
    drawn = bootstrap_weights(candidates[0].samples, seed, _WINNER_DRAWS)
    picks = np.nan_to_num([scores[0](candidate, drawn) for candidate in candidates], nan=-np.inf).argmax(axis=0)
    out_of_bag_scores = np.empty((len(scores), _WINNER_DRAWS))
    for pick in np.unique(picks[1:]):
        rest = np.vstack([drawn[0], drawn[1:][picks[1:] == pick] == 0])
        out_of_bag_scores[:, picks[1:] == pick] = [score(candidates[pick], rest)[1:] for score in scores]
    return int(picks[0]), [_percentiles(draws, patients) for draws in out_of_bag_scores]


def _percentiles(draws: np.ndarray, patients: int) -> Estimate:
    """Return the mean of the bootstrap draws with their 95% percentile interval."""
    finite = draws[np.isfinite(draws)]
    if not finite.size:
        return UNKNOWN
    low, high = np.percentile(finite, [2.5, 97.5])
    # Draws that never vary, as after no mistake at all, would give an interval of zero width.
    return Estimate(finite.mean(), low, high) if low < high else wilson_interval(finite.mean(), patients)
