"""The secondary models, such as other backbones and classifiers, against the primary one (held-out-models.csv)."""

from typing import Any, Self

import msgspec

from featurekit.analyses.comparators import comparisons_on
from featurekit.analyses.record import Analysis, Evaluation, Record, Supplement
from featurekit.analyses.wording import features_name, paired_test_sentences
from featurekit.evaluation.intervals import Difference, Estimate
from featurekit.models.specs import ModelSpec, Role
from featurekit.outcomes.base import SCORE_FIELDS
from featurekit.report.formatting import CI, joined, known
from featurekit.report.parts import Cell, Folded, Paragraph, PValue, Row, Section, Table
from featurekit.settings import DEFAULT_CLASSIFIER
from featurekit.study.fitted import FittedStudy, PatientSet
from featurekit.validation.differences import score_difference


class ModelScore(msgspec.Struct, omit_defaults=True, rename=SCORE_FIELDS):
    """One model's score. `gain` is the primary model's less this one, which with several sites is within them."""

    model: ModelSpec
    score: Estimate
    within_score: Estimate | None = None
    gain: Difference | None = None
    roc: list[list[float]] | None = None


class SecondaryModels(Analysis, omit_defaults=True):
    """The scores of the primary model and of each secondary one. Those of the comparators are in `comparators`."""

    held_out_models: list[ModelScore] = []  # in a test set or a validation
    cross_validated_models: list[ModelScore] = []

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        cross_validated = study.main if study.main is not study.held_out else None
        return cls(_scores(study, study.held_out), _scores(study, cross_validated))

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        text = (
            "The secondary models were fitted to the same training patients as the primary model, and applied "
            "unchanged to the held-out patients."
        )
        return [Paragraph(Supplement.VALIDATION, text)] if len(self.held_out_models) > 1 else []

    def sections(self, record: Record[Any]) -> list[Section]:
        evaluation = record.evaluations[0]
        if len(self.held_out_models) < 2 or not known(evaluation.score):
            return []
        title = record.outcome.metric.title + evaluation.scope
        rows = []
        for one in self.held_out_models:
            is_primary = one.model.role is Role.PRIMARY
            name = one.model.kind.title + (" (primary)" if is_primary else "")
            test: list[Cell] = [one.gain, PValue(one.gain.p)] if one.gain else [None, None]
            rows.append(
                Row([features_name(one.model.features), name, one.within_score or one.score, *test], is_primary)
            )
        table = Table(
            "held-out-models",
            f"The secondary models against the primary one, {evaluation.place}.",
            ["Features", "Model", f"{title} (95% CI)", "Primary model minus this one (95% CI)", "p"],
            rows,
            joined(
                "The highest of several scores is partly luck, and the p-values are not adjusted for multiple "
                "comparisons.",
                paired_test_sentences(one.gain for one in self.held_out_models if one.gain),
                CI,
            ),
        )
        return [Section("", [Folded(f"Other models {evaluation.place}", [table])], chapter=evaluation.chapter)]


def _scores(study: FittedStudy, patients: PatientSet | None) -> list[ModelScore]:
    outcome, rows = study.outcome, []
    if not (patients and outcome.can_score(patients.primary.samples.targets)):
        return []
    for model, all_repeats in patients.predictions.items():
        if model.role is Role.COMPARATOR:
            continue
        predictions = patients.primary if model.role is Role.PRIMARY else all_repeats
        row = ModelScore(model, outcome.estimate(predictions, study.seed))
        if predictions.samples.several_sites:
            row.within_score = outcome.estimate(predictions, study.seed, within_sites=True)
        if model.role is Role.SECONDARY:
            row.gain = score_difference(outcome, patients.primary, predictions, study.seed)
            row.roc = None if model.selects_features else outcome.roc(predictions)
        rows.append(row)
    return rows


def secondary_models_on(evaluation: Evaluation) -> list[ModelScore]:
    """The stored scores of the secondary models in one set of patients, without any that is a comparator too."""
    stored = evaluation.record.get(SecondaryModels)
    scores = stored.held_out_models if evaluation.is_held_out else stored.cross_validated_models
    comparators = {(one.name, DEFAULT_CLASSIFIER) for one in comparisons_on(evaluation)}
    if evaluation.record.primary.is_combined:
        scores = [one for one in scores if not evaluation.record.primary.contains(one.model)]
    return [one for one in scores if one.model.role is Role.SECONDARY and one.model.labels not in comparators]
