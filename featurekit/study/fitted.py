"""A fitted study: every model's predictions for every set of patients. `run` and `predict` each make one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

import numpy as np

from featurekit.cohort.lesions import Cohort, Lesion, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.errors import InputError, Note
from featurekit.evaluation.samples import Predictions, Samples
from featurekit.extractors.features import Features
from featurekit.models.harmonised import combats_of, harmonise_dataset
from featurekit.models.learner import ALL_INPUTS, Dataset, Model
from featurekit.models.specs import ModelSpec
from featurekit.outcomes.base import Outcome
from featurekit.settings import Settings
from featurekit.storage import arrays_under, from_jsonable, prefixed, read_record, write_record
from featurekit.study.design import Design
from featurekit.study.formulas import NamedFormula
from featurekit.study.publishing import StudyFolder
from featurekit.study.saved_model import SavedModel
from featurekit.study.subjects import samples_of
from featurekit.validation.cross_validate import Fits, gather_predictions
from featurekit.validation.splits import Split

PREDICTIONS_FILE = "predictions.arrays"
PREDICTIONS_FORMAT = 1


class Scheme(StrEnum):
    """The kind of evaluation: cross-validation, a test set, or the validation of a saved model."""

    CROSS_VALIDATION = "cross-validation"
    TEST_SET = "test set"
    VALIDATION = "validation"


@dataclass(frozen=True)
class PatientSet:
    """One set of patients, with the predictions of each model for them. The primary model comes first."""

    scheme: Scheme
    predictions: Mapping[ModelSpec, Predictions]
    repeats: int = 1  # on which the primary model is reported; for the grid it may have more
    source: str = ""  # what `source_of` gives, for patients who were held out
    permutation_p: float | None = None  # of the primary model

    @property
    def primary(self) -> Predictions:
        return next(iter(self.predictions.values())).first_repeats(self.repeats)

    @property
    def comparators(self) -> dict[str, Predictions]:
        """The comparators' predictions, by name."""
        return {model.comparator: made for model, made in self.predictions.items() if model.comparator}


@dataclass(frozen=True)
class StudyPredictions:
    """The part of a fitted study that is stored as arrays: its lesions, their targets and all predictions.

    The `main` set is the cross-validation, a network's own test set, or a validation cohort. `test` is a test set
    beside a cross-validation.
    """

    outcome: Outcome
    cohort: Cohort
    samples: Samples
    main: PatientSet
    test: PatientSet | None

    @property
    def primary(self) -> ModelSpec:
        return next(iter(self.main.predictions))

    @property
    def sets(self) -> list[PatientSet]:
        return [self.main, self.test] if self.test else [self.main]

    @property
    def held_out(self) -> PatientSet | None:
        """The test set or the validation cohort, if there is one."""
        return next((patients for patients in self.sets if patients.scheme is not Scheme.CROSS_VALIDATION), None)

    def save(self, folder: Path) -> None:
        """Write predictions.arrays."""
        arrays, sets = {"targets": self.samples.targets}, []
        for number, patients in enumerate(self.sets):
            sets.append(vars(patients) | {"predictions": list(patients.predictions)})
            for place, made in enumerate(patients.predictions.values()):
                arrays |= prefixed(
                    f"{number}/{place}", {"rows": made.rows, "folds": made.folds, "outputs": made.outputs}
                )
        lesions = [(*lesion.key, lesion.site, lesion.same_patient_as) for lesion in self.cohort.lesions]
        facts = {"format": PREDICTIONS_FORMAT, "lesions": lesions, "sets": sets}
        write_record(folder / PREDICTIONS_FILE, arrays, facts, durable=True)


def load_predictions(folder: Path, outcome: Outcome) -> StudyPredictions:
    """Read what `StudyPredictions.save` wrote."""
    if not (record := read_record(folder / PREDICTIONS_FILE)):
        raise InputError(
            f"{folder / PREDICTIONS_FILE} is missing or damaged. Restore it from a copy, or run the study again."
        )
    arrays, facts = record
    cohort = cohort_of_ids(facts["lesions"])
    samples, sets = samples_of(outcome, cohort, arrays["targets"]), []
    for number, stored in enumerate(facts["sets"]):
        scheme, predictions = Scheme(stored["scheme"]), {}
        for place, model in enumerate(from_jsonable(list[ModelSpec], stored["predictions"])):
            made = arrays_under(f"{number}/{place}", arrays)
            predictions[model] = Predictions(samples[made["rows"]], **made, refitted=scheme is Scheme.CROSS_VALIDATION)
        sets.append(PatientSet(**stored | {"scheme": scheme, "predictions": predictions}))
    return StudyPredictions(outcome, cohort, samples, sets[0], sets[1] if sets[1:] else None)


def cohort_of_ids(lesions: Iterable[Sequence[str]]) -> Cohort:
    """A cohort without a sheet, from each lesion's patient ID, lesion ID, site and `same_patient_as`."""
    return Cohort(
        tuple(
            Lesion(patient_id, lesion_id, row, site=site, same_patient_as=same_patient_as)
            for row, (patient_id, lesion_id, site, same_patient_as) in enumerate(lesions)
        )
    )


@dataclass(frozen=True)
class FittedModels:
    """The models that were fitted on each split of a design. `output` still holds their checkpoints."""

    design: Design
    fits: Fits
    output: StudyFolder

    def by_fold(self, model: ModelSpec) -> list[Model]:
        """One model as it was fitted in each fold of the first repeat."""
        return [self.fits[model, split].model for split in self.design.first_folds]

    def in_every_fold(self, model: ModelSpec) -> list[Model]:
        """One model in each fold of every repeat that it was fitted in. Only the first repeat's have their steps."""
        return [self.fits[model, split].model for split in self.design.folds if (model, split) in self.fits]

    def final(self, model: ModelSpec) -> Model:
        """One model as it was fitted on all training patients."""
        return self.fits[model, self.design.final].model

    def predictions(self, model: ModelSpec, splits: Sequence[Split], variant: str = ALL_INPUTS) -> Predictions:
        """A model's predictions for the test rows of some splits."""
        return gather_predictions(self.fits, model, splits, self.design.dataset.cohort_samples, variant)

    def with_some_phases(self, kind: Literal["given", "without"]) -> dict[tuple[str, ...], Predictions]:
        """The primary network's predictions when it is given only some phases, or is without one, by those phases."""
        design, variants = self.design, {}
        for name in arrays_under(kind, self.fits[design.primary, design.folds[0]].outputs):
            made = self.predictions(design.primary, design.folds, f"{kind}/{name}")
            if len(made.rows):
                variants[tuple(design.subjects.cohort.phases[int(phase)] for phase in name.split("+"))] = made
        return variants


@dataclass(frozen=True)
class FittedStudy(StudyPredictions):
    """All that the analyses are computed from: the predictions, the cohort with its images, and the fitted models."""

    settings: Settings
    folder: Path  # in which the study's new files gather until they are published
    saved: SavedModel  # which this study made, or which it applied
    #: The primary model's outputs for each lesion of the main set in the first repeat, before a patient's are pooled.
    unpooled: np.ndarray
    summaries: Mapping[Scan, ScanSummary]  # empty for a table of features
    notes: Sequence[Note]
    #: Each lesion's features. Those of a validation are already harmonised, and a backbone's are its frozen ones.
    features: Mapping[str, Features]
    fitted: FittedModels | None = None  # None in a validation, which fits nothing

    @property
    def seed(self) -> int:
        return self.settings.validation.seed

    @property
    def primary_by_fold(self) -> list[Model]:
        """The primary model that made the predictions of each fold of the main set's first repeat."""
        return self.fitted.by_fold(self.primary) if self.fitted else [self.saved.model]

    @property
    def final_models(self) -> dict[ModelSpec, Model]:
        """The models of all training patients whose features this study has, the primary one first."""
        saved = {self.primary: self.saved.model, **self.saved.others}
        if self.fitted:
            return {spec: self.fitted.final(spec) for spec in saved}
        return {spec: model for spec, model in saved.items() if spec in self.main.predictions}

    @property
    def training_rows(self) -> np.ndarray:
        """The rows on which the final models were trained, or all rows of a validation."""
        return self.fitted.design.final.train if self.fitted else np.arange(len(self.samples))

    def formula_of(self, spec: ModelSpec, model: Model) -> NamedFormula | None:
        """The formula of a model of the first repeat, or None if it is not linear."""
        names = [] if spec.is_network else [name for inputs in model.inputs for name in self.features[inputs].names]
        return NamedFormula.of(spec, model.steps, names, self.saved.description)

    def inputs_of(self, model: Model, rows: np.ndarray) -> Features:
        """The features of some lesions as the steps of a model of the first repeat take them."""
        dataset = Dataset(self.outcome, self.samples, self.features, rows)
        return harmonise_dataset(combats_of(model), dataset).features(model.inputs)


def source_of(sites: Iterable[str], training_sites: Iterable[str]) -> str:
    """Whether held-out patients are "external", "internal" or "mixed" to a model, by the names of their sites.

    A blank site may be any, so with one on either side the answer is blank.
    """
    tested, trained = ({site.casefold() for site in names} for names in (sites, training_sites))
    if not trained or "" in tested:
        return ""
    if tested <= trained:
        return "internal"
    if "" in trained:
        return ""
    return "mixed" if tested & trained else "external"


def held_out_name(source: str, *, is_validation: bool) -> str:
    """The name of held-out patients, such as "external validation". Only what the sites show is claimed."""
    if is_validation:
        return f"{source} validation" if source in ("external", "internal") else "validation"
    return "external test set" if source == "external" else "test set"
