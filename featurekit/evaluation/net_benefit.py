"""Decision curves: the net benefit of treating those whose predicted risk reaches a threshold."""

import numpy as np

THRESHOLDS = np.linspace(0.01, 0.99, 99)

#: A list of thresholds, and one of the net benefit at each.
DecisionCurve = list[list[float]]


def net_benefit(treated: np.ndarray | float, risk_if_treated: np.ndarray | float, thresholds: np.ndarray) -> np.ndarray:
    """True positives less weighted false positives, given the share that is treated and how many of those are cases."""
    return treated * (risk_if_treated - (1 - risk_if_treated) * thresholds / (1 - thresholds))


def decision_curve(treated: np.ndarray, risk_if_treated: np.ndarray) -> DecisionCurve:
    """The curve over `THRESHOLDS` as a mean over repeats, from arrays of (repeats, thresholds).

    It leaves out the thresholds at which the risk of those treated is unknown.
    """
    benefit = np.where(treated > 0, net_benefit(treated, risk_if_treated, THRESHOLDS), 0).mean(axis=0)
    return np.array([THRESHOLDS, benefit])[:, np.isfinite(benefit)].round(4).tolist()
