"""The headline beside simpler models, other sites and the rest of the grid."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from featurekit.evaluation.intervals import Estimate
from featurekit.evaluation.samples import Predictions
from featurekit.extractors.features import COMBINED, COVARIATES, IMAGES, PHASES, SCANNER, SITE, SIZE, SLICES, THICKNESS
from featurekit.models.learner import Candidate
from featurekit.outcomes.base import Outcome
from featurekit.outcomes.classes.scores import f1_draws
from featurekit.results.record import Best, Comparison, ModelRow, SiteScore, Winner
from featurekit.settings import PAPER_CLASSIFIERS
from featurekit.validation.comparisons import corrected_winner, gain, gain_over_site

_SHORTCUTS = {
    SITE: "The site alone predicts the outcome ({metric} {score}), so a model can score by recognising the scanner. "
    "Every score across sites includes that. Quote the {metric} within sites.",
    PHASES: "The set of phases that were acquired predicts the outcome by itself ({metric} {score}), so a model can "
    "score by noticing what is missing. Check the result on patients who have all phases.",
    SLICES: "The number of slices predicts the outcome by itself ({metric} {score}), so part of the score may come "
    "from how much was scanned or outlined, and not from what the images show.",
    SCANNER: "The scanner alone predicts the outcome ({metric} {score}), so a model can score by recognising the "
    "scanner, and not the disease. Check the result on the patients of one scanner.",
    THICKNESS: "The thickness or spacing of the slices alone predicts the outcome ({metric} {score}), so a model can "
    "score by recognising the protocol, and not the disease. Check the result at one slice thickness.",
}
#: Sites differ in these, so across sites they would only repeat what is found for the site.
_JUDGED_WITHIN_SITES = (SCANNER, THICKNESS)


def compare_with_simpler(
    outcome: Outcome, headline: Predictions, rivals: Mapping[str, Predictions], seed: int, *, with_curves: bool = True
) -> tuple[list[Comparison], list[str]]:
    """The comparisons, and a sentence for each rival that is a shortcut to the outcome."""
    comparisons, findings = [], []
    metric, several_sites = outcome.metric, headline.samples.several_sites
    for name, rival in rivals.items():
        score = outcome.estimate(rival, seed)
        if name == SITE and several_sites:
            by_definition = Estimate(metric.chance, metric.chance, metric.chance)
            comparisons.append(Comparison(name, score, gain_over_site(outcome, headline, seed), by_definition))
        else:
            model, baseline = (rival, rivals[COVARIATES]) if name == COMBINED else (headline, rival)
            within = outcome.estimate(rival, seed, within_sites=True) if several_sites else None
            comparisons.append(Comparison(name, score, gain(outcome, model, baseline, seed), within))
        comparisons[-1].roc = outcome.roc(rival) if with_curves else None
        if name == SIZE and IMAGES in rivals:
            comparisons[-1].gain_of_images = gain(outcome, rivals[IMAGES], rival, seed)
        judged, scope = score, ""
        if name in _JUDGED_WITHIN_SITES and several_sites and within:
            judged, scope = within, " within sites"
        if name in _SHORTCUTS and judged.low > metric.chance:
            findings.append(_SHORTCUTS[name].format(metric=metric.title, score=f"{judged.estimate:.2f}{scope}"))
    return comparisons, findings


def site_scores(
    outcome: Outcome,
    headline: Predictions,
    left_out: Mapping[int, Predictions],
    names: Sequence[str],
    groups: np.ndarray,
    seed: int,
    rivals: Mapping[str, Predictions],
) -> list[SiteScore]:
    """`left_out` has, by site, the predictions of a model trained on the others; `groups` is the whole cohort's.

    Each site that can be scored is also compared with the `rivals`.
    """

    def score(predictions: Predictions | None) -> Estimate | None:
        if predictions is None or not outcome.can_score(predictions.samples.targets):
            return None
        return outcome.site_estimate(predictions, seed)

    rows = []
    for site in np.unique(headline.samples.sites):
        here = headline.samples.sites == site
        at_site = headline[here]
        lesions = np.bincount(groups[at_site.rows], minlength=groups.max() + 1).tolist()
        row = SiteScore(names[site], lesions, score(at_site), score(left_out.get(site)))
        if row.score:
            rivals_here = {name: rival[here] for name, rival in rivals.items()}
            row.comparisons = compare_with_simpler(outcome, at_site, rivals_here, seed, with_curves=False)[0]
        rows.append(row)
    return rows


def model_rows(outcome: Outcome, grid: Mapping[Candidate, Predictions]) -> list[ModelRow]:
    """In the order in which the models were declared, since a ranking invites quoting its top row."""
    rows = []
    for candidate, predictions in grid.items():
        row = candidate._asdict() | outcome.point_scores(predictions)
        if predictions.samples.several_sites:
            row[f"within_{outcome.metric.key}"] = outcome.score(predictions, within_sites=True)
        rows.append(row)
    return rows


def best(outcome: Outcome, grid: Mapping[Candidate, Predictions], seed: int) -> Best | None:
    """Of all the models, by the leading metric, which with several sites is that within them."""
    if len(grid) < 2:
        return None
    models = list(grid.values())
    within_sites = models[0].samples.several_sites
    if math.isnan(outcome.score(models[0], within_sites=within_sites)):
        return None
    draws, patients = (
        partial(outcome.draws, within_sites=within_sites),
        outcome.support(models[0], within_sites=within_sites),
    )
    place, (corrected,) = corrected_winner(models, [draws], patients, seed)
    return Best(*list(grid)[place], outcome.score(models[place], within_sites=within_sites), corrected)


def winner(outcome: Outcome, grid: Mapping[Candidate, Predictions], seed: int) -> Winner | None:
    """Of the paper's classifiers, by F1, as the paper picks."""
    rivals = [candidate for candidate in grid if candidate.classifier in PAPER_CLASSIFIERS]
    if len(rivals) < 2:
        return None
    models = [grid[candidate] for candidate in rivals]
    place, (f1, auc) = corrected_winner(models, [f1_draws, outcome.draws], outcome.support(models[0]), seed)
    return Winner(*rivals[place], f1, auc)
