"""The score at each site, and with that site left out of training (tables/sites.csv, site-comparisons.csv)."""

from typing import Any, Self

import msgspec
import numpy as np

from featurekit.analyses.comparators import (
    Comparison,
    compare_with_simpler,
    comparisons_on,
    contrast_header,
    contrasts_of,
)
from featurekit.analyses.display_names import SITE_NAME, level_name
from featurekit.analyses.record import Analysis, Findings, Methods, Record
from featurekit.analyses.wording import group_names, paired_test_sentences
from featurekit.evaluation.intervals import FEWEST_FOR_AN_ERROR, UNKNOWN, Estimate
from featurekit.evaluation.samples import Predictions
from featurekit.extractors.features import SITE
from featurekit.extractors.simple_features import site_names
from featurekit.outcomes.base import SCORE_FIELDS
from featurekit.report.formatting import CI, capitalised, in_words, joined, known, number, with_ci
from featurekit.report.parts import Block, Cell, Folded, Paragraph, Row, Section, Table
from featurekit.study.fitted import FittedStudy, Scheme

_MOST_COUNTED = 4  # groups that get a column each
_MOST_SITES = 6  # in a sentence


class SiteScore(msgspec.Struct, rename=SCORE_FIELDS):
    """The primary model's score at one site. It is None where the site lacks some kind of patient."""

    site: str
    lesions: list[int]  # by group
    score: Estimate | None
    left_out_score: Estimate | None  # of a model that was trained on the other sites
    comparisons: list[Comparison] = []  # in a validation


class Sites(Analysis, rename=SCORE_FIELDS):
    """The primary model's score within sites, and at each of them."""

    key = "sites"
    of_each_cohort = True
    within_score: Estimate
    by_site: list[SiteScore]

    @classmethod
    def compute(cls, study: FittedStudy) -> Self | None:
        outcome, primary, fitted = study.outcome, study.main.primary, study.fitted
        if not primary.samples.several_sites:
            return None
        splits = fitted.design.left_out_sites if fitted else ()
        left_out = {split.fold: fitted.predictions(study.primary, [split]) for split in splits if fitted}
        names, groups = sorted(set(site_names(study.cohort))), outcome.display_groups(study.samples.targets)[1]

        def score(predictions: Predictions | None) -> Estimate | None:
            if predictions is None or not outcome.can_score(predictions.samples.targets):
                return None
            return outcome.site_estimate(predictions, study.seed)

        rows = []
        for site in np.unique(primary.samples.sites):
            here = primary.samples.sites == site
            lesions = np.bincount(groups[primary.rows[here]], minlength=groups.max() + 1).tolist()
            row = SiteScore(names[site], lesions, score(primary[here]), score(left_out.get(site)))
            if row.score and study.main.scheme is Scheme.VALIDATION:
                comparators = {name: made[here] for name, made in study.main.comparators.items()}
                row.comparisons = compare_with_simpler(
                    outcome, primary[here], comparators, study.seed, with_curves=False
                )
            rows.append(row)
        return cls(outcome.estimate(primary, study.seed, within_sites=True), rows)

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        text = (
            "For internal-external validation, the model was also trained without each site in turn and scored on it, "
            "where the other sites' patients allowed that."
        )
        return [Paragraph(Methods.VALIDATION, text)] if any(site.left_out_score for site in self.by_site) else []

    def sections(self, record: Record[Any]) -> list[Section]:
        compared = Folded("Would something simpler do at each site?", [self._comparisons_table(record)])
        blocks: list[Block] = [self._table(record), compared]
        return [Section("Sites", blocks, [Paragraph(Findings.SUBGROUPS, self._sentences(record), shows=blocks)])]

    def _table(self, record: Record[Any]) -> Table:
        title, groups = record.outcome.metric.title, group_names(record)
        with_left_out = any(site.left_out_score for site in self.by_site)
        few_groups = len(groups) <= _MOST_COUNTED
        count_header = [f"Lesions: {group}" for group in groups] if few_groups else [f"Lesions: {', '.join(groups)}"]
        header = ["Site", *count_header, f"{title} (95% CI)"]
        if with_left_out:
            header.append(f"{title} when trained on the other sites (95% CI)")
        rows = []
        for site in self.by_site:
            counts = site.lesions if few_groups else [", ".join(map(str, site.lesions))]
            cells: list[Cell] = [_name(record, site), *counts, site.score or UNKNOWN]
            if with_left_out:
                cells.append(site.left_out_score or UNKNOWN)
            rows.append(Row(cells))
        is_complete = all(site.score and (site.left_out_score or not with_left_out) for site in self.by_site)
        note = joined("" if is_complete else "A score is n/a where there were too few patients of some kind.", CI)
        cohort = record.main_evaluation
        return Table(f"{cohort.prefix}sites", f"Performance at each site, {cohort.place}.", header, rows, note)

    def _comparisons_table(self, record: Record[Any]) -> Table | None:
        contrasts = [
            (_name(record, site), contrast)
            for site in self.by_site
            if site.score
            for contrast in contrasts_of(record, site.score, site.comparisons)
        ]
        if not contrasts:
            return None
        return Table(
            f"{record.main_evaluation.prefix}site-comparisons",
            f"Comparison with simpler models at each site, {record.main_evaluation.place}.",
            ["Site", *contrast_header(record.outcome.metric.title)],
            [Row([site, *contrast.cells()]) for site, contrast in contrasts],
            joined(paired_test_sentences(contrast.difference for _, contrast in contrasts), CI),
        )

    def _sentences(self, record: Record[Any]) -> str:
        title, place = record.outcome.metric.title, capitalised(record.main_evaluation.place)
        if not known(self.within_score):
            return f"{place}, too few {record.outcome.terms.comparable_patients} shared a site for any {title} there."
        # The table has the others too, beside the counts that show how little their scores mean.
        large = [site for site in self.by_site if _support(record, site) >= FEWEST_FOR_AN_ERROR]
        scores = {_name(record, site): site.score for site in large}
        left_out = {_name(record, site): site.left_out_score for site in large}
        alone = [one.score for one in comparisons_on(record.main_evaluation) if one.name == SITE and known(one.score)]
        return joined(
            f"{place}, the {title} {_at_sites(scores) or 'could not be estimated well at any single site'}.",
            "The other sites were too small for a useful estimate." if 0 < len(large) < len(self.by_site) else "",
            *(f"Across sites, the site alone gave {with_ci(score, 2)}." for score in alone),
            _at_sites(left_out) and f"With each site left out of training, the model's {title} {_at_sites(left_out)}.",
        )


def _support(record: Record[Any], site: SiteScore) -> int:
    """The lesions that a site's score rests on: those of its rarest class, those with the event, or all."""
    if record.outcome.continuous:
        return sum(site.lesions)
    return site.lesions[-1] if record.outcome.censored else min(site.lesions)


def _name(record: Record[Any], site: SiteScore) -> str:
    return level_name(record, SITE_NAME, site.site)


def _at_sites(by_site: dict[str, Estimate | None]) -> str:
    """The known scores as the end of a sentence, which gives only their range if they are many."""
    scores = {site: score for site, score in by_site.items() if score and known(score)}
    if len(scores) <= _MOST_SITES:
        return f"was {in_words(f'{with_ci(score, 2)} at {site}' for site, score in scores.items())}" if scores else ""
    estimates = [score.estimate for score in scores.values()]
    return f"ranged from {number(min(estimates), 2)} to {number(max(estimates), 2)} over the sites"
