"""Reading and changing the record of a study, and reading its page."""

import html
import re
from types import SimpleNamespace

import msgspec
import numpy as np
from makers import make_table

import featurekit
from featurekit.analyses import ANALYSES
from featurekit.analyses.document import report_of
from featurekit.report.parts import figures_in, tables_in


def record_in(folder):
    return featurekit.Results.load(folder).record


def changed(record, **values):
    """The record with some of its fields or of its analyses' keys replaced. None takes an analysis away."""
    analyses = []
    for kind in ANALYSES:
        if kind.key:
            analyses.append(values.pop(kind.key, record.find(kind)))
        else:
            own = {name: values.pop(name) for name in kind.__struct_fields__ if name in values}
            analyses.append(msgspec.structs.replace(record.get(kind), **own))
    return msgspec.structs.replace(record, analyses=[analysis for analysis in analyses if analysis], **values)


def document_of(record):
    """A record's opening, its tables and figures by name, its Methods with their supplement, and its Results."""
    report = report_of(record)
    return SimpleNamespace(
        opening=report.opening,
        tables=tables_in(report.blocks),
        figures=figures_in(report.blocks),
        methods=[*report.manuscript.methods, *report.manuscript.supplement],
        results=report.manuscript.results,
    )


def plain_text(markup):
    return html.unescape(" ".join(re.sub("<[^>]*>", " ", markup).split()))


def page_text(folder):
    return plain_text((folder / "report.html").read_text(encoding="utf-8").split("<body>")[1])


def clinical_table(patients=120, seed=0, classes=2):
    """Age goes with the label and is blank for three patients. Stage is noise."""
    random = np.random.default_rng([seed, 1])
    table = make_table(patients, classes=classes, seed=seed)
    ages = random.normal(60 + 3 * table["label"], 8).round()
    ages[:3] = np.nan
    return table.assign(age=ages, stage=random.choice(["early", "late", "spread"], patients))
