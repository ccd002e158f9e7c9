"""The study set against TRIPOD+AI, CLEAR and METRICS (tables/*-checklist.csv), and the software that it used."""

from typing import Any

from featurekit.analyses.checklists.clear import CLEAR
from featurekit.analyses.checklists.items import Guideline, Status
from featurekit.analyses.checklists.metrics import METRICS
from featurekit.analyses.checklists.tripod_ai import TRIPOD_AI
from featurekit.analyses.record import Analysis, Methods, Record, Supplement
from featurekit.report.formatting import in_words, joined
from featurekit.report.parts import Block, Folded, Paragraph, Row, Table
from featurekit.report.references import cite

GUIDELINES = (TRIPOD_AI, CLEAR, METRICS)


class Checklists(Analysis):
    """The answer to each item of each guideline, as far as the record proves it. It stores nothing."""

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        versions, uses_torch = record.versions, record.primary.backbone or record.backbones or record.primary.is_network
        libraries = f"Python {versions['python']}, scikit-learn {versions['scikit-learn']}"
        libraries += f", PyTorch {versions['torch']}" if uses_torch else ""
        guidelines = in_words(f"{guideline.name} ({cite(guideline.work)})" for guideline in GUIDELINES)
        summary = (
            f"The analysis was done with featurekit {versions['featurekit']}. The supplement has the details of these "
            f"methods, and the checklists of {guidelines}."
        )
        tables = [checklist(guideline, record) for guideline in GUIDELINES]
        gap = "The highlighted items of each checklist, which only the authors can answer."
        return [
            Paragraph(Methods.STATISTICS, summary),
            Paragraph(Supplement.STATISTICS, f"The software was {libraries}, with the seed {record.settings['seed']}."),
            Paragraph(Supplement.CHECKLISTS, "The study was compared with each guideline's items.", [gap], tables),
        ]

    def appendix(self, record: Record[Any]) -> list[Block]:
        return [Folded(f"{guideline.name} checklist", [checklist(guideline, record)]) for guideline in GUIDELINES]


def checklist(guideline: Guideline, record: Record[Any]) -> Table:
    """The table of one guideline's items with their answers."""
    rows = []
    for category, items in guideline.items.items():
        rows.append(Row([category], strong=True))
        for item in items:
            status, remark = item.rule(record)
            rows.append(Row([f"{item.number}. {item.question}", status.value, remark], is_gap=status is Status.AUTHORS))
    return Table(
        f"{guideline.work}-checklist",
        f"The study against {guideline.name} ({cite(guideline.work)}).",
        ["Item", "Answer", "Where, or why"],
        rows,
        joined(
            "The items are reworded, and keep their numbers. The answers cover this analysis alone.", guideline.note
        ),
    )
