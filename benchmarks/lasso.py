"""The LASSO: is it as good as glmnet's and faster, and does it find nothing in noise?

    python benchmarks/lasso.py [tables] [speed] [study] [solvers] [noise] [COHORTS]

Without further words, all parts run. `noise` simulates COHORTS cohorts (200), and the other parts need
FEATUREKIT_TEST_DATA. `tables` and `speed` also need Rscript with glmnet, for baseline/lasso.R. To time one core, put
`taskset -c 0` in front.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import FEATUREKIT, measure, real_data, scratch, timed
from simulate import means
from sklearn.linear_model import LogisticRegression

from featurekit.configuration import configure
from featurekit.extractors.features import TABLE, Features
from featurekit.models.lasso import Lasso, LassoLearner
from featurekit.models.learner import Dataset
from featurekit.models.specs import ModelSpec
from featurekit.outcomes import Classes
from featurekit.results import Results
from featurekit.settings import LASSO, MANIFEST, LassoSettings
from featurekit.validation.cross_validate import cross_validate, gather_predictions
from featurekit.validation.permutation import refitted_p_value
from featurekit.validation.splits import fold_splits

COHORTS = next((int(word) for word in sys.argv[1:] if word.isdigit()), 200)
OUTCOME = Classes.of("labels", "01")
RUN = [*FEATUREKIT, "run", "--headline", LASSO, "--classifier", "default"]
TIMED_TABLES = ("tables/Granata2024", "tables/Deng2023", "tables/Hosny2018B", "survival_tables/owkin_lung")


def table_study(path, *options):
    """The whole command on a table, and its score."""
    is_survival, out = path.parent.name == "survival_tables", tempfile.mkdtemp(dir=".")
    task = ["--task", "survival", "--column", "site="] if is_survival else ["--label-column", "Target"]
    measured = measure(*RUN, "--table", path, "--id-column", "ID", "--out", out, *task, *options)
    return measured, Results.load(next(Path(out).glob("*/results.json")).parent).score.estimate


def beside_glmnet(paths):
    """Five repeats of ten folds with ten inner folds, as whole processes."""
    for path in paths:
        try:
            glmnet = measure("Rscript", real_data() / "baseline/lasso.R", 5, path)
        except RuntimeError:
            print(f"{path.name}: the R script fails")
            continue
        ours, score = table_study(path, "--permutations", 0)
        their_score = float(glmnet.output.split()[-3])
        print(f"{path.name:36} {score:.3f} {ours}; R {their_score:.3f} {glmnet}; {glmnet.seconds / ours.seconds:.1f}x")
        yield score, their_score


def tables():
    for folder in ("tables", "survival_tables"):
        ours, theirs = np.mean(list(beside_glmnet(sorted(real_data().glob(f"cohorts/{folder}/*.gz")))), axis=0)
        print(f"{folder}: mean {ours:.4f}, and {theirs:.4f} in R")


def speed():
    list(beside_glmnet(real_data() / f"cohorts/{name}.csv.gz" for name in TIMED_TABLES))


def study():
    """Whole studies of about 200 patients, with the permutation test."""
    print("Hosny2018B", table_study(real_data() / "cohorts/tables/Hosny2018B.csv.gz")[0])
    for cohort, task in (("bladder_mri", "nmibc_vs_mibc"), ("lung_survival_ct", "survival")):
        for model in ("radiomics", "resnet50"):
            manifest = real_data() / "cohorts" / cohort / "manifest.csv"
            print(cohort, model, measure(*RUN, "--manifest", manifest, "--task", task, "--model", model))


def dataset_of(values, targets):
    return Dataset.whole(
        OUTCOME, OUTCOME.samples(targets, np.arange(len(values))), {TABLE: Features.single_block(values)}
    )


def solvers():
    """One search for the penalty, beside scikit-learn's solvers on the same inner folds and penalties."""
    table = pd.read_csv(real_data() / "cohorts/tables/Hosny2018B.csv.gz", index_col="ID")
    targets = table.pop("Target").to_numpy()
    lasso = Lasso(dataset_of(table.to_numpy(), targets), TABLE, LassoSettings(), 0)
    folds, (search,) = lasso.inner_folds(targets), lasso.search(targets[None])

    def paths(solver):
        for train in (folds != fold for fold in range(-1, folds.max() + 1)):
            model = LogisticRegression(l1_ratio=1, solver=solver, warm_start=True, tol=1e-3, max_iter=1000)
            for penalty in search.penalties:
                model.set_params(C=1 / (penalty * train.sum())).fit(lasso.design.T[train], targets[train])

    print(f"featurekit {timed(lasso.search, targets[None]):.2f} s")
    with warnings.catch_warnings(action="ignore"):
        for solver in ("liblinear", "saga"):
            print(f"{solver} {timed(paths, solver):.2f} s")


def noise_study(number):
    """The AUC for 80 patients with 2,000 features of noise, and whether p < 0.05."""
    random = np.random.default_rng([number, 9])
    dataset = dataset_of(random.normal(size=(80, 2000)), random.permutation(80) % 2)
    settings = configure("run", MANIFEST, {"workers": 1, "seed": number, "permutations": 40, "folds": 5, "repeats": 1})
    learner = LassoLearner(ModelSpec(TABLE, LASSO), LassoSettings(), number)
    folds = fold_splits(dataset.samples, np.arange(80), 5, 1, number)
    with tempfile.TemporaryDirectory() as folder:
        fits = cross_validate(dataset, [(learner, split) for split in folds], Path(folder), settings.runtime)
        p = refitted_p_value(dataset, learner, len(folds), settings.validation, Path(folder), settings.runtime)
    predictions = gather_predictions(fits, learner.spec, folds, dataset.samples)
    return OUTCOME.estimate(predictions, number).estimate, p < 0.05


def noise():
    auc, rejected = means(noise_study, range(COHORTS))
    print(f"{COHORTS} cohorts of noise: mean AUC {auc:.3f}; p < 0.05 in {rejected:.1%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tables, speed, study, solvers, noise)}
    for name in [word for word in sys.argv[1:] if not word.isdigit()] or parts:
        with scratch():
            parts[name]()
