"""Whether another outline would change the answer (tables/outlines.csv, feature-agreement.csv, least-agreeing.csv)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from featurekit.analyses.record import Analysis, Findings, Methods, Record, Supplement
from featurekit.errors import Note, counted
from featurekit.evaluation.icc import icc_intervals
from featurekit.evaluation.intervals import UNKNOWN, Difference, Estimate
from featurekit.evaluation.samples import Predictions
from featurekit.extractors.features import COVARIATES, Features
from featurekit.extractors.radiomics.names import title
from featurekit.imaging.perturbations import CLICK_ERROR, MARK_ERROR
from featurekit.models.harmonised import outputs_of
from featurekit.models.learner import Dataset, Model
from featurekit.models.stable_features import SECOND_READER, OutlineFeatures, unstable_columns
from featurekit.outcomes.base import Outcome
from featurekit.report.formatting import CI, capitalised, joined, known, with_ci
from featurekit.report.parts import Block, Folded, Paragraph, PValue, Row, Section, Table, Text
from featurekit.report.references import cite
from featurekit.settings import CLICK, RADIOMICS
from featurekit.study.fitted import FittedStudy
from featurekit.validation.differences import score_difference
from featurekit.validation.splits import Split

#: The usual names of an ICC's ranges, each with its lower limit.
_GRADES = {"excellent": 0.9, "good": 0.75, "moderate": 0.5, "poor": -math.inf}
_RANGES = {"excellent": "0.9 or more", "good": "from 0.75", "moderate": "from 0.5", "poor": "below 0.5"}
_LEAST_AGREEING = 10  # features
_ICC = "ICC = intraclass correlation coefficient."
_MOVE = "in a random direction within its slice (by at least one pixel)"
_COMBINED = (
    "The score included the clinical variables, which no reader changes, so the images' own score may have agreed "
    "less well."
)


class OutlineScore(msgspec.Struct):
    """The leading metric under one other outline. `change` is that less the original's; None if it cannot be scored."""

    outline: str
    score: Estimate
    change: Difference | None


class FeatureAgreement(msgspec.Struct):
    """The agreement of one radiomics feature across outlines."""

    feature: str
    title: str
    icc: Estimate


class Dropped(msgspec.Struct):
    """How many radiomics features did not reach `least_icc` on the training lesions of each fit."""

    least_icc: float
    by_fold: list[int]
    in_saved_model: int


class Robustness(Analysis, kw_only=True):
    """The primary model's scores under other outlines, and the agreement of the radiomics features.

    Both are from the first repeat's folds, on those `lesions` of the `cross_validated` ones that have other outlines.
    """

    key = "robustness"
    second_reader: bool  # if not, the outlines were perturbed
    lesions: int
    patients: int
    cross_validated: int
    metric: str  # its title
    within_sites: bool
    score_icc: Estimate  # with several classes, that of the class whose probability agrees least
    original_score: Estimate
    outlines: list[OutlineScore]
    features: list[FeatureAgreement] = []  # of radiomics
    dropped: Dropped | None = None
    mark_kind: str = ""  # if the lesions had marks in the place of outlines
    notes: list[str] = []
    for_paper: list[str] = []  # the notes without their advice

    @classmethod
    def compute(cls, study: FittedStudy) -> "Robustness | None":
        if not (study.fitted and (outlines := study.fitted.design.outlines)):
            return None
        design, least_icc = study.fitted.design, study.settings.grid.drop_unstable
        assessed = assess_outlines(
            design.dataset, outlines, study.primary_by_fold, design.first_folds, least_icc, study.seed
        )
        assert design.source.images is not None
        return msgspec.structs.replace(assessed, mark_kind=design.source.images.mark_kind)

    @property
    def noun(self) -> str:
        """What was varied."""
        return "mark" if self.mark_kind else "outline"

    @property
    def source(self) -> str:
        """The other outlines or marks, in words."""
        if self.second_reader:
            return f"a second reader's {self.noun}s"
        if self.mark_kind:
            return "moved marks" if self.mark_kind == CLICK else "enlarged, reduced and moved marks"
        return "dilated, eroded and translated outlines"

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        gaps = []
        if self.second_reader:
            lesions = f"{counted(self.lesions, 'lesion')} of {counted(self.patients, 'patient')}"
            extracted = f"from {self.source} of {lesions}"
            gaps.append(f"Who the second reader was, and whether they were blinded to the first {self.noun}s.")
        elif self.mark_kind == CLICK:
            extracted = f"after each mark was moved, three times, by {CLICK_ERROR:.0%} of the field of view {_MOVE}"
        elif self.mark_kind:
            extracted = (
                f"after each mark was enlarged, reduced, and moved {_MOVE}, each by {MARK_ERROR:.0%} of its size"
            )
        else:
            extracted = (
                "after each outline was dilated, eroded, and translated in a random direction, by the whole number of "
                "voxels nearest to 1 mm (at least one within a slice, and none across slices 2 mm or more apart)"
            )
        of_features = ", and of each radiomics feature" if self.features else ""
        text = (
            f"Features were extracted again {extracted}. The models of the first repeat's folds, trained on the "
            f"original {self.noun}s, were applied to these features of their held-out lesions. Agreement across "
            f"{self.noun}s of "
            f"the model's score, centred within each fold{of_features}, was measured by the two-way random-effects, "
            f"absolute-agreement, single-rating intraclass correlation, ICC(2,1) ({cite('icc')}), with degrees of "
            "freedom counted by patients."
        )
        if self.dropped:
            text += (
                f" Radiomics features that did not reach an ICC of {self.dropped.least_icc} were dropped inside each "
                "fold, as judged on its training lesions alone."
            )
        summary = (
            f"Robustness to the {'marking' if self.mark_kind else 'segmentation'} was assessed with {self.source}."
        )
        return [Paragraph(Methods.VALIDATION, summary, gaps), Paragraph(Supplement.VALIDATION, text)]

    def sections(self, record: Record[Any]) -> list[Section]:
        grade = self.score_grade()
        graded = f"The intraclass correlation (ICC) of the model's score showed {grade} agreement." if grade else ""
        limit = "Agreement between readers was not studied."
        text = joined(self.summary(), *self.for_paper, graded, "" if self.second_reader else limit)
        of_features = [
            _agreement(self) if self.features else None,
            _least_agreeing(self) if self.ranked_features() else None,
        ]
        blocks: list[Block] = [
            Text(text),
            *(Text(note, "note") for note in self.notes if note not in self.for_paper),
            _outlines(self),
            Folded("Agreement of the radiomics features", of_features),
        ]
        results = Paragraph(Findings.FURTHER, text, shows=blocks)
        return [Section(f"Would another {self.noun} change the answer?", blocks, [results])]

    def score_grade(self) -> str:
        """The score's ICC in words, by both ends of its interval: the estimate alone overstates what few show."""
        if not math.isfinite(self.score_icc.estimate):
            return ""
        return " to ".join(dict.fromkeys([_grade(self.score_icc.low), _grade(self.score_icc.high)]))

    def ranked_features(self) -> list[FeatureAgreement]:
        """The features that have an ICC, the lowest first."""
        judged = [feature for feature in self.features if math.isfinite(feature.icc.estimate)]
        return sorted(judged, key=lambda feature: feature.icc.estimate)

    def features_by_grade(self) -> dict[str, int]:
        """How many features have each grade of agreement."""
        grades = [_grade(feature.icc.estimate) for feature in self.ranked_features()]
        return {name: grades.count(name) for name in _GRADES}

    def summary(self) -> str:
        """The score's ICC, the largest change of the metric, and the features that were dropped."""
        icc = with_ci(self.score_icc) if known(self.score_icc) else "undefined"
        sentences = [f"Under {self.source} of {counted(self.lesions, 'lesion')}, the score's ICC was {icc}."]
        if changes := {row.outline: row.change for row in self.outlines if row.change}:
            outline = min(changes, key=lambda name: changes[name].estimate)
            metric = f"{self.metric} within sites" if self.within_sites else self.metric
            which = "" if self.second_reader else f" at worst ({outline})"
            sentences.append(f"The {metric} changed by {with_ci(changes[outline])}{which}.")
        if self.dropped:
            sentences.append(
                f"{self.dropped.in_saved_model} of {len(self.features)} radiomics features did not reach an ICC of "
                f"{self.dropped.least_icc:g} and were dropped."
            )
        return joined(*sentences)


def assess_outlines(
    dataset: Dataset,
    outlines: OutlineFeatures,
    primary_models_by_fold: Sequence[Model],
    first_repeat_splits: Sequence[Split],
    least_icc: float,
    seed: int,
) -> Robustness:
    """Compute how much the primary model's predictions change when lesions are outlined differently.

    Each fold's model, as it was fitted on the original outlines, scores its test lesions under each other outline.
    """
    outcome, models, splits = dataset.outcome, primary_models_by_fold, first_repeat_splits
    original = _out_of_fold(dataset, {}, models, splits)
    others = {name: _out_of_fold(dataset, features, models, splits) for name, features in outlines.others.items()}
    redone = outlines.redone[original.rows]
    compared = original[redone]
    notes = [*outlines.notes, *([Note.on_method(_COMBINED)] if COVARIATES in models[0].inputs else [])]
    return Robustness(
        second_reader=SECOND_READER in others,
        lesions=len(compared.rows),
        patients=compared.samples.patient_count,
        cross_validated=len(original.rows),
        metric=outcome.metric.title,
        within_sites=compared.samples.several_sites,
        score_icc=_score_icc(outcome, [original, *others.values()], redone),
        original_score=_score(outcome, compared, seed),
        outlines=[_outline_score(outcome, name, other[redone], compared, seed) for name, other in others.items()],
        features=_feature_agreements(outlines, compared),
        dropped=_dropped(outlines, splits, original.rows, least_icc) if least_icc else None,
        notes=[note.text for note in notes],
        for_paper=[note.paper for note in notes],
    )


def _out_of_fold(
    dataset: Dataset, features: Mapping[str, Features], models: Sequence[Model], splits: Sequence[Split]
) -> Predictions:
    """The predictions with some of the dataset's features replaced."""
    dataset = replace(dataset, cohort_features={**dataset.cohort_features, **features})
    samples, outputs = dataset.cohort_samples, []
    for model, split in zip(models, splits, strict=True):
        fold_outputs = outputs_of(model, dataset.of_rows(split.test))
        outputs.append(dataset.outcome.pool_by_patient(fold_outputs, samples.patients[split.test]))
    rows = np.concatenate([split.test for split in splits])
    folds = np.concatenate([np.full(len(split.test), split.fold) for split in splits])
    return Predictions(samples[rows], rows, folds[None], np.vstack(outputs)[None])[np.argsort(rows)]


def _score_icc(outcome: Outcome, by_outline: Sequence[Predictions], redone: np.ndarray) -> Estimate:
    """The score's ICC across outlines, the original first. Of several classes, the one that agrees least counts."""
    original = by_outline[0]
    scores = np.stack([outcome.ranking_scores(predictions.outputs[0]) for predictions in by_outline]).astype(float)
    # Each fold's model has a level of its own, which no outline changes and which would pass for agreement.
    for fold in np.unique(original.folds):
        in_fold = original.folds[0] == fold
        scores[:, in_fold] -= scores[0, in_fold].mean(axis=0)
    scores, patients = scores[:, redone].round(12), original.samples.patients[redone]
    # Where a patient's lesions share one score, it counts once.
    distinct = np.unique(np.column_stack([patients, *scores]), axis=0, return_index=True)[1]
    estimates = icc_intervals(scores[:, distinct], patients[distinct])
    defined = [icc for icc in estimates if np.isfinite(icc.estimate)]
    return min(defined, key=lambda icc: icc.estimate, default=UNKNOWN)


def _score(outcome: Outcome, predictions: Predictions, seed: int) -> Estimate:
    """The leading metric, which with several sites is that within them, as a paired change is."""
    if not outcome.can_score(predictions.samples.targets):
        return UNKNOWN
    return outcome.estimate(predictions, seed, within_sites=predictions.samples.several_sites)


def _outline_score(outcome: Outcome, name: str, other: Predictions, original: Predictions, seed: int) -> OutlineScore:
    score = _score(outcome, other, seed)
    return OutlineScore(
        name, score, score_difference(outcome, other, original, seed) if np.isfinite(score.estimate) else None
    )


def _feature_agreements(outlines: OutlineFeatures, compared: Predictions) -> list[FeatureAgreement]:
    if RADIOMICS not in outlines.original:
        return []
    estimates = icc_intervals(outlines.ratings(RADIOMICS)[:, compared.rows], compared.samples.patients)
    columns = outlines.original[RADIOMICS].names
    return [FeatureAgreement(column, title(column), icc) for column, icc in zip(columns, estimates, strict=True)]


def _dropped(
    outlines: OutlineFeatures, splits: Sequence[Split], training_rows: np.ndarray, least_icc: float
) -> Dropped:
    ratings = outlines.ratings(RADIOMICS)

    def count(rows: np.ndarray) -> int:
        return int(unstable_columns(ratings[:, rows], least_icc).sum())

    return Dropped(least_icc, [count(split.train) for split in splits], count(training_rows))


def _grade(icc: float) -> str:
    return next((name for name, least in _GRADES.items() if icc >= least), "poor")


def _outlines(robustness: Robustness) -> Table:
    """The table of changes. It has no scores, since that of one repeat would be a second one for the model."""
    metric = robustness.metric + (" within sites" if robustness.within_sites else "")
    original = "the first reader's" if robustness.second_reader else "the original"
    rows = [
        Row([capitalised(row.outline), row.change or UNKNOWN, PValue(row.change.p if row.change else math.nan)])
        for row in robustness.outlines
    ]
    return Table(
        "outlines",
        f"Change in the {metric} when other {robustness.noun}s replace {original} ones.",
        [capitalised(robustness.noun), f"Change in {metric} (95% CI)", "p (paired)"],
        rows,
        f"The models are those of the first repeat's folds, trained on {original} {robustness.noun}s. The "
        f"{robustness.metric} can stay the same while all scores move together; the ICC counts that against them. "
        f"{CI} {_ICC}",
    )


def _agreement(robustness: Robustness) -> Table:
    counts = robustness.features_by_grade()
    rows = [Row([f"{capitalised(grade)}: {_RANGES[grade]}", count]) for grade, count in counts.items()]
    rows.append(Row(["Undefined", len(robustness.features) - sum(counts.values())]))
    note = f"{_ICC} It is undefined for a feature that is constant, or that too few lesions have."
    caption = f"Agreement of the radiomics features across {robustness.noun}s."
    return Table("feature-agreement", caption, ["ICC", "Features"], rows, note)


def _least_agreeing(robustness: Robustness) -> Table:
    rows = [Row([feature.title, feature.icc]) for feature in robustness.ranked_features()[:_LEAST_AGREEING]]
    caption = f"The radiomics features that agree least across {robustness.noun}s."
    return Table("least-agreeing", caption, ["Feature", "ICC (95% CI)"], rows, f"{CI} {_ICC}", digits=2)
