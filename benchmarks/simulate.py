"""Do the interval, the p-value and the corrected winner keep their promises? On simulated feature tables.

    python benchmarks/simulate.py [TABLES [WINNER_TABLES]]

Each table has 60 to 200 patients, in half of the tables with several alike lesions each. The truth is the saved
model's score on 6,000 fresh patients. The study's own jobs and statistics run; only its files are left out.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from featurekit import parallel
from featurekit.cohort.lesions import Cohort, Lesion
from featurekit.cohort.tasks import Task
from featurekit.evaluation import intervals
from featurekit.evaluation.scores import corrected_winner, point_scores
from featurekit.settings import PAPER_CLASSIFIERS, Settings
from featurekit.study import plan
from featurekit.study.hybrid import Hybrid
from featurekit.study.inputs import Source
from featurekit.study.jobs import Job
from featurekit.study.output import Output
from featurekit.study.subjects import Subjects

TASK = Task("labels", ("0", "1"), {"0": ["0"], "1": ["1"]})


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


def study(number, signal, **options):
    random = np.random.default_rng([number, signal, 1])
    draw = world(random, signal)
    X, y, patients = draw(int(random.integers(60, 201)))
    lesions = tuple(Lesion(f"{p:03}", str(at), at, str(c)) for at, (p, c) in enumerate(zip(patients, y)))
    settings = Settings(workers=1, seed=number, **options)
    headline = plan.Candidate("table", "default")
    return Hybrid("", Subjects(Cohort(lesions), TASK), settings, headline, [Source.of_table(X)], []).planned(), draw(
        6000
    )


def fit(hybrid, more):
    with tempfile.TemporaryDirectory() as folder:
        return hybrid.fit(Output(Path(folder)), hybrid.folds, more)


def headline(job):
    number, signal = job
    hybrid, (X, y, _) = study(number, signal, classifier=())
    more = hybrid.headline_jobs([hybrid.subjects.final]) + ([] if signal else hybrid.permutation_jobs(hybrid.headline))
    done = fit(hybrid, more)
    model = plan.results_of(done, hybrid.headline, [hybrid.subjects.final])[0].fitted("default")
    auc = intervals.auc(hybrid.scored(done, hybrid.headline, 5).predictions, number)
    truth = roc_auc_score(y, model.probabilities(X)[:, 1])
    return (
        auc.low <= truth <= auc.high,
        auc.estimate - truth,
        auc.high - auc.low,
        (plan.permutation_p(done) or 1) < 0.05,
    )


def winner(number):
    hybrid, (X, y, _) = study(number, number % 4 > 0, repeats=1)
    done = fit(hybrid, [Job("table", PAPER_CLASSIFIERS, hybrid.subjects.final)])
    cells = [plan.Candidate("table", name) for name in PAPER_CLASSIFIERS]
    predictions = [hybrid.scored(done, cell, 1).predictions for cell in cells]
    best = corrected_winner(predictions, number)
    model = done[-1].fitted(cells[best.index].classifier)
    p, raw = model.probabilities(X), point_scores(predictions[best.index])
    f1, auc = f1_score(y, model.decide(p)), roc_auc_score(y, p[:, 1])
    return raw["f1"] - f1, best.f1.estimate - f1, raw["auc"] - auc, best.auc.estimate - auc


def means(job, items):
    with parallel.on_processes(job, items, parallel.cores()) as results:
        return np.mean(list(results), axis=0)


if __name__ == "__main__":
    tables, winner_tables = (int(sys.argv[at]) if sys.argv[at:] else default for at, default in ((1, 500), (2, 100)))
    for signal in (True, False):
        covered, bias, width, rejected = means(headline, [(number, signal) for number in range(tables)])
        tail = "" if signal else f", p < 0.05 in {rejected:.1%}"
        print(f"Signal {signal}: covered {covered:.1%}, bias {bias:+.3f}, width {width:.2f}{tail}")
    if winner_tables:
        print(
            "Winner less truth: F1 {:+.3f}, corrected {:+.3f}; AUC {:+.3f}, corrected {:+.3f}".format(
                *means(winner, range(winner_tables))
            )
        )
