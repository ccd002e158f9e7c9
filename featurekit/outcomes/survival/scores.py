"""The scores of a survival model, as results.json holds them."""

import msgspec

from featurekit.evaluation.calibration_curve import CalibrationCurve
from featurekit.evaluation.intervals import Estimate
from featurekit.evaluation.net_benefit import DecisionCurve
from featurekit.outcomes.base import Scores


class CalibrationPoint(msgspec.Struct):
    """One point of a calibration plot: a group's mean predicted survival, and its Kaplan-Meier estimate."""

    predicted: float
    observed: Estimate
    patients: int


class HorizonScores(msgspec.Struct):
    """A survival model's scores at one time.

    They are NaN where too few patients had the event by then, or outlived it.
    """

    time: float
    events: int  # until then
    at_risk: int  # beyond it
    auc: Estimate
    brier: Estimate
    null_brier: float  # the Brier score of predicting the observed survival for everyone
    predicted: float  # the mean predicted survival
    observed: Estimate
    calibration: list[CalibrationPoint]
    smooth_calibration: CalibrationCurve | None = None  # of the survival
    net_benefit: DecisionCurve = []  # of treating by the risk of an event until then


class RiskGroup(msgspec.Struct):
    """The Kaplan-Meier curve of one risk group. `survival` holds from each of `times` on, of which the first is 0."""

    name: str
    patients: int
    events: int
    times: list[float]
    survival: list[float]
    low: list[float]
    high: list[float]
    censored: list[float]  # times, thinned out if there are many
    at_risk: list[int]  # at the scores' `at_risk_times`
    median: float | None


class SurvivalScores(Scores, kw_only=True):
    """The scores of a survival model.

    `metrics` has c_index, uno_c, hazard_ratio (per standard deviation of risk) and calibration_slope.
    """

    events: int
    median_follow_up: float | None  # by the reverse Kaplan-Meier method
    horizons: list[HorizonScores]
    #: The groups of the first repeat, split at the median risk of each model's training patients.
    risk_groups: list[RiskGroup]
    at_risk_times: list[float]
    logrank_p: float | None  # between those groups, stratified by site
    group_hazard_ratio: Estimate | None = None  # of high against low risk, stratified by site and fold
    uno_time: float | None = None  # that of the last event which counts in Uno's C
