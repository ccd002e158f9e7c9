"""Time-dependent AUC, Brier score and calibration at a fixed time, the horizon.

Every array has one row per patient.

A patient censored before that time is neither a case nor a control. The others make up for them by inverse probability
of censoring weighting (IPCW).
"""

import math

import numpy as np

from featurekit.evaluation.calibration_curve import calibration_curve
from featurekit.evaluation.intervals import UNKNOWN, concordance_from_draws, proportion_interval, safe_divide
from featurekit.evaluation.net_benefit import THRESHOLDS, DecisionCurve, decision_curve
from featurekit.evaluation.samples import Predictions
from featurekit.outcomes.classes.metrics import concordant_pairs
from featurekit.outcomes.survival.kaplan_meier import (
    ROUND_TIMES,
    censoring_weights,
    survival_at,
    survival_estimate,
    uncensored_at,
)
from featurekit.outcomes.survival.scores import CalibrationPoint, HorizonScores

#: With fewer events until a horizon, or fewer patients beyond it, its AUC and Brier score are not reported.
FEWEST_ON_EACH_SIDE = 5
_AMPLE_ON_EACH_SIDE = 10
_ROUNDING_FACTOR = 1.5  # the factor by which a default horizon may be rounded
_MOST_GROUPS, _PATIENTS_PER_GROUP = 5, 20


def default_horizons(times: np.ndarray, events: np.ndarray) -> tuple[float, ...]:
    """Choose a default horizon: a round time near the median of all times.

    It is moved if too few events precede it or too few patients outlast it. It depends on no prediction, so it cannot
    be the time at which a model happens to look best.
    """
    candidates = np.unique(times[times > 0])
    if not candidates.size:
        return ()
    median = float(np.median(times[times > 0]))
    for fewest in (_AMPLE_ON_EACH_SIDE, FEWEST_ON_EACH_SIDE, 1):
        usable = candidates[_smaller_side(times, events, candidates) >= fewest]
        if usable.size:
            roundings = _roundings(float(np.clip(median, usable[0], usable[-1])))
            return (float(roundings[_smaller_side(times, events, roundings) >= fewest][0]),)
    return (median,)


def scores_at_horizon(horizon: float, predictions: Predictions, column: int, weights: np.ndarray) -> HorizonScores:
    """Compute the AUC, Brier score and calibration at one horizon, with bootstrap intervals.

    `weights` is (draws, patients), and its first row is all ones. Column 0 of the outputs is the risk, and `column` is
    the probability of surviving the horizon.
    """
    times, events = predictions.samples.targets[:, 0], predictions.samples.targets[:, 1] != 0
    survival = predictions.outputs[..., column]
    cases, controls = events & (times <= horizon), times > horizon
    observed = survival_estimate(times, events, horizon)
    auc, brier, null_brier, calibration, smooth, benefit = UNKNOWN, UNKNOWN, math.nan, [], None, []
    smaller_side = int(min(cases.sum(), controls.sum()))
    if smaller_side >= FEWEST_ON_EACH_SIDE:
        ipcw = weights * _inverse_censoring(times, events, horizon, weights)
        shares = ipcw / weights.sum(axis=1, keepdims=True)
        squared_errors = ((survival - controls) ** 2).mean(axis=0)
        auc = concordance_from_draws(_auc_draws(predictions, cases, ipcw), predictions, smaller_side)
        brier = proportion_interval(shares @ squared_errors, predictions, int(cases.sum() + controls.sum()))
        null_brier = float(shares[0] @ (observed.estimate - controls) ** 2)
        calibration = _calibration(times, events, horizon, survival[0])
        smooth = calibration_curve(predictions, survival, controls, ipcw[0])
        benefit = net_benefit_at(horizon, predictions, column)
    return HorizonScores(
        time=float(horizon),
        events=int(cases.sum()),
        at_risk=int(controls.sum()),
        auc=auc,
        brier=brier,
        null_brier=null_brier,
        predicted=float(survival.mean()),
        observed=observed,
        calibration=calibration,
        smooth_calibration=smooth,
        net_benefit=benefit,
    )


def net_benefit_at(horizon: float, predictions: Predictions, column: int) -> DecisionCurve:
    """The decision curve at a horizon, with the Kaplan-Meier risk of those who are treated (Vickers et al., 2008)."""
    times, events = predictions.samples.targets[:, 0], predictions.samples.targets[:, 1] != 0
    treated = 1 - predictions.outputs[:, None, :, column] >= THRESHOLDS[:, None]
    return decision_curve(treated.mean(axis=-1), 1 - survival_at(times, events, [horizon], treated)[..., 0])


def _smaller_side(times: np.ndarray, events: np.ndarray, horizons: np.ndarray) -> np.ndarray:
    """Count, for each horizon, the events up to it or the patients followed beyond it, whichever are fewer."""
    cases = np.searchsorted(np.sort(times[events != 0]), horizons, side="right")
    controls = len(times) - np.searchsorted(np.sort(times), horizons, side="right")
    return np.minimum(cases, controls)


def _roundings(time: float) -> np.ndarray:
    """Return round times near this one, the roundest first and the time itself last."""
    near = [candidate for candidate in ROUND_TIMES if time / _ROUNDING_FACTOR <= candidate <= time * _ROUNDING_FACTOR]
    near.sort(key=lambda candidate: abs(math.log(candidate / time)))
    magnitude = 10.0 ** math.floor(math.log10(time))
    to_digits = [
        float(f"{rounded(time / unit) * unit:.12g}")
        for unit in (magnitude, magnitude / 10, magnitude / 100)
        for rounded in (round, math.ceil, math.floor)
    ]
    return np.array([*near, *to_digits, time])


def _inverse_censoring(times: np.ndarray, events: np.ndarray, horizon: float, weights: np.ndarray) -> np.ndarray:
    """Return the IPCW weights as (draws, patients), 0 for those censored by the horizon.

    Each draw estimates its own.
    """
    of_controls = safe_divide(np.ones(1), uncensored_at(times, events, [horizon], weights), 0)
    return np.where(times > horizon, of_controls, censoring_weights(times, events, weights))


def _auc_draws(predictions: Predictions, cases: np.ndarray, ipcw: np.ndarray) -> np.ndarray:
    """Return the cumulative/dynamic AUC for each bootstrap draw, as (draws,).

    Only risks from one model are compared, so a pair shares its fold. A fold may hold few cases or none, so each is
    weighted by its number of pairs.
    """
    repeats = zip(predictions.outputs[..., 0], predictions.folds)
    concordant, total = np.sum(
        [concordant_pairs(cases, risks, folds, ipcw).sum(axis=-1) for risks, folds in repeats], axis=0
    )
    return np.clip(safe_divide(concordant, total), 0, 1)  # sums of fractional weights round


def _calibration(times: np.ndarray, events: np.ndarray, horizon: float, survival: np.ndarray) -> list[CalibrationPoint]:
    """Return calibration points for groups of about equal size, by rising predicted survival in one repeat.

    Patients with the same prediction stay together.
    """
    count = int(np.clip(len(times) // _PATIENTS_PER_GROUP, 1, _MOST_GROUPS))
    cuts = np.quantile(survival, np.arange(1, count) / count, method="lower")
    groups = np.searchsorted(cuts, survival)
    points = []
    for group in np.unique(groups):
        members = groups == group
        observed = survival_estimate(times[members], events[members], horizon)
        points.append(CalibrationPoint(float(survival[members].mean()), observed, int(members.sum())))
    return points
