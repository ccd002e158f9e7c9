"""Gathering what the analyses say into a report with its manuscript, and into the text for the terminal."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any

from featurekit.analyses.abstract import abstract_of, key_points
from featurekit.analyses.answer import answer_for, cautions
from featurekit.analyses.models_by_cohort import at_a_glance
from featurekit.analyses.performance import presenter_of
from featurekit.analyses.record import Analysis, Findings, Methods, Record, Supplement
from featurekit.analyses.sample_size import SampleSize
from featurekit.analyses.wording import primary_name
from featurekit.errors import counted, listed
from featurekit.report.formatting import capitalised, joined
from featurekit.report.parts import Block, Chapter, Manuscript, Paragraph, Report, Section, SideBySide, Text
from featurekit.report.terminal import table_text

_FURTHER_NOTES = "The report has further notes on how the data were read. State here any that bear on the result."
_MOST_NOTES = 3  # in the terminal


def report_of(record: Record[Any]) -> Report:
    """Gather the analyses' sections behind the answer, for the page."""
    presenter = presenter_of(record)
    sections = [section for analysis in record.analyses for section in analysis.sections(record)]
    sections.sort(key=lambda section: section.chapter)
    if details := [place for place, section in enumerate(sections) if section.chapter is Chapter.DETAILS]:
        scope = Text("All of this is from the training patients." if record.test else "", "quiet")
        sections.insert(details[0], Section("Behind the scores", [scope]))
    opening: list[Block] = [
        Text("\n".join(answer_for(record)), "answer"),
        SideBySide(at_a_glance(record)),
        *(Text(note.text, "caution") for note in cautions(record)),
        *(Text(note.text, "note") for note in record.notes),
    ]
    return Report(
        presenter.title,
        f"{capitalised(primary_name(record))} · {presenter.convention}",
        opening,
        sections,
        manuscript_of(record),
        appendix=[block for analysis in record.analyses for block in analysis.appendix(record)],
    )


def manuscript_of(record: Record[Any]) -> Manuscript:
    """Gather the analyses' paragraphs into one paper, for a study and any validations that its record has."""
    speakers: list[tuple[Analysis, Record[Any]]] = [(analysis, record) for analysis in record.analyses]
    speakers += [(analysis, one) for one in record.validations for analysis in one.analyses if analysis.of_each_cohort]
    paragraphs = []
    for analysis, one in speakers:
        paragraphs += analysis.methods(one)
        paragraphs += [paragraph for section in analysis.sections(one) for paragraph in section.results]
    paragraphs += map(_remarks, record.records)
    limitations = [note.text for one in record.records for note in cautions(one)]
    if (size := record.find(SampleSize)) and size.is_too_small:
        limitations.append("The training set is small for the model, and penalisation does not make it stable.")
    if not any(cohort.scores.source == "external" for cohort in record.cohorts):
        limitations.append("No cohort that was scored is known to be external.")
    return Manuscript(
        max(one.created for one in record.records),
        abstract_of(record),
        key_points(record),
        methods=_joined_by_heading(_under(Methods, paragraphs)),
        results=_under(Findings, paragraphs),
        limitations=list(dict.fromkeys(limitations)),
        supplement=_under(Supplement, paragraphs),
    )


def overview(record: Record[Any]) -> str:
    """A study's results for one screen of the terminal: its answer, its models and its cautions."""
    presenter, counts = presenter_of(record), record.counts
    heading = [f"{presenter.title}; {presenter.convention}", f"Primary model: {primary_name(record)}"]
    if counts.excluded:
        heading.append(
            "Left out: " + listed(f"{counted(one.count, 'lesion')} ({one.reason})" for one in counts.excluded)
        )
    remarks = [f"Caution: {note.text}" for note in cautions(record)]
    remarks += [f"Note: {note.text}" for note in record.notes[:_MOST_NOTES]]
    if further := len(record.notes[_MOST_NOTES:]):
        remarks.append(f"The report has {counted(further, 'further note')}.")
    parts = ["\n".join(lines) for lines in (heading, answer_for(record), remarks)]
    parts.insert(2, table_text(at_a_glance(record)[0]))
    return "\n\n".join(filter(None, parts))


def _remarks(record: Record[Any]) -> Paragraph:
    """What the cautions and notes of one study or validation say that belongs in a paper."""
    text = joined(*(note.paper for note in (*cautions(record), *record.notes) if note.kind != "synthetic"))
    if text and record.number:
        text = f"{record.main_evaluation.title}: {text}"
    return Paragraph(Findings.REMARKS, text, [] if all(note.paper for note in record.notes) else [_FURTHER_NOTES])


def _under(headings: type[StrEnum], paragraphs: Iterable[Paragraph]) -> list[Paragraph]:
    """The paragraphs of one part of the paper that have something new to say, in the order of its headings."""
    chosen = [one for one in paragraphs if isinstance(one.heading, headings) and (one.text or one.gaps)]
    distinct = [one for place, one in enumerate(chosen) if one.shows or one not in chosen[:place]]
    return sorted(distinct, key=lambda paragraph: list(headings).index(headings(paragraph.heading)))


def _joined_by_heading(paragraphs: Sequence[Paragraph]) -> list[Paragraph]:
    """One paragraph for each heading."""
    by_heading: dict[str, list[Paragraph]] = defaultdict(list)
    for paragraph in paragraphs:
        by_heading[paragraph.heading].append(paragraph)
    return [
        replace(
            parts[0],
            text=joined(*(part.text for part in parts)),
            gaps=list(dict.fromkeys(gap for part in parts for gap in part.gaps)),
            shows=[block for part in parts for block in part.shows],
        )
        for parts in by_heading.values()
    ]
