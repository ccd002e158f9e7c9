"""What each feature adds to a linear primary model's score: its SHAP values (figures/contributions*.svg)."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from featurekit.analyses.display_names import term_name
from featurekit.analyses.examples import choose_examples, colour_key
from featurekit.analyses.performance import presenter_of
from featurekit.analyses.record import Analysis, Findings, Record, Supplement
from featurekit.analyses.wording import term_title
from featurekit.errors import counted
from featurekit.evaluation.ranks import mean_ranks
from featurekit.outcomes.base import Outcome
from featurekit.report.formatting import joined, lesion_name
from featurekit.report.parts import Block, Chapter, Figure, Folded, Paragraph, Section
from featurekit.report.plotting import COLOURS, GREY, legend, panels, wrapped
from featurekit.report.references import cite
from featurekit.study.fitted import FittedStudy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS, _MOST_LESIONS, _MOST_BARS = 10, 200, 5
#: From a feature's lowest values to its highest.
_SHADES = ("#0072b2", "#79a9cf", "#bfb0b8", "#e5976a", "#d53e00")
_ROW_HEIGHT, _BAR_HEIGHT = 0.3, 0.2  # inches


class FeatureContributions(msgspec.Struct):
    """What one feature, or one group such as a network's stage, adds to some lesions' scores."""

    title: str
    mean_size: float  # over all lesions
    contributions: list[float]
    quintiles: list[int] | None  # of the feature's value, from 0; a group has none


class ExampleContributions(msgspec.Struct):
    """The largest contributions to one example's score, by their titles. The last may be the sum of all others."""

    kind: str  # "hit" or "miss"
    patient_id: str
    lesion_id: str
    contributions: dict[str, float]


class Contributions(Analysis):
    """The features that move the saved model's score most, and those that moved each example's."""

    key = "contributions"

    strongest: list[FeatureContributions]
    features: int  # or groups of them, of which those are the strongest
    examples: list[ExampleContributions]

    @classmethod
    def compute(cls, study: FittedStudy) -> Self | None:
        model = study.final_models[study.primary]
        named = study.formula_of(study.primary, model)
        if not (named and named.terms) or (study.fitted and study.primary.fine_tuned):  # whose features are not kept
            return None
        inputs = study.inputs_of(model, study.training_rows).values
        (groups, added), values = named.contributions(inputs), named.formula.term_values(inputs)
        shown = np.sort(np.random.default_rng(study.seed).permutation(len(inputs))[:_MOST_LESIONS])
        sizes, strongest = np.abs(added).mean(axis=0), []
        for place in np.argsort(-sizes, axis=None, kind="stable")[: min(_MOST_ROWS, np.count_nonzero(sizes))]:
            group, equation = np.unravel_index(place, sizes.shape)
            quintiles = None
            if groups[group] in named.terms:
                ranks = mean_ranks(values[:, named.terms.index(groups[group])])[shown]
                quintiles = ((ranks - 0.5) * len(_SHADES) // len(values)).astype(int).tolist()
            title = term_title(groups[group], study.primary)
            title += f" ({study.outcome.shown_classes[equation + 1]})" if named.classes else ""
            points = [float(f"{value:.4g}") for value in added[shown, group, equation]]
            strongest.append(FeatureContributions(title, float(sizes[group, equation]), points, quintiles))
        return cls(strongest, int(np.count_nonzero(sizes)), _of_examples(study) if study.summaries else [])

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        text = (
            "A feature's contribution to a score was its coefficient times its distance from its training mean, which "
            f"is its exact SHAP value in a linear model ({cite('shap')})."
        )
        stages = "The contributions of a network's channels were summed by stage." if record.primary.backbone else ""
        return [Paragraph(Supplement.STATISTICS, joined(text, stages))] if record.primary.uses_lasso else []

    def sections(self, record: Record[Any]) -> list[Section]:
        presenter = presenter_of(record)
        strongest = [msgspec.structs.replace(one, title=term_name(record, one.title)) for one in self.strongest]
        lesions = "validation" if record.is_validation else "training"
        caption = joined(
            f"Contributions (SHAP values) to the final model's score, which is {presenter.linear_score}.",
            f"Each dot is one of {len(self.strongest[0].contributions)} {lesions} lesions.",
            f"These are the {len(self.strongest)} strongest of {self.features:,}."
            if self.features > _MOST_ROWS
            else "",
            "Grey dots are sums over a variable's categories or a network's channels."
            if not all(one.quintiles for one in strongest)
            else "",
            "They show what the model relies on, and not what causes the outcome.",
        )
        is_short = record.primary.uses_lasso
        summary = Figure("contributions", caption, partial(_summary, strongest), wide=True)
        blocks: list[Block] = [summary]
        if self.examples:
            whose = "the model" if record.is_validation else "the model of its own fold, which never saw the patient"
            colours = (
                colour_key(record.outcome.shown_classes) if _is_binary(record.outcome) else presenter.evidence_colours
            )
            caption = f"What moved each example's score in {whose}: {colours}."
            blocks.append(Figure("contributions-examples", caption, partial(_bars, self.examples), wide=True))
        text = f"On average, the largest contribution to the score was that of {strongest[0].title}."
        if is_short:
            return [Section("What moves the score?", blocks, [Paragraph(Findings.MODEL, text, shows=[summary])])]
        return [Section("", [Folded("What moves the score?", blocks)], chapter=Chapter.DETAILS)]


def _is_binary(outcome: Outcome) -> bool:
    """Whether there are two classes, so that every example's score is that of the positive one."""
    return len(outcome.shown_classes) == 2


def _of_examples(study: FittedStudy) -> list[ExampleContributions]:
    """The contributions to the score that each example's picture explains, by the model that predicted it."""
    predictions, examples = study.main.primary, []
    for case in choose_examples(study.outcome, study.cohort, predictions, study.unpooled):
        fold, row = predictions.folds[0, case.lesion], predictions.rows[case.lesion]
        model, rows = study.primary_by_fold[fold], predictions.rows[predictions.folds[0] == fold]
        named = study.formula_of(study.primary, model)
        assert named is not None
        groups, added = named.contributions(study.inputs_of(model, rows).values[rows == row])
        direction = np.array([-1, 1]) if _is_binary(study.outcome) else case.direction
        parts = added[0] @ direction[-added.shape[2] :]
        order = np.argsort(-np.abs(parts), kind="stable")
        named_ones = order if len(order) <= _MOST_BARS + 1 else order[:_MOST_BARS]
        bars = {term_title(groups[place], study.primary): float(parts[place]) for place in named_ones}
        if others := len(order) - len(named_ones):
            bars[counted(others, "other")] = float(parts[order[-others:]].sum())
        lesion = study.cohort.lesions[row]
        examples.append(ExampleContributions(case.kind, lesion.patient_id, lesion.lesion_id, bars))
    return examples


def _summary(features: Sequence[FeatureContributions]) -> "Axes":
    """A row of dots for each feature, spread out where they crowd, and coloured by the feature's value."""
    height = _ROW_HEIGHT * max(len(features), 3) + 0.75
    (axes,) = panels("Contribution to the score", "", columns=2, left=2.9, right=0.85, height=height)
    axes.axvline(0, color=GREY, linewidth=0.6)
    x = np.array([feature.contributions for feature in features])
    y = np.array([row + _spread(np.rint(values / (np.ptp(x) / 80 or 1))) for row, values in enumerate(x)])
    shades = np.array([feature.quintiles or [len(_SHADES)] * x.shape[1] for feature in features])
    dots = [
        axes.plot(x[shades == shade], y[shades == shade], "o", color=colour, markersize=2.4, markeredgewidth=0)[0]
        for shade, colour in enumerate((*_SHADES, GREY))
    ]
    if (shades < len(_SHADES)).any():
        names = ["High", "", "", "", "Low"]
        legend(axes, dots[-2::-1], names, "center left", bbox_to_anchor=(1, 0.5), title="Value", markerscale=2.5)
    axes.set_yticks(range(len(features)), [wrapped(feature.title, 42, most_lines=2) for feature in features])
    axes.set_ylim(len(features) - 0.4, -0.6)
    axes.tick_params("y", length=0)
    axes.spines["left"].set_visible(False)
    return axes


def _spread(bins: np.ndarray) -> np.ndarray:
    """Offsets of at most 0.4 that set the dots of each bin side by side around 0."""
    offsets = np.zeros(len(bins))
    for members in (bins == one for one in np.unique(bins)):
        offsets[members] = np.arange(members.sum()) - (members.sum() - 1) / 2
    return offsets * 0.4 / max(offsets.max(), 4)


def _bars(examples: Sequence[ExampleContributions]) -> "Axes":
    """The examples one below the other, the hits on the left and the misses on the right, all on one scale."""
    by_kind = [[example for example in examples if example.kind == kind] for kind in ("hit", "miss")]
    rows = max(sum(len(example.contributions) + 2 for example in of_kind) for of_kind in by_kind)
    both = panels("Contribution", "", columns=2, count=2, left=2.2, height=_BAR_HEIGHT * rows + 0.7)
    reach = 1.05 * max((abs(part) for example in examples for part in example.contributions.values()), default=1)
    for axes, title, of_kind in zip(both, ("Hits", "Misses"), by_kind):
        labels, parts = [], []
        for example in of_kind:
            labels += [f"{example.patient_id}, {lesion_name(example.lesion_id)}:", *example.contributions, ""]
            parts += [0, *example.contributions.values(), 0]
        colours = [COLOURS[1] if part > 0 else COLOURS[0] for part in parts]
        axes.hlines(range(len(parts)), 0, parts, colors=colours, linewidth=7)
        axes.axvline(0, color=GREY, linewidth=0.6)
        for row, label in enumerate(labels):
            weight = "bold" if label.endswith(":") else "normal"
            place: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
            axes.text(
                -0.03,
                row,
                wrapped(label.removesuffix(":"), 40, most_lines=2),
                size=6.5,
                linespacing=0.9,
                weight=weight,
                **place,
            )
        axes.set(title=title, xlim=(-reach, reach), ylim=(rows - 1, -1), yticks=[])
        axes.spines["left"].set_visible(False)
    return both[0]
