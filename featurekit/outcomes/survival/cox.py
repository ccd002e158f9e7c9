"""Cox proportional hazards regression, with Efron's method for tied times. Every array has one row per patient."""

import math
from collections.abc import Sequence

import numpy as np

from featurekit.evaluation.intervals import REFIT_INFLATION, UNKNOWN, Estimate, wald_interval
from featurekit.evaluation.likelihood import PRIOR_STD, Coefficients, Derivatives, ScoreTest, minimise
from featurekit.evaluation.samples import Predictions
from featurekit.outcomes.survival.kaplan_meier import survival_at
from featurekit.outcomes.survival.patients import EVENT, TIME

_SMALLEST_HAZARD = 1e-200  # relative to the highest; a step that goes below it has overshot
_FLAT_PRIOR = 100.0  # a standard deviation: it changes no printed digit, but keeps a perfect ranking's fit finite
_NO_PRIOR = 1e4  # the same where six digits must agree with R
_LARGEST_ERROR = 3.0  # of the log hazard ratio; beyond it the interval spans more than five powers of ten


def fit_cox(
    design: np.ndarray,
    times: np.ndarray,
    events: np.ndarray,
    *,
    strata: np.ndarray | None = None,
    prior_deviation: float = PRIOR_STD,
) -> Coefficients:
    """Fit a batch of Cox regressions, with a weak normal prior of SD `prior_deviation` on each coefficient.

    It returns the log hazard ratios and their standard errors as (fits, terms).

    `design` is (fits, patients, terms), and `times` and `events` are (fits, patients). Each of the `strata` has its own
    baseline hazard.
    """
    fits, patients, terms = design.shape
    strata = np.zeros(patients, int) if strata is None else strata
    members = (strata == stratum for stratum in np.unique(strata))
    likelihoods = [_PartialLikelihood(design[:, rows], times[:, rows], events[:, rows]) for rows in members]
    precision = prior_deviation**-2

    def derivatives(slopes: np.ndarray) -> Derivatives:
        loss, gradient, hessian = precision * (slopes**2).sum(axis=1) / 2, precision * slopes, precision * np.eye(terms)
        for likelihood in likelihoods:
            its_loss, its_gradient, its_hessian = likelihood.at(slopes)
            loss, gradient, hessian = loss + its_loss, gradient + its_gradient, hessian + its_hessian
        return loss, gradient, hessian

    slopes = minimise(derivatives, np.zeros((fits, terms)))
    covariance = np.linalg.inv(derivatives(slopes)[2])
    return Coefficients(slopes, np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)))


class _PartialLikelihood:
    """Cox's partial likelihood in one stratum. Each fit's patients are sorted by time, with events first at a tie."""

    def __init__(self, design: np.ndarray, times: np.ndarray, events: np.ndarray) -> None:
        self.fits = np.arange(len(design))[:, None]
        self.order = order = np.lexsort((~events, times))
        times, events = times[self.fits, order], events[self.fits, order]
        self.design = (design - design.mean(axis=1, dtype=float, keepdims=True))[self.fits, order]
        self.events = events[..., None]
        # A tie is a run of events at one time. A patient who was censored is in none with others.
        places = np.arange(times.shape[1])
        opens = (np.diff(times, prepend=-np.inf) > 0) | ~events
        closes = np.roll(opens, -1, axis=1)
        self.tie_start = np.maximum.accumulate(np.where(opens, places, 0), axis=1)
        self.tie_end = np.minimum.accumulate(np.where(closes, places + 1, len(places))[:, ::-1], axis=1)[:, ::-1]
        #: For each event: the share of those tied with it that Efron takes to have gone before it.
        self.gone = ((places - self.tie_start) / (self.tie_end - self.tie_start))[..., None]

    def at(self, slopes: np.ndarray, event_weights: np.ndarray | None = None) -> Derivatives:
        """Return the negative log likelihood of each fit, with its gradient and Hessian.

        With (fits, patients) `event_weights`, each event's share of the gradient and the Hessian is multiplied by that.
        """
        weights = 1 if event_weights is None else event_weights[self.fits, self.order, None]
        design, events = self.design, self.events
        risks = design @ slopes[..., None]
        risks -= risks.max(axis=1, keepdims=True)
        hazards = np.exp(risks)
        totals = np.where(events, self._over_patients_at_risk(hazards), 1)
        overshot = totals.min(axis=(1, 2)) < _SMALLEST_HAZARD
        totals = np.maximum(totals, _SMALLEST_HAZARD)
        means = self._over_patients_at_risk(hazards * design) * (events / totals)
        expected_events = hazards * self._over_events_seen(weights * events / totals)
        loss = (np.log(totals) - risks * events).sum(axis=(1, 2))
        gradient = (expected_events - weights * events).mT @ design
        hessian = design.mT @ (expected_events * design) - (weights * means).mT @ means
        return np.where(overshot, np.inf, loss), gradient[:, 0], hessian

    def _over_patients_at_risk(self, of_patients: np.ndarray) -> np.ndarray:
        """Sum per-patient values over each event's risk set, with Efron's correction for ties."""
        from_here_on = _running_sums(of_patients[:, ::-1])[:, ::-1]
        with_tie, after_tie = from_here_on[self.fits, self.tie_start], from_here_on[self.fits, self.tie_end]
        return with_tie + self.gone * (after_tie - with_tie)

    def _over_events_seen(self, of_events: np.ndarray) -> np.ndarray:
        """Sum per-event values, for each patient, over the events at which they were at risk."""
        until_here, gone = _running_sums(of_events), _running_sums(self.gone * of_events)
        gone_in_tie = gone[self.fits, self.tie_end] - gone[self.fits, self.tie_start]
        return until_here[self.fits, self.tie_end] - gone_in_tie


def _running_sums(values: np.ndarray) -> np.ndarray:
    """Return the cumulative sums over the patients, with a leading 0."""
    sums = np.zeros((len(values), values.shape[1] + 1, values.shape[2]))
    np.cumsum(values, axis=1, out=sums[:, 1:])
    return sums


def proportional_hazards_tests(
    design: np.ndarray, times: np.ndarray, events: np.ndarray, strata: np.ndarray, variables: Sequence[np.ndarray]
) -> list[ScoreTest]:
    """Test whether each variable's hazard ratio changes with time, and last whether any does, as R's cox.zph does.

    It is Grambsch and Therneau's score test, on the time scale of the Kaplan-Meier curve. `design` is (patients,
    terms), and `variables` has each one's terms.
    """
    from scipy.special import chdtrc

    sizes = [len(terms) for terms in variables]
    design = design[None, :, np.concatenate(variables)]
    slopes = fit_cox(design, times[None], events[None], strata=strata, prior_deviation=_NO_PRIOR).slopes
    clock = 1 - survival_at(times, events, np.nextafter(times, -np.inf))
    clock -= clock[events].mean()
    members = [strata == stratum for stratum in np.unique(strata)]
    likelihoods = [_PartialLikelihood(design[:, rows], times[None, rows], events[None, rows]) for rows in members]

    def weighted(power: int) -> list[np.ndarray]:
        """The gradient and Hessian, with each event weighted by a power of its time."""
        parts = [one.at(slopes, clock[None, rows] ** power)[1:] for one, rows in zip(likelihoods, members)]
        return [np.sum(part, axis=0)[0] for part in zip(*parts)]

    (_, information), (scores, cross), (_, of_changes) = map(weighted, range(3))
    covariance = of_changes - cross @ np.linalg.pinv(information, hermitian=True) @ cross
    tests, every_term = [], np.arange(sum(sizes))
    for terms in (*np.split(every_term, np.cumsum(sizes)[:-1]), every_term):
        statistic = scores[terms] @ np.linalg.pinv(covariance[np.ix_(terms, terms)], hermitian=True) @ scores[terms]
        tests.append(ScoreTest(float(statistic), len(terms), float(chdtrc(len(terms), statistic))))
    return tests


def hazard_ratio(patients: Predictions) -> Estimate:
    """Return the hazard ratio per standard deviation of the risk, with its confidence interval.

    It takes one row per patient, is stratified by fold and site, and is the geometric mean over repeats.

    The folds' risks cannot be pooled as they are: a model is most confident when the patients who support it fell into
    its training set, leaving the others for its test fold. That would bias the ratio down, to well below 1 without any
    signal.
    """
    scaled = list(map(_scale_by_fold, patients.outputs[..., 0], patients.folds))
    return _exponential(_slope(patients, scaled, within_sites=True))


def group_hazard_ratio(patients: Predictions, high_risk: np.ndarray) -> Estimate:
    """Return the hazard ratio of the first repeat's high against its low risk, stratified by fold and site."""
    return _exponential(_slope(patients, [high_risk.astype(float)], within_sites=True))


def calibration_slope(patients: Predictions) -> Estimate:
    """Return the slope of a Cox regression on the predicted log hazard. Below 1, the risks are too far apart."""
    return _slope(patients, list(patients.outputs[..., 0]), within_sites=False)


def _slope(patients: Predictions, by_repeat: Sequence[np.ndarray], *, within_sites: bool) -> Estimate:
    """The slope of a Cox regression on one value, stratified by fold, as the mean over repeats."""
    times, events = patients.samples.targets[:, TIME], patients.samples.targets[:, EVENT] > 0
    fits = [
        fit_cox(values[None, :, None], times[None], events[None], strata=strata, prior_deviation=_FLAT_PRIOR)
        for values, strata in zip(by_repeat, patients.fold_strata(within_sites=within_sites))
    ]
    slope, error = np.mean(fits, axis=0).ravel().tolist()
    if not error < _LARGEST_ERROR:
        return UNKNOWN
    return wald_interval(slope, error * (REFIT_INFLATION if patients.refitted else 1))


def _exponential(logs: Estimate) -> Estimate:
    return Estimate(math.exp(logs.estimate), math.exp(logs.low), math.exp(logs.high))


def _scale_by_fold(risks: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Divide each fold's risks by their standard deviation. They become 0 where they are all equal."""
    scaled = np.zeros(len(risks))
    for fold in np.unique(folds):
        members = folds == fold
        if np.ptp(risks[members]):
            scaled[members] = risks[members] / risks[members].std(ddof=1)
    return scaled
