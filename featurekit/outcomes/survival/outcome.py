"""The survival outcome, a time to an event. It belongs to the patient, so every score is computed by patient."""

import math
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from featurekit.cohort.lesions import Cohort, Lesion
from featurekit.errors import InputError, Note, Problem, counted
from featurekit.evaluation.intervals import UNKNOWN, bootstrap_weights, concordance_from_draws
from featurekit.evaluation.likelihood import Coefficients, Likelihood, ScoreTest
from featurekit.evaluation.net_benefit import DecisionCurve
from featurekit.evaluation.samples import Predictions, Samples, group_means, integer_codes
from featurekit.outcomes.base import ExampleCase, Metric, Outcome, Scores, StandardError, Terms
from featurekit.outcomes.operating_point import refuse_operating_point
from featurekit.outcomes.small_sample import SmallSample, check_sample_size
from featurekit.outcomes.survival import baseline, concordance, kaplan_meier, residuals, sheet
from featurekit.outcomes.survival.baseline import FIRST_HORIZON, HIGH_RISK, RISK, BaselineHazard, format_time
from featurekit.outcomes.survival.breslow import BreslowLikelihood
from featurekit.outcomes.survival.cox import (
    calibration_slope,
    fit_cox,
    group_hazard_ratio,
    hazard_ratio,
    proportional_hazards_tests,
)
from featurekit.outcomes.survival.horizons import default_horizons, net_benefit_at, scores_at_horizon
from featurekit.outcomes.survival.patients import (
    EVENT,
    PATIENT,
    TIME,
    by_patient,
    first_lesions,
    follow_up,
    riskiest_lesions,
    targets_of,
)
from featurekit.outcomes.survival.scores import SurvivalScores
from featurekit.settings import TaskSettings
from featurekit.steps import Step

if TYPE_CHECKING:
    from torch import Tensor

_FEWEST_EVENTS = 10
_UNIT_MISMATCH_FACTOR = 4  # a factor between two cohorts' median times; weeks and months differ by more
_FEWEST_CENSORED = 10  # for the censored patients to form a stratum, which every fold must hold


class Survival(Outcome, frozen=True, tag="survival"):
    """A time-to-event outcome, scored by the C-index.

    A model's outputs are the risk, whether it is high, and the probability of surviving each of the `horizons`.

    The risk is the log of the hazard over that of the mean training patient, and is high above their median.
    """

    horizons: tuple[float, ...] = ()
    median_time: float = 0.0  # in training; used to notice a new cohort with another unit of time

    metric: ClassVar[Metric] = Metric("c_index", "C-index", 0.5, paired_inflation=1.35)
    scores_type: ClassVar[type[Scores]] = SurvivalScores
    terms: ClassVar[Terms] = Terms(
        predicted="the time to an event",
        group_noun="event",
        why_unscored="has too few events",
        needed_to_score="patients with a time and an event, of whom some had the event while others were still "
        "followed",
        comparable_patients="patients whose times can be compared",
        effective_patients="events",
        regression_name="Cox regression",
    )
    censored: ClassVar[bool] = True

    @classmethod
    def from_cohort(cls, cohort: Cohort, settings: TaskSettings) -> "Survival":
        sheet.require_columns(cohort)
        outcome = cls("survival").for_new_cohort(cohort, settings)[0]
        times, events = follow_up(outcome._training_targets(sheet.select_lesions(cohort)))
        if not events.any():
            return outcome
        horizons = outcome.horizons or default_horizons(times, events)
        return cls("survival", horizons, float(np.median(times)), title=outcome.title)

    def has_outcome(self, lesion: Lesion) -> bool:
        return sheet.has_outcome(lesion)

    def for_new_cohort(self, cohort: Cohort, settings: TaskSettings) -> tuple["Survival", list[Note]]:
        if settings.classes or settings.positive:
            raise InputError("--class and --positive are for classes, and this task is survival. Leave them out.")
        refuse_operating_point(settings, "this task is survival. Leave it out")
        for horizon in settings.horizon:
            if not 0 < horizon < math.inf:
                raise InputError(f"--horizon {horizon:g} is no time after the start. Give a number above 0.")
        horizons = tuple(sorted({float(horizon) for horizon in settings.horizon}))
        title = settings.outcome_name or self.title
        outcome = Survival(self.name, horizons or self.horizons, self.median_time, title=title)
        return outcome, self._notes_on_unit(cohort)

    def _notes_on_unit(self, cohort: Cohort) -> list[Note]:
        """Warn if the cohort's median time is so far from that in training that its unit may differ."""
        times = sheet.times_and_events(sheet.select_lesions(cohort).lesions)[0]
        if not (self.median_time and times.size):
            return []
        median = float(np.median(times))
        if not suggests_another_unit(median, self.median_time):
            return []
        finding = f"The median time was {median:.4g} in this cohort, and {self.median_time:.4g} in training."
        advice = (
            "If the unit is another, convert it: the C-index holds in any unit, but every score at a horizon is then "
            "wrong."
        )
        return [Note.on_method(finding, advice)]

    def select_lesions(self, cohort: Cohort) -> Cohort:
        return sheet.select_lesions(cohort)

    def check_enough_patients(self, cohort: Cohort) -> Cohort:
        targets = self._training_targets(cohort)
        times, events = follow_up(targets)
        if events.sum() < _FEWEST_EVENTS:
            message = (
                f"Survival needs {_FEWEST_EVENTS} patients with the event to train on, and has "
                f"{counted(int(events.sum()), 'event')} among {counted(len(events), 'patient')}. Check that the event "
                "is 1 where it happened and 0 where it did not, or add patients."
            )
        elif not self.can_score(targets):
            message = "No patient was followed beyond another's event, so none can be compared. Check the times."
        elif max(self.horizons, default=0) > times.max():
            message = baseline.beyond_follow_up_message(max(self.horizons), times.max())
        else:
            return cohort
        return cohort.with_problems([Problem(message)])

    def _training_targets(self, cohort: Cohort) -> np.ndarray:
        return self.targets([lesion for lesion in cohort.lesions if lesion.split != "test"])

    def targets(self, lesions: Sequence[Lesion]) -> np.ndarray:
        times, events = sheet.times_and_events(lesions)
        return targets_of(times, events, np.array([lesion.person for lesion in lesions]))

    def display_groups(self, targets: np.ndarray) -> tuple[Sequence[str], np.ndarray]:
        return ("censored", "event"), targets[:, EVENT].astype(int)

    def strata(self, targets: np.ndarray, patients: np.ndarray) -> tuple[int, np.ndarray]:
        """Stratify by event status, or into early and late halves if few patients are censored.

        A stratum of a few censored patients would allow only as few folds, so they join the later events.
        """
        times, events = follow_up(targets)
        if (~events).sum() >= _FEWEST_CENSORED:
            return 2, targets[:, EVENT].astype(int)
        places = np.argsort(np.lexsort((times, ~events)))
        early = places < len(times) // 2
        return 2, early[integer_codes(targets[:, PATIENT])].astype(int)

    def ridge_targets(self, targets: np.ndarray) -> np.ndarray:
        return residuals.martingale_residuals(targets)[..., None]

    def calibrate(self, scores: np.ndarray, targets: np.ndarray, untuned: np.ndarray | None) -> list[Step]:
        unseen = slice(None) if untuned is None else untuned
        return baseline.calibrate(scores[unseen, 0], targets[unseen], targets, self.horizons)

    def fit_regression(self, design: np.ndarray, labellings: np.ndarray, samples: Samples) -> Coefficients:
        """Fit a Cox regression stratified by site, on one row per patient: the mean of their lesions' rows."""
        first = np.unique(samples.patients, return_index=True)[1]
        times, events = labellings[:, first, TIME], labellings[:, first, EVENT] > 0
        slopes, errors = fit_cox(
            group_means(design[:, 0], samples.patients), times, events, strata=samples.sites[first]
        )
        return Coefficients(slopes[:, None], errors[:, None])

    def hazard_tests(self, design: np.ndarray, variables: Sequence[np.ndarray], samples: Samples) -> list[ScoreTest]:
        first = np.unique(samples.patients, return_index=True)[1]
        times, events = samples.targets[first, TIME], samples.targets[first, EVENT] > 0
        design = group_means(design, samples.patients)
        return proportional_hazards_tests(design, times, events, samples.sites[first], variables)

    def likelihood(self, labellings: np.ndarray, included: np.ndarray) -> Likelihood:
        return BreslowLikelihood.of(labellings, included)

    def fit_intercept(self, scores: np.ndarray, targets: np.ndarray) -> list[Step]:
        return baseline.with_baseline(1.0, scores[:, 0], targets, targets, self.horizons)

    def pool_by_patient(self, outputs: np.ndarray, patients: np.ndarray) -> np.ndarray:
        """Give all of a patient's lesions the outputs of the one with the highest risk."""
        patients = integer_codes(patients)
        return outputs[riskiest_lesions(outputs[:, RISK], patients)[patients]]

    def adapt_steps(self, steps: Sequence[Step]) -> Sequence[Step]:
        horizons = np.array(self.horizons, float)
        return tuple(step.at(horizons) if isinstance(step, BaselineHazard) else step for step in steps)

    @property
    def logit_count(self) -> int:
        return 1

    def network_targets(self, targets: np.ndarray, training: np.ndarray) -> np.ndarray:
        """Return scaled martingale residuals, since a small batch holds too few pairs for Cox's likelihood."""
        event_times, hazards = baseline.cumulative_hazard(*follow_up(training))
        spread = self.ridge_targets(training[None]).std() or 1
        expected_events = baseline.hazard_at(event_times, hazards, targets[:, TIME])
        return ((targets[:, EVENT] - expected_events) / spread).astype(np.float32)

    def loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        return ((logits[:, 0] - targets) ** 2).sum()

    def calibrate_network(self, training: np.ndarray, logits: np.ndarray, validation: np.ndarray) -> list[Step]:
        return baseline.calibrate(logits[:, 0], validation, np.vstack([training, validation]), self.horizons)

    def can_score(self, targets: np.ndarray) -> bool:
        return concordance.has_pairs(targets) and bool(np.ptp(follow_up(targets)[0]))

    def bootstrap_scores(
        self, predictions: Predictions, weights: np.ndarray, *, within_sites: bool = False
    ) -> np.ndarray:
        weights = weights[:, first_lesions(predictions.samples.targets)]
        return concordance.c_index_draws(by_patient(predictions), weights, within_sites=within_sites)

    def effective_patients(self, predictions: Predictions, *, within_sites: bool = False) -> int:
        return concordance.paired_patients(by_patient(predictions), within_sites=within_sites)

    def standard_error(
        self, model: Predictions, comparator: Predictions | None, seed: int, *, within_sites: bool
    ) -> StandardError:
        influence = concordance.influence(by_patient(model), within_sites=within_sites)
        if comparator:
            influence -= concordance.influence(by_patient(comparator), within_sites=within_sites)
        return StandardError(math.hypot(*influence), "jackknife")

    def ranking_scores(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, [RISK]]

    def metric_fraction(self, labellings: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> np.ndarray:
        order = np.argsort(patients, kind="stable")
        starts = np.flatnonzero(np.diff(patients[order], prepend=-1))
        risks = np.maximum.reduceat(scores[:, order, 0], starts, axis=1)
        return concordance.concordance_counts(labellings[:, order[starts]], risks)[..., None]

    def score_fields(self, predictions: Predictions, seed: int) -> dict[str, Any]:
        patients = by_patient(predictions)
        times, events = follow_up(patients.samples.targets)
        weights, support = bootstrap_weights(patients.samples, seed), concordance.paired_patients(patients)
        metrics = {
            "c_index": self.estimate(patients, seed),
            "uno_c": concordance_from_draws(_uno_draws(patients, weights), patients, support),
            "hazard_ratio": hazard_ratio(patients) if support else UNKNOWN,
            "calibration_slope": calibration_slope(patients) if support else UNKNOWN,
        }
        high_risk = patients.outputs[0, :, HIGH_RISK] > 0
        risk_groups, at_risk_times = kaplan_meier.risk_groups(times, events, high_risk)
        # In a cross-validation each patient's group was made with the others' outcomes, which the test does not allow.
        sites = patients.samples.sites
        logrank_p = None if patients.refitted else kaplan_meier.logrank_p(times, events, high_risk, sites)
        counted_times = times[events & (times < times.max())]  # an event needs someone who outlived it
        return {
            "metrics": metrics,
            "events": int(events.sum()),
            "median_follow_up": kaplan_meier.median_follow_up(times, events),
            "horizons": [
                scores_at_horizon(horizon, patients, column, weights)
                for column, horizon in enumerate(self.horizons, FIRST_HORIZON)
            ],
            "risk_groups": risk_groups,
            "at_risk_times": at_risk_times,
            "logrank_p": logrank_p,
            "group_hazard_ratio": group_hazard_ratio(patients, high_risk) if support else None,
            "uno_time": float(counted_times.max()) if counted_times.size else None,
        }

    def decision_curves(self, predictions: Predictions) -> list[DecisionCurve]:
        patients = by_patient(predictions)
        return [net_benefit_at(time, patients, column) for column, time in enumerate(self.horizons, FIRST_HORIZON)]

    def small_sample(self, samples: Samples) -> SmallSample | None:
        _, events = follow_up(samples.targets)
        return check_sample_size("events", int(events.sum()))

    def point_scores(self, predictions: Predictions) -> dict[str, Any]:
        patients = by_patient(predictions)
        ones = np.ones((1, len(patients.samples)))
        return {"c_index": self.score(patients), "uno_c": float(_uno_draws(patients, ones)[0])}

    def formula_constants(self, steps: Sequence[Step]) -> dict[str, float]:
        last_step = self.adapt_steps(steps)[-1]
        assert isinstance(last_step, BaselineHazard)
        names = [f"baseline_{name}" for name in self.output_header[FIRST_HORIZON:]]
        chances = last_step.apply(np.zeros((1, 1)))[0, FIRST_HORIZON:].tolist()
        return dict(zip(names, chances)) | {"high_risk_above": last_step.median_risk}

    @property
    def target_header(self) -> list[str]:
        return ["time", "event"]

    @property
    def output_header(self) -> list[str]:
        return ["risk", "high_risk", *(f"survival_{format_time(horizon)}" for horizon in self.horizons)]

    def target_cells(self, targets: np.ndarray) -> list[list[object]]:
        return [[time, int(event)] for time, event, _ in targets.tolist()]

    def output_cells(self, outputs: np.ndarray) -> list[list[object]]:
        return [[risk, int(high_risk), *survival] for risk, high_risk, *survival in outputs.tolist()]

    def prediction_distance(self, outputs: np.ndarray, other_outputs: np.ndarray) -> np.ndarray:
        return np.abs(outputs - other_outputs)[:, RISK]

    def example_cases(self, targets: np.ndarray, outputs: np.ndarray, most: int) -> list[ExampleCase]:
        """Choose the patients whose outcome most clearly agrees or disagrees with their risk, high and low in turn.

        It agrees if they had an early event at a high risk, or survived long at a low one.
        """
        lesions = riskiest_lesions(outputs[:, RISK], targets[:, PATIENT])
        risks, high_risk = outputs[lesions, RISK], outputs[lesions, HIGH_RISK] > 0
        excess_events = residuals.martingale_residuals(targets[None])[0, lesions]
        agreement = np.where(high_risk, excess_events, -excess_events)
        clearest = np.argsort(-np.abs(agreement * (risks - np.median(risks))), kind="stable")
        cases = []
        for kind, among in (("hit", agreement > 0), ("miss", agreement < 0)):
            sides = (clearest[(among & side)[clearest]][:most] for side in (high_risk, ~high_risk))
            in_turn = [patient for patient in chain(*zip_longest(*sides)) if patient is not None]
            for patient in in_turn[:most]:
                time, event, _ = targets[lesions[patient]]
                label = f"{'event' if event else 'censored'} at {format_time(round(time, 2))}"
                predicted = "high risk" if high_risk[patient] else "low risk"
                cases.append(ExampleCase(kind, int(lesions[patient]), label, predicted, np.ones(1)))
        return cases


def _uno_draws(patients: Predictions, weights: np.ndarray) -> np.ndarray:
    """Return Uno's C for each bootstrap draw. The censoring weights are estimated from all the scored patients."""
    censoring_weights = kaplan_meier.censoring_weights(*follow_up(patients.samples.targets))
    return concordance.c_index_draws(patients, weights, event_weights=censoring_weights**2)


def suggests_another_unit(median: float, in_training: float) -> bool:
    """Whether a cohort's median time is so far from that in training that their units may differ."""
    return not 1 / _UNIT_MISMATCH_FACTOR < median / in_training < _UNIT_MISMATCH_FACTOR
