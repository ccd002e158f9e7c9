"""How much the hazard rises with one standard deviation of a model's risk."""

import math

import numpy as np

from featurekit.evaluation.intervals import REFIT_INFLATION, UNKNOWN, Estimate, normal
from featurekit.evaluation.samples import Predictions
from featurekit.outcomes.survival.cox import fit_cox
from featurekit.outcomes.survival.patients import EVENT, TIME

_FLAT_PRIOR = 100.0  # it moves no printed digit, and ends the search where the risks order every patient rightly
_LARGEST_ERROR = 3.0  # of the log; beyond it the interval spans more than five powers of ten


def hazard_ratio(patients: Predictions) -> Estimate:
    """From one row a patient, as the geometric mean over repeats. Only patients of one fold and site are compared.

    The folds' risks cannot be pooled as they are: a model is surest where its training kept the patients who bear it
    out, and so its test fold the others. That would pull the ratio down, to well below 1 without any signal.
    """
    samples = patients.samples
    times, events = samples.targets[:, TIME], samples.targets[:, EVENT] > 0
    fits = []
    for risks, folds, strata in zip(patients.outputs[..., 0], patients.folds, patients.fold_strata(within_sites=True)):
        design = _in_deviations(risks, folds)[None, :, None]
        fits.append(fit_cox(design, times[None], events[None], strata=strata, prior_deviation=_FLAT_PRIOR))
    slope, error = np.mean(fits, axis=0).ravel()
    if not error < _LARGEST_ERROR:
        return UNKNOWN
    logs = normal(slope, error * (REFIT_INFLATION if patients.refitted else 1))
    return Estimate(math.exp(logs.estimate), math.exp(logs.low), math.exp(logs.high))


def _in_deviations(risks: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each fold's risks over their standard deviation, or 0 where they are all equal."""
    scaled = np.zeros(len(risks))
    for fold in np.unique(folds):
        members = folds == fold
        if np.ptp(risks[members]):
            scaled[members] = risks[members] / risks[members].std(ddof=1)
    return scaled
