"""The saved model: its extractors, its outcome and its steps, as model.json and plain arrays, with no patient ID."""

import datetime
import platform
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
import safetensors.numpy

import featurekit.models.clinical_model
import featurekit.models.paper_pipeline  # their steps can be restored once their kinds are defined
from featurekit.cohort.covariates import Covariate
from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.errors import InputError, listed
from featurekit.extractors.cnn.recipe import Recipe
from featurekit.extractors.radiomics.protocol import Protocol
from featurekit.extractors.registry import extractor_names
from featurekit.imaging.files import reporting_decode_errors, require_exists
from featurekit.imaging.rings import Ring, ring_of_cohort
from featurekit.imaging.suv import PET
from featurekit.imaging.windows import NAMED
from featurekit.models.learner import Model
from featurekit.models.specs import Family, ModelSpec, Role, learner_kind
from featurekit.models.training_distribution import TrainingDistribution
from featurekit.outcomes import AnyOutcome
from featurekit.settings import OUTLINE, CropSettings, RadiomicsSettings
from featurekit.steps import restore_steps, store_steps
from featurekit.storage import (
    Arrays,
    arrays_under,
    digest,
    from_jsonable,
    pack,
    prefixed,
    read_json,
    to_jsonable,
    write,
    write_json,
)
from featurekit.study.history import RESULTS, stored_summary
from featurekit.study.migrations.old_json import migrate_model
from featurekit.training.blueprint import Blueprint

MODEL_FORMAT = 3
WEIGHTS = "weights.safetensors"
_LIBRARIES = ("numpy", "scikit-learn", "torch", "torchvision", "timm", "pydicom")


class Provenance(msgspec.Struct):
    """The date, library versions and settings with which a model or result was made.

    `settings` are by option, without those that only concern a machine.
    """

    created: str
    versions: dict[str, str]
    settings: dict[str, Any]

    @classmethod
    def now(cls, settings: dict[str, Any]) -> "Provenance":
        """The provenance of something that is being made now, with these settings."""
        versions = {"featurekit": featurekit.__version__, "python": platform.python_version()}
        versions |= {name: metadata.version(name) for name in _LIBRARIES}
        return cls(datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"), versions, to_jsonable(settings))


@dataclass(frozen=True)
class Images:
    """How a model's training images were given and read, such as modality, phases and crops. New ones have to match."""

    phases: tuple[str, ...]
    masked: bool  # whether the lesions had masks or marks
    windows: dict[str, str]  # by phase
    crop: CropSettings
    size: int
    modalities: dict[str, str] = field(default_factory=dict)  # by phase, where any image said
    unit: str = ""
    complete_phases: tuple[str, ...] = ()  # which no training lesion lacked
    mark_kind: str = ""  # if the lesions had marks in the place of outlines
    field_of_view: str = ""  # of a click
    ring: Ring | None = None  # as on CT, if any phase is CT

    @classmethod
    def of(
        cls, cohort: Cohort, rows: Iterable[int], summaries: Mapping[Scan, ScanSummary], crop: CropSettings, size: int
    ) -> "Images":
        """Those of the lesions in some rows of a cohort."""
        lesions = [cohort.lesions[row] for row in rows]
        facts = [(scan.phase, summaries[scan].facts) for lesion in lesions for scan in lesion.scans]
        counts = Counter(phase for phase, _ in facts)
        first = facts[0][1]
        return cls(
            cohort.phases,
            cohort.masked,
            {phase: fact.window for phase, fact in facts},
            crop,
            size,
            modalities={phase: fact.modality for phase, fact in facts if fact.modality},
            unit=first.unit,
            complete_phases=tuple(phase for phase in cohort.phases if counts[phase] == len(lesions)),
            mark_kind="" if first.region == OUTLINE else first.region,
            field_of_view=first.field_of_view,
            ring=ring_of_cohort(fact.ring for _, fact in facts),
        )

    @property
    def pet_phases(self) -> tuple[str, ...]:
        return tuple(phase for phase in self.phases if self.modalities.get(phase) == PET)

    def modality_of(self, phase: str) -> str:
        """A phase's modality, if known. A window that is named in Hounsfield units also says CT."""
        return self.modalities.get(phase, "CT" if self.windows[phase].strip().lower() in NAMED else "")


class StoredColumns(msgspec.Struct, tag="table", tag_field="kind"):
    """The columns of a feature table that a model takes."""

    columns: tuple[str, ...]
    of_patient: tuple[str, ...] = ()  # those that may stand in just one of a patient's rows


class StoredBackbone(msgspec.Struct, tag="cnn", tag_field="kind"):
    """A saved model's description of its frozen or fine-tuned backbone."""

    recipe: Recipe


class StoredNetwork(msgspec.Struct, tag="network", tag_field="kind"):
    """A saved model's description of its network on slices, which takes crops or a frozen backbone's vectors."""

    blueprint: Blueprint
    recipe: Recipe | None


class StoredRadiomics(msgspec.Struct, tag="radiomics", tag_field="kind"):
    """A saved model's description of how its radiomics features were measured."""

    settings: RadiomicsSettings
    protocols: tuple[tuple[str, Protocol], ...]  # each behind its phase
    definitions: int  # the version of the features' definitions
    filtered_in_2d: tuple[str, ...] = msgspec.field(default=(), name="flat_phases")  # phases with fewer wavelet bands


StoredExtractor = StoredColumns | StoredBackbone | StoredNetwork | StoredRadiomics


class OtherModel(msgspec.Struct):
    """A comparator or a secondary model of the same training lesions, which a validation scores too."""

    model: ModelSpec
    inputs: tuple[str, ...]
    steps: list[dict[str, Any]]


class ModelDescription(msgspec.Struct, kw_only=True):
    """The content of model.json.

    `extractor` and `classifier` name the primary model, and `extractors` make every model's inputs.
    """

    outcome: AnyOutcome = msgspec.field(name="task")
    extractor: str
    classifier: str
    fine_tuned: bool
    threshold: float | None  # of two classes: the positive one is predicted above this probability
    extractors: dict[str, StoredExtractor]
    images: Images | None
    inputs: tuple[str, ...]
    steps: list[dict[str, Any]] = []
    trained_on: tuple[str, ...]  # digests of pixels or rows, by which training patients are recognised
    about: Provenance
    covariates: tuple[Covariate, ...] = ()
    other_models: list[OtherModel] = []
    sites: tuple[str, ...] = ()  # of training, as the sheet names them
    harmonised_sites: tuple[str, ...] = ()  # of training, if its features were harmonised

    @property
    def primary(self) -> ModelSpec:
        return ModelSpec(self.extractor, self.classifier, Role.PRIMARY, fine_tuned=self.fine_tuned)

    @property
    def main_extractor(self) -> StoredExtractor:
        """The primary model's extractor. Of a backbone joined with radiomics, it is the backbone."""
        return self.extractors[extractor_names(self.extractor)[0]]


@dataclass(frozen=True)
class SavedModel:
    """A primary model, the `others` that were saved with it, and what it takes to apply them.

    The `model` has `learned` only a network's weights. `typical` describes its features in the training lesions.
    """

    description: ModelDescription
    model: Model
    typical: TrainingDistribution
    others: Mapping[ModelSpec, Model]
    harmonisers: Arrays

    @property
    def inputs(self) -> set[str]:
        """The names of the features that any of the models takes."""
        return {name for model in (self.model, *self.others.values()) for name in model.inputs}

    @property
    def checksum(self) -> str:
        """A digest of what the primary model has learned, and of the images or rows that it learned that from."""
        steps, arrays = store_steps(self.model.steps)
        learned = {"steps": to_jsonable(steps), "trained_on": list(self.description.trained_on)}
        return _checksum(learned, arrays | prefixed("network", self.model.learned))

    def save(self, folder: Path) -> None:
        """Write model.json and arrays.safetensors."""
        steps, step_arrays = store_steps(self.model.steps)
        arrays = prefixed("steps", step_arrays) | prefixed("typical", self.typical.arrays())
        arrays |= prefixed("network", self.model.learned) | prefixed("harmonisers", self.harmonisers)
        others = []
        for place, (spec, model) in enumerate(self.others.items()):
            its_steps, step_arrays = store_steps(model.steps)
            others.append(OtherModel(spec, model.inputs, its_steps))
            arrays |= prefixed(f"others/{place}", step_arrays)
        stored = to_jsonable(msgspec.structs.replace(self.description, steps=steps, other_models=others))
        write(folder / "arrays.safetensors", pack(arrays))
        write_json(folder / "model.json", {"format": MODEL_FORMAT, "checksum": _checksum(stored, arrays), **stored})

    @classmethod
    def load(cls, folder: Path) -> "SavedModel":
        """Read a model of any released format."""
        stored = read_json(folder / "model.json", MODEL_FORMAT)
        require_exists(path := folder / "arrays.safetensors")
        with reporting_decode_errors(path):
            arrays = safetensors.numpy.load(path.read_bytes())
        damaged = InputError(f"The model in {folder} is damaged or was edited. Restore it from a copy.")
        version = stored.pop("format")
        if stored.pop("checksum", None) != _checksum(stored, arrays):
            raise damaged
        try:  # `about` is outside the checksum
            stored, arrays = migrate_model(version, stored, arrays)
            description = from_jsonable(ModelDescription, stored)
        except (msgspec.ValidationError, KeyError, TypeError, AttributeError) as error:
            raise damaged from error
        steps = restore_steps(description.steps, arrays_under("steps", arrays))
        model = Model(description.inputs, steps, arrays_under("network", arrays))
        others = {
            other.model: Model(other.inputs, restore_steps(other.steps, arrays_under(f"others/{place}", arrays)))
            for place, other in enumerate(description.other_models)
        }
        typical = TrainingDistribution.from_arrays(arrays_under("typical", arrays))
        return cls(description, model, typical, others, arrays_under("harmonisers", arrays))


def find_model(path: Path) -> Path:
    """A model's folder, also where the user names its model.json or the task's folder above it."""
    if path.name == "model.json":
        return path.parent
    if (path / "model" / "model.json").is_file():
        return path / "model"
    study = path.parent if path.name == "model" and not path.exists() else path
    learner = stored_summary(study / RESULTS).get("primary_model", {}).get("learner")
    if learner and learner_kind(learner).family is Family.OWN:
        raise InputError(
            f"This study has no saved model, since {learner} is an estimator of your own. To score it on other "
            "patients, put them in the same sheet, and give them the value test in a column split."
        )
    if not (path / "model.json").exists() and (below := sorted(path.glob("*/model/model.json"))):
        raise InputError(f"{path} is no model itself. Name one of {listed(file.parent for file in below)}.")
    return path


def _checksum(stored: dict[str, Any], arrays: dict[str, Any]) -> str:
    """A digest of a model without its date and versions, so that it also tells whether two models are the same."""
    named = [item for name in sorted(arrays) for item in (name, arrays[name])]
    return digest({name: value for name, value in stored.items() if name != "about"}, *named)
