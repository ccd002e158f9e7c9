"""What ComBat achieved: how well the features tell the site before and after it (tables/harmonisation.csv)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from featurekit.analyses.record import Analysis, Findings, Methods, Record, Supplement
from featurekit.analyses.wording import size_measures
from featurekit.errors import Note, counted
from featurekit.evaluation.intervals import REFIT_INFLATION, wald_interval
from featurekit.evaluation.ranks import mann_whitney
from featurekit.models.combat import LEAST_PATIENTS
from featurekit.models.harmonised import fit_combats, harmonise_dataset, harmonise_training
from featurekit.models.learner import Dataset
from featurekit.models.scaling import Standardise
from featurekit.report.formatting import joined, number
from featurekit.report.parts import Block, Paragraph, Row, Section, Table, Text
from featurekit.report.references import cite
from featurekit.study.combat_sites import patients_by_site
from featurekit.study.fitted import FittedStudy
from featurekit.validation.splits import Split

_CHANCE = 0.5
_NEIGHBOURS = 10
_LIMITS_OF_COMBAT = (
    "ComBat cannot tell a scanner from a mix of patients: where the outcome differs between sites, it also removes "
    "that part of the signal, and the predictions do not follow each site's own rate. The score within sites is the "
    "one to compare with a study without harmonisation."
)


class Harmonisation(Analysis):
    """The cross-validated AUCs with which the features tell the site, `before` and `after` harmonisation.

    Features that tell nothing stay within `margin` of 0.5. All three are None where training has one site.
    """

    key = "harmonisation"
    method: str
    patients_by_site: list[int]  # in training, the largest site first
    least_patients: int  # that a site must have
    neighbours: int  # training lesions that vote on a lesion's site
    before: float | None = None
    after: float | None = None
    margin: float | None = None

    @classmethod
    def compute(cls, study: FittedStudy) -> "Harmonisation | None":
        if not (study.fitted and (design := study.fitted.design).harmonised):
            return None
        return site_auc(design.dataset, study.primary.features, design.first_folds, study.seed)

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        largest, smallest = self.patients_by_site[0], self.patients_by_site[-1]
        sizes = f"{smallest} to {largest}" if smallest < largest else largest
        has_size = record.backbones and size_measures(record)
        text = joined(
            f"The features were harmonised between sites with parametric empirical-Bayes ComBat ({cite('combat')}), "
            "without covariates or a reference site, and without the outcome.",
            "Lesion size, beside the network's features, was left as it was." if has_size else "",
            "ComBat was fitted on the training patients of each fold, and for the final model on all of them "
            f"({counted(len(self.patients_by_site), 'site')} of {sizes} patients).",
            "The training patients' harmonised features were also centred at each site, so that the model could not "
            "learn a site's outcomes from what shrinkage leaves of its mean.",
            "At a site that training did not have, each patient was harmonised from that site's other patients, of "
            f"whom there had to be {self.least_patients - 1} or more.",
        )
        if self.after is not None:
            text += (
                " How well the features tell the site was measured on the first repeat's folds, as the mean AUC of "
                f"each site against the rest, by the votes of up to {self.neighbours} training lesions with the most "
                "similar standardised features (cosine similarity)."
            )
        summary = f"Features were harmonised between sites by ComBat ({cite('combat')}), fitted to training patients."
        return [Paragraph(Methods.MODEL, summary), Paragraph(Supplement.FEATURES, text)]

    def cautions(self, record: Record[Any]) -> list[Note]:
        return [Note(self.reading(), "caution")] if self.site_remains() else []

    def sections(self, record: Record[Any]) -> list[Section]:
        blocks: list[Block] = [Text(joined(self.reading(), _LIMITS_OF_COMBAT))]
        if self.after is not None:
            note = (
                "These AUCs are about the site, not the outcome. Features that tell nothing stay within about "
                f"{number(self.margin, 2)} of 0.5."
            )
            caption = "How well the features tell the site, before and after harmonisation."
            rows = [Row(["Before ComBat", self.before]), Row(["After ComBat", self.after])]
            blocks.append(
                Table("harmonisation", caption, ["Features", "AUC for telling the site"], rows, note, digits=2)
            )
        results = Paragraph(Findings.FURTHER, self.summary(), shows=blocks)
        return [Section("Do the features tell the site?", blocks, [results])]

    def site_remains(self) -> bool:
        """Whether the harmonised features still tell the site better than chance."""
        return self.after is not None and self.margin is not None and self.after > _CHANCE + self.margin

    def reading(self) -> str:
        """What the two AUCs mean, in a sentence or two."""
        if self.before is None or self.after is None or self.margin is None:
            return "Training has one site, so there is no site to tell. Other sites are brought to its scale."
        if self.site_remains():
            return "The features still tell the site, by more than the means and spreads that ComBat evens out."
        if self.after < _CHANCE - self.margin:
            return (
                "A value below 0.5 is no better than 0.5: it comes from estimating each site's correction on the "
                "training patients, and does not show that the sites are alike."
            )
        if self.before <= _CHANCE + self.margin:
            return "This check did not find the site in the features even before harmonisation."
        return "This check no longer finds the site, which does not prove that no trace of it is left."

    def summary(self) -> str:
        """The two AUCs, for a manuscript's Results."""
        if self.before is None or self.after is None:
            return "The training set had one site, to whose scale ComBat brought the other sites."
        remains = ", which was still above chance" if self.site_remains() else ""
        if self.after < _CHANCE:
            remains = f", which was no better than {_CHANCE}"
        return (
            f"The features identified the site with an AUC of {self.before:.2f} before ComBat and of {self.after:.2f} "
            f"after it{remains}."
        )


def site_auc(dataset: Dataset, name: str, first_repeat_splits: Sequence[Split], seed: int) -> Harmonisation:
    """How well a lesion's nearest training lesions tell its site, by the features `name` before and after ComBat.

    A linear model would prove nothing: once every site has the same mean it has nothing to learn, whatever else
    differs. Neighbours also notice differences in how the features go together.
    """
    samples = dataset.cohort_samples[np.union1d(first_repeat_splits[0].train, first_repeat_splits[0].test)]
    sizes = sorted(patients_by_site(samples.sites, samples.patients).values(), reverse=True)
    harmonisation = Harmonisation("combat", sizes, LEAST_PATIENTS, _NEIGHBOURS)
    before, after = [], []
    for split in first_repeat_splits:
        shuffled = np.random.default_rng([seed, split.fold]).permutation(split.train)  # so that ties favour no site
        training, test = dataset.of_rows(shuffled), dataset.of_rows(split.test)
        combats = fit_combats(training, [name])
        before.append(_site_pairs(training, test, name))
        after.append(_site_pairs(harmonise_training(combats, training), harmonise_dataset(combats, test), name))
    if np.sum(before, axis=0)[1].any():
        harmonisation.before = _mean_auc(before)
        harmonisation.after = _mean_auc(after)
        harmonisation.margin = _chance_margin(np.array(sizes))
    return harmonisation


def _site_pairs(training: Dataset, test: Dataset, name: str) -> np.ndarray:
    """For each site, the pairs of a test lesion there and one elsewhere that the votes order rightly, and all pairs."""
    features = training.features([name])
    scaling = Standardise.fit(features)
    known = scaling.apply(features.values) * scaling.gain
    new = scaling.apply(test.features([name]).values) * scaling.gain
    # By angle: by distance, the few lesions nearest the centre would be everyone's neighbours.
    likeness = new @ known.T / np.maximum(np.linalg.norm(known, axis=1), 1e-12)
    nearest = np.argsort(-likeness, axis=1, kind="stable")[:, : min(_NEIGHBOURS, len(known) // 2)]
    voters, test_sites = training.samples.sites[nearest], test.samples.sites
    counts = np.zeros((2, test.cohort_samples.sites.max() + 1))
    for site in np.unique(test_sites):
        votes = (voters == site).sum(axis=1)
        counts[:, site] = mann_whitney(test_sites == site, votes)
    return counts


def _mean_auc(pairs_by_fold: Sequence[np.ndarray]) -> float:
    """The mean AUC of each site against the rest, comparing only lesions of one fold."""
    ordered, pairs = np.sum(pairs_by_fold, axis=0)
    return float((ordered[pairs > 0] / pairs[pairs > 0]).mean())


def _chance_margin(sizes: np.ndarray) -> float:
    """Half the 95% range of that mean where the features tell nothing, by Mann and Whitney's variance."""
    total = sizes.sum()
    variances = (total + 1) / (12 * sizes * (total - sizes))
    # The sites' AUCs are not independent: of two sites they are the same.
    error = np.sqrt(variances.mean() / (len(sizes) - 1))
    return float(wald_interval(0, error * REFIT_INFLATION).high)
