"""Cox's partial likelihood with weights and Breslow's method for tied times, which is what glmnet penalises."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from featurekit.evaluation.intervals import safe_divide
from featurekit.evaluation.likelihood import Likelihood
from featurekit.outcomes.survival.patients import EVENT, PATIENT, TIME


@dataclass(frozen=True)
class BreslowLikelihood(Likelihood):
    """The partial likelihood of lesions, which share their patient's weight of 1.

    `order` sorts each fit's lesions from the latest time to the earliest, so that a risk set is a running sum.
    `ends_tie` marks, in that order, the last lesion at each time.
    """

    events: np.ndarray
    order: np.ndarray
    ends_tie: np.ndarray

    @classmethod
    def of(cls, labellings: np.ndarray, included: np.ndarray) -> Self:
        """The likelihood of each labelling's targets, on the lesions that are `included`."""
        lesions = [np.bincount(patients)[patients] for patients in labellings[..., PATIENT].astype(int)]
        order = np.argsort(-labellings[..., TIME], axis=1, kind="stable")
        ends_tie = np.diff(np.take_along_axis(labellings[..., TIME], order, axis=1), append=-np.inf) < 0
        return cls(included / np.array(lesions), labellings[..., EVENT], order, ends_tie)

    def loss(self, scores: np.ndarray) -> np.ndarray:
        scores = scores - scores.max(axis=2, keepdims=True)
        _, at_risk, deaths = self._risk_sets(scores)
        against_saturated = deaths * np.log(safe_divide(at_risk, deaths, 1))
        return against_saturated.sum(axis=1) - (self.weights * self.events * scores[:, 0]).sum(axis=1)

    def gradient(self, scores: np.ndarray) -> np.ndarray:
        expected = np.empty_like(self.weights)
        np.put_along_axis(expected, self.order, _expected_events(*self._risk_sets(scores)), axis=1)
        return (expected - self.weights * self.events)[:, None]

    def hessian(self, scores: np.ndarray, design: np.ndarray, of_equation: np.ndarray) -> np.ndarray:
        hazards, at_risk, deaths = (part[..., None] for part in self._risk_sets(scores))
        design = design.mT[np.arange(len(design))[:, None], self.order]
        means = np.cumsum(hazards * design, axis=1) * (np.sqrt(deaths) / at_risk)
        return design.mT @ (_expected_events(hazards, at_risk, deaths) * design) - means.mT @ means

    def _risk_sets(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In `order`: each lesion's hazard, the sum of those at risk, and at the end of a tie its events' weight."""
        fits = np.arange(len(scores))[:, None]
        hazards = (self.weights * np.exp(scores[:, 0] - scores.max(axis=2)))[fits, self.order]
        until_here = np.cumsum((self.weights * self.events)[fits, self.order], axis=1)
        deaths = np.diff(np.maximum.accumulate(until_here * self.ends_tie, axis=1), prepend=0)
        return hazards, np.maximum(np.cumsum(hazards, axis=1), 1e-300), deaths


def _expected_events(hazards: np.ndarray, at_risk: np.ndarray, deaths: np.ndarray) -> np.ndarray:
    """Each lesion's hazard times the baseline cumulative hazard at its time."""
    return hazards * np.cumsum((deaths / at_risk)[:, ::-1], axis=1)[:, ::-1]
