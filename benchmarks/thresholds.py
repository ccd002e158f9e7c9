"""How near does a threshold that is fixed on training patients come to its aim in new ones? On simulated tables.

    python benchmarks/thresholds.py [TABLES]

A third of the patients are positive. Each model is fitted once on a table, and applied to 3,000 fresh patients.
"""

import sys

import msgspec
import numpy as np

from featurekit.extractors.features import COVARIATES, TABLE, Features
from featurekit.models.clinical_model import ClinicalLearner
from featurekit.models.learner import ALL_INPUTS, Dataset, FitContext
from featurekit.models.ridge import RidgeLearner
from featurekit.models.specs import CLINICAL, ModelSpec
from featurekit.outcomes.classes import Classes
from featurekit.outcomes.classes.threshold import operating_point_class
from featurekit.outcomes.operating_point import OperatingPoint
from featurekit.settings import COMBINED

FRESH, FEATURES, CLINICAL_COLUMNS = 3000, 100, 5
LEARNERS = {
    "default": RidgeLearner(ModelSpec(TABLE)),
    "clinical": ClinicalLearner(ModelSpec(COVARIATES, CLINICAL)),
    "combined": ClinicalLearner(ModelSpec(TABLE, COMBINED)),
}


def reached(aim, patients, shift, seed):
    """Each model's sensitivity or specificity in the fresh patients."""
    random, rows = np.random.default_rng(seed), np.arange(patients + FRESH)
    targets = (rows % 3 == 0).astype(int)
    values = random.normal(size=(len(rows), FEATURES + CLINICAL_COLUMNS))
    values[:, FEATURES - 10 : FEATURES + 2] += shift * targets[:, None]
    clinical = Features.joined([Features.single_block(column[:, None]) for column in values[:, FEATURES:].T])
    outcome = msgspec.structs.replace(Classes.of("labels", ("0", "1")), aim=aim)
    features = {TABLE: Features.single_block(values[:, :FEATURES]), COVARIATES: clinical}
    dataset = Dataset.whole(outcome, outcome.samples(targets, rows), features)
    fresh = dataset.of_rows(rows[patients:][targets[patients:] == operating_point_class(aim)])
    models = [learner.fit(dataset.of_rows(rows[:patients]), FitContext())[0] for learner in LEARNERS.values()]
    return [np.mean(model.predict(fresh)[ALL_INPUTS][:, -1] == operating_point_class(aim)) for model in models]


def main(tables=200):
    print("aim, patients, shift: for each model the mean, and the 10th to 90th percentile over tables")
    for aim in (OperatingPoint("sensitivity", 0.9), OperatingPoint("specificity", 0.9)):
        for patients, shift in ((60, 0.5), (200, 0.5), (200, 0.0)):
            shares = np.array([reached(aim, patients, shift, seed) for seed in range(tables)])
            columns = zip(LEARNERS, shares.mean(axis=0), *np.quantile(shares, [0.1, 0.9], axis=0))
            cells = [f"{name} {mean:.3f} ({low:.2f} to {high:.2f})" for name, mean, low, high in columns]
            print(f"{aim.metric} {aim.value}, {patients}, {shift}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
