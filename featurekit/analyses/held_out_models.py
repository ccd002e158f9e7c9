"""Every model on the held-out patients of a test set or a validation (tables/held-out-models.csv)."""

from typing import Any, Self

import msgspec

from featurekit.analyses.record import Analysis, Methods, Record
from featurekit.analyses.wording import features_name, model_name, paired_test_sentences
from featurekit.evaluation.intervals import Difference, Estimate
from featurekit.models.specs import ModelSpec, Role
from featurekit.outcomes.base import SCORE_FIELDS
from featurekit.report.formatting import CI, joined, known, number, p_value, with_ci
from featurekit.report.parts import Cell, Folded, Paragraph, PValue, Row, Section, Table, Text
from featurekit.study.fitted import FittedStudy
from featurekit.validation.differences import score_difference


class HeldOutScore(msgspec.Struct, omit_defaults=True, rename=SCORE_FIELDS):
    """One model's score. `gain` is the primary model's less this one, which with several sites is within them."""

    model: ModelSpec
    score: Estimate
    within_score: Estimate | None = None
    gain: Difference | None = None


class HeldOutModels(Analysis, omit_defaults=True):
    """The scores of the primary model and of each secondary one. Those of the comparators are in `comparators`."""

    held_out_models: list[HeldOutScore] = []

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        outcome, patients, rows = study.outcome, study.held_out, []
        if not (patients and outcome.can_score(patients.primary.samples.targets)):
            return cls()
        for model, predictions in patients.predictions.items():
            if model.role is Role.COMPARATOR:
                continue
            row = HeldOutScore(model, outcome.estimate(predictions, study.seed))
            if predictions.samples.several_sites:
                row.within_score = outcome.estimate(predictions, study.seed, within_sites=True)
            if model.role is Role.SECONDARY:
                row.gain = score_difference(outcome, patients.primary, predictions, study.seed)
            rows.append(row)
        return cls(rows)

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        text = (
            "The secondary models were fitted to the same training patients as the primary model, and applied "
            "unchanged to the held-out patients."
        )
        return [Paragraph(Methods.VALIDATION, text)] if len(self.held_out_models) > 1 else []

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
            in_terminal=True,
        )
        heading = f"Other models {evaluation.place}"
        results = Paragraph(heading, self._sentences(record, title), shows=[table])
        return [Section("", [Text(results.text), Folded(heading, [table])], [results], chapter=evaluation.chapter)]

    def _sentences(self, record: Record[Any], title: str) -> str:
        """A sentence on each model that the user named, and one on the range of the published classifiers."""
        sentences, classifier_scores = [], []
        for one in self.held_out_models:
            score = one.within_score or one.score
            if not (one.gain and known(one.gain)):
                continue
            if one.model.selects_features:
                classifier_scores.append(score.estimate)
                continue
            sentences.append(
                f"The {title} of {model_name(one.model, record.outcome)} was {with_ci(score, 2)}, and the primary "
                f"model's differed from it by {with_ci(one.gain)}, with {p_value(one.gain.p)}."
            )
        if classifier_scores:
            extent = " to ".join(dict.fromkeys(number(extreme(classifier_scores), 2) for extreme in (min, max)))
            models = f"{len(classifier_scores)} secondary models" if classifier_scores[1:] else "secondary model"
            sentences.append(f"The {title} of the {models} with feature selection was {extent}.")
        return joined(*sentences)
