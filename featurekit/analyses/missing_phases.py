"""How a network on phases does when some of them are withheld (tables/phases.csv)."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from featurekit.analyses.performance import presenter_of
from featurekit.analyses.performance.presenter import Presenter
from featurekit.analyses.record import Analysis, Findings, Methods, Record
from featurekit.evaluation.intervals import Estimate
from featurekit.report.formatting import in_words, interval, joined
from featurekit.report.parts import Block, Figure, Folded, Paragraph, Priority, Row, Section, Table
from featurekit.report.plotting import panels, wrapped
from featurekit.study.fitted import FittedStudy

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class PhaseSetMetrics(msgspec.Struct):
    """The network's metrics when it is given only `phases`, on the lesions that have all of them."""

    phases: list[str]
    lesions: int
    metrics: dict[str, Estimate]


class Reliance(msgspec.Struct):
    """How far predictions move, on average, when a phase is withheld."""

    phase: str
    change: float


class MissingPhases(Analysis, omit_defaults=True):
    """The primary network's scores on incomplete sets of phases, and its reliance on each phase."""

    phase_sets: list[PhaseSetMetrics] | None = None
    reliance: list[Reliance] | None = None

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        if not (study.fitted and study.primary.is_network):
            return cls()
        outcome, whole = study.outcome, study.main.primary
        phase_sets = [
            PhaseSetMetrics(
                list(phases), len(predictions.rows), outcome.score_fields(predictions, study.seed)["metrics"]
            )
            for phases, predictions in study.fitted.with_some_phases("given").items()
            if outcome.can_score(predictions.samples.targets)
        ]
        reliance = []
        for (phase,), without in study.fitted.with_some_phases("without").items():
            outputs = whole.outputs[0, np.searchsorted(whole.rows, without.rows)]
            reliance.append(Reliance(phase, float(outcome.prediction_distance(outputs, without.outputs[0]).mean())))
        return cls(phase_sets, reliance)

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        scored = "The trained network was also scored on incomplete sets of phases."
        reliance = "Its reliance on a phase was the mean change in its prediction when that phase was withheld."
        has_sets = self.phase_sets and len(record.counts.phases) > 1
        return [Paragraph(Methods.VALIDATION, joined(scored if has_sets else "", reliance if self.reliance else ""))]

    def sections(self, record: Record[Any]) -> list[Section]:
        if not self.phase_sets:
            return []
        presenter, metric = presenter_of(record), record.outcome.metric
        title, keys = (
            metric.title + (" across sites" if record.several_sites else ""),
            (metric.key, *presenter.phase_columns),
        )
        table = Table(
            "phases",
            f"Performance {record.main_evaluation.place} when the model was given only some of the phases.",
            ["Phases given", "Lesions", title, *map(presenter.full_name, keys[1:])],
            [
                Row([" + ".join(row.phases), row.lesions, *(row.metrics[key] for key in keys)])
                for row in self.phase_sets
            ],
            "Each row is of the lesions that have those phases. In brackets: 95% confidence intervals.",
            digits=2,
            priority=Priority.WANTED,
        )
        blocks: list[Block] = [table]
        if self.reliance:
            caption = f"Mean change in the model's {presenter.output_noun} when one phase is withheld."
            figure = Figure("phase-reliance", caption, partial(_reliance, presenter, self.reliance))
            blocks.append(Folded("Reliance on each phase", [figure]))
        scores = [
            f"{interval(row.metrics[metric.key], 2)} from {' + '.join(row.phases)} (n = {row.lesions})"
            for row in self.phase_sets
        ]
        text = f"Depending on the phases that the network was given, the {title} (95% CI) was {in_words(scores)}."
        return [Section("With phases missing", blocks, [Paragraph(Findings.FURTHER, text, shows=blocks)])]


def _reliance(presenter: Presenter, rows: Sequence[Reliance]) -> "Axes":
    (axes,) = panels("Phase withheld", f"Mean change in {presenter.output_noun}", bottom=0.75)
    bars = axes.bar(range(len(rows)), [row.change for row in rows], 0.6)
    axes.bar_label(bars, fmt="%.2f", padding=2)
    axes.set_xticks(range(len(rows)), [wrapped(row.phase, 44 // len(rows)) for row in rows])
    axes.margins(y=0.1)
    return axes
