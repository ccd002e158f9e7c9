"""A study's answer in a few sentences, and the cautions beside it, for the terminal and the top of the report."""

from typing import Any

from featurekit.analyses.models_by_cohort import in_brief
from featurekit.analyses.performance import against_chance, presenter_of, score_sentence, why_no_test_score
from featurekit.analyses.record import Record
from featurekit.errors import Note
from featurekit.report.formatting import capitalised, known


def answer_for(record: Record[Any]) -> list[str]:
    """The three sentences that open a report, on the patients by whom the model is judged.

    They say how good the model is, whether that is chance, and whether something simpler does as well.
    """
    cohort = record.leading_cohorts[0]
    sentences = [why_no_test_score(record.outcome)] if record.evaluations[0].is_unscored else []
    sentences += [score_sentence(cohort, with_size=True), against_chance(record, cohort.scores)]
    if known(cohort.scores.score):
        sentences.append(in_brief(cohort) or f"{capitalised(presenter_of(record).in_practice(cohort.scores))}.")
    return [sentence for sentence in sentences if sentence][:3]


def cautions(record: Record[Any]) -> list[Note]:
    """The warnings beside the answer: those of the analyses, and one on earlier studies of these patients."""
    notes = [note for analysis in record.analyses for note in analysis.cautions(record)]
    if earlier := record.earlier_studies:
        studies = "1 earlier study" if earlier == 1 else f"{earlier} earlier studies"
        text = (
            f"The output folder holds {studies} of this cohort, with other questions or settings. The best of "
            "several tries looks better than it is, so report them all."
        )
        notes.append(Note(text, "caution"))
    return notes
