"""A draft of the structured abstract and of the key points, from the stored numbers."""

from typing import Any

from featurekit.analyses.characteristics import cohorts_table
from featurekit.analyses.characteristics.cohorts import cohort_names, cohort_sentences, with_article
from featurekit.analyses.characteristics.flow import set_sizes
from featurekit.analyses.clinical_effects import ClinicalEffects
from featurekit.analyses.display_names import column_name, images_name
from featurekit.analyses.models_by_cohort import in_brief
from featurekit.analyses.performance import presenter_of, score_sentence, why_no_test_score
from featurekit.analyses.performance.risks import net_benefit_finding
from featurekit.analyses.record import Evaluation, Record
from featurekit.analyses.wording import clinical_variables_sentence, primary_name, synthetic_remark
from featurekit.report.formatting import capitalised, in_words, joined, known, p_value, with_ci, with_indefinite_article
from featurekit.report.parts import Paragraph

_DESIGN = "Whether the study was retrospective or prospective, its setting and dates, and the reference standard."


def abstract_of(record: Record[Any]) -> list[Paragraph]:
    """The abstract under its four headings, of which the first and the last are the authors' to write."""
    table = cohorts_table(record)
    results = cohort_sentences(record, table, "")[:1] if table else []
    for cohort in record.cohorts:
        p = cohort.scores.permutation_p
        results.append(score_sentence(cohort, "" if p is None else f"permutation {p_value(p)}"))
        if cohort in record.leading_cohorts and known(cohort.scores.score):
            results += [f"{capitalised(presenter_of(cohort.record).in_practice(cohort.scores))}.", in_brief(cohort)]
            results += [
                f"{capitalised(clause)}." for clause in presenter_of(cohort.record).miscalibration(cohort.scores)
            ]
    results += [why_no_test_score(record.outcome)] if record.evaluations[0].is_unscored else []
    return [
        Paragraph("Objectives", "", ["The clinical question."]),
        Paragraph("Methods", joined(synthetic_remark(record), _design(record), _on_comparisons(record)), [_DESIGN]),
        Paragraph("Results", joined(*results)),
        Paragraph("Conclusion", "", ["What follows from these results, and no more."]),
    ]


def key_points(record: Record[Any]) -> list[str]:
    """How well the model did, whether a simpler one did as well, and whether it could be acted on."""
    cohorts = [cohort for cohort in record.leading_cohorts if known(cohort.scores.score)]
    presenter, model = presenter_of(record), with_indefinite_article(primary_name(record))
    scores = [f"{with_ci(one.score, 2)}{one.scope} {one.place}" for one in cohorts if known(one.score)]
    article = "an" if presenter.score_title.startswith(("AUC", "R²")) else "a"
    points = [
        f"{capitalised(model)} had {article} {presenter.score_title} of {in_words(scores)}." if scores else "",
        joined(*(in_brief(cohort, cohort.place) for cohort in cohorts)),
        joined(*map(_on_use, cohorts)),
    ]
    return [point for point in points if point]


def _design(record: Record[Any]) -> str:
    presenter, model = presenter_of(record), with_indefinite_article(primary_name(record))
    task = joined(f"to {presenter.purpose}", images_name(record) and f"on {images_name(record)}")
    sets = [(name, size) for one in record.records for name, size in zip(cohort_names(one), set_sizes(one))]
    held_out = [f"{with_article(name)} ({size})" for name, size in sets]
    if record.is_validation:
        return f"An existing model {task}, {model}, was applied unchanged to {held_out[0]}."
    steps = [f"assessed by {record.headline.folds}-fold cross-validation"] if record.is_cross_validated else []
    steps += [f"applied unchanged to {in_words(held_out[1:])}"] if held_out[1:] else []
    return f"A model {task} was developed in {sets[0][1]}. It was {model}, and was {' and '.join(steps)}."


def _on_comparisons(record: Record[Any]) -> str:
    variables = [column_name(record, covariate.name) for covariate in record.get(ClinicalEffects).covariates]
    return joined(
        clinical_variables_sentence(variables),
        "Simpler models were compared with it by unadjusted paired tests."
        if any(map(in_brief, record.cohorts))
        else "",
    )


def _on_use(cohort: Evaluation) -> str:
    presenter = presenter_of(cohort.record)
    clauses = [*presenter.miscalibration(cohort.scores), *map(net_benefit_finding, presenter.risks(cohort))]
    clause = next(filter(None, clauses), presenter.in_practice(cohort.scores))
    return f"{capitalised(cohort.place)}, {clause}."
