"""ComBat harmonisation (parametric empirical Bayes; Johnson et al., 2007).

It has no covariates, so it never sees an outcome.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from featurekit.errors import InputError, counted
from featurekit.evaluation.intervals import safe_divide
from featurekit.evaluation.samples import integer_codes
from featurekit.extractors.features import Features
from featurekit.extractors.simple_features import SIZE_NAMES
from featurekit.steps import missing_cells

LEAST_PATIENTS = 10  # at a site; the means and spreads of fewer are mostly those patients' own
_CONVERGED = 1e-4  # relative change; the reference implementations stop here, so equalling them needs the same
_MOST_ITERATIONS = 100
_ROUNDING = 1e-12  # the relative rounding error left by subtracting sums of squares
_OUTLYING = 100  # times the usual variance
_CELLS_AT_ONCE = 500_000  # patients times columns, which bounds the memory at a new site


class Moments(NamedTuple):
    """Counts, means and sums of squared deviations from the means, each as (groups of lesions, columns)."""

    counts: np.ndarray
    means: np.ndarray
    squares: np.ndarray

    @property
    def variances(self) -> np.ndarray:
        return safe_divide(self.squares, self.counts - 1, 0)


@dataclass(frozen=True)
class ComBat:
    """A fitted ComBat model, which removes each site's shift and scale from the features.

    `mean` and `deviation` are each column's mean and pooled within-site standard deviation. `shifts` and `spreads` are
    each site's location and scale in those units, as (sites, columns), in the order of the ascending site numbers
    `sites`.
    """

    mean: np.ndarray
    deviation: np.ndarray
    sites: np.ndarray
    shifts: np.ndarray
    spreads: np.ndarray
    zero_is_missing: np.ndarray  # one boolean, as an array so that it is stored like the rest
    #: The columns that stay as they are: the lesion's size beside a backbone's stages, which no scanner changes.
    untouched: np.ndarray = field(default_factory=lambda: np.zeros(1, bool))

    @classmethod
    def fit(cls, features: Features, sites: np.ndarray) -> "ComBat":
        """Estimate the site effects, given each lesion's site number in `sites`. Missing values are ignored."""
        values = _with_nan(features.values, features.zero_is_missing)
        untouched = np.zeros(values.shape[1], bool)
        if len(features.blocks) > 1:  # a table is one block, and all its columns are harmonised
            untouched = np.isin(features.names, [name for names in SIZE_NAMES.values() for name in names])
        counts, means, squares = _site_moments(values, sites)
        mean = safe_divide((counts * means).sum(axis=0), counts.sum(axis=0), 0)
        variance = safe_divide(squares.sum(axis=0), counts.sum(axis=0), 0)
        deviation = np.sqrt(variance)
        standardised = Moments(counts, safe_divide(means - mean, deviation, 0), safe_divide(squares, variance, 0))
        shifts, spreads = _empirical_bayes(standardised, (standardised.squares > 0) & ~untouched)
        zero_is_missing = np.array(features.zero_is_missing)
        return cls(mean, deviation, np.unique(sites), shifts, spreads, zero_is_missing, untouched)

    def apply(self, values: np.ndarray, sites: np.ndarray, patients: np.ndarray) -> np.ndarray:
        """Return the harmonised values, with the same dtype and the same missing cells.

        At a training site, a lesion's values depend on no other row. At a new site they depend on that site's other
        patients. A column that varied within no training site can only identify the site, and becomes its mean.
        """
        zero_is_missing = bool(self.zero_is_missing)
        harmonised = np.empty_like(values)
        for site in np.unique(sites):
            here = sites == site
            standardised = safe_divide(_with_nan(values[here], zero_is_missing) - self.mean, self.deviation, 0)
            if site in self.sites:
                place = np.searchsorted(self.sites, site)
                corrected = (standardised - self.shifts[place]) / self.spreads[place]
            else:
                corrected = _harmonise_new_site(
                    np.where(self.untouched, np.nan, standardised), integer_codes(patients[here])
                )
            harmonised[here] = corrected * self.deviation + self.mean
        return np.where(missing_cells(values, zero_is_missing) | self.untouched, values, harmonised)

    def line_at(self, site: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the factor and the shift by which each column is harmonised at a training site."""
        place = np.searchsorted(self.sites, site)
        factors = 1 / self.spreads[place]
        shifts = self.mean - (self.mean + self.shifts[place] * self.deviation) * factors
        return np.where(self.untouched, 1, factors), np.where(self.untouched, 0, shifts)

    def apply_to_training(self, values: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Harmonise the lesions that it was fitted on, and centre them exactly at each site, for a model to train on.

        Shrinkage leaves part of a site's chance mean in its training lesions, and takes the rest from its new ones. A
        model would learn each site's prevalence from that part, and then rank the sites' new patients backwards.
        """
        zero_is_missing = bool(self.zero_is_missing)
        present = _with_nan(values, zero_is_missing)
        places = np.searchsorted(self.sites, sites)
        centred = present - _site_moments(present, sites).means[places]
        harmonised = centred / self.spreads[places] + self.mean
        kept = missing_cells(values, zero_is_missing) | self.untouched
        return np.where(kept, values, harmonised.astype(values.dtype))


def _with_nan(values: np.ndarray, zero_is_missing: bool) -> np.ndarray:
    return np.where(missing_cells(values, zero_is_missing), np.nan, values.astype(float))


def _moments(values: np.ndarray) -> Moments:
    """Return the moments of one group, each as (columns,). Those of a constant column are exact, despite rounding."""
    counts = (~np.isnan(values)).sum(axis=0)
    lowest = np.nan_to_num(np.fmin.reduce(values))
    means = lowest + safe_divide(np.nansum(values - lowest, axis=0), counts, 0)
    return Moments(counts, means, np.nansum((values - means) ** 2, axis=0))


def _site_moments(values: np.ndarray, sites: np.ndarray) -> Moments:
    of_sites = [_moments(values[sites == site]) for site in np.unique(sites)]
    return Moments(*map(np.array, zip(*of_sites)))


def _harmonise_new_site(standardised: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Harmonise a new site's lesions, each with site effects estimated from the other patients.

    `patients` count from 0.
    """
    patient_count = patients.max() + 1
    if patient_count < LEAST_PATIENTS:
        raise InputError(
            f"A site that training did not have has {counted(patient_count, 'patient')}, and ComBat needs "
            f"{LEAST_PATIENTS}. Add patients of that site, or leave it out."
        )
    site = _moments(standardised)
    corrected = np.empty_like(standardised)
    at_once = max(_CELLS_AT_ONCE // standardised.shape[1], 1)
    for first in range(0, patient_count, at_once):
        rows = np.flatnonzero((patients >= first) & (patients < first + at_once))
        batch = patients[rows] - first
        others = _without_each_patient(site, standardised[rows], batch)
        # A column that was nearly constant in training can vary a thousandfold here, and would swamp the prior of all.
        usual = np.maximum(np.median(others.variances, axis=1, keepdims=True), 1)
        shifts, spreads = _empirical_bayes(others, (others.squares > 0) & (others.variances < _OUTLYING * usual))
        corrected[rows] = (standardised[rows] - shifts[batch]) / spreads[batch]
    return corrected


def _without_each_patient(site: Moments, values: np.ndarray, patients: np.ndarray) -> Moments:
    """Return the site's moments with each patient's lesions left out in turn, as (patients, columns)."""
    order = np.argsort(patients, kind="stable")
    starts = np.flatnonzero(np.diff(patients[order], prepend=-1))
    deviations = np.nan_to_num(values[order] - site.means)
    counts = site.counts - np.add.reduceat(~np.isnan(values[order]), starts, dtype=int)
    drift = safe_divide(-np.add.reduceat(deviations, starts), counts, 0)
    squares = site.squares - np.add.reduceat(deviations**2, starts) - counts * drift**2
    varies = (squares > _ROUNDING * site.squares) & (counts > 1)
    return Moments(counts, site.means + drift, np.where(varies, squares, 0))


def _prior(estimates: np.ndarray, pooled: np.ndarray, otherwise: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of each group's estimates over its `pooled` columns, each as (groups, 1)."""
    count = pooled.sum(axis=1, keepdims=True)
    mean = safe_divide((estimates * pooled).sum(axis=1, keepdims=True), count, otherwise)
    squares = ((estimates - mean) ** 2 * pooled).sum(axis=1, keepdims=True)
    return mean, squares / np.maximum(count - 1, 1)


def _empirical_bayes(moments: Moments, pooled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's empirical-Bayes shifts and scales, shrunk towards each other across its `pooled` columns.

    Other columns keep their own mean and spread. One that is constant in the group has no spread to correct, and one
    with fewer than two values gets the shift that the prior and that value suggest.
    """
    counts, means, squares = moments
    prior_shift, shift_variance = _prior(means, pooled, 0)
    prior_variance, variance_variance = _prior(moments.variances, pooled, 1)

    def posterior_shifts(variances: np.ndarray) -> np.ndarray:
        weight = counts * shift_variance
        return (weight * means + variances * prior_shift) / (weight + variances)

    def posterior_variances(shifts: np.ndarray) -> np.ndarray:
        """Return the inverse gamma's mean, multiplied through by `variance_variance`, which is 0 for one column."""
        sum_of_squares = squares + counts * (means - shifts) ** 2
        numerator = variance_variance * (sum_of_squares / 2 + prior_variance) + prior_variance**3
        return numerator / (variance_variance * (counts / 2 + 1) + prior_variance**2)

    plain_variances = np.where(squares > 0, moments.variances, 1)
    shifts, variances = means, plain_variances
    moving = np.ones((len(means), 1), bool)
    for _ in range(_MOST_ITERATIONS):
        next_shifts = posterior_shifts(variances)
        next_variances = posterior_variances(next_shifts)
        # As in the references, the change of a negative shift is negative, and so never delays the end.
        shift_change = safe_divide(np.abs(next_shifts - shifts) * (shifts > 0), np.abs(shifts), 0)
        change = np.maximum(shift_change, np.abs(next_variances - variances) / variances)
        shifts = np.where(moving, next_shifts, shifts)
        variances = np.where(moving, next_variances, variances)
        moving &= ((change > _CONVERGED) & pooled).any(axis=1, keepdims=True)
        if not moving.any():
            break
    plain_shifts = np.where(counts > 1, means, posterior_shifts(plain_variances))
    return np.where(pooled, shifts, plain_shifts), np.sqrt(np.where(pooled, variances, plain_variances))
