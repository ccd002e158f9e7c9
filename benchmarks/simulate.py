"""Do the interval, the p-value, the gains and the corrected winner keep their promises? On simulated feature tables.

    python benchmarks/simulate.py [TABLES [WINNER_TABLES [SITE_TABLES [AGE_TABLES]]]]

Each table has 60 to 200 patients, in half of the tables with several alike lesions each. The truth is the saved
model's score on 6,000 fresh patients. The study's own jobs and statistics run; only its files are left out.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from featurekit import parallel
from featurekit.analyses.comparators import compare_with_simpler
from featurekit.analyses.model_grid import best_classifier
from featurekit.analyses.wording import above_chance
from featurekit.cohort.lesions import Cohort, Lesion
from featurekit.configuration import configure
from featurekit.extractors.features import COVARIATES, TABLE, Features
from featurekit.extractors.simple_features import simple_features
from featurekit.models.learner import Dataset
from featurekit.models.specs import ModelSpec, Role
from featurekit.outcomes.classes import Classes
from featurekit.settings import COMBINED, MANIFEST, PAPER_CLASSIFIERS
from featurekit.steps import apply_steps
from featurekit.study.hybrid import learners_for
from featurekit.study.subjects import Subjects
from featurekit.validation.cross_validate import cross_validate, gather_predictions
from featurekit.validation.differences import score_difference
from featurekit.validation.permutation import refitted_p_value
from featurekit.validation.splits import fold_splits

OUTCOME = Classes.of("labels", ("0", "1"), {"0": ["0"], "1": ["1"]})
AGE_SLOPE = 0.07  # log odds a year
PRIMARY = ModelSpec(TABLE, role=Role.PRIMARY)


class Study:
    """A study of a table, with the default settings."""

    def __init__(self, lesions, X, seed, ages=None):
        self.settings = configure("run", MANIFEST, {"workers": 1, "seed": seed})
        subjects = Subjects(Cohort(tuple(lesions)), OUTCOME)
        features = {TABLE: Features.single_block(X), **simple_features(subjects.cohort, {})}
        if ages is not None:
            features[COVARIATES] = Features.single_block(ages[:, None], ["age"])
        self.dataset = Dataset.whole(OUTCOME, subjects.samples, features)
        self.final = subjects.final_split()

    def learners(self, specs):
        return learners_for(self.dataset, self.settings, specs)

    def folds(self, repeats):
        validation = self.settings.validation
        return fold_splits(self.dataset.samples, self.final.train, validation.folds, repeats, validation.seed)

    def fit(self, specs, splits):
        plan = [(learner, split) for split in splits for learner in self.learners(specs)]
        saved = [(spec, self.final) for spec in specs]
        with tempfile.TemporaryDirectory() as folder:
            return cross_validate(self.dataset, plan, Path(folder), self.settings.runtime, saved)

    def predictions(self, specs, repeats=None):
        folds = self.folds(repeats or self.settings.validation.repeats)
        fits = self.fit(specs, folds)
        return [gather_predictions(fits, spec, folds, self.dataset.samples) for spec in specs]

    def apply(self, spec, X):
        """The saved model's probabilities of the positive class, and its calls."""
        model = self.fit([spec], [self.final])[spec, self.final].model
        _, probabilities, calls = apply_steps(model.steps, X).T
        return probabilities, calls

    def permutation_p(self):
        (learner,) = self.learners([PRIMARY])
        folds, settings = len(self.folds(repeats=1)), self.settings
        with tempfile.TemporaryDirectory() as folder:
            return refitted_p_value(self.dataset, learner, folds, settings.validation, Path(folder), settings.runtime)


def world(random, signal):
    """A function that draws patients: their features, labels and IDs."""
    width, factors = int(random.choice([20, 100, 400])), int(random.integers(3, 15))
    loadings = random.normal(size=(factors, width)) * (random.random((factors, width)) < 0.4)
    shift = random.normal(size=factors)
    shift *= signal * random.uniform(0.5, 2.5) / np.linalg.norm(shift)
    share, several, mixed, skewed = random.uniform(0.25, 0.5), *(random.random(3) < 0.5)

    def draw(count):
        patients = np.repeat(np.arange(count), 1 + several * random.poisson(0.6, count))
        y = (random.random(count) < share)[patients]
        y = np.where(mixed * (random.random(len(y)) < 0.25), random.random(len(y)) < share, y)
        latent = 0.8 * random.normal(size=(count, factors))[patients] + 0.6 * random.normal(size=(len(y), factors))
        noise = random.normal(size=(count, width))[patients] + random.normal(size=(len(y), width))
        X = (latent + y[:, None] * shift) @ loadings + noise
        return np.exp(X / 3) if skewed else X, y.astype(int), patients

    return draw


def study_and_fresh_patients(number, signal):
    random = np.random.default_rng([number, signal, 1])
    draw = world(random, signal)
    X, y, patients = draw(int(random.integers(60, 201)))
    lesions = tuple(Lesion(f"{p:03}", str(at), at, str(c)) for at, (p, c) in enumerate(zip(patients, y)))
    return Study(lesions, X, number), draw(6000)


def headline(job):
    number, signal = job
    study, (X, y, _) = study_and_fresh_patients(number, signal)
    auc = OUTCOME.estimate(study.predictions([PRIMARY])[0], number)
    truth = roc_auc_score(y, study.apply(PRIMARY, X)[0])
    rejected = not signal and study.permutation_p() < 0.05
    return auc.low <= truth <= auc.high, auc.estimate - truth, auc.high - auc.low, rejected


def picked(number):
    study, (X, y, _) = study_and_fresh_patients(number, number % 4 > 0)
    specs = [ModelSpec(TABLE, name) for name in PAPER_CLASSIFIERS]
    predictions = study.predictions(specs, repeats=1)
    corrected = best_classifier(OUTCOME, dict(zip(specs, predictions)), number)
    best = PAPER_CLASSIFIERS.index(corrected.classifier)
    corrected_f1, corrected_auc = corrected.corrected_f1, corrected.corrected_auc
    raw = OUTCOME.point_scores(predictions[best])
    probabilities, calls = study.apply(specs[best], X)
    f1, auc = f1_score(y, calls), roc_auc_score(y, probabilities)
    return raw["f1"] - f1, corrected_f1.estimate - f1, raw["auc"] - auc, corrected_auc.estimate - auc


def site_only_study(number):
    """The site shifts the features, the patients' age and the share of each class. Nothing else tells the label."""
    random = np.random.default_rng([number, 2])
    X, _, patients = world(random, signal=False)(int(random.integers(60, 201)))
    count, site_count = patients.max() + 1, random.choice([2, 2, 3, 5, 12, 40])
    sites = random.integers(site_count, size=count)
    shares = np.linspace(0.2, 0.75, site_count)
    y = random.random(count) < shares[sites]
    ages = random.normal(65, 6, site_count)[sites] + random.normal(0, 8, count)
    X = X + X.std(axis=0) * random.normal(size=(site_count, X.shape[1]))[sites[patients]]
    lesions = tuple(
        Lesion(f"{p:03}", str(at), at, str(int(y[p])), site=f"site {sites[p]}") for at, p in enumerate(patients)
    )
    return Study(lesions, X, number, ages.round(1)[patients])


def site_only(number):
    """Whether the AUC is above chance across sites and within them, and whether any gain's interval is above 0."""
    study = site_only_study(number)
    names = [name for name in (*study.dataset.cohort_features, COMBINED) if name != TABLE]
    model, *comparators = study.predictions([PRIMARY, *map(PRIMARY.as_comparator, names)])
    comparisons = compare_with_simpler(OUTCOME, model, dict(zip(names, comparators)), number)
    return (
        above_chance(OUTCOME.estimate(model, number), OUTCOME.metric),
        above_chance(OUTCOME.estimate(model, number, within_sites=True), OUTCOME.metric),
        any(comparison.gain.low > 0 for comparison in comparisons),
    )


def age_only(number):
    """Age alone tells the label, and in every other table the features show the age.

    Whether the intervals of the age's and the image score's odds ratios hold the truth, whether the latter lies above
    1, and whether the features are said to add to the age.
    """
    random = np.random.default_rng([number, 3])
    X, _, patients = world(random, signal=False)(int(random.integers(60, 201)))
    ages = random.normal(65, 10, patients.max() + 1).round(1)
    y = random.logistic(size=len(ages)) < AGE_SLOPE * (ages - 68)
    X = X + number % 2 * np.outer((ages[patients] - 65) / 20, X.std(axis=0) * random.normal(size=X.shape[1]))
    lesions = tuple(Lesion(f"{p:03}", str(at), at, str(int(y[p]))) for at, p in enumerate(patients))
    study = Study(lesions, X, number, ages[patients])
    combined, covariates = map(PRIMARY.as_comparator, (COMBINED, COVARIATES))
    age, score = study.fit([combined], [study.final])[combined, study.final].model.facts["effects"]["terms"]
    return (
        age["slope"]["low"] <= AGE_SLOPE * age["unit"] <= age["slope"]["high"],
        score["slope"]["low"] <= 0 <= score["slope"]["high"],
        score["slope"]["low"] > 0,
        score_difference(OUTCOME, *study.predictions([combined, covariates]), number).low > 0,
    )


def means(job, items):
    with parallel.on_processes(job, items, parallel.worker_count()) as results:
        return np.mean(list(results), axis=0)


if __name__ == "__main__":
    given = [int(count) for count in sys.argv[1:]]
    tables, winner_tables, site_tables, age_tables = given + [500, 100, 150, 300][len(given) :]
    if age_tables:
        line = "Only age matters: its ratio covered {:.1%}; the score's {:.1%}, above 1 in {:.1%}; a gain {:.1%}"
        print(line.format(*means(age_only, range(age_tables))))
    if site_tables:
        across, within, gained = means(site_only, range(site_tables))
        print(
            f"Only the site matters: above chance across sites {across:.1%}, within {within:.1%}; a gain {gained:.1%}"
        )
    for signal in (True, False) if tables else ():
        covered, bias, width, rejected = means(headline, [(number, signal) for number in range(tables)])
        tail = "" if signal else f", p < 0.05 in {rejected:.1%}"
        print(f"Signal {signal}: covered {covered:.1%}, bias {bias:+.3f}, width {width:.2f}{tail}")
    if winner_tables:
        print(
            "Winner less truth: F1 {:+.3f}, corrected {:+.3f}; AUC {:+.3f}, corrected {:+.3f}".format(
                *means(picked, range(winner_tables))
            )
        )
