"""The Methods that every study has, from its patients to its statistics.

Their words are in templates/, with a file for each heading of Methods and of the supplement, and one for each kind of
outcome. Other analyses add theirs.
"""

from typing import Any

import jinja2
import msgspec

from featurekit.analyses.characteristics import cohorts_table, time_unit
from featurekit.analyses.characteristics.cohorts import cohort_names, with_article
from featurekit.analyses.comparators import comparisons_on
from featurekit.analyses.display_names import SITE_NAME, images_name, level_name
from featurekit.analyses.performance import presenter_of
from featurekit.analyses.record import Analysis, Methods, Record, Supplement
from featurekit.analyses.wording import features_name, primary_name, size_measures, synthetic_remark
from featurekit.errors import counted
from featurekit.report.formatting import in_words, joined, with_indefinite_article
from featurekit.report.parts import Paragraph
from featurekit.report.references import backbone_reference, cite, is_from_imagenet

# The text is plain: whatever lays it out escapes it.
_environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__), undefined=jinja2.StrictUndefined)
_environment.filters |= {"counted": counted, "in_words": in_words}
_environment.globals |= {"cite": cite, "features_name": features_name, "is_from_imagenet": is_from_imagenet}


_SUPPLEMENT = (Supplement.PREPROCESSING, Supplement.FEATURES, Supplement.MODEL, Supplement.STATISTICS)
_MOST_SITES = 4  # that are named


class StudyMethods(Analysis):
    """The description of a study's design. It computes and stores nothing, since the record says it all."""

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        primary, presenter = record.primary, presenter_of(record)
        risks = [one for cohort in record.cohorts for one in presenter.risks(cohort)]
        values = msgspec.structs.asdict(record) | {
            "is_validation": record.is_validation,
            "is_cross_validated": record.is_cross_validated,
            "several_sites": record.several_sites,
            "any_within_sites": any(cohort.scope for cohort in record.cohorts),
            "any_permutation_test": any(cohort.scores.permutation_p for cohort in record.cohorts),
            "any_external": any(cohort.scores.source == "external" for cohort in record.cohorts),
            "several_lesions": any(one.counts.lesions > one.counts.patients for one in record.records),
            # An earlier release's results lack some of these, and so may a small cohort or one of many classes.
            "has_slope": any("calibration_slope" in cohort.scores.metrics for cohort in record.cohorts),
            "has_smooth_curve": any(one.curve for one in risks),
            "has_decision_curve": any(one.net_benefit for one in risks),
            "risk_subjects": list(dict.fromkeys(one.subject for one in risks)),
            "cohorts": _cohorts_with_sites(record),
            "further_cohorts": [cohort for cohort in record.cohorts if cohort != record.main_evaluation],
            "synthetic": synthetic_remark(record),
            "score_name": record.score_name,
            "metric": record.outcome.metric,
            "mark": record.mark_kind,
            "takes_ring": record.takes_ring,
            "size_measures": size_measures(record),
            "backbone": primary.backbone,
            "images_name": images_name(record),
            "model_name": with_indefinite_article(primary_name(record)),
            "learner_name": primary.kind.in_methods or primary.kind.title,
            "model_settings": record.model_settings,
            "time_unit": time_unit(record),
            "compared": [comparison.name for comparison in comparisons_on(record.main_evaluation)],
        }
        return [_paragraph(heading, record, values) for heading in (*Methods, *_SUPPLEMENT)]


def _cohorts_with_sites(record: Record[Any]) -> list[str]:
    """The name of each set of patients, with its sites."""
    names = [with_article(name) for one in record.records for name in cohort_names(one)]
    table = cohorts_table(record)
    if not (table and (row := next((row for row in table.characteristics if row.role == "site"), None))):
        return names
    for place, summary in enumerate(row.summaries):
        sites = [level_name(record, SITE_NAME, site) for site, share in zip(row.levels, summary.levels) if share.count]
        if sites:
            names[place] += f" (from {in_words(sites) if len(sites) <= _MOST_SITES else 'several sites'})"
    return names


def _paragraph(heading: Methods | Supplement, record: Record[Any], values: dict[str, Any]) -> Paragraph:
    """Fill in the template of one heading, in which `gap` marks what only the authors can say."""
    gaps: list[str] = []

    def gap(missing: str) -> str:
        gaps.append(missing)
        return ""

    def cite_backbone(backbone: str) -> str:
        if key := backbone_reference(backbone):
            return f"{features_name(backbone)} ({cite(key)})"
        return backbone + gap(f"A reference for {backbone}.")

    values = values | {"gap": gap, "cite_backbone": cite_backbone}
    outcome_part = _environment.get_template(f"{record.outcome.kind}.txt").make_module(values)
    template = _environment.get_template(f"{type(heading).__name__}/{heading.name}.txt".lower())
    written = template.render(values, outcome_part=outcome_part)
    return Paragraph(heading, joined(*(line.strip() for line in written.splitlines())), gaps)
