"""What stands below each figure, on the page and in the manuscript."""

from dataclasses import replace
from typing import Any

from featurekit.errors import counted, listed
from featurekit.extractors.registry import has_radiomics
from featurekit.report.drivers import drivers_legend, drivers_sentence
from featurekit.report.effects import adjustment
from featurekit.report.evaluations import Evaluation, all_evaluations, main_evaluation
from featurekit.report.outcomes import Presenter
from featurekit.report.parts import Figure
from featurekit.report.radiomics import headline_backbone
from featurekit.report.tables.models import on_repeats
from featurekit.report.wording import is_combined, joined, known, score_name
from featurekit.results.record import Example, Record


def all_captions(presenter: Presenter, record: Record[Any]) -> dict[str, Figure]:
    """Of every figure that this study has, in the order of the page. The examples' pictures are no figures."""
    figures = [
        figure for evaluation in all_evaluations(record) for figure in captions_of(presenter, record, evaluation)
    ]
    if record.effects and record.effects.terms:
        caption = (
            f"Forest plot of the clinical columns and the {score_name(record)}, each {adjustment(record)}, with 95% "
            "confidence intervals. The dotted line is no effect. Whatever lies beyond the axis is cut off."
        )
        figures.append(Figure("forest", caption, wide=True))
    if record.learning:
        each_fold = ", one for each fold" if len(record.learning) > 1 else ""
        figures.append(
            Figure("learning", f"Learning curves{each_fold}. A ring marks the epoch that was kept.", wide=True)
        )
    if record.reliance:
        caption = f"Mean change in the model's {presenter.output_noun} when one phase is withheld."
        figures.append(Figure("phase-reliance", caption))
    if len(record.grid) > 1:
        caption = f"{presenter.full_name(presenter.charted_metric)} of each model {main_evaluation(record).place}."
        figures.append(
            Figure(
                presenter.charted_metric,
                joined(caption, on_repeats(record), "The highest bar is partly luck."),
                wide=True,
            )
        )
    if record.map:
        caption = (
            f"The first two principal components of the features of {counted(len(record.map.points), 'lesion')}, "
            "computed without the outcome."
        )
        figures.append(Figure("embedding-map", caption, wide=True))
    return {figure.name: figure for figure in figures}


def captions_of(presenter: Presenter, record: Record[Any], evaluation: Evaluation) -> list[Figure]:
    """Of the figures that are drawn for one set of patients."""
    if evaluation.scores is record.test and not known(evaluation.scores.score):
        return []
    drawn = presenter.figures(evaluation.scores)
    return [
        replace(figure, name=evaluation.figure_prefix + figure.name)
        for figure in presenter.captions(evaluation)
        if figure.name in drawn
    ]


def example_caption(presenter: Presenter, record: Record[Any], example: Example) -> str:
    lesion = f"lesion {example.lesion_id}" if example.lesion_id.isdigit() else example.lesion_id
    return joined(
        f"{example.patient_id}, {lesion}: {presenter.example_caption(example, record)}",
        drivers_sentence(example.drivers) if example.drivers else "",
    )


def examples_legend(presenter: Presenter, record: Record[Any]) -> str:
    """How to read all the examples."""
    phases = record.counts.phases
    return joined(
        presenter.on_examples(record),
        _on_evidence(presenter, record),
        f"Phases stand side by side, as far as present: {listed(phases)}." if len(phases) > 1 else "",
    )


def _on_evidence(presenter: Presenter, record: Record[Any]) -> str:
    if drivers := [example.drivers for example in record.examples if example.drivers]:
        return drivers_legend(drivers, presenter.evidence_colours)
    if record.evidence:
        model = "the fold's model without the clinical columns" if is_combined(record) else "the fold's model"
        with_radiomics = has_radiomics(record.headline.extractor)
        unmapped = (
            "Size and radiomics also enter the score, and have"
            if with_radiomics
            else "Size also enters the score, and has"
        )
        return (
            f"Below each crop is the evidence of {model}, which never saw that patient: "
            f"{presenter.evidence_colours}. {unmapped} no place on the map."
        )
    is_ridge = record.headline.classifier in ("default", "combined")
    if headline_backbone(record) and record.command == "select-and-classify" and is_ridge:
        return "Add --evidence to see where the model found its evidence."
    return ""
